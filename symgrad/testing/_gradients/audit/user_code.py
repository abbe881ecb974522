"""Calls the user's gradient code, and checks that it is a function of one point's draws alone."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad._base.errors import InputError
from symgrad.testing import _draws
from symgrad.testing._gradients.per_sample import separate_columns

Batch = dict[str, np.ndarray]
Code = Callable[[Any], object]  # takes an array or a Batch, as the problem has one variable or several

# JAX compiles anew for every shape, so batches are filled up to one of a few sizes.
_SIZES = (16, 64, 256, 1024, 4096, 16384, 65536)
_MOST_NUMBERS = 2**21
_RETRIED = 32  # of each call's points, beside as many typical ones
_EPSILON = float(np.finfo(float).eps)


class UserCode:
    """The code, with what a first few calls on typical draws have shown.

    Attributes:
        rounding: The relative error allowed in each value.
        typical: Its values on those draws, with a column for each parameter.
        scale: For each parameter, the size to which rounding is relative where a value is smaller.
        points: How many points it has been asked about since.
    """

    def __init__(self, code: Code, names: tuple[str, ...], typical: Batch, rounding: float | None) -> None:
        self._code, self._names, self._given = code, names, rounding
        self.rounding, self.points = 0.0, 0
        self._typical_draws, self.typical = typical, self._values(typical)
        self.scale = np.abs(self.typical).mean(axis=0)

    def __call__(self, draws: Batch, matters: np.ndarray) -> np.ndarray:
        """The values. `matters` ranks the draws by their probability, and is 0 for those where the code may fail."""
        __tracebackhide__ = True
        values = self._values(draws)
        self.points += len(values)
        _require_finite(draws, values, matters)
        if len(rows := np.flatnonzero(matters)):
            self._require_pointwise(draws, values, rows[:: -math.ceil(len(rows) / _RETRIED)])
        return values

    def require_finite_on_typical_draws(self) -> None:
        __tracebackhide__ = True
        _require_finite(self._typical_draws, self.typical, np.ones(len(self.typical)))

    def error(self, values: np.ndarray) -> np.ndarray:
        return self.rounding * np.maximum(np.abs(values), self.scale)

    def require_symmetric(self, groups: Batch, values: np.ndarray) -> None:
        """Tries each group backwards, and shuffled."""
        count, size = next(iter(groups.values())).shape[:2]
        rows, places = np.arange(count)[:, None], np.tile(np.arange(size), (count, 1))
        for order in (places[:, ::-1], np.random.default_rng(0).permuted(places, axis=1)):
            if words := self._difference(groups, values, self._values({k: x[rows, order] for k, x in groups.items()})):
                raise InputError(
                    f"The function depends on the order of a group's draws: {words} in another order. Count patterns "
                    "cannot stand for such a group. If that is meant, pass ordered=True to sum over every order."
                )

    def _require_pointwise(self, draws: Batch, values: np.ndarray, rows: np.ndarray) -> None:
        """Asks for those rows again, in other places and among typical draws."""
        mixed = {name: np.concatenate([x[rows], self._typical_draws[name][:_RETRIED]]) for name, x in draws.items()}
        again = self._values(mixed)
        if not (words := self._difference(mixed, np.concatenate([values[rows], self.typical[:_RETRIED]]), again)):
            return
        if varying := self._difference(mixed, again, self._values(mixed)):
            raise InputError(
                f"The function is not deterministic: {varying}. It must use the draws that it is given, and draw none "
                "of its own. State any further noise as a variable of the problem."
            )
        raise InputError(
            f"The function's value at a point depends on the other points, or on its place among them: {words}. "
            "Each row is a case of its own. Sum a loss over the first axis, and never average or normalise there."
        )

    def _difference(self, draws: Batch, first: np.ndarray, second: np.ndarray) -> str:
        differs = ~np.isclose(first, second, rtol=0, atol=2 * np.nan_to_num(self.error(first)), equal_nan=True)
        if not differs.any():
            return ""
        index, j = np.unravel_index(differs.argmax(), differs.shape)
        return f"at {_named(draws, int(index))} it gave {first[index, j]:.12g} and then {second[index, j]:.12g}"

    def _values(self, draws: Batch) -> np.ndarray:
        count, width = len(next(iter(draws.values()))), sum(int(np.prod(x.shape[1:])) for x in draws.values())
        sizes = [size for size in _SIZES if size * width <= _MOST_NUMBERS] or [_SIZES[0]]
        values = np.empty((count, len(self._names)))
        for first in range(0, count, sizes[-1]):
            taken = min(sizes[-1], count - first)
            rows = first + np.arange(next(size for size in sizes if size >= taken)) % taken
            batch = {name: x[rows] for name, x in draws.items()}
            values[first : first + taken] = self._columns(
                self._code(batch if len(batch) > 1 else batch.popitem()[1]), len(rows)
            )[:taken]
        return values

    def _columns(self, result: object, count: int) -> np.ndarray:
        """An array with a column for each parameter."""
        columns = separate_columns(result, self._names) or [result]
        parts = [_draws.convert(part, self._given, "The function's values") for part in columns]
        shapes = [(count,), (count, 1)] if len(parts) == len(self._names) else [(count, len(self._names))]
        if wrong := [part.values.shape for part in parts if part.values.shape not in shapes]:
            each = f" and each of {', '.join(self._names)}" * (len(self._names) > 1)
            raise InputError(
                f"The function must return one gradient for each point{each}, in the shape {shapes[0]}; got the shape "
                f"{wrong[0]}. Reduce over a group's samples, which are the second axis, and never over the first."
            )
        if not self.rounding:  # the first call, on typical draws
            self.rounding = max(_EPSILON, *(self._rounding_of(part) for part in parts))
        return np.column_stack([part.values for part in parts])

    def _rounding_of(self, part: _draws.ObservedDraws) -> float:
        return part.rounding if self._given is not None or _is_rounded(part.values) else part.type_rounding


def _require_finite(draws: Batch, values: np.ndarray, matters: np.ndarray) -> None:
    """Of the draws with a value that is not finite, it names the one that `matters` most, unless that is 0."""
    __tracebackhide__ = True
    blame = np.where(np.isfinite(values).all(axis=1), 0.0, matters)
    if blame.any():
        index = int(blame.argmax())
        value = next(x for x in values[index] if not np.isfinite(x))
        raise AssertionError(f"The function returns {'NaN' if np.isnan(value) else value} at {_named(draws, index)}.")


def _is_rounded(values: np.ndarray) -> bool:
    """Counts and short fractions such as 0.75 fit float32 too, and are no sign that it was used."""
    is_count = (values % 1 == 0) & (np.abs(values) < 2**23)
    return bool(np.any(np.frexp(values[~is_count])[0] * 2**16 % 1))


def _named(draws: Batch, index: int) -> str:
    def shown(x: np.ndarray) -> str:
        return np.array2string(
            x, separator=", ", threshold=64, formatter={"float_kind": _shortest}, max_line_width=10**6
        )

    return ", ".join(f"{name} = {shown(np.asarray(x[index]))}" for name, x in draws.items()).replace("\n", "")


def _shortest(x: np.floating) -> str:
    return repr(float(x)).removesuffix(".0")
