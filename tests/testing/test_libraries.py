"""PyTorch, NumPyro and ArviZ, and the manual's table of differences.

Each test of a known fault first measures, by other means, whether the fault is there, so it also passes once that is
mended. The libraries are imported inside the tests, since that alone takes seconds.
"""

from functools import partial

import numpy as np
import pytest
from scipy import special, stats

import symgrad as sg
from symgrad import plots
from symgrad.testing import assert_accurate, assert_chain, assert_unbiased, audit

pytestmark = pytest.mark.slow


def peer(name):
    return pytest.importorskip(name, reason=f"{name} is not installed; it comes with the extra 'peers'")


@pytest.fixture
def torch():
    return peer("torch")


@pytest.fixture
def jax():
    return peer("jax")


def torch_path(torch, family, t, count):
    """Draws, and their derivatives in t."""
    torch.manual_seed(0)
    theta = torch.full((count,), t, dtype=torch.float64, requires_grad=True)
    x = family(torch.distributions, theta, torch.ones_like(theta)).rsample()
    return x, torch.autograd.grad(x.sum(), theta)[0]


def jax_path(jax, sample, t, count):
    with jax.enable_x64():
        keys = jax.random.split(jax.random.key(0), count)
        return map(np.asarray, jax.jit(jax.vmap(jax.value_and_grad(partial(sample, jax.random)), (None, 0)))(t, keys))


SAME, CLOSE, OTHER = 1e-10, 1e-2, None
PATHS = [
    ("Normal(1, t)", lambda d, t, one: d.Normal(one, t), SAME, lambda r, t, k: 1 + t * r.normal(k), SAME),
    ("LogNormal(0, t)", lambda d, t, one: d.LogNormal(0 * one, t), SAME, lambda r, t, k: r.lognormal(k, t), SAME),
    ("Laplace(1, t)", lambda d, t, one: d.Laplace(one, t), SAME, lambda r, t, k: 1 + t * r.laplace(k), SAME),
    ("Cauchy(1, t)", lambda d, t, one: d.Cauchy(one, t), SAME, lambda r, t, k: 1 + t * r.cauchy(k), SAME),
    ("Gumbel(1, t)", lambda d, t, one: d.Gumbel(one, t), SAME, lambda r, t, k: 1 + t * r.gumbel(k), SAME),
    ("Uniform(1, t)", lambda d, t, one: d.Uniform(one, t), SAME, lambda r, t, k: r.uniform(k, (), float, 1, t), SAME),
    ("Exponential(rate=t)", lambda d, t, one: d.Exponential(t), SAME, lambda r, t, k: r.exponential(k) / t, SAME),
    (
        "Weibull(shape=t, scale=1)",
        lambda d, t, one: d.Weibull(one, t),
        SAME,
        lambda r, t, k: r.weibull_min(k, 1, t),
        SAME,
    ),
    ("Logistic(1, t)", None, None, lambda r, t, k: 1 + t * r.logistic(k), SAME),
    ("TruncatedNormal(0, 1, low=0, high=t)", None, None, lambda r, t, k: r.truncated_normal(k, 0, t), SAME),
    ("Gamma(t, rate=1)", lambda d, t, one: d.Gamma(t, one), CLOSE, lambda r, t, k: r.gamma(k, t), SAME),
    ("Beta(t, 3)", lambda d, t, one: d.Beta(t, 3 * one), CLOSE, lambda r, t, k: r.beta(k, t, 3.0), OTHER),
    ("StudentT(t, 0, 1)", lambda d, t, one: d.StudentT(t), OTHER, lambda r, t, k: r.t(k, t), OTHER),
]


@pytest.mark.parametrize(("measure", "family", "in_torch", "sample", "in_jax"), PATHS, ids=[row[0] for row in PATHS])
def test_each_familys_path(torch, jax, measure, family, in_torch, sample, in_jax):
    problem = sg.Problem(measure, "atan(x**2)")
    paths = [(partial(torch_path, torch, family), in_torch)] * bool(family) + [(partial(jax_path, jax, sample), in_jax)]
    for path, rtol in paths:
        x, dx = (np.array(each.tolist()) for each in path(2.5, 50 if rtol else 20_000))
        check = partial(assert_accurate, dx[:50], problem.sample_derivative("t"), {"t": 2.5, "x": x[:50]})
        if rtol:
            check(rtol=rtol)
            continue
        with pytest.raises(AssertionError):
            check(rtol=0.1)
        assert_unbiased(2 * x / (1 + x**4) * dx, problem, wrt="t", at={"t": 2.5})


@pytest.mark.parametrize(
    ("cost", "by_torch", "by_jax", "slopes"),
    [
        ("relu(t)", lambda m, t: m.relu(t), lambda m, t: m.nn.relu(t), (0, 0, 0)),
        ("abs(t)", lambda m, t: m.abs(t), lambda m, t: m.numpy.abs(t), (0, 0, 1)),
        ("max(t, 0)", lambda m, t: m.maximum(t, 0 * t), lambda m, t: m.numpy.maximum(t, 0), (0.5, 0.5, 0.5)),
        ("min(t, 0)", lambda m, t: m.minimum(t, 0 * t), lambda m, t: m.numpy.minimum(t, 0), (0.5, 0.5, 0.5)),
        ("clip(t, 0, 1)", lambda m, t: t.clamp(0, 1), lambda m, t: m.numpy.clip(t, 0, 1), (0.5, 1, 0.5)),
        ("clip(t, -1, 0)", lambda m, t: t.clamp(-1, 0), lambda m, t: m.numpy.clip(t, -1, 0), (0.5, 1, 0.5)),
        (
            "where(t > 0, t, 2*t)",
            lambda m, t: m.where(t > 0, t, 2 * t),
            lambda m, t: m.numpy.where(t > 0, t, 2 * t),
            (2, 2, 2),
        ),
    ],
)
def test_each_kinks_convention(torch, jax, cost, by_torch, by_jax, slopes):
    ours = sg.Problem("Normal(0, 1)", cost).estimator("pathwise", wrt="t").mean().evaluate({"t": 0})
    found = ours, torch.func.grad(partial(by_torch, torch))(torch.tensor(0.0)), jax.grad(partial(by_jax, jax))(0.0)
    assert tuple(map(float, found)) == slopes


def test_the_deviation_of_equal_values(torch, jax):
    assert torch.func.grad(torch.std)(torch.ones(2)).tolist() == [0, 0]
    assert np.isnan(jax.grad(jax.numpy.std)(np.ones(2))).all()


def beta_slope(a, b, x):
    """−∂F/p, by a central difference of SciPy's CDF."""
    return -(special.betainc(a + 1e-4, b, x) - special.betainc(a - 1e-4, b, x)) / 2e-4 / stats.beta.pdf(x, a, b)


def test_pytorchs_beta_derivative_at_a_large_shape(torch):
    """In PyTorch 2.13.0, about 22% of the derivatives have the wrong sign."""
    x, dx = torch_path(torch, lambda d, t, one: d.Beta(t, 1e5 * one), 5, 500)
    check = partial(
        assert_accurate, quantity=sg.Problem("Beta(a, 1e5)", "x").sample_derivative("a"), at={"a": 5, "x": x}, rtol=0.01
    )
    right = beta_slope(5, 1e5, x.detach().numpy())
    assert check(right).error < 1e-6
    if np.allclose(dx, right, rtol=0.009, atol=0):
        assert check(dx).points == 500
        dx = np.where(np.arange(500) < 110, -right, right)  # as it was before it was mended
    wrong = np.count_nonzero(np.asarray(dx) < 0)
    with pytest.raises(AssertionError, match=f"{wrong} have the wrong sign" if wrong > 1 else "points fail"):
        check(dx)


def test_the_mean_of_pytorchs_beta_derivative(torch):
    """In PyTorch 2.13.0 it is 3.15e-7, where 1.00e-6 is right."""
    _, dx = torch_path(torch, lambda d, t, one: d.Beta(t, 1e6 * one), 3, 200_000)
    check = partial(assert_unbiased, problem=sg.Problem("Beta(a, 1e6)", "x"), wrt="a", at={"a": 3})
    if abs(dx.mean() * 1e6 - 1) < 0.003:
        assert check(dx).detectable < 1e-7
        dx = 0.315 * dx
    with pytest.raises(AssertionError, match=r"expected 9\.99994e-07"):
        check(dx)


def test_numpyros_elbo_in_a_subsampled_plate(jax):
    """In NumPyro 0.22.0 the gradient is about ten times too large."""
    numpyro = peer("numpyro")
    laws = numpyro.distributions

    def model():
        with numpyro.plate("rows", 10, subsample_size=1):
            numpyro.sample("y", laws.Normal(numpyro.sample("z", laws.Bernoulli(0.5)), 1), obs=np.ones(1))

    def guide():
        with numpyro.plate("rows", 10, subsample_size=1):
            numpyro.sample("z", laws.Bernoulli(logits=numpyro.param("t", 0.0)))

    elbo = jax.grad(lambda t, key: -numpyro.infer.TraceGraph_ELBO().loss(key, {"t": t}, model, guide))
    draws = jax.jit(jax.vmap(elbo, (None, 0)))(-2.0, jax.random.split(jax.random.key(0), 20_000))
    problem = sg.Problem("Bernoulli(sigmoid(t))", "10*(log(1/2) - (1 - x)**2/2 - log(2*pi)/2 - log_p)")
    check = partial(assert_unbiased, problem=problem, wrt="t", at={"t": -2})
    truth = 10 * (1 / 2 + 2) * special.expit(2) * special.expit(-2)
    if abs(draws.mean() / truth - 1) < 0.05:
        assert check(draws).detectable < 0.2 * truth
        draws = 10 * draws
    with pytest.raises(AssertionError, match=f"expected {truth:.6g}"):
        check(draws)


def test_an_audit_runs_either_library_in_float32(torch, jax):
    def by_torch(x):
        t, x = torch.full((len(x),), 0.5, requires_grad=True), torch.as_tensor(x, dtype=torch.float32)
        return torch.autograd.grad(
            (x.abs() * torch.distributions.Normal(t, 1).log_prob(x)).sum(), t, create_graph=True
        )[0]

    by_jax = jax.jit(jax.vmap(lambda x: jax.grad(lambda t: abs(x) * jax.scipy.stats.norm.logpdf(x, t))(0.5)))
    for code in (by_torch, by_jax):
        mean = audit(code, sg.Problem("Normal(t, 1)", "abs(x)"), wrt="t", at={"t": 0.5}).mean
        assert abs(float(mean) - special.erf(0.5 / 2**0.5)) < mean.error < 1e-4


def test_tensors_are_taken_wherever_arrays_are(torch, jax):
    square = sg.Problem("Normal(t, 1)", "x**2").expectation()
    for tenth in (torch.tensor(0.1), torch.tensor(0.1, requires_grad=True), jax.numpy.float32(0.1)):
        assert str(square.evaluate({"t": tenth}, digits=20)) == "1.0100000000000000000"
        assert square.sweep({"t": [tenth, 2 * tenth]}).tolist() == [1.01, 1.04]
    for grid in (
        torch.linspace(1, 3, 3, requires_grad=True),
        torch.linspace(1, 3, 3).bfloat16(),
        jax.numpy.arange(1.0, 4),
    ):
        assert square.sweep({"t": grid}).tolist() == [2, 5, 10]
        assert sg.Regression(grid[:, None], 2 * grid, prior_variance=np.inf, noise_variance=1).posterior().mean[0] == 2
        assert plots.curves({"E": square}, {"t": grid}).axes[0].lines[0].get_ydata().tolist() == [2, 5, 10]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_draws(rng):
    arviz, model = peer("arviz"), sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
    data = arviz.convert_to_inference_data({"slope": rng.normal(1, 1 / 4, (4, 1000))})
    for given in (data, data.posterior, data.posterior["slope"], arviz.extract(data)):
        assert assert_chain(given, model).draws == 4000
    with pytest.raises(AssertionError, match="variance"):
        assert_chain(arviz.convert_to_inference_data({"slope": rng.normal(1, 1 / 3, (4, 1000))}), model)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_subset_of_arviz_draws(rng):
    arviz, model = peer("arviz"), sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
    chain = sg.Chain(model, step_size=0.03)
    run = chain.sample(steps=4000, chains=4).draws[..., 0]

    def subset(draws):
        return arviz.extract(arviz.convert_to_inference_data({"slope": draws}), num_samples=6000, rng=1)

    assert 5600 < assert_chain(subset(rng.normal(1, 1 / 4, run.shape)), model).draws <= 6000
    assert assert_chain(subset(run), chain).draws > 5000
    with pytest.raises(AssertionError, match="variance"):
        assert_chain(subset(1 + 1.3 * (run - 1)), chain)
    with pytest.raises(AssertionError, match="NaN"):
        assert_chain(subset(np.where(run > 1.5, np.nan, run)), model)
    with pytest.raises(sg.InputError, match="uneven"):
        assert_chain(subset(run), chain, thin=1)


def test_a_bfloat16_means_its_shortest_decimal(torch, jax):
    mean, numbers = sg.Problem("Normal(t, 1)", "x").expectation(), [0.1, -0.3, 3.14, 1e-20, 0, 100.5]
    in_jax = jax.numpy.array(numbers, dtype="bfloat16")
    for array in (torch.tensor(numbers).bfloat16(), in_jax, np.asarray(in_jax)):
        assert mean.sweep({"t": array}).tolist() == numbers
        assert str(mean.evaluate({"t": array[0]})) == "0.100000000000000"
