"""Step-size schedules: a constant, or a formula in the step count t, which is 1 in the first step."""

from dataclasses import dataclass

import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls import signs
from symgrad._balls.floats import FloatFunction
from symgrad._balls.precision import floor
from symgrad._base.errors import InputError
from symgrad._sgmcmc.settings import positive, shown
from symgrad._sgmcmc.symbols import COUNT
from symgrad._symbolic import functions
from symgrad._symbolic.numbers import exact
from symgrad._symbolic.parser import symbol
from symgrad._symbolic.reading import read

_EVERY_STEP_UP_TO = 10**6


class whole_quotient(functions.RealFunction):
    """floor(top/bottom) for whole numbers, which no rounding can put on the wrong stair."""

    on_arrays = staticmethod(np.floor_divide)

    @classmethod
    def eval(cls, top: sp.Expr, bottom: sp.Expr) -> sp.Expr | None:
        return top // bottom if top.is_Integer else None

    @staticmethod
    def on_balls(top: arb, bottom: arb) -> arb:
        return arb(floor(top + 0.5) // floor(bottom + 0.5))

    def plain(self) -> sp.Expr:
        return sp.floor(self.args[0] / self.args[1])


def _floor(argument: sp.Expr) -> sp.Expr:
    line = argument.as_poly(symbol("t"))
    if line is None or line.degree() > 1 or not (line.domain.is_ZZ or line.domain.is_QQ):
        raise InputError("floor takes a line in t with rational coefficients, as in floor(t/1000)")
    bottom, top = line.clear_denoms()
    return whole_quotient(top.as_expr(), bottom)


@dataclass(frozen=True)
class Schedule:
    """`text` is the step size as it was written."""

    formula: sp.Expr
    text: str

    @staticmethod
    def checked(given: object) -> "Schedule":
        try:
            exact(given, "The step size")
        except InputError as refusal:
            if not isinstance(given, str | sp.Expr):
                raise
            text, formula = " ".join(str(given).split()), read(given, {"floor": _floor}).xreplace({symbol("t"): COUNT})
            if formula.is_Rational:
                given = formula
            elif formula.free_symbols != {COUNT}:
                raise InputError(f"{refusal} A schedule is a formula in t alone, such as '0.01/sqrt(t)'.") from None
            else:
                schedule = Schedule(formula, text)
                schedule.check(1)
                return schedule
        number = positive(given, "The step size")
        return Schedule(number, shown(number))

    @property
    def constant(self) -> sp.Rational | None:
        return self.formula if self.formula.is_Rational else None

    def at(self, step: int) -> sp.Expr:
        return functions.substitute(self.formula, {COUNT: sp.Integer(step)})

    def sizes(self, counts: np.ndarray) -> np.ndarray:
        """The step sizes in float64. A step that is negative or not a number is refused; one of 0 stands still."""
        sizes = np.broadcast_to(FloatFunction([COUNT], [self.formula])(counts.astype(float))[0], counts.shape)
        for step in counts[~((sizes >= 0) & (sizes < np.inf))].tolist():
            exactly = self.at(int(step))
            sign = None if exactly.has(sp.nan, sp.zoo, sp.oo, -sp.oo) else signs.known_sign(exactly)
            if sign != 0:  # rounding may take an exact 0 below zero
                fault = "turns negative" if sign == -1 else "is not a finite number"
                advice = f"Take at most {int(step) - 1:,} steps, or change it" if step > 1 else "Change it"
                raise InputError(f"The schedule {self.text} {fault} at step {int(step):,}. {advice}.")
        return np.fmax(sizes, 0)

    def check(self, steps: int) -> None:
        """Refuses a bad schedule before any work. Late steps are spot-checked here, and checked again when used."""
        if self.constant is None:
            self.sizes(np.arange(1, min(steps, _EVERY_STEP_UP_TO) + 1))
            self.sizes(np.geomspace(1, steps, 1000).round())
