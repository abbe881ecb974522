"""The measure-valued, or weak-derivative, estimator."""

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._gradients.objective import Block, FreshSymbols, Objective, SampleGradient
from symgrad._symbolic.functions import substitute
from symgrad._symbolic.nodes import Law
from symgrad._symbolic.steps import Prose


def measure_valued(coupled: bool, objective: Objective, theta: sp.Symbol, names: FreshSymbols) -> SampleGradient:
    touched, direct = objective.touched(theta), objective.cost.diff(theta)
    draws: dict[sp.Basic, Law] = dict(objective.measures)
    terms, explanation = [], list[Block]()
    for x, measure in touched.items():
        for index, argument in enumerate(measure.args):
            if not argument.has(theta):
                continue
            triple = measure.weak_derivative(index, names, coupled)
            if triple is None:
                raise InputError(
                    f"No measure-valued derivative is known for {measure} in {theta}. "
                    "Use a score-function or pathwise estimator."
                )
            own = {other: names(other.name) for other in touched if other != x}
            draws |= triple.draws | {own[other]: touched[other] for other in own}
            plus, minus = (
                substitute(objective.cost, {**own, x: end}, hold_logs=False) for end in (triple.plus, triple.minus)
            )
            scale = triple.scale * argument.diff(theta)
            terms.append(scale * (plus - minus))
            laws = [law.described(bound) for bound, law in triple.draws.items()]
            where = Prose(", where {}", Prose.join(" and, independently, ", laws)) if laws else ""
            words = "The law of {} changes at the rate of {} times the difference between the laws of {} and {}{}."
            explanation.append(Prose(words, x, scale, triple.plus, triple.minus, where))
    explanation.append(Prose("The estimator takes that difference of costs."))
    evaluations = 2 * len(terms) + (direct != 0)
    return SampleGradient(
        sp.Add(*terms, direct), draws, tuple(explanation), (), evaluations, objective.missed_jumps(theta)
    )
