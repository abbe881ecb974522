"""A second look at a bias in short floats, for stairs that are wider than the steps of the differences.

Where large terms cancel, a part of the objective moves only in jumps. Differences between two jumps miss its slope.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from symgrad.testing._replay.adapter import Replay
from symgrad.testing._replay.expectation import expectation
from symgrad.testing._replay.pilot import within_domain
from symgrad.testing._replay.tape import PathTape

_DOUBLINGS = 12
_NARROW = 0.01  # as a share of the distance from the point


def could_hide(objective: Replay, point: np.ndarray, direction: np.ndarray, step: float, slope: float) -> bool:
    """Whether the mean jumps on both sides of the point, past `step`, by enough to stand for this slope."""
    return all(_mean_jumps(objective, point, side * direction, step, abs(slope)) for side in (-1, 1))


def _mean_jumps(objective: Replay, point: np.ndarray, direction: np.ndarray, step: float, slope: float) -> bool:
    """Single paths show cheaply where to look, and the mean decides, since draws may smooth a jump out."""

    def on_path(answers: list[object], t: float) -> float:
        return float(objective(PathTape(answers), point + t * direction)[0])

    for variant in range(3):
        objective(tape := PathTape((), variant), point)
        path = partial(on_path, [fork.answer for fork in tape.forks])
        for distance in step * 2.0 ** np.arange(_DOUBLINGS):
            least = slope * distance / 8
            with within_domain():
                if ends := _jump(path, distance, 2 * distance, least):
                    low, high = ends
                    means = [expectation(objective, point + t * direction, False) for t in (low, high, 2 * high - low)]
                    across, beside = np.diff([each.mean[0] for each in means])
                    if abs(across - beside) > least + 2 * sum(each.error[0] for each in means):
                        return True
                    break
    return False


def _jump(function: Callable[[float], float], low: float, high: float, least: float) -> tuple[float, float] | None:
    """A narrow interval over which the function changes by `least` more or less than nearby, if one is found."""
    places = np.linspace(low, high, 6)
    changes = np.diff([function(t) for t in places])
    if not np.ptp(changes) > least:
        return None
    if high - low < _NARROW * low:
        i = np.abs(changes - np.median(changes)).argmax()
        return places[i], places[i + 1]
    found = (_jump(function, places[i], places[i + 1], least) for i in (changes.argmax(), changes.argmin()))
    return next(filter(None, found), None)
