"""Decides whether a Laplace integral over inner expectations converges absolutely.

For w > 0 and p ≥ 0, exp(−t·w) ≤ C·(t·w)⁻ᵖ. So E[a·exp(−t·w)] is O(t⁻ᵖ) for every p at which E[a·w⁻ᵖ] exists. A term
tᵐ⁻¹·(log t)ʲ·Π E[a·exp(−t·w)] is then integrable if its exponents can add up to less than m, for t near 0, and to more
than m, for large t.

Exactly m is enough where each a·w⁻ᵖ can also take the factor |log w|ʲ. For the integral is at most a multiple of
E[Π|a|·S⁻ᵐ·(1 + |log S|ʲ)], where the sum S is at least each w, and |log S| is at most a constant plus Σ|log w|. This
covers a proposal whose tails are heavier than its target's, which leaves w with no negative moment.

Both tests are sufficient and not necessary, so failing them proves nothing.
"""

from collections.abc import Callable, Iterable

import sympy as sp

from symgrad._integrate.convergence.verdict import FINITE, Convergence, undecided
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, LaplaceIntegral
from symgrad._symbolic.quoting import quoted

Judge = Callable[[Expectation], Convergence]

# What is tried beyond a whole exponent: first what is enough, with a margin, and then fractions. A proposal s times as
# wide as its target leaves about 1/s² to spare.
_MARGIN = sp.Rational(1, 120)
_FRACTIONS = [sp.Rational(7, 8), *(sp.Rational(1, 2**bits) for bits in (1, 2, 4, 6, 10, 20))]


def verdict_on(node: LaplaceIntegral, judge: Judge) -> Convergence:
    """The verdict on the integral. `judge` gives that on an ordinary expectation."""
    ((t, line),) = node.draws.items()
    (scale, weight), draws = node.weight.as_coeff_Mul(), line.args[0].draws
    weight *= sp.sign(scale)
    positive = judge(Expectation.over(sp.log(weight), draws))
    if positive.kind == "outside" and node.integrand.has(sp.log(t)):
        why = f"{quoted(weight)} is not always positive, so its sum may be zero or negative"
        return Convergence("outside", why, proven=positive.proven)
    if positive.kind in ("outside", "unknown"):
        return undecided(f"it holds a power of the sum of {quoted(weight)}, which is not shown to be positive")

    def first_finite(factor: sp.Expr, exponents: Iterable[sp.Expr], otherwise: sp.Expr) -> sp.Expr:
        moments = ((p, Expectation.over(factor * weight**-p, draws)) for p in exponents)
        return next((p for p, e in moments if not isinstance(e, Expectation) or judge(e) == FINITE), otherwise)

    for term in sp.Add.make_args(node.integrand):
        m, j, counts = _read(term, t)
        whole = list(map(sp.Integer, range(int(m) + 2)))
        if sum(count * first_finite(factor, whole, sp.oo) for factor, count in counts.items()) >= m:
            return undecided(f"no bound was found on the terms that the sum of {quoted(weight)} divides")
        highest = {factor: first_finite(factor, reversed(whole), -sp.oo) for factor in counts}
        spare = sum(counts[factor] * p for factor, p in highest.items()) - m
        for factor, p in highest.items():
            if spare <= 0:
                enough = [_MARGIN - spare / counts[factor]] if spare.is_finite else []
                highest[factor] = first_finite(factor, (p + more for more in [*enough, *_FRACTIONS]), p)
                spare += counts[factor] * (highest[factor] - p)
        with_logs = (first_finite(factor * sp.log(weight) ** j, [p], -sp.oo) for factor, p in highest.items())
        if not (spare.is_extended_positive or (spare == 0 and -sp.oo not in with_logs)):
            return undecided(f"the sum of {quoted(weight)} may be too often near zero")
    return FINITE


def _read(term: sp.Expr, t: sp.Symbol) -> tuple[sp.Expr, sp.Expr, dict[sp.Expr, sp.Expr]]:
    """m, j, and how often the inner expectation of each a is a factor."""
    m, j, counts = sp.S.One, sp.S.Zero, dict[sp.Expr, sp.Expr]()
    for factor in sp.Mul.make_args(term):
        base, exponent = factor.args if isinstance(factor, fn.held_power) else factor.as_base_exp()
        if base == t:
            m += exponent
        elif base == sp.log(t):
            j += exponent
        elif isinstance(base, Expectation):
            own = base.integrand.xreplace({t: sp.S.Zero})
            counts[own] = counts.get(own, 0) + exponent
    return m, j, counts
