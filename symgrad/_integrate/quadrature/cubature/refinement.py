"""Repeats the passes of an iterated integral until each point has its digits, in the cheapest arithmetic that serves.

The order is float64, then long double where the platform has a wider one, then balls. A point moves on when rounding is
what limits it. The error is an estimate, and a cautious one: it is that of the rule with twice the step.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls.floats import ball_of_float, decimal_balls, nearest_float, significand_bits
from symgrad._balls.precision import Enclosure, working
from symgrad._integrate.quadrature.cubature.grids import Domination, Exhausted, floats
from symgrad._integrate.quadrature.cubature.iterated import ROUNDING, NestedFormula, Pass, VariableIntegral

_SPARE_BITS = 3  # an arithmetic is tried only if it has this many beyond those asked for
_BALL_BITS = (64, 256, 1024)  # beyond those asked for. The later ones serve a singular edge, or heavy cancellation
_DEAR = 5e7  # operations. Such a pass is preceded by a coarse one, which shows how fine each variable has to be
_PILOTS = 12  # a pass over this many points costs little more than one over a single point
_PASSES = 24  # in one arithmetic. Each refines a grid by at least a sixth
_ROUNDING_SHARE = 3  # times the tolerance is allowed for the bound on the rounding, which adds up every worst case
_LENIENCE = 4  # and this many times that for a caller that reads the error, and asks again if it needs less
_SMALLEST = 1e-290  # errors are kept in float64, and below this they would underflow


class CubatureResults(NamedTuple):
    """For each point the best value that was found, its error, its integral of the absolute value, and if it serves."""

    values: np.ndarray
    errors: np.ndarray
    sizes: np.ndarray
    accurate: np.ndarray

    def enclosure(self, point: int) -> Enclosure:
        value, error = self.values[point], self.errors[point]
        value = value if isinstance(value, arb) else ball_of_float(value)
        with working(max(128, value.bits())):
            ball = value + arb(0, error) if np.isfinite(error) else arb(0, arb.pos_inf())
        return Enclosure(ball, proven=False, size=arb(self.sizes[point]))


class Cubature:
    """An expression in parameters and in Expectations, which may nest.

    Raises:
        UnknownBreaks: It has a kink that cannot be solved for its variable.
    """

    def __init__(self, expr: sp.Expr, parameters: Sequence[sp.Symbol] = ()) -> None:
        self._formula = NestedFormula([expr], parameters)
        self.integrals, self.expectations = self._formula.integrals, self._formula.inner

    def __call__(
        self,
        columns: Sequence[np.ndarray],
        bits: int,
        budget: float,
        *,
        of_size: bool = False,
        proofs: Mapping[VariableIntegral, Domination] | None = None,
    ) -> CubatureResults:
        """The values, each within 4·2**-bits of itself, or `of_size`, within 13·2**-bits of the absolute integral.

        Args:
            columns: For each parameter one value for all points or one for each: balls, or else doubles, which
                stand for their shortest decimals.
            budget: The work allowed, in the unit of `_base/work.py`.
            proofs: What has been proved of the integrands in each variable.
        """
        count = max((column.size for column in columns), default=1)
        found = CubatureResults(
            np.full(count, np.nan, object), np.full(count, np.inf), np.zeros(count), np.zeros(count, bool)
        )
        run, rows = Pass(np.float64, bits, budget, proofs or {}), np.arange(count)
        if self._formula.least_work(run) > _DEAR:
            run = Pass(run.dtype, bits, budget, run.proofs, coarseness=2)
        for run.dtype, precision in _arithmetics(bits):
            if count > 1:  # the grids have been refined for the hardest points, which may not be among these
                run.grids.clear()
            rounded = [rows[:0]]
            with (
                np.errstate(all="ignore"),
                working(max(precision if run.dtype is object else 2 * precision, 128)),
                suppress(Exhausted),
            ):
                # A few points, spread over the rest, refine the grids first. Most of the others then take one pass.
                pilots = np.isin(np.arange(rows.size), np.linspace(0, rows.size - 1, _PILOTS).round())
                for waiting in (rows[pilots], rows[~pilots]) if rows.size > 4 * _PILOTS else (rows,):
                    for _ in range(_PASSES):
                        if waiting.size:
                            some = [_converted(c if c.size == 1 else c[waiting], run.dtype)[:, None] for c in columns]
                            waiting, limited = self._pass(some, waiting, run, found, of_size)
                            rounded.append(limited)
            rows = np.concatenate(rounded)
        return found

    def _pass(
        self, columns: list[np.ndarray], rows: np.ndarray, run: Pass, found: CubatureResults, of_size: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Records one pass and improves the grids. It gives the rows for another pass, and those for a wider type."""
        run.afford(self._formula.least_work(run))  # so that what is out of reach is refused at once
        (estimate,) = self._formula(columns, run)
        estimate = estimate.map(lambda array: np.broadcast_to(array[:, 0], rows.shape))
        errors = dict(estimate.errors)
        rounding = errors.pop(ROUNDING, 0.0)
        is_zero = np.zeros(rows.size, dtype=bool)
        if run.dtype is object:
            rounding = rounding + floats([arb(value).rad() for value in estimate.value])
            is_zero = np.array([arb(value).is_zero() for value in estimate.value])  # a float's 0 may be an underflow
        truncation = sum(errors.values(), np.zeros(rows.size))
        tolerance = (estimate.size if of_size else np.abs(floats(estimate.value))) * 2.0**-run.bits
        allowed = _ROUNDING_SHARE * tolerance * (_LENIENCE if of_size else 1)
        within_reach = (rounding <= allowed) & np.isfinite(tolerance + truncation)
        accurate = within_reach & (truncation <= tolerance) & (is_zero | (tolerance > _SMALLEST))
        better = accurate | (truncation + rounding < found.errors[rows])
        for array, new in zip(found, (estimate.value, truncation + rounding, estimate.size, accurate), strict=True):
            array[rows[better]] = new[better] if new.dtype != np.longdouble else list(new[better])
        hopeful = within_reach & (truncation > tolerance)
        for cause, error in errors.items() if hopeful.any() else ():
            # A cause is mended if it takes over a fifth of the tolerance, or is among the worst.
            if cause and np.any(hopeful & (error >= np.minimum(tolerance / 5, truncation / len(errors)))):
                run.grid(cause[0]).improve(cause[1], 5 * np.max((error / tolerance)[hopeful]))
        return rows[hopeful], rows[~(hopeful | accurate)]


def _arithmetics(bits: int) -> Iterator[tuple[type, int]]:
    widths = {significand_bits(dtype): dtype for dtype in (np.longdouble, np.float64)}
    yield from ((widths[width], width) for width in sorted(widths) if width > bits + _SPARE_BITS)
    yield from ((object, bits + extra) for extra in _BALL_BITS)


def _converted(column: np.ndarray, dtype: type) -> np.ndarray:
    if dtype is np.float64:
        rounded, given = floats(column), column
    else:
        given = column if column.dtype.hasobject else decimal_balls(column)
        if dtype is object:
            return given
        rounded = np.array([nearest_float(each, dtype) for each in given], dtype=dtype)
    # FloatFunction takes a whole float as exact, so a ball must not round to one unless it is.
    seems_whole = (rounded == np.rint(rounded)) & ~(given == floats(rounded))
    return np.where(seems_whole, np.nextafter(rounded, dtype(np.inf)), rounded)
