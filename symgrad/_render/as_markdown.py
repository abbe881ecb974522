"""Blocks as Markdown, with mathematics between dollar signs."""

import re

from symgrad._render.breaking import break_lines
from symgrad._render.characters import visible
from symgrad._render.columns import cells_of
from symgrad._render.document import Document, Equation, SectionHeading, runs
from symgrad._render.tex import WebTex
from symgrad._symbolic.steps import Block, Grid, Illustration, Prose

_WIDTH, _QUAD = 440, 10
# An escaped dollar sign or backslash still reaches MathJax, which reads the finished page.
_INERT = str.maketrans(
    {"$": "＄", "\\": "＼", "&": "&amp;", "<": "&lt;", ">": "&gt;", "[": "&#91;", "]": "&#93;"}
    | {char: "\\" + char for char in "*_`#|~{}"}
)


def markdown(block: Block) -> str:
    """The block as Markdown for Jupyter and GitHub."""
    document, parts = Document(block), []
    for element in document:
        if isinstance(element, SectionHeading):
            parts.append(f"{'#' * min(element.level + 2, 6)} {_prose(document, element.title)}")
        elif isinstance(element, Equation):
            parts.append(_equation(document, element))
        elif isinstance(element, Grid):
            parts.append(_table(document, element))
        elif isinstance(element, Illustration):
            parts.append(f"![{_prose(document, element.caption)}]({element.path})")
        else:
            # At the start of a paragraph, these would open a list or a rule.
            parts.append(re.sub(r"^([0-9]+(?=[.)](?: |$))|(?=[-+=]))", r"\1\\", _prose(document, element)))
    return "\n\n".join(parts)


def _prose(document: Document, item: object) -> str:
    medium, parts = WebTex(_WIDTH / 2), []
    for run in runs(item):
        if isinstance(run, str):
            parts.append(re.sub(r"(?<=\w)(?=://|@)|(?<=www)(?=\.)", r"\\", visible(run).translate(_INERT)))
        else:
            # A browser cannot break a line inside a formula, so a long one goes in as several.
            lines = break_lines(document.math(run, medium), _WIDTH)
            parts.append(" ".join(f"${medium.finish(line.source)}$" for line in lines))
    return "".join(parts).replace("$$", "$ $").strip()


def _reason(document: Document, reason: Prose, medium: WebTex) -> str:
    whole = WebTex(float("inf"))
    return "".join(
        (whole.word(run) if isinstance(run, str) else document.math(run, medium)).source
        for run in runs(Prose("({})", reason))
    )


def _equation(document: Document, equation: Equation) -> str:
    medium = WebTex(_WIDTH * 0.7)
    name, sides = document.name(equation, medium), document.sides(equation, medium)
    rows, start, margin = [], name.source, name.width
    if margin > _WIDTH / 4:
        rows, start, margin = ["& " + line.source for line in break_lines(name, _WIDTH)], "", 0
    for side, (_, reason) in zip(sides, equation.lines, strict=True):
        first, *rest = break_lines(side, _WIDTH - margin, step=_QUAD, hang=_QUAD)
        rows += [f"{start} &{first.source}", *("& " + r"\quad " * (1 + line.indent) + line.source for line in rest)]
        start = ""
        if reason is not None and list(runs(reason)):
            source = _reason(document, reason, medium)
            length = sum(len(run) if isinstance(run, str) else 10 for run in runs(reason))
            note = rf"\qquad {{\small {source}}}"
            if margin + [first, *rest][-1].width + 20 + 4.2 * length <= _WIDTH:
                rows[-1] += " " + note
            else:
                rows.append("& " + note)
    if equation.number:
        rows[-1] += rf" \qquad ({equation.number})"
    if len(rows) == 1:
        return f"$$\n{medium.finish(name.source + rows[0].partition('&')[2])}\n$$"
    body = " \\cr\n".join(map(medium.finish, rows))
    return f"$$\n\\begin{{aligned}}\n{body}\n\\end{{aligned}}\n$$"


def _table(document: Document, grid: Grid) -> str:
    header, *rows = ([_prose(document, cell) for cell in cells] for cells in cells_of(grid))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, [":--"] * len(header), *rows) if cells)
