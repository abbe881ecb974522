"""Arithmetic on arrays that keeps ties: a result that rounding cannot tell from a whole number is that number.

So 49·(1/49) is 1, and the mean of equal numbers is not above any of them. This suits random draws, where such a
coincidence is either exact or has a probability near the roundoff. No exact result uses it.

`TiedFloats` and `TiedBalls` have the same methods, so that one computation can be repeated at a higher precision.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls.compiled import BallFunction
from symgrad._balls.floats import FloatFunction

_SMALL_ERROR = 2.0**-20  # a larger one is bound to reach a whole number by chance, so only 0 is then taken for a tie
_PAIRWISE_SUM_ERROR = 48 * 2.0**-53  # NumPy adds runs of 16 in turn, and those in a tree of at most 30 levels


class FloatArray(NamedTuple):
    """Doubles, and bounds on their errors that broadcast to them."""

    values: np.ndarray
    errors: np.ndarray | float


class _TiedFloatFunction(FloatFunction):
    def __init__(self, inputs: Sequence[sp.Basic], outputs: Sequence[sp.Expr]) -> None:
        super().__init__(inputs, outputs)
        self._tiny = np.float64(0)  # a product with an exact 0 stays exact

    def _kept(self, value: Any, error: Any) -> tuple[Any, Any]:
        reach = 2 * error  # as far as the bound moves an operand, which must not take it across a jump
        nearest = np.where(reach < _SMALL_ERROR, np.rint(value), 0)
        is_tie = (abs(value - nearest) <= reach) & (reach < np.inf)
        return (np.where(is_tie, nearest, value), np.where(is_tie, 0, error)) if is_tie.any() else (value, error)


class TiedFloats:
    """In float64, with a running bound on the rounding."""

    bits = 53

    def exact(self, floats: np.ndarray) -> FloatArray:
        return FloatArray(floats, 0.0)

    def floats(self, numbers: FloatArray) -> np.ndarray:
        return numbers.values

    def evaluate(self, exprs: Sequence[sp.Expr], known: Mapping[sp.Basic, FloatArray]) -> list[FloatArray]:
        symbols = list(sp.Tuple(*exprs).free_symbols)
        given = [known[symbol] for symbol in symbols]
        found = _TiedFloatFunction(symbols, exprs).with_errors([x.values for x in given], [x.errors for x in given])
        return [FloatArray(np.asarray(value, dtype=float), error) for value, error in found]

    def mean(self, numbers: FloatArray, axis: int) -> FloatArray:
        def averaged(array: np.ndarray) -> np.ndarray:  # NumPy sums pairwise only along memory
            return np.expand_dims(np.ascontiguousarray(np.moveaxis(array, axis, -1)).mean(axis=-1), axis)

        if not numbers.values.ndim:
            return numbers
        errors = numbers.errors + _PAIRWISE_SUM_ERROR * abs(numbers.values)
        return FloatArray(averaged(numbers.values), averaged(errors))

    def largest(self, numbers: FloatArray, axis: int) -> FloatArray:
        top = numbers.values.max(axis=axis, keepdims=True)
        reach = (numbers.values - top + numbers.errors).max(axis=axis, keepdims=True)
        return FloatArray(top, reach)

    def ranks(self, numbers: FloatArray, axis: int) -> np.ndarray:
        return _ranks(numbers.values - 2 * numbers.errors, numbers.values + 2 * numbers.errors, axis)


def _ranks(lows: np.ndarray, highs: np.ndarray, axis: int) -> np.ndarray:
    """For each interval, how many along the axis lie wholly below it. NaN where one of them is undefined."""
    size = lows.shape[axis]
    order = np.argsort(np.concatenate([lows, highs], axis=axis), axis=axis, kind="stable")  # at a tie, a low is first
    passed = np.empty(order.shape)
    np.put_along_axis(passed, order, np.cumsum(order >= size, axis=axis), axis)
    return np.where((lows <= highs).all(axis=axis, keepdims=True), passed.take(range(size), axis=axis), np.nan)


def _tied_ball(number: arb) -> arb:
    if number.is_exact() or not number.is_finite():
        return number
    if number.contains(0):
        return arb(0)
    return arb(number.unique_fmpz()) if number.rad() < _SMALL_ERROR and number.contains_integer() else number


_tied_balls = np.frompyfunc(_tied_ball, 1, 1)
_doubles = np.vectorize(lambda number: float(number) if number.rad().is_finite() else math.nan, otypes=[float])


class _TiedBallFunction(BallFunction):
    def _operation(self, node: sp.Basic) -> tuple[Callable[..., Any], Sequence[sp.Basic]]:
        operation, operands = super()._operation(node)
        return lambda *args: _tied_balls(operation(*args)), operands


class TiedBalls:
    """In ball arithmetic, which has no overflow or underflow. The caller sets the working precision to `bits`."""

    def __init__(self, bits: int) -> None:
        self.bits = bits

    def exact(self, floats: np.ndarray) -> np.ndarray:
        return np.asarray(np.frompyfunc(arb, 1, 1)(floats), dtype=object)

    def floats(self, numbers: np.ndarray) -> np.ndarray:
        return _doubles(numbers)

    def evaluate(self, exprs: Sequence[sp.Expr], known: Mapping[sp.Basic, np.ndarray]) -> list[np.ndarray]:
        symbols = list(sp.Tuple(*exprs).free_symbols)
        found = _TiedBallFunction(symbols, exprs)(*(known[symbol] for symbol in symbols))
        return [np.asarray(value, dtype=object) for value in found]

    def mean(self, numbers: np.ndarray, axis: int) -> np.ndarray:
        return numbers.sum(axis=axis, keepdims=True) / numbers.shape[axis] if numbers.ndim else numbers

    def largest(self, numbers: np.ndarray, axis: int) -> np.ndarray:
        return np.frompyfunc(arb.max, 2, 1).reduce(numbers, axis=axis, keepdims=True)

    def ranks(self, numbers: np.ndarray, axis: int) -> np.ndarray:
        return _ranks(np.frompyfunc(arb.lower, 1, 1)(numbers), np.frompyfunc(arb.upper, 1, 1)(numbers), axis)
