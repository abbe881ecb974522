"""A draw's derivative in a shape, −∂F/p, at many points at once and at a cost that does not grow with the shape.

Its closed form is a hypergeometric series, which takes seconds at a shape of 1000. But ∂F is the integral of the score
times the density over either tail, since the score has mean 0. Over the nearer tail that integrand decays from the draw
outwards, which suits the trapezoid rule after the substitution y = exp(τ − exp(−τ)) of Takahasi and Mori (1974).
Halving its step about doubles the right digits, so the error is estimated as the last change to the power 1.5. Ball
arithmetic carries the rounding, since at a large shape the logarithms of the density cancel.
"""

from functools import cache
from typing import Any

import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls.compiled import BallFunction
from symgrad._balls.precision import working
from symgrad._gradients.question import Question
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import IndefiniteIntegral

# τ is counted in ticks of the finest step. The first node has y = 3e-26, and the last may have y = 1e20.
_TICKS, _FIRST, _LAST = 128, -512, 5888
_COARSEST = 32  # ticks
_BLOCK = 256  # the ticks by which the range grows, while its last term still counts
_BITS = 128

_floats = np.vectorize(float, otypes=[float])


@cache
def _node(tick: int) -> tuple[arb, arb]:
    """y and dy/dτ."""
    with working(_BITS):
        decay = (arb(-tick) / _TICKS).exp()
        y = (arb(tick) / _TICKS - decay).exp()
        return y, y * (1 + decay)


class ImplicitDerivative:
    """Use `of`. A call takes a ball or an array of balls for each parameter, at points that are known to be valid."""

    def __init__(self, question: Question, integral: IndefiniteIntegral) -> None:
        (integrand, t, low, x, high), names = integral.args, question.parameters
        centre, scale = question.objective.measures[x].location_scale
        area, y, unit = sp.Dummy(real=True), sp.Dummy(positive=True), sp.Dummy(positive=True)
        self._outer = BallFunction([*names, area], [question.plan.definitions[-1].tree.xreplace({integral: area})])
        self._offset = BallFunction(names, [x - centre, scale])
        self._tails = []
        for end, side in ((low, -1), (high, 1)):
            if low.is_infinite:  # on the whole line a tail may fall like a power, which this makes an exponential
                reach = unit + fn.absolute(x - centre)
                path, speed = x + side * reach * (sp.exp(y) - 1), reach * sp.exp(y)
            elif end.is_infinite:
                path, speed = x + side * unit * y, unit
            else:  # the distance from the end falls exponentially, and is never rounded against the end itself
                length = side * (end - x)
                distance = length * sp.exp(-unit * y / (length + unit))
                path, speed = end - side * distance, distance * unit / (length + unit)
            self._tails.append(BallFunction([*names, unit, y], [-side * speed * integrand.xreplace({t: path})]))

    @classmethod
    def of(cls, question: Question) -> "ImplicitDerivative | None":
        """None unless the question is a draw's derivative in a shape of a built-in family, whose density is smooth."""
        last, *others = question.plan.definitions[::-1]
        integrals = list(last.tree.atoms(IndefiniteIntegral)) if isinstance(last.name, sp.Derivative) else []
        if (
            others
            or len(integrals) != 1
            or not getattr(question.objective.measures.get(integrals[0].args[3]), "shapes", ())
        ):
            return None
        return cls(question, integrals[0])

    def __call__(self, inputs: list[Any], size: int, digits: int) -> np.ndarray:
        """The values as floats, with NaN wherever the digits were not reached."""
        values = np.full(size, np.nan)
        with working(_BITS), np.errstate(all="ignore"):
            offset, scale = (np.broadcast_to(np.array(x, dtype=object), size) for x in self._offset(*inputs))
            for tail, chosen in zip(self._tails, (_floats(offset) <= 0, _floats(offset) > 0), strict=True):
                if chosen.any():
                    some = _at(inputs, chosen)
                    areas = _integrals(tail, [*some, scale[chosen]], int(chosen.sum()), 10.0 ** -(digits + 1))
                    (found,) = self._outer(*some, areas)
                    values[chosen] = [float(x) if x.rel_accuracy_bits() > 3.33 * digits else np.nan for x in found]
        return np.where(np.isfinite(values), values, np.nan)


def _at(inputs: list[Any], index: np.ndarray) -> list[Any]:
    return [x[index] if isinstance(x, np.ndarray) else x for x in inputs]


def _integrals(tail: BallFunction, inputs: list[Any], size: int, tolerance: float) -> np.ndarray:
    """Each point's integral over y > 0, as a ball whose radius includes the estimated error."""

    def terms(points: np.ndarray, ticks: range) -> np.ndarray:
        y, speed = np.array([_node(tick) for tick in ticks], dtype=object).T
        return tail(*_at(inputs, points[:, None]), y)[0] * speed

    sums, last = np.full(size, arb(0), dtype=object), np.zeros(size, dtype=int)
    points, ticks = np.arange(size), range(_FIRST, 2 * _BLOCK + 1, _COARSEST)
    while len(points) and ticks[-1] <= _LAST:
        block = terms(points, ticks)
        sums[points], last[points] = sums[points] + block.sum(axis=1), ticks[-1]
        points = points[~(np.abs(_floats(block[:, -2:] / sums[points, None])).max(axis=1) < tolerance / 100)]
        ticks = range(ticks[-1] + _COARSEST, ticks[-1] + _BLOCK + 1, _COARSEST)

    areas, errors = sums * _COARSEST / _TICKS, np.full(size, np.inf)
    points, step = np.setdiff1d(np.arange(size), points), _COARSEST
    while len(points) and step > 1:
        for end in np.unique(last[points]).tolist():
            alike = points[last[points] == end]
            finer = (areas[alike] + terms(alike, range(_FIRST + step // 2, end, step)).sum(axis=1) * step / _TICKS) / 2
            errors[alike], areas[alike] = np.abs(_floats(areas[alike] / finer - 1)) ** 1.5, finer
        points, step = points[errors[points] > tolerance], step // 2
    errors += np.abs(_floats(terms(np.arange(size), range(_FIRST, _FIRST + 1))[:, 0] / areas))  # what lies before it
    return areas * np.array([arb(1, error if error < 1 else 1) for error in errors.tolist()], dtype=object)
