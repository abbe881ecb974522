"""The time limit on long work. It only ever refuses: no choice of method depends on it.

Signals reach only the main thread, and a child process needs a `__main__` guard. So a watchdog thread raises an
exception inside the working thread instead, the way Ctrl-C would.
"""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real

from symgrad._base import limits
from symgrad._base.errors import InputError, OutOfTime

_seconds: ContextVar[float] = ContextVar("seconds", default=limits.SECONDS)


class _Running(threading.local):
    is_timed = False


_running = _Running()


class _Interrupt(BaseException):
    """Not an Exception, so that no handler inside SymPy swallows it."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Sets how long one derivation or one evaluation may take inside the block; `math.inf` lifts the limit.

    >>> import symgrad as sg
    >>> with sg.time_limit(600):
    ...     print(sg.Problem("Normal(0, 1)", "x**2").expectation().formula)
    1
    """
    if not isinstance(seconds, Real) or not float(seconds) > 0:
        raise InputError(f"The time limit must be a positive number of seconds; got {seconds!r}.")
    token = _seconds.set(float(seconds))
    try:
        yield
    finally:
        _seconds.reset(token)


def allowed_seconds() -> float:
    return _seconds.get()


def is_running() -> bool:
    return _running.is_timed


@contextmanager
def timed(work: str) -> Iterator[None]:
    """Raises OutOfTime if the block passes the limit. Where blocks nest, the outermost counts."""
    if is_running():
        yield
        return
    seconds = allowed_seconds()
    try:
        _running.is_timed = True
        with _watched(seconds):
            yield
    except _Interrupt:
        raise OutOfTime(
            f"{work} took longer than the time limit of {seconds:g} s. Ask for less, or raise the limit with "
            "`with symgrad.time_limit(seconds):` or --time-limit."
        ) from None
    finally:
        _running.is_timed = False


@contextmanager
def _watched(seconds: float) -> Iterator[None]:
    """Once struck, the block ends in `_Interrupt`, even if other code swallowed that or made an error of it."""
    worker, done, struck, striking = threading.get_ident(), threading.Event(), threading.Event(), threading.Lock()

    def watch() -> None:
        wait = min(seconds, threading.TIMEOUT_MAX)
        while not done.wait(wait):
            wait = 0.001
            with striking:
                if not done.is_set() and _may_be_struck(worker):
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(worker), ctypes.py_object(_Interrupt))
                    struck.set()
                    wait = 1.0  # again, in case a destructor dropped it

    try:
        try:
            threading.Thread(target=watch, daemon=True).start()
            yield
        finally:
            with striking:
                done.set()
    except Exception:
        if not struck.is_set():
            raise
    finally:
        done.set()
    if struck.is_set():
        raise _Interrupt


def _may_be_struck(thread: int) -> bool:
    """Not while it enters or leaves a `with`, whose clean-up would be skipped, or while it starts a thread.

    Until a new thread runs, Python 3.11 takes it for its maker, who waits for ever if it is struck.
    """
    frame = sys._current_frames().get(thread)
    return frame is not None and frame.f_globals.get("__name__") not in ("contextlib", "threading", __name__)
