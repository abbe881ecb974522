"""Stand-ins for JAX's basic samplers, which leave a `draw` operation in the traced program.

JAX's public samplers look up their private workers at each call. Replacing those workers therefore also reaches a
sampler that was imported by name, and all that is built from the basic ones, such as `beta` or `truncated_normal`.
"""

import inspect
import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive
from jax.interpreters import batching

from symgrad._base.errors import InputError

_UNKNOWN_JAX = (
    f"JAX {jax.__version__} arranges its samplers in a way that symgrad cannot replay. It is known to work with JAX "
    "0.10.2."
)
try:  # JAX has no public hook into its samplers
    from jax._src.random import core as workers
except ImportError:
    raise InputError(_UNKNOWN_JAX) from None

ArrayShape = tuple[int, ...]


@dataclass(frozen=True)
class DrawRequest:
    """What a `draw` asks for."""

    law: str
    dtype: np.dtype  # of the result
    bits: int  # of the uniform behind it: one key gives unrelated uniforms at 32 and at 64 bits
    generator: Any  # the key's implementation
    population: int = 0  # of a permutation


# draw(key data (..., words), parameters (..., n, k)) gives (..., n): n draws for each key, with k parameters for each.
draw_p = Primitive("draw")
draw_p.def_abstract_eval(lambda _, parameters, *, sampler: jax.core.ShapedArray(parameters.shape[:-1], sampler.dtype))


def _batched(operands: Any, axes: Any, *, sampler: DrawRequest) -> tuple[jax.Array, int]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    leading = (batching.bdim_at_front(x, axis, size) for x, axis in zip(operands, axes, strict=True))
    return draw_p.bind(*leading, sampler=sampler), 0


batching.primitive_batchers[draw_p] = _batched


def _draw(
    law: str, key: Any, shape: ArrayShape, dtype: Any, parameters: Any = (), *, of: Any = None, size: int = 0
) -> Any:
    """Draws of this shape. The last axis of `parameters` lists those of one draw, and `of` is the uniform's dtype."""
    parameters = jax.lax.stop_gradient(jnp.asarray(parameters))
    count = parameters.shape[-1]
    rows = jnp.broadcast_to(parameters, (*shape, count)).reshape(math.prod(shape), count)
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    sampler = DrawRequest(
        law, dtype, 8 * np.dtype(dtype if of is None else of).itemsize, jax.random.key_impl(key), size
    )
    return draw_p.bind(jax.random.key_data(key), rows, sampler=sampler).reshape(shape)


def _columns(*parameters: Any) -> jax.Array:
    return jnp.stack(jnp.broadcast_arrays(*parameters), axis=-1)


def _uniform(key: Any, minval: Any, maxval: Any, shape: ArrayShape, dtype: Any) -> Any:
    low, high = jnp.asarray(minval, dtype), jnp.asarray(maxval, dtype)
    return jnp.maximum(low, _draw("uniform", key, shape, dtype) * (high - low) + low)


def _normal(key: Any, shape: ArrayShape, dtype: Any) -> Any:
    return _draw("normal", key, shape, dtype)


def _exponential(key: Any, shape: ArrayShape, dtype: Any) -> Any:
    return _draw("exponential", key, shape, dtype)


def _bernoulli(key: Any, p: Any, shape: ArrayShape | None, mode: str) -> Any:
    if mode == "high":
        return _ORIGINAL["_bernoulli"](key, p, shape, mode)
    return _draw("bernoulli", key, np.shape(p) if shape is None else shape, bool, _columns(p), of=jnp.result_type(p))


def _geometric(key: Any, p: Any, shape: ArrayShape | None, dtype: Any, out_sharding: Any) -> Any:
    p = jnp.asarray(p) * 1.0
    return _draw("geometric", key, p.shape if shape is None else shape, dtype, _columns(p), of=p.dtype)


def _randint(key: Any, minval: Any, maxval: Any, shape: ArrayShape, dtype: Any) -> Any:
    return _draw("randint", key, shape, dtype, _columns(minval, maxval).astype(int))


def _poisson(key: Any, lam: Any, shape: ArrayShape, dtype: Any) -> Any:
    return _draw("poisson", key, shape, dtype, _columns(lam))


def _unrounded_poisson(key: Any, lam: Any, shape: ArrayShape | None = None, dtype: Any = None, **_: Any) -> Any:
    """JAX rounds the rate to float32, which would drown the differences that give the true gradient."""
    return _poisson(_typed(key), lam * 1.0, np.shape(lam) if shape is None else tuple(shape), dtype or int)


def _binomial(key: Any, count: Any, prob: Any, shape: ArrayShape | None, dtype: Any) -> Any:
    parameters = _columns(count, prob * 1.0)
    return _draw("binomial", key, parameters.shape[:-1] if shape is None else shape, dtype, parameters)


def _gamma(key: Any, a: Any, shape: ArrayShape | None, dtype: Any, log_space: bool = False) -> Any:
    a = jnp.broadcast_to(jnp.asarray(a, dtype), np.shape(a) if shape is None else shape)
    return _with_gamma_derivative(
        _draw("loggamma" if log_space else "gamma", key, a.shape, dtype, _columns(a)), a, log_space
    )


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _with_gamma_derivative(sample: Any, a: Any, log_space: bool) -> Any:
    return sample


@_with_gamma_derivative.defjvp
def _gamma_derivative(log_space: bool, primals: Any, tangents: Any) -> tuple[Any, Any]:
    """JAX's own rule, since it is part of the gradient under test."""
    sample, a = primals
    return _with_gamma_derivative(sample, a, log_space), tangents[1] * smooth_gamma_slope(sample, a, log_space)


@partial(jax.jit, static_argnums=2)
def smooth_gamma_slope(sample: Any, a: Any, log_space: bool) -> Any:
    """`watching` skips this call by its name, or the ends of its series would be taken for breaks."""
    return workers._gamma_grad(sample, a, log_space=log_space)


def _categorical(
    key: Any, logits_arr: Any, shape: ArrayShape, batch_shape: ArrayShape, axis: int, replace: bool, mode: Any
) -> Any:
    logits = logits_arr
    if not replace and logits.ndim == 1 and 0 < math.prod(shape) <= len(logits):
        return _draw("ranking", key, tuple(shape), int, logits, of=logits.dtype)
    is_plain = replace and mode in (None, "low") and axis % logits.ndim == logits.ndim - 1
    if not is_plain:  # JAX's own Gumbel noise is replayed
        return _ORIGINAL["_categorical"](key, logits, shape, batch_shape, axis, replace, mode)
    return _draw("categorical", key, tuple(shape), int, logits, of=logits.dtype)


def _shuffle(key: Any, x: Any, axis: int) -> Any:
    if x.ndim > 1:  # each lane has its own order, that of its uniforms
        noise = jax.random.uniform(jax.random.split(key)[1], x.shape, jnp.float32)
        return jnp.take_along_axis(x, jnp.argsort(noise, axis), axis)
    return x[_draw("permutation", key, x.shape, int, size=x.size)]


def _choice(*arguments: Any, **options: Any) -> Any:
    """JAX would shuffle a whole population to pick a few, and make a weighted choice from a continuous draw."""
    original = partial(_ORIGINAL["choice"], *arguments, **options)
    result = jax.eval_shape(lambda: original())  # checks the arguments
    call = inspect.signature(_ORIGINAL["choice"]).bind(*arguments, **options)
    call.apply_defaults()
    key, population, shape, replace, p, axis = call.args[:6]
    if not result.size or (replace and p is None):
        return original()
    items = jnp.asarray(population) if np.ndim(population) else jnp.arange(population)
    if replace:
        masses = jnp.asarray(p)[::-1] * 1.0  # JAX counts from the top of its uniform
        index = len(masses) - 1 - _draw("inversion", _typed(key), tuple(shape), int, masses, of=masses.dtype)
    elif p is not None:
        index = _draw("ranking", _typed(key), tuple(shape), int, logits := jnp.log(jnp.asarray(p)), of=logits.dtype)
    else:
        index = _draw("permutation", _typed(key), tuple(shape), int, size=items.shape[axis])
    return jnp.take(items, index, axis)


def _numpyro_categorical(key: Any, p: Any, shape: ArrayShape) -> Any:
    return _draw("inversion", _typed(key), shape or p.shape[:-1], int, p, of=jnp.result_type(float))


def _numpyro_binomial(key: Any, p: Any, n: Any, shape: ArrayShape) -> Any:
    parameters = _columns(n, p * 1.0)
    return _draw("numpyro binomial", _typed(key), shape or parameters.shape[:-1], jnp.result_type(n), parameters)


def _typed(key: Any) -> Any:
    return key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)


def _raw_bits(key: Any, bit_width: int, shape: ArrayShape) -> None:
    raise InputError(
        "The code draws raw bits, by jax.random.bits or a sampler that is built on them, and those cannot be replayed. "
        "Draw with jax.random.uniform or jax.random.randint."
    )


_WORKERS: dict[str, Callable[..., Any]] = {
    "_uniform": _uniform,
    "_normal_real": _normal,
    "_exponential": _exponential,
    "_bernoulli": _bernoulli,
    "_geometric": _geometric,
    "_randint": _randint,
    "_poisson": _poisson,
    "_binomial": _binomial,
    "_gamma": _gamma,
    "_categorical": _categorical,
    "_shuffle": _shuffle,
    "_random_bits": _raw_bits,
}


def _stands_in(name: str) -> bool:
    """Whether JAX has a worker of this name, with the arguments that its stand-in expects."""
    if not hasattr(workers, name):
        return False
    return list(inspect.signature(getattr(workers, name)).parameters) == list(
        inspect.signature(_WORKERS[name]).parameters
    )


if not all(map(_stands_in, _WORKERS)):
    raise InputError(_UNKNOWN_JAX)
_ORIGINAL = {name: getattr(workers, name) for name in ("_bernoulli", "_categorical", "choice")}
_PATCHING = threading.RLock()


@contextmanager
def marking_draws() -> Iterator[None]:
    """Within it, this thread's samplers are the stand-ins."""
    places = [(workers, name, stand_in) for name, stand_in in _WORKERS.items()]
    places += [(jax.random, "choice", _choice), (jax.random, "poisson", _unrounded_poisson)]
    if numpyro := sys.modules.get("numpyro.distributions.util"):
        places += [(numpyro, "_categorical", _numpyro_categorical), (numpyro, "_binomial", _numpyro_binomial)]
    with _PATCHING, ExitStack() as stack:
        # The metadata is part of the key of JAX's caches, so traces with and without stand-ins never meet.
        stack.enter_context(set_xla_metadata(symgrad="replay"))
        for module, name, stand_in in places:
            stack.enter_context(patch.object(module, name, _while_marking(stand_in, getattr(module, name))))
        stack.enter_context(patch.object(_THREAD, "is_marking", True, create=True))
        yield


_THREAD = threading.local()


def _while_marking(stand_in: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    """Other threads keep the original, and so does a module that imports the name while it is replaced."""
    return lambda *args, **options: (stand_in if hasattr(_THREAD, "is_marking") else original)(*args, **options)
