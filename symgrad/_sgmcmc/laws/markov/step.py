"""A step of SGLD's form in float64: θ ← θ − h·P·∇Û(θ) + s·R·Z, where P = R·Rᵀ.

That covers SGLD at any temperature, with a preconditioner or a control variate, built in or typed as an update.
"""

from dataclasses import dataclass, replace

import numpy as np
import sympy as sp

from symgrad._sgmcmc.kernels.batching import Batching
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.kernels.update import grad
from symgrad._sgmcmc.models.likelihood import LikelihoodTarget
from symgrad._sgmcmc.symbols import ETA, MODE, THETA
from symgrad._symbolic import functions as fn


@dataclass(frozen=True, eq=False)
class LangevinStep:
    """`drift` is h, `variance` is s², and `factor` is R. A control variate takes off the gradient at `anchor`.

    Attributes:
        drift_per_eta: h/η, if h and s² are in proportion to η and the noise matches the temperature; otherwise None.
    """

    target: LikelihoodTarget
    batching: Batching
    drift: float
    variance: float
    factor: np.ndarray
    anchor: np.ndarray | None = None
    drift_per_eta: float | None = None

    @property
    def temperature(self) -> float:
        """The one at which the noise balances the drift."""
        return self.variance / (2 * self.drift)

    @property
    def preconditioner(self) -> np.ndarray:
        return self.factor @ self.factor.T

    @property
    def is_noisy(self) -> bool:
        """Whether the batch adds noise."""
        return self.target.rows > 1 and not self.batching.is_full

    @property
    def variance_factor(self) -> float:
        """The variance of an estimated sum over the rows, over the variance of one term."""
        return float(self.batching.variance_factor) if self.is_noisy else 0.0

    def on_all_rows(self) -> "LangevinStep":
        """The same step without the batch's noise."""
        return replace(self, batching=Batching("without-replacement", self.target.rows, self.target.rows))

    def at(self, eta: float) -> "LangevinStep":
        """The same step at another step size. Its drift and its noise must be in proportion to η."""
        drift = eta * (self.drift_per_eta or np.nan)
        return replace(self, drift=drift, variance=2 * drift * self.temperature)

    def mean_moves(self, points: np.ndarray) -> np.ndarray:
        return -self.drift * self.target.gradient(points, None) @ self.preconditioner

    def centred_gradients(self, points: np.ndarray) -> np.ndarray:
        """Each row's term of the gradient less the rows' mean, shaped (points, rows, parameters)."""
        terms = self.target.row_gradients(points)
        if self.anchor is not None:
            terms = terms - self.target.row_gradients(self.anchor[None])
        return terms - terms.mean(axis=1, keepdims=True)

    def row_moves(self, points: np.ndarray) -> np.ndarray:
        """What each row adds to the mean move if it is in the batch, shaped like those."""
        scale = -self.drift * self.target.rows / self.batching.size
        return self.centred_gradients(points) @ (scale * self.preconditioner)

    def gradient_covariances(self, points: np.ndarray) -> np.ndarray:
        """V: the covariance of ∇Û over batches, at each point."""
        if not self.is_noisy:
            return np.zeros((*points.shape, self.target.size))

        def covariances(chunk: np.ndarray) -> np.ndarray:
            terms = self.centred_gradients(chunk)
            return terms.swapaxes(1, 2) @ terms * (self.variance_factor / self.target.rows)

        return self.target.in_chunks(covariances, points)


def langevin_step(kernel: Kernel, target: LikelihoodTarget) -> LangevinStep | None:
    """The kernel's step, if it is of that form and is the same at every step."""
    here, at_mode, normals = sp.Dummy(), sp.Dummy(), list(kernel.update.normals)
    move = kernel.step[THETA].xreplace({grad(THETA): here, grad(MODE): at_mode}) - THETA
    if len(kernel.step) > 1 or not kernel.is_homogeneous or move.has(grad):
        return None
    if not move.is_polynomial(*(terms := (here, at_mode, *normals))):  # a jump would pass below, with its slope of 0
        return None
    slopes = [move.diff(term) for term in terms]
    rest = sp.expand(move.xreplace(dict.fromkeys(terms, sp.S.Zero)))
    drift, variance = -slopes[0], sp.Add(*(slope**2 for slope in slopes[2:]))
    if rest != 0 or any(slope.free_symbols - {ETA} for slope in slopes) or slopes[1] not in (0, drift):
        return None
    h, s2 = (
        fn.plain(fn.substitute(x, {ETA: kernel.schedule.constant or sp.S.One})).evalf(20) for x in (drift, variance)
    )
    if not (h.is_positive and s2.is_positive and 1e-250 < float(h) < 1e250 and 1e-250 < float(s2) < 1e250):
        return None
    is_consistent = (drift / ETA).is_number and sp.expand(variance - 2 * drift * kernel.temperature) == 0
    return LangevinStep(
        target,
        kernel.batching,
        float(h),
        float(s2),
        np.eye(target.size) if kernel.factor is None else kernel.factor,
        (kernel.anchor or kernel.target).quadratic.mode if slopes[1] != 0 else None,
        float(drift / ETA) if is_consistent else None,
    )
