"""Bounds of the form c·r**p·(log r)**q that hold for every r beyond a given radius, on whole arrays at once.

A series from `growth.py` says what happens in the limit, for one expression. An envelope says from where on, which a
bound on a tail's mass needs, and serves every row of a table and every direction in one pass. It is the coarser of the
two: it keeps one term on each side, so it learns nothing where leading terms cancel. As in interval arithmetic, points
at which the expression is not real are ignored.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symgrad._balls.compiled import StraightLineProgram
from symgrad._balls.float_intervals import FloatInterval, constant_interval, interval_rule
from symgrad._symbolic import functions as fn

_ROUNDING = 4 * np.finfo(float).eps
_HUGE = 1e300
_STEEPEST = 1e6  # an exponential is bounded by a power of at most this degree
_NO_SCALE = -1e30  # the power of a term that is 0


class PowerTerm(NamedTuple):
    """c·r**p·(log r)**q, where each is an array. An infinite c bounds nothing."""

    c: Any
    p: Any = 0.0
    q: Any = 0.0

    def __neg__(self) -> "PowerTerm":
        return PowerTerm(-self.c, self.p, self.q)


class Envelope(NamedTuple):
    low: PowerTerm
    high: PowerTerm

    def __neg__(self) -> "Envelope":
        return Envelope(-self.high, -self.low)

    @staticmethod
    def constant(low: Any, high: Any) -> "Envelope":
        return Envelope(PowerTerm(low), PowerTerm(high))


class EnvelopeArithmetic:
    """The arithmetic of envelopes for log r ≥ `log_radius`, which is at least 1. NumPy's warnings must be off."""

    def __init__(self, log_radius: float) -> None:
        self.log_radius = log_radius

    def ceiling(self, term: PowerTerm, p: Any = 0.0, q: Any = 0.0) -> Any:
        """The least k with term ≤ k·r**p·(log r)**q."""
        sign = np.where(term.c > 0, 1.0, -1.0)
        rate, bend = sign * (term.p - p), sign * (term.q - q)
        peak = np.where(rate < 0, np.maximum(self.log_radius, -np.divide(bend, rate)), self.log_radius)
        grows = (rate > 0) | ((rate == 0) & (bend > 0))
        scaled = term.c * np.exp(sign * np.where(grows, np.inf, np.maximum(rate * peak + bend * np.log(peak), -600)))
        return np.maximum(np.where((term.c == 0) | np.isinf(term.c), term.c, np.fmin(scaled, np.inf)), -_HUGE)

    def interval(self, u: Envelope, p: float = 0.0, q: float = 0.0) -> FloatInterval:
        """The range of u over r**p·(log r)**q."""
        return FloatInterval(-self.ceiling(-u.low, p, q), self.ceiling(u.high, p, q))

    def add(self, *terms: Envelope) -> Envelope:
        return Envelope(-self._total(_stacked([-u.low for u in terms])), self._total(_stacked([u.high for u in terms])))

    def shift(self, number: Envelope, u: Envelope) -> Envelope:
        """A sum of two exact terms. If u is a column of data, a 0 in the result is exact too, as in 1 − y."""
        if u.low is not u.high or np.any(u.low.p) or np.any(u.low.q):
            return self.add(number, u)
        return Envelope(*[PowerTerm(number.low.c + u.low.c)] * 2)

    def total(self, u: Envelope, shape: tuple[int, ...]) -> Envelope:
        """The sum along the first axis of that shape."""
        low, high = (PowerTerm(*(np.broadcast_to(part, shape) for part in term)) for term in u)
        return Envelope(-self._total(-low), self._total(high))

    def multiply(self, *factors: Envelope) -> Envelope:
        return reduce(self._product, factors)

    def hull(self, *choices: Envelope) -> Envelope:
        return Envelope(-self._largest([-u.low for u in choices]), self._largest([u.high for u in choices]))

    def maximum(self, a: Envelope, b: Envelope) -> Envelope:
        """Either lower bound is one. The one that is larger in the end is kept."""
        (c, p, q), (d, s, t) = a.low, b.low
        dominates = np.where(np.isinf(c) | (d == 0), True, np.isfinite(d) & (c != 0) & ((p > s) | ((p == s) & (q > t))))
        is_first = np.where((p == s) & (q == t), c > d, np.where(dominates, c > 0, d < 0))
        low = PowerTerm(*(np.where(is_first, x, y) for x, y in zip(a.low, b.low, strict=True)))
        return Envelope(low, self._largest([a.high, b.high]))

    def minimum(self, a: Envelope, b: Envelope) -> Envelope:
        return -self.maximum(-a, -b)

    def logaddexp(self, a: Envelope, b: Envelope) -> Envelope:
        larger = self.maximum(a, b)
        return Envelope(larger.low, self._total(_stacked([larger.high, PowerTerm(np.log(2))])))

    def magnitude(self, u: Envelope) -> Envelope:
        low = PowerTerm(*(np.where(u.low.c > 0, x, y) for x, y in zip(u.low, -u.high, strict=True)))
        return Envelope(low._replace(c=np.maximum(low.c, 0)), self._largest([u.high, -u.low]))

    def power(self, u: Envelope, n: sp.Rational) -> Envelope:
        if not n.is_Integer:
            u = Envelope(*(term._replace(c=np.maximum(term.c, 0)) for term in u))
        elif n.is_even:
            u = self.magnitude(u)
        low, high = (PowerTerm(np.power(t.c, float(n)), t.p * float(n), t.q * float(n)) for t in u)
        if n > 0:
            return Envelope(_below(low), _above(high))
        is_positive, is_negative = u.low.c >= 0, u.high.c < 0
        return Envelope(
            _below(high._replace(c=np.where(is_positive | is_negative, high.c, -np.inf))),
            _above(low._replace(c=np.where(is_positive, np.abs(low.c), np.where(is_negative, low.c, np.inf)))),
        )

    def exp(self, u: Envelope) -> Envelope:
        c, p, _ = self._exp_above(-u.low)
        return Envelope(PowerTerm(1 / c, -p), self._exp_above(u.high))

    def log(self, u: Envelope) -> Envelope:
        c, p, q = u.low
        return Envelope(-self._log_above(PowerTerm(1 / np.abs(np.maximum(c, 0)), -p, -q)), self._log_above(u.high))

    def loggamma(self, u: Envelope) -> Envelope:
        """Stirling's formula is out by less than 1/(12·u) at every u > 0, and log Γ is above −1/8."""
        half, constant = Envelope.constant(-0.5, -0.5), Envelope.constant(0.9189, 0.919)
        rest = self.multiply(Envelope.constant(0.0, 1 / 12), self.power(u, sp.S.NegativeOne))
        stirling = self.add(self.multiply(self.add(u, half), self.log(u)), -u, constant, rest)
        return self.maximum(stirling, Envelope.constant(-0.125, -0.125))

    def loggamma_change(self, a: Envelope, b: Envelope, gap: Envelope) -> Envelope:
        """log Γ(a) − log Γ(b) is the gap times ψ at a point between, and log u − 1/u < ψ(u) < log u."""
        between = self.hull(a, b)
        rest = self.multiply(Envelope.constant(-1.0, 0.0), self.power(between, sp.S.NegativeOne))
        return self.multiply(gap, self.add(self.log(between), rest))

    def cases(self, switch: Envelope, *branches: Envelope) -> Envelope:
        is_below, is_above = switch.high.c < 0, switch.low.c > 0
        ends = zip(branches[0], branches[2], self.hull(*branches), strict=True)
        return Envelope(
            *(
                PowerTerm(*(np.where(is_below, x, np.where(is_above, y, z)) for x, y, z in zip(*end, strict=True)))
                for end in ends
            )
        )

    def _product(self, a: Envelope, b: Envelope) -> Envelope:
        corners = [
            PowerTerm(np.where((x.c == 0) | (y.c == 0), 0.0, _nonzero(x.c * y.c)), x.p + y.p, x.q + y.q)
            for x in a[: 1 + (a.low is not a.high)]
            for y in b[: 1 + (b.low is not b.high)]
        ]
        if len(corners) == 1:
            return Envelope(corners[0], corners[0])
        return Envelope(-self._largest([-corner for corner in corners]), self._largest(corners))

    def _total(self, terms: PowerTerm) -> PowerTerm:
        """Above the sum along the first axis. What may have cancelled in rounding is added back."""
        p, q = _leading(terms, terms.c != 0)
        parts = self.ceiling(terms, p, q)
        return _above(PowerTerm(parts.sum(axis=0) + _ROUNDING * np.abs(parts).sum(axis=0), p, q))

    def _largest(self, choices: Sequence[PowerTerm]) -> PowerTerm:
        """Above them all: at the largest scale of the positive ones, or else at the smallest of the negative ones."""
        terms = _stacked(choices)
        p, q = _leading(terms, terms.c > 0)
        least_p, least_q = _leading(PowerTerm(terms.c, -terms.p, -terms.q), (terms.c < 0) & (terms.c > -np.inf))
        p, q = np.where(p > _NO_SCALE, p, -least_p), np.where(p > _NO_SCALE, q, -least_q)
        return _above(PowerTerm(self.ceiling(terms, p, q).max(axis=0), p, q))

    def _exp_above(self, term: PowerTerm) -> PowerTerm:
        constant, power = self.ceiling(term), self.ceiling(term, 0, 1)
        is_power = (power < 0) | (constant == np.inf)
        c = np.where(is_power, np.where(power < _STEEPEST, 1.0, np.inf), np.exp(np.maximum(constant, -600)))
        return _above(PowerTerm(c, np.where(is_power, np.clip(power, -_STEEPEST, _STEEPEST), 0)))

    def _log_above(self, term: PowerTerm) -> PowerTerm:
        """log log r lies between its value at the radius and 1.5·(log r)**¼."""
        c, p, q = term
        constant = np.log(np.maximum(c, 1 / _HUGE)) + np.minimum(q, 0) * np.log(self.log_radius)
        parts = PowerTerm(np.where(c > 0, p, 0), 0, 1), PowerTerm(1.5 * np.maximum(q, 0), 0, 0.25), PowerTerm(constant)
        return self._total(_stacked(parts))


def _stacked(terms: Sequence[PowerTerm]) -> PowerTerm:
    stack = np.empty((3, len(terms), *np.broadcast_shapes(*(np.shape(part) for term in terms for part in term))))
    for k, term in enumerate(terms):
        stack[0, k], stack[1, k], stack[2, k] = term
    return PowerTerm(*stack)


def _leading(terms: PowerTerm, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The largest scale along the first axis, of the terms that count."""
    p = np.where(counts, terms.p, _NO_SCALE).max(axis=0)
    return p, np.where(counts & (terms.p == p), terms.q, _NO_SCALE).max(axis=0)


def _nonzero(c: Any) -> Any:
    """A product that underflowed keeps its sign, since its power of r will outweigh any factor."""
    return np.copysign(np.maximum(np.abs(c), 1 / _HUGE), c)


def _above(term: PowerTerm) -> PowerTerm:
    """A tidy upper bound: NaN bounds nothing, and powers that differ only by rounding are equal."""
    c = np.maximum(np.fmin(term.c, np.inf), -_HUGE)
    has_scale = np.isfinite(c) & (c != 0)
    return PowerTerm(c, np.where(has_scale, np.round(term.p, 13), 0.0), np.where(has_scale, term.q, 0.0))


def _below(term: PowerTerm) -> PowerTerm:
    return -_above(-term)


class EnvelopeFunction(StraightLineProgram):
    """Compiles expressions once, to be called with a radius and then envelopes or plain arrays."""

    def __call__(self, beyond: EnvelopeArithmetic, *inputs: Any) -> list[Envelope]:
        self._beyond = beyond
        with np.errstate(all="ignore"):
            given = [x if isinstance(x, Envelope) else Envelope(*[PowerTerm(x)] * 2) for x in inputs]
            return self._evaluate(given, 0)

    def _operation(self, node: sp.Basic) -> tuple[Callable[..., Any], Sequence[sp.Basic]]:
        if node.is_number:
            low, high = constant_interval(node)
            return lambda: Envelope(*[PowerTerm(low)] * 2) if low is high else Envelope.constant(low, high), ()
        if node.is_Pow and node.exp.is_Rational:
            return lambda u: self._beyond.power(u, node.exp), (node.base,)
        if isinstance(node, sp.Pow | fn.held_power):
            return self._method(EnvelopeArithmetic.exp), (node.args[1] * sp.log(node.args[0]),)
        if isinstance(node, fn.softplus | fn.relu):
            return self._method(
                EnvelopeArithmetic.maximum if isinstance(node, fn.relu) else EnvelopeArithmetic.logaddexp
            ), (
                *node.args,
                sp.S.Zero,
            )
        if pair := _opposed_terms(node):
            weight, first, second = pair
            (a,), (b,) = first.args, second.args
            change = sp.log(a / b, evaluate=False) if isinstance(first, sp.log) else _loggamma_change(a, b, a - b)
            return self._method(EnvelopeArithmetic.add), (node - weight * first + weight * second, weight * change)
        if (
            node.is_Add
            and abs((parts := node.as_coeff_Add())[0]) == 1
            and (parts[1].is_Symbol or (-parts[1]).is_Symbol)
        ):
            return self._method(EnvelopeArithmetic.shift), parts
        if method := _METHODS.get(node.func):
            return self._method(method), node.args
        if isinstance(node, fn.step | fn.signum):
            return self._method(EnvelopeArithmetic.cases), (node.switch, *map(node.branch, (-1, 0, 1)))
        if node.func not in fn.ENTRIES:
            return super()._operation(node)
        entry, rule = fn.entry_of(node), interval_rule(node)
        if entry.reduced and (rule is None or isinstance(node, fn.sigmoid | sp.sinh | sp.cosh)):
            return lambda u: u, (entry.reduced(*node.args),)
        return partial(self._by_range, rule or (lambda *_: map(np.float64, entry.bounds))), node.args

    def _method(self, method: Callable[..., Envelope]) -> Callable[..., Envelope]:
        return lambda *args: method(self._beyond, *args)

    def _by_range(self, rule: Callable[..., Any], *args: Envelope) -> Envelope:
        return Envelope.constant(*rule(*map(self._beyond.interval, args)))


class _loggamma_change(fn.RealFunction):
    """log Γ(a) − log Γ(b), given a, b and a − b."""


def _opposed_terms(node: sp.Expr) -> tuple[sp.Expr, sp.Expr, sp.Expr] | None:
    """w, f(a) and f(b), if a sum holds w·f(a) − w·f(b) for log or log Γ, with a − b of lower order. Those cancel."""
    terms = node.args if node.is_Add else ()
    parts = [(t / f, f) for t in terms for f in sp.Mul.make_args(t) if isinstance(f, sp.log | fn.loggamma)]
    for (weight, first), (other, second) in combinations(parts, 2):
        (a,), (b,) = first.args, second.args
        if first.func == second.func and weight == -other and (a - b).free_symbols < a.free_symbols | b.free_symbols:
            return weight, first, second
    return None


_METHODS: dict[object, Callable[..., Envelope]] = {
    sp.Add: EnvelopeArithmetic.add,
    sp.Mul: EnvelopeArithmetic.multiply,
    sp.exp: EnvelopeArithmetic.exp,
    fn.held_exp: EnvelopeArithmetic.exp,
    sp.log: EnvelopeArithmetic.log,
    fn.absolute: EnvelopeArithmetic.magnitude,
    fn.maximum: EnvelopeArithmetic.maximum,
    fn.minimum: EnvelopeArithmetic.minimum,
    fn.logaddexp: EnvelopeArithmetic.logaddexp,
    fn.loggamma: EnvelopeArithmetic.loggamma,
    _loggamma_change: EnvelopeArithmetic.loggamma_change,
    fn.cases: EnvelopeArithmetic.cases,
}
