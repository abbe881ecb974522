"""Moments over a group, by elimination."""

import sympy as sp

from symgrad._probability.elimination import averaged, steps
from symgrad._symbolic.nodes import Draws, Expectation, group


class Group:
    def __init__(self, expr: sp.Expr, draws: Draws, size: int) -> None:
        self.expr, self.draws, self.size = expr, group(draws, size), size

    @property
    def parts(self) -> list[sp.Expr]:
        return averaged(self.expr, self.draws)

    def moment(self, order: int) -> sp.Expr:
        tree = Expectation.over(self.expr**order, self.draws)
        return [tree, *(line for _, line in steps(tree))][-1]
