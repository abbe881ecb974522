"""Takes a question at one point to its Value, by the method asked for."""

from contextlib import nullcontext
from dataclasses import replace

import mpmath
from flint import arb

from symgrad._balls import precision
from symgrad._balls.compiled import ball
from symgrad._balls.signs import known_sign
from symgrad._base import clock
from symgrad._base.errors import NoAnswer, unknown
from symgrad._base.value import Value
from symgrad._gradients.closed_form import ClosedForm, chosen
from symgrad._gradients.enclosing import by_integration
from symgrad._gradients.exchange import check_exchange
from symgrad._gradients.finiteness import infinite_at, sifted
from symgrad._gradients.question import Point, Question
from symgrad._integrate.closed_form.assumptions import Setting
from symgrad._integrate.closed_form.cases import close
from symgrad._integrate.quadrature import certified, rules
from symgrad._integrate.quadrature.panels import WorkLimitReached
from symgrad._probability.families import Normal
from symgrad._probability.plan import Plan
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, IndefiniteIntegral

METHODS = ("auto", "formula", "quadrature", "certified")


def check_method(method: str) -> None:
    if method not in METHODS:
        raise unknown("method", method, METHODS)


def evaluate(closed: ClosedForm, point: Point, digits: int, method: str) -> Value:
    question, bits = closed.question, precision.bits_for(digits)
    by_formula = method in ("auto", "formula")
    case = chosen(closed.cases, point) if by_formula else None
    enclosure = closed.enclose(case, point, bits, 3 * bits + 600) if case else arb.nan()
    if _is_settled(enclosure, bits) and all(chosen(guard, point) for guard in closed.guards):
        return _value(question, enclosure, digits, "formula")
    plan = sifted((question.shortcut if by_formula and question.shortcut else question.plan).at(point))
    if infinite := infinite_at(closed, plan, point, digits):
        value = mpmath.inf if infinite.kind == "inf" else -mpmath.inf
        method = "formula" if by_formula else method
        return Value(value, mpmath.mpf(0), method != "quadrature", method, digits, infinite.reason)
    for theta in {d.theta for d in (*plan.definitions, *plan.needs)} - {None}:
        check_exchange(question, theta, point)
    if by_formula:
        if not _is_settled(enclosure, bits):  # 0/0, a border between cases, or cancellation that exact numbers remove
            with clock.attempt(1 / 5) if method == "auto" else nullcontext():
                enclosure = _derived_at_point(plan, bits, enclosure)
        if enclosure.is_finite():
            return _value(question, enclosure, digits, "formula")
        if method == "formula":
            raise NoAnswer(f"No rule gives {question.subject} in closed form here. Use method='auto' or 'quadrature'.")
    return _integrated(question, plan, point, digits, "certified" if method == "certified" else "quadrature")


def _is_settled(enclosure: arb, bits: int) -> bool:
    return precision.is_accurate(enclosure, bits) or enclosure.is_zero()


def _value(question: Question, enclosure: arb, digits: int, method: str) -> Value:
    note = "" if enclosure.contains(0) else question.cause
    return precision.to_value(enclosure, digits, method=method, proven=method != "quadrature", note=note)


def _derived_at_point(plan: Plan, bits: int, otherwise: arb) -> arb:
    case = chosen(close(plan, Setting((), known_sign)), {})
    enclosure = precision.refine(lambda: ball(case.formula), bits) if case else otherwise
    return enclosure if enclosure.is_finite() else otherwise


def _integrated(question: Question, plan: Plan, point: Point, digits: int, method: str) -> Value:
    measures, bits = question.objective.measures, precision.bits_for(digits)
    if method == "certified" and not all(isinstance(measure, Normal) for measure in measures.values()):
        raise NoAnswer("The certified method covers Normal measures only. Use method='auto' or 'quadrature'.")
    last = plan.definitions[-1]
    if last.tree.has(IndefiniteIntegral) and not last.tree.has(Expectation):  # a per-sample derivative
        (law,) = measures.values()
        plan = Plan((replace(last, tree=rules.as_expectations(last.tree, fn.substitute(law, point))),))
    try:
        enclosure = by_integration(plan, bits, certified.enclose if method == "certified" else rules.integrate)
    except WorkLimitReached as unfinished:
        enclosure = unfinished.ball
        if enclosure.is_finite() and enclosure.contains(0):
            size = mpmath.nstr(precision.to_mpf(enclosure.abs_upper()), 2)
            raise NoAnswer(
                f"The {method} method reached its work limit, and knows only that {question.subject} is within "
                f"{size} of 0. The integrand varies too quickly; try milder parameters."
            ) from None
    return _value(question, enclosure, digits, method)
