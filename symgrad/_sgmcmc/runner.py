"""Runs an update in float64 on real batches.

A batch enters the gradient only through its Hessian h and offset c, as grad(e) = h·e − c. Those and the noise are
drawn for a block of steps at once, and then the recursion takes the steps one at a time.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp
from mpmath import fp

from symgrad._balls import compiled
from symgrad._base.errors import InputError
from symgrad._sgmcmc import batching
from symgrad._sgmcmc.samplers.update import MODE, NOISE, grad

_BLOCK_CELLS = 2**16
_FEW_CHAINS = 12


def _guarded(function: Callable[..., float]) -> Callable[..., Any]:
    def call(*args: float) -> float:
        try:
            return float(function(*args))
        except (ArithmeticError, ValueError, TypeError):
            return math.nan

    return np.vectorize(call, otypes=[float])


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "log", "sin", "cos", "tan", "atan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("absolute", "minimum", "maximum")},
    **{name: _guarded(getattr(math, name)) for name in ("erf", "erfc", "gamma")},
    "loggamma": _guarded(math.lgamma),
    "polygamma": _guarded(lambda order, x: fp.psi(int(order), x)),
    "signum": np.sign,
    "Abs": np.abs,
    "held_log": np.log,
    "held_power": np.float_power,
    "relu": lambda x: np.maximum(x, 0),
    "step": lambda x: np.heaviside(x, 0),
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "softplus": lambda x: np.logaddexp(0, x),
    "times": lambda h, e: np.matmul(h, np.broadcast_to(e, h.shape[:-1])[..., None])[..., 0],
}


@dataclass(frozen=True)
class Gradient:
    """On a batch, the gradient is (prior·I + (n/b)·slope·Σ aaᵀ)·θ − (n/b)·offset·Σ ay. `data` has y last."""

    data: np.ndarray
    prior: float
    slope: float
    offset: float

    def estimator(self, size: int) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
        """From batches of row indices to their h and c, which have no coefficient axes for one coefficient."""
        rows, d = len(self.data), self.data.shape[1] - 1
        slope, offset = self.slope * rows / size, self.offset * rows / size

        def of_many(batches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            taken = self.data.take(batches, axis=0)
            sums = taken[..., :d].swapaxes(-1, -2) @ taken
            return slope * sums[..., :d] + self.prior * np.eye(d), offset * sums[..., d]

        if d > 1:
            return of_many
        a, y = self.data.T
        terms = slope * a * a + 1j * (offset * a * y)  # as complex numbers, one look-up fetches both

        def of_one(batches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            sums = np.einsum("...i->...", terms.take(batches))
            return sums.real + self.prior, sums.imag

        return of_one


@dataclass(frozen=True)
class Stepper:
    """`function(state..., h, c, z, mode)` gives the new state, θ first."""

    function: Callable[..., Any]
    variables: int
    is_affine: bool


def compile_step(step: dict[sp.Symbol, sp.Expr], coefficients: int, is_affine: bool) -> Stepper:
    """Turns a composed update, whose settings are already numbers, into a function of floats or arrays."""
    h, c = sp.Dummy(), sp.Dummy()

    def lowered(node: sp.Expr) -> sp.Expr:
        if not node.free_symbols and not node.has(grad):
            number = float(compiled.value_of(node, 20))
            if not math.isfinite(number):
                raise InputError("A constant of the update is too large for float64. Rescale the problem.")
            return sp.Float(number, 18)
        if node.is_Pow and node.exp.is_Integer:
            return lowered(node.base) ** node.exp
        if node.is_Add or node.is_Mul:
            fixed = [arg for arg in node.args if not arg.free_symbols and not arg.has(grad)]
            args = [lowered(arg) for arg in node.args if arg not in fixed]
            return node.func(*([lowered(node.func(*fixed))] if fixed else []), *args)
        args = [lowered(arg) for arg in node.args]
        if isinstance(node, grad):
            return (h * args[0] if coefficients == 1 else sp.Function("call_times")(h, args[0])) - c
        if isinstance(node, sp.Function):
            return sp.Function(f"call_{type(node).__name__}")(*args)
        return node.func(*args) if args else node

    outputs = [lowered(value) for value in step.values()]
    names = {f"call_{name}": function for name, function in _FUNCTIONS.items()}
    inputs = [*step, h, c, NOISE, MODE]
    returned = tuple(outputs) if len(step) > 1 else outputs[0]
    return Stepper(sp.lambdify(inputs, returned, [names, "math"], dummify=True, cse=True), len(step), is_affine)


@dataclass(frozen=True)
class Runner:
    stepper: Stepper
    gradient: Gradient
    batch_size: int
    batching: str
    start: np.ndarray
    mode: np.ndarray

    def blocks(self, steps: int, chains: int, seed: int) -> Iterator[np.ndarray]:
        """θ after each step, in blocks shaped (steps, chains, coefficients)."""
        (rows, width), size = self.gradient.data.shape, self.batch_size
        d, is_full = width - 1, size == rows and self.batching != "with-replacement"
        batch_rng, noise_rng = (np.random.Generator(np.random.SFC64(s)) for s in np.random.SeedSequence(seed).spawn(2))
        estimate = self.gradient.estimator(size)
        whole = estimate(np.arange(rows)) if is_full else None
        cells = (0 if is_full else size * d) + d * d
        group = chains if self.batching == "reshuffle" else min(chains, max(1, 16 * _BLOCK_CELLS // cells))
        draw = batching.drawer(self.batching, rows, size, 1 if group < chains else chains, batch_rng)
        shape = (chains,) if d == 1 else (chains, d)
        state = [np.broadcast_to(self.start, shape), *[np.zeros(shape)] * (self.stepper.variables - 1)]
        length, stride = (
            max(1, _BLOCK_CELLS // (chains * max(d * d, cells // 32))),
            _BLOCK_CELLS // (chains * cells) + 1,
        )
        for first in range(0, steps, length):
            count = min(length, steps - first)
            if whole is not None:
                h, c = (np.broadcast_to(part, (count, chains, *part.shape)) for part in whole)
            else:
                # Short strides keep the rows in the processor's cache; huge batches go a few at a time.
                total, most = (count, stride) if group == chains else (count * chains, group)
                parts = [estimate(draw(min(most, total - done))) for done in range(0, total, most)]
                h, c = (np.concatenate(p).reshape(count, chains, *p[0].shape[2:]) for p in zip(*parts, strict=True))
            with np.errstate(all="ignore"):
                thetas, state = self._advance(state, h, c, noise_rng.standard_normal((count, *shape)))
            yield thetas.reshape(count, chains, d)

    def _advance(self, state: list[np.ndarray], *inputs: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        thetas: np.ndarray = np.empty(inputs[-1].shape)
        if thetas.ndim == 2 and thetas.shape[1] <= _FEW_CHAINS and self.stepper.is_affine:
            # Python's floats are far quicker than tiny arrays, and an affine step cannot make them raise.
            ends = []
            for j in range(thetas.shape[1]):
                own = [float(variable[j]) for variable in state]
                thetas[:, j], end = self._recur(own, [part[:, j].tolist() for part in inputs], float(self.mode[0]))
                ends.append(end)
            return thetas, list(np.array(ends).T)
        path, end = self._recur(state, inputs, self.mode)
        for k, theta in enumerate(path):
            thetas[k] = theta
        return thetas, [np.broadcast_to(variable, thetas.shape[1:]) for variable in end]

    def _recur(self, state: Any, inputs: Any, mode: Any) -> tuple[list[Any], Any]:
        step = self.stepper.function
        if len(state) == 1:
            theta = state[0]
            return [theta := step(theta, h, c, z, mode) for h, c, z in zip(*inputs, strict=True)], [theta]
        return [(state := step(*state, h, c, z, mode))[0] for h, c, z in zip(*inputs, strict=True)], state
