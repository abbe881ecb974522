"""Paths of no mass count for nothing. The expected values are sums and integrals done on paper."""

import math
from fractions import Fraction
from itertools import product

import pytest
import sympy as sp
from scipy import integrate, special, stats

import symgrad as sg
from symgrad._probability.families import Bernoulli, Normal, Uniform
from symgrad._probability.null_paths import NullPaths
from symgrad._symbolic import functions as fn

COIN, COUNT = {"s": "Bernoulli(0.5)"}, {"n": "Poisson(1)"}
COINS = {"a": "Bernoulli(0.5)", "b": "Bernoulli(a/2)", "c": "Bernoulli(b/2)"}
CLIPPED = {"x": "Normal(0, 1)", "q": "clip(x, 0, 1)", "b": "Bernoulli(q)"}


def value(quantity, at=None, **options):
    return float(quantity.evaluate(at, digits=9, **options).value)


def over_count(function, rate=1):
    return sum(stats.poisson.pmf(n, rate) * function(n) for n in range(40))


def survival(steps):
    """Each step survives with probability p, and the dead stay dead."""
    return {f"s{i}": f"Bernoulli(s{i - 1}*p)" if i else "Bernoulli(p)" for i in range(steps)}


def urn(balls, reds, draws):
    entries = {"r0": reds}
    for i in range(draws):
        entries |= {f"d{i}": f"Bernoulli(r{i}/{balls - i})", f"r{i + 1}": f"r{i} - d{i}"}
    return entries


@pytest.mark.parametrize(("balls", "reds", "draws"), [(6, 2, 4), (4, 1, 2), (52, 4, 12)])
def test_an_urn_never_has_fewer_than_no_balls(balls, reds, draws):
    found = sg.Problem(urn(balls, reds, draws), f"1/(1 + r{draws})").expectation().formula
    masses = (
        Fraction(math.comb(reds, k) * math.comb(balls - reds, draws - k), math.comb(balls, draws))
        for k in range(min(reds, draws) + 1)
    )
    truth = sum(mass / (1 + reds - k) for k, mass in enumerate(masses))
    assert found == sp.Rational(truth.numerator, truth.denominator)


@pytest.mark.parametrize(
    ("measure", "cost", "at", "truth"),
    [
        (CLIPPED, "where(b, x**2/q, 0)", {}, 1 / 2),
        (
            {"z[K]": "Normal(0, 1)", "b[K]": "Bernoulli(clip(z, 0, 1))"},
            "sum(where(b, 1/clip(z, 0, 1), 0))",
            {"K": 4},
            2,
        ),
        ({"x": "Normal(0, 1)", "b": "Bernoulli(step(x)*p)"}, "b*exp(-log_p(b))", {"p": 0.5}, 1 / 2),
        (COUNT | {"b": "Bernoulli(n/(n + 1))"}, "where(b, 1/n, 0)", {}, 1 - 2 / math.e),
        (survival(2), "1/(1 + s0 - s1)", {"p": 0.5}, 7 / 8),
        (survival(5), "1/(1 + s3 - s4)", {"p": 0.5}, 63 / 64),
        (survival(5), "where(s4 == 1, 1/(s3*p), 0)", {"p": 0.5}, 1 / 16),
        (survival(10), "log_p", {"p": 0.5}, -math.log(2) * (2 - 2**-9)),
        ({"a[3]": "Bernoulli(0.5)", "b[3]": "Bernoulli(a*p)"}, "sum(1/(1 + a - b))", {"p": 0.5}, 21 / 8),
        (
            {"x": "Normal(0, 1)", "z[2]": "Bernoulli(clip(x, 0, 1))"},
            "where(sum(z) == 2, clip(x, 0, 1)**-2, 0)",
            {},
            0.5,
        ),
        ({"b": "Bernoulli(q)", "y": "Cauchy(0, 1)"}, "b*y", {"q": 0}, 0),
    ],
)
def test_a_mass_does_not_cancel_a_pole(measure, cost, at, truth):
    assert value(sg.Problem(measure, cost).expectation(), at) == pytest.approx(truth, rel=1e-8)


@pytest.mark.parametrize(
    ("measure", "cost"),
    [
        (COUNT | {"b": "Bernoulli(n/(n + 1))"}, "b/n"),
        (COUNT | {"b": "Bernoulli(n/(n + 1))"}, "1/(n - b)"),
        (survival(6), "where(s5, 1/(s4 - 1), 0)"),
        (survival(2), "atan(1/(s0 + s1))"),
        (COIN | {"y": "Normal(0, s)"}, "y**2/y"),
        (COIN | {"y": "Uniform(0, s)"}, "exp(log(y))"),
    ],
)
def test_a_pole_on_a_path_with_mass_is_still_undefined(measure, cost):
    with pytest.raises(sg.Undefined):
        sg.Problem(measure, cost).expectation().evaluate({"p": 0.5})


@pytest.mark.parametrize(
    ("measure", "cost", "edge", "inside"),
    [
        ("Bernoulli(p)", "where(x, 1/p, 0)", 0, 1),
        ("Bernoulli(p)", "1/(1 - x + p)", 1, 4 / 3),
        ("Binomial(3, p)", "where(x == 1, 1/p, 0)", 0, 3 / 4),
        ({"z[3]": "Bernoulli(p)"}, "where(sum(z) == 3, 1/p**3, 0)", 0, 1),
        ({"b": "Bernoulli(p)", "y": "Normal(where(b, 1/p, 0), 1)"}, "y", 0, 1),
        (survival(6), "where(s5, 1/p**6, 0)", 0, 1),
        (COINS | {"n": "Binomial(2, c/2)", "k": "Binomial(n, p)"}, "where(k == 2, 1/p**2, 0)", 0, 1 / 32),
    ],
)
def test_a_mass_that_a_parameter_makes_zero_counts_for_nothing_by_any_route(measure, cost, edge, inside):
    mean = sg.Problem(measure, cost).expectation()
    assert [value(mean, {"p": p}) for p in (0, 0.5)] == pytest.approx([edge, inside])
    assert mean.sweep({"p": [0, 0.5]}).tolist() == pytest.approx([edge, inside])
    p = sp.Symbol("p")
    assert mean.formula is None or not mean.conditions.subs(p, 0) or mean.formula.subs(p, 0) == edge


def test_a_formula_that_holds_on_the_boundary_says_so():
    mean = sg.Problem("Bernoulli(p)", "log(1 + x) + sqrt(x + k**2)").expectation()
    assert mean.conditions.subs({"p": 0, "k": 1})


def test_the_score_is_defined_where_a_parent_makes_an_outcome_certain():
    estimator = sg.Problem(COUNT | {"b": "Bernoulli(1 - exp(-t*n))"}, "b").estimator("score", wrt="t")
    square = over_count(lambda n: n and (n * math.exp(-n)) ** 2 / (1 - math.exp(-n)))
    mean = over_count(lambda n: n * math.exp(-n))
    assert value(estimator.variance(), {"t": 1}) == pytest.approx(square - mean**2, rel=1e-8)
    assert estimator.sample({"t": 1}, size=20_000, seed=0).mean() == pytest.approx(mean, abs=0.01)


def test_the_score_is_defined_on_a_flat_piece_of_a_probability():
    problem = sg.Problem({"x": "Normal(0, 1)", "b": "Bernoulli(tanh(t*relu(x)))"}, "b")
    mean, square = (
        integrate.quad(lambda x, n=n: (x / math.cosh(x) ** 2) ** n / math.tanh(x) ** (n - 1) * stats.norm.pdf(x), 0, 9)[
            0
        ]
        for n in (1, 2)
    )
    assert value(problem.estimator("score", wrt="t").variance(), {"t": 1}) == pytest.approx(square - mean**2, rel=1e-7)


def test_drawn_trials_in_a_long_program():
    entries = {"a": "Bernoulli(p)", "k": "Binomial(a, p)", "b": "Bernoulli(sigmoid(k))"}
    entries |= {"c": "Bernoulli(sigmoid(b))", "d": "Bernoulli(sigmoid(c))"}
    truth = sum(
        (1 / 4 if k else 3 / 4) * special.expit(k * (2 * b - 1)) * special.expit(b * (2 * c - 1)) * special.expit(c)
        for k, b, c in product((0, 1), repeat=3)
    )
    assert value(sg.Problem(entries, "d").expectation(), {"p": 0.5}) == pytest.approx(truth, rel=1e-8)


@pytest.mark.parametrize("p", [0, 0.3, 1])
def test_a_thinned_count_is_poisson(p):
    mean = sg.Problem(COUNT | {"k": "Binomial(n, p)"}, "k == 0").expectation()
    assert value(mean, {"p": p}) == pytest.approx(math.exp(-p), rel=1e-8)


def test_only_what_may_vanish_is_reported():
    s, x, y, p = sp.symbols("s x y p", real=True)
    paths = NullPaths({s: Bernoulli.of(p), x: Normal.of(0, 1), y: Uniform.of(0, s)})
    for never in (x, x**2 - 1, 1 - s / 2, fn.sigmoid(s * x), fn.maximum(x, sp.S.Half), 1 - p * x):
        assert not paths.vanishing_factors(never)
    for sometimes in (s, y, p, fn.relu(x), x * s + s, 1 - sp.exp(-p * x), fn.absolute(x) - x):
        assert paths.vanishing_factors(sometimes * sp.exp(x)) == (sometimes,)


@pytest.mark.parametrize(
    ("measure", "cost", "at", "truth"),
    [
        (COUNT | {"k": "Poisson(t*n)"}, "k == 0", {"t": 2}, math.exp(math.exp(-2) - 1)),
        (COUNT | {"k": "Poisson(t*n)"}, "k + 1", {"t": 0}, 1),
        (COIN | {"k": "Poisson(s)"}, "1/(1 + k)", {}, 1 - 0.5 / math.e),
        (COUNT | {"y": "Uniform(0, n)"}, "y > 0", {}, 1 - 1 / math.e),
        (COIN | {"y": "Uniform(0, t + s)"}, "y > 0", {"t": 0}, 1 / 2),
        (COUNT | {"y": "Gamma(n, rate=1)"}, "y > 0", {}, 1 - 1 / math.e),
        ({"x": "Normal(0, 1)", "y": "Normal(0, relu(x))"}, "y**2", {}, 1 / 2),
        (COIN | {"y": "Exponential(scale=t*s)"}, "y > 1", {"t": 1}, 0.5 / math.e),
        (COIN | {"y": "Weibull(shape=2, scale=t*s)"}, "y > 1", {"t": 1}, 0.5 / math.e),
        (COUNT | {"k": "Binomial(n, t)"}, "where(n > 0, k/n, 0)", {"t": 0.3}, 0.3 * (1 - 1 / math.e)),
        ("Bernoulli(p)", "log_p + 1", {"p": 0}, 1),
        ("Binomial(4, p)", "log_p + 1", {"p": 1}, 1),
    ],
)
def test_a_law_on_its_boundary_is_a_point_mass(measure, cost, at, truth):
    mean = sg.Problem(measure, cost).expectation()
    assert value(mean, at) == pytest.approx(truth, rel=1e-8)
    assert not at or mean.sweep({name: [x] for name, x in at.items()})[0] == pytest.approx(truth)


@pytest.mark.parametrize(
    ("measure", "cost", "at", "truth"),
    [
        ("Bernoulli(q)", "t*(1 + where(x, 1/q, 0))", {"t": 1, "q": 0}, 1),
        ("Bernoulli(t**2)", "x + t", {"t": 0}, 1),
        ("Bernoulli(t**2)", "where(x, 1/t, 0)", {"t": 0}, 1),
        ("Bernoulli(clip(t, 0, 1))", "t*x", {"t": 2}, 1),
        (COUNT | {"y": "Uniform(t, t + n)"}, "y**2", {"t": 2}, 5),
        (COIN | {"y": "Uniform(0, s)"}, "y > t", {"t": 0.5}, -1 / 2),
        (COIN | {"y": "Normal(t, s)"}, "abs(y)", {"t": 1}, stats.norm.cdf(1)),
        (COUNT | {"y": "Gamma(n, rate=t)"}, "y", {"t": 2}, -1 / 4),
        ({"x": "Normal(0, 1)", "n": "Binomial(1 + step(x - t), 0.5)"}, "n", {"t": 0}, -stats.norm.pdf(0) / 2),
    ],
)
def test_a_gradient_needs_only_that_its_parameter_can_move_both_ways(measure, cost, at, truth):
    assert value(sg.Problem(measure, cost).gradient("t"), at) == pytest.approx(truth, rel=1e-8)


@pytest.mark.parametrize(("measure", "t"), [("Bernoulli(t)", 0), ("Bernoulli(t**3)", 0), ("Bernoulli(1 - t**2)", 1)])
def test_a_parameter_at_the_end_of_its_range_has_no_gradient(measure, t):
    with pytest.raises(sg.InputError, match="both ways"):
        sg.Problem(measure, "x").gradient("t").evaluate({"t": t})


@pytest.mark.parametrize(
    ("measure", "cost"),
    [
        ("Bernoulli(t**2)", "where(x, 1/t**2, 0)"),
        ("Bernoulli(abs(t))", "x"),
        (COIN | {"y": "Normal(0, s)"}, "abs(y - t)"),
    ],
)
def test_a_corner_or_a_jump_on_the_boundary_is_seen(measure, cost):
    with pytest.raises(sg.Undefined):
        sg.Problem(measure, cost).gradient("t").evaluate({"t": 0})


def test_a_mass_that_touches_zero_has_a_second_derivative():
    assert value(sg.Problem("Bernoulli(t**2)", "x").hessian("t"), {"t": 0}) == pytest.approx(2)


@pytest.mark.parametrize(
    ("measure", "cost", "name", "truth"),
    [
        (COIN | {"y": "Normal(t, tanh(t*s))"}, "y", "pathwise", 1),
        (COIN | {"y": "Normal(0, t*s)"}, "y**2 + 1", "score", 1 / 2),
        (COIN | {"y": "Exponential(scale=t*s)"}, "y + 1", "score", 1 / 2),
        (COIN | {"b": "Bernoulli(s*t)"}, "1/(1 + s - b)", "measure-valued", 1 / 4),
    ],
)
def test_estimators_are_unbiased_where_a_child_is_a_point_mass(measure, cost, name, truth):
    assert value(sg.Problem(measure, cost).estimator(name, wrt="t").mean(), {"t": 0.5}) == pytest.approx(truth)


def test_the_score_of_a_certain_outcome_follows_the_convention_at_a_kink():
    """clip has the slope ½ at its corner, so the outcome 1, which is certain there, has the score ½."""
    assert value(sg.Problem("Bernoulli(clip(t, 0, 1))", "x").estimator("score", wrt="t").mean(), {"t": 1}) == 0.5


def test_a_point_mass_that_moves_has_no_score():
    with pytest.raises(sg.Undefined):
        sg.Problem(COIN | {"y": "Normal(t, s)"}, "y").estimator("score", wrt="t").mean().evaluate({"t": 1})


def test_the_score_of_a_compound_poisson_sum_is_unbiased():
    """The sum of n Normals has the mean t·n, and no spread where n is 0."""
    problem = sg.Problem(COUNT | {"y": "Normal(t*n, sqrt(n))"}, "y")
    assert value(problem.estimator("score", wrt="t").mean(), {"t": 1}) == pytest.approx(1, rel=1e-8)
