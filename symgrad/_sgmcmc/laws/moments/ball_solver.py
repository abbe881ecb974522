"""The solver with proven digits: the dense moment recursion of a linear model, in ball arithmetic.

Its work grows with the sixth power of the state's size, so each question is counted first, and declined past a budget.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import TypeVar

import flint
import numpy as np
import sympy as sp
from flint import acb_mat, arb, arb_mat, fmpq

from symgrad._balls import matrices, precision
from symgrad._balls.bracketing import dyadic
from symgrad._balls.matrices import InsufficientPrecision
from symgrad._base.value import Value
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.kernels.update import NotReal
from symgrad._sgmcmc.laws import questions
from symgrad._sgmcmc.laws.moments import finite_runs, lyapunov, monomials, search
from symgrad._sgmcmc.laws.moments.finite_runs import FiniteRun
from symgrad._sgmcmc.laws.moments.fourth_moment import RandomMaps, never_expands
from symgrad._sgmcmc.laws.moments.recursion import MomentOperator, Recursion
from symgrad._sgmcmc.laws.solver import Solver, answers
from symgrad._sgmcmc.models.float_results import in_digits
from symgrad._sgmcmc.models.linear import LinearTarget, rational
from symgrad._sgmcmc.refusals import BeyondSolver
from symgrad._sgmcmc.results import Direction, FourthMoment, Matrix, Moments, RunAverage, RunPlan, in_rows, moments_of

T = TypeVar("T")

# Budgets of work, in multiplications of balls: about a second's worth, and what is spent where nothing else will do.
QUICK, PATIENT = 15_000_000, 200_000_000

_SEARCHED_STATE = 21
_LAGS = 4096


class BallSolver(Solver):
    def __init__(self, kernel: Kernel, target: LinearTarget, budget: int) -> None:
        super().__init__(kernel)
        self._target, self._budget = target, budget
        self._recursion = kernel.keep("recursion", lambda: Recursion(kernel, target))
        self._eta = rational(kernel.schedule.constant or sp.S.One)
        self._size = len(kernel.step) * target.size

    def _afford(self, work: float, what: str) -> None:
        """Besides the work given, it counts turning the data into rationals and summing its fourth powers."""
        rows, d, width = self._target.rows, self._target.size, self._target.sums.width(2)
        reading = 0 if d == 1 or self._budget == PATIENT else rows * (40 * d + 4 * width + width**2 / 20)
        if work + reading > self._budget:
            raise BeyondSolver(
                f"Solving for {what} is too much work. Ask for fewer steps or digits, or sample the chain."
            )

    def _decide(self, compute: Callable[[MomentOperator], T], bits: int = 0) -> T:
        self._afford_solving()
        return self._recursion.decide(self._eta, lambda: compute(self._recursion.at(self._eta)), bits)

    def _values(self, compute: Callable[[MomentOperator], Sequence[arb]], digits: int) -> list[Value]:
        self._afford_solving()
        return self._recursion.values(self._eta, lambda: compute(self._recursion.at(self._eta)), digits)

    def _afford_solving(self) -> None:
        """One solver answers all the questions of a report, so this counts the twenty solves of its search too."""
        if self._budget < PATIENT:
            unknowns = math.comb(self._size + 1, 2)
            self._afford(20 * (unknowns**3 / 3 + 60 * unknowns**2), "the stationary moments")

    @answers(questions.IsStable)
    def is_stable(self) -> bool:
        try:
            return self._decide(lambda step: step.solution.stable)
        except InsufficientPrecision:  # on the very edge
            return False

    @answers(questions.Stationary)
    def stationary(self, digits: int) -> Moments:
        found = self._values(lambda step: [*(step.frame.mode + step.bias), *step.covariance.ravel()], digits)
        return moments_of(found, self._target.size)

    @answers(questions.VarianceRatios)
    def variance_ratios(self, digits: int) -> tuple[Value, ...]:
        return tuple(self._values(lambda s: list(s.covariance.diagonal() / s.frame.posterior.diagonal()), digits))

    @answers(questions.WorstDirection)
    def worst_direction(self, digits: int) -> Direction:
        found: list[np.ndarray] = []

        def ratio(step: MomentOperator) -> list[arb]:
            largest, weights = _largest_ratio(step.covariance, step.frame.posterior)
            found[:] = weights, step.frame.posterior
            return [largest]

        return Direction.from_weights(self._values(ratio, digits)[0], self._target.names, *found)

    @answers(questions.BiasedMeans)
    def biased_means(self) -> list[int]:
        return self._decide(lambda step: [j for j, gap in enumerate(step.bias) if not gap.contains(0)])

    @answers(questions.Autocovariance)
    def autocovariance(self, lag: int, digits: int) -> Matrix:
        def lagged(step: MomentOperator) -> list[arb]:
            """It is E[M]**lag·Σ, since each step's randomness is fresh."""
            moved = matrices.apply_power(matrices.to_flint(step.drift), lag, matrices.to_flint(step.solution.limit))
            return list(step.frame.of_theta(matrices.to_array(moved)).ravel())

        return in_rows(self._values(lagged, digits), self._target.size)

    @answers(questions.AutocorrelationTimes)
    def autocorrelation_times(self, digits: int) -> tuple[Value | None, ...]:
        varying = [j for j, ratio in enumerate(self.variance_ratios(1)) if ratio.value]

        def times(step: MomentOperator) -> list[arb]:
            summed = matrices.solve(matrices.identity(step.size) - step.drift, step.solution.limit)
            return list((2 * step.frame.of_theta(summed).diagonal() / step.covariance.diagonal() - 1)[varying])

        found = dict(zip(varying, self._values(times, digits), strict=True))
        return tuple(found.get(j) for j in range(self._target.size))

    @answers(questions.DecayRate)
    def decay_rate(self) -> float:
        drift = self._decide(lambda step: step.drift).astype(float)
        return float(1 - np.abs(np.linalg.eigvals(drift)).max()) if np.isfinite(drift).all() else 1.0

    @answers(questions.LeastJumps)
    def least_jumps(self) -> np.ndarray:
        return self._decide(_least_jumps)

    @answers(questions.BurnIn)
    def burn_in(self, tolerance: sp.Rational) -> int:
        return self._decide(partial(_burn_in, tolerance=rational(tolerance)))

    @answers(questions.MaxStepSize)
    def max_step_size(self, digits: int) -> Value | None:
        recursion, bits = self._recursion, precision.bits_for(digits) + 2
        is_descent = recursion.coefficients.descent_scale is not None
        self._afford_solving()
        if not is_descent and self._size > _SEARCHED_STATE:
            return None

        def judge(eta: fmpq) -> tuple[bool, fmpq | None]:
            # The certificate has a pole at the edge. Weighting by the curvature keeps slow directions from hiding it,
            # and the step's own length takes out the other pole, at 0.
            step, d = recursion.at(eta), self._target.size
            weighted = (matrices.product(curvature, curvature) * step.solution.certificate[:d, :d]).sum()
            gauge = 1 / (weighted * (d - step.drift.trace() if is_descent else 1))
            return step.solution.stable, dyadic(gauge, 2 * bits + 64) if gauge.is_finite() else None

        def probe(eta: fmpq) -> tuple[bool, fmpq | None]:
            try:
                return recursion.decide(eta, partial(judge, eta), bits)
            except (InsufficientPrecision, NotReal):
                return False, None

        curvature = recursion.decide(self._eta, lambda: _curvature(recursion), bits)
        guess = search.first_guess(max(abs(row).sum().mid() for row in curvature))
        bracket = search.first_instability(probe, guess, bits, recursion.coefficients)
        return None if bracket is None else search.edge_between(*bracket, digits, is_descent)

    @answers(questions.HasFourthMoment)
    def fourth_moment(self) -> FourthMoment:
        step = self._decide(_solved)
        if not step.noisy_words:
            return FourthMoment(True, proven=True)
        target, width = self._target, self._target.sums.width(4 * max(map(len, step.noisy_words)))
        if target.size == 1 or (step.size <= 6 and target.size <= 4 and width <= min(70, 2_000_000 // target.rows)):
            try:
                return FourthMoment(self._decide(monomials.fourth_moment_converges), proven=True)
            except InsufficientPrecision:  # on the very edge
                return FourthMoment(False, proven=True)
        model, batching = target.quadratic.in_basis(step.frame.factor.astype(float)), self.kernel.batching
        transitions = {word: part.astype(float) for word, part in step.transitions.items()}
        is_descent = self._recursion.coefficients.descent_scale is not None
        if is_descent and never_expands(model, batching, -transitions["H"].item()):
            return FourthMoment(True, proven=True)
        maps = RandomMaps(transitions, model, step.frame.sources[-1].astype(float), batching)
        return maps.fourth_moment(_certificates(step))

    @answers(questions.Final)
    def final(self, steps: int, digits: int) -> Moments:
        bits, d = precision.bits_for(digits), self._target.size
        if d > 1 and self.kernel.is_homogeneous and self.is_stable():  # for one coefficient, the powers are quicker
            found = self._decide(partial(_near_limit, steps=steps), bits)
            if all(precision.is_accurate(ball, bits) for ball in found):
                with precision.working(bits + 30):
                    return moments_of([precision.to_value(ball, int(digits), proven=True) for ball in found], d)
        return moments_of(self._finite(lambda run: run.final(steps), 1, steps, digits), d)

    @answers(questions.ErrorCurve)
    def error_curve(self, plan: RunPlan, power: int) -> Callable[[sp.Rational], float]:
        recursion = self._recursion

        @cache
        def run(bits: int) -> FiniteRun:
            return FiniteRun(recursion.frame(), recursion.coefficients.formulas, power, finite_runs.by_squaring)

        def error(eta: fmpq) -> list[arb]:
            return run(flint.ctx.prec).at(arb(eta)).average(plan.steps, plan.burn_in)[-1:]

        return lambda eta: float(recursion.values(rational(eta), partial(error, rational(eta)), 16)[0])

    @answers(questions.AverageError)
    def average(self, plan: RunPlan, power: int, coefficient: int, digits: int) -> RunAverage:
        return RunAverage(
            *self._finite(lambda run: run.average(plan.steps, plan.burn_in, coefficient), power, plan.steps, digits)
        )

    def _finite(self, ask: Callable[[FiniteRun], list[arb]], power: int, steps: int, digits: int) -> list[Value]:
        """Under a schedule, a quick solver multiplies the steps' matrices in float64 if balls would take long."""
        recursion, schedule, d = self._recursion, self.kernel.schedule, self._target.size
        order = math.comb(self._size + 2 * power, 2 * power) + math.comb(self._size + power, power) + 1
        terms = (len(self.kernel.step) + 1) * (d + 1) + 1  # in one entry of the new state
        building = 0 if d == 1 else 20 * order * terms ** (2 * power) / math.factorial(power) ** 2
        what = f"a run of {steps:,} steps"
        if self.kernel.is_homogeneous:
            self._afford(building + 2 * order**3 * steps.bit_length() * (d > 1), what)

            def run() -> FiniteRun:
                return FiniteRun(recursion.frame(), recursion.at(self._eta).weights, power, finite_runs.by_squaring)

            return recursion.values(self._eta, lambda: ask(run()), digits)

        def varying(rounds: bool) -> list[arb]:
            propagate = (finite_runs.in_float64 if rounds else finite_runs.in_balls)(schedule)
            return ask(FiniteRun(recursion.frame(), recursion.coefficients.formulas, power, propagate, rounds))

        in_balls = building + steps * (order**3 + 20 * order**2 + 500)
        if self._budget == PATIENT or in_balls <= self._budget:
            self._afford(in_balls, what)
            return recursion.values(self._eta, partial(varying, rounds=False), digits)
        self._afford((building + steps * (order**2 / 4 + order**3 / 500)) * QUICK / PATIENT, what)
        found = recursion.decide(self._eta, partial(varying, rounds=True))
        middles, radii = np.array([(float(x.mid()), float(x.rad())) for x in found]).T
        return list(in_digits(middles, radii + np.abs(middles) * np.finfo(float).eps, digits))


def _solved(step: MomentOperator) -> MomentOperator:
    """Works out, at a precision that suffices, what will be read of the operator later."""
    _ = step.solution, step.noisy_words
    return step


def _curvature(recursion: Recursion) -> np.ndarray:
    """Λ, in the coordinates on which the sampler runs."""
    factor = recursion.frame().factor
    return matrices.product(factor.T, matrices.balls(recursion.target.precision.tolist()), factor)


def _largest_ratio(covariance: np.ndarray, posterior: np.ndarray) -> tuple[arb, np.ndarray]:
    """The largest μ with covariance·c = μ·posterior·c, and that c.

    An approximate μ is proven by two tests of definiteness, which a repeated eigenvalue does not trouble.
    """
    d = len(covariance)
    if d == 1 or matrices.is_zero(covariance):
        return np.sum(covariance.diagonal() / posterior.diagonal()), matrices.identity(d)[0]
    approximate = acb_mat(matrices.to_flint(matrices.solve(posterior, covariance)).mid()).eig(algorithm="approx")
    largest = max(value.real.mid() for value in approximate)
    margin = largest * arb(2) ** -(flint.ctx.prec * 2 // 5)
    above, below = (posterior * (largest + side * margin) - covariance for side in (1, -1))
    if not matrices.is_definite(above) or matrices.is_definite(below):
        raise InsufficientPrecision
    start = matrices.elementwise(arb.sqrt, posterior.diagonal() / np.arange(1, d + 1))  # for inverse iteration
    weights = matrices.to_flint(above).solve(matrices.to_flint(start[:, None]), algorithm="approx")
    return largest + margin * arb(0, 1), matrices.to_array(weights.mid())[:, 0]


def _certificates(step: MomentOperator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The certificate of stability with its loss, then the smoother ones that come from solving its equation again."""
    rows, columns, places = lyapunov.pack(step.size)
    certificate = step.solution.certificate.astype(float)
    yield certificate, np.eye(step.size)
    system = np.eye(len(rows)) - step.operator().astype(float)
    for _ in range(2):
        certificate, loss = np.linalg.solve(system, certificate[rows, columns])[places], certificate
        yield certificate, loss


def _least_jumps(step: MomentOperator) -> np.ndarray:
    """At lag k the mean squared jump is 2·Σ E[M]**j·(I − E[M])·Σ over j < k, which does not cancel in a slow chain."""
    d, factor = step.coefficients, step.frame.factor
    limit = matrices.product(step.solution.limit[:, :d], factor.T)
    power, terms = step.drift.astype(float), (limit - matrices.product(step.drift, limit)).astype(float)[None]
    while len(terms) < _LAGS:
        terms, power = np.concatenate([terms, power @ terms]), power @ power
    halves = np.einsum("ja,kaj->kj", factor.astype(float), terms[:, :d]).cumsum(axis=0)[1:]
    return 2 * np.minimum(halves.min(axis=0), step.covariance.diagonal().astype(float))


def _near_limit(step: MomentOperator, steps: int) -> list[arb]:
    """θ's mean and covariance after so many steps, as their limits and a bound on what is left of the start.

    The distance from a stationary twin with the same noise has a second moment D ← L(D). The certificate has
    I/2 ≤ P − L(P) ≤ P ≤ c·I, where c is its largest absolute row sum. So D ≤ 2·tr D₀·exp(−steps/2c)·P, and the
    Cauchy–Schwarz inequality does the rest.
    """
    certificate, frame = step.solution.certificate, step.frame
    distance, c = step.mean - frame.first_state(step.variables), max(x.upper() for x in abs(certificate).sum(axis=1))
    share = 2 * (step.solution.limit.trace() + distance @ distance) * (-steps / (2 * c)).exp()
    gaps, deviations = (
        matrices.elementwise(lambda x: x.abs_upper().sqrt(), matrix.diagonal())
        for matrix in (frame.of_theta(certificate) * share, step.covariance)
    )
    doubt = np.outer(gaps, deviations) + np.outer(deviations + gaps, gaps)
    return [*(frame.mode + step.bias + gaps * arb(0, 1)), *(step.covariance + doubt * arb(0, 1)).ravel()]


def _burn_in(step: MomentOperator, tolerance: fmpq) -> int:
    """The first step from which the chain stays within `tolerance` standard deviations of a stationary twin.

    The twin shares the batches and the noise, so the gap's second moment D obeys D ← E[M·D·Mᵀ]. That map shrinks the
    stationary covariance, so once D is below a multiple of it, it stays there, however the chain oscillates.
    """
    rows, columns, places = lyapunov.pack(step.size)
    frame, limit, certificate = step.frame, step.solution.limit, step.solution.certificate
    # A trace of the certificate gives a scale to directions without variance, and the map shrinks it too.
    trace = min(x.mid() for x in frame.posterior.diagonal() / frame.of_theta(certificate).diagonal()) / 10**6
    allowed, distance = (limit + certificate * trace) * tolerance**2, step.mean - frame.first_state(step.variables)
    gap = matrices.to_flint((limit + np.outer(distance, distance))[rows, columns][:, None])

    def is_close(packed: arb_mat) -> bool:
        return matrices.is_definite(allowed - matrices.to_array(packed)[places, 0])

    if is_close(gap):
        return 0
    powers = [matrices.to_flint(step.operator())]
    while not is_close(powers[-1] * gap):
        powers.append(powers[-1] * powers[-1])
    late = 0
    for k, power in reversed(list(enumerate(powers[:-1]))):
        if not is_close(later := power * gap):
            gap, late = later, late + 2**k
    return late + 1
