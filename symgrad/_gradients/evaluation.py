"""Takes a question at one point to its Value: check the point, decide existence, choose a method, enclose, round.

No choice depends on the clock, so the same call gives the same answer on any machine. A Value is proven only if
everything that it rests on is.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import mpmath
import sympy as sp
from flint import arb

from symgrad._balls import precision
from symgrad._balls.precision import Enclosure
from symgrad._balls.signs import known_sign
from symgrad._base import limits
from symgrad._base.errors import NoAnswer, OutOfTime, Undefined, unknown
from symgrad._base.value import Value
from symgrad._gradients import enclosing, exchange, finiteness, slopes
from symgrad._gradients.closed_form import ClosedForm, chosen
from symgrad._gradients.leibniz import Marker
from symgrad._gradients.question import Point, Question
from symgrad._integrate.closed_form.assumptions import DerivationContext
from symgrad._integrate.closed_form.cases import Case, close
from symgrad._integrate.closed_form.work import ORDINARY_WORK, DerivationTooLong, work_limit
from symgrad._integrate.convergence.verdict import Convergence
from symgrad._integrate.quadrature import certified, rules
from symgrad._probability.plan import Definition, Plan
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, IndefiniteIntegral, distinct

METHODS = ("auto", "formula", "quadrature", "certified")


class Found(NamedTuple):
    """An enclosure, and the method that gave it."""

    enclosure: Enclosure
    method: str


def check_method(method: str) -> None:
    if method not in METHODS:
        raise unknown("method", method, METHODS)


def evaluate(closed: ClosedForm, point: Point, digits: int, method: str) -> Value:
    """The Value at a point that meets the question's requirements."""
    question = closed.question
    find = _ratio if question.is_ratio else partial(_outcome, by_limits=True)
    outcome = find(closed, point, digits, method)
    caveat = question.caveat(point) if question.caveat else ""
    if isinstance(outcome, Convergence):
        value = mpmath.inf if outcome.kind == "inf" else -mpmath.inf
        method = "formula" if method == "auto" else method
        return Value(value, mpmath.mpf(0), outcome.proven, method, digits, outcome.reason)
    ball, proven = outcome.enclosure.ball, outcome.enclosure.proven
    note = "; ".join(filter(None, ["" if ball.contains(0) else question.cause, caveat]))
    return precision.to_value(ball, digits, method=outcome.method, proven=proven, note=note)


def _outcome(closed: ClosedForm, point: Point, digits: int, method: str, *, by_limits: bool) -> Found | Convergence:
    """An enclosure that has the digits, or the verdict that the quantity is infinite."""
    question, bits = closed.question, precision.bits_for(digits)
    may_use_formula = method in ("auto", "formula")
    estimated = _holds_estimate(question)
    if estimated and method in ("formula", "certified"):
        raise NoAnswer(
            f"The measure's normalising constant is only estimated, so {method!r} cannot be used. Use 'auto'."
        )

    # A closed form whose conditions and guards hold at the point has settled every question but its digits.
    case = chosen(closed.cases_for(method), point) if may_use_formula else None
    ball = closed.enclose(case, point, bits) if case else arb.nan()
    by_formula = (
        Found(Enclosure(ball, True), "formula") if precision.is_accurate(ball, bits) or ball.is_zero() else None
    )
    if by_formula and closed.is_guarded_at(point):
        return _labelled(by_formula, estimated)

    # Check the point: the problem must be real, and normalised, wherever it has mass.
    finiteness.check_problem(question, point, digits)

    # Decide existence. Where Leibniz's rule does not apply, a derivative is found as a limit, if it has one.
    stated = question.shortcut if may_use_formula and question.shortcut else question.plan
    finiteness.check_needs(question, stated, point)
    obstacles = exchange.obstacles(question, point)
    is_second = any(need.theta is not None and need.name.func != Marker for need in question.plan.needs)
    if obstacles and (not by_limits or is_second or method == "certified"):
        raise exchange.refusal(*next(iter(obstacles.items())))
    if obstacles:
        stated, case, by_formula = question.plan, None, None
    derivatives = [definition for definition in stated.definitions if definition.theta in obstacles]
    found = {d: _as_limit(question, d, point, digits, method, obstacles[d.theta]) for d in derivatives}
    if stated.definitions[-1] in found:
        return _labelled(found[stated.definitions[-1]], estimated)
    unknowns = {derivative: replace(derivative, tree=sp.Dummy(real=True)) for derivative in found}
    given = {unknowns[derivative].tree: limit.enclosure for derivative, limit in found.items()}
    plan = finiteness.at_point(
        replace(stated, definitions=tuple(unknowns.get(d, d) for d in stated.definitions)), point
    )
    if infinite := finiteness.infinite_at(closed, plan, point):
        return infinite

    # Choose a method and enclose. Under "auto", a method that fails gives way to the next.
    if by_formula:
        return _labelled(by_formula, estimated)
    refusals = []
    for name, enclose in _methods(question, plan, point, case, method, given):
        try:
            if enclosure := enclose(bits):
                enclosing.check_digits(enclosure, digits, name, question.subject)
                return _labelled(Found(enclosure, name), estimated)
        except (Undefined, OutOfTime):
            raise
        except NoAnswer as refusal:
            refusals.append((name, refusal))
    if not refusals:
        raise NoAnswer(f"No rule gives {question.subject} in closed form here. Use method='auto' or 'quadrature'.")
    raise dict(refusals).get("quadrature", refusals[0][1])


def _methods(
    question: Question, plan: Plan, point: Point, case: Case | None, method: str, given: Mapping[sp.Expr, Enclosure]
) -> Iterator[tuple[str, Callable[[int], Enclosure | None]]]:
    """The ways to an enclosure, in the order in which they are tried. One that does not apply gives None."""
    if method in ("auto", "formula") and not given:
        yield "formula", partial(_derived_at_point, plan, method)
        if case:
            yield "formula", partial(enclosing.of_number, fn.substitute(case.formula, point))
    if method == "formula":
        return
    last = plan.definitions[-1]
    if last.tree.has(IndefiniteIntegral) and not last.tree.has(Expectation):  # a per-sample derivative
        (law,) = question.objective.measures.values()
        plan = Plan((replace(last, tree=rules.as_expectations(last.tree, fn.substitute(law, point))),))
    if method != "certified":
        yield "quadrature", partial(enclosing.by_integration, plan, integrate=rules.integrate, given=given)
    if method != "quadrature" and not given:
        yield "certified", partial(enclosing.by_integration, plan, integrate=certified.enclose)


def _derived_at_point(plan: Plan, method: str, bits: int) -> Enclosure | None:
    """Putting the numbers in first avoids 0/0 and borders between cases, and lets exact terms cancel."""
    with suppress(DerivationTooLong), work_limit(ORDINARY_WORK / 2) if method == "auto" else nullcontext():
        if case := chosen(close(plan, DerivationContext((), known_sign)), {}):
            return enclosing.of_number(case.formula, bits)
    return None


def _as_limit(question: Question, derivative: Definition, point: Point, digits: int, method: str, why: str) -> Found:
    """A derivative at a point where Leibniz's rule does not apply, from the points beside it where it does."""
    assert derivative.theta is not None
    methods = []
    if derivative != question.plan.definitions[-1]:
        digits = min(digits + slopes.SPARE_DIGITS, limits.DIGITS)

    def at_nearby_points(plan: Plan) -> slopes.AtPoint:
        closed = ClosedForm(replace(question, plan=plan, shortcut=None))

        def enclose(nearby: Point, digits: int) -> Enclosure:
            try:
                found = _outcome(closed, nearby, digits, method, by_limits=False)
            except NoAnswer as refusal:
                raise refusal if isinstance(refusal, OutOfTime) else exchange.refusal(derivative.theta, why) from None
            if isinstance(found, Convergence):
                return Enclosure(arb.nan(), False)
            methods.append(found.method)
            return found.enclosure

        return enclose

    needs = tuple(need for need in question.plan.needs if need.theta in (None, derivative.theta))
    slope = at_nearby_points(Plan((derivative,), needs=needs))
    levels = [at_nearby_points(Plan((need,))) for need in needs if need.theta is None]
    enclosure = slopes.limit(question, derivative.theta, point, digits, slope, levels, why)
    return Found(enclosure, "formula" if set(methods) == {"formula"} else "quadrature")


def _ratio(closed: ClosedForm, point: Point, digits: int, method: str) -> Found | Convergence:
    """A signal-to-noise ratio. It is 0 where the variance is infinite, and infinite where only the variance is 0."""
    question = closed.question
    *moments, last = question.plan.definitions

    def part(*definitions: Definition, squares: tuple[sp.Expr, ...] = ()) -> Found | Convergence:
        plan = replace(question.plan, definitions=definitions, squares=squares)
        return _outcome(ClosedForm(replace(question, plan=plan)), point, digits, method, by_limits=False)

    def signal() -> Found | Convergence:
        top = replace(last, tree=last.tree.xreplace({moments[-1].name: sp.S.One}))
        return part(*(d for d in moments if d.name.is_Symbol or top.tree.has(d.name)), top)

    try:
        found = _outcome(closed, point, digits, method, by_limits=False)
    except NoAnswer as refusal:
        noise = None if isinstance(refusal, OutOfTime) else part(*moments, squares=question.plan.squares)
        if not (isinstance(noise, Found) and noise.enclosure.ball.contains(0) and isinstance(mean := signal(), Found)):
            raise
        if mean.enclosure.ball.contains(0):
            raise Undefined("The signal-to-noise ratio is undefined: the mean and the variance are both 0.") from None
        proven = noise.enclosure.proven and mean.enclosure.proven and noise.enclosure.ball.is_zero()
        return Convergence("inf", f"{question.subject} is infinite: the variance is 0", proven=proven)
    if isinstance(found, Convergence) and isinstance(mean := signal(), Found):
        return Found(Enclosure(arb(0), found.proven), mean.method)
    return found


def _holds_estimate(question: Question) -> bool:
    """Whether a law holds a number that only quadrature gives, such as a normalising constant."""
    laws = sp.Tuple(*question.objective.draws.values())
    return any(getattr(node, "is_estimated", False) for node in distinct(laws))


def _labelled(found: Found, estimated: bool) -> Found:
    return Found(replace(found.enclosure, proven=False), "quadrature") if estimated else found
