"""Logistic and Poisson regression with a Gaussian or flat prior.

θ enters a row through its predictor t = a·θ + offset alone. So SymPy differentiates in t, and the chain rule is a
matrix product. Both energies are convex, so there is one mode at most.
"""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Literal, NamedTuple

import numpy as np
import sympy as sp

from symgrad._balls.floats import FloatFunction
from symgrad._base.errors import InputError
from symgrad._data.columns import Column
from symgrad._sgmcmc.models.energies import Energies
from symgrad._sgmcmc.models.likelihood import CHUNK_CELLS, LikelihoodTarget, PredictorForm, label_notes
from symgrad._sgmcmc.models.modes import Mode, descend, taylor_error, unit_scales
from symgrad._sgmcmc.models.quadratic import OuterProducts, Quadratic
from symgrad._symbolic import functions as fn
from symgrad._symbolic.parser import symbol

PREDICTOR, RESPONSE, OFFSET = symbol("t"), symbol("y"), symbol("o")

# A row's log-likelihood is y·t less this function of t, the family's cumulant function.
CUMULANTS = {"logistic": fn.softplus(PREDICTOR), "poisson": sp.exp(PREDICTOR)}

_LOOSE_PREDICTOR = 1e4  # a variance of t so large that the data may not hold it at all


@cache
def _derivative(likelihood: str, order: int) -> FloatFunction:
    """Of a row's energy, in its predictor."""
    return FloatFunction([PREDICTOR, RESPONSE], [(CUMULANTS[likelihood] - RESPONSE * PREDICTOR).diff(PREDICTOR, order)])


class _CountedRows(NamedTuple):
    """Rows of the data, each of which occurs `counts` times."""

    likelihood: str
    features: np.ndarray
    response: np.ndarray
    offsets: np.ndarray | None
    counts: np.ndarray | None = None

    def terms(self, order: int, points: np.ndarray) -> np.ndarray:
        """That derivative of each row's energy in its predictor, times its count, shaped (points, rows)."""
        predictors = points @ self.features.T
        if self.offsets is not None:
            predictors += self.offsets
        (terms,) = _derivative(self.likelihood, order)(predictors, self.response)
        return terms if self.counts is None else terms * self.counts

    def merged(self) -> "_CountedRows":
        """With equal rows as one. Categories and rare events leave few that differ."""
        table = np.column_stack([self.features, self.response, *([] if self.offsets is None else [self.offsets])])
        as_bytes = np.ascontiguousarray(table).view(f"V{table[0].nbytes}")
        _, first, counts = np.unique(as_bytes, return_index=True, return_counts=True)
        if 2 * len(first) > len(table):
            return self
        offsets = None if self.offsets is None else self.offsets[first]
        return _CountedRows(self.likelihood, self.features[first], self.response[first], offsets, counts.astype(float))


class GeneralizedLinear(LikelihoodTarget):
    """`columns` are the features and then the target. A prior variance of `sympy.oo` is a flat prior."""

    is_gaussian: Literal[False] = False
    always_pulls_inwards = True  # U is convex, and a model without a minimum is refused

    def __init__(
        self,
        columns: Sequence[Column],
        prior_variances: Sequence[sp.Expr],
        likelihood: str,
        prior_means: Sequence[sp.Rational],
        offset: Column | None,
    ) -> None:
        self.prior_means, self.offset = tuple(prior_means), offset
        self._centre = np.array([float(mean) for mean in prior_means])
        self._offsets = None if offset is None else offset.floats()
        self.columns, self.prior_variances, self.likelihood = tuple(columns), tuple(prior_variances), likelihood
        self.features = np.column_stack([column.floats() for column in columns[:-1]])
        self.response = _checked_response(columns[-1], likelihood)
        self.names, self.rows = tuple(column.name for column in columns[:-1]), len(self.response)
        self.prior_precisions = np.array([float(1 / variance) for variance in prior_variances])
        self._rows = _CountedRows(likelihood, self.features, self.response, self._offsets)
        self.predictor_form = PredictorForm(
            likelihood,
            CUMULANTS[likelihood],
            self.features,
            self.response,
            self.prior_precisions,
            self._centre,
            offset is not None,
        )

    @property
    def notes(self) -> tuple[str, ...]:
        return *self.data_notes, *label_notes(self.columns)

    @cached_property
    def energies(self) -> Energies:
        suffixes = [""] if self.size == 1 else [str(j + 1) for j in range(self.size)]
        thetas, features = ([symbol(stem + suffix) for suffix in suffixes] for stem in ("theta", "a"))
        predictor = sp.Add(*(a * theta for a, theta in zip(features, thetas, strict=True)))
        priors = zip(thetas, self.prior_means, self.prior_variances, strict=True)
        prior = sp.Add(*((theta - mean) ** 2 / (2 * variance) for theta, mean, variance in priors))
        columns = dict(zip([*features, RESPONSE], self.columns, strict=True))
        if self.offset is not None:
            predictor, columns[OFFSET] = predictor + OFFSET, self.offset
        row = (CUMULANTS[self.likelihood] - RESPONSE * PREDICTOR).xreplace({PREDICTOR: predictor})
        return Energies(tuple(thetas), prior, row, columns)

    @cached_property
    def _merged(self) -> _CountedRows:
        return self._rows.merged()

    @property
    def distinct_rows(self) -> int:
        return len(self._merged.response)

    def energy(self, points: np.ndarray) -> np.ndarray:
        def total(x: np.ndarray) -> np.ndarray:
            return self._merged.terms(0, x).sum(axis=1) + (x - self._centre) ** 2 @ self.prior_precisions / 2

        totals = self.in_chunks(total, points, self._chunk)
        return np.where(np.isnan(totals), np.inf, totals)

    @property
    def _chunk(self) -> int:
        """With many coefficients the features do not fit the cache, so one pass over them serves as many points."""
        return max(CHUNK_CELLS // self.distinct_rows, min(self.size, 64))

    def derivatives(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = self._merged
        hessians = self.in_chunks(lambda x: (rows.features.T * rows.terms(2, x)[:, None]) @ rows.features, points)
        return self.gradient(points, None), hessians + np.diag(self.prior_precisions)

    def row_gradients(self, points: np.ndarray) -> np.ndarray:
        return self._rows.terms(1, points)[:, :, None] * self.features

    def gradient(self, theta: np.ndarray, batches: np.ndarray | None) -> np.ndarray:
        of_prior = (theta - self._centre) * self.prior_precisions
        if batches is None:
            rows = self._merged
            return self.in_chunks(lambda x: rows.terms(1, x) @ rows.features, theta, self._chunk) + of_prior
        features = self.features.take(batches, axis=0)
        predictors = (features @ theta[:, :, None])[..., 0]
        if self._offsets is not None:
            predictors += self._offsets.take(batches)
        (slopes,) = _derivative(self.likelihood, 1)(predictors, self.response.take(batches))
        return (slopes[:, None] @ features)[:, 0] * (self.rows / batches.shape[1]) + of_prior

    @cached_property
    def modes(self) -> list[Mode]:
        is_flat = self.prior_precisions == 0
        self._require_independent(is_flat)
        (point,), (energy,) = descend(self, self._start()[None])
        (gradient,), (hessian,) = self.derivatives(point[None])
        error = taylor_error(point, gradient, hessian)
        scales = np.outer(*[unit_scales(hessian)] * 2)
        spread = np.linalg.inv(hessian * scales) * scales if error < np.inf else None
        if spread is None or ((self.features @ spread) * self.features).sum(axis=1).max() > _LOOSE_PREDICTOR:
            self._require_overlap(is_flat)
        if spread is None:
            raise InputError(
                "No mode can be found: Newton's method did not settle in float64. Rescale the features, leave out "
                "one that nearly repeats the others, or give a smaller prior variance."
            )
        return [Mode(point, float(energy), spread, error)]

    @cached_property
    def quadratic(self) -> Quadratic:
        mode = self.modes[0]
        hessians = OuterProducts(self.features, self._rows.terms(2, mode.point[None])[0])
        gradients = self.row_gradients(mode.point[None])[0]
        return Quadratic(mode.point, np.diag(self.prior_precisions), gradients, hessians, mode.error)

    def _start(self) -> np.ndarray:
        """Where the predictors are nearest to 0. Far from there the curvature underflows or overflows."""
        return np.zeros(self.size) if self._offsets is None else np.linalg.lstsq(self.features, -self._offsets)[0]

    def _flat_features(self, is_flat: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """The columns that the prior does not hold, scaled to a largest entry of 1, and their names."""
        features = self.features[:, is_flat]
        sizes = np.abs(features).max(axis=0)
        return features / np.where(sizes > 0, sizes, 1), [self.names[j] for j in np.flatnonzero(is_flat)]

    def _require_independent(self, is_flat: np.ndarray) -> None:
        features, names = self._flat_features(is_flat)
        if names and np.linalg.matrix_rank(features) < len(names):
            weights = np.linalg.eigh(features.T @ features)[1][:, 0]
            involved = [repr(name) for name, weight in zip(names, weights, strict=True) if abs(weight) > 1e-6]
            cause = "columns {} are collinear" if len(involved) > 1 else "column {} is all zeros"
            raise InputError(
                f"With a flat prior the posterior cannot be normalised, because {cause.format(', '.join(involved))}. "
                "Leave a column out, or give a finite prior variance."
            )

    def _require_overlap(self, is_flat: np.ndarray) -> None:
        """Refuses data with a direction along which no row's likelihood falls, by a linear program.

        That is the condition for a maximum to exist (Albert and Anderson, Biometrika 71, 1984).
        """
        from scipy.optimize import linprog

        features, names = self._flat_features(is_flat)
        if not names:
            return
        # Each row's predictor may move only the way that makes the row more likely. A positive count's may not move.
        upper = np.where(self.response == 0, 1, -1)[:, None] * features
        if self.likelihood == "poisson":
            upper = np.concatenate([upper, features[self.response > 0]])
        found = linprog(upper.sum(axis=0), A_ub=upper, b_ub=np.zeros(len(upper)), bounds=(-1, 1))
        if found.success and found.fun < -1e-6:
            involved = ", ".join(repr(name) for name, weight in zip(names, found.x, strict=True) if abs(weight) > 1e-6)
            parted = "0s from its 1s" if self.likelihood == "logistic" else "zeros from its other counts"
            raise InputError(
                f"With a flat prior the posterior cannot be normalised, because the data is separable: {involved} can "
                f"part the target's {parted}, so the likelihood never stops rising. Give a finite prior variance."
            )


def _checked_response(column: Column, likelihood: str) -> np.ndarray:
    values = column.floats()
    is_binary = likelihood == "logistic"
    is_valid = (values == 0) | (values == 1) if is_binary else (values >= 0) & (values == np.floor(values))
    if is_valid.all():
        return values
    row = int(is_valid.argmin())
    found = f"but data row {row + 1:,} of {column.name!r} holds {values[row]:.15g}"
    if not is_binary:
        raise InputError(f"A Poisson target must be a count (0, 1, 2...), {found}. Mend it, or use another likelihood.")
    if len(codes := np.unique(values)) == 2:
        remedy = f"Say which of its two values is 1, as in positive={codes[1]:.15g} or --positive {codes[1]:.15g}"
    else:
        remedy = "Mend it, or use another likelihood"
    raise InputError(f"A logistic target must be 0 or 1, {found}. {remedy}.")
