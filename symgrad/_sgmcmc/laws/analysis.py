"""Puts each question about a kernel to its solvers in turn, and turns their failures into refusals."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import numpy as np
import sympy as sp

from symgrad._balls import precision
from symgrad._balls.matrices import InsufficientPrecision
from symgrad._base.errors import InputError, NoAnswer, Undefined
from symgrad._base.value import Value
from symgrad._sgmcmc.digits import UpTo, with_default_relaxed
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.kernels.update import NotReal
from symgrad._sgmcmc.laws.solver import Solver
from symgrad._sgmcmc.refusals import BeyondSolver
from symgrad._sgmcmc.results import Direction, FourthMoment, Matrix, Moments, RunAverage, RunPlan
from symgrad._sgmcmc.symbols import ETA

T = TypeVar("T")


class Analysis:
    """A kernel with its solvers. Its methods mean what those of `Chain` do, and take checked arguments."""

    def __init__(self, kernel: Kernel, choose: Callable[[Kernel], list[Solver]]) -> None:
        self.kernel, self._choose = kernel, choose
        self._known: dict[object, Any] = {}

    def on(self, kernel: Kernel) -> "Analysis":
        """The same kind of analysis of another kernel on the same target."""
        return Analysis(kernel, self._choose)

    @contextmanager
    def locked(self, work: str) -> Iterator[None]:
        """Runs the block alone among threads and under the time limit. `work` names it in a refusal."""
        with precision.exclusive(work), np.errstate(all="ignore"):
            try:
                yield
            except NotReal:
                raise InputError(
                    f"At the step size {self.kernel.schedule.text}, a coefficient of the update is not a real number, "
                    "like sqrt(-1) or 1/0. Change the step size or the update."
                ) from None
            except InsufficientPrecision:
                raise NoAnswer(f"{work} stayed open at every precision tried. Change the settings a little.") from None

    def _once(self, key: object, compute: Callable[[], T]) -> T:
        if key not in self._known:
            self._known[key] = compute()
        return self._known[key]

    @property
    def solvers(self) -> list[Solver]:
        with self.locked("Analysing the update"):
            return self._once("solvers", lambda: self._choose(self.kernel))

    @property
    def obstacle(self) -> str:
        """Why there are no exact results, if there are none."""
        with self.locked("Analysing the update"):
            return self.solvers[0].obstacle

    def ask(self, work: str, question: Callable[[Solver], T]) -> T:
        """The first solver's answer that does not decline. If all do, the refusal is the one that says most."""
        refusals = []
        with self.locked(work):
            for solver in self.solvers:
                try:
                    return question(solver)
                except BeyondSolver as refusal:
                    refusals.append(refusal)
        if self.obstacle:
            raise BeyondSolver(f"{self.obstacle}, so there are no exact results. Sample the chain instead.")
        raise max(refusals, key=lambda refusal: refusal.rank)

    def _in_digits(self, work: str, question: Callable[[Solver, int], T], digits: int) -> T:
        def compute(wanted: int) -> T:
            return self.ask(work, lambda solver: question(solver, wanted))

        return with_default_relaxed(compute, digits, self.kernel.target.size)

    def _of_limit(self, question: Callable[[Solver, int], T], digits: int) -> T:
        self.require_stable()
        return self._in_digits("The stationary moments", question, digits)

    @property
    def is_homogeneous(self) -> bool:
        with self.locked("Analysing the update"):
            return self._once("homogeneous", lambda: self.kernel.is_homogeneous)

    def _require_homogeneous(self) -> None:
        if not self.is_homogeneous:
            raise BeyondSolver(
                "The step changes with t, so the chain has no stationary law. Ask for its moments after the last "
                "step, with final(steps=...), or use a constant step size."
            )

    @property
    def is_stable(self) -> bool | None:
        self._require_homogeneous()
        return self._once("stable", lambda: self.ask("Testing stability", lambda solver: solver.is_stable()))

    @property
    def refuses_to_run(self) -> bool:
        """Whether the chain is known to be unstable. A transient one that runs well for a while is not refused."""
        with suppress(BeyondSolver):
            return self.is_stable is False and self.ask("Testing stability", lambda solver: solver.refuses_to_run())
        return False

    def require_stable(self) -> None:
        if self.is_stable is False and self.refuses_to_run:
            raise Undefined(self.instability(self.max_step_size(UpTo(6))))

    def instability(self, edge: Value | None) -> str:
        suspect = "the update" if self.kernel.friction is None else "the friction"
        limit = f"Try a smaller step size, or check {suspect}" if edge is None else f"Use a step size below {edge}"
        return (
            f"The chain is unstable at the step size {self.kernel.schedule.text}: its mean and variance do not settle "
            f"to finite limits. {limit}."
        )

    @property
    def fourth_moment(self) -> FourthMoment:
        if self.is_stable is False and self.refuses_to_run:
            return FourthMoment(False, proven=True)
        return self._once("fourth", lambda: self.ask("Testing the fourth moment", lambda s: s.fourth_moment()))

    def stationary(self, digits: int) -> Moments | None:
        precision.bits_for(digits)
        return None if self.is_stable is False else self._of_limit(lambda s, n: s.stationary(n), digits)

    def variance_ratios(self, digits: int) -> tuple[Value, ...]:
        return self._of_limit(lambda s, n: s.variance_ratios(n), digits)

    def worst_direction(self, digits: int) -> Direction:
        return self._of_limit(lambda s, n: s.worst_direction(n), digits)

    def autocovariance(self, lag: int, digits: int) -> Matrix:
        return self._of_limit(lambda s, n: s.autocovariance(lag, n), digits)

    def autocorrelation_times(self, digits: int) -> tuple[Value | None, ...]:
        return self._of_limit(lambda s, n: s.autocorrelation_times(n), digits)

    def biased_means(self) -> list[int]:
        return self._of_limit(lambda s, _: s.biased_means(), 1)

    def least_jumps(self) -> np.ndarray:
        return self._of_limit(lambda s, _: s.least_jumps(), 1)

    def decay_rate(self) -> float:
        return self._of_limit(lambda s, _: s.decay_rate(), 1)

    def slowest_time(self) -> float:
        """The longest autocorrelation time, of a coefficient or of the slowest mode's square.

        Oscillation cancels in θ's time, but not in its square's.
        """
        rate = self.decay_rate()
        lost = max(rate * (2 - rate), np.finfo(float).eps)
        return max(
            [(2 - lost) / lost, *(float(time) for time in self.autocorrelation_times(UpTo(3)) if time is not None)]
        )

    def burn_in(self, tolerance: sp.Rational) -> int:
        self.require_stable()
        return self._once(tolerance, lambda: self.ask("The burn-in", lambda solver: solver.burn_in(tolerance)))

    def max_step_size(self, digits: int) -> Value | None:
        """It belongs to the update and the batches, so under a schedule it is that of a constant step."""
        with self.locked("The largest stable step"):
            constant = self if self.kernel.schedule.constant else self.on(self.kernel.at(sp.S.One))
            constant._require_homogeneous()
            if not (self.obstacle or self.kernel.uses(ETA)):
                return None
            return constant._in_digits("The largest stable step", lambda s, n: s.max_step_size(n), digits)

    def final(self, steps: int, digits: int) -> Moments:
        self.kernel.schedule.check(steps)
        return self._in_digits("The moments after the last step", lambda s, n: s.final(steps, n), digits)

    def average(self, plan: RunPlan, power: int, j: int, digits: int) -> RunAverage:
        self.kernel.schedule.check(plan.steps)
        return self._in_digits("The error of the run's average", lambda s, n: s.average(plan, power, j, n), digits)
