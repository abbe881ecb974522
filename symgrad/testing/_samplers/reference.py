"""The law that a chain's draws are held against, in float64: the exact chain's, or the posterior."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from symgrad._base.errors import NoAnswer, SymgradError
from symgrad._sgmcmc.chain import Chain
from symgrad._sgmcmc.digits import UpTo
from symgrad._sgmcmc.laws import questions
from symgrad._sgmcmc.models.base import BaseModel
from symgrad._sgmcmc.refusals import BeyondSolver
from symgrad._sgmcmc.results import Moments
from symgrad._sgmcmc.runs.diagnostics import autocorrelation_time
from symgrad.testing._verdict import no_verdict

# The steps in which a second moment forgets all but 1% are this many times the autocorrelation time of θ².
FORGETTING = 2.3
# The memories between excursions where the fourth moment is barely finite. The calibration benchmark bears it out.
_EXCURSION = 12
_SADDLE = 4  # the memories that are dropped where no burn-in is known
_DIGITS = UpTo(25)  # a slow chain's jump is a small difference of two moments


@dataclass(frozen=True, eq=False)
class ReferenceLaw:
    """Times are in draws, not steps. The posterior has neither `times` nor `jumps`.

    Attributes:
        memory: The draws after which no second moment keeps more than 1% of its past.
        burn_in: The draws that the start may spoil.
        times: Each coefficient's autocorrelation time.
        jumps: A row for each coefficient: the mean squared difference of draws that are one apart, and the least
            one of steps that are further apart.
        return_time: About the draws between the rare large moves that may carry the variance.
        epoch: The draws after which their law repeats, which is 1 unless batches are reshuffled.
        tolerance: The error allowed in a mean, in standard deviations, and the relative error allowed in a variance.
        light_tails: Whether the fourth moment is finite, or None if that is not known.
    """

    names: tuple[str, ...]
    mean: np.ndarray
    covariance: np.ndarray
    memory: float = 0.0
    burn_in: int = 0
    times: np.ndarray | None = None
    jumps: np.ndarray | None = None
    return_time: float = 0.0
    epoch: int = 1
    tolerance: float = 0.0
    light_tails: bool | None = True

    @property
    def deviation(self) -> np.ndarray:
        return np.sqrt(self.covariance.diagonal())


@lru_cache(maxsize=64)
def of_chain(chain: Chain, thin: int, *, roughly: bool = False) -> ReferenceLaw:
    """The stationary law, or the one that a transient chain holds until it escapes. It is never an approximation.

    The exact memory doubles the work. `roughly` takes that of an autoregression with the same time instead.
    """
    if chain.step_size.free_symbols:
        raise no_verdict(
            "under a schedule the chain has no stationary law. Run many chains and give assert_chain their number of "
            "steps, as steps=, to test their last draws against the exact law after that step."
        )
    moments = chain.stationary(digits=_DIGITS) or chain.metastable(digits=_DIGITS)
    if moments is None:
        raise no_verdict("the chain is unstable, so its variance is infinite. Test at a smaller step size.")
    mean, covariance = np.array(moments.mean, dtype=float), np.array(moments.covariance, dtype=float)
    if not covariance.diagonal().all():
        raise no_verdict("the chain settles to a point, so it has no spread to test. Compare that point directly.")
    if math.gcd(thin, epoch := chain.kernel.batching.epoch) > 1:
        raise no_verdict(
            f"the exact law is the mixture over an epoch's {epoch} steps, and draws that are {thin} steps apart meet "
            "only some of them. Keep every step, or thin by a number that shares no factor with the epoch."
        )
    times = np.array(chain.autocorrelation_time(digits=4), dtype=float)
    if roughly:
        memory = FORGETTING * times.max() / 2
    elif not chain.analysis.is_on_grid:
        memory = chain.replace(start=mean).burn_in(tolerance=0.1)
    else:  # the mean may lie between two modes, where no chain would stay
        memory = FORGETTING / chain.analysis.ask(questions.DecayRate())
    try:
        burn_in = chain.burn_in(tolerance=0.01)
    except BeyondSolver:  # as from a saddle, which only the noise leaves
        burn_in = math.ceil(_SADDLE * memory)
    return ReferenceLaw(
        chain.model.names,
        mean,
        covariance,
        memory=memory / thin,
        burn_in=-(-burn_in // thin),
        times=times if thin == 1 else np.maximum(times / thin, 1),
        jumps=_jumps(chain, moments, thin),
        return_time=0.0 if roughly or chain.kernel.batching.is_full else _return_time(chain, memory / thin),
        epoch=epoch,
        # A law that has converged on a grid has negligible tails, though nothing proves it.
        light_tails=chain.has_fourth_moment is not False if chain.analysis.is_on_grid else chain.has_fourth_moment,
    )


@lru_cache(maxsize=16)
def after_steps(chain: Chain, steps: int) -> ReferenceLaw:
    """The law of one draw, after so many steps from the chain's start."""
    moments = chain.final(steps=steps, digits=UpTo(15))
    mean, covariance = np.array(moments.mean, dtype=float), np.array(moments.covariance, dtype=float)
    if not (np.isfinite(covariance).all() and covariance.diagonal().all()):
        raise no_verdict(f"after {steps:,} steps a variance is 0, or past the range of float64. Test at another step.")
    return_time = 0.0 if chain.kernel.batching.is_full else _between_outlying_rows(chain)
    return ReferenceLaw(chain.model.names, mean, covariance, times=np.ones(len(mean)), return_time=return_time)


def _jumps(chain: Chain, moments: Moments, thin: int) -> np.ndarray | None:
    """With reshuffled batches only the jump of one step is known, and any longer jump may then be thinning."""
    jumps = None
    with suppress(BeyondSolver):
        lagged = chain.autocovariance(thin, digits=_DIGITS)
        own = [2 * float(variance - lagged[j][j]) for j, variance in enumerate(moments.variance)]
        jumps = np.column_stack([own, own]) if min(own) > 0 else None
        if jumps is not None:
            jumps[:, 1] = chain.analysis.ask(questions.LeastJumps())
    return jumps


def escape_chance(chain: Chain, steps: int) -> float:
    """A bound on the chance that a right chain leaves for good within so many steps. It is 0 if none is known."""
    with suppress(NoAnswer):
        if chain.analysis.is_on_grid and (rate := chain.law.escape_rate) is not None:
            return min(1.0, steps * float(rate.value + rate.error))
    return 0.0


def _return_time(chain: Chain, memory: float) -> float:
    """Large moves come from outlying rows, and from runs of steep batches that push the chain outwards."""
    excursions = 0.0
    if chain.kernel.target.is_gaussian and chain.has_fourth_moment:
        excursions = _EXCURSION * memory
        with suppress(SymgradError):
            excursions *= not chain.replace(step_size=chain.step_size * 3 / 2).has_fourth_moment
    return max(_between_outlying_rows(chain), excursions)


def _between_outlying_rows(chain: Chain) -> float:
    """About the steps between batches that hold one."""
    try:
        with chain.analysis.locked("The rows' gradients"):
            quadratic = chain.kernel.target.quadratic
    except NoAnswer:  # the mode is a corner or a flat top
        return 0.0
    # If one row in k holds the spread of the rows' gradients or curvatures, their kurtosis is about k.
    kurtosis = 1.0
    for terms in np.hstack([quadratic.gradients, quadratic.hessians.diagonals()]).T:
        if width := np.ptp(terms):
            squares = ((terms - terms.mean()) / width) ** 2
            kurtosis = max(kurtosis, float(np.mean(squares**2) / np.mean(squares) ** 2))
    return kurtosis / chain.batch_size


def of_posterior(model: BaseModel, draws: np.ndarray, tolerance: float) -> ReferenceLaw:
    """Nothing is known of the sampler, so its memory is estimated from the draws."""
    moments = model.posterior(digits=UpTo(15))
    mean, covariance = np.array(moments.mean, dtype=float), np.array(moments.covariance, dtype=float)
    memory = max(map(memory_of, np.moveaxis(draws, 2, 0)))
    return ReferenceLaw(model.names, mean, covariance, memory=memory, tolerance=tolerance)


def memory_of(series: np.ndarray) -> float:
    """An estimate from draws shaped (chains, draws)."""
    centred = (series - series.mean()) / (np.ptp(series) or 1)
    return FORGETTING * max(0.0, autocorrelation_time(centred) / 2, autocorrelation_time(centred**2))
