"""The margins of SciPy's splines, which look a draw up among their knots in compiled code."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgrad.testing._replay.tape import Tape
from symgrad.testing._replay.watched_numbers import add_margins


def watch_knots(tape: Tape, function: Any, operands: Sequence[Any]) -> None:
    """For a call of something from `scipy.interpolate`, whose first operand holds the points.

    Only the ends count, and knots that lie much closer than others. Cutting at each knot of an even grid would put a
    smooth spline of two draws out of reach, and the scan sees what such a grid holds.
    """
    for axis in _axes(function, operands):
        knots = np.unique(np.asarray(axis, float))
        is_narrow = np.r_[True, np.diff(knots) < np.diff(knots).max(initial=0) / 10, True]
        add_margins(tape, "searchsorted", [knots[is_narrow[:-1] | is_narrow[1:]], operands[0]])


def _axes(function: Any, operands: Sequence[Any]) -> Sequence[Any]:
    """The knots along each axis."""
    from scipy import interpolate

    if isinstance(function, interpolate.PPoly | interpolate.BPoly):
        return [function.x]
    if isinstance(function, interpolate.BSpline):
        return [function.t]
    if isinstance(function, interpolate.UnivariateSpline):
        return [function.get_knots()]
    if isinstance(function, interpolate.RegularGridInterpolator):
        return function.grid
    if function is interpolate.splev and isinstance(operands[1], tuple | list):
        return [operands[1][0]]
    return []
