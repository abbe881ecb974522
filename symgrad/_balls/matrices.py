"""Matrices of balls, held as NumPy object arrays so that they can be indexed in bulk."""

from collections.abc import Callable
from typing import Any

import numpy as np
from flint import arb, arb_mat


class InsufficientPrecision(Exception):
    """The working precision is too low to tell."""


def elementwise(function: Callable[[Any], Any], array: Any) -> np.ndarray:
    with np.errstate(all="ignore"):  # Arb's own use of doubles may raise the processor's flags
        return np.asarray(np.frompyfunc(function, 1, 1)(np.asarray(array, dtype=object)), dtype=object)


def balls(array: Any) -> np.ndarray:
    """Exact numbers or balls, rounded to the working precision."""
    return elementwise(lambda x: +arb(x), array)


def zeros(*shape: int) -> np.ndarray:
    return np.full(shape, arb(0), dtype=object)


def identity(size: int) -> np.ndarray:
    return balls(np.eye(size, dtype=int))


def to_flint(array: np.ndarray) -> arb_mat:
    rows, columns = array.shape
    return arb_mat(rows, columns, array.ravel().tolist())


def to_array(matrix: Any) -> np.ndarray:
    return np.array(matrix.entries(), dtype=object).reshape(matrix.nrows(), matrix.ncols())


def product(first: np.ndarray, *rest: np.ndarray) -> np.ndarray:
    result = to_flint(first)
    for factor in rest:
        result = result * to_flint(factor)
    return to_array(result)


def solve(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    try:
        return to_array(to_flint(matrix).solve(to_flint(right)))
    except ZeroDivisionError:
        raise InsufficientPrecision from None


def apply_power(matrix: arb_mat, exponent: int, vector: arb_mat) -> arb_mat:
    """matrix**exponent · vector, in a number of products that grows with the logarithm of the exponent."""
    while exponent:
        if exponent & 1:
            vector = matrix * vector
        if exponent := exponent >> 1:
            matrix = matrix * matrix
    return vector


def is_zero(array: Any) -> bool:
    """Whether no entry can be told from zero."""
    return all(x.contains(0) for x in np.ravel(array))


def is_definite(matrix: np.ndarray, gap: float = 0.0) -> bool:
    """True if the symmetric matrix is positive definite, and False if it has an eigenvalue of `gap` or less."""
    rest = matrix
    while len(rest):
        pivot = rest[0, 0]
        if pivot <= gap:
            return False
        if not pivot > 0:
            raise InsufficientPrecision
        rest = rest[1:, 1:] - np.outer(rest[1:, 0], rest[0, 1:] / pivot)
    return True


def invariant_span(vectors: list[np.ndarray], maps: list[np.ndarray]) -> tuple[list[np.ndarray], list[int]]:
    """A basis of the least subspace that holds the vectors and that every map keeps, and the pivot of each vector.

    Each basis vector is 1 at its own pivot and 0 at the others'. What cannot be told from zero counts as zero.
    """
    basis: list[np.ndarray] = []
    pivots: list[int] = []
    waiting = list(vectors)
    while waiting:
        vector = waiting.pop(0)
        for known, pivot in zip(basis, pivots, strict=True):
            vector = vector - known * vector[pivot]
        new = next((j for j, x in enumerate(vector) if j not in pivots and not x.contains(0)), None)
        if new is not None:
            vector = vector / vector[new]
            basis = [*(known - vector * known[new] for known in basis), vector]
            pivots.append(new)
            waiting += [matrix @ vector for matrix in maps]
    return basis, pivots


def cholesky(matrix: np.ndarray) -> np.ndarray:
    """The lower triangular R with R·Rᵀ = matrix, which must be seen to be positive definite."""
    factor, rest = zeros(*matrix.shape), matrix
    for j in range(len(matrix)):
        if not rest[0, 0] > 0:
            raise InsufficientPrecision
        factor[j:, j] = rest[:, 0] / rest[0, 0].sqrt()
        rest = rest[1:, 1:] - np.outer(factor[j + 1 :, j], factor[j + 1 :, j])
    return factor
