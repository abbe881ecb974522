"""`floor`, whose jumps are endless, and the words that are written in it."""

from typing import Any

import numpy as np
import sympy as sp
from flint import acb, arb

from symgrad._base.errors import NoAnswer
from symgrad._symbolic.functions.kinks import Kink
from symgrad._symbolic.functions.registry import NAN, Ball, Word, register


class EndlessJumps(NoAnswer):
    """A method met `floor` and wanted one of two branches, which it does not have."""


def _ball_floor(u: Ball) -> Ball:
    """On a complex ball it is the constant that it is between two jumps."""
    whole = u.real.floor()
    if isinstance(u, arb):
        return whole
    return acb(whole) if whole.is_exact() and u.real > whole else u * NAN


@register(ball=_ball_floor, floats=np.floor, monotone=1, linear_growth=True)
class floor(Kink):
    """A jump wherever sin(πu) is 0, so that every search for jumps finds it.

    The sign of that switch does not tell its value. A method that has no rule of its own for it refuses, by `branch`.
    """

    jumps = True
    has_two_branches = False

    @staticmethod
    def _switch(*args: Any) -> Any:
        return sp.sin(sp.pi * args[0])

    @classmethod
    def eval(cls, u: sp.Expr) -> sp.Expr | None:
        if u.is_Number:
            return sp.Integer(u.p // u.q) if u.is_Rational else sp.nan
        return u if isinstance(u, floor) else None

    def branch(self, side: int) -> sp.Expr:
        if side:
            raise EndlessJumps(
                "The jumps of floor, ceil, round or % cannot be followed here. Bound what is rounded to a few "
                "values, as in round(clip(x, -8, 7))."
            )
        return self.args[0]

    def _eval_is_extended_nonnegative(self) -> bool | None:
        return self.args[0].is_extended_nonnegative or None

    def plain(self) -> sp.Expr:
        return sp.floor(self.args[0], evaluate=False)


def _ceil(u: sp.Expr) -> sp.Expr:
    return -floor(-u)


def _round(u: sp.Expr) -> sp.Expr:
    """A half goes to the even side: the first term rises at 1.5, 3.5, ... and the second just after 0.5, 2.5, ..."""
    return floor((2 * u + 1) / 4) + _ceil((2 * u - 1) / 4)


ROUNDING_WORDS = {
    "floor": Word(floor),
    "ceil": Word(_ceil),
    "round": Word(_round),
}
