"""Where large terms cancel in short floats, a part of the objective moves only in jumps, as a staircase.

Narrow stairs are noise to the differences, and wide ones hide a slope from them. Single paths show cheaply where to
look, and the mean decides, since draws may smooth the stairs out.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from symgrad.testing._replay.adapter import Replay
from symgrad.testing._replay.expectation import half_width, integrated, sample
from symgrad.testing._replay.noise import OFFSETS, roughness
from symgrad.testing._replay.pilot import PilotRuns, within_domain
from symgrad.testing._replay.tape import HeldTape

_DOUBLINGS = 20
_NARROW = 0.01  # as a share of the distance from the point
_SEEDS = range(300)


@dataclass(frozen=True)
class Stairs:
    """Unless `exact`, the objective's mean is sampled, with the same draws at every point."""

    objective: Replay
    point: np.ndarray
    found: PilotRuns
    exact: bool

    def height(self, direction: np.ndarray, spacings: list[float]) -> float:
        """Unlike curvature or kinks, stairs are as rough at one of these rising spacings as at the next."""
        highest, widest = float(self.found.noise[0] + self.found.rounding * self.found.size[0]) / 4, 0.0
        for path in self._paths(direction):
            narrower = 0.0
            for spacing in spacings:
                with within_domain():
                    values = np.array([[path(t)] for t in spacing * OFFSETS])
                    level = float(np.median(roughness(values)))
                    if highest < level < min(3 * narrower, np.ptp(values) / 20):
                        highest, widest = 2 * level, spacing
                    narrower = level
        if widest:
            with within_domain():
                means = [self._combined(direction, {t: 1})[0] for t in widest * (OFFSETS[:10] + 5)]
                return 3 * float(np.median(roughness(np.array(means))))
        return 0.0

    def could_hide(self, direction: np.ndarray, step: float, slope: float) -> bool:
        """Whether the mean jumps on both sides of the point, past `step`, by enough to stand for this slope."""
        return all(self._mean_jumps(side * direction, step, abs(slope)) for side in (-1, 1))

    def _mean_jumps(self, direction: np.ndarray, step: float, slope: float) -> bool:
        for path in self._paths(direction):
            for distance in step * 2.0 ** np.arange(_DOUBLINGS):
                least = slope * distance / 8
                with suppress(Exception):  # so far from the point, the code may fail in any way
                    if ends := _jump(path, distance, 2 * distance, least):
                        low, high = ends
                        excess, error = self._combined(direction, {low: -1, high: 2, 2 * high - low: -1})
                        if abs(excess) > least + error:
                            return True
                        break
        return False

    def _paths(self, direction: np.ndarray) -> Iterator[Callable[[float], float]]:
        """The objective along the direction, under each of a few sets of draws."""

        def on_path(draws: list[np.ndarray], t: float) -> float:
            return float(self.objective(HeldTape(0, draws), self.point + t * direction)[0])

        for seed in range(3):
            self.objective(tape := HeldTape(seed), self.point)
            yield partial(on_path, tape.draws)

    def _combined(self, direction: np.ndarray, weights: dict[float, int]) -> tuple[float, float]:
        """The weighted sum of the means at these distances, and its error."""
        points, factors = [self.point + t * direction for t in weights], np.array(list(weights.values()))
        if self.exact:
            means = [integrated(self.objective, point, self.found) for point in points]
            return factors @ [each.mean[0] for each in means], np.abs(factors) @ [each.error[0] for each in means]
        sums = np.hstack([sample(self.objective, point, _SEEDS, 1) for point in points]) @ factors
        return sums.mean(), float(half_width(sums))


def _jump(function: Callable[[float], float], low: float, high: float, least: float) -> tuple[float, float] | None:
    """A narrow interval over which the function changes by `least` more or less than nearby, if one is found."""
    places = np.linspace(low, high, 6)
    changes = np.diff([function(t) for t in places])
    if not np.ptp(changes) > least:
        return None
    if high - low < _NARROW * low:
        excess = np.abs(changes - np.median(changes))
        i = excess.argmax()
        is_alone = excess[i] > 4 * np.sort(excess)[-2]  # a steep curve changes more in each interval than in the last
        return (places[i], places[i + 1]) if is_alone else None
    found = (_jump(function, places[i], places[i + 1], least) for i in (changes.argmax(), changes.argmin()))
    return next(filter(None, found), None)
