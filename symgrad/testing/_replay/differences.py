"""The true gradient: central differences of the objective's mean, with Richardson's extrapolation.

The mean is smooth in the parameters even where the code jumps, so nothing here rests on the library's derivatives.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from symgrad._base.errors import InputError
from symgrad.testing._replay.adapter import Replay
from symgrad.testing._replay.expectation import SAMPLES, Expected, half_width, integrated, require_converged, sample
from symgrad.testing._replay.pilot import MOST_RUNS, PilotRuns, TooLarge, is_out_of_domain, pilot
from symgrad.testing._replay.stairs import Stairs
from symgrad.testing._replay.tape import DOUBLE
from symgrad.testing._verdict import Inconclusive, no_verdict

_MOST_HALVINGS = 40
_MOST_LEVELS = 14
_FEWEST_MEANS = 6  # along each direction


@dataclass(frozen=True)
class Slopes:
    """The derivative along each direction, and the narrowest `step` that it rests on.

    `size` is the objective's E|value|, and `spread` about how much the value varies with the draws.
    """

    value: np.ndarray
    error: np.ndarray
    step: np.ndarray
    size: float
    spread: float
    exact: bool
    pilot: PilotRuns


def true_slopes(objective: Replay, point: np.ndarray, directions: dict[str, np.ndarray]) -> Slopes:
    found = pilot(objective, point)
    if len(found.center) != 1:
        raise InputError(f"The objective must return one number; got {len(found.center)}.")
    try:
        middle = integrated(objective, point, found)
        require_converged(middle, "the objective")
        if _FEWEST_MEANS * len(directions) * middle.runs > 4 * MOST_RUNS:
            raise TooLarge
        found = _allowing_for_stairs(objective, point, found, directions, True)
        rows = [_extrapolated(objective, point, found, middle, *named) for named in directions.items()]
        size, exact = float(middle.size[0]), True
    except TooLarge:
        found = _allowing_for_stairs(objective, point, found, directions, False)
        seeds = range(SAMPLES, SAMPLES + max(1000, SAMPLES // len(directions)))  # not those of the estimator
        rows = [_by_common_draws(objective, point, found, seeds, *named) for named in directions.items()]
        size, exact = float(found.size[0]), False
    value, error, step = np.array(rows).T
    spread = float(found.spread[0] + abs(size - found.size[0]))  # the medians alone miss rare values
    return Slopes(value, error, step, size, spread, exact, found)


def _allowing_for_stairs(
    objective: Replay, point: np.ndarray, found: PilotRuns, directions: dict[str, np.ndarray], exact: bool
) -> PilotRuns:
    if found.rounding == DOUBLE:
        return found
    direction = np.random.default_rng(0).uniform(0.5, 1, len(directions)) @ np.array(list(directions.values()))
    height = Stairs(objective, point, found, exact).height(direction, _steps(2**-4, point, direction)[10::-2])
    return replace(found, noise=np.maximum(found.noise, height))


def _steps(first: float, point: np.ndarray, direction: np.ndarray) -> list[float]:
    """Simple binary fractions, which short floats hold exactly."""
    scale = 2.0 ** math.floor(math.log2(max(1, np.abs(point) @ np.abs(direction) / np.abs(direction).sum() / 32)))
    return [first * scale / 2**k for k in range(_MOST_HALVINGS)]


def _no_derivative(name: str) -> Inconclusive:
    return no_verdict(
        f"the objective's mean has no derivative in {name} that differences can find. The point may lie on a kink, or "
        "at the edge of the parameter's range. Test at other parameter values."
    )


def _extrapolated(
    objective: Replay, point: np.ndarray, found: PilotRuns, middle: Expected, name: str, direction: np.ndarray
) -> tuple[float, float, float]:
    row: list[float] = []
    gaps: list[float] = []  # between the slopes on the two sides
    is_noisy = found.noise[0] / found.rounding + found.size[0] > 100 * max(1, found.spread[0])
    for step in _steps(2**-5 if found.rounding == DOUBLE else 7 / 8 if is_noisy else 2**-3, point, direction):
        try:
            down, up = (integrated(objective, point + side * step * direction, found) for side in (-1, 1))
        except Exception as failure:
            if not is_out_of_domain(failure):
                raise
            row, gaps = [], []
            continue
        noise = float(up.error[0] + down.error[0]) / step
        previous, row = row, [float(up.mean[0] - down.mean[0]) / (2 * step)]
        for order, coarser in enumerate(previous[:3], 1):
            row.append(row[-1] + (row[-1] - coarser) / (4**order - 1))
        gaps.append(float(up.mean[0] + down.mean[0] - 2 * middle.mean[0]) / step)
        if len(gaps) < 3:
            continue
        truncation = abs(row[-1] - previous[len(row) - 2])
        # A smooth mean has gaps in h and h³, and what is left of them at h = 0 is a kink.
        coarse, fine = 2 * gaps[-2] - gaps[-3], 2 * gaps[-1] - gaps[-2]
        allowed = max(noise, 2e-8 * abs(row[-1]))
        has_kink = abs(8 * fine - coarse) > 4 * abs(fine - coarse) + 70 * (allowed + float(middle.error[0]) / step)
        if truncation <= allowed and not has_kink:
            return row[-1], truncation + noise, step
        if len(gaps) >= _MOST_LEVELS and not 0 < np.abs(point) @ np.abs(direction) < 256 * step:  # unless it is tiny
            break
    raise _no_derivative(name)


def _by_common_draws(
    objective: Replay, point: np.ndarray, found: PilotRuns, seeds: range, name: str, direction: np.ndarray
) -> tuple[float, float, float]:
    """The step stays as wide as the curvature allows, since a jump adds a variance of the order of 1/step."""
    for step in _steps(2**-3, point, direction)[::2]:
        try:
            ends = [sample(objective, point + k * step * direction, seeds, 1) for k in (-1, 1, -0.5, 0.5)]
        except Exception as failure:
            if not is_out_of_domain(failure):
                raise
            continue
        wide, narrow = (ends[1] - ends[0]) / (2 * step), (ends[3] - ends[2]) / step
        slopes, truncation = (4 * narrow - wide) / 3, abs(float(np.mean(narrow - wide)))
        error = float(half_width(slopes)[0] + 4 * (found.noise[0] + found.rounding * found.size[0]) / step)
        if not slopes.any():  # no draw met a jump, though one may be there
            error += 7 * float(np.ptp(ends)) / step / len(seeds)
        if truncation <= max(error, 1e-6 * abs(slopes.mean())):
            return float(slopes.mean()), error + truncation / 3, step / 2
    raise _no_derivative(name)
