"""The audit of functions written here in NumPy, against the engine's exact moments and against sums done by hand."""

import itertools
import math

import numpy as np
import pytest
from scipy import special, stats

import symgrad as sg
from symgrad._gradients.estimators import ESTIMATORS
from symgrad.testing import Inconclusive, assert_unbiased, audit

T = 0.3
AT = {"wrt": "t", "at": {"t": T}}
P = special.expit(T)
SQUARE, COIN = sg.Problem("Normal(t, 1)", "x**2"), sg.Problem("Bernoulli(sigmoid(t))", "(x - 0.2)**2")
CUBE, RARE = sg.Problem("Normal(t, 1)", "x**3"), sg.Problem("Bernoulli(t/1e4)", "x")
MIXED = sg.Problem({"b": "Bernoulli(sigmoid(t))", "x": "Normal(t + b, 1)"}, "x**2")
# An estimator that draws noise of its own is audited as a function of that noise.
UNIFORM = sg.Problem("Uniform(0, 1)", "t*x")
EXPONENTIAL, EXPONENTIALS = (sg.Problem(dict.fromkeys(names, "Exponential(rate=1)"), "t*x") for names in ("x", "xy"))


def assert_holds(value, truth, relative=1e-9):
    """The truth is within the stated error, and that error is small."""
    assert abs(float(value) - float(truth)) <= float(value.error) + 1e-14 * abs(float(truth)), (value, truth)
    assert value.error <= relative * max(abs(float(truth)), 1), (value, value.error)


def f(x):
    return (x - 0.2) ** 2


def leave_one_out(x, cost=f, mean=P):
    return ((cost(x) - cost(x).mean(axis=1, keepdims=True)) * (x - mean)).sum(axis=1) / (x.shape[1] - 1)


def controlled(g, h, mean):
    """g − β·(h − mean) under Normal(T, 1), with the β of least variance from a Gauss–Hermite rule."""
    z, w = np.polynomial.hermite_e.hermegauss(20)
    beta = w @ (g(T + z) * (h(T + z) - mean)) / (w @ (h(T + z) - mean) ** 2)
    return lambda x: g(x) - beta * (h(x) - mean)


def cube_score(x):
    return x**3 * (x - T)


def taylor_score(x):
    return (T**3 + 3 * T**2 * (x - T) + 3 * T * (x - T) ** 2) * (x - T)


def relaxed(u):
    y = special.expit((T + special.logit(u)) / 0.5)
    return 2 * (y - 0.2) * y * (1 - y) / 0.5


def shifted(e, side):
    return (T + side * np.sqrt(2 * e)) ** 3 / math.sqrt(2 * math.pi)


# An estimator's problem and options, the problem of its draws, and its code.
BUILT_IN = {
    "score": (CUBE, {"baseline": 2}, CUBE, lambda x: (x**3 - 2) * (x - T)),
    "score-mean-baseline": (CUBE, {}, CUBE, lambda x: (x**3 - T**3 - 3 * T) * (x - T)),
    "score-optimal-baseline": (CUBE, {}, CUBE, controlled(cube_score, lambda x: x - T, 0)),
    "score-leave-one-out": (COIN, {"samples": 6}, COIN, leave_one_out),
    "score-antithetic": (CUBE, {}, CUBE, lambda x: (cube_score(x) + cube_score(2 * T - x)) / 2),
    "score-delta": (CUBE, {}, CUBE, controlled(cube_score, taylor_score, 3 * T**2)),
    "pathwise": (CUBE, {"samples": 2}, CUBE, lambda x: 3 * (x**2).mean(axis=1)),
    "hybrid": (MIXED, {}, MIXED, lambda d: 2 * d["x"] + d["x"] ** 2 * (d["b"] - P)),
    "pathwise-antithetic": (CUBE, {}, CUBE, lambda x: 3 * (x**2 + (2 * T - x) ** 2) / 2),
    "pathwise-delta": (CUBE, {}, CUBE, controlled(lambda x: 3 * x**2, lambda x: 6 * T * (x - T), 0)),
    "measure-valued": (CUBE, {}, EXPONENTIALS, lambda e: shifted(e["x"], 1) - shifted(e["y"], -1)),
    "measure-valued-coupled": (CUBE, {}, EXPONENTIAL, lambda e: shifted(e, 1) - shifted(e, -1)),
    "arm": (COIN, {}, UNIFORM, lambda u: (f(u > 1 - P) - f(u < P)) * (u - 0.5)),
    "disarm": (COIN, {}, UNIFORM, lambda u: (f(1) - f(0)) * P / 2 * ((u < P) != (1 - u < P))),
    "straight-through": (COIN, {}, COIN, lambda x: 2 * (x - 0.2) * P * (1 - P)),
    "reinmax": (COIN, {}, COIN, lambda x: 2 * (x - 0.2) * ((x + P) * (1 - (x + P) / 2) - P * (1 - P) / 2)),
    "gumbel-softmax": (COIN, {"temperature": 0.5}, UNIFORM, relaxed),
    "surrogate": (COIN, {"loss": "stop(f - mean(f))*log_p", "samples": 4}, COIN, lambda x: leave_one_out(x) * 3 / 4),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_built_in_estimator_has_its_exact_moments(name):
    problem, options, source, code = BUILT_IN[name]
    estimator, found = (
        problem.estimator(name, wrt="t", **options),
        audit(code, source, **AT, samples=options.get("samples")),
    )
    for moment in ("mean", "variance", "bias")[: 3 if source is problem else 2]:
        assert_holds(getattr(found, moment), getattr(estimator, moment)().evaluate({"t": T}), 1e-8)


def jacobian_row(q):
    """The first row of diag(q) − q·qᵀ, for each column of q."""
    return q[0] * (np.eye(len(q))[:, :1] - q)


@pytest.mark.parametrize(
    ("name", "hard"),
    [
        ("straight-through", None),
        ("reinmax", None),
        ("gumbel-softmax", False),
        pytest.param("gumbel-softmax", True, marks=pytest.mark.slow),
    ],
)
def test_the_categorical_forms_have_their_exact_moments(name, hard):
    problem = sg.Problem({"a, b, c": "Categorical(logits=[t, 0, 1])"}, "(a + 2*b - 0.4)**2")
    logits = np.array([[T], [0], [1]])
    p = special.softmax(logits, axis=0)

    def slope(h):
        return 2 * (h[0] + 2 * h[1] - 0.4) * np.array([[1], [2], [0]])

    def on_one_hot(d):
        h = np.array([d["a"], d["b"], d["c"]])
        row = jacobian_row(p) if name == "straight-through" else 2 * jacobian_row((h + p) / 2) - jacobian_row(p) / 2
        return (row * slope(h)).sum(axis=0)

    def on_noise(d):
        y = special.softmax(logits + np.array([0 * d["u"], d["u"], d["v"]]), axis=0)
        return (jacobian_row(y) * slope(y == y.max(axis=0) if hard else y)).sum(axis=0)

    # Less the first Gumbel, the second is logistic, and the third has this law given that.
    third = "Density(log(2) + 2*softplus(-u) - x - 3*log(1 + exp(-u) + exp(-x)))"
    noise = sg.Problem({"u": "Logistic(0, 1)", "v": third}, "t*u")
    found = audit(on_one_hot, problem, **AT) if hard is None else audit(on_noise, noise, **AT)
    estimator = problem.estimator(name, wrt="t", **({} if hard is None else {"hard": hard, "temperature": 1}))
    for moment in ("mean", "variance"):
        assert abs(getattr(found, moment) - getattr(estimator, moment)().evaluate({"t": T}, digits=7)) < 1e-7


@pytest.mark.parametrize(
    ("measure", "law"),
    [
        ("Normal(1e4, 0.01)", stats.norm(1e4, 0.01)),
        ("Gamma(0.005, rate=3)", stats.gamma(0.005, scale=1 / 3)),
        ("Gamma(1e5, rate=1)", stats.gamma(1e5)),
        ("Beta(5, 1e5)", stats.beta(5, 1e5)),
        ("Beta(0.3, 0.1)", stats.beta(0.3, 0.1)),
        ("StudentT(2.5, 1, 2)", stats.t(2.5, 1, 2)),
        ("LogNormal(0, 2)", stats.lognorm(2)),
        ("Laplace(1, 2)", stats.laplace(1, 2)),
        ("Logistic(1, 2)", stats.logistic(1, 2)),
        ("Gumbel(1, 2)", stats.gumbel_r(1, 2)),
        ("Weibull(shape=0.5, scale=2)", stats.weibull_min(0.5, scale=2)),
        ("Uniform(-1, 3)", stats.uniform(-1, 4)),
        ("TruncatedNormal(0, 1, low=1)", stats.truncnorm(1, np.inf)),
        ("TruncatedNormal(0, 1, high=-2)", stats.truncnorm(-np.inf, -2)),
        ("TruncatedNormal(0, 1, low=-1000, high=2)", stats.truncnorm(-1000, 2)),
        ("Density(log(3) - 4*log(x), low=1)", stats.pareto(3)),
        ("Density(-(x - 50)**2/2 - log(2*pi)/2)", stats.norm(50)),
        ("Poisson(3)", stats.poisson(3)),
        ("Poisson(1e5)", stats.poisson(1e5)),
        ("Geometric(0.01, start=1)", stats.geom(0.01)),
        ("Binomial(1000, 0.2)", stats.binom(1000, 0.2)),
        ("Binomial(100000, 0.2)", stats.binom(100000, 0.2)),
        ("Categorical(probs=[0.5, 0, 0.5])", stats.rv_discrete(values=([0, 2], [0.5, 0.5]))),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_every_kind_of_measure(measure, law):
    def code(x):
        assert x.dtype == np.float64 and x.ndim == 1 and (law.support()[0] <= x).all() and (x <= law.support()[1]).all()
        return x

    found = audit(code, sg.Problem(measure, "t*x"), **AT)
    assert_holds(found.mean, law.mean(), 1e-7)
    assert_holds(found.variance, law.var(), 1e-5)


@pytest.mark.parametrize(
    ("problem", "samples", "code"),
    [
        (SQUARE, None, lambda x: x**2 * (x - T)),
        (SQUARE, 2, lambda x: leave_one_out(x, np.square, T)),
        pytest.param(SQUARE, 3, lambda x: leave_one_out(x, np.square, T), marks=pytest.mark.slow),
        (COIN, None, lambda x: f(x) * (x - P)),
        (COIN, 200, leave_one_out),
        (sg.Problem("Poisson(exp(t))", "x**2"), 3, lambda x: leave_one_out(x, np.square, math.exp(T))),
        (sg.Problem("Normal(t, 1)", "abs(x - 1)"), None, lambda x: np.sign(x - 1)),
        (sg.Problem("Normal(t, 1)", "step(1e-4 - abs(x - 1))"), None, lambda x: (abs(x - 1) < 1e-4) * (x - T)),
        (sg.Problem("Normal(t, 1)", "step(x - 8)"), None, lambda x: (x > 8) * (x - T)),
        (sg.Problem("Normal(t, 1)", "step(x - 12)"), None, lambda x: (x > 12) * (x - T)),
        (sg.Problem("Normal(t, 1)", "exp(6*x)"), None, lambda x: 6 * np.exp(6 * x)),
        (sg.Problem("Gamma(t, rate=1)", "x"), None, lambda x: x * (np.log(x) - special.digamma(T))),
    ],
)
def test_one_part_in_a_million_is_caught(problem, samples, code):
    verdict = assert_unbiased(code, problem, **AT, samples=samples)
    assert verdict.detectable < 3e-7 * abs(verdict.means[0].expected) and "integration" in str(verdict)
    with pytest.raises(AssertionError, match=r"(?s)biased for the gradient in t.*a bias of [-+]"):
        assert_unbiased(lambda x: code(x) * (1 + 1e-6), problem, **AT, samples=samples)


def test_kinks_and_jumps_along_a_curve_are_found():
    pair = sg.Problem({"x": "Normal(t, 1)", "y": "Normal(0, 1)"}, "x")
    chance = stats.norm.cdf(T / math.sqrt(2))
    found = audit(lambda d: d["x"] > d["y"], pair, **AT)
    assert_holds(found.mean, chance)
    assert_holds(found.variance, chance * (1 - chance), 1e-8)
    assert_holds(audit(lambda x: x.max(axis=1), SQUARE, **AT, samples=2).mean, T + 1 / math.sqrt(math.pi))
    assert_holds(
        audit(lambda x: np.floor(3 * x), sg.Problem("Exponential(rate=1)", "t"), **AT).mean, 1 / math.expm1(1 / 3)
    )


def bump(x):
    return np.exp(-1e8 * (x - 0.7) ** 2)


@pytest.mark.parametrize(
    ("measure", "cost", "code", "mean"),
    [
        (
            "Normal(t, 1)",
            "x + exp(-1e8*(x - 0.7)**2)",
            lambda x: 1 + 1e4 * bump(x),
            1 + stats.norm.pdf(0.4) * math.pi**0.5,
        ),
        ("Normal(t, 1)", "sigmoid(1e7*(x - 0.7))", lambda x: stats.logistic.pdf(x, 0.7, 1e-7), stats.norm.pdf(0.4)),
        ("Uniform(0, 1)", "t*((x - 0.7)**2 < 1e-10)", lambda x: 5e4 * ((x - 0.7) ** 2 < 1e-10), 1),
        (
            {"y": "Normal(0, 1)", "x": "Normal(0, 1)"},
            "t*(abs(x - y) < 1e-5)",
            lambda d: 1e5 * (abs(d["x"] - d["y"]) < 1e-5),
            math.pi**-0.5,
        ),
        ("Density(log(1 + 1e6*exp(-1e12*(x - 0.7)**2)/sqrt(pi)) - log(2), low=0, high=1)", "t*x", lambda x: x, 0.6),
    ],
)
def test_the_problems_narrow_peaks_and_windows_are_found(measure, cost, code, mean):
    assert float(audit(code, sg.Problem(measure, cost), **AT).mean) == pytest.approx(mean, rel=1e-7)


@pytest.mark.slow
def test_a_kink_in_each_of_three_draws():
    def code(x):
        return leave_one_out(x, lambda y: np.maximum(y, 0), T)

    assert assert_unbiased(code, sg.Problem("Normal(t, 1)", "relu(x)"), **AT, samples=3).detectable < 1e-7


@pytest.mark.slow
def test_a_jump_among_three_draws():
    assert_holds(audit(lambda x: x.sum(axis=1) > 0, SQUARE, **AT, samples=3).mean, stats.norm.cdf(T * 3**0.5), 1e-6)


def test_patterns_agree_with_every_order():
    arms, chances = sg.Problem("Categorical(logits=[t, 0, 1])", "x"), special.softmax([T, 0, 1])

    def standardised(x):
        return ((x - x.mean(axis=1, keepdims=True)) / (x.std(axis=1, keepdims=True) + 1e-4) * (x == 0)).mean(axis=1)

    groups = np.array(list(itertools.product(range(3), repeat=5)))
    weights, values = chances[groups].prod(axis=1), standardised(groups)
    for ordered, points in ((False, 21), (True, 243)):
        found = audit(standardised, arms, **AT, samples=5, ordered=ordered)
        assert_holds(found.mean, weights @ values)
        assert_holds(found.variance, weights @ values**2 - (weights @ values) ** 2)
        assert found.points == points


def test_float32_is_allowed_its_rounding_and_no_more():
    def single(x, factor=1):
        x = x.astype(np.float32)
        return factor * np.abs(x - 1) * (x - np.float32(T))

    problem = sg.Problem("Normal(t, 1)", "abs(x - 1)")
    for code in (single, lambda x: single(x).astype(float), lambda x: single(x).tolist()):
        assert 1e-6 < assert_unbiased(code, problem, **AT).detectable < 1e-4
    with pytest.raises(AssertionError):
        assert_unbiased(lambda x: single(x, 1.001), problem, **AT)
    # Halves fit float32 too, but are exact.
    assert assert_unbiased(lambda x: x / 2, sg.Problem("Bernoulli(0.5)", "t*x/2"), **AT).detectable < 1e-10


def test_float32_is_given_no_draw_that_it_would_round_onto_a_bound():
    def code(x):
        x = x.astype(np.float32)
        return np.log(x) + np.log1p(-x)

    mean = audit(code, sg.Problem("Beta(0.2, 0.9)", "t*x"), **AT).mean
    assert_holds(mean, special.digamma([0.2, 0.9]).sum() - 2 * special.digamma(1.1), 1e-4)
    with pytest.raises(Inconclusive, match="too near a bound"):
        audit(code, sg.Problem("Beta(0.02, 2)", "t*x"), **AT)


def test_terms_that_cancel_to_zero_pass():
    found = audit(lambda x: (x + 0.1) - x - 0.1, sg.Problem("Normal(t, 1)", "x - t"), **AT)
    assert (found.bias.value, found.variance.value) == (0, 0)


def test_a_list_of_parameters():
    problem, at = sg.Problem("Normal(m, s)", "x**2"), {"wrt": ["m", "s"], "at": {"m": 1, "s": 2}}
    for pack in (np.column_stack, tuple, lambda columns: dict(zip("ms", columns, strict=True))):
        found = audit(lambda x, pack=pack: pack([2 * x, x * (x - 1)]), problem, **at)
        # With x = 1 + 2z the two are 2 + 4z and 2z + 4z².
        for value, truth in zip(
            [*found.mean, *found.bias, found.covariance[0][1], found.variance], [2, 4, 0, 0, 8, 52], strict=True
        ):
            assert_holds(value, truth)
    with pytest.raises(AssertionError, match="mean for s: expected 4, observed 8") as failure:
        assert_unbiased(lambda x: (2 * x, 2 * x * (x - 1)), problem, **at)
    assert "mean for m" not in str(failure.value)


def test_what_does_not_converge_has_no_verdict():
    for code, problem in [
        (lambda x: x, sg.Problem("Cauchy(t, 1)", "tanh(x)")),
        (lambda x: 1 / x, SQUARE),
        (lambda x: np.exp(x**2), SQUARE),
        (lambda x: np.sin(1e7 * x), SQUARE),
    ]:
        for check in (audit, assert_unbiased):
            with pytest.raises(Inconclusive, match="mean does not converge"):
                check(code, problem, **AT)
    with pytest.raises(Inconclusive, match="too near a bound"):
        audit(np.log, sg.Problem("Gamma(0.001, rate=1)", "t*log(x)"), **AT)


def test_an_infinite_variance_leaves_the_mean():
    problem = sg.Problem("Uniform(0, 1)", "t/sqrt(x)")
    found = audit(lambda x: x**-0.5, problem, **AT)
    assert_holds(found.mean, 2)
    with pytest.raises(Inconclusive, match="variance does not converge"):
        _ = found.variance
    with pytest.raises(Inconclusive, match="variance does not converge"):
        _ = audit(lambda x: 1e4 + abs(x) ** -0.5, SQUARE, **AT).variance
    assert "mean: 2.0000" in repr(found) and assert_unbiased(lambda x: x**-0.5, problem, **AT)


def test_a_nan_names_its_draw():
    with pytest.raises(AssertionError, match=r"NaN at x = 5\.\d+"):
        audit(lambda x: np.where(x > 5, np.nan, x), SQUARE, **AT)
    with pytest.raises(AssertionError, match=r"NaN at x = \[1(, 1){63}\]"):
        audit(lambda x: leave_one_out(x) / x.std(axis=1), COIN, **AT, samples=64)
    mixed = sg.Problem({"b": "Bernoulli(1e-40)", "y": "Bernoulli(t)"}, "y")
    with pytest.raises(AssertionError, match="inf at b = 1, y = 0"):
        assert_unbiased(lambda d: 1 / (1 - d["b"] + d["y"]), mixed, **AT)
    assert assert_unbiased(lambda x: np.where(x > 9, np.nan, 2 * x), SQUARE, **AT)  # no run would ever draw that


@pytest.mark.parametrize(
    ("code", "problem", "options", "words"),
    [
        (lambda x: x + 1e-6 * np.random.default_rng().random(len(x)), SQUARE, {}, "not deterministic"),
        (lambda x: x - x.mean(), SQUARE, {}, "depends on the other points"),
        (lambda x: x / len(x), COIN, {}, "depends on the other points"),
        (lambda x: x * np.random.default_rng().random(len(x)), RARE, {}, "not deterministic"),
        (lambda x: x - x.mean(), RARE, {}, "depends on the other points"),
        (lambda x: (x * np.roll(x, 1, axis=1)).sum(axis=1), COIN, {"samples": 6}, "order of a group"),
        (np.sum, SQUARE, {}, r"one gradient for each point.*got the shape \(\)"),
        (lambda x: x, COIN, {"samples": 4}, r"got the shape \(256, 4\)"),
        (lambda x: x[:, 1], COIN, {"samples": 3}, "order of a group.*ordered=True"),
        (lambda x: None, COIN, {}, "real numbers"),
        (lambda x: x.sum(axis=1), SQUARE, {"samples": 4}, "4 continuous draws"),
        (lambda x: x.sum(axis=1), COIN, {"samples": 40, "ordered": True}, "past the limit"),
        (lambda x: x.sum(axis=1), sg.Problem("Binomial(50, t)", "x"), {"samples": 50}, "patterns"),
        (np.ones(3), COIN, {}, "must be a function"),
        (f, COIN, {"samples": 0}, "samples"),
        (f, COIN, {"wrt": ["t", "t"]}, "each once"),
        (f, COIN, {"wrt": "x"}, "random variable"),
    ],
)
def test_bad_input(code, problem, options, words):
    with pytest.raises(sg.InputError, match=words):
        audit(code, problem, **AT | options)


def test_a_program_of_dependent_choices():
    entries = {"a0": "Bernoulli(sigmoid(t))", "s1": "Bernoulli(0.2 + 0.6*a0)", "a1": "Bernoulli(sigmoid(t + s1))"}
    policy, mean, square = sg.Problem(entries | {"r1": "a1*(3*s1 - 1)"}, "r1 - 0.3*a0"), 0, 0

    def reinforce(d):
        assert list(d) == ["a0", "s1", "a1"]
        reward = d["a1"] * (3 * d["s1"] - 1) - 0.3 * d["a0"]
        return reward * (d["a0"] - P + d["a1"] - special.expit(T + d["s1"]))

    for a0, s1, a1 in itertools.product((0, 1), repeat=3):
        weight = stats.bernoulli.pmf([a0, s1, a1], [P, 0.2 + 0.6 * a0, special.expit(T + s1)]).prod()
        value = reinforce({"a0": a0, "s1": s1, "a1": a1})
        mean, square = mean + weight * value, square + weight * value**2
    for samples, code in ((None, reinforce), (4, lambda d: reinforce(d).mean(axis=1))):
        found = audit(code, policy, **AT, samples=samples)
        assert_holds(found.mean, mean)
        assert_holds(found.bias, 0)
        assert_holds(found.variance, (square - mean**2) / (samples or 1))


@pytest.mark.parametrize(
    ("entries", "cost", "code", "mean"),
    [
        (
            {"u": "Normal(t, 1)", "s": "exp(u/4)", "x": "Normal(u, s)"},
            "x",
            lambda d: d["x"] ** 2,
            T * T + 1 + math.exp(T / 2 + 1 / 8),
        ),
        ({"r": "Gamma(3, rate=t)", "k": "Poisson(r)"}, "k", lambda d: d["k"] ** 2, 3 / T + 12 / T**2),
        ({"b": "Bernoulli(t)", "x": "Uniform(0, 1 + b)"}, "x", lambda d: d["x"], (1 + T) / 2),
        ({"z[3]": "Bernoulli(t)"}, "sum(z)", lambda z: z[:, 0] * z.sum(axis=1), T + 2 * T * T),
        (
            {"z[3]": "Bernoulli(t)", "n": "sum(z)", "x": "Normal(n, 1)"},
            "x",
            lambda d: d["x"] * d["z"][:, 2],
            T + 2 * T * T,
        ),
        ({"x, y": "MultivariateNormal([t, 1], cov=[[1, 0.5], [0.5, 2]])"}, "x", lambda d: d["x"] * d["y"], T + 0.5),
        ({"x, y, z": "Dirichlet([1, 2, 3])"}, "t*x", lambda d: d["x"] * d["y"], 2 / 42),
        ({"h0, h1, h2": "Categorical(probs=[t, 0.5, 0.5 - t])"}, "h0", lambda d: d["h0"] + 10 * d["h2"], 5 - 9 * T),
    ],
)
def test_parents_copies_and_vectors(entries, cost, code, mean):
    assert_holds(audit(code, sg.Problem(entries, cost), **AT).mean, mean, 1e-8)
