"""Lays out a quantity that is made from others. Its derivation is its result, and then theirs."""

from symgrad._base.value import Value
from symgrad._gradients.derivations import derivation_layout
from symgrad._gradients.evaluation.closed_form import ClosedForm
from symgrad._gradients.evaluation.derived import Combination, Derived
from symgrad._gradients.objective import Point
from symgrad._symbolic.steps import Display, ExplanationBlock, Prose, Section


def result(closed: ClosedForm) -> list[ExplanationBlock]:
    if not isinstance(closed, Derived):
        return derivation_layout.result(closed)
    if closed.formula is None:
        return [closed.description(), Prose("No rule gives it in closed form.")]
    conditions = [Prose("This holds for {}.", Prose.listing(closed.conditions))] if closed.conditions else []
    return [closed.description(), Display(closed.question.name, closed.formula), *conditions]


def derivation(closed: ClosedForm, check: tuple[Point, list[Value]] | None) -> Section:
    if not isinstance(closed, Derived):
        return derivation_layout.derivation(closed, check)
    digits = [derivation_layout.at(check[0], Prose("it is {}.", check[1][0]))] if check else []
    operands = closed.sources if isinstance(closed, Combination) else ()
    parts = (derivation(s, None) for s in operands if isinstance(s, Derived) or s.question.objective.draws)
    return Section(closed.question.title, (*result(closed), *digits, *parts))
