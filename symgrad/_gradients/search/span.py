"""The range that a search runs over."""

from collections.abc import Iterable, Mapping
from typing import Any

import sympy as sp
from flint import arb

from symgrad._balls import precision
from symgrad._balls.compiled import ball
from symgrad._balls.signs import sign_of
from symgrad._base.arrays import as_array
from symgrad._base.errors import InputError
from symgrad._base.value import Value
from symgrad._gradients.question import Question
from symgrad._gradients.search import sign_changes
from symgrad._integrate.convergence.root_isolation import Span
from symgrad._symbolic.parser import symbol
from symgrad._symbolic.reading import number


def read_range(over: Mapping[Any, Any], at: Mapping[Any, Any] | None) -> tuple[sp.Symbol, list[sp.Expr]]:
    is_one = isinstance(over, Mapping) and len(over) == 1 and isinstance(at, Mapping | None)
    if not is_one or (pair := as_array(next(iter(over.values())), "The range")).shape != (2,):
        raise InputError(f"Give one range, as in over={{'k': (0.5, 5)}}, at={{'mu': 1}}; got {over!r} and {at!r}.")
    (key,), (low, high) = over, pair
    x = symbol(str(getattr(key, "name", key)))
    with precision.exclusive("Reading the range"):
        ends = [number(end, f"Each end of the range of {x}") for end in (low, high)]
        if sign_of(ends[1] - ends[0]) != 1:
            raise InputError(f"The range of {x} must rise, but it runs from {low} to {high}.")
    return x, ends


def inwards(ends: list[sp.Expr], bits: int) -> Span:
    """Rational ends, just inside any that is irrational."""
    with precision.working(bits + 64):
        inner = ball(ends[0]).upper(), ball(ends[1]).lower()
        low, high = (end if end.is_Rational else sign_changes.rational(x) for end, x in zip(ends, inner, strict=True))
    return low, high


def counts_of(question: Question) -> list[sp.Symbol]:
    """The parameters that must be whole numbers."""
    whole = {condition.expr for condition in question.requirements if condition.relation == "whole"}
    return [parameter for parameter in question.parameters if parameter in whole]


def whole_span(x: sp.Symbol, ends: list[sp.Expr]) -> Span:
    """The first and the last whole number in the range of a count."""
    low, high = inwards(ends, 64)
    if sp.ceiling(low) > sp.floor(high):
        raise InputError(f"{x} is a count, but no whole number lies from {ends[0]} to {ends[1]}.")
    return sp.ceiling(low), sp.floor(high)


def whole_points(points: Iterable[sp.Rational], fill: int = 0) -> list[sp.Integer]:
    """The whole numbers beside the points, in order, or all between the ends if they are fewer than `fill`."""
    beside = sorted({rounded(x) for x in points for rounded in (sp.floor, sp.ceiling)})
    return list(sp.Range(beside[0], beside[-1] + 1)) if beside[-1] - beside[0] < fill else beside


def whole_value(count: sp.Integer, *, proven: bool, method: str) -> Value:
    return precision.to_value(arb(int(count)), len(str(abs(count))), proven=proven, method=method)
