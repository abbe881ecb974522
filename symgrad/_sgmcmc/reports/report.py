"""The posterior, the exact chain and a run, side by side, with what they mean."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from symgrad._base.files import write_file
from symgrad._base.value import Value
from symgrad._render import csv_text, text
from symgrad._render.derivation import Derivation
from symgrad._sgmcmc.reports.sheet import ReportedChain, leading_bias, solution_sheet
from symgrad._sgmcmc.results import (
    MOST_ROWS,
    EstimatedMatrix,
    Findings,
    Moments,
    Run,
    RunPlan,
    counted,
    decimal,
    second_moments,
    with_standard_error,
)
from symgrad._symbolic.steps import Grid, Prose, Section

AnyChain = TypeVar("AnyChain", bound=ReportedChain)

_ESTIMATES = ("mean", "variance", "second_moment")
_LABELS = ("mean", "variance", "E[θ²]")
_MEAN, _VARIANCE = 0, 1  # their places in both
# Up to so many, each coefficient gets a row for each quantity, and past it one row.
_FEW_COEFFICIENTS = 3
_WIDE_TEXT = 140


class _Heading(Enum):
    """The laws that the chain's own column can show."""

    STATIONARY = "exact chain"
    METASTABLE = "metastable chain"
    FINAL = "after the last step"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ChainReport(Findings, Derivation, Generic[AnyChain]):
    """What `Chain.report` gives. It prints as a table, and exports as a `Derivation` does, and as JSON and CSV.

    A result is None where it does not apply, or is out of reach.

    Attributes:
        posterior: The posterior's mean and covariance, at the chain's temperature.
        stationary: Their limits under the chain. Under reshuffling, those of the mixture over an epoch's steps.
        final: θ's mean and covariance after the last step.
        metastable: For a transient chain, the moments of the law that it holds until it escapes.
        first_order: The derivatives of the chain's moments in the step size, at 0.
        leading_order: The power of the step size at which the bias starts, and its coefficients.
        linearized: For a posterior that is not Gaussian, the approximation at its mode.
        reference: Where there is a run but no `posterior`, its sampled moments, and whether the run `agrees`.
        variance_ratio: Each stationary variance over the posterior's.
        worst: The direction in which that ratio is largest, with its `ratio` and `weights`.
        mean: The exact error of one chain's average of θ over the run. None for several coefficients.
        second_moment: The same for its average of θ².
        sampled: The run.
        summary: What the numbers mean, in a sentence or two.
        notes: What to beware of.

    >>> import symgrad as sg
    >>> report = sg.Chain(sg.Regression.simulate(), step_size=0.001).report(chains=0)
    >>> report.markdown().splitlines()[0]
    '## Posterior, exact chain and run'
    """

    chain: AnyChain
    sampled: Run | None
    _exact: bool
    _plan: RunPlan

    @property
    def worst_ratio(self) -> Value | None:
        """The largest, over all directions, of the chain's stationary variance over the posterior's."""
        return self.worst.ratio if self.worst else None

    def json(self) -> str:
        """The report as JSON. Exact numbers are decimal strings, and vectors are lists even for one coefficient."""
        names, run, fourth, edge = self.chain.model.names, self.sampled, self.fourth_moment, self.max_step_size
        estimates = [f"{name}{suffix}" for name in _ESTIMATES for suffix in ("", "_stderr")]
        averages = {
            name: average and {part.name: [getattr(average, part.name)] for part in fields(average)}
            for name, average in (("mean", self.mean), ("second_moment", self.second_moment))
        }
        laws = ("posterior", "stationary", "final", "metastable", "first_order", "linearized", "reference")
        law, bias = self._law[1], self.leading_order
        content = {
            "coefficients": names,
            "rows": self.chain.model.rows,
            "steps": self._plan.steps,
            "burn_in": self._plan.burn_in,
            "exact": self._exact,
            "proven": law and all(variance.proven for variance in law.variance),
            "stable": self.stable,
            "fourth_moment_finite": fourth and fourth.finite,
            "fourth_moment_proven": None if fourth is None or fourth.finite is None else fourth.proven,
            **{name: getattr(self, name) for name in laws},
            "leading_order": bias and {"order": bias.order, "mean": bias.mean, "covariance": bias.covariance},
            "variance_ratio": self.variance_ratio,
            "worst_ratio": self.worst_ratio,
            "worst_direction": self.worst and [self.worst.weights.get(name, 0.0) for name in names],
            "max_step_size": edge,
            "max_step_size_proven": None if edge is None else edge.proven,
            "autocorrelation_time": self.autocorrelation_time,
            **averages,
            "sampled": run and {name: getattr(run, name) for name in (*estimates, "chains", "seed")},
            "summary": self.summary,
            "notes": self.notes,
        }
        return json.dumps(content, default=jsonable, indent=2, allow_nan=False)

    def csv(self) -> str:
        """The main table as CSV. No cell can act as a spreadsheet formula."""
        header = ("coefficient", "quantity", "posterior", self._law[0].value, "sampled", "standard error")
        rows = [tuple("" if x is None else decimal(x) if _is_zero(x) else x for x in row) for row in self._rows()]
        return csv_text(Grid(header, tuple(rows)))

    def save(self, path: str | os.PathLike[str], *, width: str | float = "397pt", fragment: bool = False) -> None:
        """Writes a .tex, .md, .txt, .csv or .json file, by its suffix. It replaces a file whole or not at all."""
        suffix = Path(path).suffix.lower() if isinstance(path, str | os.PathLike) else ""
        if suffix not in (".csv", ".json"):
            return super().save(path, width=width, fragment=fragment)
        write_file(path, self.csv() if suffix == ".csv" else self.json() + "\n")

    def sheet(
        self,
        *,
        step_sizes: Sequence[object] = (),
        batch_sizes: Sequence[int] = (),
        figures: Mapping[str, str] | None = None,
    ) -> Derivation:
        """For one coefficient: the model's values, the derivation, and E[θ²] for the posterior, the chain and the run.

        Args:
            step_sizes, batch_sizes: For a table with a row for each pair, which is sampled as this report's run was.
            figures: The caption of each image file to include, by its path from where the sheet will be saved.

        >>> import symgrad as sg
        >>> report = sg.Chain(sg.Regression.simulate(), step_size=0.001).report(chains=0)
        >>> "three ways" in report.sheet(batch_sizes=[10, 100]).markdown()
        True
        """
        return solution_sheet(self.chain, self.sampled, list(step_sizes), list(batch_sizes), figures or {})

    def __str__(self) -> str:
        return (
            text(self._section, _WIDE_TEXT) if len(self.chain.model.names) > _FEW_COEFFICIENTS else text(self._section)
        )

    @property
    def _law(self) -> tuple[_Heading, Moments | None]:
        """Which law the chain's own column shows, and its moments."""
        if self.stationary is None and self.metastable:
            return _Heading.METASTABLE, self.metastable
        if self.stationary is None and self.stable is None and self.final:
            return _Heading.FINAL, self.final
        return _Heading.STATIONARY, self.stationary

    def _rows(self) -> list[tuple[Any, ...]]:
        """For each coefficient and quantity: the posterior's value, the chain's, the run's and its standard error."""
        names = self.chain.model.names
        absent = (None,) * len(names)
        exact = [
            (m.mean, m.variance, second_moments(m)) if m else (absent,) * 3 for m in (self.posterior, self._law[1])
        ]
        rows = []
        for j, name in enumerate(names):
            for k, (label, field) in enumerate(zip(_LABELS, _ESTIMATES, strict=True)):
                drawn = [getattr(self.sampled, field + suffix, None) for suffix in ("", "_stderr")]
                rows.append(
                    (name, label, exact[0][k][j], exact[1][k][j], *(None if x is None else float(x[j]) for x in drawn))
                )
        return rows

    def _by_quantity(self) -> Grid:
        absent, several = "unstable" if self.stable is False else "unknown", len(self.chain.model.names) > 1
        ratios = self.variance_ratio if several else None
        header = ["quantity", "posterior", self._law[0].value, "sampled"]
        rows = []
        for index, (name, label, truth, own, value, error) in enumerate(self._rows()):
            row = [label, "unknown" if truth is None else truth, absent if own is None else own]
            row.append(with_standard_error(value, error))
            if ratios:
                j, quantity = divmod(index, len(_ESTIMATES))
                row.append(ratios[j] if quantity == _VARIANCE else "")
            rows.append((name, *row) if several else tuple(row))
        if ratios:
            header.append("ratio")
        return Grid(("coefficient", *header) if several else tuple(header), tuple(rows))

    def _by_coefficient(self) -> Iterator[Prose | Grid]:
        """One row for each coefficient, the worst first. A column that is empty or repeats another is left out."""
        rows, (heading, law) = self._rows(), self._law
        (names, _, truth, own, *drawn), variances = (list(zip(*rows[k::3], strict=True)) for k in (_MEAN, _VARIANCE))
        ratios: Sequence[Value] | None = self.variance_ratio
        if ratios is None and law and self.posterior:
            ratios = [a / b for a, b in zip(law.variance, self.posterior.variance, strict=True)]
        columns = {
            "coefficient": names,
            "ratio": ratios,
            "posterior variance": self.posterior and variances[2],
            "chain variance": law and variances[3],
            "sampled variance": self.sampled and list(map(with_standard_error, *variances[4:])),
            "posterior mean": self.posterior and truth,
            "chain mean": law and not (self.posterior and all(map(_agree, own, truth))) and own,
            "sampled mean": self.sampled and list(map(with_standard_error, *drawn)),
            "time": self.autocorrelation_time
            and [f"{t:,.3g}" if t is not None else "none" for t in self.autocorrelation_time],
        }
        shown = {title: cells for title, cells in columns.items() if cells}
        order = sorted(range(len(names)), key=lambda j: -ratios[j].value if ratios else 0)
        yield Grid(tuple(shown), tuple(tuple(cells[j] for cells in shown.values()) for j in order[:MOST_ROWS]))
        keys = []
        if ratios:
            which = "" if heading is _Heading.STATIONARY else f" ({heading.value})"
            keys.append(f"The ratio is the chain's variance{which} over the posterior's, and the largest comes first.")
        if self.autocorrelation_time:
            keys.append("The time is the autocorrelation time, in steps.")
        if len(names) > MOST_ROWS:
            keys.append(f"The CSV and the JSON hold the other {len(names) - MOST_ROWS:,} coefficients.")
        if keys:
            yield Prose("{}", " ".join(keys))

    @property
    def _section(self) -> Section:  # type: ignore[override]
        plan, is_long = self._plan, len(self.chain.model.names) > _FEW_COEFFICIENTS
        blocks: list[Prose | Grid] = [Prose("The chain is {}.", self.chain.analysis.kernel.description())]
        if not is_long:
            blocks.append(self._by_quantity())
        elif not (self.linearized or self.reference):  # whose own table then has the run beside it
            blocks += self._by_coefficient()
        blocks.append(Prose("{}", self.summary))
        law = self._law[1]
        is_from_floats = law is not None and law.variance[0].method == "iteration"
        if is_from_floats and not self.linearized:
            blocks.append(
                Prose("The chain's digits come from float64 and an estimate of its error. They are not proven.")
            )
        if (edge := self.max_step_size) is not None:
            shares_caveat = is_from_floats and edge.method == "iteration"
            doubt = f" ({edge.note})" if edge.note and not shares_caveat else ""
            blocks.append(Prose("Largest stable step size: {}{}.", edge, doubt))
        if (times := self.autocorrelation_time) and not is_long:
            named = zip(self.chain.model.names, times, strict=True)
            parts = [Prose("{}{}", "none" if t is None else t, f" ({name})" if times[1:] else "") for name, t in named]
            blocks.append(Prose("Autocorrelation time, in steps: {}.", Prose.join(", ", parts)))
        if (bias := self.leading_order) and not (bias.mean[1:] or self.chain.analysis.kernel.is_sgld):
            blocks.append(leading_bias(bias))
        if self.mean and self.second_moment:
            header = (
                f"average over steps {plan.burn_in + 1:,} to {plan.steps:,}",
                "posterior",
                "expected",
                "exact mse",
            )
            averages = (("θ", self.mean), ("θ²", self.second_moment))
            blocks.append(Grid(header, tuple((name, a.posterior, a.expected, a.mse) for name, a in averages)))
        for table in self._tables:
            blocks += [Prose("{}", table.caption), Grid(table.header, table.rows)]
        if self.sampled:
            chains = f"{counted(plan.chains, 'chain')} of {counted(plan.steps, 'step')}"
            blocks.append(
                Prose("{}", f"Sampled: {chains}, less a burn-in of {plan.burn_in:,}; ± is one standard error.")
            )
        return Section(Prose("Posterior, exact chain and run"), (*blocks, *(Prose("{}", note) for note in self.notes)))


def jsonable(item: object) -> object:
    """For `json.dumps`: what to write for an object that it does not know."""
    if isinstance(item, Value):
        return decimal(item)
    if isinstance(item, EstimatedMatrix):
        return item.decimals()
    if isinstance(item, np.ndarray):
        return item.tolist()
    if is_dataclass(item):
        return {part.name: getattr(item, part.name) for part in fields(item)}
    raise TypeError(f"{type(item).__name__} has no JSON form")


def _agree(first: Value, second: Value) -> bool:
    """Whether they have the same digits, and differ by less than the least that a last digit can be worth."""
    return first.digits == second.digits and abs(first - second) * 10**first.digits <= abs(second)


def _is_zero(cell: object) -> bool:
    return isinstance(cell, Value) and not cell.value
