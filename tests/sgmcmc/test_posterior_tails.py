"""Mass that is easy to miss: far and narrow modes, plateaus, ends of the support, heavy tails and rare excursions."""

from pathlib import Path

import numpy as np
import pytest
from scipy import special

import symgrad as sg

DATA = Path(__file__).parent.parent / "data"
FAINT_WELL = "log(exp(-theta**2/2) + 1e-30*exp(-(theta - 100)**2/200))"


def assert_moments(found, mean, variance, rel=1e-9):
    assert min(found.mean[0].digits, found.variance[0].digits) >= 6
    assert (float(found.mean[0]), float(found.variance[0])) == pytest.approx((mean, variance), rel=rel, abs=0)


@pytest.mark.parametrize(
    ("prior", "mean", "variance"),
    [
        ("(1 - 1)*log(theta) - theta - (theta - 1.5)**2/2", 1.0091604338, 0.4861754357),
        ("-sqrt(theta)**2 - (theta - 1.5)**2/2", 1.0091604338, 0.4861754357),
        ("(1 - 1)*log(theta) - theta", 1, 1),
        ("0*log(theta) + 0*log(1 - theta)", 1 / 2, 1 / 12),
        ("-4*log(theta) - 1/theta", 1 / 2, 1 / 4),
        ("-theta**2/2 + 2*step(cos(theta) - theta)", -0.32764720558, 0.6504881301),
        ("-1.50001*log(1 + (theta - 1)**2)", 1, 50000),
    ],
)
def test_ends_of_the_support_jumps_and_power_tails(prior, mean, variance):
    assert_moments(sg.Model(log_prior=prior).posterior(digits=9), mean, variance)


def test_the_data_can_set_the_support():
    """A uniform law up to θ has a Pareto posterior, from the largest row."""
    model = sg.Model(log_likelihood="0*log(theta - y) - log(theta)", data={"y": [0.3, 2, 1.1, 0.7, 1.9]})
    assert_moments(model.posterior(digits=9), 8 / 3, 8 / 9)


def test_a_likelihood_that_levels_off():
    model = sg.Model.from_csv(
        DATA / "decay-8.csv", log_prior="-theta**2/2e6", log_likelihood="-(y - 10*exp(-theta*t))**2/5.4"
    )
    assert_moments(model.posterior(digits=10), 0.00021002102834, 1.8197765962e-09)
    assert "not known" in sg.Chain(model, step_size="1e-10").report(chains=0).summary


@pytest.mark.slow
def test_a_frequency_among_thousands_of_modes():
    model = sg.Model.from_csv(
        DATA / "wave-150.csv", log_prior="-theta**2/200", log_likelihood="-12.5*(y - sin(theta*t))**2"
    )
    assert_moments(model.posterior(digits=9), 1.5610758065, 1.5183569267e-09)


def test_a_shape_parameter_whose_leading_terms_cancel():
    counts, grid = np.array([0, 3, 7, 2, 11, 4]), np.linspace(0, 40, 4001)[1:, None]
    likelihood = "loggamma(k + theta) - loggamma(theta) + theta*log(0.4)"
    logs = (special.gammaln(counts + grid) - special.gammaln(grid) + grid * np.log(0.4)).sum(axis=1) - grid[:, 0] / 10
    mean = np.average(grid[:, 0], weights=np.exp(logs))
    found = sg.Model(log_prior="-theta/10", log_likelihood=likelihood, data={"k": counts}).posterior(digits=9)
    assert_moments(found, mean, np.average((grid[:, 0] - mean) ** 2, weights=np.exp(logs)))


@pytest.mark.parametrize(
    ("prior", "parameters"),
    [
        ("-theta**2/2 + 1e-21*theta**4", "theta"),
        ("-3*log(1 + theta**2) + 1e-21*theta**2", "theta"),
        ("-theta**2/2 - 2*log(abs(theta - 30))", "theta"),
        ("-(u**2 + v**2 + w**2)/2 + 1e-21*v**4", "u,v,w"),
        ("-(3 - a*b)**2/2", "a,b"),
    ],
)
def test_an_improper_posterior_that_looks_proper_nearby(prior, parameters):
    with pytest.raises(sg.InputError, match="cannot be normalised"):
        sg.Model(log_prior=prior, parameters=parameters)


def test_a_variance_that_barely_fails_to_exist():
    with pytest.raises(sg.Undefined, match="no finite variance"):
        sg.Model(log_prior="-1.5*log(1 + theta**2)").posterior()


def test_a_regression_with_unknown_noise():
    model = sg.Model.from_csv(
        DATA / "line-5.csv",
        log_prior="-(a**2 + b**2)/20000 - s**2/50",
        log_likelihood="-s - (y - a - b*x)**2/(2*exp(2*s))",
        parameters="a,b,s",
    )
    mode = sg.Chain(model, step_size="1e-5").report(steps=50, digits=9).linearized.mode
    assert [float(x) for x in mode] == pytest.approx([0.17000046127, 0.96999979598, -1.5577904161], rel=1e-8)


@pytest.mark.slow
def test_doubt_gives_no_digits_and_does_not_stop_a_run():
    """The Hessian is singular all along the ridge, and no symmetry shows that the mass is infinite."""
    model = sg.Model(log_prior="-(3 - a*b - a)**2/2", parameters="a,b")
    with pytest.raises(sg.NoAnswer, match="No bound was found"):
        model.posterior()
    report = sg.Chain(model, step_size=0.001, start=[1, 2]).report(steps=50)
    assert report.sampled and report.posterior is None and report.stationary is None


def test_two_parameters_with_a_mode_that_no_polynomial_points_to():
    """The second mode is at u = sinh 6, v = 0, is about 0.1 wide each way, and holds half of the mass."""
    far = "100*exp(-2e6*(log(u + sqrt(1 + u**2)) - 6)**2 - 50*v**2)/sqrt(1 + u**2)*200"
    model = sg.Model(log_prior=f"log(exp(-(u**2 + v**2)/2) + {far})", parameters="u,v")
    try:
        assert float(model.posterior().mean[0]) == pytest.approx(np.sinh(6) / 2, rel=1e-6)
    except sg.NoAnswer as refusal:
        assert "No bound was found" in str(refusal)


@pytest.mark.parametrize(
    "likelihood",
    ["y*theta*x - log(1 + exp(theta*x))", "y*log(sigmoid(theta*x)) + (1 - y)*log(1 - sigmoid(theta*x))"],
)
def test_separable_data_under_a_student_prior(likelihood):
    x, y = np.array([-2, -1, -0.5, 0.5, 1, 30]), np.array([0, 0, 0, 1, 1, 1])
    u = np.linspace(-8, 8, 16001)
    grid = np.sinh(u)
    weights = np.cosh(u) * (1 + grid**2 / 7) ** -4 * special.expit(np.outer(grid, np.abs(x))).prod(axis=1)
    mean = np.average(grid, weights=weights)
    model = sg.Model(log_prior="-4*log(1 + theta**2/7)", log_likelihood=likelihood, data={"x": x, "y": y})
    assert_moments(model.posterior(digits=9), mean, np.average((grid - mean) ** 2, weights=weights))


def test_a_normal_mean_and_log_scale_under_a_flat_prior():
    """The mean has Student's law, and the squares' sum over the variance is chi-squared."""
    y = np.array([0.3, 2, 1.1, 0.7, 1.9, -0.4, 1.2, 0.9, 2.6, 0.1])
    n, squares = len(y), len(y) * y.var()
    found = sg.Model(log_likelihood="-s - (y - m)**2/(2*exp(2*s))", data={"y": y}, parameters="m,s").posterior()
    mean = [y.mean(), (np.log(squares / 2) - special.digamma((n - 1) / 2)) / 2]
    variance = [squares / (n * (n - 3)), special.polygamma(1, (n - 1) / 2) / 4]
    np.testing.assert_allclose(np.array([found.mean, found.variance], dtype=float), [mean, variance], rtol=1e-7)


def test_a_density_typed_whole_with_a_row_at_which_it_underflows():
    """The posterior is Gamma(1001, 3999)."""
    model = sg.Model(log_likelihood="log(theta*exp(-theta*y))", data={"y": [1] * 999 + [3000]})
    assert_moments(model.posterior(digits=9), 1001 / 3999, 1001 / 3999**2)


def test_a_curved_ridge():
    found = sg.Model(log_prior="-u**2/2 - (v - u**2)**2", parameters="u,v").posterior()
    np.testing.assert_allclose(np.array(found.variance, dtype=float), [1, 2.5], rtol=1e-10)


def test_a_start_shows_a_mode_that_the_search_missed():
    prior = "-(u**2 + v**2 + w**2)/2000 + 50*exp(-100*((atan(u) - 1.5)**2*1e4 + (atan(v) - 1.5)**2*1e4 + w**2))"
    model = sg.Model(log_prior=prior, parameters="u,v,w")
    report = sg.Chain(model, step_size="1e-6", start=[14.1, 14.1, 0]).report(chains=0)
    assert report.linearized is None and any("higher near 14.10" in note for note in report.notes)


def test_a_mode_that_is_negligible_in_the_posterior_holds_the_chain():
    model = sg.Model(log_prior=FAINT_WELL)
    assert str(sg.Chain(model, step_size=1.2).stationary(digits=4).variance[0]) == "15.52"
    assert float(sg.Chain(model, step_size=0.1).stationary().variance[0]) == pytest.approx(1 / 0.95, rel=1e-9)


@pytest.mark.parametrize("prior", [FAINT_WELL, "log(exp(-theta**2/2) + exp(-(theta - 30)**2/2))"])
def test_a_crossing_too_rare_for_a_batchs_kernel_is_refused_and_not_lost(prior):
    model = sg.Model(log_prior=prior, log_likelihood="y*theta", data={"y": [-0.01, 0.01]})
    with pytest.raises(sg.NoAnswer, match="no exact results"):
        sg.Chain(model, step_size=1.2, batch_size=1).stationary()


def dense_chain_moments(grid, widths, moves, eta):
    """Elimination without subtraction (Grassmann, Taksar and Heyman), which keeps the rarest crossings accurate."""
    kernel = widths * np.mean([np.exp(-((grid - (grid + move)[:, None]) ** 2) / (4 * eta)) for move in moves], axis=0)
    kernel /= kernel.sum(axis=1, keepdims=True)
    for k in range(len(grid) - 1, 0, -1):
        kernel[:k, k] /= kernel[k, :k].sum()
        kernel[:k, :k] += np.outer(kernel[:k, k], kernel[k, :k])
    weights = np.ones(len(grid))
    for k in range(1, len(grid)):
        weights[k] = weights[:k] @ kernel[:k, k]
    mean = np.average(grid, weights=weights)
    return mean, np.average((grid - mean) ** 2, weights=weights)


@pytest.mark.slow
@pytest.mark.parametrize(("eta", "noise", "share"), [(1.4, 0, -48), (0.1, 8, -36), (0.5, 0, -60)])
def test_a_faint_mode_against_a_dense_kernel(eta, noise, share):
    """The rows add noise to the gradient, and nothing to the posterior."""
    prior, u = f"log(exp(-theta**2/2) + exp({share} - (theta - 22)**2/4))", np.linspace(-5.6, 5.4, 1000)
    grid = np.sqrt(968 - 4 * share) - 22 + 0.3 * np.sinh(u)  # finest at the barrier
    model = sg.Model(log_prior=prior, log_likelihood="y*theta/2", data={"y": [-noise, noise]})
    far = special.expit(share - (grid - 22) ** 2 / 4 + grid**2 / 2)
    slope = (1 - far) * grid + far * (grid - 22) / 2
    mean, variance = dense_chain_moments(grid, np.cosh(u), [-eta * (slope + y) for y in (-noise, noise)], eta)
    found = sg.Chain(model, step_size=eta, batch_size=1 if noise else 2).stationary()
    assert (float(found.mean[0]), float(found.variance[0])) == pytest.approx((mean, variance), rel=1e-7, abs=1e-9)


def test_moments_without_an_argument_are_metastable():
    chain = sg.Chain(sg.Model(log_prior="theta - exp(exp(theta))"), step_size=0.001)
    assert chain.is_stable is None and chain.stationary() is None


def test_one_far_row_makes_a_poisson_chain_metastable():
    def chain(last):
        model = sg.Regression([1, 1, 0.5, 1.2, last], [1, 0, 2, 1, 0], likelihood="poisson", prior_variance=4)
        return sg.Chain(model, step_size=0.01, batch_size=2)

    assert chain(2).stationary() is not None and chain(10).stationary() is None
    assert chain(10).is_stable and "always comes back" in chain(10).report(chains=0).summary


def test_a_likelihood_with_a_bounded_slope_has_a_stationary_law():
    model = sg.Model(log_prior="-theta**2", log_likelihood="-(y - sin(a*theta))**2", data={"a": [1, 2], "y": [0.5, 1]})
    chain = sg.Chain(model, step_size=0.01, batch_size=1)
    assert chain.is_stable and chain.stationary() is not None
