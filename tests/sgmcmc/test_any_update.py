"""The true law of updates that are not of SGLD's form, against reference values, exact moments and listed batches."""

import itertools
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

import symgrad as sg
from symgrad import plots
from symgrad._sgmcmc.kernels.batching import Batching
from symgrad._sgmcmc.laws.markov.any_update.batch_rule import batch_sum_rule
from symgrad.testing import assert_chain

DATA = Path(__file__).parent.parent / "data"
SKEWED = "-theta**2/2 - 2*softplus(theta)"
SGD = "theta = theta - eta*grad(theta)"
TAMED = "g = grad(theta); theta = theta - eta*g/sqrt(1 + eta*g**2/4) + sqrt(2*eta)*z"
RMSPROP = "g = grad(theta)/n; v = 0.9*v + 0.1*g**2; G = 1/(0.1 + sqrt(v)); theta = theta - eta*G*g + sqrt(2*eta*G)*z/n"
ROWS = {"a": [1, 1, 2, 3], "y": [2, 0, 1, 4]}


def model_named(name):
    if name == "logistic":
        return sg.Regression.from_csv(DATA / "logistic-8.csv", target="y", likelihood="logistic", prior_variance=1)
    if name == "linear":
        return sg.Regression(ROWS["a"], ROWS["y"], prior_variance=1, noise_variance=1)
    return sg.Model(log_prior=name)


def assert_holds(moments, mean, variance, digits, slack=0.0):
    """Each has the digits of the law's spread, and lies within its own error of the truth."""
    for value, truth, scale in [(moments.mean[0], mean, variance**0.5), (moments.variance[0], variance, variance)]:
        assert float(value.error) < float(scale) / 10**digits and not value.proven
        assert abs(float(value) - float(truth)) <= float(value.error) + slack


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("name", "settings", "mean", "variance"),
    [
        (SKEWED, {"sampler": "sghmc", "step_size": 0.4, "friction": 1}, -0.70609529842, 0.77201733798),
        (SKEWED, {"update": TAMED, "step_size": 0.05}, -0.7048183976, 0.76286376029),
        slow("logistic", {"sampler": "leimkuhler-matthews", "step_size": 0.1}, -1.181186705, 0.54897574111),
        ("logistic", {"update": SGD, "step_size": 0.1}, -1.0870159337, 0.011272250804),
        slow("linear", {"update": RMSPROP, "step_size": 0.02}, 0.98922484023, 0.021046060709),
    ],
)
def test_reference_laws(name, settings, mean, variance):
    model = model_named(name)
    chain = sg.Chain(model, batch_size=2 if model.rows else None, **settings)
    assert_holds(chain.stationary(), mean, variance, digits=6, slack=2e-10)


@pytest.mark.parametrize(
    "settings",
    [
        {"update": SGD, "batch_size": 3, "batching": "with-replacement"},
        {"update": "theta = theta - eta*grad(theta - eta*grad(theta)/2) + sqrt(eta)*(z1 + z2)", "batch_size": 2},
        {
            "update": "theta = theta - eta*grad(theta + z/9)",
            "batch_size": 1,
            "preconditioner": [[0.5]],
            "temperature": 2,
        },
        slow({"update": "v = v/2 - eta*(grad(theta + v) - grad(mode)) + z/9; theta = theta + v", "batch_size": 2}),
    ],
)
def test_a_linear_model_typed_as_a_likelihood_has_the_exact_moments(settings):
    typed = sg.Model(log_prior="-theta**2/2", log_likelihood="-(y - a*theta)**2/2", data=ROWS)
    own, exact = (sg.Chain(model, step_size=0.02, **settings) for model in (typed, model_named("linear")))
    truth = exact.stationary()
    assert_holds(own.stationary() or own.metastable(), truth.mean[0], truth.variance[0], digits=6)
    assert float(own.autocorrelation_time()[0]) == pytest.approx(float(exact.autocorrelation_time()[0]), rel=1e-6)
    assert float(own.autocovariance(3)[0][0]) == pytest.approx(float(exact.autocovariance(3)[0][0]), rel=1e-6)


@pytest.mark.parametrize(("size", "replace"), [(1, False), (4, False), (6, False), (9, False), (4, True)])
def test_the_rule_for_a_batch_has_the_moments_of_the_listed_batches(size, replace):
    terms = np.array([np.random.default_rng(0).exponential(size=12) ** 2, [1.0] * 3 + [0] * 9, [0.0] * 12])
    terms -= terms.mean(axis=1, keepdims=True)
    batches = itertools.product(range(12), repeat=size) if replace else itertools.combinations(range(12), size)
    sums = terms[:, list(batches)].sum(axis=2)
    nodes, weights = batch_sum_rule(
        terms, Batching("with-replacement" if replace else "without-replacement", 12, size), 7
    )
    for power in range(14):
        rounding = 1e-13 * 3**power * (np.abs(sums) ** power).mean(axis=1)
        assert (np.abs((weights * nodes**power).sum(axis=1) - (sums**power).mean(axis=1)) <= rounding).all()


@pytest.mark.parametrize("replace", [False, True])
def test_the_even_rule_integrates_a_sharp_bend(replace):
    terms = np.random.default_rng(0).exponential(size=(1, 12)) ** 2
    terms = (terms - terms.mean()) / terms.std()
    batches = itertools.product(range(12), repeat=4) if replace else itertools.combinations(range(12), 4)
    batching = Batching("with-replacement" if replace else "without-replacement", 12, 4)
    nodes, weights = batch_sum_rule(terms, batching, 401)
    assert (weights * np.tanh(nodes)).sum() == pytest.approx(np.tanh(terms[0, list(batches)].sum(1)).mean(), abs=1e-8)


def plain_moments(landings, deviation, edges):
    """Of θ ← landing(θ) + deviation·Z for a random one of the landings, by Gauss's rule between the edges."""
    nodes, weights = np.polynomial.legendre.leggauss(60)
    widths = np.diff(edges)[:, None] / 2
    points, weights = (np.array(edges[:-1])[:, None] + widths * (1 + nodes)).ravel(), (widths * weights).ravel()
    kernel = np.mean([stats.norm.pdf(points, at[:, None], deviation) for at in landings(points)], axis=0) * weights
    masses = np.linalg.matrix_power(kernel, 4096)[len(points) // 2]
    mean = masses @ points / masses.sum()
    return mean, masses @ (points - mean) ** 2 / masses.sum()


@pytest.mark.slow
def test_a_jump_does_not_pass_for_sgld_and_leaves_only_digits_that_hold():
    update = "g = grad(theta); theta = theta - eta*(g + step(g - 2)/20) + sqrt(2*eta)*z"
    law = sg.Chain(sg.Model(log_prior="-theta**2"), update=update, step_size=0.03).stationary()
    truth = plain_moments(lambda x: [x - 0.03 * (2 * x + (x > 1) / 20)], 0.06**0.5, [-7, -3, 1, 4, 7])
    assert_holds(law, *truth, digits=3)


@pytest.mark.slow
def test_a_kink_of_the_gradient_costs_few_digits():
    law = sg.Chain(sg.Model(log_prior="-theta**2 - relu(theta - 1)**2"), update=TAMED, step_size=0.03).stationary()

    def landings(x):
        g = 2 * x + 2 * np.maximum(x - 1, 0)
        return [x - 0.03 * g / np.sqrt(1 + 0.03 * g**2 / 4)]

    assert_holds(law, *plain_moments(landings, 0.06**0.5, [-7, -3, 1, 4, 7]), digits=7)


@pytest.mark.slow
def test_a_sharply_tamed_step_on_many_batches():
    a, y = np.linspace(-2, 3, 11), np.arange(11) % 2
    model = sg.Regression(a, y, likelihood="logistic", prior_variance=0.25)
    law = sg.Chain(model, update=TAMED, step_size=0.3, batch_size=4).stationary()

    def landings(x):
        terms = a * (special.expit(np.outer(x, a)) - y)
        for batch in itertools.combinations(range(11), 4):
            g = 4 * x + 11 / 4 * terms[:, batch].sum(axis=1)
            yield x - 0.3 * g / np.sqrt(1 + 0.3 * g**2 / 4)

    assert_holds(law, *plain_moments(landings, 0.6**0.5, [-9, -1, 0, 1, 9]), digits=6)


@pytest.mark.slow
def test_baoab_samples_a_normal_exactly():
    law = sg.Chain(sg.Model(log_prior="-theta**2/2"), sampler="baoab", friction=1, step_size=0.4).law
    points, tail = np.linspace(-4, 4, 33), law.expectation("theta > 1")
    assert np.abs(law.density(points) - stats.norm.pdf(points)).max() < 0.4 * law.density_error < 1e-5
    assert abs(float(tail) - stats.norm.sf(1)) < float(tail.error) < 1e-5


def test_an_update_that_is_not_affine_has_a_report_and_a_check_on_the_linear_model():
    chain = sg.Chain(model_named("linear"), update=TAMED, step_size=0.02, batch_size=2)
    report = chain.report(steps=1500, chains=16, keep_draws=True)
    assert report.stable and report.sampled.variance_stderr and "1.79 times" in report.summary
    assert "exact chain" in [line.get_label() for line in plots.histogram(report).axes[0].lines]
    assert_chain(report.sampled.draws, chain, burn_in=0)


def test_plain_sgd_has_moments_and_a_report_but_no_density():
    chain = sg.Chain(model_named("logistic"), update=SGD, step_size=0.1, batch_size=2)
    report = chain.report(steps=200)
    assert str(report.stationary.variance[0]) == "0.0112723" and not chain.law.has_density
    assert str(chain.law.expectation("theta**2", digits=7)) == "1.192876"
    assert "exact chain" not in [line.get_label() for line in plots.histogram(report).axes[0].lines]
    with pytest.raises(sg.NoAnswer, match="no density"):
        chain.law.density(-1)


def test_a_law_on_a_cantor_set_gives_no_false_digit_of_a_probability():
    # θ ← θ/3 + 0 or 2/3. A third of the mass lies below 1/4.
    model = sg.Model(log_prior="0*theta", log_likelihood="-(y - theta)**2/2", data={"y": [0, 1]})
    chain = sg.Chain(model, update=SGD, step_size="1/3", batch_size=1)
    assert_holds(chain.stationary(), 0.5, 0.125, digits=7)
    transform = math.cos(1.5) * math.prod(math.cos(3 / 3**k) for k in range(1, 30))
    assert float(chain.law.expectation("cos(3*theta)")) == pytest.approx(transform, rel=1e-7)
    with pytest.raises(sg.NoAnswer, match="did not settle"):
        chain.law.expectation("theta < 1/4")


@pytest.mark.parametrize(
    ("prior", "settings", "stable"),
    [
        ("-theta**4/4", {"update": TAMED}, True),
        ("-exp(theta) - exp(-theta)", {"update": TAMED}, True),
        ("-theta**4/4", {"sampler": "sghmc", "friction": 1}, False),
        ("-theta**2 - abs(theta)**1.5", {"sampler": "baoab", "friction": 1}, True),
        ("-theta**2 - abs(theta)**1.5", {"sampler": "sghmc", "friction": 30}, None),
        ("-2*log(1 + theta**2)", {"update": TAMED}, None),
        ("-theta**2/2", {"update": "theta = theta + eta*tanh(grad(theta)) + z"}, None),
        ("-theta**2/2", {"update": "theta = theta - eta*tanh(grad(theta)) + theta*z"}, None),
        ("-theta**2/2", {"update": "theta = theta - eta*grad(theta) + 1/theta + z"}, None),
        ("-theta**2/2", {"update": "g = grad(theta); v = v/2 + g**2; theta = theta - eta*g/(1 + sqrt(v)) + z"}, True),
        ("-theta**2/2", {"update": "g = grad(theta); v = v + g**2; theta = theta - eta*g/(1 + sqrt(v)) + z"}, None),
        ("-theta**2/2", {"update": "g = grad(theta); v = v/2 + g**2; theta = theta - eta*g/(1 + v) + z"}, None),
    ],
)
def test_stability_needs_an_argument(prior, settings, stable):
    assert sg.Chain(sg.Model(log_prior=prior), step_size=0.1, **settings).is_stable is stable


TWO_WELLS = {
    "log_prior": "-theta**2/50",
    "log_likelihood": "log(exp(-(y - theta)**2/2) + exp(-(y + theta)**2/2)/2)",
    "data": {"y": [2, 2.5, 1.5, 3]},
}


@pytest.mark.parametrize(
    ("model", "settings", "reason"),
    [
        slow(TWO_WELLS, {"update": SGD, "batch_size": 1}, "rarely or never"),
        slow({"log_prior": "log(exp(-theta**2/2) + exp(-60 - (theta - 30)**2/2))"}, {"update": TAMED}, "rarely or"),
        slow({"log_prior": "-2*log(1 + theta**2/3)"}, {"update": TAMED}, "heavy tails"),
        slow({"log_prior": "-theta**4/4"}, {"sampler": "sghmc", "friction": 1, "step_size": 0.5}, "escapes too soon"),
        ({"log_prior": SKEWED}, {"sampler": "sghmc", "friction": 1, "step_size": 2}, "escapes too soon"),
        slow({"log_prior": SKEWED}, {"update": "theta += z/5 - grad(theta)/50 - sin(theta)"}, "several laws"),
        slow({"log_prior": "-theta**2/2 - sigmoid(3000*(theta - 0.7))/3"}, {"update": TAMED}, "agree on only"),
        ({"log_prior": SKEWED}, {"update": SGD}, "no noise"),
    ],
)
def test_a_law_that_no_grid_can_vouch_for_is_refused(model, settings, reason):
    chain = sg.Chain(sg.Model(**model), **{"step_size": 0.05, **settings})
    with pytest.raises(sg.NoAnswer, match=reason):
        chain.stationary() or chain.metastable()


@pytest.mark.slow
def test_a_stable_chain_keeps_what_an_outlying_row_throws_far():
    y = np.append(np.random.default_rng(0).standard_normal(3999).round(2), 100)
    typed = sg.Model(log_prior="-theta**2/2", log_likelihood="-(y - theta)**2/2", data={"y": y})
    linear = sg.Regression(np.ones(len(y)), y, prior_variance=1, noise_variance=1)
    own, exact = (sg.Chain(model, update=SGD, step_size=1e-4, batch_size=1).stationary() for model in (typed, linear))
    assert_holds(own, exact.mean[0], exact.variance[0], digits=6)


def test_a_rare_kick_is_no_escape():
    """The kick is about 30 above 5 standard deviations, and adds its own mean and variance to an autoregression's."""
    z, update = np.linspace(-10, 10, 2001), "theta = theta - eta*grad(theta) + z/2 + 30*sigmoid(4*z - 20)"
    noise, chances = z / 2 + 30 * special.expit(4 * z - 20), stats.norm.pdf(z) / 100
    mean, variance = chances @ noise, chances @ (noise - chances @ noise) ** 2
    found = sg.Chain(sg.Model(log_prior="-theta**2/2"), update=update, step_size=0.1).metastable()
    assert_holds(found, mean / 0.1, variance / 0.19, digits=5)
