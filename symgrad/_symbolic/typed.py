"""Builds an expression part by part, and keeps the parts that may be undefined before SymPy can cancel them.

Every part of a cost, as it was typed, must be real wherever the measure has mass. SymPy turns exp(log(x)) into x and
sqrt(x)**2 into x as it builds them, so the finished expression no longer shows what it needs.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import sympy as sp

from symgrad._symbolic import functions as fn
from symgrad._symbolic.cancellation import without_cancellation
from symgrad._symbolic.conditions import domain_of


class Typed(NamedTuple):
    """An expression, and those of its parts as typed that are not real and finite everywhere.

    A part inside a branch of `where` or of a table is wrapped in that same choice, and is 0 where it is not taken.
    """

    expr: sp.Expr
    parts: tuple[sp.Expr, ...] = ()

    def finished(self) -> "Typed":
        """In our own functions, and with no difference that cancels in a tail."""
        expr, *parts = (without_cancellation(fn.internal(each)) for each in (self.expr, *self.parts))
        return Typed(expr, tuple(dict.fromkeys(parts)))


def applied(build: Callable[..., sp.Expr], operands: Sequence[Typed]) -> Typed:
    """`build` of the operands, with their parts and its own."""
    if build in (fn.where, fn.pick):
        return _choice(build, *operands)
    expr = build(*(operand.expr for operand in operands))
    own = () if build in (sp.Add, sp.Mul) else filter(_may_be_undefined, sp.Mul.make_args(expr))
    return Typed(expr, (*(part for operand in operands for part in operand.parts), *own))


def _may_be_undefined(node: sp.Expr) -> bool:
    if needs := domain_of(node):
        return not (needs.expr.is_positive or (needs.relation == ">=" and needs.expr.is_nonnegative))
    return isinstance(node, fn.gamma | fn.polygamma) or node.has(sp.zoo, sp.nan, sp.I)


def _choice(build: Callable[..., sp.Expr], selector: Typed, *branches: Typed) -> Typed:
    parts = list(selector.parts)
    if build is fn.pick:
        parts.append(fn.pick(selector.expr, *range(len(branches))))  # undefined where the index is off the table
    for taken, branch in enumerate(branches):
        alone = ([part if k == taken else sp.S.Zero for k in range(len(branches))] for part in branch.parts)
        parts += [build(selector.expr, *entries) for entries in alone]
    expr = build(selector.expr, *(branch.expr for branch in branches))
    return Typed(expr, tuple(part for part in parts if not part.is_Rational))
