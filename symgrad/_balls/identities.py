"""A normal form for exact numbers, in which the ties of ordinary problems reduce to 0.

A number is written as one fraction in exponentials, logarithms of primes, error functions, sines and cosines, and Gamma
functions on (0, 1]. Its numerator is then reduced by sin² + cos² = 1 and by the equation of each root that it holds.
Every step is an identity, so a result of 0 is a proof. Any other result proves nothing.
"""

from functools import lru_cache

import sympy as sp
from flint import fmpz

from symgrad._symbolic import functions as fn

_TERMS = 2000  # the longest expansion that is tried
_SHIFT = 300  # the most steps of the Gamma function's recurrence
_NESTED_ROOTS = 4  # the most radicals whose minimal polynomial is sought


class Root(sp.AtomicExpr):
    """A real number that is defined by an equation."""

    is_number = is_commutative = is_real = True

    def residual(self) -> sp.Expr:
        """An expression in this number that is zero."""
        raise NotImplementedError


@lru_cache(maxsize=2**14)
def normal_form(number: sp.Expr) -> sp.Expr:
    """An equal expression for a real one. Symbols in it stand for any real numbers at which it is defined."""
    top, bottom = _fraction(_rewritten(number))
    return sp.S.Zero if top == 0 or _follows_from_relations(top) else top / bottom


def _length(expr: sp.Expr) -> int:
    """A bound on the number of terms in the expansion."""
    if expr.is_Add or expr.is_Mul:
        return int((sum if expr.is_Add else sp.prod)(map(_length, expr.args)))
    if expr.is_Pow and expr.exp.is_Rational and (terms := _length(expr.base)) > 1:
        return int(sp.binomial(min(abs(int(expr.exp)), _TERMS) + min(terms, _TERMS) - 1, min(terms, _TERMS) - 1))
    return 1


def _expanded(expr: sp.Expr) -> sp.Expr:
    return expr if _length(expr) > _TERMS else sp.expand(expr, power_base=False, power_exp=False, log=False)


def _fraction(expr: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    top, bottom = expr.as_numer_denom()
    return _expanded(top), bottom


def _argument(expr: sp.Expr) -> sp.Expr:
    """Equal arguments should come out alike, so that the functions of them do."""
    top, bottom = _fraction(_rewritten(expr))
    if top.is_Add and bottom.atoms(sp.Add) and max(_length(top), _length(bottom)) < 50:
        return _expanded(sp.cancel(top / bottom))
    return _expanded(top / bottom)


@lru_cache(maxsize=2**14)
def _rewritten(node: sp.Expr) -> sp.Expr:
    if not node.args or not isinstance(node, sp.Expr):
        return node
    if node.is_Add or node.is_Mul:
        return node.func(*map(_rewritten, node.args))
    if isinstance(node, sp.Pow | fn.held_power):
        base, exponent = _rewritten(node.args[0]), _argument(node.args[1])
        if exponent.is_Integer or not _is_positive(base):
            return fn.power(base, exponent)
        return _exp(_expanded(exponent * _log(_argument(base))))
    if isinstance(node, sp.sinh | sp.cosh | sp.tanh):
        rising = _exp(_argument(node.args[0]))
        sinh, cosh = (rising - 1 / rising) / 2, (rising + 1 / rising) / 2
        return sinh if isinstance(node, sp.sinh) else cosh if isinstance(node, sp.cosh) else sinh / cosh
    if not isinstance(node, sp.Function) or isinstance(node, sp.hyper):
        return node
    *first, u = (arg if arg.is_infinite else _argument(arg) for arg in node.args)
    if isinstance(node, sp.exp | fn.held_exp):
        return _exp(u)
    if isinstance(node, sp.log | fn.held_log):
        return _log(u)
    if isinstance(node, fn.sigmoid):
        return 1 / (1 + _exp(-u))
    if isinstance(node, fn.softplus | fn.mirrored):
        return _log(1 + _exp(u)) if isinstance(node, fn.softplus) else -_log(1 - _exp(-u))
    if isinstance(node, fn.normal_cdf):
        return (1 + sp.erf(_expanded(u / sp.sqrt(2)))) / 2
    if isinstance(node, sp.erfc):
        return 1 - sp.erf(u)
    if isinstance(node, fn.normal_mass):
        return (sp.erf(_expanded(u / sp.sqrt(2))) - sp.erf(_expanded(first[0] / sp.sqrt(2)))) / 2
    if isinstance(node, sp.sin | sp.cos | sp.tan | sp.cot):
        sin, cos = (_by_angles(wave(u)) for wave in (sp.sin, sp.cos))
        return {sp.sin: sin, sp.cos: cos, sp.tan: sin / cos, sp.cot: cos / sin}[node.func]
    if isinstance(node, fn.gamma | fn.loggamma | fn.polygamma) and u.is_Rational and 1 < u <= _SHIFT:
        return _shifted(node, u)
    return node.func(*first, u)


def _is_positive(expr: sp.Expr) -> bool:
    """By its form alone: SymPy would evaluate a sum in floating point."""
    if expr.is_Add or expr.is_Mul:
        return all(map(_is_positive, expr.args))
    if isinstance(expr, sp.Pow | fn.held_power):
        return _is_positive(expr.args[0])
    if isinstance(expr, fn.gamma):
        return _is_positive(expr.args[0])
    return isinstance(expr, sp.exp | fn.held_exp | sp.NumberSymbol) or bool(expr.is_Rational and expr > 0)


def _exp(u: sp.Expr) -> sp.Expr:
    def factor(term: sp.Expr) -> sp.Expr:
        multiple, rest = term.as_coeff_Mul()
        if isinstance(rest, fn.held_log):
            return fn.power(rest.args[0], multiple)
        return sp.exp(term)

    return sp.Mul(*map(factor, sp.Add.make_args(u)))


def _log(u: sp.Expr) -> sp.Expr:
    if u.is_Rational and u > 0:
        return sp.Add(*(side * _log_of_whole(n) for side, n in ((1, u.p), (-1, u.q))))
    if u is sp.E or isinstance(u, sp.exp):
        return u.as_base_exp()[1]
    if u.is_Add:
        top, bottom = _fraction(u)
        content, top = top.as_content_primitive()
        if _is_positive(bottom):
            return _log(content) + (fn.held_log(top) if top.is_Add else _log(top)) - _log(bottom)
    if u.is_Mul and sum(not _is_positive(factor) for factor in u.args) < 2:  # then that one is positive too
        return sp.Add(*map(_log, u.args))
    if isinstance(u, sp.Pow | fn.held_power) and _is_positive(u.args[0]):
        return _expanded(u.args[1] * _log(u.args[0]))
    return fn.held_log(u)


def _log_of_whole(n: int) -> sp.Expr:
    """By its small prime factors. What is left of a long number stays whole."""
    factors = fmpz(n).factor() if n.bit_length() < 100 else fmpz(n).factor(trial_limit=1000)
    return sp.Add(*(int(times) * fn.held_log(sp.Integer(int(prime))) for prime, times in factors))


def _by_angles(wave: sp.Expr) -> sp.Expr:
    """The addition formulas, where the multiples are small."""
    multiples = [
        abs(term.as_coeff_Mul()[0]) for arg in wave.atoms(sp.sin, sp.cos) for term in sp.Add.make_args(*arg.args)
    ]
    return sp.expand_trig(wave) if len(multiples) < 4 and all(n <= 8 or not n.is_Integer for n in multiples) else wave


def _shifted(node: sp.Expr, u: sp.Rational) -> sp.Expr:
    """Γ(u + 1) = u·Γ(u), and its logarithmic derivatives, down to an argument in (0, 1]."""
    steps = [u - k for k in range(1, int(sp.ceiling(u)))]
    if isinstance(node, fn.polygamma):
        n = node.args[0]
        return fn.polygamma(n, steps[-1]) + (-1) ** n * sp.factorial(n) * sp.Add(*(s ** (-n - 1) for s in steps))
    value = sp.Mul(*steps) * fn.gamma(steps[-1])
    return value if isinstance(node, fn.gamma) else _log(value)


def _follows_from_relations(top: sp.Expr) -> bool:
    if _length(top) > _TERMS:
        return False
    angles = sorted({wave.args[0] for wave in top.atoms(sp.sin, sp.cos)}, key=sp.default_sort_key)
    relations = [sp.sin(angle) ** 2 + sp.cos(angle) ** 2 - 1 for angle in angles]
    relations += [
        _fraction(_rewritten(root.residual()))[0] for root in sorted(top.atoms(Root), key=sp.default_sort_key)
    ]
    if relations := [relation for relation in relations if not relation.is_Rational]:
        try:
            return bool(_expanded(sp.reduced(top, relations)[1]) == 0)
        except sp.polys.polyerrors.BasePolynomialError:
            return False
    radicals = [power for power in top.atoms(sp.Pow) if not power.exp.is_Integer]
    if top.free_symbols or top.atoms(sp.Function, sp.NumberSymbol, Root) or not 0 < len(radicals) <= _NESTED_ROOTS:
        return False
    is_short = all(power.exp.is_Rational and power.exp.q <= 3 for power in radicals)
    return is_short and any(power.base.is_Add for power in radicals) and sp.minimal_polynomial(top).is_Symbol
