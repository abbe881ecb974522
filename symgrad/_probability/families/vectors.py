"""Reads the lists that are the arguments of a vector's law."""

from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._probability.families.family import read_argument

COMPONENTS = 30
Misuse = Callable[[str], InputError]


def listed(given: Any, name: str, misuse: Misuse) -> list[Any]:
    """The items of a list, an array or a matrix. A SymPy matrix of several rows and columns gives its rows."""
    if isinstance(given, sp.MatrixBase):
        given = given.tolist() if min(given.shape) > 1 or name in ("cov", "scale_tril") else list(given)
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable) or getattr(given, "shape", None) == ():
        raise misuse(f"needs a list for the {name}")
    items = list(islice(given, COMPONENTS + 1))
    if not 0 < len(items) <= COMPONENTS:
        raise misuse(f"can have from 1 to {COMPONENTS} components")
    return items


def entries(items: list[Any], misuse: Misuse) -> sp.Tuple:
    values = sp.Tuple(*(read_argument(item).expr for item in items))
    if values.has(sp.oo, -sp.oo):
        raise misuse("needs finite entries")
    return values
