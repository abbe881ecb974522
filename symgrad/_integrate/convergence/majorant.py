"""Majorants: upper bounds on |expression| that are made of powers and exponentials of single variables.

If a majorant is integrable, so is the expression. Products of variables are parted by the inequality of arithmetic and
geometric means.
"""

from collections.abc import Mapping

import sympy as sp

from symgrad._balls.compiled import BallFunction, ball, exactly
from symgrad._balls.intervals import Interval
from symgrad._balls.precision import ceiling
from symgrad._balls.signs import known_sign
from symgrad._integrate.convergence.polynomial_growth import polynomial_degree
from symgrad._integrate.convergence.ranges import box_of, range_over
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._probability.elimination import by_monomials
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Law


def has_gaussian_tails(expr: sp.Expr, laws: Mapping[sp.Symbol, Law]) -> bool:
    """Whether each term, with the densities, is at most a polynomial times exp of a negative definite quadratic."""
    for term, factor in by_monomials(expr, lambda node: node.has(sp.exp, fn.held_exp)).items():
        factors = [factor, *sp.Mul.make_args(term), *(law.density(x) for x, law in laws.items())]
        exponent = sp.Add(*(f.args[0] for f in factors if isinstance(f, sp.exp | fn.held_exp)))
        rest = sp.Mul(*(f for f in factors if not isinstance(f, sp.exp | fn.held_exp)))
        if not exponent.is_polynomial(*laws) or polynomial_degree(rest, laws) is None:
            return False
        form = -sp.hessian(exponent, list(laws)).expand()
        if form.free_symbols or any(known_sign(form[:k, :k].det()) != 1 for k in range(1, len(laws) + 1)):
            return False
    return True


class Majorant:
    """Bounds over the variables' supports. A bound holds wherever the expression is real.

    With several variables, a part in a single one stays as its own absolute value, for a finer analysis to judge.
    """

    def __init__(self, laws: Mapping[sp.Symbol, Law]) -> None:
        self.laws, self.sharp = laws, len(laws) > 1

    def _range(self, expr: sp.Expr) -> Interval:
        spans = (Interval(*map(ball, law.support)) for law in self.laws.values())
        return Interval.of(BallFunction(list(self.laws), [expr])(*spans)[0])

    def _is_simple(self, expr: sp.Expr) -> bool:
        return len(expr.free_symbols) <= self.sharp or bool(expr.is_Symbol)

    def bound(self, expr: sp.Expr) -> sp.Expr:
        if self._is_simple(expr):
            return fn.absolute(expr)
        if expr.is_Mul and (larger := self._without_share(expr)) is not None:
            return self.bound(larger)
        if expr.is_Add or expr.is_Mul:
            return expr.func(*map(self.bound, expr.args))
        if isinstance(expr, sp.Pow | fn.held_power):
            return self._power(*expr.args)
        if isinstance(expr, sp.exp | fn.held_exp):
            return self._exp(expr.args[0])
        if isinstance(expr, sp.sinh | sp.cosh):
            return self._exp(expr.args[0]) + self._exp(-expr.args[0])
        if isinstance(expr, sp.log):
            return self._log(expr.args[0])
        entry = fn.entry_of(expr)
        if not (entry.is_bounded or entry.linear_growth):
            raise UnknownAsymptotics
        if entry.is_bounded:
            return sp.Max(*map(abs, entry.bounds))
        sizes = map(self.bound, expr.args[1:] if isinstance(expr, fn.cases | fn.pick) else expr.args)
        return sp.Add(*sizes) + int(isinstance(expr, fn.floor) or not isinstance(expr, fn.Kink))

    def _without_share(self, product: sp.Expr) -> sp.Expr | None:
        """The product without a factor a/(a + b), which is at most 1 where no term of the sum is negative."""
        powers, box = product.as_powers_dict(), box_of(self.laws)
        for total in (base for base, n in powers.items() if base.is_Add and n.is_Rational and n <= -1):
            for term in total.args:
                weight, varying = term.as_independent(*self.laws, as_Add=False)
                divides = all((powers.get(base, 0) - n).is_nonnegative for base, n in varying.as_powers_dict().items())
                if divides and weight.is_positive and all(-1 not in range_over(t, box).signs for t in total.args):
                    return sp.Mul(product, total, 1 / term)
        return None

    def _log(self, u: sp.Expr) -> sp.Expr:
        if u.is_number:
            return fn.absolute(fn.held_log(u))
        if isinstance(u, sp.exp | fn.held_exp | fn.sigmoid | fn.softplus | sp.cosh):
            return 1 + self.bound(u.args[0])
        if isinstance(u, fn.normal_cdf | sp.erfc):
            return 2 + 2 * self.bound(u.args[0]) ** 2
        is_positive = all(range_over(arg, box_of(self.laws)).sign == 1 for arg in u.args)
        if (u.is_Mul or (u.is_Add and u.has(sp.exp))) and is_positive:  # a sum lies within a factor of its largest term
            return len(u.args) + sp.Add(*map(self._log, u.args))
        # |log u| ≤ 4·(u**¼ + u**−¼), and u**¼ ≤ 1 + u
        return 4 * (1 + self.bound(u) + self._power(u, -sp.Rational(1, 4)))

    def _power(self, base: sp.Expr, n: sp.Expr) -> sp.Expr:
        if not n.is_Integer and not self._range(base).low >= 0:
            raise UnknownAsymptotics
        if n.free_symbols:
            return self._exp(n * sp.log(base))
        above = self.bound(base)
        if ball(n) > 0:
            return above**n if n.is_Integer else (1 + above) ** ceiling(ball(n).upper())
        span = self._range(base)
        if span.sign:
            return fn.power(exactly(min(abs(span.low), abs(span.high))), n)
        if isinstance(base, fn.sigmoid | fn.softplus):  # each is at least 1/(1 + exp(−u))
            return (1 + self._exp(-base.args[0])) ** ceiling((-ball(n)).upper())
        terms = sp.Add.make_args(base)
        if base.is_Mul:
            return sp.Mul(*(self.bound(fn.power(fn.absolute(factor), n)) for factor in base.args))
        if self.sharp and len(terms) > 1 and all(self._range(term).low >= 0 for term in terms):
            # A sum exceeds the geometric mean of any of its terms. A discrete one may be zero.
            kept = [term for term in terms if not any(self.laws[x].discrete for x in term.free_symbols)] or terms
            kept = [term for term in kept if not any(len(s.free_symbols) > 1 for s in term.atoms(sp.Add))] or kept
            return sp.Mul(*(self.bound(fn.power(term, n / len(kept))) for term in kept))
        raise UnknownAsymptotics

    def _exp(self, u: sp.Expr) -> sp.Expr:
        self.bound(u)
        return sp.exp(sp.Add(*map(self._separable_bound, sp.Add.make_args(u))))

    def _separable_bound(self, term: sp.Expr) -> sp.Expr:
        """An upper bound that is a sum of functions of single variables."""
        if len(term.free_symbols) < 2 and (self.sharp or term.is_polynomial()):
            return term
        if (high := self._range(term).high).is_finite():
            return exactly(high)
        return sp.Add(*map(self._split_product, sp.Add.make_args(sp.expand_mul(self.bound(term)))))

    def _split_product(self, product: sp.Expr) -> sp.Expr:
        if len(product.free_symbols) < 2:
            return product
        number, rest = product.as_independent(*self.laws, as_Add=False)
        first, second = rest.as_independent(min(rest.free_symbols, key=str), as_Add=False)
        if len(first.free_symbols) != 1 or len(second.free_symbols) != 1:
            raise UnknownAsymptotics
        spreads = [self.laws[x].location_scale[1] for factor in (first, second) for x in factor.free_symbols]
        return number * (first**2 * spreads[1] / spreads[0] + second**2 * spreads[0] / spreads[1]) / 2
