"""Shows that an integrand grows at most like a polynomial, so that rare draws cannot spoil its Taylor series.

Taylor's theorem holds only near the limit. What lies further off has a small chance, and adds little to the mean if the
integrand is bounded by a polynomial in things that have enough finite moments.
"""

from contextlib import suppress

import sympy as sp

from symgrad._balls.signs import known_sign
from symgrad._gradients.series.regime import NoSeries, ParametricExpander, Regime, is_flat
from symgrad._integrate.convergence.ranges import POSITIVE, Range, box_of, range_over
from symgrad._integrate.convergence.series import ONE, X, compare, raised
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Draws, Expectation, Mean
from symgrad._symbolic.quoting import quoted

_EXPONENTIAL = 1000  # the degree given to exp(u), so that it is never itself taken for a linear argument
_NEGATIVE_MOMENT = sp.Rational(-1, 16)


class Tameness:
    """Degrees of growth, in the random variables and in the large parameter together.

    Args:
        draws: The laws of one copy.
        of_means: Whether the integrand is a function of sample means. A function of one copy then counts as a variable.
    """

    def __init__(self, regime: Regime, draws: Draws, *, of_means: bool) -> None:
        self.regime, self.draws, self.of_means = regime, draws, of_means
        self.purpose = "the delta method" if of_means else "Taylor's theorem"
        self.variables = frozenset().union(*(bound.free_symbols for bound in draws))
        near = (64, sp.oo) if regime.end.point.is_infinite else (0, sp.Rational(1, 64))
        known = {fact: POSITIVE for fact in regime.context.facts if fact.is_Symbol}
        self.box = box_of(draws, known | {regime.x: Range.of(*near, strict=True)})

    def _refusal(self, node: sp.Expr) -> NoSeries:
        return NoSeries(f"{self.purpose} needs {quoted(node)} to grow at most like a power, and that cannot be shown")

    def _is_fixed(self, node: sp.Expr) -> bool:
        return node.free_symbols.isdisjoint(self.variables)

    def degree(self, node: sp.Expr) -> int:
        if self._is_fixed(node):
            size = ParametricExpander(self.regime, 4).series(node).size if node.has(self.regime.x) else ONE
            for degree in range(64):
                if size is None or is_flat(size) or compare(size, raised(X, degree) if degree else ONE) <= 0:
                    return degree
            raise self._refusal(node)
        if node.is_Symbol or (self.of_means and not node.has(Mean)):
            return 1
        if isinstance(node, Mean):
            return self.degree(node.args[0])
        if node.is_Mul:
            return sum(map(self.degree, node.args))
        if isinstance(node, sp.Pow | fn.held_power) and not node.args[1].has(self.regime.x, *self.variables):
            base, exponent = node.args[0], fn.substitute(node.args[1], self.regime.witness)
            is_positive = self.regime.presumed_sign(node.args[1]) > 0
            return int(sp.ceiling(abs(exponent))) * (self.degree(base) if is_positive else self._of_inverse(base))
        if isinstance(node, sp.log | fn.held_log):
            return max(self.degree(node.args[0]), self._of_inverse(node.args[0]))
        if isinstance(node, sp.exp | fn.held_exp):
            return self._of_exponential(node.args[0])
        entry = fn.entry_of(node)
        if node.is_Add or entry.is_bounded or entry.linear_growth or isinstance(node, fn.Kink):
            return max(map(self.degree, node.args))
        if entry.reduced:
            return self.degree(entry.reduced(*node.args))
        raise self._refusal(node)

    def _of_exponential(self, u: sp.Expr) -> int:
        degree = self.degree(u)
        if range_over(u, self.box).high.value.is_finite:
            return degree
        if self.of_means or degree > 1:
            raise self._refusal(sp.exp(u))
        for v in sorted(u.free_symbols & self.variables, key=str):
            self._require(sp.exp(fn.absolute(v) ** sp.Rational(5, 4)))
        return _EXPONENTIAL

    def _require(self, integrand: sp.Expr) -> None:
        self.regime.require_finite(Expectation.over(integrand, self.draws), self.purpose)

    def _of_inverse(self, u: sp.Expr) -> int:
        """The degree of 1/u."""
        if self._is_fixed(u) or u.is_Pow:
            return self.degree(1 / u)
        low, high = (known_sign(end.value) for end in range_over(u, self.box))
        if low == 1 or high == -1:
            return 0
        if u.is_Mul:
            return sum(map(self._of_inverse, u.args))
        if isinstance(u, sp.exp | fn.held_exp):
            return self._of_exponential(-u.args[0])
        if isinstance(u, fn.sigmoid | fn.softplus):  # each is at least min(1, exp(u))/2
            return self._of_exponential(-u.args[0])
        if isinstance(u, Mean) and not u.args[0].has(Mean) and range_over(u, self.box).sign == 1:
            # The mean is at least the geometric mean, so one negative moment of a copy gives all those of many.
            self._require(fn.power(u.args[0], _NEGATIVE_MOMENT))
            return 0
        if u.is_Add and all(map(self._is_nonnegative, u.args)):
            for term in sorted(u.args, key=lambda term: not self._is_fixed(term)):
                with suppress(NoSeries):
                    return self._of_inverse(term)
        raise NoSeries(f"{self.purpose} needs {quoted(u)} to stay clear of 0, and that cannot be shown")

    def _is_nonnegative(self, term: sp.Expr) -> bool:
        if -1 not in range_over(term, self.box).signs:
            return True
        return self._is_fixed(term) and not term.has(self.regime.x) and self.regime.presumed_sign(term) > 0
