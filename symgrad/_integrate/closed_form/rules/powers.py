"""What the rules for powers share: they integrate monomial by monomial, and get logarithms from the exponent.

Differentiating ∫ u**s·g(u) du in s brings down a factor log(u), so one integral in s gives those with any number of
logarithms.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property, lru_cache

import sympy as sp

from symgrad._integrate.closed_form.rational import Fraction, NoRule
from symgrad._integrate.closed_form.rules.rule import Antiderivative, Rule
from symgrad._symbolic import functions as fn

S, R = sp.Dummy("s", real=True), sp.Dummy("r", real=True)
LOGS = "Differentiating in an exponent brings down the logarithm of its base."
_UNEVALUATED = 24  # antiderivatives of one term; more take long to carry along, and seldom cancel
_LOGARITHMS = 12  # the derivatives of Γ have as many terms as their order has partitions


@lru_cache(maxsize=1024)
def derivative(expr: sp.Expr, symbol: sp.Symbol, order: int) -> sp.Expr:
    if order > _LOGARITHMS:
        raise NoRule
    for _ in range(order):
        expr = sp.expand_mul(expr.diff(symbol))
    return expr


def from_zero(s: sp.Expr, logs: int, u: sp.Expr, upper: Sequence[sp.Expr] = (), z: sp.Expr = sp.S.Zero) -> sp.Expr:
    """A primitive of u**(s − 1)·log(u)**logs·F(z), term by term in the series F of exp(z) or of (1 − z)**−upper."""
    total = sp.S.Zero
    for j in range(logs + 1):
        series = sp.hyper([*upper, *[s] * (j + 1)], [s + 1] * (j + 1), z) if z != 0 else 1
        total += (-1) ** j * sp.ff(logs, j) * sp.log(u) ** (logs - j) * series / s ** (j + 1)
    return fn.power(u, s) * total


class PowerRule(Rule):
    """A rule for a term with powers or logarithms of `bases`, which it integrates for each power of the variable."""

    @cached_property
    def bases(self) -> list[sp.Expr]:
        return sorted({*self.term.powers, *self.term.logs}, key=sp.default_sort_key)

    @property
    def polynomial(self) -> list[Fraction]:
        return self.term.polynomial

    @property
    def degrees(self) -> list[int]:
        return [n for n, coefficient in enumerate(self.polynomial) if coefficient]

    @property
    def ends(self) -> list[sp.Expr]:
        return [self.integral.low, self.integral.high]

    @property
    def constant(self) -> Fraction:
        """The factor that `primitive` leaves out."""
        field, term = self.field, self.term
        return field.exp(term.exponent[0]) * field.of(term.wave(field.expr(term.angle[0])))

    def exponent(self, base: sp.Expr) -> sp.Expr:
        return self.field.expr(self.term.powers[base]) if base in self.term.powers else sp.S.Zero

    @abstractmethod
    def primitive(self, n: int, u: sp.Expr) -> sp.Expr:
        """A primitive at u, where the polynomial is the variable's nth power."""

    def value(self) -> Fraction:
        low, high = self.ends
        rises = {}
        for n in self.degrees:
            rises[n] = self.primitive(n, high) - self.primitive(n, low)
            if len(self.degrees) > _UNEVALUATED and rises[n].has(Antiderivative):
                raise NoRule
        total = self.field.ring.sum(self.polynomial[n] * self.field.read(rise) for n, rise in rises.items())
        return total * self.constant
