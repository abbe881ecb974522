"""Draws from `sample` where float64 alone goes wrong: at ties, at the ends of a support, and on a law's boundary."""

import numpy as np
import pytest
from scipy import special, stats

import symgrad as sg


def costs(program, cost, size=4000):
    """Draws of the cost itself, which is the score estimator in a parameter that only scales it."""
    return sg.Problem(program, f"t*({cost})").estimator("score", wrt="t").sample({"t": 1}, size=size, seed=3)


def assert_mean(draws, mean):
    assert abs(draws.mean() - mean) < 4.5 * draws.std() / np.sqrt(draws.size)


@pytest.mark.parametrize("copies", [49, 98, 107])
@pytest.mark.parametrize(
    ("cost", "by_count"),
    [
        ("sum(z) == 1", lambda n: n == 1),
        ("sum(z) >= 2", lambda n: n >= 2),
        ("sum(z/10) <= 0.3", lambda n: n <= 3),
        ("sum(0.1*z + 0.7*(1 - z)) == 0.7*sum(1) - 1.2", lambda n: n == 2),
        ("[5, 7, 11][min(sum(z), 2)]", lambda n: np.array([5, 7, 11])[np.minimum(n, 2)]),
        ("cos(pi*sum(z)/2) > 0", lambda n: n % 4 == 0),
    ],
)
def test_a_sum_over_copies_is_exact(copies, cost, by_count):
    program = {f"z[{copies}]": "Bernoulli(0.03)"}
    counts = costs(program, "sum(z)", 500)
    assert np.array_equal(counts, np.rint(counts))
    assert np.array_equal(costs(program, cost, 500), by_count(counts.astype(int)))


@pytest.mark.parametrize("group", [3, 7])
def test_a_tie_with_the_mean_of_a_group_is_a_tie(group):
    """The rewards 0.1, 0.4 and 0.7 are in the same order as the whole numbers 0, 1 and 2, which do not round."""

    def draws(reward):
        problem = sg.Problem("Binomial(2, p)", reward)
        estimator = problem.estimator("surrogate", wrt="p", loss="stop(f > mean(f))*log_p", samples=group)
        return estimator, estimator.sample({"p": 0.3}, size=3000)

    (estimator, tenths), (_, whole) = draws("0.1 + 0.3*x"), draws("x")
    assert tenths == pytest.approx(whole)
    assert_mean(tenths, float(estimator.mean().evaluate({"p": 0.3})))


def test_equal_rewards_have_no_spread():
    program = {"z[3]": "Bernoulli(0.9)", "r": "0.1*z", "v": "sum((r - sum(r)/3)**2)"}
    assert set(costs(program, "where(v > 0, 1/v, 0)").round(6)) == {0, 150}


@pytest.mark.parametrize(
    ("program", "cost", "mean"),
    [
        ("Beta(0.2, 0.2)", "log(1 - x)", special.digamma(0.2) - special.digamma(0.4)),
        ("Beta(0.01, 0.02)", "log(x - x**2)", special.digamma([0.01, 0.02]).sum() - 2 * special.digamma(0.03)),
        ("Gamma(0.001, rate=2)", "log(x)", special.digamma(0.001) - np.log(2)),
        ("Weibull(shape=0.002, scale=1)", "log(x)", -500 * np.euler_gamma),
        ("LogNormal(1, 500)", "log(x)**2", 250_001),
        ("StudentT(0.004, 0, 1)", "log(1 + x**2/0.004)", special.digamma(0.502) - special.digamma(0.002)),
        ("Normal(1e20, 1)", "(x - 1e20)**2", 1),
        ("Normal(0, 500)", "exp(x)/(1 + exp(x))", 0.5),
        ("Density(log(0.1) - 0.9*log(4 - x), low=3, high=4)", "log(4 - x)", -10),
        ({"p, q, r": "Dirichlet([0.01, 0.01, 0.01])"}, "log(r)", special.digamma(0.01) - special.digamma(0.03)),
        ({"p[3]": "Beta(0.05, 0.05)"}, "sum(p < 1) + sum(p > 0.5)", 4.5),
    ],
)
def test_a_draw_keeps_its_distance_from_an_end(program, cost, mean):
    assert_mean(costs(program, cost), mean)


@pytest.mark.parametrize("name", ["score", "pathwise", "score-antithetic"])
@pytest.mark.parametrize(
    ("measure", "cost", "shape", "gradient"),
    [
        ("Beta(0.2, a)", "log(1 - x)", 0.2, special.polygamma(1, 0.2) - special.polygamma(1, 0.4)),
        ("Gamma(a, rate=1)", "log(x)", 0.002, special.polygamma(1, 0.002)),
    ],
)
def test_an_estimator_at_a_small_shape(name, measure, cost, shape, gradient):
    assert_mean(sg.Problem(measure, cost).estimator(name, wrt="a").sample({"a": shape}, size=3000), gradient)


def test_a_pathwise_draw_near_an_end_is_the_slope_of_its_quantile():
    """One seed gives the same uniforms, so nearby shapes give the derivative by differences."""
    draws = sg.Problem("Beta(0.3, a)", "t*log(1 - x)").estimator("pathwise", wrt=["a", "t"]).sample
    below, at, above = (draws({"a": 0.02 + step, "t": 1}, size=40) for step in (-1e-4, 0, 1e-4))
    assert at[:, 1].min() < -100
    assert at[:, 0] == pytest.approx((above[:, 1] - below[:, 1]) / 2e-4, rel=1e-3)


@pytest.mark.parametrize(
    ("child", "point", "mean"),
    [
        ("Bernoulli(n/2)", 0, 0.5),
        ("Bernoulli(1 - n/2)", 1, 0.5),
        ("Poisson(2*n)", 0, 2),
        ("Uniform(2, 2 + n)", 2, 2.5),
        ("Normal(3, n)", 3, 3),
        ("Gamma(2*n, rate=1)", 0, 2),
        ("Binomial(3*n, 0.5)", 0, 1.5),
        ("Binomial(3, n/2)", 0, 1.5),
        ("Geometric(1 - n/2, start=1)", 1, 2),
    ],
)
def test_a_child_on_the_boundary_of_its_range_is_a_point_mass(child, point, mean):
    program = {"n": "Bernoulli(1/2)", "y": child}
    problem = sg.Problem(program, "s*n + t*y")
    n, y = problem.estimator("score", wrt=["s", "t"]).sample({"s": 1, "t": 1}, size=2000).T
    assert set(y[n == 0]) == {point}
    assert_mean(y[n == 1], mean)


def test_a_branch_that_is_not_taken_may_be_undefined():
    program = {"x": "Uniform(-1, 1)", "q": "clip(x, 0, 1)", "b": "Bernoulli(q)"}
    assert_mean(costs(program, "where(b, x**2/q, 0)"), 1 / 6)
    assert_mean(costs({"z[3]": "Bernoulli(1/2)"}, "where(sum(z) > 0, sum(z/sum(z)), 0)"), 7 / 8)


def test_the_score_of_a_child_that_is_sometimes_certain():
    program = {"n": "Poisson(1)", "b": "Bernoulli(1 - exp(-t*n))"}
    draws = sg.Problem(program, "b").estimator("score", wrt="t").sample({"t": 0.5}, size=4000)
    n = np.arange(40)
    assert_mean(draws, stats.poisson.pmf(n, 1) @ (n * np.exp(-n / 2)))


@pytest.mark.parametrize(
    ("program", "cost"),
    [
        ({"x": "Normal(0, 1)", "y": "Normal(0, x)"}, "y"),
        ({"x": "Normal(0, 1)", "y": "Uniform(0, x)"}, "y"),
        ({"n": "Poisson(1)"}, "log(n)"),
    ],
)
def test_a_path_that_is_undefined_is_refused(program, cost):
    with pytest.raises((sg.Undefined, sg.InputError)):
        costs(program, cost)
