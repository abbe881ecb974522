"""The expectation over a group of discrete draws, as a sum over its count patterns with multinomial weights.

Code that treats a group's draws alike depends only on how often each outcome occurs. For N draws of k outcomes there
are C(N + k − 1, k − 1) such patterns, against kᴺ sequences.
"""

import math
from collections.abc import Iterator

import numpy as np

from symgrad._base.errors import InputError
from symgrad.testing._gradients.audit.problem_source import MOST_POINTS
from symgrad.testing._gradients.audit.unrolling import SAMPLE_INSTEAD, UnrolledProgram
from symgrad.testing._integration.driver import start

_MOST_NUMBERS = 4 * MOST_POINTS  # in all the groups that the code is given
_CHUNK = 2**20


class CountPatterns:
    """The patterns of `size` draws from a discrete program.

    Attributes:
        omitted: A bound on the probability of the outcomes and patterns that were left out, each below the floor.
    """

    def __init__(self, program: UnrolledProgram, size: int, floor: float) -> None:
        self._size = size
        self._outcomes, self._masses, is_finite = _outcomes(program, floor)
        kinds = len(self._masses)
        count = math.comb(size + kinds - 1, kinds - 1) if min(size, kinds) < 64 else math.inf
        is_complete = is_finite and count * max(size, kinds) <= _MOST_NUMBERS // 8
        self._counts, self._weights, omitted = _multinomial(self._masses, size, 0 if is_complete else floor)
        self.omitted = omitted + (0 if is_finite else size * kinds * floor)

    def __len__(self) -> int:
        return len(self._weights)

    def __iter__(self) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
        """The weights of some patterns, and a group of draws for each."""
        step = max(1, _CHUNK // self._size)
        for first in range(0, len(self), step):
            counts = self._counts[first : first + step]
            kinds = np.repeat(np.tile(np.arange(counts.shape[1]), len(counts)), counts.ravel())
            yield self._weights[first : first + step], self._groups(kinds.reshape(len(counts), self._size))

    def typical(self, count: int) -> dict[str, np.ndarray]:
        """Groups to try the code out on. No result is an average over them."""
        chances = self._masses / self._masses.sum()
        return self._groups(np.random.default_rng(0).choice(len(chances), (count, self._size), p=chances))

    def _groups(self, kinds: np.ndarray) -> dict[str, np.ndarray]:
        return {name: values[kinds] for name, values in self._outcomes.items()}


def _too_many() -> InputError:
    return InputError(f"The group's count patterns hold over {_MOST_NUMBERS:,} draws in all. {SAMPLE_INSTEAD}")


def _outcomes(program: UnrolledProgram, floor: float) -> tuple[dict[str, np.ndarray], np.ndarray, bool]:
    """The outcomes of one draw, the likeliest first, their masses, and whether those are all."""
    points, masses, is_finite = start(), np.ones(1), True
    for variable in program.discrete_variables:
        nodes = variable.outcomes(points, floor)
        is_finite &= bool(np.isin(nodes.density, (0, 1)).all())
        chosen = np.flatnonzero(points.density[nodes.parent] * nodes.density >= floor)
        if len(chosen) ** 2 > _MOST_NUMBERS:
            raise _too_many()
        points, masses = nodes.extending(points, variable.symbol, chosen), (masses[nodes.parent] * nodes.weight)[chosen]
    order = np.argsort(-masses)
    return program.draws(points[order]), masses[order], is_finite


def _multinomial(masses: np.ndarray, size: int, floor: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Counts, their probabilities, and the probability of those below the floor. Given the earlier counts, each is
    binomial."""
    from scipy.stats import binom

    counts, weights, left, omitted = np.zeros((1, 0), dtype=np.int32), np.ones(1), np.array([size]), 0.0
    rests = np.cumsum(masses[::-1])[::-1]
    for mass, rest, later in zip(masses[:-1], rests[:-1], rests[1:], strict=True):
        if (left + 1).sum() > _MOST_NUMBERS // 8:
            raise _too_many()
        parent = np.repeat(np.arange(len(left)), left + 1)
        others = np.arange(len(parent)) - (np.cumsum(left + 1) - left - 1)[parent]
        # The smaller of the two chances is the one that is known to full precision.
        hits, chance = (others, later / rest) if later < mass else (left[parent] - others, mass / rest)
        weights = weights[parent] * binom.pmf(hits, left[parent], chance)
        kept = weights >= floor
        if np.count_nonzero(kept) * max(size, len(masses)) > _MOST_NUMBERS:
            raise _too_many()
        counts = np.column_stack([counts[parent[kept]], (left[parent] - others)[kept].astype(np.int32)])
        omitted, weights, left = omitted + float(weights[~kept].sum()), weights[kept], others[kept]
    return np.column_stack([counts, left]), weights, omitted
