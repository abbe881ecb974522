"""What a quantity is, by definition, before anything is computed."""

from dataclasses import dataclass

import sympy as sp

from symgrad._symbolic.steps import Prose


@dataclass(frozen=True)
class Definition:
    """`name` stands for `tree`, an expression in Expectation nodes and in the names defined before it.

    Attributes:
        subject: What a refusal calls it.
        theta: Set where `tree` is a derivative in it, taken under the integral sign.
        differentiates: Set where that may be wrong. A closed form must then come from differentiating this one's.
    """

    name: sp.Expr
    tree: sp.Expr
    reason: Prose
    subject: str = "it"
    theta: sp.Symbol | None = None
    differentiates: sp.Expr | None = None


@dataclass(frozen=True)
class Plan:
    """Definitions, of which the last is the quantity.

    Attributes:
        squares: Expectations of squares. If one is infinite, so is the quantity.
        needs: What must be finite for the quantity to mean anything, though its value does not enter.
    """

    definitions: tuple[Definition, ...]
    squares: tuple[sp.Expr, ...] = ()
    needs: tuple[Definition, ...] = ()

    @property
    def constants(self) -> frozenset[sp.Symbol]:
        """The names that may stand inside an integrand, such as a baseline."""
        return frozenset(d.name for d in (*self.definitions, *self.needs) if d.name.is_Symbol)
