"""The posterior's moments for one or two parameters, by quadrature on ever finer grids.

The grids follow the target's cover, which bounds the mass that they leave out and shows where they must be fine.

Float64 serves up to about 12 digits. Past that, one parameter's density is evaluated in ball arithmetic, from the
exact data. The error figure is the change from the last grid but one, which overstates the error of the last.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls import compiled, precision
from symgrad._base.errors import InputError, NoAnswer, OutOfTime, Undefined
from symgrad._sgmcmc.digits import DEFAULT_DIGITS
from symgrad._sgmcmc.estimates import attempt, estimated_moments, natural_scales, weighted_moments
from symgrad._sgmcmc.models.cover import Cover, HigherPoint
from symgrad._sgmcmc.models.likelihood import FLOAT_DEPTH, LikelihoodTarget
from symgrad._sgmcmc.models.modes import Mode
from symgrad._sgmcmc.models.quadratic import EPSILON
from symgrad._sgmcmc.models.quadrature_axes import Axis, break_points, distinct_rows, panel_rule
from symgrad._sgmcmc.models.unconstrained import Unconstrained, linear_bounds
from symgrad._sgmcmc.results import Moments

MOST_PARAMETERS = 2
LEAST_DIGITS = 7  # a true moment has this many, or is refused

_NODES_PER_DEPTH = {1: 2500, 2: 40_000}  # the most nodes, over the depth that sets the digits
_MOST_CELLS = 600_000_000  # nodes × rows in float64: some ten seconds
# Times the smooth pieces. More would take seconds in balls, which the default digits are not worth.
_QUICK_ROWS = 10_000
_NODES_PER_PANEL = 16  # with fewer than this in each cell, one trapezoid rule is cheaper than panels
_MOST_ORDER = 400
_FIRST_SPACING = 0.6  # in widths of the narrowest peak
_PASSED_OVER = (1e-15, 1e-12, 1e-10, 1e-8)  # shares that a grid may leave unresolved; the least that is affordable
_FURTHEST = 300.0  # in u, where the squares of the nodes still fit in float64
_CROWDED = 400  # a bulk of more widths than this is cheaper to split at its modes
_ROUNDINGS = 8  # of θ and of the constants beside it, in terms that may be steeper than their sum


@dataclass(frozen=True, eq=False)
class PosteriorGrid:
    """Nodes shaped (nodes, parameters), and the logarithm of the weight × density at each, of which the top is 0.

    Attributes:
        rules: The nodes and weights along each axis, as balls. There are none if the axes are not straight.
        omitted: The share of a second moment that may lie beyond the grid.
        rounding: The relative error of a density in float64.
    """

    points: np.ndarray
    logs: np.ndarray
    energies: np.ndarray
    rules: list[tuple[np.ndarray, np.ndarray]]
    omitted: float
    rounding: float

    @property
    def weights(self) -> np.ndarray:
        masses = np.exp(self.logs)
        return masses / masses.sum()


class _Refinement(NamedTuple):
    """What one grid gives, in floats or balls. `floors` are the errors that no finer grid would remove."""

    values: np.ndarray
    scales: np.ndarray
    floors: np.ndarray


def massive_modes(target: LikelihoodTarget, temperature: float, depth: float) -> list[Mode]:
    """The modes that hold more than exp(−depth) of a second moment, by Laplace's approximation."""
    top, inverse = target.modes[0], np.linalg.inv(target.modes[0].spread)

    def log_share(mode: Mode) -> float:
        gap, volume = mode.point - top.point, np.linalg.slogdet(mode.spread @ inverse)[1] / 2
        return (top.energy - mode.energy) / temperature + volume + math.log1p(gap @ inverse @ gap)

    return [mode for mode in target.modes if log_share(mode) > -depth]


def grids(target: LikelihoodTarget, temperature: float, depth: float) -> Iterator[PosteriorGrid]:
    """Ever finer grids, each of which leaves out about exp(−depth) of a second moment. They end at a limit on work."""
    try:
        cover = target.cover(temperature, depth)
    except (OutOfTime, Undefined):
        raise
    except NoAnswer:
        if (found := _unconstrained_grids(target, temperature, depth)) is None:
            raise
        return found
    if cover is not None and target.size == 1:
        return _line_grids(target, cover, temperature, depth)
    if cover is not None and not cover.cells.resolved.all():
        # A grid can break at a bound on one parameter. One on both would cut across its lines.
        is_diagonal = any(len(bound.free_symbols) > 1 for bound in linear_bounds(target.energies))
        if is_diagonal and (found := _unconstrained_grids(target, temperature, depth)):
            return found
    return _product_grids(target, cover, temperature, depth)


def _unconstrained_grids(target: LikelihoodTarget, temperature: float, depth: float) -> Iterator[PosteriorGrid] | None:
    """Grids in the logarithms of the distances to two parameters' bounds, if the mass can be located there."""
    if target.size == 1 or not (bounds := linear_bounds(target.energies)):
        return None
    change = Unconstrained(target, bounds, temperature)
    try:
        cover = change.tilted.cover(1.0, depth)
    except OutOfTime:
        raise
    except (InputError, NoAnswer):  # they speak of the tilted density, which is not the user's
        return None

    def in_parameters(grid: PosteriorGrid) -> PosteriorGrid:
        # The furthest nodes would overflow in θ. Together these hold less than exp(−depth).
        matters = moment_shares(grid.points, grid.logs) > math.exp(-depth) / len(grid.logs)
        nodes, tilted_logs = grid.points[matters], grid.logs[matters]
        points, logs = change.parameters_at(nodes), tilted_logs - change.log_tilt(nodes)
        weights = np.exp(logs - np.logaddexp.reduce(logs))
        variances = weights @ (points - weights @ points) ** 2
        mean_tilt = np.exp(np.logaddexp.reduce(tilted_logs) - np.logaddexp.reduce(logs))
        omitted = (grid.omitted + math.exp(-depth)) * mean_tilt * max(1, *change.stretches**2 / variances)
        rounding = grid.rounding + _ROUNDINGS * EPSILON * (weights @ np.abs(points) / np.sqrt(variances)).max()
        energies = (target.energy(points) - target.modes[0].energy) / temperature
        return PosteriorGrid(points, logs - logs.max(), energies, [], omitted, rounding)

    return map(in_parameters, _product_grids(change.tilted, cover, 1.0, depth))


def _line_grids(target: LikelihoodTarget, cover: Cover, temperature: float, depth: float) -> Iterator[PosteriorGrid]:
    top, resolved = target.modes[0], cover.cells.resolved
    lows, highs = cover.cells.lows[:, 0].tolist(), cover.cells.highs[:, 0].tolist()
    step = min(np.subtract(highs, lows).min() / 2, _FIRST_SPACING * math.sqrt(temperature * top.spread[0, 0]))
    is_plain = not (cover.breaks or cover.tails) and highs[-1] - lows[0] < _NODES_PER_PANEL * len(lows) * step
    order = 2 * math.ceil(depth / 8)

    def edge(place: float) -> arb:
        return compiled.ball(cover.breaks[place]) if place in cover.breaks else arb(place)

    while order < _MOST_ORDER + depth:
        count = math.ceil((highs[-1] - lows[0]) / step) if is_plain else order * len(lows)
        if count > _NODES_PER_DEPTH[1] * depth * (1 if is_plain else 4) or count * target.rows > _MOST_CELLS:
            return
        if is_plain:
            nodes, weights = [(arb(step) * k + lows[0]).mid() for k in range(count + 1)], [arb(step)] * (count + 1)
        else:
            nodes, weights = panel_rule(zip(map(edge, lows), map(edge, highs), resolved, strict=True), order, depth)
        for tail in cover.tails:
            position = 0 if tail.place < 0 else len(nodes)
            nodes.insert(position, arb(tail.place))
            weights.insert(position, arb(tail.weight))
        rule = np.array(nodes, dtype=object), np.array(weights, dtype=object)
        points = rule[0].astype(float)[:, None]
        energies = (target.energy(points) - top.energy) / temperature
        energies[energies == -np.inf] = np.inf  # a node that float64 rounds onto a pole
        logs = np.log(np.maximum(rule[1].astype(float), np.finfo(float).tiny)) - energies
        shares = moment_shares(points, logs)
        omitted = cover.omitted + sum(tail.doubt * shares[0 if tail.place < 0 else -1] for tail in cover.tails)
        for k in np.flatnonzero(~resolved & (cover.cells.floors < top.energy - 8 * temperature)):
            omitted += shares[(lows[k] <= points[:, 0]) & (points[:, 0] <= highs[k])].sum()  # a sliver at a pole
        sensitivity = _sensitivity(points[:, 0], points[:, 0], energies, shares)
        rounding = EPSILON * (10 + abs(top.energy) / temperature + sensitivity)
        yield PosteriorGrid(points, logs - logs.max(), energies, [rule], omitted, rounding)
        step, order = step / 2, order * 3 // 2


def moment_shares(points: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """Each node's share of the mass, plus its largest share of a variance. An error in a density counts by both."""
    with np.errstate(all="ignore"):
        log_masses = logs - np.logaddexp.reduce(logs)
        seconds = log_masses[:, None] + 2 * np.log(np.abs(points - np.exp(log_masses) @ points))
        return np.exp(log_masses) + np.exp(seconds - np.logaddexp.reduce(seconds, axis=0)).max(axis=1)


def _sensitivity(nodes: np.ndarray, sizes: np.ndarray, energies: np.ndarray, shares: np.ndarray) -> float:
    """The factor by which the density magnifies rounding, as in a far and narrow mode: a multiple of E|θ·U′|.

    The `nodes` run along the last axis of the other arrays, and `sizes` are the magnitudes of θ there.
    """
    with np.errstate(all="ignore"):
        slopes = np.nan_to_num(np.abs(np.diff(energies) / np.diff(nodes) * sizes[..., 1:]), posinf=0)
    return _ROUNDINGS * float(np.sum(slopes * np.minimum(shares[..., 1:], shares[..., :-1])))


def _product_grids(
    target: LikelihoodTarget, cover: Cover | None, temperature: float, depth: float
) -> Iterator[PosteriorGrid]:
    """Without a cover the energy is convex, so that the density at a grid's edge bounds what lies beyond."""
    size, top = target.size, target.modes[0]
    basis, axes, reach = _frame(target, temperature, depth)
    left_out = 0.0
    if cover is not None:
        axes, reach, passed_over = _fitted(axes, reach, cover, basis, depth)
        left_out = cover.omitted + passed_over
    whitening, spacing = np.linalg.inv(np.linalg.cholesky(temperature * top.spread)), _FIRST_SPACING
    while True:
        count = math.prod(axis.count(ends, spacing, depth) for axis, ends in zip(axes, reach, strict=True))
        if count > _NODES_PER_DEPTH[size] * depth or count * target.rows > _MOST_CELLS:
            return
        rules = [axis.rule(ends, spacing, depth) for axis, ends in zip(axes, reach, strict=True)]
        mesh = np.stack(np.meshgrid(*(nodes.astype(float) for nodes, _ in rules), indexing="ij"), axis=-1)
        points = mesh.reshape(-1, size) @ basis.T
        energies = (target.energy(points) - top.energy) / temperature
        if energies.min() < -1:
            raise HigherPoint(points[energies.argmin()])
        distances = np.log1p((((points - top.point) @ whitening.T) ** 2).sum(axis=1))
        tails = ((1 + size / 2) * distances - energies).reshape(mesh.shape[:-1])
        edges = np.array([[tails.take(end, axis=j).max() for end in (0, -1)] for j in range(size)])
        if (is_short := (edges > -depth) & (np.abs(reach) < _FURTHEST)).any():
            reach = np.clip(np.where(is_short, 1.25 * reach, reach), -_FURTHEST, _FURTHEST)
            continue
        log_weights = [np.array([float(weight.log()) for weight in weights]) for _, weights in rules]
        logs = reduce(np.add.outer, log_weights).ravel() - energies
        sensitivity, shares = 0.0, moment_shares(points, logs)
        for j, sizes in enumerate(np.abs(np.linalg.inv(basis)) @ np.abs(points.T)):
            along = (part.reshape(tails.shape).swapaxes(j, -1) for part in (sizes, energies, shares))
            sensitivity += _sensitivity(rules[j][0].astype(float), *along)
        rounding = EPSILON * (10 + abs(top.energy) / temperature + sensitivity)
        omitted = float(np.exp(edges.max())) + left_out
        yield PosteriorGrid(points, logs - logs.max(), energies, rules, omitted, rounding)
        spacing /= 2 if size == 1 else 1.5


def _frame(target: LikelihoodTarget, temperature: float, depth: float) -> tuple[np.ndarray, list[Axis], np.ndarray]:
    """A basis in which the posterior is about uncorrelated, an axis for each coordinate, and its first range of u."""
    model, modes = target.energies, massive_modes(target, temperature, depth)
    breaks = break_points(model.rough_places, model.parameters, model.columns, round(depth / 2) + 10)
    centres = np.array([mode.point for mode in modes])
    overall = modes[0].spread * temperature + np.cov(centres.T, bias=True)
    factor = np.eye(target.size) if any(breaks) else np.linalg.cholesky(overall)
    basis = factor / factor.diagonal()
    inverse = np.linalg.inv(basis)
    spreads = np.array([temperature * inverse @ mode.spread @ inverse.T for mode in modes])
    widest = np.sqrt(np.diagonal(spreads, axis1=1, axis2=2).max(axis=0))
    narrowest = np.diagonal(np.linalg.inv(spreads), axis1=1, axis2=2).max(axis=0) ** -0.5
    axes, reach = [], []
    for places, wide, narrow, own in zip(inverse @ centres.T, widest, narrowest, breaks, strict=True):
        half = np.ptp(places) / 2
        stretch = half + 8 * wide
        peaks = tuple(map(sp.Rational, places)) if stretch > _CROWDED * narrow else ()
        axes.append(Axis(float(places.min() + half), float(stretch), float(narrow), tuple({*own, *peaks})))
        reach.append(math.asinh((half + math.sqrt(2 * depth + 20) * wide) / stretch))
    return basis, axes, np.outer(reach, [-1, 1])


def _fitted(
    axes: list[Axis], reach: np.ndarray, cover: Cover, basis: np.ndarray, depth: float
) -> tuple[list[Axis], np.ndarray, float]:
    """The axes and ranges, made to reach every cell of the cover and to put nodes in those that are smooth.

    The finest cells, as on a thin ridge, are passed over if they hold little. Their share comes last.
    """
    cells, inverse = cover.cells, np.linalg.inv(basis)
    middles = (cover.centre + cells.middles @ cover.basis.T) @ inverse.T
    halves = (cells.highs - cells.lows) / 2 @ np.abs(inverse @ cover.basis).T
    centres, stretches = np.array([(axis.centre, axis.stretch) for axis in axes]).T
    lows, highs = (np.arcsinh((middles + side * halves - centres) / stretches) for side in (-1, 1))
    reach = np.column_stack([np.minimum(reach[:, 0], lows.min(axis=0)), np.maximum(reach[:, 1], highs.max(axis=0))])
    widths = np.where(cells.resolved[:, None], 2 * stretches * (highs - lows), np.inf)
    for allowed in _PASSED_OVER:
        fitted = []
        for axis, own in zip(axes, widths.T, strict=True):
            is_needed = cover.shares[np.argsort(own)].cumsum() > allowed
            fitted.append(replace(axis, width=np.sort(own)[is_needed].min(initial=axis.width)))
        count = math.prod(axis.count(ends, _FIRST_SPACING, depth) for axis, ends in zip(fitted, reach, strict=True))
        if count < _NODES_PER_DEPTH[2] * depth / 10:
            break
    return fitted, reach, cover.shares[(widths < [axis.width for axis in fitted]).any(axis=1)].sum()


def posterior_moments(target: LikelihoodTarget, temperature: sp.Rational, digits: int) -> Moments:
    """The mean and covariance. Two parameters get about 12 digits at most."""
    if target.size > MOST_PARAMETERS:
        raise NoAnswer(
            f"The posterior's true moments need one or two parameters, and the model has {target.size}. "
            "A chain's report gives the approximation at the mode, as `linearized`."
        )
    in_float64 = partial(in_floats, target, float(temperature), digits, _moments_on)
    if target.size > 1:
        return in_float64()
    if digits <= DEFAULT_DIGITS:
        cover = target.cover(float(temperature), FLOAT_DEPTH)
        if target.rows * (1 + (len(cover.breaks) if cover else 0)) > _QUICK_ROWS:
            return in_float64()
        found = attempt(in_float64)[0]
        if found and all(value.digits == digits for value in (*found.mean, *found.variance)):
            return found
    return _in_balls(target, temperature, digits)


def in_floats(
    target: LikelihoodTarget,
    temperature: float,
    digits: int,
    compute: Callable[[PosteriorGrid], tuple[np.ndarray, np.ndarray]],
) -> Moments:
    """Refines what `compute` finds on a grid: numbers shaped like a mean and a covariance, and their natural scales."""

    def on_grid(grid: PosteriorGrid) -> _Refinement:
        values, scales = compute(grid)
        return _Refinement(values, scales, (grid.omitted + grid.rounding) * scales + 4 * EPSILON * np.abs(values))

    with precision.working(80):
        return _settled(map(on_grid, grids(target, temperature, FLOAT_DEPTH)), digits)


def _moments_on(grid: PosteriorGrid) -> tuple[np.ndarray, np.ndarray]:
    moments = weighted_moments(grid.points, grid.weights)
    return moments, natural_scales(moments)


def _in_balls(target: LikelihoodTarget, temperature: sp.Rational, digits: int) -> Moments:
    """Ten more digits are kept than asked for, for a mean that is small beside the standard deviation."""
    model, top, depth = target.energies, target.modes[0], (digits + 10) * math.log(10)
    prior = compiled.BallFunction(model.parameters, [model.prior])
    row = compiled.BallFunction([*model.parameters, *model.columns], [model.row])
    support = compiled.BallFunction([*model.parameters, *model.columns], [needs.expr for needs in model.support])
    rows, known = distinct_rows(model.columns.values()), {}
    cancelled = math.log2((10 + abs(top.energy)) * (1 + abs(top.point[0]) / math.sqrt(top.spread[0, 0])))
    with precision.working(round(depth / math.log(2) + cancelled) + 60):
        data = [np.array(list(map(compiled.ball, column)), dtype=object) for column in zip(*rows, strict=True)]
        counts, heat = np.array(list(rows.values()) or [target.rows], dtype=object), compiled.ball(temperature)

        def density(node: arb) -> arb:
            if (key := node.man_exp()) not in known:  # each grid holds the nodes of the one before
                energy = prior(node)[0] + (counts * row(node, *data)[0]).sum()
                is_inside = energy.is_finite() and not any(np.any(tested < 0) for tested in support(node, *data))
                known[key] = ((top.energy - energy) / heat).exp() if is_inside else arb(0)
            return known[key]

        def on_grid(grid: PosteriorGrid) -> _Refinement:
            gaps = np.log1p((grid.points[:, 0] - top.point[0]) ** 2 / top.spread[0, 0])
            # Float64 says which nodes matter, but for those that it rounds onto an end of the support.
            matters = (grid.logs + gaps > -depth - 8) | np.isinf(grid.logs)
            nodes, weights = (part[matters] for part in grid.rules[0])
            values = weighted_moments(nodes[:, None], weights * [density(node) for node in nodes])
            scales, floor = natural_scales(values), arb(grid.omitted) + arb(-depth).exp()
            return _Refinement(values, scales, scales.astype(object) * floor + [x.rad() for x in values])

        return _settled(map(on_grid, grids(target, float(temperature), depth)), digits)


def _settled(refinements: Iterator[_Refinement], digits: int) -> Moments:
    errors = None
    for coarse, fine in pairwise(refinements):
        changes = np.array([abs(arb(x).mid() - arb(y).mid()) for x, y in zip(fine.values, coarse.values, strict=True)])
        errors = changes + fine.floors
        if all(
            change < 10 * arb(floor) or error < abs(arb(value)) / 10 ** (digits + 1)
            for value, change, floor, error in zip(fine.values, changes, fine.floors, errors, strict=True)
        ):
            break
    least = min(digits, LEAST_DIGITS)
    if errors is None or not (errors.astype(float) < fine.scales / 10**least).all():
        raise NoAnswer(
            f"The quadrature of the posterior did not reach {least} digits within its limit on work. A thin ridge, "
            "a heavy tail or a kink in two parameters can cause that."
        )
    return estimated_moments(fine.values, errors, digits, "quadrature")
