"""Encloses a finite quantity whose parameters are numbers, by integrating the expectations in its definition.

The integrals are combined in ball arithmetic, and tightened until the result has its digits however much cancels.
"""

import time
from collections.abc import Callable

import sympy as sp
from flint import arb

from symgrad._balls.compiled import BallFunction
from symgrad._balls.precision import is_accurate, refine
from symgrad._base.clock import allowed_seconds
from symgrad._base.errors import NoAnswer
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._integrate.quadrature.panels import WorkLimitReached
from symgrad._probability.independence import separate
from symgrad._probability.plan import Plan
from symgrad._symbolic.nodes import Expectation, expectations

# Further bits to try on a ball that holds zero, each only while less than this share of the time limit is spent.
_FOR_CANCELLATION = ((110, 1 / 8), (50, 1 / 3), (590, 1 / 16))


def by_integration(plan: Plan, bits: int, integrate: Callable[[Expectation, int], arb], *, zero: bool = False) -> arb:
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
                values.append(getattr(found := integrate(leaf, asked), "ball", found))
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
