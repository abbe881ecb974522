"""Each function of an expression, on real and on complex balls.

On a complex ball the result is finite only if the function is analytic on the whole ball.
"""

from collections.abc import Callable
from typing import Any

import sympy as sp
from flint import acb, arb

from symgrad._symbolic import functions as fn

Ball = Any  # arb or acb
NAN = arb.nan()


def integer_power(x: Ball, n: int) -> Ball:
    if n < 0:
        return integer_power(1 / x, -n)
    if isinstance(x, acb):
        return x**n
    if x.rel_accuracy_bits() > 20:
        return x**n
    # Arb's own power of a wide ball is NaN if the ball holds zero, and may reach below zero if it does not.
    if n % 2 == 0:
        return (x.abs_lower() ** n).union(x.abs_upper() ** n).nonnegative_part()
    return (x.lower() ** n).union(x.upper() ** n)


def _right_half(function: Callable[[Ball], Ball]) -> Callable[[Ball], Ball]:
    return lambda x: function(x) if x.real > 0 else x * NAN


def _log(x: Ball) -> Ball:
    return x.log(analytic=True) if isinstance(x, acb) else x.log()


def _sqrt(x: Ball) -> Ball:
    return x.sqrt(analytic=True) if isinstance(x, acb) else x.sqrt()


def _power(x: Ball, y: Ball) -> Ball:
    if isinstance(x, acb) or isinstance(y, acb):
        return (_log(x) * y).exp()
    return (x.log() * y).exp() if x > 0 and x.rel_accuracy_bits() < 20 else x**y


def _sigmoid(x: Ball) -> Ball:
    if isinstance(x, arb) and x.rad() > 0.25:
        return _sigmoid(x.lower()).union(_sigmoid(x.upper())) if x.is_finite() else NAN
    if x.real.mid() > 0:
        return 1 / (1 + (-x).exp())
    small = x.exp()
    return small / (1 + small)


def _softplus(x: Ball) -> Ball:
    if isinstance(x, arb) and x.rad() > 0.25:
        return _softplus(x.lower()).union(_softplus(x.upper())) if x.is_finite() else NAN
    rising = x.real.mid() > 0
    small = (-x if rising else x).exp()
    rest = small.log1p() if small.real > -1 else x * NAN
    return x + rest if rising else rest


def _atan(x: Ball) -> Ball:
    return x.atan() if abs(x.imag) < 1 or not x.real.contains(0) else x * NAN


def _polygamma(order: Ball, x: Ball) -> Ball:
    value = x.digamma() if order.is_zero() else acb(x).polygamma(acb(order))
    return value if isinstance(x, acb) else value.real


def _normal_mass(a: Ball, b: Ball) -> Ball:
    if a.real.mid() == arb.neg_inf() or a.real.mid() + b.real.mid() < 0:
        a, b = -b, -a
    root = arb(2).sqrt()
    return ((a / root).erfc() - (0 if b.real.mid() == arb.pos_inf() else (b / root).erfc())) / 2


def _mills(t: Ball) -> Ball:
    if t.real > 1000:
        return (t * t / 2).hypgeom_u(0.5, 0.5) / (2 * arb.pi().sqrt())
    return (t / arb(2).sqrt()).erfc() * (t * t / 2).exp() / 2


def _mirrored(t: Ball) -> Ball:
    if t.real > 1:
        return -(-(-t).exp()).log1p()
    return -_log(-(-t).expm1())


def _kink(negative: Callable[..., Ball], zero: Callable[..., Ball], positive: Callable[..., Ball]) -> Any:
    def evaluate(*args: Ball) -> Ball:
        switch = args[0] - args[1] if len(args) == 2 else args[0]
        if switch.real > 0:
            return positive(*args)
        if switch.real < 0:
            return negative(*args)
        if isinstance(switch, acb) or not switch.is_finite():
            return switch * NAN
        return zero(*args) if switch.is_zero() else negative(*args).union(zero(*args)).union(positive(*args))

    return evaluate


def _constant(value: Any) -> Callable[..., arb]:
    return lambda *_: arb(value)


def _method(name: str) -> Callable[[Ball], Ball]:
    return lambda x: getattr(x, name)()


def _first(a: Ball, b: Ball = None) -> Ball:
    return a


def _second(_: Ball, b: Ball) -> Ball:
    return b


_ZERO, _ONE = _constant(0), _constant(1)
_MEROMORPHIC = ("exp", "sin", "cos", "tan", "cot", "sinh", "cosh", "tanh", "erf", "erfc", "erfi", "zeta")

FUNCTIONS: dict[Any, Callable[..., Ball]] = {
    **{getattr(sp, name): _method(name) for name in _MEROMORPHIC},
    sp.Pow: _power,
    sp.sqrt: _sqrt,
    sp.log: _log,
    sp.atan: _atan,
    sp.lowergamma: lambda a, z: z.gamma_lower(a),
    sp.betainc: lambda a, b, _, z: z.beta_lower(a, b),
    fn.normal_mass: _normal_mass,
    fn.mills: _mills,
    fn.mirrored: _mirrored,
    fn.ratio: lambda top, bottom: bottom if bottom.is_zero() else top / bottom,
    fn.held_exp: _method("exp"),
    fn.held_log: _log,
    fn.held_power: _power,
    fn.sigmoid: _sigmoid,
    fn.softplus: _softplus,
    fn.gamma: _method("gamma"),
    fn.loggamma: _right_half(_method("lgamma")),
    fn.polygamma: _polygamma,
    fn.uppergamma: lambda a, z: z.gamma_upper(a),
    fn.step: _kink(_ZERO, _ZERO, _ONE),
    fn.signum: _kink(_constant(-1), _ZERO, _ONE),
    fn.corner: _kink(_ONE, _constant(NAN), _ONE),
    fn.delta: _kink(_ZERO, _constant(NAN), _ZERO),
    fn.relu: _kink(_ZERO, _ZERO, _first),
    fn.absolute: _kink(lambda u: -u, _ZERO, _first),
    fn.maximum: _kink(_second, _first, _first),
    fn.minimum: _kink(_first, _first, _second),
}

CONSTANTS: dict[sp.Basic, Callable[[], arb]] = {
    sp.pi: arb.pi,
    sp.E: arb.const_e,
    sp.EulerGamma: arb.const_euler,
    sp.oo: arb.pos_inf,
    -sp.oo: arb.neg_inf,
    sp.nan: arb.nan,
    sp.zoo: arb.nan,
    sp.I: arb.nan,
}
