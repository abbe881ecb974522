"""The mean and covariance of a replay: a depth-first walk over its tree of draws, or sampling if that is too large.

A choice is summed over, and a continuous draw is integrated over, each with all that follows it inside. So a later
draw may depend on an earlier one in any way, and a change of path is one more jump for the integral to find.
"""

import logging
import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from symgrad._base.errors import InputError, SymgradError
from symgrad.testing._replay.adapter import Replay
from symgrad.testing._replay.line_integral import GAUSS_NODES, LineIntegral, ValueAndError
from symgrad.testing._replay.tape import DOUBLE, Fork, InvalidDraw, PathTape, SampledTape
from symgrad.testing._verdict import Inconclusive, no_verdict

MOST_RUNS = 600_000
SAMPLES = 10_000
_MOST_CONTINUOUS = 3
_MOST_OUTPUTS = 500
_MOST_DEPTH = 350  # Python's stack holds about that many levels of the walk
_LONG_PATH = 40
_PILOTS = 15
_SCANS = 8
_RELATIVE = {0: 1e-11, 1: 1e-11, 2: 1e-9, 3: 1e-8}  # the error aimed for, by the number of continuous draws
_RELATIVE_SECOND = 1e-7
_REPEAT_EVERY = 50
_log = logging.getLogger("symgrad")


class NotFinite(Inconclusive):
    """The code returned NaN or an infinity, on draws that are not negligible."""


class TooLarge(Exception):
    """The tree of draws cannot be walked within the limits."""


@dataclass(frozen=True)
class Expected:
    """`size` is E|value|. Where `exact` is False, an error is the half-width of a confidence interval."""

    mean: np.ndarray
    error: np.ndarray
    size: np.ndarray
    covariance: np.ndarray
    covariance_error: np.ndarray
    exact: bool
    runs: int
    rounding: float


@dataclass(frozen=True)
class Pilot:
    """What a few sampled runs show. They set scales and choose the method, and no result is an average over them."""

    center: np.ndarray
    size: np.ndarray
    spread: np.ndarray
    noise: np.ndarray
    rounding: float
    continuous: int
    is_small: bool
    has_windows: bool


def is_out_of_domain(error: Exception) -> bool:
    """Whether this is how code says that a draw or a parameter has a value that it cannot take."""
    if isinstance(error, SymgradError):
        return isinstance(error, InvalidDraw | NotFinite)
    return isinstance(error, ValueError | ArithmeticError | RuntimeError)


def _unrepeatable() -> InputError:
    return InputError(
        "The code is not repeatable: two runs with the same draws differ. It has randomness that cannot be followed, "
        "such as a generator that is not among the inputs, or it keeps a state between calls, such as a running mean."
    )


def _checked(value: np.ndarray, length: int) -> np.ndarray:
    if len(value) != length:
        raise InputError(f"The code must always return equally many numbers; got {length} and then {len(value)}.")
    if not np.isfinite(value).all():
        raise NotFinite(f"The code returns {value[~np.isfinite(value)][0]} for draws that do occur.")
    return value


def pilot(replay: Replay, point: np.ndarray) -> Pilot:
    tapes = [SampledTape(seed) for seed in range(_PILOTS)]
    rows = [replay(tape, point) for tape in tapes]
    values = np.array([_checked(row, len(rows[0])) for row in rows])
    if not values.size:
        raise InputError("The function returns no numbers.")
    if not all(np.array_equal(replay(SampledTape(seed), point), row) for seed, row in enumerate(rows)):
        raise _unrepeatable()
    rounding, continuous = max(tape.rounding for tape in tapes), max(tape.continuous for tape in tapes)
    nodes = 200 if continuous == 1 else GAUSS_NODES[0]
    log_runs = np.median([tape.log_paths + tape.continuous * math.log(nodes) for tape in tapes])
    is_small = continuous <= _MOST_CONTINUOUS and log_runs < math.log(MOST_RUNS / 2)
    noise = _rounding_noise(replay, point, rounding, values.shape[1])
    size = np.median(np.abs(values), axis=0)
    center = np.median(values, axis=0)
    spread = np.median(np.abs(values - center), axis=0)
    has_windows = is_small and continuous > 1 and _has_windows(replay, point, noise, rounding)
    return Pilot(center, size, spread, noise, rounding, continuous, bool(is_small), bool(has_windows))


def _has_windows(replay: Replay, point: np.ndarray, noise: np.ndarray, rounding: float) -> bool:
    """Whether, as one draw varies, a fine scan shows a roughness that falls between the nodes of a Gauss rule."""

    def along(answers: list[Any], place: int, z: float) -> ValueAndError:
        value = _checked(replay(PathTape([*answers[:place], z, *answers[place + 1 :]]), point), len(noise))
        return value, noise + 4 * rounding * np.abs(value)

    for variant in range(_SCANS):
        replay(tape := PathTape((), variant), point)
        for place in (i for i, fork in enumerate(tape.forks) if fork.masses is None):
            line = partial(along, [fork.answer for fork in tape.forks], place)
            try:
                values, errors = map(np.array, zip(*map(line, np.linspace(-3.21, 3.19, 65).tolist()), strict=True))
                roughness = np.abs(np.diff(values, 8, axis=0)).max(axis=0)
                is_rough = roughness > 1e-4 * np.ptp(values, axis=0) + 300 * errors.max(axis=0)
                if is_rough.any():
                    integral = LineIntegral(line, np.where(is_rough, 1e-7 * roughness, np.inf), 0 * noise, 0)
                    if integral.by_gauss(tape.forks[place].is_uniform):
                        return True
            except Exception as error:
                if not is_out_of_domain(error):
                    raise
    return False


def _rounding_noise(replay: Replay, point: np.ndarray, rounding: float, length: int) -> np.ndarray:
    """From fourth differences along a tiny step (Moré and Wild, 2011). It shows where large terms have cancelled."""
    step, direction = 0.6 * math.sqrt(rounding), np.where(point == 0, 1, -point)
    levels = [np.zeros(length)] * 2
    for seed in range(5):
        try:
            values = [replay(SampledTape(seed, k * step), point + k * step * direction) for k in range(1, 8)]
            levels.append(np.abs(np.diff([_checked(row, length) for row in values], 4, axis=0)).max(axis=0) / 4)
        except Exception as error:
            if not is_out_of_domain(error):
                raise
    return np.sort(levels, axis=0)[-2]  # the largest may have crossed a jump


def expectation(replay: Replay, point: np.ndarray, covariance: bool = True) -> Expected:
    found = pilot(replay, point)
    if covariance and len(found.center) > _MOST_OUTPUTS:
        raise InputError(f"The code returns {len(found.center):,} numbers, past the limit of {_MOST_OUTPUTS}.")
    try:
        return integrated(replay, point, found, covariance)
    except TooLarge:
        return _sampled(replay, point, found)


def integrated(replay: Replay, point: np.ndarray, found: Pilot, covariance: bool = False) -> Expected:
    if not found.is_small:
        raise TooLarge
    walk, length = _Walk(replay, point, found, covariance), len(found.center)
    try:
        total, error = walk.below((), 1.0, 1.0, 0)
    except RecursionError:
        raise TooLarge from None
    size, offset, mean_error = total[:length], total[length : 2 * length], error[length : 2 * length]
    matrix = matrix_error = np.empty((0, 0))
    if covariance:
        matrix = total[2 * length :].reshape(length, length) - np.outer(offset, offset)
        cross = np.outer(mean_error, np.abs(offset) + mean_error)
        matrix_error = error[2 * length :].reshape(length, length) + cross + cross.T
    return Expected(found.center + offset, mean_error, size, matrix, matrix_error, True, walk.runs, walk.rounding)


def require_converged(found: Expected, subject: str) -> None:
    """`subject` names the code."""
    is_loose = ~(found.error <= max(1e-4, 300 * found.rounding) * found.size + 1e3 * found.rounding)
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
    return np.array([_checked(replay(SampledTape(seed), point), length) for seed in seeds])


def _sampled(replay: Replay, point: np.ndarray, found: Pilot) -> Expected:
    values = sample(replay, point, range(SAMPLES), len(found.center))
    mean, size = values.mean(axis=0), np.abs(values).mean(axis=0)
    centred, error = values - mean, half_width(values) + found.noise + 4 * found.rounding * size
    matrix = centred.T @ centred / (SAMPLES - 1)
    matrix_error = np.array([half_width(column[:, None] * centred) for column in centred.T])
    return Expected(mean, error, size, matrix, matrix_error, False, SAMPLES, found.rounding)


class _Walk:
    """Integrates one vector: |v|, then v − center, and then, for a covariance, the outer square of that."""

    def __init__(self, replay: Replay, point: np.ndarray, found: Pilot, covariance: bool) -> None:
        self._replay, self._point, self._pilot, self._covariance = replay, point, found, covariance
        self.runs, self.rounding = 0, found.rounding
        first, length = max(_RELATIVE[found.continuous], found.rounding), len(found.center)
        self._relative = np.repeat([0, first, max(_RELATIVE_SECOND, first)], [length, length, covariance * length**2])
        squares = np.outer(found.spread, found.spread).ravel()[: covariance * length**2]
        self._absolute = self._relative * np.concatenate([found.size, found.size, squares])
        self._absolute[:length] = np.inf  # |v| has kinks of its own, and only sets a scale
        self._negligible = 1e-13 if found.rounding == DOUBLE else 10 * found.rounding

    def below(
        self, answers: tuple[Any, ...], weight: float, breadth: float, level: int, run: Any = None
    ) -> ValueAndError:
        """The expectation given the first answers.

        Args:
            weight: Their probability, where a normal counts by its density over that at 0.
            breadth: About how many such subtrees there are.
            level: How many of them are continuous.
            run: One that began with them, if there is one already.
        """
        try:
            forks, value = run or self._run(answers)
            if len(forks) == len(answers):
                return self._leaf(_checked(value, len(self._pilot.center)))
            if len(answers) > _LONG_PATH and weight < 1e-14:  # the far end of a loop that may go on for ever
                terms = self._leaf(_checked(value, len(self._pilot.center)))[0]
                return terms, 10 * np.abs(terms)
        except Exception as error:
            if weight > self._negligible or not level or not is_out_of_domain(error):
                raise
            typical = np.abs(self._leaf(2 * self._pilot.size + np.abs(self._pilot.center))[0])
            return 0 * typical, typical
        if len(answers) > _MOST_DEPTH:
            raise TooLarge
        if (fork := forks[len(answers)]).masses is None:
            return self._integral(answers, fork, weight, breadth, level)
        return self._sum(answers, fork, weight, breadth, level, (forks, value))

    def _run(self, answers: tuple[Any, ...]) -> tuple[list[Fork], np.ndarray]:
        self.runs += 1
        if self.runs > MOST_RUNS:
            raise TooLarge
        if not self.runs % 10_000:
            _log.info("Replayed the code %d times.", self.runs)
        value = self._replay(tape := PathTape(answers), self._point)
        self.rounding = max(self.rounding, tape.rounding)
        if tape.has_strayed or len(tape.forks) < len(answers):
            raise _unrepeatable()
        is_due = self.runs < _REPEAT_EVERY or not self.runs % _REPEAT_EVERY
        if is_due and not np.array_equal(self._replay(PathTape(answers), self._point), value, equal_nan=True):
            raise _unrepeatable()
        return tape.forks, value

    def _leaf(self, value: np.ndarray) -> ValueAndError:
        size, offset = np.abs(value), value - self._pilot.center
        error = self._pilot.noise + 2 * self.rounding * (size + np.abs(offset))
        if not self._covariance:
            return np.concatenate([size, offset]), np.concatenate([error, error])
        cross = error[:, None] * (np.abs(offset) + error)
        squares = (offset[:, None] * offset).ravel()
        return np.concatenate([size, offset, squares]), np.concatenate([error, error, (cross + cross.T).ravel()])

    def _sum(
        self, answers: tuple[Any, ...], fork: Fork, weight: float, breadth: float, level: int, run: Any
    ) -> ValueAndError:
        masses = fork.masses or []
        picks = sorted((pick for pick, mass in enumerate(masses) if mass), key=lambda pick: -masses[pick])
        total: Any = 0.0
        error: Any = 0.0
        magnitude: Any = 0.0
        quiet = 0
        for pick in picks:
            mass, known = masses[pick], run if pick == fork.answer else None
            value, own = self.below((*answers, pick), weight * mass, breadth, level, known)
            total, error = total + mass * value, error + mass * own
            if fork.is_endless:
                term = mass * np.abs(value)
                magnitude = magnitude + term
                quiet = quiet + 1 if mass < 1e-15 and (term <= 1e-15 * magnitude).all() else 0
                if quiet == 6:
                    return total, error + 1e-13 * magnitude
                if mass < 1e-200:  # the terms have not fallen off, so the sum may diverge
                    error = error + term * len(picks)
        return total, error

    def _integral(
        self, answers: tuple[Any, ...], fork: Fork, weight: float, breadth: float, level: int
    ) -> ValueAndError:
        if level == _MOST_CONTINUOUS:
            raise TooLarge
        start, nodes = self.runs, GAUSS_NODES[0]

        def given(z: float) -> ValueAndError:
            return self.below((*answers, z), weight * math.exp(-z * z / 2), breadth * nodes, level + 1)

        integral = LineIntegral(given, self._absolute / math.sqrt(weight + 1e-300), self._relative, level)
        is_fine = self._pilot.has_windows or (self._pilot.continuous <= 1 and not level)
        found = None if is_fine else integral.by_gauss(fork.is_uniform)
        if found is None:
            nodes = 130
            found = integral.by_panels(is_fine, -special.ndtri(self.rounding) if fork.is_uniform else math.inf)
        # A window may close as an earlier draw varies, and would be missed near its tip with no sign of an error.
        if level and any(weight * math.exp(-z * z / 2) > 1e-9 for z in integral.narrow_windows):
            raise TooLarge
        if (self.runs - start) * breadth > 2 * MOST_RUNS:
            raise TooLarge
        return found
