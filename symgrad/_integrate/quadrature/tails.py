"""A proven bound on the last stretch of an integral or a sum, as w → ∞ or as w → 0.

The method is interval arithmetic with the growth factored out. Write s for w or for 1/w, whichever is large. For all s
beyond a start S, each subexpression is enclosed as

    limit + coefficient·exp(Σ rate·scale),

where the limit, the coefficient and the rates are intervals, and a scale is a function such as log s, s² or exp(s).
Once the integrand is known to be at most C·s**(−1 − δ), its tail is at most C·S**−δ·(1 + 1/δ), as an integral or as a
sum. The enclosures tighten as S grows. A parameter may be an interval, and the bound then holds for all of it.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, reduce
from itertools import compress
from typing import NamedTuple

import sympy as sp
from flint import arb

from symgrad._balls.compiled import BallFunction
from symgrad._balls.intervals import INF, Interval
from symgrad._balls.precision import working
from symgrad._balls.signs import known_sign
from symgrad._integrate.quadrature.scales import (
    LOG,
    LOG_LOG,
    Beyond,
    Exponent,
    added,
    exp,
    is_rising,
    is_zero,
    logarithm,
    scale_of,
)
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import IndefiniteIntegral

# The least and the greatest |log w| at which a tail may start. (log log s)/log s falls only beyond log s = e, and a
# tail like s**-1.0001 is below 10⁻¹⁰⁰ at the greatest.
NEAREST_TAIL, FARTHEST_TAIL = 2.75, 2**22
_BITS = 160  # of the intervals. Exponents such as (s + 10⁹)² − s² cancel, but a bound needs few digits

_ZERO, _ONE, _UNIT = Interval.of(0), Interval.of(1), Interval(arb(0), arb(1))
_U, _THETA = sp.Dummy("u", real=True), sp.Dummy("theta", real=True)

# For u > 0, each holds with some θ from 0 to 1 (NIST's Digital Library of Mathematical Functions, 5.11(ii) and 7.12).
_ERFC = sp.exp(-(_U**2)) / (sp.sqrt(sp.pi) * _U) * (1 - _THETA / (2 * _U**2))
_STIRLING = (_U - sp.S.Half) * sp.log(_U) - _U + sp.log(2 * sp.pi) / 2 + _THETA / (12 * _U)
_WITH_REMAINDER = {
    (sp.erfc(_U), 1): _ERFC,
    (sp.erfc(_U), -1): 2 - _ERFC.xreplace({_U: -_U}),
    (sp.erf(_U), 1): 1 - _ERFC,
    (sp.erf(_U), -1): _ERFC.xreplace({_U: -_U}) - 1,
    (fn.mills(_U), 1): (1 - _THETA / _U**2) / (sp.sqrt(2 * sp.pi) * _U),
    (fn.loggamma(_U), 1): _STIRLING,
    (fn.gamma(_U), 1): fn.held_exp(_STIRLING),
    (fn.polygamma(0, _U), 1): sp.log(_U) - (1 + _THETA) / (2 * _U),
    (fn.polygamma(1, _U), 1): 1 / _U + _THETA / _U**2,
}


class _Unbounded(Exception):
    """A part of the expression has no enclosure from this start on."""


class _Term(NamedTuple):
    coefficient: Interval
    exponent: Exponent


class _AsymptoticForm(NamedTuple):
    """limit + term. The limit is kept apart only from a term that vanishes, so that two limits can cancel exactly."""

    limit: Interval
    term: _Term


_NOTHING = _Term(_ZERO, {})


class Tails:
    """The bounds for one integrand in w, for all values of its other symbols in the box."""

    def __init__(self, expr: sp.Expr, w: sp.Symbol, box: Mapping[sp.Symbol, Interval] | None = None) -> None:
        self._expr, self._w, self._box = expr, w, box or {}
        self._known: dict[float, arb] = {}

    def beyond(self, edge: arb) -> arb:
        """A bound on ∫|expr| dw from log w = `edge` outwards: to ∞ if that is positive, and to 0 if it is negative.

        Towards ∞ it bounds the sum over whole w too. Where it is infinite, a farther edge may give a finite one.
        """
        start = float(edge) * (1 - 2**-30)  # a little nearer, so that it covers any edge that rounds to the same float
        if start not in self._known:
            bound = INF
            with working(_BITS), suppress(_Unbounded):
                if abs(start) >= NEAREST_TAIL:
                    bound = _Tail(self._w, arb(start), self._box).integral(self._expr)
            self._known[start] = bound
        return self._known[start]

    def has_bound(self, side: int) -> bool:
        """Whether some edge gives a finite bound: towards ∞ for side 1, and towards 0 for side −1."""
        return any(self.beyond(side * edge).is_finite() for edge in (arb(16).log(), arb(64), arb(FARTHEST_TAIL)))


def _times(a: _Term, b: _Term) -> _Term:
    return _Term(a.coefficient * b.coefficient, added(a.exponent, b.exponent))


def _hull(a: Interval, b: Interval) -> Interval:
    return Interval(min(a.low, b.low), max(a.high, b.high))


@lru_cache(maxsize=2048)
def _program(expr: sp.Expr, inputs: tuple[sp.Basic, ...]) -> BallFunction:
    return BallFunction(inputs, [expr])


def _image(expr: sp.Expr, spans: Mapping[sp.Basic, Interval]) -> Interval:
    return Interval.of(_program(expr, tuple(spans))(*spans.values())[0])


@lru_cache(maxsize=256)
def _taylor_coefficient(f: sp.Expr, order: int) -> sp.Expr:
    return f.diff(_U, order) / sp.factorial(order)


class _Tail:
    """The enclosures of an integrand's parts from one edge on."""

    def __init__(self, w: sp.Symbol, edge: arb, box: Mapping[sp.Symbol, Interval]) -> None:
        self.w, self.side, self.start = w, 1 if edge > 0 else -1, abs(edge)
        self.bounds = Beyond(self.start)
        self.box = {**box, _THETA: _UNIT}
        self.variable = {w: _AsymptoticForm(_ZERO, _Term(_ONE, {LOG: Interval.of(self.side)}))}

    def integral(self, expr: sp.Expr) -> arb:
        coefficient, exponent = self.whole(self.of(expr, dict(self.variable)))
        if is_zero(coefficient):
            return arb(0)
        exponent = added(exponent, {LOG: Interval.of(self.side)})  # times |dw/d log s|
        power = -exponent.get(LOG, _ZERO).high
        # A power's δ must leave room for any logarithms beside it, which take less of it the farther out the start is.
        bounds = [INF]
        for delta in [arb(1), *((power * share).mid() for share in (0.125, 0.5, 0.9375) if power > 0)]:
            if (largest := self.bounds.upper(added(exponent, {LOG: Interval.of(delta)}))).is_finite():
                bounds.append((exp(Interval.of(largest - delta * self.start)) * coefficient * (1 + 1 / delta)).size)
        return min(bounds)

    def span(self, form: _AsymptoticForm) -> Interval:
        return form.limit + form.term.coefficient * self.bounds.exp_range(form.term.exponent)

    def whole(self, form: _AsymptoticForm) -> _Term:
        return self._add(_Term(form.limit, {}), form.term)

    def _add(self, a: _Term, b: _Term) -> _Term:
        if is_zero(a.coefficient) or is_zero(b.coefficient):
            return b if is_zero(a.coefficient) else a
        one_sign = min(a.coefficient.low, b.coefficient.low) >= 0 or max(a.coefficient.high, b.coefficient.high) <= 0
        for lead, other in ((a, b), (b, a)):
            ratio = self.bounds.exp_range(added(other.exponent, lead.exponent, -1))
            if ratio.high.is_finite() and (lead.coefficient.sign or not one_sign):
                return _Term(lead.coefficient + other.coefficient * ratio, lead.exponent)
        # Neither leads. With one sign, the sum is a weighted mean of the two exponentials, and lies between them.
        scales = {**a.exponent, **b.exponent}
        between = {scale: _hull(a.exponent.get(scale, _ZERO), b.exponent.get(scale, _ZERO)) for scale in scales}
        return _Term(
            a.coefficient + b.coefficient if one_sign else a.coefficient * _UNIT + b.coefficient * _UNIT, between
        )

    def _form(self, limit: Interval, *terms: _Term) -> _AsymptoticForm:
        term = reduce(self._add, terms, _NOTHING)
        if not all(span.size.is_finite() for span in (limit, term.coefficient, *term.exponent.values())):
            raise _Unbounded
        if is_zero(term.coefficient):
            return _AsymptoticForm(limit, _NOTHING)
        if is_zero(limit) or self._vanishes(term):
            return _AsymptoticForm(limit, term)
        return _AsymptoticForm(_ZERO, self._add(_Term(limit, {}), term))

    def _vanishes(self, term: _Term) -> bool:
        return bool(self.bounds.upper(added(term.exponent, {LOG_LOG: Interval.of(0.5)})).is_finite())

    def _product(self, a: _AsymptoticForm, b: _AsymptoticForm) -> _AsymptoticForm:
        if not (is_zero(a.limit) or is_zero(b.limit)):
            mixed = (_times(_Term(a.limit, {}), b.term), _times(_Term(b.limit, {}), a.term), _times(a.term, b.term))
            return self._form(a.limit * b.limit, *mixed)
        return self._form(_ZERO, _times(self.whole(a), self.whole(b)))

    def of(self, node: sp.Expr, known: dict[sp.Basic, _AsymptoticForm]) -> _AsymptoticForm:
        """The enclosure of a node, given those of its variable and of the nodes met so far."""
        if node not in known:
            known[node] = self._enclosed(node, known)
        return known[node]

    def _enclosed(self, node: sp.Expr, known: dict[sp.Basic, _AsymptoticForm]) -> _AsymptoticForm:
        if not node.has(self.w, _U):
            return self._form(_image(node, self.box))
        if node.is_Mul:
            return reduce(self._product, (self.of(arg, known) for arg in node.args))
        if node.is_Add:
            parts = [self.of(arg, known) for arg in node.args]
            limit = sum((part.limit for part in parts), _ZERO)
            return self._form(self._exact(limit, node), *(part.term for part in parts))
        if isinstance(node, sp.exp | fn.held_exp):
            return self._exponential([self.of(term, known) for term in sp.Add.make_args(node.args[0])])
        if isinstance(node, sp.Pow | fn.held_power):
            base, exponent = node.args
            if exponent.has(self.w, _U):
                return self._exponential([self._product(self._log(self.of(base, known)), self.of(exponent, known))])
            return self._power(self.of(base, known), exponent)
        if isinstance(node, sp.log | fn.held_log):
            return self._log(self.of(node.args[0], known))
        if isinstance(node, fn.Kink):
            return self._kink(node, known)
        if isinstance(node, fn.mean_power):
            return self.of(_THETA * node.args[2] ** node.args[0], known)
        if isinstance(node, IndefiniteIntegral):
            return self._primitive(node, known)
        if not any(arg.has(self.w, _U) for arg in node.args[:-1]) and not isinstance(node, fn.normal_mass):
            form = self._function(node.func(*node.args[:-1], _U), self.of(node.args[-1], known))
            return form._replace(limit=self._exact(form.limit, node))
        if reduced := fn.entry_of(node).reduced:
            return self.of(reduced(*node.args), known)
        return self._on_spans(node, known)

    def _exact(self, limit: Interval, node: sp.Expr) -> Interval:
        """At a root that the partition has found, the limit is exactly 0, although its interval cannot show that."""
        if self.side < 0 and not limit.sign and not is_zero(limit) and node.free_symbols == {self.w}:
            smooth = all(known_sign(fn.substitute(k.switch, {self.w: sp.S.Zero})) for k in node.atoms(fn.Kink))
            if smooth and limit.size < 2**-40 and known_sign(fn.substitute(node, {self.w: sp.S.Zero})) == 0:
                return _ZERO
        return limit

    def _on_spans(self, node: sp.Expr, known: dict[sp.Basic, _AsymptoticForm]) -> _AsymptoticForm:
        spans = {arg: self.span(self.of(arg, known)) for arg in node.args if arg.has(self.w, _U)}
        return self._form(_ZERO, _Term(_image(node, {**self.box, **spans}), {}))

    def _taylor(self, f: sp.Expr, u: _AsymptoticForm) -> _AsymptoticForm | None:
        """Taylor's theorem about u's limit, with Lagrange's remainder at the first derivative that is not 0 there."""
        if not (is_zero(u.term.coefficient) or self._vanishes(u.term)):
            return None
        at_limit, nearby = {**self.box, _U: u.limit}, {**self.box, _U: _hull(u.limit, self.span(u))}
        order = next((k for k in (1, 2) if not is_zero(_image(_taylor_coefficient(f, k), at_limit))), 3)
        limit, slope = _image(f, at_limit), _image(_taylor_coefficient(f, order), nearby)
        if not (slope.size.is_finite() and _image(f, nearby).size.is_finite()):
            return None
        return self._form(limit, reduce(_times, [u.term] * order, _Term(slope, {})))

    def _exponential(self, parts: list[_AsymptoticForm]) -> _AsymptoticForm:
        """exp of a sum. Each part that is not bounded becomes a scale."""
        is_bounded = [bool(self.span(part).size.is_finite()) for part in parts]
        bounded = list(compress(parts, is_bounded))
        u = self._form(sum((part.limit for part in bounded), _ZERO), *(part.term for part in bounded))
        if all(is_bounded) and (near := self._taylor(sp.exp(_U), u)):
            return near
        exponent: Exponent = {}
        for rate, inner in (self.whole(part) for part, known in zip(parts, is_bounded, strict=True) if not known):
            least = scale_of((scale, each.low) for scale, each in inner.items())
            most = scale_of((scale, each.high) for scale, each in inner.items())
            sure = _ZERO if least == most or not rate.sign else Interval.of(rate.low if rate.sign > 0 else rate.high)
            exponent = added(added(exponent, {least: sure}), {most: rate if least == most else rate * _UNIT})
        return self._form(_ZERO, _Term(exp(self.span(u)), exponent))

    def _log(self, u: _AsymptoticForm) -> _AsymptoticForm:
        if u.limit.sign > 0 and (near := self._taylor(sp.log(_U), u)):
            return near
        coefficient, exponent = self.whole(u)
        slow = Interval(arb(0), self.bounds.ratio(LOG_LOG, LOG))  # log log s, as a multiple of log s
        terms = (_Term(rate * slow if scale == LOG_LOG else rate, logarithm(scale)) for scale, rate in exponent.items())
        return self._form(_ZERO, *terms, _Term(_image(sp.log(_U), {_U: coefficient}), {}))

    def _power(self, u: _AsymptoticForm, n: sp.Expr) -> _AsymptoticForm:
        if u.limit.sign and self.span(u).sign and (near := self._taylor(_U**n, u)):
            return near
        coefficient, exponent = self.whole(u)
        raised = _image(_U**n, {**self.box, _U: coefficient})
        return self._form(_ZERO, _Term(raised, added({}, exponent, _image(n, self.box))))

    def _kink(self, node: fn.Kink, known: dict[sp.Basic, _AsymptoticForm]) -> _AsymptoticForm:
        if isinstance(node, fn.floor):
            return self.of(node.args[0] - _THETA, known)
        if side := self.whole(self.of(node.switch, known)).coefficient.sign:
            return self.of(node.branch(side), known)
        if isinstance(node, fn.absolute | fn.relu):
            coefficient, exponent = self.whole(self.of(node.switch, known))
            return self._form(_ZERO, _Term(_image(node.func(_U), {_U: coefficient}), exponent))
        branches = [self.of(node.branch(side), known) for side in (-1, 0, 1)]
        if all(self.span(branch).size.is_finite() for branch in branches):
            return self._form(_ZERO, _Term(reduce(_hull, map(self.span, branches)), {}))
        return self._form(_ZERO, *(_times(self.whole(branch), _Term(_UNIT, {})) for branch in branches))

    def _function(self, f: sp.Expr, u: _AsymptoticForm) -> _AsymptoticForm:
        if near := self._taylor(f, u):
            return near
        entry, span = fn.entry_of(f), self.span(u)
        sign = self.whole(u).coefficient.sign
        if sign and not span.size.is_finite():
            far = _WITH_REMAINDER.get((f, sign)) or (entry.far and entry.far(*f.args, sign, 1))
            if far is not None and not far.has(fn.big_o) and (span.sign or not far.has(f.func)):
                return self.of(far, {_U: u})
            if isinstance(f, fn.besseli) and f.args[0].is_nonnegative:
                return self.of((2 * _THETA - 1) * sp.exp(sign * _U), {_U: u})
            if entry.reduced:  # this keeps the rate at which it nears a bound, which its range would lose
                with suppress(_Unbounded):
                    return self.of(entry.reduced(*f.args), {_U: u})
        if (values := _image(f, {**self.box, _U: span})).size.is_finite():
            return self._form(_ZERO, _Term(values, {}))
        if isinstance(f, fn.loggamma | fn.gamma | fn.polygamma) and sign > 0 and self._vanishes(self.whole(u)):
            step = sp.log(_U).diff(_U, f.args[0] + 1) if isinstance(f, fn.polygamma) else sp.log(_U)
            above = f.xreplace({_U: _U + 1})  # Γ(u) = Γ(u + 1)/u moves away from the pole at 0
            return self.of(above / _U if isinstance(f, fn.gamma) else above - step, {_U: u})
        if entry.linear_growth:
            either = Interval(arb(-1), arb(1))
            return self._form(either, _times(self.whole(u), _Term(either, {})))
        if entry.reduced is None:
            raise _Unbounded
        return self.of(entry.reduced(*f.args), {_U: u})

    def _primitive(self, node: IndefiniteIntegral, known: dict[sp.Basic, _AsymptoticForm]) -> _AsymptoticForm:
        """An integral from 0 to ±w is at most w times the largest size that its integrand has had by then."""
        integrand, t, low, x, _ = node.args
        if low != 0 or x not in (self.w, -self.w) or self.side < 0:
            raise _Unbounded
        inner = fn.substitute(integrand, {t: x})
        coefficient, exponent = self.whole(self.of(inner, known))
        if (largest := self.bounds.largest(exponent)).is_finite():
            coefficient, exponent = coefficient * largest, {}
        exponent = {scale: Interval.of(rate.high) for scale, rate in exponent.items() if rate.high > 0}
        if not all(map(is_rising, exponent)):
            raise _Unbounded
        size = coefficient.size + _image(inner, {**self.box, self.w: Interval(arb(0), self.start.exp())}).size
        return self._form(_ZERO, _Term(Interval(-size, size), added(exponent, {LOG: _ONE})))
