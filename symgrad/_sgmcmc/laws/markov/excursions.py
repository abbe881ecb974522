"""Rare excursions that a grid around the posterior would miss: into a far well, or up a wall that throws the chain.

Both are judged from the chain's quasi-potential along a line, which is minus the logarithm of its density there
(Freidlin and Wentzell, Random Perturbations of Dynamical Systems). A long step or a small batch makes it far lower than
the posterior's energy. It is an estimate, which only chooses the region of the grid and the name of the law.
"""

import math

import numpy as np

from symgrad._balls.floats import FloatFunction
from symgrad._sgmcmc.laws.markov.step import LangevinStep
from symgrad._sgmcmc.models.energies import rays
from symgrad._sgmcmc.models.likelihood import LikelihoodTarget

_SIDE_POINTS = 100
_MOST_TURNS = 300  # the nearest stationary points of the energy that are followed
_MOST_SLOPE_WORK, _MOST_SLOPE_CELLS = 1e6, 4000
_BISECTIONS = 20
_MOST_SWEEPS = 40
_OUT_OF_REACH = 150.0  # an energy that no grid is grown to
_STEEPEST_WALLS = 3


class _LineThroughMode:
    """The line through the highest mode on which normal·θ changes at least cost. Places are changes of that number."""

    def __init__(self, step: LangevinStep, normal: np.ndarray) -> None:
        self.step, self.normal, self.top = step, normal, step.target.modes[0]
        self.noise = step.variance * normal @ step.preconditioner @ normal
        self.direction = self.top.spread @ normal / (normal @ self.top.spread @ normal)
        self.width = math.sqrt(step.temperature * normal @ self.top.spread @ normal)

    def points(self, places: np.ndarray) -> np.ndarray:
        return self.top.point + np.outer(places, self.direction)

    def places(self, reach: float) -> np.ndarray:
        """Even near the mode, and geometric from there to `reach` on either side."""
        side = self.width * np.sinh(np.linspace(0, math.asinh(reach / self.width), _SIDE_POINTS))
        return np.concatenate([-side[:0:-1], side])

    def energies(self, places: np.ndarray) -> np.ndarray:
        return (self.step.target.energy(self.points(places)) - self.top.energy) / self.step.temperature

    def mean_moves(self, places: np.ndarray) -> np.ndarray:
        return self.step.mean_moves(self.points(places)) @ self.normal

    def row_moves(self, points: np.ndarray) -> np.ndarray:
        """What each row adds if it is in the batch. The rows' mean is left in, since one far row can swamp it."""
        step, terms = self.step, self.step.target.row_gradients(points)
        if step.anchor is not None:
            at_anchor = step.target.row_gradients(step.anchor[None])
            terms = terms - at_anchor + at_anchor.mean(axis=1)
        return terms @ (step.preconditioner @ self.normal) * (-step.drift * step.target.rows / step.batching.size)

    def quasi_potential(self, places: np.ndarray) -> np.ndarray:
        """At rising places that include 0: the least cost of a way there, by creeping outwards and by jumps."""
        moves = self.mean_moves(places)
        shares = self.step.target.in_chunks(self.noise_shares, self.points(places))
        climbs = np.diff(self.energies(places)) * (shares[1:] + shares[:-1]) / 2
        # A jump is taken as normal, with the step's own noise or with the batch's too, whichever makes it cheaper.
        gaps = places - places[:, None]
        jumps = np.fmin(
            (gaps - (shares * moves)[:, None]) ** 2 / (2 * self.noise),
            (gaps - moves[:, None]) ** 2 * (shares / (2 * self.noise))[:, None],
        )
        jumps[np.isnan(jumps)] = np.inf
        start, costs = int(np.searchsorted(places, 0)), np.where(places == 0, 0, np.inf)
        ways = [(k, k + 1, climbs[k]) for k in range(start, len(climbs))]
        ways += [(k + 1, k, -climbs[k]) for k in reversed(range(start))]
        for _ in range(_MOST_SWEEPS):
            for source, end, climb in ways:
                if costs[source] + climb < costs[end] and np.isfinite(climb):
                    costs[end] = costs[source] + climb
            # What the chain gains by settling in a well, it pays again to leave, so no jump starts below 0.
            reached = (np.maximum(costs, 0)[:, None] + jumps).min(axis=0)
            if not (reached < costs - 0.01).any():
                break
            costs = np.minimum(costs, reached)
        return costs

    def noise_shares(self, points: np.ndarray) -> np.ndarray:
        """The rate at which the chain's density falls, over that without the batch's noise.

        The rate is Cramér's root λ of E exp(λ·move) = 1. Rows count as drawn with replacement, which overstates noise.
        """
        step, model = self.step, self.step.target.energies
        if not step.is_noisy:
            return np.ones(len(points))
        weights, size, rows = step.preconditioner @ self.normal, step.batching.size, self.row_moves(points)
        slopes = FloatFunction(model.parameters, [model.prior.diff(p) for p in model.parameters])(*points.T)
        fixed = -step.drift * sum(weight * slope for weight, slope in zip(weights, slopes, strict=True))
        fastest, ranges = -2 * (fixed + size * rows.mean(axis=1)) / self.noise, np.ptp(rows, axis=1)
        low, high = self.noise / (self.noise + size * ranges**2), np.ones(len(points))  # by Hoeffding's lemma
        for _ in range(_BISECTIONS):
            rate = (middle := np.sqrt(low * high)) * fastest
            tops = (exponents := rate[:, None] * rows).max(axis=1)
            batch = size * (tops + np.log(np.exp(exponents - tops[:, None]).mean(axis=1)))
            is_short = rate * fixed + rate**2 * self.noise / 2 + batch < 0
            low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
        # Where the mean move vanishes the root is lost in rounding, and the batch's variance alone matters.
        return np.where(np.abs(fastest) * ranges < 1e-3, self.noise / (self.noise + size * rows.var(axis=1)), low)


def holding_wells(step: LangevinStep, depth: float) -> np.ndarray:
    """The local minima of the energy that may hold exp(−depth) of the chain's second moment, shaped (wells, size)."""
    target, top = step.target, step.target.modes[0]
    found = [np.empty((0, target.size))]
    if target.is_log_concave:
        return found[0]
    with np.errstate(all="ignore"):
        if target.size == 1:
            wells, barriers = turning_points(target, step.temperature)
            ways = (
                [(_LineThroughMode(step, np.ones(1)), wells - top.point, barriers - top.point)] if len(barriers) else []
            )
        else:
            gaps = [mode.point - top.point for mode in target.modes[1:]]
            normals = [np.linalg.solve(top.spread, gap) for gap in gaps]
            ways = [
                (_LineThroughMode(step, n), np.array([n @ gap]), np.empty(0))
                for n, gap in zip(normals, gaps, strict=True)
            ]
        for line, wells, barriers in ways:
            turns = np.concatenate([wells, barriers])
            places = np.union1d(line.places(np.abs(turns).max()), turns)
            costs = line.quasi_potential(places)[np.searchsorted(places, wells)]
            # A well is no wider than its distance, which also weighs twice in a second moment.
            found.append(line.points(wells[costs - 3 * np.log1p(np.abs(wells) / line.width) < depth]))
    return np.concatenate(found)


def rarest_step(step: LangevinStep, peaks: np.ndarray) -> float:
    """For one parameter: minus the log-probability of the rarest step on the way between those peaks.

    To climb, the chain must go as far against its mean move as that would take it back.
    """
    line = _LineThroughMode(step, np.ones(1))
    places = np.linspace(peaks.min(), peaks.max(), 2 * _SIDE_POINTS) - line.top.point
    with np.errstate(all="ignore"):
        shares = step.target.in_chunks(line.noise_shares, line.points(places))
        return float(np.nan_to_num(2 * line.mean_moves(places) ** 2 * shares / line.noise).max())


def thrown_share(step: LangevinStep, walls: np.ndarray) -> float:
    """The share of the chain's variance that comes from throws off these walls to beyond the reach of any grid."""
    lines = sorted((_LineThroughMode(step, wall) for wall in np.unique(walls, axis=0)), key=lambda line: -line.width)
    total = 0.0
    with np.errstate(all="ignore"):
        for line in lines[:_STEEPEST_WALLS]:
            places = line.places(300 * (line.width + math.sqrt(line.noise)))
            places = places[np.abs(line.mean_moves(places)) < 1e100]
            throws, chance = line.mean_moves(places), 1.0
            if step.is_noisy:
                hardest = step.target.in_chunks(lambda x, line=line: line.row_moves(x).min(axis=1), line.points(places))  # type: ignore[misc]
                throws, chance = np.minimum(throws, hardest), step.batching.size / step.target.rows
            landings = places + throws
            returns = 1 + np.abs(landings / line.mean_moves(landings)) / 2  # about how many steps the way back takes
            weights = np.log(np.gradient(places) / line.width * returns) + 2 * np.log(np.abs(landings) / line.width)
            is_lost = (places > 0) & (landings < 0) & (line.energies(landings) > _OUT_OF_REACH)
            total += chance * np.exp(weights - line.quasi_potential(places))[is_lost].sum()
    return total


def turning_points(target: LikelihoodTarget, temperature: float) -> tuple[np.ndarray, np.ndarray]:
    """For one parameter, the energy's local minima and maxima at any height, by bisection on bounds of its slope.

    A cell is done with once the slope keeps its sign there, or the energy changes too little to hold a chain. Where the
    work runs out, as on thousands of wells, the points that were reached stand for the rest.
    """
    top = target.modes[0]
    bounds, origin, width = target.energies.bounds, top.point[0], math.sqrt(top.spread[0, 0])
    radius = 32 * width + 4 * abs(origin)
    for log_radius in (1, 5, 10, 20, 40):
        low, high = bounds.far_slope(log_radius, rays([-radius, radius]), -1)
        if high[0] <= 0 <= low[1]:
            break
    reach = math.asinh(radius * math.exp(log_radius) / width)
    visited = [np.linspace(-reach, reach, 65)]
    lows, highs = visited[0][:-1], visited[0][1:]
    budget = np.clip(_MOST_SLOPE_WORK / max(target.rows, 1), 200, _MOST_SLOPE_CELLS)
    while len(lows) and (budget := budget - len(lows)) > 0:
        left, right = (origin + width * np.sinh(u)[:, None] for u in (lows, highs))
        slopes, curvatures = (bounds.derivative(order, left, right) for order in (1, 2))
        is_smooth = ~np.any(bounds.roughness(left, right)[1:], axis=0)[:, None]
        keeps_sign = np.abs(target.gradient((left + right) / 2, None)) > curvatures.size * (right - left) / 2
        is_open = slopes.holds_zero & ~(is_smooth & keeps_sign) & (slopes.size * (right - left) > temperature / 10)
        is_open = is_open[:, 0] & ~bounds.roughness(left, right)[0] & (highs - lows > 1e-12)
        edges = np.linspace(lows[is_open], highs[is_open], 5)
        lows, highs = edges[:-1].ravel(), edges[1:].ravel()
        visited.append(lows)
    points = np.union1d(origin + width * np.sinh(np.concatenate(visited)), [mode.point[0] for mode in target.modes])
    signs = np.sign(target.gradient(points[:, None], None)[:, 0])
    is_usable = (np.abs(signs) == 1) & np.isfinite(target.energy(points[:, None]))
    points, signs = points[is_usable], signs[is_usable]
    turns = np.flatnonzero(np.diff(signs))
    turns = turns[np.argsort(np.abs(points[turns] - origin))[:_MOST_TURNS]]
    places = (points[turns] + points[turns + 1]) / 2
    return places[signs[turns] < 0], places[signs[turns] > 0]
