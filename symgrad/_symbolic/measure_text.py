"""Reads the text of a measure, such as `Gamma(a, rate=b)`."""

import ast
from typing import TypeAlias

import sympy as sp

from symgrad._symbolic.parser import Reader

Argument: TypeAlias = sp.Expr | list[sp.Expr]


def read_call(text: str) -> tuple[str, list[Argument], dict[str, Argument]]:
    """The family's name, its positional arguments and its keyword arguments."""
    reader = Reader(text)
    call = reader.tree("eval").body
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and all(k.arg for k in call.keywords)):
        raise reader.error("a measure is a family with its arguments, such as Normal(mu, sigma)")

    def argument(node: ast.expr) -> Argument:
        if isinstance(node, ast.List | ast.Tuple):
            return [reader.expression(item) for item in node.elts]
        return reader.expression(node)

    keywords = {str(keyword.arg): argument(keyword.value) for keyword in call.keywords}
    if len(keywords) < len(call.keywords):
        raise reader.error("a keyword is given twice")
    return call.func.id, [argument(node) for node in call.args], keywords
