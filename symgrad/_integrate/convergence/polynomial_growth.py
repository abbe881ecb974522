"""Reads from an expression's form whether a polynomial bounds it, in any number of variables.

Most costs of machine learning are of this kind, and then exist as soon as their laws have enough moments.
"""

from collections.abc import Mapping
from functools import cache

import sympy as sp

from symgrad._balls.signs import known_sign
from symgrad._integrate.convergence.ranges import Range, box_of, range_over
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Law


def polynomial_degree(expr: sp.Expr, laws: Mapping[sp.Symbol, Law]) -> sp.Expr | None:
    """An n such that |expr| is at most a constant times (1 + Σ|x|)**n wherever it is real, if its form shows one."""
    box = box_of(laws)
    known: dict[sp.Expr, Range] = dict(box)

    def span(node: sp.Expr) -> Range:
        return range_over(node, known, remember=known)

    @cache
    def size(node: sp.Expr) -> sp.Expr:
        if node.is_Symbol or node.is_number:
            return sp.Integer(node in laws)
        if node.is_Add or node.is_Mul:
            degree = (max if node.is_Add else sum)(map(size, node.args))
        elif isinstance(node, sp.Pow | fn.held_power) and node.args[1].is_Rational:
            degree = abs(node.args[1]) * (size if node.args[1] > 0 else inverse)(node.args[0])
        elif fn.entry_of(node).is_bounded:
            degree = sp.S.Zero
        elif fn.entry_of(node).linear_growth:
            degree = max(map(size, node.args[1:] if isinstance(node, fn.cases | fn.pick) else node.args))
        else:
            degree = logarithm(node.args[0]) if isinstance(node, sp.log) else sp.oo
        if degree is sp.oo and node.is_Mul:
            degree = min((softmax(node, f.base) for f in node.args if f.is_Pow and f.exp.is_negative), default=sp.oo)
        return sp.S.Zero if degree is sp.oo and not any(end.value.is_infinite for end in span(node)) else degree

    def inverse(node: sp.Expr) -> sp.Expr:
        """Of 1/node."""
        low, high = (known_sign(end.value) for end in span(node))
        return sp.S.Zero if low == 1 or high == -1 else sp.oo

    def softmax(product: sp.Expr, total: sp.Expr) -> sp.Expr:
        """Of a product that divides by a sum of exponentials, each of which is at most a constant times that sum."""
        terms = [term.as_independent(*laws, as_Add=False) for term in sp.Add.make_args(total)]
        if not all(c.is_number and known_sign(c) == 1 and (e == 1 or isinstance(e, sp.exp)) for c, e in terms):
            return sp.oo

        def weigh(node: sp.Expr) -> tuple[sp.Expr, sp.Expr, sp.Expr]:
            """Its degree, and the least and the greatest power of the sum that is left beside that."""
            if isinstance(node, sp.exp):
                ratios = (sp.cancel(node.exp / e.exp) for _, e in terms if e != 1)
                if power := next((ratio for ratio in ratios if ratio.is_Rational and ratio > 0), None):
                    return sp.S.Zero, power, power
            if node == total or (node.is_Pow and node.base == total and node.exp.is_Rational):
                return sp.S.Zero, *[node.as_base_exp()[1]] * 2
            if node.is_Pow and node.exp.is_Integer and node.exp > 0:
                return tuple(node.exp * each for each in weigh(node.base))
            if node.is_Add or node.is_Mul:
                degrees, least, most = zip(*map(weigh, node.args), strict=True)
                return (max(degrees), min(least), max(most)) if node.is_Add else (sum(degrees), sum(least), sum(most))
            return size(node), sp.S.Zero, sp.S.Zero

        degree, least, most = weigh(product)
        return degree if most <= 0 and (least == 0 or inverse(total) == 0) else sp.oo

    def logarithm(node: sp.Expr) -> sp.Expr:
        """Of log(node)."""
        if isinstance(node, sp.exp | fn.held_exp | fn.sigmoid | fn.softplus | sp.cosh):
            return size(node.args[0])
        if isinstance(node, fn.normal_cdf | sp.erfc):
            return 2 * size(node.args[0])
        if isinstance(node, sp.Pow) and node.exp.is_number and span(node.base).sign == 1:
            return logarithm(node.base)
        if (node.is_Add or node.is_Mul) and all(span(arg).sign == 1 for arg in node.args):
            return max(map(logarithm, node.args))
        return min(size(node), sp.S.One) if inverse(node) == 0 and size(node) is not sp.oo else sp.oo

    degree = size(expr)
    return None if degree is sp.oo else degree
