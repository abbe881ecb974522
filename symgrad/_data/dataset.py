"""The columns that a model uses, from a file or a frame, and which of their rows are data."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice, takewhile, zip_longest

import numpy as np

from symgrad._base.errors import InputError, unknown
from symgrad._data.columns import Column, as_text, coded
from symgrad._data.fields import DataField
from symgrad._data.numerals import is_number
from symgrad._data.table import Table

MISSING_RULES = ("refuse", "drop")

_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|summe|gesamt)\s*:?", re.IGNORECASE)
_SUMMARY = re.compile(rf"{_TOTAL.pattern}|(mean|average)\s*:?", re.IGNORECASE)
_PERHAPS_TOTAL = re.compile(r"\b((sub)?totals?|sum|summe|gesamt|all|overall)\b", re.IGNORECASE)
_TAIL_CHARACTERS, _TAIL_LINES = 100_000, 20


class Dataset(ABC):
    """Fields of one length. They are named by their position, and shrink as rows are left out.

    Attributes:
        rows: Where each row that is left stood at first.
        notes: What has been left out or recoded, in sentences for the user.
    """

    def __init__(self, fields: Sequence[DataField], notes: Sequence[str] = ()) -> None:
        self.fields, self.notes, self.rows = list(fields), list(notes), np.arange(len(fields[0].cells))

    @abstractmethod
    def error(self, row: int, field: int, cause: str) -> InputError:
        """A refusal that says where the cell stands in the source."""

    @abstractmethod
    def numbers(self, fields: Sequence[int]) -> list[Column]: ...

    @abstractmethod
    def how_to_choose(self, names: Sequence[str]) -> str:
        """The words that tell a user how to make these columns the features."""

    @abstractmethod
    def _row_labels(self) -> list[Sequence[str]]:
        """The columns in which a closing row may be called a total, whether they are in use or not."""

    def binary(self, field: int, positive: object = None) -> Column:
        """Two labels as 0 and 1, or else numbers. `positive` names the label that is 1."""
        own = self.fields[field]
        if positive is None and own.is_text:
            positive = self.later_level(field)
        if positive is None and own.cells.dtype != object:
            return self.numbers([field])[0]
        labels = list(map(level_name, own.cells))
        found = coded(own.name, labels, positive, lambda row, cause: self.error(row, field, cause))
        return found or self.numbers([field])[0]

    def later_level(self, field: int) -> str | None:
        """Of an ordered category in which two levels occur."""
        own = self.fields[field]
        present = set(map(level_name, own.cells)) if own.is_ranked else set()
        levels = [level for level in own.declared or () if level in present]
        return levels[1] if len(levels) == 2 else None

    def drop_totals(self) -> None:
        """A closing row is a total if it is called one and adds a column up. One that is only called so is refused."""
        columns = self._row_labels()
        for labels in columns:
            closing = list(takewhile(_SUMMARY.fullmatch, reversed(labels)))[::-1]
            first = len(labels) - len(closing)
            totals = [first + k for k, label in enumerate(closing) if _TOTAL.fullmatch(label)]
            if not (totals and first) or (label := labels[totals[0]]) in labels[:first]:
                continue
            above = np.r_[:first, totals[0]]
            if any(replace(field, cells=field.cells[above]).is_summed_in(first) for field in self.fields):
                self.notes.append(f"Left out as a summary of the rows above: {', '.join(map(repr, closing))}.")
                return self._keep(self.rows < first)
            cause = f"this closing row is called {label!r}, but is not the sum of the rows above it"
            raise self.error(totals[0], 0, f"{cause}. Remove it, or rename it if it is data")
        for labels in columns:
            self._refuse_other_totals(labels)

    def _refuse_other_totals(self, labels: Sequence[str]) -> None:
        """Totals on top, above a footnote, under each group, or by another name or none.

        "All" may be a level too, so every row of such a name must add up most of the columns.
        """
        names = set(filter(_PERHAPS_TOTAL.search, set(labels)))
        rows = [row for row, label in enumerate(labels) if label in names] if names else []
        if not rows and labels[3:] and labels.count("") == 1 and not labels[-1] and not is_number(labels[0]):
            rows = [len(labels) - 1]
        votes = [field.adds_up(rows) for field in self.fields] if rows else []
        if votes.count(True) > votes.count(False):
            called = f", {labels[rows[0]]!r}," * bool(names)
            cause = f"this row{called} is a total of other rows. Remove each total, or rename it if it is data"
            raise self.error(rows[0], votes.index(True), cause)

    def drop_missing(self, rule: str, fields: Sequence[int], with_levels: Collection[int] = ()) -> None:
        """Leaves out the rows with a gap in those fields, or refuses them all at once."""
        if not isinstance(rule, str) or rule not in MISSING_RULES:
            raise unknown("rule for missing cells", rule, MISSING_RULES)
        gaps = np.array([self.fields[j].gaps(j in with_levels) for j in fields])
        if not (lacking := np.logical_or.reduce(gaps)).any():
            return
        each = [f"{n:,} in {self.fields[j].name!r}" for j, n in zip(fields, gaps.sum(axis=1), strict=True) if n]
        count = f"{lacking.sum():,} of {len(lacking):,} rows ({', '.join(each[:8])}{', ...' * (len(each) > 8)})"
        if rule == "drop" and not lacking.all():
            self.notes.append(f"Left out for a missing cell: {count}.")
            return self._keep(~lacking)
        row = int(lacking.argmax())
        field = fields[int(gaps[:, row].argmax())]
        cell = str(self.fields[field].cells[row])
        found = f"{cell!r} marks a missing value" if cell else "the cell is empty"
        remedy = 'leave those rows out with --missing drop, or missing="drop" in Python'
        raise self.error(
            row,
            field,
            f"{found}. A cell in use is missing in {count}. "
            f"Fill them in, or {'use other columns, since no row is whole' if lacking.all() else remedy}",
        )

    def _keep(self, is_kept: np.ndarray) -> None:
        self.rows = self.rows[is_kept]
        self.fields = [replace(field, cells=field.cells[is_kept]) for field in self.fields]


class FileDataset(Dataset):
    """The columns of a table that stand at the given positions."""

    def __init__(self, table: Table, positions: Sequence[int]) -> None:
        self._table, self._positions = table, positions
        if regular := table.regular_columns(positions):
            fields = [DataField(column.name, column.cells) for column in regular]
        else:
            self._lines, texts = table.cells(positions)
            fields = [
                DataField(table.header[j], np.array(x, dtype=object)) for j, x in zip(positions, texts, strict=True)
            ]
        super().__init__(fields, table.notes)

    @cached_property
    def _lines(self) -> list[int]:
        return self._table.cells(self._positions)[0]

    def error(self, row: int, field: int, cause: str) -> InputError:
        return self._table.error(self._lines[self.rows[row]], self._positions[field], cause)

    def numbers(self, fields: Sequence[int]) -> list[Column]:
        chosen = [self.fields[j] for j in fields]
        if all(field.cells.dtype != object for field in chosen):
            return [Column(field.name, field.cells) for field in chosen]
        lines = [self._lines[row] for row in self.rows]
        return self._table.parsed([self._positions[j] for j in fields], lines, [own.cells.tolist() for own in chosen])

    def how_to_choose(self, names: Sequence[str]) -> str:
        listed = ",".join(names)
        example = f': --features "{listed}"' if 0 < len(listed) < 300 else ""
        return f"list the columns to use with --features, or features= in Python{example}"

    def _row_labels(self) -> list[Sequence[str]]:
        below = self._table.text[-_TAIL_CHARACTERS:].strip(",;|\t \r\n").splitlines()[-_TAIL_LINES:]
        top = (cell for _, cells in islice(self._table.body(), 1) for cell in cells)
        is_unlabelled = any(line.startswith(self._table.delimiter) for line in below[-1:])
        if not (is_unlabelled or any(map(_PERHAPS_TOTAL.search, [*top, *below]))):
            return []
        rows = ([cell.strip() for cell in cells] for _, cells in self._table.body())
        return list(zip_longest(*rows, fillvalue=""))


def level_name(value: object) -> str:
    """A frame turns a column of whole numbers into floats once it has a gap, so 1.0 is called 1."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip())
    return as_text([value])[0].removesuffix(".0")
