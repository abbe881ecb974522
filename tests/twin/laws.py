"""The oracle's own measures, as functions of their arguments, which are dual numbers."""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy import special

from .interpreter import WORDS, Dual, absolute, add_up, elementwise, entry, exp, log, where

LAST_COUNT = 36  # where an endless support is cut


class Discrete(NamedTuple):
    """A law on `first` + 0, 1, ..., `last`. It is valid where no `margins` are negative and its masses add to 1."""

    mass: Callable
    last: int
    margins: tuple = ()
    first: int = 0


class Continuous(NamedTuple):
    """`quantile` takes `dimension` uniform numbers to the components, which `log_density` takes in turn."""

    quantile: Callable
    log_density: Callable
    margins: tuple = ()
    dimension: int = 1


class OwnDensity(NamedTuple):
    """Drawn evenly from its range and weighted by its density, so its draws cannot follow a parameter."""

    log_density: Callable
    low: Dual
    high: Dual
    margins: tuple = ()


def positive(u):
    """A margin that rules out 0 as well."""
    return Dual(np.where(u.value == 0, -1, u.value))


def bernoulli(p=None, logits=None):
    p = WORDS["sigmoid"](None, logits) if p is None else p
    return Discrete(lambda x: where(x, p, 1 - p), 1, (p, 1 - p))


def binomial(n, p=None, logits=None):
    p = WORDS["sigmoid"](None, logits) if p is None else p

    def mass(x):
        failures = np.maximum(n.value - x.value, 0)
        return special.comb(n.value, x.value) * p**x * (1 - p) ** failures

    return Discrete(mass, int(np.nan_to_num(n.value).max()), (n, p, 1 - p))


def poisson(rate):
    return Discrete(lambda x: exp(-rate) * rate**x / special.factorial(x.value), LAST_COUNT, (rate,))


def geometric(p, start):
    def mass(x):
        return (x.value >= start.value) * p * (1 - p) ** np.maximum(x.value - start.value, 0)

    return Discrete(mass, LAST_COUNT, (positive(p), 1 - p))


def categorical(probs=None, logits=None):
    if logits:
        largest = reduce(np.maximum, [logit.value for logit in logits])
        weights = [exp(logit - largest) for logit in logits]
        probs = [weight / add_up(weights) for weight in weights]
    return Discrete(lambda x: entry(probs, x), len(probs) - 1, tuple(probs))


def own_mass(log_mass, low, high=None, normalize=None):
    """Without a `high`, it is on all the whole numbers and must fall fast."""
    first, last = (-LAST_COUNT // 2, LAST_COUNT) if high is None else (int(low.value), int(high.value - low.value))
    mass = add_up(exp(log_mass(Dual(first + k))) for k in range(last + 1)) if normalize else 1
    return Discrete(lambda x: exp(log_mass(x)) / mass, last, first=first)


def own_density(log_density, low, high, normalize=None):
    """The mass is taken to be 1 unless it is to be normalised, and then the density must be smooth."""
    if normalize is None:
        return OwnDensity(log_density, low, high)
    half, rule = (high - low) / 2, zip(*np.polynomial.legendre.leggauss(12), strict=True)
    mass = add_up(half * weight * exp(log_density(low + half * (1 + node))) for node, weight in rule)
    return OwnDensity(lambda x: log_density(x) - log(mass), low, high)


def location_scale(quantile, log_density):
    def law(location, scale):
        return Continuous(
            lambda u: [location + scale * quantile(u)],
            lambda x: log_density((x - location) / scale) - log(scale),
            (scale,),
        )

    return law


normal = location_scale(special.ndtri, lambda z: -(z**2) / 2 - np.log(2 * np.pi) / 2)
normal_cdf = elementwise(special.ndtr, lambda z: np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))
normal_quantile = elementwise(special.ndtri, lambda u: np.exp(special.ndtri(u) ** 2 / 2) * np.sqrt(2 * np.pi))
exponential = location_scale(lambda u: -np.log1p(-u), lambda z: -z)


def uniform(low, high):
    return Continuous(lambda u: [low + (high - low) * u], lambda x: -log(high - low), (high - low,))


def log_normal(mu, sigma):
    inner = normal(mu, sigma)
    return Continuous(
        lambda u: [exp(inner.quantile(u)[0])], lambda x: inner.log_density(log(x)) - log(x), inner.margins
    )


def gamma(shape, rate):
    """For a shape that does not depend on the parameter."""
    a = shape.value
    standard = location_scale(partial(special.gammaincinv, a), lambda z: (a - 1) * log(z) - z - special.gammaln(a))
    return standard(Dual(0), Dual(1) / rate)


def beta(a, b):
    """For b = 1."""
    return Continuous(lambda u: [exp(Dual(np.log(u)) / a)], lambda x: log(a) + (a - 1) * log(x), (positive(a),))


def truncated_normal(mean, std, low):
    kept = normal_cdf((mean - low) / std)
    return Continuous(
        lambda u: [mean - std * normal_quantile(kept * (1 - u))],
        lambda x: normal(mean, std).log_density(x) - log(kept),
        (positive(std),),
    )


def bivariate_normal(mean, scale_tril):
    (first, _), (shear, second) = scale_tril
    leading = normal(mean[0], first)

    def trailing(x):
        return normal(mean[1] + shear * (x - mean[0]) / first, second)

    return Continuous(
        lambda u, v: [x := leading.quantile(u)[0], *trailing(x).quantile(v)],
        lambda x, y: leading.log_density(x) + trailing(x).log_density(y),
        (positive(first), positive(second)),
        dimension=2,
    )


def log_prob(watch, name, law, x):
    """−∞ where there is no mass, and NaN where the law is no measure."""
    if isinstance(law, Discrete):
        k = np.clip(np.round(np.nan_to_num(x.value)), 0, law.last)
        mass = law.mass(Dual(k))
        has_mass, found = (x.value == k) & (mass.value != 0), log(mass)
    else:
        has_mass, found = True, law.log_density(x)
        for gap in SUPPORTS[name](law, x):
            has_mass = has_mass & (watch(gap).value >= 0)
    is_valid = reduce(np.logical_and, [watch(margin).value >= 0 for margin in law.margins], ~np.isnan(x.value))
    return where(Dual(is_valid), where(Dual(has_mass), found, Dual(-np.inf)), Dual(np.nan))


# For the families that log_prob is drawn with: what is not negative on the support.
SUPPORTS = {
    "Normal": lambda law, x: [],
    "Uniform": lambda law, x: [x - law.quantile(0)[0], law.quantile(1)[0] - x],
    "Exponential": lambda law, x: [x],
}
DISCRETE = {
    "Bernoulli": bernoulli,
    "Binomial": binomial,
    "Poisson": poisson,
    "Geometric": geometric,
    "Categorical": categorical,
    "Mass": own_mass,
}
CONTINUOUS = {
    "Normal": normal,
    "Uniform": uniform,
    "Exponential": lambda rate: exponential(Dual(0), Dual(1) / rate),
    "Laplace": location_scale(
        lambda u: np.sign(0.5 - u) * np.log(2 * np.minimum(u, 1 - u)), lambda z: -absolute(z) - np.log(2)
    ),
    "Cauchy": location_scale(lambda u: np.tan(np.pi * (u - 0.5)), lambda z: -log(np.pi * (1 + z**2))),
    "LogNormal": log_normal,
    "Gamma": gamma,
    "Beta": beta,
    "Density": own_density,
    "TruncatedNormal": truncated_normal,
    "MultivariateNormal": bivariate_normal,
}
