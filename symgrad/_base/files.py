"""Writing a file whole or not at all."""

import errno
import io
import os
import shutil
import stat
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from symgrad._base.errors import InputError

_MOST_LINKS = 40  # as in Linux


class _CheckedWriter(io.BufferedWriter):
    """Hides its descriptor. Given one, NumPy writes through a C stream of its own, whose last error it drops."""

    def fileno(self) -> int:
        raise io.UnsupportedOperation("the stream has no descriptor")


def write_file(path: str | os.PathLike[str], content: str | bytes | Callable[[BinaryIO], object]) -> None:
    """Writes text as UTF-8, bytes, or what a function writes to the stream that it is given.

    A regular file is replaced whole or not at all, and a read-only one is refused. A pipe, a device or a name for an
    open stream, such as /dev/stdout, is written through and stays what it is.

    >>> import pathlib, tempfile, symgrad as sg
    >>> path = pathlib.Path(tempfile.mkdtemp()) / "note.txt"
    >>> sg.write_file(path, "μ = 1")
    >>> path.read_text(encoding="utf-8")
    'μ = 1'
    """

    def write(file: io.FileIO) -> None:
        with _CheckedWriter(file) as stream:
            if callable(content):
                content(stream)
            else:
                stream.write(content.encode() if isinstance(content, str) else content)

    try:
        if (descriptor := _descriptor(Path(path))) is not None:
            if sys.stdout:
                sys.stdout.flush()
            write(io.FileIO(descriptor, "w", closefd=False))
        elif os.path.exists(path) and not os.path.isfile(path):
            write(io.FileIO(path, "w"))
        else:
            _replace(Path(os.path.realpath(path)), write)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"Cannot write {str(path)!r}: {reason}. Choose a writable file, in a folder that exists and has room."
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


def _replace(target: Path, write: Callable[[io.FileIO], None]) -> None:
    # A rename asks only for the folder's permission, and the superuser has every permission.
    if target.is_file() and not (os.access(target, os.W_OK) and "w" in stat.filemode(target.stat().st_mode)):
        raise PermissionError(errno.EACCES, "it is read-only")
    draft = target.with_name(f".{uuid.uuid4().hex}")
    try:
        with io.FileIO(draft, "w") as file:
            write(io.FileIO(file.fileno(), "w", closefd=False))
            os.fsync(file)  # some file systems report a full disk only now
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
