"""Arguments that a posterior cannot be normalised, or has no variance. Where none is found, nothing is claimed.

The density may stay above a power of the distance, on a cone or a tube of directions. It may never fall along some
direction, or be unchanged when one parameter doubles and another halves. For one parameter, the asymptotic series of
`growth.py` decides the borderline cases.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import sympy as sp

from symgrad._base.errors import InputError, NoAnswer, OutOfTime, Undefined
from symgrad._integrate.convergence.envelopes import Envelope, PowerTerm
from symgrad._integrate.convergence.growth import End, divergence
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._sgmcmc.models.energies import Energies, rays
from symgrad._sgmcmc.models.quadrature_axes import distinct_rows
from symgrad._symbolic import functions as fn

_IN_THE_LIMIT = 1e14  # a logarithm of the radius, beside which any constant is lost
_MARGIN = 1e-9  # on a power; nearer than this to a border, only the series can tell
_MOST_SERIES_ROWS = 60
_APERTURE = 1e-3


def require_normalisable(model: Energies, suspects: Sequence[np.ndarray] = ()) -> None:
    """Refuses a model on an argument. `suspects` are directions along which a search saw no fall of the density."""
    way = _divergent_way(model, sp.S.One, 0, suspects)
    for direction in suspects if way is None else ():
        way = way or (_in_words(model, direction) if _never_falls(model, direction) else None)
    if way := way or _scaling_symmetry(model):
        raise improper(way)


def improper(way: str) -> InputError:
    return InputError(
        f"The posterior cannot be normalised: its density does not fall fast enough as {way}. Check the signs, since "
        "these are log-densities and not losses, or give a proper prior, such as -theta**2/20 for each parameter."
    )


def require_variance(model: Energies, temperature: sp.Rational) -> None:
    if (way := _divergent_way(model, temperature, 2, ())) is not None:
        fault = "cannot be normalised" if _divergent_way(model, temperature, 0, ()) else "has no finite variance"
        raise Undefined(f"The posterior {fault}: its density does not fall fast enough as {way}.")


def diverges(model: Energies, temperature: sp.Rational, moment: int, end: End) -> bool | None:
    """For one parameter: whether ∫ |θ|**moment · density is infinite at that end. None if no argument decides."""
    if end.point.is_infinite:
        low, high = model.bounds.far_power(_IN_THE_LIMIT, [rays([-end.side])])
        border = float(temperature) * (moment + 1)
    else:
        near = model.bounds_in_frame([end.point], np.ones((1, 1)))
        low, high = near.far_power(_IN_THE_LIMIT, [rays([end.side], -1)])
        border = -float(temperature)
    if low[0] > border + _MARGIN or high[0] < border - _MARGIN:
        return bool(high[0] < border)
    rows = distinct_rows(model.columns.values())
    if len(rows) > _MOST_SERIES_ROWS:
        return None
    (x,), values = model.parameters, [dict(zip(model.columns, row, strict=True)) for row in rows]
    terms = (count * fn.substitute(model.row, row) for row, count in zip(values, rows.values(), strict=True))
    density = fn.held_exp(-(model.prior + sp.Add(*terms)) / temperature)
    # The sign of a root is 1 where it is real, and has no series elsewhere. So an end outside the support is no proof.
    roots = (sp.sqrt(fn.substitute(needs.expr, row)) for needs in model.support for row in values or [{}])
    try:
        surely, possibly = divergence(x**moment * density * sp.Mul(*map(_sign, set(roots))), x, end)
    except OutOfTime:
        raise
    except (UnknownAsymptotics, NoAnswer):
        return None
    return True if surely else None if possibly else False


def _sign(u: sp.Expr) -> sp.Expr:
    return fn.signum(u, evaluate=False)


def _divergent_way(
    model: Energies, temperature: sp.Rational, moment: int, suspects: Sequence[np.ndarray]
) -> str | None:
    size = len(model.parameters)
    if size == 1:
        sides = (side for side in (1, -1) if diverges(model, temperature, moment, End(side * sp.oo, -side)))
        return next((_in_words(model, np.array([side])) for side in sides), None)
    lines = np.concatenate([np.eye(size), np.ones((1, size))])
    directions = np.array([*map(_rounded, suspects), *lines, *-lines])
    # A coordinate that moves spans a narrow cone, and each of the others a fixed interval.
    moves = (directions != 0).astype(float)
    centres = np.where(moves, directions, 0.5)
    regions = [
        Envelope(PowerTerm(centre - _APERTURE * abs(centre), power), PowerTerm(centre + _APERTURE * abs(centre), power))
        for centre, power in zip(centres.T, moves.T, strict=True)
    ]
    highest = model.bounds.far_power(_IN_THE_LIMIT, regions).high
    found = np.flatnonzero(highest < float(temperature) * (moves.sum(axis=1) + moment) - _MARGIN)
    return _in_words(model, directions[found[0]]) if len(found) else None


def _never_falls(model: Energies, direction: np.ndarray) -> bool:
    """Whether U's slope along the direction is nowhere positive, as on separable data under a flat prior."""
    if any(place.kind != "kink" for place in model.rough_places):
        return False
    t = sp.Dummy(real=True)
    steps = [sp.Rational(x).limit_denominator(1000) for x in _rounded(direction).tolist()]
    images = [parameter + step * t for parameter, step in zip(model.parameters, steps, strict=True)]
    slopes = (
        model.substituted(term, images, [t]).diff(t).xreplace({t: sp.S.Zero}) for term in (model.prior, model.row)
    )
    return all(np.all(model.range_of(slope).high <= 0) for slope in slopes)


def _scaling_symmetry(model: Energies) -> str | None:
    """Such a map keeps volumes, so any region that holds mass has infinitely many disjoint copies."""
    whole = sp.Tuple(model.prior, model.row, *(needs.expr for needs in model.support))
    pairs = combinations(model.parameters, 2)
    return next((f"{a} grows and {b} shrinks" for a, b in pairs if whole.xreplace({a: 2 * a, b: b / 2}) == whole), None)


def _rounded(direction: np.ndarray) -> np.ndarray:
    scaled = direction / np.abs(direction).max()
    return np.where(np.abs(scaled) > 1e-3, scaled, 0)


def _in_words(model: Energies, direction: np.ndarray) -> str:
    moving = zip(model.parameters, _rounded(direction), strict=True)
    return " and ".join(f"{name} {'grows' if x > 0 else 'falls'}" for name, x in moving if x)
