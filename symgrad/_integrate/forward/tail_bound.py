"""Bounds what the dropped paths add to an expectation, where a count has no end.

By Hölder's inequality that is at most ‖f‖ₚ·P(dropped)^(1 − 1/p). The probability is what the followed paths leave of 1.
The norm comes from the program's form, as a bound ‖u‖ₚ ≤ scale·p^degree on each of its parts, for all p ≥ `ORDER`.
"""

from collections.abc import Iterable
from functools import cache, reduce
from typing import NamedTuple

import sympy as sp
from flint import arb

from symgrad._balls.compiled import ball
from symgrad._integrate.convergence.ranges import box_of, range_over
from symgrad._integrate.convergence.realness import is_evidently_real
from symgrad._integrate.forward import Unsuited
from symgrad._probability.families import Binomial, Geometric, Normal, Poisson
from symgrad._probability.whole_numbers import is_whole
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Draws, Law, PointMass
from symgrad._symbolic.quoting import quoted

ORDER = 8  # a higher p brings the exponent nearer to 1, but makes the norm larger


class _NormGrowth(NamedTuple):
    """‖u‖ₚ ≤ scale·p^degree. A degree of 0 bounds u itself."""

    scale: arb
    degree: int


_ONE = _NormGrowth(arb(1), 0)


def _sum(parts: Iterable[_NormGrowth]) -> _NormGrowth:
    """Minkowski's inequality."""
    scales, degrees = zip(*parts, strict=True)
    return _NormGrowth(sum(scales, arb(0)), max(degrees))


def _product(a: _NormGrowth, b: _NormGrowth) -> _NormGrowth:
    """‖a·b‖ₚ ≤ ‖a‖₂ₚ·‖b‖₂ₚ, unless one of them is bounded."""
    degree = a.degree + b.degree
    return _NormGrowth(a.scale * b.scale * (2**degree if a.degree and b.degree else 1), degree)


def _largest(parts: Iterable[_NormGrowth]) -> _NormGrowth:
    """The p-th power of the largest is at most the sum of their p-th powers."""
    scales, degrees = zip(*parts, strict=True)
    return _NormGrowth(sum((scale**ORDER for scale in scales), arb(0)).upper().root(ORDER), max(degrees))


def norm_bound(integrand: sp.Expr, draws: Draws, constants: dict[sp.Symbol, arb]) -> arb:
    """At least ‖integrand‖ₚ for p = `ORDER`. The parameters are numbers."""
    norms = _Norms(draws, constants)
    scale, degree = norms.of(integrand)
    laws = {x: law for x, law in draws.items() if law.discrete}
    # A derivative may have a pole that the problem's own text has not, at a count which the pass never reaches.
    for expr in (integrand, *(law.value for law in draws.values() if isinstance(law, PointMass))):
        if expr.has(*norms.whole_divisors) and not is_evidently_real(expr, norms.ranges, laws):
            raise Unsuited("the tail of a count is cut, and there may be a pole in it")
    return (scale * ORDER**degree).upper()


class _Norms:
    def __init__(self, draws: Draws, constants: dict[sp.Symbol, arb]) -> None:
        self._draws, self.ranges = draws, box_of(draws)
        self.whole_divisors: set[sp.Expr] = set()
        self._names = {name: _NormGrowth(value.abs_upper(), 0) for name, value in constants.items()}
        self.of = cache(self._growth)
        for x, law in draws.items():
            self._names[x] = self._if_bounded(x) or self._of_draw(law)

    def _if_bounded(self, node: sp.Expr) -> _NormGrowth | None:
        ends = [end.value for end in range_over(node, self.ranges, remember=self.ranges)]
        if any(end.is_infinite for end in ends):
            return None
        return _NormGrowth(max(ball(end).abs_upper() for end in ends), 0)

    def _of_draw(self, law: Law) -> _NormGrowth:
        if isinstance(law, PointMass | Binomial):
            return self.of(law.args[0])
        if isinstance(law, Poisson):  # E[xᵖ] ≤ (rate + p/2)ᵖ, by Ahle (2022)
            return _sum([self.of(law.args[0]), _NormGrowth(arb(0.5), 1)])
        if isinstance(law, Geometric):  # it is at most 1 + e/p for a standard exponential e, whose norm is below p
            return _sum([_ONE, _product(_NormGrowth(arb(1), 1), self._reciprocal(law.args[0]))])
        if type(law) is Normal:
            return _sum([self.of(law.args[0]), _product(_NormGrowth(arb(1), 1), self.of(law.args[1]))])
        raise Unsuited(f"the tail of a count is cut, and there is no bound on {law} there")

    def _growth(self, node: sp.Expr) -> _NormGrowth:
        if node in self._names:
            return self._names[node]
        if bounded := self._if_bounded(node):
            return bounded
        if node.is_Add:
            return _sum(map(self.of, node.args))
        if node.is_Mul:
            return reduce(_product, map(self.of, node.args))
        if node.is_Pow and node.exp.is_Rational:
            base = self.of(node.base) if node.exp > 0 else self._reciprocal(node.base)
            whole = int(sp.ceiling(abs(node.exp)))
            base = base if node.exp.is_Integer else _sum([_ONE, base])
            return _NormGrowth((base.scale * whole**base.degree) ** whole, base.degree * whole)
        if isinstance(node, fn.cases | fn.pick):
            return _largest(map(self.of, set(node.args[1:])))
        if isinstance(node, fn.maximum | fn.minimum | fn.relu | fn.absolute):
            return _largest(map(self.of, node.args))
        if fn.entry_of(node).linear_growth:
            return _sum([_ONE, *map(self.of, node.args)])
        if isinstance(node, sp.log | fn.log_mass):  # |log u| ≤ u + 1/u
            return _sum([self.of(node.args[0]), self._reciprocal(node.args[0])])
        raise Unsuited(f"the tail of a count is cut, and {quoted(node)} may grow too fast there")

    def _reciprocal(self, node: sp.Expr) -> _NormGrowth:
        """Of 1/node, wherever that is defined."""
        if range_over(node, self.ranges, remember=self.ranges).sign and (bounded := self._if_bounded(1 / node)):
            return bounded
        if node.is_Mul:
            return reduce(_product, map(self._reciprocal, node.args))
        denominator, multiple = node.as_content_primitive()
        if is_whole(multiple, self._draws):
            self.whole_divisors.add(node)
            return _NormGrowth(ball(1 / denominator), 0)
        raise Unsuited(f"the tail of a count is cut, and {quoted(node)} may come too near 0 there")
