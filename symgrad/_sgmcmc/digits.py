"""How many digits a request for them demands, where float64 may be all that there is."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from symgrad._balls import precision
from symgrad._sgmcmc.refusals import BeyondSolver

T = TypeVar("T")

DEFAULT_DIGITS = 15
# Up to so many coefficients, the default digits are worth a long wait for ball arithmetic.
_PATIENT_UP_TO = 30


class UpTo(int):
    """A number of digits that need not be reached: a float64 solver may give fewer, and its Values say how many."""


def with_default_relaxed(compute: Callable[[int], T], digits: int, coefficients: int) -> T:
    """The default of 15 digits is more than float64 holds. Where balls cannot give them, it means as many as it has."""
    precision.bits_for(digits)
    if digits != DEFAULT_DIGITS or isinstance(digits, UpTo):
        return compute(digits)
    with suppress(BeyondSolver):
        if coefficients <= _PATIENT_UP_TO and (found := compute(digits)) is not None:
            return found
    return compute(UpTo(digits))
