"""A fine scan of the code's values along each continuous draw, for narrow features that no margin shows.

There are no margins within the compiled code of another library, or within one that code with no source calls.
"""

import math

import numpy as np

from symgrad.testing._replay.adapter import Replay
from symgrad.testing._replay.breaks import Answers, BreakSearch
from symgrad.testing._replay.pilot import MOST_CONTINUOUS, PilotRuns, checked, within_domain
from symgrad.testing._replay.tape import PathTape

SCAN_STEP = 0.005
_ORDER = 8  # of the differences, which a lone jump spreads over as many places
# The first line along each draw is the finest. The others lie at other values of the other draws.
_LINES = [np.arange(-4, 4, SCAN_STEP) + 1e-3 * math.e, *[np.arange(-3, 3, 0.05) + 1e-3 * math.pi] * 7]


def node_gaps(replay: Replay, point: np.ndarray, found: PilotRuns) -> list[float]:
    """For the first, second and third continuous draw: how far apart nodes may lie, and see all that it saw."""
    gaps, seen = [math.inf] * MOST_CONTINUOUS, set()
    for variant, line in enumerate(_LINES if found.continuous else ()):
        replay(tape := PathTape((), variant), point)
        answers = tuple(fork.answer for fork in tape.forks)
        places = [i for i, fork in enumerate(tape.forks) if fork.masses is None]
        for earlier, place in enumerate(places[:MOST_CONTINUOUS]):
            if (others := (answers[:place], answers[place + 1 :])) not in seen:
                seen.add(others)
                gaps[earlier] = min(gaps[earlier], _node_gap(replay, point, found, line, *others))
    return gaps


def _node_gap(
    replay: Replay, point: np.ndarray, found: PilotRuns, line: np.ndarray, before: Answers, after: Answers
) -> float:
    values, step = np.full((len(line), len(found.center)), np.nan), line[1] - line[0]
    for i, z in enumerate(line.tolist()):
        with within_domain():
            values[i] = checked(replay(PathTape((*before, z, *after)), point), len(found.center))
    size = found.size + np.abs(values[_ORDER // 2 : -_ORDER // 2])
    allowed = (2e-3 * step + 1e3 * found.rounding) * size + 300 * found.noise
    rough = np.flatnonzero((np.abs(np.diff(values, _ORDER, axis=0)) > allowed).any(axis=1))
    if not len(rough):
        return math.inf
    breaks = BreakSearch(replay, point, found).along(before, after)
    known, places = np.append(breaks.gaps, breaks.peaks), []
    for run in np.split(rough, np.flatnonzero(np.diff(rough) > _ORDER // 2) + 1):
        if not ((line[run[0]] < known) & (known < line[run[-1] + _ORDER])).any():
            places += sorted({run[0] + _ORDER - 1, max(run[-1], run[0] + _ORDER - 1)})
    return float(step * np.maximum(np.diff(places) - 1, 0.5).min(initial=math.inf))
