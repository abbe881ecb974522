"""The range of an expression from the ranges of its parts: interval arithmetic with exact ends that may be open.

Open ends prove what no rounded interval can, such as that 1 − sigmoid(x) or a sum of exponentials is never zero.
"""

from collections.abc import Iterable, Mapping
from functools import cmp_to_key, reduce
from typing import NamedTuple

import sympy as sp

from symgrad._balls.signs import UndecidedSign, known_sign, sign_of
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._probability.families import Measure
from symgrad._probability.null_paths import variables_with_atoms
from symgrad._probability.program import components
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import Copies, Law, Mean, Pair, PointMass

_LONGEST_END = 60  # operations in an end, past which a range is not worth carrying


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


class Bound(NamedTuple):
    """One end of a range. A strict one is never reached."""

    value: sp.Expr
    strict: bool


class Range(NamedTuple):
    low: Bound
    high: Bound

    @staticmethod
    def of(low: sp.Expr | int, high: sp.Expr | int, *, strict: bool) -> "Range":
        return Range(*(Bound(end, strict or bool(end.is_infinite)) for end in map(sp.S, (low, high))))

    @property
    def signs(self) -> set[int]:
        """The signs that a value in it may have."""
        low, high = known_sign(self.low.value), known_sign(self.high.value)
        never_zero = low == 1 or high == -1 or (low == 0 and self.low.strict) or (high == 0 and self.high.strict)
        possible = {-1: low not in (0, 1), 0: not never_zero, 1: high not in (0, -1)}
        return {sign for sign in possible if possible[sign]}

    @property
    def sign(self) -> int:
        """1 or −1 if every value has that sign, and otherwise 0."""
        return min(signs) if len(signs := self.signs) == 1 else 0


Box = Mapping[sp.Expr, Range]  # the ranges of the variables, and of any other parts that more is known of

LINE = Range.of(-sp.oo, sp.oo, strict=True)
POSITIVE = Range.of(0, sp.oo, strict=True)
NEGATIVE = Range.of(-sp.oo, 0, strict=True)
NONNEGATIVE = Range.of(0, sp.oo, strict=False)


def range_over(expr: sp.Expr, box: Box, *, remember: dict[sp.Expr, Range] | None = None) -> Range:
    """Holds every real value of the expression. A symbol that the box does not name may be any real number.

    `remember` keeps the ranges of the parts, for further calls on the same box.
    """
    known = dict(box) if remember is None else remember

    def visit(node: sp.Expr) -> Range:
        if isinstance(node, fn.binomial) and all(
            visit(u + 1).sign == 1 for u in (node.args[1], node.args[0] - node.args[1], node.args[0])
        ):
            return POSITIVE
        if node not in known:
            try:
                found = (
                    _of_operation(node, [visit(arg) for arg in node.args]) if _is_operation(node) else _of_leaf(node)
                )
            except (UndecidedSign, UnknownAsymptotics):
                found = LINE
            if (gap_inside := difference_of_arguments(node)) is not None and not found.sign:
                found = _with_sign(found, visit(gap_inside).sign)
            if (remainder := _of_remainder(node)) and any(end.value.is_infinite for end in found):
                found = remainder
            is_long = any(end.value.args and sp.count_ops(end.value) > _LONGEST_END for end in found)
            known[node] = {1: POSITIVE, -1: NEGATIVE, 0: LINE}[found.sign] if is_long else found
        return known[node]

    return visit(expr)


def _of_remainder(u: sp.Expr) -> Range | None:
    """For c·(v − floor(v)) plus a number, which a % b is. Its terms' own ranges may have no end."""
    for term in u.args if u.is_Add else ():
        c, rounded = (-term).as_coeff_Mul()
        if isinstance(rounded, fn.floor) and (offset := sp.expand_mul(u - term - c * rounded.args[0])).is_Rational:
            ends = Bound(offset, False), Bound(offset + c, True)
            return Range(*(ends if c > 0 else ends[::-1]))
    return None


def difference_of_arguments(u: sp.Expr) -> sp.Expr | None:
    """For c·f(a) − c·f(b), where f is strictly monotone, an expression in a − b that has the same sign everywhere."""
    if not u.is_Add or len(u.args) != 2:
        return None
    (c, first), (d, second) = (term.as_coeff_Mul() for term in u.args)
    entry = fn.entry_of(first)
    if first.func != second.func or not entry.monotone or isinstance(first, fn.Kink):
        return None
    if c == -d or (c == d and entry.zeros == "origin"):  # those that vanish at the origin are odd
        return sp.expand_mul(sp.sign(c) * entry.monotone * (first.args[0] + d / c * second.args[0]))
    return None


def box_of(draws: Mapping[sp.Basic, Law], parameters: Box | None = None) -> dict[sp.Expr, Range]:
    """Where each variable of a program lies. One that has a density does not reach the ends of its support."""
    box, atomic = dict(parameters or {}), variables_with_atoms(draws)
    for bound, law in draws.items():
        while isinstance(law, Copies):
            law = law.law
        if isinstance(law, Pair):
            box = box_of(dict(zip(bound, law.marginals, strict=True)), box)
        elif isinstance(law, PointMass):
            box[bound] = range_over(law.value, box)
        else:
            names = components(bound)
            supports = law.component_supports if isinstance(law, Measure) else [law.support] * len(names)
            is_open = not (law.discrete or bound in atomic)
            for x, support in zip(names, supports, strict=True):
                ends = (range_over(sp.S(end), box)[side] for side, end in enumerate(support))
                box[x] = Range(*(Bound(end.value, end.strict or is_open) for end in ends))
    return box


def parameter_box(requirements: Iterable[Condition]) -> Box:
    """The range of each parameter that a requirement bounds on its own, as σ > 0 and 1 − p ≥ 0 do."""
    box: dict[sp.Expr, Range] = {}
    for condition in requirements:
        if condition.relation in (">", ">=") and len(held := condition.expr.free_symbols) == 1:
            (name,) = held
            slope, offset = condition.expr.diff(name), condition.expr.xreplace({name: sp.S.Zero})
            if slope.is_Rational and slope != 0 and condition.expr == slope * name + offset:
                end = Bound(-offset / slope, condition.relation == ">")
                box[name] = box.get(name, LINE)._replace(**{"low" if slope > 0 else "high": end})
    return box


def _is_operation(node: sp.Expr) -> bool:
    return not node.is_number and bool(node.is_Add or node.is_Mul or type(node) in fn.ENTRIES or isinstance(node, Mean))


def _of_leaf(node: sp.Expr) -> Range:
    return Range.of(node, node, strict=False) if node.is_number and known_sign(node) is not None else LINE


def _with_sign(found: Range, sign: int) -> Range:
    return Range(POSITIVE.low if sign > 0 else found.low, NEGATIVE.high if sign < 0 else found.high)


def _hull(ends: Iterable[Bound]) -> Range:
    def outermost(side: int) -> Bound:
        return reduce(lambda a, b: b if (side * gap(a.value, b.value), a.strict) > (0, False) else a, listed)

    listed = list(ends)
    return Range(outermost(-1), outermost(1))


def _sum(a: Bound, b: Bound) -> Bound:
    return a if a.value.is_infinite else b if b.value.is_infinite else Bound(a.value + b.value, a.strict or b.strict)


def _product(a: Bound, b: Bound) -> Bound:
    if zeros := [end for end in (a, b) if sign_of(end.value) == 0]:
        return Bound(sp.S.Zero, all(end.strict for end in zeros))
    if a.value.is_infinite or b.value.is_infinite:
        return Bound(sp.oo * sign_of(a.value) * sign_of(b.value), True)
    return Bound(a.value * b.value, a.strict or b.strict)


def _times(a: Range, b: Range) -> Range:
    return _hull(_product(first, second) for first in a for second in b)


def _magnitude(u: Range) -> Range:
    ends = [Bound(-end.value if sign_of(end.value) == -1 else end.value, end.strict) for end in u]
    return _hull([*ends, *([Bound(sp.S.Zero, False)] if 0 in u.signs else [])])


def _of_operation(node: sp.Expr, args: list[Range]) -> Range:
    if node.is_Add:
        return reduce(lambda a, b: Range(*map(_sum, a, b)), args)
    if node.is_Mul:
        return reduce(_times, args)
    if isinstance(node, Mean):
        return args[0]
    if isinstance(node, sp.Pow | fn.held_power):
        return _power(node.args[1], *args)
    if isinstance(node, fn.cases | fn.pick):
        return _hull(end for branch in args[1:] for end in branch)
    if isinstance(node, fn.maximum | fn.minimum):
        side = isinstance(node, fn.maximum)
        return Range(*(_hull(ends)[side] for ends in zip(*args, strict=True)))
    if isinstance(node, fn.gamma) and args[0].sign == 1:
        return POSITIVE
    entry = fn.entry_of(node)
    if entry.monotone or entry.even:
        return _monotone(node.func, _magnitude(args[0]) if entry.even else args[0])
    return POSITIVE if node.is_extended_positive else Range.of(*entry.bounds, strict=False)


def _monotone(function: type[sp.Function], u: Range) -> Range:
    """A smooth monotone function never reaches its limits. A kink may be flat, and so reach any end."""
    entry, is_smooth = fn.ENTRIES[function], not issubclass(function, fn.Kink)

    def image(end: Bound, limit: sp.Expr) -> Bound:
        if end.value.is_infinite or (entry.domain and sign_of(end.value) != 1):  # a domain is the half-line from 0
            return Bound(limit, is_smooth or bool(limit.is_infinite))
        return Bound(fn.substitute(function(symbol), {symbol: end.value}), end.strict and (is_smooth or entry.even))

    symbol, direction = sp.Dummy(real=True), entry.monotone or 1
    return Range(*map(image, u[::direction], map(sp.S, entry.bounds)))


def _power(exponent: sp.Expr, base: Range, exponents: Range) -> Range:
    if not exponent.is_number:
        if base.sign == 1:
            return _monotone(fn.held_exp, _times(exponents, _monotone(sp.log, base)))
        return LINE if -1 in base.signs else NONNEGATIVE
    if exponent.is_Integer and exponent % 2 == 0:
        base = _magnitude(base)
    elif not exponent.is_Integer and -1 in base.signs:
        return LINE
    rising = sign_of(exponent) == 1
    if not rising and {-1, 1} <= base.signs:
        return LINE

    def image(end: Bound) -> Bound:
        side = sign_of(end.value) or (-1 if -1 in base.signs else 1)
        if end.value.is_infinite or sign_of(end.value) == 0:
            return Bound(side * sp.oo, True) if bool(end.value.is_infinite) == rising else Bound(sp.S.Zero, end.strict)
        return Bound(fn.power(end.value, exponent), end.strict)

    return _hull(map(image, base))
