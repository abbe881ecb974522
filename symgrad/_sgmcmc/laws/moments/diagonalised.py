"""The moment recursion in the eigenbasis of the Hessian Λ, in float64, without its d² × d² matrix.

There the mean step acts on each eigendirection alone. A covariance of the state is an array whose entry [a, b, i, j]
belongs to variable a in direction i and variable b in direction j.
"""

from functools import cached_property, reduce
from itertools import combinations_with_replacement

import numpy as np

from symgrad._sgmcmc.models.eigenbasis import Eigenbasis
from symgrad._sgmcmc.models.quadratic import EPSILON

_SUBSPACE = 48  # the vectors that GMRES keeps before it restarts


class DiagonalisedStep:
    """One step of an update, given as `by_power_of_hessian` tabulates it. `sources` are the constant vectors, as rows.

    Attributes:
        change: E[M] − I for each direction. Keeping I out of it keeps the digits of a short step.
        offset: E[u], as [variable, direction].
        is_noisy: Whether the batch makes M random.
    """

    def __init__(self, basis: Eigenbasis, table: np.ndarray, sources: np.ndarray, variance_factor: float) -> None:
        self.basis, self._sources, self._factor = basis, sources, variance_factor
        self.variables = k = table.shape[1]
        self._first_source = first = table.shape[2] - len(sources) - 1
        mean = np.tensordot(basis.eigenvalues[:, None] ** np.arange(len(table)), table, 1)
        self.change, normals = mean[..., :k], mean[..., k:first]
        self.offset = np.einsum("ias,si->ai", mean[..., first:-1], sources)
        self.injected = normals @ normals.swapaxes(1, 2)
        # The batch enters as loadings·[(H − Λ)·(some combinations of the columns) + weights·g].
        random = np.column_stack([table[1, :, :-1], table[0, :, -1]]) if variance_factor else table[0] * 0
        self._loadings, self._reads = _distinct_rows(random)
        self.is_noisy = bool(self._reads[:, :k].any())

    def mean_change(self, mean: np.ndarray) -> np.ndarray:
        return np.einsum("iab,bi->ai", self.change, mean) + self.offset

    def batch_source(self, mean: np.ndarray) -> np.ndarray:
        """The covariance that the batch adds, were the state fixed at its mean."""
        model, k, first, reads = self.basis.model, self.variables, self._first_source, self._reads
        points = reads[:, :k] @ mean + reads[:, first:-1] @ self._sources
        if not len(reads):
            return np.zeros((k, k, *self.basis.basis.shape))
        if points.any():
            rows = [model.hessians.times(x) + g * model.gradients for x, g in zip(points, reads[:, -1], strict=True)]
            centred = [part - part.mean(axis=0) for part in rows]
            blocks = np.array([[a.T @ b for b in centred] for a in centred]) / len(model.gradients)
        else:
            blocks = np.multiply.outer(np.outer(reads[:, -1], reads[:, -1]), self.basis.gradient_covariance)
        if (normals := reads[:, k:first]).any():
            blocks += np.multiply.outer(normals @ normals.T, self.basis.over_rows(np.eye(mean.shape[1])))
        return _mixed(self._loadings, self._factor * blocks)

    def batch_noise(self, covariance: np.ndarray) -> np.ndarray:
        """The covariance that the batch adds through the state's own."""
        if not self.is_noisy:
            return np.zeros_like(covariance)
        blocks = _mixed(self._reads[:, : self.variables], covariance)
        for a, b in combinations_with_replacement(range(len(blocks)), 2):
            blocks[a, b] = self._factor * self.basis.over_rows(blocks[a, b])
            blocks[b, a] = blocks[a, b].T if a != b else (blocks[a, a] + blocks[a, a].T) / 2
        return _mixed(self._loadings, blocks)

    def loss(self, covariance: np.ndarray) -> np.ndarray:
        """S − E[M·S·Mᵀ]."""
        left = np.einsum("iac,cbij->abij", self.change, covariance)
        return -left - np.einsum("acij,jbc->abij", covariance + left, self.change) - self.batch_noise(covariance)

    @cached_property
    def _modes(self) -> tuple[np.ndarray, np.ndarray]:
        """|μ − 1|² and 1 − |μ|², for each eigenvalue μ of E[M] in each direction."""
        shifts = np.linalg.eigvals(self.change)
        return np.abs(shifts) ** 2, -2 * shifts.real - np.abs(shifts) ** 2

    @property
    def decay_rates(self) -> np.ndarray:
        """The share of a variance that the slowest mode of each direction loses in a step."""
        return self._modes[1].min(axis=1)

    @property
    def sensitivity(self) -> float:
        """About the relative change in a variance for one in Λ. It is large where a long step overshoots."""
        return 1 + 2 * float(np.divide(*self._modes).max())

    @property
    def gains(self) -> np.ndarray:
        """At [direction, variable]: the stationary variance that a unit of noise in that variable gives it."""
        own = np.arange(self.variables) * (self.variables + 1)
        return np.einsum("xxii->ix", self._inverse)[:, own]

    def without_batch_noise(self, source: np.ndarray) -> np.ndarray:
        """Solves S − E[M]·S·E[M]ᵀ = source, which is a small system for each pair of directions."""
        return np.einsum("xyij,yij->xij", self._inverse, source.reshape(-1, *source.shape[2:])).reshape(source.shape)

    @cached_property
    def _inverse(self) -> np.ndarray:
        (d, k, _), eye = self.change.shape, np.broadcast_to(np.eye(self.variables), self.change.shape)
        pairs = ((self.change, eye), (eye, self.change), (self.change, self.change))
        system = -reduce(np.add, (np.einsum("iac,jbd->ijabcd", *pair) for pair in pairs)).reshape(d, d, k * k, k * k)
        return np.ascontiguousarray((1 / system if k == 1 else np.linalg.inv(system)).transpose(2, 3, 0, 1))

    def solve(self, source: np.ndarray, scale: np.ndarray, tolerance: float) -> np.ndarray:
        """Solves loss(S) = source by GMRES, which makes the residual small in units of `scale`, entry by entry."""
        if self.is_noisy:
            from scipy.sparse.linalg import LinearOperator, gmres

            def apply(flat: np.ndarray) -> np.ndarray:
                added = self.batch_noise(self.without_batch_noise(flat.reshape(scale.shape) * scale))
                return flat - (added / scale).ravel()

            operator = LinearOperator((scale.size, scale.size), apply, dtype=float)
            found, _ = gmres(operator, (source / scale).ravel(), rtol=tolerance, restart=_SUBSPACE, maxiter=2)
            source = found.reshape(scale.shape) * scale
        solution = self.without_batch_noise(source)
        return (solution + solution.transpose(1, 0, 3, 2)) / 2


def block_diagonal(blocks: np.ndarray) -> np.ndarray:
    """The covariance of independent directions, from a small matrix for each."""
    return np.einsum("iab,ij->abij", blocks, np.eye(len(blocks)))


def flattened(covariance: np.ndarray) -> np.ndarray:
    """As one matrix, with each variable's directions in turn."""
    size = covariance.shape[0] * covariance.shape[2]
    return covariance.transpose(0, 2, 1, 3).reshape(size, size)


def _mixed(weights: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The covariance of some combinations of the variables."""
    return np.einsum("bd,adij->abij", weights, np.einsum("ac,cdij->adij", weights, covariance))


def _distinct_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Factors a matrix into loadings times those of its rows that are no multiples of each other.

    An update with one gradient leaves a single row, so that K is applied once however many variables there are.
    """
    loadings = np.zeros((len(matrix), len(matrix)))
    kept: list[np.ndarray] = []
    for own, row in zip(loadings, matrix, strict=True):
        for place, known in enumerate([*kept, row] if row.any() else []):
            multiple = row[pivot := np.abs(known).argmax()] / known[pivot]
            if (np.abs(row - multiple * known) <= 8 * EPSILON * np.abs(row)).all():
                own[place], kept = multiple, [*kept[:place], known, *kept[place + 1 :]]
                break
    return loadings[:, : len(kept)], np.reshape(kept, (len(kept), matrix.shape[1]))
