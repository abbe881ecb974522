"""Tables as CSV, in which no text can act as a spreadsheet formula."""

import csv
import io
import re

import sympy as sp

from symgrad._render.as_text import one_line
from symgrad._render.columns import cells_of, is_number
from symgrad._render.document import Document
from symgrad._render.numerals import spell
from symgrad._symbolic.steps import Grid

# Where the list separator is a semicolon, a spreadsheet starts a new cell after one.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[-=+@＝＋－＠])""")


def csv_text(grid: Grid) -> str:
    """The table as CSV. Numbers are in ASCII, and text that starts like a formula gets an apostrophe before it."""
    document, buffer = Document(grid), io.StringIO()
    rows = cells_of(grid)[0 if grid.header else 1 :]
    csv.writer(buffer, lineterminator="\n").writerows([_cell(document, cell) for cell in cells] for cells in rows)
    return buffer.getvalue()


def _cell(document: Document, cell: object) -> str:
    if is_number(cell):
        return str(cell)
    if isinstance(cell, sp.Rational | sp.Float):
        return spell(cell) or one_line(document, cell).replace("−", "-")
    if cell is sp.oo or cell is sp.S.NegativeInfinity:
        return str(float(cell))
    return _FORMULA.sub(r"\1'", one_line(document, cell))
