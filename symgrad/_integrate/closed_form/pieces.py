"""Splits an interval at the kinks of an integrand."""

from typing import NamedTuple

import sympy as sp

from symgrad._integrate.closed_form.assumptions import Assumptions, decide
from symgrad._integrate.closed_form.field import Field
from symgrad._integrate.closed_form.rational import NoRule
from symgrad._integrate.closed_form.terms import varying
from symgrad._symbolic import functions as fn


class Subinterval(NamedTuple):
    integrand: sp.Expr
    low: sp.Expr
    high: sp.Expr


def inside(t: sp.Expr, low: sp.Expr, high: sp.Expr) -> list[sp.Expr]:
    """What is positive while t is in the interval."""
    return [gap for gap, end in ((t - low, low), (high - t, high)) if not end.is_infinite]


def order(field: Field, a: sp.Expr, b: sp.Expr) -> int:
    """The sign of b − a. A formula is continuous where two break points meet, so either case may cover that."""
    if a.is_infinite or b.is_infinite:
        return 0 if a == b else -1 if a is sp.oo or b is -sp.oo else 1
    return decide(field, field.of(b - a), strict=False)


def split(piece: Subinterval, t: sp.Symbol, assumed: Assumptions) -> list[Subinterval]:
    integrand, low, high = piece
    kink = fn.innermost_kink(integrand, t)
    if kink is None:
        return [piece]
    if isinstance(kink, fn.delta):
        raise NoRule
    field = assumed.field(*inside(t, low, high))
    after, root = _crossing(field, kink.switch, t)
    if root is None or order(field, low, root) <= 0:
        parts = [(after, low, high)]
    elif order(field, root, high) <= 0:
        parts = [(-after, low, high)]
    else:
        parts = [(-after, low, root), (after, root, high)]
    smoother = (Subinterval(fn.substitute(integrand, {kink: kink.branch(side)}), *ends) for side, *ends in parts)
    return [result for part in smoother for result in split(part, t, assumed)]


def _crossing(field: Field, switch: sp.Expr, t: sp.Symbol) -> tuple[int, sp.Expr | None]:
    """The sign of a monotone switch after its root, and that root, if it has one."""
    value = field.normal(field.of(switch))
    if (sign := field.signs.of(value)) is not None or not varying(field, value, t):
        return decide(field, value, strict=True) if sign is None else sign, None
    generators = varying(field, value, t)
    if len(generators) > 1:
        raise NoRule
    inner, parts = field.ring.meanings[generators[0]], value.collect(generators)
    if varying(field, value.denominator, t):
        if field.signs.of(value.denominator) != 1:
            raise NoRule
        return _crossing(field, field.expr(value * value.denominator), t)
    offset = parts.pop((), value * 0)
    if len(parts) > 1:
        raise NoRule
    ((((_, n),), slope),) = parts.items()
    direction, target = decide(field, slope, strict=True), -offset / slope
    if n == 1 and inner == t:
        return direction, field.expr(field.normal(target))
    if n == 1 and isinstance(inner, sp.log):
        after, root = _crossing(field, inner.args[0] - sp.exp(field.expr(target)), t)
        return direction * after, root
    if field.signs.of(field.of(inner)) != 1:
        raise NoRule
    if decide(field, target, strict=True) <= 0:
        return direction, None
    level = field.expr(field.log(target) / n)
    if inner == t:
        return direction, sp.exp(level)
    if not isinstance(inner, sp.exp | sp.Pow):
        raise NoRule
    after, root = _crossing(field, field.expr(field.log(field.of(inner))) - level, t)
    return direction * after, root
