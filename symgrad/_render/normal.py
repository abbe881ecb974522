"""Error functions and Gaussian exponentials, respelled with the standard normal CDF Φ and density φ."""

import sympy as sp

CDF, DENSITY = sp.Function("Φ", normal=True), sp.Function("φ", normal=True)
_ROOT_TWO = sp.sqrt(2)
_LONGEST_SUM = 40


def standardised(node: sp.Basic) -> sp.Expr | None:
    """v, if the node is erf(v/√2) or erfc(v/√2) and v is the simpler argument."""
    if not isinstance(node, sp.erf | sp.erfc):
        return None
    argument = node.args[0]
    terms = sp.Add.make_args(argument)
    if not all(_ROOT_TWO in sp.Mul.make_args(term) for term in terms):
        return None
    return sp.Add(*(term * _ROOT_TWO for term in terms))


def with_cdf(node: sp.Expr) -> sp.Expr:
    """A sum or an error function in terms of Φ, so that 1 + erf(v/√2) is 2Φ(v). Anything else is unchanged."""
    if (v := standardised(node)) is not None:
        return 2 * CDF(-v) if isinstance(node, sp.erfc) else 2 * CDF(v) - 1
    if not node.is_Add or len(node.args) > _LONGEST_SUM:
        return node
    found = {factor for term in node.args for factor in sp.Mul.make_args(term) if standardised(factor) is not None}
    for function in sorted(found, key=sp.default_sort_key):
        v = standardised(function)
        assert v is not None
        others, weights = [], []
        for term in sp.Add.make_args(node):
            factors = list(sp.Mul.make_args(term))
            if function in factors:
                factors.remove(function)
                weights.append(sp.Mul(*factors))
            else:
                others.append(term)
        forms = [(0, 2, -v), (2, -2, v)] if isinstance(function, sp.erfc) else [(-1, 2, v), (1, -2, -v)]
        sums = [sp.Add(*others, *(a * w for w in weights), *(b * CDF(u) * w for w in weights)) for a, b, u in forms]
        shortest = min(sums, key=lambda total: len(sp.Add.make_args(total)))
        if len(sp.Add.make_args(shortest)) <= len(others) + len(weights) or weights[:1] == [1]:
            node = shortest
    return node


def mass(low: sp.Expr, high: sp.Expr) -> sp.Expr:
    """The standard normal probability of an interval."""
    if low is sp.S.NegativeInfinity:
        return CDF(high)
    return CDF(-low) if high is sp.oo else CDF(high) - CDF(low)


def density_argument(exponent: sp.Expr) -> sp.Expr | None:
    """v, if the exponent is plainly −v²/2."""
    coefficient, factors = exponent.as_coeff_mul()
    if coefficient >= 0 or max(abs(coefficient.p), coefficient.q) > 10**6:
        return None
    scale, powers = sp.sqrt(-2 * coefficient), [factor.as_base_exp() for factor in factors]
    if not scale.is_Rational or not all(power.is_Integer and power.is_even for _, power in powers):
        return None
    return sp.Mul(scale, *(base ** (power / 2) for base, power in powers))
