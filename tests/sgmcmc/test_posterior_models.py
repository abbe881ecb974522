"""Stating a posterior: its gradients, modes and moments, the verdict on stability, and bad input."""

import math
import pickle
from pathlib import Path

import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy import special

import symgrad as sg

DATA = Path(__file__).parent.parent / "data"
_rng = np.random.default_rng(0)
A = _rng.normal(size=40).round(2)
COLUMNS = {
    "a": A,
    "y": (0.7 * A + _rng.normal(size=40)).round(2),
    "count": _rng.poisson(np.exp(0.3 + A / 2)),
    "label": 1 * (_rng.random(40) < special.expit(A)),
    "side": 1 * (A > 0),
}


def model_of(prior, likelihood=None):
    parameters = "theta" if "theta" in f"{prior}{likelihood}" else "u,v"
    data = likelihood and COLUMNS
    return sg.Model(log_prior=prior, log_likelihood=likelihood, data=data, parameters=parameters)


def floats(values):
    return np.array(values, dtype=float)


@pytest.mark.parametrize(
    ("prior", "mean", "variance"),
    [
        ("-theta**4", "0", "gamma(3/4)/gamma(1/4)"),
        ("3*theta - exp(theta)", "digamma(3)", "polygamma(1, 3)"),
        ("-abs(theta - 1/3)", "1/3", "2"),
        ("-3*log(1 + theta**2/5)", "0", "5/3"),
        ("log(theta)/2 + 2*log(1 - theta)", "1/3", "4/99"),
        ("-(theta - 10**6)**2*10**4", "10**6", "1/20000"),
        ("log(exp(-theta**2/2) + 100*exp(-5000*(theta - 50)**2))", "25", "625 + 10001/20000"),
        ("log(exp(-theta**2/2) + 10**4*exp(-5*10**7*(theta - 1)**2))", "1/2", "3/4 + 1/(2*10**8)"),
    ],
)
def test_one_parameter_to_any_precision(prior, mean, variance):
    found = model_of(prior).posterior(digits=40)
    for value, truth in ((found.mean[0], mean), (found.variance[0], variance)):
        with mpmath.workdps(60):
            exact = mpmath.mpf(sp.sympify(truth, rational=True).evalf(60))
            assert value.digits == 40 and abs(value.value - exact) <= value.error + abs(exact) / 10**55 < 1e-34


def test_two_parameters_with_a_far_narrow_mode():
    found = model_of("log(exp(-(u**2 + v**2)/2) + 100*exp(-50*((u - 7)**2 + (v + 9)**2)))").posterior()
    np.testing.assert_allclose(floats(found.mean), [3.5, -4.5], rtol=1e-9)
    np.testing.assert_allclose(floats(found.covariance), [[12.755, -15.75], [-15.75, 20.755]], rtol=1e-9)


def test_a_posterior_without_a_variance():
    with pytest.raises(sg.Undefined, match="no finite variance"):
        model_of("-log(1 + theta**2)").posterior()
    with pytest.raises(sg.Undefined, match="cannot be normalised"):
        model_of("-3*log(1 + theta**2)").posterior(temperature=6)


@pytest.mark.parametrize(
    ("likelihood", "target", "text"),
    [
        ("logistic", "label", "label*log(1/(1 + exp(-u - a*v))) + (1 - label)*log(1 - 1/(1 + exp(-u - a*v)))"),
        ("poisson", "count", "count*(u + a*v) - exp(u + a*v) - loggamma(count + 1)"),
    ],
)
@pytest.mark.parametrize(
    "settings",
    [
        {"sampler": "sgld-cv", "preconditioner": "full", "step_size": 0.1},
        {"sampler": "sghmc", "friction": 3, "batching": "reshuffle"},
        {"sampler": "baoab", "friction": 3, "temperature": 2, "batch_size": None},
        {"sampler": "leimkuhler-matthews", "step_size": "0.02*(3 + t)**(-0.55)", "batching": "with-replacement"},
        {"update": "half = theta - eta/2*grad(theta); theta -= eta*tanh(grad(half)) - sqrt(2*eta)*z + grad(0)/n/100"},
    ],
    ids=lambda settings: settings.get("sampler", "custom"),
)
def test_every_sampler_runs_alike_on_a_regression_and_its_text(likelihood, target, text, settings):
    built_in = sg.Regression(A, COLUMNS[target], likelihood=likelihood, prior_variance=[9, 4], intercept=True)
    chains = [
        sg.Chain(model, **{"step_size": 0.01, "batch_size": 8, **settings})
        for model in (built_in, model_of("-u**2/18 - v**2/8", text))
    ]
    first, second = (chain.sample(steps=60, chains=3).draws for chain in chains)
    np.testing.assert_allclose(first, second, atol=1e-9)
    assert first.std() > 0.01


def test_a_step_is_the_gradient_written_by_hand():
    model = sg.Regression(A, COLUMNS["label"], likelihood="logistic", prior_variance=4)
    chain = sg.Chain(model, step_size=0.1, update="theta -= eta*grad(theta)", start=0.5)
    expected = 0.5 - 0.1 * (0.5 / 4 + A @ (special.expit(0.5 * A) - COLUMNS["label"]))
    assert chain.sample(steps=1, burn_in=0, chains=1).draws.item() == pytest.approx(expected, rel=1e-13)


def test_a_mixture_runs_from_far_out_where_its_exponentials_underflow():
    model = model_of("-theta**2/2", "log(0.3*exp(-(y - theta)**2/2) + 0.7*exp(-(y + theta)**2/2))")
    assert abs(sg.Chain(model, step_size=0.01, start=500).sample(steps=100, chains=1).draws).max() < 3


@pytest.mark.parametrize(
    ("prior", "likelihood", "settings", "stable"),
    [
        ("-theta**4", None, {"step_size": "1e-9"}, False),
        ("-cosh(theta)", None, {}, False),
        ("-theta**2/2 + cos(3*theta)", None, {"step_size": 1.99}, True),
        ("-theta**2/2 + cos(3*theta)", None, {"step_size": 2.01}, False),
        ("-theta**2/2", None, {"step_size": 2}, None),
        ("-sqrt(1 + theta**2)", None, {"step_size": 50}, True),
        ("2*theta - exp(theta)", None, {}, True),
        ("-3*log(1 + theta**2/5)", None, {}, True),
        ("-1.5*log(1 + theta**2/2)", None, {}, None),
        ("30*log(theta) - 10*theta", None, {}, None),
        ("-theta**2/8", "count*a*theta - exp(a*theta)", {"batch_size": 4}, False),
        ("-theta**2/8", "count*theta - exp(theta)", {"batch_size": 4}, True),
        ("-theta**2/8", "-(y - theta**2)**2", {"batch_size": 4}, False),
        ("-abs(theta)", "-3*log(1 + (y - a*theta)**2/5) - (y - theta)**2/50", {"batch_size": 4}, True),
        (None, "label*a*theta - softplus(a*theta)", {"batch_size": 1}, True),
        (
            "-theta**2/8",
            "label*a*theta - softplus(a*theta)",
            {"sampler": "sghmc", "friction": 1, "batch_size": 4},
            True,
        ),
        ("-theta**4", None, {"sampler": "sghmc", "friction": 1}, False),
        ("-theta**4", None, {"update": "theta -= eta*tanh(grad(theta)) - sqrt(2*eta)*z"}, True),
        ("-u**2/20 - v**2/2", "log(exp(-(y - u)**2/4) + exp(-(y - u - v)**2/4))", {"batch_size": 4}, True),
        ("-u**2/2 - (v - u**2)**2", None, {}, False),
        ("-(u**2 + v**2 - 2)**2", None, {}, False),
        ("-u**2/8 - v**2/2", "-(y - u)**2*exp(-2*v)/2 - v", {}, None),
    ],
)
def test_stability_needs_an_argument(prior, likelihood, settings, stable):
    assert sg.Chain(model_of(prior, likelihood), **{"step_size": 0.01, **settings}).is_stable is stable


@pytest.mark.parametrize("batching", ["without-replacement", "with-replacement"])
def test_a_linear_model_as_text_loses_stability_where_the_exact_one_does(batching):
    linear = sg.Regression(A, COLUMNS["y"], prior_variance=4, noise_variance=1, intercept=True)
    edge = float(sg.Chain(linear, step_size=1, batch_size=2, batching=batching).max_step_size())
    typed = model_of("-(u**2 + v**2)/8", "-(y - u - v*a)**2/2")
    below, above = (sg.Chain(typed, step_size=edge * k, batch_size=2, batching=batching) for k in (0.9999, 1.0001))
    assert (below.is_stable, above.is_stable, above.stationary(), above.metastable()) == (True, False, None, None)
    with pytest.raises(sg.Undefined, match="unstable"):
        above.sample()


def test_poisson_regression_is_transient_unless_no_two_rows_oppose():
    def is_stable(features):
        model = sg.Regression(features, COLUMNS["count"], likelihood="poisson", prior_variance=4, intercept=True)
        return sg.Chain(model, step_size=0.001, batch_size=4).is_stable

    assert (is_stable(A), is_stable(np.abs(A)), is_stable(None)) == (False, True, True)


@pytest.mark.parametrize(
    ("prior", "likelihood", "message"),
    [
        ("theta**2/2", None, "cannot be normalised"),
        ("theta**3 - theta**2", None, "cannot be normalised.* theta grows"),
        ("-log(1 + theta**2)/2", None, "cannot be normalised"),
        ("exp(-theta**2)", None, "cannot be normalised"),
        (None, "side*a*theta - softplus(a*theta)", "cannot be normalised.* theta grows"),
        (None, "-(y - u - v)**2", "cannot be normalised"),
        ("-u**2", None, "neither log-density holds the parameter 'v'"),
        ("-log(abs(theta))/2 - theta**2", None, "No mode can be found.* theta = 0"),
        ("log(-1 - theta**2)", None, "No mode can be found|not a real number"),
        ("-theta**2/s", None, "'s', which is not a parameter"),
        ("-theta**2", "-(yy - theta)**2", "'yy', which is neither a parameter .* nor a column .* Did you mean 'y'"),
        ("-theta**2", "-theta**2", "names no column"),
    ],
)
def test_a_bad_model(prior, likelihood, message):
    with pytest.raises(sg.InputError, match=message):
        model_of(prior, likelihood)


@pytest.mark.parametrize(
    ("features", "target", "options", "message"),
    [
        ([1, 2, 3], [0, 1, 2], {}, "must be 0 or 1, but data row 3"),
        ([1, 2, 3], [-1, 1, 1], {}, "positive=1"),
        ([1, 2, 3], [0, 1.5, 2], {"likelihood": "poisson"}, "must be a count.* row 2"),
        ([1, 2, 3], [0, -1, 2], {"likelihood": "poisson"}, "must be a count"),
        ([1, 2, 3], [0, 1, 1], {"noise_variance": 1}, "noise variance"),
        ([1, 2, 3], [0, 1, 1], {"likelihood": "logit"}, "Did you mean 'logistic'"),
        ([1, 2, 3], [0, 1, 1], {"prior_variance": math.inf, "intercept": True}, "separable"),
        ([0, 0, 1, 1], [0, 1, 1, 1], {"prior_variance": math.inf, "intercept": True}, "separable: 'a' can"),
        (
            [0, 0, 1, 1],
            [2, 1, 0, 0],
            {"prior_variance": "inf", "intercept": True, "likelihood": "poisson"},
            "separable",
        ),
        ([[1, 2], [2, 4], [-1, -2]], [0, 1, 1], {"prior_variance": math.inf}, "'a1', 'a2' are collinear"),
    ],
)
def test_a_bad_regression(features, target, options, message):
    with pytest.raises(sg.InputError, match=message):
        sg.Regression(features, target, **{"likelihood": "logistic", "prior_variance": 1, **options})


def test_separable_data_is_fine_under_a_proper_prior_and_overlapping_data_under_a_flat_one():
    assert sg.Regression([-1, 1], [0, 1], likelihood="logistic", prior_variance=100).posterior().mean[0] > 5
    flat = sg.Regression(None, [1, 1, 1, 0, 0], likelihood="logistic", prior_variance=math.inf, intercept=True)
    assert float(flat.posterior().variance[0]) == pytest.approx(special.polygamma(1, [3, 2]).sum(), rel=1e-14)


def test_two_labels():
    words = np.where(COLUMNS["label"], "yes", "no")
    plain, labelled, flipped = (
        sg.Regression(A, target, likelihood="logistic", prior_variance=4, positive=positive)
        for target, positive in ((COLUMNS["label"], None), (words, None), (words, "no"))
    )
    assert plain.posterior().mean[0] == labelled.posterior().mean[0] == -flipped.posterior().mean[0]
    for model in (labelled, pickle.loads(pickle.dumps(labelled))):
        assert "'yes' counts as 1" in str(sg.Chain(model, step_size=0.01).report(chains=0))
    assert "'no' counts as 1" in " ".join(sg.advise(flipped).notes)


def test_sympy_input_and_pickles():
    mu, y = sp.symbols("mu y")
    model = sg.Model(
        log_likelihood=-sp.log(sp.cosh(y - mu)),
        data={"y": [0.1, 2, -1], "day": np.arange(3).astype("M8[D]")},
        parameters=[mu],
    )
    text = sg.Model(log_likelihood="-log(cosh(y - mu))", data=[0.1, 2, -1], parameters="mu")
    assert model.posterior().variance == text.posterior().variance
    report = sg.Chain(model, step_size=0.1, batch_size=2).report(steps=100)
    again = pickle.loads(pickle.dumps(report))
    assert again.json() == report.json() and again.chain.stationary().mean == report.stationary.mean
