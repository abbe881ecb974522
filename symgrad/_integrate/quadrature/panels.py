"""Adaptive Gauss–Legendre quadrature to a tolerance relative to the integral of the absolute value.

Before a panel is sampled, the integrand is bounded by M on a box around the Bernstein ellipse ρ. The error of the rule
with n nodes is then at most (64/15)·M·ρ**−2n/(1 − ρ**−2), times half the width (Trefethen, "Is Gauss quadrature better
than Clenshaw–Curtis?", 2008). A narrow peak, a steep transition or a quick oscillation makes M explode even if no node
would meet it, and the panel is split instead. Far from every feature, panels are in log w, and the error is estimated
by comparing two rules. The last stretch is bounded by `tails` where that finds a bound, and otherwise estimated.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, pairwise

import numpy as np
from flint import arb

from symgrad._balls.bracketing import dyadic, narrow
from symgrad._balls.intervals import INF, Interval
from symgrad._balls.precision import ceiling, working
from symgrad._base.work import MILLISECOND, SECOND
from symgrad._integrate.quadrature import WorkLimitReached
from symgrad._integrate.quadrature.gauss_legendre import ORDERS, rule
from symgrad._integrate.quadrature.substitution import LEAST_REACH, Integrand, KinkSigns
from symgrad._integrate.quadrature.tails import FARTHEST_TAIL

_WORK, _WORK_PER_STEP = 24 * SECOND, MILLISECOND  # a step splits or samples one panel
# The bounds count as too loose after this many steps for each 100 bits, or this many splits of a panel that has none.
_PATIENT_STEPS, _BLIND_STEPS = 1500, 300
_MOST_PRECISION = 16  # times the working precision, for an integrand whose parts cancel
_NESTED_LEAST = arb(1 / 64)  # two ladders of panels into a singular point would multiply
_FIRST_TAIL = arb(16)  # a bounded tail starts at w = 16 or 1/16, which is as near as `tails` allows
_GUARD_BITS = 40  # for rounding in the sums and the nodes. Large or small numbers in the integrand add their own
_SHARE = 256  # a sampled panel aims at this fraction of the tolerance, since some hundreds of panels share it
_SAFETY = 8  # the errors are multiplied by this, for the bound's constant and for those that are only estimates
_NODE_BITS = 12  # a callback's error at one node is kept this far below the tolerance, for the nodes are thousands
_SAMPLED_TAIL = (1, 1.1, 1.5, 2.3)  # multiples of log w, in no simple ratio, so that a wave is not 0 at all of them


@dataclass
class Panel:
    """w from a to b, or log w if `far`. A far panel with an infinite end stands for all that is left of a tail."""

    index: int
    a: arb
    b: arb
    far: bool = False
    signs: KinkSigns = ()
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


class LooseBounds(Exception):
    """The panels stay tiny, as where a difference cancels: interval arithmetic bounds each of its terms separately."""


class Quadrature:
    """One integral, made of an integrand for each stretch."""

    def __init__(self, integrands: Sequence[Integrand], bits: int, others: Sequence[arb] = (), most: int = 96) -> None:
        self.integrands, self.bits, self.others = integrands, bits, others
        self.precision = bits + _GUARD_BITS + 2 * max(integrand.reach - LEAST_REACH for integrand in integrands)
        # Past 900 bits, the highest order would need so wide an ellipse that the panels became tiny.
        self.orders = [order for order in ORDERS if 12 <= order <= (most if bits < 900 else 2 * most)]
        # The ellipse on which the highest order gains the bits asked for, and 50 more for the growth of the integrand.
        self.rho = 2 ** max(2, math.ceil((bits + 50) / (2 * self.orders[-1])))
        self.target, self.size = arb(0), arb(0)  # the tolerance, and the largest panel's integral of absolute values

    def run(self, start: Sequence[Panel] | None = None, *, gives_up: bool = False) -> tuple[arb, list[Panel]]:
        """The integral, and the panels that it was made of. With `gives_up` it may raise LooseBounds."""
        with working(self.precision):
            if start is None:
                fresh = [panel for i in range(len(self.integrands)) for panel in self._first_panels(i)]
            else:
                fresh = [panel for given in start for panel in self._taken_over(given)]
            heap: list[tuple[arb, int, Panel]] = []
            settled: list[Panel] = []
            serial, finished, blind = count(), False, 0
            for step in range(_WORK // _WORK_PER_STEP):
                for panel in fresh:
                    if panel.value is None:
                        panel.error = self._rough(panel)
                    heapq.heappush(heap, (-panel.error, -next(serial), panel))
                if finished := not heap or (heap[0][2].error * len(heap)).mid() <= self.target:
                    break
                panel = heapq.heappop(heap)[2]
                blind += not panel.error.is_finite() and all(panel.signs)
                fresh = self._improve(panel)
                settled += [] if fresh else [panel]
                if gives_up and (blind > _BLIND_STEPS or step > _PATIENT_STEPS * max(self.bits / 100, 1)):
                    raise LooseBounds
            panels = [*settled, *(entry[2] for entry in heap), *([] if finished else fresh)]
            errors = [panel.error for panel in panels]
            total = sum((panel.value for panel in panels if panel.value is not None), arb(0))
            total += arb(0, _SAFETY * sum(errors, self.target / 64) if all(e.is_finite() for e in errors) else INF)
        if not finished:
            raise WorkLimitReached(total)
        return total, panels

    def _is_singular(self, integrand: Integrand) -> bool:
        """Whether it may fail to be analytic at w = 0."""
        least = arb(2) ** -integrand.reach
        return not integrand.bound_around(-least, least, 2, self.others, (1,) * integrand.kinks).is_finite()

    def _taken_over(self, panel: Panel) -> list[Panel]:
        """A panel of another integrand's mesh. This one may need a tail at an end where that one did not."""
        integrand = self.integrands[panel.index]
        panel = replace(panel, value=None, signs=(0,) * integrand.kinks)
        if panel.far or not panel.a.is_zero() or not self._is_singular(integrand):
            return [panel]
        edge = panel.b / _FIRST_TAIL
        return [Panel(panel.index, -INF, edge.log().mid(), far=True), replace(panel, a=edge)]

    def _first_panels(self, index: int) -> Iterator[Panel]:
        integrand = self.integrands[index]
        signs, edges = (0,) * integrand.kinks, [arb(0), arb(1)]
        least = arb(2) ** -integrand.reach
        if self._is_singular(integrand):
            is_nested = self.others or integrand.callback
            edges[0] = _NESTED_LEAST if is_nested else 1 / _FIRST_TAIL if integrand.has_tail_bound(-1) else least
            yield Panel(index, -INF, edges[0].log().mid(), far=True)
        if integrand.stretch.endless:
            edges += [arb(4), _FIRST_TAIL, *([] if integrand.has_tail_bound(1) else [1 / least])]
            yield Panel(index, edges[-1].log().mid(), INF, far=True)
        yield from (Panel(index, a, b, signs=signs) for a, b in pairwise(edges))

    def _rough(self, panel: Panel) -> arb:
        """How much the panel may hold, without sampling it."""
        integrand = self.integrands[panel.index]
        if not panel.far:
            return _scaled(integrand.bound(panel.a, panel.b, self.others, panel.signs), panel.b - panel.a)
        side = 1 if panel.a > 0 else -1
        if not panel.is_tail:
            bound = integrand.in_logs[side].enclosing.on_interval(panel.a, panel.b).size if integrand.in_logs else INF
            return _scaled(bound, panel.b - panel.a)
        edge = panel.a if side > 0 else panel.b
        if integrand.tails and integrand.has_tail_bound(side):
            return integrand.tails.beyond(edge)
        for factor in (1, _MOST_PRECISION):  # a tail that seems to rise again may be rounding
            with working(self.precision * factor):
                places = [(edge * further).mid().exp() for further in _SAMPLED_TAIL]
                sizes = [_scaled(integrand.size_at(w, self.others), w) for w in places]
            if max(sizes) == sizes[0] and sizes[0].is_finite():
                break
        rising = sizes[-1] > sizes[0] and sizes[-1] > arb(2) ** -(2**40)  # below that, Interval's exp has saturated
        return INF if rising else _scaled(max(sizes), 4 * abs(edge))  # enough for a tail like |log w|**-1.25

    def _improve(self, panel: Panel) -> list[Panel]:
        """What to put in the panel's place. Nothing means that it cannot be bettered."""
        integrand, width = self.integrands[panel.index], panel.b - panel.a
        if panel.is_tail:
            return self._shortened(panel)
        if width < abs(panel.b) * arb(2) ** (20 - self.precision):  # its nodes would be rounded together
            return []
        if panel.far:
            in_logs = integrand.in_logs.get(1 if panel.a > 0 else -1)
            if panel.value is not None or (in_logs and in_logs.may_hide_a_peak(panel.a, panel.b)):
                return panel.halves()
            return self._compared(panel, min(48, self.orders[-1]))  # a higher order costs more than it saves in splits
        if not all(panel.signs):
            return self._sided(panel)
        around = _scaled(integrand.bound_around(panel.a, panel.b, self.rho, self.others, panel.signs), 2 * width)
        wanted = self.target / _SHARE
        if panel.value is None:  # the tolerance may still be 0, so the panel's own bound stands in for the integral
            wanted = max(wanted, _scaled(min(panel.error, around), arb(2) ** -(self.bits + 10)))
        errors = ((order, _scaled(around, arb(self.rho) ** (-2 * order))) for order in self.orders)
        order, error = next(((n, e) for n, e in errors if e.is_finite() and e <= wanted), (0, INF))
        if not order or (panel.value is not None and order <= panel.order) or not panel.error.is_finite():
            return panel.halves()
        if integrand.callback:
            return self._compared(panel, max(order, panel.order * 2 if panel.value is not None else 0))
        return self._sampled(panel, order, error)

    def _shortened(self, tail: Panel) -> list[Panel]:
        """Moves a tail's edge from w to w². What it gives up is a panel in w, as long as features may lie there."""
        integrand, edge = self.integrands[tail.index], tail.a if tail.a.is_finite() else tail.b
        if abs(edge) > FARTHEST_TAIL:
            return []
        parts = tail.cut((edge * 2).mid())
        if abs(edge) < arb(2).log() * (integrand.reach - 1) and (edge > 0 or not (self.others or integrand.callback)):
            i, signs = int(edge < 0), (0,) * integrand.kinks
            parts[i] = Panel(tail.index, parts[i].a.exp().mid(), parts[i].b.exp().mid(), signs=signs)
        return parts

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
                integrand.callback or value.rad() <= max(self.target / _SHARE, size.mid() / 2 ** (self.bits + 8))
            ):
                break
        return (value, size.mid()) if value.is_finite() else (arb(0, INF), arb(0))

    def _bits_at(self, integrand: Integrand, w: np.ndarray, scale: np.ndarray) -> Iterator[int]:
        """How many bits each node needs of its callback: where the integrand is slight, less well."""
        for point, factor in zip(w, scale, strict=True):
            share = integrand.size_at(point, self.others) * factor / self.target
            needed = ceiling(share.log_base(2)) + _NODE_BITS if share > 0 else self.bits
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
            self.target, self.size = max(self.target, (size / 2**self.bits).mid()), max(self.size, size)
        elif size.is_zero() and value.is_finite() and not panel.far:  # the integrand cannot be told from zero
            self.target = max(self.target, (error / 2**self.bits).mid()) if self.target > 0 else error * 2**10
        return [panel] if value.is_finite() else []

    def _sided(self, panel: Panel) -> list[Panel]:
        """Finds which side of its next kink the panel is on, or splits it at the kink."""
        index, integrand, level = panel.signs.index(0), self.integrands[panel.index], 0

        def switch(w: arb | Interval) -> list[arb]:
            value, slope = integrand.switch(index, w, self.others, panel.signs)
            return [value + -level if level else value, slope]

        def on(side: int, part: Panel) -> Panel:
            return replace(part, signs=(*panel.signs[:index], 2 * level + side, *panel.signs[index + 1 :]))

        if integrand.is_floor[index]:  # once it has only one jump in reach, that is a step at a whole level
            span = Interval.of(switch(Interval(panel.a, panel.b))[0])
            if not (span.size.is_finite() and span.high <= (level := ceiling(span.low)) + 1):
                return panel.halves()
        span, slope = map(Interval.of, switch(Interval(panel.a, panel.b)))
        if span.low >= 0 or span.high <= 0:
            return [on(1 if span.low >= 0 else -1, panel)]
        if not slope.sign or not span.size.is_finite():
            return panel.halves()
        low, high = panel.a, panel.b
        if not switch(low)[0] * slope.sign < 0 or not switch(high)[0] * slope.sign > 0:
            return [on(slope.sign if switch(high)[0] * slope.sign > 0 else -slope.sign, panel)]
        start, stop = (dyadic(end, self.precision) for end in (low, high))
        start, stop = narrow(lambda w: switch(arb(w))[0], start, stop, self.precision - 10)
        if not arb(stop - start) < high / 2 ** (self.bits + _NODE_BITS):  # the switch cancels too much to be placed
            return []
        root = arb(start).mid()
        return [on(side * slope.sign, part) for side, part in zip((-1, 1), panel.cut(root), strict=True)]


def _scaled(size: arb, factor: arb) -> arb:
    return (size * factor).abs_upper() if size.is_finite() else INF
