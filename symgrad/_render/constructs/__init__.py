"""Writes everything that is not arithmetic, by a rule for each class of node."""

import sympy as sp

from symgrad._render.constructs import functions, operators, structures
from symgrad._render.constructs.functions import applied
from symgrad._render.constructs.typesetter import Part, Typesetter

__all__ = ["applied", "construct", "is_statement"]

_RULES = functions.RULES | operators.RULES | structures.RULES


def construct(writer: Typesetter, node: sp.Basic, display: bool) -> Part:
    rule = next((_RULES[kind] for kind in type(node).__mro__ if kind in _RULES), functions.by_name)
    return rule(writer, node, display)


def is_statement(node: sp.Basic) -> bool:
    """Whether the node is no factor of a product: a condition, a law, a list or a matrix."""
    return not isinstance(node, sp.Expr) or isinstance(node, sp.MatrixBase)
