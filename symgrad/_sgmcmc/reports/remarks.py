"""What a report's numbers mean, and what to beware of."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import sympy as sp

from symgrad._base.value import Value
from symgrad._sgmcmc.digits import UpTo
from symgrad._sgmcmc.kernels.batching import Batching
from symgrad._sgmcmc.laws import questions
from symgrad._sgmcmc.laws.analysis import Analysis
from symgrad._sgmcmc.refusals import BeyondSolver
from symgrad._sgmcmc.reports import posterior_remarks
from symgrad._sgmcmc.reports.number_formats import change, rounded_up, short
from symgrad._sgmcmc.results import Findings, Run, RunPlan, counted

_FEWEST_TIMES = 20
_LEAST_SHARE = 1e-22  # of a ratio that is known to 25 digits
_SMALLEST_MOVE = 100 * np.finfo(float).eps  # relative to θ
# A start that is this many deviations away accounts for half a variance. A burn-in that is advised leaves the second.
_REMEMBERED, _FORGOTTEN = sp.Rational(7, 10), sp.Rational(1, 10)


def explained(analysis: Analysis, found: Findings, plan: RunPlan) -> Findings:
    """A linear model's results, with their summary and their notes."""
    if analysis.obstacle:
        summary = f"{analysis.obstacle}, so there are no exact results and the chain is sampled only."
        return replace(found, summary=summary)
    if analysis.is_on_grid:
        return _of_grid_law(analysis, found, plan)
    if not analysis.is_homogeneous:
        return replace(found, summary=_meaning_of_schedule(analysis.kernel.target.names, found, plan))
    if found.stationary is None:
        return replace(found, summary=analysis.instability(found.max_step_size))
    return replace(found, summary=_meaning(analysis, found), notes=(*_on_limit(analysis, found, plan), *found.notes))


def _of_grid_law(analysis: Analysis, found: Findings, plan: RunPlan) -> Findings:
    """An update that is not affine has its law from a grid, as on any other posterior."""
    operator, law = analysis.ask(questions.MarkovOperator()), found.stationary or found.metastable
    assert operator.refined and law and found.posterior
    with analysis.locked("The report"):
        notes = posterior_remarks.on_stability(operator)
        notes += posterior_remarks.on_digits(operator.refined, law, found.posterior.variance[0].digits)
        notes += on_length(analysis, plan) if plan.chains else []
        return replace(found, summary=posterior_remarks.summary(analysis, found, ""), notes=(*notes, *found.notes))


def _on_limit(analysis: Analysis, found: Findings, plan: RunPlan) -> tuple[str, ...]:
    notes, fourth, limit = [], analysis.ask(questions.HasFourthMoment()), found.stationary
    if not fourth.finite:
        state = "is infinite" if fourth.finite is False else "could not be shown finite"
        notes.append(f"The fourth moment {state}, so a sampled variance or E[θ²] has no standard error.")
    elif plan.chains and not fourth.proven:
        notes.append("The variances' standard errors need a finite fourth moment. That is simulated here, not proven.")
    if not plan.chains or limit is None:
        return tuple(notes)
    notes += on_length(analysis, plan) if any(variance.value for variance in limit.variance) else []
    for mean, variance, time in zip(limit.mean, limit.variance, found.autocorrelation_time or (), strict=False):
        if time is not None and variance.value / max(time.value, 1) < (_SMALLEST_MOVE * mean.value) ** 2:
            return *notes, "A step moves θ by little more than float64's rounding, so the run is unreliable."
    return tuple(notes)


def on_length(analysis: Analysis, plan: RunPlan) -> list[str]:
    """For a chain whose law is known: how long the run and its burn-in should be, if they are too short."""
    try:
        kept = _FEWEST_TIMES * analysis.slowest_time()
        remembers = plan.burn_in + 1 < analysis.ask(questions.BurnIn(_REMEMBERED))
    except BeyondSolver as refusal:
        return [str(refusal)]
    burn_in, notes = rounded_up(analysis.ask(questions.BurnIn(_FORGOTTEN))) if remembers else plan.burn_in, []
    if plan.steps - plan.burn_in < kept:
        notes.append(
            f"The run keeps fewer than {_FEWEST_TIMES} autocorrelation times of θ or of θ², so its estimates and "
            f"standard errors are unreliable. Take more steps: at least {rounded_up(burn_in + kept):,}, with a "
            f"burn-in of {burn_in:,}."
        )
    if remembers:
        notes.append(f"The chain still remembers its start after the burn-in. Lengthen it to {burn_in:,} steps.")
    return notes


def on_run_without_limit(analysis: Analysis, run: Run | None) -> list[str]:
    """Without a stationary law to go by, only the draws can tell how good a run is. `run` is None if it diverged."""
    if not analysis.is_homogeneous:
        pooled = "The sampled numbers pool the steps after the burn-in, over which the chain's law keeps changing."
        return [pooled] if run else []
    kernel, is_linear = analysis.kernel, analysis.kernel.target.is_gaussian
    assumed = "The standard errors assume that the chain is stable, with a finite fourth moment."
    notes = [assumed] if run and is_linear else []  # on another posterior, the report has a note on stability
    if run and (worth := _effective_draws(run)) >= _FEWEST_TIMES:
        return notes
    if run:
        # An estimate from too short a run is too hopeful, so the advice asks for ten times as much.
        steps = rounded_up(run.burn_in + 10 * (run.steps - run.burn_in) * _FEWEST_TIMES / max(worth, 1))
        advice = (
            "Try" if not is_linear and analysis.ask(questions.IsStable()) else "The chain may be unstable; if not, try"
        )
        notes.append(
            f"Each chain's draws are worth fewer than {_FEWEST_TIMES} independent ones, so the estimates and standard "
            f"errors are unreliable. {advice} {steps:,} steps."
        )
    fresh = analysis.on(kernel.changed(batching=replace(kernel.batching, name="without-replacement")))
    is_unstable = is_linear and not fresh.obstacle and not fresh.ask(questions.IsStable())
    if is_unstable and (edge := fresh.ask(questions.MaxStepSize(UpTo(6)))):
        notes.append(f"On batches drawn afresh, the chain would need a step size below {edge} to be stable.")
    return notes


def _effective_draws(run: Run) -> float:
    """For one chain. N independent normal draws give a mean to within σ/√N, and a variance to within σ²·√(2/N)."""
    if run.mean_stderr is None or run.variance_stderr is None:
        return 0
    with np.errstate(all="ignore"):
        counts = np.fmin(run.variance / run.mean_stderr**2, 2 * (run.variance / run.variance_stderr) ** 2)
    return float(np.where(np.isnan(counts), np.inf, counts).min()) / run.chains


def _meaning(analysis: Analysis, found: Findings) -> str:
    """The worst variance ratio, split into what the full batch would give and what the batch adds to that."""
    kernel, names = analysis.kernel, analysis.kernel.target.names
    ratios = analysis.ask(questions.VarianceRatios(UpTo(25)))
    j = _furthest(ratios)
    subject = "The chain's variance" + f" of {names[j]!r}, the furthest off," * (len(ratios) > 1)
    sentence = f"{subject} is {short(ratios[j])} times the posterior's"
    full = Batching("without-replacement", kernel.batching.rows, kernel.batching.rows)
    whole = analysis if kernel.batching.is_full else analysis.on(kernel.changed(batching=full))
    with suppress(BeyondSolver):
        if whole.ask(questions.IsStable()):
            alone = whole.ask(questions.VarianceRatios(UpTo(25)))[j]
            cause = "the update itself" if kernel.update.name == "custom" else "the step size"
            sentence += (
                f": {cause} {change(alone - 1, _LEAST_SHARE)} and the batch {change(ratios[j] - alone, _LEAST_SHARE)}"
            )
    if len(ratios) > 1 and found.worst:
        sentence += f". In the worst direction, {found.worst}, it is {short(found.worst.ratio)} times"
    if biased := analysis.ask(questions.BiasedMeans()):
        sentence += f". The mean of {names[biased[0]]!r} is not the posterior's either"
    return sentence + "."


def _meaning_of_schedule(names: Sequence[str], found: Findings, plan: RunPlan) -> str:
    opening = "The step changes with t, so there is no stationary law."
    if found.final is None or found.posterior is None:
        return opening
    ratios = [own / truth for own, truth in zip(found.final.variance, found.posterior.variance, strict=True)]
    j = _furthest(ratios)
    distance = abs(found.final.mean[j] - found.posterior.mean[j]) / found.posterior.variance[j] ** 0.5
    off = short(distance) if distance.value > 0.001 else "under 0.001"
    subject = f" of {names[j]!r}, the furthest off," * (len(ratios) > 1)
    return (
        f"{opening} After {counted(plan.steps, 'step')} the variance{subject} is {short(ratios[j])} times the "
        f"posterior's, and the mean is off by {off} standard deviations."
    )


def _furthest(ratios: Sequence[Value]) -> int:
    return max(range(len(ratios)), key=lambda j: abs(ratios[j].value - 1) / (ratios[j].value + 1))
