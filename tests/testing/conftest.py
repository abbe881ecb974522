"""A sampler written in plain NumPy, with each slip as a switch."""

from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def table():
    """Gives a data file's path, its features and its target."""

    def read(name):
        path = Path(__file__).parents[1] / "data" / f"{name}.csv"
        columns = np.genfromtxt(path, delimiter=",", names=True)
        return path, np.column_stack([columns[key] for key in columns.dtype.names if key != "y"]), columns["y"]

    return read


@pytest.fixture(scope="session")
def sgld():
    """SGLD on batches without replacement, where the prior variance and the noise variance are 1."""

    def run(a, y, eta, size, slip=None, *, chains=20, steps=1000, start=0.0, shared_noise=False, common=()):
        rng, (n, d) = np.random.default_rng(1), a.shape
        eta *= {"half step": 0.5, "double step": 2}.get(slip, 1)
        drift = eta / 2 if slip == "half drift" else eta
        scale = {"batch sum": 1, "batch mean": 1 / size}.get(slip, n / size)
        noise = {"root eta": np.sqrt(eta), "variance": 2 * eta, "hot": np.sqrt(6 * eta), "cold": np.sqrt(eta / 2)}.get(
            slip, np.sqrt(2 * eta)
        )
        if slip == "replacement":
            batches = rng.integers(n, size=(steps, chains, size))
        else:
            batches = rng.random((steps, chains, n)).argsort(axis=2)[..., :size]
        if "batches" in common:
            batches[:] = batches[:, :1]
        stale = 0
        draws, theta = np.empty((chains, steps, d)), np.full((chains, d), start)
        for k, rows in enumerate(batches):
            residuals = np.einsum("cbj,cj->cb", a[rows], theta) - y[rows]
            gradient = theta * (slip != "no prior") + scale * np.einsum("cbj,cb->cj", a[rows], residuals)
            if slip == "stale":
                gradient, stale = stale, gradient
            z = rng.standard_normal((1 if "noise" in common else chains, 1 if shared_noise else d))
            draws[:, k] = theta = theta - drift * gradient + noise * z
        return draws

    return run
