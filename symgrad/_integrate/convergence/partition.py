"""Partitions an interval at the kinks, jumps, poles and branch points of an expression, from its innermost part out.

The existence analysis and both kinds of quadrature share this one partition. Every end of a piece is an exact number,
and the branch that each kink takes on a piece is proved.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import sympy as sp

from symgrad._balls.signs import sign_of, with_kinks_decided
from symgrad._integrate.convergence.ranges import interior
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._integrate.convergence.zeros import Endless, zeros
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import IndefiniteIntegral
from symgrad._symbolic.rough_places import requirement, rough_places

_PIECES = 1000


@dataclass(frozen=True)
class SmoothPiece:
    """`expr` on an open interval, where it has no singular point and no kink whose place is exactly known.

    Attributes:
        fault: A part of the expression that is not a real number here.
        unsure: A part whose singular points could not all be found.
    """

    expr: sp.Basic
    low: sp.Expr
    high: sp.Expr
    fault: sp.Expr | None = None
    unsure: sp.Expr | None = None


def _innermost_rough_part(expr: sp.Basic, x: sp.Symbol, done: frozenset[sp.Basic]) -> sp.Expr | None:
    """An innermost part still to look at. Kinks go first: they may remove a singular part, as in step(x)·log(x)."""
    eager = list(fn.eager_parts(expr))
    places = sorted(rough_places(expr, [x]), key=lambda place: place.kind == "singular")
    alone = (p.part for p in places if p.switch.free_symbols == {x} and not p.switch.has(IndefiniteIntegral))
    waiting = [node for node in alone if node in eager and node not in done]
    tested = ((node, node.args[:1] if isinstance(node, fn.cases) else node.args) for node in waiting)
    ready = next((node for node, args in tested if not any(arg.has(*waiting) for arg in args)), None)
    if ready is None:  # what is left lies in branches that could not be chosen between
        branches = (arg for node in eager if isinstance(node, fn.cases | fn.pick) for arg in node.args[1:])
        return next(
            (found for branch in branches if (found := _innermost_rough_part(branch, x, done)) is not None), None
        )
    return ready


def pieces(expr: sp.Basic, x: sp.Symbol, low: sp.Expr, high: sp.Expr) -> list[SmoothPiece]:
    """In order. Parts that hold another symbol besides x are left alone."""
    finished: list[SmoothPiece] = []
    waiting = [(SmoothPiece(with_kinks_decided(fn.internal(expr)), low, high), frozenset[sp.Basic]())]
    while waiting:
        piece, done = waiting.pop()
        node = None if piece.fault is not None else _innermost_rough_part(piece.expr, x, done)
        if node is None:
            finished.append(piece)
        elif len(finished) + len(waiting) > _PIECES:
            raise UnknownAsymptotics
        else:
            parts = _at_kink(piece, node, x) if isinstance(node, fn.Kink) else _at_singularity(piece, node, x)
            if node not in fn.eager_parts(piece.expr):  # it lies in a branch that may not be taken
                parts = [part if part.fault is None else replace(part, fault=None, unsure=node) for part in parts]
            # A kink that was put on its branch may come back, as relu(x) does from relu(relu(x)).
            for part in reversed(parts):
                is_replaced = isinstance(node, fn.Kink) and part.expr != piece.expr
                waiting.append((part, done if is_replaced else done | {node}))
    return finished


def _cut(piece: SmoothPiece, u: sp.Expr, points: list[sp.Expr], x: sp.Symbol) -> list[tuple[SmoothPiece, int | None]]:
    """The parts between the points, each with the sign of u."""
    spans = pairwise([piece.low, *points, piece.high])
    return [(replace(piece, low=a, high=b), sign_of(fn.substitute(u, {x: interior(a, b)}))) for a, b in spans]


def on_branch(expr: sp.Basic, kink: fn.Kink, side: int) -> sp.Basic:
    """Puts every kink that has this one's switch on its branch. Jumps go first, as their zeros may remove a pole."""
    for jumps in (True, False):
        alike = [other for other in expr.atoms(fn.Kink) if other.switch == kink.switch and other.jumps == jumps]
        expr = fn.substitute(expr, {other: other.branch(side) for other in alike}) if alike else expr
    return with_kinks_decided(fn.internal(expr))  # SymPy may have made an Abs of a root of a square


def _with_value(expr: sp.Basic, kink: fn.Kink, value: sp.Expr) -> sp.Basic:
    return with_kinks_decided(fn.internal(fn.substitute(expr, {kink: with_kinks_decided(value)})))


def _at_kink(piece: SmoothPiece, kink: fn.Kink, x: sp.Symbol) -> list[SmoothPiece]:
    try:
        if piece.unsure is not None or fn.innermost_kink(kink.switch, x):
            raise UnknownAsymptotics
        parts = _cut(piece, kink.switch, zeros(kink.switch, x, piece.low, piece.high), x)
    except UnknownAsymptotics:
        return [piece]  # quadrature finds its places numerically
    if isinstance(kink, fn.floor):
        values = (fn.substitute(kink, {x: interior(part.low, part.high)}) for part, _ in parts)
        return [
            replace(part, fault=kink) if side is None else replace(part, expr=_with_value(part.expr, kink, value))
            for (part, side), value in zip(parts, values, strict=True)
        ]
    return [
        replace(part, fault=kink) if side is None else replace(part, expr=on_branch(part.expr, kink, side))
        for part, side in parts
    ]


def _at_singularity(
    piece: SmoothPiece, node: sp.Expr, x: sp.Symbol, needs: Condition | None = None
) -> list[SmoothPiece]:
    needs = needs or requirement(node)
    assert needs is not None
    try:
        points = zeros(needs.expr, x, piece.low, piece.high)
    except UnknownAsymptotics as failure:
        piece, points = replace(piece, unsure=node), failure.some if isinstance(failure, Endless) else []
        probes = (interior(piece.low, piece.high) + k for k in (-1000, -10, -1, 0, 1, 10, 1000))
        inside = (p for p in probes if sign_of(p - piece.low) == 1 and sign_of(piece.high - p) == 1)
        if needs.relation != "!=" and any(sign_of(fn.substitute(needs.expr, {x: p})) == -1 for p in inside):
            return [replace(piece, fault=node)]
    parts = []
    for part, sign in _cut(piece, needs.expr, points, x):
        if sign == -1 and isinstance(node, fn.gamma | fn.polygamma) and needs.expr == node.args[-1]:
            parts += _at_singularity(part, node, x, Condition(sp.sin(sp.pi * needs.expr), "!="))
        else:
            parts.append(part if needs.admits(sign) else replace(part, fault=node))
    return parts
