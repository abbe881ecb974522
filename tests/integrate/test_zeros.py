"""Both ways of solving for a variable, against the changes of sign on a fine grid."""

import numpy as np
import pytest
import sympy as sp

import symgrad as sg
from symgrad._balls.compiled import ball
from symgrad._balls.precision import exclusive
from symgrad._integrate.convergence.zeros import zero_formulas, zeros
from symgrad._symbolic import functions as fn

GRID = np.linspace(0.00037, 8.99, 100_000)


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("y*exp(x) - exp(2*x - 1)", lambda x, y: y * np.exp(x) - np.exp(2 * x - 1)),
        ("y*tanh(x) - y*tanh(2*x - y)", lambda x, y: np.tanh(x) - np.tanh(2 * x - y)),
        ("atan(x) + atan(x - y)", lambda x, y: np.arctan(x) + np.arctan(x - y)),
        ("(1 + y)**x - 5", lambda x, y: (1 + y) ** x - 5),
        ("x*exp(x) - 3*x*y", lambda x, y: np.exp(x) - 3 * y),
        ("sqrt(x**2 + 1) - 2*x*y", lambda x, y: np.sqrt(x**2 + 1) - 2 * x * y),
        ("(x - 4)**4 - y", lambda x, y: (x - 4) ** 4 - y),
        ("x**1.5 - y", lambda x, y: x**1.5 - y),
    ],
)
def test_the_exact_zeros_are_the_changes_of_sign_and_the_formulas_include_them(text, plain):
    objective = sg.Problem("Normal(0, 1)", text).expectation().question.objective
    (x,), (y,) = objective.measures, objective.parameters
    with exclusive("Solving"):
        formulas = zero_formulas(objective.cost, x, lambda part: pytest.fail(f"no formula for {part}"))
        for value in (sp.Rational(3, 4), sp.Integer(3)):
            changes = GRID[1:][np.diff(np.sign(plain(GRID, float(value)))) != 0]
            exact = zeros(fn.substitute(objective.cost, {y: value}), x, sp.S.Zero, sp.Integer(9))
            assert len(changes) and [float(ball(zero)) for zero in exact] == pytest.approx(changes, abs=1e-4)
            candidates = [float(ball(fn.substitute(formula, {y: value}))) for formula in formulas]
            assert all(any(abs(candidate - change) < 1e-4 for candidate in candidates) for change in changes)
