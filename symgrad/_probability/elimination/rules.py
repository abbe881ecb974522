"""The order in which the rules of elimination are tried, and their repetition until only leaves are left."""

from collections.abc import Iterable
from functools import lru_cache

import sympy as sp

from symgrad._probability.elimination import conditioning
from symgrad._probability.elimination.copies import plate_eliminated
from symgrad._probability.elimination.independent import separated
from symgrad._probability.elimination.order_statistics import by_extreme_variable
from symgrad._probability.elimination.plates import plate_of
from symgrad._probability.elimination.products import Symbols
from symgrad._probability.elimination.reach import TIED
from symgrad._probability.elimination.recursion import by_recursion
from symgrad._probability.elimination.rewriting import Rewriting, parents_of
from symgrad._probability.elimination.tilting import by_tilting
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, Joint, LaplaceIntegral, PointMass, expectations
from symgrad._symbolic.steps import Prose


def _is_wide_polynomial(node: Expectation) -> bool:
    """A polynomial in a vector of three or more is far quicker by its moments than term by term."""
    (bound, law), *others = node.draws.items()
    is_wide = not others and isinstance(law, Joint) and len(bound) > 2
    return is_wide and bool(node.integrand.is_polynomial(*bound))


@lru_cache(maxsize=1024)
def _rewriting(node: Expectation, constants: Symbols) -> Rewriting | None:
    """One step towards independent variables, or None if they are so already."""
    draws, parents = node.draws, parents_of(node.draws)
    if isinstance(node, LaplaceIntegral):
        return None
    if found := conditioning.settled(node):
        return found
    if found := conditioning.by_components(node) or conditioning.factorised(node):
        return by_recursion(found.line, constants) if _is_wide_polynomial(node) else found
    if (plate := plate_of(node)) is not None:
        return plate_eliminated(node, plate, constants)
    if conditioning.is_long(draws):
        return by_tilting(node) or by_recursion(node, constants)
    if names := [x for x, law in draws.items() if isinstance(law, PointMass)]:
        return conditioning.inlined(node, names)
    needed = frozenset().union(*parents.values())
    if finite := [x for x, law in draws.items() if x in needed and not parents[x] and law.masses()]:
        return conditioning.summed_over(node, finite[0])
    if found := by_tilting(node):
        return found
    return conditioning.last_eliminated(node) if needed else by_extreme_variable(node) if len(draws) > TIED else None


@lru_cache(maxsize=1024)
def _eliminated(node: Expectation, constants: Symbols) -> tuple[sp.Expr, list[Expectation]]:
    """The node in leaves, and every leaf that it needs."""
    if isinstance(node, LaplaceIntegral):
        return node, [node]
    if (rewriting := _rewriting(node, constants)) is None:
        return separated(node, constants)
    return separate(rewriting.line, constants), parts(sp.Tuple(rewriting.line, *rewriting.needs), constants)


def _each(tree: sp.Basic, constants: Iterable[sp.Symbol]) -> dict[Expectation, tuple[sp.Expr, list[Expectation]]]:
    fixed = frozenset(constants)
    return {node: _eliminated(node, fixed and fixed & node.free_symbols) for node in expectations(tree)}


def separate(tree: sp.Expr, constants: Iterable[sp.Symbol] = ()) -> sp.Expr:
    """Rewrites each Expectation in leaves, with none of `constants` inside where they can be taken out.

    A leaf is an Expectation over up to four independent variables, or one of first(a)·second(b) over a Pair, or a
    LaplaceIntegral. Where that cannot be reached, it raises OutOfReach.
    """
    return _put(tree, {node: line for node, (line, _) in _each(tree, constants).items()})


def parts(tree: sp.Basic, constants: Iterable[sp.Symbol] = ()) -> list[Expectation]:
    """Every leaf that `separate` meets. All must exist, also those that cancel, as in E[x] − E[y]."""
    return list(dict.fromkeys(leaf for _, leaves in _each(tree, constants).values() for leaf in leaves))


def first_step(node: Expectation, constants: Iterable[sp.Symbol] = ()) -> Rewriting | None:
    """The first rule's result, or None if the variables are independent already."""
    return _rewriting(node, frozenset(constants) & node.free_symbols)


def steps(tree: sp.Expr, constants: Iterable[sp.Symbol] = ()) -> list[tuple[Prose, sp.Expr]]:
    """The lines, each with its reason, that lead to expectations over independent variables."""
    found, fixed = [], frozenset(constants)
    while pending := {node: r for node in expectations(tree) if (r := _rewriting(node, fixed & node.free_symbols))}:
        first = next(iter(pending.values()))
        alike = {node: r.line for node, r in pending.items() if r.rule is first.rule}
        tree = _put(tree, alike)
        found.append((first.reason, tree))
    return found


def _put(tree: sp.Expr, lines: dict[Expectation, sp.Expr]) -> sp.Expr:
    return fn.substitute(tree, lines, hold_logs=False)
