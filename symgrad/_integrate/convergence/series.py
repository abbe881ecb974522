"""Asymptotic series as X → +∞, in powers, logarithms and exponentials of X, to any depth.

A monomial is exp(Σ c·basis), kept as its (basis, c) pairs from the fastest basis down. A basis is another monomial
that tends to infinity, or a whole number k for the k-fold logarithm of X. So X itself is ((1, 1),).
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cmp_to_key, lru_cache
from typing import Any

import sympy as sp
from flint import arb

from symgrad._balls.compiled import BallFunction
from symgrad._balls.identities import normal_form
from symgrad._balls.signs import known_sign, sign_of

ScaleMonomial = tuple[tuple[Any, sp.Expr], ...]

ONE: ScaleMonomial = ()
X: ScaleMonomial = ((1, sp.S.One),)
SLOW: ScaleMonomial = ((5, sp.S.One),)  # grows more slowly than anything that an integrand holds


class UnknownAsymptotics(Exception):
    """The zeros or the growth of an expression could not be worked out."""


def as_monomial(basis: Any) -> ScaleMonomial:
    return ((basis + 1, sp.S.One),) if isinstance(basis, int) else basis


def as_basis(monomial: ScaleMonomial) -> Any:
    (basis, c), *rest = monomial
    return basis - 1 if isinstance(basis, int) and basis > 1 and c == 1 and not rest else monomial


def _compare_bases(a: Any, b: Any) -> int:
    if isinstance(a, int) and isinstance(b, int):
        return (a < b) - (a > b)
    return compare(as_monomial(a), as_monomial(b))


def _merged(pairs: Iterable[tuple[Any, sp.Expr]], order: Any) -> Any:
    """Sorts from the largest down, adds the coefficients of equals and drops the zeros."""
    merged: list[list[Any]] = []
    rank = cmp_to_key(order)
    for key, c in sorted(pairs, key=lambda pair: rank(pair[0]), reverse=True):
        if merged and not order(merged[-1][0], key):
            merged[-1][1] += c
        else:
            merged.append([key, c])
    return tuple((key, c) for key, c in merged if not _vanishes(c))


@lru_cache(maxsize=2**14)
def times(a: ScaleMonomial, b: ScaleMonomial) -> ScaleMonomial:
    return _merged(a + b, _compare_bases)


def raised(monomial: ScaleMonomial, power: sp.Expr | int) -> ScaleMonomial:
    return tuple((basis, c * power) for basis, c in monomial)


@lru_cache(maxsize=2**14)
def compare(a: ScaleMonomial, b: ScaleMonomial) -> int:
    """1 if a outgrows b, −1 if b outgrows a, 0 if they are the same."""
    quotient = times(a, raised(b, -1)) if a != b else ONE
    return sign_of(quotient[0][1]) or 0 if quotient else 0


@lru_cache(maxsize=2**14)
def _vanishes(coefficient: sp.Expr) -> bool:
    """Whether it is proved to be zero. A term that is kept in doubt still bounds the series, and proves no more."""
    phases = sorted(coefficient.free_symbols, key=str)
    if not phases:
        return known_sign(coefficient) == 0
    (value,) = BallFunction(phases, [coefficient])(*(arb(k + 2).log() for k in range(len(phases))))
    return bool(value.contains(0) and normal_form(coefficient) == 0)


@dataclass(frozen=True)
class Series:
    """Σ coefficient·monomial from the largest term down, plus O(order). An order of None means exactly."""

    terms: tuple[tuple[ScaleMonomial, sp.Expr], ...]
    order: ScaleMonomial | None
    length: int

    def like(self, terms: Iterable[tuple[ScaleMonomial, sp.Expr]], *orders: ScaleMonomial | None) -> "Series":
        order = max((o for o in orders if o is not None), key=cmp_to_key(compare), default=None)
        kept = _merged((term for term in terms if order is None or compare(term[0], order) > 0), compare)
        return Series(kept[: self.length], kept[self.length][0] if len(kept) > self.length else order, self.length)

    def constant(self, value: sp.Expr | int) -> "Series":
        return self.like([(ONE, sp.S(value))])

    @property
    def size(self) -> ScaleMonomial | None:
        """A monomial that bounds the series. None means that it is zero."""
        return self.terms[0][0] if self.terms else self.order

    def __add__(self, other: "Series") -> "Series":
        return self.like(self.terms + other.terms, self.order, other.order)

    def __mul__(self, other: "Series") -> "Series":
        pairs = ((self.order, other.size), (other.order, self.size))
        orders = (times(a, b) for a, b in pairs if a is not None and b is not None)
        return self.like([(times(m, n), c * d) for m, c in self.terms for n, d in other.terms], *orders)

    def part(self, side: int) -> "Series":
        """The terms that grow (1) or are constant (0), or the terms that vanish (−1) with the order."""
        return self.like(
            [term for term in self.terms if compare(term[0], ONE) == side], self.order if side < 0 else None
        )

    @property
    def limit(self) -> sp.Expr:
        """The constant term."""
        return sp.Add(*(c for _, c in self.part(0).terms))

    @property
    def is_settled(self) -> bool:
        """Whether what is unknown of it vanishes."""
        return self.order is None or compare(self.order, ONE) < 0

    def factored(self) -> tuple[ScaleMonomial, sp.Expr, "Series"]:
        """m, c and a vanishing ε such that the series is c·m·(1 + ε)."""
        if not self.terms:
            raise UnknownAsymptotics
        monomial, c = self.terms[0]
        return monomial, c, self.like(self.terms[1:], self.order) * self.like([(raised(monomial, -1), 1 / c)])

    def taylor(self, coefficients: Iterable[sp.Expr]) -> "Series":
        """Σ coefficients[k]·self**k, for a series that vanishes."""
        total, power = self.constant(0), self.constant(1)
        for k, c in enumerate(coefficients):
            if power.size is None or (k and (k >= self.length or not power.terms)):
                break
            total, power = total + power * self.constant(c), power * self
        return total + self.like([], power.size)
