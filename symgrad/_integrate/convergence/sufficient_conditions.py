"""Conditions on the parameters under which an expression has a sign, or is real, with probability 1.

The method is interval arithmetic with symbolic weights: a sum of terms w(θ)·g(x) is least where each g is at an end of
its range. So 3 + k·sin(x) is positive for −3 < k < 3. The conditions are always sufficient, and need not be necessary.
"""

from collections.abc import Iterable, Iterator
from itertools import product

import sympy as sp

from symgrad._balls.signs import known_sign
from symgrad._integrate.convergence import realness
from symgrad._integrate.convergence.partition import on_branch
from symgrad._integrate.convergence.ranges import NEGATIVE, POSITIVE, Bound, Box, Range, box_of, interior, range_over
from symgrad._probability.families import Exponential, MultivariateNormal, Uniform
from symgrad._probability.null_paths import variables_with_atoms
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition, Relation, domain_of
from symgrad._symbolic.nodes import Copies, Draws, Expectation, IndefiniteIntegral, Law, Mean, PointMass, Rank
from symgrad._symbolic.rough_places import singular_places
from symgrad._symbolic.sums_of_products import gathered

Sufficient = list[Condition] | None  # None where no rule gives any

_VERTICES = 64  # of the box of the terms' ranges. Each gives one condition
_KINKS = 5  # every combination of their branches is looked at


def all_of(options: Iterable[Sufficient]) -> Sufficient:
    found: list[Condition] = []
    for conditions in options:
        if conditions is None:
            return None
        found += conditions
    return list(dict.fromkeys(found))


def first_of(options: Iterable[Sufficient]) -> Sufficient:
    return next((conditions for conditions in options if conditions is not None), None)


def _single(law: Law) -> Law:
    return _single(law.law) if isinstance(law, Copies) else law


class SufficientConditions:
    """For the variables of a program, and parameters in a box.

    Attributes:
        box: The range of each variable, of the parameters, and of the switch of each branch that has been entered.
    """

    def __init__(self, draws: Draws, known: Box) -> None:
        self._draws, self.box = draws, {**box_of(draws, known), **known}
        self.names = frozenset[sp.Symbol]().union(*(bound.free_symbols for bound in draws))
        laws = ((x, _single(law)) for x, law in draws.items() if x.is_Symbol)
        atomic = variables_with_atoms(draws)
        self._laws = {x: law for x, law in laws if not isinstance(law, PointMass) and x not in atomic}
        for bound, law in draws.items():
            if isinstance(_single(law), MultivariateNormal):  # a Dirichlet's components have no joint density
                self._laws |= dict.fromkeys(bound, _single(law))
        self._continuous = {x for x, law in self._laws.items() if not law.discrete}

    def for_realness(self, expr: sp.Expr) -> Sufficient:
        """That the expression is a finite real number. An integral inside it is left to the caller."""
        if realness.is_evidently_real(expr, self.box, self._laws) or isinstance(expr, Expectation | IndefiniteIntegral):
            return []
        if expr.is_number:
            return None
        if isinstance(expr, fn.cases):
            branches = (inner.for_realness(branch) for inner, branch in self._branches(expr))
            return all_of([self.for_realness(expr.switch), *branches])
        return all_of([*map(self.for_realness, expr.args), self._within_domain(expr)])

    def for_sign(self, u: sp.Expr, relation: Relation) -> Sufficient:
        """That u stands in the relation to 0, which is ">", ">=" or "!="."""
        if all(map(Condition(u, relation).admits, range_over(u, self.box).signs)):
            return []
        if not u.free_symbols & self.names:
            return None if u.is_number else [Condition(u, relation)]
        return first_of(self._nonzero(u) if relation == "!=" else self._positive(u, relation))

    def _branches(self, choice: fn.cases) -> Iterator[tuple["SufficientConditions", sp.Expr]]:
        """Each branch, with what is known where it is taken."""
        spans, u = (NEGATIVE, Range.of(0, 0, strict=False), POSITIVE), choice.switch
        for side, span, mirrored in zip((-1, 0, 1), spans, reversed(spans), strict=True):
            if side in range_over(u, self.box).signs and (side or self._rarely_zero(u) != []):
                known = self.box | {u: span, -u: mirrored}
                if u.is_Symbol and side:  # keeps the far end of the variable's own range
                    low, high = range_over(u, self.box)
                    known[u] = Range(span.low, high) if side > 0 else Range(low, span.high)
                yield SufficientConditions(self._draws, known), choice.branch(side)

    def _within_domain(self, node: sp.Expr) -> Sufficient:
        """What the outermost operation needs."""
        if isinstance(node, fn.pick):
            bare = fn.pick(node.args[0], *range(len(node.args) - 1))
            return [] if realness.is_evidently_real(bare, self.box, self._laws) else None
        if isinstance(node, fn.corner | fn.delta):
            return first_of([self._between_whole_numbers(node.switch), self.for_sign(node.switch, "!=")])
        needs = Condition(node.args[-1]) if isinstance(node, fn.gamma | fn.polygamma) else domain_of(node)
        return self.for_sign(needs.expr, needs.relation) if needs else []

    def _positive(self, u: sp.Expr, relation: Relation) -> Iterator[Sufficient]:
        yield self._by_outer_operation(u, relation)
        yield self._by_monotone_inverse(u, relation)
        yield self._term_by_term(u, relation)
        if (expanded := sp.expand_mul(u, deep=False)) != u:
            yield self._term_by_term(expanded, relation)
        yield self._by_discriminant(u, relation)
        yield self._on_fixed_support(u, relation)
        if relation == ">" and (nonzero := self._rarely_zero(u)) is not None:
            yield all_of([self.for_sign(u, ">="), nonzero])

    def _nonzero(self, u: sp.Expr) -> Iterator[Sufficient]:
        if u.is_Mul or (u.is_Pow and u.exp.is_number) or isinstance(u, fn.absolute):
            yield all_of(self.for_sign(factor, "!=") for factor in (u.args if u.is_Mul else u.args[:1]))
        yield self._rarely_zero(u)
        yield self.for_sign(u, ">")
        yield self.for_sign(-u, ">")

    def _by_outer_operation(self, u: sp.Expr, relation: Relation) -> Sufficient:
        if isinstance(u, fn.cases):
            return all_of(inner.for_sign(branch, relation) for inner, branch in self._branches(u))
        if isinstance(u, fn.pick | fn.minimum):
            return all_of(self.for_sign(arg, relation) for arg in u.args[isinstance(u, fn.pick) :])
        if isinstance(u, fn.maximum | fn.relu):
            return first_of(self.for_sign(arg, relation) for arg in u.args)
        if isinstance(u, fn.binomial):  # a ratio of three gamma functions
            n, k = u.args
            return all_of(self.for_sign(argument, ">") for argument in (n + 1, k + 1, n - k + 1))
        if isinstance(u, fn.gamma):
            return self.for_sign(u.args[0], ">")
        if isinstance(u, fn.absolute) or (u.is_Pow and u.exp.is_even):
            return self.for_sign(u.args[0], "!=")
        if u.is_Pow:
            return self.for_sign(u.base, relation if u.exp.is_positive else ">")
        if not u.is_Mul:
            return None
        signs = {factor: range_over(factor, self.box).sign for factor in u.args}
        unsure = [factor for factor, sign in signs.items() if not sign]
        if not unsure:
            return None
        unsure.sort(key=lambda factor: bool(factor.free_symbols & self.names))  # a parameter takes the minus sign
        if sp.prod(filter(None, signs.values())) < 0:
            if (flipped := -unsure[0]) == u:
                return None
            unsure[0] = flipped
        return all_of(self.for_sign(factor, relation) for factor in unsure)

    def _by_monotone_inverse(self, u: sp.Expr, relation: Relation) -> Sufficient:
        """a + b·F(v), for numbers a and b and a strictly monotone F, changes sign where v = F⁻¹(−a/b)."""
        offset, rest = u.as_independent(*u.free_symbols, as_Add=True)
        weight, function = rest.as_independent(*u.free_symbols, as_Add=False)
        entry, level = fn.entry_of(function), -offset / weight
        if not (entry.monotone and entry.inverse and len(function.args) == 1) or isinstance(function, fn.Kink):
            return None
        gaps = (side * (end - level) for side, end in zip((-1, 1), map(sp.S, entry.bounds), strict=True))
        if not (sign := known_sign(weight)) or not all(gap is sp.oo or known_sign(gap) == 1 for gap in gaps):
            return None
        return self.for_sign(sign * entry.monotone * (function.args[0] - entry.inverse(level)), relation)

    def _term_by_term(self, total: sp.Expr, relation: Relation) -> Sufficient:
        terms = (term.as_independent(*self.names, as_Add=False) for term in sp.Add.make_args(total))
        weights = gathered((shape, weight) for weight, shape in terms)
        constant = weights.pop(sp.S.One, sp.S.Zero)
        signed: list[tuple[sp.Expr, bool]] = []  # weights that must not be negative, and whether their end is open
        choices: list[list[Bound]] = []  # the values at which each term may be least
        for shape, weight in weights.items():
            span, signs = range_over(shape, self.box), range_over(weight, self.box).signs
            sides = [side for side in (1, -1) if side in signs and not span[side < 0].value.is_infinite]
            if constant == 0 and len(sides) == 2:  # nothing could make up for a term that is negative
                sides = [side for side in sides if span[side < 0].value == 0][:1] or sides
            if not sides:
                return None
            is_one_sided = len(sides) == 1
            signed += [(sides[0] * weight, span[sides[0] < 0].strict)] if is_one_sided else []
            choices.append([Bound(weight * span[side < 0].value, False) for side in sides])
        if sp.prod(map(len, choices)) > _VERTICES:
            return None
        least = [constant + sum(end.value for end in vertex) for vertex in product(*choices)]
        # A term that never reaches the end of its range makes the sum positive even where that bound is 0.
        open_ended = [weight for weight, is_open in signed if is_open]
        is_lifted = any(range_over(weight, self.box).sign == 1 for weight in open_ended)
        must_lift = relation == ">" and 0 in least and bool(open_ended) and not is_lifted
        return all_of(
            [
                *(self.for_sign(weight, ">" if must_lift and is_open else ">=") for weight, is_open in signed),
                *(self.for_sign(value, ">=" if is_lifted or must_lift else relation) for value in least),
            ]
        )

    def _by_discriminant(self, u: sp.Expr, relation: Relation) -> Sufficient:
        for x in sorted(u.free_symbols & self.names, key=str):
            if u.is_polynomial(x) and (polynomial := u.as_poly(x)) is not None and polynomial.degree() == 2:
                a, b, c = polynomial.all_coeffs()
                return all_of([self.for_sign(a, ">"), self.for_sign(sp.expand(4 * a * c - b**2), relation)])
        return None

    def _on_fixed_support(self, u: sp.Expr, relation: Relation) -> Sufficient:
        """Writes the last variable whose support moves as a point of a fixed interval, since a range forgets that."""
        for x, law in reversed(self._laws.items()):
            low, high = law.support
            if u.has(x) and sp.Tuple(low, high).free_symbols and not isinstance(self._draws[x], Copies):
                t, is_bounded = sp.Dummy(real=True), not (low.is_infinite or high.is_infinite)
                place = low + (high - low) * t if is_bounded else high - t if low.is_infinite else low + t
                if law.discrete:  # it reaches the ends, and has no density
                    span = Range.of(0, 1 if is_bounded else sp.oo, strict=False)
                    inner = SufficientConditions(self._draws | {t: PointMass(t)}, self.box | {t: span})
                else:
                    spread = Uniform.of(0, 1) if is_bounded else Exponential.of(1)
                    inner = SufficientConditions(self._draws | {t: spread}, self.box)
                return inner.for_sign(sp.factor_terms(fn.substitute(u, {x: place})), relation)
        return None

    def _rarely_zero(self, u: sp.Expr, kinks: int = _KINKS) -> Sufficient:
        """A continuous variable has no mass on the zeros of an analytic function, unless that is 0 throughout."""
        held = u.free_symbols & self.names
        if not held or range_over(u, self.box).sign:
            return self.for_sign(u, "!=")
        if not held <= self._laws.keys():
            return None
        if inner := [kink for kink in u.atoms(fn.Kink) if not kink.switch.has(fn.Kink)]:
            kink = min(inner, key=sp.default_sort_key)
            sides = (-1, 1) if self._rarely_zero(kink.switch) == [] else (-1, 0, 1)
            return all_of(self._rarely_zero(on_branch(u, kink, side), kinks - 1) for side in sides) if kinks else None
        slopes = [u.diff(x) for x in sorted(held & self._continuous, key=str)]
        if any(range_over(slope, self.box).sign for slope in slopes):
            return []
        if not slopes or not all(range_over(place.switch, self.box).sign for place in singular_places(u, held)):
            return None
        curvatures = [slope.diff(x) for slope, x in zip(slopes, sorted(held & self._continuous, key=str), strict=True)]
        point = {x: _simple_point(self.box[x]) for x in held & self._continuous}
        values = (sp.factor_terms(fn.substitute(each, point)) for each in (u, *slopes, *curvatures))
        options = (self.for_sign(value, "!=") for value in values if not value.free_symbols & self.names)
        return min((found for found in options if found is not None), key=len, default=None)

    def _between_whole_numbers(self, u: sp.Expr) -> Sufficient:
        """That a linear function of one discrete variable has its zero at no whole number."""
        if len(held := u.free_symbols & self.names) != 1 or not held <= self._laws.keys() - self._continuous:
            return None
        (x,) = held
        if u.has(fn.Kink, Mean, Rank) or not (slope := u.diff(x)).is_number or slope == 0:
            return None
        return self.for_sign(sp.sin(sp.pi * u.xreplace({x: sp.S.Zero}) / slope), "!=")


def _simple_point(span: Range) -> sp.Expr:
    low, high = span.low.value, span.high.value
    inside = (p for p in (sp.S.Zero, sp.S.One, sp.S.Half) if bool(low < p) and bool(p < high))
    return next(inside, interior(low, high))
