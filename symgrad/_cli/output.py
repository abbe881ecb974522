"""What the commands share: results to standard output, progress to standard error."""

import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Annotated

import typer

import symgrad

FIGURES = (".pdf", ".png", ".svg")
_QUIET_SECONDS = 3

TimeLimit = Annotated[
    float | None, typer.Option(help="Seconds that one exact calculation may take; inf lifts the limit. [default: 50]")
]


def limited(seconds: float | None) -> AbstractContextManager[None]:
    return nullcontext() if seconds is None else symgrad.time_limit(seconds)


def show(result: object) -> None:
    if sys.stdout is None:
        raise OSError("standard output is closed, so the result cannot be written")
    typer.echo(str(result))


def say(message: str) -> None:
    typer.echo(message, err=True)


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function of (done, total). A terminal shows a bar, and a log gets a line every few seconds."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(label, total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
        return
    last = time.monotonic()

    def log(done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last > _QUIET_SECONDS:
            last = time.monotonic()
            say(f"{label}: {done:,} of {total:,} ({done / total:.0%})")

    yield log


def check_target(path: Path | None, *suffixes: str, source: Path | None = None) -> None:
    """Refuses an output path before the work is done. `source` is an input that must not be written over."""
    if path is None:
        return
    if suffixes and path.suffix.lower() not in suffixes:
        raise symgrad.InputError(
            f"Cannot tell a format from the name {str(path)!r}. End it in {' or '.join(suffixes)}."
        )
    if path.is_dir() or not path.resolve().parent.is_dir():
        raise symgrad.InputError(f"Cannot write {str(path)!r}. Name a file in a folder that exists.")
    if path.is_file() and not (os.access(path, os.W_OK) and "w" in stat.filemode(path.stat().st_mode)):
        raise symgrad.InputError(f"Cannot write {str(path)!r}: it is read-only. Choose another name.")
    if not path.exists() and not os.access(path.resolve().parent, os.W_OK):
        raise symgrad.InputError(f"Cannot write {str(path)!r}: its folder is read-only. Choose another.")
    if source is not None and source.exists() and path.exists() and path.samefile(source):
        raise symgrad.InputError(f"Writing {str(path)!r} would destroy the input. Choose another name.")
