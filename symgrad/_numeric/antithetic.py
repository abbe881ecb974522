"""E[first(a)·second(b)] for a = F⁻¹(u) and b = F⁻¹(1 − u), where F⁻¹ has no closed form."""

from collections.abc import Callable
from itertools import accumulate

import flint
import sympy as sp
from flint import arb

from symgrad._core import functions as fn
from symgrad._core.errors import NoAnswer
from symgrad._core.nodes import Law
from symgrad._numeric.balls import Program, ball
from symgrad._numeric.precision import refine, working
from symgrad._numeric.summation import Summation

_Z = sp.Dummy("z", real=True)


def discrete_moment(first: sp.Expr, second: sp.Expr, x: sp.Symbol, law: Law, bits: int) -> arb:
    """Walks up the CDF from one end and down from the other at once, as far as the middle."""
    with working(2 * bits + 120):
        if masses := law.masses():
            values = [sp.Integer(k) for k, mass in enumerate(masses) if mass != 0]
            rows = [[ball(fn.substitute(e, {x: k})) for e in (masses[k], first, second)] for k in values]
        else:
            _, blocks = Summation(1 + first**2 + second**2, x, law).blocks(2 * bits)
            program = Program([x], [fn.substitute(law.density(x), {}), first, second])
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
    (low, high), (centre, scale) = law.support, law.bulk
    if high.is_infinite:
        path = centre + scale * _Z if low.is_infinite else low + scale * sp.exp(_Z)
    else:
        path = high - scale * sp.exp(-_Z) if low.is_infinite else low + (high - low) * fn.sigmoid(_Z)
    tails = law.tails(x)
    if tails is None:
        raise NoAnswer(f"An antithetic pair needs the CDF of {law}, which is not known.")
    odds = Program([x], [fn.substitute(sp.log(tails[0]) - sp.log(tails[1]), {})])
    slope = Program([x], [fn.substitute(law.density(x) / (tails[0] * tails[1]), {})])
    place, result = Program([_Z], [path, path.diff(_Z)]), Program([x], [function])
    last = [arb(0)]

    def compute(point: arb, bits: int) -> arb:
        goal = -refine(lambda: odds(point.mid())[0], bits + 20, 4000).mid()
        z, below, above = last[0], arb.neg_inf(), arb.pos_inf()
        for _ in range(400):
            here = z

            def newton_step(here: arb = here) -> arb:
                at, rate = place(here)
                return (odds(at)[0] - goal) / (slope(at)[0] * rate) + 2**10  # the offset makes the accuracy absolute

            step = (refine(newton_step, bits + 40, 4000) - 2**10).mid()
            if not step.is_finite() or not goal.is_finite():
                return arb.nan()
            if abs(step) < arb(2) ** -(bits + 10) * (1 + abs(z)):
                last[0] = (z - step).mid()
                return refine(lambda: result(place(last[0])[0])[0], min(bits + 10, flint.ctx.prec), 4000)
            below, above = (below, z) if step > 0 else (z, above)
            z = (z - max(min(step, (abs(z) + 1).mid()), (-abs(z) - 1).mid())).mid()
            z = z if below < z < above else ((below + above) / 2).mid()
        return arb.nan()

    return compute
