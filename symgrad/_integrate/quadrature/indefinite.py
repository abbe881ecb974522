"""Integrals whose integrand holds an indefinite integral: implicit derivatives, and couplings.

Both integrals share one mesh of Gauss–Legendre panels. On each, the inner one is carried from node to node by
integrating its interpolating polynomial (spectral integration), so the pair costs little more than a single integral.
The error is estimated by halving every panel.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import sympy as sp
from flint import arb, arb_mat

from symgrad._balls.compiled import BallFunction
from symgrad._balls.precision import Enclosure, working
from symgrad._base.errors import NoAnswer
from symgrad._integrate.convergence.ranges import gap
from symgrad._integrate.quadrature import WorkLimitReached
from symgrad._integrate.quadrature.exponentials import merged
from symgrad._integrate.quadrature.gauss_legendre import partial_weights
from symgrad._integrate.quadrature.panels import Panel, Quadrature
from symgrad._integrate.quadrature.substitution import Integrand, W, stretches
from symgrad._symbolic.nodes import IndefiniteIntegral, Law


class _PanelIntegral(NamedTuple):
    """On one panel: the integral from its left edge to each node, over all of it, and the first one's noise."""

    partial: np.ndarray
    whole: arb
    size: arb
    noise: arb


def proxies(integrand: sp.Expr, x: sp.Symbol, law: Law) -> list[sp.Expr]:
    """Integrands that need the mesh that this one needs. A tail's integral is about its height times its length."""
    (low, high), (centre, scale) = law.support, law.location_scale
    if low.is_infinite and high.is_infinite:
        length = sp.sqrt(scale**2 + (x - centre) ** 2)
    else:
        length = x - low if high.is_infinite else high - x if low.is_infinite else (x - low) * (high - x) / (high - low)
    inners = {
        node: node.args[0].xreplace({node.args[1]: x}) for node in sorted(integrand.atoms(IndefiniteIntegral), key=str)
    }
    heights = {node: inner * length for node, inner in inners.items()}
    return [*inners.values(), *(integrand.xreplace({n: h * k for n, h in heights.items()}) for k in (1, -3))]


class IndefiniteQuadrature:
    def __init__(self, integrand: sp.Expr, x: sp.Symbol, law: Law, guides: Sequence[sp.Expr]) -> None:
        self.nodes = sorted(integrand.atoms(IndefiniteIntegral), key=str)
        if any(node.args[3] != x for node in self.nodes):
            raise NoAnswer("Quadrature cannot take an implicit derivative at two dependent draws at once.")
        names = [sp.Dummy(real=True) for _ in self.nodes]
        inners = [node.args[0].xreplace({node.args[1]: x}) for node in self.nodes]
        outer = integrand.xreplace(dict(zip(self.nodes, names, strict=True)))
        self.stretches = stretches(sp.Tuple(outer, *inners, *guides), x, law)
        self.outer = [BallFunction([W, *names], [merged(s.expr[0] * s.unit, W)]) for s in self.stretches]
        self.inner = [
            BallFunction([W], [merged(e * s.unit, W) for e in s.expr[1 : len(names) + 1]]) for s in self.stretches
        ]
        self.guides = [[Integrand(s, s.expr[i]) for s in self.stretches] for i in range(-len(guides), 0)]

    def __call__(self, bits: int) -> Enclosure:
        mesh: list[Panel] | None = None
        for guide in self.guides:
            quadrature = Quadrature(guide, bits + 10, most=48)
            try:
                _, mesh = quadrature.run(mesh)
            except WorkLimitReached:
                raise WorkLimitReached(arb(0, arb.pos_inf())) from None
        with working(quadrature.precision + 100):
            panels = self._needed(mesh or [])
            value, _ = self._integral(panels, bits)
            for _ in range(3):
                panels = self._needed([half for panel in panels for half in panel.halves()])
                coarse, (value, size) = value, self._integral(panels, bits)
                error = abs(value.mid() - coarse.mid())
                if error <= size / 2**bits:
                    return Enclosure(value + arb(0, error + size / 2**bits), proven=False, size=size)
        raise WorkLimitReached(value + arb(0, error) if error.is_finite() else arb(0, arb.pos_inf()))

    def _needed(self, mesh: list[Panel]) -> list[Panel]:
        """From left to right, all between the outermost panels that a guide had to sample, and an inner anchor."""

        def place(panel: Panel) -> tuple[int, arb]:
            position = panel.a if panel.far else panel.a.log() if panel.a > 0 else arb.neg_inf()
            return panel.index, (position * self.stretches[panel.index].direction).mid()

        panels = sorted((panel for panel in mesh if not panel.is_tail), key=place)
        anchors = {node.args[2] for node in self.nodes}
        needed = [
            i
            for i, p in enumerate(panels)
            if p.order or (p.a.is_zero() and not p.far and self.stretches[p.index].anchor in anchors)
        ]
        return panels[needed[0] : needed[-1] + 1] if needed else []

    def _integral(self, panels: list[Panel], bits: int) -> tuple[arb, arb]:
        points = [panel.points(min(2 * max(panel.order, 12), 192), bits) for panel in panels]
        heights = [self.inner[panel.index](w) for panel, (w, _, _) in zip(panels, points, strict=True)]
        primitives = []
        for i, node in enumerate(self.nodes):
            parts = [
                self._inner(p, h[i] * jacobian, weights, bits)
                for p, h, (_, weights, jacobian) in zip(panels, heights, points, strict=True)
            ]
            primitives.append(self._carried(node, panels, parts))
        total = size = arb(0)
        for j, (panel, (w, weights, jacobian)) in enumerate(zip(panels, points, strict=True)):
            terms = self.outer[panel.index](w, *(values[j] for values in primitives))[0] * weights * jacobian
            total, size = total + terms.sum(), size + np.abs(terms).sum()
        return total, size.mid()

    def _inner(self, panel: Panel, heights: np.ndarray, weights: np.ndarray, bits: int) -> _PanelIntegral:
        *partial, last, before = (
            partial_weights(len(weights), bits) * arb_mat(len(weights), 1, list(heights))
        ).entries()
        whole, size = heights.dot(weights), np.abs(heights).dot(weights).mid()
        values = np.array(partial, dtype=object)
        noise = (abs(last) + abs(before) + size / 2 ** (bits + 40)).mid()
        return _PanelIntegral(
            values if self.stretches[panel.index].direction > 0 else whole - values, whole, size, noise
        )

    def _carried(self, node: IndefiniteIntegral, panels: list[Panel], parts: list[_PanelIntegral]) -> list[np.ndarray]:
        """The inner integral at every node, summed outwards from its anchor, or from the nearer of its two ends."""
        _, _, low, _, high = node.args
        if low == high:
            stretches_of = (self.stretches[panel.index] for panel in panels)
            turn = sum(gap(s.anchor, low) > 0 or (s.direction < 0 and not gap(s.anchor, low)) for s in stretches_of)
            return [*_backwards(parts[:turn]), *_forwards(parts[turn:])]
        sizes = list(accumulate(part.size for part in parts))
        turn = sum(size < sizes[-1] / 2 for size in sizes)
        return [*_forwards(parts[:turn]), *_backwards(parts[turn:])]


def _forwards(parts: list[_PanelIntegral]) -> list[np.ndarray]:
    offsets = accumulate((part.whole for part in parts), initial=arb(0))
    return [_quiet(part.partial + offset, part.noise) for part, offset in zip(parts, offsets, strict=False)]


def _backwards(parts: list[_PanelIntegral]) -> list[np.ndarray]:
    offsets = accumulate(part.whole for part in reversed(parts))
    return [_quiet(part.partial - offset, part.noise) for part, offset in zip(reversed(parts), offsets, strict=True)][
        ::-1
    ]


def _quiet(values: np.ndarray, noise: arb) -> np.ndarray:
    """Zero for what is only noise: dividing by a far smaller density would magnify it."""
    return np.array([value.mid() if abs(value) > noise else arb(0) for value in values], dtype=object)
