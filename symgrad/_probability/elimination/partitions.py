"""The mean of a product of means over K independent copies, as a sum over set partitions.

A product of n means is an average over Kⁿ choices of a copy for each factor. Sort the choices by which factors share a
copy. A partition into r blocks comes up K·(K − 1)···(K − r + 1) times, and its blocks are independent.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from itertools import product
from math import comb, prod

import sympy as sp

from symgrad._base.errors import InputError

DEGREE = 16
Counts = tuple[int, ...]  # how often each distinct factor occurs


@cache
def partitions(counts: Counts) -> Counter[tuple[Counts, ...]]:
    """How many set partitions of the factors have each list of blocks. The first factor picks its companions."""
    first = next((j for j, n in enumerate(counts) if n), None)
    if first is None:
        return Counter([()])
    rest, found = [n - (j == first) for j, n in enumerate(counts)], Counter[tuple[Counts, ...]]()
    for taken in product(*(range(n + 1) for n in rest)):
        block = tuple(n + (j == first) for j, n in enumerate(taken))
        for blocks, ways in partitions(tuple(n - k for n, k in zip(rest, taken, strict=True))).items():
            found[tuple(sorted([block, *blocks]))] += ways * prod(map(comb, rest, taken))
    return found


def over_partitions(powers: Mapping[sp.Expr, int], size: sp.Expr, joint: Callable[[list[sp.Expr]], sp.Expr]) -> sp.Expr:
    """E Π mean(a)**n over `size` copies. `joint` gives the mean of a product with each factor at a copy of its own."""
    degree = sum(powers.values())
    if degree > DEGREE:
        raise InputError(f"This moment has a degree in mean(...) or sum(...) past the limit of {DEGREE}.")
    terms = []
    for blocks, ways in partitions(tuple(powers.values())).items():
        if (choices := sp.Mul(*(size - i for i in range(len(blocks))))) != 0:
            factors = [sp.Mul(*map(sp.Pow, powers, block)) for block in blocks]
            terms.append(sp.Mul(ways, choices, size**-degree, joint(factors)))
    return sp.Add(*terms)
