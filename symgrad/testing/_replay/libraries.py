"""Picks the adapter for the user's inputs. A library is imported only if the user has imported it already."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import numpy as np

from symgrad._base.errors import InputError
from symgrad.testing._replay.adapter import Adapter, named_leaves
from symgrad.testing._replay.in_numpy import NumpyAdapter
from symgrad.testing._replay.surroundings import in_use, reachable, refuse_own_generators, refusing_other_draws
from symgrad.testing._replay.watched_source import reading_source

_OLDEST_JAX = (0, 10, 2)


def _library(inputs: tuple[Any, ...]) -> str:
    leaves = named_leaves(inputs).values()
    jax, has_generator = sys.modules.get("jax"), any(isinstance(leaf, np.random.Generator) for leaf in leaves)
    if jax and not has_generator and any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(inputs)):
        return "jax"
    if torch := sys.modules.get("torch"):
        has_tensors = any(isinstance(leaf, torch.Tensor | torch.nn.Module) for leaf in leaves)
        if has_tensors or not has_generator:
            return "torch"
    return "numpy"


def _adapter(
    library: str, inputs: tuple[Any, ...], used: dict[str, Any], nearby: Iterable[Any], every_float: bool
) -> Adapter:
    jax: Any = sys.modules.get("jax")
    if library == "jax":
        if jax.__version_info__ < _OLDEST_JAX:
            needed = ".".join(map(str, _OLDEST_JAX))
            raise InputError(f"Replaying JAX code needs JAX {needed} or later, and this is {jax.__version__}.")
        from symgrad.testing._replay.in_jax.adapter import JaxAdapter

        return JaxAdapter(inputs)
    for name, item in used.items():
        if jax and isinstance(item, jax.Array) and _looks_like_a_key(item):
            raise InputError(
                f"The code has the JAX key `{name}`, whose draws would not be followed. Pass the key among the inputs, "
                "with no NumPy Generator beside it."
            )
    if all(isinstance(leaf, int | float | np.number | np.ndarray) for leaf in named_leaves(inputs).values()):
        refuse_own_generators(used)
    if library == "torch":
        from symgrad.testing._replay.in_torch import TorchAdapter

        return TorchAdapter(inputs, every_float, nearby)
    return NumpyAdapter(inputs)


def _refusing_jax_draws(library: str) -> AbstractContextManager[None]:
    """For PyTorch or NumPy code, which may make a JAX key for itself. It must also run beside any release of JAX."""
    if library != "jax" and "jax" in sys.modules:
        with suppress(ImportError, InputError):
            from symgrad.testing._replay.in_jax.adapter import marking_draws

            return marking_draws()
    return nullcontext()


def _looks_like_a_key(array: Any) -> bool:
    jax = sys.modules["jax"]
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key) or (array.dtype, array.shape) == (np.uint32, (2,))


@contextmanager
def replaying(inputs: Any, *functions: Any, every_float: bool = False) -> Iterator[Adapter]:
    """What the functions can reach is left as it was. With `every_float`, any tensor of floats is a parameter."""
    if not isinstance(inputs, tuple | list):
        raise InputError(f"The inputs must be a tuple of the function's arguments; got a {type(inputs).__name__}.")
    roots = {"code": functions, "inputs": inputs}
    used, library = in_use(roots), _library(tuple(inputs))
    objects = reachable(roots) | used  # a library may call a method that the code does not name
    adapter = _adapter(library, tuple(inputs), used, objects.values(), every_float)
    with (
        refusing_other_draws(objects, library == "torch"),
        _refusing_jax_draws(library),
        adapter.installed(),
        reading_source(objects.values()),
        np.errstate(all="ignore"),
    ):
        yield adapter
