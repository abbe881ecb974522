"""The closed form of a whole plan, by case analysis on the signs of its parameters.

A derivation runs until it needs a sign that it cannot prove. It then starts again twice, once under each sign. Two
cases share their border where the integral is continuous across it; a jump or a pole there excludes the border.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import sympy as sp

from symgrad._base.work import MILLISECOND
from symgrad._integrate.closed_form.assumptions import Assumptions, DerivationContext, NeedsCases, relevant
from symgrad._integrate.closed_form.field import Field
from symgrad._integrate.closed_form.integrals import SolvedExpectation, primitives
from symgrad._integrate.closed_form.iterated import solve_all
from symgrad._integrate.closed_form.pieces import inside
from symgrad._integrate.closed_form.rational import NoRule
from symgrad._integrate.closed_form.rules.rule import Antiderivative
from symgrad._integrate.closed_form.tidy import tidy
from symgrad._integrate.closed_form.work import spend
from symgrad._integrate.convergence.existence import is_evidently_finite
from symgrad._probability.elimination import OutOfReach, parts, separate, steps
from symgrad._probability.families import Uniform
from symgrad._probability.families.family import LocationScale
from symgrad._probability.plan import Definition, Plan
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition, domain_of
from symgrad._symbolic.nodes import Expectation, FiniteSum, IndefiniteIntegral, distinct, expectations
from symgrad._symbolic.steps import Calculation, Prose, Step, StepKind

_WORK_FOR_A_TERM = 300 * MILLISECOND  # of a long sum: tidying it dwarfs the loop that gives its digits
_RADICAL_TESTS = 2  # past two comparisons of square roots, most cases are empty and the formula is unreadable
_CASES = 24  # four break points in any order


@dataclass(frozen=True)
class SolvedDefinition:
    """One definition's calculation, and the expectations that it looked up."""

    calculation: Calculation
    used: tuple[SolvedExpectation, ...]


@dataclass(frozen=True)
class Case:
    """Where `when` holds, the quantity is `formula`, provided that `conditions` hold too."""

    when: tuple[Condition, ...]
    conditions: tuple[Condition, ...]
    worked: tuple[SolvedDefinition, ...]

    @property
    def formula(self) -> sp.Expr:
        return self.worked[-1].calculation.result


def close(plan: Plan, context: DerivationContext) -> list[Case] | None:
    """The cases of the closed form, or None if there is no rule for some part."""
    cases: list[Case] = []
    pending: list[tuple[Condition, ...]] = [()]
    while pending:
        when = pending.pop()
        try:
            cases.append(_CaseDerivation(plan, context, when).case())
        except NeedsCases as needed:
            radicals = sum(_has_root(test) for test in (needed.expr, *(c.expr for c in when)))
            if len(cases) + len(pending) >= _CASES or len(when) >= _CASES or radicals > _RADICAL_TESTS:
                return None
            pending += [
                (*when, Condition(-needed.expr)),
                (*when, Condition(needed.expr, ">" if needed.strict else ">=")),
            ]
        except (NoRule, OutOfReach, fn.EndlessJumps):
            return None
    return _with_shared_borders(cases)


def piecewise(cases: Sequence[Case]) -> sp.Expr:
    """All cases in one expression. Where a test is real only once an earlier one holds, it is nested within that."""
    regions: dict[sp.Expr, list[sp.Basic]] = {}
    for case in cases:
        regions.setdefault(case.formula, []).append(sp.And(*(c.relational() for c in case.when)))
    if len(regions) > 1 and any(domain_of(node) for case in cases for c in case.when[1:] for node in distinct(c.expr)):
        test = cases[0].when[0]
        sides = ([replace(c, when=c.when[1:]) for c in cases if (c.when[0] == test) == side] for side in (True, False))
        return sp.Piecewise(*zip(map(piecewise, sides), (test.relational(), True), strict=True), evaluate=False)
    *first, last = ((formula, sp.Or(*region)) for formula, region in regions.items())
    return sp.Piecewise(*first, (last[0], True), evaluate=False) if first else last[0]


def _with_shared_borders(cases: list[Case]) -> list[Case]:
    """A border that one case excludes is stated for those too that leave it out anyway, so that it is said once."""
    excluded = dict.fromkeys(c for case in cases for c in case.conditions if c.relation == "!=")

    def completed(case: Case) -> Case:
        beside = {sign * c.expr for c in case.when if c.relation == ">" for sign in (1, -1)}
        return replace(
            case, conditions=tuple(dict.fromkeys([*case.conditions, *(c for c in excluded if c.expr in beside)]))
        )

    return list(map(completed, cases))


def _has_root(expr: sp.Expr) -> bool:
    return any(power.exp.is_Rational and power.exp.q == 2 and power.free_symbols for power in expr.atoms(sp.Pow))


def _written_out(node: FiniteSum) -> sp.Expr:
    spend(_WORK_FOR_A_TERM * node.length)
    if (total := node.written_out()) is None:
        raise NoRule
    return total


def _factors(field: Field, products: Iterable[sp.Expr]) -> list[sp.Expr]:
    """The irreducible factors whose sign is not known, each once."""
    unsure = (factor for expr in products if not expr.is_number for factor, _ in field.signs.split(field.of(expr))[1])
    return list(dict.fromkeys(field.ring.flat(field.oriented(factor)[1][0][0]) for factor in unsure))


class _CaseDerivation:
    """Solves the definitions in turn, under the signs of one case."""

    def __init__(self, plan: Plan, context: DerivationContext, when: tuple[Condition, ...]) -> None:
        self.plan, self.context, self.when = plan, context, when
        self.assumed = Assumptions((*context.facts, *(condition.expr for condition in when)), context.sign_of_number)
        self.known: dict[sp.Basic, sp.Expr] = {}
        self.nonzero: list[sp.Expr] = []

    def case(self) -> Case:
        worked = tuple(self._work(definition) for definition in self.plan.definitions)
        return Case(self.when, self._conditions(worked[-1].calculation.result), worked)

    def _work(self, definition: Definition) -> SolvedDefinition:
        unguarded = self.assumed.unguarded
        tree = unguarded(definition.tree if definition.differentiates is None else definition.differentiates)
        line = unguarded(separate(tree, self.plan.constants))
        in_line = expectations(line)
        # A leaf that the line does not use must exist all the same, and its closed form gives the conditions for that.
        met = map(unguarded, parts(tree, self.plan.constants))
        leaves = (node for node in met if node in in_line or not is_evidently_finite(node))
        solved = {node: self._solved(node) for node in leaves}
        used = {node: solved[node] for node in in_line}
        self.known.update({node: solution.calculation.result for node, solution in used.items()})
        last = definition is self.plan.definitions[-1]
        if definition.differentiates is None:
            calculation = Calculation.start(definition.name, definition.reason, tree)
            for reason, step in steps(tree, self.plan.constants) if self.context.in_full else ():
                calculation = replace(calculation, steps=(*calculation.steps, Step(reason, unguarded(step))))
            calculation = calculation.apply(Prose("linearity and independence"), lambda _: line)
            reason = Prose("put in the values and collect")
            calculation = calculation.apply(reason, lambda line: self._inserted(line, last), StepKind.SUBSTITUTION)
        else:
            derivative = sp.Derivative(self._inserted(line, last), definition.theta)
            calculation = Calculation.start(definition.name, Prose("put in the closed form"), derivative)
            reason = Prose("differentiate")
            calculation = calculation.apply(reason, lambda line: self._inserted(self._differentiated(line), last))
        self.known[definition.name] = calculation.result
        return SolvedDefinition(calculation, tuple(used.values()))

    def _differentiated(self, derivative: sp.Derivative) -> sp.Expr:
        """The derivative of a formula, which is that of the quantity inside a case and away from every kink."""
        self.nonzero += [c.expr for c in self.when] + [k.switch for k in distinct(derivative) if isinstance(k, fn.Kink)]
        result = derivative.expr.diff(*derivative.variables)
        if result.has(sp.Derivative, sp.Subs):
            raise NoRule
        return result

    def _solved(self, node: Expectation) -> SolvedExpectation:
        whole = self.context.whole if self.context.in_full else ()  # or else equal integrals would not share a result
        scales = [law.location_scale[1] for law in node.draws.values() if isinstance(law, LocationScale)]
        # Elimination makes Normals of its own, whose variances must be positive though no requirement says so.
        variances = [scale**2 for scale in scales if _has_root(scale)]
        # A child's width may be 0, and its law then has no density.
        gaps = [gap for law in node.draws.values() if isinstance(law, Uniform) for gap, _ in law.boundaries()]
        positive = [*variances, *(gap for gap in gaps if gap.free_symbols and gap not in self.assumed.facts)]
        for size in positive:
            self.assumed.require(self.assumed.field(), Condition(size))
        solved = solve_all(
            node,
            replace(self.context, facts=relevant((*self.assumed.facts, *positive), node.free_symbols), whole=whole),
        )
        if solved is None:
            raise NoRule
        self.assumed.conditions += [c for c in solved.conditions if c not in self.assumed.conditions]
        self.assumed.provisos += solved.provisos
        return solved

    def _inserted(self, line: sp.Expr, last: bool) -> sp.Expr:
        line = fn.substitute(line, self.known, hold_logs=False)
        opened = {
            FiniteSum: _written_out,
            IndefiniteIntegral: self._indefinite,
            fn.ratio: lambda node: self._ratio(*node.args),
        }
        for kind, value in opened.items():
            if found := {node: value(node) for node in distinct(line) if isinstance(node, kind)}:
                line = fn.substitute(line, found, hold_logs=False)
        line = self.assumed.unguarded(line)
        nodes = distinct(line)
        if any(node in (sp.nan, sp.zoo, sp.I) or isinstance(node, Antiderivative) for node in nodes):
            raise NoRule
        sums = (node for node in nodes if isinstance(node, FiniteSum))
        for argument in (node.args[place] for node in sums for place in node.positive):
            self.assumed.require(self.assumed.field(), Condition(argument))
        if marks := [node for node in nodes if isinstance(node, fn.corner | fn.delta)]:
            self.nonzero += [mark.switch for mark in marks]
            line = line.xreplace({mark: mark.branch(1) for mark in marks})
        if not (last or self.context.in_full):
            return line
        return tidy(line, self.assumed.field(), whole=self.context.whole)

    def _indefinite(self, node: IndefiniteIntegral) -> sp.Expr:
        _, _, low, x, high = node.args
        if not x.is_Symbol:
            raise NoRule
        self.assumed.facts += tuple(inside(x, low, high))
        pieces = primitives(node, low, high, self.assumed)
        if len(pieces) > 1:
            raise NoRule
        return pieces[0].integrand

    def _ratio(self, covariance: sp.Expr, variance: sp.Expr) -> sp.Expr:
        variance = tidy(variance, self.assumed.field())
        if variance == 0:
            return sp.S.Zero
        self.nonzero.append(variance)
        return covariance / variance

    def _conditions(self, formula: sp.Expr) -> tuple[Condition, ...]:
        """What the rules required, without what follows from the rest, and what keeps the formula from 0/0."""
        kept = list(self.assumed.conditions)
        for condition in list(kept):
            others = Field([*self.assumed.facts, *(c for c in kept if c != condition)], self.context.sign_of_number)
            if others.signs.of(others.of(condition)) == 1:
                kept.remove(condition)
        strict = [*self.context.facts, *(c.expr for c in self.when if c.relation == ">"), *kept]
        field = Field(strict, self.context.sign_of_number)
        rising = (node for node in distinct(formula) if node.is_Pow and not node.exp.is_number)
        harmless = {node for node in rising if field.signs.of(field.of(node.exp)) == 1}
        domains = (domain_of(node) for node in distinct(formula) if node not in harmless)
        provisos = [c for c in dict.fromkeys(self.assumed.provisos) if not c.expr.atoms(sp.Dummy)]
        nonzero = [*self.nonzero, *(c.expr for c in (*domains, *provisos) if c and c.relation != ">=")]
        if any(not expr.is_number and field.signs.of(field.of(expr)) == 0 for expr in nonzero):
            raise NoRule  # the case itself makes it 0, as p > 0 does max(−p, 0)
        numbers = (Condition(expr, "!=") for expr in self.nonzero if expr.is_number and not expr.is_Rational)
        inner = self.assumed.field()  # knows the weak facts too
        radicands = [c for c in provisos if c.relation != "!=" and inner.signs.of(inner.of(c.expr)) != 1]
        implied = _factors(field, [*strict, *(c.expr for c in radicands if c.relation == ">")])
        rest = (Condition(factor, "!=") for factor in _factors(field, nonzero) if factor not in implied)
        return (*map(Condition, kept), *radicands, *rest, *numbers)
