"""The solver for many coefficients: GMRES on the moment recursion in float64, with digits from a residual bound.

The map L(S) = E[M·S·Mᵀ] keeps semidefinite matrices so. Take a positive diagonal D, and P with P − L(P) = D. The chain
is stable if and only if P is positive definite, and a covariance whose residual lies between ±ρ·D is then within ρ·P of
the true one. Rounding enters ρ by estimate and not by proof, so the Values say that they are not proven.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

import numpy as np
import sympy as sp
from flint import arb, fmpq

from symgrad._balls import matrices, precision
from symgrad._balls.bracketing import dyadic
from symgrad._base.value import Value
from symgrad._sgmcmc.kernels.affine import depth
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.kernels.update import NotReal
from symgrad._sgmcmc.laws import questions
from symgrad._sgmcmc.laws.moments import finite_runs, search
from symgrad._sgmcmc.laws.moments.coefficients import by_power_of_hessian, coefficients_of, is_hessian_polynomial
from symgrad._sgmcmc.laws.moments.diagonalised import DiagonalisedStep, block_diagonal, flattened
from symgrad._sgmcmc.laws.moments.fourth_moment import RandomMaps, never_expands
from symgrad._sgmcmc.laws.solver import Solver, answers
from symgrad._sgmcmc.models.eigenbasis import Eigenbasis
from symgrad._sgmcmc.models.float_results import FloatResults, in_digits, require_digits
from symgrad._sgmcmc.models.linear import in_float64, rational, symbolic
from symgrad._sgmcmc.models.quadratic import EPSILON
from symgrad._sgmcmc.refusals import BeyondSolver
from symgrad._sgmcmc.results import Direction, FourthMoment, Matrix, Moments

# Relative residuals: as small as float64 allows, and small enough for a certificate or a bound.
_FINE, _COARSE = 2e-14, 1e-6
# Closer to the edge of stability than this many digits, float64 cannot tell the two sides apart.
_SEARCHED_DIGITS = 9
# Multiplications for a run that is followed step by step, and what the calls of one step cost besides.
_STEPWISE_WORK, _STEP_OVERHEAD = 10**11, 10**6
# A system of variables² unknowns is inverted for each pair of coefficients. So many cells may hold them all.
_INVERSE_CELLS = 20_000_000
_LAGS = 4096


@dataclass(frozen=True)
class StabilityCertificate:
    """P, and the units √(Dᵢᵢ·Dⱼⱼ) of residuals. `gauge` passes through 0 at the edge of stability.

    `condition` estimates how much a relative error in the Hessians is magnified, which it is near that edge.
    """

    stable: bool
    gauge: float
    matrix: np.ndarray = field(default_factory=lambda: np.empty(0))
    scale: np.ndarray = field(default_factory=lambda: np.empty(0))
    condition: float = math.inf


def eigenbasis_of(kernel: Kernel) -> Eigenbasis:
    whitens = kernel.preconditioner is not None and kernel.preconditioner.name == "full"
    return kernel.keep("eigenbasis", lambda: Eigenbasis.shared(kernel.target.quadratic, kernel.factor, whitens))


class MatrixFreeSolver(Solver):
    def __init__(self, kernel: Kernel, has_fallback: bool = False) -> None:
        super().__init__(kernel)
        self._digits, self._coefficients = FloatResults(has_fallback), coefficients_of(kernel)
        self._variance_factor = float(kernel.batching.variance_factor)

    @staticmethod
    def suits(kernel: Kernel) -> bool:
        """For an affine update on fresh batches: whether its noise only adds, and no batch's gradients nest."""
        forms = coefficients_of(kernel).forms
        is_shallow = depth(forms) <= 1 or kernel.batching.is_full
        return is_hessian_polynomial(forms) and is_shallow and len(forms) ** 4 * kernel.target.size**2 <= _INVERSE_CELLS

    @property
    def basis(self) -> Eigenbasis:
        return eigenbasis_of(self.kernel)

    @cached_property
    def _sources(self) -> np.ndarray:
        basis, start = self.basis, in_float64(list(map(rational, self.kernel.start)))
        anchor = (self.kernel.anchor or self.kernel.target).quadratic.mode - basis.mode
        return np.vstack([basis.axes.sum(axis=0), np.array([anchor, start, basis.mode]) @ basis.inverse.T])

    @cached_property
    def _table(self) -> np.ndarray:
        """The update's coefficients, rounded only once the identity has been taken off a short step."""
        eta = rational(self.kernel.schedule.constant or sp.S.One)
        with precision.working(256 + 2 * eta.height_bits()):
            table = by_power_of_hessian(self._coefficients.at(eta), len(self.kernel.update.normals))
        return matrices.elementwise(lambda x: 0.0 if x.contains(0) else float(x), table).astype(float)

    @cached_property
    def step(self) -> DiagonalisedStep:
        if not (np.isfinite(self._sources).all() and np.abs(self._table).max() < 1e100):
            raise BeyondSolver("The step size or the start is out of float64's range. Rescale the problem.")
        return DiagonalisedStep(self.basis, self._table, self._sources, self._variance_factor)

    def first_state(self, variables: int) -> np.ndarray:
        return np.outer(np.eye(variables)[0], self._sources[2] - self._sources[3])

    @cached_property
    def mean(self) -> np.ndarray:
        """The state's stationary mean, as [variable, direction]."""
        return -np.linalg.solve(self.step.change, self.step.offset.T[..., None])[..., 0].T

    @cached_property
    def _batch_source(self) -> np.ndarray:
        return self.step.batch_source(self.mean)

    @cached_property
    def _source(self) -> np.ndarray:
        return block_diagonal(self.step.injected) + self._batch_source

    @cached_property
    def _certificate(self) -> StabilityCertificate:
        step = self.step
        slowest, size = step.decay_rates, np.abs(step.change).max(axis=(1, 2))
        if (np.abs(slowest) <= 100 * EPSILON * size).any() and slowest.min() > -1e-9:
            raise BeyondSolver("The chain is too close to the edge of stability for float64 to tell. Change the step.")
        if slowest.min() <= 0:
            return StabilityCertificate(False, 0.0 if step.is_noisy else float(slowest.min()))
        # Each entry of D would by itself give its variable about the variance that it has, so that P is close to S.
        source = self._source
        if not (variances := np.einsum("aaii->ia", step.without_batch_noise(source))).min() > 0:
            floor = np.broadcast_to(np.eye(step.variables) * (np.abs(source).max() or 1), step.change.shape)
            source = source + block_diagonal(floor)
            variances = np.einsum("aaii->ia", step.without_batch_noise(source))
        units = np.sqrt(variances / step.gains)
        scale, wanted = (
            np.einsum("ia,jb->abij", units, units),
            block_diagonal(units[..., None] ** 2 * np.eye(len(source))),
        )
        matrix = step.solve(wanted, scale, _COARSE)
        if not np.linalg.norm((step.loss(matrix) - wanted) / scale) < 0.01:
            raise BeyondSolver("The chain is too close to the edge of stability for float64 to tell. Change the step.")
        growth = np.einsum("aaii->ia", matrix) / variances
        gauge = 1 / growth.sum() if step.is_noisy else slowest.min()
        try:
            np.linalg.cholesky(flattened(matrix))
        except np.linalg.LinAlgError:
            return StabilityCertificate(False, float(gauge))
        return StabilityCertificate(True, float(gauge), matrix, scale, float(growth.max()) * step.sensitivity)

    @cached_property
    def covariance(self) -> np.ndarray:
        """The state's stationary covariance."""
        step, scale = self.step, self._certificate.scale
        found = step.solve(self._source, scale, _FINE)
        if step.variables == 1:
            return found
        # The small systems of an overdamped chain are badly scaled, which one round of refinement mends.
        return found + step.solve(self._source - step.loss(found), scale, 1e-3)

    @cached_property
    def _error(self) -> np.ndarray:
        """ρ·P. The true covariance lies within it of `covariance`, in the order of semidefinite matrices."""
        if not self._source.any():  # a chain without any noise ends at a point
            return np.zeros_like(self._source)
        scale = self._certificate.scale
        residual = np.linalg.norm((self.step.loss(self.covariance) - self._source) / scale)
        of_gradients = 2 * self.basis.model.gradient_error * np.abs(self._batch_source / scale).max()
        return (
            1.02 * (residual + self.basis.error * self._certificate.condition + of_gradients) * self._certificate.matrix
        )

    @cached_property
    def _variances(self) -> tuple[np.ndarray, np.ndarray]:
        return self.basis.diagonal_of_theta(self.covariance[0, 0]), self.basis.diagonal_of_theta(self._error[0, 0])

    def _theta(self, mean: np.ndarray, relative_error: float) -> tuple[np.ndarray, np.ndarray]:
        """θ's mean and its error, from the state's mean."""
        basis = self.basis
        moved = relative_error * np.linalg.norm(mean[0] * np.sqrt(basis.eigenvalues)) * basis.deviations
        return basis.mode + basis.basis @ mean[0], basis.mode_error + 2 * EPSILON * np.abs(basis.mode) + moved

    @answers(questions.IsStable)
    def is_stable(self) -> bool:
        return self._certificate.stable

    @answers(questions.Stationary)
    def stationary(self, digits: int) -> Moments:
        mean = self._theta(self.mean, 8 * self.basis.error)
        return self._digits.moments(mean, self.basis.of_theta(self.covariance[0, 0]), self._variances[1], digits)

    @answers(questions.VarianceRatios)
    def variance_ratios(self, digits: int) -> tuple[Value, ...]:
        (variance, error), posterior = self._variances, float(self.kernel.temperature) * self.basis.deviations**2
        return in_digits(variance / posterior, (error + self.basis.error * variance) / posterior, digits)

    @answers(questions.WorstDirection)
    def worst_direction(self, digits: int) -> Direction:
        basis, roots = self.basis, np.sqrt(self.basis.eigenvalues / float(self.kernel.temperature))
        ratios, directions = np.linalg.eigh(self.covariance[0, 0] * np.outer(roots, roots))
        error = np.linalg.eigvalsh(self._error[0, 0] * np.outer(roots, roots))[-1:] + basis.error * ratios[-1:]
        weights, posterior = (roots * directions[:, -1]) @ basis.inverse, basis.of_theta(np.diag(roots**-2))
        return Direction.from_weights(
            in_digits(ratios[-1:], error, digits)[0], self.kernel.target.names, weights, posterior
        )

    @answers(questions.BiasedMeans)
    def biased_means(self) -> list[int]:
        mean, error = self._theta(self.mean, 8 * self.basis.error)
        return np.flatnonzero(np.abs(mean - self.basis.mode) > 100 * error).tolist()

    def _mapped(self, rows: np.ndarray, amplified: float) -> tuple[np.ndarray, np.ndarray]:
        """Cov(A·x, θ) with its errors, where each direction's new θ is a row of `rows` times its variables."""
        basis = self.basis
        numbers = basis.of_theta(np.einsum("ia,aij->ij", rows, self.covariance[:, 0]))
        doubt = self._error + amplified * basis.error * self.covariance
        left = basis.diagonal_of_theta(np.einsum("ia,abij,jb->ij", rows, doubt, rows))
        return numbers, np.sqrt(np.abs(np.outer(left, basis.diagonal_of_theta(doubt[0, 0]))))

    @answers(questions.Autocovariance)
    def autocovariance(self, lag: int, digits: int) -> Matrix:
        powers = np.linalg.matrix_power(np.eye(self.step.variables) + self.step.change, lag)
        numbers, errors = self._mapped(powers[:, 0], 1 + min(lag, 40 / self.decay_rate()))
        return self._digits.matrix(numbers, errors, np.sqrt(self._variances[0]), digits)

    @answers(questions.AutocorrelationTimes)
    def autocorrelation_times(self, digits: int) -> tuple[Value | None, ...]:
        (summed, errors), (variance, error) = self._mapped(-np.linalg.inv(self.step.change)[:, 0], 2), self._variances
        if not variance.any():
            return (None,) * len(variance)
        halves = summed.diagonal() / variance
        return in_digits(2 * halves - 1, 2 * (errors.diagonal() + np.abs(halves) * error) / variance, digits)

    @answers(questions.DecayRate)
    def decay_rate(self) -> float:
        slowest = float(self.step.decay_rates.min())
        return slowest / (1 + math.sqrt(max(1 - slowest, 0)))

    @answers(questions.LeastJumps)
    def least_jumps(self) -> np.ndarray:
        basis, change = self.basis.basis, self.step.change
        # At lag l the mean squared jump is 2·(I − E[M]**l)·Σ, and each direction has its own E[M].
        shares = np.einsum("ji,aij->jia", basis, self.covariance[:, 0] @ basis.T).reshape(len(basis), -1)
        lost = -change[None]  # I − E[M]**l, by doubling
        while len(lost) < _LAGS:
            lost = np.concatenate([lost, lost + lost[-1] - lost @ lost[-1]])
        return 2 * np.minimum((lost[1:, :, 0].reshape(len(lost) - 1, -1) @ shares.T).min(axis=0), self._variances[0])

    def _smoothed(self, matrix: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A matrix with its loss, then ever smoother ones: inverse iteration towards L's slowest mode."""
        while True:
            yield flattened(matrix), flattened(self.step.loss(matrix))
            deviations = np.sqrt(np.einsum("aaii->ia", matrix))
            matrix = self.step.solve(matrix, np.einsum("ia,jb->abij", deviations, deviations), _COARSE)

    @answers(questions.BurnIn)
    def burn_in(self, tolerance: sp.Rational) -> int:
        if not math.isfinite(steps := min(self._burn_in_bounds(float(tolerance)), default=math.inf)):
            raise BeyondSolver("The chain is too ill-conditioned for float64 to bound its burn-in. Precondition it.")
        return math.ceil(steps)

    def _burn_in_bounds(self, tolerance: float) -> Iterator[float]:
        """A stationary twin that shares the noise is at a distance whose second moment D obeys D ← L(D).

        If L(W) ≤ (1 − rate)·W and D ≤ c·W at the start, then D ≤ (1 − rate)**t·c·W after t steps. Each W but the first
        costs a solve.
        """
        certificate, basis = self._certificate.matrix, self.basis
        # A trace of the certificate gives a scale to directions without variance.
        trace = (basis.deviations**2 / basis.diagonal_of_theta(certificate[0, 0])).min() / 10**6
        limit = self.covariance + certificate * trace * float(self.kernel.temperature)
        distance = (self.mean - self.first_state(self.step.variables)).ravel()
        gap = flattened(self.covariance) + np.outer(distance, distance)
        for matrix, loss in islice(self._smoothed(limit), 3):
            try:
                excess = _largest_multiple(gap, matrix) * _largest_multiple(matrix, flattened(limit))
                rate = min(1 / _largest_multiple(matrix, loss), 1 - EPSILON)
            except np.linalg.LinAlgError:
                continue
            yield math.log(max(excess / tolerance**2, 1)) / -math.log1p(-rate)

    @answers(questions.MaxStepSize)
    def max_step_size(self, digits: int) -> Value | None:
        basis = self.basis
        if (scale := self._coefficients.descent_scale) is not None:
            require_digits(np.ones(1), np.array([basis.error]), digits)
            edge, error = basis.descent_edge(self._variance_factor, max(0.1 ** (digits + 2), 1e-13))
            edges = np.array([edge / float(scale)])
            return in_digits(edges, edges * (error + basis.error), digits)[0] if scale > 0 else None

        def probe(eta: fmpq) -> tuple[bool, fmpq | None]:
            try:
                found = MatrixFreeSolver(self.kernel.at(symbolic(eta)))._certificate
            except (BeyondSolver, NotReal):
                return False, None
            return found.stable, dyadic(arb(found.gauge), 53)

        require_digits(np.ones(1), np.array([max(10 * basis.error, 0.1 ** (_SEARCHED_DIGITS + 1.5))]), digits)
        bits = math.ceil((min(digits, _SEARCHED_DIGITS) + 1.5) * math.log2(10))
        guess = search.first_guess(float(basis.eigenvalues.max()))
        if (bracket := search.first_instability(probe, guess, bits, self._coefficients)) is None:
            return None
        edges = in_float64(bracket[:1])
        value = in_digits(edges, edges * (2.0**-bits + 10 * basis.error), digits)[0]
        return replace(value, method="search", note=search.SEARCHED)

    @answers(questions.HasFourthMoment)
    def fourth_moment(self) -> FourthMoment:
        if not self.step.is_noisy:
            return FourthMoment(True, proven=True)
        model, batching, k = self.basis.model, self.kernel.batching, self.step.variables
        transitions = {"": np.eye(k) + self._table[0, :, :k], "H": self._table[1, :, :k]}
        if self._coefficients.descent_scale is not None and never_expands(model, batching, -transitions["H"].item()):
            return FourthMoment(True, proven=True)
        maps = RandomMaps(transitions, model, self._sources[-1], batching)
        return maps.fourth_moment(islice(self._smoothed(self._certificate.matrix), 3))

    @answers(questions.Final)
    def final(self, steps: int, digits: int) -> Moments:
        """The recursion itself, a step at a time, unless a constant step has long since reached its limit."""
        kernel, basis, d = self.kernel, self.basis, self.kernel.target.size
        if (
            kernel.is_homogeneous
            and self.is_stable()
            and any(bound <= steps for bound in self._burn_in_bounds(EPSILON))
        ):
            return self.stationary(digits)
        k, rows = len(kernel.step), kernel.batching.rows * bool(self._variance_factor)
        if steps * (2 * d * d * (rows + d * bool(rows) + 20 * k**3) + _STEP_OVERHEAD) > _STEPWISE_WORK:
            raise BeyondSolver(f"Following {d} coefficients for {steps:,} steps is too much work. Take fewer steps.")
        error = 20 * basis.error + 8 * EPSILON * steps
        require_digits(np.ones(1), np.array([error]), digits)
        mean = covariance = np.empty(0)
        for step in self._steps(steps):
            if not mean.size:
                mean, covariance = self.first_state(step.variables), block_diagonal(step.injected) * 0
            covariance = covariance - step.loss(covariance) + block_diagonal(step.injected) + step.batch_source(mean)
            mean = mean + step.mean_change(mean)
        of_theta = basis.of_theta(covariance[0, 0])
        if not np.isfinite(of_theta).all():
            raise BeyondSolver(f"After {steps:,} steps the variance is past float64's range. Take a smaller step size.")
        return self._digits.moments(self._theta(mean, error), of_theta, error * of_theta.diagonal(), digits)

    def _steps(self, steps: int) -> Iterator[DiagonalisedStep]:
        if self.kernel.is_homogeneous:
            yield from (self.step for _ in range(steps))
            return
        table = by_power_of_hessian(self._coefficients.formulas, len(self.kernel.update.normals))
        for block in finite_runs.evaluated(list(table.ravel()), self.kernel.schedule, range(1, steps + 1), 1024):
            for row in block:
                yield DiagonalisedStep(self.basis, row.reshape(table.shape), self._sources, self._variance_factor)


def _largest_multiple(matrix: np.ndarray, unit: np.ndarray) -> float:
    """The least c with matrix ≤ c·unit, for a positive definite unit."""
    from scipy.linalg import eigh

    if not (np.isfinite(matrix).all() and np.isfinite(unit).all()):
        raise np.linalg.LinAlgError
    return float(eigh(matrix, unit, eigvals_only=True)[-1])
