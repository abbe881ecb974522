"""What two moments cannot see: a law's support, and its shape, by its characteristic function.

The waves cos(ωz) and sin(ωz) of each standardised coefficient z are bounded and smooth. So their batch means need no
light tails, and their exact means come from the grids that gave the moments.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice, pairwise, product

import numpy as np

from symgrad._balls import precision
from symgrad._base.errors import NoAnswer
from symgrad._sgmcmc.chain import Chain
from symgrad._sgmcmc.models import quadrature
from symgrad._sgmcmc.models.base import BaseModel
from symgrad._sgmcmc.models.likelihood import FLOAT_DEPTH, LikelihoodTarget
from symgrad.testing._samplers import batch_means
from symgrad.testing._samplers.reference import ReferenceLaw
from symgrad.testing._verdict import Statistic

# Each wave is cos(ωz − phase). A higher frequency sees finer detail.
_WAVES = {
    f"{name}({omega}z)": (omega, phase) for omega in (1, 2, 4) for name, phase in [("cos", 0), ("sin", np.pi / 2)]
}
_MOST_GRIDS, _SETTLED = 4, 1e-4
_MOST_ROWS, _RARE_MOVES = 200, 10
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
    (chains, _, size), blocks = draws.shape, batch_means.blocks_in(draws.shape[1], law)
    level = math.log(2 * len(_WAVES) * size / alpha)
    if chains * blocks < batch_means.fewest_blocks(level):
        return []
    if _is_too_costly(target, law):
        return []
    if (known := _exact_waves(target, tuple(law.mean), tuple(law.deviation))) is None:
        return []
    found, (exact, error) = [], known
    scales = [(law.mean, law.deviation)]
    if law.tolerance:
        scales.append((draws.mean(axis=(0, 1)), draws.std(axis=(0, 1))))
    for j, (k, (name, (omega, phase))) in product(range(size), enumerate(_WAVES.items())):
        slack = error + law.tolerance + omega * rounding * (abs(law.mean[j]) / law.deviation[j] + 1)
        label = f"mean of {name}, where z is {law.names[j]} standardised"
        waves = (np.cos(omega * (draws[..., j] - mean[j]) / deviation[j] - phase) for mean, deviation in scales)
        expected = float(exact[j, k])
        wrong = [batch_means.wrong_bounded_mean(label, wave, blocks, expected, slack, level) for wave in waves]
        if wrong[0] and wrong[-1]:
            found.append(wrong[0])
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
    target: Chain | BaseModel, mean: tuple[float, ...], deviation: tuple[float, ...]
) -> tuple[np.ndarray, float] | None:
    """Their means, shaped (coefficients, waves), and a bound on the error of each."""
    omegas, phases = np.array(list(_WAVES.values())).T
    size = len(mean)

    def waves(points: np.ndarray) -> np.ndarray:
        return np.cos(((points.reshape(-1, size) - mean) / deviation)[..., None] * omegas - phases)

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
