"""Takes a question at one point to its Value: check the point, decide existence, choose a method, enclose, round.

No choice depends on the clock, so the same call gives the same answer on any machine. A Value is proven only if
everything that it rests on is.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial

import mpmath
import sympy as sp

from symgrad._balls import precision
from symgrad._balls.precision import Enclosure
from symgrad._balls.signs import known_sign, with_kinks_decided
from symgrad._base.errors import NoAnswer, OutOfTime, Undefined, unknown
from symgrad._base.value import Value
from symgrad._gradients.evaluation import (
    causes,
    conditional_ratio,
    difference_quotients,
    enclosing,
    exchange,
    finiteness,
    signal_to_noise,
)
from symgrad._gradients.evaluation.closed_form import ClosedForm, chosen
from symgrad._gradients.evaluation.enclosing import Found, Outcome
from symgrad._gradients.objective import Objective, Point
from symgrad._gradients.question import Question
from symgrad._integrate import quadrature
from symgrad._integrate.closed_form.assumptions import DerivationContext
from symgrad._integrate.closed_form.cases import Case, close
from symgrad._integrate.closed_form.work import ORDINARY_WORK, DerivationTooLong, work_limit
from symgrad._integrate.convergence.verdict import Convergence
from symgrad._integrate.forward import TooManyStates, Unsuited
from symgrad._probability.elimination import OutOfReach, separate
from symgrad._probability.plan import Plan
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, IndefiniteIntegral, expectations

METHODS = ("auto", "formula", "quadrature", "certified")
_BY_FORMULA = ("auto", "formula")
_LONG = 6  # from so many finite variables on, a forward pass gives digits sooner than a formula does


def check_method(method: str) -> None:
    if method not in METHODS:
        raise unknown("method", method, METHODS)


def admits_proof(question: Question) -> bool:
    """False if the problem itself rests on an estimate, so that not even its formula gives proven digits."""
    has_estimated_mass = any(check.is_estimated for check in question.mass_checks)
    return not (has_estimated_mass or fn.is_estimated(sp.Tuple(*question.objective.draws.values())))


def evaluate(closed: ClosedForm, point: Point, digits: int, method: str) -> Value:
    """The Value at a point that meets the question's requirements."""
    question = closed.question
    is_estimated = fn.is_estimated(sp.Tuple(*question.objective.draws.values()))
    if is_estimated and method in ("formula", "certified"):
        raise NoAnswer(f"The measure's normalising constant is only estimated, so {method!r} is of no use. Use 'auto'.")

    find = partial(_outcome, method=method)
    outcome = signal_to_noise.outcome(closed, point, digits, find) if question.is_ratio else find(closed, point, digits)

    # Round.
    if isinstance(outcome, Convergence):
        value = mpmath.inf if outcome.kind == "inf" else -mpmath.inf
        method = "formula" if method == "auto" else method
        return Value(value, mpmath.mpf(0), outcome.proven, method, digits, outcome.reason)
    ball = outcome.enclosure.ball
    cause = "" if ball.contains(0) else causes.cause_at(closed, point, partial(_outcome, method="auto"))
    remarks = cause, question.caveat(point) if question.caveat else ""
    return precision.to_value(
        ball,
        digits,
        method="quadrature" if is_estimated else outcome.method,
        proven=outcome.enclosure.proven and admits_proof(question),
        note="; ".join(filter(None, remarks)),
    )


def _outcome(closed: ClosedForm, point: Point, digits: int, *, method: str) -> Outcome:
    """A closed form whose guards hold at the point has settled everything. Any other point is analysed.

    A program with discrete states has a forward pass too. The longer the program, the sooner that is tried.
    """
    bits, turn = precision.bits_for(digits), _turn_of_forward_pass(closed.question.objective)
    refusals: list[NoAnswer] = []

    def by_forward_pass(now: str) -> Outcome | None:
        try:
            return _by_forward_pass(closed, point, digits, method) if now == turn else None
        except Unsuited as refusal:
            is_too_large = now == "first" and isinstance(refusal, TooManyStates)
            if is_too_large and (why := _why_out_of_reach(closed.question, point)):
                raise _refusal_of_both(why, refusal) from None
            refusals.append(refusal)
            return None

    if found := by_forward_pass("first"):
        return found
    case = chosen(closed.cases_for(method), point) if method in _BY_FORMULA else None
    settled = enclosing.if_accurate(closed.enclose(case, point, bits), bits) if case else None
    if settled and closed.is_guarded_at(point, quickly=True):
        return Found(settled, "formula")
    if not case and (found := by_forward_pass("without a formula")):
        return found
    try:
        return _analysed(closed, point, digits, method, case)
    except (Undefined, OutOfTime):
        raise
    except NoAnswer as refusal:
        if settled and closed.is_guarded_at(point, quickly=False):
            return Found(settled, "formula")
        if found := by_forward_pass("last") or (by_forward_pass("without a formula") if case else None):
            return found
        if refusals and isinstance(refusal, OutOfReach):
            raise _refusal_of_both(refusal, refusals[0]) from None
        raise


def _refusal_of_both(by_elimination: OutOfReach, by_pass: NoAnswer) -> OutOfReach:
    return OutOfReach(f"{by_elimination} A forward pass over its states fails too: {by_pass}.")


def _why_out_of_reach(question: Question, point: Point) -> OutOfReach | None:
    """Why elimination fails at the point. It then need not be tried in symbols, where it reaches less far.

    A count that stays a symbol is an exception, since its values are not listed. So is the derivative of a formula.
    """
    has_counts = any(condition.relation == "whole" for condition in question.requirements)
    if has_counts or any(each.differentiates is not None for each in question.plan.definitions):
        return None
    for plan in filter(None, (question.shortcut, question.plan)):
        try:
            separate(sp.Tuple(*(each.tree for each in finiteness.at_point(plan, point).definitions)), plan.constants)
            return None
        except OutOfReach as refusal:
            why = refusal
    return why


def _turn_of_forward_pass(objective: Objective) -> str:
    """A count's tail is cut in the pass, so a formula for it comes first. So do the sums over one or two variables."""
    laws = [law for law in objective.measures.values() if law.discrete]
    if len(laws) < 3:
        return "last" if laws else "never"
    is_finite = not any(sp.oo in law.support for law in laws)
    return "first" if is_finite and len(laws) >= _LONG else "without a formula"


def _by_forward_pass(closed: ClosedForm, point: Point, digits: int, method: str) -> Outcome:
    from symgrad._gradients.evaluation import by_states

    if not closed.question.terms:
        return by_states.outcome(closed.question, point, digits, method)
    by_states.check_problem(closed.question, point, digits)
    return conditional_ratio.outcome(closed, point, digits, partial(_outcome, method=method))


def _analysed(closed: ClosedForm, point: Point, digits: int, method: str, case: Case | None) -> Outcome:
    question = closed.question

    # Check the point: the problem must be real, and normalised, wherever it has mass.
    finiteness.check_problem(question, point, digits)
    if question.terms:
        return conditional_ratio.outcome(closed, point, digits, partial(_outcome, method=method))

    # Decide existence: of what the quantity rests on, of each derivative in it, and of its own integrals.
    stated = question.shortcut if method in _BY_FORMULA and question.shortcut else question.plan
    finiteness.check_needs(question, stated, point)
    given: dict[sp.Expr, Enclosure] = {}
    if obstacles := exchange.obstacles(question, point):  # then no theorem of unbiasedness holds
        if method == "certified":
            theta, obstacle = next(iter(obstacles.items()))
            raise NoAnswer(f"The gradient in {theta} cannot be certified here: {obstacle}. Use method='auto'.")
        find = partial(_outcome, method=method)
        stated, limits = difference_quotients.with_quotients(question, obstacles, point, digits, find)
        if stated.definitions[-1].tree in limits:
            return limits[stated.definitions[-1].tree]
        case, given = None, {name: limit.enclosure for name, limit in limits.items()}
    plan = finiteness.at_point(stated, point)
    if infinite := finiteness.infinite_at(closed, plan, point):
        return infinite

    # Choose a method and enclose. Under "auto", a method that fails gives way to the next.
    refusals: dict[str, NoAnswer] = {}
    for name, enclose in _methods(closed, plan, point, case, method, given):
        try:
            if enclosure := enclose(precision.bits_for(digits)):
                enclosing.check_digits(enclosure, digits, name, question.subject)
                is_formula = method == "auto" and name == "quadrature" and not given and _is_finite_sum(plan)
                return Found(enclosure, "formula" if is_formula and enclosure.proven else name)
        except (Undefined, OutOfTime):
            raise
        except NoAnswer as refusal:
            refusals[name] = refusal
    no_rule = NoAnswer(f"No rule gives {question.subject} in closed form here. Use method='auto' or 'quadrature'.")
    raise refusals.get("quadrature" if method == "auto" else method, no_rule)


def _is_finite_sum(plan: Plan) -> bool:
    """Whether elimination leaves nothing to integrate, though its result may be too long to write out."""
    if plan.definitions[-1].tree.has(IndefiniteIntegral):
        return False
    trees = (with_kinks_decided(separate(each.tree, plan.constants)) for each in plan.definitions)
    return not any(map(expectations, trees))


def _methods(
    closed: ClosedForm, plan: Plan, point: Point, case: Case | None, method: str, given: Mapping[sp.Expr, Enclosure]
) -> Iterator[tuple[str, Callable[[int], Enclosure | None]]]:
    """The ways to an enclosure, in the order in which they are tried. One that does not apply gives None."""
    if case:
        yield "formula", lambda bits: enclosing.if_accurate(closed.enclose(case, point, bits), bits)
    if method in _BY_FORMULA and not given:
        yield "formula", partial(_derived_at_point, plan, method)
    if case:
        yield "formula", partial(enclosing.of_number, fn.substitute(case.formula, point))
    if method == "formula":
        return
    last = plan.definitions[-1]
    if last.tree.has(IndefiniteIntegral) and not last.tree.has(Expectation):  # a per-sample derivative
        (law,) = closed.question.objective.measures.values()
        plan = Plan((replace(last, tree=quadrature.as_expectations(last.tree, fn.substitute(law, point))),))
    if method != "certified":
        yield "quadrature", partial(enclosing.by_integration, plan, integrate=quadrature.integrate, given=given)
    if method != "quadrature" and not given:
        yield "certified", partial(enclosing.by_integration, plan, integrate=quadrature.integrate_with_proof)


def _derived_at_point(plan: Plan, method: str, bits: int) -> Enclosure | None:
    """Putting the numbers in first avoids 0/0 and borders between cases, and lets exact terms cancel."""
    with suppress(DerivationTooLong), work_limit(ORDINARY_WORK / 2) if method == "auto" else nullcontext():
        if case := chosen(close(plan, DerivationContext((), known_sign)), {}):
            return enclosing.of_number(case.formula, bits)
    return None
