"""symgrad sgld"""

from __future__ import annotations

from functools import partial
from json import dumps, loads
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import symgrad
from symgrad._cli import chain_options as options
from symgrad._cli import model_options as model
from symgrad._cli import output, verdicts


def sgld(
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
    step_size: Annotated[
        str, typer.Option(help="The step size eta, or a schedule in t such as '0.01/t'.", metavar="NUMBER")
    ],
    batch_size: options.BatchSize = None,
    batching: options.Batching = "without-replacement",
    sampler: options.Sampler = None,
    friction: options.Friction = None,
    update: options.Update = None,
    preconditioner: options.Preconditioner = None,
    temperature: options.Temperature = "1",
    steps: Annotated[int | None, options.count("Steps in each chain. [default: 10000]")] = None,
    burn_in: Annotated[int | None, options.count("Steps to drop. [default: half]")] = None,
    start: options.Start = "0",
    chains: Annotated[int | None, options.count("Chains to run; 0 for exact results alone. [default: 4]")] = None,
    seed: Annotated[int, typer.Option(help="The seed of the run.")] = 0,
    digits: Annotated[int | None, typer.Option(help="Digits of exact results. [default: 6, or 15 in JSON]")] = None,
    json: options.Json = False,
    plot: Annotated[Path | None, typer.Option(help="Write the figures, as .pdf, .png or .svg.")] = None,
    coefficient: Annotated[
        str | None, typer.Option(help="The coefficient to plot. [default: the worst]", metavar="NAME")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write the report, as .tex, .md or .txt.")] = None,
    csv: Annotated[Path | None, typer.Option(help="Write the main table as CSV.")] = None,
    derivation: Annotated[Path | None, typer.Option(help="Write the derivation, as .tex, .md or .txt.")] = None,
    save_draws: Annotated[Path | None, typer.Option(help="Write the draws as .npy: chain, draw, coefficient.")] = None,
    draws: Annotated[Path | None, typer.Option(help="Test your own draws, as .npy: chain, draw, coefficient.")] = None,
    thin: Annotated[int | None, options.count("The steps between draws that are saved or tested.")] = None,
    alpha: verdicts.Alpha = verdicts.ALPHA,
    rounding: verdicts.Rounding = None,
    time_limit: output.TimeLimit = None,
) -> None:
    """Say exactly what a stochastic-gradient sampler does on a posterior, and run it or test your draws of it."""
    output.check_target(plot, *output.FIGURES, source=data)
    output.check_target(csv, source=data)
    output.check_target(derivation, ".tex", ".md", ".txt", source=data)
    output.check_target(report, ".tex", ".md", ".txt", source=data)
    output.check_target(save_draws, ".npy", source=data)
    written = [path for path in (plot, csv, derivation, report, save_draws) if path]
    for k, path in enumerate(written):
        if path.resolve() in (other.resolve() for other in written[:k]):
            raise symgrad.InputError(f"Two outputs both name {str(path)!r}. Give each a file of its own.")
        output.check_target(path, source=draws)
        output.check_target(path, source=options.file_of(preconditioner))
    if not draws and ((thin is not None and not save_draws) or rounding is not None or alpha != verdicts.ALPHA):
        raise symgrad.InputError(
            "--thin, --alpha and --rounding are settings of a check. Give its file with --draws. --thin also thins "
            "what --save-draws writes."
        )
    if coefficient is not None and not plot:
        raise symgrad.InputError("--coefficient chooses what --plot draws. Give a file for it, such as --plot fig.pdf.")
    own = symgrad.testing.read_draws(draws) if draws else None
    chains = chains if chains is not None else 0 if draws else 4
    if save_draws and not chains:
        raise symgrad.InputError("No chain is run, so --save-draws has nothing to save. Give --chains 1 or more.")
    with output.limited(time_limit):
        with output.progress("sgld") as progress:
            chain = symgrad.Chain(
                model.read_model(data, model.Flags.of(context)),
                step_size=step_size,
                batch_size=batch_size,
                batching=batching,
                sampler=sampler,
                update=update,
                friction=friction,
                start=start,
                preconditioner=preconditioner,
                temperature=temperature,
            )
            if coefficient not in (None, *chain.model.names):
                names = ", ".join(chain.model.names)
                raise symgrad.InputError(f"Unknown coefficient {coefficient!r}. Choose from: {names}.")
            outcome = None
            if own is not None:
                last = steps if chain.step_size.free_symbols else None  # a schedule has no stationary law
                outcome = verdicts.outcome_of(
                    lambda: symgrad.testing.assert_chain(
                        own, chain, burn_in=burn_in, thin=thin, alpha=alpha, rounding=rounding, steps=last
                    )
                )
            steps_taken = chain.derivation if derivation else None
            found = chain.report(
                steps=steps if steps is not None else 10_000 if own is None else np.atleast_2d(own).shape[1],
                burn_in=burn_in,
                chains=chains,
                seed=seed,
                thin=thin if save_draws and thin is not None else 1,
                digits=(15 if json else 6) if digits is None else digits,
                keep_draws=save_draws is not None,
                progress=progress,
            )
        if outcome is None:
            output.show(found.json() if json else found)
        elif json:
            output.show(dumps({**loads(found.json()), "check": outcome.fields()}, indent=2))
        else:
            output.show(f"{found}\n\n{outcome.message}")
        if plot:  # first, since it is the last work that can be refused
            chosen = {} if coefficient is None else {"coefficient": coefficient}
            symgrad.plots.save(symgrad.plots.overview(found, **chosen), plot)
        if derivation and steps_taken:
            steps_taken.save(derivation)
        if csv:
            symgrad.write_file(csv, found.csv())
        if report:
            found.save(report)
        if save_draws and found.sampled and found.sampled.draws is not None:
            symgrad.write_file(save_draws, partial(np.save, arr=found.sampled.draws))
        elif save_draws:
            output.say(f"symgrad: nothing was sampled, so {save_draws} was not written.")
    if outcome:
        outcome.exit_if_failed()
