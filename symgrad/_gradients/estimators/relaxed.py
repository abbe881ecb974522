"""Estimators that give a Bernoulli or Categorical draw a derivative that it does not have.

With p the probabilities, h the one-hot draw and J(q) = diag(q) − qqᵀ, the draw moves with its logits by J(p) in
straight-through (Bengio, Léonard and Courville, 2013), by 2J((h + p)/2) − J(p)/2 in ReinMax (Liu et al., 2023), and by
J(y)/τ at a relaxed draw y in Gumbel-softmax (Jang, Gu and Poole, 2017; Maddison, Mnih and Teh, 2017). Continuous
variables move as they do in the pathwise estimator.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._gradients.objective import FreshSymbols, Objective
from symgrad._gradients.sample_gradient import SampleGradient
from symgrad._gradients.tangents import Tangents
from symgrad._probability.families import Bernoulli, Categorical, Logistic, Measure
from symgrad._probability.families.skew_logistic import SkewLogistic
from symgrad._probability.null_paths import NullPaths
from symgrad._probability.program import components, copied_like, merged
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import Draws, PointMass
from symgrad._symbolic.steps import Prose

_RELAXED = "it takes a slope of the cost in place of the differences between its outcomes"


class NoChoiceReached(InputError):
    """θ reaches no discrete variable. Beside a parameter that does, it is differentiated as usual."""


def logit(p: sp.Expr) -> sp.Expr:
    return p.args[0] if isinstance(p, fn.sigmoid) else sp.log(p) - sp.log(1 - p)


class _DiscreteChoice:
    """A Bernoulli or Categorical variable as a choice among categories. Those that never have mass are left out.

    Attributes:
        allowed: For each category, 0 in the states that mask it and otherwise 1. Where it is 0, so is its logit.
    """

    def __init__(self, bound: sp.Basic, law: Bernoulli | Categorical, tangents: Tangents, paths: NullPaths) -> None:
        self.bound, self.law = bound, law
        if isinstance(law, Bernoulli):
            (p,) = law.args
            rest = fn.sigmoid(-logit(p)) if isinstance(p, fn.sigmoid) else 1 - p
            masses, logits, drawn = [rest, p], [sp.S.Zero, logit(p)], [1 - bound, bound]
        else:
            masses, logits, drawn = law.masses(), law.logits, law.one_hot(bound)
        self.size, self.kept = len(masses), [k for k, mass in enumerate(masses) if mass != 0]
        self.masses, self.logits, self.drawn = ([each[k] for k in self.kept] for each in (masses, logits, drawn))
        self.allowed = [fn.if_mass.of(m, sp.S.One) if paths.may_vanish_by_chance(m) else sp.S.One for m in self.masses]
        self.log_masses = [
            sp.log(m) if a == 1 else fn.log_mass(m) for m, a in zip(self.masses, self.allowed, strict=True)
        ]
        if set(self.allowed) != {1}:
            self.logits = self.log_masses
        self.rates = [tangents.derivative(each) for each in self.logits]
        given_by_logits = isinstance(law, Categorical) and law.args[1]
        self.mass_rates = self.pushed(self.masses) if given_by_logits else [tangents.derivative(p) for p in self.masses]

    def pushed(self, weights: Sequence[sp.Expr]) -> list[sp.Expr]:
        """J(weights) times the logits' rates, written in differences of rates so that nothing cancels in a tail."""
        pairs = list(zip(weights, self.rates, strict=True))
        return [own * sp.Add(*(weight * (rate - other) for weight, other in pairs)) for own, rate in pairs]

    def value(self, weights: Sequence[sp.Expr]) -> list[sp.Expr]:
        """The variable's components, given a weight for each category."""
        given = dict(zip(self.kept, weights, strict=True))
        full = [given.get(k, sp.S.Zero) for k in range(self.size)]
        return self.law.from_weights(full) if isinstance(self.law, Categorical) else full[1:]


def _relaxed(objective: Objective, theta: sp.Symbol, moves: Callable[[_DiscreteChoice], Sequence[sp.Expr]]) -> Tangents:
    """The tangents, where `moves` gives the rate of each choice's weights."""

    def motion(bound: sp.Basic, law: Measure, tangents: Tangents) -> Sequence[sp.Expr] | None:
        if isinstance(law, Bernoulli | Categorical):
            choice = _DiscreteChoice(bound, law, tangents, objective.program.null_paths)
            return choice.value(moves(choice))
        return None if law.discrete else objective.velocity(bound, law, tangents)

    program = objective.program
    changed = program.downstream([theta], through_draws=True)
    reached = [law for bound, law in program.measures.items() if program.holds[bound] & changed]
    discrete = [law for law in reached if law.discrete]
    if not discrete or not all(isinstance(law, Bernoulli | Categorical) for law in discrete):
        where = ", ".join(map(str, reached[:6])) or "no measure"
        raise (InputError if discrete else NoChoiceReached)(
            f"This estimator is for Bernoulli and Categorical variables, but {theta} enters {where}. Use another."
        )
    return Tangents(program, theta, motion)


def _through(objective: Objective, tangents: Tangents, words: str) -> SampleGradient:
    return SampleGradient(tangents.derivative(objective.cost), tangents.draws, (Prose(words),), bias=_RELAXED)


def straight_through(objective: Objective, theta: sp.Symbol, names: FreshSymbols) -> SampleGradient:
    tangents = _relaxed(objective, theta, lambda choice: choice.mass_rates)
    return _through(objective, tangents, "The estimator gives the draw the derivative of its probability.")


def reinmax(objective: Objective, theta: sp.Symbol, names: FreshSymbols) -> SampleGradient:
    def moves(choice: _DiscreteChoice) -> list[sp.Expr]:
        middle = [(h + p) / 2 for h, p in zip(choice.drawn, choice.masses, strict=True)]
        return [2 * a - b / 2 for a, b in zip(choice.pushed(middle), choice.mass_rates, strict=True)]

    words = "The estimator gives the draw a derivative taken halfway between it and its probability."
    return _through(objective, _relaxed(objective, theta, moves), words)


def gumbel_softmax(
    objective: Objective,
    theta: sp.Symbol,
    names: FreshSymbols,
    *,
    temperature: sp.Expr = sp.S.One,
    hard: bool = False,
) -> SampleGradient:
    if temperature.free_symbols & objective.program.names:
        raise InputError(f"The temperature {temperature} holds a random variable. It must be constant.")
    added: Draws = {}
    shown: list[Prose] = []

    def moves(choice: _DiscreteChoice) -> list[sp.Expr]:
        noise = _gumbel_noise(choice, names)
        added.update({x: copied_like(objective.draws[choice.bound], law) for x, law in noise.items()})
        scores = _given_largest(choice, list(noise)) if hard else _perturbed(choice, list(noise))
        weights = _softmax(scores := [score / temperature for score in scores], choice.allowed)
        relaxed = choice.value(weights)
        if not hard:
            added.update(zip(components(choice.bound), map(PointMass, relaxed), strict=True))
        laws = [law.described(x) for x, law in noise.items()]
        softmax = Prose("whose weights are the softmax of {}", Prose.listing(scores))
        draw = relaxed[0] if isinstance(choice.law, Bernoulli) else softmax
        shown.append(Prose("{}, where {}", draw, Prose.listing(laws or ["nothing is random"])))
        return [rate / temperature for rate in choice.pushed(weights)]

    tangents = _relaxed(objective, theta, moves)
    soft = objective.program.downstream((x for x, law in added.items() if type(law) is PointMass), through_draws=False)
    for table in sp.Tuple(objective.cost, *objective.draws.values()).atoms(fn.pick):
        if index := table.args[0].free_symbols & soft:
            raise InputError(
                f"A relaxed draw of {min(index, key=str)} is not a whole number, so it cannot index a table or have a "
                "log_p. Give a Categorical a name for each category and write the table as a sum, or use hard=True."
            )
    words = (
        "The estimator takes the cost's slope at the draw, and gives the draw the derivative of the relaxed draw {}."
        if hard
        else "The estimator differentiates the cost at the relaxed draw {}."
    )
    return SampleGradient(
        tangents.derivative(objective.cost),
        merged(tangents.draws, added),
        (Prose(words, shown[0]),),
        bias=_RELAXED,
        conditions=(Condition(temperature, ">", "the temperature must be positive"),),
    )


def _gumbel_noise(choice: _DiscreteChoice, names: FreshSymbols) -> Draws:
    """A softmax sees only differences of Gumbel noise, so n categories need n − 1 variables."""
    fresh = names.shared("gumbel", choice.bound)
    return {fresh("L"): SkewLogistic.of(k) if k > 1 else Logistic.of(0, 1) for k in range(1, len(choice.kept))}


def _differences(noise: list[sp.Symbol]) -> list[sp.Expr]:
    """G_k − G_0 for k = 1, 2, ..., where the G are independent standard Gumbel variables.

    With E_k = exp(−G_k), the variables L_k = log((E_0 + ... + E_(k−1))/E_k) are independent, with CDF sigmoid**k.
    """
    earlier = accumulate((fn.softplus(-each) for each in noise), initial=sp.S.Zero)
    return [each - total for each, total in zip(noise, earlier, strict=False)]


def _perturbed(choice: _DiscreteChoice, noise: list[sp.Symbol]) -> list[sp.Expr]:
    return [own + gap for own, gap in zip(choice.logits, [0, *_differences(noise)], strict=True)]


def _given_largest(choice: _DiscreteChoice, noise: list[sp.Symbol]) -> list[sp.Expr]:
    """The perturbed logits less their maximum, given that the category drawn has it. No argmax is then left to jump.

    In the race of exponentials E_k/p_k the winner's time is a unit exponential, whoever wins, and each other's exceeds
    it by a fresh E/p_k. This is the top-down construction of Maddison, Tarlow and Minka (2014).
    """
    gaps, drawn = _differences(noise), choice.drawn
    scores = []
    for k, log_mass in enumerate(choice.log_masses):
        before, after = sp.Add(*drawn[:k]), sp.Add(*drawn[k + 1 :])
        sides = [(share, gaps[place]) for share, place in ((before, k - 1), (after, k)) if share != 0]
        scores.append(-sp.Add(*(share * fn.softplus(-gap - log_mass) for share, gap in sides)))
    return scores


def _softmax(scores: list[sp.Expr], allowed: list[sp.Expr]) -> list[sp.Expr]:
    """In a form whose range is plain to see, and that cannot give ∞/∞."""
    if allowed == [1, 1]:
        return [fn.sigmoid(scores[0] - scores[1]), fn.sigmoid(scores[1] - scores[0])]
    pairs = list(enumerate(zip(scores, allowed, strict=True)))
    return [mask / (1 + sp.Add(*(m * sp.exp(s - own) for j, (s, m) in pairs if j != k))) for k, (own, mask) in pairs]
