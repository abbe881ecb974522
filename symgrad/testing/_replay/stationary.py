"""The stationary moments of a step that is affine in its state, as the fixed point of its moment recursion."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgrad._base.errors import InputError, NoAnswer
from symgrad._base.value import Value
from symgrad.testing._replay.adapter import Replay, mapped
from symgrad.testing._replay.affine_step import AffineStep, StepMoments
from symgrad.testing._replay.expectation import pilot
from symgrad.testing._replay.gradient_check import as_value
from symgrad.testing._replay.libraries import replaying
from symgrad.testing._replay.tape import DOUBLE, SampledTape

MOST_ENTRIES = 32
_COUNTS = sorted({*range(1, 300), *(base**k + i for base in (2, 10) for k in range(25) for i in (-1, 0, 1))})


@dataclass(frozen=True)
class StepAudit:
    """The stationary law of a step, for its flattened state. The errors of the `Value`s are estimates.

    Attributes:
        is_stable: Whether the mean and the covariance settle, from every start. If not, they are None.
        names: One for each entry of the state.
    """

    is_stable: bool
    mean: tuple[Value, ...] | None
    covariance: tuple[tuple[Value, ...], ...] | None
    names: tuple[str, ...]


def audit_step(step: Callable[..., Any], inputs: Sequence[Any]) -> StepAudit:
    """The exact stationary mean and covariance of a sampler's or an optimiser's step, which is run as it is written.

    Args:
        step: Called as `step(*inputs)`, it returns the next state. It must be affine in the state, as SGD, SGLD and
            SGHMC are on a quadratic loss. Any other step is refused.
        inputs: The state, which may be a pytree, and a JAX key or a NumPy `Generator` if the step needs one. An
            integer within a pytree is taken for a counter, on which the step must not depend.

    >>> found = audit_step(lambda rng, x: x / 2 + 1 + 3 * rng.normal(), (np.random.default_rng(), 0.0))
    >>> round(float(found.mean[0]), 9), round(float(found.covariance[0][0]), 9)
    (2.0, 12.0)
    """
    counting = _CountingStep(step, inputs)
    with replaying(counting.inputs, step, every_float=True) as adapter:
        names = tuple(adapter.names[: -1 if counting.has_counters else None])
        if not 0 < len(names) <= MOST_ENTRIES:
            raise InputError(f"The state must hold from 1 to {MOST_ENTRIES} floats; got {len(names)}.")
        replay = adapter.values(counting)
        pilot(replay, adapter.point)  # refuses a step that is not repeatable
        if counting.has_counters:
            replay = _at_any_count(replay, len(names))
        center = np.zeros(len(names))
        for is_last in (False, True):
            affine = AffineStep(replay, center)
            coefficients = affine.coefficients()
            if not _is_stable(coefficients):
                return StepAudit(False, None, None, names)
            offset, offset_error, covariance, covariance_error = _fixed_point(coefficients)
            spread = np.sqrt(covariance.diagonal().clip(0))
            # Far from the centre, the covariance is a small difference of large terms. Once more, from the mean.
            is_far = np.abs(offset).max() > 3 * spread.min()
            if is_last or not is_far or (covariance_error <= 1e-8 * np.outer(spread, spread)).all():
                break
            center = affine.representable(center + offset)
        affine.check(center + offset, spread)
    mean = tuple(as_value(*pair, True) for pair in zip(center + offset, offset_error, strict=True))
    rows = zip(covariance, covariance_error, strict=True)
    matrix = tuple(tuple(as_value(*pair, True) for pair in zip(*row, strict=True)) for row in rows)
    return StepAudit(True, mean, matrix, names)


class _CountingStep:
    """The step without the counters in its result. If it has any, a last input is the number of steps to add to them.

    That input is a float, so that it is a parameter of the replay, and JAX compiles the step once for all counts.
    """

    def __init__(self, step: Callable[..., Any], inputs: Sequence[Any]) -> None:
        if not callable(step) or not isinstance(inputs, tuple | list):
            raise InputError("audit_step takes a function, and a tuple of its arguments.")
        leaves: list[Any] = []
        _each_leaf(list(inputs), leaves.append)
        self._step = step
        self.has_counters = sum(map(_is_counter, leaves)) > sum(map(_is_counter, inputs))
        zero = next((leaf.new_zeros(()).double() for leaf in leaves if hasattr(leaf, "new_zeros")), 0.0)
        self.inputs = (*inputs, zero) if self.has_counters else tuple(inputs)

    def __call__(self, *arguments: Any) -> Any:
        if not self.has_counters:
            return _in_order(self._step(*arguments), arguments)
        count = arguments[-1].astype(int) if hasattr(arguments[-1], "astype") else int(arguments[-1])
        later = [
            part if _is_counter(part) else _each_leaf(part, lambda leaf: leaf + count if _is_counter(leaf) else leaf)
            for part in arguments[:-1]
        ]
        following = _in_order(self._step(*later), tuple(later))
        return _each_leaf(following, lambda leaf: () if _is_counter(leaf) else leaf)


def _is_counter(leaf: Any) -> bool:
    return type(leaf) is int or (getattr(leaf, "shape", None) == () and "int" in str(leaf.dtype))


def _each_leaf(tree: Any, change: Callable[[Any], Any]) -> Any:
    """Dicts keep their order, and classes that are registered with JAX are opened too."""
    jax = sys.modules.get("jax")
    return mapped(tree, lambda _, part: jax.tree.map(change, part) if jax else change(part))


def _at_any_count(replay: Replay, length: int) -> Replay:
    """The replay of the state alone, once many counts have given the same step."""
    for seed, count in enumerate(count for count in _COUNTS if count <= 2**24):  # which float32 holds
        state = np.random.default_rng(seed).standard_normal(length)
        first, later = (replay(SampledTape(seed), np.append(state, added)) for added in (0, count))
        if not np.array_equal(first, later, equal_nan=True):
            raise InputError(
                f"The step depends on an integer in its state: it changes when that grows by {count:,}, as under a "
                "schedule. It then has no stationary law here. Hold the step size constant."
            )
    return lambda tape, state: replay(tape, np.append(state, 0))


def _in_order(result: Any, arguments: tuple[Any, ...]) -> Any:
    """The next state with its dicts in the order of the present one's, since both are flattened."""

    def like(new: Any, old: Any) -> Any:
        if isinstance(new, dict) and isinstance(old, dict):
            if new.keys() != old.keys():
                raise InputError(f"The state has the entries {list(old)}, and the step returns {list(new)}.")
            return new if list(new) == list(old) and type(new) is not dict else {k: like(new[k], old[k]) for k in old}
        if isinstance(new, list | tuple) and isinstance(old, list | tuple) and len(new) == len(old):
            return [like(*pair) for pair in zip(new, old, strict=True)]
        return new

    containers = [argument for argument in arguments if isinstance(argument, dict | list | tuple)]
    return like(result, containers[0] if len(containers) == 1 else containers)


def _decay(slopes: np.ndarray, products: np.ndarray) -> np.ndarray:
    """The matrix of C ↦ E[(I + B) C (I + B)ᵀ] − C on flattened C, from E[B] and E[B ⊗ B]."""
    identity = np.eye(len(slopes))
    quadratic = products.transpose(0, 2, 1, 3).reshape(slopes.size, slopes.size)
    return np.kron(slopes, identity) + np.kron(identity, slopes) + quadratic


def _decay_and_error(found: StepMoments) -> tuple[np.ndarray, np.ndarray]:
    return (
        _decay(found.first[:, 1:], found.second[:, 1:, :, 1:]),
        _decay(found.first_error[:, 1:], found.second_error[:, 1:, :, 1:]),
    )


def _is_stable(found: StepMoments) -> bool:
    """The covariance settles if its map has a spectral radius below 1, and then the mean does too."""
    decay, error = _decay_and_error(found)
    excess = np.abs(1 + np.linalg.eigvals(decay)).max() - 1
    # Entries of the state may have unlike units, which the largest eigenvalue of the errors does not depend on.
    if abs(excess) > (doubt := np.abs(np.linalg.eigvals(error)).max() + 8 * DOUBLE):
        return bool(excess < 0)
    if excess == 0 or doubt < 1e-12:  # on the border itself, as a random walk is
        return False
    raise NoAnswer(
        f"The step is at the border of stability, to within its rounding of {doubt:.1g}. Run it in float64, or with "
        "a larger step size."
    )


def _fixed_point(found: StepMoments) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The mean less the centre and the covariance, each followed by its error to first order."""
    inverse = np.linalg.inv(-found.first[:, 1:])
    offset = inverse @ found.first[:, 0]
    point = np.append(1, offset)
    offset_error = np.abs(inverse) @ found.first_error @ np.abs(point)

    # At the mean, the step's increment has mean 0, and its second moment feeds the covariance.
    noise = np.einsum("iakb,a,b->ik", found.second, point, point)
    shift = np.abs(np.einsum("iakb,a->ikb", found.second, point)) @ np.append(0, offset_error)
    noise_error = np.einsum("iakb,a,b->ik", found.second_error, np.abs(point), np.abs(point)) + shift + shift.T
    decay, decay_error = _decay_and_error(found)
    inverse = np.linalg.inv(-decay)
    covariance = (inverse @ noise.ravel()).reshape(noise.shape)
    error = (np.abs(inverse) @ (noise_error.ravel() + decay_error @ np.abs(covariance).ravel())).reshape(noise.shape)
    return offset, offset_error, (covariance + covariance.T) / 2, (error + error.T) / 2
