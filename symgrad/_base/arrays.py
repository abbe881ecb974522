"""The one place where arrays of other libraries become NumPy's: PyTorch, JAX, pandas, polars and xarray.

None of them is imported. They are known by what they offer: `__array__`, and PyTorch's `detach`.
"""

from datetime import date, time, timedelta
from typing import Any

import numpy as np

from symgrad._base.errors import InputError


def as_array(given: object, name: str) -> np.ndarray:
    """`given` as a NumPy array, which may share its memory. `name` starts a refusal.

    An array keeps its type, and a list gives an array of objects, since NumPy would round a long integer that
    stands beside a float. Dates, times and durations are refused: NumPy would count them in days or nanoseconds.

    >>> as_array([1, "1/3"], "The start")
    array([1, '1/3'], dtype=object)
    """
    try:
        plain = _unwrapped(given)
        array = plain if isinstance(plain, np.ndarray) else np.array(plain, dtype=None if _is_typed(plain) else object)
    except (TypeError, ValueError, RuntimeError) as error:
        cause = str(error).partition("\n")[0][:200].rstrip(".")
        raise InputError(f"{name} must be real numbers, in rows of equal length: {cause}.") from None
    kinds = set(map(type, array.flat)) if array.dtype == object else {array.dtype.type}
    if any(issubclass(kind, date | time | timedelta | np.datetime64 | np.timedelta64) for kind in kinds):
        raise InputError(f"{name} must be numbers, not dates or durations. Convert them first, or leave them out.")
    return array


def _is_typed(value: object) -> bool:
    return hasattr(value, "__array__")


def _unwrapped(value: Any) -> Any:
    """With every foreign array made NumPy's, inside lists too."""
    if isinstance(value, list | tuple):
        if all(issubclass(kind, int | float | str) for kind in set(map(type, value))):
            return value
        return [item[()] if isinstance(item, np.ndarray) else item for item in map(_unwrapped, value)]
    if isinstance(value, np.ndarray | np.generic) or not _is_typed(value):
        return value
    is_bfloat = str(getattr(value, "dtype", "")).endswith("bfloat16")  # NumPy lacks the type, and float32 holds it
    if hasattr(type(value), "detach"):  # a tensor may need a gradient, or lie on a GPU
        value = value.detach().cpu()
        value = value.float() if is_bfloat else value
    return np.asarray(value, dtype=np.float32) if is_bfloat else np.asarray(value)
