"""The estimator that automatic differentiation makes of a user's own loss."""

from collections.abc import Iterator
from functools import partial

import sympy as sp

from symgrad._base.errors import InputError, unknown
from symgrad._gradients.estimators import pathwise
from symgrad._gradients.estimators.score import score_letter
from symgrad._gradients.objective import FreshSymbols, Objective
from symgrad._gradients.requirements import domain_conditions
from symgrad._gradients.sample_gradient import SampleGradient, Suspect
from symgrad._gradients.spelling import densities_explained, density_letter, with_densities
from symgrad._gradients.tangents import Tangents, stop, without_stops
from symgrad._probability.program import components, free_plates
from symgrad._probability.source import JOINT_LOG_P
from symgrad._probability.words import PROGRAM_WORDS, log_p, pooled
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import GROUP, Mean, Rank
from symgrad._symbolic.parser import symbol
from symgrad._symbolic.quoting import quoted
from symgrad._symbolic.steps import Display, Prose

var, std = sp.Function("var", real=True), sp.Function("std", real=True)  # of an expression and its ddof
var.reads_all_copies = std.reads_all_copies = True
COST = symbol("f")
LOSS_NAMES = frozenset({COST, JOINT_LOG_P})


def _spread(function: sp.FunctionClass, term: sp.Expr, ddof: int) -> sp.Expr:
    if ddof < 0:
        raise InputError(f"the ddof of {function.__name__} must not be negative")
    return function(term, ddof)


LOSS_WORDS = {
    **PROGRAM_WORDS,
    "stop": stop,
    "mean": Mean,
    "rank": Rank,
    **{function.__name__: fn.Word(partial(_spread, function), keywords=("ddof",)) for function in (var, std)},
}


def surrogate(
    objective: Objective,
    theta: sp.Symbol,
    names: FreshSymbols,
    *,
    loss: sp.Expr,
    samples: sp.Expr = sp.S.One,
    reparameterized: bool | tuple[sp.Symbol, ...] = False,
) -> SampleGradient:
    assert objective.source is not None
    if loss.has(COST) and COST in objective.names and objective.source.cost != COST:
        raise InputError("In a loss, f is the cost, but the problem has a symbol f too. Give that another name.")
    typed = objective.source.bound(loss, "The loss")
    if any(free_plates(node, objective.source.program.plate_of) for node in typed.atoms(Rank)):
        raise InputError("In a loss, rank(e) is taken over the group, so e must hold no copies outside sum(...).")
    divisors = [
        Condition(samples - node.args[1], ">", f"{node.func} needs more samples than its ddof, {node.args[1]}")
        for node in sorted(typed.atoms(var, std), key=str)
    ]
    if short := next((condition for condition in divisors if condition.expr.is_nonpositive), None):
        raise InputError(f"In the loss, {short.why}; got samples={samples}.")
    written = objective.resolved(_in_means(typed, samples)).xreplace({COST: objective.cost})
    if samples == 1:
        written = written.replace(_is_group_mean, lambda mean: mean.args[0]).replace(Rank, lambda _: sp.S.Zero)
    written = written.replace(Rank, lambda e: Rank(e) if e.free_symbols & objective.program.names else sp.S.Zero)
    tangents = _tangents(objective, theta, reparameterized)
    expr = tangents.derivative(written)
    shown, held = _in_mathematics(objective, loss, samples, names)
    words = Prose(
        "The estimator is the derivative in {} of this loss{}{}:",
        theta,
        Prose(", averaged over a group of {} draws", samples) if samples != 1 else "",
        Prose(", with {} held fixed", Prose.listing(held)) if held else "",
    )
    in_loss, weight = None, shown.formula / sp.log(density_letter(objective))
    if loss.has(JOINT_LOG_P) and not tangents.moving and weight.free_symbols <= {*held, *samples.free_symbols}:
        s = names.shared("score", theta)(score_letter(objective))
        in_loss = Display(s, Mean(weight * s) if samples != 1 else weight * s, ((s, objective.score(theta)),))
    return SampleGradient(
        Mean(expr) if samples != 1 else expr,
        tangents.draws,
        (*pathwise.explained(tangents, theta), words, shown, *densities_explained(loss, objective)),
        in_loss=in_loss,
        evaluations=samples,
        bias="no theorem covers a user's own loss",
        suspects=_suspects(objective, theta, typed, expr, tangents),
        group=samples,
        loss=without_stops(written),
        conditions=(*divisors, *domain_conditions(without_stops(written), objective.program)),
    )


def _in_mathematics(
    objective: Objective, loss: sp.Expr, samples: sp.Expr, names: FreshSymbols
) -> tuple[Display, list[sp.Symbol]]:
    """The loss with a name for each spread and each stopped part, and the names of the latter."""
    fresh, where, held = names.shared("loss"), dict[sp.Expr, sp.Symbol](), list[sp.Symbol]()
    name, several = fresh("L"), len(loss.atoms(stop)) > 1

    def named(node: sp.Expr) -> sp.Expr:
        value = node.args[0] if node.func == stop else sp.sqrt(_in_means(var(*node.args), samples), evaluate=False)
        if value not in where:
            where[value] = fresh((f"A_{len(held) + 1}" if several else "A") if node.func == stop else "σ̂")
        if node.func == stop and where[value] not in held:
            held.append(where[value])
        return where[value] ** (2 if node.func == var else 1)

    short = with_densities(loss, objective).replace(lambda node: node.func in (stop, var, std), named)
    return Display(name, short, tuple((symbol, value) for value, symbol in reversed(where.items()))), held


def _is_group_mean(node: sp.Basic) -> bool:
    return isinstance(node, Mean) and node.plate == GROUP


def _in_means(loss: sp.Expr, samples: sp.Expr) -> sp.Expr:
    def variance(term: sp.Expr, ddof: sp.Expr) -> sp.Expr:
        return samples / (samples - ddof) * Mean((term - Mean(term)) ** 2)

    loss = loss.replace(pooled, lambda term: samples * Mean(term))
    return loss.replace(var, variance).replace(std, lambda *args: sp.sqrt(variance(*args)))


def _tangents(objective: Objective, theta: sp.Symbol, listed: bool | tuple[sp.Symbol, ...]) -> Tangents:
    program = objective.program
    if listed is True:
        tangents = pathwise.along_paths(objective, theta)
        if not program.continuous:
            pathwise.refuse_discrete(objective, theta, tangents)
        return tangents
    for x in listed or ():
        if x not in program.variables:
            raise unknown("variable in reparameterized,", x.name, sorted(map(str, program.variables)))
        if x not in program.continuous:
            raise InputError(f"{x} cannot be reparameterized, because its measure is discrete. Use log_p({x}) for it.")
    return pathwise.along_paths(objective, theta, {program.entry_of[x] for x in listed or ()})


def _suspects(
    objective: Objective, theta: sp.Symbol, loss: sp.Expr, derivative: sp.Expr, tangents: Tangents
) -> tuple[Suspect, ...]:
    """The first score that is missing or underweighted, then all such scores together, then a jump."""
    lacking = list(_lacking_scores(objective, theta, loss, tangents))
    found = lacking[:1]
    if len(lacking) > 1:
        causes = [each.cause for each in lacking[:2]] + ["later scores fall short too"] * (len(lacking) > 2)
        found.append(Suspect(", and ".join(causes), sp.Add(*(each.missing for each in lacking))))
    if jump := pathwise.missed_jumps(objective, theta, tangents):
        scores = (objective.score_of(bound, tangents) for bound in tangents.reached if bound not in tangents.moving)
        complete = tangents.derivative(objective.cost) + objective.cost * sp.Add(*scores)
        found.append(Suspect(jump, complete - derivative, is_jump=True))
    return tuple(found)


def _lacking_scores(objective: Objective, theta: sp.Symbol, loss: sp.Expr, tangents: Tangents) -> Iterator[Suspect]:
    """Each score that the loss seems to drop, or to weight by too little of the cost."""
    program, held = objective.program, {node: sp.Dummy(real=True) for node in loss.atoms(stop)}
    live, inputs = loss.xreplace(held), program.ancestors(objective.cost.free_symbols)
    for bound, law in tangents.reached.items():
        own, t = components(bound), sp.Dummy(real=True)
        if bound in tangents.moving or not inputs & set(own):
            continue
        terms = [JOINT_LOG_P, *map(log_p, own)]
        weight = live.xreplace({term: term + t for term in terms}).diff(t).xreplace({t: sp.S.Zero})
        name = ", ".join(map(str, own))
        if weight == 0:
            cause = f"the loss drops the score of {name}, whose law depends on {theta}"
            if parents := pathwise.moved_parents(objective, bound, tangents):
                choice = "the discrete choice" if law.discrete else "the draw"
                cause = f"{parents[0]} moves and feeds {choice} {name}, whose score the loss drops"
            yield Suspect(cause, objective.cost * objective.score_of(bound, tangents))
            continue
        weight = without_stops(weight.xreplace({dummy: node for node, dummy in held.items()}))
        lacking = objective.cost - objective.resolved(weight).xreplace({COST: objective.cost})
        later = program.downstream(own, through_draws=True)
        left_out = [term for term in sp.Add.make_args(lacking) if term.free_symbols & later]
        if left_out and not weight.has(Mean) and set(left_out) <= set(sp.Add.make_args(objective.cost)):
            missing = sp.Add(*left_out)
            cause = f"the weight on the score of {name} leaves out {quoted(missing)}, which depends on {name}"
            yield Suspect(cause, missing * objective.score_of(bound, tangents))
