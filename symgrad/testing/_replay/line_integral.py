"""E f(z) for one standard normal z, where f is a costly black box that gives a vector and the error of each entry.

A rule's error is read from the last coefficients of the polynomial through its nodes, and not from its order. Those
decay slowly if f jumps anywhere among the nodes, so a jump makes a rule fail. Gauss rules come first. Then come
Clenshaw–Curtis panels, as in Gonnet's CQUAD (2010), with each jump closed in by bisection. The errors are estimates: a
window that lies wholly between two nodes goes unseen.
"""

import math
from collections import deque
from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.polynomial import chebyshev, hermite_e
from scipy import special

ValueAndError = tuple[np.ndarray, np.ndarray]

_NODES = chebyshev.chebpts2(17)
_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, 16))
_WEIGHTS = np.array([0 if k % 2 else 2 / (1 - k * k) for k in range(17)]) @ _COEFFICIENTS
_FINE, _COARSE = (0.75, 1.5, 2.25, 3, 4, 5.5, 8.5), (1.75, 3.5, 5.5, 8.5)  # where the first panels end
_OFFSET = math.sqrt(2) / 100  # so that no node is round, and no two draws tie
_FURTHEST = 34  # the density underflows a little past it
_MOST_PANELS = 1000
_NARROWEST = 1e-13
GAUSS_NODES = (16, 28, 48)


@cache
def _hermite_rule(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes, the weights, and the map from values to the last three orthonormal coefficients."""
    nodes, weights = hermite_e.hermegauss(count)
    weights = weights / weights.sum()
    basis = hermite_e.hermevander(nodes, count - 1) / np.sqrt(special.factorial(np.arange(count)))
    return nodes, weights, (basis.T * weights)[-3:]


def _density(z: np.ndarray | float) -> np.ndarray:
    return np.exp(-np.square(z) / 2) / math.sqrt(2 * math.pi)


class LineIntegral:
    """Each entry aims for an error within `absolute`, or within `relative` of the integral of its magnitude.

    `level` counts the continuous draws before this one.

    Attributes:
        narrow_windows: Where f jumps and so soon jumps back that the panels could as well have missed it.
    """

    def __init__(
        self, f: Callable[[float], ValueAndError], absolute: np.ndarray, relative: np.ndarray, level: int
    ) -> None:
        self._f, self._tolerance, self._relative = cache(f), absolute + 1e-300, relative
        self._offset = (level + 1) * _OFFSET
        self.narrow_windows: list[float] = []

    def _at(self, nodes: np.ndarray) -> ValueAndError:
        values, errors = zip(*map(self._f, nodes.tolist()), strict=True)
        return np.array(values), np.array(errors)

    def _excess(self, error: np.ndarray, inherited: np.ndarray) -> np.ndarray:
        """Over 1 where more nodes are needed. They cannot help with an error that the values bring with them."""
        return error / (self._tolerance + inherited)

    def _by_rule(self, nodes: np.ndarray, weights: np.ndarray, last: np.ndarray) -> tuple[ValueAndError, float]:
        values, errors = self._at(nodes)
        error = np.abs(last @ values).sum(axis=0)
        inherited = np.abs(last).sum(axis=0) @ errors + self._relative * (weights @ np.abs(values))
        return (weights @ values, error + weights @ errors), float(self._excess(error, inherited).max())

    def by_gauss(self, is_uniform: bool) -> ValueAndError | None:
        """None unless f is close to a polynomial in z, or for a uniform draw in Φ(z)."""
        if is_uniform:
            nodes = special.ndtri(np.clip((1 + _NODES) / 2, 1e-13, 1 - 1e-13))
            found, excess = self._by_rule(nodes, _WEIGHTS / 2, _COEFFICIENTS[-3:])
            if excess <= 1:
                return found
        before = math.inf
        for count in GAUSS_NODES:
            found, excess = self._by_rule(*_hermite_rule(count))
            if excess <= 1:
                return found
            if excess > before / 30:
                break
            before = excess
        return None

    def by_panels(self, is_fine: bool, saturates_at: float) -> ValueAndError:
        """Past `saturates_at` a uniform draw rounds to one float, which would hide a tail that diverges."""
        half = np.array(_FINE if is_fine else _COARSE)
        ends = (np.concatenate([-half[::-1], [0], half]) + self._offset).tolist()
        sizes = np.trapezoid(np.abs(self._at(np.array(ends))[0]) * _density(np.array(ends))[:, None], ends, axis=0)
        self._tolerance = np.maximum(self._tolerance, self._relative * sizes)
        for side, step in ((0, -3.0), (-1, 3.0)):
            while abs(ends[side]) < _FURTHEST and (self._term(ends[side]) > self._tolerance / 100).any():
                ends = sorted([*ends, ends[side] + step])
        total, error = np.zeros_like(sizes), self._term(ends[0]) + self._term(ends[-1])
        if saturates_at < math.inf:
            error += self._term(saturates_at)
        waiting, count, jumps = deque(pairwise(ends)), 0, []
        while waiting:
            low, high = waiting.popleft()
            count, radius = count + 1, (high - low) / 2
            z = np.concatenate([[low], low + radius * (1 + _NODES[1:-1]), [high]])
            values, errors = self._at(z)
            weight = radius * _density(z)[:, None]
            own, inherited = np.abs(_COEFFICIENTS[-3:] @ (weight * values)).sum(axis=0), _WEIGHTS @ (weight * errors)
            excess = self._excess(4 * own, 8 * inherited)
            if excess.max() <= 1 or high - low < _NARROWEST or count + len(waiting) > _MOST_PANELS:
                total, error = total + _WEIGHTS @ (weight * values), error + own + inherited
            elif jump := self._jump(z, values, int(excess.argmax())):
                (left, right), mass = self._at(np.array(jump))[0], (jump[1] - jump[0]) * _density(jump[0])
                total, error = total + mass * (left + right) / 2, error + mass * np.abs(right - left)
                jumps.append((jump[0], right - left))
                waiting += [(a, b) for a, b in ((low, jump[0]), (jump[1], high)) if a < b]
            else:
                waiting += [(low, low + radius), (low + radius, high)]
        for (start, there), (end, back) in pairwise(sorted(jumps, key=lambda jump: jump[0])):
            width = np.diff(ends)[np.searchsorted(ends[1:-1], start)]
            if end - start < width / 7 and there @ back < 0:  # nodes lie up to a tenth of a panel apart
                self.narrow_windows.append(start)
        return total, error

    def _term(self, z: float) -> np.ndarray:
        return np.abs(self._f(z)[0]) * _density(z)

    def _jump(self, z: np.ndarray, values: np.ndarray, entry: int) -> tuple[float, float] | None:
        """A negligible interval across which the entry jumps, if one gap holds most of what a straight line leaves."""
        slope = np.median(np.diff(values[:, entry]) / np.diff(z))
        steps = np.abs(np.diff(values[:, entry] - slope * z))
        gap = int(steps.argmax())
        if not steps[gap] > 0.4 * steps.sum():
            return None

        def change(a: float, b: float) -> float:
            return abs(self._f(b)[0][entry] - self._f(a)[0][entry] - slope * (b - a))

        low, high = z[gap : gap + 2].tolist()
        while high - low > _NARROWEST:
            at_stake = (high - low) * _density(low) * np.abs(self._f(high)[0] - self._f(low)[0])
            if high - low < 1e-6 and (at_stake < self._tolerance / 8).all():
                break
            middle = (low + high) / 2
            low, high = (low, middle) if change(low, middle) > change(middle, high) else (middle, high)
            if change(low, high) < steps[gap] / 4:
                return None
        return low, high
