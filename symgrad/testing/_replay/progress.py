"""A bar on a terminal that counts the runs of a long check."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TimeElapsedColumn

from symgrad.testing._replay.adapter import Replay
from symgrad.testing._replay.tape import Tape

_QUIET_SECONDS = 2


@contextmanager
def counting_runs() -> Iterator[Callable[[Replay, str], Replay]]:
    """Gives a function that makes a replay count its runs, under a name. Their total is not known beforehand."""
    console, start = Console(stderr=True), time.monotonic()
    columns = "Replaying {task.description}", BarColumn(), "{task.completed:,} runs", TimeElapsedColumn()
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
    task, is_shown = bar.add_task("", total=None), console.is_interactive or console.is_jupyter

    def counted(replay: Replay, name: str) -> Replay:
        def run(tape: Tape, point: np.ndarray) -> np.ndarray:
            bar.update(task, advance=1, description=name)
            if not bar.live.is_started and time.monotonic() - start > _QUIET_SECONDS:
                bar.start()
            return replay(tape, point)

        return run if is_shown else replay

    try:
        yield counted
    finally:
        bar.live.stop()
