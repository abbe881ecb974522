"""Blocks as LaTeX, broken to a given width."""

from symgrad._core.steps import Grid, Prose
from symgrad._render.breaking import Line, break_lines
from symgrad._render.document import Block, Document, Equation, Heading, runs
from symgrad._render.latex_prose import prose
from symgrad._render.latex_table import table
from symgrad._render.tex import Tex, tidy
from symgrad._render.width import points

# Each heading, and how much wider than the text its type is.
_HEADINGS = (("section", 1.75), ("subsection", 1.45), ("subsubsection", 1.2))
_QUAD, _FOOTNOTE = 10, 0.87
_MARGIN = 12  # amsmath keeps 10 pt between the formulas and the column of reasons
_MOST_ROWS = 100  # amsmath holds a whole alignment in memory


def latex(block: Block, width: str | float = "397pt", fragment: bool = False) -> str:
    """The block as a complete document with that text width, or as a fragment for `\\input`."""
    length = points(width)
    document, body, after_display = Document(block), "", False
    for element in document:
        if isinstance(element, Heading):
            command, scale = _HEADINGS[min(element.level, 2)]
            body += f"\n\\{command}*{{\\raggedright\\boldmath {prose(document, element.title, length / scale)[0]}}}\n"
        elif isinstance(element, Equation):
            body += _equation(document, element, length)
        elif isinstance(element, Grid):
            body += table(document, element, length) + "\n"
        else:
            body += "\n" * (not after_display) + prose(document, element, length)[0] + "\n"
        after_display = isinstance(element, Equation)
    settings = r"\allowdisplaybreaks\tolerance=2000 \emergencystretch=\linewidth"
    if fragment:
        return (
            "% Written by symgrad. It needs only \\usepackage{amsmath,amssymb}.\n"
            f"% Lines are broken for 10pt type and a line width of {length:g}pt.\n"
            f"\\begingroup{settings}\n{body}\\par\\endgroup\n"
        )
    paper = f"paperwidth={max(597.5, length + 72):g}pt,paperheight=845pt"
    return (
        "% Written by symgrad.\n\\documentclass[10pt]{article}\n\\usepackage{amsmath,amssymb}\n"
        f"\\usepackage[{paper},textwidth={length:g}pt,vmargin=72pt]{{geometry}}\n"
        "\\setlength{\\parindent}{0pt}\n\\setlength{\\parskip}{4pt plus 1pt}\n"
        f"\\begin{{document}}\n{settings}\n{body or chr(92) + 'null'}\n\\end{{document}}\n"
    )


def _equation(document: Document, equation: Equation, width: float) -> str:
    indent = _QUAD if width > 300 else 0
    room = width - _MARGIN - indent
    # A rigid piece must fit after the name, the deepest indentation, an operator and a few brackets.
    name, sides = document.sides(equation, Tex(0.75 * room - 62))
    loose = document.sides(equation, Tex(room - name.width - 28))[1] if name.width <= room / 4 else sides
    rows: list[str] = []
    start, margin = name.source, name.width
    short = len(sides) == 1 and name.width + sides[0].width <= room
    if margin > room / 4 and not short:
        rows = [
            _row("", line, i > 0) + r" \\*" for i, line in enumerate(break_lines(name, room, step=_QUAD, hang=_QUAD))
        ]
        start, margin = "", 0
        loose = document.sides(equation, Tex(room - 28))[1]
    for safe, wide, (_, reason) in zip(sides, loose, equation.lines, strict=True):
        lines = break_lines(wide, room - margin, step=_QUAD, hang=_QUAD)
        if any(line.width > room - margin for line in lines):
            lines = break_lines(safe, room - margin, step=_QUAD, hang=_QUAD)
        step = [_row("" if i else start, line, i > 0) for i, line in enumerate(lines)]
        start = ""
        if reason is not None and list(runs(reason)):
            source, length = prose(document, Prose("({})", reason), 0.85 * width / _FOOTNOTE)
            if margin + lines[-1].width + length * _FOOTNOTE + _QUAD <= room + _MARGIN - 4:
                step[-1] += rf" & \llap{{\footnotesize {source}}}"
            else:
                if length * _FOOTNOTE > 0.85 * width:
                    source = rf"\parbox[t]{{{0.85 * width:.0f}pt}}{{\raggedleft {source}}}"
                step[-1] += " \\\\*[-3pt]\n" + rf"&& \llap{{\footnotesize {source}}}"
        rows += [line + r" \\" for line in step]
    environments = []
    for first in range(0, len(rows), _MOST_ROWS):
        lines_of = rows[first : first + _MOST_ROWS]
        if not any(r"\llap" in line for line in lines_of):
            lines_of[0] = _closed(lines_of[0])
        body = "\n".join(lines_of).removesuffix("*").removesuffix(r" \\")
        shift = r"\quad " * bool(indent)
        environments.append(f"\\begin{{flalign*}}\n{shift}{body}\n\\end{{flalign*}}\n")
    return "".join(environments)


def _closed(row: str) -> str:
    """An empty last column, which is what holds a flalign to the left."""
    before, end, after = row.rpartition(r" \\")
    return f"{before} &{end}{after}"


def _row(start: str, line: Line, continued: bool) -> str:
    return tidy(f"{start} &" + r"\quad " * (continued + line.indent) + line.source)
