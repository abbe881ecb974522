"""Oscillating tails that decay only like a power, such as cos(x) under a Cauchy measure.

Quadrature fades each wave out smoothly. With the window erfc((w − start)/width)/2, what is lost of a wave times a
slowly varying function is about exp(−(frequency·width)²/4). The certified method turns the path of integration upwards
in the complex plane instead, where the wave decays exponentially (Jordan's lemma).
"""

import math
from collections.abc import Callable

import numpy as np
import sympy as sp
from flint import acb, arb
from sympy.simplify.fu import TR8

from symgrad._balls.compiled import BallFunction, ball
from symgrad._balls.signs import sign_of
from symgrad._integrate.convergence.growth import End, leading
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._integrate.quadrature.logarithmic import power_times_series
from symgrad._integrate.quadrature.substitution import Stretch, W
from symgrad._symbolic.sums_of_products import gathered

_U = sp.Dummy("u", positive=True)


def has_slow_waves(stretch: Stretch) -> bool:
    expr = stretch.expr
    return stretch.endless and expr.free_symbols == {W} and bool(_waves(expr)) and falls_like_a_power(expr)


def falls_like_a_power(expr: sp.Expr) -> bool:
    try:
        size = leading(expr, W, End(sp.oo, -1)).size
    except UnknownAsymptotics:
        return False
    return bool(size and isinstance(size[0][0], int))


def _waves(expr: sp.Expr) -> list[sp.Expr]:
    return [node for node in expr.atoms(sp.sin, sp.cos) if node.has(W) and not node.args[0].diff(W).has(W)]


def wave_terms(expr: sp.Expr) -> list[tuple[sp.Expr, sp.Expr | None]]:
    """The expression as Σ amplitude·wave, with products of waves turned into sums. None stands for no wave."""
    held = {node: sp.Dummy() for node in expr.atoms(sp.Function, sp.Pow) if node.has(W) and not _waves(node)}
    terms = sp.expand_mul(sp.expand_multinomial(expr.xreplace(held)))
    while (flatter := sp.expand_mul(TR8(terms))) != terms:
        terms = flatter
    found = []
    for term in sp.Add.make_args(terms):
        waves = _waves(term)
        is_simple = len(waves) == 1 and waves[0] in sp.Mul.make_args(term) and sign_of(waves[0].args[0].diff(W))
        found.append((waves[0], term / waves[0]) if is_simple else (None, term))
    released = {symbol: node for node, symbol in held.items()}
    return [(amplitude.xreplace(released), wave) for wave, amplitude in gathered(found).items()]


def tapered(expr: sp.Expr, bits: int) -> sp.Expr:
    """The integrand with each wave times an erfc window, which takes it smoothly to 0 beyond every other feature."""
    spread = math.ceil(math.sqrt((bits + 30) * math.log(2)))

    def windowed(wave: sp.Expr) -> sp.Expr:
        width = sp.Integer(2) ** math.ceil(math.log2(2 * spread / float(abs(ball(wave.args[0].diff(W))))))
        return wave * sp.erfc((W - last_feature(expr)) / width - spread - 1) / 2

    return sp.Add(*(amplitude * (1 if wave is None else windowed(wave)) for amplitude, wave in wave_terms(expr)))


class TurnedWave:
    """The integral of w**p·h(1/w)·wave from a start to ∞, taken along start + iy. Use `if_valid`.

    That needs p < 0 and h analytic on the disc |u| ≤ 1/start, where its bound also bounds what is left of the path.
    """

    def __init__(self, power: sp.Expr, series: sp.Expr, wave: sp.Expr) -> None:
        side = 1 if sign_of(wave.args[0].diff(W)) == 1 else -1
        self._power, self._series = power, BallFunction([_U], [series])
        self._frequency, self._phase = side * wave.args[0].diff(W), side * wave.args[0].xreplace({W: sp.S.Zero})
        self._turn = acb(0, 1) if isinstance(wave, sp.cos) else acb(side)  # dw/dy, times −i to get a sine's part

    @classmethod
    def if_valid(cls, amplitude: sp.Expr, wave: sp.Expr | None, start: arb) -> "TurnedWave | None":
        parts = None if wave is None else power_times_series(amplitude, W, _U)
        turned = cls(*parts, wave) if parts and sign_of(parts[0]) == -1 else None
        return turned if turned and turned._largest(start).is_finite() else None

    def _largest(self, start: arb) -> acb:
        return acb(self._series(acb(arb(0, 1 / start), arb(0, 1 / start)))[0])

    def path(self, start: arb, bits: int) -> tuple[Callable[[acb, bool], acb], arb, arb]:
        """A function of y whose real part is to be integrated from 0, how far, and a bound on the rest."""
        power, frequency, phase = map(ball, (self._power, self._frequency, self._phase))

        def function(y: acb, _: bool) -> acb:
            w = start + acb(0, 1) * y
            exponent = power * w.log(analytic=True) + acb(0, 1) * (frequency * w + phase)
            return self._turn * self._series(1 / w)[0] * exponent.exp()

        height = (bits / frequency).mid()
        return function, height, abs(self._largest(start)) * start**power * (-frequency * height).exp() / frequency


def last_feature(expr: sp.Expr) -> int:
    """Beyond the roots of every polynomial in the expression, the waves' own phases aside."""
    rest = expr.xreplace({wave: sp.Dummy() for wave in _waves(expr)})
    sums = (node for node in rest.atoms(sp.Add) if node.free_symbols == {W} and node.is_polynomial(W))
    roots = [root for node in sums for root in np.roots([float(ball(c)) for c in sp.Poly(node, W).all_coeffs()])]
    return math.ceil(2 * max(map(abs, roots), default=0))
