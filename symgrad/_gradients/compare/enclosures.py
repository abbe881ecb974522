"""A quantity's value at one point as a ball, which can be tightened when a decision hangs on it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import mpmath
from flint import arb

from symgrad._balls.precision import GUARD_BITS, bits_for, from_value, is_accurate, to_value, working
from symgrad._base import limits
from symgrad._base.errors import NoAnswer
from symgrad._base.value import Value
from symgrad._gradients.quantity import Quantity

# Further digits are nearly free from a formula, and dear by quadrature once they pass those of float64.
_MORE_DIGITS = {True: (30, 300), False: (3, 15)}
_GUARD = {True: 10, False: 5}  # bits past the last digit. Cubature gives only five unasked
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
        return from_value(self._finest)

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


class EuclideanLength(RefinableEnclosure):
    """The length of a vector of quantities. Its note is that of the first entry that is not 0."""

    def __init__(self, quantities: Sequence[Quantity], at: Mapping[Any, Any], digits: int, method: str) -> None:
        self.entries = [RefinableEnclosure(quantity, at, digits, method) for quantity in quantities]
        note = next((entry.value.note for entry in self.entries if entry.value.value), "")
        self.value = replace(derived(self.entries, _length), note=note)

    @property
    def ball(self) -> arb:
        return arb.pos_inf() if self.infinite else _length(*(entry.ball for entry in self.entries))

    def tighten(self) -> bool:
        return bool(sum(entry.tighten() for entry in self.entries))


def _length(*entries: arb) -> arb:
    square = sum((entry * entry for entry in entries), arb(0))
    return square.sqrt() if square > 0 else arb(0, square.abs_upper().sqrt().abs_upper())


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


def infinite_like(like: Value, note: str, proven: bool) -> Value:
    return Value(mpmath.inf, mpmath.mpf(0), proven, like.method, like.digits, note)


def provenance(enclosures: Sequence[RefinableEnclosure]) -> tuple[bool, str]:
    weakest = min(
        (enclosure.value for enclosure in enclosures), key=lambda value: (value.proven, value.method == "formula")
    )
    return weakest.proven, weakest.method


def derived(enclosures: Sequence[RefinableEnclosure], compute: Callable[..., arb]) -> Value:
    """A function of the enclosures, to their digits. It must be infinite where one of them is."""
    if infinite := next((enclosure.value for enclosure in enclosures if enclosure.infinite), None):
        return infinite_like(infinite, infinite.note, infinite.proven)
    digits, (proven, method) = enclosures[0].value.digits, provenance(enclosures)
    bits = bits_for(digits) - GUARD_BITS + _GUARD[method == "formula"]
    result = decided(enclosures, compute, lambda found: is_accurate(found, bits) or found.contains(0))
    return to_value(result, digits, method=method, proven=proven)


def difference(first: RefinableEnclosure, second: RefinableEnclosure, weights: tuple[int, int] = (1, 1)) -> arb:
    """The first less the second, each times its weight. It holds 0 only if they cannot be told apart."""
    if first.infinite and second.infinite:
        return arb(0)
    if first.infinite or second.infinite:
        return first.ball if first.infinite else -second.ball
    return decided((first, second), lambda a, b: weights[0] * a - weights[1] * b, has_sign)


def has_sign(gap: arb) -> bool:
    return bool(gap.is_zero() or not gap.contains(0))
