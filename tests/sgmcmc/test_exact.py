"""Exact results against enumeration of every batch, and against working on paper."""

import math
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import flint
import mpmath
import numpy as np
import pytest
import sympy as sp

import symgrad as sg

SGLD = "theta = theta - eta*grad(theta) + sqrt(2*eta)*z"
BATCHINGS = ["without-replacement", "with-replacement"]


def floats(values):
    return np.array(values, dtype=float)


def digits(value, expected, count):
    with mpmath.workdps(count + 20):
        truth = mpmath.mpf(expected.p) / expected.q
        return abs(value.value - truth) <= min(value.error + abs(truth) * mpmath.eps * 4, abs(truth) / 10**count)


@pytest.mark.parametrize("batching", BATCHINGS)
@pytest.mark.parametrize("file", ["scalar-6.csv", "plane-7.csv"])
def test_stationary_moments_match_enumeration(oracle, sampler, file, batching):
    case = oracle(file, sampler, 0.03, 2, batching, start=1.5)
    (mean, covariance, drift), found, d = case.stationary(), case.chain.stationary(), case.d
    np.testing.assert_allclose(floats(found.mean), mean[:d], rtol=1e-10)
    np.testing.assert_allclose(floats(found.covariance), covariance[:d, :d], rtol=1e-9)
    lagged = [np.linalg.matrix_power(drift, lag) @ covariance for lag in range(1, 1500)]
    np.testing.assert_allclose(floats(case.chain.autocovariance(3)), lagged[2][:d, :d], rtol=1e-9)
    times = 1 + 2 * sum(lagged).diagonal()[:d] / covariance.diagonal()[:d]
    np.testing.assert_allclose(floats(case.chain.autocorrelation_time()), times, rtol=1e-9)


@pytest.mark.parametrize("file", ["scalar-6.csv", "plane-7.csv"])
def test_variance_stops_being_finite_at_the_largest_step(oracle, sampler, file):
    edge = oracle(file, sampler, 0.03, 1).chain.max_step_size()
    assert oracle(file, sampler, float(edge), 1).radius(2) == pytest.approx(1, abs=1e-12)
    below, above = (oracle(file, sampler, float(edge) * factor, 1) for factor in (1 - 1e-6, 1 + 1e-6))
    assert below.radius(2) < 1 < above.radius(2)
    assert below.chain.is_stable and above.chain.stationary() is None
    assert edge.proven == (sampler in ("sgld", "sgld-cv"))


@pytest.mark.parametrize("batching", BATCHINGS)
def test_run_average_matches_every_path(oracle, sampler, batching):
    case = oracle("four-points.csv", sampler, 0.04, 2, batching, start=-1)
    matrices, chances = (np.array(part) for part in zip(*case.maps(), strict=True))
    states, weights, thetas = np.array([[-1, *[0] * (case.variables - 1), 1.0]]), np.ones(1), np.empty((1, 0))
    for _ in range(3):
        states = np.einsum("mij,pj->pmi", matrices, states).reshape(-1, case.variables + 1)
        weights = np.outer(weights, chances).ravel()
        thetas = np.column_stack([thetas.repeat(len(chances), axis=0), states[:, 0]])
    for power, target in ((1, case.mode[0]), (2, case.mode[0] ** 2 + 1 / case.precision[0, 0])):
        found, averages = case.chain.average(steps=3, burn_in=1, power=power), (thetas[:, 1:] ** power).mean(axis=1)
        expected = [target, weights @ averages, weights @ (averages - target) ** 2]
        np.testing.assert_allclose(floats([found.posterior, found.expected, found.mse]), expected, rtol=1e-10)


def test_a_run_of_any_length_reaches_the_central_limit(four):
    # With η = 1/100 the variance is 25/368 and the autocorrelation time 23/2.
    found = sg.Chain(four, step_size=0.01).average(steps=10**15, burn_in=1000, power=1)
    assert float(found.mse) == pytest.approx(25 / 368 * 11.5 / 10**15, rel=1e-10)


@pytest.mark.parametrize("file", ["scalar-6.csv", "plane-7.csv"])
@pytest.mark.parametrize("name", ["sgld", "sghmc"])
def test_fourth_moment_matches_enumeration(oracle, file, name):
    edge = float(oracle(file, name, 0.01, 1).chain.max_step_size(digits=4))
    cases = [oracle(file, name, edge * share, 1) for share in (0.3, 0.6, 0.8, 0.99)]
    expected = [bool(case.radius(4) < 1) for case in cases]
    assert [case.chain.has_fourth_moment for case in cases] == expected
    assert expected[0] and not expected[-1]


@pytest.mark.parametrize("options", [{}, {"sampler": "sghmc", "friction": 10}])
def test_fourth_moment_of_many_coefficients_is_claimed_only_where_it_holds(options):
    chain = sg.Chain(sg.Regression.simulate(rows=200, coefficients=6), step_size=1, batch_size=1, **options)
    edge = float(chain.max_step_size(digits=4))
    assert chain.replace(step_size=edge / 10).has_fourth_moment is True
    assert chain.replace(step_size=edge * 0.99).has_fourth_moment is None


@pytest.mark.parametrize("size", [1, 7])
def test_one_outlying_row_in_many_is_not_missed(size):
    rows = 100_000
    features = np.random.default_rng(0).choice([-1, 1], size=(rows, 5))
    features[-1] = [100, 0, 0, 0, 0]
    model = sg.Regression(features, np.zeros(rows), prior_variance=1, noise_variance=1)
    # The outlier multiplies θ₁ by 1 − s. If s⁴·b/n outweighs the 4ηn that a step takes off, E[θ₁⁴] grows.
    eta = 1e-8 * size
    assert (1 - eta * rows / size * 100**2) ** 4 * size / rows > 10 * 4 * eta * rows
    chain = sg.Chain(model, step_size=eta, batch_size=size)
    assert chain.is_stable and chain.has_fourth_moment is None
    assert chain.replace(step_size=eta / 10).has_fourth_moment is True


@pytest.mark.parametrize("count", [15, 100])
def test_digits_are_right_next_to_the_edge(four, count):
    eta = sp.Rational(1, 8) - sp.Rational(1, 10**60)
    variance = sg.Chain(four, step_size=eta).stationary(digits=count).variance[0]
    assert variance.proven and digits(variance, 2 / (32 - 256 * eta), count)
    assert digits(sg.Chain(four, step_size=1).max_step_size(digits=count), sp.Rational(1, 8), count)


def test_digits_are_right_on_ill_conditioned_data():
    years = [[(1947 + i) ** k for k in range(1, 5)] for i in range(9)]
    y = [3, 1, 4, 1, 5, 9, 2, 6, 5]
    model = sg.Regression(years, y, intercept=True, prior_variance=math.inf, noise_variance=1)
    design = sp.Matrix([[1, *row] for row in years])
    precision, eta = design.T * design, sp.Rational(1, 10**28)
    mean = precision.LUsolve(design.T * sp.Matrix(y))
    covariance = (precision - eta * precision**2 / 2).inv()
    found = sg.Chain(model, step_size=eta).stationary(digits=40)
    assert all(digits(value, truth, 40) for value, truth in zip(found.mean, mean, strict=True))
    assert all(digits(found.covariance[i][j], covariance[i, j], 40) for i in range(5) for j in range(5))


@pytest.mark.parametrize(
    "options",
    [
        {"step_size": "1/8"},
        {"step_size": "1/8", "sampler": "leimkuhler-matthews"},
        {"step_size": "1/2", "sampler": "baoab", "friction": 1},
        {"step_size": 0.1, "sampler": "sghmc", "friction": 0},
        {"step_size": 0.1, "update": "theta = theta + z"},
        {"step_size": 0.1, "update": "theta = theta + 1"},
    ],
)
def test_a_chain_on_the_very_edge_is_unstable(four, options):
    chain = sg.Chain(four, **options)
    assert chain.stationary() is None
    with pytest.raises(sg.Undefined, match="unstable"):
        chain.sample()


@pytest.mark.parametrize(
    ("update", "mean"),
    [
        (f"{SGLD}; total += theta", 1),
        (f"k = k + 1; {SGLD}; average = average + (theta - average)/k", 1),
        ("walk = walk + z; theta = theta - eta*grad(theta) + sqrt(2*eta)*(walk - before); before = walk", 1),
        (f"w = 2*w; {SGLD} + w", 1),
        ("move = sqrt(2*eta)*z - eta*grad(x); x = x + move; theta = theta + move", 4),
        ("e = grad(θ); m = η*e; θ -= m - sqrt(2*η)*z", 1),
    ],
)
def test_state_that_never_settles_does_not_hide_theta(four, update, mean):
    found = sg.Chain(four, step_size=0.01, update=update, start=3).stationary()
    assert floats([*found.mean, *found.variance]) == pytest.approx([mean, 25 / 368], rel=1e-14)


def test_one_row_has_no_batch_noise():
    model = sg.Regression([2], [3], prior_variance=1, noise_variance=1)
    for options in ({}, {"batch_size": 5, "batching": "with-replacement"}):
        assert float(sg.Chain(model, step_size=0.1, **options).stationary().variance[0]) == pytest.approx(4 / 15)


def test_exact_zeros_and_tiny_numbers_are_told_apart(four):
    frozen = sg.Chain(four, step_size=0.01, update="theta = theta - eta*grad(theta)")
    assert frozen.stationary().variance[0].value == 0 and frozen.autocorrelation_time() == (None,)
    tiny = sg.Regression([1, -1], [1 + Fraction(1, 10**200), 1], prior_variance=math.inf, noise_variance=1)
    found = sg.Chain(tiny, step_size=0.1, batch_size=1, start=1).stationary().mean[0]
    assert digits(found, sp.Rational(1, 2 * 10**200), 15)


def test_no_largest_step_is_claimed_where_the_update_just_ends(four):
    update = "theta = theta - eta*grad(theta) + sqrt(1 - 100*eta)*z"
    assert sg.Chain(four, step_size=0.01, update=update).max_step_size() is None
    with pytest.raises(sg.InputError, match="not a real number"):
        sg.Chain(four, step_size=0.02, update=update).stationary()


@pytest.mark.parametrize("count", [15, 30, 100])
def test_posterior_matches_quadrature(study, count):
    routes = [study.posterior(digits=count, method=method) for method in ("formula", "quadrature")]
    formula, integrated = ([str(route.mean[0]), str(route.variance[0])] for route in routes)
    assert formula == integrated and not routes[1].mean[0].proven


def test_threads_get_right_digits_and_leave_the_precision_alone(four):
    def work(count):
        chain = sg.Chain(four, step_size=0.01)
        assert chain.derivation if count % 2 else chain.has_fourth_moment
        return chain.stationary(digits=count).variance[0], count

    before = flint.ctx.prec, mpmath.mp.prec
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, [5, 200, 31, 90, 11, 400]))
    assert (flint.ctx.prec, mpmath.mp.prec) == before
    assert all(digits(value, sp.Rational(25, 368), count) for value, count in results)


def test_long_work_meets_the_time_limit_and_can_be_tried_again():
    chain = sg.Chain(sg.Regression.simulate(rows=60, coefficients=10), step_size=0.001, batch_size=5)
    with sg.time_limit(0.001), pytest.raises(sg.OutOfTime):
        chain.max_step_size()
    assert floats(chain.stationary().mean) == pytest.approx(floats(chain.model.posterior().mean))
