"""Small models, and an oracle that enumerates every batch and shares no code with the package."""

import itertools
import math
from pathlib import Path

import numpy as np
import pytest

import symgrad as sg

DATA = Path(__file__).parent.parent / "data"

# Three points that have a standard normal's moments up to the fifth.
NORMAL = [(-math.sqrt(3), 1 / 6), (0.0, 2 / 3), (math.sqrt(3), 1 / 6)]


def _sghmc(o, grad, z, theta, p):
    p = (1 - o.eta * o.friction) * p - o.eta * grad(theta) + math.sqrt(2 * o.friction * o.eta) * z
    return theta + o.eta * p, p


def _baoab(o, grad, z, theta, p):
    c = math.exp(-o.friction * o.eta)
    p = p - o.eta * grad(theta)
    theta = theta + o.eta * p / 2
    p = c * p + math.sqrt(1 - c * c) * z
    return theta + o.eta * p / 2, p


def _momentum(o, grad, z, theta, v):
    v = 0.5 * v - o.eta * grad(theta + 0.5 * v) + math.sqrt(o.eta) * z + 0.01
    return theta + v, v


# name: (the number of state variables, the step by hand, the arguments that ask symgrad for it)
SAMPLERS = {
    "sgld": (1, lambda o, g, z, t: [t - o.eta * g(t) + math.sqrt(2 * o.eta) * z], {}),
    "sgld-cv": (
        1,
        lambda o, g, z, t: [t - o.eta * (g(t) - g(o.mode)) + math.sqrt(2 * o.eta) * z],
        {"sampler": "sgld-cv"},
    ),
    "sghmc": (2, _sghmc, {"sampler": "sghmc", "friction": 5}),
    "leimkuhler-matthews": (
        2,
        lambda o, g, z, t, w: [t - o.eta * g(t) + math.sqrt(o.eta / 2) * (z + w), z],
        {"sampler": "leimkuhler-matthews"},
    ),
    "baoab": (2, _baoab, {"sampler": "baoab", "friction": 5}),
    "shifted momentum": (2, _momentum, {"update": "v = v/2 - eta*grad(theta + v/2) + sqrt(eta)*z + 0.01; theta += v"}),
    "midpoint": (
        1,
        lambda o, g, z, t: [t - o.eta * g(t - o.eta / 2 * g(t) + 0.1 * z) + math.sqrt(2 * o.eta) * z],
        {"update": "half = theta - eta/2*grad(theta) + z/10; theta = theta - eta*grad(half) + sqrt(2*eta)*z"},
    ),
    "noise times state": (
        1,
        lambda o, g, z, t: [t - o.eta * g(t) + z * (0.1 * t + 0.01 * g(t))],
        {"update": "theta = theta - eta*grad(theta) + z*(0.1*theta + 0.01*grad(theta))"},
    ),
}


class Oracle:
    """One sampler on a small file, with prior variance 10 and noise variance 2."""

    friction = 5

    def __init__(self, file, sampler, eta, size, batching="without-replacement", start=0):
        table = np.loadtxt(DATA / file, delimiter=",", skiprows=1)
        self.a, self.y, self.eta, self.size, self.start = table[:, :-1], table[:, -1], eta, size, start
        self.n, self.d = self.a.shape
        self.precision = np.eye(self.d) / 10 + self.a.T @ self.a / 2
        self.mode = np.linalg.solve(self.precision, self.a.T @ self.y / 2)
        self.variables, self._step, options = SAMPLERS[sampler]
        rows = range(self.n)
        drawn = (
            itertools.product(rows, repeat=size)
            if batching == "with-replacement"
            else itertools.permutations(rows, size)
        )
        self.batches = [list(batch) for batch in drawn]
        model = sg.Regression.from_csv(DATA / file, target="y", prior_variance=10, noise_variance=2)
        self.chain = sg.Chain(model, step_size=eta, batch_size=size, batching=batching, start=start, **options)

    def gradient(self, batch, theta):
        a = self.a[batch]
        return theta / 10 + self.n / len(batch) * a.T @ (a @ theta - self.y[batch]) / 2

    def outcomes(self):
        """Each batch with each noise, and its chance."""
        for batch, noise in itertools.product(self.batches, itertools.product(NORMAL, repeat=self.d)):
            yield batch, np.array([z for z, _ in noise]), math.prod(w for _, w in noise) / len(self.batches)

    def step(self, state, batch, z):
        return np.concatenate(self._step(self, lambda at: self.gradient(batch, at), z, *state.reshape(-1, self.d)))

    def maps(self):
        """The matrix that each outcome applies to (state, 1), and its chance."""
        size = self.variables * self.d
        for batch, z, chance in self.outcomes():
            matrix = np.eye(size + 1)
            matrix[:size, size] = self.step(np.zeros(size), batch, z)
            matrix[:size, :size] = np.array([self.step(e, batch, z) - matrix[:size, size] for e in np.eye(size)]).T
            yield matrix, chance

    def radius(self, order):
        """The growth rate of the state's moments of order 2 or 4."""
        squares = [(np.kron(m[:-1, :-1], m[:-1, :-1]), w) for m, w in self.maps()]
        return max(abs(np.linalg.eigvals(sum(w * (s if order == 2 else np.kron(s, s)) for s, w in squares))))

    def stationary(self):
        """The state's mean and covariance, and the matrix that moves its mean."""
        maps = list(self.maps())
        growth = sum(w * np.kron(m, m) for m, w in maps)
        raw = np.linalg.solve(np.eye(len(growth) - 1) - growth[:-1, :-1], growth[:-1, -1])
        raw = np.append(raw, 1).reshape(len(maps[0][0]), -1)
        mean = raw[:-1, -1]
        return mean, raw[:-1, :-1] - np.outer(mean, mean), sum(w * m for m, w in maps)[:-1, :-1]


@pytest.fixture(scope="session")
def oracle():
    return Oracle


@pytest.fixture(params=SAMPLERS)
def sampler(request):
    return request.param


@pytest.fixture(scope="session")
def data():
    return DATA


@pytest.fixture(scope="session")
def four():
    """Λ = 16 and m = 1."""
    return sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)


@pytest.fixture(scope="session")
def study():
    return sg.Regression.from_csv(DATA / "scalar-1000.csv", target="y", prior_variance=10, noise_variance=2)
