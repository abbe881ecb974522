"""Programs: what they are read as, what is refused, and why an estimator is biased. Values are worked out on paper."""

import pickle
import re

import mpmath
import numpy as np
import pytest
import sympy as sp

import symgrad as sg

STANDARD, COIN = "Normal(0, 1)", "Bernoulli(1/2)"
CHOICE = {"x": "Normal(m, 1)", "b": "Bernoulli(sigmoid(x))"}
POLICY = {"a0": "Bernoulli(t)", "s1": "Bernoulli(0.2 + 0.6*a0)", "a1": "Bernoulli(t)", "r0": "-a0", "r1": "a1*s1"}
DEEP = {"d0": "Normal(m, 1)", **{f"d{k + 1}": f"sin(d{k}) + d{k}/2" for k in range(30)}}


def mean(program, cost, **at):
    return sg.Problem(program, cost).expectation().evaluate(at)


def formula(text):
    return sp.sympify(text, {name: sp.Symbol(name) for name in "NDK"})


@pytest.mark.parametrize(
    ("program", "cost", "expected"),
    [
        ({"z[3]": STANDARD, "y[3]": "Normal(z, 1)"}, "sum(y*z)", 3),
        ({"z[3]": STANDARD, "y[2]": "Normal(1, 1)"}, "sum(y*sum(z**2))", 6),
        ({"K": 4, "z[K]": "Normal(1, 1)"}, "sum(z)/K + sum(1)", 5),
        ({"z[4]": COIN, "n": "Binomial(sum(z), 1/2)"}, "n", 1),
        ({"n": "Poisson(2)", "kept": "Binomial(n, 1/4)"}, "kept", 0.5),
        ({"a, b[4]": "MultivariateNormal([0, 1], cov=[[1, 1/2], [1/2, 1]])"}, "sum(a*b)", 2),
        ({("h0", "h1"): "Categorical(probs=[1/4, 3/4])", "y": "Normal(h0 - h1, 1)"}, "y", -0.5),
        ({"a": COIN, "b": "Bernoulli((1 - a)/2)", "c": "Bernoulli(a + b)"}, "c", 0.75),
        ({"x": "Gamma(2, rate=1)", "b": "Bernoulli(1 - exp(-x))"}, "b", 0.75),
        ({"a": COIN, "b": "Bernoulli(a)"}, "exp(log_p)", 0.5),
    ],
)
def test_what_a_program_means(program, cost, expected):
    assert mean(program, cost) == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mean({"x": "Normal(z, 1)", "z": STANDARD}, "x"), "z before its entry"),
        (lambda: mean({"x": "Normal(x, 1)"}, "x"), "its own name"),
        (lambda: mean({"x": STANDARD, "d": "log_p", "y": STANDARD}, "d"), "before the last"),
        (lambda: mean({"x": STANDARD, "d": "x"}, "log_p(d)"), "name of a random variable"),
        (lambda: mean({"z[3]": STANDARD, "w": "exp(z)"}, "w"), r"w outside sum"),
        (lambda: mean({"z[3]": STANDARD, "y": "Normal(z, 1)"}, "y"), r"z outside sum"),
        (lambda: mean({"z[3]": STANDARD, "y[2]": STANDARD}, "sum(y*z)"), "different numbers"),
        (lambda: mean({"x": STANDARD}, "sum(x)"), "no copies"),
        (lambda: mean({"z[0]": STANDARD}, "sum(z)"), "whole number from 1"),
        (lambda: mean({"z[K]": STANDARD}, "sum(z)", K=2.5), "positive whole number"),
        (lambda: mean({"n": "Poisson(1)", "z[n]": STANDARD}, "sum(z)"), "or a parameter"),
        (lambda: mean({"a": "Dirichlet([1, 2])"}, "a"), "takes 2 names"),
        (lambda: mean({"a, b": "Categorical(logits=[0, 1, 2])"}, "a"), "takes 3 names"),
        (lambda: mean({"a, b": STANDARD}, "a"), "takes one name"),
        (lambda: mean({"a, a": "Dirichlet([1, 2])"}, "a"), "names two entries"),
        (lambda: mean({"a, b": "MultivariateNormal([0, 0], cov=[[1, r], [r, 1]])"}, "a", r=1), "positive definite"),
        (lambda: mean({"x": STANDARD, "y": "Normal(0, x)"}, "y"), "x can take values.*std must be positive"),
        (lambda: mean({"x": STANDARD, "b": "Bernoulli(k*sigmoid(x))"}, "b", k=1.1), "from 0 to 1"),
        (lambda: mean({"x": "Uniform(0, k)", "b": "Bernoulli(x)"}, "b", k=1.5), "k = 3/2.*from 0 to 1"),
        (lambda: mean({"a": COIN, "b": "Bernoulli(k + a/2)"}, "b", k=0.6), "from 0 to 1"),
        (lambda: mean({"n": "Poisson(2)", "k": "Binomial(n/2, 1/2)"}, "k"), "whole number"),
        (lambda: mean({"s": 0, "x": STANDARD}, "x/s"), "1/0"),
        (lambda: mean({"x": "normal(0, 1)"}, "x"), "Did you mean 'Normal'"),
        (lambda: mean({"x": 3}, "x"), "each with a measure"),
        (lambda: mean({f"d{k}": 1 for k in range(3001)}, "1"), "at most 3,000 entries"),
        (lambda: mean(DEEP, "d30", m=1), "limit of 200,000"),
        (lambda: sg.Problem({"z[K]": STANDARD}, "sum(z)").gradient("K"), "number of copies"),
        (lambda: sg.Problem(STANDARD, "[0, 1, 4][k]*x").gradient("k"), "index of a table"),
        (lambda: sg.Problem(POLICY, "r0").gradient("r0"), "is a definition"),
        (lambda: sg.Problem(POLICY, "r0").estimator("score", wrt=["t", "t"]), "each once"),
        (lambda: sg.Problem(POLICY, "r0").estimator("score", wrt="t", baseline="r1"), "must be constant"),
        (lambda: sg.Problem(POLICY, "r0").estimator("measure-valued", wrt="t"), "parent of another"),
        (lambda: sg.Problem(CHOICE, "b").estimator("pathwise", wrt="m"), "through x.*hybrid"),
        (lambda: sg.Problem(CHOICE, "b").estimator("surrogate", wrt="m", loss="f", reparameterized=["b"]), "discrete"),
        (lambda: sg.Problem(CHOICE, "b").estimator("surrogate", wrt="m", loss="f", reparameterized=["y"]), "Unknown"),
        (lambda: sg.Problem(CHOICE, "b").estimator("surrogate", wrt="m", loss="std(f, ddof=1)"), "more samples"),
        (lambda: sg.Problem("Bernoulli(p)", "[1, 3][x]").estimator("gumbel-softmax", wrt="p"), "cannot index a table"),
    ],
)
def test_bad_input_is_refused_with_the_reason(call, message):
    with pytest.raises(sg.InputError, match=message):
        call()


def test_a_parent_bounds_the_parameters():
    conditions, k = sg.Problem({"a": COIN, "b": "Bernoulli(k + a/4)"}, "b").expectation().conditions, sp.Symbol("k")
    assert conditions.as_set() == sp.Interval(0, sp.Rational(3, 4)) and conditions.free_symbols == {k}


@pytest.mark.parametrize(
    ("program", "cost", "name", "options", "bias", "cause"),
    [
        (POLICY, "r0 + r1", "surrogate", {"loss": "stop(f)*log_p(a0)"}, -0.5, "drops the score of a1"),
        (
            POLICY,
            "r0 + r1",
            "surrogate",
            {"loss": "stop(r0)*log_p(a0) + stop(r1)*log_p(a1)"},
            -0.3,
            "score of a0 leaves out a1\\*s1",
        ),
        (
            {"x": "Uniform(0, t)", "b": "Bernoulli(x/2)"},
            "b",
            "surrogate",
            {"loss": "f", "reparameterized": ["x"]},
            -0.25,
            "x moves and feeds the discrete choice b",
        ),
        ({"x": "Uniform(t, t + 1)", "y": "Normal(step(x - 1), 1)"}, "y", "pathwise", {}, -1, "law of y jumps"),
        ({"x": "Uniform(0, 1)", "y": "Uniform(0, t*x)"}, "y", "score", {}, -0.5, "support moves"),
        ("Bernoulli(t)", "x*exp(log_p)", "score", {"detach_log_p": True}, -0.5, "held fixed in log_p"),
    ],
)
def test_a_bias_has_its_cause(program, cost, name, options, bias, cause):
    found = sg.Problem(program, cost).estimator(name, wrt="t", **options).bias().evaluate({"t": 0.5})
    assert float(found) == bias and re.search(cause, found.note)


def test_detaching_holds_the_parameters_and_lets_a_parent_move():
    program = {"scale": "exp(r)", "z": "Normal(r, 1)", "x": "Normal(z, scale)", "entropy": "log_p(x)"}
    estimator = sg.Problem(program, "entropy").estimator("pathwise", wrt="r", detach_log_p=True)
    assert sp.simplify(estimator.expression - formula("-(x - z)**2*exp(-2*r)")) == 0


def test_a_transition_may_be_certain():
    problem = sg.Problem({"s": "Categorical(probs=[1/4, 1/2, 1/4])", "x": "Bernoulli([0, p, 1][s])"}, "x")
    estimator = problem.estimator("score", wrt="p")
    assert estimator.variance().evaluate({"p": 0.25}) == 1.75
    assert set(estimator.sample({"p": 0.25}, size=200)) == {0, 4}


def test_hybrid_is_listed_only_where_it_is_new():
    assert "hybrid" in sg.Problem(CHOICE, "b*x").estimators("m")
    assert "hybrid" not in sg.Problem("Normal(m, 1)", "x").estimators("m")


def test_a_long_controller_matches_its_quadratic_form():
    """With the states s = m + L·ε, the pathwise gradient is a quadratic form in ε."""
    horizon, k, program = 12, -0.5, {"s0": 1}
    for t in range(horizon):
        program |= {f"a{t}": f"Normal(k*s{t}, 1)", f"s{t + 1}": f"s{t} + a{t}"}
    lags = np.arange(1, horizon + 1)[:, None] - np.arange(horizon + 1)
    states, rates = np.where(lags >= 0, (1 + k) ** lags, 0), np.where(lags >= 0, lags * (1 + k) ** (lags - 1.0), 0)
    form = states.T @ rates + rates.T @ states
    expected = 2 * (form[1:, 1:] ** 2).sum() + 4 * (form[0, 1:] ** 2).sum()
    problem = sg.Problem(program, " + ".join(f"s{t + 1}**2" for t in range(horizon)))
    assert float(problem.estimator("pathwise", wrt="k").variance().evaluate({"k": k})) == pytest.approx(expected, 1e-12)


@pytest.mark.parametrize(
    ("program", "cost", "name", "options", "expected"),
    [
        (
            {"x": "Normal(1/2, t)", "y[D]": "Normal(1/2, 1)"},
            "x + sum(y)",
            "score",
            {},
            "(D + 1)**2/(2*t**2) + 2*D/t**2 + 10",
        ),
        ("Normal(t, 1)", "x", "score-leave-one-out", {"samples": "N"}, "2/(N - 1)"),
        ("Normal(t, 1)", "x**2", "pathwise", {"samples": "N"}, "4/N"),
        (
            "Normal(0, t)",
            "x",
            "surrogate",
            {"loss": "var(f, ddof=1)", "samples": "N", "reparameterized": True},
            "8*t**2/(N - 1)",
        ),
        ("Normal(0, t)", "log_p + x**2/2", "pathwise", {"detach_log_p": True}, "2*(t - 1/t)**2"),
    ],
)
def test_variances_in_closed_form(program, cost, name, options, expected):
    found = sg.Problem(program, cost).estimator(name, wrt="t", **options).variance().formula
    assert sp.simplify(found - formula(expected)) == 0


def test_a_vector_estimator():
    """The entries are 2x and 2x·z, with x = mu + s·z."""
    both, at = sg.Problem("Normal(mu, s)", "x**2").estimator("pathwise", wrt=["mu", "s"]), {"mu": 3, "s": 4}
    both = pickle.loads(pickle.dumps(both))
    assert both.wrt == ("mu", "s") and [entry.evaluate(at) for entry in both.mean()] == [6, 8]
    assert [[entry.evaluate(at) for entry in row] for row in both.covariance()] == [[64, 48], [48, 164]]
    assert both.variance().evaluate(at) == both.mse().evaluate(at) == 228
    assert float(both.snr().evaluate(at)) == pytest.approx(10 / 228**0.5, 1e-14)


def test_parameters_in_one_argument_share_their_noise():
    both = sg.Problem("Normal(a + b, 1)", "x**3").estimator("measure-valued", wrt=["a", "b"])
    assert both.evaluations == 2 and both.covariance()[0, 1].formula == both.covariance()[0, 0].formula


@pytest.mark.parametrize(
    ("program", "cost", "words"),
    [
        ({"z[3]": STANDARD}, "log(sum(z))", "log(3*mean(z))"),
        ("Binomial(2, 1/2)", "log([1, -2, 3][x])", "log([1, -2, 3][x])"),
        ({"x": STANDARD, "y": "Normal(0, where(x >= 1, abs(x), x))"}, "y", "Normal(0, where(x - 1 >= 0, abs(x), x))"),
    ],
)
def test_a_refusal_quotes_the_words_that_a_user_types(program, cost, words):
    with pytest.raises(sg.SymgradError, match=re.escape(words)):
        mean(program, cost)


def test_a_row_of_a_table_is_a_list():
    policy = {"s": "Bernoulli(1/4)", "a": "Categorical(probs=[[p, 1 - p], [3*p, 1 - 3*p]][s])"}
    assert sg.Problem(policy, "a").gradient("p").formula == formula("-3/2")
    with pytest.raises(sg.InputError, match="same length"):
        sg.Problem({"s": COIN, "a": "Categorical(logits=[[0, 1], [0, 1, 2]][s])"}, "a")


def test_a_random_number_of_trials_under_any_cost():
    """Thinning a Poisson count leaves a Poisson count."""
    expected = mpmath.nsum(lambda k: mpmath.log1p(k) * 2**k / mpmath.factorial(k), [0, 60]) * mpmath.exp(-2)
    found = mean({"n": "Poisson(8)", "k": "Binomial(n, 1/4)"}, "log(1 + k)")
    assert float(found) == pytest.approx(float(expected), rel=1e-13)


def test_an_implicit_derivative_may_feed_a_discrete_choice():
    """The count is 0 with probability 2**-a."""
    hybrid = sg.Problem({"r": "Gamma(a, rate=1)", "n": "Poisson(r)"}, "n == 0").estimator("hybrid", wrt="a")
    assert float(hybrid.mean().evaluate({"a": 2}, 8)) == pytest.approx(-np.log(2) / 4, rel=1e-7)


def test_the_signal_to_noise_ratio_at_its_ends():
    assert sg.Problem("Normal(m, 1)", "x").estimator("pathwise", wrt="m").snr().evaluate({"m": 0}).value == mpmath.inf
    assert sg.Problem("StudentT(3, 0, s)", "x**2").estimator("pathwise", wrt="s").snr().evaluate({"s": 1}) == 0


def test_the_variance_of_the_cost_and_second_derivatives():
    assert sg.Problem("StudentT(2, 0, 1)", "x").variance().evaluate().value == mpmath.inf
    assert sg.Problem("Uniform(0, t)", "x**3").hessian("t").formula == formula("3*t/2")
    kinked = sg.Problem("Normal(m, 1)", "relu(x - k)").hessian(["k", "m"])
    density = float(mpmath.npdf(0.5))
    assert [float(entry.evaluate({"m": 0, "k": 0.5})) for entry in kinked[0]] == pytest.approx([density, -density])
    with pytest.raises(sg.NoAnswer):
        sg.Problem("Poisson(1)", "relu(x - k)**2").hessian("k").evaluate({"k": 1})


@pytest.mark.parametrize(
    ("measure", "cost", "name", "t", "is_noted"),
    [
        ("Bernoulli(t)", "abs(x)", "straight-through", 0.3, True),
        ("Bernoulli(t)", "abs(x - 1/2)", "straight-through", 0.3, False),
        ("Poisson(2)", "abs(x - t)", "score", 3, True),
        ("Poisson(2)", "abs(x - t)", "score", 2.5, False),
        (STANDARD, "clip(t, 1, 2)*x", "pathwise", 1, True),
        (STANDARD, "abs(relu(x) - t)", "pathwise", 0, True),
        ("Normal(t, 1)", "abs(relu(x))", "pathwise", 0, False),
    ],
)
def test_a_result_that_rests_on_a_kinks_convention_says_so(measure, cost, name, t, is_noted):
    note = sg.Problem(measure, cost).estimator(name, wrt="t").variance().evaluate({"t": t}, digits=5).note
    assert ("libraries differ" in note) == is_noted


@pytest.mark.parametrize(("name", "bias"), [("straight-through", 0), ("arm", 0), ("gumbel-softmax", -1 / 6)])
def test_a_parameter_of_the_cost_alone_joins_a_discrete_estimator(name, bias):
    """At t = 0 the relaxed draw is uniform, so its square has mean 1/3 where the coin's has 1/2."""
    both = sg.Problem("Bernoulli(sigmoid(t))", "k*x**2").estimator(name, wrt=["t", "k"])
    assert float(both.bias()[1].evaluate({"t": 0, "k": 1}, digits=8)) == pytest.approx(bias)


def test_a_reparameterized_loss_may_take_a_parameter_that_only_a_discrete_law_holds():
    problem = sg.Problem({"x": "Normal(m, 1)", "b": "Bernoulli(p)"}, "x*b")
    mixed = problem.estimator("surrogate", wrt=["m", "p"], loss="f + stop(f)*log_p(b)", reparameterized=True)
    assert [entry.evaluate({"m": 3, "p": 0.25}) for entry in mixed.mean()] == [0.25, 3]
