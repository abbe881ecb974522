"""Rewrites the differences that cancel in a tail, such as 1 − sigmoid(x), as products that do not.

A polynomial in a bounded function f cancels where f nears a bound that is a root of it. Dividing the root out leaves
the gap between f and that bound, for which the registry has a form of its own. Only arguments whose relative accuracy
matters are rewritten: those of a logarithm, a root, a quotient or a step.
"""

from functools import lru_cache

import sympy as sp

from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import domain_of

_LARGEST_DEGREE = 8


def without_cancellation(expr: sp.Expr) -> sp.Expr:
    """The same function, with 1 − tanh(x)² under a logarithm written as 4·sigmoid(2x)·sigmoid(−2x), for example."""

    def is_delicate(node: sp.Basic) -> bool:
        takes_a_sign = isinstance(node, fn.step | fn.signum)
        return (takes_a_sign or (isinstance(node, sp.log | sp.Pow) and domain_of(node) is not None)) and node.has(
            sp.Add
        )

    def rewritten(node: sp.Expr) -> sp.Expr:
        argument = as_gaps(node.args[0])
        if isinstance(node, sp.log):
            own = {f: logarithm(*f.args) for f in sp.Mul.make_args(argument) if (logarithm := fn.entry_of(f).logarithm)}
            if own:
                return sp.Add(*own.values(), sp.log(argument / sp.Mul(*own)))
        return node if argument == node.args[0] else node.func(argument, *node.args[1:])

    return expr.replace(is_delicate, rewritten)


@lru_cache(maxsize=1024)
def as_gaps(u: sp.Expr) -> sp.Expr:
    """`u` with each root at a function's bound divided out: 1 − sigmoid(x) is sigmoid(−x)."""
    if u.is_Mul or (u.is_Pow and u.exp.is_Integer):
        return u.func(*map(as_gaps, u.args))
    if not u.is_Add or any(abs(p.exp) > _LARGEST_DEGREE for p in u.atoms(sp.Pow) if p.exp.is_Integer):
        return u
    (c, first), (d, second) = (term.as_coeff_Mul() for term in u.args[-2:])
    if len(u.args) == 2 and c == -d and first.func == second.func and (difference := fn.entry_of(first).difference):
        first, second = (first, second) if c > 0 else (second, first)
        return abs(c) * difference(*first.args, *second.args)
    for function in sorted(u.atoms(sp.Function), key=sp.default_sort_key):
        y = sp.Dummy()
        in_y = u.xreplace({function: y})
        if in_y.atoms(sp.Symbol, sp.Function) != {y} or not in_y.is_rational_function(y):
            continue
        entry = fn.entry_of(function)
        if entry.gaps and in_y.is_polynomial(y):
            polynomial, gaps = sp.Poly(in_y, y), sp.S.One
            for bound, side, gap in zip(entry.bounds, (1, -1), entry.gaps(*function.args), strict=True):
                while polynomial.degree() > 0 and polynomial.eval(bound) == 0:
                    polynomial, gaps = polynomial.quo(sp.Poly(side * (y - bound), y)), gaps * gap
            return u if gaps == 1 else gaps * polynomial.as_expr().xreplace({y: function})
        if isinstance(function, sp.exp) and not in_y.is_polynomial(y):  # a sigmoid that is written out
            top, bottom = sp.fraction(sp.cancel(in_y))
            return u if top.is_Add else (top / bottom).xreplace({y: function})
    return u.func(*map(as_gaps, u.args))
