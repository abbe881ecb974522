"""A polynomial times the exponential of a quadratic, under jointly Normal variables, against dense linear algebra."""

import math
import random

import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy import stats

import symgrad as sg


def state_space(steps, scale="s"):
    """A chain with unit observation noise, and its likelihood."""
    measure = {"x1": f"Normal(0, {scale})"} | {f"x{i}": f"Normal(0.9*x{i - 1}, {scale})" for i in range(2, steps + 1)}
    return measure, f"exp({' + '.join(f'log_prob(Normal(x{i}, 1), {i % 5 / 2})' for i in range(1, steps + 1))})"


def kalman(steps, scale):
    """The evidence, and the last state's filtered mean and variance, by the forward recursion."""
    mean, variance, evidence = 0, 0, 1
    for i in range(1, steps + 1):
        mean, variance = mean * 9 / 10, variance * 81 / 100 + scale**2
        surprise, spread = mpmath.mpf(i % 5) / 2 - mean, variance + 1
        evidence *= mpmath.npdf(surprise, 0, mpmath.sqrt(spread))
        mean, variance = mean + variance / spread * surprise, variance / spread
    return evidence, mean, variance


def close(value, expected, tolerance=1e-12):
    return float(value) == pytest.approx(float(expected), rel=tolerance, abs=0)


@pytest.mark.parametrize("steps", [5, pytest.param(50, marks=pytest.mark.slow)])
def test_a_kalman_filter(steps):
    (measure, likelihood), at = state_space(steps), {"s": 0.5}
    evidence, mean, variance = kalman(steps, mpmath.mpf(0.5))
    problem = sg.Problem(measure, likelihood)
    found = problem.expectation().evaluate(at)
    assert close(found, evidence)
    assert found.proven
    assert close(problem.gradient("s").evaluate(at), mpmath.diff(lambda s: kalman(steps, s)[0], 0.5))
    assert close(sg.Problem(measure, f"x{steps}", given=likelihood).variance().evaluate(at), variance)
    chance = sg.Problem(measure, f"x{steps} > 1", given=likelihood).expectation().evaluate(at)
    assert close(chance, mpmath.ncdf(mean - 1, 0, mpmath.sqrt(variance)))


@pytest.mark.slow
def test_a_short_filter_has_a_formula_and_a_long_one_has_digits():
    formula = sg.Problem(*state_space(6)).expectation().formula
    assert close(formula.subs("s", 2), kalman(6, 2)[0])
    long = sg.Problem(*state_space(30, "exp(t)")).expectation()
    assert long.formula is None
    with mpmath.workdps(50):
        assert abs(long.evaluate({"t": 0.5}, digits=40).value / kalman(30, mpmath.exp(0.5))[0] - 1) < 1e-39


@pytest.mark.slow
def test_the_weight_may_be_accumulated_in_definitions():
    measure = {"x0": 0, "w0": 1}
    for i in range(1, 13):
        measure |= {f"e{i}": "Normal(0, 1)", f"x{i}": f"0.9*x{i - 1} + s*e{i}"}
        measure[f"w{i}"] = f"w{i - 1}*exp(log_prob(Normal(x{i}, 1), {i % 5 / 2}))"
    problem = sg.Problem(measure, " + ".join(f"w{i}*x{i}" for i in range(1, 13)))
    assert close(problem.expectation().evaluate({"s": 2}), sum(math.prod(kalman(i, 2)[:2]) for i in range(1, 13)))


@pytest.mark.slow
def test_a_filter_under_a_random_regime_or_scale():
    measure, likelihood = state_space(6, "1 + b")
    mixed = sg.Problem({"b": "Bernoulli(1/4)"} | measure, likelihood).expectation().evaluate()
    assert close(mixed, 0.75 * kalman(6, 1)[0] + 0.25 * kalman(6, 2)[0])
    mixed = sg.Problem({"b": "Uniform(0, 1)"} | measure, likelihood).expectation().evaluate()
    assert close(mixed, mpmath.quad(lambda s: kalman(6, s)[0], [1, 2]))


@pytest.mark.slow
def test_the_variances_of_estimators():
    """Each estimator is exp(Q) times a quadratic form of the noise, whose moments are traces."""
    steps, s = 20, 0.5
    paths = np.tril(0.9 ** np.subtract.outer(range(steps), range(steps))) * s
    data, unit = np.arange(1, steps + 1) % 5 / 2, np.eye(steps)

    def moment(order, square, linear, constant):
        covariance = np.linalg.inv(unit + order * paths.T @ paths)
        centre = covariance @ paths.T @ data * order
        exponent = order * (centre @ paths.T @ data - data @ data - steps * np.log(2 * np.pi)) / 2
        mean = np.trace(square @ covariance) + centre @ square @ centre + linear @ centre + constant
        slope = 2 * square @ centre + linear
        spread = 2 * np.trace(square @ covariance @ square @ covariance) + slope @ covariance @ slope
        return np.exp(exponent) * np.sqrt(np.linalg.det(covariance)) * (mean if order == 1 else mean**2 + spread)

    forms = {"score": (unit / s, 0 * data, -steps / s), "pathwise": (-paths.T @ paths / s, paths.T @ data / s, 0)}
    for name, form in forms.items():
        variance = sg.Problem(*state_space(steps)).estimator(name, wrt="s").variance().evaluate({"s": s})
        assert close(variance, moment(2, *form) - moment(1, *form) ** 2, 1e-10)


def random_case(seed):
    """A chain with some scales of 0, a form that may be indefinite, and a product of affine factors."""
    rng = random.Random(seed)
    size = rng.randint(3, 7)
    names = sp.symbols(f"x:{size}")
    noise = sp.symbols(f"e:{size}")

    def affine(variables):
        chosen = rng.sample(list(variables), min(len(variables), 2))
        return sp.Rational(rng.randint(-2, 2), 2) + sum(sp.Rational(rng.randint(-3, 3), 2) * x for x in chosen)

    measure, paths = {}, {}
    for i, x in enumerate(names):
        mean, scale = affine(names[:i]), rng.choice([0, 1, 1, 2, sp.S.Half]) if i > 1 else 1
        measure[str(x)] = f"Normal({mean}, {scale})" if scale else str(mean)
        paths[x] = mean.xreplace(paths) + scale * noise[i]
    exponent = sum(rng.choice([-4, -2, -1, -1, 1]) * affine(names) ** 2 / 4 for _ in range(size)) + affine(names)
    factors = [affine(names) for _ in range(rng.choice([0, 0, 1, 2, 3]))]
    cost = "*".join([*(f"({factor})" for factor in factors), f"exp({exponent})"])
    return measure, cost, sp.expand(exponent.xreplace(paths)), [f.xreplace(paths) for f in factors], noise


def by_linear_algebra(exponent, factors, noise):
    """In the standard noise, exactly. It is None where the form is not positive definite."""
    origin = dict.fromkeys(noise, 0)
    precision = sp.eye(len(noise)) - sp.hessian(exponent, noise)
    if not precision.is_positive_definite:
        return None
    covariance, slope = precision.inv(), sp.Matrix([exponent.diff(e).subs(origin) for e in noise])
    centre = covariance * slope
    rows = [sp.Matrix([factor.diff(e) for e in noise]) for factor in factors]
    means = [factor.subs(dict(zip(noise, centre, strict=True))) for factor in factors]

    def isserlis(left):
        if not left:
            return 1
        first, *rest = left
        pairs = (rows[first].dot(covariance * rows[j]) * isserlis([k for k in rest if k != j]) for j in rest)
        return means[first] * isserlis(rest) + sum(pairs)

    mass = sp.exp(exponent.subs(origin) + slope.dot(centre) / 2) / sp.sqrt(precision.det())
    return mass * isserlis(list(range(len(factors))))


def check_random_case(seed):
    measure, cost, exponent, factors, noise = random_case(seed)
    expected, quantity = by_linear_algebra(exponent, factors, noise), sg.Problem(measure, cost).expectation()
    if any(sp.expand(factor) == 0 for factor in factors):
        assert float(quantity.evaluate()) == 0
    elif expected is not None:
        assert abs(sp.Float(quantity.evaluate().value, 20) - expected) <= abs(expected) * 1e-13
    elif not factors:
        assert quantity.evaluate().value == mpmath.inf
    else:
        try:
            assert mpmath.isinf(quantity.evaluate().value)
        except sg.NoAnswer:
            return


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 20))])
def test_random_chains(seed):
    check_random_case(seed)


FIVE = {f"z{i}": "Normal(0, 1)" for i in range(5)}
RING = "exp(k*(z0*z1 + z1*z2 + z2*z3 + z3*z4 + z4*z0))"  # its precision has the eigenvalues 1 − 2k·cos(2πj/5)


@pytest.mark.slow
def test_the_border_of_convergence():
    mean = sg.Problem(FIVE, RING).expectation()
    for k in (0, 0.499999, -0.618):
        expected = math.prod(1 - 2 * k * math.cos(2 * math.pi * j / 5) for j in range(5)) ** -0.5
        assert close(mean.evaluate({"k": k}), expected, 1e-9)
        assert mean.conditions.subs("k", k)
    for k in ("1/2", "0.6", "-0.6181", "5"):  # past two eigenvalues, the determinant is positive
        assert mean.evaluate({"k": k}).value == mpmath.inf
        assert mean.conditions.subs("k", sp.Rational(k)) is sp.false
    assert mean.evaluate({"k": "(1 - sqrt(5))/2"}).value == mpmath.inf
    assert sg.Problem(FIVE, f"-{RING}").expectation().evaluate({"k": 1}).value == -mpmath.inf
    assert sg.Problem(FIVE, "exp(z0*z1)").expectation().evaluate().value == mpmath.inf
    assert sg.Problem(FIVE, RING).estimator("pathwise", wrt="k").variance().evaluate({"k": 0.25}).value == mpmath.inf
    with pytest.raises(sg.NoAnswer, match="undefined"):
        sg.Problem(FIVE, f"z0*{RING}").expectation().evaluate({"k": 0.5})
    with pytest.raises(sg.Undefined):
        sg.Problem(FIVE, RING).gradient("k").evaluate({"k": 0.5})


@pytest.mark.slow
def test_a_factor_that_is_zero_or_bounded_is_not_called_infinite():
    chain = {"z0": "Normal(0, 1)"} | {f"z{i}": f"Normal(z{i - 1}, 1)" for i in range(1, 6)}
    weight = "exp(z5**2 + z2**2 + z0*z3)"
    assert float(sg.Problem(chain, f"k*z1*{weight}").expectation().evaluate({"k": 0})) == 0
    window = sg.Problem(chain, f"(abs(z0) + abs(z2) + abs(z3) + abs(z5) < 1)*{weight}").expectation()
    with pytest.raises(sg.NoAnswer) as refusal:
        window.evaluate()
    assert not isinstance(refusal.value, sg.Undefined)


@pytest.mark.slow
def test_a_multivariate_normal():
    size = 12
    covariance = 0.5 ** np.abs(np.subtract.outer(range(size), range(size)))
    names = [f"x{i}" for i in range(size)]
    law = sg.MultivariateNormal(["m"] * size, cov=covariance.tolist())
    likelihood = f"exp({' + '.join(f'log_prob(Normal({x}, 2), {i})' for i, x in enumerate(names))})"
    expected = stats.multivariate_normal([3] * size, covariance + 4 * np.eye(size)).pdf(range(size))
    assert close(sg.Problem({", ".join(names): law}, likelihood).expectation().evaluate({"m": 3}), expected)


def test_copies_that_share_a_parent():
    size, measure = 8, {"u": "Normal(0, 1)", "x[K]": "Normal(u, s)"}
    cases = [(measure, "x", 4), (measure | {"y[K]": "Normal(x, 3)"}, "y", 13)]
    for program, name, variance in cases:
        problem = sg.Problem(program, f"exp(sum(log_prob(Normal({name}, 1), 2)))")
        expected = stats.multivariate_normal([0] * size, 1 + (variance + 1) * np.eye(size)).pdf([2] * size)
        assert close(problem.expectation().evaluate({"K": size, "s": 2}), expected)
    assert sg.Problem(measure, "prod(x)").expectation().evaluate({"K": 6, "s": 2}).value == 15


@pytest.mark.parametrize("m", [-0.5, 0])
def test_a_product_over_copies_of_either_sign(m):
    problem, at, square = sg.Problem({"z[K]": "Normal(m, 2)"}, "prod(z)"), {"K": 7, "m": m}, m**2 + 4
    assert close(problem.expectation().evaluate(at), m**7)
    assert close(problem.gradient("m").evaluate(at), 7 * m**6)
    variance = problem.estimator("pathwise", wrt="m").variance().evaluate(at)
    assert close(variance, 7 * square**6 + 42 * m**2 * square**5 - 49 * m**12)


def test_a_product_of_factors_that_may_be_zero():
    counts = sg.Problem({"n[5]": "Poisson(3)"}, "prod(n - 1)*sum(n)")
    assert close(counts.expectation().evaluate(), 5 * 9 * 2**4)
    with pytest.raises(sg.NoAnswer):  # the signs must not cancel a tail that is not integrable
        sg.Problem({"z[5]": "Cauchy(0, 1)"}, "prod(z)").expectation().evaluate()


def test_a_sum_of_squares_is_a_chi_square():
    inverse = sg.Problem({"z[K]": "Normal(m, s)"}, "1/sum((z - m)**2)").expectation()
    assert inverse.formula == sp.S("1/(s**2*(K - 2))")
    assert inverse.evaluate({"K": 2, "m": 1, "s": 1}).value == mpmath.inf
    shifted, law = {"z[K]": "Normal(1/2, 1)"}, stats.ncx2(10, 2.5)
    assert close(sg.Problem(shifted, "sum(z**2) > 8").expectation().evaluate({"K": 10}, 9), law.sf(8), 1e-8)
    spread = sg.Problem(shifted, "sum((z - sum(z)/K)**2) > 8").expectation()
    assert close(spread.evaluate({"K": 10}), stats.chi2(9).sf(8))
    assert spread.evaluate({"K": 1}).value == 0


@pytest.mark.slow
def test_the_reciprocal_of_few_squares_that_are_not_centred():
    found = sg.Problem({"z[3]": "Normal(1/2, 1)"}, "1/sum(z**2)").expectation().evaluate(digits=8)
    assert close(found, mpmath.exp(-0.375) * mpmath.hyp1f1(0.5, 1.5, 0.375), 1e-7)


def importance_weighted(means):
    measure = {f"z{i}[K]": f"Normal({mean}, 1)" for i, mean in enumerate(means)}
    terms = (f"log_prob(Normal(0, 1), z{i}) - log_p(z{i})" for i in range(len(means)))
    return sg.Problem(measure | {"w": f"exp({' + '.join(terms)})"}, "log(sum(w)/K)")


def test_a_log_weight_that_is_one_linear_form():
    """The bound sees only the length of the mean. For two copies it is an integral over their difference."""
    bound = importance_weighted(["m", *[0.1] * 9]).expectation().evaluate({"K": 2, "m": 0.4}, digits=8)
    assert close(bound, -1 / 8 + stats.norm(0, math.sqrt(0.5)).expect(lambda d: np.log(np.cosh(d / 2))), 1e-7)


@pytest.mark.slow
def test_the_pathwise_variance_of_such_a_bound():
    nodes, weights = np.polynomial.hermite_e.hermegauss(8)
    noise = np.stack(np.meshgrid(*[nodes] * 6), axis=-1).reshape(-1, 2, 3)
    masses = np.prod(np.meshgrid(*[weights / weights.sum()] * 6), axis=0).ravel()
    odds = np.exp(-noise @ [0.4, 0.1, 0.2])
    draws = (odds * -(0.4 + noise[:, :, 0])).sum(axis=1) / odds.sum(axis=1)
    variance = importance_weighted(["m", 0.1, 0.2]).estimator("pathwise", wrt="m").variance()
    assert close(variance.evaluate({"K": 2, "m": 0.4}, digits=8), masses @ draws**2 - (masses @ draws) ** 2, 1e-6)


@pytest.mark.slow
def test_an_event_in_two_states_of_a_long_filter():
    steps = 30
    paths = np.tril(0.9 ** np.subtract.outer(range(steps), range(steps)))
    covariance = np.linalg.inv(np.linalg.inv(paths @ paths.T) + np.eye(steps))
    form = np.eye(steps)[-1] - 2 * np.eye(steps)[3]
    data = np.arange(1, steps + 1) % 5 / 2
    expected = stats.norm(form @ covariance @ data, (form @ covariance @ form) ** 0.5).sf(-2)
    measure, likelihood = state_space(steps, 1)
    assert close(sg.Problem(measure, "x30 + 2 > 2*x4", given=likelihood).expectation().evaluate(), expected)


def test_a_long_chain_on_either_side_of_divergence():
    mean, variance = sg.Problem(state_space(30, 1)[0], "exp(k*x30**2)").expectation(), (1 - 0.81**30) / 0.19
    assert close(mean.evaluate({"k": 0.095}), (1 - 0.19 * variance) ** -0.5, 1e-11)
    assert mean.evaluate({"k": 0.0952}).value == mpmath.inf
