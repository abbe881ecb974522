"""Intervals with two ends. On a wide range they keep what a ball loses, such as that exp(x) is large."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import sympy as sp
from flint import arb

from symgrad._symbolic import functions as fn

INF = arb.pos_inf()
_HUGE = arb(2) ** 50


def _down(ball: arb) -> arb:
    return ball.lower() if ball.is_finite() else INF if ball == INF else -INF


def _up(ball: arb) -> arb:
    return ball.upper() if ball.is_finite() else -INF if ball == -INF else INF


class Interval:
    """The numbers from `low` to `high`, which are exact or infinite. The whole line stands for "unknown" too."""

    __slots__ = ("high", "low")

    def __init__(self, low: arb, high: arb) -> None:
        self.low, self.high = _down(low), _up(high)

    @staticmethod
    def of(value: Any) -> "Interval":
        return value if type(value) is Interval else Interval(arb(value), arb(value))

    @staticmethod
    def around(balls: Sequence[arb]) -> "Interval":
        return Interval(min(map(_down, balls)), max(map(_up, balls)))

    @property
    def size(self) -> arb:
        """The largest absolute value."""
        return max(-self.low, self.high)

    @property
    def sign(self) -> int:
        return 1 if self.low > 0 else -1 if self.high < 0 else 0

    def __add__(self, other: Any) -> "Interval":
        other = Interval.of(other)
        return Interval(self.low + other.low, self.high + other.high)

    def __mul__(self, other: Any) -> "Interval":
        other = Interval.of(other)
        if self.low >= 0 and other.low >= 0:
            return Interval(_times(self.low, other.low), _times(self.high, other.high))
        return Interval.around([_times(a, b) for a in (self.low, self.high) for b in (other.low, other.high)])

    __radd__, __rmul__ = __add__, __mul__


def _times(a: arb, b: arb) -> arb:
    if a.is_finite() and b.is_finite():
        return a * b
    return arb(0) if a.is_zero() or b.is_zero() else INF if (a > 0) == (b > 0) else -INF


def _exp(x: Interval) -> Interval:
    low = min(x.low, _HUGE).exp() if x.low > -_HUGE else arb(0)
    return Interval(low, max(x.high, -_HUGE).exp() if x.high < _HUGE else INF)


def _magnitude(x: Interval) -> Interval:
    return Interval(max(x.low, -x.high, arb(0)), x.size)


def _whole_power(x: Interval, n: int) -> Interval:
    x = x if n % 2 else _magnitude(x)
    if n < 0 and x.low < 0 <= x.high:
        return Interval(-INF, INF)

    def raised(end: arb) -> arb:
        if end.is_zero():
            return INF if n < 0 else end
        return end**n if end.is_finite() else arb(0) if n < 0 else end

    return Interval.around([raised(x.low), raised(x.high)])


def image(function: Callable[..., arb], kind: Any, args: Sequence[Any]) -> Interval:
    """The range of a function over intervals. `kind` is its class, or the exponent of a whole power."""
    spans = [Interval.of(arg) for arg in args]
    x = spans[0]
    if isinstance(kind, int):
        return _whole_power(x, kind)
    if kind in (sp.exp, fn.held_exp):
        return _exp(x)
    if kind in (sp.Pow, fn.held_power) and x.low >= 0:
        return _exp(image(arb.log, sp.log, [x]) * spans[1])
    if kind is fn.normal_mass:
        return Interval(function(x.high, spans[1].low), function(x.low, spans[1].high))
    if kind in (fn.maximum, fn.minimum):
        extreme = max if kind is fn.maximum else min
        return Interval(extreme(span.low for span in spans), extreme(span.high for span in spans))
    if kind in (fn.cases, fn.if_mass):
        taken = [
            span for span, possible in zip(spans[1:], (x.low < 0, not x.sign, x.high > 0), strict=True) if possible
        ]
        return Interval(min(span.low for span in taken), max(span.high for span in taken))
    if kind not in fn.ENTRIES:
        return Interval.of(function(*(span.low.union(span.high) for span in spans)))
    entry = fn.ENTRIES[kind]
    floor, ceiling = _bounds(kind)
    u = spans[-1]
    if entry.monotone_when_positive and 0 <= x.low == x.high and u.low > 0 and u.high.is_finite():
        return Interval.around([function(x.low, end) for end in (u.low, u.high)])
    if entry.monotone or entry.even:
        x = _magnitude(x) if entry.even else x
        if entry.domain and x.low < 0:  # the domain is a half-line from 0
            return Interval(-INF, INF)
        ends = (x.low, x.high)[:: entry.monotone or 1]
        least, most = (function(end) if end.is_finite() else arb.nan() for end in ends)
    else:
        least = most = function(*(span.low.union(span.high) for span in spans))
    return Interval(max(_down(least), floor), min(_up(most), ceiling))


@cache
def _bounds(function: type[sp.Expr]) -> tuple[arb, arb]:
    """A function's infimum and supremum, rounded outwards. Each is a whole number, a multiple of π or infinite."""

    def ball(bound: sp.Expr) -> arb:
        factor, constant = bound.as_coeff_Mul() if bound.is_finite else (sp.S.One, bound)
        return arb(factor.p) / factor.q * (fn.CONSTANT_BALLS[constant]() if constant != 1 else 1)

    floor, ceiling = (ball(sp.S(bound)) for bound in fn.ENTRIES[function].bounds)
    return _down(floor), _up(ceiling)
