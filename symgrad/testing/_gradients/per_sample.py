"""What an array of per-sample gradients must be before any test is run on it."""

import math

import numpy as np

from symgrad._base.errors import InputError
from symgrad.testing._draws import Draws, convert

FEWEST_EVENTS = 10


def checked(draws: object, rounding: float | None) -> Draws:
    __tracebackhide__ = True
    converted = convert(draws, rounding)
    if converted.values.ndim != 1:
        raise InputError(
            f"The draws must be a 1-D array with one gradient for each sample; got the shape {converted.values.shape}. "
            "Do not average them, and test one parameter's column at a time."
        )
    converted.require_finite()
    return converted


def columns(draws: object, rounding: float | None, count: int) -> list[Draws]:
    """The draws for each of several parameters."""
    __tracebackhide__ = True
    converted = convert(draws, rounding)
    if not count or converted.values.shape[1:] != (count,):
        raise InputError(
            f"The draws must have a row for each sample and a column for each of the {count} parameters; got the "
            f"shape {converted.values.shape}."
        )
    converted.require_finite()
    return [Draws(column, converted.rounding) for column in converted.values.T]


def fewest(alpha: float) -> int:
    """Below this the draws say too little about their own tails, and even a gross error may pass."""
    return max(30, math.ceil(4 * math.log(4 / alpha)))


def events(draws: Draws, slack: float) -> int:
    """How many draws differ from the median. Few do where rare events carry the mean."""
    return int(np.count_nonzero(np.abs(draws.values / 2 - np.median(draws.values / 2)) > slack / 2))
