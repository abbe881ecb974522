"""The modes of a posterior: local minima of the energy U = −log(prior × likelihood), by Newton's method.

It starts from the valleys of a scan over twelve orders of magnitude, from the points that the formula itself suggests,
and from a finer scan around the best mode. Its step uses the absolute values of the Hessian's eigenvalues, so that it
always points downhill, and is shortened until the energy falls (Nocedal and Wright, Numerical Optimization, 3.4).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Protocol

import numpy as np

from symgrad._base.errors import InputError

_ITERATIONS = 300
_ROUNDING = 8 * np.finfo(float).eps
_LEAST_DECREMENT = 1e-27  # the squared distance left to the mode, in posterior standard deviations
_LEAST_SHARE = 1e-20  # of Newton's step; a search that needs less has stalled
_SINGULAR = 1e-14  # the least eigenvalue of a Hessian with a unit diagonal that is not rounding
_FURTHEST = 1e8
_LADDER = 2.0 ** np.arange(-70, 70)
_SAME_MODE = 0.05  # in widths


class Landscape(Protocol):
    """An energy, on points shaped (points, parameters)."""

    def energy(self, points: np.ndarray) -> np.ndarray:
        """U at each point. It is +∞ where the density is 0 or not real."""

    def derivatives(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and the Hessian of U at each point."""

    def gradient(self, theta: np.ndarray, batches: None) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Mode:
    """A local maximum of the posterior's density.

    Attributes:
        spread: A covariance that gives the peak's shape. It is the inverse Hessian, unless the peak is narrower.
        error: The relative error of what is computed from the point and its Hessian. It is infinite where the peak is
            a corner or is flat, since there is then no Taylor polynomial to linearise with.
        level_along: Directions in which the density may not fall. With any, this may be only the best point seen.
    """

    point: np.ndarray
    energy: float
    spread: np.ndarray
    error: float
    level_along: tuple[np.ndarray, ...] = ()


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


def find_modes(
    landscape: Landscape, names: Sequence[str], suggest: Callable[[np.ndarray], np.ndarray], rows: int
) -> list[Mode]:
    """The modes, the highest first. `suggest(point)` gives further starts, near a point where they are free to be."""
    size = len(names)
    effort = int(np.clip(2e6 / max(rows, 1) / size, 200, 4000))  # points in one scan
    most = effort // 40 + 3
    starts = _valleys(landscape, np.zeros(size), np.eye(size) / 1e3, _FURTHEST * 1e3, effort, most)
    if not len(starts):
        raise InputError(
            "No mode can be found: the log-density is not a finite real number at any point tried. "
            "Check its logarithms and roots, and the data that they take."
        )
    best = _highest_mode(landscape, names, *(found := descend(landscape, starts)))
    suggested = suggest(best.point)
    ranked = suggested[np.argsort(landscape.energy(suggested), kind="stable")[: 2 * most]]
    nearby = _valleys(landscape, best.point, 3 * np.linalg.cholesky(best.spread), 100, effort, most)
    return _distinct_modes(landscape, names, found, np.concatenate([ranked, nearby]))


def more_modes(landscape: Landscape, names: Sequence[str], modes: list[Mode], starts: np.ndarray) -> list[Mode]:
    """Those modes, and the ones that Newton's method reaches from further starts."""
    found = np.array([mode.point for mode in modes]), np.array([mode.energy for mode in modes])
    return _distinct_modes(landscape, names, found, starts)


def _distinct_modes(
    landscape: Landscape, names: Sequence[str], found: tuple[np.ndarray, np.ndarray], starts: np.ndarray
) -> list[Mode]:
    points, energies = map(np.concatenate, zip(found, descend(landscape, starts), strict=True))
    points, energies = points[np.isfinite(energies)], energies[np.isfinite(energies)]  # a start may be on a pole
    modes = [_highest_mode(landscape, names, points, energies)]
    for k in np.argsort(energies):
        # What is 200 below the top in log-density holds no mass, even at a temperature of 4.
        if energies[k] < modes[0].energy + 200 and all(_distance(points[k], mode) > _SAME_MODE for mode in modes):
            mode = _mode_at(landscape, points[k], energies[k])
            is_peak = mode is not None and _beside(landscape, mode, 0.01).min() > mode.energy - 1e-9
            if mode is not None and is_peak and all(_distance(other.point, mode) > _SAME_MODE for other in modes):
                modes.append(mode)
    return modes


def _valleys(
    landscape: Landscape, centre: np.ndarray, axes: np.ndarray, reach: float, effort: int, most: int
) -> np.ndarray:
    """The lowest local minima of a scan that is even near the centre, and geometric out to `reach` times the axes."""
    size, span = len(centre), np.arcsinh(reach)
    if size > 2:
        rng = np.random.default_rng(0)
        offsets = rng.standard_normal((effort, size)) * np.sinh(np.linspace(0, span, effort))[:, None]
        offsets[::4] = np.abs(offsets[::4])  # a parameter that must be positive is common
        points = centre + offsets @ axes.T
        energies, is_valley = landscape.energy(points), np.ones(effort, dtype=bool)
    else:
        count = round(effort ** (1 / size)) | 1
        points = centre + np.array(list(product(np.sinh(np.linspace(-span, span, count)), repeat=size))) @ axes.T
        energies = landscape.energy(points)
        energies[energies == -np.inf] = np.inf  # a pole, which its neighbours then lead to
        padded = np.pad(energies.reshape((count,) * size), 1, constant_values=np.inf)
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3,) * size)
        is_valley = energies <= windows.reshape(len(points), -1).min(axis=1)
    found = np.flatnonzero(is_valley & np.isfinite(energies))
    # Among equal energies, as on a plateau, the nearest point comes first.
    return points[found[np.lexsort([np.abs(points[found] - centre).sum(axis=1), energies[found]])[:most]]]


def _highest_mode(landscape: Landscape, names: Sequence[str], points: np.ndarray, energies: np.ndarray) -> Mode:
    """Of modes that are equally high, as mirror images are, it is the one nearest the origin and then the last."""
    tied = np.flatnonzero(energies <= energies.min() + 1e-12 * (1 + abs(energies.min())))
    lengths = np.abs(points[tied]).sum(axis=1)
    k = max(tied[lengths <= lengths.min() * (1 + 1e-6)], key=lambda k: tuple(points[k]))
    point, energy = points[k], energies[k]
    gradient, hessian = (np.nan_to_num(x) for x in landscape.derivatives(point[None]))
    step, scale = newton_steps(gradient, hessian)[0], max(np.abs(point).max(), 1)
    is_running = False
    if (length := np.abs(step).max()) > 1e-6 * scale:  # Newton's method would go on
        is_running = (
            landscape.energy(point + np.outer([1, 10, 100, 1000], step * scale / length)) < energy + 1e-3
        ).all()
    mode = None if is_running else _mode_at(landscape, point, energy)
    if mode is None:
        axes = _principal_axes(hessian[0])
        level = tuple(direction for direction in (step, point, *axes, *-axes) if 0 < np.abs(direction).max() < np.inf)
        return Mode(point, float(energy), np.diag(np.clip(unit_scales(hessian[0]), 1e-100, 1) ** 2), np.inf, level)
    if mode.error == np.inf and (_is_unresolved(mode) or _beside(landscape, mode, 1e-3).min() < energy - 0.01):
        raise InputError(
            f"No mode can be found: the density keeps rising towards {_named(names, point)}, where it is infinite. "
            "Give a prior that vanishes there, or use the logarithm of a positive parameter."
        )
    return mode


def _beside(landscape: Landscape, mode: Mode, widths: float) -> np.ndarray:
    """The energies at that distance on every side of a mode."""
    values, vectors = np.linalg.eigh(mode.spread)
    sides = np.concatenate([vectors.T * np.sqrt(np.abs(values))[:, None], np.diag(np.sqrt(mode.spread.diagonal()))])
    return landscape.energy(mode.point + widths * np.concatenate([sides, -sides]))


def _is_unresolved(mode: Mode) -> bool:
    """Whether the peak is about as narrow as float64's spacing, or than any width tried, as a pole is."""
    return bool((np.sqrt(mode.spread.diagonal()) < np.maximum(1e-12 * np.abs(mode.point), 1e-18)).any())


def _principal_axes(hessian: np.ndarray) -> np.ndarray:
    """The Hessian's eigenvectors as rows, scaled to a largest entry of 1.

    Those of a definite one are found with a unit diagonal, so that the units of the parameters do not matter.
    """
    origin = np.zeros(len(hessian))
    scales = unit_scales(hessian) if taylor_error(origin, origin, hessian) < 1e-3 else origin + 1
    axes = np.linalg.eigh(hessian * np.outer(scales, scales))[1].T * scales
    return axes / np.abs(axes).max(axis=1, keepdims=True)


def _mode_at(landscape: Landscape, point: np.ndarray, energy: float) -> Mode | None:
    """Measures a peak: along each principal axis, how far the energy takes to rise by ½. None if it does not."""
    (gradient,), (hessian,) = landscape.derivatives(point[None])
    error = taylor_error(point, gradient, hessian)
    hessian = np.nan_to_num(hessian, posinf=0, neginf=0)
    axes, widths = _principal_axes(hessian), []
    for axis in axes:
        curvature = axis @ hessian @ axis
        normal = 1 / np.sqrt(curvature) if error < np.inf else np.inf
        if normal < np.inf:
            rises = landscape.energy(point + np.outer([-normal, normal], axis)) - energy
            if rises.min() > 0.05 and rises.max() < 5:
                widths.append(normal)
                continue
        ladder = _LADDER[: 90 + int(np.log2(max(np.abs(point).max(), normal if normal < np.inf else 1, 1)))]
        is_out = np.array([landscape.energy(point + np.outer(side * ladder, axis)) > energy + 0.5 for side in (-1, 1)])
        if not is_out.any(axis=1).all():
            return None
        nearer, further = np.sort(ladder[is_out.argmax(axis=1)])
        is_at_edge = nearer < 1e-3 * further  # of the support, or of a jump
        widths.append(min(normal, further if is_at_edge else nearer))
        if widths[-1] < 1e-3 * normal:
            error = np.inf  # the curvature is a remnant of stopping short, as at the flat top of θ⁴
    scaled = axes * np.array(widths)[:, None]
    spread = scaled.T @ scaled
    scales = unit_scales(spread)
    is_definite = np.isfinite(spread).all() and np.linalg.eigvalsh(spread * np.outer(scales, scales))[0] > _SINGULAR / 4
    return Mode(point, float(energy), spread, error) if is_definite else None


def _distance(point: np.ndarray, mode: Mode) -> float:
    return float(np.linalg.norm(np.linalg.solve(np.linalg.cholesky(mode.spread), point - mode.point)))


def _named(names: Sequence[str], point: np.ndarray) -> str:
    return ", ".join(f"{name} = {round(x, 9) + 0:.6g}" for name, x in zip(names, point, strict=True))
