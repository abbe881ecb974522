"""A regression's posterior by importance sampling, and SGLD on it, in plain NumPy."""

import numpy as np

DRAWS, FREEDOM = 100_000, 4


class Posterior:
    def __init__(self, case):
        self.case, (self.rows, self.size) = case, case.features.shape
        table, self.counts = np.unique(np.column_stack([case.features, case.target]), axis=0, return_counts=True)
        self.a, self.y = table[:, :-1], table[:, -1]
        self.mode = np.zeros(self.size)
        for _ in range(100):
            step = np.linalg.solve(self.hessian(self.mode), self.gradient(self.mode))
            self.mode = self.mode - step / max(1, np.abs(self.a @ step).max())

    def expected(self, t):
        return np.exp(t) if self.case.likelihood == "poisson" else 1 / (1 + np.exp(-t))

    def energy(self, theta):
        t = theta @ self.a.T
        cumulant = np.exp(t) if self.case.likelihood == "poisson" else np.logaddexp(0, t)
        return (cumulant - self.y * t) @ self.counts + (theta**2).sum(axis=-1) / (2 * self.case.prior_variance)

    def gradient(self, theta, batches=None):
        if batches is None:
            of_rows = ((self.expected(theta @ self.a.T) - self.y) * self.counts) @ self.a
        else:
            a, y = self.case.features.take(batches, axis=0), self.case.target.take(batches)
            residuals = self.expected((a @ theta[..., None])[..., 0]) - y
            of_rows = (residuals[:, None] @ a)[:, 0] * self.rows / batches.shape[1]
        return of_rows + theta / self.case.prior_variance

    def hessian(self, theta):
        mean = self.expected(self.a @ theta)
        variance = mean if self.case.likelihood == "poisson" else mean * (1 - mean)
        return (self.a.T * variance * self.counts) @ self.a + np.eye(self.size) / self.case.prior_variance

    def moments(self, rng):
        """The mean, the covariance and the effective number of draws. The proposal is a Student-t, fitted in rounds."""
        mean, covariance = self.mode, np.linalg.inv(self.hessian(self.mode))
        for draws in (DRAWS // 20,) * 5 + (DRAWS,):
            z = rng.standard_normal((draws, self.size)) / np.sqrt(rng.chisquare(FREEDOM, (draws, 1)) / FREEDOM)
            theta = mean + z @ np.linalg.cholesky(covariance).T
            logs = (FREEDOM + self.size) / 2 * np.log1p((z**2).sum(axis=1) / FREEDOM) - self.energy(theta)
            weights = np.exp(logs - logs.max())
            mean, covariance = np.average(theta, 0, weights), np.atleast_2d(np.cov(theta.T, aweights=weights))
        return mean, covariance, weights.sum() ** 2 / (weights**2).sum()

    def sgld(self, rng, chains, step_size, steps, burn_in, preconditioner, has_control_variate):
        """From 0, on batches drawn without replacement. About 2000 draws of each chain are kept."""
        hessian, size = self.hessian(self.mode), self.case.batch_size
        matrix = {None: np.eye(self.size), "diagonal": np.diag(1 / hessian.diagonal()), "full": np.linalg.inv(hessian)}
        drift = step_size * matrix[preconditioner]
        root, thin = np.linalg.cholesky(2 * drift), max(1, (steps - burn_in) // 2000)
        theta, kept = np.zeros((chains, self.size)), []
        for k in range(steps):
            batches = size and rng.random((chains, self.rows)).argpartition(size)[:, :size]
            gradient = self.gradient(theta, batches)
            if has_control_variate:  # the full gradient at the mode is 0
                gradient -= self.gradient(self.mode, batches)
            theta = theta - gradient @ drift + rng.standard_normal(theta.shape) @ root.T
            if k >= burn_in and k % thin == 0:
                kept.append(theta)
        return np.stack(kept, axis=1)
