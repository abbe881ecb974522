"""Changes the variable of an integral: each piece of the partition is cut into stretches, and a stretch measures the
distance w from one break point, in the law's own scale.

The substitution is exact, so 1 − x next to 1 is w itself, and Normal(10⁶, 10⁻⁶) is a standard Normal.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import flint
import numpy as np
import sympy as sp
from flint import acb, arb

from symgrad._balls.compiled import BallFunction
from symgrad._balls.intervals import INF, Interval
from symgrad._balls.precision import floor, working
from symgrad._integrate.convergence.partition import pieces
from symgrad._integrate.convergence.ranges import between
from symgrad._integrate.quadrature.exponentials import centred, derivative, merged
from symgrad._integrate.quadrature.logarithmic import LogIntegrand
from symgrad._integrate.quadrature.tails import Tails
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Law

W = sp.Dummy("w", positive=True)
_MIDDLE = sp.Dummy("m", positive=True)
_FAR = 2**20  # beyond this, even exp(w/1000) is huge
_MOST_LOST = 4000  # bits. Nearer to an end than that, a callback's nodes carry no weight that could show
LEAST_REACH = 40
KinkSigns = tuple[int, ...]


@dataclass(frozen=True)
class Stretch:
    """x = anchor + direction·unit·w for w from 0 to 1, or without end. `expr` is in w."""

    expr: sp.Basic
    anchor: sp.Expr
    direction: int
    unit: sp.Expr
    endless: bool

    @property
    def x(self) -> sp.Expr:
        return self.anchor + self.direction * self.unit * W

    @property
    def reach(self) -> int:
        """Features are looked for from w = 2**−reach to 2**reach, well beyond the sizes of the numbers involved."""
        sizes = (abs(abs(r.p).bit_length() - r.q.bit_length()) for r in self.expr.atoms(sp.Rational) if r)
        return 2 * math.ceil(min(LEAST_REACH + max(sizes, default=0), 400) / 2)


def stretches(expr: sp.Basic, x: sp.Symbol, law: Law, breaks: Sequence[sp.Expr] = ()) -> list[Stretch]:
    """The stretches that cover the support, from left to right. `breaks` add to those in the expression."""
    centre, scale = (fn.substitute(hint, {}) for hint in law.location_scale)
    found = []
    for piece in pieces(expr, x, *law.support):
        for low, high in pairwise([piece.low, *between([centre, *breaks], piece.low, piece.high), piece.high]):
            endless = bool(low.is_infinite or high.is_infinite)
            for anchor, direction in ((low, 1), (high, -1)):
                if not anchor.is_infinite:
                    stretch = Stretch(piece.expr, anchor, direction, scale if endless else (high - low) / 2, endless)
                    found.append(replace(stretch, expr=fn.substitute(piece.expr, {x: stretch.x})))
    return found


@dataclass(frozen=True)
class CallbackFactor:
    """A part of an integrand that `compute` gives at each x, to the bits asked for."""

    symbol: sp.Symbol
    compute: Callable[[arb, int], arb]


class Integrand:
    """An integrand on one stretch, with its Jacobian, ready to sample and to bound.

    Each kink that is left takes its side from `signs`, where 0 means not known. That of a floor is 2n + 1 where its
    value is n. `others` are further inputs, such as an outer variable.
    With a `callback` the bounds come from `proxy` and are only a guide.
    """

    def __init__(
        self,
        stretch: Stretch,
        expr: sp.Expr,
        others: Sequence[sp.Symbol] = (),
        callback: CallbackFactor | None = None,
        proxy: sp.Expr | None = None,
    ) -> None:
        self.stretch, self.callback, self.reach = stretch, callback, stretch.reach
        self._unmerged, self._others = (expr if proxy is None else proxy) * stretch.unit, others
        guide = merged(self._unmerged, W)
        self._exact = BallFunction(
            [W, *others, *([callback.symbol] if callback else [])],
            [guide if proxy is None else merged(expr * stretch.unit, W)],
        )
        self._plain_guide = BallFunction([W, *others], [guide])
        self._x = BallFunction([W], [stretch.x])
        sides: list[sp.Symbol] = []
        switches, self.is_floor = [], list[bool]()
        while kink := fn.innermost_kink(guide, W):
            sides.append(sp.Dummy(real=True))
            self.is_floor.append(isinstance(kink, fn.floor))
            switches.append(kink.args[0] if self.is_floor[-1] else kink.switch)
            if self.is_floor[-1]:
                guide = guide.xreplace({kink: (sides[-1] - 1) / 2})
                continue
            alike = [k for k in guide.atoms(fn.Kink) if k.switch == kink.switch and k.has_two_branches]
            guide = guide.xreplace(
                {k: ((1 + sides[-1]) * k.branch(1) + (1 - sides[-1]) * k.branch(-1)) / 2 for k in alike}
            )
        self.kinks = len(sides)
        self._switches = [BallFunction([W, *others, *sides], [u, derivative(u, W)]) for u in switches]
        self._guide = BallFunction([W, _MIDDLE, *others, *sides], [centred(guide, W, _MIDDLE)])
        # With further inputs the far stretches are left to estimates, since a bound would be worked out at each node.
        self.tails = None if others else Tails(self._unmerged, W)
        self.in_logs = {} if others else {side: LogIntegrand(self._unmerged, W, side) for side in (-1, 1)}

    def has_tail_bound(self, side: int) -> bool:
        return bool(self.tails and self.tails.has_bound(side))

    def sample(self, w: np.ndarray, others: Sequence[arb], bits: Iterable[int]) -> np.ndarray:
        found = []
        if self.callback:
            lost = min(max(0, -floor(min(w[0], w[-1]).log_base(2))), _MOST_LOST)
            with working(flint.ctx.prec + lost):  # so that x keeps its whole distance from an end
                (x,) = self._x(np.array([point.mid() for point in w], dtype=object))
            found = [np.array(list(map(self.callback.compute, x, bits)), dtype=object)]
        return self._exact(w, *others, *found)[0] + w * 0

    def size_at(self, w: arb, others: Sequence[arb]) -> arb:
        value = self._plain_guide(w, *others)[0]
        return (
            value.abs_upper() if value.is_finite() else Interval.of(self._plain_guide(Interval(w, w), *others)[0]).size
        )

    def bound(self, a: arb, b: arb, others: Sequence[arb], signs: KinkSigns) -> arb:
        """A bound on the absolute value from a to b."""
        span = Interval(a, b)
        if all(signs):
            size = Interval.of(self._guide(span, Interval.of((a + b) / 2), *others, *map(arb, signs))[0]).size
        else:
            size = Interval.of(self._plain_guide(span, *others)[0]).size
        return min(size, Interval.of(self._far_guide(span, *others)[0]).size) if a > _FAR and size > 0.5 else size

    @cached_property
    def _far_guide(self) -> BallFunction:
        """Far enough out, even an exponential that barely varies has to meet the density's."""
        return BallFunction([W, *self._others], [merged(self._unmerged, W, always=True)])

    def bound_around(self, a: arb, b: arb, rho: int, others: Sequence[arb], signs: KinkSigns) -> arb:
        """The same on the Bernstein ellipse ρ, continued analytically: infinite if a singularity may lie inside."""
        middle, half = (a + b) / 2, (b - a) / 2
        box = acb(arb(middle, half * (rho + 1 / rho) / 2), arb(0, half * (rho - 1 / rho) / 2))
        value = acb(self._guide(box, acb(middle), *others, *map(arb, signs))[0])
        return value.abs_upper() if value.is_finite() else INF

    def switch(self, index: int, w: arb | Interval, others: Sequence[arb], signs: KinkSigns) -> list[Any]:
        """A kink's switch or a floor's argument, and its derivative, given the sides of the kinks inside it."""
        return self._switches[index](w, *others, *map(arb, signs))
