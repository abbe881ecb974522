"""The rules and the first panels for a continuous draw of replayed code, which is made from a standard normal."""

import math
from functools import cache

import numpy as np
from numpy.polynomial import hermite_e
from scipy import special

from symgrad.testing._integration.driver import clenshaw_curtis
from symgrad.testing._integration.source import Line, Nodes, Rule
from symgrad.testing._replay.pilot import Pilot, TooLarge

_GAUSS_NODES = (16, 28, 48)
_FINE, _COARSE = (0.75, 1.5, 2.25, 3, 4, 5.5), (1.75, 3.5, 5.5)  # where the first panels end
_TAILS = (8.5, 11.5, 15, 19, 24, 30, 37)
_OFFSET = math.sqrt(2) / 100  # so that no node is round, and no two draws tie


class NormalLine(Line):
    """`earlier` counts the continuous draws before this one, and `densities` are those of the points."""

    most_panels = 250

    def __init__(self, found: Pilot, earlier: int, densities: np.ndarray, is_uniform: bool) -> None:
        self._earlier, self._densities, self._is_uniform = earlier, densities, is_uniform
        is_fine = found.has_windows or (found.continuous <= 1 and not earlier)
        self.attempts = 0 if is_fine else len(_GAUSS_NODES) + is_uniform
        half = np.array([*(_FINE if is_fine else _COARSE), *_TAILS])
        self._grid = np.concatenate([-half[::-1], [0], half]) + (earlier + 1) * _OFFSET
        # Past this a uniform draw rounds to one float, which would hide a tail that diverges.
        self._saturation = -special.ndtri(found.rounding) if is_uniform else math.inf

    def at(self, parent: np.ndarray, t: np.ndarray) -> Nodes:
        return Nodes(parent, t, _density(t), _density(t), 1.0 * (t > self._saturation))

    def panels(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        low, high = np.tile(self._grid[:-1], len(chosen)), np.tile(self._grid[1:], len(chosen))
        return np.repeat(chosen, len(self._grid) - 1), low, high

    def rule(self, attempt: int, chosen: np.ndarray) -> Rule:
        """For a polynomial in the normal, and before that for one in the uniform, if the draw is one."""
        if attempt < self._is_uniform:
            _, u, weights, last = clenshaw_curtis(chosen, np.zeros(len(chosen)), np.ones(len(chosen)))
            t = special.ndtri(np.clip(u, 1e-13, 1 - 1e-13))
        else:
            rules = [_gauss(_GAUSS_NODES[attempt - self._is_uniform])] * len(chosen)
            t, weights, last = map(np.array, zip(*rules, strict=True))
        return Rule(chosen, t, weights / _density(t), last / _density(t)[:, None])

    def note_jumps(self, parent: np.ndarray, t: np.ndarray, steps: np.ndarray) -> None:
        """A window may close as an earlier draw varies, and would be missed near its tip with no sign of an error."""
        parent, t, steps = parent[order := np.lexsort((t, parent))], t[order], steps[order]
        width = np.diff(self._grid)[np.searchsorted(self._grid[1:-1], t[1:])]
        is_narrow = (np.diff(parent) == 0) & (np.diff(t) < width / 7)  # nodes lie up to a tenth of a panel apart
        is_window = is_narrow & ((steps[1:] * steps[:-1]).sum(axis=1) < 0)
        if self._earlier and (is_window & (self._densities[parent[1:]] * _density(t[1:]) > 1e-9)).any():
            raise TooLarge


def _density(z: np.ndarray) -> np.ndarray:
    return np.exp(-np.square(z) / 2) / math.sqrt(2 * math.pi)


@cache
def _gauss(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes, the weights, and the map from values to the last three orthonormal coefficients."""
    nodes, weights = hermite_e.hermegauss(count)
    weights = weights / weights.sum()
    basis = hermite_e.hermevander(nodes, count - 1) / np.sqrt(special.factorial(np.arange(count)))
    return nodes, weights, (basis.T * weights)[-3:]
