"""The three routes against each other, and the traps on which ordinary tools give a confident wrong number."""

from functools import cache
from itertools import product

import mpmath
import pytest

import symgrad as sg

COSTS = ("(x - k)**2", "exp(-k*x**2)", "cos(k*x)")
ESTIMATORS = ("score", "score-mean-baseline", "score-optimal-baseline", "pathwise", "measure-valued-coupled")
POINT = {"mu": 1, "sigma": "1.5", "k": "0.7"}
mp = mpmath.mp.clone()
mp.dps = 40


@cache
def variance(cost, estimator, wrt):
    return sg.Problem("Normal(mu, sigma)", cost).estimator(estimator, wrt=wrt).variance()


@pytest.mark.slow
@pytest.mark.parametrize("digits", [15, 30, 100])
@pytest.mark.parametrize("cost", COSTS)
def test_formula_against_quadrature(cost, digits, agree):
    for estimator, wrt in product(ESTIMATORS, ("mu", "sigma")):
        formula, integral = (
            variance(cost, estimator, wrt).evaluate(POINT, digits, m) for m in ("formula", "quadrature")
        )
        assert (formula.proven, integral.proven, integral.method) == (True, False, "quadrature")
        agree(integral, formula)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [*ESTIMATORS, "measure-valued"])
@pytest.mark.parametrize("cost", ["x*exp(-k*x**2)*cos(x)", "abs(x - k) + tanh(x)"])
def test_certified_against_quadrature(cost, estimator, agree):
    proven, estimated = (variance(cost, estimator, "sigma").evaluate(POINT, 15, m) for m in ("certified", "quadrature"))
    assert proven.proven
    agree(proven, estimated)


@pytest.mark.parametrize("method", ["auto", "quadrature", "certified"])
@pytest.mark.parametrize(
    ("measure", "cost", "truth"),
    [
        ("Normal(1000000, 1)", "x**2", mp.mpf(10**12 + 1)),
        (
            "Normal(0, 1)",
            "1 + 1e6*exp(-1e12*(x - 3)**2)",
            1 + 10**6 * mp.exp(-9e12 / mp.mpf(2e12 + 1)) / mp.sqrt(2e12 + 1),
        ),
        ("Normal(0, 1)", "step(x - 1)*step(1.000001 - x)", mp.ncdf("1.000001") - mp.ncdf(1)),
        ("Normal(0, 1)", "step(x - 1000)", mp.ncdf(-1000)),
        ("Normal(0, 1)", "cos(50*x)**2", (1 + mp.exp(-5000)) / 2),
        ("Normal(0, 1)", "1 + exp(x**2/2 - (x - 100)**2)", 1 + 1 / mp.sqrt(2)),
        ("Normal(0, 1)", "erf(x/1e8) + abs(x - 1e6)*exp(x/1e9)", (10**6 - mp.mpf("1e-9")) * mp.exp("5e-19")),
        ("Normal(0, 1)", "exp(0.499*x**2)", mp.sqrt(500)),
        ("Normal(0, 1)", "sin(x**2)", mp.im(mp.mpc(1, -2) ** -0.5)),
        ("Normal(0, 1)", "1/(1e-20 + x**2)", mp.sqrt(mp.pi / 2) * 10**10 * mp.exp("5e-21") * mp.erfc(mp.sqrt("5e-21"))),
        (
            "Normal(0, 1)",
            "abs(sin(x))",
            2 / mp.pi - 4 / mp.pi * mp.fsum(mp.exp(-2 * n * n) / (4 * n * n - 1) for n in range(1, 9)),
        ),
    ],
)
def test_normal_traps(measure, cost, truth, method, agree):
    agree(sg.Problem(measure, cost).expectation().evaluate(digits=20, method=method), truth, 28)


@pytest.mark.parametrize(
    ("measure", "cost", "truth"),
    [
        ("Gamma(0.01, rate=1)", "cos(x)", mp.re(mp.mpc(1, -1) ** mp.mpf("-0.01"))),
        ("Gamma(1000000, rate=3)", "log(x)", mp.digamma(10**6) - mp.log(3)),
        ("Beta(0.01, 0.02)", "log(1 - x)", mp.digamma("0.02") - mp.digamma("0.03")),
        ("Beta(66575, 1.5)", "1 - x", mp.mpf(1.5) / 66576.5),
        ("Poisson(10000)", "x**2", mp.mpf(100010000)),
        ("Poisson(3)", "step(x - 200)", mp.gammainc(201, 0, 3, regularized=True)),
        ("Binomial(1000000, 0.3)", "1/(1 + x)", 1 / mp.mpf("300000.3")),
        ("Cauchy(1, 2)", "cos(x)", mp.cos(1) * mp.exp(-2)),
        ("StudentT(2.01, 0, 1)", "x**2", mp.mpf(201)),
        ("LogNormal(0, 30)", "x**2", mp.exp(1800)),
        ("Weibull(shape=0.1, scale=2)", "x", 2 * mp.factorial(10)),
        ("Weibull(shape=501, scale=3)", "x", 3 * mp.gamma(1 + mp.mpf(1) / 501)),
        ("Gumbel(0, 1)", "step(-4 - x)", mp.exp(-mp.exp(4))),
        ("TruncatedNormal(0, 1, low=40)", "x", mp.npdf(40) / mp.ncdf(-40)),
        ("Normal(0, 1)", "abs(x)**-0.99", 2 ** mp.mpf("-0.495") * mp.gamma("0.005") / mp.sqrt(mp.pi)),
        ("Normal(0, 1)", "exp(-1/x**2)", mp.exp(-mp.sqrt(2))),
        ("Uniform(0, 1)", "loggamma(x)", mp.log(2 * mp.pi) / 2),
    ],
)
def test_traps_in_other_families(measure, cost, truth, agree):
    for method in ("auto", "quadrature"):
        agree(sg.Problem(measure, cost).expectation().evaluate(digits=20, method=method), truth, 28)


@pytest.mark.parametrize("method", ["formula", "quadrature", "certified"])
def test_cancellation_costs_no_digits(method):
    value = variance("cos(k*x)", "pathwise", "mu").evaluate({"mu": 1, "sigma": 1, "k": "1e-40"}, 20, method)
    assert str(value) == "1.0000000000000000000e-160"  # k⁴σ², up to terms in k⁶


def test_a_formula_reaches_a_tiny_value_and_quadrature_admits_that_it_does_not(agree):
    expectation = sg.Problem("Normal(0, 1)", "cos(50*x)").expectation()
    agree(expectation.evaluate(digits=30), mp.exp(-1250), 38)
    rough = expectation.evaluate(method="quadrature")
    assert rough.value == 0 and mp.exp(-1250) < rough.error < 1e-30 and str(rough).startswith("0 ± ")


def test_a_removable_singularity_has_its_limit():
    quantity = sg.Problem("Uniform(0, 1)", "cos(k*x)").expectation()
    assert not quantity.conditions.subs("k", 0)
    assert (quantity.evaluate({"k": 0}).value, quantity.evaluate({"k": 0}).method) == (1, "formula")


@pytest.mark.parametrize("edge", ["0.2", "1"])
def test_an_antithetic_cost_that_is_zero_on_one_side(edge, agree):
    # Under a unit exponential, the mirror image of x is −log(1 − exp(−x)).
    def draw(x):
        return max(x - mp.mpf(edge), 0) * (1 - x)

    def mirror(x):
        return -mp.log(-mp.expm1(-x))

    breaks = [0, *sorted([mp.mpf(edge), mirror(mp.mpf(edge))]), 10, 200]
    first, second = (mp.quad(lambda x, n=n: (draw(x) + draw(mirror(x))) ** n * mp.exp(-x), breaks) for n in (1, 2))
    estimator = sg.Problem("Gamma(a, rate=t)", f"relu(x - {edge})").estimator("score-antithetic", wrt="t")
    agree(estimator.variance().evaluate({"a": 1, "t": 1}), (second - first**2) / 4, 25)


def test_a_formula_that_is_slow_at_one_point_gives_way_to_quadrature(agree):
    value = sg.Problem("Beta(a, b)", "log(1 - x)**2*step(x - 0.1)").expectation().evaluate({"a": 600, "b": 70})
    # The mass below 0.1 is far beneath these digits.
    agree(value, (mp.digamma(70) - mp.digamma(670)) ** 2 + mp.psi(1, 70) - mp.psi(1, 670), 30)


def test_quadrature_says_how_far_it_got(monkeypatch):
    monkeypatch.setattr("symgrad._integrate.quadrature.panels._WORK", 2_000_000)  # the real limit takes 20 s to reach
    with pytest.raises(sg.NoAnswer, match=r"reached only \d"):
        sg.Problem("Uniform(0, 1)", "x*sin(1/x)**2").expectation().evaluate(method="quadrature")


@pytest.mark.parametrize(("measure", "cost"), [({"x": "Normal(0, 1)", "y": "Normal(0, 1)"}, "sigmoid(x*y + 1)")])
def test_certified_refuses_what_it_cannot_prove(measure, cost):
    with pytest.raises(sg.NoAnswer, match="certified"):
        sg.Problem(measure, cost).expectation().evaluate(method="certified")


def test_the_formula_method_refuses_without_a_formula():
    quantity = sg.Problem("Normal(0, 1)", "softplus(x)").expectation()
    assert quantity.formula is None
    with pytest.raises(sg.NoAnswer, match="closed form"):
        quantity.evaluate(method="formula")
