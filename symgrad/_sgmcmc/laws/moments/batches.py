"""The randomness of one step of a linear model, and its exact moments, from the cumulants of the rows' counts.

A step's random variables are the batch's sums of products of two columns, named (j, k), and the standard normals,
named (NORMAL, i). Anything random in the step is a polynomial in them: a dict from sorted tuples of names to numbers.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np
from flint import arb_poly, fmpq, fmpq_poly

from symgrad._balls import matrices
from symgrad._probability.families.normal import standard_normal_moment
from symgrad._sgmcmc.kernels.batching import Batching, chance_of_draws, count_cumulant
from symgrad._sgmcmc.models.linear import LinearTarget
from symgrad._sgmcmc.models.sums import Sums
from symgrad._symbolic import sums_of_products

NORMAL = -1

Monomial = tuple[tuple[int, int], ...]
MonomialSum = dict[Monomial, Any]  # its coefficients are rationals, or balls


def times(left: MonomialSum, right: MonomialSum) -> MonomialSum:
    return sums_of_products.product(left, right, lambda a, b: tuple(sorted(a + b)))


def total(parts: Iterable[MonomialSum]) -> MonomialSum:
    return sums_of_products.gathered(term for part in parts for term in part.items())


def _splits(monomial: Monomial) -> Iterator[tuple[int, Monomial, Monomial]]:
    """Each way to part a multiset in two, with the number of ways that look alike."""
    counts = Counter(monomial).items()
    for taken in product(*(range(count + 1) for _, count in counts)):
        ways, left, right = 1, [], []
        for (name, count), k in zip(counts, taken, strict=True):
            ways *= math.comb(count, k)
            left += [name] * k
            right += [name] * (count - k)
        yield ways, tuple(left), tuple(right)


@dataclass(frozen=True)
class WordMoments:
    """The words' matrices in balls: their means, and the covariance of their distinct random entries.

    `places[word]` says where in that covariance each entry is. A word that is not random has no places.
    """

    means: dict[str, np.ndarray]
    places: dict[str, np.ndarray]
    covariance: np.ndarray


class BatchMoments:
    """Batches that are drawn afresh at each step.

    With a preconditioner's `factor` R, all is in the coordinates u = R⁻¹θ, and in balls of the working precision.
    """

    def __init__(self, target: LinearTarget, batching: Batching, factor: np.ndarray | None = None) -> None:
        self.size, self._batching = target.size, batching
        prior, self._slope, self._offset = target.weights
        self._prior = np.diag(np.array(prior, dtype=object))
        self._pull = np.array(target.prior_pull, dtype=object)
        self._pair_weight = chance_of_draws(batching, 1) - (0 if batching.replace else chance_of_draws(batching, 2))
        self._sums: Sums = target.sums
        self._ring: type = fmpq_poly
        if factor is not None:
            self._prior = matrices.product(factor.T, matrices.balls(self._prior), factor)
            self._pull = factor.T @ matrices.balls(target.prior_pull)
            self._sums, self._ring = Sums(target.sums.columns, factor), arb_poly
        self._series: dict[Monomial, Any] = {(): self._ring([1])}
        self._moments: dict[Monomial, Any] = {}
        self._matrices: dict[str, list[list[MonomialSum]]] = {}

    def moment(self, monomial: Monomial) -> Any:
        if monomial not in self._moments:
            powers = Counter(name for name in monomial if name[0] == NORMAL).values()
            normal = math.prod(map(standard_normal_moment, powers))
            series = self._in_counts(monomial[sum(powers) :]).coeffs() if normal else []
            terms = (c * chance_of_draws(self._batching, r) for r, c in enumerate(series))
            self._moments[monomial] = normal * sum(terms, fmpq(0))
        return self._moments[monomial]

    def mean(self, polynomial: MonomialSum) -> Any:
        return sum((weight * self.moment(monomial) for monomial, weight in polynomial.items()), fmpq(0))

    def covariance(self, left: MonomialSum, right: MonomialSum) -> Any:
        return self.mean(times(left, right)) - self.mean(left) * self.mean(right)

    def _in_counts(self, monomial: Monomial) -> Any:
        """The moment if each row were taken a random number of times, independently, at the rate t.

        Cumulants then add over the rows. The coefficient of t**r gathers the terms in which r draws take part, so
        the moment for a batch of fixed size follows by putting `chance_of_draws` in its place.
        """
        if monomial not in self._series:
            series = self._ring()
            for ways, joined, rest in _splits(monomial[1:]):
                rows = self._sums.of([j for name in (monomial[0], *joined) for j in name])
                cumulant = self._ring(count_cumulant(len(joined) + 1, self._batching.replace))
                series += cumulant * (ways * rows) * self._in_counts(rest)
            self._series[monomial] = series
        return self._series[monomial]

    def matrix(self, word: str) -> list[list[MonomialSum]]:
        """A product of the step's matrices: H, the Hessian; C, the gradient's offsets; and the numbered normals."""
        span = range(self.size)

        def multiplied(left: list[list[MonomialSum]], right: list[list[MonomialSum]]) -> list[list[MonomialSum]]:
            return [[total(times(row[j], right[j][k]) for j in span) for k in span] for row in left]

        if word not in self._matrices:
            letters = ([[self._entry(letter, j, k) for k in span] for j in span] for letter in word or "I")
            self._matrices[word] = reduce(multiplied, letters)
        return self._matrices[word]

    def of_words(self, words: Iterable[str]) -> WordMoments:
        distinct: dict[object, tuple[int, MonomialSum]] = {frozenset(): (0, {})}

        def place(entry: MonomialSum) -> int:
            random = {monomial: weight for monomial, weight in entry.items() if monomial}
            key = frozenset((m, weight if isinstance(weight, fmpq) else id(weight)) for m, weight in random.items())
            return distinct.setdefault(key, (len(distinct), random))[0]

        means = {word: matrices.balls([list(map(self.mean, row)) for row in self.matrix(word)]) for word in words}
        places = {word: np.array([list(map(place, row)) for row in self.matrix(word)]) for word in means}
        monomials = sorted({(), *(m for _, entry in distinct.values() for m in entry)})
        loadings = matrices.balls([[entry.get(m, 0) for m in monomials] for _, entry in distinct.values()])
        covariance = np.empty((len(monomials),) * 2, dtype=object)
        for (j, a), (k, b) in combinations_with_replacement(enumerate(monomials), 2):
            covariance[j, k] = covariance[k, j] = self._covariance(a, b)
        random_places = {word: where for word, where in places.items() if where.any()}
        return WordMoments(means, random_places, matrices.product(loadings, matrices.balls(covariance), loadings.T))

    def _covariance(self, a: Monomial, b: Monomial) -> Any:
        """Two plain sums over the batch, which are nearly all of a large model's pairs, need no series."""
        if len(a) == len(b) == 1 and NORMAL not in (a[0][0], b[0][0]):
            joint, apart = self._sums.of(a[0] + b[0]), self._sums.of(a[0]) * self._sums.of(b[0])
            return self._pair_weight * (joint - apart / self._batching.rows)
        return self.moment(tuple(sorted(a + b))) - self.moment(a) * self.moment(b)

    def _entry(self, letter: str, j: int, k: int) -> MonomialSum:
        if letter == "H":
            prior: MonomialSum = {(): self._prior[j, k]} if self._prior[j, k] != 0 or self._ring is arb_poly else {}
            return total([self._scaled_sum((min(j, k), max(j, k)), self._slope), prior])
        if j != k:
            return {}
        if letter == "C":
            pull: MonomialSum = {} if self._pull[j] == 0 else {(): self._pull[j]}
            return total([self._scaled_sum((j, self.size), self._offset), pull])
        return {(): fmpq(1)} if letter == "I" else {((NORMAL, int(letter) * self.size + j),): fmpq(1)}

    def _scaled_sum(self, name: tuple[int, int], weight: fmpq) -> MonomialSum:
        if self._batching.is_full:
            return {(): weight * self._sums.of(name)}
        return {(name,): weight * fmpq(self._batching.rows, self._batching.size)}
