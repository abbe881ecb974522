"""Isolates the zeros of a smooth function that have no formula, by interval bisection and Rolle's theorem.

A box is done with when the function's range on it leaves out zero, or when the derivative's range shows the function
to be monotone there. What bisection cannot settle, round a multiple zero or in a tail, is cut at the zeros of the
derivative, between which the function is monotone. A monotone stretch holds a zero only if its ends differ in sign.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Literal, get_args

import flint
import mpmath
import sympy as sp
from flint import arb, fmpq

from symgrad._balls.bracketing import narrow
from symgrad._balls.compiled import BallFunction, ball, exactly
from symgrad._balls.identities import Root
from symgrad._balls.intervals import Interval
from symgrad._balls.precision import refine, to_mpf, working
from symgrad._balls.signs import known_sign, sign_of
from symgrad._integrate.convergence.growth import End, leading
from symgrad._integrate.convergence.phases import definite_sign
from symgrad._integrate.convergence.ranges import between, gap, interior
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._symbolic import functions as fn
from symgrad._symbolic.rings import to_flint

Span = tuple[sp.Expr, sp.Expr]
BoxVerdict = Literal["no zero", "rising", "falling", "open"]

_T = sp.Dummy("t", real=True, dummy_index=3)
_HALVINGS = 16  # of one box, before Rolle's theorem takes over
_APPROACHES = 12  # steps towards an end, each of which squares the distance: 2**4096 in all


class IsolatedRoot(Root):
    """The one zero of a function between two rationals, at which it has opposite signs. It is an exact number."""

    def __new__(cls, function: sp.Expr, low: sp.Rational, high: sp.Rational) -> "IsolatedRoot":
        root = super().__new__(cls)
        root.equation = function, low, high
        return root

    def __getnewargs__(self) -> tuple[sp.Expr, ...]:
        return self.equation

    def _hashable_content(self) -> tuple[sp.Expr, ...]:
        return self.equation

    def _sympystr(self, printer: object) -> str:
        with working(64):
            return f"{mpmath.nstr(to_mpf(self.on_balls()), 12)}…"

    def residual(self) -> sp.Expr:
        return fn.substitute(self.equation[0], {_T: self})

    def on_balls(self) -> arb:
        return _enclosed(*self.equation, flint.ctx.prec)


@lru_cache(maxsize=4096)
def _enclosed(function: sp.Expr, low: sp.Rational, high: sp.Rational, bits: int) -> arb:
    program = BallFunction([_T], [function])

    def value(point: fmpq) -> arb:
        return refine(lambda: program(arb(point))[0], bits + 10, 4 * bits + 2000)

    a, b = narrow(value, to_flint(low), to_flint(high), bits)
    return arb(a).union(arb(b))


def root_of(u: sp.Expr, x: sp.Symbol, low: sp.Rational, high: sp.Rational) -> sp.Expr:
    """The one zero in a bracket. A simple fraction is given as such, so that it can be seen to tie with another."""
    root = IsolatedRoot(u.xreplace({x: _T}), low, high)
    with working(64):
        near = root.on_balls()
        guess = exactly(near).limit_denominator(1000) if abs(near) > 2**-20 else sp.S.Zero
        is_close = near.overlaps(ball(guess)) and low < guess < high
    return guess if is_close and known_sign(fn.substitute(u, {x: guess})) == 0 else root


def isolated(
    u: sp.Expr, x: sp.Symbol, span: Span, boxes: int, turning_points: Callable[[Span], list[sp.Expr]]
) -> list[sp.Expr]:
    """Every zero inside the span, after looking at no more than that many boxes.

    `turning_points` gives the zeros of the derivative in a part of the span.
    """
    monotone, unsettled = _boxes_that_may_hold_a_zero(u, x, span, boxes)
    for low, high in sorted(joined(unsettled), key=lambda part: not (part[0].is_infinite or part[1].is_infinite)):
        monotone += pairwise([low, *turning_points((low, high)), high])  # the tails first, as they fail soonest
    return between([zero for part in monotone for zero in _on_monotone(u, x, *part, span)], *span)


class BoxTest:
    """Judges a smooth function on a box, from the ranges there of itself and of its first `order` derivatives.

    The second derivative costs more for each box, and saves many boxes where the function's terms nearly cancel.
    """

    def __init__(self, u: sp.Expr, x: sp.Symbol, order: Literal[0, 1, 2]) -> None:
        derivatives = accumulate([x] * order, sp.Expr.diff, initial=u)
        self._derivatives = [BallFunction([x], [derivative]) for derivative in derivatives]

    def _range(self, order: int, box: Interval | arb) -> Interval:
        return Interval.of(self._derivatives[order](box)[0])

    def __call__(self, box: Interval | arb, centre: arb) -> BoxVerdict:
        if self._range(0, box).sign:
            return "no zero"
        if len(self._derivatives) == 1:
            return "open"
        slope, offset = self._range(1, box), Interval.of(box) + -centre
        if (direction := _direction(slope)) != "open" or not offset.size.is_finite():
            return direction
        if len(self._derivatives) == 2:  # the mean value theorem
            return "no zero" if (self._range(0, centre) + slope * offset).sign else "open"
        central_slope, bend = self._range(1, centre), self._range(2, box) * offset
        if (self._range(0, centre) + (central_slope + bend * 0.5) * offset).sign:  # Taylor's theorem
            return "no zero"
        return _direction(central_slope + bend)


def _direction(slope: Interval) -> BoxVerdict:
    return "rising" if slope.low >= 0 else "falling" if slope.high <= 0 else "open"


def bisect(
    spans: Iterable[Span],
    judge: Callable[[Span], BoxVerdict],
    middle: Callable[[Span], sp.Expr | None],
    splits: int,
    halvings: int,
) -> dict[BoxVerdict, list[Span]]:
    """The parts of the spans, by verdict. An open one is cut at its middle, the widest first, while the limits allow.

    Args:
        middle: Gives None for a span that is not to be cut.
        splits: The most cuts in all.
        halvings: The most cuts on the way to any one part.
    """
    found: dict[BoxVerdict, list[Span]] = {verdict: [] for verdict in get_args(BoxVerdict)}
    waiting = deque((span, 0) for span in spans)
    while waiting:
        span, depth = waiting.popleft()
        verdict = judge(span)
        if verdict == "open" and (splits := splits - 1) >= 0 and depth < halvings and (cut := middle(span)) is not None:
            waiting += [((span[0], cut), depth + 1), ((cut, span[1]), depth + 1)]
        else:
            found[verdict].append(span)
    return found


def joined(spans: list[Span]) -> Iterator[Span]:
    """Each run of spans that meet end to end, as one."""
    following, ends = dict(spans), {high for _, high in spans}
    for low in [start for start in following if start not in ends]:
        high = following[low]
        while high in following:
            high = following[high]
        yield low, high


def _boxes_that_may_hold_a_zero(u: sp.Expr, x: sp.Symbol, span: Span, boxes: int) -> tuple[list[Span], list[Span]]:
    """Those on which u is monotone, and the rest."""
    test = BoxTest(u, x, order=1)
    # In a tail, u has no zero where it is one term times something of fixed sign.
    terms = u.args if u.is_Add and len(u.args) < 10 else ()
    dominated = [BallFunction([x], [term, relative_to(u, term)]) for term in terms if term.has(x)]

    def judge(part: Span) -> BoxVerdict:
        box = Interval(*map(ball, part))
        verdict = test(box, _middle(box))
        is_open_tail = verdict == "open" and set(part) & set(span)
        if is_open_tail and any(all(Interval.of(factor).sign for factor in each(box)) for each in dominated):
            return "no zero"
        return verdict

    def middle(part: Span) -> sp.Expr | None:
        low, high = map(ball, part)
        return exactly(cut) if low < (cut := _middle(Interval(low, high))) < high else None

    found = bisect([span], judge, middle, boxes, _HALVINGS)
    return [*joined(found["rising"]), *joined(found["falling"])], found["open"]


def relative_to(u: sp.Expr, term: sp.Expr) -> sp.Expr:
    """A sum divided by one of its terms, with the exponentials of each quotient merged."""

    def quotient(other: sp.Expr) -> sp.Expr:
        factors = sp.Mul.make_args(other / term)
        exponent = sp.Add(*(factor.exp for factor in factors if isinstance(factor, sp.exp)))
        rest = sp.Mul(*(factor for factor in factors if not isinstance(factor, sp.exp)))
        is_short = all(abs(power.exp) <= 4 for power in exponent.atoms(sp.Pow) if power.exp.is_Integer)
        return rest * sp.exp(sp.expand(exponent, power_exp=False, log=False) if is_short else exponent)

    return sp.Add(*map(quotient, u.args))


def _middle(box: Interval) -> arb:
    """Zero if it is inside, as multiple zeros often lie there. Towards infinity, the edges double."""
    if box.low < 0 < box.high:
        return arb(0)
    if box.size.is_finite():
        return ((box.low + box.high) / 2).mid()
    return (2 * box.low + 1 if box.low.is_finite() else 2 * box.high - 1).mid()


def _on_monotone(u: sp.Expr, x: sp.Symbol, low: sp.Expr, high: sp.Expr, span: Span) -> list[sp.Expr]:
    def sign_at(end: End) -> int | None:
        sign = None if end.point.is_infinite else sign_of(fn.substitute(u, {x: end.point}))
        if sign is None or end.point in span:  # there u may jump, or have no value
            series = leading(u, x, end)
            return 0 if series.size is None else definite_sign(series.terms[0][1] if series.terms else sp.nan)
        return sign

    def approach(end: End, sign: int | None) -> sp.Rational:
        """A rational inside the stretch at which u has the sign that it has at the end."""
        start = interior(low, high)
        for step in range(_APPROACHES):
            reach = sp.Integer(2) ** 2**step
            point = start - end.side * reach if end.point.is_infinite else end.point + (start - end.point) / reach
            point = exactly(refine(lambda point=point: ball(point), 2**step + 60))  # type: ignore[misc]
            if gap(low, point) == 1 == gap(point, high) and sign_of(fn.substitute(u, {x: point})) == sign:
                return point
        raise UnknownAsymptotics

    ends = End(low, 1), End(high, -1)
    signs = [sign_at(end) for end in ends]
    if set(signs) == {-1, 1}:
        return [root_of(u, x, *sorted(map(approach, ends, signs)))]
    return [end.point for end, sign in zip(ends, signs, strict=True) if sign == 0]
