"""Mutants, as in mutation testing: chains whose kernel differs from a given chain's by one mistake."""

from dataclasses import replace

import sympy as sp

from symgrad._sgmcmc.chain import Chain
from symgrad._sgmcmc.kernels.update import gradient_calls
from symgrad._sgmcmc.models.base import BaseModel
from symgrad._sgmcmc.symbols import BATCH, FRICTION, ROWS
from symgrad._symbolic.functions import substitute


def noise_scale(chain: Chain) -> sp.Expr:
    """The standard deviation of the noise that the update adds, such as √(2η)."""
    update, given = chain.kernel.update, {FRICTION: chain.friction, ROWS: chain.model.rows, BATCH: chain.batch_size}
    slopes = (value.diff(normal) for _, value in update.assignments for normal in update.normals)
    scale = next((slope for slope in slopes if slope not in (0, 1) and not slope.has(*update.normals)), sp.S.One)
    settings = {name: sp.S(value) for name, value in given.items() if value is not None}
    return substitute(scale, settings) * sp.sqrt(chain.temperature)


def with_noise(chain: Chain, factor: sp.Expr) -> Chain:
    """Every standard normal times `factor`, which may hold η."""
    kernel = chain.kernel
    return chain.with_kernel(kernel.changed(update=kernel.update.with_noise(factor)))


def with_stale_gradient(chain: Chain) -> Chain:
    """Each gradient is the one that the step before worked out."""
    kernel = chain.kernel
    assignments = []
    for variable, value in kernel.update.assignments:
        calls = {call: (sp.Dummy(real=True), sp.Dummy(real=True)) for call in sorted(gradient_calls([value]), key=str)}
        for call, (used, stored) in calls.items():
            assignments += [(used, stored), (stored, call)]
        assignments.append((variable, value.xreplace({call: used for call, (used, _) in calls.items()})))
    return chain.with_kernel(kernel.changed(update=replace(kernel.update, assignments=tuple(assignments))))


def on_model(chain: Chain, model: BaseModel, keep_mode: bool = False) -> Chain:
    """With `keep_mode`, a control variate stays at the mode of the chain's own model."""
    other = chain.replace(model=model)
    return other.with_kernel(other.kernel.changed(anchor=chain.kernel.target)) if keep_mode else other
