"""The randomness of one step, and its exact moments.

A step's random variables are the batch's sums of products of two columns, named (j, k), and the standard normals,
named (NORMAL, j). Anything random in the step is a polynomial in them: a dict from sorted tuples of names to numbers.
"""

import math
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any

from flint import fmpq, fmpq_poly

from symgrad._sgmcmc.targets.linear import LinearModel

NORMAL = -1

Monomial = tuple[tuple[int, int], ...]
Polynomial = dict[Monomial, Any]


def add_product(total: Polynomial, left: Polynomial, right: Polynomial) -> Polynomial:
    """Adds left·right to `total`, and returns it."""
    for a, x in left.items():
        for b, y in right.items():
            key = tuple(sorted(a + b))
            total[key] = total[key] + x * y if key in total else x * y
    return total


@cache
def _count_cumulant(order: int, replace: bool) -> fmpq_poly:
    """A cumulant of a Poisson(t) count, or without replacement of a Bernoulli(t) one."""
    t = fmpq_poly([0, 1])
    return t if replace or order == 1 else t * (1 - t) * _count_cumulant(order - 1, replace).derivative()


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


class Batches:
    """Batches of `size` rows, drawn afresh at each step."""

    def __init__(self, model: LinearModel, size: int, replace: bool) -> None:
        self.model, self.size, self.replace = model, size, replace
        self.is_full = model.rows == 1 or (size == model.rows and not replace)
        self._series: dict[Monomial, fmpq_poly] = {(): fmpq_poly([1])}
        self._moments: dict[Monomial, fmpq] = {}

    def moment(self, monomial: Monomial) -> fmpq:
        if monomial not in self._moments:
            powers = Counter(name for name in monomial if name[0] == NORMAL).values()
            normal = math.prod(0 if k % 2 else math.prod(range(1, k, 2)) for k in powers)
            series = self._in_counts(monomial[sum(powers) :]).coeffs() if normal else []
            self._moments[monomial] = normal * sum((c * self._chance(r) for r, c in enumerate(series)), fmpq(0))
        return self._moments[monomial]

    def mean(self, polynomial: Polynomial) -> fmpq:
        return sum((weight * self.moment(monomial) for monomial, weight in polynomial.items()), fmpq(0))

    def covariance(self, left: Polynomial, right: Polynomial) -> fmpq:
        return self.mean(add_product({}, left, right)) - self.mean(left) * self.mean(right)

    def _in_counts(self, monomial: Monomial) -> fmpq_poly:
        """The moment if each row were taken a random number of times, independently, at the rate t.

        Cumulants then add over the rows. The coefficient of t**r gathers the terms in which r draws take part, so
        the moment for a batch of fixed size follows by putting `_chance(r)` in its place.
        """
        if monomial not in self._series:
            total = fmpq_poly()
            for ways, joined, rest in _splits(monomial[1:]):
                rows = self.model.sums.of([j for name in (monomial[0], *joined) for j in name])
                total += _count_cumulant(len(joined) + 1, self.replace) * (ways * rows) * self._in_counts(rest)
            self._series[monomial] = total
        return self._series[monomial]

    def _chance(self, r: int) -> fmpq:
        n = self.model.rows
        return fmpq(math.perm(self.size, r), n**r if self.replace else math.perm(n, r)) if r <= self.size else fmpq(0)

    def matrix(self, word: str) -> list[list[Polynomial]]:
        """A product of the step's matrices: H, the Hessian; C, the gradient's offsets; and Z, the noise."""
        span = range(self.model.size)
        result: list[list[Polynomial]] = [[{(): fmpq(1)} if j == k else {} for k in span] for j in span]
        for letter in word:
            factor = [[self._entry(letter, j, k) for k in span] for j in span]
            before, result = result, [[{} for _ in span] for _ in span]
            for i, j, k in product(span, repeat=3):
                add_product(result[i][k], before[i][j], factor[j][k])
        return result

    def _entry(self, letter: str, j: int, k: int) -> Polynomial:
        prior, slope, offset = self.model.weights
        if letter == "H":
            entry = self._scaled_sum((min(j, k), max(j, k)), slope)
            return {**entry, (): entry.get((), 0) + prior} if j == k else entry
        if j != k:
            return {}
        return {((NORMAL, j),): fmpq(1)} if letter == "Z" else self._scaled_sum((j, self.model.size), offset)

    def _scaled_sum(self, name: tuple[int, int], weight: fmpq) -> Polynomial:
        if self.is_full:
            return {(): weight * self.model.sums.of(name)}
        return {(name,): weight * fmpq(self.model.rows, self.size)}
