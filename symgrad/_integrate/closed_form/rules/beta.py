"""Rules for powers of t and 1 − t, and of a + b·t²: Euler's Beta integral."""

from collections.abc import Iterator
from functools import cached_property

import sympy as sp

from symgrad._integrate.closed_form.rational import NoRule
from symgrad._integrate.closed_form.rules.powers import LOGS, PowerRule, R, S, derivative, from_zero
from symgrad._integrate.closed_form.terms import Feature, coefficients
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.steps import Display, Lemma, Prose

_t, _r, _s, _z = sp.symbols("t r s z", real=True)
_KERNEL, _UNIT = _t ** (_s - 1) * (1 - _t) ** (_r - 1), (_t, 0, 1)


def _beta(a: sp.Expr, b: sp.Expr) -> sp.Expr:
    return fn.gamma(a) * fn.gamma(b) / fn.gamma(a + b)


class BetaIntegral(PowerRule):
    """Within the unit interval. An end inside it gives the incomplete Beta function, as a hypergeometric series."""

    reads = Feature.POWER
    lemma = Lemma(
        "the Beta integral",
        lambda: [
            Prose("Let {} and {}. " + LOGS, _s > 0, _r > 0),
            Display(sp.Integral(_KERNEL, _UNIT), _beta(_s, _r)),
        ],
    )

    def matches(self) -> bool:
        both = set(self.bases) == {self.t, 1 - self.t}
        return both or (self.bases == [1 - self.t] and self.ends == [0, 1])

    def shapes(self, n: int) -> tuple[sp.Expr, sp.Expr]:
        return self.exponent(self.t) + n + 1, self.exponent(1 - self.t) + 1

    def conditions(self) -> Iterator[Condition]:
        if any(end.is_infinite for end in self.ends):
            raise NoRule
        s, r = self.shapes(min(self.degrees))
        yield Condition(s)
        for end in self.ends:
            if end == 1:
                yield Condition(r)
            elif end != 0:
                yield from (Condition(end, ">="), Condition(1 - end))

    def primitive(self, n: int, u: sp.Expr) -> sp.Expr:
        (s, r), logs = self.shapes(n), [self.term.logs.get(base, 0) for base in (self.t, 1 - self.t)]
        if u == 0:
            return sp.S.Zero
        if u == 1:
            return fn.substitute(derivative(derivative(_beta(S, R), S, logs[0]), R, logs[1]), {S: s, R: r})
        return self.unevaluated(s, r, *logs, u) if logs[1] else from_zero(s, logs[0], u, [1 - r], u)


class Kummer(BetaIntegral):
    reads = Feature.POWER | Feature.EXPONENTIAL
    lemma = Lemma(
        "Kummer's integral",
        lambda: [
            Prose("For {} and {}, the Beta integral of each term of the exponential series gives", _s > 0, _r > 0),
            Display(sp.Integral(_KERNEL * sp.exp(_z * _t), _UNIT), _beta(_s, _r) * sp.hyper([_s], [_s + _r], _z)),
        ],
    )

    def matches(self) -> bool:
        return super().matches() and not self.term.logs

    def primitive(self, n: int, u: sp.Expr) -> sp.Expr:
        (s, r), rise = self.shapes(n), self.field.expr(self.term.exponent[1])
        if u == 0:
            return sp.S.Zero
        return _beta(s, r) * sp.hyper([s], [s + r], rise) if u == 1 else self.unevaluated(s, r, rise, u)


class Student(PowerRule):
    """A power of a + b·t², as in Student's t and Cauchy's densities."""

    reads = Feature.POWER
    lemma = Lemma(
        "the Beta integral on a half-line",
        lambda: [
            Prose("Let {} and {}. " + LOGS, _s > 0, _r > 0),
            Display(sp.Integral(_t ** (2 * _s - 1) * (1 + _t**2) ** (-_s - _r), (_t, 0, sp.oo)), _beta(_s, _r) / 2),
        ],
    )

    @cached_property
    def quadratic(self) -> list[sp.Expr]:
        return [self.field.expr(c) for c in coefficients(self.field, self.field.of(self.bases[0]), self.t)]

    def matches(self) -> bool:
        return len(self.bases) == 1 and len(self.quadratic) == 3 and self.quadratic[1] == 0

    def conditions(self) -> Iterator[Condition]:
        yield from map(Condition, self.quadratic[::2])
        if any(end.is_infinite for end in self.ends):
            yield Condition(-self.exponent(self.bases[0]) - sp.Rational(max(self.degrees) + 1, 2))

    def primitive(self, n: int, u: sp.Expr) -> sp.Expr:
        (base,), (a, _, b) = self.bases, self.quadratic
        q, logs, half = self.exponent(base), self.term.logs.get(base, 0), sp.Rational(n + 1, 2)
        if u.is_infinite:
            whole = a ** (S + half) * b**-half * _beta(half, -S - half) / 2
            return sp.sign(u) ** (n + 1) * fn.substitute(derivative(whole, S, logs), {S: q})
        if logs and u != 0:
            return self.unevaluated(n, q, logs, a, b, u)
        return u ** (n + 1) / (n + 1) * fn.power(a, q) * sp.hyper([-q, half], [half + 1], -b * u**2 / a)
