"""Columns of exact numbers, from decimal text, arrays, lists and data frames."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad._base import limits
from symgrad._base.errors import InputError
from symgrad._symbolic.numbers import exact

_DECIMAL = re.compile(r"([-+]?)(?=\.?[0-9])([0-9]{0,999})\.?([0-9]{0,999})(?:[eE]([-+]?[0-9]{1,3}))?")


@dataclass(frozen=True, eq=False)
class Column:
    """Exact numbers: Python integers in an object array, over one denominator."""

    name: str
    numerators: np.ndarray
    denominator: int = 1

    def __len__(self) -> int:
        return len(self.numerators)

    def floats(self) -> np.ndarray:
        try:
            return (self.numerators / self.denominator).astype(float)
        except OverflowError:
            raise InputError(f"Column {self.name!r} holds a number too large for float64. Rescale it.") from None


def read_column(name: str, cells: Iterable[str], refuse: Callable[[int, str], InputError]) -> Column:
    """Reads decimals and fractions exactly. `refuse(index, cell)` gives the error for a cell that is neither."""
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
            return Column(name, np.array(scaled, dtype=object), common)
    raise InputError(
        f"Over one denominator, the numbers in column {name!r} pass the limit of {limits.COLUMN_DIGITS} digits. "
        "Round or rescale them."
    )


def check_size(rows: int, columns: int) -> None:
    """Refuses data past the limits, before any number of it is read."""
    if rows > limits.ROWS or rows * columns > limits.CELLS:
        raise InputError(
            f"The data has at least {rows:,} rows of {columns} columns, past the limit of {limits.ROWS:,} rows "
            f"and {limits.CELLS:,} cells. Use fewer rows or columns."
        )


def split_columns(values: Any, role: str, label: str) -> list[tuple[str, np.ndarray]]:
    """The columns of a data frame, a mapping, one column, or rows of numbers. No number is read yet.

    `role` names them all in a refusal, and `label` names those that have no name of their own.
    """
    if hasattr(values, "items") and getattr(values, "ndim", 2) == 2:
        return [(str(name), _one_dimension(column, f"Column {name!r}")) for name, column in values.items()]
    array = _array(values, role)
    if array.dtype.names:
        return split_columns({name: array[name] for name in array.dtype.names}, role, label)
    if array.ndim == 2:
        headings = list(getattr(values, "columns", [])) or [f"{label}{j + 1}" for j in range(array.shape[1])]
        return [(str(name), array[:, j]) for j, name in enumerate(headings)]
    name = getattr(values, "name", None)
    return [(name if isinstance(name, str) else label, _one_dimension(values, role))]


def array_column(name: str, values: np.ndarray) -> Column:
    """A float of any width means its shortest decimal form, as everywhere else."""

    def refuse(index: int, cell: str) -> InputError:
        return InputError(
            f"Row {index} of {name!r} (counting from 0) is {cell[:40]!r}, which is not a finite number. "
            "Mend that value or remove its row."
        )

    if values.dtype.kind in "mM":
        raise InputError(f"Column {name!r} holds dates or durations. Convert them to numbers first.")
    items = values.tolist() if values.dtype == np.float64 or values.dtype.kind in "iub" else values
    return read_column(name, (str(int(x) if isinstance(x, bool | np.bool_) else x).strip() for x in items), refuse)


def _array(values: Any, label: str) -> np.ndarray:
    if isinstance(values, np.ndarray) and np.ma.isMaskedArray(values):
        return values  # a masked cell then prints as "--", and is refused like any other missing one
    try:
        return np.asarray(values, dtype=None if hasattr(values, "__array__") else object)
    except (ValueError, TypeError):
        raise InputError(f"{label} must be a column of numbers, or rows of equal length.") from None


def _one_dimension(values: Any, label: str) -> np.ndarray:
    array = _array(values, label)
    if array.ndim != 1:
        given = f"the shape {array.shape}" if array.ndim else f"{values!r:.60}"
        raise InputError(f"{label} must be a column or a table of numbers; got {given}.")
    return array
