"""Chains that differ from a given one by a mistake, and the other facts that checks of a user's draws need."""

from dataclasses import replace

import numpy as np
import sympy as sp

from symgrad._sgmcmc.base_chain import analysis_of, kernel_of, with_kernel
from symgrad._sgmcmc.chain import Chain
from symgrad._sgmcmc.kernels.update import gradient_calls
from symgrad._sgmcmc.models.base import BaseModel
from symgrad._sgmcmc.symbols import BATCH, FRICTION, MODE, ROWS
from symgrad._symbolic.functions import substitute


def noise_scale(chain: Chain) -> sp.Expr:
    """The standard deviation of the noise that the update adds, such as √(2η)."""
    update, given = kernel_of(chain).update, {FRICTION: chain.friction, ROWS: chain.model.rows, BATCH: chain.batch_size}
    slopes = (value.diff(normal) for _, value in update.assignments for normal in update.normals)
    scale = next((slope for slope in slopes if slope not in (0, 1) and not slope.has(*update.normals)), sp.S.One)
    settings = {name: sp.S(value) for name, value in given.items() if value is not None}
    return substitute(scale, settings) * sp.sqrt(chain.temperature)


def with_noise(chain: Chain, factor: sp.Expr) -> Chain:
    """Every standard normal times `factor`, which may hold η."""
    kernel = kernel_of(chain)
    return with_kernel(chain, kernel.changed(update=kernel.update.with_noise(factor)))


def with_stale_gradient(chain: Chain) -> Chain:
    """Each gradient is the one that the step before worked out."""
    kernel = kernel_of(chain)
    assignments = []
    for variable, value in kernel.update.assignments:
        calls = {call: (sp.Dummy(real=True), sp.Dummy(real=True)) for call in sorted(gradient_calls([value]), key=str)}
        for call, (used, stored) in calls.items():
            assignments += [(used, stored), (stored, call)]
        assignments.append((variable, value.xreplace({call: used for call, (used, _) in calls.items()})))
    return with_kernel(chain, kernel.changed(update=replace(kernel.update, assignments=tuple(assignments))))


def uses_mode(chain: Chain) -> bool:
    return kernel_of(chain).update.uses(MODE)


def on_model(chain: Chain, model: BaseModel, keep_mode: bool = False) -> Chain:
    """With `keep_mode`, a control variate stays at the mode of the chain's own model."""
    other = chain.replace(model=model)
    return with_kernel(other, kernel_of(other).changed(anchor=kernel_of(chain).target)) if keep_mode else other


def is_full_batch(chain: Chain) -> bool:
    return kernel_of(chain).batching.is_full


def epoch(chain: Chain) -> int:
    """The steps whose batches come from one shuffle; 1 if they are drawn afresh."""
    return kernel_of(chain).batching.epoch


def least_jumps(chain: Chain) -> np.ndarray:
    """Each coefficient's least mean squared difference of draws that are two or more steps apart."""
    return analysis_of(chain).least_jumps()


def row_terms(chain: Chain) -> tuple[np.ndarray, np.ndarray]:
    """Each row's gradient at the mode, and the diagonal of its Hessian there."""
    with analysis_of(chain).locked("The rows' gradients"):
        model = kernel_of(chain).target.quadratic
    return model.gradients, model.hessians.diagonals()
