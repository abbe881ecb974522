"""A target's second-order Taylor expansion at its mode, row by row, in float64. For a linear model it is exact."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from symgrad._base.errors import NoAnswer

EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True, eq=False)
class OuterProducts:
    """The rows' Hessians wᵢ·aᵢaᵢᵀ, as in any generalised linear model. None of them is ever formed."""

    features: np.ndarray
    weights: np.ndarray

    def in_basis(self, basis: np.ndarray) -> "OuterProducts":
        return OuterProducts(self.features @ basis, self.weights)

    def total(self) -> np.ndarray:
        return (self.features.T * self.weights) @ self.features

    def on_batches(self, batches: np.ndarray) -> np.ndarray:
        """The sum over each batch of row indices."""
        taken = self.features[batches]
        return (taken.swapaxes(-1, -2) * self.weights[batches][..., None, :]) @ taken

    def times(self, vector: np.ndarray) -> np.ndarray:
        """hᵢ·v for each row."""
        return self.features * (self.weights * (self.features @ vector))[:, None]

    def sandwich(self, matrix: np.ndarray) -> np.ndarray:
        """Σ hᵢ·S·hᵢ = Σ wᵢ²·(aᵢᵀSaᵢ)·aᵢaᵢᵀ, in n·d² operations."""
        forms = np.einsum("ij,ij->i", self.features @ matrix, self.features)
        return (self.features.T * (self.weights**2 * forms)) @ self.features

    def diagonals(self) -> np.ndarray:
        return self.weights[:, None] * self.features**2

    def extremes(self) -> tuple[np.ndarray, np.ndarray]:
        """Bounds on each row's eigenvalues, from below and from above."""
        own = self.weights * np.einsum("ij,ij->i", self.features, self.features)
        return np.minimum(own, 0), np.maximum(own, 0)


@dataclass(frozen=True, eq=False)
class DenseHessians:
    """The rows' Hessians written out, shaped (rows, coefficients, coefficients). It has `OuterProducts`' methods."""

    matrices: np.ndarray

    def in_basis(self, basis: np.ndarray) -> "DenseHessians":
        return DenseHessians(basis.T @ self.matrices @ basis)

    def total(self) -> np.ndarray:
        return self.matrices.sum(axis=0)

    def on_batches(self, batches: np.ndarray) -> np.ndarray:
        return self.matrices[batches].sum(axis=-3)

    def times(self, vector: np.ndarray) -> np.ndarray:
        return self.matrices @ vector

    def sandwich(self, matrix: np.ndarray) -> np.ndarray:
        return (self.matrices @ matrix @ self.matrices).sum(axis=0)

    def diagonals(self) -> np.ndarray:
        return self.matrices.diagonal(axis1=1, axis2=2)

    def extremes(self) -> tuple[np.ndarray, np.ndarray]:
        eigenvalues = np.linalg.eigvalsh(self.matrices)
        return eigenvalues[:, 0], eigenvalues[:, -1]


@dataclass(frozen=True, eq=False)
class Quadratic:
    """Row i's share of ∇U is gradients[i] + hᵢ·(θ − mode). The prior's share makes the whole 0 at the mode.

    Attributes:
        error: The relative error of the Hessians, and by default of the rest.
        mode_error: A bound on the error of each entry of the mode.
        gradient_error: The relative error of the gradients, which is larger where they are differences.
    """

    mode: np.ndarray
    prior_hessian: np.ndarray
    gradients: np.ndarray
    hessians: OuterProducts | DenseHessians
    error: float = 1e-12
    mode_error: np.ndarray | None = None
    gradient_error: float = 0.0
    kept: dict[object, Any] = field(default_factory=dict, repr=False)  # what solvers work out once for all chains

    @cached_property
    def precision(self) -> np.ndarray:
        """Λ, the Hessian of U at the mode."""
        return self.prior_hessian + self.hessians.total()

    def in_basis(self, basis: np.ndarray) -> "Quadratic":
        """The Hessians and gradients in the coordinates y with θ = mode + basis·y."""
        prior, hessians = basis.T @ self.prior_hessian @ basis, self.hessians.in_basis(basis)
        return replace(self, prior_hessian=prior, gradients=self.gradients @ basis, hessians=hessians, kept={})


def cholesky(precision: np.ndarray) -> np.ndarray:
    """The lower Cholesky factor of a posterior's precision."""
    try:
        if np.isfinite(factor := np.linalg.cholesky(precision)).all():
            return factor
    except np.linalg.LinAlgError:
        pass
    raise NoAnswer(
        "The curvature at the mode is singular in float64, or out of its range. Centre and rescale the columns, "
        "or use a tighter prior."
    )
