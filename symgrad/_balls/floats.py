"""Evaluates expressions on NumPy arrays in floating point, with a running bound on the rounding where asked.

The bound is that of Wilkinson's running error analysis: each operation passes on its operands' errors, to first order,
and adds its own.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls import precision
from symgrad._balls.compiled import StraightLineProgram, ball
from symgrad._symbolic import functions as fn

_FLOAT_BITS = 70  # enough for a long double
_EXACT = 2**20  # a whole number up to here is taken as exact, such as a count or an exponent


def decimal_balls(values: np.ndarray) -> np.ndarray:
    """Balls around the shortest decimals of some doubles: 0.1 stands for one tenth."""
    return np.array([arb(repr(value)) for value in values.tolist()], dtype=object)


def _whole_power(n: int, x: Any) -> Any:
    return np.power(x, float(n)) if n not in (2, -1) else x * x if n == 2 else np.divide(1.0, x)


class FloatFunction(StraightLineProgram):
    """Compiles expressions once, to be called on floats or arrays that broadcast. It returns a list of outputs.

    A constant is rounded once, from its exact value. What is undefined or overflows gives NaN or infinity, silently.
    A node may bring its own `on_arrays`. In long double, a function that SciPy has only in float64 gives NaN.
    """

    def __init__(self, inputs: Sequence[sp.Basic], outputs: Sequence[sp.Expr], dtype: type = np.float64) -> None:
        self._dtype = dtype
        super().__init__(inputs, outputs)

    def __call__(self, *inputs: Any) -> list[Any]:
        with np.errstate(all="ignore"):
            return self._evaluate(inputs, 0)

    def rounding(self, *inputs: Any) -> list[Any]:
        """For each output, a bound on what rounding may have done to it, that of the inputs included."""
        unit, tiny = np.finfo(self._dtype).eps / 2, np.finfo(self._dtype).tiny
        nodes = {slot: node for node, slot in self._slots.items()}

        def given(value: Any) -> Any:
            return np.where((value == np.rint(value)) & (abs(value) < _EXACT), 0, abs(value) * unit + tiny)

        with np.errstate(all="ignore"):
            values = self._run(self._fixed_steps, [*inputs, *[None] * (len(self._varying) - len(inputs))])
            errors = [None if value is None else given(value) for value in values]
            for slot, operation, operands in self._steps:
                args, slips = [values[i] for i in operands], [errors[i] for i in operands]
                values[slot] = value = operation(*args)
                passed = _passed_on(nodes[slot], operation, args, slips, value, unit)
                errors[slot] = passed + abs(value) * unit + tiny
        return [errors[slot] for slot in self._outputs]

    def _operation(self, node: sp.Basic) -> tuple[Callable[..., Any], Sequence[sp.Basic]]:
        if node.is_number:
            exact = precision.refine(lambda: ball(node), _FLOAT_BITS, 2000)
            if self._dtype is np.float64 or not exact.is_finite():
                rounded = self._dtype(float(exact) if exact.is_finite() or node.is_infinite else np.nan)
            else:
                rounded = self._dtype(exact.mid().str(25, radius=False))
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
        if floats := fn.entry_of(node).floats:
            return (floats if self._dtype is np.float64 else partial(_if_available, floats)), node.args
        if isinstance(node, sp.hyper):
            return partial(_hypergeometric, len(node.ap)), (node.argument, *node.ap, *node.bq)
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
        return sum(args) * np.nan


def _passed_on(
    node: sp.Basic, operation: Callable[..., Any], args: list[Any], errors: list[Any], value: Any, unit: Any
) -> Any:
    """What the operands' errors do to a value, with the rounding of any partial sums and products."""
    if node.is_Add and len(args) > 1:
        return sum(errors) + (sum(map(abs, args)) * unit if len(args) > 2 else 0)
    if node.is_Mul:
        size, error = abs(args[0]), errors[0]
        for factor, slip in zip(map(abs, args[1:]), errors[1:], strict=True):
            size, error = size * factor, error * factor + (size + error) * slip
        return error + size * unit * (len(args) - 2)
    total: Any = 0
    for i, slip in enumerate(errors):
        for side in ((-1, 1) if isinstance(node, fn.Kink) else (1,)) if np.any(slip) else ():
            moved = operation(*args[:i], args[i] + 2 * side * slip, *args[i + 1 :])  # so that it rounds to no less
            # An operand may be undefined in a branch that is not taken, or may have overflowed on the way to a 0.
            total = total + np.where((moved == value) | ~np.isfinite(args[i]), 0, abs(moved - value))
    return total


@partial(np.vectorize, otypes=[float])
def _hypergeometric(upper: int, z: float, *parameters: float) -> float:
    above, below = parameters[:upper], parameters[upper:]
    return float(precision.refine(lambda: arb(z).hypgeom([*above], [*below]), _FLOAT_BITS, 2000))
