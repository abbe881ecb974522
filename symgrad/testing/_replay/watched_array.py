"""A NumPy array that tells a tape the margins of what is done with it, as do the arrays that are made from it."""

from typing import Any

import numpy as np

from symgrad.testing._replay.margins import WATCHED, margins_of
from symgrad.testing._replay.tape import Tape
from symgrad.testing._replay.watched_float import watched_float

_REDUCTIONS = {"maximum": "amax", "minimum": "amin"}


def watched(value: Any, tape: Tape) -> Any:
    """Floats become such an array, even a single one. So a run with them gives margins, and its value is not used."""
    if not (isinstance(value, np.ndarray | np.floating) and value.dtype.kind == "f"):
        return value
    array = np.asarray(value).view(_WatchedArray)
    array.tape = tape
    return array


def _plain(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, _WatchedArray) else value


class _WatchedArray(np.ndarray):
    tape: Any

    def __array_finalize__(self, origin: Any) -> None:
        self.tape = getattr(origin, "tape", None)

    def _tell(self, name: str | None, operands: Any, axis: Any = None) -> None:
        if name in WATCHED:
            self.tape.margins += margins_of(name, [np.asarray(operand, float) for operand in operands], axis)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        self._tell(
            ufunc.__name__ if method == "__call__" else _REDUCTIONS.get(ufunc.__name__), inputs, options.get("axis")
        )
        if "out" in options:  # in place, a single float must not change under its other names
            options["out"] = tuple(_plain(out) if np.ndim(out) else None for out in options["out"])
        return watched(getattr(ufunc, method)(*map(_plain, inputs), **options), self.tape)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in (np.sort, np.median):
            self._tell("sort", args[:1], options.get("axis", -1))
        return watched(super().__array_function__(function, types, args, options), self.tape)

    def __getitem__(self, index: Any) -> Any:
        return watched(_plain(self)[index], self.tape)

    def __getattribute__(self, name: str) -> Any:
        if name in ("argmax", "argmin", "argsort"):
            self._tell(name, [self])
        return super().__getattribute__(name)

    def item(self, *index: Any) -> Any:
        return watched_float(_plain(self).item(*index), self.tape)

    def __int__(self) -> int:
        self._tell("to_integer", [self])
        return int(_plain(self))

    def __round__(self, digits: int | None = None) -> Any:
        self._tell("round", [_plain(self) * 10.0 ** (digits or 0)])
        return round(float(self), digits)
