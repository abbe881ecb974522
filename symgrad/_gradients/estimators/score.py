"""The score-function estimator (REINFORCE), its baselines, and the leave-one-out form."""

from dataclasses import replace

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._gradients.objective import FreshSymbols, Objective
from symgrad._gradients.sample_gradient import SampleGradient
from symgrad._probability.families import Density
from symgrad._probability.plan import Definition
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import Mean
from symgrad._symbolic.steps import Calculation, ExplanationBlock, Prose

_PAIR = sp.Integer(2)


def derived_score(objective: Objective, theta: sp.Symbol, name: sp.Expr) -> Calculation:
    terms = (objective.program.total(x, measure.log_density(x)) for x, measure in objective.touched(theta).items())
    start = Calculation.start(name, Prose("the log-density"), sp.Derivative(sp.Add(*terms), theta))
    return start.apply(Prose(""), lambda _: objective.score(theta))


def score_letter(objective: Objective) -> str:
    """Beside a scale s, the next free name s₂ would be read as its square."""
    return "S" if "s" in map(str, objective.names) else "s"


def check_baseline(objective: Objective, baseline: sp.Expr) -> None:
    if held := objective.program.ancestors(baseline.free_symbols) & objective.program.variables:
        raise InputError(
            f"The baseline {baseline} holds the random variable {min(held, key=str)}. It must be constant. "
            "A baseline that depends on the state goes in the loss of the estimator surrogate."
        )


class _ScoreTerms:
    """The cost f, the score s and the cost's own derivative D, as symbols and in full."""

    def __init__(self, objective: Objective, theta: sp.Symbol, names: FreshSymbols) -> None:
        self.objective, self.theta, direct = objective, theta, objective.direct(theta)
        self.f, self.s, self.direct = (
            objective.cost_name,
            names(score_letter(objective)),
            names("D") if direct != 0 else direct,
        )
        self.notation = {self.f: objective.cost, self.s: objective.score(theta)}
        self.notation |= {self.direct: direct} if direct != 0 else {}

    def estimator(self, compact: sp.Expr, words: Prose) -> SampleGradient:
        objective, theta = self.objective, self.theta
        direct = Prose(", and adds the cost's own derivative in {}", theta) if self.direct != 0 else ""
        explanation: tuple[ExplanationBlock, ...] = (
            Prose("{} by the score {}{}.", words, self.s, direct),
            derived_score(objective, theta, self.s),
        )
        if objective.moves_support(theta):
            bias = f"the support moves with {theta}, and the score does not see the mass that crosses its edge"
        else:
            bias = objective.missed_jumps(theta)
        return SampleGradient(
            compact.xreplace(self.notation),
            objective.at_fixed_draws(theta).draws,
            explanation,
            bias=bias,
            compact=compact,
            notation=self.notation,
            centred=() if bias else (self.s,),
        )


def score(
    objective: Objective, theta: sp.Symbol, names: FreshSymbols, *, baseline: sp.Expr = sp.S.Zero
) -> SampleGradient:
    check_baseline(objective, baseline)
    terms = _ScoreTerms(objective, theta, names)
    less = Prose(", less the baseline {},", baseline) if baseline != 0 else ""
    words = Prose("The estimator multiplies the cost{}", less)
    return terms.estimator((terms.f - baseline) * terms.s + terms.direct, words)


def _with_baseline(
    objective: Objective, theta: sp.Symbol, names: FreshSymbols, tree: sp.Expr, reason: str
) -> SampleGradient:
    b = names.shared(tree)("b")
    constant = Definition(b, tree, Prose(reason), "the baseline")
    return replace(score(objective, theta, names, baseline=b), constants=(constant,))


def mean_baseline(objective: Objective, theta: sp.Symbol, names: FreshSymbols) -> SampleGradient:
    return _with_baseline(objective, theta, names, objective.expectation(objective.cost), "the mean cost")


def optimal_baseline(objective: Objective, theta: sp.Symbol, names: FreshSymbols) -> SampleGradient:
    s, mean = objective.score(theta), objective.expectation
    plain = objective.cost * s + objective.direct(theta)
    # The score has mean 0 unless θ moves an end of a support, or a jump of a user's own density.
    has_own_density = any(isinstance(law, Density) for law in objective.touched(theta).values())
    drift = mean(s) if objective.moves_support(theta) or (has_own_density and objective.missed_jumps(theta)) else 0
    best = fn.ratio(mean(plain * s) - mean(plain) * drift, mean(s**2) - drift**2)
    return _with_baseline(objective, theta, names, best, "the baseline of least variance")


def leave_one_out(
    objective: Objective, theta: sp.Symbol, names: FreshSymbols, *, samples: sp.Expr = _PAIR
) -> SampleGradient:
    why = "score-leave-one-out needs samples=2 or more, to have a draw to leave out"
    if samples == 1:
        raise InputError(f"{why}; got 1.")
    terms = _ScoreTerms(objective, theta, names)
    f, s = terms.f, terms.s
    compact = samples / (samples - 1) * (Mean(f * s) - Mean(f) * Mean(s)) + Mean(terms.direct)
    words = Prose("Over a group of {} draws, the estimator multiplies each cost, less the mean of the others,", samples)
    enough = Condition(samples - 1, ">", why)
    return replace(terms.estimator(compact, words), evaluations=samples, group=samples, conditions=(enough,))
