"""Everything that defines one quantity, and the reading of the parameter values that it is asked at."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import sympy as sp

from symgrad._balls.signs import sign_of
from symgrad._base.errors import InputError
from symgrad._gradients.objective import Block, Objective
from symgrad._probability.plan import Definition, Plan
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.parser import CONSTANTS, symbol
from symgrad._symbolic.reading import name_of, number
from symgrad._symbolic.steps import Prose

Point = dict[sp.Symbol, sp.Expr]


def holds(condition: Condition, point: Point) -> bool:
    return condition.admits(sign_of(fn.substitute(condition.tested, point)))


def named_constants(*texts: object) -> frozenset[str]:
    """The names of the constants, such as e and pi, that the given texts or SymPy expressions use."""
    written = {word for text in texts if isinstance(text, str) for word in re.findall(r"(?<![\w.])[^\W\d]\w*", text)}
    values = {CONSTANTS[word] for word in written & CONSTANTS.keys()}
    values |= {atom for text in texts if isinstance(text, sp.Basic) for atom in text.atoms(sp.NumberSymbol)}
    return frozenset(name for name, value in CONSTANTS.items() if value in values and value.is_finite)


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
        is_spot_checked: Set if those cover only some values of a measure's parents, so that nothing is proven.
        typed_parts: Expectations of the parts of an estimator's own text that must be real, whatever their size.
        constants: The names of the constants that the text uses, which cannot be given values.
        is_ratio: Set where the plan's last definition divides by a root of the one before, a variance.
        caveat: Gives a remark on the value at a point, for its note, or an empty string.
        first_derivative: For a second derivative, the gradient that it is the derivative of.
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
    is_spot_checked: bool = False
    typed_parts: tuple[sp.Expr, ...] = ()
    constants: frozenset[str] = frozenset()
    is_ratio: bool = False
    caveat: Callable[[Point], str] | None = None
    first_derivative: "Question | None" = None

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
        entries = {symbol(name_of(key)): value for key, value in (at or {}).items()}
        if fixed := sorted(key.name for key in entries if key.name in self.constants and key not in self.symbols):
            raise InputError(
                f"A value is given for {fixed[0]}, but the problem reads {fixed[0]} as the constant "
                f"{float(CONSTANTS[fixed[0]]):.5f}... Give that parameter another name."
            )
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

    def valid_points(self, *candidates: Iterable[object]) -> list[Point]:
        """Those of the candidates, each a value for every parameter in order, that meet the requirements."""
        points = []
        for values in candidates:
            with suppress(InputError):
                points.append(self.point(dict(zip(self.parameters, values, strict=True))))
        return points
