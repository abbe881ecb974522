"""Programs with dependent variables, against enumeration, Gauss–Hermite grids and results on paper."""

import math
import random
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import sympy as sp
from scipy import integrate, special, stats

import symgrad as sg
from symgrad._probability.elimination import recursion, separate, straight_line
from symgrad._symbolic.nodes import Expectation, FiniteSum, PointMass


def value(quantity, at=None, digits=10, **options):
    return float(quantity.evaluate(at, digits=digits, **options).value)


def random_finite_program(seed, length):
    """Entries as text, and the same as Python: each draw's two parents pick its probability from a table."""
    rng, entries, steps = random.Random(seed), {}, []
    for i in range(length):
        a, b = (rng.randrange(max(0, i - 3), i) if i else None for _ in range(2))
        table = [Fraction(rng.choice([0, 1, 2, 3, 5, 7, 8]), 8) for _ in range(4)]
        entries[f"x{i}"] = f"Bernoulli([{', '.join(map(str, table))}][2*x{a} + x{b}])" if i else "Bernoulli(1/3)"
        weight = rng.randint(-3, 3)
        entries[f"r{i}"] = f"{weight}*x{i} + x{i}*x{a}/(1 + x{b})" if i else "x0"
        steps.append((a, b, table, weight))
    paths = []
    for xs in product((0, 1), repeat=length):
        mass, total = Fraction(1 if xs[0] else 2, 3), Fraction(xs[0])
        for x, (a, b, table, weight) in zip(xs[1:], steps[1:], strict=True):
            p = table[2 * xs[a] + xs[b]]
            mass, total = mass * (p if x else 1 - p), total + weight * x + Fraction(x * xs[a], 1 + xs[b])
        paths.append((mass, total, sum(xs)))
    return entries, " + ".join(f"r{i}" for i in range(length)), " + ".join(f"x{i}" for i in range(length)), paths


@pytest.mark.parametrize(("seed", "length"), [(0, 3), (1, 4), (2, 6), pytest.param(4, 10, marks=pytest.mark.slow)])
def test_a_random_finite_program_agrees_with_enumeration(seed, length):
    entries, total, count, paths = random_finite_program(seed, length)
    for cost, function in [
        (f"({total})**2*({count})", lambda r, n: r**2 * n),
        (f"abs({total} - 1)*({count})", lambda r, n: abs(r - 1) * n),
    ]:
        expected = sum(mass * function(r, n) for mass, r, n in paths)
        assert sg.Problem(entries, cost).expectation().formula == sp.Rational(*expected.as_integer_ratio())


def chain(steps):
    entries = {"s0": "1"}
    for t in range(steps):
        entries |= {f"a{t}": f"Bernoulli(sigmoid(k + w*s{t}))", f"s{t + 1}": f"Bernoulli(0.2 + 0.6*a{t})"}
        entries[f"r{t}"] = f"a{t}*(3*s{t} - 1)"
    return entries, " + ".join(f"r{t}" for t in range(steps))


def episodes(steps, k, w):
    """Each path's mass, rewards and scores."""
    for draws in product((0, 1), repeat=2 * steps - 1):
        actions, states = np.array(draws[::2]), np.array([1, *draws[1::2]])
        p, q = special.expit(k + w * states), 0.2 + 0.6 * actions[:-1]
        yield (
            np.where(actions, p, 1 - p).prod() * np.where(states[1:], q, 1 - q).prod(),
            actions * (3 * states - 1),
            actions - p,
        )


@pytest.mark.parametrize("named", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_discounted_reward_to_go_agrees_with_enumeration(named):
    steps, (entries, cost) = 7, chain(7)
    returns = [" + ".join(f"0.9**{u - t}*r{u}" for u in range(t, steps)) for t in range(steps)]
    if named:
        entries |= {f"G{t}": f"r{t}" + f" + 0.9*G{t + 1}" * (t < steps - 1) for t in reversed(range(steps))}
        returns = [f"G{t}" for t in range(steps)]
    loss = " + ".join(f"stop({g})*log_p(a{t})" for t, g in enumerate(returns))
    discounts = np.triu(0.9 ** (np.arange(steps) - np.arange(steps)[:, None]))
    masses, draws = np.array([(m, s @ discounts @ r) for m, r, s in episodes(steps, 0.3, 1)]).T
    variance = sg.Problem(entries, cost).estimator("surrogate", wrt="k", loss=loss).variance()
    assert value(variance, {"k": 0.3, "w": 1}) == pytest.approx(masses @ draws**2 - (masses @ draws) ** 2, rel=1e-9)


def test_a_result_too_long_to_write_out_is_a_loop_with_the_same_value(monkeypatch):
    for module, limit in [(recursion, "_UNNAMED"), (recursion, "_RATIO"), (straight_line, "_WRITTEN")]:
        monkeypatch.setattr(module, limit, 2)
    masses, draws = np.array([(m, r.sum() * s.sum()) for m, r, s in episodes(5, -0.2, 0.7)]).T
    variance = sg.Problem(*chain(5)).estimator("score", wrt="k").variance()
    assert variance.formula is None
    assert value(variance, {"k": -0.2, "w": 0.7}) == pytest.approx(masses @ draws**2 - (masses @ draws) ** 2, rel=1e-9)


def controller(steps, policy="k*s{}", cost="s{}**2"):
    entries = {"s0": "1"}
    for t in range(steps):
        entries |= {f"a{t}": f"Normal({policy.format(t)}, 0.5)", f"s{t + 1}": f"s{t} + a{t}"}
    return sg.Problem(entries, " + ".join(cost.format(t + 1) for t in range(steps)))


def test_a_long_controller_agrees_with_the_variance_of_a_quadratic_form():
    steps, k = 12, -0.3
    lags = np.arange(1, steps + 1)[:, None] - np.arange(steps + 1)  # the states in 1 and the noises
    scales = np.array([1] + [0.5] * steps)
    states, slopes = (
        np.where(lags >= 0, factor, 0) * scales for factor in ((1 + k) ** lags, lags * (1 + k) ** (lags - 1.0))
    )
    form = states.T @ slopes + slopes.T @ states
    expected = 2 * (form[1:, 1:] ** 2).sum() + 4 * (form[0, 1:] ** 2).sum()
    assert value(controller(steps).estimator("pathwise", wrt="k").variance(), {"k": k}) == pytest.approx(
        expected, rel=1e-9
    )


def test_a_long_controller_with_a_kink_needs_one_integral_for_each_step():
    means, variances = 0.5 ** np.arange(1, 8), np.cumsum(0.25 ** np.arange(1, 8))
    expected = stats.foldnorm.mean(means / np.sqrt(variances), scale=np.sqrt(variances)).sum()
    found = value(controller(7, cost="abs(s{})").expectation(), {"k": -0.5}, method="quadrature")
    assert found == pytest.approx(expected, rel=1e-9)


def test_a_scale_may_depend_on_the_last_draw():
    entries = {"x0": "1"} | {f"x{t + 1}": f"Normal(0, sqrt(1 + x{t}**2/2))" for t in range(9)}
    mean = sg.Problem(entries, "x9**2*sqrt(1 + x0)").expectation()
    assert value(mean) == pytest.approx((2 - 0.5**9) * math.sqrt(2))


def test_roots_whose_product_is_a_sum():
    entries = {"b0": "Bernoulli(1/2)"} | {f"b{t + 1}": f"Bernoulli(0.2 + 0.6*b{t})" for t in range(6)}
    mean = sg.Problem(entries, "(sqrt(3 + b2) + b6)*(sqrt(3 + b2) - b6)").expectation()
    assert value(mean) == 3


def test_noise_that_is_listed_first_does_not_widen_the_dependence():
    noise, states = sp.symbols("e:40", real=True), sp.symbols("s:41", real=True)
    draws = dict.fromkeys(noise, sg.Normal(0, 1)) | {states[0]: PointMass(sp.S.Zero)}
    draws |= {states[t + 1]: PointMass(states[t] + noise[t]) for t in range(40)}
    covariances = np.minimum.outer(np.arange(41), np.arange(41))
    found = separate(Expectation.over(sp.Add(*(s**2 for s in states)) ** 2, draws))
    assert not found.has(FiniteSum)
    assert found == covariances.trace() ** 2 + 2 * (covariances**2).sum()


@pytest.mark.parametrize(
    ("child", "cost", "law", "function"),
    [
        ("Uniform(-z, z**2)", "x**3", lambda z: stats.uniform(-z, z**2 + z), lambda x: x**3),
        ("LogNormal(z, z/2)", "x", lambda z: stats.lognorm(z / 2, scale=math.exp(z)), lambda x: x),
        ("Gumbel(z, z)", "x**2", lambda z: stats.gumbel_r(z, z), lambda x: x**2),
        ("Weibull(shape=2, scale=z)", "log(x)", lambda z: stats.weibull_min(2, scale=z), math.log),
        ("Gamma(z, rate=1/z)", "x*log(x)**2", lambda z: stats.gamma(z, scale=z), lambda x: x * math.log(x) ** 2),
        ("Beta(z, 2*z)", "x*log(x)*log(1 - x)", lambda z: stats.beta(z, 2 * z), lambda x: x * np.log(x) * np.log1p(-x)),
        ("Beta(z + 1, 2)", "sigmoid(3*x)", lambda z: stats.beta(z + 1, 2), lambda x: special.expit(3 * x)),
        ("Poisson(3*z)", "x**2*2**(-x)", lambda z: stats.poisson(3 * z), lambda x: x**2 * 0.5**x),
        ("Poisson(3*z)", "sqrt(x)", lambda z: stats.poisson(3 * z), np.sqrt),
        ("Geometric(1/(1 + z), start=1)", "x**2", lambda z: stats.geom(1 / (1 + z)), lambda x: x**2.0),
        ("TruncatedNormal(0, 1, low=z)", "x", lambda z: stats.truncnorm(z, 12), lambda x: x),
    ],
)
def test_each_rule_for_a_child_agrees_with_nested_integration(child, cost, law, function):
    def given(z):
        frozen = law(z)
        if hasattr(frozen.dist, "pmf"):
            return frozen.pmf(np.arange(200)) @ function(np.arange(200))
        return integrate.tanhsinh(lambda u: np.vectorize(function)(frozen.ppf(u)), 1e-15, 1 - 1e-15, rtol=1e-9).integral

    nodes, weights = np.polynomial.legendre.leggauss(8)
    expected = sum(w / 2 * z * given(z) for z, w in zip(1.5 + nodes / 2, weights, strict=True))
    found = value(sg.Problem({"z": "Uniform(1, 2)", "x": child}, f"z*({cost})").expectation(), digits=8)
    assert found == pytest.approx(expected, rel=1e-6)


def test_a_finite_parent_may_set_any_argument():
    problem = sg.Problem({"b": "Bernoulli(p)", "n": "Binomial(2 + 3*b, 1/2)", "x": "Gamma(1 + n, rate=1)"}, "x")
    assert problem.expectation().formula.expand() == 2 + 3 * sp.Symbol("p") / 2


@pytest.mark.parametrize("steps", [1, 7])
@pytest.mark.parametrize("last", ["Normal(0, 1 + z**2)", "Bernoulli(1/2 + 0*z)"])
def test_a_term_with_no_mean_does_not_cancel(steps, last):
    entries = {"z": "Cauchy(0, 1)", "b0": "Bernoulli(1/2)"}
    entries |= {f"b{t + 1}": f"Bernoulli(0.2 + 0.6*b{t})" for t in range(steps)} | {"x": last}
    cost = f"b{steps}*x" if "Normal" in last else f"(2*b{steps} - 1)*z + x"
    with pytest.raises(sg.NoAnswer):
        sg.Problem(entries, cost).expectation().evaluate()


def test_an_outcome_is_undefined_only_if_it_has_mass():
    def walk(stay):
        entries = {"b0": "Bernoulli(1)"} | {f"b{t + 1}": f"Bernoulli({stay}*b{t})" for t in range(8)}
        return sg.Problem(entries, "1/b8 + b3").expectation()

    assert value(walk(1)) == 2
    with pytest.raises(sg.Undefined):
        walk(0.9).evaluate()


def on_a_grid(function, means, scales, points=24):
    nodes, weights = np.polynomial.hermite_e.hermegauss(points)
    grid = np.meshgrid(*(m + s * nodes for m, s in zip(means, scales, strict=True)), sparse=True)
    return (function(*grid) * math.prod(np.meshgrid(*[weights / weights.sum()] * len(means), sparse=True))).sum()


@pytest.mark.parametrize(
    "cost",
    [
        "sigmoid(a - 2*b + c/2 + d)*(a*b + c**2*d**2)",
        "(sigmoid(a + b - c) + sigmoid(2*c - 2*a - 2*b + 1)*d + sigmoid(b - d)*a + sigmoid(c + d + a))**2",
        "sigmoid((a + b)*(c - d)/4)*a**2",
    ],
)
def test_linear_forms_of_normals_agree_with_a_grid(cost):
    means, scales = [0.3, -0.2, 0, 0.5], [0.5, 0.4, 0.7, 0.3]
    function = sp.lambdify(sp.symbols("a b c d"), sp.sympify(cost), [{"sigmoid": special.expit}, "numpy"])
    problem = sg.Problem({x: f"Normal({m}, {s})" for x, m, s in zip("abcd", means, scales, strict=True)}, cost)
    assert value(problem.expectation(), digits=9) == pytest.approx(on_a_grid(function, means, scales), rel=1e-7)


def test_a_linear_form_whose_coefficients_vanish_at_the_point():
    problem = sg.Problem({f"x{i}": "Normal(1, 1)" for i in range(6)}, "relu(k*(x0 + x1 + x2 + x3 + x4 + x5) + 1)")
    assert value(problem.expectation(), {"k": 0}) == 1
    expected = stats.norm(-2, math.sqrt(1.5)).expect(lb=0)
    assert value(problem.expectation(), {"k": -0.5}) == pytest.approx(expected, rel=1e-8)


@pytest.mark.slow
def test_many_finite_variables_are_summed_only_if_their_values_meet_again():
    coins = {f"x{i}": "Bernoulli(0.3)" for i in range(17)}
    found = value(sg.Problem(coins, f"sigmoid({' + '.join(coins)} - 7)").expectation())
    assert found == pytest.approx(stats.binom(17, 0.3).expect(lambda k: special.expit(k - 7)), rel=1e-9)
    with pytest.raises(sg.NoAnswer, match="ties x0, x1"):
        sg.Problem(coins, f"sigmoid({' + '.join(f'x{i}/{2**i}' for i in range(17))})").expectation().evaluate()


def test_tied_variables_past_the_reach_are_named():
    with pytest.raises(sg.NoAnswer, match="ties x0, x1, x2, x3, x4 together"):
        sg.Problem(
            {f"x{i}": "Uniform(0, 1)" for i in range(5)}, "sqrt(x0 + x1 + x2 + x3 + x4)"
        ).expectation().evaluate()
    with pytest.raises(sg.NoAnswer, match="ties a0, a1, a2, a3, a4 together"):
        controller(20, policy="tanh(k*s{})").expectation().evaluate({"k": 1})


@pytest.mark.parametrize("estimator", ["score", pytest.param("score-mean-baseline", marks=pytest.mark.slow)])
def test_the_score_variance_in_many_logits(estimator):
    logits, rewards = np.arange(12) * 3 % 7 / 10, np.arange(12) * 37 % 101 / 10
    names = [f"t{i}" for i in range(12)]
    problem = sg.Problem(f"Categorical(logits=[{', '.join(names)}])", f"{rewards.tolist()}[x]")
    masses = np.exp(logits) / np.exp(logits).sum()
    draws = (rewards - (masses @ rewards if "baseline" in estimator else 0))[:, None] * (np.eye(12) - masses)
    found = problem.estimator(estimator, wrt=names).variance().evaluate(dict(zip(names, logits, strict=True)))
    assert float(found) == pytest.approx((masses @ draws**2 - (masses @ draws) ** 2).sum(), rel=1e-12)
