"""One pass of an iterated integral: each Expectation is a rule in one variable, applied at many outer points at once.

A pass gives each value with its error, split by cause, so that the next pass can mend what is at fault: the step in one
variable (from the rule on every second node, and from the gaps that `resolution` flags), its extent at one end (from
the last terms), or the rounding (from a running error bound; a ball carries its own).
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import combinations
from typing import TypeAlias

import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls.compiled import BallFunction
from symgrad._balls.floats import FloatFunction
from symgrad._integrate.quadrature.cubature import breaks, resolution
from symgrad._integrate.quadrature.cubature.grids import (
    Domination,
    Exhausted,
    PieceEnd,
    PieceRule,
    Placement,
    TrapezoidGrid,
    floats,
)
from symgrad._integrate.quadrature.segments import over_nearer_tail
from symgrad._probability.elimination import summed
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, Law, distinct, expectations
from symgrad._symbolic.sums_of_products import gathered

Cause: TypeAlias = "tuple[VariableIntegral, PieceEnd | None] | None"  # an extent, a step, or else the rounding
ROUNDING = None

_MOST_NODES, _MOST_TERMS = 2**13, 2**16  # in one piece or sum. Where more are needed, adaptive methods do better
_CHUNK = 2**15  # nodes at a time, so that the arrays stay in the processor's cache
_STRIDE = 5  # the bound on the rounding is needed only roughly, so it is taken at every fifth node
_APART = 2.0**-40  # between nodes that are nearer than this share of x, float64 shows only its own rounding
_OVERHEAD = 20  # operations for each node besides the integrands': its place, its weight and the error estimates
_COST: dict[type, float] = {np.float64: 0.001, np.longdouble: 0.01, object: 0.06}  # units of work for one operation


@dataclass
class Approximation:
    """Values, the integrals of their absolute integrands, and their errors by cause. The last two are float64."""

    value: np.ndarray
    size: np.ndarray
    errors: dict[Cause, np.ndarray]

    def map(self, change: Callable[..., np.ndarray], *args: object) -> "Approximation":
        errors = {cause: change(error, *args) for cause, error in self.errors.items()}
        return Approximation(change(self.value, *args), change(self.size, *args), errors)

    def __add__(self, other: "Approximation") -> "Approximation":
        errors = gathered([*self.errors.items(), *other.errors.items()])
        return Approximation(self.value + other.value, self.size + other.size, errors)


@dataclass
class Pass:
    """The arithmetic, the accuracy that is wanted, the work that is left, what is proved, and the grids so far."""

    dtype: type
    bits: int
    budget: float
    proofs: Mapping["VariableIntegral", Domination]
    coarseness: float = 0.8  # of the first steps, beside a typical integrand's need. A second pass would cost more
    grids: dict["VariableIntegral", TrapezoidGrid] = field(default_factory=dict)

    def grid(self, integral: "VariableIntegral") -> TrapezoidGrid:
        if integral not in self.grids:
            most = _MOST_TERMS if integral.discrete else _MOST_NODES
            self.grids[integral] = TrapezoidGrid(self.bits, self.proofs.get(integral), most, self.coarseness)
        return self.grids[integral]

    def afford(self, operations: float) -> None:
        if operations * _COST[self.dtype] > self.budget:
            raise Exhausted

    def charge(self, operations: int) -> None:
        self.afford(operations)
        self.budget -= operations * _COST[self.dtype]


def _one_at_a_time(expr: sp.Expr) -> sp.Expr:
    """Each outermost Expectation as one over its first variable, with finite laws summed out."""

    def opened(node: Expectation) -> sp.Expr:
        (x, law), *rest = node.draws.items()
        inner = Expectation(node.integrand, *rest) if rest else node.integrand
        masses = law.masses()
        return _one_at_a_time(summed(inner, x, masses)) if masses else Expectation(inner, (x, law))

    return expr.xreplace({node: opened(node) for node in expectations(expr)})


class NestedFormula:
    """Expressions in the inputs and in Expectations. Those over the same variable share its nodes."""

    def __init__(self, exprs: Sequence[sp.Expr], inputs: Sequence[sp.Basic]) -> None:
        self.exprs, self.inputs = [_one_at_a_time(sp.S(expr)) for expr in exprs], list(inputs)
        alike: dict[sp.Tuple, list[Expectation]] = {}
        for node in expectations(sp.Tuple(*self.exprs)):
            alike.setdefault(node.args[1], []).append(node)
        self.inner = [node for group in alike.values() for node in group]
        self.integrals = [
            VariableIntegral(x, law, [node.integrand for node in group]) for (x, law), group in alike.items()
        ]
        self.operations = len(distinct(sp.Tuple(*self.exprs)))
        self._held = [set(expectations(expr)) for expr in self.exprs]
        self._programs: dict[type, BallFunction | FloatFunction] = {}

    def _program(self, dtype: type) -> BallFunction | FloatFunction:
        if dtype not in self._programs:
            signature = [*self.inputs, *self.inner], self.exprs
            self._programs[dtype] = BallFunction(*signature) if dtype is object else FloatFunction(*signature, dtype)
        return self._programs[dtype]

    def __call__(self, values: Sequence[np.ndarray], run: Pass, stride: int = 1) -> list[Approximation]:
        """The inputs are matrices that broadcast. The bound on the rounding has only every `stride`-th column."""
        inner = [estimate for integral in self.integrals for estimate in self._inner(integral, values, run)]
        program, inputs = self._program(run.dtype), [*values, *(estimate.value for estimate in inner)]
        outputs: list[np.ndarray] = [np.atleast_2d(np.asarray(each, dtype=run.dtype)) for each in program(*inputs)]
        errors: list[list[tuple[Cause, np.ndarray]]] = [[] for _ in outputs]
        if isinstance(program, FloatFunction):
            bounds = program.rounding(*(value[:, ::stride] for value in inputs))
            errors = [[(ROUNDING, np.atleast_2d(floats(bound)))] for bound in bounds]
        for i, (node, estimate) in enumerate(zip(self.inner, inner, strict=True), len(values)):
            # An inner error is passed on by a difference quotient, over a step that the arithmetic can resolve.
            least = 2.0**-40 if run.dtype is object else 2**10 * float(np.finfo(run.dtype).eps)
            shift: np.ndarray = sum(estimate.errors.values(), least * estimate.size + np.finfo(float).tiny)
            shift = shift.astype(run.dtype)
            moved = program(*inputs[:i], inputs[i] + shift, *inputs[i + 1 :])
            for each, output, other, held in zip(errors, outputs, moved, self._held, strict=True):
                if node in held:
                    slope = np.abs(floats((other - output) / shift))
                    is_used = np.asarray(floats(other) != floats(output)) | (slope > 0)  # a branch may not be taken
                    each += [(cause, np.where(is_used, slope * error, 0)) for cause, error in estimate.errors.items()]
        sizes = dict(zip(self.inner, (estimate.size for estimate in inner), strict=True))
        return [
            Approximation(output, sizes[expr] if expr in sizes else np.abs(floats(output)), gathered(each))
            for expr, output, each in zip(self.exprs, outputs, errors, strict=True)
        ]

    def least_work(self, run: Pass) -> float:
        """The operations for one row, if no variable has more than one piece. A piece has over 5/step nodes."""
        return self.operations + sum(
            5 / run.grid(integral).step * (integral.body.least_work(run) + _OVERHEAD) for integral in self.integrals
        )

    def _inner(self, integral: "VariableIntegral", values: Sequence[np.ndarray], run: Pass) -> list[Approximation]:
        used = [values[self.inputs.index(symbol)] for symbol in integral.symbols]
        shape = np.broadcast_shapes((1, 1), *(value.shape for value in used))
        columns = [(value if value.size == 1 else np.broadcast_to(value, shape)).reshape(-1, 1) for value in used]
        return [estimate.map(np.reshape, shape) for estimate in integral(columns, run)]


class VariableIntegral:
    """The expectations of some integrands over one variable.

    Attributes:
        symbols: All else that they depend on: parameters and outer variables.
        integrands, density, ends: The integral that is taken, which may be in a standardised x.
    """

    def __init__(self, x: sp.Symbol, law: Law, integrands: Sequence[sp.Expr]) -> None:
        self.symbols = sorted(law.free_symbols.union(*(each.free_symbols for each in integrands)) - {x}, key=str)
        integrands = [over_nearer_tail(integrand, law, x) for integrand in integrands]
        density, self._hints, self.ends, standard = law.density(x), law.location_scale, law.support, law.standard(x)
        if standard.path != x and standard.low.is_infinite and standard.high.is_infinite:
            # Then the weights are the same in every row, and no location far from 0 rounds the nodes away.
            integrands = [fn.substitute(integrand, {x: standard.path}) for integrand in integrands]
            density, self._hints, self.ends = standard.density, (sp.S.Zero, sp.S.One), (standard.low, standard.high)
        elif law.discrete or self.ends[0].is_nonnegative:
            # So that a sum inside knows x for a whole number, or 1 + x·y is seen to have no zero to break at.
            known = sp.Dummy(x.name, integer=True) if law.discrete else sp.Dummy(x.name, positive=True)
            *integrands, density = (fn.substitute(each, {x: known}) for each in (*integrands, density))
            x = known
        self.x, self.discrete = x, law.discrete
        self.integrands, self.density = list(integrands), fn.substitute(density, {})
        self._heavy_tails = any(p.has(x) and not p.is_polynomial(x) for p in self.density.atoms(sp.log, sp.Pow))
        self._finite = {side: end for side, end in zip((-1, 1), self.ends, strict=True) if not end.is_infinite}
        gaps = {sign * side * (end - x): (side, sign) for side, end in self._finite.items() for sign in (1, -1)}
        self._gaps = {gap: way for gap, way in gaps.items() if gap.is_Add and not self.discrete}
        self.body = NestedFormula(
            [*map(breaks.without_nested_kinks, self.integrands), self.density], [*self.symbols, x, *self._gaps]
        )
        parts = sp.Tuple(*self.body.exprs)
        self._switches = breaks.joined([breaks.switches_of(parts), *(each.switches for each in self.body.integrals)])
        self._breaks = {} if self.discrete else breaks.breaks_of(self._switches, x, *self.ends)
        self._placement = NestedFormula([*self._hints, *self._finite.values(), *self._breaks], self.symbols)
        inner = (argument for integral in self.body.integrals for argument in integral.arguments)
        self._arguments = list(dict.fromkeys([*resolution.arguments_of(parts), *inner]))
        self._tested = [(u, kind) for u, kind in self._arguments if u.has(x) and not self.discrete]
        self._tested_values = FloatFunction(self.body.inputs, [u for u, _ in self._tested])

    @cached_property
    def switches(self) -> breaks.Switches:
        """Those of the expectations, for the variables outside. A sum has a kink for each of its terms.

        That is no obstacle to another sum.
        """
        kinks = (u for u, is_kink in self._switches.items() if is_kink and u.has(self.x))
        if self.discrete and not all(symbol.is_integer for u in kinks for symbol in u.free_symbols):
            raise breaks.UnknownBreaks
        return breaks.projected(self._switches, self._breaks, self.x, self._finite.values())

    @cached_property
    def arguments(self) -> list[tuple[sp.Expr, resolution.Smoothness]]:
        """The functions' arguments at one ordinary value of this variable, for the variables outside to resolve."""
        centre, scale = self._hints
        typical = {self.x: sp.S.One if scale.has(Expectation) else centre + scale * sp.Rational(3, 8)}
        # The pieces end at the singular points that have been solved for, wherever the other variables stand.
        followed = {(u, "singular") for u in self._switches if breaks.breaks_of({u: False}, self.x, *self.ends)}
        outer = ((u, kind) for u, kind in self._arguments if u.free_symbols - {self.x} and (u, kind) not in followed)
        # So they do at the ridges of a narrow peak, which at one value of this variable would seem to lie elsewhere.
        ridges = [u for u in resolution.peak_lines(sp.Tuple(*self.body.exprs)) if u in self._breaks.values()]
        return [(fn.substitute(u, typical), kind) for u, kind in outer if not u.has(*ridges)]

    def __call__(self, columns: list[np.ndarray], run: Pass) -> list[Approximation]:
        """Each column has one value, or one for each row."""
        rows = max((column.size for column in columns), default=1)
        chunk, parts = max(1, int(_CHUNK * run.grid(self).step / 8)), []
        for start in range(0, rows, chunk):
            some = [column if column.size == 1 else column[start : start + chunk] for column in columns]
            totals = (reduce(Approximation.__add__, each) for each in zip(*self._pieces(some, run), strict=True))
            parts.append([total.map(np.broadcast_to, min(chunk, rows - start)) for total in totals])
        return [_concatenated(each) for each in zip(*parts, strict=True)]

    def _pieces(self, columns: list[np.ndarray], run: Pass) -> Iterator[list[Approximation]]:
        found, grid = self._placement(columns, run), run.grid(self)
        centre, scale, *places = (_midpoints(estimate.value) for estimate in found)
        placement = Placement(centre, scale, dict(zip(self._finite, places, strict=False)), places[len(self._finite) :])
        slips = [np.nan_to_num(estimate.errors.get(ROUNDING, 0.0), posinf=0) for estimate in found[2:]]
        shares = (each / floats(abs(place) + scale) for each, place in zip(slips, places, strict=True))
        slip = sum(np.nan_to_num(share) for share in shares)  # by which rounding may have moved a piece's ends
        # Two breaks that rounding has merged may have had a piece between them.
        pairs = combinations(zip(places, slips, strict=True), 2) if grid.height and run.dtype is not object else ()
        lost = sum(np.where(floats(abs(a - b)) < 2 * (s + t), s + t, 0) for (a, s), (b, t) in pairs) * grid.height
        unseen = np.ravel(grid.beyond + lost / floats(scale))
        for rule in [grid.window(placement)] if self.discrete else grid.rules(placement, self._heavy_tails):
            gaps = [rule.distances[side] * sign for side, sign in self._gaps.values()]
            yield self._applied(rule, [*columns, rule.x, *gaps], slip * rule.fineness, unseen, run)

    def _applied(
        self, rule: PieceRule, inputs: list[np.ndarray], slip: np.ndarray | float, unseen: np.ndarray, run: Pass
    ) -> list[Approximation]:
        """`slip` is the relative error from the piece's ends, and `unseen` bounds what no rule of this pass samples."""
        shape = np.broadcast_shapes(rule.weights.shape, *(value.shape for value in inputs))
        run.charge(shape[0] * shape[1] * (self.body.operations + _OVERHEAD))
        stride = 1 if self.body.integrals or self.discrete else _STRIDE
        *outputs, density = self.body(inputs, run, stride)
        weights, grid = density.value * rule.weights, run.grid(self)
        masses, doubtful = np.abs(floats(weights)), rule.unused | rule.on_edge
        hidden, unsampled = self._hidden_mass(inputs, np.where(doubtful, 0, masses))
        estimates = []
        for output, integrand in zip(outputs, self.integrands, strict=True):
            values, heights = (np.broadcast_to(each, shape) for each in (output.value, output.size))
            errors = {cause: error * masses[:, ::stride] for cause, error in output.errors.items()}
            if run.dtype is not object:
                share = slip + 2 * float(np.finfo(run.dtype).eps)  # for the weight, the product and the sum
                own = density.errors[ROUNDING] * floats(rule.weights[:, ::stride]) + masses[:, ::stride] * share
                errors[ROUNDING] = errors[ROUNDING] + heights[:, ::stride] * own
            factors, sizes = weights, masses
            # A node that is singular only by rounding is dropped, and the coarse rule shows the loss.
            if doubtful.any():
                dropped = rule.unused | (doubtful & ~np.isfinite(heights * masses))
                values, heights, factors, sizes = (np.where(dropped, 0, a) for a in (values, heights, weights, masses))
                unsure = np.broadcast_to(doubtful, shape)[:, ::stride]
                errors = {cause: np.where(unsure, 0, error) for cause, error in errors.items()}
            even, odd = (_dot(values[:, first::2], factors[:, first::2]) for first in (0, 1))
            total = Approximation(even + odd, _dot(heights, sizes), {c: e.sum(1) * stride for c, e in errors.items()})
            total.errors[ROUNDING] = total.errors.get(ROUNDING, 0 * total.size) + unseen
            if not self.discrete:
                height = grid.height or (np.fmax.reduce(heights, axis=1, initial=0) if hidden.any() else 0)
                missed = np.where(hidden > 0, hidden * height, 0)
                if unsampled.any() and not grid.height:  # the nodes say nothing of the height of a peak between them
                    missed = missed + np.where(unsampled > 0, unsampled * resolution.peak_height(integrand), 0)
                total.errors[self, None] = np.abs(floats(even - odd)) + missed
            for end, factor in rule.remainders.items():
                last = slice(2) if end[1] < 0 else slice(-2, None)
                total.errors[self, end] = _dot(heights[:, last], sizes[:, last]) * factor
            estimates.append(total)
        return estimates

    def _hidden_mass(self, inputs: list[np.ndarray], masses: np.ndarray) -> np.ndarray:
        """For each row, the probability of the gaps of each kind that `resolution.unresolved` finds."""
        total, rough = np.zeros((2, 1)), [floats(value) for value in inputs]
        x = rough[len(self.symbols)]
        for u, (_, kind) in zip(self._tested_values(*rough), self._tested, strict=True):
            if (flagged := resolution.unresolved(u, kind)) is not None:
                apart = np.diff(x) > _APART * np.abs(x[:, 1:])
                gaps = np.where(apart, masses[:, 1:] + masses[:, :-1], 0)
                total = total + _dot(flagged, np.nan_to_num(gaps))
        return total


def _dot(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The sum of each row's products, with no temporary array. BLAS is avoided, as it may skip the NaN in ∞·0."""
    return np.asarray(np.einsum("...j,...j->...", values, weights))


def _midpoints(values: np.ndarray) -> np.ndarray:
    return np.frompyfunc(arb.mid, 1, 1)(values) if values.dtype.hasobject else values


def _concatenated(parts: Sequence[Approximation]) -> Approximation:
    causes = {cause: None for part in parts for cause in part.errors}
    errors = {c: np.concatenate([part.errors.get(c, np.zeros(part.size.shape)) for part in parts]) for c in causes}
    return Approximation(np.concatenate([p.value for p in parts]), np.concatenate([p.size for p in parts]), errors)
