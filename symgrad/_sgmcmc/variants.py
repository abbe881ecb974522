"""Chains that differ from a given one by a mistake, and the other facts that checks of a user's draws need."""

import numpy as np
import sympy as sp

from symgrad._sgmcmc.chain import Chain
from symgrad._sgmcmc.moments import stationary
from symgrad._sgmcmc.regression import Regression
from symgrad._sgmcmc.samplers.update import FRICTION, MODE, NOISE, gradient_calls
from symgrad._symbolic.functions import substitute


def noise_scale(chain: Chain) -> sp.Expr:
    slopes = (value.diff(NOISE) for _, value in chain._update.assignments)
    scale = next((slope for slope in slopes if slope not in (0, 1) and not slope.has(NOISE)), sp.S.One)
    return scale if chain.friction is None else substitute(scale, {FRICTION: chain.friction})


def with_noise(chain: Chain, factor: sp.Expr) -> Chain:
    other = chain.replace(start=chain.start)
    other._step = {variable: value.xreplace({NOISE: factor * NOISE}) for variable, value in chain._step.items()}
    return other


def with_stale_gradient(chain: Chain) -> Chain:
    other, stale = chain.replace(start=chain.start), {call: sp.Dummy() for call in gradient_calls(chain._step.values())}
    other._step = {v: value.xreplace(stale) for v, value in chain._step.items()} | {v: g for g, v in stale.items()}
    return other


def uses_mode(chain: Chain) -> bool:
    return chain._update.uses(MODE)


def on_model(chain: Chain, model: Regression, keep_mode: bool = False) -> Chain:
    other = chain.replace(model=model)
    if keep_mode:
        with other._exactly("A slip's chain") as recursion:
            recursion.mode = chain.model._model.mean
    return other


def is_full_batch(chain: Chain) -> bool:
    return chain._batches.is_full


def epoch(chain: Chain) -> int:
    return chain.model.rows // chain.batch_size if chain.batching == "reshuffle" else 1


def least_jumps(chain: Chain) -> np.ndarray:
    with chain._exactly("The chain's jumps") as recursion:
        return recursion.decide(chain._eta, stationary.least_jumps)


def row_terms(chain: Chain) -> tuple[np.ndarray, np.ndarray]:
    data, mode = chain.model._model.floats, np.array(chain.model.posterior().mean, dtype=float)
    return data[:, :-1] * (data[:, :-1] @ mode - data[:, -1])[:, None], data[:, :-1] ** 2
