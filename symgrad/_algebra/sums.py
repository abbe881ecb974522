"""Expectations under a discrete law: by its generating function, or value by value."""

import sympy as sp

from symgrad._algebra import lemmas
from symgrad._algebra.assumptions import Assumptions
from symgrad._algebra.pieces import Piece, split
from symgrad._algebra.rational import NoRule
from symgrad._algebra.terms import expand
from symgrad._core import functions as fn
from symgrad._core.independence import summed
from symgrad._core.nodes import Expectation, Law
from symgrad._core.steps import Calculation, Prose

_CORRECTED, _TURNS = 100, 8
_B = sp.Dummy("b", real=True)


def close(calculation: Calculation, assumed: Assumptions) -> Calculation:
    ((x, law),) = calculation.result.draws.items()
    masses = law.masses()
    if law.generating_function(_B) and not (masses and fn.innermost_kink(calculation.result.integrand, x)):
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
    smooth, start, _ = split(Piece(node.integrand, low - 1, sp.oo), x, assumed)[-1]
    if smooth != node.integrand and not (start.is_number and start < _CORRECTED and high is sp.oo):
        raise NoRule
    missed = (node.integrand - smooth) * law.density(x)
    corrections = (fn.substitute(missed, {x: sp.Integer(k)}) for k in range(low, sp.floor(start) + 1))
    return _smooth_mean(smooth, x, law, assumed) + sp.Add(*corrections)


def _smooth_mean(integrand: sp.Expr, x: sp.Symbol, law: Law, assumed: Assumptions) -> sp.Expr:
    field = assumed.field()
    total = field.ring.constant(0)
    for term in list(expand(field, field.read(integrand), x)):
        if term.powers or term.logs or term.smooth or term.exponent[2] or len(term.polynomial) > 40:
            raise NoRule
        constant, rise, _ = map(field.expr, term.exponent)
        phase, frequency = map(field.expr, term.angle)
        generated, conditions = law.generating_function(sp.exp(_B)) or (sp.nan, [])
        for condition in conditions:
            assumed.require(field, field.of(condition.expr.xreplace({_B: rise})))
        for coefficient in term.polynomial:
            if frequency == 0:
                value = fn.substitute(generated, {_B: rise}) * term.wave(phase)
            elif any(not (p.exp.is_Integer and abs(p.exp) <= _TURNS) for p in generated.atoms(sp.Pow) if p.has(_B)):
                raise NoRule
            else:
                turned = sp.exp(sp.I * phase) * generated.xreplace({_B: rise + sp.I * frequency})
                value = turned.as_real_imag()[term.wave is sp.sin]
            total += coefficient * field.of(sp.exp(constant) * value)
            generated = sp.expand_mul(generated.diff(_B))
    assumed.use(lemmas.GENERATING)
    return field.collected(total)
