"""The pathwise, or reparameterisation, estimator, and its hybrid with the score for discrete variables.

The hybrid is the estimator of a stochastic computation graph (Schulman, Heess, Weber and Abbeel, 2015).
"""

from collections.abc import Collection, Sequence

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._gradients.estimators.score import check_baseline
from symgrad._gradients.objective import FreshSymbols, Objective
from symgrad._gradients.sample_gradient import SampleGradient
from symgrad._gradients.tangents import Tangents
from symgrad._probability.families import Measure
from symgrad._probability.program import components
from symgrad._symbolic.steps import Display, ExplanationBlock, Prose

_SHOWN = 4  # of the rates at which a long program's draws move


def along_paths(objective: Objective, theta: sp.Symbol, only: Collection[sp.Basic] | None = None) -> Tangents:
    """The tangents where every continuous variable moves, or `only` some."""

    def motion(bound: sp.Basic, law: Measure, tangents: Tangents) -> Sequence[sp.Expr] | None:
        moves = not law.discrete and (only is None or bound in only)
        return objective.velocity(bound, law, tangents) if moves else None

    return Tangents(objective.program, theta, motion)


def moved_parents(objective: Objective, bound: sp.Basic, tangents: Tangents) -> list[sp.Symbol]:
    """The moving draws that a variable's law depends on."""
    program = objective.program
    feeding = (x for each in tangents.moving for x in components(each))
    return [x for x in feeding if program.downstream([x], through_draws=False) & program.holds[bound]]


def refuse_discrete(objective: Objective, theta: sp.Symbol, tangents: Tangents) -> None:
    for bound, law in tangents.reached.items():
        if bound not in tangents.moving:
            parents = moved_parents(objective, bound, tangents)
            through = f", which reaches it through {parents[0]}," if parents else ","
            advice = "hybrid, or a score-function" if tangents.moving else "a score-function or measure-valued"
            raise InputError(
                f"A draw from {law} has no derivative in {theta}{through} because the measure is discrete. "
                f"Use {advice} estimator."
            )


def explained(tangents: Tangents, theta: sp.Symbol) -> list[ExplanationBlock]:
    rates = [pair for bound, each in tangents.moving.items() for pair in zip(components(bound), each, strict=True)]
    if not rates:
        return []
    named = {rate: sp.Derivative(name, theta) for name, rate in tangents.rates.items() if rate.is_Dummy}
    displays = [Display(sp.Derivative(x, theta), rate.xreplace(named)) for x, rate in rates]
    words = Prose("When {} moves and the CDF at a draw is held fixed, the draw moves at the rate", theta)
    if len(displays) > 2 * _SHOWN:
        return [words, *displays[:_SHOWN], Prose("The later draws follow in the same way.")]
    return [words, *displays]


def missed_jumps(objective: Objective, theta: sp.Symbol, tangents: Tangents) -> str:
    return objective.missed_jumps(theta, *(x for bound in tangents.moving for x in components(bound)))


def pathwise(objective: Objective, theta: sp.Symbol, names: FreshSymbols) -> SampleGradient:
    tangents = along_paths(objective, theta)
    refuse_discrete(objective, theta, tangents)
    explanation = (*explained(tangents, theta), Prose("The estimator differentiates the cost along that path."))
    bias = missed_jumps(objective, theta, tangents)
    return SampleGradient(tangents.derivative(objective.cost), tangents.draws, explanation, bias=bias)


def hybrid(
    objective: Objective, theta: sp.Symbol, names: FreshSymbols, *, baseline: sp.Expr = sp.S.Zero
) -> SampleGradient:
    check_baseline(objective, baseline)
    tangents, s = along_paths(objective, theta), names("s")
    score = sp.Add(*(objective.score_of(bound, tangents) for bound in tangents.reached if bound not in tangents.moving))
    words = Prose(
        "The estimator differentiates the cost as the continuous draws move. It adds the cost{} times the total "
        "derivative of the discrete variables' log-density, which is",
        Prose(", less the baseline {},", baseline) if baseline != 0 else "",
    )
    return SampleGradient(
        tangents.derivative(objective.cost) + (objective.cost - baseline) * score,
        tangents.draws,
        (*explained(tangents, theta), words, Display(s, score)),
        bias=missed_jumps(objective, theta, tangents),
    )


def is_mixed(objective: Objective, theta: sp.Symbol) -> bool:
    """Whether θ moves a continuous draw and reaches a discrete law. Otherwise `hybrid` is `score` or `pathwise`."""
    tangents = Tangents(objective.program, theta, lambda x, law, _: None if law.discrete else components(x))
    return 0 < len(tangents.moving) < len(tangents.reached)
