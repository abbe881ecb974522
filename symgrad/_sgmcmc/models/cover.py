"""Finds where a posterior of one or two parameters has its mass, by interval branch and bound.

An envelope of the energy bounds the mass beyond some radius. Within it, a cell is dropped once a lower bound on the
energy shows that its share of a second moment is negligible. It is kept once it is too small to hide a peak, and is
split otherwise. So no mode is missed, however narrow or far, and what is left out has a bound. The bounds are the
natural interval extension and Taylor's form (Hansen and Walster, Global Optimization Using Interval Analysis, 2004).
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import sympy as sp

from symgrad._base.errors import NoAnswer, Undefined
from symgrad._integrate.convergence.envelopes import Envelope, PowerTerm
from symgrad._integrate.convergence.growth import End
from symgrad._sgmcmc.models.energies import Energies, EnergyBounds, rays
from symgrad._sgmcmc.models.integrability import diverges, require_variance
from symgrad._sgmcmc.models.modes import Landscape, Mode
from symgrad._sgmcmc.models.quadrature_axes import exact_breaks, rounded

_SPARE_DEPTH = 8.0  # each cell must be this much further down, since thousands may be dropped
_MOST_BEND, _MOST_RISE = 20.0, 24.0  # of U across a cell that is kept: width² × curvature, and width × slope
_FINEST = 2.0**-42  # a cell's width over its place
_FURTHEST = 270.0  # the logarithm of a radius whose square is well within float64
_MOST_CELLS = {1: 200_000, 2: 40_000}
_MOST_WORK = {1: 3e7, 2: 4e6}  # cells × rows
_LEAST_CELLS = {1: 1500, 2: 3000}  # allowed on any number of rows
_MOST_KEPT = 8000


class HigherPoint(NoAnswer):
    """The density is well above that of the highest mode known."""

    def __init__(self, point: np.ndarray) -> None:
        super().__init__("The quadrature met a peak of the posterior that the search for modes had missed.")
        self.point = point


class InfiniteMass(Undefined):
    """The density has a pole that is not integrable. `way` says where."""

    def __init__(self, way: str) -> None:
        super().__init__(f"The posterior cannot be normalised: its density rises too fast as {way}.")
        self.way = way


class PowerTail(NamedTuple):
    """What lies beyond `place` adds to a second moment as a node there of that `weight` does, to within `doubt`."""

    place: float
    weight: float
    doubt: float


class Cells(NamedTuple):
    """Boxes, with a lower bound on the energy in each. One that is not `resolved` may hold a rough place.

    `extents` says for each axis how long the box is: in units of the energy's curvature, if that is what is too large.
    """

    lows: np.ndarray
    highs: np.ndarray
    floors: np.ndarray
    resolved: np.ndarray
    extents: np.ndarray

    @staticmethod
    def unjudged(lows: np.ndarray, highs: np.ndarray) -> "Cells":
        return Cells(lows, highs, np.zeros(len(lows)), np.zeros(len(lows), dtype=bool), highs - lows)

    def chosen(self, which: np.ndarray) -> "Cells":
        return Cells(*(part[which] for part in self))

    @property
    def middles(self) -> np.ndarray:
        return (self.lows + self.highs) / 2


@dataclass(frozen=True, eq=False)
class Cover:
    """Cells that hold the posterior's mass, in the coordinates z of θ = centre + basis·z.

    For one parameter z is θ, the cells are in order, and none has a listed rough place inside it.

    Attributes:
        shares: For each cell, a bound on its share of a second moment.
        omitted: A bound on the share of a second moment that lies in no cell and no tail.
        breaks: The exact rough places, by their floats.
    """

    cells: Cells
    centre: np.ndarray
    basis: np.ndarray
    shares: np.ndarray
    omitted: float
    breaks: dict[float, sp.Expr]
    tails: list[PowerTail]

    def valleys(self, landscape: Landscape) -> np.ndarray:
        """The middles of the cells that are no higher in energy than any cell that they touch."""
        (lows, highs, *_), points = self.cells, self.centre + self.cells.middles @ self.basis.T
        energies, is_valley = landscape.energy(points), []
        for part in np.array_split(np.arange(len(points)), len(points) // 200 + 1):
            touches = ((lows[part, None] <= highs) & (highs[part, None] >= lows)).all(axis=2)
            is_valley.append(energies[part] <= np.where(touches, energies, np.inf).min(axis=1))
        found = np.flatnonzero(np.concatenate(is_valley) & np.isfinite(energies))
        return points[found[np.argsort(energies[found], kind="stable")]]


def find_cover(model: Energies, landscape: Landscape, top: Mode, temperature: sp.Rational, depth: float) -> Cover:
    """It leaves out about exp(−depth) of a second moment, or is refused."""
    search = _BranchAndBound(model, landscape, top, temperature, depth)
    return search.on_line() if len(model.parameters) == 1 else search.on_plane()


class _BranchAndBound:
    """Shares are held against the highest mode alone, which overstates them. `unit` is that mode's width in z."""

    def __init__(
        self, model: Energies, landscape: Landscape, top: Mode, temperature: sp.Rational, depth: float
    ) -> None:
        self.model, self.landscape, self.top, self.size = model, landscape, top, len(top.point)
        self.exact_temperature, self.temperature, self.depth = temperature, float(temperature), depth
        factor = np.linalg.cholesky(top.spread) * min(self.temperature, 1)
        if self.size == 1:
            self.centre, self.basis, self.origin, self.unit = np.zeros(1), np.eye(1), top.point, factor[0, 0]
            self.bounds = model.bounds
        else:
            # A correlation that is only rounding would turn a ridge far out away from its axis.
            factor[1, 0] *= abs(factor[1, 0]) > 1e-6 * factor[1, 1]
            self.centre, self.basis, self.origin, self.unit = top.point, factor, np.zeros(2), 1.0
            self.bounds = model.bounds_in_frame(top.point.tolist(), factor)
        self.budget = np.clip(
            _MOST_WORK[self.size] / max(model.rows, 1), _LEAST_CELLS[self.size], _MOST_CELLS[self.size]
        )
        self.omitted = 0.0

    def on_line(self) -> Cover:
        """First whole stretches are dropped, so that only the rough places in what is left need to be solved for."""
        ends, tails = self._line_ends()
        coarse = self._subdivided(ends[:1, None], ends[1:, None], roughest=4 * self.unit, is_smooth=False)
        breaks: dict[float, sp.Expr] = {}
        if len(rough := coarse.chosen(~coarse.resolved).lows):
            span = rough.min() - self.unit, coarse.highs[~coarse.resolved].max() + self.unit
            switches = [place.switch for place in self.model.rough_places]
            places, is_complete = exact_breaks(switches, self.model.parameters[0], self.model.columns, span)
            breaks = {float(rounded(place, 20)): place for place in places}
            lows, highs = _cut_at(coarse.chosen(~coarse.resolved), np.array(sorted(breaks)))
            fine = self._subdivided(lows, highs, roughest=0.0, is_smooth=is_complete)
            coarse = _joined([coarse.chosen(coarse.resolved), self._without_strays(fine, breaks)])
        cells = coarse.chosen(np.argsort(coarse.lows[:, 0]))
        return self._cover(cells, breaks, tails)

    def on_plane(self) -> Cover:
        corner = np.full((1, 2), self._plane_radius())
        cells = self._subdivided(-corner, corner, roughest=0.5, is_smooth=False)
        return self._cover(cells, {}, [])

    def _cover(self, cells: Cells, breaks: dict[float, sp.Expr], tails: list[PowerTail]) -> Cover:
        shares = np.exp(np.minimum(self._log_shares(*cells[:3]), 0))
        return Cover(cells, self.centre, self.basis, shares, self.omitted, breaks, tails)

    def _log_radii(self, first: float) -> list[float]:
        last = min(first + 2 * self.depth, _FURTHEST - math.log(self.unit))
        return [*(first + step for step in (0, 2, 5, 10, 20, 40, 80) if first + step < last), last]

    def _far_shares(self, bounds: EnergyBounds, log_radius: float, regions: list[Envelope]) -> np.ndarray:
        """∫ r**(size + 1 − power) dr from the radius on, with room for the mode's distance from the origin."""
        powers = bounds.far_power(log_radius, regions, self.top.energy).low / self.temperature
        excess = np.clip(powers - self.size - 2, 0, 1e100)
        with np.errstate(divide="ignore"):
            return 8 * np.exp(-excess * log_radius) / excess

    def _line_ends(self) -> tuple[np.ndarray, list[PowerTail]]:
        sides, ends = np.array([-1.0, 1.0]), np.zeros(2)
        tails: list[PowerTail] = []
        for log_radius in self._log_radii(math.log(max(32, 4 * abs(self.origin[0]) / self.unit))):
            shares = self._far_shares(self.bounds, log_radius, [rays(sides * self.unit)])
            is_done = (shares < math.exp(-self.depth)) & (ends == 0)
            ends[is_done] = sides[is_done] * self.unit * math.exp(log_radius)
            self.omitted += shares[is_done].sum()
            if ends.all():
                return ends, tails
        for j in np.flatnonzero(ends == 0):
            # Where θ·U′ stays within two powers, the density is between two power laws that meet at the radius.
            slopes = self.bounds.far_slope(log_radius, rays([sides[j] * self.unit]), -1)
            least, most = sorted(sides[j] * self.unit * end[0] / self.temperature - 3 for end in slopes)
            if not least > 0:
                raise self._unbounded_tail()
            ends[j] = sides[j] * self.unit * math.exp(log_radius)
            tails.append(PowerTail(ends[j], abs(ends[j]) / least, 1 - least / most))
        return ends, tails

    def _plane_radius(self) -> float:
        """The likelihood's growth shows best in the whitened coordinates, and the prior's in the model's own."""
        scales = np.diag(np.linalg.norm(self.basis, axis=1))
        for sectors, basis in product((_SECTORS, _FINE_SECTORS), (self.basis, scales)):
            bounds = self.bounds if basis is self.basis else self.model.bounds_in_frame(self.centre.tolist(), basis)
            stretch = np.abs(np.linalg.solve(self.basis, basis)).sum(axis=1).max()
            for log_radius in self._log_radii(5.0):
                share = self._far_shares(bounds, log_radius, sectors).sum() * stretch**4
                if share < math.exp(-self.depth):
                    self.omitted += share
                    return stretch * math.exp(log_radius)
        raise self._unbounded_tail()

    def _unbounded_tail(self) -> NoAnswer:
        require_variance(self.model, self.exact_temperature)
        return NoAnswer(
            "No bound was found on the posterior's mass far from its modes (a normal prior on each parameter usually "
            "gives one)."
        )

    def _subdivided(self, lows: np.ndarray, highs: np.ndarray, *, roughest: float, is_smooth: bool) -> Cells:
        """The cells that are kept. One with a rough place is split down to the width `roughest`, and no further.

        The lowest floors go first, so that a higher mode shows before the work is spent on a threshold too low.
        """
        waiting = Cells.unjudged(lows, highs)
        kept: list[Cells] = []
        batch = max(64, 2**17 // max(self.model.rows, 32))
        while len(waiting.lows):
            is_next = np.ones(len(waiting.lows), dtype=bool)
            if len(is_next) > batch:
                is_next[np.argpartition(waiting.floors, batch)[batch:]] = False
            self.budget -= is_next.sum()
            if self.budget < 0 or sum(len(cells.lows) for cells in kept) > _MOST_KEPT:
                raise NoAnswer(
                    "The posterior's mass could not be located within the limit on work (very many modes, a thin "
                    "ridge or a density without a bound can cause that)."
                )
            with np.errstate(all="ignore"):
                cells, is_rough = self._judged(*waiting.chosen(is_next)[:2], is_smooth)
            widths, is_tame = cells.highs - cells.lows, cells.floors > self.top.energy - 8 * self.temperature
            finest = _FINEST * np.maximum(np.abs(cells.middles), self.unit * np.where(is_tame, 1, _FINEST)[:, None])
            is_small = (widths <= roughest).all(axis=1) & is_rough & (is_tame | (self.size == 1))
            is_kept = cells.resolved | is_small | ((widths <= finest).all(axis=1) & (self.size == 1))
            kept.append(cells.chosen(is_kept))
            waiting = _joined([waiting.chosen(~is_next), self._split(cells.chosen(~is_kept))])
        return _joined(kept)

    def _judged(self, lows: np.ndarray, highs: np.ndarray, is_smooth: bool) -> tuple[Cells, np.ndarray]:
        """The cells that cannot be dropped, and which of them may hold a rough place."""
        floors = self.bounds.floors(lows, highs)
        probes = [(lows + highs) / 2] * 2 if is_smooth else [lows, highs]
        is_outside, has_kink, has_break = self.bounds.roughness(*probes)
        matters = self._matters(lows, highs, np.where(is_outside, np.inf, floors))
        if not matters.any():
            return Cells.unjudged(lows, highs).chosen(matters), matters[matters]
        lows, highs, floors, has_kink, has_break = (x[matters] for x in (lows, highs, floors, has_kink, has_break))
        halves, points = (highs - lows) / 2, self.centre + (lows + highs) / 2 @ self.basis.T
        energies, slopes = self.landscape.energy(points), np.abs(self.landscape.gradient(points, None) @ self.basis)
        if (lowest := np.where(np.isfinite(energies), energies, np.inf)).min() < self.top.energy - 1:
            raise HigherPoint(points[lowest.argmin()])
        curvatures, squares = (
            self.bounds.derivative(2, lows, highs),
            (halves[:, :, None] * halves[:, None]).reshape(len(lows), -1),
        )
        # Along each axis the parabola of least curvature, and then the worst that the mixed derivative can do.
        least, bends = curvatures.low[:, :: self.size + 1], curvatures.size * squares
        reach = np.where(least > 0, np.minimum(halves, slopes / least), halves)
        falls = (slopes * reach - least * reach**2 / 2).sum(axis=1) + (bends[:, 1] if self.size > 1 else 0)
        if has_kink.any():
            steepest = self.bounds.derivative(1, lows[has_kink], highs[has_kink]).size
            falls[has_kink] = (steepest * halves[has_kink]).sum(axis=1)
        is_usable = np.isfinite(energies) & ~has_break
        floors = np.fmax(floors, np.where(is_usable, energies - falls - 1e-12 * (np.abs(energies) + falls), -np.inf))
        resolved = is_usable & ~has_kink & (4 * bends.sum(axis=1) < _MOST_BEND * self.temperature * self.size)
        resolved &= (2 * slopes * halves).sum(axis=1) < _MOST_RISE * self.temperature * self.size
        extents = np.sqrt(bends.reshape(-1, self.size, self.size).sum(axis=2)) + slopes * halves / 5
        extents = np.where(
            (is_usable & ~has_kink & ~resolved & np.isfinite(extents).all(axis=1))[:, None], extents, halves
        )
        if resolved.any():
            resolved[resolved] = ~self.bounds.may_hide_detail(lows[resolved], highs[resolved], self.depth + 10)
        matters = self._matters(lows, highs, floors)
        return Cells(lows, highs, floors, resolved, extents).chosen(matters), (has_kink | has_break)[matters]

    def _log_shares(self, lows: np.ndarray, highs: np.ndarray, floors: np.ndarray) -> np.ndarray:
        furthest = np.maximum(highs - self.origin, self.origin - lows) / self.unit
        volumes = np.log((highs - lows) / self.unit).sum(axis=1)
        return (self.top.energy - floors) / self.temperature + volumes + np.log1p((furthest**2).sum(axis=1))

    def _matters(self, lows: np.ndarray, highs: np.ndarray, floors: np.ndarray) -> np.ndarray:
        """Which cells do. The shares of the others are counted as omitted."""
        shares = self._log_shares(lows, highs, floors)
        is_negligible = shares < -self.depth - _SPARE_DEPTH
        self.omitted += np.exp(shares[is_negligible]).sum()
        return ~is_negligible

    def _split(self, cells: Cells) -> Cells:
        """Into four: twice across the longest side. Far from the mode, lengths are those on a logarithmic scale."""
        for _ in range(2):
            lows, highs = (np.arcsinh((x - self.origin) / self.unit) for x in (cells.lows, cells.highs))
            is_wide = highs - lows > 0.5
            middles = np.where(is_wide, self.origin + self.unit * np.sinh((lows + highs) / 2), cells.middles)
            lengths = np.where(is_wide.any(axis=1, keepdims=True), highs - lows, cells.extents)
            is_cut = np.arange(self.size) == lengths.argmax(axis=1)[:, None]
            cells = cells._replace(extents=cells.extents / (1 + is_cut))
            first = cells._replace(highs=np.where(is_cut, middles, cells.highs))
            cells = _joined([first, cells._replace(lows=np.where(is_cut, middles, cells.lows))])
        return cells

    def _without_strays(self, cells: Cells, breaks: dict[float, sp.Expr]) -> Cells:
        """A sliver that was never resolved must end at a rough place, where its mass is finite. Others are omitted."""
        is_stray = np.zeros(len(cells.lows), dtype=bool)
        for k in np.flatnonzero(~cells.resolved):
            sides = ((cells.lows[k, 0], 1), (cells.highs[k, 0], -1))
            end = next((End(breaks[x], side) for x, side in sides if x in breaks), None)
            is_stray[k] = end is None
            if end is not None and not cells.floors[k] > -1e300:
                verdict = diverges(self.model, self.exact_temperature, 0, end)
                if verdict:
                    raise InfiniteMass(f"{self.model.parameters[0]} nears {cells.middles[k, 0]:.6g}")
                is_stray[k] = verdict is None
        with np.errstate(over="ignore"):
            self.omitted += np.exp(self._log_shares(*cells.chosen(is_stray)[:3])).sum()
        if not self.omitted < 1e-3:
            place = cells.middles[is_stray][cells.floors[is_stray].argmin(), 0]
            raise NoAnswer(f"No bound was found on the posterior's mass near {place:.6g}.")
        return cells.chosen(~is_stray)


def _joined(parts: list[Cells]) -> Cells:
    return Cells(*map(np.concatenate, zip(*parts, strict=True)))


def _cut_at(cells: Cells, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    spans = zip(cells.lows[:, 0], cells.highs[:, 0], strict=True)
    edges = [np.array([low, *places[(low < places) & (places < high)], high]) for low, high in spans]
    return np.concatenate([own[:-1] for own in edges])[:, None], np.concatenate([own[1:] for own in edges])[:, None]


def _sectors(strips: Iterable[float]) -> list[Envelope]:
    """Regions that make up the plane far out: one coordinate is ±r, and the other lies between two terms.

    Along each axis lie strips, which end at these multiples of log r. A curved ridge that runs off beside the axis is
    outside the first. One that rises like a logarithm, as a normal's log-scale does with its mean, needs many.
    """
    half = [*((c, 0.0, 1.0) for c in strips), *((c, 1.0, 0.0) for c in (1 / 16, 1 / 4, 1 / 2, 1.0))]
    edges = [*((-c, p, q) for c, p, q in reversed(half)), *half]
    regions = [
        [[(side, 1.0, 0.0)] * 2, edges[k : k + 2]][::order]
        for order, side, k in product((1, -1), (-1.0, 1.0), range(len(edges) - 1))
    ]
    return [Envelope(PowerTerm(*low), PowerTerm(*high)) for low, high in np.array(regions).transpose(1, 2, 3, 0)]


_SECTORS, _FINE_SECTORS = _sectors([1.0]), _sectors([0.0, *np.geomspace(1, 512, 19)])
