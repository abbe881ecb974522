"""Sums with too many terms to visit, such as those of a power law: their far part is taken as an integral.

By Poisson's summation formula, Σ g(k) − ∫ g is the sum of g's Fourier transform at the multiples of 2π. That is
negligible for a g that is analytic and varies slowly. So a smooth window erfc((k − start)/width)/2 splits the terms:
those inside it are summed, and the rest is integrated. The window's own transform at 2π is exp(−(π·width)²).
"""

import math
from functools import partial

import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls.compiled import BallFunction, ball
from symgrad._balls.precision import Enclosure, ceiling, working
from symgrad._balls.signs import with_kinks_decided
from symgrad._integrate.convergence.ranges import box_of, range_over
from symgrad._integrate.quadrature.panels import Quadrature
from symgrad._integrate.quadrature.segments import Segment
from symgrad._integrate.quadrature.substitution import Integrand, stretches
from symgrad._probability.families import Mass
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Law, distinct

_PLAIN_KINKS = (fn.step, fn.signum, fn.relu, fn.absolute, fn.maximum, fn.minimum, fn.cases)
_LONGEST_PERIOD = 60
_WIDTHS = 4  # the window is this many times wider than its transform needs, so that it is not itself a sharp feature


def on_support(term: sp.Expr, x: sp.Symbol, law: Law) -> sp.Expr:
    """Without the kinks that the support lies on one side of."""
    box = box_of({x: law})

    def settled(kink: fn.Kink) -> sp.Expr:
        sides = range_over(kink.switch, box).signs - (set() if kink.jumps else {0})
        return kink.branch(*sides) if len(sides) == 1 else kink

    return term.replace(lambda node: type(node) in _PLAIN_KINKS, settled)


def is_smooth(term: sp.Expr, x: sp.Symbol, law: Law) -> bool:
    """Whether an endless sum's terms are a function of x with no kink, table or wave, as far as their form shows."""
    signs = (power for power in term.atoms(sp.Pow) if power.exp.has(x) and not power.base.is_positive)
    rough = [*term.atoms(fn.Kink, fn.pick, sp.sin, sp.cos, sp.tan), *signs]
    return bool(law.support[1].is_infinite) and not any(node.has(x) for node in rough)


def split_at_last_kink(term: sp.Expr, x: sp.Symbol, law: Law) -> list[Law]:
    """The law's share up to the last kink that is linear in x, and its share beyond, if there is such a kink."""
    lines = (kink.switch for kink in term.atoms(*_PLAIN_KINKS) if kink.switch.diff(x).is_Rational)
    roots = [-u.xreplace({x: sp.S.Zero}) / u.diff(x) for u in lines if u.is_polynomial(x) and u.has(x)]
    last = max((ceiling(ball(root)) for root in roots), default=-math.inf)
    if last < law.support[0]:
        return []
    beyond = Mass.onwards(law.log_density, sp.Integer(last + 1))
    return [Mass.of(beyond.args[0], law.support[0], last), beyond]


def _period(node: sp.Basic, x: sp.Symbol) -> int | None:
    """The whole steps of x after which a wave, the sign of a power or the sawtooth of a floor repeats."""
    is_signed = node.is_Pow and node.base.is_negative
    if not (is_signed or isinstance(node, fn.floor | sp.sin | sp.cos)) or not node.args[-1].is_polynomial(x):
        return None
    turns = node.args[-1].diff(x) / (2 if is_signed else 1 if isinstance(node, fn.floor) else 2 * sp.pi)
    return int(turns.q) if turns.is_Rational and turns != 0 else None


def split_by_residue(integrand: sp.Expr, x: sp.Symbol, law: Law) -> list[tuple[sp.Expr, Law]]:
    """A sum from 0 for each residue of x, on which the periodic parts are constant. They add up to this one."""
    periods = {node: n for node in distinct(sp.Tuple(integrand, law.log_density(x))) if (n := _period(node, x))}
    may_have_power_tail = isinstance(law, Mass) and law.support[1].is_infinite
    if not (periods and may_have_power_tail) or (period := math.lcm(*periods.values())) > _LONGEST_PERIOD:
        return []

    def on_residue(expr: sp.Expr, first: sp.Expr, k: sp.Symbol) -> sp.Expr:
        values = {x: first + period * k}
        for node in periods:
            start, rise = fn.substitute(node, {x: first}), node.args[-1].diff(x) * period * k
            steady = start + rise if isinstance(node, fn.floor) else start
            values[node] = start * (-node.base) ** rise if node.is_Pow else steady
        return with_kinks_decided(fn.substitute(expr, values))

    firsts = [first for r in range(period) if on_residue(law.density(x), first := law.support[0] + r, x) != 0]
    density = partial(on_residue, law.log_density(x))
    return [(on_residue(integrand, first, x), Mass.onwards(partial(density, first), sp.S.Zero)) for first in firsts]


def windowed_sum(term: sp.Expr, x: sp.Symbol, law: Law, bits: int) -> Enclosure | None:
    """None if the quadrature meets a feature that is too narrow for an integral to stand for the sum."""
    spread = math.ceil(math.sqrt((bits + 20) * math.log(2)))  # widths from the window's middle to where it is 0 or 1
    width = _WIDTHS * math.ceil(spread / math.pi)
    first = int(law.support[0])
    start = first + 2 * spread * width
    position = (x - start) / width - spread
    parts = stretches(
        term * sp.erfc(-position, evaluate=False) / 2, x, Segment(sp.Integer(start), sp.oo, *law.location_scale)
    )
    quadrature = Quadrature([Integrand(part, part.expr) for part in parts], bits)
    far, panels = quadrature.run()
    units = [BallFunction([], [part.unit])()[0] for part in parts]
    if any(p.order and not p.far and p.a > 0 and (p.b - p.a) * units[p.index] < width / _WIDTHS for p in panels):
        return None
    with working(2 * bits + 120):
        points = np.array([arb(k) for k in range(first, start + 2 * spread * width)], dtype=object)
        (near,) = BallFunction([x], [term * sp.erfc(position, evaluate=False) / 2])(points)
        size = (np.abs(near).sum() + quadrature.size).abs_lower()
        return Enclosure(near.sum() + far + arb(0, size / 2**bits), proven=False, size=size)
