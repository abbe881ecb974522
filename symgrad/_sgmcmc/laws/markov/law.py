"""The public face of a chain's whole law: its density, and the expectation of any function under it."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from symgrad._balls import precision
from symgrad._balls.floats import FloatFunction
from symgrad._base.arrays import as_array
from symgrad._base.errors import InputError, NoAnswer, Undefined, unknown
from symgrad._base.value import Value
from symgrad._sgmcmc.estimates import estimate
from symgrad._sgmcmc.laws.markov.discrete import METHOD, Refined
from symgrad._sgmcmc.models.quadrature_axes import Axis, break_points
from symgrad._symbolic.parser import symbol
from symgrad._symbolic.reading import read
from symgrad._symbolic.rough_places import rough_places

_MOST_NODES = 200_000

Observable = Callable[[np.ndarray], np.ndarray]


class _RuleTotals(NamedTuple):
    """What one rule gives: the integrals of f and of |f|, and the error that no finer rule would remove."""

    value: float
    size: float
    doubt: float


class StationaryLaw:
    """What `Chain.law` gives: the law that a chain on one or two parameters settles to, from its operator.

    Its errors are estimates, from a second grid that is coarser and covers less.

    Attributes:
        has_density: False if the law may have none, as under plain SGD, or has finer detail than the grid.
        is_metastable: True if the chain may escape for good. This is then the law that it holds until it does.
        escape_rate: The chance of that in one step, or 0 ± a bound if it is too rare to compute. Otherwise None.

    >>> import symgrad as sg
    >>> law = sg.Chain(sg.Model(log_prior="-theta**2/2"), step_size=0.4).law
    >>> print(law.expectation("theta**2", digits=6), law.expectation("theta > 1", digits=4), f"{law.density(0):.4f}")
    1.25000 0.1855 0.3568
    """

    def __init__(self, refined: Refined, names: tuple[str, ...], escape_rate: Value | None = None) -> None:
        self._refined, self._names = refined, names
        self.is_metastable, self.escape_rate = escape_rate is not None, escape_rate
        self.has_density = refined.fine.has_density

    @cached_property
    def bounds(self) -> tuple[tuple[float, float], ...]:
        """For each parameter, the range that the grid covers. The density is negligible outside it."""
        points = self._refined.fine.points
        return tuple(zip(points.min(axis=0).tolist(), points.max(axis=0).tolist(), strict=True))

    @property
    def density_error(self) -> float:
        """An estimate of the largest error of `density`, as a share of its peak."""
        return self._refined.density_error

    def density(self, points: ArrayLike) -> np.ndarray:
        """The density in float64. For two parameters, the last axis of `points` holds the pair."""
        if not self.has_density:
            raise NoAnswer(
                "The law may have no density, as under plain SGD, or has one that is too rough for a grid. Ask for "
                "its moments, or for the expectation of a smooth function."
            )
        try:
            given, size = as_array(points, "The points").astype(float), len(self._names)
        except (TypeError, ValueError):
            raise InputError(f"The points must be numbers; got {points!r:.60}.") from None
        if size > 1 and given.shape[-1:] != (size,):
            raise InputError(
                f"The last axis of the points must hold {', '.join(self._names)}; got the shape {given.shape}."
            )
        values = np.maximum(self._refined.fine.density(given.reshape(-1, size)), 0)
        values[np.isnan(given).reshape(-1, size).any(axis=1)] = np.nan
        return values.reshape(given.shape[:-1] if size > 1 else given.shape)[()]

    def expectation(self, function: str | sp.Expr | Observable, *, digits: int = 15) -> Value:
        """∫ f(θ)·density dθ, to as many of the digits as the grids agree on, which is usually 8 to 11.

        Args:
            function: Text or SymPy in the parameters' names; `theta`, or `theta1` and `theta2`, always work. Or else
                a function of a NumPy array of points, shaped as for `density`. Only a formula's jumps are located.
        """
        precision.bits_for(digits)
        with precision.exclusive("The expectation"):
            integrand, breaks = self._integrand(function)
            error = size = np.inf
            sums = (self._sums(integrand, *rule) for rule in self._rules(breaks))
            for rank, (before, (value, size, doubt)) in enumerate(pairwise(sums)):
                # The integral of |f| is watched too, since a pole can cancel in that of f.
                change = max(abs(value - before.value), abs(size - before.size) - size / 50)
                error = change + doubt
                if rank and change <= doubt:
                    break
        if error <= size / 100 < np.inf:
            return estimate(value, error, digits, METHOD)
        raise NoAnswer(
            "The expectation did not settle. The function may have a pole, or grow too fast in the tails, where the "
            "density is below float64's rounding."
        )

    def __repr__(self) -> str:
        return f"<The {'metastable' if self.is_metastable else 'stationary'} law of {', '.join(self._names)}>"

    def _integrand(self, function: str | sp.Expr | Observable) -> tuple[Observable, list[tuple[sp.Rational, ...]]]:
        size = len(self._names)
        if callable(function) and not isinstance(function, sp.Basic):
            return (lambda points: function(points if size > 1 else points[:, 0])), [()] * size
        parameters = tuple(sp.Dummy(real=True) for _ in self._names)
        aliases = [("theta", "θ")] if size == 1 else [(f"theta{j}", f"θ{j}") for j in (1, 2)]
        known = {symbol(name): own for names, own in zip(aliases, parameters, strict=True) for name in names}
        known |= dict(zip(map(symbol, self._names), parameters, strict=True))
        expr = read(function)
        if strangers := sorted(map(str, expr.free_symbols - known.keys())):
            raise unknown("parameter", strangers[0], map(str, known))
        compiled = FloatFunction(parameters, [expr := expr.xreplace(known)])
        return (lambda points: compiled(*points.T)[0]), break_points(rough_places(expr), parameters, {}, 30)

    def _rules(self, breaks: list[tuple[sp.Rational, ...]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Ever finer product rules on the grid's range. No spacing is a multiple of another, which could alias."""
        fine = self._refined.fine
        widths = np.maximum(fine.spacing, np.ptp(fine.points, axis=0) / 5000)
        axes = [
            Axis((low + high) / 2, high - low, width, own)
            for (low, high), width, own in zip(self.bounds, widths, breaks, strict=True)
        ]
        reach = np.arcsinh([-0.5, 0.5])
        for rank in range(12):
            settings = reach, 1 / 1.7**rank, 30.0
            if math.prod(axis.count(*settings) for axis in axes) > _MOST_NODES:
                return
            nodes, weights = zip(*([part.astype(float) for part in axis.rule(*settings)] for axis in axes), strict=True)
            yield (
                np.stack(np.meshgrid(*nodes, indexing="ij"), -1).reshape(-1, len(axes)),
                reduce(np.outer, weights).ravel(),
            )

    def _sums(self, integrand: Observable, points: np.ndarray, weights: np.ndarray) -> _RuleTotals:
        def evaluate(places: np.ndarray) -> np.ndarray:
            with np.errstate(all="ignore"):
                found = as_array(integrand(places), "The function's values").astype(float)
            if found.shape not in ((), (len(places),)):
                raise InputError(
                    f"The function must give one value for each of {len(places)} points; got the shape {found.shape}."
                )
            return np.broadcast_to(found, len(places))

        values, grids = evaluate(points), (self._refined.fine, self._refined.coarse)
        fine, coarse = (weights * grid.density(points) for grid in grids)
        is_real = np.isfinite(values)
        if np.abs(fine[~is_real]).sum() > 1e-13:
            where = ", ".join(f"{x:.6g}" for x in points[~is_real][fine[~is_real].argmax()])
            raise Undefined(f"The function is not a finite real number at {where}, where the chain has mass.")
        values = np.where(is_real, values, 0)
        sizes = np.abs(fine * values)
        at_poles = sizes[weights < 1e-13 * weights.max()].sum()  # the nodes that crowd at a break point
        total, doubt = fine @ values, 2 * abs((fine - coarse) @ values) if self.has_density else np.inf
        (known, part), (coarse_known, _) = (grid.split(evaluate, points) for grid in grids)
        if (at_nodes := 2 * abs(known - coarse_known) + 2 * np.abs(fine) @ np.abs(values - part)) < doubt:
            total, doubt = known + fine @ (values - part), at_nodes
        return _RuleTotals(
            float(total), float(sizes.sum()), float(doubt + self._refined.floor * sizes.sum() + at_poles)
        )
