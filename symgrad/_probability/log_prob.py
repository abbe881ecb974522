"""The word log_prob(measure, e): the log-density or log-mass of a measure at any value.

It is undefined where the measure is none, and where it has no mass at e. The parts of the result say so.
"""

import ast
from collections.abc import Callable, Iterator

import sympy as sp
from sympy.core.function import AppliedUndef

from symgrad._base.errors import InputError, unknown
from symgrad._probability.families import FAMILIES, Categorical, Density, Dirichlet, Measure
from symgrad._probability.whole_numbers import whole
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition, domains_in
from symgrad._symbolic.measure_text import Argument, call_at
from symgrad._symbolic.nodes import Mean
from symgrad._symbolic.parser import Reader, symbol
from symgrad._symbolic.typed import Typed


def log_prob(reader: Reader, arguments: list[ast.expr], visit: Callable[[ast.AST], Typed]) -> Typed:
    call, place = arguments
    law, parts = _measure(reader, call)
    items = reader.items(place)
    if (None if items is None else len(items)) != law.dimension:
        wanted = f"a list of {law.dimension} values" if law.dimension else "one value"
        raise InputError(f"log_prob of {law} takes {wanted}")
    values = [visit(item) for item in items or [place]]
    x = sp.Tuple(*(value.expr for value in values)) if items else values[0].expr
    density = law.log_density(x).replace(fn.normal_mass, _finite_ends)
    demands = [*law.requirements(), *_within_support(law, [value.expr for value in values])]
    own = (*(part for value in values for part in value.parts), *map(_defined_if, demands), *domains_in(density))
    return Typed(density, (*parts, *own))


def _measure(reader: Reader, node: ast.expr) -> tuple[Measure, tuple[sp.Expr, ...]]:
    name = getattr(getattr(node, "func", None), "id", None)
    if name is None:
        raise InputError("log_prob takes a measure and a value, as in log_prob(Normal(0, 1), x)")
    if name not in FAMILIES:
        raise unknown("measure", name, FAMILIES)
    if issubclass(FAMILIES[name], Density | Dirichlet):
        raise InputError(f"log_prob does not take a {name}. Write its log-density as an expression")
    _, args, keywords, parts = call_at(reader.with_words(FAMILIES[name].words, without="log_prob"), node)
    held: dict[sp.Basic, sp.Basic] = {}

    def named(argument: Argument) -> Argument:
        """A measure reads only plain expressions, so a loss's stop(m) or mean(f) goes through it as a name."""
        if not isinstance(argument, sp.Expr):
            return list(map(named, argument)) if isinstance(argument, list) else argument
        held.update({part: symbol(str(part)) for part in argument.atoms(AppliedUndef, Mean)})
        return argument.xreplace(held)

    law = FAMILIES[name](*map(named, args), **{key: named(value) for key, value in keywords.items()})
    return law.xreplace({stand_in: part for part, stand_in in held.items()}), parts


def _finite_ends(low: sp.Expr, high: sp.Expr) -> sp.Expr:
    """A TruncatedNormal's mass, without the infinite bound that a cost may not hold."""
    if low.is_infinite:
        return sp.S.One if high.is_infinite else fn.normal_cdf(high)
    return fn.normal_cdf(-low) if high.is_infinite else fn.normal_mass(low, high)


def _within_support(law: Measure, values: list[sp.Expr]) -> Iterator[Condition]:
    for x, (low, high) in zip(values, law.component_supports, strict=True):
        yield from (Condition(gap, ">=") for gap, end in ((x - low, low), (high - x, high)) if not end.is_infinite)
        if law.discrete:
            yield Condition(x, "whole")
        if isinstance(law, Categorical) and not law.args[1]:
            yield Condition(law.chosen(x, law.masses()))


def _defined_if(condition: Condition) -> sp.Expr:
    """An expression that is a real number just where the condition holds."""
    u = condition.expr
    match condition.relation:
        case "whole":
            return whole(u)
        case ">":
            return sp.log(u)
        case ">=":
            return sp.sqrt(u)
    return 1 / fn.comparison(condition.relation, u, sp.S.Zero)
