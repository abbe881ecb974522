"""The exact zeros of an expression that is smooth on an interval."""

from functools import cmp_to_key
from typing import Any

import sympy as sp
from flint import arb, fmpq, fmpq_poly

from symgrad._balls.compiled import BallFunction, ball
from symgrad._balls.intervals import Interval
from symgrad._balls.signs import sign_of
from symgrad._integrate.convergence.growth import End, leading, range_of
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._symbolic import functions as fn

_PERIODS, _DEGREE, _BOXES = 200, 60, 600


class Endless(UnknownAsymptotics):
    """There are too many zeros to list. `some` are a few of them."""

    def __init__(self, some: list[sp.Expr]) -> None:
        self.some = some


class real_root(fn.RealFunction):
    """real_root(k, c0, c1, ...) is the k-th smallest real root of an irreducible polynomial."""

    def on_balls(self, *_: arb) -> arb:
        return _real_roots(_polynomial(self.args[1:]))[int(self.args[0])]


def _polynomial(coefficients: Any) -> fmpq_poly:
    return fmpq_poly([fmpq(c.p, c.q) for c in coefficients])


def _real_roots(polynomial: fmpq_poly) -> list[arb]:
    return sorted(root.real for root, _ in polynomial.complex_roots() if root.imag.is_zero())


def gap(a: sp.Expr, b: sp.Expr) -> int:
    """The sign of b − a, for numbers that may be infinite."""
    sign = 0 if a == b else sign_of(b if b.is_infinite else -a if a.is_infinite else b - a)
    if sign is None:
        raise UnknownAsymptotics
    return sign


def between(points: list[sp.Expr], low: sp.Expr, high: sp.Expr) -> list[sp.Expr]:
    """The distinct points strictly inside the interval, in order."""
    inside = sorted((p for p in points if gap(low, p) > 0 and gap(p, high) > 0), key=cmp_to_key(lambda a, b: gap(b, a)))
    return [p for i, p in enumerate(inside) if not i or gap(inside[i - 1], p)]


def interior(low: sp.Expr, high: sp.Expr) -> sp.Expr:
    """Some point inside, and an unlikely place for anything special to happen."""
    share = sp.Rational(617, 1409)
    if low.is_infinite:
        return share if high.is_infinite else high - share
    return low + share * (1 if high.is_infinite else high - low)


def zeros(u: sp.Expr, x: sp.Symbol, low: sp.Expr, high: sp.Expr) -> list[sp.Expr]:
    """Every zero strictly inside the interval. Raises Undecided unless they can be listed."""
    try:
        return between(_solve(u, x, low, high), low, high)
    except UnknownAsymptotics:
        if _keeps_clear(u, x, low, high):
            return []
        raise


def _solve(u: sp.Expr, x: sp.Symbol, low: sp.Expr, high: sp.Expr) -> list[sp.Expr]:
    if not u.has(x) or fn.entry_of(u).zeros == "never":
        return []
    if u.is_Mul:
        return [zero for factor in u.args for zero in zeros(factor, x, low, high)]
    if u.is_Pow:
        return [] if u.exp.is_negative else zeros(u.base, x, low, high)
    if fn.entry_of(u).zeros == "origin":
        return zeros(u.args[0], x, low, high)
    offset, rest = u.as_independent(x, as_Add=True)
    scale, kernel = rest.as_independent(x, as_Add=False)
    if not sign_of(scale):
        raise UnknownAsymptotics
    level = -offset / scale
    if kernel == x:
        return [level]
    if (entry := fn.entry_of(kernel)).inverse:
        if gap(sp.S(entry.bounds[0]), level) != 1 or gap(level, sp.S(entry.bounds[1])) != 1:
            return []
        return zeros(kernel.args[0] - fn.substitute(entry.inverse(level), {}), x, low, high)
    if isinstance(kernel, sp.sin | sp.cos):
        return _periodic(kernel, level, x, low, high)
    if kernel.is_Pow and not kernel.base.has(x):
        return _solve(sp.exp(kernel.exp * fn.held_log(kernel.base)) - level, x, low, high)
    if kernel.is_Pow and not kernel.exp.has(x) and not kernel.exp.is_Integer:
        return zeros(kernel.base - fn.power(level, 1 / kernel.exp), x, low, high) if sign_of(level) == 1 else []
    if u.is_rational_function(x) and all(abs(p.exp) <= _DEGREE for p in u.atoms(sp.Pow) if p.has(x)):
        return _polynomial_zeros(sp.Poly(sp.together(u).as_numer_denom()[0], x).all_coeffs()[::-1])
    raise UnknownAsymptotics


def _polynomial_zeros(coefficients: list[sp.Expr]) -> list[sp.Expr]:
    while coefficients and sign_of(coefficients[-1]) == 0:
        coefficients = coefficients[:-1]
    if len(coefficients) < 3:
        return [-coefficients[0] / coefficients[1]] if len(coefficients) == 2 else []
    if len(coefficients) == 3:
        c, b, a = coefficients
        sign = sign_of(b**2 - 4 * a * c)
        root = fn.power(b**2 - 4 * a * c, sp.S.Half) if sign == 1 else 0
        return [] if sign == -1 else [(-b - root) / (2 * a), (-b + root) / (2 * a)]
    if not all(c.is_Rational for c in coefficients) or len(coefficients) > _DEGREE:
        raise UnknownAsymptotics
    found: list[sp.Expr] = []
    for factor, _ in _polynomial(coefficients).factor()[1]:
        own = [sp.Rational(int(c.p), int(c.q)) for c in factor.coeffs()]
        found += (
            _polynomial_zeros(own) if len(own) < 4 else [real_root(k, *own) for k in range(len(_real_roots(factor)))]
        )
    return found


def _periodic(wave: sp.Expr, level: sp.Expr, x: sp.Symbol, low: sp.Expr, high: sp.Expr) -> list[sp.Expr]:
    slope, room = wave.args[0].diff(x), sign_of(1 - level**2)
    if room == -1:
        return []
    if slope.has(x):
        raise UnknownAsymptotics
    arcsine = sp.atan(level / sp.sqrt(1 - level**2)) if room else sign_of(level) * sp.pi / 2
    start = wave.args[0].xreplace({x: sp.S.Zero}) + (sp.pi / 2 if isinstance(wave, sp.cos) else 0)

    def turn(point: sp.Expr) -> int:
        return int(ball((slope * point + start) / (2 * sp.pi)).mid().floor().unique_fmpz() or 0)

    finite = not (low.is_infinite or high.is_infinite) and abs(turn(high) - turn(low)) <= _PERIODS
    first, last = sorted([turn(low), turn(high)]) if finite else [turn(interior(low, high))] * 2
    angles = (angle + 2 * sp.pi * k for k in range(first - 1, last + 2) for angle in (arcsine, sp.pi - arcsine))
    found = [(angle - start) / slope for angle in angles]
    if not finite:
        raise Endless(between(found, low, high))
    return found


def _keeps_clear(u: sp.Expr, x: sp.Symbol, low: sp.Expr, high: sp.Expr) -> bool:
    """Whether u has no zero: by interval arithmetic, and by its leading term in the last sliver at each end."""
    program = BallFunction([x], [u])
    start, stop = ball(low), ball(high)
    boxes = [(start.mid(), stop.mid(), 0)]
    for _ in range(_BOXES):
        if not boxes:
            return True
        a, b, depth = boxes.pop()
        span = Interval(start if a == start.mid() else a, stop if b == stop.mid() else b)
        if Interval.of(program(span)[0]).sign:
            continue
        if depth < 50:
            middle = (a + b) / 2 if (b - a).is_finite() else a + abs(a) + 1 if a.is_finite() else b - abs(b) - 1
            middle = middle.mid() if middle.is_finite() else arb(0)
            boxes += [(a, middle, depth + 1), (middle, b, depth + 1)]
        elif a != start.mid() and b != stop.mid():
            return False
        else:
            terms = leading(u, x, End(low, 1) if a == start.mid() else End(high, -1)).terms
            if not terms or not range_of(terms[0][1]).sign:
                return False
    return False
