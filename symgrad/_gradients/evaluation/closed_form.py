"""A question's closed form, the conditions under which it holds, and the ball arithmetic that evaluates it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, reduce
from itertools import tee
from typing import Any

import sympy as sp
from flint import arb

from symgrad._balls.compiled import BallFunction, ball
from symgrad._balls.precision import refine
from symgrad._balls.signs import known_sign
from symgrad._base.errors import InputError, NoAnswer, OutOfTime
from symgrad._gradients.evaluation import domains, integrability
from symgrad._gradients.leibniz import Marker, exposed
from symgrad._gradients.objective import Point
from symgrad._gradients.question import Question, holds, undecided
from symgrad._gradients.requirements import pruned
from symgrad._gradients.total_mass import MassCheck, is_zero
from symgrad._integrate.closed_form.assumptions import DerivationContext
from symgrad._integrate.closed_form.cases import Case, close, piecewise
from symgrad._integrate.closed_form.work import ORDINARY_WORK, DerivationTooLong, work_limit
from symgrad._integrate.convergence import existence
from symgrad._integrate.convergence.ranges import parameter_box
from symgrad._integrate.convergence.sufficient_conditions import Sufficient
from symgrad._integrate.convergence.verdict import FINITE
from symgrad._probability.plan import Definition, Plan
from symgrad._symbolic.conditions import NEVER, Condition
from symgrad._symbolic.functions import delta

Recipe = tuple[Callable[[Any], Any], ...]  # calls that lead in turn from a point to a Quantity that is built for it
Presumption = Definition | domains.Demand | MassCheck  # what must exist, be real or have mass 1 for a formula to hold


def chosen(cases: list[Case] | None, point: Point) -> Case | None:
    """The case that holds at the point, with all of its conditions."""
    return next((case for case in cases or () if all(holds(c, point) for c in (*case.when, *case.conditions))), None)


class ClosedForm:
    """A question's formula, by cases, and its guards.

    A guard is the closed form of something that the quantity presumes, such as the mean under a gradient. Its value is
    not used: where its conditions hold, the presumption is met.
    """

    def __init__(self, question: Question, recipe: Recipe = ()) -> None:
        self.question, self._recipe = question, recipe
        facts = tuple(c.expr for c in question.requirements if c.relation == ">")
        facts += tuple(fact for measure in question.objective.measures.values() for fact in measure.evident())
        self.setting = DerivationContext(facts, known_sign, question.objective.whole)
        self._programs: dict[sp.Expr, BallFunction] = {}

    @cached_property
    def terms(self) -> list["ClosedForm"]:
        return [ClosedForm(term) for term in self.question.terms]

    def __reduce__(self) -> tuple[object, ...]:
        return ClosedForm, (self.question, self._recipe)

    def valid_at(self, at: Mapping[Any, Any] | None) -> tuple["ClosedForm", Point]:
        """The quantity to evaluate, and the point, which meets its requirements.

        A later law need not be in range after an outcome that has no mass at this point. But formulas and scores take
        that range for a fact, so the quantity is then built afresh, from laws that show which outcomes have none.
        """
        try:
            return self, self.question.point(at)
        except InputError:
            with suppress(InputError):
                if again := self._built_at(replace(self.question, requirements=()).point(at)):
                    return again, again.question.point(at)
            raise

    def _built_at(self, point: Any) -> "ClosedForm | None":
        return reduce(lambda found, call: call(found), self._recipe, point).closed_form if self._recipe else None

    def _derived(self) -> list[Case] | None:
        undecided((c for c in self.question.requirements if c == NEVER), "program")
        for check in self.question.mass_checks:
            check.refuse_if_never_met(self.setting)
        shortcut = self.question.shortcut
        return close(self.question.plan, self.setting) or (close(shortcut, self.setting) if shortcut else None)

    @cached_property
    def _within_work_limit(self) -> list[Case] | DerivationTooLong | None:
        try:
            with work_limit(ORDINARY_WORK):
                return self._derived()
        except DerivationTooLong:
            return DerivationTooLong()

    @cached_property
    def _at_any_cost(self) -> list[Case] | None:
        found = self._within_work_limit
        return self._derived() if isinstance(found, DerivationTooLong) else found

    def cases_for(self, method: str) -> list[Case] | None:
        """The cases that a method takes digits from. Only "formula" goes past an ordinary amount of work for them."""
        found = self._at_any_cost if method == "formula" else self._within_work_limit
        return None if isinstance(found, DerivationTooLong) else found

    @cached_property
    def cases(self) -> list[Case] | None:
        """The cases that are shown. There are none unless conditions can say where all that they rest on exists."""
        cases = self._at_any_cost
        return None if not cases or self._region_of_existence is None else cases

    @cached_property
    def _region_of_existence(self) -> list[Condition | sp.Basic] | None:
        """Conditions under which the needs exist, the problem is real and each density has mass 1."""
        question, region = self.question, list[Condition | sp.Basic]()
        if any(demand.is_impossible for demand in domains.demands(question)):
            return None
        presumed: list[Presumption] = [*self._needs, *domains.demands(question), *question.mass_checks]
        for presumption, guard in zip(presumed, self.guards, strict=True):
            if guard:
                region += _union(guard) if isinstance(presumption, MassCheck) else _region(guard)
            elif (conditions := self._without_a_guard(presumption)) is not None:
                region += conditions
            else:
                return None
        return region

    def _without_a_guard(self, presumption: Presumption) -> Sufficient:
        """Sufficient conditions where no closed form gives any. A demand without parameters is decided outright."""
        try:
            if isinstance(presumption, Definition):
                return self._for_existence(presumption)
            if isinstance(presumption, MassCheck) or presumption.node.free_symbols:
                return None
            return [] if existence.of_realness(presumption.node) == FINITE else None
        except OutOfTime:
            raise
        except NoAnswer:
            return None

    def _for_existence(self, need: Definition) -> Sufficient:
        if self.terms:
            owner = next((term for term in self.terms if need in term.question.plan.needs), None)
            return owner._for_existence(need) if owner else None
        question = self.question
        if need.name.func == Marker and need.tree.has(delta):
            return []  # across such a jump a formula comes by differentiating the mean's, whose borders it leaves out
        if need.differentiates is not None and (
            isinstance(need.tree, sp.Derivative) or exposed(question.objective, need.theta).singular_edges(need.theta)
        ):
            return None  # a bound on the differentiated integrand would not show a jump at a pole
        box = parameter_box(question.requirements)
        return integrability.for_existence(need.tree, question.plan.constants, box, self.setting)

    @cached_property
    def _needs(self) -> list[Definition]:
        question = self.question
        return list(
            {need.tree: need for need in (*question.plan.needs, *(question.shortcut or question.plan).needs)}.values()
        )

    def _guards(self, work: float) -> Iterator[list[Case] | None]:
        """One for each of the `_needs` in order, then for each demand of the domain, and for each check of a mass."""

        def closed(*definitions: Definition) -> list[Case] | None:
            with suppress(DerivationTooLong), work_limit(work):
                return close(Plan(definitions), self.setting)
            return None

        yield from (closed(*self._constants(need), need) for need in self._needs)
        for demand in domains.demands(self.question):
            yield None if demand.conditions is None else [Case((), demand.conditions, ())]
        for check in self.question.mass_checks:
            if check.conditions is not None:
                yield [Case((), check.conditions, ())]
            else:
                yield [case for case in closed(check.excess) or () if is_zero(case.formula)]

    @cached_property
    def guards(self) -> list[list[Case] | None]:
        """The closed forms of what must exist too. Where all of them hold, no analysis of growth is needed."""
        return list(self._guards(ORDINARY_WORK))

    @cached_property
    def _quick_guards(self) -> list[list[Case] | None]:
        """The same, if each comes cheaply. For one variable, the analysis at a point costs less than a long guard."""
        guards, wanted = tee(self._guards(ORDINARY_WORK / (30 if len(self.question.objective.draws) == 1 else 1)))
        return list(guards) if all(wanted) else [None]

    def is_guarded_at(self, point: Point, *, quickly: bool) -> bool:
        return all(chosen(guard, point) for guard in (self._quick_guards if quickly else self.guards))

    def _constants(self, need: Definition) -> tuple[Definition, ...]:
        plan = self.question.plan
        return tuple(d for d in plan.definitions if d.name in plan.constants) if need.tree.has(*plan.constants) else ()

    def program(self, case: Case) -> BallFunction:
        if case.formula not in self._programs:
            self._programs[case.formula] = BallFunction(self.question.parameters, [case.formula])
        return self._programs[case.formula]

    def enclose(self, case: Case, point: Point, bits: int) -> arb:
        """A quick try, which allows for some cancellation."""
        return refine(lambda: self.program(case)(*map(ball, point.values()))[0], bits, 3 * bits + 600)

    @cached_property
    def formula(self) -> sp.Expr | None:
        """All cases in one expression, in the library's own functions."""
        return None if self.cases is None else piecewise(self.cases)

    @cached_property
    def remainders(self) -> "dict[str, ClosedForm]":
        """For each possible cause of a bias, what it leaves unexplained."""
        plans = self.question.diagnosis.remainders if self.question.diagnosis else {}
        return {cause: ClosedForm(self.question.about(plan)) for cause, plan in plans.items()}

    @cached_property
    def cause(self) -> str:
        """The cause of a bias, if a theorem or a formula shows it for all values of the parameters."""
        for cause, remainder in self.remainders.items():
            if (cases := remainder.cases_for("auto")) and all(case.formula == 0 for case in cases):
                return cause
        return self.question.cause

    @cached_property
    def conditions(self) -> list[sp.Basic]:
        """Where the formula holds, beyond the problem's own requirements. Without one, where the problem is real."""
        if self.cases:
            found = [*_region(self.cases), *(self._region_of_existence or ())]
        else:
            found = [c for demand in domains.demands(self.question) if demand.is_exact for c in demand.conditions or ()]
        simple = pruned((c for c in found if isinstance(c, Condition)), self.setting.facts)
        return [*(c.relational() for c in simple), *dict.fromkeys(c for c in found if not isinstance(c, Condition))]


def _union(cases: list[Case]) -> list[Condition | sp.Basic]:
    """Where one of the cases holds, if they need not cover all the parameters."""
    each = [[*case.when, *case.conditions] for case in cases]
    return [*each[0]] if len(each) == 1 else [sp.Or(*(sp.And(*(c.relational() for c in own)) for own in each))]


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
