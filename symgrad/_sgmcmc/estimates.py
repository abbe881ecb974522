"""Numbers whose error comes from comparing two grids. They are estimates, and carry only the digits that agree."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from flint import arb

from symgrad._balls import precision
from symgrad._base.errors import NoAnswer, OutOfTime
from symgrad._base.value import Value, with_error
from symgrad._sgmcmc.results import Moments, moments_of

T = TypeVar("T")


def attempt(compute: Callable[[], T]) -> tuple[T | None, str]:
    """A result, or None and the reason why there is none. The time limit still ends the work."""
    try:
        return compute(), ""
    except OutOfTime:
        raise
    except NoAnswer as refusal:
        return None, str(refusal)


def estimate(value: float | arb, error: float | arb, digits: int, method: str) -> Value:
    """The Value of a float or a ball whose error is an estimate."""
    return with_error(precision.to_mpf(arb(value)), precision.to_mpf(arb(error)), digits, proven=False, method=method)


def estimated_moments(values: np.ndarray, errors: np.ndarray, digits: int, method: str) -> Moments:
    """From the mean followed by the covariance's rows."""
    found = [estimate(value, error, digits, method) for value, error in zip(values, errors, strict=True)]
    return moments_of(found, math.isqrt(len(found)))


def weighted_moments(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean and then the covariance's rows, in floats or in balls. The weights need not sum to 1."""
    shares, anchor = weights / weights.sum(), points[weights.astype(float).argmax()]
    shift = shares @ (points - anchor)
    gaps = points - anchor - shift
    covariance = (gaps.T * shares) @ gaps
    return np.concatenate([anchor + shift, ((covariance + covariance.T) / 2).ravel()])


def natural_scales(moments: np.ndarray) -> np.ndarray:
    """What to hold each moment's error against: a standard deviation, or the product of two."""
    size = math.isqrt(len(moments))
    deviations = np.sqrt(np.abs(moments[size:].astype(float).reshape(size, size).diagonal()))
    return np.concatenate([deviations, np.outer(deviations, deviations).ravel()])
