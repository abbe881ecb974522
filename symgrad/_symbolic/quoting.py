"""Writes an expression for a message, in the words that a user would type."""

from collections.abc import Sequence

import sympy as sp
from sympy.printing.str import StrPrinter

from symgrad._symbolic import functions as fn

_LONGEST = 70


class _Printer(StrPrinter):
    def _as_ordered_terms(self, expr: sp.Add, order: object = None) -> list[sp.Expr]:
        """SymPy sorts terms by their numerical factors, and can take minutes over one such as erf(500) − erf(1500)."""
        factors = (factor for term in expr.args for factor in sp.Mul.make_args(term))
        if any(factor.is_number and factor.has(sp.Function) for factor in factors):
            return list(expr.args)
        return list(super()._as_ordered_terms(expr, order))

    def _print_Mean(self, node: sp.Function) -> str:
        return f"mean({self._print(node.args[0])})"

    def _print_Largest(self, node: sp.Function) -> str:
        return f"max({self._print(node.args[0])})"

    def _print_Rank(self, node: sp.Function) -> str:
        return f"rank({self._print(node.args[0])})"

    def _print_Function(self, node: sp.Function) -> str:
        if isinstance(node, fn.pick):
            return f"[{self.stringify(node.args[1:], ', ')}][{self._print(node.args[0])}]"
        if isinstance(node, fn.cases):
            if node.args[1] == node.args[3] and (u := _rounded(node.switch)) is not None:
                return f"where({self._print(u)} == floor({self._print(u)}), {self.stringify(node.args[2:], ', ')})"
            return self._choice(*map(self._print, node.args))
        words = (word for word, meaning in fn.WORDS.items() if meaning.build is type(node))
        if word := next(words, None):
            return f"{word}({self.stringify(node.args, ', ')})"
        if isinstance(node, fn.held_power):
            return f"({self._print(sp.Pow(*node.args, evaluate=False))})"
        return str(super()._print_Function(node)).removeprefix("held_")

    @staticmethod
    def _choice(u: str, below: str, at: str, above: str) -> str:
        if below == above:
            return f"where({u} == 0, {at}, {above})"
        rest = below if at in (below, above) else f"where({u} < 0, {below}, {at})"
        return f"where({u} {'>=' if at == above else '>'} 0, {above}, {rest})"


def _rounded(switch: sp.Expr) -> sp.Expr | None:
    """The u of sin(π·u), which is 0 just where u is whole. SymPy may have drawn a sign or a phase out of it."""
    wave = switch.as_coeff_Mul()[1]
    if isinstance(wave, sp.sin | sp.cos) and not (u := sp.expand_mul(wave.args[0] / sp.pi)).has(sp.pi):
        u = -u if u.as_coeff_Add()[1].could_extract_minus_sign() else u
        return u + sp.S.Half if isinstance(wave, sp.cos) else u
    return None


def vanishes(switch: sp.Expr) -> str:
    """The statement that it is 0."""
    return f"{quoted(switch)} = 0" if (u := _rounded(switch)) is None else f"{quoted(u)} is a whole number"


def any_vanishes(switches: Sequence[sp.Expr]) -> str:
    """The statement that one of them is 0. Two rows of jumps that alternate, as those of `round` do, make one."""
    rows = [u for u in map(_rounded, switches) if u is not None]
    if len(rows) == len(switches) == 2 and (sp.expand_mul(rows[0] - rows[1]) + sp.S.Half).is_Integer:
        return f"{quoted(sp.expand_mul(2 * rows[0]))} is a whole number"
    places = list(dict.fromkeys(map(vanishes, switches)))
    return " or ".join(places) if len(places) <= 2 else f"{places[0]}, among other places"


def as_typed(expr: sp.Basic) -> str:
    return str(_Printer().doprint(expr))


def quoted(expr: sp.Basic) -> str:
    """The same, cut short where it is long."""
    text = as_typed(expr)
    return text if len(text) <= _LONGEST else text[: _LONGEST - 3] + "..."
