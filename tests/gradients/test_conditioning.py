"""`given=`: conditional means, variances and derivatives, against conjugate laws and truncated Normals."""

import json
import math

import mpmath
import pytest
import sympy as sp

import symgrad as sg


def value(quantity, method="auto", **at):
    return float(quantity.evaluate(at, digits=10, method=method))


def truncated_mean(m, s=1):
    return m + s * mpmath.npdf(m / s) / mpmath.ncdf(m / s)


def test_a_beta_prior_gives_a_beta_posterior():
    problem, a = sg.Problem({"p": "Beta(a, 2)", "h": "Binomial(4, p)"}, "p", given="h == 3"), sp.Symbol("a")
    assert sp.cancel(problem.expectation().formula - (a + 3) / (a + 6)) == 0
    assert value(problem.variance(), a=2) == pytest.approx(5 * 3 / (8**2 * 9), 1e-9)


@pytest.mark.parametrize("method", ["auto", "quadrature"])
def test_the_derivatives_of_a_truncated_mean(method):
    problem = sg.Problem("Normal(m, s)", "x", given="x > 0")
    slope, mixed = (float(mpmath.diff(truncated_mean, (0.5, 2), orders)) for orders in ((1, 0), (1, 1)))
    assert value(problem.gradient("m"), method, m=0.5, s=2) == pytest.approx(slope, 1e-9)
    assert value(problem.hessian(["m", "s"])[0, 1], method, m=0.5, s=2) == pytest.approx(mixed, 1e-9)


def test_an_event_may_move_with_the_parameter():
    problem = sg.Problem("Exponential(rate=1)", "x**2", given="x > k")
    assert value(problem.gradient("k"), k=3) == pytest.approx(8)
    assert problem.expectation().sweep({"k": [-1, 1]}).tolist() == pytest.approx([2, 5])


def test_the_cost_needs_to_be_defined_only_on_the_event():
    found = value(sg.Problem("Uniform(-1, 1)", "log(x)", given="x > 0").expectation())
    assert found == pytest.approx(-1)
    with pytest.raises(sg.Undefined):
        value(sg.Problem("Uniform(-1, 1)", "log(x)", given="x > -1/2").expectation())


def test_a_probability_that_cancels_must_still_not_be_zero():
    mean = sg.Problem("Bernoulli(p)", "3*x", given="x == 1").expectation()
    assert value(mean, p=0.25) == 3
    with pytest.raises(sg.Undefined, match="probability 0"):
        value(mean, p=0)
    assert math.isnan(mean.sweep({"p": [0, 1]}, on_refusal=lambda error: None)[0])


def test_a_heavy_tail_gives_an_infinite_mean():
    assert value(sg.Problem("Cauchy(0, 1)", "x", given="x > 0").expectation()) == math.inf


@pytest.mark.parametrize(("given", "message"), [("x == 1", "probability 0"), ("x + 1", "never negative")])
def test_what_is_no_condition_is_refused(given, message):
    with pytest.raises(sg.SymgradError, match=message):
        value(sg.Problem("Normal(0, 1)", "x", given=given).expectation())


def test_no_estimator_applies():
    problem = sg.Problem("Normal(m, 1)", "x", given="x > 0")
    assert problem.estimators("m") == ()
    with pytest.raises(sg.InputError, match="no estimator"):
        problem.compare("m")


def test_the_command_takes_a_condition(command):
    result = command("expect", "x", "--measure", "Uniform(0, 4)", "--given", "x > 2", "--json")
    assert json.loads(result.out)["expectation"]["formula"] == "3"


def test_the_command_derives_a_conditional_gradient(command):
    program = ["--measure", "p=Beta(a, 2)", "--measure", "h=Binomial(3, p)", "--given", "h == 2"]
    assert "3/(a + 5)²" in command("derive", "p", *program, "--wrt", "a", "--format", "txt").out


def test_observations_that_are_joined_by_a_word_get_advice():
    with pytest.raises(sg.InputError, match="'and' as &"):
        sg.Problem({"a": "Poisson(1)", "b": "Poisson(a)"}, "a", given="b == 1 and a > 0")


def test_an_event_that_every_copy_meets():
    problem = sg.Problem({"z[5]": "Normal(m, 1)"}, "sum(z)", given="prod(z > 0)")
    assert value(problem.expectation(), m=0.3) == pytest.approx(5 * truncated_mean(0.3), 1e-9)


def test_a_part_must_be_defined_on_an_event_with_an_irrational_test():
    problem = sg.Problem({"z[3]": "Bernoulli(1/3)"}, "3 % min(z)", given="sqrt(2 + sum(z)) > log(3)")
    with pytest.raises(sg.Undefined):
        problem.expectation().evaluate({})
