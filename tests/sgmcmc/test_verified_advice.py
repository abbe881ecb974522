"""Advice is followed, and held against posteriors whose moments come from a plain grid or from a formula."""

import json
import pickle
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import symgrad as sg
from symgrad._sgmcmc.runs.comparison import KnownLaw, SampledLaw, worst_ratio
from symgrad._sgmcmc.runs.reference import sample_posterior


def on_a_grid(log_density):
    theta = np.linspace(-80, 10, 90_001)
    weights = np.exp(log_density(theta) - log_density(theta).max())
    mean = np.average(theta, weights=weights)
    return mean, np.average((theta - mean) ** 2, weights=weights)


def assert_holds(advice, mean, variance):
    run = advice.chain.sample(steps=advice.steps, burn_in=advice.burn_in, chains=32, keep_draws=False)
    assert (run.variance / variance > 0.9).all() and (run.variance / variance < 1.14).all()
    assert (abs(run.mean - mean) < 0.2 * np.sqrt(variance)).all()


def levels(events, rows, likelihood, prior_variance):
    """One indicator for each level, so that the posterior is a product of laws of one parameter."""
    features = np.repeat(np.eye(len(events)), rows, axis=0)
    target = np.concatenate([np.arange(rows) < count for count in events]).astype(int)
    cumulant = np.exp if likelihood == "poisson" else lambda t: np.logaddexp(0, t)
    moments = [on_a_grid(lambda t, k=k: k * t - rows * cumulant(t) - t * t / 2 / prior_variance) for k in events]
    return sg.Regression(features, target, likelihood=likelihood, prior_variance=prior_variance), *np.array(moments).T


@pytest.mark.parametrize(
    ("events", "rows", "likelihood", "prior_variance", "verified"),
    [
        ([0], 20, "logistic", 100, "law"),  # the linearised step gives 1.57 times the variance
        ([4], 600, "logistic", 100, "law"),  # the first step overshoots
        pytest.param([20], 10_000, "logistic", 100, "law", marks=pytest.mark.slow),  # by hundreds of deviations
        # It is thrown off the wall. The law is not known at the step that holds, so a trial judges that one.
        pytest.param([0], 10, "poisson", 100, "reference", marks=pytest.mark.slow),
        pytest.param([0, 0, 1], 8, "poisson", 25, "reference", marks=pytest.mark.slow),
    ],
)
def test_advice_holds_where_the_linearised_step_does_not(events, rows, likelihood, prior_variance, verified):
    model, mean, variance = levels(events, rows, likelihood, prior_variance)
    best = sg.advise(model).best
    assert best.verified == verified and best.steps < 100_000
    assert_holds(best, mean, variance)


@pytest.mark.slow
def test_advice_holds_on_eight_groups_under_a_preconditioner():
    """The curvature grows with the groups' spread. The true variances come from a grid over mu and lt."""
    groups = range(8)
    model = sg.Model(
        log_prior=f"-mu**2/50 - (lt - 1)**2/2 - ({' + '.join(f'u{k}**2' for k in groups)})/2",
        log_likelihood=f"-(y - mu - exp(lt)*({' + '.join(f'u{k}*d{k}' for k in groups)}))**2/(2*s**2)",
        data={"y": [20, 4, -5, 9, 0, 2, 15, 10], "s": [12, 9, 15, 10, 8, 11, 9, 16]}
        | {f"d{k}": np.eye(8)[k] for k in groups},
        parameters=["mu", "lt", *(f"u{k}" for k in groups)],
    )
    best = sg.advise(model, excess=0.3, preconditioner="full").best
    run = best.chain.sample(steps=best.steps, burn_in=best.burn_in, chains=16, keep_draws=False)
    assert run.variance[:2] / [9.4565562818, 0.69019847192] == pytest.approx([1.1, 1.1], abs=0.22)


@pytest.mark.parametrize("temperature", [1, 0.5])
def test_the_reference_has_the_moments_of_a_skewed_posterior(temperature):
    events = [0, 1, 5]
    found = sample_posterior(levels(events, 8, "poisson", 25)[0].sampling_target, temperature, 10_000, None)
    own = found.along(np.eye(3))
    densities = [lambda t, k=k: (k * t - 8 * np.exp(t) - t * t / 50) / temperature for k in events]
    mean, variance = np.array([on_a_grid(density) for density in densities]).T
    assert (abs(own.mean - mean) < 4 * own.mean_error).all() and (own.variance_error < 0.04 * variance).all()
    assert (abs(own.variance - variance) < 4 * own.variance_error).all()


def test_the_worst_of_many_noisy_directions_is_not_overstated():
    draws = np.random.default_rng(0).normal(size=(64, 100, 40))
    truth = KnownLaw(np.zeros(40), np.eye(40))
    assert worst_ratio(SampledLaw(draws), truth, any_direction=True).value == pytest.approx(1, abs=0.06)
    wider = draws + (1.5**0.5 - 1) * draws.mean(axis=2, keepdims=True)  # along the diagonal alone
    assert worst_ratio(SampledLaw(wider), truth, any_direction=True).value == pytest.approx(1.5, abs=0.12)
    assert worst_ratio(SampledLaw(wider), truth, any_direction=False).value < 1.08


def test_a_trial_is_repeatable_and_reports_progress():
    model, calls = levels([3, 4, 5], 8, "logistic", 1)[0], []
    advice = sg.advise(model, excess=0.3, progress=lambda done, total: calls.append(done / total))
    assert advice.json() == sg.advise(model, excess=0.3).json() == pickle.loads(pickle.dumps(advice)).json()
    assert advice.verified == "reference" and advice.best is advice and max(calls) == 1


def test_a_reports_reference_run_reports_progress():
    chain, totals = sg.Chain(levels([3, 4, 5], 8, "logistic", 1)[0], step_size=0.03), []
    chain.report(steps=777, progress=lambda done, total: totals.append(total))
    assert totals[0] == 777 and totals[-1] != 777


@pytest.mark.slow
def test_a_funnel_is_refused():
    model = sg.Model(log_prior="-s**2/18 - 2*s - (u**2 + v**2)/(2*exp(2*s))", parameters="s,u,v")
    with pytest.raises(sg.NoAnswer, match="a scale times a standard normal"):
        sg.advise(model)


def test_a_start_without_a_gradient_is_refused():
    with pytest.raises(sg.NoAnswer, match="nearer the mode, which is at 20"):
        sg.advise(sg.Model(log_prior="20*log(theta) - theta"))


@pytest.mark.slow
def test_the_best_advice_leads_and_may_have_a_control_variate(command, tmp_path):
    rng = np.random.default_rng(0)
    a = rng.normal(size=3000).round(2)
    np.savetxt(tmp_path / "d.csv", np.c_[a, rng.poisson(np.exp(a / 4))], "%g", ",", header="a,y", comments="")
    flags = [tmp_path / "d.csv", "--target=y", "--likelihood=poisson", "--prior-variance=10", "--batch-size=10"]
    text = command("advise", *flags).out
    assert "use SGLD with a control variate" in " ".join(text.split())
    report = json.loads(command(*shlex.split(text.splitlines()[-1])[1:], "--json").out)
    assert report["steps"] < 10_000 and 1.05 < float(report["variance_ratio"][0]) <= 1.1


def test_a_run_that_is_too_long_to_check_is_promised_nothing():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(60, 3)) * [1, 1, 1e4]
    model = sg.Regression(features, rng.integers(2, size=60), likelihood="logistic", prior_variance=1)
    advice = sg.advise(model, excess=0.3)
    assert advice.verified is None and advice.best.verified == "reference" and advice.best.steps < 10_000
    text = " ".join(str(advice).split())
    assert text.index(f"{advice.best.steps:,}") < text.index(f"{advice.steps:,}") and "impractical" in text


@pytest.mark.slow
def test_a_budget_is_held_against_the_real_posterior():
    """The linearised plan has a step that throws the chain off the wall beside the mode."""
    model, mean, variance = levels([0, 0, 0], 4, "poisson", 25)
    plan = sg.advise(model, excess=0.5, budget=1000, power=1).budget

    def error(chain):
        run = chain.sample(steps=plan.steps, burn_in=plan.burn_in, chains=500)
        return ((run.draws.mean(axis=1) - mean) ** 2 / variance).mean()

    linearised = plan.step_sizes[plan.errors.min(axis=0).argmin()]
    assert plan.sampled and float(plan.mse) == pytest.approx(error(plan.chain), rel=0.3)
    assert error(plan.chain) < 0.5 and error(plan.chain.replace(step_size=linearised)) > 100


def test_a_budget_that_is_too_long_to_try_does_not_borrow_the_check():
    advice = sg.advise(levels([3], 8, "logistic", 1)[0], budget=10**9)
    assert advice.verified == "law" and "was not held against the real posterior" in " ".join(str(advice).split())


def test_equal_rows_count_as_often_as_they_occur():
    features, counts, offset = np.tile([[1, 2], [1, -1]], (6, 1)), np.tile([0, 3, 1], 4), np.repeat([0.5, 0], 6)
    features, counts, offset = (np.concatenate([part] * 3) for part in (features, counts, offset))
    target = sg.Regression(features, counts, likelihood="poisson", prior_variance=2, offset=offset).sampling_target
    theta = np.array([0.3, -0.2])
    rates = np.exp(features @ theta + offset)
    (gradient,), (hessian,) = target.derivatives(theta[None])
    assert target.distinct_rows == 12
    assert target.energy(theta[None])[0] == pytest.approx((rates - counts * np.log(rates)).sum() + theta @ theta / 4)
    assert gradient == pytest.approx((rates - counts) @ features + theta / 2)
    assert hessian == pytest.approx((features.T * rates) @ features + np.eye(2) / 2)


def trial_ratio(advice):
    return map(float, re.search(r"was (\S+) ± (\S+) times", advice.notes[0]).groups())


def test_a_trial_sees_an_excess_far_below_the_noise_of_its_draws():
    """With so many rows the posterior is all but normal, and SGLD's variance is then 1/(1 − ηλ/2) times too large."""
    advice = sg.advise(levels([5000] * 3, 10_000, "logistic", 100)[0], excess=0.02)
    ratio, error = trial_ratio(advice)
    assert ratio == pytest.approx(1 / (1 - float(advice.step_size) * 2500 / 2), abs=5e-4) and error < 2e-4


@pytest.mark.slow
def test_an_excess_that_sampling_cannot_confirm_is_refused():
    with pytest.raises(sg.NoAnswer, match="too long to check to within the excess"):
        sg.advise(levels([0, 0, 1], 8, "logistic", 25)[0], excess=0.002, preconditioner="full")


def test_stored_advice_claims_no_check():
    folder = Path(__file__).parents[1] / "compatibility" / "pickles"
    first, second = (pickle.loads((folder / f"format-{k}.pickle").read_bytes()) for k in (1, 2))
    stored = [each for each in (*first.values(), *second.values()) if isinstance(each, sg.Advice)]
    assert len(stored) > 3 and all(each.verified is each.best.verified is None for each in stored)
    assert "promises nothing" in " ".join(str(second["advice logistic"]).split())
    assert second["advice preconditioned"].best is second["advice preconditioned"].preconditioned[0]


@pytest.mark.slow
def test_a_posterior_with_an_edge_gets_advice_that_stays_inside_it():
    advice = sg.advise(sg.Model(log_prior="7*log(theta) - theta"), start=7)
    eta, theta = float(advice.step_size), np.linspace(0.001, 60, 60_000)
    leaves = stats.norm.cdf(0, theta + eta * (7 / theta - 1), np.sqrt(2 * eta))
    assert advice.verified == "law" and advice.steps * np.average(leaves, weights=stats.gamma.pdf(theta, 8)) < 1e-4


def test_no_steps_are_spent_on_a_hopeless_chain_once_other_advice_holds():
    x, calls = 30 + np.arange(40), []
    model = sg.Regression(x, x % 3 == 0, intercept=True, likelihood="logistic", prior_variance=100)
    advice = sg.advise(model, progress=lambda done, _: calls.append(done))
    assert advice.best.verified and advice.verified is None and max(calls) < 10_000
