"""Logits and masks, `log_prob` and named parts, against SciPy and sums by hand."""

import math
from itertools import product

import numpy as np
import pytest
import sympy as sp
from scipy import special, stats

import symgrad as sg


def value(quantity, **at):
    return float(quantity.evaluate(at, digits=10))


def test_logits_are_log_odds():
    assert value(sg.Problem("Binomial(3, logits=t)", "x").expectation(), t=0.4) == pytest.approx(3 * special.expit(0.4))
    masked = sg.Problem({"s": "Bernoulli(1/4)", "b": "Bernoulli(logits=where(s, -inf, t))"}, "b")
    assert value(masked.gradient("t"), t=0) == pytest.approx(3 / 16)
    with pytest.raises(sg.InputError, match="both p and logits"):
        sg.Bernoulli(0.5, logits=1)


@pytest.mark.parametrize("mask", ["where(s, -inf, 1)", "1 + [0, log(0)][s]", "where(s, log(0), 2)/2", "1 + log(1 - s)"])
def test_a_masked_action_is_never_taken(mask):
    problem = sg.Problem({"s": "Bernoulli(0.4)", "a": f"Categorical(logits=[t, 0, {mask}])"}, "[1, 2, 3][a]")
    rows = [(0.6, special.softmax([0.3, 0, 1])), (0.4, special.softmax([0.3, 0, -np.inf]))]
    moments = [sum(w * p @ ((np.eye(3)[0] - p[0]) * [1, 2, 3]) ** n for w, p in rows) for n in (1, 2)]
    assert value(problem.gradient("t"), t=0.3) == pytest.approx(moments[0])
    assert value(problem.estimator("score", wrt="t").variance(), t=0.3) == pytest.approx(moments[1] - moments[0] ** 2)


@pytest.mark.parametrize("law", ["Categorical(logits=[0, m])", "Bernoulli(logits=m)"])
def test_a_mask_may_have_a_name(law):
    entries = {"s": "Bernoulli(1/2)", "m": "t + log(s)", "a": law}
    assert value(sg.Problem(entries, "a").gradient("t"), t=0) == pytest.approx(1 / 8)
    with pytest.raises(sg.Undefined):
        value(sg.Problem(entries, "a + m").expectation(), t=0)


@pytest.mark.parametrize("logits", ["-inf, -inf", "0, inf", "where(s, -inf, 0), where(s, -inf, 1)"])
def test_some_logit_must_be_finite(logits):
    with pytest.raises(sg.SymgradError):
        value(sg.Problem({"s": "Bernoulli(0.4)", "a": f"Categorical(logits=[{logits}])"}, "a").expectation())


@pytest.mark.parametrize(
    ("measure", "law"),
    [
        ("Normal(1, 2), x", stats.norm(1, 2).logpdf),
        ("Exponential(rate=2), x", stats.expon(0, 0.5).logpdf),
        ("TruncatedNormal(0, 1, low=-1), x", stats.truncnorm(-1, math.inf).logpdf),
        ("Poisson(3), x", stats.poisson(3).logpmf),
        ("Binomial(4, logits=1), x + 1", lambda x: stats.binom(4, special.expit(1)).logpmf(x + 1)),
        ("Categorical(logits=[0, 1, 2, -inf]), x", lambda x: special.log_softmax([0, 1, 2])[x]),
        (
            "MultivariateNormal([0, 1], cov=[[1, 0], [0, 4]]), [x, 1]",
            lambda x: stats.norm.logpdf(x) - np.log(8 * np.pi) / 2,
        ),
    ],
)
def test_log_prob_is_the_log_density(measure, law):
    found = value(sg.Problem("Binomial(2, 1/2)", f"log_prob({measure})").expectation())
    assert found == pytest.approx((law(0) + 2 * law(1) + law(2)) / 4)


@pytest.mark.parametrize(
    "measure",
    ["Uniform(0, 1), x", "Poisson(1), x/2", "Normal(0, x - 1), 0", "Categorical(logits=[0, -inf, 1]), x", "x, x"],
)
def test_log_prob_is_undefined_where_there_is_no_mass(measure):
    with pytest.raises(sg.SymgradError):
        value(sg.Problem("Binomial(2, 1/2)", f"log_prob({measure})").expectation())


@pytest.mark.parametrize(
    ("proposal", "target", "mean"),
    [
        ("Normal(0, 1)", "Uniform(0, t)", 1),
        ("Normal(0, 1)", "Gamma(t, rate=4)", 1 / 2),
        ("Laplace(0, 2)", "LogNormal(0, 1/t)", math.exp(1 / 8)),
        ("Poisson(2)", "Binomial(3, t/8)", 3 / 4),
        ("Poisson(2)", "Binomial(3, t/2)", 3),
        ("Binomial(2, 1/2)", "Bernoulli(0)", 0),
        ("Binomial(2, 1/2)", "Poisson(t - 2)", 0),
        ("Binomial(2, 1/2)", "Categorical(logits=[0, log(t - 2), 0])", 1),
        ("Binomial(2, 1/2)", "Mass(log(x/3), high=2)", 5 / 3),
        ("Normal(0, 1)", "Density(t*x, low=0, high=1, normalize=True)", 1 / (1 - math.exp(-2)) - 1 / 2),
    ],
)
def test_importance_weights_are_zero_outside_a_narrower_target(proposal, target, mean):
    problem = sg.Problem({"x": proposal, "log_w": f"log_prob({target}, x) - log_p(x)"}, "x*exp(log_w)")
    assert value(problem.expectation(), t=2) == pytest.approx(mean)


@pytest.mark.parametrize(
    "text",
    [
        "1/(1 + exp(-L))",
        "maximum(-3, L)",
        "exp(minimum(0, 1 + L))",
        "L > -3",
        "exp(t*L)",
        "tanh(-L)",
        "exp(logaddexp(L, L - 1) - 1)",
        "where(x < 2, L, 5)",
        "exp(-L)",
        "exp((x - 2)*L)",
    ],
)
def test_a_log_density_of_minus_infinity_acts_as_in_numpy(text):
    with np.errstate(all="ignore"):
        x = np.arange(3)
        names = vars(np) | {"x": x, "t": 2, "L": stats.uniform(0, 1.5).logpdf(x)}
        found = eval(text, names) @ [0.25, 0.5, 0.25]  # noqa: S307 (the texts are those above)
    cost = text.replace("imum", "").replace("logaddexp", "logsumexp")
    mean = sg.Problem({"x": "Binomial(2, 1/2)", "L": "log_prob(Uniform(0, 1.5), x)"}, cost).expectation()
    if np.isfinite(found):
        assert value(mean, t=2) == pytest.approx(found)
    else:
        with pytest.raises(sg.Undefined):
            value(mean, t=2)


@pytest.mark.parametrize("cost", ["exp(sum(L))", "prod(exp(L))", "sum(exp(L))/3"])
def test_weights_of_copies_may_be_zero(cost):
    entries = {"z[3]": "Binomial(2, 1/2)", "L": "log_prob(Bernoulli(p), z) - log_p(z)"}
    assert value(sg.Problem(entries, cost).expectation(), p=0.25) == pytest.approx(1)


def test_log_prob_on_a_border_of_the_support():
    assert value(sg.Problem("Bernoulli(1/2)", "x + log_prob(Beta(t, 1), 0)").expectation(), t=1) == 0.5
    assert value(sg.Problem("Bernoulli(1/2)", "x + exp(log_prob(Beta(t, 1), 0))").expectation(), t=2) == 0.5
    assert value(sg.Problem("Bernoulli(logits=log(p) - log(1 - p))", "x").expectation(), p=1) == 1


def test_log_prob_of_a_dirichlet():
    problem = sg.Problem({"a, b, c": "Dirichlet([2, 2, 2])"}, "log_prob(Dirichlet([t, 1, 1]), [a, b, c])")
    assert value(problem.expectation(), t=2) == pytest.approx(math.log(6) + special.digamma(2) - special.digamma(6))
    with pytest.raises(sg.InputError, match="add up to 1"):
        sg.Problem("Uniform(0, 1)", "log_prob(Dirichlet([2, 1]), [x, x])")


def test_a_loss_may_name_its_parts_and_stop_a_measure():
    loss = "old = log_prob(Normal(stop(m), 1), x); A = stop(f)\n A = 2*A; A*exp(log_p - old)"
    estimator = sg.Problem("Normal(m, 1)", "x**2").estimator("surrogate", wrt="m", loss=loss)
    assert value(estimator.mean(), m=0.75) == pytest.approx(2 * 2 * 0.75)


@pytest.mark.parametrize("loss", ["A = f", "A = f; A; A", "A = f; " + "A = sin(A) + cos(A); " * 30 + "A"])
def test_bad_named_parts_are_refused(loss):
    with pytest.raises(sg.InputError):
        sg.Problem("Normal(m, 1)", "x").estimator("surrogate", wrt="m", loss=loss)


@pytest.mark.parametrize(("theirs", "ours"), [("RLOO", "'score-leave-one-out'"), ("reinforce", "'score'")])
def test_a_name_from_the_literature_leads_to_ours(theirs, ours):
    with pytest.raises(sg.InputError, match=f"called {ours}"):
        sg.Problem("Normal(m, 1)", "x").estimator(theirs, wrt="m")


@pytest.mark.parametrize(("factor", "mean"), [("1 - z", 0.75), ("3*z - 1", -0.25), ("1 + z", 1.25)])
def test_the_mean_of_a_product_is_a_power(factor, mean):
    found = sg.Problem({"z[K]": "Bernoulli(1/4)"}, f"prod({factor})").expectation()
    assert value(found, K=5) == pytest.approx(mean**5)
    assert value(found, K=4) == pytest.approx(mean**4)


def test_a_product_has_its_derivative_where_a_factor_is_zero():
    problem = sg.Problem({"z[3]": "Bernoulli(p)"}, "prod(1 - z)")
    assert value(problem.estimator("straight-through", wrt="p").mean(), p=0.25) == pytest.approx(-3 * 0.75**2)


def test_products_have_formulas_in_the_number_of_copies():
    assert str(sg.Problem({"z[K]": "Gamma(a, rate=1)"}, "prod(z)").expectation().formula) == "a**K"
    formula = sg.Problem({"z[K]": "Bernoulli(p)"}, "prod(1 - z)").gradient("p").formula
    assert float(formula.subs({"K": 7, "p": 0.25})) == pytest.approx(-7 * 0.75**6)


def test_logsumexp_survives_weights_that_underflow():
    gap = stats.norm(0, math.sqrt(2)).expect(lambda d: np.logaddexp(d / 2, -d / 2))
    found = value(sg.Problem({"z[2]": "Normal(m, 1)"}, "logsumexp(z)").expectation(), m=-800)
    assert found == pytest.approx(-800 + gap, abs=1e-7)


@pytest.mark.parametrize(("loss", "mean"), [("logsumexp(t*x)", 0.25), ("prod(t + x)", 3 / 16)])
def test_in_a_loss_they_are_over_the_group(loss, mean):
    estimator = sg.Problem("Bernoulli(1/4)", "x + t").estimator("surrogate", wrt="t", loss=loss, samples=3)
    assert value(estimator.mean(), t=0) == pytest.approx(mean)


@pytest.mark.parametrize(
    ("name", "options", "mask"),
    [
        pytest.param("gumbel-softmax", {}, "where(s, -inf, 1)", marks=pytest.mark.slow),
        pytest.param("gumbel-softmax", {"hard": True}, "1 + log(1 - s)", marks=pytest.mark.slow),
        ("reinmax", {}, "1 + log(1 - s)"),
    ],
)
def test_a_relaxed_choice_under_a_mask_is_a_mixture_of_those_without(name, options, mask):
    def mean(logit):
        problem = sg.Problem({"s": "Bernoulli(0.4)", "a": f"Categorical(logits=[t, 0, {logit}])"}, "a**3")
        return float(problem.estimator(name, wrt="t", **options).mean().evaluate({"t": 0.3}, digits=7))

    assert mean(mask) == pytest.approx(0.6 * mean("1") + 0.4 * mean("-inf"))


def test_a_formula_leaves_out_the_corners_of_a_long_sum():
    gradient = sg.Problem({"z[49]": "Bernoulli(1/16)"}, "abs(sum(z) - t)").gradient("t")
    assert gradient.formula is None or not gradient.conditions.subs(dict.fromkeys(gradient.conditions.free_symbols, 2))


@pytest.mark.parametrize(("t", "slope"), [(-2, 0), (-0.5, 0.5), (0.5, 0.5), (2, 0)])
def test_a_formula_under_a_clip_holds_on_each_side_of_it(t, slope):
    gradient = sg.Problem({"b": "Bernoulli(1/2)", "x": "Bernoulli(clip(t + b, 0, 1))"}, "x").gradient("t")
    at = dict.fromkeys(gradient.formula.free_symbols, t)
    assert gradient.conditions.subs(at)
    assert float(gradient.formula.subs(at)) == slope


def test_a_jump_of_floor_is_described_in_words():
    bias = sg.Problem("Normal(t, 1)", "floor(x)").estimator("pathwise", wrt="t").bias()
    assert "jumps where x is a whole number" in bias.evaluate({"t": 2}, digits=4).note


@pytest.mark.parametrize(
    ("cost", "place"),
    [
        ("round(x)**2", "x - 1/2 is a whole number, and"),
        ("(x > 0) + (x > 1)", "x = 0 or x - 1 = 0, and"),
        ("(x > 0) + (x > 1) + (x > 2)", "x = 0, among other places, and"),
    ],
)
def test_the_cause_of_a_bias_leaves_out_no_jump(cost, place):
    bias = sg.Problem("Normal(t, 1)", cost).estimator("pathwise", wrt="t").bias()
    assert f"jumps where {place}" in bias.evaluate({"t": 2}, digits=3).note


@pytest.mark.parametrize(
    ("mask", "logit"),
    [
        ("where(s, 0, -inf)", "t/tau + m"),
        ("[-inf, t][s]", "m/tau"),
        ("0", "where(s, t, -inf)/tau"),
        ("0", "(t + where(s, 0, -inf))/tau"),
    ],
)
@pytest.mark.parametrize("law", ["Categorical(logits=[0, {}, -inf])", "Bernoulli(logits={})"])
def test_a_mask_may_be_named_first_or_divided_by_a_temperature(mask, logit, law):
    problem = sg.Problem({"s": "Bernoulli(1/4)", "m": mask, "a": law.format(logit)}, "a")
    at, chance = {"t": 0.3, "tau": 2}, special.expit(0.15)
    assert float(problem.expectation().evaluate(at)) == pytest.approx(chance / 4)
    assert float(problem.gradient("t").evaluate(at)) == pytest.approx(chance * (1 - chance) / 8)


def test_a_mask_is_undefined_under_a_negative_temperature_or_as_a_cost():
    program = {"s": "Bernoulli(1/4)", "m": "where(s, 0, -inf)", "a": "Categorical(logits=[0, m/tau])"}
    for cost, tau in [("a", -1), ("a + m", 1)]:
        with pytest.raises(sg.Undefined):
            sg.Problem(program, cost).expectation().evaluate({"tau": tau})
    assert "set m = log(𝟙[s > 0])" in str(sg.Problem(program, "a"))


@pytest.mark.parametrize(
    ("text", "value"),
    [("round(5*a/2)", 2), ("(5*a) % 3 + floor(a/2)", 2), ("exp(log_prob(Categorical(logits=[a, -inf, 1]), 0))", 0.5)],
)
def test_a_word_is_read_in_a_lone_measure_in_a_measure_object_and_in_an_option(text, value):
    measures = f"Normal({text}, 1)", sg.Gamma(1, scale=text), sg.Density(f"-(x - ({text}))**2/2", normalize=True)
    for measure in measures:
        assert float(sg.Problem(measure, "x").expectation().evaluate({"a": 1})) == pytest.approx(value, rel=1e-13)
    estimator = sg.Problem("Normal(a, 1)", "x").estimator("score", wrt="a", baseline=text)
    assert float(estimator.variance().evaluate({"a": 1})) == pytest.approx(2 + (1 - value) ** 2, rel=1e-13)


@pytest.mark.parametrize(
    ("measure", "mean"),
    [
        ("Mass(log_prob(Poisson(a), x - 2))", "a + 2"),
        ("Mass(log_prob(Poisson(a), x), low=1, normalize=True)", "a/(1 - exp(-a))"),
        ("Density(log_prob(Uniform(0, a), x))", "a/2"),
        ("Density(log_prob(Beta(2, a), x) + log_prob(Binomial(5, x), 3), normalize=True)", "5/(7 + a)"),
        ("Density(logsumexp(log_prob(Exponential(rate=a), x), log_prob(Normal(0, 1), x)) - log(2))", "1/(2*a)"),
    ],
)
def test_a_measure_of_ones_own_has_no_mass_where_its_log_prob_has_none(measure, mean):
    problem, mean = sg.Problem(measure, "x"), sp.sympify(mean)
    for quantity, expected in (problem.expectation(), mean), (problem.gradient("a"), mean.diff("a")):
        assert float(quantity.evaluate({"a": 2})) == pytest.approx(float(expected.subs("a", 2)), rel=1e-13)


def test_a_log_density_that_is_plus_infinity_in_places_is_refused():
    with pytest.raises(sg.Undefined):
        sg.Problem("Density(-log_prob(Uniform(0, 1), x), low=0, high=2, normalize=True)", "x").expectation().evaluate(
            {}
        )


def test_sympys_ceiling_and_remainder():
    x = sp.Symbol("x")
    assert sg.Problem("Binomial(3, 1/2)", sp.ceiling(x / 2) + sp.Mod(x, -3)).expectation().formula == -sp.Rational(1, 8)


DRAWS = np.array(list(product(range(3), repeat=4)))
CHANCES = stats.binom.pmf(DRAWS, 2, 0.3).prod(axis=1)
ANY_TWO = (DRAWS > 1).any(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("test", "truth"),
    [
        ("max(f > 1)", ANY_TWO),
        ("mean(f > 1)", ANY_TWO),
        ("std(f > 1, ddof=0)", (DRAWS > 1).std(axis=1, keepdims=True)),
        ("rank(f > 1)", (DRAWS > 1) & (DRAWS <= 1).any(axis=1, keepdims=True)),
        ("(f > 1) - mean(f > 1)", (DRAWS > 1).std(axis=1, keepdims=True)),
    ],
)
def test_a_comparison_inside_a_statistic_of_the_group_stays_there(test, truth):
    loss = f"stop(where({test}, f, 7))*log_p"
    mean = sg.Problem("Binomial(2, t)", "x").estimator("surrogate", wrt="t", loss=loss, samples=4).mean()
    assert value(mean, t=0.3) == pytest.approx(CHANCES @ (np.where(truth, DRAWS, 7) * (DRAWS - 0.6) / 0.21).mean(1))


def test_a_comparison_inside_a_sum_over_copies_stays_there():
    copies, event = {"z[4]": "Binomial(2, t)"}, ANY_TWO[:, 0]
    chosen = sg.Problem(copies, "sum(where(sum(z > 1), z, 7))").expectation()
    assert value(chosen, t=0.3) == pytest.approx(CHANCES @ np.where(ANY_TWO, DRAWS, 7).sum(1))
    given = sg.Problem(copies, "1/sum(z)", given="max(z > 1)").expectation()
    assert value(given, t=0.3) == pytest.approx(np.average(1 / DRAWS[event].sum(1), weights=CHANCES[event]))
