"""An estimator's expression, its lambdified function and its random draws, against its exact moments."""

import runpy
import sys
from pathlib import Path

import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy import special, stats

import symgrad as sg

SCRIPTS = Path(__file__).parents[2] / "derivations"
BOUND = sg.Problem({"z[K]": "Normal(t, 1)", "w": "exp(-z**2/2 - log_p(z))"}, "log(sum(w)/K)")


@pytest.mark.parametrize(
    ("measure", "law"),
    [
        ("TruncatedNormal(1, 2, low=0)", stats.truncnorm(-0.5, np.inf, 1, 2)),
        ("Normal(1, 2)", stats.norm(1, 2)),
        ("Cauchy(1, 2)", stats.cauchy(1, 2)),
        ("Gumbel(1, 2)", stats.gumbel_r(1, 2)),
        ("Laplace(1, 2)", stats.laplace(1, 2)),
        ("Logistic(1, 2)", stats.logistic(1, 2)),
        ("StudentT(3, 1, 2)", stats.t(3, 1, 2)),
        ("Beta(1/2, 3)", stats.beta(0.5, 3)),
        ("Exponential(scale=3)", stats.expon(scale=3)),
        ("LogNormal(1, 1/2)", stats.lognorm(0.5, scale=np.e)),
        ("Weibull(shape=2, scale=3)", stats.weibull_min(2, scale=3)),
        ("Gamma(2, scale=3)", stats.gamma(2, scale=3)),
        ("VonMises(0, 2)", stats.vonmises(2)),
        ("Density(-(x - 1000)**2*50 + log(10/sqrt(2*pi)))", stats.norm(1000, 0.1)),
        ("Density(-log(pi*(1 + x**2)))", stats.cauchy()),
        ("Density(-log(2*sqrt(x)), low=0, high=1)", stats.beta(0.5, 1)),
        ("Density(x, high=0)", stats.weibull_max(1)),
        ("Geometric(0.3, start=0)", stats.geom(0.3, loc=-1)),
        ("Mass((x - 1)*log(0.7) + log(0.3), low=1)", stats.geom(0.3)),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_the_draws_follow_the_measure(measure, law):
    draws = sg.Problem(measure, "t*x").estimator("score", wrt="t").sample({"t": 1}, size=20_000)
    places = law.ppf([0.02, 0.3, 0.6, 0.98])
    assert (draws[:, None] <= places).mean(axis=0) == pytest.approx(law.cdf(places), abs=0.015)


@pytest.mark.parametrize(
    ("program", "cost", "name", "options"),
    [
        ("Normal(1, t)", "x**2", "measure-valued-coupled", {}),
        ("Gamma(2, rate=t)", "x", "measure-valued-coupled", {"samples": 3}),
        ("Poisson(t)", "x", "score-antithetic", {}),
        ("Normal(t, 1)", "x**2", "score-optimal-baseline", {}),
        ({"z[3]": "Bernoulli(t)"}, "sum(z)**2", "score-leave-one-out", {"samples": 4}),
        ({"z[3]": "Bernoulli(t)"}, "sum(z)**2", "gumbel-softmax", {}),
        ({"p, q": "Dirichlet([t, 2])", "x": "Categorical(probs=[p, q])"}, "x", "score", {}),
    ],
)
def test_the_draws_have_the_exact_moments(program, cost, name, options):
    estimator, at = sg.Problem(program, cost).estimator(name, wrt="t", **options), {"t": 0.6}
    draws = estimator.sample(at, size=50_000, seed=1)
    for quantity, sample in ((estimator.mean(), draws), (estimator.variance(), (draws - draws.mean()) ** 2)):
        assert abs(float(quantity.evaluate(at, 5)) - sample.mean()) < 4.5 * sample.std() / np.sqrt(sample.size)


@pytest.mark.parametrize("shape", [0.2, 1e4])
def test_an_implicit_derivative_is_the_slope_of_the_quantile(shape):
    """One seed gives the same uniforms, so the draws of x at nearby shapes give dx/da by differences."""
    draws = sg.Problem("Gamma(a, rate=1)", "t*x").estimator("pathwise", wrt=["a", "t"]).sample
    below, at, above = (draws({"a": shape * factor, "t": 1}, size=50) for factor in (1 - 1e-5, 1, 1 + 1e-5))
    assert at[:, 0] == pytest.approx((above[:, 1] - below[:, 1]) / (2e-5 * shape), rel=1e-5)


def test_a_density_follows_its_parent():
    problem = sg.Problem({"z": "Normal(0, 5)", "y": "Density(-abs(x - z) - log(2))"}, "t*(y - z)")
    assert stats.kstest(problem.estimator("score", wrt="t").sample({"t": 1}, size=500), "laplace").pvalue > 0.01


def test_past_the_exact_reach_there_are_still_draws():
    problem = sg.Problem({f"x{k}": "Gamma(2, rate=t)" for k in range(6)}, "tanh(x0*x1*x2*x3*x4*x5)")
    with pytest.raises(sg.NoAnswer, match="x0, x1, x2, x3, x4, x5"):
        problem.expectation().evaluate({"t": 2})
    with pytest.warns(UserWarning, match="baseline has no exact value"):
        scored = problem.estimator("score-mean-baseline", wrt="t").sample({"t": 2}, size=10**4)
    moved = problem.estimator("pathwise", wrt="t").sample({"t": 2}, size=10**4)
    assert stats.ttest_ind(scored, moved, equal_var=False).pvalue > 0.001 and moved.mean() < -0.3


def test_sampling_is_seeded_and_bounded():
    estimator, at = BOUND.estimator("pathwise", wrt="t"), {"t": 1, "K": 3}
    first, again, other = (list(estimator.sample(at, size=3, seed=seed)) for seed in (1, 1, 2))
    assert first == again != other
    with pytest.raises(sg.InputError, match="past the limit"):
        estimator.sample(at | {"K": 10**9})
    with pytest.raises(sg.Undefined, match="not numbers"):
        sg.Problem("Normal(t, 1)", "log(x)").estimator("score", wrt="t").sample({"t": 0}, size=50)
    with pytest.raises(sg.Undefined, match="not numbers"):
        sg.Problem({"x": "Normal(0, 1)", "b": "Bernoulli(exp(x))"}, "t*b").estimator("score", wrt="t").sample(
            at, size=50
        )


def test_copies_are_indexed_in_the_expression_and_in_the_function():
    estimator, z = BOUND.estimator("pathwise", wrt="t"), np.array([[0.1, 0.7, -1.0], [2.0, 0.0, 0.3]])
    expected = -(special.softmax(-0.5 * z, axis=1) * z).sum(axis=1)
    assert estimator.lambdify("numpy")(z, K=3, t=0.5) == pytest.approx(expected)
    assert float(estimator.lambdify()(list(z[0]), 3, 0.5)) == pytest.approx(expected[0])
    assert sp.lambdify(sp.symbols("z K t"), estimator.expression)(z[0], 3, 0.5) == pytest.approx(expected[0])
    with pytest.raises(sg.InputError, match="K copies"):
        estimator.lambdify("numpy")(z, K=2, t=0.5)


def test_a_baseline_without_a_formula_is_worked_out_by_the_function():
    g = sg.Problem("Normal(m, 1)", "softplus(x)").estimator("score-mean-baseline", wrt="m").lambdify()
    baseline = stats.norm.expect(lambda x: np.logaddexp(0, x))
    assert float(g(x=2, m=0)) == pytest.approx(2 * (np.logaddexp(0, 2) - baseline))


def test_the_expression_is_in_the_users_own_symbols():
    x, a = sp.Symbol("x", real=True), sp.Symbol("a", positive=True)
    column = sg.Problem(sg.Gamma(a, rate="b"), x**2).estimator("pathwise", wrt=[a, "b"]).expression
    assert column[1] == -2 * x**2 / sp.Symbol("b")
    slope = column[0].subs({a: 1, "b": 1, x: 1}).evalf(8) / 2
    assert float(slope) == pytest.approx(float(mpmath.diff(lambda s: -mpmath.gammainc(s, 0, 1, True), 1) * mpmath.e))


def run_script(name, folder, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, str(folder)])
    with mpmath.workdps(15):
        return runpy.run_path(str(SCRIPTS / f"{name}.py"), run_name="__main__")


def test_the_script_from_derivation_to_integral(tmp_path, monkeypatch):
    found = run_script("lambdify_and_integrate", tmp_path, monkeypatch)
    assert abs(found["integrated"] - found["exact"]) < 1e-25


@pytest.mark.slow
def test_the_scripts_that_draw_figures(tmp_path, monkeypatch):
    usual, doubly = run_script("iwae_snr", tmp_path, monkeypatch)["ratios"].values()
    assert [usual[-2] / usual[-1], doubly[-1] / doubly[-2]] == pytest.approx([10**0.5] * 2, rel=0.01)
    variances = run_script("controller_horizon", tmp_path, monkeypatch)["variances"]
    assert (variances["score"][0], variances["pathwise"][0]) == (7.5, 1)
    found = run_script("group_advantages", tmp_path, monkeypatch)
    assert not any(found["biases"]["RLOO"]) and min(found["biases"]["GRPO"]) > 0.04
    figures = sorted(path.name for path in tmp_path.glob("*.png"))
    assert figures == ["controller_horizon.png", "group_advantages.png", "iwae_snr.png"]


def test_the_derivative_of_a_draw_from_the_users_own_density():
    """The Pareto quantile is u**(−1/a), so dx/da = −x·log(x)/a."""
    slope = sg.Problem("Density(log(a) - (a + 1)*log(x), low=1)", "x").sample_derivative("a")
    assert float(slope.evaluate({"a": 3, "x": 2}, method="quadrature")) == pytest.approx(-2 * np.log(2) / 3, 1e-13)


@pytest.mark.parametrize("name", ["score", "pathwise"])
def test_a_mean_of_zero_does_not_cancel_the_pole_of_a_roots_slope(name):
    mean = sg.Problem("Normal(0, 1)", "sqrt(t)*x").estimator(name, wrt="t").mean()
    assert mean.evaluate({"t": 4}) == 0
    with pytest.raises(sg.SymgradError, match="slope of a root of t"):
        mean.evaluate({"t": 0})


def test_an_estimator_differentiates_a_mass_in_its_value_as_autodiff_does():
    """The log-mass is t·log p + (1 − t)·log(1 − p), whose slope is the logit."""
    mean = sg.Problem("Bernoulli(1/2)", "x*exp(log_prob(Bernoulli(1/4), t))").estimator("score", wrt="t").mean()
    assert float(mean.evaluate({"t": 1})) == pytest.approx(np.log(1 / 3) / 8, rel=1e-14)


def test_a_formula_may_test_an_entry_of_a_table():
    problem = sg.Problem({"x": "Bernoulli(sigmoid(max(log_prob(Categorical(probs=[1/2, 0, 1/2]), t), -2)))"}, "x")
    formula = problem.expectation().formula
    found = [float(formula.subs(dict.fromkeys(formula.free_symbols, t))) for t in (0, 1, 0.5, 3)]
    assert found == pytest.approx([1 / 3, *[1 / (1 + np.e**2)] * 3])


@pytest.mark.parametrize(("draws", "passes"), [([1, -1, 2, 0], False), ([1, 3, 2, -4], True)])
def test_a_test_of_a_count_of_copies_keeps_the_index_in_its_sum(draws, passes):
    expression = sg.Problem({"z[4]": "Normal(m, 1)"}, "sum(z > 0) > 2").estimator("score", wrt="m").expression
    assert sp.lambdify(sp.symbols("z m"), expression)(draws, 1) == passes * (sum(draws) - 4)
