"""Where the posterior's moments cannot be computed, a run is held against a Metropolis-corrected reference run."""

import math
from functools import partial

import numpy as np

from symgrad._sgmcmc.estimates import attempt
from symgrad._sgmcmc.laws.markov.transition import TransitionOperator
from symgrad._sgmcmc.reports.number_formats import short
from symgrad._sgmcmc.results import MOST_ROWS, Findings, ReferenceRun, ReportTable, Run, with_standard_error
from symgrad._sgmcmc.runs.comparison import Marginals
from symgrad._sgmcmc.runs.reference import sample_posterior
from symgrad._sgmcmc.runs.simulate import Progress

_DRAWS = 6400
_VARIANCE_SLACK, _MEAN_SLACK = 0.1, 0.25  # a share of the variance, and standard deviations: less does not matter
_CLEAR_GAP = 3.0  # standard errors past that slack
_MOST_DOUBT = 0.25  # the standard error of a ratio of variances, over that ratio


def findings(operator: TransitionOperator, run: Run, progress: Progress | None) -> Findings:
    """The reference, a table of both, and the verdict as a note."""
    target, temperature = operator.target, float(operator.kernel.temperature)
    draws, reason = attempt(partial(sample_posterior, target, temperature, _DRAWS, progress))
    if draws is None:
        return Findings(notes=(f"Nothing vouches for the run. {reason}",))
    with np.errstate(all="ignore"):  # a frozen run has no variance
        return _compared(target.names, run, draws.along(np.eye(target.size)))


def _compared(names: tuple[str, ...], run: Run, truth: Marginals) -> Findings:
    ratios = run.variance / truth.variance
    agrees, verdict = None, "The run is too short to be held against the reference."
    if run.mean_stderr is not None and run.variance_stderr is not None:
        doubts = np.hypot(run.variance_stderr / run.variance, truth.variance_error / truth.variance)
        shifts = np.abs(run.mean - truth.mean) / np.sqrt(truth.variance)
        shift_errors = np.hypot(run.mean_stderr, truth.mean_error) / np.sqrt(truth.variance)
        # In logarithms, since a few throws make a run's standard error as large as its variance.
        wide = np.abs(np.log(ratios)) - math.log1p(_VARIANCE_SLACK) - _CLEAR_GAP * np.nan_to_num(doubts)
        shifted = shifts - _MEAN_SLACK - _CLEAR_GAP * shift_errors
        if max(wide.max(), shifted.max()) > 0:
            j = int(wide.argmax() if wide.max() > 0 else shifted.argmax())
            fault = (
                f"its variance of {names[j]!r} is {short(ratios[j], about=1)} times the reference's"
                if wide.max() > 0
                else f"its mean of {names[j]!r} is {short(shifts[j], 2)} standard deviations from the reference's"
            )
            agrees, verdict = False, f"The run disagrees with the reference: {fault}. Do not trust it; ask for advice."
        elif doubts.max() <= _MOST_DOUBT:
            agrees = True
            verdict = (
                f"The run agrees with the reference: no variance is off by more than {np.abs(ratios - 1).max():.0%}, "
                f"where two standard errors are up to {2 * doubts.max():.0%}."
            )
    reference = ReferenceRun(truth.mean, truth.mean_error, truth.variance, truth.variance_error, agrees)
    return Findings(reference=reference, notes=(verdict,), _tables=(_table(names, run, reference),))


def _table(names: tuple[str, ...], run: Run, reference: ReferenceRun) -> ReportTable:
    def cells(j: int, quantity: str) -> list[str]:
        pairs = ((getattr(each, quantity), getattr(each, f"{quantity}_stderr")) for each in (run, reference))
        return [with_standard_error(values[j], None if errors is None else errors[j]) for values, errors in pairs]

    ratios = run.variance / reference.variance
    order = np.argsort(-np.abs(np.log(ratios)), kind="stable")[:MOST_ROWS]
    rows = tuple((names[j], short(ratios[j]), *cells(j, "variance"), *cells(j, "mean")) for j in order)
    some = f", for the worst {MOST_ROWS} of the {len(names):,} coefficients" * (len(names) > MOST_ROWS)
    return ReportTable(
        f"Both sampled: the run, and a reference for the real posterior that has a Metropolis correction{some}.",
        ("coefficient", "ratio", "run's variance", "reference variance", "run's mean", "reference mean"),
        rows,
    )
