"""Double exponential rules (Takahasi and Mori): the trapezoid rule in t, after a map x(t) onto a piece of the support.

The maps make an integrand fall off double exponentially in t, even where it is singular at an end. If it is analytic
inside the piece, the error then falls like exp(−c/step), so every second node gives a far coarser rule to compare with.
All arrays have a row for each outer point, or one for all, and hold float64, long double or balls.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import flint
import numpy as np
from flint import arb

PieceEnd = tuple[int, int]  # a piece's number, and −1 for its lower end or 1 for its upper

_LINEAR = 2  # scales from the centre, within which the whole line is hardly stretched: a Normal needs no stretching
_EDGE = 8  # what lies beyond the last node counts as this many units of t, or scales of a sum, at that node's height


class Exhausted(Exception):
    """The rules would take more work than is allowed."""


class Placement(NamedTuple):
    """Where a law lies: its centre and scale, the finite ends of its support by side, and the integrand's breaks."""

    centre: np.ndarray
    scale: np.ndarray
    ends: dict[int, np.ndarray]
    breaks: list[np.ndarray]


class Domination(NamedTuple):
    """What has been proved of the integrands over a whole support.

    Attributes:
        cover: By side, a place that the nodes must reach: a distance from a finite end of the support, or else ±x.
        beyond: A bound on the integrals beyond those places.
        height: A bound on the integrands between them, for what may hide between two nodes.
    """

    cover: dict[int, float]
    beyond: float
    height: float


@dataclass
class PieceRule:
    """Nodes and weights on one piece.

    Attributes:
        remainders: For each end, what the last term is multiplied by to stand for all that is left out.
        distances: From each finite end of the support, by side. Near that end, x has rounded them away.
        unused: Marks nodes outside the support, and those of a piece that is empty in their row.
        on_edge: Marks nodes that have rounded onto an end of the piece, where the integrand may be singular.
        fineness: The relative change of the integral, at most, when each end moves by its own size plus a scale.
    """

    x: np.ndarray
    weights: np.ndarray
    remainders: dict[PieceEnd, np.ndarray | float]
    distances: dict[int, np.ndarray] = field(default_factory=dict)
    unused: np.ndarray = field(default_factory=lambda: np.zeros((1, 1), dtype=bool))
    on_edge: np.ndarray = field(default_factory=lambda: np.zeros((1, 1), dtype=bool))
    fineness: np.ndarray | float = 0.0


def floats(values: object) -> np.ndarray:
    return np.asarray(values).astype(float, copy=False)


def _as_type(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.frompyfunc(arb, 1, 1)(values) if dtype.hasobject else values.astype(dtype)


class TrapezoidGrid:
    """The rules in one variable, which are refined from pass to pass.

    Attributes:
        extents: How far t runs towards each end. At first it is as far as a Normal, an exponential or a regular end
            needs for `bits`.
        cover, beyond, height: Those of a Domination. Without one, only the sampled terms are judged.
    """

    def __init__(self, bits: int, proved: Domination | None, most_nodes: int, coarseness: float) -> None:
        self.bits, self._most_nodes = max(bits, 20), most_nodes
        self.cover, self.beyond, self.height = proved or ({}, 0.0, 0.0)
        self.extents: dict[PieceEnd, float] = {}
        self._decay = self.bits * math.log(2) + 12  # e-foldings, with some to spare for an integrand that grows
        # Most integrands are analytic within about 1 of the real t axis, so the coarse rule's error is exp(−π/step).
        self.step = _short(coarseness * 5 / self.bits)

    def improve(self, end: PieceEnd | None, excess: float) -> None:
        """Aims to cut the error at that end, or else that of the step, by a factor of `excess`.

        That is NaN where every node has missed the integrand, and then all the bits are missing.
        """
        missing = 1 if math.isnan(excess) else min(math.log2(max(excess, 1)) / self.bits, 1)
        if end is None:  # the bits that are right grow like 1/step
            self.step = _short(self.step * min(max(0.93 - missing, 0.4), 0.85))
        else:
            self.extents[end] += max(0.25, missing * self.extents[end] / 2)

    def rules(self, placement: Placement, heavy_tails: bool) -> Iterator[PieceRule]:
        """One for each piece between the breaks."""
        edges = [placement.ends.get(-1), *_in_order(placement), placement.ends.get(1)]
        if len(edges) == 2 and not placement.ends:
            yield self._on_line(placement, heavy_tails)
            return
        for index, (low, high) in enumerate(pairwise(edges)):
            empty = np.zeros((1, 1), dtype=bool) if low is None or high is None else ~np.asarray(low < high, dtype=bool)
            if empty.all() and len(edges) > 2 and index < len(edges) - 2:
                continue
            piece, own = _Piece(low, high, placement.centre, placement.scale), {-1: low, 1: high}
            least = {side: math.asinh(math.log(self._decay) if e is None else self._decay) for side, e in own.items()}
            for side, place in self.cover.items():
                if own[side] is None or (side in placement.ends and np.any(own[side] == placement.ends[side])):
                    least[side] = max(least[side], piece.extent(side, place))
            x, slope, ways = piece.nodes(self._abscissas(index, least, self.step, placement.centre.dtype))
            rule = PieceRule(x, slope * self.step, {(index, side): _EDGE / self.step for side in own}, unused=empty)
            rule.distances = {side: ways[side] + (end - own[side]) * side for side, end in placement.ends.items()}
            unit = 2.0 ** (4 - flint.ctx.prec) if x.dtype.hasobject else float(np.finfo(x.dtype).eps)
            rule.on_edge = np.any([floats(way) < unit * abs(floats(own[side])) for side, way in ways.items()], axis=0)
            moves = (floats((abs(end) + placement.scale) / piece.gaps[side]) for side, end in piece.ends.items())
            rule.fineness = np.where(empty, 0, sum(moves))
            yield rule

    def _abscissas(self, index: int, least: dict[int, float], step: float, dtype: np.dtype) -> np.ndarray:
        for side, extent in least.items():
            self.extents[index, side] = max(extent, self.extents.get((index, side), 0))
        below, above = (self.extents[index, side] / step for side in (-1, 1))
        if not below + above < self._most_nodes:
            raise Exhausted
        return _as_type(np.arange(-2 * math.ceil(below / 2), 2 * math.ceil(above / 2) + 1)[None] * step, dtype)

    def _on_line(self, placement: Placement, heavy_tails: bool) -> PieceRule:
        """x = centre + scale·2·sinh(t/2), with one more sinh for tails that fall only like a power."""
        least, step = {}, self.step * 1.5  # this map leaves a Normal analytic that much farther from the real axis
        for side in (-1, 1):
            way = np.max((self.cover.get(side, -np.inf) - side * floats(placement.centre)) / floats(placement.scale))
            way = math.asinh(max(way, 2.0 ** (self.bits / 2))) if heavy_tails else max(way, math.sqrt(2 * self._decay))
            least[side] = _LINEAR * math.asinh(way / _LINEAR)
        t = self._abscissas(0, least, step, placement.centre.dtype)
        z, slope = _LINEAR * np.sinh(t / _LINEAR), np.cosh(t / _LINEAR)
        if heavy_tails:
            z, slope = np.sinh(z), slope * np.cosh(z)
        remainders: dict[PieceEnd, np.ndarray | float] = {(0, side): _EDGE / step for side in least}
        return PieceRule(placement.centre + placement.scale * z, placement.scale * slope * step, remainders)

    def window(self, placement: Placement) -> PieceRule:
        """A discrete law's rule: the whole numbers within 2·sinh(extent/2) scales of the centre."""
        centre, scale = floats(placement.centre), floats(placement.scale) + 1
        ends = {side: floats(placement.ends.get(side, side * np.inf)) for side in (-1, 1)}
        reach = {}
        for side, end in ends.items():
            extent = self.extents.setdefault((0, side), _LINEAR * math.asinh(math.sqrt(2 * self._decay) / _LINEAR))
            way = side * centre + scale * _LINEAR * np.sinh(extent / _LINEAR)
            covered = self.cover.get(side, np.inf if self.cover else -np.inf)
            reach[side] = side * np.minimum(np.ceil(np.maximum(way, covered)), side * end)
        if not (count := np.max(reach[1] - reach[-1]) + 1) < self._most_nodes:
            raise Exhausted
        k = reach[-1] + np.arange(int(count))
        left_out = {-1: k[:, :1] > ends[-1], 1: k[:, -1:] < ends[1]}
        remainders: dict[PieceEnd, np.ndarray | float] = {(0, s): (left_out[s] * scale * _EDGE)[:, 0] for s in ends}
        return PieceRule(
            _as_type(k, placement.centre.dtype), np.ones((1, int(count)), dtype=int), remainders, unused=k > ends[1]
        )


def _short(step: float) -> float:
    """Rounded down to four bits, so that its multiples are exact."""
    mantissa, exponent = math.frexp(step)
    return math.ldexp(math.floor(16 * mantissa), exponent - 4)


def _in_order(placement: Placement) -> list[np.ndarray]:
    """The breaks of each row, sorted and within the support. One that does not exist there leaves an empty piece."""
    kept = []
    for place in placement.breaks:
        inside = np.isfinite(floats(place))
        for side, end in placement.ends.items():
            inside = inside & np.asarray(side * place < side * end, dtype=bool)
        if inside.any():
            kept.append(np.where(inside, place, next(iter(placement.ends.values()), placement.centre)))
    return list(np.sort(np.broadcast_arrays(*kept), axis=0)) if kept else []


class _Piece:
    """An interval with at least one finite end. The logarithm or the logit of x is mapped linearly to sinh t.

    At t = 0 the map is at the point that is nearest to the law's centre but a scale clear of the ends, and it moves by
    one scale for each unit of t. So it resolves the bulk of the law, however far away the ends are.
    """

    def __init__(self, low: np.ndarray | None, high: np.ndarray | None, centre: np.ndarray, scale: np.ndarray) -> None:
        self.ends = {side: end for side, end in ((-1, low), (1, high)) if end is not None}
        if low is None or high is None:
            self.gaps = {side: np.maximum(side * (end - centre), scale) for side, end in self.ends.items()}
        else:
            margin = np.minimum(scale, (high - low) / 2)
            middle = np.minimum(np.maximum(centre, low + margin), high - margin)
            self.gaps = {-1: np.maximum(middle - low, margin), 1: np.maximum(high - middle, margin)}
        side, end = next(iter(self.ends.items()))
        self.middle = end - side * self.gaps[side] if len(self.ends) == 1 else middle
        self.p, self.q = (1 / self.gaps[side] if side in self.gaps else 0 * scale for side in (-1, 1))
        self.rate = np.minimum(scale * (self.p + self.q), 1 + 0 * scale)

    def nodes(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[int, np.ndarray]]:
        """x, dx/dt and the distances from the finite ends.

        With e = exp(rate·sinh t), x = middle + (e − 1)/(p + q·e), where p and q are 1 over the way to each end.
        """
        y = self.rate * np.sinh(t)
        e, rough = np.exp(y), floats(self.rate) * np.sinh(floats(t))
        inverse = 1 / (self.p + self.q * e)
        share = (self.p + self.q) * inverse
        x, ways = self.middle + np.expm1(y) * inverse, {}
        for side, end in self.ends.items():
            ways[side] = self.gaps[side] * (share * e if side < 0 else share)
            x = np.where(side * rough > 1, end - side * ways[side], x)
        return x, share * e * inverse * self.rate * np.cosh(t), ways

    def extent(self, side: int, place: float) -> float:
        """The t at which every row is that near to a finite end, or at ±x = `place` towards an infinite one."""
        near, far = (floats(each) for each in (self.p, self.q)[::-side])
        if side in self.ends:
            y = -np.log(place * near / (1 + far / near))
        else:
            y = np.log1p((place - side * floats(self.middle)) * far)
        extents = np.arcsinh(y / floats(self.rate))
        return float(np.max(extents, where=np.isfinite(extents), initial=0))
