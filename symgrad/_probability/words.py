"""The functions that only a program's text has. Those that are classes are inert until the program is known."""

import sympy as sp

from symgrad._probability.log_prob import log_prob
from symgrad._symbolic.functions import ROUNDING_WORDS, WORDS, RealFunction, Word


class _Inert(RealFunction):
    def plain(self) -> sp.Expr:
        return sp.Function(type(self).__name__)(*self.args)


class log_p(_Inert):
    """The log-density of one variable, given the earlier ones."""


class sum(_Inert):
    """The sum of its argument over the copies that it holds."""


class largest(_Inert):
    """The greatest value of its argument over the copies that it holds, or else over the group."""


def _max(first: sp.Expr, *others: sp.Expr) -> sp.Expr:
    return WORDS["max"].build(first, *others) if others else largest(first)


def _min(first: sp.Expr, *others: sp.Expr) -> sp.Expr:
    return WORDS["min"].build(first, *others) if others else -largest(-first)


PROGRAM_WORDS = {
    **ROUNDING_WORDS,
    "max": Word(_max, None, fewest=1),
    "min": Word(_min, None, fewest=1),
    "log_p": log_p,
    "log_prob": Word(log_prob, 2, reads_syntax=True),
    "sum": sum,
}
