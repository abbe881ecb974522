"""The delta-method control variate (Paisley, Blei and Jordan, 2012), from the cost's Taylor polynomial."""

from collections.abc import Callable
from dataclasses import replace

import sympy as sp

from symgrad._balls.signs import known_sign
from symgrad._base.errors import InputError
from symgrad._gradients.objective import FreshSymbols, Objective
from symgrad._gradients.sample_gradient import SampleGradient
from symgrad._integrate.closed_form.assumptions import DerivationContext
from symgrad._integrate.closed_form.cases import close
from symgrad._probability.plan import Definition, Plan
from symgrad._probability.program import Program, merged
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.steps import Display, Prose


def delta(
    plain: Callable[..., SampleGradient], objective: Objective, theta: sp.Symbol, names: FreshSymbols
) -> SampleGradient:
    objective = objective.written_out()
    draw = plain(objective, theta, names)
    centres, constants, conditions = _centres(objective, names)
    step, frozen = sp.Dummy(real=True), sp.Dummy(real=True)
    along = objective.cost.xreplace({x: centre + step * (x - centre) for x, centre in centres.items()})
    taylor = fn.substitute(along + along.diff(step) + along.diff(step, 2) / 2, {step: sp.S.Zero}, hold_logs=False)
    if taylor.has(sp.nan, sp.zoo):
        raise InputError(
            "The delta method needs two derivatives of the cost at the mean, and they are not finite there."
        )
    held_fixed = plain(replace(objective, cost=taylor.xreplace({theta: frozen})), theta, names)
    control, draws = held_fixed.expr.xreplace({frozen: theta}), merged(draw.draws, held_fixed.draws)
    mean, (c, beta) = Program(draws).expectation, map(names, ("c", "beta"))
    slope = fn.ratio(mean(draw.expr * control) - mean(draw.expr) * mean(control), mean(control**2) - mean(control) ** 2)
    constants += [
        Definition(c, mean(control), Prose("the control variate's mean"), "the control variate's mean"),
        Definition(beta, slope, Prose("the coefficient of least variance"), "the control variate's coefficient"),
    ]
    words = Prose(
        "The control variate is the same estimator for the cost's Taylor polynomial about the mean, held fixed. "
        "It has mean {} and enters with the coefficient {}. The polynomial is",
        *(c, beta),
    )
    explanation = (*draw.explanation, words, Display(names("h"), taylor))
    expr = draw.expr - beta * (control - c)
    return SampleGradient(expr, draws, explanation, tuple(constants), bias=draw.bias, conditions=tuple(conditions))


def _centres(
    objective: Objective, names: FreshSymbols
) -> tuple[dict[sp.Symbol, sp.Expr], list[Definition], list[Condition]]:
    """E[x] for each variable in the cost: in closed form if there is one, so that a vanishing h is seen to vanish."""
    facts = tuple(c.expr for c in objective.requirements if c.relation == ">")
    centres, constants, conditions = {}, [], []
    for x in (x for x in objective.program.entry_of if objective.cost.has(x)):
        measure = objective.measures[objective.program.entry_of[x]]
        mean = Definition(names.shared("mean", x)("m"), objective.expectation(x), Prose("the mean"), f"the mean of {x}")
        cases = close(Plan((mean,)), DerivationContext(facts, known_sign))
        if cases and len(cases) == 1:
            centres[x] = cases[0].formula
            why = f"the delta method needs {measure} to have a mean"
            conditions += [
                replace(condition, why=why) for condition in cases[0].conditions if condition.relation == ">"
            ]
        else:
            centres[x] = mean.name
            constants.append(mean)
    return centres, constants, conditions
