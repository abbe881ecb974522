"""What the driver asks of a source of draws, be that a declared problem or the replay of code."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

# A row for each point and a column for each function, with the error of each entry. A row of NaN is out of reach.
Integrals = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Points:
    """Values of the draws so far, each an array over the points.

    Attributes:
        density: The joint density in t at each point. Finite variables do not count, so that no outcome of theirs
            is ever neglected.
    """

    values: dict[Hashable, np.ndarray]
    density: np.ndarray

    def __len__(self) -> int:
        return len(self.density)

    def __getitem__(self, index: np.ndarray | slice) -> "Points":
        return Points({symbol: x[index] for symbol, x in self.values.items()}, self.density[index])


@dataclass(frozen=True)
class Coarse:
    """The nodes that lie too near an end for a float to place them well, such as most of Gamma(0.001)'s.

    Whether that matters depends on the code. So it is also asked at `value`, twice as far from the end, and its change
    is extrapolated over the number of `doublings` by which the node may be misplaced.
    """

    index: np.ndarray
    value: np.ndarray
    doublings: np.ndarray


@dataclass(frozen=True)
class Nodes:
    """Values of one variable, in flat arrays.

    Attributes:
        parent: The index of the point that each belongs to.
        weight: Its mass, or its density in t.
        density: Its factor in `Points.density`.
        rounding: The relative error that float64 leaves in its term.
    """

    parent: np.ndarray
    value: np.ndarray
    weight: np.ndarray
    density: np.ndarray
    rounding: np.ndarray
    coarse: Coarse | None = None

    def extending(self, points: Points, symbol: Hashable, chosen: np.ndarray) -> Points:
        parents = points[self.parent[chosen]]
        return Points(parents.values | {symbol: self.value[chosen]}, parents.density * self.density[chosen])


class LineRule(NamedTuple):
    """Each array has a row for each piece of a line, which belongs to the point `parent`.

    `weights` takes the terms at `t` to their integral, and `last` to the last coefficients of their interpolant.
    """

    parent: np.ndarray
    t: np.ndarray
    weights: np.ndarray
    last: np.ndarray


class DrawLine(ABC):
    """One continuous draw, as a function of t on the whole line, at each of some points.

    Attributes:
        attempts: How many rules for a smooth integrand are worth a try before panels.
        most_panels: The most that are split at once for one point.
    """

    attempts = 0
    most_panels: int

    @abstractmethod
    def at(self, parent: np.ndarray, t: np.ndarray) -> Nodes: ...

    @abstractmethod
    def panels(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The first panels of the chosen points: each one's point and its two ends."""

    def rule(self, attempt: int, chosen: np.ndarray) -> LineRule:
        raise NotImplementedError

    def note_jumps(self, parent: np.ndarray, t: np.ndarray, steps: np.ndarray) -> None:  # noqa: B027
        """Hears of the jumps that the driver has found unaided."""


NextDraw = Nodes | DrawLine | Integrals


class DrawSource(Protocol):
    """Once it `is_spent`, no panel is split."""

    is_spent: bool

    def symbol(self, level: int) -> Hashable:
        """The name in `Points` of the draw that follows `level` others."""

    def next_draws(self, level: int, points: Points, floor: float) -> Iterator[tuple[Points, NextDraw]]:
        """The points in batches and in order, each with the outcomes or the line of its next draw, or with its values.

        Outcomes below the joint density `floor` may be left out.
        """
