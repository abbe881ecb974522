"""Blocks as plain text, for a terminal."""

import io
import re

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from symgrad._render.boxes import SPACE, LayoutBox, row
from symgrad._render.breaking import break_lines
from symgrad._render.columns import cells_of, is_number, panels
from symgrad._render.document import Document, Equation, SectionHeading, runs
from symgrad._render.terminal import Terminal
from symgrad._symbolic.steps import Block, Grid, Illustration, Prose

_NARROWEST, _INDENT, _GAP, _CELL, _UNBOUNDED = 40, 2, 2, 24, 10**9


def text(block: Block, width: int) -> str:
    """The block in lines of at most `width` columns (40 at the least), with each formula in one-line Unicode."""
    width = max(width, _NARROWEST)
    document, parts = Document(block), []
    titled = False
    for element in document:
        if isinstance(element, SectionHeading):
            titled = True
            lines = _wrapped(document, element.title, width)
            lines.append("=-·"[min(element.level, 2)] * max(map(cell_len, lines)))
        elif isinstance(element, Equation):
            indent = _INDENT * titled
            number = f"  ({element.number})" * bool(element.number)
            lines = [" " * indent + line for line in _equation(document, element, width - indent - len(number))]
            lines[-1] += number.rjust(width - cell_len(lines[-1]))
        elif isinstance(element, Grid):
            lines = _table(document, element, width)
        elif isinstance(element, Illustration):
            lines = _wrapped(document, Prose("{} (in {})", element.caption, element.path), width)
        else:
            lines = _wrapped(document, element, width)
        parts.append("\n".join(line.rstrip() for line in lines))
    return ("\n\n" if titled else "\n").join(parts)


def one_line(document: Document, item: object) -> str:
    return _prose(document, item, _UNBOUNDED).source


def _prose(document: Document, item: object, width: int) -> LayoutBox:
    medium, boxes = Terminal(max(width - 8, 4)), []
    for run in runs(item):
        if isinstance(run, str):
            words = filter(None, re.split(r"(\s+)", run))
            boxes += [medium.space(SPACE) if word.isspace() else Terminal(width).word(word) for word in words]
        else:
            boxes.append(document.math(run, medium).deeper())
    return row(*boxes)


def _wrapped(document: Document, item: object, width: int) -> list[str]:
    return [line.source for line in break_lines(_prose(document, item, width), width)]


def _equation(document: Document, equation: Equation, width: int) -> list[str]:
    medium = Terminal(width * 3 // 4 - 14)
    name, sides = document.name(equation, medium), document.sides(equation, medium)
    lines, margin = [], int(name.width)
    start = name.source
    if margin > width // 4 and not (len(sides) == 1 and margin + sides[0].width <= width):
        lines, margin, start = [line.source for line in break_lines(name, width, hang=0)], 1, " "
    hang = 2 if equation.name is None else 3
    steps = []
    for side in sides:
        first, *rest = break_lines(side, width - margin, step=2, hang=hang)
        steps.append([start + first.source, *(" " * (margin + hang + 2 * line.indent) + line.source for line in rest)])
        start = " " * margin
    reasons = [one_line(document, reason) if reason else "" for _, reason in equation.lines]
    fits = [cell_len(step[-1]) + cell_len(reason) + 6 <= width for step, reason in zip(steps, reasons, strict=True)]
    edge = max((cell_len(step[-1]) + 4 for step, fit in zip(steps, fits, strict=True) if fit), default=0)
    for step, fit, reason, (_, prose) in zip(steps, fits, reasons, equation.lines, strict=True):
        lines += step
        if reason and fit:
            lines[-1] += " " * (min(edge, width - cell_len(reason) - 2) - cell_len(lines[-1])) + f"({reason})"
        elif reason:
            inset = min(margin, width // 4) + 7
            below = _wrapped(document, prose, width - inset - 2)
            below = [("(" if i == 0 else " ") + line for i, line in enumerate(below)]
            below[-1] += ")"
            lines += [" " * inset + line for line in below]
    return lines


def _table(document: Document, grid: Grid, width: int) -> list[str]:
    cells = cells_of(grid)
    natural, least = [], []
    for column in zip(*cells, strict=True):
        shown = [one_line(document, cell) for cell in column]
        natural.append(max(1, *map(cell_len, shown)))
        # Words and numbers stay whole, and a formula gets room to be read.
        whole = [max(map(cell_len, words.split()), default=0) for words in shown]
        floors = [0 if is_number(cell) else _CELL // 2 if isinstance(cell, str) else _CELL for cell in column]
        least.append(max(*whole, *floors, min(_CELL, max(map(cell_len, shown[1:]), default=0))))
    lines: list[str] = []
    for panel in panels(natural, least, width, _GAP):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, _GAP - 1, 0, 0))
        table.show_header = bool(grid.header)
        # Rich would break a cell at any space, but a formula has better places.
        header, *rows = (
            [Text("\n".join(_wrapped(document, entries[i], int(share)))) for i, share in panel.items()]
            for entries in cells
        )
        for title in header:
            table.add_column(title, no_wrap=True)
        for entries in rows:
            table.add_row(*entries)
        console = Console(file=io.StringIO(), width=width, force_jupyter=False, legacy_windows=False)
        lines += [""] * bool(lines) + ["".join(part.text for part in line) for line in console.render_lines(table)]
    return lines
