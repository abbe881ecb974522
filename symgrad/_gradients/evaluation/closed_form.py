"""A question's closed form, the conditions under which it holds, and the ball arithmetic that evaluates it."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import tee

import sympy as sp
from flint import arb

from symgrad._balls.compiled import BallFunction, ball
from symgrad._balls.precision import refine
from symgrad._balls.signs import known_sign
from symgrad._base.errors import InputError, NoAnswer, OutOfTime
from symgrad._gradients.evaluation import domains
from symgrad._gradients.objective import Point
from symgrad._gradients.question import Question, holds
from symgrad._gradients.requirements import pruned
from symgrad._integrate.closed_form.assumptions import DerivationContext
from symgrad._integrate.closed_form.cases import Case, close, piecewise
from symgrad._integrate.closed_form.work import ORDINARY_WORK, DerivationTooLong, work_limit
from symgrad._integrate.convergence import existence
from symgrad._probability.plan import Definition, Plan
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.functions import substitute
from symgrad._symbolic.nodes import expectations
from symgrad._symbolic.quoting import quoted

# Values at which a formula's presumptions are tried. They rise with each parameter, so that no two are equal.
_TRIAL_VALUES = (sp.Rational(3, 11), sp.Rational(17, 7), sp.Rational(-9, 7))


def chosen(cases: list[Case] | None, point: Point) -> Case | None:
    """The case that holds at the point, with all of its conditions."""
    return next((case for case in cases or () if all(holds(c, point) for c in (*case.when, *case.conditions))), None)


class ClosedForm:
    def __init__(self, question: Question) -> None:
        self.question = question
        facts = tuple(c.expr for c in question.requirements if c.relation == ">")
        facts += tuple(fact for measure in question.objective.measures.values() for fact in measure.evident())
        self.setting = DerivationContext(facts, known_sign, question.objective.whole)
        self._programs: dict[sp.Expr, BallFunction] = {}

    def _derived(self) -> list[Case] | None:
        for identity in self.question.identities:
            for case in close(Plan((identity,)), self.setting) or ():
                if case.formula != 0 and case.formula.is_rational_function() and not case.when:
                    raise InputError(
                        f"The density is not normalised: {identity.subject} is off by {quoted(case.formula)}. "
                        "Mend the log-density, or pass normalize=True."
                    )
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
        """The cases that are shown. There are none if they are known to fail where no condition can say so."""
        cases = self._at_any_cost
        if any(demand.is_impossible for demand in domains.demands(self.question)):
            return None
        if not cases or all(self.guards):
            return cases
        count = len(self.question.parameters)
        rising = [[value * (1 + sp.Rational(i, 13 * count)) for i in range(count)] for value in _TRIAL_VALUES]
        mixed = [[-value if i == k else value for i, value in enumerate(rising[1])] for k in range(min(count, 4))]
        points = self.question.valid_points(*rising, *mixed) if count else [{}]
        stated = (p for p in points if chosen(cases, p) and all(chosen(guard, p) for guard in self.guards if guard))
        return None if any(map(self._lacks_a_presumption, stated)) else cases

    def _lacks_a_presumption(self, point: Point) -> bool:
        """Whether something that has no guard of its own is proved not to exist at the point."""
        constants = self.question.plan.constants
        try:
            open_demands = (demand for demand in domains.demands(self.question) if demand.conditions is None)
            verdicts = [existence.of_realness(substitute(demand.node, point)) for demand in open_demands]
            for need, guard in zip(self._needs, self.guards, strict=False):
                if not guard and need.theta is None:
                    verdicts += [existence.of(node, constants) for node in expectations(substitute(need.tree, point))]
        except NoAnswer as refusal:
            if isinstance(refusal, OutOfTime):
                raise
            return False
        return any(verdict.kind not in ("finite", "unknown") for verdict in verdicts)

    @cached_property
    def _needs(self) -> list[Definition]:
        question = self.question
        return list(
            {need.tree: need for need in (*question.plan.needs, *(question.shortcut or question.plan).needs)}.values()
        )

    def _guards(self, work: float) -> Iterator[list[Case] | None]:
        """One for each of the `_needs` in order, then for each demand of the domain, and for each identity."""

        def closed(*definitions: Definition) -> list[Case] | None:
            with suppress(DerivationTooLong), work_limit(work):
                return close(Plan(definitions), self.setting)
            return None

        yield from (closed(*self._constants(need), need) for need in self._needs)
        for demand in domains.demands(self.question):
            yield None if demand.conditions is None else [Case((), demand.conditions, ())]
        for identity in self.question.identities:
            yield [case for case in closed(identity) or () if case.formula == 0]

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
    def conditions(self) -> list[sp.Basic]:
        """Where the formula holds, beyond the problem's own requirements. Without one, where the problem is real."""
        if self.cases:
            found = [c for cases in (self.cases, *self.guards) if cases for c in _region(cases)]
        else:
            found = [c for demand in domains.demands(self.question) if demand.is_exact for c in demand.conditions or ()]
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
