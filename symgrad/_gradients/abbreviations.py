"""Gives names to the few subexpressions that a formula keeps repeating."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice

import sympy as sp

from symgrad._symbolic.functions import sigmoid

_NAMES, _NODES = 4, 3000


def abbreviations(formula: sp.Basic, taken: Iterable[sp.Symbol]) -> dict[sp.Expr, sp.Symbol]:
    """A new name for each subexpression that is worth one."""
    nodes = list(islice(sp.preorder_traversal(formula), _NODES))
    if len(nodes) == _NODES:
        return {}
    counts = Counter(node for node in nodes if node.is_Add and node.is_polynomial() and _is_worth_a_name(node))
    chosen = [node for node, n in counts.items() if n > 1 and n * (sp.count_ops(node) + 1) >= 4 + 2 * (len(nodes) > 40)]
    groups: dict[str, list[sp.Expr]] = {}
    for node in sorted(sorted(chosen, key=lambda node: -counts[node] * sp.count_ops(node))[:_NAMES], key=_size):
        difference = len(node.args) == 2 and all(term.as_coeff_Mul()[1].is_Atom for term in node.args)
        groups.setdefault("dDc" if difference else "srS", []).append(node)
    logits = Counter(_upright(node.args[0]) for node in nodes if isinstance(node, sigmoid) and not node.is_number)
    groups["pqP"] = [sigmoid(logit) for logit, n in logits.items() if n > 1][:_NAMES]
    used, names = {symbol.name for symbol in taken}, dict[sp.Expr, sp.Symbol]()
    for stems, group in groups.items():
        spellings = ([f"{stem}_{i + 1}" if len(group) > 1 else stem for i in range(len(group))] for stem in stems)
        free = next(filter(used.isdisjoint, spellings), [])
        names |= {node: sp.Symbol(name, real=True) for node, name in zip(group, free, strict=False)}
    short = folded(formula, names)
    return {node: name for node, name in names.items() if short.has(name)}


def folded(expr: sp.Basic, names: Mapping[sp.Expr, sp.Expr]) -> sp.Basic:
    """The expression in those names."""
    complements = {sigmoid(-node.args[0]): 1 - name for node, name in names.items() if isinstance(node, sigmoid)}
    return expr.xreplace({**names, **complements})


def _is_worth_a_name(total: sp.Expr) -> bool:
    """a + 1 and 1 − p are as short as a name."""
    return bool(total.free_symbols) and not (total.as_coeff_Add()[1].as_coeff_Mul()[1].is_Symbol)


def _upright(logit: sp.Expr) -> sp.Expr:
    return -logit if logit.could_extract_minus_sign() else logit


def _size(node: sp.Expr) -> tuple[object, ...]:
    return len(node.args), sum(abs(term.as_coeff_Mul()[0]) for term in node.args), sp.default_sort_key(node)
