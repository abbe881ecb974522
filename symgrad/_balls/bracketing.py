"""Finds where a property of a positive number stops holding."""

from collections.abc import Callable

from flint import arb, fmpq

# Whether the property holds, and a smooth gauge that is positive where it does and crosses zero where it stops.
Probe = Callable[[fmpq], tuple[bool, fmpq | None]]

_REACH = 7


def dyadic(point: arb, bits: int) -> fmpq:
    """The midpoint of a ball, cut to `bits`."""
    mantissa, exponent = point.mid().man_exp()
    extra = max(0, mantissa.bit_length() - bits)
    return fmpq(mantissa >> extra) * fmpq(2) ** int(exponent + extra)


def crossing(probe: Probe, guess: fmpq, bits: int) -> tuple[fmpq | None, fmpq | None]:
    """Two numbers within 2**-bits of each other: the property holds at the first and fails at the second.

    The first is None if it holds nowhere that was tried, and the second if it fails nowhere.
    """
    low = high = None
    gauges: list[tuple[fmpq, fmpq]] = []

    def visit(point: fmpq) -> None:
        nonlocal low, high
        holds, gauge = probe(point)
        low, high = (point, high) if holds else (low, point)
        if gauge is not None and (gauge > 0) == holds:
            gauges.append((point, gauge))

    visit(guess)
    for stride in [1, 1, 1, 1, *(2**k for k in range(1, _REACH))]:
        if low is None and high is not None:
            visit(high / 2**stride)
        elif high is None and low is not None:
            visit(low * 2**stride)
    if low is None or high is None:
        return low, high
    moves, last = [high, high], high
    while high - low > (margin := low / 2 ** (bits + 1)) * 2:
        point = (low + high) / 2 if high < 4 * low else low * 2 ** (int((high / low).floor()).bit_length() // 2)
        if len(gauges) > 1 and gauges[-1][0] in (low, high) and gauges[-1][1] != gauges[-2][1]:
            (a, at_a), (b, at_b) = gauges[-2:]
            secant = b - at_b * (b - a) / (at_b - at_a)
            is_new = gauges[-1][0] == last or low + margin < secant < high - margin
            is_closing_in = abs(secant - last) < moves[-2] / 2  # Brent's safeguard
            if is_new and is_closing_in and low - margin <= secant <= high + margin:
                point = secant
        point = min(max(point, low + margin), high - margin)
        grain = fmpq(2) ** (margin.p.bit_length() - margin.q.bit_length() - 8)
        point = (2 * (point / grain / 2).floor() + 1) * grain  # odd, so as not to land on a crossing like 1/8
        moves.append(abs(point - last))
        visit(last := point)
    return low, high
