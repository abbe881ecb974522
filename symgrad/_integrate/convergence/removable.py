"""Rewrites the powers and products that have a plain value where their form would give 0·∞ or a complex number.

The derivative of relu(x)**s in s holds 0·log 0, and that of sqrt(relu(x)) in x holds 0/0, on a whole half-line. Both
are 0 there, as the function is flat. A negative base with a whole exponent is real, though its logarithm is not. The
domain of the cost itself is checked apart, from the text as it was typed.
"""

import sympy as sp

from symgrad._balls.signs import known_sign
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Copies, Expectation, Law, Pair, expectations


def without_removable_singularities(tree: sp.Expr) -> sp.Expr:
    """For a tree whose parameters are numbers."""
    return tree.xreplace({node: _rewritten(node) for node in expectations(tree)})


def _rewritten(node: Expectation) -> Expectation:
    whole = {x for bound, law in node.draws.items() if _is_discrete(law) for x in bound.free_symbols}
    if not whole and not node.integrand.has(fn.Kink):
        return node
    changes = {}
    for product in node.integrand.atoms(sp.Mul):
        if (guarded := _with_vanishing_factor(product, whole)) is not None:
            changes[product] = guarded
    integrand = node.integrand.xreplace(changes)
    powers = (p for p in integrand.atoms(sp.Pow, fn.held_power) if p.args[0].is_number and p.args[1].free_symbols)
    real = {p: _real_power(*p.args) for p in powers if p.free_symbols <= whole and known_sign(p.args[0]) in (-1, 0)}
    integrand = integrand.xreplace(real)
    return node if integrand == node.integrand else node.func(integrand, *node.args[1:])


def _is_discrete(law: Law) -> bool:
    return (
        _is_discrete(law.law)
        if isinstance(law, Copies)
        else (law.marginals[0] if isinstance(law, Pair) else law).discrete
    )


def _real_power(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    if known_sign(base) == 0:
        return fn.cases(exponent, fn.corner(exponent + fn.absolute(exponent)), 1, 0)  # undefined below 0
    return fn.power(-base, exponent) * sp.cos(sp.pi * exponent)


def _with_vanishing_factor(product: sp.Expr, whole: set[sp.Symbol]) -> sp.Expr | None:
    """The product, as a choice of 0 wherever a factor vanishes whose zero outweighs a singular factor."""
    powers = [factor.as_base_exp() for factor in product.args]
    singular = [
        base for base, exponent in powers if exponent.is_negative and not exponent.is_Integer and base.has(fn.Kink)
    ]
    jumps = [base for base, exponent in powers if exponent.is_positive and _is_made_of_jumps(base)]
    logarithms = {base.args[0] for base, exponent in powers if isinstance(base, sp.log) and exponent.is_positive}
    flat = [base for base, exponent in powers if exponent.is_positive and base in logarithms]
    vanishing = [*(jumps if singular else ()), *(u for u in flat if u.has(fn.Kink) or u.free_symbols <= whole)]
    return fn.cases(sp.Mul(*vanishing), product, 0, product) if vanishing else None


def _is_made_of_jumps(expr: sp.Expr) -> bool:
    """As the derivative of a kink is."""
    if expr.is_Add or expr.is_Mul:
        return any(map(_is_made_of_jumps, expr.args)) and all(
            arg.is_number or _is_made_of_jumps(arg) for arg in expr.args
        )
    return isinstance(expr, fn.step | fn.signum)
