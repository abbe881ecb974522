"""Groups of finite draws, against a plain enumeration of every group."""

from itertools import product

import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy.stats import binom, multinomial

import symgrad as sg

# Two tokens, of which the token 2 ends the answer. The second is copied from the first with probability q.
POLICY = {
    "a": "Categorical(logits=[t, 0, -1/2])",
    "copies": "Bernoulli(q)",
    "b": "Categorical(logits=[t + (a == 1), 0, 1])",
    "L": "1 + (a != 2)",
    "lp": "log_p(a) + (a != 2)*log_p(b)",
    "R": "(a != 2)*where(copies, 1/3, b == 0)",
}
ADVANTAGE = "stop((R - mean(R))/(std(R, ddof=1) + 1e-4))"
RATIO = "exp((lp + L*log(3))/2)"


def answers(t, q):
    """The columns are the mass, the reward, the length, the log-probability and its derivative in t."""

    def softmax(*logits):
        return np.exp(logits) / np.exp(logits).sum()

    first, rows = softmax(t, 0, -0.5), []
    for a, (copies, chance), b in product(range(2), enumerate([1 - q, q]), range(3)):
        second = softmax(t + a, 0, 1)
        mass, score = first[a] * second[b], (a == 0) - first[0] + (b == 0) - second[0]
        rows.append((mass * chance, 1 / 3 if copies else b == 0, 2, np.log(mass), score))
    rows.append((first[2], 0, 1, np.log(first[2]), -first[0]))
    return np.array([row for row in rows if row[0] > 0])


def enumerated(gradient, size, t, q):
    """The mean, the variance and the third central moment of the group's average of `gradient`."""
    rows = answers(t, q)
    mass, *columns = np.moveaxis(rows[list(product(range(len(rows)), repeat=size))], -1, 0)
    weights, g = mass.prod(axis=1), gradient(*columns).mean(axis=1)
    return [weights @ g, *(weights @ (g - weights @ g) ** n for n in (2, 3))]


def mean(x):
    return x.mean(axis=1, keepdims=True)


def advantage(reward):
    return np.round(reward - mean(reward), 14) / (reward.std(axis=1, ddof=1, keepdims=True) + 1e-4)


def clipped(reward, length, log_p, score):
    ratio, a = np.exp((log_p + length * np.log(3)) / 2), advantage(reward)
    return np.where(np.where(a > 0, ratio < 1.2, ratio > 0.8), a * ratio * score / 2, 0)


LOSSES = {
    f"{ADVANTAGE}*lp/L": lambda r, n, lp, s: advantage(r) * s / n,
    f"{ADVANTAGE}*lp/mean(L)": lambda r, n, lp, s: advantage(r) * s / mean(n),
    f"min({RATIO}*{ADVANTAGE}, clip({RATIO}, 0.8, 1.2)*{ADVANTAGE})": clipped,
    "stop(where(R > 0, R/mean(R), 0))*lp": lambda r, n, lp, s: r / np.maximum(mean(r), 1e-9) * s,
    "stop(R > mean(R))*lp": lambda r, n, lp, s: (r > mean(r) + 1e-9) * s,
    "stop(max(R) - R*min(L))*lp": lambda r, n, lp, s: (r.max(1, keepdims=True) - r * n.min(1, keepdims=True)) * s,
    "stop(rank(R) >= 2)*lp": lambda r, n, lp, s: ((r[:, None, :] < r[:, :, None]).sum(axis=2) >= 2) * s,
}


@pytest.mark.parametrize("q", [1, pytest.param(0.25, marks=pytest.mark.slow), pytest.param(0, marks=pytest.mark.slow)])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_group_agrees_with_its_enumeration(loss, q):
    estimator = sg.Problem(POLICY, "R").estimator("surrogate", wrt="t", loss=loss, samples=4)
    moments = estimator.mean(), estimator.variance(), estimator.central_moment(3)
    found = [float(moment.evaluate({"t": 0.3, "q": q})) for moment in moments]
    assert found == pytest.approx(enumerated(LOSSES[loss], 4, 0.3, q), rel=1e-10)


def test_a_large_group_is_a_binomial_sum():
    size, (mass, reward, length, _, score) = 1024, answers(0.3, 0).T
    right = np.arange(size + 1) / size
    spread = np.sqrt(right * (1 - right) * size / (size - 1)) + 1e-4
    wrong, correct = (np.average(score / length, weights=mass * (reward == r)) for r in (0, 1))
    expected = binom.pmf(range(size + 1), size, mass @ reward) @ (right * (1 - right) / spread) * (correct - wrong)
    estimator = sg.Problem(POLICY, "R").estimator("surrogate", wrt="t", loss=f"{ADVANTAGE}*lp/L", samples=size)
    assert float(estimator.mean().evaluate({"t": 0.3, "q": 0})) == pytest.approx(expected, rel=1e-11)


def test_an_outcome_that_no_copy_takes_cancels_no_pole():
    problem = sg.Problem({"b[3]": "Bernoulli(p)"}, "sum(where(b, 1/sum(b), 0))")
    assert sp.expand(problem.expectation().formula - (1 - (1 - sp.Symbol("p")) ** 3)) == 0


@pytest.mark.parametrize("q", [0, 0.5, 1])
def test_a_pole_on_a_path_of_no_mass_counts_for_nothing(q):
    problem = sg.Problem({"a[8]": "Bernoulli(1/2)", "b[8]": "Bernoulli(q)"}, "sum(where(b, 1/q, 0))/(1 + sum(a))")
    expected = 8 * (q > 0) * binom.pmf(range(9), 8, 0.5) @ (1 / np.arange(1, 10))
    assert float(problem.expectation().evaluate({"q": q})) == pytest.approx(expected, rel=1e-12)


def test_a_spread_of_zero_is_undefined():
    loss = "stop((R - mean(R))/std(R, ddof=0))*lp"
    with pytest.raises(sg.Undefined):
        sg.Problem(POLICY, "R").estimator("surrogate", wrt="t", loss=loss, samples=16).mean().evaluate({"t": 0, "q": 0})


@pytest.mark.parametrize(("rewards", "size"), [([0, 1], 1024), pytest.param([0, 1, 3], 12, marks=pytest.mark.slow)])
def test_the_formula_of_a_large_group_is_a_sum_that_is_not_written_out(rewards, size):
    problem = sg.Problem(f"Binomial({len(rewards) - 1}, t)", f"{rewards}[x]")
    loss = "stop((f - mean(f))/(std(f, ddof=0) + 1/100))*log_p"
    mean = problem.estimator("surrogate", wrt="t", loss=loss, samples=size).mean()
    assert mean.formula.has(sp.Sum)
    assert len(str(mean.formula)) < 2000
    assert "∑" in str(mean)
    x, f = np.arange(len(rewards)), np.array(rewards)
    rows = [(*n, size - sum(n)) for n in product(range(size + 1), repeat=x[-1]) if sum(n) <= size]
    shares, scores = np.array(rows) / size, (x - 0.3 * x[-1]) / 0.21
    gaps = f - (shares @ f)[:, None]
    values = (shares * gaps) @ scores / (np.sqrt((shares * gaps**2).sum(axis=1)) + 0.01)
    expected = multinomial.pmf(rows, size, binom.pmf(x, x[-1], 0.3)) @ values
    function = sp.lambdify(list(mean.formula.free_symbols), mean.formula, "mpmath")
    assert float(function(mpmath.mpf(0.3))) == pytest.approx(expected, rel=1e-10)


def test_sympy_adds_up_all_of_a_large_group():
    loss = "stop(log(1 + rank(f)))*log_p"
    formula = sg.Problem("Bernoulli(t)", "x").estimator("surrogate", wrt="t", loss=loss, samples=120).mean().formula
    n, at = np.arange(121), formula.subs(*formula.free_symbols, sp.Rational(9, 10))
    expected = binom.pmf(n, 120, 0.9) @ (n / 120 / 0.9 * np.log(121 - n))  # the first terms are below 1e-100
    assert [float(at), float(at.doit())] == pytest.approx([expected] * 2, rel=1e-12)


def test_a_polynomial_in_the_counts_of_a_large_group_has_a_short_formula():
    estimator = sg.Problem("Bernoulli(t)", "x").estimator(
        "surrogate", wrt="t", loss="stop(rank(f))*log_p", samples=1024
    )
    (t,) = estimator.mean().formula.free_symbols
    assert sp.expand(estimator.mean().formula) == 1023 - 1023 * t  # a success has the others' failures below it


def test_a_symbolic_group_size_gives_a_binomial_sum():
    problem = sg.Problem({"a": "Bernoulli(p)", "b": "Bernoulli(1/4 + a/4)", "R": "a*b"}, "R")
    estimator = problem.estimator("surrogate", wrt="p", loss=f"{ADVANTAGE}*log_p", samples="G")
    a, b = np.array(list(product(range(2), repeat=6))).reshape(-1, 2, 3).transpose(1, 0, 2)
    weights = (np.where(a, 0.3, 0.7) * np.where(b, (1 + a) / 4, (3 - a) / 4)).prod(axis=1)
    g = (advantage(a * b) * (a - 0.3) / 0.21).mean(axis=1)
    for moment, value in ((estimator.mean(), weights @ g), (estimator.variance(), weights @ (g - weights @ g) ** 2)):
        assert moment.formula.has(sp.Sum)
        assert float(sp.lambdify(sp.symbols("p G"), moment.formula, "mpmath")(0.3, 3)) == pytest.approx(value)
        assert float(moment.evaluate({"p": 0.3, "G": 3}, method="formula")) == pytest.approx(value, rel=1e-10)


def by_reward_and_length(size, t):
    """The first two moments under /mean(L). The three classes are: right, wrong and long, and wrong and short."""
    mass, reward, length, _, score = answers(t, 0).T
    classes = [mass * (reward == r) * (length == n) for r, n in [(1, 2), (0, 2), (0, 1)]]
    first, second = (np.array([np.average(score**k, weights=each) for each in classes]) for k in (1, 2))
    counts = np.array([(i, j, size - i - j) for i in range(size + 1) for j in range(size + 1 - i)])
    chances, right = multinomial.pmf(counts, size, [each.sum() for each in classes]), counts[:, :1] / size
    spread = np.sqrt(right * (1 - right) * size / (size - 1)) + 1e-4
    factors = ([1, 0, 0] - right) / spread / (counts @ [2, 2, 1])[:, None]
    means = (counts * factors) @ first
    return chances @ means, chances @ (means**2 + (counts * factors**2) @ (second - first**2))


@pytest.mark.slow
def test_a_large_group_that_is_normalised_by_its_length():
    estimator = sg.Problem(POLICY, "R").estimator("surrogate", wrt="t", loss=f"{ADVANTAGE}*lp/mean(L)", samples=700)
    first, second = by_reward_and_length(700, 0.3)
    found = [moment.evaluate({"t": 0.3, "q": 0}) for moment in (estimator.mean(), estimator.variance())]
    assert list(map(float, found)) == pytest.approx([first, second - first**2], rel=1e-9)
    assert all(value.proven for value in found)


def test_the_reciprocal_of_a_sum_of_many_dice():
    dice, masses = {"d[K]": f"Categorical(logits={[0] * 6})"}, [1]
    for _ in range(60):
        masses = np.convolve(np.array(masses, dtype=object), [1] * 6)
    expected = sum(sp.Rational(ways, 6**60 * (60 + k) ** 2) for k, ways in enumerate(masses))
    found = sg.Problem(dice, "1/sum(d + 1)**2").expectation().evaluate({"K": 60}, digits=30)
    assert abs(sp.Float(found.value, 40) / expected - 1) < 1e-29
    with pytest.raises(sg.SymgradError):  # all of them may be 0
        sg.Problem(dice, "1/sum(d)").expectation().evaluate({"K": 60})


@pytest.mark.slow
def test_a_length_that_divides_only_on_one_branch():
    """A mask is a choice, and the division stands inside it. The product with R is the same loss without one."""
    problem, losses = sg.Problem(POLICY, "R"), [f"{mask}*lp/(mean(L) + 1/2) + R*lp" for mask in ("(R > 0)", "R")]
    means = (problem.estimator("surrogate", wrt="t", loss=loss, samples=700).mean() for loss in losses)
    masked, plain = (float(each.evaluate({"t": 0.3, "q": 0})) for each in means)
    assert masked == pytest.approx(plain, rel=1e-13)


@pytest.mark.slow
def test_three_levels_of_reward_in_a_group_of_1024():
    """The cost is the largest of two counts, whose joint law is the multinomial's."""
    problem = sg.Problem({"z[1024]": "Categorical(probs=[1/4, 1/4, 1/2])"}, "max(sum(z == 0), sum(z == 1))")
    first, second = np.ogrid[:1025, :1025]
    masses = binom.pmf(first, 1024, 1 / 4) * binom.pmf(second, 1024 - first, 1 / 3)
    value = problem.expectation().evaluate(digits=12)
    assert float(value) == pytest.approx((masses * np.maximum(first, second)).sum(), rel=1e-11)


def test_a_finite_sum_is_not_called_quadrature():
    value = sg.Problem({"z[K]": "Bernoulli(p)"}, "max(z)").expectation().evaluate({"K": 100, "p": 0.01})
    assert (value.method, float(value)) == ("formula", pytest.approx(1 - 0.99**100, rel=1e-13))


@pytest.mark.parametrize(
    ("divisor", "python", "size"),
    [
        ("std(f, ddof=0) + eps", lambda s: s + 0.1, "G"),
        ("max(std(f, ddof=0), 1/10)", lambda s: np.maximum(s, 0.1), "G"),
        ("sqrt(mean(f**2) - mean(f)**2) + 1/10", lambda s: s + 0.1, 1024),
    ],
)
def test_a_sum_whose_divisor_is_kept_from_zero(divisor, python, size):
    loss = f"stop((f - mean(f))/({divisor}))*log_p"
    mean = sg.Problem("Bernoulli(t)", "x").estimator("surrogate", wrt="t", loss=loss, samples=size).mean()
    at = {name: value for name, value in {"t": 0.3, "eps": 0.1, "G": 1024}.items() if name in mean.parameters}
    spreads = np.sqrt(np.arange(1025) * np.arange(1024, -1, -1)) / 1024
    expected = binom.pmf(np.arange(1025), 1024, 0.3) @ (spreads**2 / python(spreads)) / 0.21
    assert mean.formula.has(sp.Sum)
    assert float(mean.lambdify()(**at)) == pytest.approx(expected, rel=1e-11)
    assert mean.conditions.has(sp.Symbol("eps") > 0) == ("eps" in at)


def test_a_guarded_spread_of_three_rewards_has_a_sum():
    loss = "S = std(f, ddof=0); stop(where(S > 0, (f - mean(f))/S, 0))*log_p"
    mean = sg.Problem("Binomial(2, t)", "x").estimator("surrogate", wrt="t", loss=loss, samples=40).mean()
    rows = np.array([(a, b, 40 - a - b) for a in range(41) for b in range(41 - a)])
    spreads = np.sqrt(40 * rows @ [0, 1, 4] - (rows @ [0, 1, 2]) ** 2) / 40
    expected = multinomial.pmf(rows, 40, [0.49, 0.42, 0.09]) @ spreads / 0.21
    assert float(mean.lambdify()(0.3)) == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize("size", [8, "G"])
@pytest.mark.parametrize("weight", ["f/mean(f)", "f/max(f)", "f*log(mean(f))", "f*sqrt((mean(f) - 1/4)**2 - 1/16)"])
def test_a_reward_of_zero_does_not_hide_an_undefined_weight(weight, size):
    problem = sg.Problem("Bernoulli(t)", "x")
    mean = problem.estimator("surrogate", wrt="t", loss=f"stop({weight})*log_p", samples=size).mean()
    assert mean.formula is None
    with pytest.raises(sg.Undefined):
        mean.evaluate({"t": 0.3} | ({"G": 8} if size == "G" else {}))


def test_a_statistic_that_cancels_is_refused_unless_it_is_never_zero():
    def mean(weight):
        estimator = sg.Problem("Bernoulli(t)", "x").estimator("surrogate", wrt="t", loss=f"{weight}*log_p", samples=3)
        return float(estimator.mean().evaluate({"t": 0.3}))

    for statistic in ("mean(f)", "max(f)", "std(f, ddof=1)"):
        with pytest.raises(sg.InputError, match="cancels"):
            mean(f"stop(f/{statistic}*{statistic})")
    assert mean("stop(exp(logsumexp(f)))") == pytest.approx(np.e - 1)


def test_an_undefined_weight_is_harmless_under_a_guard_or_without_mass():
    problem = sg.Problem({"a": "Bernoulli(t)", "b": "Bernoulli(q)"}, "max(a, b)")
    for weight, q, expected in [("where(mean(f) > 0, f/mean(f), 0)", 0, (1 - 0.7**8) / 0.3), ("f/mean(f)", 1, 0)]:
        mean = problem.estimator("surrogate", wrt="t", loss=f"stop({weight})*log_p(a)", samples=8).mean()
        assert float(mean.evaluate({"t": 0.3, "q": q})) == pytest.approx(expected, rel=1e-13)


def test_a_threshold_on_two_continuous_draws_may_leave_a_mean_of_zero():
    estimator = sg.Problem("Normal(t, 1)", "x > 0").estimator(
        "surrogate", wrt="t", loss="stop(f/mean(f))*log_p", samples=2
    )
    with pytest.raises(sg.NoAnswer, match="not shown to be positive"):
        estimator.mean().evaluate({"t": 0.3})


@pytest.mark.slow
def test_a_polynomial_in_the_counts_that_is_too_long_to_expand_is_a_sum():
    measure = {"v": "Binomial(3, clip(t, 0, 1))", "odd": "v % 2", "c": "Categorical(logits=[v + t*odd, 0, p])"}
    loss = "stop(rank(f)**2 - rank(-f))*log_p + f"
    estimator = sg.Problem(measure, "v + where(c > 0, t/c, 0)").estimator("surrogate", wrt="t", loss=loss, samples=3)
    formula = estimator.variance().formula

    outcomes = []  # the mass, the cost, its slope and the score, at t = p = 1/2
    for v, c in product(range(4), range(3)):
        weights = np.exp([v + v % 2 / 2, 0, 0.5])
        chances, slope = weights / weights.sum(), 1 / c if c else 0
        score = 4 * (v - 1.5) + v % 2 * ((c == 0) - chances[0])
        outcomes.append((binom.pmf(v, 3, 0.5) * chances[c], v + slope / 2, slope, score))
    mass, f, slope, score = np.array(list(product(outcomes, repeat=3))).transpose(2, 0, 1)
    below, above = (f[:, :, None] > f[:, None]).sum(axis=2), (f[:, :, None] < f[:, None]).sum(axis=2)
    gradients = ((below**2 - above) * score + slope).mean(axis=1)
    variance = np.cov(gradients, aweights=mass.prod(axis=1), ddof=0)
    assert float(formula.subs(dict.fromkeys(formula.free_symbols, sp.S.Half)).evalf(20)) == pytest.approx(variance)
