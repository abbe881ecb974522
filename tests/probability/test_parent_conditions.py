"""A law must be a measure, and a cost real, at just those values that the parents can take together."""

import math

import pytest

import symgrad as sg


def mean(program, cost, **at):
    return float(sg.Problem(program, cost).expectation().evaluate(at, digits=7))


@pytest.mark.parametrize(
    ("program", "cost"),
    [
        ({"z[K]": "Normal(0, 1)", "n": "Poisson(sum(z)*sum(z**3))"}, "n"),
        ({"z[K]": "Normal(0, 1)", "total": "sum(z)", "n": "Poisson(total*sum(z**3))"}, "n"),
        ({"z[K]": "Normal(0, 1)"}, "sum(sqrt(z - sum(z)/K)**2)"),
        ({"z[K]": "Normal(0, 1)", "centre": "sum(z)/K"}, "sum(sqrt(z*centre)**2)"),
    ],
)
def test_copies_need_not_be_alike(program, cost):
    """Each of these would be valid if all the copies were equal."""
    with pytest.raises(sg.SymgradError):
        mean(program, cost, K=3)


def test_the_sum_of_the_other_copies_is_positive():
    """Two Gamma(2) make a Gamma(4), whose logarithm has the mean ψ(4)."""
    found = mean({"z[K]": "Gamma(2, rate=1)"}, "sum(log(sum(z) - z))", K=3)
    assert found == pytest.approx(3 * (11 / 6 - 0.5772156649), rel=1e-6)


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ({"x": "Uniform(-1, 1)", "b": "Bernoulli(relu(x))", "y": "Poisson(b*x)"}, 1 / 6),
        ({"n": "Poisson(2)", "d": "Bernoulli(n > 0)", "y": "Binomial(n - d, 0.5)"}, (1 + math.exp(-2)) / 2),
        ({"n": "Poisson(2)", "d": "Bernoulli(n/(n + 1))", "y": "Poisson(n - d)"}, (3 - math.exp(-2)) / 2),
    ],
)
def test_a_law_need_not_be_valid_on_a_path_of_no_mass(program, expected):
    assert mean(program, "y") == pytest.approx(expected, rel=1e-6)


def test_a_masked_parent_that_has_mass_outside_the_range_is_refused():
    with pytest.raises(sg.SymgradError):
        mean({"x": "Uniform(-1, 1)", "b": "Bernoulli(relu(x + 0.1)/2)", "y": "Poisson(b*x)"}, "y")
