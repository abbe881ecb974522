"""PyTorch code is replayed under a `TorchDispatchMode` that answers each random operation from the tape.

Autograd sits above the mode, so the derivatives are the library's own. Each operation also takes one real number from
its generator, as its site. So code that rewinds a generator, as checkpointing does, gets the same draws again.
"""

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from types import FrameType, FunctionType
from typing import Any, NoReturn
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode

from symgrad._base.errors import InputError
from symgrad.testing._replay.adapter import Adapter, Replay, mapped, named_leaves
from symgrad.testing._replay.in_numpy import TapeGenerator, flattened
from symgrad.testing._replay.margins import WATCHED, margins_of
from symgrad.testing._replay.surroundings import is_own_code
from symgrad.testing._replay.tape import InvalidDraw, Tape
from symgrad.testing._replay.watched_numbers import watched_lists

_SEED = 0x5EED_0F_51_7E5  # one that no code under test sets for itself
_GRAPHS_READ = 30
_CAST = torch.ops.aten._to_copy.default
_SHORT_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_ITEM, _TOLIST, _GEOMETRIC = torch.Tensor.item, torch.Tensor.tolist, torch.distributions.Geometric.sample
_GUMBEL_SOFTMAX = torch.nn.functional.gumbel_softmax
_MOST_COUNTS = 3  # more geometric draws than this have too many paths to be summed over


@cache
def _random_name(operation: Any) -> str | None:
    """One name for all the forms of a random operation."""
    if torch.Tag.nondeterministic_seeded not in operation.tags:
        return None
    return operation.overloadpacket.__name__.rstrip("_").removesuffix("_like").removesuffix("_functional")


@cache
def _signature(operation: Any) -> dict[str, Any]:
    return {argument.name: argument.default_value for argument in operation._schema.arguments}


def _array(value: Any) -> np.ndarray:
    return value.detach().cpu().double().numpy() if isinstance(value, torch.Tensor) else np.asarray(value, float)


def _margins(operation: Any, args: Any, kwargs: dict[str, Any]) -> list[np.ndarray]:
    name = operation.overloadpacket.__name__.rstrip("_")
    name = {"max": "amax", "min": "amin"}.get(name, name)  # of two tensors, they arrive as maximum and minimum
    if kwargs.get("rounding_mode"):
        name = "floor_divide"
    elif operation is _CAST and kwargs.get("dtype") in (torch.int64, torch.int32):
        name = "to_integer"
    if name not in WATCHED or not (isinstance(args[0], torch.Tensor) and args[0].is_floating_point()):
        return []
    given = _signature(operation) | dict(zip(_signature(operation), args, strict=False)) | kwargs
    operands = [_array(x).copy() for x in given.values() if isinstance(x, torch.Tensor | int | float)]
    return margins_of(name, operands, given.get("dim"))


def _draw(name: str, given: dict[str, Any], tape: Tape, site: Hashable) -> np.ndarray:
    """The values of a random operation, from its arguments by name."""
    shape = tuple(given["size"] if "size" in given else given["self"].shape if "self" in given else ())

    def argument(key: str, default: Any = None) -> np.ndarray:
        return np.broadcast_to(_array(given.get(key, default)), shape)

    match name:
        case "rand" | "uniform":
            low, high = given.get("from", 0), given.get("to", 1)
            return low + (high - low) * tape.uniforms(shape, site)
        case "randn" | "normal" | "log_normal":
            mean, std = _array(given.get("mean", 0)), _array(given.get("std", 1))
            if (std < 0).any():
                raise InvalidDraw("A Normal's standard deviation must not be negative.")
            drawn = mean + std * tape.normals(np.broadcast_shapes(shape, mean.shape, std.shape), site)
            return np.exp(drawn) if name == "log_normal" else drawn
        case "exponential":
            return tape.exponentials(shape, site) / given["lambd"]
        case "cauchy":
            return given["median"] + given["sigma"] * np.tan(np.pi * (tape.uniforms(shape, site) - 0.5))
        case "_standard_gamma":
            return tape.gammas(argument("self"), site)
        case "_sample_dirichlet":
            return tape.dirichlets(argument("self"), site)
        case "bernoulli":
            return tape.bernoullis(argument("p", given["self"]), site)
        case "native_dropout":
            return tape.bernoullis(1 - argument("p") * np.ones(given["input"].shape), site)
        case "poisson":
            return tape.poissons(argument("self"), site)
        case "geometric":
            return tape.geometrics(argument("p"), site)
        case "binomial":
            trials, chances = np.broadcast_arrays(_array(given["count"]), _array(given["prob"]))
            return tape.binomials(trials, chances, site)
        case "randint":
            return tape.integers(argument("low", 0), argument("high"), site)
        case "random" if given.get("to") is not None:
            return tape.integers(argument("from", 0), argument("to"), site)
        case "randperm":
            return tape.without_replacement(np.ones(given["n"]), given["n"], site)
        case "multinomial":
            masses, count = _array(given["self"]), given["num_samples"]
            if given["replacement"] or count == 1:
                return tape.choices(masses[..., None, :].repeat(count, axis=-2), site)
            rows = [tape.without_replacement(row, count, (site, i)) for i, row in enumerate(np.atleast_2d(masses))]
            return np.reshape(rows, (*shape[:-1], count))
    raise InputError(f"The code calls PyTorch's random operation {name}, which is not covered.")


def _is_seeding_a_loader(caller: FrameType) -> bool:
    """A `DataLoader` draws seeds only for generators, whose own draws are answered."""
    is_loader = caller.f_globals.get("__name__") in ("torch.utils.data.dataloader", "torch.utils.data.sampler")
    if is_loader and getattr(caller.f_locals.get("self"), "_num_workers", None):
        raise InputError("The draws in a DataLoader's workers cannot be followed. Set num_workers=0.")
    return is_loader


class _Answering(TorchDispatchMode):
    """`states` gathers each generator that the code names, with the state in which it was first met."""

    def __init__(self, tape: Tape, states: dict[int, tuple[Any, Any]]) -> None:
        super().__init__()
        self.tape, self._states = tape, states
        self.sites: dict[int, tuple[str, tuple[int, ...]]] = {}
        self._loader_seeds: set[int] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first call would import the compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is _CAST and args[0].is_floating_point() and kwargs.get("dtype") in _SHORT_FLOATS:
            self.tape.rounds_to(torch.finfo(kwargs["dtype"]).eps)
        if self.tape.widens and not (func.is_view or func._schema.is_mutable):
            args = tuple(x.double() if isinstance(x, torch.Tensor) and x.dtype in _SHORT_FLOATS else x for x in args)
        if self.tape.is_watching:
            self.tape.margins += _margins(func, args, kwargs)
        if (name := _random_name(func)) is None:
            return func(*args, **kwargs)
        if func.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd):
            with self:  # under inference_mode, an operation such as dropout arrives whole
                return func.decompose(*args, **kwargs)
        given = _signature(func) | dict(zip(_signature(func), args, strict=False)) | kwargs
        if given.get("dropout_p") == 0 or given.get("training") is False or given.get("train") is False:
            return func(*args, **kwargs)
        if (generator := given.get("generator")) is not None and generator.initial_seed() not in self._loader_seeds:
            self._states.setdefault(generator._cdata, (generator, generator.get_state()))
        if name == "random" and given.get("to") is None and _is_seeding_a_loader(sys._getframe(1)):
            self._loader_seeds.add(int(seed := func(*args, **kwargs)))
            return seed
        site = int(torch.empty((), dtype=torch.int64).random_(generator=generator))
        drawn = np.asarray(_draw(name, given, self.tape, site))
        if self.sites.setdefault(site, (name, drawn.shape)) != (name, drawn.shape):
            raise InputError(f"The code calls {self.sites[site][0]} and then {name} from one state of a generator.")
        if name == "native_dropout":
            mask = torch.tensor(drawn, device=given["input"].device)
            return given["input"] * mask / (1 - given["p"] or 1), mask
        return self._filled(func(*args, **kwargs), name, drawn, given)

    def _filled(self, result: Any, name: str, drawn: np.ndarray, given: dict[str, Any]) -> Any:
        """The real operation has checked its arguments and made the result, of which only the values are replaced."""
        if result.is_complex():
            raise InputError(f"The code calls {name} for complex numbers, which is not covered.")
        if result.is_floating_point() and name not in ("bernoulli", "randint", "randperm", "random"):
            floats = torch.finfo(result.dtype)
            self.tape.rounds_to(floats.eps)
            if name in ("rand", "_sample_dirichlet") or (name == "uniform" and given["to"] == 1):
                drawn = np.minimum(drawn, 1 - floats.eps / 2)
            if name in ("rand", "exponential", "_standard_gamma", "_sample_dirichlet"):
                drawn = np.maximum(drawn, floats.tiny)
        return result.copy_(torch.from_numpy(np.array(drawn)))


def _watched_floats(floats: Any) -> Any:
    mode = _get_current_dispatch_mode()
    return watched_lists(floats, mode.tape) if isinstance(mode, _Answering) and mode.tape.is_watching else floats


def _counted_geometric(law: Any, sample_shape: Any = ()) -> Any:
    """PyTorch rounds a continuous draw down, and a sum over the counts is far cheaper than a search for those jumps."""
    p = law.probs.detach().expand(law._extended_shape(sample_shape))
    is_few = 0 < p.numel() <= _MOST_COUNTS and ((p > 1e-3) & (p < 1)).all()
    if not (isinstance(_get_current_dispatch_mode(), _Answering) and is_few):
        return _GEOMETRIC(law, sample_shape)
    return torch.stack([p.new_empty(()).geometric_(chance) - 1 for chance in p.ravel().tolist()]).reshape(p.shape)


class _OneHotChoice(torch.autograd.Function):
    """The value of a hard Gumbel-softmax is that of a categorical draw, at any temperature (Maddison et al., 2014)."""

    @staticmethod
    def forward(context: Any, logits: Any) -> Any:
        picks = torch.multinomial(logits.softmax(-1).reshape(-1, logits.shape[-1]), 1)
        return torch.zeros_like(logits).scatter(-1, picks.reshape(*logits.shape[:-1], 1), 1)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> NoReturn:
        raise InputError("The objective takes a derivative through a hard gumbel_softmax, which is not covered.")


def _chosen_gumbel_softmax(logits: Any, tau: Any = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1) -> Any:
    if hard:
        rows, temperatures = (x.movedim(dim, -1) for x in torch.broadcast_tensors(logits, torch.as_tensor(tau)))
        has_one_a_row = (temperatures == temperatures[..., :1]).all() and rows.numel() == logits.numel()
        if has_one_a_row and (temperatures > 0).all():
            return _OneHotChoice.apply(rows).movedim(-1, dim)
    return _GUMBEL_SOFTMAX(logits, tau, hard, eps, dim)


@contextmanager
def _kept(objects: list[Any]) -> Iterator[None]:
    """On leaving, the tensors among these and in their modules have the data and the `.grad` that they had."""
    modules = [item for item in objects if isinstance(item, torch.nn.Module)]
    objects = [*objects, *(tensor for module in modules for tensor in (*module.parameters(), *module.buffers()))]
    tensors = {id(item): item for item in objects if isinstance(item, torch.Tensor) and not item.is_inference()}
    saved = [(x, x.data, x.grad if x.is_leaf else None) for x in tensors.values() if x.layout == torch.strided]
    copies = [(data, data.clone()) for _, data, _ in saved]
    try:
        for tensor, _, grad in saved:
            if grad is not None:
                tensor.grad = grad.clone()  # `backward` adds to it in place
        yield
    finally:
        for data, copy in copies:
            if not torch.equal(data, copy) and all(data.stride()):  # an expanded view cannot be written to
                data.copy_(copy)
        for tensor, data, grad in saved:
            tensor.data = data
            if tensor.is_leaf:
                tensor.grad = grad


def _refuse_earlier_work(loss: Any, parameters: dict[str, Any], start: int) -> None:
    """What was computed from a parameter before the call has a gradient, but does not move as the parameter does."""
    ends: dict[Any, str] = {
        torch.autograd.graph.get_gradient_edge(x).node: name for name, x in parameters.items() if x.requires_grad
    }
    waiting, seen = [(loss.grad_fn, False)], set()
    while waiting:
        node, is_earlier = step = waiting.pop()
        if node in ends and is_earlier:
            raise InputError(
                f"The code uses a tensor that was computed from {ends[node]} before the call, and so does not change "
                "with it. Compute that tensor, or build its distribution, inside the function."
            )
        if node is not None and node not in ends and step not in seen:
            seen.add(step)
            waiting.extend((inner, is_earlier or node._sequence_nr() < start) for inner, _ in node.next_functions)


class TorchAdapter(Adapter):
    """The tensors keep their identity, since code may reach them by a closure too. Only their data is swapped."""

    def __init__(self, inputs: tuple[Any, ...], every_float: bool = False, nearby: Iterable[Any] = ()) -> None:
        """`nearby` are objects that the code can reach, whose tensors are put back at the end."""
        self._inputs, self._nearby = inputs, list(nearby)
        tensors: dict[int, tuple[str, Any]] = {}
        for name, leaf in named_leaves(inputs).items():
            if isinstance(leaf, torch.Tensor):
                tensors.setdefault(id(leaf), (name, leaf))
            elif isinstance(leaf, torch.nn.Module):
                for part, tensor in (*leaf.named_parameters(), *leaf.named_buffers()):
                    tensors.setdefault(id(tensor), (f"{name}.{part}", tensor))
        self._originals = [(tensor, tensor.data) for _, tensor in tensors.values()]
        self._parameters = {
            name: tensor
            for name, tensor in tensors.values()
            if tensor.requires_grad or (every_float and tensor.is_floating_point())
        }
        if any(tensor.is_complex() for tensor in self._parameters.values()):
            raise InputError("The parameters must be real, not complex.")
        for name, tensor in self._parameters.items():
            if hasattr(tensor, "unconstrained") and not tensor.is_leaf:
                raise InputError(f"Pyro computes {name} afresh in each call. Pass its .unconstrained() instead.")
        self.parameters = {name: _array(tensor).copy() for name, tensor in self._parameters.items()}
        self._dtypes = [tensor.dtype for tensor in self._parameters.values()]
        self._states: dict[int, tuple[Any, Any]] = {}
        self._last_sites: set[int] = set()
        self._graphs_read = 0

    @contextmanager
    def installed(self) -> Iterator[None]:
        default: Any = torch.default_generator
        self._states[default._cdata] = default, default.get_state()
        with ExitStack() as undo:
            nearby = self._nearby
            if pyro := sys.modules.get("pyro"):
                store = pyro.get_param_store()
                undo.callback(store.set_state, store.get_state())
                undo.callback(store.clear)
                nearby = [*nearby, *(tensor for _, tensor in store.named_parameters())]
            undo.enter_context(_kept([*nearby, *(tensor for tensor, _ in self._originals)]))
            undo.callback(lambda: [generator.set_state(state) for generator, state in self._states.values()])
            undo.enter_context(patch.object(torch.Tensor, "item", lambda tensor: _watched_floats(_ITEM(tensor))))
            undo.enter_context(patch.object(torch.Tensor, "tolist", lambda tensor: _watched_floats(_TOLIST(tensor))))
            undo.enter_context(patch.object(torch.distributions.Geometric, "sample", _counted_geometric))
            default.manual_seed(_SEED)
            with torch.enable_grad():
                yield

    def values(self, function: Callable[..., Any]) -> Replay:
        def replay(tape: Tape, point: np.ndarray) -> np.ndarray:
            self._reset(tape, point)
            inputs = mapped(
                self._inputs, lambda _, leaf: TapeGenerator(tape) if isinstance(leaf, np.random.Generator) else leaf
            )
            with _Answering(tape, self._states) as mode:
                result = function(*inputs)
            if not self._last_sites.isdisjoint(mode.sites):
                raise InputError("The code seeds or rewinds its generator, so each call makes the same draws.")
            self._last_sites = set(mode.sites)
            for leaf in named_leaves(result).values():
                if isinstance(leaf, torch.Tensor) and leaf.is_floating_point():
                    tape.rounds_to(torch.finfo(leaf.dtype).eps)
            return flattened(result, tape)

        return replay

    def objective(self, function: Callable[..., Any]) -> Replay:
        own = [item.__globals__ for item in self._nearby if isinstance(item, FunctionType) and is_own_code(item)]
        scopes = {id(scope): scope for scope in (vars(torch.nn.functional), *own)}.values()  # for an import by name
        places = [(scope, name) for scope in scopes for name, item in scope.items() if item is _GUMBEL_SOFTMAX]

        def with_choices(*inputs: Any) -> Any:
            try:
                for scope, name in places:
                    scope[name] = _chosen_gumbel_softmax
                return function(*inputs)
            finally:
                for scope, name in places:
                    scope[name] = _GUMBEL_SOFTMAX

        return self.values(with_choices)

    def gradients(self, function: Callable[..., Any]) -> Replay:
        tensors = list(self._parameters.values())

        def gradient(*inputs: Any) -> Any:
            start = torch.autograd._get_sequence_nr()
            loss = function(*inputs)
            if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
                got = f"the shape {tuple(loss.shape)}" if isinstance(loss, torch.Tensor) else f"a {type(loss).__name__}"
                raise InputError(f"The function to differentiate must return a tensor with one entry; got {got}.")
            if not loss.requires_grad:
                return [torch.zeros_like(tensor) for tensor in tensors]
            if self._graphs_read < _GRAPHS_READ:
                self._graphs_read += 1
                _refuse_earlier_work(loss, self._parameters, start)
            return [part.to_dense() for part in torch.autograd.grad(loss, tensors, materialize_grads=True)]

        return self.values(gradient)

    def _reset(self, tape: Tape, point: np.ndarray) -> None:
        for tensor, data in self._originals:
            if not tensor.requires_grad:
                tensor.data = data.clone()
        for tensor, dtype, part in zip(self._parameters.values(), self._dtypes, self.split(point), strict=True):
            tensor.data = torch.from_numpy(part).to(tensor.device, torch.float64 if tape.widens else dtype)
            tensor.grad = None
            tape.rounds_to(torch.finfo(tensor.dtype).eps)
