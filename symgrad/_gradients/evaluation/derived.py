"""Quantities that are made from others: a sum, a product or a ratio here, and a coefficient in `series`."""

import operator
from collections.abc import Iterable
from functools import cached_property
from itertools import product
from typing import Any

import mpmath
import sympy as sp

from symgrad._balls import precision
from symgrad._balls.signs import known_sign
from symgrad._base import limits
from symgrad._base.errors import NoAnswer, OutOfTime, Undefined
from symgrad._base.value import Value
from symgrad._gradients.evaluation import enclosing
from symgrad._gradients.evaluation.at_point import evaluate
from symgrad._gradients.evaluation.closed_form import ClosedForm, chosen
from symgrad._gradients.objective import FreshSymbols, Objective, Point
from symgrad._gradients.question import Question
from symgrad._gradients.requirements import pruned
from symgrad._integrate.closed_form.cases import Case, SolvedDefinition
from symgrad._probability.plan import Definition, Plan
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.steps import Calculation, Prose

OPERATIONS = {"sum": operator.add, "difference": operator.sub, "product": operator.mul, "ratio": operator.truediv}
_MORE_DIGITS = (0, 3, 15, 60, 300)  # that the operands are asked for in turn, while the result lacks its own


def bare_question(
    tree: sp.Expr,
    subject: str,
    symbols: dict[sp.Symbol, sp.Symbol] | None = None,
    requirements: Iterable[Condition] = (),
) -> Question:
    """A question with no problem of its own."""
    symbols = symbols or {}
    plan = Plan((Definition(FreshSymbols(symbols)("Q"), tree, Prose("")),))
    title = Prose("{}", subject[0].upper() + subject[1:])
    return Question(Objective(sp.S.Zero, {}), plan, subject, title, symbols, tuple(dict.fromkeys(requirements)))


def value_at(closed: ClosedForm, point: Point, digits: int, method: str) -> Value:
    """The Value of any quantity, at a point that meets its requirements and may give other parameters too."""
    own = {parameter: point[parameter] for parameter in closed.question.parameters}
    return closed.value(own, digits, method) if isinstance(closed, Derived) else evaluate(closed, own, digits, method)


class Derived(ClosedForm):
    """Its digits come from other quantities, each with its own checks. Its plan only displays it.

    Attributes:
        sources: Those quantities.
    """

    sources: tuple[ClosedForm, ...]

    def value(self, point: Point, digits: int, method: str) -> Value:
        raise NotImplementedError

    def description(self) -> Prose:
        """A sentence that says what it is."""
        raise NotImplementedError

    def cases_for(self, method: str) -> list[Case] | None:
        return self.cases

    def _case(self, formula: sp.Expr, when: Iterable[Condition], conditions: Iterable[Condition]) -> Case:
        worked = SolvedDefinition(Calculation.start(self.question.name, Prose(""), formula), ())
        return Case(tuple(dict.fromkeys(when)), tuple(dict.fromkeys(conditions)), (worked,))


class Combination(Derived):
    """One of the `OPERATIONS` on two quantities. A parameter of the same name is the same in both."""

    def __init__(self, word: str, left: ClosedForm, right: ClosedForm) -> None:
        self.word, self.operation, self.sources = word, OPERATIONS[word], (left, right)
        symbols = right.question.symbols | left.question.symbols
        fresh = FreshSymbols(symbols)
        self.names = fresh("A"), fresh("B")
        requirements = (*left.question.requirements, *right.question.requirements)
        super().__init__(bare_question(self.operation(*self.names), f"the {word}", symbols, requirements))

    def __reduce__(self) -> tuple[Any, ...]:
        return Combination, (self.word, *self.sources)

    def _built_at(self, point: Point) -> ClosedForm:
        return Combination(self.word, *(source.valid_at(point)[0] for source in self.sources))

    def description(self) -> Prose:
        first, second = (Prose("{} ({})", n, s.question.title) for n, s in zip(self.names, self.sources, strict=True))
        return Prose("This is the {} of {} and {}.", self.word, first, second)

    @cached_property
    def cases(self) -> list[Case] | None:
        found = []
        for a, b in product(*(source.cases or () for source in self.sources)):
            if self.word == "ratio" and b.formula == 0:
                return None
            divisor = [Condition(b.formula, "!=")] * (self.word == "ratio")
            conditions = (*a.conditions, *b.conditions, *pruned(divisor, self.setting.facts))
            found.append(self._case(self.operation(a.formula, b.formula), (*a.when, *b.when), conditions))
        return found or None

    @cached_property
    def formula(self) -> sp.Expr | None:
        return self.operation(*(source.formula for source in self.sources)) if self.cases else None

    @cached_property
    def conditions(self) -> list[sp.Basic]:
        left, right = self.sources
        is_ratio = self.word == "ratio" and self.cases and right.formula is not None
        divisor = pruned([Condition(right.formula, "!=")], self.setting.facts) if is_ratio else ()
        return list(dict.fromkeys([*left.conditions, *right.conditions, *(c.relational() for c in divisor)]))

    def value(self, point: Point, digits: int, method: str) -> Value:
        bits, subject = precision.bits_for(digits), self.question.subject
        values: list[Value] = []
        for more in _MORE_DIGITS:
            try:
                values = [value_at(s, point, min(digits + more, limits.DIGITS), method) for s in self.sources]
            except NoAnswer as refusal:  # the digits in hand may still do
                if not values or isinstance(refusal, OutOfTime):
                    raise
                break
            if self.word == "ratio" and not values[1].value and not values[1].error:
                raise Undefined("The ratio is undefined here: its denominator is 0.")
            if any(mpmath.isinf(value.value) for value in values):
                return self._with_infinity(values, digits)
            with precision.working(precision.bits_for(values[0].digits) + bits + 64):
                found = self.operation(*map(precision.from_value, values))
            is_by_formula = all(value.method == "formula" for value in values)
            if is_by_formula and found.is_finite() and found.contains(0) and self._is_zero_at(point):
                found = found * 0
            if precision.is_accurate(found, bits - 4) or found.is_zero() or (more >= 15 and not is_by_formula):
                break
        weakest = min(values, key=lambda value: (value.proven, value.method == "formula"))
        if not found.is_finite():
            raise NoAnswer("The ratio's denominator cannot be told from 0 here.")
        size = max(abs(precision.from_value(value)).mid() for value in values)
        enclosure = precision.Enclosure(found, weakest.proven, size if self.word in ("sum", "difference") else size + 1)
        enclosing.check_digits(enclosure, digits, weakest.method, subject)
        return precision.to_value(found, digits, proven=weakest.proven, method=weakest.method)

    def _is_zero_at(self, point: Point) -> bool:
        case = chosen(self.cases, point)
        return case is not None and known_sign(fn.substitute(case.formula, point)) == 0

    def _with_infinity(self, values: list[Value], digits: int) -> Value:
        """As on the extended line, where only the sign of a finite operand matters."""
        signs = (mpmath.sign(value.value) for value in values)
        ends = [int(s) * (sp.oo if mpmath.isinf(v.value) else sp.S.One) for s, v in zip(signs, values, strict=True)]
        note = next(value.note for value in values if mpmath.isinf(value.value))
        if (result := self.operation(*ends)) not in (0, sp.oo, -sp.oo):
            raise Undefined(f"The {self.word} is undefined here, as {note}.")
        weakest = min(values, key=lambda value: value.proven)
        number = mpmath.mpf(0) if result == 0 else int(sp.sign(result)) * mpmath.inf
        return Value(number, mpmath.mpf(0), weakest.proven, weakest.method, digits, note)


def constant(number: sp.Expr) -> ClosedForm:
    return ClosedForm(bare_question(number, str(number)))
