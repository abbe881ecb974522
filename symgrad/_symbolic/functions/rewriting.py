"""Rewrites whole expressions: substitutes exactly, and translates between our functions and SymPy's."""

from collections.abc import Mapping

import sympy as sp
from sympy.core.relational import Relational
from sympy.functions.elementary.piecewise import ExprCondPair

from symgrad._symbolic.functions.kinks import absolute, branch_test, signum
from symgrad._symbolic.functions.powers import held_exp, held_log, power
from symgrad._symbolic.functions.registry import RealFunction
from symgrad._symbolic.functions.special import gamma, loggamma, polygamma


def as_product(density: sp.Expr) -> sp.Expr:
    """A density as it is usually written: exp(c·log u) becomes u**c."""

    def factor(term: sp.Expr) -> sp.Expr:
        logs = [part for part in sp.Mul.make_args(term) if isinstance(part, sp.log | loggamma)]
        if len(logs) != 1:
            return sp.exp(term)
        return power(logs[0].args[0] if isinstance(logs[0], sp.log) else gamma(*logs[0].args), term / logs[0])

    return density.replace(held_exp, lambda exponent: sp.Mul(*map(factor, sp.Add.make_args(exponent))))


def substitute(expr: sp.Basic, values: Mapping[sp.Basic, sp.Basic], *, hold_logs: bool = True) -> sp.Basic:
    """Puts numbers, or any expressions, in place of symbols, in bounded time and exactly.

    Small numbers can do without `hold_logs`.
    """
    done = dict(values)

    def visit(node: sp.Basic) -> sp.Basic:
        if node not in done:
            args = [visit(arg) for arg in node.args]
            if hold_logs and isinstance(node, sp.log) and args[0].is_number and args[0].is_positive and args[0] != 1:
                done[node] = args[0].exp if isinstance(args[0], sp.exp) else held_log(args[0])
            elif all(new is old for new, old in zip(args, node.args, strict=True)):
                done[node] = node
            else:
                built = power(*args) if node.is_Pow else node.func(*args)
                built = sp.nan if isinstance(built, sp.AccumBounds) else built  # what SymPy makes of atan(1/0)
                done[node] = internal(built) if node.is_Pow and not args[1].is_Integer else built
        return done[node]

    return visit(expr)


_OWN = {sp.Abs: absolute, sp.sign: signum, sp.gamma: gamma, sp.loggamma: loggamma, sp.polygamma: polygamma}


def internal(expr: sp.Basic) -> sp.Basic:
    """Replaces SymPy's functions by their counterparts here. SymPy makes some unasked: sqrt(x**2) is Abs(x)."""
    if not expr.has(*_OWN):
        return expr
    return expr.replace(lambda node: node.func in _OWN, lambda node: _OWN[node.func](*node.args))


def plain(expr: sp.Basic, symbols: Mapping[sp.Basic, sp.Basic] | None = None) -> sp.Basic:
    """The same expression in SymPy's own functions, and in the given symbols."""
    done = dict(symbols or {})

    def visit(node: sp.Basic) -> sp.Basic:
        if node not in done:
            args = [visit(arg) for arg in node.args]
            if isinstance(node, RealFunction):
                done[node] = node.func(*args, evaluate=False).plain()
            elif isinstance(node, ExprCondPair):
                tests = {test: branch_test(test.func, *test.args) for test in args[1].atoms(Relational)}
                done[node] = ExprCondPair(args[0], args[1].xreplace(tests))
            else:
                done[node] = node.func(*args) if args else node
        return done[node]

    return visit(expr)
