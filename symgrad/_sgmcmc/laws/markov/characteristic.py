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

# The error to allow in ψ − 1, beside its size, by the number of axes. Two parameters get fewer digits anyway.
_TOLERANCE = {1: 1e-16, 2: 1e-13}


def batch_characteristic(angles: np.ndarray, shape: tuple[int, ...], size: int, replace: bool) -> np.ndarray:
    """ψ − 1 at each point, on the frequencies of `numpy.fft.rfftn` for a grid of that odd shape.

    `angles` are the x, shaped (points, rows, axes). They sum to 0 over the rows.
    """
    if not replace and 2 * size > angles.shape[1]:  # the rows left out sum to minus the batch
        angles, size = -angles, angles.shape[1] - size
    weights = _newton_weights(angles.shape[1], 1 if replace else size, _TOLERANCE[len(shape)])
    means = list(_mean_phases(angles, shape, weights[-1]))
    if len(weights) == 1:
        return _power(means[0], size)
    whole, term = [1 + mean for mean in means], np.empty_like(means[0])
    symmetric = deque([np.zeros_like(term)], maxlen=len(means))  # of degree j − 1, j − 2...
    for row in weights:
        total = np.zeros_like(term)
        for weight, lower, mean, phase in zip(row, symmetric, means, whole, strict=False):
            np.multiply(lower, phase, out=term)
            term += mean
            term.view(float)[:] *= weight
            total += term
        symmetric.appendleft(total)
    return symmetric[0]


def nanoseconds_for(angles: np.ndarray, shape: tuple[int, ...], size: int, replace: bool) -> float:
    """A count of that work for one such point, in units that were about a nanosecond when it was written."""
    rows, waves = angles.shape[1], math.prod(shape) / 2
    weights = _newton_weights(rows, 1 if replace else min(size, rows - size), _TOLERANCE[len(shape)])
    terms = sum(map(len, weights)) if len(weights) > 1 else 2 * size.bit_length()
    return 4 * terms * waves + min(_costs(rows, shape, _degrees(angles, shape, weights[-1]), len(weights[-1])))


@lru_cache(maxsize=8)
def _newton_weights(rows: int, size: int, tolerance: float) -> list[list[float]]:
    """Newton's identities for means, Eⱼ = Σᵣ cⱼᵣ·Eⱼ₋ᵣ·Pᵣ. Each row of c sums to 1, and falls like (j/(n − j))**r."""
    table = []
    for j in range(1, size + 1):
        row = [rows / (rows - j + 1)]
        while (r := len(row)) < j and abs(weight := -row[-1] * (j - r) / (rows - j + r + 1)) > tolerance:
            row.append(weight)
        table.append(row)
    return table


def compounded(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(1 + a)·(1 + b) − 1."""
    return a * (1 + b) + b


def _power(a: np.ndarray, exponent: int) -> np.ndarray:
    """(1 + a)**exponent − 1, by squaring."""
    result = a
    for bit in f"{exponent:b}"[1:]:
        result = compounded(result, result)
        result = compounded(result, a) if bit == "1" else result
    return result


def _phases(angles: np.ndarray, count: int, is_signed: bool) -> np.ndarray:
    """exp(i·k·x) − 1 along a new last axis but one, for k from 0 to count − 1, and then for negative k if signed."""
    table, stride = np.zeros_like(angles, dtype=complex)[..., None, :], np.expm1(1j * angles)[..., None, :]
    while (done := table.shape[-2]) < count:
        table = np.concatenate([table, compounded(table[..., : count - done, :], stride)], axis=-2)
        stride = compounded(stride, stride)
    return np.concatenate([table, table[..., :0:-1, :].conj()], axis=-2) if is_signed else table


def _mean_phases(angles: np.ndarray, shape: tuple[int, ...], uses: list[float]) -> Iterator[np.ndarray]:
    """P₁ − 1, P₂ − 1..., for the weights with which they will be used.

    The exponential is a product over two axes, so each mean is a product of two matrices. One axis is split in two for
    that, as k = k₁·B + k₂. Where it is less work, the rows are first replaced by Chebyshev nodes, with weights that
    give every polynomial of their degree the same mean.
    """
    (points, rows, _), half, degrees = angles.shape, shape[-1] // 2 + 1, _degrees(angles, shape, uses)
    on_rows, on_nodes = _costs(rows, shape, degrees, len(uses))
    if on_nodes < on_rows:
        nodes, weights = _compressed(angles, degrees)
    else:
        nodes, weights = list(np.moveaxis(angles, 2, 0)), np.full((1, rows), 1 / rows)
    if len(shape) == 2:
        first, second = _phases(nodes[0], shape[0] // 2 + 1, True), _phases(nodes[1], half, False)
    else:
        block = math.isqrt(half - 1) + 1
        first, second = _phases(block * nodes[0], block, False), _phases(nodes[0], block, False)
    left, right = first, (second := np.ascontiguousarray(second.swapaxes(-1, -2)))
    masses = (weights.sum(axis=2) if weights.ndim == 3 else weights)[..., None]
    for r in range(len(uses)):
        if r:
            left, right = compounded(left, first), compounded(right, second)
        weighted = (weights @ right.view(float)).view(complex) if weights.ndim == 3 else masses * right
        mean = left @ (weighted + masses) + weighted.sum(axis=1, keepdims=True)
        yield mean if len(shape) == 2 else np.ascontiguousarray(mean.reshape(points, -1)[:, :half])


def _degrees(angles: np.ndarray, shape: tuple[int, ...], uses: list[float]) -> list[int]:
    """For each axis, the nodes that interpolate every exponential well enough for its use.

    The Chebyshev coefficients of exp(i·z·x) are Bessel functions, which fall like exp(−0.94·m^1.5/√z) at degree z + m.
    """
    tops = np.nan_to_num(np.abs(angles).max(axis=(0, 1)), nan=np.inf).clip(max=1e9) * (np.array(shape) // 2)
    phases, depths = np.outer(tops, np.arange(1, len(uses) + 1)), np.log(np.abs(uses) / _TOLERANCE[len(shape)])
    return [math.ceil(degree) + 5 for degree in (phases + np.cbrt(phases * depths**2)).max(axis=1)]


def _costs(rows: int, shape: tuple[int, ...], degrees: list[int], count: int) -> tuple[float, float]:
    """Of so many means at one point: from the rows themselves, and from Chebyshev nodes."""
    waves, cells, length = math.prod(shape) / 2, math.prod(degrees), sum(degrees)
    sides = 1.5 * max(shape) if len(shape) == 2 else 2 * math.sqrt(waves)
    per_node = 10 * sides + waves / 2
    transforms = cells * (length + 2 * count * shape[-1]) / 8 if len(shape) == 2 else cells**2 / 4
    return (count + 1) * rows * per_node, rows * (4 * length + cells / 8) + transforms + count * degrees[0] * per_node


def _compressed(angles: np.ndarray, degrees: list[int]) -> tuple[list[np.ndarray], np.ndarray]:
    """Nodes along each axis, and each point's weights on them: a vector for one axis, and a matrix for two."""
    nodes, bases, transforms, spans = [], [], [], np.abs(angles).max(axis=(0, 1))
    for values, span, degree in zip(np.moveaxis(angles, 2, 0), spans, degrees, strict=True):
        nodes.append(span * chebpts1(degree))
        bases.append(chebvander(values / (span or 1), degree - 1))
        transforms.append(chebvander(chebpts1(degree), degree - 1) * [1, *[2] * (degree - 1)] / degree)
    if len(nodes) == 1:
        return nodes, bases[0].mean(axis=1) @ transforms[0].T
    moments = bases[0].swapaxes(1, 2) @ bases[1] / angles.shape[1]
    return nodes, transforms[0] @ moments @ transforms[1].T
