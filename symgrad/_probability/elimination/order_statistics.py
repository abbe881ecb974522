"""Order statistics of continuous draws, which have no ties, and the largest of discrete draws.

Let p(x) be the chance that another copy scores below the copy x. A product of means picks a few copies. The largest
copy is one of those or one more, and each of the rest lies below it with chance p. The rank of a picked copy counts
the rest below it, which is binomial. So the integrals have as many variables as were picked, at any number of copies.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise, permutations, product
from math import factorial, prod

import sympy as sp
from sympy.functions.combinatorial.numbers import stirling

from symgrad._balls.signs import known_sign
from symgrad._probability.elimination.independent import summed
from symgrad._probability.elimination.partitions import over_partitions
from symgrad._probability.elimination.plates import PlateView
from symgrad._probability.elimination.polynomials import by_monomials
from symgrad._probability.elimination.products import atoms_of, holder
from symgrad._probability.elimination.reach import ADVICE, TIED, OutOfReach
from symgrad._probability.elimination.rewriting import EliminationRule, Rewriting
from symgrad._probability.families import Normal, TruncatedNormal
from symgrad._probability.null_paths import variables_with_atoms
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, Largest, Law, Rank, distinct
from symgrad._symbolic.rough_places import singular_places
from symgrad._symbolic.steps import Prose

_SMOOTH = (sp.Add, sp.Mul, sp.Pow, sp.exp, sp.log, sp.tanh, sp.atan, fn.held_exp, fn.sigmoid, fn.softplus)
_RANKS = 256  # the terms of a sum over the values of ranks


def _tails(law: Law, x: sp.Expr) -> tuple[sp.Expr, sp.Expr] | None:
    """The masses below and above a point that may lie outside the support."""
    if (tails := law.tails(x)) is None:
        return None
    (below, above), (low, high) = tails, law.support
    if not low.is_infinite:
        below, above = fn.cases(x - low, 0, 0, below), fn.cases(x - low, 1, 1, above)
    if not high.is_infinite:
        below, above = fn.cases(high - x, 1, 1, below), fn.cases(high - x, 0, 0, above)
    return below, above


def _sign(u: sp.Expr) -> int | None:
    return known_sign(u) if u.is_number else 1 if u.is_positive else -1 if u.is_negative else None


def _direction(score: sp.Expr, z: sp.Symbol, law: Law, *, weakly: bool = False) -> int | None:
    """1 if the score is shown to rise over the support, and −1 if it falls: strictly, unless `weakly` is set."""
    if weakly and score.has(fn.Kink):
        inner = [_direction(arg, z, law, weakly=True) for arg in score.args if arg.has(z)]
        outer = 1 if isinstance(score, sp.Add | fn.maximum | fn.minimum) else fn.entry_of(score).monotone
        sign = _sign(score.as_independent(z)[0]) if score.is_Mul and len(inner) == 1 else outer
        return sign * inner[0] if sign and inner[0] and len(set(inner)) == 1 else None
    is_positive = bool(law.support[0].is_nonnegative)
    if not all(isinstance(part, _SMOOTH) for part in distinct(score) if part != z and part.has(z)):
        return None
    inside = {z: sp.Dummy(positive=True)} if is_positive else {}
    if not all(place.switch.xreplace(inside).is_positive for place in singular_places(score, [z])):
        return None
    return _sign(score.diff(z).xreplace(inside))


def _chance_below(score: sp.Expr, z: sp.Symbol, law: Law) -> sp.Expr | None:
    """The chance that another draw has a lower score than z has, for a monotone or a quadratic score."""
    if (tails := law.tails(z)) is None:
        return None
    if direction := _direction(score, z, law):
        return tails[direction < 0]
    if not score.is_polynomial(z) or (curvature := score.diff(z, 2)).has(z) or not (opens := _sign(curvature)):
        return None
    vertex = -score.diff(z).xreplace({z: sp.S.Zero}) / curvature
    mirrored = _tails(law, 2 * vertex - z)  # at the other point of equal score
    assert mirrored is not None
    if opens < 0:
        return fn.cases(z - vertex, tails[0] + mirrored[1], 1, mirrored[0] + tails[1])
    return fn.cases(z - vertex, tails[1] - mirrored[1], 0, tails[0] - mirrored[0])


class _OrderedCopies:
    """Copies that are ordered by one score, a function of the variable z. `unknown` stands for the order statistic."""

    def __init__(self, view: PlateView, score: sp.Expr, z: sp.Symbol, chance: sp.Expr) -> None:
        self.view, self.score, self.z, self.chance = view, score, z, chance
        self.direction = _direction(score, z, view.inner[z])
        self.unknown, self.is_largest = sp.Dummy(real=True), sp.Dummy(real=True)

    def _at(self, expr: sp.Expr, copy: int) -> sp.Expr:
        return expr.xreplace(self.view.instance(copy))

    def _is_below(self, lower: int, upper: int) -> sp.Expr:
        key = self.direction * self.z if self.direction else self.score
        return fn.step(self._at(key, upper) - self._at(key, lower))

    def with_largest(self, factor: sp.Expr, blocks: list[sp.Expr]) -> sp.Expr:
        """The mean of the factor times the blocks, each at a copy of its own."""
        picked, size, terms = len(blocks), self.view.size, []
        for top in range(picked + 1):
            count, ways = (picked, sp.S.One) if top < picked else (picked + 1, size - picked)
            if ways == 0:
                continue
            ordered = [blocks[top] if top < picked else sp.S.One, *blocks[:top], *blocks[top + 1 :]]
            own = (_put(self._at(block, i), {self.is_largest: sp.S(int(i == 0))}) for i, block in enumerate(ordered))
            value = _put(sp.Mul(factor, *own), {self.unknown: self._at(self.score, 0)})
            terms.append(ways * self._where_first_is_largest(value, count))
        return sp.Add(*terms)

    def _where_first_is_largest(self, value: sp.Expr, count: int) -> sp.Expr:
        """The mean of a function of `count` copies, times the indicator that the first is the largest of all."""
        law, size, chance = self.view.inner[self.z], self.view.size, self._at(self.chance, 0)
        if type(law) is not Normal or not self.direction or count == 1:
            below = (self._is_below(i, 0) for i in range(1, count))
            return self.view.over_instances(sp.Mul(value, fn.power(chance, size - count), *below), count)
        # The others are then truncated Normals, whose moments spare an integral over each.
        line, first = self.view.over_instances(value * fn.power(chance, size - 1), count), self._at(self.z, 0)
        if not isinstance(line, Expectation):
            return line
        truncated = TruncatedNormal.of(*law.args, *((-sp.oo, first) if self.direction > 0 else (first, sp.oo)))
        others = {self._at(self.z, i) for i in range(1, count)}
        return Expectation.over(line.integrand, {x: truncated if x in others else own for x, own in line.draws.items()})

    def with_ranks(self, factor: sp.Expr, blocks: list[sp.Expr]) -> sp.Expr:
        """The same for blocks that hold their copy's rank, summed over the orders of the picked copies."""
        picked, terms = len(blocks), []
        if picked > 2:
            raise OutOfReach(f"Ranks of continuous draws give only a mean and a variance. {ADVICE}")
        counts = [sp.Dummy(real=True) for _ in blocks]  # of the other copies, below each picked one and above the last
        chances = [sp.S.Zero, *(self._at(self.chance, i) for i in range(picked))]
        gaps = [upper - lower for lower, upper in pairwise(chances)]
        for order in permutations(blocks):
            own = (_put(self._at(b, i), {self.unknown: i + sp.Add(*counts[: i + 1])}) for i, b in enumerate(order))
            value = multinomial_mean(sp.Mul(*own), counts, gaps, self.view.size - picked)
            below = (self._is_below(i - 1, i) for i in range(1, picked))
            terms.append(self.view.over_instances(sp.Mul(factor, value, *below), picked))
        return sp.Add(*terms)


class _TiedCopies:
    """Copies of a discrete variable z, whose largest score is `unknown`. A tie goes to the first picked copy.

    Let a and b be the chances that a copy scores below z, and no higher than z. The largest of the r copies that are
    not picked ties with z with chance bʳ − aʳ, which is the mass of that score times r·mean_power(r − 1, a, b).
    """

    def __init__(self, view: PlateView, score: sp.Expr, z: sp.Symbol) -> None:
        self.view, self.score, self.z, self.law = view, score, z, view.inner[z]
        self.direction, self.unknown = _direction(score, z, self.law), sp.Dummy(real=True)
        self.top = view.instance(0)[z]

    def can_take(self, integrand: sp.Expr) -> bool:
        """A few copies are better written out, and a finite law at a symbolic size may have its binomial sum."""
        are_few = self.view.size in range(TIED + 1 if self.view.outer else 3)
        if are_few or any(law.has(self.z) for law in self.view.inner.values()):
            return False
        if self.law.masses():
            return bool(self.view.size.is_Integer)
        are_polynomials = all(m.args[0].is_polynomial(self.z) for m in distinct(integrand) if self.view.is_mean(m))
        return are_polynomials and bool(self.direction) and self.law.tilted_tail(sp.S.One, self.z) is not None

    def _below(self, block: sp.Expr, relation: str) -> sp.Expr:
        """The mean over z of the block, times the indicator that z's score is in that relation to the largest."""
        if masses := self.law.masses():
            return summed(block * fn.comparison(relation, self.score, self.unknown), self.z, masses)
        assert self.direction is not None
        t, last = sp.Dummy(positive=True), self.top - int((relation == "<") == (self.direction > 0))
        generating, above = self.law.generating_function(t), self.law.tilted_tail(t, last)
        assert generating is not None and above is not None
        moment, terms = generating[0] * (1 - above if self.direction > 0 else above), []
        for coefficient in reversed(sp.Poly(block, self.z).all_coeffs()):
            terms.append(coefficient * moment.xreplace({t: sp.S.One}))
            moment = t * moment.diff(t)
        return sp.Add(*terms)

    def with_largest(self, factor: sp.Expr, blocks: list[sp.Expr]) -> sp.Expr:
        """The mean of the factor times the blocks, each at a copy of its own."""
        rest, terms = self.view.size - len(blocks), []
        lower, upper = (self._below(sp.S.One, relation) for relation in ("<", "<="))
        for top, own in enumerate([*blocks, sp.S.One] if rest != 0 else blocks):
            weight = fn.power(upper, rest) if top < len(blocks) else rest * fn.mean_power(rest - 1, lower, upper)
            others = [self._below(block, "<" if i < top else "<=") for i, block in enumerate(blocks) if i != top]
            placed = (each.xreplace(self.view.instance(i)) for i, each in enumerate([own, *others]))
            value = _put(sp.Mul(factor, weight, *placed), {self.unknown: self.score.xreplace({self.z: self.top})})
            terms.append(self.view.over_instances(value, len(others) + 1))
        return sp.Add(*terms)


class _BothEnds:
    """Largest scores that each rise or fall with z, so that the copy with the greatest z or the least attains them."""

    def __init__(self, view: PlateView, z: sp.Symbol, directions: dict[Largest, int]) -> None:
        self.view, self.z = view, z
        self.is_end = sp.Dummy(real=True), sp.Dummy(real=True)  # copy 0 has the greatest z, and copy 1 the least
        self.names: dict[sp.Basic, sp.Expr] = {}
        self._values: dict[sp.Basic, sp.Expr] = {}
        for largest, direction in directions.items():
            unknown, end = sp.Dummy(real=True), int(direction < 0)
            self.names |= {largest: unknown, largest.is_attained: self.is_end[end]}
            self.names[view.mean(largest.is_attained)] = 1 / view.size
            self._values[unknown] = largest.args[0].xreplace(view.instance(end))

    def joint(self, factor: sp.Expr, blocks: list[sp.Expr]) -> sp.Expr:
        """The mean of the factor times the blocks, each at a copy of its own. Each end is one of those, or one more."""
        picked, size, terms = len(blocks), self.view.size, []
        for ends in [*permutations(range(picked + 1), 2), (picked, picked)]:
            further = ends.count(picked)
            if (ways := sp.ff(size - picked, further)) == 0:
                continue
            ordered = [*([*blocks, sp.S.One][k] for k in ends), *(b for k, b in enumerate(blocks) if k not in ends)]
            own = (
                _put(
                    block.xreplace(self.view.instance(i)),
                    {flag: sp.S(int(i == k)) for k, flag in enumerate(self.is_end)},
                )
                for i, block in enumerate(ordered)
            )
            value = _put(sp.Mul(factor, *own), self._values) * self._rest_between(picked + further)
            terms.append(ways * self.view.over_instances(value, picked + further))
        return sp.Add(*terms)

    def _rest_between(self, count: int) -> sp.Expr:
        top, bottom, *others = (self.view.instance(i)[self.z] for i in range(count))
        below, lower = (tails[0] for tails in map(self.view.inner[self.z].tails, (top, bottom)) if tails)
        order = [fn.step(top - z) * fn.step(z - bottom) for z in others] or [fn.step(top - bottom)]
        return sp.Mul(fn.power(below - lower, self.view.size - count), *order)


def _put(expr: sp.Expr, values: dict[sp.Basic, sp.Expr]) -> sp.Expr:
    return fn.substitute(expr, values, hold_logs=False)


def multinomial_mean(value: sp.Expr, counts: list[sp.Symbol], chances: list[sp.Expr], trials: sp.Expr) -> sp.Expr:
    """Over how many of the trials fall in each of some cells. A polynomial goes by factorial moments."""
    held, terms = holder(counts), []
    if next(atoms_of(value, held), None) is None:
        for monomial, coefficient in by_monomials(value, held).items():
            powers = [int(monomial.as_powers_dict().get(count, 0)) for count in counts]
            for orders in product(*(range(n + 1) for n in powers)):
                ways = sp.Mul(*map(stirling, powers, orders), *(trials - i for i in range(sum(orders))))
                terms.append(coefficient * ways * sp.Mul(*map(pow, chances, orders)))
        return sp.Add(*terms)
    if not trials.is_Integer or (trials + 1) ** len(counts) > _RANKS:
        raise OutOfReach(
            f"A function of the rank that is no polynomial has a mean for groups of up to {_RANKS} continuous draws, "
            f"and a variance for groups of up to {sp.sqrt(_RANKS) + 1}. {ADVICE}"
        )
    for cells in product(range(trials + 1), repeat=len(counts)):
        if (rest := int(trials) - sum(cells)) >= 0:
            ways = factorial(trials) // prod(map(factorial, (*cells, rest)))
            mass = sp.Mul(ways, *map(pow, chances, cells), (1 - sp.Add(*chances)) ** rest)
            terms.append(mass * _put(value, dict(zip(counts, map(sp.Integer, cells), strict=True))))
    return sp.Add(*terms)


def by_order(view: PlateView) -> Rewriting | None:
    """For a polynomial in means, which may hold largest scores or one rank, of a single variable."""
    integrand = view.node.integrand
    ordering = [node for node in distinct(integrand) if view.is_mean(node) and isinstance(node, Largest | Rank)]
    if len(ordering) > 1 and integrand.is_Add:
        line = sp.Add(*(Expectation.over(term, view.node.draws) for term in integrand.args))
        return Rewriting(EliminationRule.LINEARITY, Prose("linearity"), line)
    if not ordering or view.has_mean(scores := sp.Tuple(*(node.args[0] for node in ordering))):
        return None
    statistic, score, variables = ordering[0], scores[0], scores.free_symbols & view.copied
    if len(variables) != 1 or (z := variables.pop()) not in view.inner or view.inner[z].free_symbols & view.copied:
        return None
    may_be_flat = isinstance(statistic, Largest) and not (view.inner[z].masses() or _direction(score, z, view.inner[z]))
    if may_be_flat and view.size not in range(TIED + 1) and (side := _direction(score, z, view.inner[z], weakly=True)):
        outside = score.xreplace({z: side * Largest(side * z, *statistic.args[1:])})
        line = Expectation.over(integrand.xreplace({statistic: outside}), view.node.draws)
        return Rewriting(EliminationRule.ORDER_STATISTIC, Prose("{} is monotone in {}", score, z), line)
    if view.inner[z].discrete:
        tied = _TiedCopies(view, score, z)
        integrand = integrand.xreplace({statistic: tied.unknown})
        if len(ordering) > 1 or isinstance(statistic, Rank) or not tied.can_take(integrand):
            return None
        reason = Prose("no copy lies above the largest {}, and they are independent", score)
        return _over_picked_copies(view, integrand, tied.with_largest, reason)
    if z in variables_with_atoms(view.node.draws) or (chance := _chance_below(score, z, view.inner[z])) is None:
        return None
    if len(ordering) > 1:
        directions = {node: _direction(node.args[0], z, view.inner[z]) or 0 for node in ordering}
        if not (all(directions.values()) and view.size.is_Integer and view.size > 1) or integrand.has(Rank):
            return None
        ends = _BothEnds(view, z, directions)
        reason = Prose("each other copy lies between the least and the greatest {}, independently", z)
        return _over_picked_copies(view, integrand.xreplace(ends.names), ends.joint, reason)
    copies = _OrderedCopies(view, score, z, chance)
    names = {statistic: copies.unknown}
    if isinstance(statistic, Largest):
        names |= {view.mean(statistic.is_attained): 1 / view.size, statistic.is_attained: copies.is_largest}
    joint = copies.with_largest if isinstance(statistic, Largest) else copies.with_ranks
    reason = Prose("each other copy lies below {} with probability {}, independently", score, chance)
    return _over_picked_copies(view, integrand.xreplace(names), joint, reason)


def _over_picked_copies(
    view: PlateView, integrand: sp.Expr, joint: Callable[[sp.Expr, list[sp.Expr]], sp.Expr], reason: Prose
) -> Rewriting | None:
    """For a polynomial in plain means. `joint` gives the mean of a factor times blocks at distinct copies."""
    means = {mean: sp.Dummy(real=True) for mean in distinct(integrand) if view.is_mean(mean)}
    flat, held = integrand.xreplace(means), holder(means.values())
    if any(view.has_mean(mean.args[0]) for mean in means) or next(atoms_of(flat, held), None) is not None:
        return None
    terms = []
    for monomial, factor in by_monomials(flat, held).items():
        exponents = monomial.as_powers_dict()
        powers = {mean.args[0]: int(exponents[name]) for mean, name in means.items() if name in exponents}
        terms.append(over_partitions(powers, view.size, partial(joint, factor)))
    return Rewriting(EliminationRule.ORDER_STATISTIC, reason, sp.Add(*terms))


def by_extreme_variable(node: Expectation) -> Rewriting | None:
    """Conditions on which of some independent variables is the largest, or the least, where nothing else holds them."""
    draws, unknown = node.draws, sp.Dummy(real=True)
    for extreme in (part for part in distinct(node.integrand) if isinstance(part, fn.maximum | fn.minimum)):
        variables = [x for x in dict.fromkeys(fn.extreme_operands(extreme)) if x in draws]
        fixed = set(fn.extreme_operands(extreme)) - set(variables)
        integrand = node.integrand.xreplace({extreme: unknown})
        for operand in sorted(fixed, key=sp.default_sort_key):
            integrand = integrand.xreplace({unknown: extreme.func(unknown, operand)})
        if len(variables) < 3 or integrand.has(*variables) or any(draws[x].tails(x) is None for x in variables):
            continue
        terms = []
        for x in variables:
            others = (draws[y] for y in variables if y != x)
            tails = (law.tails(x) if law.support == draws[x].support else _tails(law, x) for law in others)
            beaten = (pair[isinstance(extreme, fn.minimum)] for pair in tails if pair)
            terms.append(Expectation.over(sp.Mul(_put(integrand, {unknown: x}), *beaten), draws))
        reason = Prose("sum over which variable gives {}", extreme)
        return Rewriting(EliminationRule.ORDER_STATISTIC, reason, sp.Add(*terms))
    return None
