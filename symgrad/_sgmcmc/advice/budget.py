"""The step size and batch size with the least error for a budget of gradient evaluations.

For each batch size, a scan over the step sizes is followed by golden-section searches in its deepest dips.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import mpmath
import numpy as np
import sympy as sp

from symgrad._base.errors import InputError, NoAnswer
from symgrad._base.value import Value
from symgrad._sgmcmc.chain import Chain
from symgrad._sgmcmc.digits import UpTo
from symgrad._sgmcmc.kernels.update import gradient_calls
from symgrad._sgmcmc.laws import questions
from symgrad._sgmcmc.laws.analysis import Analysis
from symgrad._sgmcmc.laws.moments.gaussian_closure import error_of_averages
from symgrad._sgmcmc.laws.moments.matrix_free import MatrixFreeSolver
from symgrad._sgmcmc.pickling import Pickled
from symgrad._sgmcmc.results import RunPlan

_EVERY_SIZE_UP_TO, _DIPS, _EVEN_SCAN, _SHORT_RUN = 20, 3, 60, 200
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class _Effort:
    """How many batch sizes and step sizes the map has, how many step sizes a scan, and where the searches stop."""

    batch_sizes: int
    step_sizes: int
    scan: int
    step_ratio: float
    batch_ratio: float


# An approximate error is not worth a fine search, and each of its points costs more.
_FINE, _COARSE = _Effort(12, 36, 14, 1.002, 1), _Effort(6, 12, 6, 1.15, 1.5)


@dataclass(frozen=True, eq=False)
class BudgetPlan(Pickled):
    """The best run that a search found for a budget.

    Attributes:
        chain: The chain with the best step size and batch size.
        mse: The mean squared error of its average of θ**power over burn_in < k ≤ steps. For several coefficients, each
            one's error is divided by the posterior's variance of θ**power, and those are averaged.
        errors: That error at [i, j] for `batch_sizes[i]` and `step_sizes[j]`, which include the best run's. It is
            infinite for an unstable chain.
        exact: True for a linear model with one coefficient. Otherwise the errors are approximations.
        sampled: True if `mse` comes from runs of the real chain on a posterior that is not Gaussian. The step size is
            then the best of those that were run, and `errors` remain the linearised model's.
    """

    evaluations: int
    power: int
    chain: Chain
    steps: int
    burn_in: int
    mse: Value
    step_sizes: np.ndarray = field(repr=False)
    batch_sizes: np.ndarray = field(repr=False)
    errors: np.ndarray = field(repr=False)
    exact: bool = True
    sampled: bool = False


def _rounded(eta: float) -> sp.Rational:
    return sp.Rational(f"{eta:.2e}")


class _RunsInBudget:
    """The runs that one batch size allows."""

    def __init__(self, analysis: Analysis, plan: RunPlan, power: int, effort: _Effort) -> None:
        self.plan, self._effort, self._has_momentum = plan, effort, len(analysis.kernel.step) > 1
        kernel = analysis.kernel
        if effort is _FINE:
            edge = analysis.ask(questions.MaxStepSize(UpTo(4)))
            self._error = analysis.ask(questions.ErrorCurve(plan, power))
        else:
            edge = MatrixFreeSolver(kernel).max_step_size(2)
            self._error = lambda eta: error_of_averages(MatrixFreeSolver(kernel.at(eta)), plan, power)
        if edge is None:
            raise NoAnswer("The update has no largest stable step size to search below. Check how it uses eta.")
        self.edge = float(edge.value - edge.error)
        self._errors: dict[sp.Rational, float] = {}

    def error(self, step_size: float) -> float:
        if (eta := _rounded(step_size)) not in self._errors:
            try:
                self._errors[eta] = self._error(eta) if float(eta) < self.edge else math.inf
            except (NoAnswer, InputError):  # the update is not real there, or the chain is on the edge
                self._errors[eta] = math.inf
        return self._errors[eta]

    def best(self, also: Sequence[float] = ()) -> tuple[float, float]:
        """The least error and its step size: a scan, then a descent into the deepest dips of all that was tried."""
        steps = self.plan.steps
        scan = np.geomspace(self.edge / (100 * steps), self.edge, self._effort.scan).tolist()
        if self._has_momentum and steps <= _SHORT_RUN and self._effort is _FINE:  # each swing makes a dip
            scan += np.linspace(0, self.edge, min(8 * steps, _EVEN_SCAN) + 1)[1:].tolist()
        for step_size in (*scan, *also):
            self.error(step_size)
        sizes, errors = zip(*sorted((float(eta), error) for eta, error in self._errors.items()), strict=True)
        dips = [i for i, error in enumerate(errors) if error == min(errors[max(i - 1, 0) : i + 2]) < math.inf]
        for i in sorted(dips, key=errors.__getitem__)[:_DIPS]:
            self._descend(sizes[max(i - 1, 0)], sizes[i], sizes[min(i + 1, len(sizes) - 1)])
        return min((error, float(eta)) for eta, error in self._errors.items())

    def _descend(self, low: float, middle: float, high: float) -> None:
        """Golden sections of a bracket that keeps the least error so far in its middle."""
        while high > self._effort.step_ratio * low:
            probe = middle * ((high if high / middle > middle / low else low) / middle) ** (1 - _GOLDEN)
            if self.error(probe) < self.error(middle):
                probe, middle = middle, probe
            low, high = (probe, high) if probe < middle else (low, probe)


def plan(
    chain: Chain, analysis: Analysis, evaluations: int, power: int, discard: sp.Rational, digits: int
) -> BudgetPlan:
    """`analysis` is that of the chain on a quadratic target."""
    kernel = analysis.kernel
    cost = max(1, len(gradient_calls(kernel.step.values())))
    if not kernel.target.rows:
        raise InputError("A budget counts the gradients of rows, and the model has no data. Leave it out.")
    if kernel.batching.name == "reshuffle":
        raise NoAnswer("A budget is planned for batches that are drawn afresh. Use the batching 'without-replacement'.")
    if (largest := min(kernel.target.rows, evaluations // cost)) < 1:
        raise InputError(f"A budget of {evaluations} does not pay for one step, which costs {cost}. Raise it.")
    is_exact = kernel.target.is_gaussian and kernel.target.size == 1
    if not (is_exact or MatrixFreeSolver.suits(kernel.changed(batching=replace(kernel.batching, size=1)))):
        raise NoAnswer(
            "For several coefficients, a budget needs an update with no nested gradients and additive noise."
        )
    effort = _FINE if is_exact else _COARSE

    @cache
    def runs(size: int) -> _RunsInBudget:
        steps, resized = evaluations // (cost * size), kernel.changed(batching=replace(kernel.batching, size=size))
        return _RunsInBudget(analysis.on(resized), RunPlan(steps, int(discard * steps)), power, effort)

    @cache
    def least(size: int) -> tuple[float, float]:
        return runs(size).best()

    spaced = np.unique(np.rint(np.geomspace(1, largest, effort.batch_sizes)).astype(int)).tolist()
    sizes = list(range(1, largest + 1)) if largest <= _EVERY_SIZE_UP_TO and is_exact else spaced
    tried = list(sizes)
    while True:  # halves the gaps on both sides of the best size, until its neighbours are close
        at = tried.index(size := min(tried, key=least))
        far = [b for b in tried[max(at - 1, 0) : at + 2] if max(b / size, size / b) > effort.batch_ratio]
        if not (middles := {(size + other) // 2 for other in far} - set(tried)):
            break
        tried = sorted({*tried, *middles})
    lowest, highest = min(least(b)[1] for b in (size, *sizes)) / 10, max(runs(b).edge for b in sizes) * 1.2
    step_sizes = [float(_rounded(x)) for x in np.geomspace(lowest, highest, effort.step_sizes)]
    _, eta = min(runs(b).best(step_sizes if b in sizes else ()) for b in tried)  # the map may show a deeper dip
    size = min(tried, key=lambda b: runs(b).error(eta))
    best, sizes, step_sizes = runs(size).plan, sorted({*sizes, size}), sorted({*step_sizes, eta})
    errors = np.array([[runs(b).error(x) for x in step_sizes] for b in sizes])
    winner = chain.replace(step_size=_rounded(eta), batch_size=size)
    if is_exact:
        mse = winner.average(steps=best.steps, burn_in=best.burn_in, power=power, digits=digits).mse
    else:
        rough = mpmath.mpf(runs(size).error(eta))
        mse = Value(rough, rough / 2, False, "iteration", 2, "an approximation that takes the draws to be normal")
    grid = np.array(step_sizes), np.array(sizes), errors
    return BudgetPlan(evaluations, power, winner, best.steps, best.burn_in, mse, *grid, is_exact)
