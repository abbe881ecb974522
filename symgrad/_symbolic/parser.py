"""Expression text to SymPy, through Python's parser and a list of allowed nodes. Nothing is executed."""

import ast
import copy
import io
import keyword
import re
import tokenize
import unicodedata
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import cast

import sympy as sp

from symgrad._base import limits
from symgrad._base.errors import InputError, unknown
from symgrad._symbolic import functions as fn
from symgrad._symbolic.numbers import exact
from symgrad._symbolic.typed import Typed, applied

# Further functions that one kind of text may call. A bare callable takes one argument.
ExtraWords = Mapping[str, fn.Word | Callable[..., sp.Expr]]

CONSTANTS = {"pi": sp.pi, "π": sp.pi, "e": sp.E, "inf": sp.oo}
_SPELLINGS = str.maketrans({"−": "-", "^": "**", "≤": "<=", "≥": ">=", "≠": "!="})
_MARK = "_keyword_"
# Python nests a + b + c + ... to the left, and gives up on some thousand terms. Its chains of comparisons are flat, so
# + and − are handed to it as two comparisons that text has no other use for. & and | then bind more loosely than those.
_INFIX = {"+": "is", "-": "is not", "&": "and", "|": "or"}
_RELATIONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_ELSEWHERE = {
    "stop": "belongs in the `loss` of the estimator `surrogate`",
    **dict.fromkeys(["std", "var", "rank"], "is taken over a group, in the `loss` of the estimator `surrogate`"),
    "mean": "is taken over a group, in the `loss` of the estimator `surrogate`. Over K copies, write sum(e)/K",
    **dict.fromkeys(["floor", "ceil", "round", "log_prob"], "cannot be used here"),
    "clamp": "is written clip(e, low, high)",
}


def symbol(name: str) -> sp.Symbol:
    """The one symbol that a name stands for. Two symbols of one name would differentiate to a silent 0."""
    return sp.Symbol(unicodedata.normalize("NFKC", name), real=True)


def either(*truths: sp.Expr) -> sp.Expr:
    return 1 - sp.Mul(*(1 - truth for truth in truths))


def _as_words(extra: ExtraWords) -> dict[str, fn.Word]:
    return {name: word if isinstance(word, fn.Word) else fn.Word(word) for name, word in extra.items()}


class Reader:
    """Reads the parts of one piece of text. Its errors quote that text.

    Attributes:
        parts: What may be undefined in all that it has read so far. See `Typed`.
    """

    def __init__(self, text: str, extra: ExtraWords | None = None) -> None:
        if len(text) > limits.TEXT_LENGTH:
            raise InputError(f"The text has {len(text):,} characters, past the limit of {limits.TEXT_LENGTH:,}.")
        self.text, self._words = text, fn.WORDS | _as_words(extra or {})
        self.parts: list[sp.Expr] = []
        self._numbers: list[str] = []

    def with_words(self, extra: ExtraWords, *, without: str) -> "Reader":
        """A reader of the same text, for a stretch of it that has words of its own."""
        other = copy.copy(self)
        other._words = {name: word for name, word in self._words.items() if name != without} | _as_words(extra)
        other.parts = []
        return other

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
                return ast.parse(tokenize.untokenize(self._tokens(source)), mode=mode)  # type: ignore[return-value]
        except (RecursionError, MemoryError):
            raise self.error(f"it nests past the limit of {limits.NESTING} levels, or is one huge product") from None
        except (SyntaxError, tokenize.TokenError, ValueError):
            is_choice = re.search(r"\bif\b.*\belse\b", source)
            advice = "a choice as where(test, a, b)" if is_choice else "products with *, as in 2*x"
            if not is_choice and re.search(r"\S\s+(and|or)\b", source):
                advice = "'and' as & and 'or' as |, as in (x > 0) & (y == 1)"
            raise self.error(f"it is not a formula. Check its brackets, and write {advice}") from None

    def _tokens(self, source: str) -> Iterator[tuple[int, str]]:
        follows_operand = False
        for kind, string, *_ in tokenize.generate_tokens(io.StringIO(source).readline):
            if kind == tokenize.NUMBER:  # by its index, so that Python never rounds it to a float
                self._numbers.append(string)
                yield kind, str(len(self._numbers) - 1)
            elif follows_operand and string in _INFIX:
                yield tokenize.NAME, f" {_INFIX[string]}"
            else:
                yield kind, _MARK + string if kind == tokenize.NAME and keyword.iskeyword(string) else string
            follows_operand = kind in (tokenize.NAME, tokenize.NUMBER) or string in (")", "]")

    def with_names_written_out(self) -> ast.expr:
        """The last expression of text such as "a = x + 1; a*a", with each name that was given replaced by its value."""
        *assignments, last = cast(ast.Module, self.tree("exec")).body
        values, sizes = dict[str, ast.expr](), dict[str, int]()
        for statement in assignments:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    sizes[name], values[name] = _size(value, sizes), _written_out(value, values)
                case _:
                    raise self.error("each statement but the last names one part, as in A = stop(f); A*log_p")
        if not isinstance(last, ast.Expr):
            raise self.error("it must end with an expression, as in A = stop(f); A*log_p")
        if _size(last.value, sizes) > limits.TEXT_LENGTH:
            raise self.error(f"with its names written out it passes the limit of {limits.TEXT_LENGTH:,} operations")
        return _written_out(last.value, values)

    def flag(self, node: ast.AST) -> bool | None:
        """The value of a node that is True or False."""
        return {f"{_MARK}True": True, f"{_MARK}False": False}.get(getattr(node, "id", ""))

    def items(self, node: ast.expr) -> list[ast.expr] | None:
        """Those of a list, which may be a row of a table, as in [[p, 1 - p], [0.3, 0.7]][s]. None for anything else."""
        table, levels = node, 0
        while isinstance(table, ast.Subscript):
            levels += len(_indices(table))
            table = table.value
        rows = [table]
        for _ in range(levels):
            rows = [entry for row in rows for entry in getattr(row, "elts", ())]
        lists = [row.elts for row in rows if isinstance(row, ast.List | ast.Tuple)]
        if not (lists and levels):
            return lists[0] if lists else None
        if len(lists) < len(rows) or len(set(map(len, lists))) > 1:
            raise self.error("the rows of a table must have the same length")
        first = len(self._numbers)
        self._numbers += map(str, range(len(lists[0])))
        return [ast.Subscript(node, ast.Constant(index)) for index in range(first, len(self._numbers))]

    def expression(self, node: ast.AST) -> sp.Expr:
        try:
            result, parts = self._visit(node, 0).finished()
        except InputError as error:
            raise self.error(str(error)) from None
        if any(map(_is_not_real, (result, *parts))):
            raise self.error("part of it is not a real number, like 1/0, log(0), sqrt(-1) or an index off a table")
        self.parts += parts
        return result

    def _visit(self, node: ast.AST, depth: int) -> Typed:
        if depth > limits.NESTING:
            raise InputError(f"it nests past the limit of {limits.NESTING} levels")
        inner = partial(self._visit, depth=depth + 1)
        match node:
            case ast.Constant(value=int(index)):
                return Typed(exact(self._numbers[index], "each number"))
            case ast.Name(id=name):
                name = name.removeprefix(_MARK)
                return Typed(CONSTANTS[name] if name in CONSTANTS else symbol(name))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as op, operand=operand):
                return _signed(inner(operand), isinstance(op, ast.USub))
            case ast.BinOp(op=ast.Add() | ast.Sub() as op, left=left, right=right):  # from += and -=
                return applied(sp.Add, [inner(left), _signed(inner(right), isinstance(op, ast.Sub))])
            case ast.BinOp(op=ast.Mult() | ast.Div()):
                return _sized(self._product(node, inner))
            case ast.BinOp(op=ast.Pow(), left=left, right=right):
                return _sized(applied(fn.limited_power, [inner(left), inner(right)]))
            case ast.BinOp(op=ast.Mod(), left=left, right=right) if "floor" in self._words:
                return _remainder(inner(left), inner(right))
            case ast.Compare():
                return self._sums_and_comparisons(node, inner)
            case ast.BoolOp(op=op, values=values):
                truths = [applied(fn.where, [inner(value), Typed(sp.S.One), Typed(sp.S.Zero)]) for value in values]
                return applied(sp.Mul if isinstance(op, ast.And) else either, truths)
            case ast.Subscript():
                return self._table(node, [], depth)
            case ast.Call(func=ast.Name(id=name)):
                return self._call(name.removeprefix(_MARK), node, depth)
            case ast.Call(func=ast.Attribute(attr=name)) | ast.Attribute(attr=name):
                raise InputError(f"a name has no dots here. Write {name} on its own, as in exp(x) or pi")
        raise InputError(
            "only numbers, names, + - * / **, comparisons, calls such as exp(x) and tables such as [1, 0.2][x] "
            "are allowed"
        )

    @staticmethod
    def _product(node: ast.AST, inner: Callable[[ast.AST], Typed]) -> Typed:
        """A long product counts as one level of nesting."""
        factors = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div):
            factor = inner(node.right)
            factors.append(applied(lambda e: 1 / e, [factor]) if isinstance(node.op, ast.Div) else factor)
            node = node.left
        return applied(sp.Mul, [inner(node), *reversed(factors)])

    @staticmethod
    def _sums_and_comparisons(node: ast.Compare, inner: Callable[[ast.AST], Typed]) -> Typed:
        sums, relations = [[inner(node.left)]], []
        for op, operand in zip(node.ops, node.comparators, strict=True):
            if type(op) in _RELATIONS:
                relations.append(_RELATIONS[type(op)])
                sums.append([])
            sums[-1].append(_signed(inner(operand), isinstance(op, ast.IsNot)))
        sides = [applied(sp.Add, terms) for terms in sums]
        if not relations:
            return sides[0]
        _check_finite("a comparison", sides)
        pairs = zip(relations, pairwise(sides), strict=True)
        return applied(sp.Mul, [applied(partial(fn.comparison, relation), pair) for relation, pair in pairs])

    def _table(self, node: ast.AST, indices: list[Typed], depth: int) -> Typed:
        """Nested lists take an index for each level, as table[s][a] or table[s, a]."""
        if isinstance(node, ast.Subscript):
            own = (self._visit(index, depth + 1) for index in _indices(node))
            return self._table(node.value, [*own, *indices], depth + 1)
        if not indices:
            return self._visit(node, depth + 1)
        if not isinstance(node, ast.List | ast.Tuple) or not node.elts:
            raise InputError("only a list can be indexed, as in [1, 0.2, 0][x]. Write x1 for a numbered name")
        entries = [self._table(entry, indices[1:], depth + 1) for entry in node.elts]
        return applied(fn.pick, [indices[0], *entries])

    def _call(self, name: str, node: ast.Call, depth: int) -> Typed:
        if name not in self._words:
            raise (
                InputError(f"{name}(...) {_ELSEWHERE[name]}")
                if name in _ELSEWHERE
                else unknown("function", name, self._words)
            )
        word, count = self._words[name], len(node.args)
        if count < word.fewest if word.arity is None else count != word.arity:
            wanted = {None: f"{'one' if word.fewest == 1 else 'two'} or more arguments", 1: "one argument"}.get(
                word.arity, f"{word.arity} arguments"
            )
            raise InputError(f"{name} takes {wanted}; got {count}")
        options = {str(each.arg): self._visit(each.value, depth + 1).expr for each in node.keywords}
        if sorted(options) != sorted(word.keywords) or not all(value.is_Integer for value in options.values()):
            usage = ", ".join(f"{key}=1" for key in word.keywords)
            raise InputError(
                f"{name} needs a whole number by name, as in {name}(e, {usage})"
                if usage
                else f"{name} takes no keywords"
            )
        if word.reads_syntax:
            return word.build(self, node.args, partial(self._visit, depth=depth + 1))
        levels = max(count - 1, 1) if name in ("min", "max") else 1  # they nest in pairs
        if word.build is fn.where and word.bounds:
            _check_finite(name, [test := self._visit(node.args[0], depth + 1)])
            return applied(fn.where, [test, *(self._branch(arg, depth + 1) for arg in node.args[1:])])
        values = [self._visit(arg, depth + levels) for arg in node.args]
        _check_finite(name, [v for k, v in enumerate(values) if not (k and word.bounds and v.expr in (sp.oo, -sp.oo))])
        build = partial(word.build, **{key: int(value) for key, value in options.items()}) if options else word.build
        return applied(build, values)

    def _branch(self, node: ast.AST, depth: int) -> Typed:
        """In a log-density, a branch of `where` may be -inf or log(0)."""
        match node:
            case ast.Call(func=ast.Name(id=name), args=[argument]) if name.removeprefix(_MARK) == "log":
                if isinstance(argument, ast.Constant) and self._visit(argument, depth).expr == 0:
                    return Typed(-sp.oo)
        return self._visit(node, depth)


def _size(tree: ast.expr, sizes: Mapping[str, int]) -> int:
    """Its nodes, once each name that has a size is written out."""
    return sum(sizes.get(getattr(node, "id", ""), 1) for node in ast.walk(tree) if isinstance(node, ast.expr))


def _written_out(tree: ast.expr, values: Mapping[str, ast.expr]) -> ast.expr:
    """Puts the values in place of their names, but for a name that is called. Nothing recurses, at any depth."""

    def replaced(child: object) -> object:
        return values.get(child.id, child) if isinstance(child, ast.Name) else child

    root = ast.Expression(tree)
    for node in list(ast.walk(root)):
        for field, child in ast.iter_fields(node):
            if field != "func":
                setattr(node, field, list(map(replaced, child)) if isinstance(child, list) else replaced(child))
    return root.body


def _indices(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def _remainder(a: Typed, b: Typed) -> Typed:
    """a % b, which has the sign of b."""
    quotient = applied(sp.Mul, [a, applied(lambda e: 1 / e, [b])])
    _check_finite("%", [a, b, quotient])
    return Typed(a.expr - b.expr * fn.floor(quotient.expr), quotient.parts)


def _signed(typed: Typed, negative: bool) -> Typed:
    return Typed(-typed.expr, typed.parts) if negative else typed


def _is_not_real(expr: sp.Expr) -> bool:
    return bool(expr.has(sp.nan, sp.zoo, sp.I, sp.AccumBounds) or (expr.is_number and expr.is_extended_real is False))


def _check_finite(name: str, values: list[Typed]) -> None:
    if any(_is_not_real(v.expr) or v.expr.has(sp.oo, -sp.oo) or v.expr.is_extended_real is False for v in values):
        raise InputError(f"the argument of {name} is not a finite real number")


def _sized(typed: Typed) -> Typed:
    number = typed.expr.as_coeff_Mul()[0]
    if number.is_Rational and max(abs(number.p), number.q).bit_length() > 3.33 * limits.NUMBER_DIGITS:
        raise InputError(f"a number is past the limit of {limits.NUMBER_DIGITS:,} digits")
    return typed
