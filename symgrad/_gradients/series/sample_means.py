"""Rewrites an integrand as a function of sample means, where one copy stands with a mean inside a function."""

from functools import cache

import sympy as sp

from symgrad._probability.elimination.plates import PlateView
from symgrad._probability.program import free_plates
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Mean, Rank

_OUTCOMES = 8  # each adds a sample mean, and the delta method's work grows as a power of their number


def with_choices_outside(view: PlateView) -> sp.Expr:
    """A choice that is the same for every copy, such as a guard on their spread, comes out of a mean over them."""
    plates = dict.fromkeys(view.copied, view.plate)

    def lifted(mean: sp.Expr) -> sp.Expr:
        for choice in sorted(mean.atoms(fn.cases), key=sp.default_sort_key):
            if view.has_mean(choice.switch) and not choice.switch.has(Rank) and not free_plates(choice.switch, plates):
                branches = (mean.xreplace({choice: choice.branch(side)}) for side in (-1, 0, 1))
                return fn.cases(choice.switch, *map(lifted, branches))
        return mean

    return view.node.integrand.replace(lambda node: type(node) is Mean and view.is_mean(node), lifted)


def in_frequencies(view: PlateView) -> sp.Expr:
    """Where a copy is one variable of few outcomes, a mean or a rank is a sum over how often each has come up."""
    (x, law), *others = view.inner.items()
    if others or not x.is_Symbol or not 0 < len(masses := law.masses() or []) <= _OUTCOMES:
        return view.node.integrand
    outcomes = list(map(sp.Integer, range(len(masses))))
    shares = {k: view.mean(x if len(outcomes) == 2 else fn.comparison("==", x, k)) for k in outcomes[1:]}
    shares[outcomes[0]] = 1 - sum(shares.values())

    @cache
    def at(node: sp.Expr, outcome: sp.Expr) -> sp.Expr:
        """The node's value for a copy with that outcome."""
        if isinstance(node, Rank):
            own = at(node.args[0], outcome)
            return view.size * sp.Add(*(n * fn.step(own - at(node.args[0], k)) for k, n in shares.items()))
        if view.is_mean(node):
            return sp.Add(*(n * at(node.args[0], k) for k, n in shares.items())) if type(node) is Mean else node
        return outcome if node == x else node.func(*(at(arg, outcome) for arg in node.args)) if node.has(x) else node

    # Multiplied out, a spread is a short polynomial in the frequencies, and its high derivatives stay short too.
    means = [shares[k] for k in outcomes[1:]]
    return at(view.node.integrand, x).replace(
        lambda node: node.is_Add and node.has(*means) and node.is_polynomial(*means) is True,
        lambda total: sp.factor_terms(sp.Poly(total, *means).as_expr()),
    )
