"""The layout of delimited text: its separator, its rows, and which of them is the header."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, takewhile

from symgrad._base.errors import InputError
from symgrad._data.numerals import NUMBER, SPACED

_DELIMITERS = "\t;,| "  # a space stands for any run of spaces and tabs
_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")
_COMMENT = re.compile(r"[ \t]*#(?!N/A|NAME\?|[A-Z/0]+!)")  # a spreadsheet's errors start with # too
HEAD_ROWS = 200
_HEAD_CHARACTERS = 2_000_000
_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)*")  # an index that has been through pandas again

NumberedCells = tuple[int, list[str]]


def find_header(source: str, text: str, expected: Sequence[str]) -> tuple[str, tuple[str, ...], int]:
    """The separator, the columns' names, and their line, which is 0 if the file has no header."""
    heads = {mark: _head(text, mark) for mark in _DELIMITERS}
    if not any(heads.values()):
        raise InputError(f"{source} holds no rows that can be read. It needs a header, then rows of numbers.")
    keys = set(map(name_key, expected)) - {""}
    if _mixes_blanks(heads["\t"], heads[" "]):
        del heads["\t"]
    delimiter, (line, cells) = _named_header(heads, keys) or _header_above_numbers(heads)
    names = ["" if _UNNAMED.fullmatch(cell.strip()) else _unquoted(cell) for cell in cells]
    body = [cells for start, cells in heads[delimiter] if start > line]
    if stray := _data_in_title([row for row in heads[delimiter] if row[0] < line], body, keys):
        raise InputError(
            f"{source}: line {stray} looks like a row of data, but stands above the header on line {line}. "
            "Keep one table in the file, with its header on top."
        )
    if _is_marker(names[0]) and body and len(body[0]) < len(names):
        del names[0]
    names[0] = re.sub(r"^# (?=\S+$)", "", names[0])
    if _has_row_names(body, len(names), text, delimiter):
        names.insert(0, "")
    return delimiter, tuple(names), line


def name_key(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", _unquoted(name)).casefold()).removeprefix("#")


def _unquoted(name: str) -> str:
    """With single spaces, and without the single quotes that MATLAB and Weka put around a name."""
    return re.sub(r"^'(.+)'$", r"\1", " ".join(name.split()))


def rows_of(text: str, delimiter: str) -> Iterator[NumberedCells]:
    """Each row with the line on which it starts. A row that holds only separators, of any kind, is left out."""
    lines = (match[0] for match in _LINE.finditer(text))
    if delimiter == " ":
        lines = (line.replace("\t", " ").rstrip() + "\n" for line in lines)
    reader = csv.reader(chain(lines, [""]), delimiter=delimiter, skipinitialspace=True)
    line = start = 1
    try:
        for cells in reader:
            if "".join(cells).strip(_DELIMITERS).strip():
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


def _is_marker(cell: str) -> bool:
    """What may stand before a header's names: the # of NumPy's savetxt, or a word such as "Data:"."""
    return cell == "#" or cell.endswith(":")


def _width(row: NumberedCells) -> int:
    return sum(1 for cell in row[1] if cell.strip()) - _is_marker(row[1][0])


def _named(row: NumberedCells, keys: set[str]) -> int:
    return len(keys.intersection(map(name_key, row[1])))


def _head(text: str, delimiter: str) -> list[NumberedCells]:
    rows: list[NumberedCells] = []
    with suppress(InputError):  # under the right delimiter, the fault is met again when the body is read
        rows.extend(islice(rows_of(text[:_HEAD_CHARACTERS], delimiter), HEAD_ROWS))
    return rows[:-1] if len(text) > _HEAD_CHARACTERS and 2 < len(rows) < HEAD_ROWS else rows  # the last was cut


def _count_numbers(rows: list[NumberedCells]) -> int:
    return sum(sum(_pattern(cells)) for _, cells in rows)


def _mixes_blanks(by_tabs: list[NumberedCells], by_blanks: list[NumberedCells]) -> bool:
    """Whether spaces separate numbers between the tabs, in the last rows, which blanks of both kinds split evenly."""
    cells = (cell.strip() for _, row in by_tabs[-3:] for cell in row)
    has_run = any(
        sum(_pattern(cell.split())) > 1 and all(_pattern(cell.split())) and not SPACED.fullmatch(cell) for cell in cells
    )
    return has_run and len({len(row) for _, row in by_blanks[-3:]}) == 1


def _named_header(heads: dict[str, list[NumberedCells]], keys: set[str]) -> tuple[str, NumberedCells] | None:
    found = []
    for delimiter, rows in heads.items():
        naming = [
            row for row, following in zip(rows, [*rows[1:], None], strict=False) if _may_head(row, following, keys)
        ]
        if naming and not _is_prose(header := _likeliest(naming, rows, keys), delimiter, _table_width(rows)):
            borne_out = any(
                line > header[0] and len(cells) >= _width(header) and holds_number(cells) for line, cells in rows
            )
            is_split = _width(header) > 1
            rank = borne_out, _named(header, keys), delimiter != " " and is_split, is_split
            found.append((rank, delimiter, header))
    return max(found, key=lambda entry: entry[0])[1:] if found else None


def _table_width(rows: list[NumberedCells]) -> int:
    """The cells in a row of data, judged by the last two rows, which are the furthest from any title."""
    return max([len(cells) for _, cells in rows if holds_number(cells)][-2:], default=0)


def _is_prose(row: NumberedCells, delimiter: str, width: int) -> bool:
    """A sentence falls into far more words than the table has columns."""
    return delimiter == " " and 0 < width < _width(row) - 1


def _may_head(row: NumberedCells, following: NumberedCells | None, keys: set[str]) -> bool:
    """A column that is asked for by its place, as 2, is not named by a row of data that holds a 2."""
    cells = [cell.strip() for cell in row[1] if cell.strip()]
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
    is_count = numbers in ([str(j + first) for j in range(len(numbers))] for first in (0, 1))
    is_like_next = numbers != cells and (following is None or _pattern(following[1]) == _pattern(row[1]))
    is_place = all(key.isdecimal() and int(key) <= len(row[1]) for key in keys)
    is_data = is_place and (is_like_next or not is_count)
    return not is_data and _named(row, keys) > 0


def _likeliest(naming: list[NumberedCells], rows: list[NumberedCells], keys: set[str]) -> NumberedCells:
    """A title may mention a column too. The header is the widest such row that is no wider than the table, and the
    last above any data."""
    width = _table_width(rows)
    fitting = [row for row in naming if _width(row) <= width] or naming
    header, is_below_number = max(fitting, key=lambda row: (_named(row, keys), _width(row))), False
    below = [row for row in rows if row[0] > header[0]]
    title = list(takewhile(lambda row: not _is_data(row[1]), below))
    for row in title:
        # Rows with one number each are a title only above another header, with real data under it.
        is_amid_data = is_below_number and (row[1] == header[1] or title == below)
        if holds_number(row[1]):
            is_below_number = True
        elif (_named(row, keys), _width(row)) == (_named(header, keys), _width(header)) and not is_amid_data:
            header = row
    return header


def _header_above_numbers(heads: dict[str, list[NumberedCells]]) -> tuple[str, NumberedCells]:
    has_tabs = any(len(cells) > 1 for _, cells in heads.get("\t", [])[-1:])
    marks = [mark for mark in heads if heads[mark] and not (mark == " " and has_tabs)]
    delimiter = max(marks, key=lambda mark: _count_numbers(heads[mark]))
    rows = heads[delimiter]
    width = len(rows[-1][1])
    first = next((i for i, (_, cells) in enumerate(rows) if len(cells) == width and holds_number(cells)), 1)
    has_header = first > 0 and not _is_prose(rows[first - 1], delimiter, width)
    return delimiter, rows[first - 1] if has_header else (0, [str(j + 1) for j in range(width)])


def _data_in_title(title: list[NumberedCells], body: list[list[str]], keys: set[str]) -> int | None:
    """The line of a row that is shaped like the table's, or that begins another table with the expected column."""
    for at, (line, cells) in enumerate(title):
        if body and sum(_pattern(cells)) > 1 and _pattern(cells) == _pattern(body[0]):
            return line
        if _named((line, cells), keys) and not holds_number(cells):
            rows = [row for row in title[at + 1 :] if len(row[1]) == len(cells) and _is_data(row[1])]
            if _count_numbers(rows) > 1 and rows[0] == title[at + 1]:
                return rows[0][0]
    return None


def _has_row_names(rows: list[list[str]], width: int, text: str, delimiter: str) -> bool:
    """R's write.table leaves the index column out of the header altogether. By default it quotes the index."""
    if min(len(rows), width) < 2 or any(len(cells) != width + 1 or not cells[-1].strip() for cells in rows):
        return False
    labels = [cells[0].strip() for cells in rows]
    is_quoted = bool(re.search(rf'[\r\n]"{re.escape(labels[0])}"[{_DELIMITERS}]', text))
    if delimiter == "," and not is_quoted and all(map(may_hold_decimal_comma, rows)):
        return False
    if labels == [str(i + 1) for i in range(len(rows))] or not holds_number(labels):
        return True
    quoted = rf'[\r\n]"{re.escape(labels[0])}"[{_DELIMITERS}][^"]'
    return labels[0].isdecimal() and len(set(labels)) == len(rows) and bool(re.search(quoted, text))


def may_hold_decimal_comma(cells: Sequence[str]) -> bool:
    """Whether two neighbouring cells could be the halves of one number, in a row that shows no decimal point."""
    has_point = any("." in cell for cell in cells if NUMBER.fullmatch(cell.strip()))
    return not has_point and bool(re.search(r"(^|,)[-+−]?[0-9]+,[0-9]+([eE][-+]?[0-9]+)?(,|$)", ",".join(cells)))


def without_comments(text: str, below: int = 0) -> tuple[str, list[int]]:
    """The text with each comment below that line blanked, so that lines keep their numbers; and where they were."""
    lines = _LINE.findall(text)
    found = [k + 1 for k in range(below, len(lines)) if _COMMENT.match(lines[k])]
    for line in found:
        lines[line - 1] = " \n"
    return "".join(lines), found
