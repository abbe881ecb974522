"""Lays out a comparison of estimators, in digits or in formulas."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import mpmath
import sympy as sp

from symgrad._balls.precision import exclusive
from symgrad._base.value import Value
from symgrad._gradients.compare.candidates import Gradient, entries_of
from symgrad._gradients.compare.row import Row
from symgrad._gradients.derivations import derivation_layout
from symgrad._gradients.estimator import Estimator
from symgrad._gradients.evaluation import probe
from symgrad._gradients.objective import Point
from symgrad._gradients.quantity import Quantity
from symgrad._symbolic.steps import ExplanationBlock, Grid, Prose, Section

_COLUMNS = ("bias", "variance", "mse", "evaluations", "equal_cost_variance", "draws")


def _cells(row: Row) -> list[Any]:
    return [getattr(row, column) for column in _COLUMNS]


def standing(cells: Iterable[object]) -> str:
    """Whether all the digits among the cells are proven. An infinity has none."""
    finite = [cell for cell in cells if isinstance(cell, Value) and mpmath.isfinite(cell.value)]
    return "" if not finite else "proven" if all(value.proven for value in finite) else "estimated"


def width_for(rows: Sequence[Row]) -> int:
    """A width of text at which no string of digits is broken."""
    lengths = [len(str(cell)) for row in rows for cell in _cells(row) if isinstance(cell, Value)]
    return max(100, max(lengths, default=0) + max(len(row.label) for row in rows) + 12)


def records(wrt: str, rows: Sequence[Row]) -> Grid:
    def record(row: Row) -> tuple[object, ...]:
        # Formulas are in SymPy's spelling, so that they can be read back.
        cells = [str(cell) if isinstance(cell, sp.Basic) else cell for cell in _cells(row)]
        cells = ["0" if isinstance(cell, Value) and not cell.value else cell for cell in cells]
        return row.label, wrt, *cells, standing(_cells(row)), "yes" * row.best, row.cause, row.refusal

    return Grid(("estimator", "wrt", *_COLUMNS, "digits", "best", "cause", "refusal"), tuple(map(record, rows)))


def _grouped(remarks: Iterable[tuple[str, str]]) -> Iterator[Prose]:
    """Each remark once, after the labels of all the rows that it is about."""
    labels: dict[str, list[object]] = {}
    for label, remark in remarks:
        if remark:
            labels.setdefault(remark.removesuffix("."), []).append(label)
    return (Prose("{}: {}.", Prose.join(", ", names), remark) for remark, names in labels.items())


def _remarks(row: Row) -> Iterator[str]:
    yield f"biased, because {row.cause}" if row.cause else ""
    variance = row.variance if isinstance(row.variance, Value) else None
    if variance and variance.note not in row.cause:  # why it is infinite, or a convention that it rests on
        yield variance.note
    if variance and mpmath.isfinite(variance.value) and row.draws and mpmath.isinf(row.draws.value):
        yield f"no number of draws is enough, because {row.draws.note}"
    yield row.refusal


def _certainty(rows: Sequence[Row]) -> list[Prose]:
    kinds = {row.label: kind for row in rows if (kind := standing(_cells(row)))}
    if len(set(kinds.values())) < 2:
        return [Prose("All digits in the table are {}.", kind) for kind in set(kinds.values())]
    estimated: list[object] = [label for label, kind in kinds.items() if kind == "estimated"]
    return [Prose("The digits are estimated for {}, and proven for the rest.", Prose.join(", ", estimated))]


def in_digits(
    target: Gradient,
    point: Point,
    gradient: Value | tuple[Value, ...] | str,
    rows: Sequence[Row],
    allowed: sp.Expr,
    rule: str,
) -> Section:
    """`gradient` is the refusal, where it has no value."""
    if isinstance(gradient, str):
        opening = derivation_layout.at(point, Prose("the gradient has no value. {}", gradient))
    else:
        values = gradient if isinstance(gradient, tuple) else (gradient,)
        shown = Prose("({})" if target.is_vector else "{}", Prose.join(", ", values))
        kind = f" ({standing(values)})" if standing(values) else ""
        opening = derivation_layout.at(point, Prose("the gradient is {}{}.", shown, kind))
    leaders: list[object] = [row.label for row in rows if row.best and len(rows) > 1]
    table = Grid(
        ("estimator", "bias", "variance", "mse", "cost", "equal-cost", "draws"),
        tuple(
            (row.label + " *" * (row.label in leaders), *("–" if cell is None else cell for cell in _cells(row)))
            for row in rows
        ),
    )
    key = Prose(
        "Cost counts the evaluations of the cost or its derivative in one draw. Equal-cost is the variance times that. "
        "Draws is how many to average for a root-mean-square error of {} times the gradient.",
        allowed,
    )
    tie = ", in a tie" * (len(leaders) > 1)
    verdict = [Prose("The best (*){}: {}, with {}.", tie, Prose.join(", ", leaders), rule)] if leaders else []
    remarks = _grouped((row.label, remark) for row in rows for remark in _remarks(row))
    notes: list[Prose] = [*_certainty(rows), *verdict, *remarks, key]
    if target.is_vector:
        notes.append(
            Prose("Variance is the trace of the covariance; bias and gradient enter by their Euclidean length.")
        )
    title = Prose("Estimators of the gradient in {}", derivation_layout.listed(target.thetas))
    return Section(title, (derivation_layout.statement(target.objective), opening, table, *notes))


def _untitled(quantity: Quantity) -> list[ExplanationBlock]:
    with exclusive("Deriving the formula"):
        return derivation_layout.formula_blocks(quantity.closed_form)


def _may_be_biased(bias: Quantity) -> bool:
    return bool(bias.question.cause or bias.question.diagnosis) if bias.formula is None else bias.formula != 0


def formulas_of(label: str, estimator: Estimator) -> Section:
    biases, count = entries_of(estimator.bias()), estimator.evaluations
    cost = Prose("{} evaluation{} of the cost or its derivative", count, "s" * (count != 1))
    variance = _untitled(estimator.variance())
    biased = [bias for bias in biases if _may_be_biased(bias)]
    if not biased:
        doubtful = any(probe.trouble(bias.closed_form) for bias in biases)
        where = " only where its mean and the gradient exist" * doubtful
        return Section(Prose("{}", label), (Prose("It is unbiased{}, and a draw takes {}.", where, cost), *variance))
    causes = dict.fromkeys(bias.closed_form.cause for bias in biased)
    why = [Prose("A bias can arise because {}.", cause) for cause in causes if cause]
    shown = (block for bias in biased for block in _untitled(bias))
    return Section(Prose("{}", label), (Prose("A draw takes {}.", cost), *variance, *why, *shown))


def in_formulas(target: Gradient, refusal: str, rows: Sequence[Row], parts: dict[str, Section]) -> Section:
    gradient = [Prose("{}", refusal)] if refusal else [block for entry in target.entries for block in _untitled(entry)]
    sections = (parts.get(row.label) or Section(Prose("{}", row.label), (Prose("{}", row.refusal),)) for row in rows)
    return Section(
        Prose("Formulas for the estimators of the gradient in {}", derivation_layout.listed(target.thetas)),
        (derivation_layout.statement(target.objective), *gradient, *sections),
    )
