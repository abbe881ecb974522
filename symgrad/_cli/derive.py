"""symgrad derive"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import symgrad
from symgrad._cli import answers, output
from symgrad._cli import estimator_options as estimators
from symgrad._cli import gradient_options as options

_FORMATS = ("tex", "md", "txt")


def derive(
    cost: options.Cost,
    measure: options.Measures,
    given: options.Given = None,
    wrt: options.Wrts = None,
    at: Annotated[list[str] | None, options.option("End each part with a numeric check here.", "NAME=X,...")] = None,
    estimator: estimators.Estimators = None,
    samples: estimators.Samples = None,
    baseline: estimators.Baseline = None,
    temperature: estimators.Temperature = None,
    loss: estimators.Loss = None,
    reparameterized: estimators.Reparameterized = False,
    hard: estimators.Hard = False,
    detach_log_p: estimators.DetachLogP = False,
    quantity: estimators.Moment = "variance",
    digits: Annotated[int, options.option("Significant digits of the checks. [default: 15]", "INTEGER")] = 15,
    width: Annotated[str, options.option("The width of LaTeX's text. [default: 397pt]", "LENGTH")] = "397pt",
    fragment: Annotated[bool, typer.Option("--fragment", help="Leave out LaTeX's preamble.")] = False,
    out: Annotated[Path | None, options.option("Write a .tex, .md or .txt file.", "PATH")] = None,
    form: Annotated[
        str | None, options.option("What to print: tex (the default), md or txt.", "NAME", "--format")
    ] = None,
    time_limit: output.TimeLimit = None,
) -> None:
    """Write out the steps to the gradient, and to each estimator's variance and any bias."""
    suffix = out.suffix.lower().removeprefix(".") if out else ""
    # A pipe or a device has no suffix, so --format speaks for it.
    output.check_target(out, *(f".{name}" for name in _FORMATS if suffix or not form))
    if form is not None and (form not in _FORMATS or suffix not in ("", form)):
        raise symgrad.InputError(f"--format is tex, md or txt, and must agree with the name in --out; got {form!r}.")
    estimators.check_moment(quantity, wrt)
    answers.check_settings(digits, "auto")
    symgrad.Derivation.join("", []).latex(width=width)  # refuses a bad width before the work is done
    with output.limited(time_limit):
        problem = options.read_problem(cost, measure, given)
        if given is not None and not estimator:
            document = _conditional(problem, wrt, at, digits)
        elif problem.parameters or wrt or estimator:
            selection = estimators.Selection(
                estimator, samples, baseline, temperature, loss, reparameterized, hard, detach_log_p
            )
            groups = selection.build(problem, wrt)
            point = options.read_point(at, known := estimators.parameters(groups)) or None
            options.check_complete(point or known, known)
            document = symgrad.Derivation.join(
                "Gradient estimators", _sections(problem, groups, quantity, point, digits)
            )
        else:
            document = problem.expectation().derive(options.read_point(at, ()), digits=digits)
    if (form or suffix) in ("md", "txt"):
        text = document.markdown() if (form or suffix) == "md" else str(document)
    else:
        text = document.latex(width=width, fragment=fragment).rstrip("\n")
    if out:
        symgrad.write_file(out, text + "\n")
    else:
        output.show(text)


def _conditional(
    problem: symgrad.Problem, wrt: list[str] | None, at: list[str] | None, digits: int
) -> symgrad.Derivation:
    """No estimator applies, so the steps are those to the expectation and to the gradients that are asked for."""
    point = options.read_point(at, problem.parameters)
    options.check_complete(point or problem.parameters, problem.parameters)
    quantities = [problem.expectation(), *map(problem.gradient, options.single_wrts(wrt) or ())]
    sections = [each.derive(None if problem.parameters and not point else point, digits=digits) for each in quantities]
    return symgrad.Derivation.join("A conditional expectation", sections)


def _sections(
    problem: symgrad.Problem, groups: estimators.Groups, moment: str, point: dict[str, str] | None, digits: int
) -> list[symgrad.Derivation]:
    """One refusal leaves out one part, unless no estimator is left."""

    def of_gradient(wrt: str) -> list[symgrad.Derivation]:
        return [
            each.derive(point, digits=digits) for each in estimators.entries(problem.gradient(options.as_argument(wrt)))
        ]

    def of_estimator(estimator: symgrad.Estimator) -> list[symgrad.Derivation]:
        quantities = [getattr(estimator, moment)()]
        quantities += estimators.biases(estimator) if moment == "variance" else []
        return [quantity.derive(point, digits=digits) for quantity in quantities]

    jobs: list[tuple[str, bool, Callable[[], list[symgrad.Derivation]]]] = []
    for wrt, group in groups.items():
        jobs.append((f"the gradient in {wrt}", False, partial(of_gradient, wrt)))
        jobs += [(f"{choice.label} for {wrt}", True, partial(of_estimator, built)) for choice, built in group]
    sections, refusals, answered = [], dict[str, symgrad.SymgradError](), False
    with output.progress("derive") as progress:
        for done, (name, is_estimator, job) in enumerate(jobs, 1):
            try:
                sections += job()
                answered |= is_estimator
            except symgrad.SymgradError as refusal:
                if isinstance(refusal, symgrad.InputError) and not is_estimator:
                    raise
                refusals[name] = refusal
            progress(done, len(jobs))
    if not answered:
        raise list(refusals.values())[-1]
    for name, reason in refusals.items():
        output.say(f"symgrad: left out {name}. {reason}")
    return sections
