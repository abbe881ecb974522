"""A question's closed form, joined to the ball arithmetic that evaluates it."""

from dataclasses import replace
from functools import cached_property

import sympy as sp
from flint import arb

from symgrad._balls.compiled import BallFunction, ball
from symgrad._balls.precision import refine
from symgrad._balls.signs import known_sign
from symgrad._base.errors import InputError
from symgrad._gradients.objective import pruned
from symgrad._gradients.question import Point, Question, holds
from symgrad._integrate.closed_form.assumptions import Setting
from symgrad._integrate.closed_form.cases import Case, close
from symgrad._integrate.convergence.partition import singular_parts
from symgrad._probability.plan import Definition, Plan
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.functions import plain
from symgrad._symbolic.steps import Prose


def chosen(cases: list[Case] | None, point: Point) -> Case | None:
    """The case that holds at the point, with all of its conditions."""
    return next((case for case in cases or () if all(holds(c, point) for c in (*case.when, *case.conditions))), None)


class ClosedForm:
    def __init__(self, question: Question) -> None:
        self.question = question
        facts = tuple(c.expr for c in question.requirements if c.relation == ">")
        facts += tuple(fact for measure in question.objective.measures.values() for fact in measure.evident())
        self.setting = Setting(facts, known_sign, question.objective.whole)
        self._programs: dict[sp.Expr, BallFunction] = {}

    def derive(self, *, in_full: bool) -> list[Case] | None:
        setting = replace(self.setting, in_full=in_full)
        for identity in self.question.identities:
            for case in close(Plan((identity,)), self.setting) or ():
                if case.formula != 0 and case.formula.is_rational_function() and not case.when:
                    raise InputError(
                        f"The density is not normalised: {identity.subject} is off by {plain(case.formula)}."
                    )
        shortcut = self.question.shortcut
        return close(self.question.plan, setting) or (close(shortcut, setting) if shortcut else None)

    @cached_property
    def cases(self) -> list[Case] | None:
        return self.derive(in_full=False)

    @cached_property
    def guards(self) -> list[list[Case] | None]:
        """The closed forms of what must exist too. Where all of them hold, no analysis of growth is needed."""
        question, objective = self.question, self.question.objective
        needs = [*question.plan.needs, *(question.shortcut.needs if question.shortcut else ())]
        if singular_parts(objective.cost, set(objective.measures)):
            needs.append(Definition(question.name, objective.expectation(objective.cost), Prose("")))
        trees = {need.tree: need for need in needs}
        found = [close(Plan((*self._constants(need), need)), self.setting) for need in trees.values()]
        identities = (close(Plan((identity,)), self.setting) for identity in question.identities)
        return found + [[case for case in cases or () if case.formula == 0] for cases in identities]

    def _constants(self, need: Definition) -> tuple[Definition, ...]:
        plan = self.question.plan
        return tuple(d for d in plan.definitions if d.name in plan.constants) if need.tree.has(*plan.constants) else ()

    def program(self, case: Case) -> BallFunction:
        if case.formula not in self._programs:
            self._programs[case.formula] = BallFunction(self.question.parameters, [case.formula])
        return self._programs[case.formula]

    def enclose(self, case: Case, point: Point, bits: int, extra: int) -> arb:
        return refine(lambda: self.program(case)(*map(ball, point.values()))[0], bits, extra)

    @cached_property
    def formula(self) -> sp.Expr | None:
        """All cases in one expression, in the library's own functions."""
        if self.cases is None:
            return None
        regions: dict[sp.Expr, list[sp.Basic]] = {}
        for case in self.cases:
            regions.setdefault(case.formula, []).append(sp.And(*(c.relational() for c in case.when)))
        *first, last = ((formula, sp.Or(*region)) for formula, region in regions.items())
        return sp.Piecewise(*first, (last[0], True), evaluate=False) if first else last[0]

    @cached_property
    def conditions(self) -> list[sp.Basic]:
        """Where the formula holds, beyond the problem's own requirements."""
        found = [c for cases in (self.cases, *self.guards) if cases for c in _region(cases)] if self.cases else []
        simple = pruned((c for c in found if isinstance(c, Condition)), self.setting.facts)
        return [*(c.relational() for c in simple), *dict.fromkeys(c for c in found if not isinstance(c, Condition))]


def _region(cases: list[Case]) -> list[Condition | sp.Basic]:
    """Conditions that all cases share, then those of single cases, then the borders that no case covers."""
    shared = [c for c in cases[0].conditions if all(c in case.conditions for case in cases)]
    region: list[Condition | sp.Basic] = list(shared)
    closed = {c.expr for case in cases for c in case.when if c.relation == ">="}
    for case in cases:
        borders = (c.expr for c in case.when if c.relation == ">" and -c.expr not in closed)
        region += [Condition(-e if e.could_extract_minus_sign() else e, "!=") for e in borders]
        if own := [c.relational() for c in case.conditions if c not in shared]:
            region.append(sp.Or(sp.And(*own), *(c.relational().negated for c in case.when)))
    return region
