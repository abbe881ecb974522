"""Copies and groups, against enumeration and the laws of sums that are known on paper."""

import math
from itertools import product

import numpy as np
import pytest
import sympy as sp
from scipy import special, stats

import symgrad as sg


def value(quantity, at=None, digits=9):
    return float(quantity.evaluate(at, digits=digits).value)


@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_a_formula_in_the_number_of_copies_agrees_with_enumeration(size):
    entries = {"b": "Bernoulli(1/4)", "z[K]": "Binomial(2, 1/3 + b/3)", "y": "Normal(sum(z), 1)"}
    formula = sg.Problem(entries, "y**2*sum((z - sum(z)/K)**2*(1 + b))").expectation().formula
    expected = sum(
        mass * stats.binom.pmf(z, 2, (1 + b) / 3).prod() * (z.sum() ** 2 + 1) * size * z.var() * (1 + b)
        for b, mass in enumerate([0.75, 0.25])
        for z in map(np.array, product(range(3), repeat=size))
    )
    assert float(formula.subs("K", size)) == pytest.approx(expected, abs=1e-10)


def test_a_group_may_hold_copies():
    problem = sg.Problem({"z[K]": "Normal(m, 1)"}, "sum(z)")
    formula = problem.estimator("score-leave-one-out", wrt="m", samples="N").variance().formula
    size, copies = sp.symbols("N K")  # it is K times the sample variance of N standard Normals
    assert sp.simplify(formula - 2 * copies**2 / (size - 1)) == 0


def standardised_group(rewards, size, epsilon="+ 0.001"):
    loss = f"stop((f - mean(f))/(std(f, ddof=1) {epsilon}))*log_p"
    problem = sg.Problem("Categorical(logits=[t, 0, -1])", f"[{rewards}][x]")
    return problem.estimator("surrogate", wrt="t", loss=loss, samples=size)


@pytest.mark.slow
@pytest.mark.parametrize("size", [3, 12])
@pytest.mark.parametrize("third", [0.7, 0.2])
def test_a_standardised_group_agrees_with_a_sum_over_counts(size, third):
    p, rewards, moments = special.softmax([0.3, 0, -1]), np.array([1, 0.2, third]), np.zeros(2)
    for counts in ((a, b, size - a - b) for a in range(size + 1) for b in range(size + 1 - a)):
        x = np.repeat(range(3), counts)
        g = np.mean((rewards[x] - rewards[x].mean()) / (rewards[x].std(ddof=1) + 0.001) * ((x == 0) - p[0]))
        moments += math.factorial(size) * (p**counts / special.factorial(counts)).prod() * np.array([g, g**2])
    found = value(standardised_group("1, 0.2, r", size).variance(), {"t": 0.3, "r": third})
    assert found == pytest.approx(moments[1] - moments[0] ** 2, rel=1e-8)


@pytest.mark.parametrize("size", [3, 12])
def test_a_group_whose_spread_can_vanish_is_undefined(size):
    with pytest.raises(sg.Undefined):
        standardised_group("1, 0.2, 0", size, epsilon="").mean().evaluate({"t": 0})


def test_a_tie_with_the_mean_is_settled_exactly():
    found = value(sg.Problem({"z[60]": "Bernoulli(0.3)"}, "step(sum(z/10) - 1.8)").expectation())
    assert found == pytest.approx(stats.binom.sf(18, 60, 0.3), rel=1e-8)


@pytest.mark.parametrize("size", [2, pytest.param(7, marks=pytest.mark.slow), 10**6])
@pytest.mark.parametrize(
    ("cost", "law"),
    [
        ("log(sum(w))", lambda n: special.digamma(n)),
        ("log(sum(w))**2 + sum(w)", lambda n: special.polygamma(1, n) + special.digamma(n) ** 2 + n),
        ("1/sum(w)", lambda n: 1 / (n - 1)),
        ("sqrt(sum(w))", lambda n: special.poch(n, 0.5)),
        ("sum((w/sum(w))**2)", lambda n: 2.5 / (n + 1)),
        ("sum(w/sum(w)*log(w/sum(w)))", lambda n: special.digamma(2.5) - special.digamma(n + 1)),
        ("sum(w)*exp(-sum(w)/K)", lambda n: n * math.exp(-(n + 1) * math.log1p(1.5 / n))),
    ],
)
def test_functions_of_a_sum_of_gammas(cost, law, size):
    """The sum is Gamma(1.5·K), and the shares are Dirichlet."""
    gamma = "Density(log(x)/2 - x - loggamma(1.5), low=0)"  # in a form that only the Laplace transform can sum
    found = value(sg.Problem({"w[K]": gamma}, cost).expectation(), {"K": size}, digits=7)
    assert found == pytest.approx(law(1.5 * size), rel=1e-6)


@pytest.mark.parametrize(
    ("law", "size", "expected"),
    [
        ("Exponential(rate=2)", 6, stats.gamma.sf(3, 6, scale=0.5)),
        ("Poisson(1/1000)", 2000, stats.poisson.sf(3, 2)),
        ("Bernoulli(1/1000000)", 10**6, stats.binom.sf(3, 10**6, 1e-6)),
    ],
)
def test_the_sum_of_copies_is_one_variable_where_its_family_holds_it(law, size, expected):
    found = value(sg.Problem({"y[D]": law}, "sum(y) > 3").expectation(), {"D": size})
    assert found == pytest.approx(expected, rel=1e-8)


def test_a_proposal_with_heavier_tails_than_its_target():
    """Its weights have no negative moment. The reference is the same transform, on a plain grid."""
    z, u = np.linspace(-40, 40, 8001), np.linspace(-30, 200, 1151)[:, None]
    masses, log_w = stats.logistic.pdf(z) / 100, -(z**2) / 2 - stats.logistic.logpdf(z)
    tilted = np.exp(-np.exp(u + log_w)) * masses
    expected = 6 * (((tilted * np.exp(u + log_w)) @ z**2) * tilted.sum(axis=1) ** 5).sum() / 5
    problem = sg.Problem({"z[6]": "Logistic(0, 1)", "w": "exp(-z**2/2 - log_p(z))"}, "sum(w*z**2)/sum(w)")
    assert value(problem.expectation(), digits=7) == pytest.approx(expected, rel=1e-6)


def test_the_spread_of_two_continuous_draws():
    """With d = z₁ − z₂, the estimator is |d|/(2√2), and d is Normal with variance 2."""
    loss = "stop((f - mean(f))/std(f, ddof=1))*log_p"
    variance = sg.Problem("Normal(m, 1)", "x").estimator("surrogate", wrt="m", loss=loss, samples=2).variance()
    assert value(variance, {"m": 1}) == pytest.approx((1 - 2 / math.pi) / 4, rel=1e-8)


def test_weights_may_be_far_from_1_and_may_share_a_finite_variable():
    entries = {"b": "Bernoulli(1/4)", "z[9]": "Gamma(1 + b, rate=1)", "y": "Normal(3, 1)"}
    found = value(sg.Problem(entries, "y*log(sum(z*exp(-200)))").expectation())
    assert found == pytest.approx(3 * (0.75 * special.digamma(9) + 0.25 * special.digamma(18) - 200), rel=1e-8)


@pytest.mark.parametrize(
    ("law", "cost", "error"),
    [
        ("Beta(0.2, 1)", "1/sum(w)", sg.NoAnswer),  # the sum has a positive density at 0, so this is infinite
        ("Normal(9, 1)", "1/sum(w**3)", sg.NoAnswer),
        ("Uniform(-1, 9)", "log(sum(w))", sg.Undefined),
        ("Poisson(9)", "log(sum(w))", sg.Undefined),
        ("Cauchy(0, 1)", "sum(w)/sum(1 + step(w))", sg.NoAnswer),
    ],
)
def test_a_transform_that_does_not_converge_gives_no_number(law, cost, error):
    with pytest.raises(error):
        sg.Problem({"w[5]": law}, cost).expectation().evaluate()


def test_the_length_of_a_normal_vector():
    found = value(sg.Problem({"z[9]": "Normal(0, 2)"}, "sqrt(sum(z**2))").expectation(), digits=7)
    assert found == pytest.approx(stats.chi.mean(9, scale=2), rel=1e-6)


def test_the_average_of_normal_copies_is_one_normal():
    size, total = 50, stats.norm(5, math.sqrt(50) / 2)
    expected = total.expect(lambda s: special.expit(s) * (s**2 / size + (size - 1) / 4))
    found = value(sg.Problem({"y[D]": "Normal(0.1, 0.5)"}, "sigmoid(sum(y))*sum(y**2)").expectation(), {"D": size})
    assert found == pytest.approx(expected, rel=1e-7)


def test_a_few_copies_are_written_out_and_many_are_refused():
    mean = sg.Problem({"u[K]": "Uniform(0, 1)"}, "sin(sum(u**2)*sum(u))").expectation()
    nodes, weights = np.polynomial.legendre.leggauss(20)
    a, b = np.meshgrid((nodes + 1) / 2, (nodes + 1) / 2)
    assert value(mean, {"K": 2}) == pytest.approx(weights @ np.sin((a**2 + b**2) * (a + b)) @ weights / 4, rel=1e-8)
    with pytest.raises(sg.NoAnswer, match="all 20 copies of u"):
        mean.evaluate({"K": 20})


@pytest.mark.slow
def test_importance_weights_over_two_correlated_latents():
    entries = {
        "z, y[K]": "MultivariateNormal([0.3, 0], cov=[[1, 0.3], [0.3, 1]])",
        "w": "exp(-z**2/2 - y**2/2 - log_p(z))",
    }
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    noise = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2)
    proposal, masses = stats.multivariate_normal([0.3, 0], [[1, 0.3], [0.3, 1]]), np.outer(weights, weights).ravel()
    latents = proposal.mean + noise @ np.linalg.cholesky(proposal.cov).T
    logs = -(latents**2).sum(axis=1) / 2 - proposal.logpdf(latents)
    expected = masses @ np.logaddexp.outer(logs, logs) @ masses / masses.sum() ** 2
    assert value(sg.Problem(entries, "log(sum(w))").expectation(), {"K": 2}, 6) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("loss", "slope"), [("f", 6), ("f*mean(f)", 108)])
def test_a_group_whose_loss_holds_no_draw_gives_the_plain_derivative(loss, slope):
    estimator = sg.Problem("Normal(t, 1)", "t**2").estimator("surrogate", wrt="t", loss=loss, samples=2)
    assert estimator.mean().evaluate({"t": 3}) == slope


@pytest.mark.parametrize(
    ("cost", "slope"),
    [
        ("sum(z)**2", 10),  # the mean is 5t²/2
        ("log(sum(z))", 1 / 2),
        ("max(z)", 3 / 4),
        ("sum(z > 1)**2", 3 / 4 + 6 / 4),  # 3p + 6p², where p = 1 − 1/t
        ("sum(z) > 1", 1 / 32),  # 1 − 1/(6t³)
        ("prod(z - 2)", 3 / 2),  # (t/2 − 2)³
    ],
)
def test_a_support_that_moves_in_each_copy(cost, slope):
    gradient = sg.Problem({"z[K]": "Uniform(0, t)"}, cost).gradient("t")
    assert float(gradient.evaluate({"t": 2, "K": 3}, digits=8)) == pytest.approx(slope, rel=1e-7)


def test_a_jump_that_moves_in_each_copy():
    gradient = sg.Problem({"z[K]": "Normal(0, 1)"}, "sum(z > t) >= 2").gradient("t")
    slope = -1.5 / math.sqrt(2 * math.pi)  # the mean is 3p² − 2p³, at p = 1/2
    assert float(gradient.evaluate({"t": 0, "K": 3}, digits=8)) == pytest.approx(slope, rel=1e-7)
