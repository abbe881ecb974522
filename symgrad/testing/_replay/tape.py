"""The source of draws for one run. Every law is built from two primitives: a standard normal and a finite choice.

Each draw is the inverse of its distribution function at a uniform u. Draws that name one `site`, as those from a reused
key do, share their uniforms entry by entry.
"""

import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Hashable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from symgrad._base.errors import InputError

DOUBLE = float(np.finfo(float).eps)
_TINY = float(np.finfo(float).tiny)
_GOLDEN = (math.sqrt(5) - 1) / 2
_MOST_OUTCOMES = 10**7
_SHORT_BINOMIAL = 100


class InvalidDraw(InputError):
    """A draw's parameters are outside their domain."""


class Tape(ABC):
    """Parameters are arrays that have the draw's shape. `rounding` is that of the coarsest floats in the run.

    While it `is_watching`, the adapter adds the margins of the code's operations to `margins`. If it `widens`, the
    adapter runs the code in float64, as far as its library lets it.
    """

    rounding = DOUBLE
    is_watching = widens = False
    margins: list[np.ndarray]

    @abstractmethod
    def normals(self, shape: Any, site: Hashable = None) -> np.ndarray: ...

    @abstractmethod
    def choices(self, masses: Any, site: Hashable = None, endless: bool = False) -> np.ndarray:
        """An index along the last axis of the masses. If `endless`, they are a count's, and fall off in its tails."""

    def rounds_to(self, epsilon: float) -> None:
        self.rounding = max(self.rounding, float(epsilon))

    def uniforms(self, shape: Any, site: Hashable = None) -> np.ndarray:
        return np.clip(special.ndtr(self.normals(shape, site)), _TINY, 1 - DOUBLE / 2)

    def exponentials(self, shape: Any, site: Hashable = None) -> np.ndarray:
        return np.maximum(-special.log_ndtr(-self.normals(shape, site)), _TINY)

    def gammas(self, shapes: Any, site: Hashable = None) -> np.ndarray:
        _require(np.greater(shapes, 0), "A Gamma's shape must be positive")
        z = self.normals(np.shape(shapes), site)
        tail = special.ndtr(-np.abs(z))
        return np.maximum(np.where(z < 0, special.gammaincinv(shapes, tail), special.gammainccinv(shapes, tail)), _TINY)

    def betas(self, a: Any, b: Any, site: Hashable = None) -> np.ndarray:
        return self.dirichlets(np.stack([a, b], axis=-1), site)[..., 0]

    def dirichlets(self, alpha: Any, site: Hashable = None) -> np.ndarray:
        """By stick-breaking. Each share and its complement are found apart, so that the smaller keeps its digits."""
        alpha = np.asarray(alpha, float)
        _require(alpha > 0, "A Beta's or a Dirichlet's parameters must be positive")
        a, b = alpha[..., :-1], np.cumsum(alpha[..., :0:-1], axis=-1)[..., ::-1]
        z = self.normals(a.shape, site)
        tail, one = special.ndtr(-np.abs(z)), np.ones_like(alpha[..., :1])
        share = np.where(z < 0, special.betaincinv(a, b, tail), special.betainccinv(a, b, tail))
        rest = np.where(z < 0, special.betainccinv(b, a, tail), special.betaincinv(b, a, tail))
        parts = np.concatenate([share, one], axis=-1) * np.concatenate([one, np.cumprod(rest, axis=-1)], axis=-1)
        return np.clip(parts, _TINY, 1 - DOUBLE / 2)

    def bernoullis(self, p: Any, site: Hashable = None) -> np.ndarray:
        p = np.asarray(p, float)
        return self.choices(np.stack([p, 1 - p], axis=-1), site) == 0

    def integers(self, low: Any, high: Any, site: Hashable = None) -> np.ndarray:
        """From `low` to `high` − 1."""
        _require(np.less(low, high), "A range of integers must not be empty")
        counts = np.asarray(high, float) - np.asarray(low, float)
        return low + self.choices(_outcomes(counts.max(initial=1)) < counts[..., None], site)

    def binomials(self, n: Any, p: Any, site: Hashable = None) -> np.ndarray:
        n, p = np.asarray(n, float)[..., None], np.asarray(p, float)[..., None]
        _require((n >= 0) & (n % 1 == 0) & (p >= 0) & (p <= 1), "A binomial needs a whole count and a probability")
        outcomes = _outcomes(n.max(initial=0) + 1)
        k = np.minimum(outcomes, n)
        logs = special.xlogy(k, p) + special.xlog1py(n - k, -p) - special.betaln(k + 1, n - k + 1)
        return self.choices(np.exp(logs) * (outcomes <= n), site, endless=len(outcomes) > _SHORT_BINOMIAL)

    def poissons(self, rate: Any, site: Hashable = None) -> np.ndarray:
        rate = np.asarray(rate, float)[..., None]
        _require(rate >= 0, "A Poisson's rate must not be negative")
        k = _outcomes(rate.max(initial=0) + 40 * math.sqrt(rate.max(initial=0)) + 200)
        return self.choices(np.exp(special.xlogy(k, rate) - rate - special.gammaln(k + 1)), site, endless=True)

    def geometrics(self, p: Any, site: Hashable = None) -> np.ndarray:
        """The number of trials, the first success included."""
        p = np.asarray(p, float)[..., None]
        _require((p > 0) & (p <= 1), "A geometric draw's probability must be above 0 and at most 1")
        return 1 + self.choices(np.exp(special.xlog1py(_outcomes(600 / p.min(initial=1)), -p)), site, endless=True)

    def without_replacement(self, masses: Any, count: int, site: Hashable = None) -> np.ndarray:
        left, picks = np.array(masses, float), np.empty(count, int)
        for i in range(count):
            picks[i] = self.choices(left, None if site is None else (site, i))
            left[picks[i]] = 0
        return picks


def _require(holds: Any, rule: str) -> None:
    if not np.all(holds):
        raise InvalidDraw(f"{rule}.")


def _outcomes(count: float) -> np.ndarray:
    if not count <= _MOST_OUTCOMES:
        raise InputError(f"The code makes a draw with {count:.3g} outcomes, past the limit of {_MOST_OUTCOMES:,}.")
    return np.arange(int(count))


def _normalised(masses: Any) -> np.ndarray:
    masses = np.asarray(masses, float)
    totals = masses.sum(axis=-1, keepdims=True)
    if not (masses.min(initial=0) >= 0 and totals.min(initial=1) > 0 and totals.max(initial=0) < math.inf):
        raise InvalidDraw("A discrete draw's probabilities must be finite, not negative and not all 0.")
    return masses / totals


class SampledTape(Tape):
    """Pseudo-random draws. `shift` is added to each normal.

    Attributes:
        continuous: How many continuous draws were made.
        log_paths: The log of the product of the choices' numbers of outcomes: Knuth's estimate of a tree's size.
    """

    def __init__(self, seed: int, shift: float = 0.0) -> None:
        self._rng, self._shift = np.random.default_rng(seed), shift
        self._sites: dict[Hashable, np.ndarray] = {}
        self.continuous, self.log_paths = 0, 0.0

    def _shared_normals(self, count: int, site: Hashable) -> tuple[np.ndarray, int]:
        """Also how many of them are new."""
        if site is None:
            return self._rng.standard_normal(count), count
        known = self._sites.get(site, np.empty(0))
        new = max(0, count - len(known))
        self._sites[site] = np.concatenate([known, self._rng.standard_normal(new)])
        return self._sites[site][:count], new

    def normals(self, shape: Any, site: Hashable = None) -> np.ndarray:
        z, new = self._shared_normals(int(np.prod(shape)), site)
        self.continuous += new
        return (z + self._shift).reshape(shape)

    def choices(self, masses: Any, site: Hashable = None, endless: bool = False) -> np.ndarray:
        masses = _normalised(masses)
        rows = masses.reshape(-1, masses.shape[-1])
        z, new = self._shared_normals(len(rows), site)
        self.log_paths += float(np.log((rows[len(rows) - new :] > 1e-14 * endless).sum(axis=1)).sum())
        sums = rows.cumsum(axis=1)
        return (sums < special.ndtr(z)[:, None] * sums[:, -1:]).sum(axis=1).reshape(masses.shape[:-1])

    def integers(self, low: Any, high: Any, site: Hashable = None) -> np.ndarray:
        """The same draws as by `choices`, with no list of the outcomes."""
        _require(np.less(low, high), "A range of integers must not be empty")
        counts = np.asarray(high, float) - np.asarray(low, float)
        z, new = self._shared_normals(counts.size, site)
        self.log_paths += float(np.log(counts.ravel()[counts.size - new :]).sum())
        return low + np.minimum(special.ndtr(z).reshape(counts.shape) * counts, counts - 1).astype(int)

    def without_replacement(self, masses: Any, count: int, site: Hashable = None) -> np.ndarray:
        """In one step, as a race of exponential times whose rates are the masses."""
        masses = _normalised(masses)
        possible = np.flatnonzero(masses)
        _require(count <= len(possible), "A draw without replacement needs as many possible outcomes as picks")
        z, new = self._shared_normals(len(masses), site)
        self.log_paths += bool(new) * float(np.log(len(possible) - np.arange(count)).sum())
        return possible[np.argsort(-special.log_ndtr(z[possible]) / masses[possible])[:count]]


class HeldTape(SampledTape):
    """Keeps its `draws`, or repeats those of an `earlier` run whatever their probabilities have become.

    It then gives no more than those, since at other parameters a loop that waits for an event may never end.
    """

    def __init__(self, seed: int, earlier: Sequence[np.ndarray] | None = None) -> None:
        super().__init__(seed)
        self._earlier = None if earlier is None else iter(earlier)
        self.draws: list[np.ndarray] = []

    def normals(self, shape: Any, site: Hashable = None) -> np.ndarray:
        return self._held(super().normals(shape, site))

    def choices(self, masses: Any, site: Hashable = None, endless: bool = False) -> np.ndarray:
        return self._held(super().choices(masses, site, endless))

    def integers(self, low: Any, high: Any, site: Hashable = None) -> np.ndarray:
        return self._held(super().integers(low, high, site))

    def without_replacement(self, masses: Any, count: int, site: Hashable = None) -> np.ndarray:
        return self._held(super().without_replacement(masses, count, site))

    def _held(self, fresh: np.ndarray) -> np.ndarray:
        drawn = fresh if self._earlier is None else next(self._earlier, None)
        if drawn is None or (drawn.shape, drawn.dtype) != (fresh.shape, fresh.dtype):
            raise InvalidDraw("The code has left the path of the earlier run.")
        self.draws.append(drawn)
        return drawn.copy()


class Fork(NamedTuple):
    """One scalar draw of a run. A continuous one has no masses, and its answer is a standard normal."""

    answer: Any
    masses: list[float] | None = None
    is_endless: bool = False
    is_uniform: bool = False


class PathTape(Tape):
    """Gives the stated answers in turn, and then typical ones, so that a loop that waits for an event ends.

    Each `variant` has other typical answers. If it `watches`, it does so from the first continuous draw on.

    Attributes:
        forks: The draws that were made.
        has_strayed: A stated answer did not fit the draw that it met.
    """

    def __init__(self, answers: Sequence[Any], variant: int = 0, watches: bool = False) -> None:
        self._watches, self.margins = watches, []
        self._answers, self._variant, self._is_uniform = answers, variant, False
        self._intervals: dict[Hashable, tuple[float, float]] = {}  # of the uniform of a site's entry
        self._normals: dict[Hashable, float] = {}
        self.forks: list[Fork] = []
        self.has_strayed = False

    def uniforms(self, shape: Any, site: Hashable = None) -> np.ndarray:
        self._is_uniform = True
        drawn = super().uniforms(shape, site)
        self._is_uniform = False
        return drawn

    def normals(self, shape: Any, site: Hashable = None) -> np.ndarray:
        drawn = np.empty(shape)
        drawn.flat[:] = [self._normal(None if site is None else (site, i)) for i in range(drawn.size)]
        return drawn

    def choices(self, masses: Any, site: Hashable = None, endless: bool = False) -> np.ndarray:
        masses = _normalised(masses)
        rows = masses.reshape(-1, masses.shape[-1]).tolist()
        picks = [self._choice(row, None if site is None else (site, i), endless) for i, row in enumerate(rows)]
        return np.array(picks, int).reshape(masses.shape[:-1])

    def _typical_uniform(self) -> float:
        return (len(self.forks) + 1) ** 2 * (self._variant + 1) * _GOLDEN % 1

    def _stated(self, kind: type) -> Any:
        if len(self.forks) >= len(self._answers):
            return None
        answer = self._answers[len(self.forks)]
        self.has_strayed |= not isinstance(answer, kind)
        return None if self.has_strayed else answer

    def _normal(self, entry: Hashable) -> float:
        self.is_watching = self._watches
        if entry in self._normals:
            return self._normals[entry]
        if (z := self._stated(float)) is None:
            z = float(special.ndtri(self._typical_uniform()))
        self.forks.append(Fork(z, is_uniform=self._is_uniform))
        if entry in self._intervals:
            low, high = self._intervals[entry]
            below, above = low + (high - low) * special.ndtr(z), 1 - high + (high - low) * special.ndtr(-z)
            z = special.ndtri(below) if below < above else -special.ndtri(above)
        if entry is not None:
            self._normals[entry] = z
        return z

    def _choice(self, masses: list[float], entry: Hashable, endless: bool) -> int:
        if entry in self._normals:
            return _quantile(masses, special.ndtr(self._normals[entry]))
        edges = [0.0, *accumulate(masses)]
        low, high = self._intervals.get(entry, (0.0, 1.0))
        if entry in self._intervals:
            masses = _normalised(np.diff(np.clip(edges, low, high))).tolist() if low < high else masses
        pick = self._stated(int)
        self.has_strayed |= pick is not None and not (pick < len(masses) and masses[pick])
        if pick is None or self.has_strayed:
            pick = _quantile(masses, self._typical_uniform())
        self.forks.append(Fork(pick, masses, endless))
        if entry is not None:
            self._intervals[entry] = max(low, edges[pick]), min(high, edges[pick + 1])
        return pick


def _quantile(masses: list[float], u: float) -> int:
    sums = list(accumulate(masses))
    return bisect_right(sums, min(u, 1 - DOUBLE) * sums[-1])
