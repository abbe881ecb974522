"""The assertions on real libraries. Each test of a known fault first measures, by other means, whether it is there."""

import numpy as np
import pytest
from scipy import special

import symgrad as sg
from symgrad.testing import assert_chain, assert_estimator, assert_unbiased

jax = pytest.importorskip("jax", reason="JAX is not installed; it comes with the extra 'peers'")


@pytest.fixture
def blackjax():
    return pytest.importorskip("blackjax", reason="BlackJAX is not installed; it comes with the extra 'peers'")


def gradients(sample, t, count=20_000):
    return jax.jit(jax.vmap(jax.grad(sample), (None, 0)))(t, jax.random.split(jax.random.key(0), count))


def run(step, chains, steps):
    def one(key):
        return jax.lax.scan(lambda theta, key: (step(key, theta),) * 2, 0.0, jax.random.split(key, steps))[1]

    return jax.jit(jax.vmap(one))(jax.random.split(jax.random.key(0), chains))


@pytest.mark.parametrize(
    ("measure", "cost", "sample"),
    [
        ("Normal(1, t)", "x**2", lambda t, key: (1 + t * jax.random.normal(key)) ** 2),
        pytest.param("Gamma(t, rate=1)", "x", lambda t, key: jax.random.gamma(key, t), marks=pytest.mark.slow),
    ],
)
def test_pathwise_gradients_pass(measure, cost, sample):
    problem, draws = sg.Problem(measure, cost), gradients(sample, 2.0)
    assert draws.dtype == np.float32
    assert_unbiased(draws, problem, wrt="t", at={"t": 2})
    assert_estimator(draws, problem.estimator("pathwise", wrt="t"), at={"t": 2})
    with pytest.raises(AssertionError):
        assert_unbiased(1.15 * draws, problem, wrt="t", at={"t": 2})


@pytest.mark.slow
def test_the_beta_gradient_passes():
    # JAX draws a Beta as a ratio of Gammas, which is another estimator than the one that inverts the CDF.
    draws, problem = gradients(lambda t, key: jax.random.beta(key, t, 3.0), 2.0), sg.Problem("Beta(t, 3)", "x")
    verdict = assert_unbiased(draws, problem, wrt="t", at={"t": 2})
    assert verdict.means[0].expected == pytest.approx(3 / 25) and verdict.detectable < 0.05 * 3 / 25


def test_bfloat16_is_allowed_its_rounding():
    draws = jax.numpy.full(100, 1 / 3, dtype="bfloat16")
    assert assert_unbiased(draws, sg.Problem("Normal(t, 1)", "x/3"), wrt="t", at={"t": 0}).detectable > 1e-3


@pytest.mark.slow
def test_the_loggamma_gradient_at_a_small_shape():
    """In JAX 0.10.2 it averages about 5800 in float32."""
    draws, truth = gradients(lambda t, key: jax.random.loggamma(key, t), 0.01), special.polygamma(1, 0.01)
    problem = sg.Problem("Gamma(t, rate=1)", "log(x)")
    if abs(draws.mean() / truth - 1) < 0.04:
        assert assert_unbiased(draws, problem, wrt="t", at={"t": 0.01}).detectable < 0.1 * truth
        draws = np.minimum(draws, 8700)  # what underflow did to the gradient before it was mended
    with pytest.raises(AssertionError, match=r"expected 10001\.6,"):
        assert_unbiased(draws, problem, wrt="t", at={"t": 0.01})


@pytest.mark.slow
def test_sgld_matches_the_exact_chain_and_not_the_posterior(blackjax, table):
    _, a, y = table("scalar-1000")
    rows = jax.numpy.column_stack([a, y])
    gradient = blackjax.sgmcmc.gradients.grad_estimator(
        lambda theta: -(theta**2) / 20, lambda theta, row: -((row[1] - row[0] * theta) ** 2) / 4, 1000
    )

    def step(key, theta):
        for_batch, for_noise = jax.random.split(key)
        batch = rows[jax.random.randint(for_batch, (100,), 0, 1000)]
        return blackjax.sgld(gradient).step(for_noise, theta, batch, 0.001)

    draws, model = run(step, 4, 5000), sg.Regression(a, y, prior_variance=10, noise_variance=2)
    chain = sg.Chain(model, step_size=0.001, batch_size=100, batching="with-replacement")
    (variance,) = assert_chain(draws, chain, thin=1).variances
    assert variance.detectable < 0.15 * variance.expected
    with pytest.raises(AssertionError, match=r"(?s)posterior.*variance: expected 0\.002049"):
        assert_chain(draws, model, burn_in=100)


@pytest.mark.slow
def test_sghmc_is_told_from_its_tempered_target(blackjax):
    """In BlackJAX 1.7.1 the variance is about 1.16 at both temperatures, since the momentum is drawn untempered."""
    sampler = blackjax.sghmc(lambda theta, _: -theta, 10)
    warm, cold = (run(lambda key, theta, t=t: sampler.step(key, theta, None, 0.1, t), 4, 5000) for t in (1.0, 0.25))
    tempered = sg.Regression([0], [0], prior_variance=0.25, noise_variance=1)
    is_mended = cold.var() < warm.var() / 2
    with pytest.raises(AssertionError, match=r"variance: expected 0\.25, observed"):
        assert_chain(warm if is_mended else cold, tempered, burn_in=100)
    # A sampler that heeds the temperature scales with it, whatever bias its step size leaves.
    scaled = tempered.replace(prior_variance=float(warm.var()) / 4)
    assert_chain(cold if is_mended else warm / 2, scaled, burn_in=100)
