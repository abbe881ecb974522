"""Blocks as LaTeX, broken to a given width."""

import re
import zlib
from typing import NamedTuple

from symgrad._render.boxes import LayoutBox
from symgrad._render.breaking import Line, break_lines
from symgrad._render.document import Document, Equation, SectionHeading, runs
from symgrad._render.latex_prose import paragraph, prose
from symgrad._render.latex_table import table
from symgrad._render.tex import NUMBER_WIDTH, Tex, tidy
from symgrad._render.width import points
from symgrad._symbolic.steps import Block, Grid, Illustration, Prose

# Each heading, and how much wider than the text its type is.
_HEADINGS = (("section", 1.75), ("subsection", 1.45), ("subsubsection", 1.2))
_QUAD, _FOOTNOTE = 10, 0.87
_MARGIN = 12  # amsmath keeps 10 pt between the formulas and the column of reasons
_UNBROKEN_ROWS = 6
_MOST_ROWS = 100  # amsmath holds a whole alignment in memory


def latex(block: Block, width: str | float, fragment: bool) -> str:
    """The block as a complete document with that text width, or as a fragment for `\\input`."""
    length, packages = points(width), "amsmath,amssymb"
    document, body, after_display, after_run_in = Document(block), "", False, False
    for element in document:
        if isinstance(element, SectionHeading) and element.run_in:
            body += f"\n\\medskip\\noindent{{\\bfseries {prose(document, element.title, length / 1.2)[0]}.}}\\quad\n"
        elif isinstance(element, SectionHeading):
            command, scale = _HEADINGS[min(element.level, 2)]
            body += f"\n\\{command}*{{\\raggedright\\boldmath {prose(document, element.title, length / scale)[0]}}}\n"
        elif isinstance(element, Equation):
            body += _label(element.number, after_display) + _equation(document, element, length)
        elif isinstance(element, Illustration):
            body, packages = body + _illustration(document, element, length), "amsmath,amssymb,graphicx"
        elif isinstance(element, Grid):
            body += table(document, element, length) + "\n"
        else:
            body += "\n" * (not (after_display or after_run_in)) + paragraph(document, element, length) + "\n"
        after_display = isinstance(element, Equation)
        after_run_in = isinstance(element, SectionHeading) and element.run_in
    body = _labelled(body, fragment)
    settings = r"\allowdisplaybreaks\tolerance=2000 \emergencystretch=\linewidth"
    if fragment:
        return (
            f"% Written by symgrad. It needs only \\usepackage{{{packages}}}.\n"
            f"% Lines are broken for 10pt type and a line width of {length:g}pt.\n"
            f"\\begingroup{settings}\n{body}\\par\\endgroup\n"
        )
    body = body or r"\null"  # without a page there is no PDF
    paper = f"paperwidth={max(597.5, length + 72):g}pt,paperheight=845pt"
    return (
        f"% Written by symgrad.\n\\documentclass[10pt]{{article}}\n\\usepackage{{{packages}}}\n"
        f"\\usepackage[{paper},textwidth={length:g}pt,vmargin=72pt]{{geometry}}\n"
        "\\setlength{\\parindent}{0pt}\n\\setlength{\\parskip}{4pt plus 1pt}\n"
        f"\\begin{{document}}\n{settings}\n{body}\n\\end{{document}}\n"
    )


def _illustration(document: Document, figure: Illustration, width: float) -> str:
    image = rf"\includegraphics[width=\linewidth,height=0.3\textheight,keepaspectratio]{{{figure.path}}}"
    caption = prose(document, figure.caption, width)[0]
    return f"\n\\begin{{center}}\n{image}\\\\*\n{{\\small {caption}\\par}}\n\\end{{center}}\n"


def _label(number: int, after_display: bool) -> str:
    """Between two displays it goes outside any paragraph, or it would make an empty line."""
    label = rf"\refstepcounter{{equation}}\label{{{number}}}"
    return (
        ""
        if not number
        else rf"\par\vspace{{-\belowdisplayskip}}{label}\noindent" + "\n"
        if after_display
        else f"{label}%\n"
    )


def _labelled(body: str, fragment: bool) -> str:
    """Gives labels a prefix from the text, so that two fragments can share a paper.

    A whole document numbers its equations from 1, so it spells its references out and needs only one pass of LaTeX.
    """
    prefix = f"eq:{zlib.crc32(body.encode()):08x}:"
    body = re.sub(r"(?<=\\label\{)", prefix, body)
    return re.sub(r"\\eqref\{([0-9]+)\}", rf"\\eqref{{{prefix}\1}}" if fragment else r"(\1)", body)


def _equation(document: Document, equation: Equation, width: float) -> str:
    indent = _QUAD if width > 300 else 0
    room = width - _MARGIN - indent
    name, steps = _broken(document, equation, room - NUMBER_WIDTH * bool(equation.number))
    rows = [_row("", line, i > 0) + r" \\*" for i, line in enumerate(name.above)]
    start = name.beside.source
    for lines, (_, reason) in zip(steps, equation.lines, strict=True):
        step = [_row("" if i else start, line, i > 0) for i, line in enumerate(lines)]
        start = ""
        numbered = bool(equation.number) and lines is steps[-1]
        step[-1] += _margin(document, reason, numbered, width, room - name.beside.width - lines[-1].width)
        # A page break would strand the opening line, or part of a short step.
        rows += [line + r" \\" + "*" * (len(step) <= _UNBROKEN_ROWS) for line in step[:-1]]
        rows.append(step[-1] + r" \\" + "*" * (lines is steps[0]))
    return "".join(_environment(rows[i : i + _MOST_ROWS], bool(indent)) for i in range(0, len(rows), _MOST_ROWS))


class _LeftSide(NamedTuple):
    """The left side of an equation: a short one stands beside the first line, and a long one above it."""

    beside: LayoutBox
    above: list[Line]


def _broken(document: Document, equation: Equation, room: float) -> tuple[_LeftSide, list[list[Line]]]:
    """The lines of each step. Fractions, radicals and exponents are kept whole for as long as the lines fit."""
    # Even the widest rigid piece has to follow the name, the deepest indentation, an operator and some brackets.
    cautious = Tex(max(0.75 * room - 70, 45))
    name = document.name(equation, cautious)
    bold = document.sides(equation, Tex(room - 20))
    if name.width <= room / 4 or (len(bold) == 1 and name.width + bold[0].width <= room):
        left = _LeftSide(name, [])
    else:
        left = _LeftSide(LayoutBox(), break_lines(name, room, step=_QUAD, hang=_QUAD))
    room -= left.beside.width
    steps = []
    for i, side in enumerate(bold):
        lines = break_lines(side, room, step=_QUAD, hang=_QUAD)
        for medium in (Tex(room - 45), cautious):
            if any(line.width > room for line in lines):
                lines = break_lines(document.sides(equation, medium)[i], room, step=_QUAD, hang=_QUAD)
        steps.append(lines)
    return left, steps


def _margin(document: Document, reason: Prose | None, numbered: bool, width: float, spare: float) -> str:
    """The reason in small type and the number, at the right margin: beside the step if there is room, or under it."""
    number = rf"\makebox[{NUMBER_WIDTH}pt][r]{{(\theequation)}}" * numbered
    beside = rf" & \llap{{{number}}}" * numbered
    if reason is None or not list(runs(reason)):
        return beside
    longest = 0.85 * width
    source, length = prose(document, Prose("({})", reason), longest / _FOOTNOTE)
    if length * _FOOTNOTE + NUMBER_WIDTH * numbered <= spare:
        return (
            rf" & \llap{{{{\footnotesize {source}}}{number}}}" if numbered else rf" & \llap{{\footnotesize {source}}}"
        )
    if length * _FOOTNOTE > longest:
        source = rf"\parbox[t]{{{longest:.0f}pt}}{{\raggedleft {source}}}"
    return beside + " \\\\*[-2pt]\n" + rf"&& \llap{{\footnotesize {source}}}"


def _environment(rows: list[str], indented: bool) -> str:
    body = "\n".join(rows).removesuffix("*").removesuffix(r" \\")
    # A last column, even an empty one, is what holds a flalign to the left.
    closing = "" if r"\llap" in body else " &"
    shift = r"\quad " * indented
    return f"\\begin{{flalign*}}\n{shift}{body}{closing}\n\\end{{flalign*}}\n"


def _row(start: str, line: Line, continued: bool) -> str:
    quads = continued + line.indent
    return tidy(f"{start} &" + r"\qquad " * (quads // 2) + r"\quad " * (quads % 2) + line.source)
