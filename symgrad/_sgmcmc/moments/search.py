"""The search for the step size at which a property of a chain stops holding, from small steps upwards."""

from dataclasses import replace

from flint import arb, fmpq

from symgrad._balls import precision
from symgrad._balls.bracketing import dyadic
from symgrad._base.value import Value

SEARCHED = "the first loss of stability that a search from small steps found"


def first_guess(curvature: fmpq | arb | float) -> fmpq:
    """A step size at which gradient descent is stable for this largest curvature, and that is no round number."""
    return dyadic(arb(fmpq(10, 11)) / arb(curvature), 20)


def edge_between(low: fmpq, high: fmpq, digits: int, is_only_edge: bool) -> Value:
    """The largest stable step size, from a proven bracket. It is proven only if no other edge can lie below."""
    with precision.working(precision.bits_for(digits) + 30):
        value = precision.to_value(arb(low).union(arb(high)), int(digits))
    return value if is_only_edge else replace(value, proven=False, note=SEARCHED)
