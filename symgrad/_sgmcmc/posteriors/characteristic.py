"""The characteristic function ψ(k) = E exp(i·k·Σ xⱼ) of a sum over a random batch, for whole-number k.

Write Pᵣ for the rows' mean of exp(i·r·k·x). With replacement, ψ is P₁ to the power b. Without, it is the mean of the
elementary symmetric polynomial of degree b in those exponentials, which Newton's identities give from the Pᵣ.
Everything is held as its difference from 1, so a tiny step size loses no digits.
"""

import math
from collections import deque
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

_NEGLIGIBLE = 1e-16


def batch_characteristic(angles: np.ndarray, shape: tuple[int, ...], size: int, replace: bool) -> np.ndarray:
    """ψ − 1 at each point, on the frequencies of `numpy.fft.rfftn` for a grid of that odd shape.

    `angles` are the x, shaped (points, rows, axes). They sum to 0 over the rows.
    """
    rows = angles.shape[1]
    if replace or size == 1:
        return _power(next(_mean_phases(angles, shape, 1)), size)
    if 2 * size > rows:  # the rows left out sum to minus the batch
        angles, size = -angles, rows - size
    weights = _newton_weights(rows, size)
    means = list(_mean_phases(angles, shape, max(map(len, weights))))
    whole = [1 + mean for mean in means]
    symmetric = deque([np.zeros_like(means[0])], maxlen=len(means))  # of degree j − 1, j − 2...
    for row in weights:
        total = np.zeros_like(means[0])
        for weight, lower, mean, phase in zip(row, symmetric, means, whole, strict=False):
            term = lower * phase
            term += mean
            term *= weight
            total += term
        symmetric.appendleft(total)
    return symmetric[0]


def terms_needed(rows: int, size: int, replace: bool) -> tuple[int, int]:
    """How many of the Pᵣ it takes, and how many terms of Newton's identities: the measure of the work."""
    if replace or size == 1:
        return 1, 2 * size.bit_length()
    lengths = list(map(len, _newton_weights(rows, min(size, rows - size))))
    return max(lengths), sum(lengths)


@lru_cache(maxsize=8)
def _newton_weights(rows: int, size: int) -> list[list[float]]:
    """Newton's identities for means, Eⱼ = Σᵣ cⱼᵣ·Eⱼ₋ᵣ·Pᵣ. Each row of c sums to 1, and falls like (j/(n − j))**r."""
    table = []
    for j in range(1, size + 1):
        row = [rows / (rows - j + 1)]
        while (r := len(row)) < j and abs(row[-1]) > _NEGLIGIBLE:
            row.append(-row[-1] * (j - r) / (rows - j + r + 1))
        table.append(row)
    return table


def _times(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(1 + a)·(1 + b) − 1."""
    return a * (1 + b) + b


def _power(a: np.ndarray, exponent: int) -> np.ndarray:
    """(1 + a)**exponent − 1, by squaring."""
    result = a
    for bit in f"{exponent:b}"[1:]:
        result = _times(result, result)
        result = _times(result, a) if bit == "1" else result
    return result


def _phases(angles: np.ndarray, count: int, is_signed: bool) -> np.ndarray:
    """exp(i·k·x) − 1 along a new last axis but one, for k from 0 to count − 1, and then for negative k if signed."""
    table, stride = np.zeros_like(angles, dtype=complex)[..., None, :], np.expm1(1j * angles)[..., None, :]
    while (done := table.shape[-2]) < count:
        table = np.concatenate([table, _times(table[..., : count - done, :], stride)], axis=-2)
        stride = _times(stride, stride)
    return np.concatenate([table, table[..., :0:-1, :].conj()], axis=-2) if is_signed else table


def _mean_phases(angles: np.ndarray, shape: tuple[int, ...], count: int) -> Iterator[np.ndarray]:
    """P₁ − 1, P₂ − 1... The exponential is a product over two axes, so each mean is a product of two matrices.

    One axis is split in two for that, as k = k₁·B + k₂. Where it is less work, the rows are first replaced by
    Chebyshev nodes, with weights that give every polynomial of their degree the same mean.
    """
    (points, rows, _), half = angles.shape, shape[-1] // 2 + 1
    spans = np.abs(angles).max(axis=(0, 1))
    degrees = [_degree(count * (length // 2) * span) for length, span in zip(shape, spans, strict=True)]
    is_compressed = math.prod(degrees) < rows * (4 if len(shape) == 2 else 0.5)
    if is_compressed:
        nodes, weights = _compressed(angles, spans, degrees)
    else:
        nodes, weights = list(np.moveaxis(angles, 2, 0)), np.full((1, rows), 1 / rows)
    if len(shape) == 2:
        first, second = _phases(nodes[0], shape[0] // 2 + 1, True), _phases(nodes[1], half, False)
    else:
        block = math.isqrt(half - 1) + 1
        first, second = _phases(block * nodes[0], block, False), _phases(nodes[0], block, False)
    left, right = first, second
    for r in range(count):
        if r:
            left, right = _times(left, first), _times(right, second)
        if weights.ndim == 3:
            weighted, masses = left @ weights, weights.sum(axis=1)
        else:
            weighted, masses = left * weights[:, None, :], weights
        across = right.swapaxes(-1, -2)
        mean = weighted @ across + weighted.sum(axis=2, keepdims=True) + masses[:, None, :] @ across
        yield mean if len(shape) == 2 else np.ascontiguousarray(mean.reshape(points, -1)[:, :half])


def _degree(phase: float) -> int:
    """The nodes that interpolate exp(i·phase·x) on [−1, 1] to rounding, from the decay of the Bessel functions."""
    return math.ceil(phase + 11 * phase ** (1 / 3)) + 5


def _compressed(angles: np.ndarray, spans: np.ndarray, degrees: list[int]) -> tuple[list[np.ndarray], np.ndarray]:
    """Nodes along each axis, and each point's weights on them: a vector for one axis, and a matrix for two."""
    nodes, bases, transforms = [], [], []
    for values, span, degree in zip(np.moveaxis(angles, 2, 0), spans, degrees, strict=True):
        nodes.append(span * chebpts1(degree))
        bases.append(chebvander(values / (span or 1), degree - 1))
        transforms.append(chebvander(chebpts1(degree), degree - 1) * [1, *[2] * (degree - 1)] / degree)
    if len(nodes) == 1:
        return nodes, bases[0].mean(axis=1) @ transforms[0].T
    moments = np.ascontiguousarray(bases[0].swapaxes(1, 2)) @ np.ascontiguousarray(bases[1]) / angles.shape[1]
    return nodes, transforms[0] @ moments @ transforms[1].T
