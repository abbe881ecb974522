"""Stratification of finite copies: outcomes are sorted by what the plate's statistics read of them.

A *statistic* is a mean that stands inside another mean, or inside a function that is no polynomial, or a largest
value or a rank. GRPO's read only the reward, so its strata are the levels of reward. Given how many copies fall in
each stratum, the statistics are fixed and the copies are independent. The integrand is a polynomial in the other means,
so its conditional mean follows from each stratum's cumulants.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from math import factorial
from operator import mul

import sympy as sp

from symgrad._balls.signs import with_kinks_decided
from symgrad._probability import reachable
from symgrad._probability.elimination.partitions import DEGREE, Counts, partitions
from symgrad._probability.elimination.plates import PlateView
from symgrad._probability.elimination.polynomials import by_monomials
from symgrad._probability.elimination.products import atoms_of, holder
from symgrad._probability.null_paths import NullPaths, is_undefined
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition, domains_in
from symgrad._symbolic.nodes import Largest, Law, PointMass, Rank, ancestral, distinct
from symgrad._symbolic.rings import TooManyTerms
from symgrad._symbolic.rough_places import requirement
from symgrad._symbolic.sums_of_products import gathered, product

_STATES = 4096  # of one copy, part of the way through its program

_Entries = tuple[tuple[sp.Basic, Law], ...]
Stratum = list[tuple[dict[sp.Symbol, sp.Expr], sp.Expr]]  # for each outcome, the term of each mean, and its mass


@dataclass(frozen=True)
class GivenShares:
    """The integrand's mean, given the share of the copies that falls in each stratum.

    Attributes:
        constants: The averages within strata, for which `value` has symbols. Each divides by its stratum's mass.
    """

    value: sp.Expr
    shares: list[sp.Symbol]
    masses: list[sp.Expr]
    constants: dict[sp.Symbol, sp.Expr]


@lru_cache(maxsize=16)
def _outcomes(terms: sp.Tuple, inner: _Entries, outer: _Entries) -> dict[sp.Tuple, sp.Expr] | None:
    """The values that functions of one copy take together, with their masses, if those are few.

    A state is what is left of the functions and of the later laws, so paths that agree in those are merged.
    """
    paths = NullPaths(dict(outer))
    states = {(terms, inner): sp.S.One}
    for x, _ in inner:
        following = []
        for (left, entries), weight in states.items():
            laws = ancestral(dict(entries), left.free_symbols)
            if x not in laws:
                following.append(((left, tuple(laws.items())), weight))
                continue
            if isinstance(law := reachable.on_boundary(laws.pop(x)), PointMass):
                steps = [(law.value, weight)]
            elif masses := law.masses():
                steps = [(k, paths.weighted(weight, mass)) for k, mass in reachable.outcomes(masses)]
            else:
                return None
            for value, mass in steps:
                rest, *later = fn.substitute(sp.Tuple(left, *laws.values()), {x: value}, hold_logs=False)
                needed = ancestral(dict(zip(laws, later, strict=True)), rest.free_symbols)
                following.append(((rest, tuple(needed.items())), mass))
        if len(states := gathered(following)) > _STATES:
            return None
    return gathered((with_kinks_decided(left), mass) for (left, _), mass in states.items())


class FiniteCopies:
    """The integrand over a plate of finite copies, with a name for each of its means.

    Attributes:
        outcomes: The ways in which one copy can turn out. It is empty if they are not few.
        beside: The value of one more function of a copy, for each outcome.
    """

    def __init__(self, view: PlateView, beside: sp.Expr = sp.S.One) -> None:
        self.view = view
        means = sorted(filter(view.is_mean, distinct(view.node.integrand)), key=lambda mean: len(distinct(mean)))
        names = {mean: sp.Dummy(f"mean_{i}", real=True, dummy_index=i) for i, mean in enumerate(means)}
        self._means = {name: mean for mean, name in names.items()}  # each after those that it holds
        self._integrand = view.node.integrand.xreplace(names)
        self._terms = sp.Tuple(*(mean.args[0].xreplace(names) for mean in means))
        held = holder(self._means)
        parts = (part for each in (*self._terms, self._integrand) for part in domains_in(each) if held(part))
        columns = sp.Tuple(*self._terms, beside, *dict.fromkeys(parts))
        rows = _outcomes(columns, tuple(view.inner.items()), tuple(view.outer.items())) or {}
        self._rows = [row for row, mass in rows.items() if not mass.has(*view.outer)]
        found = gathered((row[: len(means) + 1], mass) for row, mass in rows.items())
        self.outcomes: Stratum = [(dict(zip(self._means, row[:-1], strict=True)), mass) for row, mass in found.items()]
        self.beside = [row[-1] for row in found]

    def fails_where_alike(self) -> bool:
        """Whether a part is undefined if all copies turn out alike. A reward of 0 would hide that in f/mean(f)."""
        for row in self._rows if self._rows and len(self._rows[0]) > len(self._means) + 1 else ():
            known: dict[sp.Basic, sp.Expr] = {}
            for (name, mean), term in zip(self._means.items(), row, strict=False):
                known[name] = sp.S.Zero if isinstance(mean, Rank) else _put(term, known)
            if any(is_undefined(_put(part, known)) for part in row[len(known) + 1 :]):
                return True
        return False

    def statistics(self, *, every_mean: bool) -> list[sp.Symbol]:
        """The means that are to be fixed by the strata. With `every_mean`, each outcome is a stratum of its own."""
        held = holder(self._means)
        fixed = held(self._terms).union(*map(held, atoms_of(self._integrand, held)))
        fixed |= {name for name, mean in self._means.items() if isinstance(mean, Largest | Rank)}
        if every_mean or self._polynomial([name for name in self._means if name not in fixed]) is None:
            return list(self._means)
        statistics = [name for name in self._means if name in fixed]
        return statistics if len(self.strata(statistics)) < len(self.outcomes) else list(self._means)

    def strata(self, statistics: list[sp.Symbol]) -> list[Stratum]:
        found: dict[tuple[sp.Expr, ...], Stratum] = {}
        for terms, mass in self.outcomes:
            found.setdefault(tuple(terms[name] for name in statistics), []).append((terms, mass))
        return list(found.values())

    def _polynomial(self, names: list[sp.Symbol]) -> dict[Counts, sp.Expr] | None:
        """The integrand's coefficient for each list of exponents of these means, unless it is too large."""
        try:
            terms = by_monomials(self._integrand, holder(names))
        except TooManyTerms:
            return None
        found = {tuple(int(key.as_powers_dict().get(name, 0)) for name in names): c for key, c in terms.items()}
        return found if all(sum(exponents) <= DEGREE for exponents in found) else None

    def _statistic(self, node: sp.Expr, values: list[sp.Expr], shares: list[sp.Symbol]) -> list[sp.Expr]:
        """Its value for a copy in each stratum, from the value of its term there."""
        size = self.view.size
        if isinstance(node, Rank):
            below = ([with_kinks_decided(fn.step(own - value)) for value in values] for own in values)
            return [size * _average(steps, shares, size) for steps in below]
        shared = _largest(values, shares) if isinstance(node, Largest) else _average(values, shares, size)
        return [shared] * len(values)

    def given_shares(self, statistics: list[sp.Symbol]) -> GivenShares:
        strata, size = self.strata(statistics), self.view.size
        shares = [sp.Dummy("n", real=True) for _ in strata]
        masses = [sp.Add(*(mass for _, mass in stratum)) for stratum in strata]
        seen: list[dict[sp.Basic, sp.Expr]] = [{} for _ in strata]  # the statistics, for a copy in each stratum
        for name in statistics:
            values = [_put(stratum[0][0][name], own) for stratum, own in zip(strata, seen, strict=True)]
            for own, value in zip(seen, self._statistic(self._means[name], values, shares), strict=True):
                own[name] = value
        known = seen[0]  # only ranks differ, and those stand inside means
        if not (others := [name for name in self._means if name not in statistics]):
            return GivenShares(_put(self._integrand, known), shares, masses, {})
        moments = [_StratumMoments(stratum, others, own, shares) for stratum, own in zip(strata, seen, strict=True)]

        @cache
        def cumulant(orders: Counts) -> sp.Expr:
            """Of the means. Those of independent copies add up."""
            return _average([each.cumulant(orders) for each in moments], shares, size) / size ** (sum(orders) - 1)

        terms = (
            _put(coefficient, known) * ways * sp.Mul(*map(cumulant, blocks))
            for exponents, coefficient in (self._polynomial(others) or {}).items()
            for blocks, ways in partitions(exponents).items()
        )
        value = sp.Add(*terms)
        return GivenShares(value, shares, masses, {k: v for each in moments for k, v in each.constants.items()})


def _put(expr: sp.Expr, known: Mapping[sp.Basic, sp.Expr]) -> sp.Expr:
    return fn.substitute(expr, known, hold_logs=False)


def is_defined(value: sp.Expr, shares: list[sp.Symbol], size: sp.Expr, positive: Iterable[sp.Symbol] = ()) -> bool:
    """Whether no shares make it undefined, for two or more copies, where some shares or parameters are `positive`."""
    signed = {share: sp.Dummy(nonnegative=True) for share in shares} | {x: sp.Dummy(positive=True) for x in positive}
    signed |= {size: 2 + sp.Dummy(nonnegative=True)} if size.is_Symbol else {}
    held, whole = holder(shares), sp.Add(*shares)

    def is_met(part: sp.Basic, need: Condition, nonzero: frozenset[sp.Expr]) -> bool:
        known = signed | {x: sp.Dummy(positive=True) for x in nonzero.intersection(shares)}
        u = _with_plain_signs(need.expr).xreplace(known)
        if not u.is_nonnegative and need.expr.is_polynomial(*shares):  # as mean(f**2) − mean(f)**2 is
            u = sp.factor(need.expr.xreplace({share: share / whole for share in shares})).xreplace(known)
            u = u.as_numer_denom()[0] if u.as_numer_denom()[1].is_nonnegative else u
        if need.relation == ">=":
            return bool(u.is_nonnegative)
        is_divisor = part.is_Pow and need.relation == "!="
        return bool(u.is_positive or (_bases(need.expr) <= nonzero and (is_divisor or u.is_nonnegative)))

    @cache
    def has_value(part: sp.Basic, nonzero: frozenset[sp.Expr]) -> bool:
        """`nonzero` is what the choices around the part have tested."""
        if part in (sp.nan, sp.zoo) or (held(part) and isinstance(part, fn.pick | fn.corner | fn.delta)):
            return False
        if held(part) and (need := requirement(part)) and not is_met(part, need, nonzero):
            return False
        apart = nonzero | _bases(part.switch) if isinstance(part, fn.cases) else nonzero
        return all(has_value(arg, apart if i % 2 else nonzero) for i, arg in enumerate(part.args))

    return has_value(value, frozenset()) and not is_undefined(value)


def _bases(product: sp.Expr) -> frozenset[sp.Expr]:
    """The product is not 0 just where none of these is."""
    factors = (factor for factor in sp.Mul.make_args(product) if not (factor.is_number and factor.is_nonzero))
    return frozenset(factor.base if factor.is_Pow and factor.exp.is_Rational else factor for factor in factors)


def _with_plain_signs(u: sp.Expr) -> sp.Expr:
    """With a symbol for each root, which is not negative where it is real, and with SymPy's own max."""
    roots = (power for power in u.atoms(sp.Pow) if power.exp is sp.S.Half and not power.is_nonnegative)
    return u.xreplace({root: sp.Dummy(nonnegative=True) for root in roots}).replace(fn.maximum, sp.Max)


def _average(values: list[sp.Expr], shares: list[sp.Symbol], size: sp.Expr) -> sp.Expr:
    """A stratum that holds no copy adds nothing, though its value may then be undefined, as 1/share is."""
    terms = zip(values, shares, strict=True)
    return sp.Add(*(n * v if is_defined(v, shares, size) else fn.if_mass.of(n, n * v) for v, n in terms))


def _largest(values: list[sp.Expr], shares: list[sp.Symbol]) -> sp.Expr:
    """Among the strata that hold a copy. The first of those stands in for each that holds none."""
    first = values[-1]
    for value, share in zip(values[-2::-1], shares[-2::-1], strict=True):
        first = fn.cases(share, first, first, value)
    return reduce(fn.maximum, (fn.cases(n, first, first, value) for value, n in zip(values, shares, strict=True)))


class _StratumMoments:
    """The joint moments of the terms of some means, for one copy that is known to lie in a stratum.

    A term is kept as a sum of products of a function of the shares and a constant. The constants are averaged over the
    outcomes once, and not for each pattern of counts.
    """

    def __init__(
        self, stratum: Stratum, names: list[sp.Symbol], known: Mapping[sp.Basic, sp.Expr], shares: list[sp.Symbol]
    ) -> None:
        self.constants: dict[sp.Symbol, sp.Expr] = {}
        self._masses, paths = [mass for _, mass in stratum], NullPaths({})
        self._terms = [
            [_by_varying_factor(paths.guarded(mass, _put(terms[name], known)), shares) for name in names]
            for terms, mass in stratum
        ]
        self._moment = cache(self._moment_of)

    def _moment_of(self, orders: Counts) -> sp.Expr:
        weighted = []
        for terms, mass in zip(self._terms, self._masses, strict=True):
            factors = [term for term, order in zip(terms, orders, strict=True) for _ in range(order)]
            expanded = reduce(lambda first, second: product(first, second, mul), factors)
            weighted += [(varying, mass * constant) for varying, constant in expanded.items()]
        return sp.Add(*(varying * self._conditional(total) for varying, total in gathered(weighted).items()))

    def _conditional(self, total: sp.Expr) -> sp.Expr:
        if total == 0 or is_undefined(total):
            return total
        name = sp.Dummy("c", real=True)
        self.constants[name] = total / sp.Add(*self._masses)
        return name

    def cumulant(self, orders: Counts) -> sp.Expr:
        """By Möbius inversion over the set partitions."""
        terms = (
            ways * (-1) ** (len(blocks) - 1) * factorial(len(blocks) - 1) * sp.Mul(*map(self._moment, blocks))
            for blocks, ways in partitions(orders).items()
        )
        return sp.Add(*terms)


def _by_varying_factor(expr: sp.Expr, shares: list[sp.Symbol]) -> dict[sp.Expr, sp.Expr]:
    pairs = (term.as_independent(*shares, as_Add=False) for term in sp.Add.make_args(expr))
    return gathered((varying, constant) for constant, varying in pairs)
