"""symgrad variance"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import symgrad
from symgrad._cli import answers, output, sweeps, theorems
from symgrad._cli import estimator_options as estimators
from symgrad._cli import gradient_options as options

_CELLS = ("bias", "variance", "mse", "equal_cost_variance")


def variance(
    cost: options.Cost,
    measure: options.Measures,
    wrt: options.Wrts = None,
    at: options.At = None,
    estimator: estimators.Estimators = None,
    samples: estimators.Samples = None,
    baseline: estimators.Baseline = None,
    temperature: estimators.Temperature = None,
    loss: estimators.Loss = None,
    reparameterized: estimators.Reparameterized = False,
    hard: estimators.Hard = False,
    detach_log_p: estimators.DetachLogP = False,
    relative_error: Annotated[str, options.option("The error to count draws for. [default: 0.01]", "NUMBER")] = "0.01",
    digits: Annotated[
        int | None, options.option("Significant digits. [default: 6 in text, else 15]", "INTEGER")
    ] = None,
    method: options.Method = "auto",
    over: sweeps.Over = None,
    series: theorems.SeriesFlag = None,
    minimize: theorems.Minimize = None,
    maximize: theorems.Maximize = None,
    quantity: estimators.Moment = "variance",
    plot: sweeps.Plot = None,
    csv: sweeps.Csv = None,
    out: Annotated[Path | None, options.option("Write the tables, as .tex, .md or .txt.", "PATH")] = None,
    jobs: sweeps.Jobs = 1,
    json: options.Json = False,
    time_limit: output.TimeLimit = None,
) -> None:
    """Compare gradient estimators: formulas, with --at a table of digits, and with --over curves."""
    sweeps.check_outputs(over, plot, csv)
    output.check_target(out, ".tex", ".md", ".txt")
    estimators.check_moment(quantity, wrt)
    theorem = theorems.Theorem.read(series, minimize, maximize, clashes=bool(over or csv or out))
    if over is None and not theorem and quantity != "variance":
        raise symgrad.InputError("--quantity says what --over sweeps. Without --over, the table has every column.")
    if out and over is not None:
        raise symgrad.InputError("--out writes tables. For a sweep, use --csv or --plot.")
    digits = (15 if json or csv or over else 6) if digits is None else digits
    answers.check_settings(digits, method)
    with output.limited(time_limit):
        problem = options.read_problem(cost, measure)
        groups = estimators.Selection(
            estimator, samples, baseline, temperature, loss, reparameterized, hard, detach_log_p
        ).build(problem, wrt)
        point = options.read_point(at, known := estimators.parameters(groups))
        if theorem:
            moments = {
                f"{choice.label} for {name}": getattr(built, quantity)()
                for name, group in groups.items()
                for choice, built in group
            }
            theorem.run(moments, point, digits, method, json=json)
            return
        if over is not None:
            panels = {
                f"gradient in {name}": {choice.label: getattr(built, quantity)() for choice, built in group}
                for name, group in groups.items()
            }
            sweep = sweeps.Sweep(
                problem, panels, point, sweeps.SweepRange.read(over, point, known), digits, method, jobs
            )
            sweep.run(estimators.MOMENTS[quantity], json=json, plot=plot, csv=csv)
            if quantity == "variance":
                _warn_of_bias(groups)
            return
        tables, refusals = [], dict[str, symgrad.NoAnswer]()
        for name, group in groups.items():
            try:
                with output.progress(f"estimators for {name}") as progress:
                    table = problem.compare(
                        options.as_argument(name),
                        point or None,
                        estimators=[choice for choice, _ in group],
                        relative_error=relative_error,
                        digits=digits,
                        method=method,
                        progress=progress,
                    )
                tables.append(table)
            except symgrad.NoAnswer as refusal:
                refusals[name] = refusal
        if not tables:
            raise next(iter(refusals.values()))
        for name, reason in refusals.items():
            output.say(f"symgrad: left out the gradient in {name}. {reason}")
        _report(tables, bool(point), json, csv, out)


def _warn_of_bias(groups: estimators.Groups) -> None:
    doubtful = [
        f"{c.label} for {wrt}" for wrt, group in groups.items() for c, built in group if estimators.biases(built)
    ]
    if doubtful:
        output.say(f"These may be biased, which a variance does not show: {'; '.join(doubtful)}. Try --quantity mse.")


def _report(tables: list[symgrad.Comparison], in_digits: bool, json: bool, csv: Path | None, out: Path | None) -> None:
    formulas = [_formulas(table) if in_digits else table for table in tables]
    shown = [table for table in formulas if table] + tables * in_digits
    if csv:
        first, *rest = (table.csv() for table in tables)
        symgrad.write_file(csv, first + "".join(text.partition("\n")[2] for text in rest))
    if out:
        (shown[0] if len(shown) == 1 else symgrad.Derivation.join("Gradient estimators", shown)).save(out)
    if json:
        pairs = zip(tables, formulas, strict=True)
        answers.show_json({_name(table): _fields(table, exact, in_digits) for table, exact in pairs})
    else:
        output.show("\n\n".join(map(str, shown)))


def _name(table: symgrad.Comparison) -> str:
    return table.wrt if isinstance(table.wrt, str) else ",".join(table.wrt)


def _formulas(table: symgrad.Comparison) -> symgrad.Comparison | None:
    try:
        return table.formulas()
    except symgrad.NoAnswer as refusal:  # the digits stand without them
        output.say(f"symgrad: left out the formulas for {_name(table)}. {refusal}")
        return None


def _fields(table: symgrad.Comparison, formulas: symgrad.Comparison | None, in_digits: bool) -> dict[str, object]:
    def cell(value: object, formula: object) -> dict[str, object]:
        return {"formula": answers.plain(formula), "value": answers.plain(value) if in_digits else None}

    rows = {
        row.label: {
            **{key: cell(getattr(row, key), formulas and getattr(formulas[row.label], key)) for key in _CELLS},
            "evaluations": row.evaluations,
            "draws": answers.plain(row.draws),
            "cause": row.cause,
            "refusal": row.refusal,
        }
        for row in table.rows
    }
    return {"gradient": cell(table.gradient, formulas and formulas.gradient), "best": table.best, "estimators": rows}
