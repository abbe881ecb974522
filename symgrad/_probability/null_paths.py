"""Paths of no mass, which count for nothing, even where the integrand is undefined on them.

Summing over a variable multiplies each value of the integrand by a mass. As plain algebra that assumes that the mass is
not 0 or that the value is defined: q·(1/q) becomes 1, and 0·(1/0) becomes NaN. So wherever neither can be shown, the
part that may be undefined is wrapped in `if_mass(q, part)`, which is 0 where q is. Every part of an integrand is then
defined on every path that has mass, before and after each step of elimination, and no cancellation can change a mean.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache

import sympy as sp

from symgrad._balls import precision
from symgrad._balls.compiled import BallFunction
from symgrad._balls.intervals import INF, Interval
from symgrad._balls.signs import is_proved_real, known_sign
from symgrad._probability.reachable import ReachableValues, is_zero
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import Copies, Law, Mean, PointMass, Rank, ancestral
from symgrad._symbolic.rough_places import requirement

_LINE = Interval(-INF, INF)
_UNREAL = (sp.nan, sp.zoo, sp.I, sp.oo, -sp.oo)


def is_undefined(expr: sp.Expr) -> bool:
    """Whether it holds 1/0 or the like outside any branch."""
    return any(part in _UNREAL for part in fn.eager_parts(expr))


def variables_with_atoms(draws: Mapping[sp.Basic, Law]) -> set[sp.Basic]:
    """The continuous variables that their parents may turn into point masses, so that they have no density."""
    paths, laws = NullPaths(draws), ((x, _one_copy(law)) for x, law in draws.items())
    return {x for x, law in laws if not law.discrete and paths.reachable_boundaries(law)}


def _one_copy(law: Law) -> Law:
    return _one_copy(law.law) if isinstance(law, Copies) else law


def _is_arithmetic(node: sp.Basic) -> bool:
    return bool(node.is_Add or node.is_Mul or (node.is_Pow and node.exp.is_Integer and node.exp > 0))


class NullPaths:
    """Which expressions may be 0, or undefined, on some paths of a program. Its other symbols may be any numbers."""

    def __init__(self, draws: Mapping[sp.Basic, Law], further: Iterable[sp.Symbol] = ()) -> None:
        """`further` are variables too, whose laws may be added to the draws later."""
        self._draws = draws
        self.variables = frozenset(x for bound in draws for x in bound.free_symbols).union(further)
        self.reachable = ReachableValues(draws)
        self._spans: dict[sp.Basic, Interval] = {}
        self._diffuse: set[sp.Basic] = set()  # the variables that have a density, whatever their parents are
        self._nonzero: set[sp.Basic] = set()  # the definitions that are almost never 0
        self._surveyed: set[sp.Basic] = set()
        self.vanishing_factors = cache(self._vanishing_factors)
        self._reachable_doubts = cache(self._doubts_with_mass)
        self._doubts, self._parameters = cache(self._doubts_in), cache(self.parameters_behind)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return NullPaths, (self._draws, self.variables)  # what it has learnt holds balls, which do not pickle

    def weighted(self, mass: sp.Expr, expr: sp.Expr, values: Mapping[sp.Basic, sp.Expr] | None = None) -> sp.Expr:
        """mass·expr, and 0 where the mass is. The mass joins any pole that it may cancel, inside the guard."""
        value = self.guarded(mass, expr, values)
        factors = self.vanishing_factors(mass) if value.has(fn.if_mass) else ()
        for factor in sp.Mul.make_args(value):
            if len(factors) == 1 and isinstance(factor, fn.if_mass) and factor.switch == factors[0]:
                number, rest = mass.as_coeff_Mul()  # so that steps which differ in a number share one guard
                return number * (value / factor) * fn.if_mass.of(factor.switch, rest * factor.value)
        return mass * value

    def guarded(self, mass: sp.Expr, expr: sp.Expr, values: Mapping[sp.Basic, sp.Expr] | None = None) -> sp.Expr:
        """The expression with the values put in, and defined wherever the mass of those values is 0.

        A part that holds none of them is defined already. Without `values`, every part is looked at.
        """

        def put(part: sp.Expr) -> sp.Expr:
            return fn.substitute(part, values, hold_logs=False) if values else part

        @cache
        def visit(node: sp.Expr) -> sp.Expr:
            if _is_arithmetic(node):
                return node.func(*map(visit, node.args))
            if (values and node.free_symbols.isdisjoint(values)) or not self.needs_guard(part := put(node), mass):
                return put(node)
            for factor in self.vanishing_factors(mass):
                part = fn.if_mass.of(factor, part)
            return part

        return visit(expr) if self.vanishing_factors(mass) else put(expr)

    def needs_guard(self, part: sp.Expr, mass: sp.Expr) -> bool:
        """Whether the part may be undefined where the mass is 0.

        A pole in the parameters stays in a formula, for all to see, unless the mass holds the same parameters.
        """
        for doubt in self._reachable_doubts(part) if self.vanishing_factors(mass) else ():
            if doubt.is_number or (doubt.free_symbols & self.variables and mass.free_symbols & self.variables):
                return True
            if self._parameters(doubt) & self._parameters(mass):
                return True
        return False

    def parameters_behind(self, expr: sp.Expr) -> set[sp.Symbol]:
        laws = ancestral(self._draws, expr.free_symbols).values()
        return expr.free_symbols.union(*(law.free_symbols for law in laws)) - self.variables

    def _doubts_with_mass(self, part: sp.Expr) -> frozenset[sp.Expr]:
        """Those that remain at values which can occur. A guard for every other would double a long program's terms."""
        if not (doubts := self._doubts(part)):
            return doubts
        states = self.reachable.of(part.free_symbols & self.variables)
        return frozenset().union(*(self._doubts(fn.substitute(part, state, hold_logs=False)) for state in states))

    def _doubts_in(self, node: sp.Basic, nonzero: frozenset[sp.Expr] = frozenset()) -> frozenset[sp.Expr]:
        """The arguments that may lie outside the domain of their function, given that some factors are not 0."""
        if node.is_number:
            is_real = node not in _UNREAL and (not node.args or is_proved_real(node))
            return frozenset([] if is_real else [node])
        if isinstance(node, fn.cases):
            switch, below, at, above = node.args
            beside = nonzero.union(self.vanishing_factors(switch))
            parts = [(switch, nonzero), (at, nonzero), (below, beside), (above, beside)]
            return frozenset().union(*(self._doubts(*part) for part in parts))
        inner = frozenset().union(*(self._doubts(arg, nonzero) for arg in node.args))
        if isinstance(node, fn.pick | fn.corner | fn.delta):
            return inner if self._is_on_table(node) else inner | {node.args[0]}
        needs = requirement(node)
        if needs is None or self._is_met(needs, nonzero, is_gamma=not fn.entry_of(node).domain):
            return inner
        return inner | {needs.expr}

    def _is_on_table(self, node: sp.Expr) -> bool:
        if not isinstance(node, fn.pick):
            return False
        span = self.span(node.args[0])
        return bool(span.low >= 0 and span.high < len(node.args) - 1)

    def _is_met(self, needs: Condition, nonzero: frozenset[sp.Expr], *, is_gamma: bool) -> bool:
        u = needs.expr
        if (needs.relation != "!=" or is_gamma) and not (u.is_extended_nonnegative or self.span(u).low >= 0):
            return False
        return needs.relation == ">=" or nonzero.issuperset(self.vanishing_factors(u))

    def _vanishing_factors(self, expr: sp.Expr) -> tuple[sp.Expr, ...]:
        """The factors that are not shown to be almost never 0. One in the parameters alone may be 0 for some values."""

        def factors(node: sp.Expr) -> Iterator[sp.Expr]:
            if node.is_Mul:
                for arg in node.args:
                    yield from factors(arg)
            elif node.is_Pow and node.exp.is_Rational:
                yield from factors(node.base) if node.exp > 0 else ()
            elif not self._is_almost_never_zero(node):
                yield node

        return tuple(dict.fromkeys(factors(expr)))

    def _is_almost_never_zero(self, u: sp.Expr) -> bool:
        if u.is_number:
            return bool(known_sign(u))
        if (u.args[0] if isinstance(u, Mean) else u).is_extended_positive:
            return True
        return bool(self.span(u).sign) or u in self._nonzero or self._has_isolated_zeros(u)

    def _has_isolated_zeros(self, u: sp.Expr) -> bool:
        """An analytic function of variables with a density is almost never 0, if it is not 0 at some one point."""
        held = sorted(u.free_symbols & self.variables, key=str)
        hides_a_kink = any(not power.exp.is_Integer and power.base.is_Add for power in u.atoms(sp.Pow))
        if not held or not self._diffuse.issuperset(held) or u.has(fn.Kink, fn.pick, Mean, Rank) or hides_a_kink:
            return False
        inside = {x: sp.Rational(3, 7 + 4 * place) for place, x in enumerate(held)}
        values = (fn.substitute(u, point) for point in (inside, dict.fromkeys(held, sp.S.Zero)))
        return any(value.is_number and known_sign(value) for value in values)

    def span(self, expr: sp.Expr) -> Interval:
        """An interval that holds its value on every path."""
        self._survey(expr.free_symbols & self.variables - self._surveyed)
        inputs = {node: self._span_of_input(node) for node in _inputs(expr)}
        with precision.working(53):
            return Interval.of(BallFunction(list(inputs), [expr])(*inputs.values())[0])

    def _span_of_input(self, node: sp.Expr) -> Interval:
        return self.span(node.args[0]) if isinstance(node, Mean) else self._spans.get(node, _LINE)

    def _survey(self, symbols: set[sp.Symbol]) -> None:
        """Learns of these variables and their ancestors, first to last, so that a long chain needs no deep stack."""
        for bound, law in ancestral(self._draws, symbols).items() if symbols else ():
            if bound.free_symbols <= self._surveyed:
                continue
            self._surveyed |= bound.free_symbols
            if isinstance(law := _one_copy(law), PointMass):
                self._spans[bound] = self.span(law.value)
                self._nonzero |= set() if self.vanishing_factors(law.value) else {bound}
            elif bound.is_Symbol:
                low, high = (self.span(sp.S(end)) for end in law.support)
                self._spans[bound] = Interval(low.low, high.high)
                if not law.discrete and not self.reachable_boundaries(law):
                    self._diffuse.add(bound)

    def reachable_boundaries(self, law: Law) -> list[tuple[sp.Expr, sp.Expr]]:
        """Those of the law's boundaries that its parents may put it on."""
        return [(gap, point) for gap, point in law.boundaries() if self.may_vanish_by_chance(gap)]

    def may_vanish_by_chance(self, expr: sp.Expr) -> bool:
        """Whether some values of the variables may make it 0, and not only some values of the parameters."""
        if not (expr.is_number or expr.free_symbols & self.variables):
            return False
        return any(u.is_number or u.free_symbols & self.variables for u in self.vanishing_factors(expr))

    def without_idle_guards(self, expr: sp.Basic) -> sp.Basic:
        """Opens each guard whose mass has turned out to be almost never 0."""
        expr = expr.replace(fn.log_mass, lambda mass: fn.if_mass.of(mass, sp.log(mass)))

        def narrowed(mass: sp.Expr, _below: sp.Expr, _at: sp.Expr, value: sp.Expr) -> sp.Expr:
            for factor in self.vanishing_factors(mass):
                value = sp.S.Zero if is_zero(factor) else fn.if_mass.of(factor, value)
            return value

        return expr.replace(fn.if_mass, narrowed)


def _inputs(expr: sp.Expr) -> Iterator[sp.Expr]:
    """The outermost parts that interval arithmetic cannot work out."""
    if expr.is_Add or expr.is_Mul or (type(expr) in fn.ENTRIES and not hasattr(expr, "on_balls")):
        for arg in expr.args:
            yield from _inputs(arg)
    elif not (expr.is_Rational or expr in fn.CONSTANT_BALLS):
        yield expr
