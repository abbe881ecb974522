"""Densities and masses that a user writes, normalised or not."""

import pickle

import mpmath
import pytest
import sympy as sp

import symgrad as sg


def test_a_constant_that_has_a_closed_form_gives_a_proven_formula():
    gradient = sg.Problem("Density(-k*x**2, normalize=True)", "x**2").gradient("k")
    assert gradient.formula == -1 / (2 * sp.Symbol("k") ** 2) and gradient.evaluate({"k": 2}).proven
    with pytest.raises(sg.InputError, match="cannot be normalised"):
        gradient.evaluate({"k": 0})


def test_any_other_constant_comes_by_quadrature(agree):
    def mean(f, k):
        def integral(g):
            return mpmath.quad(lambda x: g(x) * mpmath.exp(k * x**2 - x**4), [0, k / 2, k])

        return integral(f) / integral(lambda x: 1)

    problem = sg.Problem(sg.Density("k*x**2 - x**4", low=0, high="k", normalize=True), "x")
    gradient = pickle.loads(pickle.dumps(problem.gradient("k")))
    with mpmath.workdps(30):
        truth = mpmath.diff(lambda k: mean(lambda x: x, k), mpmath.mpf(3) / 2)
    for quantity in (gradient, problem.estimator("pathwise", wrt="k").mean()):
        agree(found := quantity.evaluate({"k": 1.5}, 12), truth, 20)
        assert not found.proven


def test_digits_that_rest_on_a_quadrature_of_the_constant_are_not_proven():
    score = sg.Problem("Density(k*x**2 - x**4, normalize=True)", "x").score("k")
    assert not score.evaluate({"k": 1, "x": 1}).proven


@pytest.mark.parametrize(
    ("measure", "at", "slope"),
    [
        ("Mass(log(t**x*exp(-t)/factorial(x)))", 3, 1),
        ("Mass(x*log(t) - log(factorial(x)), normalize=True)", 3, 1),
        ("Mass(log(binomial(x + t - 1, x)) + (t + x)*log(1/2))", 2.5, 1),
        ("Mass(log(binomial(5, x)) + log(binomial(3, 4 - x)) + t*x, high=5, normalize=True)", 0, sp.Rational(15, 28)),
        ("Mass(t*x, low=-1, high=1, normalize=True)", 0, sp.Rational(2, 3)),
    ],
    ids=["Poisson", "unnormalised Poisson", "negative binomial", "hypergeometric with zeros", "negative values"],
)
def test_the_mean_of_a_mass_has_its_known_slope(measure, at, slope):
    assert float(sg.Problem(measure, "x").gradient("t").evaluate({"t": at}, 12)) == pytest.approx(float(slope), 1e-11)


@pytest.mark.parametrize(
    ("measure", "message"),
    [
        ("Mass(-log(4), low=-2, high=2)", "not normalised"),
        ("Mass(-log(2), low=0.5, high=1.5)", "whole numbers"),
        ("Mass(0, low=3, high=2)", "not be above"),
        ("Mass(-x**2, low=inf)", "low below inf"),
        ("Density(x, normalize=True)", "cannot be"),
        ("Density(-x**2, normalize=1)", "True or False"),
    ],
)
def test_what_is_no_measure_is_refused(measure, message):
    with pytest.raises(sg.InputError, match=message):
        sg.Problem(measure, "x**2").expectation().evaluate()


@pytest.mark.parametrize(
    ("measure", "k", "slope"),
    [
        ("Density(log(1 + step(x - k)*step(k + 1 - x)) - log(5), low=0, high=4)", 1, 1 / 5),
        ("Density(step(x - k)*log(2) - log(2 - k), low=0, high=1)", 0.5, 1 / 18),  # E[x] = (2 − k²)/(4 − 2k)
        ("Density(where(x < 1, 0, log(2)) - log(2*k - 1), low=0, high=k)", 2, 5 / 9),  # E[x] = (k² − ½)/(2k − 1)
    ],
)
def test_a_draw_moves_with_a_jump_of_its_density(measure, k, slope):
    mean = sg.Problem(measure, "x").estimator("pathwise", wrt="k").mean()
    assert float(mean.evaluate({"k": k}, 12)) == pytest.approx(slope, rel=1e-11)


FOUR_ROWS = "Mass(log([[0.5, 0.5], [0.4, 0.9], [0.3, 0.7], [0.2, 0.8]][s][x]), high=1)"
COIN, NORMAL, GAMMA = "Bernoulli(0.5)", "Normal(0, 1)", "Gamma(3, rate=1)"


@pytest.mark.parametrize(
    ("parents", "law", "place"),
    [
        ({"s": "Categorical(probs=[0.25, 0.25, 0.25, 0.25])"}, FOUR_ROWS, "s = 1 is off by 3/10"),
        ({"b[3]": COIN, "s": "sum(b)"}, FOUR_ROWS, "= 1 is off by 3/10"),
        (
            {"a": COIN, "b": COIN},
            "Mass(log([[[0.5, 0.5], [0.4, 0.9]], [[0.3, 0.7], [0.2, 0.8]]][a][b][x]), high=1)",
            "a = 0 and b = 1",
        ),
        ({"s": COIN}, "Mass(log([[0.4, 0.5], [0.5, 0.6]][s][x]), high=1)", "s = 0"),  # right on average
        ({"h0, h1": "Categorical(probs=[0.5, 0.5])"}, "Mass(log(h0/2 + h1*[0.4, 0.9][x]), high=1)", "off by 3/10"),
        ({"z": NORMAL}, "Mass(log(where(z > 3, [0.4, 0.9][x], 0.5)), high=1)", "some values of z"),
        ({"z": GAMMA}, "Density(log(z) + step(z - 50) - z*x, low=0)", "some values of z"),
        ({"n": "Poisson(2)"}, "Mass(-log(n + 1 + (n == 5)), high=n)", "some values of n"),
        ({"s": COIN}, "Categorical(probs=[[0.5, 0.4][s], [0.5, 0.9][s]])", "add up to 1"),
        ({"z": NORMAL}, "Categorical(probs=[where(z > 3, 0.2, 0.5), where(z > 3, 0.9, 0.5)])", "add up to 1"),
    ],
)
def test_a_law_that_is_no_measure_at_one_value_of_its_parents_is_refused(parents, law, place):
    with pytest.raises(sg.InputError, match=place):
        sg.Problem(parents | {"y": law}, "y").expectation().evaluate()


@pytest.mark.parametrize(
    ("parents", "law", "cost", "mean"),
    [
        ({"s": "Categorical(probs=[0.5, 0, 0.25, 0.25])"}, FOUR_ROWS, "y", 5 / 8),  # the bad row has no mass
        ({"z": NORMAL}, "Mass(log(where(z > 0, [0.4, 0.6][x], 0.5)), high=1)", "y", 0.55),
        ({"z": NORMAL}, "Categorical(probs=[where(z > 0, 0.2, 0.5), where(z > 0, 0.8, 0.5)])", "y", 0.65),
        ({"z": GAMMA}, "Density(log(z) - z*x, low=0)", "y", 1 / 2),
        ({"z": GAMMA}, "Mass(x*log(z) - z - log(factorial(x)))", "y", 3),
        ({"z": GAMMA}, "Density(log(z) - z*x - 2*softplus(-z*x))", "z", 3),  # a Logistic, which has no rule
    ],
)
def test_a_law_that_is_a_measure_at_every_value_of_its_parents_is_answered(parents, law, cost, mean):
    value = sg.Problem(parents | {"y": law}, cost).expectation().evaluate()
    assert float(value) == pytest.approx(mean, rel=1e-14) and value.proven


def test_a_bad_row_matters_just_where_it_has_mass():
    problem = sg.Problem({"s": "Bernoulli(k)", "y": "Mass(log([[0.5, 0.5], [0.4, 0.9]][s][x]), high=1)"}, "y")
    mean = problem.expectation()
    assert mean.formula is None and float(mean.evaluate({"k": 0})) == 0.5
    for route in (mean.evaluate, mean.sweep, problem.estimator("score", wrt="k").sample):
        with pytest.raises(sg.InputError, match=r"at s = 1 is off by 0\.3"):
            route({"k": 0.5})


def test_a_mass_that_leaves_1_as_the_parameter_moves_has_no_gradient():
    problem = sg.Problem({"z": NORMAL, "y": "Mass(log((1 + tanh(k*z))/2), high=1)"}, "y")
    assert float(problem.expectation().evaluate({"k": 0}, 8)) == 0.5
    with pytest.raises(sg.InputError, match="derivative of the mass of y"):
        problem.gradient("k").evaluate({"k": 0}, 8)


def test_a_constant_whose_derivative_is_zero(agree):
    """Quadrature cannot prove that zero, and nothing may hang on its sign. Here E[x⁴] is ¼, and E[x²] is Γ(¾)/Γ(¼)."""
    with mpmath.workdps(30):
        square = mpmath.gamma(0.75) / mpmath.gamma(0.25)
        tilted = sg.Problem("Density(k*x - x**4, normalize=True)", "x")
        agree(tilted.gradient("k").evaluate({"k": 0}, 10), square, 20)
        agree(tilted.estimator("score", wrt="k").variance().evaluate({"k": 0}, 10), 0.25 - square**2, 20)
    shifted = sg.Problem("Density(-(x - k)**4 - (x - k)**2, normalize=True)", "x").estimator("pathwise", wrt="k")
    agree(shifted.mean().evaluate({"k": 1}, 10), 1)


def test_the_constant_does_not_depend_on_a_location():
    """Huber's density, whose branches meet at places that move with m. Its mean is m."""
    huber = "Density(-where(abs(x - m) < 1, (x - m)**2/2, abs(x - m) - 1/2), normalize=True)"
    assert float(sg.Problem(huber, "x").gradient("m").evaluate({"m": 2}, 10)) == pytest.approx(1, rel=1e-9)
    edged = sg.Problem("Density(-(x - m)**2/2, low=m, normalize=True)", "x").expectation()
    assert float(edged.evaluate({"m": 3})) == pytest.approx(3 + float(mpmath.sqrt(2 / mpmath.pi)), rel=1e-14)
