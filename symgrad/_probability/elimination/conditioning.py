"""Elimination of one variable whose law depends on others, by the tower rule E[f] = E[E[f | parents]].

The rules are tried in this order:
- A definition is substituted, and a finite law is summed over. `null_paths` keeps its masses from cancelling a pole.
- A location or a scale is moved into the integrand: x = loc + scale·ε, where ε is standard.
- Powers, logarithms and exponentials of x have conditional means, from a generating function or a Mellin transform.
- Otherwise x is drawn from a fixed law q, and the integrand is weighted by p(x | parents)/q(x).
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import sympy as sp

from symgrad._balls.signs import known_sign
from symgrad._probability.elimination.polynomials import by_monomials
from symgrad._probability.elimination.products import atoms_of, holder
from symgrad._probability.elimination.reach import NOISE, out_of_reach
from symgrad._probability.elimination.rewriting import EliminationRule, Rewriting, namer, parents_of
from symgrad._probability.families import (
    Beta,
    Categorical,
    Cauchy,
    Density,
    Exponential,
    Gamma,
    LogNormal,
    Measure,
    Normal,
    Poisson,
    TruncatedNormal,
    Uniform,
    Weibull,
)
from symgrad._probability.families.dirichlet import Dirichlet
from symgrad._probability.families.family import Fresh, LocationScale
from symgrad._probability.null_paths import NullPaths
from symgrad._probability.reachable import on_boundary, outcomes
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Copies, Draws, Expectation, Joint, Law, Pair, PointMass, ancestral
from symgrad._symbolic.rings import TooManyTerms
from symgrad._symbolic.steps import Prose
from symgrad._symbolic.sums_of_products import gathered

_DEGREE = 40  # the highest conditional moment that is written out
_TRIALS = 20  # a drawn number of trials that never passes this is summed over value by value
_DEPTH, _PATHS = 4, 16  # the generations and the paths of a program that is still written out
_WRITTEN = 400  # the parts of a long program's integrand that can be analysed as one expression


@dataclass(frozen=True)
class Change:
    """E[f(x)] = E[weight·f(value)], where `value` and `weight` are functions of a variable from a simpler law.

    Attributes:
        room: Where it is negative, the value lies outside the support of x. The integrand is 0 there.
        boundaries: Gaps with their points. Where a gap is 0, x is at that point, and has no density to weight by.
        assumed: The gaps that only the parameters can close. The change assumes that they do not.
    """

    variable: sp.Symbol
    law: Law
    value: sp.Expr
    weight: sp.Expr = sp.S.One
    room: sp.Expr = sp.S.One
    boundaries: tuple[tuple[sp.Expr, sp.Expr], ...] = ()
    assumed: tuple[sp.Expr, ...] = ()

    def applied(self, f: Callable[[sp.Expr], sp.Expr], paths: NullPaths) -> sp.Expr:
        """The new integrand. It evaluates f only at values that have mass."""
        value = f(self.value)
        inside = sp.Mul(self.weight, value, *(fn.corner(gap) for gap in self.assumed if paths.needs_guard(value, gap)))
        integrand = fn.cases(self.room, 0, inside, inside)
        for gap, point in self.boundaries:
            integrand = fn.cases(gap, f(point), f(point), integrand)
        return integrand


def substituted(node: Expectation, values: dict[sp.Basic, sp.Expr], draws: Draws) -> sp.Expr:
    """The node with the values in place of some of its variables, over the given draws."""
    integrand, *laws = fn.substitute(sp.Tuple(node.integrand, *draws.values()), values, hold_logs=False)
    return Expectation.over(integrand, {b: law for b, law in zip(draws, laws, strict=True) if b not in values})


def replaced(draws: Draws, old: sp.Basic, new: Draws) -> Draws:
    """The program with some entries in the place of one."""
    return {b: law for bound in draws for b, law in (new if bound == old else {bound: draws[bound]}).items()}


def inlined(node: Expectation, names: Iterable[sp.Basic]) -> Rewriting:
    """Writes some definitions out, in the integrand and in the laws."""
    values: dict[sp.Basic, sp.Expr] = {}
    draws = node.draws
    for name in names:
        values[name] = fn.substitute(draws[name].args[0], values, hold_logs=False)
    return Rewriting(EliminationRule.INLINE, Prose("put in the definitions"), substituted(node, values, draws))


def settled(node: Expectation) -> Rewriting | None:
    """Acts on what has become known of the masses: that a law is on its boundary, or that a guard is not needed."""
    draws = {bound: on_boundary(law) for bound, law in node.draws.items()}
    if certain := {bound: law for bound, law in draws.items() if law != node.draws[bound]}:
        return Rewriting(
            EliminationRule.CERTAIN_LAW,
            Prose("with certainty, {}", described(certain)),
            Expectation.over(node.integrand, draws),
        )
    if not node.has(fn.if_mass, fn.log_mass):
        return None
    integrand, *laws = map(NullPaths(draws).without_idle_guards, (node.integrand, *draws.values()))
    line = Expectation.over(integrand, dict(zip(draws, laws, strict=True)))
    return (
        None if line == node else Rewriting(EliminationRule.DROP_GUARDS, Prose("only paths that have mass count"), line)
    )


def factorised(node: Expectation) -> Rewriting | None:
    """Writes a vector variable as a program of scalars."""
    for bound, law in node.draws.items():
        wrappers: list[tuple[sp.Basic, ...]] = []
        while isinstance(law, Copies):
            wrappers, law = [law.args[1:], *wrappers], law.law
        if isinstance(law, Joint):
            scalars = law.factorised(bound, namer(node), _entangled(node.integrand, bound))
            reason = Prose("write {} in independent variables: {}", bound, described(scalars))
            for wrapper in wrappers:
                scalars = {x: Copies(own, *wrapper) for x, own in scalars.items()}
            return Rewriting(
                EliminationRule.FACTORISE,
                reason,
                Expectation.over(node.integrand, replaced(node.draws, bound, scalars)),
            )
    return None


def _entangled(expr: sp.Expr, bound: sp.Tuple) -> list[sp.Symbol]:
    """The components that stand inside a function other than their own power or logarithm."""
    held = holder(bound)
    atoms = (a for a in atoms_of(expr, held) if not (isinstance(a, sp.log | sp.Pow) and a.args[0] in bound))
    inside = frozenset().union(*map(held, atoms))
    return [x for x in bound if x in inside]


def by_components(node: Expectation) -> Rewriting | None:
    """Parts the terms that hold different components of a Dirichlet, so that each may break the stick in its order."""
    for bound, law in node.draws.items():
        if isinstance(law, Dirichlet) and len(_entangled(node.integrand, bound)) > 1:
            try:
                terms = by_monomials(node.integrand, holder(bound))
            except TooManyTerms:
                return None
            alike = gathered((tuple(_entangled(key, bound)), key * factor) for key, factor in terms.items())
            if tuple(_entangled(node.integrand, bound)) not in alike:
                return Rewriting(
                    EliminationRule.LINEARITY,
                    Prose("linearity"),
                    sp.Add(*(Expectation.over(e, node.draws) for e in alike.values())),
                )
            return _by_total(node, bound, law)
    return None


def _by_total(node: Expectation, bound: sp.Tuple, law: Dirichlet) -> Rewriting | None:
    """Some components' shares of their total are Dirichlet, and independent of it. Ratios need only the shares."""
    shapes, inside, fresh = dict(zip(bound, law.args[0], strict=True)), _entangled(node.integrand, bound), namer(node)
    if len(inside) == len(bound) or any(other.has(*inside) for other in node.draws.values()):
        return None
    total, shares = sp.Dummy(positive=True), {x: fresh(f"share_{x.name}") for x in inside}
    scaled = node.integrand.xreplace({x: total * share for x, share in shares.items()})
    scaled = scaled.replace(lambda part: part.is_Add, sp.factor_terms).subs(sp.Add(*shares.values()), 1)
    held = holder([total, *shares.values()])
    if any(total in held(atom) and len(held(atom)) > 1 for atom in atoms_of(scaled, held)):
        return None
    own, name = [shapes.pop(x) for x in inside], fresh("total")
    laws: Draws = {
        sp.Tuple(name, *shapes): Dirichlet.of(sp.Tuple(sp.Add(*own), *shapes.values())),
        sp.Tuple(*shares.values()): Dirichlet.of(sp.Tuple(*own)),
    }
    reason = Prose("write {} as shares of their total: {}", Prose.listing(inside), described(laws))
    line = Expectation.over(scaled.xreplace({total: name}), replaced(node.draws, bound, laws))
    return Rewriting(EliminationRule.FACTORISE, reason, line)


def described(draws: Draws) -> Prose:
    return Prose.listing([law.described(bound) for bound, law in draws.items()])


def standard_path(x: sp.Basic, law: Law, parents: frozenset[sp.Symbol], fresh: Fresh) -> Change | None:
    """x as a function of its parents and of a standard variable, whose law keeps no more than a shape."""
    if isinstance(law, Copies):
        change = standard_path(x, law.law, parents, fresh)
        return change and Change(change.variable, Copies(change.law, *law.args[1:]), change.value)
    if isinstance(law, LocationScale | Uniform | LogNormal):
        moved = law.args[-2:]
    elif isinstance(law, Gamma | Weibull):
        moved = law.args[-1:] if isinstance(law, Gamma) else law.args
    else:
        return None
    if not sp.Tuple(*moved).free_symbols & parents:
        return None
    noise = fresh(NOISE + x.name)
    if isinstance(law, Uniform):
        return Change(noise, Uniform.of(0, 1), moved[0] + (moved[1] - moved[0]) * noise)
    if isinstance(law, LogNormal | Weibull):
        unit = Normal.of(0, 1) if isinstance(law, LogNormal) else Exponential.of(1)
        return Change(noise, unit, law.standard(noise).path)
    if isinstance(law, Gamma):
        return Change(noise, law.of(*law.args[:-1], 1), noise / moved[0])
    return Change(noise, law.of(*law.args[:-2], 0, 1), moved[0] + moved[1] * noise)


def conditional_mean(monomial: sp.Expr, x: sp.Symbol, law: Law) -> sp.Expr | None:
    """The mean over x of a product of x**n, exp(c·x), log(x)**j and log(1 − x)**k, where the law has a rule for it."""
    powers = {x: 0, sp.log(x): 0, sp.log(1 - x): 0}
    rate = sp.S.Zero
    for factor in sp.Mul.make_args(monomial):
        base, exponent = factor.as_base_exp()
        if base in powers and exponent.is_Integer and 0 < exponent <= _DEGREE:
            powers[base] = int(exponent)
        elif not base.has(x) and base.is_positive and not (slope := exponent.diff(x)).has(x) and law.discrete:
            rate += slope * sp.log(base)
        elif factor != 1:
            return None
    n, j, k = powers.values()
    if law.discrete and not j and not k:
        z = sp.Dummy(positive=True)
        moment, conditions = law.generating_function(z) or (None, [])
        if moment is None or (conditions and rate != 0):
            return None
        for _ in range(n):
            moment = z * moment.diff(z)
        offset = fn.substitute(monomial / x**n, {x: sp.S.Zero}, hold_logs=False)
        return offset * fn.substitute(moment, {z: sp.exp(rate)}, hold_logs=False)
    if isinstance(law, Beta) or (isinstance(law, Gamma) and not k):
        return _mellin(law, n, j, k)
    if j or k:
        return None
    if isinstance(law, Uniform):
        return sp.Add(*(law.args[0] ** i * law.args[1] ** (n - i) for i in range(n + 1))) / (n + 1)
    return _normal_moment(law, n) if type(law) in (Normal, TruncatedNormal) else None


def conditional_bounds(monomial: sp.Expr, x: sp.Symbol, law: Law) -> list[sp.Expr]:
    """Terms whose sizes, added up, bound a multiple of the mean of |monomial| over x, for a law that has parents.

    There are none if the monomial keeps one sign. Its conditional mean is then the bound, by Tonelli's theorem.
    """
    n, j = (int(monomial.as_powers_dict().get(base, 0)) for base in (x, sp.log(x)))
    if isinstance(law, Gamma) and j % 2:  # log x is log(rate·x) − log(rate), and the first is of its mean's size
        shape = sp.S.One if isinstance(law, Exponential) else law.args[0]
        sizes = (sp.S.One, sp.log(law.args[-1]), fn.polygamma(0, shape + n))
        return [_mellin(law, n, 0, 0) * size**j for size in sizes]
    low, high = law.support
    if isinstance(law, TruncatedNormal) and n % 2 and not (low.is_nonnegative or high.is_nonpositive):
        mode, std = law.location_scale
        size = fn.absolute(mode) + std
        return [(size if low.is_infinite or high.is_infinite else fn.minimum(size, fn.maximum(-low, high))) ** n]
    return []


def _normal_moment(law: Law, n: int) -> sp.Expr:
    """Stein's identity E[(x − μ)·g(x)] = σ²·E[g′(x)] for each power, with a term for each end of the support."""
    mean, std = law.args[:2]
    ends = [(side, end) for side, end in zip((1, -1), law.support, strict=True) if not end.is_infinite]
    before, moment = sp.S.Zero, sp.S.One
    for i in range(n):
        edges = sp.Add(*(side * end**i * law.density(end) for side, end in ends))
        before, moment = moment, sp.expand_mul(mean * moment + std**2 * (i * before + edges), deep=False)
    return moment


def _mellin(law: Beta | Gamma, n: int, j: int, k: int) -> sp.Expr:
    """E[x**(n + s)·(1 − x)**u] is a ratio of gamma functions, and each logarithm is a derivative in s or u at 0."""
    s, u = sp.Dummy(real=True), sp.Dummy(real=True)
    a, b = sp.S.One if isinstance(law, Exponential) else law.args[0], law.args[-1]
    if isinstance(law, Beta):
        moment = sp.Mul(*((a + i) / (a + b + i) for i in range(n)))
        exponent = fn.loggamma(a + n + s) + fn.loggamma(b + u) - fn.loggamma(a + b + n + s + u)
    else:
        moment, exponent = sp.Mul(*((a + i) / b for i in range(n))), fn.loggamma(a + n + s) - s * sp.log(b)
    factor = sp.S.One
    for variable in [s] * j + [u] * k:
        factor = factor.diff(variable) + factor * exponent.diff(variable)
    return moment * fn.substitute(factor, {s: sp.S.Zero, u: sp.S.Zero}, hold_logs=False)


def density_ratio(x: sp.Basic, draws: Draws, fresh: Fresh) -> Change:
    """Importance weighting against a law that holds no parent: the same family at typical parents, if it can be."""
    law, parents = draws[x], parents_of(draws)[x]
    if isinstance(law, Pair | Copies):
        tied = [*sorted(parents, key=str), *sorted(x.free_symbols, key=str)]
        raise out_of_reach(tied, f"no rule averages this integrand over {law} with random arguments")
    paths = NullPaths(draws)
    factors = (factor for gap, _ in law.boundaries() for factor in paths.vanishing_factors(gap))
    assumed = tuple(factor for factor in factors if not paths.may_vanish_by_chance(factor))
    boundaries = tuple(paths.reachable_boundaries(law))
    return replace(_proposal(x, draws, paths, fresh), boundaries=boundaries, assumed=assumed)


def _proposal(x: sp.Symbol, draws: Draws, paths: NullPaths, fresh: Fresh) -> Change:
    """The change for a law that is inside its range. The fixed law has mass wherever that one may."""
    law, parents = draws[x], parents_of(draws)[x]
    is_masked = isinstance(law, Density) and law.may_vanish  # then it may have no mass where other parents give it some
    if not (sp.Tuple(*law.support).free_symbols & parents or is_masked):
        typical: dict[sp.Basic, sp.Expr] = {}
        for y, own in ancestral(draws, parents).items():
            typical[y] = _typical(fn.substitute(own, typical, hold_logs=False))
        if _has_full_support(fixed := fn.substitute(law, typical, hold_logs=False)):
            return Change(x, fixed, x, fn.held_exp(law.log_density(x) - fixed.log_density(x)))
    noise, (low, high) = fresh(NOISE + x.name), law.support
    if law.discrete and low.is_infinite:
        raise out_of_reach([x], "it has no least value, and its parents change where it has mass")
    if law.discrete:  # as for a random number of trials
        value, longest = low + noise, paths.span(high - low).high
        if longest <= _TRIALS:
            size = int(float(longest)) + 1
            even = Categorical.of(sp.Tuple(*[sp.Rational(1, size)] * size), sp.false)
            return Change(noise, even, value, size * fn.as_product(law.density(value)), high - value)
        inverse = -Poisson.of(1).log_density(noise)
        ratio = (
            law.density(value) * fn.held_exp(inverse) if is_masked else fn.held_exp(law.log_density(value) + inverse)
        )
        return Change(noise, Poisson.of(1), value, ratio, sp.S.One if high.is_infinite else high - value)
    if not (low.is_infinite or high.is_infinite):
        value = low + (high - low) * noise
        return Change(noise, Uniform.of(0, 1), value, (high - low) * law.density(value))
    if low.is_infinite and high.is_infinite:
        return Change(noise, Cauchy.of(0, 1), noise, sp.pi * (1 + noise**2) * law.density(noise))
    value = high - noise if low.is_infinite else low + noise
    return Change(noise, Exponential.of(1), value, fn.held_exp(law.log_density(value) + noise))


def _has_full_support(law: Law) -> bool:
    """False where typical parents put the law on the boundary of its range, or outside it."""
    numbers = [c for c in law.requirements() if c.expr.is_number] if isinstance(law, Measure) else []
    is_valid = all(condition.admits(known_sign(condition.tested)) for condition in numbers)
    return is_valid and on_boundary(law) == law and not law.has(sp.nan, sp.zoo)


def _typical(law: Law) -> sp.Expr:
    """A value that the law can take."""
    if isinstance(law, PointMass):
        return law.value
    if masses := law.masses():
        return outcomes(masses)[0][0]
    (low, high), (centre, scale) = law.support, law.location_scale
    if law.discrete:
        return low + 1 if not low.is_infinite else sp.S.One if high.is_infinite else high - 1
    if low.is_infinite:
        return centre if high.is_infinite else high - scale
    return (low + high) / 2 if not high.is_infinite else centre if isinstance(law, Gamma) else low + scale


def summed_over(node: Expectation, x: sp.Basic) -> Rewriting:
    """Conditions on each value of a finite variable. The terms stay apart, since each must exist.

    It assumes that x has no parents, or else no children.
    """
    draws, terms = node.draws, []
    paths = NullPaths(draws)
    for k, mass in outcomes(draws[x].masses() or []):
        laws = {y: fn.substitute(law, {x: k}, hold_logs=False) for y, law in draws.items() if y != x}
        if mass.free_symbols & paths.variables:
            terms.append(Expectation.over(paths.weighted(mass, node.integrand, {x: k}), laws))
            continue
        term = Expectation.over(paths.guarded(mass, node.integrand, {x: k}), laws)
        is_in_doubt = any(paths.needs_guard(law, mass) for law in laws.values())  # a later law may have a pole
        terms.append(mass * term * (fn.if_mass.of(mass, sp.S.One) if is_in_doubt else 1))
    return Rewriting(EliminationRule.FINITE_SUM, Prose("sum over the values of {}", x), sp.Add(*terms))


def changed(node: Expectation, x: sp.Basic, change: Change) -> Rewriting:
    """It assumes that x has no children."""
    paths = NullPaths(node.draws)
    integrand = change.applied(lambda value: fn.substitute(node.integrand, {x: value}, hold_logs=False), paths)
    line = Expectation.over(integrand, replaced(node.draws, x, {change.variable: change.law}))
    drawn = change.law.described(change.variable)
    if change.weight != 1:
        return Rewriting(
            EliminationRule.REWEIGHT, Prose("weight by the ratio of the densities, so that {}", drawn), line
        )
    return Rewriting(
        EliminationRule.SUBSTITUTE,
        Prose("substitute {}, where {}", sp.Eq(x, change.value, evaluate=False), drawn),
        line,
    )


def last_eliminated(node: Expectation) -> Rewriting:
    """Takes out the last variable that has parents, or its dependence on them."""
    draws, fresh = node.draws, namer(node)
    x, parents = next((x, parents) for x, parents in reversed(parents_of(draws).items()) if parents)
    law = draws[x]
    if law.masses():
        return summed_over(node, x)
    change = standard_path(x, law, parents, fresh)
    if change and not change.law.free_symbols & parents:
        return changed(node, x, change)
    try:
        terms = by_monomials(node.integrand, holder([x])) if x.is_Symbol and not isinstance(law, Copies) else {}
    except TooManyTerms:
        terms = {}
    means = [conditional_mean(monomial, x, law) for monomial in terms]
    if not means or None in means:
        return changed(node, x, change or density_ratio(x, draws, fresh))
    averages = (Expectation.over(mean * factor, draws) for mean, factor in zip(means, terms.values(), strict=True))
    bounds = (bound * factor for monomial, factor in terms.items() for bound in conditional_bounds(monomial, x, law))
    reason = Prose("average over {} given {}", x, Prose.listing(sorted(parents, key=str)))
    return Rewriting(
        EliminationRule.CONDITIONAL_MOMENT,
        reason,
        sp.Add(*averages),
        tuple(Expectation.over(bound, draws) for bound in bounds),
    )


def standardised(node: Expectation, *, if_long: bool = False) -> Expectation | None:
    """The same random integrand as a function of independent variables, where paths and definitions alone give that.

    With `if_long`, a long program is written out too, unless the result would be large.
    """
    is_affordable = if_long and _written_size(node) <= _WRITTEN
    line: sp.Expr = node
    while isinstance(line, Expectation) and not any(isinstance(law, Copies) for law in line.draws.values()):
        draws, parents = line.draws, parents_of(line.draws)
        if rewriting := factorised(line):
            line = rewriting.line
        elif is_long(draws) and not is_affordable:
            break
        elif names := [x for x, law in draws.items() if isinstance(law, PointMass)]:
            line = inlined(line, names).line
        elif (x := next((x for x in reversed(draws) if parents[x]), None)) is None:
            return line
        elif change := standard_path(x, draws[x], parents[x], namer(line)):
            line = changed(line, x, change).line
        else:
            break
    return None


def _written_size(node: Expectation) -> int:
    """The parts of the integrand as a tree, once each variable has its law's arguments in its place."""
    sizes: dict[sp.Basic, int] = {}

    def size(expr: sp.Basic) -> int:
        return sum(sizes.get(part, 1) for part in sp.preorder_traversal(expr))

    for bound, law in node.draws.items():
        sizes |= dict.fromkeys(bound.free_symbols, size(law))
    return size(node.integrand)


def is_long(draws: Draws) -> bool:
    """Whether writing the program out, path by path and with each definition in place, would take too many terms."""
    parents, depths, paths = parents_of(draws), dict[sp.Basic, int](), 1
    for bound, law in draws.items():
        depth = 1 + max((depths[parent] for parent in parents[bound]), default=0)
        depths.update(dict.fromkeys(bound.free_symbols, depth))
        if parents[bound] and not isinstance(law, PointMass):
            paths *= len(masses) if (masses := law.masses()) else 3  # as many terms as a square has
    return max(depths.values()) > _DEPTH or paths > _PATHS
