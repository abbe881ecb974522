"""--series, --minimize and --maximize: what quantities do along one parameter."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Annotated, Any

import symgrad
from symgrad._cli import answers, output
from symgrad._cli.gradient_options import assignments, check_complete, option

SeriesFlag = Annotated[str | None, option("Expand in a parameter: s=0, or K=inf:3 for three terms.", "LIMIT")]
Minimize = Annotated[str | None, option("Find the minimum over a range, such as tau=0.1:10.", "RANGE")]
Maximize = Annotated[str | None, option("Find the maximum over a range.", "RANGE")]

_RANGE = r"([^:]+):([^:]+)", "tau=0.1:10"
_FORMS = {"--series": (r"([^:]+)(?::\s*([0-9]{1,9}))?", "K=inf:3"), "--minimize": _RANGE, "--maximize": _RANGE}


@dataclass(frozen=True)
class Theorem:
    """One of the flags, with its parameter and the two fields that follow it."""

    flag: str
    name: str
    first: str
    second: str | None

    @staticmethod
    def read(series: str | None, minimize: str | None, maximize: str | None, *, clashes: bool) -> Theorem | None:
        """`clashes` says that a sweep or a file is asked for too."""
        given = {
            flag: text for flag, text in zip(_FORMS, (series, minimize, maximize), strict=True) if text is not None
        }
        if not given:
            return None
        (flag, text), *others = given.items()
        if others or clashes:
            raise symgrad.InputError(
                f"{flag} stands alone. Leave out any other of {', '.join(_FORMS)}, --over, --csv and --out."
            )
        pattern, example = _FORMS[flag]
        found = assignments([text], flag, example)
        name, fields = next(iter(found.items()), ("", ""))
        if len(found) != 1 or not (match := re.fullmatch(pattern, fields)):
            raise symgrad.InputError(f"{flag} takes one parameter, as in {example}; got {text!r}.")
        return Theorem(flag, name, match[1].strip(), match[2])

    def run(
        self, quantities: dict[str, symgrad.Quantity], at: dict[str, str], digits: int, method: str, *, json: bool
    ) -> None:
        """A quantity that is refused is left out with a message, unless all are."""
        if self.name in at:
            raise symgrad.InputError(f"{self.name} is in both --at and {self.flag}. Take it out of one.")
        answer = self._series if self.flag == "--series" else self._optimum
        holders = {label: each for label, each in quantities.items() if self.name in each.parameters} or quantities
        results, refusals = {}, {}
        for label, quantity in holders.items():
            try:
                results[label] = answer(quantity, at, digits, method)
            except symgrad.NoAnswer as refusal:
                refusals[label] = refusal
        if not results:
            raise next(iter(refusals.values()))
        for label in (label for label in quantities if label not in results):
            output.say(f"symgrad: left out {label}. {refusals.get(label, f'It does not depend on {self.name}.')}")
        if json:
            answers.show_json({label: fields for label, (_, fields) in results.items()})
        else:
            output.show("\n\n".join(f"{label}:\n{shown}" for label, (shown, _) in results.items()))

    def _series(self, quantity: symgrad.Quantity, at: dict[str, str], digits: int, method: str) -> tuple[str, Any]:
        found = quantity.series(self.name, self.first, terms=int(self.second or 2), at=at or None)
        terms = {str(e): answers.Answer.of("", found.coefficient(e), at, digits, method) for e in found.exponents}
        lines = (
            f"coefficient of {self.name}^({e}) = {term.value}" for e, term in terms.items() if term.value is not None
        )
        fields = {
            "formula": answers.plain(found.formula),
            "conditions": answers.plain(found.conditions),
            "remainder": answers.plain(found.remainder),
            "coefficients": {exponent: term.fields() for exponent, term in terms.items()},
        }
        return "\n".join([str(found), *lines]), fields

    def _optimum(self, quantity: symgrad.Quantity, at: dict[str, str], digits: int, method: str) -> tuple[str, Any]:
        if self.name in quantity.parameters:
            check_complete([*at, self.name], quantity.parameters)
        search = quantity.minimize if self.flag == "--minimize" else quantity.maximize
        best = search(over={self.name: (self.first, self.second)}, at=at, digits=digits, method=method)
        return str(best), {
            "location": answers.plain(best.location),
            "value": answers.plain(best.value),
            "proven_global": best.proven_global,
            "end": best.end,
            "ties": list(map(answers.plain, best.ties)),
            "resolution": best.resolution,
        }
