"""Replayed code as a source of draws. A run on the answers so far shows which draw comes next.

So a later draw may depend on an earlier one in any way, and a change of path is one more jump for the driver to find.
"""

import logging
import math
from collections.abc import Callable, Hashable, Iterator
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np

from symgrad.testing._integration.driver import NEAR_FLOOR
from symgrad.testing._integration.sources import DrawLine, Integrals, NextDraw, Nodes, Points
from symgrad.testing._replay.adapter import Replay
from symgrad.testing._replay.breaks import Answers, BreakSearch
from symgrad.testing._replay.normal_line import NormalLine
from symgrad.testing._replay.pilot import (
    MOST_CONTINUOUS,
    MOST_RUNS,
    PilotRuns,
    TooLarge,
    checked,
    is_out_of_domain,
    unrepeatable,
)
from symgrad.testing._replay.tape import DOUBLE, Fork, PathTape

_LONG_PATH = 40
_REPEAT_EVERY = 50
_MOST_NUMBERS = 2**18  # in the values of a batch of runs, counting a covariance
_log = logging.getLogger("symgrad")


class _Replayed(NamedTuple):
    """`value` is NaN where the code failed on negligible draws."""

    forks: list[Fork]
    value: np.ndarray


class CodeSource:
    """`powers` takes rows of the code's values, and their rounding, to the functions that are integrated.

    Attributes:
        negligible: The density of draws below which the code may fail.
        edge: For each function, its largest term among the draws that are nearly out of reach.
    """

    is_spent = False  # it raises TooLarge instead

    def __init__(
        self, replay: Replay, point: np.ndarray, found: PilotRuns, powers: Callable[[np.ndarray, float], Integrals]
    ) -> None:
        self._replay, self._point, self._pilot, self._powers = replay, point, found, powers
        self.runs, self.rounding, self.edge = 0, found.rounding, np.zeros(1)
        self.negligible = 1e-13 if found.rounding == DOUBLE else 10 * found.rounding
        self._known: dict[Answers, _Replayed] = {}  # runs that are made already, and will be asked for
        self._search = BreakSearch(replay, point, found)
        self._breadth = 1.0  # about how many batches there are like the present one
        self._batch = int(np.clip(_MOST_NUMBERS // powers(found.center[None], DOUBLE)[0].size, 1, 256))

    def symbol(self, level: int) -> Hashable:
        return level

    def next_draws(self, level: int, points: Points, floor: float) -> Iterator[tuple[Points, NextDraw]]:
        if not len(points):
            yield points, self._values([], level, points.density)
            return
        paths = list(zip(*(answers.tolist() for answers in points.values.values()), strict=True)) or [()]
        runs = map(self._taken, paths, points.density.tolist())
        first, breadth = 0, self._breadth
        for kind, alike in groupby(runs, lambda run: _next_kind(run.forks, level)):
            while batch := list(islice(alike, self._batch if kind in ("end", "choice") else -(-self._batch // 32))):
                some, before = slice(first, first + len(batch)), self.runs
                first, self._breadth = some.stop, breadth * len(points) / len(batch)
                if kind == "end":
                    yield points[some], self._values(batch, level, points.density[some])
                elif kind == "choice":
                    yield points[some], self._outcomes(paths[some], batch)
                else:
                    yield points[some], self._line(paths[some], points.density[some], kind == "uniform")
                    if (self.runs - before) * breadth * len(points) / len(batch) > 2 * MOST_RUNS:
                        raise TooLarge
        self._breadth = breadth

    def _values(self, runs: list[_Replayed], level: int, densities: np.ndarray) -> Integrals:
        rows = np.reshape([run.value for run in runs], (len(runs), len(self._pilot.center)))
        terms, errors = self._powers(rows, self.rounding)
        weights = np.where(densities < 1e4 * NEAR_FLOOR, densities, 0)[:, None]
        self.edge = np.fmax(self.edge, np.fmax.reduce(weights * np.abs(terms), initial=0))
        is_cut_short = np.array([len(run.forks) > level for run in runs], dtype=bool)
        return terms, np.where(is_cut_short[:, None], 10 * np.abs(terms), errors)

    def _outcomes(self, paths: list[Answers], runs: list[_Replayed]) -> Nodes:
        rows = []
        for i, (answers, run) in enumerate(zip(paths, runs, strict=True)):
            fork = run.forks[len(answers)]
            self._known[(*answers, fork.answer)] = run
            rows += [(i, k, mass, mass if fork.is_endless else 1.0) for k, mass in enumerate(fork.masses or ()) if mass]
        parent, pick, mass, density = map(np.array, zip(*rows, strict=True))
        return Nodes(parent, pick, mass, density, 0 * mass)

    def _line(self, paths: list[Answers], densities: np.ndarray, is_uniform: bool) -> DrawLine:
        if (earlier := sum(isinstance(answer, float) for answer in paths[0])) == MOST_CONTINUOUS:
            raise TooLarge
        breaks = list(map(self._search.along, paths))
        return NormalLine(self._pilot, earlier, is_uniform, self._pilot.node_gaps[earlier], breaks, densities)

    def _taken(self, answers: Answers, density: float) -> _Replayed:
        try:
            run = self._known.pop(answers, None) or self._run(answers)
            if _next_kind(run.forks, len(answers)) == "end":
                checked(run.value, len(self._pilot.center))
            return run
        except Exception as error:
            normals = math.exp(-sum(z * z for z in answers if isinstance(z, float)) / 2)
            if min(density, normals) > self.negligible or not is_out_of_domain(error):
                raise
            return _Replayed([], np.nan * self._pilot.center)

    def _run(self, answers: Answers) -> _Replayed:
        self.runs += 1
        if self.runs > MOST_RUNS:
            raise TooLarge
        if not self.runs % 10_000:
            _log.info("Replayed the code %d times.", self.runs)
        value = self._replay(tape := PathTape(answers), self._point)
        self.rounding = max(self.rounding, tape.rounding)
        if tape.has_strayed or len(tape.forks) < len(answers):
            raise unrepeatable()
        is_due = self.runs < _REPEAT_EVERY or not self.runs % _REPEAT_EVERY
        if is_due and not np.array_equal(self._replay(PathTape(answers), self._point), value, equal_nan=True):
            raise unrepeatable()
        return _Replayed(tape.forks, value)


def _next_kind(forks: list[Fork], level: int) -> str:
    """The far end of a loop that may go on for ever counts as an end."""
    if len(forks) <= level:
        return "end"
    if level > _LONG_PATH and math.prod(fork.masses[fork.answer] for fork in forks[:level] if fork.masses) < 1e-14:
        return "end"
    return "choice" if forks[level].masses else "uniform" if forks[level].is_uniform else "normal"
