"""The sparse algebra of sums Σ coefficient·key, for any keys that can be multiplied: monomials, exponents, factors."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import sympy as sp

Key = TypeVar("Key", bound=Hashable)
Coefficient = TypeVar("Coefficient", bound=Any)


def gathered(terms: Iterable[tuple[Key, Coefficient]]) -> dict[Key, Coefficient]:
    """The sum of the terms, with the coefficients of equal keys added."""
    alike: dict[Key, list[Coefficient]] = {}
    for key, coefficient in terms:
        alike.setdefault(key, []).append(coefficient)
    # SymPy sorts a sum each time that it grows, so it gets all of the terms at once.
    return {
        key: sp.Add(*each) if isinstance(each[0], sp.Expr) else sum(each[1:], each[0]) for key, each in alike.items()
    }


def product(
    first: dict[Key, Coefficient], second: dict[Key, Coefficient], times: Callable[[Key, Key], Key]
) -> dict[Key, Coefficient]:
    """The product of two sums, where `times` multiplies two keys."""
    return gathered((times(p, q), a * b) for p, a in first.items() for q, b in second.items())
