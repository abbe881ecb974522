"""Names for what a derivation keeps repeating, declared at its start and used in every line."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import sympy as sp

from symgrad._gradients.abbreviations import abbreviations, folded
from symgrad._gradients.objective import Block, FreshSymbols
from symgrad._gradients.question import Question
from symgrad._symbolic.functions import sigmoid
from symgrad._symbolic.nodes import IndefiniteIntegral
from symgrad._symbolic.steps import Calculation, Display, Prose, Section, Step


def names(question: Question, formula: sp.Expr | None, blocks: Iterable[Block | Section]) -> dict[sp.Expr, sp.Expr]:
    """Those of the formula, a probability given by its logit, and the integral inside an implicit derivative."""
    lines: list[sp.Basic] = []

    def note(line: sp.Basic) -> sp.Basic:
        lines.append(line)
        return line

    for block in blocks:
        _each_formula(note, block)
    measures = question.objective.measures
    taken = {*question.symbols, *measures}.union(*(line.atoms(sp.Symbol) for line in lines))
    chances = [arg for measure in measures.values() for arg in measure.args if isinstance(arg, sigmoid)]
    used = [chance for chance in chances if sum(line.has(chance) for line in lines) > 2]
    found: dict[sp.Expr, sp.Expr] = dict(abbreviations(sp.Tuple(formula or 0, *used, *used), taken))
    if formula is None:
        fresh, inner = (
            FreshSymbols(taken),
            dict.fromkeys(node for line in lines for node in line.atoms(IndefiniteIntegral)),
        )
        own = sorted((node for node in inner if node.args[3] in measures), key=sp.default_sort_key)
        found |= {node: sp.Function(fresh("I").name, real=True)(node.args[3]) for node in own}
    return found


def declared(names: Mapping[sp.Expr, sp.Expr], problem: object) -> Section:
    short = [sp.Eq(name, node, evaluate=False) for node, name in names.items() if name.is_Symbol]
    long = [Display(name, node) for node, name in names.items() if not name.is_Symbol]
    blocks: list[Block] = [Prose("Write {}.", Prose.listing(short))] if short else []
    blocks += [Prose("Define"), *long] if long else []
    return Section(Prose(""), tuple(blocks), (problem, names), "names")


def written_in(names: Mapping[sp.Expr, sp.Expr], block: Block | Section) -> Block | Section:
    return _each_formula(lambda line: folded(line, names), block) if names else block


def _each_formula(change: Callable[[sp.Basic], sp.Basic], item: Any) -> Any:
    def visit(part: Any) -> Any:
        return _each_formula(change, part)

    match item:
        case sp.Basic():
            return change(item)
        case Prose():
            return Prose(item.template, *map(visit, item.items))
        case Display():
            return Display(change(item.name), change(item.formula))
        case Calculation():
            return Calculation(change(item.name), tuple(Step(visit(s.reason), change(s.line)) for s in item.steps))
        case Section():
            return replace(item, blocks=tuple(map(visit, item.blocks)))
    return item
