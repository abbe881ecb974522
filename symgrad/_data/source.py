"""Opens an input, which is then read once from its start to its end, since a pipe cannot be read again."""

import csv
import gzip
import io
import math
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from os import PathLike, fspath
from pathlib import PurePath
from typing import Any, BinaryIO

from charset_normalizer import from_bytes

from symgrad._base import limits
from symgrad._base.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_OTHER_FORMATS = {
    "an older or binary Excel workbook": ".xls .xlsb .xlsm",
    "an OpenDocument spreadsheet": ".ods",
    "a Numbers spreadsheet": ".numbers",
    "a Parquet file": ".parquet .pq",
    "an Arrow file": ".feather .arrow",
    "a JSON file": ".json .jsonl .ndjson",
    "an HDF5 or NetCDF file": ".h5 .hdf5 .nc",
    "a pickle": ".pkl .pickle",
    "an R data file": ".rds .rda .rdata",
    "a Stata file": ".dta",
    "an SPSS file": ".sav",
    "a SAS file": ".sas7bdat .xpt",
    "a MATLAB file": ".mat",
    "an SQLite database": ".sqlite .db",
    "an archive": ".zip .tar .tgz .7z .bz2 .xz .zst",
}


@contextmanager
def opened(path: str | PathLike[str]) -> Iterator[tuple[str, BinaryIO]]:
    """What messages call the input, and its bytes. The path "-" is standard input, and a .gz file is unpacked."""
    if not isinstance(path, str | PathLike):
        raise InputError(f"Give the path of a file; got a {type(path).__name__}.")
    is_piped = fspath(path) == "-"
    source = "Standard input" if is_piped else fspath(path)
    if is_piped and not hasattr(sys.stdin, "buffer"):
        raise InputError("There is no standard input to read. Give the path of a file.")
    open_file: Any = gzip.open if source.lower().endswith(".gz") else open
    try:
        with nullcontext(sys.stdin.buffer) if is_piped else open_file(path, "rb") as stream:
            yield source, stream
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{source} is not a whole gzip file ({error}). Compress the table again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror or error}. Check the path.") from None


def read_text(source: str, stream: BinaryIO, start: bytes = b"") -> tuple[str, tuple[str, ...]]:
    """The stream as text, and the sheets of a workbook that hold cells. The text is that of the first.

    `start` is what has been read from the stream already.
    """
    suffix = PurePath(source.lower().removesuffix(".gz")).suffix
    for kind, suffixes in _OTHER_FORMATS.items():
        if suffix in suffixes.split():
            raise InputError(f"{source} is {kind} ({suffix}), which is not read. Save it as .csv, .csv.gz or .xlsx.")
    raw = start + stream.read(limits.FILE_BYTES + 1)
    if len(raw) > limits.FILE_BYTES:
        raise InputError(f"{source} is past the limit of {limits.FILE_BYTES:,} bytes. Keep only the columns in use.")
    if suffix == ".xlsx":
        return _first_sheet(source, raw)
    # A table is not prose, so validity alone should decide. Judged as prose, a short file's "Δt" becomes "Î”t".
    decoded = from_bytes(raw, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise InputError(f"{source} is not a text file, or is UTF-16 without a byte-order mark. Use UTF-8 CSV.")
    return text, ()


def _first_sheet(source: str, raw: bytes) -> tuple[str, tuple[str, ...]]:
    """As CSV, so that one set of rules reads both. A line is a row of the sheet. Hidden sheets do not count."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        shown = (each.name for each in workbook.sheets_metadata if each.visible == SheetVisibleEnum.Visible)
        sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in shown]
        sheets = [sheet for sheet in sheets if sheet.height]
        rows = sheets[0].to_python(skip_empty_area=False) if sheets else []
    except CalamineError as error:
        raise InputError(f"{source} cannot be read as an Excel workbook ({error}). Save it again.") from None
    text = io.StringIO()
    csv.writer(text).writerows([repr(x).removesuffix(".0") if isinstance(x, float) else x for x in row] for row in rows)
    return text.getvalue(), tuple(sheet.name for sheet in sheets)
