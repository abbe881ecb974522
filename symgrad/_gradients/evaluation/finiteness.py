"""Decides whether a quantity is finite, infinite or undefined at one point, from the verdicts on its expectations."""

from collections.abc import Iterable
from dataclasses import replace

import mpmath
import sympy as sp
from flint import arb

from symgrad._balls import precision
from symgrad._balls.signs import with_kinks_decided
from symgrad._base.errors import InputError, NoAnswer, OutOfTime, Undefined
from symgrad._gradients.evaluation import domains
from symgrad._gradients.evaluation.closed_form import ClosedForm
from symgrad._gradients.evaluation.enclosing import by_integration
from symgrad._gradients.objective import Point
from symgrad._gradients.question import Question, holds
from symgrad._gradients.total_mass import MassCheck
from symgrad._integrate import quadrature
from symgrad._integrate.convergence import existence
from symgrad._integrate.convergence.removable import with_values
from symgrad._integrate.convergence.sifting import sift
from symgrad._integrate.convergence.verdict import FINITE, Convergence
from symgrad._probability.plan import Definition, Plan
from symgrad._render import text
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, expectations
from symgrad._symbolic.steps import Prose

_MEAN_SQUARE_DIGITS = 10  # it may be an integral over several variables, which cubature gives to few more


def at_point(plan: Plan, point: Point) -> Plan:
    """The plan in numbers, with its ties decided and its deltas integrated out. What it needs is checked apart."""
    values = {**point, **{d.name: d.name for d in plan.definitions}}  # a name such as ∂E/∂θ stays as it is

    def prepared(tree: sp.Expr) -> sp.Expr:
        return with_kinks_decided(sift(with_kinks_decided(with_values(tree, values))))

    def each(definitions: Iterable[Definition]) -> tuple[Definition, ...]:
        return tuple(replace(d, tree=prepared(d.tree), differentiates=None) for d in definitions)

    constants = (need for need in plan.needs if need.name in plan.constants)
    return Plan(each(plan.definitions), tuple(map(prepared, plan.squares)), each(constants))


def refusal(verdict: Convergence, subject: str) -> NoAnswer:
    if verdict.kind == "unknown":
        return NoAnswer(f"It cannot be decided whether {subject} is finite: {verdict.reason}. {verdict.advice}")
    state = "infinite" if verdict.is_infinite else "undefined"
    return Undefined(
        f"{subject[0].upper()}{subject[1:]} is {state}: {verdict.reason}. Change the cost or the parameters."
    )


def first_fault(tree: sp.Expr, constants: frozenset[sp.Symbol], *, square: bool = False) -> Convergence:
    """The first verdict on the expectations in a tree that is not FINITE, if there is one."""
    for node in expectations(tree):
        if (verdict := existence.verdict_on(node, constants, square=square)) != FINITE:
            return verdict
    if existence.has_unreal_number(tree):
        return Convergence("outside", "it holds a division by zero, or a derivative exactly at a kink", proven=True)
    return FINITE


def check_problem(question: Question, point: Point, digits: int) -> None:
    """Refuses a part of the problem that is undefined where there is mass, and a density whose mass is not 1."""
    for demand in domains.demands(question):
        if (
            not demand.is_met_at(point)
            and (verdict := existence.of_realness(fn.substitute(demand.node, point))) != FINITE
        ):
            if demand.why and verdict.kind != "unknown":
                raise InputError(f"The program is not valid: {demand.why}.")
            raise refusal(verdict, question.subject)
    check_masses(question, point, digits)


def check_masses(question: Question, point: Point, digits: int) -> None:
    """Refuses a density that the user typed, if its mass is not 1 or cannot be checked."""
    for check in question.mass_checks:
        if check.conditions is not None and all(holds(condition, point) for condition in check.conditions):
            continue
        try:
            chance = _enclosed(replace(check.excess, tree=check.chance), point, 3)
            if chance is None or not chance.is_zero():
                _check_mass(check, point, min(digits, _MEAN_SQUARE_DIGITS) if check.is_mean_square else digits)
        except OutOfTime:
            raise
        except NoAnswer:
            if check.excess.theta is not None:  # a derivative says nothing where Leibniz's rule does not apply
                continue
            if not check.is_mean_square:
                raise
            raise NoAnswer(
                f"It cannot be ruled out that {check.excess.subject} is not 1: it has no closed form, and could not "
                "be integrated over the parents. Ask for fewer digits, or use one of the named families."
            ) from None


def _check_mass(check: MassCheck, point: Point, digits: int) -> None:
    gap, subject = _enclosed(check.excess, point, digits), check.excess.subject
    if gap is None:
        if check.excess.theta is None:
            raise InputError(f"The density is not normalised: {subject} is infinite. Mend the log-density.")
    elif gap.is_finite() and not gap.contains(0):
        raise check.refusal(mpmath.nstr(precision.to_mpf(gap), 6))
    elif not gap.abs_upper() * 10**digits < 1:
        raise NoAnswer(f"The density could not be checked to {digits} digits: {subject} is in doubt. Ask for fewer.")


def _enclosed(definition: Definition, point: Point, digits: int) -> arb | None:
    """A ball around a value that is expected to be 0, or None if it is infinite."""
    bound = {x for node in expectations(definition.tree) for x in node.bound_symbols}  # a per-sample point holds them
    plan = at_point(Plan((definition,)), {name: value for name, value in point.items() if name not in bound})
    if _infinity(plan, definition.subject):
        return None
    return by_integration(plan, precision.bits_for(digits), quadrature.integrate, zero=True).ball


def check_needs(question: Question, plan: Plan, point: Point) -> None:
    """Refuses the quantity where something that it rests on does not exist. Derivatives are judged by `exchange`."""
    constants = plan.constants
    for need in plan.needs:
        if need.theta is None:
            (fixed,) = at_point(Plan((need,)), point).definitions
            if (verdict := first_fault(fixed.tree, constants)) != FINITE:
                raise refusal(verdict, f"{need.subject}, which {question.subject} rests on,")


def _infinity(plan: Plan, subject: str) -> Convergence | None:
    """None if the quantity is finite, the verdict if it is infinite, and otherwise a refusal."""
    constants = plan.constants
    for definition in plan.definitions:
        if (verdict := first_fault(definition.tree, constants)) == FINITE:
            continue
        if definition.name in constants:
            raise refusal(verdict, f"{definition.subject}, which {subject} rests on,")
        for square in plan.squares if verdict.kind != "outside" else ():
            if (found := first_fault(square, constants, square=True)).kind == "inf":
                return found
        if verdict.is_infinite and len(plan.definitions) == 1 and isinstance(definition.tree, Expectation):
            return verdict
        raise refusal(verdict if not verdict.is_infinite else replace(verdict, kind="undefined"), subject)
    return None


def infinite_at(closed: ClosedForm, plan: Plan, point: Point) -> Convergence | None:
    """The verdict, with the condition on the parameters that fails, where the closed form has named one.

    It is None where the quantity is finite, and an undefined one is refused.
    """
    verdict = _infinity(plan, closed.question.subject)
    if verdict is None:
        return None
    cases = (case for case in closed.cases_for("auto") or () if all(holds(c, point) for c in case.when))
    broken = next((c for case in cases for c in case.conditions if c.relation == ">" and not holds(c, point)), None)
    where = " for " + text(Prose("{}", broken.relational().negated), width=10**4) if broken else ""
    return replace(verdict, reason=f"{closed.question.subject} is infinite{where}: {verdict.reason}")
