"""The signs that a coefficient of an asymptotic series takes, where it oscillates with one or more phases.

A value at one point proves that a sign is taken. That a sign is not taken is proved by the ranges of the coefficient's
parts, or by interval bisection of one whole period. Nothing is concluded from samples that happen to agree.
"""

from collections import deque
from functools import lru_cache
from typing import NamedTuple

import sympy as sp
from flint import arb

from symgrad._balls.compiled import BallFunction, ball
from symgrad._balls.intervals import INF, Interval
from symgrad._balls.signs import sign_of
from symgrad._integrate.convergence.ranges import range_over
from symgrad._integrate.convergence.series import UnknownAsymptotics

_BOXES = 600
_STRETCH = 1000  # where a coefficient that has no period is searched for its signs


class Oscillation(NamedTuple):
    """The signs that are proved to be taken, and those that are not ruled out, zero among them."""

    taken: frozenset[int]
    possible: frozenset[int]


def range_of(coefficient: sp.Expr) -> Interval:
    phases = sorted(coefficient.free_symbols, key=str)
    return Interval.of(BallFunction(phases, [coefficient])(*[Interval(-INF, INF)] * len(phases))[0])


def fixed_sign(coefficient: sp.Expr) -> int:
    """1 or −1 if the coefficient keeps that sign and stays clear of zero, and otherwise 0."""
    if not coefficient.free_symbols:
        return sign_of(coefficient) or 0
    possible = oscillation(coefficient).possible
    return min(possible) if len(possible) == 1 else 0


def definite_sign(coefficient: sp.Expr) -> int:
    """The same, for an analysis that cannot go on without it."""
    if sign := fixed_sign(coefficient):
        return sign
    raise UnknownAsymptotics


@lru_cache(maxsize=4096)
def oscillation(coefficient: sp.Expr) -> Oscillation:
    phases = sorted(coefficient.free_symbols, key=str)
    if sign := range_of(coefficient).sign if phases else sign_of(coefficient):
        return Oscillation(frozenset([sign]), frozenset([sign]))
    possible, taken = range_over(coefficient, {}).signs | {0}, set[int]()
    program, periods = BallFunction(phases, [coefficient]), [_period(coefficient, phase) for phase in phases]
    waiting = deque([[Interval(arb(0), arb(_STRETCH) if period is None else period) for period in periods]])
    for _ in range(_BOXES if phases else 0):
        if not waiting or taken >= possible - {0}:
            break
        box = waiting.popleft()
        middles = [((side.low + side.high) / 2).mid() for side in box]
        taken |= {Interval.of(program(*middles)[0]).sign} - {0}
        if not Interval.of(program(*box)[0]).sign:
            widest = max(range(len(box)), key=lambda i: (box[i].high - box[i].low).mid())
            halves = Interval(box[widest].low, middles[widest]), Interval(middles[widest], box[widest].high)
            waiting += [[*box[:widest], half, *box[widest + 1 :]] for half in halves]
    is_complete = not waiting and all(period is not None for period in periods)
    return Oscillation(frozenset(taken), frozenset(taken if is_complete else possible))


def _period(coefficient: sp.Expr, phase: sp.Symbol) -> arb | None:
    """A common period of the waves in one phase, if their rates are in rational proportion."""
    rates = [wave.args[0].diff(phase) for wave in coefficient.atoms(sp.sin, sp.cos) if wave.has(phase)]
    if not rates or not all((rate / rates[0]).is_Rational for rate in rates) or not rates[0].is_number:
        return None
    unit = sp.gcd_list([rate / rates[0] for rate in rates]) * rates[0]
    return abs(ball(2 * sp.pi / unit))
