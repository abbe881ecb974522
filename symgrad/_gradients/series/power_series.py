"""A quantity's series as the user sees it: its coefficients, its formula and its derivation."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, Generic, TypeVar

import sympy as sp
from flint import arb

from symgrad._balls import precision
from symgrad._balls.compiled import ball
from symgrad._balls.precision import exclusive
from symgrad._base import limits
from symgrad._base.errors import InputError, OutOfTime, SymgradError, unknown
from symgrad._base.value import Value, with_error
from symgrad._gradients.derivations import derivation_layout
from symgrad._gradients.evaluation.closed_form import ClosedForm
from symgrad._gradients.evaluation.derived import Derived, value_at
from symgrad._gradients.objective import Point
from symgrad._gradients.question import holds
from symgrad._gradients.requirements import pruned
from symgrad._gradients.search.span import counts_of
from symgrad._gradients.series import series_layout
from symgrad._gradients.series.coefficients import Coefficient, Limit
from symgrad._gradients.series.expanding import towards
from symgrad._integrate.convergence.growth import End
from symgrad._render.derivation import Derivation
from symgrad._render.shown import Shown
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.parser import symbol
from symgrad._symbolic.reading import name_of, number
from symgrad._symbolic.steps import Grid, Prose, Section

Q = TypeVar("Q")  # a Quantity, whose module imports this one

_MOST_TERMS = 12
_CHECKED_AT = (16, 64, 256)
_CHECK_DIGITS = (14, 6)


class PowerSeries(Shown, Generic[Q]):
    """The first terms of an asymptotic expansion. `Quantity.series` makes these.

    Attributes:
        parameter: The name of the parameter that tends to the limit.
        exponents: Its powers in the terms, from the largest term down.
        remainder: The rest is at most a constant times this. It is 0 if the rest vanishes faster than every power.
    """

    def __init__(
        self, closed: ClosedForm, name: object, point: object, terms: int, at: Any, as_quantity: Callable[[Derived], Q]
    ) -> None:
        question, terms = closed.question, limits.whole_number("terms", terms, 1, _MOST_TERMS)
        if (x := symbol(name_of(name))) not in question.parameters:
            raise unknown("parameter", x.name, map(str, question.parameters))
        end = _read_end(point)
        if end.point == 0 and x in counts_of(question):
            raise InputError(f"{x} is a count, so it cannot tend to 0. Take its series at 'inf'.")
        self._limit, self._as_quantity = Limit(closed, x, end, terms, None), as_quantity
        self._coefficients: dict[sp.Expr, Coefficient] = {}
        with exclusive("Expanding in a series"):
            self._limit.at = None if at is None else self._limit.question.point(at)
            self._regime, self._series = self._limit.leading
        self.parameter = x.name
        self.exponents, self._remainder = self._limit.exponents, self._limit.remainder
        self.remainder = fn.plain(self._remainder, question.symbols)

    def _coefficient(self, exponent: sp.Expr) -> Coefficient:
        return self._coefficients.setdefault(exponent, Coefficient(self._limit, exponent))

    def coefficient(self, exponent: object) -> Q:
        """The Quantity that multiplies that power. It is 0 for a power that is absent, and goes on past `exponents`.

        >>> import symgrad as sg
        >>> sg.Problem("Normal(0, s)", "cos(x)").expectation().series("s", 0).coefficient(4).formula
        1/8
        """
        with exclusive("Reading the exponent"):
            return self._as_quantity(self._coefficient(number(exponent, "The exponent")))

    @cached_property
    def formula(self) -> sp.Expr | None:
        """The sum of the terms in plain SymPy, under `conditions`, or None if a coefficient has no closed form."""
        with exclusive("Deriving the formula"):
            terms = zip(self._series.terms, self.exponents, strict=True)
            total = sp.Add(*(c * self._limit.x**exponent for (_, c), exponent in terms))
            if self._regime.fixed or total.has(*self._regime.moments.values()):
                return None
            return fn.plain(total, self._limit.closed.question.symbols)

    @cached_property
    def conditions(self) -> sp.Basic:
        """Where the series has this form, as a SymPy condition. A `coefficient` has its digits elsewhere too."""
        limit, regime = self._limit, self._regime
        with exclusive("Deriving the formula"):
            fixed = (Condition(name - value, "==") for name, value in regime.fixed.items())
            found = (c.relational() for c in (*pruned(limit.question.requirements), *fixed, *limit.presumed(regime)))
            return sp.And(*(fn.plain(c, limit.question.symbols) for c in found if not c.has(*regime.moments.values())))

    @cached_property
    def derivation(self) -> Derivation:
        """The argument and its conditions, and a check against the quantity's own digits at a typical point."""
        return self.derive()

    def derive(self, at: Mapping[Any, Any] | None = None) -> Derivation:
        """The derivation, with the check at this point for the other parameters.

        >>> import symgrad as sg
        >>> "own digits" in str(sg.Problem("Normal(m, s)", "cos(x)").expectation().series("s", 0).derive({"m": 1}))
        True
        """
        limit, regime = self._limit, self._regime
        with exclusive("Writing the derivation"):
            point = regime.fixed | regime.witness if at is None else limit.question.point(at)
            conditions = (c for c in limit.presumed(regime) if not c.expr.has(*regime.moments.values()))
            is_alike = regime.fixed.items() <= point.items() and all(holds(c, point) for c in conditions)
        if not is_alike and limit.at != point:  # the series has another form there
            return PowerSeries(limit.closed, limit.x, limit.end.point, limit.terms, at, self._as_quantity).derive(at)
        check = self._check(point)
        with exclusive("Writing the derivation"):
            return Derivation(series_layout.derivation(limit, check))

    def _block(self) -> Section:
        with exclusive("Writing the series"):
            return series_layout.result(self._limit)

    def _digits(self, closed: ClosedForm, point: Point) -> Value | None:
        for digits in _CHECK_DIGITS:
            try:
                with exclusive("Checking the series"):
                    return value_at(closed, closed.question.point(point), digits, "auto")
            except SymgradError as refusal:  # the series stands without the check
                if isinstance(refusal, OutOfTime):
                    raise
        return None

    def _check(self, point: Point) -> list[Prose | Grid]:
        """The quantity less the terms, over the remainder's order. That stays bounded if the terms are right."""
        limit, rows = self._limit, list[tuple[object, ...]]()
        coefficients = [self._digits(self._coefficient(exponent), point) for exponent in self.exponents]
        for x in (towards(limit.end, distance) for distance in _CHECKED_AT):
            value = self._digits(limit.closed, point | {limit.x: x})
            if value is None or any(c is None for c in coefficients):
                continue
            with precision.working(128), suppress(OverflowError):
                terms = zip(coefficients, self.exponents, strict=True)
                total = sum((precision.from_value(c) * ball(x**e) for c, e in terms if c is not None), arb(0))
                scale = ball(fn.substitute(self._remainder, {limit.x: x})) if self._remainder else arb(1)
                if (gap := (precision.from_value(value) - total) / scale).is_finite():
                    rows.append((x, _rounded(precision.from_value(value), 8), _rounded(total, 8), _rounded(gap, 3)))
        if not rows:
            words = "the series could not be checked, as the quantity or a coefficient has no digits near the limit."
            return [derivation_layout.at(point, Prose(words))]
        last = Prose("difference over {}", self._remainder) if self._remainder else "difference"
        words = "the terms compare as follows with the quantity's own digits. The last column should {}."
        opening = derivation_layout.at(point, Prose(words, "stay bounded" if self._remainder else "tend to 0"))
        return [opening, Grid((limit.x, "quantity", "terms", last), tuple(rows))]


def _rounded(found: arb, digits: int) -> Value:
    return with_error(precision.to_mpf(found), precision.to_mpf(found.rad()), digits, proven=False, method="formula")


def _read_end(point: object) -> End:
    if isinstance(point, str | int | float | sp.Expr):
        if point in ("inf", "oo", "infinity", float("inf"), sp.oo):
            return End(sp.oo, -1)
        if point in ("0", 0):
            return End(sp.S.Zero, 1)
    raise InputError(f"A series is taken at 0, from above, or at 'inf'; got {point!r}.")
