"""Python's floats and NumPy's arrays that tell a tape the margins of what is done with them, as do their results.

A run with them gives margins, and its value is not used. One that the code keeps, as in a cache or a log, computes and
pickles as a plain one once its run has ended.
"""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from symgrad.testing._replay.margins import WATCHED, margins_of, sharp_knots
from symgrad.testing._replay.tape import Tape

_REDUCTIONS = {"maximum": "amax", "minimum": "amin"}
_OPERATORS = {"truediv": "div", "floordiv": "floor_divide", "mod": "remainder", "int": "to_integer"}
_ARITHMETIC = ("add", "sub", "mul", "pow", "truediv", "floordiv", "mod")
_OTHERS = ("neg", "abs", "lt", "le", "gt", "ge", "floor", "ceil", "trunc")
_LONGEST_LIST = 32


def watched(value: Any, tape: Tape) -> Any:
    """Anything but floats is left as it is, and so is everything while the tape is not watching."""
    if not tape.is_watching:
        return value
    if type(value) in _SCALARS:
        value = _SCALARS[type(value)](value)
    elif type(value) is np.ndarray and value.dtype.kind == "f":
        value = value.view(_WatchedArray)
    elif type(value) is tuple:
        return watched_items(value, tape)
    else:
        return value
    value.tape = tape
    return value


def watched_items(items: Any, tape: Tape) -> Any:
    """A copy of a short list or tuple of floats. A list must be new, or changes to it would be lost."""
    is_short = type(items) in (list, tuple) and 0 < len(items) <= _LONGEST_LIST and type(items[0]) is float
    return type(items)(watched(item, tape) for item in items) if is_short else items


def watched_lists(items: Any, tape: Tape) -> Any:
    """What `tolist` returns: a number, or new lists within lists."""
    if type(items) is not list:
        return watched(items, tape)
    return [watched_lists(item, tape) for item in items] if len(items) <= _LONGEST_LIST else items


def add_margins(tape: Tape, name: str | None, operands: Sequence[Any], axis: Any = None) -> None:
    if name in WATCHED and tape.is_watching:  # copies, since the code may yet change an operand in place
        tape.margins += margins_of(name, [np.array(operand, float) for operand in operands], axis)


def _plain(value: Any) -> Any:
    if not isinstance(value, _Watched):
        return value
    return np.asarray(value) if isinstance(value, np.ndarray) else type(value).__bases__[0](value)


class _Watched:
    tape: Any

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else _REDUCTIONS.get(ufunc.__name__)
        add_margins(self.tape, name, inputs, options.get("axis"))
        if "out" in options:
            options["out"] = tuple(map(_plain, options["out"]))
        return watched(getattr(ufunc, method)(*map(_plain, inputs), **options), self.tape)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        operands = [*args, *(options[name] for name in ("a", "v", "x", "bins", "xp") if name in options)]
        if function in (np.sort, np.median):
            add_margins(self.tape, "sort", operands[:1], options.get("axis", -1))
        elif function in (np.searchsorted, np.digitize, np.interp):
            add_margins(self.tape, "searchsorted", operands[:2])
        if function is np.interp:  # a long table has no margin for each knot
            table = dict(zip(("x", "xp", "fp"), args, strict=False)) | options
            knots = sharp_knots(np.array(table["xp"], float), np.array(table["fp"]).real)
            add_margins(self.tape, "searchsorted", [knots, table["x"]])
        arrays = [watched(np.asarray(x), self.tape) if isinstance(x, _Watched) else x for x in args]
        run = partial(np.empty(0).__array_function__, function, ())
        try:
            return watched(run(tuple(arrays), options), self.tape)
        except TypeError:  # a few functions, such as np.percentile, need a scalar to be plain
            return watched(run(tuple(map(_plain, args)), options), self.tape)

    def __int__(self) -> int:
        add_margins(self.tape, "to_integer", [self])
        return int(_plain(self))

    def __divmod__(self: Any, other: Any) -> Any:
        return self // other, self % other

    def __round__(self, digits: int | None = None) -> Any:
        add_margins(self.tape, "round", [_plain(self) * 10.0 ** (digits or 0)])
        return round(float(_plain(self)), digits)

    def item(self, *index: Any) -> Any:
        return watched(np.asarray(self).item(*index), self.tape)

    def tolist(self) -> Any:
        return watched_lists(np.asarray(self).tolist(), self.tape)

    def __deepcopy__(self, memo: Any) -> Any:
        return watched(copy(_plain(self)), self.tape)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return copy, (_plain(self),)


class _WatchedArray(_Watched, np.ndarray):
    def __array_finalize__(self, origin: Any) -> None:
        self.tape = getattr(origin, "tape", None)

    def __getitem__(self, index: Any) -> Any:
        return watched(_plain(self)[index], self.tape)

    def __getattribute__(self, name: str) -> Any:
        if name in ("argmax", "argmin", "argsort"):
            add_margins(self.tape, name, [self])
        return super().__getattribute__(name)


def _watched_scalar(kind: type) -> type:
    """A subclass, which any code accepts in the place of that kind of float."""

    def operator(name: str, is_reflected: bool) -> Callable[..., Any]:
        plain, operation = getattr(kind, f"__{'r' * is_reflected}{name}__"), _OPERATORS.get(name, name)

        def method(self: Any, *others: Any) -> Any:
            if all(isinstance(other, int | float | np.number | np.ndarray) for other in others):
                add_margins(self.tape, operation, (*others, self) if is_reflected else (self, *others))
            if kind is float and others and isinstance(others[0], np.float64):  # NumPy's method would come first
                return watched(getattr(np.float64(self), plain.__name__)(np.float64(others[0])), self.tape)
            return watched(plain(kind(self), *others), self.tape)

        return method

    methods = {
        f"__{name}__": operator(name, False) for name in (*_ARITHMETIC, *_OTHERS) if hasattr(kind, f"__{name}__")
    }
    methods |= {f"__r{name}__": operator(name, True) for name in _ARITHMETIC}
    # NumPy takes a scalar's dtype from its first base, which must therefore not be `_Watched`.
    methods |= {name: method for name, method in vars(_Watched).items() if callable(method)}
    return type(f"watched_{kind.__name__}", (kind, _Watched), methods)


_SCALARS = {kind: _watched_scalar(kind) for kind in (float, np.float64, np.float32)}
