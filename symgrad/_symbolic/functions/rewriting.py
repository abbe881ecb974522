"""The functions that costs are made of, beyond SymPy's own.

Kinks differentiate as automatic differentiation does. The others stay unevaluated where SymPy would work without
bound, as it does on gamma(10**8). `internal` brings a SymPy expression into these terms and `plain` takes it back.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import sympy as sp

_SMALL = 64


class RealFunction(sp.Function):
    """A real function that has a spelling in plain SymPy."""

    is_extended_real = True
    is_commutative = True

    def plain(self) -> sp.Expr:
        raise NotImplementedError

    def _eval_evalf(self, prec: int) -> None:
        return None  # SymPy would look the class's name up in mpmath


class Kink(RealFunction):
    """A function that follows one smooth branch where its `switch` is positive and another where it is negative."""

    jumps: ClassVar[bool] = False

    @staticmethod
    def _switch(*args: sp.Expr) -> sp.Expr:
        return args[0]

    @staticmethod
    def _branches(*args: sp.Expr) -> tuple[sp.Expr, sp.Expr, sp.Expr]:
        """The values where the switch is negative, zero and positive."""
        raise NotImplementedError

    @classmethod
    def eval(cls, *args: sp.Expr) -> sp.Expr | None:
        switch = cls._switch(*args)
        if switch.is_Number and not switch.is_comparable:
            return sp.nan
        if switch.is_number and not switch.is_Number:
            return None  # left to ball arithmetic, which cannot get a sign wrong
        side = 0 if switch.is_zero else 1 if switch.is_positive else -1 if switch.is_negative else None
        return None if side is None else sp.S(cls._branches(*args)[side + 1])

    @property
    def switch(self) -> sp.Expr:
        return self._switch(*self.args)

    def branch(self, side: int) -> sp.Expr:
        return sp.S(self._branches(*self.args)[side + 1])

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.S.Zero


class step(Kink):
    jumps = True
    is_extended_nonnegative = True
    _branches = staticmethod(lambda u: (0, 0, 1))

    def plain(self) -> sp.Expr:
        return sp.Piecewise((1, self.switch > 0), (0, True))


class signum(Kink):
    jumps = True
    _branches = staticmethod(lambda u: (-1, 0, 1))

    def plain(self) -> sp.Expr:
        return sp.sign(self.switch)


class corner(Kink):
    """1, but undefined where its argument is 0. It marks a derivative that does not exist there."""

    _branches = staticmethod(lambda u: (1, sp.nan, 1))

    def plain(self) -> sp.Expr:
        return sp.S.One


class delta(Kink):
    """Dirac's delta: what a jump that moves adds to the true gradient."""

    _branches = staticmethod(lambda u: (0, sp.nan, 0))

    def plain(self) -> sp.Expr:
        return sp.DiracDelta(self.switch)


class relu(Kink):
    is_extended_nonnegative = True
    _branches = staticmethod(lambda u: (0, 0, u))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return step(self.switch)

    def plain(self) -> sp.Expr:
        return sp.Max(0, self.switch, evaluate=False)


class absolute(Kink):
    is_extended_nonnegative = True
    _branches = staticmethod(lambda u: (-u, 0, u))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return signum(self.switch)

    def plain(self) -> sp.Expr:
        return sp.Abs(self.switch)


class maximum(Kink):
    _switch = staticmethod(lambda a, b: a - b)
    _branches = staticmethod(lambda a, b: (b, a, a))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return (1 + signum(self.switch) * (1 if argindex == 1 else -1)) / 2

    def plain(self) -> sp.Expr:
        return sp.Max(*self.args, evaluate=False)


class minimum(Kink):
    _switch = staticmethod(lambda a, b: a - b)
    _branches = staticmethod(lambda a, b: (a, a, b))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return (1 - signum(self.switch) * (1 if argindex == 1 else -1)) / 2

    def plain(self) -> sp.Expr:
        return sp.Min(*self.args, evaluate=False)


class sigmoid(RealFunction):
    is_extended_positive = True

    @classmethod
    def eval(cls, u: sp.Expr) -> sp.Expr | None:
        return sp.S.Half if u is sp.S.Zero else None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return self * sigmoid(-self.args[0])

    def plain(self) -> sp.Expr:
        return 1 / (1 + sp.exp(-self.args[0]))


class softplus(RealFunction):
    is_extended_positive = True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sigmoid(self.args[0])

    def plain(self) -> sp.Expr:
        return sp.log(1 + sp.exp(self.args[0]))


class _Special(RealFunction):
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


class gamma(_Special):
    original = sp.gamma

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return self * polygamma(0, self.args[0])

    def _eval_is_extended_positive(self) -> bool | None:
        return True if self.args[0].is_positive else None


class loggamma(_Special):
    original = sp.loggamma

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return polygamma(0, self.args[0])


class polygamma(_Special):
    original = sp.polygamma

    def fdiff(self, argindex: int = 2) -> sp.Expr:
        return polygamma(self.args[0] + 1, self.args[1])


class uppergamma(RealFunction):
    def fdiff(self, argindex: int = 2) -> sp.Expr:
        a, z = self.args
        return -(z ** (a - 1)) * sp.exp(-z) if argindex == 2 else super().fdiff(argindex)

    def plain(self) -> sp.Expr:
        return sp.uppergamma(*self.args, evaluate=False)


class normal_mass(RealFunction):
    """Φ(b) − Φ(a). As one function, it can be evaluated from whichever tail does not cancel."""

    @classmethod
    def eval(cls, a: sp.Expr, b: sp.Expr) -> sp.Expr | None:
        return sp.S.Zero if a == b else sp.S.One if (a, b) == (-sp.oo, sp.oo) else None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return (-1) ** argindex * sp.exp(-(self.args[argindex - 1] ** 2) / 2) / sp.sqrt(2 * sp.pi)

    def plain(self) -> sp.Expr:
        a, b = (-self.args[1], sp.oo) if self.args[0] is -sp.oo else self.args
        above = [
            sp.erfc(end / sp.sqrt(2), evaluate=bool(end.is_infinite)) for end in (a, b)
        ]  # or SymPy writes 2 − erfc(−u)
        return (above[0] - above[1]) / 2


class mills(RealFunction):
    """(1 − Φ(t))·exp(t²/2), which stays of ordinary size far in the tail."""

    is_extended_positive = True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return self.args[0] * self - 1 / sp.sqrt(2 * sp.pi)

    def plain(self) -> sp.Expr:
        return normal_mass(self.args[0], sp.oo).plain() * sp.exp(self.args[0] ** 2 / 2)


class mirrored(RealFunction):
    """−log(1 − exp(−t)), the antithetic partner of a unit exponential variable. It is its own inverse."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return 1 / (1 - sp.exp(self.args[0]))

    def plain(self) -> sp.Expr:
        return -sp.log(1 - sp.exp(-self.args[0]))


class ratio(RealFunction):
    """A regression coefficient, covariance over variance. It is 0 where the variance is."""

    @classmethod
    def eval(cls, covariance: sp.Expr, variance: sp.Expr) -> sp.Expr | None:
        return sp.S.Zero if variance is sp.S.Zero else None

    def plain(self) -> sp.Expr:
        return self.args[0] / self.args[1]


class held_exp(RealFunction):
    """exp of a log-density. SymPy would split it into huge and tiny factors."""

    is_extended_positive = True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return self

    def plain(self) -> sp.Expr:
        return sp.exp(self.args[0])


class held_log(RealFunction):
    """The logarithm of a number. SymPy turns exp(10**9*log(2)) into an integer; this it leaves alone."""

    def plain(self) -> sp.Expr:
        return sp.log(self.args[0])


class held_power(RealFunction):
    """A power of a number that would be too long to write out."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return self * (self.args[1] / self.args[0] if argindex == 1 else sp.log(self.args[0]))

    def plain(self) -> sp.Expr:
        return sp.Pow(*self.args, evaluate=False)

    def _eval_is_extended_positive(self) -> bool | None:
        return True if self.args[0].is_positive else None


class pick(RealFunction):
    """pick(k, v0, v1, ...) is v_k."""

    @classmethod
    def eval(cls, index: sp.Expr, *values: sp.Expr) -> sp.Expr | None:
        if index.is_Integer and 0 <= index < len(values):
            return values[index]
        return values[0] if len(set(values)) == 1 else None

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return pick(self.args[0], *(value.diff(symbol) for value in self.args[1:]))

    def plain(self) -> sp.Expr:
        index, *values = self.args
        return sp.Piecewise(*((value, sp.Eq(index, k)) for k, value in enumerate(values)))


def innermost_kink(expr: sp.Expr, x: sp.Symbol) -> Kink | None:
    """A kink in x whose own arguments are smooth."""
    kinks = [kink for kink in expr.atoms(Kink) if kink.switch.has(x)]
    smooth = (kink for kink in kinks if not any(arg.has(*kinks) for arg in kink.args))
    return min(smooth, key=sp.default_sort_key, default=None)


def power(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    """base**exponent, without ever writing out a huge number or a root of one."""
    if exponent.is_Rational and exponent not in (1, -1):
        bits = max((max(abs(r.p), r.q).bit_length() for r in base.atoms(sp.Rational) if abs(r) != 1), default=0)
        costly = bits * abs(exponent.p) > (12_000 if exponent.is_Integer else 600) or exponent.q > 1000
        if costly and (base.is_Mul or base.is_number):
            number, rest = base.as_independent(*base.free_symbols, as_Add=False)
            if number.is_negative and not exponent.is_Integer:
                number, rest = -number, -rest
            return (held_power(number, exponent) if number != 1 else 1) * rest**exponent
    return sp.Pow(base, exponent)


def as_product(density: sp.Expr) -> sp.Expr:
    """A density as it is usually written: exp(c·log u) becomes u**c."""

    def factor(term: sp.Expr) -> sp.Expr:
        logs = [part for part in sp.Mul.make_args(term) if isinstance(part, sp.log | loggamma)]
        if len(logs) != 1:
            return sp.exp(term)
        return power(logs[0].args[0] if isinstance(logs[0], sp.log) else gamma(*logs[0].args), term / logs[0])

    return density.replace(held_exp, lambda exponent: sp.Mul(*map(factor, sp.Add.make_args(exponent))))


def substitute(expr: sp.Basic, values: Mapping[sp.Basic, sp.Basic], *, hold_logs: bool = True) -> sp.Basic:
    """Puts numbers, or any expressions, in place of symbols, in bounded time and exactly.

    Small numbers can do without `hold_logs`.
    """
    done = dict(values)

    def visit(node: sp.Basic) -> sp.Basic:
        if node not in done:
            args = [visit(arg) for arg in node.args]
            if hold_logs and isinstance(node, sp.log) and args[0].is_number and args[0].is_positive and args[0] != 1:
                done[node] = args[0].exp if isinstance(args[0], sp.exp) else held_log(args[0])
            elif all(new is old for new, old in zip(args, node.args, strict=True)):
                done[node] = node
            else:
                built = power(*args) if node.is_Pow else node.func(*args)
                done[node] = internal(built) if node.is_Pow and not built.is_Pow and not args[1].is_Integer else built
        return done[node]

    return visit(expr)


_OWN = {sp.Abs: absolute, sp.sign: signum, sp.gamma: gamma, sp.loggamma: loggamma, sp.polygamma: polygamma}


def internal(expr: sp.Basic) -> sp.Basic:
    """Replaces SymPy's functions by their counterparts here. SymPy makes some unasked: sqrt(x**2) is Abs(x)."""
    if not expr.has(*_OWN):
        return expr
    return expr.replace(lambda node: node.func in _OWN, lambda node: _OWN[node.func](*node.args))


def plain(expr: sp.Basic, symbols: Mapping[sp.Basic, sp.Basic] | None = None) -> sp.Basic:
    """The same expression in SymPy's own functions, and in the given symbols."""
    done = dict(symbols or {})

    def visit(node: sp.Basic) -> sp.Basic:
        if node not in done:
            args = [visit(arg) for arg in node.args]
            if isinstance(node, RealFunction):
                done[node] = node.func(*args, evaluate=False).plain()
            else:
                done[node] = node.func(*args) if args else node
        return done[node]

    return visit(expr)
