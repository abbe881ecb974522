"""Where a problem is real: what each part of its text, as it was typed, asks of the parameters.

A part must be real wherever the measure has mass. Its ranges may prove that for all parameters, or a rule may state
it as conditions on them. Whatever those leave open is decided at each point.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._gradients.objective import Objective, Point
from symgrad._gradients.question import Question, holds
from symgrad._integrate.convergence import existence
from symgrad._integrate.convergence.ranges import LINE, Bound, Box, Range, box_of, range_over
from symgrad._probability.families import Mass
from symgrad._probability.parent_conditions import for_every_draw
from symgrad._symbolic.conditions import Condition, domain_of
from symgrad._symbolic.nodes import Expectation
from symgrad._symbolic.sums_of_products import gathered

_NEVER = (Condition(sp.S.NegativeOne),)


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
        return self.conditions == _NEVER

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
                found.append(Demand(node, *_stated(part, objective, box)))
    for condition in objective.random_requirements:
        part = sp.log(condition.expr) if condition.relation == ">" else sp.sqrt(condition.expr)
        found.append(Demand(objective.expectation(part), None, why=condition.why))
    nodes = (node for node in further if isinstance(node, Expectation))
    return (*found, *(Demand(node, None) for node in nodes if not existence.is_evidently_real(node, box)))


def _stated(part: sp.Expr, objective: Objective, box: Box) -> tuple[tuple[Condition, ...] | None, bool]:
    """Conditions for the outermost operation of a part, and whether they are exact. Inner parts have their own."""
    needs, program = domain_of(part), objective.program
    if needs is None or needs.relation == "!=":
        return None, False
    laws = [program.measures.get(x) for x in part.free_symbols & program.names]
    may_be_whole = part.is_Pow and not part.exp.is_number
    if may_be_whole and part.base.is_Symbol and not part.exp.free_symbols & program.names:
        law = program.measures.get(part.base)
        if law is not None and law.discrete and law.support[0] == 0:
            return (Condition(part.exp, ">="),), True
    is_exact = not may_be_whole and not any(isinstance(law, Mass) for law in laws)
    try:
        if (conditions := for_every_draw(needs, program)) is not None:
            return tuple(conditions), is_exact
    except InputError:
        return (_NEVER, True) if is_exact else (None, False)
    return _term_by_term(needs.expr, objective, box), False


def _term_by_term(total: sp.Expr, objective: Objective, box: Box) -> tuple[Condition, ...] | None:
    """A sum is positive if each of its terms is a positive weight times a part that is, as in a mixture."""
    box = box_of(objective.draws, box)
    terms = [term.as_independent(*objective.program.names, as_Add=False) for term in sp.Add.make_args(total)]
    signs = [range_over(rest, box).signs for _, rest in terms]
    if any(-1 in each for each in signs) or {1} not in signs:
        return None
    totals = gathered((rest, weight) for weight, rest in terms).values()
    weights = [sp.Mul(*(f for f in sp.Mul.make_args(sp.factor_terms(w)) if not f.is_positive)) for w in totals]
    return None if any(w.is_negative for w in weights) else tuple(Condition(w) for w in weights if not w.is_positive)


def parameter_box(requirements: Iterable[Condition]) -> Box:
    """The range of each parameter that a requirement bounds on its own, as σ > 0 and 1 − p ≥ 0 do."""
    box: dict[sp.Expr, Range] = {}
    for condition in requirements:
        if condition.relation in (">", ">=") and len(held := condition.expr.free_symbols) == 1:
            (name,) = held
            slope, offset = condition.expr.diff(name), condition.expr.xreplace({name: sp.S.Zero})
            if slope.is_Rational and slope != 0 and condition.expr == slope * name + offset:
                end = Bound(-offset / slope, condition.relation == ">")
                box[name] = box.get(name, LINE)._replace(**{"low" if slope > 0 else "high": end})
    return box
