"""Reads a regular table at the speed of `numpy.loadtxt`: rows of one length, no quotes, and plain finite decimals.

It refuses nothing. Where it returns None, the table is read cell by cell, which gives the same numbers or names the
fault.
"""

import io
from collections.abc import Sequence

import numpy as np

from symgrad._data.decimals import SAFE_DIGITS

_LONGEST_CELL = 32
# Turns every digit into 0, so that a search for bytes finds a long number or a long exponent.
_SHAPES = bytes.maketrans(b"123456789E", b"000000000e")


def read_regular(body: str, delimiter: str, width: int, positions: Sequence[int]) -> list[np.ndarray] | None:
    """The cells of the given columns: as floats if those hold every digit, or else as their text."""
    raw = body.encode()
    shapes = raw.translate(_SHAPES, delete=b".+-")
    if b'"' in raw or b"0e000" in shapes or b"0" not in shapes:  # three digits of exponent may pass float64's range
        return None

    def load(kind: str) -> list[np.ndarray]:
        used = set(positions)
        fields = [(str(j), kind if j in used else "U1") for j in range(width)]
        lines = io.TextIOWrapper(io.BytesIO(raw), encoding="utf-8")
        rows = np.loadtxt(
            lines, dtype=fields, delimiter=None if delimiter == " " else delimiter, comments=None, ndmin=1
        )
        return [rows[str(j)].copy() for j in positions]

    try:
        floats = load("f8")
        if not all(np.isfinite(column).all() for column in floats):
            return None
        if b"0" * (SAFE_DIGITS + 1) not in shapes:
            return floats
        texts = load(f"S{_LONGEST_CELL}")
    except ValueError:
        return None
    if any(np.strings.str_len(text).max() == _LONGEST_CELL for text in texts):  # it may have been cut short
        return None
    return [np.strings.strip(text) for text in texts]
