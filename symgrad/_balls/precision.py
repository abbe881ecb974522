"""The one owner of precision, which is global in python-flint and in mpmath.

All numeric and symbolic work runs inside `exclusive`, so threads take turns and the settings are left as they were
found.
"""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

import flint
import mpmath
from flint import arb
from mpmath.libmp import from_man_exp

from symgrad._base import clock, limits
from symgrad._base.errors import InputError, NoAnswer
from symgrad._base.value import Value, with_error

GUARD_BITS = 20
EXTRA_BITS = 2**15

_lock = threading.RLock()


@dataclass(frozen=True)
class Enclosure:
    """A ball around a value, and what it rests on.

    Attributes:
        proven: True only if every error that went into the radius is a proven bound, and none is an estimate.
        size: Roughly the sum or integral of the absolute values that were added up, where the method knows it. A ball
            that holds zero is shown as zero only if its radius is far below this.
    """

    ball: arb
    proven: bool
    size: arb = field(default_factory=arb)


@contextmanager
def exclusive(work: str) -> Iterator[None]:
    """Runs the block alone among threads and under the time limit. `work` names it in the refusal."""
    with _lock:
        before = flint.ctx.prec, mpmath.mp.prec
        try:
            with clock.timed(work):
                flint.ctx.prec = 128
                yield
        except RecursionError:
            raise InputError(f"{work} met an expression that nests too deeply. Simplify the input.") from None
        except OverflowError:  # SymPy asks mpmath for the sign of a constant such as erfc(1e200)
            raise InputError(f"{work} met a number that is too large to work with. Rescale the problem.") from None
        finally:
            flint.ctx.prec = before[0]
            if mpmath.mp.prec != before[1]:  # SymPy changes it for moments, and may have been interrupted
                mpmath.mp.prec = before[1]


def working(bits: int) -> AbstractContextManager[None]:
    """Sets the precision of ball arithmetic for the block.

    Inside `exclusive`, where nearly all the time is spent, it is compiled code, whose clean-up Ctrl-C cannot skip.
    """
    return flint.ctx.workprec(bits) if clock.is_running() else _working_alone(bits)


@contextmanager
def _working_alone(bits: int) -> Iterator[None]:
    with _lock, flint.ctx.workprec(bits):
        yield


def bits_for(digits: int) -> int:
    """The relative accuracy that `digits` right digits need, with some to spare so that they round rightly."""
    return math.ceil(limits.whole_number("digits", digits, 1, limits.DIGITS) * math.log2(10)) + GUARD_BITS


def is_accurate(ball: arb, bits: int) -> bool:
    return bool(ball.is_finite() and ball.rel_accuracy_bits() >= bits)


def refine(compute: Callable[[], arb], bits: int, extra: int = EXTRA_BITS) -> arb:
    """Runs `compute` at rising precision until its ball has `bits` right, or `extra` bits more have not helped."""
    precision = bits + 30
    while True:
        with working(precision):
            ball = compute()
        if is_accurate(ball, bits) or precision >= bits + extra:
            return ball
        precision = min(3 * precision, bits + extra)


def floor(ball: arb) -> int:
    """The floor of a finite ball's midpoint."""
    mantissa, exponent = map(int, ball.mid().man_exp())
    return mantissa << exponent if exponent >= 0 else mantissa >> -exponent


def ceiling(ball: arb) -> int:
    return -floor(ball.mid().neg(exact=True))


def to_mpf(point: arb) -> mpmath.mpf:
    """The midpoint of a ball, without rounding."""
    mantissa, exponent = point.mid().man_exp()
    return mpmath.mp.make_mpf(from_man_exp(int(mantissa), int(exponent)))


def from_value(value: Value) -> arb:
    """The ball of a Value, which may be infinite."""
    if mpmath.isinf(value.value):
        return arb.pos_inf() if value.value > 0 else arb.neg_inf()
    return arb(value.value) + arb(0, arb(value.error))


def to_value(ball: arb, digits: int, *, proven: bool, method: str = "formula", note: str = "") -> Value:
    """The Value of a ball that has the digits, or that holds zero. Any other ball is refused."""
    if not (ball.is_finite() and ball.contains(0)):
        check_accuracy(ball, digits, method)
    return with_error(to_mpf(ball), to_mpf(ball.rad()), digits, proven=proven, method=method, note=note)


def check_accuracy(ball: arb, digits: int, method: str) -> None:
    """Refuses a ball that does not have the digits, and says how many it has."""
    if is_accurate(ball, bits_for(digits) - GUARD_BITS + 4):
        return
    reached = int((ball.rel_accuracy_bits() - 5) * math.log10(2)) - 1 if ball.is_finite() else 0
    if reached > 0:
        raise NoAnswer(
            f"The {method} method reached only {reached} ({mpmath.nstr(to_mpf(ball), reached)}) of the {digits} digits "
            f"asked for. Ask for {reached}."
        )
    raise NoAnswer(
        f"The {method} method reached none of the digits, as terms cancel or the integrand varies too quickly. Write "
        "any difference that nearly cancels as one term, or try milder parameters."
    )
