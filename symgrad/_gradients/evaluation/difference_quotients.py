"""A derivative from its definition, where Leibniz's rule does not apply: at a tie, a multiple root or a moving pole.

The one-sided difference quotients are taken over a step that is below both the last digit asked for and every number
in the problem, from values that have enough digits to survive the subtraction. That is an estimate of their limit, and
is never called proven.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import mpmath
import sympy as sp
from flint import arb

from symgrad._balls import precision
from symgrad._balls.compiled import ball
from symgrad._balls.precision import Enclosure
from symgrad._base import limits
from symgrad._base.errors import NoAnswer, OutOfTime, Undefined
from symgrad._gradients.evaluation import finiteness
from symgrad._gradients.evaluation.closed_form import ClosedForm
from symgrad._gradients.evaluation.enclosing import Finder, Found
from symgrad._gradients.objective import Point
from symgrad._gradients.question import Question, holds
from symgrad._integrate.convergence.ranges import interior
from symgrad._integrate.quadrature import needs_cubature
from symgrad._probability.elimination import parts
from symgrad._probability.plan import Plan

_SPARE_DIGITS = 6  # for a derivative that enters a difference, as in a bias
_ROUGH_DIGITS = 4  # a corner or a jump shows in these, at far less cost
_DEEPER = (2, 30, 100)  # the digits that are tried beyond those, for a slope that is small beside the function


def with_quotients(
    question: Question, obstacles: Mapping[sp.Symbol, str], point: Point, digits: int, find: Finder
) -> tuple[Plan, dict[sp.Expr, Found]]:
    """The plan with a new symbol for each derivative that has an obstacle, and the values of those symbols."""
    plan, definitions, found = question.plan, [], {}
    if question.first_derivative:  # an obstacle to either derivative is one to the second
        plan = Plan(plan.definitions[-1:])
        obstacles = {plan.definitions[0].theta: next(iter(obstacles.values()))}
    digits = min(digits + _SPARE_DIGITS * (len(plan.definitions) > 1), limits.DIGITS)
    for definition in plan.definitions:
        if definition.theta in obstacles:
            name, function = sp.Dummy(real=True), question.first_derivative or _expectation(question)
            quotients = _Quotients(function, definition.theta, point, find, obstacles[definition.theta])
            found[name], definition = quotients.limit(digits), replace(definition, tree=name)
        definitions.append(definition)
    return replace(plan, definitions=tuple(definitions)), found


def _expectation(question: Question) -> Question:
    mean = next(need for need in question.plan.needs if need.theta is None)
    checks = tuple(check for check in question.mass_checks if check.excess.theta is None)
    return replace(question, plan=Plan((mean,)), subject=mean.subject, shortcut=None, mass_checks=checks)


class _Quotients:
    """Those of one function of θ, from below and from above."""

    def __init__(self, function: Question, theta: sp.Symbol, point: Point, find: Finder, obstacle: str) -> None:
        self.function, self.theta, self.point, self.find, self.obstacle = function, theta, point, find, obstacle
        self._closed, self._methods = ClosedForm(function), set[str]()
        numbers = sp.Tuple(*point.values(), *(d.tree for d in function.plan.definitions)).atoms(sp.Rational)
        self._length = max(abs(abs(number.p).bit_length() - number.q.bit_length()) for number in {*numbers, sp.S.One})
        self._value = cache(self._evaluate)

    def limit(self, digits: int) -> Found:
        """The common limit from both sides. A corner, a jump and an infinite slope are refused."""
        if self._needs_cubature():
            raise self._refusal("cubature cannot give the digits that a difference quotient needs")
        is_flat = not _agree(self._sides(_ROUGH_DIGITS, 1), _ROUGH_DIGITS) and self._is_flat()
        for power in (1, 2):  # the shorter step serves a slope that settles like a root of the step
            sides = self._sides(digits, power)
            slope = arb(0, 2 * _joined(sides).abs_upper()) if is_flat else _joined(sides)
            is_nil = slope.contains(0) and slope.abs_upper() * 10 ** (digits + 1) < 1
            if is_nil or _agree(sides, digits):
                method = "formula" if self._methods == {"formula"} else "quadrature"
                return Found(Enclosure(slope, False, arb(1) if is_nil else abs(slope).mid()), method)
        raise self._refusal("its difference quotients do not settle")

    def _needs_cubature(self) -> bool:
        """Past the digits of hardware floats, it would take minutes."""
        steps = self._steps(_ROUGH_DIGITS, 1)
        tree = finiteness.at_point(self.function.plan, self._moved(steps[1])).definitions[-1].tree
        if not any(map(needs_cubature, parts(tree))):
            return False
        for step in (sp.S.Zero, *steps):
            self._value(step, 1)
            if self._methods != {"formula"}:
                return True
        return False

    def _moved(self, step: sp.Rational) -> Point:
        return self.point | {self.theta: self.point[self.theta] + step}

    def _is_flat(self) -> bool:
        """Whether the quotients tend to 0, judged from two steps, one the square of the other. A corner is refused."""
        near, nearer = self._sides(_ROUGH_DIGITS, 1), self._sides(_ROUGH_DIGITS, 2)
        if _agree(nearer, _ROUGH_DIGITS):
            return nearer[0].is_zero()
        slopes, (below, above) = [], map(ball, self._steps(_ROUGH_DIGITS, 2))
        factor = above.root(10)  # the ratio of the two steps, to the power 1/5
        for step, first, second in zip((below, above), near, nearer, strict=True):
            if second.contains(0) or abs(second) < abs(first) * factor:
                slopes.append("0")
            elif _agree([first, second], 2):
                slopes.append(_shown(second))
            elif abs(first) < 2 * abs(second) * above.sqrt():  # the difference itself has not shrunk
                here = self._value(sp.S.Zero, _ROUGH_DIGITS + 4)
                raise self._undefined(f"jumps from {_shown(here)} to {_shown(here + second * step)}")
            elif abs(first) < abs(second) * factor:
                raise self._undefined(f"has an infinite slope just {'above' if step > 0 else 'below'} this point")
            else:
                raise self._refusal("its difference quotients do not settle")
        if slopes[0] != slopes[1]:
            raise self._undefined(f"has a corner, with slope {slopes[0]} below and {slopes[1]} above")
        return slopes[0] == "0"

    def _steps(self, digits: int, power: int) -> tuple[sp.Rational, sp.Rational]:
        """They are in no simple ratio, so that two quotients that have not settled cannot agree by chance."""
        step = sp.Rational(1, 2 ** (power * (precision.bits_for(digits) - 6 + 4 * self._length)))
        return -interior(sp.S.Zero, step), step

    def _sides(self, digits: int, power: int) -> list[arb]:
        steps = self._steps(digits, power)
        for deeper in _DEEPER:
            asked = min(digits + math.ceil(math.log10(3 * steps[1].q)) + deeper, limits.DIGITS)
            here = self._value(sp.S.Zero, asked)
            with precision.working(precision.bits_for(asked) + 30):
                sides = [(self._value(step, asked) - here) / ball(step) for step in steps]
            if all(_agree([side], digits) or (side.contains(0) and deeper > _DEEPER[0]) for side in sides):
                break
        return sides

    def _evaluate(self, step: sp.Rational, digits: int) -> arb:
        nearby = self._moved(step)
        is_valid = all(holds(condition, nearby) for condition in self.function.requirements)
        try:
            found = self.find(self._closed, nearby, digits) if is_valid else None
        except NoAnswer as refusal:
            if isinstance(refusal, OutOfTime) or (isinstance(refusal, Undefined) and step == 0):
                raise
            if not isinstance(refusal, Undefined):
                raise self._refusal(f"a difference quotient needs {digits} digits, which are out of reach") from None
            found = None
        if not isinstance(found, Found):
            raise self._refusal(f"{self.function.subject} is not finite on both sides of this point")
        self._methods.add(found.method)
        return found.enclosure.ball

    def _refusal(self, reason: str) -> NoAnswer:
        return NoAnswer(
            f"The derivative in {self.theta} may not exist here. It cannot be taken under the integral sign, since "
            f"{self.obstacle}; and {reason}. Move {self.theta} a little, or smooth the cost, with sigmoid for a step "
            "or sqrt(u**2 + 0.01) for abs(u)."
        )

    def _undefined(self, fault: str) -> Undefined:
        derivative = "second derivative" if self.function.plan.definitions[-1].theta else "gradient"
        return Undefined(
            f"The {derivative} in {self.theta} is undefined here: {self.function.subject} {fault}. "
            f"Move {self.theta} a little to either side."
        )


def _shown(value: arb) -> str:
    return "0" if value.contains(0) else str(mpmath.nstr(precision.to_mpf(value), 6))


def _joined(sides: Sequence[arb]) -> arb:
    """With the gap between them as a margin: it is of the size of their distance from the limit."""
    with precision.working(precision.bits_for(limits.DIGITS)):
        return sides[0].union(sides[-1]) + arb(0, abs(sides[0].mid() - sides[-1].mid()))


def _agree(sides: Sequence[arb], digits: int) -> bool:
    joined = _joined(sides)
    return joined.is_zero() or precision.is_accurate(joined, precision.bits_for(digits) - precision.GUARD_BITS + 6)
