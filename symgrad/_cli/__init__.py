"""The command line: a file for each command, on the public API alone."""

import os
import signal
from contextlib import suppress

INTERRUPTED = 130


def main() -> None:
    """Until a command starts, Ctrl-C ends the process at once: inside an import it would give a traceback."""
    before = signal.getsignal(signal.SIGINT)

    def handle_interrupts(handler: "signal._HANDLER") -> None:
        if before is signal.default_int_handler:  # not where the shell has us ignore it
            with suppress(ValueError):  # outside the main thread
                signal.signal(signal.SIGINT, handler)

    handle_interrupts(lambda *_: os._exit(INTERRUPTED))
    try:
        from symgrad._cli.app import run

        run(started=lambda: handle_interrupts(before))
    finally:
        handle_interrupts(before)
