"""The terms of one quantity's series, and each coefficient as a quantity of the other parameters.

The formulas come from an expansion in symbols. The digits at a point come from a new expansion in that point's numbers,
with all of its checks, so they are right at special points too, such as one that lies on a kink.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice, product
from typing import Any

import sympy as sp

from symgrad._balls.signs import known_sign
from symgrad._base.errors import InputError, NoAnswer, OutOfTime, SymgradError
from symgrad._base.value import Value
from symgrad._gradients.derivations.derivation_layout import place
from symgrad._gradients.evaluation.at_point import admits_proof
from symgrad._gradients.evaluation.closed_form import ClosedForm
from symgrad._gradients.evaluation.derived import Derived, bare_question, value_at
from symgrad._gradients.objective import Point
from symgrad._gradients.question import holds
from symgrad._gradients.requirements import pruned
from symgrad._gradients.search.span import counts_of
from symgrad._gradients.series.expanding import expanded
from symgrad._gradients.series.regime import NoSeries, Regime, is_flat, power_of
from symgrad._integrate.closed_form.cases import Case
from symgrad._integrate.convergence.growth import End
from symgrad._integrate.convergence.series import ONE, ScaleMonomial, Series, UnknownAsymptotics, X, compare, raised
from symgrad._render import text
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.steps import Prose

_WITNESSES, _CANDIDATES = 3, 3**6
_FACTORED = 40  # the most operations in a condition that is factored
_TYPICAL = (sp.Rational(137, 101), sp.Rational(31, 103), sp.Rational(-43, 107))  # of no special meaning


class Limit:
    """A quantity as x tends to one end. `at` is a point for the other parameters, if the user has one in mind."""

    def __init__(self, closed: ClosedForm, x: sp.Symbol, end: End, terms: int, at: Point | None) -> None:
        self.closed, self.x, self.end, self.terms, self.at = closed, x, end, terms, at
        question = closed.question
        symbols = {name: own for name, own in question.symbols.items() if name != x}
        requirements = (condition for condition in question.requirements if not condition.expr.has(x))
        self.question = bare_question(sp.S.Zero, "the coefficient", symbols, requirements)
        self.direction = 1 if end.point.is_infinite else -1  # x is X to this power
        self._expansions: dict[object, tuple[Regime, Series]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Limit, (self.closed, self.x, self.end, self.terms, self.at)

    def refusal(self, reason: object) -> NoAnswer:
        limit = "infinity" if self.direction > 0 else "0"
        return NoAnswer(f"No series of {self.closed.question.subject} is given as {self.x} tends to {limit}: {reason}.")

    def as_formula(self, monomial: ScaleMonomial) -> sp.Expr:
        """A monomial of powers, logarithms and exponentials, in x."""

        def exponential(basis: Any) -> sp.Expr:
            if not isinstance(basis, int):
                return sp.exp(self.as_formula(basis))
            return self.x**self.direction if basis == 1 else sp.log(exponential(basis - 1))

        return sp.Mul(*(self.x ** (self.direction * c) if b == 1 else exponential(b) ** c for b, c in monomial))

    def _witnesses(self) -> Iterator[Point]:
        if self.at is not None:
            yield self.at
            return
        counts, parameters = counts_of(self.question), self.question.parameters
        options = [
            [sp.Integer(n + i) for n in (3, 12)] if p in counts else [v * sp.Rational(11, 11 + i) for v in _TYPICAL]
            for i, p in enumerate(parameters)
        ]
        alike = ([choices[k % len(choices)] for choices in options] for k in range(2))
        candidates = dict.fromkeys(map(tuple, (*alike, *islice(product(*options), _CANDIDATES))))
        points = (dict(zip(parameters, values, strict=True)) for values in candidates)
        yield from islice((p for p in points if all(holds(c, p) for c in self.question.requirements)), _WITNESSES)

    def _expansion(
        self, fixed: Point, witness: Point, is_enough: Callable[[Regime, Series], bool]
    ) -> tuple[Regime, Series]:
        key = tuple(fixed.items()), tuple(witness.items())
        if key not in self._expansions or not is_enough(*self._expansions[key]):
            facts = tuple(fact for fact in self.closed.setting.facts if fact.free_symbols.isdisjoint(fixed))
            regime = Regime(self.x, self.end, fixed, witness, facts)
            try:
                series = expanded(self.closed, regime, self.terms, lambda found: is_enough(regime, found))
            except UnknownAsymptotics:
                raise self.refusal("it cannot be decided whether the problem is valid there") from None
            except NoSeries as reason:
                raise self.refusal(reason) from None
            if len(self._expansions) > 64:  # a sweep has many points
                self._expansions.clear()
            self._expansions[key] = regime, series
        return self._expansions[key]

    def _length(self, regime: Regime, series: Series) -> int | None:
        """How many of its terms hold the first `terms` that are told from 0, or None if that is not yet known."""
        counted = 0
        for i, (monomial, c) in enumerate(series.terms):
            if is_flat(monomial):
                return i
            counted += bool(regime.sign_here(c))
            if counted == self.terms or (power_of(monomial) is None and regime.sign_here(c)):
                return i + 1
        return len(series.terms) if is_flat(series.order) else None

    def _check_powers(self, terms: tuple[tuple[ScaleMonomial, sp.Expr], ...]) -> None:
        if other := next((monomial for monomial, _ in terms if power_of(monomial) is None), None):
            term = text(Prose("{}", self.as_formula(other)), width=10**4)
            raise self.refusal(f"it has a term in {term}, which is no power. It holds a logarithm or an exponential")

    @cached_property
    def leading(self) -> tuple[Regime, Series]:
        """The terms that were asked for, in symbols where that can be done, and the size of the remainder."""
        refusals: list[SymgradError] = []
        for in_symbols, point in product([True, False][: 1 + bool(self.question.symbols)], self._witnesses()):
            try:
                fixed, witness = (Point(), point) if in_symbols else (point, Point())
                regime, series = self._expansion(fixed, witness, lambda *found: self._length(*found) is not None)
                if (length := self._length(regime, series)) is None:
                    length = len(series.terms)  # the remainder then says what is known of the rest
                    if not any(regime.sign_here(c) for _, c in series.terms):
                        rest = text(Prose("{}", self.as_formula(series.order or ONE)), width=10**4)
                        raise self.refusal(f"no term was found that is not 0. It is known only to be O({rest})")
                self._check_powers(series.terms[:length])
                return regime, Series(series.terms[:length], series.like(series.terms[length:], series.order).size, 99)
            except OutOfTime:
                raise
            except (NoAnswer, InputError) as refusal:
                where = text(Prose(" That was found at {}.", place(point)), width=10**4) if point else ""
                refusals.append(type(refusal)(f"{refusal} {where.strip()}".strip()))
        raise refusals[0] if refusals else InputError("No valid point was found for the parameters. Give one in `at`.")

    @property
    def exponents(self) -> tuple[sp.Expr, ...]:
        return tuple(self.direction * power_of(monomial) for monomial, _ in self.leading[1].terms)  # type: ignore[operator]

    @property
    def remainder(self) -> sp.Expr:
        order = self.leading[1].order
        return sp.S.Zero if order is None or is_flat(order) else self.as_formula(order)

    def _coefficient(self, exponent: sp.Expr, fixed: Point, witness: Point) -> tuple[Regime, sp.Expr]:
        wanted = raised(X, self.direction * exponent) if exponent else ONE

        def is_enough(_: Regime, series: Series) -> bool:
            return series.order is None or compare(series.order, wanted) < 0

        regime, series = self._expansion(fixed, witness, is_enough)
        terms = tuple(term for term in series.terms if compare(term[0], wanted) >= 0)
        self._check_powers(terms)
        if not is_enough(regime, series):
            raise self.refusal(f"it could not be carried as far as the power {exponent}")
        return regime, sp.Add(*(c for monomial, c in terms if not compare(monomial, wanted)))

    def in_symbols(self, exponent: sp.Expr) -> Iterator[tuple[tuple[Condition, ...], sp.Expr]]:
        """A coefficient's closed forms, each with where it holds. The first is for the witness.

        Where that hangs on a parameter's sign, the others are for the opposite sign and for 0.
        """
        leading = self.leading[0]
        if leading.fixed or (first := self._formula(exponent, {}, leading.witness)) is None:
            return
        yield first
        regions = [first[0]]
        for name, value in leading.witness.items():
            others = {key: each for key, each in leading.witness.items() if key != name}
            variants: list[tuple[Point, Point]] = [({}, others | {name: -value}), ({name: sp.S.Zero}, others)]
            for fixed, witness in variants:
                try:
                    point = self.question.point(fixed | witness)
                    if any(all(holds(c, point) for c in region) for region in regions):
                        continue
                    if found := self._formula(exponent, fixed, witness):
                        regions.append(found[0])
                        yield found
                except SymgradError as refusal:  # the conditions then leave that case out
                    if isinstance(refusal, OutOfTime):
                        raise

    def _formula(self, exponent: sp.Expr, fixed: Point, witness: Point) -> tuple[tuple[Condition, ...], sp.Expr] | None:
        regime, formula = self._coefficient(exponent, fixed, witness)
        region = (*(Condition(name - value, "==") for name, value in fixed.items()), *self.presumed(regime))
        has_moments = sp.Tuple(formula, *(c.expr for c in region)).has(*regime.moments.values())
        return None if has_moments else (region, formula)

    def in_numbers(self, exponent: sp.Expr, point: Point) -> sp.Expr:
        regime, coefficient = self._coefficient(exponent, point, {})
        return regime.with_moments(coefficient)

    def presumed(self, regime: Regime) -> tuple[Condition, ...]:
        """The signs that the expansion took for granted, and what the closed forms of its moments need."""
        for node in regime.finite:
            if node.free_symbols:
                regime.formula_near(regime.cases_of(node))
        stated = (c for c in dict.fromkeys(regime.conditions) if c not in self.question.requirements)
        parts = (part for c in stated for part in _on_factors(c, regime.tidied(c.expr)))
        return pruned(parts, regime.context.facts)


class Coefficient(Derived):
    """The coefficient of one power of x."""

    def __init__(self, limit: Limit, exponent: sp.Expr) -> None:
        self.limit, self.exponent, self.sources = limit, exponent, (limit.closed,)
        super().__init__(limit.question)

    def __reduce__(self) -> tuple[Any, ...]:
        return Coefficient, (self.limit, self.exponent)

    def description(self) -> Prose:
        limit = self.limit
        power = sp.Pow(limit.x, self.exponent, evaluate=False)
        words = "This is the coefficient of {} in the series of {} as {} tends to {}."
        return Prose(words, power, limit.closed.question.subject, limit.x, limit.end.point)

    @cached_property
    def cases(self) -> list[Case] | None:
        return [self._case(formula, region, ()) for region, formula in self.limit.in_symbols(self.exponent)] or None

    @cached_property
    def _regions(self) -> list[sp.Basic]:
        return [sp.And(*(condition.relational() for condition in case.when)) for case in self.cases or ()]

    @cached_property
    def formula(self) -> sp.Expr | None:
        formulas = [case.formula for case in self.cases or ()]
        if len(set(formulas)) < 2:
            return next(iter(formulas), None)
        return sp.Piecewise(*zip(formulas, [*self._regions[:-1], True], strict=True), evaluate=False)

    @cached_property
    def conditions(self) -> list[sp.Basic]:
        return [] if not self.cases or sp.true in self._regions else [sp.Or(*self._regions)]

    def value(self, point: Point, digits: int, method: str) -> Value:
        question = bare_question(self.limit.in_numbers(self.exponent, point), self.question.subject)
        value = value_at(ClosedForm(question), {}, digits, method)
        return replace(value, proven=value.proven and _admits_proof(self))


def _on_factors(condition: Condition, expr: sp.Expr) -> list[Condition]:
    """The condition on a product, without the positive factors. A square need only differ from 0."""
    if condition.relation == "whole":
        return [condition]
    apart, kept = [], sp.S.One
    is_strict = condition.relation in (">", "!=")
    for factor in sp.Mul.make_args(sp.factor(expr) if is_strict and sp.count_ops(expr) < _FACTORED else expr):
        base, n = factor.as_base_exp()
        if factor.is_number:
            kept *= known_sign(factor) or factor
        elif is_strict and isinstance(base, fn.absolute):
            apart.append(Condition(base.args[0], "!="))
        elif is_strict and (n.is_even or (condition.relation == "!=" and n == 1)):
            apart.append(Condition(base, "!="))
        elif not factor.is_positive:
            kept *= factor
    return (
        apart
        if apart and kept.is_number and condition.admits(known_sign(kept))
        else [*apart, replace(condition, expr=kept)]
    )


def _admits_proof(closed: ClosedForm) -> bool:
    return all(map(_admits_proof, closed.sources)) if isinstance(closed, Derived) else admits_proof(closed.question)
