"""Whether a stable chain's fourth moment is finite. A sample variance has a standard error only if it is."""

import numpy as np
from flint import fmpq

from symgrad._analysis.chains import powers
from symgrad._analysis.chains.recursion import Recursion, Step
from symgrad._numeric import batching, matrices, settling
from symgrad._numeric.matrices import Undecided
from symgrad._numeric.runner import Gradient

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
        return recursion.decide(eta, powers.fourth_moment_settles)
    except Undecided:
        return False


def _solved(step: Step) -> Step:
    _ = step.settled, step.noisy_words
    return step


def _quartic_shrinks(step: Step) -> bool:
    """A sufficient condition, with one covariance in it estimated from batches that between them cover the rows.

    Take coordinates in which the witness of stability is I. Then Y = M·Mᵀ has the mean I − W, where W is the
    witness's inverse, and E[(xᵀYx)²] < |x|⁴ for all x if Cov(Y) is below I⊗I − (I − W)⊗(I − W).
    """
    batches, model = step.recursion.batches, step.recursion.model
    scales, axes = np.linalg.eigh(step.settled.witness.astype(float))
    if not scales[0] > 1e-13 * scales[-1]:
        return False
    rows, columns, _ = settling.pack(step.size)
    room = 1 / scales[rows] + 1 / scales[columns] - 1 / (scales[rows] * scales[columns])
    weights = np.sqrt(np.where(rows == columns, 1, 2) / room)
    into, back = (axes / np.sqrt(scales)).T, axes * np.sqrt(scales)
    rng, d, size = np.random.default_rng(0), model.size, batches.size
    count = int(np.clip(20 * _CHUNK_CELLS // (size * d), 50, max(2000, min(model.rows // size, 20_000))))
    draw = batching.drawer("with-replacement" if batches.replace else "reshuffle", model.rows, size, 1, rng)
    estimate = Gradient(model.floats, *map(float, model.weights)).estimator(size)
    gaps, chunk = [], max(1, _CHUNK_CELLS // max(size * d, step.size**2))
    for done in range(0, count, chunk):
        h, c = estimate(draw(min(chunk, count - done))[:, 0])
        letters = {"H": h, "C": c[..., None] * np.eye(d), "Z": rng.standard_normal((len(h), d, 1)) * np.eye(d)}
        total = np.zeros((len(h), step.size, step.size))
        for word, links in step.links.items():
            if not matrices.is_zero(links):
                matrix = np.eye(d)
                for letter in word:
                    matrix = matrix @ letters[letter]
                total += np.kron(links.astype(float), matrix)
        white = into @ total @ back
        gaps.append((white @ white.swapaxes(1, 2) - np.diag(1 - 1 / scales))[:, rows, columns] * weights)
    sample = np.concatenate(gaps)
    return bool(np.linalg.eigvalsh(sample.T @ sample / count)[-1] < 0.9)
