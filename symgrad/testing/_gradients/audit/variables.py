"""One variable's values and their weights in float64, at many values of the earlier variables at once.

A discrete variable lists its outcomes. A continuous one is written as a function of t on the whole line, by the
double-exponential substitution of Takahasi and Mori (1974), so that singular ends and heavy tails decay quickly in t.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from symgrad._balls.floats import FloatFunction
from symgrad._symbolic.nodes import Law
from symgrad.testing._integration.sources import Coarse, Nodes, Points

_EPSILON = float(np.finfo(float).eps)
_LISTED = 4096  # a wider range of whole numbers is cut off where its masses are negligible
_FURTHEST_COUNT = 2**19  # from the centre of such a range


class Resolution(NamedTuple):
    """How finely the code's type of float can place a draw.

    Attributes:
        tiny: The nearest that a draw comes to an end at 0.
        coarse: A larger relative rounding of a draw's distance from an end is worth a second look at the code.
    """

    epsilon: float
    tiny: float
    coarse: float


FLOAT64, FLOAT32 = Resolution(_EPSILON, 1e-300, 1e-10), Resolution(2.0**-23, 1e-36, 1e-4)


class Formulas:
    """Expressions in the earlier variables, and perhaps in one more argument."""

    def __init__(self, outputs: Sequence[sp.Expr], *arguments: sp.Symbol) -> None:
        self.parents = sorted(sp.Tuple(*outputs).free_symbols - set(arguments), key=sp.default_sort_key)
        self._function = FloatFunction([*self.parents, *arguments], outputs)

    def __call__(
        self, points: Points, parent: np.ndarray | slice = slice(None), *arguments: np.ndarray
    ) -> list[np.ndarray]:
        found = self._function(*(points.values[symbol][parent] for symbol in self.parents), *arguments)
        shape = arguments[0].shape if arguments else points.density[parent].shape
        return [np.broadcast_to(np.asarray(output, dtype=float), shape) for output in found]


def _exponential(terms: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """exp of the terms' sum, which is 0 where it cannot be had, and the relative error that cancellation leaves."""
    weight, size = np.exp(sum(terms)), sum(map(np.abs, terms))
    is_known = np.isfinite(weight) & (weight > 0)
    return np.where(is_known, weight, 0), np.where(is_known, 2 * _EPSILON * size, 0)


class DefinedValue:
    """A definition that a later variable's law reads."""

    def __init__(self, symbol: sp.Symbol, value: sp.Expr) -> None:
        self.symbol, self._value = symbol, Formulas([value])

    def outcomes(self, points: Points, floor: float) -> Nodes:
        ones = np.ones(len(points))
        return Nodes(np.arange(len(points)), self._value(points)[0], ones, ones, 0 * ones)


class FiniteVariable:
    """A variable whose outcomes can all be listed. Those without mass are left out."""

    def __init__(self, symbol: sp.Symbol, masses: Sequence[sp.Expr]) -> None:
        self.symbol, self._masses = symbol, Formulas(masses)

    def outcomes(self, points: Points, floor: float) -> Nodes:
        masses = np.column_stack(self._masses(points))
        parent, index = np.nonzero(masses > 0)
        ones = np.ones(len(parent))
        return Nodes(parent, ones * index, masses[parent, index], ones, 4 * _EPSILON * ones)


class CountVariable:
    """A variable on a range of whole numbers, which may be endless."""

    def __init__(self, symbol: sp.Symbol, law: Law) -> None:
        count = sp.Dummy(real=True)
        self.symbol, self._log_mass = symbol, Formulas(sp.Add.make_args(law.log_density(count)), count)
        self._ends = [end if end.is_infinite else Formulas([end]) for end in law.support]
        self._bulk = Formulas(law.location_scale)

    def outcomes(self, points: Points, floor: float) -> Nodes:
        """Where a range is cut off, its first or last node has no density, as one below the floor has too little."""
        low, high = (
            np.full(len(points), float(end)) if isinstance(end, sp.Expr) else end(points)[0] for end in self._ends
        )
        centre, scale = self._bulk(points)
        centre, scale, is_listed = np.clip(np.rint(centre), low, high), np.maximum(scale, 1), high - low < _LISTED
        first = np.where(is_listed, low, np.maximum(low, centre - self._reach(points, centre, -scale, floor)))
        last = np.where(is_listed, high, np.minimum(high, centre + self._reach(points, centre, scale, floor)))
        counts = (last - first + 1).astype(int)
        parent = np.repeat(np.arange(len(points)), counts)
        value = first[parent] + np.arange(len(parent)) - (np.cumsum(counts) - counts)[parent]
        mass, rounding = _exponential(self._log_mass(points, parent, value))
        is_cut = ((value == first[parent]) & (first > low)[parent]) | ((value == last[parent]) & (last < high)[parent])
        density = np.where(is_listed[parent], mass > 0, np.where(is_cut, 0, mass * scale[parent]))
        return Nodes(parent, value, mass, density, rounding)

    def _reach(self, points: Points, centre: np.ndarray, step: np.ndarray, floor: float) -> np.ndarray:
        """How far from the centre, on the side of `step`, the masses stay above the floor."""
        reach = np.minimum(np.ceil(8 * np.abs(step)), _FURTHEST_COUNT)
        while True:
            mass, _ = _exponential(self._log_mass(points, slice(None), centre + np.sign(step) * reach))
            if not (is_short := (mass * np.abs(step) * points.density >= floor) & (reach < _FURTHEST_COUNT)).any():
                return reach
            reach = np.where(is_short, 2 * reach, reach)


class ContinuousVariable:
    """With u = sinh(t), a draw is linear in u on the line, exponential on a half-line and logistic on an interval."""

    def __init__(self, symbol: sp.Symbol, law: Law, resolution: Resolution) -> None:
        self.symbol, self.parents, self._resolution = symbol, law.free_symbols, resolution
        v = sp.Dummy(real=True)
        ends = [(end, side) for end, side in zip(law.support, (1, -1), strict=True) if not end.is_infinite]
        self._sides, self._layout = [side for _, side in ends], Formulas([*law.location_scale, *(e for e, _ in ends)])
        # The density is written in the logarithm of the distance from an end, which the draw itself may round away.
        draws = [end + side * sp.exp(v) for end, side in ends] or [v]
        self._log_densities = [Formulas(sp.Add.make_args(law.log_density(x)), v) for x in draws]

    def at(self, points: Points, parent: np.ndarray, t: np.ndarray) -> Nodes:
        """The draw and its density for each t, given the point `parent`."""
        (centre, scale, *ends), u = self._layout(points, parent), np.sinh(t)
        log_cosh, (epsilon, tiny, threshold) = np.logaddexp(t, -t) - np.log(2), self._resolution
        if not ends:
            x = centre + scale * u
            density, rounding = _exponential([*self._log_densities[0](points, parent, x), np.log(scale), log_cosh])
            return Nodes(parent, x, density, density, rounding + epsilon * np.abs(centre) / scale)
        if len(ends) == 1:
            end, side = ends[0], np.full(len(t), self._sides[0])
            v, log_speed = _on_half_line(u, side * (centre - end), scale)
            terms = self._log_densities[0](points, parent, v)
        else:
            side, v, log_speed = _on_interval(u, centre - ends[0], scale, ends[1] - ends[0])
            end, (from_low, from_high) = np.where(side > 0, *ends), (f(points, parent, v) for f in self._log_densities)
            terms = [*np.where(side > 0, from_low, 0), *np.where(side > 0, 0, from_high)]
        density, rounding = _exponential([*terms, log_speed, log_cosh])
        least = np.maximum(np.abs(np.spacing(end)) * epsilon / _EPSILON, tiny)
        distance = np.maximum(np.exp(v), least)
        blur = np.where(density > 0, least / distance + np.log(distance) - v, 0)  # in the distance's logarithm
        is_coarse = blur > threshold
        rounding += np.where(is_coarse, 0, blur) + epsilon * np.abs(centre) / scale
        coarse = Coarse(np.flatnonzero(is_coarse), (end + 2 * side * distance)[is_coarse], blur[is_coarse] / np.log(2))
        return Nodes(parent, end + side * distance, density, density, rounding, coarse)


def _on_half_line(u: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The logarithms of the distance from the end, and of its derivative in u. `centre` is a distance too."""
    typical = np.where(centre > 0, centre, scale)
    width = np.minimum(1, scale / typical)
    v = np.log(typical) + width * u
    return v, v + np.log(width)


def _on_interval(u: np.ndarray, centre: np.ndarray, scale: np.ndarray, length: np.ndarray) -> tuple[np.ndarray, ...]:
    """The nearer end, as 1 for the lower and −1 for the upper, and then as `_on_half_line` from that end."""
    margin = np.minimum(scale, length) / 2
    below, above = np.clip(centre, margin, length - margin), np.clip(length - centre, margin, length - margin)
    width = np.minimum(1, scale * length / (below * above))
    logit = np.log(below / above) + width * u
    v = np.log(length) - np.logaddexp(0, np.abs(logit))
    return np.where(logit < 0, 1, -1), v, v - np.logaddexp(0, -np.abs(logit)) + np.log(width)


Variable = DefinedValue | FiniteVariable | CountVariable | ContinuousVariable
