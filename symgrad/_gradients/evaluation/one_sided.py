"""A derivative at a point where Leibniz's rule does not apply, such as a tie or a multiple root, as a limit.

By the mean value theorem, a continuous function whose derivative has one limit from both sides has that derivative at
the point. The limits are read at offsets below both the last digit asked for and every number in the problem. That is
an estimate, and is never called proven.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import mpmath
import sympy as sp
from flint import arb

from symgrad._balls import precision
from symgrad._balls.precision import Enclosure
from symgrad._base import limits
from symgrad._base.errors import NoAnswer, OutOfTime, Undefined
from symgrad._gradients.evaluation import exchange
from symgrad._gradients.evaluation.closed_form import ClosedForm
from symgrad._gradients.evaluation.enclosing import Finder, Found
from symgrad._gradients.leibniz import Marker
from symgrad._gradients.question import Point, Question, holds
from symgrad._probability.plan import Definition, Plan

_SPARE_DIGITS = 10  # for a derivative that enters a difference, as in a bias
_ROUGH_DIGITS = 4  # a corner shows in these, at far less cost

AtPoint = Callable[[Point, int], Enclosure]  # to so many digits


def with_limits(
    question: Question, obstacles: Mapping[sp.Symbol, str], point: Point, digits: int, find: Finder
) -> tuple[Plan, dict[sp.Expr, Found]]:
    """The plan with a new symbol for each derivative that has an obstacle, and the values of those symbols."""
    plan, definitions, found = question.plan, [], {}
    if any(need.theta is not None and need.name.func != Marker for need in plan.needs):  # a second derivative
        raise exchange.refusal(*next(iter(obstacles.items())))
    digits = min(digits + _SPARE_DIGITS * (len(plan.definitions) > 1), limits.DIGITS)
    for definition in plan.definitions:
        if definition.theta in obstacles:
            name = sp.Dummy(real=True)
            found[name] = _derivative(question, definition, point, digits, find, obstacles[definition.theta])
            definition = replace(definition, tree=name)
        definitions.append(definition)
    return replace(plan, definitions=tuple(definitions)), found


def _derivative(question: Question, derivative: Definition, point: Point, digits: int, find: Finder, why: str) -> Found:
    theta, methods = derivative.theta, set()

    def evaluator(plan: Plan) -> AtPoint:
        closed = ClosedForm(replace(question, plan=plan, shortcut=None))

        def enclose(nearby: Point, digits: int) -> Enclosure:
            try:
                found = find(closed, nearby, digits)
            except NoAnswer as refusal:
                raise refusal if isinstance(refusal, OutOfTime) else exchange.refusal(theta, why) from None
            if not isinstance(found, Found):
                raise exchange.refusal(theta, why)
            methods.add(found.method)
            return found.enclosure

        return enclose

    needs = tuple(need for need in question.plan.needs if need.theta in (None, theta))
    slope = evaluator(Plan((derivative,), needs=needs))
    levels = [evaluator(Plan((need,))) for need in needs if need.theta is None]
    enclosure = _limit(question, theta, point, digits, slope, levels, why)
    return Found(enclosure, "formula" if methods == {"formula"} else "quadrature")


def _limit(
    question: Question,
    theta: sp.Symbol,
    point: Point,
    digits: int,
    slope: AtPoint,
    levels: Sequence[AtPoint],
    obstacle: str,
) -> Enclosure:
    """The common limit of `slope` from both sides, where each of the `levels` is continuous. A corner is refused."""
    if digits > _ROUGH_DIGITS:
        _limit(question, theta, point, _ROUGH_DIGITS, slope, levels, obstacle)
    bits = precision.bits_for(digits)
    numbers = sp.Tuple(*point.values(), *(need.tree for need in question.plan.needs)).atoms(sp.Rational)
    length = max(abs(abs(number.p).bit_length() - number.q.bit_length()) for number in {*numbers, sp.S.One})
    offset = sp.Rational(1, 2 ** (bits - 6 + 4 * length))

    def beside(distance: sp.Expr) -> list[Point]:
        """At unequal distances, so that a slope that is infinite on both sides does not seem to have one value."""
        points = [point | {theta: point[theta] + step} for step in (-distance / 3, distance)]
        if not all(holds(condition, nearby) for nearby in points for condition in question.requirements):
            raise exchange.refusal(theta, obstacle)
        return points

    with precision.working(bits + 30):
        near = [slope(nearby, digits) for nearby in beside(offset)]
        for level in levels:
            here = level(point, digits)
            tolerance = (max(here.size, abs(here.ball).mid()) if not here.ball.is_zero() else arb(1)) / 2**bits
            for side, there in enumerate(level(nearby, digits) for nearby in beside(offset**2)):
                if not (here.ball + arb(0, tolerance)).overlaps(there.ball):
                    further = level(beside(offset)[side], digits)
                    if not abs(there.ball - here.ball) * 2 > abs(further.ball - here.ball):  # it closes in, but slowly
                        raise exchange.refusal(theta, obstacle)
                    raise _undefined(theta, f"the expectation jumps from {_shown(here)} to {_shown(there)}")
        if _is_one_value(near, bits):
            return _joined(near)
        nearer = [slope(nearby, digits) for nearby in beside(offset**2)]
        if _is_one_value(nearer, bits):
            return _joined(nearer)
        vanishing = [_vanishes(*side, bits) for side in zip(near, nearer, strict=True)]
        if all(vanishing):
            return Enclosure(arb(0, max(each.ball.abs_upper() for each in nearer)), False, arb(1))
        if all(gone or _is_one_value(side, 30) for gone, *side in zip(vanishing, near, nearer, strict=True)):
            left, right = ("0" if gone else _shown(each) for gone, each in zip(vanishing, nearer, strict=True))
            if not _is_one_value(nearer, 30) or left != right:
                raise _undefined(theta, f"the expectation has a corner, with slope {left} below and {right} above")
    raise exchange.refusal(theta, obstacle)


def _joined(sides: Sequence[Enclosure]) -> Enclosure:
    """With the gap between them as a margin: it is of the size of their distance from the limit."""
    first, second = (side.ball for side in sides)
    return Enclosure(first.union(second) + arb(0, abs(first.mid() - second.mid())), False, abs(first).mid())


def _is_one_value(sides: Sequence[Enclosure], bits: int) -> bool:
    """The guard bits of each side are allowed to differ."""
    ball = _joined(sides).ball
    return bool(precision.is_accurate(ball, bits - precision.GUARD_BITS + 6) or ball.is_zero())


def _vanishes(near: Enclosure, nearer: Enclosure, bits: int) -> bool:
    return bool(nearer.ball.contains(0) or abs(nearer.ball) * 2 ** (bits // 4) < abs(near.ball))


def _shown(enclosure: Enclosure) -> str:
    return "0" if enclosure.ball.contains(0) else str(mpmath.nstr(precision.to_mpf(enclosure.ball), 6))


def _undefined(theta: sp.Symbol, cause: str) -> Undefined:
    return Undefined(f"The gradient in {theta} is undefined here: {cause}. Move {theta} a little to either side.")
