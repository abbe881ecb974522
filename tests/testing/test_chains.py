"""The chain assertion, on samplers written in NumPy."""

import re

import numpy as np
import pytest

import symgrad as sg
from symgrad.testing import Inconclusive, assert_chain, draws_needed

A, Y = np.array([[1.0], [1], [2], [3]]), np.array([2.0, 0, 1, 4])
MODEL = sg.Regression(A, Y, prior_variance=1, noise_variance=1)  # the posterior is Normal(1, 1/16)
CHAIN = sg.Chain(MODEL, step_size=0.02, batch_size=2)

SLIPS = {
    "root eta": "noise √η for √(2η), so that the noise has half its variance",
    "variance": "a variance used as a standard deviation",
    "half step": "the ε/2 convention, so that the step is half as long",
    "half drift": "the ε/2 convention in the drift alone",
    "double step": "the ε/2 convention in reverse, so that the step is twice as long",
    "batch sum": "a missing n/b factor on the likelihood's gradient",
    "batch mean": "a missing n/b factor on the likelihood's gradient",
    "no prior": "a missing prior",
    "stale": "a stale gradient, from the step before",
    "replacement": "the other kind of batch, drawn with replacement",
}


@pytest.fixture(scope="module")
def right(sgld):
    return sgld(A, Y, 0.02, 2)


@pytest.fixture(scope="module")
def plane(table):
    _, a, y = table("plane-7")
    return a, y, sg.Chain(sg.Regression(a, y, prior_variance=1, noise_variance=1), step_size=0.02, batch_size=3)


def last_line(*args, **options):
    with pytest.raises(AssertionError) as failure:
        assert_chain(*args, **options)
    return str(failure.value).splitlines()[-1]


def test_right_draws_pass_in_every_layout(right):
    gradients = 2 * (A[:, 0] * (A[:, 0] - Y))  # each row's part of the gradient at the mode, times n/b
    vg, vh = (2 * part.var() * 2 / 3 for part in (gradients, 2 * A[:, 0] ** 2))
    variance = (2 + 0.02 * vg) / (2 * 16 - 0.02 * (16**2 + vh))
    for draws in (right, right[..., 0], right[0, :, 0], right.astype(np.float32), right[:, ::7], right[:, 500:]):
        verdict = assert_chain(draws, CHAIN)
        assert (verdict.means[0].expected, verdict.variances[0].expected) == pytest.approx((1, variance))
    assert not verdict.proven


@pytest.mark.parametrize("slip", SLIPS)
def test_each_slip_is_caught_and_named(sgld, slip):
    assert last_line(sgld(A, Y, 0.02, 2, slip), CHAIN) == f"The draws match this slip: {SLIPS[slip]}."


@pytest.mark.parametrize("slip", [slip for slip in SLIPS if slip != "double step"])
def test_each_slip_is_named_with_two_coefficients(sgld, plane, slip):
    a, y, chain = plane
    assert last_line(sgld(a, y, 0.02, 3, slip, chains=40), chain) == f"The draws match this slip: {SLIPS[slip]}."


def test_the_other_batch_the_other_way_round(right):
    assert "drawn without replacement" in last_line(right, CHAIN.replace(batching="with-replacement"))


def test_a_slip_is_named_in_thinned_draws(sgld):
    draws = sgld(A, Y, 0.02, 2, "root eta")[:, ::4]
    assert SLIPS["root eta"] in last_line(draws, CHAIN) and SLIPS["root eta"] in last_line(draws, CHAIN, thin=4)


def test_a_slip_is_named_for_a_sampler_with_momentum(rng):
    def sghmc(noise):
        draws, theta, p = np.empty((20, 2000)), 0, 0
        for k in range(2000):
            p = 0.8 * p - 0.05 * 16 * (theta - 1) + noise * rng.standard_normal(20)
            draws[:, k] = theta = theta + 0.05 * p
        return draws

    chain = sg.Chain(MODEL, sampler="sghmc", friction=4, step_size=0.05)
    assert assert_chain(sghmc(np.sqrt(0.4)), chain, thin=1).variances[0].detectable < 0.03
    assert SLIPS["variance"] in last_line(sghmc(0.4), chain)


@pytest.mark.parametrize(("eta", "friction", "thinnings"), [(0.15, 1, [10]), (0.3, 0.5, [3, 4, 5, 15, 20])])
def test_thinned_draws_of_an_oscillating_chain_pass(rng, eta, friction, thinnings):
    draws, theta, p = np.empty((40, 4000)), 1, 0
    for k in range(4000):
        p = (1 - eta * friction) * p - eta * 16 * (theta - 1) + np.sqrt(2 * friction * eta) * rng.standard_normal(40)
        draws[:, k] = theta = theta + eta * p
    chain = sg.Chain(MODEL, sampler="sghmc", friction=friction, step_size=eta, start=1)
    for thin in thinnings:
        assert assert_chain(draws[:, 200::thin], chain, burn_in=0).draws == draws[:, 200::thin].size
    with pytest.raises(AssertionError, match="jump"):  # no thinning makes a chain this slow
        assert_chain(np.repeat(draws[:, 200:400], 20, axis=1), chain, burn_in=0)


@pytest.mark.parametrize(("slip", "prior", "scale"), [("no prior", 0, 2), ("batch sum", 8, 1)])
def test_a_slip_is_named_for_a_control_variate_at_the_true_mode(rng, slip, prior, scale):
    draws, gap = np.empty((40, 2000)), 0
    for k in range(2000):
        curvature = prior + scale * rng.permuted(np.tile(A[:, 0] ** 2, (40, 1)), axis=1)[:, :2].sum(axis=1)
        draws[:, k] = gap = gap - 0.02 * curvature * gap + np.sqrt(0.04) * rng.standard_normal(40)
    chain = CHAIN.replace(model=MODEL.replace(prior_variance="1/8"), sampler="sgld-cv")
    assert last_line(draws + 16 / 23, chain) == f"The draws match this slip: {SLIPS[slip]}."


def test_an_error_that_is_no_common_slip_names_none(sgld, right):
    for draws in (1 + 2 * (right - 1) + 0.2, right - 0.2):
        assert last_line(draws, CHAIN) == "None of the common slips explains the draws."
    with pytest.raises(AssertionError, match=r"mean: expected 1, observed 0\.[78]\d+, a gap of -\d+.* standard errors"):
        assert_chain(right - 0.2, CHAIN)


def test_a_short_step_shows_in_the_jumps_where_the_variance_hides_it(sgld):
    with pytest.raises(AssertionError, match="half as long") as failure:
        assert_chain(sgld(A, Y, 0.002, 4, "half step"), sg.Chain(MODEL, step_size=0.002))
    assert "jump" in str(failure.value) and "variance:" not in str(failure.value)


def test_a_declared_thinning_is_checked(right):
    assert assert_chain(right[:, ::3], CHAIN, thin=3).draws > 6000
    with pytest.raises(AssertionError, match="jump"):
        assert_chain(right[:, ::3], CHAIN, thin=1)


def test_one_noise_for_two_coefficients_shows_in_the_covariance(sgld):
    a, y = np.array([[2.0, 0], [0, 2]]), np.array([1.0, 1])
    chain = sg.Chain(sg.Regression(a, y, prior_variance=1, noise_variance=1), step_size=0.05)
    assert len(assert_chain(sgld(a, y, 0.05, 2), chain).means) == 2
    with pytest.raises(AssertionError, match=r"a1 \+ a2"):
        assert_chain(sgld(a, y, 0.05, 2, shared_noise=True), chain)


def test_autocorrelation_is_allowed_for(sgld):
    runs = sgld(A, Y, 0.002, 4, chains=600, steps=1500).reshape(150, 4, -1)
    chain = sg.Chain(MODEL, step_size=0.002)
    means = [assert_chain(run, chain, alpha=1e-4, thin=1).means[0] for run in runs]
    assert np.std([mean.gap for mean in means]) == pytest.approx(1, abs=0.2)
    assert means[0].stderr > 7 * 0.25 / np.sqrt(runs[0].size)


def test_the_start_is_dropped_or_reported(sgld):
    draws, far = sgld(A, Y, 0.02, 2, start=1e4), CHAIN.replace(start=1e4)
    assert 19_000 < assert_chain(draws, far).draws < 20_000
    assert assert_chain(draws, CHAIN, burn_in=100).draws == 18_000
    assert last_line(draws, far, burn_in=0)
    with pytest.raises(Inconclusive, match="leaving their start"):
        assert_chain(draws[:, :30], far)


def test_the_last_draws_of_many_chains(sgld):
    assert assert_chain(sgld(A, Y, 0.02, 2, chains=2000, steps=40)[:, -1:], CHAIN).draws == 2000
    assert "√η" in last_line(sgld(A, Y, 0.02, 2, "root eta", chains=2000, steps=40)[:, -1:], CHAIN)


def test_the_posterior_as_the_target(right, rng):
    with pytest.raises(AssertionError, match=r"(?s)posterior.*variance: expected 0\.0625,"):
        assert_chain(right, MODEL, burn_in=100)
    exact = rng.standard_normal((80, 4000))
    for k in range(1, 4000):
        exact[:, k] = 0.95 * exact[:, k - 1] + np.sqrt(1 - 0.95**2) * exact[:, k]
    gaps = [assert_chain(1 + run / 4, MODEL, alpha=1e-4).means[0].gap for run in exact.reshape(20, 4, -1)]
    assert 0.5 < np.std(gaps) < 1.7
    assert "The chains are frozen" in last_line(np.ones((4, 1000)), MODEL)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"step_size": 0.2}, "unstable"),
        ({"step_size": 1e-5}, "too few"),
        ({"batching": "reshuffle", "sampler": "baoab", "friction": 1}, "no exact"),
        ({"step_size": "0.02/t"}, "no stationary law"),
        ({"batch_size": 4, "update": "theta = theta - eta*grad(theta)"}, "settles to a point"),
    ],
)
def test_no_verdict(right, changes, words):
    with pytest.raises(Inconclusive, match=words):
        assert_chain(right[:4], CHAIN.replace(**changes))


def test_an_infinite_fourth_moment_leaves_only_the_mean(sgld):
    slopes = 1 - 0.065 * (1 + 4 * A[:, 0] ** 2)
    assert np.mean(slopes**2) < 1 < np.mean(slopes**4)
    draws, chain = sgld(A, Y, 0.065, 1), CHAIN.replace(step_size=0.065, batch_size=1)
    with pytest.raises(Inconclusive, match="fourth moment is infinite"):
        assert_chain(draws, chain)
    assert last_line(draws + 1, chain)


def test_an_outlying_row_must_have_been_drawn(sgld):
    a, y = np.ones((200, 1)), np.append(np.zeros(199), 100)
    chain = sg.Chain(sg.Regression(a, y, prior_variance=1, noise_variance=1), step_size=0.004, batch_size=1)
    draws = sgld(a, y, 0.004, 1, chains=40, steps=200)
    quiet = [run for run in draws if run.max() < 10]
    assert len(quiet) > 5  # right chains with a thousandth of the exact variance
    with pytest.raises(Inconclusive, match="outlying rows"):
        assert_chain(quiet[0][None], chain)
    assert assert_chain(draws, chain).draws > 7000


def test_a_barely_finite_fourth_moment_takes_more_draws(sgld):
    slopes = 1 + 4 * A[:, 0] ** 2
    assert np.mean((1 - 0.05 * slopes) ** 4) < 1 < np.mean((1 - 0.075 * slopes) ** 4)
    draws, chain = sgld(A, Y, 0.05, 1), CHAIN.replace(step_size=0.05, batch_size=1)
    with pytest.raises(Inconclusive, match="near its limit"):
        assert_chain(draws[:1], chain)
    assert assert_chain(draws, chain).draws > 19_000


def test_a_nan_is_a_failure_with_its_index(right):
    draws = right[..., 0].copy()
    draws[2, 5:] = np.nan
    with pytest.raises(AssertionError, match=r"index \(2, 5\) is NaN"):
        assert_chain(draws, CHAIN, burn_in=100)


def test_bad_input(right, plane):
    for draws, target, options, words in [
        (right[..., 0], plane[2], {}, r"\(chains, draws, 2\)"),
        (np.ones((4, 100, 2)), CHAIN, {}, "1 coefficient;"),
        (right[:4].swapaxes(0, 1), CHAIN, {}, "swap those axes"),
        (right[0], CHAIN, {}, "swap those axes"),
        (right, CHAIN, {"burn_in": 1000}, "leaves none"),
        (right, CHAIN, {"thin": 0}, "thin"),
        (right, "sgld", {}, "symgrad.Chain"),
    ]:
        with pytest.raises(sg.InputError, match=words):
            assert_chain(draws, target, **options)


def test_the_draws_needed_catch_the_error(sgld):
    count = draws_needed(CHAIN, error=0.1)
    caught = 0
    for run in sgld(A, Y, 0.02, 2, chains=200, steps=count // 4 + 50)[:, 50:].reshape(50, 4, -1):
        try:
            assert_chain(run + 0.1, CHAIN, burn_in=0)
        except AssertionError as failure:
            caught += "mean:" in str(failure)
    assert caught >= 40
    assert count < 1.3 * (5.6 + 1.3) ** 2 * 0.1 * 5.25 / 0.1**2  # the variance is below 0.1, and 2/(ηΛ) − 1 is 5.25


@pytest.mark.parametrize("target", [CHAIN, MODEL])
def test_a_few_wild_draws_do_not_pass(right, rng, target):
    draws = right.copy() if target is CHAIN else rng.normal(1, 1 / 4, right.shape)
    assert_chain(draws, target)
    draws[3, 500] = 100  # over 300 deviations out, which alone gives several times the variance
    with pytest.raises(Inconclusive, match="outweigh the rest"):
        assert_chain(draws, target)
    for wild, shown in [(1e7, r"1e\+07"), (-2.5e200, r"-2.5e\+200")]:
        draws[3, 500] = wild
        with pytest.raises(AssertionError, match=f"chain 3 reaches {shown}"):
            assert_chain(draws, target)


@pytest.mark.parametrize(("slip", "factor"), [("hot", 3), ("cold", 0.25)])
def test_a_wrong_temperature_is_named_with_its_size(sgld, slip, factor):
    words = last_line(sgld(A, Y, 0.02, 2, slip), CHAIN)
    assert float(
        re.fullmatch(r"The draws match this slip: a wrong temperature, about (\S+) times.*", words)[1]
    ) == pytest.approx(factor, rel=0.1)


def test_only_the_evidence_that_failed_is_listed(right):
    for target in (CHAIN, MODEL.replace(noise_variance=1.75, prior_variance=1.75)):
        with pytest.raises(AssertionError, match="mean: expected") as failure:
            assert_chain(right + 1, target, burn_in=100)
        assert "variance" not in str(failure.value) and "square" not in str(failure.value)


@pytest.mark.parametrize("target", [CHAIN, MODEL])
def test_copied_chains_are_named(right, target):
    with pytest.raises(AssertionError, match="Chains 0, 1, 2, 3, 4, 5, 6 and 7 are copies"):
        assert_chain(np.repeat(right[:1], 8, axis=0), target)
    with pytest.raises(AssertionError, match=r"Chains 1 and 4 are copies.*5 chains, 4 can"):
        assert_chain(right[[0, 1, 2, 3, 1]].astype(np.float32), target)
    with pytest.raises(AssertionError, match="are copies"):
        assert_chain(np.repeat(right[:, -1:], 50, axis=0), target)


@pytest.mark.parametrize("common", ["noise", "batches"])
def test_chains_that_share_random_numbers_are_named(sgld, right, plane, common):
    draws = sgld(A, Y, 0.02, 2, common=[common], chains=8)
    assert f"The chains are not independent, and seem to share their {common}:" in last_line(draws, CHAIN)
    assert "share their noise or their batches" in last_line(draws, MODEL, tolerance=1)
    assert "not independent" in last_line(sgld(*plane[:2], 0.02, 3, common=[common], chains=8), plane[2])
    pair = sgld(A, Y, 0.02, 2, common=[common], chains=2, steps=4000)
    assert "Chains 0 and 1 are not independent" in last_line(pair, CHAIN)


def test_one_dependent_pair_among_many_and_a_shifted_seed(right, rng):
    draws = right.copy()
    draws[7] = 0.8 * (draws[3] - 1) + 0.6 * (draws[7] - 1) + 1
    assert "Chains 3 and 7 are not independent" in last_line(draws, CHAIN)
    assert "at a lag of 5" in last_line(np.stack([right[0, 5 * k : 900 + 5 * k] for k in range(6)]), CHAIN)


def test_shared_batches_show_under_a_control_variate(rng):
    draws, gap = np.empty((20, 3000)), 0
    for k in range(3000):
        curvature = 1 + 2 * rng.permutation(A[:, 0] ** 2)[:2].sum()
        draws[:, k] = gap = gap - 0.04 * curvature * gap + np.sqrt(0.08) * rng.standard_normal(20)
    assert "not independent" in last_line(draws + 1, CHAIN.replace(sampler="sgld-cv", step_size=0.04))


def test_a_tolerance_allows_a_samplers_bias_against_the_posterior(sgld):
    draws = sgld(A, Y, 0.02, 4, chains=100)[:, 100:]  # the variance is 1/(1 − ηΛ/2) = 1.19 times the posterior's
    assert assert_chain(draws, MODEL, tolerance=0.2).variances[0].detectable > 0.2 / 16
    assert assert_chain(draws + 0.15 / 4, MODEL, tolerance=0.2)
    for wrong, tolerance, words in [
        (draws, 0.1, "variance"),
        (draws + 0.4 / 4, 0.2, "mean"),
        (1 + 0.7 * (draws - 1), 0.2, "variance"),
    ]:
        assert last_line(wrong, MODEL, tolerance=tolerance).startswith(f"  {words}: expected")
    for target, tolerance in [(CHAIN, 0.1), (MODEL, -1), (MODEL, "10%")]:
        with pytest.raises(sg.InputError, match="tolerance"):
            assert_chain(draws, target, tolerance=tolerance)


def test_xarray_draws_are_read_by_name(sgld, plane):
    xr = pytest.importorskip("xarray", reason="xarray comes with ArviZ, in the extra 'peers'")
    a, y, chain = plane
    draws = sgld(a, y, 0.02, 3)
    array = xr.DataArray(draws, dims=("chain", "draw", "name"), coords={"name": ["a1", "a2"]})
    for given in (
        array.transpose("name", "draw", "chain").sel(name=["a2", "a1"]),
        array.stack(sample=("chain", "draw")),
        xr.Dataset({"w": array}),
        xr.Dataset({"theta": array, "energy": array[..., 0]}),
        array.to_dataset("name")[["a2", "a1"]],
        xr.DataTree.from_dict({"posterior": xr.Dataset({"w": array})}),
        {"a2": draws[..., 1], "a1": draws[..., 0]},
    ):
        assert str(assert_chain(given, chain)) == str(assert_chain(draws, chain))
    with pytest.raises(sg.InputError, match=r"hold u, v.*a1, a2"):
        assert_chain(xr.Dataset({"u": array, "v": array}), chain)
