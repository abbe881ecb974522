"""Questions about a problem that is given a weight w, an event or a likelihood: its expectation is E[f·w]/E[w].

Each is a function of *terms*, which are ordinary questions about the costs w, f·w and f²·w. So whatever makes one of
those exist, or makes Leibniz's rule hold for it, is checked as for any other cost.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import sympy as sp

from symgrad._gradients import question as questions
from symgrad._gradients.moments import E, Var
from symgrad._gradients.objective import FreshSymbols, Objective
from symgrad._gradients.question import Question
from symgrad._probability.plan import Definition, Plan
from symgrad._symbolic import functions as fn
from symgrad._symbolic.steps import Prose

_DERIVATIVES: tuple[Callable[..., Question], ...] = (
    questions.expectation_question,
    questions.gradient_question,
    questions.hessian_question,
)


def conditional_question(ask: Callable[..., Question], objective: Objective, *thetas: sp.Symbol) -> Question:
    """What `ask` makes of an objective, but under its weight. The first term is E[w]."""
    if ask is questions.variance_question:
        terms = [_term(objective, power) for power in (0, 2, 1)]
        mass, square, first = (term.name for term in terms)
        name, tree = Var(objective.cost_name), square / mass - (first / mass) ** 2
        subject, title = "the conditional variance", Prose("The conditional variance of the cost")
    else:
        subsets = dict.fromkeys([(), *((theta,) for theta in thetas), thetas])
        found = {(power, subset): _term(objective, power, *subset) for subset in subsets for power in (0, 1)}
        terms, tree = list(found.values()), _quotient_rule({key: term.name for key, term in found.items()}, thetas)
        name = sp.Derivative(E(objective.cost_name), *thetas) if thetas else E(objective.cost_name)
        subject = ("the conditional expectation", "the gradient", "the second derivative")[len(thetas)]
        title = (
            Prose("{} in {}", subject.capitalize(), Prose.listing(thetas)) if thetas else Prose(subject.capitalize())
        )
    last = Definition(name, tree, Prose("condition on the weight"), subject)
    whole = questions.question_of(objective, _joined(terms, last), subject, title, *thetas)
    shared = (replace(term, symbols=whole.symbols, requirements=whole.requirements) for term in terms)
    return replace(whole, terms=tuple(shared))


def _term(objective: Objective, power: int, *thetas: sp.Symbol) -> Question:
    """E[f**power·w], or its derivative in the `thetas`."""
    weighted = replace(objective, cost=objective.weighted(objective.cost**power), weight=None)
    question = _DERIVATIVES[len(thetas)](weighted, *thetas)
    name = {E(weighted.cost_name): E(objective.cost_name**power * FreshSymbols(objective.names)("w"))}

    def renamed(definitions: Sequence[Definition]) -> tuple[Definition, ...]:
        return tuple(
            replace(
                each,
                name=each.name.xreplace(name),
                differentiates=None if each.differentiates is None else each.differentiates.xreplace(name),
            )
            for each in definitions
        )

    return replace(question, plan=Plan(renamed(question.plan.definitions), needs=renamed(question.plan.needs)))


def _quotient_rule(names: dict[tuple[int, tuple[sp.Symbol, ...]], sp.Expr], thetas: tuple[sp.Symbol, ...]) -> sp.Expr:
    """A derivative of the ratio r, from Leibniz's formula for that of the product r·E[w]."""
    total = names[1, thetas]
    if thetas:
        total -= names[0, thetas] * _quotient_rule(names, ())
    if len(thetas) == 2:
        total -= sp.Add(*(names[0, (a,)] * _quotient_rule(names, (b,)) for a, b in (thetas, thetas[::-1])))
    return total / names[0, ()]


def _joined(terms: Sequence[Question], last: Definition) -> Plan:
    """One plan, for the formula. E[w] may cancel out of that, so a marker keeps the need for it not to be 0."""
    definitions = {each.name: each for term in terms for each in term.plan.definitions}
    (mass,) = terms[0].plan.definitions
    needs = (need for term in terms for need in term.plan.needs)
    return Plan((*definitions.values(), last), needs=(replace(mass, tree=fn.corner(mass.tree)), *needs))
