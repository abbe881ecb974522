"""Sums over a discrete law, block by block from wherever the terms are largest."""

import heapq
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls.compiled import BallFunction, ball
from symgrad._balls.intervals import INF, Interval
from symgrad._balls.precision import working
from symgrad._integrate.quadrature.exponentials import centred, merged
from symgrad._integrate.quadrature.panels import WorkLimitReached
from symgrad._integrate.quadrature.substitution import CallbackFactor
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Law

_BLOCK, _STEPS = 32, 30_000
_MIDDLE = sp.Dummy("m", real=True)


class Summation:
    """E[integrand]. `others`, `callback` and `proxy` are as for an Integrand."""

    def __init__(
        self,
        integrand: sp.Expr,
        x: sp.Symbol,
        law: Law,
        others: Sequence[sp.Symbol] = (),
        callback: CallbackFactor | None = None,
        proxy: sp.Expr | None = None,
    ) -> None:
        self.law, self.callback = law, callback
        density = fn.substitute(law.density(x), {})
        self._terms = BallFunction([x, *others, *([callback.symbol] if callback else [])], [integrand * density])
        guide = merged((integrand if proxy is None else proxy) * density, x)
        self._guide = BallFunction([x, _MIDDLE, *others], [centred(guide, x, _MIDDLE)])

    def __call__(self, bits: int, *others: arb) -> arb:
        return self.blocks(bits, *others)[0]

    def blocks(self, bits: int, *others: arb) -> tuple[arb, list[range]]:
        """The sum, and the runs of values that it had to visit."""
        low, high = self.law.support
        with working(bits + 120):
            reach = 40 + int(ball(sum(self.law.location_scale) + 1).upper().ceil().unique_fmpz() or 0).bit_length()
            edges = [int(low), *(4**k for k in range(2, reach // 2))] if high.is_infinite else [int(low), int(high) + 1]
            heap = [self._entry(range(*ends), others) for ends in pairwise(edges)]
            beyond = (
                -self._entry(range(edges[-1], edges[-1] + 1), others)[0] * edges[-1] * 64 if high.is_infinite else 0
            )
            heapq.heapify(heap)
            total, target, visited = arb(0), arb(0), list[range]()
            for _ in range(_STEPS):
                if not heap or (-heap[0][0] * len(heap)).mid() <= target:
                    return total + arb(0, target + beyond), visited
                _, start, stop = heapq.heappop(heap)
                if stop - start > _BLOCK:
                    for ends in pairwise([start, (start + stop) // 2, stop]):
                        heapq.heappush(heap, self._entry(range(*ends), others))
                    continue
                terms = self._sample(range(start, stop), others, bits)
                total, visited = (
                    total + terms.sum(),
                    [*visited, range(start, stop)] if len(visited) < _STEPS else visited,
                )
                target = max(target, (np.abs(terms).sum() / 2**bits).abs_upper())
        raise WorkLimitReached(total + arb(0, -heap[0][0] * len(heap) if heap[0][0].is_finite() else INF))

    def _entry(self, block: range, others: Sequence[arb]) -> tuple[arb, int, int]:
        span = Interval(arb(block.start), arb(block.stop - 1))
        size = Interval.of(self._guide(span, Interval.of((span.low + span.high) / 2), *others)[0]).size
        return -((size * (block.stop - block.start)).abs_upper() if size.is_finite() else INF), block.start, block.stop

    def _sample(self, block: range, others: Sequence[arb], bits: int) -> np.ndarray:
        points = np.array([arb(k) for k in block], dtype=object)
        if self.callback:
            others = [*others, np.array([self.callback.compute(k, bits) for k in points], dtype=object)]
        return self._terms(points, *others)[0] + points * 0
