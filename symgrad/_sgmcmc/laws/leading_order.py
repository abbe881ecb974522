"""The lowest power of the step size η at which a chain's stationary mean or variance is not the posterior's."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls import precision
from symgrad._balls.compiled import ball
from symgrad._base.errors import NoAnswer
from symgrad._sgmcmc.estimates import estimated_moments
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.kernels.update import Update
from symgrad._sgmcmc.laws import questions
from symgrad._sgmcmc.laws.markov.first_order import first_order_moments
from symgrad._sgmcmc.laws.markov.transition import TransitionOperator, is_smooth
from symgrad._sgmcmc.laws.small_steps.density_formula import DensityCorrection, density_correction
from symgrad._sgmcmc.laws.small_steps.galerkin import COORDINATES, MomentSeries, Perturbation
from symgrad._sgmcmc.laws.small_steps.jump_moments import HIGHEST_ORDER, small_step
from symgrad._sgmcmc.laws.solver import Solver, answers
from symgrad._sgmcmc.models import quadrature
from symgrad._sgmcmc.models.gaussian_posterior import gaussian_posterior
from symgrad._sgmcmc.models.likelihood import LikelihoodTarget
from symgrad._sgmcmc.models.linear import LinearTarget
from symgrad._sgmcmc.refusals import BeyondSolver, NoMethod
from symgrad._sgmcmc.results import LeadingOrder, Moments
from symgrad._sgmcmc.symbols import FRICTION

_DEGREES = (10, 14, 19, 25, 32, 40, 50)
_DEPTH = 60.0  # of the posterior's grids, in log-density; powers of the gradient weigh the tails up
_NODES_PER_DEGREE = 4
_SLOWEST = 6  # the highest power of √η at which a chain may first move
_FLOOR = 1e-13  # of a coefficient's natural size, for what all discretisations leave out alike
_NEGLIGIBLE = 1e-8  # of that size. A coefficient counts as 0 only if it is known to be smaller
_USUAL_ORDER = 2  # at which a scheme that is exact for a Gaussian has its bias elsewhere
_SLIGHT_BEND = 1e-2  # the standard deviation of U″ over its mean. Such a bias goes as the square of that
_FEWEST_DIGITS, _MOST_DIGITS = 3, 9
_TINY_DECADES, _SHRINKING, _MOST_LINEAR_STATE = 40, 16, 12


class LeadingOrderSolver(Solver):
    """For a smooth posterior of one parameter."""

    def __init__(self, kernel: Kernel, likelihood: Callable[[], LikelihoodTarget]) -> None:
        super().__init__(kernel)
        self._likelihood = likelihood

    @answers(questions.OrderOfBias)
    def leading_order(self, digits: int) -> LeadingOrder | None:
        kernel = self.kernel
        if kernel.target.size > 1 or not kernel.batching.is_independent:
            raise BeyondSolver(
                "The leading order needs one parameter and fresh batches, or a linear model with exact results."
            )
        if not any(map(kernel.uses, kernel.update.normals)):
            return None  # the batch's noise fades with η, and so the chain closes in on a mode
        operator = TransitionOperator(kernel, target := self._likelihood())
        if not is_smooth(target):
            raise BeyondSolver("The leading order needs a log-density that is smooth at every θ.")
        if operator.has_first_order and operator.step:  # its formula needs no polynomials, and so suits any tail
            slopes = first_order_moments(operator.step, digits)
            if slopes.mean[0].value or slopes.variance[0].value:
                return LeadingOrder(slopes.mean, slopes.covariance, 1)

        def outcome() -> LeadingOrder | str | None:
            try:
                return by_perturbation(kernel, target, digits)
            except BeyondSolver as refusal:
                return str(refusal)

        # It takes seconds, and the default digits are asked for again after a refusal or a None.
        if isinstance(found := kernel.keep(("order", digits), outcome), str):
            raise BeyondSolver(found)
        return found


class LinearOrderSolver(Solver):
    """For a linear model: its exact moments at two step sizes so small that only the leading term shows."""

    def __init__(self, kernel: Kernel, target: LinearTarget, solvers_of: Callable[[Kernel], list[Solver]]) -> None:
        super().__init__(kernel)
        self._target, self._solvers_of = target, solvers_of

    @answers(questions.OrderOfBias)
    def leading_order(self, digits: int) -> LeadingOrder | None:
        kernel, target = self.kernel, self._target
        if len(kernel.step) * target.size > _MOST_LINEAR_STATE:
            raise BeyondSolver(f"The leading order needs a state of at most {_MOST_LINEAR_STATE} numbers.")
        digits, steepest = min(digits, _TINY_DECADES - 10), max(target.precision.entries())
        working = (HIGHEST_ORDER + 2) * (_TINY_DECADES + round(abs(float(arb(steepest).log())) / math.log(10)))
        eta = sp.Rational(1, 10**_TINY_DECADES * (int(steepest) + 1))
        with precision.working(precision.bits_for(working) + 10):
            posterior, biases = gaussian_posterior(target, kernel.temperature, working), []
            for size in (eta, eta / _SHRINKING):
                solver = self._solvers_of(kernel.at(size))[0]
                if solver.obstacle:
                    raise NoMethod(solver.obstacle)
                if not solver.answer(questions.IsStable()):
                    return None
                biases.append(_in_balls(solver.answer(questions.Stationary(working))) - _in_balls(posterior))
            powers = [float((a / b).log()) / math.log(_SHRINKING) for a, b in zip(*biases, strict=True) if a / b > 0]
            power = min(powers, default=math.inf)
            if not 0.01 < power < HIGHEST_ORDER + 0.01:
                return None
            if abs(power - (order := round(power))) > 0.01:
                raise NoAnswer(f"The bias starts at the power {power:.3g} of η, which is no whole number.")
            coarse, fine = (
                bias / ball(size**order) for bias, size in zip(biases, (eta, eta / _SHRINKING), strict=True)
            )
            errors = np.array([abs(gap).upper() for gap in coarse - fine])
            found = estimated_moments(fine, errors, digits, "extrapolation")
        return LeadingOrder(found.mean, found.covariance, order)


def _in_balls(moments: Moments | None) -> np.ndarray:
    assert moments is not None
    return np.array([precision.from_value(x) for row in (moments.mean, *moments.covariance) for x in row])


def correction_of(kernel: Kernel) -> DensityCorrection | None:
    """The formula for the kernel's density, if θ is its only state. A preconditioner is the symbol P."""
    if kernel.target.size > 1 or not kernel.batching.is_independent:
        return None
    given = {FRICTION: sp.S.Zero} | kernel.settings
    assignments = ((name, value.subs(given)) for name, value in kernel.update.assignments)
    update = Update.from_assignments(kernel.update.name, kernel.update.title, *assignments)
    if kernel.preconditioner:
        update = update.preconditioned(sp.sqrt(sp.Symbol("P", positive=True)))
    with suppress(BeyondSolver):
        return density_correction(update, kernel.temperature, not kernel.batching.is_full)
    return None


def with_formula(kernel: Kernel, found: LeadingOrder | None) -> LeadingOrder | None:
    """On a particular posterior a correction may leave both moments as they are. It is then not the leading one's."""
    if found and (correction := correction_of(kernel)) and correction.order == found.order:
        return replace(found, formula=correction.step + correction.batch)
    return found


def by_perturbation(kernel: Kernel, target: LikelihoodTarget, digits: int) -> LeadingOrder | None:
    """Each pass goes one power of η deeper."""
    in_theta = kernel
    if kernel.factor is not None:
        in_theta = kernel.changed(update=kernel.update.preconditioned(sp.Rational(kernel.factor[0, 0])))
    step = small_step(in_theta.step, kernel.update.normals, not kernel.batching.is_full)
    for depth in range(4, _SLOWEST + 2 * HIGHEST_ORDER + 1, 2):
        equations = Perturbation(kernel, target, step, depth)
        for coordinate in COORDINATES:
            with suppress(_Unsettled, np.linalg.LinAlgError):
                found = _settled(_refinements(equations, target, float(kernel.temperature), coordinate), digits)
                break
        else:
            raise BeyondSolver(
                f"The leading order of the bias did not reach {_FEWEST_DIGITS} digits. Heavy tails, a high barrier "
                "between modes or a very low or high friction can cause that."
            )
        if not isinstance(found, _UnbiasedSoFar):
            return found
        if found.powers > 2 * _USUAL_ORDER and _is_nearly_gaussian(target, float(kernel.temperature)):
            raise BeyondSolver("The posterior is so nearly Gaussian that the leading term may be lost in rounding.")
        if found.powers > 2 * HIGHEST_ORDER:
            return None
    raise BeyondSolver("The chain moves too slowly with η for its leading order to be found.")


def _is_nearly_gaussian(target: LikelihoodTarget, temperature: float) -> bool:
    """But not exactly so."""
    model = target.energies
    if all(sp.expand(part.diff(*model.parameters, 3)) == 0 for part in (model.prior, model.row)):
        return False
    with precision.working(80):
        grid = next(quadrature.grids(target, temperature, _DEPTH))
    held = grid.weights > 0
    weights, curvatures = grid.weights[held], target.derivatives(grid.points[held])[1].ravel()
    return bool(weights @ (curvatures / (weights @ curvatures) - 1) ** 2 < _SLIGHT_BEND**2)


@dataclass(frozen=True)
class _UnbiasedSoFar:
    """There is no bias at this many of the first powers of √η, and the equations reach no further."""

    powers: int


class _Unsettled(Exception):
    """The discretisations do not agree."""


def _refinements(
    equations: Perturbation, target: LikelihoodTarget, temperature: float, coordinate: sp.Expr
) -> Iterator[MomentSeries | None]:
    """Each has a finer grid than the last, and polynomials of a higher degree."""
    degrees = list(_DEGREES)
    with precision.working(80):
        for grid in quadrature.grids(target, temperature, _DEPTH):
            if degrees and (grid.logs > -_DEPTH).sum() >= _NODES_PER_DEGREE * degrees[0]:
                yield equations.solved(grid, coordinate, degrees.pop(0))
            if not degrees:
                return


def _settled(refinements: Iterator[MomentSeries | None], digits: int) -> LeadingOrder | _UnbiasedSoFar | None:
    """None if the chain tends to another law than the posterior.

    The error is the larger of the last two changes, so that one chance agreement decides nothing.
    """
    seen: list[MomentSeries] = []
    best: tuple[float, LeadingOrder] | None = None
    for fine in refinements:
        if fine is None:
            return _UnbiasedSoFar(0)
        seen = [*(other for other in seen[-2:] if other.bias.shape == fine.bias.shape), fine]
        if len(seen) < 3:
            continue
        if min(other.distance for other in seen) > max(1e-6, 3 * np.ptp([other.distance for other in seen])):
            return None
        errors = np.abs(np.diff([other.bias for other in seen], axis=0)).max(axis=0) + _FLOOR * fine.scales
        is_zero = (np.abs(fine.bias) <= 10 * errors) & (errors < _NEGLIGIBLE * fine.scales)
        if is_zero.all():
            return _UnbiasedSoFar(len(is_zero))
        power = int(np.argmin(is_zero.all(axis=1)))
        doubt = (errors[power] / fine.scales[power]).max() / (np.abs(fine.bias[power]) / fine.scales[power]).max()
        if not doubt < 10.0**-_FEWEST_DIGITS / 2:
            continue
        if not power:
            return None
        if power % 2:
            raise BeyondSolver(f"The bias starts at the power {power}/2 of η, which is no whole number.")
        if best is None or doubt < best[0]:
            moments = estimated_moments(fine.bias[power], errors[power], digits, "perturbation")
            best = doubt, LeadingOrder(moments.mean, moments.covariance, power // 2)
        if (is_zero | (errors < np.abs(fine.bias) / 10 ** (min(digits, _MOST_DIGITS) + 1)))[power].all():
            break
    if best is None:
        raise _Unsettled
    return best[1]
