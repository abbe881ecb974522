"""Where an integrand has its kinks and singular points in one variable, as formulas in the variables outside it.

This is the projection step of a cylindrical decomposition (Collins), for curves that can be solved for the variable.
The integral over it is then smooth in the outer variables, except where two curves meet, or one turns or meets an end.
"""

from collections.abc import Iterable
from functools import lru_cache
from itertools import combinations

import sympy as sp

from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._integrate.convergence.zeros import zeros
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import domain_of
from symgrad._symbolic.nodes import Expectation, distinct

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
    singular = (needs.expr for node in nodes if (needs := domain_of(node)) and not needs.expr.is_positive)
    return dict.fromkeys(singular, False) | {node.switch: True for node in nodes if isinstance(node, fn.Kink)}


def untied(expr: sp.Expr, depth: int = _DEPTH) -> sp.Expr:
    """Takes apart each kink that lies in another's switch, such as clip(r) in min(r, clip(r)).

    The outer switch may be exactly 0 on a whole branch. Algebra then sees that tie, which no bound on rounding could.
    """
    kinks = [node for node in fn.eager_parts(expr) if isinstance(node, fn.Kink)] if not expr.has(Expectation) else []
    inner = [kink for kink in kinks if not kink.switch.has(fn.Kink) and any(other.switch.has(kink) for other in kinks)]
    if not (inner and depth):
        return expr
    alike = [kink for kink in expr.atoms(fn.Kink) if kink.switch == inner[0].switch]
    branches = (fn.substitute(expr, {kink: kink.branch(side) for kink in alike}) for side in (-1, 0, 1))
    return fn.cases(inner[0].switch, *(untied(branch, depth - 1) for branch in branches))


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
    try:
        return [root for root in _solved(u, x) if not root.has(sp.nan, sp.zoo, sp.I, sp.oo, -sp.oo)]
    except UnknownBreaks:
        if not is_kink or u.free_symbols != {x} or low.free_symbols or high.free_symbols or u.has(fn.Kink):
            raise
    try:
        return zeros(u, x, low, high)
    except UnknownAsymptotics:
        raise UnknownBreaks from None


def _solved(u: sp.Expr, x: sp.Symbol) -> list[sp.Expr]:
    """Peels invertible functions off until a polynomial of degree 1 or 2 is left. A root that is not real is NaN."""
    if not u.has(x) or u.is_positive or u.is_negative or fn.entry_of(u).zeros == "never":
        return []
    if kink := fn.innermost_kink(u, x):
        branches = (fn.substitute(u, {kink: kink.branch(side)}) for side in (-1, 1))
        return [root for each in (kink.switch, *branches) for root in _solved(each, x)]
    if u.is_Mul:
        return [root for factor in u.args for root in _solved(factor, x)]
    if u.is_Pow or fn.entry_of(u).zeros == "origin":
        return _solved(u.args[0], x)
    offset, rest = u.as_independent(x, as_Add=True)
    scale, kernel = rest.as_independent(x, as_Add=False)
    level = -offset / scale
    if kernel == x:
        return [level]
    if inverse := fn.entry_of(kernel).inverse:
        return _solved(kernel.args[0] - inverse(level), x)
    if kernel.is_Pow and not kernel.base.has(x):
        return _solved(kernel.exp * sp.log(kernel.base) - sp.log(level), x)
    if kernel.is_Pow and not kernel.exp.has(x):
        if not kernel.exp.is_Integer:
            return _solved(kernel.base - fn.power(level, 1 / kernel.exp), x)
        size = fn.power(fn.relu(level) if kernel.exp.is_even else fn.absolute(level), 1 / kernel.exp)
        sizes = [sp.S.Zero] if kernel.exp.is_even and level.is_nonpositive else [size, -size]
        return [root for each in sizes for root in _solved(kernel.base - each, x)]
    if (factored := sp.factor_terms(u)).is_Mul and sum(factor.has(x) for factor in factored.args) > 1:
        return _solved(factored, x)
    if len(u.args) == 2 and all(term.has(x) for term in u.args):
        (a, first), (b, second) = (term.as_independent(x, as_Add=False) for term in u.args)
        if isinstance(first, sp.exp) and isinstance(second, sp.exp):
            return _solved(first.exp - second.exp - sp.log(-b / a), x)
        if first.func == second.func and fn.entry_of(first).monotone and a == -b:
            return _solved(first.args[0] - second.args[0], x)
    return _quadratic_roots(u, x)


def _quadratic_roots(u: sp.Expr, x: sp.Symbol) -> list[sp.Expr]:
    """With a negative discriminant both are the vertex, which is where the complex roots come nearest."""
    if not u.is_rational_function(x) or any(abs(power.exp) > 2 for power in u.atoms(sp.Pow) if power.has(x)):
        raise UnknownBreaks
    coefficients = sp.Poly(sp.together(u).as_numer_denom()[0], x).all_coeffs()
    if len(coefficients) > 3:
        raise UnknownBreaks
    if len(coefficients) < 3:
        return [-coefficients[1] / coefficients[0]] if len(coefficients) == 2 else []
    a, b, c = coefficients
    root = sp.sqrt(fn.relu(sp.expand(b**2 - 4 * a * c)))
    return [(-b - root) / (2 * a), (-b + root) / (2 * a), *([] if a.is_nonzero else [-c / b])]
