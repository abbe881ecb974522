"""Data that Python holds: arrays, mappings, and the frames of pandas and polars, neither of which is imported."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from symgrad._base.errors import InputError
from symgrad._data import numerals
from symgrad._data.columns import Column, array_column, as_text, split_columns
from symgrad._data.dataset import Dataset, level_name
from symgrad._data.fields import DataField


class FrameDataset(Dataset):
    """`frame` is where the fields came from. Its index may call a row a total."""

    def __init__(self, fields: Sequence[DataField], frame: object = None) -> None:
        super().__init__(fields)
        self._index: Any = getattr(frame, "index", None)

    def error(self, row: int, field: int, cause: str) -> InputError:
        return InputError(f"Row {self.rows[row]} of {self.fields[field].name!r} (counting from 0): {cause}.")

    def numbers(self, fields: Sequence[int]) -> list[Column]:
        return list(map(self._column, fields))

    def how_to_choose(self, names: Sequence[str]) -> str:
        return "give the features as a dict of the columns to use, which is taken as it stands"

    def _column(self, field: int) -> Column:
        def refuse(row: int, cell: str) -> InputError:
            return self.error(row, field, f"{cell[:40]!r} is not a finite number. Mend it, or remove the row")

        name, cells = self.fields[field].name, self.fields[field].cells
        if cells.dtype == object:
            return Column.from_text(name, numerals.truths_as_digits(cells.tolist()), refuse)
        return array_column(name, cells, refuse)

    def _row_labels(self) -> list[Sequence[str]]:
        index = [list(map(str, self._index))] if getattr(getattr(self._index, "dtype", 0), "kind", "") == "O" else []
        return [*index, *(field.cells.tolist() for field in self.fields if field.cells.dtype == object)]


def is_frame(values: object) -> bool:
    return hasattr(values, "columns") and hasattr(values, "dtypes")


def fields_of(values: Any, role: str, label: str) -> list[DataField]:
    """As `split_columns`, with the levels that a frame declares."""
    columns = split_columns(values, role, label)
    if hasattr(values, "get_columns"):  # polars
        parts = values.get_columns()
    elif hasattr(values, "items") and getattr(values, "ndim", 2) == 2:
        parts = [part for _, part in values.items()]
    else:
        parts = [values] * len(columns)
    return [_field(name, cells, part) for (name, cells), part in zip(columns, parts, strict=True)]


def require_target_apart(features: Sequence[DataField], target: DataField, *, is_named: bool, in_frame: bool) -> None:
    """Refuses features that hold the target. It keeps its name under a logarithm, and its values as a bare array."""
    for field in features:
        is_namesake = field.name == target.name and not field.name.isdecimal()
        is_suspect = is_namesake or (in_frame and not is_named)
        if (is_namesake and is_named) or (is_suspect and _have_same_cells(field, target)):
            raise InputError(f"Column {field.name!r} is both the target and a feature. Take it out of the features.")


def _have_same_cells(one: DataField, other: DataField) -> bool:
    """By their text, since a category holds its numbers as text, and no NaN equals another."""
    texts = (("" if text == "nan" else text for text in map(level_name, field.cells)) for field in (one, other))
    return all(map(operator.eq, *texts))


def _field(name: str, values: np.ndarray, column: Any) -> DataField:
    """`values` are those of the `column` that the user gave."""
    dtype: Any = getattr(column, "dtype", None)
    kind = type(dtype).__name__
    declared = None
    if kind == "CategoricalDtype":  # of pandas. With a gap, its values change type and no longer match its levels
        declared = tuple(map(level_name, dtype.categories.to_numpy()))
        cells = np.array([*declared, ""], dtype=object)[getattr(column, "array", column).codes]  # a gap's code is -1
        return DataField(name, cells, declared, bool(dtype.ordered))
    if kind == "Enum":  # of polars
        declared = tuple(map(level_name, dtype.categories))
    elif kind == "Categorical":  # of polars, whose order is that of first appearance in any frame
        declared = ()
    if values.dtype.kind in "iubf" and values.itemsize <= 8 and not np.ma.is_masked(values):
        return DataField(name, np.asarray(values))
    strings = [isinstance(value, str | bytes) for value in values]
    texts = as_text(values) if declared is None else list(map(level_name, values))
    nulls = ("None", "nan", "<NA>")
    cells = ["" if text in nulls and not is_string else text for text, is_string in zip(texts, strings, strict=True)]
    return DataField(name, np.array(cells, dtype=object), declared, kind == "Enum", any(strings))
