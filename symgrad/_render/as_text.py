"""Blocks as plain text, for a terminal."""

import re
from itertools import zip_longest

from symgrad._render.boxes import SPACE, Box, row
from symgrad._render.breaking import break_lines
from symgrad._render.characters import columns
from symgrad._render.columns import cells_of, is_number, panels
from symgrad._render.document import Block, Document, Equation, Heading, runs
from symgrad._render.terminal import Terminal
from symgrad._symbolic.steps import Grid

_NARROWEST, _INDENT, _GAP, _CELL, _UNBOUNDED = 40, 2, 2, 24, 10**9


def text(block: Block, width: int = 100) -> str:
    """The block in lines of at most `width` columns (40 at the least), with each formula in one-line Unicode."""
    width = max(width, _NARROWEST)
    document, parts = Document(block), []
    titled = False
    for element in document:
        if isinstance(element, Heading):
            titled = True
            lines = _wrapped(document, element.title, width)
            lines.append("=-·"[min(element.level, 2)] * max(map(columns, lines)))
        elif isinstance(element, Equation):
            indent = _INDENT * titled
            lines = [" " * indent + line for line in _equation(document, element, width - indent)]
        elif isinstance(element, Grid):
            lines = _table(document, element, width)
        else:
            lines = _wrapped(document, element, width)
        parts.append("\n".join(line.rstrip() for line in lines))
    return ("\n\n" if titled else "\n").join(parts)


def one_line(document: Document, item: object) -> str:
    return _prose(document, item, _UNBOUNDED).source


def _prose(document: Document, item: object, width: int) -> Box:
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
    fits = [columns(step[-1]) + columns(reason) + 6 <= width for step, reason in zip(steps, reasons, strict=True)]
    edge = max((columns(step[-1]) + 4 for step, fit in zip(steps, fits, strict=True) if fit), default=0)
    for step, fit, reason, (_, prose) in zip(steps, fits, reasons, equation.lines, strict=True):
        lines += step
        if reason and fit:
            lines[-1] += " " * (min(edge, width - columns(reason) - 2) - columns(lines[-1])) + f"({reason})"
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
        natural.append(max(1, *map(columns, shown)))
        # Words and numbers stay whole, and a formula gets room to be read.
        whole = [max(map(columns, words.split()), default=0) for words in shown]
        floors = [0 if is_number(cell) else _CELL // 2 if isinstance(cell, str) else _CELL for cell in column]
        least.append(max(*whole, *floors, min(_CELL, max(map(columns, shown[1:]), default=0))))
    lines: list[str] = []
    for panel in panels(natural, least, width, _GAP):
        widths = {i: int(share) for i, share in panel.items()}
        lines += [""] * bool(lines)
        for number, entries in enumerate(cells):
            if number == 0 and not grid.header:
                continue
            wrapped = [_wrapped(document, entries[i], share) for i, share in widths.items()]
            for parts in zip_longest(*wrapped, fillvalue=""):
                padded = [
                    part + " " * (share - columns(part)) for part, share in zip(parts, widths.values(), strict=True)
                ]
                lines.append((" " * _GAP).join(padded))
            if number == 0:
                lines.append((" " * _GAP).join("─" * share for share in widths.values()))
    return lines
