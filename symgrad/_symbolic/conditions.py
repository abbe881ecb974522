"""Conditions on parameters: what a measure needs to exist, and what a formula needs to hold."""

from dataclasses import dataclass, field
from typing import Literal

import sympy as sp

from symgrad._symbolic import functions as fn

Relation = Literal[">", ">=", "!=", "==", "whole"]

_SIGNS = {">": (1,), ">=": (0, 1), "!=": (-1, 1), "==": (0,), "whole": (0,)}


@dataclass(frozen=True)
class Condition:
    """`expr` stands in `relation` to 0, or is a whole number. `why` says so in words, for a refusal."""

    expr: sp.Expr
    relation: Relation = ">"
    why: str = field(default="", compare=False)

    @property
    def tested(self) -> sp.Expr:
        """The expression whose sign decides."""
        return sp.sin(sp.pi * self.expr) if self.relation == "whole" else self.expr

    def admits(self, sign: int | None) -> bool:
        return sign in _SIGNS[self.relation]

    def relational(self) -> sp.Basic:
        """The condition as a person would write it: a > 1 rather than a − 1 > 0."""
        if self.relation == "whole":
            return sp.Eq(sp.floor(self.expr), self.expr, evaluate=False)
        terms = sp.Add.make_args(self.expr)
        right = -sp.Add(*(term for term in terms if term.could_extract_minus_sign()))
        left = self.expr + right
        relational = sp.Rel(left, right, self.relation, evaluate=False)
        return relational.reversed if left.is_number else relational


NEVER = Condition(sp.S.NegativeOne, ">=")


def domain_of(node: sp.Basic) -> Condition | None:
    """What the outermost operation of `node` needs in order to be a finite real number, if anything."""
    domain = fn.entry_of(node).domain
    needs = domain(*node.args) if domain else None
    return Condition(*needs) if needs else None


def domains_in(expr: sp.Basic) -> dict[sp.Expr, Condition]:
    """What each part of `expr` needs in order to be real. In a branch, that holds only where it is taken."""
    found: dict[sp.Expr, Condition] = {}
    for node in fn.eager_parts(expr):
        if needs := domain_of(node):
            found[node] = needs
        elif isinstance(node, fn.cases | fn.pick):
            selector, *branches = node.args
            for branch in dict.fromkeys(branches):
                for part, needs in domains_in(branch).items():
                    guarded, tested = (
                        node.func(selector, *(taken if other == branch else 1 for other in branches))
                        for taken in (part, needs.expr)
                    )
                    found[guarded] = Condition(tested, needs.relation)
    return found
