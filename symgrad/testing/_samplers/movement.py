"""Chains that do not move, or that go round in a circle. Pooled, the draws of both can have the right moments."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from symgrad.testing._samplers.reference import ReferenceLaw

_LEAST_CHANCES = 100  # to move. A Metropolis chain may well refuse fewer in a row
_WINDOW = 16
_MOST_COEFFICIENTS = 16  # that are searched for repeats, since each takes a sort of its draws
_LEAST_SHARE = 0.1  # of the windows, that must be repeats
_FINE = 100  # the steps of the draws' lattice in a typical surprise, for equal windows to be no accident


def frozen(draws: np.ndarray, rounding: float, law: ReferenceLaw) -> str:
    """Words for a coefficient that keeps its first value, if rounding cannot have hidden its moves.

    It must do so in every chain, or in one while a typical chain moves it often.
    """
    chains, length, _ = draws.shape
    is_sharp = rounding * (np.abs(law.mean) + law.deviation) < law.deviation / 100
    moves = (draws[:, 1:] != draws[:, :-1]).sum(axis=1)
    is_still = (moves == 0) & is_sharp
    remedy = "Check that a step's result is stored, and that proposals are accepted."
    if chains * (length - 1) >= _LEAST_CHANCES and (in_all := is_still.all(axis=0)).any():
        name = law.names[in_all.argmax()]
        return f"The chains are frozen: {name} keeps its first value for all {length:,} draws of each. {remedy}"
    typical = np.ma.median(np.ma.masked_equal(moves, 0), axis=0).filled(0)
    for chain, j in np.argwhere(is_still & (typical >= _LEAST_CHANCES)):
        return (
            f"Chain {chain} is frozen: {law.names[j]} keeps its first value for all {length:,} draws, while other "
            f"chains move it about {typical[j]:,.0f} times. {remedy}"
        )
    return ""


def repeated(draws: np.ndarray) -> str:
    """Words for stretches that a coefficient goes through again to the last bit. A refused move repeats nothing."""
    return next(filter(None, map(_repeated, np.moveaxis(draws[..., :_MOST_COEFFICIENTS], 2, 0))), "")


def _repeated(x: np.ndarray) -> str:
    has_moved = np.column_stack([np.ones(len(x), dtype=bool), x[:, 1:] != x[:, :-1]])
    chains, values = np.nonzero(has_moved)[0], x[has_moved].astype(float)
    if len(values) < 4 * _WINDOW or len(lattice := np.unique(values)) < 2:
        return ""
    # Third differences, since a chain with momentum goes straight on, and coarse rounding then repeats its path.
    with np.errstate(over="ignore", invalid="ignore"):
        if not np.median(np.abs(np.diff(values, 3))) > _FINE * np.diff(lattice).min():
            return ""
    bits = values.view(np.uint64)
    weights = np.random.default_rng(0).integers(2**63, size=_WINDOW + 1, dtype=np.uint64) | np.uint64(1)
    hashes = sliding_window_view(bits ^ (bits >> np.uint64(29)), _WINDOW) @ weights[1:]
    hashes += chains[: len(hashes)].astype(np.uint64) * weights[0]
    if (share := 1 - len(np.unique(hashes)) / len(hashes)) < _LEAST_SHARE:
        return ""
    return (
        f"The draws repeat themselves: {share:.0%} of the stretches of {_WINDOW} moves are exact copies of earlier "
        "ones in their chain. Carry the random key or generator on from one stretch to the next."
    )
