"""Tables in LaTeX that fit the line and the page, with no package."""

from math import ceil

from symgrad._render.columns import cells_of, is_number, panels
from symgrad._render.document import Document
from symgrad._render.latex_prose import inline, prose
from symgrad._render.numerals import numeral
from symgrad._render.tex import Tex
from symgrad._symbolic.steps import Grid, Prose

_GAP, _WORDS, _FORMULA, _UNBOUNDED = 10, 75, 130, 1e9
_SMALL = 0.94  # the width of \small type, against 10 pt
_TALLEST_CELL, _TALLEST_TABLE = 14, 20  # in lines; a tabular cannot break across pages


def table(document: Document, grid: Grid, width: float) -> str:
    cells = cells_of(grid)
    lengths = [[_cell(document, cell, _UNBOUNDED)[1] for cell in entries] for entries in cells]
    natural, least = [], []
    for column, sizes in zip(zip(*cells, strict=True), zip(*lengths, strict=True), strict=True):
        natural.append(max(sizes) + 1)
        floors = [
            size if is_number(cell) else min(size, _WORDS if isinstance(cell, str) else _FORMULA)
            for cell, size in zip(column[1:], sizes[1:], strict=True)
        ]
        words = column[0].split() if isinstance(column[0], str) else []
        heading = max((_cell(document, word, _UNBOUNDED)[1] / 0.85 for word in words), default=min(sizes[0], _WORDS))
        least.append(max(30, heading, *floors) + 1)
    tables = []
    for panel in panels(natural, least, (width - 1) / _SMALL, _GAP / _SMALL):
        heights = [
            max(1 if sizes[i] < share else ceil(1.4 * sizes[i] / share) for i, share in panel.items())
            for sizes in lengths
        ]
        if max(heights) > _TALLEST_CELL:
            return _records(document, cells, width)
        layout = "".join("l" if share >= natural[i] else f"p{{{share * _SMALL:.1f}pt}}" for i, share in panel.items())
        header, *rows = (_row(document, entries, panel, natural) for entries in cells)
        pages: list[list[str]] = [[]]
        used, whole, room = 0, sum(heights[1:]), _TALLEST_TABLE - heights[0]
        even_share = whole / max(ceil(whole / room), 1)  # so that the last part is not a stray row
        for line, height in zip(rows, heights[1:], strict=True):
            if used + height > room or used >= even_share:
                pages.append([])
                used = 0
            pages[-1].append(line)
            used += height
        top = [r"\hline", header] * bool(grid.header)
        tables += [_tabular(layout, [*top, r"\hline", *page, r"\hline"]) for page in pages]
    return "\n".join(tables)


def _cell(document: Document, cell: object, width: float) -> tuple[str, float]:
    if is_number(cell):
        box = numeral(Tex(0.6 * width), str(cell))
        return inline(box, width), box.width
    return prose(document, cell, width)


def _row(document: Document, entries: list[object], panel: dict[int, float], natural: list[float]) -> str:
    parts = []
    for i, share in panel.items():
        source, length = _cell(document, entries[i], _UNBOUNDED)
        if length >= share:
            source = _cell(document, entries[i], share)[0]
        parts.append(r"\raggedright " * (share < natural[i]) + source)
    # A star at the start of a row would be read as part of the line's end before it.
    return "{}" * parts[0].startswith("*") + " & ".join(parts) + r" \tabularnewline"


def _tabular(layout: str, lines: list[str]) -> str:
    settings = rf"\small\setlength{{\tabcolsep}}{{{_GAP // 2}pt}}\renewcommand{{\arraystretch}}{{1.3}}"
    opening = rf"\begin{{tabular}}{{@{{}}{layout}@{{}}}}"
    return "\n".join([r"\begin{center}" + settings, opening, *lines, r"\end{tabular}", r"\end{center}"])


def _records(document: Document, cells: list[list[object]], width: float) -> str:
    """A paragraph for each cell, where formulas are too long for any column."""
    header, *rows = cells
    paragraphs = []
    for entries in rows or [[""] * len(header)]:
        for i, (title, cell) in enumerate(zip(header, entries, strict=True)):
            label = Prose("{}: ", title) if title != "" else ""
            source = prose(document, Prose("{}{}", label, cell), width - 20)[0]
            paragraphs.append(rf"\hangindent=2em {source}\par" if i else rf"\medskip {source}\par")
    return "\n".join([r"\begin{flushleft}", *paragraphs, r"\end{flushleft}"])
