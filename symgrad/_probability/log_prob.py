"""The word log_prob(measure, e): the log-density or log-mass of a measure at any value.

It is undefined where the measure is none, which the parts of the result say. Where there is no mass it is −∞, which
is written as an `xlogy` for `infinite_logs` to remove.
"""

import ast
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import sympy as sp
from sympy.core.function import AppliedUndef

from symgrad._base.errors import InputError, unknown
from symgrad._probability.families import FAMILIES, Categorical, Density, Dirichlet, LogNormal, Measure, VonMises
from symgrad._probability.families.family import ARGUMENT_WORDS, LocationScale
from symgrad._probability.families.logits import LOG_ZERO, log_of_power, parts_with_log_masks, xlogy
from symgrad._probability.whole_numbers import whole
from symgrad._symbolic import functions as fn
from symgrad._symbolic.cancellation import as_gaps
from symgrad._symbolic.conditions import Condition, domains_in
from symgrad._symbolic.measure_text import Argument, call_at
from symgrad._symbolic.nodes import Mean
from symgrad._symbolic.parser import Reader, symbol
from symgrad._symbolic.typed import Typed


class off_simplex(fn.RealFunction):
    """By how much some values miss adding up to 1. It is inert until the program is known."""


def _refuse_to_normalise(law: Measure) -> Measure:
    if isinstance(law, Density) and law.awaits_constant:
        raise InputError("log_prob cannot normalise a measure here. Give that log_prob a name in the program")
    return law


def log_prob_word(normalised: Callable[[Measure], Measure] = _refuse_to_normalise) -> fn.Word:
    """`normalised` gives a measure its constant, where the user has left that out."""
    return fn.Word(partial(_log_prob, normalised), 2, reads_syntax=True)


def _log_prob(
    normalised: Callable[[Measure], Measure],
    reader: Reader,
    arguments: list[ast.expr],
    visit: Callable[[ast.AST], Typed],
) -> Typed:
    call, place = arguments
    law = normalised(_measure(reader, call))
    items = reader.items(place)
    if (None if items is None else len(items)) != law.dimension:
        wanted = f"a list of {law.dimension} values" if law.dimension else "one value"
        raise InputError(f"log_prob of {law} takes {wanted}")
    values = [visit(item) for item in items or [place]]
    places = {sp.Dummy(real=True): value.expr for value in values}
    x = sp.Tuple(*places) if items else next(iter(places))

    def at_values(expr: sp.Expr, outside: sp.Expr) -> sp.Expr:
        return fn.substitute(_within_support(law, list(places), expr, outside), places, hold_logs=False)

    density = at_values(_log_density(law, x), LOG_ZERO)
    parts = parts_with_log_masks(law.typed_parts, law)
    if isinstance(law, Density):
        own = parts_with_log_masks(law.parts_as_typed(x), _log_density(law, x))
        parts = tuple(at_values(part, sp.S.Zero) if part.has(x) else part for part in own)
    demands = map(_defined_if, _requirements(law))
    return Typed(density, (*parts, *(part for value in values for part in value.parts), *demands, *domains_in(density)))


def _log_density(law: Measure, x: sp.Basic) -> sp.Expr:
    """Within the support, where the value or a probability may still be on a border, as in 0·log 0."""
    if isinstance(law, Categorical):
        entries, are_logits = law.args
        if not are_logits:
            return law.chosen(x, [xlogy(1, p) for p in entries])
        return law.log_density(x)
    names = {sp.Dummy(real=True): arg for arg in law.args} if law.discrete and not isinstance(law, Density) else {}
    density = (law.of(*names) if names else law).log_density(x).replace(fn.normal_mass, _finite_ends)

    def restated(term: sp.Expr) -> sp.Expr:
        if isinstance(term, fn.cases | fn.pick):
            return term.func(term.args[0], *(sp.Add(*map(restated, sp.Add.make_args(b))) for b in term.args[1:]))
        logs = [log for log in sp.Mul.make_args(term) if isinstance(log, sp.log) and log.has(*x.free_symbols, *names)]
        if len(logs) != 1 or (term / logs[0]).is_negative or isinstance(law, LogNormal | LocationScale):
            return LOG_ZERO if term is -sp.oo else term.xreplace(names)
        log = log_of_power if names else xlogy
        return log((term / logs[0]).xreplace(names), as_gaps(logs[0].args[0].xreplace(names)))

    return sp.Add(*map(restated, sp.Add.make_args(density)))


def _within_support(law: Measure, values: list[sp.Expr], inside: sp.Expr, outside: sp.Expr) -> sp.Expr:
    if isinstance(law, VonMises):  # an angle
        return inside
    for x, (low, high) in zip(values, law.component_supports, strict=True):
        for gap, end in ((x - low, low), (high - x, high))[: 1 if isinstance(law, Dirichlet) else 2]:
            if not end.is_infinite:
                inside = fn.cases(gap, outside, outside if isinstance(law, LogNormal) else inside, inside)
        if law.discrete:
            inside = fn.cases(whole(x), outside, inside, outside)
    if isinstance(law, Dirichlet):
        inside = fn.cases(off_simplex(sp.Add(*values) - 1), outside, inside, outside)
    return inside


def _requirements(law: Measure) -> Iterator[Condition]:
    """A discrete law may be the point mass on the boundary of its range, as Poisson(0) is."""
    conditions = law.requirements()
    gaps = [*(gap for gap, _ in law.boundaries()), *(c.expr for c in conditions if c.relation == "whole")]
    for c in conditions:
        yield replace(c, relation=">=") if law.discrete and c.relation == ">" and c.expr in gaps else c


def _measure(reader: Reader, node: ast.expr) -> Measure:
    name = getattr(getattr(node, "func", None), "id", None)
    if name is None:
        raise InputError("log_prob takes a measure and a value, as in log_prob(Normal(0, 1), x)")
    if name not in FAMILIES:
        raise unknown("measure", name, FAMILIES)
    _, args, keywords, parts = call_at(reader.with_words(FAMILIES[name].words, without="log_prob"), node)
    held: dict[sp.Basic, sp.Basic] = {}

    def named(argument: Argument) -> Argument:
        """A measure reads only plain expressions, so a loss's stop(m) or mean(f) goes through it as a name."""
        if not isinstance(argument, sp.Expr):
            return list(map(named, argument)) if isinstance(argument, list) else argument
        held.update({part: symbol(str(part)) for part in argument.atoms(AppliedUndef, Mean)})
        return argument.xreplace(held)

    law = FAMILIES[name](*map(named, args), **{key: named(value) for key, value in keywords.items()})
    law = law.xreplace({stand_in: part for part, stand_in in held.items()})
    law.typed_parts = parts
    return law


def _finite_ends(low: sp.Expr, high: sp.Expr) -> sp.Expr:
    """A TruncatedNormal's mass, without the infinite bound that a cost may not hold."""
    if low.is_infinite:
        return sp.S.One if high.is_infinite else fn.normal_cdf(high)
    return fn.normal_cdf(-low) if high.is_infinite else fn.normal_mass(low, high)


def _defined_if(condition: Condition) -> sp.Expr:
    """An expression that is a real number just where the condition holds."""
    u = condition.expr
    match condition.relation:
        case "whole":
            return sp.log(fn.comparison("==", whole(u), sp.S.Zero))
        case ">":
            return sp.log(u)
        case ">=":
            return sp.sqrt(u)
    return 1 / fn.comparison(condition.relation, u, sp.S.Zero)


ARGUMENT_WORDS["log_prob"] = log_prob_word()
