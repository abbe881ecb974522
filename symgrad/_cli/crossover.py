"""symgrad crossover"""

from typing import Annotated

import symgrad
from symgrad._cli import answers, output, sweeps
from symgrad._cli import estimator_options as estimators
from symgrad._cli import gradient_options as options


def crossover(
    cost: options.Cost,
    measure: options.Measures,
    wrt: Annotated[str, options.option("The gradient's parameter.", "NAME")],
    over: Annotated[str, options.option("The range: k=0.5:5, or k=0.5:5:200 for a finer scan.", "RANGE")],
    at: options.At = None,
    estimator: Annotated[
        list[str] | None, options.option("Give this twice. [default: pathwise and score]", "NAME")
    ] = None,
    samples: estimators.Samples = None,
    baseline: estimators.Baseline = None,
    temperature: estimators.Temperature = None,
    loss: estimators.Loss = None,
    reparameterized: estimators.Reparameterized = False,
    hard: estimators.Hard = False,
    detach_log_p: estimators.DetachLogP = False,
    by: Annotated[str, options.option("mse (the default), variance or equal-cost-variance.", "NAME")] = "mse",
    digits: Annotated[int | None, options.option("Significant digits. [default: 6, or 15 in JSON]", "INTEGER")] = None,
    method: options.Method = "auto",
    json: options.Json = False,
    time_limit: output.TimeLimit = None,
) -> None:
    """Find where one gradient estimator overtakes another as a parameter varies."""
    named = estimator or ["pathwise", "score"]
    if len(named) != 2:
        raise symgrad.InputError(f"A crossover is between two estimators; got {len(named)}. Give --estimator twice.")
    with output.limited(time_limit), output.progress("crossover") as progress:
        problem = options.read_problem(cost, measure)
        groups = estimators.Selection(
            named, samples, baseline, temperature, loss, reparameterized, hard, detach_log_p
        ).build(problem, [wrt])
        point = options.read_point(at, known := estimators.parameters(groups))
        span = sweeps.SweepRange.read(over, point, known)
        ((first, second),) = groups.values()
        found = problem.crossover(
            first.choice,
            second.choice,
            wrt=options.as_argument(wrt),
            over={span.name: (span.low, span.high)},
            at=point,
            by=by,
            digits=(15 if json else 6) if digits is None else digits,
            method=method,
            points=span.points or 17,
            progress=progress,
        )
    if json:
        crossings = [answers.plain(crossing) for crossing in found.crossings]
        answers.show_json(
            {"over": found.parameter, "crossings": crossings, "winners": found.winners, "resolution": found.resolution}
        )
    else:
        output.show(found)
