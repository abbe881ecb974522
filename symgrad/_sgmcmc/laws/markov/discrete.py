"""The chain's law on finitely many points, whichever method made the operator finite, and the error that two show."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from symgrad._base.value import Value
from symgrad._sgmcmc.estimates import estimate, estimated_moments, natural_scales, weighted_moments
from symgrad._sgmcmc.results import Moments

METHOD = "operator"

_POWER_ITERATIONS = 12
_LEAST_ERROR = 2e-12  # rounding in the far tails, which a second moment magnifies and two grids can share


class DiscreteLaw(ABC):
    """Write P for the transition matrix. `solve` must apply the inverse of (I − P)ᵀ to columns that sum to 0.

    Attributes:
        points: Shaped (points, parameters).
        weights: The probability that each point stands for.
        leak: The probability of leaving the points' region, in one step.
        rounding: The error of P in float64, as a probability per step.
        spacing: For each parameter, a length on which `density` is smooth.
        has_density: False if the law may have none. Then `density` serves only to integrate smooth functions.
        times: Each parameter's autocorrelation time.
        relaxation: The steps in which the slowest disturbance falls by a factor of e.
    """

    leak: float
    rounding: float
    spacing: np.ndarray
    has_density = True

    def __init__(self, points: np.ndarray, weights: np.ndarray, solve: Callable[[np.ndarray], np.ndarray]) -> None:
        self.points, self.weights, self.moments = points, weights, weighted_moments(points, weights)
        self.gaps = points - self.moments[: points.shape[1]]

        def summed(disturbances: np.ndarray) -> np.ndarray:
            """Σ Pʲ over j ≥ 0, of signed measures with no mass: the solution of Poisson's equation."""
            found = solve(disturbances)
            return found - np.outer(weights, found.sum(axis=0))

        tilted = self.gaps * weights[:, None]
        self.times = 2 * (self.gaps * summed(tilted)).sum(axis=0) / (self.gaps * tilted).sum(axis=0) - 1
        self.relaxation = self._relaxation(summed, tilted)

    def _relaxation(self, summed: Callable[[np.ndarray], np.ndarray], tilted: np.ndarray) -> float:
        """By power iteration on Σ Pʲ, from the weights tilted along each parameter."""
        slowest = (tilted / np.abs(tilted).sum(axis=0)).sum(axis=1, keepdims=True)
        slowest += (np.abs(slowest) - self.weights[:, None] * np.abs(slowest).sum()) / 3  # an even part too
        for _ in range(_POWER_ITERATIONS):
            slowest = summed(slowest / np.abs(slowest).sum())
        return max(float(np.abs(slowest).sum()), 1.0)

    @property
    @abstractmethod
    def truncation(self) -> float:
        """How large the density is where the method cuts it short, beside its peak."""

    @abstractmethod
    def density(self, points: np.ndarray) -> np.ndarray:
        """By interpolation, and 0 outside the region."""

    def split(self, function: Callable[[np.ndarray], np.ndarray], points: np.ndarray) -> tuple[float, np.ndarray]:
        """A part of the function that needs no density: its expectation, and its values at those points."""
        return 0.0, np.zeros(len(points))

    @abstractmethod
    def covariance_lost(self, lag: int) -> np.ndarray:
        """The covariance less the autocovariance at that lag, which does not cancel in a slow chain."""


@dataclass(frozen=True, eq=False)
class Refined:
    """The last two grids of a refinement. `fine` gives the results, and `coarse` their errors.

    Attributes:
        omitted: The share of the posterior's variance that lies beyond both.
        doubt: Any other relative error that the method knows both to share.
    """

    fine: DiscreteLaw
    coarse: DiscreteLaw
    omitted: float = 0.0
    doubt: float = 0.0

    @property
    def floor(self) -> float:
        """A relative error that two grids can share: mass that is lost or misplaced, while the chain mixes once."""
        unseen = max(0.0, self.omitted - self.change)  # of a tail that falls steadily, the change shows enough
        return (abs(self.fine.leak) + self.fine.rounding) * self.fine.relaxation + unseen + self.doubt + _LEAST_ERROR

    @property
    def change(self) -> float:
        """The largest change of a moment between the grids, in units of the standard deviations."""
        return self._standardized(np.abs(self.fine.moments - self.coarse.moments))

    @property
    def errors(self) -> np.ndarray:
        """Of the moments.

        Twice the change allows for a heavy tail, where the error falls only like a power. A share of the largest
        change allows for a moment on which the grids agree by chance.
        """
        moments = self.fine.moments
        shared = (self.floor + self.change / 10) * natural_scales(moments)
        return 2 * np.abs(moments - self.coarse.moments) + shared + 4 * np.finfo(float).eps * np.abs(moments)

    @property
    def accuracy(self) -> float:
        """The largest error of a moment, in units of the standard deviations."""
        return self._standardized(self.errors)

    @cached_property
    def density_error(self) -> float:
        """The largest change of the density between the grids, over its peak."""
        own = self.fine.density(self.fine.points)
        return float(np.abs(own - self.coarse.density(self.fine.points)).max() / own.max() + self.floor)

    def has_digits(self, digits: float) -> bool:
        """Of a moment that is 0, or next to it, four more decimals of the standard deviations will do."""
        scales = natural_scales(self.fine.moments)
        sizes = np.clip(np.abs(self.fine.moments), scales / 1e4, scales)
        return bool((self.errors < np.maximum(sizes / 10**digits, 5 * _LEAST_ERROR * scales)).all())

    def is_leaking(self, within: float = 0.04) -> bool:
        """Whether the leak is clear of rounding, and the grids agree on it. If not, it comes from the region's cut."""
        leak = self.fine.leak
        return leak > 1000 * self.fine.rounding and abs(leak - self.coarse.leak) < within * leak

    @property
    def escape_rate(self) -> Value:
        """The leak if it is real. Otherwise 0 ± a bound, since a chain has to reach the region's edge to escape."""
        fine = self.fine
        if self.is_leaking():
            return estimate(fine.leak, 2 * abs(fine.leak - self.coarse.leak) + 10 * fine.rounding, 3, METHOD)
        return estimate(0, 2 * abs(fine.leak) + 100 * fine.rounding + min(fine.truncation, self.accuracy), 3, METHOD)

    def moments(self, digits: int) -> Moments:
        return estimated_moments(self.fine.moments, self.errors, digits, METHOD)

    def compared(self, measure: Callable[[DiscreteLaw], np.ndarray], digits: int) -> list[Value]:
        """Some numbers of like size, with the errors that the two grids show."""
        fine, coarse = measure(self.fine).ravel(), measure(self.coarse).ravel()
        errors = 2 * np.abs(fine - coarse) + (self.floor + self.change / 10) * np.abs(fine).max()
        return [estimate(value, error, digits, METHOD) for value, error in zip(fine, errors, strict=True)]

    def _standardized(self, errors: np.ndarray) -> float:
        with np.errstate(all="ignore"):
            return float(np.nan_to_num((errors / natural_scales(self.fine.moments)).max(), nan=np.inf))
