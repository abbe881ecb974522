"""The order of a sampler's bias. Its three routes check each other: perturbation, exact tiny steps and formulas."""

import json
from itertools import combinations, product

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import cumulative_simpson, simpson

import symgrad as sg
from symgrad._sgmcmc.laws.leading_order import by_perturbation
from symgrad._sgmcmc.laws.linear_law import as_likelihood

SKEWED = "-theta**2/2 - 2*softplus(theta)"
TAMED = "g = grad(theta); theta = theta - eta*g/sqrt(1 + eta*g**2/4) + sqrt(2*eta)*z"
TAMED_BY_SIZE = "g = grad(theta); theta = theta - eta*g/(1 + eta*abs(g)) + sqrt(2*eta)*z"
HEUN = "g = grad(theta); w = sqrt(2*eta)*z; theta = theta - eta*(g + grad(theta - eta*g + w))/2 + w"
OBABO = "p = 0.8*p + 0.6*z1; p -= eta/2*grad(theta); theta += eta*p; p -= eta/2*grad(theta); p = 0.8*p + 0.6*z2"
MOMENTUM = "v = 0.9*v - eta*grad(theta) + sqrt(0.2*eta)*z; theta = theta + v"
HEAVY_BALL = "v = theta - o; o = theta; theta = theta + 0.9*v - eta*grad(theta) + sqrt(0.2*eta)*z"
RMSPROP = "g = grad(theta); v = 0.9*v + 0.1*g**2; G = 1/(0.1 + sqrt(v)); theta = theta - eta*G*g + sqrt(2*eta*G)*z"
LINEAR = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)


def numbers(bias):
    return [float(bias.mean[0]), float(bias.variance[0])]


def covariances(theta, energy, slope):
    """Of θ and of (θ − its mean)² with the integral of `slope`, under exp(−energy)."""
    density = np.exp(energy.min() - energy)
    density /= simpson(density, x=theta)
    c = cumulative_simpson(slope, x=theta, initial=0)
    c -= simpson(density * c, x=theta)
    gaps = theta - simpson(density * theta, x=theta)
    return [simpson(density * c * gaps**k, x=theta) for k in (1, 2)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "order", "expected"),
    [
        ({"sampler": "leimkuhler-matthews"}, 2, [5.1107817327e-05, -0.00037039336605]),
        ({"sampler": "baoab", "friction": 1}, 2, [3.6002177563e-05, -0.00016287366186]),
        ({"update": TAMED}, 1, [-0.011395960162, 0.89232060637]),
    ],
)
def test_it_agrees_with_extrapolated_true_laws(settings, order, expected):
    bias = sg.Chain(sg.Model(log_prior=SKEWED), step_size=0.1, **settings).leading_order(digits=5)
    assert bias.order == order
    assert numbers(bias) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"sampler": "baoab", "friction": 3, "batch_size": 2, "temperature": 2, "preconditioner": "full"},
        {"sampler": "sgld-cv", "batch_size": 3, "batching": "with-replacement"},
        {"update": HEUN, "batch_size": 2},
        {"update": HEAVY_BALL, "batch_size": 1},
        pytest.param({"update": MOMENTUM}, marks=pytest.mark.slow),
        pytest.param({"update": OBABO, "batch_size": 2}, marks=pytest.mark.slow),
        pytest.param({"sampler": "sghmc", "friction": "1/2"}, marks=pytest.mark.slow),
    ],
)
def test_perturbation_agrees_with_the_exact_moments_of_a_linear_model(settings):
    chain = sg.Chain(LINEAR, step_size=0.01, **settings)
    exact = chain.leading_order()
    found = by_perturbation(chain.kernel, as_likelihood(chain.kernel.target.quadratic), 9)
    assert found.order == exact.order
    assert numbers(found) == pytest.approx(numbers(exact), rel=1e-8, abs=1e-10)


@pytest.mark.parametrize(
    ("update", "log_prior", "reach"),
    [
        pytest.param(HEUN, "-theta**2/2 - theta**4/20 + theta/3", 8, marks=pytest.mark.slow),
        (TAMED_BY_SIZE, "2*theta**2 - theta**4/4 + theta/5", 6),
        (TAMED, "-6*log(1 + (theta - 1)**2/11) - atan(theta)", 150),
    ],
)
def test_the_formula_gives_the_digits(update, log_prior, reach):
    bias = sg.Chain(sg.Model(log_prior=log_prior), step_size=0.01, update=update).leading_order(digits=6)
    (theta,) = bias.formula.free_symbols
    energy = -sp.sympify(log_prior, {"theta": theta})
    slope = bias.formula.diff(theta).subs(sp.Function("U", real=True)(theta), energy).doit()
    grid = np.linspace(-reach, reach, 40001)
    expected = covariances(grid, *(sp.lambdify(theta, f)(grid) for f in (energy, slope)))
    assert numbers(bias) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("update", "extra"), [(TAMED, lambda g: g**3 / 8), (TAMED_BY_SIZE, lambda g: g * abs(g))])
@pytest.mark.parametrize("batching", ["without-replacement", "with-replacement"])
def test_taming_adds_its_mean_over_all_batches(update, extra, batching):
    a, y = np.array([1.0, -2, 0.5, 3]), np.array([1, 0, 0, 1])
    model = sg.Regression(a, y, likelihood="logistic", prior_variance=2)
    plain = sg.Chain(model, step_size=0.01, batch_size=3, batching=batching)
    theta = np.linspace(-12, 14, 8001)
    rows = a / (1 + np.exp(-np.outer(theta, a))) - a * y
    batches = product(range(4), repeat=3) if batching == "with-replacement" else combinations(range(4), 3)
    slope = np.mean([extra(theta / 2 + 4 / 3 * rows[:, batch].sum(axis=1)) for batch in batches], axis=0)
    energy = theta**2 / 4 + (np.logaddexp(0, np.outer(theta, a)) - np.outer(theta, a * y)).sum(axis=1)
    added = np.subtract(numbers(plain.replace(update=update).leading_order(digits=7)), numbers(plain.first_order()))
    assert added == pytest.approx(covariances(theta, energy, slope), rel=1e-5)


@pytest.mark.parametrize("model", [LINEAR, sg.Model(log_prior=SKEWED)])
@pytest.mark.parametrize("noise", ["0", "sqrt(eta)*z", "sqrt(2.00001*eta)*z", "eta*z"])
def test_a_chain_that_tends_to_another_law_has_none(model, noise):
    assert sg.Chain(model, step_size=0.01, update=f"theta = theta - eta*grad(theta) + {noise}").leading_order() is None


@pytest.mark.slow
def test_a_chain_without_bias_has_none():
    chain = sg.Chain(LINEAR, step_size=0.01, sampler="leimkuhler-matthews")
    assert chain.leading_order() is None
    assert by_perturbation(chain.kernel, as_likelihood(chain.kernel.target.quadratic), 6) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("log_prior", "settings", "reason"),
    [
        (SKEWED, {"update": RMSPROP}, "need not tend to the posterior"),
        (SKEWED, {"update": "theta = theta - eta*grad(theta) + sqrt(2*eta*(1 + sqrt(eta)))*z"}, "1/2"),
        (SKEWED, {"update": "p += eta*(p - grad(theta)) + sqrt(eta)*z; theta += eta*p"}, "settle"),
        ("-theta**2 - abs(theta)", {}, "smooth"),
        (SKEWED, {"sampler": "leimkuhler-matthews", "temperature": 1e-8}, "nearly Gaussian"),
    ],
)
def test_refusals(log_prior, settings, reason):
    with pytest.raises(sg.NoAnswer, match=reason):
        sg.Chain(sg.Model(log_prior=log_prior), step_size=0.01, **settings).leading_order()


def test_several_coefficients_have_sglds_identity():
    """With all rows, Σ = Λ⁻¹·(I − ηΛ/2)⁻¹, whose slope is I/2."""
    model = sg.Regression({"u": [1, 2, 3], "v": [1, 0, 5]}, [1, 0, 2], prior_variance=1, noise_variance=1)
    found = json.loads(sg.Chain(model, step_size=0.01).report(chains=0).json())["leading_order"]
    assert found == {"order": 1, "mean": ["0", "0"], "covariance": [["0.500000", "0"], ["0", "0.500000"]]}


def test_a_report_states_it():
    report = sg.Chain(LINEAR, step_size=0.01, sampler="sghmc", friction=1).report(chains=0)
    assert "the bias is of order 2: it adds 0.250000 times η² to the variance" in " ".join(str(report).split())


@pytest.mark.parametrize("sampler", ["baoab", "sghmc", "leimkuhler-matthews"])
def test_a_formulas_series_leaves_a_remainder_of_its_order(sampler):
    formulas = sg.chain_formulas(sampler)
    series = formulas.series(terms=3)
    for name in ("variance", "autocorrelation_time"):
        whole, terms = getattr(formulas, name), getattr(series, name)
        hidden = {symbol: meaning for symbol, meaning in formulas.definitions.items() if symbol.name == "c"}
        gap = (whole.subs(hidden) - terms.removeO()) / terms.getO().expr
        values = {s: sp.Rational(len(s.name) + 2, 3) for s in gap.free_symbols if s.name != "eta"}
        (eta,) = gap.free_symbols - values.keys()
        near, nearer = (gap.subs(values | {eta: sp.Rational(1, 10**k)}).evalf(20, maxn=300) for k in (6, 7))
        assert near != 0 and abs(near / nearer - 1) < 1e-4


def test_minibatches_make_baoab_first_order():
    variance = sg.chain_formulas("baoab").series().variance.removeO()
    at = {symbol.name: symbol for symbol in variance.free_symbols}
    slope = (at["V_g"] + at["V_h"] / at["Lambda"]) / (2 * at["gamma"] * at["Lambda"])
    assert sp.cancel(variance - 1 / at["Lambda"] - at["eta"] * slope) == 0


@pytest.mark.parametrize("freedom", ["3", "2.5", "2.1"])
def test_a_power_tail_counts_in_the_first_order(freedom):
    """By parts, the slope of a symmetric law's variance is 1/2 + (E[θ²]·E[U″] − E[θ²·U″])/4. These are Beta means."""
    nu = sp.Rational(freedom)
    curvature, weighted = (nu + 1) / (nu + 3), (nu - 3) / (nu + 3)
    expected = sp.Rational(1, 2) + (nu / (nu - 2) * curvature - weighted) / 4
    model = sg.Model(log_prior=f"-({freedom} + 1)/2*log(1 + theta**2/{freedom})")
    found = sg.Chain(model, step_size=0.01).leading_order().variance[0]
    assert abs(float(found) - float(expected)) <= float(found.error) < 1e-8
