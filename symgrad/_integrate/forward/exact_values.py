"""The exact values that a pass meets. Each has a number, so a state is a tuple of integers and no sum is done twice.

A parameter that is differentiated stays a symbol. A value is then kept only if one smooth formula gives it on both
sides of the point: a kink's switch or a mass may be 0 there only if it is 0 throughout. So the same paths have mass
nearby, each with a smooth term, and the derivative of their sum is the sum of the derivatives.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache, reduce
from operator import add, mul
from typing import Any

import sympy as sp
from flint import arb

from symgrad._balls.compiled import BallFunction, ball
from symgrad._balls.signs import known_sign, with_kinks_decided
from symgrad._integrate.forward import Unsuited
from symgrad._probability.elimination.conditioning import conditional_mean
from symgrad._probability.families import Measure
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition

GateOperation = Callable[..., Any]
UNDEFINED = 0  # the number of every value that is not real, not smooth in a moving parameter, or of unknown sign

_ARITHMETIC: dict[GateOperation, GateOperation] = {sp.Add: add, sp.Mul: mul}
_X, *_ARGUMENTS = (sp.Dummy(name, real=True) for name in "xab")


def moment(law: Measure, order: sp.Integer) -> sp.Expr:
    """E[x**order], or NaN where the family has no rule for it."""
    if law.discrete:  # one derivation serves the whole family
        return fn.substitute(
            _mean_power(law.of(*_ARGUMENTS[: len(law.args)]), order), dict(zip(_ARGUMENTS, law.args, strict=False))
        )
    return _mean_power(law, order)


@lru_cache(maxsize=256)
def _mean_power(law: Measure, order: sp.Integer) -> sp.Expr:
    found = conditional_mean(_X**order, _X, law)
    return sp.nan if found is None else found


class ValueTable:
    """A table of values, and the operations on their numbers.

    Attributes:
        point: The value of each parameter.
        constants: Balls for the other names that an integrand may hold, such as a baseline.
        has_doubts: Set once a value is `UNDEFINED` that may yet be a real number.
    """

    def __init__(self, point: Mapping[sp.Symbol, sp.Expr], moving: Iterable[sp.Symbol]) -> None:
        self.point = point
        self.constants: dict[sp.Symbol, arb] = {}
        self.has_doubts = False
        self._moving = frozenset(moving)
        self._values: list[Any] = [sp.nan]
        self._numbers: dict[sp.Basic, int] = {sp.nan: UNDEFINED}
        self.applied = cache(self._applied)
        self.side = cache(self._side)
        self._program = cache(lambda value: BallFunction(sorted(value.free_symbols, key=str), [value]))

    def __getitem__(self, number: int) -> Any:
        return self._values[number]

    def number_of(self, value: sp.Basic) -> int:
        if value in self.point and value not in self._moving:
            value = self.point[value]
        if value not in self._numbers:
            if not value.is_Rational and value.has(sp.nan, sp.zoo, sp.I):
                return UNDEFINED
            self._numbers[value] = len(self._values)
            self._values.append(value)
        return self._numbers[value]

    def enclosed(self, value: sp.Expr) -> arb:
        """Its ball at the point, at the working precision."""
        if value.is_Rational:
            return ball(value)
        names = sorted(value.free_symbols, key=str)
        return self._program(value)(
            *(self.constants[x] if x in self.constants else ball(self.point[x]) for x in names)
        )[0]

    def _side(self, value: sp.Expr) -> int | None:
        """The sign that it has throughout a neighbourhood of the point, if one is proved."""
        if not value.free_symbols:
            self.has_doubts |= (sign := known_sign(value)) is None and value is not sp.nan
            return sign
        found = self.enclosed(value)
        if found > 0 or found < 0:
            return 1 if found > 0 else -1
        sign = known_sign(fn.substitute(value, self.point)) if value.free_symbols <= self._moving else None
        if sign == 0 and value.is_rational_function() and sp.cancel(value) == 0:  # as 1 − n·(1 + s)/(n + n·s) is
            return 0
        self.has_doubts |= not sign
        return sign or None

    def point_mass(self, law: Measure) -> sp.Expr | None:
        """The one value of a law that is on the boundary of its range, as Poisson(0) is."""
        sides = [(self.side(gap), point) for gap, point in law.boundaries()]
        if any(side not in (0, 1) for side, _ in sides):
            raise Unsuited(f"{law} is outside its range, or reaches the end of it just at this point")
        return next((point for side, point in sides if side == 0), None)

    def _applied(self, operation: GateOperation, *numbers: int) -> int:
        args = [self._values[number] for number in numbers]
        if operation is fn.pick:
            self.has_doubts |= not args[0].is_Number
            return numbers[args[0] + 1] if args[0].is_Integer and 0 <= args[0] < len(args) - 1 else UNDEFINED
        if operation in (fn.cases, fn.if_mass):
            return UNDEFINED if (side := self.side(args[0])) is None else numbers[side + 2]
        if UNDEFINED in numbers:
            return UNDEFINED
        return self.number_of(self._value_of(operation, args))

    def _value_of(self, operation: GateOperation, args: list[Any]) -> sp.Basic:
        if operation in _ARITHMETIC and all(arg.is_Rational for arg in args):  # many times quicker than SymPy's way
            return reduce(_ARITHMETIC[operation], args)
        if operation is moment:
            point = self.point_mass(args[0])
            return moment(*args) if point is None else point ** args[1]
        if operation is fn.floor:
            (u,) = args
            is_steady = not u.free_symbols or self.side(sp.sin(sp.pi * u))
            return with_kinks_decided(fn.floor(fn.substitute(u, self.point))) if is_steady else sp.nan
        if isinstance(operation, type) and issubclass(operation, fn.Kink):
            kink = operation(*args, evaluate=False)
            return sp.nan if (side := self.side(kink.switch)) is None else kink.branch(side)
        if operation in fn.ENTRIES and not self._is_in_domain(operation, args):
            return sp.nan
        if operation is sp.Pow:
            return fn.internal(fn.power(*args))
        if operation is sp.log and args[0].is_number and args[0] != 1:
            return fn.held_log(*args)
        return operation(*args)

    def _is_in_domain(self, operation: GateOperation, args: list[sp.Expr]) -> bool:
        if operation in (fn.gamma, fn.polygamma):
            self.has_doubts |= self.side(args[-1]) != 1  # it is real between its poles
            return self.side(args[-1]) == 1
        domain = fn.ENTRIES[operation].domain
        needs = domain(*args) if domain else None
        is_met = needs is None or Condition(*needs).admits(self.side(needs[0]))
        self.has_doubts |= not (is_met or args[-1].is_Number or len(args) == 1)  # an exponent may be whole, or positive
        return is_met
