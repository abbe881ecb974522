"""Runs JAX code on a tape. It is compiled once, unless it branches in Python on values, and then runs eagerly."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal
from jax.interpreters import mlir
from jax.interpreters.partial_eval import dce_jaxpr

from symgrad._base.errors import InputError
from symgrad.testing._replay.adapter import Adapter, Replay
from symgrad.testing._replay.in_jax.keys import KeyedDraws, rounding_of
from symgrad.testing._replay.in_jax.program import FOREIGN_KEY, DrawAnswer, equations, evaluate, keyed_outputs
from symgrad.testing._replay.in_jax.samplers import DrawRequest, draw_p, marking_draws
from symgrad.testing._replay.in_jax.watching import watching_eager_code, with_margins
from symgrad.testing._replay.tape import Tape

FlatFunction = Callable[
    [list[Any], list[Any]], list[Any]
]  # from the keys' data and the parameters, to the output's leaves


def _refuse_foreign_key(*_: Any, **__: Any) -> NoReturn:
    raise InputError(FOREIGN_KEY)


# A draw that no adapter answers, be it eager or compiled, is made by code whose inputs hold no key.
_EAGER_ANSWER: ContextVar[DrawAnswer] = ContextVar("answer", default=_refuse_foreign_key)
mlir.register_lowering(draw_p, _refuse_foreign_key)
draw_p.def_impl(lambda *operands, sampler: jnp.asarray(_EAGER_ANSWER.get()(sampler, *map(np.asarray, operands))))

_KEY_IS_READ = (
    "The output depends on the JAX key other than through jax.random's samplers, as by jax.random.key_data or "
    "jax.lax.rng_bit_generator. That randomness cannot be replayed."
)


class JaxAdapter(Adapter):
    """The randomness is in the keys among the inputs, and the parameters are their floats."""

    def __init__(self, inputs: tuple[Any, ...]) -> None:
        found, self._tree = jax.tree_util.tree_flatten_with_path(tuple(inputs))
        self._leaves = [leaf for _, leaf in found]
        self._keys = {i: jax.random.key_data(leaf) for i, leaf in enumerate(self._leaves) if _is_key(leaf)}
        self._floats = {i: jnp.asarray(leaf) for i, leaf in enumerate(self._leaves) if _is_float(leaf)}
        self.parameters = {
            f"inputs{jax.tree_util.keystr(found[i][0])}": np.array(leaf, float) for i, leaf in self._floats.items()
        }

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Nothing stays installed between runs: the samplers are replaced only while the code is traced."""
        yield

    def values(self, function: Callable[..., Any]) -> Replay:
        def flat(keys: list[Any], floats: list[Any]) -> list[Any]:
            leaves = jax.tree.leaves(function(*self._inputs(keys, floats)))
            return [jnp.asarray(leaf) for leaf in leaves if not _is_typed_key(leaf)]

        return self._replay(flat)

    def gradients(self, function: Callable[..., Any]) -> Replay:
        def scalar(keys: list[Any], floats: list[Any]) -> Any:
            leaves = jax.tree.leaves(function(*self._inputs(keys, floats)))
            if len(leaves) != 1 or np.size(leaves[0]) != 1:
                shapes = [np.shape(leaf) for leaf in leaves]
                raise InputError(f"A function that is differentiated must return one number, not the shapes {shapes}.")
            return jnp.reshape(leaves[0], ()) * 1.0

        return self._replay(jax.grad(scalar, argnums=1))

    def _inputs(self, keys: list[Any], floats: list[Any]) -> tuple[Any, ...]:
        leaves = list(self._leaves)
        for i, data in zip(self._keys, keys, strict=True):
            is_typed = _is_typed_key(leaves[i])
            leaves[i] = jax.random.wrap_key_data(data, impl=jax.random.key_impl(leaves[i])) if is_typed else data
        for i, value in zip(self._floats, floats, strict=True):
            leaves[i] = value
        return jax.tree.unflatten(self._tree, leaves)

    def _at(self, point: np.ndarray) -> list[Any]:
        """A Python float stays one, since JAX gives it the precision of whatever it meets."""
        pairs = zip(self.split(point), self._floats.values(), strict=True)
        return [float(x) if like.weak_type and not like.ndim else np.asarray(x, like.dtype) for x, like in pairs]

    def _replay(self, flat: FlatFunction) -> Replay:
        keys = list(self._keys.values())
        run = _prepared(flat, keys, self._at(self.point))
        in_float64 = cache(lambda: _prepared(flat, keys, self.split(self.point)))
        dtypes = run.dtypes | {x.dtype for x in self._floats.values()}

        def replay(tape: Tape, point: np.ndarray) -> np.ndarray:
            draws = KeyedDraws(tape)
            if tape.widens:
                with jax.enable_x64():
                    outputs = in_float64()(draws, self.split(point))
            else:
                outputs = run(draws, self._at(point))
            draws.check_descendants()
            if any(map(np.iscomplexobj, outputs)):
                raise InputError("The code returns complex numbers. Return their real and imaginary parts.")
            tape.rounds_to(max(map(rounding_of, [*dtypes, *(x.dtype for x in outputs)]), default=0))
            return np.concatenate([np.zeros(0), *(x.astype(float).ravel() for x in outputs)])

        return replay


class _CompiledRun:
    def __init__(self, flat: FlatFunction, keys: list[Any], floats: list[Any]) -> None:
        with marking_draws():  # a new function each time, or JAX would hand back its first trace
            traced, again = (jax.make_jaxpr(partial(flat))(keys, floats) for _ in range(2))
        if _constants(traced) != _constants(again):
            raise InputError(
                "The code is not repeatable: two traces of it hold different constants. It may draw from NumPy or "
                "Python, or keep a state. Draw from a JAX key among the inputs."
            )
        program = ClosedJaxpr(dce_jaxpr(traced.jaxpr, True, instantiate=True)[0], traced.consts)
        flags = [True] * len(keys) + [False] * len(floats)
        operations = list(equations(program.jaxpr))
        if any(keyed_outputs(program, flags)):
            raise InputError(_KEY_IS_READ)
        for operation in operations:
            if operation.primitive.name == "rng_uniform":
                raise InputError("The code draws by jax.lax.rng_uniform, which has no key and cannot be replayed.")
        self.dtypes = {x.aval.dtype for operation in operations for x in operation.outvars if hasattr(x.aval, "dtype")}
        draws = (operation.params["sampler"] for operation in operations if operation.primitive is draw_p)
        self._has_margins = any(jnp.issubdtype(draw.dtype, np.floating) for draw in draws)  # only those need them
        program = with_margins(program) if self._has_margins else program
        first = jax.device_put([np.int32(0), *keys], jax.devices("cpu")[0])  # where NumPy can fill a draw's buffer
        self._run = partial(jax.jit(partial(evaluate, program, flags, self._answer)), *first)

    def __call__(self, draws: KeyedDraws, floats: list[Any]) -> list[np.ndarray]:
        self._draws = draws
        self._failure: BaseException | None = None
        _, *outputs = map(np.asarray, self._run(*floats))  # the last turn waits for every draw
        if self._has_margins:
            draws.tape.margins = [outputs.pop()]
        if self._failure is not None:
            raise self._failure
        return outputs

    def _answer(self, sampler: DrawRequest, key_data: np.ndarray, parameters: np.ndarray) -> np.ndarray | None:
        """An exception cannot cross compiled code, so it waits until the run has ended."""
        try:
            return self._draws.answer(sampler, key_data, parameters) if self._failure is None else None
        except BaseException as failure:
            self._failure = failure
            return None


class _EagerRun:
    """With no traced program to read, a second run on other keys shows whether they matter beyond their draws."""

    def __init__(self, flat: FlatFunction, keys: list[Any]) -> None:
        self._flat, self._keys = flat, keys
        self._checked: set[bytes] | None = None
        self.dtypes: set[np.dtype] = set()

    def __call__(self, draws: KeyedDraws, floats: list[Any]) -> list[np.ndarray]:
        answers: list[np.ndarray] = []

        def record(*request: Any) -> np.ndarray:
            answers.append(draws.answer(*request))
            return answers[-1]

        def repeat(sampler: DrawRequest, key_data: np.ndarray, parameters: np.ndarray) -> np.ndarray:
            if any(key.tobytes() in draws.keys for key in key_data.reshape(-1, key_data.shape[-1])):
                raise InputError(FOREIGN_KEY)
            if not answers or answers[0].shape != parameters.shape[:-1]:
                raise InputError(_KEY_IS_READ)
            return answers.pop(0)

        with watching_eager_code(draws.tape):
            outputs = self._run(record, self._keys, floats)
        if self._checked is None or not draws.keys <= self._checked:
            others = self._run(repeat, [data ^ np.uint32(0x9E3779B9) for data in self._keys], floats)
            if not all(np.array_equal(*pair, equal_nan=True) for pair in zip(outputs, others, strict=True)):
                raise InputError(f"The code is not repeatable, or: {_KEY_IS_READ}")
            self._checked = draws.keys | (self._checked or set())
        return outputs

    def _run(self, answer: DrawAnswer, keys: list[Any], floats: list[Any]) -> list[np.ndarray]:
        token = _EAGER_ANSWER.set(answer)
        try:
            with marking_draws(), jax.disable_jit():
                return [np.asarray(x) for x in self._flat(keys, [jnp.asarray(x) for x in floats])]
        finally:
            _EAGER_ANSWER.reset(token)


def _prepared(flat: FlatFunction, keys: list[Any], floats: list[Any]) -> _CompiledRun | _EagerRun:
    try:
        return _CompiledRun(flat, keys, floats)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        return _EagerRun(flat, keys)


def _constants(program: ClosedJaxpr) -> list[bytes]:
    literals = [x.val for equation in equations(program.jaxpr) for x in equation.invars if isinstance(x, Literal)]
    literals += [x.val for x in program.jaxpr.outvars if isinstance(x, Literal)]
    arrays = (jax.random.key_data(x) if _is_typed_key(x) else x for x in (*program.consts, *literals))
    return [np.asarray(x).tobytes() for x in arrays]


def _is_typed_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _is_key(leaf: Any) -> bool:
    is_raw = isinstance(leaf, jax.Array | np.ndarray) and leaf.dtype == np.uint32 and leaf.shape[-1:] == (2,)
    return is_raw or _is_typed_key(leaf)


def _is_float(leaf: Any) -> bool:
    is_array = isinstance(leaf, jax.Array | np.ndarray | np.generic)
    return isinstance(leaf, float) or (is_array and jnp.issubdtype(leaf.dtype, np.floating))
