"""A target's expansion at its mode in the eigenbasis of the Hessian Λ, in float64.

A batch with the Hessian H adds K(S) = E[(H − Λ)·S·(H − Λ)] to a covariance S. K is a sum over the rows, which costs
n·d² for a generalised linear model.
"""

from functools import cached_property

import numpy as np

from symgrad._sgmcmc.models.quadratic import EPSILON, Quadratic, cholesky

# The vectors that the eigenvalue iteration keeps before it restarts, and how often it may.
_SUBSPACE, _RESTARTS = 24, 10


class Eigenbasis:
    """Coordinates y with θ = mode + basis·y, in which the preconditioned Λ is diagonal.

    Attributes:
        model: The rows' Hessians and gradients in those coordinates.
        error: An estimate of the relative error that the data's rounding and the rotation leave in Λ.
    """

    def __init__(self, quadratic: Quadratic, factor: np.ndarray | None, whitens: bool) -> None:
        self.model = quadratic if factor is None else quadratic.in_basis(factor)
        self.axes = np.eye(len(quadratic.mode))
        for _ in range(2):  # a second rotation mends what forming an ill-conditioned Λ has lost
            # The singular values of a Cholesky factor keep the small eigenvalues that `eigh` would lose.
            turn = np.linalg.svd(cholesky(self.model.precision))[0]
            self.model, self.axes = self.model.in_basis(turn), self.axes @ turn
            self.eigenvalues = self.model.precision.diagonal()
            roots = np.sqrt(self.eigenvalues)
            if (skew := np.linalg.norm(self.model.precision / np.outer(roots, roots) - np.eye(len(roots)), 2)) < 1e-12:
                break
        self.basis = self.axes if factor is None else factor @ self.axes
        self.inverse = self.axes.T if factor is None else self.axes.T @ np.linalg.inv(factor)
        cancelled = (np.sqrt(quadratic.precision.diagonal()) @ np.abs(self.basis) / roots).max()
        self.error = float(quadratic.error + 2 * skew + 2 * EPSILON * cancelled)
        if factor is not None:  # its own error: at most its condition's, and no more than shows if it should whiten Λ
            condition = np.linalg.cond(factor / np.linalg.norm(factor, axis=1, keepdims=True)) ** 2
            self.error += min(EPSILON * condition, 2 * np.abs(self.eigenvalues - 1).max() if whitens else np.inf)
        self.mode = quadratic.mode
        self.deviations = np.linalg.norm(self.basis / roots, axis=1)
        given = quadratic.mode_error
        self.mode_error = quadratic.error * (np.abs(self.mode) + self.deviations) if given is None else given

    @staticmethod
    def shared(quadratic: Quadratic, factor: np.ndarray | None = None, whitens: bool = False) -> "Eigenbasis":
        """One basis for all the chains on a model. `whitens` says that the factor is meant to be that of Λ⁻¹."""
        if (key := None if factor is None else (factor.tobytes(), whitens)) not in quadratic.kept:
            quadratic.kept[key] = Eigenbasis(quadratic, factor, whitens)
        return quadratic.kept[key]

    def of_theta(self, matrix: np.ndarray) -> np.ndarray:
        return self.basis @ matrix @ self.basis.T

    def diagonal_of_theta(self, matrix: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", self.basis @ matrix, self.basis)

    def over_rows(self, matrix: np.ndarray) -> np.ndarray:
        """The mean over the rows of (hᵢ − h̄)·S·(hᵢ − h̄). K(S) is this times the batching's variance factor."""
        mean = self._mean_hessian
        return self.model.hessians.sandwich(matrix) / len(self.model.gradients) - mean @ matrix @ mean

    @cached_property
    def _mean_hessian(self) -> np.ndarray:
        return self.model.hessians.total() / len(self.model.gradients)

    @cached_property
    def gradient_covariance(self) -> np.ndarray:
        centred = self.model.gradients - self.model.gradients.mean(axis=0)
        return centred.T @ centred / len(centred)

    def descent_edge(self, variance_factor: float, tolerance: float) -> tuple[float, float]:
        """The largest η at which S ← E[(I − ηH)·S·(I − ηH)] contracts, and the relative error that the residual bounds.

        1/η is the largest μ with ΛSΛ + K(S) = μ·(ΛS + SΛ). Both sides are symmetric maps, so Davidson's method
        applies: Rayleigh–Ritz on a subspace that grows by the residual, divided by the part that is diagonal.
        """
        if not variance_factor:
            return 2 / float(self.eigenvalues.max()), 0.0
        sums = np.add.outer(self.eigenvalues, self.eigenvalues)
        scale, diagonal = np.sqrt(sums), (np.outer(self.eigenvalues, self.eigenvalues) / sums).ravel()
        vectors, images = np.empty((2, _SUBSPACE, sums.size))
        new, count = np.diag(scale.diagonal()).ravel(), 0  # the top eigenvector is semidefinite, so this sees it
        for _ in range(_SUBSPACE * _RESTARTS):
            for _ in range(2):
                new = new - (vectors[:count] @ new) @ vectors[:count]
            vectors[count] = new = new / np.linalg.norm(new)
            noise = variance_factor * self.over_rows(new.reshape(sums.shape) / scale) / scale
            images[count], count = diagonal * new + (noise + noise.T).ravel() / 2, count + 1
            values, mixtures = np.linalg.eigh(vectors[:count] @ images[:count].T)
            best, image = mixtures[:, -1] @ vectors[:count], mixtures[:, -1] @ images[:count]
            residual = image - values[-1] * best
            if (size := np.linalg.norm(residual)) <= tolerance * values[-1]:
                break
            if count == _SUBSPACE:
                vectors[0], images[0], count = best, image, 1
            new = residual / (max(values[-1], diagonal.max()) + size - diagonal)
        return 1 / float(values[-1]), float(size / values[-1])
