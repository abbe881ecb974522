"""symgrad expect"""

from typing import Annotated

import symgrad
from symgrad._cli import answers, output, sweeps, theorems
from symgrad._cli import gradient_options as options
from symgrad._cli.answers import Answer


def expect(
    cost: options.Cost,
    measure: options.Measures,
    given: options.Given = None,
    wrt: options.Wrts = None,
    at: options.At = None,
    digits: Annotated[int, options.option("Significant digits. [default: 15]", "INTEGER")] = 15,
    method: options.Method = "auto",
    over: sweeps.Over = None,
    series: theorems.SeriesFlag = None,
    minimize: theorems.Minimize = None,
    maximize: theorems.Maximize = None,
    plot: sweeps.Plot = None,
    csv: sweeps.Csv = None,
    jobs: sweeps.Jobs = 1,
    json: options.Json = False,
    time_limit: output.TimeLimit = None,
) -> None:
    """The expected cost, and with --wrt its gradient: the formula, and with --at the digits."""
    sweeps.check_outputs(over, plot, csv)
    theorem = theorems.Theorem.read(series, minimize, maximize, clashes=bool(over or csv))
    if csv and over is None:
        raise symgrad.InputError("--csv writes a sweep. Give a range, such as --over k=0.5:5.")
    answers.check_settings(digits, method)
    with output.limited(time_limit):
        problem = options.read_problem(cost, measure, given)
        point = options.read_point(at, problem.parameters)
        wrts = options.read_wrts(problem, options.single_wrts(wrt)) if wrt else []
        quantities = {"expectation": problem.expectation()} | {f"gradient in {w}": problem.gradient(w) for w in wrts}
        if theorem:
            theorem.run(quantities, point, digits, method, json=json)
            return
        if over is not None:
            span = sweeps.SweepRange.read(over, point, set(problem.parameters))
            sweeps.Sweep(problem, {"": quantities}, point, span, digits, method, jobs).run(
                "", json=json, plot=plot, csv=csv
            )
            return
        mean, *gradients = (Answer.of(name, quantity, point, digits, method) for name, quantity in quantities.items())
        if json:
            slopes = {name: answer.fields() for name, answer in zip(wrts, gradients, strict=True)}
            answers.show_json({"expectation": mean.fields(), "gradient": slopes})
        else:
            output.show("\n\n".join(map(str, (mean, *gradients))))
