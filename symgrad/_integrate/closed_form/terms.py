"""Expands an integrand, by the canonical form of `Field`, into terms of the one shape that the rules read."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Flag, auto

import sympy as sp

from symgrad._integrate.closed_form.field import Field
from symgrad._integrate.closed_form.rational import Fraction, NoRule
from symgrad._symbolic import functions as fn


class Feature(Flag):
    """The kinds of factor that a term may have beside its polynomial."""

    EXPONENTIAL = auto()
    GAUSSIAN = auto()
    WAVE = auto()
    POWER = auto()
    CDF = auto()
    PERIODIC = auto()


@dataclass
class IntegrandTerm:
    """polynomial(t) · exp(exponent(t)) · wave(angle(t)) · Π base**power · Π log(base)**n · Π smooth.

    Polynomials are lists of coefficients, from the constant upwards. `smooth` holds Φ and erfi of linear arguments.
    `periodic` holds the sines and cosines that the exponent has besides, with their coefficients.
    """

    polynomial: list[Fraction]
    exponent: list[Fraction]
    angle: list[Fraction]
    wave: type[sp.Function] = sp.cos
    powers: dict[sp.Expr, Fraction] = field(default_factory=dict)
    logs: dict[sp.Expr, int] = field(default_factory=dict)
    smooth: list[sp.Expr] = field(default_factory=list)
    periodic: dict[sp.Expr, Fraction] = field(default_factory=dict)

    @property
    def features(self) -> Feature:
        present = {
            Feature.EXPONENTIAL: self.exponent[1],
            Feature.GAUSSIAN: self.exponent[2],
            Feature.WAVE: self.angle[1],
            Feature.POWER: self.powers or self.logs,
            Feature.CDF: self.smooth,
            Feature.PERIODIC: self.periodic,
        }
        return Feature(sum(feature.value for feature, part in present.items() if part))

    def kernel(self, field: Field, t: sp.Expr) -> sp.Expr:
        """Everything but the polynomial."""
        exponent, angle = (field.expr(evaluated(part, field.of(t))) for part in (self.exponent, self.angle))
        powers = (fn.power(base, field.expr(power)) for base, power in self.powers.items())
        logs = (sp.log(base) ** n for base, n in self.logs.items())
        exponent += sp.Add(*(field.expr(c) * wave for wave, c in self.periodic.items()))
        return sp.Mul(sp.exp(exponent), self.wave(angle), *powers, *logs, *self.smooth)


def evaluated(coefficients: list[Fraction], at: Fraction) -> Fraction:
    total = at * 0
    for coefficient in reversed(coefficients):
        total = total * at + coefficient
    return total


def coefficients(field: Field, value: Fraction, t: sp.Symbol, degree: int | None = None) -> list[Fraction]:
    """The coefficients of a polynomial in t. With `degree` there are that many and one; more means no rule."""
    index = field.ring.index(t)
    if index in value.denominator.generators or any(i != index for i in varying(field, value, t)):
        raise NoRule
    found = {powers[0][1] if powers else 0: c for powers, c in value.collect([index]).items()}
    if degree is not None and max(found, default=0) > degree:
        raise NoRule
    return [found.get(n, value * 0) for n in range(1 + (max(found, default=0) if degree is None else degree))]


def varying(field: Field, value: Fraction, t: sp.Symbol) -> list[int]:
    return [i for i in value.generators if field.ring.meanings[i].has(t)]


def expand(field: Field, integrand: Fraction, t: sp.Symbol) -> Iterator[IntegrandTerm]:
    for kernel, coefficient in field.terms(integrand).items():
        exponent, powers = field.of(kernel.exponent), {}
        for base, power in kernel.roots:
            if power.has(t):
                exponent += field.log(field.of(base)) * field.of(power)
            elif base.has(t):
                powers[base] = field.of(power)
            else:
                coefficient *= field.of(fn.power(base, power))
        for factor, n in field.oriented(coefficient.denominator)[1]:
            if varying(field, factor, t):
                base = field.expr(factor)
                powers[base] = powers.get(base, factor * 0) - n
                coefficient *= factor**n
        periodic = {}
        for i in varying(field, exponent, t):
            if isinstance(wave := field.ring.meanings[i], sp.sin | sp.cos):
                (periodic[wave],) = coefficients(field, exponent.derivative(i), t, 0)
                exponent -= periodic[wave] * field.of(wave)
        shared = coefficients(field, exponent, t, 2)
        angle = coefficients(field, field.of(kernel.wave.args[0] if kernel.wave.args else sp.S.Zero), t, 1)
        wave = kernel.wave.func if kernel.wave.args else sp.cos
        others = set(varying(field, coefficient, t)) - {field.ring.index(t)}
        for product, polynomial in coefficient.collect(others).items():
            term = IntegrandTerm(coefficients(field, polynomial, t), shared, angle, wave, powers, periodic=periodic)
            for meaning, n in ((field.ring.meanings[i], n) for i, n in product):
                if isinstance(meaning, sp.log):
                    term.logs[meaning.args[0]] = n
                elif isinstance(meaning, fn.normal_mass | sp.erfi):
                    term.smooth += [meaning] * n
                else:
                    raise NoRule
            yield term
