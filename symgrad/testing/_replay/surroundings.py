"""What code can reach besides its arguments, and the generators among that whose draws no adapter follows."""

import dis
import os
import random
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from symgrad._base.errors import InputError

_INSTALLED = (sysconfig.get_path("stdlib"), f"{Path(__file__).parents[2]}{os.sep}", "<frozen")
_MOST_OBJECTS, _MOST_ITEMS = 2_000, 100  # the nearest are enough, and a data set must not be searched


def in_use(roots: dict[str, Any]) -> dict[str, Any]:
    """Like `reachable`, but with only those members of the user's classes and modules that the code names."""
    members = {"__call__", "forward"}
    while True:
        objects = reachable(roots, members)
        own = (item.__code__ for item in objects.values() if isinstance(item, FunctionType) and is_own_code(item))
        named = {name for code in own for inner in _with_inner(code) for name in inner.co_names}
        if named <= members:
            return objects
        members |= named


def reachable(roots: dict[str, Any], members: set[str] | None = None) -> dict[str, Any]:
    """By name, the objects that these hold or, as functions, refer to. Of functions, only the user's are read."""
    found: dict[int, tuple[str, Any]] = {}
    waiting = deque(roots.items())
    while waiting and len(found) < _MOST_OBJECTS:
        name, item = waiting.popleft()
        is_library = isinstance(item, ModuleType | type) and not is_own_code(item)
        if id(item) not in found and not is_library and not isinstance(item, str | int | float):
            found[id(item)] = name, item
            waiting.extend(islice(_parts(name, item, members), _MOST_ITEMS))
    named: dict[str, Any] = {}
    for name, item in found.values():
        named[name if name not in named else f"{name} ({len(named)})"] = item
    return named


def is_own_code(item: FunctionType | type | ModuleType) -> bool:
    """Whether the user wrote it, and it is no part of Python or of an installed package."""
    if isinstance(item, FunctionType):
        return not _is_installed(item.__code__.co_filename)
    module = sys.modules.get(item.__module__) if isinstance(item, type) else item
    path = getattr(module, "__dict__", {}).get("__file__")
    return module is sys.modules["__main__"] or (isinstance(path, str) and not _is_installed(path))


def _is_installed(path: str) -> bool:
    return "site-packages" in path or "dist-packages" in path or path.startswith(_INSTALLED)


def _parts(name: str, item: Any, members: set[str] | None) -> Iterator[tuple[str, Any]]:
    if isinstance(item, dict):
        yield from ((f"{name}[{key!r}]", part) for key, part in item.items())
    elif isinstance(item, list | tuple | deque):
        yield from ((f"{name}[{i}]", part) for i, part in enumerate(item))
    elif isinstance(item, partial):
        yield from [(name, item.func), (f"{name}.args", item.args), *item.keywords.items()]
    elif isinstance(item, MethodType):
        yield from [(name, item.__func__), ("self", item.__self__)]
    elif isinstance(item, FunctionType):
        for variable, cell in zip(item.__code__.co_freevars, item.__closure__ or (), strict=True):
            with suppress(ValueError):  # the variable has no value yet
                yield variable, cell.cell_contents
        yield from [(f"{name}.__defaults__", item.__defaults__), *(item.__kwdefaults__ or {}).items()]
        if is_own_code(item):
            yield from ((variable, item.__globals__.get(variable)) for variable in global_names(item.__code__))
    elif isinstance(item, staticmethod | classmethod | property):
        yield name, item.fget if isinstance(item, property) else item.__func__
    else:
        yield from ((kind.__name__, kind) for kind in (item.__bases__ if isinstance(item, type) else [type(item)]))
        attributes = {**getattr(item, "__dict__", {}), **_slots(item)}
        if members is not None and isinstance(item, type | ModuleType):
            is_made = isinstance(item, type) and item.__name__ in members
            attributes = {key: x for key, x in attributes.items() if key in members or (is_made and key == "__init__")}
        yield from ((f"{name}.{key}", part) for key, part in attributes.items() if key != "__builtins__")


def _slots(item: Any) -> dict[str, Any]:
    members = (pair for kind in type(item).__mro__ if is_own_code(kind) for pair in vars(kind).items())
    return {key: getattr(item, key, None) for key, member in members if isinstance(member, MemberDescriptorType)}


@lru_cache(maxsize=_MOST_OBJECTS)
def global_names(code: CodeType) -> list[str]:
    steps = (step for inner in _with_inner(code) for step in dis.get_instructions(inner))
    return list(dict.fromkeys(step.argval for step in steps if step.opname == "LOAD_GLOBAL"))


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _with_inner(inner)


def refuse_own_generators(objects: dict[str, Any]) -> None:
    """For inputs with no source of draws, where a seed among them would give one draw and a variance of 0."""
    for item in objects.values():
        if isinstance(item, FunctionType) and not {"default_rng", "RandomState"}.isdisjoint(item.__code__.co_names):
            raise InputError(
                f"The function {item.__name__} makes its own NumPy generator, whose draws would not be followed. Pass "
                "a Generator among the inputs, in place of a seed."
            )


@contextmanager
def refusing_other_draws(objects: dict[str, Any], follows_torch: bool) -> Iterator[None]:
    """Refuses code that drew from a global generator or one of these, however rarely that shows, and rewinds it."""
    sources: dict[str, tuple[Any, Any]] = {
        "Python's random module": (random.getstate, random.setstate),
        "NumPy's global generator, as np.random.rand() does": (np.random.get_state, np.random.set_state),
    }
    if (torch := sys.modules.get("torch")) and not follows_torch:
        sources["PyTorch's generator, beside inputs that hold no tensor"] = torch.get_rng_state, torch.set_rng_state
    for name, item in objects.items():
        if isinstance(item, np.random.Generator):
            access = partial(getattr, item.bit_generator, "state"), partial(setattr, item.bit_generator, "state")
            sources[f"the Generator `{name}`, other than through an argument"] = access
        elif isinstance(item, np.random.RandomState):
            sources[f"the RandomState `{name}`"] = partial(item.get_state, legacy=False), item.set_state
        elif type(item) is random.Random:
            sources[f"the random.Random `{name}`"] = item.getstate, item.setstate
    original = {name: read() for name, (read, _) in sources.items()}
    random.random(), np.random.random()  # or code that seeds these could end in the state that its last call left
    before = {name: read() for name, (read, _) in sources.items()}
    try:
        yield
    finally:
        used = [name for name, (read, _) in sources.items() if not _is_same(read(), before[name])]
        for name, (_, write) in sources.items():
            write(original[name])
        if used:
            raise InputError(
                f"The code draws from {used[0]}, and those draws cannot be followed. Draw with PyTorch, or from a JAX "
                "key or a NumPy Generator among the inputs."
            )


def _is_same(state: Any, other: Any) -> bool:
    if isinstance(state, dict):
        return all(_is_same(state[key], other[key]) for key in state)
    if isinstance(state, tuple):
        return all(map(np.array_equal, state, other))
    return np.array_equal(state, other)
