"""Chooses where lines break: as few of them as is reasonable, at the shallowest operators."""

from math import inf
from typing import NamedTuple

from symgrad._render.boxes import LayoutBox

# What it costs to start a line, to break inside one more bracket, to leave a line empty and to overflow it.
_LINE, _DEPTH, _SLACK, _OVERFLOW = 26, 56, 20, 1e6
_DEEPEST_INDENT = 3


class Line(NamedTuple):
    """One line. `indent` counts steps of indentation, which `width` includes. `start` is the gap before it."""

    source: str
    width: float
    indent: int
    start: int = -1


def break_lines(box: LayoutBox, width: float, *, step: float = 0, hang: float = 0) -> list[Line]:
    """The best lines of at most `width`. Later lines start `hang` in, and a further `step` for each open bracket."""
    if box.width <= width:
        return [Line(box.source, box.width, 0)]
    pieces = box.pieces
    edges = [0.0]
    for piece in pieces:
        edges.append(edges[-1] + piece.width)
    stops = [-1, *(i for i, piece in enumerate(pieces) if piece.cost is not None), len(pieces)]
    indents = [0, *(min(pieces[i].depth, _DEEPEST_INDENT) for i in stops[1:-1])]
    # A line that starts at a stop and ends before piece i is edges[i] − origin wide.
    origins = [0.0] + [
        edges[i + 1] - pieces[i].lead_width - hang - step * indent
        for i, indent in zip(stops[1:-1], indents[1:], strict=True)
    ]
    best, previous = [0.0], [0]
    for end in range(1, len(stops)):
        last, edge = end == len(stops) - 1, edges[stops[end]]
        least, chosen = inf, end - 1
        for start in range(end - 1, -1, -1):
            spare = 1 - (edge - origins[start]) / width
            if spare < -0.4 and start < end - 1:
                break
            fit = _OVERFLOW * (1 - spare) if spare < 0 else 0 if last else _SLACK * spare * spare
            if best[start] + fit < least:
                least, chosen = best[start] + fit, start
        toll = 0 if last else (pieces[stops[end]].cost or 0) + _DEPTH * pieces[stops[end]].depth
        best.append(least + _LINE + toll)
        previous.append(chosen)
    lines, end = [], len(stops) - 1
    while end:
        start = previous[end]
        lead = pieces[stops[start]].lead if start else ""
        source = lead + "".join(piece.source for piece in pieces[stops[start] + 1 : stops[end]])
        lines.append(Line(source, edges[stops[end]] - origins[start], indents[start], stops[start]))
        end = start
    return lines[::-1]
