"""Integrals over tied variables, against values that a change of variables gives."""

import mpmath
import pytest

import symgrad as sg

mp = mpmath.mp.clone()
mp.dps = 40
NORMAL, UNIT = "Normal(0, 1)", "Uniform(0, 1)"
PAIR = {"x": NORMAL, "y": NORMAL}
MEAN_DISTANCE = (mp.sqrt(2) + mp.asinh(1)) / 3


def radial(function, count):
    """E[function(r²)] for a standard normal vector, whose squared length is chi-squared."""
    half = mp.mpf(count) / 2
    return mp.quad(lambda s: function(2 * s) * s ** (half - 1) * mp.exp(-s), [0, 1, 10, 120]) / mp.gamma(half)


def by_quadrature(measures, cost, digits):
    value = sg.Problem(measures, cost).expectation().evaluate(digits=digits, method="quadrature")
    assert not value.proven
    return value


@pytest.mark.parametrize(
    ("measures", "cost", "digits", "truth"),
    [
        (PAIR, "cos(x*y)", 15, 1 / mp.sqrt(2)),
        (PAIR, "step(1 - x**2 - y**2)", 15, 1 - mp.exp(-0.5)),
        (PAIR, "clip(x**2 + y**2, 1, 3)", 12, 1 + 2 * mp.exp(-0.5) - 2 * mp.exp(-1.5)),
        (PAIR, "min(x*y, clip(x*y, -50, 0))", 8, -1 / mp.pi),  # the outer switch is 0 on half of the plane
        ({"x": "Uniform(-1, 1)", "y": "Uniform(-1, 1)"}, "sqrt(x**2 + y**2)", 10, MEAN_DISTANCE),
        (PAIR, "log(abs(x - y))", 8, -mp.euler / 2),
        ({"x": "Gamma(0.3, rate=1)", "y": "Gamma(2, rate=1)"}, "log(x + y)", 10, mp.digamma("2.3")),
        ({"x": "Beta(0.3, 0.2)", "y": "Cauchy(0, 1)"}, "1/(1 + x**2*y**2)", 8, mp.hyp2f1(1, "0.3", 0.5, -1)),
        ({"n": "Poisson(3)", "y": NORMAL}, "cos(sqrt(n)*y)", 10, mp.exp(3 * mp.expm1(-0.5))),
        ({**PAIR, "z": NORMAL}, "1/(4 + x**2 + y**2 + z**2)", 8, radial(lambda s: 1 / (4 + s), 3)),
    ],
)
def test_tied_variables(measures, cost, digits, truth, agree):
    agree(by_quadrature(measures, cost, digits), truth, 30)


@pytest.mark.parametrize(
    ("cost", "truth"),
    [
        # Given x, E[sigmoid(x·y)] is 1/2.
        ("1 + 100*exp(-10000*(x - 0.3)**2)*sigmoid(x*y)", lambda x: 100 * mp.exp(-10000 * (x - mp.mpf("0.3")) ** 2)),
        pytest.param(
            "1 + exp(x**2/2 - (x - 40)**2)*sigmoid(x*y)",
            lambda x: mp.exp(x**2 / 2 - (x - 40) ** 2),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_peak_between_or_beyond_the_nodes_is_found(cost, truth, agree):
    points = [0, 0.25, 0.3, 0.35, 1, 30, 38, 40, 42, 50]
    expected = 1 + mp.quad(lambda x: truth(x) * mp.npdf(x) / 2, points)
    agree(by_quadrature(PAIR, cost, 6), expected, 20)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("measures", "cost", "digits", "truth"),
    [
        ({"x": UNIT, "y": UNIT}, "sqrt(x**2 + y**2)", 30, MEAN_DISTANCE),
        ({**PAIR, "z": NORMAL}, "log(9 + x**2 + y**2 + z**2)", 15, radial(lambda s: mp.log(9 + s), 3)),
        (dict.fromkeys("xyzu", NORMAL), "log(9 + x**2 + y**2 + z**2 + u**2)", 8, radial(lambda s: mp.log(9 + s), 4)),
    ],
)
def test_many_digits_and_many_variables(measures, cost, digits, truth, agree):
    agree(by_quadrature(measures, cost, digits), truth, 35)


def test_a_logarithm_of_a_sum_of_copies(agree):
    bound = sg.Problem({"z[K]": "Exponential(rate=r)"}, "log(sum(z))").expectation()
    agree(bound.evaluate({"K": 1000, "r": "1e-20"}, 10), mp.digamma(1000) + 20 * mp.log(10), 30)


def test_the_inverse_of_a_sum_whose_terms_can_vanish(agree):
    inverse = sg.Problem({"z[K]": "Normal(0, s)"}, "1/sum(z**2)").expectation()
    agree(inverse.evaluate({"K": 5, "s": 2}, 8), mp.mpf(1) / 12, 30)  # the mean of 1/χ² is 1/(K − 2)


def test_an_implicit_derivative_beside_another_variable(agree):
    # The Beta(a, 1) draw moves by −x·log(x)/a, and the cost's slope, y·cos(x·y), has a mean square in closed form.
    problem = sg.Problem({"x": "Beta(a, b)", "y": NORMAL}, "sin(x*y)")
    variance = problem.estimator("pathwise", wrt="a").variance().evaluate({"a": 3, "b": 1}, 8, "quadrature")
    truth = mp.quad(lambda x: (x * x * mp.log(x)) ** 2 * (1 + (1 - 4 * x * x) * mp.exp(-2 * x * x)) / 6, [0, 1])
    agree(variance, truth, 20)


def test_a_narrow_peak_that_no_line_of_nodes_meets(agree):
    """The even part of the sigmoid is ½, and x − y is symmetric about 0 at the peak."""
    height, centre, steepness = 10**12, 5, 1000
    cost = f"1 + {height}*exp(-{steepness}*((x - {centre})**2 + (y - {centre})**2))*sigmoid(x**3 - y**3)"
    spread = mp.mpf(1 + 2 * steepness)
    truth = 1 + height * mp.exp(-2 * steepness * centre**2 / spread) / spread / 2
    agree(sg.Problem({"x": NORMAL, "y": NORMAL}, cost).expectation().evaluate(digits=6), truth, 20)


def test_five_tied_variables_are_refused_by_name():
    problem = sg.Problem(dict.fromkeys("abcuv", UNIT), "log(1 + a*b*c*u*v)")
    with pytest.raises(sg.NoAnswer, match=r"a, b, c, u(,| and) v"):
        problem.expectation().evaluate(digits=4)


@pytest.mark.parametrize(
    ("cost", "profile", "width"),
    [
        ("exp(-((x - 3)**2 + (y - 3)**2)**2*10**6)", lambda s: mp.exp(-(s**2)), "1e-3"),
        ("1 + 10**12*exp(-((x - 3)**2 + (y - 3)**2)**2*10**12)", lambda s: 1 + 10**12 * mp.exp(-(s**2)), "1e-6"),
        ("1 + 10**12/(1 + ((x - 3)**2 + (y - 3)**2)**2*10**12)", lambda s: 1 + 10**12 / (1 + s**2), "1e-6"),
        ("sigmoid(-((x - 3)**2 + (y - 3)**2)*10**8)", lambda s: 1 / (1 + mp.exp(s)), "1e-8"),
        pytest.param(
            "exp(-((x + y - 6)**2 + (x - y)**2)**2*10**10)", lambda s: mp.exp(-(s**2)), "5e-6", marks=pytest.mark.slow
        ),
    ],
)
def test_a_narrow_peak_of_any_shape_is_found(agree, cost, profile, width):
    """The squared distance s from (3, 3) is noncentral chi-squared. The cost is the profile at s/width."""

    def weighted(s):
        return profile(s / mp.mpf(width)) * mp.exp(-(s + 18) / 2) * mp.besseli(0, mp.sqrt(18 * s)) / 2

    with mp.workdps(24):
        truth = mp.quad(weighted, [0, *(mp.mpf(10) ** n for n in range(-9, 3)), 400])
    agree(sg.Problem(PAIR, cost).expectation().evaluate(digits=6), truth, 9)
