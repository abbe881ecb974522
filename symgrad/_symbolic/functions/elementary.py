"""Circular, hyperbolic and logistic functions."""

import numpy as np
import sympy as sp
from flint import arb

from symgrad._symbolic.functions.powers import ball_log
from symgrad._symbolic.functions.registry import NAN, WORDS, Ball, RealFunction, Word, method, register, special


def _ball_sigmoid(x: Ball) -> Ball:
    if isinstance(x, arb) and x.rad() > 0.25:
        return _ball_sigmoid(x.lower()).union(_ball_sigmoid(x.upper())) if x.is_finite() else NAN
    if x.real.mid() > 0:
        return 1 / (1 + (-x).exp())
    small = x.exp()
    return small / (1 + small)


@register(
    "sigmoid",
    ball=_ball_sigmoid,
    floats=special("expit"),
    float_error=lambda size, x: 6 * size,
    bounds=(0, 1),
    monotone=1,
    zeros="never",
    inverse=lambda c: sp.log(c / (1 - c)),
    gaps=lambda u: (sigmoid(u), sigmoid(-u)),
    difference=lambda a, b: sigmoid(a) * sigmoid(-b) * (1 - sp.exp(sp.expand_mul(b - a))),
    reduced=lambda u: sigmoid(u).plain(),
    far=lambda u, sign, terms: sigmoid(u).plain(),
)
class sigmoid(RealFunction):
    is_extended_positive = True

    @classmethod
    def eval(cls, u: sp.Expr) -> sp.Expr | None:
        return sp.S.Half if u is sp.S.Zero else None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return self * sigmoid(-self.args[0])

    def plain(self) -> sp.Expr:
        return 1 / (1 + sp.exp(-self.args[0]))


def _ball_softplus(x: Ball) -> Ball:
    if isinstance(x, arb) and x.rad() > 0.25:
        return _ball_softplus(x.lower()).union(_ball_softplus(x.upper())) if x.is_finite() else NAN
    rising = x.real.mid() > 0
    small = (-x if rising else x).exp()
    rest = small.log1p() if small.real > -1 else x * NAN
    return x + rest if rising else rest


@register(
    "softplus",
    ball=_ball_softplus,
    floats=lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    float_error=lambda size, x: 6 * size,
    bounds=(0, sp.oo),
    monotone=1,
    zeros="never",
    inverse=lambda c: sp.log(sp.exp(c) - 1),
    reduced=lambda u: softplus(u).plain(),
    far=lambda u, sign, terms: sp.log(1 + sp.exp(-sign * u)) + (u if sign > 0 else 0),
    linear_growth=True,
)
class softplus(RealFunction):
    is_extended_positive = True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sigmoid(self.args[0])

    def plain(self) -> sp.Expr:
        return sp.log(1 + sp.exp(self.args[0]))


WORDS["logsigmoid"] = Word(lambda u: -softplus(-u))


def _ball_logaddexp(a: Ball, b: Ball) -> Ball:
    larger, smaller = (a, b) if a.real.mid() > b.real.mid() else (b, a)
    return larger + _ball_softplus(smaller - larger)


@register(
    ball=_ball_logaddexp,
    floats=np.logaddexp,
    float_error=lambda size, a, b: 8 * (size + 1),
    reduced=lambda a, b: logaddexp(a, b).plain(),
    linear_growth=True,
)
class logaddexp(RealFunction):
    """log(exp(a) + exp(b))."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        a, b = self.args
        return sigmoid(a - b if argindex == 1 else b - a)

    def plain(self) -> sp.Expr:
        return sp.log(sp.exp(self.args[0]) + sp.exp(self.args[1]))


@register(
    ball=lambda t: -(-(-t).exp()).log1p() if t.real > 1 else -ball_log(-(-t).expm1()),
    floats=lambda t: np.where(t > 1, -np.log1p(-np.exp(-t)), -np.log(-np.expm1(-t))),
    float_error=lambda size, t: 8 * size,
    domain=lambda t: (t, ">"),
    bounds=(0, sp.oo),
    monotone=-1,
    zeros="never",
    inverse=lambda c: mirrored(c),
    reduced=lambda t: mirrored(t).plain(),
)
class mirrored(RealFunction):
    """−log(1 − exp(−t)), the antithetic partner of a unit exponential variable. It is its own inverse."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return 1 / (1 - sp.exp(self.args[0]))

    def plain(self) -> sp.Expr:
        return -sp.log(1 - sp.exp(-self.args[0]))


register("sin", ball=method("sin"), floats=np.sin, bounds=(-1, 1))(sp.sin)
register("cos", ball=method("cos"), floats=np.cos, bounds=(-1, 1))(sp.cos)
register(
    "tan",
    ball=method("tan"),
    floats=np.tan,
    domain=lambda u: (sp.cos(u), "!="),
    reduced=lambda u: sp.sin(u) / sp.cos(u),
)(sp.tan)
register(
    ball=method("cot"),
    floats=lambda x: 1 / np.tan(x),
    float_error=lambda size, x: 6 * size,
    domain=lambda u: (sp.sin(u), "!="),
    reduced=lambda u: sp.cos(u) / sp.sin(u),
)(sp.cot)
register(
    "atan",
    ball=lambda x: x.atan() if abs(x.imag) < 1 or not x.real.contains(0) else x * NAN,  # clear of the branch cuts
    floats=np.arctan,
    bounds=(-sp.pi / 2, sp.pi / 2),
    monotone=1,
    zeros="origin",
    inverse=sp.tan,
    far=lambda u, sign, terms: sign * sp.pi / 2 - sp.atan(1 / u),
    display="arctan",
)(sp.atan)
register(
    "sinh",
    ball=method("sinh"),
    floats=np.sinh,
    float_error=lambda size, x: 8 * size,
    monotone=1,
    zeros="origin",
    inverse=lambda c: sp.log(c + sp.sqrt(c**2 + 1)),
    reduced=lambda u: (sp.exp(u) - sp.exp(-u)) / 2,
)(sp.sinh)
register(
    "cosh",
    ball=method("cosh"),
    floats=np.cosh,
    float_error=lambda size, x: 8 * size,
    bounds=(1, sp.oo),
    even=True,
    zeros="never",
    reduced=lambda u: (sp.exp(u) + sp.exp(-u)) / 2,
)(sp.cosh)
register(
    "tanh",
    ball=method("tanh"),
    floats=np.tanh,
    float_error=lambda size, x: 8 * size,
    bounds=(-1, 1),
    monotone=1,
    zeros="origin",
    inverse=lambda c: sp.log((1 + c) / (1 - c)) / 2,
    gaps=lambda u: (2 * sigmoid(2 * u), 2 * sigmoid(-2 * u)),
    difference=lambda a, b: sp.sinh(sp.expand_mul(a - b)) / (sp.cosh(a) * sp.cosh(b)),
    reduced=lambda u: (sp.exp(u) - sp.exp(-u)) / (sp.exp(u) + sp.exp(-u)),
    far=lambda u, sign, terms: 2 / (1 + sp.exp(-2 * u)) - 1,
)(sp.tanh)
