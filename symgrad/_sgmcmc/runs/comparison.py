"""Holds the draws of many independent chains against a posterior that is known, or is sampled too.

Standard errors come from the scatter between chains, so they allow for any autocorrelation within one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_EVEN, _ODD = slice(0, None, 2), slice(1, None, 2)
_RIDGE = 0.05  # keeps a covariance from few draws invertible, where the posterior's is about the identity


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

    def along(self, weights: np.ndarray) -> Marginals:
        none = np.zeros(weights.shape[1])
        return Marginals(self.mean @ weights, (weights * (self.matrix @ weights)).sum(axis=0), none, none)


@dataclass(frozen=True, eq=False)
class SampledLaw:
    """`draws` are shaped (chains, draws, coefficients).

    Attributes:
        pulls: For exact draws from a smooth density exp(−U) on all of space, ∇U·`spread` at each, for any fixed matrix.
            By Stein's identity their covariance with the draws is that matrix. So they are a control variate, which
            takes most of the noise out of the variances of a posterior that is nearly normal.
    """

    draws: np.ndarray
    pulls: np.ndarray | None = None
    spread: np.ndarray | None = None

    @property
    def mean(self) -> np.ndarray:
        return self.draws.mean(axis=(0, 1))

    def of_chains(self, chains: slice) -> "SampledLaw":
        return SampledLaw(self.draws[chains], None if self.pulls is None else self.pulls[chains], self.spread)

    def covariance(self) -> np.ndarray:
        return np.atleast_2d(np.cov(self.draws.reshape(-1, self.draws.shape[2]).T))

    def along(self, weights: np.ndarray) -> Marginals:
        """Each column of `weights` is a combination of the coefficients."""
        values = (self.draws - self.mean) @ weights
        terms = values**2
        if self.pulls is not None and self.spread is not None:
            control = values * (self.pulls @ weights) - (weights * (self.spread @ weights)).sum(axis=0)
            slopes = ((terms - terms.mean(axis=(0, 1))) * control).mean(axis=(0, 1)) / control.var(axis=(0, 1))
            terms = terms - slopes * control
        means, squares = values.mean(axis=1), terms.mean(axis=1)
        errors = (each.std(axis=0, ddof=1) / np.sqrt(len(values)) for each in (means, squares))
        return Marginals(self.mean @ weights, squares.mean(axis=0), *errors)

    def autocorrelation_times(self) -> np.ndarray:
        """In draws, for each coefficient: its own or its square's, whichever is longer."""
        gaps = self.draws - self.mean
        shares = [series.mean(axis=1).var(axis=0, ddof=1) / series.var(axis=(0, 1)) for series in (gaps, gaps**2)]
        return self.draws.shape[1] * np.maximum(*shares)


PosteriorLaw = KnownLaw | SampledLaw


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
    from scipy.linalg import eigh

    covariance, found = truth.covariance(), []
    whitening, identity = np.linalg.inv(np.linalg.cholesky(covariance)), np.eye(len(covariance))
    for choosing, measuring in ((_EVEN, _ODD), (_ODD, _EVEN)):
        top, bottom = own.of_chains(choosing).covariance(), truth.of_chains(choosing).covariance()
        if any_direction:
            pencil = [whitening @ matrix @ whitening.T + _RIDGE * identity for matrix in (top, bottom)]
            weights = whitening.T @ eigh(*pencil)[1][:, -1:]
        else:
            weights = identity[:, [np.argmax(top.diagonal() / bottom.diagonal())]]
        found += variance_ratios(own.of_chains(measuring).along(weights), truth.of_chains(measuring).along(weights))
    first, second = found
    return Ratio((first.value + second.value) / 2, float(np.hypot(first.error, second.error)) / 2)
