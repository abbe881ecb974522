"""Exact sums over the rows of products of columns: all that the exact results see of the data."""

import math
from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any, Generic, TypeVar, cast

import numpy as np
from flint import arb, arb_mat, fmpq, fmpz_mat

from symgrad._balls import matrices
from symgrad._data.columns import Column

_CHUNK_CELLS = 200_000


Total = TypeVar("Total", bound=fmpq | arb)


class Sums(Generic[Total]):
    """With a `basis` of balls, the features are first multiplied by it, and the sums are balls and not rationals."""

    def __init__(self, columns: Sequence[Column], basis: np.ndarray | None = None) -> None:
        self.columns, self._basis = tuple(columns), basis
        self._grams: dict[int, tuple[dict[tuple[int, ...], int], fmpz_mat | arb_mat]] = {}

    def of(self, factors: Sequence[int]) -> Total:
        """The sum over rows of the product of an even number of columns, given by position."""
        half, ordered = len(factors) // 2, tuple(sorted(factors))
        if half not in self._grams:
            self._grams[half] = self._gram(half)
        index, gram = self._grams[half]
        total = gram[index[ordered[:half]], index[ordered[half:]]]
        if isinstance(total, arb):
            return cast(Total, total)
        return cast(Total, fmpq(total, math.prod(self.columns[j].denominator for j in ordered)))

    def width(self, degree: int) -> int:
        """How many products of `degree` columns there are. The sums of twice that degree cost its square a row."""
        return math.comb(len(self.columns) + degree - 1, degree)

    def _gram(self, degree: int) -> tuple[dict[tuple[int, ...], int], fmpz_mat | arb_mat]:
        """One matrix product gives every sum of twice the degree. Chunks of rows bound the memory."""
        products = list(combinations_with_replacement(range(len(self.columns)), degree))
        kind: Any = fmpz_mat if self._basis is None else arb_mat
        gram, chunk = kind(len(products), len(products)), max(1, _CHUNK_CELLS // len(products))
        for first in range(0, len(self.columns[0]), chunk):
            parts = [column.numerators[first : first + chunk] for column in self.columns]
            if self._basis is not None:
                *features, response = (
                    matrices.balls(part) / c.denominator for part, c in zip(parts, self.columns, strict=True)
                )
                parts = [*matrices.product(self._basis.T, np.array(features)), response]
            level: dict[tuple[int, ...], np.ndarray] = {(j,): part for j, part in enumerate(parts)}
            for _ in range(degree - 1):
                level = {(*key, j): part * parts[j] for key, part in level.items() for j in range(key[-1], len(parts))}
            block = kind([level[product].tolist() for product in products])
            gram += block * block.transpose()
        return {product: i for i, product in enumerate(products)}, gram
