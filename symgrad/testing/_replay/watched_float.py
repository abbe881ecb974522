"""A Python float that tells a tape the margins of what is done with it, as `item()` returns it in a replay."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad.testing._replay.margins import WATCHED, margins_of
from symgrad.testing._replay.tape import Tape

_NAMES = {"truediv": "div", "floordiv": "floor_divide", "mod": "remainder", "int": "to_integer"}  # among the `WATCHED`


class WatchedFloat(float):
    tape: Tape


def watched_float(value: Any, tape: Tape) -> Any:
    """Anything but a float is left as it is."""
    if type(value) is float:
        value = WatchedFloat(value)
        value.tape = tape
    return value


def _method(name: str, is_reflected: bool) -> Callable[..., Any]:
    plain, operation = getattr(float, f"__{'r' * is_reflected}{name}__"), _NAMES.get(name, name)

    def method(self: WatchedFloat, *others: Any) -> Any:
        if operation in WATCHED and all(isinstance(other, int | float) for other in others):
            operands = [np.asarray(float(x)) for x in ((*others, self) if is_reflected else (self, *others))]
            self.tape.margins += margins_of(operation, operands, None)
        return watched_float(plain(self, *others), self.tape)

    return method


_ARITHMETIC = ("add", "sub", "mul", "pow", "truediv", "floordiv", "mod")
for _name in _ARITHMETIC:
    setattr(WatchedFloat, f"__r{_name}__", _method(_name, True))
for _name in (*_ARITHMETIC, "neg", "abs", "lt", "le", "gt", "ge", "int", "floor", "ceil", "trunc"):
    setattr(WatchedFloat, f"__{_name}__", _method(_name, False))
