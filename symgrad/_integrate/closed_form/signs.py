"""Proves the sign of a rational function from known positive facts, factor by factor.

A factor has a sign if all of its terms have it, perhaps after a multiple of one fact is taken off. Failing to prove a
sign costs an extra case or condition, never a wrong formula. It is never taken for zero.
"""

from collections.abc import Callable

import sympy as sp

from symgrad._integrate.closed_form.rational import Fraction, Ring

SignOfNumber = Callable[[sp.Expr], int | None]


class Signs:
    """Each method gives 1, −1 or 0 where that is proved, and otherwise None."""

    def __init__(self, ring: Ring, sign_of_number: SignOfNumber) -> None:
        self._ring, self._sign_of_number = ring, sign_of_number
        self._facts: list[Fraction] = []  # polynomials that are positive
        self._positive: dict[int, int] = {}  # the signs of single generators
        self._known: dict[str, int | None] = {}

    def assume(self, value: Fraction) -> Fraction:
        """Records that `value` is positive. Returns it without the factors whose sign is known."""
        sign, unknown = self.split(value)
        odd = whole = self._ring.constant(sign)
        for factor, n in unknown:
            odd, whole = odd * factor ** (n % 2), whole * factor ** (2 - n % 2)
        terms = odd.monomials()
        if len(terms) == 1 and len(terms[0][0]) == 1:
            self._positive[terms[0][0][0][0]] = sign * int(sp.sign(terms[0][1] * sign))
        elif odd.number is None:
            self._facts.append(odd)
        self._known = {key: sign for key, sign in self._known.items() if sign is not None}
        return whole

    def split(self, value: Fraction) -> tuple[int, list[tuple[Fraction, int]]]:
        """The sign of the factors whose sign is known, and the other factors."""
        number, factors = value.factors()
        sign, unknown = int(sp.sign(number)), []
        for factor, n in factors:
            known = self.of_polynomial(factor)
            if known is None:
                unknown.append((factor, n))
            else:
                sign *= known ** abs(n)
        return sign, unknown

    def of(self, value: Fraction) -> int | None:
        if (number := value.number) is not None:
            return int(sp.sign(number))
        sign, unknown = self.split(value)
        product = self._ring.constant(sign)
        for factor, n in unknown:
            product *= factor ** (2 - n % 2)
        return self.of_polynomial(product) if unknown and sign else sign

    def of_polynomial(self, polynomial: Fraction) -> int | None:
        key = polynomial.key
        if key not in self._known:
            self._known[key] = self._decide(polynomial)
        return self._known[key]

    def _decide(self, polynomial: Fraction) -> int | None:
        if all(self._ring.meanings[i].is_number for i in polynomial.generators):
            return self._sign_of_number(self._ring.flat(polynomial))
        sign, strict = self._termwise(polynomial)
        if strict:
            return sign
        terms = dict(polynomial.monomials())
        for fact in self._facts:  # a multiple of a fact, plus terms of the same sign
            for powers, coefficient in fact.monomials():
                if multiple := terms.get(powers, 0) / coefficient:
                    rest = polynomial - fact * self._ring.constant(multiple)
                    if not rest or self._termwise(rest)[0] == sp.sign(multiple):
                        return int(sp.sign(multiple))
        return None

    def _termwise(self, polynomial: Fraction) -> tuple[int | None, bool]:
        """The sign that no term goes against, and whether some term surely has it."""
        signs, strict = set(), False
        for powers, coefficient in polynomial.monomials():
            known = [(self._of_generator(i), n) for i, n in powers]
            if any(sign is None and n % 2 for sign, n in known):
                return None, False
            signs.add(int(sp.sign(coefficient)) * (-1) ** sum(n for sign, n in known if sign == -1))
            strict = strict or all(sign for sign, _ in known)
        return (signs.pop(), strict) if len(signs) == 1 else (None, False)

    def _of_generator(self, index: int) -> int | None:
        meaning = self._ring.meanings[index]
        if index in self._positive:
            return self._positive[index]
        return self._sign_of_number(meaning) or None if meaning.is_number else None

    def declare_positive(self, index: int) -> None:
        self._positive[index] = 1
