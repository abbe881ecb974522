"""What a gradient does far from the origin, read from the formula: ∇U = H·θ + a smaller remainder + walls.

A *wall* is a term that pushes back along a direction w, faster than any linear function of w·θ, as exp(w·θ) does.
H may change with θ, but stays in the convex hull of a few matrices. Four rules find those parts:

- A quadratic polynomial has its Hessian.
- A *ridge function* F(w·θ + c) has what the asymptotic series of F′ gives at each end.
- The gradient of a maximum, or of a log-sum-exp, is a weighted average of its arguments' gradients.
- For one parameter, H lies within an envelope of U′/θ.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import sympy as sp

from symgrad._balls import compiled
from symgrad._balls.floats import FloatFunction
from symgrad._base.errors import NoAnswer, OutOfTime
from symgrad._integrate.convergence.envelopes import EnvelopeArithmetic, EnvelopeFunction
from symgrad._integrate.convergence.growth import End, leading
from symgrad._integrate.convergence.series import ONE, Series, UnknownAsymptotics, compare
from symgrad._sgmcmc.models.energies import Energies, rays
from symgrad._sgmcmc.models.generalized_linear import PREDICTOR
from symgrad._sgmcmc.models.likelihood import LikelihoodTarget
from symgrad._symbolic import functions as fn

_U = sp.Dummy("u", real=True)
_MOST_CORNERS = 64
_LOG_RADIUS = 500.0
_BOUNDED_SLOPE = (sp.sin, sp.cos, sp.tanh, sp.atan, sp.erf, sp.erfc, fn.sigmoid)


class UnknownGrowth(Exception):
    """No rule covers part of the formula."""


@dataclass(eq=False)
class FarField:
    """That of the prior, or of each row. An axis of rows has length 1 where they are all alike.

    Attributes:
        curvatures: The corners of H's convex hull, each shaped (rows, parameters, parameters).
        walls: The w, shaped (walls, parameters).
        pulls: For one parameter, the remainder's limits at −∞ and +∞, averaged over the rows. NaN if unknown.
        is_bounded: Whether the remainder is.
        powers: The same limits of θ·U′, where the density falls like |θ|**−power. NaN unless each slope fades.
        is_exponential: Whether no wall rises faster than an exponential.
        top_form: The terms of highest degree, if a polynomial past the second degree mixes the parameters.
    """

    curvatures: list[np.ndarray]
    walls: np.ndarray
    pulls: np.ndarray = field(default_factory=lambda: np.zeros(2))
    is_bounded: bool = True
    is_exponential: bool = True
    top_form: sp.Poly | None = None
    powers: np.ndarray = field(default_factory=lambda: np.zeros(2))

    @staticmethod
    def linear(hessians: np.ndarray) -> "FarField":
        return FarField(
            [hessians], np.empty((0, hessians.shape[-1])), powers=np.full(2, np.nan if hessians.any() else 0.0)
        )

    def add(self, other: "FarField") -> None:
        self.curvatures = _distinct([a + b for a in self.curvatures for b in other.curvatures])
        self.walls, self.pulls = np.concatenate([self.walls, other.walls]), self.pulls + other.pulls
        self.powers = self.powers + other.powers
        self.is_bounded &= other.is_bounded
        self.is_exponential &= other.is_exponential


def far_fields(target: LikelihoodTarget) -> tuple[FarField, FarField]:
    """The prior's and the rows'."""
    with np.errstate(invalid="ignore"):
        if form := target.predictor_form:
            rows = _ridge(form.cumulant.xreplace({PREDICTOR: _U}), np.ones(1), form.features)
            rows.pulls -= np.mean(form.response * form.features[:, 0])
            rows.powers += np.nan
            prior = FarField.linear(np.diag(form.prior_precisions)[None])
            prior.pulls -= form.prior_precisions[0] * form.prior_means[0]
            return prior, rows
        model, reader = target.energies, _FarFieldRules(target)
        if not model.is_defined_everywhere:
            raise UnknownGrowth
        try:
            return reader.field(model.prior), reader.field(model.row)
        except UnknownGrowth:
            if target.size > 1:
                raise
            return _enveloped(model, model.prior), _enveloped(model, model.row)


def _enveloped(model: Energies, energy: sp.Expr) -> FarField:
    """The fourth rule. Nothing is known of the remainder."""
    (x,), beyond, size = model.parameters, EnvelopeArithmetic(_LOG_RADIUS), (max(model.rows, 1), 2)
    secants = EnvelopeFunction([x, *model.columns], [energy.diff(x) / x])
    (found,) = secants(beyond, rays([-1, 1]), *(column[:, None] for column in model.data))
    with np.errstate(all="ignore"):
        low, high = (
            np.broadcast_to(end, size if energy.has(*model.columns) else (1, 2)) for end in beyond.interval(found)
        )
    corners = _distinct([low.min(axis=1)[:, None, None], high.max(axis=1)[:, None, None]])
    return FarField(corners, np.empty((0, 1)), np.full(2, np.nan), is_bounded=False, powers=np.full(2, np.nan))


class _FarFieldRules:
    """Applies the rules to a formula. What holds no parameter is evaluated on the rows."""

    def __init__(self, target: LikelihoodTarget) -> None:
        self.parameters, self.columns, self.size = target.energies.parameters, target.energies.columns, target.size

    def field(self, energy: sp.Expr) -> FarField:
        total, polynomial = FarField.linear(np.zeros((1, self.size, self.size))), sp.S.Zero
        alone: dict[sp.Symbol, sp.Expr] = defaultdict(int)  # terms in one parameter may cancel, so they go together
        for weight, term in self._summands(energy):
            if term.is_polynomial(*self.parameters):
                polynomial += weight * term
            elif len((weight * term).free_symbols) == 1:
                alone[term.free_symbols.pop()] += weight * term
            else:
                total.add(self._term(weight, term))
        expanded = sp.Poly(polynomial, *self.parameters)
        high = sp.Poly.from_dict(
            {k: c for k, c in expanded.terms() if sum(k) > 2} or {(0,) * self.size: 0}, expanded.gens
        )
        total.add(self._quadratic((expanded - high).as_expr()))
        if all(len(monomial.free_symbols) <= 1 for monomial in sp.Add.make_args(high.as_expr())):
            for monomial in sp.Add.make_args(high.as_expr()) if not high.is_zero else ():
                alone[monomial.free_symbols.pop()] += monomial
        elif self.size == 1:
            total.add(_ridge(self._top_form(high).as_expr(_U), np.ones(1), np.ones((1, 1))))
        else:
            total.top_form = self._top_form(high)
        for parameter, terms in alone.items():
            try:
                total.add(_ridge(terms.xreplace({parameter: _U}), np.ones(1), self._slopes(parameter)))
            except UnknownGrowth:
                total.add(self._averaged(terms))
        return total

    def _summands(self, expr: sp.Expr, weight: sp.Expr = sp.S.One) -> Iterator[tuple[sp.Expr, sp.Expr]]:
        for term in sp.Add.make_args(expr):
            factor, rest = term.as_independent(*self.parameters, as_Add=False)
            if rest.is_Add:
                yield from self._summands(rest, weight * factor)
            elif rest.has(*self.parameters):
                yield weight * factor, rest

    def _on_rows(self, entries: list[sp.Expr]) -> np.ndarray:
        """Shaped (rows, entries)."""
        values = FloatFunction(list(self.columns), entries)(*(column.floats() for column in self.columns.values()))
        return np.column_stack(np.broadcast_arrays(*map(np.atleast_1d, values)))

    def _slopes(self, affine: sp.Expr) -> np.ndarray:
        return self._on_rows([affine.diff(parameter) for parameter in self.parameters])

    def _degree(self, expr: sp.Expr) -> float:
        return sp.Poly(expr, *self.parameters).total_degree() if expr.is_polynomial(*self.parameters) else np.inf

    def _quadratic(self, polynomial: sp.Expr) -> FarField:
        hessians = self._on_rows(list(sp.hessian(polynomial, self.parameters))).reshape(-1, self.size, self.size)
        found = FarField.linear(hessians)
        found.pulls += self._on_rows(
            [polynomial.diff(self.parameters[0]).subs(dict.fromkeys(self.parameters, 0))]
        ).mean()
        found.powers += np.nan if polynomial.has(*self.parameters) else 0
        return found

    def _top_form(self, high: sp.Poly) -> sp.Poly:
        """It must be one form for all rows, times a weight that is positive wherever the row has such terms."""
        top = {k: c for k, c in high.terms() if sum(k) == high.total_degree()}
        weight = next(iter(top.values()))
        shape = {k: sp.cancel(c / weight) for k, c in top.items()}
        weights, *_ = coefficients = self._on_rows([weight, *high.coeffs()]).T
        if any(c.free_symbols for c in shape.values()) or not (weights[coefficients.any(axis=0)] > 0).all():
            raise UnknownGrowth
        return sp.Poly.from_dict(shape, high.gens)

    def _term(self, weight: sp.Expr, term: sp.Expr) -> FarField:
        try:
            function, affine = self._as_ridge(term)
            return _ridge(function, self._on_rows([weight])[:, 0], self._slopes(affine))
        except UnknownGrowth:
            return self._averaged(weight * term)

    def _as_ridge(self, term: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        """F and the affine u with term = F(u), where F holds no data."""

        def affine_parts(node: sp.Expr) -> Iterator[sp.Expr]:
            if node.has(*self.parameters):
                yield from [node] if self._degree(node) == 1 else (p for arg in node.args for p in affine_parts(arg))

        affine, *_ = parts = list(affine_parts(term))
        parameter = next(p for p in self.parameters if affine.has(p))
        ratios = {part: sp.cancel(part.diff(parameter) / affine.diff(parameter)) for part in parts}
        function = term.xreplace({part: r * _U + sp.expand(part - r * affine) for part, r in ratios.items()})
        if function.free_symbols != {_U}:
            raise UnknownGrowth
        return function, affine

    def _averaged(self, expr: sp.Expr) -> FarField:
        """The third rule, for an expression without walls."""
        total = FarField.linear(np.zeros((1, self.size, self.size)))
        for weight, term in self._summands(expr):
            if self._degree(term) <= 2:
                total.add(self._quadratic(weight * term))
                continue
            branches = [self.field(weight * branch) for branch in _branches(term)]
            corners = _distinct([corner for branch in branches for corner in branch.curvatures])
            is_bounded = all(branch.is_bounded for branch in branches)
            if any(len(branch.walls) or branch.top_form for branch in branches) or (
                isinstance(term, _BOUNDED_SLOPE) and np.any(corners[-1] if len(corners) == 1 else 1)
            ):
                raise UnknownGrowth
            total.add(FarField(corners, total.walls, np.full(2, np.nan), is_bounded, powers=np.full(2, np.nan)))
        return total


def _branches(term: sp.Expr) -> list[sp.Expr]:
    """The term's gradient is a weighted average of theirs, or for a sine and the like a bounded multiple."""
    if isinstance(term, fn.logaddexp):
        return list(term.args)
    if isinstance(term, (fn.softplus, *_BOUNDED_SLOPE)):
        return [sp.S.Zero, term.args[0]]
    if isinstance(term, fn.Kink):
        return [term.branch(-1), term.branch(1)]
    raise UnknownGrowth


def _distinct(corners: list[np.ndarray]) -> list[np.ndarray]:
    kept: list[np.ndarray] = []
    for corner in corners:
        kept += [] if any((corner == other).all() for other in kept) else [corner]
    if len(kept) > _MOST_CORNERS or not all(np.isfinite(corner).all() for corner in kept):
        raise UnknownGrowth
    return kept


def _ridge(function: sp.Expr, weights: np.ndarray, directions: np.ndarray) -> FarField:
    """The far field of weight·F(direction·θ + c) in each row."""
    weights, directions = np.broadcast_arrays(weights[:, None], directions)
    size, weights = directions.shape[1], weights[:, 0]
    is_live = (weights != 0) & directions.any(axis=1)
    found, corners = FarField.linear(np.zeros((1, size, size))), []
    for side in (-1, 1):
        end = _end_of(function, side)
        if end.wall and not (end.wall * weights[is_live] > 0).all():
            raise UnknownGrowth
        if end.wall:
            found.walls = np.concatenate([found.walls, side * directions[is_live]])
        elif end.slope:
            corners.append(end.slope * weights[:, None, None] * directions[:, :, None] * directions[:, None, :])
        else:
            corners.append(np.zeros((1, size, size)))
        for way in (-1, 1):
            reaching = is_live & (way * side * directions[:, 0] > 0)
            found.pulls[int(way > 0)] += (end.pull * weights[reaching] * directions[reaching, 0]).sum() / len(weights)
            found.powers[int(way > 0)] += (end.power * weights[reaching]).sum() / len(weights)
        found.is_bounded &= end.is_bounded
        found.is_exponential &= end.is_exponential
    found.curvatures = _distinct(corners) or found.curvatures
    return found


@dataclass(frozen=True)
class _RidgeEnd:
    """F′(u) = slope·u + a remainder that tends to `pull`. Or else `wall` is 1 if F rises faster, and −1 if it falls.

    `power` is the limit of u·F′(u), if F′ tends to 0.
    """

    slope: float = 0.0
    pull: float = np.nan
    wall: int = 0
    is_bounded: bool = True
    is_exponential: bool = True
    power: float = np.nan


@lru_cache(maxsize=256)
def _end_of(function: sp.Expr, side: int) -> _RidgeEnd:
    def series(expr: sp.Expr) -> Series:
        return leading(expr, _U, End(side * sp.oo, -side))

    def number(coefficient: sp.Expr) -> float:
        return np.nan if coefficient.free_symbols else float(compiled.ball(coefficient))

    def limit(found: Series) -> float:
        growing = found.part(1).terms
        return np.inf * number(growing[0][1]) if growing else number(found.limit) if found.is_settled else np.nan

    def is_bounded(found: Series) -> bool:
        return found.size is None or compare(found.size, ONE) <= 0

    try:
        derivative = function.diff(_U)
        secant = series(derivative / _U)
        if (rising := secant.part(1).terms) and (wall := np.sign(number(rising[0][1]))) in (-1, 1):
            rate = series(sp.log(int(wall) * derivative / _U) / _U)
            return _RidgeEnd(wall=int(wall), is_exponential=is_bounded(rate))
        if rising or not secant.is_settled or secant.limit.free_symbols:
            raise UnknownGrowth
        rest = series(derivative - secant.limit * _U)
        pull = limit(rest)
        power = limit(series(derivative * _U)) if pull == 0 and secant.limit == 0 else np.nan
        return _RidgeEnd(number(secant.limit), pull, is_bounded=is_bounded(rest), power=power)
    except OutOfTime:
        raise
    except (UnknownAsymptotics, NoAnswer):
        raise UnknownGrowth from None
