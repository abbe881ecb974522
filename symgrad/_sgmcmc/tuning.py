"""Which step size, burn-in and batch size to use."""

import json
import math
from dataclasses import dataclass
from typing import Any

import sympy as sp
from flint import arb, fmpq

from symgrad._balls import compiled, precision
from symgrad._balls.matrices import InsufficientPrecision
from symgrad._base import limits
from symgrad._base.errors import InputError, NoAnswer
from symgrad._base.value import Value
from symgrad._render.shown import Shown
from symgrad._sgmcmc import budget as budgets
from symgrad._sgmcmc.budget import BudgetPlan
from symgrad._sgmcmc.chain import Chain
from symgrad._sgmcmc.moments import stationary
from symgrad._sgmcmc.moments.recursion import MomentOperator
from symgrad._sgmcmc.regression import Regression
from symgrad._sgmcmc.report import jsonable
from symgrad._sgmcmc.results import counted
from symgrad._sgmcmc.samplers.update import ETA
from symgrad._sgmcmc.settings import positive, shown
from symgrad._sgmcmc.targets.linear import rational, symbolic
from symgrad._symbolic.numbers import exact
from symgrad._symbolic.steps import Grid, Prose, Section


@dataclass(frozen=True, eq=False, repr=False)
class Advice(Shown):
    """What `advise` gives.

    Attributes:
        step_size: The largest step size that keeps every variance within `excess`, rounded down.
        burn_in: The steps that the start needs at that step size.
        variance_ratio: Each stationary variance over the posterior's, at that step size.
        chain: The chain with that step size.
        budget: The best run for the budget, if one was given.
    """

    excess: sp.Rational
    step_size: Value
    burn_in: int
    variance_ratio: tuple[Value, ...]
    chain: Chain
    budget: BudgetPlan | None
    notes: tuple[str, ...]

    def json(self) -> str:
        """The advice as JSON. In the budget's map, null marks an unstable chain."""
        plan = self.budget
        content = {
            "coefficients": self.chain.model.names,
            "excess": shown(self.excess),
            "batch_size": self.chain.batch_size,
            "step_size": self.step_size,
            "burn_in": self.burn_in,
            "variance_ratio": self.variance_ratio,
            "budget": plan
            and {
                **{name: getattr(plan, name) for name in ("evaluations", "power", "steps", "burn_in", "mse")},
                "step_size": shown(plan.chain.step_size),
                "batch_size": plan.chain.batch_size,
                "map": {
                    "step_sizes": plan.step_sizes,
                    "batch_sizes": plan.batch_sizes,
                    "mse": [[x if math.isfinite(x) else None for x in row] for row in plan.errors.tolist()],
                },
            },
            "notes": self.notes,
        }
        return json.dumps(content, default=jsonable, indent=2)

    def _block(self) -> Section:
        ratios = tuple(zip(self.chain.model.names, self.variance_ratio, strict=True))
        blocks: list[Prose | Grid] = [
            Prose(
                "To keep every variance within {} of the posterior's, use {}, and a burn-in of {}.",
                f"{shown(100 * self.excess)}%",
                self.chain._description(),
                counted(self.burn_in, "step"),
            ),
            Grid(("coefficient", "variance over the posterior's"), ratios),
            *(Prose("{}", note) for note in self.notes),
        ]
        if plan := self.budget:
            blocks.append(
                Prose(
                    "For {}, the least error found in the average of {} is with {}: take {} "
                    "and drop the first {}. Its exact mean squared error is {}.",
                    counted(plan.evaluations, "gradient evaluation"),
                    "θ²" if plan.power == 2 else "θ",
                    plan.chain._description(),
                    counted(plan.steps, "step"),
                    f"{plan.burn_in:,}",
                    plan.mse,
                )
            )
        return Section(Prose("Advice"), tuple(blocks))


def advise(
    model: Regression,
    *,
    excess: object = 0.1,
    tolerance: object = 0.1,
    budget: int | None = None,
    power: int = 2,
    discard: object = 0.5,
    digits: int = 4,
    **settings: Any,
) -> Advice:
    """The largest step size that keeps every variance below (1 + excess) times the posterior's, and its burn-in.

    Args:
        excess: A fraction such as 0.1, or text such as "10%".
        tolerance: As in `Chain.burn_in`.
        budget: For one coefficient, a number of per-datum gradient evaluations. The advice then also holds the step
            size and batch size with the least exact error in the run's average of θ**power.
        discard: The share of each such run that is dropped as burn-in.
        settings: The other arguments of `Chain`, but for the step size.

    >>> import symgrad as sg
    >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
    >>> advice = sg.advise(model, excess=0.1)
    >>> print(advice.step_size, advice.burn_in)
    0.01136 19
    """
    if "step_size" in settings:
        raise InputError("The advice chooses the step size. Leave step_size out.")
    is_percent = isinstance(excess, str) and excess.strip().endswith("%")
    allowed = positive(str(excess).strip()[:-1], "The excess") / 100 if is_percent else positive(excess, "The excess")
    if not 0 <= (share := exact(discard, "The share to discard")) < 1:
        raise InputError(f"The share to discard must be at least 0 and below 1; got {discard}.")
    order, probe = limits.whole_number("The power", power, 1, 2), Chain(model, step_size=1).replace(**settings)
    positive(tolerance, "The tolerance")
    if budget is not None:
        budget = limits.whole_number("The budget", budget, 1, limits.STEPS)
        probe._require_scalar("Advice for a budget")
    if not probe._update.uses(ETA):
        raise InputError("The update does not use eta, so there is no step size to choose. Write its step as eta.")
    chain, at_edge = _largest_step(probe, rational(allowed), digits)
    notes = [
        "The variance stays within the excess right up to the edge of stability, where the chain mixes slowly. "
        "Half this step size needs far less burn-in."
    ] * at_edge
    with chain._exactly("The advice") as recursion:
        step_size = compiled.value_of(chain.step_size, digits)
        if recursion.decide(chain._eta, stationary.biased_means):
            notes.append("The chain's mean is not the posterior's, whatever its variance.")
    ratios = chain.variance_ratio(digits=digits)
    if min(ratio.value for ratio in ratios) < 1 / float(1 + allowed):
        notes.append("A variance falls short of the posterior's by more than the excess. Check the update's noise.")
    burn_in, plan = chain.burn_in(tolerance=tolerance), None
    if budget is not None:
        with precision.exclusive("The search for the best run"):
            plan = budgets.plan(chain, budget, order, share, digits)
    return Advice(allowed, step_size, burn_in, ratios, chain, plan, tuple(notes))


def _largest_step(probe: Chain, excess: fmpq, digits: int) -> tuple[Chain, bool]:
    """The chain at the largest step size that will do, and whether instability rather than the excess ends it."""

    def judge(step: MomentOperator) -> tuple[bool, arb | None]:
        if not step.settled.stable:
            return False, None
        ratios = stationary.variance_ratios(step)
        if not (all(ratio < 1 + excess for ratio in ratios) or any(ratio > 1 + excess for ratio in ratios)):
            raise InsufficientPrecision
        worst = max(ratio.mid() for ratio in ratios)
        return bool(worst < 1 + excess), 1 / worst - 1 / arb(1 + excess)

    with probe._exactly("The search for a step size") as recursion:
        low, high = stationary.search(recursion, judge, precision.bits_for(digits) - 12)
        if low is None:
            raise NoAnswer(
                f"No step size was found that keeps every variance within {shown(100 * symbolic(excess))}% of the "
                "posterior's. Allow a larger excess, or check the update and the friction."
            )
        if high is None:
            raise NoAnswer("Every step size tried keeps the variance within the excess. Check how the update uses eta.")
        unit = fmpq(10) ** (math.floor(float(arb(high).log()) / math.log(10)) - digits + 1)
        # The bracket may hold a round number, so its upper end is tried first.
        for eta in ((end / unit).floor() * unit for end in (high, low)):
            if stationary.holds(recursion, judge, eta)[0]:
                return probe.replace(step_size=symbolic(eta)), not stationary.holds(recursion, _is_stable, high)[0]
    raise NoAnswer("The variance changes too wildly with the step size to advise one. Check the update.")


def _is_stable(step: MomentOperator) -> tuple[bool, None]:
    return step.settled.stable, None
