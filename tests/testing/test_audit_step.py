"""The stationary law of a step, against formulas from paper and a plain iteration of the moments."""

from itertools import product

import numpy as np
import pytest

import symgrad as sg
from symgrad.testing import audit_step

RNG = np.random.default_rng(0)


def law(step, *inputs):
    found = audit_step(step, inputs)
    assert found.is_stable
    return np.array(found.mean, object).astype(float), np.array(found.covariance, object).astype(float)


def iterated(maps, noise):
    """The limit of the moments of x ↦ Ax + b + noise, for equally likely pairs (A, b)."""
    mean, second = np.zeros(len(noise)), np.zeros_like(noise)
    for _ in range(600):
        terms = [a @ second @ a.T + np.outer(a @ mean, b) + np.outer(b, a @ mean + b) for a, b in maps]
        mean, second = np.mean([a @ mean + b for a, b in maps], axis=0), np.mean(terms, axis=0) + noise
    return mean, second - np.outer(mean, mean)


@pytest.mark.parametrize(
    ("step", "mean", "variance"),
    [
        (lambda rng, x: x / 2 + 1, 2, 0),
        (lambda rng, x: (0.5 + 0.5 * rng.normal()) * x + 1, 2, 2),
        (lambda rng, x: x / 2 + rng.normal(size=9).sum(), 0, 12),
        (lambda rng, x: x / 2 + rng.uniform(0, 6), 6, 4),
        (lambda rng, x: x / 2 + rng.normal() ** 2, 2, 8 / 3),
        (lambda rng, x: x / 2 + 5e5 + 0.003 * rng.normal(), 1e6, 1.2e-5),
        (lambda rng, x: (1 - 1e-6) * x + 1e-3 * rng.normal(), 0, 1 / (2 - 1e-6)),
        (lambda rng, x: rng.normal() if rng.integers(4) == 0 else x, 0, 1),
    ],
)
def test_one_coefficient(step, mean, variance):
    found = law(step, RNG, 0.3)
    assert found[0] == pytest.approx(mean, abs=1e-8) and found[1] == pytest.approx(variance, rel=1e-6, abs=1e-14)


def test_two_coefficients_with_momentum_in_a_dict():
    rows, targets = np.array([[1.0, 0.5], [-1, 2], [0.3, 1]]), np.array([1.0, 0, 2])

    def step(rng, state):
        i = rng.integers(3)
        velocity = 0.5 * state["v"] - 0.1 * rows[i] * (rows[i] @ state["x"] - targets[i]) + 0.2 * rng.normal(size=2)
        return {"v": velocity, "x": state["x"] + velocity}

    maps = []
    for row, target in zip(rows, targets, strict=True):
        velocity = np.hstack([-0.1 * np.outer(row, row), 0.5 * np.eye(2)])
        maps.append((np.vstack([np.eye(2, 4) + velocity, velocity]), np.tile(0.1 * row * target, 2)))
    found = law(step, RNG, {"x": np.zeros(2), "v": np.zeros(2)})
    for got, expected in zip(found, iterated(maps, 0.04 * np.tile(np.eye(2), (2, 2))), strict=True):
        assert got == pytest.approx(expected, abs=1e-9)


def sgld_moments(a, y, step_size, batch, replace=True):
    precision = 1 + a @ a
    mean, scale = a @ y / precision, len(a) ** 2 / batch * (1 if replace else (len(a) - batch) / (len(a) - 1))
    noise, curvature = scale * np.var(a * (a * mean - y)), scale * np.var(a**2)
    return mean, (2 + step_size * noise) / (2 * precision - step_size * (precision**2 + curvature))


@pytest.mark.parametrize(
    ("batch", "replace"),
    [
        (lambda rng: rng.integers(50, size=10), True),
        (lambda rng: rng.choice(50, 10, replace=False), False),
        (lambda rng: rng.permutation(50)[10:20], False),
    ],
)
def test_a_minibatch_too_large_to_enumerate(batch, replace):
    a, y = np.random.default_rng(1).normal(size=(2, 50))

    def step(rng, x):
        i = batch(rng)
        return x - 0.01 * (x + 5 * a[i] @ (a[i] * x - y[i])) + 0.02**0.5 * rng.normal()

    assert [part.item() for part in law(step, RNG, 0.0)] == pytest.approx(
        sgld_moments(a, y, 0.01, 10, replace), rel=1e-9
    )


@pytest.mark.slow
def test_rows_that_interact_are_not_taken_one_at_a_time():
    sizes = np.array([len(set(rows)) for rows in product(range(7), repeat=4)])
    mean, variance = law(lambda rng, x: x / 2 + len(set(rng.integers(7, size=4))), RNG, 0.0)
    assert [mean.item(), variance.item()] == pytest.approx([2 * sizes.mean(), sizes.var() * 4 / 3], rel=1e-9)


@pytest.mark.parametrize(
    "step",
    [lambda rng, x: x + rng.normal(), lambda rng, x: -x, lambda rng, x: (0.5 + 0.9 * rng.normal()) * x + 1],
    ids=["a random walk", "a flip", "only the mean settles"],
)
def test_a_step_that_does_not_settle(step):
    found = audit_step(step, (RNG, 0.0))
    assert (found.is_stable, found.mean, found.covariance) == (False, None, None)


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (lambda rng, x: x / 2 - 1e-9 * x**3 + rng.normal(), "not affine"),
        (lambda rng, x: x - np.clip(x / 2, -1e4, 1e4) + rng.normal(), "not affine"),
        (lambda rng, x: x / 2 + 1e-3 * np.sin(x) + rng.normal(), "not affine"),
        (lambda rng, x: x / 2 + 250 + rng.normal() + (499 < x < 501), "not affine"),
        (lambda rng, x: x - np.clip(x / 2, -1e9, 1e9) + rng.normal(), "not affine"),
        (lambda rng, x: x - x / (2 + 1e-8 * abs(x)) + rng.normal(), "not affine"),
        (lambda rng, x: (y := x / 2 + 1 + rng.normal()) * (abs(y) > 1e-4), "not affine"),
        (lambda rng, x: x - (g := (x - 7) / 2) * (abs(g) > 1e-4) + rng.normal(), "not affine"),
        (lambda rng, x: x / 2 + rng.normal() + (1.5 < x < 1.55), "not affine"),
        (lambda rng, x: (max(x, -9) if rng.binomial(1, 1e-4) else x) / 2 + rng.normal(), "not affine"),
        (lambda rng, x: x / 2 + rng.binomial(1, 1 / (2 + x**2)), "probabilities of its draws depend"),
        (lambda rng, x: (x / 2, 1.0), "next state and nothing else"),
        (lambda rng, x: x / 2 + np.random.default_rng().normal(), "not repeatable"),
        (lambda rng, x: x / 2 + rng.random(5).prod(), "too many draws"),
    ],
)
def test_other_steps_are_refused(step, reason):
    with pytest.raises(sg.SymgradError, match=reason):
        audit_step(step, (RNG, 0.0))


def test_a_counter_in_the_state_is_left_out_unless_the_step_reads_it():
    def step(rate):
        return lambda rng, state: {"n": state["n"] + 1, "x": (1 - rate(state["n"])) * state["x"] + 3 * rng.normal()}

    start = {"x": 0.0, "n": 0}
    assert law(step(lambda n: 0.5), RNG, start)[1].item() == pytest.approx(12)
    for rate in (lambda n: 1 / (n + 2), lambda n: 0.5 if n < 50_000 else 0.1):
        with pytest.raises(sg.InputError, match="depends on an integer"):
            audit_step(step(rate), (RNG, start))


@pytest.mark.slow
def test_optax_with_momentum_and_a_counter():
    jax = pytest.importorskip("jax", reason="JAX is not installed; it comes with the extra 'peers'")
    optax = pytest.importorskip("optax", reason="Optax is not installed; it comes with BlackJAX")

    def variance(schedule):
        optimiser, x = optax.sgd(schedule, momentum=0.5), jax.numpy.zeros(())

        def step(key, x, state):
            change, state = optimiser.update(x + jax.random.normal(key), state)
            return x + change, state

        return law(step, jax.random.key(0), x, optimiser.init(x))[1][0, 0]

    heavy_ball = 0.1 * (1 + 0.5) / ((1 - 0.5) * (2 * (1 + 0.5) - 0.1))
    assert variance(optax.constant_schedule(0.1)) == pytest.approx(heavy_ball, rel=1e-4)
    with pytest.raises(sg.InputError, match="depends on an integer"):
        variance(optax.cosine_decay_schedule(0.1, 1000))


@pytest.mark.slow
def test_a_pytorch_step_in_float32_and_in_place():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed; it comes with the extra 'peers'")
    start = torch.ones(2)
    mean, covariance = law(lambda x: x.mul_(0.9).add_(torch.randn(2) + 1), start)
    assert mean == pytest.approx([10, 10], rel=1e-5) and covariance == pytest.approx(np.eye(2) / 0.19, abs=1e-4)
    assert start.tolist() == [1, 1]


@pytest.mark.slow
def test_blackjax_in_float32_at_a_slightly_wrong_temperature():
    jax = pytest.importorskip("jax", reason="JAX is not installed; it comes with the extra 'peers'")
    blackjax = pytest.importorskip("blackjax", reason="BlackJAX is not installed; it comes with the extra 'peers'")
    a, y = np.random.default_rng(1).normal(size=(2, 30))
    rows = jax.numpy.column_stack([a, y])
    gradient = blackjax.sgmcmc.gradients.grad_estimator(
        lambda x: -(x**2) / 2, lambda x, row: -((row[1] - row[0] * x) ** 2) / 2, 30
    )

    def variance(temperature):
        def step(key, x):
            for_batch, for_noise = jax.random.split(key)
            batch = rows[jax.random.randint(for_batch, (5,), 0, 30)]
            return blackjax.sgld(gradient).step(for_noise, x, batch, 0.005, temperature)

        return law(step, jax.random.key(0), 0.0)[1].item()

    assert variance(1.0) == pytest.approx(sgld_moments(a, y, 0.005, 5)[1], rel=1e-4)
    assert variance(1.03) > 1.02 * sgld_moments(a, y, 0.005, 5)[1]
