"""A grid on a chain's states, with local Lagrange interpolation between its nodes.

A node's cardinal function reaches only a few cells. So its expectation is small wherever the chain has no mass, even if
the law has no density, and the grid may simply end there. One polynomial over the whole range would need a density.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np


@dataclass(frozen=True)
class MeshAxis:
    """Nodes from `low` to `high`. They are `cell` apart near the centre, and spread geometrically past `bend`.

    Attributes:
        order: The nodes that interpolate at a point. An even number leaves a corner at each node, which damps the
            ripples that a drift alone would keep. But noise far shorter than a cell would feel little else.
    """

    centre: float
    cell: float
    bend: float
    low: float
    high: float
    order: int

    @cached_property
    def first(self) -> int:
        return math.floor(self._cells_from_centre(self.low))

    @cached_property
    def count(self) -> int:
        return math.ceil(self._cells_from_centre(self.high)) - self.first + 1

    @cached_property
    def nodes(self) -> np.ndarray:
        return self._at(self.first + np.arange(self.count))

    def widths(self, points: np.ndarray) -> np.ndarray:
        """Of the cells at those points."""
        return self.cell * np.hypot(1, (points - self.centre) / self.bend)

    def stencils(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nodes that interpolate at each point and their weights, along a new last axis.

        The index `count` stands for every node beyond the ends, and takes a point that is not a number.
        """
        order = self.order
        places = np.fmin(np.fmax(self._cells_from_centre(points) - self.first, -order), self.count + order)
        lowest = np.floor(places - order / 2 + 1)
        powers = np.empty((order, places.size))
        powers[0], powers[1] = 1, (places - lowest).ravel() - (order - 1) / 2
        for k in range(2, order):
            np.multiply(powers[k - 1], powers[1], out=powers[k])
        # Read without its sign, an index below 0 is past the upper end.
        indices = (lowest.astype(np.int32)[..., None] + np.arange(order, dtype=np.int32)).view(np.uint32)
        return np.minimum(indices, self.count).view(np.int32), (powers.T @ _cardinals(order)).reshape(indices.shape)

    def interpolate(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Of a function that is 0 beyond the ends."""
        indices, weights = self.stencils(points)
        return (np.append(values, 0)[indices] * weights).sum(axis=-1)

    def local_means(self, function: Callable[[np.ndarray], np.ndarray], cuts: Sequence[float]) -> np.ndarray:
        """The function's mean under each node's cardinal function, by Gauss's rule between the cuts and half cells.

        Where the function is smooth, that is its value at the node, to the order of the interpolation.
        """
        edges = self.first + np.arange(-self.order, 2 * self.count + self.order) / 2
        edges = np.union1d(edges, np.clip(self._cells_from_centre(np.array(cuts)), edges[0], edges[-1]))
        (nodes, weights), halves = np.polynomial.legendre.leggauss(self.order // 2 + 1), np.diff(edges)[:, None] / 2
        points = self._at((edges[:-1, None] + halves * (1 + nodes)).ravel())
        indices, cardinals = self.stencils(points)
        terms = cardinals * ((halves * weights).ravel() * function(points))[:, None]
        return np.bincount(indices.ravel(), terms.ravel(), self.count + 1)[:-1]

    def _at(self, cells: np.ndarray) -> np.ndarray:
        return self.centre + self.bend * np.sinh(cells * self.cell / self.bend)

    def _cells_from_centre(self, points: np.ndarray | float) -> np.ndarray:
        return np.arcsinh((points - self.centre) / self.bend) * (self.bend / self.cell)


@dataclass(frozen=True)
class Mesh:
    """The first axis is θ's. A second holds the other variable, or its logarithm, less `shear` × (θ − `origin`)."""

    axes: tuple[MeshAxis, ...]
    is_logarithmic: bool = False
    shear: float = 0.0
    origin: float = 0.0

    @property
    def shape(self) -> tuple[int, int]:
        return self.axes[0].count, self.axes[1].count if self.axes[1:] else 1

    def coordinates(self, state: Sequence[np.ndarray]) -> list[np.ndarray]:
        theta, *others = state
        return [
            theta,
            *((np.log(y) if self.is_logarithmic else y) - self.shear * (theta - self.origin) for y in others),
        ]

    def state(self, coordinates: Sequence[np.ndarray]) -> list[np.ndarray]:
        theta, *others = coordinates
        unsheared = [y + self.shear * (theta - self.origin) for y in others]
        return [theta, *(map(np.exp, unsheared) if self.is_logarithmic else unsheared)]


@cache
def _cardinals(order: int) -> np.ndarray:
    """A column for each node's polynomial, in rising powers of the distance from the middle of the nodes."""
    nodes = np.arange(order) - (order - 1) / 2
    return np.array([np.poly(nodes[nodes != x])[::-1] / np.prod(x - nodes[nodes != x]) for x in nodes]).T
