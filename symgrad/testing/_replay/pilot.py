"""A first look at replayed code: whether it is repeatable, how it rounds, and how large its tree of draws is."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from symgrad._base.errors import InputError, SymgradError
from symgrad.testing._replay.adapter import Replay
from symgrad.testing._replay.noise import OFFSETS, roughness
from symgrad.testing._replay.tape import InvalidDraw, SampledTape
from symgrad.testing._verdict import Inconclusive

MOST_RUNS = 600_000
MOST_CONTINUOUS = 3
_PILOTS = 15


class NotFinite(Inconclusive):
    """The code returned NaN or an infinity, on draws that are not negligible."""


class TooLarge(Exception):
    """The tree of draws cannot be walked within the limits."""


@dataclass(frozen=True)
class PilotRuns:
    """What a few sampled runs show. They set scales and choose the method, and no result is an average over them."""

    center: np.ndarray
    size: np.ndarray
    spread: np.ndarray
    noise: np.ndarray
    rounding: float
    continuous: int
    is_small: bool
    node_gaps: list[float] = field(default_factory=list)  # from a scan, at the first integration


def is_out_of_domain(error: Exception) -> bool:
    """Whether this is how code says that a draw or a parameter has a value that it cannot take."""
    if isinstance(error, SymgradError):
        return isinstance(error, InvalidDraw | NotFinite)
    return isinstance(error, ValueError | ArithmeticError | RuntimeError)


@contextmanager
def within_domain() -> Iterator[None]:
    """Skips the rest of its block if the code meets a value that it cannot take."""
    try:
        yield
    except Exception as error:
        if not is_out_of_domain(error):
            raise


def unrepeatable() -> InputError:
    return InputError(
        "The code is not repeatable: two runs with the same draws differ. It has randomness that cannot be followed, "
        "such as a generator that is not among the inputs, or it keeps a state between calls, such as a running mean."
    )


def checked(value: np.ndarray, length: int) -> np.ndarray:
    if len(value) != length:
        raise InputError(f"The code must always return equally many numbers; got {length} and then {len(value)}.")
    if not np.isfinite(value).all():
        raise NotFinite(f"The code returns {value[~np.isfinite(value)][0]} for draws that do occur.")
    return value


def pilot(replay: Replay, point: np.ndarray) -> PilotRuns:
    tapes = [SampledTape(seed) for seed in range(_PILOTS)]
    rows = [replay(tape, point) for tape in tapes]
    values = np.array([checked(row, len(rows[0])) for row in rows])
    if not values.size:
        raise InputError("The function returns no numbers.")
    if not all(np.array_equal(replay(SampledTape(seed), point), row) for seed, row in enumerate(rows)):
        raise unrepeatable()
    rounding, continuous = max(tape.rounding for tape in tapes), max(tape.continuous for tape in tapes)
    nodes = 200 if continuous == 1 else 16
    log_runs = np.median([tape.log_paths + tape.continuous * math.log(nodes) for tape in tapes])
    is_small = continuous <= MOST_CONTINUOUS and log_runs < math.log(MOST_RUNS / 2)
    noise = _rounding_noise(replay, point, rounding, values.shape[1])
    center = np.median(values, axis=0)
    size, spread = _typical_size(values), _typical_size(values - center)
    return PilotRuns(center, size, spread, noise, rounding, continuous, bool(is_small))


def _typical_size(values: np.ndarray) -> np.ndarray:
    """The median, or for values that are mostly 0 the mean."""
    median = np.median(np.abs(values), axis=0)
    return np.where(median > 0, median, np.abs(values).mean(axis=0))


def _rounding_noise(replay: Replay, point: np.ndarray, rounding: float, length: int) -> np.ndarray:
    """Along a tiny step in the parameters and the draws."""
    steps = 0.6 * math.sqrt(rounding) * (1 + OFFSETS[:7] - OFFSETS[0])
    direction = np.where(point == 0, 1, -point / np.sqrt(np.maximum(1, np.abs(point))))
    levels = [np.zeros(length)] * 2
    for seed in range(5):
        with within_domain():
            values = [replay(SampledTape(seed, step), point + step * direction) for step in steps]
            levels.append(2 * roughness(np.array([checked(row, length) for row in values])).max(axis=0))
    return np.sort(levels, axis=0)[-2]  # the largest may have crossed a jump
