"""A jump, a kink or a pole counts wherever it stands: in a law's arguments, in its support or in a definition.

The expected values are worked out on paper. A jump at x = k adds its height times the density of x there.
"""

import math

import mpmath
import numpy as np
import pytest

import symgrad as sg

NORMAL = "Normal(0, 1)"
DENSITY = float(mpmath.npdf(0.5))  # of x at the jump
SHIFTED = {"x": NORMAL, "m": "sign(x - k)", "y": "Uniform(m - 1, m + 1)"}
STEPPED = "Uniform(step(x - k), 1 + step(x - k))"


def half_mean(low):
    return float(mpmath.npdf(low) / mpmath.ncdf(-low))


@pytest.mark.parametrize(
    ("measure", "cost", "truth"),
    [
        (SHIFTED, "(y - 1)**2", 4 * DENSITY),
        ({"x": NORMAL, "y": STEPPED}, "y", -DENSITY),
        ({"x": NORMAL, "n": "Binomial(1 + step(x - k), 1/2)"}, "n", -DENSITY / 2),
        ({"z": NORMAL, "n": "Mass(-log(2 + step(z - k)), high=1 + step(z - k))"}, "n", -DENSITY / 2),
        ({"x[3]": NORMAL, "y[3]": STEPPED}, "sum(y)", -3 * DENSITY),
        ({"x": NORMAL, "y[3]": STEPPED}, "sum(y)", -3 * DENSITY),
        ({"x": NORMAL, "y": "Uniform(k + step(x - k), 2 + k)"}, "y", 1 - DENSITY / 2),
        ({"x": NORMAL, "y": "TruncatedNormal(0, 1, low=step(x - k))"}, "y", DENSITY * (half_mean(0) - half_mean(1))),
        ({"z": NORMAL, "y": "Density(step(z - k) - x, low=step(z - k))"}, "y", -DENSITY),
        ({"x": NORMAL, "d": "x - k", "b": "Bernoulli(sigmoid(d/abs(d)))"}, "b", -DENSITY * math.tanh(0.5)),
        ({"x": NORMAL, "y": "Normal(x - k, abs(x - k))"}, "step(y)", -DENSITY * math.erf(0.5**0.5)),
    ],
)
def test_a_jump_inside_a_law_adds_to_the_gradient(measure, cost, truth):
    gradient = sg.Problem(measure, cost).gradient("k")
    assert float(gradient.evaluate({"k": 0.5}, digits=8)) == pytest.approx(truth, rel=1e-7)


def test_every_route_sees_the_jump():
    problem, places = sg.Problem(SHIFTED, "(y - 1)**2"), np.array([-1, 0, 0.5])
    gradient, truth = problem.gradient("k"), 4 * np.exp(-(places**2) / 2) / math.sqrt(2 * math.pi)
    assert gradient.lambdify("numpy")(places) == pytest.approx(truth)
    for method in ("auto", "quadrature"):
        assert gradient.sweep({"k": places}, digits=8, method=method) == pytest.approx(truth)
    for name in ("pathwise", "score"):
        assert problem.estimator(name, wrt="k").bias().sweep({"k": places}) == pytest.approx(-truth)


def test_a_draw_that_moves_across_a_jump_of_its_childs_support_makes_a_bias():
    problem = sg.Problem({"x": "Normal(k, 1)", "y": "Uniform(step(x), 1 + step(x))"}, "y")
    bias = problem.estimator("pathwise", wrt="k").bias().evaluate({"k": 0.5})
    assert float(bias) == pytest.approx(-DENSITY) and "the law of y jumps" in bias.note


@pytest.mark.slow
def test_an_argument_that_jumps_at_a_pole():
    """The derivative of atan(1/u) is π·δ(u) − 1/(1 + u²)."""
    smooth = mpmath.quad(lambda x: mpmath.npdf(x) / (1 + x**2), [-mpmath.inf, 0, mpmath.inf])
    gradient = sg.Problem({"x": NORMAL, "y": "Normal(atan(1/(x - k)), 1)"}, "y").gradient("k")
    assert float(gradient.evaluate({"k": 0}, digits=5)) == pytest.approx(smooth - mpmath.pi * mpmath.npdf(0), rel=1e-4)


@pytest.mark.parametrize(
    ("measure", "cost", "at"),
    [
        ("Uniform(abs(k) - 1, abs(k) + 1)", "x", {"k": 0}),
        ("Uniform(clip(k, -1, 1) - 0.1, clip(k, -1, 1) + 0.1)", "x", {"k": 1}),
        ("Uniform(step(k), 2)", "x", {"k": 0}),
        ("Normal(sqrt(k**2 + m**2), 1)", "x", {"k": 0, "m": 0}),
        ({"x": NORMAL, "y": "Normal(k**2/(k**2 + x**2), 1)"}, "y", {"k": 0}),
        ({"x": "Cauchy(0, 1)", "b": "Bernoulli(exp(-(k*x)**2)/2)"}, "b", {"k": 0}),
        pytest.param(
            {"x": NORMAL, "b": "Bernoulli(k**2/(k**2 + x**2)/2 + 1/4)"}, "b", {"k": 0}, marks=pytest.mark.slow
        ),
        pytest.param({"x": NORMAL, "n": "Poisson(1 + k**2/(k**2 + x**2))"}, "n", {"k": 0}, marks=pytest.mark.slow),
        pytest.param(
            {"x": NORMAL, "y[3]": "Normal(k**2/(k**2 + x**2), 1)"}, "sum(y)", {"k": 0}, marks=pytest.mark.slow
        ),
    ],
)
def test_a_corner_that_a_law_makes_has_no_gradient(measure, cost, at):
    with pytest.raises(sg.Undefined, match=r"has a corner|jumps from"):
        sg.Problem(measure, cost).gradient("k").evaluate(at, digits=6)


def test_a_formula_and_a_sweep_leave_the_corner_out():
    gradient, refused = sg.Problem("Uniform(abs(k) - 1, abs(k) + 1)", "x").gradient("k"), []
    assert [bool(gradient.conditions.subs("k", k)) for k in (-1, 0, 1)] == [True, False, True]
    values = gradient.sweep({"k": [-1, 0, 1]}, digits=6, on_refusal=refused.append)
    assert values == pytest.approx([-1, math.nan, 1], nan_ok=True) and len(refused) == 1


@pytest.mark.parametrize(
    ("measure", "cost", "truth"),
    [
        ({"x": "StudentT(3, 0, 1)", "b": "Bernoulli(sigmoid(k*x))"}, "b*x", 3 / 4),
        ({"x": NORMAL, "b[3]": "Bernoulli(sigmoid(k*x))"}, "sum(b)*x", 3 / 4),
        ({"x": NORMAL, "h0, h1": "Categorical(logits=[0, k*x])"}, "h1*x", 1 / 4),
        ({"x": NORMAL, "y": "Normal(tanh(k*x), 1)"}, "softplus(y)*x", 1 / 2),
        ({"x": NORMAL, "n": "Poisson(exp(k*x))"}, "n*x", 1),
        ({"s0": NORMAL} | {f"s{i}": f"Normal(k*s{i - 1}, 1)" for i in range(1, 12)}, "s11*s10", 1),
    ],
)
def test_a_weight_of_zero_in_a_law_is_ordinary(measure, cost, truth, monkeypatch):
    monkeypatch.delattr("symgrad._gradients.evaluation.difference_quotients.with_quotients")
    value = sg.Problem(measure, cost).gradient("k").evaluate({"k": 0}, digits=8, method="quadrature")
    assert float(value) == pytest.approx(truth)


@pytest.mark.parametrize(
    ("measure", "cost", "t"),
    [
        ("Uniform(0, 1)", "atan(1/(t - x))", 1),
        ("Uniform(0, 1)", "(t - x)/abs(t - x)", 0),
        ("Uniform(t, 1)", "x/abs(x)", 0),
    ],
)
def test_a_jump_behind_a_pole_makes_a_corner_at_an_end_of_the_support(measure, cost, t):
    with pytest.raises(sg.Undefined, match="corner"):
        sg.Problem(measure, cost).gradient("t").evaluate({"t": t}, digits=5)


def test_such_a_jump_costs_nothing_where_the_density_vanishes():
    """From t = 0 on, the mean of the sign is 2·(3t² − 2t³) − 1."""
    assert abs(sg.Problem("Beta(2, 2)", "(t - x)/abs(t - x)").gradient("t").evaluate({"t": 0}, digits=5).value) < 1e-8
