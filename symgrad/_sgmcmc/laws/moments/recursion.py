"""The linear recursion that an affine update's first two moments obey, as a dense operator in ball arithmetic.

With fresh batches M and u are independent of x, so E[x] ← E[M]·E[x] + E[u], and the covariance obeys
Σ ← E[M·Σ·Mᵀ] + Cov(M·E[x] + u).
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import TypeVar, cast

import flint
import numpy as np
from flint import arb, fmpq

from symgrad._balls import matrices, precision
from symgrad._balls.matrices import InsufficientPrecision
from symgrad._base.errors import NoAnswer
from symgrad._base.value import Value
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.laws.moments import lyapunov
from symgrad._sgmcmc.laws.moments.batches import BatchMoments, WordMoments
from symgrad._sgmcmc.laws.moments.coefficients import ZERO_BITS, Weights, coefficients_of
from symgrad._sgmcmc.models.linear import LinearTarget, rational

T = TypeVar("T")


class Frame:
    """The model at one precision, in the coordinates u = R⁻¹θ on which the sampler runs.

    Attributes:
        factor: R, which is the identity without a preconditioner.
        mode, posterior: The posterior's mean and covariance, for θ itself.
        sources: The constant vectors that an update may add, as rows.
    """

    def __init__(self, kernel: Kernel, target: LinearTarget) -> None:
        self._words, self.target = coefficients_of(kernel).words, target
        if kernel.preconditioner:
            self.factor = matrices.cholesky(matrices.balls(kernel.preconditioner.exact(target.precision).tolist()))
            self.batches = BatchMoments(target, kernel.batching, self.factor)
        else:
            self.factor = matrices.identity(target.size)
            self.batches = kernel.keep("batch moments", lambda: BatchMoments(target, kernel.batching))
        self.mode = matrices.balls(target.mean)
        self.posterior = matrices.balls((target.covariance * rational(kernel.temperature)).tolist())
        anchor = cast(LinearTarget, kernel.anchor or target).mean
        points = matrices.balls([anchor, list(map(rational, kernel.start)), target.mean])
        self.sources = np.vstack([matrices.balls([1] * target.size), matrices.solve(self.factor, points.T).T])

    @cached_property
    def words(self) -> WordMoments:
        return self.batches.of_words(self._words)

    def first_state(self, variables: int) -> np.ndarray:
        """x before the first step."""
        return np.concatenate([self.sources[2] - self.sources[3], matrices.zeros((variables - 1) * self.target.size)])

    def of_theta(self, covariance: np.ndarray) -> np.ndarray:
        """θ's block of a covariance of the state."""
        d = self.target.size
        return matrices.product(self.factor, covariance[:d, :d], self.factor.T)


class Recursion:
    """All that does not depend on the step size, and the ladder of precisions on which questions are answered."""

    def __init__(self, kernel: Kernel, target: LinearTarget) -> None:
        self._kernel, self.target, self.coefficients = kernel, target, coefficients_of(kernel)
        self._frames: dict[int, Frame] = {}
        self._operators: dict[tuple[fmpq, int], MomentOperator] = {}

    def frame(self) -> Frame:
        if flint.ctx.prec not in self._frames:
            self._frames[flint.ctx.prec] = Frame(self._kernel, self.target)
        return self._frames[flint.ctx.prec]

    def at(self, eta: fmpq) -> "MomentOperator":
        """The recursion at one step size, in balls of the working precision. The last few are remembered."""
        if (key := (eta, flint.ctx.prec)) not in self._operators:
            operator = MomentOperator(self.frame(), self.coefficients.at(eta))
            self._operators = {**dict(list(self._operators.items())[-3:]), key: operator}
        return self._operators[key]

    def decide(self, eta: fmpq, compute: Callable[[], T], bits: int = 0) -> T:
        """Raises the precision until `compute` can tell; lets InsufficientPrecision through if it never can."""
        for working in self._ladder(eta, bits):
            with precision.working(working):
                try:
                    return compute()
                except InsufficientPrecision:
                    continue
        raise InsufficientPrecision

    def values(self, eta: fmpq, compute: Callable[[], Sequence[arb]], digits: int) -> list[Value]:
        """The proven digits of the balls that `compute` gives."""
        bits = precision.bits_for(digits)
        zero_bits = bits + 300 + 4 * (eta.height_bits() + self._input_bits)

        def checked() -> list[Value]:
            found = compute()
            for ball in found:
                is_zero = ball.is_zero() or (ball.contains(0) and ball.rad() < arb(2) ** -zero_bits)
                if not (is_zero or precision.is_accurate(ball, bits)):
                    raise InsufficientPrecision
            return [precision.to_value(ball, int(digits), proven=True) for ball in found]

        try:
            return self.decide(eta, checked, bits)
        except InsufficientPrecision:
            raise NoAnswer(f"The chain's moments cancel too much to give {digits} digits. Ask for fewer.") from None

    def _ladder(self, eta: fmpq, bits: int) -> Iterator[int]:
        working = max(256, 64 * (bits // 64 + 3))  # coarse rungs, so that different questions share one solution
        while working < 2 * (bits + ZERO_BITS + 6 * (eta.height_bits() + self._input_bits)):
            yield working
            working *= 2

    @cached_property
    def _input_bits(self) -> int:
        prior, slope, offset = self.target.weights
        scales = [*self.target.mean, *(self.target.precision[j, j] for j in range(self.target.size))]
        lengths = [
            x.height_bits()
            for x in (*map(rational, self._kernel.start), *prior, *self.target.prior_pull, slope, offset)
        ]
        return max(self.coefficients.bits, *lengths, *(abs(x.p.bit_length() - x.q.bit_length()) for x in scales))


class MomentOperator:
    """The recursion at one step size and one precision.

    Attributes:
        transitions, offsets: For each word, its coefficients in M and its vectors in u.
    """

    def __init__(self, frame: Frame, weights: Weights) -> None:
        self.frame, self.weights = frame, weights
        self.variables, self.coefficients = len(weights[""]), frame.target.size
        self.size = self.variables * self.coefficients
        self.transitions = {word: w[:, : self.variables] for word, w in weights.items()}
        self.offsets = {word: w[:, self.variables :] @ frame.sources for word, w in weights.items()}

    @property
    def bias(self) -> np.ndarray:
        """θ's stationary mean, less the posterior's."""
        return self.frame.factor @ self.mean[: self.coefficients]

    @cached_property
    def covariance(self) -> np.ndarray:
        """θ's stationary covariance."""
        return self.frame.of_theta(self.solution.limit)

    @cached_property
    def noisy_words(self) -> list[str]:
        """The words that make M random. Without any, the noise only adds."""
        return [word for word in self.frame.words.places if not matrices.is_zero(self.transitions[word])]

    @cached_property
    def drift(self) -> np.ndarray:
        """E[M]."""
        return np.sum([np.kron(self.transitions[word], mean) for word, mean in self.frame.words.means.items()], axis=0)

    @cached_property
    def mean(self) -> np.ndarray:
        """The fixed point of E[x]."""
        offset = np.sum([self.offsets[word] @ mean.T for word, mean in self.frame.words.means.items()], axis=0)
        return matrices.solve(matrices.identity(self.size) - self.drift, offset.reshape(-1, 1))[:, 0]

    def operator(self) -> np.ndarray:
        """The map Σ ↦ E[M·Σ·Mᵀ], on the distinct entries of a symmetric Σ."""
        words, (rows, columns, _) = self.frame.words, lyapunov.pack(self.size)
        d, k = self.coefficients, self.variables

        def half(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            first, second = np.ix_(rows, left), np.ix_(columns, right)
            total = self.drift[first] * self.drift[second]
            for a, b in product(self.noisy_words, repeat=2):
                weights = np.outer(self.transitions[a], self.transitions[b])
                block = np.kron(np.arange(k * k).reshape(k, k), np.ones((d, d), dtype=int))
                at_a, at_b = (np.tile(words.places[word], (k, k)) for word in (a, b))
                live = ~matrices.elementwise(arb.is_zero, weights).astype(bool)[block[first], block[second]]
                total[live] += (
                    weights[block[first][live], block[second][live]]
                    * words.covariance[at_a[first][live], at_b[second][live]]
                )
            return total

        result, off = half(rows, columns), rows != columns
        result[:, off] += half(columns[off], rows[off])
        return result

    def _noise(self) -> np.ndarray:
        """The covariance of M·x + u where x is at its mean."""
        words, d = self.frame.words, self.coefficients
        loadings = matrices.zeros(self.size, len(words.covariance))
        for word, places in words.places.items():
            vectors = self.transitions[word] @ self.mean.reshape(-1, d) + self.offsets[word]
            for variable, row, column in product(range(self.variables), range(d), range(d)):
                loadings[variable * d + row, places[row, column]] += vectors[variable, column]
        return matrices.product(loadings, words.covariance, loadings.T)

    @cached_property
    def solution(self) -> lyapunov.LyapunovSolution:
        """Whether the covariance converges, and to what."""
        rows, columns, places = lyapunov.pack(self.size)
        source = self._noise()[rows, columns]
        return lyapunov.solve(self.operator(), places, matrices.identity(self.size)[rows, columns], source)
