"""The options that say which model a sampler runs on: a regression on a data file, or the user's own formulas."""

from __future__ import annotations

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import typer

import symgrad

_OWN = ("log_prior", "log_likelihood", "parameters", "missing")


def _option(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar, show_default=False)


Data = Annotated[
    Path | None,
    typer.Argument(help="A table with a header, such as a CSV file. --log-prior alone needs none.", show_default=False),
]
Target = Annotated[str | None, _option("The column to predict.", "NAME")]
Likelihood = Annotated[str | None, _option("gaussian (the default), logistic or poisson.", "NAME")]
PriorVariance = Annotated[
    str | None, _option("One prior variance, or one for each coefficient, the intercept first; inf is flat.", "X,Y")
]
PriorMean = Annotated[str | None, _option("One prior mean, or one for each coefficient. [default: 0]", "X,Y")]
Offset = Annotated[str | None, _option("A column that is added to the fit with the coefficient 1.", "NAME")]
Categorical = Annotated[str | None, _option("Columns to code as levels, although they hold numbers.", "A,B")]
Missing = Annotated[str | None, _option("'drop' leaves out the rows with a missing cell. [default: refuse]", "RULE")]
NoiseVariance = Annotated[
    str | None, _option("The variance of a Gaussian target about its fit, or 'estimate'.", "NUMBER")
]
Positive = Annotated[str | None, _option("The label of a logistic target that counts as 1.", "LABEL")]
Features = Annotated[str | None, _option("The columns to use. [default: all but the target]", "A,B")]
Intercept = Annotated[bool, typer.Option("--intercept", help="Put a constant first among the features.")]
LogPrior = Annotated[str | None, _option("Your own model's log-prior, such as '-theta**4/4'.", "TEXT")]
LogLikelihood = Annotated[
    str | None, _option("Your own log-likelihood of one row, in the parameters and the columns' names.", "TEXT")
]
Parameters = Annotated[str | None, _option("Your own model's parameters. [default: theta]", "A,B")]


@dataclass(frozen=True)
class Flags:
    """The values of the options above, but for the data file."""

    target: str | None
    likelihood: str | None
    prior_variance: str | None
    prior_mean: str | None
    noise_variance: str | None
    positive: str | None
    features: str | None
    categorical: str | None
    offset: str | None
    missing: str | None
    intercept: bool
    log_prior: str | None
    log_likelihood: str | None
    parameters: str | None

    @staticmethod
    def of(context: typer.Context) -> Flags:
        return Flags(**{part.name: context.params[part.name] for part in fields(Flags)})


def read_model(data: Path | None, flags: Flags) -> symgrad.Regression | symgrad.Model:
    if flags.log_prior is not None or flags.log_likelihood is not None:
        return _own_model(data, flags)
    if flags.parameters is not None:
        raise symgrad.InputError("--parameters names those of --log-prior and --log-likelihood. Give one of those.")
    if data is None:
        raise symgrad.InputError("Give a data file with --target, or your own model with --log-prior.")
    likelihood = "gaussian" if flags.likelihood is None else flags.likelihood
    needed = ["target", "prior_variance", *["noise_variance"] * (likelihood == "gaussian")]
    if missing := [_flag(name) for name in needed if getattr(flags, name) is None]:
        raise symgrad.InputError(f"Missing option {' and '.join(missing)}, which the {likelihood} likelihood needs.")
    return symgrad.Regression.from_csv(
        data,
        target=str(flags.target),
        likelihood=likelihood,
        prior_variance=flags.prior_variance,
        noise_variance=flags.noise_variance,
        positive=flags.positive,
        features=_names(flags.features),
        categorical=_names(flags.categorical),
        offset=flags.offset,
        prior_mean=0 if flags.prior_mean is None else flags.prior_mean,
        missing=flags.missing or "refuse",
        intercept=flags.intercept,
    )


def _own_model(data: Path | None, flags: Flags) -> symgrad.Model:
    if stray := [name for name, value in vars(flags).items() if name not in _OWN and value not in (None, False)]:
        raise symgrad.InputError(
            f"{_flag(stray[0])} describes a regression, and --log-prior and --log-likelihood your own model. Leave it "
            "out: the formulas say all, and the log-likelihood names the columns that it reads."
        )
    prior, likelihood, names = flags.log_prior, flags.log_likelihood, flags.parameters or "theta"
    if data is not None and likelihood is not None:
        missing = flags.missing or "refuse"
        return symgrad.Model.from_csv(
            data, log_prior=prior, log_likelihood=likelihood, parameters=names, missing=missing
        )
    if data is not None:
        raise symgrad.InputError(f"Nothing reads {data} without --log-likelihood. Give one, or leave the file out.")
    if likelihood is not None:
        raise symgrad.InputError("--log-likelihood is summed over the rows of a data file. Give the file.")
    return symgrad.Model(log_prior=prior, parameters=names)


def _names(text: str | None) -> list[str] | None:
    return None if text is None else [name for name in text.split(",") if name.strip()]


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
