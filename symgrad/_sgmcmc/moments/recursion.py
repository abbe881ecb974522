"""An affine update on a data set, as a recursion x ← M·x + u with random M and u.

x is the state less its start, so x begins at 0. It lists each state variable's coefficients in turn, θ's first.
M and u are sums over words of (a small matrix of the update's coefficients) ⊗ (the word's random matrix).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product
from typing import TypeVar

import flint
import numpy as np
import sympy as sp
from flint import arb, fmpq

from symgrad._balls import compiled, matrices, precision
from symgrad._balls.matrices import InsufficientPrecision
from symgrad._base.errors import NoAnswer
from symgrad._base.value import Value
from symgrad._sgmcmc.moments import lyapunov
from symgrad._sgmcmc.moments.batches import Batches, Polynomial
from symgrad._sgmcmc.samplers.affine import ONES, Form
from symgrad._sgmcmc.samplers.update import ETA, MODE, THETA
from symgrad._sgmcmc.targets.linear import rational, symbolic
from symgrad._symbolic import functions

T = TypeVar("T")

_EDGE_BITS = 2000


class NotReal(NoAnswer):
    """At this step size a coefficient of the update is not a real number."""


@dataclass(frozen=True)
class Spread:
    """The words' matrices at one precision: their means, and the covariance of their distinct random entries."""

    means: dict[str, np.ndarray]
    places: dict[str, np.ndarray]
    covariance: np.ndarray


class Recursion:
    """All that does not depend on the step size."""

    def __init__(self, forms: dict[sp.Symbol, Form], batches: Batches, start: Sequence[fmpq]) -> None:
        self.forms, self.batches, self.start, self.model = forms, batches, list(start), batches.model
        self.mode = self.model.mean  # where a control variate is anchored
        self.words = sorted({"", *(word for form in forms.values() for word, _ in form)})
        self._terms = [value for form in forms.values() for value in form.values()]
        self._program = compiled.BallFunction([ETA], self._terms)
        self._spreads: dict[int, Spread] = {}
        self._steps: dict[tuple[fmpq, int], MomentOperator] = {}

    @cached_property
    def entries(self) -> dict[str, list[list[Polynomial]]]:
        return {word: self.batches.matrix(word) for word in self.words}

    @cached_property
    def is_descent(self) -> bool:
        """Whether M is I − η·H up to the scale of η. The stable step sizes are then known to be one interval."""
        own = {word: value for (word, source), value in self.forms[THETA].items() if source == THETA}
        return len(self.forms) == 1 and set(own) == {"", "H"} and own[""] == 1 and not (own["H"] / ETA).has(ETA)

    def at(self, eta: fmpq) -> "MomentOperator":
        """The recursion at one step size, in balls of the working precision."""
        key = eta, flint.ctx.prec
        if key not in self._steps:
            self._steps = {**dict(list(self._steps.items())[-3:]), key: MomentOperator(self, self._coefficients(eta))}
        return self._steps[key]

    def edge_bits(self, eta: fmpq) -> int:
        """The precision at which what cannot be told from zero counts as zero. It grows with the inputs' lengths."""
        return _EDGE_BITS + 6 * (eta.height_bits() + self._input_bits)

    def decide(self, eta: fmpq, compute: Callable[["MomentOperator"], T], bits: int = 0) -> T:
        """Raises the precision until `compute` can tell; lets Undecided through if it never can."""
        for working in self._ladder(eta, bits):
            with precision.working(working):
                try:
                    return compute(self.at(eta))
                except InsufficientPrecision:
                    continue
        raise InsufficientPrecision

    def values(self, eta: fmpq, compute: Callable[["MomentOperator"], Sequence[arb]], digits: int) -> list[Value]:
        """The proven digits of the balls that `compute` gives."""
        bits = precision.bits_for(digits)
        zero_bits = bits + 300 + 4 * (eta.height_bits() + self._input_bits)

        def checked(step: MomentOperator) -> list[Value]:
            found = compute(step)
            for ball in found:
                is_zero = ball.is_zero() or (ball.contains(0) and ball.rad() < arb(2) ** -zero_bits)
                if not (is_zero or precision.is_accurate(ball, bits)):
                    raise InsufficientPrecision
            return [precision.to_value(ball, digits) for ball in found]

        try:
            return self.decide(eta, checked, bits)
        except InsufficientPrecision:
            raise NoAnswer(f"The chain's moments cancel too much to give {digits} digits. Ask for fewer.") from None

    def is_stable(self, eta: fmpq, bits: int = 0) -> bool:
        """Whether the first two moments settle. A chain on the very edge does not."""
        try:
            return self.decide(eta, lambda step: step.settled.stable, bits)
        except InsufficientPrecision:
            return False

    def _ladder(self, eta: fmpq, bits: int) -> Iterator[int]:
        working = max(256, 64 * (bits // 64 + 3))  # coarse rungs, so that different questions share one solution
        while working < 2 * (bits + self.edge_bits(eta)):
            yield working
            working *= 2

    @cached_property
    def _input_bits(self) -> int:
        numbers = [rational(r) for term in self._terms for r in term.atoms(sp.Rational)]
        scales = [*self.model.mean, *(self.model.precision[j, j] for j in range(self.model.size))]
        lengths = [x.height_bits() for x in (*numbers, *self.start, *self.model.weights)]
        return max(*lengths, *(abs(x.p.bit_length() - x.q.bit_length()) for x in scales))

    def _coefficients(self, eta: fmpq) -> dict[str, np.ndarray]:
        """For each word, the weights of (the state variables, ones, the mode, the start) in each new variable."""
        sources, k = [*self.forms, ONES, MODE], len(self.forms)
        with precision.working(flint.ctx.prec + self.edge_bits(eta)):
            numbers = self._program(arb(eta))
            if not all(x.is_finite() for x in numbers):  # a root of exactly 0 needs exact numbers
                setting = {ETA: symbolic(eta)}
                terms = [functions.substitute(term, setting) for term in self._terms]
                is_real = not any(term.has(sp.I, sp.nan, sp.zoo) for term in terms)
                numbers = [compiled.ball(term) for term in terms] if is_real else [arb.nan()]
            if not all(x.is_finite() for x in numbers):
                raise NotReal
            weights = {word: matrices.zeros(k, k + 3) for word in self.words}
            keys = [(row, *key) for row, form in enumerate(self.forms.values()) for key in form]
            for (row, word, source), number in zip(keys, numbers, strict=True):
                weights[word][row, sources.index(source)] = number
            if any(self.start):
                for matrix in weights.values():
                    matrix[:, -1] = matrix[:, 0]
                weights[""][0, -1] -= 1
            weights = _minimal(weights)
        return {word: matrices.balls(matrix) for word, matrix in weights.items()}

    @cached_property
    def _exact_spread(self) -> tuple[dict[str, list[list[fmpq]]], dict[str, np.ndarray], np.ndarray, np.ndarray]:
        moment = self.batches.moment
        distinct: dict[frozenset, int] = {frozenset(): 0}
        means, places = {}, {}
        for word, matrix in self.entries.items():
            means[word] = [list(map(self.batches.mean, row)) for row in matrix]
            parts = [[frozenset((m, c) for m, c in entry.items() if m) for entry in row] for row in matrix]
            if any(chain.from_iterable(parts)):
                places[word] = np.array([[distinct.setdefault(p, len(distinct)) for p in row] for row in parts])
        monomials = sorted({(), *(m for part in distinct for m, _ in part)})
        loadings = np.array([[own.get(m, 0) for m in monomials] for own in map(dict, distinct)], dtype=object)
        covariance = [[moment(tuple(sorted(a + b))) - moment(a) * moment(b) for a in monomials] for b in monomials]
        return means, places, loadings, np.array(covariance, dtype=object)

    def spread(self) -> Spread:
        if flint.ctx.prec not in self._spreads:
            means, places, loadings, covariance = self._exact_spread
            loadings = matrices.balls(loadings)
            self._spreads[flint.ctx.prec] = Spread(
                {word: matrices.balls(mean) for word, mean in means.items()},
                places,
                matrices.product(loadings, matrices.balls(covariance), loadings.T),
            )
        return self._spreads[flint.ctx.prec]


def _minimal(weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Kalman's reduction: drops each combination of variables that θ never sees, or that nothing ever moves.

    Such a combination may wander or stay put for ever, and must not be taken for an unstable chain.
    """
    k = len(weights[""])
    seen, pivots = matrices.invariant_span([matrices.identity(k)[0]], [w[:, :k].T for w in weights.values()])
    if len(seen) < k:
        weights = {word: np.array(seen) @ w[:, [*pivots, k, k + 1, k + 2]] for word, w in weights.items()}
        k = len(seen)
    pushes = [push for w in weights.values() for push in w[:, k:].T]
    moved, pivots = matrices.invariant_span(pushes, [w[:, :k] for w in weights.values()])
    if 0 not in pivots:
        return {word: matrices.zeros(1, 4) for word in weights}
    if len(moved) < k:
        basis = np.array(moved)[np.argsort(pivots)].T
        weights = {word: np.hstack([w[:, :k] @ basis, w[:, k:]])[sorted(pivots)] for word, w in weights.items()}
    return weights


class MomentOperator:
    """The recursion at one step size and one precision."""

    def __init__(self, recursion: Recursion, weights: dict[str, np.ndarray]) -> None:
        self.recursion = recursion
        self.variables, self.coefficients = len(weights[""]), recursion.model.size
        self.size = self.variables * self.coefficients
        self.start = matrices.balls(recursion.start)
        fixed = np.array([matrices.balls([1] * self.coefficients), matrices.balls(recursion.mode), self.start])
        self.links = {word: w[:, : self.variables] for word, w in weights.items()}
        self.pushes = {word: w[:, self.variables :] @ fixed for word, w in weights.items()}

    @cached_property
    def noisy_words(self) -> list[str]:
        """The words that make M random. Without any, the noise only adds."""
        return [word for word in self.recursion.spread().places if not matrices.is_zero(self.links[word])]

    @cached_property
    def drift(self) -> np.ndarray:
        """E[M]."""
        return np.sum([np.kron(self.links[word], mean) for word, mean in self.recursion.spread().means.items()], axis=0)

    @cached_property
    def mean(self) -> np.ndarray:
        """The fixed point of E[x]."""
        push = np.sum([self.pushes[word] @ mean.T for word, mean in self.recursion.spread().means.items()], axis=0)
        return matrices.solve(matrices.identity(self.size) - self.drift, push.reshape(-1, 1))[:, 0]

    def operator(self) -> np.ndarray:
        """The map Σ ↦ E[M·Σ·Mᵀ], on the distinct entries of a symmetric Σ."""
        spread, (rows, columns, _) = self.recursion.spread(), lyapunov.pack(self.size)
        d, k = self.coefficients, self.variables

        def half(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            first, second = np.ix_(rows, left), np.ix_(columns, right)
            total = self.drift[first] * self.drift[second]
            for a, b in product(self.noisy_words, repeat=2):
                weights = np.outer(self.links[a], self.links[b])
                link = np.kron(np.arange(k * k).reshape(k, k), np.ones((d, d), dtype=int))
                at_a, at_b = (np.tile(spread.places[word], (k, k)) for word in (a, b))
                live = ~matrices.elementwise(arb.is_zero, weights).astype(bool)[link[first], link[second]]
                total[live] += (
                    weights[link[first][live], link[second][live]]
                    * spread.covariance[at_a[first][live], at_b[second][live]]
                )
            return total

        result, off = half(rows, columns), rows != columns
        result[:, off] += half(columns[off], rows[off])
        return result

    def _noise(self) -> np.ndarray:
        """The covariance of M·x + u where x is at its mean."""
        spread, d = self.recursion.spread(), self.coefficients
        loadings = matrices.zeros(self.size, len(spread.covariance))
        for word, places in spread.places.items():
            vectors = self.links[word] @ self.mean.reshape(-1, d) + self.pushes[word]
            for variable, row, column in product(range(self.variables), range(d), range(d)):
                loadings[variable * d + row, places[row, column]] += vectors[variable, column]
        return matrices.product(loadings, spread.covariance, loadings.T)

    @cached_property
    def settled(self) -> lyapunov.Settled:
        """Whether the covariance settles, and where."""
        rows, columns, places = lyapunov.pack(self.size)
        source = self._noise()[rows, columns]
        return lyapunov.settle(self.operator(), places, matrices.identity(self.size)[rows, columns], source)
