"""The posterior's moments for one or two parameters, by quadrature on ever finer grids that cover every mode.

Float64 serves up to about 12 digits. Past that, one parameter's density is evaluated in ball arithmetic, from the
exact data. The error figure is the change from the last grid but one, which overstates the error of the last.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls import compiled, precision
from symgrad._base.errors import NoAnswer, Undefined
from symgrad._sgmcmc.digits import DEFAULT_DIGITS
from symgrad._sgmcmc.estimates import estimated_moments, natural_scales, weighted_moments
from symgrad._sgmcmc.models.likelihood import LikelihoodTarget, SymbolicLikelihood
from symgrad._sgmcmc.models.modes import Mode, tail_exponents
from symgrad._sgmcmc.models.quadratic import EPSILON
from symgrad._sgmcmc.models.quadrature_axes import Axis, break_points, distinct_rows, rough_parts
from symgrad._sgmcmc.results import Moments

MOST_PARAMETERS = 2
LEAST_DIGITS = 7  # a true moment has this many, or is refused
FLOAT_DEPTH = 38.0  # exp(−depth) is below float64's rounding

_NODES_PER_DEPTH = {1: 2500, 2: 40_000}  # the most nodes, over the depth that sets the digits
_MOST_CELLS = 600_000_000  # nodes × rows in float64: some ten seconds
# Times the smooth pieces. More would take seconds in balls, which the default digits are not worth.
_QUICK_ROWS = 10_000
_FURTHEST = 300.0  # in u, where the squares of the nodes still fit in float64
_CROWDED = 400  # a bulk of more widths than this is cheaper to split at its modes


@dataclass(frozen=True, eq=False)
class PosteriorGrid:
    """Nodes shaped (nodes, parameters), and the logarithm of the weight × density at each, of which the top is 0.

    Attributes:
        rules: The nodes and weights along each axis, as balls.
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
    """Ever finer grids, each reaching out until the density is below exp(−depth). They end at a limit on work."""
    size, top = target.size, target.modes[0]
    _require_variance(target, temperature)
    basis, axes, reach = _frame(target, temperature, depth)
    whitening, spacing = np.linalg.inv(np.linalg.cholesky(temperature * top.spread)), 0.6
    while True:
        count = math.prod(axis.count(ends, spacing, depth) for axis, ends in zip(axes, reach, strict=True))
        if count > _NODES_PER_DEPTH[size] * depth or count * target.rows > _MOST_CELLS:
            return
        rules = [axis.rule(ends, spacing, depth) for axis, ends in zip(axes, reach, strict=True)]
        mesh = np.stack(np.meshgrid(*(nodes.astype(float) for nodes, _ in rules), indexing="ij"), axis=-1)
        points = mesh.reshape(-1, size) @ basis.T
        energies = (target.energy(points) - top.energy) / temperature
        if energies.min() < -1:
            raise NoAnswer("The quadrature met a peak of the posterior that the search for modes had missed.")
        distances = np.log1p((((points - top.point) @ whitening.T) ** 2).sum(axis=1))
        tails = ((1 + size / 2) * distances - energies).reshape(mesh.shape[:-1])
        edges = np.array([[tails.take(end, axis=j).max() for end in (0, -1)] for j in range(size)])
        if (is_short := (edges > -depth) & (np.abs(reach) < _FURTHEST)).any():
            reach = np.clip(np.where(is_short, 1.25 * reach, reach), -_FURTHEST, _FURTHEST)
            continue
        log_weights = [np.array([float(weight.log()) for weight in weights]) for _, weights in rules]
        logs = reduce(np.add.outer, log_weights).ravel() - energies
        rounding = EPSILON * (10 + abs(top.energy) / temperature)
        yield PosteriorGrid(points, logs - logs.max(), energies, rules, float(np.exp(edges.max())), rounding)
        spacing /= 2 if size == 1 else 1.5


def _frame(target: LikelihoodTarget, temperature: float, depth: float) -> tuple[np.ndarray, list[Axis], np.ndarray]:
    """A basis in which the posterior is about uncorrelated, an axis for each coordinate, and its first range of u."""
    model, modes = target.energies, massive_modes(target, temperature, depth)
    breaks = break_points(rough_parts(model.prior + model.row), model.parameters, model.columns, round(depth / 2) + 10)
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


def _require_variance(target: LikelihoodTarget, temperature: float) -> None:
    """A density that falls like distance**−α has a variance only for α above the dimension plus 2."""
    if not isinstance(target, SymbolicLikelihood):
        return
    exponents = tail_exponents(target, target.modes[0])[1] / temperature
    alpha = exponents.min() if target.size == 1 else exponents.max()
    if alpha < target.size + 2 + 1e-4:
        fault = "cannot be normalised" if alpha < target.size + 1e-4 else "has no finite variance"
        raise Undefined(f"The posterior {fault}: its density falls only like the distance to the power −{alpha:.3g}.")


def posterior_moments(target: LikelihoodTarget, temperature: sp.Rational, digits: int) -> Moments:
    """The mean and covariance. Two parameters get about 12 digits at most."""
    if target.size > MOST_PARAMETERS:
        raise NoAnswer(
            f"The posterior's true moments need one or two parameters, and the model has {target.size}. "
            "A chain's report gives the approximation at the mode, as `linearized`."
        )
    if target.size > 1 or digits <= DEFAULT_DIGITS:
        found, model = in_floats(target, float(temperature), digits, _moments_on), target.energies
        if target.size > 1 or all(value.digits == digits for value in (*found.mean, *found.variance)):
            return found
        (breaks,) = break_points(rough_parts(model.prior + model.row), model.parameters, model.columns, 5)
        if target.rows * (1 + len(breaks)) > _QUICK_ROWS:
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
    rows, known = distinct_rows(model.columns.values()), {}
    cancelled = math.log2((10 + abs(top.energy)) * (1 + abs(top.point[0]) / math.sqrt(top.spread[0, 0])))
    with precision.working(round(depth / math.log(2) + cancelled) + 60):
        data = [np.array(list(map(compiled.ball, column)), dtype=object) for column in zip(*rows, strict=True)]
        counts, heat = np.array(list(rows.values()) or [target.rows], dtype=object), compiled.ball(temperature)

        def density(node: arb) -> arb:
            if (key := node.man_exp()) not in known:  # each grid holds the nodes of the one before
                energy = prior(node)[0] + (counts * row(node, *data)[0]).sum()
                known[key] = ((top.energy - energy) / heat).exp() if energy.is_finite() else arb(0)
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
