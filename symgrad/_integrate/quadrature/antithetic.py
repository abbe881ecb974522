"""E[first(a)·second(b)] for a = F⁻¹(u) and b = F⁻¹(1 − u), where F⁻¹ has no closed form."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate

import sympy as sp
from flint import arb

from symgrad._balls.compiled import BallFunction, ball, exactly
from symgrad._balls.precision import refine, working
from symgrad._base.errors import NoAnswer
from symgrad._integrate.convergence.partition import pieces
from symgrad._integrate.quadrature.summation import Summation
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Law

_Z = sp.Dummy("z", real=True)


def discrete_moment(first: sp.Expr, second: sp.Expr, x: sp.Symbol, law: Law, bits: int) -> arb:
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
        return total + arb(0, size / 2**bits)


def partner(function: sp.Expr, x: sp.Symbol, law: Law) -> Callable[[arb, int], arb]:
    """function(F⁻¹(1 − F(x))), by Newton's method on the log-odds of F, in a coordinate z that covers the line."""
    (low, high), (centre, scale), tails = law.support, law.location_scale, law.tails(x)
    if tails is None:
        raise NoAnswer(f"An antithetic pair needs the CDF of {law}, which is not known.")
    if high.is_infinite:
        path = {x: centre + scale * _Z if low.is_infinite else low + scale * sp.exp(_Z)}
    else:
        rest = scale * sp.exp(-_Z) if low.is_infinite else (high - low) * fn.sigmoid(-_Z)
        path = {high - x: rest, x: high - rest if low.is_infinite else low + (high - low) * fn.sigmoid(_Z)}
    below, above, density, value = (fn.substitute(e, path) for e in (*tails, law.density(x), function))
    *moved, rate, result = (BallFunction([_Z], [e]) for e in (below, above, density * path[x].diff(_Z), value))
    given = [BallFunction([x], [fn.substitute(tail, {})]) for tail in tails]
    middle = ball(centre)
    last = [arb(0), arb(0), arb(1)]  # z, the log-odds there and their slope: the next node is nearby

    def compute(point: arb, bits: int) -> arb:
        goal = -refine(partial(_odds, given, point.mid(), point.mid() < middle), bits + 20, 4000).log().mid()
        z, lowest, highest = last[0], arb.neg_inf(), arb.pos_inf()
        step, slope = (last[1] - goal) / last[2], last[2]
        for _ in range(200 if goal.is_finite() else 0):
            reach = (abs(z) + 1).mid()
            z = (z - max(min(step.mid(), reach), -reach)).mid()
            z = z if lowest <= z <= highest else ((lowest + highest) / 2).mid()
            odds = refine(partial(_odds, moved, z, goal < 0), bits + 20, 4000)
            slope = (rate(z)[0] / (odds / (1 + odds) ** 2)).mid()
            step = (odds.log() - goal).mid() / slope
            if not step.is_finite():
                break
            if abs(step) < arb(2) ** -(bits // 2 + 12):  # the step after this one would be its square
                last[:] = z, odds.log().mid(), slope
                return result((z - step).mid())[0]
            lowest, highest = (lowest, z) if step > 0 else (z, highest)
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
