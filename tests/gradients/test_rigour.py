"""Ties, corners, borders and domains: each is right, or refused, and only what is proved is called proven.

The expected values are worked out on paper, or by mpmath on a form that has no such trouble.
"""

import math

import mpmath
import pytest
import sympy as sp
from flint import arb

import symgrad as sg
from symgrad._balls.precision import Enclosure
from symgrad._integrate.quadrature import selection

mp = mpmath.mp.clone()
mp.dps = 30
NORMAL = "Normal(0, 1)"
MACHIN = "4*atan(1/5) - atan(1/239) - pi/4"  # zero, by an identity that the library does not know
MOVING_BOX = "Density(log(1 + step(x - k)*step(k + 1 - x)) - log(5), low=0, high=4)"


@pytest.mark.parametrize("method", ["auto", "quadrature"])
@pytest.mark.parametrize(
    ("measure", "cost", "at", "truth"),
    [
        (NORMAL, "step(k - tanh(2000))", {"k": 1}, 1),
        (NORMAL, "step(k - log(2) - log(3)) + x**2", {"k": "log(6)"}, 1),
        (NORMAL, "step(c - relu(x))", {"c": 0}, 0),
        (NORMAL, "sign(min(x, k))", {"k": 0}, -0.5),
        ("Poisson(1)", "k**x", {"k": -2}, mp.exp(-3)),
        ("Poisson(1)", "k**x", {"k": 0}, mp.exp(-1)),
    ],
)
def test_an_expectation_on_a_border(measure, cost, at, truth, method, agree):
    agree(sg.Problem(measure, cost).expectation().evaluate(at, method=method), truth, 15)


def test_a_sign_that_cannot_be_decided_is_refused():
    with pytest.raises(sg.NoAnswer, match="neither proved"):
        sg.Problem(NORMAL, f"step({MACHIN})").expectation().evaluate()


@pytest.mark.parametrize(
    ("measure", "cost", "k", "truth", "proven"),
    [
        (NORMAL, "step(x**3 - k**3)", 0, -mp.npdf(0), False),
        (NORMAL, "step(x - k) + step(x - 1)", 1, -mp.npdf(1), True),
        (NORMAL, "min(x + k, max(x + k, 0))", 0.3, 1, True),
        (NORMAL, "k*abs(max(x, k))", 0, mp.npdf(0), False),
        ("Exponential(rate=1)", "step(k*x - x**2)", 1, mp.exp(-1), True),
        ("Exponential(rate=1)", "step(step(k - x))", 1, mp.exp(-1), True),
        (NORMAL, "x*k + sqrt(relu(k)) + k", -1, 1, True),
        (NORMAL, "relu(x - k) > 0", 1, -mp.npdf(1), True),
        (
            "Poisson(1)",
            "relu(sin(x) - k)",
            0.3,
            -sum(1 / mp.factorial(n) for n in range(30) if mp.sin(n) > 0.3) / mp.e,
            False,
        ),
        ("Bernoulli(0.5)", "k*x + step(min(x*(x - k), x + k))", 0.5, 0.5, False),
        ("Poisson(3)", "abs(k*x)", 2, 3, True),
        ("Exponential(rate=2)", "tanh(k*exp(x))", 0, 2, True),  # a term vanishes, but exp(x) bounds the derivative
        ("Beta(2, 2)", "log(1 + k*x)", 0, 0.5, True),
        ("Exponential(rate=1)", "abs(x - k) <= k", 1, 2 * mp.exp(-2), None),  # one jump stays on the support's end
        (NORMAL, "log(abs(x - k))", 1, mp.sqrt(mp.pi / 2) * mp.exp(-0.5) * mp.erfi(mp.sqrt(0.5)), False),  # Dawson
        (
            NORMAL,
            "atan(1/(x - k))",
            1,
            mp.quad(lambda x: mp.npdf(x + 1) / (1 + x**2), range(-14, 13)) - mp.pi * mp.npdf(1),
            False,
        ),
        (NORMAL, "sin(x) > k", 0, -sum(mp.npdf(n * mp.pi) for n in range(-4, 5)), False),
        ("Poisson(1)", "x**k", 2, mp.nsum(lambda n: n**2 * mp.log(n) / mp.factorial(n), [1, 40]) / mp.e, None),
        ("Uniform(-1, 1)", "relu(x)**k", 2, mp.mpf(-1) / 18, None),
        (MOVING_BOX, "x", 1, mp.mpf(1) / 5, True),
        ({"x": NORMAL, "y": "Normal(x, 1)"}, "step(x - k)*y", 1, -mp.npdf(1), True),
        ({"x": "Uniform(0, k)", "y": "Normal(x, 1)"}, "y**2", 3, 2, True),
        ({"z[3]": NORMAL}, "sum(step(z - k))", 0, -3 * mp.npdf(0), True),
        ({"z[4]": NORMAL}, "step(sum(z) - k)", 0, -mp.npdf(0) / 2, True),
        ({"a, b": "MultivariateNormal([0, 0], cov=[[2, 0.5], [0.5, 1]])"}, "step(a + b - k)", 0, -mp.npdf(0) / 2, True),
    ],
)
def test_a_gradient_at_a_tie_or_across_a_jump(measure, cost, k, truth, proven, agree):
    value = sg.Problem(measure, cost).gradient("k").evaluate({"k": k})
    agree(value, truth, 15)
    assert proven in (None, value.proven)


@pytest.mark.parametrize("method", ["auto", "quadrature"])
@pytest.mark.parametrize(
    ("measure", "cost", "fault"),
    [
        (NORMAL, "relu(relu(x) - k)", "slope -1.0 below and -0.5 above"),
        (NORMAL, "step(x**2 - k**2)", "slope 0.797885 below and -0.797885 above"),
        (NORMAL, "step(k*x)", "jumps from 0 to 0.5"),
        ("Poisson(1)", "x - k + sign(k - x)", "jumps"),
        ("Poisson(1)", "sqrt(relu(x - 1) + k**2)", "corner"),
        ("Uniform(-1, 1)", "sqrt(relu(x) + k**2)", "slope -0.5 below and 0.5 above"),
        ("Poisson(1)", "sqrt(x**2 + k**2)", "corner"),
        ("Logistic(0, 1)", "exp(x) > k", "slope 0 below and -1.0 above"),  # in these four, a jump comes in from an end
        ("Uniform(0, 1)", "k/x > 1", "slope 0 below and 1.0 above"),
        ("Exponential(rate=1)", "k*exp(x) > 1", "slope 0 below and 1.0 above"),
        ({"z[3]": "Exponential(rate=1)"}, "sum(exp(-z) > k)", "slope 0 below and -3.0 above"),
        ("Uniform(0, 1)", "k**2/(k**2 + x**2)", "slope -1.5708 below and 1.5708 above"),  # in these, a term vanishes
        ("Uniform(0, 1)", "min(k**2/x**2, 1)", "slope -2.0 below and 2.0 above"),
        ("Exponential(rate=1)", "min(k**2*exp(2*x), 1)", "slope -2.0 below and 2.0 above"),
        ("Density(log((1 - k**2)*exp(-x) + k**4*exp(-k**2*x)), low=0)", "x", "jumps from 1.0 to 2.0"),
        (NORMAL, "sign(where(x >= 0, x + k, x))", "slope 0.797885 below and 0 above"),  # a jump on its switch's own
        (NORMAL, "step(x**2 - k)", "infinite slope just above"),
    ],
)
def test_there_is_no_gradient_at_a_corner(measure, cost, fault, method):
    with pytest.raises(sg.Undefined, match=fault):
        sg.Problem(measure, cost).gradient("k").evaluate({"k": 0}, 8, method)


@pytest.mark.parametrize("cost", ["(2*k*abs(k) - k**2)*x**2", "(2*k*abs(k) - 0.9*k**2)*x**2"])
def test_a_slope_that_fades_from_both_sides_is_zero(cost):
    assert sg.Problem(NORMAL, cost).gradient("k").evaluate({"k": 0}).value == 0


def test_a_jump_that_is_linear_in_one_variable_may_come_in_along_another():
    gradient = sg.Problem({"y": "Uniform(1, 2)", "x": "Logistic(0, 1)"}, "y*exp(x) > k").gradient("k")
    with pytest.raises(sg.Undefined, match=r"slope 0 below and -0\.693147 above"):  # the mean of −1/y
        gradient.evaluate({"k": 0})


def test_a_jump_that_reaches_the_end_of_the_support_makes_a_corner():
    gradient = sg.Problem("Uniform(0, 1)", "relu(where(c*x + k >= c, x - c, c))").gradient("k")
    with pytest.raises(sg.Undefined, match=r"slope 3\.0 below and 0 above"):  # the jump, of height 1.5, is at 1 + 2k
        gradient.evaluate({"c": -0.5, "k": 0})


def test_a_difference_quotient_of_tied_variables_needs_a_formula(agree):
    pair = {"x": NORMAL, "y": NORMAL}
    agree(sg.Problem(pair, "step(x**3 - k**3)*exp(x*y/2)").gradient("k").evaluate({"k": 0}), -mp.npdf(0), 15)
    with pytest.raises(sg.NoAnswer, match="cubature cannot give the digits"):
        sg.Problem(pair, "x**2 + y**2 < k").gradient("k").evaluate({"k": 1}, 20)


def test_a_jump_along_a_curve_has_a_formula_for_its_gradient():
    m = sp.Symbol("m")
    problem = sg.Problem(NORMAL, "abs(x) < m")
    assert float(problem.gradient("m").formula.subs(m, 1)) == pytest.approx(float(2 * mp.npdf(1)))
    assert float(problem.hessian("m").formula.subs(m, 2)) == pytest.approx(float(-4 * mp.npdf(2)))


@pytest.mark.parametrize(
    ("measure", "cost", "truth"),
    [
        ("Poisson(1)", "relu(x - k)**3", 6 / mp.e),
        (NORMAL, "where(abs(x) < k, x**2/2, k*(abs(x) - k/2))", -2 * mp.ncdf(-1)),
        (NORMAL, "softplus(x)*(abs(x) < k)", mp.diff(lambda k: mp.npdf(k) * mp.log(2 + 2 * mp.cosh(k)), 1)),
    ],
)
def test_a_second_derivative_where_leibnizs_rule_stops(measure, cost, truth, agree):
    hessian = sg.Problem(measure, cost).hessian("k")
    agree(hessian.evaluate({"k": 1}), truth, 15)
    assert "∂" in str(hessian)


def test_a_slope_that_is_infinite_from_both_sides_is_no_limit():
    with pytest.raises(sg.NoAnswer):
        sg.Problem(NORMAL, "step(x**3 - k)").gradient("k").evaluate({"k": 0})


def test_the_theorem_that_an_estimator_is_unbiased_is_not_used_at_a_tie(agree):
    estimator = sg.Problem("Normal(1, 1)", "x*(relu(k) - relu(-k))").estimator("pathwise", wrt="k")
    agree(estimator.bias().evaluate({"k": 0}), -1, 15)  # the cost is k·x, and relu has the derivative 0 at its kink


def test_the_score_misses_a_jump_of_the_density(agree):
    agree(sg.Problem(MOVING_BOX, "x").estimator("score", wrt="k").bias().evaluate({"k": 1}), mp.mpf(-1) / 5, 15)


def test_a_flat_piece_has_no_derivative_to_divide_by_zero(agree):
    mean = sg.Problem("Normal(m, 1)", "sqrt(relu(x))").estimator("pathwise", wrt="m").mean()
    agree(mean.evaluate({"m": 0}), mp.quad(lambda u: mp.npdf(u**2), [0, 2, 9]), 15)


@pytest.mark.parametrize(
    ("measure", "cost", "at"),
    [
        (NORMAL, "exp(log(x))", {}),
        (NORMAL, "sqrt(a*x)*sqrt(b*x)", {"a": 1, "b": 1}),
        (NORMAL, "sqrt(k*x)*relu(c - abs(x))", {"k": 1, "c": 0}),
        (NORMAL, "k**x", {"k": -1}),
        ("Gamma(2, rate=1)", "sqrt(k*x)**2", {"k": -1}),
        ("Poisson(1)", "x*log(x)", {}),
        ("Poisson(1)", "[1, 2][x]", {}),
        ("Density(log(6*x - 2), low=0, high=1)", "step(1/4 - x)", {}),
        ({"x": NORMAL, "y": NORMAL}, "sigmoid(log(x)*y)", {}),
    ],
)
def test_every_part_as_typed_must_be_real(measure, cost, at):
    with pytest.raises((sg.Undefined, sg.InputError)):
        sg.Problem(measure, cost).expectation().evaluate(at)


def test_domains_and_corners_are_among_the_conditions():
    k = sp.Symbol("k")
    variance = sg.Problem("Gamma(2, rate=r)", "sqrt(k*x)").estimator("pathwise", wrt="r").variance()
    assert [bool(variance.conditions.subs({"r": 1, k: value})) for value in (1, -1)] == [True, False]
    gradient = sg.Problem(NORMAL, "relu(relu(x) - k)").gradient("k")
    assert [bool(gradient.conditions.subs(k, value)) for value in (1, 0, -1)] == [True, False, True]
    assert sg.Problem("Normal(m, 1)", "exp(log(x))").expectation().formula is None


def test_a_bias_has_no_formula_where_the_expectation_is_infinite():
    def bias(measure):
        return sg.Problem(measure, "x**2").estimator("score", wrt="m").bias()

    assert bias("Cauchy(m, 1)").formula is None
    heavy = bias("StudentT(n, m, 1)")
    assert heavy.formula == 0 and [bool(heavy.conditions.subs("n", n)) for n in (2, 3)] == [False, True]


def test_a_formula_that_cancels_is_not_shown_as_zero():
    slope = sg.Problem("Gamma(a, rate=1)", "x").sample_derivative("a")
    truth = mp.diff(lambda a: mp.gammainc(a, 1010, regularized=True), 1000) * mp.gamma(1000) * mp.e**1010 / 1010**999
    assert slope.sweep({"a": 1000, "x": 1010}) == pytest.approx(float(truth), rel=1e-14)


def test_auto_leaves_a_series_that_cancels_by_thousands_of_digits():
    slope = sg.Problem("Gamma(a, rate=1)", "x").sample_derivative("a").evaluate({"a": 2500, "x": 2500}, 6)
    assert (str(slope), slope.method) == ("1.00007", "quadrature")  # 1 + 1/(6a) + O(1/a²)


def test_auto_goes_on_past_a_method_whose_ball_is_wide(monkeypatch, agree):
    monkeypatch.setattr(selection, "integrate", lambda node, bits: Enclosure(arb(0, 5), False, arb(1)))
    mean = sg.Problem(NORMAL, "softplus(x)").expectation()
    with pytest.raises(sg.NoAnswer, match=r"within 5\.0 of 0"):
        mean.evaluate(method="quadrature")
    value = mean.evaluate()
    assert (value.method, value.proven) == ("certified", True)
    agree(value, mp.quad(lambda x: mp.log1p(mp.exp(x)) * mp.npdf(x), [-12, -3, 0, 3, 12]), 15)


def test_the_time_limit_does_not_choose_the_method(monkeypatch):
    ticks = iter(range(0, 10**9, 40))
    monkeypatch.setattr("time.monotonic", lambda: next(ticks))  # as if every step took most of the limit
    variance = sg.Problem("Normal(mu, 1)", "cos(k*x)").estimator("pathwise", wrt="mu").variance()
    assert str(variance.evaluate({"mu": 1, "k": "1e-40"}, 5, "quadrature")) == "1.0000e-160"


def test_a_finite_sum_is_proven_and_an_integral_by_quadrature_is_not():
    total, integral = (sg.Problem(m, "softplus(x)").expectation() for m in ("Binomial(5, 0.5)", NORMAL))
    assert total.evaluate(method="quadrature").proven and not integral.evaluate(method="quadrature").proven


@pytest.mark.parametrize(("cost", "name"), [("e**x", "e"), ("cos(pi*x)", "pi")])
def test_a_value_for_a_constant_that_the_problem_uses_is_refused(cost, name):
    with pytest.raises(sg.InputError, match=f"reads {name} as the constant"):
        sg.Problem(NORMAL, cost).expectation().evaluate({name: 3})
    assert sg.Problem(NORMAL, "exp(x)*1e-1").expectation().evaluate({name: 3}).proven


def test_a_signal_to_noise_ratio_at_its_extremes():
    def snr(measure, cost):
        return sg.Problem(measure, cost).estimator("pathwise", wrt="m").snr().evaluate({"m": 0})

    assert snr("Normal(m, 1)", "x").value == mpmath.inf
    assert snr("StudentT(1.5, 0, 1)", "m*(x + 1)").value == 0
    with pytest.raises(sg.Undefined, match="both 0"):
        snr("Normal(m, 1)", "3")


@pytest.mark.parametrize(
    ("cost", "good", "bad"), [("(x - k)/(x - k)", 2, 1), ("1 + 0*log(k + x)", 1, -1), ("k/k", 3, 0)]
)
def test_a_parameter_that_cancels_keeps_its_domain(cost, good, bad):
    mean = sg.Problem("Bernoulli(p)", cost).expectation()
    assert mean.evaluate({"p": 0.5, "k": good}) == 1
    for ask in (mean.evaluate, mean.sweep):
        with pytest.raises((sg.Undefined, sg.InputError)):
            ask({"p": 0.5, "k": bad})


@pytest.mark.slow
def test_a_formula_whose_switch_is_not_real_on_a_branch_that_is_never_taken():
    problem = sg.Problem({"n": "Binomial(2, where(t > 0, p, 1))"}, "log_p(n)")
    loss = "stop(where(var(f, ddof=0) > 0, (f - mean(f))/std(f, ddof=0), 0))*log_p"
    formula = problem.estimator("surrogate", wrt="p", loss=loss, samples=3).variance().formula
    at = {symbol: {"t": 1, "p": sp.Rational(1, 4)}[symbol.name] for symbol in formula.free_symbols}
    assert float(formula.subs(at)) == pytest.approx(1.9891949, rel=1e-7)  # by enumeration


def test_a_sweep_sees_the_jump_where_a_mass_vanishes_at_a_pole():
    """The mean is 1 for every t but 0, where it is 0."""
    gradient = sg.Problem("Bernoulli(t**2/(1 + t**2))", "x*exp(-log_p)").gradient("t")
    refusals = []
    values = gradient.sweep({"t": [0, 1]}, digits=7, on_refusal=refusals.append)
    assert math.isnan(values[0]) and values[1] == 0 and isinstance(refusals[0], sg.Undefined)


def test_a_root_that_stays_at_zero_has_derivative_zero():
    estimator = sg.Problem({"a": "Bernoulli(0.5)", "b": "Bernoulli(0.5)"}, "sqrt(a + t*b)").estimator("score", wrt="t")
    slopes = [0, 1 / (2 * math.sqrt(1.25)), 1]
    assert sorted(set(estimator.sample({"t": 0.25}, size=200, seed=0))) == pytest.approx(slopes)
    assert float(estimator.mean().evaluate({"t": 0.25})) == pytest.approx(sum(slopes) / 4)


@pytest.mark.parametrize("cost", ["sqrt(t*x)", "(t*x)**1.5", "sqrt(sqrt(t*x))"])
def test_a_root_of_a_product_that_stays_at_zero(cost):
    """At t = 0 the draw is always 0, and so is the cost for every t."""
    estimator = sg.Problem("Bernoulli(clip(t, 0, 1))", cost).estimator("score", wrt="t")
    assert estimator.variance().evaluate({"t": 0}) == 0


def test_a_mass_that_is_zero_throughout_a_case():
    """The mean is the chance 1 − (1 − p)² that n is not 0."""
    problem = sg.Problem({"n": "Binomial(2, p)", "b": "Bernoulli(clip(n - p, 0, 1))"}, "b*exp(-log_p(b))")
    assert problem.gradient("p").evaluate({"p": 0.25}) == 1.5
    assert problem.gradient("p").sweep({"p": [0.25, 0.5]}).tolist() == [1.5, 1]
