"""Batch means: the moments of draws that are not kept, with standard errors that allow for autocorrelation.

The errors come from Geyer's initial positive sequence (Statistical Science 7, 1992) on the means of segments.
"""

from collections.abc import Sequence

import numpy as np

_FEWEST_SEGMENTS = 8
_FEWEST_MERGED = 16


class BatchMeans:
    """Sums of the draws and their squares over consecutive segments of each chain."""

    def __init__(self, draws: int, chains: int, coefficients: int) -> None:
        segments = min(draws, max(16, 4096 // chains))
        self._edges = np.array([draws * k // segments for k in range(segments + 1)])
        self._sums = np.zeros((2, segments, chains, coefficients))
        self._seen = 0
        self._centre = np.zeros(coefficients)

    def add(self, block: np.ndarray) -> None:
        """Takes the next draws, shaped (steps, chains, coefficients)."""
        if not self._seen:
            self._centre = block[-1].mean(axis=0)  # squares about a far origin would cancel
        first, last = np.searchsorted(self._edges, [self._seen, self._seen + len(block) - 1], side="right") - 1
        starts = np.maximum(self._edges[first : last + 1] - self._seen, 0)
        gaps = block - self._centre
        self._sums[0, first : last + 1] += np.add.reduceat(gaps, starts)
        self._sums[1, first : last + 1] += np.add.reduceat(gaps * gaps, starts)
        self._seen += len(block)

    def estimates(self) -> list[tuple[np.ndarray, np.ndarray | None]]:
        """The mean, the variance and the mean square, each with its standard error if the draws can give one."""
        gap, square = self._sums.sum(axis=(1, 2)) / (self._seen * self._sums.shape[2])
        mean, variance = self._centre + gap, np.maximum(square - gap * gap, 0)
        return list(zip((mean, variance, variance + mean * mean), self._errors(gap, variance), strict=True))

    def _errors(self, gap: np.ndarray, variance: np.ndarray) -> Sequence[np.ndarray | None]:
        """Geyer's sum stops at the first swing of a chain that oscillates, as one with momentum does. So segments are
        merged until they outlast the memory of the squares, which is the longest that any merging shows."""
        _, segments, chains, coefficients = self._sums.shape
        if segments * chains < _FEWEST_SEGMENTS:
            return [None] * 3
        halved = (segments >> k for k in range(1, segments.bit_length()))
        counts = np.array([segments, *(count for count in halved if count * chains >= _FEWEST_MERGED)])
        table = np.empty((len(counts), 3, coefficients))
        for row, count in zip(table, counts, strict=True):
            cuts = segments * np.arange(count + 1) // count
            gaps, squares = np.add.reduceat(self._sums, cuts[:-1], axis=1) / np.diff(self._edges[cuts])[:, None, None]
            row[:] = [_standard_error(x) for x in (gaps, squares - 2 * gap * gaps, squares + 2 * self._centre * gaps)]
        # A chain's squares are worth 2·σ⁴/(chains·error²) independent ones, and each segment should hold two.
        too_fine = np.sqrt(counts[:, None] * chains) * table[:, 1].max(axis=0) > variance
        return list(table[np.minimum(too_fine.sum(axis=0), len(counts) - 1), :, np.arange(coefficients)].T)


def autocorrelation_time(series: np.ndarray) -> float:
    """An estimate of 1 + 2·Σ ρⱼ from draws shaped (chains, draws). It is 1 if they do not vary."""
    variance, summed, _ = _initial_positive_sequence(series.T[..., None])
    return float(summed[0] / variance[0]) if series.shape[1] > 1 and variance[0] > 0 else 1.0


def _standard_error(series: np.ndarray) -> np.ndarray:
    count = series.shape[0] * series.shape[1]
    variance, summed, scale = _initial_positive_sequence(series)
    floor = variance / np.log10(10 * count)  # draws that alternate could make the sum negative
    return scale * np.sqrt(np.maximum(summed, floor) / count)


def _initial_positive_sequence(series: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Geyer's estimator: sums the autocovariances over pairs of lags, until a pair is not positive.

    The series are shaped (draws, chains, coefficients). Autocovariances are taken about the mean of all chains, so
    chains that disagree raise the sum. It returns the variance and the sum, in units of a scale squared, and the scale.
    """
    length = len(series)
    centred = series - series.mean(axis=(0, 1))
    scale = np.maximum(np.abs(centred).max(axis=(0, 1)), np.finfo(float).tiny)
    spectrum = (np.abs(np.fft.rfft(centred / scale, 2 * length, axis=0)) ** 2).mean(axis=1)
    covariances = np.fft.irfft(spectrum, axis=0)[: length + length % 2] / length
    pairs = covariances[::2] + covariances[1::2]
    return covariances[0], 2 * (pairs * np.logical_and.accumulate(pairs > 0)).sum(axis=0) - covariances[0], scale
