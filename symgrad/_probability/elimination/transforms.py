"""Functions of a mean that become products over the copies, so that K copies cost what one does.

With S the mean of w, exp(S) is Π exp(wᵢ/K). For S > 0 and m > 0, the Laplace transform S⁻ᵐ = ∫ tᵐ⁻¹·exp(−t·S) dt/Γ(m)
brings a power into that form. Each factor log S is a derivative in −m. Where m ≤ 0, whole powers of S go into the
polynomial first: log S is S·(S⁻¹·log S).
"""

from collections.abc import Callable
from math import floor, inf

import sympy as sp

from symgrad._balls.compiled import ball
from symgrad._probability.elimination.conditioning import standardised
from symgrad._probability.elimination.partitions import over_partitions
from symgrad._probability.elimination.plates import PlateView
from symgrad._probability.elimination.polynomials import by_monomials
from symgrad._probability.elimination.products import holder
from symgrad._probability.elimination.reach import TIED
from symgrad._probability.elimination.rewriting import EliminationRule, Rewriting
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, HalfLine, LaplaceIntegral
from symgrad._symbolic.steps import Prose
from symgrad._symbolic.sums_of_products import gathered

_Terms = dict[sp.Expr, sp.Expr]  # each product of functions of the means, with its coefficient
_EXTREME = 100  # a log-weight beyond this is taken out of the integral, where a few powers of it would leave float64
_WRITTEN = 64  # a higher power of an expectation is not multiplied out


def _is_linear(expr: sp.Expr, view: PlateView) -> bool:
    return all(key.is_Atom for key in by_monomials(expr, holder(view.parts))) and not expr.free_symbols & view.shared


def _parted(key: sp.Expr, view: PlateView) -> tuple[sp.Expr, list[sp.Expr]]:
    """The product of means in a monomial, and its other factors."""
    factors = sp.Mul.make_args(key)
    return sp.Mul(*(f for f in factors if view.powers(f))), [f for f in factors if view.powers(f) is None]


def _tilted(monomial: sp.Expr, view: PlateView, mean: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
    """E[monomial·Π h(copy)], where `mean(a)` is E[a·h] for one copy."""

    def joint(blocks: list[sp.Expr]) -> sp.Expr:
        others = view.size - len(blocks)
        raised = fn.held_power if others.is_Integer and others > _WRITTEN else sp.Pow
        return sp.Mul(*map(mean, blocks), raised(mean(sp.S.One), others))

    return over_partitions(view.powers(monomial) or {}, view.size, joint)


def by_exponentials(view: PlateView, terms: _Terms) -> Rewriting | None:
    """For a polynomial in means times the exponential of a linear function of them."""
    total = []
    for key, coefficient in terms.items():
        monomial, others = _parted(key, view)
        if not all(isinstance(factor, sp.exp) for factor in others):
            return None
        shared, exponent = (
            sp.Add(*(factor.args[0] for factor in others)).expand().as_independent(*view.parts, as_Add=True)
        )
        if not _is_linear(exponent, view) or view.is_shared(key.xreplace(view.parts) * sp.exp(-shared)):
            return None
        tilt = sp.exp(exponent.xreplace(view.parts) / view.size)
        inside = _tilted(monomial, view, lambda a, tilt=tilt: Expectation.over(a * tilt, view.inner))  # type: ignore[misc]
        total.append(Expectation.over(coefficient * sp.exp(shared), view.outer) * inside)
    return Rewriting(
        EliminationRule.PRODUCT_OVER_COPIES,
        Prose("the exponential of a sum is a product over independent copies"),
        sp.Add(*total),
    )


def by_laplace_transform(view: PlateView, terms: _Terms) -> Rewriting | None:
    """For a polynomial in means times powers and logarithms of one linear function of them."""
    held = holder(view.parts)
    functions = sorted({f for key in terms for f in _parted(key, view)[1]}, key=sp.default_sort_key)
    bases = [factor.as_base_exp()[0] for factor in functions]
    total = next((base.args[0] for base in bases if isinstance(base, sp.log)), bases[0])
    if not held(total) or not _is_linear(total, view) or not all(f.as_base_exp()[1].is_Rational for f in functions):
        return None
    power, logarithm = sp.Dummy(positive=True), sp.Dummy(real=True)
    images = {}
    for factor, base in zip(functions, bases, strict=True):
        multiple = sp.cancel((base.args[0] if isinstance(base, sp.log) else base) / total)
        if held(multiple) or multiple.free_symbols & view.shared:
            return None
        image = sp.log(multiple) + logarithm if isinstance(base, sp.log) else multiple * power
        images[factor] = image ** factor.as_base_exp()[1]
    kernels: dict[tuple[sp.Expr, int], list[sp.Expr]] = {}
    for key, coefficient in terms.items():
        monomial, others = _parted(key, view)
        for kernel, factor in by_monomials(sp.Mul(*map(images.get, others)), holder([power, logarithm])).items():
            exponents = kernel.as_powers_dict()
            m, j = -sp.S(exponents[power]), sp.S(exponents[logarithm])
            if not (j.is_Integer and j >= 0 and set(exponents) <= {power, logarithm, sp.S.One}):
                return None
            whole = floor(1 - m) if m <= 0 and kernel != 1 else 0
            kernels.setdefault((m + whole, int(j)), []).append(coefficient * factor * monomial * total**whole)
    return _integrals(view, total, {kernel: sp.Add(*each) for kernel, each in kernels.items()})


def _integrals(view: PlateView, total: sp.Expr, kernels: dict[tuple[sp.Expr, int], sp.Expr]) -> Rewriting | None:
    """The mean of Σ polynomial·S⁻ᵐ·(log S)ʲ, keyed by m and j, with one integral for each factor of outer variables."""
    plain = kernels.pop((sp.S.Zero, 0), sp.S.Zero).xreplace({m: view.mean(a) for m, a in view.parts.items()})
    names = [name for name in view.parts if sp.Tuple(total, *kernels.values()).has(name)]
    parts = sp.Tuple(*(view.parts[name] for name in names))
    variables = sp.Tuple(*sorted(parts.free_symbols & view.copied, key=str))
    copy = None if view.is_shared(*parts) else standardised(Expectation.over(variables, view.inner))
    if copy is None or len(copy.bound_symbols) >= TIED or (copy.free_symbols | parts.free_symbols) & view.shared:
        return None
    paths, t = dict(zip(variables, copy.integrand, strict=True)), view.fresh("t")
    weight = fn.substitute(total.xreplace(view.parts), paths, hold_logs=False) / view.size

    shift, weight = _extreme_scale(weight, copy)  # t is then in units of exp(−shift)

    def mean(block: sp.Expr) -> sp.Expr:
        own, rest = _extreme_scale(fn.substitute(block, paths, hold_logs=False), copy)
        return sp.exp(own) * Expectation(rest * sp.exp(-t * weight), *copy.args[1:])

    integrands = []
    for (m, j), polynomial in kernels.items():
        for key, coefficient in by_monomials(polynomial, holder([*names, *view.shared])).items():
            shared, monomial = key.as_independent(*names, as_Add=False)
            products = sp.Add.make_args(_tilted(monomial, view, mean))
            terms = (k.xreplace({sp.log(t): sp.log(t) - shift}) * sp.exp(-m * shift) for k in _kernel(t, m, j))
            integrands += [(shared, coefficient * k * term) for k in terms for term in products]
    line = HalfLine(Expectation(weight, *copy.args[1:]), view.size)
    integrals = (
        Expectation.over(shared, view.outer) * LaplaceIntegral(integrand, (t, line))
        for shared, integrand in gathered(integrands).items()
    )
    reason = Prose("write each power of the mean as a Laplace transform, which is a product over the copies")
    return Rewriting(
        EliminationRule.LAPLACE_TRANSFORM, reason, sp.Add(*integrals, Expectation.over(plain, view.node.draws))
    )


def _extreme_scale(expr: sp.Expr, copy: Expectation) -> tuple[sp.Expr, sp.Expr]:
    """The expression as exp(shift)·rest. The shift is 0 unless its exponentials are extreme."""
    if expr.is_Mul and not any(isinstance(factor, sp.exp) for factor in expr.args):  # as for a product of two sums
        shifts, rests = zip(*(_extreme_scale(factor, copy) for factor in expr.args), strict=True)
        return sp.Add(*shifts), sp.Mul(*rests)
    if expr.is_Pow and expr.exp.is_Integer:
        shift, rest = _extreme_scale(expr.base, copy)
        return shift * expr.exp, rest**expr.exp
    terms = [
        sp.sift(sp.Mul.make_args(term), lambda f: isinstance(f, sp.exp), binary=True) for term in sp.Add.make_args(expr)
    ]
    exponents = [sp.Add(*(factor.exp for factor in exponentials)) for exponentials, _ in terms]
    typical = fn.substitute(exponents[0], {x: law.location_scale[0] for x, law in copy.draws.items()})
    size = float(ball(typical)) if typical.is_number and not typical.has(sp.nan, sp.zoo, sp.I) else 0.0
    if not _EXTREME < abs(size) < inf:
        return sp.S.Zero, expr
    shift = sp.Integer(round(size))
    scaled = (sp.Mul(*others, sp.exp(u - shift)) for (_, others), u in zip(terms, exponents, strict=True))
    return shift, sp.Add(*scaled)


def _kernel(t: sp.Symbol, m: sp.Expr, j: int) -> list[sp.Expr]:
    """The terms of the function whose Laplace transform is S⁻ᵐ·(log S)ʲ."""
    order, factor = sp.Dummy(real=True), sp.S.One
    for _ in range(j):
        factor = (fn.polygamma(0, order) - sp.log(t)) * factor - factor.diff(order)
    terms = by_monomials(fn.substitute(factor, {order: m}, hold_logs=False), holder([t]))
    return [coefficient * key * t ** (m - 1) / fn.gamma(m) for key, coefficient in terms.items()]
