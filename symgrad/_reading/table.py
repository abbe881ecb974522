"""The one reader of data files: delimited text as people and spreadsheets save it, with its decimals read exactly."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from os import PathLike
from pathlib import Path

from charset_normalizer import from_bytes

from symgrad._core import limits
from symgrad._core.errors import InputError, unknown
from symgrad._reading.columns import Column, check_size, read_column

_DELIMITERS = "\t;,| "
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_HEAD_ROWS = 200
_NUMBER = re.compile(r"[-+−]?[.,]?[0-9][0-9.,]*([eE][-+−]?[0-9]+)?")
_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)*")  # an index that has been through pandas again
_OTHER = {".": ",", ",": "."}
_GROUPED = {mark: re.compile(rf"[-+−]?[1-9][0-9]{{0,2}}(\{mark}[0-9]{{3}})+((?!\{mark})[.,][0-9]*)?") for mark in ".,"}
_SPACED = re.compile(r"[-+−]?[1-9][0-9]{0,2}([ '’\u00a0\u202f][0-9]{3})+([.,][0-9]*)?")

Row = tuple[int, list[str]]


def first_bytes(path: str | PathLike[str], count: int) -> tuple[Path, bytes]:
    if not isinstance(path, str | PathLike):
        raise InputError(f"Give the path of a file; got a {type(path).__name__}.")
    file = Path(path)
    try:
        with file.open("rb") as stream:
            return file, stream.read(count)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Check the path.") from None


def _key(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def rows_of(text: str, delimiter: str) -> Iterator[Row]:
    """Each row that is not empty, with the line on which it starts."""
    reader = csv.reader(chain(io.StringIO(text, newline=""), [""]), delimiter=delimiter, skipinitialspace=True)
    line = start = 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            start, line = line, reader.line_num + 1
        if cells:  # the added empty line was swallowed, and with it every row since the quote
            raise InputError(f"A quote on line {start} is never closed. Close it, or remove it.")
    except csv.Error as error:
        raise InputError(f"Line {line} cannot be read as a row of a table ({error}). Check its quotes.") from None


def _holds_number(cells: Sequence[str]) -> bool:
    return any(_NUMBER.fullmatch(cell.strip()) for cell in cells)


def _width(row: Row) -> int:
    return sum(1 for cell in row[1] if cell.strip())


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
        decoded = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=1.0).best()
        if decoded is None or "\0" in (text := str(decoded)):
            raise InputError(f"{file} is not a text file. Save the table as CSV.")
        heads = {mark: _head(text, mark) for mark in _DELIMITERS}
        if not any(heads.values()):
            raise InputError(f"{file} holds no rows that can be read. It needs a header, then rows of numbers.")
        delimiter, (line, cells) = _named_header(heads, expected) or _header_above_numbers(heads)
        names = ["" if _UNNAMED.fullmatch(cell.strip()) else " ".join(cell.split()) for cell in cells]
        if _has_row_names([cells for start, cells in heads[delimiter] if start > line], len(names)):
            names.insert(0, "")
        return Table(str(file), text, delimiter, tuple(names), line)

    def position(self, name: str) -> int:
        """Where the named column is. Letter case and spaces count only where they tell two columns apart."""
        found = [j for j, cell in enumerate(self.header) if cell and cell == name.strip()]
        found = found or [j for j, cell in enumerate(self.header) if cell and _key(cell) == _key(name)]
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
        for line, cells in self._body():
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
                if at >= 0 and cell[at] not in seen and (_NUMBER.fullmatch(cell) or _SPACED.fullmatch(cell)):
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
        cells = [cell.strip() for _, row in islice(self._body(), _HEAD_ROWS) for cell in row]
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
        cell.count(mark) == 1 and _NUMBER.fullmatch(cell) and cell.rfind(mark) > cell.rfind(_OTHER[mark])
        for cell in cells
        if not _GROUPED[mark].fullmatch(cell)
    )


def _is_surely_grouped(cell: str, mark: str) -> bool:
    other = _OTHER[mark]
    return other in cell and (mark in cell or cell.count(other) > 1) and bool(_GROUPED[other].fullmatch(cell))


def _head(text: str, delimiter: str) -> list[Row]:
    rows: list[Row] = []
    with suppress(InputError):  # under the right delimiter, the fault is met again when the body is read
        rows.extend(islice(rows_of(text[:2_000_000], delimiter), _HEAD_ROWS))
    return rows


def _count_numbers(rows: list[Row]) -> int:
    return sum(1 for _, cells in rows for cell in cells if _NUMBER.fullmatch(cell.strip()))


def _named_header(heads: dict[str, list[Row]], expected: str | None) -> tuple[str, Row] | None:
    """A title may mention the column too, so the header is the widest such row, and the last above any data."""
    found = []
    for delimiter, rows in heads.items():
        naming = [row for row in rows if expected is not None and _key(expected) in map(_key, row[1])]
        if naming and _key(expected or ""):
            widest = max(naming, key=_width)
            above = takewhile(lambda row: not _holds_number(row[1]), (row for row in rows if row[0] > widest[0]))
            header = [widest, *(row for row in above if row in naming and _width(row) == _width(widest))][-1]
            borne_out = (
                _count_numbers([row for row in rows if row[0] > header[0] and len(row[1]) >= _width(header)]) > 0
            )
            found.append(((borne_out, delimiter != " " and _width(header) > 1, _width(header) > 1), delimiter, header))
    return max(found, key=lambda entry: entry[0])[1:] if found else None


def _header_above_numbers(heads: dict[str, list[Row]]) -> tuple[str, Row]:
    delimiter = max((mark for mark in heads if heads[mark]), key=lambda mark: _count_numbers(heads[mark]))
    rows = heads[delimiter]
    width = len(rows[-1][1])
    first = next((i for i, (_, cells) in enumerate(rows) if len(cells) == width and _holds_number(cells)), 1)
    return delimiter, rows[first - 1] if first else (0, [str(j + 1) for j in range(width)])


def _has_row_names(rows: list[list[str]], width: int) -> bool:
    """R's write.table leaves the index column out of the header altogether."""
    if min(len(rows), width) < 2 or any(len(cells) != width + 1 or not cells[-1].strip() for cells in rows):
        return False
    labels = [cells[0].strip() for cells in rows]
    return labels == [str(i + 1) for i in range(len(rows))] or not _holds_number(labels)
