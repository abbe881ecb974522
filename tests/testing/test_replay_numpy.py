"""Replay of NumPy code: its composite draws, and the generators that cannot be followed."""

import numpy as np
import pytest

from symgrad.testing import moments


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (lambda rng: rng.multinomial(3, [0.2, 0.3, 0.5, 0]), [0.6, 0.9, 1.5, 0]),
        (lambda rng: rng.multinomial([1, 2], [0.5, 0.5, 0])[:, 0] ** 2, [0.5, 1.5]),
        (lambda rng: rng.permuted([[1, 2], [3, 5]], axis=1).prod(axis=0), [6, 6]),
        (lambda rng: np.prod([child.integers(3) for child in rng.spawn(2)]), [1]),
        (lambda rng: rng.weibull(2) ** 4, [2]),
        (lambda rng: rng.standard_cauchy() < 1, [0.75]),
        pytest.param(lambda rng: rng.negative_binomial(2, 0.9), [2 / 9], marks=pytest.mark.slow),
    ],
)
def test_the_mean_of_a_draw(rng, code, expected):
    assert [float(value) for value in moments(code, (rng,)).mean] == pytest.approx(expected, rel=1e-8)
