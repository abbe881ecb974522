"""Writes a closed form as a person would: a term for each exponential, with factored coefficients.

A few forms of each polynomial are tried and the shortest is kept. The search is bounded by size, not by a clock, so
the same input always gives the same formula.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, reduce
from itertools import combinations
from typing import NamedTuple

import sympy as sp

from symgrad._balls.signs import known_sign
from symgrad._integrate.closed_form.field import Field, TranscendentalFactor, UsualSign, cdf
from symgrad._integrate.closed_form.rational import Fraction, NoRule
from symgrad._symbolic import functions as fn

_SEARCHED_TERMS, _SEARCHED_SYMBOLS = 60, 6  # the largest polynomial whose groupings are searched
_WRITTEN_TERMS = 2000  # a longer formula is left as it came


class Spelling(NamedTuple):
    """A way to write something, and about how many operations it has. Only the winner's factors are built.

    They are multiplied all at once, because SymPy would spread a number over a sum that it meets alone.
    """

    cost: int
    factors: Callable[[], list[sp.Expr]]

    def build(self) -> sp.Expr:
        return sp.Mul(*self.factors())


def _sum(forms: list[Spelling]) -> Spelling:
    if len(forms) == 1:
        return forms[0]
    return Spelling(
        sum(max(form.cost, 0) + 1 for form in forms) - 1, lambda: [sp.Add(*(form.build() for form in forms))]
    )


def _product(*forms: Spelling) -> Spelling:
    return Spelling(sum(form.cost + 1 for form in forms) - 1, lambda: [f for form in forms for f in form.factors()])


def _raised(form: Spelling, n: int) -> Spelling:
    return Spelling(form.cost + (abs(n) != 1), lambda: [form.build() ** n])


@lru_cache(maxsize=1024)
def _spelt(meaning: sp.Expr) -> str:
    return str(meaning)


def _fixed(expr: sp.Expr) -> Spelling:
    """A kernel: each way of writing the sum holds it once, so its size does not matter."""
    return Spelling(-(expr == 1), lambda: [expr])


def _shortest(forms: Iterable[Spelling]) -> Spelling:
    return min(forms, key=lambda form: form.cost)


def tidy(expr: sp.Expr, field: Field, *, whole: Iterable[sp.Expr] = (), by: sp.Symbol | None = None) -> sp.Expr:
    """`whole` are sums, such as μ − k, to keep in one piece where that is shorter. `by` orders by its powers."""
    try:
        terms = field.terms(field.read(expr))
        size = sum(len(coefficient.top) for coefficient in terms.values())
        if size > _WRITTEN_TERMS:
            return expr
        depth = 2 if size <= 2 * _SEARCHED_TERMS else 0  # no grouping would make a longer one readable
        written = _FormSearch(field, depth, whole=whole, by=by).terms(terms).build() if terms else sp.S.Zero
        return written.replace(lambda node: node.is_Add and len(node.atoms(fn.held_log)) > 1, _joined_logs)
    except NoRule:  # too large to multiply out, or not a number: evaluation will say which
        return expr


def factored(expr: sp.Expr, typical: Mapping[sp.Symbol, sp.Expr], linear_in: Sequence[sp.Symbol] = ()) -> sp.Expr:
    """A rational function as one fraction, whose factors are each positive at the `typical` point and grouped shortly.

    Any other symbol is 1 at that point. A root of a sum, such as √(1 − c²), stays whole. A factor that is linear
    in one of `linear_in` is written as such, in the first that serves.
    """
    sums = (power for power in sorted(expr.atoms(sp.Pow), key=str) if power.base.is_Add and not power.exp.is_Integer)
    roots = {root: sp.Dummy() for root in sums}
    restored = {name: root for root, name in roots.items()}

    def sign(part: sp.Expr) -> int | None:
        whole = part.xreplace(restored)
        return known_sign(whole.xreplace({symbol: typical.get(symbol, sp.S.One) for symbol in whole.free_symbols}))

    field = Field((), known_sign)
    value = field.normal(field.read(expr.xreplace(roots)))
    writer = _FormSearch(field, 2, linear_in=linear_in, usual_sign=lambda factor: sign(field.ring.flat(factor)))
    return writer.fraction(value, 2).build().xreplace(restored) if value else sp.S.Zero


def _joined_logs(total: sp.Expr) -> sp.Expr:
    """The canonical form splits log(7/3) into the logarithms of primes. This puts them together again."""
    groups: dict[sp.Expr, list[tuple[sp.Rational, sp.Expr]]] = {}
    rest = []
    for term in total.args:
        number, factors = term.as_coeff_mul()
        logs = [factor for factor in factors if isinstance(factor, fn.held_log) and factor.args[0].is_Rational]
        if len(logs) == 1:
            groups.setdefault(term / number / logs[0], []).append((number, logs[0].args[0]))
        else:
            rest.append(term)
    for cofactor, parts in groups.items():
        common = reduce(sp.gcd, (abs(number) for number, _ in parts))
        if len(parts) > 1 and all(abs(number / common) <= 4 for number, _ in parts):
            value = sp.Mul(*(base ** (number / common) for number, base in parts))
            parts = [(common, value) if value > 1 else (-common, 1 / value)]
        rest += [number * cofactor * fn.held_log(base) for number, base in parts]
    return sp.Add(*rest)


class _FormSearch:
    """Tries groupings of each polynomial, `depth` deep. With `usual_sign` every fraction stays in one piece."""

    def __init__(
        self,
        field: Field,
        depth: int,
        *,
        whole: Iterable[sp.Expr] = (),
        by: sp.Symbol | None = None,
        linear_in: Sequence[sp.Symbol] = (),
        usual_sign: UsualSign | None = None,
    ) -> None:
        self.field, self.ring, self.by, self.linear_in, self.depth = field, field.ring, by, linear_in, depth
        self.usual_sign, self.spreads = usual_sign or field.signs.of_polynomial, usual_sign is None
        self.swaps: list[tuple[int, Fraction]] = []
        self.forms: dict[tuple[str, str, int], Spelling] = {}
        self.bases: dict[str, sp.Expr] = {}
        for total in whole:
            value = field.of(total)
            for i in sorted(value.generators, key=lambda i: str(self.ring.meanings[i])):
                parts = value.collect([i])
                slope = parts.get(((i, 1),), value).number
                if slope and len(parts) == 2 and () in parts and value.bottom.is_one():
                    self.swaps.append((i, (self.ring.generator(total) - parts[()]) / self.ring.constant(slope)))
                    break
        for i, meaning in enumerate(list(self.ring.meanings)):
            if isinstance(meaning, fn.sigmoid | fn.normal_mass) and not meaning.is_number:
                u = meaning.args[-1]
                self.swaps.append((i, 1 - self.ring.generator(meaning.func(*meaning.args[:-1], field.argument(-u)))))
                if meaning == cdf(u):
                    self.swaps.append((i, (1 + self.ring.generator(sp.erf(field.argument(u / sp.sqrt(2))))) / 2))

    def terms(self, terms: dict[TranscendentalFactor, Fraction]) -> Spelling:
        self.bases = {self.field.of(base).key: base for kernel in terms for base, _ in kernel.roots}

        def by_exponential(divisor: Fraction) -> Spelling:
            groups: dict[tuple[sp.Expr, object], dict[sp.Expr, Fraction]] = {}
            for kernel, coefficient in terms.items():
                groups.setdefault((kernel.exponent, kernel.roots), {})[kernel.wave] = coefficient / divisor
            forms: dict[sp.Expr, list[Spelling]] = {}
            for (exponent, roots), waves in groups.items():
                radical = _fixed(TranscendentalFactor(sp.S.Zero, roots, sp.S.One).expr)  # type: ignore[arg-type]
                forms.setdefault(exponent, []).append(_product(radical, self._waves(waves)))
            return _sum([_product(_fixed(sp.exp(exponent)), _sum(parts)) for exponent, parts in forms.items()])

        return self._with_common_factor(list(terms.values()), by_exponential)

    def _waves(self, waves: dict[sp.Expr, Fraction]) -> Spelling:
        def inner(divisor: Fraction) -> Spelling:
            return _sum([_product(_fixed(wave), self.fraction(c / divisor, self.depth)) for wave, c in waves.items()])

        return self._with_common_factor(list(waves.values()), inner)

    def _with_common_factor(self, coefficients: list[Fraction], write: Callable[[Fraction], Spelling]) -> Spelling:
        plain = write(self.ring.constant(1))
        if len(coefficients) == 1:
            return plain
        content = reduce(sp.gcd, (coefficient.factors()[0] for coefficient in coefficients))
        common = self.ring.constant(content)
        for factor, n in reduce(Fraction.common, coefficients).factors()[1]:
            if len(factor.top) == 1 or factor.key not in self.bases:  # a power of a base belongs with its root
                common *= factor**n
        if common.number == 1:
            return plain
        return _shortest([_product(self.fraction(common, 1), write(common)), plain])

    def fraction(self, value: Fraction, depth: int) -> Spelling:
        """The factored form, or that with its single-term factors spread over its one sum."""
        number, factors = self.field.oriented(value, self.usual_sign)
        scale, sums = self.ring.constant(number), []
        for factor, n in self._rejoined(factors):
            if (-factor).key in self.bases:
                scale, factor = scale * (-1) ** (n % 2), -factor
            swapped = factor if factor.key in self.bases else self._swapped(factor)
            if len(swapped.top) == 1:
                scale *= swapped**n
            else:
                sums.append((swapped, n))
        if number < 0 and (turned := self._turnable(sums)) is not None:
            scale, sums[turned] = -scale, (-sums[turned][0], sums[turned][1])
        one = self.ring.constant(1)
        forms = [_raised(self._polynomial(factor, one, depth), n) for factor, n in sums]
        factored = _product(self._monomial(scale, len(sums)), *forms)
        if len(sums) != 1 or sums[0][1] != 1 or sums[0][0].key in self.bases or not scale.denominator.generators:
            return factored
        if not self.spreads or any(self.ring.monomial(((i, 1),)).key in self.bases for i in scale.generators):
            return factored
        parts = (scale, self.ring.constant(scale.factors()[0]) / scale.denominator)
        spread = [_product(self._monomial(scale / p, 1), self._polynomial(sums[0][0], p, depth)) for p in parts]
        return _shortest([factored, *spread])

    def _turnable(self, sums: list[tuple[Fraction, int]]) -> int | None:
        """A difference that can take up a leading minus."""
        for position, (factor, n) in enumerate(sums):
            mixed = len({c > 0 for _, c in factor.monomials()}) > 1
            if n > 0 and n % 2 and mixed and factor.key not in self.bases and not self.usual_sign(factor):
                return position
        return None

    def _rejoined(self, factors: list[tuple[Fraction, int]]) -> list[tuple[Fraction, int]]:
        """1 − a² reads better than (1 + a)(1 − a)."""
        sums = [pair for pair in factors if len(pair[0].top) > 1 and pair[0].key not in self.bases]
        for first, second in combinations(sums[:8], 2):
            product = first[0] * second[0] if len(first[0].top) == len(second[0].top) else None
            if product and first[1] == second[1] and len(product.top) <= len(first[0].top) + (len(first[0].top) > 2):
                rest = [pair for pair in factors if pair is not first and pair is not second]
                return self._rejoined([*rest, (product, first[1])])
        return factors

    def _swapped(self, polynomial: Fraction) -> Fraction:
        for index, replacement in self.swaps:
            if index in polynomial.generators and len(polynomial.top) <= 10 * _SEARCHED_TERMS:
                parts = polynomial.collect([index]).items()
                other = self.ring.sum(c * replacement ** (powers[0][1] if powers else 0) for powers, c in parts)
                polynomial = other if len(other.top) < len(polynomial.top) else polynomial
        return polynomial

    def _monomial(self, value: Fraction, beside: int = 0) -> Spelling:
        ((above, number),), ((below, _),) = value.monomials(), value.denominator.monomials()
        powers = [(self.ring.meanings[i], n) for i, n in (*above, *((i, -n) for i, n in below))]
        cost = (
            sum(1 + (abs(n) != 1) + (0 if m.is_Atom else 2) for m, n in powers) + (abs(number.p) != 1) + (number.q != 1)
        )
        return Spelling(max(cost - 1, -bool(beside)), lambda: [number, *(m**n for m, n in powers)])

    def _polynomial(self, polynomial: Fraction, scale: Fraction, depth: int) -> Spelling:
        key = polynomial.key, scale.key, depth
        if key not in self.forms:
            self.forms[key] = self._search(polynomial, scale, depth)
        return self.forms[key]

    def _search(self, polynomial: Fraction, scale: Fraction, depth: int) -> Spelling:
        if polynomial.key in self.bases:  # as it stands under its root, so that the powers merge and share a name
            return Spelling(0, lambda: [self.bases[polynomial.key]])

        def grouped(generators: list[int], deeper: int) -> Spelling:
            parts = polynomial.collect(generators).items()
            return _sum([self.fraction(c * self.ring.monomial(powers) * scale, deeper) for powers, c in parts])

        meanings = sorted(((self.ring.meanings[i], i) for i in polynomial.generators), key=lambda m: _spelt(m[0]))
        if first := [i for meaning, i in meanings if meaning == self.by]:
            return grouped(first, depth)
        for i in (i for symbol in self.linear_in for meaning, i in meanings if meaning == symbol):
            if polynomial.collect([i]).keys() == {(), ((i, 1),)}:
                return grouped([i], depth)
        terms = (self.ring.monomial(powers) * self.ring.constant(c) * scale for powers, c in polynomial.monomials())
        options = [_sum([self._monomial(term) for term in terms])]
        functions = [i for meaning, i in meanings if meaning.is_Function]
        if functions and len(functions) < len(meanings) and len(polynomial.top) > 2:
            options.append(grouped(functions, depth))
        if depth and 2 < len(polynomial.top) <= _SEARCHED_TERMS and 1 < len(meanings) <= _SEARCHED_SYMBOLS:
            options += [grouped([i], depth - 1 if len(polynomial.top) < 13 else 0) for _, i in meanings]
        return _shortest(options)
