"""Turns an expression into a Python function for mpmath or NumPy.

SymPy's own `lambdify` falls to float64 on whole-number arguments, confuses a symbol e with Euler's number, and loses
digits wherever a formula cancels. The mpmath function here evaluates in ball arithmetic instead, at whatever precision
it takes to be right to mpmath's working precision.
"""

from collections.abc import Callable, Sequence
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from flint import arb
from mpmath.libmp import to_rational

from symgrad._balls import precision
from symgrad._balls.compiled import BallFunction, ball
from symgrad._balls.floats import FloatFunction, significand_bits
from symgrad._balls.signs import with_kinks_decided
from symgrad._base.arrays import as_array
from symgrad._base.errors import InputError, unknown
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import FiniteSum, IndefiniteIntegral, distinct
from symgrad._symbolic.reading import from_piecewise, number

_MODULES = ("mpmath", "numpy")


def lambdified(expr: sp.Expr, symbols: Sequence[sp.Symbol], module: str) -> Callable[..., Any]:
    """A function of the symbols' values, given in order or by name. Where the expression is undefined it gives NaN.

    An implicit derivative holds an integral up to the draw, which `mpmath.quad` estimates at each call.
    """
    if module not in _MODULES:
        raise unknown("module", module, _MODULES)
    expr = fn.internal(from_piecewise(expr))
    integrals = [node for node in distinct(expr) if isinstance(node, IndefiniteIntegral)]
    areas = [_area(node, symbols) for node in integrals]
    build = _on_mpmath if module == "mpmath" else _on_numpy if _has_floats(expr) else _on_each_element
    evaluate = build(expr, [*symbols, *integrals], areas)
    names = [symbol.name for symbol in symbols]

    def function(*args: Any, **named: Any) -> Any:
        if len(args) > len(names) or sorted(named) != sorted(names[len(args) :]):
            raise InputError(f"The function takes one value for each of: {', '.join(names) or '(none)'}.")
        return evaluate(*args, *(named[name] for name in names[len(args) :]))

    function.__doc__ = f"A function of ({', '.join(names)}), for {module}."
    return function


def _in_balls(expr: sp.Expr, inputs: list[sp.Basic], areas: list[Callable[..., Any]]) -> Callable[..., mpmath.mpf]:
    """A function of the bits that must be right, and then of the values."""
    compiled = BallFunction(inputs, [expr])
    may_tie = expr.has(fn.Kink, FiniteSum)  # at a tie a ball holds both sides, at any precision

    def evaluate(bits: int, *values: Any) -> mpmath.mpf:
        given, extra = [*values, *(area(*values) for area in areas)], 3 * bits + 3000
        numbers = [value if isinstance(value, mpmath.mpf) else number(value, "Each value") for value in given]

        def enclosure() -> arb:
            return compiled(*(arb(each) if isinstance(each, mpmath.mpf) else ball(each) for each in numbers))[0]

        found = precision.refine(enclosure, bits, extra)
        if may_tie and not (precision.is_accurate(found, bits) or found.is_zero()):
            exact = with_kinks_decided(fn.substitute(expr, dict(zip(inputs, map(_exact, numbers), strict=True))))
            found = precision.refine(lambda: ball(exact), bits, extra)
        return mpmath.nan if not found.is_finite() else mpmath.mpf(0) if found.contains(0) else precision.to_mpf(found)

    return evaluate


def _exact(value: mpmath.mpf | sp.Expr) -> sp.Expr:
    if isinstance(value, sp.Expr):
        return value
    return sp.Rational(*to_rational(value._mpf_)) if mpmath.isfinite(value) else sp.nan


def _on_mpmath(expr: sp.Expr, inputs: list[sp.Basic], areas: list[Callable[..., Any]]) -> Callable[..., mpmath.mpf]:
    at = _in_balls(expr, inputs, areas)
    return lambda *values: +at(mpmath.mp.prec, *values)


def _has_floats(expr: sp.Expr) -> bool:
    return all(node.is_number or fn.entry_of(node).floats for node in expr.atoms(fn.RealFunction, FiniteSum))


def _on_each_element(expr: sp.Expr, inputs: list[sp.Basic], areas: list[Callable[..., Any]]) -> Callable[..., Any]:
    """For NumPy, where a part has only a ball function."""
    at, bits = _in_balls(expr, inputs, areas), significand_bits(float)
    each = np.vectorize(lambda *values: at(bits, *values) if np.isfinite(values).all() else np.nan, otypes=[float])
    return lambda *values: each(*(as_array(value, "Each value").astype(float) for value in values))[()]


def _on_numpy(expr: sp.Expr, inputs: list[sp.Basic], areas: list[Callable[..., Any]]) -> Callable[..., Any]:
    compiled = FloatFunction(inputs, [expr])

    def evaluate(*values: Any) -> Any:
        arrays = np.broadcast_arrays(*(as_array(value, "Each value").astype(float) for value in values))
        integrals = [np.vectorize(area, otypes=[float])(*arrays) for area in areas]
        return np.broadcast_to(compiled(*arrays, *integrals)[0], arrays[0].shape if arrays else ()).astype(float)[()]

    return evaluate


def _area(node: IndefiniteIntegral, symbols: Sequence[sp.Symbol]) -> Callable[..., mpmath.mpf]:
    """The integral's value. Where its total is 0, it is taken from the end over which less cancels."""
    integrand, t, *ends = node.args
    at, limits = (
        lambdified(integrand, [t, *symbols], "mpmath"),
        [(lambda *_, end=end: float(end)) if end.is_infinite else lambdified(end, symbols, "mpmath") for end in ends],
    )

    def area(*values: Any) -> mpmath.mpf:
        low, x, high = (limit(*values) for limit in limits)

        def height(point: mpmath.mpf) -> mpmath.mpf:
            value = at(point, *values)
            return 0 if point in (low, high) and mpmath.isnan(value) else value

        scale = abs(height(x)) or 1  # mpmath's tolerance is absolute
        size = {end: abs(mpmath.quad(lambda u: abs(height(u)) / scale, [end, x], maxdegree=3)) for end in (low, high)}
        return mpmath.quad(lambda u: height(u) / scale, [min(size, key=size.__getitem__), x]) * scale

    return area
