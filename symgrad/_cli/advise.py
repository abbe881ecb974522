"""symgrad advise"""

from pathlib import Path
from typing import Annotated

import typer

import symgrad
from symgrad._cli import chain_options as options
from symgrad._cli import output


def advise(
    data: options.Data,
    target: options.Target,
    prior_variance: options.PriorVariance,
    noise_variance: options.NoiseVariance,
    excess: Annotated[str, typer.Option(help="How far a variance may pass the posterior's: 0.1 or 10%.")] = "10%",
    batch_size: options.BatchSize = None,
    features: options.Features = None,
    intercept: options.Intercept = False,
    batching: options.Batching = "without-replacement",
    sampler: options.Sampler = None,
    friction: options.Friction = None,
    update: options.Update = None,
    start: options.Start = "0",
    tolerance: Annotated[str, typer.Option(help="Standard deviations of error left after the burn-in.")] = "0.1",
    budget: Annotated[int | None, options.count("Per-datum gradient evaluations to plan a run for.")] = None,
    power: Annotated[int, typer.Option(help="The budget's run averages theta to this power: 1 or 2.")] = 2,
    discard: Annotated[str, typer.Option(help="The share of the budget's run that is burn-in.")] = "0.5",
    digits: Annotated[int, typer.Option(help="Digits of the results.")] = 4,
    json: options.Json = False,
    plot: Annotated[Path | None, typer.Option(help="Write the budget's error map, as .pdf, .png or .svg.")] = None,
    time_limit: output.TimeLimit = None,
) -> None:
    """Choose a sampler's step size and burn-in, or the best run for a budget."""
    output.check_target(plot, *output.FIGURES, source=data)
    if plot and budget is None:
        raise symgrad.InputError("--plot draws the error for a budget. Give one, such as --budget 1000000.")
    with output.limited(time_limit), output.progress("advise"):
        advice = symgrad.advise(
            options.read_model(data, target, prior_variance, noise_variance, features, intercept),
            excess=excess,
            tolerance=tolerance,
            budget=budget,
            power=power,
            discard=discard,
            digits=digits,
            batch_size=batch_size,
            batching=batching,
            sampler=sampler,
            update=update,
            friction=friction,
            start=start.split(","),
        )
    output.show(advice.json() if json else advice)
    if plot:
        symgrad.plots.save(symgrad.plots.error_map(advice), plot)
