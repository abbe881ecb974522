"""Concentration bounds for the mean of independent numbers. `level` is log(1/α) for one side.

Catoni's M-estimator (2012, "Challenging the empirical mean and empirical variance") needs only a known variance.
Hoeffding's Theorem 3 (1963) bounds the lower tail of a positive variable. Owen's empirical likelihood (1988) needs no
moment, and is approximate.
"""

import math
from statistics import NormalDist

import numpy as np

POWER = 0.9

# How many times as far as the seen tail the unseen one may reach. Beyond any point, a tail that falls like x**-a has
# its mean at 1/(1 − 1/a) times that point, so 2 covers every power law of finite variance.
_LEAST_REACH, _MOST_REACH = 2, 5


def is_above(z: np.ndarray, count: int, level: float) -> bool:
    """Catoni's test. If E z ≤ 0 and E z² ≤ 1, it is true with probability at most exp(−level), whatever the tails.

    With ψ(x) = sign(x)·log(1 + |x| + x²/2), E exp ψ(λz) ≤ 1 + λ²/2, and Markov's inequality does the rest.
    `z` holds `count` numbers, or one that stands for them all.
    """
    rate = math.sqrt(2 * level / count)
    x = np.minimum(rate * np.abs(z), 1e150)
    return bool(np.copysign(np.log1p(x + x * x / 2), z).mean() > math.log1p(rate**2 / 2) + level / count)


def is_too_small(average: float, square: float, count: int, level: float) -> bool:
    """Hoeffding's Theorem 3, for y ≥ 0 with E y = 1 and E y² ≤ `square`. The worst y is either 0 or `square`."""
    if average >= 1:
        return False
    share = average / square
    inside = share * math.log(average) if average > 0 else 0.0
    return count * (inside + (1 - share) * math.log1p((1 - average) / (square - 1))) > level


def margin(power: float = POWER) -> float:
    """The standard errors by which an error must pass a threshold to be caught with that probability."""
    return NormalDist().inv_cdf(power)


def shift_caught(count: int, level: float, kurtosis: float, power: float = POWER) -> float:
    """About the smallest shift, in standard deviations, that `is_above` catches with that probability."""
    rate = math.sqrt(2 * level / count)
    # ψ(x) falls short of x by at most x²/10, and by at most |x|³/6.
    damping = min(rate / 10, rate**2 * math.sqrt(kurtosis) / 6)
    return rate + damping + margin(power) / math.sqrt(count)


def tail_weight(x: np.ndarray) -> tuple[float, int]:
    """Hill's estimate of 1/a, where the tails fall like |x|**-a, and the number of draws that it rests on."""
    gaps = np.abs(x / 2 - np.median(x / 2))
    taken = min(max(10, math.isqrt(len(x))), int(np.count_nonzero(gaps)) - 1)
    if taken < 1:
        return 0.0, 1
    logs = np.log(np.partition(gaps, -taken - 1)[-taken - 1 :])
    return float(logs[1:].mean() - logs[0]), taken


def plausible_means(x: np.ndarray, level: float, floor: float = -math.inf, stretch: float = 1) -> tuple[float, float]:
    """Empirical likelihood's interval for the mean, widened so that a tail may hold mass where no draw fell.

    It needs no moments. It would be proven if the true range were within the reach assumed. No x is below `floor`,
    and `stretch` lengthens the reach upwards.
    """
    size = float(np.abs(x).max()) or 1.0
    centre = float((x / size).mean())
    gaps = x / size - centre
    up, down = float(gaps.max()), float(-gaps.min())
    if min(up, down) <= 0:
        return float(x.min()), float(x.max())
    reach = max(_LEAST_REACH, 1 / max(1 - tail_weight(x)[0], 1 / _MOST_REACH))
    above = stretch * max(reach * up, down)
    below = min(max(reach * down, up), max(centre - floor / size, down * (1 + 1e-9)))
    return (centre - _rise(-gaps, below, level)) * size, (centre + _rise(gaps, above, level)) * size


def _rise(gaps: np.ndarray, end: float, level: float) -> float:
    """The greatest mean of a law below `end` that is within level/n of the draws' own in Kullback–Leibler divergence.

    By duality that is the least, over ν ≥ end, of ν − exp(mean log(ν − x) − level/n). Any ν gives an upper bound.
    """
    best = float(gaps.std()) * math.sqrt(len(gaps) / (2 * level))
    poles = {max(end, best * factor) for factor in (0.7, 1, 1.4)}
    return min(-pole * math.expm1(np.log1p(-gaps / pole).mean() - level / len(gaps)) for pole in poles)
