"""Tells from a program's form which of its expressions are whole numbers on every path."""

import sympy as sp

from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Copies, Draws, PointMass


class whole(fn.RealFunction):
    """0 just where its argument is a whole number. It is inert until the program is known."""

    @classmethod
    def eval(cls, u: sp.Expr) -> sp.Expr | None:
        return None if not u.is_Rational else sp.Integer(not u.is_Integer)


def is_whole(expr: sp.Expr, draws: Draws) -> bool:
    """False where that cannot be seen."""
    counts: set[sp.Basic] = set()

    def holds(u: sp.Expr) -> bool:
        if isinstance(u, fn.step | fn.signum | fn.floor):
            return True
        if isinstance(u, fn.cases | fn.pick):
            return all(map(holds, u.args[1:]))
        if isinstance(u, sp.Add | sp.Mul | fn.maximum | fn.minimum | fn.absolute | fn.relu):
            return all(map(holds, u.args))
        if u.is_Pow:
            return bool(u.exp.is_Integer and u.exp > 0 and holds(u.base))
        return bool(u.is_Integer) or u in counts

    for bound, law in draws.items():
        single = law.law if isinstance(law, Copies) else law
        if holds(single.value) if isinstance(single, PointMass) else single.discrete:
            counts |= bound.free_symbols
    return holds(expr)
