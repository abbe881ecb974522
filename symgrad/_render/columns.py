"""Shares a line among the columns of a table, and splits a table that is too wide into panels."""

from collections.abc import Sequence

from symgrad._base.value import Value
from symgrad._render.numerals import DECIMAL
from symgrad._symbolic.steps import Grid


def cells_of(grid: Grid) -> list[list[object]]:
    """The header and the rows, all of one length. None is an empty cell."""
    count = max(map(len, (grid.header, *grid.rows)))
    return [
        ["" if cell is None else cell for cell in cells] + [""] * (count - len(cells))
        for cells in (grid.header, *grid.rows)
    ]


def is_number(cell: object) -> bool:
    return isinstance(cell, Value) or (isinstance(cell, str | int | float) and bool(DECIMAL.fullmatch(str(cell))))


def panels(natural: Sequence[float], least: Sequence[float], width: float, gap: float) -> list[dict[int, float]]:
    """For each panel, its columns and their widths. Every panel repeats the first column, which names the rows."""
    least = [min(low, full, (width - gap) / 2) for low, full in zip(least, natural, strict=True)]
    groups = [[0]] if natural else []
    for column in range(1, len(natural)):
        if len(groups[-1]) > 1 and sum(least[i] + gap for i in groups[-1]) + least[column] > width:
            groups.append([0])
        groups[-1].append(column)
    return [_share(group, natural, least, width - gap * (len(group) - 1)) for group in groups]


def _share(group: list[int], natural: Sequence[float], least: Sequence[float], room: float) -> dict[int, float]:
    """Gives each column its least width, then satisfies first the columns that lack least."""
    widths = {i: least[i] for i in group}
    spare = room - sum(widths.values())
    for done, i in enumerate(sorted(group, key=lambda i: natural[i] - least[i])):
        extra = min(natural[i] - least[i], spare / (len(group) - done))
        widths[i] = natural[i] if extra == natural[i] - least[i] else least[i] + extra
        spare -= extra
    return widths
