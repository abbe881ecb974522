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
        ("Mass(-x**2, low=-inf)", "finite low"),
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


@pytest.mark.parametrize(("normaliser", "proven"), [("log(z)", True), ("log(z) + step(z - 50)", False)])
def test_a_mass_that_was_checked_at_only_some_values_of_a_parent_proves_nothing(normaliser, proven):
    problem = sg.Problem({"z": "Gamma(3, rate=1)", "y": f"Density({normaliser} - z*x, low=0)"}, "z")
    assert problem.expectation().evaluate().proven == proven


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
