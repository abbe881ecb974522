"""Reads from an expression's form whether a polynomial bounds it, in any number of variables.

Most costs of machine learning are of this kind. By Hölder's inequality they exist as soon as each law has the moment of
the polynomial's total degree.

`majorant.py` cannot take this over. Its bounds have explicit constants, so that they may stand in an exponent, and it
needs independent variables. A degree leaves the constant open. So it also covers a softmax, a function of one argument
whose growth only a series shows, variables that depend on each other, and a wave with endless kinks.
"""

from collections.abc import Mapping
from contextlib import suppress

import sympy as sp

from symgrad._balls.signs import known_sign
from symgrad._integrate.convergence.growth import End, leading
from symgrad._integrate.convergence.partition import pieces
from symgrad._integrate.convergence.ranges import Range, box_of, range_over
from symgrad._integrate.convergence.series import UnknownAsymptotics, X, compare, raised
from symgrad._probability.families import Measure
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Law

_T = sp.Dummy("t", real=True)
_HIGHEST = 16  # the greatest degree that is tried for a function of one argument

Weight = tuple[sp.Expr, sp.Expr, sp.Expr]


def polynomial_degree(expr: sp.Expr, laws: Mapping[sp.Symbol, Law]) -> sp.Expr | None:
    """An n such that |expr| is at most a constant times (1 + Σ|x|)**n wherever it is real, if its form shows one.

    A logarithmic singularity on a plane counts as one more degree, as it has every moment under a bounded density.
    """
    degree = _Degrees(laws).degree(expr)
    return None if degree is sp.oo else degree


class _Degrees:
    """Each method gives a degree, which is infinite where it finds no bound."""

    def __init__(self, laws: Mapping[sp.Symbol, Law]) -> None:
        self._laws, self._ranges = laws, box_of(laws)
        self._known: dict[sp.Expr, sp.Expr] = {}

    def _range(self, node: sp.Expr) -> Range:
        return range_over(node, self._ranges, remember=self._ranges)

    def _is_clear_of_zero(self, node: sp.Expr) -> bool:
        low, high = (known_sign(end.value) for end in self._range(node))
        return low == 1 or high == -1

    def _lies_on_a_lattice(self, node: sp.Expr) -> bool:
        """A rational polynomial in counts is 0 or else clear of 0."""
        if node.is_Add or node.is_Mul:
            return all(map(self._lies_on_a_lattice, node.args))
        law = self._laws.get(node)
        return bool(node.is_Rational or (isinstance(law, Measure) and law.discrete))

    def degree(self, node: sp.Expr) -> sp.Expr:
        if node not in self._known:
            degree = self._by_operation(node)
            if degree is sp.oo and not any(end.value.is_infinite for end in self._range(node)):
                degree = sp.S.Zero
            if degree is sp.oo and node.is_Mul:
                quotients = (
                    self._degree_of_quotient(node, f.base) for f in node.args if f.is_Pow and f.exp.is_negative
                )
                degree = min(quotients, default=sp.oo)
            has_several_variables = len(node.free_symbols & self._laws.keys()) > 1
            self._known[node] = (
                self._degree_of_composition(node) if degree is sp.oo and has_several_variables else degree
            )
        return self._known[node]

    def _by_operation(self, node: sp.Expr) -> sp.Expr:
        if node.is_Symbol or node.is_number:
            return sp.Integer(node in self._laws)
        if node.is_Add or node.is_Mul:
            return (max if node.is_Add else sum)(map(self.degree, node.args))
        if isinstance(node, sp.Pow | fn.held_power) and node.args[1].is_Rational:
            base, exponent = node.args
            if exponent > 0:
                return exponent * self.degree(base)
            return sp.S.Zero if self._is_clear_of_zero(base) or self._lies_on_a_lattice(base) else sp.oo
        if fn.entry_of(node).is_bounded:
            return sp.S.Zero
        if fn.entry_of(node).linear_growth:
            return max(map(self.degree, node.args[1:] if isinstance(node, fn.cases | fn.pick) else node.args))
        return self._degree_of_log(node.args[0]) if isinstance(node, sp.log) else sp.oo

    def _degree_of_log(self, u: sp.Expr) -> sp.Expr:
        if isinstance(u, sp.exp | fn.held_exp | fn.sigmoid | fn.softplus | sp.cosh):
            return self.degree(u.args[0])
        if isinstance(u, fn.normal_cdf | sp.erfc):
            return 2 * self.degree(u.args[0])
        if u.is_Pow and u.exp.is_number:
            return self._degree_of_log(u.base if self._range(u.base).sign == 1 else fn.absolute(u.base))
        has_positive_parts = (u.is_Add or u.is_Mul) and all(self._range(arg).sign == 1 for arg in u.args)
        if has_positive_parts and (degree := max(map(self._degree_of_log, u.args))) is not sp.oo:
            return degree
        if self.degree(u) is sp.oo:
            return sp.oo
        return (
            min(self.degree(u), sp.S.One)
            if self._is_clear_of_zero(u)
            else sp.S.One
            if self._vanishes_on_a_plane(u)
            else sp.oo
        )

    def _vanishes_on_a_plane(self, u: sp.Expr) -> bool:
        """Whether u is |a·x + rest|, for a number a and a variable x of its own whose density is bounded."""
        if not isinstance(u, fn.absolute) or any(law.free_symbols for law in self._laws.values()):
            return False
        slopes = {x: u.switch.diff(x) for x in u.free_symbols if x in self._laws and not self._laws[x].discrete}
        straight = [x for x, a in slopes.items() if a.is_number and a != 0 and not fn.innermost_kink(u.switch, x)]
        return len(slopes) > 1 and any(self._range(self._laws[x].density(x)).high.value.is_finite for x in straight)

    def _degree_of_quotient(self, product: sp.Expr, total: sp.Expr) -> sp.Expr:
        """Of a product that divides by a sum of terms that are not negative, as a softmax or a unit vector does."""
        terms = sp.Add.make_args(total)
        if not total.is_Add or any(-1 in self._range(term).signs for term in terms):
            return sp.oo
        powers = [term.as_independent(*self._laws, as_Add=False) for term in terms]
        powers = [rest.as_base_exp() for factor, rest in powers if factor.is_number and known_sign(factor)]

        def weigh(node: sp.Expr) -> Weight:
            """Its degree, and the least and the greatest power of the sum that is left beside that."""
            base, exponent = node.as_base_exp()
            if base == total and exponent.is_Rational:
                return sp.S.Zero, exponent, exponent
            ratios = (sp.cancel(exponent / own) for other, own in powers if other == base != 1)
            if power := next((ratio for ratio in ratios if ratio.is_Rational and ratio > 0), None):
                return sp.S.Zero, power, power
            if node.is_Pow and exponent.is_Integer and exponent > 0:
                return tuple(exponent * each for each in weigh(base))
            if node.is_Add or node.is_Mul:
                degrees, least, most = zip(*map(weigh, node.args), strict=True)
                return (max(degrees), min(least), max(most)) if node.is_Add else (sum(degrees), sum(least), sum(most))
            return self.degree(node), sp.S.Zero, sp.S.Zero

        degree, least, most = weigh(product)
        if least < 0 and not self._is_clear_of_zero(total):
            return sp.oo
        return degree + most * self.degree(total) if most > 0 else degree

    def _degree_of_composition(self, node: sp.Expr) -> sp.Expr:
        """Of h(u) times a factor of known degree, where the growth of h is worked out in its one argument."""
        arguments = {function.args[-1] for function in node.atoms(sp.Function)}
        parts = {arg: sp.factor_terms(arg.as_independent(*self._laws, as_Add=True)[1]) for arg in arguments}
        cores = {part.as_independent(*self._laws, as_Add=False)[1] for part in parts.values() if part.free_symbols}
        for u in sorted(cores, key=sp.default_sort_key):
            alike = {
                arg: arg - sp.expand_mul(part) + part / u * _T for arg, part in parts.items() if (part / u).is_number
            }
            rest, h = sp.factor_terms(node.xreplace(alike)).as_independent(_T, as_Add=False)
            if h.free_symbols != {_T} or sp.oo in (self.degree(u), self.degree(rest)):
                continue
            if (degree := _degree_in_one_argument(h, self._range(u))) is not None:
                return self.degree(rest) + degree * self.degree(u)
        return sp.oo


def _degree_in_one_argument(h: sp.Expr, span: Range) -> int | None:
    """The degree of a function that is bounded at each finite end of its pieces."""
    with suppress(UnknownAsymptotics):
        found, degree = pieces(h, _T, span.low.value, span.high.value), 0
        if any(piece.fault is not None or piece.unsure is not None for piece in found):
            return None
        for piece, end in ((p, end) for p in found for end in (End(p.low, 1), End(p.high, -1))):
            size = leading(piece.expr, _T, end).size
            allowed = range(_HIGHEST + 1 if end.point.is_infinite else 1)
            enough = next((n for n in allowed if size is None or compare(size, raised(X, n) if n else ()) <= 0), None)
            if enough is None:
                return None
            degree = max(degree, enough)
        return degree
    return None
