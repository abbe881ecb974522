"""The step size and batch size with the least exact error for a budget of gradient evaluations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import sympy as sp
from flint import fmpq

from symgrad._balls import precision
from symgrad._balls.matrices import InsufficientPrecision
from symgrad._base.errors import InputError, NoAnswer
from symgrad._base.value import Value
from symgrad._sgmcmc.moments import stationary
from symgrad._sgmcmc.moments.monomials import Average
from symgrad._sgmcmc.moments.recursion import MomentOperator, NotReal, Recursion
from symgrad._sgmcmc.samplers.update import gradient_calls
from symgrad._sgmcmc.targets.linear import rational

if TYPE_CHECKING:
    from symgrad._sgmcmc.chain import Chain

_BATCH_SIZES, _EVERY_SIZE_UP_TO, _STEP_SIZES, _SCAN = 12, 20, 36, 14
_DIPS, _EVEN_SCAN, _SHORT_RUN = 3, 60, 200
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True, eq=False)
class BudgetPlan:
    """The best run that a search found for a budget. Its error is exact.

    Attributes:
        chain: The chain with the best step size and batch size.
        mse: The mean squared error of its average of θ**power over burn_in < k ≤ steps.
        errors: That error at [i, j] for `batch_sizes[i]` and `step_sizes[j]`, which include the best run's. It is
            infinite for an unstable chain.
    """

    evaluations: int
    power: int
    chain: "Chain"
    steps: int
    burn_in: int
    mse: Value
    step_sizes: np.ndarray = field(repr=False)
    batch_sizes: np.ndarray = field(repr=False)
    errors: np.ndarray = field(repr=False)


def _rounded(eta: float) -> sp.Rational:
    return sp.Rational(f"{eta:.2e}")


class _Runs:
    """The runs that one batch size allows."""

    def __init__(self, recursion: Recursion, steps: int, burn_in: int, power: int) -> None:
        self.recursion, self.steps, self.burn_in, self._power = recursion, steps, burn_in, power
        edge, beyond = stationary.stability_edge(recursion, 12)
        if edge is None or beyond is None:
            raise NoAnswer("The update has no largest stable step size to search below. Check how it uses eta.")
        self.edge = float(edge)
        self._errors: dict[fmpq, float] = {}

    def error(self, step_size: float) -> float:
        def compute(step: MomentOperator) -> float:
            mse = Average(step, self._power).over(self.steps, self.burn_in)[2]
            if not (precision.is_accurate(mse, 53) or mse.rad() < 1e-300):
                raise InsufficientPrecision
            return float(mse)

        eta = rational(_rounded(step_size))
        if eta not in self._errors:
            try:
                self._errors[eta] = self.recursion.decide(eta, compute) if float(eta) < self.edge else math.inf
            except (NotReal, InsufficientPrecision):
                self._errors[eta] = math.inf
        return self._errors[eta]

    def best(self, also: Sequence[float] = ()) -> tuple[float, float]:
        """The least error and its step size: a scan, then a descent into the deepest dips of all that was tried."""
        scan = np.geomspace(self.edge / (100 * self.steps), self.edge, _SCAN).tolist()
        if len(self.recursion.forms) > 1 and self.steps <= _SHORT_RUN:  # momentum makes a dip for each swing
            scan += np.linspace(0, self.edge, min(8 * self.steps, _EVEN_SCAN) + 1)[1:].tolist()
        for step_size in (*scan, *also):
            self.error(step_size)
        sizes, errors = zip(*sorted((float(eta), error) for eta, error in self._errors.items()), strict=True)
        dips = [i for i, error in enumerate(errors) if error == min(errors[max(i - 1, 0) : i + 2]) < math.inf]
        for i in sorted(dips, key=errors.__getitem__)[:_DIPS]:
            self._descend(sizes[max(i - 1, 0)], sizes[i], sizes[min(i + 1, len(sizes) - 1)])
        return min((error, float(eta)) for eta, error in self._errors.items())

    def _descend(self, low: float, middle: float, high: float) -> None:
        """Golden sections of a bracket that keeps the least error so far in its middle."""
        while high > 1.002 * low:
            probe = middle * ((high if high / middle > middle / low else low) / middle) ** (1 - _GOLDEN)
            if self.error(probe) < self.error(middle):
                probe, middle = middle, probe
            low, high = (probe, high) if probe < middle else (low, probe)


def plan(chain: "Chain", evaluations: int, power: int, discard: sp.Rational, digits: int) -> BudgetPlan:
    cost = max(1, len(gradient_calls(chain._step.values())))
    if (largest := min(chain.model.rows, evaluations // cost)) < 1:
        raise InputError(f"A budget of {evaluations} does not pay for one step, which costs {cost}. Raise it.")

    @cache
    def runs(size: int) -> _Runs:
        steps = evaluations // (cost * size)
        return _Runs(chain.replace(batch_size=size)._recursion, steps, int(discard * steps), power)

    @cache
    def least(size: int) -> tuple[float, float]:
        return runs(size).best()

    spaced = np.unique(np.rint(np.geomspace(1, largest, _BATCH_SIZES)).astype(int)).tolist()
    sizes = list(range(1, largest + 1)) if largest <= _EVERY_SIZE_UP_TO else spaced
    tried = list(sizes)
    while True:  # halves the gaps on both sides of the best size, until it has no untried neighbour
        at = tried.index(size := min(tried, key=least))
        middles = {(size + other) // 2 for other in tried[max(at - 1, 0) : at + 2]} - set(tried)
        if not middles:
            break
        tried = sorted({*tried, *middles})
    lowest = min(least(b)[1] for b in (size, *sizes)) / 10
    step_sizes = [float(_rounded(x)) for x in np.geomspace(lowest, max(runs(b).edge for b in sizes) * 1.2, _STEP_SIZES)]
    _, eta = min(runs(b).best(step_sizes if b in sizes else ()) for b in tried)  # the map may show a deeper dip
    size = min(tried, key=lambda b: runs(b).error(eta))
    best, sizes, step_sizes = runs(size), sorted({*sizes, size}), sorted({*step_sizes, eta})
    errors = np.array([[runs(b).error(x) for x in step_sizes] for b in sizes])
    winner = chain.replace(step_size=_rounded(eta), batch_size=size)
    mse = winner.average(steps=best.steps, burn_in=best.burn_in, power=power, digits=digits).mse
    return BudgetPlan(
        evaluations, power, winner, best.steps, best.burn_in, mse, np.array(step_sizes), np.array(sizes), errors
    )
