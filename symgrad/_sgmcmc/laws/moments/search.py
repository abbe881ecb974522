"""The search for the step size at which a property of a chain stops holding, from small steps upwards."""

from flint import arb, fmpq

from symgrad._balls import precision
from symgrad._balls.bracketing import Probe, crossing, dyadic
from symgrad._base.value import Value
from symgrad._sgmcmc.kernels.update import NotReal
from symgrad._sgmcmc.laws.moments.coefficients import Coefficients

SEARCHED = "the first loss of stability that a search from small steps found"


def first_guess(curvature: fmpq | arb | float) -> fmpq:
    """A step size at which gradient descent is stable for this largest curvature, and that is no round number."""
    return dyadic(arb(fmpq(10, 11)) / arb(curvature), 20)


def first_instability(probe: Probe, guess: fmpq, bits: int, coefficients: Coefficients) -> tuple[fmpq, fmpq] | None:
    """A stable step size and an unstable one, within 2**-bits of each other, if the search finds both."""
    low, high = crossing(probe, guess, bits)
    if low is None or high is None:
        return None
    try:
        coefficients.at(high)
    except NotReal:  # the update ends there, but not by losing stability
        return None
    return low, high


def edge_between(low: fmpq, high: fmpq, digits: int, is_only_edge: bool) -> Value:
    """The largest stable step size, from a proven bracket. It is proven only if no other edge can lie below."""
    with precision.working(precision.bits_for(digits) + 30):
        ball, note = arb(low).union(arb(high)), "" if is_only_edge else SEARCHED
        return precision.to_value(ball, int(digits), proven=is_only_edge, note=note)
