"""The three analyses of growth, each on its own: the series at one end, the majorant, and the polynomial degree."""

import itertools

import pytest
import sympy as sp

import symgrad as sg
from symgrad._balls.compiled import BallFunction, ball
from symgrad._balls.precision import exclusive, working
from symgrad._integrate.convergence import existence
from symgrad._integrate.convergence.growth import End, divergence
from symgrad._integrate.convergence.majorant import Majorant
from symgrad._integrate.convergence.polynomial_growth import polynomial_degree

NORMALS = {"x": "Normal(0, 1)", "y": "Normal(0, 1)"}
STUDENTS = {"x": "StudentT(5, 0, 1)", "y": "StudentT(5, 0, 1)"}
COUNTS = {"x": "Gamma(3, rate=1)", "y": "Poisson(x)"}
FAR, ZERO = End(sp.oo, -1), End(sp.S.Zero, 1)


def objective(measure, cost):
    return sg.Problem(measure, cost).expectation().question.objective


def verdict(measure, cost):
    found = objective(measure, cost)
    with exclusive("Deciding"):
        return existence.verdict_on(found.expectation(found.cost)).kind


@pytest.mark.parametrize(
    ("integrand", "end", "signs"),
    [
        ("1/x", FAR, {1}),
        ("x**-1.00001", FAR, set()),
        ("-1/(x*log(x))", FAR, {-1}),
        ("1/(x*log(x)**2)", FAR, set()),
        ("1/(x*log(x)*log(log(x)))", FAR, {1}),
        ("1/x - 1/(x + 1)", FAR, set()),
        ("exp(-x**2/2 + 1e-21*x**4)", FAR, {1}),
        ("exp(x**2)*erfc(x)", FAR, {1}),  # 1/(x·√π)
        ("exp(x**2)*erfc(x)/sqrt(x)", FAR, set()),
        ("sin(x)/x", FAR, {-1, 1}),
        ("x**-0.99999", ZERO, set()),
        ("(cos(x) - 1)/x**3", ZERO, {-1}),
        ("(sin(x) - x)/x**3", ZERO, set()),
    ],
)
def test_the_series_at_an_end_tells_the_two_sides_of_the_border_apart(integrand, end, signs):
    found = objective("Exponential(rate=1)", integrand)
    with exclusive("Expanding"):
        assert divergence(found.cost, *found.measures, end) == (signs, signs)


@pytest.mark.parametrize(
    "cost",
    [
        "cosh(x*y/3)",
        "exp(tanh(x*y)*x)",
        "1/sigmoid(x + y**2/4)",
        "(x**2 + y**2)**(-1/4)",
        "log(x**2 + y**2)",
        "2**(x*tanh(y))",
    ],
)
def test_a_majorant_lies_above_and_shows_a_mean_that_no_polynomial_would(cost):
    found, places = objective(NORMALS, cost), [sp.Rational(n, 1000) for n in (-30_000, -2100, -1, 3, 900, 17_000)]
    with exclusive("Bounding"), working(200):
        assert polynomial_degree(found.cost, found.measures) is None
        both = BallFunction(list(found.measures), [found.cost, Majorant(found.measures).bound(found.cost)])
        for point in itertools.product(places, repeat=2):
            value, bound = both(*map(ball, point))
            assert bound.is_finite() and not abs(value) > bound, point
    assert verdict(NORMALS, cost) == "finite"


@pytest.mark.parametrize(
    ("measure", "cost", "degree"),
    [
        (NORMALS, "exp(x*y)/(exp(x*y) + exp(x - y) + 1)", 0),
        (NORMALS, "x**2/(x**2 + y**2)", 0),
        (NORMALS, "sigmoid(x*y)/softplus(x*y)", 0),
        (NORMALS, "x*y*sinh(x*y)/cosh(x*y)", 2),
        (COUNTS, "softplus(y - x)", 1),
        ({"x": "Normal(0, 1)"}, "sqrt(abs(cos(x)))*x", 1),
    ],
)
def test_a_degree_shows_a_mean_that_no_majorant_would(measure, cost, degree):
    found = objective(measure, cost)
    with exclusive("Bounding"):
        assert polynomial_degree(found.cost, found.measures) == degree
    assert verdict(measure, cost) == "finite"


def test_a_product_of_heavy_tails_has_the_moments_of_each_factor():
    assert verdict(STUDENTS, "softplus(x*y)**4") == "finite"
    assert verdict(STUDENTS, "softplus(x*y)**5") == "inf"


@pytest.mark.parametrize("cost", ["cosh(x*y)", "exp(x**2*y**2/100)", "(x**2 + y**2)**-1", "1/sigmoid(x - y**2/2)"])
def test_no_bound_makes_an_infinite_mean_finite(cost):
    assert verdict(NORMALS, cost) != "finite"
