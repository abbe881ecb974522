"""Looks for trouble with a quantity that is shown without parameter values.

A closed form's conditions say where it exists. An integral has none, and may be undefined at every point.
"""

import sympy as sp

from symgrad._base.errors import OutOfTime, SymgradError, Undefined
from symgrad._gradients.evaluation import finiteness
from symgrad._gradients.evaluation.closed_form import ClosedForm
from symgrad._gradients.objective import Point

_MOST_VARIABLES = 4  # a longer program is left to the user's own point, as the look would cost as much as the digits


def trouble(closed: ClosedForm) -> tuple[Point, str] | None:
    """A simple point, and a sentence on why the quantity is infinite or undefined there, if it is."""
    question = closed.question
    if closed.formula is not None or len(question.objective.measures) > _MOST_VARIABLES:
        return None
    if question.terms:
        return next(filter(None, map(trouble, closed.terms)), None)
    if question.first_derivative and isinstance(question.plan.definitions[-1].tree, sp.Derivative):
        return trouble(ClosedForm(question.first_derivative))  # the second is no integral of its own
    count = len(question.parameters)
    points = question.valid_points([1] * count, [sp.S.Half] * count, range(1, count + 1), range(count, 0, -1))
    for point in points[:1]:
        try:
            finiteness.check_problem(question, point, digits=6)
            finiteness.check_needs(question, question.plan, point)
            if verdict := finiteness.infinite_at(closed, finiteness.at_point(question.plan, point), point):
                return point, f"{verdict.reason}."
        except Undefined as refusal:
            return point, str(refusal)[0].lower() + str(refusal)[1:]
        except SymgradError as refusal:  # other refusals are left to the user's own point
            if isinstance(refusal, OutOfTime):
                raise
    return None
