"""Runs chains and sums up their draws, in memory that does not grow with the run."""

from collections.abc import Callable

import numpy as np

from symgrad._base import limits
from symgrad._base.errors import InputError, NoAnswer
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.results import Run, RunPlan
from symgrad._sgmcmc.runs.diagnostics import BatchMeans
from symgrad._sgmcmc.runs.runner import Runner

Progress = Callable[[int, int], object]

_TRACE_CELLS = 400_000
_TRACE_CHAINS = 16
_RUNAWAY = 1e100


class Diverged(NoAnswer):
    """The draws left the range of float64, or the domain of a function in the update."""


def check_progress(progress: object) -> None:
    if progress is not None and not callable(progress):
        raise InputError(f"progress must be a function of (done, steps), such as print; got {progress!r}.")


def check(kernel: Kernel, plan: RunPlan, keep_draws: bool, progress: object) -> None:
    """Refuses a run that could not be made, before any work."""
    d, batching = kernel.target.size, kernel.batching
    check_progress(progress)
    cells = plan.chains * ((plan.steps - plan.burn_in) // plan.thin) * d
    if keep_draws and cells > limits.KEPT_DRAWS:
        raise InputError(
            f"Keeping {cells:,} draws is past the limit of {limits.KEPT_DRAWS:,}. Thin them, or keep none."
        )
    gathered = 0 if d <= 3 or batching.is_full else batching.size * d
    shuffled = 0 if batching.is_independent else batching.rows
    if plan.chains * max(32 * d, shuffled, gathered) > limits.KEPT_DRAWS // 2:
        raise InputError(f"{plan.chains:,} chains on this data would not fit in memory. Run fewer at a time.")
    kernel.schedule.check(plan.steps)


def run(runner: Runner, plan: RunPlan, keep_draws: bool, light_tails: bool, progress: Progress | None) -> Run:
    steps, burn_in, chains, thin, d = plan.steps, plan.burn_in, plan.chains, plan.thin, len(runner.start)
    if not np.abs(runner.start).max() < _RUNAWAY:
        raise Diverged(f"The start is past {_RUNAWAY:g}, which is too far out to sample in float64. Start nearer.")
    batch_means = BatchMeans(steps - burn_in, chains, d)
    draws = np.empty((chains, (steps - burn_in) // thin, d)) if keep_draws else None
    traced = min(chains, _TRACE_CHAINS)
    stride, trace = steps * traced * d // _TRACE_CELLS + 1, [np.broadcast_to(runner.start, (1, traced, d))]
    done = 0
    for block in runner.blocks(steps, plan.seed):
        if not (within := np.abs(block) < _RUNAWAY).all():
            raise Diverged(
                f"The chain diverged at step {done + 1 + int(np.argmin(within.all(axis=(1, 2)))):,}, where θ passed "
                f"{_RUNAWAY:g} or stopped being a real number. Try a smaller step size, or another start."
            )
        if len(points := block[(-done - 1) % stride :: stride, :traced]):
            trace.append(points.copy())
        kept = block[max(0, burn_in - done) :]
        done += len(block)
        if len(kept):
            batch_means.add(kept)
            if draws is not None:
                before = done - burn_in - len(kept)
                draws[:, before // thin : (done - burn_in) // thin] = kept[(-before - 1) % thin :: thin].swapaxes(0, 1)
        if progress is not None:
            progress(done, steps)
    (mean, mean_error), (variance, variance_error), (square, square_error) = batch_means.estimates()
    return Run(
        steps=steps,
        burn_in=burn_in,
        chains=chains,
        seed=plan.seed,
        mean=mean,
        mean_stderr=mean_error,
        variance=variance,
        variance_stderr=variance_error if light_tails else None,
        second_moment=square,
        second_moment_stderr=square_error if light_tails else None,
        draws=draws,
        _trace=np.concatenate(trace).swapaxes(0, 1),
        _trace_steps=np.arange(0, steps + 1, stride),
        thin=thin,
    )
