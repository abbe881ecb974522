"""Evaluates expressions on NumPy arrays in floating point, with a running bound on the rounding where asked.

The bound is that of Wilkinson's running error analysis: each operation passes on its operands' errors, to first order,
and adds its own. That of a function is the `float_error` of its entry. Every width comes from `numpy.finfo`, since a
long double has 53, 64 or 113 bits, by platform.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import sympy as sp
from flint import arb, fmpq

from symgrad._balls import precision
from symgrad._balls.compiled import StraightLineProgram, ball
from symgrad._symbolic import functions as fn

_GUARD_BITS = 8
_LARGE_ERROR = 1e-6  # as from a jump whose side is in doubt
_EXACT = 2**20  # a whole number up to here is taken as exact, such as a count or an exponent


def decimal_balls(values: np.ndarray) -> np.ndarray:
    """Balls around the shortest decimals of some doubles: 0.1 stands for one tenth."""
    return np.array([arb(repr(value)) for value in values.tolist()], dtype=object)


def significand_bits(dtype: Any) -> int:
    return int(np.finfo(dtype).nmant) + 1


def nearest_float(number: arb, dtype: Any) -> Any:
    """A finite ball's midpoint in that type of float."""
    if dtype is np.float64:
        return np.float64(float(number))
    digits = math.ceil((significand_bits(dtype) + _GUARD_BITS) * math.log10(2)) + 1
    return dtype(number.mid().str(digits, radius=False, more=True))


def ball_of_float(value: Any) -> arb:
    """The exact value of a float of any width."""
    if not abs(value) < math.inf:
        return arb(float(value))
    with precision.working(significand_bits(type(value))):
        return arb(fmpq(*value.as_integer_ratio()))


def _whole_power(n: int, x: Any) -> Any:
    return np.power(x, float(n)) if n not in (2, -1) else x * x if n == 2 else np.divide(1.0, x)


def _sin_pi(u: Any) -> Any:
    """sin(πu), which is exactly 0 at a whole number, since that is how a formula tests for one."""
    nearest = np.rint(u)
    return np.sin(4 * np.arctan(np.ones_like(nearest)) * (u - nearest)) * (1 - 2 * (nearest % 2))


class FloatFunction(StraightLineProgram):
    """Compiles expressions once, to be called on floats or arrays that broadcast. It returns a list of outputs.

    A constant is rounded once, from its exact value. What is undefined or overflows gives NaN or infinity, silently.
    A node may bring its own `on_arrays`. In long double, a function that SciPy has only in float64 gives NaN.
    """

    def __init__(self, inputs: Sequence[sp.Basic], outputs: Sequence[sp.Expr], dtype: type = np.float64) -> None:
        self._dtype, self._unit, self._tiny = dtype, np.finfo(dtype).eps / 2, np.finfo(dtype).tiny
        super().__init__(inputs, outputs)

    def __call__(self, *inputs: Any) -> list[Any]:
        with np.errstate(all="ignore"):
            return self._evaluate(inputs, 0)

    def rounding(self, *inputs: Any) -> list[Any]:
        """For each output, a bound on what rounding may have done to it, that of the inputs included."""
        with np.errstate(all="ignore"):
            errors = [np.where(_is_small_whole(x), 0, abs(x) * self._unit + self._tiny) for x in inputs]
            return [error for _, error in self.with_errors(inputs, errors)]

    def with_errors(self, inputs: Sequence[Any], input_errors: Sequence[Any]) -> list[tuple[Any, Any]]:
        """Each output and a bound on its error, given those of the inputs."""
        nodes, rest = {slot: node for node, slot in self._slots.items()}, [None] * (len(self._varying) - len(inputs))
        values, errors = [*inputs, *rest], [*input_errors, *rest]
        with np.errstate(all="ignore"):
            for slot, operation, operands in (*self._fixed_steps, *self._steps):
                node, args = nodes[slot], [values[i] for i in operands]
                value = operation(*args)
                error = _passed_on(node, operation, args, [errors[i] for i in operands], value, self._unit)
                if not (node.is_Integer and abs(node) < _EXACT):
                    error = error + _own_error(node, args, value) * self._unit + self._tiny
                values[slot], errors[slot] = self._kept(value, error)
        return [(values[slot], errors[slot]) for slot in self._outputs]

    def _kept(self, value: Any, error: Any) -> tuple[Any, Any]:
        """What later operations see of a result and its error."""
        return value, error

    def _operation(self, node: sp.Basic) -> tuple[Callable[..., Any], Sequence[sp.Basic]]:
        if node.is_number:
            exact = precision.refine(lambda: ball(node), significand_bits(self._dtype) + _GUARD_BITS, 2000)
            if exact.is_finite():
                rounded = nearest_float(exact, self._dtype)
            else:
                rounded = self._dtype(float(exact) if node.is_infinite else np.nan)
            return lambda: rounded, ()
        if hasattr(node, "on_arrays"):
            return node.on_arrays, node.args
        if node.is_Add:
            return self._sum_or_expm1(node)
        if node.is_Pow and node.exp.is_Integer:
            return partial(_whole_power, int(node.exp)), (node.base,)
        if node.is_Pow and node.exp is sp.S.Half:
            return np.sqrt, (node.base,)
        if isinstance(node, sp.log) and node.args[0].as_coeff_Add()[0] == 1 and node.args[0] not in self._slots:
            return np.log1p, (node.args[0] - 1,)
        if isinstance(node, sp.sin | sp.cos):
            half_turns = sp.Add(*(term / sp.pi for term in sp.Add.make_args(node.args[0])))
            if not half_turns.has(sp.pi):
                return _sin_pi, (half_turns if isinstance(node, sp.sin) else half_turns + sp.S.Half,)
        if floats := fn.entry_of(node).floats:
            return (floats if self._dtype is np.float64 else partial(_if_available, floats)), node.args
        if isinstance(node, sp.hyper):
            in_doubles = partial(_hypergeometric, len(node.ap))
            return (in_doubles if self._dtype is np.float64 else _unavailable), (node.argument, *node.ap, *node.bq)
        return super()._operation(node)

    def _sum_or_expm1(self, node: sp.Add) -> tuple[Callable[..., Any], Sequence[sp.Basic]]:
        constant, rest = node.as_coeff_Add()
        if abs(constant) == 1 and isinstance(-constant * rest, sp.exp):
            return (np.expm1 if constant < 0 else lambda x: -np.expm1(x)), (-constant * rest).args
        return super()._operation(node)


def _if_available(function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except TypeError:
        return _unavailable(*args)


def _unavailable(*args: Any) -> Any:
    return sum(args) * np.nan


def _is_small_whole(value: Any) -> Any:
    return (value == np.rint(value)) & (abs(value) < _EXACT)


def _own_error(node: sp.Basic, args: list[Any], value: Any) -> Any:
    """What an operation adds to the error of exact operands, in units of the roundoff."""
    is_arithmetic = node.is_Mul or (node.is_Add and len(args) > 1) or (node.is_Pow and node.exp in (2, -1, sp.S.Half))
    if is_arithmetic or not args or isinstance(node, fn.Kink | fn.pick):
        return abs(value)
    if measured := fn.entry_of(node).float_error:
        return _if_available(measured, abs(value), *args)
    return fn.USUAL_FLOAT_ERROR * abs(value)


def _moves(node: sp.Basic, operand: Any, slip: Any) -> list[Any]:
    """By how much to move an operand with that error. It is doubled, so that it rounds to no less."""
    if not np.any(slip):
        return []
    if isinstance(node, fn.Kink):
        return [-2 * slip, 2 * slip]
    large = np.where(slip > _LARGE_ERROR * (1 + abs(operand)), slip, 0)
    # One long move may land on the same value, as from −1 to 1 under a square.
    return [2 * slip, *(share * large for share in (-2, -0.74, 0.74) if large.any())]


def _passed_on(
    node: sp.Basic, operation: Callable[..., Any], args: list[Any], errors: list[Any], value: Any, unit: Any
) -> Any:
    """What the operands' errors do to a value, with the rounding of any partial sums and products."""
    if node.is_Add and len(args) > 1:
        return sum(errors) + (sum(map(abs, args)) * unit if len(args) > 2 else 0)
    if node.is_Mul and args:
        size, error = abs(args[0]), errors[0]
        for factor, slip in zip(map(abs, args[1:]), errors[1:], strict=True):
            size, error = size * factor, error * factor + (size + error) * slip
        return error + size * unit * (len(args) - 2)
    total: Any = 0
    for i, slip in enumerate(errors):
        for move in _moves(node, args[i], slip):
            moved = operation(*args[:i], args[i] + move, *args[i + 1 :])
            # An operand may be undefined in a branch that is not taken, or may have overflowed on the way to a 0.
            total = total + np.where((moved == value) | ~np.isfinite(args[i]), 0, abs(moved - value))
    if isinstance(node, fn.cases) and args and np.any(errors[0]):  # neither move would land on the branch for a tie
        tied = operation(np.zeros_like(args[0]), *args[1:])
        total = total + np.where((abs(args[0]) <= errors[0]) & (tied != value), abs(tied - value), 0)
    return total


@partial(np.vectorize, otypes=[float])
def _hypergeometric(upper: int, z: float, *parameters: float) -> float:
    above, below = parameters[:upper], parameters[upper:]
    found = precision.refine(lambda: arb(z).hypgeom([*above], [*below]), significand_bits(float) + _GUARD_BITS, 2000)
    return float(found) if precision.is_accurate(found, significand_bits(float)) else math.nan
