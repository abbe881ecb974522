"""Growth rates as s → ∞, and bounds on sums of them that hold for every s beyond a start.

A scale is a positive function from Hardy's logarithmico-exponential family: log s, log log s, or the exponential of a
sum of scales, such as s² = exp(2·log s) or exp(s). An exponent is a sum Σ rate·scale, with an interval for each rate.
"""

from collections.abc import Iterable
from typing import TypeAlias

import sympy as sp
from flint import arb

from symgrad._balls.intervals import INF, Interval, image
from symgrad._symbolic.sums_of_products import gathered

# The rates inside a scale are exact, so that it can be a key. Each is kept as a mantissa and a binary exponent.
Scale: TypeAlias = "str | frozenset[tuple[Scale, tuple[int, int]]]"
Exponent: TypeAlias = "dict[Scale, Interval]"
LOG, LOG_LOG = "log s", "log log s"
_ONE = Interval.of(1)


def is_zero(span: Interval) -> bool:
    return bool(span.low.is_zero() and span.high.is_zero())


def added(first: Exponent, second: Exponent, factor: Interval | int = _ONE) -> Exponent:
    """first + factor·second."""
    scaled = second.items() if factor is _ONE else ((scale, rate * factor) for scale, rate in second.items())
    rates = gathered([*first.items(), *scaled])
    return {scale: rate for scale, rate in rates.items() if not is_zero(rate)}


def scale_of(rates: Iterable[tuple[Scale, arb]]) -> Scale:
    """exp(Σ rate·scale), for exact rates."""
    scale = frozenset((inner, (*map(int, rate.man_exp()),)) for inner, rate in rates if not rate.is_zero())
    return LOG if scale == {(LOG_LOG, (1, 0))} else scale  # type: ignore[return-value]


def logarithm(scale: Scale) -> Exponent:
    return {LOG_LOG: _ONE} if isinstance(scale, str) else {inner: Interval.of(arb(rate)) for inner, rate in scale}


def is_rising(scale: Scale) -> bool:
    return isinstance(scale, str) or all(rate[0] > 0 and is_rising(inner) for inner, rate in scale)


def exp(span: Interval) -> Interval:
    return image(arb.exp, sp.exp, [span])


class Beyond:
    """Bounds for all s with log s ≥ `start`, which must be at least e."""

    def __init__(self, start: arb) -> None:
        self.start = start
        self._leasts: dict[Scale, arb] = {}
        self._ratios: dict[tuple[Scale, Scale], arb] = {}

    def upper(self, exponent: Exponent) -> arb:
        """An upper bound on Σ rate·scale over the tail: one falling term has to outweigh all that rise."""
        rising = {scale: rate.high for scale, rate in exponent.items() if rate.high > 0}
        falling = {scale: rate.high for scale, rate in exponent.items() if rate.high < 0}
        bounds = [INF if rising else arb(0)]
        for lead, rate in falling.items():
            net = sum((other * self.ratio(scale, lead) for scale, other in rising.items()), rate)
            if net <= 0:
                parts = (r * self._least(scale) for scale, r in (falling | {lead: net}).items())
                bounds.append(sum(parts, arb(0)).upper())
        return min(bounds)

    def _least(self, scale: Scale) -> arb:
        if isinstance(scale, str):
            return self.start if scale == LOG else self.start.log()
        if scale not in self._leasts:
            self._leasts[scale] = self.exp_range(logarithm(scale)).low
        return self._leasts[scale]

    def ratio(self, scale: Scale, lead: Scale) -> arb:
        """An upper bound on scale/lead."""
        if lead == LOG_LOG:
            return INF
        if scale == LOG_LOG:
            return self.start.log() / self.start * (1 if lead == LOG else self.ratio(LOG, lead))
        if (scale, lead) not in self._ratios:
            self._ratios[scale, lead] = self.largest(added(logarithm(scale), logarithm(lead), -1))
        return self._ratios[scale, lead]

    def largest(self, exponent: Exponent) -> arb:
        return exp(Interval(-INF, self.upper(exponent))).high

    def exp_range(self, exponent: Exponent) -> Interval:
        if not exponent:
            return _ONE
        return exp(Interval(-self.upper(added({}, exponent, -1)), self.upper(exponent)))
