"""The questions that can be asked about a kernel without sampling it. Each solver answers those that it can."""

from typing import NoReturn

import numpy as np
import sympy as sp

from symgrad._base.value import Value
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.refusals import NoMethod
from symgrad._sgmcmc.results import Direction, FourthMoment, Matrix, Moments, RunAverage, RunPlan


class Solver:
    """Answers questions about one kernel. It is called under the precision lock and the time limit.

    The methods mean what those of `Chain` do. Those about the stationary law are called for a stable chain only.

    Attributes:
        obstacle: Why it has no exact results at all, as the start of a sentence; empty if it has some.
    """

    obstacle = ""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def _decline(self, what: str) -> NoReturn:
        raise NoMethod(f"No method here gives {what} for {self.kernel.description()}. Sample the chain instead.")

    def is_stable(self) -> bool | None:
        self._decline("the stability")

    def refuses_to_run(self) -> bool:
        return self.is_stable() is False

    def fourth_moment(self) -> FourthMoment:
        return FourthMoment(None, proven=False)

    def stationary(self, digits: int) -> Moments | None:
        self._decline("the stationary moments")

    def variance_ratios(self, digits: int) -> tuple[Value, ...]:
        self._decline("the variance ratios")

    def worst_direction(self, digits: int) -> Direction:
        self._decline("the worst direction")

    def biased_means(self) -> list[int]:
        """The coefficients whose stationary mean is certainly not the posterior's."""
        self._decline("the bias of the mean")

    def autocovariance(self, lag: int, digits: int) -> Matrix:
        self._decline(f"the autocovariance at lag {lag}")

    def autocorrelation_times(self, digits: int) -> tuple[Value | None, ...]:
        self._decline("the autocorrelation times")

    def decay_rate(self) -> float:
        """The share of its distance from the limit that the mean's slowest mode loses in a step, in float64."""
        self._decline("the rate of convergence")

    def least_jumps(self) -> np.ndarray:
        """Each coefficient's least mean squared difference of draws that are two or more steps apart, in float64."""
        self._decline("the jumps between thinned draws")

    def max_step_size(self, digits: int) -> Value | None:
        self._decline("the largest stable step size")

    def burn_in(self, tolerance: sp.Rational) -> int:
        self._decline("the burn-in")

    def final(self, steps: int, digits: int) -> Moments:
        self._decline("the moments after the last step")

    def average(self, plan: RunPlan, power: int, coefficient: int, digits: int) -> RunAverage:
        self._decline("the error of a run's average")
