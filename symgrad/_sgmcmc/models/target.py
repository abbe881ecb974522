"""What a sampler runs on: gradients of U = −log(prior × likelihood), estimated on batches of rows."""

from abc import ABC, abstractmethod

import numpy as np
import sympy as sp
from flint import fmpq_mat

from symgrad._sgmcmc.models.quadratic import Quadratic


class Target(ABC):
    """A posterior, as a sampler sees it. It has no rows if there is no data.

    Attributes:
        is_gaussian: Whether U is quadratic, so that `quadratic` is the target itself and no approximation.
        data_notes: What was left out of the data or recoded as it was read.
    """

    names: tuple[str, ...]
    rows: int
    is_gaussian: bool = False
    data_notes: tuple[str, ...] = ()

    @property
    def notes(self) -> tuple[str, ...]:
        """What every report and piece of advice should say about the model."""
        return self.data_notes

    @property
    def size(self) -> int:
        return len(self.names)

    @property
    @abstractmethod
    def quadratic(self) -> Quadratic:
        """The expansion at the mode. A run asks for it only for a control variate or a named preconditioner."""

    @property
    def exact_precision(self) -> fmpq_mat | None:
        """The Hessian Λ at the mode in rationals, if it is rational and cheap."""
        return None

    @abstractmethod
    def gradient(self, theta: np.ndarray, batches: np.ndarray | None) -> np.ndarray:
        """∇Û for each chain. θ is shaped (chains, coefficients), and the rows (chains, b); None is the full batch."""

    def estimator(self, batch_size: int | None, chains: int) -> "GradientEstimator":
        """How a run gets its gradients. A target may give a quicker way than calling `gradient` at each step."""
        return GradientEstimator(self, batch_size)


class GradientEstimator:
    """Gives a run its gradients in two stages: what depends on the batch alone, for many steps at once, then the rest.

    Attributes:
        batch_size: None for the full batch.
        cells: About how many numbers `gather` returns for one step of one chain.
        reads: About how many numbers it reads for them.
    """

    def __init__(self, target: Target, batch_size: int | None) -> None:
        self.target, self.batch_size = target, batch_size
        self.cells = self.reads = batch_size or 1

    def gather(self, batches: np.ndarray) -> tuple[np.ndarray, ...]:
        """From row indices shaped (steps, chains, b) to arrays with those two first axes. The full batch skips it."""
        return (batches,)

    def at(self, theta: np.ndarray, *gathered: np.ndarray) -> np.ndarray:
        """∇Û, given one step's slice of what was gathered."""
        return self.target.gradient(theta, *gathered or (None,))

    def written_out(self, theta: sp.Expr, *gathered: sp.Symbol) -> sp.Expr | None:
        """For one coefficient: `at` as arithmetic on one gathered number for each chain, if it is that simple."""
        return None
