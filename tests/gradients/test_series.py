"""Series of quantities, and their arithmetic, against textbook expansions and against the quantities' own digits."""

import json
import pickle

import mpmath
import pytest
import sympy as sp
from typer.testing import CliRunner

import symgrad as sg
from symgrad._cli.app import application

K, m, s = sp.symbols("K m s")
IWAE = sg.Problem({"z[K]": "Normal(mu, 1)", "w": "exp(-z**2/2 - log_p(z))"}, "log(sum(w)/K)")


def digits(series, exponent, **at):
    return float(series.coefficient(exponent).evaluate(at, digits=10))


def test_the_delta_method_gives_the_digamma_function():
    """The sum is Gamma(K), so the mean of its logarithm is ψ(K)."""
    found = sg.Problem({"z[K]": "Exponential(rate=1)"}, "log(sum(z)/K)").expectation().series("K", "inf", terms=3)
    assert found.formula == -1 / (2 * K) - 1 / (12 * K**2) + 1 / (120 * K**4)
    assert (found.exponents, found.coefficient(-3).formula) == ((-1, -2, -4), 0)


def test_the_rates_of_iwae():
    bound = IWAE.expectation().series("K", "inf", terms=3)
    assert digits(bound, -1, mu=0.5) == pytest.approx(-mpmath.expm1(0.25) / 2)  # −Var w/(2·(E w)²)
    assert digits(bound, -2, mu=0.5) == pytest.approx(0.02780509418967)
    snr = IWAE.estimator("pathwise", wrt="mu").snr().series("K", "inf", terms=1)
    assert snr.exponents == (-sp.S.Half,)
    assert digits(snr, "-1/2", mu=-0.5) == pytest.approx(0.5067593939312)


@pytest.mark.slow
def test_what_grpo_tends_to():
    loss = "stop((f - mean(f))/(std(f, ddof=1) + 0.01))*log_p"
    mean = sg.Problem("Bernoulli(p)", "x").estimator("surrogate", wrt="p", loss=loss, samples="G").mean()
    found = mean.series("G", "inf")
    assert digits(found, 0, p=0.2) == pytest.approx(1 / 0.41)
    rest = mean.evaluate({"p": 0.2, "G": 2000}, digits=10) - found.coefficient(0).evaluate({"p": 0.2})
    assert 2000 * float(rest) == pytest.approx(digits(found, -1, p=0.2), rel=0.02)


def group_mean(advantage, measure="Bernoulli(p)", cost="x"):
    loss = f"A = f - mean(f); S = std(f, ddof=0); stop({advantage})*log_p"
    return sg.Problem(measure, cost).estimator("surrogate", wrt="p", loss=loss, samples="G").mean()


@pytest.mark.parametrize("advantage", ["where(S > 0, A/S, 0)", "A/where(S > 1e-8, S, 1)", "A/(S + (S == 0))"])
def test_grpo_with_a_guard_in_place_of_an_epsilon(advantage):
    """The mean is E√(m(1 − m))/(p(1 − p)) for the share m of ones. Its Taylor series at p gives both terms."""
    found = group_mean(advantage).series("G", "inf")
    assert [digits(found, power, p=0.2) for power in (0, -1)] == pytest.approx([1 / 0.4, -1 / (8 * 0.4**3)])


def test_grpo_needs_no_guard_where_rewards_cannot_tie():
    """It tends to the gradient 2p over the reward's spread √(2 + 4p²)."""
    found = group_mean("A/S", "Normal(p, 1)", "x**2").series("G", "inf", terms=1)
    assert digits(found, 0, p=1) == pytest.approx(2 / 6**0.5)
    for tied in (("Normal(p, 1)", "relu(x)"), ("Poisson(p)", "x")):
        with pytest.raises(sg.NoAnswer, match="may tie"):
            group_mean("A/S", *tied).series("G", "inf")
    with pytest.raises(sg.NoAnswer, match="may tie"):  # this guard lets a spread of 0 through
        group_mean("where(S < 1, A/S, 0)", "Poisson(p)").series("G", "inf")


@pytest.mark.slow
def test_clipped_and_ranked_advantages():
    """At p = 1/5 the standardised rewards are 2 and −1/2. A one lies above a share 1 − p of the other draws."""
    clipped = group_mean("clip(A/(S + 1e-30), -1, 1)").series("G", "inf", terms=1)
    assert digits(clipped, 0, p=0.2) == pytest.approx(1.5)
    ranked = group_mean("rank(f)/G").series("G", "inf")
    assert [digits(ranked, power, p=0.2) for power in (0, -1)] == pytest.approx([0.8, -0.8])
    with pytest.raises(sg.NoAnswer, match="kink"):
        digits(group_mean("relu(A - 1/2)").series("G", "inf", terms=1), 0, p=0.5)


def test_a_derivation_at_a_point_of_another_form_is_for_that_point():
    text = str(sg.Problem("Normal(m, s)", "abs(x)").expectation().series("s", 0, terms=1).derive({"m": -1}))
    assert "c₁ = −m" in text and "m < 0" in text


@pytest.mark.parametrize(
    ("measure", "cost", "name", "point", "near"),
    [
        ("Normal(m, s)", "softplus(x)", "s", 0, "1/100"),
        ("Uniform(m - s, m + s)", "tanh(x)", "s", 0, "1/100"),
        ("LogNormal(m, s)", "atan(x)", "s", 0, "1/100"),
        ("Laplace(m, s)", "relu(x)*sigmoid(x)", "s", 0, "1/100"),
        ("Normal(m, 1)", "softplus(m + k*x)", "k", 0, "1/10000"),
        ("Normal(m, s)", "abs(x)", "s", "inf", 100),
        ("Gamma(a, rate=m)", "sqrt(x)", "a", "inf", 1000),
        ({"z[K]": "Normal(m, 1)"}, "1/(1 + (sum(z)/K)**2)", "K", "inf", 10000),
        ({"z[K]": "Poisson(m)"}, "K/(2 + sum(z))", "K", "inf", 1000),
    ],
)
def test_the_last_term_is_what_the_others_leave(measure, cost, name, point, near):
    quantity = sg.Problem(measure, cost).expectation()
    found = quantity.series(name, point, terms=2)
    first, second = (found.coefficient(e).evaluate({"m": 0.7}, 20) for e in found.exponents)
    powers = [float(sp.S(near) ** e) for e in found.exponents]
    rest = quantity.evaluate({"m": 0.7, name: near}) - first * powers[0]
    assert float(rest) / powers[1] == pytest.approx(float(second), rel=0.01)


def test_the_best_baseline_removes_the_pole_of_a_small_scale():
    """With b = f(m) + O(s²), the estimator tends to f'(m)·t² for a standard Normal t."""
    variance = sg.Problem("Normal(m, s)", "softplus(x)").estimator("score-optimal-baseline", wrt="m").variance()
    found = variance.series("s", 0, terms=1)
    assert (found.exponents, digits(found, 0, m=0)) == ((0,), 0.5)


def test_the_form_of_a_series_may_hang_on_a_sign():
    found = sg.Problem("Normal(m, s)", "abs(x)").expectation().series("s", 0, terms=1)
    assert (found.formula, found.conditions, found.remainder) == (m, m > 0, 0)
    assert [digits(found, 0, m=value) for value in (-2, 0, 3)] == [2, 0, 3]
    assert [found.coefficient(0).formula.subs(m, value) for value in (-2, 0, 3)] == [2, 0, 3]
    assert digits(found, 1, m=0) == pytest.approx(mpmath.sqrt(2 / mpmath.pi))
    assert found.coefficient(1).formula.subs(m, 0) == sp.sqrt(2 / sp.pi)


def test_a_moment_without_a_closed_form_has_digits():
    found = sg.Problem({"z[K]": "Normal(0, 1)"}, "atan(sum(softplus(z))/K)").expectation().series("K", "inf")
    mean = mpmath.quad(lambda z: mpmath.log1p(mpmath.exp(z)) * mpmath.npdf(z), [-40, 0, 40])
    assert found.formula is None
    assert digits(found, 0) == pytest.approx(mpmath.atan(mean))
    assert not found.coefficient(0).evaluate().proven


@pytest.mark.parametrize(
    ("measure", "cost", "name", "point", "reason"),
    [
        ("Gamma(a, rate=1)", "log(x)", "a", "inf", "logarithm"),
        ({"z[K]": "Exponential(rate=1)"}, "log(sum(z))", "K", "inf", "logarithm"),
        ("Normal(m, 1)", "cos(x)", "m", "inf", r"O\(1\)"),
        ("Normal(0, s)", "relu(atan(x))", "s", 0, "kink"),
        ("Cauchy(0, s)", "softplus(sin(x))", "s", 0, "finite"),
        ({"z[K]": "Laplace(0, 1)"}, "abs(sum(z)/K)", "K", "inf", "kink"),
        ({"z[K]": "Normal(1, 1)"}, "1/(sum(z)/K)", "K", "inf", "clear of 0"),
        ({"z[K]": "Normal(1, 1)"}, "softplus(sum(z))", "K", "inf", "grows"),
        ({"z[K]": "Laplace(0, 1)"}, "exp((sum(z)/K)**3)", "K", "inf", "like a power"),
        ({"z[K]": "StudentT(3, 0, 1)"}, "atan(1 + sum(z)/K)", "K", "inf", "finite"),
    ],
)
def test_a_condition_that_fails_is_named(measure, cost, name, point, reason):
    with pytest.raises(sg.NoAnswer, match=reason):
        sg.Problem(measure, cost).expectation().series(name, point)


def test_a_kink_in_the_noise_alone_spoils_nothing():
    """relu(st)·sigmoid(st) = relu(t)·(s/2 + s²t/4 + ...)."""
    found = sg.Problem("Normal(0, s)", "relu(x)*sigmoid(x)").expectation().series("s", 0)
    assert [digits(found, power) for power in (1, 2)] == pytest.approx([(8 * mpmath.pi) ** -0.5, 1 / 8])


def test_each_point_is_checked_for_itself():
    found = sg.Problem("Normal(m, s)", "relu(atan(x))").expectation().series("s", 0)
    with pytest.raises(sg.NoAnswer, match="kink"):
        digits(found, 0, m=0)


@pytest.mark.parametrize(("name", "point", "terms"), [("K", 0, 1), ("K", 1, 1), ("q", "inf", 1), ("K", "inf", 0)])
def test_bad_input(name, point, terms):
    with pytest.raises(sg.InputError):
        IWAE.expectation().series(name, point, terms=terms)


def test_the_derivation_holds_the_terms_against_digits():
    found = sg.Problem("Normal(m, s)", "cos(x)").expectation().series("s", 0)
    *_, last = str(found.derive({"m": 0})).splitlines()
    assert last.split()[::3] == ["1/256", "0.125"]


def test_a_ratio_of_variances():
    problem = sg.Problem("Normal(m, s)", "x**2")
    score, pathwise = (problem.estimator(name, wrt="m").variance() for name in ("score", "pathwise"))
    ratio = score / pathwise
    assert sp.expand(ratio.formula) == m**4 / (4 * s**4) + 7 * m**2 / (2 * s**2) + sp.Rational(15, 4)
    assert ratio.sweep({"m": [1, 2], "s": 1}).tolist() == [7.5, 21.75]
    assert ratio.series("s", 0, terms=1).formula == m**4 / (4 * s**4)
    assert ratio.minimize(over={"m": (-1, 3)}, at={"s": 1}).value == 3.75
    assert pickle.loads(pickle.dumps(1 - 2 * ratio)).evaluate({"m": 1, "s": 1}) == -14
    assert str((score - score).evaluate({"m": "pi", "s": 1})) == "0"
    assert "ratio" in ratio.derivation.latex()


def test_arithmetic_keeps_its_digits_and_its_refusals():
    mean = sg.Problem("Normal(m, 1)", "softplus(x)").expectation()
    mirror = sg.Problem("Normal(m, 1)", "softplus(-x)").expectation()
    assert str((mean - mirror).evaluate({"m": "1e-9"}, digits=6)) == "1.00000e-9"
    infinite, level = sg.Problem("Cauchy(0, 1)", "x**2").expectation(), sg.Problem("Normal(m, 1)", "x").expectation()
    assert [float(q.evaluate({"m": -1})) for q in (infinite * level, level / infinite)] == [-mpmath.inf, 0]
    for undefined in (infinite - infinite, infinite * level, mean / level):
        with pytest.raises(sg.Undefined):
            undefined.evaluate({"m": 0})


def test_the_flags():
    def run(*words):
        return json.loads(CliRunner().invoke(application(), [*words, "--measure", "Normal(m, s)", "--json"]).stdout)

    found = run("expect", "cos(x)", "--series", "s=0:3", "--at", "m=0")["expectation"]
    assert float(found["coefficients"]["4"]["value"]["value"]) == 0.125
    flags = "--wrt m --estimator score --baseline b --at m=1,s=1 --minimize b=0:10"
    (best,) = run("variance", "x**2", *flags.split()).values()
    assert (float(best["location"]["value"]), best["proven_global"]) == (4, True)
