"""Takes an expression in any form that a user may hand over: text, a number or SymPy."""

import re
from collections.abc import Callable, KeysView, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
import sympy as sp

from symgrad._base import limits
from symgrad._base.errors import InputError
from symgrad._symbolic import functions as fn
from symgrad._symbolic.numbers import exact
from symgrad._symbolic.parser import ExtraWords, Reader, either, symbol
from symgrad._symbolic.typed import Typed, applied

Wrt: TypeAlias = str | sp.Symbol | Sequence[str | sp.Symbol]  # what a gradient is taken with respect to

_ASSIGNMENT = re.compile(r"\s*\w+\s*=(?!=)")
_RELATIONS = {sp.Gt: ">", sp.Lt: "<", sp.Ge: ">=", sp.Le: "<=", sp.Eq: "==", sp.Ne: "!="}
_UNCHANGED = (sp.log, sp.sin, sp.cos, sp.tan, sp.cot, sp.atan, sp.sinh, sp.cosh, sp.tanh, sp.erf, sp.erfc, sp.erfi)
_AS_WORDS = ("exp", "sign", "gamma", "loggamma", "digamma", "factorial", "binomial", "besseli")
# All of SymPy's functions that a user may hand over. A test holds each against SymPy's own values.
_BUILDERS: dict[object, Callable[..., sp.Expr]] = {
    **{function: function for function in (*_UNCHANGED, sp.lowergamma)},
    **{getattr(sp, name): fn.WORDS[name].build for name in _AS_WORDS},
    **{relation: partial(fn.comparison, spelling) for relation, spelling in _RELATIONS.items()},
    sp.Add: sp.Add,
    sp.Mul: sp.Mul,
    sp.Pow: fn.limited_power,
    sp.Abs: fn.absolute,
    sp.Max: fn.WORDS["max"].build,
    sp.Min: fn.WORDS["min"].build,
    sp.Heaviside: lambda u, middle=sp.S.Half: fn.cases(u, 0, middle, 1),
    sp.KroneckerDelta: partial(fn.comparison, "=="),
    sp.polygamma: fn.polygamma,
    sp.uppergamma: fn.uppergamma,
    sp.And: sp.Mul,
    sp.Or: either,
    sp.Not: lambda truth: 1 - truth,
    sp.ITE: fn.where,
}
_NUMBERS = {number: number for number in (sp.pi, sp.E, sp.EulerGamma, sp.oo, -sp.oo)}
_NUMBERS |= {sp.true: sp.S.One, sp.false: sp.S.Zero}


def read_typed(given: object, extra: ExtraWords | None = None) -> Typed:
    """The expression, in the one symbol that each name stands for, with its parts that may be undefined."""
    if isinstance(given, str):
        reader = Reader(given, extra)
        return Typed(reader.expression(reader.tree("eval").body), tuple(reader.parts))
    if isinstance(given, sp.Expr | sp.logic.boolalg.Boolean):
        return _rebuilt(given, 0, extra or {}).finished()
    if isinstance(given, float) and abs(given) == float("inf"):
        return Typed(sp.oo if given > 0 else -sp.oo)
    return Typed(exact(given, "What is neither text nor a SymPy expression"))


def read_with_named_parts(given: object, extra: ExtraWords) -> Typed:
    """As `read_typed`, but text may name its parts first, as in "a = x + 1; a*a"."""
    if not (isinstance(given, str) and _ASSIGNMENT.match(given)):
        return read_typed(given, extra)
    reader = Reader(given, extra)
    return Typed(reader.expression(reader.with_names_written_out()), tuple(reader.parts))


def read(given: object, extra: ExtraWords | None = None) -> sp.Expr:
    """The expression alone."""
    return read_typed(given, extra).expr


def is_list(wrt: object) -> bool:
    """A set has no order, and an iterator could be read only once."""
    return isinstance(wrt, list | tuple | np.ndarray | sp.Tuple | sp.MatrixBase | KeysView)


def name_of(given: object) -> str:
    """The name of a symbol, or of a key that stands for one. SymPy's indexed symbol w[1] is called w_1."""
    if isinstance(given, sp.Indexed):
        return "_".join(map(str, (given.base, *given.indices)))
    return str(getattr(given, "name", given)).strip()


def _rebuilt(node: sp.Basic, depth: int, extra: ExtraWords) -> Typed:
    if depth > 2 * limits.NESTING:
        raise InputError(f"The expression nests past the limit of {limits.NESTING} levels.")
    inner = partial(_rebuilt, depth=depth + 1, extra=extra)
    if isinstance(node, sp.Indexed):
        if not all(index.is_Integer for index in node.indices):
            raise InputError(f"{node} needs whole numbers as indices. For a table, use Piecewise with Eq.")
        return Typed(symbol(name_of(node)))
    if node.is_Symbol:
        return Typed(symbol(node.name))
    if node.is_Rational or node.is_Float:
        return Typed(exact(node))
    if node in _NUMBERS:
        return Typed(_NUMBERS[node])
    if isinstance(node, sp.Piecewise):
        return _piecewise([(inner(value), inner(test)) for value, test in node.args])
    if isinstance(node, sp.log) and len(node.args) > 1:
        return inner(sp.log(node.args[0]) / sp.log(node.args[1]))
    if isinstance(node, sp.ceiling | sp.Mod) and "floor" in extra:
        return inner(node.rewrite(sp.floor, deep=False))
    word = extra.get(type(node).__name__) if node.is_Function else None
    build = word.build if isinstance(word, fn.Word) else word or _BUILDERS.get(node.func)
    if build is None and isinstance(node, fn.RealFunction):
        build = node.func
    if build is None or (isinstance(node, sp.KroneckerDelta) and len(node.args) > 2):
        raise InputError(f"{node} is not supported. Build real expressions from: {', '.join(fn.WORDS)}.")
    operands = [inner(arg) for arg in node.args]
    if isinstance(node, sp.polygamma) and not (node.args[0].is_Integer and node.args[0] >= 0):
        raise InputError(f"{node} is not supported. The order of polygamma must be one of 0, 1, 2, ...")
    if isinstance(node, sp.lowergamma | sp.uppergamma):
        shape, end = operands
        if not (shape.expr.is_number and shape.expr.is_positive):
            raise InputError(f"{node} is not supported. Its first argument must be a positive number.")
        operands[1] = Typed(end.expr, applied(fn.power, [end, shape]).parts)  # it is real only where end**shape is
    return applied(build, operands)


def _piecewise(branches: list[tuple[Typed, Typed]]) -> Typed:
    """The first value whose test holds. Where none does, SymPy's Piecewise is undefined, and so is this."""
    result = branches[-1][0]
    for value, test in reversed(branches[:-1]):
        result = applied(fn.where, [test, value, result])
    covered = either(*(test.expr for _, test in branches))
    return result if covered == 1 else Typed(result.expr, (*result.parts, *branches[-1][1].parts, 1 / covered))


def from_piecewise(formula: sp.Expr) -> sp.Expr:
    """One of our own formulas with SymPy's Piecewise and conditions as branches. Its symbols stay as they are."""

    def built(node: sp.Basic) -> sp.Basic:
        if isinstance(node, sp.Piecewise):
            return _piecewise([(Typed(built(value)), Typed(built(test))) for value, test in node.args]).expr
        if isinstance(node, sp.Max | sp.Min | sp.logic.boolalg.Boolean) and not node.is_Symbol:
            return _NUMBERS[node] if node in _NUMBERS else _BUILDERS[node.func](*map(built, node.args))
        return node.func(*map(built, node.args)) if node.has(sp.Piecewise, sp.Max, sp.Min) else node

    return built(formula)


def own_symbols(given: object) -> set[sp.Expr]:
    """The user's own SymPy symbols in what was handed over, indexed ones included."""
    if not isinstance(given, sp.Basic):
        return set()
    indexed = given.atoms(sp.Indexed)
    return indexed | given.xreplace({each: sp.Dummy() for each in indexed}).free_symbols & given.free_symbols


def number(given: object, name: str) -> sp.Expr:
    """An exact real number, which may be irrational: "pi/2" or `sympy.sqrt(2)`."""
    try:
        return exact(given, name)
    except InputError:
        if isinstance(given, str | sp.Expr) and (value := read(given)).is_number and not value.has(sp.oo, -sp.oo):
            return value
        raise
