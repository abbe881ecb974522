"""The estimator that automatic differentiation makes of a user's own loss."""

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._gradients.estimators import pathwise
from symgrad._gradients.objective import FreshSymbols, Objective, SampleGradient
from symgrad._symbolic.functions import substitute
from symgrad._symbolic.nodes import Mean
from symgrad._symbolic.parser import symbol
from symgrad._symbolic.steps import Display, Prose

stop = sp.Function("stop", real=True)
LOSS_FUNCTIONS = {"stop": stop, "mean": Mean}
LOSS_NAMES = frozenset({symbol("f"), symbol("log_p")})


def surrogate(
    objective: Objective,
    theta: sp.Symbol,
    names: FreshSymbols,
    *,
    loss: sp.Expr,
    samples: int = 1,
    reparameterized: bool = False,
) -> SampleGradient:
    f = symbol("f")
    if loss.has(f) and f in objective.parameters | set(objective.measures):
        raise InputError("In a loss, f is the cost, but the problem has a symbol f too. Give that another name.")
    moving = pathwise.velocities(objective, theta) if reparameterized else {}
    written = loss.xreplace({f: objective.cost, symbol("log_p"): objective.log_density})
    held = {node: sp.Dummy(real=True) for node in sorted(written.atoms(stop), key=sp.default_sort_key)}
    step, rates = sp.Dummy(real=True), {x: sp.Dummy(real=True) for x in moving}
    along = written.xreplace(held).xreplace({theta: theta + step, **{x: x + step * rates[x] for x in moving}})
    derivative = substitute(along.diff(step), {step: sp.S.Zero}, hold_logs=False)
    restored = {dummy: node.replace(stop, lambda e: e) for node, dummy in held.items()}
    expr = derivative.xreplace({**restored, **{rates[x]: v for x, v in moving.items()}})
    expr = Mean(expr) if samples > 1 else expr.replace(Mean, lambda e: e)
    group = Prose(", averaged over a group of {} draws", samples) if samples > 1 else ""
    words = Prose(
        "The estimator is the derivative in {} of this loss{}, where {} has derivative 0:",
        theta,
        group,
        stop(sp.Symbol("e")),
    )
    explanation = (*pathwise.explained(moving, theta), words, Display(names("L"), loss))
    bias = "the derivative of this loss is not that of the objective"
    return SampleGradient(expr, dict(objective.measures), explanation, (), samples, bias, samples)
