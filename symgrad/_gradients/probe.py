"""Looks for trouble with a quantity that is shown without parameter values.

A closed form's conditions say where it exists. An integral has none, and may be undefined at every point.
"""

from contextlib import suppress

import sympy as sp

from symgrad._base import clock
from symgrad._base.errors import InputError, SymgradError, Undefined
from symgrad._gradients.closed_form import ClosedForm
from symgrad._gradients.finiteness import infinite_at, sifted
from symgrad._gradients.question import Point, Question


def trouble(closed: ClosedForm) -> tuple[Point, str] | None:
    """A simple point, and a sentence on why the quantity is infinite or undefined there, if it is."""
    question = closed.question
    if (closed.formula is not None and all(closed.guards)) or (point := _simple_point(question)) is None:
        return None
    with clock.attempt(1 / 10), suppress(SymgradError):  # other refusals are left to the user's own point
        try:
            if verdict := infinite_at(closed, sifted(question.plan.at(point)), point, digits=6):
                return point, f"{verdict.reason}."
        except Undefined as refusal:
            return point, str(refusal)[0].lower() + str(refusal)[1:]
    return None


def _simple_point(question: Question) -> Point | None:
    """Ones, else halves, else rising or falling whole numbers: the first that the problem allows."""
    count = len(question.parameters)
    for values in ([1] * count, [sp.S.Half] * count, range(1, count + 1), range(count, 0, -1)):
        with suppress(InputError):
            return question.point(dict(zip(question.parameters, values, strict=True)))
    return None
