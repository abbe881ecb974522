"""Seeded random chains on one parameter. Each posterior and each update is written twice: as text, and in NumPy."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

# The log-prior, and the slope of minus that.
PRIORS = {
    "normal": ("-theta**2/4", lambda t: t / 2),
    "skewed": ("-theta**2/2 - 2*softplus(theta)", lambda t: t + 2 * expit(t)),
    "quartic": ("-theta**2/2 - theta**4/20", lambda t: t + t**3 / 5),
    "two wells": ("-theta**2/2 + log(cosh(3*theta/2)) + theta/5", lambda t: t - 1.5 * np.tanh(1.5 * t) - 0.2),
    "hyperbolic": ("-3*sqrt(1 + theta**2)", lambda t: 3 * t / np.sqrt(1 + t * t)),
    "kinked": ("-theta**2/2 - relu(theta - 1/3)**2", lambda t: t + 2 * np.maximum(t - 1 / 3, 0)),
}
# A row's log-likelihood, the slope of minus that, and how its y is drawn.
LIKELIHOODS = {
    "logistic": (
        "y*a*theta - softplus(a*theta)",
        lambda t, a, y: a * (expit(a * t) - y),
        lambda rng, a: 1.0 * (rng.logistic(size=len(a)) < a),
    ),
    "normal": ("-(y - a*theta)**2/8", lambda t, a, y: a * (a * t - y) / 4, lambda rng, a: rng.normal(a, 2).round(2)),
    "student": (
        "-3*log(1 + (y - a*theta)**2/5)",
        lambda t, a, y: 6 * a * (a * t - y) / (5 + (y - a * t) ** 2),
        lambda rng, a: (a + rng.standard_t(5, len(a))).round(2),
    ),
    "poisson": (
        "y*a*theta/3 - exp(a*theta/3)",
        lambda t, a, y: a * (np.exp(a * t / 3) - y) / 3,
        lambda rng, a: 1.0 * rng.poisson(np.exp(a / 3)),
    ),
}


def sghmc(theta, p, grad, z, eta, gamma):
    p = (1 - eta * gamma) * p - eta * grad(theta) + np.sqrt(2 * gamma * eta) * z
    return theta + eta * p, p


def baoab(theta, p, grad, z, eta, gamma):
    p, c = p - eta * grad(theta), np.exp(-gamma * eta)
    new = c * p + np.sqrt(1 - c * c) * z
    return theta + eta * (p + new) / 2, new


def leimkuhler_matthews(theta, w, grad, z, eta, _):
    return theta - eta * grad(theta) + np.sqrt(eta / 2) * (z + w), z


def tamed(theta, v, grad, z, eta, _):
    g = grad(theta)
    return theta - eta * g / np.sqrt(1 + eta * g * g / 4) + np.sqrt(2 * eta) * z, v


def tamed_with_kink(theta, v, grad, z, eta, _):
    g = grad(theta)
    return theta - eta * g / (1 + eta * np.abs(g)) + np.sqrt(2 * eta) * z, v


def clipped(theta, v, grad, z, eta, c):
    return theta - np.clip(eta * grad(theta), -c, c) + np.sqrt(2 * eta) * z, v


def rmsprop(theta, v, grad, z, eta, c):
    g = grad(theta)
    v = 0.9 * v + 0.1 * g * g
    scale = 2 * c / (c + np.sqrt(v))
    return theta - eta * scale * g + np.sqrt(2 * eta * scale) * z, v


def sgd(theta, v, grad, z, eta, _):
    return theta - eta * grad(theta), v


def nesterov(theta, v, grad, z, eta, _):
    v = 0.6 * v - eta * grad(theta + 0.6 * v)
    return theta + v, v


NOISE = " + sqrt(2*eta)*z"
TEXTS = {
    tamed: "g = grad(theta); theta = theta - eta*g/sqrt(1 + eta*g**2/4)" + NOISE,
    tamed_with_kink: "g = grad(theta); theta = theta - eta*g/(1 + eta*abs(g))" + NOISE,
    clipped: "theta = theta - max(min(eta*grad(theta), {c}), -{c})" + NOISE,
    rmsprop: "g = grad(theta); v = 0.9*v + 0.1*g**2; G = 2*{c}/({c} + sqrt(v)); "
    "theta = theta - eta*G*g + sqrt(2*eta*G)*z",
    sgd: "theta = theta - eta*grad(theta)",
    nesterov: "v = 0.6*v - eta*grad(theta + 0.6*v); theta = theta + v",
}
STEPS = [sghmc, baoab, leimkuhler_matthews, *TEXTS]


@dataclass(frozen=True)
class RandomChain:
    """`constant` is the friction, the clip or RMSprop's floor."""

    prior: str
    likelihood: str | None
    a: np.ndarray
    y: np.ndarray
    batch_size: int
    replace: bool
    step: object
    eta: float
    constant: float
    temperature: float

    def gradient(self, theta, batches):
        """`batches` holds each chain's rows."""
        slope = PRIORS[self.prior][1](theta)
        if self.likelihood is None:
            return slope
        terms = LIKELIHOODS[self.likelihood][1](theta[:, None], self.a[batches], self.y[batches])
        return slope + len(self.a) * terms.mean(axis=1)

    def __str__(self):
        kind = "with" if self.replace else "without"
        rows = f", {self.batch_size} of {len(self.a)} {self.likelihood} rows {kind} replacement" * bool(self.likelihood)
        settings = f"η = {self.eta}, constant {self.constant}, temperature {self.temperature}"
        return f"{self.step.__name__} ({settings}) on a {self.prior} prior{rows}"


def numbered_chain(seed, number):
    rng = np.random.default_rng([seed, number])
    step, prior = STEPS[rng.integers(len(STEPS))], str(rng.choice(list(PRIORS)))
    has_rows = step in (sgd, nesterov) or rng.random() < 0.7
    likelihood = str(rng.choice(list(LIKELIHOODS))) if has_rows else None
    a = rng.normal(size=rng.choice([4, 9, 30, 100]) * has_rows).round(2)
    y = LIKELIHOODS[likelihood][2](rng, a) if has_rows else a
    size = int(rng.integers(1, min(len(a) - 1, 12) + 1)) if has_rows else 0
    # The step is a share of what the curvature and the batch's noise allow.
    curvature = 1.5 + (a @ a) * (0.8 if likelihood == "student" else 0.25)
    share = np.exp(rng.uniform(np.log(0.03), np.log(0.4))) / np.sqrt(1 + len(a) / max(size, 1) / 4)
    has_friction = step in (sghmc, baoab)
    eta = np.sqrt(share / curvature) if has_friction else share / curvature
    constant = rng.uniform(0.6, 1.5) * (np.sqrt(eta) if step is clipped else np.sqrt(curvature))
    rounded = (float(f"{x:.2g}") for x in (eta, constant))
    return RandomChain(prior, likelihood, a, y, size, rng.random() < 0.5, step, *rounded, rng.choice([1, 1, 0.5, 2]))
