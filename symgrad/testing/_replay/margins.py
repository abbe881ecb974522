"""The margins of a library's operations: smooth numbers that cross 0, or dip towards it, where code jumps or peaks.

However narrow the window `abs(x - 1) < w` is, its margins x − 1 and |x − 1| − w show it from afar.
"""

from collections.abc import Sequence
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

# By the names that NumPy, PyTorch and JAX give them.
_OPERATIONS = {
    "comparison": "lt le gt ge eq ne less less_equal greater greater_equal max min maximum minimum fmax fmin clip "
    "clamp clamp_min clamp_max hardtanh threshold isclose le_to lt_to",
    "zero": "abs absolute fabs sign sgn relu leaky_relu heaviside reciprocal rsqrt log",
    "quotient": "div divide",
    "steep": "exp exp2 tanh sigmoid logistic expit erf erfc ndtr atan arctan softplus",
    "whole": "floor ceil trunc frac to_integer",
    "nearest": "round rint",
    "remainder": "rem remainder fmod floor_divide",
    "lookup": "searchsorted bucketize",
    "order": "amax amin reduce_max reduce_min argmax argmin sort argsort topk top_k median",
}
WATCHED = {name: kind for kind, names in _OPERATIONS.items() for name in names.split()}
_MOST_ORDERED, _MOST_LOOKED_UP = 32, 1000
_FLAT = 4  # exp and its kin show from afar while their argument stays within about this of 0


@cache
def _pairs(count: int) -> tuple[np.ndarray, ...]:
    return np.triu_indices(count, 1)


def sharp_knots(knots: np.ndarray, values: Any) -> np.ndarray:
    """The knots at which a table bends far more than it usually does, and their neighbours.

    The values' first axis runs along the knots, which rise.
    """
    rows = np.nan_to_num(np.reshape(values, (len(knots), -1)).astype(float))
    bends = np.abs(np.diff(rows, 2, axis=0)).max(axis=1, initial=0)
    if not len(bends):
        return knots[:0]
    is_peak = (bends >= np.r_[0, bends[:-1]]) & (bends > np.r_[bends[1:], 0])
    before = np.flatnonzero(is_peak & (bends > 10 * np.median(bends) + 1e-9 * np.abs(rows).max()))
    return knots[np.unique([before, before + 1, before + 2])]


def margins_of(name: str, operands: Sequence[Any], axis: Any, xp: Any = np) -> list[Any]:
    """Flat arrays, for an operation among the `WATCHED`. `xp` is the module that computes with the operands."""
    kind, first = WATCHED[name], operands[0]
    if kind == "comparison":
        found = [a - b for a, b in combinations(operands, 2)]
    elif kind == "lookup":
        found = (
            [first.ravel()[:, None] - operands[1].ravel()] if first.size * operands[1].size <= _MOST_LOOKED_UP else []
        )
    elif kind == "order":
        axes = np.ravel(axis)
        rows = xp.moveaxis(first, axes[0], 0) if axis is not None and len(axes) == 1 and first.ndim else first.ravel()
        i, j = _pairs(len(rows) if len(rows) <= _MOST_ORDERED else 0)
        found = [rows[i] - rows[j]]
    elif kind in ("whole", "nearest", "remainder"):
        u = first / operands[1] if kind == "remainder" else first + 0.5 * (kind == "nearest")
        found = [xp.sin(np.pi * u / 2**k) for k in range(12)]  # their signs spell floor(u) in Gray's code
    else:
        found = [_FLAT + abs(first) if kind == "steep" else operands[-1] if kind == "quotient" else first]
    return [xp.ravel(part) for part in found]
