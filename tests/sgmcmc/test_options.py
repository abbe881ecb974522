"""Preconditioners, temperature, priors, schedules and richer updates: against plain formulas, and against runs."""

import itertools
import json
import math
import shlex
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
import sympy as sp

import symgrad as sg

ROWS = [
    json.loads(line) for line in (Path(__file__).parents[1] / "data/tuning-reference.jsonl").read_text().splitlines()
]
OBABO = "p = 0.8*p + 0.6*z1; p -= eta/2*grad(theta); theta += eta*p; p -= eta/2*grad(theta); p = 0.8*p + 0.6*z2"


def floats(values):
    return np.array(values, dtype=float)


@pytest.fixture(scope="module")
def plane(data):
    return sg.Regression.from_csv(data / "plane-7.csv", target="y", prior_variance=[10, 0.5], noise_variance="estimate")


@pytest.mark.parametrize("row", ROWS)
def test_reference_values(command, data, row):
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in row["options"].items()]
    report = json.loads(command("sgld", data.parent / row["data"], *flags, "--chains=0", "--digits=9", "--json").out)
    for path, expected in row["expect"].items():
        found = floats(reduce(dict.get, path.split("."), report))
        np.testing.assert_allclose(found, floats(expected), rtol=10.0 ** (1 - row["digits"]))


@pytest.mark.parametrize(
    "options",
    [
        {"preconditioner": "full", "step_size": 0.3},
        {"preconditioner": "diagonal", "step_size": 0.3, "sampler": "sgld-cv", "temperature": 3},
        {"preconditioner": [[0.2, 0.1], [0.1, 0.3]], "step_size": 0.2, "sampler": "baoab", "friction": 2},
        {"update": OBABO, "step_size": 0.15, "temperature": 0.25, "preconditioner": [1, 0.5]},
        {"update": "theta = theta - eta*b/n*(grad(theta) - grad(mode)/2) + sqrt(eta)*(z1 + z2)", "step_size": 0.08},
    ],
)
def test_runs_match_the_stationary_moments(plane, options):
    chain = sg.Chain(plane, batch_size=3, **options)
    exact, run = chain.stationary(), chain.sample(steps=1200, burn_in=200, chains=200)
    assert (abs(run.mean - floats(exact.mean)) < 4.5 * run.mean_stderr).all()
    assert (abs(run.variance - floats(exact.variance)) < 4.5 * run.variance_stderr).all()
    assert (run.variance_stderr < 0.02 * run.variance).all()
    weights = np.array([chain.worst_direction().weights[name] for name in plane.names])
    posterior = weights @ floats(plane.posterior(temperature=chain.temperature).covariance) @ weights
    assert (run.draws @ weights).var() / posterior == pytest.approx(float(chain.worst_ratio()), rel=0.04)


@pytest.mark.parametrize("chains", [2, 500])
def test_both_ways_to_a_gradient_match_for_more_coefficients(chains):
    chain = sg.Chain(
        sg.Regression.simulate(rows=30, coefficients=5), step_size=0.3, batch_size=8, preconditioner="full"
    )
    run = chain.sample(steps=20_000 // chains + 60, burn_in=60, chains=chains)
    assert (abs(run.variance - floats(chain.stationary().variance)) < 4.5 * run.variance_stderr).all()


def test_the_noise_estimate_is_that_of_least_squares(plane):
    assert float(plane.noise_variance) == pytest.approx(np.linalg.lstsq(plane.features, plane.target)[1][0] / 5)
    large = sg.Regression.simulate(rows=90, coefficients=40)
    estimated, squares = large.replace(noise_variance="estimate"), np.linalg.lstsq(large.features, large.target)[1][0]
    expected = np.linalg.inv(np.eye(40) / 10 + large.features.T @ large.features * 50 / squares).diagonal()
    assert floats(estimated.posterior(digits=8).variance) == pytest.approx(expected, rel=1e-10)


def test_a_schedule_matches_every_path(four):
    """Three points stand in for each normal, since they have its moments up to the fifth."""
    a, y, paths = np.array([1, 1, 2, 3]), np.array([2, 0, 1, 4]), [((2.0,), 1.0)]
    normal = [(-math.sqrt(3), 1 / 6), (0, 2 / 3), (math.sqrt(3), 1 / 6)]
    for t in (1, 2, 3):
        eta, before, paths = 0.05 / (1 + t) ** 0.55, paths, []
        for (path, chance), i, (z, weight) in itertools.product(before, range(4), normal):
            gradient = path[-1] + 4 * a[i] * (a[i] * path[-1] - y[i])
            paths.append(((*path, path[-1] - eta * gradient + math.sqrt(2 * eta) * z), chance * weight / 4))
    thetas, chances = (np.array(part) for part in zip(*paths, strict=True))
    inline = "h = eta/(1 + t)**0.55; theta = theta - h*grad(theta) + sqrt(2*h)*z"
    for options in ({"step_size": "0.05*(1 + t)**(-0.55)"}, {"step_size": 0.05, "update": inline}):
        chain = sg.Chain(four, batch_size=1, start=2, **options)
        final, average, squares = chain.final(steps=3), chain.average(steps=3, burn_in=1), (thetas[:, 2:] ** 2).mean(1)
        mean = chances @ thetas[:, -1]
        expected = [mean, chances @ (thetas[:, -1] - mean) ** 2, chances @ squares, chances @ (squares - 17 / 16) ** 2]
        assert floats([*final.mean, *final.variance, average.expected, average.mse]) == pytest.approx(expected, 1e-12)


@pytest.mark.parametrize("options", [{}, {"sampler": "sghmc", "friction": 4, "preconditioner": "diagonal"}])
def test_runs_match_a_schedule(plane, options):
    chain = sg.Chain(plane, step_size="0.1*(1 - t/40)", batch_size=2, start=[1, 2], **options)
    draws, final = chain.sample(steps=40, burn_in=0, chains=20_000).draws, chain.final(steps=40)
    assert (abs(draws[:, -1].mean(0) - floats(final.mean)) < 4.5 * draws[:, -1].std(0) / 20_000**0.5).all()
    assert draws[:, -1].var(0) == pytest.approx(floats(final.variance), rel=0.06)
    average = chain.average(steps=40, burn_in=10, power=1, coefficient="a2")
    errors = (draws[:, 10:, 1].mean(1) - float(average.posterior)) ** 2
    assert abs(errors.mean() - float(average.mse)) < 4.5 * errors.std() / 20_000**0.5


def test_a_staircase_drops_at_exactly_the_right_step(four):
    chain = sg.Chain(four, step_size="0.5**floor(t/49)/1000", update="theta = theta - eta*grad(theta)")
    expected = 1 - (1 - 0.016) ** 48 * (1 - 0.008) ** 49 * (1 - 0.004) ** 3
    assert float(chain.replace(step_size=chain.step_size).final(steps=100).mean[0]) == pytest.approx(expected, 1e-13)
    assert chain.sample(steps=100).draws[0, -1, 0] == pytest.approx(expected, 1e-13)


def test_a_long_schedule_in_float64_is_within_its_error(study):
    chain = sg.Chain(study, step_size="0.001/sqrt(t)", batch_size=50)
    rough, fine = (chain.average(steps=6500, digits=digits) for digits in (6, 20))
    assert not rough.mse.proven and fine.mse.proven
    assert abs(rough.mse.value - fine.mse.value) <= rough.mse.error
    assert abs(rough.expected.value - fine.expected.value) <= rough.expected.error


def test_formulas_keep_free_symbols(four):
    update = "v = beta*v - eta*grad(theta) + s*(z1 + z2); theta = theta + v"
    found = sg.chain_formulas(update=update, temperature="T", preconditioner="P")
    values = {"beta": "1/2", "s": "1/10", "eta": "1/100", "T": 3, "P": 2, "Lambda": 16, "V_h": 0, "V_g": 0}
    variance = found.variance.subs({symbol: sp.S(values[symbol.name]) for symbol in found.variance.free_symbols})
    numeric = update.replace("beta", "0.5").replace("s*", "0.1*")
    chain = sg.Chain(four, update=numeric, step_size=0.01, temperature=3, preconditioner=2)
    assert float(variance) == pytest.approx(float(chain.stationary().variance[0]), rel=1e-13)
    table = chain.replace(batch_size=2).derivation._block().blocks[-1].blocks[-1]
    assert all(str(formula) == str(check) for _, formula, check in table.rows)


def test_an_assigned_name_is_still_state(four):
    update = "b = sqrt(2*eta)*z; t = grad(theta); z1 = b - eta*t; n = z1; theta = theta + n"
    assert float(sg.Chain(four, update=update, step_size=0.01).stationary().variance[0]) == pytest.approx(25 / 368)


def test_thinning_keeps_every_so_many_draws(study):
    chain, options = sg.Chain(study, step_size=0.001, batch_size=7), {"steps": 50_003, "burn_in": 11, "chains": 3}
    assert np.array_equal(chain.sample(**options, thin=7).draws, chain.sample(**options).draws[:, 6::7])


@pytest.mark.parametrize("text", ["0.2,0.1\n0.1,0.3\n", "a1;a2\n0,2;0,1\n0,1;0,3\n", "2e-1 1e-1\n1e-1 3e-1\n"])
def test_a_preconditioner_comes_from_a_file(plane, tmp_path, text):
    (tmp_path / "p.csv").write_text(text)
    chains = [sg.Chain(plane, step_size=0.1, preconditioner=p) for p in (tmp_path / "p.csv", [[0.2, 0.1], [0.1, 0.3]])]
    assert str(chains[0].worst_ratio(digits=30)) == str(chains[1].worst_ratio(digits=30))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"preconditioner": np.eye(3)}, "is 3 × 3, and the model has 2"),
        ({"preconditioner": [[1, 2], [2, 1]]}, "not positive definite"),
        ({"preconditioner": [[0.1, 0.3], [0.3, 0.9]]}, "not positive definite"),
        ({"preconditioner": [[1, 0], [0.5, 1]]}, "not symmetric"),
        ({"preconditioner": [[1, math.nan], [0, 1]]}, "not a finite number"),
        ({"preconditioner": "diag"}, "no file has that name"),
        ({"temperature": 0}, "above 0"),
        ({"step_size": "0.01*(1 - t/50)"}, "turns negative at step 51"),
        ({"step_size": "0.01/(t - 1)"}, "not a finite number at step 1"),
        ({"step_size": "0.01/k"}, "a formula in t alone"),
    ],
)
def test_bad_settings_are_refused(plane, options, words):
    with pytest.raises(sg.InputError, match=words):
        sg.Chain(plane, **{"step_size": 0.01} | options).report(steps=100, chains=0)


@pytest.mark.parametrize(
    ("rows", "variances", "words"),
    [
        (3, ([1, 2, 3], 1), "3 prior variances for 2"),
        (2, (1, "estimate"), "no residual"),
        (3, (1, "estimate"), "perfect"),
    ],
)
def test_bad_variances_are_refused(rows, variances, words):
    with pytest.raises(sg.InputError, match=words):
        sg.Regression(
            range(rows), range(rows), intercept=True, prior_variance=variances[0], noise_variance=variances[1]
        )


def test_a_newcomer_gets_from_advice_to_a_good_run(command, data):
    model = [data / "scales-80.csv", "--target=y", "--intercept", "--prior-variance=100", "--noise-variance=estimate"]
    advice = command("advise", *model, "--batch-size=16").out
    assert "ill-conditioned" in advice
    report = json.loads(command(*shlex.split(advice.splitlines()[-1])[1:], "--json").out)
    assert 1.09 < float(report["worst_ratio"]) <= 1.1 and report["steps"] < 20_000 and len(report["notes"]) == 1
    posterior = floats(report["posterior"]["covariance"]).diagonal()
    assert report["sampled"]["variance"] == pytest.approx(1.1 * posterior, rel=0.2)


def test_the_chosen_friction_beats_much_less_and_much_more(four):
    chosen = sg.advise(four, sampler="sghmc", batch_size=2)
    others = [sg.advise(four, sampler="sghmc", batch_size=2, friction=chosen.chain.friction * k) for k in (0.1, 10)]
    assert chosen.steps < min(other.steps for other in others)


@pytest.mark.parametrize("power", [1, 2])
def test_a_budget_for_several_coefficients_is_borne_out_by_runs(plane, power):
    plan = sg.advise(plane, budget=600, power=power).budget
    draws = plan.chain.sample(steps=plan.steps, burn_in=plan.burn_in, chains=2000).draws
    mean, variance = floats(plane.posterior().mean), floats(plane.posterior().variance)
    truth, scale = (mean, variance) if power == 1 else (mean**2 + variance, 4 * mean**2 * variance + 2 * variance**2)
    assert not plan.exact and plan.steps * plan.chain.batch_size <= 600
    assert float(plan.mse) == pytest.approx(np.mean(((draws**power).mean(axis=1) - truth) ** 2 / scale), rel=0.12)
