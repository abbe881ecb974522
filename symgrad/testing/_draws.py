"""The user's array, from any library, as float64 with the rounding that it carries."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from symgrad._base.errors import InputError
from symgrad.testing._verdict import no_verdict

# A draw is the end of a calculation, so its error is many roundings. The short types have few bits to spare.
_ROUNDING = {"float64": 1e-11, "float32": 2.0**-17, "float16": 2.0**-8, "bfloat16": 2.0**-6}
FEWEST_EVENTS = 10


@dataclass(frozen=True, eq=False)
class Draws:
    """`rounding` is the relative error that each of the `values` is allowed."""

    values: np.ndarray
    rounding: float

    def events(self, slack: float) -> int:
        """How many of them differ from the middle one. Few do where rare events carry the mean."""
        return int(np.count_nonzero(np.abs(self.values / 2 - np.median(self.values / 2)) > slack / 2))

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


def convert(draws: Any, rounding: float | None) -> Draws:
    if rounding is not None and not (isinstance(rounding, Real) and 0 <= float(rounding) < 1):
        raise InputError(f"The rounding is a relative error, from 0 to below 1, such as 1e-4; got {rounding!r}.")
    kind = str(getattr(draws, "dtype", "")).rpartition(".")[2]
    if hasattr(draws, "detach"):  # a tensor may need a gradient, lie on a GPU, or have a type that NumPy lacks
        draws = draws.detach().cpu()
        draws = draws.float() if kind == "bfloat16" else draws
    if np.ma.is_masked(draws):
        raise InputError("Some draws are masked, and leaving draws out biases a test. Pass them all, unmasked.")
    try:
        array = np.asarray(draws)
        if array.dtype.kind in "cSUmM" or array.dtype.names:
            raise TypeError(f"their type is {array.dtype}")
        if array.dtype == object:  # NumPy would read None as NaN
            array = np.array([float(x) for x in array.flat]).reshape(array.shape)
        values = array.astype(np.float64)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        cause = str(error).partition("\n")[0][:200].rstrip(".")
        raise InputError(
            f"The draws must be an array of real numbers; got a {type(draws).__name__}: {cause}."
        ) from None
    if rounding is None:
        with np.errstate(over="ignore"):
            was_single = np.array_equal(values.astype(np.float32), values)
        widest = "float32" if was_single else "float64"
        rounding = max(_ROUNDING.get(name, 0.0) for name in (kind, array.dtype.name, widest))
    return Draws(values, float(rounding))


def gradients(draws: Any, rounding: float | None) -> Draws:
    __tracebackhide__ = True
    converted = convert(draws, rounding)
    if converted.values.ndim != 1:
        raise InputError(
            f"The draws must be a 1-D array with one gradient for each sample; got the shape {converted.values.shape}. "
            "Do not average them, and test one parameter's column at a time."
        )
    converted.require_finite()
    return converted


def fewest(alpha: float) -> int:
    """Below this the draws say too little about their own tails, and even a gross error may pass."""
    return max(30, math.ceil(4 * math.log(4 / alpha)))


def require_enough(count: int, least: int) -> None:
    if count < least:
        raise no_verdict(f"{count:,} draws are too few. Take at least {least:,}, and thousands for a sharp test.")
