"""Takes an expression in any form that a user may hand over: text, a number or SymPy."""

from collections.abc import Mapping

import sympy as sp

from symgrad._base import limits
from symgrad._base.errors import InputError
from symgrad._symbolic import functions as fn
from symgrad._symbolic.numbers import exact
from symgrad._symbolic.parser import FUNCTIONS, Builder, parse, power, symbol

_BUILDERS: dict[object, Builder] = {
    sp.Add: sp.Add,
    sp.Mul: sp.Mul,
    sp.Pow: power,
    sp.cot: sp.cot,
    sp.Abs: fn.absolute,
    sp.Max: FUNCTIONS["max"],
    sp.Min: FUNCTIONS["min"],
    sp.Heaviside: lambda u, middle=sp.S.Half: middle * (1 - fn.step(-u)) + (1 - middle) * fn.step(u),
    sp.factorial: lambda u: fn.gamma(u + 1),
    sp.polygamma: fn.polygamma,
    sp.Gt: lambda a, b: fn.step(a - b),
    sp.Lt: lambda a, b: fn.step(b - a),
    sp.Ge: lambda a, b: 1 - fn.step(b - a),
    sp.Le: lambda a, b: 1 - fn.step(a - b),
    sp.And: sp.Mul,
    sp.Or: lambda *truths: 1 - sp.Mul(*(1 - truth for truth in truths)),
    **{getattr(sp, name): build for name, build in FUNCTIONS.items() if isinstance(getattr(sp, name, None), type)},
}
_NUMBERS = (sp.pi, sp.E, sp.EulerGamma, sp.oo, -sp.oo)


def read(given: object, extra: Mapping[str, Builder] | None = None) -> sp.Expr:
    """The expression, in the one symbol that each name stands for."""
    if isinstance(given, str):
        return parse(given, extra)
    if isinstance(given, sp.Expr):
        return fn.internal(_rebuilt(given, 0))
    if isinstance(given, float) and abs(given) == float("inf"):
        return sp.oo if given > 0 else -sp.oo
    return exact(given, "What is neither text nor a SymPy expression")


def _rebuilt(node: sp.Basic, depth: int) -> sp.Expr:
    if depth > 2 * limits.NESTING:
        raise InputError(f"The expression nests past the limit of {limits.NESTING} levels.")
    if node.is_Symbol:
        return symbol(node.name)
    if node in _NUMBERS:
        return node
    if node.is_Rational or node.is_Float:
        return exact(node)
    if node is sp.true:
        return sp.S.One
    if isinstance(node, sp.Piecewise) and node.args[-1].cond is sp.true:
        result = sp.S.Zero
        for value, condition in reversed(node.args):
            truth = _rebuilt(condition, depth + 1)
            result = truth * _rebuilt(value, depth + 1) + (1 - truth) * result
        return result
    build = node.func if isinstance(node, fn.RealFunction) else _BUILDERS.get(node.func)
    if build is None:
        raise InputError(f"{node} is not supported. Build real expressions from: {', '.join(FUNCTIONS)}.")
    return build(*(_rebuilt(arg, depth + 1) for arg in node.args))


def own_symbols(given: object) -> set[sp.Symbol]:
    """The user's own SymPy symbols in what was handed over."""
    return set(given.free_symbols) if isinstance(given, sp.Basic) else set()


def number(given: object, name: str) -> sp.Expr:
    """An exact real number, which may be irrational: "pi/2" or `sympy.sqrt(2)`."""
    try:
        return exact(given, name)
    except InputError:
        if isinstance(given, str | sp.Expr) and (value := read(given)).is_number and not value.has(sp.oo, -sp.oo):
            return value
        raise
