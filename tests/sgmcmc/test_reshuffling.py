"""Reshuffled SGLD against every order of the rows, and against long runs."""

import itertools
import math

import numpy as np
import pytest

import symgrad as sg

A, Y = np.array([0.2, -1.5, 1.0, 2.0, 0.7, -0.4, 1.2]), np.array([1.0, -2.0, 0.3, 2.5, 0.0, 0.6, 1.0])


def orders(rows, size, eta, control=False):
    """For each order and each step of the epoch, θ's slope in the epoch's start, its offset and its noise variance."""
    a, y = A[:rows], Y[:rows]
    mode = a @ y / (0.25 + a @ a)
    taken = np.array(list(itertools.permutations(range(rows))))[:, : rows // size * size].reshape(
        -1, rows // size, size
    )
    h, c = 0.25 + rows * (a * a)[taken].mean(axis=2), rows * (a * y)[taken].mean(axis=2)
    maps = [np.array([np.ones(len(h)), np.zeros(len(h)), np.zeros(len(h))])]
    for factor, offset in zip((1 - eta * h).T, eta * (h * mode if control else c).T, strict=True):
        slope, shift, noise = maps[-1]
        maps.append(np.array([factor * slope, factor * shift + offset, factor**2 * noise + 2 * eta]))
    return np.array(maps), 1 - eta * h


def moved(maps, mean, square):
    slope, shift, noise = np.moveaxis(maps, -2, 0)
    return (slope * mean + shift).mean(-1), (slope**2 * square + 2 * slope * shift * mean + shift**2 + noise).mean(-1)


def chain(rows, size, eta, **options):
    model = sg.Regression(A[:rows], Y[:rows], prior_variance=4, noise_variance=1)
    return sg.Chain(model, step_size=eta, batch_size=size, batching="reshuffle", **options)


@pytest.mark.parametrize("sampler", ["sgld", "sgld-cv"])
@pytest.mark.parametrize(("rows", "size"), [(2, 1), (5, 1), (6, 2), (7, 2), (7, 3)])
def test_the_moments_match_every_order(rows, size, sampler):
    (maps, factors), own = (
        orders(rows, size, 0.04, sampler == "sgld-cv"),
        chain(rows, size, 0.04, sampler=sampler, start=3),
    )
    early = moved(maps[1], *moved(maps[-1], 3, 9))
    final = own.final(steps=len(maps))
    assert [float(final.mean[0]), float(final.variance[0])] == pytest.approx([early[0], early[1] - early[0] ** 2])
    state = (3, 9)
    for _ in range(300):
        state = moved(maps[-1], *state)
    means, squares = moved(maps, *state)
    mean, variance, found = means[1:].mean(), squares[1:].mean() - means[1:].mean() ** 2, own.stationary()
    assert [float(found.mean[0]), float(found.variance[0])] == pytest.approx([mean, variance], rel=1e-11)
    (slope, shift, noise), (next_slope, next_shift, _) = np.moveaxis(maps[:-1], 1, 0), np.moveaxis(maps[1:], 1, 0)
    lagged = slope * next_slope * state[1] + (slope * next_shift + shift * next_slope) * state[0] + shift * next_shift
    expected = (lagged + noise * factors.T).mean() - mean**2
    assert float(own.autocovariance(1)[0][0]) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(("rows", "size"), [(4, 1), (7, 2)])
def test_the_largest_step_is_the_first_at_which_an_epoch_expands(rows, size):
    edge = float(chain(rows, size, 0.01).max_step_size())
    growth = [np.mean(orders(rows, size, edge * share)[0][-1, 0] ** 2) for share in np.linspace(0.05, 1, 20)]
    assert max(growth[:-1]) < 1 and growth[-1] == pytest.approx(1, abs=1e-12)
    assert chain(rows, size, edge * 1.001).stationary() is None


def test_the_autocorrelation_time_gives_the_error_of_a_long_average():
    own = chain(7, 1, 0.03, preconditioner=0.8, temperature=0.5)
    burn_in, exact = own.burn_in(tolerance=0.01), own.stationary()
    draws = own.sample(steps=burn_in + 700, burn_in=burn_in, chains=4000).draws[..., 0]
    assert draws.var() == pytest.approx(float(exact.variance[0]), rel=0.01)
    expected = float(exact.variance[0] * own.autocorrelation_time()[0]) / 700
    assert draws.mean(axis=1).var() == pytest.approx(expected, rel=4.5 * math.sqrt(2 / 4000))


def test_advice_covers_it_and_allows_a_longer_step():
    advice = sg.advise(chain(6, 2, 1).model, batch_size=2, batching="reshuffle")
    assert 1.0999 < float(advice.chain.variance_ratio()[0]) < 1.1
    assert advice.step_size > sg.advise(advice.chain.model, batch_size=2).step_size


@pytest.mark.slow
def test_a_hundred_batches_an_epoch_match_a_long_run(study):
    own = sg.Chain(study, step_size=0.0002, batch_size=10, batching="reshuffle")
    exact, run = own.stationary(digits=9), own.sample(steps=10_000, burn_in=1000, chains=100, keep_draws=False)
    assert abs(run.variance[0] - float(exact.variance[0])) < 4.5 * run.variance_stderr[0] < 0.03 * run.variance[0]
    assert not own.replace(batch_size=9).is_exact
