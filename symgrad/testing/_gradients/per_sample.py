"""Per-sample gradients: the forms that they may come in, and how many a test needs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symgrad._base.errors import InputError
from symgrad.testing._draws import ObservedDraws, convert
from symgrad.testing._verdict import Statistic, Verdict

FEWEST_EVENTS = 10


def checked(draws: object, rounding: float | None) -> ObservedDraws:
    __tracebackhide__ = True
    converted = convert(draws, rounding)
    if converted.values.ndim != 1:
        raise InputError(
            f"The draws must be a 1-D array with one gradient for each sample; got the shape {converted.values.shape}. "
            "Do not average them. For a column for each of several parameters, give wrt as a list."
        )
    converted.require_finite()
    return converted


def separate_columns(given: Any, names: Sequence[str]) -> Sequence[object] | None:
    """Each parameter's array, if they come by name in a mapping or a data frame, or in order in a tuple or a list."""
    labels = given if isinstance(given, Mapping) else getattr(given, "columns", ())
    if all(name in labels for name in names):
        return [given[name] for name in names]
    return given if isinstance(given, tuple | list) and len(given) == len(names) else None


def each_column(
    draws: object,
    rounding: float | None,
    names: Sequence[str],
    alpha: float,
    test: Callable[[ObservedDraws, int, float], Verdict],
) -> Verdict:
    """Runs `test` on each parameter's draws and index, with an equal share of alpha."""
    __tracebackhide__ = True
    if (parts := separate_columns(draws, names)) is not None:
        columns = [checked(part, rounding) for part in parts]
    elif (table := convert(draws, rounding)).values.shape[1:] == (len(names),):
        table.require_finite()
        columns = [replace(table, values=column) for column in table.values.T]
    else:
        raise InputError(
            f"The draws must have a row for each sample and a column for each of {', '.join(names)}; got the shape "
            f"{table.values.shape}."
        )
    means, variances = list[Statistic](), list[Statistic]()
    for j, (name, column) in enumerate(zip(names, columns, strict=True)):
        verdict = test(column, j, alpha / len(names))
        means += [replace(mean, name=f"mean for {name}") for mean in verdict.means]
        variances += [replace(variance, name=f"variance for {name}") for variance in verdict.variances]
    return replace(verdict, alpha=alpha, means=tuple(means), variances=tuple(variances))


def fewest(alpha: float) -> int:
    """Below this the draws say too little about their own tails, and even a gross error may pass."""
    return max(30, math.ceil(4 * math.log(4 / alpha)))


def events(draws: ObservedDraws, slack: float) -> int:
    """How many draws differ from the median. Few do where rare events carry the mean."""
    return int(np.count_nonzero(np.abs(draws.values / 2 - np.median(draws.values / 2)) > slack / 2))
