"""Takes a sampler's draws out of a container that names them: ArviZ's, xarray's, or a mapping of arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from symgrad._base.arrays import as_array
from symgrad._base.errors import InputError


def unlabelled(draws: Any, names: tuple[str, ...]) -> object:
    """The draws with the chain first and the coefficients in the model's order. A plain array is left as it is."""
    if not isinstance(draws, np.ndarray) and hasattr(draws, "posterior"):  # InferenceData, or a DataTree
        draws = draws.posterior
    if not isinstance(variables := getattr(draws, "data_vars", draws), Mapping):
        return _by_chain(draws, names)
    if len(names) > 1 and all(name in variables for name in names):
        return np.stack([as_array(_by_chain(variables[name], (name,)), "The draws") for name in names], axis=-1)
    for candidates in ([*names[:1]] * (len(names) == 1), ["theta"], list(variables)):
        if len(candidates) == 1 and candidates[0] in variables:
            return _by_chain(variables[candidates[0]], names)
    raise InputError(
        f"The draws hold {', '.join(map(str, variables)) or 'no variable'}, and the model's coefficients are "
        f"{', '.join(names[:8])}{', ...' * (len(names) > 8)}. Pass the one variable that holds them all, or a variable "
        "named after each."
    )


def _by_chain(array: Any, names: tuple[str, ...]) -> Any:
    """A DataArray's axes are found by their names, and its coefficients too if they are labelled as the model's."""
    if not hasattr(array, "dims"):
        return array
    if "sample" in array.dims and "draw" in array.coords:  # as arviz.extract stacks them
        array = array.unstack("sample")
    if "draw" not in array.dims:
        return array
    array = (array if "chain" in array.dims else array.expand_dims("chain")).transpose("chain", "draw", ...)
    if array.ndim == 3 and set(map(str, array[array.dims[2]].values)) == set(names):
        array = array.sel({array.dims[2]: list(names)})
    return array
