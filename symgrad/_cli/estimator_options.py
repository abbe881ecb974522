"""The options that say which estimators, and with which settings."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import typer

import symgrad
from symgrad._cli.gradient_options import as_argument, assignments, option, read_wrts

Estimators = Annotated[
    list[str] | None,
    option(
        "A name, or one with options of its own: score:baseline=1,samples=4. May be repeated.", "NAME", "--estimator"
    ),
]
Samples = Annotated[str | None, option("Draws in one estimate: a whole number, or a name such as N.", "COUNT")]
Baseline = Annotated[str | None, option("The baseline of score and hybrid.", "TEXT")]
Temperature = Annotated[str | None, option("The temperature of gumbel-softmax.", "TEXT")]
Loss = Annotated[str | None, option("The loss of surrogate, such as 'stop(f)*log_p'.", "TEXT")]
Reparameterized = Annotated[bool, typer.Option("--reparameterized", help="The draws in that loss have derivatives.")]
Hard = Annotated[bool, typer.Option("--hard", help="gumbel-softmax evaluates the cost at the one-hot draw.")]
DetachLogP = Annotated[bool, typer.Option("--detach-log-p", help="Hold fixed the parameters of a log_p in the cost.")]
Moment = Annotated[str, option("variance (the default), mse, snr, bias or mean.", "NAME", "--quantity")]

MOMENTS = {
    "variance": "variance",
    "mse": "mean squared error",
    "snr": "signal-to-noise ratio",
    "bias": "bias",
    "mean": "mean",
}
# The estimators that take each option. Those with none listed belong to every estimator.
_OWNERS: dict[str, tuple[str, ...]] = {
    "samples": (),
    "baseline": ("score", "hybrid"),
    "temperature": ("gumbel-softmax",),
    "loss": ("surrogate",),
    "reparameterized": ("surrogate",),
    "hard": ("gumbel-softmax",),
    "detach_log_p": (),
}
_TRUTHS = {"true": True, "false": False}


class NamedEstimator(NamedTuple):
    """A name with its options, as `Problem.compare` takes them."""

    name: str
    options: dict[str, object]

    @property
    def label(self) -> str:
        settings = ", ".join(f"{key}={value}" for key, value in self.options.items())
        return str(self.options.get("label", f"{self.name} ({settings})" if settings else self.name))


class Built(NamedTuple):
    choice: NamedEstimator
    estimator: symgrad.Estimator


Groups = dict[str, list[Built]]


@dataclass(frozen=True)
class Selection:
    """What the flags ask for. A flag such as --baseline goes to the estimator that takes it."""

    named: list[str] | None
    samples: str | None
    baseline: str | None
    temperature: str | None
    loss: str | None
    reparameterized: bool
    hard: bool
    detach_log_p: bool

    @property
    def flags(self) -> dict[str, object]:
        """Those that were given."""
        given = {key: getattr(self, key) for key in _OWNERS}
        return {key: _read(key, value) for key, value in given.items() if value is not None and value is not False}

    def _choice(self, text: str) -> NamedEstimator:
        name, _, settings = (part.strip() for part in text.partition(":"))
        options = {key: value for key, value in self.flags.items() if name in (_OWNERS[key] or [name])}
        for key, value in assignments([settings], "After its colon, --estimator", "score:baseline=1").items():
            if key not in (known := [*_OWNERS, "label"]):
                raise symgrad.InputError(f"{key} is no option of an estimator. Choose from: {', '.join(known)}.")
            options[key] = value if key == "label" else _read(key, value)
        if options.get("samples") == 1 and name == "score-leave-one-out" and not self.named:
            del options["samples"]
        return NamedEstimator(name, options)

    def build(self, problem: symgrad.Problem, wrts: list[str] | None) -> Groups:
        """The estimators for each parameter. Without --wrt, one that is named need apply to only some parameter."""
        groups: Groups = {}
        refused, served = dict[str, symgrad.InputError](), set[str]()
        for wrt in read_wrts(problem, wrts):
            for text in self.named or [*problem.estimators(as_argument(wrt)), *["surrogate"] * (self.loss is not None)]:
                choice = self._choice(text)
                try:
                    estimator = problem.estimator(choice.name, wrt=as_argument(wrt), **choice.options)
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
        for key in self.flags:
            if _OWNERS[key] and not names.intersection(_OWNERS[key]):
                raise symgrad.InputError(
                    f"--{key} is an option of {_OWNERS[key][0]}, which is not among the estimators."
                )
        return groups


def _read(key: str, value: str | bool) -> object:
    """An option's value as Python would give it: a count, a truth, a list of names such as [z1, z2], or else text."""
    if isinstance(value, bool):
        return value
    if key == "samples" and value.isdecimal() and len(value) < 20:
        return int(value)
    if key == "reparameterized" and value.lower() not in _TRUTHS:
        return [name.strip() for name in value.strip("[]").split(",") if name.strip()]
    return _TRUTHS.get(value.lower(), value)


def parameters(groups: Groups) -> set[str]:
    """The problem's parameters, and those that options bring, such as a symbolic temperature."""
    return {name for group in groups.values() for built in group for name in built.estimator.variance().parameters}


def entries(quantities: symgrad.Quantity | Iterable[symgrad.Quantity]) -> list[symgrad.Quantity]:
    """A quantity for each parameter, whether one was named or a list."""
    return [quantities] if isinstance(quantities, symgrad.Quantity) else list(quantities)


def biases(estimator: symgrad.Estimator) -> list[symgrad.Quantity]:
    """The entries of its bias that are not known to be 0."""
    return [bias for bias in entries(estimator.bias()) if bias.formula != 0]


def check_moment(name: str, wrts: list[str] | None) -> None:
    if name not in MOMENTS:
        raise symgrad.InputError(f"Unknown quantity {name!r}. Choose from: {', '.join(MOMENTS)}.")
    if name in ("bias", "mean") and any("," in wrt for wrt in wrts or ()):
        raise symgrad.InputError(f"The {name} for a list of parameters is no single number. Repeat --wrt for each.")
