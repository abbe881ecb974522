"""All that a report says about a chain. The numbers are the solvers' answers, whatever the model."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from symgrad._base.errors import NoAnswer
from symgrad._sgmcmc.digits import UpTo
from symgrad._sgmcmc.estimates import attempt
from symgrad._sgmcmc.laws import questions
from symgrad._sgmcmc.laws.analysis import Analysis
from symgrad._sgmcmc.models import quadrature
from symgrad._sgmcmc.models.base import BaseModel
from symgrad._sgmcmc.refusals import BeyondSolver, NoMethod
from symgrad._sgmcmc.reports import beside_reference, escape, linearization, posterior_remarks, remarks
from symgrad._sgmcmc.results import Findings, Moments, Run, RunPlan
from symgrad._sgmcmc.runs.simulate import Progress

T = TypeVar("T")

# With a constant step, a chain that is still far from its limit is followed for so many coefficients, or so much work.
_FEW_COEFFICIENTS, _LITTLE_WORK = 12, 5 * 10**9
_SETTLED = 50  # relaxation times, after which the start is lost in float64's rounding


def with_run(
    model: BaseModel,
    analysis: Analysis,
    plan: RunPlan,
    digits: int,
    sample: Callable[[], tuple[Run | None, list[str]]],
    progress: Progress | None,
) -> tuple[Findings, Run | None]:
    """The findings and the run. `sample` makes that run if there can be one, and says why it failed if it did."""
    kernel = analysis.kernel
    if kernel.target.is_gaussian:  # exact results come before a long run, since they may be refused
        posterior = model.posterior(digits=digits, temperature=kernel.temperature)
        found = remarks.explained(analysis, _answers(analysis, posterior, plan, digits), plan)
        run, notes = sample()
    else:  # the approximation is held against the run
        run, notes = sample()
        operator = analysis.ask(questions.MarkovOperator())
        with analysis.locked("The report"):
            is_small = operator.target.size <= quadrature.MOST_PARAMETERS
            truth = attempt(partial(operator.posterior, digits)) if is_small else (None, "")
        # The reference is a run, so the time limit does not apply to it.
        sampled = beside_reference.findings(operator, run, progress) if run and not truth[0] else Findings()
        with analysis.locked("The report"):
            found = _beside_linearization(analysis, truth, sampled, run, plan, digits)
    with suppress(NoAnswer):  # a side result, which may be known where the law is not
        found = replace(found, leading_order=analysis.ask(questions.OrderOfBias(digits)))
    if plan.chains and (analysis.obstacle or not analysis.is_homogeneous):
        notes += remarks.on_run_without_limit(analysis, run)
    elif run and not kernel.target.is_gaussian:
        notes += remarks.on_length(analysis, plan)
    return replace(found, notes=tuple(dict.fromkeys([*found.notes, *notes, *kernel.target.notes]))), run


def _answers(analysis: Analysis, posterior: Moments | None, plan: RunPlan, digits: int) -> Findings:
    """The exact results. Their notes say why any is missing."""
    kernel, found, missing = analysis.kernel, Findings(posterior=posterior), []

    def optional(question: questions.InDigits[T]) -> T | None:
        """What is not the report's main result may come with fewer digits, or be left out."""
        with suppress(BeyondSolver):
            return analysis.ask(question)
        try:
            return analysis.ask(replace(question, digits=UpTo(digits)))
        except NoMethod:  # nobody expects it of such a chain
            return None
        except BeyondSolver as refusal:
            missing.append(str(refusal))
            return None

    if analysis.obstacle:
        return found
    if analysis.is_homogeneous:
        found = replace(
            found,
            stationary=analysis.ask(questions.Stationary(digits)),
            metastable=analysis.ask(questions.Metastable(digits)),
            max_step_size=optional(questions.MaxStepSize(digits)),
            stable=analysis.ask(questions.IsStable()),
            fourth_moment=analysis.ask(questions.HasFourthMoment()),
        )
        if found.stationary or found.metastable:
            found = replace(
                found,
                variance_ratio=optional(questions.VarianceRatios(digits)) if posterior else None,
                worst=optional(questions.WorstDirection(digits)) if posterior and found.stationary else None,
                autocorrelation_time=optional(questions.AutocorrelationTimes(digits)),
            )
        with suppress(NoAnswer):  # it is a side result here
            found = replace(found, final=_final_if_cheap(analysis, bool(found.stable), plan.steps, digits))
    else:
        found = replace(found, final=optional(questions.Final(digits, plan.steps)))
        with suppress(BeyondSolver):  # an update that holds t has no largest step
            found = replace(found, max_step_size=analysis.ask(questions.MaxStepSize(UpTo(digits))))
    if kernel.target.size == 1 and kernel.batching.is_independent:
        mean, square = (optional(questions.AverageError(digits, plan, power, 0)) for power in (1, 2))
        found = replace(found, mean=mean, second_moment=square)
    return replace(found, notes=tuple(missing))


def _final_if_cheap(analysis: Analysis, is_stable: bool, steps: int, digits: int) -> Moments | None:
    d, rows = analysis.kernel.target.size, analysis.kernel.target.rows
    if d <= _FEW_COEFFICIENTS:
        return analysis.ask(questions.Final(digits, steps))
    is_short = steps * (rows * d * d + 10**6) <= _LITTLE_WORK
    if is_short or (is_stable and steps * analysis.ask(questions.DecayRate()) > _SETTLED):
        return analysis.ask(questions.Final(UpTo(digits), steps))
    return None


def _beside_linearization(
    analysis: Analysis,
    truth: tuple[Moments | None, str],
    sampled: Findings,
    run: Run | None,
    plan: RunPlan,
    digits: int,
) -> Findings:
    """Where the posterior is not Gaussian: the true laws where they are known, and two approximations.

    `truth` is the posterior or why there is none, and `sampled` is what a reference run says in its place.
    """
    operator, (posterior, no_posterior) = analysis.ask(questions.MarkovOperator()), truth
    found = _answers(analysis, posterior, plan, digits)
    law, slopes, shares = found.stationary or found.metastable, None, None
    if posterior and operator.has_first_order and operator.step is not None:
        slopes = attempt(partial(analysis.ask, questions.FirstOrder(digits)))[0]
        shares = attempt(partial(posterior_remarks.bias_table, operator, operator.step))[0]
    if missed := posterior_remarks.on_missed_mode(operator, run):
        approximation = linearization.LinearizedChain(notes=(missed,))
    else:
        approximation = linearization.approximate(
            analysis, digits, posterior, law, run, shows_run=not sampled.reference
        )
    notes = [no_posterior] if no_posterior and no_posterior.rstrip(".") != operator.obstacle else []
    notes += posterior_remarks.on_stability(operator)
    if operator.stability.stable is False and operator.stability.may_escape and not law:
        notes += escape.outlook(analysis.kernel, operator.target)
    notes += [*posterior_remarks.on_modes(operator), *approximation.notes]
    if operator.refined and law:
        notes += posterior_remarks.on_digits(operator.refined, law, digits)
    if plan.chains:
        notes += posterior_remarks.on_start(operator)
    return replace(
        found,
        stable=operator.stability.stable,  # these two are known even where the law is not
        fourth_moment=operator.fourth_moment,
        first_order=slopes,
        linearized=approximation.results,
        reference=sampled.reference,
        summary=posterior_remarks.summary(analysis, found, approximation.summary),
        notes=(*sampled.notes, *notes, *found.notes),
        _tables=tuple(table for table in (shares, *approximation.tables, *sampled._tables) if table),
    )
