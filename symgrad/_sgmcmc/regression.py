"""The public model: data, a prior and a likelihood."""

import math
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Any

import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls import precision
from symgrad._base import limits
from symgrad._base.errors import InputError, unknown
from symgrad._data.columns import Column, array_column, check_size, split_columns
from symgrad._data.table import Table
from symgrad._sgmcmc.results import Moments, counted, moments_of
from symgrad._sgmcmc.settings import positive, shown
from symgrad._sgmcmc.targets.linear import LinearModel
from symgrad._sgmcmc.targets.posterior_check import posterior_by_quadrature
from symgrad._sgmcmc.targets.sums import Sums

_METHODS = ("formula", "quadrature")


def _variances(prior: object, noise: object) -> tuple[sp.Expr, sp.Rational]:
    is_flat = str(prior).strip().lower().removeprefix("+") in ("inf", "infinity", "oo", "∞")
    return sp.oo if is_flat else positive(prior, "The prior variance"), positive(noise, "The noise variance")


def _check_coefficients(count: int) -> None:
    if not count:
        raise InputError("There is no coefficient to fit. Give a feature column, or ask for an intercept.")
    if count > limits.COEFFICIENTS:
        raise InputError(
            f"There are {count} coefficients, past the limit of {limits.COEFFICIENTS}. Use fewer features."
        )


class Regression:
    """The model θ ~ Normal(0, prior_variance·I) and yᵢ | θ ~ Normal(aᵢ·θ, noise_variance).

    Args:
        features: The aᵢ: one column, rows of numbers, a data frame, or a mapping from names to columns.
            None fits an intercept alone.
        target: The yᵢ. Rows are matched by position.
        prior_variance: `math.inf` gives a flat prior.
        intercept: Puts a constant first among the features.

    >>> import symgrad as sg
    >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
    >>> print(model.posterior(digits=4).variance[0])
    0.06250
    """

    _model: LinearModel

    def __init__(
        self, features: Any, target: Any, *, prior_variance: object, noise_variance: object, intercept: bool = False
    ) -> None:
        variances = _variances(prior_variance, noise_variance)
        inputs = [] if features is None else split_columns(features, "The features", "a")
        outputs = split_columns(target, "The target", "y")
        if len(outputs) != 1:
            raise InputError(f"The target must be one column; got {len(outputs)}.")
        _check_coefficients(len(inputs) + bool(intercept))
        rows = len(outputs[0][1])
        for name, values in inputs:
            if len(values) != rows:
                raise InputError(f"Feature {name!r} has {len(values)} rows and the target {rows}. They must match.")
        if not rows:
            raise InputError("The data has no rows. Give at least one.")
        check_size(rows, len(inputs) + 1)
        self._model = _build([array_column(*column) for column in inputs + outputs], intercept, variances)

    @classmethod
    def from_csv(
        cls,
        path: str | PathLike[str],
        *,
        target: str,
        prior_variance: object,
        noise_variance: object,
        features: Sequence[str] | None = None,
        intercept: bool = False,
    ) -> "Regression":
        """Reads a data file, its decimals exactly. By default every named column but the target is a feature.

        >>> import pathlib, tempfile, symgrad as sg
        >>> path = pathlib.Path(tempfile.mkdtemp()) / "data.csv"
        >>> _ = path.write_text("Dose;Response\\n0,5;1,2\\n1,5;2,9\\n")
        >>> sg.Regression.from_csv(path, target="response", prior_variance=10, noise_variance=2).names
        ('Dose',)
        """
        variances = _variances(prior_variance, noise_variance)
        table = Table.open(path, str(target))
        response = table.position(str(target))
        if features is None:
            chosen = [j for j in table.data_positions() if j != response]
        else:
            names = features if isinstance(features, Iterable) and not isinstance(features, str) else [features]
            chosen = [table.position(str(name)) for name in names]
        if response in chosen:
            raise InputError(f"Column {target!r} is both the target and a feature. Take it out of the features.")
        if twice := [name for name, count in Counter(table.header[j] for j in chosen).items() if count > 1]:
            raise InputError(f"{table.source}: the features hold {twice[0]!r} twice. Rename one, or leave one out.")
        _check_coefficients(len(chosen) + bool(intercept))
        return cls._of(_build(table.columns([*chosen, response]), intercept, variances))

    @classmethod
    def simulate(
        cls,
        *,
        rows: int = 1000,
        coefficients: int = 1,
        prior_variance: object = 10,
        noise_variance: object = 2,
        seed: int = 0,
    ) -> "Regression":
        """Draws aᵢ ~ Normal(0, I), then θ from the prior, then the yᵢ.

        >>> import symgrad as sg
        >>> sg.Regression.simulate(rows=50, coefficients=2)
        <Regression on 50 rows: a1, a2; prior variance 10, noise variance 2>
        """
        prior, noise = positive(prior_variance, "The prior variance"), positive(noise_variance, "The noise variance")
        n = limits.whole_number("rows", rows, 1, limits.ROWS)
        d = limits.whole_number("coefficients", coefficients, 1, limits.COEFFICIENTS)
        check_size(n, d + 1)
        if max(prior, noise) > sys.float_info.max:
            raise InputError("A variance is too large to simulate in float64. Rescale it.")
        rng = np.random.default_rng(limits.whole_number("seed", seed, 0, 2**128))
        a = rng.standard_normal((n, d))
        y = (a * rng.normal(0, math.sqrt(prior), d)).sum(axis=1) + rng.normal(0, math.sqrt(noise), n)
        return cls(a if d > 1 else a[:, 0], y, prior_variance=prior, noise_variance=noise)

    @classmethod
    def _of(cls, model: LinearModel) -> "Regression":
        self = cls.__new__(cls)
        self._model = model
        return self

    @property
    def rows(self) -> int:
        return self._model.rows

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each coefficient."""
        return self._model.names

    @property
    def prior_variance(self) -> sp.Expr:
        return self._model.prior_variance

    @property
    def noise_variance(self) -> sp.Rational:
        return self._model.noise_variance

    def replace(self, *, prior_variance: object = None, noise_variance: object = None) -> "Regression":
        """The same data under other variances. The sums over its rows are shared.

        >>> import math, symgrad as sg
        >>> model = sg.Regression([1, 2], [1, 3], prior_variance=1, noise_variance=1)
        >>> print(model.replace(prior_variance=math.inf).posterior(digits=3).mean[0])
        1.40
        """
        variances = _variances(
            self.prior_variance if prior_variance is None else prior_variance,
            self.noise_variance if noise_variance is None else noise_variance,
        )
        return self._of(_checked(LinearModel(self._model.sums, *variances)))

    def posterior(self, *, digits: int = 15, method: str = "formula") -> Moments:
        """The covariance Λ⁻¹ and the mean Λ⁻¹·Σ aᵢyᵢ/σY², where Λ = I/σθ² + Σ aᵢaᵢᵀ/σY².

        For one coefficient, `method="quadrature"` integrates prior × likelihood instead, as a check.

        >>> import symgrad as sg
        >>> print(sg.Regression([1, 2], [1, 3], prior_variance=1, noise_variance=1).posterior(digits=5).mean[0])
        1.1667
        """
        if method not in _METHODS:
            raise unknown("method", method, _METHODS)
        with precision.exclusive("The posterior"), precision.working(precision.bits_for(digits) + 10):
            if method == "quadrature":
                return moments_of(posterior_by_quadrature(self._model, digits), 1)
            numbers = [*self._model.mean, *self._model.covariance.entries()]
            return moments_of([precision.to_value(arb(x), digits) for x in numbers], self._model.size)

    def __repr__(self) -> str:
        prior = "flat prior" if self.prior_variance is sp.oo else f"prior variance {shown(self.prior_variance)}"
        return (
            f"<Regression on {counted(self.rows, 'row')}: {', '.join(self.names)}; {prior}, "
            f"noise variance {shown(self.noise_variance)}>"
        )


def _build(columns: list[Column], intercept: bool, variances: tuple[sp.Expr, sp.Rational]) -> LinearModel:
    ones = [Column("intercept", np.ones(len(columns[-1]), dtype=object))] if intercept else []
    return _checked(LinearModel(Sums(ones + columns), *variances))


def _checked(model: LinearModel) -> LinearModel:
    with precision.exclusive("Summing the data"):
        _ = model.mean  # refuses a flat prior on collinear columns
    return model
