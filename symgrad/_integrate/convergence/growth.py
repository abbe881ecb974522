"""How an integrand behaves at one end of an interval, and so whether its integral converges there.

The integrand is expanded in an asymptotic series, whose leading term is compared with Bertrand's scale of borderline
integrands, 1/(X·log X·log log X···).
"""

from collections.abc import Iterator
from copy import copy
from itertools import count
from typing import NamedTuple

import sympy as sp

from symgrad._balls.signs import is_real_number, sign_of
from symgrad._integrate.convergence.phases import fixed_sign, oscillation, range_of
from symgrad._integrate.convergence.series import (
    ONE,
    SLOW,
    ScaleMonomial,
    Series,
    UnknownAsymptotics,
    X,
    as_basis,
    as_monomial,
    compare,
    raised,
    times,
)
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import IndefiniteIntegral

_U = sp.Dummy("u", real=True)
_BORDER: ScaleMonomial = tuple((k, sp.S.One) for k in range(1, 8))  # X·log X·log log X·...: its inverse barely diverges


class End(NamedTuple):
    """x approaches `point` from above (side 1) or from below (side −1)."""

    point: sp.Expr
    side: int


def leading(expr: sp.Expr, x: sp.Symbol, end: End, *, weighted: bool = False) -> Series:
    """A series for `expr` that has a leading term, if any length gives one. `weighted` includes |dx/dX|."""
    series = None
    for length in (3, 7, 12):
        expansion = Expander(x, end, length)
        try:
            series = expansion.series(expr) * (expansion.jacobian if weighted else expansion.x.constant(1))
        except UnknownAsymptotics:
            continue
        if series.terms or series.order is None or (weighted and _integrable(series.order)):
            break
    if series is None:
        raise UnknownAsymptotics
    return series


def _integrable(monomial: ScaleMonomial) -> bool:
    return compare(times(monomial, _BORDER), ONE) < 0


def divergence(integrand: sp.Expr, x: sp.Symbol, end: End) -> tuple[set[int], set[int]]:
    """The signs with which the integral surely runs off at this end, and those with which it may.

    If there are none, it converges absolutely.
    """
    series = leading(integrand, x, end, weighted=True)
    if series.size is None or _integrable(series.size):
        return set(), set()
    if not series.terms or not (swing := oscillation(series.terms[0][1])).taken:
        raise UnknownAsymptotics
    following = series.like(series.terms[1:], series.order).size
    if 0 in swing.possible and following is not None and not _integrable(following):
        return set(swing.taken), {-1, 1}  # where the leading term touches zero, the next one decides
    return set(swing.taken), set(swing.possible - {0})


class Expander:
    """Expands expressions in x at one end, to `length` terms."""

    def __init__(self, x: sp.Symbol, end: End, length: int) -> None:
        zero = Series((), None, length)
        self.symbol, self.end, self.zero = x, end, zero
        if end.point.is_infinite:
            self.x, self.jacobian = zero.like([(X, sp.S(-end.side))]), zero.constant(1)
        else:
            self.x = zero.like([(ONE, end.point), (raised(X, -1), sp.S(end.side))])
            self.jacobian = zero.like([(raised(X, -2), sp.S.One)])
        self.known: dict[sp.Basic, Series] = {x: self.x}
        self.phases: dict[ScaleMonomial, sp.Symbol] = {}

    def series(self, node: sp.Expr) -> Series:
        if node not in self.known:
            self.known[node] = self._expand(node)
        return self.known[node]

    def _fixed_sign(self, coefficient: sp.Expr) -> int:
        return fixed_sign(coefficient)

    def _sign(self, coefficient: sp.Expr) -> int:
        if sign := self._fixed_sign(coefficient):
            return sign
        raise UnknownAsymptotics

    def _is_constant(self, node: sp.Expr) -> bool:
        return is_real_number(node)

    def _is_bounded(self, value: sp.Expr) -> bool:
        return range_of(value).size.is_finite() if value.free_symbols else is_real_number(value)

    def _at(self, formula: sp.Expr, u: Series) -> Series:
        """A formula in _U, at a series."""
        inner = copy(self)
        inner.symbol, inner.known = _U, {_U: u}
        return inner.series(formula)

    def _expand(self, node: sp.Expr) -> Series:
        if not node.has(self.symbol):
            if not self._is_constant(node):
                raise UnknownAsymptotics
            return self.zero.constant(node)
        if node.is_Add or node.is_Mul:
            total, *others = map(self.series, node.args)
            for other in others:
                total = total + other if node.is_Add else total * other
            return total
        if isinstance(node, sp.Pow | fn.held_power):
            base, exponent = node.args
            if exponent.has(self.symbol):
                return self._exp(self._log(self.series(base)) * self.series(exponent))
            return self._power(self.series(base), exponent)
        if isinstance(node, IndefiniteIntegral):
            return self._indefinite(node)
        if isinstance(node, fn.Kink):
            return self._kink(node)
        if isinstance(node, fn.big_o):
            return self.zero.like([], self.series(node.args[0]).size)
        if isinstance(node, fn.mean_power):
            n, a, b = node.args
            return self.series(a**n + fn.big_o(b**n - a**n))
        if (entry := fn.entry_of(node)).reduced and not entry.far:
            return self.series(entry.reduced(*node.args))
        if not node.is_Function or any(arg.has(self.symbol) for arg in node.args[:-1]):
            raise UnknownAsymptotics
        u = self.series(node.args[-1])
        if isinstance(node, sp.exp | fn.held_exp):
            return self._exp(u)
        if isinstance(node, sp.log | fn.held_log):
            return self._log(u)
        return self._function(node.func(*node.args[:-1], _U), u)

    def _power(self, u: Series, n: sp.Expr) -> Series:
        if n.is_Integer and 0 < n <= 64:
            half = self._power(u, n // 2) if n > 1 else u.constant(1)
            return half * half * u if n % 2 else half * half
        if sign_of(n) == 1 and (not u.terms or not self._fixed_sign(u.terms[0][1])):
            return u.like([], None if u.size is None else raised(u.size, n))
        monomial, c, rest = u.factored()
        if self._sign(c) < 0 and not n.is_Integer:
            raise UnknownAsymptotics
        binomials = (sp.Mul(*((n - j) / (j + 1) for j in range(k))) for k in count())
        return u.like([(raised(monomial, n), fn.power(c, n))]) * rest.taylor(binomials)

    def _exp(self, u: Series) -> Series:
        steady, bound = [], None
        for monomial, c in u.part(1).terms:
            if c.free_symbols:
                bound = monomial
                break
            steady.append((as_basis(monomial), c))
        if bound is not None or not u.is_settled:
            bound = bound or u.order or ONE
            slack = ((as_basis(times(bound, SLOW)), sp.S.One),) if bound else ONE
            return u.like([], times(tuple(steady), slack))
        factorials = (1 / sp.factorial(k) for k in count())
        return u.like([(tuple(steady), fn.held_exp(u.limit) if u.limit != 0 else sp.S.One)]) * u.part(-1).taylor(
            factorials
        )

    def _log(self, u: Series) -> Series:
        monomial, c, rest = u.factored()
        if self._sign(c) < 0:
            raise UnknownAsymptotics
        large = u.like([*((as_monomial(basis), power) for basis, power in monomial), (ONE, fn.held_log(c))])
        return large + rest.taylor(sp.Rational((-1) ** (k + 1), k) if k else sp.S.Zero for k in count())

    def _kink(self, node: fn.Kink) -> Series:
        if isinstance(node, fn.floor):  # within 1 of its argument
            return self.series(node.args[0]) + self.zero.like([], ONE)
        switch = self.series(node.switch)
        if switch.size is None:
            return self.series(node.branch(0))
        if switch.terms:
            (monomial, c), *rest = switch.terms
            if sign := self._fixed_sign(c):
                return self.series(node.branch(sign))
            if len(node.args) == 1 and len(oscillation(c).taken) > 1:
                scale = monomial if isinstance(node, fn.relu | fn.absolute) else ONE
                exact = not rest and switch.order is None
                return switch.like([(scale, node.func(c))], None if exact else times(scale, raised(SLOW, -1)))
        return switch.like([], *(self.series(node.branch(side)).size for side in (-1, 1)), *self._at_tie(node))

    def _at_tie(self, node: fn.Kink) -> list[ScaleMonomial | None]:
        """A branch of its own where the switch is zero matters to a sum, though not to an integral."""
        return [self.series(node.branch(0)).size] if isinstance(node, fn.cases) else []

    def _function(self, f: sp.Expr, u: Series) -> Series:
        entry = fn.entry_of(f)
        large = u.part(1)
        if not large.terms and u.is_settled:
            return self._near(f, u.limit, u.part(-1))
        if isinstance(f, sp.sin | sp.cos) and u.is_settled and not any(c.free_symbols for _, c in large.terms):
            phase = sp.Add(*(c * self.phases.setdefault(m, sp.Dummy(real=True)) for m, c in large.terms))
            return self._near(f, phase + u.limit, u.part(-1))
        if isinstance(f, sp.sin | sp.cos) or not large.terms or not self._fixed_sign(large.terms[0][1]):
            if entry.is_bounded or entry.linear_growth:
                return u.like([], ONE, None if entry.is_bounded else u.size)
            raise UnknownAsymptotics
        far = entry.far and entry.far(*f.args, self._sign(large.terms[0][1]), (u.length + 1) // 2)
        if far is None:
            raise UnknownAsymptotics
        return self._at(far, u)

    def _near(self, f: sp.Expr, centre: sp.Expr, small: Series) -> Series:
        if isinstance(f, fn.gamma | fn.loggamma | fn.polygamma) and centre.is_number and sign_of(centre) != 1:
            if not sign_of(centre + 100) == 1:
                raise UnknownAsymptotics
            above = f.xreplace({_U: _U + 1})  # one step away from the poles
            if isinstance(f, fn.gamma):
                return self._at(above / _U, small + small.constant(centre))
            gap = sp.log(_U).diff(_U, f.args[0] + 1) if isinstance(f, fn.polygamma) else sp.log(_U)
            return self._at(above - gap, small + small.constant(centre))

        def derivatives(g: sp.Expr) -> Iterator[sp.Expr]:
            for k in count(1):
                value = fn.substitute(g, {_U: centre})
                if not self._is_bounded(value):
                    raise UnknownAsymptotics
                yield value
                g = g.diff(_U) / k

        return small.taylor(derivatives(f))

    def _indefinite(self, node: IndefiniteIntegral) -> Series:
        """At an end where it vanishes, its size follows from l'Hôpital's rule. Elsewhere it is bounded."""
        integrand, t, low, x, high = node.args
        if x != self.symbol:
            raise UnknownAsymptotics
        if self.end.point not in (low, high):
            return self.zero.like([], ONE)
        inner = self.series(integrand.xreplace({t: x})) * self.jacobian
        if inner.size is None or not _integrable(inner.size):
            raise UnknownAsymptotics
        basis, c = times(inner.size, X)[0]
        rate, slope = _derivative(as_monomial(basis))
        size = times(inner.size, raised(rate, -1))
        if not inner.terms or inner.terms[0][1].free_symbols:
            return inner.like([], size)
        return inner.like([(size, -self.end.side * inner.terms[0][1] / (c * slope))], times(size, raised(SLOW, -1)))


def _derivative(monomial: ScaleMonomial) -> tuple[ScaleMonomial, sp.Expr]:
    """The leading term of a monomial's derivative."""
    basis, c = monomial[0]
    rate, slope = (raised(_BORDER[:basis], -1), sp.S.One) if isinstance(basis, int) else _derivative(basis)
    return times(monomial, rate), c * slope
