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
    option("Such as 'Normal(mu, sigma)'. For a program, repeat it in order: 'z=Normal(m, s)'.", "TEXT", "--measure"),
]
Wrts = Annotated[
    list[str] | None, option("The gradient's parameter, or a list such as t,w. May be repeated.", "NAME", "--wrt")
]
Given = Annotated[str | None, option("Condition on an event or a likelihood, such as 'x > 0'.", "TEXT", "--given")]
At = Annotated[list[str] | None, option("Parameter values, such as mu=1,k=1/3.", "NAME=X,...", "--at")]
Method = Annotated[str, option("auto (the default), formula, quadrature or certified.", "NAME")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]

_ENTRY = re.compile(r"\s*([^\W\d][\w\s,]*(?:\[[^\]]*\])?)\s*=(?!=)(.*\S.*)", re.DOTALL)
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
    """A program's entries, in order. The variable of a lone measure is x."""
    if len(measures) == 1 and not _ENTRY.match(measures[0]):
        return {"x": measures[0]}
    entries: dict[str, str] = {}
    for text in measures:
        components: list[str] = []  # of a key such as "x1, x2", whose comma does not end an entry
        for part in filter(str.strip, _split(text)):
            if match := _ENTRY.fullmatch(",".join([*components, part])):
                if (key := canonical(match[1])) in entries:
                    raise symgrad.InputError(f"--measure gives {key} twice. Give it once.")
                entries[key], components = match[2].strip(), []
            else:
                components.append(part)
        if components:
            raise symgrad.InputError(
                "With several variables, --measure takes names with values, such as 'x1=Normal(m, s)'; "
                f"got {','.join(components).strip()!r}."
            )
    return entries


def read_problem(cost: str, measures: list[str], given: str | None = None) -> symgrad.Problem:
    if cost.startswith("--") and cost[2:3].isalpha():
        raise symgrad.InputError(f"There is no option {cost}, and no cost was given. See --help.")
    return symgrad.Problem(read_measures(measures), cost, given=given)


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


def as_argument(wrt: str) -> str | list[str]:
    """One parameter, or the list that names such as t,w stand for."""
    return [canonical(name) for name in wrt.split(",")] if "," in wrt else wrt


def single_wrts(wrts: list[str] | None) -> list[str] | None:
    """For a command that takes the parameters of a list one at a time."""
    return wrts and [name for wrt in wrts for name in wrt.split(",")]


def read_wrts(problem: symgrad.Problem, wrts: list[str] | None) -> list[str]:
    """The parameters or lists that are named, or else each parameter that has a gradient."""
    usable, refusals = [], []
    for name in dict.fromkeys(map(canonical, wrts or problem.parameters)):
        try:
            problem.gradient(as_argument(name))
            usable.append(name)
        except symgrad.InputError as refusal:
            refusals.append(refusal)
    if refusals and (wrts or not usable):
        raise refusals[0]
    if not usable:
        raise symgrad.InputError("The problem has no parameter, so it has no gradient. Name one, as in Normal(mu, 1).")
    return usable
