"""Gives names to the few subexpressions that a formula keeps repeating."""

from collections import Counter
from collections.abc import Callable

import sympy as sp

_NAMES, _NODES = 4, 3000


def abbreviated(
    formula: sp.Expr, fresh: Callable[[str], sp.Symbol]
) -> tuple[sp.Expr, tuple[tuple[sp.Symbol, sp.Expr], ...]]:
    """The formula in the new names, and what each name stands for."""
    nodes = [node for node, _ in zip(sp.preorder_traversal(formula), range(_NODES), strict=False)]
    counts = Counter(node for node in nodes if node.is_Add and node.free_symbols and node.is_polynomial())
    chosen = [node for node, n in counts.items() if n > 1 and n * (sp.count_ops(node) + 1) >= 4 + 2 * (len(nodes) > 40)]
    chosen = sorted(chosen, key=lambda node: -counts[node] * sp.count_ops(node))[:_NAMES]
    if len(nodes) == _NODES or not chosen:
        return formula, ()
    groups: dict[str, list[sp.Expr]] = {}
    for node in sorted(chosen, key=_size):
        difference = len(node.args) == 2 and all(term.as_coeff_Mul()[1].is_Atom for term in node.args)
        groups.setdefault("d" if difference else "s", []).append(node)
    names = {
        node: fresh(f"{stem}_{i}" if len(group) > 1 else stem)
        for stem, group in groups.items()
        for i, node in enumerate(group, 1)
    }
    short = formula.xreplace(names)
    return short, tuple((name, node) for node, name in names.items() if short.has(name))


def _size(node: sp.Expr) -> tuple[object, ...]:
    return len(node.args), sum(abs(term.as_coeff_Mul()[0]) for term in node.args), sp.default_sort_key(node)
