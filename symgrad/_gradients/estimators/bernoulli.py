"""Estimators made for Bernoulli variables. Each is defined for θ = logit p, and follows the chain rule otherwise."""

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._gradients.objective import FreshSymbols, Objective, SampleGradient
from symgrad._probability.families import Bernoulli, Logistic, Uniform
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import Law
from symgrad._symbolic.steps import Prose

_RELAXED = "it differentiates the cost between 0 and 1, where the variable never is"


def _probabilities(objective: Objective, theta: sp.Symbol) -> dict[sp.Symbol, sp.Expr]:
    touched = objective.touched(theta)
    if not touched or not all(isinstance(measure, Bernoulli) for measure in touched.values()):
        where = ", ".join(map(str, touched.values())) or "no measure"
        raise InputError(f"This estimator is for Bernoulli variables, but {theta} enters {where}. Use another.")
    return {x: measure.args[0] for x, measure in touched.items()}


def _logit(p: sp.Expr) -> sp.Expr:
    return p.args[0] if isinstance(p, fn.sigmoid) else sp.log(p) - sp.log(1 - p)


def _paired(objective: Objective, theta: sp.Symbol, names: FreshSymbols, rao_blackwellised: bool) -> SampleGradient:
    probabilities = _probabilities(objective, theta)
    if len(probabilities) > 1:
        raise InputError(f"arm and disarm are defined here for one variable, but {theta} enters {len(probabilities)}.")
    ((x, p),), u = probabilities.items(), names("u")
    drawn, mirrored = fn.step(p - u), fn.step(u - (1 - p))

    def at(expr: sp.Expr, value: int) -> sp.Expr:
        return fn.substitute(expr, {x: sp.Integer(value)}, hold_logs=False)

    rise, direct = at(objective.cost, 1) - at(objective.cost, 0), objective.cost.diff(theta)
    if rao_blackwellised:
        core = rise * fn.maximum(p, 1 - p) * (mirrored - drawn) ** 2 / 2
        words = "Where they differ, the estimator is half the rise in cost times the larger probability."
    else:
        core = rise * (mirrored - drawn) * (u - sp.S.Half)
        words = "The estimator weights the difference of their costs."
    expr = core * _logit(p).diff(theta) + drawn * at(direct, 1) + (1 - drawn) * at(direct, 0)
    draws: dict[sp.Basic, Law] = {y: m for y, m in objective.measures.items() if y != x} | {u: Uniform.of(0, 1)}
    explanation = Prose("One uniform {} gives the draw {} and its mirror image {}. " + words, u, drawn, mirrored)
    return SampleGradient(expr, draws, (explanation,), (), 2, objective.missed_jumps(theta))


def arm(objective: Objective, theta: sp.Symbol, names: FreshSymbols) -> SampleGradient:
    return _paired(objective, theta, names, rao_blackwellised=False)


def disarm(objective: Objective, theta: sp.Symbol, names: FreshSymbols) -> SampleGradient:
    return _paired(objective, theta, names, rao_blackwellised=True)


def _through(objective: Objective, theta: sp.Symbol, slopes: dict[sp.Symbol, sp.Expr], words: str) -> SampleGradient:
    expr = sp.Add(*(objective.cost.diff(x) * slope for x, slope in slopes.items()), objective.cost.diff(theta))
    return SampleGradient(expr, dict(objective.measures), (Prose(words),), bias=_RELAXED)


def straight_through(objective: Objective, theta: sp.Symbol, names: FreshSymbols) -> SampleGradient:
    slopes = {x: p.diff(theta) for x, p in _probabilities(objective, theta).items()}
    return _through(objective, theta, slopes, "The estimator gives the draw the derivative of its probability.")


def reinmax(objective: Objective, theta: sp.Symbol, names: FreshSymbols) -> SampleGradient:
    slopes = {}
    for x, p in _probabilities(objective, theta).items():
        middle = (x + p) / 2
        slopes[x] = (2 * middle * (1 - middle) - p * (1 - p) / 2) * _logit(p).diff(theta)
    words = "The estimator gives the draw a derivative taken halfway between it and its probability."
    return _through(objective, theta, slopes, words)


def gumbel_softmax(
    objective: Objective, theta: sp.Symbol, names: FreshSymbols, *, temperature: sp.Expr = sp.S.One
) -> SampleGradient:
    probabilities = _probabilities(objective, theta)
    noise = {x: names("L") for x in probabilities}
    frozen = sp.Dummy(real=True)
    relaxed = {x: fn.sigmoid((_logit(p) + noise[x]) / frozen) for x, p in probabilities.items()}
    expr = objective.cost.xreplace(relaxed).diff(theta).xreplace({frozen: temperature})
    draws: dict[sp.Basic, Law] = {y: m for y, m in objective.measures.items() if y not in noise}
    draws |= dict.fromkeys(noise.values(), Logistic.of(0, 1))
    first = next(iter(relaxed.values())).xreplace({frozen: temperature})
    words = Prose(
        "The estimator differentiates the cost at the relaxed draw {}, where {} is standard logistic noise.",
        *(first, next(iter(noise.values()))),
    )
    positive = Condition(temperature, ">", "the temperature must be positive")
    return SampleGradient(expr, draws, (words,), bias=_RELAXED, conditions=(positive,))
