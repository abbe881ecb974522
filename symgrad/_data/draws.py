"""A file of draws, as .npy or as a table. NaN and infinity are kept, since they are what a check looks for."""

import re
from dataclasses import dataclass, field
from itertools import takewhile
from os import PathLike
from pathlib import Path
from tokenize import TokenError

import numpy as np

from symgrad._base import limits
from symgrad._base.errors import InputError
from symgrad._data.columns import Column
from symgrad._data.layout import rows_of
from symgrad._data.table import Table, first_bytes

_NOT_FINITE = re.compile(
    r"(?P<sign>[-+−]?)((?P<infinite>inf(inity)?|∞)|nan(\(\w*\))?|#?n/?a|null|none|missing|#\S+!)|", re.IGNORECASE
)
_SINGLE_DIGITS = 9


def read_draws(path: str | PathLike[str], *, column: str | None = None) -> np.ndarray:
    """Reads draws from a .npy file, or from one column of a table such as a CSV file. Pickles are never loaded.

    A table whose numbers have at most 9 significant digits gives float32, so that a check allows for their rounding.

    Args:
        column: Its name, if the table has several. Without a header they are called 1, 2, 3...

    >>> import pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp()) / "draws.csv"
    >>> _ = path.write_text("seed;gradient\\n1;0,5\\n2;NaN\\n")
    >>> read_draws(path, column="gradient").tolist()
    [0.5, nan]
    """
    file, magic = first_bytes(path, 6)
    if magic != b"\x93NUMPY" and file.suffix.lower() not in (".npy", ".npz"):
        return _from_table(file, None if column is None else str(column))
    if magic != b"\x93NUMPY":
        raise InputError(f"{file} does not hold one array in NumPy's .npy format. Write it with numpy.save.")
    if column is not None:
        raise InputError(f"{file} is an array, which has no column {column!r}. Save the draws to test alone.")
    return _from_npy(file)


def _from_npy(file: Path) -> np.ndarray:
    try:
        mapped = np.load(file, mmap_mode="r", allow_pickle=False)  # mapped, so that a false header allocates nothing
    except (ValueError, OverflowError, SyntaxError, TokenError) as error:
        raise InputError(f"{file} is damaged, or holds Python objects ({error}). Save an array of floats.") from None
    if mapped.dtype.kind not in "fiub":
        raise InputError(f"{file} holds values of the type {mapped.dtype}. Save an array of float32 or float64.")
    if mapped.size > limits.KEPT_DRAWS:
        raise InputError(f"{file} holds {mapped.size:,} numbers, past the limit of {limits.KEPT_DRAWS:,}. Keep fewer.")
    return np.array(mapped)


@dataclass(frozen=True)
class _DrawTable(Table):
    """Reads a cell that is not finite as 0, and notes what it was."""

    not_finite: dict[int, float] = field(default_factory=dict)

    def _column(self, position: int, text: list[str], mark: str, lines: list[int]) -> Column:
        for index, cell in enumerate(text):
            if match := _NOT_FINITE.fullmatch(cell):
                size = np.inf if match["infinite"] else np.nan
                self.not_finite[index], text[index] = -size if match["sign"] in ("-", "−") else size, "0"
        return super()._column(position, text, mark, lines)


def _open(file: Path, column: str | None) -> _DrawTable:
    found = Table.open(file, None if column is None or column.strip().isdecimal() else column)  # a draw can be 2 too
    text = re.sub(r'(?m)^""(?=\r?$)', "nan", found.text)  # how pandas writes a lone NaN, which is no empty row
    header, line = found.header, found.header_line
    if len(header) == 1:  # a separator that ends a lone column separates nothing
        text, header = re.sub(r"(?m)[,;](?=\r?$)", "", text), (header[0].rstrip(",;"),)
    above = list(takewhile(lambda row: row[0] <= line, rows_of(text, found.delimiter)))
    while above and all(_is_draw(cell.strip()) for cell in above[-1][1]):
        above.pop()  # draws at the top that were taken for the header
        line, cells = above[-1] if above else (0, [str(j + 1) for j in range(len(header))])
        header = tuple(" ".join(cell.split()) for cell in cells)
    if not line:
        (first, cells), *rest = rows_of(text, found.delimiter)
        # pandas calls an unnamed column 0, and would write a draw of zero as 0.0.
        if cells in (["0"], ["", "0"]) and rest and not any(row[-1].lstrip("-").isdecimal() for _, row in rest):
            header, line = tuple(cells), first
    # Under a lone name a comma is part of the number, unless it follows one of R's quoted row names.
    is_lone = len(header) == 1 and found.delimiter == "," and '",' not in text
    return _DrawTable(found.source, text, "\t" if is_lone else found.delimiter, header, line)


def _is_draw(cell: str) -> bool:
    """Whether it is no name. It may still be a number that cannot be read, and is then refused with its line."""
    return bool(_NOT_FINITE.fullmatch(cell)) or not any(map(str.isalpha, cell))


def _from_table(file: Path, column: str | None) -> np.ndarray:
    table = _open(file, column)
    positions = table.data_positions() if column is None else [table.position(column)]
    if len(positions) != 1:
        names = ", ".join(table.header[j] for j in positions[:8]) + ", ..." * (len(positions) > 8)
        raise InputError(
            f"{file} has {len(positions):,} columns ({names}). Write one draw on each line, with a decimal point, or "
            "name their column with column= or --column."
        )
    values = table.columns(positions)[0].floats()
    is_short = all(not x or (1e-30 < abs(x) < 1e30 and float(f"{x:.{_SINGLE_DIGITS}g}") == x) for x in values)
    values[list(table.not_finite)] = list(table.not_finite.values())
    return values.astype(np.float32) if is_short else values
