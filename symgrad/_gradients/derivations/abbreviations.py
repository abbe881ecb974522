"""Gives names to the few subexpressions that a formula or a derivation keeps repeating."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice

import sympy as sp

from symgrad._gradients.objective import FreshSymbols, Objective
from symgrad._gradients.question import Question
from symgrad._gradients.spelling import density_letter
from symgrad._probability.families import Categorical
from symgrad._symbolic.functions import sigmoid
from symgrad._symbolic.nodes import IndefiniteIntegral, Mean
from symgrad._symbolic.steps import Display, ExplanationBlock, Prose, Section, with_formulas

_NAMES, _NODES = 4, 3000  # the most names of one kind, and the largest formula that is searched
_LONG_DRAW, _LONG_PART = 40, 6  # operations in a draw whose repeated parts are named, and in such a part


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


def for_derivation(
    question: Question, formula: sp.Expr | None, blocks: Iterable[ExplanationBlock | Section]
) -> dict[sp.Expr, sp.Expr]:
    """Those of the formula, probabilities given by their logits, and the integral inside an implicit derivative."""
    lines: list[sp.Basic] = []

    def note(line: sp.Basic) -> sp.Basic:
        lines.append(line)
        return line

    with_formulas(note, tuple(blocks))
    measures = question.objective.measures
    taken = {*question.symbols, *question.objective.names, density_letter(question.objective)}
    taken = taken.union(*(line.atoms(sp.Symbol) for line in lines))
    chances = Counter(sigmoid(_upright(node.args[0])) for line in lines for node in line.atoms(sigmoid))
    fixed = [
        p
        for p in sorted(chances, key=sp.default_sort_key)
        if chances[p] > 2 and p.free_symbols <= set(question.symbols)
    ]
    found: dict[sp.Expr, sp.Expr] = dict(abbreviations(sp.Tuple(*fixed, *fixed, formula or 0), taken))
    if formula is None:
        fresh = FreshSymbols(taken)
        inner = dict.fromkeys(node for line in lines for node in line.atoms(IndefiniteIntegral))
        own = sorted((node for node in inner if node.args[3] in measures), key=sp.default_sort_key)
        found |= {node: sp.Function(fresh("I").name, real=True)(node.args[3]) for node in own}
    return found


def in_definitions(draw: sp.Expr, objective: Objective) -> sp.Expr:
    """The draw in the names that the program defines, such as an importance weight, where that shortens it."""
    for name, value in reversed(objective.written.items()) if sp.count_ops(draw) < _NODES else ():
        if value.free_symbols & objective.program.names:
            named = _in_powers_of(name, value, draw).subs(value, name)
            collected = named.replace(
                lambda node: isinstance(node, Mean),
                lambda mean: mean.func(sp.factor_terms(sp.expand_mul(mean.args[0])), *mean.args[1:]),
            )
            draw = min(draw, named, collected, key=sp.count_ops)
    return draw


def _in_powers_of(name: sp.Basic, value: sp.Expr, draw: sp.Expr) -> sp.Expr:
    """Where the name is c·exp(u), each exp(k·u) is a power of it. `subs` misses that once k·u is multiplied out."""
    factor, kernel = value.as_independent(sp.exp, as_Add=False)
    if not (isinstance(kernel, sp.exp) and factor.is_positive):
        return draw
    powers = {node: node.exp / kernel.exp for node in draw.atoms(sp.exp)}
    return draw.xreplace(
        {node: (name / factor) ** k for node, ratio in powers.items() if (k := sp.cancel(ratio)).is_Rational}
    )


def with_named_parts(draw: Display, fresh: FreshSymbols) -> Display:
    """Names the sums that a long draw repeats, such as the normalisers of a softmax."""
    if not _LONG_DRAW < sp.count_ops(draw.formula) < _NODES or draw.formula.has(IndefiniteIntegral):
        return draw
    counts = Counter(node for node in sp.preorder_traversal(draw.formula) if node.is_Add)
    parts = [node for node, count in counts.items() if count > 1 and sp.count_ops(node) >= _LONG_PART]
    outer = [node for node in parts if not any(other != node and other.has(node) for other in parts)][:_NAMES]
    names = {node: fresh(f"u_{k}") for k, node in enumerate(outer, 1)}
    return Display(draw.name, draw.formula.xreplace(names), tuple((name, node) for node, name in names.items()))


def declared(names: Mapping[sp.Expr, sp.Expr], problem: object) -> Section:
    short = [sp.Eq(name, node, evaluate=False) for node, name in names.items() if name.is_Symbol]
    long = [Display(name, node) for node, name in names.items() if not name.is_Symbol]
    blocks: list[ExplanationBlock] = [Prose("Write {}.", Prose.listing(short))] if short else []
    blocks += [Prose("Define"), *long] if long else []
    return Section(Prose(""), tuple(blocks), (problem, names), "names")


class Softmax:
    """Symbols for the probabilities of each Categorical that is given by logits which hold no variable.

    Attributes:
        symbols: The symbol of each probability.
        simplices: The symbols of each Categorical, which add up to 1.
    """

    def __init__(self, objective: Objective, taken: Iterable[sp.Symbol]) -> None:
        laws = (law for law in objective.measures.values() if isinstance(law, Categorical) and law.args[1])
        fixed = (law for law in laws if law.free_symbols and not law.free_symbols & objective.program.names)
        used = {name.name.partition("_")[0] for name in taken}
        stems = (stem for stem in ("pi", "p", "P", "Q") if stem not in used)
        self._logits: dict[sp.Tuple, list[sp.Symbol]] = {}
        self.symbols: dict[sp.Expr, sp.Expr] = {}
        for logits, stem in zip(dict.fromkeys(law.args[0] for law in fixed), stems, strict=False):
            names = self._logits[logits] = [sp.Symbol(f"{stem}_{logits.index(u)}", real=True) for u in logits]
            self.symbols |= {sp.exp(u) / _normaliser(logits): p for u, p in zip(logits, names, strict=True)}
        self.simplices = list(self._logits.values())

    def written_in(self, expr: sp.Basic) -> sp.Basic:
        for logits, names in self._logits.items():
            expr = expr.replace(
                lambda node, logits=logits: isinstance(node, Categorical) and node.args == (logits, sp.true),
                lambda law, names=names: law.of(sp.Tuple(*names), sp.false),
            )
            expr = _divided(expr, logits, names)
        return expr


def _normaliser(logits: sp.Tuple) -> sp.Expr:
    return sp.Add(*map(sp.exp, logits))


def _divided(node: sp.Basic, logits: sp.Tuple, names: list[sp.Symbol]) -> sp.Basic:
    """Each 1/Σexp is pₖ·exp(−logitₖ), for the k that leaves the shortest product."""
    total = _normaliser(logits)
    if not node.has(total):
        return node
    powers = dict(factor.as_base_exp() for factor in sp.Mul.make_args(node)) if node.is_Mul or node.is_Pow else {}
    if not (total in powers and powers[total].is_Integer and powers[total] < 0):
        return node.func(*(_divided(arg, logits, names) for arg in node.args))
    rest = _divided(node / total ** powers[total], logits, names)
    for _ in range(-powers[total]):
        k = min(range(len(logits)), key=lambda k: sum(1 for _ in sp.preorder_traversal(rest * sp.exp(-logits[k]))))
        rest *= names[k] * sp.exp(-logits[k])
    return rest


def _is_worth_a_name(total: sp.Expr) -> bool:
    """a + 1 and 1 − p are as short as a name."""
    return bool(total.free_symbols) and not (total.as_coeff_Add()[1].as_coeff_Mul()[1].is_Symbol)


def _upright(logit: sp.Expr) -> sp.Expr:
    return -logit if logit.could_extract_minus_sign() else logit


def _size(node: sp.Expr) -> tuple[object, ...]:
    return len(node.args), sum(abs(term.as_coeff_Mul()[0]) for term in node.args), sp.default_sort_key(node)
