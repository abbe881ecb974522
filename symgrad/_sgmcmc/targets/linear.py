"""Linear regression with a Gaussian or flat prior. Its gradients are derived from the two log-densities."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import sympy as sp
from flint import fmpq, fmpq_mat

from symgrad._base.errors import InputError
from symgrad._sgmcmc.samplers.update import THETA
from symgrad._sgmcmc.targets.sums import Sums

PRIOR_VARIANCE = sp.Symbol("sigma_theta", positive=True) ** 2
NOISE_VARIANCE = sp.Symbol("sigma_Y", positive=True) ** 2


def prior_energy(theta: sp.Expr) -> sp.Expr:
    """−log p(θ) for one coefficient, less a constant."""
    return theta**2 / (2 * PRIOR_VARIANCE)


def datum_energy(fitted: sp.Expr, y: sp.Expr) -> sp.Expr:
    """−log p(y | θ), less a constant. θ enters through the fitted value a·θ alone."""
    return (y - fitted) ** 2 / (2 * NOISE_VARIANCE)


@cache
def _slopes() -> tuple[sp.Expr, sp.Expr, sp.Expr]:
    """The prior's gradient is P·θ, and a datum's is a·(A·(a·θ) − B·y). Returns P, A and B."""
    fitted, y = sp.Dummy(), sp.Dummy()
    slope = datum_energy(fitted, y).diff(fitted)
    return prior_energy(THETA).diff(THETA, 2), slope.diff(fitted), -slope.diff(y)


def rational(number: sp.Rational) -> fmpq:
    return fmpq(number.p, number.q)


def symbolic(number: fmpq) -> sp.Rational:
    return sp.Rational(int(number.p), int(number.q))


@dataclass(frozen=True, eq=False)
class LinearModel:
    """The data's columns, with the target last, and the two variances. A flat prior has variance `sympy.oo`."""

    sums: Sums
    prior_variance: sp.Expr
    noise_variance: sp.Rational

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return LinearModel, (self.sums, self.prior_variance, self.noise_variance)  # without the cached matrices

    @property
    def rows(self) -> int:
        return len(self.sums.columns[0])

    @property
    def size(self) -> int:
        return len(self.sums.columns) - 1

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.sums.columns[:-1])

    @property
    def variances(self) -> dict[sp.Expr, sp.Expr]:
        return {1 / PRIOR_VARIANCE: 1 / self.prior_variance, 1 / NOISE_VARIANCE: 1 / self.noise_variance}

    @cached_property
    def weights(self) -> tuple[fmpq, fmpq, fmpq]:
        """The full gradient is (P·I + A·Σ aaᵀ)·θ − B·Σ ay. These are P, A and B."""
        prior, slope, offset = (rational(weight.xreplace(self.variances)) for weight in _slopes())
        return prior, slope, offset

    @cached_property
    def precision(self) -> fmpq_mat:
        prior, slope, _ = self.weights
        span = range(self.size)
        return fmpq_mat([[slope * self.sums.of((j, k)) + (prior if j == k else 0) for k in span] for j in span])

    @cached_property
    def covariance(self) -> fmpq_mat:
        try:
            return self.precision.inv()
        except ZeroDivisionError:
            raise InputError(
                f"With a flat prior there is no posterior, because {self._dependence()}. "
                "Leave a column out, or give a finite prior variance."
            ) from None

    @cached_property
    def mean(self) -> list[fmpq]:
        offsets = fmpq_mat([[self.weights[2] * self.sums.of((j, self.size))] for j in range(self.size)])
        return (self.covariance * offsets).entries()

    @cached_property
    def floats(self) -> np.ndarray:
        return np.column_stack([column.floats() for column in self.sums.columns])

    def _dependence(self) -> str:
        echelon, rank = self.precision.rref()
        first = next(j for j in range(self.size) if j == rank or echelon[j, j] == 0)
        partners = [repr(self.names[j]) for j in range(first) if echelon[j, first] != 0]
        if not partners:
            return f"column {self.names[first]!r} is all zeros"
        few = f" (there are fewer rows, {self.rows}, than coefficients)" if self.rows < self.size else ""
        return f"column {self.names[first]!r} is collinear with {', '.join(partners)}{few}"
