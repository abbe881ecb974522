"""Rewrites logarithms of exponentials, so that a mixture's log-density and its gradient survive in float64.

Typed as log(exp(a) + exp(b)), the value is log(0) once both exponents are below −745, and the gradient is 0/0. As
logaddexp(a, b) it is finite everywhere, and its derivative is a weighted average of those of a and b.
"""

from functools import reduce

import sympy as sp

from symgrad._symbolic import functions as fn


def in_log_space(expr: sp.Expr) -> sp.Expr:
    """The same function, with each logarithm pushed through the products, powers and exponentials under it."""
    return _with_sigmoids(expr).replace(sp.log, _whole_logarithm)


def _whole_logarithm(u: sp.Expr) -> sp.Expr:
    """An exponential factor leaves whatever the sign of the others, which it cannot do from one term of a sum."""
    if (found := _logarithm(u)) is not None:
        return found
    rest, exponentials = u.as_independent(sp.exp, as_Add=False)
    found = _logarithm(exponentials)
    return sp.log(u) if found is None or not exponentials.is_extended_positive else sp.log(rest) + found


def _with_sigmoids(expr: sp.Expr) -> sp.Expr:
    """Recognises 1/(1 + exp(−u)) and exp(u)/(1 + exp(u))."""

    def is_logistic(node: sp.Basic) -> bool:
        return bool(node.is_Pow and node.exp == -1 and isinstance(node.base - 1, sp.exp))

    def merged(*factors: sp.Expr) -> sp.Expr:
        for factor in factors:
            if isinstance(factor, sp.exp) and (partner := fn.sigmoid(-factor.exp)) in factors:
                return sp.Mul(fn.sigmoid(factor.exp), *(other for other in factors if other not in (factor, partner)))
        return sp.Mul(*factors)

    return expr.replace(is_logistic, lambda node: fn.sigmoid(-(node.base - 1).exp)).replace(sp.Mul, merged)


def _logarithm(u: sp.Expr) -> sp.Expr | None:
    """log(u) with its exponentials cancelled, or None if u is not built from positive parts that hold one."""
    if isinstance(u, sp.exp):
        return u.exp
    if isinstance(u, fn.sigmoid):
        return -fn.softplus(-u.args[0])
    if isinstance(1 - u, fn.sigmoid):
        return -fn.softplus((1 - u).args[0])
    if isinstance(u, sp.cosh):
        return fn.logaddexp(u.args[0], -u.args[0]) - sp.log(2)
    if u.is_Pow:
        return None if (base := _logarithm(u.base)) is None else u.exp * base
    if u.is_Mul:
        logs = {factor: _logarithm(factor) for factor in u.args}
        known = [log for log in logs.values() if log is not None]
        rest = sp.Mul(*(factor for factor, log in logs.items() if log is None))
        # A reciprocal is never 0, and in a density it is a scale, as in exp(...)/sigma.
        is_positive = all(part.is_positive or (part.is_Pow and part.exp.is_negative) for part in sp.Mul.make_args(rest))
        return sp.Add(*known, sp.log(rest)) if known and is_positive else None
    if u.is_Add:
        logs = {term: _logarithm(term) for term in u.args}
        if any(log is not None for log in logs.values()) and all(logs[t] is not None or t.is_positive for t in logs):
            return reduce(_sum_of_two, (sp.log(term) if log is None else log for term, log in logs.items()))
    return None


def _sum_of_two(a: sp.Expr, b: sp.Expr) -> sp.Expr:
    return fn.softplus(a + b) if 0 in (a, b) else fn.logaddexp(a, b)
