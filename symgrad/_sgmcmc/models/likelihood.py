"""A target with any prior and likelihood. Its gradients and Hessians are derived from the two log-densities."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import sympy as sp

from symgrad._data.columns import Column
from symgrad._sgmcmc.models.likelihood_modes import Mode
from symgrad._sgmcmc.models.target import Target

_CHUNK_CELLS = 2**16  # points × rows in one pass, which then stays in the processor's cache


@dataclass(frozen=True, eq=False)
class Energies:
    """The model in symbols: U = prior + Σ row, where each is minus a log-density.

    Attributes:
        columns: The data behind each symbol of `row` that is not a parameter.
    """

    parameters: tuple[sp.Symbol, ...]
    prior: sp.Expr
    row: sp.Expr
    columns: dict[sp.Symbol, Column]


class LikelihoodTarget(Target):
    """What the solvers for any posterior need of a target, in float64. Points are shaped (points, parameters)."""

    @property
    @abstractmethod
    def energies(self) -> Energies: ...

    @property
    @abstractmethod
    def modes(self) -> list[Mode]:
        """The local maxima of the density, the highest first. A posterior that cannot be normalised is refused."""

    @abstractmethod
    def energy(self, points: np.ndarray) -> np.ndarray:
        """U at each point, less a constant. It is +∞ where the density is 0 or not real."""

    @abstractmethod
    def derivatives(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and the Hessian of U at each point."""

    @abstractmethod
    def row_gradients(self, points: np.ndarray) -> np.ndarray:
        """Each row's term of ∇U, shaped (points, rows, parameters)."""

    def in_chunks(self, compute: Callable[[np.ndarray], np.ndarray], points: np.ndarray) -> np.ndarray:
        """Applies a computation over all rows to a few points at a time."""
        most = max(1, _CHUNK_CELLS // max(self.rows, 1))
        with np.errstate(all="ignore"):
            return np.concatenate([compute(points[k : k + most]) for k in range(0, max(len(points), 1), most)])


def label_notes(columns: Iterable[Column]) -> tuple[str, ...]:
    """Says which label is 1, for each column that held two."""
    coded = ((column.name, column.labels) for column in columns)
    return tuple(f"In column {name!r}, {own[1]!r} counts as 1 and {own[0]!r} as 0." for name, own in coded if own)
