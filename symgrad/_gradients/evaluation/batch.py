"""The integrals of one quantity at many points at once, for a sweep.

Existence is proved once for a whole box of parameter values, and the box is halved where that fails. The points inside
then share one rule, in floating point where a bound on the rounding allows it and otherwise in balls.
"""

from contextlib import suppress

import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls.intervals import Interval
from symgrad._base.errors import NoAnswer
from symgrad._base.work import MILLISECOND
from symgrad._gradients.evaluation.exchange import parameter_checks
from symgrad._gradients.question import Question
from symgrad._integrate.quadrature import needs_cubature
from symgrad._integrate.quadrature.cubature import HIGHEST, Cubature, UnknownBreaks, dominated
from symgrad._probability.elimination import parts, separate
from symgrad._probability.plan import Plan
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import FiniteSum, IndefiniteIntegral, Pair

_WORK = 20 * MILLISECOND  # for each point, which is less than a point takes on its own
_POINTS_FOR_A_BOX = 4  # a proof that fails costs about as much as a point on its own, so few are tried on few points
_MARGIN = 2.0**-30  # the box reaches this share beyond the points, since a derivative depends on their neighbours


class BatchIntegrals:
    """Use `of`.

    Attributes:
        conditions: What a point must satisfy to be given to it.
    """

    def __init__(self, question: Question, plan: Plan, conditions: tuple[Condition, ...]) -> None:
        self.conditions, self._parameters = conditions, question.parameters
        values: dict[sp.Expr, sp.Expr] = {}
        for definition in plan.definitions:
            values[definition.name] = self._tree = separate(definition.tree, plan.constants).xreplace(values)
        self._cubature = Cubature(self._tree, self._parameters)
        # A leaf of the tree drops out of the cubature if it multiplies a finite sum that is 0.
        others = [leaf for leaf in _leaves(plan) if leaf not in self._cubature.expectations]
        self._needed = Cubature(sp.Add(*others), self._parameters)  # these must exist too, and are never integrated

    @classmethod
    def of(cls, question: Question, plan: Plan) -> "BatchIntegrals | None":
        """None unless every integral is over one variable, and the parameters alone decide all else."""
        if question.terms:  # each has checks of its own
            return None
        with suppress(NoAnswer, UnknownBreaks):
            trees = sp.Tuple(*(definition.tree for definition in (*plan.definitions, *plan.needs)))
            if trees.has(IndefiniteIntegral) or (conditions := parameter_checks(question)) is None:
                return None
            symbols = set(question.parameters)
            if any(needs_cubature(e) or e.has(Pair, FiniteSum) or e.free_symbols - symbols for e in _leaves(plan)):
                return None
            return cls(question, plan, conditions)
        return None

    def __call__(self, columns: list[np.ndarray], size: int, bits: int) -> np.ndarray:
        """The values within 2**-bits of themselves, or NaN. The columns are as for a Cubature."""
        values, places = np.full(size, np.nan), np.array([np.broadcast_to(c.astype(float), size) for c in columns])
        groups = [np.arange(size)]
        with suppress(NoAnswer):  # a part that has no form in floats or intervals
            for _ in range(1 + size // _POINTS_FOR_A_BOX):
                if not groups:
                    break
                rows = groups.pop(0)
                box = dict(zip(self._parameters, (_around(place[rows]) for place in places), strict=True))
                if (found := self._in_box([c if c.size == 1 else c[rows] for c in columns], box, bits)) is None:
                    groups += _halves(rows, places)
                else:
                    values[rows] = found
        return values

    def _in_box(self, columns: list[np.ndarray], box: dict[sp.Symbol, Interval], bits: int) -> np.ndarray | None:
        proofs = {}
        for integral in (*self._cubature.integrals, *self._needed.integrals):
            if (proof := dominated(integral, box, bits)) is None or proof.height > HIGHEST:
                return None
            proofs[integral] = proof
        size = max((column.size for column in columns), default=1)
        if self._tree == 0:
            return np.zeros(size)
        found = self._cubature(columns, bits + 2, _WORK * (size + 1), proofs=proofs)
        return np.where(found.accurate, found.values.astype(float), np.nan)


def _leaves(plan: Plan) -> list[sp.Expr]:
    return parts(sp.Tuple(*(definition.tree for definition in (*plan.definitions, *plan.needs))), plan.constants)


def _around(values: np.ndarray) -> Interval:
    low, high = (arb(end, (abs(end) or _MARGIN) * _MARGIN) for end in (values.min(), values.max()))
    return Interval(low, high)


def _halves(rows: np.ndarray, places: np.ndarray) -> list[np.ndarray]:
    """The points on each side of the median of the parameter that takes the most values."""
    widest = max((np.unique(place[rows], return_inverse=True)[1] for place in places), key=np.max, default=rows * 0)
    return [rows[widest <= widest.max() // 2], rows[widest > widest.max() // 2]] if widest.any() else []
