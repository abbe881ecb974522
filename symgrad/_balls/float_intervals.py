"""Interval arithmetic on NumPy arrays, for the many boxes and rows of data on which Arb's would be too slow.

An interval holds every real value of an expression, up to float64's rounding. Points at which the expression is not
real are ignored, so the logarithm of [−1, 2] is [−∞, log 2]. The shape of each function is read from the registry.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symgrad._balls.compiled import StraightLineProgram
from symgrad._balls.floats import FloatFunction
from symgrad._symbolic import functions as fn

_LARGEST, _SMALLEST = np.finfo(float).max, np.finfo(float).tiny
_LOWEST_LOGGAMMA = 1.4616321449683623  # the zero of the digamma function


class FloatInterval(NamedTuple):
    """Two arrays that broadcast. They are one and the same array for numbers that are known."""

    low: Any
    high: Any

    @property
    def size(self) -> Any:
        """The largest absolute value."""
        return np.maximum(-self.low, self.high)

    @property
    def holds_zero(self) -> Any:
        return (self.low <= 0) & (self.high >= 0)


class IntervalFunction(StraightLineProgram):
    """Compiles expressions once, to be called on intervals and plain arrays. It returns a list of intervals."""

    def __call__(self, *inputs: Any) -> list[FloatInterval]:
        with np.errstate(all="ignore"):
            return self._evaluate([x if isinstance(x, FloatInterval) else FloatInterval(x, x) for x in inputs], 0)

    def _operation(self, node: sp.Basic) -> tuple[Callable[..., Any], Sequence[sp.Basic]]:
        if node.is_number:
            return partial(constant_interval, node), ()
        if node.is_Add or node.is_Mul:
            return (lambda *args: reduce(_add if node.is_Add else _multiply, args)), node.args
        if node.is_Pow and node.exp.is_Rational:
            return partial(_power, node.exp), (node.base,)
        if isinstance(node, sp.Pow | fn.held_power):
            return _same, (fn.held_exp(node.args[1] * sp.log(node.args[0])),)
        if isinstance(node, fn.cases):
            return _cases, node.args
        if node.func not in fn.ENTRIES:
            return super()._operation(node)
        if rule := interval_rule(node):
            return rule, node.args
        reduced = fn.entry_of(node).reduced
        return (_same, (reduced(*node.args),)) if reduced else (partial(_bounded, node), node.args)


def constant_interval(number: sp.Expr) -> FloatInterval:
    """A number too small for float64 is not taken for 0."""
    (value,) = FloatFunction((), [number])()
    if number != 0 and abs(value) < _SMALLEST:
        return FloatInterval(-_SMALLEST * (not number.is_positive), _SMALLEST * (not number.is_negative))
    return FloatInterval(value, value) if np.isfinite(value) else _checked(value, value)


def interval_rule(node: sp.Expr) -> Callable[..., FloatInterval] | None:
    """The image of intervals under the outermost function, if its shape gives that directly."""
    entry = fn.entry_of(node)
    if isinstance(node, sp.sin | sp.cos):
        return partial(_wave, entry.floats, np.pi / 2 if isinstance(node, sp.sin) else 0.0)
    if isinstance(node, fn.loggamma):
        return partial(_loggamma, entry.floats)
    if isinstance(node, fn.gamma):
        return lambda u: _where_positive(u, _rising(np.exp, _loggamma(fn.ENTRIES[fn.loggamma].floats, u)))
    if isinstance(node, fn.maximum | fn.minimum | fn.logaddexp):
        return partial(_rising, entry.floats)
    if entry.monotone_when_positive and node.args[0].is_nonnegative and node.args[0].is_number and entry.floats:
        at_order = partial(entry.floats, int(node.args[0]) if node.args[0].is_Integer else float(node.args[0]))
        return lambda _, u: _where_positive(u, _hull(at_order(u.low), at_order(u.high)))
    return partial(_monotone, entry) if entry.floats and (entry.monotone or entry.even) else None


def _same(u: FloatInterval) -> FloatInterval:
    return u


def _checked(low: Any, high: Any) -> FloatInterval:
    """NaN is unknown. An end that overflowed stands for a finite number, so it may not point inwards."""
    return FloatInterval(np.minimum(np.fmax(low, -np.inf), _LARGEST), np.maximum(np.fmin(high, np.inf), -_LARGEST))


def _hull(a: Any, b: Any) -> FloatInterval:
    return _checked(np.minimum(a, b), np.maximum(a, b))


def _add(a: FloatInterval, b: FloatInterval) -> FloatInterval:
    low = a.low + b.low
    return FloatInterval(low, low) if a.low is a.high and b.low is b.high else _checked(low, a.high + b.high)


def _multiply(a: FloatInterval, b: FloatInterval) -> FloatInterval:
    corners = [x * y for x in a[: 1 + (a.low is not a.high)] for y in b[: 1 + (b.low is not b.high)]]
    if len(corners) == 1:
        return FloatInterval(corners[0], corners[0])
    for k, corner in enumerate(corners):
        if np.isnan(corner).any():  # 0·∞, where ∞ stands for a finite number
            corners[k] = np.where(np.isnan(corner), 0.0, corner)
    return FloatInterval(
        np.minimum(reduce(np.minimum, corners), _LARGEST), np.maximum(reduce(np.maximum, corners), -_LARGEST)
    )


def _magnitude(u: FloatInterval) -> FloatInterval:
    return FloatInterval(np.maximum(np.maximum(u.low, -u.high), 0), u.size)


def _power(n: sp.Rational, u: FloatInterval) -> FloatInterval:
    if u.low is u.high and np.isfinite(known := np.power(u.low, float(n))).all():
        return FloatInterval(known, known)
    if not n.is_Integer:
        u = FloatInterval(np.maximum(u.low, 0), np.maximum(u.high, 0))
    elif n.is_even:
        u = _magnitude(u)
    low, high = (end * end if n == 2 else np.power(end, float(n)) for end in u)
    if n > 0:
        return _checked(low, high)
    # An end at 0 is approached from inside the interval.
    is_across = (u.low < 0) & (u.high > 0)
    return _checked(
        np.where(is_across | ((u.high == 0) & (u.low < 0)), -np.inf, high),
        np.where(is_across | (u.low == 0), np.inf, low),
    )


def _rising(function: Any, *args: FloatInterval) -> FloatInterval:
    return _checked(function(*(u.low for u in args)), function(*(u.high for u in args)))


def _monotone(entry: fn.FunctionEntry, u: FloatInterval) -> FloatInterval:
    u = _magnitude(u) if entry.even else u
    if entry.domain:  # a half-line from 0
        u = FloatInterval(np.maximum(u.low, 0), np.maximum(u.high, 0))
    low, high = _rising(entry.floats, FloatInterval(*u[:: entry.monotone or 1]))
    return FloatInterval(low, np.maximum(high, _SMALLEST) if entry.zeros == "never" else high)


def _wave(function: Any, crest: float, u: FloatInterval) -> FloatInterval:
    first, last = ((end - crest) / (2 * np.pi) for end in u)
    a, b = function(u.low), function(u.high)
    return FloatInterval(
        np.where(np.floor(last + 0.5) >= first + 0.5, -1.0, np.minimum(a, b)),
        np.where(np.floor(last) >= first, 1.0, np.maximum(a, b)),
    )


def _loggamma(function: Any, u: FloatInterval) -> FloatInterval:
    lowest = function(np.clip(_LOWEST_LOGGAMMA, u.low, u.high))
    return _checked(lowest, np.maximum(function(u.low), function(u.high)))


def _where_positive(u: FloatInterval, image: FloatInterval) -> FloatInterval:
    return FloatInterval(np.where(u.low >= 0, image.low, -np.inf), np.where(u.low >= 0, image.high, np.inf))


def _cases(switch: FloatInterval, *branches: FloatInterval) -> FloatInterval:
    taken = list(zip((switch.low < 0, switch.holds_zero, switch.high > 0), branches, strict=True))
    return FloatInterval(
        reduce(np.minimum, (np.where(is_taken, branch.low, np.inf) for is_taken, branch in taken)),
        reduce(np.maximum, (np.where(is_taken, branch.high, -np.inf) for is_taken, branch in taken)),
    )


def _bounded(node: sp.Expr, *args: FloatInterval) -> FloatInterval:
    """A function of unknown shape has its value at known numbers, and otherwise its bounds."""
    entry = fn.entry_of(node)
    if entry.floats and all(u.low is u.high for u in args):
        return _hull(*[entry.floats(*(u.low for u in args))] * 2)
    return FloatInterval(*map(np.float64, entry.bounds))
