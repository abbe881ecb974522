"""Answers a chain's questions on any posterior, from its transition operator. No answer is an approximation.

`models.quadrature` gives the posterior, `drift` the stability, and `first_order` the chain's expansion in the step
size. Its law comes from the `refinement` of `collocation` or `nystrom`, or from a mesh in `any_update`.
"""

import math

import numpy as np
import sympy as sp

from symgrad._base.errors import Undefined
from symgrad._base.value import Value
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.laws import questions
from symgrad._sgmcmc.laws.markov import first_order
from symgrad._sgmcmc.laws.markov.discrete import DiscreteLaw, Refined
from symgrad._sgmcmc.laws.markov.law import StationaryLaw
from symgrad._sgmcmc.laws.markov.transition import TransitionOperator
from symgrad._sgmcmc.laws.solver import Solver, answers
from symgrad._sgmcmc.models.likelihood import LikelihoodTarget
from symgrad._sgmcmc.refusals import BeyondSolver
from symgrad._sgmcmc.results import Direction, FourthMoment, Matrix, Moments, in_rows

WORKING_DIGITS = 10  # for differences and ratios, however few are shown

_APPROACH_STEPS = 100_000
_LAGS = (2, 3, 4)  # past these, the jumps of a chain without momentum only lengthen
_STALLS = "From this start, the gradient does not lead to where the chain settles. Start nearer."


class OperatorSolver(Solver):
    """Its Values may carry fewer digits than were asked for. Where the law is metastable, they are of that law."""

    def __init__(self, kernel: Kernel, target: LikelihoodTarget) -> None:
        super().__init__(kernel)
        self.operator = TransitionOperator(kernel, target)

    @property
    def obstacle(self) -> str:  # type: ignore[override]
        return "" if self._is_unstable else self.operator.obstacle

    @property
    def _is_unstable(self) -> bool:
        return self.is_stable() is False and not self.may_escape()

    @property
    def _refined(self) -> Refined:
        if self._is_unstable:
            raise Undefined(f"The chain is unstable: {self.operator.stability.reason}. Use a smaller step size.")
        if self.operator.refined is None:
            raise BeyondSolver(
                f"{self.obstacle}, so there are no exact results. Sample the chain instead."
                + " Its report has an approximation, in `linearized`." * (not self.kernel.target.is_gaussian)
            )
        return self.operator.refined

    @answers(questions.MarkovOperator)
    def markov_operator(self) -> TransitionOperator:
        return self.operator

    @answers(questions.IsStable)
    def is_stable(self) -> bool | None:
        return self.operator.drift_verdict.stable

    @answers(questions.MayEscape)
    def may_escape(self) -> bool:
        return self.operator.stability.may_escape

    @answers(questions.HasFourthMoment)
    def fourth_moment(self) -> FourthMoment:
        return self.operator.fourth_moment

    @answers(questions.MaxStepSize)
    def max_step_size(self, digits: int) -> Value | None:
        """The limit that matters in practice is the linearised chain's, which a report gives as an approximation."""
        return None

    @answers(questions.Stationary)
    def stationary(self, digits: int) -> Moments | None:
        verdict = self.operator.stability
        return None if verdict.stable is False or verdict.may_escape else self._refined.moments(digits)

    @answers(questions.Metastable)
    def metastable(self, digits: int) -> Moments | None:
        return self._refined.moments(digits) if self.operator.stability.may_escape else None

    @answers(questions.WholeLaw)
    def law(self, tolerance: float) -> StationaryLaw:
        """The grids that give the moments give the density too, so a loose tolerance would save nothing."""
        return StationaryLaw(self._refined, self.operator.target.names, self.operator.escape_rate)

    @answers(questions.VarianceRatios)
    def variance_ratios(self, digits: int) -> tuple[Value, ...]:
        pairs = zip(self._refined.moments(digits).variance, self.operator.posterior(digits).variance, strict=True)
        return tuple(own / truth for own, truth in pairs)

    @answers(questions.WorstDirection)
    def worst_direction(self, digits: int) -> Direction:
        """The top eigenpair of the chain's covariance, in coordinates in which the posterior's is the identity."""
        refined, target, truth = self._refined, self.kernel.target, self.operator.posterior(WORKING_DIGITS)
        size, covariance = target.size, np.array(truth.covariance, dtype=float)
        whitening = np.linalg.inv(np.linalg.cholesky(covariance))

        def eigenpairs(grid: DiscreteLaw) -> tuple[np.ndarray, np.ndarray]:
            return np.linalg.eigh(whitening @ grid.moments[size:].reshape(size, size) @ whitening.T)

        known = min(digits, *(variance.digits - 1 for variance in truth.variance))
        (ratio,) = refined.compared(lambda grid: eigenpairs(grid)[0][-1:], known)
        weights = eigenpairs(refined.fine)[1][:, -1] @ whitening
        return Direction.from_weights(ratio, target.names, weights, covariance)

    @answers(questions.BiasedMeans)
    def biased_means(self) -> list[int]:
        means = zip(
            self._refined.moments(WORKING_DIGITS).mean, self.operator.posterior(WORKING_DIGITS).mean, strict=True
        )
        return [j for j, (chain, truth) in enumerate(means) if chain != truth]

    @answers(questions.Autocovariance)
    def autocovariance(self, lag: int, digits: int) -> Matrix:
        size, refined = self.kernel.target.size, self._refined
        covariance = refined.moments(digits).covariance
        lost = in_rows(refined.compared(lambda grid: grid.covariance_lost(lag), digits), size)
        return tuple(tuple(covariance[j][k] - lost[j][k] for k in range(size)) for j in range(size))

    @answers(questions.AutocorrelationTimes)
    def autocorrelation_times(self, digits: int) -> tuple[Value | None, ...]:
        return tuple(self._refined.compared(lambda grid: grid.times, digits))

    @answers(questions.DecayRate)
    def decay_rate(self) -> float:
        return 1 / self._refined.fine.relaxation

    @answers(questions.LeastJumps)
    def least_jumps(self) -> np.ndarray:
        grid = self._refined.fine
        if len(self.kernel.step) > 1:
            raise BeyondSolver("With momentum, a jump over any number of steps may be the shortest.")
        return 2 * np.min([grid.covariance_lost(lag).diagonal() for lag in _LAGS], axis=0)

    @answers(questions.BurnIn)
    def burn_in(self, tolerance: sp.Rational) -> int:
        """An estimate: the steps of plain descent from the start to the law's bulk, and then of its slowest decay."""
        grid, step, size = self._refined.fine, self.operator.step, self.kernel.target.size
        if step is None:
            return self._burn_in_of_any_update(float(tolerance))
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
            raise BeyondSolver(_STALLS)
        return steps + max(0, math.ceil(grid.relaxation * math.log((distance + 1) / float(tolerance))))

    def _burn_in_of_any_update(self, tolerance: float) -> int:
        """Momentum may carry the chain through the bulk, so the decay counts from the start too."""
        from symgrad._sgmcmc.laws.markov.any_update.pilot import Pilot

        assert self.operator.update is not None
        grid = self._refined.fine
        mean, deviation = grid.moments[0], math.sqrt(grid.moments[1])
        if (steps := Pilot(self.operator.update).approach(mean, deviation)) == math.inf:
            raise BeyondSolver(_STALLS)
        distance = abs(float(self.kernel.start[0]) - mean) / deviation
        after_approach = steps + grid.relaxation * math.log((min(distance, 4) + 1) / tolerance)
        return max(0, math.ceil(max(after_approach, grid.relaxation * math.log((distance + 1) / tolerance))))

    @answers(questions.FirstOrder)
    def first_order(self, digits: int) -> Moments:
        if not self.operator.has_first_order or self.operator.step is None:
            raise BeyondSolver("The first-order bias needs SGLD on fresh batches, and one parameter without kinks.")
        return first_order.first_order_moments(self.operator.step, digits)
