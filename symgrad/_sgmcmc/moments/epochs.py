"""The moments of one epoch of reshuffled batches, for one coefficient, as polynomials in the step size.

A step is x ← α·x + β + noise, where α = 1 + Σ uᵢ and β = Σ vᵢ over the batch. Batches of one epoch share no row, so any
product of them is a sum of terms in distinct rows, whose mean is a symmetric function of the data. The recursion is
therefore run once on symbols, each of which stands for a function of a row that no other symbol in its term has taken:
X for u, Y for u², V for v, W for u·v and Z for v². The symmetric means come from the generating function
∏(1 + s·uᵢ + t·uᵢ²), through the power sums of the rows.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache

import flint
import numpy as np
from flint import arb, arb_poly, arb_series, fmpz, fmpz_mpoly, fmpz_mpoly_ctx

from symgrad._balls import matrices

# The last three are x's mean and mean square at the start of the epoch, and the variance of a step's injected noise.
_RING = fmpz_mpoly_ctx.get(("X", "Y", "V", "W", "Z", "mean", "square", "noise"), "lex")
_CHUNK_ROWS = 10_000

# For each power of (v, mean, square, noise), a polynomial in the factor by which every u is multiplied.
Evaluated = dict[tuple[int, int, int, int], arb_poly]


@dataclass(frozen=True)
class EpochSums:
    """Expectations over an epoch's steps m = 1…B, with S the sum of the xₘ."""

    last: fmpz_mpoly
    last_square: fmpz_mpoly
    total: fmpz_mpoly
    squares: fmpz_mpoly  # Σ xₘ²
    neighbours: fmpz_mpoly  # Σ xₘ₋₁·xₘ
    last_times_total: fmpz_mpoly
    total_squared: fmpz_mpoly


@lru_cache(maxsize=2)
def epoch_sums(steps: int, b: int) -> EpochSums:
    x, y, v, w, z, first, second, noise = _RING.gens()
    alpha, beta, pairs = 1 + b * x, b * v, b * (b - 1)
    alpha_squared, mixed = 1 + 2 * b * x + b * y + pairs * x * x, b * (v + w) + pairs * x * v
    added = b * z + pairs * v * v + noise
    start, start_square = first, second
    total = squares = cross = crosses = 0 * x
    for _ in range(steps):
        first, second = alpha * first + beta, alpha_squared * second + 2 * mixed * first + added
        cross = alpha * cross + beta * total
        total, squares, crosses, cross = total + first, squares + second, crosses + cross, cross + second
    neighbours = alpha * (squares - second + start_square) + beta * (total - first + start)
    return EpochSums(first, second, total, squares, neighbours, cross, squares + 2 * crosses)


class SymmetricMeans:
    """The means over distinct rows that an epoch of so many `steps` needs, in balls of the working precision.

    A series in s and t is packed into one variable by its degree in u, and then by its power of t.
    """

    def __init__(self, u: np.ndarray, v: np.ndarray, steps: int) -> None:
        self._rows, self._steps, self._top = len(u), steps, 2 * steps
        self._sums = _power_sums(u, v, self._top + 2)
        self._evaluated: dict[int, tuple[fmpz_mpoly, Evaluated]] = {}

    def of(self, polynomial: fmpz_mpoly) -> Evaluated:
        if id(polynomial) not in self._evaluated:
            sums: dict[tuple[int, int, int, int], list[arb]] = defaultdict(lambda: [arb(0)] * (self._top + 2))
            factorials, falling = self._factorials
            for powers, count in polynomial.terms():
                i, j, v, w, z, mean, square, noise = map(int, powers)
                ordered = self._sectors[v, w, z][(i + 2 * j) * (self._steps + 1) + j] * factorials[i] * factorials[j]
                sums[v + w + 2 * z, mean, square, noise][i + 2 * j + w] += ordered * count / falling[i + j + v + w + z]
            self._evaluated[id(polynomial)] = polynomial, {key: arb_poly(terms) for key, terms in sums.items()}
        return self._evaluated[id(polynomial)][1]

    @cached_property
    def _factorials(self) -> tuple[list[arb], list[arb]]:
        counts = range(self._top + 3)
        return [arb(fmpz.fac_ui(k)) for k in counts], [arb(math.perm(self._rows, k)) for k in counts]

    @cached_property
    def _sectors(self) -> dict[tuple[int, int, int], list[arb]]:
        """By the powers of V, W and Z. A row that one of those takes is divided out of the product: that is φ."""
        width = self._steps + 1
        length, cap = (self._top + 1) * width, flint.ctx.cap
        signed = [
            (i + 2 * j, j, i + j, (-1) ** (i + j) * math.comb(i + j, j))
            for j in range(width)
            for i in range(self._top - 2 * j + 1)
        ]

        def over_rows(of_v: int, of_u: int, power: int) -> arb_series:
            """Σ v**of_v·u**of_u·φ**power with φ = 1/(1 + s·u + t·u²). The power 0 stands for −log φ."""
            terms = [arb(0)] * length
            for degree, j, order, count in signed:
                if power or order:
                    term = self._sums[of_v][degree + of_u] * count
                    terms[degree * width + j] = term * (order + 1) ** (power - 1) if power else -term / order
            return arb_series(terms, prec=length)

        try:
            flint.ctx.cap = length
            whole, of_v, of_uv = over_rows(0, 0, 0).exp(), over_rows(1, 0, 1), over_rows(1, 1, 1)
            factors = {
                (1, 0, 0): of_v,
                (0, 1, 0): of_uv,
                (0, 0, 1): over_rows(2, 0, 1),
                (2, 0, 0): of_v * of_v - over_rows(2, 0, 2),
                (1, 1, 0): of_v * of_uv - over_rows(2, 1, 2),
            }
            series = {(0, 0, 0): whole, **{key: whole * factor for key, factor in factors.items()}}
        finally:
            flint.ctx.cap = cap
        return {key: part.coeffs() + [arb(0)] * length for key, part in series.items()}


def _power_sums(u: np.ndarray, v: np.ndarray, count: int) -> np.ndarray:
    """Σ vᵖ·uᵏ at [p, k], for p up to 2 and k below `count`: one matrix product of short and long strides in k."""
    stride = math.isqrt(count) + 1
    sums = matrices.zeros(3, stride * stride)
    for first in range(0, len(u), _CHUNK_ROWS):
        own, weight = u[first : first + _CHUNK_ROWS], v[first : first + _CHUNK_ROWS]
        short = np.cumprod([matrices.balls(np.ones(len(own), dtype=int)), *[own] * (stride - 1)], axis=0)
        long = np.cumprod([short[0], *[short[-1] * own] * (stride - 1)], axis=0)
        sums += matrices.product(np.vstack([long, long * weight, long * (weight * weight)]), short.T).reshape(3, -1)
    return sums
