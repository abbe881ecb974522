"""The table of commands, and the exit status of each way in which one can end."""

import functools
import io
import os
import sys
from collections.abc import Callable
from typing import NoReturn

import typer

import symgrad
from symgrad._cli import advise, check, crossover, demo, derive, expect, score, sgld, variance

_WITH_A_COST = (expect.expect, variance.variance, derive.derive, crossover.crossover, check.check)
_COMMANDS = (demo.demo, *_WITH_A_COST[:4], score.score, check.check, sgld.sgld, advise.advise)
_BAD_INPUT, _NO_ANSWER, _BROKEN_PIPE = 2, 3, 141


def application(started: Callable[[], None] = lambda: None) -> typer.Typer:
    """`started` is called once a command has its arguments and the library has loaded."""

    def loading_first(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def call(**arguments: object) -> None:
            dir(symgrad)
            started()
            try:
                command(**arguments)
            except BrokenPipeError:  # Typer would give it the status of a failed check
                _end(_BROKEN_PIPE)

        return call

    app = typer.Typer(
        help="Exact answers about stochastic gradients.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in _COMMANDS:
        # There are no short options, so a cost such as -x**2 passes through as the argument.
        app.command(context_settings={"ignore_unknown_options": command in _WITH_A_COST})(loading_first(command))
    return app


def run(started: Callable[[], None]) -> None:
    """Exit status: 0 done, 1 a check failed, 2 bad input or a failed write, 3 no answer that can be vouched for."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        application(started)(prog_name="symgrad", windows_expand_args=False)  # a*x is no pattern of file names
    except Exception as error:  # naming our own errors here would load the library on the way out of --help
        if isinstance(error, symgrad.SymgradError | OSError):
            _end(_NO_ANSWER if isinstance(error, symgrad.NoAnswer) else _BAD_INPUT, str(error))
        _end(_NO_ANSWER, f"no answer, because of a fault in symgrad itself: {error!r:.300}")


def _end(status: int, message: str = "") -> NoReturn:
    if message:
        typer.echo(f"symgrad: {message}", err=True)
    try:
        print(end="", flush=True)  # noqa: T201
    except OSError:  # Python would try the same write again as it exits, and report that with another status
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)
