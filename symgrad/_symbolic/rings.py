"""The one wrapper of FLINT's sparse polynomials over the rationals, which expand and factor far faster than SymPy.

Elimination expands in them, and the closed forms build their rational functions on them.
"""

import sympy as sp
from flint import fmpq, fmpq_mpoly, fmpq_mpoly_ctx

from symgrad._base import limits
from symgrad._base.errors import NoAnswer

_PAIRS = 5_000_000  # of terms in one product. FLINT takes about a second over them, and cannot be interrupted


class TooManyTerms(NoAnswer):
    """An expansion has passed its limit. Where no other rule can take over, this is the refusal."""

    def __init__(self, message: str = "A polynomial in this quantity has too many terms to expand.") -> None:
        super().__init__(message)


def ring_context(unknowns: int) -> fmpq_mpoly_ctx:
    """Unknowns are named by position, so a polynomial keeps its meaning when more are added at the end."""
    return fmpq_mpoly_ctx.get(("g", max(unknowns, 1)), "lex")


def aligned(a: fmpq_mpoly, b: fmpq_mpoly) -> tuple[fmpq_mpoly, fmpq_mpoly]:
    """Both in the context that has more unknowns."""
    first, second = a.context(), b.context()
    if first is second:
        return a, b
    return (a.project_to_context(second), b) if first.nvars() < second.nvars() else (a, b.project_to_context(first))


def bounded_product(a: fmpq_mpoly, b: fmpq_mpoly) -> fmpq_mpoly:
    """a·b, unless that takes too long or has too many terms."""
    if len(a) * len(b) > _PAIRS:
        raise TooManyTerms
    a, b = aligned(a, b)
    if len(product := a * b) > limits.TERMS:
        raise TooManyTerms
    return product


def to_flint(number: sp.Rational | int) -> fmpq:
    return fmpq(number.numerator, number.denominator)


def from_flint(number: fmpq) -> sp.Rational:
    return sp.Rational.from_coprime_ints(int(number.p), int(number.q))
