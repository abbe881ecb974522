"""The inverse CDF of any scalar law in float64, at many values of its parents at once.

Most families bring their own `Sampler`. For the rest it is interpolated in a table of the density, which is narrowed
to the mass in a few rounds. That is right to a few parts in 10⁵, far below the noise of any Monte Carlo use.
"""

from collections.abc import Mapping

import numpy as np
import sympy as sp

from symgrad._balls.floats import FloatFunction
from symgrad._base.errors import NoAnswer
from symgrad._probability.families import Measure
from symgrad._symbolic.nodes import Law

_CELLS = 2**21  # of a table, over all the values of the parents that are worked on at once
_FEWEST_NODES, _MOST_NODES = 2**11, 2**16
_ROUNDS, _NEGLIGIBLE = 4, 35.0  # a round drops what is below exp(−35) of the peak
_MASS_ERROR = 1e-3  # a table whose mass is further from 1 has missed part of the law
_ROUNDING = 1e-12  # that a mass of 0 may be left with
_X, _T = sp.Dummy("x", real=True), sp.Dummy("t", real=True)

Arrays = Mapping[sp.Basic, np.ndarray]


def on_arrays(exprs: list[sp.Expr], values: Arrays) -> list[np.ndarray]:
    """The expressions at the given values of their symbols."""
    finite = [expr for expr in exprs if not expr.is_infinite]
    symbols = list(sp.Tuple(*finite).free_symbols)
    found = iter(FloatFunction(symbols, finite)(*(values[symbol] for symbol in symbols)))
    return [np.asarray(float(expr) if expr.is_infinite else next(found), dtype=float) for expr in exprs]


def quantile(law: Law, u: np.ndarray, parents: Arrays) -> np.ndarray:
    """F⁻¹(u), where the law's symbols take the values in `parents`, which broadcast to the shape of u."""
    if sampler := law.sampler(_T):
        with np.errstate(all="ignore"):
            t = sampler.quantile(u, *on_arrays(list(sampler.arguments), parents))
        positive = [c.expr for c in law.requirements() if c.relation == ">"] if isinstance(law, Measure) else []
        drawn, *sizes = on_arrays([sampler.path, *positive], {**parents, _T: t})
        return np.where(np.all(np.broadcast_arrays(u, *sizes) > np.float64(0), axis=0), drawn, np.nan)
    if masses := law.masses():
        found: np.ndarray = np.full(u.shape, -1.0)
        below: np.ndarray = np.zeros(u.shape)
        for mass in on_arrays(masses, parents):
            found += np.where(mass > -_ROUNDING, u > below, np.nan)  # as SciPy does for arguments out of range
            below += mass
        return found
    symbols = list(law.free_symbols)
    columns = np.column_stack([np.zeros(u.size), *(np.broadcast_to(parents[s], u.shape).ravel() for s in symbols)])
    rows, row_of = np.unique(columns, axis=0, return_inverse=True) if symbols else (columns[:1], np.zeros(u.size, int))
    nodes = int(np.clip(_CELLS // len(rows), _FEWEST_NODES, _MOST_NODES))
    found, flat, step = np.empty(u.size), u.ravel(), _CELLS // nodes
    for start in range(0, len(rows), step):
        chosen = (start <= row_of) & (row_of < start + step)
        values = {s: rows[start : start + step, k + 1, None] for k, s in enumerate(symbols)}
        invert = _counted if law.discrete else _interpolated
        found[chosen] = invert(law, values, nodes, row_of[chosen] - start, flat[chosen])
    return found.reshape(u.shape)


def _cells(masses: np.ndarray, row: np.ndarray, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each u, the cell of its row in which the running total passes it, and the share of that cell below it."""
    totals = np.cumsum(masses, axis=1)
    stacked = (totals / totals[:, -1:] + np.arange(len(totals))[:, None]).ravel()  # one rising list for all rows
    cell = np.clip(np.searchsorted(stacked, u + row) - row * totals.shape[1], 0, totals.shape[1] - 1)
    share = 1 - (totals[row, cell] - u * totals[row, -1]) / np.maximum(masses[row, cell], 1e-300)
    return cell, np.clip(share, 0, 1)


def _missed(law: Law) -> NoAnswer:
    return NoAnswer(
        f"No sampler could be made for {law}: a table of its density does not add up to 1. Check that it is "
        "normalised, or shift and scale its variable so that its mass lies near 0."
    )


def _counted(law: Law, parents: Arrays, nodes: int, row: np.ndarray, u: np.ndarray) -> np.ndarray:
    low, high = (np.broadcast_to(end, (row.max() + 1, 1)) for end in on_arrays(list(law.support), parents))
    while len(low) * nodes <= 8 * _CELLS:
        x = low + np.arange(nodes)
        masses = np.where(x <= high, np.nan_to_num(on_arrays([law.density(_X)], {**parents, _X: x})[0]), 0)
        if np.all(abs(masses.sum(axis=1) - 1) < _MASS_ERROR**2):
            return x[row, _cells(masses, row, u)[0]]
        nodes *= 4
    raise _missed(law)


def _interpolated(law: Law, parents: Arrays, nodes: int, row: np.ndarray, u: np.ndarray) -> np.ndarray:
    """The table is over t, where x(t) comes exponentially close to a finite end and runs off to an infinite one."""
    t, (low, high) = sp.Dummy("t", real=True), law.support
    if low.is_infinite or high.is_infinite:
        path = (
            sp.sinh(t)
            if low.is_infinite and high.is_infinite
            else high - sp.exp(-t)
            if low.is_infinite
            else low + sp.exp(t)
        )
        log_slope = sp.log(path.diff(t))
    else:
        path, log_slope = low + (high - low) / (1 + sp.exp(-t)), sp.log((high - low) / (2 * sp.cosh(t / 2)) ** 2)
    first, last = (np.full((row.max() + 1, 1), end) for end in (-300.0, 300.0))
    for _ in range(_ROUNDS):
        width = (last - first) / nodes
        grid = first + width * (np.arange(nodes) + 0.5)
        x, slopes = on_arrays([path, log_slope], {**parents, t: grid})
        logs = on_arrays([law.log_density(_X)], {**parents, _X: x})[0] + slopes
        logs = np.where(np.isfinite(logs), logs, -np.inf)
        kept = logs >= logs.max(axis=1, keepdims=True) - _NEGLIGIBLE
        first = np.where(kept, grid, np.inf).min(axis=1, keepdims=True) - 2 * width
        last = np.where(kept, grid, -np.inf).max(axis=1, keepdims=True) + 2 * width
    masses = np.exp(logs) * width
    if not np.all(abs(masses.sum(axis=1) - 1) < _MASS_ERROR):
        raise _missed(law)
    cell, share = _cells(masses, row, u)
    drawn = grid[row, cell] + (share - 0.5) * width[row, 0]
    return on_arrays([path], {**{s: value[row, 0] for s, value in parents.items()}, t: drawn})[0]
