"""Decimal text and floats as exact rationals over one denominator. A float means its shortest decimal form.

Whole arrays are converted at once by one fact: two decimals of at most 15 significant digits never round to the same
float64, nor two of at most 6 to the same float32. So such a decimal that gives the float back is its shortest form.
"""

import math
import re
from collections.abc import Callable, Iterable

import numpy as np

from symgrad._base import limits
from symgrad._base.arrays import shortest_forms
from symgrad._base.errors import InputError
from symgrad._symbolic.numbers import exact

SAFE_DIGITS = 15
_EXACT_TENS = np.array([float(10**k) for k in range(23)])  # float64 holds no higher power of ten exactly
_DECIMAL = re.compile(r"([-+]?)(?=\.?[0-9])([0-9]{0,999})\.?([0-9]{0,999})(?:[eE]([-+]?[0-9]{1,3}))?")

# Python integers in an array of objects, and their denominator.
Rationals = tuple[np.ndarray, int]


def from_text(name: str, cells: Iterable[str], refuse: Callable[[int, str], InputError]) -> Rationals:
    """Reads decimals and fractions. `refuse(index, cell)` gives the error for a cell that is neither."""
    tops, bottoms, tens = [], [], [10**k for k in range(40)]
    for index, cell in enumerate(cells):
        match = _DECIMAL.fullmatch(cell) if len(cell) < 999 else None
        if match:
            sign, whole, part, exponent = match.groups()
            top, places = int(sign + whole + part), len(part) - int(exponent or 0)
            tops.append(top if places >= 0 else top * 10**-places)
            bottoms.append(1 if places < 0 else tens[places] if places < 40 else 10**places)
            continue
        try:
            number = exact(cell) if "_" not in cell else None  # Python would read the label 2020_1 as 20201
        except InputError:
            number = None
        if number is None:
            raise refuse(index, cell)
        tops.append(number.p)
        bottoms.append(number.q)
    most, common = int(limits.COLUMN_DIGITS * math.log2(10)), 1
    for bottom in set(bottoms):
        common = math.lcm(common, bottom)
        if common.bit_length() > most:
            break
    else:
        factors = {bottom: common // bottom for bottom in set(bottoms)}
        scaled = [top * factors[bottom] for top, bottom in zip(tops, bottoms, strict=True)]
        if max(map(int.bit_length, scaled), default=0) <= most:
            return np.array(scaled, dtype=object), common
    raise InputError(
        f"Over one denominator, the numbers in column {name!r} pass the limit of {limits.COLUMN_DIGITS} digits. "
        "Round or rescale them."
    )


def from_short_floats(values: np.ndarray) -> Rationals | None:
    """For float64 values that one power of ten turns into whole numbers of at most 15 digits. Otherwise None."""
    largest = float(np.abs(values).max(initial=0))
    for places, ten in enumerate(_EXACT_TENS.tolist()):
        if largest * ten >= 10**SAFE_DIGITS:
            break
        if all(np.array_equal(np.rint(part * ten) / ten, part) for part in (values[:64], values)):
            return np.rint(values * ten).astype(np.int64).astype(object), 10**places
    return None


def widened(values: np.ndarray) -> np.ndarray:
    """The float64 nearest to the shortest decimal form of each finite float32 or float16, so that 0.1 stays 0.1."""
    wide, size = values.astype(np.float64), np.abs(values.astype(np.float64))
    # Rounding to ever more digits finds that form, but for a power of two, whose neighbours are unevenly far, and
    # for sizes at which a short decimal can lie halfway between two floats, or a power of ten is inexact.
    is_plain = (size > 1e-13) & (size < 1e6) & (np.frexp(size)[0] != 0.5) & (values.dtype == np.float32)
    left = np.flatnonzero(is_plain)
    for digits in (6, 7, 8, 9):
        ten = _EXACT_TENS[digits - 1 - np.floor(np.log10(size[left])).astype(int)]
        rounded = np.rint(wide[left] * ten) / ten
        fits = rounded.astype(np.float32) == values[left]
        wide[left[fits]], left = rounded[fits], left[~fits]
    others, places = np.unique(values[~is_plain], return_inverse=True)
    with shortest_forms():
        wide[~is_plain] = others.astype(str).astype(np.float64)[places]
    return wide
