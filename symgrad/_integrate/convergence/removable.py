"""Rewrites the powers and products that have a plain value where their form would give 0·∞ or a complex number.

The derivative of relu(x)**s in s holds 0·log 0, and that of sqrt(relu(x)) in x holds 0/0, on a whole half-line. Both
are 0 there, as the function is flat. A negative base with a whole exponent is real, though its logarithm is not. The
domain of the cost itself is checked apart, from the text as it was typed.
"""

from collections.abc import Mapping
from functools import lru_cache

import sympy as sp

from symgrad._balls.signs import known_sign
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import GROUP, Copies, Expectation, Law, Mean, Pair, distinct, expectations


def with_values(tree: sp.Expr, values: Mapping[sp.Basic, sp.Basic]) -> sp.Expr:
    """The tree with numbers for its parameters, in a form that can be evaluated wherever it has a value."""
    tree = fn.substitute(_with_lowered_powers(_with_flat_pieces(tree), values), values)
    return tree.xreplace({node: _with_real_powers(node) for node in expectations(tree)})


def _with_lowered_powers(tree: sp.Expr, values: Mapping[sp.Basic, sp.Basic]) -> sp.Expr:
    """SymPy writes the derivative of uⁿ as n·uⁿ/u. Where u is 0 and n is random, it must be n·uⁿ⁻¹, or 0 for n = 0."""
    lowered = {}
    for product, power, divisor in _powers_over_their_bases(tree):
        (u, n), (zero, k) = power.args, divisor.args
        if not n.free_symbols <= values.keys() and fn.substitute(zero, values) == 0:
            others = (factor for factor in product.args if factor not in (power, divisor))
            rest = sp.Mul(*others, (u / zero) ** -k, u ** (n + k))
            lowered[product] = fn.cases(n, rest, 0, rest)
    return fn.substitute(tree, lowered) if lowered else tree


@lru_cache(maxsize=256)
def _powers_over_their_bases(tree: sp.Expr) -> list[tuple[sp.Expr, sp.Expr, sp.Expr]]:
    """Each product that holds uⁿ and a power of n, and divides by a factor of u. With it come uⁿ and that divisor."""
    found = []
    for product in distinct(sp.Tuple(*(arg for node in expectations(tree) for arg in node.args))):
        pairs = [(factor, *factor.as_base_exp()) for factor in product.args] if product.is_Mul else []
        divisors = {base: factor for factor, base, k in pairs if k.is_Integer and k < 0}
        multipliers = {base for _, base, k in pairs if k.is_Integer and k > 0}
        for power, u, n in pairs:
            if not n.is_number and n.as_content_primitive()[1] in multipliers:
                found += [(product, power, divisors[part]) for part in sp.Mul.make_args(u) if part in divisors]
    return found


def _whole(node: Expectation) -> set[sp.Symbol]:
    def is_discrete(law: Law) -> bool:
        if isinstance(law, Copies):
            return is_discrete(law.law)
        return (law.marginals[0] if isinstance(law, Pair) else law).discrete

    return {x for bound, law in node.draws.items() if is_discrete(law) for x in bound.free_symbols}


def _with_real_powers(node: Expectation) -> Expectation:
    def real(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
        if known_sign(base) == 0:
            return fn.cases(exponent, fn.corner(fn.relu(exponent)), 1, 0)  # undefined below 0
        return fn.power(-base, exponent) * sp.cos(sp.pi * exponent)

    if not (whole := _whole(node)):
        return node
    powers = (p for p in node.integrand.atoms(sp.Pow, fn.held_power) if p.args[0].is_number and not p.is_number)
    return node.xreplace({p: real(*p.args) for p in powers if p.free_symbols <= whole and known_sign(p.args[0]) != 1})


@lru_cache(maxsize=256)
def _with_flat_pieces(tree: sp.Expr) -> sp.Expr:
    continuous = {x for node in expectations(tree) for x in set(node.bound_symbols) - _whole(node)}
    done: dict[sp.Basic, sp.Basic] = {}

    def visit(node: sp.Basic) -> sp.Basic:
        if node not in done:
            args = [visit(arg) for arg in node.args]
            rebuilt = node if all(new is old for new, old in zip(args, node.args, strict=True)) else node.func(*args)
            done[node] = _chosen(rebuilt, continuous) if rebuilt.is_Mul else rebuilt
        return done[node]

    return visit(tree)


def _chosen(product: sp.Expr, continuous: set[sp.Symbol]) -> sp.Expr:
    """The product, as a choice of 0 wherever a factor vanishes whose zero outweighs a singular factor.

    A factor that marks a corner stays outside the choice, since a step is 0 at the very place that it marks.
    """
    markers = [factor for factor in product.args if isinstance(factor.as_base_exp()[0], fn.corner)]
    if markers:
        return sp.Mul(*markers, _chosen(sp.Mul(*(f for f in product.args if f not in markers)), continuous))
    powers = [factor.as_base_exp() for factor in sp.Mul.make_args(product)]
    logarithms = {base.args[0] for base, exponent in powers if isinstance(base, sp.log) and exponent.is_Integer}
    jumps = [base for base, exponent in powers if exponent.is_Integer and exponent > 0 and _is_made_of_jumps(base)]
    for base, exponent in powers:
        if base in logarithms and (base.has(fn.Kink) or not base.free_symbols & continuous):
            product = fn.cases(base, product, fn.corner(fn.relu(exponent)) - 1, product)  # 0 for a positive exponent
    if jumps and any(
        exponent.is_negative and base.has(fn.Kink) and not _is_group_count(base) for base, exponent in powers
    ):
        product = fn.cases(sp.Mul(*jumps), product, 0, product)
    return product


def _is_group_count(expr: sp.Expr) -> bool:
    """A divisor such as mean(x > 0) was typed in a loss, and no other check sees that it may be 0."""
    if not (isinstance(expr, Mean) and expr.plate == GROUP and all(kink.jumps for kink in expr.atoms(fn.Kink))):
        return False
    return not expr.args[0].replace(fn.step, lambda _: sp.Dummy(nonnegative=True)).is_positive


def _is_made_of_jumps(expr: sp.Expr) -> bool:
    """As the derivative of a kink is."""
    if expr.is_Add or expr.is_Mul:
        varying = [arg for arg in expr.args if not arg.is_number]
        return bool(varying) and all(map(_is_made_of_jumps, varying))
    return isinstance(expr, fn.step | fn.signum)
