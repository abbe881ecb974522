"""The method of batch means: draws are averaged in blocks, which are long enough to count as independent.

A mean is then tested by Catoni's bound where its autocorrelation time is known, and all else by empirical likelihood.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from symgrad.testing import _bounds
from symgrad.testing._samplers.reference import FORGETTING, ReferenceLaw
from symgrad.testing._verdict import Statistic

# Neighbouring blocks still share a little. For the squares of an autoregression it adds 12% to the variance of a sum.
_SHARED = 1.2
# Minibatches skew the squares, and so few blocks may all miss the long side. Their reach is doubled.
_FEW_BLOCKS = 30
# Every pair of 30 coefficients. Of more, the most correlated pairs are tested.
_PAIRS = 435
# The narrowest principal axis that a covariance in float64 still gives to four digits.
_NARROWEST = 1e-10
# Normal draws never give a variance so many standard errors too large.
_INFLATED = 12
# The standard deviations at which a draw is cut off, so that its fourth power stays within float64.
FURTHEST = 1e50


@dataclass(frozen=True)
class MomentTest:
    """One comparison.

    Attributes:
        kind: "mean", "variance", "combination" or "jump".
        side: 0 if it passed, or else the sign of its error.
        may_be_thinning: Whether keeping only every so many steps could have caused the error.
        is_shift: Whether a variance failed only for being taken about the exact mean.
        is_inflated: Whether a variance is far too large. If it passed even so, that is because few blocks hold it.
    """

    kind: str
    statistic: Statistic
    side: int
    may_be_thinning: bool = False
    is_inflated: bool = False
    is_shift: bool = False


def level_of(target: ReferenceLaw, alpha: float) -> float:
    """Each side of each comparison has an equal share of alpha."""
    d = len(target.names)
    return math.log(2 * (3 * d + (d > 1) * (d + min(math.comb(d, 2), _PAIRS))) / alpha)


def fewest_blocks(level: float) -> int:
    return max(20, math.ceil(1.2 * level))


def block_length(target: ReferenceLaw) -> int:
    return max(target.epoch, math.ceil(2 * target.memory))


def blocks_in(length: int, target: ReferenceLaw) -> int:
    """The blocks in one chain. However short it is, it is independent of the others."""
    return max(1, length // block_length(target))


def _averages(series: np.ndarray, blocks: int) -> np.ndarray:
    blocks = min(blocks, series.shape[1])
    return series[:, series.shape[1] % blocks :].reshape(len(series) * blocks, -1).mean(axis=1)


def _stderr(averages: np.ndarray) -> float:
    return float(averages.std(ddof=1)) / math.sqrt(len(averages))


def compare(draws: np.ndarray, rounding: float, target: ReferenceLaw, level: float) -> list[MomentTest]:
    """`draws` is shaped (chain, draw, coefficient). If they make too few blocks, the sides are not to be trusted."""
    (chains, length, d), deviation = draws.shape, target.deviation
    blocks = max(blocks_in(length, target), math.ceil(fewest_blocks(level) / chains))
    with np.errstate(over="ignore"):
        z = np.clip(np.moveaxis((draws - target.mean) / deviation, 2, 0), -FURTHEST, FURTHEST).copy()
    slack = rounding * (np.abs(target.mean) / deviation + 1)
    # A standard error from blocks that are too short is too small, so Gaussian theory gives it a floor.
    floor = math.sqrt(2 * min(length, target.memory / FORGETTING) / (chains * length))
    stretch = 1 + _FEW_BLOCKS / (chains * blocks) if target.return_time else 1.0

    def variance(kind: str, name: str, series: np.ndarray, exact: float, error: float) -> MomentTest:
        def about(centre: float) -> _MeanSquare:
            return _MeanSquare(_averages((series - centre) ** 2, blocks), error, level, stretch, target.tolerance)

        square = about(float(series.mean()) if target.tolerance else 0)
        is_inflated = math.sqrt(square.centre) - error > math.sqrt(1 + target.tolerance + max(1, _INFLATED * floor))
        if square.side(1) > 0 and about(float(series.mean())).side(1) <= 0 and series.var() < 1 + _INFLATED * floor:
            name = name.replace("variance", "mean square about the exact mean", 1)
            return MomentTest(kind, square.statistic(name, exact, square.centre, floor), 1, is_shift=True)
        statistic = square.statistic(name, exact, float(series.var()), floor)
        return MomentTest(kind, statistic, square.side(1), is_inflated=is_inflated)

    def jump(j: int, exact: float, least_thinned: float) -> MomentTest:
        scale = deviation[j] / math.sqrt(exact)
        square = _MeanSquare(_averages((scale * np.diff(z[j])) ** 2, blocks), scale * slack[j], level, stretch)
        statistic = square.statistic(_named("mean squared jump", target, j), exact, square.centre, 0.0)
        return MomentTest("jump", statistic, square.side(1), square.side(least_thinned / exact) >= 0)

    found = [
        _mean(_averages(z[j], blocks), (chains, length), slack[j] + target.tolerance, target, j, level)
        for j in range(d)
    ]
    for j, exact in enumerate(target.covariance.diagonal().tolist()):
        found.append(variance("variance", _named("variance", target, j), z[j], exact, slack[j]))
    for name, weights, exact in _combinations(target):
        unit, used = weights / math.sqrt(exact), np.flatnonzero(weights)
        found.append(variance("combination", name, np.tensordot(unit[used], z[used], 1), exact, np.abs(unit) @ slack))
    if target.jumps is not None and length > 1:
        found += [jump(j, *row) for j, row in enumerate(target.jumps.tolist())]
    return found


def wrong_bounded_mean(
    name: str, series: np.ndarray, blocks: int, exact: float, slack: float, level: float
) -> Statistic | None:
    """For a series within ±1, shaped (chain, draw): its mean beside the exact one, if the two do not agree."""
    averages = _averages(series, blocks)
    low, high = _bounds.plausible_means(averages, _SHARED * level, floor=-1)
    if low - slack <= exact <= high + slack:
        return None
    return Statistic(name, exact, float(averages.mean()), _stderr(averages), (high - low) / 2 + slack)


class _MeanSquare:
    """The mean square of a series that is scaled to give 1, and whose root is known to within `error`."""

    def __init__(self, averages: np.ndarray, error: float, level: float, stretch: float, tolerance: float = 0) -> None:
        self.centre, self._stderr = float(averages.mean()), _stderr(averages)
        low, high = _bounds.plausible_means(averages, _SHARED * level, floor=0, stretch=stretch)
        self._low, self._high = max(math.sqrt(max(low, 0)) - error, 0) ** 2, (math.sqrt(high) + error) ** 2
        self._low, self._high = self._low - tolerance, self._high + tolerance

    def side(self, expected: float) -> int:
        return int(self._low > expected) - int(self._high < expected)

    def statistic(self, name: str, exact: float, observed: float, least_stderr: float) -> Statistic:
        stderr = max(self._stderr, least_stderr)
        caught = float(max(self._high - self.centre, self.centre - self._low)) + _bounds.margin() * stderr
        return Statistic(name, exact, exact * observed, exact * stderr, exact * caught)


def _named(word: str, target: ReferenceLaw, j: int) -> str:
    return f"{word} of {target.names[j]}" if len(target.names) > 1 else word


def _mean(
    averages: np.ndarray, shape: tuple[int, int], slack: float, target: ReferenceLaw, j: int, level: float
) -> MomentTest:
    count, centre, stderr = len(averages), float(averages.mean()), _stderr(averages)
    if target.times is None:
        low, high = _bounds.plausible_means(averages, _SHARED * level)
        side = int(low > slack) - int(high < -slack)
        caught = max(high - centre, centre - low) + _bounds.margin() * stderr
    else:
        # Thinning can undo a negative autocorrelation, and then the blocks vary more than the exact time says.
        stderr = max(math.sqrt(min(1, target.times[j] / shape[1]) / shape[0]), min(stderr, 1 / math.sqrt(count)))
        unit = stderr * math.sqrt(count) or 1e-50
        side = sum(sign * _bounds.is_above((sign * averages - slack) / unit, count, level) for sign in (1, -1))
        caught = unit * _bounds.shift_caught(count, level, math.inf)
    mean, scale = float(target.mean[j]), float(target.deviation[j])
    numbers = mean, mean + scale * centre, scale * stderr, scale * float(caught + slack)
    return MomentTest("mean", Statistic(_named("mean", target, j), *numbers), side)


def _combinations(target: ReferenceLaw) -> Iterator[tuple[str, np.ndarray, float]]:
    """Weights of the standardised coefficients, with the exact variance. Pairs see each covariance, and principal
    axes see the narrow directions that strong correlation hides from single coefficients."""
    d = len(target.names)
    if d == 1:
        return
    correlation = target.covariance / np.outer(target.deviation, target.deviation)
    rows, columns = np.triu_indices(d, 1)
    strongest = np.sort(np.argsort(-np.abs(correlation[rows, columns]), kind="stable")[:_PAIRS])
    for j, k in zip(rows[strongest].tolist(), columns[strongest].tolist(), strict=True):
        sign = -1 if correlation[j, k] > 0 else 1
        weights, variance = np.zeros(d), 2 - 2 * abs(float(correlation[j, k]))
        weights[[j, k]] = 1, sign
        if variance > _NARROWEST:
            pair = f"{target.names[j]} {'+' if sign > 0 else '-'} {target.names[k]}"
            yield f"variance of {pair}, each standardised", weights, variance
    variances, axes = np.linalg.eigh(correlation)
    for rank, (variance, weights) in enumerate(zip(variances[::-1].tolist(), axes.T[::-1], strict=True), 1):
        if variance > _NARROWEST:
            yield f"variance along principal axis {rank} of the correlation", weights, variance
