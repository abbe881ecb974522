"""The expectation of a black box, by iterated sums and adaptive Clenshaw–Curtis quadrature.

Each variable is integrated for many values of the earlier ones at once, so the black box is called on large arrays. A
panel's error is estimated by its last Chebyshev coefficients, as in Gonnet's CQUAD (2010). The rule has nodes at the
ends of a panel, so a jump cannot hide between two panels, and splitting closes in on it. Since each inner integral is
refined on its own, a kink may follow any curve. The errors are estimates: a peak between two nodes goes unseen, unless
it is one of the problem's own `features`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev

from symgrad._base.errors import InputError
from symgrad.testing._gradients.audit.features import NARROWEST
from symgrad.testing._gradients.audit.unrolling import SAMPLE_INSTEAD, UnrolledProgram
from symgrad.testing._gradients.audit.variables import ContinuousVariable, Nodes, Points

MOST_POINTS = 30_000_000
_CHUNK = 2**17  # about the points that one variable holds in memory

_NODES = chebyshev.chebpts2(17)
_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, 16))
_WEIGHTS = np.array([0 if k % 2 else 2 / (1 - k * k) for k in range(17)]) @ _COEFFICIENTS
# By the number of continuous draws: the panels that cover the bulk at first, and the most that are split at once.
_FIRST_PANELS, _MOST_PANELS = {1: 64, 2: 12, 3: 6}, {1: 8192, 2: 256, 3: 32}
_BULK = 2.7  # in t, which is 7.4 standard deviations of a Normal
_TAILS = np.array([3.5, 4.5, 6, 9, 14, 24, 40, 80, 160, 320, 700])  # sinh overflows at 710
# What lies beyond the last node counts as this many times its term, as for a tail like |x|**-1.1.
_BEYOND = 10

# A row for each point and a column for each function, with the error of each entry. A row of NaN is out of reach.
Integrals = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Accuracy:
    """What an integration aims for.

    Attributes:
        relative: The error allowed, beside the size of an integral.
        sizes: The rough size of each function. Further functions are integrated, but cause no refinement.
        floor: The joint density below which draws are left out.
        negligible: The joint density below which draws count as a tail.
    """

    relative: float
    sizes: np.ndarray
    floor: float
    negligible: float


def start() -> Points:
    return Points({}, np.ones(1))


def _breaks(level: int, dimension: int) -> np.ndarray:
    """The first panels. Each variable's are shifted by an irrational, so that no draws tie and none is round."""
    bulk = np.linspace(-_BULK, _BULK, _FIRST_PANELS[dimension] + 1)
    return np.concatenate([-_TAILS[::-1], bulk, _TAILS]) + (level + 1) * math.sqrt(2) % 1 / 20


def typical_points(program: UnrolledProgram, count: int, floor: float) -> tuple[Points, list[float]]:
    """Nodes picked in proportion to their weights, and about how many nodes each variable has for one point.

    They only set scales and try the code out. The seed is fixed, and no result is an average over them.
    """
    rng, points, branching = np.random.default_rng(0), start(), []
    for variable in program.variables:
        if isinstance(variable, ContinuousVariable):
            t = np.tile(np.linspace(-8, 8, 513), len(points))
            nodes = variable.at(points, np.repeat(np.arange(len(points)), 513), t + rng.random(len(t)) / 32)
            branching.append(len(_NODES) * (_FIRST_PANELS[program.dimension] + 2.0))
        else:
            nodes = variable.outcomes(points, floor)
            branching.append(max(1, np.count_nonzero(nodes.density >= floor) / len(points)))
        chances = (nodes.weight + 1e-300) / (nodes.weight + 1e-300).sum()
        points = nodes.extending(points, variable.symbol, rng.choice(len(chances), count, p=chances))
    return Points(points.values, np.ones(count)), branching


class IteratedRule:
    """`points` counts the calls on single points so far. Past `MOST_POINTS`, no panel is split."""

    def __init__(
        self,
        program: UnrolledProgram,
        branching: list[float],
        integrand: Callable[[Points], Integrals],
        accuracy: Accuracy,
    ) -> None:
        if (count := math.prod(branching)) > MOST_POINTS:
            raise InputError(f"It would take {count:.2g} points, past the limit of {MOST_POINTS:,}. {SAMPLE_INSTEAD}")
        self._program, self._branching, self._integrand, self._accuracy = program, branching, integrand, accuracy
        self.points = 0

    def integrate(self) -> Integrals:
        values, errors = self._given(0, start())
        return values[0], errors[0]

    def _given(self, level: int, points: Points) -> Integrals:
        """The integrals over the variables from `level` on, at each point."""
        if level == len(self._program.variables) or not len(points):
            self.points += len(points)
            return self._integrand(points)
        variable, size = self._program.variables[level], max(1, int(_CHUNK / self._branching[level]))
        parts = []
        for first in range(0, len(points), size):
            some = points[first : first + size]
            if isinstance(variable, ContinuousVariable):
                parts.append(self._quadrature(level, variable, some))
            else:
                parts.append(self._sum(level, variable.outcomes(some, self._accuracy.floor), some))
        return np.concatenate([values for values, _ in parts]), np.concatenate([errors for _, errors in parts])

    def _terms(self, level: int, nodes: Nodes, points: Points) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each node's weighted value and its error, which are 0 out of reach, and whether it is within reach."""
        chosen = np.flatnonzero(points.density[nodes.parent] * nodes.density >= self._accuracy.floor)
        symbol = self._program.variables[level].symbol
        values, errors = self._given(level + 1, nodes.extending(points, symbol, chosen))
        weight = nodes.weight[chosen, None]
        values, errors = weight * values, weight * (errors + nodes.rounding[chosen, None] * np.abs(values))
        is_finite = np.isfinite(values.sum(axis=1))
        terms, noise = np.zeros((2, len(nodes.parent), values.shape[1]))
        reached = np.zeros(len(nodes.parent), dtype=bool)
        chosen = chosen[is_finite]
        terms[chosen], noise[chosen], reached[chosen] = values[is_finite], errors[is_finite], True
        if nodes.coarse and (is_used := reached[nodes.coarse.index]).any():
            index, further = nodes.coarse.index[is_used], nodes.coarse.value[is_used]
            moved = nodes.extending(points, symbol, index)
            others, _ = self._given(level + 1, Points(moved.values | {symbol: further}, moved.density))
            change = np.nan_to_num(np.abs(nodes.weight[index, None] * others - terms[index]))
            noise[index] += 2 * nodes.coarse.doublings[is_used, None] * change
        return terms, noise, reached

    def _last_in_tails(self, nodes: Nodes, points: Points, reached: np.ndarray, run: np.ndarray) -> np.ndarray:
        """The nodes of a tail that are next to one out of reach. Neighbours have the same `run`."""
        before = np.flatnonzero((reached[1:] != reached[:-1]) & (run[1:] == run[:-1]))
        last = np.where(reached[before], before, before + 1)
        return last[points.density[nodes.parent[last]] * nodes.density[last] < self._accuracy.negligible]

    def _sum(self, level: int, nodes: Nodes, points: Points) -> Integrals:
        terms, noise, reached = self._terms(level, nodes, points)
        last = self._last_in_tails(nodes, points, reached, nodes.parent)
        noise[last] += _BEYOND * np.abs(terms[last]) * np.bincount(nodes.parent)[nodes.parent[last], None]
        terms[~reached & (nodes.density == 1)] = np.nan  # a finite sum cannot do without a term
        return _totals(nodes.parent, terms, len(points)), _totals(nodes.parent, noise, len(points))

    def _quadrature(self, level: int, variable: ContinuousVariable, points: Points) -> Integrals:
        accuracy, count, steering = self._accuracy, len(points), len(self._accuracy.sizes)
        parent, low, high = self._first_panels(level, variable, points)
        sizes = accuracy.sizes / points.density[:, None]  # a rare point needs fewer digits
        done: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        while len(parent):
            half = (high - low)[:, None] / 2
            t = low[:, None] + half * (1 + _NODES)
            nodes = variable.at(points, np.repeat(parent, len(_NODES)), t.ravel())
            terms, noise, reached = self._terms(level, nodes, points)
            panel = np.repeat(np.arange(len(parent)), len(_NODES))
            last = self._last_in_tails(nodes, points, reached, panel)
            beyond = _BEYOND * _totals(panel[last], np.abs(terms[last]), len(parent))
            terms, noise = terms.reshape(*t.shape, -1), noise.reshape(*t.shape, -1)
            value, inherited = half * (_WEIGHTS @ terms), half * (_WEIGHTS @ noise)
            error = half * np.abs(_COEFFICIENTS[-4:] @ terms).sum(axis=1) + beyond

            sizes = np.maximum(sizes, _totals(parent, np.abs(value[:, :steering]), count))
            # Splitting cannot help a panel whose error is that of its terms.
            excess = error[:, :steering] / (accuracy.relative * sizes[parent] / 8 + inherited[:, :steering] + 1e-300)
            split = (excess.max(axis=1) > 1) & (high - low > NARROWEST) & (self.points < MOST_POINTS)
            split &= np.bincount(parent[split], minlength=count)[parent] <= _MOST_PANELS[self._program.dimension]
            done.append((parent[~split], value[~split], (error + inherited)[~split]))
            worst = np.take_along_axis(terms[split], excess[split].argmax(axis=1)[:, None, None], axis=2)[..., 0]
            parent, low, high = _halved(parent[split], t[split], worst)
        parent, value, error = map(np.concatenate, zip(*done, strict=True))
        return _totals(parent, value, count), _totals(parent, error, count)

    def _first_panels(
        self, level: int, variable: ContinuousVariable, points: Points
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each panel's point and ends. With several variables, those wholly out of reach are not even looked into."""
        dimension, floor = self._program.dimension, self._accuracy.floor
        grid = _breaks(level, dimension)
        parent, t = np.repeat(np.arange(len(points)), len(grid)), np.tile(grid, len(points))
        if features := self._program.features.get(variable.symbol):
            found = features.breaks(points, grid, floor, _MOST_PANELS[dimension])
            parent, t = np.append(parent, found[0]), np.append(t, found[1])
            parent, t = parent[order := np.lexsort((t, parent))], t[order]
        is_near = variable.at(points, parent, t).density * points.density[parent] >= floor
        is_near |= (np.abs(t) < 1) | (dimension == 1)
        index = np.flatnonzero((is_near[:-1] | is_near[1:]) & (t[:-1] < t[1:]))  # t falls where a new point starts
        return parent[index], t[index], t[index + 1]


def _totals(parent: np.ndarray, terms: np.ndarray, count: int) -> np.ndarray:
    return np.column_stack([np.bincount(parent, column, count) for column in terms.T])


def _halved(parent: np.ndarray, t: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The halves of each panel. Where one gap between nodes holds nearly all the change, that gap is cut out instead,
    which closes in on a jump ten times as fast."""
    steps, rows = np.abs(np.diff(terms)), np.arange(len(t))
    gap, is_jump = steps.argmax(axis=1), steps.max(axis=1) > 0.8 * steps.sum(axis=1)
    inner = [t[rows, np.where(is_jump, gap + side, len(_NODES) // 2)] for side in (0, 1)]
    cuts = np.column_stack([t[:, 0], *inner, t[:, -1]])
    panel, part = np.nonzero(cuts[:, 1:] > cuts[:, :-1])
    return parent[panel], cuts[panel, part], cuts[panel, part + 1]
