"""A posterior's energy U = −log(prior × likelihood) in symbols, and bounds on it over boxes and far from the origin."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import sympy as sp

from symgrad._balls.float_intervals import FloatInterval, IntervalFunction
from symgrad._data.columns import Column
from symgrad._integrate.convergence.envelopes import Envelope, EnvelopeArithmetic, EnvelopeFunction, PowerTerm
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition, domains_in
from symgrad._symbolic.rough_places import RoughPlace, rough_places

_CHUNK_CELLS = 2**14  # boxes × rows in one pass, which then stays in the processor's cache
_FASTEST_TURN = 16.0  # across a box that resolves a function: the change of its argument, or the ratio near a pole


@dataclass(frozen=True, eq=False)
class Energies:
    """The model in symbols: U = prior + Σ row, where each is minus a log-density.

    Attributes:
        columns: The data behind each symbol of `row` that is not a parameter.
        typed_parts: Parts of the log-densities as they were typed, which may since have cancelled, as log θ does in
            (1 − 1)·log θ. The density is 0 wherever one of them is not real.
        inherited_gaps: What to add to `prior` and `row` for the `minorants`, if they were found in other coordinates.
    """

    parameters: tuple[sp.Symbol, ...]
    prior: sp.Expr
    row: sp.Expr
    columns: dict[sp.Symbol, Column]
    typed_parts: tuple[sp.Expr, ...] = ()
    inherited_gaps: tuple[sp.Expr, sp.Expr] | None = None

    @cached_property
    def data(self) -> list[np.ndarray]:
        return [column.floats() for column in self.columns.values()]

    @property
    def rows(self) -> int:
        return len(self.data[0]) if self.data else 0

    @cached_property
    def support(self) -> list[Condition]:
        """What must hold where the density is not 0. A pole leaves out no mass, so it sets no condition."""
        found = (needs for part in (self.prior, self.row, *self.typed_parts) for needs in domains_in(part).values())
        return [needs for needs in dict.fromkeys(found) if needs.relation != "!=" and self._may_vanish(needs.expr)]

    @cached_property
    def rough_places(self) -> list[RoughPlace]:
        """The kinks, the jumps, the poles and the ends of the support, less those that no row can reach."""
        places = rough_places(sp.Tuple(self.prior, self.row, *self.typed_parts), self.parameters)
        return [place for place in places if self._may_vanish(place.switch)]

    @property
    def is_defined_everywhere(self) -> bool:
        """Whether every logarithm, root and quotient is real, with a finite slope, at every θ."""

        def is_mild(place: RoughPlace) -> bool:
            is_power = place.part.is_Pow and (place.part.exp - 1).is_positive
            return place.kind != "singular" or bool(is_power and np.all(self.range_of(place.switch).low >= 0))

        return all(map(is_mild, self.rough_places))

    @cached_property
    def bounds(self) -> "EnergyBounds":
        return EnergyBounds(self, self.parameters, lambda expr: expr)

    @cached_property
    def minorants(self) -> tuple[sp.Expr, sp.Expr] | None:
        """A prior and a row whose sum is below U, for a row like a Gamma's, whose leading terms cancel along a ridge.

        Stirling's formula is below log Γ, and c·bᵖ − k·log bᵖ is at least k − k·log(k/c) at every b, if c and k > 0.
        """
        if self.inherited_gaps:
            return self.prior + self.inherited_gaps[0], self.row + self.inherited_gaps[1]
        known = {needs.expr for needs in self.support}
        if not self.row.has(fn.loggamma) or known.isdisjoint(self.parameters):
            return None
        known |= {column for column, values in zip(self.columns, self.data, strict=True) if (values > 0).all()}
        positive = {x: sp.Dummy(positive=True) for x in (*self.parameters, *self.columns) if x in known}
        row = sp.expand(self.row.xreplace(positive))
        for gamma in row.atoms(fn.loggamma):
            if (u := gamma.args[0]).is_positive and row.coeff(gamma).is_positive:
                row += row.coeff(gamma) * ((u - sp.S.Half) * sp.log(u) - u - gamma)
        row = sp.expand(row)
        for b, p in product((positive[x] for x in self.parameters if x in positive), (1, -1)):
            c, k = row.coeff(b, p), -row.coeff(sp.log(b)) / p
            if c.is_positive and k.is_positive and not (c.has(b) or k.has(b)):
                least = sp.expand(row - c * b**p + k * p * sp.log(b) + k - k * sp.log(k / c))
                least = least.xreplace({dummy: x for x, dummy in positive.items()})
                varying = least.as_independent(*self.parameters, as_Add=True)[1]
                if not varying.has(*self.columns):
                    return self.prior + self.rows * varying, least - varying
        return None

    def range_of(self, expr: sp.Expr) -> FloatInterval:
        """Over all θ, for each row."""
        line = FloatInterval(-np.inf, np.inf)
        return IntervalFunction([*self.parameters, *self.columns], [expr])(*[line] * len(self.parameters), *self.data)[
            0
        ]

    def substituted(self, expr: sp.Expr, images: Sequence[sp.Expr], variables: Sequence[sp.Symbol]) -> sp.Expr:
        """With affine images for the parameters. Each affine part names each variable once, so its range is exact."""
        if not expr.has(*self.parameters):
            return expr
        if not expr.is_polynomial(*self.parameters) or any(expr.diff(p).has(*self.parameters) for p in self.parameters):
            return expr.func(*(self.substituted(arg, images, variables) for arg in expr.args))
        moved = expr.xreplace(dict(zip(self.parameters, images, strict=True)))
        return moved.xreplace(dict.fromkeys(variables, sp.S.Zero)) + sp.Add(*(moved.diff(z) * z for z in variables))

    def bounds_in_frame(self, centre: Sequence[Any], basis: np.ndarray) -> "EnergyBounds":
        """In the coordinates z of θ = centre + basis·z."""
        variables = tuple(sp.Dummy(real=True) for _ in self.parameters)
        images = [
            (c if isinstance(c, sp.Expr) else sp.Rational(c))
            + sp.Add(*(sp.Rational(b) * z for b, z in zip(row, variables, strict=True)))
            for c, row in zip(centre, basis.tolist(), strict=True)
        ]
        return EnergyBounds(self, variables, lambda expr: self.substituted(expr, images, variables))

    def _may_vanish(self, expr: sp.Expr) -> bool:
        if not expr.has(*self.parameters) or expr.is_extended_positive:
            return False
        return not np.all(self.range_of(expr).low > 0)


class EnergyBounds:
    """Interval bounds on U and its derivatives in some coordinates. Boxes are two arrays shaped (boxes, variables)."""

    def __init__(self, model: Energies, variables: Sequence[sp.Symbol], moved: Callable[[sp.Expr], sp.Expr]) -> None:
        self._model, self._variables, self._inputs = model, variables, [*variables, *model.columns]
        self._terms = [moved(model.prior), moved(model.row)]
        self._heights = [moved(_without_cancellation(term)) for term in (model.prior, model.row)]
        self._moved = moved
        self._conditions = [moved(needs.expr) for needs in model.support]
        self._switches = [moved(place.switch) for place in model.rough_places]
        self._derivatives: dict[int, IntervalFunction] = {}

    def derivative(self, order: int, lows: np.ndarray, highs: np.ndarray) -> FloatInterval:
        """Shaped (boxes, entries). Order 0 is U itself. At a kink it holds the derivatives of both branches."""
        if order not in self._derivatives:
            entries = self._terms if order else self._heights
            for _ in range(order):
                entries = [entry.diff(z) for entry in entries for z in self._variables]
            self._derivatives[order] = IntervalFunction(self._inputs, entries)
        return self._summed(self._derivatives[order], lows, highs)

    def floors(self, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
        """A lower bound on U in each box."""
        found = self.derivative(0, lows, highs).low[:, 0]
        return np.fmax(found, self._summed(self._minorant, lows, highs).low[:, 0]) if self._minorant else found

    def _summed(self, function: IntervalFunction, lows: np.ndarray, highs: np.ndarray) -> FloatInterval:
        """The first half of the outputs, which are the prior's, plus the sums over the rows of the second half."""
        chunks, rows = [], self._model.rows
        for count, found in self._in_chunks(function, lows, highs):
            ends = [[np.broadcast_to(end, (count, max(rows, 1))) for end in entry] for entry in found]
            pairs = zip(ends[: len(ends) // 2], ends[len(ends) // 2 :], strict=True)
            with np.errstate(all="ignore"):
                chunks.append([[prior[k][:, 0] + row[k].sum(axis=1) for k in (0, 1)] for prior, row in pairs])
        low, high = np.concatenate(chunks, axis=2).transpose(1, 2, 0)
        return FloatInterval(np.fmax(low, -np.inf), np.fmin(high, np.inf))

    def roughness(self, lows: np.ndarray, highs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each box: whether it is outside the support, may hold a kink, and may hold a jump or a singular point."""
        is_kink, chunks = [place.kind == "kink" for place in self._model.rough_places], []
        for count, found in self._in_chunks(self._rough, lows, highs):
            flags = np.zeros((3, count), dtype=bool)
            for condition, needs in zip(found, self._model.support, strict=False):
                flags[0] |= _in_any_row(condition.high <= 0 if needs.relation == ">" else condition.high < 0)
            for switch, is_continuous in zip(found[len(self._conditions) :], is_kink, strict=True):
                flags[1 if is_continuous else 2] |= _in_any_row(switch.holds_zero & (switch.low < switch.high))
            chunks.append(flags)
        is_outside, has_kink, has_break = np.concatenate(chunks, axis=1)
        return is_outside, has_kink, has_break

    def may_hide_detail(self, lows: np.ndarray, highs: np.ndarray, saturation: float) -> np.ndarray:
        """Whether some function's argument moves so fast in a box that a bump, however low, could fall between nodes.

        Past ±`saturation`, a function that is not periodic is taken to be as smooth as an exponential.
        """
        (nodes, arguments), chunks = self._arguments, []
        for count, found in self._in_chunks(arguments, lows, highs):
            is_fast = np.zeros(count, dtype=bool)
            for node, u in zip(nodes, found, strict=True):
                if isinstance(node, sp.Pow | sp.log | fn.loggamma | fn.held_power):
                    is_fast |= _in_any_row(u.size / _FASTEST_TURN > np.maximum(u.low, -u.high))
                else:
                    limit = np.inf if isinstance(node, sp.sin | sp.cos | sp.tan) else saturation
                    is_fast |= _in_any_row(np.minimum(u.high, limit) > np.maximum(u.low, -limit) + _FASTEST_TURN)
            chunks.append(is_fast)
        return np.concatenate(chunks)

    def far_power(self, log_radius: float, regions: Sequence[Envelope], offset: float = 0.0) -> FloatInterval:
        """The range of (U − offset)/log r beyond that radius: the density falls like r to minus this power.

        `regions` has an envelope for each variable, whose arrays run over the regions. Where the density may be 0, the
        upper end is infinite.
        """
        beyond = EnvelopeArithmetic(log_radius)
        total, conditions = self._far_sum(self._far_energy, beyond, regions, offset)
        with np.errstate(all="ignore"):
            low, high = beyond.interval(total, 0, 1)
            if self._far_minorant:
                below, _ = self._far_sum(self._far_minorant, beyond, regions, offset)
                low = np.fmax(low, beyond.interval(below, 0, 1).low)
        for condition in conditions:
            low = np.where(np.atleast_2d(condition.high.c < 0).any(axis=0), np.inf, low)
            high = np.where(np.atleast_2d(condition.low.c > 0).all(axis=0), high, np.inf)
        return FloatInterval(low, high)

    def far_slope(self, log_radius: float, ray: Envelope, power: float) -> FloatInterval:
        """For one variable: the range of U′/r**power beyond that radius. It is unknown unless U is smooth there."""
        beyond = EnvelopeArithmetic(log_radius)
        total, switches = self._far_sum(self._far_gradient, beyond, [ray], 0.0)
        with np.errstate(all="ignore"):
            low, high = beyond.interval(total, power)
        for switch in switches:
            is_smooth = np.atleast_2d((switch.low.c > 0) | (switch.high.c < 0)).all(axis=0)
            low, high = np.where(is_smooth, low, -np.inf), np.where(is_smooth, high, np.inf)
        return FloatInterval(low, high)

    def _far_sum(
        self, function: EnvelopeFunction, beyond: EnvelopeArithmetic, regions: Sequence[Envelope], offset: float
    ) -> tuple[Envelope, list[Envelope]]:
        """The first output plus the second's sum over the rows, and the other outputs."""
        prior, row, *others = function(beyond, *regions, *(column[:, None] for column in self._model.data))
        shape = (max(self._model.rows, 1), len(regions[0].low.c))
        with np.errstate(all="ignore"):
            return beyond.add(prior, beyond.total(row, shape), Envelope.constant(-offset, -offset)), others

    @cached_property
    def _far_energy(self) -> EnvelopeFunction:
        return EnvelopeFunction(self._inputs, [*self._heights, *self._conditions])

    @cached_property
    def _minorant(self) -> IntervalFunction | None:
        terms = self._model.minorants
        return IntervalFunction(self._inputs, list(map(self._moved, terms))) if terms else None

    @cached_property
    def _far_minorant(self) -> EnvelopeFunction | None:
        terms = self._model.minorants
        return EnvelopeFunction(self._inputs, list(map(self._moved, terms))) if terms else None

    @cached_property
    def _far_gradient(self) -> EnvelopeFunction:
        return EnvelopeFunction(self._inputs, [*(term.diff(*self._variables) for term in self._terms), *self._switches])

    @cached_property
    def _rough(self) -> IntervalFunction:
        return IntervalFunction(self._inputs, [*self._conditions, *self._switches])

    @cached_property
    def _arguments(self) -> tuple[list[sp.Expr], IntervalFunction]:
        arguments = {}
        for node in sp.Tuple(*self._terms).atoms(sp.Function, sp.Pow):
            if node.is_Pow and node.exp.has(*self._variables):
                arguments[sp.exp(node.exp, evaluate=False)] = node.exp * sp.log(node.base)
            elif isinstance(node, fn.logaddexp):
                arguments[node] = node.args[0] - node.args[1]
            elif not isinstance(node, fn.Kink) and not (node.is_Pow and node.exp.is_Integer and node.exp > 0):
                arguments[node] = node.base if node.is_Pow else node.args[-1]
        nodes = [node for node, u in arguments.items() if u.has(*self._variables)]
        return nodes, IntervalFunction(self._inputs, [arguments[node] for node in nodes])

    def _in_chunks(
        self, function: IntervalFunction, lows: np.ndarray, highs: np.ndarray
    ) -> Iterator[tuple[int, list[FloatInterval]]]:
        most = max(1, _CHUNK_CELLS // max(self._model.rows, 1))
        for first in range(0, max(len(lows), 1), most):
            low, high = lows[first : first + most], highs[first : first + most]
            boxes = [FloatInterval(low[:, [j]], high[:, [j]]) for j in range(len(self._variables))]
            yield len(low), function(*boxes, *self._model.data)


def rays(slopes: Sequence[float], power: float = 1.0) -> Envelope:
    """slope·r**power, for each slope."""
    term = PowerTerm(np.array(slopes, dtype=float), power)
    return Envelope(term, term)


def _without_cancellation(energy: sp.Expr) -> sp.Expr:
    """softplus(u) − y·u as (1 − y)·softplus(u) + y·softplus(−u), whose bounds stay tight where a logistic row fits."""
    for term in sp.Add.make_args(energy):
        if isinstance(term, fn.softplus) and (u := term.args[0]).is_polynomial() and (energy - term).is_polynomial():
            y = sp.cancel((term - energy) / u)
            if not y.free_symbols & u.free_symbols:
                return (1 - y) * term + y * fn.softplus(-u)
    return energy


def _in_any_row(flags: Any) -> np.ndarray:
    return np.asarray(np.atleast_2d(flags).any(axis=1))
