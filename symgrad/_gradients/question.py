"""Everything that defines one quantity, and the reading of the parameter values that it is asked at."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sympy as sp

from symgrad._balls.signs import sign_of
from symgrad._base.errors import InputError
from symgrad._gradients.objective import Block, Objective
from symgrad._probability.plan import Definition, Plan
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.parser import symbol
from symgrad._symbolic.reading import number
from symgrad._symbolic.steps import Prose

Point = dict[sp.Symbol, sp.Expr]


def holds(condition: Condition, point: Point) -> bool:
    return condition.admits(sign_of(fn.substitute(condition.tested, point)))


@dataclass(frozen=True, eq=False)
class Question:
    """One quantity of one problem.

    Attributes:
        subject: What a message calls it, such as "the variance".
        symbols: The user's symbol for each parameter.
        requirements: What the parameters must satisfy for the question to make sense.
        shortcut: A simpler plan that a theorem shows to be equal.
        cause: Why the value may differ from zero, for a bias.
        identities: What must be zero for the measure to be one.
    """

    objective: Objective
    plan: Plan
    subject: str
    title: Prose
    symbols: dict[sp.Symbol, sp.Symbol]
    requirements: tuple[Condition, ...]
    explanation: tuple[Block, ...] = ()
    shortcut: Plan | None = None
    cause: str = ""
    identities: tuple[Definition, ...] = ()

    @property
    def name(self) -> sp.Expr:
        return self.plan.definitions[-1].name

    @property
    def parameters(self) -> list[sp.Symbol]:
        return sorted(self.symbols, key=str)

    def given(self, at: Mapping[Any, Any] | None) -> dict[sp.Symbol, Any]:
        """The entry for each parameter, in order. Others are ignored, so one mapping can serve many quantities."""
        if not isinstance(at, Mapping | None):
            raise InputError(f"Parameter values come as a mapping, such as {{'mu': 1}}; got {at!r}.")
        entries = {symbol(str(getattr(key, "name", key))): value for key, value in (at or {}).items()}
        if missing := [parameter.name for parameter in self.parameters if parameter not in entries]:
            others = ", ".join(sorted(key.name for key in entries if key not in self.symbols))
            raise InputError(
                f"No value is given for {', '.join(missing[:10])}. Give one for each parameter of the problem"
                + (f", which has none called {others}." if others else ".")
            )
        return {parameter: entries[parameter] for parameter in self.parameters}

    def point(self, at: Mapping[Any, Any] | None) -> Point:
        point = {key: number(value, f"The value of {key}") for key, value in self.given(at).items()}
        for key, value in point.items():
            if sign_of(value) is None:
                raise InputError(f"The value of {key}, {value}, is not a real number.")
        for condition in self.requirements:
            if not holds(condition, point):
                values = ", ".join(f"{key} = {point[key]}" for key in sorted(condition.expr.free_symbols, key=str))
                raise InputError(f"{f'With {values}, the' if values else 'The'} problem is not valid: {condition.why}.")
        return point
