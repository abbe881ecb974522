"""One table of estimators for one gradient."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import sympy as sp

from symgrad._balls.precision import exclusive
from symgrad._balls.signs import sign_of
from symgrad._base import limits
from symgrad._base.errors import InputError, NoAnswer, SymgradError
from symgrad._base.files import write_file
from symgrad._base.value import Value
from symgrad._gradients.compare import layout, scoring
from symgrad._gradients.compare.candidates import (
    Candidate,
    Choice,
    Gradient,
    GradientProblem,
    candidates,
    entries_of,
    evaluations_at,
)
from symgrad._gradients.compare.enclosures import EuclideanLength, RefinableEnclosure
from symgrad._gradients.compare.row import Row
from symgrad._gradients.estimator import Estimator
from symgrad._gradients.evaluation.at_point import check_method
from symgrad._gradients.quantity import Quantity
from symgrad._render import csv_text, text
from symgrad._render.derivation import Derivation
from symgrad._symbolic.reading import Wrt, number
from symgrad._symbolic.steps import Section

Progress = Callable[[int, int], object]
T = TypeVar("T")


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Derivation):
    """Estimators of one gradient, side by side. `Problem.compare` makes these.

    It exports as a `Derivation` does, can be joined with derivations, and gives CSV too. `table[label]` is a row.
    For a list of parameters, a row's variance is the trace of the covariance, and its bias is the Euclidean length.

    Attributes:
        wrt: The name of the parameter, or a tuple of the names.
        gradient: The true gradient, of the same kind as the cells, or a tuple of its entries.
        rows: One for each estimator.

    >>> import symgrad as sg
    >>> table = sg.Problem("Normal(mu, 1)", "x**2").compare("mu", {"mu": 1}, estimators=["score", "pathwise"])
    >>> table.best, str(table["score"].variance), str(table["pathwise"].draws)
    (('pathwise',), '30.0000', '10000')
    """

    wrt: str | tuple[str, ...]
    gradient: Value | sp.Expr | tuple[Value | sp.Expr | None, ...] | None
    rows: tuple[Row, ...]
    _section: Section
    _target: Gradient

    @property
    def best(self) -> tuple[str, ...]:
        """The labels of the unbiased estimators of least variance at equal cost. Several tie; without a point, none.

        Where none is unbiased with a finite variance, the least mean squared error decides.
        """
        return tuple(row.label for row in self.rows if row.best)

    def __getitem__(self, label: str) -> Row:
        return {row.label: row for row in self.rows}[label]

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __str__(self) -> str:
        return text(self._section, layout.width_for(self.rows))

    def formulas(self) -> "Comparison":
        """The comparison of the same estimators in formulas.

        >>> import symgrad as sg
        >>> sg.Problem("Normal(mu, s)", "x**2").compare("mu", {"mu": 1, "s": 1}).formulas()["pathwise"].variance
        4*s**2
        """
        chosen = [Candidate(row.label, row.estimator or InputError(row.refusal)) for row in self.rows]
        return _in_formulas(self._target, chosen, None)

    def csv(self) -> str:
        """The rows as CSV, with a header. No text in it can act as a spreadsheet formula.

        >>> import symgrad as sg
        >>> sg.Problem("Normal(mu, s)", "x**2").compare("mu", estimators=["pathwise"]).csv().splitlines()[1]
        'pathwise,mu,0,4*s**2,4*s**2,1,4*s**2,,,,,'
        """
        return csv_text(layout.records(" ".join(map(str, self._target.thetas)), self.rows))

    def save(self, path: str | os.PathLike[str], *, width: str | float = "397pt", fragment: bool = False) -> None:
        """Writes a .tex, .md, .txt or .csv file, by its suffix. An existing file is replaced whole or not at all."""
        if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() != ".csv":
            return super().save(path, width=width, fragment=fragment)
        write_file(path, self.csv())


def compare(
    problem: GradientProblem,
    wrt: Wrt,
    at: Mapping[Any, Any] | None,
    choices: Iterable[Choice] | None,
    relative_error: object,
    digits: int,
    method: str,
    progress: Progress | None,
) -> Comparison:
    check_method(method)
    limits.whole_number("digits", digits, 1, limits.DIGITS)
    if not (progress is None or callable(progress)):
        raise InputError(f"progress must be a function of the rows done and their total; got {progress!r}.")
    target = Gradient(problem, wrt)
    with exclusive("Reading the point"):
        allowed = number(relative_error, "The relative error")
        if sign_of(allowed) != 1:
            raise InputError(f"The relative error must be positive, such as 0.01; got {relative_error}.")
        if at is not None:
            target.entries[0].closed_form.valid_at(at)
    chosen = candidates(target, choices)
    if at is None:
        return _in_formulas(target, chosen, progress)
    return _in_digits(target, chosen, at, allowed, digits, method, progress)


def _attempt(work: Callable[[], T], refusals: list[SymgradError]) -> T | None:
    try:
        return work()
    except SymgradError as refusal:
        refusals.append(refusal)
        return None


def _rows(
    chosen: list[Candidate], fill: Callable[[Row, Estimator, list[SymgradError]], Row], progress: Progress | None
) -> list[Row]:
    """A row for each estimator. If every variance is refused there is no table, and the first refusal is raised."""
    rows, failures = [], []
    for done, (label, estimator) in enumerate(chosen, 1):
        refusals: list[SymgradError] = [] if isinstance(estimator, Estimator) else [estimator]
        row = Row(label, None)
        if isinstance(estimator, Estimator):
            row = fill(Row(label, estimator, estimator.evaluations), estimator, refusals)
        rows.append(replace(row, refusal=str(refusals[0]) if refusals else ""))
        failures += refusals[:1] if row.variance is None else []
        if progress:
            progress(done, len(chosen))
    if len(failures) == len(chosen):
        raise failures[0] if failures else NoAnswer("No estimator applies to this gradient without options.")
    return rows


def _length(entries: list[sp.Expr]) -> sp.Expr:
    return sp.sqrt(sp.Add(*(entry**2 for entry in entries)))


def _in_formulas(target: Gradient, chosen: list[Candidate], progress: Progress | None) -> Comparison:
    parts: dict[str, Section] = {}

    def fill(row: Row, estimator: Estimator, refusals: list[SymgradError]) -> Row:
        def complete() -> Row:
            variance, biases = estimator.variance().formula, entries_of(estimator.bias())
            formulas = [entry.formula for entry in biases]
            bias = None if None in formulas else _length(formulas) if target.is_vector else formulas[0]
            parts[row.label] = layout.formulas_of(row.label, estimator)
            return replace(
                row,
                bias=bias,
                variance=variance,
                mse=None if bias is None or variance is None else variance + bias**2,
                equal_cost_variance=None if variance is None else estimator.evaluations * variance,
                cause=next((entry.closed_form.cause for entry in biases if entry.formula != 0), ""),
            )

        return _attempt(complete, refusals) or row

    rows = tuple(_rows(chosen, fill, progress))
    refusals: list[SymgradError] = []
    formulas = tuple(_attempt(partial(getattr, entry, "formula"), refusals) for entry in target.entries)
    section = layout.in_formulas(target, str(refusals[0]) if refusals else "", rows, parts)
    return Comparison(target.wrt, formulas if target.is_vector else formulas[0], rows, section, target)


def _in_digits(
    target: Gradient,
    chosen: list[Candidate],
    at: Mapping[Any, Any],
    allowed: sp.Expr,
    digits: int,
    method: str,
    progress: Progress | None,
) -> Comparison:
    def enclosed(quantities: list[Quantity]) -> RefinableEnclosure:
        if target.is_vector:
            return EuclideanLength(quantities, at, digits, method)
        return RefinableEnclosure(quantities[0], at, digits, method)

    given = target.entries[0].question.given(at)
    for _, estimator in chosen:
        given |= entries_of(estimator.mean())[0].question.given(at) if isinstance(estimator, Estimator) else {}
    point = {key: number(given[key], f"The value of {key}") for key in sorted(given, key=str)}
    unknown, moments = "", dict[str, scoring.BiasVariance]()
    try:
        truth: RefinableEnclosure | None = enclosed(target.entries)
    except NoAnswer as refusal:
        truth, unknown = None, str(refusal)

    def fill(row: Row, estimator: Estimator, refusals: list[SymgradError]) -> Row:
        count = evaluations_at(estimator, point)
        variance = _attempt(lambda: RefinableEnclosure(estimator.variance(), at, digits, method), refusals)
        bias = _attempt(lambda: enclosed(entries_of(estimator.bias())), refusals)
        if bias:
            row = replace(row, bias=bias.value, cause=bias.value.note if bias.value.value else "")
        if variance:
            equal = _attempt(lambda: scoring.at_equal_cost(variance, count), refusals)
            row = replace(row, variance=variance.value, equal_cost_variance=equal)
        if bias and variance:
            both = moments[row.label] = scoring.BiasVariance(bias, variance, count)
            draws = _attempt(lambda: both.draws(truth, allowed), refusals) if truth else None
            row = replace(row, mse=_attempt(both.mse, refusals), draws=draws)
        return replace(row, evaluations=count)

    filled = _rows(chosen, fill, progress)
    leaders, rule = scoring.best(moments)
    rows = tuple(replace(row, best=row.label in leaders) for row in filled)
    gradient: Value | tuple[Value, ...] | None = truth.value if truth else None
    if isinstance(truth, EuclideanLength):
        gradient = tuple(entry.value for entry in truth.entries)
    section = layout.in_digits(target, point, unknown if gradient is None else gradient, rows, allowed, rule)
    return Comparison(target.wrt, gradient, rows, section, target)
