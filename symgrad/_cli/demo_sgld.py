"""The SGLD study, for symgrad demo."""

from __future__ import annotations

import csv
import io
from pathlib import Path

import symgrad
from symgrad._cli import output

_BATCH_SIZES = (1000, 100, 10)
_STEP_SIZES = ("0.0001", "0.001", "0.003")
_CHECKED_DIGITS = 30


def run(out: Path) -> None:
    """Prints the study's main results, and writes its figures, numbers and solution sheet into the folder `out`."""
    out.mkdir(parents=True, exist_ok=True)
    output.say("SGLD study: simulating the data and running the chains")
    model = symgrad.Regression.simulate(rows=1000, prior_variance=10, noise_variance=2, seed=1)
    reports = [symgrad.Chain(model, step_size="0.001", batch_size=size).report() for size in _BATCH_SIZES]
    full = reports[0]
    output.show(f"{full}\n")
    for report in reports[1:]:
        output.show(f"With batches of {report.chain.batch_size}: {report.summary}")
    routes = [model.posterior(digits=_CHECKED_DIGITS, method=method) for method in ("formula", "quadrature")]
    pairs = zip(*((*moments.mean, *moments.variance) for moments in routes), strict=True)
    gap = max(float(abs((exact.value - check.value) / exact.value)) for exact, check in pairs)
    output.show(f"The largest relative gap between the posterior's formula and quadrature is {gap:.1e}.")

    output.say("SGLD study: deriving the moments and drawing the figures")
    symgrad.write_file(out / "sgld.csv", _table(reports))
    plots = symgrad.plots
    figures = {
        "sgld-histogram.pdf": (plots.histogram(full), "The draws after the burn-in, over the posterior's density."),
        "sgld-trace.pdf": (plots.trace(full), "The first chain, with its burn-in shaded."),
        "sgld-variance-ratio.pdf": (
            plots.variance_ratio(full.chain, batch_sizes=_BATCH_SIZES),
            "The chain's variance over the posterior's, against the step size.",
        ),
    }
    for name, (figure, _) in figures.items():
        plots.save(figure, out / name)
    captions = {name: caption for name, (_, caption) in figures.items()}
    full.sheet(step_sizes=_STEP_SIZES, batch_sizes=_BATCH_SIZES, figures=captions).save(out / "sgld.tex")


def _table(reports: list[symgrad.ChainReport]) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    for report in reports:
        header, *rows = csv.reader(report.csv().splitlines())
        if not buffer.tell():
            writer.writerow(["step size", "batch size", *header])
        writer.writerows([float(report.chain.step_size), report.chain.batch_size, *row] for row in rows)
    return buffer.getvalue()
