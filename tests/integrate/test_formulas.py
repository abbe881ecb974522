"""Closed forms: that they exist, are plain SymPy, hold where they say, and are short."""

import itertools
from itertools import product

import mpmath
import pytest
import sympy as sp

import symgrad as sg
from symgrad._integrate.closed_form.work import ORDINARY_WORK, DerivationTooLong, work_limit

mu, sigma, k = sp.symbols("mu sigma k")
d = mu - k
SQUARE = {
    "score": (d**4 / sigma**2 + 14 * d**2 + 15 * sigma**2, 2 * d**4 / sigma**2 + 60 * d**2 + 74 * sigma**2),
    "score-mean-baseline": (8 * d**2 + 10 * sigma**2, 40 * d**2 + 56 * sigma**2),
    "score-optimal-baseline": (8 * d**2 + 6 * sigma**2, 40 * d**2 + 24 * sigma**2),
    "pathwise": (4 * sigma**2, 4 * d**2 + 8 * sigma**2),
    "measure-valued-coupled": ((16 / sp.pi - 4) * d**2, 4 * d**2 + 4 * sigma**2),
}


def variance(cost, name, wrt):
    return sg.Problem("Normal(mu, sigma)", cost).estimator(name, wrt=wrt).variance()


@pytest.mark.parametrize("name", SQUARE)
def test_the_square_cost_comes_out_as_a_person_writes_it(name):
    for wrt, expected in zip(("mu", "sigma"), SQUARE[name], strict=True):
        assert variance("(x - k)**2", name, wrt).formula.xreplace({k - mu: d}) == expected


@pytest.mark.parametrize(("cost", "most"), [("cos(k*x)", 80), ("exp(-k*x**2)", 300)])
def test_the_studys_formulas_are_short_real_and_regular_at_zero_mean(cost, most):
    for name, wrt in product(SQUARE, ("mu", "sigma")):
        formula = variance(cost, name, wrt).formula
        assert sp.count_ops(formula) < most and not formula.has(sp.I)
        assert formula.subs({mu: 0, sigma: 1, k: 1}).evalf().is_nonnegative


def test_repeated_parts_get_names():
    shown = str(variance("exp(-k*x**2)", "pathwise", "mu"))
    assert "4k²[(μ² + σ²s₂)·s₂^(−5/2)·exp(−2kμ²/s₂) − μ²·exp(−2kμ²/s₁)/s₁³]" in shown
    assert "s₁ = 1 + 2kσ² and s₂ = 1 + 4kσ²" in shown


@pytest.mark.parametrize("name", [*SQUARE, "measure-valued"])
def test_unbiased_estimators_have_the_formula_zero(name):
    problem = sg.Problem("Normal(mu, sigma)", "x*sin(k*x + 1)*exp(-x**2/3) + relu(x - k)")
    for wrt in ("sigma", "k"):
        assert problem.estimator(name, wrt=wrt).bias().formula == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("measure", "cost", "points"),
    [
        ("Normal(m, 2)", "relu(a*x + 1)*x", [{"m": 0, "a": 2}, {"m": 1, "a": -3}]),
        ("Normal(m, 2)", "max(x, a)*min(x, 1)", [{"m": 1, "a": a} for a in (0, 1, 2)]),
        ("Normal(m, 2)", "x**2*erf(a*x - 1) + abs(x)", [{"m": 1, "a": -1}]),
        ("Normal(0, s)", "erf(x)**2", [{"s": 3}]),
        ("Uniform(a, b)", "relu(x)*exp(x)", [{"a": -1, "b": 2}, {"a": 0, "b": 2}, {"a": -2, "b": -1}]),
        ("Gamma(a, rate=b)", "relu(x - c)*log(x)", [{"a": 2, "b": 3, "c": 1}, {"a": 2, "b": 3, "c": -1}]),
        ("Gamma(a, scale=b)", "x*sin(c*x)", [{"a": 1, "b": 3, "c": -2}]),
        ("Geometric(v/(1 + v), start=1)", "x**9 + x*cos(x)", [{"v": 2}]),
        ("Binomial(n, sigmoid(t))", "x**6*exp(-x)", [{"n": 50, "t": 1}]),
        ("Poisson(r)", "x*cos(c*x + 1)", [{"r": 3, "c": 2}]),
        ("Beta(a, b)", "abs(x - 1/3) + log(x)*log(1 - x)", [{"a": 1, "b": 2}]),
        ("LogNormal(m, s)", "relu(x - c)", [{"m": 0, "s": 2, "c": 3}]),
        ("Weibull(shape=c, scale=s)", "step(x - 1)*x", [{"c": 3, "s": 2}]),
        ("Laplace(m, s)", "abs(x) + cos(x)", [{"m": 0, "s": 2}, {"m": -1, "s": 2}]),
        ("Poisson(r)", "relu(x - 2)*x + cos(x)", [{"r": 3}]),
        ("VonMises(m, c)", "x + cos(x)**2*sin(2*x + 1)", [{"m": 1, "c": 2}]),
        ("Mass(log(binomial(x + r - 1, x)) + r*log(p) + x*log(1 - p))", "min(x, 2) + x**2", [{"r": 2.5, "p": 0.5}]),
        ("Binomial(n, p)", "(x >= 2) + (x == 1)*x", [{"n": 1, "p": 0.25}, {"n": 7, "p": 0.25}]),
        ("Normal(m, 2)", "relu(a - x**2) + (tanh(x) > 0.5)", [{"m": 1, "a": a} for a in (0.25, 2)]),
        ("Normal(m, 2)", "where(abs(x) < 1, x**2/2, abs(x) - 0.5) + max(x + m, x - 1)", [{"m": 1}, {"m": -2}]),
        ("Normal(0, 1)", "min(x*exp(a*x), x*clip(exp(a*x), 0.8, 1.2))", [{"a": 0.5}, {"a": -0.25}]),
    ],
)
def test_a_formula_holds_wherever_its_conditions_do(measure, cost, points):
    quantity = sg.Problem(measure, cost).expectation()
    for at in points:
        assert quantity.conditions.subs(at)
        with mpmath.workdps(40):
            found = sp.lambdify(sp.symbols(list(at)), quantity.formula, "mpmath")(*map(mpmath.mpf, at.values()))
            assert abs(found - quantity.evaluate(at, 20, "quadrature").value) <= 1e-19 * abs(found)


def test_there_is_no_formula_where_erf_would_be_complex():
    assert variance("exp(-k*x**2)*cos(x)", "measure-valued", "mu").formula is None
    assert variance("exp(-k*x**2)*cos(x)", "score", "mu").formula is not None


def test_the_formula_is_in_the_users_own_symbols():
    m, s, x = sp.Symbol("m", real=True), sp.Symbol("s", positive=True), sp.Symbol("x")
    problem = sg.Problem(sg.Normal(m, s), sp.Piecewise((x**2, x > m), (0.5 * x, True)))
    formula = problem.gradient(s).formula
    assert formula.free_symbols == {m, s}
    assert sp.expand(formula - (s + (2 * m - sp.S.Half) / sp.sqrt(2 * sp.pi))) == 0


@pytest.mark.parametrize(
    ("cost", "truth"),
    [
        ("where((0 <= t) & (t <= 1), p, -2) > t", lambda t, p: (p if 0 <= t <= 1 else -2) > t),
        ("[3, 5, 7][(t == 0) + (t == 1) + (t > p)]", lambda t, p: [3, 5, 7][(t == 0) + (t == 1) + (t > p)]),
        ("where(t > 0, log(t), p) == 0", lambda t, p: t == 1 if t > 0 else p == 0),
    ],
)
def test_a_choice_inside_a_test_is_written_without_solving_for_sets(monkeypatch, cost, truth):
    """SymPy's way has no time bound, and its union of two finite sets raises AttributeError."""
    monkeypatch.setattr(sp.Piecewise, "_eval_rewrite_as_ITE", lambda *_, **__: pytest.fail("SymPy rewrote it"))
    formula = sg.Problem("Bernoulli(1/2)", f"2*x*({cost})").expectation().formula
    for t, p in itertools.product([-3, 0, sp.S.Half, 1, 2], [0, 1, 3]):
        at = {name: {"t": t, "p": p}[name.name] for name in formula.free_symbols}
        assert formula.subs(at) == truth(float(t), p) + 0


def test_the_baselines_have_formulas():
    problem = sg.Problem("Normal(mu, sigma)", "(x - k)**2")
    for name, extra in (("score-mean-baseline", 1), ("score-optimal-baseline", 3)):
        assert sp.expand(problem.estimator(name, wrt="mu").baseline().formula - d**2 - extra * sigma**2) == 0


@pytest.mark.parametrize("size", [4, 100])
def test_many_variables_follow_the_papers_formulas(size):
    s = sp.Symbol("s")
    for mean, power, name, expected in (
        ("1/2", 1, "score", size**2 / (2 * s**2) + 2 * size + 8),
        (10, 4, "measure-valued-coupled", 528 * s**6 + 156000 * s**4 + 3600000 * s**2 + 16000000),
    ):
        measures = {f"x{i}": f"Normal({mean}, {'r' if i else 's'})" for i in range(size)}
        problem = sg.Problem(measures, " + ".join(f"{x}**{power}" for x in measures))
        assert sp.expand(problem.estimator(name, wrt="s").variance().formula.subs("r", s) - expected) == 0


def test_two_tied_variables_are_integrated_and_five_are_refused(agree):
    measures = {"x": "Normal(0, 3)", "y": "Normal(0, 4)", "z": "Normal(0, 1)"}
    agree(sg.Problem(measures, "relu(x + y)").expectation().evaluate(digits=10), 5 * mpmath.npdf(0), 15)
    with pytest.raises(sg.NoAnswer, match="tie"):
        sg.Problem(dict.fromkeys("xyzuv", "Normal(0, 1)"), "tanh(x*y*z*u*v + x)").expectation().evaluate()


def test_the_per_sample_derivative_has_a_formula_and_digits(agree):
    quantity, at = sg.Problem("Gamma(a, rate=1)", "x").sample_derivative("a"), {"a": 1, "x": 1}
    for method in ("formula", "quadrature"):
        agree(quantity.evaluate(at, method=method), "1.17356302722473", 15)
    assert abs(quantity.formula.subs(at).evalf() - 1.17356302722473) < 1e-13


def test_a_call_option_has_its_textbook_vega():
    m, s, strike = sp.symbols("m s K")
    formula = sg.Problem("LogNormal(m, s)", "max(x - K, 0)").gradient("s").formula.args[0].expr
    low = (m - sp.log(strike)) / s
    drift = s * sp.exp(m + s**2 / 2) * (1 + sp.erf((low + s) / sp.sqrt(2))) / 2
    vega = drift + strike * sp.exp(-(low**2) / 2) / sp.sqrt(2 * sp.pi)
    at = {m: sp.Rational(1, 7), s: sp.Rational(2, 3), strike: sp.Rational(6, 5)}
    assert abs((formula - vega).subs(at).evalf(40)) < 1e-35
    assert len(formula.atoms(sp.exp)) == 2


def test_an_alternative_among_conditions_is_bracketed():
    variance = sg.Problem("LogNormal(m, s)", "max(x - K, 0)").estimator("pathwise-delta", wrt="s").variance()
    assert "and (K ≤ 0 or " in " ".join(str(variance).split())


@pytest.mark.parametrize(
    ("cost", "border", "expected"),
    [
        ("step(c - relu(x))", {"c": 0}, 0),
        ("step(min(x, k) - c)", {"k": 1, "c": 1}, 0),
        ("sign(min(x, k))", {"k": 0}, -0.5),
        ("where(k >= 0, x**2, x)", {"k": 0}, 1),
    ],
)
def test_a_formula_does_not_claim_a_border_on_which_the_cost_jumps(cost, border, expected):
    quantity = sg.Problem("Normal(0, 1)", cost).expectation()
    assert not quantity.conditions.subs(border)
    assert float(quantity.evaluate(border, method="formula")) == expected


def test_a_root_that_cancels_leaves_its_domain_behind():
    quantity = sg.Problem("Gamma(2, rate=r)", "sqrt(k*x)").estimator("pathwise", wrt="r").variance()
    assert quantity.formula.is_rational_function()
    assert [bool(quantity.conditions.subs({"r": 1, "k": value})) for value in (-1, 1)] == [False, True]


@pytest.mark.parametrize(
    ("measures", "cost", "expected"),
    [
        (("Normal(0, 1)", "Normal(0, 1)"), "exp(k*x*y)", 1 / sp.sqrt(1 - k**2)),
        (("Normal(0, 1)", "Normal(0, 1)"), "abs(x*y)", 2 / sp.pi),
        (("Uniform(0, 1)", "Uniform(0, 1)"), "abs(x - y)", sp.Rational(1, 3)),
        (("Exponential(rate=k)", "Exponential(rate=mu)"), "min(x, y)", 1 / (k + mu)),
        (("Normal(0, 1)", "Cauchy(0, 1)"), "y**2*sin(x*y)", None),  # the inner mean is 0, but the whole is undefined
    ],
)
def test_tied_variables_are_integrated_one_at_a_time(measures, cost, expected):
    assert sg.Problem(dict(zip("xy", measures, strict=True)), cost).expectation().formula == expected


def test_the_work_of_a_derivation_does_not_depend_on_what_was_derived_before():
    def spent(limit):
        with work_limit(limit) as meter:
            assert sg.Problem("Normal(m, s)", "x**3*cos(7*x/11)").expectation().formula is not None
        return meter.spent

    first = spent(ORDINARY_WORK)
    assert spent(ORDINARY_WORK) == pytest.approx(first)
    with pytest.raises(DerivationTooLong):
        spent(first / 2)
