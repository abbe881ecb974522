"""Typeset material: a run of pieces, some of which are places where a line may break."""

from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

# What a break costs, before the depth of its brackets is added.
SPACE, COMMA, RELATION, SUM, PRODUCT, SLASH, INSIDE_WORD = 0, 2, 6, 16, 54, 66, 900


class Fragment(NamedTuple):
    """Source for one medium, and an upper bound on its width there.

    A piece with a `cost` is a gap. Where the line breaks at it, `lead` starts the next line in its place.
    """

    source: str
    width: float
    cost: int | None = None
    lead: str = ""
    lead_width: float = 0
    depth: int = 0


class LayoutBox(NamedTuple):
    """Pieces in a row. `height` is the size of bracket that they need, from 0 to 4.

    `grouped` counts the nested brackets in them that only group, since these take turns: {[( )]}.
    """

    pieces: tuple[Fragment, ...] = ()
    width: float = 0
    height: int = 0
    grouped: int = 0

    @property
    def source(self) -> str:
        return "".join(piece.source for piece in self.pieces)

    def deeper(self) -> "LayoutBox":
        """The same material inside one more pair of brackets, where a break is less welcome."""
        pieces = tuple(p if p.cost is None else Fragment(*p[:5], p.depth + 1) for p in self.pieces)
        return self._replace(pieces=pieces)


def atom(source: str, width: float, height: int = 0) -> LayoutBox:
    return LayoutBox((Fragment(source, width),), width, height)


def gap(source: str, width: float, cost: int, lead: str = "", lead_width: float = 0) -> LayoutBox:
    return LayoutBox((Fragment(source, width, cost, lead, lead_width),), width)


def row(*boxes: LayoutBox) -> LayoutBox:
    if len(boxes) == 1:
        return boxes[0]
    pieces: list[Fragment] = []
    width, height, grouped = 0.0, 0, 0
    for box in boxes:
        pieces += box.pieces
        width += box.width
        height = max(height, box.height)
        grouped = max(grouped, box.grouped)
    return LayoutBox(tuple(pieces), width, height, grouped)


def joined(separator: LayoutBox, boxes: Iterable[LayoutBox]) -> LayoutBox:
    return row(*[part for box in boxes for part in (separator, box)][1:])


def enclosed(opening: LayoutBox, body: LayoutBox, closing: LayoutBox, limit: float) -> LayoutBox:
    """The body in brackets. They cling to it, unless that makes too long a stretch without a gap."""
    before, after = (
        [gap("", 0, INSIDE_WORD)] * (sum(p.width for p in takewhile(lambda p: p.cost is None, edge)) > 0.6 * limit)
        for edge in (body.pieces, reversed(body.pieces))
    )
    return row(opening, *before, body.deeper(), *after, closing)
