"""floor, ceil, round and %, against NumPy and against sums over the cells of a Normal."""

import numpy as np
import pytest
from scipy import stats

import symgrad as sg


def value(quantity, digits=9, **at):
    return float(quantity.evaluate(at, digits=digits))


def over_cells(function, mean, std, offset=0.0):
    """E[function(floor(x + offset))]."""
    edges = np.arange(-60, 61)
    return function(edges[:-1]) @ np.diff(stats.norm.cdf(edges - offset, mean, std))


@pytest.mark.parametrize(
    ("text", "function"),
    [("floor(t)", np.floor), ("ceil(t)", np.ceil), ("round(t)", np.round), ("t % -2", lambda t: t % -2)],
)
def test_ties_go_as_in_numpy(text, function):
    points = np.arange(-4, 4.25, 0.25)
    found = sg.Problem("Bernoulli(1)", f"x*({text})").expectation().sweep({"t": points})
    assert found.tolist() == function(points).tolist()


def test_a_whole_number_in_disguise_is_seen():
    assert value(sg.Problem("Bernoulli(1)", "floor(x*sqrt(2)*sqrt(t))").expectation(), t=8) == 4


def test_quadrature_follows_endless_jumps():
    found = value(sg.Problem("Normal(m, 0.4)", "round(x)**2").expectation(), m=7.3)
    assert found == pytest.approx(over_cells(np.square, 7.3, 0.4, 0.5), 1e-8)


def test_a_gradient_sees_jumps_that_move():
    above, below = (over_cells(np.square, 0.3 + step, 0.25) for step in (1e-5, -1e-5))
    found = value(sg.Problem("Normal(0, 1/4)", "floor(x + t)**2").gradient("t"), 6, t=0.3)
    assert found == pytest.approx((above - below) / 2e-5, 1e-5)


def test_the_pathwise_estimator_misses_them():
    problem = sg.Problem("Exponential(scale=s)", "ceil(x)")
    assert value(problem.estimator("pathwise", wrt="s").bias(), s=1) == pytest.approx(-np.e / np.expm1(1) ** 2)
    draws = problem.estimator("score", wrt="s").sample({"s": 1}, size=20_000, seed=1)
    assert abs(draws.mean() - np.e / np.expm1(1) ** 2) < 5 * stats.sem(draws)


def test_a_few_levels_have_a_formula():
    slope = sg.Problem("Normal(m, 1)", "round(clip(x, -2, 1))").gradient("m").formula
    assert float(slope.subs("m", 0)) == pytest.approx(stats.norm.pdf([-1.5, -0.5, 0.5]).sum())


def test_the_remainder_of_a_count():
    assert value(sg.Problem("Geometric(1/2, start=1)", "x", given="x % 2 == 0").expectation()) == pytest.approx(8 / 3)


@pytest.mark.parametrize(
    ("measure", "cost", "t"),
    [
        ("Normal(t, 1)", "1/(floor(x) - 30)", 0),
        ("Poisson(t)", "1/((x + 1) % 70)", 1),
        ("Cauchy(t, 1)", "floor(x)", 0),
        ("Uniform(0, t)", "floor(x)", 2),
        ("Bernoulli(1/2)", "floor(x + t)", 2),
    ],
)
def test_no_gradient_is_given_where_there_is_none(measure, cost, t):
    with pytest.raises(sg.NoAnswer):
        value(sg.Problem(measure, cost).gradient("t"), t=t)


@pytest.mark.parametrize("chance", ["x/d - floor(x/d)", "(x/d) % 1", "(x % d)/d"])
def test_stochastic_rounding_is_unbiased_and_adds_its_known_variance(chance):
    """The variance that it adds is d²·r·(1 − r) at the remainder r, whose mean is a Fourier series."""
    program = {"x": "Normal(m, 0.2)", "b": f"Bernoulli({chance})", "q": "d*(floor(x/d) + b)"}
    n = np.arange(1, 9)
    waves = np.cos(2 * np.pi * n * 0.3 / 0.7) * np.exp(-2 * (np.pi * n * 0.2 / 0.7) ** 2) / (np.pi * n) ** 2
    assert value(sg.Problem(program, "q").expectation(), m=0.3, d=0.7) == pytest.approx(0.3, 1e-8)
    assert value(sg.Problem(program, "(q - x)**2").expectation(), m=0.3, d=0.7) == pytest.approx(
        0.7**2 * (1 / 6 - waves.sum()), 1e-8
    )


def test_a_remainder_that_passes_1_is_no_probability():
    with pytest.raises(sg.InputError, match="from 0 to 1"):
        value(sg.Problem({"x": "Normal(0, 1)", "b": "Bernoulli(x % d)"}, "b").expectation(), d=2)


def test_a_pole_at_every_jump_is_not_bounded_away():
    """The score of b is 1/r at the remainder r, so this variance is infinite."""
    problem = sg.Problem({"x": "Normal(m, 1)", "b": "Bernoulli(x % 1)"}, "(floor(x) + b)**2")
    with pytest.raises(sg.NoAnswer, match="whether the variance is finite"):
        value(problem.estimator("hybrid", wrt="m").variance(), m=0.3)
