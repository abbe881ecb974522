"""The one place where arrays of other libraries become NumPy's: PyTorch, JAX, pandas, polars and xarray.

None of them is imported. They are known by what they offer: `__array__`, and PyTorch's `detach`.
"""

import math
from contextlib import AbstractContextManager
from datetime import date, time, timedelta
from typing import Any

import numpy as np

from symgrad._base.errors import InputError


def as_array(given: object, name: str, *, keep_mask: bool = False, as_stored: bool = False) -> np.ndarray:
    """`given` as a NumPy array, which may share its memory. `name` starts a refusal.

    An array keeps its type, and a list gives an array of objects, since NumPy would round a long integer that
    stands beside a float. Dates, times and durations are refused: NumPy would count them in days or nanoseconds.

    Args:
        keep_mask: Set by a caller that honours a masked array's mask. Otherwise a masked entry is refused.
        as_stored: A bfloat16 becomes a float32 with the same shortest decimal form, or if this is set, the same value.

    >>> as_array([1, "1/3"], "The start")
    array([1, '1/3'], dtype=object)
    """
    try:
        plain = _unwrapped(given, as_stored)
        array = plain if isinstance(plain, np.ndarray) else np.array(plain, dtype=None if _is_typed(plain) else object)
    except (TypeError, ValueError, RuntimeError) as error:
        cause = str(error).partition("\n")[0][:200].rstrip(".")
        raise InputError(f"{name} must be real numbers, in rows of equal length: {cause}.") from None
    if isinstance(array, np.ma.MaskedArray) and not keep_mask:
        if np.ma.is_masked(array):
            raise InputError(f"{name} must not be masked. Fill the masked entries in, or leave them out.")
        array = array.data
    kinds = set(map(type, array.flat)) if array.dtype == object else {array.dtype.type}
    if any(issubclass(kind, date | time | timedelta | np.datetime64 | np.timedelta64) for kind in kinds):
        raise InputError(f"{name} must be numbers, not dates or durations. Convert them first, or leave them out.")
    return array


def shortest_forms() -> AbstractContextManager[Any]:
    """Within it NumPy writes a float in its shortest decimal form. Its legacy print options would cut that short."""
    return np.printoptions(legacy=False)


def _is_typed(value: object) -> bool:
    return hasattr(value, "__array__")


def _unwrapped(value: Any, as_stored: bool) -> Any:
    """With every foreign array made NumPy's, inside lists too."""
    if isinstance(value, list | tuple):
        if all(issubclass(kind, int | float | str) for kind in set(map(type, value))):
            return value
        if any(np.ma.is_masked(item) and np.ndim(item) for item in value):
            raise ValueError("a list would lose the masks of its rows, so join them with numpy.ma.stack")
        items = (_unwrapped(item, as_stored) for item in value)
        return [item[()] if isinstance(item, np.ndarray) else item for item in items]
    is_bfloat = str(getattr(value, "dtype", "")).endswith("bfloat16")  # NumPy lacks the type, and float32 holds it
    if (isinstance(value, np.ndarray | np.generic) and not is_bfloat) or not _is_typed(value):
        return value
    if hasattr(type(value), "detach"):  # a tensor may need a gradient, or lie on a GPU
        value = value.detach().cpu()
        value = value.float() if is_bfloat else value
    if not is_bfloat:
        return np.asarray(value)
    stored = np.asarray(value, dtype=np.float32)
    if as_stored:
        return stored
    distinct, places = np.unique(stored, return_inverse=True)
    return np.array(list(map(_shortest_bfloat16, distinct.tolist())), np.float32)[places.ravel()].reshape(stored.shape)


def _shortest_bfloat16(number: float) -> float:
    """The shortest decimal that rounds to the same 8 bits, and the nearest such. Four digits always do."""
    for digits in (1, 2, 3) if math.isfinite(number) else ():
        mantissa, exponent = math.frexp(decimal := float(f"{number:.{digits}g}"))
        if math.ldexp(round(mantissa * 2**8), exponent - 8) == number:
            return decimal
    return float(f"{number:.4g}")
