"""Sums over a discrete law, block by block from wherever the terms are largest.

Interval arithmetic bounds each block that has not been summed, and `tails` all that lies beyond the last. Blocks are
taken in the order of their bounds until the bounds that remain are below the tolerance, so the result is proven.
"""

import heapq
import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls.compiled import BallFunction, ball
from symgrad._balls.intervals import INF, Interval
from symgrad._balls.precision import Enclosure, refine, working
from symgrad._balls.signs import with_kinks_decided
from symgrad._base.errors import NoAnswer
from symgrad._base.work import SECOND
from symgrad._integrate.quadrature import WorkLimitReached
from symgrad._integrate.quadrature.exponentials import centred, merged
from symgrad._integrate.quadrature.gamma_ratios import with_ratios_restated
from symgrad._integrate.quadrature.substitution import CallbackFactor
from symgrad._integrate.quadrature.tails import Tails
from symgrad._probability.families import Mass
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Law

_BLOCK = 32  # terms that are summed at once. Bounding a block costs about as much as summing this many
_WORK, _WORK_PER_BLOCK = 9 * SECOND, 300  # a block is split or summed. That allows half a million terms
_GUARD_BITS = 120  # the logarithms of a mass cancel, by 40 bits at a count of 10¹⁰, and a cost's parts may cancel too
_FIRST_TAIL = 16  # the nearest count from which `tails` gives a bound
_FAR_BITS = 40  # with no bound on the tail, blocks are bounded to 2**40 times the law's scale, and the rest estimated
_MIDDLE = sp.Dummy("m", real=True)

_QueuedBlock = tuple[
    arb, int, float
]  # minus a block's bound, so that the heap gives the largest; its start; its stop or ∞


def exact_sum(total: sp.Expr, bits: int) -> Enclosure:
    """Encloses a sum that is written out, as that over a law with few values is."""
    total = with_kinks_decided(fn.substitute(total, {}))
    size = sum((abs(ball(term)) for term in sp.Add.make_args(total)), arb(0))
    return Enclosure(refine(partial(ball, total), bits, 4 * bits), proven=True, size=size.abs_lower())


def upward_sums(integrand: sp.Expr, x: sp.Symbol, law: Law) -> list[tuple[sp.Expr, Law]]:
    """Sums that each start at a whole number, and add up to this one. Their laws hold only their share of the mass."""
    low, high = law.support
    if not low.is_infinite:
        return [(integrand, law)]
    above = [(integrand, Mass.onwards(law.log_density, sp.S.Zero))] if high.is_infinite else []
    mirrored = Mass.onwards(
        lambda k: fn.substitute(law.log_density(k), {k: -k}), sp.S.One if high.is_infinite else -high
    )
    return [*above, (fn.substitute(integrand, {x: -x}), mirrored)]


def added(parts: Sequence[Enclosure], bits: int) -> Enclosure:
    with working(2 * bits + _GUARD_BITS):
        total, size = sum((part.ball for part in parts), arb(0)), sum((part.size for part in parts), arb(0))
    return Enclosure(total, all(part.proven for part in parts), size)


class Summation:
    """E[integrand]. `others`, `callback` and `proxy` are as for an Integrand. With a callback nothing is proven."""

    def __init__(
        self,
        integrand: sp.Expr,
        x: sp.Symbol,
        law: Law,
        others: Sequence[sp.Symbol] = (),
        callback: CallbackFactor | None = None,
        proxy: sp.Expr | None = None,
    ) -> None:
        if law.support[0].is_infinite:
            raise NoAnswer(f"The sum over {x}, which has no least value, cannot be taken with another variable here.")
        self.law, self.callback, self._x = law, callback, x
        density = fn.substitute(law.density(x), {})
        if law.support[1].is_infinite and not others:
            integrand, density = (with_ratios_restated(factor, x) for factor in (integrand, density))
        self.term = integrand * density
        self._terms = BallFunction([x, *others, *([callback.symbol] if callback else [])], [self.term])
        guide = merged((integrand if proxy is None else proxy) * density, x)
        self._guide = BallFunction([x, _MIDDLE, *others], [centred(guide, x, _MIDDLE)])
        self._tails = Tails(guide, x) if law.support[1].is_infinite and not others else None

    def __call__(self, bits: int, *others: arb) -> Enclosure:
        return self.blocks(bits, *others)[0]

    def blocks(self, bits: int, *others: arb, work: int = _WORK) -> tuple[Enclosure, list[range]]:
        """The sum, and the runs of values that it had to visit."""
        low, high = self.law.support
        with working(bits + _GUARD_BITS):
            stop = max(int(low), 0) + _FIRST_TAIL if high.is_infinite else int(high) + 1
            heap = [self._entry(int(low), stop, others), *([self._entry(stop, math.inf, others)] * high.is_infinite)]
            heapq.heapify(heap)
            total, size, visited = arb(0), arb(0), list[range]()
            for _ in range(work // _WORK_PER_BLOCK):
                target = (size / 2**bits).abs_upper()
                if not heap or -heap[0][0] * len(heap) <= target:
                    proven = not self.callback and (self._has_tail_bound() or not high.is_infinite)
                    return Enclosure(total + arb(0, -heap[0][0] * len(heap) if heap else 0), proven, size), visited
                _, start, end = heapq.heappop(heap)
                if end - start > _BLOCK:
                    middle = 4 * start if end == math.inf else (start + int(end)) // 2
                    heapq.heappush(heap, self._entry(start, middle, others))
                    heapq.heappush(heap, self._entry(middle, end, others))
                    continue
                visited.append(range(start, int(end)))
                terms = self._sample(visited[-1], others, bits, target)
                total, size = total + terms.sum(), (size + np.abs(terms).sum()).abs_lower()
        raise WorkLimitReached(total + arb(0, -heap[0][0] * len(heap) if heap and heap[0][0].is_finite() else INF))

    def has_slow_tail(self, bits: int) -> bool:
        """Whether its bound falls like so low a power that these bits would take millions of terms."""
        near, far = (self._tails.beyond(arb(2**k).log()) if self._tails else INF for k in (8, 60))
        return bool(far.is_finite() and far > near / 2 ** (3 * bits))

    def _has_tail_bound(self) -> bool:
        return bool(self._tails and self._tails.has_bound(1))

    def _entry(self, start: int, stop: float, others: Sequence[arb]) -> _QueuedBlock:
        if stop == math.inf:
            return -self._beyond(start, others), start, stop
        span = Interval(arb(start), arb(stop - 1))
        size = Interval.of(self._guide(span, Interval.of((span.low + span.high) / 2), *others)[0]).size
        return -((size * (stop - start)).abs_upper() if size.is_finite() else INF), start, stop

    def _beyond(self, start: int, others: Sequence[arb]) -> arb:
        if self._tails and self._has_tail_bound():
            return self._tails.beyond(arb(start).log().lower())
        if start < ball(sum(self.law.location_scale) + 1) * 2**_FAR_BITS:
            return INF
        return -self._entry(start, start + 1, others)[0] * start * 64  # enough for terms that fall like k**-1.02

    def _sample(self, block: range, others: Sequence[arb], bits: int, target: arb) -> np.ndarray:
        points = np.array([arb(k) for k in block], dtype=object)
        found = [np.array([self.callback.compute(k, bits) for k in points], dtype=object)] if self.callback else []
        terms = self._terms(points, *others, *found)[0] + points * 0
        for i, term in enumerate(terms) if not (others or found) else ():
            # A term on a jump, or one whose parts cancel, is worked out exactly.
            if not (term.rad() <= target or term.rel_accuracy_bits() >= bits):
                exact = with_kinks_decided(fn.substitute(self.term, {self._x: sp.Integer(block[i])}))
                terms[i] = refine(partial(ball, exact), bits, 4 * bits + 4000)
        return terms
