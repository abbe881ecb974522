"""Expressions as functions of float64 numbers or arrays."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp
from mpmath import fp

from symgrad._balls import compiled
from symgrad._base.errors import InputError
from symgrad._sgmcmc.samplers.update import grad


def _guarded(function: Callable[..., float]) -> Callable[..., Any]:
    def call(*args: float) -> float:
        try:
            return float(function(*args))
        except (ArithmeticError, ValueError, TypeError):
            return math.nan

    return np.vectorize(call, otypes=[float])


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "log", "sin", "cos", "tan", "atan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("absolute", "minimum", "maximum")},
    **{name: _guarded(getattr(math, name)) for name in ("erf", "erfc", "gamma")},
    "loggamma": _guarded(math.lgamma),
    "polygamma": _guarded(lambda order, x: fp.psi(int(order), x)),
    "signum": np.sign,
    "Abs": np.abs,
    "held_log": np.log,
    "held_power": np.float_power,
    "Pow": np.float_power,
    "relu": lambda x: np.maximum(x, 0),
    "step": lambda x: np.heaviside(x, 0),
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "softplus": lambda x: np.logaddexp(0, x),
}


def in_floats(
    inputs: Sequence[sp.Symbol],
    outputs: sp.Expr | tuple[sp.Expr, ...],
    gradient: Callable[[sp.Expr], sp.Expr] = grad,
    calls: Mapping[str, Callable[..., Any]] | None = None,
) -> Callable[..., Any]:
    """Compiles expressions, with each constant rounded once. `gradient` rewrites grad(e), and may use the `calls`."""

    def is_fixed(node: sp.Expr) -> bool:
        return not node.free_symbols and not node.has(grad)  # grad(0) changes with the batch

    def lowered(node: sp.Expr) -> sp.Expr:
        if is_fixed(node):
            if not math.isfinite(number := float(compiled.value_of(node, 20))):
                raise InputError("A constant of the update is too large for float64. Rescale the problem.")
            return sp.Float(number, 18)
        if node.is_Pow and node.exp.is_Integer:
            return lowered(node.base) ** node.exp
        if node.is_Add or node.is_Mul:
            fixed = [arg for arg in node.args if is_fixed(arg)]
            args = [lowered(arg) for arg in node.args if arg not in fixed]
            return node.func(*([lowered(node.func(*fixed))] if fixed else []), *args)
        args = [lowered(arg) for arg in node.args]
        if isinstance(node, grad):
            return gradient(args[0])
        return sp.Function(f"call_{type(node).__name__}")(*args) if args else node

    names = {f"call_{name}": function for name, function in _FUNCTIONS.items()} | dict(calls or {})
    returned = tuple(map(lowered, outputs)) if isinstance(outputs, tuple) else lowered(outputs)
    return sp.lambdify(list(inputs), returned, [names, "math"], dummify=True, cse=True)
