"""Linear regression with a Gaussian or flat prior. Its gradients are derived from the two log-densities.

The posterior is there twice: in exact rationals, and in float64. Each is worked out only if something asks for it.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Literal

import numpy as np
import sympy as sp
from flint import arb, fmpq, fmpq_mat

from symgrad._base.errors import InputError, NoAnswer
from symgrad._sgmcmc.models.quadratic import EPSILON, OuterProducts, Quadratic, cholesky
from symgrad._sgmcmc.models.sums import Sums
from symgrad._sgmcmc.models.target import GradientEstimator, Target
from symgrad._sgmcmc.results import counted
from symgrad._sgmcmc.symbols import THETA

# Exact rationals take a second or two at these sizes, and grow much dearer past them.
_EXACT_COEFFICIENTS, _EXACT_CELLS = 30, 400_000
_LARGEST_FLOAT = 1e100
# Below this many multiplications a step, calling NumPy costs more than the arithmetic does.
_CALL_COST = 20_000

PRIOR_VARIANCE = sp.Symbol("sigma_theta", positive=True) ** 2
PRIOR_MEAN = sp.Symbol("mu_theta", real=True)
NOISE_VARIANCE = sp.Symbol("sigma_Y", positive=True) ** 2


def prior_energy(theta: sp.Expr, mean: sp.Expr = sp.S.Zero) -> sp.Expr:
    """−log p(θ) for one coefficient, less a constant."""
    return (theta - mean) ** 2 / (2 * PRIOR_VARIANCE)


def datum_energy(fitted: sp.Expr, y: sp.Expr) -> sp.Expr:
    """−log p(y | θ), less a constant. θ enters through the fitted value a·θ alone."""
    return (y - fitted) ** 2 / (2 * NOISE_VARIANCE)


@cache
def _slopes() -> tuple[sp.Expr, sp.Expr, sp.Expr]:
    """The prior's gradient is P·(θ − its mean), and a datum's is a·(A·(a·θ) − B·y). Returns P, A and B."""
    fitted, y = sp.Dummy(), sp.Dummy()
    slope = datum_energy(fitted, y).diff(fitted)
    return prior_energy(THETA).diff(THETA, 2), slope.diff(fitted), -slope.diff(y)


def rational(number: sp.Rational) -> fmpq:
    return fmpq(number.p, number.q)


def symbolic(number: fmpq) -> sp.Rational:
    return sp.Rational(int(number.p), int(number.q))


def in_float64(numbers: Sequence[fmpq]) -> np.ndarray:
    """What is out of range becomes infinite."""
    return np.array([float(arb(x)) for x in numbers])


class LinearTarget(Target):
    """The data's columns, with the response last. A flat prior has variance `sympy.oo`.

    Without a noise variance, it is the least-squares residual sum of squares over n − d. With `has_offset`, the
    response is the target less its offset.
    """

    is_gaussian: Literal[True] = True
    likelihood = "gaussian"

    def __init__(
        self,
        sums: Sums[fmpq],
        prior_variances: tuple[sp.Expr, ...],
        noise_variance: sp.Rational | None,
        prior_means: tuple[sp.Rational, ...],
        has_offset: bool,
    ) -> None:
        self.prior_means, self.has_offset = prior_means, has_offset
        self.sums, self.prior_variances, self.given_noise_variance = sums, prior_variances, noise_variance
        self.columns = sums.columns
        self.names, self.rows = tuple(column.name for column in sums.columns[:-1]), len(sums.columns[0])
        self.is_small = self.size == 1 or (self.size <= _EXACT_COEFFICIENTS and self.rows * self.size <= _EXACT_CELLS)
        if noise_variance is None:
            if self.rows <= self.size:
                raise InputError(
                    f"The noise variance cannot be estimated: {counted(self.rows, 'row')} and "
                    f"{counted(self.size, 'coefficient')} leave no residual degrees of freedom. Give it as a number."
                )
            _ = self.rough_noise_variance  # refuses a perfect fit
        if sp.oo in prior_variances and (self.is_small or self._may_be_singular()):
            _ = self.covariance  # refuses a flat prior on collinear columns

    @property
    def notes(self) -> tuple[str, ...]:
        notes, response = list(self.data_notes), self.sums.columns[-1]
        if self.given_noise_variance is None:
            notes.append(f"The noise variance is estimated from the residuals, as {self.rough_noise_variance:.6g}.")
        with suppress(InputError):  # a response past float64's range is not 0 or 1
            if np.array_equal(np.unique(response.floats()), [0, 1]):
                notes.append(
                    "The target holds only 0 and 1, but the likelihood is Gaussian. For a classifier, use "
                    "likelihood='logistic' (--likelihood logistic)."
                )
        return tuple(notes)

    @cached_property
    def noise_variance(self) -> sp.Rational:
        if self.given_noise_variance is not None:
            return self.given_noise_variance
        d, sums = self.size, self.sums
        echelon, rank = fmpq_mat([[sums.of((j, k)) for k in range(d + 1)] for j in range(d)]).rref()
        pivots = (next(k for k in range(d) if echelon[j, k] != 0) for j in range(rank))
        residual = sums.of((d, d)) - sum(echelon[j, d] * sums.of((k, d)) for j, k in enumerate(pivots))
        if residual == 0:
            raise InputError("The fit is perfect, so the noise variance would be estimated as 0. Give it as a number.")
        return symbolic(residual / (self.rows - d))

    @cached_property
    def rough_noise_variance(self) -> float:
        """The same in float64. On large data it comes from a least-squares fit in floats, where that is accurate."""
        if self.given_noise_variance is None and not self.is_small:
            features = self.features / np.maximum(np.abs(self.features).max(axis=0), np.finfo(float).tiny)
            fit, squares, _, singular = np.linalg.lstsq(features, self.response)
            scale = np.linalg.norm(np.abs(features) @ np.abs(fit) + np.abs(self.response))
            # The rows' rounding errors average out, so the sum of squares is off by about ε·scale·|residual|/√n.
            if len(squares) and singular[0] < 1e7 * singular[-1] and scale**2 < 100 * self.rows * squares[0]:
                return float(squares[0] / (self.rows - self.size))
        return float(arb(rational(self.noise_variance)))

    @cached_property
    def weights(self) -> tuple[list[fmpq], fmpq, fmpq]:
        """The full gradient is (diag(P) + A·Σ aaᵀ)·θ − B·Σ ay − `prior_pull`. These are P, A and B."""
        slope, offset = (rational(w.xreplace({1 / NOISE_VARIANCE: 1 / self.noise_variance})) for w in _slopes()[1:])
        return self._prior_weights, slope, offset

    @cached_property
    def _prior_weights(self) -> list[fmpq]:
        return [rational(_slopes()[0].xreplace({1 / PRIOR_VARIANCE: 1 / own})) for own in self.prior_variances]

    @cached_property
    def prior_pull(self) -> list[fmpq]:
        """P times the prior mean."""
        return [weight * rational(mean) for weight, mean in zip(self._prior_weights, self.prior_means, strict=True)]

    @cached_property
    def rough_prior_pull(self) -> np.ndarray:
        return in_float64(self.prior_pull)

    @cached_property
    def precision(self) -> fmpq_mat:
        prior, slope, _ = self.weights
        span = range(self.size)
        return fmpq_mat([[slope * self.sums.of((j, k)) + (prior[j] if j == k else 0) for k in span] for j in span])

    @property
    def exact_precision(self) -> fmpq_mat | None:
        return self.precision if self.is_small else None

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
        offsets = fmpq_mat(
            [[self.weights[2] * self.sums.of((j, self.size)) + pull] for j, pull in enumerate(self.prior_pull)]
        )
        return (self.covariance * offsets).entries()

    @cached_property
    def floats(self) -> np.ndarray:
        return np.column_stack([column.floats() for column in self.sums.columns])

    @property
    def features(self) -> np.ndarray:
        return self.floats[:, :-1]

    @property
    def response(self) -> np.ndarray:
        return self.floats[:, -1]

    @cached_property
    def rough_weights(self) -> tuple[np.ndarray, float, float]:
        """P, A and B in float64."""
        prior, noise = in_float64(self._prior_weights), self.rough_noise_variance
        largest = max(self.floats.max(), -self.floats.min(), *map(abs, self.prior_means))
        if largest > _LARGEST_FLOAT or not (np.isfinite(prior).all() and np.finfo(float).tiny < noise < np.inf):
            raise InputError("The data or the variances are too extreme to work with in float64. Rescale them.")
        slope, offset = (float(weight.xreplace({1 / NOISE_VARIANCE: 1})) / noise for weight in _slopes()[1:])
        return prior, slope, offset

    @cached_property
    def _normal_equations(self) -> tuple[np.ndarray, np.ndarray]:
        """The full gradient is the first of these times θ, less the second."""
        prior, slope, offset = self.rough_weights
        sums = self.floats.T @ self.floats
        return np.diag(prior) + slope * sums[:-1, :-1], offset * sums[:-1, -1] + self.rough_prior_pull

    @cached_property
    def quadratic(self) -> Quadratic:
        prior, slope, offset = self.rough_weights
        mode, mode_error = self._exact_mode() if self.is_small else self._refined_mode()
        residuals = slope * (self.features @ mode) - offset * self.response
        lost = np.linalg.norm(self._rounding(mode)) / max(float(np.linalg.norm(residuals)), _LARGEST_FLOAT**-1)
        hessians = OuterProducts(self.features, np.full(self.rows, slope))
        gradients = self.features * residuals[:, None]
        return Quadratic(mode, np.diag(prior), gradients, hessians, 32 * EPSILON, mode_error, float(lost))

    def _rounding(self, theta: np.ndarray) -> np.ndarray:
        """About the rounding error of each row's weighted residual."""
        _, slope, offset = self.rough_weights
        return 2 * EPSILON * (slope * (np.abs(self.features) @ np.abs(theta)) + offset * np.abs(self.response))

    def _exact_mode(self) -> tuple[np.ndarray, np.ndarray]:
        mode = in_float64(self.mean)
        return mode, EPSILON * np.abs(mode)

    def _refined_mode(self) -> tuple[np.ndarray, np.ndarray]:
        """The normal equations with iterative refinement, and the effect of rounding the residuals and the features."""
        (prior, slope, offset), root = self.rough_weights, np.linalg.inv(cholesky(self._normal_equations[0]))
        covariance, mode = root.T @ root, np.zeros(self.size)
        for _ in range(4):
            residuals = slope * (self.features @ mode) - offset * self.response
            mode = mode - (
                correction := covariance @ (prior * mode - self.rough_prior_pull + residuals @ self.features)
            )
        of_residuals = np.sqrt(covariance.diagonal() / slope) * np.linalg.norm(self._rounding(mode))
        of_features = (
            2 * EPSILON * np.abs(covariance) @ (np.abs(residuals) @ np.abs(self.features) + abs(self.rough_prior_pull))
        )
        return mode, of_residuals + of_features + 2 * np.abs(correction) + 32 * EPSILON * np.abs(mode)

    def gradient(self, theta: np.ndarray, batches: np.ndarray | None) -> np.ndarray:
        if batches is None:
            hessian, offsets = self._normal_equations
            return theta @ hessian - offsets
        return self.on_rows(theta, self.floats.take(batches, axis=0))

    def on_rows(self, theta: np.ndarray, taken: np.ndarray) -> np.ndarray:
        """The gradient from each chain's own rows of the data, in b·d operations."""
        prior, slope, offset = self.rough_weights
        extended = np.empty((len(theta), self.size + 1, 1))
        extended[:, :-1, 0], extended[:, -1] = slope * theta, -offset
        sums = (taken @ extended).swapaxes(1, 2) @ taken
        return prior * theta - self.rough_prior_pull + self.rows / taken.shape[1] * sums[:, 0, :-1]

    def estimator(self, batch_size: int | None, chains: int) -> GradientEstimator:
        _ = self.rough_weights  # refuses data out of range before the run starts
        is_cheap = self.size <= 3 or chains * (batch_size or self.rows) * self.size**2 <= _CALL_COST
        return (_Affine if self.size == 1 or (is_cheap and batch_size) else _Rows)(self, batch_size)

    def _may_be_singular(self) -> bool:
        hessian = self._normal_equations[0]
        try:
            return bool((cholesky(hessian).diagonal() ** 2 < 1e-9 * hessian.diagonal()).any())
        except NoAnswer:
            return True

    def _dependence(self) -> str:
        echelon, rank = self.precision.rref()
        first = next(j for j in range(self.size) if j == rank or echelon[j, j] == 0)
        partners = [repr(self.names[j]) for j in range(first) if echelon[j, first] != 0]
        if not partners:
            return f"column {self.names[first]!r} is all zeros"
        few = f" (there are fewer rows, {self.rows}, than coefficients)" if self.rows < self.size else ""
        return f"column {self.names[first]!r} is collinear with {', '.join(partners)}{few}"


class _Rows(GradientEstimator):
    """Looks up the rows of many steps at once."""

    target: LinearTarget

    def __init__(self, target: LinearTarget, batch_size: int | None) -> None:
        super().__init__(target, batch_size)
        self.cells = self.reads = target.size * (batch_size or 1)

    def gather(self, batches: np.ndarray) -> tuple[np.ndarray, ...]:
        return (self.target.floats.take(batches, axis=0),)

    def at(self, theta: np.ndarray, *gathered: np.ndarray) -> np.ndarray:
        return self.target.on_rows(theta, *gathered) if gathered else self.target.gradient(theta, None)


class _Affine(GradientEstimator):
    """For a few coefficients: sums each batch up as the h and c of its gradient h·θ − c, which leaves a step little."""

    target: LinearTarget

    def __init__(self, target: LinearTarget, batch_size: int | None) -> None:
        super().__init__(target, batch_size)
        self.cells, self.reads = target.size**2, self.reads * target.size
        self._prior, slope, offset = target.rough_weights
        self._slope, self._offset = (weight * target.rows / (batch_size or target.rows) for weight in (slope, offset))
        if target.size == 1:  # as complex numbers, one look-up fetches both terms
            a, y = target.floats.T
            self._terms = self._slope * a * a + 1j * (self._offset * a * y)

    def gather(self, batches: np.ndarray) -> tuple[np.ndarray, ...]:
        pull = self.target.rough_prior_pull
        if self.target.size == 1:
            sums = np.einsum("...i->...", self._terms.take(batches))
            return sums.real + self._prior[0], sums.imag + pull[0]
        taken = self.target.floats.take(batches, axis=0)
        sums = taken[..., :-1].swapaxes(-1, -2) @ taken
        return self._slope * sums[..., :-1] + np.diag(self._prior), self._offset * sums[..., -1] + pull

    def at(self, theta: np.ndarray, *gathered: np.ndarray) -> np.ndarray:
        h, c = gathered
        return np.matmul(h, theta[..., None])[..., 0] - c

    def written_out(self, theta: sp.Expr, *gathered: sp.Symbol) -> sp.Expr | None:
        if self.target.size > 1:
            return None
        h, c = gathered or map(sp.Float, self.gather(np.arange(self.target.rows)), (18, 18))
        return h * theta - c
