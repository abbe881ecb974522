"""The whole law of a chain on a linear model with one coefficient. Small batches make it far from normal."""

from typing import NoReturn

import numpy as np
import sympy as sp

from symgrad._base.errors import NoAnswer
from symgrad._data.columns import array_column
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.laws import questions
from symgrad._sgmcmc.laws.markov.law import StationaryLaw
from symgrad._sgmcmc.laws.markov.transition import TransitionOperator
from symgrad._sgmcmc.laws.solver import Solver, answers
from symgrad._sgmcmc.models.energies import Energies
from symgrad._sgmcmc.models.likelihood import SymbolicLikelihood
from symgrad._sgmcmc.models.quadratic import Quadratic
from symgrad._sgmcmc.refusals import BeyondSolver
from symgrad._sgmcmc.symbols import THETA

_DENSITY_ERROR = 1e-2  # of its peak; a law that is known less well is refused


class LinearLawSolver(Solver):
    """Takes the questions about a linear model that its moments do not answer."""

    @answers(questions.WholeLaw)
    def law(self, tolerance: float) -> StationaryLaw:
        """With a heavy tail, the density is within the tolerance long before the moments settle."""
        kernel = self.kernel
        if kernel.target.size > 1 or not kernel.batching.is_independent:
            raise BeyondSolver("A linear model's density needs one coefficient and fresh batches.")
        operator = TransitionOperator(kernel, likelihood_of(kernel))
        if operator.unsuited:
            raise BeyondSolver(f"{operator.unsuited}, so there is no density here.")
        refined = operator.refine(lambda pair: bool(tolerance) and pair.density_error < tolerance)
        if not (refined.density_error if refined.fine.has_density else refined.accuracy) < _DENSITY_ERROR:
            raise BeyondSolver(
                "The chain's tails are too heavy for a grid to cover. Use a smaller step size or larger batches."
            )
        return StationaryLaw(refined, kernel.target.names)

    @answers(questions.Metastable)
    def metastable(self, digits: int) -> None:
        return None

    @answers(questions.FirstOrder)
    def first_order(self, digits: int) -> NoReturn:
        raise NoAnswer("A linear model's bias is exact at every step size. Ask for stationary() instead.")


def likelihood_of(kernel: Kernel) -> SymbolicLikelihood:
    return kernel.keep("as a likelihood", lambda: as_likelihood(kernel.target.quadratic))


def as_likelihood(quadratic: Quadratic) -> SymbolicLikelihood:
    """The same model as two log-densities, from each row's gradient g and curvature h at the mode."""
    gap, (g, h) = THETA - sp.Rational(quadratic.mode[0]), sp.symbols("g h", real=True)
    values = {g: quadratic.gradients[:, 0], h: quadratic.hessians.times(np.ones(1))[:, 0]}
    prior = sp.Rational(quadratic.prior_hessian[0, 0]) * gap**2 / 2 - sp.Rational(values[g].sum()) * gap
    columns = {name: array_column(name.name, column) for name, column in values.items()}
    return SymbolicLikelihood(Energies((THETA,), prior, g * gap + h * gap**2 / 2, columns), len(values[g]))
