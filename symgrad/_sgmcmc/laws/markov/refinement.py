"""Grows the region and refines the grid until two discretisations of the transition operator agree.

The first region covers the posterior, with every mode that holds mass, widened by what the step and the batch add in
a linear model, and extended to any far well that could hold the chain.
Each later one is larger and finer on every side, and most of all where the last one was cut short.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise, product

import numpy as np

from symgrad._base.errors import NoAnswer
from symgrad._base.value import Value
from symgrad._sgmcmc.estimates import weighted_moments
from symgrad._sgmcmc.laws.markov.collocation import Collocation, Region, kept_nodes, nanoseconds
from symgrad._sgmcmc.laws.markov.discrete import DiscreteLaw, Refined
from symgrad._sgmcmc.laws.markov.excursions import holding_wells, rarest_step
from symgrad._sgmcmc.laws.markov.nystrom import FULL_REACH, Nystrom, Panels
from symgrad._sgmcmc.laws.markov.step import LangevinStep
from symgrad._sgmcmc.models import quadrature
from symgrad._sgmcmc.models.modes import Mode
from symgrad._sgmcmc.models.quadrature import PosteriorGrid
from symgrad._sgmcmc.models.quadrature_axes import break_points

_MOST_NODES = 7000  # of a collocation, whose matrix then takes 400 MB
_MOST_CELLS = 60_000  # in its whole box
_MOST_BANDED = 25_000_000  # entries of Nyström's matrix
_WORK = {1: 6e9, 2: 3.5e10}  # for all of one method's grids together, by the number of parameters
_LEAST_GROWTH, _MOST_GROWTH = 1.08, 1.6
_PATIENCE, _ENOUGH = 6, 7.5  # after so many grids convergence is slow, and so many digits will do
_STUBBORN_ALIASING = 5e-8
_FURTHEST_GROWTH = 100.0  # of the first region, within the limit on work
_LOW_BARRIER = 10.0  # above the depth of the grid; collocation can be stretched over it
_RAREST_NOISY_STEP = 25.0  # a batch's density comes from a Fourier series, which is rounding not far below exp(−25)
_FEW_CUTS = 20  # graded panels all have the full order, which many short ones cannot afford
_HIGHEST_BARRIER = 600.0  # exp(−barrier) must fit in float64


def refine(step: LangevinStep, digits: float, is_enough: Callable[[Refined], bool] = lambda pair: False) -> Refined:
    """The best pair of grids, on the way to so many digits of each moment, or the first that is enough.

    Collocation comes first, unless a kink is in its way. Nyström's method takes over where a barrier defeats it.
    """
    depth, work = min(digits + 4, 15) * math.log(10), _WORK[step.target.size]
    grid = _posterior_grid(step, 0.9 * depth)
    region, wells = _first_region(step, grid, 0.9 * depth), holding_wells(step, depth - 4)
    if _share_outside(grid, region.origin + (_corners(region) - region.origin) * _FURTHEST_GROWTH) > 1e-6:
        raise NoAnswer("The posterior's tails reach too far for a grid of the chain's law, within the limit on work.")
    heights = (step.target.energy(wells) - step.target.modes[0].energy) / step.temperature
    far_wells = wells[heights > 0.9 * depth]
    methods: list[Iterator[DiscreteLaw]] = []
    if not len(far_wells):
        methods.append(_collocations(step, region, depth, work))
    elif _barrier(step, far_wells) < depth + _LOW_BARRIER:
        deeper = depth + _LOW_BARRIER
        methods.append(_collocations(step, _first_region(step, _posterior_grid(step, deeper), deeper), depth, work))
    if step.target.size == 1:
        (low, high), cuts = _interval(region), _cuts(step)
        is_first = len(far_wells) > 0 or any(low < cut < high for cut in cuts)
        if cuts or len(far_wells) or len(step.target.modes) > 1:
            methods.insert(0 if is_first else 1, _nystroms(step, depth, work, far_wells))
    found: list[Refined] = []
    for grids in methods:
        with np.errstate(all="ignore"):
            found += _best_pair(grids, grid, digits, is_enough)
        if found and (found[-1].has_digits(min(digits, _ENOUGH)) or found[-1].is_leaking() or is_enough(found[-1])):
            break
    if not found and len(far_wells):
        place = ", ".join(f"{x:.3g}" for x in far_wells[0])
        raise NoAnswer(f"A mode near {place} is negligible in the posterior, but may hold the chain, beyond any grid.")
    if not found:
        raise NoAnswer("The grid that this chain's law needs is past the limit on work.")
    return min(found, key=lambda pair: pair.accuracy)


def rare_escape(step: LangevinStep) -> Value | None:
    """The escape rate of one parameter's chain without batch noise, however small, or a bound from a modest grid.

    The region grows until it takes in the point of no return. What leaves it is then the same for any larger one.
    """
    if step.target.size > 1 or step.is_noisy:
        return None
    rate = None
    with np.errstate(all="ignore"):
        for coarse, fine in pairwise(_nystroms(step, 40.0, _WORK[1] / 5, np.empty((0, 1)), reach=FULL_REACH)):
            if not fine.leak > 1e-280 or ((rate := Refined(fine, coarse).escape_rate).value and rate.digits > 1):
                break
    return rate


def _best_pair(
    grids: Iterator[DiscreteLaw], posterior: PosteriorGrid, digits: float, is_enough: Callable[[Refined], bool]
) -> list[Refined]:
    """Stops once the digits are reached, or no further grid would add to them. Without a pair, it gives none."""
    best: list[Refined] = []
    for rank, (coarse, fine) in enumerate(pairwise(grids)):
        pair = Refined(fine, coarse, _share_outside(posterior, fine.points))
        is_resolved = fine.truncation < 10**-digits  # the density has the digits too
        has_stalled = bool(best) and is_resolved and best[0].accuracy < min(pair.accuracy, 1e-9)
        best = best if best and pair.accuracy > 2 * best[0].accuracy else [pair]
        noise = fine.rounding * fine.relaxation
        is_rounding = noise > 1e-6 or (pair.change < 10 * noise and coarse.truncation < 1e-9)
        wanted = digits if rank < _PATIENCE else min(digits, _ENOUGH)
        if (pair.has_digits(wanted) and is_resolved) or is_rounding or pair.is_leaking() or is_enough(pair):
            return [pair]
        if has_stalled:
            break
    return best


def _collocations(step: LangevinStep, region: Region, depth: float, work: float) -> Iterator[Collocation]:
    """A grid says little of the error of a far finer one. Where that one is costly and looks right, a slightly smaller
    one goes before it, which is less work than a slightly larger one after it."""
    affordable, before = _first_affordable(step, [region], work / 3), None
    while affordable:
        region, mask, cost = affordable
        if not np.isfinite((found := Collocation(step, region, mask)).moments).all():
            return
        work -= cost
        choices = [_enlarged(found, depth, most) for most in (_MOST_GROWTH, 1.3, 1.15, _LEAST_GROWTH)]
        affordable = _first_affordable(step, choices, work / 1.5)
        is_last = affordable is None or (step.target.size > 1 and found.truncation < 100 * math.exp(-depth))
        is_leap = before and before.truncation > 30 * found.truncation and Refined(found, before).accuracy > 1e-8
        if is_last and is_leap:
            smaller = _scaled(region, 1 / _LEAST_GROWTH, 1 / _LEAST_GROWTH, 1 / _LEAST_GROWTH)
            yield Collocation(step, smaller, kept_nodes(step, smaller))
            affordable = _first_affordable(step, choices, work := work - cost / 2)
        yield found
        before = found


def _nystroms(
    step: LangevinStep, depth: float, work: float, far_wells: np.ndarray, reach: float = 10.0
) -> Iterator[Nystrom]:
    """The region lies `depth` above the highest barrier, or what leaks from it would outweigh what crosses that."""
    target, peaks = step.target, [mode.point for mode in quadrature.massive_modes(step.target, step.temperature, depth)]
    barrier = _barrier(step, places := np.array([*peaks, *far_wells]))
    if not barrier < _HIGHEST_BARRIER:
        return
    if step.is_noisy and barrier > _RAREST_NOISY_STEP and rarest_step(step, places) > _RAREST_NOISY_STEP:
        return  # every grid would lose the crossing, and so agree on a law with one mode
    if len(far_wells):  # one long jump may be the likeliest way there
        reach = min(max(reach, math.sqrt(2 * (depth + barrier))), FULL_REACH - 1)
    region = _first_region(step, _posterior_grid(step, depth + barrier), depth + barrier)
    cuts = _cuts(step)
    panels = Panels(step, _interval(region), cuts, 7.0, reach, is_graded=len(places) > 1 and len(cuts) < _FEW_CUTS)
    while panels.count * 50 < _MOST_BANDED and panels.count * (25_000 + 100 * target.rows) < work:
        if (work := work - panels.nanoseconds) < 0 or panels.count * 2 * panels.band > _MOST_BANDED:
            return
        if not np.isfinite((found := Nystrom(panels)).moments).all():
            return
        yield found
        is_short = found.leak * found.relaxation > math.exp(-depth) or reach == FULL_REACH
        ends = region.origin + (panels.ends - region.origin) * (1.25 if is_short else 1.05)
        panels = replace(panels, ends=ends, length=panels.length / 1.25, reach=min(1.1 * panels.reach, FULL_REACH))


def _barrier(step: LangevinStep, places: np.ndarray) -> float:
    """The highest energy on the straight ways from the highest mode to those places."""
    top = step.target.modes[0]
    ends = places if step.target.size > 1 else [places.min(axis=0), places.max(axis=0)]
    ways = [np.linspace(top.point, end, 1001 if (end != top.point).any() else 1) for end in ends]
    return float(step.target.energy(np.concatenate(ways)).max() - top.energy) / step.temperature


def _corners(region: Region) -> np.ndarray:
    return region.origin + np.array(list(product(*region.ends))) @ region.basis.T


def _share_outside(grid: PosteriorGrid, points: np.ndarray) -> float:
    """The largest share of a variance of the posterior that lies outside the box around those points.

    On a plateau or in a heavy tail, two grids that both stop short of it agree. The ends of the support are spared.
    """
    squares = grid.weights[:, None] * (grid.points - grid.weights @ grid.points) ** 2
    margin = np.ptp(points, axis=0) / 20
    is_outside = ((grid.points < points.min(axis=0) - margin) | (grid.points > points.max(axis=0) + margin)).any(axis=1)
    return float((squares[is_outside].sum(axis=0) / squares.sum(axis=0)).max())


def _interval(region: Region) -> np.ndarray:
    return region.origin + region.basis[0] * region.ends[0]


def _cuts(step: LangevinStep) -> tuple[float, ...]:
    """One parameter's kinks, and the ends of its support."""
    model = step.target.energies
    return tuple(map(float, break_points(model.rough_places, model.parameters, model.columns, 20)[0]))


def _first_affordable(
    step: LangevinStep, regions: list[Region], work: float
) -> tuple[Region, np.ndarray, float] | None:
    for region in regions:
        if math.prod(region.shape) <= _MOST_CELLS and 10 * math.prod(region.shape) * step.target.rows < work:
            mask = kept_nodes(step, region)
            if 3 < mask.sum() <= _MOST_NODES and (cost := nanoseconds(step, region, mask)) <= work:
                return region, mask, cost
    return None


def _enlarged(found: Collocation, depth: float, most: float) -> Region:
    """Each side and spacing changes by what would bring its truncation down to exp(−depth).

    A density that is cut short in one way rings in the others, so only those near the worst are taken at their word.
    Aliasing rings most of all, and the ends of the region must stand out against it.
    """

    def growth(truncation: np.ndarray | float, power: float) -> np.ndarray:
        """The power is ½ for a Gaussian tail, and 1 for an exponential one."""
        reached = -np.log(np.clip(truncation, 1e-300, 0.5))
        needed = np.clip((depth / reached) ** power, _LEAST_GROWTH, most)
        return np.where(truncation > found.truncation / 300, needed, _LEAST_GROWTH)

    # A density that is cut short nowhere can still be wrong, if the drift has finer detail than the density has.
    is_line, is_resolved = len(found.region.shape) == 1, found.truncation < max(10 * math.exp(-depth), 1e-13)
    finer = min(most, 1.4 if is_line else 1.15) if is_resolved else growth(found.aliasing, 0.7)
    ringing = found.aliasing.max() / (10 if found.region.is_tapered else 2)
    edges, rim = (np.where(x > ringing, x, 0) for x in (found.edges, found.rim))
    # For two parameters the taper doubles the work, so it waits for aliasing that refinement will not remove.
    is_tapered = found.region.is_tapered or bool((found.aliasing**finer).max() > _STUBBORN_ALIASING)
    return _scaled(
        replace(found.region, is_tapered=is_tapered),
        growth(edges, 0.8 if is_line else 0.5),
        finer,
        float(growth(rim, 0.5)),
    )


def _scaled(region: Region, wider: np.ndarray | float, finer: np.ndarray | float, higher: float) -> Region:
    return replace(region, ends=region.ends * wider, spacing=region.spacing / finer, level=region.level * higher**2)


def _posterior_grid(step: LangevinStep, depth: float) -> PosteriorGrid:
    grid = next(quadrature.grids(step.target, step.temperature, depth + 5), None)
    if grid is None:
        raise NoAnswer("The posterior is too thin a ridge, or has too many rows, for a grid to cover it.")
    return grid


def _first_region(step: LangevinStep, grid: PosteriorGrid, depth: float) -> Region:
    target, temperature = step.target, step.temperature
    moments, modes = weighted_moments(grid.points, grid.weights), quadrature.massive_modes(target, temperature, depth)
    origin, covariance = moments[: target.size], moments[target.size :].reshape(target.size, -1)
    peaks = np.array([_linear_covariance(step, mode) for mode in modes])
    excess = peaks[0] - temperature * modes[0].spread
    basis = np.linalg.cholesky(covariance + excess)
    inverse, reach = np.linalg.inv(basis), math.sqrt(2 * depth)
    held = np.concatenate([grid.points[grid.energies < depth], [mode.point for mode in modes]]) - origin
    extent = np.column_stack([-(held @ inverse.T).min(axis=0), (held @ inverse.T).max(axis=0)])
    ends = np.array([-1, 1]) * np.sqrt(extent**2 + reach**2 * np.abs(inverse @ excess @ inverse.T).diagonal()[:, None])
    sharpness = np.diagonal(basis.T @ np.linalg.inv(peaks) @ basis, axis1=1, axis2=2).max(axis=0)
    inflation = np.linalg.eigvals(peaks[0] @ np.linalg.inv(modes[0].spread)).real.max() / temperature
    level = depth * inflation if target.size > 1 else np.inf
    return Region(origin, basis, ends, np.pi / (reach * np.sqrt(sharpness)), level, is_tapered=target.size == 1)


def _linear_covariance(step: LangevinStep, mode: Mode) -> np.ndarray:
    """The chain's covariance if the peak were Gaussian and the batch's noise constant: S = M·S·Mᵀ + Q."""
    size, scaled = step.target.size, step.drift * step.preconditioner
    batch = np.nan_to_num(step.gradient_covariances(mode.point[None])[0])
    noise, pull = step.variance * step.preconditioner + scaled @ batch @ scaled, scaled @ np.linalg.inv(mode.spread)
    if np.linalg.eigvals(pull).real.max() > 1.9:  # the step overshoots the peak, which then says little
        return step.temperature * mode.spread + noise
    operator = np.kron(pull, np.eye(size)) + np.kron(np.eye(size), pull) - np.kron(pull, pull)
    return np.linalg.solve(operator, noise.ravel()).reshape(size, size)
