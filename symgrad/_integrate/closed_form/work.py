"""Counts the work of a derivation, in the unit of `_base/work.py`.

A product of two monomials in FLINT costs a fraction of a unit, and building a SymPy expression costs many.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache, wraps
from math import inf
from typing import ParamSpec, TypeVar

from symgrad._base.work import SECOND

P = ParamSpec("P")
T = TypeVar("T")

ORDINARY_WORK = 10 * SECOND  # past this, quadrature is usually the quicker way to digits


class DerivationTooLong(Exception):
    """The derivation passed the limit that `work_limit` set."""


@dataclass
class _Meter:
    limit: float
    spent: float = 0


_METER: ContextVar[_Meter | None] = ContextVar("meter", default=None)


def spend(units: float) -> None:
    if meter := _METER.get():
        meter.spent += units
        if meter.spent > meter.limit:
            raise DerivationTooLong


@contextmanager
def work_limit(units: float) -> Iterator[_Meter]:
    """Bounds the work inside, which also counts towards any limit outside."""
    outer = _METER.get()
    meter = _Meter(min(units, outer.limit - outer.spent) if outer else units)
    token = _METER.set(meter)
    try:
        yield meter
    finally:
        _METER.reset(token)
        if outer:
            outer.spent += meter.spent


def cached_with_cost(function: Callable[P, T]) -> Callable[P, T]:
    """Caches results, and charges each reuse what it first cost, so that the count does not depend on the past."""

    @lru_cache(maxsize=4096)
    def outcome(*arguments: object) -> list[tuple[T, float]]:
        return []

    @wraps(function)
    def charged(*arguments: P.args, **keywords: P.kwargs) -> T:
        if known := outcome(*arguments, *keywords.items()):
            spend(known[0][1])
        else:
            with work_limit(inf) as meter:
                known.append((function(*arguments, **keywords), meter.spent))
        return known[0][0]

    return charged
