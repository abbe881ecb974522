"""The options that say which estimators, and with which settings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import typer

import symgrad
from symgrad._cli.gradient_options import assignments, option, read_wrts

Estimators = Annotated[
    list[str] | None,
    option(
        "A name, or one with options of its own: score:baseline=1,samples=4. May be repeated.", "NAME", "--estimator"
    ),
]
Samples = Annotated[int | None, option("Draws in one estimate.", "INTEGER")]
Baseline = Annotated[str | None, option("The baseline of score.", "TEXT")]
Temperature = Annotated[str | None, option("The temperature of gumbel-softmax.", "TEXT")]
Loss = Annotated[str | None, option("The loss of surrogate, such as 'stop(f)*log_p'.", "TEXT")]
Reparameterized = Annotated[bool, typer.Option("--reparameterized", help="The draws in that loss have derivatives.")]
Moment = Annotated[str, option("variance (the default), mse, bias or mean.", "NAME", "--quantity")]

MOMENTS = {"variance": "variance", "mse": "mean squared error", "bias": "bias", "mean": "mean"}
_OWNERS = {"baseline": "score", "temperature": "gumbel-softmax", "loss": "surrogate", "reparameterized": "surrogate"}
_TRUTHS = {"true": True, "false": False}


class Choice(NamedTuple):
    """A name with its options, as `Problem.compare` takes them."""

    name: str
    options: dict[str, object]

    @property
    def label(self) -> str:
        settings = ", ".join(f"{key}={value}" for key, value in self.options.items())
        return f"{self.name} ({settings})" if settings else self.name


class Built(NamedTuple):
    choice: Choice
    estimator: symgrad.Estimator


Groups = dict[str, list[Built]]


@dataclass(frozen=True)
class Selection:
    """What the flags ask for. A flag such as --baseline goes to the estimator that takes it."""

    named: list[str] | None
    samples: int | None
    baseline: str | None
    temperature: str | None
    loss: str | None
    reparameterized: bool

    def _flags(self) -> dict[str, object]:
        given = {key: getattr(self, key) for key in ("samples", *_OWNERS)}
        return {key: value for key, value in given.items() if value is not None and value is not False}

    def _choice(self, text: str) -> Choice:
        name, _, settings = (part.strip() for part in text.partition(":"))
        options = {key: value for key, value in self._flags().items() if _OWNERS.get(key, name) == name}
        for key, value in assignments([settings], "After its colon, --estimator", "score:baseline=1").items():
            if key != "samples" and key not in _OWNERS:
                raise symgrad.InputError(
                    f"{key} is no option of an estimator. Choose from: samples, {', '.join(_OWNERS)}."
                )
            is_count = key == "samples" and value.isdecimal() and len(value) < 20
            options[key] = int(value) if is_count else _TRUTHS.get(value.lower(), value)
        if options.get("samples") == 1 and name == "score-leave-one-out" and not self.named:
            del options["samples"]
        return Choice(name, options)

    def build(self, problem: symgrad.Problem, wrts: list[str] | None) -> Groups:
        """The estimators for each parameter. Without --wrt, one that is named need apply to only some parameter."""
        groups: Groups = {}
        refused, served = dict[str, symgrad.InputError](), set[str]()
        for wrt in read_wrts(problem, wrts):
            for text in self.named or [*problem.estimators(wrt), *["surrogate"] * (self.loss is not None)]:
                choice = self._choice(text)
                try:
                    estimator = problem.estimator(choice.name, wrt=wrt, **choice.options)
                except symgrad.InputError as refusal:
                    if wrts:
                        raise
                    refused.setdefault(text, refusal)
                else:
                    served.add(text)
                    groups.setdefault(wrt, []).append(Built(choice, estimator))
        if failed := [refusal for text, refusal in refused.items() if text not in served]:
            raise failed[0]
        names = {built.choice.name for group in groups.values() for built in group}
        for key in self._flags():
            if key in _OWNERS and _OWNERS[key] not in names:
                raise symgrad.InputError(f"--{key} is an option of {_OWNERS[key]}, which is not among the estimators.")
        return groups


def parameters(groups: Groups) -> set[str]:
    """The problem's parameters, and those that options bring, such as a symbolic temperature."""
    return {name for group in groups.values() for built in group for name in built.estimator.mean().parameters}


def check_moment(name: str) -> None:
    if name not in MOMENTS:
        raise symgrad.InputError(f"Unknown quantity {name!r}. Choose from: {', '.join(MOMENTS)}.")
