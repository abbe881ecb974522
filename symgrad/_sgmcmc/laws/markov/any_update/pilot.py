"""Cheap runs that say where a mesh should lie. They choose its region, and no result rests on their numbers.

They read the gradient from a table and take the batch's noise as normal, so their work does not grow with the rows.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from symgrad._base.errors import NoAnswer
from symgrad._sgmcmc.laws.markov.any_update.float_update import FloatUpdate
from symgrad._sgmcmc.laws.markov.excursions import turning_points

_CHAINS, _FEWEST_LEFT, _STEPS = 300, 20, 600
_APPROACH_STEPS = 4000
_TABLE, _RUNGS = 801, 90
_REACH = 1e4  # of the starts without noise, in widths of the highest mode


class Pilot:
    """`width` is that of the highest mode."""

    def __init__(self, update: FloatUpdate) -> None:
        self._update, target = update, update.target
        self._top = top = float(target.modes[0].point[0])
        self.width = math.sqrt(float(update.kernel.temperature) * target.modes[0].spread[0, 0])
        reach = 100 * max(_REACH * self.width, abs(top), abs(float(update.kernel.start[0])))
        self._table = self._ladder(reach, _TABLE)
        self._slopes, self._energies = (
            target.gradient(self._table[:, None], None)[:, 0],
            target.energy(self._table[:, None]),
        )
        self._slopes[self._energies == np.inf] = np.nan  # a chain that leaves the support has escaped
        self._noises = np.zeros(_TABLE)
        if update.has_batch_noise:
            batching = update.batching
            spreads = target.in_chunks(lambda points: update.row_terms(points).std(axis=1), self._table[:, None])
            self._noises = spreads * math.sqrt(batching.variance_factor) * batching.size / batching.rows

    def cloud(self) -> list[np.ndarray]:
        """The states of some chains that started around the highest mode and have not escaped."""
        rng = np.random.default_rng(0)
        *_, state = self.run(self._top + self.width * rng.standard_normal(_CHAINS), _STEPS, rng)
        if (is_left := np.isfinite(state).all(axis=0)).sum() < _FEWEST_LEFT:
            raise NoAnswer(f"The chain escapes too soon to hold a law, mostly within {_STEPS} steps.")
        return [variable[is_left] for variable in state]

    @cached_property
    def wells(self) -> np.ndarray:
        """The energy's local minima, however high, if it has several."""
        target = self._update.target
        found = (
            np.empty(0) if target.is_log_concave else turning_points(target, float(self._update.kernel.temperature))[0]
        )
        return found if len(found) > 1 else found[:0]

    @cached_property
    def traps(self) -> np.ndarray:
        """Places where the update, without its noise, comes no nearer to the highest mode and goes no lower."""
        starts = np.append(self._ladder(_REACH * self.width, _RUNGS), float(self._update.kernel.start[0]))
        path = np.array([starts, *(state[0] for state in self.run(starts, _STEPS))])
        is_stuck = np.isfinite(path).all(axis=0)
        for height in (np.abs(path - self._top), np.interp(path, self._table, self._energies)):
            early, late = (half.max(axis=0) for half in np.array_split(height, 2))
            is_stuck &= late >= early
        # A path that stopped early has a lower second half, so its last two quarters are compared too.
        third, last = (np.abs(part - self._top).max(axis=0) for part in np.array_split(path, 4)[2:])
        has_stopped = (np.abs(last - third) <= 1e-9 * last) & (np.ptp(path, axis=0) > 1e-6 * last)
        return path[-1, is_stuck | has_stopped]

    def approach(self, mean: float, deviation: float) -> float:
        """About the steps, without noise, from the chain's start to within four deviations. Infinite if it stalls."""
        distances = [abs((start := float(self._update.kernel.start[0])) - mean)]
        for state in self.run(np.array([start]), _APPROACH_STEPS):
            if not distances[-1] > 4 * deviation:
                return len(distances) - 1 if distances[-1] >= 0 else math.inf
            distances.append(abs(state[0][0] - mean))
        # The rest of the way goes no faster than at the present speed, and no slower than at the present rate.
        rate = np.log(distances[_APPROACH_STEPS // 2] / distances[-1]) / (_APPROACH_STEPS / 2)
        return _APPROACH_STEPS + math.log(distances[-1] / (4 * deviation)) / rate if rate > 1e-14 else math.inf

    def run(
        self, starts: np.ndarray, steps: int, rng: np.random.Generator | None = None
    ) -> Iterator[Sequence[np.ndarray]]:
        """The state after each step, which is NaN once a chain has escaped. Without `rng` there is no noise."""
        update, zeros = self._update, np.zeros_like(starts)
        state, shape = [starts, *[zeros] * (len(update.variables) - 1)], (len(update.normals) + 1, len(starts))
        for _ in range(steps):
            batch, *normals = rng.standard_normal(shape) if rng else np.zeros(shape)

            def gradient(theta: np.ndarray, batch: np.ndarray = batch) -> np.ndarray:
                slope, noise = (np.interp(theta, self._table, x, np.nan, np.nan) for x in (self._slopes, self._noises))
                return slope + noise * batch

            yield (state := [variable + zeros for variable in update.advance(state, normals, gradient)])

    def _ladder(self, reach: float, count: int) -> np.ndarray:
        return self._top + self.width * np.sinh(np.linspace(-1, 1, count) * math.asinh(reach / self.width))
