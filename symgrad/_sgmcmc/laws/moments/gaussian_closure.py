"""An approximate error of a run's averages, for many coefficients, where fourth moments are too many to carry.

The chain is replaced by the Gaussian autoregression with the same mean step E[M] and the same stationary covariance.
In the eigenvectors of E[M], each sum over the run's steps is then a geometric series.
"""

import math

import numpy as np

from symgrad._sgmcmc.laws.moments.matrix_free import MatrixFreeSolver
from symgrad._sgmcmc.results import RunPlan


def error_of_averages(solver: MatrixFreeSolver, plan: RunPlan, power: int) -> float:
    """The mean squared error of the average of θⱼ**power. For several j, the mean of its standardised values."""
    if not solver.is_stable():
        return math.inf
    basis, step, kept = solver.basis, solver.step, plan.steps - plan.burn_in
    shifts, vectors = np.linalg.eig(step.change.astype(complex))
    inverse, logs = np.linalg.inv(vectors), np.log(np.where(shifts == -1, 1e-30, 1 + shifts)).ravel()
    loadings = (basis.basis[:, :, None] * vectors[:, 0]).reshape(len(basis.basis), -1)
    covariance = np.einsum("ima,abij,jnb->imjn", inverse, solver.covariance, inverse).reshape(len(logs), -1)
    start = np.einsum("ima,ai->im", inverse, solver.first_state(step.variables) - solver.mean).ravel()

    def mean_power(log: np.ndarray) -> np.ndarray:
        """The mean of rᵏ over the kept steps k, where log is that of r."""
        return np.exp(log * (plan.burn_in + 1)) * np.expm1(log * kept) / (kept * np.expm1(log))

    def mean_correlation(log: np.ndarray) -> np.ndarray:
        """The mean of r**|k − l| over the pairs of kept steps."""
        summed = (2 * np.exp(log) * np.expm1(log * kept) - kept * np.expm1(2 * log)) / (kept * np.expm1(log)) ** 2
        return np.where(np.abs(log * kept) < 1e-3, 1 + log * kept / 3, summed)

    def form(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        return np.einsum("jm,jm->j", rows @ matrix, rows).real

    mean, truth = basis.mode + basis.basis @ solver.mean[0], float(solver.kernel.temperature) * basis.deviations**2
    shares, remembered, pairs = (
        loadings * (loadings @ covariance),
        loadings * mean_power(logs),
        np.add.outer(logs, logs),
    )
    lag = (remembered @ start).real
    of_mean = np.maximum((shares @ mean_correlation(logs)).real - form(remembered, covariance), 0)
    if power == 1:
        errors, scales = (mean + lag - basis.mode) ** 2 + of_mean, truth
    else:
        transient = form(loadings, (np.outer(start, start) - covariance) * mean_power(pairs))
        bias = (mean - basis.mode) * (mean + basis.mode) + 2 * mean * lag + shares.sum(axis=1).real - truth + transient
        errors = bias**2 + 4 * (mean + lag) ** 2 * of_mean + 2 * form(shares, mean_correlation(pairs))
        scales = 4 * basis.mode**2 * truth + 2 * truth**2
    return float(errors[0] if len(errors) == 1 else np.mean(errors / scales))
