"""Rational functions of opaque generators, kept in lowest terms."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress, count
from operator import add

import sympy as sp
from flint import fmpq, fmpq_mpoly, fmpz

from symgrad._base import limits
from symgrad._integrate.closed_form.work import spend
from symgrad._symbolic.rings import TooManyTerms, aligned, bounded_product, from_flint, ring_context, to_flint

Powers = tuple[tuple[int, int], ...]  # (generator, exponent)

# Past any of these a polynomial is not factored, since that could take seconds.
_FACTORED_TERMS, _FACTORED_DEGREE, _FACTORED_BITS = 1500, 150, 400
_GENERATORS = 1024  # each monomial stores an exponent for every one


class NoRule(Exception):
    """There is no closed form within the rules and the limits on size."""


def _times(a: fmpq_mpoly, b: fmpq_mpoly) -> fmpq_mpoly:
    try:
        product = bounded_product(a, b)
    except TooManyTerms:
        raise NoRule from None
    spend(len(a) * len(b) / 20)
    return product


class Fraction:
    """top/bottom in lowest terms, with a monic bottom."""

    __slots__ = ("_generators", "_key", "_monomials", "bottom", "top")

    def __init__(self, top: fmpq_mpoly, bottom: fmpq_mpoly | None = None) -> None:
        spend(12 + len(top))
        if bottom is None:
            bottom = top.context().constant(1)
        else:
            top, bottom = aligned(top, bottom)
            if not bottom.is_one():
                if bottom.is_zero():
                    raise NoRule
                spend(len(top) * len(bottom) / 8 + (len(top) + len(bottom)) * top.context().nvars() / 8)
                common = top.gcd(bottom) * bottom.leading_coefficient()
                top, bottom = top / common, bottom / common
        self.top, self.bottom = top, bottom
        self._key = ""
        self._generators: list[int] | None = None
        self._monomials: list[tuple[Powers, sp.Rational]] | None = None

    def _like(self, other: "Fraction | int") -> "Fraction":
        return other if isinstance(other, Fraction) else Fraction(self.top.context().constant(other))

    @property
    def _is_one(self) -> bool:
        return self.top.is_one() and self.bottom.is_one()

    def __add__(self, other: "Fraction | int") -> "Fraction":
        other = self._like(other)
        if self.bottom.is_one() and other.bottom.is_one():
            return Fraction(add(*aligned(self.top, other.top)))
        (a, c), (b, d) = aligned(self.top, other.top), aligned(self.bottom, other.bottom)
        if b == d:
            return Fraction(a + c, b)
        common = b.gcd(d)
        return Fraction(_times(a, d / common) + _times(c, b / common), _times(b, d / common))

    def __mul__(self, other: "Fraction | int") -> "Fraction":
        other = self._like(other)
        if self._is_one or other._is_one:
            return other if self._is_one else self
        if self.bottom.is_one() and other.bottom.is_one():
            return Fraction(_times(self.top, other.top))
        return Fraction(_times(self.top, other.top), _times(self.bottom, other.bottom))

    def __truediv__(self, other: "Fraction | int") -> "Fraction":
        other = self._like(other)
        if other._is_one:
            return self
        return Fraction(_times(self.top, other.bottom), _times(self.bottom, other.top))

    def __pow__(self, n: int) -> "Fraction":
        if n <= 0:
            return Fraction(self.bottom, self.top) ** -n if n else self._like(1)
        half = self ** (n // 2) if n > 1 else None
        return self if half is None else half * half * self if n % 2 else half * half

    def __neg__(self) -> "Fraction":
        return Fraction(-self.top, self.bottom)

    def __sub__(self, other: "Fraction | int") -> "Fraction":
        return self + -other

    def __rsub__(self, other: int) -> "Fraction":
        return -self + other

    def __rtruediv__(self, other: int) -> "Fraction":
        return self._like(other) / self

    __radd__, __rmul__ = __add__, __mul__

    def derivative(self, generator: int) -> "Fraction":
        if generator not in self.generators:
            return self * 0
        above, below = (Fraction(part.derivative(generator)) for part in (self.top, self.bottom))
        return (above - self * below) / self.denominator

    def __bool__(self) -> bool:
        return not self.top.is_zero()

    @property
    def key(self) -> str:
        """Equal for equal fractions of one ring."""
        self._key = self._key or f"{self.top}|{self.bottom}"
        return self._key

    @property
    def number(self) -> sp.Rational | None:
        if not (self.top.is_constant() and self.bottom.is_one()):
            return None
        return from_flint(self.top.leading_coefficient()) if self else sp.S.Zero

    @property
    def generators(self) -> list[int]:
        if self._generators is None:
            parts = (part for part in (self.top, self.bottom) if not part.is_constant())
            self._generators = sorted({i for part in parts for i, _ in _powers(part.degrees())})
        return list(self._generators)

    @property
    def denominator(self) -> "Fraction":
        return Fraction(self.bottom)

    def monomials(self) -> list[tuple[Powers, sp.Rational]]:
        """The terms of the top."""
        spend(len(self.top) * self.top.context().nvars() / 4)
        if self._monomials is None:
            self._monomials = [(_powers(exponents), from_flint(c)) for exponents, c in self.top.terms()]
        return list(self._monomials)

    def collect(self, generators: Iterable[int]) -> dict[Powers, "Fraction"]:
        """The coefficient of each product of powers of the generators in the top."""
        chosen = sorted(generators)
        if not chosen:
            return {(): self} if self else {}
        groups: dict[Powers, dict[tuple[int, ...], fmpq]] = {}
        context = self.top.context()
        chosen = [i for i in chosen if i < context.nvars()]
        for exponents, coefficient in self.top.terms():
            rest = list(map(int, exponents))
            for i in chosen:
                rest[i] = 0
            key = tuple((i, int(exponents[i])) for i in chosen if exponents[i])
            groups.setdefault(key, {})[tuple(rest)] = coefficient
        return {key: Fraction(context.from_dict(terms), self.bottom) for key, terms in groups.items()}

    def factors(self) -> tuple[sp.Rational, list[tuple["Fraction", int]]]:
        """A number, and polynomials with their exponents. They are irreducible unless too large to factor quickly."""
        if not self:
            return sp.S.Zero, []
        number, found = sp.S.One, []
        for poly, side in ((self.top, 1), (self.bottom, -1)):
            if poly.is_constant():
                number = number if poly.is_one() else number * from_flint(poly.leading_coefficient()) ** side
                continue
            content, factors = _factored(_ComparablePolynomial(poly))
            number *= content**side
            found += [(Fraction(factor), side * n) for factor, n in factors]
        return number, found

    def common(self, other: "Fraction") -> "Fraction":
        """The greatest common factor of the tops over that of the bottoms, up to a number."""
        (a, c), (b, d) = aligned(self.top, other.top), aligned(self.bottom, other.bottom)
        return Fraction(a.gcd(c), b.gcd(d))


@dataclass(frozen=True)
class Complex:
    """A complex number whose parts are rational functions."""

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


class _ComparablePolynomial:
    """A key for a cache, since FLINT's polynomials have no hash."""

    def __init__(self, poly: fmpq_mpoly) -> None:
        self.poly = poly

    def __hash__(self) -> int:
        return hash(str(self.poly))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.poly.context() is other.poly.context() and self.poly == other.poly


@lru_cache(maxsize=1024)
def _factored(key: _ComparablePolynomial) -> tuple[sp.Rational, list[tuple[fmpq_mpoly, int]]]:
    """Remembered, since the search for a tidy form meets the same few polynomials again and again."""
    monomial = key.poly.term_content()
    rest = key.poly / monomial
    content, factors = rest.factor() if _is_small(rest) else (fmpq(1), [(rest, 1)])
    singles = [(key.poly.context().gen(i), n) for i, n in _powers(monomial.monoms()[0])]
    return from_flint(content * monomial.leading_coefficient()), [(f, int(n)) for f, n in singles + factors]


def _is_small(poly: fmpq_mpoly) -> bool:
    """Factoring runs in C, where the time limit cannot stop it."""
    if len(poly) > _FACTORED_TERMS or poly.total_degree() > _FACTORED_DEGREE:
        return False
    return len(poly) < 4 or max(c.height_bits() for c in poly.coeffs()) <= _FACTORED_BITS


def _powers(exponents: tuple[int | fmpz, ...]) -> Powers:
    return tuple([(i, int(exponents[i])) for i in compress(count(), exponents)])


class Ring:
    """Gives out a generator for each SymPy expression."""

    def __init__(self) -> None:
        self.meanings: list[sp.Expr] = []
        self._indices: dict[sp.Expr, int] = {}
        self._context = ring_context(16)
        self._constants: dict[tuple[int, int], Fraction] = {}
        self._monomials: dict[Powers, Fraction] = {}

    def constant(self, number: sp.Rational | int) -> Fraction:
        if (key := (number.numerator, number.denominator)) not in self._constants:
            self._constants[key] = Fraction(self._context.constant(to_flint(number)))
        return self._constants[key]

    def index(self, meaning: sp.Expr) -> int:
        if meaning not in self._indices:
            if len(self.meanings) == self._context.nvars():
                if len(self.meanings) >= _GENERATORS:
                    raise NoRule
                self._context = ring_context(2 * len(self.meanings))
            self._indices[meaning] = len(self.meanings)
            self.meanings.append(meaning)
        return self._indices[meaning]

    def generator(self, meaning: sp.Expr) -> Fraction:
        return self.monomial(((self.index(meaning), 1),))

    def monomial(self, powers: Powers) -> Fraction:
        if powers not in self._monomials:
            poly = self._context.constant(1)
            for i, n in powers:
                poly *= self._context.gen(i) ** n
            self._monomials[powers] = Fraction(poly)
        return self._monomials[powers]

    def sum(self, fractions: Iterable[Fraction]) -> Fraction:
        """Over one common denominator, since cancelling after each term is what takes the time."""
        terms = list(fractions)
        if len(terms) == 1:
            return terms[0]
        total, bottom = self._context.constant(0), self._context.constant(1)
        for term in terms:
            bottom, own = aligned(bottom, term.bottom)
            bottom = bottom if own.is_one() else _times(bottom, own / bottom.gcd(own))
        for term in terms:
            top = term.top if bottom.is_one() else _times(term.top, bottom / aligned(bottom, term.bottom)[1])
            total = add(*aligned(total, top))
        if len(total) > limits.TERMS:
            raise NoRule
        return Fraction(total, bottom)

    def flat(self, polynomial: Fraction) -> sp.Expr:
        """A polynomial, written out term by term."""
        terms = polynomial.monomials()
        spend(sum(60 + 10 * len(powers) + len(powers) ** 2 for powers, _ in terms))  # SymPy sorts the factors
        return sp.Add(*(sp.Mul(c, *(self.meanings[i] ** n for i, n in powers)) for powers, c in terms))
