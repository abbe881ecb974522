"""A sampler for any scalar law, which inverts its CDF in float64 at many values of its parents at once.

Most families bring their own. For the rest it is interpolated in a table of the density, which is narrowed to the mass
in a few rounds. That is right to a few parts in 10⁵, far below the noise of any Monte Carlo use.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np
import sympy as sp

from symgrad._balls.floats import FloatFunction
from symgrad._base.errors import NoAnswer
from symgrad._symbolic.functions import cases, sigmoid, softplus
from symgrad._symbolic.nodes import Law, Sampler

_CELLS = 2**21  # of a table, over all the values of the parents that are worked on at once
_FEWEST_NODES, _MOST_NODES = 2**11, 2**16
_ROUNDS, _NEGLIGIBLE = 4, 35.0  # a round drops what is below exp(−35) of the peak
_MASS_ERROR = 1e-3  # a table whose mass is further from 1 has missed part of the law
_ROUNDING = 1e-12  # that a mass of 0 may be left with
_X, _T = sp.Dummy("x", real=True), sp.Dummy("t", real=True)

Arrays = Mapping[sp.Basic, np.ndarray]


def _on_arrays(exprs: list[sp.Expr], values: Arrays) -> list[np.ndarray]:
    symbols = list(sp.Tuple(*exprs).free_symbols)
    return [np.asarray(x, dtype=float) for x in FloatFunction(symbols, exprs)(*(values[symbol] for symbol in symbols))]


def sampler_of(law: Law, t: sp.Symbol) -> Sampler:
    """The family's own, or else one that inverts its masses or a table of its density."""
    if sampler := law.sampler(t):
        return sampler
    if masses := law.masses():
        return Sampler(t, _from_masses, tuple(masses))
    symbols = tuple(law.free_symbols)
    return Sampler(t if law.discrete else _path(law, t), partial(_from_table, law, symbols), symbols)


def _from_masses(u: np.ndarray, *masses: np.ndarray) -> np.ndarray:
    found, below = np.full(u.shape, -1.0), np.zeros(u.shape)
    for mass in masses:
        found += np.where(mass > -_ROUNDING, u > below, np.nan)
        below += mass
    return np.where(abs(below - 1) < _MASS_ERROR**3, found, np.nan)


def _from_table(law: Law, symbols: tuple[sp.Symbol, ...], u: np.ndarray, *parents: np.ndarray) -> np.ndarray:
    """One table serves all the draws whose parents are alike. The result is t, for a continuous law's `_path`."""
    low, high = _on_arrays(list(law.support), dict(zip(symbols, parents, strict=True)))
    found = np.where(low == high, low if law.discrete else 0, np.full(u.shape, np.nan))
    is_spread = np.all(np.broadcast_arrays(u > 0, low < high, *map(np.isfinite, parents)), axis=0)
    flat = u[is_spread]
    columns = np.column_stack([0 * flat, *(np.broadcast_to(parent, u.shape)[is_spread] for parent in parents)])
    rows, row_of = (
        np.unique(columns, axis=0, return_inverse=True) if symbols else (columns[:1], np.zeros(flat.size, int))
    )
    nodes = int(np.clip(_CELLS // max(len(rows), 1), _FEWEST_NODES, _MOST_NODES))
    drawn, step, row_of = np.empty(flat.size), _CELLS // nodes, row_of.ravel()
    for start in range(0, len(rows), step):
        chosen = (start <= row_of) & (row_of < start + step)
        values = {s: rows[start : start + step, k + 1, None] for k, s in enumerate(symbols)}
        invert = _counted if law.discrete else _interpolated
        drawn[chosen] = invert(law, values, nodes, row_of[chosen] - start, flat[chosen])
    found[is_spread] = drawn
    return found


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
    low, high = (np.broadcast_to(end, (row.max() + 1, 1)) for end in _on_arrays(list(law.support), parents))
    while len(low) * nodes <= 8 * _CELLS:
        x = np.where(np.isinf(low), np.where(np.isinf(high), -nodes // 2, high - nodes + 1), low) + np.arange(nodes)
        masses = np.where(x <= high, np.nan_to_num(_on_arrays([law.density(_X)], {**parents, _X: x})[0]), 0)
        if np.all(abs(masses.sum(axis=1) - 1) < _MASS_ERROR**2):
            return x[row, _cells(masses, row, u)[0]]
        nodes *= 4
    raise _missed(law)


def _path(law: Law, t: sp.Symbol) -> sp.Expr:
    """x(t), which comes exponentially close to a finite end of the support and runs off to an infinite one."""
    low, high = law.support
    if low.is_infinite:
        return sp.sinh(t) if high.is_infinite else high - sp.exp(-t)
    return low + sp.exp(t) if high.is_infinite else low + (high - low) * sigmoid(t)


def _log_density_on_path(law: Law) -> sp.Expr:
    """Of t. The path is put in as symbols, from the nearer end, so that x − low and high − x do not round."""
    (low, high), path = law.support, _path(law, _T)
    if low.is_infinite or high.is_infinite:
        return law.log_density(path) + sp.log(path.diff(_T))
    below, above = law.log_density(path), law.log_density(high - (high - low) * sigmoid(-_T))
    return cases(_T, below, below, above) + sp.log(high - low) - softplus(_T) - softplus(-_T)


def _interpolated(law: Law, parents: Arrays, nodes: int, row: np.ndarray, u: np.ndarray) -> np.ndarray:
    log_density = _log_density_on_path(law)
    first, last = (np.full((row.max() + 1, 1), end) for end in (-300.0, 300.0))
    for _ in range(_ROUNDS):
        width = (last - first) / nodes
        grid = first + width * (np.arange(nodes) + 0.5)
        (logs,) = _on_arrays([log_density], {**parents, _T: grid})
        logs = np.where(np.isfinite(logs), logs, -np.inf)
        kept = logs >= logs.max(axis=1, keepdims=True) - _NEGLIGIBLE
        first = np.where(kept, grid, np.inf).min(axis=1, keepdims=True) - 2 * width
        last = np.where(kept, grid, -np.inf).max(axis=1, keepdims=True) + 2 * width
    masses = np.exp(logs) * width
    if not np.all(abs(masses.sum(axis=1) - 1) < _MASS_ERROR):
        raise _missed(law)
    cell, share = _cells(masses, row, u)
    return grid[row, cell] + (share - 0.5) * width[row, 0]
