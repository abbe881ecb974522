"""The tail bounds, against exact binomial probabilities and a general optimiser."""

import math

import numpy as np
import pytest
from scipy import optimize, stats

from symgrad.testing import _bounds

LEVEL = math.log(1e7)


@pytest.mark.parametrize("p", [0.0005, 0.01, 0.1, 0.5, 0.99])
def test_the_proven_tests_keep_their_level_on_two_points_and_are_not_slack(p):
    n, spread = 1000, math.sqrt(p * (1 - p))
    chances, hits = stats.binom.pmf(np.arange(n + 1), n, p), np.arange(n)
    above = [_bounds.is_above(((hits < k) - p) / spread, n, LEVEL) for k in range(n + 1)]
    small = [_bounds.is_too_small(k / n / p, 1 / p, n, LEVEL) for k in range(n + 1)]
    assert chances[above].sum() <= 1e-7 and chances[small].sum() <= 1e-7
    if p in (0.1, 0.5):
        assert chances[above].sum() > 1e-9 and chances[small].sum() > 1e-9


def test_the_interval_is_the_furthest_law_within_the_divergence(rng):
    x, level = rng.uniform(size=40), 3.0
    points = np.append(x, x.mean() + 2 * (x.max() - x.mean()))
    constraints = [
        {"type": "eq", "fun": lambda w: w.sum() - 1},
        {"type": "ineq", "fun": lambda w: np.log(40 * w[:40]).sum() + level},
    ]
    best = optimize.minimize(
        lambda w: -w @ points, np.full(41, 1 / 41), bounds=[(1e-9, 1)] * 41, constraints=constraints, tol=1e-12
    )
    rise = _bounds.plausible_means(x, level)[1] - x.mean()
    assert 0.9999 <= rise / (-best.fun - x.mean()) < 1.01


def test_a_skewed_sample_leaves_more_room_on_its_long_side(rng):
    x = rng.lognormal(0, 1.5, 2000)
    low, high = _bounds.plausible_means(x, LEVEL)
    assert high - x.mean() > x.mean() - low > stats.norm.isf(1e-7) * stats.sem(x)
    assert _bounds.plausible_means(-x, LEVEL) == pytest.approx((-high, -low))


@pytest.mark.parametrize("index", [1.0, 2.0])
def test_the_tail_weight_of_a_power_law(rng, index):
    weight, taken = _bounds.tail_weight(rng.standard_t(index, 250_000))
    assert taken == 500 and weight == pytest.approx(1 / index, rel=4 / math.sqrt(taken))
