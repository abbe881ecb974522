"""The command line: a file for each command, on the public API alone."""

import sys

import typer

import symgrad
from symgrad._cli import advise, check, crossover, demo, derive, expect, score, sgld, variance
from symgrad._cli.gradient_options import TAKES_A_COST

app = typer.Typer(
    help="Exact answers about stochastic gradients.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command(context_settings=TAKES_A_COST)(expect.expect)
app.command(context_settings=TAKES_A_COST)(variance.variance)
app.command(context_settings=TAKES_A_COST)(derive.derive)
app.command(context_settings=TAKES_A_COST)(crossover.crossover)
app.command()(score.score)
app.command(context_settings=TAKES_A_COST)(check.check)
app.command()(sgld.sgld)
app.command()(advise.advise)


def main() -> None:
    """Exit status: 0 done, 1 a check failed, 2 bad input, 3 no answer that can be vouched for."""
    try:
        app(prog_name="symgrad")
    except (symgrad.SymgradError, OSError) as error:
        typer.echo(f"symgrad: {error}", err=True)
        sys.exit(3 if isinstance(error, symgrad.NoAnswer) else 2)
    except Exception as error:
        typer.echo(f"symgrad: no answer, because of a fault in symgrad itself: {error!r:.300}", err=True)
        sys.exit(3)
