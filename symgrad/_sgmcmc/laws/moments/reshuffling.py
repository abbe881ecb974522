"""The solver for SGLD on reshuffled batches, with one coefficient and proven digits.

Epochs are independent, so the moments at their starts obey an affine recursion. Within an epoch the law changes from
step to step. "Stationary" here means the mixture over those steps, which is what a long run's histogram shows.
"""

import math
from collections.abc import Callable, Sequence

import flint
import numpy as np
import sympy as sp
from flint import arb, fmpq, fmpz_mpoly

from symgrad._balls import compiled, matrices, precision
from symgrad._balls.bracketing import dyadic
from symgrad._balls.matrices import InsufficientPrecision
from symgrad._base.value import Value
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.laws import questions
from symgrad._sgmcmc.laws.moments import search
from symgrad._sgmcmc.laws.moments.coefficients import by_power_of_hessian, coefficients_of, is_hessian_polynomial
from symgrad._sgmcmc.laws.moments.epochs import SymmetricMeans, epoch_sums
from symgrad._sgmcmc.laws.moments.fourth_moment import never_expands
from symgrad._sgmcmc.laws.moments.recursion import Recursion
from symgrad._sgmcmc.laws.solver import Solver, answers
from symgrad._sgmcmc.models.linear import LinearTarget, rational
from symgrad._sgmcmc.results import Direction, FourthMoment, Matrix, Moments, moments_of

MOST_BATCHES = 100

_SIMULATED_EPOCHS, _SIMULATED_CELLS = 4000, 2 * 10**7
# The ratio between the step sizes of the scan for the first unstable one. Stable ones may lie beyond it.
_SCAN = fmpq(51, 50)


def is_like_sgld(kernel: Kernel) -> bool:
    """Whether a step is x ← (1 − s·η·H)·x + (a multiple of the batch's gradient at the mode) + noise."""
    coefficients, normals = coefficients_of(kernel), len(kernel.update.normals)
    if not (coefficients.descent_scale or 0) > 0 or not is_hessian_polynomial(coefficients.forms):
        return False
    rest = by_power_of_hessian(coefficients.formulas, normals)[:, 0]
    rest[1, 0] = rest[0, 1 : 1 + normals] = rest[0, -1] = 0
    if kernel.anchor is None:
        rest[:, 2 + normals] = 0
    return all(sp.expand(entry) == 0 for entry in rest.ravel())


class _Epoch:
    """One epoch at one step size, for x = θ − m, in balls of the working precision."""

    def __init__(self, kernel: Kernel, target: LinearTarget, recursion: Recursion, eta: fmpq) -> None:
        self.frame, self.steps, b = recursion.frame(), kernel.batching.epoch, kernel.batching.size
        self._means = kernel.keep(("symmetric means", flint.ctx.prec), lambda: _row_means(target, b, self.steps))
        table = by_power_of_hessian(recursion.coefficients.at(eta), len(kernel.update.normals))[:, 0]
        preconditioner, normals = self.frame.factor[0, 0] ** 2, table[0, 1:-5]
        self.shrinking = -table[1, 0] * preconditioner  # α is 1 − shrinking·H
        self._u, self._v = -self.shrinking * target.precision[0, 0] / b, table[0, -1] * preconditioner
        self._noise, self.sums = sum(normals * normals, arb(0)) * preconditioner, epoch_sums(self.steps, b)

    def expected(self, polynomial: fmpz_mpoly, mean: arb | int, square: arb | int) -> arb:
        scales = self._v, mean, square, self._noise
        parts = self._means.of(polynomial).items()
        terms = (
            part(self._u) * math.prod(x for x, k in zip(scales, key, strict=True) for _ in range(k))
            for key, part in parts
        )
        return sum(terms, arb(0))

    def slope(self, polynomial: fmpz_mpoly, of_square: bool = False) -> arb:
        """In the mean at the start of the epoch, or in the mean square."""
        return self._means.of(polynomial)[0, int(not of_square), int(of_square), 0](self._u)

    @property
    def growth(self) -> arb:
        """The factor by which an epoch multiplies the mean square of a perturbation."""
        return self.slope(self.sums.last_square, of_square=True)

    @property
    def is_stable(self) -> bool:
        if not (self.growth < 1 or self.growth > 1):
            raise InsufficientPrecision
        return bool(self.growth < 1)

    def limit(self) -> tuple[arb, arb]:
        """x's mean and mean square at the start of a late epoch."""
        mean = self.expected(self.sums.last, 0, 0) / (1 - self.slope(self.sums.last))
        return mean, self.expected(self.sums.last_square, mean, 0) / (1 - self.growth)

    def mixture(self) -> tuple[arb, arb]:
        """x's mean and variance over the steps of a late epoch."""
        mean, square = (
            self.expected(part, *self.limit()) / self.steps for part in (self.sums.total, self.sums.squares)
        )
        return mean, square - mean * mean


def _row_means(target: LinearTarget, b: int, steps: int) -> SymmetricMeans:
    """Each row carries 1/b of the prior. The curvatures are scaled to a mean of 1."""
    (prior,), slope, offset = target.weights
    a, y = (matrices.balls(column.numerators) / column.denominator for column in target.sums.columns)
    curvatures = a * a * arb(target.rows * slope) + arb(prior)
    gradients = (curvatures * arb(target.mean[0]) - a * y * arb(target.rows * offset) - arb(target.prior_pull[0])) / b
    return SymmetricMeans(curvatures / arb(target.precision[0, 0]), gradients, steps)


class ReshufflingSolver(Solver):
    def __init__(self, kernel: Kernel, target: LinearTarget) -> None:
        super().__init__(kernel)
        self._target, self._eta = target, rational(kernel.schedule.constant or sp.S.One)
        self._recursion = kernel.keep("recursion", lambda: Recursion(kernel, target))

    def _epoch(self, eta: fmpq | None = None) -> _Epoch:
        return _Epoch(self.kernel, self._target, self._recursion, eta or self._eta)

    def _values(self, compute: Callable[[_Epoch], Sequence[arb]], digits: int) -> list[Value]:
        return self._recursion.values(self._eta, lambda: compute(self._epoch()), digits)

    @answers(questions.IsStable)
    def is_stable(self) -> bool:
        try:
            return self._recursion.decide(self._eta, lambda: self._epoch().is_stable)
        except InsufficientPrecision:  # on the very edge
            return False

    @answers(questions.Stationary)
    def stationary(self, digits: int) -> Moments:
        return moments_of(self._values(lambda e: [e.frame.mode[0] + e.mixture()[0], e.mixture()[1]], digits), 1)

    @answers(questions.VarianceRatios)
    def variance_ratios(self, digits: int) -> tuple[Value, ...]:
        return tuple(self._values(lambda e: [e.mixture()[1] / e.frame.posterior[0, 0]], digits))

    @answers(questions.WorstDirection)
    def worst_direction(self, digits: int) -> Direction:
        return Direction(self.variance_ratios(digits)[0], {self._target.names[0]: 1.0})

    @answers(questions.BiasedMeans)
    def biased_means(self) -> list[int]:
        return [0] * bool(self._values(lambda e: e.mixture()[:1], 1)[0].value)

    @answers(questions.Autocovariance)
    def autocovariance(self, lag: int, digits: int) -> Matrix:
        if lag > 1:
            self._decline("the autocovariance past lag 1")

        def lagged(e: _Epoch) -> list[arb]:
            mean, variance = e.mixture()
            return [e.expected(e.sums.neighbours, *e.limit()) / e.steps - mean * mean if lag else variance]

        return (tuple(self._values(lagged, digits)),)

    @answers(questions.AutocorrelationTimes)
    def autocorrelation_times(self, digits: int) -> tuple[Value | None, ...]:
        def time(e: _Epoch) -> list[arb]:
            """An epoch's sum S depends on earlier ones through the last x alone."""
            limit, sums = e.limit(), e.sums
            total = e.expected(sums.total, *limit)
            own = e.expected(sums.total_squared, *limit) - total * total
            carried = e.expected(sums.last_times_total, *limit) - total * limit[0]
            later = carried * e.slope(sums.total) / (1 - e.slope(sums.last))
            return [(own + 2 * later) / (e.steps * e.mixture()[1])]

        return tuple(self._values(time, digits)) if self.variance_ratios(1)[0].value else (None,)

    def _log_growth(self) -> float:
        """For each step. It is cut off where an epoch forgets everything."""
        return float(self._values(lambda e: [(e.growth + arb(10) ** -99).log() / e.steps], 6)[0])

    @answers(questions.DecayRate)
    def decay_rate(self) -> float:
        return -math.expm1(self._log_growth() / 2)

    @answers(questions.BurnIn)
    def burn_in(self, tolerance: sp.Rational) -> int:
        """The whole epochs after which a stationary twin with the same noise stays within the tolerance."""

        def excess(e: _Epoch) -> list[arb]:
            (mean, square), start = e.limit(), rational(self.kernel.start[0]) - e.frame.mode[0]
            within = 1 if self._never_expands() else 1 + e.slope(e.sums.squares, of_square=True)
            allowed = (e.mixture()[1] + e.frame.posterior[0, 0] / 10**6) * rational(tolerance) ** 2
            return [(within * (square - 2 * mean * start + start * start) / allowed).max(arb(1)).log()]

        steps = self.kernel.batching.epoch
        return steps * math.ceil(float(self._values(excess, 6)[0]) / -self._log_growth() / steps)

    def _shrinking(self) -> float:
        return self._recursion.decide(self._eta, lambda: float(self._epoch().shrinking))

    def _never_expands(self) -> bool:
        return never_expands(self._target.quadratic, self.kernel.batching, self._shrinking())

    @answers(questions.MaxStepSize)
    def max_step_size(self, digits: int) -> Value | None:
        bits, recursion = precision.bits_for(digits) + 2, self._recursion

        def probe(eta: fmpq) -> tuple[bool, fmpq | None]:
            def judge() -> tuple[bool, fmpq | None]:
                epoch = self._epoch(eta)
                return epoch.is_stable, dyadic(1 - epoch.growth, 2 * bits + 64)

            try:
                return recursion.decide(eta, judge, bits)
            except InsufficientPrecision:
                return False, None

        batching, quadratic = self.kernel.batching, self._target.quadratic
        steepest = np.sort(quadratic.hessians.extremes()[1])[-batching.size :].mean() * batching.rows
        scale = compiled.ball(recursion.coefficients.descent_scale) * recursion.frame().factor[0, 0] ** 2
        low = search.first_guess(scale * float(quadratic.prior_hessian.item() + steepest) / 2)
        while probe(high := dyadic(arb(low * _SCAN), 20))[0]:
            low = high
        bracket = search.first_instability(
            lambda eta: probe(eta) if eta <= high else (False, None), low, bits, recursion.coefficients
        )
        return None if bracket is None else search.edge_between(*bracket, digits, is_only_edge=False)

    @answers(questions.HasFourthMoment)
    def fourth_moment(self) -> FourthMoment:
        """It is finite if an epoch's factor ∏α has a fourth moment below 1. Single rows make that factor a constant."""
        batching, quadratic = self.kernel.batching, self._target.quadratic
        if batching.size == 1 or self._never_expands():
            return FourthMoment(True, proven=True)
        epochs = int(np.clip(_SIMULATED_CELLS // batching.rows, 50, _SIMULATED_EPOCHS))
        batches = batching.drawer(epochs, np.random.default_rng(0))(batching.epoch)
        hessians = quadratic.prior_hessian.item() + batching.rows * quadratic.hessians.extremes()[1][batches].mean(
            axis=2
        )
        powers = np.prod(1 - self._shrinking() * hessians, axis=0) ** 4
        return FourthMoment(bool(powers.mean() + 5 * powers.std() / math.sqrt(epochs) < 1) or None, proven=False)

    @answers(questions.Final)
    def final(self, steps: int, digits: int) -> Moments:
        def after(e: _Epoch) -> list[arb]:
            def affine(last: fmpz_mpoly, last_square: fmpz_mpoly) -> flint.arb_mat:
                """The map on (1, mean, mean square)."""
                constant = e.expected(last_square, 0, 0)
                of_square = [constant, e.expected(last_square, 1, 0) - constant, e.slope(last_square, of_square=True)]
                return flint.arb_mat([[1, 0, 0], [e.expected(last, 0, 0), e.slope(last), 0], of_square])

            start, (epochs, rest) = rational(self.kernel.start[0]) - e.frame.mode[0], divmod(steps, e.steps)
            state = flint.arb_mat([[1], [start], [start * start]])
            state = matrices.apply_power(affine(e.sums.last, e.sums.last_square), epochs, state)
            if rest:
                begun = epoch_sums(rest, self.kernel.batching.size)
                state = affine(begun.last, begun.last_square) * state
            return [e.frame.mode[0] + state[1, 0], state[2, 0] - state[1, 0] * state[1, 0]]

        return moments_of(self._values(after, digits), 1)
