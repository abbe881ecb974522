"""`detach_log_p`: any estimator, with θ held fixed inside each `log_p` of the cost and the definitions.

With the pathwise estimator this is "sticking the landing" (Roeder, Wu and Duvenaud, 2017), and with the leave-one-out
score on an ELBO it is VarGrad (Richter et al., 2020).
"""

from collections.abc import Callable
from dataclasses import replace

import sympy as sp

from symgrad._gradients.objective import FreshSymbols, Objective
from symgrad._gradients.sample_gradient import SampleGradient
from symgrad._gradients.tangents import Tangents
from symgrad._probability.program import Program
from symgrad._probability.source import JOINT_LOG_P, Source
from symgrad._probability.words import log_p
from symgrad._symbolic.steps import Prose


def detached(
    builder: Callable[..., SampleGradient],
    objective: Objective,
    theta: sp.Symbol,
    names: FreshSymbols,
    **options: object,
) -> SampleGradient:
    assert objective.source is not None
    frozen = sp.Dummy(theta.name, real=True)
    held = Objective.from_source(objective.source, {theta: frozen})
    if frozen not in held.parameters:
        return builder(objective, theta, names, **options)
    entry = builder(held, theta, names, **options).rewritten(lambda expr: expr.xreplace({frozen: theta}))
    words = Prose("Inside the log-density in the cost, {} is held fixed.", theta)
    bias = entry.bias
    if not _is_linear_in_log_p(objective.source) or objective.moves_support(theta):
        bias = bias or f"{theta} is held fixed in log_p, and the term that this drops need not have mean 0"
    return replace(entry, explanation=(words, *entry.explanation), bias=bias)


def _is_linear_in_log_p(source: Source) -> bool:
    """Then the term that is dropped is a constant times a score, whose mean is 0."""
    t = sp.Dummy(real=True)

    def shifted(expr: sp.Basic) -> sp.Basic:
        return expr.xreplace({node: node + t * sp.Dummy(real=True) for node in {JOINT_LOG_P, *expr.atoms(log_p)}})

    program = Program({bound: shifted(law) for bound, law in source.draws.items()})
    tangents = Tangents(program, t)
    slope = tangents.derivative(shifted(source.cost))
    return not tangents.reached and not slope.free_symbols & {t, JOINT_LOG_P, *program.names, *tangents.draws}
