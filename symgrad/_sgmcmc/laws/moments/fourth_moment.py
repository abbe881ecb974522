"""Two sufficient conditions for a finite fourth moment, where the state is too large for it to be solved for.

A sample variance has a standard error only if the fourth moment is finite. The first condition is a proof. The second
rests on a covariance that is estimated from simulated batches.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from symgrad._sgmcmc.kernels.batching import Batching
from symgrad._sgmcmc.laws.moments import lyapunov
from symgrad._sgmcmc.models.quadratic import Quadratic
from symgrad._sgmcmc.results import FourthMoment

_CHUNK_CELLS = 2 * 10**6
_MOST_WORK = 10**11
# How far below 1 a condition must come out: for rounding in the proof, and for sampling error in the estimate.
_PROOF_MARGIN, _ESTIMATE_MARGIN = 0.999, 0.9


def never_expands(model: Quadratic, batching: Batching, step: float) -> bool:
    """Whether every batch has 0 ≤ step·H ≤ 2·I, so that M = I − step·H lengthens no vector.

    Then E|Mx|⁴ ≤ |x|²·E|Mx|², which is below |x|⁴ because E[M²] ≤ I − step·(2 − step·max H)·Λ.
    """
    lowest, highest = model.hessians.extremes()
    prior, b = np.linalg.eigvalsh(model.prior_hessian), batching.size
    if batching.replace:
        largest = b * highest.max()
    else:
        largest = min(np.sort(highest)[-b:].sum(), np.linalg.eigvalsh(model.hessians.total())[-1])
    is_convex = lowest.min() >= 0 and prior[0] >= -1e-12 * abs(prior[-1])  # rotating a flat prior leaves such a trace
    return bool(is_convex and 0 < step * (prior[-1] + batching.rows / b * largest) < 2 * _PROOF_MARGIN)


@dataclass(frozen=True)
class RandomMaps:
    """The matrices M of real batches, in float64. `model` and `mode` are in the state's own coordinates."""

    transitions: dict[str, np.ndarray]
    model: Quadratic
    mode: np.ndarray
    batching: Batching

    def fourth_moment(self, certificates: Iterable[tuple[np.ndarray, np.ndarray]]) -> FourthMoment:
        """Tries pairs of a stability certificate P and its loss P − E[M·P·Mᵀ], until one shrinks a quartic too."""
        size = len(self.transitions[""]) * len(self.mode)
        try:
            is_affordable = 6 * size**3 * max(self._count, self.batching.rows // self.batching.size) <= _MOST_WORK
            return FourthMoment((is_affordable and any(self._shrinks(*pair) for pair in certificates)) or None, False)
        except np.linalg.LinAlgError:  # too ill-conditioned for float64
            return FourthMoment(None, proven=False)

    def _shrinks(self, certificate: np.ndarray, loss: np.ndarray) -> bool:
        """Take coordinates in which P is I and the loss is a diagonal W. Then Y = M·Mᵀ has the mean I − W, and
        E[(xᵀYx)²] < |x|⁴ for all x if Cov(Y) is below I⊗I − (I − W)⊗(I − W)."""
        whiten = np.linalg.inv(np.linalg.cholesky(certificate))
        rates, axes = np.linalg.eigh(whiten @ loss @ whiten.T)
        if not rates[0] > 1e-12:
            raise np.linalg.LinAlgError
        into = axes.T @ whiten
        back, (rows, columns, _) = np.linalg.inv(into), lyapunov.pack(len(loss))
        room = rates[rows] + rates[columns] - rates[rows] * rates[columns]
        weights, is_narrow = np.sqrt(np.where(rows == columns, 1, 2) / room), len(rows) ** 2 <= _CHUNK_CELLS
        squares, largest, count = np.zeros((len(rows) if is_narrow else 1,) * 2), 0.0, 0
        for sample in self._sampled(len(loss)):
            white = into @ sample @ back
            gaps = (white @ white.swapaxes(1, 2) - np.diag(1 - rates))[:, rows, columns] * weights
            count += len(gaps)
            if is_narrow:
                squares += gaps.T @ gaps
            else:  # the largest eigenvalue of a sum is at most the sum of theirs, and needs no matrix of size d⁴
                largest += np.linalg.eigvalsh(gaps @ gaps.T)[-1]
        return bool(largest + np.linalg.eigvalsh(squares)[-1] < _ESTIMATE_MARGIN * count)

    @property
    def _count(self) -> int:
        return int(np.clip(20 * _CHUNK_CELLS // (self.batching.size * len(self.mode)), 50, 2000))

    def _sampled(self, size: int) -> Iterator[np.ndarray]:
        model, batching, rng, d = self.model, self.batching, np.random.default_rng(0), len(self.mode)
        scale, normals = batching.rows / batching.size, sorted(set("".join(self.transitions)) - set("HC"))
        for drawn in self._covering(max(1, _CHUNK_CELLS // max(batching.size * d, size**2)), rng):
            h = model.prior_hessian + scale * model.hessians.on_batches(drawn)
            c = h @ self.mode - scale * model.gradients[drawn].sum(axis=1) + model.gradients.sum(axis=0)
            letters = {"H": h, "C": c[..., None] * np.eye(d)}
            letters |= {normal: rng.standard_normal((len(h), d, 1)) * np.eye(d) for normal in normals}
            total = np.zeros((len(h), size, size))
            for word, coefficients in self.transitions.items():
                if coefficients.any():
                    total += np.kron(coefficients, reduce(np.matmul, [letters[x] for x in word] or [np.eye(d)]))
            yield total

    def _covering(self, chunk: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Real batches, at most `chunk` at a time. Together they hold every row, so that no outlier is missed."""
        rows, size, count = self.batching.rows, self.batching.size, self._count
        if self.batching.replace and 20 * size > rows:  # a row may well come twice in a batch, and 100 times in all
            draw, count = self.batching.drawer(1, rng), max(count, 100 * rows // size)
            yield from (draw(min(chunk, count - done))[:, 0] for done in range(0, count, chunk))
            return
        per_epoch = -(-rows // size)  # the last batch is filled up from the first
        epochs, together = -(-count // per_epoch), max(1, chunk // per_epoch)
        for done in range(0, epochs, together):
            orders = rng.permuted(np.tile(np.arange(rows), (min(together, epochs - done), 1)), axis=1)
            drawn = orders[:, np.arange(per_epoch * size) % rows].reshape(-1, size)
            yield from np.split(drawn, range(chunk, len(drawn), chunk))
