"""The rules and the first panels for a continuous draw of replayed code, which is made from a standard normal."""

import math
from functools import lru_cache

import numpy as np
from numpy.polynomial import legendre
from scipy import linalg, special

from symgrad.testing._integration.driver import clenshaw_curtis
from symgrad.testing._integration.sources import DrawLine, LineRule, Nodes
from symgrad.testing._replay.breaks import Breaks
from symgrad.testing._replay.pilot import PilotRuns, TooLarge

_WHOLE_LINE, _PIECES = (16, 28, 48), (10, 20, 40)  # the nodes of the Gauss rules
_FINE, _COARSE = (0.75, 1.5, 2.25, 3, 4, 5.5), (1.75, 3.5, 5.5)  # where the first panels end
_TAILS = (8.5, 11.5, 15, 19, 24, 30, 37)
_OFFSET = math.sqrt(2) / 100  # so that no node is round, and no two draws tie
_REACH = 18  # no Gauss rule has a node beyond it
_LEGENDRE = legendre.leggauss(240)


class NormalLine(DrawLine):
    """One draw at several points, each with its `breaks` and its density.

    `earlier` counts the continuous draws before this one. Nodes lie at most `node_gap` apart.
    """

    most_panels = 250

    def __init__(
        self,
        found: PilotRuns,
        earlier: int,
        is_uniform: bool,
        node_gap: float,
        breaks: list[Breaks],
        densities: np.ndarray,
    ) -> None:
        self._earlier, self._is_uniform, self._breaks, self._densities = earlier, is_uniform, breaks, densities
        is_fine = node_gap < 1 or (found.continuous <= 1 and not earlier)
        self.attempts = 0 if is_fine else len(_PIECES) + is_uniform
        half = np.array([*(_FINE if is_fine else _COARSE), *_TAILS])
        if node_gap < 0.12:
            half = np.append(np.linspace(0, 4, math.ceil(4 / (6 * node_gap)) + 1)[1:], half[half > 4])
        self._grid = np.concatenate([-half[::-1], [0], half]) + (earlier + 1) * _OFFSET
        # Past this a uniform draw rounds to one float, which would hide a tail that diverges.
        self._saturation = -special.ndtri(found.rounding) if is_uniform else math.inf
        self._least_width = max(1e-12, 8 * found.rounding)

    def at(self, parent: np.ndarray, t: np.ndarray) -> Nodes:
        rounding = 1.0 * (t > self._saturation)
        for i, each in enumerate(self._breaks):
            if each.gaps:  # the ends of a piece are known only so well
                widths = np.diff(ends := [-math.inf, *(high for _, high in each.gaps), math.inf]).clip(
                    self._least_width, 1
                )
                rounding[parent == i] += self._least_width / widths[np.searchsorted(ends[1:], t[parent == i], "right")]
        return Nodes(parent, t, _density(t), _density(t), rounding)

    def panels(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._pieces(chosen, self._grid)

    def rule(self, attempt: int, chosen: np.ndarray) -> LineRule:
        """For a polynomial in the normal on each piece, and before that for one in the uniform, if the draw is one."""
        parent, low, high = self._pieces(chosen, np.array([-_REACH, _REACH]))
        if attempt < self._is_uniform:
            _, u, weights, last = clenshaw_curtis(parent, special.ndtr(low), special.ndtr(high))
            t = special.ndtri(np.clip(u, 1e-13, 1 - 1e-13))
            t[:, 0], t[:, -1] = np.where(low > -_REACH, low, t[:, 0]), np.where(high < _REACH, high, t[:, -1])
        else:
            count = (_WHOLE_LINE if len(parent) == len(chosen) else _PIECES)[attempt - self._is_uniform]
            rules = [_gauss(count, *ends) for ends in zip(low, high, strict=True)]
            t, weights, last = map(np.array, zip(*rules, strict=True))
        return LineRule(parent, t, weights / _density(t), last / _density(t)[:, None])

    def note_jumps(self, parent: np.ndarray, t: np.ndarray, steps: np.ndarray) -> None:
        """A window may close as an earlier draw varies, and would be missed near its tip with no sign of an error."""
        parent, t, steps = parent[order := np.lexsort((t, parent))], t[order], steps[order]
        width = np.diff(self._grid)[np.searchsorted(self._grid[1:-1], t[1:])]
        is_narrow = (np.diff(parent) == 0) & (np.diff(t) < width / 7)  # nodes lie up to a tenth of a panel apart
        is_window = is_narrow & ((steps[1:] * steps[:-1]).sum(axis=1) < 0)
        if self._earlier and (is_window & (self._densities[parent[1:]] * _density(t[1:]) > 1e-9)).any():
            raise TooLarge

    def _pieces(self, chosen: np.ndarray, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The intervals between the grid and each point's breaks. The gaps that hold a zero are left out."""
        cuts = [np.sort(np.concatenate([grid, np.ravel(self._breaks[i].gaps), self._breaks[i].peaks])) for i in chosen]
        parent, t = np.repeat(chosen, list(map(len, cuts))), np.concatenate(cuts)
        index = np.flatnonzero(np.diff(t) > self._least_width)  # t falls where a new point starts
        return parent[index], t[index], t[index + 1]


def _density(z: np.ndarray) -> np.ndarray:
    return np.exp(-np.square(z) / 2) / math.sqrt(2 * math.pi)


@lru_cache(maxsize=256)
def _gauss(count: int, low: float, high: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rule for the normal density on an interval, by Stieltjes' procedure and Golub and Welsch (1969).

    It gives the nodes, the weights, and the map from values to the last three orthonormal coefficients. The ends
    are nodes with no weight. Their misfits join those coefficients, so that nothing hides between an end and a node.
    """
    (x, w), middle, half = _LEGENDRE, (low + high) / 2, (high - low) / 2
    masses = half * w * _density(middle + half * x)
    previous, present, diagonal, beside = 0 * x, np.sqrt(masses / masses.sum()), [], [0.0]
    for _ in range(count):
        diagonal.append(x @ present**2)
        following = (x - diagonal[-1]) * present - beside[-1] * previous
        beside.append(math.sqrt(following @ following))
        previous, present = present, following / beside[-1]
    nodes, vectors = linalg.eigh_tridiagonal(diagonal, beside[1:-1])
    weights, misfits = masses.sum() * vectors[0] ** 2, np.zeros((2, count + 2))
    for side, end in ((0, low), (-1, high)):
        if abs(end) < _REACH:
            lagrange = vectors[0] * vectors[-1] / ((end - middle) / half - nodes)  # in the barycentric form
            misfits[side, side], misfits[side, 1:-1] = weights[side], -weights[side] * lagrange / lagrange.sum()
    last = np.pad(masses.sum() * vectors[0] * vectors[-3:], ((0, 0), (1, 1)))
    return np.r_[low, middle + half * nodes, high], np.pad(weights, 1), np.vstack([last, misfits])
