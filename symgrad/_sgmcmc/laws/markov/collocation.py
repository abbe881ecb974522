"""The chain's transition operator on one grid, by Fourier collocation (Trefethen, Spectral Methods in MATLAB, ch. 3).

A function on a periodic grid is a sum of waves exp(i·k·θ), and one step multiplies each wave by the characteristic
function of the move from θ. That is a product of the drift's phase, the Gaussian noise's and the batch's. So the
operator is a matrix, whose left eigenvector is the stationary density. The grid has to resolve that density alone,
and not one step's noise, so the work does not grow as the step size falls.

Cutting the waves off sharply at the grid's highest frequency makes each node's cardinal function ring across the box,
and the ringing meets the jump that a periodic θ² has at its ends. So they can be tapered off about that frequency,
as in regularised Shannon sampling. The moments' error is then about the square of the density's.

Only the nodes inside a level set of the energy are kept. What leaves them is lost, as the eigenvalue shows.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from symgrad._sgmcmc.laws.markov.characteristic import batch_characteristic, compounded, nanoseconds_for
from symgrad._sgmcmc.laws.markov.discrete import DiscreteLaw
from symgrad._sgmcmc.laws.markov.step import LangevinStep

_CHUNK_CELLS = 2**14  # points × frequencies in one pass
_ITERATIONS = 60
# The taper is an error function, from 1 − _TAPER to 1 + _TAPER times the highest frequency, where its argument is ±3.8.
_TAPER, _TAPER_ARGUMENT = 0.5, 3.8


@dataclass(frozen=True, eq=False)
class Region:
    """A box with a grid, in coordinates x with θ = origin + basis·x.

    Attributes:
        ends: A row for each axis: its lower and its upper end.
        level: The energy, over the temperature and above its least value, past which nodes are dropped.
        is_tapered: Whether the waves are tapered off, which takes half as many again along each axis.
    """

    origin: np.ndarray
    basis: np.ndarray
    ends: np.ndarray
    spacing: np.ndarray
    level: float
    is_tapered: bool = True

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Odd numbers, so that the frequencies come in pairs."""
        return tuple(math.ceil(length) | 1 for length in np.ptp(self.ends, axis=1) / self.spacing + 1)

    @property
    def tapered_shape(self) -> tuple[int, ...]:
        """That of a grid which would hold every wave under the taper."""
        return tuple(int(length * (1 + _TAPER * self.is_tapered)) | 1 for length in self.shape)

    @cached_property
    def cell(self) -> np.ndarray:
        """The columns are the steps in θ from a node to its neighbours."""
        return self.basis * (np.ptp(self.ends, axis=1) / (np.array(self.shape) - 1))

    @cached_property
    def to_angles(self) -> np.ndarray:
        """Takes a move of θ to the phases that it adds to each axis's longest wave."""
        return (2 * np.pi / np.array(self.shape))[:, None] * np.linalg.inv(self.cell)

    def points(self, indices: np.ndarray) -> np.ndarray:
        return self.origin + self.basis @ self.ends[:, 0] + indices @ self.cell.T

    def indices(self, points: np.ndarray) -> np.ndarray:
        """Where the points are on the grid, in cells."""
        return (points - self.origin - self.basis @ self.ends[:, 0]) @ np.linalg.inv(self.cell).T


def _frequencies(length: int) -> np.ndarray:
    """The whole-number frequencies of an odd number of nodes, in the order of `numpy.fft`."""
    return np.fft.ifftshift(np.arange(length) - length // 2)


def kept_nodes(step: LangevinStep, region: Region) -> np.ndarray:
    """Which nodes of the box lie within the level, as a mask of the grid's shape."""
    points = region.points(np.indices(region.shape).reshape(len(region.shape), -1).T)
    energies = (step.target.energy(points) - step.target.modes[0].energy) / step.temperature
    return (energies < region.level).reshape(region.shape)


def nanoseconds(step: LangevinStep, region: Region, mask: np.ndarray) -> float:
    """A count of a collocation's work, in units that were about a nanosecond when it was written."""
    nodes, per_node = (
        np.argwhere(mask),
        40.0 * math.prod(region.tapered_shape) + 20 * mask.size + 100 * step.target.rows,
    )
    if step.is_noisy:
        angles = step.row_moves(region.points(nodes[:: len(nodes) // 6 + 1])) @ region.to_angles.T
        per_node += nanoseconds_for(angles, region.tapered_shape, step.batching.size, step.batching.replace)
    return len(nodes) * per_node + len(nodes) ** 3 / 30


class Collocation(DiscreteLaw):
    """The operator's leading left eigenvector. Where the chain leaks, that is its quasi-stationary law."""

    def __init__(self, step: LangevinStep, region: Region, mask: np.ndarray) -> None:
        from scipy.linalg import lu_factor, lu_solve

        self.region, self._step, self._mask = region, step, mask
        points, bordered = region.points(np.argwhere(mask)), _generator(step, region, mask).T
        bordered *= -1
        # I − P is singular, or nearly. Adding v·1ᵀ to its transpose mends that, and changes nothing for a vector
        # that sums to 0. With v at the mode, it puts whatever leaks back there.
        size, source = np.abs(bordered.diagonal()).mean(), np.zeros(len(points))
        source[mode := step.target.energy(points).argmin()] = size
        bordered[mode] += size
        solve = partial(lu_solve, lu_factor(bordered, overwrite_a=True, check_finite=False), check_finite=False)
        returning = solve(source)
        weights, lost = returning / returning.sum(), 1 - returning.sum()
        for _ in range(_ITERATIONS):  # inverse iteration with I − P itself, by the Sherman–Morrison formula
            image = solve(weights)
            following = lost * image + image.sum() * returning
            before, weights = weights, following / following.sum()
            if np.abs(weights - before).max() < 1e-15:
                break
        super().__init__(points, weights, solve)
        self.leak, self.rounding = float(lost / image.sum()), float(np.finfo(float).eps * size)
        self.spacing = 1 / np.abs(np.linalg.inv(region.cell)).max(axis=0)

    @cached_property
    def _matrix(self) -> np.ndarray:
        """Made again if it is needed, since the solve overwrites it to save memory."""
        return _generator(self._step, self.region, self._mask)

    @cached_property
    def _on_grid(self) -> np.ndarray:
        weights = np.zeros(self.region.shape)
        weights[self._mask] = self.weights
        return weights

    @cached_property
    def _spectrum(self) -> np.ndarray:
        return np.fft.fftn(self._on_grid)

    @cached_property
    def edges(self) -> np.ndarray:
        """The largest density at each end of each axis, over the largest of all."""
        sizes = np.abs(self._on_grid) / self.weights.max()
        return np.array([[sizes.take(end, axis=j).max() for end in ([0, 1], [-2, -1])] for j in range(sizes.ndim)])

    @cached_property
    def rim(self) -> float:
        """The same beside the nodes that were dropped."""
        is_beside = np.any([np.roll(~self._mask, way, j) for j in range(self._mask.ndim) for way in (-1, 1)], axis=0)
        return float(np.abs(self._on_grid[is_beside]).max(initial=0) / self.weights.max())

    @cached_property
    def aliasing(self) -> np.ndarray:
        """For each axis, the largest Fourier coefficient at its two highest frequencies."""
        tops = ([length // 2 - 1, length // 2] for length in self.region.shape)
        return np.array([np.abs(self._spectrum.take(top, axis=j)).max() for j, top in enumerate(tops)])

    @property
    def truncation(self) -> float:
        return float(max(self.edges.max(), self.rim, self.aliasing.max()))

    def density(self, points: np.ndarray) -> np.ndarray:
        shape, places = np.array(self.region.shape), self.region.indices(points)
        inside = np.flatnonzero(((places >= 0) & (places <= shape - 1)).all(axis=1))
        values, waves = np.zeros(len(points)), list(map(_frequencies, self.region.shape))
        for chunk in np.array_split(inside, len(inside) * shape.max() // 2**18 + 1):
            *first, last = (
                np.exp(2j * np.pi * np.outer(x, k / len(k))) for x, k in zip(places[chunk].T, waves, strict=True)
            )
            values[chunk] = ((first[0] @ self._spectrum if first else self._spectrum) * last).sum(axis=1).real
        return values / (shape.prod() * abs(np.linalg.det(self.region.cell)))

    def covariance_lost(self, lag: int) -> np.ndarray:
        tilted, power = (self.gaps * self.weights[:, None]).T, self._matrix
        change = np.zeros_like(tilted)
        lag = min(lag, math.ceil(50 * self.relaxation))  # by then nothing is left
        while lag > len(power) / 8:  # squaring the matrix is then less work than so many steps
            if lag % 2:
                change += (tilted + change) @ power
            lag, power = lag // 2, 2 * power + power @ power
        for _ in range(lag):
            change += (tilted + change) @ power
        return -(change @ self.gaps).T


def _generator(step: LangevinStep, region: Region, mask: np.ndarray) -> np.ndarray:
    """P − I on the kept nodes: what one step adds to each node's cardinal function, from each node."""
    places, shape, wide = np.argwhere(mask), np.array(region.shape), region.tapered_shape
    waves = [*map(_frequencies, wide[:-1]), np.arange(wide[-1] // 2 + 1)]
    tapers = [_taper(wave / length * region.is_tapered) / length for wave, length in zip(waves, shape, strict=True)]
    tapers[-1][1:] *= 2  # for the negative frequencies, which are the conjugates
    to_cells, to_angles = np.linalg.inv(region.cell), region.to_angles
    frequencies = np.stack(np.meshgrid(*waves, indexing="ij"), axis=-1)
    damping = np.expm1(-step.variance / 2 * ((frequencies @ to_angles @ step.factor) ** 2).sum(axis=-1))
    result = np.empty((len(places), int(mask.sum())))
    most = max(1, min(_CHUNK_CELLS // damping.size, 4 * _CHUNK_CELLS // max(step.target.rows, 1)))
    for first in range(0, len(places), most):
        here = places[first : first + most]
        with np.errstate(all="ignore"):
            moves = step.mean_moves(points := region.points(here)) @ to_cells.T
        # The grid is periodic, so a move that ends outside the box would come back in at its other side.
        stays = ((here + moves > -1) & (here + moves < shape)).all(axis=1)
        change = np.full((len(here), *damping.shape), -1 + 0j)
        if stays.any():
            product = compounded(damping, _shift(moves[stays] / shape, waves))
            if step.is_noisy:
                angles, batching = step.row_moves(points[stays]) @ to_angles.T, step.batching
                product = compounded(product, batch_characteristic(angles, wide, batching.size, batching.replace))
            change[stays] = product
        for j, (wave, taper, length) in enumerate(zip(waves, tapers, shape, strict=True)):
            phases = taper * np.exp(2j * np.pi * (np.outer(here[:, j], wave) % length) / length)
            change *= np.expand_dims(phases, [1 + axis for axis in range(len(shape)) if axis != j])
        result[first : first + most] = _on_nodes(change, region.shape)[:, mask]
    return result


def _taper(cycles: np.ndarray) -> np.ndarray:
    """The weight of a wave of so many cycles a cell. Those of waves that look alike on the grid sum to 1."""
    from scipy.special import erf

    return (1 + erf(_TAPER_ARGUMENT * np.clip((1 - 2 * np.abs(cycles)) / _TAPER, -1, 1)) / erf(_TAPER_ARGUMENT)) / 2


def _on_nodes(series: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The real part of each Fourier series at the nodes. The last axis has no negative frequencies."""
    if len(shape) == 2:
        top, folded = series.shape[1] // 2, np.zeros((len(series), shape[0], series.shape[2]), dtype=complex)
        folded[:, : top + 1] = series[:, : top + 1]
        folded[:, -top:] += series[:, -top:]
        series = np.fft.fft(folded, axis=1)
    return np.fft.fft(series, shape[-1]).real


def _shift(turns: np.ndarray, waves: list[np.ndarray]) -> np.ndarray:
    """exp(2πi·k·x) − 1, for moves x given as shares of the box."""
    first, *second = (np.expm1(2j * np.pi * np.outer(x, wave)) for x, wave in zip(turns.T, waves, strict=True))
    return compounded(first[:, :, None], second[0][:, None]) if second else first
