"""Lays out a problem, a result or a whole derivation as a document. A derivation states its result first."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import mpmath
import sympy as sp

from symgrad._base.errors import InputError
from symgrad._base.value import Value
from symgrad._gradients.derivations.abbreviations import (
    abbreviations,
    declared,
    folded,
    for_derivation,
    in_definitions,
    with_named_parts,
)
from symgrad._gradients.derivations.notation import E, EstimatorDraw, NamedMoments
from symgrad._gradients.derivations.worked_steps import WorkedSteps, fills_a_page
from symgrad._gradients.evaluation import probe
from symgrad._gradients.evaluation.closed_form import ClosedForm
from symgrad._gradients.objective import FreshSymbols, Objective, Point
from symgrad._gradients.question import Question
from symgrad._gradients.spelling import (
    collected,
    densities_explained,
    in_coin_variances,
    probabilities,
    with_densities,
    with_numbers_compared,
)
from symgrad._integrate.closed_form.integrals import as_integral, routes, with_constants_outside
from symgrad._probability.elimination import OutOfReach, factors_of, separate
from symgrad._probability.source import sum_over_copies
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.functions import as_product, log_mass
from symgrad._symbolic.nodes import (
    Copies,
    Expectation,
    FiniteSum,
    IndefiniteIntegral,
    LaplaceIntegral,
    Law,
    Mean,
    PointMass,
    Standard,
    expectations,
)
from symgrad._symbolic.steps import (
    Calculation,
    Display,
    ExplanationBlock,
    Prose,
    Reference,
    Section,
    Step,
    with_formulas,
)

_LISTED, _ENTRIES = 6, 14  # the longest list, and the longest program, that is written out whole


def listed(items: Sequence[object]) -> Prose:
    """a, b and c. A long list is cut short."""
    return Prose.listing(items if len(items) <= _LISTED else [*items[:2], "…", items[-1]])


def place(point: Point) -> Prose:
    return listed([sp.Eq(key, value, evaluate=False) for key, value in point.items()])


def statement(objective: Objective) -> Section:
    """The program as it was typed, and its cost."""
    draws, cost = (
        (objective.source.draws, objective.source.cost) if objective.source else (objective.draws, objective.cost)
    )
    given = _assumptions([c for c in objective.requirements if c.expr.free_symbols])
    assumed = Prose(", with {}", listed(given)) if given else ""
    if any(
        isinstance(law, PointMass) or law.free_symbols & objective.names - objective.parameters
        for law in draws.values()
    ):
        entries = [
            Prose("set {}", sp.Eq(x, _with_masks(x, law.value, objective), evaluate=False))
            if isinstance(law, PointMass)
            else Prose("draw {}", _drawn(x, law))
            for x, law in draws.items()
        ]
        shown = entries if len(entries) <= _ENTRIES else [*entries[:6], "…", entries[-1]]
        opening = Prose("In turn, {}{}. The cost is", Prose.join("; ", shown), assumed)
    else:
        laws = listed([_drawn(x, law) for x, law in draws.items()])
        opening = Prose("Draw {}{}{}. The cost is", laws, " independently" * (len(draws) > 1), assumed)
    forms = (Step(Prose(""), line) for line in dict.fromkeys([cost, objective.cost] if len(draws) == 1 else [cost]))
    blocks: tuple[ExplanationBlock, ...] = (
        opening,
        Calculation(objective.cost_name, tuple(forms)),
        *densities_explained(sp.Tuple(cost, *draws.values()), objective),
        *_given(objective),
        *notes(objective),
    )
    return Section(
        Prose(""),
        with_formulas(lambda line: with_densities(in_sums(line, objective), objective), blocks),
        (cost, draws, given, objective.weight),
        "problem",
    )


def _with_masks(name: sp.Basic, value: sp.Expr, objective: Objective) -> sp.Expr:
    """A definition holds only its finite part. Unless a logarithm in that shows where it is infinite, one is added."""
    ends = dict(objective.source.infinite).get(name) if objective.source else None
    if ends is None or value.has(log_mass):
        return value
    return value + sp.Add(
        *(sign * sp.log(u, evaluate=False) for sign, u in zip((1, -1), ends[1:], strict=True) if u != 1)
    )


def _assumptions(requirements: Sequence[Condition]) -> list[object]:
    """Those on one expression go together, as in 0 ≤ p ≤ 1."""
    counts = {c.expr for c in requirements if c.relation == "whole" and Condition(c.expr) in requirements}
    said: dict[object, Any] = {}
    for c in requirements:
        if c.relation == "whole" or (c.expr in counts and c.relation == ">"):
            said[c.expr] = Prose("{} a {}whole number", c.expr, "positive " * (c.expr in counts))
        elif c.relation in (">", ">=") and len(key := frozenset(c.expr.free_symbols)) == 1:
            said[key] = sp.And(said.get(key, True), c.relational())
        else:
            said[c] = c.relational()
    return list(said.values())


def _given(objective: Objective) -> Iterator[ExplanationBlock]:
    if objective.weight is not None and objective.source:
        yield Prose("Its mean and variance are conditional: each draw counts in proportion to the weight")
        yield Display(FreshSymbols(objective.names)("w"), objective.source.weight)


def in_sums(line: sp.Basic, objective: Objective) -> sp.Basic:
    """With a mean over copies as the sum that the user typed, over their number."""
    counts = objective.program.counts
    if not counts:
        return line
    return line.replace(
        lambda node: type(node) is Mean and node.plate in counts,
        lambda mean: sum_over_copies(mean.args[0]) / counts[mean.plate],
    )


def _drawn(bound: sp.Basic, law: Law) -> Prose:
    name = Prose("({})", Prose.join(", ", bound)) if isinstance(bound, sp.Tuple) else bound
    return (
        Prose("{} copies of {}", law.size, _drawn(bound, law.law))
        if isinstance(law, Copies)
        else Prose("{} from {}", name, law)
    )


def notes(objective: Objective) -> Iterator[Prose]:
    """A cost that holds no variable is often a mistake, such as z for x."""
    if objective.source and not objective.cost.free_symbols & objective.program.names:
        variables = listed(sorted(objective.program.variables, key=str))
        yield Prose("Note that the cost holds no random variable ({}), so it is the same for every draw.", variables)


def expression(closed: ClosedForm) -> sp.Expr:
    """The formula, or else the integrals that define the quantity."""
    if closed.formula is not None:
        return closed.formula
    plan = closed.question.plan
    tree = plan.definitions[-1].tree
    for definition in reversed(plan.definitions[:-1]):
        tree = tree if definition.name in plan.constants else tree.xreplace({definition.name: definition.tree})
    return in_sums(_in_integrals(tree), closed.question.objective)


def result(closed: ClosedForm) -> list[ExplanationBlock]:
    """A quantity on its own, where no statement of the problem comes before it."""
    return [*formula_blocks(closed), *notes(closed.question.objective)]


def is_too_long(closed: ClosedForm) -> bool:
    """Whether the formula fills a page even with names for its repeated parts."""
    if (formula := closed.formula) is None or not fills_a_page(formula):
        return False
    return fills_a_page(folded(formula, abbreviations(formula, formula.free_symbols)))


def formula_blocks(closed: ClosedForm) -> list[ExplanationBlock]:
    """The formula with its names and its conditions."""
    question, remarks = closed.question, _conditions(closed)
    if is_too_long(closed):
        words = "The formula for {} is too long to print. Its digits come from evaluating it at a point."
        return [Prose(words, question.subject), *remarks]
    if closed.formula is None:
        constants = (d for d in question.plan.definitions[:-1] if d.name in question.plan.constants)
        display = Display(question.name, expression(closed), tuple((d.name, _in_integrals(d.tree)) for d in constants))
        return [Prose("No rule gives {} in closed form.", question.subject), display, *remarks]
    taken = [*question.symbols, *question.objective.names, *question.plan.constants, *question.name.free_symbols]
    names = abbreviations(closed.formula, taken)
    where = tuple((name, node) for node, name in names.items())
    formula = in_coin_variances(folded(closed.formula, names), probabilities(question.objective, names))
    return [Display(question.name, formula, where), *remarks]


def _conditions(closed: ClosedForm) -> Iterator[Prose]:
    if closed.conditions:
        several = len(closed.conditions) > 1
        parts = [Prose("({})", c) if several and isinstance(c, sp.Or) else c for c in closed.conditions]
        yield Prose("This holds for {}.", Prose.listing(parts))
    if found := probe.trouble(closed):
        yield at(found[0], Prose("{}", found[1]))


def derivation(closed: ClosedForm, check: tuple[Point, list[Value]] | None) -> Section:
    """The problem, the result, the estimator's definition, the numbered steps, a check in digits, and the lemmas."""
    question, worked = closed.question, WorkedSteps(closed)
    objective = question.objective
    problem, formula = statement(objective), worked.formula
    if formula is None:
        formula = closed.formula
    remarks: list[ExplanationBlock] = list(_conditions(closed))
    if formula not in (0, None) and closed.cause:
        remarks.append(Prose("A bias arises because {}.", closed.cause))
    digits = [_check(*check, has_formula=formula is not None)] if check else []
    opening: list[ExplanationBlock | Section]
    is_one_chain = False
    lemmas = worked.lemmas
    if formula is None or fills_a_page(formula):  # then the digits are the result
        opening, digits = [*digits, *remarks], []
        why = "No rule gives {} in closed form" if formula is None else "The formula for {} is too long to print"
        stop = Prose(f"{why}, so the derivation stops here.", question.subject)
        work, symbols, formula, lemmas = [*_integrals(question, worked.named), stop], {}, None, []
    else:
        subject = Prose("{} is", question.subject[0].upper() + question.subject[1:])
        stated = Section(Prose(""), (subject, Display(question.name, formula, numbered=True)))
        work, symbols = list(worked.blocks()), worked.softmax.symbols
        if worked.cases is None:
            work = [Prose("Its steps are too long to show.")]
        elif len(worked.cases) == 1 and isinstance(last := work[-1], Section):
            stated = replace(stated, key=last.key, instead=Prose("{} given by {}.", subject, Reference(question.name)))
            is_one_chain = True
        opening = [stated, *remarks]
    explanation = with_formulas(worked.softmax.written_in, question.explanation) if symbols else question.explanation
    explanation = defined(objective, explanation, worked.named)
    explanation = with_formulas(worked.softmax.written_in, explanation) if symbols else explanation
    names = for_derivation(question, formula, (*opening, *explanation, *work))
    estimator = Section(Prose(""), explanation, (problem.key, explanation), "estimator")
    body: tuple[ExplanationBlock | Section, ...] = with_formulas(
        lambda line: in_sums(folded(with_numbers_compared(line), names), objective), (*opening, estimator, *work)
    )
    body = tuple(_polished(block, probabilities(objective, names)) for block in body)
    body = (*body[:-1], _up_to_result(body[-1], question.name)) if is_one_chain else body
    return Section(question.title, (problem, declared(symbols | names, problem.key), *body, *digits, *lemmas))


def _up_to_result(section: Any, name: sp.Expr) -> Section:
    """The last calculation, which points to the result at the top instead of writing it again."""
    (steps,) = section.blocks  # without the outer key, which the result has taken
    (calculation,) = steps.blocks
    *before, last = calculation.steps
    before = [step for step in before if step.line != last.line]
    how = Prose(" ({})", last.reason) if last.reason.template else ""
    if not before:
        return replace(steps, blocks=(Prose("One step{} gives {}.", how, Reference(name)),))
    rest = replace(calculation, steps=tuple(before), numbered=False)
    return replace(steps, blocks=(rest, Prose("One more step{} gives {}.", how, Reference(name))))


def _polished(block: Any, chances: list[sp.Expr]) -> Any:
    """With results collected in p(1 − p), and no line that, once names are put in, is the same as the one before."""
    if isinstance(block, Section):
        return replace(block, blocks=tuple(_polished(inner, chances) for inner in block.blocks))
    if isinstance(block, Display) and block.numbered:
        return replace(block, formula=in_coin_variances(block.formula, chances))
    if not isinstance(block, Calculation):
        return block
    *steps, last = (block.steps[0], *(step for before, step in pairwise(block.steps) if step.line != before.line))
    return replace(block, steps=(*steps, replace(last, line=in_coin_variances(last.line, chances))))


def defined(
    objective: Objective, given: tuple[ExplanationBlock, ...], named: NamedMoments | None
) -> tuple[ExplanationBlock, ...]:
    """The estimator's definition. Its draw is in named quantities, or is shortened in some other way."""
    blocks: list[ExplanationBlock] = []
    known = {objective.cost_name, *objective.written, *objective.measures}
    symbols = FreshSymbols(
        {*objective.names, *(x for b in given if isinstance(b, Display) for x in b.formula.free_symbols)}
    )
    known |= {block.name for block in given if isinstance(block, Calculation)}
    for block in given:
        if not isinstance(block, EstimatorDraw):
            blocks.append(block)
        elif named:
            fresh = sorted(named.draws[block.name].free_symbols & set(named.values) - known, key=str)
            known |= set(fresh)
            where = tuple((name, _as_typed(named.values[name], objective)) for name in fresh)
            blocks.append(Display(block.name, named.draws[block.name], where))
        elif block.in_loss:
            where = tuple((name, collected(value, objective)) for name, value in block.in_loss.where)
            blocks.append(Display(block.name, block.in_loss.formula, where))
        else:
            blocks.append(_shortened(Display(block.name, block.formula), objective, symbols))
    if named and named.shift:
        words = "A constant added to {} cancels in this. So its place can be taken by the part that varies,"
        blocks += [Prose(words, objective.cost_name), Display(named.shift, named.values[named.shift])]
    return tuple(blocks)


def _as_typed(expr: sp.Expr, objective: Objective) -> sp.Expr:
    return in_sums(in_definitions(expr, objective), objective)


def _shortened(draw: Display, objective: Objective, fresh: FreshSymbols) -> ExplanationBlock:
    """With its terms collected where many cancel, or else with names for its parts."""
    if (short := collected(draw.formula, objective)) != draw.formula:
        return Calculation(draw.name, (Step(Prose(""), draw.formula), Step(Prose("collect"), short)))
    return with_named_parts(replace(draw, formula=_as_typed(draw.formula, objective)), fresh)


def _as_integral(node: Expectation) -> sp.Expr:
    if pair := factors_of(node):
        line = next(iter(node.draws.values())).product_moment(*pair)
        node = line if isinstance(line, Expectation) else node
    law = next(iter(node.draws.values()))
    if type(node) is not Expectation or len(node.bound_symbols) > 1 or law.discrete or isinstance(law, Copies):
        return node
    t, route = routes(node)[-1]
    if node.has(IndefiniteIntegral):  # it is a function of x, and is named as one
        ((t, law),) = node.draws.items()
        return as_product(as_integral(node, Standard(t, law.density(t), *law.support), t))
    return as_integral(node, route, t)


def _in_integrals(line: sp.Expr) -> sp.Expr:
    """With each expectation over a few variables in integrals over one, where elimination gives a short line."""
    for node in (node for node in expectations(line) if len(node.bound_symbols) < 5):
        with suppress(OutOfReach, InputError):
            if len(node.bound_symbols) > 1 or node.has(Mean):
                apart = separate(node)
                if not apart.has(LaplaceIntegral, FiniteSum) and len(expectations(apart)) <= _ENTRIES:
                    line = line.xreplace({node: apart})
    return with_constants_outside(line.xreplace({node: _as_integral(node) for node in expectations(line)}))


def _integrals(question: Question, named: NamedMoments | None) -> list[ExplanationBlock | Section]:
    blocks: list[ExplanationBlock | Section] = []
    known = {block.name for block in question.explanation if isinstance(block, EstimatorDraw)}
    known |= set(named.values) if named else set()
    for definition in (plan := named.plan if named else question.plan).definitions:
        start = Calculation.start(definition.name, definition.reason, definition.tree)
        steps = start.apply(Prose("as an integral"), _in_integrals).steps
        steps = steps[-1:] if definition.name.func == E and steps[-1].line.has(sp.Integral) else steps
        if named and definition.name in named.reductions:
            *sides, reduction = named.reductions[definition.name]
            blocks += [replace(side, numbered=True) for side in sides]
            steps = (*reduction.steps, *(steps if isinstance(definition.tree, Expectation) else ()))
        elif _only_restates(definition.name, steps[-1].line, known) and definition is not plan.definitions[-1]:
            continue
        blocks.append(replace(start, steps=steps, numbered=True))
    return blocks


def _only_restates(name: sp.Expr, line: sp.Expr, known: set[sp.Expr]) -> bool:
    """Whether a moment of names that are already defined is left as an expectation, with them written out in it."""
    return name.func == E and name.free_symbols <= known and isinstance(line, Expectation)


def _check(point: Point, values: list[Value], *, has_formula: bool) -> Prose:
    def said(value: Value) -> Prose:
        if mpmath.isinf(value.value):
            return Prose("{}", value.note)
        if value.method == "formula" or (value.proven and value.method == "quadrature" and len(values) == 1):
            route = "the formula" if has_formula and value.method == "formula" else "exact evaluation at these numbers"
            return Prose("{} gives {} ({})", route, value, "proven" if value.proven else "estimated")
        if not value.value and value.error < mpmath.mpf(10) ** -value.digits:
            return Prose("quadrature of the definition gives 0 to {} decimal places (estimated)", value.digits)
        return Prose("quadrature of the definition gives {} (estimated)", value)

    return at(point, Prose("{}.", Prose.join(", and ", list(map(said, values)))))


def at(point: Point, sentence: Prose) -> Prose:
    return Prose("At {}, {}", place(point), sentence) if point else Prose("Here {}", sentence)
