"""Local minima of the energy U = −log(prior × likelihood), by Newton's method from many starts at once.

The step uses the absolute values of the Hessian's eigenvalues, so that it always points downhill, and is shortened
until the energy falls (Nocedal and Wright, Numerical Optimization, section 3.4).
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

_ITERATIONS = 300
_ROUNDING = 8 * np.finfo(float).eps
_LEAST_DECREMENT = 1e-27  # the squared distance left to the mode, in posterior standard deviations
_LEAST_SHARE = 1e-20  # of Newton's step; a search that needs less has stalled
_SINGULAR = 1e-14  # the least eigenvalue of a Hessian with a unit diagonal that is not rounding


class Landscape(Protocol):
    """An energy, on points shaped (points, parameters)."""

    def energy(self, points: np.ndarray) -> np.ndarray:
        """U at each point. It is +∞ where the density is 0 or not real."""

    def derivatives(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and the Hessian of U at each point."""


@dataclass(frozen=True, eq=False)
class Mode:
    """A local maximum of the posterior's density.

    Attributes:
        spread: A covariance that gives the peak's shape. It is the inverse Hessian, unless the peak is narrower.
        error: The relative error of what is computed from the point and its Hessian. It is infinite where the peak is
            a corner or is flat, since there is then no Taylor polynomial to linearise with.
    """

    point: np.ndarray
    energy: float
    spread: np.ndarray
    error: float


def newton_steps(gradients: np.ndarray, hessians: np.ndarray) -> np.ndarray:
    """−|H|⁻¹·g for each point. Scaling H to a unit diagonal first makes the step independent of the units."""
    scales = unit_scales(hessians)
    values, vectors = np.linalg.eigh(hessians * scales[:, :, None] * scales[:, None, :])
    along = np.einsum("mjk,mj->mk", vectors, gradients * scales) / np.maximum(np.abs(values), _SINGULAR)
    return -scales * np.einsum("mjk,mk->mj", vectors, along)


def unit_scales(hessians: np.ndarray) -> np.ndarray:
    """The length in each parameter that makes the Hessian's diagonal 1, or 1 where there is no curvature."""
    diagonal = np.abs(np.diagonal(hessians, axis1=-2, axis2=-1))
    return 1 / np.sqrt(np.where(diagonal > 1e-250, diagonal, 1))


def descend(landscape: Landscape, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where Newton's method ends from each start, and the energy there."""
    points, energies = starts.copy(), landscape.energy(starts)
    steps, decrements, shares = np.zeros_like(points), np.full(len(points), np.inf), np.ones(len(points))
    active = moved = np.flatnonzero(np.isfinite(energies))
    with np.errstate(all="ignore"):
        for _ in range(_ITERATIONS):
            gradients, hessians = (np.nan_to_num(x, posinf=0, neginf=0) for x in landscape.derivatives(points[moved]))
            steps[moved], before = newton_steps(gradients, hessians), decrements[moved]
            decrements[moved] = -np.einsum("mj,mj->m", gradients, steps[moved])
            # A step without curvature to limit it may grow the point a hundredfold at most.
            reach = 100 * (1 + np.abs(points[moved]).max(axis=1)) / np.abs(steps[moved]).max(axis=1)
            steps[moved] *= np.where(reach < 1, reach, 1)[:, None]
            is_rounding = (decrements[moved] < 1e-15) & (decrements[moved] > 0.9 * before)
            shares[moved[is_rounding | ~(decrements[moved] > _LEAST_DECREMENT)]] = 0
            if not len(active := active[shares[active] > _LEAST_SHARE]):
                break
            trials = points[active] + shares[active, None] * steps[active]
            reached = landscape.energy(trials)
            # Close to the mode the fall is below the energy's rounding, while a whole step still gains digits.
            slack = (shares[active] == 1) * (decrements[active] < 1e-6) * (1e-9 + _ROUNDING * np.abs(reached))
            falls = np.isfinite(reached) & (reached < energies[active] + slack)
            moved = active[falls]
            points[moved], energies[moved] = trials[falls], reached[falls]
            shares[active] = np.where(falls, np.minimum(4 * shares[active], 1), shares[active] / 4)
    return points, energies


def taylor_error(point: np.ndarray, gradient: np.ndarray, hessian: np.ndarray) -> float:
    """See `Mode.error`: the distance left to the mode, plus the rounding that the Hessian's condition magnifies."""
    if not (np.isfinite(gradient).all() and np.isfinite(hessian).all()):
        return np.inf
    scales = unit_scales(hessian)
    least = np.linalg.eigvalsh(hessian * np.outer(scales, scales))[0]
    if not least > _SINGULAR:
        return np.inf
    distance = np.sqrt(abs(gradient @ newton_steps(gradient[None], hessian[None])[0]))
    error = 1e-13 + 4 * distance + _ROUNDING * (1 / least + np.abs(point / scales).max())
    return float(error) if distance < 1e-6 else np.inf
