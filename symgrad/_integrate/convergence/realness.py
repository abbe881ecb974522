"""Decides whether an expression is a real number wherever its variables have mass.

The ranges of its parts settle most cases, in any number of variables. For one variable, the partition at its kinks and
singular points settles the rest. A continuous variable has no mass on the zeros of a function that is analytic and not
zero throughout.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache

import sympy as sp

from symgrad._balls.compiled import ball
from symgrad._balls.precision import floor, refine
from symgrad._balls.signs import Sign, classify, is_proved_real, is_real_number, known_sign, sign_of
from symgrad._integrate.convergence.partition import SmoothPiece, on_branch, pieces
from symgrad._integrate.convergence.ranges import NEGATIVE, POSITIVE, Box, Range, box_of, gap, interior, range_over
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._integrate.convergence.verdict import FINITE, Convergence, undecided, unlisted
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import Expectation, IndefiniteIntegral, Law
from symgrad._symbolic.quoting import quoted
from symgrad._symbolic.rough_places import requirement

Laws = Mapping[sp.Symbol, Law]

_U = sp.Dummy(real=True)
_NESTED_KINKS = 6  # every combination of their branches is looked at


def is_real(expr: sp.Expr, laws: Laws) -> bool:
    """Whether it is proved to be real almost everywhere, for independent variables."""

    def proved(node: sp.Expr) -> bool:
        held = node.free_symbols
        if len(held) == 1 and (x := held.pop()) in laws:
            return in_one_variable(node, x, laws[x]) == FINITE
        return False

    return _by_parts(expr, box_of(laws), laws, proved)


def is_evidently_real(expr: sp.Expr, box: Box, laws: Laws) -> bool:
    """Whether the ranges of its parts alone show it to be real almost everywhere in the box."""
    return _by_parts(expr, box, laws, lambda node: False)


def _by_parts(expr: sp.Expr, box: Box, laws: Laws, otherwise: Callable[[sp.Expr], bool]) -> bool:
    seen: dict[sp.Expr, bool] = {}

    def visit(node: sp.Expr) -> bool:
        if node not in seen:
            seen[node] = is_proved_real(node) if node.is_number else decided(node) or otherwise(node)
        return seen[node]

    def decided(node: sp.Expr) -> bool:
        if isinstance(node, IndefiniteIntegral | Expectation):  # these are judged on their own
            return True
        if isinstance(node, fn.cases):
            sides = zip(node.args[1:], (NEGATIVE, Range.of(0, 0, strict=False), POSITIVE), strict=True)
            signs = range_over(node.switch, box).signs
            taken = ((arg, _given(node.switch, at, box)) for arg, at in sides if at.sign in signs)
            return visit(node.switch) and all(_by_parts(arg, known, laws, otherwise) for arg, known in taken)
        return all(map(visit, node.args)) and _is_within_domain(node, box, laws)

    return visit(expr)


def _given(switch: sp.Expr, side: Range, box: Box) -> Box:
    """The box on one side of a switch. A factor of known sign tells nothing, so the rest has a side of its own."""
    rest = sp.Mul(*(factor for factor in sp.Mul.make_args(switch) if range_over(factor, box).sign != 1))
    sides = {switch: side, -switch: range_over(-_U, {_U: side})}
    if rest.is_Pow and rest.exp.is_Rational and rest.exp > 0 and not rest.exp.is_Integer:
        sides[rest.base] = side  # a real root has the sign of its radicand
    return {**box, **sides, **({rest: side} if rest != switch and not rest.is_number else {})}


def _is_within_domain(node: sp.Expr, box: Box, laws: Laws) -> bool:
    if isinstance(node, fn.pick):
        index, *values = node.args
        span = range_over(index, box)
        is_short = span.high.value <= len(values) if span.high.strict else span.high.value < len(values)
        return _is_whole(index, laws) and bool(span.low.value >= 0 and is_short)
    if isinstance(node, fn.corner | fn.delta):
        return bool(range_over(node.switch, box).sign) or _is_rarely_on_kink(node, box, laws)
    if (needs := requirement(node)) is None:
        return True
    signs = range_over(needs.expr, box).signs
    if isinstance(node, fn.gamma | fn.polygamma):
        return signs == {1} or _is_rarely_on_kink(fn.corner(sp.sin(sp.pi * needs.expr)), box, laws)
    if isinstance(node, sp.Pow | fn.held_power) and not node.args[1].is_Integer:
        exponents = range_over(node.args[1], box).signs
        if _is_whole(node.args[1], laws):
            needs = Condition(needs.expr, "!=")
        if -1 not in exponents and (needs.relation == "!=" or -1 not in signs):
            return True
    if not all(map(needs.admits, signs - {0})):
        return False
    return 0 not in signs or needs.admits(0) or _is_rarely_on_kink(fn.corner(needs.expr), box, laws)


def _is_whole(expr: sp.Expr, laws: Laws) -> bool:
    """A polynomial that is whole at as many whole numbers in a row as it has coefficients is whole at all of them."""
    if rounded := next((term for term in sp.Add.make_args(expr) if isinstance(term.as_coeff_Mul()[1], fn.floor)), None):
        return bool(rounded.as_coeff_Mul()[0].is_Integer) and _is_whole(expr - rounded, laws)
    variables = sorted(expr.free_symbols, key=str)
    if not variables:
        return known_sign(sp.sin(sp.pi * expr)) == 0
    if not all(x in laws and laws[x].discrete for x in variables) or not expr.is_polynomial(*variables):
        return False
    return all(
        _is_whole(expr.xreplace({variables[0]: sp.S(k)}), laws) for k in range(sp.degree(expr, variables[0]) + 1)
    )


def _is_rarely_on_kink(marker: sp.Expr, box: Box, laws: Laws, kinks: int = _NESTED_KINKS) -> bool:
    """Whether a marker that is undefined on its kink has no mass there, whichever branches its inner kinks take."""
    if not isinstance(marker, fn.Kink):
        return marker is not sp.nan
    u = marker.switch
    if range_over(u, box).sign:
        return True
    inner = [kink for kink in u.atoms(fn.Kink) if not kink.switch.has(fn.Kink)]
    if inner:
        kink = min(inner, key=sp.default_sort_key)
        sides = (-1, 1) if _is_rarely_on_kink(fn.corner(kink.switch), box, laws) else (-1, 0, 1)
        return kinks > 0 and all(_is_rarely_on_kink(on_branch(marker, kink, s), box, laws, kinks - 1) for s in sides)
    continuous = [x for x in u.free_symbols if x in laws and not laws[x].discrete]
    if any(range_over(u.diff(x), box).sign for x in continuous):
        return True
    if len(continuous) < len(u.free_symbols) or any(sp.Tuple(*laws[x].support).free_symbols for x in continuous):
        return False
    point = {x: interior(*laws[x].support) for x in continuous}
    for turn, x in enumerate(sorted(continuous, key=str)):  # so that no two variables are equal
        for _ in range(turn):
            point[x] = interior(point[x], laws[x].support[1])
    return bool(known_sign(fn.substitute(u, point)))


def _outside(part: sp.Expr, law: Law, where: str = "") -> Convergence:
    return Convergence(
        "outside", f"{quoted(part)} is undefined{where} where the {law.label()[0]} has mass", proven=True
    )


@lru_cache(maxsize=4096)
def in_one_variable(expr: sp.Expr, x: sp.Symbol, law: Law) -> Convergence:
    """FINITE if the expression is real almost everywhere, whatever its size."""
    laws = {x: law}
    if is_evidently_real(expr, box_of(laws), laws):
        return FINITE
    try:
        return (_at_whole_numbers if law.discrete else _on_pieces)(expr, x, law)
    except UnknownAsymptotics:
        return undecided(f"{quoted(expr)} has too many kinks and singular points to follow")


def _on_pieces(expr: sp.Expr, x: sp.Symbol, law: Law) -> Convergence:
    found = pieces(expr, x, *law.support)
    for piece in found:
        if piece.fault is not None or piece.expr.has(sp.nan, sp.zoo, sp.I):
            return _outside(expr if piece.fault is None else piece.fault, law)
    return next((verdict for piece in found if (verdict := _doubt(piece, x, law)) != FINITE), FINITE)


def _doubt(piece: SmoothPiece, x: sp.Symbol, law: Law) -> Convergence:
    """What the partition leaves open: singular points that it could not list, and parts that it does not look at."""
    unseen = [node for node in fn.eager_parts(piece.expr) if _escapes_the_partition(node)]
    for node in [piece.expr] if piece.unsure is not None else unseen:
        box = {x: Range.of(piece.low, piece.high, strict=True)}
        if is_evidently_real(node, box, {x: law}):
            continue
        if not law.discrete and classify(fn.substitute(node, {x: interior(piece.low, piece.high)})) is Sign.NOT_REAL:
            return _outside(node, law)
        culprit = node if piece.unsure is None else piece.unsure
        return unlisted(culprit)
    return FINITE


def _escapes_the_partition(node: sp.Basic) -> bool:
    if isinstance(node, sp.Pow | fn.held_power):  # a negative base needs a whole exponent
        return bool(node.args[0].is_number and known_sign(node.args[0]) != 1)
    return isinstance(node, fn.corner | fn.delta | fn.pick) or bool(node.is_number and not is_proved_real(node))


def _at_whole_numbers(expr: sp.Expr, x: sp.Symbol, law: Law) -> Convergence:
    """Each outcome of a short law is tried. Otherwise those at the ends of each piece stand for the rest."""
    if masses := law.masses():
        points, found = [sp.Integer(k) for k, mass in enumerate(masses) if sign_of(mass)], []
    else:
        cut = pieces(expr, x, *law.support)
        found = [piece for piece in cut if sign_of(piece.high - _inner_whole_number(piece)) == 1]
        points = [_floor(end) for piece in cut for end in (piece.low, piece.high) if not end.is_infinite]
        points += map(_inner_whole_number, found)
        points += [sp.S.NegativeOne] if expr.has(fn.pick) and law.support[0].is_infinite else []
        points += [sp.Integer(len(table.args) - 1) for table in expr.atoms(fn.pick) if table.args[0] == x]
    for point in dict.fromkeys(points):
        has_mass = masses or (
            gap(point, law.support[1]) >= 0 and known_sign(fn.substitute(law.density(x), {x: point})) != 0
        )
        if has_mass and not is_real_number(fn.substitute(expr, {x: point})):
            return _outside(expr, law, f" at {x} = {point},")
    for piece in found:
        if piece.fault is not None:  # its first whole number is an exception, such as a whole power of a negative base
            return undecided(f"{quoted(piece.fault)} may be undefined where the {law.label()[0]} has mass")
    return next((verdict for piece in found if (verdict := _doubt(piece, x, law)) != FINITE), FINITE)


def _inner_whole_number(piece: SmoothPiece) -> sp.Integer:
    """The first past its lower end, or one that is inside it if it has no such end."""
    if not piece.low.is_infinite:
        return _floor(piece.low) + 1
    return sp.S.Zero if piece.high.is_infinite else _floor(piece.high) - 1


def _floor(number: sp.Expr) -> sp.Integer:
    nearest = sp.Integer(floor(refine(lambda: ball(number), 200, 400) + 0.5))
    return nearest - 1 if sign_of(number - nearest) == -1 else nearest
