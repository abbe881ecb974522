"""A conditional quantity at one point: each of its terms is found on its own, and they are combined in balls."""

from symgrad._balls import precision
from symgrad._balls.precision import Enclosure
from symgrad._base import limits
from symgrad._base.errors import NoAnswer, OutOfTime, Undefined
from symgrad._gradients.evaluation import enclosing
from symgrad._gradients.evaluation.closed_form import ClosedForm
from symgrad._gradients.evaluation.enclosing import Finder, Found, Outcome
from symgrad._gradients.objective import Point
from symgrad._integrate import quadrature
from symgrad._integrate.convergence.verdict import Convergence
from symgrad._probability.plan import Plan

_DEEPER = (8, 40)  # the further digits that the terms are given, where they cancel


def outcome(closed: ClosedForm, point: Point, digits: int, find: Finder) -> Outcome:
    found = _combined(closed, point, digits, digits, find)
    if isinstance(found, Convergence):
        return found
    for more in _DEEPER:
        if enclosing.if_accurate(found.enclosure.ball, precision.bits_for(digits) - precision.GUARD_BITS + 6):
            break
        try:
            finer = _combined(closed, point, digits, min(digits + more, limits.DIGITS), find)
        except OutOfTime:
            raise
        except NoAnswer:  # the ball in hand still stands
            break
        assert isinstance(finer, Found)
        found = finer
    enclosing.check_digits(found.enclosure, digits, found.method, closed.question.subject)
    return found


def _combined(closed: ClosedForm, point: Point, digits: int, term_digits: int, find: Finder) -> Outcome:
    question = closed.question
    parts = [_mass(closed, point, term_digits, find)]
    is_derivative = any(definition.theta is not None for definition in question.plan.definitions)
    for term in closed.terms[1:]:
        try:
            found = find(term, point, term_digits)
        except Undefined as refusal:
            if term.question.plan.definitions[-1].theta is None:
                raise
            raise NoAnswer(  # two corners may cancel in the ratio
                f"The derivative of E[cost·given]/E[given] may not exist, since one of the two has none. {refusal}"
            ) from None
        if isinstance(found, Convergence):
            if is_derivative:
                raise Undefined(f"The conditional expectation has no derivative here, since {found.reason}.")
            return found
        parts.append(found)
    given: dict[object, Enclosure] = {
        term.name: part.enclosure for term, part in zip(question.terms, parts, strict=True)
    }
    plan = Plan(question.plan.definitions[-1:])
    enclosure = enclosing.by_integration(plan, precision.bits_for(digits), quadrature.integrate, given=given)
    methods = {part.method for part in parts}
    return Found(enclosure, next(name for name in ("quadrature", "certified", "formula") if name in methods))


def _mass(closed: ClosedForm, point: Point, digits: int, find: Finder) -> Found:
    """E[w], which must be positive and finite."""
    found, subject = find(closed.terms[0], point, digits), closed.question.subject.capitalize()
    if isinstance(found, Convergence):
        raise Undefined(f"{subject} is undefined: what is given has an infinite mean. Change it or the parameters.")
    advice = "To observe a continuous variable, give its density at that value, as exp(log_prob(Normal(x, 1), 0.3))."
    if found.enclosure.ball.is_zero():
        raise Undefined(f"{subject} is undefined: what is given has probability 0. {advice}")
    if found.enclosure.ball.contains(0):
        raise NoAnswer(f"{subject} may be undefined: the probability of what is given cannot be told from 0. {advice}")
    return found
