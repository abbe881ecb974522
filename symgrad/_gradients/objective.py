"""The objective E[f] in symbols, and the derivatives that estimators are built from."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count

import sympy as sp

from symgrad._balls.signs import sign_of
from symgrad._base.errors import InputError
from symgrad._integrate.closed_form.assumptions import relevant
from symgrad._integrate.closed_form.field import Field
from symgrad._integrate.closed_form.pieces import inside
from symgrad._integrate.closed_form.rational import NoRule
from symgrad._integrate.closed_form.tidy import tidy
from symgrad._integrate.convergence.partition import singular_argument, singular_parts
from symgrad._probability.families import Measure
from symgrad._probability.plan import Definition
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition, domain_of
from symgrad._symbolic.nodes import Expectation, IndefiniteIntegral, Law
from symgrad._symbolic.parser import symbol
from symgrad._symbolic.steps import Calculation, Display, Prose

Block = Prose | Calculation | Display


class FreshSymbols:
    """Gives out symbols whose names are not taken."""

    def __init__(self, taken: Iterable[sp.Symbol]) -> None:
        self._taken = {symbol.name for symbol in taken}

    def __call__(self, stem: str) -> sp.Symbol:
        name = next(n for n in chain([stem], (f"{stem}_{i}" for i in count(2))) if n not in self._taken)
        self._taken.add(name)
        return sp.Symbol(name, real=True)


@dataclass(frozen=True)
class SampleGradient:
    """A gradient estimator: one draw of it is `expr`, a random expression in `draws`.

    Attributes:
        explanation: Its definition, for a derivation.
        constants: Numbers that it needs beforehand, such as a baseline.
        evaluations: How often one draw evaluates the cost or its derivative.
        bias: Why it may be biased. Empty where a theorem says that it is not.
        group: The number of draws that each Mean in `expr` averages.
        conditions: What its options must satisfy.
    """

    expr: sp.Expr
    draws: dict[sp.Basic, Law]
    explanation: tuple[Block, ...]
    constants: tuple[Definition, ...] = ()
    evaluations: int = 1
    bias: str = ""
    group: int = 1
    conditions: tuple[Condition, ...] = ()


def domain_conditions(expr: sp.Basic, variables: Iterable[sp.Symbol]) -> list[Condition]:
    """What the parts of `expr` that are free of the variables need in order to be real."""
    random, found = set(variables), dict[Condition, None]()
    for node in sorted(expr.atoms(sp.Pow, sp.Function), key=sp.default_sort_key):
        needs = domain_of(node)
        if needs and not needs.expr.free_symbols & random and not needs.expr.is_positive:
            found[Condition(needs.expr, needs.relation, f"{fn.plain(node)} must be a real number")] = None
    return list(found)


def pruned(conditions: Iterable[Condition], facts: Iterable[sp.Expr] = ()) -> tuple[Condition, ...]:
    """Without those that always hold, or that follow from the others and from `facts`, which are positive."""
    kept, given = list(dict.fromkeys(conditions)), list(facts)
    for condition in list(kept):
        if condition.expr.is_number:
            sign = sign_of(condition.tested)
        elif condition.relation == "whole" or (condition.relation == ">" and condition.expr.is_Symbol and not given):
            continue
        else:
            others = [*given, *(c.expr for c in kept if c.relation == ">" and c != condition)]
            try:
                field = Field(relevant(others, condition.expr.free_symbols), sign_of)
                sign = field.signs.of(field.of(condition.expr))
            except NoRule:
                continue
        if condition.admits(sign):
            kept.remove(condition)
    return tuple(kept)


@dataclass(frozen=True, eq=False)
class Objective:
    cost: sp.Expr
    measures: dict[sp.Symbol, Measure]
    assumed: tuple[Condition, ...] = ()
    _scores: dict[sp.Symbol, sp.Expr] = dataclasses.field(default_factory=dict, init=False)

    @cached_property
    def parameters(self) -> frozenset[sp.Symbol]:
        return frozenset(self.cost.free_symbols.union(*(m.free_symbols for m in self.measures.values()))) - set(
            self.measures
        )

    def parameter(self, wrt: str | sp.Symbol) -> sp.Symbol:
        """The symbol of a parameter that the objective can be differentiated in. Any other name is refused."""
        theta = symbol(str(getattr(wrt, "name", wrt)).strip())
        if theta not in self.parameters:
            fault = "is a random variable" if theta in self.measures else "appears nowhere in the problem"
            raise InputError(
                f"There is no gradient in {theta}, which {fault}. "
                f"Its parameters are: {', '.join(sorted(map(str, self.parameters))) or 'none'}."
            )
        for measure in self.measures.values():
            measure.check_differentiable(theta)
        return theta

    @cached_property
    def requirements(self) -> tuple[Condition, ...]:
        """What the parameters must satisfy for the problem to make sense."""
        parts = sp.Tuple(self.cost, *self.measures.values())
        found = [c for measure in self.measures.values() for c in measure.requirements()]
        found += domain_conditions(parts, parts.atoms(sp.Symbol) - self.parameters)
        return pruned([*found, *self.assumed])

    @cached_property
    def interior(self) -> tuple[Condition, ...]:
        return pruned(c for measure in self.measures.values() for c in measure.interior())

    @cached_property
    def whole(self) -> tuple[sp.Expr, ...]:
        """Sums that a formula may keep in one piece: for the cost (x − k)² under Normal(μ, σ), that is μ − k."""
        centres = {x: measure.location_scale[0] for x, measure in self.measures.items()}
        sums = (node for node in self.cost.atoms(sp.Add) if len(node.free_symbols & set(centres)) == 1)
        moved = {node.xreplace(centres) for node in sums if len(node.args) < 4 and node.is_polynomial()}
        return tuple(sorted((s for s in moved if s.is_Add and s.is_polynomial()), key=sp.default_sort_key)[:8])

    def expectation(self, integrand: sp.Expr) -> sp.Expr:
        return Expectation.over(integrand, self.measures)

    @cached_property
    def log_density(self) -> sp.Expr:
        return sp.Add(*(measure.log_density(x) for x, measure in self.measures.items()))

    def touched(self, theta: sp.Symbol) -> dict[sp.Symbol, Measure]:
        return {x: measure for x, measure in self.measures.items() if theta in measure.free_symbols}

    def field(self, variables: Iterable[sp.Symbol], symbols: Iterable[sp.Symbol] = ()) -> Field:
        """Knows the signs of the parameters, and where the given continuous variables lie."""
        laws = [(x, self.measures[x]) for x in variables]
        held = set(symbols).union(*(law.free_symbols for _, law in laws))
        given = relevant((c.expr for c in (*self.requirements, *self.interior) if c.relation == ">"), held)
        return Field(
            [*given, *(gap for x, law in laws if not law.discrete for gap in inside(x, *law.support))], sign_of
        )

    def tidied(self, expr: sp.Expr, x: sp.Symbol) -> sp.Expr:
        if expr.has(
            IndefiniteIntegral, fn.normal_mass, fn.mills, fn.pick
        ):  # written so as not to cancel, or not to divide by 0
            return expr
        return tidy(
            expr,
            self.field([x]),
            whole=[gap for gap in [x - self.measures[x].location_scale[0]] if gap.is_Add and gap.is_polynomial()],
        )

    def score(self, theta: sp.Symbol) -> sp.Expr:
        if theta not in self._scores:
            terms = (self.tidied(measure.score(x, theta), x) for x, measure in self.touched(theta).items())
            self._scores[theta] = sp.Add(*terms)
        return self._scores[theta]

    def velocities(self, theta: sp.Symbol) -> dict[sp.Symbol, sp.Expr]:
        return {x: self.tidied(measure.velocity(x, theta), x) for x, measure in self.touched(theta).items()}

    def jumps(self, *symbols: sp.Symbol) -> list[fn.Kink]:
        """The jumps of the cost that move when one of the symbols does."""
        found = (kink for kink in self.cost.atoms(fn.Kink) if kink.jumps and kink.switch.has(*symbols))
        return sorted(found, key=sp.default_sort_key)

    def missed_jumps(self, *symbols: sp.Symbol) -> str:
        """The cause of bias in an estimator that differentiates the cost in these symbols."""
        if jumps := self.jumps(*symbols):
            return f"the cost jumps where {fn.plain(jumps[0].switch)} = 0, and its derivative does not see the jump"
        if edges := self.singular_edges(*symbols):
            return f"the cost may jump where {fn.plain(edges[0])} = 0, and its derivative does not see a jump"
        return ""

    def singular_edges(self, *symbols: sp.Symbol) -> list[sp.Expr]:
        """What may vanish under a root, a logarithm or a fraction bar, at a place that moves with the symbols.

        A cost such as atan(1/(x − k)) jumps there.
        """
        found = []
        continuous = [x for x, measure in self.measures.items() if not measure.discrete]
        for u in dict.fromkeys(singular_argument(part) for part in singular_parts(self.cost, set(continuous))):
            if u.free_symbols & set(symbols) and not u.is_positive:
                field = self.field((x for x in continuous if u.has(x)), u.free_symbols)
                if not field.signs.of(field.of(u)):
                    found.append(u)
        return found

    def moves_support(self, theta: sp.Symbol) -> bool:
        return any(end.has(theta) for measure in self.measures.values() for end in measure.support)
