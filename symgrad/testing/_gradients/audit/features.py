"""Finds where a problem has a kink, a jump or a narrow peak in one variable, so that panels can end there.

The user's code is a black box, but it is made from the cost and the densities, whose formulas are known. Those are
sampled on ever finer grids around each gap in which a kink's switch may vanish, or a function's argument moves too far.
"""

import numpy as np
import sympy as sp
from numpy.lib.stride_tricks import sliding_window_view

from symgrad._integrate.quadrature.cubature.resolution import Smoothness, arguments_of, unresolved
from symgrad._symbolic.rough_places import rough_places
from symgrad.testing._gradients.audit.variables import ContinuousVariable, Formulas
from symgrad.testing._integration.driver import NARROWEST
from symgrad.testing._integration.sources import Points

_GRID = np.linspace(0, 1, 17)


def features_of(expr: sp.Basic) -> dict[sp.Expr, Smoothness]:
    """Waves and poles are left out, since they show from afar, and refinement finds them unaided."""
    smooth: dict[sp.Expr, Smoothness] = {u: kind for u, kind in arguments_of(expr) if kind == "smooth"}
    return smooth | {place.switch: "singular" for place in rough_places(expr) if place.kind != "singular"}


class Features:
    """Those that read one continuous variable, and otherwise only earlier ones."""

    def __init__(self, variable: ContinuousVariable, found: dict[sp.Expr, Smoothness]) -> None:
        self._variable, self._kinds = variable, list(found.values())
        self._arguments = Formulas(list(found), variable.symbol)

    def breaks(self, points: Points, grid: np.ndarray, floor: float, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Values of t on either side of each feature, with the index of their point.

        The search starts from the panels of `grid`, and ignores densities below the floor. It follows at most `most`
        features for one point, and is done once for points that agree in all that it reads.
        """
        read = [points.values[x] for x in {*self._arguments.parents, *self._variable.parents}]
        rows = np.column_stack([np.zeros(len(points)), *read])
        _, first, kin = np.unique(rows, axis=0, return_index=True, return_inverse=True)
        owner, t = self._search(points[first], grid, floor, most)
        counts = np.bincount(owner, minlength=len(first))
        parent = np.repeat(np.arange(len(points)), counts[kin])
        starts = (np.cumsum(counts) - counts)[kin] - (np.cumsum(counts[kin]) - counts[kin])
        return parent, t[np.argsort(owner)][starts[parent] + np.arange(len(parent))]

    def _search(self, points: Points, grid: np.ndarray, floor: float, most: int) -> tuple[np.ndarray, np.ndarray]:
        # The first grid is one row for each point, so that a peak at the end of a panel has both its neighbours.
        t = np.append(grid[:-1, None] + np.diff(grid)[:, None] * _GRID[:-1], grid[-1])
        parent, t = np.arange(len(points)), np.tile(t, (len(points), 1))
        owners, ends = [parent[:0]], [t[:0, 0]]
        row, gap = np.nonzero(self._hiding(points, parent, t, floor))
        while len(row):
            parent, low, high = parent[row], t[row, gap], t[row, gap + 1]
            t = low[:, None] + (high - low)[:, None] * _GRID
            hiding = self._hiding(points, parent, t, floor) & (high - low > NARROWEST)[:, None]
            hiding &= (np.bincount(parent, hiding.sum(axis=1))[parent] <= most)[:, None]
            is_done = ~hiding.any(axis=1)
            owners += [parent[is_done]] * 2
            ends += [low[is_done], high[is_done]]
            row, gap = np.nonzero(hiding)
        return np.concatenate(owners), np.concatenate(ends)

    def _hiding(self, points: Points, parent: np.ndarray, t: np.ndarray, floor: float) -> np.ndarray:
        """For each gap between the columns of t, whether it may hide a feature."""
        nodes = self._variable.at(points, np.repeat(parent, t.shape[1]), t.ravel())
        hiding = np.zeros(np.diff(t).shape, dtype=bool)
        for u, kind in zip(self._arguments(points, nodes.parent, nodes.value), self._kinds, strict=True):
            hiding |= _suspect_gaps(np.nan_to_num(u).reshape(t.shape), kind)
        is_near = nodes.density.reshape(t.shape) >= floor
        return hiding & (is_near[:, 1:] | is_near[:, :-1])


def _suspect_gaps(u: np.ndarray, kind: Smoothness) -> np.ndarray:
    """A switch that is seen to change sign has its kink in that one gap, and the gaps beside it need no look."""
    crosses = (np.diff(np.sign(u)) != 0) & (kind == "singular")
    if (wide := unresolved(u, kind)) is None:
        return crosses
    is_beside = sliding_window_view(np.pad(crosses, ((0, 0), (2, 2))), 5, axis=1).any(axis=2)
    return crosses | (wide[0] & ~is_beside)
