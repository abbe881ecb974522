"""Columns of exact numbers, from text, arrays, lists and data frames."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from symgrad._base import limits
from symgrad._base.arrays import as_array, shortest_forms
from symgrad._base.errors import InputError
from symgrad._data import decimals
from symgrad._data.numerals import NOT_FINITE, NUMBER

Refusal = Callable[[int, str], InputError]


class Column:
    """Exact numbers, kept as they came. Rationals cost a hundred times what floats do, so they are made on demand.

    Attributes:
        cells: Finite floats, which mean their shortest decimal forms; integers; or the text of numbers.
        labels: The two labels that 0 and 1 stand for, if the column held labels.
    """

    def __init__(self, name: str, cells: np.ndarray, labels: tuple[str, str] | None = None) -> None:
        self.name, self.cells, self.labels = name, cells, labels

    @classmethod
    def from_text(cls, name: str, cells: Iterable[str], refuse: Refusal) -> "Column":
        """Reads every cell now. `refuse(index, cell)` gives the error for one that is no decimal or fraction."""
        column = cls(name, np.array(list(cells), dtype=object))
        column._rationals = decimals.from_text(name, column.cells, refuse)
        return column

    def __len__(self) -> int:
        return len(self.cells)

    def __reduce__(self) -> tuple[Any, ...]:
        return Column, (self.name, self.cells, self.labels)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Version 0.1.0 pickled the rationals."""
        self.name, self.labels, self._rationals = state["name"], None, (state["numerators"], state["denominator"])
        self.cells = np.array([f"{top}/{self.denominator}" for top in self.numerators], dtype=object)

    @property
    def numerators(self) -> np.ndarray:
        """Python integers in an array of objects."""
        return self._rationals[0]

    @property
    def denominator(self) -> int:
        return self._rationals[1]

    def minus(self, other: "Column") -> "Column":
        """The exact difference, under this column's name."""
        bottom = math.lcm(self.denominator, other.denominator)
        tops = self.numerators * (bottom // self.denominator) - other.numerators * (bottom // other.denominator)
        column = Column(self.name, np.array([f"{top}/{bottom}" for top in tops], dtype=object))
        column._rationals = tops, bottom
        return column

    def floats(self) -> np.ndarray:
        """The nearest float64 to each number, in an array that is not to be changed."""
        return self._floats

    @cached_property
    def _floats(self) -> np.ndarray:
        if self.cells.dtype == object:
            try:
                return (self.numerators / self.denominator).astype(float)
            except OverflowError:
                raise InputError(f"Column {self.name!r} holds a number too large for float64. Rescale it.") from None
        is_narrow = self.cells.dtype in (np.float16, np.float32)
        return decimals.widened(self.cells) if is_narrow else self.cells.astype(float, copy=False)

    @cached_property
    def _rationals(self) -> decimals.Rationals:
        refuse = partial(_not_a_number, self.name)
        if self.cells.dtype.kind in "iu":
            return self.cells.astype(object), 1
        if self.cells.dtype.kind != "f":
            return decimals.from_text(self.name, self.cells.astype(np.dtypes.StringDType()).tolist(), refuse)
        short = decimals.from_short_floats(self._floats)
        return short or decimals.from_text(self.name, map(repr, self._floats.tolist()), refuse)


def check_size(rows: int, columns: int) -> None:
    """Refuses data past the limits, before any number of it is read."""
    if rows > limits.ROWS or rows * columns > limits.CELLS:
        raise InputError(
            f"The data has at least {rows:,} rows of {columns} columns, past the limit of {limits.ROWS:,} rows "
            f"and {limits.CELLS:,} cells. Use fewer rows or columns."
        )


def split_columns(values: Any, role: str, label: str) -> list[tuple[str, np.ndarray]]:
    """The columns of a data frame, a mapping, one column, or rows of numbers. No number is read yet.

    A frame is converted a column at a time, since as a whole it would be cast to one type, and a date to a count.
    `role` names them all in a refusal, and `label` names those that have no name of their own.
    """
    if hasattr(values, "get_columns"):  # polars
        values = {series.name: series for series in values.get_columns()}
    if hasattr(values, "items") and getattr(values, "ndim", 2) == 2:
        return [(str(name), _one_dimension(column, f"Column {name!r}")) for name, column in values.items()]
    array = as_array(values, role, keep_mask=True)
    if array.dtype.names:
        return split_columns({name: array[name] for name in array.dtype.names}, role, label)
    if array.ndim == 2:
        headings = list(getattr(values, "columns", [])) or [f"{label}{j + 1}" for j in range(array.shape[1])]
        return [(str(name), array[:, j]) for j, name in enumerate(headings)]
    name = getattr(values, "name", None)
    return [(name if isinstance(name, str) and name else label, _one_dimension(array, role))]


def array_column(name: str, values: np.ndarray, refuse: Refusal | None = None) -> Column:
    """A copy of the values. A float of any width means its shortest decimal form, as everywhere else."""
    refuse = refuse or partial(_not_a_number, name)
    if values.dtype.kind in "iubf" and values.itemsize <= 8 and not np.ma.is_masked(values):
        cells = np.array(values, dtype=np.int8 if values.dtype == bool else values.dtype.newbyteorder("="))
        if not (is_finite := np.isfinite(cells)).all():
            raise refuse(int(is_finite.argmin()), str(cells[is_finite.argmin()]))
        return Column(name, cells)
    return Column.from_text(name, as_text(values), refuse)


def coded(name: str, cells: Sequence[str], positive: object, refuse: Refusal) -> Column | None:
    """Two labels as 0 and 1, or None for a column of numbers. `refuse(index, cause)` gives the error for a cell.

    `positive` names the label that is 1, and may be a number. Without it, 1 is the later label in alphabetical order,
    as in R and scikit-learn. That makes it yes, true, positive or success.
    """
    first: dict[str, int] = {}
    keys = [_label_key(cell) for cell in cells]
    for index, key in enumerate(keys):
        first.setdefault(key, index)
    if positive is None and any(map(NUMBER.fullmatch, first)):
        return None
    labels = {key: cells[index] for key, index in first.items()}
    for rank, (key, index) in enumerate(first.items()):
        if NOT_FINITE.fullmatch(key) or key in ("?", "--", "<na>"):
            raise refuse(index, "the label is missing. Give one, or remove the row")
        if rank == 2:
            one, other, third = list(labels.values())[:3]
            raise refuse(index, f"{third!r} is a third label, after {one!r} and {other!r}. Keep two")
    if len(labels) < 2:
        raise refuse(0, f"every row has the label {cells[0]!r}. Give rows of both kinds, or write them as 0 or 1")
    chosen = max(labels) if positive is None else _label_key(as_text([positive])[0])
    if chosen not in labels:
        raise InputError(f"Column {name!r} has no label {positive!r}. Choose {' or '.join(labels.values())}.")
    one = labels.pop(chosen)
    return Column(name, np.array([key == chosen for key in keys], dtype=np.int8), (labels.popitem()[1], one))


def _label_key(cell: str) -> str:
    """Letter case and spaces do not tell labels apart, nor does 1.0 from 1."""
    return " ".join(cell.casefold().split()).removesuffix(".0")


def as_text(values: Iterable[object]) -> list[str]:
    """A masked cell prints as "--", and is then refused like any other missing one."""
    plain = (int(x) if isinstance(x, bool | np.bool_) else x for x in values)
    with shortest_forms():
        return [(x.decode(errors="replace") if isinstance(x, bytes) else str(x)).strip() for x in plain]


def _not_a_number(name: str, index: int, cell: str) -> InputError:
    return InputError(
        f"Row {index} of {name!r} (counting from 0) is {cell[:40]!r}, which is not a finite number. "
        "Mend that value or remove its row."
    )


def _one_dimension(values: object, label: str) -> np.ndarray:
    array = as_array(values, label, keep_mask=True)
    if array.ndim != 1:
        given = f"the shape {array.shape}" if array.ndim else f"{array.item()!r:.60}"
        raise InputError(f"{label} must be a column or a table of numbers; got {given}.")
    return array
