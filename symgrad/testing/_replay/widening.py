"""Holds a gradient in short floats against the same runs in float64, to tell its rounding from a bias."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symgrad.testing._replay.adapter import Replay
from symgrad.testing._replay.expectation import Expected, expectation, integrated
from symgrad.testing._replay.pilot import checked, pilot
from symgrad.testing._replay.tape import PathTape, SampledTape, Tape

_SAMPLES, _MOST_PATHS = 100, 2000
_NEGLIGIBLE_MASS = 1e-6


class Float64Gap(NamedTuple):
    """`allowance` is what rounding may cost the mean, even where no small step shows it.

    If the gradient `is_lost`, some runs have no right digit left, as after an underflow. That is more than rounding.
    """

    allowance: np.ndarray
    is_lost: bool


def gap_to_float64(estimator: Replay, point: np.ndarray, found: Expected, spread: float) -> Float64Gap:
    """The objective's `spread` sets the scale for a gradient near 0. Code that fails in float64 shows no gap."""
    length, typical = len(found.mean), max(found.size.max(), spread, 1 / 50)

    def compared(short: np.ndarray, same_draws: Tape) -> np.ndarray:
        """The gap in each entry, and then whether this run is lost. A run that is far larger also rounds more."""
        wide = checked(_widened(estimator)(same_draws, point), length)
        gaps = np.abs(wide - short)
        return np.append(gaps, gaps.max() > max(typical / 2, np.abs(wide).max() / 10))

    def on_path(tape: Tape, point: np.ndarray) -> np.ndarray:
        assert isinstance(tape, PathTape)
        short = estimator(tape, point)
        return compared(short, PathTape([fork.answer for fork in tape.forks]))

    mean = zeros = np.zeros(length + 1)
    with suppress(Exception):
        mean = np.mean([compared(estimator(SampledTape(i), point), SampledTape(i)) for i in range(_SAMPLES)], axis=0)
        if found.runs <= _MOST_PATHS and not (runs := pilot(estimator, point)).continuous:  # samples miss rare paths
            mean = integrated(on_path, point, replace(runs, center=zeros, size=mean, spread=zeros, noise=zeros)).mean
    return Float64Gap(3 * mean[:-1], bool(mean[-1] > _NEGLIGIBLE_MASS))


def expectation_in_float64(estimator: Replay, point: np.ndarray) -> Expected | None:
    with suppress(Exception):
        return expectation(_widened(estimator), point, covariance=False)
    return None


def _widened(replay: Replay) -> Replay:
    def in_float64(tape: Tape, point: np.ndarray) -> np.ndarray:
        tape.widens = True
        return replay(tape, point)

    return in_float64
