"""How numbers are spelled in a file: with a decimal point or a decimal comma, and with or without grouped thousands."""

import re
from collections.abc import Iterable

# Loose: it also takes a date such as 10.03.2004, which is data and no heading.
NUMBER = re.compile(r"[-+−]?[.,]?[0-9][0-9.,]*([eE][-+−]?[0-9]+)?")
NOT_FINITE = re.compile(
    r"(?P<sign>[-+−]?)((?P<infinite>inf(inity)?|∞)|nan(\(\w*\))?|#?n/?a|null|none|missing|#\S+!)|", re.IGNORECASE
)
SPACED = re.compile(r"[-+−]?[1-9][0-9]{0,2}([ '’\u00a0\u202f][0-9]{3})+([.,][0-9]*)?")
GROUPED = {mark: re.compile(rf"[-+−]?[1-9][0-9]{{0,2}}(\{mark}[0-9]{{3}})+((?!\{mark})[.,][0-9]*)?") for mark in ".,"}
OTHER_MARK = {".": ",", ",": "."}
_TRUTHS = {"true": "1", "false": "0"}
_UNGROUPED = re.compile(r"[-+−]?(?=[.,]?[0-9])[0-9]*[.,]?[0-9]*([eE][-+−]?[0-9]+)?")


def is_number(cell: str) -> bool:
    """Whether the cell is a number under one decimal mark or the other."""
    return any(pattern.fullmatch(cell) for pattern in (_UNGROUPED, SPACED, *GROUPED.values()))


def truths_as_digits(cells: list[str]) -> list[str]:
    """A column that starts with True or False, as pandas and R write an indicator, has them as 1 and 0."""
    return [_TRUTHS.get(cell.lower(), cell) for cell in cells] if cells[0].lower() in _TRUTHS else cells


def plain(cell: str, mark: str) -> str:
    """The cell with a decimal point for `mark`, and no grouping."""
    if "/" in cell:
        return ""  # in a file this is a date more often than a fraction
    other = OTHER_MARK[mark]
    if (other in cell and GROUPED[other].fullmatch(cell)) or SPACED.fullmatch(cell):
        cell = re.sub(rf"[^-+−0-9\{mark}]", "", cell)
    return cell.replace(mark, ".")


def shows_decimal_mark(cells: Iterable[str], mark: str) -> bool:
    """Whether some cell can only be read with that decimal mark."""
    return any(
        cell.count(mark) == 1 and is_number(cell) and cell.rfind(mark) > cell.rfind(OTHER_MARK[mark])
        for cell in cells
        if not GROUPED[mark].fullmatch(cell)
    )


def shows_grouping(cell: str, mark: str) -> bool:
    """Whether the cell can only be read with its thousands grouped by the other mark."""
    other = OTHER_MARK[mark]
    return other in cell and (mark in cell or cell.count(other) > 1) and bool(GROUPED[other].fullmatch(cell))
