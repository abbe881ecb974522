"""An offset and a prior mean, against models that have neither."""

import pickle

import numpy as np
import pytest
from scipy.integrate import quad

import symgrad as sg

A = np.array([[1, 0.5], [2, -1], [-1, 0.25], [0.5, 2], [3, 1], [1.5, 0]])
Y, OFFSET, MEAN = np.array([2, 0, 1, 4, 3, 1]), np.array([0.5, -1, 0.25, 2, 1, 0]), np.array([1.5, -2])
VARIANCES = {"prior_variance": 0.5, "noise_variance": 2}


def floats(values):
    return np.array(values, dtype=float)


def shifted_pair(size, copies=1):
    """In θ − μ, the model is a plain one whose target is y − offset − a·μ."""
    a, y, offset, mean = np.tile(A[:, :size], (copies, 1)), np.tile(Y, copies), np.tile(OFFSET, copies), MEAN[:size]
    model = sg.Regression(a, y, offset=offset, prior_mean=mean, **VARIANCES)
    return pickle.loads(pickle.dumps(model)), sg.Regression(a, y - offset - a @ mean, **VARIANCES), mean


@pytest.mark.parametrize(
    ("size", "settings"),
    [
        (1, {}),
        (1, {"batch_size": 2}),
        (1, {"batch_size": 2, "batching": "reshuffle"}),
        (2, {}),
        (2, {"batch_size": 2, "sampler": "sgld-cv"}),
        (2, {"batch_size": 3, "preconditioner": "full"}),
        (2, {"batch_size": 3, "sampler": "sghmc", "friction": 2}),
    ],
)
def test_a_linear_chain_is_the_plain_one_shifted(size, settings):
    model, plain, mean = shifted_pair(size)
    chain, twin = sg.Chain(model, step_size=0.02, **settings), sg.Chain(plain, step_size=0.02, start=-mean, **settings)
    for ask in (lambda c: c.model.posterior(), lambda c: c.stationary(), lambda c: c.final(steps=6)):
        assert floats(ask(chain).mean) == pytest.approx(floats(ask(twin).mean) + mean, rel=1e-12)
        assert floats(ask(chain).covariance) == pytest.approx(floats(ask(twin).covariance), rel=1e-12)
    draws, others = (each.sample(steps=20, chains=2, seed=1).draws for each in (chain, twin))
    assert draws == pytest.approx(others + mean, abs=1e-10)


def test_a_large_model_in_floats():
    rng = np.random.default_rng(0)
    a, y, offset, mean = rng.normal(size=(80, 50)), rng.normal(size=80), rng.normal(size=80), rng.normal(size=50)
    model = sg.Regression(a, y, offset=offset, prior_mean=mean, **VARIANCES)
    expected = np.linalg.solve(2 * np.eye(50) + a.T @ a / 2, 2 * mean + a.T @ (y - offset) / 2)
    assert floats(model.posterior(digits=8).mean) == pytest.approx(expected, rel=1e-7)
    assert model.sampling_target.gradient(expected[None], np.arange(80)[None]) == pytest.approx(0, abs=1e-10)


def test_the_derivation_holds_both():
    model, _, _ = shifted_pair(1)
    exact = (2 * 1.5 + A[:, 0] @ (Y - OFFSET) / 2) / (2 + A[:, 0] @ A[:, 0] / 2)
    assert float(model.posterior(method="quadrature").mean[0]) == pytest.approx(exact, rel=1e-13)
    text = str(sg.Chain(model, step_size=0.02, batch_size=2).derivation)
    rows = [line.split()[-2:] for line in text.splitlines() if line.strip().startswith(("posterior ", "chain "))]
    assert "less its offset" in text and len(rows) >= 6 and all(formula == check for formula, check in rows[-6:])
    assert model.target.tolist() == Y.tolist() and model.replace(noise_variance=1).prior_mean == model.prior_mean


@pytest.mark.parametrize("likelihood", ["poisson", "logistic"])
def test_other_likelihoods(likelihood):
    y, cumulant = (Y, np.exp) if likelihood == "poisson" else (Y % 2, lambda t: np.logaddexp(0, t))

    def energy(theta):
        t = A[:, 0] * theta + OFFSET
        return (theta - 1.5) ** 2 + (cumulant(t) - y * t).sum()

    mass, first = (quad(lambda x, k=k: x**k * np.exp(-energy(x)), -6, 8, points=[0, 1], epsabs=0)[0] for k in (0, 1))
    columns = {"a": A[:, 0], "o": OFFSET}
    model = sg.Regression(columns, y, offset="o", prior_mean=1.5, prior_variance=1, likelihood=likelihood)
    model = pickle.loads(pickle.dumps(model.replace(prior_variance=0.5)))
    for digits in (8, 20):  # in floats, and in balls
        assert float(model.posterior(digits=digits).mean[0]) == pytest.approx(first / mass, rel=1e-7)
    slope = (energy(0.3 + 1e-6) - energy(0.3 - 1e-6)) / 2e-6
    for batch in (None, np.arange(6)[None, ::-1]):
        assert model.sampling_target.gradient(np.array([[0.3]]), batch) == pytest.approx(slope, rel=1e-7)
