"""The functions that only a program's text has. Those that are classes are inert until the program is known."""

from collections.abc import Callable

import sympy as sp

from symgrad._probability.log_prob import log_prob_word
from symgrad._symbolic.functions import ROUNDING_WORDS, WORDS, RealFunction, Word, cases, comparison, step
from symgrad._symbolic.parser import ExtraWords

stop = sp.Function("stop", real=True)  # in a loss: its argument, with derivative 0


class _Inert(RealFunction):
    def plain(self) -> sp.Expr:
        return sp.Function(type(self).__name__)(*self.args)


class log_p(_Inert):
    """The log-density of one variable, given the earlier ones."""


class _OverCopies(_Inert):
    reads_all_copies = True


class sum(_OverCopies):
    """The sum of its argument over the copies that it holds."""


class largest(_OverCopies):
    """The greatest value of its argument over the copies that it holds, or else over the group."""


class pooled(_OverCopies):
    """The sum of its argument over the copies that it holds, or else over the group."""


class prod(_OverCopies):
    """The product of its argument over the same."""


def product_in_sums(factor: sp.Expr, total: Callable[[sp.Expr], sp.Expr], *, is_positive: bool) -> sp.Expr:
    """A product over copies, given how to sum over them. Its first derivative is right where a factor is 0 too."""
    if is_positive:
        return sp.exp(total(sp.expand_log(sp.log(factor))))
    size = sp.exp(total(cases(factor, sp.log(-factor), 0, sp.log(factor))))
    is_event = (
        factor.has(step, cases) and factor.replace(step, lambda _: sp.Dummy(nonnegative=True)).is_extended_nonnegative
    )
    sign = 1 if is_event else sp.cos(sp.pi * total(step(-factor)))
    zeros = total(comparison("==", factor, sp.S.Zero))
    lone_zero = total(cases(factor, 0, factor, 0))  # it is 0, but its derivative is that factor's
    return size * sign * (comparison("==", zeros, sp.S.Zero) + comparison("==", zeros, sp.S.One) * lone_zero)


def _logsumexp(first: sp.Expr, *others: sp.Expr) -> sp.Expr:
    return WORDS["logsumexp"].build(first, *others) if others else sp.log(pooled(WORDS["exp"].build(first)))


def _max(first: sp.Expr, *others: sp.Expr) -> sp.Expr:
    return WORDS["max"].build(first, *others) if others else largest(first)


def _min(first: sp.Expr, *others: sp.Expr) -> sp.Expr:
    return WORDS["min"].build(first, *others) if others else -largest(-first)


PROGRAM_WORDS: ExtraWords = {
    **ROUNDING_WORDS,
    "max": Word(_max, None, fewest=1),
    "min": Word(_min, None, fewest=1),
    "log_p": log_p,
    "log_prob": log_prob_word(),
    "sum": sum,
    "prod": prod,
    "logsumexp": Word(_logsumexp, None, fewest=1),
}
