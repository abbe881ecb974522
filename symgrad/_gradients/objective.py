"""The objective E[f] over a program, and the derivatives that estimators are built from."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count

import sympy as sp

from symgrad._balls.signs import known_sign
from symgrad._base.errors import InputError
from symgrad._gradients.requirements import LawRequirements, domain_conditions, pruned
from symgrad._gradients.staircases import in_steps
from symgrad._gradients.tangents import Tangents
from symgrad._integrate.closed_form.assumptions import relevant
from symgrad._integrate.closed_form.field import Field
from symgrad._integrate.closed_form.pieces import inside
from symgrad._integrate.closed_form.tidy import tidy
from symgrad._integrate.convergence.ranges import Box, box_of, range_over
from symgrad._probability.families import Density, Measure
from symgrad._probability.null_paths import is_undefined
from symgrad._probability.program import Program, components, merged, put
from symgrad._probability.source import Source, finite_log_density, with_log_densities, with_numbers
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import Draws, IndefiniteIntegral, Mean
from symgrad._symbolic.parser import symbol
from symgrad._symbolic.quoting import any_vanishes, vanishes
from symgrad._symbolic.reading import Wrt, is_list, name_of
from symgrad._symbolic.rough_places import jump_places, singular_places

Point = dict[sp.Symbol, sp.Expr]  # a value for each parameter

_MOST_PARAMETERS = 100  # in one `wrt`, since a covariance has their square


class FreshSymbols:
    """Gives out symbols whose names are not taken."""

    def __init__(self, taken: Iterable[sp.Symbol]) -> None:
        self._taken = {symbol.name for symbol in taken}
        self._shared: dict[object, list[sp.Symbol]] = {}

    def __call__(self, stem: str) -> sp.Symbol:
        name = next(n for n in chain([stem], (f"{stem}_{i}" for i in count(2))) if n not in self._taken)
        self._taken.add(name)
        return sp.Symbol(name, real=True)

    def shared(self, *purpose: object) -> Callable[[str], sp.Symbol]:
        """Gives the same symbols, in turn, to all who ask for one purpose: a gradient's entries share their noise."""
        given, positions = self._shared.setdefault(purpose, []), count()

        def fresh(stem: str) -> sp.Symbol:
            if (position := next(positions)) == len(given):
                given.append(self(stem))
            return given[position]

        return fresh


@dataclass(frozen=True, eq=False)
class Objective:
    """E[cost] over some draws. Definitions are written out in both, except the states of a long program.

    Attributes:
        assumed: What the user's own symbols declare of the parameters.
        source: The program as it was typed, if it was.
        written: The values of the definitions that are written out.
        typed_parts: The parts of the text that must be real wherever there is mass, whatever SymPy made of them.
        weight: The event or likelihood that is given, if any. Only `conditional.py` asks questions under one.
    """

    cost: sp.Expr
    draws: Draws
    assumed: tuple[Condition, ...] = ()
    source: Source | None = None
    written: dict[sp.Basic, sp.Expr] = dataclasses.field(default_factory=dict)
    typed_parts: tuple[sp.Expr, ...] = ()
    weight: sp.Expr | None = None
    _fixed: dict[sp.Symbol, Tangents] = dataclasses.field(default_factory=dict, init=False)
    _interiors: dict[sp.Symbol, tuple[Condition, ...]] = dataclasses.field(default_factory=dict, init=False)
    _scores: dict[sp.Symbol, sp.Expr] = dataclasses.field(default_factory=dict, init=False)

    @staticmethod
    def from_source(source: Source, held: Mapping[sp.Symbol, sp.Symbol] | None = None) -> "Objective":
        """The objective of a typed program. Inside each `log_p`, `held` stands in for some parameters."""
        draws, cost = source.expanded(held or {})
        draws, cost = {bound: in_steps(law, draws) for bound, law in draws.items()}, in_steps(cost, draws)
        draws, written = Program(draws).inlined([cost])
        objective = Objective(put(cost, written), draws, source=source, written=written)
        parts = {objective.resolved(part): None for part in source.parts}
        if source.weight is not None:
            weight = objective.resolved(source.weight)
            objective = replace(objective, weight=weight)
            on_event = (fn.where(weight, objective.resolved(part), sp.S.Zero) for part in source.cost_parts)
            parts |= dict.fromkeys([*on_event, *([weight] if weight.has(sp.nan, sp.zoo, sp.I) else [])])
        if sp.Tuple(objective.cost, *written.values(), *parts).has(sp.nan, sp.zoo, sp.I):
            raise InputError("With its definitions put in, the problem holds 1/0, log(0) or another unreal number.")
        return replace(objective, typed_parts=tuple(part for part in parts if not part.is_Rational))

    def with_values_in_laws(self, point: Point, thetas: Iterable[object]) -> "Objective":
        """The same at this point, whose values, but for those of the `thetas`, may take all mass from some outcomes.

        What later laws ask of their parents is found anew. The point must meet every other condition as it stands.
        """
        source, laws, held = self.source, self._of_laws, self.parameters.difference(thetas) & point.keys()
        others = (c for c in (*laws.fixed, *self.requirements) if c.expr.free_symbols <= point.keys())
        is_valid = all(c in laws.of_children or c.admits(known_sign(put(c.tested, point))) for c in others)
        if not (source and laws.of_children and is_valid):
            raise InputError("The problem is not valid at this point.")
        draws = {bound: with_numbers(law, {name: point[name] for name in held}) for bound, law in source.draws.items()}
        parts = (*source.parts, *sorted(self.parameters, key=str))  # one that cancels out is still a parameter
        return Objective.from_source(replace(source, draws=draws, parts=parts))

    def resolved(self, typed: sp.Expr) -> sp.Expr:
        """Further text, such as a loss, with `log_p` and the definitions written out as they are in the cost."""
        written = put(with_log_densities(typed, self.draws, {}), self.written)
        return in_steps(written, self.draws)

    def weighted(self, expr: sp.Expr) -> sp.Expr:
        """A power of the cost times the weight. Where that is 0, the cost need not be defined."""
        assert self.weight is not None and self.source is not None
        product = expr * self.weight
        return fn.where(self.weight, product, sp.S.Zero) if self.source.cost_parts and expr != 1 else product

    @property
    def _integrands(self) -> tuple[sp.Expr, ...]:
        return (self.cost,) if self.weight is None else (self.cost, self.weight)

    @property
    def _weight_conditions(self) -> list[Condition]:
        if self.weight is None or range_over(self.weight, self._ranges).signs <= {0, 1}:
            return []
        return [Condition(self.weight, ">=", "what is given must be an event or a likelihood, and so never negative")]

    def written_out(self) -> "Objective":
        """The same objective with no definition left, for a method that must see the cost whole."""
        if not self.program.definitions:
            return self
        draws, values = self.program.inlined(everything=True)
        written = {name: put(value, values) for name, value in self.written.items()} | values
        parts = tuple(put(part, values) for part in self.typed_parts)
        return replace(self, cost=put(self.cost, values), draws=draws, written=written, typed_parts=parts)

    @cached_property
    def program(self) -> Program:
        return Program(self.draws)

    @property
    def measures(self) -> dict[sp.Basic, Measure]:
        """The law of each random variable, given the earlier names. A vector's key is a Tuple."""
        return self.program.measures

    @cached_property
    def parameters(self) -> frozenset[sp.Symbol]:
        """With those that cancel out of the cost but not out of its domain, as k does in (x − k)/(x − k)."""
        texts = (*self.written.values(), *self.typed_parts, *self._integrands[1:])
        held = (*self.program.holds.values(), *(text.free_symbols for text in texts))
        return frozenset(self.cost.free_symbols.union(*held)) - self.program.names

    @cached_property
    def names(self) -> frozenset[sp.Symbol]:
        """Every symbol that has a meaning in the problem."""
        return self.parameters | self.program.names | set(self.written)

    @cached_property
    def cost_name(self) -> sp.Symbol:
        return FreshSymbols(self.names)("f")

    def parameter(self, wrt: str | sp.Expr) -> sp.Symbol:
        """The symbol of a parameter that the objective can be differentiated in. Any other name is refused."""
        theta = symbol(name_of(wrt))
        if theta not in self.parameters:
            if "," in theta.name:
                raise InputError(f"Give one parameter here, or for a vector a list such as ['a', 'b']; got {wrt!r}.")
            kind = "a random variable" if theta in self.program.variables else "a definition"
            fault = f"is {kind}" if theta in self.names else "appears nowhere in the problem, or cancels out of it"
            raise InputError(
                f"There is no gradient in {theta}, which {fault}. "
                f"Its parameters are: {', '.join(sorted(map(str, self.parameters))) or 'none'}."
            )
        if any(size.has(theta) for size in self.program.counts.values()):
            raise InputError(f"There is no derivative in {theta}: a number of copies is a whole number.")
        indices = (table.args[0] for table in sp.Tuple(*self._integrands, *self.draws.values()).atoms(fn.pick))
        if any(index.diff(theta) != 0 for index in indices):
            raise InputError(f"There is no derivative in {theta}: the index of a table is a whole number.")
        for measure in self.touched(theta).values():
            measure.check_differentiable(theta)
        return theta

    def parameters_in(self, wrt: Wrt) -> list[sp.Symbol]:
        """The one parameter that `wrt` names, or each that it lists."""
        thetas = [self.parameter(name) for name in (wrt if is_list(wrt) else [wrt])]
        if not 0 < len(thetas) <= _MOST_PARAMETERS or len(set(thetas)) < len(thetas):
            got = ", ".join(map(str, thetas[:10])) + ", ..." * (len(thetas) > 10)
            raise InputError(f"wrt must list from 1 to {_MOST_PARAMETERS} parameters, each once; got [{got}].")
        return thetas

    @cached_property
    def _of_laws(self) -> LawRequirements:
        return LawRequirements(self.program)

    @cached_property
    def requirements(self) -> tuple[Condition, ...]:
        """What the parameters must satisfy for the problem to make sense."""
        arguments = (law.log_density(x) if isinstance(law, Density) else law for x, law in self.measures.items())
        costs = [self.cost] if self.weight is None else [self.weighted(self.cost), self.weight]
        parts = sp.Tuple(*costs, *arguments, *self.program.definitions.values(), *self.typed_parts)
        signs = (c for c in self._weight_conditions if not c.expr.free_symbols & self.program.names)
        return pruned([*self._of_laws.fixed, *domain_conditions(parts, self.program), *signs, *self.assumed])

    @property
    def random_requirements(self) -> list[Condition]:
        """What laws ask of their parents, and a weight of its sign, where that is no condition on the parameters."""
        return [
            *self._of_laws.random,
            *(c for c in self._weight_conditions if c.expr.free_symbols & self.program.names),
        ]

    def interior(self, *thetas: sp.Symbol) -> tuple[Condition, ...]:
        """What derivatives in these parameters need besides: that each can move both ways."""
        for theta in set(thetas) - self._interiors.keys():
            self._interiors[theta] = self._of_laws.interior(theta)
        return tuple(dict.fromkeys(condition for theta in thetas for condition in self._interiors[theta]))

    @cached_property
    def whole(self) -> tuple[sp.Expr, ...]:
        """Sums that a formula may keep in one piece: for the cost (x − k)² under Normal(μ, σ), that is μ − k."""
        roots = (x for x in self.measures if x.is_Symbol and not self.program.parents(x))
        centres, names = {x: self.measures[x].location_scale[0] for x in roots}, self.program.names
        sums = (node for node in self.cost.atoms(sp.Add) if len(node.free_symbols & names) == 1)
        moved = {node.xreplace(centres) for node in sums if len(node.args) < 4 and node.is_polynomial()}
        kept = (s for s in moved if s.is_Add and s.is_polynomial() and not s.free_symbols & names)
        return tuple(sorted(kept, key=sp.default_sort_key)[:8])

    def expectation(self, integrand: sp.Expr, given: Mapping[sp.Symbol, sp.Expr] | None = None) -> sp.Expr:
        """The expectation of a function of the names, and of the tangents that `score` and `direct` may hold.

        `given` sets variables to expressions in earlier names, in the later laws too.
        """
        program = self.program
        if program.definitions:
            program = Program(merged(self.draws, *(tangents.draws for tangents in self._fixed.values())))
        if given:
            program = Program({x: put(law, given) for x, law in program.draws.items() if x not in given})
            integrand = fn.substitute(integrand, given)
        return program.expectation(integrand)

    def at_fixed_draws(self, theta: sp.Symbol) -> Tangents:
        if theta not in self._fixed:
            self._fixed[theta] = Tangents(self.program, theta)
        return self._fixed[theta]

    def touched(self, theta: sp.Symbol) -> dict[sp.Basic, Measure]:
        """The variables whose laws depend on θ when their parents are held fixed."""
        return self.at_fixed_draws(theta).reached

    def direct(self, theta: sp.Symbol) -> sp.Expr:
        """The cost's own derivative, at fixed draws."""
        return self.at_fixed_draws(theta).derivative(self.cost)

    def score(self, theta: sp.Symbol) -> sp.Expr:
        """The derivative of the joint log-density, at fixed draws."""
        if theta not in self._scores:
            tangents = self.at_fixed_draws(theta)
            self._scores[theta] = sp.Add(*(self.score_of(bound, tangents) for bound in tangents.reached))
        return self._scores[theta]

    def score_of(self, bound: sp.Basic, tangents: Tangents) -> sp.Expr:
        """The total derivative of one variable's log-density at a fixed value of it, summed over its copies."""

        measure = self.measures[bound]

        def termwise(law: Measure, name: sp.Symbol) -> list[sp.Expr]:
            if law.discrete and is_undefined(law.log_density(bound)):  # as for Binomial(n, 1)
                return [finite_log_density(law, bound, self.program.null_paths).diff(name)]
            return [law.score(bound, name)]

        def tidied(law: Measure, name: sp.Symbol) -> list[sp.Expr]:
            (slope,) = termwise(law, name)
            score = slope if slope.has(fn.if_mass) else self._tidied(slope, bound, tangents.theta)
            if law.discrete:
                return [score]
            # A point mass has the score 0 if it stays where it is, and none if it moves.
            return [self._up_to_boundary(score, law, lambda point: fn.corner(1 - fn.signum(point.diff(name)) ** 2) - 1)]

        (term,) = tangents.through(measure, tidied, 1)
        if measure.discrete and self._on_paths_with_mass(term, tangents.theta) != term:
            # Over one denominator, the outcome that has mass would be lost with the one that has none.
            term = self._on_paths_with_mass(tangents.through(measure, termwise, 1)[0], tangents.theta)
        return self.program.total(bound, term)

    def _on_paths_with_mass(self, score: sp.Expr, theta: sp.Symbol) -> sp.Expr:
        """A discrete score divides by masses. One that is 0 is that of an outcome that is not drawn, and adds 0."""
        guarded = {}
        for pole in (part for part in fn.eager_parts(score) if part.is_Pow and part.exp.is_negative):
            factors = self.program.null_paths.vanishing_factors(pole.base)
            if factors and pruned((Condition(u, "!=") for u in factors), self.facts([theta])):
                guarded[pole] = fn.if_mass.of(pole.base, pole)
        return score.xreplace(guarded)

    def _up_to_boundary(self, rate: sp.Expr, law: Measure, at_point: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
        """A derivative of a continuous law, which is `at_point` wherever the parents make the law a point mass."""
        for gap, point in self.program.null_paths.reachable_boundaries(law):
            rate = fn.cases(gap, rate, at_point(point), rate)
        return rate

    def velocity(self, bound: sp.Basic, law: Measure, tangents: Tangents) -> list[sp.Expr]:
        """How fast each component of a continuous variable moves, at a fixed value of its conditional CDF."""
        paths = self.program.null_paths

        def slopes(law: Measure, name: sp.Symbol) -> list[sp.Expr]:
            rates = [self._tidied(rate, bound, tangents.theta) for rate in components(law.velocity(bound, name))]
            if any(paths.may_vanish_by_chance(place.switch) for place in singular_places(sp.Tuple(*rates))):
                return [self._up_to_boundary(rate, law, lambda point: point.diff(name)) for rate in rates]
            return rates

        return tangents.through(law, slopes, len(components(bound)))

    def facts(self, thetas: Iterable[sp.Symbol]) -> list[sp.Expr]:
        """What is positive wherever there are derivatives in these parameters."""
        return [c.expr for c in (*self.requirements, *self.interior(*thetas)) if c.relation == ">"]

    def field(
        self, variables: Iterable[sp.Symbol], symbols: Iterable[sp.Symbol] = (), thetas: Iterable[sp.Symbol] = ()
    ) -> Field:
        """Knows the signs of the parameters, with `thetas` inside their ranges, and where continuous variables lie."""
        held, gaps = set(symbols), []
        for x in variables:
            bound = self.program.entry_of[x]
            held |= self.program.holds[bound]
            if x in self.program.continuous:
                gaps += inside(x, *self.measures[bound].component_supports[components(bound).index(x)])
        return Field([*relevant(self.facts(thetas), held), *gaps], known_sign)

    def _tidied(self, expr: sp.Expr, bound: sp.Basic, theta: sp.Symbol) -> sp.Expr:
        """A derivative of one variable's law in a short form, with the draw's distance from its location kept whole."""
        if expr.has(IndefiniteIntegral, fn.normal_mass, fn.mills, fn.pick) or isinstance(bound, sp.Tuple):
            return expr  # written so as not to cancel, or not to divide by 0
        gap = bound - self.measures[bound].location_scale[0]
        field = self.field([bound], thetas=[theta])
        return tidy(expr, field, whole=[gap] if gap.is_Add and gap.is_polynomial() else [])

    @cached_property
    def law_parts(self) -> dict[sp.Basic, tuple[sp.Expr, ...]]:
        """For each entry, the expressions through which its law can be rough. The expectation is smooth in these.

        They are a definition's value, a family's arguments, and the density and bounds of a user's own measure. A
        continuous law also breaks down where its scale or the like reaches 0, so the reciprocal of that is one too.
        """
        parts: dict[sp.Basic, tuple[sp.Expr, ...]] = {name: (v,) for name, v in self.program.definitions.items()}
        for bound, law in self.measures.items():
            if isinstance(law, Density):
                arguments = [fn.held_exp(law.unnormalised.log_density(bound)), *law.support]
            else:
                arguments = [argument for argument in sp.flatten(law.args) if isinstance(argument, sp.Expr)]
            if not law.discrete and self.program.parents(bound):
                scales = (condition.expr for condition in law.requirements() if condition.relation == ">")
                arguments += [1 / sp.factor_terms(u) for u in scales if not range_over(u, self._ranges).sign]
            parts[bound] = tuple(argument for argument in arguments if argument.free_symbols)
        return parts

    @cached_property
    def parts(self) -> sp.Tuple:
        """The cost and all the `law_parts`: wherever the integrand has a kink, a jump or a pole, one of these has."""
        return sp.Tuple(self.cost, *chain.from_iterable(self.law_parts.values()))

    @cached_property
    def _ranges(self) -> Box:
        return box_of(self.draws)

    def jumps(self, *symbols: sp.Symbol) -> list[fn.Kink]:
        """The jumps of the cost and of the laws that move when one of the symbols does."""
        return [place.part for place in jump_places(self.parts, symbols)]

    def missed_jumps(self, *symbols: sp.Symbol) -> str:
        """The cause of bias in an estimator that differentiates the program in these symbols."""
        program = self.program
        moved = program.downstream(symbols, through_draws=False)
        if jumps := jump_places(sp.Tuple(self.cost, *program.definitions.values()), moved):
            place = any_vanishes([jump.switch for jump in jumps])
            return f"the cost jumps where {place}, and its derivative does not see the jump"
        for bound in self.measures:
            inner = jump_places(sp.Tuple(*self.law_parts[bound]), moved)
            if jumps := [kink for kink in inner if kink.switch.free_symbols & program.names]:
                place = any_vanishes([jump.switch for jump in jumps])
                return f"the law of {bound} jumps where {place}, and its derivative does not see the jump"
        owners = {"the cost": self.cost} | {
            str(bound) if bound in program.definitions else f"the law of {bound}": sp.Tuple(*parts)
            for bound, parts in self.law_parts.items()
        }
        for owner, parts in owners.items():
            if edges := self._edges(parts, moved):
                return f"{owner} may jump where {vanishes(edges[0])}, and its derivative does not see a jump"
        return ""

    def singular_edges(self, *symbols: sp.Symbol) -> list[sp.Expr]:
        """What may vanish under a root, a logarithm or a fraction bar, at a place that moves with the symbols.

        A cost or an argument such as atan(1/(x − k)) jumps there.
        """
        return self._edges(self.parts, frozenset(symbols))

    def _edges(self, expr: sp.Basic, moved: frozenset[sp.Symbol]) -> list[sp.Expr]:
        found = []
        smooth = self.program.continuous | set(self.program.definitions)
        for u in dict.fromkeys(place.switch for place in singular_places(expr, smooth)):
            if u.free_symbols & moved and not _positive_in_each_copy(u) and not range_over(u, self._ranges).sign:
                variables = sorted(u.free_symbols & self.program.continuous, key=str)
                field = self.field(variables, u.free_symbols, moved & self.parameters)
                if not field.signs.of(field.of(u)):
                    found.append(u)
        return found

    def moves_support(self, theta: sp.Symbol) -> bool:
        moved = self.at_fixed_draws(theta).rates
        ends = (end for measure in self.touched(theta).values() for ends in measure.component_supports for end in ends)
        return any(end.free_symbols & moved.keys() for end in ends)


def _positive_in_each_copy(u: sp.Expr) -> bool:
    return bool(u.replace(Mean, lambda term, *_: sp.Dummy(positive=term.is_positive or None)).is_positive)
