"""Writes a `floor` that can take only a few values as a sum of steps, which every rule for jumps then covers."""

import sympy as sp

from symgrad._balls.signs import with_kinks_decided
from symgrad._integrate.convergence.ranges import box_of, range_over
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Draws

_MOST_STEPS = 16


def in_steps(expr: sp.Basic, draws: Draws) -> sp.Basic:
    """The ranges that it relies on hold for all values of the parameters."""
    if not expr.has(fn.floor):
        return expr
    box = box_of(draws)

    def written(u: sp.Expr) -> sp.Expr:
        ends = [end.value for end in range_over(u, box)]
        if not any(end.is_infinite for end in ends):
            low, high = (with_kinks_decided(fn.floor(end)) for end in ends)
            if low.is_Integer and high.is_Integer and high - low <= _MOST_STEPS:
                return low + sp.Add(*(fn.comparison(">=", u, k) for k in range(low + 1, high + 1)))
        return fn.floor(u)

    return expr.replace(fn.floor, written)
