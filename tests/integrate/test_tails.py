"""The bound on a tail, against mpmath's integral of the absolute value, and the certified method that rests on it."""

import mpmath
import pytest
import sympy as sp
from flint import arb

import symgrad as sg
from symgrad._balls.intervals import Interval
from symgrad._integrate.quadrature.tails import Tails
from symgrad._symbolic import functions as fn

w, a = sp.Symbol("w", positive=True), sp.Symbol("a", real=True)
mp = mpmath.mp.clone()
mp.dps = 40


def tail(expr, edge):
    """∫|expr| dw beyond log w = edge, in log w, on panels that lengthen from a thousandth."""
    function = sp.lambdify(w, fn.plain(expr), "mpmath")
    with mpmath.workdps(15):

        def height(t):
            with mpmath.workdps(120):
                return abs(function(mpmath.exp(t))) * mpmath.exp(t)

        points = [edge + mpmath.sign(edge) * mpmath.mpf(4) ** k / 1024 for k in range(8)]
        return mpmath.quad(height, [edge, *points], method="gauss-legendre", maxdegree=3) * mpmath.sign(edge)


@pytest.mark.parametrize(
    ("expr", "edge", "slack"),
    [
        (sp.log(w) ** 2 / (1 + w**2) ** sp.Rational(3, 4), 20, 1e3),
        (w ** sp.Rational(-9, 10) * sp.log(w) * sp.exp(-w), -80, 1e3),
        ((1 - sp.cos(w)) / w ** sp.Rational(5, 2), -3, 10),
        (sp.log(1 - sp.exp(-w)), -3, 10),
        (fn.loggamma(w) * fn.polygamma(0, w) * w, -4, 100),
        (sp.log(sp.erfc(w)) / w**5, 3, 10),
        (fn.loggamma(w) / w**4, 3, 100),
        (fn.softplus(w) * fn.absolute(sp.cos(1 / w)) / w**3, 3, 10),
        (sp.atan(w) * (1 - sp.tanh(1 / w)) / (1 + w**2), 3, 10),
    ],
)
def test_a_bound_holds_and_is_not_far_off(expr, edge, slack):
    bound, truth = float(Tails(expr, w).beyond(arb(edge))), tail(expr, edge)
    assert truth <= bound <= slack * truth


@pytest.mark.parametrize(
    ("expr", "side"),
    [(1 / w, 1), (1 / w, -1), (sp.sin(w) / w, 1), (sp.exp(w * sp.log(w) - 50 * w), 1), (1 / (sp.exp(w) - 1), -1)],
)
def test_a_divergent_tail_has_no_bound(expr, side):
    assert not Tails(expr, w).has_bound(side)


def test_a_peak_beyond_the_edge_is_counted():
    assert Tails(sp.exp(-((w - 1000) ** 2)), w).beyond(arb(3)) > 1.7724


def test_a_bound_covers_a_whole_box_of_parameters():
    def bound(low, high):
        return Tails(w**-a, w, {a: Interval(arb(low), arb(high))}).beyond(arb(4))

    assert 2 * mp.exp(-2) < float(bound(1.5, 9)) < 1 and not bound(1, 9).is_finite()


FAR_PEAK = 1 + mp.sqrt(mp.pi) / 100 * mp.exp(-1 + mp.mpf("2.5e-9")) / mp.gamma("0.01")


@pytest.mark.parametrize(
    ("measure", "cost", "truth"),
    [
        ("Gamma(0.01, rate=1)", "1 + exp(-10000*(log(x) + 100)**2)", FAR_PEAK),
        ("Gamma(300, rate=2)", "log(x)", mp.digamma(300) - mp.log(2)),
        ("Beta(0.01, 0.02)", "log(1 - x)", mp.digamma("0.02") - mp.digamma("0.03")),
        ("Exponential(rate=1)", "x/(exp(x) - 1)", mp.zeta(2) - 1),
        ("Weibull(shape=0.1, scale=2)", "x", 2 * mp.factorial(10)),
        ("LogNormal(0, 30)", "x**2", mp.exp(1800)),
        ("StudentT(2.01, 0, 1)", "x**2", mp.mpf(201)),
        ("Cauchy(1, 2)", "sin(x)*cos(3*x)", (mp.sin(4) * mp.exp(-8) - mp.sin(2) * mp.exp(-4)) / 2),
        ("Laplace(0, 2)", "log(abs(x))", mp.log(2) - mp.euler),
        ("Logistic(0, 1)", "softplus(x)", mp.mpf(1)),
        ("Gumbel(0, 1)", "step(-4 - x)", mp.exp(-mp.exp(4))),
        ("Uniform(0, 1)", "loggamma(x)", mp.log(2 * mp.pi) / 2),
        ("TruncatedNormal(0, 1, low=40)", "x", mp.npdf(40) / mp.ncdf(-40)),
        ("VonMises(1, 2)", "cos(x - 1)", mp.besseli(1, 2) / mp.besseli(0, 2)),
        ("Normal(0, 1)", "log((1 + erf(x/sqrt(2)))/2)", mp.mpf(-1)),
        ("Poisson(2)", "1/factorial(x)", mp.exp(-2) * mp.besseli(0, mp.sqrt(8))),
        ("Geometric(0.3, start=1)", "1/x", -mp.log(mp.mpf("0.3")) * 3 / 7),
        ("Binomial(300, 0.3)", "1/(1 + x)", (1 - mp.mpf("0.7") ** 301) / mp.mpf("90.3")),
    ],
)
def test_every_family_has_proven_digits(measure, cost, truth, agree):
    value = sg.Problem(measure, cost).expectation().evaluate(digits=20, method="certified")
    assert (value.proven, value.method) == (True, "certified")
    agree(value, truth, 28)


@pytest.mark.parametrize(
    ("measure", "cost", "truth"),
    [
        ("Gamma(0.01, rate=1)", "1 + exp(-10000*(log(x) + 100)**2)", FAR_PEAK),
        ("Logistic(0, 1)", "1 + 1e40*exp(-(x - 100)**2)", 1 + 10**40 * mp.sqrt(mp.pi) * mp.exp(-99.75)),
        ("Normal(0, 1)", "log(sqrt(1 + x**2) - x) + 1", mp.mpf(1)),  # the logarithm is −asinh x, which is odd
        ("Geometric(1e-6, start=1)", "1/x", mp.log(10**6) / (10**6 - 1)),
    ],
)
def test_quadrature_follows_far_peaks_cancelling_tails_and_long_sums(measure, cost, truth, agree):
    agree(sg.Problem(measure, cost).expectation().evaluate(digits=20, method="quadrature"), truth, 28)


def test_a_finite_sum_is_proven():
    assert sg.Problem("Binomial(300, 0.3)", "sqrt(x)").expectation().evaluate().proven


def test_an_implicit_derivative_at_whole_shapes(agree):
    # Under Beta(a, 1) the draw is u**(1/a), so the pathwise estimator of E[x] is −x·log(x)/a.
    variance = sg.Problem("Beta(a, b)", "x").estimator("pathwise", wrt="a").variance()
    agree(variance.evaluate({"a": 3, "b": 1}, 12, "quadrature"), mp.mpf(2) / 375 - mp.mpf(1) / 256, 20)


def test_the_certified_method_names_an_implicit_derivative():
    variance = sg.Problem("Gamma(a, rate=1)", "x").estimator("pathwise", wrt="a").variance()
    with pytest.raises(sg.NoAnswer, match="implicit derivative"):
        variance.evaluate({"a": 2}, method="certified")
