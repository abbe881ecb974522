"""What one derivation takes for granted, and the conditions that it picks up on the way."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import sympy as sp

from symgrad._integrate.closed_form.field import Field
from symgrad._integrate.closed_form.rational import Fraction, NoRule
from symgrad._integrate.closed_form.signs import SignOfNumber
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import distinct, expectations
from symgrad._symbolic.steps import Lemma


class NeedsCases(Exception):
    """The derivation depends on the sign of `expr`. Unless `strict`, the positive case holds at zero too."""

    def __init__(self, expr: sp.Expr, strict: bool) -> None:
        self.expr, self.strict = expr, strict


@dataclass(frozen=True)
class DerivationContext:
    """What a derivation is given.

    Attributes:
        facts: Expressions that are positive.
        sign_of_number: The sign of an exact number, or None if it is not known.
        whole: Sums, such as μ − k, to keep in one piece.
        in_full: Whether to tidy every line for a reader, and not only the last.
    """

    facts: tuple[sp.Expr, ...]
    sign_of_number: SignOfNumber
    whole: tuple[sp.Expr, ...] = ()
    in_full: bool = False


@dataclass
class Assumptions:
    """The hypotheses of one derivation.

    Attributes:
        facts: What is given to be positive.
        conditions: What else the rules need to be positive. Later steps may use it.
        provisos: What simplification relied on: see `Field`. They are reported, but never used.
    """

    facts: tuple[sp.Expr, ...]
    sign_of_number: SignOfNumber
    conditions: list[sp.Expr] = field(default_factory=list)
    provisos: list[Condition] = field(default_factory=list)
    lemmas: list[Lemma] = field(default_factory=list)

    def field(self, *local: sp.Expr) -> Field:
        return Field([*self.facts, *self.conditions, *local], self.sign_of_number, self.provisos)

    def require(self, field: Field, condition: Condition) -> None:
        """Takes on a condition that is not known to hold. One that is known to fail leaves no rule."""
        value = field.normal(field.of(condition.expr))
        sign = field.signs.of(value)
        if sign is None:
            self.conditions.append(field.expr(field.signs.assume(value)))
        elif not condition.admits(sign):
            raise NoRule
        elif condition.relation == ">":
            field.rely_on(value, "!=")

    def unguarded(self, expr: sp.Expr) -> sp.Expr:
        """Opens each guard on a mass that the parameters decide. Unless that is known to be 0, it must not be."""
        variables = {x for node in expectations(expr) for x in node.bound_symbols}

        def is_decided(node: sp.Basic) -> bool:
            return isinstance(node, fn.if_mass | fn.log_mass) and node.args[0].free_symbols.isdisjoint(variables)

        def opened(guard: sp.Expr) -> sp.Expr:
            mass, field = guard.args[0], self.field()
            kinks = (kink for kink in mass.atoms(fn.Kink) if kink.has_two_branches and kink.switch.free_symbols)
            if kink := min(
                kinks, key=sp.default_sort_key, default=None
            ):  # a clip is 0 on a whole range: that is a case
                settled = guard.xreplace({kink: kink.branch(decide(field, field.of(kink.switch), strict=True))})
                return settled.replace(is_decided, opened)
            if field.signs.of(field.of(mass)) == 0:
                return sp.S.Zero
            value = sp.log(mass) if isinstance(guard, fn.log_mass) else guard.value
            if not (value.is_polynomial() and sp.cancel(value / mass).is_polynomial()):  # else it is 0 with the mass
                self.provisos.append(Condition(mass, "!="))
            return value

        return expr.replace(is_decided, opened) if _has_guard(expr) else expr

    def use(self, *lemmas: Lemma) -> None:
        self.lemmas += [lemma for lemma in lemmas if lemma not in self.lemmas]


def _has_guard(expr: sp.Expr) -> bool:
    """Quick where a line shares its parts heavily, as SymPy's own search is not."""
    guards = (fn.if_mass, fn.log_mass)
    return any(isinstance(node, guards) for node in distinct(expr)) or any(e.has(*guards) for e in expectations(expr))


def relevant(facts: Iterable[sp.Expr], symbols: set[sp.Symbol]) -> tuple[sp.Expr, ...]:
    """The facts that can bear on an expression in the symbols."""
    pairs = [(fact, fact.free_symbols) for fact in facts]
    reach = symbols.union(*(held for _, held in pairs if held & symbols))
    return tuple(fact for fact, held in pairs if held <= reach)


def decide(field: Field, value: Fraction, *, strict: bool) -> int:
    """The sign of a value, or a call for cases. `strict` says that the outcome is not continuous where it is 0."""
    value = field.normal(value)
    sign = field.signs.of(value)
    if sign is None:
        sign, unknown = field.signs.split(value)
        if any(n % 2 for _, n in unknown):  # otherwise it is a square, up to its sign
            if field.expr(value).is_number:
                raise NoRule
            raise NeedsCases(field.expr(field.signs.assume(value)), strict)
    if strict and sign:
        field.rely_on(value, "!=")
    return sign
