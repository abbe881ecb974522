"""Running text in LaTeX, with enough places to break that no line of it can overflow."""

import re

from symgrad._render.boxes import LayoutBox
from symgrad._render.breaking import break_lines
from symgrad._render.characters import tex_text
from symgrad._render.document import Document, runs
from symgrad._render.tex import Tex, tidy


def prose(document: Document, item: object, width: float) -> tuple[str, float]:
    """The source of an item for lines of the given width, and its width on one line."""
    medium, parts = Tex(0.6 * width), []
    for run in runs(item):
        if isinstance(run, str):
            parts += [_word(word, width) for word in re.split(r"(\s+)", _quoted(run)) if word]
        else:
            box = document.math(run, medium)
            parts.append((inline(box, width), box.width))
    return "".join(source for source, _ in parts).strip(), sum(length for _, length in parts)


def paragraph(document: Document, item: object, width: float) -> str:
    """Justified text, or ragged where a long formula would leave wide gaps in the lines around it."""
    source, medium = prose(document, item, width)[0], Tex(0.6 * width)
    crowded = any(not isinstance(run, str) and document.math(run, medium).width > 0.7 * width for run in runs(item))
    return rf"{{\raggedright {source}\par}}" if crowded else source


def inline(box: LayoutBox, width: float) -> str:
    """Inline mathematics. TeX breaks it after operators unaided, and elsewhere only where it is told that it may."""
    breaks = {line.start for line in break_lines(box, 0.85 * width)}
    parts = []
    for i, piece in enumerate(box.pieces):
        parts.append(piece.source)
        if i in breaks:
            # \* is a multiplication sign that appears only at the end of a line.
            parts.append(r"\*" if piece.lead and piece.source in (" ", r"\,") else r"\allowbreak ")
    return f"${tidy(''.join(parts))}$"


def _quoted(text: str) -> str:
    """TeX sets a typewriter quote as a closing one, wherever it stands."""
    return re.sub(r'"([^"]*)"', r"“\1”", re.sub(r"(?<![^\s(])'(?=[^']*')", "‘", text))


def _word(word: str, width: float) -> tuple[str, float]:
    if word.isspace():
        return " ", 3.4 + 1.2  # TeX widens the space after a full stop
    source, length = tex_text(word)
    if length <= 0.85 * width:
        return source, length
    parts = re.findall(r".+?(?:[-_/,.]+|$)", word)
    if len(parts) == 1:
        parts = re.findall("[a-z0-9]{1,3}(?![\u0300-\u036f])|.[\u0300-\u036f]?", word)
        return r"\allowbreak{}".join(tex_text(part)[0] for part in parts), length
    return r"\allowbreak{}".join(_word(part, width)[0] for part in parts), length
