"""--over: quantities along a range of one parameter, as CSV, JSON and a figure."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np

import symgrad
from symgrad._cli import answers, output
from symgrad._cli.gradient_options import assignments, check_complete, option

Over = Annotated[str | None, option("Sweep a parameter: k=0.5:5, k=0.5:5:200 or k=0.5:5:200:log.", "RANGE")]
Plot = Annotated[Path | None, option("Draw the sweep, as .pdf, .png or .svg.", "PATH")]
Csv = Annotated[Path | None, option("Write the numbers as CSV.", "PATH")]
Jobs = Annotated[int, option("Processes that share a sweep's quadrature. [default: 1]", "INTEGER")]

_POINTS, _MOST_POINTS = 100, 1_000_000
_NAMED_POINTS = 5


@dataclass(frozen=True)
class SweepRange:
    name: str
    low: str
    high: str
    points: int | None
    log: bool

    @staticmethod
    def read(text: str, at: dict[str, str], known: set[str]) -> SweepRange:
        found = assignments([text], "--over", "k=0.5:5")
        name, span = next(iter(found.items()), ("", ""))
        match = re.fullmatch(r"([^:]+):([^:]+)(?::\s*([0-9]{1,9})\s*)?(?::\s*(log)\s*)?", span)
        if len(found) != 1 or not match:
            raise symgrad.InputError(f"--over takes one range, such as k=0.5:5 or k=0.5:5:200:log; got {text!r}.")
        if name not in known:
            raise symgrad.InputError(
                f"--over names {name}, which is not a parameter. Choose from: {', '.join(sorted(known))}."
            )
        if name in at:
            raise symgrad.InputError(f"{name} is in both --at and --over. Take it out of one.")
        check_complete([*at, name], known)
        if match[3] and not 2 <= int(match[3]) <= _MOST_POINTS:
            raise symgrad.InputError(f"--over takes from 2 to {_MOST_POINTS:,} points; got {match[3]}.")
        return SweepRange(name, match[1], match[2], int(match[3]) if match[3] else None, bool(match[4]))

    def whole_grid(self) -> np.ndarray:
        """For a count, such as the K of z[K]: the whole numbers in the range that are nearest to the grid."""
        grid = self.grid()
        whole = np.unique(np.rint(grid))
        if not len(whole := whole[(grid[0] <= whole) & (whole <= grid[-1])]):
            raise symgrad.InputError(
                f"{self.name} is a whole number, and there is none from {self.low} to {self.high}."
            )
        return whole

    def grid(self) -> np.ndarray:
        """Floats, each of which stands for its shortest decimal form."""
        low, high, count = self._number(self.low), self._number(self.high), self.points or _POINTS
        if not low < high or (self.log and low <= 0):
            need = "rise from a positive number" if self.log else "rise"
            raise symgrad.InputError(f"The range of {self.name} must {need}, but it is {self.low} to {self.high}.")
        if self.log:
            return np.array([low, *(float(f"{x:.14g}") for x in np.geomspace(low, high, count)[1:-1]), high])
        first, last = Fraction(repr(low)), Fraction(repr(high))
        return np.array([float(first + (last - first) * i / (count - 1)) for i in range(count)])

    def _number(self, text: str) -> float:
        """Read as any other value is, so that 1/3 and pi serve."""
        try:
            return float(symgrad.Problem("Bernoulli(1/2)", "end").expectation().sweep({"end": text}))
        except symgrad.SymgradError:
            raise symgrad.InputError(
                f"Each end of the range of {self.name} must be a finite number; got {text!r}."
            ) from None


def check_outputs(over: str | None, plot: Path | None, csv: Path | None) -> None:
    output.check_target(plot, *output.FIGURES)
    output.check_target(csv)
    if plot and over is None:
        raise symgrad.InputError("--plot draws a sweep. Give a range, such as --over k=0.5:5.")
    if plot and csv and plot.resolve() == csv.resolve():
        raise symgrad.InputError("--plot and --csv name the same file. Give each its own.")


@dataclass(frozen=True)
class Curve:
    panel: str
    label: str
    values: list[symgrad.Value | None]  # None at a point that was refused
    refused: list[symgrad.SymgradError]

    @cached_property
    def numerals(self) -> list[str | None]:
        return [None if value is None else f"{value:.{value.digits}g}" for value in self.values]

    @property
    def floats(self) -> np.ndarray:
        return np.array([np.nan if value is None else float(value) for value in self.values])

    def estimated(self, points: list[str]) -> list[str]:
        """Those of the points whose digits are not proven."""
        return [x for x, value in zip(points, self.values, strict=True) if value is not None and not value.proven]


@dataclass(frozen=True)
class Sweep:
    """`panels` maps a panel's title to its labelled quantities, which are those of `problem`."""

    problem: symgrad.Problem
    panels: dict[str, dict[str, symgrad.Quantity]]
    at: dict[str, str]
    over: SweepRange
    digits: int
    method: str
    jobs: int

    def _curve(self, panel: str, label: str, grid: np.ndarray) -> Curve:
        at: dict[str, object] = {**self.at, self.over.name: grid}
        refused: list[symgrad.SymgradError] = []
        with output.progress(self._name(panel, label)) as progress:
            found = self.panels[panel][label].evaluate_grid(
                at, digits=self.digits, method=self.method, jobs=self.jobs, progress=progress, on_refusal=refused.append
            )
        values = np.broadcast_to(found, grid.shape).tolist()
        # An invalid value at a border or a pole is one more refused point, but a run of them is a bad range.
        invalid = [refusal for refusal in refused if isinstance(refusal, symgrad.InputError)]
        missing = np.array([value is None for value in values])
        if missing.all() or (len(invalid) > 1 and (missing[1:] & missing[:-1]).any()):
            raise (invalid or refused)[0]
        return Curve(panel, label, values, refused)

    def _name(self, panel: str, label: str) -> str:
        return f"{panel}: {label}" if len(self.panels) > 1 else label

    def _curves(self, grid: np.ndarray) -> tuple[list[Curve], dict[str, symgrad.SymgradError]]:
        curves, refusals = [], dict[str, symgrad.SymgradError]()
        for panel, quantities in self.panels.items():
            for label in quantities:
                try:
                    curves.append(self._curve(panel, label, grid))
                except symgrad.SymgradError as refusal:
                    refusals[self._name(panel, label)] = refusal
        if not curves:
            raise next(iter(refusals.values()))
        return curves, refusals

    def run(self, ylabel: str, *, json: bool, plot: Path | None, csv: Path | None) -> None:
        """Prints the numbers as CSV, unless they go to a file or a figure."""
        counts = {name for panel in self.panels.values() for quantity in panel.values() for name in quantity.counts}
        grid = self.over.whole_grid() if self.over.name in counts else self.over.grid()
        curves, refusals = self._curves(grid)
        columns = {self._name(curve.panel, curve.label): curve for curve in curves}
        for name, refusal in refusals.items():
            output.say(f"symgrad: left out {name}. {refusal}")
        for name, curve in columns.items():
            for refusal in curve.refused[:_NAMED_POINTS]:
                output.say(f"symgrad: left out a point of {name}. {refusal}")
            if (others := len(curve.refused) - _NAMED_POINTS) > 0:
                output.say(f"symgrad: left out {others:,} more points of {name}. --json lists them all.")
        if plot:
            self._draw(curves, grid, ylabel, plot)
        points = list(map(repr, grid.tolist()))
        estimated = {name: curve.estimated(points) for name, curve in columns.items()}
        table = csv_of([[self.over.name, *columns], *zip(points, *(c.numerals for c in curves), strict=True)])
        if csv:
            symgrad.write_file(csv, table)
        if json:
            found = {
                name: {
                    "values": curve.numerals,
                    "proven": not estimated[name],
                    "estimated": estimated[name],
                    "refused": list(map(str, curve.refused)),
                }
                for name, curve in columns.items()
            }
            reasons = {name: str(refusal) for name, refusal in refusals.items()}
            answers.show_json({"over": self.over.name, "points": points, "curves": found, "refusals": reasons})
            return
        if plot or csv:
            output.show("\n\n".join(f"{name}:\n{self.panels[c.panel][c.label]}" for name, c in columns.items()))
        else:
            output.show(table.rstrip("\n"))
            if self.problem.note:  # CSV has no place for it
                output.say(self.problem.note)
        named = [name + self._where(some, points) for name, some in estimated.items() if some]
        output.say(f"These digits are estimated: {'; '.join(named)}." if named else "All digits are proven.")

    def _where(self, some: list[str], points: list[str]) -> str:
        if len(some) == len(points):
            return ""
        if len(some) > _NAMED_POINTS:
            return f" at {len(some):,} points, which --json lists"
        return f" at {self.over.name} = {', '.join(some)}"

    def _draw(self, curves: list[Curve], grid: np.ndarray, ylabel: str, path: Path) -> None:
        from matplotlib.figure import Figure

        panels = list(dict.fromkeys(curve.panel for curve in curves))
        figure = Figure(figsize=(7.5 if len(curves) > 4 else 5.5, 3.6 * len(panels)), layout="constrained")
        fixed = ", ".join(f"{name} = {value}" for name, value in self.at.items())
        for ax, panel in zip(figure.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True):
            symgrad.plots.curves(
                {curve.label: curve.floats for curve in curves if curve.panel == panel},
                {self.over.name: grid},
                ylabel=ylabel,
                title=" at ".join(filter(None, (panel, fixed))),
                log_x=self.over.log,
                log_y=False if ylabel in ("", "mean", "bias") else None,
                ax=ax,
            )
        symgrad.plots.save(figure, path)


def csv_of(rows: Iterable[Sequence[object]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    return buffer.getvalue()
