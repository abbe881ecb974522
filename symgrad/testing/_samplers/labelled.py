"""Takes a sampler's draws out of a container that names them: ArviZ's, xarray's, or a mapping of arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from symgrad._base.arrays import as_array
from symgrad._base.errors import InputError


class Unlabelled(NamedTuple):
    """`is_even` is False for a subset whose draws are not all the same number of steps apart."""

    draws: Any
    is_even: bool = True


def unlabelled(draws: Any, names: tuple[str, ...]) -> Unlabelled:
    """The draws with the chain first and the coefficients in the model's order. A plain array is left as it is."""
    if not isinstance(draws, np.ndarray) and hasattr(draws, "posterior"):  # InferenceData, or a DataTree
        draws = draws.posterior
    if not isinstance(variables := getattr(draws, "data_vars", draws), Mapping):
        return _by_chain(draws, names)
    if len(names) > 1 and all(name in variables for name in names):
        columns = [_by_chain(variables[name], (name,)) for name in names]
        arrays = [as_array(column.draws, "The draws", as_stored=True) for column in columns]
        return Unlabelled(np.stack(arrays, axis=-1), columns[0].is_even)
    for candidates in ([*names[:1]] * (len(names) == 1), ["theta"], list(variables)):
        if len(candidates) == 1 and candidates[0] in variables:
            return _by_chain(variables[candidates[0]], names)
    raise InputError(
        f"The draws hold {', '.join(map(str, variables)) or 'no variable'}, and the model's coefficients are "
        f"{', '.join(names[:8])}{', ...' * (len(names) > 8)}. Pass the one variable that holds them all, or a variable "
        "named after each."
    )


def _by_chain(array: Any, names: tuple[str, ...]) -> Unlabelled:
    """A DataArray's axes are found by their names, and its coefficients too if they are labelled as the model's."""
    if not hasattr(array, "dims"):
        return Unlabelled(array)
    if is_stacked := "sample" in array.dims and "draw" in array.coords:  # as arviz.extract gives them
        array = array.transpose("sample", ...)
    elif "draw" in array.dims:
        array = (array if "chain" in array.dims else array.expand_dims("chain")).transpose("chain", "draw", ...)
    else:
        return Unlabelled(array)
    if array.ndim == (2 if is_stacked else 3) and set(map(str, array[array.dims[-1]].values)) == set(names):
        array = array.sel({array.dims[-1]: list(names)})
    if not is_stacked:
        return Unlabelled(array)
    draw = array["draw"].values
    chain = np.broadcast_to(array["chain"].values if "chain" in array.coords else 0, draw.shape)
    positions = _rectangle(chain, draw)
    is_even = (draw[positions] == draw[positions[0]]).all() and len(set(np.diff(draw[positions[0]]))) < 2
    return Unlabelled(array.values[positions], is_even)


def _rectangle(chain: np.ndarray, draw: np.ndarray) -> np.ndarray:
    """The positions of as many draws as fit rows of one length: for each chain long enough, its last ones in order.

    A subset leaves chains of unequal length. Which draws are dropped does not depend on their values.
    """
    if not len(draw):
        raise InputError("There are no draws to test.")
    order = np.lexsort((draw, chain))
    _, starts, counts = np.unique(chain[order], return_index=True, return_counts=True)
    length = max(set(counts.tolist()), key=lambda n: n * np.count_nonzero(counts >= n))
    return order[(starts + counts)[counts >= length, None] + np.arange(-length, 0)]
