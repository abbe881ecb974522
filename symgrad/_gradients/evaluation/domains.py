"""Where a problem is real: what each part of its text, as it was typed, asks of the parameters.

A part must be real wherever the measure has mass. Its ranges may prove that for all parameters, or a rule may state
it as conditions on them, exact or merely sufficient. Whatever those leave open is decided at each point.
"""

from dataclasses import dataclass
from functools import lru_cache

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._gradients.objective import Objective, Point
from symgrad._gradients.question import Question, holds
from symgrad._integrate.convergence import existence
from symgrad._integrate.convergence.ranges import Box, parameter_box
from symgrad._integrate.convergence.sufficient_conditions import SufficientConditions
from symgrad._probability.families import Mass
from symgrad._probability.parent_conditions import for_every_draw
from symgrad._symbolic.conditions import NEVER, Condition, domain_of
from symgrad._symbolic.nodes import Expectation


@dataclass(frozen=True)
class Demand:
    """The integrand of `node` must be real wherever its draws have mass.

    Attributes:
        conditions: Conditions on the parameters that are enough for that, where a rule gives some.
        is_exact: Set if they are necessary too.
        why: Set if it is a law's demand on its arguments, and then says it in words.
    """

    node: Expectation
    conditions: tuple[Condition, ...] | None
    is_exact: bool = False
    why: str = ""

    @property
    def is_impossible(self) -> bool:
        return self.conditions == (NEVER,)

    def is_met_at(self, point: Point) -> bool:
        return self.conditions is not None and all(holds(condition, point) for condition in self.conditions)


def demands(question: Question) -> tuple[Demand, ...]:
    """Those that are not met for all valid parameters."""
    return _demands(question.objective, question.typed_parts)


@lru_cache(maxsize=256)
def _demands(objective: Objective, further: tuple[sp.Expr, ...]) -> tuple[Demand, ...]:
    box = parameter_box(objective.requirements)
    found = []
    for part in objective.typed_parts:
        if part.free_symbols & objective.program.names:  # the others are among the requirements
            node = objective.expectation(part)
            if not existence.is_evidently_real(node, box):
                found.append(_by_exact_rule(node, part, objective) or _by_ranges(node, box))
    for condition in objective.random_requirements:
        part = sp.log(condition.expr) if condition.relation == ">" else sp.sqrt(condition.expr)
        part = objective.program.outside_gaps(part, objective.program.ancestors(part.free_symbols))
        found.append(_by_ranges(objective.expectation(part), box, condition.why))
    found += [_by_ranges(node, box) for node in further if isinstance(node, Expectation)]
    return tuple(demand for demand in found if demand.conditions != ())


def _by_exact_rule(node: Expectation, part: sp.Expr, objective: Objective) -> Demand | None:
    """The demand of a part's outermost operation, by quantifier elimination. Inner parts have their own."""
    needs, program = domain_of(part), objective.program
    if needs is None or needs.relation == "!=":
        return None
    laws = [program.measures.get(x) for x in part.free_symbols & program.names]
    may_be_whole = part.is_Pow and not part.exp.is_number
    if may_be_whole and part.base.is_Symbol and not part.exp.free_symbols & program.names:
        law = program.measures.get(part.base)
        if law is not None and law.discrete and law.support[0] == 0:
            return Demand(node, (Condition(part.exp, ">="),), True)
    is_exact = not may_be_whole and not any(isinstance(law, Mass) for law in laws)
    try:
        conditions = for_every_draw(needs, program)
    except InputError:
        return Demand(node, (NEVER,), True) if is_exact else None
    return None if conditions is None else Demand(node, tuple(conditions), is_exact)


def _by_ranges(node: Expectation, box: Box, why: str = "") -> Demand:
    conditions = SufficientConditions(node.draws, box).for_realness(node.integrand)
    return Demand(node, None if conditions is None else tuple(conditions), why=why)
