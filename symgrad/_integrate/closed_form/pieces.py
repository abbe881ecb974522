"""Splits an interval at the kinks of an integrand, so that it is smooth on each piece.

A kink's switch is factored. Each factor is a quadratic, or a monotone function that can be inverted, so that its roots
have formulas. Where their order depends on the parameters, the derivation divides into cases.
"""

from functools import cmp_to_key
from itertools import pairwise
from typing import NamedTuple

import sympy as sp

from symgrad._integrate.closed_form.assumptions import Assumptions, decide
from symgrad._integrate.closed_form.field import Field
from symgrad._integrate.closed_form.rational import Fraction, NoRule
from symgrad._integrate.closed_form.terms import coefficients, varying
from symgrad._symbolic import functions as fn


class Subinterval(NamedTuple):
    integrand: sp.Expr
    low: sp.Expr
    high: sp.Expr


class SignPattern(NamedTuple):
    """A function has the sign `last` after all of its roots, and changes sign at each. A double root is there twice."""

    last: int
    roots: tuple[sp.Expr, ...] = ()

    def times(self, sign: int) -> "SignPattern":
        return SignPattern(self.last * sign, self.roots)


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
    if integrand.has(sp.nan, sp.zoo):
        raise NoRule
    # A kink may hold t in its branches alone, as max(t + a, t + b) does.
    others = (node for node in fn.eager_parts(integrand) if isinstance(node, fn.Kink) and node.has(t))
    if (kink := fn.innermost_kink(integrand, t) or next(others, None)) is None:
        return [piece]
    field = assumed.field(*inside(t, low, high))
    side, roots = _sign_pattern(field, field.of(kink.switch), t)
    within = []
    for root in (root for root in roots if order(field, low, root) > 0):
        side = -side
        within += [root] * (order(field, root, high) > 0)
    ends = [low, *sorted(within, key=cmp_to_key(lambda a, b: order(field, b, a))), high]
    parts = [(side * (-1) ** i, a, b) for i, (a, b) in enumerate(pairwise(ends)) if a != b]
    smoother = (Subinterval(_on_branch(integrand, kink.switch, side), a, b) for side, a, b in parts)
    return [result for part in smoother for result in split(part, t, assumed)]


def _on_branch(integrand: sp.Expr, switch: sp.Expr, side: int) -> sp.Expr:
    """Jumps go first, so that the derivative of a flat piece, such as step(x)/√relu(x) for x < 0, is 0 and not 0/0."""
    for jumps in (True, False):
        kinks = [kink for kink in integrand.atoms(fn.Kink) if kink.switch == switch and kink.jumps == jumps]
        if any(isinstance(kink, fn.delta) for kink in kinks):
            raise NoRule
        integrand = fn.substitute(integrand, {kink: kink.branch(side) for kink in kinks})
    return integrand


def _sign_pattern(field: Field, switch: Fraction, t: sp.Symbol) -> SignPattern:
    value = field.normal(switch)
    if field.signs.of(value) is not None or not varying(field, value, t):
        return SignPattern(decide(field, value, strict=True))
    moving = [(factor, n) for factor, n in field.signs.split(value)[1] if varying(field, factor, t)]
    scale = value
    for factor, n in moving:
        scale /= factor**n
    last, roots = decide(field, scale, strict=True), list[sp.Expr]()
    for factor, n in moving:
        pattern = _of_factor(field, factor, t)
        last, roots = last * pattern.last ** abs(n), [*roots, *pattern.roots * (2 - n % 2)]
    return SignPattern(last, tuple(roots))


def _of_factor(field: Field, factor: Fraction, t: sp.Symbol) -> SignPattern:
    generators = varying(field, factor, t)
    if len(generators) > 1:
        raise NoRule
    inner, parts = field.ring.meanings[generators[0]], factor.collect(generators)
    offset = parts.pop((), factor * 0)
    positive = field.signs.of(field.of(inner)) == 1
    if inner == t and max(parts) == ((generators[0], 2),) and (len(parts) > 1 or not positive):
        return _of_quadratic(field, *coefficients(field, factor, t))
    if len(parts) > 1:
        raise NoRule
    ((((_, n),), slope),) = parts.items()
    direction, target = decide(field, slope, strict=True), -offset / slope
    if n == 1 and inner == t:
        return SignPattern(direction, (field.expr(field.normal(target)),))
    if n == 1 and (entry := fn.entry_of(inner)).monotone and entry.inverse and not isinstance(inner, sp.exp):
        for side, bound in zip((1, -1), map(sp.S, entry.bounds), strict=True):
            if bound.is_finite and decide(field, (target - field.of(bound)) * side, strict=True) <= 0:
                return SignPattern(direction * side)
        gap = field.of(inner.args[-1] - entry.inverse(field.expr(target)))
        return _sign_pattern(field, gap, t).times(direction * entry.monotone)
    if not positive:
        raise NoRule
    if decide(field, target, strict=True) <= 0:
        return SignPattern(direction)
    level = field.log(target) / n
    if inner == t:
        return SignPattern(direction, (sp.exp(field.expr(level)),))
    if not isinstance(inner, sp.exp | sp.Pow):
        raise NoRule
    return _sign_pattern(field, field.log(field.of(inner)) - level, t).times(direction)


def _of_quadratic(field: Field, c: Fraction, b: Fraction, a: Fraction) -> SignPattern:
    direction, centre = decide(field, a, strict=True), -b / (a * 2)
    square = centre**2 - c / a
    if decide(field, square, strict=True) < 0:
        return SignPattern(direction)
    radius = field.of(sp.sqrt(field.expr(square)))
    return SignPattern(direction, tuple(field.expr(field.normal(centre + radius * side)) for side in (-1, 1)))
