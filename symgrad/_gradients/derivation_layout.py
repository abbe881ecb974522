"""Lays out a question's recorded steps as a document."""

from collections.abc import Iterator
from itertools import pairwise

import mpmath
import sympy as sp

from symgrad._base.value import Value
from symgrad._gradients import probe, shorthand
from symgrad._gradients.abbreviations import abbreviations, folded
from symgrad._gradients.closed_form import ClosedForm
from symgrad._gradients.objective import Block, FreshSymbols, Objective
from symgrad._gradients.question import Point, Question
from symgrad._integrate.closed_form.cases import Case, SolvedDefinition
from symgrad._integrate.closed_form.integrals import as_integral, routes
from symgrad._integrate.closed_form.tidy import tidy
from symgrad._probability.elimination import factors_of, separate
from symgrad._symbolic.functions import Kink, as_product
from symgrad._symbolic.nodes import Expectation, IndefiniteIntegral, Mean, Standard, expectations
from symgrad._symbolic.steps import Calculation, Display, Prose, Section, Step

_LISTED, _COLLECTED = 6, 60


def listed(items: list[object]) -> Prose:
    """a, b and c. A long list is cut short."""
    return Prose.listing(items if len(items) <= _LISTED else [*items[:2], "…", items[-1]])


def place(point: Point) -> Prose:
    return listed([sp.Eq(key, value, evaluate=False) for key, value in point.items()])


def statement(objective: Objective) -> Section:
    laws = listed([Prose("{} from {}", x, measure) for x, measure in objective.measures.items()])
    given = [condition.relational() for condition in objective.requirements]
    independently = " independently" * (len(objective.measures) > 1)
    assumed = Prose(", with {}", listed(given)) if given else ""
    opening = Prose("Draw {}{}{}. The cost is", laws, independently, assumed)
    key = objective.cost, objective.measures, given
    return Section(Prose(""), (opening, Display(cost_name(objective), objective.cost)), key, "problem")


def cost_name(objective: Objective) -> sp.Symbol:
    return FreshSymbols([*objective.parameters, *objective.measures])("f")


def expression(closed: ClosedForm) -> sp.Expr:
    """The formula, or else the integrals that define the quantity."""
    if closed.formula is not None:
        return closed.formula
    plan = closed.question.plan
    tree = plan.definitions[-1].tree
    for definition in reversed(plan.definitions[:-1]):
        tree = tree if definition.name in plan.constants else tree.xreplace({definition.name: definition.tree})
    return _in_integrals(tree)


def result(closed: ClosedForm) -> list[Block]:
    """The formula with its names and its conditions."""
    question = closed.question
    if closed.formula is None:
        constants = (d for d in question.plan.definitions[:-1] if d.name in question.plan.constants)
        display = Display(question.name, expression(closed), tuple((d.name, _in_integrals(d.tree)) for d in constants))
        return [Prose("No rule gives {} in closed form.", question.subject), display, *_conditions(closed)]
    taken = [*question.symbols, *question.objective.measures, *question.plan.constants, *question.name.free_symbols]
    names = abbreviations(closed.formula, taken)
    where = tuple((name, node) for node, name in names.items())
    return [Display(question.name, folded(closed.formula, names), where), *_conditions(closed)]


def _conditions(closed: ClosedForm) -> Iterator[Prose]:
    if closed.conditions:
        several = len(closed.conditions) > 1
        parts = [Prose("({})", c) if several and isinstance(c, sp.Or) else c for c in closed.conditions]
        yield Prose("This holds for {}.", Prose.listing(parts))
    if found := probe.trouble(closed):
        yield _at(found[0], Prose("{}", found[1]))
    elif closed.formula is not None and not all(closed.guards):
        yield Prose("It presumes that the expectations in its definition exist, which is checked at each point.")


def story(closed: ClosedForm, check: tuple[Point, list[Value]] | None) -> Section:
    question, cases = closed.question, closed.derive(in_full=True)
    problem, work = statement(question.objective), _work(closed, cases) if cases else _integrals(question)
    explanation = _explanation(question)
    names = shorthand.names(question, closed.formula, (*explanation, *work))
    remarks = list(_conditions(closed))
    if question.cause and closed.formula not in (0, None):
        remarks.append(Prose("A bias arises because {}.", question.cause))
    estimator = Section(Prose(""), explanation, (problem.key, question.explanation), "estimator")
    steps = (shorthand.written_in(names, block) for block in (estimator, *work))
    lemmas = (lemma for case in cases or () for step in case.worked for used in step.used for lemma in used.lemmas)
    ending: tuple[Prose | Section, ...] = (*remarks, *([_check(*check)] if check else []), *dict.fromkeys(lemmas))
    return Section(question.title, (problem, shorthand.declared(names, problem.key), *steps, *ending))


def _explanation(question: Question) -> tuple[Block, ...]:
    """The estimator's definition, which ends by collecting the terms of one draw where many of them cancel."""
    blocks = list(question.explanation)
    for i, block in [(i, block) for i, block in enumerate(blocks) if isinstance(block, Display)][-1:]:
        size = sp.count_ops(block.formula)
        if size <= _COLLECTED and not block.formula.has(Mean, IndefiniteIntegral, Kink):
            short = tidy(block.formula, question.objective.field((), block.formula.free_symbols))
            if sp.count_ops(short) <= 0.6 * size:
                blocks[i] = Calculation(block.name, (Step(Prose(""), block.formula), Step(Prose("collect"), short)))
    return tuple(blocks)


def _work(closed: ClosedForm, cases: list[Case]) -> list[Block | Section]:
    blocks: list[Block | Section] = []
    for case in cases:
        if case.when:
            blocks.append(Prose("Take the case {}.", listed([condition.relational() for condition in case.when])))
        blocks += _calculations(case)
    if len(cases) > 1 or cases[0].formula != closed.formula:
        blocks += [Prose("So {} is", closed.question.subject), Display(closed.question.name, closed.formula)]
    elif len(blocks) > 1:
        blocks.insert(-1, Prose("So {} is", closed.question.subject))
    return blocks


def _calculations(case: Case) -> Iterator[Calculation | Section]:
    shown: set[sp.Expr] = set()
    for worked in case.worked:
        fresh = [used.calculation for used in worked.used if used.calculation.name not in shown]
        shown |= {calculation.name for calculation in fresh}
        if len(worked.used) == len(fresh) == 1:
            yield _trimmed(_spliced(worked, fresh[0]))
        else:
            yield from (Section(Prose(""), (side,), key=(side.name, side.result)) for side in fresh)
            yield _trimmed(worked.calculation)


def _trimmed(calculation: Calculation) -> Calculation:
    """Without a line that repeats the one before, or an opening that only spells out the f of E[f]."""
    first = calculation.steps[0]
    rest = [step for before, step in pairwise(calculation.steps) if step.line != before.line]
    spelt_out = type(calculation.name).__name__ == "E" and isinstance(first.line, Expectation)
    needless = spelt_out and (len(rest) > 1 or any(step.line.has(sp.Integral) for step in rest))
    return Calculation(calculation.name, tuple(rest) if needless else (first, *rest))


def _spliced(worked: SolvedDefinition, side: Calculation) -> Calculation:
    """One chain for a definition that needs a single expectation, with its first and last lines not said twice."""
    *before, last = worked.calculation.steps
    inner = [Step(step.reason, before[-1].line.xreplace({side.name: step.line})) for step in side.steps[1:]]
    if len(before) > 1 and isinstance(before[0].line, Expectation):  # pulling out a constant needs no line
        before = before[:1]
    if len(inner) > 1 and not inner[-1].line.atoms(sp.core.function.AppliedUndef):
        return Calculation(worked.calculation.name, (*before, *inner[:-1], Step(inner[-1].reason, last.line)))
    return Calculation(worked.calculation.name, (*before, *inner, last))


def _as_integral(node: Expectation) -> sp.Expr:
    if pair := factors_of(node):
        line = next(iter(node.draws.values())).product_moment(*pair)
        node = line if isinstance(line, Expectation) else node
    if len(node.bound_symbols) > 1 or next(iter(node.draws.values())).discrete:
        return node
    t, route = routes(node)[-1]
    if node.has(IndefiniteIntegral):  # it is a function of x, and is named as one
        ((t, law),) = node.draws.items()
        return as_product(as_integral(node, Standard(t, law.density(t), *law.support), t))
    return as_integral(node, route, t)


def _in_integrals(line: sp.Expr) -> sp.Expr:
    line = line.xreplace({node: separate(node) for node in expectations(line) if 1 < len(node.bound_symbols) < 5})
    return line.xreplace({node: _as_integral(node) for node in expectations(line)})


def _integrals(question: Question) -> list[Block | Section]:
    starts = (Calculation.start(d.name, d.reason, d.tree) for d in question.plan.definitions)
    calculations = [_trimmed(start.apply(Prose("as an integral"), _in_integrals)) for start in starts]
    return [*calculations, Prose("No rule gives {} in closed form, so the derivation stops here.", question.subject)]


def _check(point: Point, values: list[Value]) -> Prose:
    def said(value: Value) -> Prose:
        if mpmath.isinf(value.value):
            return Prose("{}", value.note)
        if value.method == "formula":
            return Prose("the formula gives {} (proven)", value)
        if not value.value and value.error < mpmath.mpf(10) ** -value.digits:
            return Prose("quadrature of the definition gives 0 to {} decimal places (estimated)", value.digits)
        return Prose("quadrature of the definition gives {} (estimated)", value)

    return _at(point, Prose("{}.", Prose.join(", and ", list(map(said, values)))))


def _at(point: Point, sentence: Prose) -> Prose:
    return Prose("At {}, {}", place(point), sentence) if point else Prose("Here {}", sentence)
