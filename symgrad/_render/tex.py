"""Mathematics in TeX. Widths are points at 10 pt, never less than the truth.

Brackets have fixed sizes, because a line cannot break between `\\left` and `\\right`.
"""

import re
from collections.abc import Sequence

from symgrad._render.boxes import INSIDE_WORD, PRODUCT, SLASH, LayoutBox, atom, enclosed, gap, joined, row
from symgrad._render.characters import ACCENTS, math_character, tex_text, upright_width, visible
from symgrad._render.medium import Kind, Medium
from symgrad._render.names import Name

_SIZES = ("", r"\big", r"\Big", r"\bigg", r"\Bigg")
_ROUND, _SQUARE, _CURLY = (3.9, 4.6, 6, 7.4, 8), (2.8, 4.2, 4.8, 5.3, 5.9), (5, 5.9, 6.7, 7.5, 8.1)
_FENCE_WIDTHS = {"(": _ROUND, "[": _SQUARE, "{": _CURLY, "|": (3.4,) * 5, "⌊": _CURLY, "⌈": _CURLY}
_FENCES = {"{": r"\lbrace ", "}": r"\rbrace ", "⌊": r"\lfloor ", "⌋": r"\rfloor ", "⌈": r"\lceil ", "⌉": r"\rceil "}
_BIG = {"∫": (r"\int", 11.7), "∑": (r"\sum", 16.2), "∏": (r"\prod", 14.5)}
_THIN, _MEDIUM, _THICK = 1.7, 2.3, 2.8
_SPACED = {Kind.WORD, Kind.CALL, Kind.LETTER_CALL, Kind.RAISED, Kind.SCIENTIFIC, Kind.OPEN}
_FUNCTIONS = "exp|log|sinh|cosh|tanh|sin|cos|tan|arctan|arcsin|arccos|max|min|det"
NUMBER_WIDTH = 27  # of an equation's number, which a paper may set as (A.12)
_LARGEST_ARRAY = 10  # amsmath's limit on the columns of a matrix; more rows would need a page break


class Tex(Medium):
    """LaTeX with amsmath and amssymb."""

    stacks = True
    new_row = r" \\ "

    def sign(self, characters: str) -> LayoutBox:
        parts = [math_character(char) for char in characters]
        return atom("".join(source for source, _ in parts), sum(width for _, width in parts))

    def word(self, text: str) -> LayoutBox:
        whole = self._text(text)
        if whole.width <= self.limit:
            return whole
        size = 4 if text.isascii() else 1
        return joined(gap("", 0, INSIDE_WORD), (self._text(text[i : i + size]) for i in range(0, len(text), size)))

    def _text(self, text: str) -> LayoutBox:
        source, width = tex_text(text)
        return atom(rf"\mathrm{{{source}}}" if source.isalnum() else rf"\textnormal{{{source}}}", width + 0.8)

    def function(self, name: str) -> LayoutBox:
        if re.fullmatch(_FUNCTIONS, name):
            return atom(f"\\{name} ", upright_width(name) + _THIN)
        return self.word(name)

    def letter(self, name: Name, exponent: LayoutBox | None = None) -> LayoutBox | None:
        base = self.sign(name.stem)
        if name.accent:
            base = atom(rf"\{ACCENTS[name.accent][1]}{{{base.source.strip()}}}", base.width + 1)
        if name.prefix:
            squared = [atom("^{2}", 4.5)] * (len(name.prefix) - 1)
            base = row(self.sign(name.prefix[0]), *squared, base)
        low = None
        if name.low:
            low = self._text(name.low) if len(name.low) > 2 and name.low.isalpha() else self.sign(name.low)
        if name.marks:
            if exponent is not None:
                return None
            marks = self.sign(name.marks.replace("T", "⊤"))
            return self._scripts(base, low, atom(marks.source.replace("′", r"\prime "), marks.width))
        return self._scripts(base, low, None) if exponent is None else self.scripts(base, low, exponent)

    def operator(self, sign: str, cost: int) -> LayoutBox:
        source, width = math_character(sign)
        source = source.strip()
        room = _MEDIUM if sign in "+−±×" else _THICK
        return gap(f" {source} ", width + 2 * room, cost, f"{{}}{source} ", width + 2 * room)

    def space(self, cost: int, *, thin: bool = False) -> LayoutBox:
        return gap(" ", _THIN, cost) if thin else gap(r"\;", _THICK, cost)

    def times(self, left: Kind, right: Kind, *, explicit: bool) -> LayoutBox:
        cost = 3 * PRODUCT if right is Kind.LETTER and left in (Kind.LETTER, Kind.NUMBER) else PRODUCT
        if right is Kind.NUMBER or (left is Kind.WORD and right in (Kind.WORD, Kind.GROUP)):
            source, width = r" \cdot ", 2.8 + 2 * _MEDIUM
        elif left is Kind.NUMBER and right in (Kind.LETTER_CALL, Kind.RAISED):
            source, width = " ", 0
        elif explicit or left in _SPACED or right in _SPACED or left is Kind.ROOT:
            source, width = r"\,", _THIN
        else:
            source, width = " ", 0
        return gap(source, width, cost, r"{}\times ", 7.8 + 2 * _MEDIUM)

    def reference(self, number: int) -> LayoutBox:
        return atom(rf"\eqref{{{number}}}", NUMBER_WIDTH)

    def nothing(self) -> LayoutBox:
        return atom("{}", 0)

    def named(self) -> LayoutBox:
        return atom("{=}", 7.8)

    def slash(self) -> LayoutBox:
        return gap("/", 5, SLASH, "/", 5)

    def fence(self, left: str, body: LayoutBox, right: str) -> LayoutBox:
        size = min(body.height, 4)
        width = _FENCE_WIDTHS[left][size]
        if left == "|":
            ends = (r"\vert ", r"\vert ") if size else (r"\lvert ", r"\rvert ")
        else:
            ends = (_FENCES.get(left, left), _FENCES.get(right, right))
        opening, closing = (f"{_SIZES[size]}{side}{end}" if size else end for side, end in zip("lr", ends, strict=True))
        fenced = enclosed(atom(opening, width), body, atom(closing, width), self.limit)
        return fenced._replace(height=max(size, 1))

    def scripts(self, base: LayoutBox, low: LayoutBox | None = None, high: LayoutBox | None = None) -> LayoutBox | None:
        if max(_small(low), _small(high)) > max(0.6 * self.limit, 20):
            return None
        return self._scripts(base, low, high)

    def _scripts(self, base: LayoutBox, low: LayoutBox | None, high: LayoutBox | None) -> LayoutBox:
        if low is None and high is None:
            return base
        source = "".join(f"{mark}{{{_tight(box)}}}" for mark, box in (("_", low), ("^", high)) if box is not None)
        return row(base, atom(source, max(_small(low), _small(high))))

    def root(self, body: LayoutBox, *, bare: bool) -> LayoutBox | None:
        width = body.width + 10.6
        return atom(rf"\sqrt{{{_tight(body)}}}", width, max(body.height, 1)) if width <= self.limit else None

    def big(self, sign: str, *, display: bool) -> LayoutBox:
        return atom(*_BIG[sign], 3 if display else 1)

    def fraction(self, above: LayoutBox, below: LayoutBox, *, small: bool = False) -> LayoutBox | None:
        width = max(above.width, below.width) + 2.4
        if width > self.limit:
            return None
        grouped = min(1, max(above.grouped, below.grouped))
        command = r"\tfrac" if small else r"\frac"
        return atom(f"{command}{{{_tight(above)}}}{{{_tight(below)}}}", width, 1 if small else 3)._replace(
            grouped=grouped
        )

    def overline(self, body: LayoutBox) -> LayoutBox | None:
        if body.width > min(self.limit, 60):
            return None
        return atom(rf"{{\overline{{{_tight(body)}}}}}", body.width, body.height)

    def array(self, rows: Sequence[Sequence[LayoutBox]], *, cases: bool) -> LayoutBox | None:
        if not (0 < len(rows) <= _LARGEST_ARRAY and 0 < len(rows[0]) <= _LARGEST_ARRAY):
            return None
        width = sum(max(cell.width for cell in column) + 10 for column in zip(*rows, strict=True)) + 12
        if width > self.limit:
            return None
        name = "cases" if cases else "pmatrix"
        # After `\\`, a square bracket would be read as a length.
        lines = [re.sub(r"^\[", "{}[", " & ".join(_tight(cell) for cell in cells)) for cells in rows]
        return atom(rf"\begin{{{name}}} {self.new_row.join(lines)} \end{{{name}}}", width, 4)


class WebTex(Tex):
    """The TeX that MathJax and KaTeX both take, and that survives a Markdown parser on its way to them."""

    new_row = r" \cr "
    reference = Medium.reference

    def _text(self, text: str) -> LayoutBox:
        # The engines disagree on escapes inside \text, so punctuation gives way to its full-width twin.
        safe = re.sub(r"[#-&*<>@\[-^`{-~]", lambda found: chr(ord(found[0]) + 0xFEE0), visible(text))
        command = r"\mathrm" if text.isascii() and text.isalnum() else r"\text"
        parts = [f"{command}{{{part}}}" if part else "" for part in safe.split("_")]
        return atom(
            "{" * ("_" in safe) + r"\underline{\enspace}".join(parts) + "}" * ("_" in safe), upright_width(safe)
        )

    @staticmethod
    def finish(source: str) -> str:
        """Respells whatever Markdown would take for an escape, a tag, a link or emphasis."""
        source = tidy(source)
        for old, new in ((r"\,", r"\thinspace "), (r"\;", r"\space "), ("<", r"\lt "), (">", r"\gt "), ("](", "] (")):
            source = source.replace(old, new)
        return re.sub(r"(?<![A-Za-z0-9])_", " _ ", source).strip()


def tidy(source: str) -> str:
    """Drops the spaces that TeX ignores after a control word, and those that it supplies around a function."""
    source = re.sub(rf"\\,(?=\\(?:{_FUNCTIONS}) )|(?<=\\log )\\;", " ", source)
    return re.sub(r"(\\[A-Za-z]+) +(?=[_^})\](,/]|\\[,;]|\\[bB]ig)", r"\1", re.sub("  +", " ", source)).strip()


def _tight(box: LayoutBox) -> str:
    return box.source.strip()


def _small(script: LayoutBox | None) -> float:
    """The width of a script. Small fonts are wide for their size, and the smallest shrinks no further."""
    if script is None:
        return 0
    source = script.source
    return script.width * (1 if "^" in source or "_" in source else 0.86) + 0.5
