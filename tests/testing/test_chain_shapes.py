"""Draws with the right mean and variance that no right sampler gives."""

import numpy as np
import pytest
from scipy.signal import lfilter

import symgrad as sg
from symgrad.testing import assert_chain

NORMAL = sg.Regression([0], [0], prior_variance=1, noise_variance=1)


def normal_like(law, shape):
    return np.random.default_rng(0).normal(float(law.mean[0]), float(law.variance[0]) ** 0.5, shape)


def test_normal_draws_fail_against_a_double_well():
    model, grid = sg.Model(log_prior="-(theta**2 - 1)**2"), np.linspace(-3, 3, 20_001)
    mass = np.cumsum(np.exp(-((grid**2 - 1) ** 2)))
    assert_chain(np.interp(np.random.default_rng(0).random((4, 5000)), mass / mass[-1], grid), model)
    with pytest.raises(AssertionError, match="moments, but not its shape"):
        assert_chain(normal_like(model.posterior(), (4, 5000)), model)


def test_a_chain_has_a_shape_too():
    chain = sg.Chain(sg.Model(log_prior="-theta**2/2 + log(cosh(2*theta))"), step_size=0.5)
    assert_chain(chain.sample(steps=20_000).draws, chain)
    with pytest.raises(AssertionError, match="not its shape"):
        assert_chain(normal_like(chain.stationary(), (20_000, 1)), chain, burn_in=0)


def test_uniform_draws_fail_against_a_normal_posterior():
    draws = np.random.default_rng(0).uniform(-(3**0.5), 3**0.5, (4, 5000))
    with pytest.raises(AssertionError, match="not its shape"):
        assert_chain(draws, NORMAL)
    with pytest.raises(AssertionError, match="not its shape"):
        assert_chain(draws, NORMAL, tolerance=0.1)
    assert_chain(draws, NORMAL, tolerance=0.25)  # the mean of cos(2z) is off by 0.23


def test_a_tolerance_lets_a_shift_through_the_test_of_shape():
    model, rng = sg.Model(log_prior="-theta**2/2 + log(cosh(4*theta))"), np.random.default_rng(0)
    draws = rng.normal(rng.choice([-4, 4], (4, 5000)))
    assert_chain(1.04 * draws + 0.09 * 17**0.5, model, tolerance=0.1)  # it moves the mean of sin(4z) by 0.15


def test_the_last_draws_have_a_shape():
    chain = sg.Chain(NORMAL, step_size=0.1)
    law = chain.final(steps=3)
    assert_chain(normal_like(law, (3000, 1)), chain, steps=3)
    with pytest.raises(AssertionError, match="not its shape"):
        assert_chain(
            np.random.default_rng(0).uniform(-1, 1, (3000, 1)) * (3 * float(law.variance[0])) ** 0.5, chain, steps=3
        )


def test_a_linear_chain_with_batches_is_not_normal():
    model = sg.Regression([1, 1], [-9, 9], prior_variance=1, noise_variance=1)
    chain = sg.Chain(model, step_size=0.25, batch_size=1)
    assert_chain(chain.sample(steps=2000).draws, chain)
    with pytest.raises(AssertionError, match="not its shape"):
        assert_chain(normal_like(chain.stationary(), (5000, 1)), chain, burn_in=0)


def test_one_draw_outside_the_support_fails_and_one_on_its_edge_does_not():
    model, draws = sg.Model(log_prior="2*log(theta) - theta"), np.random.default_rng(0).gamma(3, size=(4, 3000))
    draws[2, 7] = 0
    assert_chain(draws, model)
    draws[2, 7] = -0.001
    with pytest.raises(AssertionError, match=r"outside the posterior's support: chain 2 reaches theta = -0\.001"):
        assert_chain(draws, model)


def test_frozen_chains_fail():
    with pytest.raises(AssertionError, match="frozen"):
        assert_chain(np.repeat(np.random.default_rng(0).normal(size=(500, 1)), 50, axis=1), NORMAL)


def test_one_frozen_chain_among_moving_ones_fails():
    draws = np.random.default_rng(0).normal(size=(40, 500))
    draws[7] = 1
    with pytest.raises(AssertionError, match="Chain 7 is frozen"):
        assert_chain(draws, NORMAL)
    assert_chain(draws[:, :20], NORMAL)  # a Metropolis chain may refuse so many moves


@pytest.mark.parametrize("kind", [np.float64, np.float32])
def test_a_repeated_stretch_fails(kind):
    with pytest.raises(AssertionError, match="repeat themselves: 90%"):
        assert_chain(np.tile(np.random.default_rng(0).normal(size=(4, 1000)).astype(kind), 10), NORMAL)


def test_refused_moves_and_coarse_rounding_are_no_repeats():
    noise = np.random.default_rng(0).normal(size=(4, 20_000))
    assert_chain(np.repeat(noise[:, :2000], 5, axis=1), NORMAL)
    assert_chain(lfilter([0.19**0.5], [1, -0.9], noise).round(1), NORMAL, rounding=0.05)


@pytest.mark.slow
def test_the_shape_raises_no_more_false_alarms_than_its_share():
    """At alpha = 0.5 its share is 0.005, so 300 right chains should raise 1.5 at most."""
    rng, alarms = np.random.default_rng(1), 0
    for _ in range(300):
        try:
            assert_chain(lfilter([0.19**0.5], [1, -0.9], rng.normal(size=(4, 3200)))[:, 200:], NORMAL, alpha=0.5)
        except AssertionError as failure:
            alarms += "shape" in str(failure)
    assert alarms <= 3


def test_two_coefficients_with_the_right_laws_must_also_depend_on_each_other_rightly():
    banana = sg.Model(log_prior="-a**2/2 - 2*(b - a**2/2)**2", parameters="a,b")
    rng = np.random.default_rng(1)
    a = rng.normal(size=(4, 5000))
    b = a**2 / 2 + rng.normal(size=a.shape) / 2
    assert_chain(np.stack([a, b], axis=-1), banana)
    with pytest.raises(AssertionError, match="the sum of a and b"):
        assert_chain(np.stack([a, rng.permuted(b, axis=1)], axis=-1), banana)


def test_a_repeat_in_a_later_coefficient_is_caught():
    draws = np.random.default_rng(1).normal(size=(4, 5000, 2))
    draws[..., 1] = np.tile(draws[:, :500, 1], 10)
    with pytest.raises(AssertionError, match="repeat themselves"):
        assert_chain(draws, sg.Regression(np.eye(2), [0, 0], prior_variance=2, noise_variance=2))
