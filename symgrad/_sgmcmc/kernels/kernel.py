"""What a chain is made of: a target, a batching scheme, a schedule and an update. None of them knows the others."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import sympy as sp

from symgrad._base.errors import InputError
from symgrad._sgmcmc.kernels.batching import Batching
from symgrad._sgmcmc.kernels.preconditioners import Preconditioner
from symgrad._sgmcmc.kernels.samplers import SGLD
from symgrad._sgmcmc.kernels.schedules import Schedule
from symgrad._sgmcmc.kernels.update import Update
from symgrad._sgmcmc.models.target import Target
from symgrad._sgmcmc.results import counted
from symgrad._sgmcmc.settings import shown
from symgrad._sgmcmc.symbols import BATCH, COUNT, ETA, FRICTION, ROWS
from symgrad._symbolic import functions
from symgrad._symbolic.numbers import exact

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Kernel:
    """A Markov kernel with its start. The runner samples it, and solvers find its moments.

    Attributes:
        anchor: The target whose mode a control variate uses, if it is another one.
        shared: What has been worked out that does not depend on the schedule.
    """

    target: Target
    batching: Batching
    schedule: Schedule
    update: Update
    start: tuple[sp.Rational, ...]
    friction: sp.Rational | None = None
    temperature: sp.Rational = sp.S.One
    preconditioner: Preconditioner | None = None
    anchor: Target | None = None
    shared: dict[object, Any] = field(default_factory=dict)

    def changed(self, **changes: Any) -> "Kernel":
        return replace(self, **changes, shared=self.shared if set(changes) <= {"schedule"} else {})

    def at(self, step_size: sp.Rational) -> "Kernel":
        """The same kernel at another constant step size."""
        return self.changed(schedule=Schedule(step_size, shown(step_size)))

    def keep(self, key: object, make: Callable[[], T]) -> T:
        """Calls `make` once for all the kernels that differ only in their schedules."""
        if key not in self.shared:
            self.shared[key] = make()
        return self.shared[key]

    @property
    def settings(self) -> dict[sp.Symbol, sp.Expr]:
        """The values of the update's symbols for the friction, the rows and the batch size."""
        given = {FRICTION: self.friction, ROWS: self.batching.rows, BATCH: self.batching.size}
        return {name: sp.S(value) for name, value in given.items() if value is not None}

    @property
    def step(self) -> dict[sp.Symbol, sp.Expr]:
        """The new state in terms of the old, θ first. Only η, t, the mode and the normals are still symbols."""

        def compose() -> dict[sp.Symbol, sp.Expr]:
            tempered = self.update.with_noise(functions.power(self.temperature, sp.S.Half))
            return {name: functions.substitute(value, self.settings) for name, value in tempered.composed().items()}

        return self.keep("step", compose)

    def uses(self, symbol: sp.Symbol) -> bool:
        """Whether the symbol reaches θ."""
        return symbol in self.keep("symbols", lambda: sp.Tuple(*self.step.values()).free_symbols)

    @property
    def is_homogeneous(self) -> bool:
        """Whether the update is the same at every step."""
        return not self.uses(COUNT) and (self.schedule.constant is not None or not self.uses(ETA))

    @property
    def is_sgld(self) -> bool:
        return self.update.composed() == SGLD.composed()

    @property
    def factor(self) -> np.ndarray | None:
        """R in float64, if there is a preconditioner R·Rᵀ. The step then acts on u = R⁻¹θ."""
        return self.keep("factor", lambda: self.preconditioner.factor(self.target) if self.preconditioner else None)

    def description(self) -> str:
        parts = [f"step size {self.schedule.text}"]
        if self.friction is not None:
            parts.append(f"friction {shown(self.friction)}")
        if self.temperature != 1:
            parts.append(f"temperature {shown(self.temperature)}")
        if self.preconditioner:
            parts.append(f"the {self.preconditioner.name} preconditioner")
        rows, size, name = self.batching.rows, self.batching.size, self.batching.name
        batches = f" and batches of {size:,} of {counted(rows, 'row')} ({name})" if rows else ""
        return f"{self.update.title} with {', '.join(parts)}{batches}"


def checked_friction(value: object, update: Update) -> sp.Rational | None:
    if not update.uses(FRICTION):
        if value is not None:
            raise InputError(f"A friction was given, but the {update.name} update has none. Leave it out.")
        return None
    if value is None:
        raise InputError(f"The sampler {update.name} needs a friction. Give one, such as friction=1 or --friction 1.")
    if (friction := exact(value, "The friction")) < 0:
        raise InputError(f"The friction cannot be negative; got {value}.")
    return friction
