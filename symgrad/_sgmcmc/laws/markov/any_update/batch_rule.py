"""Rules for the sum of some term over a random batch, however many batches there are.

A small rule is Gauss's. With yᵢ = exp(t·xᵢ) − 1, the sum's generating function is E Π(1 + yᵢ) over the batch. Each yᵢ
is O(t), so the first m moments need only the products of up to m of them, whose means come from the rows' power sums by
Newton's identities. Chebyshev's algorithm turns the moments into a rule (Gautschi, Orthogonal Polynomials, 2004).

A large rule, for a function that bends sharply, has even nodes. Its weights invert the sum's characteristic function
under a low-pass filter, so they integrate whatever the nodes resolve, and may be negative.
"""

import math
from functools import lru_cache

import numpy as np

from symgrad._sgmcmc.kernels.batching import Batching
from symgrad._sgmcmc.laws.markov.characteristic import batch_characteristic

MOST_GAUSS_NODES = 11  # past this, float64 moments no longer tell the nodes
FEWEST_EVEN_NODES = 81

_ROUNDING = 1e-12  # of a moment
_FILTER_ORDER, _FILTER_REACH = 8, 16  # half the order to which it is flat, and the nodes over which it spreads a point
_DEPTH = 25.0  # sums that are rarer than exp(−depth) are left out


def batch_sum_rule(terms: np.ndarray, batching: Batching, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights shaped (points, count), from terms shaped (points, rows) that sum to 0 over the rows.

    The count must be odd if it is past Gauss's.
    """
    rows, size = batching.rows, batching.size
    if not batching.replace and 2 * size > rows:  # the rows left out sum to minus the batch
        terms, size = -terms, rows - size
    deviations = np.sqrt(size * (terms**2).mean(axis=1, keepdims=True))
    is_usable = (deviations > 0) & (deviations < np.inf)
    scaled = np.where(is_usable, terms / np.where(is_usable, deviations, 1), 0)
    if count > MOST_GAUSS_NODES:
        nodes, weights = _even_rule(scaled, size, batching.replace, count)
    else:
        nodes, weights = _gauss_rule(_moments(scaled, size, batching.replace, 2 * count))
    return deviations * nodes, weights


def _even_rule(terms: np.ndarray, size: int, replace: bool, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For sums whose variance is about 1."""
    from scipy.special import betainc, logsumexp

    def reach(x: np.ndarray) -> np.ndarray:
        """By Chernoff's bound, which holds without replacement too (Hoeffding 1963, theorem 4)."""
        bounds = [(size * (logsumexp(t * x, axis=1) - math.log(x.shape[1])) + _DEPTH) / t for t in (1, 3, 7, 20)]
        return np.min([*bounds, size * x.max(axis=1)], axis=0)[:, None]

    low, high = -reach(-terms), reach(terms)
    spacing = np.maximum(high - low, 1) / (count - 2 * _FILTER_REACH)
    first = np.round(low / spacing) - _FILTER_REACH
    angles = 2 * np.pi / count * (terms / spacing)[..., None]
    frequencies = 2 * np.pi / count * np.arange(count // 2 + 1)
    waves = (1 + batch_characteristic(angles, (count,), size, replace)).conj() * np.exp(1j * first * frequencies)
    passed = betainc(_FILTER_ORDER, _FILTER_ORDER, np.cos(frequencies / 2) ** 2)
    return spacing * (first + np.arange(count)), np.fft.irfft(waves * passed, count)


def _moments(terms: np.ndarray, size: int, replace: bool, count: int) -> np.ndarray:
    """Those of the orders below `count`, shaped (points, count). A series in t is held as its coefficients."""
    rows, factorials = terms.shape[1], np.array([math.factorial(m) for m in range(count)], dtype=float)
    power, means = np.ones_like(terms), []
    for _ in range(count):
        means.append(power.mean(axis=1))
        power *= terms
    # The rows' mean of yʳ, at [point, r].
    powers = np.stack(means, axis=1)[:, None] * _powers_of_expm1(count)
    # At [k], the mean of a product of k of the y from distinct draws, times the number of such products in a batch.
    products = [powers[:, 0]]
    for k in range(1, min(size, count - 1) + 1):
        if replace:
            products.append(_times(products[-1], powers[:, 1]) * ((size - k + 1) / k))
            continue
        weights = np.cumprod([-(size - k + r) / (rows - k + r) for r in range(1, k + 1)]) * (-rows / k)
        products.append(sum(weight * _times(products[k - r], powers[:, r]) for r, weight in enumerate(weights, 1)))
    return sum(products) * factorials


@lru_cache(maxsize=MOST_GAUSS_NODES)
def _powers_of_expm1(count: int) -> np.ndarray:
    """The coefficient of tᵐ in (exp(t) − 1)ʳ, at [r, m]."""
    table, series = [np.eye(count)[0]], [0.0] + [1 / math.factorial(m) for m in range(1, count)]
    while len(table) < count:
        table.append(np.convolve(table[-1], series)[:count])
    return np.array(table)


def _times(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The product of two series at each point."""
    padded = np.concatenate([np.zeros_like(second[:, 1:]), second], axis=1)
    windows = np.lib.stride_tricks.sliding_window_view(padded, second.shape[1], axis=1)
    return np.einsum("pmk,pk->pm", windows, first[:, ::-1])


def _gauss_rule(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A law with fewer values than nodes ends the recurrence early, and its spare nodes get no weight."""
    count = moments.shape[1] // 2
    jacobi, is_live = np.zeros((len(moments), count, count)), np.ones(len(moments), dtype=bool)
    # E[xᵐ·p(x)] for the last two orthogonal polynomials p, and the recurrence's coefficients that give the next.
    before, mixed, shift, gain = np.zeros_like(moments), moments, moments[:, 1], np.zeros(len(moments))
    jacobi[:, 0, 0] = shift
    with np.errstate(all="ignore"):
        for k in range(1, count):
            before, mixed = mixed, np.roll(mixed, -1, axis=1) - shift[:, None] * mixed - gain[:, None] * before
            is_live &= mixed[:, k] > _ROUNDING * moments[:, 2 * k]
            gain = mixed[:, k] / before[:, k - 1]
            shift = mixed[:, k + 1] / mixed[:, k] - before[:, k] / before[:, k - 1]
            jacobi[:, k, k], jacobi[:, k, k - 1] = np.where(is_live, shift, 0), np.where(is_live, np.sqrt(gain), 0)
    nodes, vectors = np.linalg.eigh(jacobi)
    return nodes, vectors[:, 0] ** 2
