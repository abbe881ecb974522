"""One step of a sampler, as expressions. The same update is solved for its moments and compiled to run."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import sympy as sp

from symgrad._base.errors import NoAnswer
from symgrad._sgmcmc.symbols import BATCH, COUNT, ETA, FRICTION, MODE, ROWS, THETA
from symgrad._symbolic.functions.registry import RealFunction


class NotReal(NoAnswer):
    """At this step size a coefficient of the update is not a real number."""


class grad(sp.Function):
    """The gradient of the negative log-posterior, estimated on the step's batch."""

    is_real = True

    _eval_evalf = RealFunction._eval_evalf


@dataclass(frozen=True)
class Update:
    """Assignments that run in order. Each assigned name is state, which starts at 0 except for θ."""

    name: str
    title: str
    assignments: tuple[tuple[sp.Symbol, sp.Expr], ...]

    @staticmethod
    def from_assignments(name: str, title: str, *assignments: tuple[sp.Symbol, sp.Expr]) -> "Update":
        return Update(name, title, assignments)

    def uses(self, symbol: sp.Symbol) -> bool:
        return any(symbol in value.free_symbols for _, value in self.assignments)

    @property
    def normals(self) -> tuple[sp.Symbol, ...]:
        """The independent standard normals that a step draws: z, z1, z2 and so on."""
        return tuple(symbol for symbol in self._inputs if re.fullmatch(r"z\d*", symbol.name))

    @property
    def parameters(self) -> tuple[sp.Symbol, ...]:
        """The free symbols to which a chain gives no value. Only formulas can have any."""
        given = {ETA, FRICTION, MODE, COUNT, ROWS, BATCH, *self.normals}
        return tuple(symbol for symbol in self._inputs if symbol not in given)

    @property
    def _inputs(self) -> list[sp.Symbol]:
        used = set().union(*(value.free_symbols for _, value in self.assignments))
        return sorted(used - dict(self.assignments).keys(), key=str)

    def with_noise(self, factor: sp.Expr) -> "Update":
        """Multiplies every standard normal by `factor`. A temperature T is the factor √T."""
        scaled = {normal: factor * normal for normal in self.normals}
        return Update(self.name, self.title, tuple((name, value.xreplace(scaled)) for name, value in self.assignments))

    def preconditioned(self, factor: sp.Expr) -> "Update":
        """For one coefficient: the update on u = θ/factor, written in θ. Every variable is rescaled alike."""
        shrunk = {symbol: symbol / factor for symbol in (*dict(self.assignments), MODE)}

        def in_theta(value: sp.Expr) -> sp.Expr:
            on_u = value.xreplace(shrunk).replace(grad, lambda at: factor * grad(sp.expand_mul(factor * at)))
            return sp.expand_mul(factor * on_u)

        return Update(self.name, self.title, tuple((name, in_theta(value)) for name, value in self.assignments))

    def composed(self) -> dict[sp.Symbol, sp.Expr]:
        """The new state in terms of the old, θ first. Variables that never reach θ are left out."""
        new: dict[sp.Symbol, sp.Expr] = {}
        for variable, value in self.assignments:
            new[variable] = value.xreplace(new)
        live = [THETA]
        for variable in live:
            live += [other for other in new if other not in live and other in new[variable].free_symbols]
        return {variable: new[variable] for variable in live}


def gradient_calls(values: Iterable[sp.Expr]) -> set[sp.Expr]:
    return set().union(*(value.atoms(grad) for value in values))
