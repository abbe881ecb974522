"""The one bracketing root finder: secant steps inside a bracket, with Brent's safeguard of bisecting when they stall.

Only a sign that a ball proves moves an end of the bracket, so the root never leaves it.
"""

from collections.abc import Callable
from functools import cache

from flint import arb, fmpq

from symgrad._balls.precision import floor, working

# Whether a property holds, and a smooth gauge that is positive where it does and crosses zero where it stops.
Probe = Callable[[fmpq], tuple[bool, fmpq | None]]

# The powers of two by which the search for a bracket moves away from its guess: 2**130 in all.
_STRIDES = (1, 1, 1, 1, 2, 4, 8, 16, 32, 64)
_WIDENING = 2**12  # of a bracket around a point whose sign is lost in rounding, until its ends have signs


def dyadic(point: arb, bits: int) -> fmpq:
    """The midpoint of a ball, cut to `bits`."""
    mantissa, exponent = point.mid().man_exp()
    extra = max(0, mantissa.bit_length() - bits)
    return fmpq(mantissa >> extra) * fmpq(2) ** int(exponent + extra)


def narrow(
    function: Callable[[fmpq], arb], low: fmpq, high: fmpq, bits: int, *, scale: fmpq | None = None
) -> tuple[fmpq, fmpq]:
    """Narrows a bracket, at whose ends `function` has opposite signs, to a width of 2**-bits times the root's size.

    A root that is smaller than `scale` counts as being of that size. The function may return an infinity where it knows
    only its sign. If its balls are too wide to give a sign near the root, the bracket that is returned is wider.
    """
    least = (high - low) / 2**bits if scale is None else scale
    visited = [(end, function(end)) for end in (low, high)]
    rising = bool(visited[1][1] > 0)
    moves = [2 * (high - low)] * 2
    while high - low > 2 * (margin := max(low, -high, least) / 2 ** (bits + 1)):
        grain = fmpq(2) ** (margin.p.bit_length() - margin.q.bit_length() - 8)
        with working(bits + 64 + int((max(high, -low) / margin).floor()).bit_length()):
            point = _following(visited, low, high, moves[-2], margin)
            point = point.max(arb(low + margin)).min(arb(high - margin))
            # An odd multiple of the grain is short, and does not land on a root such as 1/8.
            trial = (2 * floor(point / grain / 2) + 1) * grain
        moves.append(abs(trial - visited[-1][0]))
        value = function(trial)
        if not (value > 0 or value < 0):
            reach = max(abs(trial), least) / 2 ** (bits + 1)
            while (beside := (max(low, trial - reach), min(high, trial + reach))) != (low, high):
                below, above = map(function, beside if rising else beside[::-1])
                if below < 0 and above > 0:
                    break
                reach *= _WIDENING
            return beside
        low, high = (low, trial) if (value > 0) == rising else (trial, high)
        visited.append((trial, value))
    return low, high


def _following(visited: list[tuple[fmpq, arb]], low: fmpq, high: fmpq, earlier_move: fmpq, margin: fmpq) -> arb:
    """The secant's root if it closes in, and otherwise the middle: the geometric one, across orders of magnitude."""
    last, gauges = visited[-1][0], [(point, value.mid()) for point, value in visited if value.is_finite()]
    if len(gauges) > 1 and gauges[-1][0] in (low, high):
        (a, at_a), (b, at_b) = gauges[-2:]
        secant = b - at_b * (b - a) / (at_b - at_a)
        reach = margin if b == last else -margin  # an old secant at the bracket's end has been tried already
        if abs(secant - last) < earlier_move / 2 and low - reach < secant < high + reach:
            return secant
    if low * high > 0 and not 1 / fmpq(4) < high / low < 4:
        return arb(low * high).sqrt() * (1 if low > 0 else -1)
    return arb((low + high) / 2)


def crossing(probe: Probe, guess: fmpq, bits: int) -> tuple[fmpq | None, fmpq | None]:
    """Two positive numbers within 2**-bits of each other: the property holds at the first and fails at the second.

    The first is None if it holds nowhere that was tried, and the second if it fails nowhere.
    """

    @cache
    def signed(point: fmpq) -> arb:
        holds, gauge = probe(point)
        if gauge is not None and gauge != 0 and (gauge > 0) == holds:
            with working(2 * bits + 64):
                return arb(gauge)
        return arb.pos_inf() if holds else arb.neg_inf()

    holds = signed(guess) > 0
    for stride in _STRIDES:
        further = guess * fmpq(2) ** (stride if holds else -stride)
        if (signed(further) > 0) != holds:
            return narrow(signed, min(guess, further), max(guess, further), bits, scale=fmpq(0))
        guess = further
    return (guess, None) if holds else (None, guess)
