"""A law must be a measure, and a cost real, at just those values that the parents can take together."""

import math
import pickle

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


THINNED = {"a": "Bernoulli(p)", "k": "Poisson(r - 2*a)"}


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ({"a": "Bernoulli(p)", "y": "Poisson(1 - 2*a)"}, 1),
        ({"a": "Bernoulli(1 - p)", "y": "Uniform(3 - 2*a, r)"}, 1.25),
        ({"a[K]": "Bernoulli(p)", "y": "Poisson(r - sum(a))"}, 1.5),
        ({"a": "Geometric(1 - p, start=0)", "y": "Bernoulli(a/2 + 1/4)"}, 0.25),
        ({"c": "Bernoulli(1/2)", "a": "Poisson(p*c)", "y": "Binomial(3 + a/2, 1/2)"}, 1.5),
    ],
)
def test_nor_after_an_outcome_that_has_no_mass_at_the_point(program, expected):
    assert mean(program, "y", p=0, r=1.5, K=3) == pytest.approx(expected)
    with pytest.raises(sg.InputError, match="no measure"):
        mean(program, "y", p=1e-30, r=1.5, K=3)


@pytest.mark.parametrize(
    "ask",
    [
        lambda problem: problem.gradient("r"),
        lambda problem: problem.hessian("r"),
        lambda problem: problem.variance() - 2 * problem.expectation(),
        lambda problem: problem.estimator("score", wrt="r", baseline="r + p").variance(),
        lambda problem: problem.estimator("measure-valued", wrt=["r"]).central_moment(3)[0],
    ],
)
def test_every_quantity_is_then_that_of_the_program_without_the_outcome(ask):
    expected = ask(sg.Problem({"k": "Poisson(r)"}, "k**2")).sweep({"p": 0, "r": [1.5, 2, 3]})
    found = pickle.loads(pickle.dumps(ask(sg.Problem(THINNED, "k**2"))))
    assert found.sweep({"p": 0, "r": [1.5, 2, 3]}) == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize(
    "refused",
    [
        lambda: sg.Problem(THINNED, "k").gradient("p").evaluate({"p": 0, "r": 1}),
        lambda: sg.Problem(THINNED | {"a": "Bernoulli(p**2)"}, "k").gradient("p").evaluate({"p": 0, "r": 1}),
        lambda: sg.Problem(THINNED, "k").gradient("r").evaluate({"p": 0, "r": 0}),
        lambda: mean(THINNED, "k", p=0, r=-1),
        lambda: mean(THINNED | {"n": "Binomial(p*a, q)"}, "k + n", p=0, r=1, q=2),
        lambda: sg.Problem(THINNED | {"k": "Poisson(1 - 2*a)"}, "k").expectation().formula,
        lambda: sg.Problem({"a": "Bernoulli(logits=t)", "k": "Poisson(1 - 2*a)"}, "k"),
    ],
)
def test_a_law_that_is_out_of_range_with_mass_at_or_near_the_point_is_refused(refused):
    with pytest.raises(sg.InputError, match="not valid"):
        refused()
