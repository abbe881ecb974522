"""Gauss–Legendre rules as balls, from Arb's Legendre roots, and their spectral integration matrix."""

from functools import lru_cache

import numpy as np
from flint import arb, arb_mat

from symgrad._balls.precision import working

ORDERS = (6, 12, 24, 48, 96, 192)  # each twice the last, so that a rule can be compared with the one before


def rule(order: int, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Rising nodes and their weights on [−1, 1], right to more than `bits`."""
    return _rule(order, _rounded(bits))


def _rounded(bits: int) -> int:
    """One of a few precisions, so that the cache serves many requests."""
    return next(size for size in (256 * 3**k for k in range(9)) if size >= bits + 50)


@lru_cache(maxsize=64)
def _rule(order: int, bits: int) -> tuple[np.ndarray, np.ndarray]:
    with working(bits):
        pairs = [arb.legendre_p_root(order, k, weight=True) for k in reversed(range(order))]
    nodes, weights = (np.array([value.mid() for value in side], dtype=object) for side in zip(*pairs, strict=True))
    return nodes, weights


def partial_weights(order: int, bits: int) -> arb_mat:
    """Row i integrates the interpolating polynomial from −1 to node i. The last two rows give its top coefficients."""
    return _partial_weights(order, _rounded(bits))


@lru_cache(maxsize=16)
def _partial_weights(order: int, bits: int) -> arb_mat:
    nodes, weights = _rule(order, bits)
    with working(bits + 30):
        legendre = [nodes * 0 + 1, nodes]
        for k in range(1, order):
            following = ((2 * k + 1) * nodes * legendre[k] - k * legendre[k - 1]) / (k + 1)
            legendre.append(np.array([value.mid() for value in following], dtype=object))
        projections = [list(legendre[k] * weights / 2) for k in range(order)]
        primitives = arb_mat([list(nodes + 1), *(list(legendre[k + 1] - legendre[k - 1]) for k in range(1, order))])
        top = [[value * (2 * order) for value in row] for row in projections[-2:]]
        return arb_mat([*(primitives.transpose() * arb_mat(projections)).tolist(), *top])
