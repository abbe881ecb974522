"""How the commands that test draws report: the outcome goes to standard output, and into the exit status."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import typer

import symgrad

ALPHA = 1e-6

Alpha = Annotated[float, typer.Option(help="The chance that right code fails the check.", metavar="NUMBER")]
Rounding = Annotated[
    float | None, typer.Option(help="The relative error allowed in each draw. [default: by its type]", metavar="NUMBER")
]


@dataclass(frozen=True)
class CheckResult:
    """`verdict` is None if the check failed."""

    message: str
    verdict: symgrad.testing.Verdict | None

    def fields(self) -> dict[str, Any]:
        """For JSON, which has no infinity."""

        def finite(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            return {name: None if isinstance(x, float) and not math.isfinite(x) else x for name, x in pairs}

        found = asdict(self.verdict, dict_factory=finite) if self.verdict else {}
        return {"passed": self.verdict is not None, "message": self.message, **found}

    def exit_if_failed(self) -> None:
        if self.verdict is None:
            raise typer.Exit(1)


def outcome_of(check: Callable[[], symgrad.testing.Verdict]) -> CheckResult:
    try:
        verdict = check()
    except AssertionError as failure:
        return CheckResult(str(failure), None)
    return CheckResult(str(verdict), verdict)
