"""Opens an input, which is then read once from its start to its end, since a pipe cannot be read again."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from os import PathLike, fspath
from typing import BinaryIO

from charset_normalizer import from_bytes

from symgrad._base import limits
from symgrad._base.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


@contextmanager
def opened(path: str | PathLike[str]) -> Iterator[tuple[str, BinaryIO]]:
    """What messages call the input, and its bytes. The path "-" is standard input."""
    if not isinstance(path, str | PathLike):
        raise InputError(f"Give the path of a file; got a {type(path).__name__}.")
    is_piped = fspath(path) == "-"
    source = "Standard input" if is_piped else fspath(path)
    if is_piped and not hasattr(sys.stdin, "buffer"):
        raise InputError("There is no standard input to read. Give the path of a file.")
    try:
        with nullcontext(sys.stdin.buffer) if is_piped else open(path, "rb") as stream:
            yield source, stream
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror or error}. Check the path.") from None


def read_text(source: str, stream: BinaryIO, start: bytes = b"") -> str:
    """The stream as text. `start` is what has been read from it already."""
    raw = start + stream.read(limits.FILE_BYTES + 1)
    if len(raw) > limits.FILE_BYTES:
        raise InputError(f"{source} is past the limit of {limits.FILE_BYTES:,} bytes. Keep only the columns in use.")
    # A table is not prose, so validity alone should decide. Judged as prose, a short file's "Δt" becomes "Î”t".
    decoded = from_bytes(raw, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise InputError(f"{source} is not a text file, or is UTF-16 without a byte-order mark. Use UTF-8 CSV.")
    return text
