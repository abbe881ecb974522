"""Runs a kernel in float64 on real batches.

The batches, the normals and the step sizes are drawn for a block of steps at once. Then the compiled update takes the
steps one at a time, and asks the target for each gradient.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symgrad._balls import signs
from symgrad._sgmcmc.kernels.affine import NotAffine, affine_forms
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.kernels.update import NotReal, grad
from symgrad._sgmcmc.models.linear import in_float64, rational
from symgrad._sgmcmc.runs.compiling import in_floats
from symgrad._sgmcmc.symbols import COUNT, ETA, MODE, THETA
from symgrad._symbolic import functions

# Blocks of about this many numbers stay in the processor's cache.
_BLOCK_CELLS = 2**16
# Up to so many chains of one coefficient, Python's floats are quicker than tiny arrays.
_FEW_CHAINS = 12


class Runner:
    """Compiles a kernel for so many chains. With a preconditioner R·Rᵀ, the state is u = R⁻¹θ."""

    def __init__(self, kernel: Kernel, chains: int) -> None:
        self.kernel, self.chains = kernel, chains
        self.start = in_float64(list(map(rational, kernel.start)))
        batch_size = None if kernel.batching.is_full else kernel.batching.size
        self._factor, self._estimator = kernel.factor, kernel.target.estimator(batch_size, chains)
        step = _at_constant_step(kernel)
        self._varying = [symbol for symbol in (ETA, COUNT) if any(value.has(symbol) for value in step.values())]
        self._mode = self._inwards((kernel.anchor or kernel.target).quadratic.mode) if kernel.uses(MODE) else self.start
        sample = () if kernel.batching.is_full else self._estimator.gather(np.zeros((1, 1, kernel.batching.size), int))
        gathered = [sp.Dummy() for _ in sample]
        is_scalar = self._estimator.written_out(sp.Dummy(), *gathered) is not None
        self._shape = (chains,) if is_scalar else (chains, kernel.target.size)
        self._is_plain = is_scalar and chains <= _FEW_CHAINS and _is_affine(kernel)  # so floats cannot raise an error

        def gradient(at: sp.Expr) -> sp.Expr:
            scale = sp.S.One if self._factor is None else sp.Float(self._factor[0, 0], 18)
            written = self._estimator.written_out(scale * at, *gathered)
            return sp.Function("gradient")(at, *gathered) if written is None else scale * written

        inputs = [MODE, tuple(step) if len(step) > 1 else THETA, (*gathered, *kernel.update.normals, *self._varying)]
        self._step = in_floats(inputs, list(step.values()), gradient, {"gradient": self._gradient})
        self._variables = len(step)
        cells = max(kernel.target.size, self._estimator.cells, self._estimator.reads // 32)
        self.block_length = max(1, _BLOCK_CELLS // (chains * cells))

    def _inwards(self, theta: np.ndarray) -> np.ndarray:
        return theta if self._factor is None else np.linalg.solve(self._factor, theta)

    def _gradient(self, at: Any, *gathered: np.ndarray) -> np.ndarray:
        if np.shape(at) != self._shape:
            at = np.broadcast_to(at, self._shape)
        if self._factor is None:
            return self._estimator.at(at, *gathered)
        return self._estimator.at(at @ self._factor.T, *gathered) @ self._factor

    def blocks(self, steps: int, seed: int, length: int | None = None) -> Iterator[np.ndarray]:
        """θ after each step, in blocks shaped (steps, chains, coefficients). The seed and `length` fix the normals."""
        kernel, chains, d = self.kernel, self.chains, self.kernel.target.size
        batch_rng, noise_rng = (np.random.Generator(np.random.SFC64(s)) for s in np.random.SeedSequence(seed).spawn(2))
        gather = self._gatherer(batch_rng)
        first_state = np.broadcast_to(self._inwards(self.start), self._shape)
        state = [first_state, *[np.zeros(self._shape)] * (self._variables - 1)]
        length = length or self.block_length
        for first in range(0, steps, length):
            counts = np.arange(first + 1, min(first + length, steps) + 1, dtype=float)
            normals = noise_rng.standard_normal((len(kernel.update.normals), len(counts), *self._shape))
            varying = [counts if symbol == COUNT else kernel.schedule.sizes(counts) for symbol in self._varying]
            with np.errstate(all="ignore"):
                path, state = self._advance(state, len(counts), [*gather(len(counts)), *normals], varying)
                path = path.reshape(len(counts), chains, d)
                block = path if self._factor is None else path @ self._factor.T
            yield block

    def _gatherer(self, rng: np.random.Generator) -> Callable[[int], Sequence[np.ndarray]]:
        """From a number of steps to what the target gathers for them. Huge batches go a few chains at a time."""
        batching, estimator, chains = self.kernel.batching, self._estimator, self.chains
        if batching.is_full:
            return lambda steps: ()
        group = max(1, 16 * _BLOCK_CELLS // estimator.reads) if batching.is_independent else chains
        draw = batching.drawer(1 if group < chains else chains, rng)

        def gather(steps: int) -> Sequence[np.ndarray]:
            stride = _BLOCK_CELLS // (chains * estimator.reads) + 1
            total, most = (steps * chains, group) if group < chains else (steps, stride)
            parts = [estimator.gather(draw(min(most, total - done))) for done in range(0, total, most)]
            joined = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
            return [part.reshape(steps, chains, *part.shape[2:]) for part in joined]

        return gather

    def _advance(
        self, state: list[np.ndarray], steps: int, own: list[np.ndarray], varying: list[np.ndarray]
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """`own` are the inputs that differ between the chains, and `varying` those that they share."""
        path = np.empty((steps, *self._shape))
        if self._is_plain and not varying:
            ends = []
            for j in range(self.chains):
                inputs = [part[:, j].tolist() for part in own]
                path[:, j], end = self._recur([float(x[j]) for x in state], steps, inputs, float(self._mode[0]))
                ends.append(end)
            return path, list(np.array(ends).T)
        thetas, end = self._recur(state, steps, [*own, *varying], self._mode)
        for k, theta in enumerate(thetas):
            path[k] = theta
        return path, [np.broadcast_to(variable, self._shape) for variable in end]

    def _recur(self, state: Sequence[Any], steps: int, inputs: list[Any], mode: Any) -> tuple[list[Any], Sequence[Any]]:
        step, theta = self._step, state[0]
        rows = zip(*inputs, strict=True) if inputs else [()] * steps
        if len(state) > 1:
            return [(state := step(mode, state, row))[0] for row in rows], state
        return [theta := step(mode, theta, row) for row in rows], [theta]


def _at_constant_step(kernel: Kernel) -> dict[sp.Symbol, sp.Expr]:
    given = {} if kernel.schedule.constant is None else {ETA: kernel.schedule.constant}
    step = {variable: functions.substitute(value, given) for variable, value in kernel.step.items()}
    nodes = (node for value in step.values() for node in sp.preorder_traversal(value))
    numbers = (node for node in nodes if node.is_number and not node.has(grad))  # grad(0) changes with the batch
    if any(x.has(sp.I, sp.nan, sp.zoo) or signs.classify(x) is signs.Sign.NOT_REAL for x in numbers):
        raise NotReal
    return step


def _is_affine(kernel: Kernel) -> bool:
    try:
        affine_forms(kernel.step, kernel.update.normals)
    except NotAffine:
        return False
    return True
