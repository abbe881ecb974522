"""Batching schemes: which rows each step sees. The rows of many steps are drawn at once."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np
from flint import fmpq, fmpq_poly

from symgrad._base import limits
from symgrad._base.errors import InputError, unknown
from symgrad._sgmcmc.results import counted

BATCHINGS = ("without-replacement", "with-replacement", "reshuffle")

# From a number of steps to row indices shaped (steps, chains, batch size).
Drawer = Callable[[int], np.ndarray]


@dataclass(frozen=True)
class Batching:
    """Batches of `size` of the `rows`. A model without data has no rows, and its one batch is empty."""

    name: str
    rows: int
    size: int

    @staticmethod
    def checked(name: object, rows: int, size: object) -> "Batching":
        if not isinstance(name, str) or name not in BATCHINGS:
            raise unknown("batching", name, BATCHINGS)
        if size is None:
            return Batching(name, rows, rows)
        if not rows:
            raise InputError("The model has no data, so there is no batch to draw. Leave the batch size out.")
        scheme = Batching(name, rows, limits.whole_number("The batch size", size, 1, limits.ROWS))
        if scheme.size > rows and not scheme.replace:
            raise InputError(
                f"A batch of {scheme.size:,} cannot be drawn without replacement from {counted(rows, 'row')}. "
                "Use a smaller batch, or the batching 'with-replacement'."
            )
        return scheme

    @property
    def replace(self) -> bool:
        return self.name == "with-replacement"

    @property
    def is_full(self) -> bool:
        """Whether every batch gives the full gradient."""
        return self.rows <= 1 or (self.size == self.rows and not self.replace)

    @property
    def epoch(self) -> int:
        """The steps whose batches come from one shuffle. It is 1 for batches that are drawn afresh."""
        return self.rows // self.size if self.name == "reshuffle" and self.rows else 1

    @property
    def is_independent(self) -> bool:
        """Whether the batches of different steps are independent."""
        return self.epoch == 1

    @property
    def variance_factor(self) -> Fraction:
        """The variance of n/b times a batch's sum of some term, over that term's variance among the rows."""
        if self.is_full:
            return Fraction(0)
        finite_population = 1 if self.replace else Fraction(self.rows - self.size, self.rows - 1)
        return Fraction(self.rows**2, self.size) * finite_population

    def drawer(self, chains: int, rng: np.random.Generator) -> Drawer:
        rows, size = self.rows, self.size
        if self.name == "reshuffle":
            return _Epochs(rows, size, chains, rng)
        if self.replace or size == 1:
            return lambda steps: _uniform(rng, rows, steps * chains * size).reshape(steps, chains, size)
        draw = _by_redrawing if 4 * size <= rows else _by_ranking
        return lambda steps: draw(rng, rows, size, steps * chains).reshape(steps, chains, size)


@cache
def count_cumulant(order: int, replace: bool) -> fmpq_poly:
    """A cumulant of a Poisson(t) count, or without replacement of a Bernoulli(t) one."""
    t = fmpq_poly([0, 1])
    return t if replace or order == 1 else t * (1 - t) * count_cumulant(order - 1, replace).derivative()


def chance_of_draws(batching: Batching, r: int) -> fmpq:
    """The expected number of ways in which r distinct draws of a batch take r given rows."""
    n, b = batching.rows, batching.size
    return fmpq(math.perm(b, r), n**r if batching.replace else math.perm(n, r)) if r <= b else fmpq(0)


def _uniform(rng: np.random.Generator, rows: int, count: int) -> np.ndarray:
    """Exactly uniform row indices, at a third of the cost of `rng.integers`, which would be most of a run's time.

    Each row owns an equal share of the values of a short random word. The few words left over are drawn afresh.
    """
    word = np.iinfo(np.uint16 if rows <= 2**12 else np.uint32)
    indices = rng.bit_generator.random_raw(count * word.bits // 64 + 1).view(word.dtype)[:count] // (word.max // rows)
    spare = np.flatnonzero(indices >= rows)
    indices[spare] = rng.integers(rows, size=len(spare))
    return indices


def _by_redrawing(rng: np.random.Generator, rows: int, size: int, count: int) -> np.ndarray:
    """Redraws repeated rows until none is left. That treats all rows alike, so every subset is as likely."""
    batches = _uniform(rng, rows, count * size).astype(np.int32).reshape(count, size)
    batches.sort()
    unsure, part = np.arange(count), batches
    while len(repeats := np.flatnonzero(part[:, 1:] == part[:, :-1])):
        which, place = np.divmod(repeats, size - 1)
        part[which, place] = rng.integers(rows, size=len(which), dtype=np.int32)
        which = which[np.flatnonzero(np.diff(which, prepend=-1))]
        unsure, part = unsure[which], part[which]
        part.sort()
        batches[unsure] = part
    return batches


def _by_ranking(rng: np.random.Generator, rows: int, size: int, count: int) -> np.ndarray:
    return np.argpartition(rng.random((count, rows)), size - 1)[:, :size]


class _Epochs:
    """Each chain shuffles the rows and takes them in order. Rows too few for a last whole batch sit the epoch out."""

    def __init__(self, rows: int, size: int, chains: int, rng: np.random.Generator) -> None:
        self._rows, self._size, self._chains, self._rng = rows, size, chains, rng
        self._left = np.empty((0, chains, size), dtype=np.int32)

    def __call__(self, steps: int) -> np.ndarray:
        if steps > len(self._left):
            per_epoch = self._rows // self._size
            epochs = -((len(self._left) - steps) // per_epoch)
            order = np.tile(np.arange(self._rows, dtype=np.int32), (self._chains, epochs, 1))
            self._rng.permuted(order, axis=2, out=order)
            fresh = order[:, :, : per_epoch * self._size].reshape(self._chains, -1, self._size)
            self._left = np.concatenate([self._left, fresh.swapaxes(0, 1)])
        taken, self._left = self._left[:steps], self._left[steps:]
        return taken
