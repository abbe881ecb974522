"""Orders a long program so that few of its variables are alive at once, and gives its long sums names.

A sum over the steps becomes the definitions Rₜ = Rₜ₋₁ + rₜ, so that a product of two such sums is never multiplied out.
A double sum, such as Σ score·(reward to go), is first regrouped by its later factor: Σ reward·(score so far).
"""

from collections import Counter
from collections.abc import Iterator

import sympy as sp

from symgrad._probability.elimination.products import holder, is_arithmetic
from symgrad._probability.elimination.rewriting import parents_of, variables_of
from symgrad._symbolic.nodes import Draws, PointMass
from symgrad._symbolic.sums_of_products import gathered

_LOCAL = 4  # an expression in no more variables than this belongs to one step


def scheduled(draws: Draws) -> Draws:
    """An equal program, with each parentless draw just before its first child and each definition at its earliest."""
    parents = parents_of(draws)
    bound_of = {x: bound for bound in draws for x in bound.free_symbols}
    needed = {bound_of[x] for held in parents.values() for x in held}
    order: dict[sp.Basic, None] = {}
    written = {bound: place for place, bound in enumerate(draws)}
    for bound in draws:
        if parents[bound] or bound not in needed:
            order.update(
                dict.fromkeys([*sorted((bound_of[x] for x in parents[bound]), key=written.__getitem__), bound])
            )
    places: dict[sp.Basic, int] = {}
    for place, bound in enumerate(order):
        earliest = max((places[bound_of[x]] for x in parents[bound]), default=-1)
        places[bound] = earliest if isinstance(draws[bound], PointMass) else place
    return {bound: draws[bound] for bound in sorted(order, key=places.__getitem__)}


def with_running_sums(integrand: sp.Expr, draws: Draws) -> tuple[sp.Expr, Draws]:
    """The integrand and the program, in the order in which to eliminate backwards."""
    integrand, draws = _without_tail_sums(integrand, scheduled(draws))
    sums = _RunningSums(draws)
    program: Draws = {}
    for bound, law in draws.items():
        own = PointMass(sums.carried(law.value)) if isinstance(law, PointMass) else law
        program |= sums.definitions | {bound: own}
    integrand = sums.carried(integrand)
    return integrand, scheduled(program | sums.definitions)


def _without_tail_sums(integrand: sp.Expr, draws: Draws) -> tuple[sp.Expr, Draws]:
    """Writes out sums that are defined backwards, as Gₜ = rₜ + Gₜ₊₁ is. They would all be alive at the last step."""
    parents, latest, crowds = parents_of(draws), None, dict[object, list[sp.Basic]]()
    uses = Counter(x for held in parents.values() for x in held)
    for bound, law in draws.items():
        if not isinstance(law, PointMass):
            latest = bound
        elif uses[bound] < 2 and law.value.is_Add:
            crowds.setdefault(latest, []).append(bound)
    chosen = {name for crowd in crowds.values() if len(crowd) > _LOCAL for name in crowd}
    values: dict[sp.Basic, sp.Expr] = {}
    kept: Draws = {}
    for bound, law in draws.items():
        if bound in chosen:
            values[bound] = law.args[0].xreplace(values)
        else:
            kept[bound] = law.xreplace(values)
    return integrand.xreplace(values), kept


class _RunningSums:
    def __init__(self, draws: Draws) -> None:
        self.places = {x: place for place, x in enumerate(variables_of(draws))}
        self.held = holder(self.places)
        self.names: dict[sp.Expr, sp.Symbol] = {}
        self.definitions: Draws = {}

    def _is_long(self, expr: sp.Expr) -> bool:
        return len(self.held(expr)) > _LOCAL and is_arithmetic(expr)

    def _place(self, expr: sp.Expr) -> int:
        return max((self.places[x] for x in self.held(expr)), default=-1)

    def carried(self, expr: sp.Expr) -> sp.Expr:
        """The expression, with a name in place of each long sum."""
        if not self._is_long(expr):
            return expr
        if not expr.is_Add:
            return expr.func(*map(self.carried, expr.args))
        terms = list(self._flat(expr, sp.S.One))
        nested = [(term, c) for term, c in terms if any(map(self._is_long, sp.Mul.make_args(term)))]
        steps = [(self._place(term), term, c) for term, c in terms if (term, c) not in nested]
        if len(nested) <= _LOCAL:
            return self._running(steps) + sp.Add(*(c * self.carried(term) for term, c in nested))
        earlier: dict[sp.Expr, list[tuple[int, sp.Expr, sp.Expr]]] = {}
        for term, c in nested:
            longest = max(sp.Mul.make_args(term), key=lambda factor: len(self.held(factor)))
            if not longest.is_Add:
                steps.append((self._place(term), self.carried(term), c))
                continue
            fixed, rest = (term / longest).as_independent(*self.held(term), as_Add=False)
            for part, number in self._flat(longest, c):
                early, late = sorted([rest, part], key=self._place)
                earlier.setdefault(late, []).append((self._place(early), fixed * early, number))
        return self._running(
            [*steps, *((self._place(late), late * self._running(each), sp.S.One) for late, each in earlier.items())]
        )

    def _flat(self, expr: sp.Expr, scale: sp.Expr) -> Iterator[tuple[sp.Expr, sp.Expr]]:
        """The terms of a long sum, each with its numerical factor. A constant is multiplied into a long sum."""
        for term in expr.args:
            varying = [factor for factor in sp.Mul.make_args(term) if self.held(factor)]
            if len(varying) == 1 and varying[0].is_Add and self._is_long(varying[0]):
                yield from self._flat(varying[0], scale * term / varying[0])
            else:
                (number, rest), (factor, fixed) = term.as_coeff_Mul(), scale.as_coeff_Mul()
                yield fixed * rest, number * factor

    def _running(self, steps: list[tuple[int, sp.Expr, sp.Expr]]) -> sp.Expr:
        """The name of Σ number·term. Sums that begin alike, up to a factor, share their names."""
        by_place: dict[int, list[tuple[sp.Expr, sp.Expr]]] = {}
        for place, term, number in sorted(steps, key=lambda step: step[0]):
            by_place.setdefault(place, []).append((term, number))
        total, scale = sp.S.Zero, None
        for terms in map(gathered, by_place.values()):
            scale = scale or terms[min(terms, key=sp.default_sort_key)] or sp.S.One
            value = total + sp.Add(*(number / scale * term for term, number in terms.items()))
            if value not in self.names:
                self.names[value] = sp.Dummy("R", real=True)
                self.definitions[self.names[value]] = PointMass(value)
            total = self.names[value]
        return total * (scale or 0)
