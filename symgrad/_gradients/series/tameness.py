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
from symgrad._symbolic.nodes import Draws, Expectation, Largest, Mean, ancestral
from symgrad._symbolic.quoting import quoted

_EXPONENTIAL = 1000  # the degree given to exp(u), so that it is never itself taken for a linear argument
_NEGATIVE_MOMENT = sp.Rational(-1, 16)
_ANALYTIC = (sp.Add, sp.Mul, Mean, sp.exp, sp.log, sp.sin, sp.cos, sp.tanh, sp.atan, fn.sigmoid, fn.softplus)


def _is_spread(node: sp.Basic) -> bool:
    """Whether it is the mean of a square."""
    if type(node) is not Mean:
        return False
    number, square = node.args[0].as_coeff_Mul()
    return bool(number > 0 and square.is_Pow and square.exp == 2)


class Tameness:
    """Degrees of growth, in the random variables and in the large parameter together.

    Args:
        draws: The laws of one copy.
        of_means: Whether the integrand is a function of sample means. A function of one copy then counts as a variable.
    """

    def __init__(self, regime: Regime, draws: Draws, *, of_means: bool) -> None:
        self.regime, self.draws, self.of_means = regime, draws, of_means
        self.purpose = "the delta method" if of_means else "Taylor's theorem"
        self._positive = frozenset[sp.Expr]()  # the spreads that a guard keeps from 0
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
            return self._of_product(node)
        if isinstance(node, sp.Pow | fn.held_power) and not node.args[1].has(self.regime.x, *self.variables):
            base, exponent = node.args[0], fn.substitute(node.args[1], self.regime.witness)
            is_positive = self.regime.presumed_sign(node.args[1]) > 0
            return int(sp.ceiling(abs(exponent))) * (self.degree(base) if is_positive else self._of_inverse(base))
        if isinstance(node, sp.log | fn.held_log):
            return max(self.degree(node.args[0]), self._of_inverse(node.args[0]))
        if isinstance(node, sp.exp | fn.held_exp):
            return self._of_exponential(node.args[0])
        if isinstance(node, fn.cases) and self.of_means:
            return max(self.degree(node.switch), *(self._on_side(node, side, node) for side in self._sides(node)))
        entry = fn.entry_of(node)
        if node.is_Add or entry.is_bounded or entry.linear_growth or isinstance(node, fn.Kink):
            return max(map(self.degree, node.args))
        if entry.reduced:
            return self.degree(entry.reduced(*node.args))
        raise self._refusal(node)

    def _sides(self, choice: fn.cases) -> list[int]:
        return sorted(range_over(choice.switch, self.box).signs)

    def _on_side(self, choice: fn.cases, side: int, node: sp.Expr) -> int:
        """The degree of the node where the choice goes that way, which may rule out that a spread is 0."""
        known = self._positive
        for spread in filter(_is_spread, choice.switch.atoms(Mean)):
            if (at_zero := choice.switch.xreplace({spread: sp.S.Zero})).has(self.regime.x, sp.zoo, *self.variables):
                continue
            if (sign := self.regime.presumed_sign(at_zero)) != side and (sign or at_zero == 0):
                self._positive = self._positive | {spread}
        try:
            return self.degree(node.xreplace({choice: choice.branch(side)}))
        finally:
            self._positive = known

    def _of_product(self, node: sp.Expr) -> int:
        try:
            return sum(map(self.degree, node.args))
        except NoSeries:
            if not self.of_means:
                raise
            for divisor in (factor for factor in node.args if factor.is_Pow and factor.exp.is_negative):
                if choice := min(divisor.atoms(fn.cases), key=sp.default_sort_key, default=None):
                    return max(self._on_side(choice, side, node) for side in self._sides(choice))
                if (degree := self._of_standardised(node, divisor)) is not None:
                    return degree
            raise

    def _of_standardised(self, node: sp.Expr, divisor: sp.Expr) -> int | None:
        """Each of K copies has |e| ≤ √(K·mean(e²)), however small that mean is, so long as it is not 0."""
        spread, power = divisor.as_base_exp()
        scale, spread = spread.as_independent(*self.variables, as_Add=False)
        if power != -sp.S.Half or not _is_spread(spread):
            return None
        e = spread.args[0].as_coeff_Mul()[1].base
        top = next((f for f in node.args if f.is_Add and sp.cancel(f / e).is_number), None)
        if top is None:
            return None
        if spread not in self._positive and not self._has_no_ties(e):
            raise NoSeries("all the copies may tie, and then their spread is 0. Guard the division, or add an epsilon")
        return 1 + self.degree(scale**power) + self.degree(node / top / divisor)

    def _has_no_ties(self, e: sp.Expr) -> bool:
        """An analytic function of continuous draws has no atom, unless it is constant, which the expansion refuses."""
        is_analytic = all(
            not part.has(*self.variables)
            or not part.args
            or isinstance(part, _ANALYTIC)
            or (part.is_Pow and part.exp.is_Integer and part.exp > 0)
            for part in sp.preorder_traversal(e)
        )
        laws = ancestral(self.draws, e.free_symbols).values()
        return is_analytic and not e.has(Largest) and not any(law.discrete or law.has(*self.variables) for law in laws)

    def _of_exponential(self, u: sp.Expr) -> int:
        degree = self.degree(u)
        if range_over(u, self.box).high.value.is_finite:
            return degree
        if self.of_means or degree > 1:
            raise self._refusal(sp.exp(u))
        is_noise = u.free_symbols <= self.variables  # then only its upper tail matters, as in a Gumbel's score
        for v in [fn.relu(u)] if is_noise else map(fn.absolute, sorted(u.free_symbols & self.variables, key=str)):
            self._require(sp.exp(v ** sp.Rational(5, 4)))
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
