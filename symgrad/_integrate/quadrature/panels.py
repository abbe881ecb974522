"""Adaptive Gauss–Legendre quadrature to a tolerance relative to the integral of the absolute value.

Before a panel is sampled, the expression is bounded on a complex box around it. A narrow peak, a steep transition or
a quick oscillation makes that bound explode even if no node would meet it, and the panel is split instead. The same
bound gives the error of the rule. Far from every feature, panels are in log w and the error is estimated by comparing
two rules.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, pairwise

import numpy as np
from flint import arb

from symgrad._balls.intervals import INF, Interval
from symgrad._balls.precision import working
from symgrad._integrate.quadrature.gauss_legendre import ORDERS, rule
from symgrad._integrate.quadrature.substitution import Integrand, Signs

_STEPS = 24_000
_MOST_PRECISION = 16
_NESTED_LEAST = arb(1 / 64)  # two ladders of panels into a singular point would multiply


@dataclass
class Panel:
    """w from a to b, or log w if `far`. A far panel with an infinite end stands for all that is left of a tail."""

    index: int
    a: arb
    b: arb
    far: bool = False
    signs: Signs = ()
    order: int = 0  # of the rule that last sampled it, or a panel around it
    value: arb | None = None
    error: arb = field(default_factory=lambda: INF)

    @property
    def is_tail(self) -> bool:
        return not (self.a.is_finite() and self.b.is_finite())

    def points(self, order: int, bits: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Values of w, the rule's weights, and the factor that turns an integrand in w into one on [−1, 1]."""
        nodes, weights = rule(order, bits)
        half = (self.b - self.a) / 2
        w = nodes * half + (self.a + half)
        w = np.array([y.exp() for y in w], dtype=object) if self.far else w
        return w, weights, w * half if self.far else np.full(order, half, dtype=object)

    def cut(self, *points: arb) -> list["Panel"]:
        return [replace(self, a=a, b=b, value=None) for a, b in pairwise([self.a, *points, self.b])]

    def halves(self) -> list["Panel"]:
        if not self.far and (self.a.is_zero() or self.b > 3 * self.a):
            return self.cut((self.b / 4 if self.a.is_zero() else (self.a * self.b).sqrt()).mid())
        return self.cut(((self.a + self.b) / 2).mid())


class WorkLimitReached(Exception):
    """The work limit was reached. `ball` is what is known by then."""

    def __init__(self, ball: arb) -> None:
        self.ball = ball


class Quadrature:
    """One integral, made of an integrand for each stretch."""

    def __init__(self, integrands: Sequence[Integrand], bits: int, others: Sequence[arb] = (), most: int = 96) -> None:
        self.integrands, self.bits, self.others = integrands, bits, others
        self.precision = bits + 40 + 2 * max(integrand.reach - 40 for integrand in integrands)
        self.orders = [order for order in ORDERS if 12 <= order <= (most if bits < 900 else 2 * most)]
        self.rho = 2 ** max(2, math.ceil((bits + 50) / (2 * self.orders[-1])))
        self.target = arb(0)

    def run(self, start: Sequence[Panel] | None = None) -> tuple[arb, list[Panel]]:
        """The integral, and the panels that it was made of."""
        with working(self.precision):
            if start is None:
                fresh = [panel for i in range(len(self.integrands)) for panel in self._first_panels(i)]
            else:
                fresh = [replace(p, value=None, signs=(0,) * self.integrands[p.index].kinks) for p in start]
            heap: list[tuple[arb, int, Panel]] = []
            settled: list[Panel] = []
            serial, finished = count(), False
            for _ in range(_STEPS):
                for panel in fresh:
                    if panel.value is None:
                        panel.error = self._rough(panel)
                    heapq.heappush(heap, (-panel.error, -next(serial), panel))
                if finished := not heap or (heap[0][2].error * len(heap)).mid() <= self.target:
                    break
                panel = heapq.heappop(heap)[2]
                fresh = self._improve(panel)
                settled += [] if fresh else [panel]
            panels = [*settled, *(entry[2] for entry in heap), *([] if finished else fresh)]
            errors = [panel.error for panel in panels]
            total = sum((panel.value for panel in panels if panel.value is not None), arb(0))
            total += arb(0, 8 * sum(errors, self.target / 64)) if all(e.is_finite() for e in errors) else arb(0, INF)
        if not finished:
            raise WorkLimitReached(total)
        return total, panels

    def _first_panels(self, index: int) -> Iterator[Panel]:
        integrand = self.integrands[index]
        signs, edges = (0,) * integrand.kinks, [arb(0), arb(1)]
        least = arb(2) ** -integrand.reach
        if not integrand.bound_around(-least, least, 2, self.others, (1,) * integrand.kinks).is_finite():
            edges[0] = _NESTED_LEAST if self.others or integrand.callback else least
            yield Panel(index, -INF, edges[0].log().mid(), far=True)
        if integrand.stretch.endless:
            edges += [arb(4), arb(16), arb(2) ** integrand.reach]
            yield Panel(index, edges[-1].log().mid(), INF, far=True)
        yield from (Panel(index, a, b, signs=signs) for a, b in pairwise(edges))

    def _rough(self, panel: Panel) -> arb:
        """How much the panel may hold, without sampling it."""
        integrand = self.integrands[panel.index]
        if not panel.far:
            return _scaled(integrand.bound(panel.a, panel.b, self.others, panel.signs), panel.b - panel.a)
        if not panel.is_tail:
            return INF
        edge = panel.a if panel.a.is_finite() else panel.b
        for factor in (1, _MOST_PRECISION):  # a tail that seems to rise again may be rounding
            with working(self.precision * factor):
                places = [(edge * further).mid().exp() for further in (1, 1.1, 1.5, 2.3)]
                sizes = [_scaled(integrand.size_at(w, self.others), w) for w in places]
            if max(sizes) == sizes[0] and sizes[0].is_finite():
                break
        rising = sizes[-1] > sizes[0] and sizes[-1] > arb(2) ** -(2**40)
        return INF if rising else _scaled(max(sizes), 4 * abs(edge))

    def _improve(self, panel: Panel) -> list[Panel]:
        """What to put in the panel's place. Nothing means that it cannot be bettered."""
        if panel.is_tail:
            edge = panel.a if panel.a.is_finite() else panel.b
            return panel.cut((edge * 2).mid()) if abs(edge) < 2**24 else []
        if panel.b - panel.a < abs(panel.b) * arb(2) ** (20 - self.precision):
            return []
        if panel.far:
            return panel.halves() if panel.value is not None else self._compared(panel, min(48, self.orders[-1]))
        if not all(panel.signs):
            return self._sided(panel)
        integrand, width = self.integrands[panel.index], panel.b - panel.a
        around = _scaled(integrand.bound_around(panel.a, panel.b, self.rho, self.others, panel.signs), 2 * width)
        wanted = self.target / 256
        if panel.value is None:
            wanted = max(wanted, _scaled(min(panel.error, around), arb(2) ** -(self.bits + 10)))
        errors = ((order, _scaled(around, arb(self.rho) ** (-2 * order))) for order in self.orders)
        order, error = next(((n, e) for n, e in errors if e.is_finite() and e <= wanted), (0, INF))
        if not order or (panel.value is not None and order <= panel.order) or not panel.error.is_finite():
            return panel.halves()
        if integrand.callback:
            return self._compared(panel, max(order, panel.order * 2 if panel.value is not None else 0))
        return self._sampled(panel, order, error)

    def _sum(self, panel: Panel, order: int) -> tuple[arb, arb]:
        """The rule's value and its sum of absolute values, at a precision where rounding does not matter."""
        integrand = self.integrands[panel.index]
        for factor in (1, 4, _MOST_PRECISION):
            with working(self.precision * factor):
                w, weights, jacobian = panel.points(order, self.bits)
                scale = weights * jacobian
                terms = integrand.sample(w, self.others, self._bits_at(integrand, w, scale)) * scale
                value, size = terms.sum(), sum((term.abs_lower() for term in terms), arb(0))
            if value.is_finite() and (
                integrand.callback or value.rad() <= max(self.target / 256, size.mid() / 2 ** (self.bits + 8))
            ):
                break
        return (value, size.mid()) if value.is_finite() else (arb(0, INF), arb(0))

    def _bits_at(self, integrand: Integrand, w: np.ndarray, scale: np.ndarray) -> Iterator[int]:
        """How well each node needs its outsourced part: where the integrand is slight, less well."""
        for point, factor in zip(w, scale, strict=True):
            share = integrand.size_at(point, self.others) * factor / self.target
            needed = int(share.log_base(2).mid().ceil().unique_fmpz()) + 12 if share > 0 else self.bits
            yield min(max(needed, 20), self.bits)

    def _sampled(self, panel: Panel, order: int, error: arb) -> list[Panel]:
        value, size = self._sum(panel, order)
        return self._record(panel, order, value, size, error)

    def _compared(self, panel: Panel, order: int) -> list[Panel]:
        if order > self.orders[-1]:
            return panel.halves()
        (value, size), (coarse, _) = self._sum(panel, order), self._sum(panel, order // 2)
        if not (value.is_finite() and coarse.is_finite()):
            return self._record(panel, order, arb(0, INF), size, INF)
        gap = abs(value.mid() - coarse.mid())
        if size > 0 and gap < size / 2**20:  # doubling a converging rule squares its error; count on half of that
            gap *= (gap / size).sqrt() * 2**10
        return self._record(panel, order, value, size, gap.abs_upper())

    def _record(self, panel: Panel, order: int, value: arb, size: arb, error: arb) -> list[Panel]:
        panel.order, panel.value, panel.error = order, value, error
        if size > 2 * error:
            self.target = max(self.target, (size / 2**self.bits).mid())
        elif size.is_zero() and value.is_finite() and not panel.far:  # the integrand cannot be told from zero
            self.target = max(self.target, (error / 2**self.bits).mid()) if self.target > 0 else error * 2**10
        return [panel] if value.is_finite() else []

    def _sided(self, panel: Panel) -> list[Panel]:
        """Finds which side of its next kink the panel is on, or splits it at the kink."""
        index = panel.signs.index(0)

        def switch(w: object) -> list[arb]:
            return self.integrands[panel.index].switch(index, w, self.others, panel.signs)

        def on(side: int, part: Panel) -> Panel:
            return replace(part, signs=(*panel.signs[:index], side, *panel.signs[index + 1 :]))

        span, slope = map(Interval.of, switch(Interval(panel.a, panel.b)))
        if span.low >= 0 or span.high <= 0:
            return [on(1 if span.low >= 0 else -1, panel)]
        if not slope.sign or not span.size.is_finite():
            return panel.halves()
        low, high = panel.a, panel.b
        if not switch(low)[0] * slope.sign < 0 or not switch(high)[0] * slope.sign > 0:
            return [on(slope.sign if switch(high)[0] * slope.sign > 0 else -slope.sign, panel)]
        root = ((low + high) / 2).mid()
        for _ in range(2 * self.precision):  # Newton's method, kept inside the bracket
            value, rate = switch(root)
            if value.contains(0) or abs(value / rate) < root * arb(2) ** (10 - self.precision):
                break
            low, high = (low, root) if value * slope.sign > 0 else (root, high)
            root = (root - value / rate).mid()
            root = root if low < root < high else ((low + high) / 2).mid()
        return [on(side * slope.sign, part) for side, part in zip((-1, 1), panel.cut(root), strict=True)]


def _scaled(size: arb, factor: arb) -> arb:
    return (size * factor).abs_upper() if size.is_finite() else INF
