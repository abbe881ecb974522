"""Finds where replayed code jumps, kinks or peaks along one normal draw, from the margins of its operations.

A margin that changes sign between two nodes has its zero closed in. One that may dip between them is looked at more
closely. A later draw is searched in the same way, and what it shows becomes margins for the earlier one.
"""

import math
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from symgrad.testing._replay.adapter import Replay
from symgrad.testing._replay.pilot import MOST_CONTINUOUS, MOST_RUNS, PilotRuns, TooLarge
from symgrad.testing._replay.tape import PathTape
from symgrad.testing._replay.watched_source import watching_source

Answers = tuple[Any, ...]
Margins = dict[Hashable, float]

_GRIDS = {1: (8, 65), 2: (6.5, 19), 3: (6, 9)}  # the reach and the nodes, by the number of continuous draws
_FAR = (1.1, 2.4, 5.5)  # for the first, second and third draw, each beyond the sum of those before
_MOST_NODES = 3000
_NODES_A_PIECE = 20
_NEGLIGIBLE = 1e-13
_NARROW_PEAK = 0.3  # a wider one shows at the nodes of any rule


class Breaks(NamedTuple):
    """The `gaps` are negligible intervals that hold a margin's zero. `margins` are the line's, for an earlier draw."""

    gaps: list[tuple[float, float]]
    peaks: list[float]
    margins: Margins


class BreakSearch:
    def __init__(self, replay: Replay, point: np.ndarray, found: PilotRuns) -> None:
        self._replay, self._point, self.runs = replay, point, 0
        reach, count = _GRIDS[max(1, found.continuous)]
        self._grid, self._width = np.linspace(-reach, reach, count), max(1e-13, 2 * found.rounding)
        self._noise = 100 * self._width

    def along(self, before: Answers, after: Answers = ()) -> Breaks:
        """For the normal that comes between these answers. Any draws after them are searched too."""
        earlier = sum(isinstance(answer, float) for answer in before)
        at, start = cache(lambda z: self._margins((*before, z, *after), 1.0)), self.runs
        # Two far nodes only widen the margins' ranges, which would else cross 0 where a zero merely leaves the grid.
        far = self._grid[-1] * _FAR[earlier]
        grid = self._grid * (1 + 0.05 * earlier)  # it holds a tie with an earlier draw, wherever that one lies
        nodes = (np.r_[-far, grid, far] + (earlier + 1) * math.sqrt(3) / 100).tolist()  # no two draws tie
        if (usual := at(nodes[len(nodes) // 2])) == at(nodes[len(nodes) // 3]):  # no margin depends on this draw
            return Breaks([], [], usual)
        gaps: list[tuple[float, float]] = []
        dips: list[tuple[float, float, Hashable]] = []  # the middle and the width of a gap, and the margin
        outer: Margins = {}
        while True:
            keys = list({key: None for z in nodes for key in at(z)})
            t, table = np.array(nodes), np.array([[at(z).get(key, np.nan) for key in keys] for z in nodes])
            table[:, ~(np.abs(table) > self._noise).any(axis=0)] = np.nan  # they are nothing but rounding
            is_open = np.r_[False, np.diff(t[1:-1]) > 3 * self._width, False]
            flips = (np.abs(np.diff(np.where(np.isnan(table), np.nan, table > 0), axis=0)) == 1) & is_open[:, None]
            zeros = len(np.unique(np.round((table[1:] / table[:-1])[flips], 6)))  # like margins count once
            runs_a_node = (self.runs - start) / at.cache_info().currsize
            if len(nodes) > _MOST_NODES or zeros * runs_a_node * _NODES_A_PIECE ** (earlier + 1) > MOST_RUNS:
                raise TooLarge
            new: list[float] = []
            for i in np.flatnonzero(flips.any(axis=1)).tolist():
                key = keys[flips[i].argmax()]  # the first to flip is smooth, since no earlier one has jumped
                gaps.append(gap := _zero(at, key, nodes[i], nodes[i + 1], self._width))
                outer |= _at_zero(key, at(gap[0]), at(gap[1])) if earlier else {}
                new += gap
            for i, column in () if new else _dips(t, table, is_open, self._width):
                new.append((nodes[i] + nodes[i + 1]) / 2)
                dips.append((new[-1], nodes[i + 1] - nodes[i], keys[column]))
            if not new:
                break
            nodes = sorted({*nodes, *new})
        peaks = set()
        for middle, width, key in dips:
            near = np.flatnonzero(np.abs(t - middle) <= 1.5 * width)
            values = table[near, keys.index(key)]
            if width < 2 * _NARROW_PEAK and ((values > 0).all() or (values < 0).all()):
                peaks.add(nodes[near[np.abs(values).argmin()]])
        for end, extreme in (("least", np.fmin.reduce(table)), ("most", np.fmax.reduce(table))):
            touches = (np.abs(extreme) < self._noise) & (table != table[0]).any(axis=0)  # as |x| does, with any sign
            outer |= {(end, key): value for key, value in zip(keys, np.where(touches, 0, extreme), strict=True)}
        return Breaks(sorted(gaps), sorted(peaks), outer)

    def _margins(self, answers: Answers, mass: float) -> Margins:
        """Those of every path that begins with the answers."""
        self.runs += 1
        if self.runs > MOST_RUNS // 2:
            raise TooLarge
        tape, unwatched = self._watched_run(answers)
        if len(tape.forks) <= len(answers):
            margins = np.concatenate([np.empty(0), *tape.margins]).tolist()
            return {(unwatched, place): margin for place, margin in enumerate(margins) if not math.isnan(margin)}
        if (masses := tape.forks[len(answers)].masses) is None:
            is_too_deep = sum(isinstance(answer, float) for answer in answers) >= MOST_CONTINUOUS
            return {} if is_too_deep else self.along(answers).margins
        return {
            (pick, key): margin
            for pick, own in enumerate(masses)
            if mass * own > _NEGLIGIBLE
            for key, margin in self._margins((*answers, pick), mass * own).items()
        }

    def _watched_run(self, answers: Answers) -> tuple[PathTape, int]:
        """Also how much source went unwatched, since code may accept only plain floats: none, libraries', or all."""
        tapes = [PathTape(answers, watches=True) for _ in range(3)]
        watches: list[AbstractContextManager[None]] = [
            watching_source(tapes[0], reads_libraries=True),
            watching_source(tapes[1], reads_libraries=False),
            nullcontext(),
        ]
        try:
            for unwatched, (tape, watch) in enumerate(zip(tapes, watches, strict=True)):
                with suppress(Exception), watch:
                    self._replay(tape, self._point)
                    return tape, unwatched
            return tapes[0], 0  # the margins up to a failure stand, and the run for the value will meet it too
        finally:
            for tape in tapes:
                tape.is_watching = False  # the code may have kept a watched number


def _zero(at: Callable[[float], Margins], key: Hashable, low: float, high: float, width: float) -> tuple[float, float]:
    """An interval of at most three times that width, over which the margin changes sign."""
    ends = {at(low)[key] > 0: low, at(high)[key] > 0: high}

    def margin(z: float) -> float:
        value = float(np.nan_to_num(at(z).get(key, 0), posinf=1e100, neginf=-1e100))
        ends[value > 0] = z  # Brent's method stays within its bracket
        return value or -1e-300

    optimize.brentq(margin, low, high, xtol=width, maxiter=1000)
    if at(ends[False]).get(key) == 0:  # a tie may go either way
        ends[False] = min(max(ends[False] + math.copysign(width, ends[False] - ends[True]), low), high)
    return min(ends.values()), max(ends.values())


def _at_zero(key: Hashable, left: Margins, right: Margins) -> Margins:
    """The other margins at a zero of this one. As an earlier draw varies, they vanish at the corners of a window."""
    kept = {other: margin for other, margin in (right | left).items() if (margin > 0) == (right.get(other, margin) > 0)}
    return {(key, left.get(key, 0) > 0, other): margin for other, margin in kept.items()}


def _dips(t: np.ndarray, table: np.ndarray, is_open: np.ndarray, width: float) -> list[tuple[int, int]]:
    """The gaps in which a margin may fall below half its size at their ends, each with that margin's column.

    A convex size lies above the lines through the gaps on either side.
    """
    gaps = np.flatnonzero(is_open)
    a, b, h = np.abs(table[gaps]), np.abs(table[gaps + 1]), np.diff(t)[gaps, None]
    slopes = (b - a) / h
    fall, rise, a, b, h = slopes[:-2], slopes[2:], a[1:-1], b[1:-1], h[1:-1]
    meeting, least = np.clip((a - b + rise * h) / (rise - fall), 0, h), np.minimum(a, b)
    may_dip = (fall < 0) & (rise > 0) & (np.maximum(a + fall * meeting, b - rise * (h - meeting)) < least / 2)
    may_dip &= least > 16 * width * np.maximum(-fall, rise)  # or its zero is at one end, and known
    return [(gaps[i + 1], may_dip[i].argmax()) for i in np.flatnonzero(may_dip.any(axis=1))]
