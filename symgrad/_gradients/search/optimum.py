"""The least or the greatest value of a quantity, as one parameter runs over a closed range.

Where there is a formula, the zeros of its derivative are isolated, so that no local optimum is missed. What that leaves
in doubt is scanned, and each dip in the scan is narrowed by comparing values.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import sympy as sp
from flint import arb, fmpq

from symgrad._balls import precision
from symgrad._balls.bracketing import narrow
from symgrad._balls.compiled import ball
from symgrad._base import limits
from symgrad._base.errors import InputError, NoAnswer, OutOfTime, SymgradError, Undefined, unknown
from symgrad._base.value import Value
from symgrad._gradients.derivations.derivation_layout import place
from symgrad._gradients.evaluation.at_point import check_method
from symgrad._gradients.evaluation.closed_form import ClosedForm
from symgrad._gradients.evaluation.derived import value_at
from symgrad._gradients.search import sign_changes
from symgrad._gradients.search.branches import (
    AnalyticBranch,
    borders_of,
    branches_of,
    check_lone_points,
    check_no_equality,
    isolate,
)
from symgrad._gradients.search.sign_changes import rational, sign
from symgrad._gradients.search.span import counts_of, inwards, read_range, whole_points, whole_span, whole_value
from symgrad._integrate.convergence.root_isolation import Span
from symgrad._render.shown import Shown
from symgrad._symbolic.parser import symbol
from symgrad._symbolic.reading import number
from symgrad._symbolic.rings import from_flint, to_flint
from symgrad._symbolic.steps import Prose

_SCAN_DIGITS = 6
_STEPS = 400  # in narrowing one dip
_GOLDEN = sp.Rational(49, 128)  # near (3 − √5)/2, and short in binary
_SLIVER = 2**30  # a stretch in doubt around a kink is less than one part in this many of the range


@dataclass(frozen=True, repr=False, eq=False)
class Optimum(Shown):
    """The result of `Quantity.minimize` or `Quantity.maximize`.

    Attributes:
        parameter: The name of the parameter that varies.
        location: Where the optimum lies. For a count it is a whole number.
        value: The quantity there.
        proven_global: Whether it is proven that no other point of the range is better.
        end: "low" or "high" if it lies on that end of the range, and otherwise None.
        ties: Later places whose values cannot be told from `value`.
        resolution: The widest gap between the points that were tried in which a better value could hide, or 0.
    """

    parameter: str
    location: Value
    value: Value
    proven_global: bool
    end: str | None
    ties: tuple[Value, ...]
    resolution: float
    _opening: Prose

    def _block(self) -> Prose:
        end = f", the {self.end} end of the range" if self.end else ""
        sentences = [
            Prose("{} is {}, at {} = {}{}.", self._opening, self.value, symbol(self.parameter), self.location, end)
        ]
        if self.ties:
            listed = Prose.listing([*self.ties[:4], *["elsewhere"] * (len(self.ties) > 4)])
            sentences.append(Prose("It cannot be told from the value at {}.", listed))
        if self.resolution:
            gap = f"{1.05 * self.resolution:.2g}"
            sentences.append(Prose("It is not proven to be global: a feature narrower than {} could be missed.", gap))
        elif self.proven_global:
            sentences.append(Prose("It is proven to be global."))
        else:
            sentences.append(Prose("It is global as far as the digits show, which is not proven."))
        return Prose.join(" ", sentences)


class _Dip(NamedTuple):
    """A local minimum lies from `low` to `high`, and `depth` holds its value."""

    low: sp.Expr
    high: sp.Expr
    depth: arb
    proven: bool


class _CrossSection:
    """The quantity along x, times `direction`, so that the least value is sought."""

    def __init__(self, closed: ClosedForm, x: sp.Symbol, at: Any, direction: int, digits: int, method: str) -> None:
        self.closed, self.x, self.direction, self.digits, self.method = closed, x, direction, digits, method
        given = closed.question.given({**(at or {}), x: 0})
        self.fixed = {key: number(value, f"The value of {key}") for key, value in given.items() if key != x}
        self.is_count = x in counts_of(closed.question)
        self.bits = precision.bits_for(digits)
        self.known: dict[tuple[sp.Expr, int], Value] = {}
        # Near a smooth minimum, values differ by the square of the distance, so they need twice the digits.
        self._rungs = [min(more, limits.DIGITS) for more in (2 * digits + 6, digits + 4, digits)]

    def _value(self, point: sp.Expr, digits: int) -> Value:
        if (point, digits) not in self.known:
            try:
                with precision.exclusive("One point of the search"):
                    at = self.closed.question.point({**self.fixed, self.x: point})
                    found = self.known[point, digits] = value_at(self.closed, at, digits, self.method)
            except SymgradError as error:
                raise type(error)(f"At {self.x} = {float(point):.6g}: {error}") from None
            if self.direction * float(found) == -float("inf") and not found.error:
                raise Undefined(f"There is no optimum: at {self.x} = {float(point):.6g}, {found.note}.")
        return self.known[point, digits]

    def _ball(self, value: Value) -> arb:
        with precision.working(precision.bits_for(value.digits) + 64):
            return self.direction * precision.from_value(value)

    def rough(self, point: sp.Expr) -> arb:
        return self._ball(self._value(point, _SCAN_DIGITS))

    def _finest(self, point: sp.Expr) -> Value:
        while len(self._rungs) > 1:
            try:
                return self._value(point, self._rungs[0])
            except (Undefined, OutOfTime):
                raise
            except NoAnswer:  # cubature gives few digits, which may still do
                del self._rungs[0]
        return self._value(point, self._rungs[0])

    def fine(self, point: sp.Expr) -> arb:
        return self._ball(self._finest(point))

    def dip_at(self, point: sp.Expr) -> _Dip:
        return _Dip(point, point, self.fine(point), self._finest(point).proven)

    def has_digits(self, depth: arb, size: arb) -> bool:
        """A value of 0 has them if it is known to that many digits of `size`."""
        is_nil = depth.contains(0) and depth.rad() * 10**self.digits <= size
        return bool(is_nil or precision.is_accurate(depth, self.bits - precision.GUARD_BITS + 4))


def optimum(
    closed: ClosedForm, direction: int, over: Mapping[Any, Any], at: Any, digits: int, method: str, points: int
) -> Optimum:
    """The minimum for a `direction` of 1, and the maximum for −1."""
    check_method(method)
    points, question = limits.whole_number("points", points, 3, 100_000), closed.question
    x, ends = read_range(over, at)
    if x not in question.parameters:
        raise unknown("parameter", x.name, map(str, question.parameters))
    curve = _CrossSection(closed, x, at, direction, digits, method)
    span = whole_span(x, ends) if curve.is_count else inwards(ends, curve.bits)
    ends = list(span) if curve.is_count else ends
    with precision.working(2 * curve.bits + 128):
        search = _DipSearch(curve, span, points)
        dips = [*map(curve.dip_at, ends), *search.dips()]
        dips += [lone for lone in search.on_borders() if all(lone.depth < dip.depth for dip in dips)]
        dips.sort(key=lambda dip: ball(dip.low).mid())
        ceiling = min(dip.depth.upper() if dip.depth.is_finite() else dip.depth for dip in dips)
        if not ceiling.is_finite():
            raise Undefined(f"There is no optimum: {question.subject} is infinite wherever it was tried.")
        leaders = [dip for dip in dips if not dip.depth > ceiling]
        best, depth = leaders[0], leaders[0].depth
        for dip in leaders:
            depth = depth.union(dip.depth)
        if not curve.has_digits(depth, search.size):
            near = max(leaders, key=lambda dip: dip.depth.rad()).low
            raise NoAnswer(
                f"The optimum could not be pinned down near {x} = {float(near):.6g}, where {question.subject} may jump "
                "or be unbounded. Leave that out of the range, or ask for fewer digits."
            )
        distinct = [best, *(b for a, b in pairwise(leaders) if ball(b.low - a.high) > search.tolerance(b.low))]
        beside = (dip for dip in leaders if not ball(dip.low - best.high) > search.tolerance(dip.low))
        best = distinct[0] = next((dip for dip in beside if dip.low == dip.high and dip.low in ends), best)
        location, *ties = (search.location(dip) for dip in distinct)
        how = "quadrature" if any(value.method == "quadrature" for value in curve.known.values()) else None
        how = how or ("certified" if method == "certified" else "formula")
        value = precision.to_value(direction * depth, digits, proven=best.proven, method=how)
        is_proven = all(dip.proven for dip in leaders) and all(each.proven for each in curve.known.values())
        is_proven = is_proven and not search.resolution and (not ties or depth.is_exact())
    end = {ends[1]: "high", ends[0]: "low"}.get(best.low) if best.low == best.high else None
    opening = Prose(
        "{} {} of {} for {} from {} to {}",
        Prose("At {}, the", place(curve.fixed)) if curve.fixed else "The",
        "minimum" if direction > 0 else "maximum",
        *(question.subject, x, *ends),
    )
    return Optimum(x.name, location, value, is_proven, end, tuple(ties), search.resolution, opening)


class _DipSearch:
    """Finds the local minima inside a span. `resolution` then says how widely one could have been missed."""

    def __init__(self, curve: _CrossSection, span: Span, points: int) -> None:
        self.curve, self.span, self.points = curve, span, points
        self.start = sign_changes.grid(*span, points) if span[0] < span[1] else list(span)
        self.resolution = 0.0
        self.branches: list[AnalyticBranch] = []
        self.slopes: list[AnalyticBranch] = []
        sizes = (abs(curve.rough(end)).mid() for end in span)  # which refuses a range that leaves the domain
        self.size = min([max([arb(0), *(size for size in sizes if size.is_finite())]) or arb(1), arb(1)])

    def tolerance(self, x: sp.Expr) -> arb:
        """The width of a bracket that gives the digits. A share of the range stands in for the size of 0."""
        if self.curve.is_count:
            return arb(0)
        size = abs(ball(x)) if x else ball(self.span[1] - self.span[0]) / 2**10
        return (size / (40 * 10**self.curve.digits)).mid()

    def location(self, dip: _Dip) -> Value:
        method = "formula" if dip.proven else "quadrature"
        if self.curve.is_count:
            return whole_value(dip.low, proven=dip.proven, method=method)
        bracket = ball(dip.low).union(ball(dip.high))
        if not (bracket.contains(0) and bracket.rad() < 4 * self.tolerance(sp.S.Zero)):
            try:
                precision.check_accuracy(bracket, self.curve.digits, method)
            except NoAnswer:
                raise NoAnswer(
                    f"The optimum lies between {dip.low.n(8)} and {dip.high.n(8)}, where the values cannot be told "
                    "apart. Ask for fewer digits."
                ) from None
        return precision.to_value(bracket, self.curve.digits, proven=dip.proven, method=method)

    def dips(self) -> Iterator[_Dip]:
        curve = self.curve
        with precision.exclusive("Isolating the stationary points"):
            if curve.method in ("auto", "formula"):
                self.branches = branches_of(curve.closed, curve.direction, curve.x, curve.fixed)
            with suppress(NoAnswer):  # a derivative that has no proven evaluation
                self.slopes = [branch.derivative() for branch in self.branches]
            simple, doubtful = isolate(self.slopes, list(pairwise(self.start)))
            stationary = [dip for part in simple for dip in self._stationary(*part)]
            slivers = {part: self._sliver(*part) for part in doubtful}
        for dip in (*stationary, *filter(None, slivers.values())):
            if curve.is_count:
                yield from map(curve.dip_at, whole_points([dip.low, dip.high]))
            else:
                yield dip._replace(proven=curve.dip_at(dip.low).proven)
        for part, sliver in slivers.items():
            if sliver is None:
                yield from self._scanned(*part)

    def on_borders(self) -> Iterator[_Dip]:
        """The values where branches meet, which no neighbour reveals: P(x == m) is 0 beside each atom."""
        curve = self.curve
        if curve.is_count:
            return
        if not self.branches:
            check_no_equality(curve.closed.question.objective, curve.x)
            return
        with precision.exclusive("Finding where branches meet"):
            check_lone_points(curve.closed, curve.x, curve.fixed)
            borders = borders_of(self.branches)
        for border in sorted(borders, key=sp.default_sort_key):
            if ball(self.span[0]) < ball(border) < ball(self.span[1]):
                with suppress(InputError, Undefined):  # a pole or a gap, which the search beside it has judged
                    yield curve.dip_at(border)

    def _enclosed(self, low: sp.Rational, high: sp.Rational) -> _Dip | None:
        """The values over a narrow bracket, by each branch that may hold there."""
        box = ball(low).union(ball(high))
        values = [branch.over(box) for branch in self.branches if branch.covers(box) is not False]
        if not values or not all(value.is_finite() for value in values):
            return None
        for value in values:
            values[0] = values[0].union(value)
        return _Dip(low, high, values[0], True)

    def _stationary(self, low: sp.Rational, high: sp.Rational) -> Iterator[_Dip]:
        """The minimum on a span where the slope is monotone, unless the quantity is monotone too."""

        def slope(x: fmpq) -> arb:
            values = (branch.at(from_flint(x)) for branch in self.slopes)
            return next((value for value in values if value is not None), arb.nan())

        a, b = to_flint(low), to_flint(high)
        signs = sign(slope(a)), sign(slope(b))
        if signs == (-1, 1):
            low, high = map(from_flint, narrow(slope, a, b, 2 * self.curve.bits))
            yield self._enclosed(low, high) or self.curve.dip_at(low)
        else:
            yield from (self.curve.dip_at(end) for end, found in zip((low, high), signs, strict=True) if not found)

    def _sliver(self, low: sp.Rational, high: sp.Rational) -> _Dip | None:
        """A stretch around a kink or a flat point that is narrow enough to give the digits as it is."""
        is_narrow = self.curve.is_count or ball(high - low) < self.tolerance(low if low * high > 0 else sp.S.Zero)
        if not is_narrow or (high - low) * _SLIVER > self.span[1] - self.span[0] or high - low >= 1:
            return None
        dip = self._enclosed(low, high)
        return dip if dip and self.curve.has_digits(dip.depth, self.size) else None

    def _scanned(self, low: sp.Rational, high: sp.Rational) -> Iterator[_Dip]:
        curve = self.curve
        tried = [low, *(x for x in self.start if low < x < high), high]
        if curve.is_count:
            tried = whole_points(tried, fill=2 * self.points)
        finite = [value.mid() for value in map(curve.rough, tried) if value.is_finite()]
        if finite and not curve.is_count:
            floor = min(finite) - (max(finite) - min(finite)) / 4  # the scan is finest where the curve is lowest
            tried = sorted(sign_changes.scan(lambda x: curve.rough(x) - floor, list(pairwise(tried)), self.points))
        gaps = (b - a for a, b in pairwise(tried) if not (curve.is_count and b - a == 1))
        self.resolution = max(self.resolution, float(max(gaps, default=0)))
        least = min(value.upper() if value.is_finite() else value for value in map(curve.rough, tried))
        for a, m, b in zip([tried[0], *tried], tried, [*tried[1:], tried[-1]], strict=False):
            left, middle, right = map(curve.rough, (a, m, b))
            if left < middle or right < middle or not middle.is_finite():
                continue
            is_far_above = middle - 4 * ((left - middle) + (right - middle)) > least
            if not (is_far_above or curve.fine(a) < curve.fine(m) or curve.fine(b) < curve.fine(m)):
                yield self._narrowed(a, m, b)

    def _narrowed(self, a: sp.Rational, m: sp.Rational, b: sp.Rational) -> _Dip:
        """Brent's method on a bracket whose middle is lowest. The middle may start on an end of the stretch."""
        curve, widths = self.curve, [4 * (b - a)] * 2
        if not curve.fine(m) < curve.fine(a if a != m else b) and not curve.fine(m) < curve.fine(b):
            return curve.dip_at(m)  # a plateau, whose other points will tie with this one
        for _ in range(_STEPS):
            rise = (curve.fine(a) - curve.fine(m)).max(curve.fine(b) - curve.fine(m))
            # Unless the bracket is lopsided, a convex dip lies no further below its middle than its ends lie above.
            depth = curve.fine(m) + arb(0, 2 * rise.abs_upper()) if rise.is_finite() else arb.nan()
            is_narrow = ball(b - a) <= self.tolerance(m)
            if (curve.is_count and max(m - a, b - m) <= 1) or (is_narrow and m in (a, b)):
                return curve.dip_at(m)
            if is_narrow and (curve.has_digits(depth, self.size) or ball(b - a) * 2**20 < self.tolerance(m)):
                break
            u = self._trial(a, m, b, stalls=2 * (b - a) > widths[-2])
            widths.append(b - a)
            if not curve.is_count and not sign(curve.fine(u) - curve.fine(m)) and curve.fine(u).is_finite():
                if curve.fine(between := (u + m) / 2) < curve.fine(m):
                    a, m, b = min(u, m), between, max(u, m)
                    continue
                if m in (a, b):
                    return curve.dip_at(m)
                break
            if curve.fine(u) < curve.fine(m):
                a, m, b = (a, u, m) if u < m else (m, u, b)
            else:
                a, b = (u, b) if u < m else (a, u)
        return _Dip(a, b, depth, False)

    def _trial(self, a: sp.Rational, m: sp.Rational, b: sp.Rational, *, stalls: bool) -> sp.Rational:
        """The vertex of the parabola through the three points, or else the golden section of the wider side."""
        wider = b - m if b - m > m - a else a - m
        if self.curve.is_count:
            return m + sp.sign(wider) * sp.ceiling(abs(wider) * _GOLDEN)
        least = min(self.tolerance(m) / 3, ball(abs(wider) / 2).mid())
        left, right = ((self.curve.fine(end) - self.curve.fine(m)).mid() for end in (a, b))
        before, after = ball(m - a), ball(b - m)
        step = ((left * after**2 - right * before**2) / (2 * (left * after + right * before))).mid()
        if m in (a, b):
            step = arb(0)
        elif stalls or not -before < step < after:
            step = ball(wider * _GOLDEN).mid()
        with precision.working(24):  # short numbers are quick to integrate with
            return m + rational(+step if abs(step) > least else least * int(sp.sign(wider)))
