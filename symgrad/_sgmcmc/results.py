"""What the chain side returns."""

from dataclasses import dataclass, field

import numpy as np

from symgrad._base.value import Value


@dataclass(frozen=True)
class Moments:
    """An exact mean and covariance, with an entry for each coefficient."""

    mean: tuple[Value, ...]
    covariance: tuple[tuple[Value, ...], ...]

    @property
    def variance(self) -> tuple[Value, ...]:
        return tuple(row[j] for j, row in enumerate(self.covariance))


def in_rows(values: list[Value], size: int) -> tuple[tuple[Value, ...], ...]:
    return tuple(tuple(values[first : first + size]) for first in range(0, len(values), size))


def moments_of(values: list[Value], size: int) -> Moments:
    """From the mean followed by the covariance's rows."""
    return Moments(tuple(values[:size]), in_rows(values[size:], size))


@dataclass(frozen=True)
class RunAverage:
    """One chain's average over a finite run: its target, its exact expectation and its exact mean squared error."""

    posterior: Value
    expected: Value
    mse: Value


@dataclass(frozen=True, eq=False)
class Run:
    """What a sampler gave after the burn-in, over all chains. Each estimate has an entry for each coefficient.

    Attributes:
        mean_stderr: Allows for autocorrelation, like the other standard errors. None if the draws are too few.
        variance_stderr: Also None unless the fourth moment is finite, like `second_moment_stderr`.
        draws: Shaped (chain, draw, coefficient), or None if they were not kept.
    """

    steps: int
    burn_in: int
    chains: int
    seed: int
    mean: np.ndarray
    mean_stderr: np.ndarray | None
    variance: np.ndarray
    variance_stderr: np.ndarray | None
    second_moment: np.ndarray
    second_moment_stderr: np.ndarray | None
    draws: np.ndarray | None = field(repr=False)
    # For figures: an evenly thinned record of the first chains from step 0, shaped like `draws`, and its steps.
    _trace: np.ndarray = field(repr=False)
    _trace_steps: np.ndarray = field(repr=False)


def decimal(value: Value) -> str:
    """A value as a plain decimal string, for JSON and CSV."""
    return str(value) if value.value else "0"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
