"""Rules for polynomial × exp(complex quadratic) on any interval, with factors Φ or erfi of linear arguments.

Integration by parts (Hermite's reduction) leaves one integral without the polynomial, and completing the square gives
that one. A sine or cosine is the imaginary or real part of a complex exponential.
"""

from collections.abc import Iterator
from functools import cached_property

import sympy as sp

from symgrad._integrate.closed_form.field import cdf
from symgrad._integrate.closed_form.rational import Complex, Fraction, NoRule
from symgrad._integrate.closed_form.rules.rule import Rule, TermIntegral
from symgrad._integrate.closed_form.terms import Feature, coefficients, evaluated
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.steps import Display, Lemma, Prose

_t, _a, _b, _c, _u, _w = sp.symbols("t a b c u omega", real=True)
_P, _Q, _R = (sp.Function(name)(_t) for name in "PQR")
_BELL, _LINE = sp.exp(_b * _t - _a * _t**2), (_t, -sp.oo, sp.oo)

BY_PARTS = Lemma(
    "integration by parts",
    lambda: [
        Prose(
            "For a polynomial {} and a quadratic {}, matching coefficients from the top gives a polynomial {} and a "
            "constant {} with {}. So {} is the derivative of {}, plus {}. A sine or cosine makes {} complex.",
            *(_P, _Q, _R, _c, sp.Eq(_P, sp.Function("R'")(_t) + sp.Function("Q'")(_t) * _R + _c, evaluate=False)),
            *(_P * sp.exp(_Q), _R * sp.exp(_Q), _c * sp.exp(_Q), _Q),
        ),
    ],
)


class _ByParts(Rule):
    """Integrates P(t)·exp(c + b·t − a·t²)·wave(φ + ω·t)·Π smooth, in which `slope` is b + iω."""

    reads = Feature.EXPONENTIAL | Feature.GAUSSIAN | Feature.WAVE | Feature.CDF

    def __init__(self, integral: TermIntegral) -> None:
        super().__init__(integral)
        self.a, self.slope = -self.term.exponent[2], Complex(self.term.exponent[1], self.term.angle[1])
        self.zero = Complex(self.a * 0, self.a * 0)

    @cached_property
    def lines(self) -> list[list[Fraction]]:
        """The offset and the slope of each smooth factor's argument."""
        return [coefficients(self.field, self.field.of(factor.args[-1]), self.t, 1) for factor in self.term.smooth]

    @cached_property
    def reduction(self) -> tuple[list[Complex], Complex]:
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

    def conditions(self) -> Iterator[Condition]:
        """The integrand decays towards each infinite end, although erfi(k·t) grows like exp(k²t²)."""
        pairs = zip(self.term.smooth, self.lines, strict=True)
        decay = self.a - self.field.ring.sum(line[1] ** 2 for factor, line in pairs if isinstance(factor, sp.erfi))
        for end in (self.integral.low, self.integral.high):
            if end.is_infinite:
                rate = decay if self.a or decay else self.slope.real * -int(sp.sign(end))
                yield Condition(self.field.expr(rate))

    def value(self) -> Fraction:
        (parts, _), low, high = self.reduction, self.integral.low, self.integral.high
        total = self._boundary(parts, high) - self._boundary(parts, low)
        if self.term.smooth and any(parts):
            slope = self.field.of(sp.Mul(*self.term.smooth).diff(self.t))
            total -= self.integral.integrate(self._elementary(parts, self.field.of(self.t)) * slope)
        return total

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


class Elementary(_ByParts):
    """With a linear exponent, integration by parts leaves nothing over."""

    lemma = Lemma(
        "elementary primitives",
        lambda: [
            Prose(
                "For a polynomial {}, the product {} has a primitive {}, where the polynomial {} comes from matching "
                "coefficients. A sine or cosine makes {} complex.",
                *(_P, _P * sp.exp(_b * _t), _R * sp.exp(_b * _t), _R, _b),
            ),
        ],
    )

    def matches(self) -> bool:
        return not self.a

    def lemmas(self) -> list[Lemma]:
        return [self.lemma] if self.slope else []


class Gaussian(_ByParts):
    """What integration by parts leaves is λ·exp(Q), whose primitive is an error function."""

    lemma = Lemma(
        "the Gaussian integral",
        lambda: [
            Prose("The last factor below is 1 over the whole line. For {}, completing the square gives", _a > 0),
            Display(
                sp.Integral(_BELL, (_t, -sp.oo, _u)),
                sp.sqrt(sp.pi / _a) * sp.exp(_b**2 / (4 * _a)) * cdf((2 * _a * _u - _b) / sp.sqrt(2 * _a)),
            ),
        ],
    )

    def matches(self) -> bool:
        return not self.slope.imag and not self.term.smooth

    @property
    def curvature(self) -> Fraction:
        """The size of the exponent's quadratic coefficient."""
        return self.a

    def conditions(self) -> Iterator[Condition]:
        yield from super().conditions()
        if self.reduction[1]:
            yield Condition(self.field.expr(self.curvature))

    def value(self) -> Fraction:
        field, left = self.field, self.reduction[1]
        if not left:
            return super().value()
        root, shift = field.of(sp.sqrt(field.expr(self.curvature))), self.slope * self.slope * (1 / (self.a * 4))
        share = self.share(self.integral.high, root) + self.share(self.integral.low, root) * -1
        value = left * share * (field.of(sp.sqrt(sp.pi)) / root)
        rest = self._projected(value, self.term.exponent[0] + shift.real, self.term.angle[0] + shift.imag)
        return super().value() + rest

    def lemmas(self) -> list[Lemma]:
        parts, left = self.reduction
        return [BY_PARTS] * any(parts) + [self.lemma] * bool(left)

    def standardised(self, end: sp.Expr, root: Fraction) -> sp.Expr:
        """√|a|·(end − b/2a)."""
        return self.field.expr(self.field.normal(root * (self.field.of(end) - self.slope.real / (self.a * 2))))

    def share(self, end: sp.Expr, root: Fraction) -> Complex:
        """A primitive of what is left, at `end`, in units of the integral of exp(Q) over the whole line."""
        rise = sp.sign(end) if end.is_infinite else sp.erf(self.standardised(end, root))
        return Complex(self.field.of(rise / 2), self.zero.real)


class GrowingGaussian(Gaussian):
    lemma = Lemma(
        "the imaginary error function",
        lambda: [
            Prose("For {}, completing the square reduces {} to", _a > 0, sp.exp(_b * _t + _a * _t**2)),
            Display(sp.Integral(sp.exp(_a * _t**2), (_t, 0, _u)), sp.sqrt(sp.pi / _a) * sp.erfi(sp.sqrt(_a) * _u) / 2),
        ],
    )

    def matches(self) -> bool:
        return super().matches() and self.field.signs.of(self.a) == -1

    @property
    def curvature(self) -> Fraction:
        return -self.a

    def share(self, end: sp.Expr, root: Fraction) -> Complex:
        return Complex(self.field.of(sp.erfi(self.standardised(end, root)) / 2), self.zero.real)


class GaussianWave(Gaussian):
    lemma = Lemma(
        "the Gaussian integral of a wave",
        lambda: [
            Prose("For {}, completing the square in the complex exponent gives", _a > 0),
            Display(
                sp.Integral(_BELL * sp.cos(_w * _t + _c), _LINE),
                sp.sqrt(sp.pi / _a) * sp.exp((_b**2 - _w**2) / (4 * _a)) * sp.cos(_b * _w / (2 * _a) + _c),
            ),
            Prose("and, on a half-line that starts at the centre,"),
            Display(
                sp.Integral(sp.exp(-_a * _t**2) * sp.sin(_w * _t), (_t, 0, sp.oo)),
                sp.sqrt(sp.pi / _a) * sp.exp(-(_w**2) / (4 * _a)) * sp.erfi(_w / (2 * sp.sqrt(_a))) / 2,
            ),
        ],
    )

    def matches(self) -> bool:
        return not self.term.smooth

    def share(self, end: sp.Expr, root: Fraction) -> Complex:
        """Half of erf(x + iy), which has a real form only at infinity and on the axes."""
        if end.is_infinite:
            return super().share(end, root)
        field = self.field
        x, y = self.standardised(end, root), field.expr(field.normal(-self.slope.imag / (root * 2)))
        if x == 0:
            return Complex(self.zero.real, field.of(sp.erfi(y) / 2))
        signs = [-1 if part.could_extract_minus_sign() else 1 for part in (x, y)]
        return Complex(*(field.of(self.unevaluated(i, signs[0] * x, signs[1] * y)) * signs[i] for i in (0, 1)))


class GaussianCdf(Gaussian):
    lemma = Lemma(
        "the Gaussian mean of a normal CDF",
        lambda: [
            Prose("The chance that one normal variable lies below another gives"),
            Display(
                sp.Integral(cdf(_b * _t + _c) * sp.exp(-(_t**2) / 2), _LINE),
                sp.sqrt(2 * sp.pi) * cdf(_c / sp.sqrt(1 + _b**2)),
            ),
        ],
    )

    def matches(self) -> bool:
        return bool(self.term.smooth)

    def share(self, end: sp.Expr, root: Fraction) -> Complex:
        """The mean of Π smooth up to `end`, under the Normal that the exponent describes.

        Two centred factors, or one and an end at the centre, give an orthant probability (Sheppard's formula).
        """
        field = self.field
        if self.slope.imag:
            raise NoRule
        if end is -sp.oo:
            return self.zero
        mean, variance = self.slope.real / (self.a * 2), 1 / (self.a * 2)
        offsets = [field.expr(field.normal(evaluated(line, mean))) for line in self.lines]
        slopes = [field.expr(field.normal(line[1] / root / field.of(sp.sqrt(2)))) for line in self.lines]
        growing = [int(isinstance(factor, sp.erfi)) for factor in self.term.smooth]
        centred = not any(growing) and not any(offset != 0 for offset in offsets)
        if end is sp.oo and len(offsets) == 1:
            spread = 1 + (-2 if growing[0] else 1) * slopes[0] ** 2
            share = (sp.erfi if growing[0] else cdf)(offsets[0] / sp.sqrt(spread))
        elif end is sp.oo and len(offsets) == 2 and centred:
            angle = sp.atan(slopes[0] * slopes[1] / sp.sqrt(1 + slopes[0] ** 2 + slopes[1] ** 2))
            share = sp.Rational(1, 4) + angle / (2 * sp.pi)
        elif end is not sp.oo and len(offsets) == 1 and centred and not field.normal(field.of(end) - mean):
            share = sp.Rational(1, 4) - sp.atan(slopes[0]) / (2 * sp.pi)
        else:
            limit = [] if end is sp.oo else [end]
            share = self.unevaluated(field.expr(mean), field.expr(variance), *offsets, *slopes, *growing, *limit)
        return Complex(field.of(share), self.zero.real)
