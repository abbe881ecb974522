"""The estimators that a comparison is asked about, each under a label of its own."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
import sympy as sp

from symgrad._base.errors import InputError, NoAnswer, SymgradError
from symgrad._gradients import estimators
from symgrad._gradients.estimator import Estimator, labelled
from symgrad._gradients.objective import Point
from symgrad._gradients.quantity import Quantity
from symgrad._symbolic.parser import symbol
from symgrad._symbolic.reading import Wrt

Choice: TypeAlias = str | tuple[str, Mapping[str, object]] | Estimator
Choices: TypeAlias = Iterable[Choice] | Mapping[str, Choice]  # the keys of a mapping are the labels


class GradientProblem(Protocol):
    """What a comparison needs of a `Problem`."""

    def gradient(self, wrt: Wrt) -> Quantity | np.ndarray: ...

    def estimator(self, name: str, *, wrt: Wrt, **options: object) -> Estimator: ...


class Gradient:
    """The gradient that is compared on: in one parameter, or in a list of them. `wrt` has their names, likewise."""

    def __init__(self, problem: GradientProblem, wrt: Wrt) -> None:
        found = problem.gradient(wrt)
        self.problem, self.is_vector, self.entries = problem, isinstance(found, np.ndarray), entries_of(found)
        self.objective = self.entries[0].question.objective
        self.thetas = self.objective.parameters_in(wrt)
        self.wrt = tuple(theta.name for theta in self.thetas) if self.is_vector else self.thetas[0].name


def entries_of(found: Quantity | np.ndarray) -> list[Quantity]:
    return list(found) if isinstance(found, np.ndarray) else [found]


def evaluations_at(estimator: Estimator, point: Point) -> int:
    """How often a draw evaluates the cost, where its number of samples may be a parameter."""
    count = sp.S(estimator.evaluations)
    count = count.xreplace({name: point.get(symbol(name.name), name) for name in count.free_symbols})
    if not count.is_Integer:
        raise InputError(f"The number of samples, {estimator.evaluations}, must be fixed at a whole number here.")
    return int(count)


class Candidate(NamedTuple):
    label: str
    estimator: Estimator | SymgradError


def candidates(gradient: Gradient, choices: Choices | None) -> list[Candidate]:
    """The chosen estimators, or all that apply. One that cannot be built keeps its place, with the refusal."""
    if choices is None:
        built = (_candidate(gradient, name) for name in estimators.usual(gradient.objective, gradient.thetas))
        return [candidate for candidate in built if not isinstance(candidate.estimator, InputError)]
    listed = list(choices) if isinstance(choices, Iterable) and not isinstance(choices, str) else [choices]
    if not listed:
        raise InputError("The list of estimators is empty. Name at least one, or leave it out for all that apply.")
    if isinstance(choices, Mapping):
        if not all(isinstance(label, str) and label.strip() for label in choices):
            raise InputError(f"Each key of `estimators` is a label, so it must be some text; got {listed!r}.")
        return [
            Candidate(label, labelled(built, label) if isinstance(built, Estimator) else built)
            for label, built in ((label, _candidate(gradient, choice).estimator) for label, choice in choices.items())
        ]
    found = [_candidate(gradient, choice) for choice in listed]
    totals, seen = Counter(candidate.label for candidate in found), Counter[str]()
    for i, (label, estimator) in enumerate(found):
        seen[label] += 1
        found[i] = Candidate(f"{label} {seen[label]}" if totals[label] > 1 else label, estimator)
    return found


def _candidate(gradient: Gradient, choice: object) -> Candidate:
    if isinstance(choice, Estimator):
        if choice.wrt != gradient.wrt or entries_of(choice.mean())[0].question.objective is not gradient.objective:
            raise InputError(
                f"That {choice.name} estimator is for another gradient. Make it from this problem and wrt."
            )
        return Candidate(choice.label or choice.name, choice)
    match (choice, {}) if isinstance(choice, str) else choice:
        case (str(name), Mapping() as options):
            own = {key: value for key, value in options.items() if key != "label"}
            estimators.read_options(name, own)  # a misspelling is bad input, not a row of the table
        case _:
            raise InputError(
                f"{choice!r} does not name an estimator. Give a name, an Estimator, or a name with its options, "
                "such as ('score', {'baseline': 1})."
            )
    label = f"{name} ({', '.join(f'{key}={value}' for key, value in options.items())})" if options else name
    label = str(options.get("label") or label)
    try:
        return Candidate(label, gradient.problem.estimator(name, wrt=gradient.wrt, **options))
    except NoAnswer as refusal:
        return Candidate(label, refusal)
    except InputError as refusal:
        if name == "surrogate" or (own and isinstance(_candidate(gradient, name).estimator, Estimator)):
            raise  # the options are at fault
        return Candidate(label, refusal)
