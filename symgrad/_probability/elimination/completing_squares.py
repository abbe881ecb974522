"""Completes the square in a chain of Normals under a weight exp(quadratic): the backward information filter.

Let x be Normal with mean m and variance v, and let the weight be exp(−λ·x²/2 + h·x), where m and h are affine in the
earlier variables. With the *pivot* d = 1 + v·λ, the integral over x converges exactly if d > 0. It is then
exp((2·h·m − λ·m² + v·h²)/(2·d))/√d, and under the weight x is Normal with mean (m + v·h)/d and variance v/d. Nothing
divides by v, so a definition is the case v = 0. All pivots are positive exactly if the whole form is positive definite.

The same steps run on exact fractions while those are short, and otherwise on balls.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from typing import Any, ClassVar, NamedTuple

import flint
import sympy as sp
from flint import arb, fmpq_mpoly

from symgrad._balls import precision
from symgrad._balls.compiled import BallFunction, exactly
from symgrad._probability.elimination.polynomials import Polynomial, everything, in_one_ring
from symgrad._symbolic.nodes import FiniteSum
from symgrad._symbolic.rings import TooManyTerms

AffineRow = dict[int, Any]  # the coefficient of each variable, by its number
# Two numbers come before the variables': that of the constant 1, and that of an unknown t which is not integrated. A
# term t·x in the exponent leaves t·E′[x] + t²·Var′[x]/2, the cumulant generating function of x under the weight.
ONE, PROBE = 0, 1

_TERMS, _TERMS_OF_A_NUMBER, _BITS = 150, 12, 250  # past these, an exact coefficient is too long to be of use
_FIRST_BITS = 64
_PRODUCTS = 1_000_000  # in all: enough for 140 variables that are all tied to each other


class NormalChain(NamedTuple):
    """For each number: the variable's mean and variance, and what it multiplies in the exponent, up to itself."""

    means: Sequence[AffineRow]
    variances: Sequence[Any]
    exponent: Sequence[AffineRow]

    def mapped(self, convert: Callable[[Any], Any]) -> "NormalChain":
        means, exponent = ([{j: convert(c) for j, c in row.items()} for row in rows] for rows in self[::2])
        return NormalChain(means, list(map(convert, self.variances)), exponent)


class CompletedSquares(NamedTuple):
    """The weight's mean is exp(constant)/√determinant. The lists run from the last variable to the first.

    A pivot that is 0 ends them, and nothing that follows one that is not positive has a meaning.
    """

    pivots: list[Any]
    means: list[AffineRow]
    constant: Any
    determinant: Any
    probed_mean: Any
    probed_variance: Any

    def mapped(self, convert: Callable[[Any], Any]) -> "CompletedSquares":
        pivots = list(map(convert, self.pivots))
        means = [{j: convert(c) for j, c in row.items()} for row in self.means]
        return CompletedSquares(pivots, means, *map(convert, self[2:]))


def completed_squares(chain: NormalChain) -> CompletedSquares:
    """In exact expressions. It raises TooManyTerms where those swell and hold a symbol."""
    inputs: list[sp.Expr] = [sp.S.Zero, sp.S.One, sp.S.Half]
    chain.mapped(inputs.append)
    inputs = list(dict.fromkeys(inputs))
    is_numeric = all(value.is_number for value in inputs)
    atoms, parts = in_one_ring([part for value in inputs for part in value.as_numer_denom()], everything)

    def run(values: Sequence[Any]) -> CompletedSquares:
        return _backwards(chain.mapped(dict(zip(inputs, values, strict=True)).get), *values[:3])

    try:
        longest = _TERMS_OF_A_NUMBER if is_numeric else _TERMS
        found = run([_ShortFraction(top, bottom, longest) for top, bottom in zip(parts[::2], parts[1::2], strict=True)])
        return found.mapped(lambda c: Polynomial(atoms, c.top).expr() / Polynomial(atoms, c.bottom).expr())
    except TooManyTerms:
        if not is_numeric:
            raise
    return _in_balls(lambda: run(BallFunction((), inputs)()))


def _backwards(chain: NormalChain, zero: Any, one: Any, half: Any) -> CompletedSquares:
    rows = [dict(row) for row in chain.exponent]
    pivots, means, determinant, products = [], [], one, 0
    for i in range(len(rows) - 1, PROBE, -1):
        h, m, v = rows[i], chain.means[i], chain.variances[i]
        curvature = -h.pop(i, zero) / half
        pivots.append(d := one + v * curvature)
        if d.is_zero():
            break
        tied = sorted({*h, *m})
        if (products := products + len(tied) ** 2) > _PRODUCTS:
            raise TooManyTerms
        mean = {j: (m.get(j, zero) + v * h.get(j, zero)) / d for j in tied}
        pull = {j: (h.get(j, zero) + -curvature * m.get(j, zero)) / d for j in tied}
        for first, second in ((h, mean), (m, pull)):  # the exponent gains half of each product
            for j, a in first.items():
                for k, b in second.items():
                    row = rows[max(j, k)]
                    row[min(j, k)] = row.get(min(j, k), zero) + half * a * b
        means.append(mean)
        determinant = determinant * d
    cumulants = rows[PROBE].get(ONE, zero), rows[PROBE].get(PROBE, zero) / half
    return CompletedSquares(pivots, means, rows[ONE].get(ONE, zero), determinant, *cumulants)


class _ShortFraction:
    """A quotient of polynomials in lowest terms, which refuses to grow long."""

    def __init__(self, top: fmpq_mpoly, bottom: fmpq_mpoly, longest: int) -> None:
        common = top.gcd(bottom) * bottom.leading_coefficient()
        self.top, self.bottom, self.longest = top / common, bottom / common, longest
        coefficients = [*self.top.coeffs(), *self.bottom.coeffs()]
        if len(coefficients) > longest or any(c.height_bits() > _BITS for c in coefficients):
            raise TooManyTerms

    def __add__(self, other: "_ShortFraction") -> "_ShortFraction":
        top = self.top * other.bottom + other.top * self.bottom
        return _ShortFraction(top, self.bottom * other.bottom, self.longest)

    def __mul__(self, other: "_ShortFraction") -> "_ShortFraction":
        return _ShortFraction(self.top * other.top, self.bottom * other.bottom, self.longest)

    def __truediv__(self, other: "_ShortFraction") -> "_ShortFraction":
        return _ShortFraction(self.top * other.bottom, self.bottom * other.top, self.longest)

    def __neg__(self) -> "_ShortFraction":
        return _ShortFraction(-self.top, self.bottom, self.longest)

    def is_zero(self) -> bool:
        return bool(self.top.is_zero())


class FilteredNumber(FiniteSum):
    """The result at a given place of one filter, which runs again for each precision. Each filter is a subclass."""

    results: ClassVar[Callable[[int], list[arb]]]

    def on_balls(self, *arguments: arb) -> arb:
        return type(self).results(flint.ctx.prec)[int(self.args[0])]

    def written_out(self) -> sp.Expr:
        return self


def _in_balls(run: Callable[[], CompletedSquares]) -> CompletedSquares:
    @cache
    def results(bits: int) -> list[arb]:
        balls: list[arb] = []
        run().mapped(balls.append)
        return balls

    number, places = type("filtered", (FilteredNumber,), {"results": results}), count()

    def named(ball: arb) -> sp.Expr:
        place = next(places)
        return exactly(ball) if ball.is_exact() and ball.is_finite() else number(place)

    with precision.working(_FIRST_BITS):
        return run().mapped(named)
