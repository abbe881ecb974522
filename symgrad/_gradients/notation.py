"""An estimator's draw, written in symbols for the cost and the scores."""

from dataclasses import dataclass, field

import sympy as sp

from symgrad._symbolic.steps import Display


@dataclass(frozen=True, kw_only=True)
class EstimatorDraw(Display):
    """The display of one draw of an estimator for `theta`, with what a derivation needs to shorten it.

    Attributes:
        compact: The draw in the symbols of `notation`, if the estimator has such a form.
        centred: Those of the symbols whose mean is 0.
    """

    theta: sp.Symbol
    compact: sp.Expr | None = None
    notation: dict[sp.Symbol, sp.Expr] = field(default_factory=dict)
    centred: tuple[sp.Symbol, ...] = ()
