"""Reads the text of a measure, such as `Gamma(a, rate=b)`."""

import ast
from typing import NamedTuple, TypeAlias

import sympy as sp

from symgrad._symbolic.parser import ExtraWords, Reader

Argument: TypeAlias = "sp.Expr | bool | list[Argument]"


class MeasureCall(NamedTuple):
    """A family's name and arguments. `parts` are those of the arguments as typed that may be undefined."""

    name: str
    args: list[Argument]
    keywords: dict[str, Argument]
    parts: tuple[sp.Expr, ...]


def called_name(text: str) -> str | None:
    """The name of the outermost call, where the whole text is one call."""
    call = Reader(text).tree("eval").body
    return call.func.id if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) else None


def read_call(text: str, extra: ExtraWords | None = None) -> MeasureCall:
    reader = Reader(text, extra)
    return call_at(reader, reader.tree("eval").body)


def call_at(reader: Reader, call: ast.expr) -> MeasureCall:
    """The measure at one node of a text. The reader must have read nothing else."""
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and all(k.arg for k in call.keywords)):
        raise reader.error("a measure is a family with its arguments, such as Normal(mu, sigma)")

    def argument(node: ast.expr) -> Argument:
        if (items := reader.items(node)) is not None:
            return [argument(item) for item in items]
        flag = reader.flag(node)
        return reader.expression(node) if flag is None else flag

    keywords = {str(keyword.arg): argument(keyword.value) for keyword in call.keywords}
    if len(keywords) < len(call.keywords):
        raise reader.error("a keyword is given twice")
    return MeasureCall(call.func.id, [argument(node) for node in call.args], keywords, tuple(reader.parts))
