"""A mean exists only if the integrand is absolutely integrable, whatever elimination averages away."""

import math
import random

import numpy as np
import pytest
import sympy as sp
from scipy import integrate, special

import symgrad as sg

NORMALS = {"x": "Normal(0, 1)", "y": "Normal(0, 1)"}
CHAIN = {"s0": "Normal(0, 1)"} | {f"s{i}": f"Normal(s{i - 1}/2, 1)" for i in range(1, 9)}
WITH_PRECISION = {"t": "Gamma(1, rate=1)", "y": "Normal(1, 1/sqrt(t))"}
BESIDE_CHAIN = {"t": "Exponential(rate=1)"} | CHAIN


def mean(measure, cost, at=None):
    return float(sg.Problem(measure, cost).expectation().evaluate(at, digits=8))


@pytest.mark.parametrize(
    ("measure", "cost"),
    [
        (NORMALS, "x/(x + y)"),
        (NORMALS, "(x - y)*exp((x + y)**2)"),
        (NORMALS, "x/(x**2 + y**2)**2"),
        ({"x": "Normal(0, 1)", "y": "Normal(x, 1)"}, "x/y"),
        (CHAIN, "s7/s8"),
        (BESIDE_CHAIN, "s8/t"),
        (BESIDE_CHAIN, "(1 + s8 - cos(t))/t"),
        (WITH_PRECISION, "y**3"),
    ],
)
def test_a_mean_that_averaging_would_hide_is_undefined(measure, cost):
    quantity = sg.Problem(measure, cost).expectation()
    assert quantity.formula is None
    with pytest.raises(sg.Undefined):
        quantity.evaluate()


@pytest.mark.parametrize(
    ("measure", "cost"),
    [
        (NORMALS | {"w": "Cauchy(0, 1)"}, "(x - y)*relu(x + y)*w"),
        ({"a": "Uniform(0, 1)", "x": "TruncatedNormal(0, 1, low=-a, high=a)"}, "x/a**2"),
        ({"a": "Uniform(0, 1)", "x": "TruncatedNormal(0, 1, low=-a, high=a)"} | CHAIN, "x/a**2 + s8"),
        ({"a": "Uniform(0, 1)", "x": "Gamma(a, rate=exp(digamma(a)))"}, "log(x)"),
        (BESIDE_CHAIN, "(1 + s8)/t"),  # its conditional mean is 1/t, but it runs off with both signs
        ({"z[3]": "Normal(0, 1)"}, "(sum(z**2) - 2)/sum(z)"),
    ],
)
def test_no_number_is_given_for_a_mean_that_does_not_exist(measure, cost):
    quantity = sg.Problem(measure, cost).expectation()
    assert quantity.formula is None
    with pytest.raises(sg.NoAnswer):
        quantity.evaluate()


def test_derivatives_rest_on_a_mean_that_exists():
    correlated = {"x, y": "MultivariateNormal([0, 0], cov=[[1, r], [r, 1]])"}
    with pytest.raises(sg.Undefined):
        sg.Problem(correlated, "x/y").gradient("r").evaluate({"r": 0.5})
    problem = sg.Problem(NORMALS, "log(abs(x + k*y))")
    with pytest.raises(sg.Undefined):
        problem.estimator("pathwise", wrt="k").mean().evaluate({"k": 1})
    assert float(problem.gradient("k").evaluate({"k": 2})) == pytest.approx(2 / 5)  # of log √(1 + k²)


def test_the_formula_and_a_sweep_keep_the_condition():
    quantity, refusals = sg.Problem(NORMALS, "1 + (x - y)*exp(k*(x + y)**2)").expectation(), []
    (k,) = quantity.conditions.free_symbols
    assert quantity.formula == 1
    assert quantity.conditions.as_set() == (k < sp.Rational(1, 4)).as_set()
    for method in ("auto", "formula", "quadrature"):
        values = quantity.sweep({"k": [0.1, 0.2, 0.25, 1]}, digits=8, method=method, on_refusal=refusals.append)
        np.testing.assert_allclose(values, [1, 1, np.nan, np.nan])
        assert isinstance(refusals[-1], sg.Undefined)


@pytest.mark.parametrize(
    ("measure", "cost", "sign"),
    [
        (WITH_PRECISION, "y**2", 1),
        (WITH_PRECISION, "y - y**2/2", -1),
        (BESIDE_CHAIN, "s8**2/t", 1),
        (NORMALS, "x**2/(x + y)**2", 1),
        (NORMALS, "1/(x**2 + y**2)", 1),
        (NORMALS, "x - 1/((x - 1)**2 + (y + 2)**2)", -1),
        (NORMALS, "1/(x**2 + y**4)", 1),
        (NORMALS, "1/(abs(x) + abs(y))**2", 1),
        (dict.fromkeys("xy", "Exponential(rate=1)"), "1/(x + y)**2", 1),
    ],
)
def test_a_divergence_of_one_sign_is_infinite(measure, cost, sign):
    assert mean(measure, cost) == sign * math.inf


def test_what_is_integrable_keeps_its_mean():
    assert mean(NORMALS, "1/sqrt(x**2 + y**2)") == pytest.approx(math.sqrt(math.pi / 2))
    assert mean(NORMALS, "1 + x*(x + y - sin(x + y))/(x + y)**3") == pytest.approx(1)
    assert sg.Problem(NORMALS, "(x - y)*log(1 + (x + y)**2)").expectation().formula == 0
    assert mean({"a": "Uniform(0, 1)", "x": "TruncatedNormal(0, 1, low=-a, high=a)"}, "x/a") == 0
    assert mean({"a": "Uniform(0, 1)", "x": "TruncatedNormal(0, a, low=-1, high=1)"}, "x/a") == 0
    entropy = integrate.quad(lambda a: special.digamma(a + 1) - math.log(a), 1, 2)[0]
    assert mean({"a": "Uniform(1, 2)", "x": "Gamma(a, rate=a)"}, "x*log(x)") == pytest.approx(entropy)
    variance = sum(4.0**-i for i in range(9))
    assert mean(BESIDE_CHAIN, "(1 - cos(t))/t*s8**2") == pytest.approx(variance * math.log(2) / 2)


@pytest.mark.parametrize("seed", range(24))
def test_a_quotient_has_a_mean_only_if_its_pole_divides_out(seed):
    """The oracle is the division of polynomials, and a Gauss–Hermite grid for the quotient."""
    rng, (x, y) = random.Random(seed), sp.symbols("x y")
    form = rng.choice([1, 2, -1]) * x + rng.choice([1, 3, -2]) * y
    across = form.coeff(y) * x - form.coeff(x) * y  # independent of the form, so that averaging hides it
    quotient = rng.randint(-2, 2) + rng.randint(1, 3) * x + rng.randint(-2, 2) * y**2
    top = sp.expand(quotient * form + rng.choice([0, across, across**3, across * form]))
    quantity = sg.Problem(NORMALS, f"({top})/({form})").expectation()
    whole, remainder = sp.div(top, form, x, y)
    if remainder != 0:
        with pytest.raises(sg.Undefined):
            quantity.evaluate()
        return
    nodes, weights = np.polynomial.hermite_e.hermegauss(4)
    truth = weights @ sp.lambdify((x, y), whole)(*np.meshgrid(nodes, nodes)) @ weights / (2 * np.pi)
    assert float(quantity.evaluate(digits=8)) == pytest.approx(truth, abs=1e-9)
