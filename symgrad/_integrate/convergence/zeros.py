"""The exact zeros of an expression that is smooth on an interval.

There are none if the ranges of its parts give it a sign. Otherwise it is solved, by peeling off factors and inverse
functions down to a polynomial or a wave. Zeros that have no formula are isolated in ball arithmetic.
"""

from contextlib import suppress
from functools import lru_cache
from typing import cast

import sympy as sp
from flint import acb, fmpq, fmpq_poly

from symgrad._balls.compiled import ball, exactly
from symgrad._balls.identities import normal_form
from symgrad._balls.precision import working
from symgrad._balls.signs import UndecidedSign, known_sign, sign_of
from symgrad._integrate.convergence.ranges import Range, between, difference_of_arguments, gap, interior, range_over
from symgrad._integrate.convergence.root_isolation import isolated, relative_to, root_of
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._symbolic import functions as fn

_PERIODS, _DEGREE = 200, 60  # the most periods of a wave, and the highest degree, whose zeros are listed
_BOXES = (600, 100, 100, 100, 100)  # for the function, and for each derivative that Rolle's theorem turns to
_LONGEST = 400  # operations in a function whose zeros are isolated


class Endless(UnknownAsymptotics):
    """There are too many zeros to list. `some` are a few of them."""

    def __init__(self, some: list[sp.Expr]) -> None:
        self.some = some


def zeros(u: sp.Expr, x: sp.Symbol, low: sp.Expr, high: sp.Expr, order: int = 0) -> list[sp.Expr]:
    """Every zero strictly inside the interval, or none if u is zero throughout. Raises unless they can be listed.

    `order` counts the derivatives that were taken on the way to u.
    """
    found = _outcome(u, x, low, high, order)
    if isinstance(found, UnknownAsymptotics):
        raise found.with_traceback(None)
    return list(found)


@lru_cache(maxsize=4096)
def _outcome(u: sp.Expr, x: sp.Symbol, low: sp.Expr, high: sp.Expr, order: int) -> list[sp.Expr] | UnknownAsymptotics:
    """The zeros or the failure, which is the dearer of the two to repeat."""
    if range_over(u, {x: Range.of(low, high, strict=True)}).sign:
        return []
    try:
        return between(_solve(u, x, low, high, order), low, high)
    except UndecidedSign:
        return UnknownAsymptotics()
    except UnknownAsymptotics as failure:
        return failure


def _isolate(u: sp.Expr, x: sp.Symbol, low: sp.Expr, high: sp.Expr, order: int) -> list[sp.Expr]:
    if order == len(_BOXES) or u.has(fn.Kink, fn.pick) or sp.count_ops(u) > _LONGEST:
        raise UnknownAsymptotics
    if known_sign(fn.substitute(u, {x: interior(low, high)})) == 0 and normal_form(u) == 0:
        return []
    if (slope := u.diff(x)).has(sp.Derivative, sp.Subs):
        raise UnknownAsymptotics
    try:
        return isolated(u, x, (low, high), _BOXES[order], lambda part: zeros(slope, x, *part, order + 1))
    except Endless:  # those are the derivative's zeros
        raise UnknownAsymptotics from None


def _solve(u: sp.Expr, x: sp.Symbol, low: sp.Expr, high: sp.Expr, order: int) -> list[sp.Expr]:
    def of(part: sp.Expr) -> list[sp.Expr]:
        return zeros(part, x, low, high, order)

    if not u.has(x) or fn.entry_of(u).zeros == "never":
        return []
    if u.is_Mul:
        return [zero for factor in u.args for zero in of(factor)]
    if isinstance(u, sp.Pow | fn.held_power):
        return [] if u.args[1].is_negative else of(u.args[0])
    if fn.entry_of(u).zeros == "origin":
        return of(u.args[0])
    offset, rest = u.as_independent(x, as_Add=True)
    scale, kernel = rest.as_independent(x, as_Add=False)
    if not sign_of(scale):
        return []
    level = -offset / scale
    if kernel == x:
        return [level]
    if (entry := fn.entry_of(kernel)).inverse:
        if gap(sp.S(entry.bounds[0]), level) != 1 or gap(level, sp.S(entry.bounds[1])) != 1:
            return []
        return of(kernel.args[0] - fn.substitute(entry.inverse(level), {}))
    if isinstance(kernel, sp.sin | sp.cos) and not kernel.args[0].diff(x).has(x) and not kernel.has(fn.Kink):
        return _periodic(kernel, level, x, low, high)
    if kernel.is_Pow and not kernel.base.has(x) and sign_of(kernel.base) == 1:
        return of(kernel.exp * fn.held_log(kernel.base) - fn.held_log(level)) if sign_of(level) == 1 else []
    if kernel.is_Pow and not kernel.exp.has(x) and not kernel.exp.is_Integer:
        return of(kernel.base - fn.power(level, 1 / kernel.exp)) if sign_of(level) == 1 else []
    if u.is_rational_function(x) and all(abs(p.exp) <= _DEGREE for p in u.atoms(sp.Pow) if p.has(x)):
        with suppress(UnknownAsymptotics):
            return _polynomial_zeros(sp.Poly(sp.together(u).as_numer_denom()[0], x, domain="EX").all_coeffs()[::-1], x)
    if (inner := difference_of_arguments(u)) is not None:
        return of(inner)
    factored = sp.factor_terms(u)
    if u.is_Add and sum(factor.has(x) for factor in sp.Mul.make_args(factored)) > 1:
        return of(factored)
    if u.is_Add and len(u.args) == 2 and all(isinstance(t.as_independent(x, as_Add=False)[1], sp.exp) for t in u.args):
        return of(relative_to(u, u.args[0]))
    return _isolate(u, x, low, high, order)


def _polynomial_zeros(coefficients: list[sp.Expr], x: sp.Symbol) -> list[sp.Expr]:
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
    for factor, _ in fmpq_poly([fmpq(c.p, c.q) for c in coefficients]).factor()[1]:
        own = [sp.Rational(int(c.p), int(c.q)) for c in factor.coeffs()]
        if len(own) < 4:
            found += _polynomial_zeros(own, x)
            continue
        polynomial = sp.Add(*(c * x**n for n, c in enumerate(own)))
        with working(128):  # Arb's enclosures of the roots do not overlap
            roots = cast(list[tuple[acb, int]], factor.complex_roots())  # the stub leaves out the multiplicities
            real = [root.real for root, _ in roots if root.imag.is_zero()]
        brackets = [(exactly(root) - exactly(root.rad()), exactly(root) + exactly(root.rad())) for root in real]
        found += [root_of(polynomial, x, *bracket) for bracket in brackets]
    return found


def _periodic(wave: sp.Expr, level: sp.Expr, x: sp.Symbol, low: sp.Expr, high: sp.Expr) -> list[sp.Expr]:
    slope, room = wave.args[0].diff(x), sign_of(1 - level**2)
    if room == -1:
        return []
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
