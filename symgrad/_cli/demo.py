"""symgrad demo"""

from pathlib import Path
from typing import Annotated

import typer

import symgrad
from symgrad._cli import demo_gradients, demo_sgld, output


def demo(
    out: Annotated[Path, typer.Option(help="The folder for the figures, numbers and LaTeX.")] = Path("results"),
    time_limit: output.TimeLimit = None,
) -> None:
    """Derive, check and draw both studies: gradient estimators, then SGLD."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise symgrad.InputError(f"Cannot make the folder {str(out)!r}: {error.strerror}. Choose another.") from None
    with output.limited(time_limit):
        demo_gradients.run(out)
        output.show("")
        demo_sgld.run(out)
    output.show(f"\nThe figures, the numbers and the LaTeX are in {out}.")
