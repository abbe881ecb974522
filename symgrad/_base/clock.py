"""The time limit on long work.

Signals reach only the main thread, and a child process needs a `__main__` guard. So a watchdog thread raises an
exception inside the working thread instead, the way Ctrl-C would.
"""

import ctypes
import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from numbers import Real

from symgrad._base import limits
from symgrad._base.errors import InputError, OutOfTime

_seconds: ContextVar[float] = ContextVar("seconds", default=limits.SECONDS)


class _Running(threading.local):
    deadline: float | None = None


_running = _Running()


class _Interrupt(BaseException):
    """Not an Exception, so that no handler inside SymPy swallows it."""


class _Abandon(BaseException):
    """The same, for the end of an attempt."""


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
    return _running.deadline is not None


@contextmanager
def timed(work: str) -> Iterator[None]:
    """Raises OutOfTime if the block passes the limit. Where blocks nest, the outermost counts."""
    if is_running():
        yield
        return
    seconds = allowed_seconds()
    try:
        _running.deadline = time.monotonic() + seconds
        with _watched(seconds, _Interrupt):
            yield
    except _Interrupt:
        raise OutOfTime(
            f"{work} took longer than the time limit of {seconds:g} s. Ask for less, or raise the limit with "
            "`with symgrad.time_limit(seconds):` or --time-limit."
        ) from None
    finally:
        _running.deadline = None


@contextmanager
def attempt(share: float) -> Iterator[None]:
    """Abandons the block, with no error, once it has taken that share of the time limit."""
    if time.monotonic() > (_running.deadline or math.inf):  # a run of brief attempts gives the watchdog no opening
        raise _Interrupt
    with suppress(_Abandon), _watched(share * allowed_seconds(), _Abandon):
        yield


@contextmanager
def _watched(seconds: float, interruption: type[BaseException]) -> Iterator[None]:
    """Once struck, the block ends in `interruption`, even if other code swallowed that or made an error of it."""
    worker, done, struck, striking = threading.get_ident(), threading.Event(), threading.Event(), threading.Lock()

    def watch() -> None:
        wait = min(seconds, threading.TIMEOUT_MAX)
        while not done.wait(wait):
            wait = 0.001
            with striking:
                if not done.is_set() and _may_be_struck(worker):
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(worker), ctypes.py_object(interruption))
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
        raise interruption


def _may_be_struck(thread: int) -> bool:
    """Not while it enters or leaves a `with`, whose clean-up would be skipped, or while it starts a thread.

    Until a new thread runs, Python 3.11 takes it for its maker, who waits for ever if it is struck.
    """
    frame = sys._current_frames().get(thread)
    return frame is not None and frame.f_globals.get("__name__") not in ("contextlib", "threading", __name__)
