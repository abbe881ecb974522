"""Special functions: those of the Gaussian integral, of the gamma function, and Bessel's I.

Our own classes stay unevaluated where SymPy would work without bound, as it does on gamma(10**8). The expansions for
large arguments are those of NIST's Digital Library of Mathematical Functions, sections 5.11, 7.12 and 10.40.
"""

import math
from typing import Any, ClassVar

import numpy as np
import sympy as sp
from flint import acb, arb

from symgrad._base.errors import InputError
from symgrad._symbolic.functions.powers import ball_log, integer_power
from symgrad._symbolic.functions.registry import NAN, WORDS, Ball, RealFunction, Word, big_o, method, register, special

_SMALL = 64  # up to here, a value at a whole or half-whole number is written out
_LARGEST_EXACT_BINOMIAL = 5000
_UNDERFLOW = 2 * np.finfo(float).tiny / np.finfo(float).eps  # the least normal double, in units of the roundoff


def _gaussian_error(size: Any, x: Any) -> Any:
    """For a function with a factor exp(±x²), which magnifies the rounding of its exponent."""
    return size * (32 + 6 * np.minimum(x * x, 2000))


def _log_gamma_size(x: Any) -> Any:
    """About the size of log Γ(x). Where SciPy goes through that logarithm, its rounding becomes a relative error."""
    return (abs(x) + 1) * np.log(abs(x) + 3)


def _ball_normal_mass(a: Ball, b: Ball) -> Ball:
    if a.real.mid() == arb.neg_inf() or a.real.mid() + b.real.mid() < 0:
        a, b = -b, -a
    root = arb(2).sqrt()
    return ((a / root).erfc() - (0 if b.real.mid() == arb.pos_inf() else (b / root).erfc())) / 2


def _float_normal_mass(a: Any, b: Any) -> Any:
    cdf = special("ndtr")
    return np.where(a + b > 0, cdf(-a) - cdf(-b), cdf(b) - cdf(a))


def _normal_mass_error(size: Any, a: Any, b: Any) -> Any:
    """The errors of the two tails that are subtracted, which may be far larger than their difference."""
    ends = (np.where(a + b > 0, -end, end) for end in (a, b))
    return sum(_gaussian_error(special("ndtr")(end), np.minimum(end, 0)) for end in ends)


@register(
    ball=_ball_normal_mass,
    floats=_float_normal_mass,
    float_error=_normal_mass_error,
    zeros="never",
    reduced=lambda a, b: normal_mass(a, b).plain(),
)
class normal_mass(RealFunction):
    """Φ(b) − Φ(a). As one function, it can be evaluated from whichever tail does not cancel."""

    @classmethod
    def eval(cls, a: sp.Expr, b: sp.Expr) -> sp.Expr | None:
        return sp.S.Zero if a == b else sp.S.One if (a, b) == (-sp.oo, sp.oo) else None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return (-1) ** argindex * sp.exp(-(self.args[argindex - 1] ** 2) / 2) / sp.sqrt(2 * sp.pi)

    def plain(self) -> sp.Expr:
        ends = (-self.args[1], sp.oo) if self.args[0] is -sp.oo else self.args
        # Left to itself, SymPy writes erfc(−u) as 2 − erfc(u), which cancels.
        low, high = (sp.erfc(end / sp.sqrt(2), evaluate=bool(end.is_infinite)) for end in ends)
        return (low - high) / 2


def _ball_mills(t: Ball) -> Ball:
    if t.real > 1000:
        return (t * t / 2).hypgeom_u(0.5, 0.5) / (2 * arb.pi().sqrt())
    return (t / arb(2).sqrt()).erfc() * (t * t / 2).exp() / 2


@register(
    ball=_ball_mills,
    floats=lambda t: special("erfcx")(t / math.sqrt(2)) / 2,
    float_error=lambda size, t: _gaussian_error(size, np.minimum(t, 0)),
    bounds=(0, sp.oo),
    monotone=-1,
    zeros="never",
    reduced=lambda t: mills(t).plain(),
)
class mills(RealFunction):
    """(1 − Φ(t))·exp(t²/2), which stays of ordinary size far in the tail."""

    is_extended_positive = True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return self.args[0] * self - 1 / sp.sqrt(2 * sp.pi)

    def plain(self) -> sp.Expr:
        return normal_mass(self.args[0], sp.oo).plain() * sp.exp(self.args[0] ** 2 / 2)


def _erf_tail(u: sp.Expr, terms: int) -> sp.Expr:
    """sign(u) − erf(u), for large |u|."""
    series = sum((-1) ** k * sp.factorial2(2 * k - 1) / (2**k * u ** (2 * k + 1)) for k in range(terms))
    return sp.exp(-(u**2)) / sp.sqrt(sp.pi) * (series + big_o(u ** (-2 * terms - 1)))


@register(
    ball=lambda x: (-x / arb(2).sqrt()).erfc() / 2,
    floats=special("ndtr"),
    float_error=lambda size, x: _gaussian_error(size, np.minimum(x, 0)),
    bounds=(0, 1),
    monotone=1,
    zeros="never",
    logarithm=lambda u: log_normal_cdf(u),
    reduced=lambda u: normal_cdf(u).plain(),
    far=lambda u, sign, terms: (1 + sign - _erf_tail(u / sp.sqrt(2), terms)) / 2,
    display="Φ",
)
class normal_cdf(RealFunction):
    """Φ(u), for a cost in which 1 + erf would cancel."""

    is_extended_positive = True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.exp(-(self.args[0] ** 2) / 2) / sp.sqrt(2 * sp.pi)

    def plain(self) -> sp.Expr:
        return normal_mass(-sp.oo, self.args[0]).plain()


def _ball_log_normal_cdf(x: Ball) -> Ball:
    if isinstance(x, arb) and x.rad() > 0.25:
        return _ball_log_normal_cdf(x.lower()).union(_ball_log_normal_cdf(x.upper())) if x.is_finite() else NAN
    if x.real.mid() < 0:
        return ball_log(_ball_mills(-x)) - x * x / 2
    tail = (x / arb(2).sqrt()).erfc() / 2
    return (-tail).log1p() if tail.real < 1 else x * NAN


@register(
    ball=_ball_log_normal_cdf,
    floats=special("log_ndtr"),
    float_error=lambda size, x: _gaussian_error(size, np.maximum(x, 0)),
    bounds=(-sp.oo, 0),
    monotone=1,
    zeros="never",
    reduced=lambda u: sp.log(normal_cdf(u)),
    display="log Φ",
)
class log_normal_cdf(RealFunction):
    is_extended_negative = True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return 1 / (sp.sqrt(2 * sp.pi) * mills(-self.args[0]))

    def plain(self) -> sp.Expr:
        return sp.log(normal_cdf(self.args[0]).plain())


def _erf_gaps(u: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    return 2 * normal_cdf(sp.sqrt(2) * u), 2 * normal_cdf(-sp.sqrt(2) * u)


register(
    "erf",
    ball=method("erf"),
    floats=special("erf"),
    float_error=lambda size, x: 8 * size,
    bounds=(-1, 1),
    monotone=1,
    zeros="origin",
    gaps=_erf_gaps,
    far=lambda u, sign, terms: sign - _erf_tail(u, terms),
)(sp.erf)
register(
    "erfc",
    ball=method("erfc"),
    floats=special("erfc"),
    float_error=lambda size, x: _gaussian_error(size, np.maximum(x, 0)),
    bounds=(0, 2),
    monotone=-1,
    zeros="never",
    gaps=lambda u: _erf_gaps(-u),
    far=lambda u, sign, terms: 1 - sign + _erf_tail(u, terms),
)(sp.erfc)
register(
    ball=method("erfi"),
    floats=special("erfi"),
    float_error=lambda size, x: 16 * _gaussian_error(size, x),
    monotone=1,
    zeros="origin",
)(sp.erfi)
register(
    ball=method("zeta"),
    floats=special("zeta"),
    float_error=lambda size, x: np.where(x > 1, 16 * size, np.inf),
    display="ζ",
)(sp.zeta)


class _SmallArguments(RealFunction):
    """One of SymPy's functions, evaluated only at small arguments."""

    original: ClassVar[Any]

    @classmethod
    def eval(cls, *args: sp.Expr) -> sp.Expr | None:
        if all(a.is_Rational and abs(a.p) <= _SMALL and a.q <= 2 for a in args):
            value = cls.original(*args)
            if not value.has(cls.original):
                return value if value.is_finite else sp.nan
        return None

    def plain(self) -> sp.Expr:
        return self.original(*self.args, evaluate=False)


def _stirling(u: sp.Expr, order: sp.Expr | int = 0) -> sp.Expr:
    """A derivative of log Γ(u), for large positive u."""
    series = (u - sp.S.Half) * sp.log(u) - u + sp.log(2 * sp.pi) / 2 + 1 / (12 * u)
    return sp.expand(series.diff(u, order)) + big_o(u ** (-3 - order))


@register(
    "gamma",
    ball=method("gamma"),
    floats=special("gamma"),
    float_error=lambda size, x: 24 * size,
    zeros="never",
    far=lambda u, sign, terms: sp.exp(_stirling(u), evaluate=False) if sign > 0 else None,
    display="Γ",
)
class gamma(_SmallArguments):
    original = sp.gamma

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return self * polygamma(0, self.args[0])

    def _eval_is_extended_positive(self) -> bool | None:
        return True if self.args[0].is_positive else None


@register(
    "loggamma",
    ball=lambda x: x.lgamma() if x.real > 0 else x * NAN,
    floats=lambda x: np.where(x > 0, special("gammaln")(x), np.nan),
    float_error=lambda size, x: 8 * (size + 1),
    domain=lambda u: (u, ">"),
    display="log Γ",
    far=lambda u, sign, terms: _stirling(u) if sign > 0 else None,
)
class loggamma(_SmallArguments):
    original = sp.loggamma

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return polygamma(0, self.args[0])


def _polygamma_error(size: Any, order: Any, x: Any) -> Any:
    """Left of 0 terms cancel, without bound in the odd functions of the distance from a pole."""
    return np.where(x > 0, (16 + 4 * order) * (size + (order == 0)), np.inf)


def _ball_polygamma(order: Ball, x: Ball) -> Ball:
    value = x.digamma() if order.is_zero() else acb(x).polygamma(acb(order))
    return value if isinstance(x, acb) else value.real


@register(
    ball=_ball_polygamma,
    floats=lambda order, x: special("polygamma")(order, x) if order else special("digamma")(x),
    float_error=_polygamma_error,
    monotone_when_positive=True,
    far=lambda order, u, sign, terms: _stirling(u, order + 1) if sign > 0 else None,
)
class polygamma(_SmallArguments):
    original = sp.polygamma

    def fdiff(self, argindex: int = 2) -> sp.Expr:
        return polygamma(self.args[0] + 1, self.args[1])


WORDS["digamma"] = Word(lambda u: polygamma(0, u))
WORDS["factorial"] = Word(lambda u: gamma(u + 1))


def _binomial_error(size: Any, n: Any, k: Any) -> Any:
    """SciPy multiplies out a whole k below 20, and otherwise takes a beta function or an expansion."""
    least = np.minimum(np.minimum(k, n - k), n) + 1  # of the gamma functions' arguments, which are rounded sums
    error = np.where(least > 0, size * (64 + 8 * _log_gamma_size(n) + 8 * (abs(n) + abs(k) + 1) / least), np.inf)
    return np.where((size == 0) & (n >= 0) & (n == np.rint(n)) & (k == np.rint(k)), 0, error)


def _ball_binomial(n: Ball, k: Ball) -> Ball:
    if isinstance(k, arb) and k.is_exact() and k.is_integer() and k >= 0:  # also for a negative whole n
        return (n - k + 1).rising(k) * (k + 1).rgamma()
    return (n + 1).gamma() * (k + 1).rgamma() * (n - k + 1).rgamma()


@register(
    "binomial",
    2,
    ball=_ball_binomial,
    floats=special("binom"),
    float_error=_binomial_error,
    reduced=lambda n, k: gamma(n + 1) / (gamma(k + 1) * gamma(n - k + 1)),
    display="C",
)
class binomial(RealFunction):
    """n!/(k!·(n − k)!), which is 0 where k is a whole number outside 0 to n."""

    @classmethod
    def eval(cls, n: sp.Expr, k: sp.Expr) -> sp.Expr | None:
        if k.is_Integer and (k <= 0 or (n.is_Rational and max(abs(n.p), n.q, k) <= _LARGEST_EXACT_BINOMIAL)):
            return sp.binomial(n, k)
        return None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        n, k = self.args
        rest = polygamma(0, n - k + 1)
        return self * (polygamma(0, n + 1) - rest if argindex == 1 else rest - polygamma(0, k + 1))

    def plain(self) -> sp.Expr:
        return sp.binomial(*self.args, evaluate=False)


def _incomplete_gamma_error(size: Any, a: Any, z: Any) -> Any:
    """The regularised function has the factor z**a·exp(−z)/Γ(a), and may underflow before Γ(a) restores it."""
    exponent = np.where(z > 0, abs(a * np.log(z)) + z, 0) + _log_gamma_size(a)
    return np.where(size > 0, size * (1024 + 8 * exponent), 0) + _UNDERFLOW * abs(special("gamma")(a))


def _incomplete_beta_error(size: Any, a: Any, b: Any, _: Any, z: Any) -> Any:
    exponent = np.where(z > 0, abs(a * np.log(z)), 0) + _log_gamma_size(a + b)
    return size * (128 + 8 * exponent) + _UNDERFLOW * abs(special("beta")(a, b))


@register(
    ball=lambda a, z: z.gamma_upper(a),
    floats=lambda a, z: special("gammaincc")(a, z) * special("gamma")(a),
    float_error=_incomplete_gamma_error,
    display="Γ",
)
class uppergamma(RealFunction):
    def fdiff(self, argindex: int = 2) -> sp.Expr:
        a, z = self.args
        return -(z ** (a - 1)) * sp.exp(-z) if argindex == 2 else super().fdiff(argindex)

    def plain(self) -> sp.Expr:
        return sp.uppergamma(*self.args, evaluate=False)


register(
    ball=lambda a, z: z.gamma_lower(a),
    floats=lambda a, z: special("gammainc")(a, z) * special("gamma")(a),
    float_error=_incomplete_gamma_error,
    display="γ",
)(sp.lowergamma)
register(
    ball=lambda a, b, _, z: z.beta_lower(a, b),
    floats=lambda a, b, _, z: special("betainc")(a, b, z) * special("beta")(a, b),
    float_error=_incomplete_beta_error,
)(sp.betainc)


def _ball_poisson_tail(rate: Ball, k: Ball) -> Ball:
    """Arb's lower incomplete gamma function loses thousands of bits at a large rate, and its upper one does not."""
    return k * 0 + 1 if k.real <= -1 else 1 - (rate + 0 * k).gamma_upper(k + 1, regularized=1)


@register(
    ball=_ball_poisson_tail,
    bounds=(0, 1),
    far=lambda rate, k, sign, terms: big_o(1 / k) if sign > 0 else None,
)
class poisson_tail(RealFunction):
    """poisson_tail(rate, k) is the chance that a Poisson count exceeds the whole number k."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        rate, k = self.args
        return poisson_tail(rate, k - 1) - self if argindex == 1 else super().fdiff(argindex)

    def plain(self) -> sp.Expr:
        rate, k = self.args
        return sp.Piecewise((sp.lowergamma(k + 1, rate, evaluate=False) / sp.gamma(k + 1), k > -1), (1, True))


def _ball_binomial_tail(n: Ball, p: Ball, k: Ball) -> arb:
    """The masses above k, as a terminating series of positive terms. Arb's incomplete beta function is far slower."""
    if isinstance(n + p + k, acb) or (terms := (n - k).unique_fmpz()) is None or k < 0 or terms <= 0:
        return arb(1) if k.real < 0 else arb(0) if k.real >= n.real else NAN
    first = n.bin(int(terms) - 1) * p ** (k + 1) * (1 - p) ** (terms - 1)
    return first * acb(p / (p - 1)).hypgeom([1 - terms, 1], [k + 2], n=int(terms)).real


@register(ball=_ball_binomial_tail, bounds=(0, 1))
class binomial_tail(RealFunction):
    """binomial_tail(n, p, k) is the chance that a Binomial count exceeds the whole number k."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        n, p, k = self.args
        return n * (self.func(n - 1, p, k - 1) - self.func(n - 1, p, k)) if argindex == 2 else super().fdiff(argindex)

    def plain(self) -> sp.Expr:
        (n, p, k), j = self.args, sp.Dummy("j", integer=True)
        return 1 - sp.Sum(sp.binomial(n, j) * p**j * (1 - p) ** (n - j), (j, 0, k))


def _ball_mean_power(n: Ball, a: Ball, b: Ball) -> Ball:
    """Where the ends are so near that the quotient cancels, the range of the power encloses it better."""
    if (order := n.real.unique_fmpz()) is None or order < 0:
        return NAN
    a, b, n = a + 0 * b, b + 0 * a, int(order)  # both real, or both complex
    quotient = (integer_power(b, n + 1) - integer_power(a, n + 1)) / ((n + 1) * (b - a))
    return min(integer_power(a.union(b), n), quotient, key=lambda ball: ball.rad())


@register(ball=_ball_mean_power, bounds=(0, 1))
class mean_power(RealFunction):
    """mean_power(n, a, b) is the mean of t**n for t from a to b, where 0 ≤ a ≤ b ≤ 1 and n is a whole number."""

    def plain(self) -> sp.Expr:
        n, a, b = self.args
        quotient = (b ** (n + 1) - a ** (n + 1)) / ((n + 1) * (b - a))
        return sp.Piecewise((a**n, sp.Eq(a, b, evaluate=False)), (quotient, True))


def _ball_besseli(order: Ball, x: Ball) -> Ball:
    whole = order.is_exact() and order.is_integer()
    if isinstance(x, acb):
        return x.bessel_i(order) if whole or x.real > 0 else x * NAN
    return acb(x).bessel_i(order).real if whole or x >= 0 else NAN


def _besseli_error(size: Any, order: Any, x: Any) -> Any:
    """A negative order that is not whole has zeros, near which its two terms cancel.

    SciPy gives 0 for some values as large as 1e-238, so a 0 away from the origin has no bound.
    """
    exponent = abs(x) + np.where(x != 0, abs(order * np.log(abs(x))), 0) + _log_gamma_size(order)
    is_bounded = ((order >= 0) | (order == np.rint(order))) & ((size > 0) | (x == 0))
    return np.where(is_bounded, size * (64 + 8 * exponent) + _UNDERFLOW, np.inf)


def _besseli_far(order: sp.Expr, u: sp.Expr, sign: int, terms: int) -> sp.Expr | None:
    if sign < 0 and not order.is_Integer:
        return None
    size, term, series = sign * u, sp.S.One, sp.S.Zero
    for k in range(1, terms + 1):
        series, term = series + term, term * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k * size)
    parity = sign**order if sign < 0 else 1
    return parity * sp.exp(size) / sp.sqrt(2 * sp.pi * size) * (series + big_o(size**-terms))


@register(
    "besseli",
    2,
    ball=_ball_besseli,
    floats=special("iv"),
    float_error=_besseli_error,
    domain=lambda order, u: None if order.is_Integer else (u, ">=" if order.is_positive else ">"),
    monotone_when_positive=True,
    far=_besseli_far,
)
class besseli(RealFunction):
    """The modified Bessel function of the first kind: besseli(order, u)."""

    @classmethod
    def eval(cls, order: sp.Expr, u: sp.Expr) -> sp.Expr | None:
        if order.is_Integer and order < 0:
            return cls(-order, u)
        if u is sp.S.Zero and order.is_Rational and order >= 0:
            return sp.Integer(order == 0)
        return None

    def fdiff(self, argindex: int = 2) -> sp.Expr:
        order, u = self.args
        if argindex == 1:
            raise InputError("besseli has no derivative in its order here. Keep the order fixed.")
        return (besseli(order - 1, u) + besseli(order + 1, u)) / 2

    def plain(self) -> sp.Expr:
        return sp.besseli(*self.args, evaluate=False)

    def _eval_is_extended_positive(self) -> bool | None:
        order, u = self.args
        return True if order == 0 or (order.is_positive and u.is_positive) else None
