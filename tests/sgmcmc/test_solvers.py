"""The matrix-free solver against ball arithmetic, and against a plain iteration at sizes past that."""

import numpy as np
import pytest
import sympy as sp

import symgrad as sg
from symgrad._sgmcmc.digits import UpTo
from symgrad._sgmcmc.laws.moments.matrix_free import MatrixFreeSolver
from symgrad._sgmcmc.laws.questions import LeastJumps

UPDATES = [
    {},
    {"sampler": "sgld-cv"},
    {"sampler": "sghmc", "friction": 3},
    {"sampler": "baoab", "friction": 2},
    {"sampler": "leimkuhler-matthews"},
    {"update": "v = v/2 - eta*grad(theta + v/2 + sqrt(eta)*z2/3) + sqrt(eta)*z1 + eta/100; theta += v"},
    {"update": "v = v/2 - eta*grad(theta); theta = theta + v - eta*grad(mode + 1)/3 + sqrt(eta)*z"},
]


def random_chain(seed):
    rng = np.random.default_rng(seed)
    rows, d = rng.integers(6, 30), rng.integers(1, 4)
    a = (rng.standard_normal((rows, d)) + rng.normal(size=d)) * 10 ** rng.uniform(-1, 1, d)
    y = a @ rng.standard_normal(d) + rng.standard_normal(rows)
    model = sg.Regression(a.round(3), y.round(3), prior_variance=rng.integers(1, 9, d), noise_variance=0.5)
    root = rng.standard_normal((d, d))
    chain = sg.Chain(
        model,
        step_size=1,
        batch_size=int(rng.integers(1, rows + 1)),
        batching=["without-replacement", "with-replacement"][seed % 2],
        preconditioner=[None, "diagonal", "full", (root @ root.T + np.eye(d)).round(2)][seed % 4],
        temperature=[1, 0.3][seed // 2 % 2],
        start=rng.normal(size=d).round(1),
        **UPDATES[seed % len(UPDATES)],
    )
    edge = chain.max_step_size(digits=10)
    return chain.replace(step_size=f"{float(edge) * rng.choice([0.001, 0.3, 0.95]):.2e}"), edge


def assert_within_errors(estimates, proven, digits):
    pairs = zip(*(np.ravel(np.array(part, dtype=object)) for part in (estimates, proven)), strict=True)
    for estimate, truth in pairs:
        assert not estimate.proven and estimate.digits >= digits
        assert abs(estimate.value - truth.value) <= estimate.error + truth.error


@pytest.mark.parametrize("seed", [*range(7), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(7, 28))])
def test_the_two_solvers_agree(seed):
    chain, edge = random_chain(seed)
    solver, digits = MatrixFreeSolver(chain.kernel), UpTo(15)
    found, exact = solver.stationary(digits), chain.stationary(digits=20)
    assert solver.is_stable() and exact.variance[0].proven
    assert_within_errors([*found.mean, *found.variance], [*exact.mean, *exact.variance], 7)
    assert_within_errors(tuple(found.covariance), exact.covariance, 3)
    assert_within_errors(tuple(solver.autocovariance(3, digits)), chain.autocovariance(3), 3)
    assert_within_errors(solver.autocorrelation_times(digits), chain.autocorrelation_time(), 5)
    assert_within_errors(solver.worst_direction(digits).ratio, chain.worst_ratio(), 7)
    assert_within_errors(solver.max_step_size(6), edge, 6)
    assert solver.least_jumps() == pytest.approx(chain.analysis.ask(LeastJumps()), rel=1e-6)
    assert solver.burn_in(sp.Rational(1, 10)) >= chain.burn_in()
    assert not MatrixFreeSolver(chain.replace(step_size=float(edge) * 1.01).kernel).is_stable()
    decaying = chain.replace(step_size=f"{chain.step_size}/sqrt(t)")
    last, exact = MatrixFreeSolver(decaying.kernel).final(9, digits), decaying.final(steps=9, digits=20)
    assert_within_errors([*last.mean, *last.variance], [*exact.mean, *exact.variance], 7)


@pytest.mark.parametrize("options", [{}, {"preconditioner": "full"}, {"sampler": "baoab", "friction": 50}])
def test_the_error_holds_on_unscaled_and_nearly_collinear_columns(options):
    rng = np.random.default_rng(1)
    year, size = 1990 + rng.integers(30, size=40), rng.uniform(1e-4, 2e-4, 40).round(8)
    model = sg.Regression(
        {"year": year, "twin": year + size, "size": size},
        1e5 + year % 7,
        intercept=True,
        prior_variance=1e8,
        noise_variance=4,
    )
    chain = sg.Chain(model, step_size=1, batch_size=5, **options)
    chain = chain.replace(step_size=f"{float(chain.max_step_size(digits=3)) / 3:.2e}")
    found, exact = MatrixFreeSolver(chain.kernel).stationary(UpTo(15)), chain.stationary(digits=20)
    assert_within_errors([*found.mean, *found.variance], [*exact.mean, *exact.variance], 3)


def test_the_largest_step_is_found_where_one_row_owns_a_direction():
    # The steepest direction is exactly an eigenvector, and has no batch noise. The edge comes from the other one.
    a = np.column_stack([np.ones(12), [3, *[0] * 11]]) * np.array([[0, 1], *[[1, 1]] * 11])
    chain = sg.Chain(sg.Regression(a, np.arange(12), prior_variance=1, noise_variance=1), step_size=1, batch_size=1)
    assert_within_errors(MatrixFreeSolver(chain.kernel).max_step_size(9), chain.max_step_size(), 9)


@pytest.fixture(scope="module")
def wide():
    model = sg.Regression.simulate(rows=400, coefficients=60, prior_variance=1, noise_variance=1)
    return sg.Chain(model, step_size=2e-4, batch_size=20, batching="with-replacement")


def test_sixty_coefficients_match_a_plain_iteration(wide):
    a, y, eta = wide.model.features, wide.model.target, 2e-4
    precision = np.eye(60) + a.T @ a
    mode, drift, covariance = np.linalg.solve(precision, a.T @ y), np.eye(60) - eta * precision, np.zeros((60, 60))
    of_gradients = np.cov((a * (a @ mode - y)[:, None]).T, bias=True)
    for _ in range(600):
        of_hessians = (a.T * ((a @ covariance) * a).sum(axis=1)) @ a / 400 - a.T @ a @ covariance @ a.T @ a / 400**2
        covariance = drift @ covariance @ drift + 2 * eta * np.eye(60) + eta**2 * 8000 * (of_gradients + of_hessians)
    found = wide.stationary()
    np.testing.assert_allclose(np.array(found.covariance, dtype=float), covariance, rtol=1e-8, atol=1e-14)
    assert float(wide.worst_ratio()) == pytest.approx(np.linalg.eigvals(precision @ covariance).real.max(), rel=1e-10)
    assert 9 <= found.variance[0].digits < 15 and not found.variance[0].proven
    with pytest.raises(sg.NoAnswer, match="of the 25 digits"):
        wide.stationary(digits=25)


def test_a_long_report_has_a_row_for_each_coefficient_and_the_worst_first(wide):
    report = wide.report(chains=0)
    rows = [line.split() for line in str(report).splitlines() if line.partition(" ")[0] in wide.model.names]
    assert [row[1] for row in rows] == [str(ratio) for ratio in sorted(report.variance_ratio, reverse=True)]
    assert "not proven" in str(report) and str(report.worst) in " ".join(str(report).split())


def test_a_large_chain_without_noise_ends_at_a_point_and_one_on_the_edge_is_not_guessed(wide):
    still = wide.replace(update="theta -= eta*grad(theta)", batch_size=None, batching="without-replacement")
    assert set(map(str, still.stationary().variance)) == {"0"}
    with pytest.raises(sg.NoAnswer, match="too close to the edge"):
        wide.replace(update="theta += eta*z").stationary()


def test_the_work_chooses_the_solver():
    def is_proven(coefficients, digits):
        chain = sg.Chain(sg.Regression.simulate(rows=40, coefficients=coefficients), step_size=0.001, batch_size=9)
        return chain.stationary(digits=digits).variance[0].proven

    assert [is_proven(4, 6), is_proven(14, 6), is_proven(14, 20)] == [True, False, True]


def test_a_fourth_moment_says_whether_it_is_proven():
    chain = sg.Chain(sg.Regression.simulate(rows=200, coefficients=6), step_size=1, batch_size=1)
    a = chain.model.features
    harmless = 2 / (0.1 + 100 * (a * a).sum(axis=1).max())  # no row's step lengthens any vector
    verdicts = [chain.replace(step_size=harmless * share) for share in (0.99, 1.1)]
    assert [(own.has_fourth_moment, own.fourth_moment_proven) for own in verdicts] == [(True, True), (True, False)]


@pytest.mark.parametrize(("coefficients", "steps"), [(3, 150), (3, 300), (3, 3000), (16, 10_000)])
def test_the_last_step_of_a_constant_chain_before_and_after_it_settles(coefficients, steps):
    model = sg.Regression.simulate(rows=60, coefficients=coefficients, noise_variance=1)
    a, eye = model.features, np.eye(coefficients)
    precision = eye / 10 + a.T @ a
    mode, left = np.linalg.solve(precision, a.T @ model.target), np.linalg.matrix_power(eye - precision / 1000, steps)
    final = sg.Chain(model, step_size=0.001, start=50).report(steps=steps, chains=0, digits=9).final
    limit = np.linalg.inv(precision - precision @ precision / 2000)
    np.testing.assert_allclose(np.array(final.mean, dtype=float), mode + left @ (50 - mode), rtol=1e-9)
    np.testing.assert_allclose(np.array(final.covariance, dtype=float), limit - left @ limit @ left, atol=1e-12)
