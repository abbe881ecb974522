"""The linearised chain in a report: an approximation, marked as one, and held against the true law or the run.

The prior and each row's log-likelihood are replaced by their second-order Taylor polynomials at the mode. The linear
model's solvers are exact for that model, whatever its size.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from symgrad._base.value import Value
from symgrad._sgmcmc.digits import UpTo
from symgrad._sgmcmc.estimates import attempt
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.laws import questions
from symgrad._sgmcmc.laws.analysis import Analysis
from symgrad._sgmcmc.models.eigenbasis import Eigenbasis
from symgrad._sgmcmc.models.float_results import FloatResults
from symgrad._sgmcmc.reports.number_formats import short
from symgrad._sgmcmc.results import MOST_ROWS, Direction, Linearized, Moments, ReportTable, Run, with_standard_error

_CLEAR_GAP = 4.0  # standard errors; chance passes that once in 100 reports of 100 coefficients
_VARIANCE_SLACK, _MEAN_SLACK = 0.05, 0.25  # a share of the variance, and standard deviations: less does not matter
_MOST_DOUBT = 0.5  # two standard errors over the variance; past this, the standard errors mean little


@dataclass(frozen=True)
class LinearizedChain:
    results: Linearized | None = None
    summary: str = ""
    notes: tuple[str, ...] = ()
    tables: tuple[ReportTable, ...] = ()


def approximate(
    true: Analysis, digits: int, posterior: Moments | None, law: Moments | None, run: Run | None, *, shows_run: bool
) -> LinearizedChain:
    """`posterior` and `law` are the true moments, where they are known. `shows_run` puts the run in the table."""
    kernel, analysis, digits = true.kernel, true.linearized(), UpTo(digits)
    laplace, reason = attempt(lambda: _laplace(kernel, digits))
    if laplace is None:
        return LinearizedChain(notes=(f"There is no linearised chain. {reason}",))
    chain, reason = attempt(lambda: analysis.ask(questions.Stationary(digits)))
    edge = attempt(lambda: analysis.ask(questions.MaxStepSize(digits)))[0]
    worst = attempt(lambda: analysis.ask(questions.WorstDirection(digits)))[0] if chain else None
    covariance, ratio = chain.covariance if chain else None, worst.ratio if worst else None
    results = Linearized(laplace.mean, laplace.covariance, covariance, edge, ratio)
    if worst:
        summary = _verdict(worst, len(laplace.mean))
    else:
        summary = "The linearised chain, an approximation, is unstable at this step size." * (not reason)
    notes = [summary] * bool(law and summary)
    if reason and kernel.is_homogeneous and not law:  # beside a true law, its advice to sample would mislead
        notes.append(f"The linearised chain has no variances. {reason}")
    if edge:
        notes.append(f"The linearised chain's largest stable step size is {edge}. That is an approximation too.")
    if chain and run and not law:
        notes.append(_against_run(kernel.target.names, chain, run))
    table = _table(kernel.target.names, laplace, chain, posterior, law, run if shows_run else None)
    return LinearizedChain(results, summary, tuple(notes), (table,))


def _laplace(kernel: Kernel, digits: int) -> Moments:
    """The mode, and the temperature times the inverse of the Hessian there, in float64."""
    return FloatResults().laplace(Eigenbasis.shared(kernel.target.quadratic), float(kernel.temperature), digits)


def _verdict(worst: Direction, size: int) -> str:
    where = f" in the worst direction, {worst}" * (size > 1)
    ratio = short(float(worst.ratio), about=1)
    return (
        f"Linearised at the mode, which is an approximation, the chain's variance is {ratio} times the "
        f"posterior's{where}."
    )


def _table(
    names: tuple[str, ...],
    laplace: Moments,
    chain: Moments | None,
    posterior: Moments | None,
    law: Moments | None,
    run: Run | None,
) -> ReportTable:
    columns: dict[str, Sequence[str | Value]] = {"posterior variance": laplace.variance}
    order = np.arange(len(names))
    if chain:
        ratios = np.array(chain.variance, dtype=float) / np.array(laplace.variance, dtype=float)
        columns = {"ratio": [short(ratio, about=1) for ratio in ratios], **columns, "chain variance": chain.variance}
        order = np.argsort(-ratios, kind="stable")
    means: dict[str, Sequence[str | Value]] = {"mode": laplace.mean}
    if law and posterior:
        pairs = zip(law.variance, posterior.variance, strict=True)
        means["true ratio"] = [short(float(own) / float(truth), about=1) for own, truth in pairs]
    elif run:
        columns["sampled variance"] = _sampled(run.variance, run.variance_stderr)
        means["sampled mean"] = _sampled(run.mean, run.mean_stderr)
    columns |= means
    rows = tuple((names[j], *(column[j] for column in columns.values())) for j in order[:MOST_ROWS])
    some = f", for the worst {MOST_ROWS} of the {len(names):,} coefficients" * (len(names) > MOST_ROWS)
    caption = f"An approximation: the mode, and the variances of the model that is linearised there{some}."
    return ReportTable(caption, ("coefficient", *columns), rows)


def _sampled(values: np.ndarray, errors: np.ndarray | None) -> list[str]:
    return [with_standard_error(value, None if errors is None else errors[j]) for j, value in enumerate(values)]


def _against_run(names: tuple[str, ...], chain: Moments, run: Run) -> str:
    if run.mean_stderr is None or run.variance_stderr is None:
        return "The run has no standard errors, so it cannot test the approximation."
    if (2 * run.variance_stderr > _MOST_DOUBT * run.variance).any():
        return "The run is too short to test the approximation."
    mean, variance = np.array(chain.mean, dtype=float), np.array(chain.variance, dtype=float)
    changes, shifts = run.variance / variance - 1, (run.mean - mean) / np.sqrt(variance)
    is_wide = np.abs(changes) > np.maximum(_CLEAR_GAP * run.variance_stderr / variance, _VARIANCE_SLACK)
    is_shifted = np.abs(shifts) > np.maximum(_CLEAR_GAP * run.mean_stderr / np.sqrt(variance), _MEAN_SLACK)
    if is_wide.any():
        j = int(np.argmax(np.abs(changes) * is_wide))
        fault = f"its variance of {names[j]!r} is {short(1 + changes[j], about=1)} times the linearised chain's"
    elif is_shifted.any():
        j = int(np.argmax(np.abs(shifts) * is_shifted))
        fault = (
            f"its mean of {names[j]!r} is {short(abs(shifts[j]), 2)} standard deviations from the linearised chain's"
        )
    else:
        return (
            f"The run agrees with the approximation: no variance is off by more than {np.abs(changes).max():.1%}, "
            f"where two standard errors are up to {(2 * run.variance_stderr / variance).max():.1%}."
        )
    return f"The run disagrees with the approximation: {fault}. That does not say which is nearer the posterior."
