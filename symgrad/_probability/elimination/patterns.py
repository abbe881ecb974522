"""Copies of a finite variable: any function of their means has a mean given how many fall in each of the `strata`.

The counts are multinomial. A few patterns of counts are written out. Thousands are summed at once in ball arithmetic,
and only those at which a ball cannot settle a tie are worked out in symbols.
"""

from contextlib import suppress
from functools import cache, cached_property
from itertools import combinations, count
from math import comb, factorial, prod
from typing import ClassVar

import flint
import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls import precision
from symgrad._balls.compiled import BallFunction
from symgrad._probability.elimination.order_statistics import by_order, multinomial_mean
from symgrad._probability.elimination.plates import PlateView
from symgrad._probability.elimination.rewriting import EliminationRule, Rewriting
from symgrad._probability.elimination.strata import FiniteCopies, GivenShares, is_defined
from symgrad._probability.null_paths import NullPaths, is_undefined
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, FiniteSum, Rank, distinct
from symgrad._symbolic.rings import TooManyTerms
from symgrad._symbolic.rough_places import requirement
from symgrad._symbolic.steps import Prose
from symgrad._symbolic.termwise_sum import TermwiseSum

_PATTERNS = 200_000
_PATTERNS_AT_A_POINT = 530_000  # three strata in a group of 1024. A formula gets fewer, as a point may empty a stratum
_BLOCK = 2048  # the patterns whose intermediate balls are in memory at once
_WRITTEN = 40  # the patterns that are written out at once
_WRITTEN_INSIDE = 500  # and those that may be, inside an integral over other variables or for want of a Σ
_PRINTED = 100  # past so many patterns, unlike terms fill pages
_PER_PAIR = 500  # the patterns that take longer than the rule for a largest value does on one pair of outcomes
_TIES = 2000  # the patterns that may be worked out in symbols


class Multinomial:
    """The mean of a function of the strata's shares among `size` draws."""

    def __init__(self, given: GivenShares, size: int) -> None:
        self.value, self.shares, self.masses, self.size = given.value, given.shares, given.masses, size
        self.given, self.constants = given, given.constants
        symbols = sp.Tuple(self.value, *self.masses, *self.constants.values()).free_symbols
        self.parameters = sorted(symbols - {*self.shares, *self.constants}, key=str)
        self._exact = cache(self._exact_values)

    @cached_property
    def counts(self) -> np.ndarray:
        """A row for each pattern, by stars and bars."""
        places, kinds = self.size + len(self.shares) - 1, len(self.shares)
        bars = np.array([(-1, *chosen, places) for chosen in combinations(range(places), kinds - 1)])
        return np.diff(bars) - 1

    def _value_at(self, counts: list[int], point: dict[sp.Basic, sp.Expr]) -> sp.Expr:
        shares = {share: sp.Rational(n, self.size) for share, n in zip(self.shares, counts, strict=True)}
        return fn.substitute(self.value, {**point, **shares}, hold_logs=False)

    def terms(self, arguments: tuple[sp.Expr, ...], paths: NullPaths) -> list[sp.Expr]:
        point = dict(zip(self.parameters, arguments, strict=True))
        masses = [fn.substitute(mass, point) for mass in self.masses]
        terms = [
            paths.weighted(sp.Mul(ways, *map(fn.power, masses, map(sp.Integer, counts))), self._value_at(counts, point))
            for counts in self.counts.tolist()
            for ways in [factorial(self.size) // prod(map(factorial, counts))]
        ]
        # These come in last and need no guard: each stratum's mass cancels the one that they divide by.
        constants = {name: fn.substitute(value, point) for name, value in self.constants.items()}
        return [term.xreplace(constants) for term in terms]

    @cached_property
    def _programs(self) -> tuple[BallFunction, BallFunction]:
        inputs = [*self.parameters, *self.constants]
        return BallFunction([*inputs, *self.shares], [self.value]), BallFunction(inputs, self.masses)

    @cached_property
    def _constants(self) -> BallFunction:
        return BallFunction(self.parameters, list(self.constants.values()))

    def _exact_values(self, rows: tuple[int, ...], arguments: tuple[sp.Expr, ...]) -> list[sp.Expr]:
        point = {p: value for p, value in zip(self.parameters, arguments, strict=True) if value.is_number}
        values = (self._value_at(self.counts[row].tolist(), point) for row in rows)
        return [sp.nan if is_undefined(value) else value for value in values]

    def _values(self, *balls: arb) -> tuple[np.ndarray, tuple[int, ...]]:
        """A ball for each pattern, and the patterns whose balls are too wide to use, if those are few."""
        fractions = np.array([arb(n) / self.size for n in range(self.size + 1)])
        values, tolerance = np.empty(len(self.counts), object), arb(2) ** -(flint.ctx.prec // 2)
        with np.errstate(all="ignore"):  # Arb's own use of doubles may raise the processor's flags
            for start in range(0, len(values), _BLOCK):
                block = slice(start, start + _BLOCK)
                values[block] = self._programs[0](*balls, *fractions[self.counts[block].T])[0]
        ties = tuple(row for row, value in enumerate(values) if not value.rad() <= tolerance * (value.abs_lower() + 1))
        return values, ties if len(ties) <= _TIES else ()

    def is_undefined(self) -> bool:
        """Whether some pattern is shown to have no value, such as 0/0 where all draws are alike."""
        if self.parameters or is_defined(self.value, self.shares, sp.Integer(self.size)):
            return False
        with precision.working(100):
            return sp.nan in self._exact(self._values(*self._constants())[1], ())

    def enclose(self, arguments: tuple[sp.Expr, ...], *balls: arb) -> arb:
        balls = (*balls, *self._constants(*balls))
        values, ties = self._values(*balls)
        if ties:
            values[list(ties)] = BallFunction([*self.parameters, *self.constants], self._exact(ties, arguments))(*balls)
        for mass, counts in zip(self._programs[1](*balls), self.counts.T, strict=True):
            weights = [arb(1)]  # massⁿ/n!
            for n in range(1, self.size + 1):
                weights.append(weights[-1] * mass / n)
            values = values * np.array(weights)[counts]
        return arb.fac_ui(self.size) * values.sum()


class PatternSum(FiniteSum):
    """A multinomial mean as a function of its parameters. Each is a subclass."""

    multinomial: ClassVar[Multinomial]

    def on_balls(self, *arguments: arb) -> arb:
        with np.errstate(all="ignore"):  # Arb's own use of doubles may raise the processor's flags
            if not arguments:
                return self.multinomial.enclose(self.args)
            return np.frompyfunc(lambda *balls: self.multinomial.enclose(self.args, *balls), len(arguments), 1)(
                *arguments
            )

    def has_open_kinks(self) -> bool:
        """Whether a branch depends on the parameters, as under PPO's clip. Each pattern must then work out both."""
        unknowns = [*self.multinomial.parameters, *self.multinomial.constants]
        return any(kink.switch.has(*unknowns) for kink in self.multinomial.value.atoms(fn.Kink))

    def _has_unlike_terms(self) -> bool:
        """A root or a logarithm of the shares gives the patterns terms that cannot be collected."""
        parts = self.multinomial.value.atoms(sp.Pow, fn.held_power, sp.log)
        irrational = (part for part in parts if isinstance(part, sp.log) or not part.args[1].is_Integer)
        return any(part.args[0].has(*self.multinomial.shares) for part in irrational)

    @cached_property
    def _short_form(self) -> sp.Expr | None:
        """Past a few dozen patterns, a Σ is of more use than their terms. A polynomial needs only its moments."""
        own, size = self.multinomial, sp.Integer(self.multinomial.size)
        if len(own.counts) <= (_WRITTEN if self._has_unlike_terms() else _PRINTED):
            return None
        found = None
        if own.value.is_polynomial(*own.shares):
            in_counts = own.value.xreplace({share: share / size for share in own.shares})
            with suppress(TooManyTerms):
                found = multinomial_mean(in_counts, own.shares, own.masses, size).xreplace(own.constants)
        if found is None and (found := _multinomial_sum(own.given, size)) is None:
            return None
        return fn.substitute(found, dict(zip(own.parameters, self.args, strict=True)), hold_logs=False)

    def written_out(self) -> sp.Expr | None:
        if self._short_form is not None:
            return self._short_form
        if len(self.multinomial.counts) > _WRITTEN_INSIDE and (self._has_unlike_terms() or self.has_open_kinks()):
            return None
        return sp.Add(*self.multinomial.terms(self.args, NullPaths({})))


class MultinomialSum(FiniteSum, fn.RealFunction):
    """The same as a Σ in a formula, and a function of the size too, which may be a symbol. Each is a subclass."""

    given: ClassVar[GivenShares]
    parameters: ClassVar[list[sp.Symbol]]
    length = _PATTERNS  # digits come sooner from the sum at a given size

    def on_balls(self, *arguments: arb) -> arb:
        size, *others = arguments
        draws = size.unique_fmpz() if isinstance(size, arb) and size.is_exact() else None
        if draws is None or not 0 < draws < _PATTERNS:
            return arb.nan()
        return Multinomial(self.given, int(draws)).enclose(self.args[1:], *others)

    def written_out(self) -> sp.Expr:
        return self

    def _indices(self) -> list[sp.Symbol]:
        """The counts of the strata after the first."""
        taken = {symbol.name for symbol in self.free_symbols}
        names = (name for i in count() if (name := f"n_{i}" if i else "n") not in taken)
        return [sp.Symbol(next(names), integer=True) for _ in self.given.shares[1:]]

    def displayed(self) -> sp.Expr:
        """With the two groups of draws all alike set apart. In the others both counts are positive, and guards hold."""
        (size, *arguments), given, (n, *further) = self.args, self.given, self._indices()
        if further:
            return self.plain()
        values = dict(zip(self.parameters, arguments, strict=True))
        first, second = (values[mass] for mass in given.masses)

        def at(*counts: sp.Expr) -> sp.Expr:
            shares = {share: each / sum(counts) for share, each in zip(given.shares, counts, strict=True)}
            return fn.substitute(given.value, values | shares).replace(lambda node: node.is_Add, _factored)

        a, b = sp.Dummy(positive=True), sp.Dummy(positive=True)
        term = sp.binomial(size, n) * first ** (size - n) * second**n * at(a, b).xreplace({a: size - n, b: n})
        ends = first**size * at(sp.S.One, sp.S.Zero) + second**size * at(sp.S.Zero, sp.S.One)
        return sp.Sum(term, (n, 1, size - 1)) + ends

    def plain(self) -> sp.Expr:
        (size, *arguments), given, indices = self.args, self.given, self._indices()
        left = [size - sp.Add(*indices[:i]) for i in range(len(indices) + 1)]
        shares = [1 - sp.Add(*indices) / size, *(n / size for n in indices)]
        values = dict(zip([*self.parameters, *given.shares], [*arguments, *shares], strict=True))
        masses = (values[mass] ** n for mass, n in zip(given.masses, [left[-1], *indices], strict=True))
        term = sp.Mul(*map(sp.binomial, left, indices), *masses, fn.plain(given.value, values))
        return TermwiseSum(term, *reversed([(n, 0, most) for n, most in zip(indices, left, strict=False)]))


def _factored(total: sp.Expr) -> sp.Expr:
    """The sum as a product, where that is shorter."""
    return min(total, sp.factor(total), key=sp.count_ops) if sp.count_ops(total) < 100 else total


def _multinomial_sum(given: GivenShares, size: sp.Expr) -> sp.Expr | None:
    """None unless every pattern of counts is shown to give a value."""
    are_two = len(given.shares) == 2
    ends = ({share: sp.Integer(share == only) for share in given.shares} for only in given.shares)
    if any(is_undefined(fn.substitute(given.value, end)) for end in ends):
        return None
    mixed, positive = given.shares if are_two else [], list[sp.Symbol]()
    if not is_defined(given.value, given.shares, size, mixed):  # it may be for a positive ε, as in 1/(std + ε)
        needs = (need.expr for part in distinct(given.value) if (need := requirement(part)))
        symbols = sp.Tuple(*(u for u in needs if u.has(*given.shares))).free_symbols
        positive = sorted(symbols - {size, *given.shares, *given.constants}, key=str)
        if not (positive and is_defined(given.value, given.shares, size, [*mixed, *positive])):
            return None
    # The masses and the constants become arguments, so that they are tidied as the rest of a formula is.
    masses = {sp.Dummy("p", real=True): mass for mass in given.masses}
    bare = GivenShares(given.value, given.shares, list(masses), {})
    parameters, values = Multinomial(bare, 1).parameters, masses | given.constants
    places = tuple(1 + parameters.index(x) for x in positive)
    kind = type("multinomial_sum", (MultinomialSum,), {"given": bare, "parameters": parameters, "positive": places})
    return kind(size, *(values.get(x, x) for x in parameters))


def by_binomial_sum(copies: FiniteCopies) -> Rewriting | None:
    """For two strata and a symbolic size."""
    size, statistics = copies.view.size, copies.statistics(every_mean=False)
    if copies.view.outer or not size.is_Symbol or len(copies.strata(statistics)) != 2 or copies.fails_where_alike():
        return None
    line = _multinomial_sum(copies.given_shares(statistics), size)
    reason = Prose(
        "sum over how many of the {} draws fall in the second of two classes, with the binomial masses", size
    )
    return None if line is None else Rewriting(EliminationRule.COUNT_PATTERNS, reason, line)


def most_patterns(view: PlateView) -> int:
    return _WRITTEN_INSIDE if view.outer else _PATTERNS if view.node.free_symbols else _PATTERNS_AT_A_POINT


def _patterns(size: int, kinds: int) -> int:
    return comb(size + kinds - 1, kinds - 1)


def by_counts(copies: FiniteCopies) -> Rewriting | None:
    """The sum over the patterns of counts, unless they are too many.

    A stratum's moments divide by its mass. So outcomes stay apart in a short formula, and inside an integral.
    """
    view, size = copies.view, int(copies.view.size)
    if copies.fails_where_alike():
        return Rewriting(EliminationRule.COUNT_PATTERNS, Prose("the copies may all be alike"), sp.nan)
    statistics = copies.statistics(every_mean=bool(view.outer) or _patterns(size, len(copies.outcomes)) <= _WRITTEN)
    patterns = _patterns(size, len(copies.strata(statistics)))
    if max(patterns, size) > most_patterns(view):
        return None
    pairs = sum(len(law.masses() or ()) for law in view.inner.values()) ** 2
    if patterns > max(size + 1, _PER_PAIR * pairs) and not view.node.has(Rank) and (found := by_order(view)):
        return found
    multinomial = Multinomial(given := copies.given_shares(statistics), size)
    if (patterns <= _WRITTEN and not given.constants) or view.outer:
        terms = multinomial.terms(tuple(multinomial.parameters), NullPaths(view.outer))
        line = sp.Add(*(Expectation.over(term, view.outer) for term in terms))
    elif multinomial.is_undefined():
        line = sp.nan
    else:
        length = patterns * (len(copies.outcomes) if given.constants else 1)
        line = type("counts", (PatternSum,), {"multinomial": multinomial, "length": length})(*multinomial.parameters)
    kind = "class of outcomes" if given.constants else "outcome"
    reason = Prose(f"sum over how often each {kind} occurs, with the multinomial masses")
    return Rewriting(EliminationRule.COUNT_PATTERNS, reason, line)
