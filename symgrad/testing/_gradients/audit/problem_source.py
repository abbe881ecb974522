"""A declared problem as a source of draws. Its batches are large, since the user's code takes whole arrays."""

import math
from collections.abc import Callable, Hashable, Iterator

import numpy as np

from symgrad._base.errors import InputError
from symgrad.testing._gradients.audit.unrolling import SAMPLE_INSTEAD, UnrolledProgram
from symgrad.testing._gradients.audit.variables import ContinuousVariable
from symgrad.testing._integration.driver import PANEL_NODES, start
from symgrad.testing._integration.sources import DrawLine, Integrals, NextDraw, Nodes, Points

MOST_POINTS = 30_000_000
_CHUNK = 2**17  # about the points that one variable holds in memory
# By the number of continuous draws: the panels that cover the bulk at first, and the most that are split at once.
_FIRST_PANELS, _MOST_PANELS = {1: 64, 2: 12, 3: 6}, {1: 8192, 2: 256, 3: 32}
_BULK = 2.7  # in t, which is 7.4 standard deviations of a Normal
_TAILS = np.array([3.5, 4.5, 6, 9, 14, 24, 40, 80, 160, 320, 700])  # sinh overflows at 710


def typical_points(program: UnrolledProgram, count: int, floor: float) -> tuple[Points, list[float]]:
    """Nodes picked in proportion to their weights, and about how many nodes each variable has for one point.

    They only set scales and try the code out. The seed is fixed, and no result is an average over them.
    """
    rng, points, branching = np.random.default_rng(0), start(), []
    for variable in program.variables:
        if isinstance(variable, ContinuousVariable):
            t = np.tile(np.linspace(-8, 8, 513), len(points))
            nodes = variable.at(points, np.repeat(np.arange(len(points)), 513), t + rng.random(len(t)) / 32)
            branching.append(PANEL_NODES * (_FIRST_PANELS[program.dimension] + 2.0))
        else:
            nodes = variable.outcomes(points, floor)
            branching.append(max(1, np.count_nonzero(nodes.density >= floor) / len(points)))
        chances = (nodes.weight + 1e-300) / (nodes.weight + 1e-300).sum()
        points = nodes.extending(points, variable.symbol, rng.choice(len(chances), count, p=chances))
    return Points(points.values, np.ones(count)), branching


class ProblemSource:
    """It is spent after `MOST_POINTS` values of the integrand."""

    def __init__(
        self, program: UnrolledProgram, branching: list[float], integrand: Callable[[Points], Integrals]
    ) -> None:
        if (count := math.prod(branching)) > MOST_POINTS:
            raise InputError(f"It would take {count:.2g} points, past the limit of {MOST_POINTS:,}. {SAMPLE_INSTEAD}")
        self._program, self._branching, self._integrand = program, branching, integrand
        self._points, self.is_spent = 0, False

    def symbol(self, level: int) -> Hashable:
        return self._program.variables[level].symbol

    def next_draws(self, level: int, points: Points, floor: float) -> Iterator[tuple[Points, NextDraw]]:
        if level == len(self._program.variables) or not len(points):
            self._points += len(points)
            self.is_spent = self._points >= MOST_POINTS
            yield points, self._integrand(points)
            return
        variable, size = self._program.variables[level], max(1, int(_CHUNK / self._branching[level]))
        for first in range(0, len(points), size):
            some = points[first : first + size]
            if isinstance(variable, ContinuousVariable):
                yield some, _VariableLine(self._program, level, variable, some, floor)
            else:
                yield some, variable.outcomes(some, floor)


class _VariableLine(DrawLine):
    def __init__(
        self, program: UnrolledProgram, level: int, variable: ContinuousVariable, points: Points, floor: float
    ) -> None:
        self._program, self._variable, self._points, self._floor = program, variable, points, floor
        self.most_panels = _MOST_PANELS[program.dimension]
        bulk = np.linspace(-_BULK, _BULK, _FIRST_PANELS[program.dimension] + 1)
        # Each variable's panels are shifted by an irrational, so that no draws tie and none is round.
        self._grid = np.concatenate([-_TAILS[::-1], bulk, _TAILS]) + (level + 1) * math.sqrt(2) % 1 / 20

    def at(self, parent: np.ndarray, t: np.ndarray) -> Nodes:
        return self._variable.at(self._points, parent, t)

    def panels(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """With several variables, those wholly out of reach are not even looked into."""
        parent, t = np.repeat(chosen, len(self._grid)), np.tile(self._grid, len(chosen))
        if features := self._program.features.get(self._variable.symbol):
            owner, breaks = features.breaks(self._points[chosen], self._grid, self._floor, self.most_panels)
            parent, t = np.append(parent, chosen[owner]), np.append(t, breaks)
            parent, t = parent[order := np.lexsort((t, parent))], t[order]
        is_near = self.at(parent, t).density * self._points.density[parent] >= self._floor
        is_near |= (np.abs(t) < 1) | (self._program.dimension == 1)
        index = np.flatnonzero((is_near[:-1] | is_near[1:]) & (t[:-1] < t[1:]))  # t falls where a new point starts
        return parent[index], t[index], t[index + 1]
