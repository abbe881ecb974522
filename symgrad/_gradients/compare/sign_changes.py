"""Finds where a function that is known through balls changes sign, to a given relative accuracy."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import groupby, pairwise

import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls.compiled import ball
from symgrad._balls.precision import working
from symgrad._base.errors import NoAnswer
from symgrad._gradients.compare.isolation import Span

Gap = Callable[[sp.Rational], arb]  # exactly 0 for a sure tie; any other ball that holds 0 is undecided

_SCAN_HALVINGS, _SCAN_GROWTH, _WIDE_RATIO, _NEGLIGIBLE = 10, 8, 20, 1000


def sign(gap: arb) -> int:
    return 1 if gap > 0 else -1 if gap < 0 else 0


def rational(point: arb) -> sp.Rational:
    mantissa, exponent = point.mid().man_exp()
    return sp.Integer(int(mantissa)) * sp.Integer(2) ** int(exponent)


def grid(low: sp.Rational, high: sp.Rational, points: int) -> list[sp.Rational]:
    """Evenly spaced, and spaced by ratios too where the range spans orders of magnitude."""
    found = {low + (high - low) * sp.Rational(i, points - 1) for i in range(points)}
    near, far = sorted((abs(low), abs(high)))
    if low * high > 0 and far > _WIDE_RATIO * near:
        with working(20):
            ratios = (ball(far / near) ** arb(float(t)) for t in np.linspace(0, 1, points)[1:-1])
            found |= {sp.sign(low) * near * rational(ratio) for ratio in ratios}
    return sorted(x for x in found | {sp.S.Zero} if low <= x <= high)


def scan(gap: Gap, starts: list[Span], points: int) -> set[sp.Rational]:
    """Points to look at. A span is halved for as long as the function bends by much of its distance from zero."""
    seen, queue = {end for span in starts for end in span}, deque((*span, 0) for span in starts)
    budget = len(seen) + _SCAN_GROWTH * points
    while queue and len(seen) < budget:
        low, high, depth = queue.popleft()
        seen.add(middle := (low + high) / 2)
        a, m, b = gap(low), gap(middle), gap(high)
        with working(64):
            room = abs(a).min(abs(b)) / 4 if sign(a) == sign(b) else abs(b - a) / 8
            if depth < _SCAN_HALVINGS and m.is_finite() and abs(m - (a + b) / 2) > room:
                queue += [(low, middle, depth + 1), (middle, high, depth + 1)]
    return seen


class Search:
    """Locates the changes of sign between probes, to `bits` of relative accuracy. `name` is the variable's."""

    def __init__(self, gap: Gap, name: str, span: Span, bits: int) -> None:
        self._gap, self._name, self._span, self._bits = gap, name, span, bits

    def _tolerance(self, x: sp.Rational) -> sp.Rational:
        """A power of two, so that points stay short."""
        size = abs(x) or (self._span[1] - self._span[0]) / 2**20
        return sp.Integer(2) ** (size.p.bit_length() - size.q.bit_length() - 2 - self._bits)

    def _undecided(self, low: sp.Rational, high: sp.Rational, advice: str) -> NoAnswer:
        where = f"near {self._name} = {low.n(6)}" if low == high else f"for {self._name} from {low.n(6)} to {high.n(6)}"
        return NoAnswer(f"The two estimators are too close to tell apart {where}. {advice}")

    def run(self, probes: set[sp.Rational]) -> tuple[list[arb], list[int]]:
        """The places where the sign changes, and the sign before, between and after them."""
        low, high = self._span
        zeros = [x for x in probes if not sign(self._gap(x))]
        if len(zeros) == len(probes):
            return [], [0]
        beside = {x + side * self._tolerance(x) for x in zeros for side in (-1, 1)}
        kept: list[sp.Rational] = []
        for found, group in groupby(
            sorted(probes | {x for x in beside if low < x < high}), lambda x: sign(self._gap(x))
        ):
            run = list(group)
            if found or (len(run) > 1 and all(self._gap(x).is_zero() for x in run)):
                kept += run
            elif (run[-1] - run[0]) * _NEGLIGIBLE > high - low:
                raise self._undecided(run[0], run[-1], "Leave that out of the range.")
        changes = [change for a, b in pairwise(kept) for change in self._changes(a, b)]
        return [place for place, _ in changes], [sign(self._gap(kept[0])), *(after for _, after in changes)]

    def _changes(self, a: sp.Rational, b: sp.Rational) -> Iterator[tuple[arb, int]]:
        """The Illinois method, with a halving whenever it stalls. Only sure signs move the bracket."""
        ends, values, last, widths = [a, b], [self._gap(a), self._gap(b)], None, deque[sp.Rational](maxlen=3)
        before, after = map(sign, values)
        if before == after:
            return
        while (width := ends[1] - ends[0]) > 2 * (tolerance := self._tolerance(self._nearest(*ends))):
            stalled = len(widths) == 3 and 2 * width > widths[0]
            widths.append(width)
            with working(self._bits + 64):
                share = values[0].mid() / (values[0].mid() - values[1].mid())
                share = share if before * after and not stalled and 0 < share < 1 else arb(0.5)
                steps = int(rational((share * ball(width / tolerance)).mid().floor()))
            trial = min(ends[0] + max(steps, 1) * tolerance, ends[1] - tolerance)
            found = self._gap(trial)
            if sign(found) not in (before, after) or not (sign(found) or found.is_zero()):
                ends = [trial - tolerance, trial + tolerance]
                if [sign(self._gap(x)) for x in ends] == [before, after]:
                    break
                if not (sign(found) or found.is_zero()):
                    raise self._undecided(trial, trial, "Ask for fewer digits.")
                yield from self._changes(a, trial)
                yield from self._changes(trial, b)
                return
            side = int(sign(found) == after)
            if side == last:
                values[1 - side] /= 2
            ends[side], values[side], last = trial, found, side
        with working(self._bits + 64):
            at_zero = ends[0] <= 0 <= ends[1] and self._gap(sp.S.Zero).is_zero() and before * after
            place = arb(0) if at_zero else ball(ends[0]).union(ball(ends[1]))
        yield place, after

    @staticmethod
    def _nearest(low: sp.Rational, high: sp.Rational) -> sp.Rational:
        return sp.S.Zero if low <= 0 <= high else min(abs(low), abs(high))
