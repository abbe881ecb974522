"""Proves where a difference of two closed forms can vanish, by interval bisection with a Taylor enclosure."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product

import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls.compiled import BallFunction, ball
from symgrad._balls.precision import refine, working
from symgrad._base.errors import NoAnswer
from symgrad._gradients.objective import Point
from symgrad._gradients.quantity import Quantity
from symgrad._gradients.question import holds
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition

RationalSpan = tuple[sp.Rational, sp.Rational]

_BRANCHES, _BOXES, _HALVINGS = 32, 3000, 40  # past any of these, what is still in doubt is left to a scan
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
    def _taylor(self) -> BallFunction | None:
        slope = self.gap.diff(self.x)
        try:
            return BallFunction([self.x], [self.gap, slope, slope.diff(self.x)])
        except NoAnswer:  # a derivative that has no proven evaluation
            return None

    def at(self, place: sp.Rational) -> arb | None:
        """The difference, or None outside the branch."""
        if not all(holds(condition, {self.x: place}) for condition in self.conditions):
            return None
        gap = refine(lambda: self._value(ball(place))[0], 64, _CANCELLED_BITS)
        return gap if gap.is_finite() else None

    def _covers(self, box: arb) -> bool | None:
        """None where that differs across the box, or is in doubt."""
        answers = [
            [
                condition.admits(sign)
                for sign, possible in ((-1, not v >= 0), (0, v.contains(0)), (1, not v <= 0))
                if possible
            ]
            for condition, v in zip(self.conditions, self._tests(box), strict=True)
        ]
        return False if not all(map(any, answers)) else True if all(map(all, answers)) else None

    def judge(self, spans: list[RationalSpan]) -> Iterator[str]:
        """For each span: "clear" of zeros, "simple" with at most one change of sign, "outside" or "open"."""
        boxes = np.array([ball(low).union(ball(high)) for low, high in spans], dtype=object)
        centres = np.array([box.mid() for box in boxes], dtype=object)
        program = self._taylor or self._value
        over, amid = (
            list(
                zip(*(np.broadcast_to(np.array(found, dtype=object), len(spans)) for found in program(x)), strict=True)
            )
            for x in (boxes, centres)
        )
        for box, whole, centre in zip(boxes, over, amid, strict=True):
            covered = self._covers(box)
            yield _verdict(box - box.mid(), whole, centre) if covered else "open" if covered is None else "outside"


def _verdict(offset: arb, whole: tuple[arb, ...], centre: tuple[arb, ...]) -> str:
    if whole[0] > 0 or whole[0] < 0:
        return "clear"
    if whole[0].is_zero():
        return "simple"
    if len(whole) == 1 or not all(found.is_finite() for found in whole):
        return "open"
    taylor = centre[0] + centre[1] * offset + whole[2] * offset * offset / 2
    if not taylor.contains(0):
        return "clear"
    return "open" if whole[1].contains(0) and (centre[1] + whole[2] * offset).contains(0) else "simple"


def analytic_branches(
    pair: Iterable[Quantity], weights: tuple[int, int], x: sp.Symbol, fixed: Point
) -> list[AnalyticBranch]:
    """The first quantity less the second, each times its weight, with every parameter but x fixed."""
    first, second = (list(_formulas(quantity, x, fixed)) for quantity in pair)
    whole = (AnalyticBranch(x, weights[0] * a - weights[1] * b, (*p, *q)) for (a, p), (b, q) in product(first, second))
    smooth = (part for branch in whole if not branch.gap.has(sp.nan, sp.zoo) for part in _without_kinks(branch))
    return list(islice(smooth, _BRANCHES))


def _formulas(quantity: Quantity, x: sp.Symbol, fixed: Point) -> Iterator[tuple[sp.Expr, tuple[Condition, ...]]]:
    for case in quantity.closed_form.cases or ():
        conditions = (*quantity.question.requirements, *case.when, *case.conditions)
        if all(holds(condition, fixed) for condition in conditions if not condition.expr.has(x)):
            varying = (c for c in conditions if c.expr.has(x))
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


def isolate(branches: list[AnalyticBranch], spans: list[RationalSpan]) -> tuple[list[RationalSpan], list[RationalSpan]]:
    """Spans with at most one change of sign, and spans that stay in doubt. The difference is 0 nowhere else."""
    simple, doubtful, spent = list[RationalSpan](), list[RationalSpan](), 0
    with working(_BITS):
        for _ in range(_HALVINGS if branches else 0):
            spent += len(spans)
            if not spans or spent > _BOXES:
                break
            halves = []
            for (low, high), *verdicts in zip(spans, *(branch.judge(spans) for branch in branches), strict=True):
                if "clear" in verdicts:
                    continue
                if "simple" in verdicts:
                    simple.append((low, high))
                elif "open" in verdicts:
                    halves += [(low, (low + high) / 2), ((low + high) / 2, high)]
                else:
                    doubtful.append((low, high))
            spans = halves
    return simple, _merged([*doubtful, *spans])


def _merged(spans: list[RationalSpan]) -> list[RationalSpan]:
    merged: list[RationalSpan] = []
    for low, high in sorted(spans):
        merged.append((merged.pop()[0] if merged and merged[-1][1] == low else low, high))
    return merged
