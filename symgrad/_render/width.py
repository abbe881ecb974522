"""Reads the width of a page's text."""

import re
from numbers import Real

from symgrad._base.errors import InputError

_POINTS = {"": 1, "pt": 1, "bp": 72.27 / 72, "pc": 12, "in": 72.27, "cm": 72.27 / 2.54, "mm": 72.27 / 25.4}
_LENGTH = re.compile(rf"\s*([0-9]{{1,9}}\.?[0-9]*|\.[0-9]+)\s*({'|'.join(_POINTS)})\s*")
_NARROWEST, _WIDEST = 170, 1500


def points(width: str | float) -> float:
    """The width in TeX's points."""
    length: float
    if isinstance(width, str) and (found := _LENGTH.fullmatch(width)):
        length = float(found[1]) * _POINTS[found[2]]
    elif isinstance(width, Real) and not isinstance(width, bool):
        length = width
    else:
        raise InputError(
            f"The width {width!r} is not a length. Give a number of points, or a number with a unit, "
            "such as '234pt', '8.5cm', '85mm' or '3.25in'."
        )
    if not _NARROWEST <= length <= _WIDEST:
        raise InputError(
            f"The width {width!r} is outside {_NARROWEST}pt to {_WIDEST}pt, the range in which formulas can be set. "
            "One column of a two-column paper is about '234pt', and a full page about '397pt'."
        )
    return round(float(length), 2)
