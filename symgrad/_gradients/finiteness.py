"""Decides whether a quantity is finite, infinite or undefined at one point, from the verdicts on its expectations."""

from dataclasses import replace

import mpmath
import sympy as sp
from flint import arb

from symgrad._balls import precision
from symgrad._balls.signs import sign_of
from symgrad._base.errors import InputError, NoAnswer, Undefined
from symgrad._gradients.closed_form import ClosedForm
from symgrad._gradients.enclosing import by_integration
from symgrad._gradients.question import Point, Question, holds
from symgrad._integrate.convergence import existence
from symgrad._integrate.convergence.existence import FINITE, Convergence
from symgrad._integrate.convergence.partition import singular_parts
from symgrad._integrate.convergence.sifting import sift
from symgrad._integrate.quadrature import rules
from symgrad._integrate.quadrature.panels import WorkLimitReached
from symgrad._probability.plan import Definition, Plan
from symgrad._render import text
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, expectations
from symgrad._symbolic.steps import Prose


def sifted(plan: Plan) -> Plan:
    def each(definitions: tuple[Definition, ...]) -> tuple[Definition, ...]:
        return tuple(replace(definition, tree=sift(definition.tree)) for definition in definitions)

    return replace(plan, definitions=each(plan.definitions), needs=each(plan.needs))


def refusal(verdict: Convergence, subject: str) -> NoAnswer:
    if verdict.kind == "unknown":
        return NoAnswer(f"It cannot be decided whether {subject} is finite: {verdict.reason}. Try a simpler cost.")
    state = "infinite" if verdict.kind.endswith("inf") else "undefined"
    return Undefined(
        f"{subject[0].upper()}{subject[1:]} is {state}: {verdict.reason}. Change the cost or the parameters."
    )


def _no_derivative(verdict: Convergence) -> NoAnswer:
    return NoAnswer(
        f"The gradient cannot be taken under the integral sign here, and may not exist: {verdict.reason}. "
        "Try other parameter values, or a smoother cost."
    )


def _first_fault(tree: sp.Expr, plan: Plan, square: bool = False) -> Convergence:
    for node in expectations(tree):
        if (verdict := existence.of(node, plan.constants, square=square)) != FINITE:
            return verdict
    if tree.has(sp.nan, sp.zoo) or (tree.is_number and sign_of(tree) is None):
        return Convergence("outside", "it holds a division by zero, or a derivative exactly at a kink", proven=True)
    return FINITE


def infinity(plan: Plan, subject: str) -> Convergence | None:
    """None if the quantity is finite, the verdict if it is infinite, and otherwise a refusal."""
    for need in plan.needs:
        if (verdict := _first_fault(need.tree, plan)) != FINITE:
            raise (
                _no_derivative(verdict)
                if need.theta is not None
                else refusal(verdict, f"{need.subject}, which {subject} rests on,")
            )
    for definition in plan.definitions:
        if (verdict := _first_fault(definition.tree, plan)) == FINITE:
            continue
        if definition.theta is not None:
            raise _no_derivative(verdict)
        if definition.name in plan.constants:
            raise refusal(verdict, f"{definition.subject}, which {subject} rests on,")
        for square in plan.squares if verdict.kind != "outside" else ():
            if (found := _first_fault(square, plan, square=True)).kind == "inf":
                return found
        if verdict.kind.endswith("inf") and len(plan.definitions) == 1 and isinstance(definition.tree, Expectation):
            return verdict
        raise refusal(verdict if not verdict.kind.endswith("inf") else replace(verdict, kind="undefined"), subject)
    return None


def _check_problem(question: Question, point: Point, digits: int) -> None:
    """Refuses a cost that is undefined where there is mass, and a density whose mass is not 1."""
    objective = question.objective
    if singular_parts(objective.cost, set(objective.measures)):
        mean = fn.substitute(objective.expectation(objective.cost), point)
        for node in mean.atoms(Expectation):
            if (verdict := existence.of(node)).kind == "outside":
                raise refusal(verdict, question.subject)
    for identity in question.identities:
        plan = sifted(Plan((identity,)).at(point))
        try:
            infinite = infinity(plan, identity.subject)
            gap = (
                arb.nan() if infinite else by_integration(plan, precision.bits_for(digits), rules.integrate, zero=True)
            )
        except WorkLimitReached:
            raise NoAnswer("The density's mass could not be checked to that many digits. Ask for fewer.") from None
        if infinite or not gap.contains(0):
            off = "infinite" if infinite else f"off by {mpmath.nstr(precision.to_mpf(gap), 6)}"
            raise InputError(f"The density is not normalised: {identity.subject} is {off}. Mend the log-density.")


def infinite_at(closed: ClosedForm, plan: Plan, point: Point, digits: int) -> existence.Convergence | None:
    """The verdict, with the condition on the parameters that fails, where the closed form has named one.

    It is None where the quantity is finite, and an undefined one is refused.
    """
    _check_problem(closed.question, point, digits)
    verdict = infinity(plan, closed.question.subject)
    if verdict is None:
        return None
    cases = (case for case in closed.cases or () if all(holds(c, point) for c in case.when))
    broken = next((c for case in cases for c in case.conditions if c.relation == ">" and not holds(c, point)), None)
    where = " for " + text(Prose("{}", broken.relational().negated), width=10**4) if broken else ""
    return replace(verdict, reason=f"{closed.question.subject} is infinite{where}: {verdict.reason}")
