"""The sign of an exact number. A ball proves that it is positive or negative, and only algebra that it is zero.

Whether an elementary constant is zero cannot always be decided (Richardson's problem), so a sign may stay unknown.
Unknown is never read as zero.
"""

from enum import Enum
from functools import lru_cache

import sympy as sp

from symgrad._balls import identities, precision
from symgrad._balls.compiled import ball
from symgrad._base.errors import NoAnswer
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import domain_of
from symgrad._symbolic.quoting import quoted

# The working precision at first, at most before algebra is tried, and at most after it has failed.
_FIRST_BITS, _QUICK_BITS, _LAST_BITS = 40, 360, 12_000
_ESTIMATED_BITS = 120  # the most for a number that comes by quadrature


class Sign(Enum):
    NEGATIVE = -1
    ZERO = 0
    POSITIVE = 1
    UNKNOWN = "unknown"
    NOT_REAL = "not real"


class UndecidedSign(NoAnswer):
    """A decision hangs on a number that is neither proved to be zero nor told from it."""


@lru_cache(maxsize=2**14)
def classify(number: sp.Expr) -> Sign:
    """What can be proved of the sign of an exact number."""
    if number.is_Number:
        return Sign.NOT_REAL if number is sp.nan else Sign(int(sp.sign(number)))
    if (sign := _by_balls(number, _ESTIMATED_BITS)) is not Sign.UNKNOWN or fn.is_estimated(number):
        return sign
    if (sign := _by_balls(number, _QUICK_BITS, bits=_QUICK_BITS)) is not Sign.UNKNOWN:
        return sign
    try:
        untied = _without_ties(number)
    except UndecidedSign:
        return Sign.UNKNOWN
    if untied.has(sp.nan, sp.zoo, sp.I):
        return Sign.NOT_REAL
    form = identities.normal_form(untied)
    if (sign := _by_balls(form, _QUICK_BITS)) is not Sign.UNKNOWN:
        return sign
    return _by_balls(untied, _LAST_BITS)


def sign_of(number: sp.Expr) -> int | None:
    """−1, 0 or 1, each of them proved, or None if the number is not real. An unknown sign is refused."""
    sign = classify(number)
    if sign is Sign.UNKNOWN:
        raise UndecidedSign(
            f"The answer hangs on the sign of {quoted(number)}, which is neither "
            "proved to be zero nor told from it. If it is zero, write 0 for it; otherwise move a parameter a little."
        )
    return None if sign is Sign.NOT_REAL else int(sign.value)


def known_sign(number: sp.Expr) -> int | None:
    """−1, 0 or 1 where that is proved, and otherwise None. For a caller that can do without the answer."""
    sign = classify(number)
    return None if sign in (Sign.UNKNOWN, Sign.NOT_REAL) else int(sign.value)


def is_proved_real(number: sp.Expr) -> bool:
    """A finite ball shows that, even where it cannot show the sign."""
    with precision.working(_FIRST_BITS):
        is_finite = not number.is_Number and ball(number).is_finite()
    return is_finite or known_sign(number) is not None


def is_real_number(number: sp.Expr) -> bool:
    """True or False, each of them proved. A doubt is refused."""
    return is_proved_real(number) or sign_of(number) is not None


def _by_balls(number: sp.Expr, most: int, bits: int = _FIRST_BITS) -> Sign:
    while True:
        with precision.working(bits):
            found = ball(number)
        if found > 0 or found < 0 or found.is_zero():
            return Sign(int(found > 0) - int(found < 0))
        if bits >= most:
            return Sign.UNKNOWN
        bits = min(3 * bits, most)


def _without_ties(number: sp.Expr) -> sp.Expr:
    """Puts each kink on its branch and 0 for each base that vanishes. A part that is not real makes it NaN."""
    done: dict[sp.Basic, sp.Expr] = {}

    def visit(node: sp.Expr) -> sp.Expr:
        if node not in done:
            done[node] = node if not node.args else decided(node)
        return done[node]

    def decided(node: sp.Expr) -> sp.Expr:
        if isinstance(node, fn.Kink):
            side = sign_of(node.switch)
            return sp.nan if side is None else visit(_on_side(node, side))
        if isinstance(node, sp.Pow | fn.held_power):
            side, whole = sign_of(node.args[0]), sp.sin(sp.pi * node.args[1])
            if side == 0:
                return sp.Integer(power == 0) if (power := sign_of(node.args[1])) in (0, 1) else sp.nan
            if side is None or (side < 0 and sign_of(whole) != 0):
                return sp.nan
        elif ((needs := domain_of(node)) and not needs.admits(sign_of(needs.tested))) or _is_pole(node):
            return sp.nan
        if isinstance(node, fn.pick):
            index = next((k for k in range(len(node.args) - 1) if sign_of(node.args[0] - k) == 0), None)
            return sp.nan if index is None else visit(node.args[index + 1])
        args = [visit(arg) for arg in node.args]
        return sp.nan if sp.nan in args else fn.substitute(node, dict(zip(node.args, args, strict=True)))

    return visit(number)


def _is_pole(node: sp.Expr) -> bool:
    u = node.args[-1]
    return isinstance(node, fn.gamma | fn.polygamma) and sign_of(u) != 1 and not sign_of(sp.sin(sp.pi * u))


def _on_side(kink: fn.Kink, side: int) -> sp.Expr:
    """The value of a kink of numbers, whose switch has that sign."""
    if not (side and isinstance(kink, fn.floor)):
        return kink.branch(side)
    u = with_kinks_decided(kink.args[0])
    for bits in (_FIRST_BITS, _QUICK_BITS, _LAST_BITS):
        with precision.working(bits):
            if (whole := ball(u).floor().unique_fmpz()) is not None:
                return sp.Integer(int(whole))
    raise NoAnswer("A number that is rounded is too large, or too near a whole number. Change the parameters.")


def with_kinks_decided(expr: sp.Basic) -> sp.Basic:
    """Puts each kink whose switch is a number on its branch. At a tie, a ball would hold both sides."""
    while kinks := [node for node in fn.eager_parts(expr) if isinstance(node, fn.Kink) and node.switch.is_number]:
        sides = {kink: sign_of(kink.switch) for kink in kinks}
        expr = fn.substitute(expr, {k: sp.nan if side is None else _on_side(k, side) for k, side in sides.items()})
    return expr
