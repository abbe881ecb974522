"""Chooses and arranges the calculations of a derivation: each numbered, and each citing those that it uses."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice, pairwise, product

import sympy as sp

from symgrad._gradients.derivations.abbreviations import Softmax
from symgrad._gradients.derivations.notation import E, EstimatorDraw, NamedMoments
from symgrad._gradients.evaluation.closed_form import ClosedForm
from symgrad._gradients.spelling import collected
from symgrad._integrate.closed_form.cases import Case, SolvedDefinition, close, piecewise
from symgrad._integrate.closed_form.field import Field
from symgrad._integrate.closed_form.integrals import with_constants_outside
from symgrad._integrate.closed_form.rational import NoRule
from symgrad._integrate.closed_form.tidy import tidy
from symgrad._probability.plan import Definition, Plan
from symgrad._symbolic.nodes import Expectation, Mean, distinct
from symgrad._symbolic.steps import (
    Calculation,
    ExplanationBlock,
    Prose,
    Reference,
    Section,
    Step,
    StepKind,
    with_formulas,
)

_IN_FULL = 4  # where more integrals than this are needed at once, most get one line each
_WORDY = 5  # a reason with more formulas than this is not repeated
_NO_REASON = Prose("")
_CITED = 9  # more equations than this are not cited one by one
_LONG, _TOO_LONG = 30, 120  # operations in a line that is merged with the next, and in one that is left out
_PAGE = 2000  # about the parts of a formula that fills a page


def fills_a_page(formula: sp.Basic) -> bool:
    return any(True for _ in islice(sp.preorder_traversal(formula), _PAGE, None))


class WorkedSteps:
    """The closed form of a question, derived again line by line, in named moments and probabilities where it can be.

    Attributes:
        named: The moments that the steps are written in, if any.
        softmax: The probabilities that they are written in.
        cases: The cases of the closed form, or None if there is none that could be shown.
    """

    def __init__(self, closed: ClosedForm) -> None:
        question = closed.question
        self.softmax = Softmax(question.objective, [*question.symbols, *question.objective.names])
        positive = (*closed.setting.facts, *self.softmax.symbols.values())
        self._context = replace(closed.setting, facts=positive, in_full=True)
        self._key = question.objective.cost, question.objective.draws, question.objective.weight
        self._question = question
        self._measures, self._names = question.objective.measures, question.objective.program.names
        self.named: NamedMoments | None = None
        self.cases: list[Case] | None = None
        # In a softmax's probabilities, a long formula may yet be short.
        if closed.cases is None or (not self.softmax.symbols and fills_a_page(piecewise(closed.cases))):
            with suppress(NoRule):
                self.named = NamedMoments(question, question.plan)
            return
        by_definition = len(closed.cases[0].worked) == len(question.plan.definitions)
        plan = question.plan if by_definition or not question.shortcut else question.shortcut
        with suppress(NoRule):
            named = NamedMoments(question, plan)
            cases = self._closed(named.plan)
            # A single moment may diverge where the whole does not.
            if cases and _conditions_of(cases) <= _conditions_of(closed.cases):
                self.named, self.cases = named, cases
        self.cases = self.cases or self._closed(self._with_collected_draws(plan))

    def _with_collected_draws(self, plan: Plan) -> Plan:
        """The moments of a polynomial draw start from its collected form. No pole can cancel in that."""
        objective, shown = self._question.objective, self._question.explanation
        draws = {block.name: block.formula for block in shown if isinstance(block, EstimatorDraw)}
        if not all(draw.is_polynomial(*self._names) for draw in draws.values()):
            return plan
        short = {name: collected(draw, objective) for name, draw in draws.items()}

        def moment(d: Definition) -> Definition:
            if (
                d.name.func != E
                or type(d.tree) is not Expectation
                or d.tree.integrand != d.name.args[0].xreplace(draws)
            ):
                return d
            return replace(d, tree=Expectation.over(d.name.args[0].xreplace(short), d.tree.draws))

        return plan if short == draws else replace(plan, definitions=tuple(map(moment, plan.definitions)))

    def _closed(self, plan: Plan) -> list[Case] | None:
        """A gradient that is found by differentiating a formula must see the parameter inside the probabilities."""
        written = self.softmax.written_in
        definitions = (
            d if d.differentiates is not None else replace(d, tree=written(d.tree)) for d in plan.definitions
        )
        cases = close(replace(plan, definitions=tuple(definitions)), self._context)
        return cases and [self._on_simplex(case) for case in cases]

    def _on_simplex(self, case: Case) -> Case:
        """Uses that a softmax's probabilities add up to 1, where that shortens a result."""
        field, worked = Field(self._context.facts, self._context.sign_of_number), list(case.worked)
        for names, i in product(self.softmax.simplices, range(len(worked))):

            def shortest(line: sp.Expr, names: list[sp.Symbol] = names) -> sp.Expr:
                rests = {p: p + (1 - sum(names)) / names.count(p) for p in names if line.has(p)}
                others = (tidy(line.xreplace({p: r}), field).xreplace({r: p, -r: -p}) for p, r in rests.items())
                return min([line, *others], key=sp.count_ops)

            reason = Prose("{}", sp.Eq(sum(names), 1, evaluate=False))
            shorter = worked[i].calculation.apply(reason, shortest, StepKind.SHORTENING)
            worked[i] = replace(worked[i], calculation=shorter)
        return replace(case, worked=tuple(worked))

    @property
    def formula(self) -> sp.Expr | None:
        return piecewise(self.cases) if self.cases else None

    @property
    def lemmas(self) -> list[Section]:
        used = (used for case in self.cases or () for worked in case.worked for used in worked.used)
        quoted_lemmas = [*(self.named.lemmas if self.named else ()), *(lemma for u in used for lemma in u.lemmas)]
        return [lemma.section for lemma in dict.fromkeys(quoted_lemmas)]

    def blocks(self) -> Iterator[ExplanationBlock | Section]:
        for case in self.cases or ():
            if case.when:
                yield Prose("Take the case {}.", Prose.listing([condition.relational() for condition in case.when]))
            shown: list[sp.Expr] = []
            said: dict[Prose, sp.Expr] = {}
            for calculation in self._calculations(case):
                if calculation.name not in shown:
                    block = replace(
                        _trimmed(_with_citations(_with_long_reasons_once(calculation, said), shown)), numbered=True
                    )
                    block = with_formulas(with_constants_outside, block)
                    yield self._shown_once(block, case)
                    shown.append(calculation.name)

    def _shown_once(self, block: Calculation, case: Case) -> Section:
        """Keyed by what it says, so that a joined document has each equation once.

        The outer key is for the equation, which a result may state on its own. The inner one is for its steps.
        """
        objective = self._question.objective
        values = {objective.cost_name: objective.cost} | (self.named.values if self.named else {})
        of_estimator = self._question.explanation if block.name.free_symbols - {*values, *objective.names} else ()
        key = self._key, of_estimator, case.when, block.name, block.name.xreplace(values), block.result
        return Section(Prose(""), (Section(Prose(""), (block,), (key, "steps")),), key)

    def _calculations(self, case: Case) -> Iterator[Calculation]:
        reductions, moments = (self.named.reductions, self.named.moments) if self.named else ({}, [])
        seen, first = set[sp.Expr](), list[Prose]()
        for worked in case.worked:
            *sides, calculation = self._with_sides(worked, seen)
            if calculation.name in reductions:
                *products, reduction = reductions[calculation.name]
                rest = calculation.steps[1:] or (
                    Step(Prose("put in the values"), calculation.result, StepKind.SUBSTITUTION),
                )
                sides, calculation = [*sides, *products], replace(calculation, steps=(*reduction.steps, *rest))
            reasons = [step.reason for step in calculation.steps if step.kind is not StepKind.SHORTENING]
            first = first or reasons
            if len(moments) > _IN_FULL and calculation.name in moments[1:-1] and reasons == first:
                calculation = Calculation.start(calculation.name, Prose("likewise"), calculation.result)
            yield from (*sides, calculation)

    def _with_sides(self, worked: SolvedDefinition, seen: set[sp.Expr]) -> list[Calculation]:
        """A definition's calculation, after those of the expectations that it needs and that are not yet `seen`."""
        used = [solved.calculation for solved in worked.used]
        if len(used) > 1 and all(law.masses() for side in used for law in side.name.draws.values()):
            return [_summed(worked)]
        fresh = [side for side in used if side.name not in seen]
        seen |= {side.name for side in fresh}
        if len(used) == len(fresh) == 1:
            return [_spliced(worked, fresh[0])]
        sides = map(self._with_law, fresh)
        return [*(map(_in_one_line, sides) if len(used) > _IN_FULL else sides), worked.calculation]

    def _with_law(self, side: Calculation) -> Calculation:
        """Says how a variable is drawn, where its parents have been given values."""
        first, *rest = side.steps
        laws = side.name.draws.items()
        given = [
            law.described(x) for x, law in laws if x in self._measures and self._measures[x].free_symbols & self._names
        ]
        if not (given and rest):
            return side
        return replace(side, steps=(first, _with_skipped_reasons(given, rest[0]), *rest[1:]))


def _summed(worked: SolvedDefinition) -> Calculation:
    """A sum over the outcomes of several finite variables, in one step."""
    first, *_, before, last = (worked.calculation.steps[0], *worked.calculation.steps)
    values = {used.calculation.name: used.calculation.result for used in worked.used}
    total = Step(Prose("sum over the outcomes"), before.line.xreplace(values))
    return replace(worked.calculation, steps=(first, total, last))


def _conditions_of(cases: list[Case]) -> set[tuple[object, ...]]:
    return {(case.when, *(c for c in case.conditions if c.relation != "!=")) for case in cases}


def _with_long_reasons_once(calculation: Calculation, said: dict[Prose, sp.Expr]) -> Calculation:
    """A long reason, such as a change of variables, is given in full only once. `said` records where."""

    def short(reason: Prose) -> Prose:
        formulas: list[sp.Basic] = []
        with_formulas(formulas.append, reason)
        if len(formulas) <= _WORDY or (first := said.setdefault(reason, calculation.name)) == calculation.name:
            return reason
        return Prose("as in {}", Reference(first))

    return replace(calculation, steps=tuple(replace(step, reason=short(step.reason)) for step in calculation.steps))


def _with_citations(calculation: Calculation, shown: list[sp.Expr]) -> Calculation:
    """A step that replaces earlier results by their values says which."""
    steps = [calculation.steps[0]]
    for before, step in pairwise(calculation.steps):
        gone = set(distinct(before.line)) - set(distinct(step.line))
        used = [Reference(name) for name in shown if name in gone]
        if step.kind is StepKind.SUBSTITUTION and 0 < len(used) <= _CITED:
            moments = ", with the moments above" if any(reference.has(Mean) for reference in used) else ""
            step = Step(Prose("by {}{}", Prose.listing(used), moments), step.line)
        elif step.kind is StepKind.SUBSTITUTION and not used:
            step = Step(Prose("collect"), step.line)
        steps.append(step)
    return replace(calculation, steps=tuple(steps))


def _trimmed(calculation: Calculation) -> Calculation:
    """Without a line that repeats the one before, or that only spells out the name. A long line joins the next."""
    first = calculation.steps[0]
    rest = [step for before, step in pairwise(calculation.steps) if step.line != before.line]
    spelt_out = calculation.name.func == E and isinstance(first.line, Expectation)
    needless = spelt_out and (len(rest) > 1 or any(step.line.has(sp.Integral) for step in rest))
    *inner, last = rest if needless else [first, *rest]
    steps, skipped = [], []
    for step, following in pairwise([*inner, last]):
        expanded = following.kind is StepKind.EXPANSION and step.line.has(sp.Integral)
        limit = _LONG if expanded or following.kind is StepKind.SHORTENING or calculation.name.has(Mean) else _TOO_LONG
        if sp.count_ops(step.line) > limit:
            skipped.append(step.reason)
        else:
            steps.append(_with_skipped_reasons(skipped, step))
            skipped = []
    return replace(calculation, steps=(*steps, _with_skipped_reasons(skipped, last)))


def _in_one_line(side: Calculation) -> Calculation:
    *skipped, last = side.steps
    return replace(side, steps=(_with_skipped_reasons([step.reason for step in skipped], last),))


def _with_skipped_reasons(skipped: list[Prose], step: Step) -> Step:
    """The step, with the reasons of the steps that were left out before it."""
    reasons = [reason for reason in dict.fromkeys([*skipped, step.reason]) if reason != _NO_REASON]
    reasons = reasons if len(reasons) <= 3 else [reasons[0], Prose("and so on"), reasons[-1]]
    return Step(Prose.join("; ", reasons), step.line) if skipped else step


def _spliced(worked: SolvedDefinition, side: Calculation) -> Calculation:
    """One chain for a definition that needs a single expectation, with its first and last lines not said twice."""
    *before, last = worked.calculation.steps
    inner = [replace(step, line=before[-1].line.xreplace({side.name: step.line})) for step in side.steps[1:]]
    if len(before) == 2 and isinstance(before[0].line, Expectation):  # pulling out a constant needs no line
        before = before[:1]
    if len(inner) > 1 and not inner[-1].line.atoms(sp.core.function.AppliedUndef):
        return Calculation(worked.calculation.name, (*before, *inner[:-1], replace(inner[-1], line=last.line)))
    return Calculation(worked.calculation.name, (*before, *inner, last))
