"""Iterated sums and adaptive quadrature, for many values of the earlier draws at once.

A rule's error is read from the last coefficients of the polynomial through its nodes. Those decay slowly if the
integrand jumps anywhere among the nodes, so a jump makes a rule fail. The source's own rules come first. Then come
Clenshaw–Curtis panels, as in Gonnet's CQUAD (2010), with each jump closed in by bisection. Since each inner integral is
refined on its own, a kink may follow any curve. A peak between two nodes goes unseen, unless the source ends a panel
there.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import chebyshev

from symgrad.testing._integration.sources import DrawLine, DrawSource, Integrals, LineRule, Nodes, Points

# Code may overflow on absurd draws, so the far tails are visited only if the near ones leave the answer open.
NEAR_FLOOR, FAR_FLOOR = 1e-24, 1e-290
# In narrower panels, nodes come so close that one may land on the very draw at which the code is singular.
NARROWEST = 2.0**-38
PANEL_NODES = 17
_NODES = chebyshev.chebpts2(PANEL_NODES)
_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, PANEL_NODES - 1))
_WEIGHTS = np.array([0 if k % 2 else 2 / (1 - k * k) for k in range(PANEL_NODES)]) @ _COEFFICIENTS
# What lies beyond the last node counts as this many times its term, as for a tail like |x|**-1.1.
_BEYOND = 10
_MOST_CUT = 1000


@dataclass(frozen=True)
class Accuracy:
    """What an integration aims for.

    Attributes:
        relative: The error allowed, beside the size of an integral.
        sizes: The rough size of each function. Further functions are integrated, but cause no refinement.
        floor: The joint density below which draws are left out.
        negligible: The joint density below which draws count as a tail.
    """

    relative: float | np.ndarray
    sizes: np.ndarray
    floor: float
    negligible: float


def start() -> Points:
    return Points({}, np.ones(1))


def integrate(source: DrawSource, accuracy: Accuracy) -> Integrals:
    values, errors = _Driver(source, accuracy).given(0, start())
    return values[0], errors[0]


def clenshaw_curtis(parent: np.ndarray, low: np.ndarray, high: np.ndarray) -> LineRule:
    """It has nodes at the ends of a panel, so a jump cannot hide between two panels."""
    half = (high - low)[:, None] / 2
    t = low[:, None] + half * (1 + _NODES)
    t[:, -1] = high
    return LineRule(parent, t, half * _WEIGHTS, half[:, None] * _COEFFICIENTS[-4:])


class _Driver:
    def __init__(self, source: DrawSource, accuracy: Accuracy) -> None:
        self._source, self._accuracy = source, accuracy

    def given(self, level: int, points: Points) -> Integrals:
        """The integrals over the draws from `level` on, at each point."""
        parts = []
        for some, draw in self._source.next_draws(level, points, self._accuracy.floor):
            if isinstance(draw, DrawLine):
                parts.append(self._quadrature(level, draw, some))
            else:
                parts.append(self._sum(level, draw, some) if isinstance(draw, Nodes) else draw)
        return np.concatenate([values for values, _ in parts]), np.concatenate([errors for _, errors in parts])

    def _terms(self, level: int, nodes: Nodes, points: Points) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each node's weighted value and its error, which are 0 out of reach, and whether it is within reach."""
        chosen = np.flatnonzero(points.density[nodes.parent] * nodes.density >= self._accuracy.floor)
        symbol = self._source.symbol(level)
        values, errors = self.given(level + 1, nodes.extending(points, symbol, chosen))
        weight = nodes.weight[chosen, None]
        values, errors = weight * values, weight * (errors + nodes.rounding[chosen, None] * np.abs(values))
        is_finite = np.isfinite(values.sum(axis=1))
        terms, noise = np.zeros((2, len(nodes.parent), values.shape[1]))
        reached = np.zeros(len(nodes.parent), dtype=bool)
        chosen = chosen[is_finite]
        terms[chosen], noise[chosen], reached[chosen] = values[is_finite], errors[is_finite], True
        if nodes.coarse and (is_used := reached[nodes.coarse.index]).any():
            index, further = nodes.coarse.index[is_used], nodes.coarse.value[is_used]
            moved = nodes.extending(points, symbol, index)
            others, _ = self.given(level + 1, Points(moved.values | {symbol: further}, moved.density))
            change = np.nan_to_num(np.abs(nodes.weight[index, None] * others - terms[index]))
            noise[index] += 2 * nodes.coarse.doublings[is_used, None] * change
        return terms, noise, reached

    def _last_in_tails(self, nodes: Nodes, points: Points, reached: np.ndarray, run: np.ndarray) -> np.ndarray:
        """The nodes of a tail that are next to one out of reach. Neighbours have the same `run`."""
        before = np.flatnonzero((reached[1:] != reached[:-1]) & (run[1:] == run[:-1]))
        last = np.where(reached[before], before, before + 1)
        return last[points.density[nodes.parent[last]] * nodes.density[last] < self._accuracy.negligible]

    def _sum(self, level: int, nodes: Nodes, points: Points) -> Integrals:
        terms, noise, reached = self._terms(level, nodes, points)
        last = self._last_in_tails(nodes, points, reached, nodes.parent)
        noise[last] += _BEYOND * np.abs(terms[last]) * np.bincount(nodes.parent)[nodes.parent[last], None]
        terms[~reached & (nodes.density == 1)] = np.nan  # a finite sum cannot do without a term
        return _totals(nodes.parent, terms, len(points)), _totals(nodes.parent, noise, len(points))

    def _quadrature(self, level: int, line: DrawLine, points: Points) -> Integrals:
        sizes = self._accuracy.sizes / points.density[:, None]  # a rare point needs fewer digits
        done: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        is_open, before, excess = np.ones(len(points), dtype=bool), np.zeros(len(points)), np.zeros(len(points))
        coarser = None
        for attempt in range(line.attempts):
            is_tried = is_open & ((attempt < line.attempts - 1) | (excess < before / 30))  # the last is the dearest
            if is_tried.any():
                rule = line.rule(attempt, np.flatnonzero(is_tried))
                before, (value, error, excess) = excess, self._by_rule(level, line, points, rule, sizes, coarser)
                coarser = _totals(rule.parent, value, len(points))
                is_open &= ~is_tried | (excess > 1)
                done.append(tuple(part[~is_open[rule.parent]] for part in (rule.parent, value, error)))
        if is_open.any():
            done += self._by_panels(level, line, points, np.flatnonzero(is_open), sizes)
        parent, value, error = map(np.concatenate, zip(*done, strict=True))
        return _totals(parent, value, len(points)), _totals(parent, error, len(points))

    def _by_rule(
        self, level: int, line: DrawLine, points: Points, rule: LineRule, sizes: np.ndarray, coarser: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each piece's integral and its error, and for each point the largest ratio of an error to what is allowed.

        The last coefficients overstate a Gauss rule's error by far. So that is cut, by at most `_MOST_CUT`, if all of
        a point's integrals agree better with the `coarser` ones of the rule before.
        """
        nodes = line.at(np.repeat(rule.parent, rule.t.shape[1]), rule.t.ravel())
        # The last coefficients of a Gauss rule weigh a node by the root of its density, so it counts for that much.
        terms, noise, _ = self._terms(level, replace(nodes, density=np.sqrt(nodes.density)), points)
        terms, noise = terms.reshape(*rule.t.shape, -1), noise.reshape(*rule.t.shape, -1)
        weights, error = rule.weights[:, None], np.abs(rule.last @ terms).sum(axis=1)
        value = (weights @ terms)[:, 0]
        if coarser is not None:
            change = np.abs(_totals(rule.parent, value, len(points)) - coarser)
            shares = change / (_totals(rule.parent, error, len(points)) + 1e-300)
            error *= shares[:, : sizes.shape[1]].max(axis=1).clip(1 / _MOST_CUT, 1)[rule.parent, None]
        own, inherited, size = (
            _totals(rule.parent, part[:, : sizes.shape[1]], len(points))
            for part in (error, (np.abs(rule.last) @ noise).sum(axis=1), (weights @ np.abs(terms))[:, 0])
        )
        excess = own / (self._accuracy.relative * (sizes + size) + inherited + 1e-300)
        return value, error + (weights @ noise)[:, 0], excess.max(axis=1)

    def _by_panels(
        self, level: int, line: DrawLine, points: Points, chosen: np.ndarray, sizes: np.ndarray
    ) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The point, the integral and the error of each of the final panels."""
        (parent, low, high), count, steering = line.panels(chosen), len(points), sizes.shape[1]
        done, jumps = [], []
        while len(parent):
            _, t, weights, coefficients = clenshaw_curtis(parent, low, high)
            nodes = line.at(np.repeat(parent, PANEL_NODES), t.ravel())
            terms, noise, reached = self._terms(level, nodes, points)
            panel = np.repeat(np.arange(len(parent)), PANEL_NODES)
            last = self._last_in_tails(nodes, points, reached, panel)
            beyond = _BEYOND * _totals(panel[last], np.abs(terms[last]), len(parent))
            terms, noise = terms.reshape(*t.shape, -1), noise.reshape(*t.shape, -1)
            value, inherited = (weights[:, None] @ terms)[:, 0], (weights[:, None] @ noise)[:, 0]
            error = np.abs(coefficients @ terms).sum(axis=1)

            sizes = np.maximum(sizes, _totals(parent, np.abs(value[:, :steering]), count))
            allowed = self._accuracy.relative * sizes[parent] / 8 + 1e-300
            # Splitting cannot help a panel whose error is that of its terms.
            excess = (error + beyond)[:, :steering] / (allowed + inherited[:, :steering])
            split = (excess.max(axis=1) > 1) & (high - low > NARROWEST) & (not self._source.is_spent)
            split &= np.bincount(parent[split], minlength=count)[parent] <= line.most_panels
            done.append((parent[~split], value[~split], (error + beyond + inherited)[~split]))
            if not split.any():
                break

            parent, t, terms = parent[split], t[split], terms[split]
            entry = excess[split].argmax(axis=1)
            density = np.where(reached, nodes.weight, np.nan).reshape(-1, PANEL_NODES)[split]  # an edge is no jump
            is_jump, cuts, sides = self._jumps(level, line, points, parent, t, terms, density, entry, allowed[split])
            width, step = np.diff(cuts[is_jump]), sides[is_jump, 1] - sides[is_jump, 0]
            done.append((parent[is_jump], width * sides[is_jump].mean(axis=1), width * np.abs(step)))
            jumps.append((parent[is_jump], cuts[is_jump, 0], step))
            cuts[~is_jump] = t[~is_jump, PANEL_NODES // 2, None]
            parent, low, high = np.tile(parent, 2), np.append(t[:, 0], cuts[:, 1]), np.append(cuts[:, 0], t[:, -1])
            parent, low, high = parent[low < high], low[low < high], high[low < high]
        if jumps:
            line.note_jumps(*map(np.concatenate, zip(*jumps, strict=True)))
        return done

    def _jumps(
        self,
        level: int,
        line: DrawLine,
        points: Points,
        parent: np.ndarray,
        t: np.ndarray,
        terms: np.ndarray,
        density: np.ndarray,
        entry: np.ndarray,
        allowed: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each panel: whether its worst `entry` jumps, a negligible interval that holds the jump, and its terms.

        A gap is bisected if it holds much of the change that a straight line leaves, and for as long as that stays.
        """
        rows = np.arange(len(t))
        values = terms[rows, :, entry] / density
        slope = np.median(np.diff(values) / np.diff(t), axis=1, keepdims=True)
        values = values - slope * t
        steps = np.abs(np.diff(values))
        gap, height = (rows[:, None], steps.argmax(axis=1)[:, None] + [0, 1]), steps.max(axis=1)
        is_jump, cuts, sides, ends = height > 0.4 * steps.sum(axis=1), t[gap], terms[gap], values[gap]
        while True:
            width, step = np.diff(cuts)[:, 0], np.abs(sides[:, 1] - sides[:, 0])[:, : allowed.shape[1]]
            matters = (width > 1e-6) | (width[:, None] * step > allowed).any(axis=1)
            if not len(rows := np.flatnonzero(is_jump & matters & (width > NARROWEST / 32))):
                return is_jump, cuts, sides
            nodes = line.at(parent[rows], middle := cuts[rows].mean(axis=1))
            found = self._terms(level, nodes, points)[0]
            value = found[np.arange(len(rows)), entry[rows]] / nodes.weight - slope[rows, 0] * middle
            side = np.abs(ends[rows] - value[:, None]).argmin(axis=1)
            cuts[rows, side], sides[rows, side], ends[rows, side] = middle, found, value
            share = np.abs(ends[rows, 1] - ends[rows, 0]) / height[rows]
            is_jump[rows] = (share > 0.25) & (share < 4)  # it falls on a steep slope, and rises at a pole


def _totals(parent: np.ndarray, terms: np.ndarray, count: int) -> np.ndarray:
    width = terms.shape[1]
    cells = (parent[:, None] * width + np.arange(width)).ravel()
    return np.bincount(cells, terms.ravel(), count * width).astype(float, copy=False).reshape(count, width)
