"""An estimator's exact moments at one point, and the tests that they give.

Catoni's bound tests the mean and too large a variance, Hoeffding's too small a one, and Markov's an outlier.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from symgrad._base.errors import InputError, NoAnswer
from symgrad._base.value import Value
from symgrad._gradients.compare.candidates import entries_of
from symgrad._gradients.estimator import Estimator
from symgrad._gradients.quantity import Quantity
from symgrad.testing import _bounds
from symgrad.testing._draws import ObservedDraws

HashablePoint = tuple[tuple[sp.Symbol, sp.Expr], ...]

_DIGITS = 9
_DOUBT = 1 + 1e-7  # more than the error of a moment to that many digits


def point_of(quantity: Quantity, at: Mapping[Any, Any] | None) -> HashablePoint:
    return tuple(quantity.question.point(at).items())


@lru_cache(maxsize=512)
def exact(quantity: Quantity, point: HashablePoint, digits: int = 15) -> Value:
    """Remembered, since a test suite asks about one problem many times."""
    return quantity.evaluate(dict(point), digits=digits)


def level_of(alpha: float) -> float:
    """Five tests share alpha: the mean and the variance from either side, and the largest draw."""
    return math.log(5 / alpha)


class MomentTests:
    """Every test here rejects draws of the estimator with probability at most exp(−level).

    Each gives the draws the benefit of their rounding. A `count` says that one draw stands for so many. Of an
    estimator for several parameters, they are those of one `entry`.
    """

    def __init__(self, estimator: Estimator, point: HashablePoint, entry: int = 0) -> None:
        self.estimator, self._point, self._entry = estimator, point, entry
        is_scalar = isinstance(estimator.wrt, str)
        self.wrt = estimator.wrt if is_scalar else estimator.wrt[entry]
        mean = exact(entries_of(estimator.mean())[entry], point)
        variance = estimator.variance() if is_scalar else estimator.covariance()[entry, entry]
        self.mean, self._error = float(mean), float(mean.error)
        self._variance = exact(variance, point, _DIGITS) if math.isfinite(self.mean) else mean
        self.deviation = float(mpmath.sqrt(abs(self._variance.value)))
        self.why_infinite = self._variance.note or "the estimator's moments are past the range of float64"

    @property
    def has_variance(self) -> bool:
        return math.isfinite(self.deviation * self.deviation)

    def moment(self, order: int) -> float:
        """An upper bound on E[((g − mean)/deviation)**order]."""
        value = exact(entries_of(self.estimator.central_moment(order))[self._entry], self._point, _DIGITS).value
        return float(value / self._variance.value ** (order // 2)) * _DOUBT**order

    def slack(self, draws: ObservedDraws) -> np.ndarray:
        # Where the exact answer is all zero, nothing tells the size of the terms that cancelled.
        size = abs(self.mean) + self.deviation or 1.0
        doubt = self._error + (0 if self.deviation else float(mpmath.sqrt(self._variance.error)))
        return draws.rounding * np.maximum(np.abs(draws.values), size) + doubt

    def _standardised(self, draws: ObservedDraws) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(over="ignore"):
            z = np.clip((draws.values - self.mean) / self.deviation, -1e70, 1e70)
            return z, np.minimum(self.slack(draws) / self.deviation, 1e69)

    def strays(self, draws: ObservedDraws) -> np.ndarray:
        """Where the draws of an estimator without variance are not its mean."""
        return np.flatnonzero(np.abs(draws.values - self.mean) > self.slack(draws))

    def rejects_mean(self, draws: ObservedDraws, level: float, count: int = 0) -> bool:
        if not self.deviation:
            return bool(len(self.strays(draws)))
        z, slack = self._standardised(draws)
        return any(_bounds.is_above((side * z - slack) / _DOUBT, count or len(z), level) for side in (1, -1))

    def rejects_variance(self, draws: ObservedDraws, level: float, count: int = 0) -> bool:
        """With an infinite fourth moment it rejects nothing."""
        if not self.deviation or math.isinf(kurtosis := self.moment(4)):
            return False
        z, slack = self._standardised(draws)
        least, most = np.maximum(np.abs(z) - slack, 0) ** 2 / _DOUBT, (np.abs(z) + slack) ** 2 * _DOUBT
        is_wide = _bounds.is_above((least - 1) / math.sqrt(kurtosis - 1), count or len(z), level)
        return is_wide or _bounds.is_too_small(float(most.mean()), kurtosis, count or len(z), level)

    def outlier(self, draws: ObservedDraws, level: float, orders: tuple[int, ...]) -> int | None:
        """The index of a draw too far out for Markov's inequality. The other tests damp a lone one."""
        z, slack = self._standardised(draws)
        index = int((np.abs(z) - slack).argmax())
        distance = abs(z[index]) - slack[index]
        for order in orders if distance > 1 else ():
            room = order * math.log(distance) - math.log(len(z)) - level
            try:
                # By Lyapunov's inequality the kurtosis often settles it, without the dearer moment.
                if room > (order / 2 - 1) * math.log(self.moment(4)) and room > math.log(self.moment(order)):
                    return index
            except (NoAnswer, InputError):
                break
        return None

    def passes_zeros(self, count: int, level: float) -> bool:
        """Whether so few draws would let through code that only returns 0."""
        zero = ObservedDraws(np.zeros(1), 0.0)
        return not (self.rejects_mean(zero, level, count) or self.rejects_variance(zero, level, count))
