"""What the sampler side returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sympy as sp

from symgrad._base import limits
from symgrad._base.errors import InputError
from symgrad._base.value import Value, right_digits, with_error
from symgrad._sgmcmc.pickling import Pickled

MOST_CHAINS = 100_000
MOST_ROWS = 200  # of a printed table

_TERMS_SHOWN = 5
_FROM_FLOATS = "from float64, with the digits that its error estimate leaves"
_SAFETY_FACTOR = 5  # on the error estimates of float64 linear algebra, which are of first order


def estimated(number: float, error: float, digits: int) -> Value:
    """A float64 result with an estimated error, to as many of the digits as are right."""
    return with_error(number, _SAFETY_FACTOR * error, digits, proven=False, method="iteration", note=_FROM_FLOATS)


@dataclass(frozen=True, eq=False, repr=False)
class EstimatedMatrix(Pickled, Sequence[tuple[Value, ...]]):
    """Rows of Values that are made when they are read, since a million of them would take longer than the solver."""

    numbers: np.ndarray
    errors: np.ndarray
    digits: int

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return tuple(self[j] for j in range(len(self))[row])
        return self._values(self.numbers[row], self.errors[row])

    def diagonal(self) -> tuple[Value, ...]:
        return self._values(self.numbers.diagonal(), self.errors.diagonal())

    def decimals(self) -> list[list[str]]:
        """The entries as `decimal` would write them, without making each a Value."""
        rows = zip(self.numbers.tolist(), (_SAFETY_FACTOR * self.errors).tolist(), strict=True)
        shown = ([(x, right_digits(x, error, self.digits)) for x, error in zip(*row, strict=True)] for row in rows)
        return [
            [f"{x:#.{digits}g}".replace(".e", "e").rstrip(".") if digits else "0" for x, digits in row] for row in shown
        ]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numbers, dtype=dtype)

    def __repr__(self) -> str:
        return f"<{len(self)} × {len(self)} Values>"

    def _values(self, numbers: np.ndarray, errors: np.ndarray) -> tuple[Value, ...]:
        return tuple(estimated(*pair, self.digits) for pair in zip(numbers.tolist(), errors.tolist(), strict=True))


Matrix = Sequence[tuple[Value, ...]]


@dataclass(frozen=True)
class Moments(Pickled):
    """A mean and a covariance, with an entry for each coefficient."""

    mean: tuple[Value, ...]
    covariance: Matrix

    @property
    def variance(self) -> tuple[Value, ...]:
        if isinstance(self.covariance, EstimatedMatrix):
            return self.covariance.diagonal()
        return tuple(row[j] for j, row in enumerate(self.covariance))


@dataclass(frozen=True)
class LeadingOrder(Moments):
    """The chain's stationary moments are the posterior's, plus η**order times these, plus smaller terms.

    Attributes:
        formula: If θ is the only state, the c(θ) with which the chain's density is proportional to
            exp(−U/T)·(1 + η**order·c). V is the gradient's variance over batches.
    """

    order: int
    formula: sp.Expr | None = None


def second_moments(moments: Moments) -> tuple[Value, ...]:
    """E[θ²] for each coefficient."""
    return tuple(mean * mean + variance for mean, variance in zip(moments.mean, moments.variance, strict=True))


def in_rows(values: list[Value], size: int) -> tuple[tuple[Value, ...], ...]:
    return tuple(tuple(values[first : first + size]) for first in range(0, len(values), size))


def moments_of(values: list[Value], size: int) -> Moments:
    """From the mean followed by the covariance's rows."""
    return Moments(tuple(values[:size]), in_rows(values[size:], size))


@dataclass(frozen=True)
class Direction(Pickled):
    """The combination of coefficients whose variance is the largest multiple of the posterior's.

    Attributes:
        ratio: That multiple.
        weights: The weight of each coefficient, by name. The largest share of the combination's variance comes first,
            with the weight 1.
    """

    ratio: Value
    weights: dict[str, float]

    @staticmethod
    def from_weights(ratio: Value, names: Sequence[str], weights: np.ndarray, posterior: np.ndarray) -> "Direction":
        """`posterior` is its covariance, in floats or balls. Terms that hardly vary get the weight 0."""
        shares, squares = np.abs(weights * (posterior @ weights)), weights * weights * posterior.diagonal()
        order = np.argsort(-(shares / shares.sum()).astype(float).round(12), kind="stable")
        scaled = np.where((squares / squares.sum()).astype(float) > 1e-18, weights / weights[order[0]], 0.0)
        return Direction(ratio, {names[j]: float(scaled[j]) for j in order})

    def __str__(self) -> str:
        (first, _), *rest = (term for term in self.weights.items() if term[1])
        terms = [f"{'−' if weight < 0 else '+'} {abs(weight):.3g}·{name}" for name, weight in rest[: _TERMS_SHOWN - 1]]
        hidden = len(rest) - len(terms)
        return " ".join([first, *terms, *[f"+ {counted(hidden, 'smaller term')}"] * bool(hidden)])


@dataclass(frozen=True)
class FourthMoment(Pickled):
    """Whether the stationary fourth moment is finite, or None if that is open, and whether the answer is proven."""

    finite: bool | None
    proven: bool


@dataclass(frozen=True)
class RunAverage(Pickled):
    """One chain's average over a finite run: its target, its exact expectation and its exact mean squared error."""

    posterior: Value
    expected: Value
    mse: Value


@dataclass(frozen=True)
class RunPlan(Pickled):
    """How long to run, and which draws to keep: those after burn_in + thin, burn_in + 2·thin, ... steps."""

    steps: int
    burn_in: int
    chains: int = 0
    seed: int = 0
    thin: int = 1

    @staticmethod
    def checked(steps: object, burn_in: object, chains: object = 0, seed: object = 0, thin: object = 1) -> "RunPlan":
        length = limits.whole_number("The number of steps", steps, 1, limits.STEPS)
        dropped = length // 2 if burn_in is None else limits.whole_number("The burn-in", burn_in, 0, limits.STEPS)
        if dropped >= length:
            raise InputError(
                f"A burn-in of {dropped:,} leaves none of the {length:,} steps. Shorten it, or take more steps."
            )
        return RunPlan(
            length,
            dropped,
            limits.whole_number("The number of chains", chains, 0, MOST_CHAINS),
            limits.whole_number("The seed", seed, 0, 2**128),
            limits.whole_number("The thinning", thin, 1, length - dropped),
        )


@dataclass(frozen=True, eq=False)
class Run(Pickled):
    """What a sampler gave after the burn-in, over all chains. Each estimate has an entry for each coefficient.

    Attributes:
        mean_stderr: Allows for autocorrelation, like the other standard errors. None if the draws are too few.
        variance_stderr: Also None unless the fourth moment is finite, like `second_moment_stderr`.
        draws: Shaped (chain, draw, coefficient), or None if they were not kept.
        thin: The steps between those draws. The estimates use every step.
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
    _trace: np.ndarray = field(repr=False)
    _trace_steps: np.ndarray = field(repr=False)
    thin: int = 1

    @property
    def trace(self) -> tuple[np.ndarray, np.ndarray]:
        """For figures: evenly spaced steps from step 0, and the first chains' θ at them, shaped like `draws`."""
        return self._trace_steps, self._trace


@dataclass(frozen=True, eq=False)
class ReferenceRun(Pickled):
    """The real posterior's moments, sampled with a Metropolis correction. Each has an entry for each coefficient.

    Attributes:
        agrees: Whether the report's run agrees with them, or None if it is too short to tell.
    """

    mean: np.ndarray
    mean_stderr: np.ndarray
    variance: np.ndarray
    variance_stderr: np.ndarray
    agrees: bool | None


@dataclass(frozen=True)
class Linearized(Pickled):
    """An approximation: the results for the model whose log-densities are their Taylor polynomials at the mode.

    Attributes:
        stationary_covariance: None if that model's chain is unstable.
    """

    mode: tuple[Value, ...]
    posterior_covariance: Matrix
    stationary_covariance: Matrix | None
    max_step_size: Value | None
    worst_ratio: Value | None = None


@dataclass(frozen=True)
class ReportTable(Pickled):
    """A further table of a report, after a sentence that introduces it. A cell is text or a Value."""

    caption: str
    header: tuple[str, ...]
    rows: tuple[tuple[str | Value, ...], ...]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Findings(Pickled):
    """All that a report says but for its own run. `ChainReport` describes the fields."""

    posterior: Moments | None = None
    stationary: Moments | None = None
    final: Moments | None = None
    metastable: Moments | None = None
    first_order: Moments | None = None
    leading_order: LeadingOrder | None = None
    linearized: Linearized | None = None
    reference: ReferenceRun | None = None
    stable: bool | None = None
    fourth_moment: FourthMoment | None = None
    variance_ratio: tuple[Value, ...] | None = None
    worst: Direction | None = None
    max_step_size: Value | None = None
    autocorrelation_time: tuple[Value | None, ...] | None = None
    mean: RunAverage | None = None
    second_moment: RunAverage | None = None
    summary: str = ""
    notes: tuple[str, ...] = ()
    _tables: tuple[ReportTable, ...] = ()


def decimal(value: Value) -> str:
    """A value as a plain decimal string, for JSON and CSV."""
    return str(value) if value.value else "0"


def with_standard_error(value: float | None, error: float | None) -> str:
    """A sampled number, to the second digit of its standard error."""
    if value is None:
        return "not run"
    if not error or not value:
        return f"{value:.6g}" + " (no standard error)" * (error is None)
    digits = int(np.clip(np.floor(np.log10(abs(value))) - np.floor(np.log10(error)) + 2, 1, 15))
    return f"{value:#.{digits}g} ± {error:#.2g}".replace(". ", " ").replace(".e", "e").rstrip(".")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
