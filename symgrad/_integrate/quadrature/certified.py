"""A proven enclosure of an expectation over one variable.

The support is cut at the shared partition, and each stretch measures the distance w from one of its ends. Arb's
integrator (Johansson, "Numerical integration in arbitrary-precision ball arithmetic", 2018) encloses the middle of a
stretch in w, and the way into a singular end or far out in log w. It goes on outwards until `tails` proves that what is
left is below the tolerance. A discrete law is summed instead. No rule or error estimate is shared with quadrature.
"""

import bisect
import ctypes
from collections.abc import Callable
from functools import lru_cache

import sympy as sp
from flint import acb, arb

from symgrad._balls.precision import Enclosure, working
from symgrad._base.errors import NoAnswer
from symgrad._integrate.quadrature import WorkLimitReached, oscillation
from symgrad._integrate.quadrature.exponentials import Enclosing, merged
from symgrad._integrate.quadrature.logarithmic import LogIntegrand
from symgrad._integrate.quadrature.substitution import LEAST_REACH, Stretch, W, stretches
from symgrad._integrate.quadrature.summation import Summation, added, exact_sum, upward_sums
from symgrad._integrate.quadrature.tails import FARTHEST_TAIL, Tails
from symgrad._probability.elimination import factors_of, summed
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, IndefiniteIntegral, Law

_EVALUATIONS = 200_000  # for one call of Arb's integrator: about ten seconds
_SLACK = 20  # bits by which a part may miss the tolerance that Arb's integrator was given, which is only its goal
_GUARD_BITS = 40  # for rounding. Large or small numbers in the integrand add their own
_CORE = 16  # the tails start at w = 16 and at w = 1/16, which is as near as `tails` allows
Function = Callable[[acb, bool], acb]
_raise_if_pending = ctypes.pythonapi.PyErr_Occurred  # ctypes raises the exception that such a call leaves set


@lru_cache(maxsize=512)
def enclose(node: Expectation, bits: int) -> Enclosure:
    """Encloses a finite expectation that elimination cannot split, to `bits` of its largest part."""
    if pair := factors_of(node):
        node = next(iter(node.draws.values())).product_moment(*pair)
    if not isinstance(node, Expectation) or len(node.bound_symbols) > 1 or node.integrand.has(Expectation):
        raise _refusal("the integrand ties several variables together")
    ((x, law),) = node.draws.items()
    if masses := law.masses():
        return exact_sum(summed(node.integrand, x, masses), bits)
    if law.discrete:
        found = added([Summation(term, x, half)(bits) for term, half in upward_sums(node.integrand, x, law)], bits)
        if not found.proven:
            raise _refusal("no bound was found on the tail of the sum")
        return found
    parts = _stretches(node.integrand * law.density(x), x, law)
    with working(bits + _GUARD_BITS + 2 * max(part.reach - LEAST_REACH for part in parts)):
        total = _RunningSum(bits)
        for part in parts:
            total.take(part)
        return total.finished()


def _refusal(cause: str) -> NoAnswer:
    return NoAnswer(f"There is no certified enclosure here: {cause}. Try method='auto' or method='quadrature'.")


def _stretches(integrand: sp.Expr, x: sp.Symbol, law: Law) -> list[Stretch]:
    """An inner integral from 0, as in a coupling, is carried outwards from there along one stretch on each side."""
    inner = integrand.atoms(IndefiniteIntegral)
    if not inner:
        return stretches(integrand, x, law)
    node = inner.pop()
    if inner or node.args[2:] != (0, x, 0) or (integrand / node).has(node) or not law.support[1].is_infinite:
        raise _refusal("the estimator holds an implicit derivative")
    sides = (1, -1) if law.support[0].is_infinite else (1,)
    return [Stretch(fn.substitute(integrand, {x: side * W}), sp.S.Zero, side, sp.S.One, True) for side in sides]


def _function(expr: sp.Expr, bits: int) -> Function:
    """An integrand in w, for Arb's integrator."""
    inner = next(iter(expr.atoms(IndefiniteIntegral)), None)
    if inner is None:
        return Enclosing(merged(expr, W), W).for_arb
    integrand, t, _, x, _ = inner.args
    return _times_primitive(
        _function(expr / inner, bits), _function(fn.substitute(integrand, {t: x}) * x / W, bits), bits
    )


class _Remainder:
    """What is left of a stretch beyond log w = `edge`, towards 0 or ∞. Up to `reach` it is integrated in w itself."""

    def __init__(self, expr: sp.Expr, function: Function, edge: arb, reach: arb) -> None:
        self.function, self.edge, self.reach, self.side = function, edge, reach, 1 if edge > 0 else -1
        self.tails, self.in_logs = Tails(expr, W), LogIntegrand(expr, W, self.side)
        if not self.tails.has_bound(self.side):
            raise _refusal("no bound was found on the integrand's tail")

    def advance(self) -> tuple[Function, arb, arb]:
        """Moves the edge outwards, and gives the integral that lies between."""
        start, self.edge = self.edge, 2 * self.edge
        if 0 < self.edge < self.reach:
            return self.function, start.exp(), self.edge.exp()
        low, high = (start, self.edge)[:: self.side]
        return self.in_logs.enclosing.for_arb, low, high


class _RunningSum:
    """A sum of parts. Its scale, the size of the largest so far, sets the tolerance of those to come."""

    def __init__(self, bits: int) -> None:
        self.bits, self.value, self.scale = bits, arb(0), arb(0)
        self.ends: list[_Remainder] = []

    def take(self, stretch: Stretch) -> None:
        """Integrates the middle of a stretch, and lists its ends."""
        expr, start, stop = stretch.expr * stretch.unit, arb(0), arb(_CORE if stretch.endless else 1)
        function, is_nested = _function(expr, self.bits), expr.has(IndefiniteIntegral)
        reach = arb.pos_inf() if is_nested else arb(2).log() * stretch.reach
        if not (is_nested or function(acb(arb(0, (-reach).exp())), True).is_finite()):
            start = 1 / arb(_CORE)
            self.ends.append(_Remainder(expr, function, start.log(), reach))
        if not is_nested and oscillation.has_slow_waves(stretch):
            stop = arb(_CORE + 4 * oscillation.last_feature(expr))
            steady = self._without_waves(expr, stop)
            self.ends.append(_Remainder(steady, _function(steady, self.bits), stop.log(), reach))
        elif stretch.endless:
            self.ends.append(_Remainder(expr, function, stop.log(), reach))
        self._add(function, start, stop)

    def _without_waves(self, expr: sp.Expr, start: arb) -> sp.Expr:
        """Integrates the waves from `start` on, and gives the rest of the integrand."""
        steady = sp.S.Zero
        for amplitude, wave in oscillation.wave_terms(expr):
            if turned := oscillation.TurnedWave.if_valid(amplitude, wave, start):
                function, height, rest = turned.path(start, self.bits)
                self._add(function, arb(0), height)
                self.value += arb(0, rest)
            elif wave is not None and oscillation.falls_like_a_power(amplitude):
                raise _refusal("a wave in the tail decays too slowly")
            else:
                steady += amplitude * (1 if wave is None else wave)
        return steady

    def finished(self) -> Enclosure:
        while self.ends:  # in turn, since any of them may hold the mass that makes the others negligible
            end = self.ends.pop(0)
            rest = end.tails.beyond(end.edge)
            if rest <= self.scale / 2**self.bits or abs(end.edge) > FARTHEST_TAIL:
                self.value += arb(0, rest)
            else:
                self._add(*end.advance())
                self.ends.append(end)
        return Enclosure(self.value, proven=True, size=self.scale)

    def _add(self, function: Function, a: arb, b: arb) -> None:
        bits = self.bits
        part = _arb_integral(function, a, b, bits, (self.scale / 2**bits).mid(), _EVALUATIONS // 20)
        for _ in range(2):  # with no scale yet, a part that is zero or nearly so would never be good enough
            size = max(self.scale, part.abs_upper()) if part.is_finite() else self.scale
            if part.is_finite() and part.rad() <= size / 2 ** (bits - _SLACK):
                break
            part = _arb_integral(function, a, b, bits, (size / 2**bits).mid())
        if not part.is_finite():
            raise WorkLimitReached(part)
        self.value += part
        self.scale = max(self.scale, part.abs_lower(), (part.rad() * 2 ** (bits - _SLACK)).mid())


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

    try:
        result = acb.integral(
            guarded,
            a,
            b,
            rel_tol=arb(2) ** -bits,
            abs_tol=absolute,
            eval_limit=evaluations,
            depth_limit=20_000,
            use_heap=True,
        ).real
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
