"""The chain's law on a mesh: each node goes through the step for every batch and normal, and is interpolated back.

The left fixed vector of that matrix is a rule that integrates smooth functions against the law. Its weights may be
negative. What lands beyond the mesh is counted as a leak, and is put back at one node.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from symgrad._base.errors import NoAnswer
from symgrad._sgmcmc.laws.markov.any_update.float_update import FloatUpdate, RuleSizes
from symgrad._sgmcmc.laws.markov.any_update.mesh import Mesh, MeshAxis
from symgrad._sgmcmc.laws.markov.discrete import DiscreteLaw

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_CHUNK_CELLS = 2**20
_RIM = 3  # the outermost nodes, whose mass shows that the law is cut short
_SLOW_MODES, _SUBSPACE_ITERATIONS = 5, 10
_MOST_PRODUCTS = 4e9
_BULK = 3.0  # standard deviations from the mean
_SILENT = 1e-5  # of a characteristic function


class MeshLaw(DiscreteLaw):
    """Its `points` hold the θ of every node, so each stands once for each value of the other variable.

    Attributes:
        masses: The weights, in the mesh's shape.
        offsets: What is added to the gradient at each of θ's nodes.
        spill: The leak in one step, with each part weighed as in a second moment and none allowed to cancel.
        throws: Below and above the mesh, the share of θ's variance that one step from the bulk lands there.
        longest_stay: The largest |1/(1 − λ)| of an eigenvalue λ, which is the time to leave the deepest side well.
    """

    longest_stay = math.inf

    def __init__(self, update: FloatUpdate, mesh: Mesh, sizes: RuleSizes, home: list[float]) -> None:
        """`home` are the coordinates of a place where the chain has mass."""
        from scipy.sparse import diags_array

        self.update, self.mesh, self.sizes = update, mesh, sizes
        self.offsets = _offsets(update, mesh.axes[0])
        self._matrix, lost, beyond = _transitions(update, mesh, sizes, self.offsets)
        nearest = [int(np.abs(axis.nodes - x).argmin()) for axis, x in zip(mesh.axes, home, strict=True)]
        source = np.ravel_multi_index((*nearest, 0)[:2], mesh.shape)
        # The extra 1 makes the system regular, and sends the leak to that node.
        solve = _factorised(diags_array(1.0 + (np.arange(len(lost)) == source)) - self._matrix)
        weights = solve((np.arange(len(lost)) == source).astype(float), True)
        weights /= weights.sum()
        theta = mesh.axes[0]
        super().__init__(np.repeat(theta.nodes, mesh.shape[1])[:, None], weights, lambda x: solve(x, True))
        self.masses, self.has_density = weights.reshape(mesh.shape), bool(update.normals)
        self.deviation = math.sqrt(abs(self.moments[1]))
        self._importance = np.abs(weights) * (1 + (self.gaps[:, 0] / self.deviation) ** 2)
        self.leak, self.spill = float(weights @ lost), float(self._importance @ np.abs(lost))
        self.throws = (
            (np.abs(weights) * (np.abs(self.gaps[:, 0]) < _BULK * self.deviation)) @ beyond / self.deviation**2
        )
        self.rounding = 4 * np.finfo(float).eps * (1 + abs(theta.centre) / self.deviation)
        self.spacing = np.array([theta.cell])
        self._poisson = solve(self.gaps[:, 0] ** 2 - self.moments[1], False)

    def _relaxation(self, summed: Callable[[np.ndarray], np.ndarray], tilted: np.ndarray) -> float:
        """From the eigenvalues nearest to 1, which may be complex, and may belong to a well that holds no mass."""
        basis = np.random.default_rng(0).standard_normal((len(tilted), _SLOW_MODES))
        for _ in range(_SUBSPACE_ITERATIONS):
            basis = np.linalg.qr(summed(basis - basis.mean(axis=0)))[0]
        if not np.isfinite(projected := basis.T @ summed(basis)).all():
            return math.inf
        sums = np.linalg.eigvals(projected)  # each is 1/(1 − λ)
        self.longest_stay = max(float(np.abs(sums).max()), 1.0)
        sums = sums[np.abs(sums) >= np.abs(sums).max() / 1.5]
        return float(max(self.longest_stay, (1 / (1 - np.abs(1 - 1 / sums))).max()))

    def profile(self, axis: int) -> np.ndarray:
        """Along that axis, each node's share of a second moment of θ, with no weight allowed to cancel."""
        return self._importance.reshape(self.mesh.shape).sum(axis=1 - axis)

    def rims(self, axis: int) -> np.ndarray:
        """That share at the axis's lower and upper ends."""
        return np.array([self.profile(axis)[:_RIM].sum(), self.profile(axis)[-_RIM:].sum()])

    @cached_property
    def coarseness(self) -> np.ndarray:
        """For each axis, how ill it interpolates the solution of Poisson's equation for the variance."""
        found = []
        for index, axis in enumerate(self.mesh.axes):
            differences = np.diff(self._poisson.reshape(self.mesh.shape), axis.order, axis=index)
            inner = np.take(self.masses, np.arange(differences.shape[index]) + axis.order // 2, axis=index)
            found.append(np.abs(inner * differences).sum())
        return np.array(found)

    @cached_property
    def truncation(self) -> float:
        return float(max(self.rims(axis).max() for axis in range(len(self.mesh.axes))))

    def density(self, points: np.ndarray) -> np.ndarray:
        theta = self.mesh.axes[0]
        return theta.interpolate(self._marginal / theta.widths(theta.nodes), points[:, 0])

    @cached_property
    def _marginal(self) -> np.ndarray:
        """θ's masses, less the ripples that a normal's few nodes leave above the frequency where the law's own end.

        A batch or a kink can make real ripples there, so then they stay, and show as an error.
        """
        masses = self.masses.sum(axis=1)
        spectrum, width = np.fft.rfft(masses, 2 * len(masses)), len(masses) // 10 + 1
        levels = np.lib.stride_tricks.sliding_window_view(np.abs(spectrum), width).max(axis=1)
        if self.update.has_batch_noise or self.update.has_kinks or not levels.min() < _SILENT:
            return masses
        return np.fft.irfft(spectrum[: levels.argmin() + width // 2], 2 * len(masses))[: len(masses)]

    def split(self, function: Callable[[np.ndarray], np.ndarray], points: np.ndarray) -> tuple[float, np.ndarray]:
        """The weights integrate an interpolant far better than the density would."""
        theta = self.mesh.axes[0]
        at_nodes = np.nan_to_num(function(theta.nodes[:, None]), posinf=0, neginf=0)
        return float(self.masses.sum(axis=1) @ at_nodes), theta.interpolate(at_nodes, points[:, 0])

    def covariance_lost(self, lag: int) -> np.ndarray:
        if (lag := min(lag, math.ceil(50 * self.relaxation))) * (self._matrix.nnz + 10_000) > _MOST_PRODUCTS:
            raise NoAnswer(f"The autocovariance at a lag of {lag:,} steps is past the limit on work for this chain.")
        ahead = gaps = self.gaps[:, 0]
        for _ in range(lag):
            ahead = self._matrix @ ahead
        return np.array([[(self.weights * gaps) @ (gaps - ahead)]])


def _factorised(system: "csr_array") -> Callable[[np.ndarray, bool], np.ndarray]:
    """A solver of the system, or of its transpose."""
    from scipy.sparse.linalg import splu

    factors = splu(system.T, permc_spec="NATURAL", diag_pivot_thresh=0.01)
    return lambda columns, is_transposed: factors.solve(columns, "N" if is_transposed else "T")


def nanoseconds(update: FloatUpdate, mesh: Mesh, sizes: RuleSizes) -> float:
    """A count of the work, in units that were about a nanosecond when it was written."""
    (along, across), outcomes = mesh.shape, update.outcomes_per_state(sizes)
    nodes, used = along * across, set().union(*(place.free_symbols for place in update.gradients.values()))
    places = (nodes if used & set(update.variables[1:]) else along) * sizes.normal ** len(used & set(update.normals))
    places *= update.batch_count if used & set(update.gradients) else 1
    per_row = 30 * len(update.gradients) + 3 * min(sizes.batch, 200) * update.has_batch_noise
    return (
        nodes * outcomes * (150 * len(mesh.axes) + 6 * across)
        + places * per_row * update.target.rows
        + (40 if across > 1 else 100) * nodes**2
    )


def _offsets(update: FloatUpdate, theta: MeshAxis) -> np.ndarray:
    """Near a kink, a node stands for the gradient's local mean. Its own value would depend on where the kink falls."""
    if not update.cuts:
        return np.zeros(theta.count)

    def gradient(points: np.ndarray) -> np.ndarray:
        return update.target.gradient(points[:, None], None)[:, 0]

    return theta.local_means(gradient, update.cuts) - gradient(theta.nodes)


def _transitions(
    update: FloatUpdate, mesh: Mesh, sizes: RuleSizes, offsets: np.ndarray
) -> tuple["csr_array", np.ndarray, np.ndarray]:
    """The expectation of node j's cardinal function a step after node i, at [i, j]; what each row lacks of 1; and the
    parts of θ's second moment about the centre that land below the mesh, and above it."""
    from scipy.sparse import csc_array, csr_array, vstack

    (along, across), outcomes = mesh.shape, update.outcomes_per_state(sizes)
    stride = max(1, _CHUNK_CELLS // (across * max(outcomes * max(across, 12), along * across)))
    blocks, lost, beyond = [], [], []
    for first in range(0, along, stride):
        thetas = mesh.axes[0].nodes[first : first + stride, None]
        state = mesh.state([thetas, *(axis.nodes[None] for axis in mesh.axes[1:])])
        landings, chances = update.outcomes(state, sizes, offsets[first : first + stride, None])
        chances = (chances * np.isfinite(update.target.energy(thetas))[:, None, None]).reshape(-1, 1)
        stencils = [axis.stencils(x.ravel()) for axis, x in zip(mesh.axes, mesh.coordinates(landings), strict=True)]
        (indices, weights), sources = stencils[0], len(thetas) * across
        # The sum over a source's outcomes of the product of two stencils, as a sparse matrix times a dense one.
        second = np.zeros((len(chances), across + 1))
        if stencils[1:]:
            np.put_along_axis(second, stencils[1][0], stencils[1][1] * chances, axis=1)
        else:
            second[:, :1] = chances
        rows = indices + np.repeat(np.arange(sources, dtype=np.int32) * (along + 1), outcomes)[:, None]
        starts = np.arange(0, rows.size + 1, rows.shape[1], dtype=np.int32)
        spread = csc_array((weights.ravel(), rows.ravel(), starts), shape=(sources * (along + 1), len(chances)))
        block = (spread @ second).reshape(sources, along + 1, across + 1)[:, :-1, :-1].reshape(sources, -1)
        blocks.append(csr_array(block))
        lost.append(1 - block.sum(axis=1))
        ends, theta = landings[0].reshape(-1, 1), mesh.axes[0]
        distances = np.where((ends - theta.nodes[[0, -1]]) * [-1, 1] > 0, ends - theta.centre, 0)
        beyond.append(np.abs((chances * distances**2).reshape(sources, outcomes, 2).sum(axis=1)))
    return vstack(blocks, format="csr"), np.concatenate(lost), np.concatenate(beyond)
