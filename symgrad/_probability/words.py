"""The two functions that only a program's text has. They are inert until the program that they refer to is known."""

import sympy as sp

from symgrad._symbolic.functions import RealFunction


class _Inert(RealFunction):
    def plain(self) -> sp.Expr:
        return sp.Function(type(self).__name__)(*self.args)


class log_p(_Inert):
    """The log-density of one variable, given the earlier ones."""


class sum(_Inert):
    """The sum of its argument over the copies that it holds."""


PROGRAM_WORDS = {"log_p": log_p, "sum": sum}
