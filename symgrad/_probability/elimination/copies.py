"""Elimination of a plate: K independent copies, which the integrand sees only through means over them.

A polynomial in the means is a sum over set partitions. Other functions are reached by counting the outcomes of a finite
law, by the law of the copies' sum or sum of squares, by their order, through a transform that makes them products,
or by writing the copies out.
"""

from collections.abc import Mapping

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._probability.elimination import conditioning, transforms
from symgrad._probability.elimination.group_length import by_group_length
from symgrad._probability.elimination.linear_forms import LinearForms
from symgrad._probability.elimination.order_statistics import by_order
from symgrad._probability.elimination.partitions import over_partitions
from symgrad._probability.elimination.patterns import by_binomial_sum, by_counts, most_patterns
from symgrad._probability.elimination.plates import PlateView, plate_of
from symgrad._probability.elimination.polynomials import by_monomials
from symgrad._probability.elimination.products import Symbols, atoms_of, holder
from symgrad._probability.elimination.reach import ADVICE, NOISE, TIED, OutOfReach, out_of_reach
from symgrad._probability.elimination.rewriting import EliminationRule, Rewriting, parents_of, variables_of
from symgrad._probability.elimination.strata import FiniteCopies
from symgrad._probability.families import Bernoulli, Gamma, Normal
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Draws, Expectation, Largest, Law, Plate, PointMass, Rank, ancestral
from symgrad._symbolic.rings import TooManyTerms
from symgrad._symbolic.steps import Prose

_FACTORS = 100  # the copies that are written out in a product, where they share a variable


def plate_eliminated(node: Expectation, plate: Plate, constants: Symbols) -> Rewriting:
    draws, view = node.draws, PlateView(node, plate, constants)
    if names := _defined_on_copies(draws, view.copied):
        return conditioning.inlined(node, names)
    if view.size == 1:
        integrand, *laws = sp.Tuple(node.integrand, *(draws | view.inner).values()).replace(
            view.is_mean, lambda m: sp.S.Zero if isinstance(m, Rank) else m.args[0]
        )
        return Rewriting(
            EliminationRule.ONE_COPY,
            Prose("the mean of one copy is that copy"),
            Expectation.over(integrand, dict(zip(draws, laws, strict=True))),
        )
    if any(map(view.has_mean, draws.values())):
        return conditioning.last_eliminated(node)
    try:
        terms = None if view.flat is None else by_monomials(view.flat, holder(view.parts))
    except TooManyTerms:
        raise out_of_reach(variables_of(view.inner), "the product of their means has too many terms") from None
    if terms is not None and all(view.powers(key) is not None for key in terms):
        return _of_polynomial(view, terms)
    parents = parents_of(draws)
    if finite := [x for x, law in view.outer.items() if law.masses() and not parents[x]]:
        return conditioning.summed_over(node, finite[0])
    if terms and (found := transforms.by_exponentials(view, terms)):
        return found
    outcomes = view.size.is_Integer and (copies := FiniteCopies(view)).outcomes
    if found := (outcomes and (by_counts(copies) or by_group_length(view))) or by_order(view):
        return found
    if terms and (
        found := _by_convolution(view)
        or _by_normal_average(view)
        or _by_chi_square(view, most=1)
        or transforms.by_laplace_transform(view, terms)
        or _by_chi_square(view, most=2)
    ):
        return found
    if view.size.is_Integer and view.size <= TIED:
        integrand = view.written_out()
        integrand = integrand.replace(lambda part: part.is_Pow and part.exp.is_Rational and part.exp.q == 2, _root)
        return Rewriting(
            EliminationRule.WRITE_OUT_COPIES,
            Prose("write out the copies"),
            view.over_instances(integrand, int(view.size)),
        )
    is_short = view.size.is_Integer and view.size <= _FACTORS
    if terms and is_short and (found := transforms.by_exponentials(view, terms, with_shared=True)):
        return found
    if not view.size.is_Integer and (found := by_binomial_sum(FiniteCopies(view))):
        return found
    if outcomes:
        refusal = OutOfReach if node.free_symbols else InputError  # at a point, some outcomes may have no mass
        raise refusal(
            f"{view.size} draws have more than {most_patterns(view):,} patterns of counts. Use fewer samples or copies."
        )
    drawn = ", ".join(str(x) for x, law in view.inner.items() if not isinstance(law, PointMass))
    if node.integrand.has(Largest, Rank):
        raise OutOfReach(
            f"This quantity depends on the order of all {view.size} copies of {drawn}. That needs a given number of "
            "copies with a short list of values; or else one max, min or rank, of a monotone or quadratic function of "
            "one continuous variable with a known CDF, in a polynomial of plain means; or one max or min of a "
            f"monotone function of a Poisson, Binomial or Geometric count. {ADVICE}"
        )
    raise OutOfReach(
        f"This quantity ties all {view.size} copies of {drawn} together. It is not a polynomial in mean(...) or "
        "sum(...), the measure has no short list of values, and the Laplace transform covers only powers and "
        f"logarithms of one positive sum that holds no shared continuous variable. {ADVICE}"
    )


def _root(power: sp.Pow) -> sp.Expr:
    """The root of a square as an absolute value, so that its kink is seen. The spread of two copies is such a root."""
    factor, rest = sp.factor(power.base).as_coeff_Mul()
    factors = [each.as_base_exp() for each in sp.Mul.make_args(rest)]
    if factor < 0 or not all(n.is_even for _, n in factors):
        return power
    return factor**power.exp * sp.Mul(*(fn.absolute(base) ** (n * power.exp) for base, n in factors))


def _defined_on_copies(draws: Draws, copied: Symbols) -> list[sp.Basic]:
    """The definitions that have a value for each copy, or that hold a mean."""
    names: list[sp.Basic] = []
    for name, law in draws.items():
        if isinstance(law, PointMass) and not law.free_symbols.isdisjoint([*copied, *names]):
            names.append(name)
    return names


def _of_polynomial(view: PlateView, terms: dict[sp.Expr, sp.Expr]) -> Rewriting:
    means = {name: view.mean(part) for name, part in view.parts.items()}
    if len(terms) != 1:
        draws, variables = view.node.draws, variables_of(view.outer)
        split = (
            (key.xreplace(means), *factor.as_independent(*variables, as_Add=False)) for key, factor in terms.items()
        )
        line = sp.Add(*(fixed * Expectation.over(shared * key, draws) for key, fixed, shared in split))
        return Rewriting(EliminationRule.EXPAND_MEANS, Prose("expand in the means"), line)
    ((key, factor),) = terms.items()
    powers = view.powers(key) or {}

    def joint(blocks: list[sp.Expr]) -> sp.Expr:
        shared = [block for block in blocks if view.is_shared(block)]
        alone = (Expectation.over(block, view.inner) for block in blocks if block not in shared)
        apart = (block.xreplace(view.instance(i)) for i, block in enumerate(shared))
        return sp.Mul(*alone, view.over_instances(sp.Mul(factor, *apart), len(shared)))

    reason = Prose(
        "each factor of a product of means picks one of the {} draws; sort the choices by which factors pick the same "
        "draw, since different draws are independent",
        view.size,
    )
    return Rewriting(EliminationRule.SET_PARTITIONS, reason, over_partitions(powers, view.size, joint))


def _by_convolution(view: PlateView) -> Rewriting | None:
    """Where only the copies' sum matters, and their family holds its law, that sum is one variable."""
    assert view.flat is not None
    parts = {name: part for name, part in view.parts.items() if view.flat.has(name)}
    (z, law), *others = view.inner.items()
    if isinstance(law, Bernoulli):
        parts = {name: _through_both_values(part, z) for name, part in parts.items()}
    is_linear = z.is_Symbol and all(part.is_polynomial(z) and not part.diff(z).has(z) for part in parts.values())
    if others or not is_linear or (summed := law.convolved(view.size)) is None:
        return None
    total = view.fresh(f"{z.name}_sum")
    means = {name: part.xreplace({z: total / view.size}) for name, part in parts.items()}
    reason = Prose("only the sum of the copies matters, and {}", summed.described(total))
    return Rewriting(
        EliminationRule.CONVOLUTION, reason, Expectation.over(view.flat.xreplace(means), view.outer | {total: summed})
    )


def _through_both_values(part: sp.Expr, bit: sp.Symbol) -> sp.Expr:
    """A function of a bit is a straight line, where it is plainly defined at 0 and at 1."""
    low, high = (fn.substitute(part, {bit: sp.Integer(k)}, hold_logs=False) for k in (0, 1))
    return low + (high - low) * bit if low.is_Rational and high.is_Rational else part


def _by_normal_average(view: PlateView) -> Rewriting | None:
    """The average u of Normal copies z is Normal, and independent of the deviations z − mean(z).

    So u + z − mean(z), with a new u, has the copies' law, and a function of a linear mean becomes one of u.
    """
    assert view.flat is not None
    held, parents = holder(view.copied | view.shared), parents_of(view.inner)
    needed = frozenset().union(*parents.values())
    forms = LinearForms({z: law for z, law in view.inner.items() if not parents[z] and z not in needed}, held)
    inside = frozenset().union(*map(holder(view.parts), atoms_of(view.flat, holder(view.parts))))
    if not all(forms.affine(view.parts[name]) for name in inside):
        return None
    normals = [z for z in forms.laws if any(view.parts[name].has(z) for name in inside)]
    if not all(part.is_polynomial(*normals) for part in view.parts.values()):
        return None
    averages = {z: view.fresh(f"{z.name}_bar") for z in normals}
    shifted = {z: u + z - view.mean(z) for z, u in averages.items()}
    means = {m: a.xreplace(averages) if m in inside else view.mean(a.xreplace(shifted)) for m, a in view.parts.items()}
    laws: Draws = {
        u: Normal.of(view.inner[z].args[0], view.inner[z].args[1] / sp.sqrt(view.size)) for z, u in averages.items()
    }
    reason = Prose("the average of Normals is independent of the deviations from it: {}", conditioning.described(laws))
    return Rewriting(
        EliminationRule.NORMAL_AVERAGE, reason, Expectation.over(view.flat.xreplace(means), view.node.draws | laws)
    )


def _by_chi_square(view: PlateView, most: int) -> Rewriting | None:
    """Means of quadratics in Normal copies need only two variables, by Cochran's theorem. It declines past `most`.

    For standard copies ε, the average is Normal, and Σ(ε − average)² is an independent chi-square with K − 1 degrees
    of freedom. Where no mean has a term in ε, one chi-square with K degrees of freedom is enough.
    """
    assert view.flat is not None
    (z, law), *others = view.inner.items()
    if others or type(law) is not Normal:
        return None
    path, size = {z: law.args[0] + law.args[1] * z}, view.size
    parts = {m: by_monomials(a.xreplace(path), holder([z])) for m, a in view.parts.items() if view.flat.has(m)}
    powers = set().union(*parts.values())
    if z**2 not in powers or not powers <= {sp.S.One, z, z**2}:
        return None
    average, squares = view.fresh(f"{NOISE}{z.name}"), view.fresh("chi2")
    laws: Draws = {average: Normal.of(0, 1 / sp.sqrt(size))} if z in powers else {}
    moments = {sp.S.One: sp.S.One, z: average, z**2: squares / size + (average**2 if laws else 0)}
    laws[squares] = Gamma.of((size - len(laws)) / 2, sp.S.Half)
    means = {m: sp.Add(*(c * moments[key] for key, c in terms.items())) for m, terms in parts.items()}
    integrand = view.flat.xreplace(means).replace(  # the average cancels in a sample variance
        lambda part: part.is_Add and part.has(average) and part.is_polynomial(average),
        lambda part: part if (expanded := part.expand()).has(average) else expanded,
    )
    if len(laws := ancestral(laws, integrand.free_symbols)) > most:
        return None
    reason = Prose("only the copies' sum and their sum of squares matter: {}", conditioning.described(laws))
    return Rewriting(EliminationRule.CONVOLUTION, reason, Expectation.over(integrand, view.outer | laws))


def averaged(expr: sp.Expr, draws: Mapping[sp.Basic, Law]) -> list[sp.Expr]:
    """The functions of one draw of a group whose means the expression is a polynomial in, or none if it is no such."""
    node = Expectation.over(expr, draws)
    if not isinstance(node, Expectation) or (plate := plate_of(node)) is None:
        return []
    view = PlateView(node, plate)
    if view.flat is None or not view.flat.is_polynomial(*view.parts):
        return []
    return [part for name, part in view.parts.items() if view.flat.has(name)]
