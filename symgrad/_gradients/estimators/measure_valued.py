"""The measure-valued, or weak-derivative, estimator (Pflug, 1996): a difference of costs under two laws."""

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._gradients.objective import FreshSymbols, Objective
from symgrad._gradients.sample_gradient import SampleGradient
from symgrad._probability.families import Measure
from symgrad._probability.program import components
from symgrad._symbolic.functions import substitute
from symgrad._symbolic.steps import ExplanationBlock, Prose


def leaves_touched(objective: Objective, theta: sp.Symbol) -> dict[sp.Basic, Measure]:
    """The variables whose laws hold θ, for an estimator that swaps their values in the cost and redraws nothing."""
    program, touched = objective.program, objective.touched(theta)
    parents = frozenset[sp.Symbol]().union(*map(program.parents, program.measures))
    for bound in touched:
        for fault, where in (("has copies", program.plate_of), ("is the parent of another variable", parents)):
            if any(x in where for x in components(bound)):
                raise InputError(
                    f"This estimator changes one draw at a time, but {theta} enters the law of {bound}, which {fault}. "
                    "Use a score-function, pathwise or hybrid estimator."
                )
    return touched


def measure_valued(coupled: bool, objective: Objective, theta: sp.Symbol, names: FreshSymbols) -> SampleGradient:
    objective = objective.written_out()
    touched, direct = leaves_touched(objective, theta), objective.direct(theta)
    draws, terms, explanation = dict(objective.draws), [], list[ExplanationBlock]()
    places: set[object] = {"derivative"} if direct != 0 else set()
    for x, measure in touched.items():
        for index, argument in enumerate(measure.args):
            if not argument.has(theta):
                continue
            weak = measure.weak_derivative(index, names.shared(x, index), coupled)
            if weak is None or any(other.dimension for other in touched.values()):
                raise InputError(
                    f"No measure-valued derivative is known for {measure} in {theta}. "
                    "Use a score-function or pathwise estimator."
                )
            own = {other: names.shared(x, index, other)(other.name) for other in touched if other != x}
            draws |= weak.draws | {own[other]: touched[other] for other in own}
            plus, minus = (
                substitute(objective.cost, {**own, x: end}, hold_logs=False) for end in (weak.plus, weak.minus)
            )
            scale = weak.scale * argument.diff(theta)
            # Where the law does not move, the other value may be one that has no mass.
            terms.append(scale * objective.program.null_paths.guarded(scale, plus - minus))
            places |= {(x, index, side, *own) for side in "+-"}
            laws = [law.described(bound) for bound, law in weak.draws.items()]
            where = Prose(", where {}", Prose.join(" and, independently, ", laws)) if laws else ""
            words = "The law of {} changes at the rate of {} times the difference between the laws of {} and {}{}."
            explanation.append(Prose(words, x, scale, weak.plus, weak.minus, where))
    explanation.append(Prose("The estimator takes that difference of costs."))
    return SampleGradient(
        sp.Add(*terms, direct),
        draws,
        tuple(explanation),
        evaluations=len(places),
        bias=objective.missed_jumps(theta),
        places=frozenset(places),
    )
