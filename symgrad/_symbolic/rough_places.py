"""The one list of the places where an expression may fail to be smooth: its kinks, jumps, poles and branch points.

Each lies where some expression, its *switch*, is zero. `_integrate/convergence/zeros.py` finds those zeros.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import sympy as sp

from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition, domain_of


class RoughPlace(NamedTuple):
    """`part` may be rough where `switch` is 0. A "singular" part may also be infinite there, or unreal beyond."""

    part: sp.Expr
    switch: sp.Expr
    kind: Literal["kink", "jump", "singular"]


def requirement(node: sp.Basic) -> Condition | None:
    """What the outermost operation needs to be real. Of the Gamma function's poles, it names the one at 0."""
    return Condition(node.args[-1], "!=") if isinstance(node, fn.gamma | fn.polygamma) else domain_of(node)


def rough_place(node: sp.Basic) -> RoughPlace | None:
    """The rough place of the outermost operation, if it has one."""
    if isinstance(node, fn.Kink):
        return RoughPlace(node, node.switch, "jump" if node.jumps else "kink")
    needs = requirement(node)
    return RoughPlace(node, needs.expr, "singular") if needs else None


def rough_places(expr: sp.Basic, symbols: Iterable[sp.Symbol] | None = None) -> list[RoughPlace]:
    """All of them, in every branch and in a fixed order. With `symbols`, those whose switch holds one of these.

    >>> x, k = sp.symbols("x k", real=True)
    >>> [(place.switch, place.kind) for place in rough_places(fn.step(x - k) * sp.log(x) / k, [x])]
    [(-k + x, 'jump'), (x, 'singular')]
    """
    places = filter(None, map(rough_place, expr.atoms(sp.Pow, sp.Function)))
    wanted = None if symbols is None else set(symbols)
    kept = (place for place in places if wanted is None or place.switch.free_symbols & wanted)
    return sorted(kept, key=lambda place: sp.default_sort_key(place.part))


def singular_places(expr: sp.Basic, symbols: Iterable[sp.Symbol] | None = None) -> list[RoughPlace]:
    """The poles, the branch points and the ends of domains."""
    return [place for place in rough_places(expr, symbols) if place.kind == "singular"]


def jump_places(expr: sp.Basic, symbols: Iterable[sp.Symbol] | None = None) -> list[RoughPlace]:
    return [place for place in rough_places(expr, symbols) if place.kind == "jump"]
