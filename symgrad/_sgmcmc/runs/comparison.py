"""Holds the draws of many independent chains against a posterior that is known, or is sampled too.

Standard errors come from the scatter between chains, so they allow for any autocorrelation within one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_EVEN, _ODD = slice(0, None, 2), slice(1, None, 2)
_LEAST_VARIANCE = 0.2  # over the posterior's. Less is the noise of few draws in many dimensions


class Marginals(NamedTuple):
    """The means and variances of some combinations of the coefficients, with their standard errors."""

    mean: np.ndarray
    variance: np.ndarray
    mean_error: np.ndarray
    variance_error: np.ndarray


@dataclass(frozen=True, eq=False)
class KnownLaw:
    """A mean and a covariance without sampling error. Its methods are those of `SampledLaw`."""

    mean: np.ndarray
    matrix: np.ndarray

    def of_chains(self, chains: slice) -> "KnownLaw":
        return self

    def covariance(self) -> np.ndarray:
        return self.matrix

    sharp_covariance = covariance

    def along(self, weights: np.ndarray) -> Marginals:
        none = np.zeros(weights.shape[1])
        return Marginals(self.mean @ weights, (weights * (self.matrix @ weights)).sum(axis=0), none, none)


class CovarianceControl(NamedTuple):
    """A control variate for the covariance of some draws: two series of their shape, whose own covariance is known.

    The closer the two follow the draws, the more noise they take out. If they do not, they add no bias.
    """

    left: np.ndarray
    right: np.ndarray
    covariance: np.ndarray

    def of_chains(self, chains: slice) -> "CovarianceControl":
        return CovarianceControl(self.left[chains], self.right[chains], self.covariance)


@dataclass(frozen=True, eq=False)
class SampledLaw:
    """`draws` are shaped (chains, draws, coefficients)."""

    draws: np.ndarray
    control: CovarianceControl | None = None

    @property
    def mean(self) -> np.ndarray:
        return self.draws.mean(axis=(0, 1))

    def of_chains(self, chains: slice) -> "SampledLaw":
        return SampledLaw(self.draws[chains], self.control and self.control.of_chains(chains))

    def covariance(self) -> np.ndarray:
        """Of the draws alone, so that it is positive semidefinite."""
        return _covariance(self.draws, self.draws)

    def sharp_covariance(self) -> np.ndarray:
        """With the control variate, at one slope for all entries."""
        if self.control is None:
            return self.covariance()
        slope = np.median(self._terms(np.eye(self.draws.shape[2]))[2])
        excess = _covariance(self.control.left, self.control.right) - self.control.covariance
        return self.covariance() - slope * (excess + excess.T) / 2

    def along(self, weights: np.ndarray) -> Marginals:
        """Each column of `weights` is a combination of the coefficients."""
        values, squares, _ = self._terms(weights)
        means, variances = values.mean(axis=1), squares.mean(axis=1)
        errors = (each.std(axis=0, ddof=1) / np.sqrt(len(values)) for each in (means, variances))
        return Marginals(self.mean @ weights, variances.mean(axis=0), *errors)

    def _terms(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The centred combinations, their squares less what the control explains, and the slopes of that regression."""
        values = _centred(self.draws @ weights)
        squares = values**2
        if self.control is None:
            return values, squares, np.zeros(weights.shape[1])
        left, right, known = self.control
        products = _centred(left @ weights) * _centred(right @ weights) - (weights * (known @ weights)).sum(axis=0)
        slopes = (_centred(squares) * products).mean(axis=(0, 1)) / products.var(axis=(0, 1))
        return values, squares - slopes * products, slopes

    def autocorrelation_times(self) -> np.ndarray:
        """In draws, for each coefficient: its own or its square's, whichever is longer."""
        gaps = self.draws - self.mean
        shares = [series.mean(axis=1).var(axis=0, ddof=1) / series.var(axis=(0, 1)) for series in (gaps, gaps**2)]
        return self.draws.shape[1] * np.maximum(*shares)


PosteriorLaw = KnownLaw | SampledLaw


def _centred(series: np.ndarray) -> np.ndarray:
    return series - series.mean(axis=(0, 1))


def _covariance(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.tensordot(_centred(left), _centred(right), ((0, 1), (0, 1))) / left[..., 0].size


class Ratio(NamedTuple):
    """A chain's variance over the posterior's, and its standard error."""

    value: float
    error: float


def variance_ratios(own: Marginals, truth: Marginals) -> list[Ratio]:
    ratios = own.variance / truth.variance
    errors = ratios * np.hypot(own.variance_error / own.variance, truth.variance_error / truth.variance)
    return list(map(Ratio, ratios.tolist(), errors.tolist()))


def worst_ratio(own: SampledLaw, truth: PosteriorLaw, *, any_direction: bool) -> Ratio:
    """In the worst direction, or for the worst coefficient.

    The largest of many noisy ratios is too large. So half of the chains choose where to look and the other half
    measure there, and then they swap.
    """
    covariance, found = truth.covariance(), []
    whitening, identity = np.linalg.inv(np.linalg.cholesky(covariance)), np.eye(len(covariance))
    for choosing, measuring in ((_EVEN, _ODD), (_ODD, _EVEN)):
        top, bottom = (law.of_chains(choosing).sharp_covariance() for law in (own, truth))
        if any_direction:
            values, axes = np.linalg.eigh(whitening @ bottom @ whitening.T)
            basis = whitening.T @ axes / np.sqrt(np.maximum(values, _LEAST_VARIANCE))
            weights = basis @ np.linalg.eigh(basis.T @ top @ basis)[1][:, -1:]
        else:
            weights = identity[:, [np.argmax(top.diagonal() / bottom.diagonal())]]
        found += variance_ratios(own.of_chains(measuring).along(weights), truth.of_chains(measuring).along(weights))
    first, second = found
    return Ratio((first.value + second.value) / 2, float(np.hypot(first.error, second.error)) / 2)
