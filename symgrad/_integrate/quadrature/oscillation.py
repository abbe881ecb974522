"""Oscillating tails that decay only like a power, such as cos(x) under a Cauchy measure.

A wave times a slowly varying function integrates to almost nothing once it is faded out smoothly: with the window
erfc((w − start)/width)/2, what is lost is about exp(−(frequency·width)²/4).
"""

import math

import numpy as np
import sympy as sp
from sympy.simplify.fu import TR8

from symgrad._balls.compiled import ball
from symgrad._balls.signs import sign_of
from symgrad._integrate.convergence.growth import End, leading
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._integrate.quadrature.substitution import Stretch, W


def has_slow_waves(stretch: Stretch) -> bool:
    if not stretch.endless or stretch.expr.free_symbols != {W} or not _waves(stretch.expr):
        return False
    try:
        size = leading(stretch.expr, W, End(sp.oo, -1)).size
    except UnknownAsymptotics:
        return False
    return bool(size and isinstance(size[0][0], int))


def _waves(expr: sp.Expr) -> list[sp.Expr]:
    return [node for node in expr.atoms(sp.sin, sp.cos) if node.has(W) and not node.args[0].diff(W).has(W)]


def faded(expr: sp.Expr, bits: int) -> sp.Expr:
    """The integrand with each wave faded out beyond every other feature."""
    held = {node: sp.Dummy() for node in expr.atoms(sp.Function, sp.Pow) if node.has(W) and not _waves(node)}
    terms = sp.expand_mul(sp.expand_multinomial(expr.xreplace(held)))
    while (flatter := sp.expand_mul(TR8(terms))) != terms:
        terms = flatter
    spread = math.ceil(math.sqrt((bits + 30) * math.log(2)))
    total = []
    for term in sp.Add.make_args(terms):
        waves = _waves(term)
        if len(waves) == 1 and waves[0] in sp.Mul.make_args(term) and sign_of(waves[0].args[0].diff(W)):
            frequency = float(abs(ball(waves[0].args[0].diff(W))))
            width = sp.Integer(2) ** math.ceil(math.log2(2 * spread / frequency))
            term *= sp.erfc((W - _last_feature(expr)) / width - spread - 1) / 2
        total.append(term)
    return sp.Add(*total).xreplace({symbol: node for node, symbol in held.items()})


def _last_feature(expr: sp.Expr) -> int:
    """Beyond the roots of every polynomial in the expression, the waves' own phases aside."""
    rest = expr.xreplace({wave: sp.Dummy() for wave in _waves(expr)})
    sums = (node for node in rest.atoms(sp.Add) if node.free_symbols == {W} and node.is_polynomial(W))
    roots = [root for node in sums for root in np.roots([float(ball(c)) for c in sp.Poly(node, W).all_coeffs()])]
    return (
        math.ceil(2 * max((root.real for root in roots), default=0)) if roots and max(r.real for r in roots) > 0 else 0
    )
