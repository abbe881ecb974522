"""symgrad score"""

from __future__ import annotations

import re
from typing import Annotated

import symgrad
from symgrad._cli import answers, output
from symgrad._cli import gradient_options as options
from symgrad._cli.answers import Answer


def score(
    measure: options.Measures,
    wrt: options.Wrts = None,
    at: Annotated[list[str] | None, options.option("The parameters and the draw: a=1,x=2.", "NAME=X,...")] = None,
    digits: Annotated[int, options.option("Significant digits. [default: 15]", "INTEGER")] = 15,
    method: options.Method = "auto",
    json: options.Json = False,
    time_limit: output.TimeLimit = None,
) -> None:
    """A measure's score, and the derivative that a reparameterised sampler gives its draw."""
    answers.check_settings(digits, method)
    with output.limited(time_limit):
        measures = options.read_measures(measure)
        problem = symgrad.Problem(measures, 0)
        variables = {x: text for key, text in measures.items() for x in re.findall(r"\w+", key.partition("[")[0])}
        point = options.read_point(at, [*problem.parameters, *variables])
        names, texts, fields = options.read_wrts(problem, options.single_wrts(wrt)), list[str](), {}
        for name in names:
            slope = Answer.of(f"score for {name}", problem.score(name), point, digits, method)
            rates = {x: _rate(problem, name, x, point, digits, method) for x in variables}
            # A draw that has no derivative is mentioned only if its own measure holds the parameter.
            rates = {
                x: r
                for x, r in rates.items()
                if isinstance(r, Answer) or name in re.findall(r"\w+", options.canonical(variables[x]))
            }
            texts += [f"For the gradient in {name}:"] * (len(names) > 1)
            texts += dict.fromkeys(map(str, [slope, *rates.values()]))
            fields[name] = {
                "score": slope.fields(),
                "sample_derivative": {
                    x: rate.fields() if isinstance(rate, Answer) else {"refusal": rate} for x, rate in rates.items()
                },
            }
        if json:
            answers.show_json(fields)
        else:
            output.show("\n\n".join(texts))


def _rate(problem: symgrad.Problem, wrt: str, x: str, point: dict[str, str], digits: int, method: str) -> Answer | str:
    """The draw's derivative, or the reason why a discrete draw has none."""
    try:
        derivative = problem.sample_derivative(wrt, variable=x)
    except symgrad.InputError as refusal:
        return str(refusal)
    return Answer.of(f"d{x}/d{wrt}", derivative, point, digits, method)
