"""symgrad advise"""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

import symgrad
from symgrad._cli import chain_options as options
from symgrad._cli import model_options as model
from symgrad._cli import output

# The options that the advice does not pass on to `symgrad sgld`.
_OWN = {"excess", "criterion", "tolerance", "budget", "power", "discard", "digits", "json", "plot"}


def advise(
    context: typer.Context,
    data: model.Data = None,
    *,
    target: model.Target = None,
    likelihood: model.Likelihood = None,
    prior_variance: model.PriorVariance = None,
    prior_mean: model.PriorMean = None,
    noise_variance: model.NoiseVariance = None,
    features: model.Features = None,
    categorical: model.Categorical = None,
    offset: model.Offset = None,
    missing: model.Missing = None,
    intercept: model.Intercept = False,
    positive: model.Positive = None,
    log_prior: model.LogPrior = None,
    log_likelihood: model.LogLikelihood = None,
    parameters: model.Parameters = None,
    excess: Annotated[str, typer.Option(help="How far a variance may pass the posterior's: 0.1 or 10%.")] = "10%",
    criterion: Annotated[
        str, typer.Option(help="Hold the excess in every 'direction', or for each 'coefficient'.", metavar="NAME")
    ] = "direction",
    batch_size: options.BatchSize = None,
    batching: options.Batching = "without-replacement",
    sampler: options.Sampler = None,
    friction: options.Friction = None,
    update: options.Update = None,
    preconditioner: options.Preconditioner = None,
    temperature: options.Temperature = "1",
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
    """Choose a sampler's step size, friction, preconditioner and burn-in, or the best run for a budget."""
    output.check_target(plot, *output.FIGURES, source=data)
    output.check_target(plot, source=options.file_of(preconditioner))
    if plot and budget is None:
        raise symgrad.InputError("--plot draws the error for a budget. Give one, such as --budget 1000000.")
    with output.limited(time_limit), output.progress("advise") as progress:
        advice = symgrad.advise(
            model.read_model(data, model.Flags.of(context)),
            excess=excess,
            criterion=criterion,
            tolerance=tolerance,
            budget=budget,
            power=power,
            discard=discard,
            digits=digits,
            progress=progress,
            batch_size=batch_size,
            batching=batching,
            sampler=sampler,
            update=update,
            friction=friction,
            start=start,
            preconditioner=preconditioner,
            temperature=temperature,
        )
    output.show(advice.json() if json else f"{advice}\n\nTo run it:\n\n  {_command(context, advice)}")
    if plot:
        symgrad.plots.save(symgrad.plots.error_map(advice.best), plot)


def _command(context: typer.Context, advice: symgrad.Advice) -> str:
    """The `symgrad sgld` command that follows the best advice, within any budget."""
    best, defaults = advice.best, {part.name: part.default for part in context.command.params}
    given = {name: value for name, value in context.params.items() if name not in _OWN and value != defaults[name]}
    if best is not advice and isinstance(best.chain.preconditioner, str):
        given["preconditioner"] = best.chain.preconditioner
    if best is advice.control_variate:
        given["sampler"] = best.chain.sampler
    if best.chain.friction is not None and (best is not advice or given.get("friction", "auto") == "auto"):
        given["friction"] = f"{float(best.chain.friction):g}"
    if plan := best.budget:
        given |= {"batch_size": plan.chain.batch_size, "step_size": f"{float(plan.chain.step_size):g}"}
        given |= {"steps": plan.steps, "burn_in": plan.burn_in, "chains": 1}
    else:
        given |= {"step_size": best.step_size, "steps": best.steps, "burn_in": best.burn_in}
    words = [str(given.pop("data"))] if "data" in given else []
    for name, value in given.items():
        flag = f"--{name.replace('_', '-')}"
        words += [flag] if value is True else [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
    return shlex.join(["symgrad", "sgld", *words])
