"""Limits on the size of input. The manual states each of them."""

from numbers import Integral

from symgrad._base.errors import InputError

TEXT_LENGTH = 20_000
NESTING = 40
EXPONENT = 1000
NUMBER_DIGITS = 2000
DIGITS = 1000
TERMS = 20_000
GRID_POINTS = 1_000_000
VARIABLES = 1000
SAMPLES = 1_000_000_000
SECONDS = 50.0
ROWS = 2_000_000
CELLS = 20_000_000
COEFFICIENTS = 2000
COLUMN_DIGITS = 700
FILE_BYTES = 250_000_000
STEPS = 10**15
KEPT_DRAWS = 250_000_000


def whole_number(name: str, value: object, low: int, high: int) -> int:
    """Returns `value` as an int, or refuses it if it is not a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high:,}; got {value!r}.")
    return int(value)
