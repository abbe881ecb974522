"""What every estimator's builder returns: one draw of the gradient, as an expression in random variables."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import sympy as sp

from symgrad._probability.plan import Definition
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import Draws
from symgrad._symbolic.steps import Display, ExplanationBlock, with_formulas


@dataclass(frozen=True)
class Suspect:
    """A possible cause of bias. It is the cause where the estimator is unbiased once `missing` is added to it.

    A jump has no term to add. It is the cause where `missing`, the estimator's distance from one that lacks nothing
    else, has mean 0.
    """

    cause: str
    missing: sp.Expr
    is_jump: bool = False


@dataclass(frozen=True)
class SampleGradient:
    """A gradient estimator: one draw of it is `expr`, a random expression in `draws`.

    Attributes:
        explanation: Its definition, for a derivation.
        constants: Numbers that it needs beforehand, such as a baseline.
        evaluations: How often one draw evaluates the cost or its derivative.
        bias: Why it may be biased. Empty where a theorem says that it is not.
        suspects: Set where `bias` says only that no theorem applies. A cause is then named only once it is checked.
        group: The number of draws that each Mean(e) in `expr` averages, which may be a symbol.
        conditions: What its options must satisfy.
        places: Labels its evaluations of the cost, if they are not the same for every parameter.
        compact: The draw written in the symbols of `notation`, such as f and s, where it has a short form.
        centred: Those of the symbols whose mean is 0.
        in_loss: The draw in the names that the display of a user's loss has given, where it has such a form.
        loss: What was differentiated, if that is not the cost.
    """

    expr: sp.Expr
    draws: Draws
    explanation: tuple[ExplanationBlock, ...]
    constants: tuple[Definition, ...] = ()
    evaluations: sp.Expr | int = 1
    bias: str = ""
    group: sp.Expr = sp.S.One
    conditions: tuple[Condition, ...] = ()
    places: frozenset[object] = frozenset()
    compact: sp.Expr | None = None
    notation: dict[sp.Symbol, sp.Expr] = field(default_factory=dict)
    centred: tuple[sp.Symbol, ...] = ()
    in_loss: Display | None = None
    loss: sp.Expr | None = None
    suspects: tuple[Suspect, ...] | None = None

    def rewritten(self, change: Callable[[sp.Basic], sp.Basic]) -> "SampleGradient":
        """With the change made in every formula."""
        return replace(
            self,
            suspects=self.suspects and tuple(replace(each, missing=change(each.missing)) for each in self.suspects),
            expr=change(self.expr),
            draws={bound: change(law) for bound, law in self.draws.items()},
            explanation=with_formulas(change, self.explanation),
            in_loss=with_formulas(change, self.in_loss),
            constants=tuple(replace(constant, tree=change(constant.tree)) for constant in self.constants),
            conditions=tuple(replace(condition, expr=change(condition.expr)) for condition in self.conditions),
            loss=None if self.loss is None else change(self.loss),
            notation={name: change(value) for name, value in self.notation.items()},
        )
