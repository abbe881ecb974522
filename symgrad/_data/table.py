"""The one reader of data files: delimited text as people and spreadsheets save it, with its decimals read exactly."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from os import PathLike

from symgrad._base import limits
from symgrad._base.errors import InputError, unknown
from symgrad._data import numerals
from symgrad._data.columns import Column, check_size
from symgrad._data.layout import (
    HEAD_ROWS,
    NumberedCells,
    find_header,
    holds_number,
    may_hold_decimal_comma,
    name_key,
    rows_of,
    without_comments,
)
from symgrad._data.regular import read_regular
from symgrad._data.source import opened, read_text

_LEAVE_OUT = "list the columns to use with --features, or features= in Python"


@dataclass(frozen=True)
class Table:
    """A file whose header has been found.

    Attributes:
        header: The name of each column, which is empty if it has none.
        header_line: 0 if the file has no header.
        expected: The names that were asked for. Their columns cannot be left out.
        comments: The lines below the header that held a comment, and are blank in `text`.
        sheets: Those of a workbook that hold cells. The first is the one that was read.
    """

    source: str
    text: str
    delimiter: str
    header: tuple[str, ...]
    header_line: int
    expected: tuple[str, ...] = ()
    comments: tuple[int, ...] = ()
    sheets: tuple[str, ...] = ()

    @staticmethod
    def open(path: str | PathLike[str], expected: str | Sequence[str] = ()) -> "Table":
        """Reads a file. The header is the row that names the `expected` columns, or else the one above the numbers.

        The columns of a file without a header are named 1, 2, 3...
        """
        names = (expected,) if isinstance(expected, str) else tuple(expected)
        with opened(path) as (source, stream):
            text, sheets = read_text(source, stream)
        source += f" (its first sheet, {sheets[0]!r})" if sheets[1:] else ""
        return replace(Table.of_text(source, text, names), sheets=sheets)

    @staticmethod
    def of_text(source: str, text: str, expected: tuple[str, ...]) -> "Table":
        """A line that starts with # is a comment, unless it is the only header, as NumPy's savetxt writes one."""
        if "#" not in text:
            return Table(source, text, *find_header(source, text, expected), expected)
        with suppress(InputError):
            bare, comments = without_comments(text)
            layout = find_header(source, bare, expected)
            found = Table(source, bare, *layout, expected, tuple(line for line in comments if line > layout[2]))
            if found.header_line and (not expected or any(map(found.has, expected))):
                is_labelled = found.comments and next(found.body(), None) is None  # every row starts with, say, #1
                return replace(found, text=text, comments=()) if is_labelled else found
        layout = find_header(source, text, expected)
        bare, comments = without_comments(text, layout[2])
        return Table(source, bare, *layout, expected, tuple(comments))

    @property
    def notes(self) -> tuple[str, ...]:
        lines = ", ".join(map(str, self.comments[:8])) + ", ..." * (len(self.comments) > 8)
        notes = [f"Lines that start with # are left out as comments: {lines}."] if self.comments else []
        if others := ", ".join(map(repr, self.sheets[1:])):
            notes.append(f"The workbook's first sheet, {self.sheets[0]!r}, was read, and not {others}.")
        return tuple(notes)

    def has(self, name: str) -> bool:
        return bool(self._positions(name))

    def position(self, name: str) -> int:
        """Where the named column is. Letter case and spaces count only where they tell two columns apart."""
        found = self._positions(name)
        if len(found) > 1:
            raise InputError(
                f"{self.source}, line {self.header_line}: columns {found[0] + 1} and {found[1] + 1} are both "
                f"called {name!r}. Rename one."
            )
        if not found and not self.header_line:
            raise InputError(f"{self.source} has no header, so no column {name!r}. Add a first line of column names.")
        if not found:
            raise InputError(f"{self.source}: {unknown('column', name, filter(None, self.header))}")
        return found[0]

    def data_positions(self) -> list[int]:
        """Every column but the unnamed index in front, which pandas and R write, and empty ones."""
        named = [j for j, name in enumerate(self.header) if name]
        unnamed = [j for j, name in enumerate(self.header) if not name and j > min(named, default=0)]
        for line, cells in self.body() if unnamed else ():
            if filled := [j for j in unnamed if j < len(cells) and cells[j].strip()]:
                raise InputError(
                    f"{self.source}, line {line}: column {filled[0] + 1} holds a value but has no name. "
                    "Name it, or list the columns to use."
                )
        return named

    def columns(self, positions: Sequence[int]) -> list[Column]:
        """The numbers in the given columns. No row is dropped but an empty one."""
        return self.regular_columns(positions) or self.parsed(positions, *self.cells(positions))

    def regular_columns(self, positions: Sequence[int]) -> list[Column] | None:
        """The quick way to `columns`, or None unless the table is regular and its decimal mark is plain."""
        self._check_size(positions)
        above = re.match(rf"(?>[^\r\n]*(?:\r\n?|\n|\Z)){{{self.header_line}}}", self.text)
        body = self.text[above.end() :] if above else ""
        if self.delimiter == ";" or (self.delimiter != "," and "," in body):
            mark = "," if "," in body else "."
            head = (row[j].strip() for _, row in islice(self.body(), HEAD_ROWS) for j in positions if j < len(row))
            if numerals.OTHER_MARK[mark] in body or (mark in body and not numerals.shows_decimal_mark(head, mark)):
                return None
            body = body.replace(",", ".")
        found = read_regular(body, self.delimiter, len(self.header), positions)
        if found is None:
            return None
        return [Column(self.header[j], cells) for j, cells in zip(positions, found, strict=True)]

    def cells(self, positions: Sequence[int]) -> tuple[list[int], list[list[str]]]:
        """The line of each row, and the text in each of the given columns."""
        self._check_size(positions)
        needed, width = max(j for j, name in enumerate(self.header) if name) + 1, len(self.header)
        lines: list[int] = []
        texts: list[list[str]] = [[] for _ in positions]
        has_quotes = '"' in self.text
        for line, cells in self.body():
            if has_quotes and self._joins_rows(cells, positions):
                raise InputError(
                    f"{self.source}: a quote on line {line} runs on into the next row. Remove it, or close it. "
                    "If it is a ditto mark, write the cell out."
                )
            if len(cells) < needed:
                raise self.error(line, len(cells), f"the row ends after {len(cells)} of {needed} cells. Complete it")
            if len(cells) > width and "".join(cells[width:]).strip():
                remedy = "Check for a stray separator"
                if self.delimiter == "," and may_hold_decimal_comma(cells):
                    remedy = (
                        "Either a number has a decimal comma, or the first cell is a row name that the header lacks. "
                        "Quote such numbers or separate with semicolons, or else start the header with a comma"
                    )
                raise self.error(line, width, f"the row has {len(cells)} cells, and the header {width}. {remedy}")
            lines.append(line)
            for text, j in zip(texts, positions, strict=True):
                text.append(cells[j].strip())
        if not lines:
            raise InputError(f"{self.source} has a header on line {self.header_line}, but no rows of numbers below it.")
        return lines, texts

    def parsed(self, positions: Sequence[int], lines: list[int], texts: list[list[str]]) -> list[Column]:
        """The numbers in what `cells` gave."""
        texts = list(map(numerals.truths_as_digits, texts))
        self._require_numeric(positions, lines, texts)
        mark = self._decimal_mark(texts, positions, lines)
        return [self._column(j, text, mark, lines) for j, text in zip(positions, texts, strict=True)]

    def _positions(self, name: str) -> list[int]:
        found = [j for j, cell in enumerate(self.header) if cell and cell == name.strip()]
        return found or [j for j, cell in enumerate(self.header) if cell and name_key(cell) == name_key(name)]

    def _is_optional(self, position: int) -> bool:
        """Whether the column is a feature beside a named target."""
        return len(self.expected) == 1 and position not in self._positions(self.expected[0])

    def body(self) -> Iterator[NumberedCells]:
        return (row for row in rows_of(self.text, self.delimiter) if row[0] > self.header_line)

    def _check_size(self, positions: Sequence[int]) -> None:
        most = min(limits.ROWS, limits.CELLS // len(positions))
        if max(self.text.count("\n"), self.text.count("\r")) > most:
            check_size(sum(1 for _ in islice(self.body(), most + 1)), len(positions))

    def _joins_rows(self, cells: list[str], positions: Sequence[int]) -> bool:
        """Whether a quoted cell of several lines has swallowed a row."""
        lines = self.delimiter.join(cells).splitlines()
        rows = (line.split(self.delimiter) for line in lines)
        whole = (row for row in rows if len(row) >= len(cells))
        return len(lines) > 1 and sum(holds_number([row[j] for j in positions if j < len(row)]) for row in whole) > 1

    def error(self, line: int, position: int, cause: str) -> InputError:
        name = f" ({self.header[position]!r})" if position < len(self.header) and self.header[position] else ""
        return InputError(f"{self.source}, line {line}, column {position + 1}{name}: {cause}.")

    def _require_numeric(self, positions: Sequence[int], lines: list[int], texts: list[list[str]]) -> None:
        """Refuses columns of names, dates or times as a whole, before their cells can pass for a decimal mark."""
        for j, text in zip(positions, texts, strict=True):
            if not any(map(numerals.is_number, text)):
                found = f"is not numeric; it starts with {text[0][:40]!r}" if text[0] else "holds no number"
                raise self.error(lines[0], j, f"the column {found}. Write it as numbers")

    def _decimal_mark(self, texts: list[list[str]], positions: Sequence[int], lines: list[int]) -> str:
        """The one mark that the file uses. 1,234 alone does not tell, since its comma may group thousands.

        Nor does 1.234 between semicolons, which those who write a decimal comma use.
        """
        has_commas = any("," in "".join(text) for text in texts)
        if not has_commas and (self.delimiter == "," or numerals.shows_decimal_mark(chain(*texts), ".")):
            return "."
        seen: dict[str, tuple[int, int, str]] = {}
        for j, text in zip(positions, texts, strict=True):
            for line, cell in zip(lines, text, strict=True):
                at = max(cell.rfind(","), cell.rfind("."))
                if at >= 0 and cell[at] not in seen and numerals.is_number(cell):
                    grouped = numerals.GROUPED[cell[at]].fullmatch(cell)
                    seen.setdefault("grouped" + cell[at] if grouped else cell[at], (line, j, cell))
        if "," in seen and "." in seen:
            (first, _, example), (line, j, cell) = sorted([seen[","], seen["."]])
            cause = f"{cell!r} has another decimal mark than {example!r} on line {first}. Use one mark throughout"
            raise self.error(line, j, cause)
        mark = next((mark for mark in ",." if mark in seen), None) or self._likely_mark(has_commas)
        doubtful = seen.get("grouped." if mark == "," else "grouped,")
        if doubtful and not (mark and any(numerals.shows_grouping(cell, mark) for cell in chain(*texts))):
            line, j, cell = doubtful
            cause = (
                f"{cell!r} may hold a decimal mark or a thousands separator. Save numbers as 1234 or 1.234 throughout"
            )
            raise self.error(line, j, cause)
        return mark or "."

    def _likely_mark(self, has_commas: bool) -> str | None:
        """Where the columns in use do not tell, the other columns may, or else the separator."""
        cells = [cell.strip() for _, row in islice(self.body(), HEAD_ROWS) for cell in row]
        if len(marks := [mark for mark in ",." if numerals.shows_decimal_mark(cells, mark)]) == 1:
            return marks[0]
        return "," if self.delimiter == ";" else None if has_commas else "."

    def _column(self, position: int, text: list[str], mark: str, lines: list[int]) -> Column:
        def refuse(index: int, _: str) -> InputError:
            cell = text[index]
            cause = f"{cell[:40]!r} is not a finite number" if cell else "the cell is empty"
            leave = f". To leave the column out, {_LEAVE_OUT}" if self._is_optional(position) else ""
            return self.error(lines[index], position, f"{cause}. Mend it, or remove the row{leave}")

        is_plain = mark == "." and not re.search(r"[^-+0-9.eE]", "".join(text))
        cells = text if is_plain else [numerals.plain(cell, mark) for cell in text]
        return Column.from_text(self.header[position], cells, refuse)
