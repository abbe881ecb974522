"""The moments of one epoch of reshuffled batches, for one coefficient, as polynomials in the step size.

A step is x ← α·x + β + noise, where α = 1 + Σ uᵢ and β = Σ vᵢ over the batch. Batches of one epoch share no row, so any
product of them is a sum of terms in distinct rows, whose mean is a symmetric function of the data. The recursion is
therefore run once on symbols, each of which stands for a function of a row that no other symbol in its term has taken:
X for u, Y for u², V for v, W for u·v and Z for v². The symmetric means come from the generating function
∏(1 + s·uᵢ + t·uᵢ²). With s = p + q and t = p·q that is e(p)·e(q), where e(p) = ∏(1 + p·uᵢ) has a single variable.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from flint import arb, arb_poly, fmpz_mpoly, fmpz_mpoly_ctx

from symgrad._balls import matrices

# The last three are x's mean and mean square at the start of the epoch, and the variance of a step's injected noise.
_RING = fmpz_mpoly_ctx.get(("X", "Y", "V", "W", "Z", "mean", "square", "noise"), "lex")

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
    """The means over distinct rows that an epoch of so many `steps` needs, in balls of the working precision."""

    def __init__(self, u: np.ndarray, v: np.ndarray, steps: int) -> None:
        self._top = 2 * steps
        self._factorials = [arb(math.factorial(k)) for k in range(self._top + 1)]
        self._arrangements = [arb(math.perm(len(u), k)) for k in range(self._top + 3)]
        self._sums = {powers: _in_s_and_t(series, self._top) for powers, series in _series(u, v, self._top + 3).items()}
        self._evaluated: dict[int, tuple[fmpz_mpoly, Evaluated]] = {}

    def of(self, polynomial: fmpz_mpoly) -> Evaluated:
        if id(polynomial) not in self._evaluated:
            sums: dict[tuple[int, int, int, int], list[arb]] = defaultdict(lambda: [arb(0)] * (self._top + 2))
            for powers, count in polynomial.terms():
                i, j, v, w, z, mean, square, noise = map(int, powers)
                ordered = self._sums[v, w, z][i + 2 * j][j] * self._factorials[i] * self._factorials[j] * count
                sums[v + w + 2 * z, mean, square, noise][i + 2 * j + w] += (
                    ordered / self._arrangements[i + j + v + w + z]
                )
            self._evaluated[id(polynomial)] = polynomial, {key: arb_poly(terms) for key, terms in sums.items()}
        return self._evaluated[id(polynomial)][1]


def _row_products(u: np.ndarray, v: np.ndarray, length: int) -> tuple[arb_poly, ...]:
    """The coefficients of 1, w, w² and z in ∏(1 + p·uᵢ + w·vᵢ + z·vᵢ²), as series in p."""
    if len(u) == 1:
        return arb_poly([1, u[0]]), arb_poly([v[0]]), arb_poly(), arb_poly([v[0] * v[0]])
    half = len(u) // 2
    (a, a1, a2, az), (b, b1, b2, bz) = (
        _row_products(u[:half], v[:half], length),
        _row_products(u[half:], v[half:], length),
    )
    parts = a * b, a * b1 + a1 * b, a * b2 + a1 * b1 + a2 * b, a * bz + az * b
    return tuple(part.truncate(length) for part in parts)


def _series(u: np.ndarray, v: np.ndarray, length: int) -> dict[tuple[int, int, int], np.ndarray]:
    """By the powers of V, W and Z: the sum over their rows, times the generating function of the other rows.

    Each is a table of the coefficients of pᵃ·qᶜ. They follow from comparing the powers of w and w′ in
    ∏(1 + p·u + w·v)·∏(1 + q·u + w′·v) = ∏(1 + s·u + t·u² + (w + w′)·v + (p·w′ + q·w)·u·v + w·w′·v²).
    """
    plain, single, double, squared = (
        np.array([part[k] for k in range(length)]) for part in _row_products(u, v, length)
    )

    def times_p(table: np.ndarray) -> np.ndarray:
        return np.vstack([matrices.zeros(1, length), table[:-1]])

    def over_gap(table: np.ndarray) -> np.ndarray:
        """Divides by p − q, which leaves one degree fewer."""
        quotient = np.vstack([table[1:], matrices.zeros(1, length)])
        for c in range(1, length):
            quotient[:-1, c] += quotient[1:, c - 1]
        return quotient

    def difference(table: np.ndarray) -> np.ndarray:
        """(f(p, q) − f(q, p))/(p − q)."""
        return over_gap(table - table.T)

    of_z = difference(times_p(np.outer(squared, plain)))
    # One row's v + q·u·v times another's, and the same with p in place of q in the second row.
    pairs = 2 * np.outer(double, plain), np.outer(single, single) - of_z
    return {
        (0, 0, 0): np.outer(plain, plain),
        (1, 0, 0): difference(times_p(np.outer(single, plain))),
        (0, 1, 0): difference(np.outer(plain, single)),
        (0, 0, 1): of_z,
        (2, 0, 0): difference(times_p(with_v := over_gap(times_p(pairs[0]) - times_p(pairs[1].T).T))),
        (1, 1, 0): difference(with_v.T),
    }


def _in_s_and_t(table: np.ndarray, top: int) -> list[arb_poly]:
    """Each degree of a symmetric series in p and q, as a polynomial in t at s = 1.

    With hₖ = (pᵏ⁺¹ − qᵏ⁺¹)/(p − q), the series is a sum of terms tᶜ·hₖ, and hₖ₊₁ = s·hₖ − t·hₖ₋₁.
    """
    complete = [arb_poly([1]), arb_poly([1])]
    while len(complete) <= top:
        complete.append(complete[-1] - complete[-2].left_shift(1))

    def terms(degree: int) -> Iterator[arb_poly]:
        for c in range(degree // 2 + 1):
            weight = table[degree - c, c] - (table[degree - c + 1, c - 1] if c else 0)
            yield (complete[degree - 2 * c] * weight).left_shift(c)

    return [sum(terms(degree), arb_poly()) for degree in range(top + 1)]
