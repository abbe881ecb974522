"""What a report's numbers mean on a posterior that is not Gaussian, and what to beware of."""

from dataclasses import replace
from functools import partial

import numpy as np

from symgrad._base.value import Value
from symgrad._sgmcmc.estimates import attempt
from symgrad._sgmcmc.laws import questions
from symgrad._sgmcmc.laws.analysis import Analysis
from symgrad._sgmcmc.laws.markov import first_order
from symgrad._sgmcmc.laws.markov.discrete import Refined
from symgrad._sgmcmc.laws.markov.refinement import refine
from symgrad._sgmcmc.laws.markov.step import LangevinStep
from symgrad._sgmcmc.laws.markov.transition import TransitionOperator
from symgrad._sgmcmc.laws.operator_solver import WORKING_DIGITS
from symgrad._sgmcmc.models import quadrature
from symgrad._sgmcmc.reports.number_formats import change, short
from symgrad._sgmcmc.results import Direction, Findings, Moments, ReportTable, Run

_HOLDS_MASS = 9.0  # a mode is mentioned if it holds about exp(−9) of the mass, or more


def summary(analysis: Analysis, found: Findings, approximate: str) -> str:
    """`approximate` is the linearised chain's verdict, which stands in where the true one is not known."""
    operator = analysis.ask(questions.MarkovOperator())
    if operator.refined and found.posterior:
        return _meaning(operator, operator.refined, analysis.ask(questions.WorstDirection(WORKING_DIGITS)))
    if analysis.refuses_to_run:
        return f"The chain is unstable at this step size: {operator.stability.reason}. Use a smaller step size."
    if operator.refined:
        return approximate
    return f"{operator.obstacle}, so the chain's true moments are not known. {approximate}".strip()


def notes_on_advice(analysis: Analysis) -> list[str]:
    """What to beware of in a chain whose advice has held."""
    operator = analysis.ask(questions.MarkovOperator())
    notes = on_modes(operator)
    if (verdict := operator.drift_verdict).stable is False:
        notes.append(f"The chain is not stable: {verdict.reason}. At this step size, no run that checked it escaped.")
    return notes


def _meaning(operator: TransitionOperator, refined: Refined, worst: Direction) -> str:
    posterior, law = operator.posterior(WORKING_DIGITS), refined.moments(WORKING_DIGITS)
    step, names, ratio = operator.step, operator.target.names, float(worst.ratio)
    subject = "Until it escapes, the chain's" if operator.stability.may_escape else "The chain's"
    where = f" in the worst direction, {worst}" if len(names) > 1 else ""
    sentence = f"{subject} variance is {short(ratio, about=1)} times the posterior's{where}"
    if len(names) == 1 and step is not None and step.is_noisy:
        whole = attempt(partial(refine, step.on_all_rows(), 7, lambda pair: pair.accuracy < abs(ratio - 1) / 1e4))[0]
        if whole is not None and whole.accuracy < abs(ratio - 1) / 1e4:
            alone = whole.fine.moments[1] / float(posterior.variance[0])
            doubt = 10 * (float(worst.ratio.error) + alone * whole.accuracy)
            sentence += f": the step size {change(alone - 1, doubt)} and the batch {change(ratio - alone, doubt)}"
    gaps = [
        float(own - truth) / float(variance) ** 0.5
        for own, truth, variance in zip(law.mean, posterior.mean, posterior.variance, strict=True)
    ]
    j = int(np.argmax(np.abs(gaps)))
    if not gaps[j]:
        return f"{sentence}. Its mean cannot be told from the posterior's."
    which = f" of {names[j]!r}" * (len(names) > 1)
    side = "above" if gaps[j] > 0 else "below"
    return f"{sentence}. Its mean{which} is {short(abs(gaps[j]), 2)} standard deviations {side} the posterior's."


def bias_table(operator: TransitionOperator, step: LangevinStep) -> ReportTable:
    eta, refined = float(operator.kernel.schedule.constant or 0), operator.refined
    both = _pair(first_order.first_order_moments(step, WORKING_DIGITS)) * eta
    columns = {"first order": both}
    if step.is_noisy:
        alone = _pair(first_order.first_order_moments(step.on_all_rows(), WORKING_DIGITS)) * eta
        columns = {"from the step": alone, "from the batch": both - alone, **columns}
    if refined:
        columns["true"] = _pair(refined.moments(WORKING_DIGITS)) - _pair(operator.posterior(WORKING_DIGITS))
    rows = zip(("mean", "variance"), *([_three_digits(x) for x in column] for column in columns.values()), strict=True)
    return ReportTable("The bias, to first order in the step size:", ("bias of the", *columns), tuple(rows))


def _pair(moments: Moments) -> np.ndarray:
    return np.array([moments.mean[0], moments.variance[0]], dtype=object)


def _three_digits(value: Value) -> Value | str:
    return replace(value, digits=min(value.digits, 3)) if value.value else "0"


def on_modes(operator: TransitionOperator) -> list[str]:
    count = len(quadrature.massive_modes(operator.target, float(operator.kernel.temperature), _HOLDS_MASS))
    note = f"The posterior has {count} modes that hold mass. The linearised chain sees only the highest."
    return [note] if count > 1 else []


def on_stability(operator: TransitionOperator) -> list[str]:
    verdict, refined = operator.stability, operator.refined
    if (verdict.stable is False and not verdict.may_escape) or not operator.kernel.is_homogeneous:
        return []
    opening = {True: "The chain is stable", False: "The chain is not stable", None: "Stability is undecided"}
    notes = [f"{opening[verdict.stable]}: {verdict.reason}."]
    if refined and (rate := operator.escape_rate) is not None:
        if rate.value:
            notes.append(f"Its chance of escape is {rate} in each step, or once in about {1 / float(rate):.1g} steps.")
        elif refined.is_leaking(within=0.5):
            notes.append(f"Its chance of escape is roughly {refined.fine.leak:.0e} in each step.")
        else:
            notes.append(
                f"Escape is too rare to compute: its chance is below {2 * float(rate.error):.0e} in each step."
            )
    return notes


def on_digits(refined: Refined, law: Moments, digits: int) -> list[str]:
    is_short = any(value.digits < digits for value in (*law.mean, *law.variance))
    fewer = ", which leaves fewer digits than were asked for" if is_short else ""
    return [
        f"The chain's moments come from its transition operator, on {len(refined.fine.points):,} points. A coarser "
        f"grid on a smaller region puts their error at {refined.accuracy:.0e} of the law's spread{fewer}."
    ]


def on_missed_mode(operator: TransitionOperator, run: Run | None) -> str:
    """Says so if the start or the run leads to a higher mode than the search found. Otherwise it is empty."""
    target, seen = operator.target, [np.array([operator.kernel.start], dtype=float)]
    if run is not None:
        draws = run.trace[1].reshape(-1, target.size)
        seen.append(draws[:: len(draws) // 50 + 1])
    if (higher := target.higher_mode(np.concatenate(seen))) is None:
        return ""
    place = ",".join(f"{x:.6g}" for x in higher)
    return f"There is no linearised chain: the density is higher near {place} than at any mode that the search found."


def on_start(operator: TransitionOperator) -> list[str]:
    if np.isfinite(operator.target.energy(np.array([operator.kernel.start], dtype=float))).all():
        return []
    mode = ",".join(f"{x:.3g}" for x in operator.target.modes[0].point)
    return [f"The log-density is not a finite real number at the start. Start nearer the mode, which is at {mode}."]
