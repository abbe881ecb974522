"""The time limit on long work.

Signals reach only the main thread, and a child process needs a `__main__` guard. So a watchdog thread raises an
exception inside the working thread instead, the way Ctrl-C would.
"""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from numbers import Real

from symgrad._core import limits
from symgrad._core.errors import InputError, OutOfTime

_seconds: ContextVar[float] = ContextVar("seconds", default=limits.SECONDS)
_running = threading.local()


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


@contextmanager
def timed(work: str) -> Iterator[None]:
    """Raises OutOfTime if the block passes the limit. Where blocks nest, the outermost counts."""
    if getattr(_running, "active", False):
        yield
        return
    seconds = allowed_seconds()
    try:
        _running.active = True
        with _watched(seconds, _Interrupt):
            yield
    except _Interrupt:
        raise OutOfTime(
            f"{work} took longer than the time limit of {seconds:g} s. Ask for less, or raise the limit with "
            "`with symgrad.time_limit(seconds):` or --time-limit."
        ) from None
    finally:
        _running.active = False


@contextmanager
def attempt(share: float) -> Iterator[None]:
    """Abandons the block, with no error, once it has taken that share of the time limit."""
    with suppress(_Abandon), _watched(share * allowed_seconds(), _Abandon):
        yield


@contextmanager
def _watched(seconds: float, interruption: type[BaseException]) -> Iterator[None]:
    worker, done, firing = ctypes.c_ulong(threading.get_ident()), threading.Event(), threading.Lock()

    def watch() -> None:
        wait = min(seconds, threading.TIMEOUT_MAX)
        while not done.wait(wait):
            with firing:
                if not done.is_set():
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(worker, ctypes.py_object(interruption))
            wait = 1.0  # again, in case a destructor or a C callback dropped it

    try:
        try:
            threading.Thread(target=watch, daemon=True).start()
            yield
        finally:
            with firing:
                done.set()
    finally:
        done.set()
