"""Takes sums and products apart, and puts their parts in the order in which a person writes them."""

from collections.abc import Callable
from functools import lru_cache
from math import gcd
from typing import Any, NamedTuple

import sympy as sp

from symgrad._render.characters import GREEK
from symgrad._render.names import read_name
from symgrad._render.normal import CDF, DENSITY, density_argument, mass, with_cdf
from symgrad._symbolic import functions
from symgrad._symbolic.nodes import Expectation, IndefiniteIntegral

Factor = tuple[sp.Expr, sp.Expr]

# The classes of factor, from the first written to the last.
NUMBER, CONSTANT, SYMBOL, ROOT, BRACKET, POWER, FUNCTION, EXPONENTIAL, WAVE, OPERATOR = range(10)
_WAVES = (sp.sin, sp.cos, sp.tan, sp.sinh, sp.cosh, sp.erf, sp.erfc, sp.erfi, CDF, DENSITY, functions.step)
_OPERATORS = (Expectation, IndefiniteIntegral, sp.Integral, sp.Sum, sp.Product, sp.Derivative, sp.Piecewise)
# Functions that exist only to steer evaluation, and what a reader should see in their place.
_STAND_INS: dict[str, Callable[..., sp.Expr]] = {
    "corner": lambda _: sp.S.One,
    "held_exp": lambda exponent: functions.as_product(functions.held_exp(exponent)),
    "held_power": lambda base, exponent: sp.Pow(base, exponent, evaluate=False),
    "normal_mass": mass,
    "normal_cdf": CDF,
    "ratio": lambda above, below: above / below,
    "mills": lambda t: functions.mills(t).plain(),
    "mirrored": lambda t: functions.mirrored(t).plain(),
}


class SignedProduct(NamedTuple):
    """A signed product: a positive coefficient, and factors as pairs of a base and an exponent."""

    negative: bool
    coefficient: sp.Number
    factors: tuple[Factor, ...]


def read_term(expr: sp.Expr, *, density: bool) -> SignedProduct:
    """The expression as a product. `density` allows φ for a Gaussian exponential."""
    coefficient, factors, waiting = sp.S.One, [], [expr]
    while waiting:
        node = _seen(waiting.pop())
        if node.is_Mul:
            waiting += reversed(node.args)
        elif node.is_Rational or node.is_Float:
            if abs(coefficient) == 1 or abs(node) == 1 or (node.is_Rational and node.p == 1):
                coefficient *= node
            else:
                coefficient *= -1 if node < 0 else 1
                factors.append((abs(node), sp.S.One))
        elif node is sp.S.NegativeInfinity:
            waiting += [sp.S.NegativeOne, sp.oo]
        else:
            base, power = (_seen(node.base), node.exp) if node.is_Pow else (node, sp.S.One)
            if base == 1:
                continue
            if base.is_Mul and power.is_Integer and power > 1:
                waiting += [factor**power for factor in reversed(base.args)]
                continue
            if power.is_Integer and abs(power) < 64:
                folded = with_cdf(base)
                if folded is not base and folded.is_Mul:
                    number, folded = folded.as_coeff_Mul()
                    coefficient *= number**power
                    factors += [(b, p * power) for b, p in read_term(folded, density=False).factors]
                    continue
                base = folded
                if base.is_Add and all(_is_negative(term) for term in base.args):
                    base, coefficient = negated(base), coefficient * (-1) ** power
            factors.append((base, power))
    negative = bool(coefficient < 0)
    coefficient, factors = _gather_roots(*_cancelled(abs(coefficient), _merged(factors)), density)
    if all(base.is_commutative for base, _ in factors):
        factors.sort(key=factor_key)
    return SignedProduct(negative, coefficient, tuple(factors))


def _seen(node: sp.Expr) -> sp.Expr:
    stand_in = isinstance(node, functions.RealFunction) and _STAND_INS.get(type(node).__name__)
    return stand_in(*node.args) if stand_in else node


def negated(total: sp.Expr) -> sp.Expr:
    return sp.Add(*(-term for term in total.args), evaluate=False)


def _is_negative(term: sp.Expr) -> bool:
    return sum(bool(factor.is_Number and factor.is_extended_negative) for factor in sp.Mul.make_args(term)) % 2 == 1


def _merged(factors: list[Factor]) -> list[Factor]:
    """t·t^a as t^(a + 1)."""
    raised = {base for base, power in factors if base.free_symbols and base.is_commutative and not power.is_Number}
    powers = ((base, sp.Add(*(power for other, power in factors if other == base))) for base in raised)
    return [factor for factor in factors if factor[0] not in raised] + [pair for pair in powers if pair[1] != 0]


def _cancelled(coefficient: sp.Number, factors: list[Factor]) -> tuple[sp.Number, list[Factor]]:
    """(2x − 2μ)/2, which differentiation leaves behind, as x − μ."""
    for i, (base, power) in enumerate(factors):
        if base.is_Add and power == 1 and coefficient.is_Rational and coefficient.q > 1:
            parts = [term.as_coeff_Mul() for term in base.args]
            if all(c.is_Integer for c, _ in parts) and (n := gcd(coefficient.q, *(c.p for c, _ in parts))) > 1:
                coefficient, factors[i] = coefficient * n, (sp.Add(*(c / n * rest for c, rest in parts)), power)
    return coefficient, factors


def _gather_roots(coefficient: sp.Number, factors: list[Factor], density: bool) -> tuple[sp.Number, list[Factor]]:
    """Undoes SymPy's rationalised denominators: √2/(2√π) is 1/√(2π)."""
    half = sp.S.Half
    if not coefficient.is_Rational or not any(power.is_Rational and power.q == 2 for _, power in factors):
        return coefficient, factors
    if density and (2, half) in factors and (sp.pi, -half) in factors:
        for base, power in factors:
            if isinstance(base, sp.exp) and power == 1 and (v := density_argument(base.args[0])) is not None:
                gone = [(2, half), (sp.pi, -half), (base, power)]
                factors = [(DENSITY(v), power), *(factor for factor in factors if factor not in gone)]
                coefficient *= 2
                break
    roots: dict[sp.Expr, list[sp.Expr]] = {half: [], -half: []}
    rest, others = [], []
    for base, power in factors:
        if power == half and base.is_Integer and base > 1 and coefficient.q % base.p == 0:
            coefficient, power = coefficient * base, -half
        if power in roots and base.is_Atom and base.is_positive:
            roots[power].append(base)
        elif power in roots and (base.is_Symbol or (base.is_Pow and base.base.is_Symbol and base.exp == -1)):
            others.append((base, power))
        else:
            rest.append((base, power))
    # Positive factors may join one radicand of unknown sign, but two such radicands may not join.
    for power, bases in roots.items():
        if bases and (other := next((factor for factor in others if factor[1] == power), None)):
            others.remove(other)
            bases.append(other[0])
    rest += others
    if roots[-half] == [sp.pi] and len(roots[half]) == 1 and roots[half][0].is_Integer:
        return coefficient, [*rest, (roots[half][0] / sp.pi, half)]
    return coefficient, rest + [(sp.Mul(*bases, evaluate=False), power) for power, bases in roots.items() if bases]


def without_minus(term: SignedProduct) -> SignedProduct:
    """−(a − b)c as (b − a)c, where the term has such a factor."""
    for i, (base, power) in enumerate(term.factors):
        if (
            term.negative
            and base.is_Add
            and power in (1, -1)
            and sum(map(_is_negative, base.args)) * 2 >= len(base.args)
        ):
            return SignedProduct(
                False, term.coefficient, (*term.factors[:i], (negated(base), power), *term.factors[i + 1 :])
            )
    return term


def factor_class(factor: Factor) -> int:
    base, power = factor
    if not power.is_Rational:
        return POWER
    if abs(power) == sp.S.Half and not base.is_Add and base.is_number:
        return ROOT
    if base.is_Number:
        return NUMBER if power.is_Integer else CONSTANT
    if base.is_NumberSymbol or base is sp.I or ((base.is_Add or base.is_Mul) and base.is_number):
        return CONSTANT
    if base.is_Symbol or isinstance(base, sp.Indexed):
        return SYMBOL if power.is_Integer else ROOT if abs(power) == sp.S.Half else POWER
    if base.is_Add or base.is_Mul or base.is_Pow:
        return BRACKET if power.is_Integer else ROOT if base.is_Mul and abs(power) == sp.S.Half else POWER
    if isinstance(base, _OPERATORS) or type(base).__name__ in ("E", "Var", "Cov"):
        return OPERATOR
    return EXPONENTIAL if isinstance(base, sp.exp) else WAVE if isinstance(base, _WAVES) else FUNCTION


def factor_key(factor: Factor) -> tuple[Any, ...]:
    return factor_class(factor), _key(factor[0]), _key(factor[1])


@lru_cache(maxsize=1 << 14)
def _key(node: sp.Basic) -> tuple[Any, ...]:
    """A total order that depends on no hash. Coefficients such as k come first, then Greek letters, then variables."""
    if isinstance(node, sp.Symbol):
        name = read_name(node.name)
        late = name.stem.lower() >= "s" or name.low or (name.stem.isupper() and name.stem != "N")
        rank = 3 if name.word else 1 if name.stem in GREEK else 2 if late else 0
        rank += 4 * bool(name.prefix)
        # The step size leads its products, as in ηγ and ηp.
        return 1, -1 if name.stem == "η" else rank, name.stem.swapcase(), len(name.low), name.low, node.name
    if isinstance(node, sp.Indexed):
        return 1, 2, str(node.base).swapcase(), 0, "", str(node)
    if node.is_Rational or node.is_Float:
        return 0, abs(node), bool(node < 0)
    if not node.args:
        return 0, sp.oo, str(node)
    parts = [_key(arg) for arg in node.args if isinstance(arg, sp.Basic)]
    own = not isinstance(node, sp.core.function.AppliedUndef)
    return 2, own, type(node).__name__, tuple(sorted(parts) if node.is_Add or node.is_Mul else parts)


def order_terms(terms: list[SignedProduct]) -> list[SignedProduct]:
    """Falling powers, terms with one exponential together, constants last but for 1 + 2kσ², and no leading minus."""
    rests = [base.args[0] for term in terms for base, _ in term.factors if type(base).__name__ == "O"]
    if len(rests) == 1 and len(rests[0].free_symbols) == 1:
        return _as_series(terms, rests[0])
    if any(degrees := [_coin_degree(term) for term in terms]) and not all(degrees):
        plain = order_terms([term for term, degree in zip(terms, degrees, strict=True) if not degree])
        if not plain[0].negative:  # a polynomial in p(1 − p) rises
            return plain + sorted(filter(_coin_degree, terms), key=lambda term: (_coin_degree(term), _term_key(term)))
    terms = sorted(terms, key=_term_key)
    constants = [term for term in terms if not term.factors]
    varying = [term for term in terms if term.factors]
    if len(varying) == 1:
        factors = varying[0].factors
        constant_first = len(factors) > 1 or factors[0][1] != 1 or factor_class(factors[0]) > SYMBOL
    else:
        constant_first = all(_functions(term) for term in varying)
    constant_first = constant_first and all(term.coefficient.is_Integer and not term.negative for term in constants)
    terms = constants + varying if constant_first else varying + constants
    if terms[0].negative:
        if not terms[-1].negative and len({base for term in terms for base, _ in term.factors}) == 1:
            return terms[::-1]
        first = next((i for i, term in enumerate(terms) if not term.negative), 0)
        terms.insert(0, terms.pop(first))
    return terms


def _as_series(terms: list[SignedProduct], rest: sp.Expr) -> list[SignedProduct]:
    """From the largest term down: the power that is furthest from the remainder's comes first."""
    (x,) = rest.free_symbols

    def place(term: SignedProduct) -> tuple[Any, ...]:
        if any(type(base).__name__ == "O" for base, _ in term.factors):
            return (1,)
        power = sum(n * base.as_coeff_exponent(x)[1] for base, n in term.factors if n.is_Rational)
        return 0, -abs(power - rest.as_coeff_exponent(x)[1]), _term_key(term)

    return sorted(terms, key=place)


def _coin_degree(term: SignedProduct) -> int:
    """n, if the term is a multiple of pⁿ(1 − p)ⁿ."""
    whole = ((p, n) for p, n in term.factors if p.is_Symbol and n.is_Integer and n > 0)
    return next((int(n) for p, n in whole if (1 - p, n) in term.factors), 0)


def _functions(term: SignedProduct) -> tuple[Any, ...]:
    return tuple(factor_key(factor) for factor in reversed(term.factors) if factor_class(factor) >= FUNCTION)


def _term_key(term: SignedProduct) -> tuple[Any, ...]:
    powers = sorted(
        (not power.is_positive, _key(base), -power)
        for base, power in term.factors
        if power.is_Rational and not base.is_number and factor_class((base, power)) in (SYMBOL, ROOT, BRACKET, POWER)
    )
    # The sentinel puts x²y before x², and x² before a constant.
    return _functions(term), [*powers, (2,)], [factor_key(factor) for factor in term.factors], term.coefficient


def is_rewritten(node: sp.Basic) -> bool:
    """Whether `read_term` shows this function as something other than a function."""
    return node is sp.S.NegativeInfinity or with_cdf(_seen(node)) is not node
