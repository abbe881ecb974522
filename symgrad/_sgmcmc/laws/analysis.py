"""The one door to the solvers: it checks what a question presumes, then asks each solver in turn."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np
import sympy as sp

from symgrad._balls import precision
from symgrad._balls.matrices import InsufficientPrecision
from symgrad._base.errors import InputError, NoAnswer, Undefined
from symgrad._base.value import Value
from symgrad._sgmcmc.digits import UpTo, with_default_relaxed
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.kernels.update import NotReal
from symgrad._sgmcmc.laws import choice, questions
from symgrad._sgmcmc.laws.operator_solver import OperatorSolver
from symgrad._sgmcmc.laws.questions import ChainQuestion, InDigits, OfLimit
from symgrad._sgmcmc.laws.solver import Solver
from symgrad._sgmcmc.refusals import BeyondSolver, NoMethod
from symgrad._sgmcmc.symbols import ETA

T = TypeVar("T")


class Analysis:
    """A kernel with its solvers, and the answers that are worth keeping."""

    def __init__(self, kernel: Kernel, is_linearized: bool = False) -> None:
        self.kernel, self._is_linearized = kernel, is_linearized
        self._chosen: list[Solver] = []
        self._kept: dict[ChainQuestion[Any], Any] = {}

    def on(self, kernel: Kernel) -> "Analysis":
        """The same kind of analysis of another kernel on the same target."""
        return Analysis(kernel, self._is_linearized)

    def linearized(self) -> "Analysis":
        """Of the kernel on its target's expansion at the mode: an approximation, unless the target is Gaussian."""
        return Analysis(self.kernel, is_linearized=not self.kernel.target.is_gaussian or self.is_on_grid)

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

    def ask(self, question: ChainQuestion[T]) -> T:
        """The answer of the first solver that does not decline."""
        if isinstance(question, InDigits):
            precision.bits_for(question.digits)
        match question:
            case OfLimit() if self._is_unstable():
                if question.if_unstable is questions.REFUSED:
                    self.require_stable()
                return question.if_unstable
            case questions.IsStable() | questions.OrderOfBias():
                self._require_homogeneous()
            case questions.Final():
                self.kernel.schedule.check(question.steps)
            case questions.AverageError():
                self.kernel.schedule.check(question.plan.steps)
            case questions.MaxStepSize():
                return cast(T, self._of_constant_step(question))
        if not question.is_kept:
            return self._in_digits(question)
        if question not in self._kept:
            self._kept[question] = self._in_digits(question)
        return self._kept[question]

    def _of_constant_step(self, question: questions.MaxStepSize) -> Value | None:
        """The largest step belongs to the update and the batches, whatever the schedule."""
        with self.locked(question.work):
            constant = self if self.kernel.schedule.constant else self.on(self.kernel.at(sp.S.One))
            constant._require_homogeneous()
            return constant._in_digits(question) if self.obstacle or self.kernel.uses(ETA) else None

    def _in_digits(self, question: ChainQuestion[T]) -> T:
        if not isinstance(question, InDigits):
            return self._first_answer(question)
        return with_default_relaxed(
            lambda digits: self._first_answer(replace(question, digits=digits)),
            question.digits,
            self.kernel.target.size,
        )

    def _first_answer(self, question: ChainQuestion[T]) -> T:
        """If all solvers decline, the refusal is the one that says most."""
        refusals = []
        with self.locked(question.work):
            for solver in self._solvers:
                try:
                    return solver.answer(question)
                except BeyondSolver as refusal:
                    refusals.append(refusal)
        best = max(refusals, key=lambda refusal: refusal.rank)
        if isinstance(best, NoMethod) and self.obstacle:
            raise BeyondSolver(f"{self.obstacle}, so there are no exact results. Sample the chain instead.")
        raise best

    @property
    def _solvers(self) -> list[Solver]:
        if not self._chosen:
            kernel, is_rough = self.kernel, self._is_linearized
            self._chosen = choice.moment_solvers(kernel, None) if is_rough else choice.solvers_on(kernel.target, kernel)
        return self._chosen

    @property
    def obstacle(self) -> str:
        """Why there are no exact results, if there are none."""
        with self.locked("Analysing the update"):
            return self._solvers[0].obstacle

    @property
    def is_on_grid(self) -> bool:
        """Whether the results come from the transition operator, and not from recursions for the moments."""
        with self.locked("Analysing the update"):
            return isinstance(self._solvers[0], OperatorSolver)

    @property
    def is_homogeneous(self) -> bool:
        with self.locked("Analysing the update"):
            return self.kernel.is_homogeneous

    def _require_homogeneous(self) -> None:
        if not self.is_homogeneous:
            raise BeyondSolver(
                "The step changes with t, so the chain has no stationary law. Ask for its moments after the last "
                "step, with final(steps=...), or use a constant step size."
            )

    def _is_unstable(self) -> bool:
        """A transient chain, which runs well for a while, does not count. Without any verdict, this refuses."""
        if self.ask(questions.IsStable()) is not False:
            return False
        with suppress(NoMethod):  # a moment recursion has no transient case
            return not self.ask(questions.MayEscape())
        return True

    @property
    def refuses_to_run(self) -> bool:
        """Whether the chain is known to be unstable."""
        with suppress(BeyondSolver):
            return self._is_unstable()
        return False

    def require_stable(self) -> None:
        if self._is_unstable():
            raise Undefined(self.instability(self.ask(questions.MaxStepSize(UpTo(6)))))

    def instability(self, edge: Value | None) -> str:
        """The sentences that refuse an unstable chain, whose largest stable step size is `edge`."""
        suspect = "the update" if self.kernel.friction is None else "the friction"
        limit = f"Try a smaller step size, or check {suspect}" if edge is None else f"Use a step size below {edge}"
        return (
            f"The chain is unstable at the step size {self.kernel.schedule.text}: its mean and variance do not settle "
            f"to finite limits. {limit}."
        )

    def slowest_time(self) -> float:
        """The longest autocorrelation time, of a coefficient or of the slowest mode's square.

        Oscillation cancels in θ's time, but not in its square's.
        """
        rate, times = self.ask(questions.DecayRate()), self.ask(questions.AutocorrelationTimes(UpTo(3)))
        lost = max(rate * (2 - rate), np.finfo(float).eps)
        return max([(2 - lost) / lost, *(float(time) for time in times if time is not None)])
