"""Keeps a draw in sight after it has left its library, as by `float(x)`, `math.exp(x)` or `np.array([x, y])`.

The user's functions are compiled again from their source, with each call `f(x)` turned into `result(callee(f)(x))`,
much as pytest rewrites assertions. The floats that a call returns are then watched too. So is the source of a library
such as SciPy that they call. That code runs only to find margins, which say where to look. Every value comes from
the code as it was written.
"""

import ast
import linecache
import math
import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from symgrad.testing._replay.knots import watch_knots
from symgrad.testing._replay.margins import WATCHED
from symgrad.testing._replay.surroundings import global_names, is_own_code
from symgrad.testing._replay.tape import Tape
from symgrad.testing._replay.watched_numbers import add_margins, watched, watched_items, watched_lists


class _Swap(NamedTuple):
    """`put` takes the original or its stand-in."""

    put: Callable[[Any], None]
    original: Any
    stand_in: Any


_SWAPS: ContextVar[tuple[_Swap, ...]] = ContextVar("swaps", default=())
_TAPE: ContextVar[Tape | None] = ContextVar("tape", default=None)
_READS_LIBRARIES = ContextVar("reads_libraries", default=False)
# An adapter or a watched number sees what most of these do. In mpmath and SymPy every digit would count as a jump.
_NOT_READ = frozenset({"numpy", "torch", "jax", "jaxlib", "symgrad", "mpmath", "sympy", *sys.stdlib_module_names})
_COMPARISONS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_LONGEST_COLUMN = 1000
_HOOKS = "\0hooks"  # a constant that stands for `_Hooks` until the source is compiled


@contextmanager
def reading_source(objects: Iterable[Any]) -> Iterator[None]:
    """Prepares the user's functions among these for `watching_source`."""
    linecache.checkcache()
    _rewritten_code.cache_clear()
    own = [item for item in objects if isinstance(item, FunctionType) and is_own_code(item)]
    token = _SWAPS.set(tuple(swap for function in own for swap in _swaps_for(function)))
    try:
        yield
    finally:
        _SWAPS.reset(token)


@contextmanager
def watching_source(tape: Tape, reads_libraries: bool) -> Iterator[None]:
    tokens = _TAPE.set(tape), _READS_LIBRARIES.set(reads_libraries)
    try:
        for put, _, stand_in in _SWAPS.get():
            put(stand_in)
        yield
    finally:
        for put, original, _ in _SWAPS.get():
            put(original)
        _TAPE.reset(tokens[0])
        _READS_LIBRARIES.reset(tokens[1])


def _swaps_for(function: FunctionType) -> Iterator[_Swap]:
    """Its code; or if it has no source, as at a prompt, the names by which it calls `float`, `math` and NumPy."""
    if code := _rewritten(function):
        yield _Swap(partial(setattr, function, "__code__"), function.__code__, code)
        return
    for name in global_names(function.__code__):
        original = function.__globals__.get(name)
        put = partial(_set_global, function.__globals__, name)
        if original is math or original is np:
            yield _Swap(put, original, _HookedModule(original))
        elif _is_from_math(original) or (name == "float" and original is None):
            yield _Swap(put, original, _hooked(original or float))


def _set_global(scope: dict[str, Any], name: str, value: Any) -> None:
    if value is None:
        scope.pop(name, None)
    else:
        scope[name] = value


def _hooked(function: Any) -> Callable[..., Any]:
    return lambda *args, **options: _Hooks.result(_Hooks.callee(function)(*args, **options))


class _HookedModule:
    """Stands in for a module. Its classes and ufuncs stay as they are, since code does more than call them."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._module, name)
        return _hooked(member) if callable(member) and not isinstance(member, type | np.ufunc) else member


def _is_from_math(function: Any) -> bool:
    return isinstance(function, BuiltinFunctionType) and function.__module__ == "math"


def lacks_source(function: Any) -> bool:
    return isinstance(function, FunctionType) and is_own_code(function) and not _rewritten(function)


class _Hooks:
    """They change nothing outside `watching_source`, or before the first continuous draw."""

    @staticmethod
    def callee(function: Any) -> Any:
        if not (tape := _TAPE.get()):
            return function
        if _is_from_math(function):
            return partial(_watched_math, function, tape)
        if function is list or function is sorted:
            return lambda *args, **options: watched_items(function(*args, **options), tape)
        if isinstance(function, BuiltinFunctionType) and function.__name__ == "tolist":
            return lambda: watched_lists(function(), tape)
        if isinstance(function, BuiltinFunctionType) and function.__qualname__ == "ndarray.searchsorted":
            return partial(np.searchsorted, function.__self__)  # only the function tells a watched number
        inner = function.__func__ if isinstance(function, MethodType) else function
        if isinstance(inner, FunctionType) and is_own_code(inner):
            return _with_hooks(function)
        if _is_from_another_library(inner) and not isinstance(inner, type | np.ufunc):
            return partial(_watched_routine, function, tape)
        return function

    @staticmethod
    def comparison(name: str, left: Any, right: Any) -> Any:
        """Another library's array, such as a column of pandas, holds plain floats, so its margins are taken here."""
        tape = _TAPE.get()
        if tape and any(hasattr(type(x), "__array__") and _is_from_another_library(type(x)) for x in (left, right)):
            with suppress(TypeError, ValueError, RuntimeError):  # they are not plain numbers
                if max(np.size(left), np.size(right)) <= _LONGEST_COLUMN:
                    add_margins(tape, name, [left, right])
        return getattr(operator, name)(left, right)

    @staticmethod
    def result(value: Any) -> Any:
        tape = _TAPE.get()
        return watched(value, tape) if tape else value


def _module_of(item: Any) -> str:
    return getattr(item, "__module__", None) or "builtins"  # a compiled routine need not name one


def _is_from_another_library(item: Any) -> bool:
    return _module_of(item).partition(".")[0] not in _NOT_READ


def _watched_routine(function: Any, tape: Tape, *args: Any, **options: Any) -> Any:
    """Follows the draws into a routine of another library."""
    if not (tape.is_watching and _READS_LIBRARIES.get()):
        return function(*args, **options)
    if _module_of(function).startswith("scipy.interpolate"):
        watch_knots(tape, function, [*args, *options.values()])
    if isinstance(call := type(function).__call__, FunctionType):
        function = MethodType(call, function)
    return _with_hooks(function)(*args, **options)


def _with_hooks(function: Any) -> Any:
    """A rewritten copy of a function that was not found beforehand, as when the code imports it on the way."""
    if isinstance(function, MethodType):
        return MethodType(_with_hooks(function.__func__), function.__self__)
    if not isinstance(function, FunctionType) or _Hooks in function.__code__.co_consts:
        return function
    if not (code := _rewritten(function)):
        return function
    copy = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _watched_math(function: Any, tape: Tape, *operands: Any, **options: Any) -> Any:
    value = function(*operands, **options)
    if tape.is_watching and function.__name__ in WATCHED:
        add_margins(tape, function.__name__, list(map(float, operands)))
    return value


def _rewritten(function: FunctionType) -> CodeType | None:
    return _rewritten_code(function.__code__, function.__code__.co_filename)


@lru_cache(maxsize=1024)
def _rewritten_code(code: CodeType, path: str) -> CodeType | None:
    """The path is part of the cache's key, since code objects from different files may be equal."""
    return _functions_in(path, "".join(linecache.getlines(path))).get(_place(code))


def _place(code: CodeType) -> Hashable:
    """Tells the functions of one file apart, even two lambdas on one line."""
    end = max((line or 0, column or 0) for _, line, _, column in code.co_positions())
    return code.co_qualname, code.co_firstlineno, end, code.co_freevars


@lru_cache(maxsize=16)
def _functions_in(path: str, source: str) -> dict[Hashable, CodeType]:
    functions = {}

    def with_hooks(constant: Any) -> Any:
        if not isinstance(constant, CodeType):
            return _Hooks if isinstance(constant, str) and constant == _HOOKS else constant
        functions[_place(constant)] = code = constant.replace(co_consts=tuple(map(with_hooks, constant.co_consts)))
        return code

    try:
        tree = ast.fix_missing_locations(_Rewriter().visit(ast.parse(source)))
        with_hooks(compile(tree, path, "exec", dont_inherit=True))
    except (SyntaxError, RecursionError):  # a changed file, a cell with a shell command, or a sum of hundreds of terms
        return {}
    return functions


class _Rewriter(ast.NodeTransformer):
    def visit_Call(self, call: ast.Call) -> ast.Call:
        self.generic_visit(call)
        call.func = _hook("callee", call.func, call.func)
        return _hook("result", call, call)

    def visit_Compare(self, comparison: ast.Compare) -> ast.expr:
        self.generic_visit(comparison)
        if len(comparison.ops) > 1 or not (name := _COMPARISONS.get(type(comparison.ops[0]))):
            return comparison
        return _hook("comparison", comparison, ast.Constant(name), comparison.left, *comparison.comparators)


def _hook(name: str, place: ast.expr, *arguments: ast.expr) -> ast.Call:
    hook = ast.Attribute(ast.Constant(_HOOKS), name, ast.Load())
    return ast.copy_location(ast.Call(hook, list(arguments), []), place)
