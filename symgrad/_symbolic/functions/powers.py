"""Powers, exponentials and logarithms, with held forms where SymPy would write out a huge number."""

from functools import partial

import numpy as np
import sympy as sp
from flint import acb, arb

from symgrad._base import limits
from symgrad._base.errors import InputError
from symgrad._symbolic.functions.kinks import cases
from symgrad._symbolic.functions.registry import WORDS, Ball, RealFunction, Word, method, register


def integer_power(x: Ball, n: int) -> Ball:
    if n < 0:
        return integer_power(1 / x, -n)
    if isinstance(x, acb) or x.rel_accuracy_bits() > 20:
        return x**n
    # Arb's own power of a wide ball is NaN if the ball holds zero, and may reach below zero if it does not.
    if n % 2 == 0:
        return (x.abs_lower() ** n).union(x.abs_upper() ** n).nonnegative_part()
    return (x.lower() ** n).union(x.upper() ** n)


def ball_log(x: Ball) -> Ball:
    return x.log(analytic=True) if isinstance(x, acb) else x.log()


def ball_sqrt(x: Ball) -> Ball:
    return x.sqrt(analytic=True) if isinstance(x, acb) else x.sqrt()


def _ball_power(x: Ball, y: Ball) -> Ball:
    if isinstance(x, acb) or isinstance(y, acb):
        return (ball_log(x) * y).exp()
    return (x.log() * y).exp() if x > 0 and x.rel_accuracy_bits() < 20 else x**y


def _power_domain(base: sp.Expr, exponent: sp.Expr) -> tuple[sp.Expr, str] | None:
    if exponent.is_Integer:
        return (base, "!=") if exponent < 0 else None
    return base, ">=" if exponent.is_positive else ">"


# Each held form shares its facts with SymPy's own function.
_register_exp = partial(register, ball=method("exp"), floats=np.exp, bounds=(0, sp.oo), monotone=1, zeros="never")
_register_log = partial(register, ball=ball_log, floats=np.log, domain=lambda u: (u, ">"), monotone=1, display="log")
_register_power = register(ball=_ball_power, floats=np.float_power, domain=_power_domain)

_register_exp(inverse=sp.log)(sp.exp)
_register_log("log", inverse=sp.exp)(sp.log)
_register_power(sp.Pow)
register(ball=ball_sqrt, floats=np.sqrt, domain=lambda u: (u, ">="), bounds=(0, sp.oo), monotone=1)(sp.sqrt)


def _may_be_empty(log_density: sp.Expr) -> bool:
    return any(map(_may_be_empty, log_density.args[1:])) if isinstance(log_density, cases) else log_density is -sp.oo


@_register_exp()
class held_exp(RealFunction):
    """exp of a log-density. SymPy would split it into huge and tiny factors."""

    is_extended_positive = True

    @classmethod
    def eval(cls, exponent: sp.Expr) -> sp.Expr | None:
        """A log-density of −∞ is a density of 0, also as the branch of a choice."""
        terms = sp.Add.make_args(exponent)
        if -sp.oo in terms:
            return sp.S.Zero
        if choice := next((term for term in terms if isinstance(term, cases) and _may_be_empty(term)), None):
            rest = sp.Add(*(term for term in terms if term is not choice))
            return cases(choice.switch, *(cls(branch + rest) for branch in choice.args[1:]))
        return None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return self

    def plain(self) -> sp.Expr:
        return sp.exp(self.args[0])


@_register_log()
class held_log(RealFunction):
    """The logarithm of a number. SymPy turns exp(10**9*log(2)) into an integer; this it leaves alone."""

    def plain(self) -> sp.Expr:
        return sp.log(self.args[0])


@_register_power
class held_power(RealFunction):
    """A power of a number that would be too long to write out."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return self * (self.args[1] / self.args[0] if argindex == 1 else sp.log(self.args[0]))

    def plain(self) -> sp.Expr:
        return sp.Pow(*self.args, evaluate=False)

    def _eval_is_extended_positive(self) -> bool | None:
        return True if self.args[0].is_positive else None


@register(
    ball=lambda top, bottom: bottom if bottom.is_zero() else top / bottom,
    floats=lambda top, bottom: np.where(bottom == 0, 0.0, top / np.asarray(bottom)),
)
class ratio(RealFunction):
    """A regression coefficient, covariance over variance. It is 0 where the variance is."""

    @classmethod
    def eval(cls, covariance: sp.Expr, variance: sp.Expr) -> sp.Expr | None:
        return sp.S.Zero if variance is sp.S.Zero else None

    def plain(self) -> sp.Expr:
        return self.args[0] / self.args[1]


def power(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    """base**exponent, without ever writing out a huge number or a root of one."""
    if exponent.is_Rational and exponent not in (1, -1) and (base.is_Mul or base.is_number):
        bits = max((max(abs(r.p), r.q).bit_length() for r in base.atoms(sp.Rational) if abs(r) != 1), default=0)
        costly = bits * abs(exponent.p) > (12_000 if exponent.is_Integer else 600) or exponent.q > 1000
        if costly:
            number, rest = base.as_independent(*base.free_symbols, as_Add=False)
            if number.is_negative and not exponent.is_Integer:
                number, rest = -number, -rest
            return (held_power(number, exponent) if number != 1 else 1) * rest**exponent
    return sp.Pow(base, exponent)


def limited_power(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    """A power that a user wrote, refused past the limit on exponents."""
    if base is sp.E:
        return limited_exp(exponent)
    too_large = exponent.is_Rational and abs(exponent) > limits.EXPONENT
    result = sp.S.One if too_large else power(base, exponent)
    if too_large or any(p.exp.is_Rational and abs(p.exp) > limits.EXPONENT for p in result.atoms(sp.Pow)):
        raise InputError(f"a power is past the limit of {limits.EXPONENT} on exponents")
    return result


def limited_exp(argument: sp.Expr) -> sp.Expr:
    logs = {log: held_log(log.args[0]) for log in argument.atoms(sp.log) if log.is_number}
    large = any(max(abs(r.p), r.q) > 20 for r in argument.xreplace(dict.fromkeys(logs, sp.pi)).atoms(sp.Rational))
    return sp.exp(argument.xreplace(logs) if large else argument)  # SymPy would write out 2**n for exp(n*log(2))


WORDS["exp"] = Word(limited_exp)
WORDS["sqrt"] = Word(lambda u: power(u, sp.S.Half))
WORDS["log1p"] = Word(lambda u: sp.log(1 + u))
WORDS["expm1"] = Word(lambda u: limited_exp(u) - 1)
WORDS["logsumexp"] = Word(lambda *terms: sp.log(sp.Add(*map(limited_exp, terms))), None)

CONSTANT_BALLS = {
    sp.pi: arb.pi,
    sp.E: arb.const_e,
    sp.EulerGamma: arb.const_euler,
    sp.oo: arb.pos_inf,
    -sp.oo: arb.neg_inf,
    sp.nan: arb.nan,
    sp.zoo: arb.nan,
    sp.I: arb.nan,
}
