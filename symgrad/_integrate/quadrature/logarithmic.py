"""An integrand in T = log w, for the stretch next to a singular point or far out in a tail.

There a power of w becomes an exponential, which one Gauss–Legendre panel can follow over many orders of magnitude.
The leading power is taken out of each sum first, so that ball arithmetic sees 1 + w² as exp(2T)·(1 + exp(−2T)).
"""

from functools import cached_property

import sympy as sp
from flint import arb

from symgrad._balls.compiled import BallFunction, ball
from symgrad._balls.intervals import Interval
from symgrad._integrate.quadrature.cubature.resolution import arguments_of
from symgrad._integrate.quadrature.exponentials import Enclosing, merged
from symgrad._symbolic import functions as fn

T = sp.Dummy("T", real=True)
_FLAT = 2**12  # an argument beyond this is far from its function's feature, at any precision that may be asked for


class _Factoring:
    """Writes expressions in w as exp(power·T)·rest. `side` is 1 towards w = ∞ and −1 towards w = 0."""

    def __init__(self, w: sp.Symbol, side: int) -> None:
        self.w, self.side = w, side
        self.known: dict[sp.Basic, tuple[sp.Expr, sp.Expr]] = {w: (sp.S.One, sp.S.One)}

    def whole(self, node: sp.Expr, less: sp.Expr | int = 0) -> sp.Expr:
        power, rest = self.of(node)
        return rest * fn.held_exp((power - less) * T) if power != less else rest

    def of(self, node: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        if node not in self.known:
            self.known[node] = self._factored(node) if node.has(self.w) else (sp.S.Zero, node)
        return self.known[node]

    def _factored(self, node: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        if node.is_Mul:
            powers, rests = zip(*map(self.of, node.args), strict=True)
            return sp.Add(*powers), sp.Mul(*rests)
        if node.is_Add:
            lead = max((self.of(term)[0] for term in node.args), key=lambda power: self.side * float(ball(power)))
            return lead, sp.Add(*(self.whole(term, lead) for term in node.args))
        if isinstance(node, sp.Pow | fn.held_power) and not node.args[1].has(self.w):
            power, rest = self.of(node.args[0])
            return power * node.args[1], fn.power(rest, node.args[1])
        if isinstance(node, sp.exp | fn.held_exp):
            terms = [term.as_independent(T, as_Add=False) for term in sp.Add.make_args(self._opened(node.args[0]))]
            others = sp.Add(*(factor * part for factor, part in terms if part != T))
            return sp.Add(*(factor for factor, part in terms if part == T)), fn.held_exp(others)
        if isinstance(node, sp.log | fn.held_log):
            power, rest = self.of(node.args[0])
            return sp.S.Zero, power * T + fn.substitute(sp.log(rest), {})
        return sp.S.Zero, node.func(*map(self.whole, node.args))

    def _opened(self, exponent: sp.Expr) -> sp.Expr:
        """With each constant multiple of a logarithm multiplied out, so that its multiple of T shows."""
        multiples = (self.whole(term).as_independent(T, as_Add=False) for term in sp.Add.make_args(exponent))
        return sp.Add(*(factor * term for factor, rest in multiples for term in sp.Add.make_args(rest)))


def power_times_series(expr: sp.Expr, w: sp.Symbol, u: sp.Symbol) -> tuple[sp.Expr, sp.Expr] | None:
    """p and h such that the expression is w**p·h(u) at u = 1/w, if it has that form."""
    power, rest = _Factoring(w, 1).of(expr)
    powers = {node: u ** -(node.args[0] / T) for node in rest.atoms(fn.held_exp) if (node.args[0] / T).is_Integer}
    return None if (rest := rest.xreplace(powers)).has(T) else (power, rest)


class LogIntegrand:
    """expr·dw/dT, on the side of w = 1 that is given."""

    def __init__(self, expr: sp.Expr, w: sp.Symbol, side: int) -> None:
        self._expr, self._w, self._factoring = expr, w, _Factoring(w, side)

    @cached_property
    def enclosing(self) -> Enclosing:
        terms = (self._factoring.whole(term, -1) for term in sp.Add.make_args(merged(self._expr, self._w)))
        return Enclosing(sp.Add(*map(_one_exponential, terms)), T)

    @cached_property
    def _arguments(self) -> BallFunction:
        """Near a singular function's feature, it is the logarithm of its argument that moves fast."""
        found = [(u, kind) for u, kind in arguments_of(self._expr) if u.has(self._w) and kind != "wave"]
        rests = (sp.log(fn.absolute(self._factoring.of(u)[1])) for u, kind in found if kind == "singular")
        return BallFunction([T], [*rests, *(self._factoring.whole(u) for u, kind in found if kind == "smooth")])

    def may_hide_a_peak(self, a: arb, b: arb) -> bool:
        """Whether some function's argument moves, from T = a to b, by more than twice its distance from the feature."""
        for span in map(Interval.of, self._arguments(Interval(a, b))):
            least = max(span.low, -span.high, arb(0))
            if least < _FLAT and not span.high - span.low <= 2 * (1 + least):
                return True
        return False


def _one_exponential(product: sp.Expr) -> sp.Expr:
    factors = [factor.as_base_exp() for factor in sp.Mul.make_args(product)]
    total = sp.Add(*(base.args[0] * n for base, n in factors if isinstance(base, fn.held_exp)))
    return sp.Mul(*(base**n for base, n in factors if not isinstance(base, fn.held_exp))) * fn.held_exp(total)
