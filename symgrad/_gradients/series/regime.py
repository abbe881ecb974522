"""Series whose coefficients hold parameters.

A sign that the expansion needs is read at one point, the witness, and is recorded as a condition of the result. An
expectation that has no closed form stands in the coefficients as a symbol.
"""

from contextlib import suppress
from itertools import count
from typing import NamedTuple

import sympy as sp
from flint import arb

from symgrad._balls import precision
from symgrad._balls.compiled import BallFunction
from symgrad._balls.signs import is_real_number, known_sign
from symgrad._base.errors import NoAnswer
from symgrad._gradients.evaluation import finiteness
from symgrad._gradients.evaluation.closed_form import ClosedForm
from symgrad._gradients.evaluation.derived import bare_question, value_at
from symgrad._gradients.objective import Point
from symgrad._gradients.question import holds
from symgrad._integrate.closed_form.assumptions import DerivationContext
from symgrad._integrate.closed_form.cases import Case, close
from symgrad._integrate.closed_form.field import Field
from symgrad._integrate.closed_form.tidy import tidy
from symgrad._integrate.closed_form.work import ORDINARY_WORK, DerivationTooLong, work_limit
from symgrad._integrate.convergence.growth import End, Expander
from symgrad._integrate.convergence.ranges import Box, range_over
from symgrad._integrate.convergence.series import ONE, ScaleMonomial, Series, UnknownAsymptotics, X, compare, raised
from symgrad._integrate.convergence.verdict import FINITE
from symgrad._probability.elimination.plates import PlateView
from symgrad._probability.plan import Definition, Plan
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import Expectation
from symgrad._symbolic.quoting import quoted
from symgrad._symbolic.steps import Prose

_ROOT = raised(X, sp.Rational(1, 64))
FLAT: ScaleMonomial = ((_ROOT, sp.S.NegativeOne),)  # stands for whatever falls faster than every power
_SIGN_DIGITS = 8


class NoSeries(NoAnswer):
    """A condition of the expansion fails, or cannot be shown. The message is a clause that says which."""


def is_flat(monomial: ScaleMonomial | None) -> bool:
    """Whether it is 0, or falls faster than every power."""
    return monomial is None or compare(monomial, raised(X, -(10**9))) < 0


def power_of(monomial: ScaleMonomial) -> sp.Expr | None:
    """p, if the monomial is X**p."""
    if not monomial:
        return sp.S.Zero
    return monomial[0][1] if len(monomial) == 1 and monomial[0][0] == 1 else None


def _with_sizes_apart(expr: sp.Expr) -> sp.Expr:
    return expr.replace(lambda node: isinstance(node, fn.absolute | sp.Abs), _size_of_factors)


def _size_of_factors(size: sp.Expr) -> sp.Expr:
    """|−2a·exp(b)| as 2|a|·exp(b)."""
    factors = sp.Mul.make_args(size.args[0])
    return sp.Mul(*(f if f.is_positive else fn.absolute(-f if f.could_extract_minus_sign() else f) for f in factors))


def _without_squares(product: sp.Expr) -> sp.Expr:
    """|a|/a² as 1/|a|."""
    powers = [factor.as_base_exp() for factor in product.args]
    sizes = {sign * base.args[0]: base for base, _ in powers if isinstance(base, fn.absolute) for sign in (1, -1)}
    return sp.Mul(*((sizes.get(base, base) if n.is_even else base) ** n for base, n in powers)) if sizes else product


class Averages(NamedTuple):
    """One use of the delta method: `name`, if it has one, is the expectation in `view`, with moments to `order`."""

    name: sp.Expr | None
    view: PlateView
    order: int


class Regime:
    """x tends to `end`. The other parameters have the values in `fixed`, or stay symbols and are like the `witness`.

    Attributes:
        conditions: What has been presumed of the symbols.
        moments: The symbol for each expectation that has no closed form.
        finite: The expectations that a theorem needs to be finite, and whether each is to be stated on its own.
        averages: Each use of the delta method.
        arguments: A sentence for each theorem that was used.
    """

    def __init__(self, x: sp.Symbol, end: End, fixed: Point, witness: Point, facts: tuple[sp.Expr, ...]) -> None:
        self.x, self.end, self.fixed, self.witness = x, end, fixed, witness
        self.context = DerivationContext(facts, known_sign)
        self.conditions: list[Condition] = []
        self.moments: dict[sp.Expr, sp.Symbol] = {}
        self.finite: dict[sp.Expr, bool] = {}
        self.averages: list[Averages] = []
        self.arguments: dict[str, Prose] = {}
        self._closed: dict[sp.Expr, list[Case] | None] = {}
        self._balls: dict[sp.Symbol, arb] = {}

    def tidied(self, expr: sp.Expr) -> sp.Expr:
        expr = tidy(_with_sizes_apart(expr), Field(list(self.context.facts), known_sign))
        return _with_sizes_apart(expr).replace(lambda node: node.is_Mul, _without_squares)

    def with_moments(self, expr: sp.Expr) -> sp.Expr:
        return expr.xreplace({name: node for node, name in self.moments.items()})

    def _ball(self, number: sp.Expr) -> arb:
        held = {name: node for node, name in self.moments.items() if number.has(name)}
        for name in held.keys() - self._balls.keys():
            question = bare_question(fn.substitute(held[name], self.witness), "a moment that the series needs")
            self._balls[name] = precision.from_value(value_at(ClosedForm(question), {}, _SIGN_DIGITS, "auto"))
        return BallFunction(list(held), [number])(*(self._balls[name] for name in held))[0]

    def sign_here(self, expr: sp.Expr) -> int:
        """The sign at the witness, or 0 if that is zero or unknown."""
        number = fn.substitute(expr, self.witness)
        if not number.free_symbols:
            return known_sign(number) or 0
        found = self._ball(number)
        return 1 if found > 0 else -1 if found < 0 else 0

    def presumed_sign(self, expr: sp.Expr, *, only_nonzero: bool = False) -> int:
        if (sign := self.sign_here(expr)) and expr.free_symbols:
            self.conditions.append(Condition(expr, "!=") if only_nonzero else Condition(sign * expr))
        return sign

    def is_real(self, expr: sp.Expr) -> bool:
        if expr.has(sp.Derivative, sp.Subs, sp.nan, sp.zoo):
            return False
        number = fn.substitute(expr, self.witness)
        return bool(self._ball(number).is_finite()) if number.free_symbols else is_real_number(number)

    def holds_near(self, condition: Condition) -> bool:
        """Whether it holds for all x that are close enough to the limit."""
        expr = fn.substitute(condition.expr, self.fixed)
        if not expr.has(self.x):
            self.conditions += [Condition(expr, condition.relation)] * bool(expr.free_symbols)
            return holds(Condition(expr, condition.relation), self.witness)
        if condition.relation == "whole":
            return self.end.point.is_infinite
        series = ParametricExpander(self, 6).series(expr)
        if series.size is None:
            return condition.admits(0)
        if not series.terms or not (
            sign := self.presumed_sign(series.terms[0][1], only_nonzero=condition.relation == "!=")
        ):
            raise UnknownAsymptotics
        return condition.admits(sign)

    def formula_near(self, cases: list[Case] | None) -> sp.Expr | None:
        """The formula of the case that holds near the limit."""
        for case in cases or ():
            known = len(self.conditions)
            with suppress(UnknownAsymptotics):
                if all(map(self.holds_near, (*case.when, *case.conditions))):
                    formula = fn.substitute(case.formula, self.fixed)
                    if not formula.has(sp.nan, sp.zoo):
                        return formula
            del self.conditions[known:]
        return None

    def cases_of(self, node: sp.Expr) -> list[Case] | None:
        if node not in self._closed:
            self._closed[node] = None
            with suppress(DerivationTooLong), work_limit(ORDINARY_WORK):
                self._closed[node] = close(Plan((Definition(sp.Dummy(real=True), node, Prose("")),)), self.context)
        return self._closed[node]

    def moment(self, node: sp.Expr) -> sp.Expr:
        """The closed form of an expectation that does not hold x, or else a symbol for it."""
        if not isinstance(node, Expectation):
            return node
        if (formula := self.formula_near(self.cases_of(node))) is not None:
            return formula
        return self.moments.setdefault(node, sp.Dummy("M", real=True))

    def require_finite(self, node: sp.Expr, purpose: str, *, stated: bool = True) -> None:
        if isinstance(node, Expectation) and node not in self.finite:
            (fixed,) = finiteness.at_point(Plan((Definition(sp.Dummy(), node, Prose("")),)), self.witness).definitions
            if (verdict := finiteness.first_fault(fixed.tree, frozenset())) != FINITE:
                state = "that cannot be decided" if verdict.kind == "unknown" else "it is not"
                raise NoSeries(f"{purpose} needs the mean of {quoted(node.integrand)} to be finite, and {state}")
            self.finite[node] = stated


class ParametricExpander(Expander):
    """The expander of the analysis of growth, with the signs of its coefficients taken from a regime.

    Args:
        box: The ranges of the random variables, if this expands an integrand.
        centre: The value near which each sample mean stays, if this expands a function of them.
    """

    def __init__(self, regime: Regime, length: int, box: Box | None = None, centre: Point | None = None) -> None:
        super().__init__(regime.x, regime.end, length)
        self.regime, self.box, self.centre = regime, box or {}, centre or {}
        self._is_averaged = bool(box or centre)

    def _is_random(self, expr: sp.Expr) -> bool:
        return not expr.free_symbols.isdisjoint(self.box.keys() - self.regime.witness.keys())

    def _fixed_sign(self, coefficient: sp.Expr, *, only_nonzero: bool = False) -> int:
        if self._is_random(coefficient):  # it must stay clear of 0, or the later terms would not be smaller
            low, high = (known_sign(end.value) for end in range_over(coefficient, self.box))
            return 1 if low == 1 else -1 if high == -1 else 0
        return self.regime.presumed_sign(fn.substitute(coefficient, self.centre), only_nonzero=only_nonzero)

    def _is_constant(self, node: sp.Expr) -> bool:
        return self._is_random(node) or self.regime.is_real(fn.substitute(node, self.centre))

    def _is_bounded(self, value: sp.Expr) -> bool:
        return self._is_constant(value)

    def series(self, node: sp.Expr) -> Series:
        """A function of sample means is taken apart even where it holds no x, so that its kinks and poles are seen."""
        if node not in self.known and node.args and node.has(*self.centre) and not node.has(self.symbol):
            if isinstance(node, fn.Kink):
                self.known[node] = self._kink(node)
            elif node.is_Pow and not (node.exp.is_Integer and node.exp > 0) and not self._fixed_sign(node.base):
                raise NoSeries(f"{quoted(node.base.xreplace(self.centre))} is 0 in the limit, under a root or a bar")
            else:
                self.known[node] = self.zero.constant(node.func(*(self.series(arg).limit for arg in node.args)))
        return super().series(node)

    def _expand(self, node: sp.Expr) -> Series:
        if isinstance(node, fn.ratio):  # its rule for 0/0 is not needed, since a divisor must have a leading term
            return self.series(node.args[0]) * self._power(self.series(node.args[1]), sp.S.NegativeOne)
        return super()._expand(node)

    def _power(self, u: Series, n: sp.Expr) -> Series:
        if n.free_symbols:
            return self._exp(self._log(u) * u.constant(n))
        if n.is_Integer and n < 0:
            monomial, c, rest = u.factored()
            if not self._fixed_sign(c, only_nonzero=True):
                raise UnknownAsymptotics
            return u.like([(raised(monomial, n), c**n)]) * rest.taylor(sp.binomial(n, k) for k in count())
        return super()._power(u, n)

    def _check_argument(self, u: Series) -> None:
        if not u.is_settled:
            raise UnknownAsymptotics
        if self._is_averaged and u.part(1).terms:
            raise NoSeries(f"the argument of a function grows with the limit in {self.regime.x}, so it is not smooth")

    def _exp(self, u: Series) -> Series:
        if u.terms and compare(u.terms[0][0], _ROOT) > 0 and not self._is_averaged:
            is_plain = u.is_settled and not any(c.free_symbols for _, c in u.part(1).terms)
            if not is_plain and self._sign(u.terms[0][1]) < 0:
                return u.like([], FLAT)
        self._check_argument(u)
        if any(c.free_symbols for _, c in u.part(1).terms):
            raise UnknownAsymptotics
        return super()._exp(u)

    def _function(self, f: sp.Expr, u: Series) -> Series:
        if self._is_averaged:
            self._check_argument(u)
        if isinstance(f, sp.sin | sp.cos) and u.part(1).terms:
            return u.like([], ONE)
        return super()._function(f, u)

    def _kink(self, node: fn.Kink) -> Series:
        switch = self.series(node.switch)
        if switch.size is None:
            return self.series(node.branch(0))
        if not switch.terms:
            if isinstance(node, fn.absolute | fn.relu):
                return switch
            raise UnknownAsymptotics
        (monomial, c), *rest = switch.terms
        if self._is_random(c) and not rest and switch.order is None:  # it lies in the noise, as in a Laplace's score
            if isinstance(node, fn.signum | fn.step):
                return switch.constant(node.func(c))
            if isinstance(node, fn.absolute | fn.relu):
                return switch.like([(monomial, node.func(c))])
        is_size = isinstance(node, fn.absolute) and not self._is_averaged
        if not (sign := self._fixed_sign(c, only_nonzero=is_size)):
            if self._is_averaged:
                raise NoSeries(f"the limit lies on a kink or a jump, that of {node.func.__name__}(...)")
            raise UnknownAsymptotics
        if is_size and c.free_symbols:
            return switch.like([(monomial, fn.absolute(c)), *((m, fn.signum(c) * d) for m, d in rest)], switch.order)
        return self.series(node.branch(sign))
