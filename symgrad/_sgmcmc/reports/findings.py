"""All that a report says about a chain on a linear model, without sampling it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from symgrad._base.errors import NoAnswer
from symgrad._sgmcmc.base_chain import BaseChain, analysis_of
from symgrad._sgmcmc.digits import UpTo
from symgrad._sgmcmc.laws.analysis import Analysis
from symgrad._sgmcmc.refusals import BeyondSolver
from symgrad._sgmcmc.reports import remarks
from symgrad._sgmcmc.results import Findings, RunPlan

T = TypeVar("T")

# With a constant step, a chain that is still far from its limit is followed for so many coefficients, or so much work.
_FEW_COEFFICIENTS, _LITTLE_WORK = 12, 5 * 10**9
_SETTLED = 50  # relaxation times, after which the start is lost in float64's rounding


def of_linear_chain(chain: BaseChain, plan: RunPlan, digits: int) -> Findings:
    analysis, missing = analysis_of(chain), []
    d, rows = len(chain.start), chain.model.rows

    def optional(compute: Callable[[int], T]) -> T | None:
        """What is not the report's main result may come with fewer digits, or be left out with a note."""
        with suppress(BeyondSolver):
            return compute(digits)
        try:
            return compute(UpTo(digits))
        except BeyondSolver as refusal:
            missing.append(str(refusal))
            return None

    found = Findings(posterior=chain.model.posterior(digits=digits, temperature=chain.temperature))
    if analysis.obstacle:
        return replace(
            found, summary=f"{analysis.obstacle}, so there are no exact results and the chain is sampled only."
        )
    if not analysis.is_homogeneous:
        found = replace(found, final=optional(lambda n: analysis.final(plan.steps, n)))
        with suppress(BeyondSolver):  # an update that holds t has no largest step
            found = replace(found, max_step_size=analysis.max_step_size(UpTo(digits)))
        found = replace(found, summary=remarks.meaning_of_schedule(chain.model.names, found, plan))
    else:
        found = _of_limit(analysis, found, plan, digits, optional)
        with suppress(NoAnswer):  # it is a side result here
            if d <= _FEW_COEFFICIENTS:
                found = replace(found, final=analysis.final(plan.steps, digits))
            elif plan.steps * (rows * d * d + 10**6) <= _LITTLE_WORK or (
                found.stable and plan.steps * analysis.decay_rate() > _SETTLED
            ):
                found = replace(found, final=analysis.final(plan.steps, UpTo(digits)))
    if d == 1 and analysis.kernel.batching.is_independent:
        mean, square = (optional(partial(analysis.average, plan, power, 0)) for power in (1, 2))
        found = replace(found, mean=mean, second_moment=square)
    return replace(found, notes=(*found.notes, *dict.fromkeys(missing)))


def _of_limit(analysis: Analysis, found: Findings, plan: RunPlan, digits: int, optional: Callable) -> Findings:
    limit, edge = analysis.stationary(digits), optional(analysis.max_step_size)
    found = replace(found, stable=analysis.is_stable, fourth_moment=analysis.fourth_moment, max_step_size=edge)
    if limit is None:
        return replace(found, summary=analysis.instability(edge))
    found = replace(
        found,
        stationary=limit,
        variance_ratio=optional(analysis.variance_ratios),
        worst=optional(analysis.worst_direction),
        autocorrelation_time=optional(analysis.autocorrelation_times),
    )
    return replace(found, summary=remarks.meaning(analysis, found), notes=remarks.on_limit(analysis, found, plan))
