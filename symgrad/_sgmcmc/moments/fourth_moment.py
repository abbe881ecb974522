"""Whether a stable chain's fourth moment is finite. A sample variance has a standard error only if it is."""

from collections.abc import Iterator
from functools import reduce

import numpy as np
from flint import fmpq

from symgrad._balls.matrices import InsufficientPrecision
from symgrad._sgmcmc import batching
from symgrad._sgmcmc.moments import lyapunov, monomials
from symgrad._sgmcmc.moments.batches import Batches
from symgrad._sgmcmc.moments.recursion import MomentOperator, Recursion
from symgrad._sgmcmc.runner import Gradient

_EXACT_WORK = 2 * 10**6
_CHUNK_CELLS = 2 * 10**6


def has_fourth_moment(recursion: Recursion, eta: fmpq) -> bool | None:
    """Proven where the state is small. Otherwise True if an estimated bound shows it, or None."""
    step = recursion.decide(eta, _solved)
    if not step.noisy_words:
        return True
    model, depth = recursion.model, max(map(len, step.noisy_words))
    is_small = step.size <= 6 and model.size <= 4 and model.sums.width(4 * depth) <= min(70, _EXACT_WORK // model.rows)
    if model.size > 1 and not is_small:
        return _quartic_shrinks(step) or None
    try:
        return recursion.decide(eta, monomials.fourth_moment_settles)
    except InsufficientPrecision:
        return False


def _solved(step: MomentOperator) -> MomentOperator:
    _ = step.settled, step.noisy_words
    return step


def _quartic_shrinks(step: MomentOperator) -> bool:
    """Tries the witness of stability, then the smoother ones that come from solving its equation again."""
    rows, columns, places = lyapunov.pack(step.size)
    witness, loss, system = step.settled.witness.astype(float), np.eye(step.size), None
    for _ in range(3):
        try:
            if _is_lyapunov(step, witness, loss):
                return True
            system = np.eye(len(rows)) - step.operator().astype(float) if system is None else system
            witness, loss = np.linalg.solve(system, witness[rows, columns])[places], witness
        except np.linalg.LinAlgError:  # too ill-conditioned for float64
            break
    return False


def _is_lyapunov(step: MomentOperator, witness: np.ndarray, loss: np.ndarray) -> bool:
    """A sufficient condition, in which one covariance is estimated. `loss` is P − E[M·P·Mᵀ] for the witness P.

    Take coordinates in which P is I and the loss is a diagonal W. Then Y = M·Mᵀ has the mean I − W, and
    E[(xᵀYx)²] < |x|⁴ for all x if Cov(Y) is below I⊗I − (I − W)⊗(I − W).
    """
    whiten = np.linalg.inv(np.linalg.cholesky(witness))
    rates, axes = np.linalg.eigh(whiten @ loss @ whiten.T)
    if not rates[0] > 1e-12:
        raise np.linalg.LinAlgError
    into = axes.T @ whiten
    back, (rows, columns, _) = np.linalg.inv(into), lyapunov.pack(step.size)
    room = rates[rows] + rates[columns] - rates[rows] * rates[columns]
    weights, squares, count = np.sqrt(np.where(rows == columns, 1, 2) / room), np.zeros((len(rows), len(rows))), 0
    for sample in _sampled_maps(step):
        white = into @ sample @ back
        gaps = (white @ white.swapaxes(1, 2) - np.diag(1 - rates))[:, rows, columns] * weights
        squares, count = squares + gaps.T @ gaps, count + len(gaps)
    return bool(np.linalg.eigvalsh(squares / count)[-1] < 0.9)


def _covering(batches: Batches, chunk: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Real batches, at most `chunk` at a time. Together they hold every row, so that no outlier is missed."""
    rows, size = batches.model.rows, batches.size
    count = int(np.clip(20 * _CHUNK_CELLS // (size * batches.model.size), 50, 2000))
    if batches.replace and 20 * size > rows:  # a row may well come twice in a batch, and comes 100 times in all
        draw = batching.drawer("with-replacement", rows, size, 1, rng)
        count = max(count, 100 * rows // size)
        yield from (draw(min(chunk, count - done))[:, 0] for done in range(0, count, chunk))
        return
    per_epoch = -(-rows // size)  # the last batch is filled up from the first
    epochs, together = -(-count // per_epoch), max(1, chunk // per_epoch)
    for done in range(0, epochs, together):
        orders = rng.permuted(np.tile(np.arange(rows), (min(together, epochs - done), 1)), axis=1)
        drawn = orders[:, np.arange(per_epoch * size) % rows].reshape(-1, size)
        yield from np.split(drawn, range(chunk, len(drawn), chunk))


def _sampled_maps(step: MomentOperator) -> Iterator[np.ndarray]:
    """Stacks of M for real batches."""
    batches, model = step.recursion.batches, step.recursion.model
    rng, d, size = np.random.default_rng(0), model.size, batches.size
    estimate = Gradient(model.floats, *map(float, model.weights)).estimator(size)
    for drawn in _covering(batches, max(1, _CHUNK_CELLS // max(size * d, step.size**2)), rng):
        h, c = estimate(drawn)
        letters = {"H": h, "C": c[..., None] * np.eye(d), "Z": rng.standard_normal((len(h), d, 1)) * np.eye(d)}
        total = np.zeros((len(h), step.size, step.size))
        for word, links in step.links.items():
            total += np.kron(links.astype(float), reduce(np.matmul, [letters[x] for x in word], np.eye(d)))
        yield total
