"""Finds where a function that is known through balls changes sign, to a given relative accuracy."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import groupby, pairwise

import numpy as np
import sympy as sp
from flint import arb, fmpq

from symgrad._balls.bracketing import narrow
from symgrad._balls.compiled import ball
from symgrad._balls.precision import working
from symgrad._base.errors import NoAnswer
from symgrad._integrate.convergence.root_isolation import Span
from symgrad._symbolic.rings import from_flint, to_flint

Gap = Callable[[sp.Rational], arb]  # exactly 0 for a sure tie; any other ball that holds 0 is undecided

_SCAN_HALVINGS, _SCAN_GROWTH = 10, 8  # how often a span is halved, and by what factor a scan may multiply its points
_WIDE_RATIO = 20  # a range whose ends differ by more than this factor gets a logarithmic grid too
_NEGLIGIBLE = 1000  # an undecided stretch may take up one part in this many of the range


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


def among_whole_numbers(gap: Gap, probes: list[sp.Integer]) -> tuple[list[sp.Integer], list[int]]:
    """The first whole number of each new sign, by bisection between the probes, and the signs from the start."""

    def firsts(a: sp.Integer, b: sp.Integer) -> list[sp.Integer]:
        if sign(gap(a)) == sign(gap(b)):
            return []
        return [b] if b - a == 1 else firsts(a, (a + b) // 2) + firsts((a + b) // 2, b)

    places = [place for a, b in pairwise(probes) for place in firsts(a, b)]
    return places, [sign(gap(x)) for x in (probes[0], *places)]


class Search:
    """Locates the changes of sign between probes, to `bits` of relative accuracy. `name` is the variable's."""

    def __init__(self, gap: Gap, name: str, span: Span, bits: int) -> None:
        self._gap, self._name, self._span, self._bits = gap, name, span, bits
        self._scale = (span[1] - span[0]) / 2**20  # stands in for the size of a crossing at 0

    def _tolerance(self, x: sp.Rational) -> sp.Rational:
        """A power of two, so that points stay short."""
        size = abs(x) or self._scale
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
        """The changes between two points, each with the sign after it. A stretch of ties has an edge at each end."""
        before, after = sign(self._gap(a)), sign(self._gap(b))
        if before == after:
            return

        def rising(x: fmpq) -> arb:
            """Negative while the sign is still that of a. Beside a tie the size of the gap is no guide to the edge."""
            found = self._gap(from_flint(x))
            if found.is_zero() or (sign(found) and not before * after):
                return arb.neg_inf() if sign(found) == before else arb.pos_inf()
            return -found if before > 0 else found

        scale = self._scale if a <= 0 <= b else min(abs(a), abs(b))
        low, high = map(from_flint, narrow(rising, to_flint(a), to_flint(b), self._bits, scale=to_flint(scale)))
        if (high - low) * 2**self._bits > max(low, -high, scale):
            raise self._undecided(low, low, "Ask for fewer digits.")
        following = sign(self._gap(high))
        with working(self._bits + 64):
            at_zero = low <= 0 <= high and self._gap(sp.S.Zero).is_zero() and before * following
            place = arb(0) if at_zero else ball(low).union(ball(high))
        yield place, following
        yield from self._changes(high, b)
