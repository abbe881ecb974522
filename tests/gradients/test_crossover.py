"""Where one estimator overtakes another."""

import math

import mpmath
import numpy as np
import pytest
from scipy import integrate, optimize, special

import symgrad as sg

SQUARE = sg.Problem("Normal(mu, sigma)", "(x - k)**2")


def by_scipy(cost, slope, low, high):
    """Where the second moments of pathwise and score meet, under Normal(1, 1). Their means are equal."""

    def gap(k):
        def integrand(x):
            return (slope(x, k) ** 2 - (cost(x, k) * (x - 1)) ** 2) * np.exp(-((x - 1) ** 2) / 2)

        return integrate.quad(integrand, -11, 13, points=[0], epsabs=1e-12, epsrel=1e-12, limit=200)[0]

    return optimize.brentq(gap, low, high, xtol=1e-14)


def against_score(cost, low, high, **options):
    problem = sg.Problem("Normal(mu, 1)", cost)
    return problem.crossover("pathwise", "score", wrt="mu", over={"k": (low, high)}, at={"mu": 1}, **options)


@pytest.mark.parametrize(
    ("cost", "f", "slope", "rounded"),
    [
        ("cos(k*x)", lambda x, k: np.cos(k * x), lambda x, k: -k * np.sin(k * x), 1.064),
        ("exp(-k*x**2)", lambda x, k: np.exp(-k * x**2), lambda x, k: -2 * k * x * np.exp(-k * x**2), 0.870),
    ],
)
def test_the_first_study(cost, f, slope, rounded):
    found = against_score(cost, 0.5, 5, digits=12)
    (crossing,) = found.crossings
    assert round(float(crossing), 3) == rounded
    assert float(crossing) == pytest.approx(by_scipy(f, slope, 0.5, 2), rel=1e-11)
    assert (found.winners, found.resolution, crossing.proven) == (("pathwise", "score"), 0, True)


def test_without_a_closed_form():
    found = against_score("sigmoid(k*x)", 1, 20, digits=4, points=3)
    truth = by_scipy(
        lambda x, k: special.expit(k * x), lambda x, k: k * special.expit(k * x) * special.expit(-k * x), 1, 20
    )
    (crossing,) = found.crossings
    assert float(crossing) == pytest.approx(truth, rel=1e-4)
    assert not crossing.proven and found.resolution > 0 and "estimated" in str(found) and "missed" in str(found)


@pytest.mark.parametrize(("by", "cost", "sigma"), [("mse", 1, 1), ("equal-cost-variance", 2, 1), ("variance", 1, 1e-6)])
def test_both_of_a_pair_however_close(by, cost, sigma):
    # 4σ² meets cost·(16/π − 4)·(μ − k)².
    pair, at = ("pathwise", "measure-valued-coupled"), {"mu": "1/3", "sigma": sigma}
    found = SQUARE.crossover(*pair, wrt="mu", over={"k": (-3, "pi")}, at=at, by=by, digits=60)
    with mpmath.workdps(80):
        reach = 2 * mpmath.mpf(str(sigma)) / mpmath.sqrt(cost * (16 / mpmath.pi - 4))
        truths = [mpmath.nstr(mpmath.mpf(1) / 3 + side * reach, 60, strip_zeros=False) for side in (-1, 1)]
    assert list(map(str, found.crossings)) == truths and truths[0].lstrip("-") in str(found)
    assert (found.winners, found.resolution) == ((*pair, pair[0]), 0)


def test_many_crossings():
    # At k = σ = 1 the two variances differ by a multiple of cos 2μ.
    found = sg.Problem("Normal(mu, 1)", "cos(x)").crossover("pathwise", "score", wrt="mu", over={"mu": (0, 100)})
    assert list(map(float, found.crossings)) == pytest.approx([(2 * n + 1) * math.pi / 4 for n in range(64)], rel=1e-7)


def test_a_crossing_at_zero_and_a_touch():
    # For the cost x at μ = 0, the variance with a baseline b is 2 + b².
    problem = sg.Problem("Normal(mu, 1)", "x")

    def between(first, second):
        pair = [("score", {"baseline": baseline}) for baseline in (first, second)]
        return problem.crossover(*pair, wrt="mu", over={"b": (-1, 2)}, at={"mu": 0})

    assert list(map(str, between("b + 1", "b - 1").crossings)) == ["0"]
    assert list(map(str, between("b", "1/2").crossings)) == ["-0.500000", "0.500000"]
    assert between("0", "b").winners == ("score (baseline=0)",)
    assert between("b", "-b").winners == (None,)


def test_bias_counts_unless_only_the_variance_is_asked_for():
    problem = sg.Problem("Normal(mu, 1)", "step(x)")
    pair, options = ("pathwise", "measure-valued-coupled"), {"wrt": "mu", "over": {"mu": (0.1, 0.5)}}
    assert problem.crossover(*pair, **options).winners == (pair[1],)
    assert problem.crossover(*pair, **options, by="variance").winners == (pair[0],)


@pytest.mark.slow
def test_neither_wins_where_both_are_infinite():
    found = against_score("exp(-k*x**2)", -0.4, 0.5, digits=3, points=3)
    assert (list(map(str, found.crossings)), found.winners) == (["-0.250"], (None, "pathwise"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"over": {"k": (2, 1)}}, "must rise"),
        ({"over": {"q": (1, 2)}}, "Unknown parameter"),
        ({"over": {"sigma": (0, 2)}}, "positive"),
        ({"over": (1, 2)}, "one range"),
        ({"at": {}}, "No value"),
        ({"by": "speed"}, "criterion"),
    ],
)
def test_bad_input(options, words):
    settings = {"over": {"k": (1, 2)}, "at": {"mu": 1, "sigma": 1, "k": 1}, **options}
    with pytest.raises(sg.InputError, match=words):
        SQUARE.crossover("score", "pathwise", wrt="mu", **settings)


def test_a_range_may_be_an_array():
    problem = sg.Problem("Normal(m, 1)", "x")  # with the baseline b, the variance is (m − b)² + 2
    found = problem.crossover("score", ("score", {"baseline": 2}), wrt="m", over={"m": np.array([0.0, 3.0])})
    assert found.crossings == (1,)
