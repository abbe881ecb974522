"""One estimator's line in a comparison."""

from dataclasses import dataclass, field

import sympy as sp

from symgrad._base.value import Value
from symgrad._gradients.estimator import Estimator


@dataclass(frozen=True)
class Row:
    """One estimator of a `Comparison`. Its cells are Values, or SymPy formulas where no point was given.

    A cell is None where it was refused, or has no closed form.

    Attributes:
        label: The estimator's name, with its options.
        estimator: The estimator itself, or None if it does not apply.
        evaluations: How often one draw evaluates the cost or its derivative.
        equal_cost_variance: The variance times `evaluations`.
        draws: The least N with bias² + variance/N ≤ (relative_error·gradient)². Its `note` says why, if infinite.
        cause: Where the bias comes from, if there is one.
        refusal: Why cells are missing; otherwise empty.
    """

    label: str
    estimator: Estimator | None = field(repr=False)
    evaluations: int | sp.Expr | None = None
    bias: Value | sp.Expr | None = None
    variance: Value | sp.Expr | None = None
    mse: Value | sp.Expr | None = None
    equal_cost_variance: Value | sp.Expr | None = None
    draws: Value | None = None
    best: bool = False
    cause: str = ""
    refusal: str = ""
