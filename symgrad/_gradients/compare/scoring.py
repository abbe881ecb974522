"""The columns of a comparison that follow from an estimator's bias and variance, with right digits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import mpmath
import sympy as sp
from flint import arb

from symgrad._balls import precision
from symgrad._balls.compiled import ball
from symgrad._base.value import Value
from symgrad._gradients.compare.enclosures import (
    RefinableEnclosure,
    decided,
    derived,
    has_sign,
    infinite_like,
    provenance,
)

_WHOLE_DIGITS = 12  # a longer count of draws is rounded like any other value


@dataclass(frozen=True)
class BiasVariance:
    """One estimator's bias and variance at one point."""

    bias: RefinableEnclosure
    variance: RefinableEnclosure
    evaluations: int

    @property
    def unbiased(self) -> bool:
        return not self.bias.value.value

    def mse(self) -> Value:
        return derived((self.variance, self.bias), lambda variance, bias: variance + bias * bias)

    def draws(self, gradient: RefinableEnclosure, relative_error: sp.Expr) -> Value | None:
        """The least N with bias² + variance/N ≤ (relative_error·gradient)². None if the gradient is infinite."""
        if gradient.infinite:
            return None
        like, enclosures = self.variance.value, (self.variance, self.bias, gradient)
        if self.variance.infinite or self.bias.infinite:
            return infinite_like(like, "its mean squared error is infinite", self.mse().proven)
        proven, method = provenance(enclosures)

        def room(bias: arb, truth: arb) -> arb:
            allowed = ball(relative_error) * truth
            return allowed * allowed - bias * bias

        margin = decided(enclosures[1:], room, has_sign)
        if not like.value and not margin < 0:
            return Value(mpmath.mpf(1), mpmath.mpf(0), proven and margin >= 0, method, 1)
        if not margin > 0:
            zero = "the gradient cannot be told from 0" if gradient.value.error else "the gradient is 0"
            note = "its bias alone uses up the error allowed" if gradient.value.value else zero
            return infinite_like(like, note, proven and margin <= 0)
        return self._count(enclosures, lambda variance, bias, truth: variance / room(bias, truth))

    def _count(self, enclosures: Sequence[RefinableEnclosure], compute: Callable[..., arb]) -> Value:
        def is_long(count: arb) -> bool:
            return bool(count > 10 ** max(_WHOLE_DIGITS, self.variance.value.digits + 6))

        count = decided(enclosures, compute, lambda found: is_long(found) or found.ceil().unique_fmpz() is not None)
        if is_long(count) or not count.rad() < 0.25:
            return derived(enclosures, lambda *balls: compute(*balls) + arb(0.5, 0.5))
        with precision.working(precision.bits_for(self.variance.value.digits) + 1100):
            # A ball that still holds a whole number is taken for it: 4/(0.1·2)² is 100, not 101.
            whole = max(precision.ceiling(count.lower()), 1)
        proven, method = provenance(enclosures)
        return Value(precision.to_mpf(arb(whole)), mpmath.mpf(0), proven, method, len(str(whole)))


def at_equal_cost(variance: RefinableEnclosure, evaluations: int) -> Value:
    """The variance of an average that spends n evaluations of the cost, times n."""
    return derived((variance,), lambda found: found * evaluations)


def best(moments: dict[str, BiasVariance]) -> tuple[set[str], str]:
    """The labels of the best, and the rule that chose them. Those that cannot be told apart all count."""
    finite = {label: m for label, m in moments.items() if not (m.variance.infinite or m.bias.infinite)}
    unbiased = {label: m for label, m in finite.items() if m.unbiased}

    def gap(first: BiasVariance, second: BiasVariance) -> arb:
        enclosures = [first.variance, second.variance]
        if unbiased:
            return decided(enclosures, lambda a, b: a * first.evaluations - b * second.evaluations, has_sign)
        return decided([*enclosures, first.bias, second.bias], lambda a, b, c, d: a - b + c * c - d * d, has_sign)

    leaders: dict[str, BiasVariance] = {}
    for label, candidate in (unbiased or finite).items():
        gaps = {other: gap(candidate, leader) for other, leader in leaders.items()}
        if not any(found > 0 for found in gaps.values()):
            leaders = {other: leaders[other] for other, found in gaps.items() if not found < 0} | {label: candidate}
    if unbiased:
        return set(leaders), "the least variance at equal cost among the unbiased"
    return set(leaders), "the least mean squared error, as none was found unbiased with a finite variance"
