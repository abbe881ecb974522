"""Exact sums over the rows of products of columns: all that the exact results see of the data."""

import math
from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
from flint import fmpq, fmpz_mat

from symgrad._data.columns import Column

_CHUNK_CELLS = 200_000


class Sums:
    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = tuple(columns)
        self._grams: dict[int, tuple[dict[tuple[int, ...], int], fmpz_mat]] = {}

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Sums, (self.columns,)  # FLINT's matrices cannot be pickled

    def of(self, factors: Sequence[int]) -> fmpq:
        """The sum over rows of the product of an even number of columns, given by position."""
        half, ordered = len(factors) // 2, tuple(sorted(factors))
        if half not in self._grams:
            self._grams[half] = self._gram(half)
        index, gram = self._grams[half]
        scale = math.prod(self.columns[j].denominator for j in ordered)
        return fmpq(gram[index[ordered[:half]], index[ordered[half:]]], scale)

    def width(self, degree: int) -> int:
        """How many products of `degree` columns there are. The sums of twice that degree cost its square a row."""
        return math.comb(len(self.columns) + degree - 1, degree)

    def _gram(self, degree: int) -> tuple[dict[tuple[int, ...], int], fmpz_mat]:
        """One integer matrix product gives every sum of twice the degree. Chunks of rows bound the memory."""
        products = list(combinations_with_replacement(range(len(self.columns)), degree))
        gram, chunk = fmpz_mat(len(products), len(products)), max(1, _CHUNK_CELLS // len(products))
        for first in range(0, len(self.columns[0]), chunk):
            parts = [column.numerators[first : first + chunk] for column in self.columns]
            level: dict[tuple[int, ...], np.ndarray] = {(j,): part for j, part in enumerate(parts)}
            for _ in range(degree - 1):
                level = {(*key, j): part * parts[j] for key, part in level.items() for j in range(key[-1], len(parts))}
            block = fmpz_mat([level[product].tolist() for product in products])
            gram += block * block.transpose()
        return {product: i for i, product in enumerate(products)}, gram
