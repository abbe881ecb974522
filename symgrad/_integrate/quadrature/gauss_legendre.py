"""mpmath's Gauss–Legendre rules, as balls, computed in a context of their own."""

from functools import lru_cache

import mpmath
import numpy as np
from flint import arb, arb_mat
from mpmath.calculus.quadrature import GaussLegendre

from symgrad._balls.precision import working

ORDERS = (6, 12, 24, 48, 96, 192)


def rule(order: int, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Rising nodes and their weights on [−1, 1], right to more than `bits`."""
    return _rule(order, _rounded(bits))


def _rounded(bits: int) -> int:
    return next(size for size in (256 * 3**k for k in range(9)) if size >= bits + 50)


@lru_cache(maxsize=64)
def _rule(order: int, bits: int) -> tuple[np.ndarray, np.ndarray]:
    pairs = sorted(GaussLegendre(mpmath.mp.clone()).calc_nodes(ORDERS.index(order) + 2, bits))
    with working(2 * bits):
        nodes, weights = (
            [arb(((-1) ** v._mpf_[0] * int(v.man), int(v.exp))) for v in side] for side in zip(*pairs, strict=True)
        )
    return np.array(nodes, dtype=object), np.array(weights, dtype=object)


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
