"""The words of text, and each entry of the registry against mpmath."""

import math

import mpmath
import numpy as np
import pytest
import sympy as sp
from flint import arb

import symgrad as sg
from symgrad._balls.compiled import BallFunction
from symgrad._balls.floats import FloatFunction
from symgrad._balls.intervals import Interval
from symgrad._symbolic import functions as fn
from symgrad._symbolic.parser import symbol
from symgrad._symbolic.reading import read, read_typed

X = symbol("x")


def at(text, x):
    return float(FloatFunction([X], [read(text)])(np.float64(x))[0])


@pytest.mark.parametrize(
    ("text", "python"),
    [
        ("clip(x, -1, 1/2) + clip(x, 0, inf)", lambda x: np.clip(x, -1, 0.5) + max(x, 0)),
        ("where(abs(x) < 1, x**2/2, abs(x) - 0.5)", lambda x: x * x / 2 if abs(x) < 1 else abs(x) - 0.5),
        ("where(x > 0, log(x), 7)", lambda x: math.log(x) if x > 0 else 7),
        ("where(x, 1/x, 3)", lambda x: 1 / x if x else 3),
        ("where(-1 <= x < 1, 2, 5)", lambda x: 2 if -1 <= x < 1 else 5),
        ("where((x < -1) | (x >= 1) & (x != 2), x, 9)", lambda x: x if x < -1 or (x >= 1 and x != 2) else 9),
        (
            "(x <= 0) + 2*(x >= 1) + 4*(x == -1) + 8*(x != 0)",
            lambda x: (x <= 0) + 2 * (x >= 1) + 4 * (x == -1) + 8 * (x != 0),
        ),
        ("1 - x - -2 < 3 - 2*x", lambda x: 1 - x - -2 < 3 - 2 * x),
        ("[3, x][x > 0] + [[1, 2], [4, 8]][x < 0][x == 1]", lambda x: [3, x][x > 0] + [[1, 2], [4, 8]][x < 0][x == 1]),
        (
            "log1p(x**2) + expm1(x) + logsigmoid(x)",
            lambda x: math.log1p(x * x) + math.expm1(x) - math.log1p(math.exp(-x)),
        ),
        ("logsumexp(x, -2*x, 1)", lambda x: np.logaddexp.reduce([x, -2 * x, 1])),
        ("factorial(x + 2) + binomial(3, x + 2)", lambda x: math.gamma(x + 3) + float(mpmath.binomial(3, x + 2))),
        ("besseli(1, x)", lambda x: float(mpmath.besseli(1, x))),
    ],
)
def test_a_word_means_what_it_does_in_python_on_borders_too(text, python):
    points = [-2, -1, -0.5, 0, 0.25, 1, 2]
    exact = sg.Problem("Bernoulli(1)", text.replace("x", "k").replace("ekp", "exp")).expectation()
    for x in points:
        assert at(text, x) == pytest.approx(float(python(x)), rel=1e-13)
        assert float(exact.evaluate({"k": x})) == pytest.approx(float(python(x)), rel=1e-13)


def test_a_new_word_is_still_a_parameter_where_it_is_not_called():
    assert sg.Problem("Normal(0, std)", "sum*clip + where*x").parameters == ("clip", "std", "sum", "where")


def test_a_flat_sum_is_not_nested():
    assert read("+".join(["x - 2*x"] * 2000)) == -2000 * X


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stop(x)", "surrogate"),
        ("clip(x, 1)", "3 arguments"),
        ("x[0]", "only a list"),
        ("[1, 2][2]", "off a table"),
        ("exp(x, base=2)", "no keywords"),
        ("x < inf", "finite"),
    ],
)
def test_a_misused_word_is_explained(text, message):
    with pytest.raises(sg.InputError, match=message):
        read(text)


def test_the_parts_that_sympy_cancels_are_kept():
    assert read_typed("exp(log(x)) + sqrt(x + 1)**2 + x/x") == (2 * X + 2, (sp.log(X), sp.sqrt(X + 1), 1 / X))
    (guarded,) = read_typed("where(x > 1, log(x), 0)").parts
    assert [guarded.subs(X, k) for k in (-1, 1, 2)] == [0, 0, sp.log(2)]


def test_sympy_forms_equal_the_text():
    n, w = sp.Symbol("x"), sp.IndexedBase("w")
    cost = sp.Piecewise((w[0], sp.Eq(n, 0)), (w[1], sp.Eq(n, 1)), (sp.binomial(4, n), True)) + sp.KroneckerDelta(n, 2)
    problem = sg.Problem("Binomial(2, 1/2)", cost)
    assert problem.expectation().formula == w[0] / 4 + w[1] / 2 + sp.Rational(7, 4)
    assert problem.gradient(w[1]).evaluate({w[0]: 1, w[1]: 3}) == 0.5


@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("log(1 - sigmoid(x))", lambda x: mpmath.log(1 - mpmath.sigmoid(x))),
        ("log(1 - 1/(1 + exp(-x)))", lambda x: mpmath.log(1 - mpmath.sigmoid(x))),
        ("log(1 - tanh(x)**2)", lambda x: mpmath.log(1 - mpmath.tanh(x) ** 2)),
        ("sqrt(2 + 2*tanh(x))", lambda x: mpmath.sqrt(2 + 2 * mpmath.tanh(x))),
        ("log(0.5 + 0.5*erf(x/sqrt(2)))", lambda x: mpmath.log(mpmath.ncdf(x))),
        ("log(sigmoid(x + 1) - sigmoid(x))", lambda x: mpmath.log(mpmath.sigmoid(x + 1) - mpmath.sigmoid(x))),
        ("1/(tanh(x) - tanh(x + 2))", lambda x: 1 / (mpmath.tanh(x) - mpmath.tanh(x + 2))),
        ("1/(1 - erf(x/4))", lambda x: 1 / mpmath.erfc(x / 4)),
    ],
)
def test_a_difference_keeps_its_digits_in_both_tails(text, exact):
    with mpmath.workdps(600):
        for x in (-30, 0.5, 30):
            assert at(text, x) == pytest.approx(float(exact(mpmath.mpf(x))), rel=1e-11, abs=1e-12 * ("log" in text))


UNARY = [f for f in fn.ENTRIES if f not in (sp.sqrt, fn.corner, fn.delta) and getattr(f, "nargs", None) == {1}]
UNARY += [fn.step, fn.signum, fn.relu, fn.absolute, fn.softplus, fn.mills, fn.mirrored, fn.gamma, fn.loggamma]
UNARY += [fn.normal_cdf, fn.log_normal_cdf]


@pytest.mark.parametrize("function", dict.fromkeys(UNARY), ids=lambda function: function.__name__)
def test_each_fact_of_an_entry_is_true(function):
    node = function(X)
    entry, truth = fn.entry_of(node), sp.lambdify(X, fn.plain(node), "mpmath")
    points = [0.3, 1.7, 9.0] if entry.domain or function is sp.zeta else [-9.5, -0.6, 0.3, 1.7, 9.0]
    points[-1] += 0.5 * (function is fn.floor)  # which has no slope at a whole number
    with mpmath.workdps(80):
        values = [truth(mpmath.mpf(x)) for x in points]
        slopes = [float(mpmath.diff(truth, x)) for x in points]
        assert all(sp.N(entry.bounds[0]) <= value <= sp.N(entry.bounds[1]) for value in values)
        assert not entry.monotone or values == sorted(values)[:: entry.monotone]
    values = [float(value) for value in values]

    def everywhere(expr):
        return pytest.approx([float(BallFunction([X], [expr])(arb(x))[0]) for x in points], rel=1e-6, abs=1e-12)

    assert values == everywhere(node)
    assert FloatFunction([X], [node])(np.array(points))[0] == pytest.approx(values, rel=1e-11)
    assert function in (sp.zeta, fn.held_log) or slopes == everywhere(node.diff(X))
    span = BallFunction([X], [node])(Interval(arb(points[0]), arb(points[-1])))[0]
    assert all(float(span.low) <= value <= float(span.high) for value in values)
    assert not entry.reduced or values == everywhere(entry.reduced(X))
    assert not entry.inverse or float(fn.plain(entry.inverse(function(sp.Rational(3, 10))))) == pytest.approx(0.3)
    if entry.gaps:
        assert values == everywhere(entry.bounds[0] + entry.gaps(X)[0])
        assert values == everywhere(entry.bounds[1] - entry.gaps(X)[1])
    if entry.far:
        expansion = entry.far(X, 1, 3).replace(fn.big_o, lambda _: 0)
        assert float(fn.plain(expansion).subs(X, 9)) == pytest.approx(values[-1], rel=1e-4)
