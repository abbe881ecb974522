"""Elimination of independent variables, by linearity and by E[a·b] = E[a]·E[b].

The variables are halved again and again, so a thousand of them stay cheap. Among those that stay tied, a finite one is
summed over, and Normals give way to their linear forms. What is left is a *leaf*: an integral of up to four variables.
"""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from math import prod

import sympy as sp

from symgrad._base import limits
from symgrad._probability.elimination.linear_forms import LinearForms
from symgrad._probability.elimination.partial_sums import has_too_many_terms
from symgrad._probability.elimination.polynomials import Polynomial
from symgrad._probability.elimination.products import Symbols, atoms_of, components, holder, inseparable_sets, products
from symgrad._probability.elimination.reach import TIED, OutOfReach, out_of_reach, too_many_tied
from symgrad._probability.elimination.rewriting import namer
from symgrad._probability.null_paths import NullPaths
from symgrad._probability.reachable import outcomes
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Draws, Expectation, Law, Pair, expectations
from symgrad._symbolic.rings import TooManyTerms
from symgrad._symbolic.sums_of_products import gathered

_LISTED = 8  # the outcomes that always keep a term each
_TRIAL = 500  # the terms after which a sum that is past the limit is given up, if no two of them have been equal


def summed(integrand: sp.Expr, x: sp.Symbol, masses: list[sp.Expr], each: Callable[..., sp.Expr] = sp.S) -> sp.Expr:
    """The expectation over a finite law, term by term."""
    paths = NullPaths({})
    if each is sp.S and len(masses) > _LISTED and (found := _by_exception(integrand, x, masses)) is not None:
        return found
    return sp.Add(*(mass * each(paths.guarded(mass, integrand, {x: k})) for k, mass in outcomes(masses)))


def _by_exception(integrand: sp.Expr, x: sp.Symbol, masses: list[sp.Expr]) -> sp.Expr | None:
    """For a factor that is the same at all outcomes but one, as the score of one logit is.

    The other factors' sum is then the same for every logit, and is built once.
    """
    factors = sp.Mul.make_args(integrand)
    for factor in factors:
        table, *others = [*atoms_of(factor, holder([x])), None]
        if isinstance(table, fn.pick) and len(others) == 1 and table.args[0] == x:
            entries = table.args[1:]
            if len(entries) == len(masses) and Counter(entries) == {sp.S.Zero: len(masses) - 1, sp.S.One: 1}:
                usual, odd = (factor.xreplace({table: entry}) for entry in (sp.S.Zero, sp.S.One))
                if not odd.has(x) and not usual.has(x):
                    terms, total = _terms(sp.Mul(*(f for f in factors if f is not factor)), x, tuple(masses))
                    return usual * total + (odd - usual) * terms.get(entries.index(sp.S.One), 0)
    return None


@lru_cache(maxsize=16)
def _terms(integrand: sp.Expr, x: sp.Symbol, masses: tuple[sp.Expr, ...]) -> tuple[dict[int, sp.Expr], sp.Expr]:
    """The term of each outcome, and their sum."""
    paths = NullPaths({})
    terms = {int(k): mass * paths.guarded(mass, integrand, {x: k}) for k, mass in outcomes(list(masses))}
    return terms, sp.Add(*terms.values())


class _Separation:
    def __init__(self, node: Expectation, constants: Symbols) -> None:
        self.node, self.draws, self.constants = node, node.draws, constants
        self.order = {symbol: rank for rank, symbol in enumerate([*sorted(constants, key=str), *node.bound_symbols])}
        self.held = holder(self.order)
        self.pairs = [frozenset(bound) for bound, law in self.draws.items() if isinstance(law, Pair)]
        self.laws: dict[sp.Symbol, Law] = {}
        for bound, law in self.draws.items():
            self.laws.update(zip(bound, law.marginals, strict=True) if isinstance(law, Pair) else [(bound, law)])
        self.bound_with = {symbol: bound for bound in self.draws for symbol in bound.free_symbols}
        self.alike: dict[Law, list[sp.Basic]] = {}
        for bound, law in self.draws.items():
            self.alike.setdefault(law, []).append(bound)
        self.first = {law: symbol for symbol, law in reversed(self.laws.items())}
        self.known: dict[sp.Expr, sp.Expr] = {}
        self.met: list[Expectation] = []
        self.values, self.paths, self.has_reused = 0, 1, False

    def _renamed(self, expr: sp.Expr) -> sp.Expr:
        """In the first variables that have the same laws, so that parts which differ only in names are done once."""
        symbols = sorted(self.held(expr) - self.constants, key=self.order.__getitem__)
        names = {x: self.first[self.laws[x]] for x in symbols}
        if len(symbols) > 1:
            unused = {law: iter(bounds) for law, bounds in self.alike.items()}
            for bound in dict.fromkeys(self.bound_with[x] for x in symbols):
                new = next(unused[self.draws[bound]])
                names.update(zip(bound, new, strict=True) if isinstance(bound, sp.Tuple) else [(bound, new)])
        return expr.xreplace({x: y for x, y in names.items() if x != y})

    def expect(self, expr: sp.Expr) -> sp.Expr:
        factors = sp.Mul.make_args(expr)
        fixed = [factor for factor in factors if self.held(factor) <= self.constants]
        if len(fixed) == len(factors):
            return expr
        rest = sp.Mul(*(factor for factor in factors if factor not in fixed)) if fixed else expr
        self.has_reused |= rest in self.known
        if rest not in self.known:
            renamed = self._renamed(rest)
            self.known[rest] = self.known[renamed] if renamed in self.known else self._expect(renamed)
            self.known[renamed] = self.known[rest]
            self.met += [self.known[rest]] * isinstance(self.known[rest], Expectation)
        return sp.Mul(*fixed, self.known[rest])

    def _expect(self, expr: sp.Expr) -> sp.Expr:
        symbols = self.held(expr)
        if len(symbols) == 1:
            (x,) = symbols
            return Expectation(expr, (x, self.laws[x]))
        if expr.is_Add:
            own: dict[object, list[sp.Expr]] = {}
            for term in expr.args:
                own.setdefault(self._kind(term), []).append(term)
            alike: dict[object, list[sp.Expr]] = {}
            for key, terms in own.items():  # under one law they join, so that what has no closed form may cancel
                total = sp.Add(*terms)
                if len(self.held(total)) == 1:
                    self.expect(total)
                    total = self._renamed(total)
                    key = self.held(total)
                alike.setdefault(key, []).append(total)
            if len(own) > 1 and (symbols not in alike or len(self._groups(expr)) > 1):
                return sp.Add(*(self.expect(sp.Add(*terms)) for terms in alike.values()))
        if expr.is_Mul:
            groups = components([*map(self.held, expr.args), *self._pairs_in(symbols)])
            if len(groups) > 1:
                return sp.Mul(*(self.expect(sp.Mul(*(a for a in expr.args if self.held(a) & g))) for g in groups))
        groups = self._groups(expr)
        if len(groups) > 1:
            left = frozenset().union(*groups[: len(groups) // 2])
            return sp.Add(*(self.expect(a) * self.expect(b) for b, a in products(expr, left, self.held).items()))
        return self._inseparable(expr, symbols)

    def _kind(self, term: sp.Expr) -> object:
        """What the terms that may share an integral have in common: two variables, or functions of more than two."""
        if len(self.held(term)) < 3:
            return self.held(term)
        return frozenset(atom for atom in atoms_of(term, self.held) if len(self.held(atom)) > 2) or term

    def _pairs_in(self, symbols: Symbols) -> list[Symbols]:
        return [pair for pair in self.pairs if pair <= symbols]

    def _groups(self, expr: sp.Expr) -> list[Symbols]:
        pairs = self._pairs_in(self.held(expr))
        return sorted(
            components([*inseparable_sets(expr, self.held), *pairs]), key=lambda g: min(map(self.order.__getitem__, g))
        )

    def _inseparable(self, expr: sp.Expr, symbols: Symbols) -> sp.Expr:
        coupled = frozenset().union(*self._pairs_in(symbols))
        alone = sorted(symbols - coupled - self.constants, key=self.order.__getitem__)
        if (split := self._split_over_factors(expr)) != expr:
            return self.expect(split)
        if finite := {x: masses for x in alone if (masses := self.laws[x].masses())}:
            return self._summed(expr, finite)
        joint = [(bound, law) for bound, law in self.draws.items() if bound.free_symbols <= coupled]
        if len(symbols) == 2 and joint and all(len(tied) < 2 for tied in inseparable_sets(expr, self.held)):
            terms = (a * b for b, a in products(expr, frozenset([joint[0][0][0]]), self.held).items())
            return sp.Add(*(self._product(term, joint[0]) for term in terms))
        tied = sorted(symbols - self.constants, key=self.order.__getitem__)
        try:
            if (fewer := self._in_fewer_variables(expr, alone)) is not None:
                return fewer
        except (TooManyTerms, OutOfReach):
            pass
        if len(tied) > TIED:
            raise too_many_tied(tied)
        return Expectation(expr, *joint, *((x, self.laws[x]) for x in alone))

    def _summed(self, expr: sp.Expr, finite: dict[sp.Symbol, list[sp.Expr]]) -> sp.Expr:
        """Sums over the first. Many values are within reach only if they meet again, as those of x1 + x2 + ... do."""
        x, masses = next(iter(finite.items()))
        paths = prod(map(len, [*finite.values()][:-1]))
        is_hopeless = paths > max(self.paths, limits.TERMS) and has_too_many_terms(expr, finite, self.held)
        self.values, self.paths = self.values + len(masses), max(self.paths, paths)
        if is_hopeless or self.values > (limits.TERMS if self.has_reused or self.paths <= limits.TERMS else _TRIAL):
            tied = (y for y, law in self.laws.items() if law.discrete)
            raise out_of_reach(tied, f"the sum over their values passes the limit of {limits.TERMS:,} terms")
        return summed(expr, x, masses, self.expect)

    def _is_positive(self, factor: sp.Expr) -> bool:
        if factor.is_Pow:
            return self._is_positive(factor.base)
        if len(self.held(factor)) != 1 or self.held(factor) <= self.constants:
            return False
        (x,) = self.held(factor)
        low, high = self.laws[x].support
        gap = (factor == x and low.is_nonnegative) or factor == high - x
        return bool(factor.is_positive or (gap and not self.laws[x].discrete))

    def _split_over_factors(self, expr: sp.Expr) -> sp.Expr:
        """log(a·b) = log a + log b and (a·b)**p = a**p·b**p, wherever a is a positive function of one variable."""
        found = {}
        for atom in atoms_of(expr, self.held):
            if isinstance(atom, sp.log | sp.Pow) and atom.args[0].is_Mul and len(self.held(atom.args[0])) > 1:
                positive = [factor.as_base_exp() for factor in atom.args[0].args if self._is_positive(factor)]
                rest = sp.Mul(*(factor for factor in atom.args[0].args if not self._is_positive(factor)))
                if atom.is_Pow:
                    found[atom] = sp.Mul(*(fn.power(base, n * atom.exp) for base, n in [*positive, (rest, 1)]))
                else:
                    found[atom] = sp.Add(*(n * sp.log(base) for base, n in positive), sp.log(rest))
        return expr.xreplace(found)

    def _in_fewer_variables(self, expr: sp.Expr, alone: list[sp.Symbol]) -> sp.Expr | None:
        """The mean through integrals of a lower dimension: term by term, or over the linear forms of Normals."""
        forms = LinearForms({x: self.laws[x] for x in alone}, self.held)
        if (plain := forms.without_extremes(expr)) != expr:
            return self.expect(plain)

        def span(term: sp.Expr) -> tuple[frozenset[object], Symbols]:
            atoms = list(atoms_of(term, self.held))
            others = frozenset().union(*map(self.held, atoms)) - forms.variables
            return frozenset(form for atom in atoms for form in forms.forms(atom)), others

        def dimension(term: sp.Expr) -> int:
            return forms.rank(atoms_of(term, self.held)) + len(span(term)[1])

        if (whole := dimension(expr)) > (1 if len(forms.variables) > 1 else 2):
            terms = Polynomial.of(expr, self.held).collected(lambda atom: self.held(atom) and not atom.is_Symbol)
            spans = {key: span(key) for key in terms}
            if all(
                len(linear) + len(others) < whole or dimension(key) < whole for key, (linear, others) in spans.items()
            ):
                alike = gathered((spans[key], key * factor.expr()) for key, factor in terms.items())
                if len(alike) > 1:
                    return sp.Add(*(self._whole(term) for term in alike.values()))
        return self._by_forms(expr, forms)

    def _whole(self, expr: sp.Expr) -> sp.Expr:
        """The mean of a sum whose terms share their linear forms, and so may share one integral."""
        symbols = self.held(expr)
        alone = sorted(symbols.difference(self.constants, *self._pairs_in(symbols)), key=self.order.__getitem__)
        found = self._by_forms(expr, LinearForms({x: self.laws[x] for x in alone}, self.held))
        return self.expect(expr) if found is None else found

    def _by_forms(self, expr: sp.Expr, forms: LinearForms) -> sp.Expr | None:
        if not 0 < forms.rank(atoms_of(expr, self.held)) < len(forms.variables):
            return None
        reduction = forms.reduced(expr, namer(self.node))
        draws = {bound: law for bound, law in self.draws.items() if bound not in forms.variables} | reduction.draws
        for need in reduction.needs:
            self._over(need, draws)
        return self._over(reduction.integrand, draws)

    def _over(self, integrand: sp.Expr, draws: Draws) -> sp.Expr:
        """The mean over other variables than the node's own. Its leaves count as met."""
        node = Expectation.over(integrand, draws)
        if not isinstance(node, Expectation):
            return node
        line, met = separated(node, self.constants)
        self.met += met
        return line

    def _product(self, term: sp.Expr, draw: tuple[sp.Basic, Law]) -> sp.Expr:
        if len(self.held(term)) < 2:
            return self.expect(term)
        factor, rest = term.as_independent(*draw[0], as_Add=False)
        return factor * Expectation(rest, draw)


@lru_cache(maxsize=1024)
def separated(node: Expectation, constants: Symbols) -> tuple[sp.Expr, list[Expectation]]:
    """An expectation over independent variables, in leaves; and every leaf met, those that cancel included."""
    separation = _Separation(node, constants)
    result = separation.expect(node.integrand)
    return result, list(dict.fromkeys([*expectations(result), *separation.met]))


def factors_of(node: Expectation) -> tuple[sp.Expr, sp.Symbol, sp.Expr, sp.Symbol] | None:
    """first, a, second, b for an expectation of first(a)·second(b) under a Pair."""
    (bound, law), *others = node.draws.items()
    if others or not isinstance(law, Pair):
        return None
    first, second = node.integrand.as_independent(bound[1], as_Add=False)
    return None if second.has(bound[0]) else (first, bound[0], second, bound[1])
