"""The transition operator's laws, against the linear model, closed forms, listed batches and long runs."""

import itertools
import json
import math
from decimal import Decimal
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, linalg, special, stats

import symgrad as sg
from symgrad._sgmcmc.laws.markov.characteristic import batch_characteristic
from symgrad._sgmcmc.laws.markov.collocation import Collocation, Region
from symgrad._sgmcmc.laws.markov.step import langevin_step

DATA = Path(__file__).parent.parent / "data"
REFERENCE = [json.loads(line) for line in (DATA / "posterior-reference.jsonl").read_text().splitlines()]
MIXTURE = {
    "log_prior": "-t1**2/20 - t2**2/2",
    "log_likelihood": "log(exp(-(y - t1)**2/4) + exp(-(y - t1 - t2)**2/4))",
    "parameters": "t1,t2",
}


def floats(values):
    return np.array(values, dtype=float)


def logistic(file, **options):
    return sg.Regression.from_csv(DATA / file, target="y", likelihood="logistic", prior_variance=4, **options)


def listed_law(gradients, eta, grid):
    """The law of the chain on an even grid, with each batch's gradient in turn: a dense matrix and its eigenvector."""
    kernel = np.mean([stats.norm.pdf(grid, (grid - eta * g)[:, None], math.sqrt(2 * eta)) for g in gradients], axis=0)
    kernel *= grid[1] - grid[0]
    weights, factors = np.ones(len(grid)), linalg.lu_factor((1 + 1e-9) * np.eye(len(grid)) - kernel.T)
    for _ in range(5):  # inverse iteration
        weights = linalg.lu_solve(factors, weights)
        weights /= weights.sum()
    return weights, kernel, (weights @ kernel).sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    "row",
    [pytest.param(row, marks=[pytest.mark.slow] * ("parameters" in row["options"])) for row in REFERENCE],
    ids=lambda row: f"{row['data']}-{row['options']['step-size']}",
)
def test_the_reference_values(row, command, monkeypatch):
    """The numbers are held to 1e-7 before they are rounded, and what is printed to its own last digit."""
    reports, as_json = [], sg.ChainReport.json
    monkeypatch.setattr(sg.ChainReport, "json", lambda report: reports.append(report) or as_json(report))
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in row["options"].items()]
    done = command("sgld", *[DATA / (row["data"] or "")] * bool(row["data"]), *flags, "--chains=0", "--json")
    assert done.status == 0, done.err
    for path, expected in row["expect"].items():
        found = json.loads(done.out)
        for name in path.split("."):
            found = found[name]
        if expected is None or isinstance(expected, bool):
            assert found is expected
        else:
            values = attrgetter(path)(reports[0])
            np.testing.assert_allclose(floats(values), floats(expected), rtol=1e-7, err_msg=path)
            for text, number in zip(np.ravel(found), floats(values).ravel(), strict=True):
                _, figures, exponent = Decimal(str(text)).as_tuple()
                assert number == 0 or len(figures) >= 7, path
                assert abs(float(text) - number) <= 10.0**exponent / 2 + abs(number) * 1e-15, path


@pytest.mark.parametrize("shape", [(21,), (7, 9)])
@pytest.mark.parametrize(
    ("rows", "size", "replace"), [(6, 3, True), (7, 3, False), (7, 5, False), (400, 1, True), (150, 2, False)]
)
@pytest.mark.parametrize("scale", [1e-7, 0.01, 2])
def test_a_batchs_characteristic_function(shape, rows, size, replace, scale):
    angles = np.random.default_rng(0).normal(0, scale, (2, rows, len(shape)))
    angles -= angles.mean(axis=1, keepdims=True)
    batches = itertools.product(range(rows), repeat=size) if replace else itertools.combinations(range(rows), size)
    axes = [*(np.fft.fftfreq(n, 1 / n) for n in shape[:-1]), np.arange(shape[-1] // 2 + 1)]
    waves = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    sums = angles[:, list(batches)].sum(axis=2)
    expected = np.expm1(1j * np.einsum("...j,pbj->pb...", waves, sums)).mean(axis=1)
    np.testing.assert_allclose(batch_characteristic(angles, shape, size, replace), expected, atol=1e-12 * scale)


@pytest.mark.parametrize(
    "settings",
    [
        {"batch_size": 100},
        {"batch_size": 100, "batching": "with-replacement", "temperature": 0.25},
        {"batch_size": 900, "step_size": "1e-9"},
        {"batch_size": 50, "sampler": "sgld-cv", "preconditioner": "full", "step_size": 0.3},
        {"batch_size": 200, "update": "theta -= eta/2*grad(theta) - sqrt(eta)*(z1 + z2)"},
    ],
    ids=str,
)
def test_the_linear_model_as_text(study, settings):
    typed = sg.Model.from_csv(DATA / "scalar-1000.csv", log_prior="-theta**2/20", log_likelihood="-(y - a*theta)**2/4")
    own, exact = (sg.Chain(model, **{"step_size": 0.001, **settings}) for model in (typed, study))
    assert own.is_stable is True
    for ask in (
        lambda chain: (*chain.stationary().mean, *chain.stationary().variance),
        lambda chain: (*chain.autocorrelation_time(), *chain.autocovariance(3)[0], chain.worst_ratio()),
    ):
        for found, truth in zip(ask(own), ask(exact), strict=True):
            assert found.digits >= 7 and not found.proven
            assert abs(found.value - truth.value) <= found.error


@pytest.mark.slow
def test_the_linear_model_with_two_coefficients_as_text():
    table = np.loadtxt(DATA / "scalar-1000.csv", delimiter=",", skiprows=1)
    data, settings = {"a": table[:, 0] + 1, "y": table[:, 1]}, {"step_size": 0.05, "batch_size": 40}
    typed = sg.Model(log_prior="-(c**2 + w**2)/20", log_likelihood="-(y - c - w*a)**2/4", data=data, parameters="c,w")
    linear = sg.Regression(data["a"], data["y"], prior_variance=10, noise_variance=2, intercept=True)
    own, exact = (sg.Chain(model, preconditioner="diagonal", **settings) for model in (typed, linear))
    np.testing.assert_allclose(floats(own.stationary().covariance), floats(exact.stationary().covariance), rtol=1e-8)
    np.testing.assert_allclose(floats(own.autocovariance(300)), floats(exact.autocovariance(300)), atol=1e-9)
    assert float(own.worst_ratio()) == pytest.approx(float(exact.worst_ratio()), rel=1e-8)


def test_the_whole_law_against_listed_batches():
    a, y = np.loadtxt(DATA / "logistic-8.csv", delimiter=",", skiprows=1).T
    grid = np.linspace(-16, 8, 241)
    rows = a * (special.expit(np.outer(grid, a)) - y)
    weights, kernel, _ = listed_law(
        [grid / 4 + 4 * rows[:, list(pair)].sum(axis=1) for pair in itertools.combinations(range(8), 2)], 0.3, grid
    )
    chain = sg.Chain(logistic("logistic-8.csv"), step_size=0.3, batch_size=2)
    np.testing.assert_allclose(chain.law.density(grid), weights / 0.1, atol=1e-10)
    assert chain.law.density_error < 1e-8 and chain.law.escape_rate is None
    for function, values in (("sigmoid(2*theta)", special.expit(2 * grid)), (np.cos, np.cos(grid)), ("a**3", grid**3)):
        assert float(chain.law.expectation(function)) == pytest.approx(weights @ values, rel=1e-9)
    gaps = grid - weights @ grid
    summed = np.linalg.solve(np.eye(len(grid)) - kernel + weights, gaps)
    time = 2 * (weights * gaps) @ summed / (weights @ gaps**2) - 1
    assert float(chain.autocorrelation_time()[0]) == pytest.approx(time, rel=1e-8)


def test_expectations_with_jumps_poles_and_strangers():
    """The law is normal, with variance 1/(1 − η/2) in each parameter."""
    law = sg.Chain(sg.Model(log_prior="-theta**2/2"), step_size=1).law
    assert float(law.expectation("theta > 1")) == pytest.approx(stats.norm.sf(1, scale=2**0.5), rel=1e-10)
    assert float(law.expectation("abs(theta)")) == pytest.approx(2 / math.sqrt(math.pi), rel=1e-10)
    assert abs(float(law.expectation("cos(40*theta)**2")) - 0.5) < 1e-9
    for function, refusal in (("1/theta", sg.NoAnswer), ("exp(theta**2)", sg.NoAnswer), ("log(theta)", sg.Undefined)):
        with pytest.raises(refusal):
            law.expectation(function)
    with pytest.raises(sg.InputError, match="Unknown parameter 'x'"):
        law.expectation("x")
    plane = sg.Chain(sg.Model(log_prior="-(u**2 + v**2)/2", parameters="u,v"), step_size=1).law
    assert float(plane.expectation("(u > 1)*v**2")) == pytest.approx(2 * stats.norm.sf(1, scale=2**0.5), rel=1e-7)
    assert plane.density([1, -1]) == pytest.approx(math.exp(-0.5) / (4 * math.pi), rel=1e-7)


def test_a_kink():
    """Between the listed grid's nodes the drift jumps, so its error falls like the spacing squared."""
    eta, variances = 0.5, []
    for count in (400, 800):
        grid = (np.arange(count) - count / 2 + 0.5) * 60 / count
        variances.append(listed_law([np.sign(grid)], eta, grid)[0] @ grid**2)
    chain = sg.Chain(sg.Model(log_prior="-abs(theta)"), step_size=eta)
    assert float(chain.stationary().variance[0]) == pytest.approx((4 * variances[1] - variances[0]) / 3, rel=1e-6)
    assert chain.stationary().variance[0].digits >= 8 and chain.is_stable


def test_kinks_that_the_data_place():
    """Huber's loss has two for each row. Its gradient is continuous, so an even grid converges, if slowly."""
    y, grid = np.array([-1.2, 0.3, 0.4, 2.5]), np.linspace(-10, 11, 841)
    model = sg.Model(log_likelihood="-where(abs(y - theta) < 1, (y - theta)**2/2, abs(y - theta) - 1/2)", data=y)
    rows = np.clip(grid[:, None] - y, -1, 1)
    weights = listed_law([2 * rows[:, pair].sum(axis=1) for pair in itertools.combinations(range(4), 2)], 0.1, grid)[0]
    found = sg.Chain(model, step_size=0.1, batch_size=2).stationary().mean[0]
    assert found.digits >= 8 and float(found) == pytest.approx(weights @ grid, rel=1e-4)


@pytest.mark.parametrize("batch_size", [None, 3])
def test_the_shares_of_modes_with_a_high_barrier(batch_size):
    """The barrier is 25, so no run would ever cross it. Two step sizes extrapolate to the first-order bias."""
    data = {"y": [24, 24.5, 25, 25.2, 25.3, 26]}
    model = sg.Model(log_prior="theta/20", log_likelihood="-(y - theta**2)**2/150", data=data)
    chain = sg.Chain(model, step_size="4e-4", batch_size=batch_size)
    large, small = (
        c.metastable().mean[0] - model.posterior().mean[0] for c in (chain, chain.replace(step_size="2e-4"))
    )
    assert float(chain.autocorrelation_time()[0]) > 1e12
    assert float((4 * small - large) / 4e-4) == pytest.approx(float(chain.first_order().mean[0]), rel=1e-4)


def test_modes_too_far_apart_are_refused_and_not_missed():
    model = sg.Model(log_prior="log(exp(-theta**2/2) + 100*exp(-5000*(theta - 50)**2))")
    report = sg.Chain(model, step_size="1e-5").report(chains=0)
    assert report.posterior.mean[0] == 25 and report.stationary is None
    assert "not known" in report.summary and any("2 modes" in note for note in report.notes)


def test_the_escape_rate():
    chain = sg.Chain(sg.Model(log_prior="-theta**4/4"), step_size=0.15)
    grid = np.linspace(-6, 6, 601)
    kept = listed_law([grid**3], 0.15, grid)[2]
    assert chain.is_stable is False and chain.stationary() is None and chain.law.is_metastable
    assert float(chain.law.escape_rate) == pytest.approx(1 - kept, rel=0.01)
    assert "chance of escape is" in " ".join(chain.report(chains=0).notes)
    rarer = [float(chain.replace(step_size=eta).law.escape_rate) for eta in (0.1, 0.05)]
    assert 0 < rarer[1] < rarer[0] ** 3 < 1e-30
    assert "too rare to compute" in " ".join(chain.replace(step_size=0.001).report(chains=0).notes)
    assert "escapes too soon" in chain.replace(step_size=0.6).report(chains=0).summary


@pytest.mark.parametrize("settings", [{}, {"temperature": 2, "preconditioner": [[3]]}, {"sampler": "sgld-cv"}], ids=str)
def test_the_first_order_bias_is_the_operators_slope(settings):
    model = logistic("logistic-8.csv")
    chain = sg.Chain(model, step_size="1e-5", batch_size=3, **settings)
    law, truth, slope = chain.stationary(), model.posterior(temperature=chain.temperature), chain.first_order()
    for name in ("mean", "variance"):
        found = (getattr(law, name)[0] - getattr(truth, name)[0]) * 10**5
        assert float(found) == pytest.approx(float(getattr(slope, name)[0]), rel=1e-4)


def test_the_linear_models_density_is_not_normal(four):
    chain = sg.Chain(four, step_size=0.012, batch_size=1)
    grid = np.linspace(-3, 5, 321)
    weights = listed_law(
        [grid + 4 * a * (a * grid - y) for a, y in zip([1, 1, 2, 3], [2, 0, 1, 4], strict=True)], 0.012, grid
    )[0]
    np.testing.assert_allclose(chain.law.density(grid), weights / 0.025, atol=1e-9)
    normal = stats.norm.pdf(grid, 1, float(chain.stationary().variance[0]) ** 0.5)
    assert integrate.trapezoid(np.abs(chain.law.density(grid) - normal), grid) > 0.02


def assert_matches(draws, moments):
    """Draws shaped (chains, draws, parameters), from chains that are independent."""
    gaps = draws - floats(moments.mean)
    for found, truth in ((gaps, 0), (gaps[..., None] * gaps[..., None, :], floats(moments.covariance))):
        each = found.mean(axis=1)
        assert (np.abs(each.mean(axis=0) - truth) < 4.5 * each.std(axis=0) / len(each) ** 0.5).all()


@pytest.mark.parametrize("batching", ["without-replacement", "with-replacement"])
def test_a_long_run_agrees(batching):
    chain = sg.Chain(logistic("logistic-8.csv"), step_size=0.5, batch_size=4, batching=batching, start=-2)
    draws = chain.sample(steps=2100, burn_in=100, chains=500).draws
    assert_matches(draws, chain.stationary())
    other = "with-replacement" if batching == "without-replacement" else "without-replacement"
    with pytest.raises(AssertionError):
        assert_matches(draws, chain.replace(batching=other).stationary())


@pytest.mark.slow
def test_blackjax_agrees_on_the_mixture():
    jax, blackjax = (pytest.importorskip(name, reason="needs the extra `peers`") for name in ("jax", "blackjax"))
    y, eta = np.loadtxt(DATA / "mixture-100.csv", skiprows=1), 0.004
    chain = sg.Chain(sg.Model(data={"y": y}, **MIXTURE), step_size=eta, batch_size=10, batching="with-replacement")
    with jax.enable_x64():
        gradient = blackjax.sgmcmc.gradients.grad_estimator(
            lambda t: -(t[0] ** 2) / 20 - t[1] ** 2 / 2,
            lambda t, y: jax.numpy.logaddexp(-((y - t[0]) ** 2) / 4, -((y - t[0] - t[1]) ** 2) / 4),
            len(y),
        )

        def step(theta, key):
            for_batch, for_noise = jax.random.split(key)
            theta = blackjax.sgld(gradient).step(for_noise, theta, jax.random.choice(for_batch, y, (10,)), eta)
            return theta, theta

        run = jax.vmap(lambda key: jax.lax.scan(step, jax.numpy.zeros(2), jax.random.split(key, 6000))[1])
        draws = np.asarray(run(jax.random.split(jax.random.key(0), 200)))[:, 1500:]
    for found in (draws, chain.sample(steps=6000, burn_in=1500, chains=200).draws):
        assert_matches(found, chain.stationary())
        with pytest.raises(AssertionError):
            assert_matches(found, chain.model.posterior())


def test_a_coarse_grid_gives_the_moments_far_better_than_the_density():
    """Two parameters cannot afford to resolve a logistic density's slowly falling spectrum, so they rely on this."""
    chain = sg.Chain(sg.Model(log_prior="-theta**2/8 + theta - softplus(3*theta)"), step_size=0.02)
    grid = np.linspace(-22, 14, 400)
    weights = listed_law([grid / 4 - 1 + 3 * special.expit(3 * grid)], 0.02, grid)[0]
    kernel, region = chain.kernel, Region(np.zeros(1), np.eye(1), np.array([[-16.0, 12.0]]), np.array([0.35]), 1e9)
    coarse = Collocation(langevin_step(kernel, kernel.target), region, np.ones(region.shape, dtype=bool))
    assert coarse.aliasing.max() > 1e-5
    assert coarse.moments[1] == pytest.approx(weights @ grid**2 - (weights @ grid) ** 2, rel=1e-6)


@pytest.mark.slow
def test_a_small_logistic_regression_with_an_intercept():
    chain = sg.Chain(logistic("logistic-8.csv", intercept=True), step_size=0.1, batch_size=2)
    law, run = chain.stationary(digits=7), chain.sample(steps=20_000, burn_in=1000, chains=256, keep_draws=False)
    assert min(variance.digits for variance in law.variance) == 7
    assert (np.abs(run.variance - floats(law.variance)) < 4 * run.variance_stderr).all()


@pytest.mark.parametrize(
    ("rows", "temperature", "stable"), [(1, 1, None), (2, 1, True), (2, 1.5, None), (3, 1.5, True)]
)
def test_a_power_tail_is_stable_where_it_has_a_variance(rows, temperature, stable):
    # Each Cauchy row adds 2 to the tail's power, which over the temperature must pass 3.
    model = sg.Model(log_likelihood="-log(1 + (y - 2*theta)**2)", data={"y": [0.5, -1, 2][:rows]})
    assert sg.Chain(model, step_size=0.01, batch_size=1, temperature=temperature).is_stable is stable
