"""One column as it was given, and what its cells are: numbers, levels, gaps, or the rows' own numbers."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from symgrad._data import numerals

_MISSING_LEVELS = frozenset(["", "na", "n/a", "n.a.", "#n/a", "#na", "nan", "<na>", "null", "?", "--", "."])
_MISSING_NUMBERS = _MISSING_LEVELS | {"none", "missing", "-nan"}  # among levels, "none" is one more
_SAMPLE = 200
_FEW_LEVELS = 10
_ROUNDING = 0.005  # of a total

_OTHER_NUMBER = re.compile(r"[-+−]?([0-9]+/[0-9]+|inf|infinity)|true|false", re.IGNORECASE)
_MONTH = (
    r"(jan(uary?)?|feb(ruary?)?|mar(ch)?|apr(il)?|may|jun[ei]?|jul[yi]?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    r"|(nov|dec)(ember)?)\.?"
)
_DATE = re.compile(
    r"\d{1,4}[-/.] ?\d{1,2}[-/.] ?\d{1,4}|\d{1,2}:\d\d|^(19|20)\d\d[-/](0[1-9]|1[0-2])$"
    rf"|\d[-/ .]*{_MONTH}($|[-/ ,]*\d)|\b{_MONTH}[-/ ]*\d"
    r"|\b\d{1,2}[-/ .]+[^\W\d]{3,}\.?[-/ ]+(19|20)\d\d\b",  # a month in any language
    re.IGNORECASE,
)
_AMOUNT = re.compile(r"[-+−(]?[$€£¥] ?[-+−]?[\d.,' ]+\)?|[-+−]?[\d.,' ]*\d(\s?([%$€£¥]|[kmc]?[gml])|\s[^\W\d]{1,3})")

_WRITERS_INDEX = re.compile(r"Unnamed: \d+(\.\d+)*|\.\.\.1|")  # as pandas, readr and polars call a nameless column
_IDENTIFIER = re.compile(r"(row[ _.]?)?id|row[ _.]?names?", re.IGNORECASE)
_COUNTER = re.compile(r"index|idx|level_0|row[ _.]?(nr|no|num|number|index)|#", re.IGNORECASE)
_PERHAPS_COUNTER = re.compile(r"X|.*[a-z]I[dD]|(?i:row|obs|case|n[or]\.?|num|number|.*[ _.]id)")


@dataclass(frozen=True, eq=False)
class DataField:
    """A column whose cells have not been read as numbers or levels yet.

    Attributes:
        cells: Text in an array of objects. An array of any other type holds numbers.
        declared: The levels, if its frame calls it categorical. They are empty if the frame gives them no order.
        is_ranked: Whether the frame says that each level is greater than the one before.
        may_be_text: False for the text of Python objects that were no strings.
    """

    name: str
    cells: np.ndarray
    declared: tuple[str, ...] | None = None
    is_ranked: bool = False
    may_be_text: bool = True

    @cached_property
    def is_text(self) -> bool:
        """Whether words are the rule. A column that is half numbers is one of numbers, with mistakes."""
        if self.cells.dtype != object or not self.may_be_text or all(map(_is_number, self.cells[:_SAMPLE])):
            return False
        return 2 * self._share(_is_number) < 1 and bool(self._counts)

    @property
    def has_words(self) -> bool:
        return self.cells.dtype == object and not all(map(_is_number, set(self.cells)))

    def gaps(self, as_levels: bool) -> np.ndarray:
        """Which cells are missing."""
        if self.cells.dtype != object:
            return np.isnan(self.cells) if self.cells.dtype.kind == "f" else np.zeros(len(self.cells), dtype=bool)
        words = _MISSING_LEVELS if as_levels else _MISSING_NUMBERS
        words -= {level.lower() for level in self.declared or ()}
        return np.array([cell.lower() in words for cell in self.cells], dtype=bool)

    def why_no_levels(self) -> str | None:
        """What a column of text holds, if indicators would be the wrong reading of it."""
        if 2 * self._share(_DATE.search) > 1:
            return "dates or times"
        if 2 * self._share(_AMOUNT.fullmatch) > 1:
            return "numbers with a unit"
        if 2 * sum(map(_is_number, self._counts)) > len(self._counts):
            return "numbers, and text that may stand for one"
        counts = list(Counter(self.cells[~self.gaps(as_levels=True)]).values())
        if 2 * (len(counts) if len(counts) > _FEW_LEVELS else counts.count(1)) > sum(counts):
            return "text that differs in most rows"
        return None

    def numbers_rows(self) -> Literal["yes", "no", "perhaps"]:
        """Whether it only tells the rows apart. A time or a dose may count 1, 2, 3 as well, so the name matters."""
        if _WRITERS_INDEX.fullmatch(self.name):
            return "yes"
        is_identifier, is_counter = _IDENTIFIER.fullmatch(self.name), _COUNTER.fullmatch(self.name)
        if not (is_identifier or is_counter or _PERHAPS_COUNTER.fullmatch(self.name)):
            return "no"
        if self.is_text:
            return "yes" if is_identifier and len(self._counts) == self._counts.total() else "no"
        if not len(values := np.sort(self._rough(".")[~self.gaps(as_levels=False)])):
            return "no"
        if values[0] in (0, 1) and (np.diff(values) == 1).all():
            return "yes" if is_identifier or is_counter else "perhaps"
        is_whole, is_distinct = (values == np.floor(values)).all(), np.diff(values).all()
        if is_whole and is_distinct and "name" in self.name.lower() and is_identifier:
            return "yes"
        return "perhaps" if is_whole and (is_identifier or (is_counter and is_distinct)) else "no"

    def is_summed_in(self, row: int) -> bool:
        """Whether that cell is the sum of those above it, but for their rounding."""
        readings = [self._rough(mark) for mark in ".,"]
        return any(x[row] != 0 and np.isclose(np.nansum(x[:row]), x[row], rtol=_ROUNDING, atol=0) for x in readings)

    def adds_up(self, rows: list[int]) -> bool | None:
        """Whether each of those cells sums its group, all above it, or all the others. None if they are no numbers."""

        def holds(values: np.ndarray) -> bool:
            addends = np.nan_to_num(values)
            addends[rows] = 0
            so_far = addends.cumsum()[rows]
            sums = [np.diff(so_far, prepend=0), so_far, np.full(len(rows), addends.sum())]
            is_sum = np.isclose(sums, values[rows], rtol=_ROUNDING, atol=0).any(axis=0)
            return bool(is_sum.all() and values[rows].any() and np.count_nonzero(addends) > len(rows))

        readings = [values for values in map(self._rough, ".,") if np.isfinite(values[rows]).all()]
        return any(map(holds, readings)) if readings else None

    @cached_property
    def _counts(self) -> Counter[str]:
        return Counter(self.cells[~self.gaps(as_levels=False)])

    def _share(self, matches: Callable[[str], object]) -> float:
        return sum(count for cell, count in self._counts.items() if matches(cell)) / max(self._counts.total(), 1)

    def _rough(self, mark: str) -> np.ndarray:
        """In float64, with NaN for whatever is no number under that decimal mark."""
        if self.cells.dtype != object:
            return self.cells.astype(float)
        values = np.full(len(self.cells), np.nan)
        for row, cell in enumerate(self.cells):
            with suppress(ValueError):
                values[row] = float(numerals.plain(cell, mark).replace("−", "-"))
        return values


def _is_number(cell: str) -> bool:
    return numerals.is_number(cell) or bool(_OTHER_NUMBER.fullmatch(cell))
