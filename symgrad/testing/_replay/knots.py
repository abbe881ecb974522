"""The margins of SciPy's splines, which look a draw up among their knots in compiled code."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgrad.testing._replay.margins import sharp_knots
from symgrad.testing._replay.tape import Tape
from symgrad.testing._replay.watched_numbers import add_margins


def watch_knots(tape: Tape, function: Any, operands: Sequence[Any]) -> None:
    """For a call of something from `scipy.interpolate`, whose first operand holds the points.

    Only the ends count, knots that lie much closer than others, and those at a sharp bend. Cutting at each knot of an
    even grid would put a smooth spline of two draws out of reach.
    """
    for knots, values in _tables(function, operands):
        is_narrow = np.r_[True, np.diff(knots) < np.diff(knots).max(initial=0) / 10, True]
        add_margins(tape, "searchsorted", [knots[is_narrow[:-1] | is_narrow[1:]], operands[0]])
        add_margins(tape, "searchsorted", [sharp_knots(knots, values), operands[0]])


def _tables(function: Any, operands: Sequence[Any]) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each axis, its knots and the values at them, with that axis first."""
    from scipy import interpolate

    if isinstance(function, interpolate.RegularGridInterpolator):
        return [(axis, np.moveaxis(function.values, i, 0)) for i, axis in enumerate(function.grid)]
    if function is interpolate.splev and isinstance(operands[1], tuple | list):
        knots, coefficients, degree = operands[1]
        function = interpolate.BSpline(knots, np.transpose(coefficients), degree)
    if isinstance(function, interpolate.PPoly | interpolate.BPoly | interpolate.interp1d):
        knots = np.unique(function.x)
    elif isinstance(function, interpolate.BSpline):
        knots = np.unique(function.t)
    elif isinstance(function, interpolate.UnivariateSpline):
        knots = np.unique(function.get_knots())
    else:
        return []
    return [(knots, np.moveaxis(function(knots), getattr(function, "axis", 0), 0))]
