"""Which solvers suit a kernel, and in what order they are asked."""

import math
from functools import singledispatch

from symgrad._sgmcmc.kernels.affine import NotAffine, depth
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.laws.leading_order import LeadingOrderSolver, LinearOrderSolver
from symgrad._sgmcmc.laws.linear_law import LinearLawSolver, likelihood_of
from symgrad._sgmcmc.laws.moments import reshuffling
from symgrad._sgmcmc.laws.moments.ball_solver import PATIENT, QUICK, BallSolver
from symgrad._sgmcmc.laws.moments.coefficients import forms_of
from symgrad._sgmcmc.laws.moments.matrix_free import MatrixFreeSolver
from symgrad._sgmcmc.laws.operator_solver import OperatorSolver
from symgrad._sgmcmc.laws.solver import Solver
from symgrad._sgmcmc.models.likelihood import LikelihoodTarget
from symgrad._sgmcmc.models.linear import LinearTarget
from symgrad._sgmcmc.models.target import Target

_MOST_VARIABLES = 6
_BALL_STATE = 44
# The products of columns whose sums nested gradients need.
_NESTED_WIDTH = 130


class _Unsolved(Solver):
    def __init__(self, kernel: Kernel, obstacle: str) -> None:
        super().__init__(kernel)
        self.obstacle = obstacle


@singledispatch
def solvers_on(target: Target, kernel: Kernel) -> list[Solver]:
    """The solvers of a kernel, by the kind of its target. The first one's `obstacle` is the chain's."""
    raise NotImplementedError


@solvers_on.register
def _on_linear_model(target: LinearTarget, kernel: Kernel) -> list[Solver]:
    first = [*moment_solvers(kernel, target), LinearLawSolver(kernel)]
    if target.size == 1 and isinstance(forms_of(kernel), NotAffine):  # its moments obey no closed recursion
        on_grid = OperatorSolver(kernel, likelihood_of(kernel))
        first = first if on_grid.operator.unsuited else [on_grid]
    return [
        *first,
        LinearOrderSolver(kernel, target, lambda other: moment_solvers(other, target)),
        LeadingOrderSolver(kernel, lambda: likelihood_of(kernel)),
    ]


@solvers_on.register
def _on_any_likelihood(target: LikelihoodTarget, kernel: Kernel) -> list[Solver]:
    return [OperatorSolver(kernel, target), LeadingOrderSolver(kernel, lambda: target)]


def moment_solvers(kernel: Kernel, linear: LinearTarget | None) -> list[Solver]:
    """Balls where they are quick, then float64, then balls however long they take.

    Balls need the exact rationals of `linear`. Without it, the solvers work on the target's expansion at its mode.
    """
    target, batching, forms = kernel.target, kernel.batching, forms_of(kernel)
    if isinstance(forms, NotAffine):
        return [_Unsolved(kernel, f"The update {forms}")]
    if not batching.is_independent:
        return [_reshuffled(kernel, linear)]
    if len(forms) > _MOST_VARIABLES:
        return [_Unsolved(kernel, f"The update carries {len(forms)} variables, past the limit of {_MOST_VARIABLES}")]
    nests, size = depth(forms) * (not batching.is_full), len(forms) * target.size
    in_floats = MatrixFreeSolver.suits(kernel)
    is_shallow = nests <= 1 or math.comb(target.size + 2 * nests, 2 * nests) <= _NESTED_WIDTH
    if linear and size <= _BALL_STATE and is_shallow:
        floats = [MatrixFreeSolver(kernel, has_fallback=True)] * in_floats
        return [BallSolver(kernel, linear, QUICK), *floats, BallSolver(kernel, linear, PATIENT)]
    if in_floats:
        return [MatrixFreeSolver(kernel)]
    if nests > 1:
        return [_Unsolved(kernel, f"The update nests {nests} gradients, which is too deep for this model")]
    return [_Unsolved(kernel, f"The state has {size:,} numbers, which is past the limit for such an update")]


def _reshuffled(kernel: Kernel, linear: LinearTarget | None) -> Solver:
    reason = "Reshuffled batches depend on each other, and are solved only"
    if linear is None or linear.size > 1:
        return _Unsolved(kernel, f"{reason} for a linear model with one coefficient")
    if not (kernel.is_homogeneous and reshuffling.is_like_sgld(kernel)):
        return _Unsolved(kernel, f"{reason} for SGLD with a constant step size")
    if kernel.batching.epoch > reshuffling.MOST_BATCHES:
        return _Unsolved(kernel, f"{reason} up to {reshuffling.MOST_BATCHES} batches an epoch")
    return reshuffling.ReshufflingSolver(kernel, linear)
