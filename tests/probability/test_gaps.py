"""Densities that are 0 on part of their range, and constants or masses that are awkward to work with."""

import math

import mpmath
import numpy as np
import pytest
from scipy import integrate

import symgrad as sg

mp = mpmath.mp.clone()
mp.dps = 30
WINDOW = "Density(log(step(k + 1 - x)*step(x - k)))"
TWO_BLOCKS = "Density(log(w*(0 < x < 1) + (1 - w)*(2 < x < 3)))"


def value(quantity, **at):
    return float(quantity.evaluate(at, digits=9))


@pytest.mark.parametrize(
    ("masked", "bounded"),
    [
        (WINDOW, "Uniform(k, k + 1)"),
        ("Density(log(step(x)*k*exp(-k*x)))", "Exponential(rate=k)"),
        ("Density(where(x > 0, log(k) - k*x, -inf))", "Exponential(rate=k)"),
        (sg.Density("where(x <= 0, log(0), log(k) - k*x)"), "Exponential(rate=k)"),
        ("Density(log(relu(1 - abs(x - k))))", "Density(log(1 - abs(x - k)), low=k - 1, high=k + 1)"),
        ("Density(log(relu(1 - (x - k)**2)*3/4))", "Density(log((1 - (x - k)**2)*3/4), low=k - 1, high=k + 1)"),
    ],
)
def test_a_mask_at_the_ends_is_a_bound(masked, bounded):
    first, second = (sg.Problem(measure, "x**2 + log(x)") for measure in (masked, bounded))
    assert value(first.gradient("k"), k=2) == pytest.approx(value(second.gradient("k"), k=2))
    first, second = (sg.Problem(measure, "x**2").estimator("pathwise", wrt="k") for measure in (masked, bounded))
    assert value(first.variance(), k=2) == pytest.approx(value(second.variance(), k=2))


def test_a_window_that_moves():
    assert str(sg.Problem(WINDOW, "x**2").gradient("k").formula) == "2*k + 1"


def test_a_gap_has_no_mass():
    problem = sg.Problem(TWO_BLOCKS, "x")
    assert value(problem.expectation(), w=0.25) == pytest.approx(0.25 * 0.5 + 0.75 * 2.5)
    assert value(problem.gradient("w"), w=0.25) == -2
    entropy = -(0.25 * math.log(0.25) + 0.75 * math.log(0.75))
    assert value(sg.Problem(TWO_BLOCKS, "-log_p").expectation(), w=0.25) == pytest.approx(entropy)
    root = integrate.quad(lambda x: math.sqrt((x - 1) * (x - 2)), 0, 1)[0]  # the same on both blocks
    assert value(sg.Problem(TWO_BLOCKS, "sqrt((x - 1)*(x - 2))").expectation(), w=0.25) == pytest.approx(root)
    draws = problem.estimator("score", wrt="w").sample({"w": 0.25}, size=2000)  # x/w, or −x/(1 − w)
    assert np.all(((draws >= 0) & (draws <= 4.01)) | ((draws >= -4.01) & (draws <= -2.66)))
    assert value(sg.Problem("Mass(where(x > 1, -log(2), -inf), high=3)", "1/x").expectation()) == pytest.approx(5 / 12)


def test_a_gap_that_moves():
    problem = sg.Problem("Density(log((abs(x) > k)/(4 - 2*k)), low=-2, high=2)", "x**2")
    assert value(problem.gradient("k"), k=1) == pytest.approx(4 / 3)  # of (4 + 2k + k²)/3


def test_a_mask_may_follow_a_parent():
    window = "Density(log(step(x - b)*step(b + 1 - x)), low=0, high=2)"
    assert value(sg.Problem({"b": "Bernoulli(0.5)", "y": window}, "sqrt(y - b)").expectation()) == pytest.approx(2 / 3)
    ring = {"z": "Normal(0, 1)", "y": "Density(log((1 < abs(x - z) < 2)/2))"}
    assert value(sg.Problem(ring, "y**2").expectation()) == pytest.approx(1 + 7 / 3)


@pytest.mark.parametrize(
    ("parent", "child", "truth"),
    [
        ("Uniform(0, 1)", "Density(log((x < z) + (x > z + 1)), low=0, high=2)", 1),  # the mean of 3/2 − z
        pytest.param(
            "Poisson(1)", "Mass(log(x >= z) + (z - x - 1)*log(2))", 2, marks=pytest.mark.slow
        ),  # z plus a Geometric
        pytest.param("Poisson(1)", "Mass(where(x >= z, (z - x - 1)*log(2), -inf))", 2, marks=pytest.mark.slow),
    ],
)
def test_a_gap_at_one_value_of_a_parent_has_mass_at_another(parent, child, truth):
    assert value(sg.Problem({"z": parent, "y": child}, "y").expectation()) == pytest.approx(truth)


def test_what_a_gap_does_not_allow():
    with pytest.raises(sg.InputError, match="may jump across"):
        sg.Problem(TWO_BLOCKS, "x").estimator("pathwise", wrt="w")
    with pytest.raises(sg.SymgradError):  # the weights add up to 1, but one is negative
        sg.Problem(TWO_BLOCKS, "x").expectation().evaluate({"w": 2})
    with pytest.raises(sg.InputError, match="finite"):
        sg.Density("where(x > 0, -x, inf)")
    with pytest.raises(sg.InputError, match="finite"):  # only a log-density may be infinite
        sg.Problem("Normal(m, 1)", "x").estimator("surrogate", wrt="m", loss="where(x > 0, x, -inf)*log_p")


def test_a_constant_whose_closed_form_has_no_derivative():
    def mean(f, a):
        total, weighted = (mp.quad(lambda x, g=g: g(x) * x ** (a - 1) * mp.exp(-x), [1, 4]) for g in (lambda _: 1, f))
        return weighted / total

    problem = sg.Problem("Density((a - 1)*log(x) - x, low=1, high=4, normalize=True)", "x")
    slope = float(mp.diff(lambda a: mean(lambda x: x, a), 2.5))
    assert value(problem.gradient("a"), a=2.5) == pytest.approx(slope)
    for name in ("score", "pathwise"):
        assert value(problem.estimator(name, wrt="a").mean(), a=2.5) == pytest.approx(slope)
    assert not problem.gradient("a").evaluate({"a": 2.5}, digits=6).proven
    assert problem.expectation().evaluate({"a": 2.5}).proven


def test_a_normal_that_is_truncated_500_deviations_out():
    """With u = (mu − x)/s and h = φ(500)/Φ(−500), the draw is g = (h − u·h·Φ(−u)/φ(u))/s. The far end is nil."""
    hazard = mp.npdf(500) / mp.ncdf(-500)

    def moment(n):
        def weighted(u):
            return (hazard - u * hazard * mp.ncdf(-u) / mp.npdf(u)) ** n * mp.npdf(u) / mp.ncdf(-500)

        return mp.quad(weighted, [500, 500.01, 500.04, 500.2]) * 1000**n

    estimator = sg.Problem("TruncatedNormal(mu, s, low=0, high=1)", "log_p").estimator("pathwise", wrt="mu")
    assert value(estimator.variance(), mu=1.5, s=0.001) == pytest.approx(
        float(moment(2) - moment(1) ** 2), abs=0, rel=1e-7
    )


HOLLOW = "Density(log(where(abs(x) > 1, 1/2, 0)), low=-2, high=2)"
MEAN_LOG = 3 * math.log(3) - 2 * math.log(2) - 2  # of z² − 1, for z from 1 to 2


@pytest.mark.parametrize(
    ("program", "cost", "expected"),
    [
        ({"z[2]": HOLLOW}, "sum(log(z**2 - 1))", 2 * MEAN_LOG),
        ({"z[2]": HOLLOW, "d": "z**2 - 1"}, "sum(log(d))", 2 * MEAN_LOG),
        ({"z[2]": HOLLOW, "total": "sum(log(z**2 - 1))"}, "total", 2 * MEAN_LOG),
        ({"z": HOLLOW, "d": "z**2 - 1"}, "log(d)", MEAN_LOG),
        ({"z": HOLLOW, "y": "Bernoulli(1/z**2)"}, "y", 1 / 2),
    ],
)
def test_a_gap_counts_for_nothing_in_copies_definitions_and_children(program, cost, expected):
    assert value(sg.Problem(program, cost).expectation()) == pytest.approx(expected, rel=1e-8)
