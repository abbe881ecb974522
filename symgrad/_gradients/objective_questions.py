"""The questions about an objective itself: its value, its derivatives, and the derivatives at one draw."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import sympy as sp

from symgrad._balls.signs import known_sign
from symgrad._base.errors import InputError
from symgrad._gradients import estimators
from symgrad._gradients.conventions import Conventions
from symgrad._gradients.estimators import pathwise
from symgrad._gradients.estimators.score import derived_score
from symgrad._gradients.leibniz import defined_gradient, gradient, no_corner
from symgrad._gradients.moments import E, Var
from symgrad._gradients.objective import Block, FreshSymbols, Objective
from symgrad._gradients.question import Question, holds, named_constants
from symgrad._gradients.requirements import domain_conditions
from symgrad._gradients.sample_gradient import SampleGradient
from symgrad._integrate.closed_form.assumptions import DerivationContext
from symgrad._integrate.closed_form.cases import close
from symgrad._integrate.closed_form.pieces import inside
from symgrad._probability.families import Density, Measure
from symgrad._probability.plan import Definition, Plan
from symgrad._probability.program import Program, components, one_copy, put
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import PointMass, ancestral, expectations
from symgrad._symbolic.parser import symbol
from symgrad._symbolic.reading import name_of, own_symbols
from symgrad._symbolic.steps import Prose

# Where, in its support, a parent is put for checking that its child's own density has mass 1.
_PARENT_PLACES = (sp.Rational(1, 7), sp.Rational(3, 5), sp.Rational(10, 11))


def user_symbols(symbols: Iterable[sp.Symbol], own: Iterable[sp.Expr]) -> dict[sp.Symbol, sp.Expr]:
    """For each symbol, the user's own of that name, or else one with no assumptions."""
    named = {symbol(name_of(s)): s for s in sorted(own, key=lambda s: (name_of(s), len(s.assumptions0)))}
    return {s: named.get(s, sp.Symbol(s.name)) for s in symbols}


def _question(objective: Objective, plan: Plan, subject: str, title: Prose, *thetas: sp.Symbol) -> Question:
    """With the conditions of the problem, and those of its derivatives in the `thetas`."""
    identities, name = [], E(objective.cost_name)
    for x, law in _own_densities(objective):
        mass = law.total_mass(x) - 1
        identities.append(Definition(name, mass, Prose(""), "its mass"))
        for theta in (theta for theta in thetas if theta in law.free_symbols):
            drift = gradient(Objective(sp.S.One, {x: law}), theta)
            identities.append(Definition(name, drift, Prose(""), f"the derivative of its mass in {theta}", theta))
    source = objective.source
    symbols = user_symbols(objective.parameters, source.user_symbols if source else ())
    requirements = (*objective.requirements, *(objective.interior if thetas else ()))
    return Question(
        objective,
        plan,
        subject,
        title,
        symbols,
        requirements,
        identities=tuple(identities),
        is_spot_checked=not all(_has_mass_one_for_all_parents(objective, x) for x in objective.measures),
        constants=named_constants(*source.texts if source else ()),
    )


def _own_densities(objective: Objective) -> Iterator[tuple[sp.Symbol, Density]]:
    """The user's own laws, whose mass must be checked. One with parents comes at several values of them."""
    for x, measure in objective.measures.items():
        if not (isinstance(measure, Density) and measure.is_normalised_by_user):
            continue
        earlier = ancestral(objective.program.indexed[0], objective.program.parents(x))
        for share in _PARENT_PLACES if earlier else [None]:
            values: dict[sp.Basic, sp.Expr] = {}
            for bound, law in earlier.items():
                values |= zip(components(bound), _typical(put(one_copy(law), values), share), strict=True)
            own = sp.Dummy(x.name, real=True, dummy_index=4)  # the point of a per-sample quantity gives x a value
            yield own, put(put(measure, objective.program.indexed[1]), values)


def _has_mass_one_for_all_parents(objective: Objective, x: sp.Basic) -> bool:
    """For the user's own law with parents, only a closed form of its mass in the parents shows that."""
    measure, program = objective.measures[x], objective.program
    if not (isinstance(measure, Density) and measure.is_normalised_by_user and program.parents(x)):
        return True
    facts = [condition.expr for condition in objective.requirements if condition.relation == ">"]
    for parent, law in objective.measures.items():
        if parent in measure.free_symbols and not law.discrete:
            facts += inside(parent, *law.support)
    excess = Definition(sp.Dummy(), measure.total_mass(x) - 1, Prose(""))
    cases = close(Plan((excess,)), DerivationContext(tuple(facts), known_sign))
    needs = [condition.expr for case in cases or () for condition in case.conditions]
    return bool(cases) and all(case.formula == 0 for case in cases or ()) and not sp.Tuple(*needs).has(*program.names)


def _typical(law: Measure | PointMass, share: sp.Rational) -> list[sp.Expr]:
    if isinstance(law, PointMass):
        return [law.value]
    found = []
    for low, high in law.component_supports:
        start = (-2 if high.is_infinite else high - 4) if low.is_infinite else low
        span = 4 if low.is_infinite or high.is_infinite else high - low
        found.append(start + (sp.floor((span + 1) * share) if law.discrete else span * share))
    return found


def _mean_cost(objective: Objective) -> Definition:
    return Definition(E(objective.cost_name), objective.expectation(objective.cost), Prose(""), "the expectation")


def expectation_question(objective: Objective) -> Question:
    return _question(objective, Plan((_mean_cost(objective),)), "the expectation", Prose("The expected cost"))


def variance_question(objective: Objective) -> Question:
    f, mean = objective.cost_name, _mean_cost(objective)
    square = Definition(E(f**2), objective.expectation(objective.cost**2), Prose(""), "the cost's second moment")
    plan = Plan((mean, square, Definition(Var(f), square.name - mean.name**2, Prose(""))), (square.tree,))
    return _question(objective, plan, "the variance", Prose("The variance of the cost"))


def undecided(conditions: Iterable[Condition], subject: str) -> list[Condition]:
    """Those that depend on a parameter. One that is already false is refused."""
    for condition in conditions:
        if condition.expr.is_number and not holds(condition, {}):
            raise InputError(f"The {subject} is not valid: {condition.why}.")
    return [condition for condition in conditions if not condition.expr.is_number]


def estimator_question(
    objective: Objective,
    thetas: Iterable[sp.Symbol],
    entries: Sequence[SampleGradient],
    options: Mapping[str, object],
    added: frozenset[sp.Symbol],
) -> Question:
    """What all the quantities of an estimator share. Each puts in its own plan, subject and title.

    `options` are as the user gave them, and `added` are the parameters that they bring.
    """
    question = _question(objective, Plan(()), "", Prose(""), *thetas)
    symbols = user_symbols(added, set().union(*map(own_symbols, options.values()))) | question.symbols
    known = symbols.keys() | objective.program.names
    parts = [part for part in estimators.typed_parts(options, objective) if part.free_symbols <= known]
    conditions = [
        *(c for entry in entries for c in entry.conditions),
        *domain_conditions(sp.Tuple(*parts), objective.program),
    ]
    differentiated = sp.Tuple(
        objective.cost, *objective.draws.values(), *(e.loss for e in entries if e.loss is not None)
    )
    return replace(
        question,
        symbols=symbols,
        requirements=(*question.requirements, *undecided(dict.fromkeys(conditions), "estimator")),
        typed_parts=tuple(objective.expectation(part) for part in parts if part.free_symbols & objective.program.names),
        constants=question.constants | named_constants(*options.values()),
        caveat=Conventions(sp.Tuple(*(entry.expr for entry in entries)), entries[0].draws, differentiated),
    )


@lru_cache(maxsize=64)
def gradient_plan(objective: Objective, theta: sp.Symbol) -> Plan:
    mean = _mean_cost(objective)
    return Plan((defined_gradient(objective, theta, mean),), needs=(mean, *no_corner(objective, theta)))


def gradient_question(objective: Objective, theta: sp.Symbol) -> Question:
    return _question(
        objective, gradient_plan(objective, theta), "the gradient", Prose("The gradient in {}", theta), theta
    )


def hessian_question(objective: Objective, first: sp.Symbol, second: sp.Symbol) -> Question:
    """The first derivative is an expectation over the same draws, so Leibniz's rule applies to it again.

    Where a jump or an end of a support moves along a curve it is not, and its formula or its values are differentiated.
    """
    whole = objective.written_out() if objective.at_fixed_draws(first).draws != objective.draws else objective
    inner = gradient_plan(whole, first)
    (slope,), name = inner.definitions, sp.Derivative(E(objective.cost_name), first, second)
    nodes, draws, words = expectations(slope.tree), whole.program.indexed[0], []
    if slope.tree.has(fn.delta) or any(draws.get(x) != law for node in nodes for x, law in node.draws.items()):
        tree = sp.Derivative(slope.tree, second)
        last = Definition(name, tree, Prose("by definition"), "the second derivative", second, slope.name)
        derived, plan = whole, Plan((slope, last), needs=inner.needs)
    else:
        derived = replace(whole, cost=slope.tree.xreplace({node: node.integrand for node in nodes}), draws=draws)
        outer = gradient_plan(derived, second)
        last = replace(outer.definitions[0], name=name, subject="the second derivative")
        plan = Plan((last,), needs=(*inner.needs, slope, *outer.needs[1:]))
        words = [Prose("The first derivative in {} is the expectation of this cost.", first)]
    title = Prose("The second derivative in {}", Prose.listing(list(dict.fromkeys([first, second]))))
    question = _question(objective, plan, last.subject, title, first, second)
    return replace(
        question, objective=derived, explanation=tuple(words), first_derivative=gradient_question(objective, first)
    )


def score_question(objective: Objective, theta: sp.Symbol) -> Question:
    objective = objective.written_out()
    calculation = derived_score(objective, theta, FreshSymbols(objective.names)("s"))
    definition = Definition(calculation.name, calculation.result, Prose(""), "the score")
    title = Prose("The score for {}", theta)
    return _per_sample(objective, theta, definition, title, objective.touched(theta), (calculation,))


def sample_derivative_question(objective: Objective, theta: sp.Symbol, variable: str | sp.Symbol | None) -> Question:
    objective = objective.written_out()
    tangents = pathwise.along_paths(objective, theta)
    if not tangents.moving:
        pathwise.refuse_discrete(objective, theta, tangents)
    moving = [x for bound in tangents.moving for x in components(bound)]
    asked = [x for x in moving if variable is None or x == symbol(name_of(variable))]
    if len(asked) != 1:
        raise InputError(
            f"{theta} moves the draws of: {', '.join(map(str, moving)) or 'none'}. Name one of them as `variable`."
        )
    (x,) = asked
    _, values = Program(tangents.draws).inlined(everything=True)
    rate = put(tangents.rates.get(x, sp.S.Zero), values)
    definition = Definition(sp.Derivative(x, theta), rate, Prose("hold the CDF fixed"), "the sample's derivative")
    title = Prose("The derivative of a draw in {}", theta)
    return _per_sample(objective, theta, definition, title, [objective.program.entry_of[x]], ())


def _per_sample(
    objective: Objective,
    theta: sp.Symbol,
    definition: Definition,
    title: Prose,
    bounds: Iterable[sp.Basic],
    explanation: tuple[Block, ...],
) -> Question:
    """A function of one draw, whose point gives the values of the variables too."""
    program = objective.program
    measures = {bound: program.measures[bound] for bound in bounds}
    held = definition.tree.free_symbols.union(*(bound.free_symbols | program.holds[bound] for bound in measures))
    if copied := held & program.plate_of.keys():
        raise InputError(f"{min(copied, key=str)} has copies, and a point gives one value. Ask this of a single copy.")
    within = []
    for x in sorted(held & program.variables, key=str):
        bound = program.entry_of[x]
        measure = program.measures[bound]
        why = f"{x} must lie inside the support of {measure}"
        gaps = inside(x, *measure.component_supports[components(bound).index(x)])
        within += [Condition(gap, ">=" if measure.discrete else ">", why) for gap in gaps]
        within += [Condition(x, "whole", why)] * measure.discrete
        within += [c for c in measure.requirements() if c.expr.free_symbols & program.variables]
    question = _question(objective, Plan((definition,)), definition.subject, title)
    requirements = (*question.requirements, *objective.interior, *within)
    return replace(
        question,
        objective=Objective(sp.S.Zero, measures),
        symbols=user_symbols(held, objective.source.user_symbols if objective.source else ()),
        requirements=tuple(c for c in requirements if c.expr.free_symbols <= held),
        explanation=explanation,
    )
