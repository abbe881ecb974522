"""Tests that chains are independent of each other, as every other test takes them to be.

A reused random key makes chains copies, or gives them the same noise or the same batches. As in Haugh's test (1976),
each chain is first whitened by an autoregression, which leaves what was new in each step. Those innovations are then
cross-correlated. Bartlett's formula allows for the autocorrelation that remains, Bernstein's inequality bounds a pair's
sum, and Laurent and Massart's bound on χ² that over all pairs. The level is approximate.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

_ORDER = 4  # of the autoregression
_CLIPPED = 2.5  # standard deviations, so that a heavy tail cannot make a correlation
_FEWEST_STEPS = 20
# What is looked at, to bound the work. A key that is reused anywhere is nearly always reused within these.
_CHAINS, _SHIFTED_CHAINS, _STEPS, _COEFFICIENTS = 256, 8, 20_000, 8
_DISTINCT = 8  # independent chains never agree in so many different numbers, even in float16


@dataclass(frozen=True)
class Dependence:
    """`correlation` is that of the innovations of coefficient `j`, or None if they are not correlated as they stand."""

    who: str
    evidence: str
    j: int
    correlation: float | None


def copies(draws: np.ndarray, rounding: float) -> str:
    """Names the chains whose second halves are equal, if any are. `draws` is shaped (chain, draw, coefficient)."""
    late = draws[:, draws.shape[1] // 2 :]
    sets: dict[bytes, list[int]] = {}
    for index, chain in enumerate(late):
        sets.setdefault(chain[-_STEPS:].tobytes(), []).append(index)
    repeated = [same for same in sets.values() if len(same) > 1]
    # Of very short chains in float64, a single pair may still agree by chance, and a sampler may be stuck at one point.
    is_beyond_chance = rounding < 1e-9 and len(repeated) > 1
    repeated = [same for same in repeated if is_beyond_chance or len(np.unique(late[same[0], :, 0])) >= _DISTINCT]
    if not repeated:
        return ""
    same = repeated[0]
    listed = f"{', '.join(map(str, same[:-1][:7]))}{', ...' * (len(same) > 8)} and {same[-1]}"
    return f"Chains {listed} are copies of each other. Of the {len(draws):,} chains, {len(sets):,} can be told apart."


def dependence(standardised: np.ndarray, epoch: int, has_batches: bool, alpha: float) -> Dependence | None:
    """The first sign that chains share random numbers. Draws `epoch` apart have the same law."""
    chains, length, size = standardised.shape
    if chains < 2 or length < _FEWEST_STEPS + _ORDER:
        return None
    coefficients = range(0, size, math.ceil(size / _COEFFICIENTS))
    level = math.log(6 * len(coefficients) / alpha)  # three tests on each of two series
    for j in coefficients:
        plain, weighted = _innovations(standardised[:_CHAINS, -_STEPS:, j], epoch)
        for series in (plain, weighted) if has_batches else (plain,):
            scaled = _unit(np.clip(_unit(series), -_CLIPPED, _CLIPPED))
            spectra = np.fft.rfft(scaled, 2 * scaled.shape[1])
            lagged = np.fft.irfft((np.abs(spectra) ** 2).mean(axis=0))
            if not lagged[0] > 0:
                continue
            # Bartlett's sum over the lags. The far ones would add only the noise of their estimates.
            inflation = 1 + 2 * float(((lagged[1 : scaled.shape[1] // 8] / lagged[0]) ** 2).sum())
            if found := _at_one_step(scaled, inflation, level):
                who, members = found
                matrix = np.corrcoef(series[members])
                correlation = float((matrix.sum() - len(matrix)) / (matrix.size - len(matrix)))
                what = "what is new in their steps" if series is plain else "the curvature that their steps meet"
                evidence = f"{what} has a correlation of {correlation:.2f}"
                return Dependence(who, evidence, j, correlation if series is plain else None)
            if shifted := _some_steps_apart(scaled, inflation, level):
                return Dependence(*shifted, j, None)
    return None


def _unit(series: np.ndarray) -> np.ndarray:
    centred = series - series.mean()
    return centred / (centred.std() or 1)


def _innovations(series: np.ndarray, epoch: int) -> Iterator[np.ndarray]:
    """What each draw adds to its forecast; and that times the last draw, which shows a batch's curvature even where a
    control variate takes its gradient away."""
    windows = np.lib.stride_tricks.sliding_window_view(series - series.mean(), _ORDER + 1, axis=1)
    past, now = windows[..., :-1], windows[..., -1]
    flat = past.reshape(-1, _ORDER)
    residuals = now - past @ np.linalg.lstsq(flat.T @ flat, flat.T @ now.ravel(), rcond=1e-12)[0]
    phase = np.arange(residuals.shape[1]) % epoch
    for found in (residuals, residuals * past[..., -1]):
        yield found - (np.bincount(phase, found.mean(axis=0)) / np.bincount(phase))[phase]


def _bernstein(variance: np.ndarray | float, bound: float, level: float) -> np.ndarray:
    """What a sum with that variance, of terms within that bound, passes with probability exp(−level)."""
    return bound * level / 3 + np.sqrt((bound * level / 3) ** 2 + 2 * variance * level)


def _at_one_step(scaled: np.ndarray, inflation: float, level: float) -> tuple[str, list[int]] | None:
    """All the chains, if their innovations go together on the whole, or else a pair whose do."""
    chains, bound = len(scaled), float(np.abs(scaled).max()) ** 2
    sums, variances = np.triu(scaled @ scaled.T, 1), inflation * np.triu(scaled**2 @ (scaled**2).T, 1)
    excess = np.abs(sums) / _bernstein(variances, bound, level + 2 * math.log(chains))
    pair = [int(index) for index in np.unravel_index(excess.argmax(), excess.shape)]
    is_common = sums.sum() > _bernstein(variances.sum(), bound, level) + chains * inflation * level
    # Two chains that are nearly one raise the sum over all pairs too, and should be named.
    stands_out = excess.max() > 1 and np.abs(sums).max() > 4 * sums.sum() / math.comb(chains, 2)
    if is_common and not stands_out and chains > 2:
        return "The chains", list(range(chains))
    return (f"Chains {pair[0]} and {pair[1]}", pair) if is_common or excess.max() > 1 else None


def _some_steps_apart(scaled: np.ndarray, inflation: float, level: float) -> tuple[str, str] | None:
    """Neighbours of which one repeats the other later, as they do with a seed such as chain + step."""
    length, bound = scaled.shape[1], float(np.abs(scaled).max()) ** 2

    def by_lag(series: np.ndarray) -> np.ndarray:
        spectra = np.fft.rfft(series[:_SHIFTED_CHAINS], 2 * length)
        return np.abs(np.fft.irfft(spectra[:-1] * spectra[1:].conj()))

    sums = by_lag(scaled)
    excess = sums / _bernstein(inflation * by_lag(scaled**2), bound, level + math.log(2 * sums.size))
    first, lag = (int(index) for index in np.unravel_index(excess.argmax(), excess.shape))
    evidence = f"one repeats the other's moves at a lag of {min(lag, 2 * length - lag)}"
    return (f"Chains {first} and {first + 1}", evidence) if excess.max() > 1 else None
