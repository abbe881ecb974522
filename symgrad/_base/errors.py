"""The refusals. A message says what was given, why it fails and what to try."""

from collections.abc import Iterable
from difflib import get_close_matches


class SymgradError(Exception):
    """The base of every refusal."""


class InputError(SymgradError, ValueError):
    """The input is invalid, or past a stated limit. The command line exits with status 2."""


class NoAnswer(SymgradError):
    """The input is valid, but no answer can be vouched for. The command line exits with status 3."""


class Undefined(NoAnswer):
    """The quantity does not exist, like the mean of a Cauchy variable."""


class OutOfTime(NoAnswer):
    """The work passed its time limit, which `symgrad.time_limit` raises."""


for _refusal in (SymgradError, InputError, NoAnswer, Undefined, OutOfTime):
    _refusal.__module__ = "symgrad"  # so that a traceback shows the name to catch


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the `known` ones."""
    names = list(known)
    close = get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names) or '(none)'}.")
