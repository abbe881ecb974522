"""A proven enclosure of an expectation under a Normal measure: Arb's integrator, and a bound on the tails.

It shares no break points, rules or error estimates with quadrature.
"""

import bisect
import ctypes
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import sympy as sp
from flint import acb, arb

from symgrad._balls.compiled import BallFunction, ball
from symgrad._balls.intervals import INF, Interval
from symgrad._balls.precision import working
from symgrad._base.errors import NoAnswer
from symgrad._integrate.convergence.majorant import Majorant
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._integrate.quadrature.exponentials import by_exponent, merged
from symgrad._integrate.quadrature.panels import WorkLimitReached
from symgrad._probability.elimination import factors_of
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, IndefiniteIntegral, Law

_Z = sp.Dummy("z", positive=True)
_FARTHEST, _EVALUATIONS = 2**30, 200_000
Function = Callable[[acb, bool], acb]
_raise_if_pending = ctypes.pythonapi.PyErr_Occurred  # ctypes raises the exception that such a call leaves set


class _Positive(Law):
    support = (sp.S.Zero, sp.oo)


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


@lru_cache(maxsize=64)
def _bounds(expr: sp.Expr) -> list[_Bound]:
    """Terms whose sum is at least |expr| for every z > 0."""
    majorant = Majorant({_Z: _Positive()}).of(merged(expr, _Z))
    found = []
    for exponent, rest in by_exponent(majorant, _Z, always=True).items():
        if not (exponent.is_polynomial(_Z) and rest.is_polynomial(_Z)) or sp.degree(exponent, _Z) > 2:
            raise UnknownAsymptotics
        c, b, a = (ball(sp.Poly(exponent, _Z, domain="EX").coeff_monomial(_Z**k)) for k in range(3))
        found += [_Bound(abs(ball(size)) * c.exp(), n, a, b) for (n,), size in sp.Poly(rest, _Z, domain="EX").terms()]
    return found


def _function(expr: sp.Expr) -> Function:
    """For Arb's integrator. Across a kink a complex ball gives NaN, and a real one the union of both sides."""
    program = BallFunction([_Z], [merged(expr, _Z)])
    return lambda z, analytic: acb(program(z if analytic or not z.imag.is_zero() else z.real)[0])


def _arb_integral(function: Function, a: arb, b: arb, bits: int, absolute: arb, evaluations: int = _EVALUATIONS) -> arb:
    """python-flint lets Arb go on calling after an interruption, so it gets zeros until it is done.

    An interruption that comes as `guarded` starts is still pending at the next call, or after the last.
    """
    interruptions: list[BaseException] = []

    def guarded(z: acb, analytic: bool) -> acb:
        try:
            _raise_if_pending()
            return acb(0) if interruptions else function(z, analytic)
        except BaseException as interruption:
            interruptions.append(interruption)
            return acb(0)

    options = {"rel_tol": arb(2) ** -bits, "abs_tol": absolute, "eval_limit": evaluations, "use_heap": True}
    try:
        result = acb.integral(guarded, a, b, depth_limit=20_000, **options).real
    except SystemError as error:
        raise error.__cause__ or error from None
    if interruptions:
        raise interruptions[0]
    return result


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


class _HalfLine:
    """The integrand at z = side·x > 0."""

    def __init__(self, integrand: sp.Expr, x: sp.Symbol, side: int, bits: int) -> None:
        nodes = list(integrand.atoms(IndefiniteIntegral))
        self.outer = fn.substitute(integrand.xreplace(dict.fromkeys(nodes, sp.S.One)), {x: side * _Z})
        self.function = _function(self.outer)
        self.inner_bounds = None
        if nodes:
            inner = side * fn.substitute(nodes[0].args[0], {nodes[0].args[1]: side * _Z})
            self.function, self.inner_bounds = _times_primitive(self.function, _function(inner), bits), _bounds(inner)

    def beyond(self, start: arb) -> arb:
        """A bound on the integral from `start` on. Kinks that lie behind are put on their branches first."""
        outer, far = self.outer, Interval(start, INF)
        while (kink := fn.innermost_kink(outer, _Z)) and (
            side := Interval.of(BallFunction([_Z], [kink.switch])(far)[0]).sign
        ):
            outer = fn.substitute(outer, {kink: kink.branch(side)})
        bounds = _bounds(outer) if outer != 0 else []
        if self.inner_bounds is not None:
            bounds = [first.times_primitive_of(second) for first in bounds for second in self.inner_bounds]
        tails = [bound.beyond(start) for bound in bounds]
        return sum(tails, arb(0)) if all(tail.is_finite() for tail in tails) else INF


def _outwards(halves: list[_HalfLine], bits: int) -> arb:
    """Integrates ever wider shells, until the bound on what lies beyond is below the tolerance."""
    total, scale, start, stop = arb(0), arb(0), arb(0), arb(4)
    tails = [half.beyond(stop) for half in halves]  # first, so that an integrand with no bound is refused at once
    while halves:
        for half in halves:
            part = _arb_integral(half.function, start, stop, bits, (scale / 2**bits).mid(), _EVALUATIONS // 20)
            for _ in range(2):  # with no scale yet, a part that is zero or nearly so would never be good enough
                size = max(scale, part.abs_upper()) if part.is_finite() else scale
                if part.is_finite() and part.rad() <= size * 2**20 / 2**bits:
                    break
                part = _arb_integral(half.function, start, stop, bits, (size / 2**bits).mid())
            if not part.is_finite():
                raise WorkLimitReached(part)
            total, scale = total + part, max(scale, part.abs_lower(), (part.rad() * 2 ** (bits - 20)).mid())
        done = [bool(tail <= scale / 2**bits or stop >= _FARTHEST) for tail in tails]
        total += arb(0, sum((tail for tail, last in zip(tails, done, strict=True) if last), arb(0)))
        halves, start, stop = [half for half, last in zip(halves, done, strict=True) if not last], stop, 2 * stop
        tails = [half.beyond(stop) for half in halves]
    return total


def _refusal(cause: str) -> NoAnswer:
    return NoAnswer(f"There is no certified enclosure here: {cause}. Try method='auto' or method='quadrature'.")


@lru_cache(maxsize=512)
def enclose(node: Expectation, bits: int) -> arb:
    if pair := factors_of(node):
        node = next(iter(node.draws.values())).product_moment(*pair)
    if not isinstance(node, Expectation) or len(node.bound_symbols) > 1:
        raise _refusal("the integrand ties several variables together")
    ((x, law),) = node.draws.items()
    route = law.standard(x)
    integrand = fn.substitute(node.integrand, {x: route.path}) * fn.substitute(route.density, {})
    with working(bits + 40):
        try:
            return _outwards(
                [_HalfLine(integrand, x, side, bits) for side in (1, -1)[: 1 + (route.low is -sp.oo)]], bits
            )
        except UnknownAsymptotics:
            raise _refusal("the integrand is singular, or no exponential of a quadratic bounds its tails") from None
