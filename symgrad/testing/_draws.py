"""The user's array, from any library, as float64 with the rounding that it carries."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import numpy as np

from symgrad._base.arrays import as_array
from symgrad._base.errors import InputError
from symgrad.testing._verdict import no_verdict

# A draw is the end of a calculation, so its error is many roundings. The short types have few bits to spare.
SINGLE = 2.0**-17
_ROUNDING = {"float64": 1e-11, "float32": SINGLE, "float16": 2.0**-8, "bfloat16": 2.0**-6}
_MOST_DRAWS = 10**18


@dataclass(frozen=True, eq=False)
class ObservedDraws:
    """`rounding` is the relative error that each of the `values` is allowed.

    `type` names the floats that they came as.
    """

    values: np.ndarray
    rounding: float
    type: str = "float64"

    @property
    def type_rounding(self) -> float:
        """The rounding by the type alone, and not by whether the values would fit float32."""
        return _ROUNDING[self.type]

    def require_finite(self) -> None:
        __tracebackhide__ = True
        bad = ~np.isfinite(self.values)
        if bad.any():
            place = tuple(int(i) for i in np.unravel_index(bad.argmax(), bad.shape))
            value = self.values[place]
            raise AssertionError(
                f"The draw at index {place[0] if len(place) == 1 else place} is {'NaN' if np.isnan(value) else value}. "
                f"Of the {bad.size:,} numbers, {int(bad.sum()):,} {'is' if bad.sum() == 1 else 'are'} not finite."
            )


def probability(value: object, name: str) -> float:
    if not isinstance(value, Real) or not 1e-300 < float(value) < 1:
        raise InputError(f"{name} is a probability, and must be above 0 and below 1; got {value!r}.")
    return float(value)


def convert(draws: object, rounding: float | None, name: str = "The draws") -> ObservedDraws:
    if rounding is not None and not (isinstance(rounding, Real) and 0 <= float(rounding) < 1):
        raise InputError(f"The rounding is a relative error, from 0 to below 1, such as 1e-4; got {rounding!r}.")
    kind = str(getattr(draws, "dtype", "")).rpartition(".")[2]
    if np.ma.is_masked(draws):
        raise InputError("Some draws are masked, and leaving draws out biases a test. Pass them all, unmasked.")
    array = as_array(draws, name, as_stored=True)
    try:
        if array.dtype == object:  # from a list
            array = np.array(array.tolist())
        if array.dtype.kind in "cSUmM" or array.dtype.names:
            raise TypeError(f"their type is {array.dtype}")
        if array.dtype == object:  # NumPy would read None as NaN
            array = np.array([float(x) for x in array.flat]).reshape(array.shape)
        values = array.astype(np.float64)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        cause = str(error).partition("\n")[0][:200].rstrip(".")
        raise InputError(f"{name} must be an array of real numbers; got a {type(draws).__name__}: {cause}.") from None
    kind = next((each for each in (kind, array.dtype.name) if each in _ROUNDING), "float64")
    if rounding is None:
        with np.errstate(over="ignore"):
            rounding = max(_ROUNDING[kind], SINGLE * np.array_equal(values.astype(np.float32), values))
    return ObservedDraws(values, float(rounding), kind)


def require_enough(count: int, least: int) -> None:
    if count < least:
        raise no_verdict(f"{count:,} draws are too few. Take at least {least:,}, and thousands for a sharp test.")


def least_count(is_enough: Callable[[int], bool], start: int) -> int:
    """The first count from `start` on that is enough, by bisection."""
    if not is_enough(_MOST_DRAWS):
        raise no_verdict(f"it would take more than {_MOST_DRAWS:.0e} draws. Ask about a larger error.")
    return bisect_left(range(_MOST_DRAWS), True, lo=start, key=is_enough)
