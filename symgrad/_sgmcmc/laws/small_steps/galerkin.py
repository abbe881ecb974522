"""The stationary mean and variance as series in √η, by perturbation theory and Galerkin's method.

The chain's density is the posterior's, times a normal one in the second variable a, times Σ xᵢₗ·qᵢ(θ)·hₗ(a), with
polynomials that are orthonormal under those two. It is stationary if no such product changes its mean in a step.
By the Kramers–Moyal expansion that is a linear system M·x = 0 with M = Σ Mₘ·√ηᵐ, which is solved order by order.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import sympy as sp

from symgrad._balls.floats import FloatFunction
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.laws.small_steps.batch_means import JumpCoefficients
from symgrad._sgmcmc.laws.small_steps.jump_moments import SECOND, SmallStep, second_variable
from symgrad._sgmcmc.models.likelihood import LikelihoodTarget
from symgrad._sgmcmc.models.quadrature import PosteriorGrid
from symgrad._symbolic.sums_of_products import gathered

_X = sp.Symbol("x", real=True)
# The polynomials are in one of these, where x is the standardised θ. The bounded one suits heavy tails.
COORDINATES = (_X, sp.atan(_X / 3))
_CANCELLED = 1e-10  # of the terms of a matrix, below which their sum is rounding
_COMPARED = 6  # polynomials whose means show whether the limit is the posterior


@dataclass(frozen=True)
class MomentSeries:
    """One discretisation's result.

    Attributes:
        bias: For each power of √η from 0, the coefficients of the chain's mean and variance less the posterior's.
        scales: Their natural sizes, if nothing cancels.
        distance: How far the density's limit is from the posterior, in the polynomials of low degree.
    """

    bias: np.ndarray
    scales: np.ndarray
    distance: float


class Perturbation:
    """The equations of one kernel, up to the power `depth` of √η."""

    def __init__(self, kernel: Kernel, target: LikelihoodTarget, step: SmallStep, depth: int) -> None:
        self._depth, moves = depth, step.expanded(depth)
        self._has_second = len(moves) > 1
        self._is_fast, variance = (self._has_second and second_variable(step)) or (False, sp.S.One)
        # Each power of a fast variable reaches θ only through so many powers of √η, which closes the equations.
        cost = min((m for move in moves for m, c in enumerate(move) if m and c.has(SECOND)), default=depth)
        self._fast_degree = depth // cost
        self._terms = {
            (m, r, s, power): c
            for (r, s), series in step.jump_moments(depth, self._fast_degree if self._is_fast else depth).items()
            for m, moment in enumerate(series)
            for power, c in _by_power(moment).items()
        }
        self._first_power, move = next(((m, c) for m, c in enumerate(moves[0]) if c), (1, sp.S.Zero))
        square = step.mean(sp.expand(move**2)).xreplace({SECOND: sp.sqrt(variance)})
        self._coefficients = JumpCoefficients(kernel, target, [variance, square, *self._terms.values()])

    def solved(self, grid: PosteriorGrid, coordinate: sp.Expr, degree: int) -> MomentSeries | None:
        """None if the depth is too small to show how the chain moves at all."""
        held = grid.weights > 0
        places, weights = grid.points[held, 0], grid.weights[held]
        gaps = places - weights @ places
        deviation = math.sqrt(weights @ gaps**2)
        variance, square, *values = self._coefficients(places)
        most = max((r for _, r, _, _ in self._terms), default=0)
        jets = _orthonormal_jets(coordinate, gaps / deviation, weights, degree, most)
        width = 1 + self._has_second * (self._fast_degree if self._is_fast else 2 * degree // 3)
        spread = math.sqrt(weights @ variance)
        matrices = np.zeros((self._depth + 1, width * degree, width * degree))
        for (m, r, s, power), value in zip(self._terms, values, strict=True):
            in_theta = (jets[:, r] * (weights * value / deviation**r)) @ jets[:, 0].T
            in_second = _hermite_matrix(width, s, power) * spread ** (power - s)
            for k, j in zip(*np.nonzero(in_second), strict=True):
                matrices[m, k * degree : (k + 1) * degree, j * degree : (j + 1) * degree] += in_second[k, j] * in_theta
        slow = _without_fast(matrices, degree) if self._is_fast else matrices
        if not (moving := np.flatnonzero(slow.any(axis=(1, 2)))).size:
            return None
        corrections = np.array(list(_null_vector(slow[moving[0] :])))[:, : degree - 1]
        shifts, squares = (corrections @ (jets[1:, 0] @ (weights * gaps**k)) for k in (1, 2))
        variances = squares - np.convolve(shifts, shifts)[: len(shifts)]
        rate = (math.sqrt(abs(weights @ square)) / deviation) ** (1 / self._first_power)
        scales = np.outer(rate ** np.arange(len(shifts)), [deviation, deviation**2])
        distance = float(np.linalg.norm(corrections[0, :_COMPARED]))
        return MomentSeries(np.column_stack([shifts, variances]), scales, distance)


def _by_power(moment: sp.Expr) -> dict[int, sp.Expr]:
    """The coefficient of each power of the second variable."""
    parts = (term.as_coeff_exponent(SECOND) for term in sp.Add.make_args(moment) if term != 0)
    return gathered((int(power), c) for c, power in parts)


def _orthonormal_jets(coordinate: sp.Expr, x: np.ndarray, weights: np.ndarray, count: int, most: int) -> np.ndarray:
    """At [j, r]: the r-th derivative in x of the j-th polynomial in the coordinate, by Arnoldi's iteration."""
    orders = range(most + 1)
    derivatives = FloatFunction([_X], [coordinate.diff(_X, r) for r in orders])(x)
    jets = np.zeros((count, most + 1, len(x)))
    jets[0, 0] = 1
    for j in range(1, count):
        for r in orders:
            jets[j, r] = sum(math.comb(r, k) * derivatives[k] * jets[j - 1, r - k] for k in range(r + 1))
        for _ in range(2):  # the second pass removes what rounding left
            jets[j] -= np.tensordot(jets[:j, 0] @ (weights * jets[j, 0]), jets[:j], axes=1)
        jets[j] /= math.sqrt(weights @ jets[j, 0] ** 2)
    return jets


def _hermite_matrix(count: int, derivatives: int, power: int) -> np.ndarray:
    """At [k, l]: E[Zᵖ·hₖ⁽ˢ⁾(Z)·hₗ(Z)] for the orthonormal Hermite polynomials, with s derivatives and the power p."""
    lowering = np.diag(np.sqrt(np.arange(1.0, count + power)), -1)
    whole = np.linalg.matrix_power(lowering, derivatives) @ np.linalg.matrix_power(lowering + lowering.T, power)
    return whole[:count, :count]


def _quotient(matrices: np.ndarray, rights: np.ndarray) -> Iterator[np.ndarray]:
    """The series x with matrices·x = rights."""
    inverse, found = np.linalg.inv(matrices[0]), list[np.ndarray]()
    for m, right in enumerate(rights):
        found.append(inverse @ (right - sum(matrices[m - k] @ x for k, x in enumerate(found))))
        yield found[-1]


def _null_vector(matrices: np.ndarray) -> Iterator[np.ndarray]:
    """The entries of x after the first, which is 1. The first equation is void, since a constant has no change."""
    return _quotient(matrices[:, 1:, 1:], -matrices[:, 1:, 0])


def _without_fast(matrices: np.ndarray, size: int) -> np.ndarray:
    """The Schur complement for θ alone, once a variable that forgets at once is eliminated."""
    slaved = list(_quotient(matrices[:, size:, size:], matrices[:, size:, :size]))
    found = np.zeros((len(matrices), size, size))
    for m in range(len(matrices)):
        parts = [matrices[m, :size, :size], *(-matrices[m - k, :size, size:] @ slaved[k] for k in range(m + 1))]
        if not np.abs(total := sum(parts)).max() <= _CANCELLED * np.abs(parts).max():
            found[m] = total
    return found
