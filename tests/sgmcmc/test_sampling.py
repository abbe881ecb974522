"""Seeded runs against exact moments. Errors are held to 4.5 standard errors, which are themselves held small."""

import itertools
import math
import pickle
import tracemalloc
from collections import Counter

import numpy as np
import pytest
import sympy as sp

import symgrad as sg
from symgrad._sgmcmc.kernels.batching import Batching


def assert_matches(run, exact):
    mean, variance = np.array(exact.mean, dtype=float), np.array(exact.variance, dtype=float)
    assert (run.variance_stderr < 0.02 * variance).all()
    assert (abs(run.mean - mean) < 4.5 * run.mean_stderr).all()
    assert (abs(run.variance - variance) < 4.5 * run.variance_stderr).all()
    assert (abs(run.second_moment - variance - mean**2) < 4.5 * run.second_moment_stderr).all()


@pytest.mark.slow
@pytest.mark.parametrize(("file", "chains", "steps"), [("scalar-6.csv", 3, 100_000), ("plane-7.csv", 100, 4000)])
def test_each_sampler_matches_its_exact_moments(oracle, sampler, file, chains, steps):
    chain = oracle(file, sampler, 0.06, 2).chain
    assert_matches(chain.sample(steps=steps, burn_in=500, chains=chains), chain.stationary())


@pytest.mark.parametrize("batching", ["without-replacement", "with-replacement"])
@pytest.mark.parametrize("size", [10, 100, 500, 1000])
def test_the_study_matches_for_each_kind_of_batch(study, size, batching):
    chain = sg.Chain(study, step_size=0.001, batch_size=size, batching=batching)
    assert_matches(chain.sample(steps=700, burn_in=50, chains=32), chain.stationary())


def test_a_step_that_is_not_affine_is_sampled_only_past_one_coefficient():
    # The clip is never reached, so this is SGLD.
    update = "theta = theta - eta*max(min(grad(theta), 1000), -1000) + sqrt(2*eta)*z"
    model = sg.Regression({"u": [1, 1, 2, 3], "v": [1, -1, 0, 1]}, [2, 0, 1, 4], prior_variance=1, noise_variance=1)
    chain = sg.Chain(model, step_size=0.02, batch_size=2, update=update)
    report = chain.report(steps=4000, chains=64)
    assert report.stationary is None and "not affine" in report.summary and "sampled only" in report.summary
    assert_matches(report.sampled, chain.replace(sampler="sgld").stationary())
    with pytest.raises(sg.NoAnswer, match="not affine"):
        chain.stationary()


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("sigmoid(theta) + softplus(theta)", lambda t: 1 / (1 + math.exp(-t)) + math.log1p(math.exp(t))),
        ("erf(theta)*gamma(theta) - digamma(theta + 1/2)", lambda t: math.erf(t) * math.gamma(t) + np.euler_gamma),
        ("abs(-theta)^1.5 + relu(theta) + step(theta) - sign(theta)/3", lambda t: t**1.5 + t + 2 / 3),
        ("atan(theta)*tanh(theta)/sqrt(theta) + pi^theta", lambda t: math.atan(t) * math.tanh(t) / t**0.5 + math.pi**t),
    ],
)
def test_functions_in_an_update_run(four, text, function):
    run = sg.Chain(four, step_size=1, update=f"theta = {text}", start=0.5).sample(steps=1, chains=2)
    assert run.draws.ravel() == pytest.approx([function(0.5)] * 2, rel=1e-13)


def test_reshuffling_matches_a_plain_loop(four):
    rng, a, y = np.random.default_rng(1), np.array([1, 1, 2, 3]), np.array([2, 0, 1, 4])
    theta, history = np.ones(20_000), []
    for _ in range(15):
        for rows in rng.permuted(np.tile(np.arange(4), (len(theta), 1)), axis=1).T:
            theta += 0.2 * rng.standard_normal(len(theta)) - 0.02 * (theta + 4 * a[rows] * (a[rows] * theta - y[rows]))
            history.append(theta.copy())
    chain = sg.Chain(four, step_size=0.02, batch_size=1, batching="reshuffle")
    report = chain.report(steps=4000, chains=200)
    assert report.sampled.variance[0] == pytest.approx(np.var(history[20:]), rel=0.02)
    assert report.sampled.variance[0] < 0.9 * float(chain.replace(batching="with-replacement").stationary().variance[0])
    assert_matches(chain.sample(steps=4000, chains=200), report.stationary)


@pytest.mark.parametrize(("rows", "size"), [(12, 3), (6, 4)])
def test_every_subset_is_as_likely(rows, size):
    batches = Batching("without-replacement", rows, size).drawer(5, np.random.default_rng(0))(8000).reshape(-1, size)
    counts = Counter(map(tuple, np.sort(batches).tolist()))
    assert set(counts) == set(itertools.combinations(range(rows), size))
    expected = len(batches) / len(counts)
    assert sum((c - expected) ** 2 / expected for c in counts.values()) < len(counts) + 5 * math.sqrt(2 * len(counts))


@pytest.mark.parametrize("rows", [1, 3, 3900, 4096, 4097, 70000])
def test_every_row_is_as_likely_with_replacement(rows):
    counts = np.bincount(Batching("with-replacement", rows, 7).drawer(3, np.random.default_rng(0))(100_001).ravel())
    assert len(counts) == rows and counts.min() > 0
    assert np.sum((counts - counts.mean()) ** 2) / counts.mean() < rows + 5 * math.sqrt(2 * rows)


def test_an_epoch_uses_no_row_twice():
    draw = Batching("reshuffle", 7, 2).drawer(3, np.random.default_rng(0))
    epochs = np.concatenate([draw(count) for count in (1, 7, 4)]).swapaxes(0, 1).reshape(12, 6)
    assert all(len(set(epoch)) == 6 for epoch in epochs) and len(set(map(tuple, epochs))) == 12


def test_standard_errors_allow_for_autocorrelation(four):
    chain = sg.Chain(four, step_size=0.004, batch_size=2, start=1)
    runs = [chain.sample(steps=3000, burn_in=100, chains=2, seed=seed, keep_draws=False) for seed in range(40)]
    exact = math.sqrt(float(chain.average(steps=3000, burn_in=100, power=1).mse) / 2)
    assert np.mean([run.mean_stderr[0] for run in runs]) == pytest.approx(exact, rel=0.1)


@pytest.mark.parametrize(
    ("options", "steps"),
    [({"sampler": "baoab", "friction": 0.1, "step_size": 0.1}, 8000), ({"step_size": 0.124}, 4000)],
)
def test_standard_errors_allow_for_oscillation(four, options, steps):
    chain = sg.Chain(four, start=1, **options)
    runs = [chain.sample(steps=steps, burn_in=1000, chains=1, seed=seed, keep_draws=False) for seed in range(40)]
    # Normal draws' squares have the autocovariance 2·c², for an autocovariance c that a few lags pin down.
    lagged = [float(chain.autocovariance(lag)[0][0]) for lag in range(4)]
    first, second = np.linalg.lstsq([lagged[1::-1], lagged[2:0:-1]], lagged[2:], rcond=1e-9)[0]
    while len(lagged) < 2000:
        lagged.append(first * lagged[-1] + second * lagged[-2])
    exact = math.sqrt(2 * (2 * np.sum(np.square(lagged)) - lagged[0] ** 2) / (steps - 1000))
    assert np.mean([run.variance_stderr[0] for run in runs]) == pytest.approx(exact, rel=0.2)
    mean = chain.average(steps=steps, burn_in=1000, power=1)
    assert 0.8 < np.mean([run.mean_stderr[0] for run in runs]) / math.sqrt(float(mean.mse)) < 2


@pytest.mark.parametrize("options", [{"sampler": "baoab", "friction": 0.01, "step_size": 0.1}, {"step_size": 0.12499}])
def test_a_short_run_is_flagged_where_oscillation_hides_the_memory(four, options):
    report = sg.Chain(four, start=1, **options).report(steps=10_000)
    assert float(report.autocorrelation_time[0]) < 1 and "Take more steps" in report.notes[0]


def test_draws_are_the_steps_after_the_burn_in(four):
    chain = sg.Chain(four, step_size="1/32", update="theta = theta - eta*grad(theta)", start=9)
    run = chain.sample(steps=5, burn_in=2, chains=2)
    assert run.draws.tolist() == [[[2], [1.5], [1.25]]] * 2
    assert run._trace[0, :, 0].tolist() == [9, 5, 3, 2, 1.5, 1.25]


def test_a_seed_fixes_the_run_and_estimates_describe_the_draws(study):
    chain, seen = sg.Chain(study, step_size=0.001, batch_size=7), []
    kept = chain.sample(steps=150_000, burn_in=20_001, chains=3, progress=lambda *pair: seen.append(pair))
    dropped = chain.sample(steps=150_000, burn_in=20_001, chains=3, keep_draws=False)
    assert dropped.draws is None and dropped.variance == kept.variance
    assert [kept.mean[0], kept.variance[0]] == pytest.approx([kept.draws.mean(), kept.draws.var()], rel=1e-10)
    late = kept._trace_steps > 20_001
    assert (kept._trace[:, late] == kept.draws[:, kept._trace_steps[late] - 20_002]).all()
    assert len(seen) > 1 and seen[-1] == (150_000, 150_000)
    assert chain.sample(steps=10, seed=1).mean != chain.sample(steps=10, seed=2).mean


def test_a_long_run_need_not_fit_in_memory(four):
    chain = sg.Chain(four, step_size=0.01)
    chain.sample(steps=2)
    tracemalloc.start()
    chain.sample(steps=10_000, burn_in=0, chains=1000, keep_draws=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # the draws would take 80 MB


def test_an_infinite_fourth_moment_gives_no_standard_error(study):
    report = sg.Chain(study, step_size=0.001, batch_size=1).report(steps=1000)
    assert report.sampled.variance_stderr is None and report.sampled.mean_stderr is not None
    assert "fourth moment is infinite" in report.notes[0]


def test_divergence_is_reported_and_gives_no_number(four):
    report = sg.Chain(four, step_size=1, batch_size=1, batching="reshuffle", sampler="leimkuhler-matthews").report()
    assert report.sampled is None and "diverged" in report.notes[0]


def test_a_short_run_is_flagged(study):
    notes = " ".join(sg.Chain(study, step_size=1e-6).report(steps=100).notes)
    assert "autocorrelation times" in notes and "remembers its start" in notes
    assert sg.Chain(study, step_size=1e-3).report(steps=1000).notes == ()


def test_a_gradient_at_a_fixed_point_changes_with_the_batch(four):
    """The mode is 1, so this is SGLD with a control variate. Its variance is 2/(2Λ − η(Λ² + Vh)), with Vh = 57."""
    update = "theta = theta - eta*(grad(theta) - grad(1)) + sqrt(2*eta)*z"
    report = sg.Chain(four, update=update, step_size=0.05, batch_size=2).report()
    variance = 2 / (32 - 0.05 * (256 + 57))
    assert float(report.stationary.variance[0]) == pytest.approx(variance, rel=1e-12)
    assert abs(report.sampled.variance[0] - variance) < 4.5 * report.sampled.variance_stderr[0]
    drawn = sg.Chain(four, update="theta = abs(grad(0))  # 4·|a·y|", step_size=1, batch_size=1).sample(steps=100).draws
    assert set(drawn.ravel()) == {0, 8, 48}


@pytest.mark.parametrize(
    ("eta", "size", "flagged", "advised"),
    [(0.01, 2, False, False), (1e-6, 2, True, False), (0.12505, 2, True, True), (1, 2, False, True)],
)
def test_a_sampled_only_run_that_has_not_settled_is_flagged(eta, size, flagged, advised):
    # Every batch has the curvature 16, and a second coefficient puts reshuffling out of the solver's reach.
    model = sg.Regression([[2, 0]] * 4, [2, 0, 1, 4], prior_variance=[math.inf, "1/16"], noise_variance=1)
    notes = " ".join(sg.Chain(model, step_size=eta, batch_size=size, batching="reshuffle").report(steps=4000).notes)
    assert ("unreliable" in notes, "below 0.125" in notes) == (flagged, advised)


def test_a_run_that_float64_cannot_hold_is_flagged(four):
    far = sg.Regression([1, 1], [10**15, 10**15 + 1], prior_variance=math.inf, noise_variance=0.001)
    assert "float64's rounding" in sg.Chain(far, step_size=1e-4, start=10**15).report(steps=1000).notes[-1]
    assert "The start is past" in sg.Chain(four, step_size=0.01, start=1e200).report(steps=100).notes[-1]


def test_a_report_and_its_chain_can_go_to_another_process(four):
    report = sg.Chain(four, sampler="baoab", friction=2, step_size=0.1, batch_size=2, start=3).report(steps=100)
    copy = pickle.loads(pickle.dumps(report))
    assert copy.json() == copy.chain.report(steps=100).json() == report.json()


def test_a_seeded_run_does_not_depend_on_sympys_count_of_dummies(four, monkeypatch):
    """Dummy_99 sorts after Dummy_100, which once changed the order of a sum's terms."""
    runs = []
    for count in range(10**9 - 12, 10**9):
        monkeypatch.setattr(sp.Dummy, "_count", count)
        update = "p = 0.9*p - 0.3*eta*grad(theta) + 0.7*z + 0.1*theta; theta += eta*tanh(p) + 0.1*z1 - 0.01*p"
        runs.append(sg.Chain(four, update=update, step_size=0.1).sample(steps=50, chains=1).draws)
    assert all(np.array_equal(run, runs[0]) for run in runs)
