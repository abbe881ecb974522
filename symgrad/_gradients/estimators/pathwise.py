"""The pathwise, or reparameterisation, estimator."""

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._gradients.objective import Block, FreshSymbols, Objective, SampleGradient
from symgrad._symbolic.steps import Display, Prose


def velocities(objective: Objective, theta: sp.Symbol) -> dict[sp.Symbol, sp.Expr]:
    for measure in objective.touched(theta).values():
        if measure.discrete:
            raise InputError(
                f"A draw from {measure} has no derivative in {theta}, because the measure is discrete. "
                "Use a score-function or measure-valued estimator."
            )
    return objective.velocities(theta)


def explained(moving: dict[sp.Symbol, sp.Expr], theta: sp.Symbol) -> list[Block]:
    words = Prose("When {} moves and the CDF at a draw is held fixed, the draw moves at the rate", theta)
    return [words, *(Display(sp.Derivative(x, theta), v) for x, v in moving.items())] if moving else []


def pathwise(objective: Objective, theta: sp.Symbol, names: FreshSymbols) -> SampleGradient:
    moving = velocities(objective, theta)
    rates: dict[sp.Expr, list[sp.Expr]] = {}
    for x, v in moving.items():  # variables with one derivative, as in f(x1 + x2), share a term
        rates.setdefault(objective.cost.diff(x), []).append(v)
    expr = sp.Add(*(slope * sp.Add(*vs) for slope, vs in rates.items()), objective.cost.diff(theta))
    explanation = (*explained(moving, theta), Prose("The estimator differentiates the cost along that path."))
    bias = objective.missed_jumps(theta, *moving)
    return SampleGradient(expr, dict(objective.measures), explanation, bias=bias)
