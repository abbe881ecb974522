"""The SGLD study, for symgrad demo."""

from __future__ import annotations

import csv
import io
from pathlib import Path

import symgrad
from symgrad._cli import output

_BATCH_SIZES = (1000, 100, 10)
_CHECKED_DIGITS = 30


def run(out: Path) -> None:
    """Prints the study's main results, and writes its figures, numbers and LaTeX into the folder `out`."""
    out.mkdir(parents=True, exist_ok=True)
    output.say("SGLD study: simulating the data and running the chains")
    model = symgrad.Regression.simulate(rows=1000, prior_variance=10, noise_variance=2, seed=1)
    reports = [symgrad.Chain(model, step_size="0.001", batch_size=size).report() for size in _BATCH_SIZES]
    full, minibatch = reports[:2]
    output.show(f"{full}\n")
    for report in reports[1:]:
        output.show(f"With batches of {report.chain.batch_size}: {report.summary}")
    routes = [model.posterior(digits=_CHECKED_DIGITS, method=method) for method in ("formula", "quadrature")]
    pairs = zip(*((*moments.mean, *moments.variance) for moments in routes), strict=True)
    gap = max(float(abs((exact.value - check.value) / exact.value)) for exact, check in pairs)
    output.show(f"The largest relative gap between the posterior's formula and quadrature is {gap:.1e}.")

    output.say("SGLD study: deriving the moments and drawing the figures")
    minibatch.chain.derivation.save(out / "sgld.tex")
    symgrad.write_file(out / "sgld.csv", _table(reports))
    symgrad.plots.save(symgrad.plots.histogram(full), out / "sgld-histogram.pdf")
    symgrad.plots.save(symgrad.plots.trace(full), out / "sgld-trace.pdf")
    symgrad.plots.save(
        symgrad.plots.variance_ratio(full.chain, batch_sizes=_BATCH_SIZES), out / "sgld-variance-ratio.pdf"
    )


def _table(reports: list[symgrad.ChainReport]) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    for report in reports:
        header, *rows = csv.reader(report.csv().splitlines())
        if not buffer.tell():
            writer.writerow(["step size", "batch size", *header])
        writer.writerows([float(report.chain.step_size), report.chain.batch_size, *row] for row in rows)
    return buffer.getvalue()
