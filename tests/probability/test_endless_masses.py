"""A Mass on all the whole numbers or with a power tail, against plain sums."""

import math

import numpy as np
import pytest
from scipy import special, stats

import symgrad as sg

TWO_SIDED = "Mass(log(tanh(a/2)) - a*abs(x), low=-inf)"
K = np.arange(-200, 201)
MASSES = stats.dlaplace.pmf(K, 0.8)


def value(quantity, **options):
    return float(quantity.evaluate({"a": 0.8}, digits=9, **options))


@pytest.mark.parametrize("method", ["auto", "certified"])
def test_both_tails_are_summed(method):
    found = value(sg.Problem(TWO_SIDED, "3 + x + relu(-x - 2)**2").expectation(), method=method)
    assert found == pytest.approx(3 + MASSES @ np.maximum(-K - 2, 0) ** 2, 1e-8)


def test_the_score_is_unbiased_in_draws_from_both_sides():
    problem, slope = sg.Problem(TWO_SIDED, "relu(-x)"), MASSES @ (np.maximum(-K, 0) * (1 / math.sinh(0.8) - abs(K)))
    assert value(problem.gradient("a")) == pytest.approx(slope, 1e-8)
    draws = problem.estimator("score", wrt="a").sample({"a": 0.8}, size=20_000, seed=1)
    assert abs(draws.mean() - slope) < 5 * stats.sem(draws)


def test_it_may_end_above():
    assert value(sg.Problem("Mass((x - 4)*log(2), low=-inf, high=3)", "x").expectation()) == 2


def test_the_lower_tail_decides_existence_too():
    assert value(sg.Problem(TWO_SIDED, "exp(-x)").expectation()) == math.inf
    for cost in ("1/(x + 5)", "log(x + 100)"):
        with pytest.raises(sg.Undefined):
            value(sg.Problem(TWO_SIDED, cost).expectation())


@pytest.mark.slow
def test_the_mass_of_a_power_tail_is_checked():
    found = value(sg.Problem("Mass(-log(x) - log(x + 1), low=1)", "1/x").expectation())
    assert found == pytest.approx(math.pi**2 / 6 - 1, 1e-8)


YULE_SIMON = "Mass(log(a) + loggamma(x) + loggamma(a + 1) - loggamma(x + a + 1), low=1)"


@pytest.mark.parametrize(
    ("measure", "cost", "a", "mean"),
    [
        (YULE_SIMON, "x", 11, 1.1),
        pytest.param(YULE_SIMON, "x", 1, math.inf, marks=pytest.mark.slow),
        pytest.param(YULE_SIMON, "x > 3", 0.5, stats.yulesimon(0.5).sf(3), marks=pytest.mark.slow),
        # Half the time of a random walk's first return, whose generating function is 1 - sqrt(1 - s)
        ("Mass(log(binomial(2*x, x)) - x*log(4) - log(2*x - 1), low=1)", "a/(x + 1)", 1, 1 / 3),
    ],
)
def test_a_power_tail_that_is_a_ratio_of_gamma_functions(measure, cost, a, mean):
    assert float(sg.Problem(measure, cost).expectation().evaluate({"a": a}, digits=9)) == pytest.approx(mean, rel=1e-8)


@pytest.mark.parametrize(
    ("cost", "python"),
    [
        ("x % 2", lambda k: k % 2),
        ("x % 2 == 2", lambda k: 0 * k),
        pytest.param("(-1)**floor(x/2)", lambda k: (-1) ** (k // 2), marks=pytest.mark.slow),
        pytest.param("round(x/2) - x/2", lambda k: np.round(k / 2) - k / 2, marks=pytest.mark.slow),
        pytest.param("sin(pi*x/3 + 1)", lambda k: np.sin(np.pi * k / 3 + 1), marks=pytest.mark.slow),
    ],
)
def test_a_periodic_cost_under_a_power_tail(cost, python):
    residues = np.arange(1, 13)
    masses = special.zeta(1.8, residues / 12)  # Hurwitz's sum over each residue, up to a common factor
    found = sg.Problem("Mass(-(1 + a)*log(x), low=1, normalize=True)", cost).expectation()
    assert value(found) == pytest.approx(masses @ python(residues) / masses.sum(), rel=1e-8)
