"""Each of SymPy's functions that a user may hand over means here what it means in SymPy."""

from itertools import product

import pytest
import sympy as sp

import symgrad as sg
from symgrad._symbolic.reading import _BUILDERS

a, b, x = sp.symbols("a b x")
UNARY = "exp log sin cos tan cot atan sinh cosh tanh erf erfc erfi sign Abs gamma loggamma factorial Heaviside"
CONDITIONS = [a > b, a < b, a >= b, a <= b, sp.Eq(a, b), sp.Ne(a, b)]
CONDITIONS += [(a > 0) & (b > 0), (a > 0) | (b > 0), ~((a > 0) & (b > 0)), sp.ITE(a > 0, b > 0, b < 0)]
FORMS = [
    *(getattr(sp, name)(a) for name in UNARY.split()),
    *(function(a, b) for function in (sp.Add, sp.Mul, sp.Pow, sp.Max, sp.Min, sp.KroneckerDelta, sp.binomial)),
    sp.digamma(a, evaluate=False),
    sp.floor(a),
    sp.polygamma(0, a),
    sp.polygamma(2, a),
    sp.besseli(a, b),
    sp.Heaviside(a, b),
    sp.log(a, 3, evaluate=False),
    sp.lowergamma(sp.Rational(4, 3), a),
    sp.uppergamma(sp.Rational(4, 3), a),
    *CONDITIONS,
]
POINTS = [sp.Integer(-2), sp.Integer(-1), sp.Rational(-3, 7), sp.Integer(0), sp.Rational(2, 5), sp.Integer(3)]


def test_every_function_that_is_taken_is_tested():
    assert {form.func for form in FORMS} == {*_BUILDERS, sp.floor}  # floor is read as the word of that name


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_a_function_has_sympys_value_or_none(form):
    mean, symbols, answered = sg.Problem("Bernoulli(1/2)", form).expectation(), sorted(form.free_symbols, key=str), 0
    for values in product(POINTS, repeat=len(symbols)):
        point = dict(zip(symbols, values, strict=True))
        theirs = form.xreplace(point)
        theirs = sp.Integer(bool(theirs)) if form in CONDITIONS else theirs.doit().evalf(20, chop=True)
        try:
            ours = mean.evaluate(point)
        except sg.SymgradError:
            assert not theirs.is_real or min(values) <= 0, point
        else:
            assert theirs.is_real and float(ours) == pytest.approx(float(theirs), rel=1e-13), point
            answered += 1
    assert answered


@pytest.mark.parametrize(
    "cost",
    [
        sp.betainc(2, 3, sp.Rational(1, 4), x),
        x * sp.betainc(2, 3, sp.Rational(1, 4), sp.Rational(3, 4)),
        sp.zeta(x + 2),
        sp.zeta(2, x),
        sp.polygamma(a, x),
        sp.polygamma(sp.Rational(1, 2), x),
        sp.uppergamma(a, x),
        sp.lowergamma(x, 2),
        sp.KroneckerDelta(a, b, (0, 3)),
        sp.frac(x),
    ],
    ids=str,
)
def test_any_other_is_refused(cost):
    with pytest.raises(sg.InputError, match="not supported"):
        sg.Problem("Uniform(0, 1)", cost)


def test_an_incomplete_gamma_function_is_not_real_left_of_zero():
    with pytest.raises(sg.Undefined):
        sg.Problem("Uniform(-1, 1)", sp.lowergamma(sp.Rational(4, 3), x)).expectation().evaluate()
