"""Quadrature rules along one parameter, and the points at which a formula's smoothness breaks.

On a smooth density the trapezoid rule converges geometrically (Trefethen and Weideman, SIAM Review 56, 2014). It is
used in u, where x = centre + stretch·sinh(u), so the nodes are even over the bulk and spread out in a heavy tail.
Between break points, the tanh-sinh substitution crowds the nodes at each end and keeps that convergence. A density
with detail on many scales gets a Gauss–Legendre rule on each of its panels instead.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls import compiled, precision
from symgrad._balls.float_intervals import FloatInterval, IntervalFunction
from symgrad._data.columns import Column
from symgrad._integrate.convergence.partition import pieces
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._symbolic import functions as fn
from symgrad._symbolic.rough_places import RoughPlace

_MOST_BREAKS, _MOST_READ = 2000, 200_000  # distinct rows with a rough place, and all such rows
_MOST_NESTED = 5


@dataclass(frozen=True)
class Axis:
    """`width` is that of the narrowest peak, and `breaks` are the places of kinks and of the support's ends."""

    centre: float
    stretch: float
    width: float
    breaks: tuple[sp.Rational, ...] = ()

    def rule(self, ends: np.ndarray, spacing: float, depth: float) -> tuple[np.ndarray, np.ndarray]:
        """Rising nodes and their weights, as balls, for u between the two `ends`.

        Nodes are `spacing` widths apart. Weights below exp(−depth) at the ends of a piece are left out.
        """
        low, high = ends.tolist()
        inner = [((compiled.ball(x) - self.centre) / self.stretch).asinh() for x in sorted(self.breaks)]
        cuts = [arb(low), *(u for u in inner if low < u < high), arb(high)]
        if len(cuts) == 2:
            step = spacing * self.width / self.stretch
            pairs = [(arb(step) * k, arb(step)) for k in range(math.floor(low / step), math.ceil(high / step) + 1)]
        else:
            unit = _tanh_sinh(spacing / 4, depth)
            pairs = [(a + (b - a) * share, (b - a) * weight) for a, b in pairwise(cuts) for share, weight in unit]
        nodes = [(self.centre + self.stretch * u.sinh()).mid() for u, _ in pairs]
        weights = [weight * self.stretch * u.cosh() for u, weight in pairs]
        return np.array(nodes, dtype=object), np.array(weights, dtype=object)

    def count(self, ends: np.ndarray, spacing: float, depth: float) -> float:
        """About how many nodes that rule has."""
        low, high = ends.tolist()
        inside = sum(low < math.asinh((float(x) - self.centre) / self.stretch) < high for x in self.breaks)
        if inside:
            return (inside + 1) * 8 * math.asinh(depth / 2) / spacing
        return (high - low) * self.stretch / (spacing * self.width)


def panel_rule(panels: Iterable[tuple[arb, arb, bool]], order: int, depth: float) -> tuple[list[arb], list[arb]]:
    """Nodes and weights for panels given by their ends, and by whether the density is smooth up to them."""
    gauss = [((1 - x) / 2, w / 2) for x, w in (arb.legendre_p_root(order, k, weight=True) for k in range(order))]
    crowded = _tanh_sinh(3 / order, depth)
    pairs = [(a + (b - a) * x, (b - a) * w) for a, b, is_smooth in panels for x, w in (gauss if is_smooth else crowded)]
    return [node.mid() for node, _ in pairs], [weight for _, weight in pairs]


def _tanh_sinh(step: float, depth: float) -> list[tuple[arb, arb]]:
    """The rule on the interval from 0 to 1."""
    last, pairs = math.ceil(math.asinh(depth / 2) / step), []
    for k in range(-last, last + 1):
        t = arb(step) * k
        odds = (arb.pi() * t.sinh()).exp()
        pairs.append((odds / (1 + odds), step * arb.pi() * t.cosh() * odds / (1 + odds) ** 2))
    return pairs


def distinct_rows(columns: Iterable[Column]) -> Counter[tuple[sp.Rational, ...]]:
    """The exact rows of those columns, with how often each occurs."""
    columns = list(columns)
    counts = Counter(zip(*(column.numerators for column in columns), strict=True))
    return Counter(
        {
            tuple(sp.Rational(top, column.denominator) for top, column in zip(row, columns, strict=True)): count
            for row, count in counts.items()
        }
    )


def rounded(number: sp.Expr, digits: int) -> sp.Rational:
    if number.is_Rational:
        return number
    return compiled.exactly(precision.refine(lambda: compiled.ball(number), 4 * digits, 16 * digits + 200))


def break_points(
    places: Iterable[RoughPlace], parameters: tuple[sp.Symbol, ...], columns: Mapping[sp.Symbol, Column], digits: int
) -> list[tuple[sp.Rational, ...]]:
    """For each parameter, the rough places that depend on it alone and can be listed, to so many digits.

    Any other slows a quadrature's convergence, and so shows in its error figure.
    """
    branches = {branch for place in places for branch in _branches(place.switch)}
    alone = ([u for u in branches if u.free_symbols & set(parameters) == {x}] for x in parameters)
    found = (exact_breaks(own, x, columns)[0] for own, x in zip(alone, parameters, strict=True))
    return [tuple(sorted({rounded(place, digits) for place in own})) for own in found]


def exact_breaks(
    switches: Iterable[sp.Expr],
    x: sp.Symbol,
    columns: Mapping[sp.Symbol, Column],
    span: tuple[float, float] = (-math.inf, math.inf),
) -> tuple[set[sp.Expr], bool]:
    """The zeros of those switches within the span, for every row, and whether they are all there. Some may be spare."""
    found: set[sp.Expr] = set()
    is_complete, (low, high) = True, (sp.Rational(end) if math.isfinite(end) else sp.S(end) for end in map(float, span))
    for switch in {branch for whole in switches for branch in _branches(whole) if branch.has(x)}:
        used = {symbol: column for symbol, column in columns.items() if switch.has(symbol)}
        (reach,) = IntervalFunction([x, *used], [switch])(FloatInterval(*span), *(c.floats() for c in used.values()))
        near = np.flatnonzero(reach.holds_zero).tolist()
        rows = {tuple(sp.Rational(c.numerators[k], c.denominator) for c in used.values()) for k in near[:_MOST_READ]}
        if len(near) > _MOST_READ or len(rows) > _MOST_BREAKS:
            is_complete = False
            continue
        slope, level = switch.diff(x), switch.xreplace({x: sp.S.Zero})
        is_linear = switch.is_polynomial(x) and not slope.has(x)
        for values in (dict(zip(used, row, strict=True)) for row in rows):
            if is_linear:  # as for most kinks that the data place, which are too many for the general solver
                own = fn.substitute(slope, values)
                found |= {-fn.substitute(level, values) / own} if own != 0 else set()
                continue
            try:
                parts = pieces(fn.corner(fn.substitute(switch, values)), x, low, high)
            except UnknownAsymptotics:
                is_complete = False
                continue
            found |= {part.low for part in parts[1:]}
            is_complete &= all(p.fault is not None or (p.unsure is None and not p.expr.has(x)) for p in parts)
    return found, is_complete


def _branches(switch: sp.Expr) -> set[sp.Expr]:
    """The switch on each branch of the kinks inside it. Their zeros include its own."""
    kinks = sorted(switch.atoms(fn.Kink), key=sp.default_sort_key)
    if not kinks or len(kinks) > _MOST_NESTED:
        return {switch}
    return {own for side in (-1, 1) for own in _branches(switch.xreplace({kinks[0]: kinks[0].branch(side)}))}
