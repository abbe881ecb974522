"""The Gamma and Beta integrals. A logarithm comes from differentiating in the exponent."""

from collections.abc import Callable
from functools import lru_cache

import sympy as sp

from symgrad._integrate.closed_form import lemmas
from symgrad._integrate.closed_form.assumptions import Assumptions, decide
from symgrad._integrate.closed_form.field import Field
from symgrad._integrate.closed_form.gaussian_rule import Antiderivative
from symgrad._integrate.closed_form.rational import Fraction, NoRule
from symgrad._integrate.closed_form.terms import IntegrandTerm, coefficients, evaluated
from symgrad._symbolic import functions as fn

_S, _R = sp.Dummy("s", real=True), sp.Dummy("r", real=True)
_LOGARITHMS = 12


def _beta(a: sp.Expr, b: sp.Expr) -> sp.Expr:
    return fn.gamma(a) * fn.gamma(b) / fn.gamma(a + b)


@lru_cache(maxsize=1024)
def _derivative(expr: sp.Expr, symbol: sp.Symbol, order: int) -> sp.Expr:
    for _ in range(order):
        expr = sp.expand_mul(expr.diff(symbol))
    return expr


def _from_zero(
    s: sp.Expr, logs: int, u: sp.Expr, upper: list[sp.Expr] | None = None, z: sp.Expr = sp.S.Zero
) -> sp.Expr:
    """A primitive of u**(s − 1)·log(u)**logs·F(z), term by term in the series F of exp(z) or of (1 − z)**−upper."""
    total = sp.S.Zero
    for j in range(logs + 1):
        series = sp.hyper([*(upper or []), *[s] * (j + 1)], [s + 1] * (j + 1), z) if z != 0 else 1
        total += (-1) ** j * sp.ff(logs, j) * sp.log(u) ** (logs - j) * series / s ** (j + 1)
    return fn.power(u, s) * total


class PowerRules:
    """Integrates a term that holds powers or logarithms."""

    def __init__(self, term: IntegrandTerm, t: sp.Symbol, field: Field, assumed: Assumptions) -> None:
        self.term, self.t, self.field, self.assumed = term, t, field, assumed
        self.bases = sorted({*term.powers, *term.logs}, key=sp.default_sort_key)
        if term.smooth or sum(term.logs.values()) > _LOGARITHMS:
            raise NoRule

    def between(self, low: sp.Expr, high: sp.Expr) -> Fraction:
        t = self.t
        if 1 - t in self.bases and set(self.bases) <= {t, 1 - t} and (len(self.bases) == 2 or (low, high) == (0, 1)):
            return self._sum(self.term.polynomial, self._beta_primitive, low, high) * self._constant()
        if len(self.bases) > 1:
            raise NoRule
        c0, c1, c2 = coefficients(self.field, self.field.of(self.bases[0]), t, 2)
        if not c2:
            return self._linear(c0, c1, low, high)
        if c1:
            raise NoRule
        self.assumed.require(self.field, c0)
        self.assumed.require(self.field, c2)
        return self._sum(self.term.polynomial, self._student_primitive, low, high) * self._constant()

    def _power(self, base: sp.Expr) -> sp.Expr:
        return self.field.expr(self.term.powers[base]) if base in self.term.powers else sp.S.Zero

    def _require(self, positive: sp.Expr) -> None:
        self.assumed.require(self.field, self.field.of(positive))

    def _constant(self) -> Fraction:
        if self.term.angle[1] or self.term.exponent[2]:
            raise NoRule
        return self.field.exp(self.term.exponent[0]) * self.field.of(
            self.term.wave(self.field.expr(self.term.angle[0]))
        )

    def _sum(
        self, polynomial: list[Fraction], primitive: Callable[[int, sp.Expr], sp.Expr], low: sp.Expr, high: sp.Expr
    ) -> Fraction:
        values = ((c, primitive(n, high) - primitive(n, low)) for n, c in enumerate(polynomial) if c)
        return self.field.ring.sum(c * self.field.read(value) for c, value in values)

    def _linear(self, offset: Fraction, slope: Fraction, low: sp.Expr, high: sp.Expr) -> Fraction:
        """Takes the base as the variable u."""
        field, term, (base,) = self.field, self.term, self.bases
        at = (field.of(self.t) - offset) / slope
        polynomial = coefficients(field, evaluated(term.polynomial, at), self.t)
        constant, rise, bend = coefficients(field, evaluated(term.exponent, at), self.t, 2)
        phase, frequency = map(field.expr, coefficients(field, evaluated(term.angle, at), self.t, 1))
        ends = [
            end * decide(field, slope, strict=True) if end.is_infinite else field.argument(base.xreplace({self.t: end}))
            for end in (low, high)
        ]
        for end in ends:
            if end is -sp.oo or (bend and (rise or frequency != 0)):
                raise NoRule
            if end not in (0, sp.oo):
                self._require(end)
        logs, rate, wave = term.logs.get(base, 0), field.expr(-rise), term.wave(phase)

        def primitive(n: int, u: sp.Expr) -> sp.Expr:
            s = self._power(base) + n + 1
            if not rise and not bend and frequency == 0:
                return wave * self._power_primitive(s, logs, u)
            if not bend and not logs and frequency == 0 and (sp.oo in ends or field.signs.of(rise) == -1):
                return wave * self._upper_gamma(s, rate, u)
            self._require(s)
            if u == 0:
                return sp.S.Zero
            if u is not sp.oo:
                if bend or frequency != 0:
                    return Antiderivative(
                        -1, s, logs, rate, field.expr(bend), frequency, phase, int(term.wave is sp.cos), u
                    )
                return wave * _from_zero(s, logs, u, z=-rate * u)
            self._require(field.expr(-bend) if bend else rate)
            self.assumed.use(lemmas.GAMMA)
            if bend:
                whole = wave * fn.gamma(_S / 2) * field.expr(-bend) ** (-_S / 2) / 2
            else:
                turn = phase + _S * sp.atan(frequency / rate)
                size = (rate**2 + frequency**2) ** (-_S / 2) if frequency != 0 else rate**-_S
                whole = fn.gamma(_S) * size * term.wave(turn)
            return fn.substitute(_derivative(whole, _S, logs), {_S: s})

        return self._sum(polynomial, primitive, *ends) * field.exp(constant) / slope

    def _power_primitive(self, s: sp.Expr, logs: int, u: sp.Expr) -> sp.Expr:
        if u in (0, sp.oo):
            self._require(s if u == 0 else -s)
            return sp.S.Zero
        return sp.log(u) ** (logs + 1) / (logs + 1) if s == 0 else _from_zero(s, logs, u)

    def _upper_gamma(self, s: sp.Expr, rate: sp.Expr, u: sp.Expr) -> sp.Expr:
        self._require(rate)
        self.assumed.use(lemmas.GAMMA)
        if u == 0:
            self._require(s)
        tail = 0 if u is sp.oo else fn.gamma(s) if u == 0 else fn.uppergamma(s, rate * u)
        return -tail * fn.power(rate, -s)

    def _beta_primitive(self, n: int, u: sp.Expr) -> sp.Expr:
        t, rise = self.t, self.field.expr(self.term.exponent[1])
        s, r = self._power(t) + n + 1, self._power(1 - t) + 1
        logs, other_logs = self.term.logs.get(t, 0), self.term.logs.get(1 - t, 0)
        self._require(s)
        if u == 0:
            return sp.S.Zero
        if u.is_infinite or (rise != 0 and (logs or other_logs)):
            raise NoRule
        if u != 1:
            self._require(u)
            self._require(1 - u)
            return (
                Antiderivative(-2, s, r, logs, other_logs, rise, u)
                if other_logs or rise != 0
                else _from_zero(s, logs, u, [1 - r], u)
            )
        self._require(r)
        self.assumed.use(lemmas.BETA if rise == 0 else lemmas.KUMMER)
        whole = fn.substitute(_derivative(_derivative(_beta(_S, _R), _S, logs), _R, other_logs), {_S: s, _R: r})
        return whole if rise == 0 else whole * sp.hyper([s], [s + r], rise)

    def _student_primitive(self, n: int, u: sp.Expr) -> sp.Expr:
        (base,) = self.bases
        c0, _, c2 = map(self.field.expr, coefficients(self.field, self.field.of(base), self.t, 2))
        q, logs, half = self._power(base), self.term.logs.get(base, 0), sp.Rational(n + 1, 2)
        if self.term.exponent[1]:
            raise NoRule
        if not u.is_infinite:
            if logs and u != 0:
                return Antiderivative(-3, n, q, logs, c0, c2, u)
            return u ** (n + 1) / (n + 1) * fn.power(c0, q) * sp.hyper([-q, half], [half + 1], -c2 * u**2 / c0)
        self._require(-q - half)
        self.assumed.use(lemmas.STUDENT)
        whole = c0 ** (_S + half) * c2**-half * _beta(half, -_S - half) / 2
        return sp.sign(u) ** (n + 1) * fn.substitute(_derivative(whole, _S, logs), {_S: q})
