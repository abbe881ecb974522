"""Picks the adapter for the user's inputs. A library is imported only if the user has imported it already."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from symgrad._base.errors import InputError
from symgrad.testing._replay.adapter import Adapter, named_leaves
from symgrad.testing._replay.in_numpy import NumpyAdapter


def adapter_for(inputs: tuple[Any, ...], every_float: bool = False) -> Adapter:
    """With `every_float`, tensors that need no gradient are parameters too."""
    leaves = named_leaves(inputs).values()
    jax, has_generator = sys.modules.get("jax"), any(isinstance(leaf, np.random.Generator) for leaf in leaves)
    if jax and not has_generator and any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(inputs)):
        from symgrad.testing._replay.in_jax.adapter import JaxAdapter

        return JaxAdapter(inputs)
    if torch := sys.modules.get("torch"):
        has_tensors = any(isinstance(leaf, torch.Tensor | torch.nn.Module) for leaf in leaves)
        if has_tensors or not has_generator:
            from symgrad.testing._replay.in_torch import TorchAdapter

            return TorchAdapter(inputs, every_float)
    return NumpyAdapter(inputs)


@contextmanager
def replaying(inputs: Any, every_float: bool = False) -> Iterator[Adapter]:
    """Refuses code that drew from a global generator which no adapter follows, however rarely that shows."""
    if not isinstance(inputs, tuple | list):
        raise InputError(f"The inputs must be a tuple of the function's arguments; got a {type(inputs).__name__}.")
    adapter = adapter_for(tuple(inputs), every_float)
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with adapter.installed(), np.errstate(all="ignore"):
            yield adapter
    finally:
        used_python = random.getstate() != python_state
        used_numpy = not all(map(np.array_equal, np.random.get_state(), numpy_state))
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if used_python or used_numpy:
            source = "Python's random module" if used_python else "NumPy's global generator, as np.random.rand() does"
            raise InputError(
                f"The code draws from {source}, and those draws cannot be followed. Draw with PyTorch, or from a JAX "
                "key or a NumPy Generator among the inputs."
            )
