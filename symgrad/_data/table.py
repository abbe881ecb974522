"""The one reader of data files: delimited text as people and spreadsheets save it, with its decimals read exactly."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from os import PathLike
from pathlib import Path

from charset_normalizer import from_bytes

from symgrad._base import limits
from symgrad._base.errors import InputError, unknown
from symgrad._data.columns import Column, check_size, read_column
from symgrad._data.layout import HEAD_ROWS, NUMBER, Row, find_header, holds_number, name_key, rows_of

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_OTHER = {".": ",", ",": "."}
_GROUPED = {mark: re.compile(rf"[-+−]?[1-9][0-9]{{0,2}}(\{mark}[0-9]{{3}})+((?!\{mark})[.,][0-9]*)?") for mark in ".,"}
_SPACED = re.compile(r"[-+−]?[1-9][0-9]{0,2}([ '’\u00a0\u202f][0-9]{3})+([.,][0-9]*)?")


def first_bytes(path: str | PathLike[str], count: int) -> tuple[Path, bytes]:
    if not isinstance(path, str | PathLike):
        raise InputError(f"Give the path of a file; got a {type(path).__name__}.")
    file = Path(path)
    try:
        with file.open("rb") as stream:
            return file, stream.read(count)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Check the path.") from None


@dataclass(frozen=True)
class Table:
    """A file whose header has been found. `header` is empty at an unnamed column."""

    source: str
    text: str
    delimiter: str
    header: tuple[str, ...]
    header_line: int

    @staticmethod
    def open(path: str | PathLike[str], expected: str | None = None) -> "Table":
        """Reads a file. The header is the row that names the `expected` column, or else the one above the numbers.

        The columns of a file without a header are named 1, 2, 3...
        """
        file, raw = first_bytes(path, limits.FILE_BYTES + 1)
        if len(raw) > limits.FILE_BYTES:
            raise InputError(f"{file} is past the limit of {limits.FILE_BYTES:,} bytes. Keep only the columns in use.")
        # A table is not prose, so validity alone should decide. Judged as prose, a short file's "Δt" becomes "Î”t".
        decoded = from_bytes(raw, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS).best()
        if decoded is None or "\0" in (text := str(decoded)):
            raise InputError(f"{file} is not a text file, or is UTF-16 without a byte-order mark. Use UTF-8 CSV.")
        return Table(str(file), text, *find_header(file, text, expected))

    def position(self, name: str) -> int:
        """Where the named column is. Letter case and spaces count only where they tell two columns apart."""
        found = [j for j, cell in enumerate(self.header) if cell and cell == name.strip()]
        found = found or [j for j, cell in enumerate(self.header) if cell and name_key(cell) == name_key(name)]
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
        for line, cells in self._body() if unnamed else ():
            if filled := [j for j in unnamed if j < len(cells) and cells[j].strip()]:
                raise InputError(
                    f"{self.source}, line {line}: column {filled[0] + 1} holds a value but has no name. "
                    "Name it, or list the columns to use."
                )
        return named

    def columns(self, positions: Sequence[int]) -> list[Column]:
        """The numbers in the given columns. No row is dropped but an empty one."""
        needed, width = max(j for j, name in enumerate(self.header) if name) + 1, len(self.header)
        most = min(limits.ROWS, limits.CELLS // len(positions))
        if self.text.count("\n") > most or self.text.count("\r") > most:
            check_size(sum(1 for _ in islice(self._body(), most + 1)), len(positions))
        lines: list[int] = []
        texts: list[list[str]] = [[] for _ in positions]
        has_quotes = '"' in self.text
        for line, cells in self._body():
            if has_quotes and self._joins_rows(cells, positions):
                raise InputError(
                    f"{self.source}: a quote on line {line} runs on into the next row. Remove it, or close it. "
                    "If it is a ditto mark, write the cell out."
                )
            if len(cells) < needed:
                raise self._error(line, len(cells), f"the row ends after {len(cells)} of {needed} cells. Complete it")
            if len(cells) > width and "".join(cells[width:]).strip():
                cause = f"the row has {len(cells)} cells, and the header {width}. Check for a stray separator"
                raise self._error(line, width, cause)
            lines.append(line)
            for text, j in zip(texts, positions, strict=True):
                text.append(cells[j].strip())
        if not lines:
            raise InputError(f"{self.source} has a header on line {self.header_line}, but no rows of numbers below it.")
        mark = self._decimal_mark(texts, positions, lines)
        return [self._column(j, text, mark, lines) for j, text in zip(positions, texts, strict=True)]

    def _body(self) -> Iterator[Row]:
        return (row for row in rows_of(self.text, self.delimiter) if row[0] > self.header_line)

    def _joins_rows(self, cells: list[str], positions: Sequence[int]) -> bool:
        """Whether a quoted cell of several lines has swallowed a row."""
        lines = self.delimiter.join(cells).splitlines()
        rows = (line.split(self.delimiter) for line in lines)
        whole = (row for row in rows if len(row) >= len(cells))
        return len(lines) > 1 and sum(holds_number([row[j] for j in positions if j < len(row)]) for row in whole) > 1

    def _error(self, line: int, position: int, cause: str) -> InputError:
        name = f" ({self.header[position]!r})" if position < len(self.header) and self.header[position] else ""
        return InputError(f"{self.source}, line {line}, column {position + 1}{name}: {cause}.")

    def _decimal_mark(self, texts: list[list[str]], positions: Sequence[int], lines: list[int]) -> str:
        """The one mark that the file uses. 1,234 alone does not tell, since its comma may group thousands.

        Nor does 1.234 between semicolons, which those who write a decimal comma use.
        """
        has_commas = any("," in "".join(text) for text in texts)
        if not has_commas and (self.delimiter == "," or _is_surely_decimal(chain(*texts), ".")):
            return "."
        seen: dict[str, tuple[int, int, str]] = {}
        for j, text in zip(positions, texts, strict=True):
            for line, cell in zip(lines, text, strict=True):
                at = max(cell.rfind(","), cell.rfind("."))
                if at >= 0 and cell[at] not in seen and (NUMBER.fullmatch(cell) or _SPACED.fullmatch(cell)):
                    grouped = _GROUPED[cell[at]].fullmatch(cell)
                    seen.setdefault("grouped" + cell[at] if grouped else cell[at], (line, j, cell))
        if "," in seen and "." in seen:
            (first, _, example), (line, j, cell) = sorted([seen[","], seen["."]])
            cause = f"{cell!r} has another decimal mark than {example!r} on line {first}. Use one mark throughout"
            raise self._error(line, j, cause)
        mark = next((mark for mark in ",." if mark in seen), None) or self._likely_mark(has_commas)
        doubtful = seen.get("grouped." if mark == "," else "grouped,")
        if doubtful and not (mark and any(_is_surely_grouped(cell, mark) for text in texts for cell in text)):
            line, j, cell = doubtful
            cause = (
                f"{cell!r} may hold a decimal mark or a thousands separator. Save numbers as 1234 or 1.234 throughout"
            )
            raise self._error(line, j, cause)
        return mark or "."

    def _likely_mark(self, has_commas: bool) -> str | None:
        """Where the columns in use do not tell, the other columns may, or else the separator."""
        cells = [cell.strip() for _, row in islice(self._body(), HEAD_ROWS) for cell in row]
        if len(marks := [mark for mark in ",." if _is_surely_decimal(cells, mark)]) == 1:
            return marks[0]
        return "," if self.delimiter == ";" else None if has_commas else "."

    def _column(self, position: int, text: list[str], mark: str, lines: list[int]) -> Column:
        def refuse(index: int, _: str) -> InputError:
            cell = text[index]
            cause = f"{cell[:40]!r} is not a finite number" if cell else "the cell is empty"
            return self._error(lines[index], position, f"{cause}. Mend it, remove the row, or leave the column out")

        other = _OTHER[mark]

        def plain(cell: str) -> str:
            if "/" in cell:
                return ""  # in a file this is a date more often than a fraction
            if (other in cell and _GROUPED[other].fullmatch(cell)) or _SPACED.fullmatch(cell):
                cell = re.sub(rf"[^-+−0-9\{mark}]", "", cell)
            return cell.replace(mark, ".")

        is_plain = mark == "." and not re.search(r"[^-+0-9.eE]", "".join(text))
        return read_column(self.header[position], text if is_plain else map(plain, text), refuse)


def _is_surely_decimal(cells: Iterable[str], mark: str) -> bool:
    return any(
        cell.count(mark) == 1 and NUMBER.fullmatch(cell) and cell.rfind(mark) > cell.rfind(_OTHER[mark])
        for cell in cells
        if not _GROUPED[mark].fullmatch(cell)
    )


def _is_surely_grouped(cell: str, mark: str) -> bool:
    other = _OTHER[mark]
    return other in cell and (mark in cell or cell.count(other) > 1) and bool(_GROUPED[other].fullmatch(cell))
