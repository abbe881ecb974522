"""Solves u = 0 for one variable, by stripping factors and invertible functions until a polynomial or a wave is left.

`zeros` gives the exact zeros of a smooth function of that variable alone, and isolates those that have no formula in
ball arithmetic. `zero_formulas` gives candidates in terms of other variables, where no sign can be decided.
`closed_form/pieces.py` has a solver of its own, so that a formula cannot share a mistake with its quadrature.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import cast

import sympy as sp
from flint import acb, fmpq_poly

from symgrad._balls.compiled import ball, exactly
from symgrad._balls.identities import normal_form
from symgrad._balls.precision import working
from symgrad._balls.signs import UndecidedSign, known_sign, sign_of
from symgrad._integrate.convergence.ranges import Range, between, difference_of_arguments, gap, interior, range_over
from symgrad._integrate.convergence.root_isolation import isolated, relative_to, root_of
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._symbolic import functions as fn
from symgrad._symbolic.rings import from_flint, to_flint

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
    if not u.has(x):
        return []
    kernel, level = _kernel_and_level(u, x)
    if level is None or (isinstance(u, sp.Pow | fn.held_power) and u.args[1].is_negative):
        return []
    if kernel == x:
        return [level]
    if (simpler := _strip_outer_function(u, x, kernel, level)) is None:
        if isinstance(kernel, sp.sin | sp.cos) and not kernel.args[0].diff(x).has(x) and not kernel.has(fn.Kink):
            return _periodic(kernel, level, x, low, high)
        if u.is_rational_function(x) and all(abs(p.exp) <= _DEGREE for p in u.atoms(sp.Pow) if p.has(x)):
            with suppress(UnknownAsymptotics):
                return _polynomial_zeros(_numerator_coefficients(u, x, domain="EX")[::-1], x)
        if (simpler := _simplify_sum(u, x)) is None:
            return _isolate(u, x, low, high, order)
    return [zero for part in simpler for zero in zeros(part, x, low, high, order)]


def zero_formulas(u: sp.Expr, x: sp.Symbol, otherwise: Callable[[sp.Expr], list[sp.Expr]]) -> list[sp.Expr]:
    """Formulas in the other symbols, among which are all the places where u may change sign as x varies.

    Some may be spare, and one that is not real evaluates to NaN. `otherwise` answers for a part that has no formula.
    """
    if not u.has(x) or u.is_positive or u.is_negative:
        return []
    kernel, level = _kernel_and_level(u, x)
    if level is None:
        return []
    if kernel == x:
        return [level]
    if kink := fn.innermost_kink(u, x):
        simpler = [kink.switch, *(fn.substitute(u, {kink: kink.branch(side)}) for side in (-1, 1))]
    elif (stripped := _strip_outer_function(u, x, kernel, level)) is not None:
        simpler = stripped
    elif not (simpler := _take_root(kernel, level) or _simplify_sum(u, x) or _square_radical(u, x)):
        roots = _quadratic_formula(u, x)
        return otherwise(u) if roots is None else roots
    return [root for part in simpler for root in zero_formulas(part, x, otherwise)]


def _kernel_and_level(u: sp.Expr, x: sp.Symbol) -> tuple[sp.Expr, sp.Expr | None]:
    """u = 0 as kernel = level, where the level is free of x. There is none if the kernel's factor is 0."""
    offset, rest = u.as_independent(x, as_Add=True)
    scale, kernel = rest.as_independent(x, as_Add=False)
    return kernel, None if scale.is_number and not sign_of(scale) else -offset / scale


def _strip_outer_function(u: sp.Expr, x: sp.Symbol, kernel: sp.Expr, level: sp.Expr) -> list[sp.Expr] | None:
    """Simpler expressions that have the zeros of u between them, or None if its outermost function has no inverse.

    A level that holds symbols is taken to lie within that function's range.
    """
    if fn.entry_of(u).zeros == "never":
        return []
    if u.is_Mul:
        return list(u.args)
    if isinstance(u, sp.Pow | fn.held_power) or fn.entry_of(u).zeros == "origin":
        return [u.args[0]]

    def is_between(low: sp.Expr | int, high: sp.Expr | int) -> bool:
        return not level.is_number or (gap(sp.S(low), level) == 1 and gap(level, sp.S(high)) == 1)

    if (entry := fn.entry_of(kernel)).inverse:
        return [kernel.args[0] - fn.substitute(entry.inverse(level), {})] if is_between(*entry.bounds) else []
    if kernel.is_Pow and not kernel.base.has(x) and (not kernel.base.is_number or sign_of(kernel.base) == 1):
        return [kernel.exp * _log(kernel.base) - _log(level)] if is_between(0, sp.oo) else []
    if kernel.is_Pow and not kernel.exp.has(x) and not kernel.exp.is_Integer:
        return [kernel.base - fn.power(level, 1 / kernel.exp)] if is_between(0, sp.oo) else []
    return None


def _log(u: sp.Expr) -> sp.Expr:
    return fn.held_log(u) if u.is_number else sp.log(u)


def _simplify_sum(u: sp.Expr, x: sp.Symbol) -> list[sp.Expr] | None:
    """The same for f(a) − f(b) with a monotone f, for a sum with a common factor, and for two exponentials."""
    if not u.is_Add:
        return None
    if (inner := difference_of_arguments(u)) is not None:
        return [inner]
    constant, varying = sp.factor_terms(u).as_independent(x, as_Add=False)
    if varying.is_Mul:
        return [varying]
    if constant.free_symbols and (inner := difference_of_arguments(varying)) is not None:
        return [inner]
    if len(u.args) == 2 and all(isinstance(t.as_independent(x, as_Add=False)[1], sp.exp) for t in u.args):
        return [relative_to(u, u.args[0])]
    return None


def _take_root(kernel: sp.Expr, level: sp.Expr) -> list[sp.Expr]:
    """Solves a whole power for its base, with both signs since the level's is not known."""
    if not (kernel.is_Pow and kernel.exp.is_Integer):
        return []
    if kernel.exp.is_even and level.is_nonpositive:
        return [kernel.base]
    size = fn.power(fn.relu(level) if kernel.exp.is_even else fn.absolute(level), 1 / kernel.exp)
    return [kernel.base - size, kernel.base + size]


def _square_radical(u: sp.Expr, x: sp.Symbol) -> list[sp.Expr]:
    """c·√v + w vanishes only where c²·v − w² does."""
    terms = [term.as_independent(x, as_Add=False) for term in sp.Add.make_args(u)]
    radicals = [factor * part for factor, part in terms if part.is_Pow and part.exp is sp.S.Half]
    if radicals and ((rest := u - radicals[0]).is_polynomial(x) or radicals[1:] == [rest]):
        return [radicals[0] ** 2 - rest**2]
    return []


def _numerator_coefficients(u: sp.Expr, x: sp.Symbol, domain: str | None = None) -> list[sp.Expr]:
    return list(sp.Poly(sp.together(u).as_numer_denom()[0], x, domain=domain).all_coeffs())


def _quadratic_formula(u: sp.Expr, x: sp.Symbol) -> list[sp.Expr] | None:
    """With a negative discriminant both are the vertex, which is where the complex roots come nearest."""
    if not u.is_rational_function(x) or any(abs(power.exp) > 2 for power in u.atoms(sp.Pow) if power.has(x)):
        return None
    coefficients = _numerator_coefficients(u, x)
    if len(coefficients) > 3:
        return None
    if len(coefficients) < 3:
        return [-coefficients[1] / coefficients[0]] if len(coefficients) == 2 else []
    a, b, c = coefficients
    root = sp.sqrt(fn.relu(sp.expand(b**2 - 4 * a * c)))
    return [(-b - root) / (2 * a), (-b + root) / (2 * a), *([] if a.is_nonzero else [-c / b])]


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
    for factor, _ in fmpq_poly([to_flint(c) for c in coefficients]).factor()[1]:
        own = [from_flint(c) for c in factor.coeffs()]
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
