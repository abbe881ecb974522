"""Encloses a finite quantity whose parameters are numbers: an exact number, or a combination of integrals.

The precision rises until the result has its digits, however much cancels. A ball that still holds zero is an answer
only if its radius is far below the terms that cancelled, and below the last digit asked for.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import mpmath
import sympy as sp
from flint import arb

from symgrad._balls import precision
from symgrad._balls.compiled import BallFunction, ball
from symgrad._balls.identities import normal_form
from symgrad._balls.precision import GUARD_BITS, Enclosure, is_accurate, refine, working
from symgrad._balls.signs import Sign, classify, with_kinks_decided
from symgrad._base.errors import NoAnswer, OutOfTime
from symgrad._gradients.evaluation.closed_form import ClosedForm
from symgrad._gradients.objective import Point
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._integrate.convergence.verdict import Convergence
from symgrad._integrate.quadrature import WorkLimitReached, needs_cubature
from symgrad._probability.elimination import separate
from symgrad._probability.plan import Plan
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, FiniteSum, IndefiniteIntegral, distinct, expectations
from symgrad._symbolic.rough_places import singular_places


class Found(NamedTuple):
    """An enclosure that has its digits, and the method that gave it."""

    enclosure: Enclosure
    method: str


Outcome = Found | Convergence  # the second for an infinite quantity
Finder = Callable[[ClosedForm, Point, int], Outcome]  # to so many digits
Integrator = Callable[[Expectation, int], Enclosure]

# The further bits that are tried on a ball that holds zero. They are dear in several variables, and cheapest for a few
# plain integrals, with at most `_SHORT` parts in all.
_DEEPER = {"several variables": (24,), "long": (110,), "short": (110, 590)}
_SHORT = 400
_LONGEST_FOR_ALGEBRA = 300  # parts of a formula that is put in normal form


def if_accurate(found: arb, bits: int) -> Enclosure | None:
    """The enclosure of a formula's ball, if that is exactly zero or has the bits."""
    return Enclosure(found, True) if is_accurate(found, bits) or found.is_zero() else None


def of_number(number: sp.Expr, bits: int) -> Enclosure | None:
    """The enclosure of a closed form at a point, or None where it is 0/0 there."""
    number = with_kinks_decided(number)
    if fn.is_estimated(number):  # algebra cannot help, and each further bit costs a quadrature
        rough, fine = (refine(lambda: ball(number), bits, extra) for extra in (0, 2 * bits))
        return Enclosure(fine, False, rough.rad() * 2**bits) if fine.is_finite() else None
    rough = refine(lambda: ball(number), bits, 3 * bits + 600)
    if enclosure := if_accurate(rough, bits):
        return enclosure
    if not rough.is_finite() and number.has(sp.hyper):  # a series that is too long to sum
        return None
    if len(distinct(number)) <= _LONGEST_FOR_ALGEBRA and not number.has(FiniteSum, sp.hyper):
        if (sign := classify(number)) in (Sign.ZERO, Sign.NOT_REAL):
            return Enclosure(arb(0), True) if sign is Sign.ZERO else None
        if sign is not Sign.UNKNOWN:
            form = normal_form(number)  # it may not cancel, as for 1 − tanh(10⁶)
            if is_accurate(tidied := refine(lambda: ball(form), bits, 3 * bits + 600), bits):
                return Enclosure(tidied, True)
    fine = refine(lambda: ball(number), bits)
    # Rounding the terms gave the rough ball its radius, so they are at least that large.
    return Enclosure(fine, True, rough.rad() if rough.is_finite() else arb(1)) if fine.is_finite() else None


def by_integration(
    plan: Plan,
    bits: int,
    integrate: Integrator,
    *,
    zero: bool = False,
    given: Mapping[sp.Expr, Enclosure] | None = None,
) -> Enclosure:
    """Integrates each expectation of the plan, and combines them. Its `size` is that of the terms that cancelled.

    Args:
        zero: Says that zero is the expected answer, so that a ball that holds it need not be tightened.
        given: The values of names that the plan uses and does not define.
    """
    given = given or {}
    trees = [with_kinks_decided(separate(definition.tree, plan.constants)) for definition in plan.definitions]
    leaves = expectations(sp.Tuple(*trees))
    if not leaves and not given and len(trees) == 1:
        return of_number(trees[0], bits) or Enclosure(arb.nan(), False)
    names = [definition.name for definition in plan.definitions]
    programs = [BallFunction([*given, *leaves, *names[:i]], [tree]) for i, tree in enumerate(trees)]

    def combined(values: list[arb]) -> arb:
        for program in programs:
            values = [*values, program(*values)[0]]
        return values[-1]

    effort, is_estimated = _effort(leaves), fn.is_estimated(sp.Tuple(*trees))
    is_dear = effort == "several variables"  # cubature runs in floating point, which has no guard bits to spare
    bits, margin = (bits - GUARD_BITS + 4, 4) if is_dear else (bits, 8)
    asked, best = bits + margin, None
    while True:
        try:
            parts, exhausted = _integrated(leaves, asked, integrate)
        except NoAnswer as refusal:  # the ball in hand still stands
            if best is None or isinstance(refusal, OutOfTime):
                raise
            return best
        parts = [*given.values(), *parts]
        values = [part.ball for part in parts]
        extra = asked if is_estimated else 4 * asked + 2000 if leaves else precision.EXTRA_BITS
        found = refine(lambda values=values: combined(values), asked + 30, extra)  # type: ignore[misc]
        proven = all(part.proven for part in parts)
        if is_accurate(found, bits) or found.is_zero():
            return Enclosure(found, proven, abs(found).mid() if zero else _cancelled(combined, parts, bits))
        size = _cancelled(combined, parts, bits)
        if best is not None and best.ball.is_finite():  # an integrand that is zero throughout has no size of its own
            size = max(size, best.size, best.ball.rad())
        if best is None or found.rad() < best.ball.rad() or not best.ball.is_finite():
            best = Enclosure(found, proven, size)
        if zero or exhausted or not leaves:
            return best
        if found.is_finite() and not found.contains(0):
            following = asked + max(bits - found.rel_accuracy_bits() + margin, 2 * margin)
        else:
            deeper = [bits + more for more in _DEEPER[effort][: 1 if given else None]]
            following = next((more for more in deeper if more > asked), 0)
            if not following and found.is_finite() and not _is_nil(best, bits):
                following = asked + bits
        if not following or following > 2 * bits + 2 * _DEEPER[effort][-1]:
            return best
        asked = following


def _effort(leaves: Sequence[Expectation]) -> str:
    if any(map(needs_cubature, leaves)):
        return "several variables"
    is_plain = not any(
        len(leaf.bound_symbols) > 1 or leaf.has(IndefiniteIntegral) or singular_places(leaf, leaf.bound_symbols)
        for leaf in leaves
    )
    return "short" if is_plain and sum(len(distinct(leaf.integrand)) for leaf in leaves) <= _SHORT else "long"


def _integrated(leaves: Sequence[Expectation], bits: int, integrate: Integrator) -> tuple[list[Enclosure], bool]:
    """The enclosures, and whether any integral ran into its work limit."""
    parts, exhausted = [], False
    for leaf in leaves:
        try:
            parts.append(integrate(leaf, bits))
        except WorkLimitReached as unfinished:
            parts, exhausted = [*parts, Enclosure(unfinished.ball, False)], True
        except UnknownAsymptotics:
            raise NoAnswer(
                "The integrand has more kinks or singular points than can be followed. Use a cost with fewer of them."
            ) from None
    return parts, exhausted


def _cancelled(combined: Callable[[list[arb]], arb], parts: Sequence[Enclosure], bits: int) -> arb:
    """The size of the terms that make up the result: how far it moves when every part moves by a share of its size."""
    with working(bits):
        sizes = [max(part.size.mid(), abs(part.ball.mid()).mid()) for part in parts]
        moved = combined([arb(part.ball.mid(), size / 2**bits) for part, size in zip(parts, sizes, strict=True)])
        return (moved.rad() * 2**bits).mid() if moved.is_finite() else arb(0)


def _is_nil(enclosure: Enclosure, bits: int) -> bool:
    return bool(enclosure.ball.abs_upper() * 2**bits <= min(enclosure.size.mid(), arb(1)))


def check_digits(enclosure: Enclosure, digits: int, method: str, subject: str) -> None:
    """Refuses an enclosure that neither has the digits nor may be shown as zero."""
    found = enclosure.ball
    if not (found.is_finite() and found.contains(0)):
        precision.check_accuracy(found, digits, method)
    elif not _is_nil(enclosure, math.ceil(digits * math.log2(10))):
        size = mpmath.nstr(precision.to_mpf(found.abs_upper()), 2)
        other = "method='auto'" if method == "certified" else "method='quadrature'" if method == "formula" else ""
        raise NoAnswer(
            f"The {method} method knows only that {subject} is within {size} of 0. Its terms cancel or vary too "
            f"quickly; try {other or 'milder parameters'}."
        )
