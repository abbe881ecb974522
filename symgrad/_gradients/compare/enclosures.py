"""A quantity's value at one point as a ball, which can be tightened when a decision hangs on it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import mpmath
from flint import arb

from symgrad._balls.precision import bits_for, working
from symgrad._base import limits
from symgrad._base.errors import NoAnswer
from symgrad._gradients.quantity import Quantity

# Further digits are nearly free from a formula, and dear by quadrature.
_MORE_DIGITS = {True: (30, 300), False: (15,)}
_SPARE_BITS = 1100  # enough to hold the further digits


class RefinableEnclosure:
    """`value` has the digits that were asked for, and `ball` the most that have been computed."""

    def __init__(self, quantity: Quantity, at: Mapping[Any, Any], digits: int, method: str) -> None:
        self._quantity, self._at, self._method = quantity, at, method
        self.value = self._finest = quantity.evaluate(at, digits=digits, method=method)
        exact = self.infinite or not self.value.error
        self._rungs = [] if exact else [digits + more for more in _MORE_DIGITS[self.value.method == "formula"]]

    @property
    def infinite(self) -> bool:
        return bool(mpmath.isinf(self.value.value))

    @property
    def ball(self) -> arb:
        if self.infinite:
            return arb.pos_inf() if self.value.value > 0 else arb.neg_inf()
        return _exactly(self._finest.value) + arb(0, _exactly(self._finest.error))

    def tighten(self) -> bool:
        """Asks for more digits, and says whether any came."""
        if not self._rungs or self._finest.digits == limits.DIGITS:
            return False
        try:
            digits = min(self._rungs.pop(0), limits.DIGITS)
            self._finest = self._quantity.evaluate(self._at, digits=digits, method=self._method)
        except NoAnswer:  # the digits in hand still stand
            self._rungs = []
            return False
        return True


def _exactly(number: mpmath.mpf) -> arb:
    sign, mantissa, exponent, _ = number._mpf_
    return arb((-int(mantissa) if sign else int(mantissa), int(exponent)))


def decided(
    enclosures: Sequence[RefinableEnclosure], compute: Callable[..., arb], enough: Callable[[arb], bool]
) -> arb:
    """`compute` of the balls, which are tightened until the result is `enough` or they can go no further."""
    while True:
        with working(max(bits_for(enclosure.value.digits) for enclosure in enclosures) + _SPARE_BITS):
            result = compute(*(enclosure.ball for enclosure in enclosures))
            if enough(result):
                return result
        if not sum(enclosure.tighten() for enclosure in enclosures):
            return result


def difference(first: RefinableEnclosure, second: RefinableEnclosure, weights: tuple[int, int] = (1, 1)) -> arb:
    """The first less the second, each times its weight. It holds 0 only if they cannot be told apart."""
    if first.infinite and second.infinite:
        return arb(0)
    if first.infinite or second.infinite:
        return first.ball if first.infinite else -second.ball
    return decided((first, second), lambda a, b: weights[0] * a - weights[1] * b, has_sign)


def has_sign(gap: arb) -> bool:
    return bool(gap.is_zero() or not gap.contains(0))
