"""Copies of a finite variable: any function of their means depends only on how often each outcome occurs.

The counts are multinomial. A few patterns of counts are written out. Thousands are summed at once in ball arithmetic,
and only those at which a ball cannot settle a tie are worked out in symbols.
"""

from functools import cache, cached_property
from itertools import combinations
from math import comb, factorial, prod
from typing import ClassVar

import flint
import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls import precision
from symgrad._balls.compiled import BallFunction
from symgrad._probability import reachable
from symgrad._probability.elimination.plates import PlateView
from symgrad._probability.elimination.rewriting import EliminationRule, Rewriting
from symgrad._probability.null_paths import NullPaths, is_undefined
from symgrad._probability.reachable import on_boundary
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, FiniteSum, PointMass, ancestral
from symgrad._symbolic.steps import Prose
from symgrad._symbolic.sums_of_products import gathered

Outcomes = list[tuple[dict[sp.Basic, sp.Basic], sp.Expr]]  # the values of one copy's variables, with their mass

_PATTERNS = 200_000
_PATHS = 1024  # the ways in which one copy can turn out
_WRITTEN = 40  # the patterns that are written out at once
_WRITTEN_INSIDE = 500  # and those that may be, inside an integral over other variables
_TIES = 2000  # the patterns that may be worked out in symbols


class Multinomial:
    """The mean of `value`, a function of the outcomes' `shares` among `size` draws with the given masses."""

    def __init__(self, value: sp.Expr, shares: list[sp.Symbol], masses: list[sp.Expr], size: int) -> None:
        self.value, self.shares, self.masses, self.size = value, shares, masses, size
        self.parameters = sorted(sp.Tuple(value, *masses).free_symbols - set(shares), key=str)
        self._exact = cache(self._exact_values)

    @cached_property
    def counts(self) -> np.ndarray:
        """A row for each pattern, by stars and bars."""
        places, kinds = self.size + len(self.shares) - 1, len(self.shares)
        bars = np.array([(-1, *chosen, places) for chosen in combinations(range(places), kinds - 1)])
        return np.diff(bars) - 1

    def _value_at(self, counts: list[int], point: dict[sp.Basic, sp.Expr]) -> sp.Expr:
        shares = {share: sp.Rational(n, self.size) for share, n in zip(self.shares, counts, strict=True)}
        return fn.substitute(self.value, {**point, **shares}, hold_logs=False)

    def terms(self, arguments: tuple[sp.Expr, ...], paths: NullPaths) -> list[sp.Expr]:
        point = dict(zip(self.parameters, arguments, strict=True))
        masses = [fn.substitute(mass, point) for mass in self.masses]
        return [
            paths.weighted(sp.Mul(ways, *map(fn.power, masses, map(sp.Integer, counts))), self._value_at(counts, point))
            for counts in self.counts.tolist()
            for ways in [factorial(self.size) // prod(map(factorial, counts))]
        ]

    @cached_property
    def _programs(self) -> tuple[BallFunction, BallFunction]:
        return BallFunction([*self.parameters, *self.shares], [self.value]), BallFunction(self.parameters, self.masses)

    def _exact_values(self, rows: tuple[int, ...], arguments: tuple[sp.Expr, ...]) -> list[sp.Expr]:
        point = {p: value for p, value in zip(self.parameters, arguments, strict=True) if value.is_number}
        values = (self._value_at(self.counts[row].tolist(), point) for row in rows)
        return [sp.nan if is_undefined(value) else value for value in values]

    def _values(self, *balls: arb) -> tuple[np.ndarray, tuple[int, ...]]:
        """A ball for each pattern, and the patterns whose balls are too wide to use, if those are few."""
        fractions = np.array([arb(n) / self.size for n in range(self.size + 1)])
        with np.errstate(all="ignore"):  # Arb's own use of doubles may raise the processor's flags
            (found,) = self._programs[0](*balls, *fractions[self.counts.T])
        values, tolerance = np.array(np.broadcast_to(found, len(self.counts))), arb(2) ** -(flint.ctx.prec // 2)
        ties = tuple(row for row, value in enumerate(values) if not value.rad() <= tolerance * (value.abs_lower() + 1))
        return values, ties if len(ties) <= _TIES else ()

    def is_undefined(self) -> bool:
        """Whether some pattern is shown to have no value, such as 0/0 where all draws are alike."""
        if self.parameters:
            return False
        with precision.working(100):
            return sp.nan in self._exact(self._values()[1], ())

    def enclose(self, arguments: tuple[sp.Expr, ...], *balls: arb) -> arb:
        values, ties = self._values(*balls)
        if ties:
            values[list(ties)] = BallFunction(self.parameters, self._exact(ties, arguments))(*balls)
        for mass, counts in zip(self._programs[1](*balls), self.counts.T, strict=True):
            weights = [arb(1)]  # massⁿ/n!
            for n in range(1, self.size + 1):
                weights.append(weights[-1] * mass / n)
            values = values * np.array(weights)[counts]
        return arb.fac_ui(self.size) * values.sum()


class PatternSum(FiniteSum):
    """A multinomial mean as a function of its parameters. Each is a subclass."""

    multinomial: ClassVar[Multinomial]

    def on_balls(self, *arguments: arb) -> arb:
        with np.errstate(all="ignore"):  # Arb's own use of doubles may raise the processor's flags
            if not arguments:
                return self.multinomial.enclose(self.args)
            return np.frompyfunc(lambda *balls: self.multinomial.enclose(self.args, *balls), len(arguments), 1)(
                *arguments
            )

    def written_out(self) -> sp.Expr:
        return sp.Add(*self.multinomial.terms(self.args, NullPaths({})))


def outcomes_of(view: PlateView) -> Outcomes | None:
    """The ways that one copy can turn out, if they are few. Those that no mean tells apart are merged."""
    paths: Outcomes = [({}, sp.S.One)]
    outer = NullPaths(view.outer)
    for x, law in ancestral(view.inner, view.node.integrand.free_symbols).items():
        longer = []
        for values, weight in paths:
            own = on_boundary(fn.substitute(law, values, hold_logs=False))
            if isinstance(own, PointMass):
                longer.append(({**values, x: own.value}, weight))
            elif masses := own.masses():
                longer += [({**values, x: k}, outer.weighted(weight, mass)) for k, mass in reachable.outcomes(masses)]
            else:
                return None
        if len(paths := longer) > _PATHS:
            return None
    seen = sp.Tuple(*_seen(view, view.node.integrand))
    keys = [fn.substitute(seen, values, hold_logs=False) for values, _ in paths]
    examples = dict(zip(keys, (values for values, _ in paths), strict=True))
    return [(examples[key], mass) for key, mass in gathered(zip(keys, (m for _, m in paths), strict=True)).items()]


def _seen(view: PlateView, node: sp.Basic) -> list[sp.Basic]:
    """The largest parts that are functions of one copy alone."""
    if view.has_mean(node):
        return [part for arg in node.args for part in _seen(view, arg)]
    return [node] if node.free_symbols & view.copied else []


def most_patterns(view: PlateView) -> int:
    return _WRITTEN_INSIDE if view.outer else _PATTERNS


def by_counts(view: PlateView, outcomes: Outcomes) -> Rewriting | None:
    """The sum over the patterns of counts, unless they are too many."""
    size = int(view.size)
    patterns = comb(size + len(outcomes) - 1, len(outcomes) - 1)
    if max(patterns, size) > most_patterns(view):
        return None
    shares = [sp.Dummy("n", real=True) for _ in outcomes]
    value = view.averaged_over([(values, share) for (values, _), share in zip(outcomes, shares, strict=True)])
    multinomial = Multinomial(value, shares, [mass for _, mass in outcomes], size)
    if patterns <= _WRITTEN or view.outer:
        terms = multinomial.terms(tuple(multinomial.parameters), NullPaths(view.outer))
        line = sp.Add(*(Expectation.over(term, view.outer) for term in terms))
    elif multinomial.is_undefined():
        line = sp.nan
    else:
        line = type("counts", (PatternSum,), {"multinomial": multinomial, "length": patterns})(*multinomial.parameters)
    return Rewriting(
        EliminationRule.COUNT_PATTERNS,
        Prose("sum over how often each outcome occurs, with the multinomial masses"),
        line,
    )
