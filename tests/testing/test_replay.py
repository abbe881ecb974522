"""`gradcheck` and `moments` on NumPy code, against results from paper, from SciPy and from the engine."""

import math
import random
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np
import pytest
from scipy import stats

import symgrad as sg
from symgrad.testing import Audit, Inconclusive, gradcheck, moments
from symgrad.testing._replay.expectation import SAMPLES, half_width
from symgrad.testing._replay.in_numpy import TapeGenerator
from symgrad.testing._replay.tape import SampledTape

slow = pytest.mark.slow


def floats(values):
    return np.array(values, object).astype(float)


def sigmoid(t):
    return 1 / (1 + np.exp(-t))


def successes(rng):
    count = 0
    while rng.binomial(1, 0.5):
        count += 1
    return count


@pytest.mark.parametrize(
    ("code", "law"),
    [
        (lambda rng: rng.uniform(2, 5), stats.uniform(2, 3)),
        (lambda rng: rng.normal(1e6, 2), stats.norm(1e6, 2)),
        (lambda rng: rng.lognormal(0, 3), stats.lognorm(3)),
        (lambda rng: rng.exponential(2), stats.expon(0, 2)),
        (lambda rng: rng.gumbel(1, 2), stats.gumbel_r(1, 2)),
        (lambda rng: rng.logistic(1, 2), stats.logistic(1, 2)),
        (lambda rng: rng.laplace(1, 2), stats.laplace(1, 2)),
        (lambda rng: rng.gamma(0.05, 2), stats.gamma(0.05, scale=2)),
        (lambda rng: rng.beta(0.5, 3), stats.beta(0.5, 3)),
        (lambda rng: rng.binomial(7, 0.3), stats.binom(7, 0.3)),
        (lambda rng: rng.binomial(300, 0.3), stats.binom(300, 0.3)),
        (lambda rng: rng.binomial(3, 1.0), stats.binom(3, 1)),
        (lambda rng: rng.poisson(100), stats.poisson(100)),
        (lambda rng: rng.geometric(0.3), stats.geom(0.3)),
        (lambda rng: rng.integers(2, 5, endpoint=True), stats.randint(2, 6)),
        (lambda rng: rng.choice([1, 0, 7], p=[0.3, 0.7, 0]), stats.bernoulli(0.3)),
        (lambda rng: rng.permutation([1, 1, 1, 0, 0])[:2].sum(), stats.hypergeom(5, 3, 2)),
        (lambda rng: stats.norm.rvs(1, 2, random_state=rng), stats.norm(1, 2)),
        (lambda rng: rng.normal() > 6, stats.bernoulli(stats.norm.sf(6))),
        (lambda rng: 1 < rng.normal() < 1.1, stats.bernoulli(stats.norm.sf(1) - stats.norm.sf(1.1))),
        (successes, stats.geom(0.5, loc=-1)),
    ],
)
def test_a_draw_has_its_law(code, law, rng):
    found = moments(code, (rng,))
    assert found.exact
    assert floats([found.mean[0], found.covariance[0][0]]) == pytest.approx(law.stats(), rel=1e-7, abs=1e-20)


def test_a_vector_has_its_covariance(rng):
    covariance = [[2, -1], [-1, 3]]
    found = moments(lambda rng: rng.multivariate_normal([1, 2], covariance), (rng,))
    assert floats([found.mean, *found.covariance]) == pytest.approx(np.array([[1, 2], *covariance]), rel=1e-9)


def test_a_count_is_summed_as_far_as_the_code_makes_it_matter(rng):
    found = moments(lambda rng: np.exp(2.0 * rng.poisson(3)), (rng,))
    assert float(found.mean[0]) == pytest.approx(math.exp(3 * math.expm1(2)), rel=1e-10)


@slow
def test_a_kink_along_a_line_of_two_draws(rng):
    found = moments(lambda rng: rng.normal(size=2).max(), (rng,))
    assert floats([*found.mean, *found.covariance[0]]) == pytest.approx([math.pi**-0.5, 1 - 1 / math.pi], rel=1e-6)


@slow
def test_a_small_goal_between_the_nodes_is_not_missed(rng):
    found = moments(lambda rng: ((rng.normal(size=2) - 0.75) ** 2).sum() < 0.09, (rng,))
    assert abs(float(found.mean[0]) - stats.ncx2.cdf(0.09, 2, 2 * 0.75**2)) <= found.mean[0].error < 0.01


def test_what_diverges_is_refused(rng):
    with pytest.raises(Inconclusive, match="does not converge"):
        moments(lambda rng: 1 / rng.random(), (rng,))
    found = moments(lambda rng: rng.random() ** -0.5, (rng,))
    assert float(found.mean[0]) == pytest.approx(2)
    with pytest.raises(Inconclusive, match="variance does not converge"):
        _ = found.covariance


def coin(rng, t):
    return rng.binomial(1, sigmoid(t))


def group_gradient(others):
    def gradient(rng, t):
        wins = rng.binomial(1, sigmoid(t), size=3)
        return ((wins - wins.mean()) * (wins - sigmoid(t))).sum() / others

    return gradient


def test_a_group_has_the_moments_of_a_plain_enumeration(rng):
    p, wins = sigmoid(0.4), np.array(list(product([0, 1], repeat=3)))
    masses, values = np.where(wins, p, 1 - p).prod(axis=1), wins.var(axis=1, ddof=1)
    found = gradcheck(coin, (rng, 0.4), gradient=group_gradient(2))
    assert isinstance(found, Audit) and found.passed and found.exact and found.bias[0] == 0
    expected = [p * (1 - p), p * (1 - p), masses @ values**2 - (masses @ values) ** 2]
    assert floats([*found.mean, *found.gradient, found.variance]) == pytest.approx(expected, rel=1e-8)


def test_a_failure_names_the_parameter_and_only_a_factor_that_fits(rng):
    with pytest.raises(AssertionError, match=r"(?s)inputs\[1\]: expected 0.240261, observed 0.160174.*N = 3"):
        gradcheck(coin, (rng, 0.4), gradient=group_gradient(3))
    found = gradcheck(coin, (rng, 0.4), gradient=group_gradient(2.00001), raise_exception=False)
    assert not found.passed and "times" not in str(found) and "accounts" not in str(found)
    assert gradcheck(coin, (rng, 0.4), gradient=group_gradient(2.00001), rtol=1e-5).passed


def test_a_missing_score_term_and_a_jump_are_told_apart(rng):
    with pytest.raises(AssertionError, match=r"bias: a discrete choice has no score term[^;]*$"):
        gradcheck(lambda rng, t: t * coin(rng, t), (rng, 0.4), gradient=coin)
    with pytest.raises(AssertionError, match="bias: the objective jumps"):
        gradcheck(lambda rng, m: m + (rng.normal(m) > 1), (rng, 0.2), gradient=lambda rng, m: 1.0)


@pytest.mark.parametrize("t", [0.0, 1e-4, 0.9999, 1e5])
def test_the_step_fits_the_parameter(t, rng):
    def cost(rng, t):
        return rng.binomial(2, t) ** 2 if 0 < t < 1 else (t + rng.integers(3)) ** 2

    slope = 2 + 4 * t if 0 < t < 1 else 2 * t + 2
    if t == 0:
        with pytest.raises(Inconclusive, match="no derivative"):  # the mean jumps at 0
            gradcheck(cost, (rng, t), gradient=lambda rng, t: slope)
    else:
        assert gradcheck(cost, (rng, t), gradient=lambda rng, t: slope).detectable < 1e-6 * slope


def test_a_kink_of_the_mean_gets_no_verdict(rng):
    with pytest.raises(Inconclusive, match="no derivative"):
        gradcheck(lambda rng, t: max(t, 0) / 100 + (t + coin(rng, t)) ** 2, (rng, 0.0), gradient=lambda rng, t: 1.25)


def test_float32_is_judged_at_its_own_rounding_where_large_terms_cancel(rng):
    def cost(rng, t):
        return (np.sin(t + rng.standard_normal(dtype=np.float32)) + 1000) - 1000

    def gradient(rng, t):
        return (np.cos(t + rng.standard_normal(dtype=np.float32)) + 1000) - 1000

    assert gradcheck(cost, (rng, np.float32(0.3)), gradient=gradient).detectable < 0.01
    with pytest.raises(AssertionError):
        gradcheck(cost, (rng, np.float32(0.3)), gradient=lambda *inputs: 1.05 * gradient(*inputs))


def test_many_parameters_are_checked_along_directions(rng):
    inputs = rng, {"w": np.linspace(0, 1, 2000), "b": np.ones(3)}

    def cost(rng, p):
        return rng.integers(3) * (p["w"] @ p["w"] + p["b"].sum())

    found = gradcheck(cost, inputs, gradient=lambda rng, p: (2 * p["w"], np.ones(3)))
    assert floats(found.gradient) == pytest.approx(found.directions @ np.append(2 * inputs[1]["w"], [1, 1, 1]))
    found = gradcheck(cost, inputs, gradient=lambda rng, p: (2 * p["w"], [1, 1, 0]), raise_exception=False)
    assert "2,003 parameters" in str(found) and "['b']" in str(found) and "['w']" not in str(found)


@slow
@pytest.mark.parametrize(("scale", "passes"), [(1, True), (1.2, False)])
def test_many_draws_are_sampled_and_say_so(scale, passes, rng):
    found = gradcheck(
        lambda rng, m: rng.normal(m, size=9).mean() > 0,
        (rng, 0.1),
        gradient=lambda rng, m: scale * (((x := rng.normal(m, size=9)).mean() > 0) - 0.5) * (x - m).sum(),
        raise_exception=False,
    )
    assert (found.passed, found.exact) == (passes, False) and "sampling" in str(found)
    assert abs(float(found.gradient[0]) - 3 * stats.norm.pdf(0.3)) < found.detectable < 0.5


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (lambda rng: rng.normal() + (random.random() > 2), "Python's random"),
        (lambda rng: np.random.rand(), "NumPy's global"),
        (lambda rng: np.random.default_rng().normal(), "not repeatable"),
        (lambda rng: np.random.default_rng().normal() if rng.binomial(1, 1e-6) else 0, "not repeatable"),
        (lambda rng: rng.vonmises(0, 1), "Generator.vonmises"),
        (lambda rng: np.ones(rng.integers(1, 3)), "equally many"),
        (lambda rng: None, "real numbers"),
    ],
)
def test_code_that_cannot_be_followed_is_refused_and_generators_are_left_alone(code, reason, rng):
    def states():
        return rng.bit_generator.state, random.getstate(), str(np.random.get_state())

    before = states()
    with pytest.raises(sg.InputError, match=reason):
        moments(code, (rng,))
    assert states() == before


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "gradient="),
        ({"gradient": coin, "loss": coin}, "not both"),
        ({"gradient": coin, "rtol": -1}, "rtol"),
        ({"gradient": lambda rng, t: [t, t]}, "an entry for each"),
    ],
)
def test_bad_options_are_refused(options, reason, rng):
    with pytest.raises(sg.InputError, match=reason):
        gradcheck(coin, (rng, 0.4), **options)


def test_a_nan_on_a_rare_path_fails(rng):
    def gradient(rng, s, t):
        return 0.0, math.nan if rng.binomial(1, 1e-20) else 0.0

    with pytest.raises(AssertionError, match=r"not finite: it is nan in inputs\[2\]") as failure:
        gradcheck(lambda rng, s, t: coin(rng, t), (rng, 0.1, 0.4), gradient=gradient)
    found = gradcheck(lambda rng, s, t: coin(rng, t), (rng, 0.1, 0.4), gradient=gradient, raise_exception=False)
    assert isinstance(found, Audit) and not found.passed and str(found) == str(failure.value)
    with pytest.raises(Inconclusive, match="not finite"):
        _ = found.bias


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_check_shows_progress_on_a_terminal_alone(is_terminal, rng, monkeypatch, capsys):
    monkeypatch.setattr("symgrad.testing._replay.progress._QUIET_SECONDS", 0)
    monkeypatch.setattr("rich.console.Console.is_terminal", is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    gradcheck(coin, (rng, 0.4), gradient=group_gradient(2))
    shown = capsys.readouterr()
    assert not shown.out and ("Replaying the objective" in shown.err if is_terminal else not shown.err)


@slow
def test_the_interval_of_a_sampled_mean_holds_for_skewed_and_rare_values(rng):
    for law in (stats.norm(), stats.lognorm(2), stats.t(2.5), stats.bernoulli(0.002)):
        values = law.rvs((SAMPLES, 500), random_state=rng).astype(float)
        assert (np.abs(values.mean(axis=0) - law.mean()) <= half_width(values)).all()


@pytest.mark.slow
def test_a_shuffle_of_many_rows_is_sampled(rng):
    weights = np.arange(1, 41) / 820
    found = moments(lambda rng: (rng.choice(40, 30, replace=False, p=weights)[0], rng.integers(5, 10**9)), (rng,))
    assert not found.exact
    assert floats(found.mean) == pytest.approx([weights @ np.arange(40), 5e8], rel=0.02)


@pytest.mark.parametrize(("factor", "cause"), [(10, "is 10 times"), (-1, "sign"), (1.23, r"\+0.23 times the gradient")])
def test_a_shared_factor_is_named_in_float32(factor, cause, rng):
    with pytest.raises(AssertionError, match=cause):
        gradcheck(
            lambda rng, x: rng.integers(3) * x @ x, (rng, np.float32([1, 2])), gradient=lambda _, x: 2 * factor * x
        )


@pytest.mark.slow
@pytest.mark.parametrize("large", [100, 1000, 1e4, 1e5])
def test_float32_stairs_in_the_parameter_are_not_taken_for_a_bias(large, rng):
    def cost(rng, t):
        return (np.float32(1 + rng.integers(2)) * t * t + np.float32(large)) - np.float32(large)

    def passes(t, factor):
        return gradcheck(cost, (rng, t), gradient=lambda rng, t: factor * 3 * t, raise_exception=False).passed

    for t in np.float32([0.31, 0.66, 0.87, 1.2]):
        assert not passes(t, 2)
        with suppress(*[Inconclusive] * (large > 1000)):
            assert passes(t, 1)


@pytest.mark.parametrize(("large", "t", "smooth"), [(1e6, 0.103846, 1), (1e7, 0.49, 0), (1e9, 0.82, 0)])
def test_stairs_wider_than_the_differences_get_no_verdict(large, t, smooth, rng):
    def cost(rng, t):
        return (np.float32(1 + rng.integers(2)) * t * t + np.float32(large)) - np.float32(large) + smooth * t

    with pytest.raises(Inconclusive, match="staircase"):
        gradcheck(cost, (rng, np.float32(t)), gradient=lambda rng, t: 3 * t + smooth)


@pytest.mark.slow
def test_float32_stairs_are_not_taken_for_a_bias_where_the_check_samples(rng):
    def check(large, slope, gradient):
        def cost(rng, t):
            return (np.float32(slope) * t + large) - large + t + rng.standard_normal(4, np.float32).sum() / 10

        return gradcheck(cost, (rng, np.float32(0.7)), gradient=lambda rng, t: gradient, raise_exception=False)

    narrow = check(np.float32(1000), 0.01, 1.01)
    assert narrow.passed and not narrow.exact and narrow.detectable < 0.01
    with pytest.raises(Inconclusive, match="staircase"):
        check(np.float32(1e8), 0.01, 1.01)


@pytest.mark.parametrize("steep", [lambda t: t**4, np.cosh])
def test_a_steep_objective_is_no_staircase(steep, rng):
    with pytest.raises(AssertionError, match="observed 0"):
        gradcheck(lambda rng, t: steep(t) + np.float32(rng.integers(2)), (rng, np.float32(0.7)), gradient=lambda *_: 0)


def test_the_search_for_stairs_starts_no_endless_episode(rng):
    def length(rng, t):
        for steps in range(1, 2000):
            if rng.binomial(1, 1 / (1 + np.exp(-t))):
                return np.float32(steps)
        pytest.fail("The episode does not end.")

    with pytest.raises(AssertionError, match="no score term"):
        gradcheck(length, (rng, np.float32(3)), gradient=lambda *_: 0)


@pytest.mark.parametrize("flat", [lambda t: 0 * t, lambda t: np.float32(t > 0.5), lambda t: np.clip(t, 0.5, 1)])
def test_an_objective_that_is_flat_without_stairs_shows_a_bias(flat, rng):
    with pytest.raises(AssertionError, match="expected 0, observed 1"):
        gradcheck(lambda rng, t: flat(t) + np.float32(rng.integers(2)), (rng, np.float32(0.3)), gradient=lambda *_: 1.0)


def test_rounding_that_could_hide_half_the_gradient_gets_no_verdict(rng):
    def cost(rng, t):
        return np.float32(1 + rng.integers(2)) * t * t + np.float32(1e6)

    with pytest.raises(Inconclusive, match="could hide half"):
        gradcheck(cost, (rng, np.float32(0.6)), gradient=lambda rng, t: 1.5 * t)


def test_a_failure_with_few_certain_digits_shows_the_difference(rng):
    def cost(rng, t):
        return np.float32(1 + rng.integers(2)) * t * t + np.float32(1e5)

    with pytest.raises(AssertionError, match=r"expected 4\.3\d ± 0\.\d+, observed 4\.872"):
        gradcheck(cost, (rng, np.float32(1.45)), gradient=lambda rng, t: 1.12 * 3 * t)


def test_stairs_that_the_draws_smooth_out_cost_no_power(rng):
    def rounded_at_random(rng, t):
        return (np.floor(64 * t) + np.float32(rng.binomial(1, 64 * t % 1))) / 64

    assert gradcheck(rounded_at_random, (rng, np.float32(0.3)), gradient=lambda rng, t: 1.0).detectable < 1e-4


def test_a_large_constant_in_float32_hides_no_factor(rng):
    def cost(rng, t):
        return np.float32(1 + rng.integers(2)) * t * t + np.float32(1e4)

    with pytest.raises(AssertionError):
        gradcheck(cost, (rng, np.float32(0.3)), gradient=lambda rng, t: 0.9 * 3 * t)


def test_a_parameter_on_a_tiny_scale_has_its_gradient(rng):
    found = gradcheck(lambda rng, t: np.tanh(1e5 * t), (rng, 1e-5), gradient=lambda rng, t: 1e5 / np.cosh(1e5 * t) ** 2)
    assert found.detectable < 0.1


def test_a_seed_in_place_of_a_generator_is_refused():
    def reseeding(seed):
        random.seed(seed)
        return random.random()

    with pytest.raises(sg.InputError, match="makes its own NumPy generator"):
        moments(lambda seed: np.random.default_rng(seed).normal(), (0,))
    reseeding(0)
    state = random.getstate()
    with pytest.raises(sg.InputError, match="random module"):
        moments(reseeding, (0,))
    assert random.getstate() == state


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.random(),
        lambda rng: rng.random(dtype=np.float32),
        lambda rng: rng.normal(np.array(1.0)),
        lambda rng: rng.normal(0, 1, ()),
        lambda rng: rng.beta(1, 2),
        lambda rng: rng.binomial(3, 0.4),
        lambda rng: rng.poisson(2, size=()),
        lambda rng: rng.integers(3),
        lambda rng: rng.integers(0, 2, None, bool),
        lambda rng: rng.integers(3, dtype=int),
        lambda rng: rng.choice(3, p=[0.2, 0.3, 0.5]),
        lambda rng: rng.choice(a=[1.0, 2.0]),
        lambda rng: rng.choice(["left", "right"]),
        lambda rng: rng.choice([len, abs]),
    ],
)
def test_a_single_draw_has_the_type_that_numpy_gives_it(draw, rng):
    assert type(draw(TapeGenerator(SampledTape(0)))) is type(draw(rng))


def test_comparisons_of_single_draws_add_up_as_numbers(rng):
    found = moments(lambda rng: (rng.binomial(2, 0.5) > 0) + (rng.random() < 0.4), (rng,))
    assert found.exact and float(found.mean[0]) == pytest.approx(0.75 + 0.4, rel=1e-10)


class Fitted:
    def __init__(self):
        self.data = np.random.default_rng(0).normal(size=3)

    def __call__(self):
        return self.data.size

    def simulate(self, seed):
        return self.noise(seed)

    def noise(self, seed):
        return np.random.default_rng(seed).normal()


def test_only_a_generator_that_the_code_would_make_is_refused():
    fitted = Fitted()
    assert float(moments(fitted, ()).mean[0]) == pytest.approx(3)
    for code, name in ((lambda seed: fitted.simulate(seed), "noise"), (lambda seed: Fitted().data, "__init__")):
        with pytest.raises(sg.InputError, match=f"{name} makes its own NumPy generator"):
            moments(code, (0,))


@pytest.mark.slow
def test_float32_code_may_sample_from_more_integers_than_could_be_listed(rng):
    def row(rng):
        return np.float32(rng.integers(2**31) / 2**31)

    found = gradcheck(lambda rng, t: row(rng) * t, (rng, np.float32(0.5)), gradient=lambda rng, t: row(rng))
    assert not found.exact and abs(float(found.gradient[0]) - 0.5) < found.detectable < 0.05


def test_a_generator_in_a_slot_is_named_and_rewound(rng):
    @dataclass(slots=True)
    class Environment:
        noise: np.random.Generator

    world = Environment(np.random.default_rng(5))
    with pytest.raises(sg.InputError, match=r"`world\.noise`"):
        moments(lambda rng: world.noise.random() < 1e-9, (rng,))
    assert world.noise.random() == np.random.default_rng(5).random()


def test_a_draw_drops_the_labels_of_its_parameters(rng):
    pd = pytest.importorskip("pandas", reason="pandas is an optional peer")
    low = pd.Series([1.0], index=[7])
    found = moments(lambda rng: rng.uniform(low, high=low.set_axis([0]) + 1)[0], (rng,))
    assert float(found.mean[0]) == pytest.approx(1.5, rel=1e-10)


def test_a_result_may_be_a_very_long_integer(rng):
    assert float(moments(lambda rng: 3 ** rng.poisson(2), (rng,)).mean[0]) == pytest.approx(math.exp(4), rel=1e-10)


def test_large_terms_that_cancel_in_the_gradient_alone_are_no_bias(rng):
    def cost(rng, t):
        return (t + np.float32(rng.integers(3))) ** 2

    def check(factor):
        def gradient(rng, t):
            return (factor * 2 * (t + np.float32(rng.integers(3))) + np.float32(1e5)) - np.float32(1e5)

        return gradcheck(cost, (rng, np.float32(0.7)), gradient=gradient, raise_exception=False)

    assert check(1).passed and not check(0.99).passed


def test_a_large_term_that_cancels_costs_no_verdict_that_it_would_not_cost_alone(rng):
    def cost(rng, t):
        return ((t + np.float32(rng.integers(3))) ** 2 - np.float32(1e5)) + np.float32(1e5)

    assert gradcheck(cost, (rng, np.float32(0.7)), gradient=lambda rng, t: 2 * (t + 1)).detectable < 0.1
