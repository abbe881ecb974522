"""Restates a power tail that is a ratio of gamma functions, as in Yule and Simon's law, so that nothing in it cancels.

Each loggamma grows like x·log x and their sum only like log x, which ball arithmetic cannot see. So each is measured
from the largest: log Γ(v) = log Γ(v + a) − a·log(v + a) + a small remainder, and the terms log Γ(v + a) cancel exactly.
"""

from typing import Any

import flint
import numpy as np
import sympy as sp
from flint import acb, arb

from symgrad._balls.intervals import INF, Interval
from symgrad._balls.precision import ceiling, working
from symgrad._balls.signs import known_sign
from symgrad._symbolic import functions as fn
from symgrad._symbolic.functions.registry import Ball

_STEEPEST = 8  # the largest k in a loggamma(k·x + b) that is taken apart


class gamma_remainder(fn.RealFunction):
    """gamma_remainder(a, v) is log Γ(v) − log Γ(v + a) + a·log(v + a), for positive a and v. It falls to 0 with v."""

    def fdiff(self, argindex: int = 2) -> sp.Expr:
        a, v = self.args
        return fn.polygamma(0, v) - fn.polygamma(0, v + a) + a / (v + a)

    @staticmethod
    def on_balls(a: Any, v: Any) -> Any:
        if not isinstance(v, Interval):
            return np.frompyfunc(_remainder, 2, 1)(a, v)
        if not v.low > 0:
            return Interval(-INF, INF)
        return Interval(_remainder(a, v.high) if v.high.is_finite() else arb(0), _remainder(a, v.low))


def _remainder(a: arb, v: Ball) -> Ball:
    """It is the integral of log(v + a) − ψ(v + s) over s from 0 to a, and Binet's formula bounds that and its slope."""
    if not (r := v.real.lower()) > 0:
        return v * arb.nan()
    size = a * (a + 1 + 1 / r) / (2 * r)
    centre, error = 0 * v.mid(), size
    if size > arb(2) ** -flint.ctx.prec and (change := v.rad() * a * (a + 1 + 1 / r) / r**2) < size:
        with working(flint.ctx.prec + 2 * max(ceiling(abs(v.mid()).log_base(2)), 0) + 10):
            centre, error = v.mid().lgamma() - (v.mid() + a).lgamma() + a * (v.mid() + a).log(), change
    return centre + (arb(0, error) if isinstance(v, arb) else acb(arb(0, error), arb(0, error)))


def with_ratios_restated(expr: sp.Expr, x: sp.Symbol) -> sp.Expr:
    """The same, with each sum of loggammas of x that grows only like log x in its stable form."""
    return expr.replace(lambda node: node.is_Add and node.has(fn.loggamma), lambda total: _restated(total, x) or total)


def _restated(total: sp.Expr, x: sp.Symbol) -> sp.Expr | None:
    shifts: list[tuple[sp.Expr, sp.Expr]] = []  # for each term c·loggamma(x + b)
    rest = rate = sp.S.Zero
    for term in total.args:
        c, function = term.as_independent(x, as_Add=False)
        if isinstance(function, fn.loggamma) and (k := function.args[0].diff(x)) in range(1, _STEEPEST + 1):
            b = sp.expand_mul(function.args[0] - k * x)  # Gauss's multiplication formula gives k terms of slope 1
            shifts += [(c, (b + j) / k) for j in range(k)]
            if k > 1:
                rate += c * k * fn.held_log(k)
                rest += c * ((b - sp.S.Half) * fn.held_log(k) + (1 - k) * fn.held_log(2 * sp.pi) / 2)
        elif (slope := term.diff(x)).is_number:
            rate, rest = rate + slope, rest + term.xreplace({x: sp.S.Zero})
        else:
            rest += term
    if not shifts or sp.Tuple(*shifts).free_symbols or sp.Add(*(c for c, _ in shifts)) != 0:
        return None
    if known_sign(rate) != 0:  # the tail is then geometric, and is summed as it stands
        return None
    top = shifts[0][1]
    for _, b in shifts:
        top = b if known_sign(b - top) == 1 else top
    if any(known_sign(top - b) is None for _, b in shifts):
        return None
    lower = [(c, top - b, x + b) for c, b in shifts if known_sign(top - b)]
    power = -sp.Add(*(c * a for c, a, _ in lower))
    return rest + power * sp.log(x + top) + sp.Add(*(c * gamma_remainder(a, v) for c, a, v in lower))
