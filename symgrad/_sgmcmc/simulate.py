"""Runs chains and sums up their draws, in memory that does not grow with the run."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import sympy as sp
from flint import arb, fmpq

from symgrad._balls import compiled
from symgrad._base import limits
from symgrad._base.errors import InputError, NoAnswer
from symgrad._sgmcmc.diagnostics import BatchMeans
from symgrad._sgmcmc.moments.recursion import NotReal
from symgrad._sgmcmc.results import Run
from symgrad._sgmcmc.runner import Gradient, Runner, compile_step
from symgrad._sgmcmc.samplers.update import grad
from symgrad._sgmcmc.targets.linear import LinearModel

Progress = Callable[[int, int], object]

_TRACE_CELLS = 400_000
_TRACE_CHAINS = 16
_RUNAWAY = 1e100


class Diverged(NoAnswer):
    """The draws left the range of float64, or the domain of a function in the update."""


@dataclass(frozen=True)
class Schedule:
    steps: int
    burn_in: int
    chains: int = 0
    seed: int = 0

    @staticmethod
    def checked(steps: object, burn_in: object, chains: object = 0, seed: object = 0) -> "Schedule":
        length = limits.whole_number("The number of steps", steps, 1, limits.STEPS)
        dropped = length // 2 if burn_in is None else limits.whole_number("The burn-in", burn_in, 0, limits.STEPS)
        if dropped >= length:
            raise InputError(
                f"A burn-in of {dropped:,} leaves none of the {length:,} steps. Shorten it, or take more steps."
            )
        count = limits.whole_number("The number of chains", chains, 0, limits.CHAINS)
        return Schedule(length, dropped, count, limits.whole_number("The seed", seed, 0, 2**128))

    def check_memory(self, coefficients: int, keep_draws: bool, shuffled_rows: int) -> None:
        if keep_draws and (cells := self.chains * (self.steps - self.burn_in) * coefficients) > limits.KEPT_DRAWS:
            raise InputError(
                f"Keeping {cells:,} draws is past the limit of {limits.KEPT_DRAWS:,}. Run without keeping them."
            )
        if self.chains * max(shuffled_rows, 8 * coefficients**2) > limits.KEPT_DRAWS // 4:
            raise InputError(f"{self.chains:,} chains on this data would not fit in memory. Run fewer at a time.")


def prepare(
    step: dict[sp.Symbol, sp.Expr], is_affine: bool, model: LinearModel, size: int, batching: str, start: list[fmpq]
) -> Runner:
    """Compiles a composed update whose settings are numbers. Only a control variate reads the mode."""
    nodes = (node for value in step.values() for node in sp.preorder_traversal(value))
    numbers = (node for node in nodes if node.is_number and not node.has(grad))  # grad(0) changes with the batch
    if any(x.has(sp.I, sp.nan, sp.zoo) or compiled.sign_of(x) is None for x in numbers):
        raise NotReal
    first, mode, weights = (np.array([float(arb(x)) for x in part]) for part in (start, model.mean, model.weights))
    if np.abs(model.floats).max() > _RUNAWAY or not np.isfinite(weights).all():
        raise InputError("The data or the variances are too extreme to sample in float64. Rescale them.")
    stepper = compile_step(step, model.size, is_affine)
    return Runner(stepper, Gradient(model.floats, *weights), size, batching, first, mode)


def run(runner: Runner, schedule: Schedule, keep_draws: bool, light_tails: bool, progress: Progress | None) -> Run:
    steps, burn_in, chains, d = schedule.steps, schedule.burn_in, schedule.chains, len(runner.start)
    if not np.abs(runner.start).max() < _RUNAWAY:
        raise Diverged(f"The start is past {_RUNAWAY:g}, which is too far out to sample in float64. Start nearer.")
    tally = BatchMeans(steps - burn_in, chains, d)
    draws = np.empty((chains, steps - burn_in, d)) if keep_draws else None
    traced = min(chains, _TRACE_CHAINS)
    stride, trace = steps * traced * d // _TRACE_CELLS + 1, [np.broadcast_to(runner.start, (1, traced, d))]
    done = 0
    for block in runner.blocks(steps, chains, schedule.seed):
        if not (within := np.abs(block) < _RUNAWAY).all():
            raise Diverged(
                f"The chain diverged at step {done + 1 + int(np.argmin(within.all(axis=(1, 2)))):,}, where θ passed "
                f"{_RUNAWAY:g} or stopped being a real number. Try a smaller step size."
            )
        if len(points := block[(-done - 1) % stride :: stride, :traced]):
            trace.append(points.copy())
        kept = block[max(0, burn_in - done) :]
        done += len(block)
        if len(kept):
            tally.add(kept)
            if draws is not None:
                draws[:, done - burn_in - len(kept) : done - burn_in] = kept.swapaxes(0, 1)
        if progress is not None:
            progress(done, steps)
    (mean, mean_error), (variance, variance_error), (square, square_error) = tally.estimates()
    return Run(
        steps=steps,
        burn_in=burn_in,
        chains=chains,
        seed=schedule.seed,
        mean=mean,
        mean_stderr=mean_error,
        variance=variance,
        variance_stderr=variance_error if light_tails else None,
        second_moment=square,
        second_moment_stderr=square_error if light_tails else None,
        draws=draws,
        _trace=np.concatenate(trace).swapaxes(0, 1),
        _trace_steps=np.arange(0, steps + 1, stride),
    )
