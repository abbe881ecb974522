"""Random costs and random text. SYMGRAD_LONGER=20 runs them twenty times as long, with fresh seeds."""

import os
from contextlib import suppress
from itertools import pairwise

import mpmath
import pytest
import sympy as sp
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import symgrad as sg
from symgrad._symbolic.functions import WORDS as FUNCTIONS

LONGER = int(os.environ.get("SYMGRAD_LONGER", "1"))


def seeded(examples):
    return settings(
        max_examples=LONGER * examples,
        derandomize=LONGER == 1,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def magnitudes(low, high):
    return st.builds(lambda mantissa, exponent: f"{mantissa}e{exponent}", st.integers(1, 9), st.integers(low, high))


def signed(low, high):
    return st.builds(str.__add__, st.sampled_from(["", "-"]), magnitudes(low, high))


ATOMS = ["x", "x**2", "(x - b)**3", "cos(a*x + b)", "sin(a*x)", "exp(-k*(x - b)**2)", "exp(a*x/10)"]
ATOMS += ["abs(x - b)", "relu(a*x + 1)", "step(x - b)", "max(x, b)", "erf(a*x)", "softplus(a*x)", "tanh(k*x)"]
PRODUCTS = st.lists(st.sampled_from(ATOMS), min_size=1, max_size=2).map("*".join)
COSTS = st.lists(PRODUCTS, min_size=1, max_size=2).map(" + ".join)
SIX = ["score", "score-mean-baseline", "score-optimal-baseline", "pathwise", "measure-valued", "measure-valued-coupled"]
POINTS = st.fixed_dictionaries(
    {"mu": signed(-6, 1), "sigma": magnitudes(-6, 0), "a": signed(-8, 0), "b": signed(-4, 1), "k": magnitudes(-8, 5)}
)


def assert_routes_agree(quantity, at, methods):
    """A route may run out of time at extreme parameters, but any other refusal is a fault."""
    values = []
    for method in methods:
        with suppress(sg.OutOfTime), sg.time_limit(6):
            values.append(quantity.evaluate(at, 12, method))
    assume(len(values) > 1)
    assert_overlap(values)


def assert_overlap(values):
    with mpmath.workdps(100):
        for first, second in pairwise(values):
            assert first.value == second.value or abs(first.value - second.value) <= first.error + second.error, values


@pytest.mark.slow
@seeded(10)
@given(COSTS, st.sampled_from(SIX), st.sampled_from(["mu", "sigma"]), POINTS)
def test_the_routes_agree_under_a_normal(cost, name, wrt, at):
    variance = sg.Problem("Normal(mu, sigma)", cost).estimator(name, wrt=wrt).variance()
    assert_routes_agree(variance, at, ("auto", "quadrature", "certified"))


MEASURES = ["Gamma(u, rate=v)", "Beta(u, v)", "Weibull(shape=1 + u, scale=v)", "LogNormal(u/100, v/100)"]
MEASURES += ["Uniform(u, u + v)", "Poisson(u*v + 1)", "Laplace(u, v)", "Geometric(v/(1 + v), start=1)"]
POSITIVE_COSTS = ["x**3", "exp(-k*abs(x))", "abs(x)**k", "relu(x - k)", "x*exp(-k*x**2)", "log_p", "min(x, k)**2"]


@pytest.mark.slow
@seeded(20)
@given(
    st.sampled_from(MEASURES), st.sampled_from(POSITIVE_COSTS), magnitudes(-2, 2), magnitudes(-2, 1), magnitudes(-3, 0)
)
def test_the_routes_agree_under_other_measures(measure, cost, u, v, k):
    variance = sg.Problem(measure, cost).estimator("score", wrt="v").variance()
    assert_routes_agree(variance, {"u": u, "v": v, "k": k}, ("auto", "quadrature"))


WORDS = [*"()(),+-−*^/[]=.:'_ xk019eNλ", "**", "2.5", "1e9", "1e-999", "pi", "inf", "lambda", "__import__", "Normal("]
WORDS += [f"{name}(" for name in FUNCTIONS]
LEAVES = st.sampled_from(["x", "k", "0", "1", "-1", "999", "1e-999", "1e999", "0.123456789", "e", "pi", "inf"])
FORMS = ["({})+({})", "({})-({})", "({})*({})", "({})/({})", "({})**({})", "max({},{})"]
FORMS += [f"{name}({{}})" for name in FUNCTIONS]
FORMULAS = st.recursive(
    LEAVES, lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner), max_leaves=12
)


@seeded(300)
@given(st.one_of(st.text(), st.lists(st.sampled_from(WORDS), max_size=25).map("".join), FORMULAS), st.booleans())
def test_any_text_is_read_or_refused(text, as_measure):
    try:
        with sg.time_limit(10):
            problem = sg.Problem(text, "x") if as_measure else sg.Problem("Normal(0, 1)", text)
    except sg.InputError as error:
        assert str(error)
    else:
        assert not problem._objective.cost.has(sp.nan, sp.zoo, sp.I, sp.Float)
