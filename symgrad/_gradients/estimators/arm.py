"""ARM (Yin and Zhou, 2019) and DisARM (Dong, Mnih and Tucker, 2020), which couple two draws of a Bernoulli variable.

Each is defined for θ = logit p, and follows the chain rule otherwise.
"""

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._gradients.estimators.measure_valued import leaves_touched
from symgrad._gradients.estimators.relaxed import NoChoiceReached, logit
from symgrad._gradients.objective import FreshSymbols, Objective
from symgrad._gradients.sample_gradient import SampleGradient
from symgrad._probability.families import Bernoulli, Uniform
from symgrad._probability.program import merged
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import PointMass
from symgrad._symbolic.steps import Prose


def arm(rao_blackwellised: bool, objective: Objective, theta: sp.Symbol, names: FreshSymbols) -> SampleGradient:
    touched = objective.touched(theta)
    if not touched or not all(isinstance(measure, Bernoulli) for measure in touched.values()):
        where = ", ".join(map(str, touched.values())) or "no measure"
        refusal = InputError if any(measure.discrete for measure in touched.values()) else NoChoiceReached
        raise refusal(f"This estimator is for Bernoulli variables, but {theta} enters {where}. Use another.")
    if len(touched) > 1:
        raise InputError(f"arm and disarm are defined here for one variable, but {theta} enters {len(touched)}.")
    objective = objective.written_out()
    ((x, measure),) = leaves_touched(objective, theta).items()
    (p,), u = measure.args, names.shared("uniform", x)("u")
    drawn, mirrored = fn.step(p - u), fn.step(u - (1 - p))

    def at(expr: sp.Expr, value: int) -> sp.Expr:
        return fn.substitute(expr, {x: sp.Integer(value)}, hold_logs=False)

    rise, direct = at(objective.cost, 1) - at(objective.cost, 0), objective.direct(theta)
    if rao_blackwellised:
        core = rise * fn.maximum(p, 1 - p) * (mirrored - drawn) ** 2 / 2
        words = "Where they differ, the estimator is half the rise in cost times the larger probability."
    else:
        core = rise * (mirrored - drawn) * (u - sp.S.Half)
        words = "The estimator weights the difference of their costs."
    return SampleGradient(
        core * logit(p).diff(theta) + drawn * at(direct, 1) + (1 - drawn) * at(direct, 0),
        merged(objective.draws, {u: Uniform.of(0, 1), x: PointMass(drawn)}),
        (Prose("One uniform {} gives the draw {} and its mirror image {}. " + words, u, drawn, mirrored),),
        evaluations=2,
        bias=objective.missed_jumps(theta),
        places=frozenset({"draw", x}),
    )
