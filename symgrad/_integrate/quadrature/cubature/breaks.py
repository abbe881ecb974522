"""Where an integrand has its kinks and singular points in one variable, as formulas in the variables outside it.

This is the projection step of a cylindrical decomposition (Collins), for curves that can be solved for the variable.
The integral over it is then smooth in the outer variables, except where two curves meet, or one turns or meets an end.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import combinations

import sympy as sp

from symgrad._balls.signs import UndecidedSign
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._integrate.convergence.zeros import zero_formulas, zeros
from symgrad._integrate.quadrature.cubature.resolution import peak_lines
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, distinct
from symgrad._symbolic.rough_places import rough_place

# Expressions at whose zeros an integrand may break. True marks a kink, which must be found. The others are possible
# singular points: most do not occur, and one that does keeps the rule from converging, which is noticed.
Switches = dict[sp.Expr, bool]

_DEPTH = 3  # of kinks in switches that are taken apart. Each triples the expression
_MOST_BREAKS = 24  # each one adds a piece, with a rule of its own


class UnknownBreaks(Exception):
    """A kink could not be solved for the variable."""


def switches_of(expr: sp.Basic) -> Switches:
    """Those outside any inner Expectation."""
    nodes = distinct(expr)
    places = list(filter(None, map(rough_place, nodes)))
    singular = [place.switch for place in places if place.kind == "singular" and not place.switch.is_positive]
    singular += peak_lines(expr)  # the nodes crowd towards a break, so they find a peak there however narrow it is
    # As t grows, exp(−t·w) becomes an ever narrower peak at each zero of w.
    for exponent in (sp.Mul.make_args(sp.factor_terms(node.exp)) for node in nodes if isinstance(node, sp.exp)):
        if any(factor.is_Symbol and factor.is_positive for factor in exponent):
            singular += [factor.base for factor in exponent if factor.is_Pow and factor.exp.is_even]
    kinks = (place.switch for place in places if place.kind != "singular")
    factors = (factor for switch in kinks for factor in sp.Mul.make_args(sp.factor_terms(switch)))
    return dict.fromkeys(singular, False) | {factor: True for factor in factors if factor.free_symbols}


def without_nested_kinks(expr: sp.Expr, depth: int = _DEPTH) -> sp.Expr:
    """Takes apart each kink that lies in another's switch, such as clip(r) in min(r, clip(r)).

    The outer switch may be exactly 0 on a whole branch. Algebra then sees that tie, which no bound on rounding could.
    """
    kinks = [node for node in fn.eager_parts(expr) if isinstance(node, fn.Kink)] if not expr.has(Expectation) else []
    inner = [kink for kink in kinks if not kink.switch.has(fn.Kink) and any(other.switch.has(kink) for other in kinks)]
    if not (inner and depth):
        return expr
    alike = [kink for kink in expr.atoms(fn.Kink) if kink.switch == inner[0].switch]
    branches = (fn.substitute(expr, {kink: kink.branch(side) for kink in alike}) for side in (-1, 0, 1))
    return fn.cases(inner[0].switch, *(without_nested_kinks(branch, depth - 1) for branch in branches))


def joined(parts: Iterable[Switches]) -> Switches:
    union: Switches = {}
    for switch, is_kink in (item for part in parts for item in part.items()):
        union[switch] = is_kink or union.get(switch, False)
    return union


def breaks_of(switches: Switches, x: sp.Symbol, low: sp.Expr, high: sp.Expr) -> dict[sp.Expr, sp.Expr]:
    """Each place where a switch may vanish, with that switch. A spare place costs only time."""
    found: dict[sp.Expr, sp.Expr] = {}
    for switch, is_kink in switches.items():
        try:
            found |= {root: switch for root in _roots(switch, x, low, high, is_kink) if root not in (low, high)}
        except UnknownBreaks:
            if is_kink:
                raise
    if len(found) > _MOST_BREAKS:
        raise UnknownBreaks
    return found


def projected(switches: Switches, breaks: dict[sp.Expr, sp.Expr], x: sp.Symbol, ends: Iterable[sp.Expr]) -> Switches:
    """The switches of the integral over x, in the variables that remain."""
    events = [{switch: is_kink for switch, is_kink in switches.items() if not switch.has(x)}]
    for root, switch in breaks.items():
        meetings = [*(fn.substitute(switch, {x: end}) for end in ends), *switches_of(root)]
        if switch.is_polynomial() and root.is_polynomial():  # a vertex, such as y = 0 for x² + y², is a zero somewhere
            meetings.append(sp.expand(switch.xreplace({x: root})))
        events.append(dict.fromkeys(meetings, switches[switch]))
    for (first, one), (second, other) in combinations(breaks.items(), 2):
        events.append({first - second: one != other and switches[one] and switches[other]})
    return {switch: is_kink for switch, is_kink in joined(events).items() if switch.free_symbols}


@lru_cache(maxsize=1024)
def _roots(u: sp.Expr, x: sp.Symbol, low: sp.Expr, high: sp.Expr, is_kink: bool) -> list[sp.Expr]:
    """By a formula, or else, for a kink in x alone, by isolating them, which takes far longer."""
    if not u.has(x):
        return []
    if u.has(Expectation):
        raise UnknownBreaks

    def isolated(part: sp.Expr) -> list[sp.Expr]:
        if is_kink and sp.Tuple(part, low, high).free_symbols == {x}:
            with suppress(UnknownAsymptotics):
                return zeros(part, x, low, high)
        raise UnknownBreaks

    try:
        roots = zero_formulas(u, x, isolated)
    except (UndecidedSign, UnknownAsymptotics):
        raise UnknownBreaks from None
    return [root for root in roots if not root.has(sp.nan, sp.zoo, sp.I, sp.oo, -sp.oo)]
