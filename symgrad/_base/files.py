"""Writing a file whole or not at all."""

import os
import shutil
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from symgrad._base.errors import InputError

_MOST_LINKS = 40  # as in Linux


def write_file(path: str | os.PathLike[str], content: str | bytes | Callable[[BinaryIO], object]) -> None:
    """Writes text as UTF-8, bytes, or what a function writes to the stream that it is given.

    A regular file is replaced whole or not at all. A pipe, a device or a name for an open stream, such as
    /dev/stdout, is written through and stays what it is.

    >>> import pathlib, tempfile, symgrad as sg
    >>> path = pathlib.Path(tempfile.mkdtemp()) / "note.txt"
    >>> sg.write_file(path, "μ = 1")
    >>> path.read_text(encoding="utf-8")
    'μ = 1'
    """

    def write(stream: BinaryIO) -> None:
        with stream:
            if callable(content):
                content(stream)
            else:
                stream.write(content.encode() if isinstance(content, str) else content)

    try:
        if (descriptor := _descriptor(Path(path))) is not None:
            if sys.stdout:
                sys.stdout.flush()
            write(os.fdopen(descriptor, "wb", closefd=False))
        elif os.path.exists(path) and not os.path.isfile(path):
            write(Path(path).open("wb"))  # noqa: SIM115  (`write` closes it)
        else:
            _replace(Path(os.path.realpath(path)), write)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"Cannot write {str(path)!r}: {reason}. Choose a file in a folder that exists and is writable."
        ) from error


def _descriptor(path: Path) -> int | None:
    """The open stream that a path leads to. Its file, opened anew, would lose what the shell has appended to it."""
    for _ in range(_MOST_LINKS):
        if path.name.isdecimal() and os.path.realpath(path.parent) == os.path.realpath("/dev/fd"):
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _replace(target: Path, write: Callable[[BinaryIO], None]) -> None:
    draft = target.with_name(f".{uuid.uuid4().hex}")
    try:
        write(draft.open("wb"))
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
