"""Finite, infinite or undefined: each verdict here follows from the integrand's growth, on paper."""

import mpmath
import numpy as np
import pytest
from scipy.special import expit

import symgrad as sg

NORMAL = "Normal(0, 1)"


@pytest.mark.parametrize(
    ("measure", "cost", "sign"),
    [
        (NORMAL, "exp(x**2/2)", 1),
        (NORMAL, "-exp(x**3)", -1),
        (NORMAL, "exp(x**2)*cos(x)**2", 1),
        (NORMAL, "1/abs(x)", 1),
        (NORMAL, "exp(1/x)", 1),
        (NORMAL, "tan(x)**2", 1),
        (NORMAL, "1/(x**2 - 2)**2", 1),
        ("LogNormal(0, 1)", "exp(x/1000)", 1),
        ("Cauchy(0, 1)", "abs(x)/log(2 + x**2)", 1),
        ("Gumbel(0, 1)", "exp(x)", 1),
        ("Uniform(0, 1)", "digamma(x)", -1),
        ("Poisson(3)", "gamma(x + 1)", 1),
        ("Geometric(0.5, start=1)", "2**x", 1),
        ({"x": NORMAL, "y": NORMAL}, "x**2 + 1/y**2", 1),
    ],
)
def test_infinite(measure, cost, sign):
    for method in ("auto", "quadrature"):
        value = sg.Problem(measure, cost).expectation().evaluate(method=method)
        assert value.value == sign * mpmath.inf and "infinite" in value.note


@pytest.mark.parametrize(
    ("measure", "cost", "reason"),
    [
        (NORMAL, "1/x", "both infinite"),
        (NORMAL, "x*exp(x**2/2)", "both infinite"),
        (NORMAL, "exp(x**2)*cos(x)", "both infinite"),
        (NORMAL, "1/(x - cos(x))", "at x = 0.739085"),
        (NORMAL, "tan(x)", "not integrable"),
        (NORMAL, "gamma(x)", "not integrable"),
        ("Normal(100, 1)", "log(x)", r"log\(x\) is undefined where the Normal has mass"),
        ("Cauchy(0, 1)", "x", "tail"),
        ({"l": "Gamma(0.5, rate=2)", "y": "Normal(0, 1/sqrt(l))"}, "y", "both signs"),
        ("Poisson(3)", "1/x", "at x = 0"),
        ("Bernoulli(0.5)", "log(x)", "at x = 0"),
    ],
)
def test_undefined(measure, cost, reason):
    for method in ("auto", "quadrature"):
        with pytest.raises(sg.Undefined, match=reason):
            sg.Problem(measure, cost).expectation().evaluate(method=method)


@pytest.mark.parametrize(
    ("measure", "cost", "truth"),
    [
        (NORMAL, "exp(x**2/2)/(1 + x**2)", (mpmath.pi / 2) ** 0.5),
        (NORMAL, "sin(x)/x", (mpmath.pi / 2) ** 0.5 * mpmath.erf(0.5**0.5)),
        (NORMAL, "exp(x**2/2)*step(1 - abs(x))", (2 / mpmath.pi) ** 0.5),
        ("Poisson(0.5)", "gamma(x + 1)", 2 * mpmath.exp(-0.5)),
    ],
)
def test_finite_where_a_part_alone_would_not_be(measure, cost, truth, agree):
    agree(sg.Problem(measure, cost).expectation().evaluate(method="quadrature"), truth, 15)


@pytest.mark.parametrize(
    ("cost", "slope"),
    [
        ("1/(1 + exp(-x*y))", lambda x, y: y * expit(x * y) * expit(-x * y)),
        ("logsumexp(x*y, -x)", lambda x, y: y * expit(x * y + x) - expit(-x * y - x)),
        ("log(cosh(x*y))", lambda x, y: y * np.tanh(x * y)),
        ("log(softplus(x*y))", lambda x, y: y * expit(x * y) / np.logaddexp(0, x * y)),
    ],
)
def test_a_quotient_of_tied_variables_that_a_polynomial_bounds(cost, slope):
    nodes, weights = np.polynomial.hermite_e.hermegauss(150)
    values, masses = slope(1 + nodes[:, None] / 2, nodes / 2), np.outer(weights, weights) / (2 * np.pi)
    estimator = sg.Problem({"x": "Normal(m, 0.5)", "y": "Normal(0, 0.5)"}, cost).estimator("pathwise", wrt="m")
    truth = (masses * values**2).sum() - (masses * values).sum() ** 2
    assert float(estimator.variance().evaluate({"m": 1}, 7)) == pytest.approx(truth, rel=1e-6)


@pytest.mark.parametrize("cost", ["cosh(x*y)", "exp(2*x*y)/(1 + exp(x*y))", "x/(x**2 + y**2)**2"])
def test_tied_variables_with_no_mean_get_no_finite_one(cost):
    with pytest.raises(sg.NoAnswer):
        sg.Problem({"x": NORMAL, "y": NORMAL}, cost).expectation().evaluate(digits=4)


def test_the_mass_of_a_density_is_checked_apart_from_the_draw_in_the_point(agree):
    slope = sg.Problem("Density(log(a) - (a + 1)*log(x), low=1)", "x").sample_derivative("a")
    agree(slope.evaluate({"a": 3, "x": 2}, method="quadrature"), -2 * mpmath.log(2) / 3, 15)  # x = u**(−1/a)


def test_terms_that_cancel_only_on_one_branch():
    share = "where(x > y, y, 1 - y)"
    mean = sg.Problem({"x": "Uniform(0, 1)", "y": "Uniform(0, 1)"}, f"where(x > y, y**2, 1 - y)/{share}").expectation()
    assert float(mean.evaluate(digits=7, method="quadrature")) == pytest.approx(1 / 6 + 1 / 2, rel=1e-6)


def test_what_cannot_be_decided_is_refused():
    with pytest.raises(sg.NoAnswer, match="cannot be decided"):
        sg.Problem(NORMAL, "log(abs(sin(x**2)))").expectation().evaluate()


@pytest.mark.parametrize("name", ["score", "score-mean-baseline", "pathwise", "measure-valued-coupled"])
def test_a_formula_is_not_applied_outside_its_conditions(name):
    variance = sg.Problem("Normal(mu, sigma)", "exp(-k*x**2)").estimator(name, wrt="sigma").variance()
    assert not variance.conditions.subs({"sigma": 1, "k": -0.25})
    assert variance.evaluate({"mu": 1, "sigma": 1, "k": -0.25}).value == mpmath.inf
    assert mpmath.isfinite(variance.evaluate({"mu": 0, "sigma": 1, "k": -0.24}).value)


def test_an_estimator_of_an_undefined_cost_is_refused():
    with pytest.raises(sg.Undefined, match="has mass"):
        sg.Problem("Normal(mu, 1)", "log(x) - log(x)/2").estimator("pathwise", wrt="mu").variance().evaluate({"mu": 3})


@pytest.mark.parametrize(
    ("cost", "name", "wrt", "truth", "cause"),
    [
        ("step(x - a)", "pathwise", "mu", -mpmath.npdf(1), "jumps"),
        ("step(x - a)", "score", "a", mpmath.npdf(1), "jumps"),
        ("step(a - abs(x))", "score", "a", -2 * mpmath.npdf(1), "jumps"),
        ("a*atan(1/x)", "pathwise", "mu", -mpmath.pi * mpmath.npdf(0), "may jump"),
    ],
)
def test_a_bias_comes_with_its_size_and_its_cause(cost, name, wrt, truth, cause, agree):
    bias = sg.Problem("Normal(mu, 1)", cost).estimator(name, wrt=wrt).bias().evaluate({"mu": 0, "a": 1})
    agree(bias, truth, 15)
    assert cause in bias.note


@pytest.mark.parametrize(("measure", "cost"), [("Bernoulli(0.5)", "relu(x - a)"), ("Poisson(2)", "step(x - a)")])
def test_there_is_no_gradient_at_a_kink_of_the_objective(measure, cost):
    with pytest.raises(sg.NoAnswer):
        sg.Problem(measure, cost).gradient("a").evaluate({"a": 1})


@pytest.mark.parametrize(("measure", "cost"), [("Cauchy(0, 1)", "x - y"), ("Exponential(rate=1)", "1/x - 1/y")])
def test_expectations_that_cancel_must_exist(measure, cost):
    quantity = sg.Problem({"x": measure, "y": measure}, cost).expectation()
    assert quantity.formula is None
    with pytest.raises(sg.NoAnswer):
        quantity.evaluate()


@pytest.mark.parametrize(
    ("measure", "cost"),
    [
        ("Normal(1, 1)", "abs(k*x)"),
        ("Normal(1, 1)", "step(k*x)"),
        (NORMAL, "log(k**2 + x**2)"),
        (NORMAL, "k**2/(k**2 + x**2)"),
        ("Normal(1, 1)", "exp(k*x**3)"),
        ("Cauchy(0, 1)", "cos(k*x)"),
        ("Cauchy(0, 1)", "exp(-k**2*x**2)"),
    ],
)
def test_the_gradient_is_not_taken_under_the_integral_sign_where_that_is_wrong(measure, cost):
    problem = sg.Problem(measure, cost)
    for quantity in (problem.gradient("k"), problem.estimator("score", wrt="k").bias()):
        with pytest.raises(sg.NoAnswer):
            quantity.evaluate({"k": 0})


@pytest.mark.parametrize(
    ("measure", "cost", "truth"),
    [
        (NORMAL, "(x - k)/abs(x - k)", -2 * mpmath.npdf(2)),
        ("Uniform(0, k)", "log(k - x)", 0.5),
        ("Uniform(0, k)", "step(k - x)", 0),
        ("Normal(2, 1)", "sqrt(abs(x - k)) + k", 1),
    ],
)
def test_a_singular_point_that_moves(measure, cost, truth, agree):
    agree(sg.Problem(measure, cost).gradient("k").evaluate({"k": 2}), truth, 15)


def unwrapped(thing):
    return " ".join(str(thing).split())


@pytest.mark.parametrize(
    ("measure", "cost", "remark"),
    [
        ("Normal(mu, 1)", "1/x", "At μ = 1, the expectation is undefined"),
        ("Normal(mu, 1)", "log(x)", "log(x) is undefined where the Normal has mass"),
        ("Cauchy(m, s)", "x**2", "At m = 1 and s = 1, the expectation is infinite"),
        ("Uniform(a, b)", "tan(x)", "At a = 1 and b = 2, the expectation is undefined"),
    ],
)
def test_an_integral_that_does_not_exist_is_not_shown_without_a_warning(measure, cost, remark):
    mean = sg.Problem(measure, cost).expectation()
    assert remark in unwrapped(mean) and remark in unwrapped(mean.derivation)


def test_no_estimator_is_plainly_unbiased_for_a_gradient_that_does_not_exist():
    sound, broken = (sg.Problem("Normal(mu, 1)", cost).compare("mu") for cost in ("softplus(x)", "1/x"))
    assert "It is unbiased, and" in unwrapped(sound) and "undefined" not in unwrapped(sound)
    assert "It is unbiased, and" not in unwrapped(broken)
