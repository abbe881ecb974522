"""Separation of variables: writes an expression as a sum of products, with some variables in one factor alone.

It uses the distributive law and the addition theorems of exp, sin and cos. A sum that lies on one side stays whole.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, reduce
from operator import mul

import sympy as sp

from symgrad._base import limits
from symgrad._probability.elimination.reach import out_of_reach
from symgrad._symbolic.functions import held_exp
from symgrad._symbolic.sums_of_products import gathered, product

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


def is_arithmetic(node: sp.Basic) -> bool:
    """Whether the node is a polynomial in its arguments."""
    return bool(node.is_Add or node.is_Mul or (node.is_Pow and node.exp.is_Integer and node.exp > 0))


def atoms_of(expr: sp.Expr, held: Held) -> Iterator[sp.Expr]:
    """The functions of the variables that the expression is a polynomial in, besides the variables themselves."""
    if is_arithmetic(expr):
        for arg in expr.args:
            yield from atoms_of(arg, held)
    elif held(expr) and not expr.is_Symbol:
        yield expr


def inseparable_sets(node: sp.Expr, held: Held) -> Iterator[Symbols]:
    """The sets of symbols that no expansion can pull apart."""
    if len(held(node)) > 1 and is_arithmetic(node):
        for arg in node.args:
            yield from inseparable_sets(arg, held)
    elif isinstance(node, _SPLIT_OVER_SUMS):
        yield from map(held, sp.Add.make_args(opened(node.args[0], held)))
    else:
        yield held(node)


def separates(node: sp.Expr, left: Symbols, held: Held) -> bool:
    """Whether `products` can part the symbols of `left` from the others."""
    return not any(tied & left and tied - left for tied in inseparable_sets(node, held))


def components(sets: Iterable[Symbols]) -> list[Symbols]:
    """The connected components of the graph in which each set joins its symbols."""
    owner: dict[sp.Symbol, Symbols] = {}
    for symbols in sets:
        joined = symbols.union(*(owner.get(symbol, ()) for symbol in symbols))
        owner.update(dict.fromkeys(joined, joined))
    return list(dict.fromkeys(owner.values()))


def opened(argument: sp.Expr, held: Held) -> sp.Expr:
    """Distributes a constant factor over a sum in several variables."""
    terms = []
    for term in sp.Add.make_args(argument):
        varying = [factor for factor in sp.Mul.make_args(term) if held(factor)]
        if len(varying) == 1 and varying[0].is_Add and len(held(term)) > 1:
            terms += [opened(term / varying[0] * part, held) for part in varying[0].args]
        else:
            terms.append(term)
    return sp.Add(*terms)


def products(node: sp.Expr, left: Symbols, held: Held) -> Products:
    """`node` as Σ l·r, keyed by r, where only the l hold symbols of `left`."""
    if held(node) <= left:
        return {sp.S.One: node}
    if not held(node) & left:
        return {node: sp.S.One}
    if node.is_Add:
        right = sp.Add(*(arg for arg in node.args if held(arg) and not held(arg) & left))
        split = [products(arg, left, held) for arg in node.args if not held(arg) or held(arg) & left]
        by_right = _without_numbers(item for part in split for item in part.items())
        by_left = gathered((factor, r) for r, factor in by_right.items())
        return _without_numbers([*((r, factor) for factor, r in by_left.items()), *[(right, sp.S.One)] * (right != 0)])
    if is_arithmetic(node):

        def times(first: Products, second: Products) -> Products:
            if len(first) * len(second) > limits.TERMS:
                why = f"its expansion passes the limit of {limits.TERMS:,} terms"
                raise out_of_reach(sorted(held(node), key=str), why)
            return _without_numbers(product(first, second, mul).items())

        if node.is_Pow:
            return reduce(times, [products(node.base, left, held)] * int(node.exp))
        return reduce(times, (products(arg, left, held) for arg in node.args))
    terms = sp.Add.make_args(opened(node.args[0], held))
    u, v = (sp.Add(*(term for term in terms if (held(term) <= left) == side)) for side in (True, False))
    if isinstance(node, sp.sin):
        return {sp.cos(v): sp.sin(u), sp.sin(v): sp.cos(u)}
    if isinstance(node, sp.cos):
        return {sp.cos(v): sp.cos(u), sp.sin(v): -sp.sin(u)}
    return {node.func(v): node.func(u)}


def _without_numbers(pairs: Iterable[tuple[sp.Expr, sp.Expr]]) -> Products:
    """Moves each key's numerical factor into its coefficient."""
    split = ((*right.as_coeff_Mul(), left) for right, left in pairs)
    return gathered((right, number * left) for number, right, left in split)
