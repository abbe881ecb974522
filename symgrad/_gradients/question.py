"""A question: all that defines one quantity. Each kind, such as a gradient, is built here from an objective."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import sympy as sp

from symgrad._balls.signs import sign_of
from symgrad._base.errors import InputError
from symgrad._gradients import estimators
from symgrad._gradients.coins import with_coins
from symgrad._gradients.conventions import Conventions
from symgrad._gradients.estimators import pathwise
from symgrad._gradients.estimators.score import derived_score
from symgrad._gradients.leibniz import defined_gradient, no_corner
from symgrad._gradients.moments import E, Var
from symgrad._gradients.objective import FreshSymbols, Objective, Point
from symgrad._gradients.requirements import domain_conditions, pruned
from symgrad._gradients.sample_gradient import SampleGradient
from symgrad._gradients.total_mass import MassCheck, mass_checks
from symgrad._integrate.closed_form.pieces import inside
from symgrad._probability.plan import Definition, Plan
from symgrad._probability.program import Program, components, put
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import expectations
from symgrad._symbolic.parser import CONSTANTS, symbol
from symgrad._symbolic.quoting import quoted
from symgrad._symbolic.reading import name_of, number, own_symbols
from symgrad._symbolic.steps import ExplanationBlock, Prose


def holds(condition: Condition, point: Point) -> bool:
    return condition.admits(sign_of(fn.substitute(condition.tested, point)))


def named_constants(*texts: object) -> frozenset[str]:
    """The names of the constants, such as e and pi, that the given texts or SymPy expressions use."""
    written = {word for text in texts if isinstance(text, str) for word in re.findall(r"(?<![\w.])[^\W\d]\w*", text)}
    values = {CONSTANTS[word] for word in written & CONSTANTS.keys()}
    values |= {atom for text in texts if isinstance(text, sp.Basic) for atom in text.atoms(sp.NumberSymbol)}
    return frozenset(name for name, value in CONSTANTS.items() if value in values and value.is_finite)


@dataclass(frozen=True)
class Diagnosis:
    """What it takes to find the cause of a bias in `theta`.

    Attributes:
        remainders: For each possible cause, the bias that it leaves unexplained.
    """

    theta: sp.Symbol
    gradient: Plan
    remainders: dict[str, Plan]


@dataclass(frozen=True, eq=False)
class Question:
    """One quantity of one problem.

    Attributes:
        subject: What a message calls it, such as "the variance".
        symbols: The user's symbol for each parameter.
        requirements: What the parameters must satisfy for the question to make sense.
        shortcut: A simpler plan that a theorem shows to be equal.
        cause: Why the value may differ from zero, for a bias.
        diagnosis: Takes the place of `cause` where no theorem gives one.
        mass_checks: What must hold for each density that the user typed to have mass 1.
        typed_parts: Expectations of the parts of an estimator's own text that must be real, whatever their size.
        constants: The names of the constants that the text uses, which cannot be given values.
        is_ratio: Set where the plan's last definition divides by a root of the one before, a variance.
        caveat: Gives a remark on the value at a point, for its note, or an empty string.
        first_derivative: For a second derivative, the gradient that it is the derivative of.
        terms: For a conditional quantity, the questions whose values the plan's last definition combines.
    """

    objective: Objective
    plan: Plan
    subject: str
    title: Prose
    symbols: dict[sp.Symbol, sp.Symbol]
    requirements: tuple[Condition, ...]
    explanation: tuple[ExplanationBlock, ...] = ()
    shortcut: Plan | None = None
    cause: str = ""
    mass_checks: tuple[MassCheck, ...] = ()
    typed_parts: tuple[sp.Expr, ...] = ()
    constants: frozenset[str] = frozenset()
    is_ratio: bool = False
    caveat: Callable[[Point], str] | None = None
    first_derivative: "Question | None" = None
    terms: tuple["Question", ...] = ()
    diagnosis: "Diagnosis | None" = None

    @property
    def name(self) -> sp.Expr:
        return self.plan.definitions[-1].name

    @property
    def parameters(self) -> list[sp.Symbol]:
        return sorted(self.symbols, key=str)

    def about(self, plan: Plan) -> "Question":
        """Another quantity of the same problem, with no remarks of its own."""
        return replace(self, plan=plan, shortcut=None, cause="", diagnosis=None, caveat=None)

    def given(self, at: Mapping[Any, Any] | None) -> dict[sp.Symbol, Any]:
        """The entry for each parameter, in order. Others are ignored, so one mapping can serve many quantities."""
        if not isinstance(at, Mapping | None):
            raise InputError(f"Parameter values come as a mapping, such as {{'mu': 1}}; got {at!r}.")
        entries = {symbol(name_of(key)): value for key, value in (at or {}).items()}
        if fixed := sorted(key.name for key in entries if key.name in self.constants and key not in self.symbols):
            raise InputError(
                f"A value is given for {fixed[0]}, but the problem reads {fixed[0]} as the constant "
                f"{float(CONSTANTS[fixed[0]]):.5f}... Give that parameter another name."
            )
        if missing := [parameter.name for parameter in self.parameters if parameter not in entries]:
            others = ", ".join(sorted(key.name for key in entries if key not in self.symbols))
            raise InputError(
                f"No value is given for {', '.join(missing[:10])}. Give one for each parameter of the problem"
                + (f", which has none called {others}." if others else ".")
            )
        return {parameter: entries[parameter] for parameter in self.parameters}

    def point(self, at: Mapping[Any, Any] | None) -> Point:
        point = {key: number(value, f"The value of {key}") for key, value in self.given(at).items()}
        for key, value in point.items():
            if sign_of(value) is None:
                raise InputError(f"The value of {key}, {value}, is not a real number.")
        for condition in self.requirements:
            if not holds(condition, point):
                values = ", ".join(f"{key} = {point[key]}" for key in sorted(condition.expr.free_symbols, key=str))
                raise InputError(f"{f'With {values}, the' if values else 'The'} problem is not valid: {condition.why}.")
        return point

    def valid_points(self, *candidates: Iterable[object]) -> list[Point]:
        """Those of the candidates, each a value for every parameter in order, that meet the requirements."""
        points = []
        for values in candidates:
            with suppress(InputError):
                points.append(self.point(dict(zip(self.parameters, values, strict=True))))
        return points


def user_symbols(symbols: Iterable[sp.Symbol], own: Iterable[sp.Expr]) -> dict[sp.Symbol, sp.Expr]:
    """For each symbol, the user's own of that name, or else one with no assumptions."""
    named = {symbol(name_of(s)): s for s in sorted(own, key=lambda s: (name_of(s), len(s.assumptions0)))}
    return {s: named.get(s, sp.Symbol(s.name)) for s in symbols}


def question_of(objective: Objective, plan: Plan, subject: str, title: Prose, *thetas: sp.Symbol) -> Question:
    """With the conditions of the problem, and those of its derivatives in the `thetas`."""
    source = objective.source
    symbols = user_symbols(objective.parameters, source.user_symbols if source else ())
    requirements = (*objective.requirements, *objective.interior(*thetas))
    return Question(
        objective,
        plan,
        subject,
        title,
        symbols,
        requirements,
        mass_checks=mass_checks(objective, thetas),
        constants=named_constants(*source.texts if source else ()),
    )


def _mean_cost(objective: Objective) -> Definition:
    return Definition(E(objective.cost_name), objective.expectation(objective.cost), Prose(""), "the expectation")


def expectation_question(objective: Objective) -> Question:
    objective = with_coins(objective)
    return question_of(objective, Plan((_mean_cost(objective),)), "the expectation", Prose("The expected cost"))


def variance_question(objective: Objective) -> Question:
    objective = with_coins(objective)
    f, mean = objective.cost_name, _mean_cost(objective)
    square = Definition(E(f**2), objective.expectation(objective.cost**2), Prose(""), "the cost's second moment")
    plan = Plan((mean, square, Definition(Var(f), square.name - mean.name**2, Prose(""))), (square.tree,))
    return question_of(objective, plan, "the variance", Prose("The variance of the cost"))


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
    question = question_of(objective, Plan(()), "", Prose(""), *thetas)
    symbols = user_symbols(added, set().union(*map(own_symbols, options.values()))) | question.symbols
    known = symbols.keys() | objective.program.names
    parts = [part for part in estimators.typed_parts(options, objective) if part.free_symbols <= known]
    conditions = [
        *(c for entry in entries for c in entry.conditions),
        *domain_conditions(sp.Tuple(*parts), objective.program),
        *_where_roots_have_slopes(objective, entries),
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


def _where_roots_have_slopes(objective: Objective, entries: Sequence[SampleGradient]) -> list[Condition]:
    """A root of the parameters in the cost has no slope at 0. A mean of 0 beside it must not cancel that pole."""
    roots = {power.base for power in objective.cost.atoms(sp.Pow) if power.exp.is_Rational and 0 < power.exp < 1}
    return [
        Condition(part.base, ">", f"the estimator needs the slope of a root of {quoted(part.base)}, and 0 has none")
        for entry in (entries if roots else ())
        for part in fn.eager_parts(entry.expr)
        if part.is_Pow and part.exp.is_negative and not part.exp.is_Integer and part.base in roots
        if part.base.free_symbols <= set(objective.parameters) and not part.base.is_positive
    ]


@lru_cache(maxsize=64)
def gradient_plan(objective: Objective, theta: sp.Symbol) -> Plan:
    mean = _mean_cost(objective)
    return Plan((defined_gradient(objective, theta, mean),), needs=(mean, *no_corner(objective, theta)))


def gradient_question(objective: Objective, theta: sp.Symbol) -> Question:
    objective = with_coins(objective)
    return question_of(
        objective, gradient_plan(objective, theta), "the gradient", Prose("The gradient in {}", theta), theta
    )


def hessian_question(objective: Objective, first: sp.Symbol, second: sp.Symbol) -> Question:
    """The first derivative is an expectation over the same draws, so Leibniz's rule applies to it again.

    Where a jump or an end of a support moves along a curve it is not, and its formula or its values are differentiated.
    """
    objective = with_coins(objective)
    whole = objective.written_out() if objective.at_fixed_draws(first).draws != objective.draws else objective
    inner = gradient_plan(whole, first)
    (slope,), name = inner.definitions, sp.Derivative(E(objective.cost_name), first, second)
    nodes, draws, words = expectations(slope.tree), whole.program.indexed[0], []
    if slope.tree.has(fn.delta, sp.Derivative) or any(
        draws.get(x) != law for node in nodes for x, law in node.draws.items()
    ):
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
    question = question_of(objective, plan, last.subject, title, first, second)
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
    explanation: tuple[ExplanationBlock, ...],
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
        within += [
            Condition(fn.cases(gap, 1, -((x - point) ** 2), 1), ">=", why)
            for gap, point in measure.boundaries()
            if measure.discrete and pruned([Condition(gap)], objective.facts([theta]))
        ]
        within += [c for c in measure.requirements() if c.expr.free_symbols & program.variables]
    question = question_of(objective, Plan((definition,)), definition.subject, title)
    requirements = (*question.requirements, *objective.interior(theta), *within)
    drawn = Objective(sp.S.Zero, measures)  # the point gives the values of their other parents
    return replace(
        question,
        objective=drawn,
        mass_checks=mass_checks(drawn, ()),
        symbols=user_symbols(held, objective.source.user_symbols if objective.source else ()),
        requirements=tuple(c for c in requirements if c.expr.free_symbols <= held),
        explanation=explanation,
    )
