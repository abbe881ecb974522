"""What the driver asks of a library: to run a function at given parameters, with its draws taken from a tape."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from symgrad.testing._replay.tape import Tape

# From a tape and the flattened parameters to the flattened result, in float64.
Replay = Callable[[Tape, np.ndarray], np.ndarray]


class Adapter(ABC):
    """`parameters` holds a float64 copy of each, by name and in order."""

    parameters: dict[str, np.ndarray]

    @abstractmethod
    def installed(self) -> AbstractContextManager[Any]:
        """Replays work within it. On leaving, the inputs and the library are as they were."""

    @abstractmethod
    def values(self, function: Callable[..., Any]) -> Replay:
        """Replays what the function returns."""

    def objective(self, function: Callable[..., Any]) -> Replay:
        """Like `values`, for a function that takes no derivative, so that only the law of each draw matters."""
        return self.values(function)

    @abstractmethod
    def gradients(self, function: Callable[..., Any]) -> Replay:
        """Replays the library's own gradient of the function's scalar result."""

    @property
    def point(self) -> np.ndarray:
        return np.concatenate([np.empty(0), *(array.ravel() for array in self.parameters.values())])

    @property
    def names(self) -> list[str]:
        """One for each entry of the point."""
        return [
            f"{name}{list(index) if index else ''}"
            for name, array in self.parameters.items()
            for index in np.ndindex(array.shape)
        ]

    def split(self, point: np.ndarray) -> list[np.ndarray]:
        """A copy of the point, shaped as the parameters are."""
        parts, start = [], 0
        for array in self.parameters.values():
            parts.append(point[start : start + array.size].reshape(array.shape).copy())
            start += array.size
        return parts


def mapped(tree: Any, change: Callable[[str, Any], Any], name: str = "inputs") -> Any:
    """Nested lists, tuples and dicts, with each leaf replaced by `change(its name, leaf)`."""
    if isinstance(tree, dict):
        items = {key: mapped(item, change, f"{name}[{key!r}]") for key, item in tree.items()}
        return tree if all(items[key] is tree[key] for key in tree) else items
    if isinstance(tree, list | tuple):
        parts = [mapped(item, change, f"{name}[{i}]") for i, item in enumerate(tree)]
        if all(new is old for new, old in zip(parts, tree, strict=True)):
            return tree
        return getattr(tree, "_make", type(tree))(parts)  # a named tuple has `_make`
    return change(name, tree)


def named_leaves(tree: Any) -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    mapped(tree, leaves.setdefault)
    return leaves
