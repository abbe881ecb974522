"""The chain assertion with reshuffling, tuning options and posteriors that are not Gaussian, on NumPy samplers."""

import numpy as np
import pytest
from scipy import special

import symgrad as sg
from symgrad.testing import Inconclusive, assert_chain

A, Y = np.array([1.0, 1, 2, 3]), np.array([2.0, 0, 1, 4])
MODEL = sg.Regression(A, Y, prior_variance=1, noise_variance=1)


def langevin(gradient, eta, *, shape=(20,), steps=1500, noise=1.0):
    """`gradient` takes θ, the step's number and a generator."""
    rng, theta, path = np.random.default_rng(2), np.zeros(shape), []
    with np.errstate(all="ignore"):
        for k in range(steps):
            theta = theta - eta * gradient(theta, k, rng) + np.sqrt(2 * eta) * noise * rng.standard_normal(shape)
            path.append(theta)
    return np.stack(path, axis=1)


def on_epochs(reshuffles):
    order = np.tile(np.arange(4), (20, 1))

    def gradient(theta, k, rng):
        if k % 4 == 0 or not reshuffles:
            rng.permuted(order, axis=1, out=order)
        rows = order[:, k % 4]
        return theta + 4 * A[rows] * (A[rows] * theta - Y[rows])

    return langevin(gradient, 0.02, steps=3000)


def test_reshuffling():
    chain, draws = sg.Chain(MODEL, step_size=0.02, batch_size=1, batching="reshuffle"), on_epochs(True)
    assert assert_chain(draws, chain, thin=1).variances[0].expected == pytest.approx(draws[:, 100:].var(), rel=0.03)
    assert assert_chain(draws[:, ::3], chain, thin=3)
    with pytest.raises(Inconclusive, match="epoch's 4 steps"):
        assert_chain(draws[:, ::2], chain, thin=2)
    with pytest.raises(AssertionError, match="the other kind of batch, drawn with"):
        assert_chain(on_epochs(False), chain)
    with pytest.raises(AssertionError, match="reshuffled once an epoch"):
        assert_chain(draws, chain.replace(batching="without-replacement"))


def test_a_preconditioner_a_temperature_and_a_prior_for_each_coefficient():
    a, priors, scales = np.column_stack([A, [1, -1, 0, 1]]), np.array([1, 0.25]), np.array([0.5, 2])
    model = sg.Regression(a, Y, prior_variance=priors, noise_variance=1)
    chain = sg.Chain(model, step_size=0.03, preconditioner=np.diag(scales), temperature=0.25)

    def draws(temperature):
        def gradient(theta, k, rng):
            return scales * (theta / priors + (theta @ a.T - Y) @ a)

        return langevin(gradient, 0.03, shape=(20, 2), noise=np.sqrt(temperature * scales))

    assert len(assert_chain(draws(0.25), chain, thin=1).means) == 2
    with pytest.raises(AssertionError, match=r"a wrong temperature, about (4|3\.9|4\.1) times"):
        assert_chain(draws(1), chain)


def test_under_a_schedule_the_last_draws_are_held_to_the_final_law(rng):
    chain = sg.Chain(MODEL, step_size="0.05/t", batch_size=2, batching="with-replacement")

    def run(first):
        theta, path = np.zeros(5000), []
        for t in range(first, first + 10):
            a, y = (column[rows] for rows in [rng.integers(4, size=(5000, 2))] for column in (A, Y))
            gradient = theta + 2 * (a * (a * theta[:, None] - y)).sum(axis=1)
            path.append(theta := theta - 0.05 / t * gradient + np.sqrt(0.1 / t) * rng.standard_normal(5000))
        return np.transpose(path)

    draws = run(1)
    (mean,) = assert_chain(draws, chain, steps=10).means
    assert mean.expected == pytest.approx(1 - np.prod(1 - 0.8 / np.arange(1, 11))) and mean.detectable < 0.04
    with pytest.raises(AssertionError, match=r"(?s)after 10 steps.*mean: expected"):
        assert_chain(run(2), chain, steps=10)
    with pytest.raises(Inconclusive, match="4 chains are too few"):
        assert_chain(draws[:4], chain, steps=10)
    with pytest.raises(Inconclusive, match="steps="):
        assert_chain(draws, chain)


@pytest.mark.slow
def test_a_logistic_regression_is_held_to_its_true_law():
    labels = np.array([1, 0, 1, 1])
    model = sg.Regression(A, labels, prior_variance=4, likelihood="logistic")
    chain = sg.Chain(model, step_size=0.1, batch_size=2, batching="with-replacement")

    def draws(scale):
        def gradient(theta, k, rng):
            rows = rng.integers(4, size=(20, 2))
            return theta / 4 + scale * (A[rows] * (special.expit(A[rows] * theta[:, None]) - labels[rows])).sum(axis=1)

        return langevin(gradient, 0.1, steps=4000)

    (mean,) = assert_chain(draws(2), chain, thin=1).means
    grid = np.linspace(0, 3, 3001)
    mode = grid[np.argmax(np.outer(grid, A) @ labels - np.logaddexp(0, np.outer(grid, A)).sum(axis=1) - grid**2 / 8)]
    assert abs(mean.expected - mode) > 2 * mean.detectable  # so the linearised chain, centred there, would fail them
    assert assert_chain(draws(2), model, tolerance=0.3)
    with pytest.raises(AssertionError, match="a missing n/b factor"):
        assert_chain(draws(1), chain)


@pytest.mark.slow
def test_a_transient_chain_is_held_to_its_metastable_law_and_may_escape():
    well = sg.Model(log_prior="theta**2 - theta**4/2")

    def draws(eta, noise=1.0):
        return langevin(lambda theta, k, rng: 2 * theta**3 - 2 * theta, eta, steps=4000, noise=noise)

    assert assert_chain(draws(0.02), sg.Chain(well, step_size=0.02)).variances[0].detectable < 0.2
    with pytest.raises(AssertionError, match="variance"):
        assert_chain(draws(0.02, 2), sg.Chain(well, step_size=0.02))
    with pytest.raises(Inconclusive, match="transient"):
        assert_chain(np.where(np.arange(4000) < 3000, draws(0.02), np.nan), sg.Chain(well, step_size=0.1))


def test_draws_are_never_held_to_an_approximation(rng):
    model = sg.Regression(rng.normal(size=(30, 3)), rng.integers(2, size=30), prior_variance=1, likelihood="logistic")
    for target in (model, sg.Chain(model, step_size=0.01)):
        with pytest.raises(Inconclusive, match="no exact value"):
            assert_chain(rng.normal(size=(4, 1000, 3)), target)


@pytest.mark.slow
def test_many_coefficients(rng):
    a, y = rng.normal(size=(400, 50)), rng.normal(size=400)
    chain = sg.Chain(sg.Regression(a, y, prior_variance=1, noise_variance=1), step_size=0.001)
    precision = np.eye(50) + a.T @ a
    draws = langevin(lambda theta, k, rng: theta @ precision - y @ a, 0.001, shape=(8, 50), steps=600)
    assert len(assert_chain(draws, chain).variances) == 50
