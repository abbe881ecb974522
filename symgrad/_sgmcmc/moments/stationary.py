"""What a stable chain settles to, how fast, and up to which step size."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from flint import arb, fmpq

from symgrad._balls import matrices, precision
from symgrad._balls.bracketing import crossing, dyadic
from symgrad._balls.matrices import InsufficientPrecision
from symgrad._base.value import Value
from symgrad._sgmcmc.moments import lyapunov
from symgrad._sgmcmc.moments.recursion import MomentOperator, NotReal, Recursion

Judge = Callable[[MomentOperator], tuple[bool, arb | None]]

_LAGS = 4096


def moments(step: MomentOperator) -> list[arb]:
    """θ's mean, then the rows of its covariance."""
    d = step.coefficients
    return [*(step.start + step.mean[:d]), *step.settled.limit[:d, :d].ravel()]


def second_moments(step: MomentOperator) -> list[arb]:
    d = step.coefficients
    mean = step.start + step.mean[:d]
    return list(mean * mean + step.settled.limit.diagonal()[:d])


def variance_ratios(step: MomentOperator) -> list[arb]:
    """Each variance over the posterior's."""
    posterior = step.recursion.model.covariance
    return [step.settled.limit[j, j] / posterior[j, j] for j in range(step.coefficients)]


def biased_means(step: MomentOperator) -> list[int]:
    """The coefficients whose stationary mean is certainly not the posterior's."""
    gaps = step.start + step.mean[: step.coefficients] - matrices.balls(step.recursion.model.mean)
    return [j for j, gap in enumerate(gaps) if not gap.contains(0)]


def autocovariance(step: MomentOperator, lag: int) -> list[arb]:
    """Cov(x after `lag` steps, x) is E[M]**lag·Σ, since each step's randomness is fresh."""
    lagged = matrices.apply_power(matrices.to_flint(step.drift), lag, matrices.to_flint(step.settled.limit))
    return list(matrices.to_array(lagged)[: step.coefficients, : step.coefficients].ravel())


def autocorrelation_times(step: MomentOperator) -> list[arb]:
    """The sum of the autocorrelations over all lags, negative ones included."""
    covariance = step.settled.limit
    summed = matrices.solve(matrices.identity(step.size) - step.drift, covariance[:, : step.coefficients])
    return [2 * summed[j, j] / covariance[j, j] - 1 for j in range(step.coefficients)]


def slowest_square_time(step: MomentOperator) -> float:
    """About the autocorrelation time of the slowest mode's square. Oscillation cancels in θ's time, but not in this."""
    drift = step.drift.astype(float)
    kept = np.abs(np.linalg.eigvals(drift)).max() ** 2 if np.isfinite(drift).all() else 0
    return float((1 + kept) / max(1 - kept, np.finfo(float).eps))


def least_jumps(step: MomentOperator) -> np.ndarray:
    """Each coefficient's least mean squared difference of draws that are two or more steps apart, in float64.

    At lag k it is 2·Σ E[M]**j·(I − E[M])·Σ over j < k, which does not cancel in a slow chain.
    """
    d, limit = step.coefficients, step.settled.limit[:, : step.coefficients]
    power, terms = step.drift.astype(float), (limit - matrices.product(step.drift, limit)).astype(float)[None]
    while len(terms) < _LAGS:
        terms, power = np.concatenate([terms, power @ terms]), power @ power
    halves = terms[:, :d].diagonal(axis1=1, axis2=2).cumsum(axis=0)[1:]
    return 2 * np.minimum(halves.min(axis=0), limit.diagonal().astype(float))


def remembers_start(step: MomentOperator, steps: int) -> bool:
    """Whether, after so many steps, the start still accounts for half a variance or more."""
    limit = step.settled.limit
    memory = matrices.apply_power(matrices.to_flint(step.drift), steps, matrices.to_flint(matrices.identity(step.size)))
    left = memory * matrices.to_flint(limit + np.outer(step.mean, step.mean)) * memory.transpose()
    return any(2 * left[j, j] > limit[j, j] > 0 for j in range(step.coefficients))


def burn_in(step: MomentOperator, tolerance: fmpq) -> int:
    """The first step from which the chain stays within `tolerance` standard deviations of a stationary twin.

    The twin shares the batches and the noise, so the gap's second moment D obeys D ← E[M·D·Mᵀ]. That map shrinks the
    stationary covariance, so once D is below a multiple of it, it stays there, however the chain oscillates.
    """
    rows, columns, places = lyapunov.pack(step.size)
    limit, witness, posterior = step.settled.limit, step.settled.witness, step.recursion.model.covariance
    # A trace of the witness gives a scale to directions without variance, and the map shrinks it too.
    trace = min((posterior[j, j] / witness[j, j]).mid() for j in range(step.coefficients)) / 10**6
    allowed = (limit + witness * trace) * tolerance**2
    gap = matrices.to_flint((limit + np.outer(step.mean, step.mean))[rows, columns][:, None])

    def is_close(packed: object) -> bool:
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


def holds(recursion: Recursion, judge: Judge, eta: fmpq, bits: int = 0) -> tuple[bool, fmpq | None]:
    """A property of the chain at one step size, and its gauge. Where it cannot be decided, it fails."""

    def run(step: MomentOperator) -> tuple[bool, fmpq | None]:
        verdict, gauge = judge(step)
        return verdict, dyadic(gauge, 2 * bits + 64) if gauge is not None and gauge.is_finite() else None

    try:
        return recursion.decide(eta, run, bits)
    except (InsufficientPrecision, NotReal):
        return False, None


def search(recursion: Recursion, judge: Judge, bits: int) -> tuple[fmpq | None, fmpq | None]:
    """Brackets the step size at which a property of the chain stops holding."""
    curvature = max(sum(map(abs, row)) for row in recursion.model.precision.tolist())  # at least the top eigenvalue
    return crossing(partial(holds, recursion, judge, bits=bits), dyadic(arb(fmpq(10, 11) / curvature), 20), bits)


def stability_edge(recursion: Recursion, bits: int) -> tuple[fmpq | None, fmpq | None]:
    def judge(step: MomentOperator) -> tuple[bool, arb]:
        # The witness has a pole at the edge. Weighting by the curvature keeps slow directions from hiding it, and
        # the step's own length takes out the other pole, at 0.
        d = step.coefficients
        curvature = matrices.balls(recursion.model.precision.tolist())
        weighted = (matrices.product(curvature, curvature) * step.settled.witness[:d, :d]).sum()
        return step.settled.stable, 1 / (weighted * (d - step.drift.trace() if recursion.is_descent else 1))

    return search(recursion, judge, bits)


def max_step_size(recursion: Recursion, digits: int) -> Value | None:
    bits = precision.bits_for(digits)
    low, high = stability_edge(recursion, bits + 2)
    if low is None or high is None:
        return None
    try:
        recursion.at(high)
    except NotReal:  # the update ends there, but not by losing stability
        return None
    with precision.working(bits + 30):
        value = precision.to_value(arb(low).union(arb(high)), digits)
    if recursion.is_descent:
        return value
    return replace(value, proven=False, note="the first loss of stability that a search from small steps found")
