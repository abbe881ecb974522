"""The functions that only a program's text has. `log_p` and `sum` are inert until the program is known."""

import sympy as sp

from symgrad._probability.log_prob import log_prob
from symgrad._symbolic.functions import RealFunction, Word


class _Inert(RealFunction):
    def plain(self) -> sp.Expr:
        return sp.Function(type(self).__name__)(*self.args)


class log_p(_Inert):
    """The log-density of one variable, given the earlier ones."""


class sum(_Inert):
    """The sum of its argument over the copies that it holds."""


PROGRAM_WORDS = {"log_p": log_p, "log_prob": Word(log_prob, 2, reads_syntax=True), "sum": sum}
