"""Splits an expectation over several variables by linearity and independence, and by nothing else."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache, reduce

import sympy as sp

from symgrad._base import limits
from symgrad._base.errors import InputError
from symgrad._symbolic.functions import held_exp, substitute
from symgrad._symbolic.nodes import Expectation, Law, Pair, expectations

Symbols = frozenset[sp.Symbol]
Held = Callable[[sp.Basic], Symbols]
Products = dict[sp.Expr, sp.Expr]

_SPLIT_OVER_SUMS = (sp.exp, held_exp, sp.sin, sp.cos)


def holder(symbols: Iterable[sp.Symbol]) -> Held:
    """A cached function that tells which of the symbols an expression holds."""
    known = frozenset(symbols)

    @cache
    def held(node: sp.Basic) -> Symbols:
        if node.is_Symbol or hasattr(node, "bound_symbols"):
            return known & node.free_symbols
        return frozenset().union(*map(held, node.args))

    return held


def _is_whole_power(node: sp.Expr) -> bool:
    return bool(node.is_Pow and node.exp.is_Integer and node.exp > 0)


def inseparable_sets(node: sp.Expr, held: Held) -> Iterator[Symbols]:
    """The sets of symbols that no expansion can pull apart."""
    if len(held(node)) > 1 and (node.is_Add or node.is_Mul or _is_whole_power(node)):
        for arg in node.args:
            yield from inseparable_sets(arg, held)
    elif isinstance(node, _SPLIT_OVER_SUMS):
        yield from map(held, sp.Add.make_args(_opened(node.args[0], held)))
    else:
        yield held(node)


def _opened(argument: sp.Expr, held: Held) -> sp.Expr:
    """Distributes a constant factor over a sum in several variables."""
    terms = []
    for term in sp.Add.make_args(argument):
        varying = [factor for factor in sp.Mul.make_args(term) if held(factor)]
        if len(varying) == 1 and varying[0].is_Add and len(held(term)) > 1:
            terms += [_opened(term / varying[0] * part, held) for part in varying[0].args]
        else:
            terms.append(term)
    return sp.Add(*terms)


def products(node: sp.Expr, left: Symbols, held: Held) -> Products:
    """`node` as Σ l·r, keyed by r, where only the l hold symbols of `left`. Sums on one side stay whole."""
    if held(node) <= left:
        return {sp.S.One: node}
    if not held(node) & left:
        return {node: sp.S.One}
    if node.is_Add:
        right = sp.Add(*(arg for arg in node.args if held(arg) and not held(arg) & left))
        split = [products(arg, left, held) for arg in node.args if not held(arg) or held(arg) & left]
        by_left: dict[sp.Expr, list[sp.Expr]] = {}
        for r, l in _gathered(item for part in split for item in part.items()).items():  # noqa: E741
            by_left.setdefault(l, []).append(r)
        return _gathered(
            [*((sp.Add(*rs), part) for part, rs in by_left.items()), *([(right, sp.S.One)] * (right != 0))]
        )
    if node.is_Mul:
        return reduce(_times, (products(arg, left, held) for arg in node.args))
    if node.is_Pow:
        return reduce(_times, [products(node.base, left, held)] * int(node.exp))
    terms = sp.Add.make_args(_opened(node.args[0], held))
    u, v = (sp.Add(*(term for term in terms if (held(term) <= left) == side)) for side in (True, False))
    if isinstance(node, sp.sin):
        return {sp.cos(v): sp.sin(u), sp.sin(v): sp.cos(u)}
    if isinstance(node, sp.cos):
        return {sp.cos(v): sp.cos(u), sp.sin(v): -sp.sin(u)}
    return {node.func(v): node.func(u)}


def _gathered(pairs: Iterable[tuple[sp.Expr, sp.Expr]]) -> Products:
    sums: dict[sp.Expr, list[sp.Expr]] = {}
    for right, left in pairs:
        number, right = right.as_coeff_Mul()
        sums.setdefault(right, []).append(number * left)
    return {right: sp.Add(*lefts) for right, lefts in sums.items()}


def _times(first: Products, second: Products) -> Products:
    if len(first) * len(second) > limits.TERMS:
        raise InputError(f"The expansion passes the limit of {limits.TERMS:,} terms. Use a cost with fewer products.")
    return _gathered((r1 * r2, l1 * l2) for r1, l1 in first.items() for r2, l2 in second.items())


def _components(sets: Iterable[Symbols]) -> list[Symbols]:
    owner: dict[sp.Symbol, Symbols] = {}
    for symbols in sets:
        joined = symbols.union(*(owner.get(symbol, ()) for symbol in symbols))
        owner.update(dict.fromkeys(joined, joined))
    return list(dict.fromkeys(owner.values()))


def summed(integrand: sp.Expr, x: sp.Symbol, masses: list[sp.Expr], each: Callable[..., sp.Expr] = sp.S) -> sp.Expr:
    """The expectation over a finite law, term by term."""
    values = ((mass, sp.Integer(k)) for k, mass in enumerate(masses) if mass != 0)
    return sp.Add(*(mass * each(substitute(integrand, {x: k}, hold_logs=False)) for mass, k in values))


class _Separation:
    def __init__(self, node: Expectation, constants: Symbols) -> None:
        self.draws, self.constants = node.draws, constants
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
        self.met: list[sp.Expr] = []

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
                own.setdefault(self.held(term) if len(self.held(term)) < 3 else term, []).append(term)
            alike: dict[object, list[sp.Expr]] = {}
            for key, terms in own.items():  # under one law they join, so that what has no closed form may cancel
                total = sp.Add(*terms)
                if len(self.held(total)) == 1:
                    self.expect(total)
                    total = self._renamed(total)
                    key = self.held(total)
                alike.setdefault(key, []).append(total)
            if list(alike) != [symbols] and (symbols not in alike or len(self._groups(expr)) > 1):
                return sp.Add(*(self.expect(sp.Add(*terms)) for terms in alike.values()))
        if expr.is_Mul:
            groups = _components([*map(self.held, expr.args), *self._pairs_in(symbols)])
            if len(groups) > 1:
                return sp.Mul(*(self.expect(sp.Mul(*(a for a in expr.args if self.held(a) & g))) for g in groups))
        groups = self._groups(expr)
        if len(groups) > 1:
            left = frozenset().union(*groups[: len(groups) // 2])
            return sp.Add(*(self.expect(a) * self.expect(b) for b, a in products(expr, left, self.held).items()))
        return self._inseparable(expr, symbols)

    def _pairs_in(self, symbols: Symbols) -> list[Symbols]:
        return [pair for pair in self.pairs if pair <= symbols]

    def _groups(self, expr: sp.Expr) -> list[Symbols]:
        pairs = self._pairs_in(self.held(expr))
        return sorted(
            _components([*inseparable_sets(expr, self.held), *pairs]), key=lambda g: min(map(self.order.__getitem__, g))
        )

    def _inseparable(self, expr: sp.Expr, symbols: Symbols) -> sp.Expr:
        coupled = frozenset().union(*self._pairs_in(symbols))
        alone = sorted(symbols - coupled - self.constants, key=self.order.__getitem__)
        for x in alone:
            if masses := self.laws[x].masses():
                return summed(expr, x, masses, self.expect)
        joint = [(bound, law) for bound, law in self.draws.items() if bound.free_symbols <= coupled]
        if len(symbols) == 2 and joint and all(len(tied) < 2 for tied in inseparable_sets(expr, self.held)):
            terms = (a * b for b, a in products(expr, frozenset([joint[0][0][0]]), self.held).items())
            return sp.Add(*(self._product(term, joint[0]) for term in terms))
        return Expectation(expr, *joint, *((x, self.laws[x]) for x in alone))

    def _product(self, term: sp.Expr, draw: tuple[sp.Basic, Law]) -> sp.Expr:
        if len(self.held(term)) < 2:
            return self.expect(term)
        factor, rest = term.as_independent(*draw[0], as_Add=False)
        return factor * Expectation(rest, draw)


@lru_cache(maxsize=256)
def _separated(node: Expectation, constants: Symbols) -> tuple[sp.Expr, list[Expectation]]:
    separation = _Separation(node, constants)
    result = separation.expect(node.integrand)
    return result, list(dict.fromkeys([*expectations(result), *separation.met]))


def parts(tree: sp.Expr, constants: Iterable[sp.Symbol] = ()) -> list[Expectation]:
    """Every expectation that `separate` meets. All must exist, also those that cancel, as in E[x] − E[y]."""
    found = (_separated(node, frozenset(constants) & node.integrand.free_symbols)[1] for node in expectations(tree))
    return list(dict.fromkeys(part for each in found for part in each))


def separate(tree: sp.Expr, constants: Iterable[sp.Symbol] = ()) -> sp.Expr:
    """Rewrites each Expectation with ones over as few variables as possible, and none of `constants` inside.

    One over a Pair is left with an integrand first(a)·second(b).
    """
    fixed = frozenset(constants)
    return tree.xreplace(
        {node: _separated(node, fixed & node.integrand.free_symbols)[0] for node in expectations(tree)}
    )


def factors_of(node: Expectation) -> tuple[sp.Expr, sp.Symbol, sp.Expr, sp.Symbol] | None:
    """first, a, second, b for an expectation of first(a)·second(b) under a Pair."""
    (bound, law), *others = node.draws.items()
    if others or not isinstance(law, Pair):
        return None
    first, second = node.integrand.as_independent(bound[1], as_Add=False)
    return None if second.has(bound[0]) else (first, bound[0], second, bound[1])
