"""Evaluates expressions on NumPy arrays in float64. It is fast, and promises nothing about digits."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls import precision
from symgrad._balls.compiled import StraightLineProgram, ball
from symgrad._symbolic import functions as fn

_FLOAT_BITS = 60


def _whole_power(n: int, x: Any) -> Any:
    return np.power(x, float(n)) if n not in (2, -1) else x * x if n == 2 else np.divide(1.0, x)


class FloatFunction(StraightLineProgram):
    """Compiles expressions once, to be called on floats or arrays that broadcast. It returns a list of outputs.

    A constant is rounded once, from its exact value. What is undefined or overflows gives NaN or infinity, silently.
    A node may bring its own `on_arrays`.
    """

    def __call__(self, *inputs: Any) -> list[Any]:
        with np.errstate(all="ignore"):
            return self._evaluate(inputs, 0)

    def _operation(self, node: sp.Basic) -> tuple[Callable[..., Any], Sequence[sp.Basic]]:
        if node.is_number:
            rounded = np.float64(float(precision.refine(lambda: ball(node), _FLOAT_BITS, 2000)))
            return lambda: rounded, ()
        if hasattr(node, "on_arrays"):
            return node.on_arrays, node.args
        if node.is_Add:
            return self._sum_or_expm1(node)
        if node.is_Pow and node.exp.is_Integer:
            return partial(_whole_power, int(node.exp)), (node.base,)
        if node.is_Pow and node.exp is sp.S.Half:
            return np.sqrt, (node.base,)
        if isinstance(node, sp.log) and node.args[0].is_Add and node.args[0].as_coeff_Add()[0] == 1:
            return np.log1p, (node.args[0] - 1,)
        if floats := fn.entry_of(node).floats:
            return floats, node.args
        if isinstance(node, sp.hyper):
            return partial(_hypergeometric, len(node.ap)), (node.argument, *node.ap, *node.bq)
        return super()._operation(node)

    def _sum_or_expm1(self, node: sp.Add) -> tuple[Callable[..., Any], Sequence[sp.Basic]]:
        constant, rest = node.as_coeff_Add()
        if abs(constant) == 1 and isinstance(-constant * rest, sp.exp):
            return (np.expm1 if constant < 0 else lambda x: -np.expm1(x)), (-constant * rest).args
        return super()._operation(node)


@partial(np.vectorize, otypes=[float])
def _hypergeometric(upper: int, z: float, *parameters: float) -> float:
    balls = [arb(parameter) for parameter in parameters]
    return float(precision.refine(lambda: arb(z).hypgeom(balls[:upper], balls[upper:]), _FLOAT_BITS, 2000))
