"""Rewrites an integrand so that ball arithmetic on a wide panel does not overestimate it by orders of magnitude.

Ball arithmetic treats each occurrence of the variable as independent (the dependency problem), which an exponential
magnifies. So the exponentials of a product are merged, and each exponent is also bounded in its mean-value form.
"""

import operator
from functools import partial, reduce

import sympy as sp
from flint import acb, arb

from symgrad._balls.compiled import BallFunction
from symgrad._balls.intervals import Interval
from symgrad._balls.signs import sign_of
from symgrad._symbolic import functions as fn
from symgrad._symbolic.sums_of_products import gathered, product

_TERMS, _DEGREE = 200, 8  # how far a product is multiplied out, and a polynomial rewritten
_NARROW_BITS = 30  # a ball that is this narrow is overestimated by too little to matter
_times = partial(product, times=operator.add)  # of two sums that are keyed by exponent
_EXPONENTIALS = (sp.exp, fn.held_exp, sp.sinh, sp.cosh)


def _narrow(expr: sp.Expr, x: sp.Symbol) -> sp.Expr:
    """Writes each short polynomial so that nothing in it cancels: about its vertex, or with its root at 0 taken out."""

    def short(node: sp.Basic) -> bool:
        if not (node.is_Add and node.has(x) and node.is_polynomial(x)):
            return False
        return sp.Mul(*(p.exp for p in node.atoms(sp.Pow) if p.has(x))) <= _DEGREE and len(node.args) < 12

    def rewritten(node: sp.Expr) -> sp.Expr:
        c = sp.Poly(node, x, domain="EX").all_coeffs()[::-1]
        if len(c) > 2 and c[0] == 0:
            return x * sp.Add(*(coefficient * x**n for n, coefficient in enumerate(c[1:])))
        if len(c) == 3 and c[2].is_number and sign_of(c[2]):
            return c[2] * (x + c[1] / (2 * c[2])) ** 2 + c[0] - c[1] ** 2 / (4 * c[2])
        return c[0] + c[1] * x if len(c) == 2 else c[0] if len(c) == 1 else node

    return expr.replace(short, rewritten)


def _is_mild(total: sp.Expr, x: sp.Symbol) -> bool:
    """Whether a sum's exponentials barely vary, as in exp(x/10**9) − 1. Multiplied out, it would only cancel."""
    slopes = [node.args[0].diff(x) for node in total.atoms(*_EXPONENTIALS) if node.has(x)]
    return all(slope.is_number and sign_of(1 - (1000 * slope) ** 2) == 1 for slope in slopes)


def by_exponent(expr: sp.Expr, x: sp.Symbol, *, always: bool = False) -> dict[sp.Expr, sp.Expr]:
    """`expr` as Σ rest·exp(exponent), keyed by exponent. A cost's growth and a density's decay then meet in one."""
    if not any(node.has(x) for node in expr.atoms(*_EXPONENTIALS)):
        return {sp.S.Zero: expr}
    if isinstance(expr, sp.exp | fn.held_exp):  # a small whole power is regular where its logarithm is not
        terms = (term.as_coeff_Mul() for term in sp.Add.make_args(expr.args[0]))
        powers = [(n, u) for n, u in terms if isinstance(u, sp.log) and n.is_Integer and abs(n) <= _DEGREE]
        return {expr.args[0] - sp.Add(*(n * u for n, u in powers)): sp.Mul(*(u.args[0] ** n for n, u in powers))}
    if isinstance(expr, sp.sinh | sp.cosh):
        return {expr.args[0]: sp.S.Half, -expr.args[0]: sp.S.Half * (1 if isinstance(expr, sp.cosh) else -1)}
    if expr.is_Pow and not expr.exp.has(x):
        inner = by_exponent(expr.base, x, always=always)
        if len(inner) == 1:
            return {exponent * expr.exp: fn.power(rest, expr.exp) for exponent, rest in inner.items()}
        if expr.exp.is_Integer and 0 < expr.exp < 9 and len(inner) ** int(expr.exp) <= _TERMS:
            return reduce(_times, [inner] * int(expr.exp))
    elif expr.is_Add and (always or not _is_mild(expr, x)):
        return gathered([item for arg in expr.args for item in by_exponent(arg, x, always=always).items()])
    elif expr.is_Mul:
        factors = [by_exponent(arg, x, always=always) for arg in expr.args]
        if sp.prod(map(len, factors)) <= _TERMS:
            return reduce(_times, factors)
    return {sp.S.Zero: expr}


def _as_softplus(log: sp.Expr) -> sp.Expr:
    """log(eᵃ + eᵇ) as a + softplus(b − a). On a complex box the sum itself winds around 0, and its log has no bound."""
    exponents = []
    for term in sp.Add.make_args(log.args[0]):
        factor, rest = term.as_independent(*term.free_symbols, as_Add=False)
        if not (factor.is_positive and (rest == 1 or isinstance(rest, sp.exp | fn.held_exp))):
            return log
        exponents.append((rest.args[0] if rest != 1 else 0) + (fn.held_log(factor) if factor != 1 else 0))
    return reduce(lambda a, b: a + fn.softplus(b - a), exponents)


def merged(expr: sp.Expr, x: sp.Symbol, *, always: bool = False) -> sp.Expr:
    """The same expression, as a sum of terms with one exponential each."""
    expr = expr.replace(
        lambda node: node.is_Pow and node.exp.has(x) and node.base.is_number and node.base.is_positive,
        lambda node: sp.exp(node.exp * fn.held_log(node.base)),
    )
    expr = expr.replace(lambda node: isinstance(node, sp.log) and node.args[0].is_Add and node.has(x), _as_softplus)
    terms = by_exponent(expr, x, always=always).items()
    return _narrow(sp.Add(*(rest * (fn.held_exp(exponent) if exponent != 0 else 1) for exponent, rest in terms)), x)


class tighter(fn.RealFunction):
    """Two enclosures of one value."""

    @staticmethod
    def on_balls(a: Interval | arb | acb, b: Interval | arb | acb) -> Interval | arb | acb:
        if isinstance(a, Interval) or isinstance(b, Interval):
            a, b = Interval.of(a), Interval.of(b)
            return Interval(max(a.low, b.low), min(a.high, b.high))
        return b if b.is_finite() and a.is_finite() and b.rad() < a.rad() else a


def derivative(expr: sp.Expr, x: sp.Symbol) -> sp.Expr:
    """If SymPy knew the sign of x, it would multiply out (1 + x)**500 to look for the derivative's."""
    unsigned = sp.Dummy(real=True)
    return expr.xreplace({x: unsigned}).diff(unsigned).xreplace({unsigned: x})


def centred(expr: sp.Expr, x: sp.Symbol, middle: sp.Symbol) -> sp.Expr:
    """Bounds each exponent by the tighter of itself and its mean-value form, u(middle) + u′(x)·(x − middle)."""

    def wide(node: sp.Basic) -> bool:
        if not isinstance(node, fn.held_exp) or node.has(fn.Kink):
            return False
        return sum(term.has(x) for term in sp.Add.make_args(node.args[0])) > 1

    def narrowed(u: sp.Expr) -> sp.Expr:
        return fn.held_exp(tighter(u, u.xreplace({x: middle}) + sp.Mul(derivative(u, x), x - middle, evaluate=False)))

    return expr.xreplace({node: narrowed(node.args[0]) for node in expr.atoms(fn.held_exp) if wide(node)})


class Enclosing:
    """A function of one variable, for narrow balls, wide complex balls and real intervals alike."""

    def __init__(self, expr: sp.Expr, x: sp.Symbol) -> None:
        middle = sp.Dummy(real=True)
        self._plain, self._centred = BallFunction([x], [expr]), BallFunction([x, middle], [centred(expr, x, middle)])

    def on_interval(self, a: arb, b: arb) -> Interval:
        return Interval.of(self._centred(Interval(a, b), Interval.of((a + b) / 2))[0])

    def on_ball(self, z: acb) -> acb:
        """Finite only if the function is analytic on the whole ball."""
        return acb(self._centred(z, z.mid())[0])

    def for_arb(self, z: acb, analytic: bool) -> acb:
        """For Arb's integrator. Across a kink a complex ball gives NaN, and a real one the union of both sides."""
        if analytic or not z.imag.is_zero():
            return self.on_ball(z)
        if z.real.rel_accuracy_bits() > _NARROW_BITS:
            return acb(self._plain(z.real)[0])
        span = self.on_interval(z.real.lower(), z.real.upper())
        return acb(span.low.union(span.high))
