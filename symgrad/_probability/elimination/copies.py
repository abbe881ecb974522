"""Moments of an estimator that is a function of means over a group of independent draws."""

from collections import Counter
from functools import cache
from itertools import combinations_with_replacement, product
from math import comb, factorial, prod

import sympy as sp

from symgrad._base import limits
from symgrad._base.errors import InputError, NoAnswer
from symgrad._probability.independence import holder, inseparable_sets, products
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, Law, Mean

_OUTCOMES, _DEGREE = 64, 16


class Group:
    def __init__(self, expr: sp.Expr, draws: dict[sp.Basic, Law], size: int) -> None:
        self.expr, self.draws, self.size = expr, draws, size
        self.variables = frozenset().union(*(bound.free_symbols for bound in draws))
        self.averaged: dict[sp.Expr, sp.Dummy] = {}
        self.polynomial = self._flattened(expr)
        if self.polynomial is not None and not self.polynomial.is_polynomial(*self.averaged.values()):
            self.polynomial = None

    def _flattened(self, node: sp.Expr) -> sp.Expr | None:
        """The expression in symbols for means of single draws. A mean is constant within its group."""
        if not node.has(Mean):
            return node
        args = [self._flattened(arg) for arg in node.args]
        if None in args:
            return None
        if not isinstance(node, Mean):
            return node.func(*args)
        means = frozenset(self.averaged.values())
        held = holder(means | self.variables)
        if any(tied & means and tied - means for tied in inseparable_sets(args[0], held)):
            return None
        terms = products(args[0], means, held).items()
        return sp.Add(*(a * (self.averaged.setdefault(b, sp.Dummy(real=True)) if held(b) else b) for b, a in terms))

    @property
    def parts(self) -> list[sp.Expr]:
        """The functions of one draw whose means it is made of."""
        return [
            part for part, name in self.averaged.items() if self.polynomial is not None and self.polynomial.has(name)
        ]

    def moment(self, order: int) -> sp.Expr:
        """E[expr**order]."""
        if self.polynomial is None:
            return self._by_counts(order)
        if not self.averaged:
            return self.polynomial**order
        parts = list(self.averaged)
        polynomial = sp.Poly(self.polynomial, *self.averaged.values(), domain="EX")
        if polynomial.total_degree() * order > _DEGREE:
            raise InputError(f"This moment has a degree in mean(...) past the limit of {_DEGREE}.")

        @cache
        def sums(counts: tuple[int, ...], free: int) -> sp.Expr:
            """E Π (sum of part j)**counts[j], over `free` draws: the first factor shares its draw with some others."""
            first = next((j for j, n in enumerate(counts) if n), None)
            if first is None or not free:
                return sp.Integer(first is None)
            rest, total = [n - (j == first) for j, n in enumerate(counts)], []
            for taken in product(*(range(n + 1) for n in rest)):
                shared = Expectation.over(parts[first] * sp.Mul(*map(sp.Pow, parts, taken)), self.draws)
                left = sums(tuple(n - k for n, k in zip(rest, taken, strict=True)), free - 1)
                total += [free * prod(map(comb, rest, taken)) * shared * term for term in sp.Add.make_args(left)]
            return sp.Add(*total)

        terms = ((c / self.size ** sum(counts), sums(counts, self.size)) for counts, c in (polynomial**order).terms())
        return sp.Add(*(c * term for c, total in terms for term in sp.Add.make_args(total)))

    def _by_counts(self, order: int) -> sp.Expr:
        """Under a finite law the group is described by how often each outcome occurs."""
        tables = {x: law.masses() for x, law in self.draws.items() if self.expr.has(x)}
        if not all(tables.values()):
            raise NoAnswer(
                "This loss is not a polynomial in mean(...), and the measure has no short list of values, so its "
                "moments are integrals over the whole group. Use a finite measure, or a polynomial loss."
            )
        kinds = prod(len(masses or ()) for masses in tables.values())
        if kinds > _OUTCOMES or comb(self.size + kinds - 1, self.size) > limits.TERMS:
            raise InputError(
                f"A group of {self.size} has more than {limits.TERMS:,} patterns of counts. Use fewer samples."
            )
        choices = product(
            *([(sp.Integer(k), m) for k, m in enumerate(masses or ()) if m != 0] for masses in tables.values())
        )
        outcomes = [
            (dict(zip(tables, (k for k, _ in choice), strict=True)), sp.Mul(*(m for _, m in choice)))
            for choice in choices
        ]
        total = []
        for draw in combinations_with_replacement(range(len(outcomes)), self.size):
            counts = Counter(draw)
            ways = factorial(self.size) // prod(map(factorial, counts.values()))
            value = self._averaged(self.expr, [(outcomes[i][0], sp.Rational(n, self.size)) for i, n in counts.items()])
            total.append(sp.Mul(ways, *(outcomes[i][1] ** n for i, n in counts.items()), value**order))
        return sp.Add(*total)

    @staticmethod
    def _averaged(expr: sp.Expr, shares: list[tuple[dict[sp.Basic, sp.Expr], sp.Rational]]) -> sp.Expr:
        def average(e: sp.Expr) -> sp.Expr:
            return sp.Add(*(share * fn.substitute(e, values, hold_logs=False) for values, share in shares))

        return expr.replace(Mean, average)
