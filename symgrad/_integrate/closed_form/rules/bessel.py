"""The rule for exp(κ·cos t) times a harmonic, over one period: Bessel's integral, as under a von Mises density."""

from collections.abc import Iterator
from functools import cached_property

import sympy as sp

from symgrad._integrate.closed_form.rational import Fraction
from symgrad._integrate.closed_form.rules.rule import Rule
from symgrad._integrate.closed_form.terms import Feature, coefficients, evaluated
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.steps import Display, Lemma, Prose

_t, _k, _n = sp.symbols("t kappa n", real=True)


class Bessel(Rule):
    """In u = t + shift the exponent is κ·cos u. A polynomial is covered where symmetry removes all but its constant."""

    reads = Feature.PERIODIC | Feature.WAVE
    lemma = Lemma(
        "Bessel's integral",
        lambda: [
            Prose("An odd integrand gives 0, and for a whole number {} the modified Bessel function is given by", _n),
            Display(
                sp.Integral(sp.exp(_k * sp.cos(_t)) * sp.cos(_n * _t), (_t, -sp.pi, sp.pi)),
                2 * sp.pi * fn.besseli(_n, _k),
            ),
        ],
    )

    @cached_property
    def wave(self) -> sp.Expr:
        return next(iter(self.term.periodic))

    @cached_property
    def line(self) -> list[Fraction]:
        """The offset and the slope of the angle in the exponent."""
        return coefficients(self.field, self.field.of(self.wave.args[0]), self.t, 1)

    @cached_property
    def peak(self) -> Fraction:
        """A value of t at which the wave in the exponent is 1."""
        offset, slope = self.line
        return (self.field.of(sp.pi / 2) * isinstance(self.wave, sp.sin) - offset) / slope

    def matches(self) -> bool:
        field, low, high = self.field, self.integral.low, self.integral.high
        if len(self.term.periodic) != 1 or low.is_infinite or high.is_infinite:
            return False
        turns = (field.of((high - low) / (2 * sp.pi)) * self.line[1]).number
        order = (self.term.angle[1] / self.line[1]).number
        if not all(number is not None and number.is_Integer for number in (turns, order)):
            return False
        centred = not field.of((low + high) / 2) - self.peak
        return len(self.term.polynomial) == 1 or (len(self.term.polynomial) == 2 and centred and order == 0)

    def conditions(self) -> Iterator[Condition]:
        yield from ()

    def value(self) -> Fraction:
        field, term = self.field, self.term
        order = abs(field.expr(term.angle[1] / self.line[1]))
        mean = fn.besseli(order, field.expr(term.periodic[self.wave])) * term.wave(
            field.expr(evaluated(term.angle, self.peak))
        )
        width = field.of(self.integral.high - self.integral.low)
        return evaluated(term.polynomial, self.peak) * field.exp(term.exponent[0]) * field.of(mean) * width
