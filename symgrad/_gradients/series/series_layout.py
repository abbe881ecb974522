"""Lays out a series: its terms, its conditions, and the argument for it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import sympy as sp

from symgrad._gradients.derivations import derivation_layout
from symgrad._gradients.derivations.abbreviations import Softmax, declared, folded, for_derivation, in_definitions
from symgrad._gradients.derivations.notation import E
from symgrad._gradients.evaluation.derived import Derived
from symgrad._gradients.objective import FreshSymbols
from symgrad._gradients.series.coefficients import Limit
from symgrad._gradients.series.regime import NoSeries
from symgrad._gradients.spelling import collected, in_coin_variances, probabilities, with_numbers_compared
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import Expectation
from symgrad._symbolic.steps import Display, ExplanationBlock, Grid, Lemma, Prose, Section, with_formulas

_SHOWN = 60  # the most operations in a function of sample means that is written out
_AS_ABOVE = Prose("The delta method gives the terms, from the same sample means as above.")

Blocks = tuple[ExplanationBlock | Section, ...]

_n, _r, _C, _c = sp.symbols("n r C c", real=True)
_F = sp.Function("F")
DELTA_METHOD = Lemma(
    "the delta method",
    lambda: [
        Prose(
            "The cumulants of order {} of means over {} copies are those of one copy times {}. So Taylor's theorem "
            "at the true means {} expands the mean of a smooth {} in powers of {}. The first term is {}, and the "
            "next is {}, for the Hessian {} of {} at {} and the covariance {} of one copy. Where {} is bounded by a "
            "polynomial, Markov's inequality puts the draws far from {} below the remainder.",
            *(_r, _n, _n ** (1 - _r), _c, sp.Symbol("F"), 1 / _n, _F(_c)),
            *(sp.Function("tr")(sp.Symbol("H") * _C) / (2 * _n), sp.Symbol("H"), sp.Symbol("F"), _c, _C),
            *(sp.Symbol("F"), _c),
        )
    ],
)


def result(limit: Limit) -> Section:
    return Section(Prose(""), _in_names(limit, tuple(_terms(limit)), None))


def derivation(limit: Limit, check: Sequence[Prose | Grid]) -> Section:
    """The problem, the terms, the estimator, the argument, and the check in digits."""
    closed, regime = limit.closed, limit.leading[0]
    question, objective = closed.question, closed.question.objective
    problem = derivation_layout.statement(objective)
    explanation = derivation_layout.defined(objective, question.explanation, None)
    means = tuple(_sample_means(limit))
    body = (
        *_terms(limit),
        Section(Prose(""), explanation, (problem.key, explanation), "estimator"),
        *regime.arguments.values(),
        Section(Prose(""), means, (problem.key, means), instead=_AS_ABOVE if means else None),
    )
    opening = closed.description() if isinstance(closed, Derived) else problem
    lemmas = [DELTA_METHOD.section] if regime.averages else []
    title = Prose("{}, at {} {}", question.title, "large" if limit.end.point.is_infinite else "small", limit.x)
    return Section(title, (opening, *_in_names(limit, body, problem.key), *check, *lemmas))


def _in_names(limit: Limit, body: Blocks, problem: object) -> Blocks:
    """With names for the probabilities, which are declared first."""
    question, objective = limit.closed.question, limit.closed.question.objective
    softmax = Softmax(objective, [*question.symbols, *objective.names])
    named = with_formulas(lambda line: softmax.written_in(with_numbers_compared(line)), body)
    names = for_derivation(question, sp.Tuple(*(softmax.written_in(c) for _, c in limit.leading[1].terms)), named)

    def written(line: sp.Basic) -> sp.Basic:
        line = in_coin_variances(folded(line, names), probabilities(objective, names))
        return derivation_layout.in_sums(line, objective)

    return declared((softmax.symbols if named != body else {}) | names, problem), *with_formulas(written, named)


def _terms(limit: Limit) -> Iterator[ExplanationBlock]:
    (regime, series), question = limit.leading, limit.closed.question
    fresh = FreshSymbols([*question.symbols, *question.objective.names])
    shown = {name: fresh(f"M_{i}") for i, name in enumerate(regime.moments.values(), 1)}
    names = [fresh(f"c_{i}") for i in range(1, len(series.terms) + 1)]
    terms = [name * limit.x**exponent for name, exponent in zip(names, limit.exponents, strict=True)]
    where = [(name, c.xreplace(shown)) for name, (_, c) in zip(names, series.terms, strict=True)]
    conditions = [] if regime.fixed else [c.relational().xreplace(shown) for c in limit.presumed(regime)]
    used = sp.Tuple(*(c for _, c in where), *conditions)
    where += [(shown[name], node) for node, name in regime.moments.items() if used.has(shown[name])]
    rest = [sp.Function("O")(limit.remainder)] if limit.remainder else []
    opening = Prose("At {}, as", derivation_layout.place(regime.fixed)) if regime.fixed else "As"
    yield Prose("{} {} tends to {},", opening, limit.x, limit.end.point)
    yield Display(question.name, sp.Add(*terms, *rest, evaluate=False), tuple(where))
    if not rest:
        yield Prose("This is exact." if series.order is None else "The rest vanishes faster than every power.")
    elif len(names) < limit.terms:
        yield Prose("No further term was found: the rest may be smaller, or may have no series.")
    if conditions:
        yield Prose("This holds for {}.", Prose.listing(conditions))
    if regime.averages:
        others = [E(in_definitions(n.integrand, question.objective)) for n, stated in regime.finite.items() if stated]
        yield Prose(
            "It needs each term that is averaged over the copies to have a finite moment of order {}{}.",
            max(use.order for use in regime.averages),
            Prose(", and {} to be finite", Prose.listing(others)) if others else "",
        )
    elif regime.finite:
        yield Prose("It needs the noise to have finite moments of every order.")


def _sample_means(limit: Limit) -> Iterator[ExplanationBlock]:
    """The simplest function that the delta method was used on, with its arguments and where they tend."""
    regime, question = limit.leading[0], limit.closed.question
    if not regime.averages:
        return
    objective, (name, view, _) = question.objective, min(regime.averages, key=lambda use: sp.count_ops(use.view.flat))
    assert view.flat is not None
    presumed, function = len(regime.conditions), view.flat
    parts = {unknown: part for unknown, part in view.parts.items() if function.has(unknown)}
    centre = {
        unknown: regime.with_moments(regime.moment(Expectation.over(u, view.inner))) for unknown, u in parts.items()
    }
    has_formulas = not sp.Tuple(*centre.values()).has(Expectation)
    for choice in function.atoms(fn.cases) if has_formulas else ():  # the branch that is taken near the true means
        with suppress(UnknownAsymptotics, NoSeries):
            if regime.holds_near(Condition(fn.substitute(choice.switch, centre))):
                function = function.xreplace({choice: choice.branch(1)})
    del regime.conditions[presumed:]  # a display adds no condition
    if name is None or sp.count_ops(function) > _SHOWN or not has_formulas:
        yield Prose("Each integrand is a smooth function of sample means, so the delta method gives the terms.")
        return
    fresh = FreshSymbols([*question.symbols, *objective.names])
    names = {unknown: fresh(f"m_{i}") for i, unknown in enumerate(parts, 1)}
    where = ((names[key], in_definitions(view.mean(collected(u, objective)), objective)) for key, u in parts.items())
    yield Prose("Near their true values, the integrand of {} is a smooth function of sample means:", name)
    yield Display(fresh("F"), sp.factor_terms(function.xreplace(names)), tuple(where))
    limits = Prose.listing(list(centre.values()))
    yield Prose("{} to {}. The delta method gives the terms.", "These tend" if len(names) > 1 else "That tends", limits)
