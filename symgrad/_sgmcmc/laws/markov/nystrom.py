"""One parameter's transition operator as a banded matrix of probabilities, by Nyström's method.

The density of one step is sampled on Gauss–Legendre panels that break at each kink. Elimination without subtraction
(Grassmann, Taksar and Heyman, Operations Research 33, 1985) then gives even the tiniest probability its right digits.
So this reaches what collocation cannot: a drift that jumps, modes with a high barrier between them, and rare escapes.
Its grid must resolve one step's noise, though, so the work grows like 1/√η.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from numpy.polynomial.legendre import leggauss, legval, legvander

from symgrad._base.errors import NoAnswer
from symgrad._sgmcmc.laws.markov.characteristic import batch_characteristic, nanoseconds_for
from symgrad._sgmcmc.laws.markov.discrete import DiscreteLaw
from symgrad._sgmcmc.laws.markov.step import LangevinStep

FULL_REACH = 38.0  # standard deviations, past which a normal density is 0 in float64

_ORDER = 16  # nodes in a full panel; they integrate a normal density over 7 standard deviations to 12 digits
_SPECTRUM = 8.6  # the noise's characteristic function is below rounding past this frequency, in its own units
_CHUNK = 256
_MOST_HALVINGS = 10
_MOST_PRODUCTS = 2e9


@cache
def _gauss(order: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Nodes and weights on [−1, 1], and the matrix that takes values there to Legendre coefficients."""
    nodes, weights = leggauss(order)
    return nodes, weights, np.linalg.inv(legvander(nodes, order - 1))


@dataclass(frozen=True, eq=False)
class Panels:
    """The grid for one step.

    Attributes:
        ends: The ends of the region.
        cuts: The kinks, and the ends of the support.
        length: The longest panel, in standard deviations of the step's noise.
        reach: How many of those a step is followed for, past its mean and its batch's range.
        is_graded: Whether panels are halved where the mean move turns sharply, as between two wells of a mixture.
    """

    step: LangevinStep
    ends: np.ndarray
    cuts: tuple[float, ...]
    length: float
    reach: float
    is_graded: bool = False

    @property
    def deviation(self) -> float:
        return math.sqrt(self.step.variance) * abs(self.step.factor[0, 0])

    @property
    def count(self) -> float:
        """About how many nodes there are."""
        return _ORDER * (np.ptp(self.ends) / (self.length * self.deviation) + len(self.cuts) / 3)

    @cached_property
    def edges(self) -> np.ndarray:
        """Of the panels."""
        edges, (unit, _, to_series) = self._even_edges, _gauss(_ORDER)
        tolerance = 1e-6 * self.deviation * (self.length / 7) ** 10
        for _ in range(_MOST_HALVINGS if self.is_graded else 0):
            halves = np.diff(edges) / 2
            nodes = edges[:-1, None] + halves[:, None] * (unit + 1)
            series = self.step.mean_moves(nodes.reshape(-1, 1)).reshape(nodes.shape) @ to_series.T
            is_sharp = np.abs(series[:, -2:]).sum(axis=1) > tolerance
            edges = np.union1d(edges, (edges[:-1] + halves)[is_sharp])
        return edges

    @cached_property
    def _even_edges(self) -> np.ndarray:
        """Pieces at the ends of the region that lie outside the support are left out."""
        cuts = np.union1d(self.ends, [cut for cut in self.cuts if self.ends[0] < cut < self.ends[1]])
        inside = np.flatnonzero(np.isfinite(self.step.target.energy((cuts[1:, None] + cuts[:-1, None]) / 2)))
        cuts = cuts[inside[0] : inside[-1] + 2] if len(inside) else cuts
        counts = np.ceil(np.diff(cuts) / (self.length * self.deviation)).astype(int)
        return np.interp(np.arange(counts.sum() + 1), np.concatenate([[0], counts.cumsum()]), cuts)

    @cached_property
    def orders(self) -> list[int]:
        """The nodes in each panel. A short one between two kinks needs few, and gains one as the grid is refined."""
        shares = np.diff(self.edges) / (self.length * self.deviation) + self.is_graded
        return np.minimum(np.ceil(30 / self.length + 14 * shares), _ORDER).astype(int).tolist()

    @cached_property
    def rule(self) -> tuple[np.ndarray, np.ndarray]:
        unit, shares = (np.concatenate([_gauss(order)[part] for order in self.orders]) for part in (0, 1))
        starts, halves = np.repeat(self.edges[:-1], self.orders), np.repeat(np.diff(self.edges) / 2, self.orders)
        return starts + halves * (unit + 1), halves * shares

    @cached_property
    def landings(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean of the next point from each node, and how far from that it can be."""
        points, step = self.rule[0][:, None], self.step
        with np.errstate(all="ignore"):
            means = np.nan_to_num(points + step.mean_moves(points), nan=np.inf)[:, 0]
            spreads = step.target.in_chunks(self._batch_range, points) if step.is_noisy else np.zeros(len(points))
        return means, self.reach * self.deviation + np.nan_to_num(spreads, nan=np.inf)

    @cached_property
    def band(self) -> int:
        """The most nodes that a step passes without leaving the region."""
        nodes, (means, widths) = self.rule[0], self.landings
        with np.errstate(all="ignore"):
            first, last = np.searchsorted(nodes, means - widths), np.searchsorted(nodes, means + widths)
        own = np.arange(len(nodes))
        return int(np.maximum(own - first, last - own)[last > first].max(initial=1))

    @property
    def nanoseconds(self) -> float:
        """A count of the work, in units that were about a nanosecond when it was written."""
        step, per_node = self.step, 2.5e4 + self.band**2 + 150 * self.band + 100 * self.step.target.rows
        if step.is_noisy:
            base, nodes = np.pi / self.landings[1].max(), self.rule[0][:: len(self.rule[0]) // 6 + 1, None]
            waves = math.ceil(min(_SPECTRUM / (base * self.deviation), 1e9)) if base else 10**9
            batch = step.batching.size, step.batching.replace
            per_node += 10 * self.band * waves + nanoseconds_for(base * step.row_moves(nodes), (2 * waves + 1,), *batch)
        return len(self.rule[0]) * per_node

    def _batch_range(self, points: np.ndarray) -> np.ndarray:
        """Bernstein's inequality, for a chance of exp(−37) of a larger sum."""
        moves, size = np.abs(self.step.row_moves(points)[..., 0]), self.step.batching.size
        third = 37 / 3 * moves.max(axis=1)
        return np.minimum(size * moves.max(axis=1), third + np.sqrt(third**2 + 74 * size * (moves**2).mean(axis=1)))


class Nystrom(DiscreteLaw):
    """What leaves the region is put back at the mode, which changes the law by no more than what leaks as it mixes."""

    rounding = 0.0  # it only ever adds and multiplies probabilities, so its errors are relative ones

    def __init__(self, panels: Panels) -> None:
        from scipy.linalg.lapack import dtbtrs

        self._panels, self.spacing, band = panels, np.array([panels.deviation]), panels.band
        points, (self._matrix, exits) = panels.rule[0][:, None], _probabilities(panels)
        # One more exit, at the mode, makes I − P invertible, and changes nothing for a vector that sums to 0.
        source = np.zeros((len(points), 1))
        source[panels.step.target.energy(points).argmin()] = 1
        factors = _eliminated(self._matrix, exits + source[:, 0])

        def solve(vectors: np.ndarray) -> np.ndarray:
            forwards = dtbtrs(factors[:, band:].T, vectors, uplo="L")[0]
            return dtbtrs(factors[:, : band + 1].T, forwards, uplo="U", diag="U")[0]

        weights = solve(source)[:, 0]
        super().__init__(points, weights / weights.sum(), solve)
        self.leak = float(self.weights @ exits)

    @property
    def truncation(self) -> float:
        heights = self.weights / self._panels.rule[1]
        return float(heights[[0, -1]].max() / heights.max())

    @cached_property
    def _series(self) -> np.ndarray:
        """A column for each panel: the Legendre coefficients of the density there."""
        orders, series = self._panels.orders, np.zeros((_ORDER, len(self._panels.orders)))
        for k, heights in enumerate(np.split(self.weights / self._panels.rule[1], np.cumsum(orders)[:-1])):
            series[: len(heights), k] = _gauss(len(heights))[2] @ heights
        return series

    def density(self, points: np.ndarray) -> np.ndarray:
        edges, places = self._panels.edges, points[:, 0]
        panel = np.clip(np.searchsorted(edges, places) - 1, 0, len(edges) - 2)
        within = 2 * (places - edges[panel]) / np.diff(edges)[panel] - 1
        return np.where(np.abs(within) <= 1, legval(np.clip(within, -1, 1), self._series[:, panel], tensor=False), 0)

    def covariance_lost(self, lag: int) -> np.ndarray:
        if (lag := min(lag, math.ceil(50 * self.relaxation))) * self._matrix.size > _MOST_PRODUCTS:
            raise NoAnswer(f"The autocovariance at a lag of {lag:,} steps is past the limit on work for this chain.")
        gaps, change, totals = self.gaps[:, 0], np.zeros(len(self.gaps)), self._matrix.sum(axis=1)
        for _ in range(lag):
            ahead = sliding_window_view(np.pad(gaps + change, self._panels.band), self._matrix.shape[1])
            change += np.einsum("ij,ij->i", self._matrix, ahead) - totals * (gaps + change)
        return np.array([[-(self.weights * gaps) @ change]])


def _probabilities(panels: Panels) -> tuple[np.ndarray, np.ndarray]:
    """The chance of going from node i to node i + j − band, at [i, j]; and of leaving the region from node i."""
    from scipy.special import ndtr

    (nodes, weights), (means, widths), band, deviation = panels.rule, panels.landings, panels.band, panels.deviation
    targets = sliding_window_view(np.pad(nodes, band, mode="edge"), 2 * band + 1)
    matrix = sliding_window_view(np.pad(weights, band), 2 * band + 1).copy()
    low, high = panels.edges[[0, -1]]
    for first in range(0, len(nodes), _CHUNK):
        rows = slice(first, first + _CHUNK)
        gaps = targets[rows] - means[rows, None]
        if panels.step.is_noisy:
            matrix[rows] *= _step_density(panels, nodes[rows], gaps, widths[rows].max())
        else:
            matrix[rows] *= np.exp(-((gaps / deviation) ** 2) / 2) / (deviation * math.sqrt(2 * math.pi))
    if not panels.step.is_noisy:
        return matrix, ndtr((low - means) / deviation) + ndtr((means - high) / deviation)
    can_leave = (means - widths < low) | (means + widths > high)
    return matrix, can_leave * np.maximum(1 - matrix.sum(axis=1), 0)


def _step_density(panels: Panels, nodes: np.ndarray, gaps: np.ndarray, width: float) -> np.ndarray:
    """The density of the batch's move plus the noise, at `gaps`, as a Fourier series on twice the width."""
    step, base = panels.step, np.pi / width
    count = math.ceil(_SPECTRUM / (base * panels.deviation))
    moves = base * step.row_moves(nodes[:, None])
    series = 1 + batch_characteristic(moves, (2 * count + 1,), step.batching.size, step.batching.replace)
    series *= np.exp(-((np.arange(count + 1) * base * panels.deviation) ** 2) / 2)
    turn, total = np.exp(-1j * base * gaps), np.zeros(gaps.shape, dtype=complex)
    for coefficient in series.T[:0:-1]:  # Horner's rule
        total += coefficient[:, None]
        total *= turn
    values = (1 + 2 * total.real) / (2 * width)
    # Rounding is not a probability. The cut differs from grid to grid, so that any effect of it shows as an error.
    return np.where((np.abs(gaps) < width) & (values * panels.deviation > 2e-16 * panels.length**2), values, 0)


def _eliminated(matrix: np.ndarray, exits: np.ndarray) -> np.ndarray:
    """The LU factors of I − P, stored like P. Each pivot is the sum of the ways to leave, and so never a difference."""
    (count, width), factors, exits = matrix.shape, matrix.copy(), exits.copy()
    band, item, pivots = width // 2, matrix.itemsize, np.empty(count)
    square = as_strided(factors.ravel()[band:], (count, count), (2 * band * item, item))  # right within the band alone
    for k in range(count):
        later = slice(k + 1, k + band + 1)
        onward, inward = square[k, later], square[later, k]
        pivots[k] = onward.sum() + exits[k]
        inward /= pivots[k]
        square[later, later] += inward[:, None] * onward
        exits[later] += inward * exits[k]
    np.negative(factors, out=factors)
    factors[:, band] = pivots
    return factors
