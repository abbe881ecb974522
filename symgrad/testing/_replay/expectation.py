"""The mean and covariance of a replay: by the driver, or by sampling if its tree of draws is too large."""

import logging
import math
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from symgrad._base.errors import InputError
from symgrad.testing._integration.driver import FAR_FLOOR, NEAR_FLOOR, Accuracy, integrate
from symgrad.testing._integration.sources import Integrals
from symgrad.testing._replay.adapter import Replay
from symgrad.testing._replay.code_source import CodeSource
from symgrad.testing._replay.pilot import MOST_RUNS, PilotRuns, TooLarge, checked, pilot
from symgrad.testing._replay.scan import node_gaps
from symgrad.testing._replay.tape import SampledTape
from symgrad.testing._verdict import no_verdict

SAMPLES = 10_000
_MOST_OUTPUTS = 500
_RELATIVE = {0: 1e-11, 1: 1e-11, 2: 1e-9, 3: 1e-8}  # the error aimed for, by the number of continuous draws
_RELATIVE_SECOND = 1e-7
_log = logging.getLogger("symgrad")


@dataclass(frozen=True)
class Expected:
    """`size` is E|value|, and `noise` what large terms that cancel add to a value's rounding.

    Where `exact` is False, an error is the half-width of a confidence interval.
    """

    mean: np.ndarray
    error: np.ndarray
    size: np.ndarray
    covariance: np.ndarray
    covariance_error: np.ndarray
    exact: bool
    runs: int
    rounding: float
    noise: np.ndarray


def expectation(replay: Replay, point: np.ndarray, covariance: bool = True) -> Expected:
    found = pilot(replay, point)
    if covariance and len(found.center) > _MOST_OUTPUTS:
        raise InputError(f"The code returns {len(found.center):,} numbers, past the limit of {_MOST_OUTPUTS}.")
    try:
        return integrated(replay, point, found, covariance)
    except TooLarge:
        return _sampled(replay, point, found)


def integrated(replay: Replay, point: np.ndarray, found: PilotRuns, covariance: bool = False) -> Expected:
    if not found.is_small:
        raise TooLarge
    found.node_gaps[:] = found.node_gaps or node_gaps(replay, point, found)
    length, first = len(found.center), max(_RELATIVE[found.continuous], found.rounding)
    squares = np.outer(found.spread, found.spread).ravel()[: covariance * length**2]
    relative = np.repeat([first, max(_RELATIVE_SECOND, first)], [length, len(squares)])
    sizes = np.append(found.size, squares)
    source = CodeSource(replay, point, found, partial(_powers, found, covariance))
    try:
        total, error = integrate(source, Accuracy(relative, sizes, NEAR_FLOOR, source.negligible))
        size = np.maximum(sizes, np.append(total[-length:], np.abs(total[length:-length])))
        if (source.edge[:-length] > relative * size).any() and source.runs < MOST_RUNS // 8:
            with suppress(TooLarge):
                far = integrate(source, Accuracy(relative, sizes, FAR_FLOOR, source.negligible))
                total, error = np.where(far[1] < error, far, (total, error))
    except RecursionError:
        raise TooLarge from None
    size, offset, mean_error = total[-length:], total[:length], error[:length]
    matrix = matrix_error = np.empty((0, 0))
    if covariance:
        matrix = total[length:-length].reshape(length, length) - np.outer(offset, offset)
        cross = np.outer(mean_error, np.abs(offset) + mean_error)
        matrix_error = error[length:-length].reshape(length, length) + cross + cross.T
    mean = found.center + offset
    return Expected(mean, mean_error, size, matrix, matrix_error, True, source.runs, source.rounding, found.noise)


def _powers(found: PilotRuns, covariance: bool, values: np.ndarray, rounding: float) -> Integrals:
    """What is integrated for each row v: v − center, then for a covariance the outer square of that, and then |v|."""
    size, offset = np.abs(values), values - found.center
    error = found.noise + 2 * rounding * (size + np.abs(offset))
    i, j = np.indices((covariance * len(found.center),) * 2).reshape(2, -1)
    cross = error[:, i] * (np.abs(offset) + error)[:, j] + error[:, j] * (np.abs(offset) + error)[:, i]
    return np.hstack([offset, offset[:, i] * offset[:, j], size]), np.hstack([error, cross, error])


def require_converged(found: Expected, subject: str) -> None:
    """`subject` names the code."""
    rounding = 1e3 * found.rounding + np.minimum(10 * found.noise, found.size / 100)
    is_loose = ~(found.error <= max(1e-4, 300 * found.rounding) * found.size + rounding)
    if found.exact and is_loose.any():
        worst = int(is_loose.argmax())
        raise no_verdict(
            f"the mean of {subject} does not converge: after {found.runs:,} runs it is {found.mean[worst]:.6g} ± "
            f"{found.error[worst]:.2g}. It may be infinite, or the code may oscillate or lose its digits."
        )


def half_width(values: np.ndarray) -> np.ndarray:
    """For each column's mean. The second term allows, as Bernstein's bound does, for values too rare to show well."""
    return 5.3 * values.std(axis=0, ddof=1) / math.sqrt(len(values)) + 7 * np.ptp(values, axis=0) / len(values)


def sample(replay: Replay, point: np.ndarray, seeds: range, length: int) -> np.ndarray:
    _log.info("Sampling %d runs of the code.", len(seeds))
    return np.array([checked(replay(SampledTape(seed), point), length) for seed in seeds])


def _sampled(replay: Replay, point: np.ndarray, found: PilotRuns) -> Expected:
    values = sample(replay, point, range(SAMPLES), len(found.center))
    mean, size = values.mean(axis=0), np.abs(values).mean(axis=0)
    centred, error = values - mean, half_width(values) + found.noise + 4 * found.rounding * size
    matrix = centred.T @ centred / (SAMPLES - 1)
    matrix_error = np.array([half_width(column[:, None] * centred) for column in centred.T])
    return Expected(mean, error, size, matrix, matrix_error, False, SAMPLES, found.rounding, found.noise)
