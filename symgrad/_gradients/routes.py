"""Takes a plan whose parameters are numbers to a verdict on its existence, and then to digits."""

import time
from collections.abc import Callable
from dataclasses import replace

import sympy as sp
from flint import arb

from symgrad._balls.compiled import BallFunction, sign_of
from symgrad._balls.precision import is_accurate, refine
from symgrad._base.clock import allowed_seconds
from symgrad._base.errors import NoAnswer, Undefined
from symgrad._integrate.convergence import existence
from symgrad._integrate.convergence.existence import FINITE, Convergence
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._integrate.convergence.sifting import sift
from symgrad._integrate.quadrature.panels import WorkLimitReached
from symgrad._probability.independence import separate
from symgrad._probability.plan import Definition, Plan
from symgrad._symbolic.nodes import Expectation, expectations

# Further bits to try on a ball that holds zero, each only while less than this share of the time limit is spent.
_FOR_CANCELLATION = ((110, 1 / 8), (50, 1 / 3), (590, 1 / 16))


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
        return Convergence("outside", "it holds a division by zero, or a derivative exactly at a kink")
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


def digits(plan: Plan, bits: int, integrate: Callable[[Expectation, int], arb], *, zero: bool = False) -> arb:
    """The quantity's ball. The integrals are tightened until it has `bits` right, however much cancels among them.

    Where `zero` is the expected answer, a ball that holds it is not tightened.
    """
    trees = [separate(definition.tree, plan.constants) for definition in plan.definitions]
    leaves = expectations(sp.Tuple(*trees))
    names = [definition.name for definition in plan.definitions]
    programs = [BallFunction([*leaves, *names[:i]], [tree]) for i, tree in enumerate(trees)]

    def combined(values: list[arb]) -> arb:
        for program in programs:
            values = [*values, program(*values)[0]]
        return values[-1]

    asked, best, started = bits + 8, arb(0, arb.pos_inf()), time.monotonic()
    while True:
        values, exhausted = [], False
        for leaf in leaves:
            try:
                values.append(integrate(leaf, asked))
            except WorkLimitReached as unfinished:
                values, exhausted = [*values, unfinished.ball], True
            except UnknownAsymptotics:
                raise NoAnswer("The break points of the integrand could not be found. Try a simpler cost.") from None
        ball = refine(lambda values=values: combined(values), asked + 30, 4 * asked + 2000)  # type: ignore[misc]
        best = ball if ball.is_finite() and not ball.rad() > best.rad() else best
        if is_accurate(ball, bits) or ball.is_zero() or zero or not leaves or (exhausted and asked > bits + 8):
            return best
        if exhausted:
            raise WorkLimitReached(best)
        if ball.is_finite() and not ball.contains(0):
            following = asked + max(bits - ball.rel_accuracy_bits() + 8, 16)
        else:
            spent = (time.monotonic() - started) / allowed_seconds()
            affordable = (bits + extra for extra, share in _FOR_CANCELLATION if spent < share)
            following = next((more for more in affordable if more > asked), 0)
        if not following or following > 2 * bits + 2 * _FOR_CANCELLATION[-1][0]:
            return best
        asked = following
