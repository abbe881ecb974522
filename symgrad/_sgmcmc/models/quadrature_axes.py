"""Quadrature rules along one parameter, and the points at which a formula's smoothness breaks.

On a smooth density the trapezoid rule converges geometrically (Trefethen and Weideman, SIAM Review 56, 2014). It is
used in u, where x = centre + stretch·sinh(u), so the nodes are even over the bulk and spread out in a heavy tail.
Between break points, the tanh-sinh substitution crowds the nodes at each end and keeps that convergence.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls import compiled
from symgrad._data.columns import Column
from symgrad._symbolic import functions as fn

_MOST_BREAKS = 2000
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


def rough_parts(expr: sp.Expr) -> set[sp.Expr]:
    """The parts of a formula at whose zeros it has a kink, a jump or an end of its domain."""
    parts = {kink.switch for kink in expr.atoms(fn.Kink)} | {part for part, _ in domain_conditions(expr)}
    return {part for part in parts if not part.is_positive}


def domain_conditions(expr: sp.Expr) -> set[tuple[sp.Expr, str]]:
    """Pairs such as (x, ">") for log(x): what must hold against 0 for the formula to be real with a finite slope."""
    found = {(p.base, ">=" if (p.exp - 1).is_positive else ">") for p in expr.atoms(sp.Pow) if not p.exp.is_Integer}
    found |= {(p.base, "!=") for p in expr.atoms(sp.Pow) if p.exp.is_Integer and p.exp < 0}
    for node in expr.atoms(sp.Function):
        if (domain := fn.entry_of(node).domain) and (condition := domain(*node.args)):
            found.add(condition)
    return found


def break_points(
    parts: Iterable[sp.Expr], parameters: tuple[sp.Symbol, ...], columns: Mapping[sp.Symbol, Column], digits: int
) -> list[tuple[sp.Rational, ...]]:
    """For each parameter, the zeros of those parts that are piecewise polynomials in it alone.

    They have so many digits. Any other part slows the quadrature's convergence, and so shows in its error figure.
    """
    found: dict[sp.Symbol, set[sp.Rational]] = {parameter: set() for parameter in parameters}
    for part in {piece for whole in parts for piece in _pieces(whole) if piece.has(*parameters)}:
        (parameter, *others), used = part.free_symbols & found.keys(), [s for s in columns if part.has(s)]
        if others or not part.is_polynomial(parameter):
            continue
        rows = distinct_rows(columns[symbol] for symbol in used) if used else [()]
        coefficients = sp.Poly(part, parameter).all_coeffs()
        for row in rows if len(rows) <= _MOST_BREAKS else ():
            numbers = [fn.plain(c.xreplace(dict(zip(used, row, strict=True)))) for c in coefficients]
            found[parameter] |= _real_roots([_rounded(number, digits) for number in numbers])
    return [tuple(sorted({_rounded(root, digits) for root in roots})) for roots in found.values()]


def _pieces(part: sp.Expr) -> set[sp.Expr]:
    """The part on each branch of the kinks inside it. Their zeros include its own, and a spare break does no harm."""
    kinks = sorted(part.atoms(fn.Kink), key=sp.default_sort_key)
    if not kinks or len(kinks) > _MOST_NESTED:
        return {part}
    return {piece for side in (-1, 1) for piece in _pieces(part.xreplace({kinks[0]: kinks[0].branch(side)}))}


def _real_roots(coefficients: list[sp.Rational]) -> set[sp.Expr]:
    if len(coefficients) == 2:
        return {-coefficients[1] / coefficients[0]} if coefficients[0] else set()
    return set(sp.Poly(coefficients, sp.Dummy()).real_roots()) if any(coefficients[:-1]) else set()


def _rounded(number: sp.Expr, digits: int) -> sp.Rational:
    return number if number.is_Rational else sp.Rational(number.evalf(digits))
