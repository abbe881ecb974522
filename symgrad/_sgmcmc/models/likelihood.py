"""A target with any prior and likelihood, whose log-densities SymPy differentiates and NumPy evaluates."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import sympy as sp

from symgrad._balls.floats import FloatFunction
from symgrad._base.errors import NoAnswer, OutOfTime
from symgrad._data.columns import Column
from symgrad._sgmcmc.models.cover import Cover, HigherPoint, InfiniteMass, find_cover
from symgrad._sgmcmc.models.energies import Energies
from symgrad._sgmcmc.models.integrability import improper, require_normalisable
from symgrad._sgmcmc.models.modes import Mode, descend, find_modes, more_modes
from symgrad._sgmcmc.models.quadratic import DenseHessians, Quadratic
from symgrad._sgmcmc.models.target import Target
from symgrad._symbolic import functions as fn
from symgrad._symbolic.log_space import in_log_space

FLOAT_DEPTH = 38.0  # exp(−depth) is below float64's rounding
CHUNK_CELLS = 2**16  # points × rows in one pass, which then stays in the processor's cache

_SUGGESTING_ROWS = 200
_ZERO_STEPS = 40
_EAGER_ROWS = 5000  # on more, the mass is located only when a result needs it, so that a run need not wait
_MOST_RESTARTS = 12
_MOST_VALLEYS = 100
_MOST_STARTS = 4


class PredictorForm(NamedTuple):
    """A normal prior, and for each row the log-likelihood y·t − cumulant(t) at t = features·θ + offset."""

    family: str
    cumulant: sp.Expr
    features: np.ndarray
    response: np.ndarray
    prior_precisions: np.ndarray
    prior_means: np.ndarray
    has_offset: bool


class LikelihoodTarget(Target):
    """What the solvers for any posterior need of a target, in float64. Points are shaped (points, parameters).

    Attributes:
        always_pulls_inwards: Whether every model of this kind has a gradient that points away from the mode far out.
        predictor_form: The model as a function of one linear predictor, if it is known to be one.
    """

    always_pulls_inwards: bool = False
    predictor_form: PredictorForm | None = None

    @property
    @abstractmethod
    def energies(self) -> Energies: ...

    @property
    @abstractmethod
    def modes(self) -> list[Mode]:
        """The local maxima of the density, the highest first. A posterior that cannot be normalised is refused."""

    @property
    def distinct_rows(self) -> int:
        """The terms that a sum over all rows takes."""
        return self.rows

    @property
    def is_log_concave(self) -> bool:
        """Whether U is known to be smooth and convex. There is then one mode, and no tail is heavier than it looks."""
        return True

    def cover(self, temperature: float, depth: float) -> Cover | None:
        """Where the mass is, but for a share of exp(−depth). A log-concave density needs none."""
        return None

    def higher_mode(self, starts: np.ndarray) -> np.ndarray | None:
        """A place above the highest mode known, if Newton's method finds one from those points."""
        if self.is_log_concave or not len(starts := starts[np.isfinite(starts).all(axis=1)]):
            return None
        points, energies = descend(self, starts[np.argsort(self.energy(starts))[:_MOST_STARTS]])
        top = self.modes[0].energy
        return points[energies.argmin()] if energies.min() < top - 0.01 - 1e-9 * abs(top) else None

    @abstractmethod
    def energy(self, points: np.ndarray) -> np.ndarray:
        """U at each point, less a constant. It is +∞ where the density is 0 or not real."""

    @abstractmethod
    def derivatives(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and the Hessian of U at each point."""

    @abstractmethod
    def row_gradients(self, points: np.ndarray) -> np.ndarray:
        """Each row's term of ∇U, shaped (points, rows, parameters)."""

    def in_chunks(self, compute: Callable[[np.ndarray], np.ndarray], points: np.ndarray, most: int = 0) -> np.ndarray:
        """Applies a computation over all rows to `most` points at a time, or to as many as fit the cache."""
        most = most or max(1, CHUNK_CELLS // max(self.rows, 1))
        with np.errstate(all="ignore"):
            return np.concatenate([compute(points[k : k + most]) for k in range(0, max(len(points), 1), most)])


def label_notes(columns: Iterable[Column]) -> tuple[str, ...]:
    """Says which label is 1, for each column that held two."""
    coded = ((column.name, column.labels) for column in columns)
    return tuple(f"In column {name!r}, {own[1]!r} counts as 1 and {own[0]!r} as 0." for name, own in coded if own)


class _Derivatives:
    """An expression, its gradient and its Hessian in the parameters, as functions of points and columns."""

    def __init__(self, expr: sp.Expr, parameters: Sequence[sp.Symbol], columns: Sequence[sp.Symbol] = ()) -> None:
        self._expr, self._parameters, self._inputs = expr, parameters, [*parameters, *columns]
        self._compiled: dict[int, FloatFunction] = {}

    def __call__(self, order: int, points: np.ndarray, columns: Sequence[np.ndarray] = ()) -> np.ndarray:
        """Shaped as `points` less its last axis, broadcast with the columns, and then an axis for each order."""
        if order not in self._compiled:
            entries = [self._expr]
            for _ in range(order):
                entries = [entry.diff(parameter) for entry in entries for parameter in self._parameters]
            self._compiled[order] = FloatFunction(self._inputs, entries)
        size = len(self._parameters)
        values = self._compiled[order](*(points[..., j] for j in range(size)), *columns)
        shape = np.broadcast_shapes(points.shape[:-1], *(column.shape for column in columns))
        result = np.empty((len(values), *shape))
        for slot, value in enumerate(values):
            result[slot] = value
        return np.moveaxis(result, 0, -1).reshape(*shape, *[size] * order)


class SymbolicLikelihood(LikelihoodTarget):
    """`rows` is 0 where there is a prior alone."""

    def __init__(self, typed: Energies, rows: int) -> None:
        prior, row = (_varying(in_log_space(energy), typed.parameters) for energy in (typed.prior, typed.row))
        self.names, self.rows = tuple(parameter.name for parameter in typed.parameters), rows
        # An exponential that underflows inside a logarithm would pass for an end of the support.
        parts = tuple(in_log_space(part) if part.has(sp.exp) else part for part in typed.typed_parts)
        self._energies = replace(typed, prior=prior, row=row, typed_parts=parts)
        self._prior = _Derivatives(prior, typed.parameters)
        self._row = _Derivatives(row, typed.parameters, list(typed.columns))
        self._data = self._energies.data
        # Where one of the formula's own conditions fails, its value is NaN anyway.
        own = replace(self._energies, typed_parts=()).support if typed.typed_parts else []
        cancelled = [needs.expr for needs in self._energies.support if typed.typed_parts and needs not in own]
        self._cancelled = [_Derivatives(expr, typed.parameters, list(typed.columns)) for expr in cancelled]
        self._covers: dict[tuple[float, float], Cover | NoAnswer] = {}

    @property
    def energies(self) -> Energies:
        return self._energies

    @property
    def notes(self) -> tuple[str, ...]:
        return *self.data_notes, *label_notes(self._energies.columns.values())

    def energy(self, points: np.ndarray) -> np.ndarray:
        totals = self._total(0, points)
        for tested in self._cancelled:
            totals[~(self.in_chunks(partial(self._least_over_rows, tested), points) >= 0)] = np.inf
        return np.where(np.isnan(totals), np.inf, totals)

    def derivatives(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._total(1, points), self._total(2, points)

    def row_gradients(self, points: np.ndarray) -> np.ndarray:
        return self._each_row(1, points)

    def gradient(self, theta: np.ndarray, batches: np.ndarray | None) -> np.ndarray:
        if batches is None:
            return self._total(1, theta)
        terms = self._row(1, theta[:, None], [column.take(batches) for column in self._data])
        return self._prior(1, theta) + terms.sum(axis=1) * (self.rows / batches.shape[1])

    @cached_property
    def modes(self) -> list[Mode]:
        """For one or two parameters the cover completes the search, unless it is refused."""
        if self.size == 1:  # no search is needed for this, and none would end well
            require_normalisable(self._energies)
        modes = find_modes(self, self.names, self._suggest, self.rows)
        if modes[0].level_along or (self.size > 1 and self.size**2 * self.rows <= 4 * _EAGER_ROWS):
            require_normalisable(self._energies, modes[0].level_along)
        if self.size > 2 or self.rows > _EAGER_ROWS or (self.is_log_concave and not modes[0].level_along):
            return modes
        for _ in range(_MOST_RESTARTS):
            found = self._attempted_cover(modes[0], 1.0, FLOAT_DEPTH)
            if not isinstance(found, HigherPoint):
                break
            modes = more_modes(self, self.names, modes, found.point[None])
        if isinstance(found, InfiniteMass):
            raise improper(found.way)
        self._covers[1.0, FLOAT_DEPTH] = found
        if isinstance(found, Cover) and len(valleys := found.valleys(self)) > 1:
            return more_modes(self, self.names, modes, valleys[:_MOST_VALLEYS])
        return modes

    @cached_property
    def is_log_concave(self) -> bool:
        if self.size > 2 or self._energies.rough_places:
            return False
        everywhere = np.full((1, self.size), np.inf)
        curvatures = self._energies.bounds.derivative(2, -everywhere, everywhere)
        least = curvatures.low[0, :: self.size + 1]
        return bool((least >= 0).all() and (self.size == 1 or least.prod() >= curvatures.size[0, 1] ** 2))

    def cover(self, temperature: float, depth: float) -> Cover | None:
        top = self.modes[0]
        is_optional = self.is_log_concave and not top.level_along
        if is_optional and not self._has_sharp_wall(temperature):
            return None
        key = temperature, FLOAT_DEPTH + 10 * max(0, math.ceil((depth - FLOAT_DEPTH) / 10))
        if key not in self._covers:
            self._covers[key] = self._attempted_cover(top, *key)
        if isinstance(found := self._covers[key], NoAnswer):
            if is_optional:
                return None
            raise found.with_traceback(None)
        return found

    def _has_sharp_wall(self, temperature: float) -> bool:
        """For one parameter: whether the bulk may hold detail that even nodes, spaced by the peak's width, miss."""
        if self.size > 1:
            return False
        top = self.modes[0]
        edges = top.point + math.sqrt(temperature * top.spread[0, 0]) * np.arange(-9.0, 10.0)[:, None]
        return bool(self._energies.bounds.may_hide_detail(edges[:-1], edges[1:], FLOAT_DEPTH).any())

    def _attempted_cover(self, top: Mode, temperature: float, depth: float) -> Cover | NoAnswer:
        try:
            return find_cover(self._energies, self, top, sp.Rational(repr(temperature)), depth)
        except OutOfTime:
            raise
        except NoAnswer as refusal:
            return refusal

    def _least_over_rows(self, function: _Derivatives, points: np.ndarray) -> np.ndarray:
        return function(0, points[:, None], self._data).min(axis=1)

    @cached_property
    def quadratic(self) -> Quadratic:
        mode = self.modes[0]
        if mode.error == np.inf:
            raise NoAnswer(
                "The posterior has a corner, an edge or a flat top at its mode, so it has no curvature there to "
                "linearise or to precondition with."
            )
        gradients, hessians = (self._each_row(order, mode.point[None])[0] for order in (1, 2))
        return Quadratic(mode.point, self._prior(2, mode.point), gradients, DenseHessians(hessians), mode.error)

    def _each_row(self, order: int, points: np.ndarray) -> np.ndarray:
        if not self.rows:
            return np.empty((len(points), 0, *[self.size] * order))
        return self._row(order, points[:, None], self._data)

    def _total(self, order: int, points: np.ndarray) -> np.ndarray:
        return self.in_chunks(lambda x: self._prior(order, x) + self._each_row(order, x).sum(axis=1), points)

    def _suggest(self, near: np.ndarray) -> np.ndarray:
        """Starts for the search for modes: the zeros and the turning points of the polynomials inside the formula.

        A narrow peak, which any scan could miss, has to be written about its centre, as in exp(−10⁶·(θ − 50)²).
        """
        model, found = self._energies, [near[None]]
        rows = np.unique(np.linspace(0, max(self.rows - 1, 0), _SUGGESTING_ROWS).astype(int))
        sample = [np.sort(column)[rows] if len(self._data) == 1 else column[rows] for column in self._data]
        for inner in _inner_polynomials(model.prior + model.row, model.parameters):
            part = _Derivatives(inner, model.parameters, list(model.columns))
            # Two starts for each row, since a zero may lie on either side.
            offsets = np.array([[[1.0]], [[-1.0]]]) * (1 + np.abs(near)) * np.sqrt(np.arange(2, 2 + self.size))
            turning = zero = np.broadcast_to(near + offsets, (2, len(rows), self.size))
            with np.errstate(all="ignore"):
                for _ in range(_ZERO_STEPS):
                    slope = part(1, zero, sample)
                    zero = zero - np.nan_to_num(slope * (part(0, zero, sample) / (slope * slope).sum(-1))[..., None])
                inverse = np.linalg.pinv(np.nan_to_num(part(2, turning, sample)), hermitian=True)
                turning = turning - (inverse @ part(1, turning, sample)[..., None])[..., 0]
            found += [zero.reshape(-1, self.size), turning.reshape(-1, self.size)]
        points = np.concatenate(found)
        return np.unique(points[np.isfinite(points).all(axis=1)].astype(np.float32), axis=0).astype(float)


def _varying(energy: sp.Expr, parameters: Sequence[sp.Symbol]) -> sp.Expr:
    """Without the terms that hold no parameter. They do not shape the posterior, and may be undefined, like log y."""
    return sp.Add(*(term for term in sp.Add.make_args(energy) if term.has(*parameters)))


def _inner_polynomials(energy: sp.Expr, parameters: Sequence[sp.Symbol]) -> list[sp.Expr]:
    """The arguments of functions and the bases of powers that are polynomials in the parameters."""
    inner = {arg for node in energy.atoms(sp.Function, sp.Pow) for arg in node.args}
    inner |= {kink.switch for kink in energy.atoms(fn.Kink)}
    chosen = (u for u in inner if u.has(*parameters) and not u.is_Symbol and u.is_polynomial(*parameters))
    return sorted(chosen, key=sp.default_sort_key)
