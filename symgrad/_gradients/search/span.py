"""The range that a search runs over."""

from collections.abc import Mapping
from typing import Any

import sympy as sp

from symgrad._balls import precision
from symgrad._balls.compiled import ball
from symgrad._balls.signs import sign_of
from symgrad._base.arrays import as_array
from symgrad._base.errors import InputError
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
