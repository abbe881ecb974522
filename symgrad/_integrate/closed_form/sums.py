"""Expectations under a discrete law: by its generating function, or value by value."""

import sympy as sp

from symgrad._integrate.closed_form.assumptions import Assumptions
from symgrad._integrate.closed_form.field import Field
from symgrad._integrate.closed_form.pieces import Subinterval, split
from symgrad._integrate.closed_form.rational import Complex, Fraction, NoRule
from symgrad._integrate.closed_form.rules.rule import lemma
from symgrad._integrate.closed_form.terms import Feature, coefficients, expand
from symgrad._probability.elimination import summed
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import Expectation, Law
from symgrad._symbolic.steps import Calculation, Prose

# A formula is too long to be of use past this many values before the last kink, this degree of polynomial, or this
# power of a complex number.
_CORRECTED, _DEGREE, _TURNS = 100, 40, 8
_Z = sp.Dummy("z", real=True)
_t, _x, _n = sp.symbols("t x n", real=True)

GENERATING = lemma(
    "generating functions",
    Prose(
        "Let {} be the mean of {}. Its derivative of order {} is the mean of {}. A sine or cosine makes {} complex.",
        *(sp.Function("G")(_t), sp.exp(_t * _x), _n, _x**_n * sp.exp(_t * _x), _t),
    ),
)


def close(calculation: Calculation, assumed: Assumptions) -> Calculation:
    ((x, law),) = calculation.result.draws.items()
    masses = law.masses()
    if law.generating_function(_Z) and not (masses and fn.innermost_kink(calculation.result.integrand, x)):
        try:
            return calculation.apply(Prose("use the generating function"), lambda node: _generated(node, assumed))
        except NoRule:
            assumed.conditions.clear()
    if not masses:
        raise NoRule
    return calculation.apply(Prose("sum over the values"), lambda node: summed(node.integrand, x, masses))


def _generated(node: Expectation, assumed: Assumptions) -> sp.Expr:
    """Past its last kink the integrand is smooth. The few values before that are corrected one by one."""
    ((x, law),) = node.draws.items()
    low, high = law.support
    smooth, start, _ = split(Subinterval(node.integrand, low - 1, sp.oo), x, assumed)[-1]
    if smooth != node.integrand and not (start.is_number and start < _CORRECTED and high is sp.oo):
        raise NoRule
    missed = (node.integrand - smooth) * law.density(x)
    corrections = (fn.substitute(missed, {x: sp.Integer(k)}) for k in range(low, sp.floor(start) + 1))
    return _smooth_mean(smooth, x, law, assumed) + sp.Add(*corrections)


def _smooth_mean(integrand: sp.Expr, x: sp.Symbol, law: Law, assumed: Assumptions) -> sp.Expr:
    """With G(z) = E[z**x], E[x**n·z**x] is G times a rational function of z. A wave makes z complex."""
    field = assumed.field()
    zero, z = field.ring.constant(0), field.ring.index(_Z)
    generated, conditions = law.generating_function(_Z) or (sp.nan, [])
    total, growth = zero, field.of(_Z * generated.diff(_Z) / generated)
    for term in list(expand(field, field.read(integrand), x)):
        if term.features not in Feature.EXPONENTIAL | Feature.WAVE or len(term.polynomial) > _DEGREE:
            raise NoRule
        constant, rise, _ = map(field.expr, term.exponent)
        phase, frequency = map(field.expr, term.angle)
        for condition in conditions:
            assumed.require(field, Condition(condition.expr.xreplace({_Z: sp.exp(rise)})))
        moment, weight = zero + 1, zero
        for coefficient in term.polynomial:
            weight += coefficient * moment
            moment = growth * moment + field.of(_Z) * moment.derivative(z)
        point = _polar(rise, frequency, field)
        above, below = (_at(Fraction(part), point, field) for part in (weight.top, weight.bottom))
        value = _polar(constant, phase, field) * _turned(generated, rise, frequency, field) * above * below.inverse()
        total += value.imag if term.wave is sp.sin else value.real
    assumed.use(GENERATING)
    return field.collected(total)


def _at(polynomial: Fraction, point: Complex, field: Field) -> Complex:
    zero = field.ring.constant(0)
    total = Complex(zero, zero)
    for coefficient in reversed(coefficients(field, polynomial, _Z)):
        total = total * point + Complex(coefficient, zero)
    return total


def _polar(rise: sp.Expr, angle: sp.Expr, field: Field) -> Complex:
    return Complex(*(field.of(sp.exp(rise) * wave(angle)) for wave in (sp.cos, sp.sin)))


def _turned(generated: sp.Expr, rise: sp.Expr, frequency: sp.Expr, field: Field) -> Complex:
    """G(exp(rise + i·frequency))."""
    if frequency == 0:
        return Complex(field.of(fn.substitute(generated, {_Z: sp.exp(rise)})), field.ring.constant(0))
    if any(not (p.exp.is_Integer and abs(p.exp) <= _TURNS) for p in generated.atoms(sp.Pow) if p.has(_Z)):
        raise NoRule
    point = sp.exp(rise) * (sp.cos(frequency) + sp.I * sp.sin(frequency))
    return Complex(*map(field.of, generated.xreplace({_Z: point}).as_real_imag()))
