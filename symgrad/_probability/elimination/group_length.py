"""Finite copies whose integrand divides by a positive mean x, as a loss does that is normalised by the group's length.

Strata that fix x would be too many. But x⁻ᵐ = ∫ tᵐ⁻¹·exp(−t·x) dt/Γ(m), and exp(−t·x) is a product over the copies,
which only reweights their outcomes. So a Gauss–Laguerre rule in t needs a few dozen sums over the coarse strata.

The rule's relative error is enclosed at every value that x can take. By the Cauchy–Schwarz inequality, that times the
root mean square of the numerator bounds the error of the result.
"""

from functools import cache, lru_cache, partial
from math import ceil, comb, log2, sqrt
from typing import ClassVar

import flint
import mpmath
import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls.compiled import ball
from symgrad._probability.elimination.patterns import Multinomial
from symgrad._probability.elimination.plates import PlateView
from symgrad._probability.elimination.polynomials import by_monomials
from symgrad._probability.elimination.products import holder
from symgrad._probability.elimination.rewriting import EliminationRule, Rewriting
from symgrad._probability.elimination.strata import FiniteCopies
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, FiniteSum, Mean, distinct
from symgrad._symbolic.steps import Prose

_SPREAD, _VALUES = 50, 50_000  # the greatest length over the least, and the values of their mean
_PATTERNS = 10_000  # in each of the rule's sums
_BITS = 300  # the rule is never finer
_RATE, _INVERSE = sp.Dummy("t", real=True), sp.Dummy("r", real=True)


def by_group_length(view: PlateView) -> Rewriting | None:
    """At a point, for a polynomial in the reciprocal of one mean whose terms are positive rationals."""
    integrand = view.node.integrand
    poles = [node for node in distinct(integrand) if node.is_Pow and node.exp.is_Integer and node.exp < 0]
    for base in () if view.outer or view.node.free_symbols else dict.fromkeys(pole.base for pole in poles):
        means = by_monomials(base, view.has_mean).keys() - {sp.S.One}
        if means and all(type(mean) is Mean and not view.has_mean(mean.args[0]) for mean in means):
            inverted = integrand.xreplace({pole: _INVERSE**-pole.exp for pole in poles if pole.base == base})
            length = base.xreplace({mean: mean.args[0] for mean in means})
            terms = [_divided(view, numerator, length, key) for key, numerator in _by_power(inverted, view).items()]
            if None not in terms:
                reason = Prose("write the division by {} as an integral of exponentials, and sum over the counts", base)
                return Rewriting(EliminationRule.LAPLACE_TRANSFORM, reason, sp.Add(*terms))
    return None


def _by_power(expr: sp.Expr, view: PlateView) -> dict[sp.Expr, sp.Expr]:
    """The reciprocal is the same for every copy and always defined, so it comes out of each mean and each choice."""
    held = holder([_INVERSE])

    def is_linear(node: sp.Basic) -> bool:
        return (type(node) is Mean and view.is_mean(node)) or (type(node) is fn.cases and not held(node.args[0]))

    def outside(node: sp.Expr) -> sp.Expr:
        is_mean = isinstance(node, Mean)
        parts = [by_monomials(part, held) for part in (node.args[:1] if is_mean else node.args[1:])]
        terms = {key: [part.get(key, sp.S.Zero) for part in parts] for key in set().union(*parts)}
        if not all(key.free_symbols <= {_INVERSE} for key in terms):
            return node
        rebuilt = view.mean if is_mean else partial(fn.cases, node.args[0])
        return sp.Add(*(key * rebuilt(*each) for key, each in terms.items()))

    return by_monomials(expr.replace(lambda node: is_linear(node) and bool(held(node)), outside), held)


def _divided(view: PlateView, numerator: sp.Expr, length: sp.Expr, key: sp.Expr) -> sp.Expr | None:
    """The mean of the numerator times a power of the reciprocal."""
    base, power = key.as_base_exp()
    if key == 1:
        return Expectation.over(numerator, view.node.draws)
    if base != _INVERSE or not power.is_Integer:
        return None
    size = int(view.size)
    plain, squared = (
        FiniteCopies(PlateView(view.node.func(each, *view.node.args[1:]), view.plate), beside)
        for each, beside in ((numerator, length), (numerator**2, sp.S.One))
    )
    lengths = sorted(set(plain.beside)) if all(value.is_Rational for value in plain.beside) else []
    if not lengths or not 0 < lengths[-1] <= _SPREAD * lengths[0]:
        return None
    step = sp.gcd(lengths) / size
    tilts = (sp.exp(-_RATE * value / size) for value in plain.beside)
    plain.outcomes = [(terms, mass * tilt) for (terms, mass), tilt in zip(plain.outcomes, tilts, strict=True)]
    sums = []
    for copies in (plain, squared):
        statistics = copies.statistics(every_mean=False)
        patterns = comb(size + len(copies.strata(statistics)) - 1, size)
        if max(patterns, size) > _PATTERNS or lengths[-1] - lengths[0] > _VALUES * step:
            return None
        sums.append(Multinomial(copies.given_shares(statistics), size))
    if sums[1].is_undefined():
        return sp.nan
    parts = {"sums": sums, "power": int(power), "lattice": (lengths[0], lengths[-1], step)}
    return type("divided_counts", (DividedSum,), parts)()


class DividedSum(FiniteSum):
    """The mean of a numerator over a power of a mean. Each is a subclass.

    Attributes:
        sums: The means of the numerator times exp(−t·x), and of its square.
        lattice: The least and the greatest x, and the step between its values.
    """

    sums: ClassVar[list[Multinomial]]
    power: ClassVar[int]
    lattice: ClassVar[tuple[sp.Rational, sp.Rational, sp.Rational]]

    def on_balls(self, *arguments: arb) -> arb:
        return self._enclosure(min(flint.ctx.prec, _BITS))

    @classmethod
    @cache
    def _enclosure(cls, bits: int) -> arb:
        (tilted, squared), (rule, error) = cls.sums, _exponential_sum(cls.power, *cls.lattice, bits)
        total = sum(weight * tilted.enclose((_RATE,), rate) for rate, weight in rule)
        return total + arb(0, 1) * error * squared.enclose(()).abs_upper().sqrt()


@lru_cache(maxsize=64)
def _exponential_sum(m: int, low: sp.Expr, high: sp.Expr, step: sp.Expr, bits: int) -> tuple[list[list[arb]], arb]:
    """Rates t and weights w with Σ w·exp(−t·x) near x⁻ᵐ, and a bound on the gap for x from low to high in steps."""
    root = sqrt(high / low)
    count = m + (ceil(bits / (2 * log2((root + 1) / (root - 1)))) if root > 1 else 0)
    with mpmath.workprec(3 * bits):  # the last weights are tiny
        nodes, weights = mpmath.gauss_quadrature(count, "glaguerre", m - 1)
        scale = mpmath.sqrt(mpmath.mpf((low * high).p) / (low * high).q)
        unit = scale**m * mpmath.gamma(m)
        pairs = [(t / scale, w * mpmath.exp(t) / unit) for t, w in zip(nodes, weights, strict=True)]
    rule = [[(+arb(number)).mid() for number in pair] for pair in pairs]
    terms, decays = np.array([[w * (-t * ball(low)).exp(), (-t * ball(step)).exp()] for t, w in rule]).T
    gaps, x, stride = [], ball(low), ball(step)
    for _ in range(1 + int((high - low) / step)):
        gaps.append((terms.sum() - x**-m).abs_upper())
        terms, x = terms * decays, x + stride
    return rule, max(gaps)
