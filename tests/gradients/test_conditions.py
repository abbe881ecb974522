"""Wherever a formula's conditions hold, the quantity exists and equals it. Without conditions there is no formula."""

import itertools

import numpy as np
import pytest
import sympy as sp

import symgrad as sg
from symgrad._balls.signs import sign_of
from symgrad._integrate.convergence.sufficient_conditions import SufficientConditions
from symgrad._symbolic import functions as fn
from symgrad._symbolic.parser import symbol
from symgrad._symbolic.reading import read

NORMAL = "Normal(0, 1)"


def holds(quantity, **at):
    return bool(quantity.conditions.subs({sp.Symbol(name): sp.Rational(str(value)) for name, value in at.items()}))


@pytest.mark.parametrize(
    ("law", "inside", "outside"),
    [
        ("Poisson(3 + k*sin(x))", (-2.9, 0, 2.9), (-5, 3.1, 5)),
        ("Normal(3, 1 + k*x**2)", (0, 7), (-0.01,)),
        ("Normal(3, x**2 + k*x + 1)", (-1.9, 1.9), (-2.1, 2.1)),
        ("Normal(3, k*exp(x))", (0.1, 9), (-1,)),
        ("Binomial(6, 1/2 + k*sin(x))", (-0.4, 0.4), (-0.6, 0.6)),
    ],
)
def test_a_law_whose_argument_can_leave_its_range_gives_a_condition(law, inside, outside):
    mean = sg.Problem({"x": NORMAL, "y": law}, "y").expectation()
    assert mean.formula == 3
    assert all(holds(mean, k=k) and float(mean.evaluate({"k": k})) == 3 for k in inside)
    for k in outside:
        assert not holds(mean, k=k)
        for route in (mean.evaluate, mean.sweep):
            with pytest.raises(sg.SymgradError):
                route({"k": k})


@pytest.mark.parametrize(
    ("measure", "cost", "inside", "outside"),
    [
        (NORMAL, "exp(log(100 + k*cos(x)))", 99, 101),
        ("Uniform(0, k)", "exp(log(1 - x**2))", 1, 1.01),
        (NORMAL, "where(x > 0, sqrt(k*x)**2, 0)", 0, -1),
    ],
)
def test_the_domain_of_a_cost_gives_a_condition(measure, cost, inside, outside):
    mean = sg.Problem(measure, cost).expectation()
    assert mean.formula is not None and holds(mean, k=inside) and not holds(mean, k=outside)


@pytest.mark.parametrize(
    ("measure", "cost", "inside", "outside"),
    [
        ("Normal(k, 1)", "softplus(x)*exp(a*x**2/100)", 49, 51),
        ("StudentT(a, k, 1)", "softplus(x)", 3, 1),
        ("Normal(k, 1)", "log(a + x**2)", 0.1, -0.1),
        ("Normal(a, 1)", "abs((k - 1)*sin(x))", 0, None),
        ("Cauchy(k, a)", "tanh(x)", 1, -1),
        ("Gamma(k, rate=a)", "softplus(x)", 1, -1),
        ({"z[3]": "Normal(k, a)"}, "log(sum(exp(-z**2)))", 1, -1),
    ],
)
def test_a_bias_of_0_holds_only_where_the_gradient_exists(measure, cost, inside, outside):
    bias = sg.Problem(measure, cost).estimator("score", wrt="k").bias()
    assert bias.formula == 0 and holds(bias, k=2, a=inside)
    assert not (holds(bias, k=1, a=inside) if outside is None else holds(bias, k=2, a=outside))


def test_a_density_that_is_normalised_in_one_case_only_gives_a_condition():
    """Its mass is 1 + clip(k, 0, 1)."""
    mean = sg.Problem("Density(log(2)*step(k - x), low=0, high=1)", "x").expectation()
    assert holds(mean, k=-1) and not holds(mean, k=0.5) and not holds(mean, k=2)


def test_a_formula_is_withheld_where_no_condition_can_be_given():
    """The rate falls below 0 far out, for any k but 0."""
    mean = sg.Problem({"x": NORMAL, "y": "Poisson(1000 + x*sin(k*x**2))"}, "x**2").expectation()
    assert mean.formula is None and float(mean.evaluate({"k": 0})) == 1


def test_a_jump_in_the_parameter_on_one_path_is_not_passed_over():
    gradient = sg.Problem({"b": "Bernoulli(p)", "d": "where(b > 0, b, t)"}, "d**2 < 1").gradient("t")
    assert gradient.formula is None or not holds(gradient, p=0.5, t=1)


SHAPES = ["1", "x", "x**2", "sin(x)", "exp(x)", "sigmoid(x)", "tanh(x)", "abs(x)", "exp(-k*x**2)", "relu(x)", "step(x)"]
WEIGHTS = ["1", "-1", "2", "k", "-k", "(1 - k)", "k**2"]


@pytest.mark.slow
@pytest.mark.parametrize("measure", [NORMAL, "Uniform(0, k)", "Poisson(2)"])
def test_sufficient_conditions_for_a_sign_hold_on_a_grid(measure):
    x, k, rng, stated = symbol("x"), symbol("k"), np.random.default_rng(20), 0
    law = sg.Problem(measure, "x")._objective.measures[x]
    sufficient = SufficientConditions({x: law}, {})
    for _ in range(40):
        u = read(" + ".join(f"{rng.choice(WEIGHTS)}*{rng.choice(SHAPES)}" for _ in range(rng.integers(1, 4))))
        plain = sp.lambdify([x, k], fn.plain(u, {x: x, k: k}), "mpmath")
        for relation, value in itertools.product((">", ">="), map(sp.Rational, ("-2", "-1/2", "0", "1/2", "1", "3"))):
            conditions = sufficient.for_sign(u, relation)
            signs = (c.admits(sign_of(fn.substitute(c.tested, {k: value}))) for c in conditions or ())
            if conditions is None or not all(signs) or (measure == "Uniform(0, k)" and value <= 0):
                continue
            spread = np.linspace(0.0013, 0.9987, 41)
            grid = {NORMAL: 10 * spread - 5.01, "Poisson(2)": range(6), "Uniform(0, k)": float(value) * spread}[measure]
            least = min(plain(float(at), float(value)) for at in grid)
            assert least > 0 if relation == ">" else least >= -1e-12, (u, relation, value, conditions)
            stated += 1
    assert stated > 50
