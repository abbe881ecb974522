"""The cause of a bias at one point. One that no theorem gives is named only if it accounts for all of the bias."""

from fractions import Fraction

import sympy as sp
from flint import arb

from symgrad._base.errors import InputError, NoAnswer, OutOfTime
from symgrad._gradients.evaluation.closed_form import ClosedForm
from symgrad._gradients.evaluation.enclosing import Finder, Found
from symgrad._gradients.objective import Point

_DIGITS = 10
_DENOMINATOR = 4096  # the largest in a factor that is recognised, which covers (G − 1)/G for the usual groups
_NUDGES = (sp.Rational(1, 97), sp.Rational(-1, 97))


def cause_at(closed: ClosedForm, point: Point, find: Finder) -> str:
    """For a bias that is not 0. It is empty where no cause is known."""
    if closed.question.diagnosis is None:
        return closed.question.cause
    for cause, remainder in closed.remainders.items():
        if (left := _enclosed(remainder, point, find)) is not None and left.contains(0):
            return cause
    factor = _constant_factor(closed, point, find)
    return f"the mean is {factor} times the gradient" if factor else ""


def _constant_factor(bias: ClosedForm, point: Point, find: Finder) -> Fraction | None:
    """The mean over the gradient, if that is one fraction here and at a second value of θ.

    At one point alone, any number is a multiple of any other.
    """
    question = bias.question
    assert question.diagnosis is not None
    theta, gradient = question.diagnosis.theta, ClosedForm(question.about(question.diagnosis.gradient))

    def fraction_at(place: Point) -> Fraction | None:
        slope = _enclosed(gradient, place, find)
        if slope is None or slope.contains(0) or (excess := _enclosed(bias, place, find)) is None:
            return None
        if not abs(ratio := float(excess / slope)) < _DENOMINATOR:
            return None
        fraction = Fraction(ratio).limit_denominator(_DENOMINATOR)
        is_equal = fraction != 0 and abs(ratio - fraction) <= abs(ratio) * 10.0**-_DIGITS
        return 1 + fraction if is_equal else None

    if (factor := fraction_at(point)) is None:
        return None
    nearby = question.valid_points(*({**point, theta: point[theta] + nudge}.values() for nudge in _NUDGES))
    return factor if nearby and fraction_at(nearby[0]) == factor else None


def _enclosed(closed: ClosedForm, point: Point, find: Finder) -> arb | None:
    """None where the quantity is infinite or refused, since the bias stands without its cause."""
    try:
        outcome = find(closed, point, _DIGITS)
    except OutOfTime:
        raise
    except (NoAnswer, InputError):
        return None
    return outcome.enclosure.ball if isinstance(outcome, Found) else None
