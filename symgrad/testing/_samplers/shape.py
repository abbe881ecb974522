"""What two moments cannot see: a law's support, and its shape, by its characteristic function.

The waves cos(ωz) and sin(ωz) of each standardised coefficient z are bounded and smooth. So their batch means need no
light tails, and their exact means come from the grids that gave the moments. Two coefficients can each have the right
law and yet depend on each other wrongly, so their sum and their difference are tested too.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice, pairwise

import numpy as np

from symgrad._balls import precision
from symgrad._base.errors import NoAnswer
from symgrad._sgmcmc.chain import Chain
from symgrad._sgmcmc.models import quadrature
from symgrad._sgmcmc.models.base import BaseModel
from symgrad._sgmcmc.models.likelihood import FLOAT_DEPTH, LikelihoodTarget
from symgrad.testing._samplers import batch_means, reference
from symgrad.testing._samplers.reference import ReferenceLaw
from symgrad.testing._verdict import Statistic

# Each wave is cos(ωz − phase). A higher frequency sees finer detail.
_WAVES = {
    f"{name}({omega}z)": (omega, phase) for omega in (1, 2, 4) for name, phase in [("cos", 0), ("sin", np.pi / 2)]
}
_MOST_GRIDS, _SETTLED = 4, 1e-4
_MOST_ROWS, _RARE_MOVES = 200, 10
_LEAST_VARIANCE = 1e-8  # of a difference, below which rounding has taken too many of its digits
_OUTERMOST, _SPREAD_OUT = 20, 2000  # the draws at which the density is evaluated


def outside_support(draws: np.ndarray, rounding: float, model: BaseModel, law: ReferenceLaw) -> str:
    """Words for a draw at which the posterior's density is 0, if there is one. Rounding may put a draw on an edge."""
    target = model.sampling_target
    if not isinstance(target, LikelihoodTarget) or not target.energies.support:
        return ""
    flat = draws.reshape(-1, draws.shape[2])
    order = np.argsort(flat, axis=0)
    spread_out = np.arange(0, len(flat), len(flat) // _SPREAD_OUT + 1)
    rows = np.union1d(np.vstack([order[:_OUTERMOST], order[-_OUTERMOST:]]), spread_out)
    axes = np.eye(len(law.mean))
    for direction in (0, *axes, *-axes, np.sign(law.mean - flat)):
        nudged = flat[rows] + np.broadcast_to(direction, flat.shape)[rows] * rounding * (
            np.abs(flat[rows]) + law.deviation
        )
        if not len(rows := rows[target.energy(nudged) == np.inf]):
            return ""
    place = ", ".join(f"{name} = {value:.6g}" for name, value in zip(law.names, flat[rows[0]], strict=True))
    return f"A draw is outside the posterior's support: chain {rows[0] // draws.shape[1]} reaches {place}."


def mismatches(
    draws: np.ndarray, rounding: float, target: Chain | BaseModel, law: ReferenceLaw, alpha: float
) -> list[Statistic]:
    """The waves whose means are wrong. There are none if the law is not known, or the blocks are too few to tell.

    Under a tolerance a wave may be off by as much, and must be wrong with the draws' own mean and deviation too.
    """
    (chains, length, size), directions = draws.shape, _directions(law)
    level = math.log(2 * len(_WAVES) * len(directions) / alpha)
    fewest = batch_means.fewest_blocks(level) / chains
    if batch_means.blocks_in(length, law) < fewest or _is_too_costly(target, law):
        return []
    if (known := _exact_waves(target, tuple(law.mean), tuple(tuple(weights) for _, weights in directions))) is None:
        return []
    found, (exact, error) = [], known
    for j, (subject, weights) in enumerate(directions):
        z, own = (draws - law.mean) @ weights, law
        if j >= size and not isinstance(target, Chain):  # a narrow direction may be slower than either coefficient
            own = replace(law, memory=max(law.memory, reference.memory_of(z)))
        if (blocks := batch_means.blocks_in(length, own)) < fewest:
            continue
        reach = float(np.abs(weights) @ (np.abs(law.mean) + law.deviation))
        scaled = [z, (z - z.mean()) / z.std()] if law.tolerance else [z]
        for expected, (name, (omega, phase)) in zip(exact[j].tolist(), _WAVES.items(), strict=True):
            slack = error + law.tolerance + omega * rounding * reach
            label, waves = (
                f"mean of {name}, where z is {subject} standardised",
                (np.cos(omega * x - phase) for x in scaled),
            )
            wrong = [batch_means.wrong_bounded_mean(label, wave, blocks, expected, slack, level) for wave in waves]
            if wrong[0] and wrong[-1]:
                found.append(wrong[0])
    return found


def _directions(law: ReferenceLaw) -> list[tuple[str, np.ndarray]]:
    """The name and the weights of each combination to test, which has the variance 1."""
    axes = np.diag(1 / law.deviation)
    found = list(zip(law.names, axes, strict=True))
    for word, sign in [("sum", 1), ("difference", -1)] * (len(axes) == 2):
        weights = axes[0] + sign * axes[1]
        if (variance := weights @ law.covariance @ weights) > _LEAST_VARIANCE:
            found.append((f"the {word} of {' and '.join(law.names)}, each", weights / math.sqrt(variance)))
    return found


def is_normal(target: Chain | BaseModel) -> bool:
    """A batch's noise is not normal, and an update of the user's own may multiply the state by its noise."""
    if isinstance(target, Chain):
        return target.kernel.target.is_gaussian and target.kernel.batching.is_full and target.sampler is not None
    return target.sampling_target.is_gaussian


def _is_too_costly(target: Chain | BaseModel, law: ReferenceLaw) -> bool:
    """A linear chain's moments come at once, but its law takes many seconds with many rows or rare large moves."""
    if not isinstance(target, Chain) or is_normal(target) or target.analysis.is_on_grid:
        return False
    return target.kernel.target.is_gaussian and (target.model.rows > _MOST_ROWS or law.return_time > _RARE_MOVES)


@lru_cache(maxsize=16)
def _exact_waves(
    target: Chain | BaseModel, mean: tuple[float, ...], directions: tuple[tuple[float, ...], ...]
) -> tuple[np.ndarray, float] | None:
    """Their means, shaped (directions, waves), and a bound on the error of each."""
    omegas, phases = np.array(list(_WAVES.values())).T
    size, weights = len(directions), np.array(directions).T

    def waves(points: np.ndarray) -> np.ndarray:
        return np.cos(((points.reshape(-1, len(mean)) - mean) @ weights)[..., None] * omegas - phases)

    def raised(k: int, points: np.ndarray) -> np.ndarray:
        """Away from 0, since an expectation's digits are relative."""
        return 2 + waves(points).reshape(-1, size * len(omegas))[:, k]

    def on_grids(posterior: LikelihoodTarget) -> Iterator[np.ndarray]:
        for grid in islice(quadrature.grids(posterior, 1.0, FLOAT_DEPTH), _MOST_GRIDS):
            yield np.tensordot(grid.weights, waves(grid.points), 1)

    posterior = (target.model if isinstance(target, Chain) else target).sampling_target
    if is_normal(target):
        return np.tile(np.exp(-(omegas**2) / 2) * np.cos(phases), (size, 1)), 0.0
    with suppress(NoAnswer):
        if isinstance(target, Chain):
            values = [target.law.expectation(partial(raised, k), digits=6) for k in range(size * len(omegas))]
            error = max(float(value.error) for value in values)
            return np.array(values, dtype=float).reshape(size, -1) - 2, 10 * error + _SETTLED
        assert isinstance(posterior, LikelihoodTarget)
        with precision.exclusive("The posterior's shape"), precision.working(80):
            for coarse, fine in pairwise(on_grids(posterior)):
                if np.abs(fine - coarse).max() < _SETTLED:
                    return fine, 10 * _SETTLED
    return None
