"""The pathwise, or reparameterisation, estimator."""

import sympy as sp

from symgrad._core.conditions import domain_of
from symgrad._core.errors import InputError
from symgrad._core.steps import Display, Prose
from symgrad._estimators.objective import Block, Names, Objective, Recipe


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


def pathwise(objective: Objective, theta: sp.Symbol, names: Names) -> Recipe:
    moving = velocities(objective, theta)
    rates: dict[sp.Expr, list[sp.Expr]] = {}
    for x, v in moving.items():  # variables with one derivative, as in f(x1 + x2), share a term
        rates.setdefault(objective.cost.diff(x), []).append(v)
    expr = sp.Add(*(slope * sp.Add(*vs) for slope, vs in rates.items()), objective.cost.diff(theta))
    explanation = (*explained(moving, theta), Prose("The estimator differentiates the cost along that path."))
    bias = objective.missed_jumps(theta, *moving) or _hidden_jump(objective, moving)
    return Recipe(expr, dict(objective.measures), explanation, bias=bias)


def _hidden_jump(objective: Objective, moving: dict[sp.Symbol, sp.Expr]) -> str:
    """A cost such as atan(1/x) jumps at a singular point."""
    for node in sorted(objective.cost.atoms(sp.Pow, sp.Function), key=sp.default_sort_key):
        if (needs := domain_of(node)) and moving and needs.expr.has(*moving) and not needs.expr.is_positive:
            field = objective.field((x for x in objective.measures if needs.expr.has(x)), needs.expr.free_symbols)
            if not field.signs.of(field.of(needs.expr)):
                return f"the cost may jump where {needs.expr} = 0, and its derivative does not see a jump"
    return ""
