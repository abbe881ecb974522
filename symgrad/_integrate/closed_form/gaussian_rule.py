"""The rule for polynomial × exp(complex quadratic) on any interval, with factors Φ or erfi of linear arguments.

Integration by parts leaves one integral without the polynomial, and completing the square gives that one. Where it
is no real, standard function, it stays as an `Antiderivative` node, which may yet cancel against a neighbouring piece.
"""

from collections.abc import Callable
from dataclasses import dataclass

import sympy as sp

from symgrad._integrate.closed_form import lemmas
from symgrad._integrate.closed_form.assumptions import Assumptions
from symgrad._integrate.closed_form.field import Field, cdf
from symgrad._integrate.closed_form.rational import Fraction, NoRule
from symgrad._integrate.closed_form.terms import IntegrandTerm, coefficients, evaluated

Antiderivative = sp.Function("Antiderivative", real=True)


@dataclass(frozen=True)
class Complex:
    real: Fraction
    imag: Fraction

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def __mul__(self, other: "Complex | Fraction | int") -> "Complex":
        if not isinstance(other, Complex):
            return Complex(self.real * other, self.imag * other)
        return Complex(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    def inverse(self) -> "Complex":
        return Complex(self.real, -self.imag) * (1 / (self.real**2 + self.imag**2))

    def __bool__(self) -> bool:
        return bool(self.real or self.imag)


class GaussianRule:
    """Integrates P(t)·exp(c + b·t − a·t²)·wave(φ + ω·t)·Π smooth."""

    def __init__(self, term: IntegrandTerm, t: sp.Symbol, field: Field, assumed: Assumptions) -> None:
        self.term, self.t, self.field, self.assumed = term, t, field, assumed
        self.a, self.slope = -term.exponent[2], Complex(term.exponent[1], term.angle[1])
        self.zero = Complex(self.a * 0, self.a * 0)
        self.lines = [coefficients(field, field.of(factor.args[-1]), t, 1) for factor in term.smooth]

    def between(self, low: sp.Expr, high: sp.Expr, integrate: Callable[[Fraction], Fraction]) -> Fraction:
        for end in (low, high):
            if end.is_infinite:
                self.assumed.require(self.field, self._decay() if self.a else self.slope.real * -int(sp.sign(end)))
        parts, left = self._reduced()
        if any(parts) and (self.a or self.slope):
            self.assumed.use(lemmas.BY_PARTS if self.a else lemmas.ELEMENTARY)
        total = self._boundary(parts, high) - self._boundary(parts, low)
        if left:
            total += self._remainder(left, high) - self._remainder(left, low)
        if self.term.smooth and any(parts):
            slope = self.field.of(sp.Mul(*self.term.smooth).diff(self.t))
            total -= integrate(self._elementary(parts, self.field.of(self.t)) * slope)
        return total

    def _decay(self) -> Fraction:
        pairs = zip(self.term.smooth, self.lines, strict=True)
        return self.a - self.field.ring.sum(line[1] ** 2 for factor, line in pairs if isinstance(factor, sp.erfi))

    def _reduced(self) -> tuple[list[Complex], Complex]:
        """R and λ with P = R′ + Q′·R + λ, where Q is the complex exponent."""
        given = [Complex(c, c * 0) for c in self.term.polynomial]
        parts = [self.zero] * (len(given) + 2)
        for n in reversed(range(len(given))):
            if not self.a and not self.slope:
                parts[n + 1] = given[n] * self.field.ring.constant(sp.Rational(1, n + 1))
            elif not self.a:
                parts[n] = (given[n] + parts[n + 1] * -(n + 1)) * self.slope.inverse()
            else:
                left = given[n] + parts[n + 1] * -(n + 1) + parts[n] * self.slope * -1
                if not n:
                    return parts, left
                parts[n - 1] = left * (1 / (self.a * -2))
        return parts, self.zero

    def _projected(self, value: Complex, exponent: Fraction, angle: Fraction) -> Fraction:
        """The real part of value·exp(exponent + i·angle) for a cosine, and the imaginary part for a sine."""
        written = self.field.expr(angle)
        turned = value * Complex(self.field.of(sp.cos(written)), self.field.of(sp.sin(written)))
        return (turned.real if self.term.wave is sp.cos else turned.imag) * self.field.exp(exponent)

    def _elementary(self, parts: list[Complex], at: Fraction) -> Fraction:
        value = Complex(evaluated([part.real for part in parts], at), evaluated([part.imag for part in parts], at))
        return self._projected(value, evaluated(self.term.exponent, at), evaluated(self.term.angle, at))

    def _boundary(self, parts: list[Complex], end: sp.Expr) -> Fraction:
        if end.is_infinite:
            return self.zero.real
        smooth = sp.Mul(*self.term.smooth).xreplace({self.t: end})
        return self._elementary(parts, self.field.of(end)) * self.field.of(smooth)

    def _remainder(self, left: Complex, end: sp.Expr) -> Fraction:
        """A primitive of λ·exp(Q)·Π smooth, at `end`."""
        field, a, slope = self.field, self.a, self.slope
        shift = slope * slope * (1 / (a * 4))
        if field.signs.of(a) == -1:
            if slope.imag or self.term.smooth:
                raise NoRule
            root = field.of(sp.sqrt(field.expr(-a)))
            rise = field.of(sp.erfi(field.expr(root * (field.of(end) - slope.real / (a * 2)))))
            share = Complex(rise / 2, a * 0)
        else:
            self.assumed.require(field, a)
            self.assumed.use(lemmas.GAUSSIAN_WAVE if slope.imag else lemmas.GAUSSIAN)
            root = field.of(sp.sqrt(field.expr(a)))
            share = self._smooth_share(end, root) if self.term.smooth else self._share(end, root)
        value = left * share * (field.of(sp.sqrt(sp.pi)) / root)
        return self._projected(value, self.term.exponent[0] + shift.real, self.term.angle[0] + shift.imag)

    def _share(self, end: sp.Expr, root: Fraction) -> Complex:
        """Half of erf(√a·(end − (b + iω)/2a))."""
        field, zero = self.field, self.zero.real
        if end.is_infinite:
            return Complex(field.of(sp.sign(end) / 2), zero)
        x = field.expr(field.normal(root * (field.of(end) - self.slope.real / (self.a * 2))))
        y = field.expr(field.normal(-self.slope.imag / (root * 2)))
        if x == 0 or y == 0:
            return Complex(field.of(sp.erf(x) / 2), field.of(sp.erfi(y) / 2))
        signs = [-1 if part.could_extract_minus_sign() else 1 for part in (x, y)]
        real, imag = (field.of(Antiderivative(part, signs[0] * x, signs[1] * y)) * signs[part] for part in (0, 1))
        return Complex(real, imag)

    def _smooth_share(self, end: sp.Expr, root: Fraction) -> Complex:
        """The mean of Π smooth up to `end`, under the Normal that the exponent describes."""
        field, zero = self.field, self.zero.real
        if self.slope.imag:
            raise NoRule
        if end is -sp.oo:
            return self.zero
        self.assumed.use(lemmas.GAUSSIAN_CDF)
        mean, variance = self.slope.real / (self.a * 2), 1 / (self.a * 2)
        offsets = [field.expr(field.normal(evaluated(line, mean))) for line in self.lines]
        slopes = [field.expr(field.normal(line[1] / root / field.of(sp.sqrt(2)))) for line in self.lines]
        growing = any(isinstance(factor, sp.erfi) for factor in self.term.smooth)
        centred = not growing and not any(offset != 0 for offset in offsets)
        if end is sp.oo and len(offsets) == 1:
            spread = 1 + (-2 if growing else 1) * slopes[0] ** 2
            share = (sp.erfi if growing else cdf)(offsets[0] / sp.sqrt(spread))
        elif end is sp.oo and len(offsets) == 2 and centred:
            angle = sp.atan(slopes[0] * slopes[1] / sp.sqrt(1 + slopes[0] ** 2 + slopes[1] ** 2))
            share = sp.Rational(1, 4) + angle / (2 * sp.pi)
        elif end is not sp.oo and len(offsets) == 1 and centred and not field.normal(field.of(end) - mean):
            share = sp.Rational(1, 4) - sp.atan(slopes[0]) / (2 * sp.pi)
        else:
            limit = [] if end is sp.oo else [end]
            share = Antiderivative(
                2 + len(offsets), field.expr(mean), field.expr(variance), *offsets, *slopes, *limit, int(growing)
            )
        return Complex(field.of(share), zero)
