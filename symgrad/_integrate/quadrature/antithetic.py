"""E[first(a)·second(b)] for an antithetic pair, a = F⁻¹(u) and b = F⁻¹(1 − u), where F⁻¹ has no closed form.

Under a discrete law both are step functions of u, and the steps are merged. Under a continuous one, b is found at each
node a by solving F(b) = 1 − F(a) in log-odds, which keeps its accuracy far out in either tail.
"""

from collections.abc import Callable
from functools import cache, partial
from itertools import accumulate

import sympy as sp
from flint import arb, fmpq

from symgrad._balls.bracketing import narrow
from symgrad._balls.compiled import BallFunction, ball, exactly
from symgrad._balls.precision import Enclosure, refine, working
from symgrad._base.errors import NoAnswer
from symgrad._integrate.convergence.partition import pieces
from symgrad._integrate.quadrature.summation import Summation
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Law

_Z = sp.Dummy("z", real=True)
_EXTRA_BITS = 4000  # for an incomplete gamma or beta function, whose series cancels at large shapes
_STRIDES = 100  # of the search for a bracket, each three times the last


def discrete_moment(first: sp.Expr, second: sp.Expr, x: sp.Symbol, law: Law, bits: int) -> Enclosure:
    """Walks up the CDF from one end and down from the other at once, as far as the middle."""
    with working(2 * bits + 120):
        if masses := law.masses():
            values = [sp.Integer(k) for k, mass in enumerate(masses) if mass != 0]
            rows = [[ball(fn.substitute(e, {x: k})) for e in (masses[k], first, second)] for k in values]
        else:
            _, blocks = Summation(1 + first**2 + second**2, x, law).blocks(2 * bits)
            program = BallFunction([x], [fn.substitute(law.density(x), {}), first, second])
            rows = [program(arb(k)) for k in range(min(b.start for b in blocks), max(b.stop for b in blocks))]
        up, down = (list(accumulate(row[0] for row in side)) for side in (rows, rows[::-1]))
        total, size, u, i, j = arb(0), arb(0), arb(0), 0, 0
        while u.mid() < 0.5:
            following = min(up[i], down[j], arb(0.5), key=arb.mid)
            term = (following - u) * (rows[i][1] * rows[-1 - j][2] + rows[i][2] * rows[-1 - j][1])
            total, size, u = total + term, size + abs(term), following
            i, j = i + (up[i].mid() <= u.mid()), j + (down[j].mid() <= u.mid())
        return Enclosure(total + arb(0, size / 2**bits), proven=False, size=size.abs_lower())


def partner(function: sp.Expr, x: sp.Symbol, law: Law) -> Callable[[arb, int], arb]:
    """function(F⁻¹(1 − F(x))), by a root of the log-odds of F, in a coordinate z that covers the line."""
    (low, high), (centre, scale), tails = law.support, law.location_scale, law.tails(x)
    if tails is None:
        raise NoAnswer(f"An antithetic pair needs the CDF of {law}, which is not known.")
    if high.is_infinite:
        path = {x: centre + scale * _Z if low.is_infinite else low + scale * sp.exp(_Z)}
    else:
        rest = scale * sp.exp(-_Z) if low.is_infinite else (high - low) * fn.sigmoid(-_Z)
        path = {high - x: rest, x: high - rest if low.is_infinite else low + (high - low) * fn.sigmoid(_Z)}
    *moved, result = (BallFunction([_Z], [fn.substitute(e, path)]) for e in (*tails, function))
    given = [BallFunction([x], [fn.substitute(tail, {})]) for tail in tails]
    middle = ball(centre)
    last = [fmpq(0), fmpq(1)]  # z at the node before, and how far it had moved: the next is nearby

    def compute(point: arb, bits: int) -> arb:
        goal = -refine(partial(_odds, given, point.mid(), point.mid() < middle), bits + 30, _EXTRA_BITS).log().mid()

        @cache
        def excess(z: fmpq) -> arb:
            return refine(lambda: _odds(moved, arb(z), goal < 0), bits + 30, _EXTRA_BITS).log() - goal

        near, stride = last
        side = -1 if excess(near) > 0 else 1
        for _ in range(_STRIDES if goal.is_finite() else 0):
            further = near + side * stride
            if side * excess(further) > 0:
                z, end = narrow(excess, min(near, further), max(near, further), bits + 12, scale=fmpq(1))
                if end - z > max(abs(z), fmpq(1)) / 2**bits:
                    break
                last[:] = z, 2 * abs(z - last[0]) + fmpq(1, 2**20)
                return result(arb(z))[0]
            near, stride = (further, 3 * stride) if excess(further).is_finite() else (near, stride / 4)
        return arb.nan()

    return compute


def mirrored_pieces(function: sp.Expr, x: sp.Symbol, law: Law, bits: int) -> tuple[list[sp.Expr], sp.Expr]:
    """Where the partner meets a break of the function, to more bits than matter, and a mask that is 0 where it is."""
    parts = pieces(function, x, *law.support)
    with working(bits + 80):
        places = [partner(x, x, law)(ball(piece.low), bits + 40) for piece in parts[1:]]
    breaks = [exactly(place) for place in places if place.is_finite()]
    if len(breaks) < len(places) or all(piece.expr != 0 for piece in parts):
        return breaks, sp.S.One
    below = [sp.S.One, *(fn.step(place - x) for place in breaks), sp.S.Zero]
    return breaks, sp.Add(*(below[i] - below[i + 1] for i, piece in enumerate(parts) if piece.expr != 0))


def _odds(tails: list[BallFunction], at: arb, lower: bool) -> arb:
    """F/(1 − F), from the one tail that is expected to be the smaller."""
    (mass,) = tails[not lower](at)
    return mass / (1 - mass) if lower else (1 - mass) / mass
