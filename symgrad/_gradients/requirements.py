"""What the parameters must satisfy for a problem's text to be real, and for its laws to be measures."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import sympy as sp

from symgrad._balls.signs import known_sign
from symgrad._base.errors import InputError
from symgrad._integrate.closed_form.assumptions import relevant
from symgrad._integrate.closed_form.field import Field
from symgrad._integrate.closed_form.rational import NoRule
from symgrad._integrate.convergence.ranges import range_over
from symgrad._probability.families import Measure, Uniform
from symgrad._probability.parent_conditions import for_every_draw
from symgrad._probability.program import Program
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition, domains_in
from symgrad._symbolic.quoting import quoted

_STEP = sp.Rational(1, 2**200)  # how far a parameter must be able to move, where it touches a bound


@dataclass(frozen=True)
class _RealPower(Condition):
    """A power is real if its base is positive or its exponent whole. `expr` is not negative just where that is so."""

    @staticmethod
    def of(base: sp.Expr, exponent: sp.Expr, why: str) -> Condition:
        return _RealPower(fn.cases(base, -(sp.sin(sp.pi * exponent) ** 2), exponent, sp.S.One), ">=", why)

    def relational(self) -> sp.Basic:
        if not isinstance(self.expr, fn.cases):
            return super().relational()
        base, _, exponent, _ = self.expr.args
        return sp.Or(Condition(base).relational(), Condition(exponent, "whole").relational())


@dataclass(frozen=True)
class _MovesBothWays(Condition):
    """A bound has room to spare, or is only touched, as t² ≥ 0 is. `expr` is not negative just where that is so."""

    @staticmethod
    def of(gap: sp.Expr, theta: sp.Symbol, why: str) -> Condition:
        beside = (fn.substitute(gap, {theta: theta + side * _STEP}) for side in (-1, 1))
        return _MovesBothWays(fn.cases(gap, -1, fn.minimum(*beside), 1), ">=", why)

    def relational(self) -> sp.Basic:
        return Condition(self.expr.switch).relational() if isinstance(self.expr, fn.cases) else super().relational()


def domain_conditions(expr: sp.Basic, program: Program) -> list[Condition]:
    """What the parts of `expr` need of the parameters alone in order to be real."""
    found: list[Condition] = []
    for node, needs in sorted(domains_in(expr).items(), key=lambda item: sp.default_sort_key(item[0])):
        if needs.expr.free_symbols & program.names or needs.expr.is_positive:
            continue
        why = f"{quoted(node)} must be a real number"
        exponent = node.args[1] if node.is_Pow else sp.S.One
        if exponent.is_number or exponent.free_symbols & program.continuous:
            found.append(replace(needs, why=why))
        elif not exponent.free_symbols & program.names:
            found.append(_RealPower.of(needs.expr, exponent, why))
    for table in (node for node in fn.eager_parts(expr) if isinstance(node, fn.pick)):
        index, last = table.args[0], len(table.args) - 2
        if not index.free_symbols & program.names:
            why = f"{index} indexes a table, so it must be a whole number from 0 to {last}"
            found += [Condition(index, "whole", why), Condition(index, ">=", why), Condition(last - index, ">=", why)]
    return list(dict.fromkeys(found))


def pruned(conditions: Iterable[Condition], facts: Iterable[sp.Expr] = ()) -> tuple[Condition, ...]:
    """Without those that always hold, or that follow from the others and from `facts`, which are positive."""
    kept, given = list(dict.fromkeys(conditions)), list(facts)
    for condition in list(kept):
        if condition.expr.is_number:
            sign = known_sign(condition.tested)
        elif condition.relation == "whole" or (condition.relation == ">" and condition.expr.is_Symbol and not given):
            continue
        else:
            others = [*given, *(c.expr for c in kept if c.relation == ">" and c != condition)]
            try:
                field = Field(relevant(others, condition.expr.free_symbols), known_sign)
                sign = field.signs.of(field.of(condition.expr))
            except NoRule:
                continue
        if condition.admits(sign):
            kept.remove(condition)
    return tuple(kept)


class LawRequirements:
    """What the laws of a program ask of their arguments.

    Attributes:
        fixed: Conditions on the parameters alone.
        of_children: Those of them that keep a law in range at every value of its parents.
        random: Conditions that still hold variables. They must be true wherever there is mass.
    """

    def __init__(self, program: Program) -> None:
        self.fixed: list[Condition] = []
        self.of_children: set[Condition] = set()
        self.random: list[Condition] = []
        for measure in program.measures.values():
            self._add(measure, program)
        for size in program.counts.values():
            why = f"the number of copies, {size}, must be a positive whole number"
            self.fixed += [Condition(size, ">", why), Condition(size, "whole", why)]

    def interior(self, theta: sp.Symbol) -> tuple[Condition, ...]:
        """What a derivative needs besides: that θ can move both ways."""
        strict, curved = [], []
        for gap in dict.fromkeys(c.expr for c in self.fixed if c.relation == ">=" and c.expr.has(theta)):
            why = f"a gradient needs {theta} to be free to move both ways, and {quoted(gap)} must not fall below 0"
            if gap.diff(theta).is_extended_nonzero:
                strict.append(Condition(gap, ">", why))
            elif not gap.is_extended_nonnegative and -1 in range_over(gap, {}).signs:  # as it is not under a clip
                curved.append(Condition(gap, ">=", why))
        facts = [c.expr for c in strict]  # each holds near the point too, and so does all that follows from them
        return (*pruned(strict), *(_MovesBothWays.of(c.expr, theta, c.why) for c in pruned(curved, facts)))

    def _add(self, measure: Measure, program: Program) -> None:
        for condition in measure.requirements():
            if not (parents := condition.expr.free_symbols & program.names):
                self.fixed.append(condition)
                continue
            names = ", ".join(sorted(map(str, parents)))
            why = f"{names} can take values at which {measure} is no measure, since {condition.why}"
            condition, found = _of_child(replace(condition, why=why), measure, program)
            self.random += [condition] * (found is None)
            self.fixed += found or []
            self.of_children.update(found or [])


def _of_child(condition: Condition, measure: Measure, program: Program) -> tuple[Condition, list[Condition] | None]:
    """The condition as a child must meet it, and what that asks of the parameters.

    A child may be on the boundary of its range, as Poisson(0) is. A scale is still held to be positive if the parents
    alone cannot make it 0, since formulas rest on that.
    """
    counts = [c.expr for c in measure.requirements() if c.relation == "whole"]
    gaps = [gap for gap, _ in measure.boundaries()]
    if 1 / condition.expr in gaps and program.null_paths.may_vanish_by_chance(1 / condition.expr):
        condition = replace(condition, expr=1 / condition.expr)  # a rate that was given as a scale
    if condition.relation == ">" and condition.expr in (*counts, *gaps):
        if not (measure.discrete or isinstance(measure, Uniform)):
            with suppress(InputError):
                if (found := for_every_draw(condition, program)) is not None:
                    return condition, found
        condition = replace(condition, relation=">=")
    return condition, for_every_draw(condition, program, or_never=True)
