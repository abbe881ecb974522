"""Rays out of the points at which an integrand in several variables is singular, as 1/(x² + y²) is at the origin.

No line parallel to an axis meets such a point. In weighted polar coordinates xᵢ = cᵢ + dᵢ·r**wᵢ the volume element is
r**(Σw − 1)·dr, so an integral that diverges in r for an open set of directions d diverges as a whole.
"""

from collections.abc import Iterator, Mapping
from itertools import islice, product
from math import lcm

import sympy as sp

from symgrad._integrate.convergence.ranges import gap, interior
from symgrad._probability.families import Uniform
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import domain_of
from symgrad._symbolic.nodes import Expectation, Law, distinct

_R = sp.Symbol("r", real=True)
_LENGTH = sp.Rational(1, 2**20)  # of a ray, as a share of the room that the support leaves
_ORTHANTS = 16  # that are looked at around one point

Orders = dict[sp.Expr, sp.Expr]  # expressions that vanish at the point, each with the lowest power that it stands in


def ray_pairs(integrand: sp.Expr, laws: Mapping[sp.Symbol, Law]) -> Iterator[tuple[str, Expectation, Expectation]]:
    """For each singular point and each orthant around it: the place in words, and the integrals along two rays."""
    sums = (needs.expr for node in distinct(integrand) if (needs := domain_of(node)))
    for total in dict.fromkeys(part for u in sums for part in distinct(u) if part.is_Add):
        orders = _orders(total)
        variables = [x for x in laws if total.has(x)]
        if len(variables) < 2 or any(laws[x].discrete for x in variables) or not total.free_symbols <= set(variables):
            continue
        if not all(u.is_polynomial(*variables) and sp.total_degree(u) <= 1 for u in orders):
            continue
        for solution in sp.linsolve(list(orders), variables):
            centre = {x: c for x, c in zip(variables, solution, strict=True) if c != x}
            if len(centre) < 2:  # a line parallel to an axis crosses a plane
                continue
            place, weights = " and ".join(f"{x} = {c}" for x, c in centre.items()), _weights(orders, centre)
            for sides in islice(product((1, -1), repeat=len(centre)), _ORTHANTS):
                first, second = (_ray(integrand, laws, centre, weights, sides, turn) for turn in (1, 2))
                if first is not None and second is not None:
                    yield place, first, second


def _orders(total: sp.Expr) -> Orders:
    """The bases of the powers and absolute values in a sum's terms. Where all of them vanish, so does the sum."""
    found: Orders = {}
    for term in total.args:
        factors = [factor for factor in sp.Mul.make_args(term) if not factor.is_number]
        for factor in factors or [term]:
            base, order = factor.args if isinstance(factor, fn.held_power) else factor.as_base_exp()
            base = base.switch if isinstance(base, fn.absolute) else base
            order = order * len(factors) if order.is_Rational and order > 0 else sp.S.One
            found[base] = min(order, found.get(base, order))
    return found


def _weights(orders: Orders, centre: Mapping[sp.Symbol, sp.Expr]) -> list[sp.Expr]:
    """Whole powers of r at which the terms vanish equally fast, such as r² and r for x² + y⁴."""
    lowest = [min(order for u, order in orders.items() if u.has(x)) for x in centre]
    return [lcm(*(order.p for order in lowest)) / order for order in lowest]


def _ray(
    integrand: sp.Expr,
    laws: Mapping[sp.Symbol, Law],
    centre: Mapping[sp.Symbol, sp.Expr],
    weights: list[sp.Expr],
    sides: tuple[int, ...],
    turn: int,
) -> Expectation | None:
    """None where the ray lies outside the support. The variables that the point leaves free take ordinary values."""
    values = {x: ordinary_value(law, turn, i) for i, (x, law) in enumerate(laws.items()) if x not in centre}
    path = {}
    for i, ((x, place), weight, side) in enumerate(zip(centre.items(), weights, sides, strict=True)):
        start, (behind, ahead) = place.xreplace(values), laws[x].support[::side]
        if side * gap(behind, start) < 0 or side * gap(start, ahead) <= 0:
            return None
        room = side if ahead.is_infinite else ahead - start
        path[x] = start + room * sp.Rational(331 * turn + 97 * i, 997) * _R**weight
    weighted = sp.Mul(integrand, *(laws[x].density(x) for x in centre))
    return Expectation(fn.substitute(weighted, values | path) * _R ** (sum(weights) - 1), (_R, Uniform.of(0, _LENGTH)))


def ordinary_value(law: Law, turn: int, index: int) -> sp.Expr:
    """A value inside the support where nothing special is likely to happen. It differs between turns and variables."""
    low, high = law.support
    point = interior(low, high)
    for _ in range(1 + (turn + index) % 3):
        point = interior(low, point) if turn % 2 else interior(point, high)
    if not law.discrete:
        return point
    return low + turn % 2 if not low.is_infinite else sp.Integer(turn % 2) if high.is_infinite else high - turn % 2
