"""Seeded logistic and Poisson regressions whose posteriors are far from normal."""

from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    kind: str
    likelihood: str
    features: np.ndarray
    target: np.ndarray
    prior_variance: float
    batch_size: int | None

    def __str__(self):
        rows, size = self.features.shape
        return (
            f"{self.kind}, {self.likelihood}, {rows} × {size} with a total of {self.target.sum():g}, "
            f"prior variance {self.prior_variance:g}, batch size {self.batch_size}"
        )


def with_intercept(rng, rows, size):
    return np.column_stack([np.ones(rows), rng.normal(rng.choice([0, 1]), 1, (rows, size - 1)).round(1)])


def simulated(rng, likelihood, predictors):
    return (
        rng.poisson(np.exp(predictors)) if likelihood == "poisson" else rng.logistic(size=len(predictors)) < predictors
    )


def rare_events(rng, likelihood):
    rows, size = rng.choice([50, 200, 1000]), rng.integers(1, 4)
    features = np.column_stack([np.ones(rows), rng.choice([-1, 0, 1], (rows, size - 1))])
    return likelihood, features, rng.permutation(rows) < rng.integers(0, 9), rng.choice([10, 25, 100])


def empty_levels(rng, likelihood):
    size = rng.integers(2, 5)
    levels = np.repeat(np.arange(size), rng.integers(4, 16, size))
    features, target = np.eye(size)[levels], simulated(rng, likelihood, np.zeros(len(levels)))
    if rng.random() < 0.5:
        features[:, 0] = 1
    return likelihood, features, target * (levels < size - 1), rng.choice([4, 10, 25, 100])


def near_separation(rng, _):
    features = with_intercept(rng, rng.integers(12, 41), rng.integers(2, 5))
    order = np.argsort(features[:, 1:] @ rng.normal(size=features.shape[1] - 1))
    target = np.arange(len(order)) >= (middle := len(order) // 2)
    if rng.random() < 0.7:
        target[[middle - 2, middle + 1]] = True, False
    return "logistic", features[order], target, rng.choice([10, 25, 100])


def vague_priors(rng, likelihood):
    size = rng.integers(1, 6)
    features = with_intercept(rng, size * rng.integers(5, 13), size)
    target = simulated(rng, likelihood, features @ rng.normal(0, 0.4, size))
    return likelihood, features, target, rng.choice([1e3, 1e4, 1e6])


KINDS = (rare_events, empty_levels, near_separation, vague_priors)


def numbered_case(seed, number):
    rng, kind = np.random.default_rng([seed, number]), KINDS[number % len(KINDS)]
    likelihood, features, target, prior_variance = kind(rng, str(rng.choice(["logistic", "poisson"])))
    batch_size = int(min(rng.choice([8, 16, 32]), len(target) // 2)) if rng.random() < 0.4 else None
    return Case(kind.__name__.replace("_", " "), likelihood, features, 1.0 * target, float(prior_variance), batch_size)
