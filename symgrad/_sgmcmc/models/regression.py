"""The public regression model: data, a prior and a likelihood."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import sympy as sp
from flint import fmpq

from symgrad._balls import precision
from symgrad._base import limits
from symgrad._base.errors import InputError, unknown
from symgrad._data.columns import check_size
from symgrad._data.design import Coding, Design, design_of_arrays, design_of_file
from symgrad._sgmcmc.models.base import BaseModel
from symgrad._sgmcmc.models.gaussian_posterior import gaussian_posterior
from symgrad._sgmcmc.models.generalized_linear import CUMULANTS, GeneralizedLinear
from symgrad._sgmcmc.models.linear import LinearTarget
from symgrad._sgmcmc.models.posterior_check import posterior_by_quadrature
from symgrad._sgmcmc.models.quadrature import posterior_moments
from symgrad._sgmcmc.models.sums import Sums
from symgrad._sgmcmc.pickling import Pickled
from symgrad._sgmcmc.results import Moments, counted
from symgrad._sgmcmc.settings import listed, positive, shown
from symgrad._symbolic.numbers import exact

_LIKELIHOODS = ("gaussian", *CUMULANTS)
_METHODS = ("formula", "quadrature")
_NAMES_SHOWN = 30


Variances = tuple[tuple[sp.Expr, ...], sp.Rational | None]


def _variances(prior: object, noise: object, likelihood: object = "gaussian") -> Variances:
    """The prior variances as they were given, and the noise variance, which is None unless it is a given number."""

    def one(given: object) -> sp.Expr:
        is_flat = str(given).strip().lower().removeprefix("+") in ("inf", "infinity", "oo", "∞")
        return sp.oo if is_flat else positive(given, "The prior variance")

    priors = tuple(map(one, listed(prior, "The prior variance")))
    if not isinstance(likelihood, str) or likelihood not in _LIKELIHOODS:
        raise unknown("likelihood", likelihood, _LIKELIHOODS)
    if likelihood != "gaussian":
        if noise is not None:
            raise InputError(
                f"Only a Gaussian likelihood has a noise variance, and this is {likelihood}. Leave it out."
            )
        return priors, None
    if noise is None:
        raise InputError("A Gaussian likelihood needs a noise variance. Give a number, or 'estimate'.")
    if isinstance(noise, str) and noise.strip().lower() == "estimate":
        return priors, None
    try:
        return priors, positive(noise, "The noise variance")
    except InputError as refusal:
        raise InputError(f"{refusal} To take it from the residuals, give 'estimate'.") from None


def _means(given: object) -> tuple[sp.Rational, ...]:
    return tuple(exact(own, "The prior mean") for own in listed(given, "The prior mean"))


def _for_each(priors: tuple[sp.Expr, ...], names: Sequence[str], what: str = "prior variances") -> tuple[sp.Expr, ...]:
    if len(priors) not in (1, len(names)):
        raise InputError(
            f"There are {len(priors)} {what} for {counted(len(names), 'coefficient')}. Give one, or one for each "
            f"coefficient, with any intercept first: {_abridged(names)}."
        )
    return priors * (len(names) // len(priors))


class Regression(BaseModel):
    """The model θⱼ ~ Normal(prior_mean, prior_variance) and yᵢ | θ ~ Normal(aᵢ·θ, noise_variance), or the like.

    Args:
        features: The aᵢ: one column, rows of numbers, a data frame, or a mapping from names to columns.
            None fits an intercept alone.
        target: The yᵢ. Rows are matched by position.
        prior_variance: One number, or one for each coefficient with the intercept first. `math.inf` is a flat prior.
        noise_variance: A number, or "estimate" for the least-squares residual sum of squares over n − d.
        intercept: Puts a constant first among the features.
        likelihood: "gaussian", "logistic" or "poisson". With t = aᵢ·θ, a row's log-likelihood is y·t − softplus(t)
            or y·t − exp(t) for the last two, which take no noise variance.
        positive: The label of a logistic target that counts as 1. By default it is the later of two words in
            alphabetical order, such as "yes", or the later level of an ordered category.
        prior_mean: One number, or one for each coefficient.
        offset: A column that is added to aᵢ·θ, or the name of one among the features.
        categorical: Columns to code as indicators although they hold numbers. Text and a frame's categories always are.
        missing: "drop" leaves out the rows with a missing cell in use, which are refused by default.

    >>> import symgrad as sg
    >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
    >>> print(model.posterior(digits=4).variance[0])
    0.06250
    """

    _public = "Regression"
    sampling_target: LinearTarget | GeneralizedLinear
    _true_theta: tuple[float, ...] | None = None

    def __init__(
        self,
        features: Any,
        target: Any,
        *,
        prior_variance: object,
        noise_variance: object = None,
        intercept: bool = False,
        likelihood: str = "gaussian",
        positive: object = None,
        prior_mean: object = 0,
        offset: Any = None,
        categorical: str | Sequence[str] | None = None,
        missing: str = "refuse",
    ) -> None:
        variances, means = _variances(prior_variance, noise_variance, likelihood), _means(prior_mean)
        coding = Coding(bool(intercept), categorical, missing, _is_binary(likelihood, positive), positive)
        design = design_of_arrays(features, target, offset, coding)
        if isinstance(features, _Named):
            design = replace(design, notes=features.notes)
        self._set_up(design, variances, means, likelihood)

    @classmethod
    def from_csv(
        cls,
        path: str | PathLike[str],
        *,
        target: str,
        prior_variance: object,
        noise_variance: object = None,
        features: Sequence[str] | None = None,
        intercept: bool = False,
        likelihood: str = "gaussian",
        positive: object = None,
        prior_mean: object = 0,
        offset: str | None = None,
        categorical: str | Sequence[str] | None = None,
        missing: str = "refuse",
    ) -> "Regression":
        """Reads a data file, its decimals exactly. By default every named column but the target is a feature.

        >>> import pathlib, tempfile, symgrad as sg
        >>> path = pathlib.Path(tempfile.mkdtemp()) / "data.csv"
        >>> _ = path.write_text("Dose;Response\\n0,5;1,2\\n1,5;2,9\\n")
        >>> sg.Regression.from_csv(path, target="response", prior_variance=10, noise_variance=2).names
        ('Dose',)
        """
        variances, means = _variances(prior_variance, noise_variance, likelihood), _means(prior_mean)
        coding = Coding(bool(intercept), categorical, missing, _is_binary(likelihood, positive), positive)
        model = cls.__new__(cls)
        model._set_up(design_of_file(path, str(target), features, offset, coding), variances, means, likelihood)
        return model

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
        """Draws aᵢ ~ Normal(0, I), then θ from the prior, then the yᵢ. `features`, `target` and `true_theta` keep them.

        >>> import symgrad as sg
        >>> sg.Regression.simulate(rows=50, coefficients=2)
        <Regression on 50 rows: a1, a2; prior variance 10, noise variance 2>
        """
        given = [positive(own, "The prior variance") for own in listed(prior_variance, "The prior variance")]
        noise = positive(noise_variance, "The noise variance")
        n = limits.whole_number("rows", rows, 1, limits.ROWS)
        d = limits.whole_number("coefficients", coefficients, 1, limits.COEFFICIENTS)
        check_size(n, d + 1)
        priors = _for_each(tuple(given), [f"a{j + 1}" for j in range(d)])
        if max(*priors, noise) > sys.float_info.max:
            raise InputError("A variance is too large to simulate in float64. Rescale it.")
        rng = np.random.default_rng(limits.whole_number("seed", seed, 0, 2**128))
        a = rng.standard_normal((n, d))
        theta = rng.normal(0, np.sqrt(np.array(priors, dtype=float)), d)
        y = (a * theta).sum(axis=1) + rng.normal(0, math.sqrt(noise), n)
        model = cls(a if d > 1 else a[:, 0], y, prior_variance=priors, noise_variance=noise)
        model._true_theta = tuple(theta.tolist())
        return model

    def _set_up(
        self,
        design: Design,
        variances: Variances,
        means: tuple[sp.Rational, ...],
        likelihood: str,
        sums: Sums[fmpq] | None = None,
    ) -> None:
        """`sums` are those of another Gaussian model on the same design."""
        self._design, names = design, [column.name for column in design.features]
        priors, means = _for_each(variances[0], names), _for_each(means, names, "prior means")
        if likelihood == "gaussian":
            with precision.exclusive("Summing the data"):
                if sums is None:
                    response = design.target if design.offset is None else design.target.minus(design.offset)
                    sums = Sums([*design.features, response])
                self.sampling_target = LinearTarget(sums, priors, variances[1], means, design.offset is not None)
        else:
            with precision.exclusive("The search for the posterior's mode"):
                columns = [*design.features, design.target]
                self.sampling_target = GeneralizedLinear(columns, priors, likelihood, means, design.offset)
                _ = self.sampling_target.modes  # refuses a posterior that cannot be normalised
        self.sampling_target.data_notes = design.notes

    @property
    def prior_mean(self) -> sp.Rational | tuple[sp.Rational, ...]:
        """One exact number if all coefficients share it, and otherwise one for each."""
        means = self.sampling_target.prior_means
        return means[0] if len(set(means)) == 1 else means

    @property
    def prior_variance(self) -> sp.Expr | tuple[sp.Expr, ...]:
        """One exact number if all coefficients share it, and otherwise one for each."""
        priors = self.sampling_target.prior_variances
        return priors[0] if len(set(priors)) == 1 else priors

    @property
    def likelihood(self) -> str:
        return self.sampling_target.likelihood

    @property
    def noise_variance(self) -> sp.Rational | None:
        """As it was given, or its exact estimate. Only a Gaussian likelihood has one."""
        if not self.sampling_target.is_gaussian:
            return None
        with precision.exclusive("Estimating the noise variance"):
            return self.sampling_target.noise_variance

    @property
    def features(self) -> np.ndarray:
        """The aᵢ in float64, shaped (rows, coefficients). An intercept is their first column."""
        return self.sampling_target.features.copy()

    @property
    def target(self) -> np.ndarray:
        """The yᵢ in float64."""
        return self._design.target.floats().copy()

    @property
    def true_theta(self) -> np.ndarray | None:
        """The θ from which `simulate` drew the data. None for any other model."""
        return None if self._true_theta is None else np.array(self._true_theta)

    def replace(self, *, prior_variance: object = None, noise_variance: object = None) -> "Regression":
        """The same data under other variances. The sums over its rows are shared.

        >>> import math, symgrad as sg
        >>> model = sg.Regression([1, 2], [1, 3], prior_variance=1, noise_variance=1)
        >>> print(model.replace(prior_variance=math.inf).posterior(digits=3).mean[0])
        1.40
        """
        given = self._variance_arguments()
        variances = _variances(
            given["prior_variance"] if prior_variance is None else prior_variance,
            given["noise_variance"] if noise_variance is None else noise_variance,
            self.likelihood,
        )
        other, target = type(self).__new__(type(self)), self.sampling_target
        sums = target.sums if target.is_gaussian else None
        other._set_up(self._design, variances, target.prior_means, self.likelihood, sums)
        other._true_theta = self._true_theta
        return other

    def posterior(self, *, digits: int = 15, method: str = "formula", temperature: object = 1) -> Moments:
        """The covariance Λ⁻¹ and the mean Λ⁻¹·(μθ/σθ² + Σ aᵢ(yᵢ − offsetᵢ)/σY²), where Λ = I/σθ² + Σ aᵢaᵢᵀ/σY².

        A temperature multiplies the covariance. For one coefficient, `method="quadrature"` integrates prior ×
        likelihood instead, as a check. Another likelihood has only that method, for one or two coefficients.

        >>> import symgrad as sg
        >>> print(sg.Regression([1, 2], [1, 3], prior_variance=1, noise_variance=1).posterior(digits=5).mean[0])
        1.1667
        """
        if method not in _METHODS:
            raise unknown("method", method, _METHODS)
        target, heat = self.sampling_target, positive(temperature, "The temperature")
        with precision.exclusive("The posterior"):
            if not target.is_gaussian:
                with precision.working(precision.bits_for(digits)):
                    return posterior_moments(target, heat, digits)
            with precision.working(precision.bits_for(digits) + 10):
                return (gaussian_posterior if method == "formula" else posterior_by_quadrature)(target, heat, digits)

    def _variance_arguments(self) -> dict[str, object]:
        target = self.sampling_target
        noise = (target.given_noise_variance or "estimate") if target.is_gaussian else None
        return {"prior_variance": self.prior_variance, "noise_variance": noise}

    def _arguments(self) -> dict[str, Any]:
        features, response, offset = self._design.features, self._design.target, self._design.offset
        labels = response.labels
        return {
            "features": _Named([(column.name, column.cells) for column in features], self._design.notes),
            "target": {response.name: np.array(labels)[response.cells] if labels else response.cells},
            "likelihood": self.likelihood,
            "positive": labels and labels[1],
            "prior_mean": self.prior_mean,
            "offset": None if offset is None else {offset.name: offset.cells},
            **self._variance_arguments(),
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return *super().__reduce__(), self._true_theta

    def __setstate__(self, true_theta: tuple[float, ...]) -> None:
        self._true_theta = true_theta

    def __repr__(self) -> str:
        target, priors = self.sampling_target, self.sampling_target.prior_variances
        each = ["inf" if own is sp.oo else shown(own) for own in (priors if len(set(priors)) > 1 else priors[:1])]
        prior = "flat prior" if each == ["inf"] else f"prior variance {_abridged(each)}"
        if any(means := target.prior_means):
            each = [shown(own) for own in (means if len(set(means)) > 1 else means[:1])]
            prior = f"prior mean {_abridged(each)}, {prior}"
        if self._design.offset is not None:
            prior = f"offset {self._design.offset.name}; {prior}"
        if not target.is_gaussian:
            rest = f"{target.likelihood} likelihood"
        elif (noise := target.given_noise_variance) is None:
            rest = f"noise variance {target.rough_noise_variance:.6g} (estimated)"
        else:
            rest = f"noise variance {shown(noise)}"
        return f"<Regression on {counted(self.rows, 'row')}: {_abridged(self.names)}; {prior}, {rest}>"


@dataclass(frozen=True)
class _Named(Pickled):
    """Columns by name, as a mapping gives them, except that two may share a name, and the notes on their reading."""

    columns: list[tuple[str, np.ndarray]]
    notes: tuple[str, ...] = ()

    def items(self) -> list[tuple[str, np.ndarray]]:
        return self.columns


def _abridged(words: Sequence[str]) -> str:
    return ", ".join(words if len(words) <= _NAMES_SHOWN else [*words[:3], "...", words[-1]])


def _is_binary(likelihood: str, positive: object) -> bool:
    if positive is not None and likelihood != "logistic":
        raise InputError(f"Only a logistic target has a label that counts as 1, and the likelihood is {likelihood}.")
    return likelihood == "logistic"
