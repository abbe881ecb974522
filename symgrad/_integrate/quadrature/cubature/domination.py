"""Proves that integrals over one variable converge for every value of the parameters in a box.

Each tail gets a bound from `tails`, and interval arithmetic bounds the integrand between them. That is one integrable
function above all of the integrands, which also lets a derivative pass under the integral sign (dominated convergence).
The rule is then made to reach as far as the tails' starts, so that no far peak can lie outside it.
"""

import math
from collections.abc import Mapping
from functools import lru_cache

import sympy as sp
from flint import arb

from symgrad._balls.compiled import BallFunction
from symgrad._balls.intervals import INF, Interval
from symgrad._integrate.quadrature.cubature.grids import Domination
from symgrad._integrate.quadrature.cubature.iterated import VariableIntegral
from symgrad._integrate.quadrature.tails import NEAREST_TAIL, Tails
from symgrad._symbolic import functions as fn

_W = sp.Dummy("w", positive=True)
_NEGLIGIBLE = 24  # bits by which a tail is to lie below the tolerance of a value near 1, so that it serves small ones
_FARTHEST = 700.0  # the logarithm of about the largest double
HIGHEST = 1e150  # an integrand that grows past this could make up for a mass that is too small for a double
_CELLS = 64  # into which the middle may be cut to get a finite bound


def dominated(integral: VariableIntegral, box: Mapping[sp.Symbol, Interval], bits: int) -> Domination | None:
    """Where the rule has to reach, or None if a tail has no bound. Convergence is proved if the height is finite."""
    program, ends, tails = _compiled(integral)
    spans = [box[symbol] for symbol in integral.symbols]
    cover, beyond, middle = {}, arb(0), []
    for side, end, span in zip((-1, 1), integral.ends, map(Interval.of, ends(*spans)), strict=True):
        outermost = span.high if side > 0 else span.low
        if side not in tails:
            middle.append(outermost)
            continue
        tail = Tails(tails[side], _W, dict(zip(integral.symbols, spans, strict=True)))
        if (found := _start(tail, 1 if end.is_infinite else -1, arb(2) ** -(bits + _NEGLIGIBLE))) is None:
            return None
        cover[side], beyond = math.exp(found[0]), beyond + found[1]
        middle.append(arb(side * cover[side]) if end.is_infinite else outermost - side * cover[side])
    height = _height(program, middle[0], middle[1], spans)
    return Domination(cover, float(beyond.upper()), min(float(height), 2 * HIGHEST) if height.is_finite() else math.inf)


@lru_cache(maxsize=256)
def _compiled(integral: VariableIntegral) -> tuple[BallFunction, BallFunction, dict[int, sp.Expr]]:
    """The integrands and the density; the ends; and for each end that needs a tail, the integrands' total size in w."""
    tails, total = {}, sp.Add(*map(fn.absolute, integral.integrands)) * integral.density
    for side, end in zip((-1, 1), integral.ends, strict=True):
        if end.is_infinite or not integral.discrete:
            place = {integral.x: side * _W if end.is_infinite else end - side * _W}
            tails[side] = fn.substitute(total, place)
    ends = [sp.S.Zero if end.is_infinite else end for end in integral.ends]
    program = BallFunction([integral.x, *integral.symbols], [*integral.integrands, integral.density])
    return program, BallFunction(integral.symbols, ends), tails


def _start(tail: Tails, side: int, tolerance: arb) -> tuple[float, arb] | None:
    """A log w from which the tail is below the tolerance, and its bound. The strides lengthen while that is far off."""
    edge = NEAREST_TAIL * 1.01
    while not (bound := tail.beyond(arb(side * edge))) <= tolerance:
        edge *= 1.25 if bound < tolerance.sqrt() or edge < 6 else 1.6
        if edge > _FARTHEST or not (bound.is_finite() or tail.has_bound(side)):
            return None
    return side * edge, bound


def _height(program: BallFunction, low: arb, high: arb, spans: list[Interval]) -> arb:
    """A bound on the integrands from `low` to `high`. It is infinite unless the density is bounded there too."""
    cells, height = [(low, high)], arb(0)
    for _ in range(2 * _CELLS):
        if not cells:
            return height
        a, b = cells.pop()
        *sizes, density = (Interval.of(each).size for each in program(Interval(a, b), *spans))
        if all(size.is_finite() for size in (*sizes, density)):
            height = max(height, *sizes)
        else:
            middle = ((a.asinh() + b.asinh()) / 2).sinh().mid()  # geometric on a wide range
            cells += [(a, middle), (middle, b)]
    return INF
