"""A closed form, or the difference of two, along one parameter, as analytic branches whose zeros can be isolated."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product

import sympy as sp
from flint import arb

from symgrad._balls.compiled import BallFunction, ball
from symgrad._balls.precision import refine, working
from symgrad._base.errors import NoAnswer
from symgrad._gradients.evaluation.closed_form import ClosedForm
from symgrad._gradients.objective import Objective, Point
from symgrad._gradients.question import holds
from symgrad._integrate.convergence.root_isolation import BoxTest, BoxVerdict, Span, bisect, joined
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.quoting import quoted

_BRANCHES, _SPLITS, _HALVINGS = 32, 1500, 40  # past any of these, what is still in doubt is left to a scan
_BITS, _CANCELLED_BITS = 256, 8000  # the precision for an interval, and the most for a point where terms cancel


@dataclass(frozen=True)
class AnalyticBranch:
    """Where the conditions hold, the difference is `gap`, which is analytic in `x` wherever it is finite."""

    x: sp.Symbol
    gap: sp.Expr
    conditions: tuple[Condition, ...]

    @cached_property
    def _value(self) -> BallFunction:
        return BallFunction([self.x], [self.gap])

    @cached_property
    def _tests(self) -> BallFunction:
        return BallFunction([self.x], [condition.expr for condition in self.conditions])

    @cached_property
    def _box_test(self) -> BoxTest:
        try:
            return BoxTest(self.gap, self.x, order=2)
        except NoAnswer:  # a derivative that has no proven evaluation
            return BoxTest(self.gap, self.x, order=0)

    def at(self, place: sp.Rational) -> arb | None:
        """The difference, or None outside the branch."""
        if not all(holds(condition, {self.x: place}) for condition in self.conditions):
            return None
        gap = refine(lambda: self._value(ball(place))[0], 64, _CANCELLED_BITS)
        return gap if gap.is_finite() else None

    def over(self, box: arb) -> arb:
        """Its values on the box, whether or not the conditions hold."""
        return self._value(box)[0]

    def derivative(self) -> "AnalyticBranch":
        slope = AnalyticBranch(self.x, self.gap.diff(self.x), self.conditions)
        slope.over(arb(1))  # refuses one that has no proven evaluation
        return slope

    def covers(self, box: arb) -> bool | None:
        """Whether the conditions hold on the box. None where that differs across it, or is in doubt."""
        answers = [
            [
                condition.admits(sign)
                for sign, possible in ((-1, not v >= 0), (0, v.contains(0)), (1, not v <= 0))
                if possible
            ]
            for condition, v in zip(self.conditions, self._tests(box), strict=True)
        ]
        return False if not all(map(any, answers)) else True if all(map(all, answers)) else None

    def judge(self, box: arb) -> BoxVerdict:
        is_analytic = self.covers(box) and self._value(box)[0].is_finite()
        return self._box_test(box, box.mid()) if is_analytic else "open"


def analytic_branches(
    pair: Iterable[ClosedForm], weights: tuple[int, int], x: sp.Symbol, fixed: Point
) -> list[AnalyticBranch]:
    """The first quantity less the second, each times its weight, with every parameter but x fixed."""
    first, second = (list(_formulas(closed, x, fixed)) for closed in pair)
    whole = (AnalyticBranch(x, weights[0] * a - weights[1] * b, (*p, *q)) for (a, p), (b, q) in product(first, second))
    return _smooth(whole)


def branches_of(closed: ClosedForm, weight: int, x: sp.Symbol, fixed: Point) -> list[AnalyticBranch]:
    """One quantity times its weight, with every parameter but x fixed."""
    return _smooth(AnalyticBranch(x, weight * formula, tests) for formula, tests in _formulas(closed, x, fixed))


def borders_of(branches: list[AnalyticBranch]) -> set[sp.Expr]:
    """The places where branches meet, as far as they are known exactly. The value there may belong to neither side."""
    switches = {(condition.expr, branch.x) for branch in branches for condition in branch.conditions}
    return {root for switch, x in switches for root in _exact_roots(switch, x) or ()}


def check_lone_points(closed: ClosedForm, x: sp.Symbol, fixed: Point) -> None:
    """Refuses a formula that tests an equality in x at places which `borders_of` cannot give."""
    for formula, _ in _formulas(closed, x, fixed):
        for kink in formula.atoms(fn.cases) - formula.atoms(fn.if_mass):
            if kink.switch.has(x) and kink.branch(-1) == kink.branch(1) and _exact_roots(kink.switch, x) is None:
                raise NoAnswer(
                    f"The value may stand apart where {quoted(kink.switch)} is 0, which cannot be solved for {x} "
                    f"here. Write that equality as {x} == a number."
                )


def check_no_equality(objective: Objective, x: sp.Symbol) -> None:
    """Refuses an equality in x that has mass only at single values of x, which a scan would pass over."""
    for kink in objective.parts.atoms(fn.cases) - objective.parts.atoms(fn.if_mass):
        is_equality = kink.switch.has(x) and kink.branch(-1) == kink.branch(1)
        if is_equality and kink.switch.free_symbols.isdisjoint(objective.program.continuous):
            raise NoAnswer(
                f"The value may stand apart where {quoted(kink.switch)} is 0, and there is no formula that shows those "
                f"places. Sweep over the values of {x} at which that can hold."
            )


def _exact_roots(u: sp.Expr, x: sp.Symbol) -> list[sp.Expr] | None:
    """The real zeros, if the numerator is at most quadratic."""
    numerator = u.as_numer_denom()[0]
    if not numerator.is_polynomial(x) or numerator.diff(x, 2).has(x):
        return None
    return [root for root in sp.roots(numerator, x) if not root.has(sp.I)] if numerator.has(x) else []


def _smooth(whole: Iterable[AnalyticBranch]) -> list[AnalyticBranch]:
    smooth = (part for branch in whole if not branch.gap.has(sp.nan, sp.zoo) for part in _without_kinks(branch))
    return list(islice(smooth, _BRANCHES))


def _formulas(closed: ClosedForm, x: sp.Symbol, fixed: Point) -> Iterator[tuple[sp.Expr, tuple[Condition, ...]]]:
    for case in closed.cases or ():
        conditions = (*closed.question.requirements, *case.when, *case.conditions)
        if all(holds(condition, fixed) for condition in conditions if not condition.expr.has(x)):
            # A count's formula is followed between the whole numbers too.
            varying = (c for c in conditions if c.expr.has(x) and c != Condition(x, "whole"))
            tests = (
                Condition(fn.substitute(c.tested, fixed), "==" if c.relation == "whole" else c.relation)
                for c in varying
            )
            yield fn.substitute(case.formula, fixed), tuple(tests)


def _without_kinks(branch: AnalyticBranch) -> Iterator[AnalyticBranch]:
    kink = fn.innermost_kink(branch.gap, branch.x)
    if kink is None:
        yield branch
        return
    for side in (-1, 1):
        gap = fn.substitute(branch.gap, {kink: kink.branch(side)})
        yield from _without_kinks(AnalyticBranch(branch.x, gap, (*branch.conditions, Condition(side * kink.switch))))


def isolate(branches: list[AnalyticBranch], spans: list[Span]) -> tuple[list[Span], list[Span]]:
    """Spans with at most one change of sign, and spans that stay in doubt. The difference is 0 nowhere else."""

    def judge(span: Span) -> BoxVerdict:
        verdicts = (branch.judge(_ball_over(span)) for branch in branches)
        return next((verdict for verdict in verdicts if verdict != "open"), "open")

    def middle(span: Span) -> sp.Expr | None:
        has_no_formula = all(branch.covers(_ball_over(span)) is False for branch in branches)
        return None if has_no_formula else (span[0] + span[1]) / 2

    with working(_BITS):
        found = bisect(spans, judge, middle, _SPLITS, _HALVINGS)
    return [*found["rising"], *found["falling"]], sorted(joined(found["open"]))


def _ball_over(span: Span) -> arb:
    return ball(span[0]).union(ball(span[1]))
