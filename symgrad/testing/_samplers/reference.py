"""The law that a chain's draws are held against, in float64: the exact chain's, or the posterior."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from symgrad._base.errors import SymgradError
from symgrad._sgmcmc import variants
from symgrad._sgmcmc.chain import Chain
from symgrad._sgmcmc.diagnostics import autocorrelation_time
from symgrad._sgmcmc.regression import Regression
from symgrad.testing._verdict import no_verdict

# The steps in which a second moment forgets all but 1% are this many times the autocorrelation time of θ².
FORGETTING = 2.3
# The memories between excursions where the fourth moment is barely finite. The calibration benchmark bears it out.
_EXCURSION = 12


@dataclass(frozen=True, eq=False)
class ReferenceLaw:
    """Times are in draws, not steps. The posterior has neither `times` nor `jumps`.

    Attributes:
        memory: The draws after which no second moment keeps more than 1% of its past.
        burn_in: The draws that the start may spoil.
        times: Each coefficient's autocorrelation time.
        jumps: A row for each coefficient: the mean squared difference of draws that are one apart, and the least
            one of steps that are further apart.
        return_time: About the draws between the rare large moves that may rule the variance.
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
    """The exact memory doubles the work. `roughly` takes that of an autoregression with the same time instead."""
    moments = chain.stationary(digits=25)  # a slow chain's jump is a small difference of two moments
    if moments is None:
        raise no_verdict("the chain is unstable, so its variance is infinite. Test at a smaller step size.")
    mean, covariance = np.array(moments.mean, dtype=float), np.array(moments.covariance, dtype=float)
    if not covariance.diagonal().all():
        raise no_verdict("the chain settles to a point, so it has no spread to test. Compare that point directly.")
    lagged = chain.autocovariance(thin, digits=25)
    jumps = [2 * float(own.value - lagged[j][j].value) for j, own in enumerate(moments.variance)]
    times = np.array(chain.autocorrelation_time(digits=4), dtype=float)
    memory = FORGETTING * times.max() / 2 if roughly else chain.replace(start=mean).burn_in(tolerance=0.1)
    return ReferenceLaw(
        chain.model.names,
        mean,
        covariance,
        memory=memory / thin,
        burn_in=-(-chain.burn_in(tolerance=0.01) // thin),
        times=times if thin == 1 else np.maximum(times / thin, 1),
        jumps=np.column_stack([jumps, variants.least_jumps(chain)]),
        return_time=0.0 if roughly or variants.is_full_batch(chain) else _return_time(chain, memory / thin),
        light_tails=chain.has_fourth_moment,
    )


def _return_time(chain: Chain, memory: float) -> float:
    """Large moves come from outlying rows, and from runs of steep batches that push the chain outwards."""
    try:
        is_near_edge = not chain.replace(step_size=chain.step_size * 3 / 2).has_fourth_moment
    except SymgradError:
        is_near_edge = True
    excursions = _EXCURSION * memory if is_near_edge and chain.has_fourth_moment else 0.0
    # If one row in k holds the spread of the rows' gradients or curvatures, their kurtosis is about k.
    kurtosis = 1.0
    for terms in np.hstack(variants.row_terms(chain)).T:
        if width := np.ptp(terms):
            squares = ((terms - terms.mean()) / width) ** 2
            kurtosis = max(kurtosis, float(np.mean(squares**2) / np.mean(squares) ** 2))
    return max(kurtosis / chain.batch_size, excursions)


def of_posterior(model: Regression, draws: np.ndarray, tolerance: float) -> ReferenceLaw:
    """Nothing is known of the sampler, so its memory is estimated from the draws."""
    moments = model.posterior()
    mean, covariance = np.array(moments.mean, dtype=float), np.array(moments.covariance, dtype=float)
    memory = 0.0
    for series in np.moveaxis(draws, 2, 0):
        centred = (series - series.mean()) / (np.ptp(series) or 1)
        memory = max(memory, autocorrelation_time(centred) / 2, autocorrelation_time(centred**2))
    return ReferenceLaw(model.names, mean, covariance, memory=FORGETTING * memory, tolerance=tolerance)
