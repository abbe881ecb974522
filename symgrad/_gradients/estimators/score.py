"""The score-function estimator, its baselines, and the leave-one-out form."""

from dataclasses import replace

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._gradients.objective import Block, FreshSymbols, Objective, SampleGradient
from symgrad._probability.plan import Definition
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Mean
from symgrad._symbolic.steps import Calculation, Prose


def derived_score(objective: Objective, theta: sp.Symbol, name: sp.Expr) -> Calculation:
    log_density = sp.Add(*(measure.log_density(x) for x, measure in objective.touched(theta).items()))
    start = Calculation.start(name, Prose("the log-density"), sp.Derivative(log_density, theta))
    return start.apply(Prose(""), lambda _: objective.score(theta))


def _explained(
    objective: Objective, theta: sp.Symbol, names: FreshSymbols, words: str, *items: object
) -> tuple[Block, ...]:
    s = names("s")
    direct = Prose(", and adds the cost's own derivative in {}", theta) if objective.cost.has(theta) else ""
    return Prose("{} by the score {}{}.", Prose(words, *items), s, direct), derived_score(objective, theta, s)


def _bias(objective: Objective, theta: sp.Symbol) -> str:
    if objective.moves_support(theta):
        return f"the support moves with {theta}, and the score does not see the mass that crosses its edge"
    return objective.missed_jumps(theta)


def score(
    objective: Objective, theta: sp.Symbol, names: FreshSymbols, *, baseline: sp.Expr = sp.S.Zero
) -> SampleGradient:
    if held := baseline.free_symbols & set(objective.measures):
        raise InputError(
            f"The baseline {baseline} holds the random variable {min(held, key=str)}. It must be constant."
        )
    centred = objective.cost - baseline
    less = Prose(", less the baseline {},", baseline) if baseline != 0 else ""
    explanation = _explained(objective, theta, names, "The estimator multiplies the cost{}", less)
    expr = centred * objective.score(theta) + objective.cost.diff(theta)
    return SampleGradient(expr, dict(objective.measures), explanation, bias=_bias(objective, theta))


def _with_baseline(
    objective: Objective, theta: sp.Symbol, names: FreshSymbols, tree: sp.Expr, reason: str
) -> SampleGradient:
    b = names("b")
    return replace(
        score(objective, theta, names, baseline=b), constants=(Definition(b, tree, Prose(reason), "the baseline"),)
    )


def mean_baseline(objective: Objective, theta: sp.Symbol, names: FreshSymbols) -> SampleGradient:
    return _with_baseline(objective, theta, names, objective.expectation(objective.cost), "the mean cost")


def optimal_baseline(objective: Objective, theta: sp.Symbol, names: FreshSymbols) -> SampleGradient:
    s, mean = objective.score(theta), objective.expectation
    plain = objective.cost * s + objective.cost.diff(theta)
    drift = mean(s) if objective.moves_support(theta) else 0
    best = fn.ratio(mean(plain * s) - mean(plain) * drift, mean(s**2) - drift**2)
    return _with_baseline(objective, theta, names, best, "the baseline of least variance")


def leave_one_out(objective: Objective, theta: sp.Symbol, names: FreshSymbols, *, samples: int = 2) -> SampleGradient:
    if samples < 2:
        raise InputError(f"score-leave-one-out needs samples=2 or more, to have a draw to leave out; got {samples}.")
    f, s = objective.cost, objective.score(theta)
    expr = sp.Rational(samples, samples - 1) * (Mean(f * s) - Mean(f) * Mean(s)) + Mean(f.diff(theta))
    words = "Over a group of {} draws, the estimator multiplies each cost, less the mean of the others,"
    explanation = _explained(objective, theta, names, words, samples)
    return SampleGradient(expr, dict(objective.measures), explanation, (), samples, _bias(objective, theta), samples)
