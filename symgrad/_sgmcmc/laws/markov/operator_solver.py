"""Answers a chain's questions on any posterior, from its transition operator. No answer is an approximation.

`quadrature` gives the posterior, `drift` the stability, and `first_order` the chain's expansion in the step size. Its
law comes from the `refinement` of `collocation` or `nystrom`. `findings` reports them beside the `linearization`.
"""

import math

import numpy as np
import sympy as sp

from symgrad._base.errors import Undefined
from symgrad._base.value import Value
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.laws.markov import first_order
from symgrad._sgmcmc.laws.markov.discrete import Refined
from symgrad._sgmcmc.laws.markov.law import StationaryLaw
from symgrad._sgmcmc.laws.markov.transition import TransitionOperator
from symgrad._sgmcmc.laws.solver import Solver
from symgrad._sgmcmc.models.likelihood import LikelihoodTarget
from symgrad._sgmcmc.refusals import BeyondSolver
from symgrad._sgmcmc.reports import posterior_findings
from symgrad._sgmcmc.results import Direction, FourthMoment, Matrix, Moments, in_rows

_APPROACH_STEPS = 100_000
_LAGS = (2, 3, 4)  # past these, the jumps of a chain without momentum only lengthen


class PosteriorSolver(Solver):
    """Its Values may carry fewer digits than were asked for. Where the law is metastable, they are of that law."""

    def __init__(self, kernel: Kernel, target: LikelihoodTarget) -> None:
        super().__init__(kernel)
        self.operator = TransitionOperator(kernel, target)

    @property
    def obstacle(self) -> str:  # type: ignore[override]
        return "" if self.refuses_to_run() else self.operator.obstacle

    @property
    def _refined(self) -> Refined:
        if self.refuses_to_run():
            raise Undefined(f"The chain is unstable: {self.operator.stability.reason}. Use a smaller step size.")
        if self.operator.refined is None:
            raise BeyondSolver(
                f"{self.obstacle}, so there are no exact results. Sample the chain, or see its report's `linearized`."
            )
        return self.operator.refined

    def is_stable(self) -> bool | None:
        return self.operator.stability.stable

    def refuses_to_run(self) -> bool:
        return self.is_stable() is False and not self.operator.stability.may_escape

    def fourth_moment(self) -> FourthMoment:
        return self.operator.fourth_moment

    def max_step_size(self, digits: int) -> Value | None:
        """The limit that matters in practice is the linearised chain's, which a report gives as an approximation."""
        return None

    def stationary(self, digits: int) -> Moments | None:
        verdict = self.operator.stability
        return None if verdict.stable is False or verdict.may_escape else self._refined.moments(digits)

    def metastable(self, digits: int) -> Moments | None:
        return self._refined.moments(digits) if self.operator.stability.may_escape else None

    def law(self) -> StationaryLaw:
        return StationaryLaw(self._refined, self.operator.target.names, self.operator.escape_rate)

    def variance_ratios(self, digits: int) -> tuple[Value, ...]:
        return posterior_findings.variance_ratios(self._refined.moments(digits), self.operator.posterior(digits))

    def worst_direction(self, digits: int) -> Direction:
        return posterior_findings.worst_direction(self.operator, self._refined, digits)

    def biased_means(self) -> list[int]:
        means = zip(self._refined.moments(10).mean, self.operator.posterior(10).mean, strict=True)
        return [j for j, (chain, truth) in enumerate(means) if chain != truth]

    def autocovariance(self, lag: int, digits: int) -> Matrix:
        size, refined = self.kernel.target.size, self._refined
        covariance = refined.moments(digits).covariance
        lost = in_rows(refined.compared(lambda grid: grid.covariance_lost(lag), digits), size)
        return tuple(tuple(covariance[j][k] - lost[j][k] for k in range(size)) for j in range(size))

    def autocorrelation_times(self, digits: int) -> tuple[Value | None, ...]:
        return tuple(self._refined.compared(lambda grid: grid.times, digits))

    def decay_rate(self) -> float:
        return 1 / self._refined.fine.relaxation

    def least_jumps(self) -> np.ndarray:
        grid = self._refined.fine
        return 2 * np.min([grid.covariance_lost(lag).diagonal() for lag in _LAGS], axis=0)

    def burn_in(self, tolerance: sp.Rational) -> int:
        """An estimate: the steps of plain descent from the start to the law's bulk, and then of its slowest decay."""
        grid, step, size = self._refined.fine, self.operator.step, self.kernel.target.size
        assert step is not None
        whitening = np.linalg.inv(np.linalg.cholesky(grid.moments[size:].reshape(size, size)))
        point, steps = np.array(self.kernel.start, dtype=float)[None], 0
        stride = max(1, int(min(grid.times) / 50))  # many small steps at a time, while they move the point little
        with np.errstate(all="ignore"):
            for _ in range(_APPROACH_STEPS):
                distance = np.linalg.norm(whitening @ (point[0] - grid.moments[:size]))
                move = step.mean_moves(point)
                if not 4 < distance < np.inf or not (length := np.linalg.norm(whitening @ move[0])) > 1e-9 / stride:
                    break
                taken = int(np.clip(distance / 20 / length, 1, stride))
                point, steps = point + taken * move, steps + taken
        if not distance <= 4:
            raise BeyondSolver("From this start, the gradient does not lead to where the chain settles. Start nearer.")
        return steps + max(0, math.ceil(grid.relaxation * math.log((distance + 1) / float(tolerance))))

    def first_order(self, digits: int) -> Moments:
        if not self.operator.has_first_order or self.operator.step is None:
            raise BeyondSolver("The first-order bias needs SGLD on fresh batches, and one parameter without kinks.")
        return first_order.first_order_moments(self.operator.step, digits)
