"""Plain integrals over an interval, written as Expectations so that the same rules serve them."""

import sympy as sp

from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, IndefiniteIntegral, Law


class Segment(Law):
    """Segment(low, high, centre, scale) is length from `low` to `high`. The last two say where the integrand lies."""

    @property
    def support(self) -> tuple[sp.Expr, sp.Expr]:
        return self.args[0], self.args[1]

    @property
    def location_scale(self) -> tuple[sp.Expr, sp.Expr]:
        return self.args[2], self.args[3]

    def log_density(self, x: sp.Expr) -> sp.Expr:
        return sp.S.Zero


def over_nearer_tail(expr: sp.Expr, law: Law, x: sp.Expr | None = None) -> sp.Expr:
    """Writes each implicit derivative's integral, at x or at any draw, as one over the tail that the draw lies in.

    The integral over the whole support is 0, so the other tail would give the same value, but only by cancelling.
    """
    centre, scale = law.location_scale

    def rewritten(node: IndefiniteIntegral) -> sp.Expr:
        integrand, t, low, draw, high = node.args
        reach = scale + fn.absolute(draw - centre) if low.is_infinite else scale  # a tail on the line may be heavy
        below = Expectation(integrand, (t, Segment(low, draw, centre, reach)))
        return fn.cases(draw - centre, below, below, -Expectation(integrand, (t, Segment(draw, high, centre, reach))))

    return expr.xreplace(
        {node: rewritten(node) for node in expr.atoms(IndefiniteIntegral) if x in (None, node.args[3])}
    )
