"""Which solvers suit a kernel on a quadratic target, and in what order they are asked."""

import math

from symgrad._sgmcmc.kernels.affine import NotAffine, depth
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.laws.analysis import Analysis
from symgrad._sgmcmc.laws.moments import reshuffling
from symgrad._sgmcmc.laws.moments.ball_solver import PATIENT, QUICK, BallSolver
from symgrad._sgmcmc.laws.moments.coefficients import forms_of
from symgrad._sgmcmc.laws.moments.matrix_free import MatrixFreeSolver
from symgrad._sgmcmc.laws.solver import Solver
from symgrad._sgmcmc.models.eigenbasis import Eigenbasis
from symgrad._sgmcmc.models.float_results import FloatResults
from symgrad._sgmcmc.models.linear import LinearTarget
from symgrad._sgmcmc.results import Moments

_MOST_VARIABLES = 6
BALL_STATE = 44
# The products of columns whose sums nested gradients need.
_NESTED_WIDTH = 130


class _Unsolved(Solver):
    def __init__(self, kernel: Kernel, obstacle: str) -> None:
        super().__init__(kernel)
        self.obstacle = obstacle


def quadratic_solvers(kernel: Kernel) -> list[Solver]:
    """Balls where they are quick, then float64, then balls however long they take. Other targets are linearised."""
    target, batching, forms = kernel.target, kernel.batching, forms_of(kernel)
    if isinstance(forms, NotAffine):
        return [_Unsolved(kernel, f"The update {forms}")]
    if not batching.is_independent:
        return [_reshuffled(kernel)]
    if len(forms) > _MOST_VARIABLES:
        return [_Unsolved(kernel, f"The update carries {len(forms)} variables, past the limit of {_MOST_VARIABLES}")]
    nests, size = depth(forms) * (not batching.is_full), len(forms) * target.size
    in_floats = MatrixFreeSolver.suits(kernel)
    is_shallow = nests <= 1 or math.comb(target.size + 2 * nests, 2 * nests) <= _NESTED_WIDTH
    if isinstance(target, LinearTarget) and size <= BALL_STATE and is_shallow:
        floats = [MatrixFreeSolver(kernel, has_fallback=True)] * in_floats
        return [BallSolver(kernel, target, QUICK), *floats, BallSolver(kernel, target, PATIENT)]
    if in_floats:
        return [MatrixFreeSolver(kernel)]
    if nests > 1:
        return [_Unsolved(kernel, f"The update nests {nests} gradients, which is too deep for this model")]
    return [_Unsolved(kernel, f"The state has {size:,} numbers, which is past the limit for such an update")]


def _reshuffled(kernel: Kernel) -> Solver:
    target, reason = kernel.target, "Reshuffled batches depend on each other, and are solved only"
    if not (isinstance(target, LinearTarget) and target.size == 1):
        return _Unsolved(kernel, f"{reason} for a linear model with one coefficient")
    if not (kernel.is_homogeneous and reshuffling.is_like_sgld(kernel)):
        return _Unsolved(kernel, f"{reason} for SGLD with a constant step size")
    if kernel.batching.epoch > reshuffling.MOST_BATCHES:
        return _Unsolved(kernel, f"{reason} up to {reshuffling.MOST_BATCHES} batches an epoch")
    return reshuffling.ReshufflingSolver(kernel, target)


def linearized(kernel: Kernel) -> Analysis:
    """The kernel on its target's expansion at the mode. That is an approximation unless the target is linear."""
    return Analysis(kernel, quadratic_solvers)


def laplace(kernel: Kernel, digits: int) -> Moments:
    """The mode, and the temperature times the inverse of the Hessian there, in float64."""
    return FloatResults().laplace(Eigenbasis.of(kernel.target.quadratic), float(kernel.temperature), digits)
