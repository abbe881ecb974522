"""Counts the terms of a sum over tied finite variables ahead of it, from the values that their partial sums take."""

from collections.abc import Iterator, Mapping
from operator import add

import sympy as sp

from symgrad._base import limits
from symgrad._probability.elimination.products import Held, atoms_of
from symgrad._probability.reachable import outcomes
from symgrad._symbolic import functions as fn
from symgrad._symbolic.sums_of_products import gathered


def has_too_many_terms(expr: sp.Expr, finite: Mapping[sp.Symbol, list[sp.Expr]], held: Held) -> bool:
    """True if summing over the variables in order meets more different integrands than the limit allows."""
    *earlier, last = finite  # the last is left in a leaf
    sums = {node: sp.Dummy() for node in expr.atoms(sp.Add) if _is_sum_over_variables(node, last, held)}
    elsewhere = held(expr.xreplace(sums))  # a value of one of these may wipe out the rest
    for inner in filter(None, {frozenset(_lasting_sums(atom, last, held)) for atom in atoms_of(expr, held)}):
        own_terms = [gathered((held(term), term) for term in each.args) for each in inner]
        reached, count = {(sp.S.Zero,) * len(inner)}, 0
        for x in earlier:
            if (count := count + len(reached) * len(finite[x])) > limits.TERMS:
                return True
            terms = sp.Tuple(*(each.get(frozenset([x]), 0) for each in own_terms))
            moves = {fn.substitute(terms, {x: k}) for k, _ in outcomes(finite[x])}
            if x not in elsewhere and all(value.is_Rational for move in moves for value in move):
                reached = {tuple(map(add, before, move)) for before in reached for move in moves}
    return False


def _is_sum_over_variables(node: sp.Expr, last: sp.Symbol, held: Held) -> bool:
    return node.is_Add and last in held(node) and all(len(held(term)) < 2 for term in node.args)


def _lasting_sums(node: sp.Expr, last: sp.Symbol, held: Held) -> Iterator[sp.Expr]:
    """The sums of one-variable terms that keep integrands apart until the last variable has its value.

    A sum whose sign is known sooner does not, nor one under an exponential, a floor or a periodic function.
    """
    if _is_sum_over_variables(node, last, held):
        final = sp.Add(*(term for term in node.args if last in held(term)))
        yield from [] if final.is_extended_nonnegative or final.is_extended_nonpositive else [node]
    elif isinstance(node, fn.Kink):
        for part in (node.args[:1] if isinstance(node, fn.cases) else node.args) if node.has_two_branches else ():
            yield from _lasting_sums(part, last, held)
    elif not isinstance(node, sp.exp) and (node.is_Add or node.is_Mul or node.is_Pow or fn.entry_of(node).monotone):
        for part in node.args[:1] if node.is_Pow else node.args:
            yield from _lasting_sums(part, last, held)
