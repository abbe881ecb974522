"""Replay of JAX code. Expected values are from paper, or from JAX's own samplers on many keys."""

import math
import sys
from functools import partial

import numpy as np
import pytest
from scipy import special

import symgrad as sg
from symgrad.testing import gradcheck, moments
from symgrad.testing._replay.libraries import replaying
from symgrad.testing._replay.tape import HeldTape, PathTape, SampledTape

jax = pytest.importorskip("jax", reason="JAX is not installed; it comes with the extra 'peers'")
jnp, random, lax = jax.numpy, jax.random, jax.lax
normal, choice = random.normal, random.choice  # imported by name, before anything is replaced
slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture
def key():
    with jax.enable_x64():
        yield random.key(0)


def mean(code, *inputs):
    found = moments(code, inputs)
    assert found.exact
    return [float(value) for value in found.mean]


def flips_until_tails(key):
    def flip(state):
        key, fresh = random.split(state[0])
        return key, state[1] + 1, random.bernoulli(fresh, 0.25)

    return lax.while_loop(lambda state: state[2] & (state[1] < 3), flip, (key, 0, True))[1]


def draw_in_a_branch(key):
    first, second = random.split(key)
    return lax.cond(random.bernoulli(first, 0.3), lambda: random.randint(second, (), 0, 5) * 1.0, lambda: -1.0)


def branch_in_python(key):
    first, second = random.split(key)
    return random.randint(second, (), 0, 5) if random.bernoulli(first, 0.3) else -1


LOGITS = np.log([0.2, 0.3, 0.5])


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (lambda k: normal(k) ** 2, [1]),
        (lambda k: random.categorical(k, jnp.array([0.0, -jnp.inf, 0.0])), [1]),
        (draw_in_a_branch, [-0.1]),
        slow(branch_in_python, [-0.1]),
        slow(flips_until_tails, [1.3125]),
        slow(lambda k: jax.vmap(flips_until_tails)(random.split(k)).prod(), [1.3125**2]),
        slow(jax.checkpoint(lambda k: random.uniform(k, minval=1, maxval=4) ** 2), [7]),
        slow(lambda k: jnp.array([random.exponential(k), random.gumbel(k)]), [1, np.euler_gamma]),
        slow(lambda k: random.loggamma(k, 0.01), [special.digamma(0.01)]),
        slow(lambda k: random.poisson(k, 2.5) ** 2, [8.75]),
        slow(lambda k: random.binomial(k, 4, jnp.array([0, 0.3, 1])), [0, 1.2, 4]),
        slow(lambda k: random.geometric(k, 0.8), [1.25]),
        slow(lambda k: random.permutation(k, jnp.array([1.0, 2, 6]))[:2].prod(), [20 / 3]),
        slow(lambda k: choice(k, 3, (2,), replace=False).prod(), [2 / 3]),
        slow(lambda k: random.choice(k, 12, (2,), replace=False).prod(), [(66**2 - 506) / 132]),
        slow(lambda k: random.choice(k, 3, (4,), p=np.exp(LOGITS)).prod(), [1.3**4]),
        slow(lambda k: random.choice(k, 3, (2,), False, np.array([1, 2, 3]) / 6)[1], [1.1]),
        slow(lambda k: random.categorical(k, np.log([1, 2, 3]), shape=(2,), replace=False)[1], [1.1]),
        slow(lambda k: random.multinomial(k, 3, jnp.exp(LOGITS)), [0.6, 0.9, 1.5]),
    ],
)
def test_the_mean_of_a_draw(key, code, expected):
    assert mean(code, key) == pytest.approx(expected, rel=1e-7, abs=1e-9)


@pytest.mark.parametrize(
    "code",
    [
        slow(lambda k: random.bernoulli(k, 0.3) * random.bernoulli(k, 0.6, (2,))[0]),
        slow(lambda k: random.bernoulli(k, 0.3) * normal(k)),
        slow(lambda k: normal(k, dtype="float32") * normal(k)),
        slow(lambda k: random.randint(k, (), 0, 4) * random.randint(k, (), 1, 7)),
        slow(lambda k: random.choice(k, 3, p=np.exp(LOGITS)) * random.uniform(k)),
        slow(lambda k: random.categorical(k, LOGITS) * random.categorical(k, LOGITS, shape=(2,))[0]),
        slow(lambda k: random.categorical(k, LOGITS[:2]) == random.categorical(k, -3 * LOGITS[:2])),
        slow(lambda k: (random.permutation(k, 3) * random.permutation(k, jnp.array([0, 1, 5]))).sum()),
    ],
)
def test_a_reused_key_has_its_real_effect(key, code):
    draws = np.array(jax.jit(jax.vmap(code))(random.split(key, 100_000)), float)
    (found,) = moments(code, (key,)).mean
    assert float(found) == pytest.approx(draws.mean(), abs=5 * draws.std() / math.sqrt(len(draws)) + 1e-9)


@pytest.mark.slow
def test_a_key_that_is_shared_with_a_categorical_draw(key):
    def code(k):
        a, b, c = random.split(k, 3)
        three, two = random.categorical(a, LOGITS), random.categorical(b, LOGITS[:2])
        earlier = normal(c, (2,))
        pairs = [
            three * (random.categorical(a, -3 * LOGITS) + 1),
            three * normal(a, (4,)),
            two * random.bernoulli(b, 0.4, (2,)),
            two * (random.categorical(b, LOGITS) == 1),
            earlier * random.categorical(c, LOGITS),
        ]
        return jnp.hstack(pairs)

    # Too many draws to integrate, so sampled runs of the adapter stand against JAX's own.
    from symgrad.testing._replay.in_jax.adapter import JaxAdapter

    replay = JaxAdapter((key,)).values(code)
    found = np.array([replay(SampledTape(seed), np.empty(0)) for seed in range(1000)])
    real = np.array(jax.jit(jax.vmap(code))(random.split(key, 50_000)))
    assert (np.abs(found.mean(axis=0) - real.mean(axis=0)) < 4 * real.std(axis=0) / math.sqrt(1000)).all()


def test_raw_keys_pytrees_and_float32():
    def loss(params, label, key, scale=1):
        arm = random.bernoulli(key, p := jax.nn.sigmoid(params["t"]))
        return scale * arm * jnp.log(p)

    def reward(params, label, key):
        return random.bernoulli(key, jax.nn.sigmoid(params["t"]))

    inputs, p = ({"t": jnp.float32(0.4)}, "a constant", random.PRNGKey(3)), special.expit(0.4)
    found = gradcheck(reward, inputs, loss=loss)
    assert found.exact and found.names[0] == "inputs[0]['t']"
    assert float(found.mean[0]) == pytest.approx(p * (1 - p), rel=1e-5)
    assert not gradcheck(reward, inputs, loss=partial(loss, scale=1.01), raise_exception=False).passed


@pytest.mark.slow
def test_the_gamma_gradient_is_jaxs_own(key):
    found = gradcheck(lambda k, a: random.gamma(k, a) ** 2, (key, 2.0))
    assert float(found.mean[0]) == pytest.approx(5, rel=1e-6)


@pytest.mark.slow
def test_a_score_gradient_of_a_poisson_count(key):
    def loss(k, rate):
        count = random.poisson(k, rate)
        return count**2 * jax.scipy.stats.poisson.logpmf(count, rate)

    found = gradcheck(lambda k, rate: random.poisson(k, rate) ** 2, (key, 1.3), loss=loss)
    assert float(found.gradient[0]) == pytest.approx(3.6, rel=1e-7)


@pytest.mark.slow
def test_numpyros_own_samplers_are_summed_over(key):
    laws = pytest.importorskip("numpyro.distributions", reason="NumPyro comes with the extra 'peers'")

    def code(k):
        first, second = random.split(k)
        return laws.Categorical(np.exp(LOGITS)).sample(first, (4,)).prod(), laws.Binomial(3, 0.2).sample(second)

    assert mean(code, key) == pytest.approx([1.3**4, 0.6])


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (lambda k: random.bits(k) % 2, "jax.random.bits"),
        (lambda k: random.key_data(random.split(k)[0])[0] % 2, "key_data"),
        (lambda k: normal(k) + np.random.default_rng().normal(), "not repeatable"),
        (lambda k: normal(k) + normal(random.key(1)), "does not come from its inputs"),
        slow(lambda k: random.choice(k, 3, (2,), False, np.exp(LOGITS)) * normal(k), "without replacement"),
        slow(lambda k: random.gamma(k, 1.0) - random.gamma(k, 2.0), "One JAX key is used for gamma"),
        slow(lambda k: random.poisson(k, 1.0) * normal(random.split(k)[1]), "is also split"),
        slow(lambda k: random.geometric(k, 0.5) * normal(k), "for geometric"),
        slow(lambda k: 1.0 if random.bernoulli(random.key(1)) else 0.0, "does not come from its inputs"),
    ],
)
def test_what_cannot_be_followed_is_named(key, code, reason):
    with pytest.raises(sg.InputError, match=reason):
        moments(code, (key,))


def test_jax_is_left_as_it_was(key):
    traces = []

    def coins(key):
        traces.append(None)
        return random.bernoulli(key, 0.25, (3,))

    early, late = jax.jit(coins), jax.jit(partial(coins))
    before, functions = early(key), dict(vars(random))
    assert mean(lambda k: early(k).sum() + late(k).sum(), key) == pytest.approx([1.5])
    assert len(traces) == 3  # once for each function, and not for each path
    with pytest.raises(ZeroDivisionError):
        moments(lambda k: early(k).sum() + 1 // 0, (key,))
    assert vars(random) == functions
    assert (early(key) == before).all() and len(traces) == 3
    assert (late(key) == before).all()


@pytest.mark.slow
def test_the_older_key_scheme_refuses_one_key_for_two_shapes(key):
    def code(k):
        return random.bernoulli(k) * random.bernoulli(k, shape=(3,))[0]

    assert mean(code, key) == pytest.approx([0.5])
    with jax.threefry_partitionable(False), pytest.raises(sg.InputError, match="two shapes"):
        moments(code, (key,))


@pytest.mark.parametrize("wrap", [lambda draw: draw, jax.jit])
def test_a_key_that_numpy_code_makes_for_itself_is_refused(wrap):
    draw = wrap(lambda seed: normal(random.key(seed)))
    before = draw(0)
    with pytest.raises(sg.InputError, match="does not come from its inputs"):
        moments(lambda rng: rng.integers(2) + float(draw(0)), (np.random.default_rng(),))
    assert draw(0) == before
    assert mean(lambda rng: float(jnp.square(1 + rng.integers(2))), np.random.default_rng()) == pytest.approx([2.5])


def test_an_unsupported_release_of_jax_is_named_and_hinders_no_numpy_code(key, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("symgrad.testing._replay.in_jax.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delattr("jax._src.random.core._shuffle")
    with pytest.raises(sg.InputError, match="arranges its samplers"):
        moments(normal, (key,))
    assert mean(lambda rng: rng.integers(2), np.random.default_rng()) == pytest.approx([0.5])
    monkeypatch.setattr(jax, "__version_info__", (0, 4, 30))
    with pytest.raises(sg.InputError, match=r"needs JAX 0\.10\.2"):
        moments(normal, (key,))


def test_independent_draws_keep_their_order(key):
    """The first draw waits for a long computation, which the second does not need."""

    def code(k):
        first, second = random.split(k)
        late = lax.fori_loop(0, 1000, lambda _, p: 0.5 * p + 0.125, 0.0)
        return random.bernoulli(first, late) + 2 * random.randint(second, (), 0, 3)

    from symgrad.testing._replay.in_jax.adapter import JaxAdapter

    tape = PathTape(())
    adapter = JaxAdapter((key,))
    adapter.values(code)(tape, adapter.point)
    assert [len(fork.masses) for fork in tape.forks] == [2, 3]


@pytest.mark.slow
def test_a_compiled_loop_that_waits_for_an_event_ends_once_its_tape_refuses(key):
    def length(key, t):
        def flip(state):
            key, fresh = random.split(state[0])
            return key, state[1] + 1, random.bernoulli(fresh, t)

        return lax.while_loop(lambda state: ~state[2], flip, (key, 0, False))[1]

    with replaying((key, 0.5), length) as adapter, pytest.raises(sg.InputError, match="left the path"):
        adapter.values(length)(HeldTape(0, [np.array([1])]), np.zeros(1))


@pytest.mark.slow
def test_the_series_for_a_gammas_derivative_adds_no_breaks(key):
    found = moments(jax.grad(lambda key, a: random.beta(key, a, 15.0), 1), (key, 10.0))
    assert found.exact and found._found.runs < 5000 and float(found.mean[0]) == pytest.approx(15 / 25**2, rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("factor", [1, 0.9])
def test_a_large_offset_that_the_baseline_cancels_is_judged_at_its_rounding(factor):
    rewards = jnp.array([1.1, 0.23, 0.07])

    def loss(key, logits):
        arm = random.categorical(key, logits)
        advantage = (rewards[arm] + logits[1] + 1e5) - (logits[0] + 1e5)
        return factor * lax.stop_gradient(advantage) * jax.nn.log_softmax(logits)[arm]

    inputs = random.key(0), jnp.array([0.3, 0, -0.2])
    found = gradcheck(lambda key, t: rewards[random.categorical(key, t)], inputs, loss=loss, raise_exception=False)
    assert found.passed == (factor == 1) and not jax.config.jax_enable_x64


@pytest.mark.slow
@pytest.mark.parametrize("shape", [0.001, 0.03, 0.05])
def test_an_underflow_is_a_bias_and_not_rounding(shape):
    """Below float32's least number JAX takes the derivative at that number, so its mean loses exp(shape·log(tiny))."""
    found = gradcheck(random.loggamma, (random.key(0), shape), raise_exception=False)
    lost = np.finfo(np.float32).tiny ** shape / shape**2
    assert not found.passed and float(found.bias[0]) == pytest.approx(-lost, rel=0.05)
    assert ("no bias in float64" in str(found)) == (shape > 0.01)  # at the smallest shape float64 underflows too
