"""Turns Dirac's delta of a function of one variable into the values at that function's zeros.

This is the sifting property: ∫ g·δ(u) dx = Σ g/|u′| over the zeros of u, which must be simple.
"""

import sympy as sp

from symgrad._balls.signs import sign_of
from symgrad._base.errors import NoAnswer
from symgrad._integrate.convergence.partition import pieces
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._integrate.convergence.zeros import zeros
from symgrad._probability.elimination import separate
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Copies, Expectation, expectations
from symgrad._symbolic.quoting import vanishes


def sift(tree: sp.Expr) -> sp.Expr:
    """For a tree whose parameters are numbers. A program is first reduced to independent variables."""
    tree = tree.xreplace(
        {node: separate(node) for node in expectations(tree) if node.has(fn.delta) and _is_program(node)}
    )
    return tree.xreplace({node: _sifted(node) for node in expectations(tree) if node.has(fn.delta)})


def _is_program(node: Expectation) -> bool:
    return len(node.bound_symbols) > 1 or any(isinstance(law, Copies) for law in node.draws.values())


def _sifted(node: Expectation) -> sp.Expr:
    impulses = sorted(node.integrand.atoms(fn.delta), key=sp.default_sort_key)
    smooth = node.integrand.xreplace(dict.fromkeys(impulses, sp.S.Zero))
    total, draws = Expectation.over(smooth, node.draws), node.draws
    for impulse in impulses:
        weight = (node.integrand - smooth).xreplace({other: sp.Integer(other == impulse) for other in impulses})
        variables = impulse.free_symbols & set(draws)
        if all(draws[x].discrete for x in variables):
            total += Expectation.over(weight * impulse, draws)
            continue
        try:
            (x,) = variables
            total += Expectation.over(
                _at_zeros(weight * draws[x].density(x), impulse.switch, x, *draws[x].support), draws
            )
        except (UnknownAsymptotics, ValueError):
            raise NoAnswer(
                f"The cost jumps where {vanishes(impulse.switch)}, and that place could not be followed."
            ) from None
    return total


def _at_zeros(weight: sp.Expr, u: sp.Expr, x: sp.Symbol, low: sp.Expr, high: sp.Expr) -> sp.Expr:
    total = sp.S.Zero
    for piece in pieces(u, x, low, high):
        ends = (fn.substitute(piece.expr, {x: end}) for end in (piece.low, piece.high) if not end.is_infinite)
        if piece.unsure is not None or piece.expr.has(fn.Kink) or any(sign_of(value) == 0 for value in ends):
            raise UnknownAsymptotics
        for zero in zeros(piece.expr, x, piece.low, piece.high):
            total += fn.substitute(weight / fn.absolute(piece.expr.diff(x)), {x: zero})
    return total
