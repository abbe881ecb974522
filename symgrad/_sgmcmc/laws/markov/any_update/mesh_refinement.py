"""Fits a mesh to the chain's law, and then widens and refines it until three in a row agree.

Three are needed since a kink makes the error jump about, so that two could agree by chance. Every mesh takes in and
resolves each place that could hold the chain, however little of the posterior lies there.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from symgrad._base.errors import NoAnswer
from symgrad._sgmcmc.laws.markov.any_update.batch_rule import FEWEST_EVEN_NODES, MOST_GAUSS_NODES
from symgrad._sgmcmc.laws.markov.any_update.float_update import FloatUpdate, RuleSizes
from symgrad._sgmcmc.laws.markov.any_update.mesh import Mesh, MeshAxis
from symgrad._sgmcmc.laws.markov.any_update.mesh_law import MeshLaw, nanoseconds
from symgrad._sgmcmc.laws.markov.any_update.pilot import Pilot
from symgrad._sgmcmc.laws.markov.discrete import Refined
from symgrad._sgmcmc.models import quadrature

_WORK = {1: 4e9, 2: 9e9}  # for all the meshes together, by the number of variables
_DIGITS, _CHEAP_DIGITS = 7.0, 8.5  # to aim for; the second for one variable and a smooth step
_MOST_FITS = 10
_ORDER = 16
# In standard deviations along an axis: the first cell by the number of variables, the first reach, and the bend.
_CELL, _REACH, _BEND = {1: 0.25, 2: 0.36}, 9.0, 4.0
_GROWTH = {1: 1.6, 2: 1.2}  # of the nodes along an axis
_MARGIN = 10  # cells beyond a place that could hold the chain
_NEGLIGIBLE = {1: 1e-11, 2: 1e-8}  # of a second moment at the rim
_FAR_THROW = 30  # the factor by which a throw raises the squared distance from the centre
_DENSITY_ERROR = 2e-2  # of its peak
_PROBES = 3001


def refine_mesh(update: FloatUpdate, is_enough: Callable[[Refined], bool], *, may_return: bool) -> Refined:
    """The best pair of meshes, or the first that is enough.

    If the chain `may_return` from a rare throw, as by an outlying row, then its time out there is part of its law.
    """
    digits = _DIGITS if len(update.variables) > 1 or update.has_kinks else _CHEAP_DIGITS
    laws: list[MeshLaw] = []
    best, agree_on_stay = None, False
    with np.errstate(all="ignore"):
        pilot = Pilot(update)
        for fine in _laws(update, pilot, may_return):
            if len(laws := [*laws[-2:], fine]) < 3:
                continue
            # If the time to leave some well is only the mesh's error, so is that well's share, even where it is 0.
            stays = [law.longest_stay for law in laws]
            if not (agree_on_stay := max(stays) < min(stays) * (1.4 if len(pilot.wells) else 3)):
                continue
            pair = _judged(laws, may_return)
            best = pair if best is None or pair.accuracy < 2 * best.accuracy else best
            is_at_floor = pair.change < fine.spill * fine.relaxation and pair.is_leaking(within=0.2)
            if pair.accuracy < 10**-digits or is_at_floor or is_enough(pair):
                break
    if best is not None and agree_on_stay:
        best.fine.has_density &= best.density_error < _DENSITY_ERROR
        return best
    if len(pilot.wells):
        raise NoAnswer(
            f"No grid within the limit on work finds the shares of the wells from {pilot.wells.min():.3g} to "
            f"{pilot.wells.max():.3g}, which the chain may cross rarely or never."
        )
    if len(laws) < 3:
        raise NoAnswer("The grid that this chain's law needs is past the limit on work.")
    raise NoAnswer("The grids disagree on how fast the chain mixes, as happens with heavy tails or several laws.")


def _judged(laws: list[MeshLaw], may_return: bool) -> Refined:
    """The last two meshes, with the errors that their agreement could hide.

    The change from the first counts in full at a kink. Otherwise it counts as far as interpolation is still as poor.
    """
    first, coarse, fine = laws
    update, progress = fine.update, sum(fine.coarseness) / sum(first.coarseness)
    is_rule_quick = update.is_affine_in_gradient or update.lists_batches(first.sizes.batch)
    share = 1 if update.has_kinks or not progress < 1 / 3 else max(3 * progress, 0.01 if is_rule_quick else 0.1)
    missed = fine.spill + _unseen_move(fine) + (fine.throws.sum() if may_return else 0)
    doubt = 2 * share * Refined(fine, first).change + missed * fine.relaxation
    return Refined(fine, coarse, doubt=doubt)


def _laws(update: FloatUpdate, pilot: Pilot, may_return: bool) -> Iterator[MeshLaw]:
    """Those on the meshes that fit, within the limit on work."""
    count, work, fits, leak = len(update.variables), _WORK[len(update.variables)], 0, 0.0
    mesh, home = _first_mesh(update, pilot)
    sizes = RuleSizes(16 if count == 1 else 10, 7)
    while (work := work - nanoseconds(update, mesh, sizes)) > 0:
        law = MeshLaw(update, mesh, sizes, home)
        if not np.isfinite(law.moments).all():
            return
        peak = np.unravel_index(law.masses.argmax(), mesh.shape)
        home = [axis.nodes[index] for axis, index in zip(mesh.axes, peak, strict=False)]
        # A leak that a wider mesh leaves as it was is an escape. Following it further would only add to the variance.
        escapes, leak = leak > 1e-12 and 0.6 < law.leak / leak < 1.6, law.leak
        if fits < _MOST_FITS and not escapes and (fitted := _refitted(law, pilot)) is not None:
            mesh, fits = fitted, fits + 1
            continue
        if may_return and (widened := _past_throws(law)) is not None:
            mesh, fits = widened, _MOST_FITS
            continue
        yield law
        # Where a smooth update has not settled by now, it is the batch's rule that needs the work.
        is_late = sizes.batch >= MOST_GAUSS_NODES and not (update.has_kinks or update.lists_batches(sizes.batch))
        growth = min(_GROWTH.values()) if is_late else _GROWTH[count]
        mesh, sizes, fits = _refined(law, growth, may_widen=not escapes), _larger(sizes, growth, update), _MOST_FITS


def _larger(sizes: RuleSizes, growth: float, update: FloatUpdate) -> RuleSizes:
    """Every rule must change from mesh to mesh, or their agreement would say nothing of its error."""
    batch = sizes.batch + (1 if update.is_affine_in_gradient else 2)
    if batch > MOST_GAUSS_NODES:
        batch = max(FEWEST_EVEN_NODES, math.ceil(sizes.batch * max(_GROWTH.values())) | 1)
    return RuleSizes(math.ceil(sizes.normal * growth ** (0.8 / max(len(update.normals), 1))), batch)


def _first_mesh(update: FloatUpdate, pilot: Pilot) -> tuple[Mesh, list[float]]:
    """With the coordinates of the middle of the pilot's chains."""
    cloud, mesh = pilot.cloud(), Mesh((), update.is_positive)
    theta, *others = mesh.coordinates(cloud)
    if others and np.isfinite(others).all() and np.ptp(theta):
        mesh = replace(mesh, shear=float(np.polyfit(theta - theta.mean(), others[0], 1)[0]), origin=theta.mean())
    landings, chances = update.outcomes(cloud, RuleSizes(2, 2))
    axes, ends = [], mesh.coordinates(landings)
    for index, values in enumerate(mesh.coordinates(cloud)):
        low, middle, high = np.quantile(values, [0.16, 0.5, 0.84])
        if not 1e-11 * max(abs(middle), np.abs(cloud[index]).mean(), pilot.width * (not index)) < high - low < np.inf:
            what = "the second variable" if index else "θ"
            raise NoAnswer(f"The update leaves {what} next to no spread, so there is no law for a grid to cover.")
        moves = ends[index] - values[:, None]
        drifts, squares = (chances * moves).sum(axis=1), (chances * moves**2).sum(axis=1)
        is_diffusive = np.nanmedian(squares) > 50 * np.nanmedian(drifts**2)
        axes.append(_axis(update, pilot, index, middle, (high - low) / 2, _ORDER - bool(is_diffusive)))
    return replace(mesh, axes=tuple(axes)), [float(np.median(values)) for values in mesh.coordinates(cloud)]


def _axis(update: FloatUpdate, pilot: Pilot, index: int, centre: float, deviation: float, order: int) -> MeshAxis:
    """For a law with that centre and spread. θ's axis is even as far as the last place that could hold the chain."""
    places = np.concatenate([pilot.wells, pilot.traps, [centre]]) if index == 0 else np.array([centre])
    finest = deviation
    if index == 0 and len(pilot.wells):
        curvature = np.nan_to_num(update.target.derivatives(pilot.wells[:, None])[1]).max()
        finest = min(deviation, math.sqrt(float(update.kernel.temperature) / max(curvature, 1e-300)))
    cell = _CELL[len(update.variables)] * finest * (1.25 if index else 1)
    low = min(centre - _REACH * deviation, places.min() - _MARGIN * cell)
    high = max(centre + _REACH * deviation, places.max() + _MARGIN * cell)
    return MeshAxis(centre, cell, max(_BEND * finest, np.abs(places - centre).max()), low, high, order)


def _refitted(law: MeshLaw, pilot: Pilot) -> Mesh | None:
    """A mesh that suits the law better, if this one has the wrong place or scale, or cuts much of it off."""
    axes, suits = [], True
    for index, axis in enumerate(law.mesh.axes):
        masses = law.masses.sum(axis=1 - index)
        mean = masses @ axis.nodes
        deviation = max(math.sqrt(abs(masses @ (axis.nodes - mean) ** 2)), axis.cell / 30)
        fitted, is_cut = _axis(law.update, pilot, index, mean, deviation, axis.order), law.rims(index) > 1e-3
        has_scale = 0.75 < fitted.cell / axis.cell < 1.33 and abs(mean - axis.centre) < deviation
        low, high = mean + np.where(is_cut, 2, has_scale) * (np.array([axis.low, axis.high]) - mean)
        axes.append(replace(fitted, low=min(low, fitted.low), high=max(high, fitted.high)))
        suits &= has_scale and not is_cut.any()
    return None if suits else replace(law.mesh, axes=tuple(axes))


def _past_throws(law: MeshLaw) -> Mesh | None:
    """A wider mesh, if rare steps from the law's bulk land beyond this one. Its rim may show no sign of them."""
    is_thrown = law.throws > max(_FAR_THROW * law.spill, _NEGLIGIBLE[len(law.mesh.axes)])
    if not is_thrown.any():
        return None
    axes = []
    for index, axis in enumerate(law.mesh.axes):  # a momentum is thrown with θ
        low, high = axis.centre + np.where(is_thrown | bool(index), 1.6, 1) * (axis.nodes[[0, -1]] - axis.centre)
        axes.append(replace(axis, low=low, high=high))
    return replace(law.mesh, axes=tuple(axes))


def _refined(law: MeshLaw, growth: float, *, may_widen: bool) -> Mesh:
    """Larger and finer on every side, and most of all where the law is cut short or ill resolved."""
    count, axes = len(law.mesh.axes), []
    is_thrown = law.spill > max(100 * law.truncation, _NEGLIGIBLE[count])  # from the bulk to beyond the rim
    for index, axis in enumerate(law.mesh.axes):
        lead = law.coarseness[index] / law.coarseness[count - 1 - index]
        finer = growth ** (1.4 if lead > 30 else 0.4 if lead < 1 / 30 else 1)
        is_cut = may_widen & (is_thrown | (law.rims(index) > _NEGLIGIBLE[count]))
        wider = np.where(is_cut, np.where(law.rims(index) > 300 * _NEGLIGIBLE[count], 1.6, 1.2), 1.02)
        low, high = axis.centre + wider * (axis.nodes[[0, -1]] - axis.centre)
        axes.append(replace(axis, cell=axis.cell / finer, low=low, high=high))
    return replace(law.mesh, axes=tuple(axes))


def _unseen_move(law: MeshLaw) -> float:
    """The part of a step's mean move that falls between θ's nodes, in standard deviations.

    Every mesh could miss the same narrow feature. The posterior's own quadrature has nodes at each that the gradient
    has. A part whose signs cancel within a cell still moves the mass of that cell.
    """
    update, mesh, theta = law.update, law.mesh, law.mesh.axes[0]
    low, high = theta.nodes[[_ORDER // 2, -_ORDER // 2 - 1]]
    count = int(np.clip(3e6 / max(update.target.rows, 1), 2 * theta.count, max(_PROBES, 3 * theta.count)))
    points = replace(theta, cell=theta.cell * theta.count / count, low=low, high=high).nodes
    if not update.target.is_log_concave or update.target.cover(float(update.kernel.temperature), 30.0):
        grid = next(quadrature.grids(update.target, float(update.kernel.temperature), 30.0), None)
        points = np.union1d(points, [] if grid is None else grid.points[(grid.points > low) & (grid.points < high)])

    def moves(thetas: np.ndarray, offsets: np.ndarray | float = 0.0) -> list[np.ndarray]:
        start = [thetas, *(np.full(len(thetas), axis.centre) for axis in mesh.axes[1:])]
        landings, chances = update.outcomes(mesh.state(start), RuleSizes(1, 2), offsets)
        ends = mesh.coordinates(landings)
        return [np.nan_to_num(((end - x[:, None]) * chances).sum(axis=1)) for end, x in zip(ends, start, strict=True)]

    # Only θ's own move has the same unit everywhere, so the other variable's is judged by its standard deviation.
    masses, total = np.abs(law.density(points[:, None])) * np.gradient(points), 0.0
    for index, (at_nodes, between) in enumerate(zip(moves(theta.nodes, law.offsets), moves(points), strict=True)):
        if index == 0 or not mesh.is_logarithmic:
            own, nodes = law.masses.sum(axis=1 - index), mesh.axes[index].nodes
            missed = (
                masses
                * (between - theta.interpolate(at_nodes, points))
                / math.sqrt(abs(own @ (nodes - own @ nodes) ** 2))
            )
            total += abs(missed.sum()) + np.abs(missed) @ theta.widths(points) / (4 * law.deviation)
    return total
