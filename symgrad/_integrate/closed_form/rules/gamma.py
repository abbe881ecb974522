"""Rules for a power of one linear base u, times exp(−b·u), exp(−b·u²) or nothing: Euler's Gamma integral."""

from collections.abc import Iterator
from functools import cached_property

import sympy as sp

from symgrad._integrate.closed_form.assumptions import decide
from symgrad._integrate.closed_form.rational import Fraction, NoRule
from symgrad._integrate.closed_form.rules.powers import LOGS, PowerRule, S, derivative, from_zero
from symgrad._integrate.closed_form.terms import Feature, coefficients, evaluated
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.steps import Display, Lemma, Prose

_t, _b, _s, _u = sp.symbols("t b s u", real=True)


class _LinearBase(PowerRule):
    """Takes the base as the variable u, so that the term is P(u)·u**q·log(u)**logs·exp(c − rate·u − bend·u²)·wave."""

    def matches(self) -> bool:
        return len(self.bases) == 1 and len(self.line) == 2

    @cached_property
    def line(self) -> list[Fraction]:
        return coefficients(self.field, self.field.of(self.bases[0]), self.t)

    def in_base(self, polynomial: list[Fraction], degree: int | None = None) -> list[Fraction]:
        offset, slope = self.line
        return coefficients(self.field, evaluated(polynomial, (self.field.of(self.t) - offset) / slope), self.t, degree)

    @cached_property
    def polynomial(self) -> list[Fraction]:
        return self.in_base(self.term.polynomial)

    @cached_property
    def ends(self) -> list[sp.Expr]:
        field, (base,) = self.field, self.bases
        return [
            end * decide(field, self.line[1], strict=True)
            if end.is_infinite
            else field.argument(base.xreplace({self.t: end}))
            for end in super().ends
        ]

    @cached_property
    def decay(self) -> list[sp.Expr]:
        """The rate and the bend."""
        return [self.field.expr(-c) for c in self.in_base(self.term.exponent, 2)[1:]]

    @cached_property
    def angle(self) -> list[sp.Expr]:
        """The phase and the frequency."""
        return [self.field.expr(c) for c in self.in_base(self.term.angle, 1)]

    @property
    def logs(self) -> int:
        return self.term.logs.get(self.bases[0], 0)

    @property
    def constant(self) -> Fraction:
        return self.field.exp(self.in_base(self.term.exponent, 2)[0]) / self.line[1]

    def shape(self, n: int) -> sp.Expr:
        """The s of u**(s − 1), with the polynomial's nth power."""
        return self.exponent(self.bases[0]) + n + 1

    def conditions(self) -> Iterator[Condition]:
        """The base is positive, and where it reaches 0 its power is integrable."""
        if -sp.oo in self.ends:
            raise NoRule
        yield from (Condition(end, ">=") for end in self.ends if end not in (0, sp.oo))
        if 0 in self.ends:
            yield Condition(self.shape(min(self.degrees)))


class Power(_LinearBase):
    reads = Feature.POWER
    lemma = Lemma(
        "the power rule",
        lambda: [
            Prose("Let {} and {}. " + LOGS, _s > 0, _u > 0),
            Display(sp.Integral(_t ** (_s - 1), (_t, 0, _u)), _u**_s / _s),
        ],
    )

    def conditions(self) -> Iterator[Condition]:
        yield from super().conditions()
        if sp.oo in self.ends:
            yield Condition(-self.shape(max(self.degrees)))

    def primitive(self, n: int, u: sp.Expr) -> sp.Expr:
        if u in (0, sp.oo):
            return sp.S.Zero
        s, logs = self.shape(n), self.logs
        return self.term.wave(self.angle[0]) * (
            sp.log(u) ** (logs + 1) / (logs + 1) if s == 0 else from_zero(s, logs, u)
        )


class GammaIntegral(_LinearBase):
    """Over the half-line. A wave makes the rate complex, and a finite end gives a hypergeometric series."""

    reads = Feature.POWER | Feature.EXPONENTIAL | Feature.WAVE
    lemma = Lemma(
        "the Gamma integral",
        lambda: [
            Prose("Let {} and {}. " + LOGS, _s > 0, _b > 0),
            Display(sp.Integral(_t ** (_s - 1) * sp.exp(-_b * _t), (_t, 0, sp.oo)), fn.gamma(_s) / _b**_s),
        ],
    )

    def conditions(self) -> Iterator[Condition]:
        yield from super().conditions()
        yield Condition(self.shape(min(self.degrees)))  # the primitive starts from 0, wherever the interval does
        if sp.oo in self.ends:
            yield Condition(sum(self.decay))

    def whole(self) -> sp.Expr:
        """The integral over the half-line, as a function of the shape S."""
        (rate, _), (phase, frequency) = self.decay, self.angle
        size = (rate**2 + frequency**2) ** (-S / 2) if frequency != 0 else rate**-S
        return fn.gamma(S) * size * self.term.wave(phase + S * sp.atan(frequency / rate))

    def primitive(self, n: int, u: sp.Expr) -> sp.Expr:
        s, (rate, bend), (phase, frequency) = self.shape(n), self.decay, self.angle
        if u == 0:
            return sp.S.Zero
        if u is sp.oo:
            return fn.substitute(derivative(self.whole(), S, self.logs), {S: s})
        if bend != 0 or frequency != 0:
            return self.unevaluated(s, self.logs, rate, bend, frequency, phase, int(self.term.wave is sp.cos), u)
        return self.term.wave(phase) * from_zero(s, self.logs, u, z=-rate * u)


class IncompleteGamma(_LinearBase):
    """Without logarithms, the primitive of a decaying term is an upper incomplete Gamma function."""

    reads = Feature.POWER | Feature.EXPONENTIAL
    lemma = GammaIntegral.lemma

    def matches(self) -> bool:
        if not super().matches() or self.logs:
            return False
        return sp.oo in self.ends or self.field.signs.of(self.field.of(self.decay[0])) == 1

    def conditions(self) -> Iterator[Condition]:
        yield from super().conditions()
        yield Condition(self.decay[0])

    def primitive(self, n: int, u: sp.Expr) -> sp.Expr:
        s, rate = self.shape(n), self.decay[0]
        tail = 0 if u is sp.oo else fn.gamma(s) if u == 0 else fn.uppergamma(s, rate * u)
        return -self.term.wave(self.angle[0]) * tail * fn.power(rate, -s)


class HalfGaussian(GammaIntegral):
    """A Gaussian that is centred where the base vanishes. It is the Gamma integral in u²."""

    reads = Feature.POWER | Feature.EXPONENTIAL | Feature.GAUSSIAN

    def matches(self) -> bool:
        return super().matches() and self.decay[0] == 0

    def whole(self) -> sp.Expr:
        return self.term.wave(self.angle[0]) * fn.gamma(S / 2) * self.decay[1] ** (-S / 2) / 2
