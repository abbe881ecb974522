"""What reports, advice, derivations, figures and commands say of a posterior that is not Gaussian."""

import json
import pickle
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from scipy import special

import symgrad as sg
from symgrad import plots
from symgrad._sgmcmc.laws.markov.first_order import U, V, first_order_density
from symgrad._sgmcmc.symbols import THETA

DATA = Path(__file__).parent.parent / "data"
DERIVATIONS = Path(__file__).parents[2] / "derivations"
WELL = "theta**2/2 - theta**4/4 + theta/5"


def regression(file, likelihood="logistic", **options):
    return sg.Regression.from_csv(DATA / file, target="y", likelihood=likelihood, prior_variance=10, **options)


def flowing(text):
    return " ".join(str(text).split())


def test_an_approximation_never_stands_as_a_true_moment():
    chain = sg.Chain(regression("logistic-500.csv", intercept=True), step_size=0.001, batch_size=32)
    report = chain.report(steps=4000)
    fields = json.loads(report.json())
    absent = ("posterior", "stationary", "metastable", "first_order", "worst_ratio", "max_step_size")
    assert [fields[name] for name in absent] == [None] * len(absent) and fields["stable"] is True
    assert "an approximation" in report.summary and "The run agrees with the approximation" in flowing(report)
    assert "The run disagrees with the reference" in report.notes[0]  # both are far wider than the posterior
    assert not chain.is_exact
    for ask in (chain.stationary, chain.model.posterior, chain.worst_ratio):
        with pytest.raises(sg.NoAnswer, match="one or two parameters"):
            ask()
    labels = plots.histogram(report).axes[0].get_legend_handles_labels()[1]
    assert labels == ["sampled", "posterior, approximation", "chain, approximation"]


def test_a_run_is_held_against_the_reference_and_not_the_approximation():
    model = sg.Model(log_prior="-(u**2 + v**2)/2 - w**2/20 - w**4", parameters="u,v,w")
    report, w = sg.Chain(model, step_size=0.02).report(steps=8000), np.linspace(-4, 4, 801)
    variance = np.average(w**2, weights=np.exp(-(w**2) / 20 - w**4))
    assert report.reference.variance == pytest.approx([1, 1, variance], rel=0.08)
    assert report.reference.agrees and report.posterior is None and "Both sampled" in flowing(report)
    assert "disagrees with the approximation: its variance of 'w'" in flowing(report) and report.stable is False
    assert pickle.loads(pickle.dumps(report)).json() == report.json()


def test_a_bad_run_is_not_trusted():
    counts = sg.Regression(np.repeat(np.eye(3), 10, axis=0), np.zeros(30), likelihood="poisson", prior_variance=100)
    report = sg.Chain(counts, step_size=2.9).report(steps=4000)
    assert json.loads(report.json())["reference"]["agrees"] is False and "Do not trust" in flowing(report)


@pytest.mark.slow
def test_a_failed_reference_vouches_for_nothing():
    model = sg.Model(log_prior="-(u**2 + v**2)/2 - (w**2 - 36)**2/8", parameters="u,v,w")
    report = sg.Chain(model, step_size=0.01, start=6).report(steps=200)
    assert report.reference is None and "Nothing vouches for the run" in flowing(report)


@pytest.mark.parametrize(("step_size", "outlook"), [(1e-4, "Escape looks remote"), (0.05, "about to diverge")])
def test_a_transient_chain_says_how_near_it_is_to_diverging(step_size, outlook):
    rng = np.random.default_rng(0)
    model = sg.Regression(rng.normal(size=(50, 3)), rng.poisson(1, 50), likelihood="poisson", prior_variance=10)
    report = sg.Chain(model, step_size=step_size).report(chains=0)
    assert report.stable is False and outlook in flowing(report)


def test_the_linearised_chain_is_the_weighted_linear_model():
    """At the mode, logistic regression is least squares with the weights p(1 − p), on its working response."""
    model = regression("logistic-500.csv")
    settings = {"step_size": 0.01, "batch_size": 20, "sampler": "sghmc", "friction": 8, "temperature": 0.5}
    found = sg.Chain(model, **settings).report(chains=0, digits=9).linearized
    fitted = model.features @ np.array(found.mode, dtype=float)
    roots = np.sqrt(special.expit(fitted) * special.expit(-fitted))
    working = roots * fitted + (model.target - special.expit(fitted)) / roots
    linear = sg.Regression(model.features * roots[:, None], working, prior_variance=10, noise_variance=1)
    exact = sg.Chain(linear, **settings).stationary(digits=9)
    for own, truth in ((found.mode, exact.mean), (found.stationary_covariance, exact.covariance)):
        np.testing.assert_allclose(np.array(own, dtype=float), np.array(truth, dtype=float), rtol=1e-7)


def test_advice_holds_for_the_true_law():
    advice = sg.advise(regression("logistic-200.csv"), batch_size=10)
    fields = json.loads(advice.json())
    assert (fields["verified"], fields["approximation"]) == ("law", False)
    assert 1.09 < float(advice.chain.worst_ratio()) <= 1.1
    well = sg.advise(sg.Model(log_prior=WELL))
    assert "2 modes" in flowing(well) and "transient" in flowing(well) and well.verified == "law"


@pytest.mark.parametrize(
    ("settings", "obstacle"),
    [
        ({"batching": "reshuffle"}, "Reshuffled"),
        ({"update": "u = u/2 + z; v = v/2 + u; theta = theta - eta*grad(theta) + v/50"}, "two variables, not 3"),
        ({"step_size": "0.01/t"}, "changes from step to step"),
    ],
)
def test_a_chain_without_a_true_law_still_has_its_posterior_and_its_run(settings, obstacle):
    chain = sg.Chain(regression("logistic-200.csv"), **{"step_size": 0.002, "batch_size": 10, **settings})
    report = chain.report(steps=500)
    assert obstacle in report.summary and report.stationary is None and report.sampled is not None
    assert str(report.posterior.mean[0]) == "-0.199538" and len(plots.overview(report).axes) == 2


def test_a_flat_top_has_a_law_but_no_linearisation():
    report = sg.Chain(sg.Model(log_prior="-theta**4"), step_size=0.01).report(steps=500)
    assert report.linearized is None and report.metastable and report.sampled
    assert "transient at every step size" in flowing(report) and "no linearised chain" in flowing(report)


def test_the_first_order_density_is_the_published_form():
    found, slope = first_order_density(sp.S.One), U.diff(THETA)
    assert found.step == slope**2 / 4 - U.diff(THETA, 2) / 2
    assert found.batch == sp.Integral(slope * V, THETA) / 2 - V / 2


def test_the_derivation_shows_the_gradient_and_checks_the_bias(compile_tex):
    chain = sg.Chain(regression("poisson-300.csv", "poisson", features=["a1"]), step_size=1e-4, batch_size=16)
    text, slope = str(chain.derivation), chain.first_order(digits=6).variance[0]
    formula, operator = next(line for line in text.splitlines() if "and the batch  variance" in line).split()[-2:]
    assert formula == str(slope) and float(operator) == pytest.approx(float(slope), rel=1e-4)
    assert "u₀′(θ) = θ/10" in text
    wide = sg.Chain(regression("logistic-500.csv"), step_size=0.001).derivation
    tempered = chain.replace(temperature=2, sampler="sgld-cv", batching="with-replacement").derivation
    assert compile_tex(sg.Derivation.join("Appendix", [wide, tempered]).latex(width="234pt")) == []


@pytest.mark.slow
def test_the_shipped_derivation(tmp_path, monkeypatch, capsys, compile_tex):
    monkeypatch.setattr(sys, "argv", ["posteriors", str(tmp_path)])
    runpy.run_path(str(DERIVATIONS / "posteriors.py"))
    printed = capsys.readouterr().out
    assert "2 modes" in printed and "unknown" not in printed
    assert (tmp_path / "posteriors.tex").read_bytes() == (DERIVATIONS / "tex" / "posteriors.tex").read_bytes()
    assert compile_tex(tmp_path / "posteriors.tex") == []


def test_the_figures_of_one_parameter():
    chain = sg.Chain(sg.Model(log_prior=WELL), step_size=0.05)
    density, _, bias = plots.overview(chain.report(steps=500)).axes
    posterior, own = (line.get_xydata().T for line in density.lines)
    np.testing.assert_allclose(own[1], chain.law.density(own[0]))
    assert np.trapezoid(posterior[0] * posterior[1], posterior[0]) == pytest.approx(0.206759, abs=1e-4)
    true, first_order = (dict(line.get_xydata().tolist()) for line in bias.lines[:2])
    assert true[0.05] == pytest.approx(1.0085435445 / 1.0179833922 - 1, rel=1e-5)
    assert first_order[max(first_order)] == pytest.approx(-0.17456454051 * 0.075 / 1.0179833922, rel=1e-5)
    with pytest.raises(sg.InputError, match="two parameters"):
        plots.contours(chain.report(chains=0))


def test_the_contours_hold_their_shares():
    """Both laws are normal, so the outer contour is a circle that leaves 1% outside."""
    report = sg.Chain(sg.Model(log_prior="-(u**2 + v**2)/2", parameters="u,v"), step_size=1).report(steps=200)
    for drawn, variance in zip(plots.contours(report).axes[0].collections, (1, 2), strict=True):
        radii = np.linalg.norm(drawn.get_paths()[0].vertices, axis=1)
        np.testing.assert_allclose(radii, np.sqrt(2 * variance * np.log(100)), rtol=0.01)


@pytest.mark.slow
def test_the_linear_models_histogram_has_the_true_density(study):
    """With one row a step, the fourth moment is infinite, and a normal curve's peak would be a third too low."""
    report = sg.Chain(study, step_size=0.001, batch_size=1).report(steps=2000, chains=200, keep_draws=True)
    line = plots.histogram(report).axes[0].lines[1]
    edges = np.linspace(-3, 4, 36)
    heights = np.histogram(report.sampled.draws, edges)[0] / (report.sampled.draws.size * 0.2)
    assert line.get_label() == "exact chain"
    np.testing.assert_allclose(np.interp(edges[1:] - 0.1, *line.get_xydata().T), heights, atol=0.015)


def test_an_own_model_from_a_file_as_people_save_it(command, tmp_path):
    (tmp_path / "doses.csv").write_text("Trial 4\n\nSite;Dose;Cured\nN;0,5;no\nS;1,5;yes\nN;-1;No\nS;0,25;YES\n")
    own = ["--log-prior=-θ^2/8", "--log-likelihood", "cured*dose*θ - softplus(dose*θ)"]
    built_in = ["--target=cured", "--features=dose", "--likelihood=logistic", "--prior-variance=4"]
    first, second = (
        json.loads(command("sgld", "doses.csv", *flags, "--step-size=0.1", "--chains=0", "--digits=8", "--json").out)
        for flags in (own, built_in)
    )
    assert first["stationary"] == second["stationary"] and "'yes' counts as 1" in first["notes"][-1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Give a data file"),
        (["FILE", "--target=y", "--likelihood=logistic"], "Missing option --prior-variance"),
        (["FILE", "--target=y", "--prior-variance=1"], "Missing option --noise-variance"),
        (["FILE", "--target=a", "--prior-variance=1", "--likelihood=logistic"], "must be 0 or 1"),
        (["FILE", "--target=y", "--log-likelihood=-(y - theta)**2"], "--target describes a regression"),
        (["FILE", "--log-prior=-theta**2"], "Nothing reads"),
        (["--log-likelihood=-(y - theta)**2"], "Give the file"),
        (
            ["FILE", "--log-likelihood=-(y - b*theta)**2"],
            "'b', which is neither a parameter (theta) nor a column (a, y)",
        ),
        (["FILE", "--log-likelihood=-(y - a)**2", "--parameters=a"], "'a' is both a column and a parameter"),
        (["--log-prior=-pi**2", "--parameters=pi"], "stands for a constant"),
        (["--log-prior=-theta**2", "--batch-size=2"], "no data"),
    ],
)
def test_bad_flags(command, flags, message):
    done = command("sgld", *(DATA / "logistic-8.csv" if flag == "FILE" else flag for flag in flags), "--step-size=0.1")
    assert done.status == 2 and message in flowing(done.err)


def test_a_gaussian_model_of_a_binary_target_gets_a_note():
    model = sg.Regression.from_csv(DATA / "logistic-8.csv", target="y", prior_variance=1, noise_variance=1)
    assert "logistic" in " ".join(sg.Chain(model, step_size=0.01).report(chains=0).notes)


def test_a_wide_report_has_one_row_a_coefficient_and_a_short_run_tests_nothing():
    rng = np.random.default_rng(0)
    model = sg.Regression(rng.normal(size=(80, 31)), rng.integers(2, size=80), likelihood="logistic", prior_variance=1)
    text = str(sg.Chain(model, step_size=1e-4, batch_size=8).report(steps=400))
    assert sorted(line.split()[0] for line in text.splitlines() if "±" in line)[1:] == sorted(model.names)
    assert "too short to test the approximation" in text and re.search(r"Try [\d,]+\s+steps", text)


def test_a_short_burn_in_on_a_true_law_gets_a_number():
    chain = sg.Chain(sg.Model(log_prior="-sqrt(1 + theta**2)"), step_size=0.1, start=100)
    (note,) = (note for note in chain.report(steps=4000, burn_in=100).notes if "remembers its start" in note)
    assert 1000 < int(re.sub(r"\D", "", note)) < 1500  # far out it moves by 0.1 a step
