"""Asks the package a case by every route, and holds each answer against the oracle's."""

import math
import signal
from contextlib import contextmanager
from functools import cache
from random import Random
from typing import NamedTuple

import numpy as np
import sympy as sp

import symgrad as sg

from . import oracle
from .generator import random_case
from .oracle import DoesNotExist, Estimate, NoVerdict

OUTCOMES = ("right", "refused", "timed out", "wrong", "false undefined", "crashed", "not judged")
FAULTS = ("wrong", "false undefined", "crashed")
DIGITS, DRAWS = 7, 4000


class Verdict(NamedTuple):
    outcome: str
    call: str = ""
    said: object = None
    truth: object = None

    def __str__(self):
        truth = f"{self.truth.value:.8g}" if isinstance(self.truth, Estimate) else "no finite value"
        oracle_has = "" if self.truth is None else f"; the oracle has {truth}"
        return f"# {self.outcome}: got {str(self.said)[:300]}{oracle_has}\n{self.call}"


class TimedOut(KeyboardInterrupt):
    """The package cleans up after this, as it does after Ctrl-C."""


@contextmanager
def processor_limit(seconds):
    """Unlike the package's own limit, this one gives the same counts on a busy machine."""

    def interrupt(*_):
        raise TimedOut

    previous = signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        with sg.time_limit(math.inf):
            yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def expected(program, question, at):
    """An Estimate, or the class DoesNotExist, or None where the oracle cannot tell."""
    try:
        with np.errstate(all="ignore"):
            return oracle.answer(program, question, at)
    except DoesNotExist:
        return DoesNotExist
    except NoVerdict:
        return None


def outcome_of(said, truth):
    """`said` is a number or an exception."""
    if not isinstance(said, float | sg.SymgradError):
        return "crashed"
    if truth is None:
        return "not judged"
    if isinstance(said, sg.SymgradError):
        if truth is DoesNotExist:
            return "right" if isinstance(said, sg.Undefined | sg.InputError) else "refused"
        return "false undefined" if isinstance(said, sg.Undefined) else "refused"
    if truth is DoesNotExist:
        return "right" if math.isinf(said) else "wrong"
    return "right" if abs(said - truth.value) <= 10 * truth.error + 2e-6 * abs(truth.value) + 1e-10 else "wrong"


def attempt(ask):
    try:
        return ask()
    except Exception as error:
        return error


def formula_at(quantity, at):
    """The formula's value in plain SymPy, which owes nothing to the package's own checks of a point."""

    def substituted(expression):
        return expression.subs({s: sp.Rational(at[s.name]) for s in expression.free_symbols})

    if quantity.formula is None:
        return None
    try:
        holds = substituted(quantity.conditions) == sp.true
        value = complex(substituted(quantity.formula).evalf(30)) if holds else math.nan
    except (TypeError, ValueError):  # SymPy will not compare 0/0, nor take a complex infinity as a number
        return None
    if math.isnan(value.real):
        return None
    return value.real if abs(value.imag) < 1e-20 else None


def swept(quantity, points):
    """A number or a refusal for each point."""
    grid = {name: [at[name] for at in points] for name in points[0]}
    values = np.broadcast_to(quantity.sweep(grid, digits=DIGITS, on_refusal=lambda error: None), len(points))
    return [
        attempt(lambda at=at: float(quantity.sweep(at, digits=DIGITS))) if np.isnan(value) else float(value)
        for at, value in zip(points, values, strict=True)
    ]


def fault_in_draws(draws, grid):
    """What shows that the draws do not have the oracle's law, if anything. A false alarm has a chance below 10⁻⁸."""
    if not np.isfinite(draws).all():
        return "draws that are not finite"
    if not grid.is_continuous:
        values = np.unique(grid.outcome)
        above = np.searchsorted(values, draws)
        gap = np.minimum(*(abs(draws - values.take(k, mode="clip")) for k in (above - 1, above)))
        if (impossible := gap > 1e-9 * (1 + abs(draws))).any():
            return f"the impossible draw {draws[impossible][0]}"
    scale = np.median(abs(draws)) + 0.1
    for bounded in (lambda g: np.tanh(g / scale), lambda g: np.tanh(g / scale) ** 2):
        mean, square = grid.mean(bounded), grid.mean(lambda g, bounded=bounded: bounded(g) ** 2)
        spread = max(square.value - mean.value**2, 0) + square.error
        bernstein = math.sqrt(40 * spread / len(draws)) + 27 / len(draws)
        if abs(bounded(draws).mean() - mean.value) > bernstein + 10 * mean.error:
            return f"draws of another law, with mean {draws.mean():.5g} and variance {draws.var():.5g}"
    return None


def as_calls(program, question):
    """The Python text of the problem or its estimator, and of the quantity."""
    given = f", given={program.given!r}" if program.given else ""
    source = f"sg.Problem({program.entries}, {program.cost!r}{given})"
    if question.estimator:
        options = "".join(f", {name}={value!r}" for name, value in question.options.items())
        source += f".estimator({question.estimator!r}, wrt={question.wrt!r}{options})"
    entry = "[0, 1]" if question.kind == "covariance" else ""
    return source, f"{source}.{question.kind}({', '.join(map(repr, question.arguments))}){entry}"


def verdicts(case):
    """One for each route at each point."""
    program, question, points = case
    source_text, text = as_calls(program, question)

    @cache
    def source():
        problem = sg.Problem(program.entries, program.cost, given=program.given)
        if not question.estimator:
            return problem
        return problem.estimator(question.estimator, wrt=question.wrt, **question.options)

    @cache
    def quantity():
        found = getattr(source(), question.kind)(*question.arguments)
        return found[0, 1] if question.kind == "covariance" else found

    truths = [expected(program, question, at) for at in points]

    @cache
    def may_have_far_pole(k):
        wide = oracle.with_wide_normals(program)
        return wide != program and expected(wide, question, points[k]) is DoesNotExist

    def verdict(call, said, k):
        says_none = isinstance(said, sg.Undefined) or said in (math.inf, -math.inf)
        truth = None if says_none and isinstance(truths[k], Estimate) and may_have_far_pole(k) else truths[k]
        return Verdict(outcome_of(said, truth), call, said if isinstance(said, float) else repr(said), truth)

    for k, at in enumerate(points):
        said = attempt(lambda at=at: float(quantity().evaluate(at, digits=DIGITS)))
        yield verdict(f"{text}.evaluate({at}, digits={DIGITS})", said, k)
    if isinstance(attempt(quantity), Exception):
        return
    found = attempt(lambda: swept(quantity(), points))
    for k, at in enumerate(points):
        said = found[k] if isinstance(found, list) else found
        grid = {name: [each[name] for each in points] for name in at}
        yield verdict(f"{text}.sweep({grid}, digits={DIGITS}, on_refusal=print)  # at {at}", said, k)
        if (said := attempt(lambda at=at: formula_at(quantity(), at))) is not None:
            yield verdict(f"{text}.formula  # at {at}, where its conditions hold", said, k)
    if question.estimator and isinstance(truths[0], Estimate):
        call = f"{source_text}.sample({points[0]}, size={DRAWS}, seed=0)"
        draws = attempt(lambda: source().sample(points[0], size=DRAWS, seed=0))
        if isinstance(draws, Exception):
            yield verdict(call, draws, 0)
            return
        try:
            with np.errstate(all="ignore"):
                grids = oracle.estimator_grids(program, question, points[0])
                fault = next(filter(None, map(fault_in_draws, draws.reshape(DRAWS, -1).T, grids)), None)
            yield Verdict("wrong" if fault else "right", call, fault)
        except (NoVerdict, DoesNotExist):
            yield Verdict("not judged")


def judge(case, seconds=10):
    found = []
    try:
        with processor_limit(seconds):
            for verdict in verdicts(case):
                found.append(verdict)
    except TimedOut:
        call = f"{as_calls(case.program, case.question)[1]}  # at {case.points}"
        found.append(Verdict("timed out", call, f"{len(found)} answers in {seconds} s"))
    return found


def numbered_case(seed, number):
    return random_case(Random(f"{seed}.{number}"))
