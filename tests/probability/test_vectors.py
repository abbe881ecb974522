"""MultivariateNormal and Dirichlet, against SciPy, finite differences and results on paper."""

import numpy as np
import pytest
import sympy as sp
from scipy import special, stats

import symgrad as sg

MEAN, COVARIANCE = np.array([0.5, -1, 0]), np.array([[2, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 1.5]])


def value(quantity, at=None):
    return float(quantity.evaluate(at, digits=10).value)


@pytest.mark.parametrize("matrix", [{"cov": COVARIANCE}, {"scale_tril": np.linalg.cholesky(COVARIANCE).round(15)}])
def test_a_multivariate_normal_has_its_moments_and_its_entropy(matrix):
    law, t = {"a, b, c": sg.MultivariateNormal(MEAN, **matrix)}, np.array([1, -2, 0.5])
    for cost, expected in [
        ("-log_p", stats.multivariate_normal(MEAN, COVARIANCE).entropy()),
        ("b*c", COVARIANCE[1, 2]),
        ("cos(a - 2*b + c/2)", np.cos(t @ MEAN) * np.exp(-t @ COVARIANCE @ t / 2)),
        ("step(a - 2*b + c/2)", stats.norm.cdf(t @ MEAN / np.sqrt(t @ COVARIANCE @ t))),
        ("abs(a - 0.5) + abs(b + 1)", np.sqrt(2 * COVARIANCE.diagonal()[:2] / np.pi).sum()),
    ]:
        mean = sg.Problem(law, cost).expectation()
        assert mean.formula is not None
        assert value(mean) == pytest.approx(expected, rel=1e-9)


def test_a_draw_moves_with_the_cholesky_factor():
    law = "MultivariateNormal([0, 0, 0], cov=[[2 + r, r, -0.3], [r, 1, 0.2], [-0.3, 0.2, 1.5]])"
    step = 1e-6 * np.array([[1, 1, 0], [1, 0, 0], [0, 0, 0]])
    centre = COVARIANCE + np.diag([0.6, 0, 0])
    slope = (np.linalg.cholesky(centre + step) - np.linalg.cholesky(centre - step)) / 2e-6
    variance = sg.Problem({"a, b, c": law}, "a + 2*b - c").estimator("pathwise", wrt="r").variance()
    assert value(variance, {"r": 0.6}) == pytest.approx(((np.array([1, 2, -1]) @ slope) ** 2).sum(), rel=1e-7)


def test_the_larger_of_two_correlated_normals_has_clarks_formula():
    mean = sg.Problem({"a, b": "MultivariateNormal([m, 0], cov=[[1, r], [r, 2]])"}, "max(a, b)").expectation()
    spread = np.sqrt(3 - 2 * 0.6)
    assert mean.formula is not None
    assert value(mean, {"m": 1, "r": 0.6}) == pytest.approx(
        stats.norm.cdf(1 / spread) + spread * stats.norm.pdf(1 / spread)
    )
    with pytest.raises(sg.InputError, match="positive definite"):
        mean.evaluate({"m": 1, "r": 1.5})


def test_a_dirichlet_has_closed_forms_for_powers_and_logarithms():
    law, alphas = {"p, q, r": "Dirichlet([a, 2, 3])"}, np.array([1.5, 2, 3])
    powers = np.array([1, 0.5, -1])
    moment = special.poch(alphas, powers).prod() / special.poch(alphas.sum(), powers.sum())
    for cost, expected in [("-log_p", stats.dirichlet(alphas).entropy()), ("p*sqrt(q)/r", moment)]:
        mean = sg.Problem(law, cost).expectation()
        assert float(mean.formula.subs("a", sp.Rational(3, 2))) == pytest.approx(expected, rel=1e-10)


def test_each_component_of_a_long_dirichlet_is_one_beta_variable():
    names = [f"p{i}" for i in range(1, 8)]
    problem = sg.Problem({", ".join(names): sg.Dirichlet(range(1, 8))}, " + ".join(f"tanh(5*{p})" for p in names))
    expected = sum(stats.beta(a, 28 - a).expect(lambda p: np.tanh(5 * p)) for a in range(1, 8))
    assert value(problem.expectation()) == pytest.approx(expected, rel=1e-8)


def test_a_vector_may_be_a_parent_a_child_and_copied():
    entries = {"p, q": "Dirichlet([2, 3])", "a, b[K]": "MultivariateNormal([p, q], cov=[[1, p/2], [p/2, 1]])"}
    found = value(sg.Problem(entries, "sum(a)*sum(b)").expectation(), {"K": 7})
    assert found == pytest.approx(7**2 / 5 + 7 / 5)  # E[p·q] = 1/5 and E[p/2] = 1/5


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("MultivariateNormal([0, 0], cov=[[1, 2], [2, 1]])", "positive definite"),
        ("MultivariateNormal([0, 0], cov=[[1, 1], [1, 1]])", "positive definite"),
        ("MultivariateNormal([0, 0], cov=[[0, 1], [1, 1]])", "positive definite"),
        ("MultivariateNormal([0, 0], cov=[[1, r], [0, 1]])", "symmetric"),
        ("MultivariateNormal([0, 0], scale_tril=[[1, 1], [0, 1]])", "lower triangular"),
        ("MultivariateNormal([0, 0], scale_tril=[[1, 0], [0, -1]])", "must be positive"),
        ("MultivariateNormal([0, 0], cov=[[1, 0, 0], [0, 1, 0]])", "2 rows of 2"),
        ("MultivariateNormal([0, 0], cov=[1, 1])", "needs a list"),
        ("MultivariateNormal([0, 0], [[1, 0], [0, 1]])", "without a keyword"),
        ("MultivariateNormal([0, 0])", "either cov or scale_tril"),
        ("Dirichlet([1])", "two or more"),
        ("Dirichlet(1, 2)", "one list"),
        ("Dirichlet([1, 0])", "must be positive"),
    ],
)
def test_a_bad_vector_law_is_refused_with_the_reason(text, words):
    with pytest.raises(sg.InputError, match=words):
        sg.Problem({"a, b": text}, "a")


def test_a_normal_vector_has_no_mass_on_a_plane():
    """x − y has the variance a, and the mean of log|ε| is −(γ + log 2)/2."""
    law = {"x, y": "MultivariateNormal([0, 0], cov=[[a, 0.5], [0.5, 1]])"}
    formula = sg.Problem(law, "log(abs(x - y))").expectation().formula
    assert float(formula.subs("a", 3)) == pytest.approx((np.log(3 / 2) - np.euler_gamma) / 2, rel=1e-10)


def test_ratios_of_a_dirichlet_with_a_small_shape():
    measure, at = {"p, q, r, s": "Dirichlet([a, 2, 3, a])"}, {"a": 0.01}
    assert sg.Problem(measure, "q/(p + q + s)").expectation().formula == sp.S("1/(a + 1)")
    assert float(sg.Problem(measure, "r*q/(p + q)").expectation().evaluate(at)) == pytest.approx(3 / 5.02 * 2 / 2.01)
    # The same ratio by the breaking of a stick. That it is at most 1 shows that its mean exists.
    stick = sg.Problem({"x": "Beta(a, 5)", "y": "Beta(2, 3)"}, "(1 - x)*y/(x + (1 - x)*y)")
    assert float(stick.expectation().evaluate(at, digits=6)) == pytest.approx(2 / 2.01, rel=1e-5)
