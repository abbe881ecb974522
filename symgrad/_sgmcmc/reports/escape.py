"""How near a transient chain is to escaping, where its law does not give the chance: by trying it."""

import numpy as np
import sympy as sp

from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.models.likelihood import LikelihoodTarget
from symgrad._sgmcmc.runs.reference import gradient_work
from symgrad._sgmcmc.runs.runner import Runner

_CHAINS, _MOST_STEPS, _FEWEST_STEPS = 32, 1000, 50
_WORK = 1e8  # as `gradient_work` counts it
_FAR = 1e4  # standard deviations from the mode


def outlook(kernel: Kernel, target: LikelihoodTarget) -> list[str]:
    """The chance of escape falls very fast with the step size, so a trial at twice the step shows the margin."""
    work = _CHAINS * gradient_work(target, None if kernel.batching.is_full else kernel.batching.size)
    steps, step_size = min(int(_WORK / work), _MOST_STEPS), kernel.schedule.constant
    if step_size is None or steps < _FEWEST_STEPS:
        return []
    trial = f"{_CHAINS} chains that ran {steps:,} steps from the mode"
    if escaped := _escapes(kernel, target, steps):
        return [f"It is about to diverge: of {trial}, {escaped} escaped. Use a smaller step size."]
    if escaped := _escapes(kernel.at(2 * step_size), target, steps):
        return [f"A long run may diverge: of {trial}, none escaped, but at twice the step size {escaped} did."]
    return [f"Escape looks remote: of {trial}, none escaped, even at twice the step size."]


def _escapes(kernel: Kernel, target: LikelihoodTarget, steps: int) -> int:
    mode = target.modes[0]
    reach = _FAR * np.sqrt(float(kernel.temperature) * mode.spread.diagonal())
    stayed = np.ones(_CHAINS, dtype=bool)
    for block in Runner(kernel.changed(start=tuple(map(sp.Rational, mode.point))), _CHAINS).blocks(steps, seed=0):
        stayed &= (np.abs(block - mode.point) < reach).all(axis=(0, 2))
    return int((~stayed).sum())
