"""A proven enclosure of an expectation under a Normal measure: Arb's integrator, and a bound on the tails.

It shares no break points, rules or error estimates with quadrature.
"""

import bisect
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import sympy as sp
from flint import acb, arb

from symgrad._core import functions as fn
from symgrad._core.errors import NoAnswer
from symgrad._core.independence import factors_of
from symgrad._core.nodes import Expectation, Running
from symgrad._numeric.balls import Program, ball
from symgrad._numeric.exponentials import by_exponent, merged
from symgrad._numeric.intervals import INF
from symgrad._numeric.majorant import Majorant
from symgrad._numeric.panels import Unfinished
from symgrad._numeric.precision import working
from symgrad._numeric.series import Undecided

_Z = sp.Dummy("z", positive=True)
_FARTHEST, _EVALUATIONS = 2**40, 400_000
Function = Callable[[acb, bool], acb]


class _Bound(NamedTuple):
    """size·z**n·exp(a·z² + b·z), for z ≥ 1."""

    size: arb
    n: int
    a: arb
    b: arb

    def beyond(self, start: arb) -> arb:
        """Its logarithm is concave, so the tangent at `start` bounds the whole tail."""
        slope = self.n / start + 2 * self.a * start + self.b
        if not (self.a <= 0 and slope < 0):
            return INF
        return (self.size * start**self.n * (self.a * start**2 + self.b * start).exp() / -slope).abs_upper()

    def times_primitive_of(self, other: "_Bound") -> "_Bound":
        """Times z·(the largest value of `other` up to z)."""
        if other.a < 0:
            other = _Bound(other.size * (-other.b * other.b / (4 * other.a)).exp(), other.n, arb(0), arb(0))
        a, b = (max(c.upper(), arb(0)) for c in (other.a, other.b))
        return _Bound(self.size * other.size, self.n + other.n + 1, self.a + a, self.b + b)


def _bounds(expr: sp.Expr) -> list[_Bound]:
    """Terms whose sum is at least |expr| for every z > 0."""
    majorant = Majorant({_Z: (sp.S.Zero, sp.oo)}, sharp=False).of(merged(expr, _Z))
    found = []
    for exponent, rest in by_exponent(majorant, _Z).items():
        if not (exponent.is_polynomial(_Z) and rest.is_polynomial(_Z)) or sp.degree(exponent, _Z) > 2:
            raise Undecided
        c, b, a = (ball(sp.Poly(exponent, _Z, domain="EX").coeff_monomial(_Z**k)) for k in range(3))
        found += [_Bound(abs(ball(size)) * c.exp(), n, a, b) for (n,), size in sp.Poly(rest, _Z, domain="EX").terms()]
    return found


def _function(expr: sp.Expr) -> Function:
    """For Arb's integrator. Across a kink a complex ball gives NaN, and a real one the union of both sides."""
    program = Program([_Z], [merged(expr, _Z)])
    return lambda z, analytic: acb(program(z if analytic or not z.imag.is_zero() else z.real)[0])


def _arb_integral(function: Function, a: arb, b: arb, bits: int, absolute: arb) -> arb:
    options = {"rel_tol": arb(2) ** -bits, "abs_tol": absolute, "eval_limit": _EVALUATIONS, "use_heap": True}
    return acb.integral(function, a, b, depth_limit=20_000, **options).real


def _times_primitive(outer: Function, inner: Function, bits: int) -> Function:
    """outer(z)·∫₀ᶻ inner, carried on from the nearest point below that is already known."""
    places, values = [arb(0)], [arb(0)]

    def function(z: acb, analytic: bool) -> acb:
        factor, slope, point = outer(z, analytic), inner(z, analytic), z.real.mid()
        if not (factor.is_finite() and slope.is_finite()):
            return factor * slope
        if not (z.imag.contains(0) and point >= 0):
            return acb(arb.nan())
        i = bisect.bisect_right(places, point) - 1
        value = values[i] + _arb_integral(inner, places[i], point, bits + 20, (abs(values[i]) / 2 ** (bits + 20)).mid())
        places.insert(i + 1, point)
        values.insert(i + 1, value)
        return factor * (value + slope * (z - point))

    return function


def _half_line(function: Function, bounds: list[_Bound], bits: int) -> arb:
    total, scale, start, stop = arb(0), arb(0), arb(0), arb(4)
    while True:
        part = _arb_integral(function, start, stop, bits, (scale / 2**bits).mid())
        total, scale = total + part, max(scale, part.abs_lower(), (part.rad() * 2 ** (bits - 20)).mid())
        tails = [bound.beyond(stop) for bound in bounds]
        tail = sum(tails, arb(0)) if all(t.is_finite() for t in tails) else INF
        if not part.is_finite() or tail <= scale / 2**bits or stop >= _FARTHEST:
            return total + arb(0, tail)
        start, stop = stop, 2 * stop


def _refusal(cause: str) -> NoAnswer:
    return NoAnswer(f"There is no certified enclosure here: {cause}. Try method='auto' or method='quadrature'.")


@lru_cache(maxsize=512)
def enclose(node: Expectation, bits: int) -> arb:
    if pair := factors_of(node):
        node = next(iter(node.draws.values())).product_moment(*pair)
    if not isinstance(node, Expectation) or len(node.bound_symbols) > 1:
        raise _refusal("the integrand ties several variables together")
    ((x, law),) = node.draws.items()
    route, total = law.standard(x), arb(0)
    integrand = fn.substitute(node.integrand, {x: route.path}) * fn.substitute(route.density, {})
    with working(bits + 40):
        for side in (1, -1)[: 1 + (route.low is -sp.oo)]:
            try:
                total += _half_line(*_prepared(integrand, x, side, bits), bits)
            except Undecided:
                raise _refusal("the integrand is singular, or no exponential of a quadratic bounds its tails") from None
    if not total.is_finite():
        raise Unfinished(total)
    return total


def _prepared(integrand: sp.Expr, x: sp.Symbol, side: int, bits: int) -> tuple[Function, list[_Bound]]:
    nodes = integrand.atoms(Running)
    outer = fn.substitute(integrand.xreplace(dict.fromkeys(nodes, sp.S.One)), {x: side * _Z})
    if not nodes:
        return _function(outer), _bounds(outer)
    (node,) = nodes
    inner = side * fn.substitute(node.args[0], {node.args[1]: side * _Z})
    bounds = [first.times_primitive_of(second) for first in _bounds(outer) for second in _bounds(inner)]
    return _times_primitive(_function(outer), _function(inner), bits), bounds
