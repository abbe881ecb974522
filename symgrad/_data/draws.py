"""A file of draws, as .npy or as a table. NaN and infinity are kept, since they are what a check looks for."""

import math
import re
from itertools import takewhile
from os import PathLike
from tokenize import TokenError
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from symgrad._base import limits
from symgrad._base.errors import InputError
from symgrad._data.layout import rows_of
from symgrad._data.numerals import NOT_FINITE
from symgrad._data.source import opened, read_text
from symgrad._data.table import Table

_SINGLE_DIGITS = 9


def read_draws(path: str | PathLike[str], *, column: str | None = None) -> np.ndarray:
    """Reads draws from a .npy file, or from one column of a table such as a CSV file. Pickles are never loaded.

    A table whose numbers have at most 9 significant digits gives float32, so that a check allows for their rounding.

    Args:
        path: It may be a pipe, or "-" for standard input.
        column: Its name, if the table has several. Without a header they are called 1, 2, 3...

    >>> import pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp()) / "draws.csv"
    >>> _ = path.write_text("seed;gradient\\n1;0,5\\n2;NaN\\n")
    >>> read_draws(path, column="gradient").tolist()
    [0.5, nan]
    """
    with opened(path) as (source, stream):
        start = stream.read(len(npy.MAGIC_PREFIX))
        if start != npy.MAGIC_PREFIX and not source.lower().endswith((".npy", ".npz")):
            text, sheets = read_text(source, stream, start)
            if sheets[1:]:  # an array has no notes that could say which was read
                raise InputError(f"{source} has the sheets {', '.join(map(repr, sheets))}. Save the draws' one alone.")
            return _from_table(source, text, None if column is None else str(column))
        if start != npy.MAGIC_PREFIX:
            raise InputError(f"{source} does not hold one array in NumPy's .npy format. Write it with numpy.save.")
        if column is not None:
            raise InputError(f"{source} is an array, which has no column {column!r}. Save the draws to test alone.")
        return _from_npy(source, stream)


def _from_npy(source: str, stream: BinaryIO) -> np.ndarray:
    """From the version on. `numpy.load` would seek, and would allocate whatever a false header asked for."""
    try:
        read_header = npy.read_array_header_1_0 if stream.read(2) == b"\x01\x00" else npy.read_array_header_2_0
        shape, is_fortran, kind = read_header(stream)
    except (ValueError, OverflowError, SyntaxError, TokenError) as error:
        raise InputError(f"{source} is damaged ({error}). Save the array again.") from None
    if kind.kind not in "fiub":
        held = "Python objects" if kind.hasobject else f"values of the type {kind}"
        raise InputError(f"{source} holds {held}. Save an array of float32 or float64.")
    if (size := math.prod(shape)) > limits.KEPT_DRAWS:
        raise InputError(f"{source} holds {size:,} numbers, past the limit of {limits.KEPT_DRAWS:,}. Keep fewer.")
    if min(shape, default=0) < 0 or len(raw := stream.read(size * kind.itemsize)) < size * kind.itemsize:
        raise InputError(f"{source} is damaged: it does not hold an array of the shape {shape}. Save it again.")
    return np.frombuffer(raw, kind).reshape(shape, order="F" if is_fortran else "C").copy()


def _table(source: str, text: str, column: str | None) -> Table:
    expected = [] if column is None or column.strip().isdecimal() else [column]  # a draw can be 2 too
    found = Table.of_text(source, text, tuple(expected))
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
    return Table(source, text, "\t" if is_lone else found.delimiter, header, line)


def _is_draw(cell: str) -> bool:
    """Whether it is no name. It may still be a number that cannot be read, and is then refused with its line."""
    return bool(NOT_FINITE.fullmatch(cell)) or not any(map(str.isalpha, cell))


def _from_table(source: str, text: str, column: str | None) -> np.ndarray:
    table = _table(source, text, column)
    positions = table.data_positions() if column is None else [table.position(column)]
    if len(positions) != 1:
        names = ", ".join(table.header[j] for j in positions[:8]) + ", ..." * (len(positions) > 8)
        raise InputError(
            f"{source} has {len(positions):,} columns ({names}). Write one draw on each line, with a decimal point, or "
            "name their column with column= or --column."
        )
    regular = table.regular_columns(positions)
    values = regular[0].floats() if regular else _with_gaps(table, positions)
    finite = values[np.isfinite(values)].tolist()
    is_short = all(not x or (1e-30 < abs(x) < 1e30 and float(f"{x:.{_SINGLE_DIGITS}g}") == x) for x in finite)
    return values.astype(np.float32) if is_short else values


def _with_gaps(table: Table, positions: list[int]) -> np.ndarray:
    """A cell that is not finite is read as 0, and then put back."""
    lines, (text,) = table.cells(positions)
    gaps = {index: match for index, cell in enumerate(text) if (match := NOT_FINITE.fullmatch(cell))}
    values = table.parsed(positions, lines, [["0" if k in gaps else cell for k, cell in enumerate(text)]])[0].floats()
    special = np.array(values)
    for index, match in gaps.items():
        size = np.inf if match["infinite"] else np.nan
        special[index] = -size if match["sign"] in ("-", "−") else size
    return special
