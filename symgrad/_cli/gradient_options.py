"""The options that say which problem and which point, for the commands about gradients."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from typing import Annotated, Any

import typer

import symgrad


def option(text: str, metavar: str, *flags: str) -> Any:
    return typer.Option(*flags, help=text, metavar=metavar, show_default=False)


Cost = Annotated[str, typer.Argument(help="The cost, such as 'cos(k*x)'.", metavar="COST")]
Measures = Annotated[
    list[str],
    option("Such as 'Normal(mu, sigma)'. For several variables, repeat 'x1=Normal(m, s)'.", "TEXT", "--measure"),
]
Wrts = Annotated[list[str] | None, option("The gradient's parameter. May be repeated.", "NAME", "--wrt")]
At = Annotated[list[str] | None, option("Parameter values, such as mu=1,k=1/3.", "NAME=X,...", "--at")]
Method = Annotated[str, option("auto (the default), formula, quadrature or certified.", "NAME")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]

_NAMED = re.compile(r"\s*([^\W\d]\w*)\s*=(.*)", re.DOTALL)


def canonical(name: str) -> str:
    return unicodedata.normalize("NFKC", name.strip())


def assignments(texts: Iterable[str], flag: str, example: str) -> dict[str, str]:
    """Reads `a=1,b=max(1, 2)`. A comma inside brackets belongs to the value."""
    found: dict[str, str] = {}
    for part in filter(str.strip, (part for text in texts for part in _split(text))):
        if not (match := _NAMED.fullmatch(part)) or not match[2].strip():
            raise symgrad.InputError(f"{flag} takes names with values, such as {example}; got {part.strip()!r}.")
        if (name := canonical(match[1])) in found:
            raise symgrad.InputError(f"{flag} gives {name} twice. Give it once.")
        found[name] = match[2].strip()
    return found


def _split(text: str) -> list[str]:
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return parts


def read_measures(measures: list[str]) -> dict[str, str]:
    """Each variable's measure. That of a lone measure is x."""
    if len(measures) == 1 and not _NAMED.match(measures[0]):
        return {"x": measures[0]}
    return assignments(measures, "With several variables, --measure", "'x1=Normal(m, s)'")


def read_problem(cost: str, measures: list[str]) -> symgrad.Problem:
    if cost.startswith("--") and cost[2:3].isalpha():
        raise symgrad.InputError(f"There is no option {cost}, and no cost was given. See --help.")
    return symgrad.Problem(read_measures(measures), cost)


def read_point(at: list[str] | None, known: Iterable[str]) -> dict[str, str]:
    """The library ignores a spare name, but on a command line that is a misspelling."""
    point, names = assignments(at or (), "--at", "mu=1,sigma=2"), sorted(set(known))
    if spare := [name for name in point if name not in names]:
        raise symgrad.InputError(
            f"--at gives {spare[0]}, which is not a parameter of the problem. It has: {', '.join(names) or 'none'}."
        )
    return point


def check_complete(given: Iterable[str], known: Iterable[str]) -> None:
    if missing := sorted(set(known) - set(given)):
        raise symgrad.InputError(f"No value is given for {', '.join(missing)}. Add it, as in --at {missing[0]}=1.")


def read_wrts(problem: symgrad.Problem, wrts: list[str] | None) -> list[str]:
    """The parameters named, or else all that have a gradient."""
    usable, refusals = [], []
    for name in dict.fromkeys(map(canonical, wrts or problem.parameters)):
        try:
            problem.gradient(name)
            usable.append(name)
        except symgrad.InputError as refusal:
            refusals.append(refusal)
    if refusals and (wrts or not usable):
        raise refusals[0]
    if not usable:
        raise symgrad.InputError("The problem has no parameter, so it has no gradient. Name one, as in Normal(mu, 1).")
    return usable
