"""What the rules of elimination have in common: their result, and the naming of the variables that they bring in."""

from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain, count

import sympy as sp

from symgrad._probability.families.family import Fresh
from symgrad._symbolic.nodes import Draws, Expectation
from symgrad._symbolic.steps import Prose


class EliminationRule(Enum):
    """A derivation shows as one step all the rewritings that one rule makes at a time."""

    INLINE = auto()
    CERTAIN_LAW = auto()
    DROP_GUARDS = auto()
    FACTORISE = auto()
    LINEARITY = auto()
    FINITE_SUM = auto()
    REWEIGHT = auto()
    SUBSTITUTE = auto()
    CONDITIONAL_MOMENT = auto()
    RECURSION = auto()
    PRODUCT_OVER_COPIES = auto()
    LAPLACE_TRANSFORM = auto()
    ONE_COPY = auto()
    WRITE_OUT_COPIES = auto()
    EXPAND_MEANS = auto()
    SET_PARTITIONS = auto()
    CONVOLUTION = auto()
    NORMAL_AVERAGE = auto()
    COUNT_PATTERNS = auto()
    ORDER_STATISTIC = auto()
    TILT = auto()


@dataclass(frozen=True)
class Rewriting:
    """An expectation equals `line`, an expression in simpler expectations, provided that those and `needs` exist."""

    rule: EliminationRule
    reason: Prose
    line: sp.Expr
    needs: tuple[sp.Expr, ...] = ()


def namer(node: Expectation) -> Fresh:
    """Gives out symbols that the node does not use. Equal nodes get equal names, so their integrals are shared."""
    taken = {symbol.name for symbol in (*node.free_symbols, *node.bound_symbols)}

    def fresh(stem: str) -> sp.Symbol:
        name = next(n for n in chain([stem], (f"{stem}_{i}" for i in count(2))) if n not in taken)
        taken.add(name)
        return sp.Symbol(name, real=True)

    return fresh


def variables_of(draws: Draws) -> list[sp.Symbol]:
    """The scalar variables of a program, in order."""
    return [x for bound in draws for x in (bound if isinstance(bound, sp.Tuple) else [bound])]


def parents_of(draws: Draws) -> dict[sp.Basic, frozenset[sp.Symbol]]:
    """The variables that each law holds."""
    variables = frozenset(variables_of(draws))
    return {bound: variables & law.free_symbols for bound, law in draws.items()}
