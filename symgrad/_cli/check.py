"""symgrad check"""

from functools import partial
from json import dumps
from pathlib import Path
from typing import Annotated

import symgrad
from symgrad._cli import estimator_options, output, verdicts
from symgrad._cli import gradient_options as options


def check(
    cost: options.Cost,
    measure: options.Measures,
    draws: Annotated[Path, options.option("Your per-sample gradients, as .npy or CSV; - is standard input.", "FILE")],
    wrt: Annotated[str | None, options.option("The gradient's parameter, or a list such as t,w.", "NAME")] = None,
    at: options.At = None,
    estimator: Annotated[str | None, options.option("Check the variance too, as this estimator's.", "NAME")] = None,
    samples: estimator_options.Samples = None,
    baseline: estimator_options.Baseline = None,
    temperature: estimator_options.Temperature = None,
    loss: estimator_options.Loss = None,
    reparameterized: estimator_options.Reparameterized = False,
    hard: estimator_options.Hard = False,
    detach_log_p: estimator_options.DetachLogP = False,
    column: Annotated[str | None, options.option("The column of draws, if the file has several.", "NAME")] = None,
    alpha: verdicts.Alpha = verdicts.ALPHA,
    rounding: verdicts.Rounding = None,
    json: options.Json = False,
    time_limit: output.TimeLimit = None,
) -> None:
    """Test your own gradient draws against the exact answer. The status is 1 if they fail."""
    values = symgrad.testing.read_draws(draws, column=column)
    with output.limited(time_limit):
        problem = options.read_problem(cost, measure)
        name, *others = options.read_wrts(problem, None if wrt is None else [wrt])
        if others:
            raise symgrad.InputError(f"Say which gradient the draws estimate: --wrt {' or '.join([name, *others])}.")
        selection = estimator_options.Selection(
            [estimator or ""], samples, baseline, temperature, loss, reparameterized, hard, detach_log_p
        )
        if estimator is not None:
            chosen = selection.build(problem, [name])[name][0].estimator
            point = options.read_point(at, chosen.variance().parameters)
            test = partial(symgrad.testing.assert_estimator, values, chosen)
        elif selection.flags:
            raise symgrad.InputError("An estimator's options were given, but no estimator. Name it with --estimator.")
        else:
            point = options.read_point(at, problem.parameters)
            test = partial(symgrad.testing.assert_unbiased, values, problem, wrt=options.as_argument(name))
        outcome = verdicts.outcome_of(lambda: test(at=point, alpha=alpha, rounding=rounding))
    output.show(dumps(outcome.fields(), indent=2) if json else outcome.message)
    outcome.exit_if_failed()
