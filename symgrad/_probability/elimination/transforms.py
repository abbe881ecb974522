"""Functions of a mean that become products over the copies, so that K copies cost what one does.

With S the mean of w, exp(S) is Π exp(wᵢ/K). For S > 0 and m > 0, the Laplace transform S⁻ᵐ = ∫ tᵐ⁻¹·exp(−t·S) dt/Γ(m)
brings a power into that form. Each factor log S is a derivative in −m. Where m ≤ 0, whole powers of S go into the
polynomial first: log S is S·(S⁻¹·log S).
"""

from collections.abc import Callable
from math import floor, inf
from operator import mul

import sympy as sp

from symgrad._balls.compiled import ball
from symgrad._probability.elimination.conditioning import standardised
from symgrad._probability.elimination.linear_forms import LinearForms
from symgrad._probability.elimination.partitions import over_partitions
from symgrad._probability.elimination.plates import PlateView
from symgrad._probability.elimination.polynomials import by_monomials
from symgrad._probability.elimination.products import atoms_of, holder
from symgrad._probability.elimination.reach import TIED
from symgrad._probability.elimination.rewriting import EliminationRule, Fresh, Rewriting
from symgrad._probability.null_paths import NullPaths
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Draws, Expectation, HalfLine, LaplaceIntegral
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


def by_exponentials(view: PlateView, terms: _Terms, *, with_shared: bool = False) -> Rewriting | None:
    """For a polynomial in means times the exponential of a linear function of them, or times a `prod`.

    The copies' means multiply only if they share no variable. `with_shared` gives each copy names of its own instead.
    """
    total = []
    for key, coefficient in terms.items():
        monomial, others = _parted(key, view)
        if any(_is_null(part, view) for part in view.powers(monomial) or ()):
            continue
        exponentials, counts = sp.sift(others, lambda factor: isinstance(factor, sp.exp), binary=True)
        signs = [_per_copy(factor, view) for factor in counts]
        shared, exponent = sp.Add(*(f.args[0] for f in exponentials)).expand().as_independent(*view.parts, as_Add=True)
        if None in signs or not all(key.is_Atom for key in by_monomials(exponent, holder(view.parts))):
            return None
        tilt, outside = sp.Mul(sp.exp(exponent.xreplace(view.parts) / view.size), *signs), coefficient * sp.exp(shared)

        def tilted(block: sp.Expr, tilt: sp.Expr = tilt, has_signs: bool = bool(signs)) -> sp.Expr:
            return _rejoined(block * tilt, view) if has_signs else block * tilt

        def in_all_copies(blocks: list[sp.Expr], outside: sp.Expr = outside) -> sp.Expr:
            factors = [*map(tilted, blocks), *[tilted(sp.S.One)] * (view.size - len(blocks))]
            named = (factor.xreplace(view.instance(i)) for i, factor in enumerate(factors))
            return view.over_instances(sp.Mul(outside, *named), len(factors))

        if with_shared:
            total.append(over_partitions(view.powers(monomial) or {}, view.size, in_all_copies))
        elif exponent.free_symbols & view.shared or view.is_shared(key.xreplace(view.parts) * sp.exp(-shared)):
            return None
        else:
            inside = _tilted(monomial, view, lambda block: Expectation.over(tilted(block), view.inner))
            total.append(Expectation.over(outside, view.outer) * inside)
    return Rewriting(
        EliminationRule.PRODUCT_OVER_COPIES,
        Prose("the exponential of a sum is a product over independent copies"),
        sp.Add(*total),
    )


def _per_copy(factor: sp.Expr, view: PlateView) -> sp.Expr | None:
    """What a function of a count is the product of. `prod` has two: the sign cos(π·n), and the test n == 0."""
    base, power = factor.as_base_exp()
    for name, part in view.parts.items() if power.is_Integer and power > 0 else ():
        if isinstance(part, fn.step) and base == sp.cos(sp.pi * view.size * name):
            return (1 - 2 * part) ** power
        is_tie = isinstance(part, fn.cases) and part.args[1:] == (0, 1, 0)
        if is_tie and base == fn.cases(view.size * name, 0, 1, 0):
            return 1 - part
    return None


def _is_null(part: sp.Expr, view: PlateView) -> bool:
    """Whether it is a choice that is 0 with probability 1."""
    is_on_tie = isinstance(part, fn.cases) and part.args[1] == part.args[3] == 0
    return is_on_tie and (part.args[2] == part.switch or not NullPaths(view.node.draws).vanishing_factors(part.switch))


def _rejoined(expr: sp.Expr, view: PlateView) -> sp.Expr:
    """Puts a factor's size and its sign together again, on each side of its zero."""
    switches = {node.switch for node in expr.atoms(fn.cases) if node.args[1:] == (0, 1, 0)}
    for u in sorted(switches, key=sp.default_sort_key):
        signs = {kink: 1 if kink.switch == u else -1 for kink in expr.atoms(fn.Kink) if kink.switch in (u, -u)}
        below, at, above = (expr.xreplace({k: k.branch(side * s) for k, s in signs.items()}) for side in (-1, 0, 1))
        is_one_formula = sp.factor_terms(below) == sp.factor_terms(above) and _is_null(fn.cases(u, 0, 1, 0), view)
        expr = above if is_one_formula else fn.cases(u, below, at, above)
    return expr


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
    if copy is None or (copy.free_symbols | parts.free_symbols) & view.shared:
        return None
    paths, t = dict(zip(variables, copy.integrand, strict=True)), view.fresh("t")
    tilted: dict[sp.Expr, sp.Expr] = {}  # a name for the mean of each block times exp(−t·w)
    polynomials = {
        (kernel, key): (coefficient, shared, _tilted(monomial, view, lambda a: tilted.setdefault(a, sp.Dummy())))
        for kernel, polynomial in kernels.items()
        for key, coefficient in by_monomials(polynomial, holder([*names, *view.shared])).items()
        for shared, monomial in [key.as_independent(*names, as_Add=False)]
    }
    weight, *blocks = fn.substitute(sp.Tuple(total.xreplace(view.parts), *tilted), paths, hold_logs=False)
    weight, blocks, draws = _in_linear_forms(weight / view.size, blocks, copy.draws, view.fresh)
    if len(draws) >= TIED:
        return None
    shift, weight = _extreme_scale(weight, draws)  # t is then in units of exp(−shift)
    means = {
        name: sp.exp(own) * Expectation(rest * sp.exp(-t * weight), *draws.items()) if rest != 0 else rest
        for name, (own, rest) in zip(tilted.values(), (_extreme_scale(block, draws) for block in blocks), strict=True)
    }
    integrands = []
    for ((m, j), _), (coefficient, shared, polynomial) in polynomials.items():
        terms = (k.xreplace({sp.log(t): sp.log(t) - shift}) * sp.exp(-m * shift) for k in _kernel(t, m, j))
        products = sp.Add.make_args(polynomial.xreplace(means))
        integrands += [(shared, coefficient * k * term) for k in terms for term in products]
    line = HalfLine(Expectation(weight, *draws.items()), view.size)
    integrals = (
        Expectation.over(shared, view.outer) * LaplaceIntegral(integrand, (t, line))
        for shared, integrand in gathered(integrands).items()
    )
    reason = Prose("write each power of the mean as a Laplace transform, which is a product over the copies")
    return Rewriting(
        EliminationRule.LAPLACE_TRANSFORM, reason, sp.Add(*integrals, Expectation.over(plain, view.node.draws))
    )


def _in_linear_forms(
    weight: sp.Expr, blocks: list[sp.Expr], draws: Draws, fresh: Fresh
) -> tuple[sp.Expr, list[sp.Expr], Draws]:
    """The same in fewer variables, where the weight reads its Normals through fewer linear forms.

    A block becomes its mean given the forms. That could hide a part that is not integrable, so it is done only where
    every function is the exponential of a linear form, and all moments exist.
    """
    held, unchanged = holder(draws), (weight, blocks, draws)
    forms = LinearForms(draws, held)
    if len(forms.variables) < 2:
        return unchanged

    def linearised(exponential: sp.Expr) -> sp.Expr:
        """The squares cancel in a ratio of two Normal densities of one scale."""
        terms = by_monomials(exponential.args[0], held)
        return sp.exp(sp.Add(*map(mul, terms, terms.values()))) if all(key.is_Atom for key in terms) else exponential

    weight, *blocks = sp.Tuple(weight, *blocks).replace(lambda node: isinstance(node, sp.exp), linearised)
    marks, tilt = [sp.Dummy(real=True) for _ in blocks], sp.Function("tilt")  # it stands for exp(−t·w)
    together = sp.Add(*(mark * block * tilt(weight) for mark, block in zip(marks, blocks, strict=True)))
    if not 0 < forms.rank(atoms_of(together, held)) < len(forms.variables):
        return unchanged
    reduction = forms.reduced(together, fresh)
    functions = [*(atom for block in blocks for atom in atoms_of(block, held)), *filter(held, sp.Mul.make_args(weight))]
    is_lognormal = all(isinstance(f, sp.exp) and forms.affine(f.args[0]) for f in functions)
    if (reduction.needs and not (is_lognormal and len(forms.variables) == len(draws))) or reduction.integrand == 0:
        return unchanged
    (tilted,) = reduction.integrand.atoms(tilt)
    blocks = [reduction.integrand.diff(mark).xreplace({tilted: sp.S.One}) for mark in marks]
    return tilted.args[0], blocks, {x: law for x, law in draws.items() if x not in forms.variables} | reduction.draws


def _extreme_scale(expr: sp.Expr, draws: Draws) -> tuple[sp.Expr, sp.Expr]:
    """The expression as exp(shift)·rest. The shift is 0 unless its exponentials are extreme."""
    if expr.is_Mul and not any(isinstance(factor, sp.exp) for factor in expr.args):  # as for a product of two sums
        shifts, rests = zip(*(_extreme_scale(factor, draws) for factor in expr.args), strict=True)
        return sp.Add(*shifts), sp.Mul(*rests)
    if expr.is_Pow and expr.exp.is_Integer:
        shift, rest = _extreme_scale(expr.base, draws)
        return shift * expr.exp, rest**expr.exp
    terms = [
        sp.sift(sp.Mul.make_args(term), lambda f: isinstance(f, sp.exp), binary=True) for term in sp.Add.make_args(expr)
    ]
    exponents = [sp.Add(*(factor.exp for factor in exponentials)) for exponentials, _ in terms]
    typical = fn.substitute(exponents[0], {x: law.location_scale[0] for x, law in draws.items()})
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
