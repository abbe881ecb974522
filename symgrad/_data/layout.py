"""The layout of delimited text: its separator, its rows, and which of them is the header."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, takewhile
from pathlib import Path

from symgrad._base.errors import InputError

_DELIMITERS = "\t;,| "
HEAD_ROWS = 200
NUMBER = re.compile(r"[-+−]?[.,]?[0-9][0-9.,]*([eE][-+−]?[0-9]+)?")
_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)*")  # an index that has been through pandas again

Row = tuple[int, list[str]]


def find_header(file: Path, text: str, expected: str | None) -> tuple[str, tuple[str, ...], int]:
    """The separator, the columns' names, and their line, which is 0 if the file has no header."""
    heads = {mark: _head(text, mark) for mark in _DELIMITERS}
    if not any(heads.values()):
        raise InputError(f"{file} holds no rows that can be read. It needs a header, then rows of numbers.")
    delimiter, (line, cells) = _named_header(heads, expected) or _header_above_numbers(heads)
    names = ["" if _UNNAMED.fullmatch(cell.strip()) else " ".join(cell.split()) for cell in cells]
    body = [cells for start, cells in heads[delimiter] if start > line]
    if stray := _data_in_title([row for row in heads[delimiter] if row[0] < line], body, expected):
        raise InputError(
            f"{file}: line {stray} looks like a row of data, but stands above the header on line {line}. "
            "Keep one table in the file, with its header on top."
        )
    if names[0] == "#" and body and len(body[0]) < len(names):  # NumPy's savetxt writes the header as a comment
        del names[0]
    names[0] = re.sub(r"^# (?=\S+$)", "", names[0])
    if _has_row_names(body, len(names), text):
        names.insert(0, "")
    return delimiter, tuple(names), line


def name_key(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold()).removeprefix("#")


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


def _pattern(cells: Sequence[str]) -> list[bool]:
    return [bool(NUMBER.fullmatch(cell.strip())) for cell in cells]


def holds_number(cells: Sequence[str]) -> bool:
    return any(_pattern(cells))


def _is_data(cells: Sequence[str]) -> bool:
    """A title may hold one number, such as a year."""
    return sum(_pattern(cells)) >= min(2, len(cells))


def _width(row: Row) -> int:
    return sum(1 for cell in row[1] if cell.strip())


def _head(text: str, delimiter: str) -> list[Row]:
    rows: list[Row] = []
    with suppress(InputError):  # under the right delimiter, the fault is met again when the body is read
        rows.extend(islice(rows_of(text[:2_000_000], delimiter), HEAD_ROWS))
    return rows


def _count_numbers(rows: list[Row]) -> int:
    return sum(sum(_pattern(cells)) for _, cells in rows)


def _named_header(heads: dict[str, list[Row]], expected: str | None) -> tuple[str, Row] | None:
    found = []
    for delimiter, rows in heads.items():
        naming = [row for row in rows if expected is not None and name_key(expected) in map(name_key, row[1])]
        if naming and name_key(expected or ""):
            header = _likeliest(naming, rows)
            borne_out = (
                _count_numbers([row for row in rows if row[0] > header[0] and len(row[1]) >= _width(header)]) > 0
            )
            found.append(((borne_out, delimiter != " " and _width(header) > 1, _width(header) > 1), delimiter, header))
    return max(found, key=lambda entry: entry[0])[1:] if found else None


def _likeliest(naming: list[Row], rows: list[Row]) -> Row:
    """A title may mention the column too, so the header is the widest such row, and the last above any data."""
    header, is_below_number = max(naming, key=_width), False
    below = [row for row in rows if row[0] > header[0]]
    title = list(takewhile(lambda row: not _is_data(row[1]), below))
    for row in title:
        # Rows with one number each are a title only above another header, with real data under it.
        is_amid_data = is_below_number and (row[1] == header[1] or title == below)
        if holds_number(row[1]):
            is_below_number = True
        elif row in naming and _width(row) == _width(header) and not is_amid_data:
            header = row
    return header


def _header_above_numbers(heads: dict[str, list[Row]]) -> tuple[str, Row]:
    delimiter = max((mark for mark in heads if heads[mark]), key=lambda mark: _count_numbers(heads[mark]))
    rows = heads[delimiter]
    width = len(rows[-1][1])
    first = next((i for i, (_, cells) in enumerate(rows) if len(cells) == width and holds_number(cells)), 1)
    return delimiter, rows[first - 1] if first else (0, [str(j + 1) for j in range(width)])


def _data_in_title(title: list[Row], body: list[list[str]], expected: str | None) -> int | None:
    """The line of a row that is shaped like the table's, or that begins another table with the expected column."""
    for at, (line, cells) in enumerate(title):
        if body and sum(_pattern(cells)) > 1 and _pattern(cells) == _pattern(body[0]):
            return line
        if expected is not None and name_key(expected) in map(name_key, cells) and not holds_number(cells):
            rows = [row for row in title[at + 1 :] if len(row[1]) == len(cells) and _is_data(row[1])]
            if _count_numbers(rows) > 1:
                return rows[0][0]
    return None


def _has_row_names(rows: list[list[str]], width: int, text: str) -> bool:
    """R's write.table leaves the index column out of the header altogether. By default it quotes the index."""
    if min(len(rows), width) < 2 or any(len(cells) != width + 1 or not cells[-1].strip() for cells in rows):
        return False
    labels = [cells[0].strip() for cells in rows]
    if labels == [str(i + 1) for i in range(len(rows))] or not holds_number(labels):
        return True
    quoted = rf'[\r\n]"{re.escape(labels[0])}"[{_DELIMITERS}][^"]'
    return labels[0].isdecimal() and len(set(labels)) == len(rows) and bool(re.search(quoted, text))
