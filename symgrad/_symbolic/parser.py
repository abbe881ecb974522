"""Expression text to SymPy, through Python's parser and a list of allowed nodes. Nothing is executed."""

import ast
import io
import keyword
import re
import tokenize
import unicodedata
import warnings
from collections.abc import Callable, Mapping
from functools import reduce

import sympy as sp

from symgrad._base import limits
from symgrad._base.errors import InputError, unknown
from symgrad._symbolic import functions
from symgrad._symbolic.numbers import exact

Builder = Callable[..., sp.Expr]

CONSTANTS = {"pi": sp.pi, "π": sp.pi, "e": sp.E, "inf": sp.oo}
_SYMPY_NAMES = ("log", "sin", "cos", "tan", "atan", "sinh", "cosh", "tanh", "erf", "erfc")
_SPELLINGS = str.maketrans({"−": "-", "^": "**"})
_MARK = "_keyword_"


def power(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    """base**exponent, refused past the limit on powers."""
    if base is sp.E:
        return _exp(exponent)
    too_large = exponent.is_Rational and abs(exponent) > limits.EXPONENT
    result = sp.S.One if too_large else functions.power(base, exponent)
    if too_large or any(p.exp.is_Rational and abs(p.exp) > limits.EXPONENT for p in result.atoms(sp.Pow)):
        raise InputError(f"a power is past the limit of {limits.EXPONENT} on exponents")
    return result


def _exp(argument: sp.Expr) -> sp.Expr:
    logs = {log: functions.held_log(log.args[0]) for log in argument.atoms(sp.log) if log.is_number}
    large = any(max(abs(r.p), r.q) > 20 for r in argument.xreplace(dict.fromkeys(logs, sp.pi)).atoms(sp.Rational))
    return sp.exp(argument.xreplace(logs) if large else argument)  # SymPy would write out 2**n for exp(n*log(2))


FUNCTIONS: dict[str, Builder] = {
    "exp": _exp,
    "sqrt": lambda u: functions.power(u, sp.S.Half),
    **{name: getattr(sp, name) for name in _SYMPY_NAMES},
    "gamma": functions.gamma,
    "loggamma": functions.loggamma,
    "digamma": lambda u: functions.polygamma(0, u),
    "abs": functions.absolute,
    "sign": functions.signum,
    "min": lambda *args: reduce(functions.minimum, args),
    "max": lambda *args: reduce(functions.maximum, args),
    "relu": functions.relu,
    "step": functions.step,
    "sigmoid": functions.sigmoid,
    "softplus": functions.softplus,
}


def symbol(name: str) -> sp.Symbol:
    """The one symbol that a name stands for. Two symbols of one name would differentiate to a silent 0."""
    return sp.Symbol(unicodedata.normalize("NFKC", name), real=True)


def parse(text: str, extra: Mapping[str, Builder] | None = None) -> sp.Expr:
    """Reads one expression. `extra` adds functions of one argument."""
    reader = Reader(text, extra)
    return reader.expression(reader.tree("eval").body)


class Reader:
    """Reads the parts of one piece of text. Its errors quote that text."""

    def __init__(self, text: str, extra: Mapping[str, Builder] | None = None) -> None:
        if len(text) > limits.TEXT_LENGTH:
            raise InputError(f"The text has {len(text):,} characters, past the limit of {limits.TEXT_LENGTH:,}.")
        self.text, self._functions = text, {**FUNCTIONS, **(extra or {})}
        self._numbers: list[str] = []

    def error(self, cause: str) -> InputError:
        shown = self.text if len(self.text) <= 80 else self.text[:77] + "..."
        return InputError(f"Cannot read {shown!r}: {cause.rstrip('.')}.")

    def tree(self, mode: str) -> ast.Expression:
        """Python's syntax tree. `mode` is "eval" for an expression, or "exec" for statements."""
        source = self.text.translate(_SPELLINGS).strip()
        source = " ".join(source.split()) if mode == "eval" else re.sub(r"\s*[\r\n]\s*", "\n", source)
        if not source:
            raise self.error("it is empty")
        if odd := next((c for c in source if c in "#\\'\"\0" or unicodedata.category(c) in ("No", "Cs")), None):
            raise self.error(f"{odd!r} has no meaning here; write formulas like x**2 or exp(-k*x)")
        try:
            with warnings.catch_warnings(action="ignore"):
                tokens = [self._token(token) for token in tokenize.generate_tokens(io.StringIO(source).readline)]
                return ast.parse(tokenize.untokenize(tokens), mode=mode)  # type: ignore[return-value]
        except (RecursionError, MemoryError):
            raise self.error(f"it nests past the limit of {limits.NESTING} levels") from None
        except (SyntaxError, tokenize.TokenError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            raise self.error("it is not a formula. Check its brackets, and write products with *, as in 2*x") from None

    def _token(self, token: tokenize.TokenInfo) -> tuple[int, str]:
        if token.type == tokenize.NUMBER:  # by its index, so that Python never rounds it to a float
            self._numbers.append(token.string)
            return token.type, str(len(self._numbers) - 1)
        hidden = token.type == tokenize.NAME and keyword.iskeyword(token.string)
        return token.type, _MARK + token.string if hidden else token.string

    def expression(self, node: ast.AST) -> sp.Expr:
        try:
            result = functions.internal(self._visit(node, 0))
        except InputError as error:
            raise self.error(str(error)) from None
        if result.has(sp.nan, sp.zoo, sp.I, sp.AccumBounds) or (result.is_number and result.is_extended_real is False):
            raise self.error("part of it is not a real number, like 1/0, log(0) or sqrt(-1)")
        return result

    def _visit(self, node: ast.AST, depth: int) -> sp.Expr:
        if depth > limits.NESTING:
            raise InputError(f"it nests past the limit of {limits.NESTING} levels")
        match node:
            case ast.Constant(value=int(index)):
                return exact(self._numbers[index], "each number")
            case ast.Name(id=name):
                name = name.removeprefix(_MARK)
                return CONSTANTS[name] if name in CONSTANTS else symbol(name)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as op, operand=operand):
                return self._visit(operand, depth + 1) * (-1 if isinstance(op, ast.USub) else 1)
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                return sp.Add(*(-e if flip else e for e, flip in self._run(node, ast.Add, ast.Sub, depth)))
            case ast.BinOp(op=ast.Mult() | ast.Div()):
                return _sized(sp.Mul(*(1 / e if flip else e for e, flip in self._run(node, ast.Mult, ast.Div, depth))))
            case ast.BinOp(op=ast.Pow(), left=left, right=right):
                return _sized(power(self._visit(left, depth + 1), self._visit(right, depth + 1)))
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]):
                return self._call(name.removeprefix(_MARK), args, depth)
        raise InputError("only numbers, names, + - * / ** and calls such as exp(x) are allowed")

    def _run(self, node: ast.AST, plus: type, minus: type, depth: int) -> list[tuple[sp.Expr, bool]]:
        """The operands of a long sum or product, which counts as one level of nesting."""
        operands = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, plus | minus):
            operands.append((self._visit(node.right, depth + 1), isinstance(node.op, minus)))
            node = node.left
        return [(self._visit(node, depth + 1), False), *reversed(operands)]

    def _call(self, name: str, args: list[ast.expr], depth: int) -> sp.Expr:
        if name not in self._functions:
            raise unknown("function", name, self._functions)
        several = name in ("min", "max")
        if len(args) < 2 if several else len(args) != 1:
            raise InputError(f"{name} takes {'two or more arguments' if several else 'one argument'}; got {len(args)}")
        values = [self._visit(arg, depth + max(1, len(args) - 1)) for arg in args]
        if any(v.has(sp.nan, sp.zoo, sp.I, sp.oo, -sp.oo) or v.is_extended_real is False for v in values):
            raise InputError(f"the argument of {name} is not a finite real number")
        return self._functions[name](*values)


def _sized(expr: sp.Expr) -> sp.Expr:
    number = expr.as_coeff_Mul()[0]
    if number.is_Rational and max(abs(number.p), number.q).bit_length() > 3.33 * limits.NUMBER_DIGITS:
        raise InputError(f"a number is past the limit of {limits.NUMBER_DIGITS:,} digits")
    return expr
