"""`max`, `min` and `rank`, against enumerations, the textbook's formulas and NumPy's own draws."""

from itertools import product

import numpy as np
import pytest
import sympy as sp
from scipy import stats

import symgrad as sg

p = sp.Symbol("p")


def test_pass_at_k():
    problem = sg.Problem({"b[5]": "Bernoulli(p)"}, "max(b)")
    assert sp.expand(problem.expectation().formula - (1 - (1 - p) ** 5)) == 0
    assert sp.expand(problem.gradient("p").formula - 5 * (1 - p) ** 4) == 0


@pytest.mark.parametrize(("a", "chance"), [(-1, 0.3), (1, 0.3), (2, 0.3), (2, 0), (2, 1)])
def test_extremes_of_finite_copies_with_ties_and_empty_outcomes(a, chance):
    problem = sg.Problem({"k[4]": "Binomial(2, p)", "v": "[1, a, -3][k]"}, "max(v)**2 - min(v)*sum(v)")
    masses, values = np.array([(1 - chance) ** 2, 2 * chance * (1 - chance), chance**2]), np.array([1, a, -3])
    draws = np.array(list(product(range(3), repeat=4)))
    v = values[draws]
    expected = masses[draws].prod(axis=1) @ (v.max(axis=1) ** 2 - v.min(axis=1) * v.sum(axis=1))
    assert float(problem.expectation().evaluate({"a": a, "p": chance})) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("law", "cost", "size", "expected"),
    [
        ("Uniform(0, 2)", "max(z)", 1, 1),
        ("Uniform(0, 2)", "max(z) - min(z)", 1000, 2 * 999 / 1001),
        ("Uniform(0, 2)", "max((z - 1)**2)", 7, 7 / 9),
        ("Uniform(-1, 2)", "min(z**2) > 1", 3, 1 / 27),
        ("Exponential(rate=2)", "max(z)", 6, 49 / 40),
        ("Exponential(rate=2)", "min(z)*sum(z)", 6, 7 / 24),
        ("Normal(0, 1)", "max(z)", 3, 1.5 / np.sqrt(np.pi)),
        ("Normal(0, 2)", "min(z)*sum(z)", 40, 4),  # by Stein's identity
        ("Normal(0, 1)", "min(z)*sum(z)**2", 3, -4.5 / np.sqrt(np.pi)),  # the sum is independent of the deviations
        ("Gumbel(0, 1)", "max(z)", 50, np.euler_gamma + np.log(50)),
        ("Logistic(0, 1)", "min(z)", 4, -11 / 6),
        ("Laplace(0, 1)", "max(z)", 2, 3 / 4),
        ("LogNormal(0, 1)", "min(log(z))", 2, -1 / np.sqrt(np.pi)),
        ("Weibull(shape=2, scale=1)", "min(z**2)", 8, 1 / 8),
        ("Cauchy(0, 1)", "max(z) < 1", 5, 0.75**5),
    ],
)
def test_extremes_of_continuous_copies(law, cost, size, expected):
    found = sg.Problem({"z[K]": law}, cost).expectation().evaluate({"K": size}, digits=10)
    assert float(found) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("law", "counts"),
    [
        ("Poisson(3)", stats.poisson(3)),
        ("Geometric(1/10, start=1)", stats.geom(0.1)),
        pytest.param("Poisson(1000)", stats.poisson(1000), marks=pytest.mark.slow),
        pytest.param("Geometric(1/1000, start=0)", stats.geom(0.001, loc=-1), marks=pytest.mark.slow),
        ("Binomial(1000, 1/500)", stats.binom(1000, 0.002)),
        pytest.param("Binomial(1000, 3/10)", stats.binom(1000, 0.3), marks=pytest.mark.slow),
        pytest.param("Binomial(1000, 999/1000)", stats.binom(1000, 0.999), marks=pytest.mark.slow),
        ("Categorical(logits=[0, 0, 0, 0, 0, 0])", stats.randint(0, 6)),
        pytest.param("Binomial(20, 1/4)", stats.binom(20, 0.25), marks=pytest.mark.slow),
    ],
)
def test_the_range_of_fifty_counts(law, counts):
    k = np.arange(50_000)
    expected = np.sum(1 - counts.cdf(k) ** 50 - counts.sf(k) ** 50)
    found = sg.Problem({"z[50]": law}, "max(z) - min(z)").expectation().evaluate({})
    assert float(found) == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize(
    ("law", "counts", "word"),
    [
        ("Poisson(3/2)", stats.poisson(1.5), "max"),
        pytest.param("Poisson(3/2)", stats.poisson(1.5), "min", marks=pytest.mark.slow),
        pytest.param("Binomial(300, 1/200)", stats.binom(300, 0.005), "min", marks=pytest.mark.slow),
        pytest.param("Geometric(2/3, start=0)", stats.geom(2 / 3, loc=-1), "max", marks=pytest.mark.slow),
        pytest.param("Geometric(2/3, start=1)", stats.geom(2 / 3), "min", marks=pytest.mark.slow),
    ],
)
def test_an_extreme_count_beside_sums_over_the_copies_that_tie_with_it(law, counts, word):
    z = np.indices([45] * 3).reshape(3, -1)
    expected = counts.pmf(z).prod(axis=0) @ (np.sqrt(getattr(z, word)(axis=0)) * (z - 2).sum(0) * (z**2).sum(0))
    found = sg.Problem({"z[3]": law}, f"sqrt({word}(z))*sum(z - 2)*sum(z**2)").expectation().evaluate({})
    assert found.proven
    assert float(found) == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize(
    ("cost", "function"),
    [
        ("max(min(z, 5))", lambda z: np.minimum(z, 5).max(axis=0)),
        ("min(round(z/2))", lambda z: np.round(z / 2).min(axis=0)),
        ("max(1 - 2*(z > 1))", lambda z: (1 - 2 * (z > 1)).max(axis=0)),
    ],
)
def test_a_function_that_is_flat_in_places_commutes_with_an_extreme(cost, function):
    """Each cost is constant past 5 or needs all five copies to be large, so that 14 stands for every count above."""
    z, masses = np.indices([15] * 5).reshape(5, -1), np.append(stats.poisson.pmf(range(14), 2), stats.poisson.sf(13, 2))
    found = sg.Problem({"z[5]": "Poisson(2)"}, cost).expectation().evaluate({})
    assert float(found) == pytest.approx(masses[z].prod(axis=0) @ function(z), rel=1e-11)


def test_the_largest_of_many_rounded_normals():
    k = np.arange(-20, 21)
    found = sg.Problem({"z[K]": "Normal(m, 1)"}, "max(ceil(z))").gradient("m").evaluate({"m": 0.3, "K": 20}, digits=9)
    assert float(found) == pytest.approx(20 * stats.norm.cdf(k, 0.3) ** 19 @ stats.norm.pdf(k, 0.3), rel=1e-8)


@pytest.mark.parametrize("score", ["z % 3", "min(z, 6 - z)", "(z - 3)*min(z, 2)"])
def test_one_that_rises_and_falls_does_not(score):
    with pytest.raises(sg.NoAnswer, match="order of all 9 copies"):
        sg.Problem({"z[9]": "Poisson(2)"}, f"max({score})").expectation().evaluate({})


@pytest.mark.slow
def test_the_best_of_many_draws_whose_unlike_outcomes_tie():
    k = np.arange(13)
    masses, scores = stats.binom.pmf(k, 12, 0.1), -abs(k - 7)

    def up_to(level):  # the mean of sum(z), where no score is above the level
        kept = masses * (scores <= level)
        return 40 * (kept @ k) * kept.sum() ** 39

    expected = sum(level * (up_to(level) - up_to(level - 1)) for level in range(-7, 1))
    found = sg.Problem({"z[40]": "Binomial(12, 1/10)"}, "max(-abs(z - 7))*sum(z)").expectation().evaluate({})
    assert float(found) == pytest.approx(expected, rel=1e-11)


def test_a_score_whose_pole_lies_off_the_support():
    k = np.arange(60)
    expected = np.diff(stats.poisson.cdf(np.arange(-1, 60), 2) ** 20) @ np.log1p(k)
    found = sg.Problem({"z[20]": "Poisson(2)"}, "max(log(1 + z))").expectation().evaluate({})
    assert float(found) == pytest.approx(expected, rel=1e-12)
    least = sg.Problem({"z[20]": "Uniform(0, 1)"}, "1/min(1/(1 + z))").expectation().evaluate({})
    assert float(least) == pytest.approx(1 + 20 / 21, rel=1e-12)


def test_the_largest_count_has_the_tail_of_one_and_the_least_a_lighter_one():
    copies, rest = {"z[50]": "Geometric(1/10, start=0)"}, 0.9**50
    assert float(sg.Problem(copies, "2**max(z)").expectation().evaluate({})) == np.inf
    least = sg.Problem(copies, "2**min(z)").expectation().evaluate({})
    assert float(least) == pytest.approx((1 - rest) / (1 - 2 * rest), rel=1e-13)


def test_the_pathwise_derivative_follows_the_largest_copy():
    estimator = sg.Problem({"z[5]": "Uniform(0, t)"}, "max(z)").estimator("pathwise", wrt="t")
    assert (estimator.mean().formula, estimator.variance().formula) == (sp.Rational(5, 6), sp.Rational(5, 252))
    assert estimator.lambdify("numpy")(z=[0.5, 1.5, 1, 0.2, 0.1], t=2) == pytest.approx(0.75)


def test_named_variables():
    uniforms = {f"u{i}": "Uniform(0, 1)" for i in range(5)}
    assert sg.Problem(uniforms, "max(u0, u1, u2, u3, u4)").expectation().formula == sp.Rational(5, 6)
    wider = sg.Problem(uniforms | {"u4": "Uniform(0, 2)"}, "max(u0, u1, 1/2, u2, u3, u4)")
    assert wider.expectation().formula == 2 - sp.Rational(63, 768) - sp.Rational(3, 4)  # 2 − ∫ P(max ≤ x) dx
    clocks = sg.Problem({f"x{i}": f"Exponential(rate={i + 1})" for i in range(5)}, "min(x0, x1, x2, x3, x4)")
    assert clocks.expectation().formula == sp.Rational(1, 15)


@pytest.mark.parametrize(
    ("law", "cost", "weight", "size"),
    [
        ("Normal(t, 1)", "-x", "rank(f)/5 - 1/2", 6),
        ("Normal(t, 1)", "x", "rank(f) == 2", 3),
        ("Normal(t, 1)", "x", "f - max(f)", 3),
        ("Bernoulli(t)", "x/3", "rank(f) + min(f)", 7),
    ],
)
@pytest.mark.slow
def test_exact_moments_and_samples_agree_with_numpy(law, cost, weight, size):
    rng, runs = np.random.default_rng(0), 100_000
    x = rng.normal(0.4, 1, (runs, size)) if "Normal" in law else rng.binomial(1, 0.4, (runs, size))
    f, score = {"x": x, "-x": -x, "x/3": x / 3}[cost], (x - 0.4) / (1 if "Normal" in law else 0.24)
    rank = (f[:, None, :] < f[:, :, None]).sum(axis=2)
    weights = {
        "rank(f)/5 - 1/2": rank / 5 - 0.5,
        "rank(f) == 2": rank == 2,
        "f - max(f)": f - f.max(axis=1, keepdims=True),
        "rank(f) + min(f)": rank + f.min(axis=1, keepdims=True),
    }
    estimator = sg.Problem(law, cost).estimator("surrogate", wrt="t", loss=f"stop({weight})*log_p", samples=size)
    mean = float(estimator.mean().evaluate({"t": 0.4}, digits=6))
    square = mean**2 + float(estimator.variance().evaluate({"t": 0.4}, digits=4))
    for g in (weights[weight] * score).mean(axis=1), estimator.sample({"t": 0.4}, size=runs):
        assert abs(g.mean() - mean) < 5 * g.std() / runs**0.5
        assert abs((g**2).mean() - square) < 5 * (g**2).std() / runs**0.5
    assert estimator.lambdify("numpy")(x=x[:50], t=0.4) == pytest.approx((weights[weight] * score).mean(axis=1)[:50])


def test_the_largest_of_heavy_tails_is_infinite():
    assert float(sg.Problem({"z[3]": "Cauchy(0, 1)"}, "max(z)").expectation().evaluate({})) == np.inf


@pytest.mark.parametrize(
    ("law", "question", "expected"),
    [
        ("Uniform(0, t)", lambda problem: problem("max(z) - min(z)").variance(), 2 * 4 / (36 * 7)),  # a Beta(4, 2)
        ("Uniform(0, t)", lambda problem: problem("max(z)*min(z)").estimator("pathwise", wrt="t").mean(), 2 / 7),
        ("Uniform(0, t)", lambda problem: problem("max(z)*max(z**2)").expectation(), 5 / 8),
        ("Uniform(0, t)", lambda problem: problem("max(z)").gradient("t"), 5 / 6),
        ("Uniform(0, 1)", lambda problem: problem("min((z + t)**2)").gradient("t"), 2 * (1 + 1 / 6)),
        ("Exponential(rate=t)", lambda problem: problem("max(z)*min(z)").gradient("t"), -2 * (1 / 25 + 137 / 300)),
    ],
)
def test_both_ends_of_five_copies(law, question, expected):
    quantity = question(lambda cost: sg.Problem({"z[5]": law}, cost))
    assert float(quantity.evaluate({"t": 1}, digits=8)) == pytest.approx(expected)


def test_refusals():
    with pytest.raises(sg.InputError, match="no copies"):
        sg.Problem("Normal(0, 1)", "max(x)")
    with pytest.raises(sg.InputError, match="over a group"):
        sg.Problem({"z[3]": "Normal(0, 1)"}, "sum(rank(z))")
    with pytest.raises(sg.NoAnswer, match="order of all 9 copies"):
        sg.Problem({"z[9]": "Normal(0, 1)"}, "max(sin(z))").expectation().evaluate({})
    with pytest.raises(sg.Undefined, match="corner"):  # the mean is a multiple of |t|
        sg.Problem({"z[9]": "Normal(0, 1)"}, "max(t*z)").gradient("t").evaluate({"t": 0})


@pytest.mark.parametrize(
    ("program", "cost", "loss", "draws", "expected"),
    [
        ("Normal(t, 1)", "x", "stop(rank(f))*log_p", [3, -1, 2], (2 * 3 + 1 * 2) / 3),
        ({"x[2]": "Normal(t, 1)"}, "sum(x > 0)**2", "stop(f)*log_p", [[1, 2], [-1, 3], [-2, -2]], (4 * 3 + 1 * 2) / 3),
    ],
)
def test_a_choice_stays_inside_its_own_sum(program, cost, loss, draws, expected):
    expression = sg.Problem(program, cost).estimator("surrogate", wrt="t", loss=loss, samples=3).expression.doit()
    values = {element: np.array(draws)[tuple(map(int, element.indices))] for element in expression.atoms(sp.Indexed)}
    assert float(expression.subs(values).subs("t", 0)) == pytest.approx(expected)


@pytest.mark.parametrize("relation", ["<", "<=", "==", "!=", ">=", ">"])
def test_a_comparison_with_an_extreme_that_holds_the_other_side(relation):
    compare = {"<": np.less, "<=": np.less_equal, "==": np.equal, "!=": np.not_equal, ">=": np.greater_equal}
    holds, (a, b) = compare.get(relation, np.greater), np.array(list(product(range(3), repeat=2))).T
    program = {"a": "Categorical(probs=[1/3, 1/3, 1/3])", "b": "Categorical(probs=[1/3, 1/3, 1/3])"}
    cost = f"(a {relation} max(a, b, 1)) + 10*(min(b, a) {relation} a) + 100*(max(a, b) {relation} b)"
    expected = (
        holds(a, np.maximum(np.maximum(a, b), 1)) + 10 * holds(np.minimum(a, b), a) + 100 * holds(np.maximum(a, b), b)
    )
    assert float(sg.Problem(program, cost).expectation().formula) == pytest.approx(expected.mean())


def test_the_gradient_of_the_chance_to_be_the_largest():
    problem = sg.Problem(dict.fromkeys("xyz", "Normal(0, 1)"), "x + m >= max(x + m, y, z)")
    assert float(problem.gradient("m").evaluate({"m": 0}, digits=8)) == pytest.approx(0.5 / np.sqrt(np.pi), rel=1e-7)
