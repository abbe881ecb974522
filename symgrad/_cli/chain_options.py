"""The options that say which sampler to use, and how."""

from __future__ import annotations

from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import typer


def _option(text: str, metavar: str = "NUMBER") -> Any:
    return typer.Option(help=text, metavar=metavar, show_default=False)


def _whole(text: str) -> int:
    """Counts run into the millions, so 1e6 is one too."""
    with suppress(ArithmeticError):
        if (number := Decimal(text)) == number.to_integral_value() and number.is_finite() and number.adjusted() < 99:
            return int(number)
    raise typer.BadParameter(f"{text!r} is not a whole number, such as 5000 or 1e6.")


def count(text: str) -> Any:
    return typer.Option(help=text, metavar="INTEGER", show_default=False, parser=_whole)


BatchSize = Annotated[int | None, count("Rows in each batch. [default: all]")]
Batching = Annotated[str, _option("without-replacement (the default), with-replacement or reshuffle.", "NAME")]
Sampler = Annotated[str | None, _option("sgld (the default), sgld-cv, sghmc, leimkuhler-matthews or baoab.", "NAME")]
Friction = Annotated[str | None, _option("The friction of sghmc and baoab; advise chooses it if left out.")]
Update = Annotated[
    str | None, _option("Your own step, such as 'theta = theta - eta*grad(theta) + sqrt(2*eta)*z'.", "TEXT")
]
Start = Annotated[str, _option("Where theta starts: one number, or one for each coefficient. [default: 0]", "X,Y")]
Preconditioner = Annotated[str | None, _option("diagonal, full, or a file that holds a matrix.", "NAME")]
Temperature = Annotated[str, _option("Sample the posterior raised to the power 1/T. [default: 1]", "T")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]


def file_of(preconditioner: str | None) -> Path | None:
    return None if preconditioner in (None, "diagonal", "full") else Path(str(preconditioner))
