"""Running text in LaTeX, with enough places to break that no line of it can overflow."""

import re

from symgrad._render.boxes import INSIDE_WORD, Box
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


def inline(box: Box, width: float) -> str:
    """Inline mathematics. TeX breaks it after operators unaided, and elsewhere only where it is told that it may."""
    parts, since = [], 0.0
    for piece in box.pieces:
        parts.append(piece.source)
        since += piece.width
        if piece.cost is not None and box.width > 0.6 * width:
            if piece.lead.startswith("{}") and piece.lead[2:].strip() == piece.source.strip():
                since = 0
            elif since > 0.15 * width or (piece.source == " " and not piece.lead):
                parts.append(r"\penalty900 " if piece.cost >= INSIDE_WORD else r"\allowbreak ")
                since = 0
    return f"${tidy(''.join(parts))}$"


def _quoted(text: str) -> str:
    """TeX sets a typewriter quote as a closing one, wherever it stands."""
    return re.sub(r'"([^"]*)"', r"“\1”", re.sub(r"(?<![^\s(])'(?=[^']*')", "‘", text))


def _word(word: str, width: float) -> tuple[str, float]:
    if word.isspace():
        return " ", 3.4 + 1.2  # TeX widens the space after a full stop
    source, length = tex_text(word)
    if length > 0.7 * width:
        source = r"\allowbreak{}".join(
            tex_text(cluster)[0] for cluster in re.findall("[a-z]{1,3}|.[\u0300-\u036f]?", word)
        )
    return source, length
