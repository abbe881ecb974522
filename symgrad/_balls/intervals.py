"""Intervals with two ends. On a wide range they keep what a ball loses, such as that exp(x) is large."""

from collections.abc import Callable, Sequence
from typing import Any

import sympy as sp
from flint import arb

from symgrad._symbolic import functions as fn

INF = arb.pos_inf()
_HUGE = arb(2) ** 50
_MONOTONE = {sp.log, sp.sqrt, sp.tanh, sp.atan, sp.erf, sp.erfc, sp.erfi, sp.sinh, fn.held_log}
_MONOTONE |= {fn.sigmoid, fn.softplus, fn.relu, fn.step, fn.signum, fn.maximum, fn.minimum, fn.mills, fn.mirrored}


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
    if kind is fn.absolute:
        return _magnitude(x)
    if kind is sp.cosh:
        return (_exp(x) + _exp(x * -1)) * arb(0.5) if x.sign else Interval(arb(1), _exp(_magnitude(x)).high)
    if kind in (sp.Pow, fn.held_power) and x.low >= 0:
        return _exp(image(arb.log, sp.log, [x]) * spans[1])
    if kind is fn.normal_mass:
        return Interval(function(x.high, spans[1].low), function(x.low, spans[1].high))
    if kind in _MONOTONE:
        return Interval.around([_at_end(function, kind, [getattr(s, end) for s in spans]) for end in ("low", "high")])
    value = function(*(span.low.union(span.high) for span in spans))
    return Interval(arb(-1), arb(1)) if kind in (sp.sin, sp.cos) and not value.rad() < 1 else Interval.of(value)


_LIMITS = {
    sp.tanh: (-1, 1),
    sp.erf: (-1, 1),
    sp.erfc: (2, 0),
    sp.atan: (-2, 2),
    sp.log: (arb.nan(), INF),
    fn.mills: (INF, 0),
    fn.mirrored: (arb.nan(), 0),
    fn.sigmoid: (0, 1),
    fn.softplus: (0, INF),
}


def _at_end(function: Callable[..., arb], kind: Any, ends: list[arb]) -> arb:
    if kind in (fn.maximum, fn.minimum):
        return (max if kind is fn.maximum else min)(ends)
    (x,) = ends
    if kind in _LIMITS and not x.is_finite():
        return arb(_LIMITS[kind][x > 0])
    if kind in (sp.log, fn.mirrored) and x.is_zero():
        return -INF if kind is sp.log else INF
    return function(x)
