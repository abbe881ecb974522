"""The estimators that a comparison is asked about, each under a label of its own."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol, TypeAlias

import sympy as sp

from symgrad._base.errors import InputError, NoAnswer, SymgradError
from symgrad._gradients import estimators
from symgrad._gradients.estimator import Estimator
from symgrad._gradients.quantity import Quantity, question_of

Choice: TypeAlias = str | tuple[str, Mapping[str, object]] | Estimator


class GradientProblem(Protocol):
    """What a comparison needs of a `Problem`."""

    def gradient(self, wrt: str | sp.Symbol) -> Quantity: ...

    def estimator(self, name: str, *, wrt: str | sp.Symbol, **options: object) -> Estimator: ...


class Candidate(NamedTuple):
    label: str
    estimator: Estimator | SymgradError


def candidates(problem: GradientProblem, wrt: str | sp.Symbol, choices: Iterable[Choice] | None) -> list[Candidate]:
    """The chosen estimators, or all that apply. One that cannot be built keeps its place, with the refusal."""
    if choices is None:
        built = (_candidate(problem, wrt, name) for name in estimators.ESTIMATORS if name != "surrogate")
        return [candidate for candidate in built if not isinstance(candidate.estimator, InputError)]
    listed = list(choices) if isinstance(choices, Iterable) and not isinstance(choices, str) else [choices]
    if not listed:
        raise InputError("The list of estimators is empty. Name at least one, or leave it out for all that apply.")
    found = [_candidate(problem, wrt, choice) for choice in listed]
    totals, seen = Counter(candidate.label for candidate in found), Counter[str]()
    for i, (label, estimator) in enumerate(found):
        seen[label] += 1
        found[i] = Candidate(f"{label} {seen[label]}" if totals[label] > 1 else label, estimator)
    return found


def _candidate(problem: GradientProblem, wrt: str | sp.Symbol, choice: object) -> Candidate:
    if isinstance(choice, Estimator):
        objective = question_of(problem.gradient(wrt)).objective
        if choice.wrt != objective.parameter(wrt).name or question_of(choice.mean()).objective is not objective:
            raise InputError(
                f"That {choice.name} estimator is for another gradient. Make it from this problem and wrt."
            )
        return Candidate(choice.name, choice)
    match (choice, {}) if isinstance(choice, str) else choice:
        case (str(name), Mapping() as options):
            estimators.read_options(name, options)  # a misspelling is bad input, not a row of the table
        case _:
            raise InputError(
                f"{choice!r} does not name an estimator. Give a name, an Estimator, or a name with its options, "
                "such as ('score', {'baseline': 1})."
            )
    label = f"{name} ({', '.join(f'{key}={value}' for key, value in options.items())})" if options else name
    try:
        return Candidate(label, problem.estimator(name, wrt=wrt, **options))
    except NoAnswer as refusal:
        return Candidate(label, refusal)
    except InputError as refusal:
        if name == "surrogate" or (options and isinstance(_candidate(problem, wrt, name).estimator, Estimator)):
            raise  # the options are at fault
        return Candidate(label, refusal)
