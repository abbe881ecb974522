"""Replay of NumPy code: its composite draws, and the generators that cannot be followed."""

import random
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import symgrad as sg
from symgrad.testing import moments

GLOBAL = np.random.default_rng(1)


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


def rarely(generator):
    return generator.random() < 1e-12


def test_a_generator_that_is_no_argument_is_named_and_rewound(rng):
    legacy, python, env = np.random.RandomState(0), random.Random(0), SimpleNamespace(rng=np.random.default_rng(2))
    codes = {
        "`GLOBAL`": lambda rng: rarely(GLOBAL),
        "RandomState `legacy`": lambda rng: rarely(legacy),
        "Random `python`": lambda rng: rarely(python),
        "`env.rng`": lambda rng: rarely(env.rng),
        "`own`": partial(lambda rng, own: rarely(own), own=np.random.default_rng(3)),
    }
    for name, code in codes.items():
        with pytest.raises(sg.InputError, match=name):
            moments(code, (rng,))
    assert (env.rng.random(), python.random()) == (np.random.default_rng(2).random(), random.Random(0).random())
