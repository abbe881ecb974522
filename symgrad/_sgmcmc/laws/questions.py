"""What can be asked about a kernel without sampling it. `Analysis.ask` puts a question to the solvers.

A question holds its checked arguments, and its type parameter is that of its answer. One without a docstring means
what the method of `Chain` that asks it does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import sympy as sp

from symgrad._base.value import Value
from symgrad._sgmcmc.laws.markov.law import StationaryLaw
from symgrad._sgmcmc.laws.markov.transition import TransitionOperator
from symgrad._sgmcmc.results import Direction, FourthMoment, LeadingOrder, Matrix, Moments, RunAverage, RunPlan

T = TypeVar("T")

REFUSED = object()


@dataclass(frozen=True)
class ChainQuestion(Generic[T]):
    """A question whose answer is a T.

    Attributes:
        subject: What it asks for, in the refusal when no solver takes it.
        work: Its name in the refusal when time runs out.
        is_kept: Whether the answer is remembered, since other questions ask for it again and again.
    """

    subject: ClassVar[str]
    work: ClassVar[str]
    is_kept: ClassVar[bool] = False


@dataclass(frozen=True)
class InDigits(ChainQuestion[T]):
    """A question whose answer holds Values with so many digits."""

    digits: int


class OfLimit(ChainQuestion[T]):
    """A question about the law to which the chain settles. No solver is asked it for a chain that does not.

    Attributes:
        if_unstable: The answer for such a chain, unless it is `REFUSED`.
    """

    work = "The stationary moments"
    if_unstable: ClassVar[Any] = REFUSED


class IsStable(ChainQuestion[bool | None]):
    subject, work, is_kept = "the stability", "Testing stability", True


class MayEscape(ChainQuestion[bool]):
    """Whether the chain is transient: it holds a law for a long while, and then leaves for good."""

    subject, work = "the chance of escape", "Testing stability"


class MaxStepSize(InDigits[Value | None]):
    subject, work = "the largest stable step size", "The largest stable step"


class HasFourthMoment(OfLimit[FourthMoment]):
    subject, work, is_kept = "the fourth moment", "Testing the fourth moment", True
    if_unstable = FourthMoment(False, proven=True)


class Stationary(InDigits[Moments | None], OfLimit[Moments | None]):
    subject = "the stationary moments"
    if_unstable = None


class VarianceRatios(InDigits[tuple[Value, ...]], OfLimit[tuple[Value, ...]]):
    subject = "the variance ratios"


class WorstDirection(InDigits[Direction], OfLimit[Direction]):
    subject = "the worst direction"


@dataclass(frozen=True)
class Autocovariance(InDigits[Matrix], OfLimit[Matrix]):
    subject = "the autocovariance"
    lag: int


class AutocorrelationTimes(InDigits[tuple[Value | None, ...]], OfLimit[tuple[Value | None, ...]]):
    subject = "the autocorrelation times"


class BiasedMeans(OfLimit[list[int]]):
    """The coefficients whose stationary mean is certainly not the posterior's."""

    subject = "the bias of the mean"


class DecayRate(OfLimit[float]):
    """The share of its distance from the limit that the mean's slowest mode loses in a step, in float64."""

    subject = "the rate of convergence"


class LeastJumps(OfLimit[np.ndarray]):
    """Each coefficient's least mean squared difference of draws that are two or more steps apart, in float64."""

    subject = "the jumps between thinned draws"


@dataclass(frozen=True)
class BurnIn(OfLimit[int]):
    subject, work, is_kept = "the burn-in", "The burn-in", True
    tolerance: sp.Rational


@dataclass(frozen=True)
class WholeLaw(OfLimit[StationaryLaw]):
    """The law with its density. A solver may stop once that is within `tolerance` of its peak."""

    subject, work = "the whole law", "The stationary law"
    tolerance: float = 0.0


class Metastable(InDigits[Moments | None]):
    subject, work = "the metastable moments", "The metastable moments"


class FirstOrder(InDigits[Moments]):
    subject, work = "the first-order bias", "The first-order bias"


class OrderOfBias(InDigits[LeadingOrder | None]):
    subject, work = "the leading order of the bias", "The leading order of the bias"


@dataclass(frozen=True)
class Final(InDigits[Moments]):
    subject, work = "the moments after the last step", "The moments after the last step"
    steps: int


@dataclass(frozen=True)
class AverageError(InDigits[RunAverage]):
    subject, work = "the error of a run's average", "The error of the run's average"
    plan: RunPlan
    power: int
    coefficient: int


@dataclass(frozen=True)
class ErrorCurve(ChainQuestion[Callable[[sp.Rational], float]]):
    """For a search: the mean squared error of the first coefficient's average, by the constant step size."""

    subject, work = "the error of a run's average", "The error of the run's average"
    plan: RunPlan
    power: int


class MarkovOperator(ChainQuestion[TransitionOperator]):
    """On a posterior that is not Gaussian: the operator behind the other answers, for documents that explain them."""

    subject, work = "the transition operator", "Analysing the update"
