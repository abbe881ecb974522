"""Writes the rational functions of a chain's derivation as a person would."""

import sympy as sp

from symgrad._sgmcmc.samplers.update import ETA

# A chain with a short step, by symbol name; any other symbol is 1. It only decides which way round a factor is written.
_TYPICAL = {"eta": sp.Rational(1, 1000), "c": sp.Rational(999, 1000), "n": sp.Integer(10)}


def tidy(expr: sp.Expr) -> sp.Expr:
    """Factored, with each long factor gathered in the shortest way, and positive for a short step."""
    roots = {root: sp.Dummy() for root in sorted(expr.atoms(sp.Pow), key=str) if _is_root_of_sum(root)}
    factors = (factor.as_base_exp() for factor in sp.Mul.make_args(sp.factor(expr.xreplace(roots))))
    product = sp.Mul(*((_gathered(base) if base.is_Add else base) ** power for base, power in factors))
    return _upright(product.xreplace({name: root for root, name in roots.items()}))  # √(1 − c²) stays whole


def collected(line: sp.Expr, unknowns: list[sp.Expr]) -> sp.Expr:
    """A sum with one term for each unknown, in which the line is linear."""
    parts = sp.collect(sp.expand(line), unknowns, evaluate=False, exact=True)
    return sp.Add(*(tidy(coefficient) * unknown for unknown, coefficient in parts.items()))


def _is_root_of_sum(power: sp.Pow) -> bool:
    return bool(power.base.is_Add and not power.exp.is_Integer)


def _gathered(total: sp.Expr) -> sp.Expr:
    by_step = sp.collect(total, ETA, sp.factor)
    if total.has(ETA) and total.is_polynomial(ETA) and sp.degree(total, ETA) == 1:
        return by_step
    spreads = sorted((symbol for symbol in total.free_symbols if symbol.name.startswith("V_")), key=str)
    return min([total, sp.collect(total, spreads, sp.factor), by_step], key=sp.count_ops)


def _upright(product: sp.Expr) -> sp.Expr:
    sign, factors = 1, []
    for factor in sp.Mul.make_args(product):
        base, power = factor.as_base_exp()
        if base.is_Add and power.is_Integer:
            flip = -1 if base.xreplace({s: _TYPICAL.get(s.name, 1) for s in base.free_symbols}).is_negative else 1
            sign, base = sign * flip**power, sp.Add(*(_upright(flip * term) for term in base.args))
        factors.append(base**power)
    return sp.Mul(sign, *factors)
