"""Draws from the real posterior, by Hamiltonian Monte Carlo on all rows.

The Metropolis correction leaves no bias from the step size. Many short chains run at once from a fixed seed, and they
are refused unless they agree with each other.
"""

import math

import numpy as np

from symgrad._base.errors import NoAnswer
from symgrad._sgmcmc.models.likelihood import LikelihoodTarget
from symgrad._sgmcmc.models.quadrature import massive_modes
from symgrad._sgmcmc.runs.comparison import CovarianceControl, SampledLaw
from symgrad._sgmcmc.runs.simulate import Progress

_SEED = 1
_HOLDS_MASS = 9.0  # chains start at every mode that holds about exp(−9) of the mass, or more
_ACCEPTANCE = 0.85
_USUAL_LEAPS, _MOST_LEAPS = 5, 32
_WARM_UP_ROUNDS = 3
_FEWEST_DRAWS, _FEWEST_ITERATIONS = 2400, 100
# Work is counted as in `gradient_work`. Draws are cut down to fit the first, and a run past the second is refused.
_USUAL_WORK, _MOST_WORK = 3e8, 1e10
_DOUBLINGS = 3
_MOST_DOUBT = 0.04  # the standard error of a variance, over that variance
_FEWEST_TIMES = 15  # autocorrelation times in each chain, which holds R-hat below about 1.03


def gradient_work(target: LikelihoodTarget, batch_size: int | None = None) -> float:
    """Roughly the passes over one number that one chain's gradient takes. Effort is set by it, and never by a clock."""
    if target.predictor_form is None:
        return (batch_size or target.rows + 1) * (3 + 2 * target.size)
    if batch_size is None:
        return target.distinct_rows * (2 + target.size / 32) + target.size
    return batch_size * (4 + target.size / 3) + target.size


def _planned_draws(target: LikelihoodTarget, draws: int, effort: int) -> int:
    return effort * max(_FEWEST_DRAWS, min(draws, int(_USUAL_WORK / (_USUAL_LEAPS * gradient_work(target)))))


def is_affordable(target: LikelihoodTarget, draws: int, effort: int) -> bool:
    return _planned_draws(target, draws, effort) * _USUAL_LEAPS * gradient_work(target) <= _MOST_WORK


def sample_posterior(
    target: LikelihoodTarget, temperature: float, draws: int, progress: Progress | None, effort: int = 1
) -> SampledLaw:
    """About so many draws, or fewer on a large model, or more if the diagnostics need them; all times the `effort`."""
    if not is_affordable(target, draws, effort):
        raise NoAnswer(
            "The model is too large for a reference run on all of its rows. Try a random part of the rows, or fewer "
            "coefficients."
        )
    draws = _planned_draws(target, draws, effort)
    chains = min(draws // _FEWEST_ITERATIONS, 128)
    with np.errstate(all="ignore"):
        sampler = _HamiltonianChains(target, temperature, chains)
        sampler.warm_up(20 if chains > 32 else 10)
        path: list[tuple[np.ndarray, np.ndarray]] = []
        for doubling in range(_DOUBLINGS + 1):
            length = draws // chains << doubling
            while len(path) < length:
                sampler.advance()
                path.append((sampler.points, sampler.gradients))
                if progress:
                    progress(len(path), length)
            points, gradients = (np.stack(part, axis=1) for part in zip(*path, strict=True))
            spread, is_smooth = temperature * target.modes[0].spread, target.predictor_form is not None
            # By Stein's identity, a smooth density exp(−U) on all of space has Cov(θ, ∇U) = I.
            found = SampledLaw(points, CovarianceControl(points, gradients @ spread, spread) if is_smooth else None)
            if not (fault := _failed_diagnostic(found, target.names)):
                return found
            if 2 * length * chains * sampler.leaps * gradient_work(target) > _MOST_WORK:
                break
    raise NoAnswer(
        f"The reference run, which has a Metropolis correction, failed its own diagnostics: {fault}. That happens in a "
        "funnel, with heavy tails, and between distant modes. Try writing group effects as a scale times a standard "
        "normal, positive parameters by their logarithms, or tighter priors."
    )


def _failed_diagnostic(found: SampledLaw, names: tuple[str, ...]) -> str:
    length, spread = found.draws.shape[1], found.along(np.eye(len(names)))
    moves = (found.draws[:, 1:] != found.draws[:, :-1]).any(axis=2).mean(axis=1)
    if moves.min() < _ACCEPTANCE / 3:
        return "a chain got stuck"
    if not (times := found.autocorrelation_times()).max() * _FEWEST_TIMES < length:
        return f"its chains disagree about {names[times.argmax()]!r}"
    if not (doubts := spread.variance_error / spread.variance).max() < _MOST_DOUBT:
        return f"the variance of {names[doubts.argmax()]!r} does not settle"
    return ""


class _HamiltonianChains:
    """They move in the coordinates that whiten the posterior, for about a quarter of a normal law's period."""

    def __init__(self, target: LikelihoodTarget, temperature: float, chains: int) -> None:
        self._target, self._temperature, self._rng = target, temperature, np.random.default_rng(_SEED)
        modes = massive_modes(target, temperature, _HOLDS_MASS)
        self.points = np.array([modes[k % len(modes)].point for k in range(chains)])
        self._energies, self.gradients = target.energy(self.points) / temperature, self._gradient(self.points)
        self._factor = np.linalg.cholesky(temperature * modes[0].spread)
        self._step = target.size**-0.25

    @property
    def leaps(self) -> int:
        return min(math.ceil(math.pi / 2 / self._step), _MOST_LEAPS)

    def _gradient(self, points: np.ndarray) -> np.ndarray:
        """Where it is not finite, any fixed value keeps the leapfrog map reversible."""
        return np.nan_to_num(self._target.gradient(points, None) / self._temperature, nan=0, posinf=0, neginf=0)

    def advance(self) -> float:
        """One transition of each chain. It returns the mean chance of acceptance."""
        rng, factor, (chains, size) = self._rng, self._factor, self.points.shape
        # Random steps break periods, and the short ones free a chain from a place that is steeper than the rest.
        steps = self._step * rng.uniform(0.6, 1.3, (chains, 1)) * rng.choice([1, 0.2], (chains, 1), p=[0.9, 0.1])
        first = momenta = rng.standard_normal((chains, size))
        points, gradients = self.points, self.gradients
        for _ in range(self.leaps):
            momenta = momenta - steps / 2 * (gradients @ factor)
            points = points + steps * (momenta @ factor.T)
            gradients = self._gradient(points)
            momenta = momenta - steps / 2 * (gradients @ factor)
        energies = self._target.energy(points) / self._temperature
        gains = self._energies - energies + (first**2 - momenta**2).sum(axis=1) / 2
        chances = np.where(np.isfinite(gains), np.exp(np.minimum(gains, 0)), 0)
        accepted = rng.random(chains) < chances
        self.points = np.where(accepted[:, None], points, self.points)
        self.gradients = np.where(accepted[:, None], gradients, self.gradients)
        self._energies = np.where(accepted, energies, self._energies)
        return float(chances.mean())

    def warm_up(self, iterations: int) -> None:
        """Tunes the step to the acceptance, and after each round but the last the coordinates to the draws."""
        size = self._target.size
        for rounds_left in reversed(range(_WARM_UP_ROUNDS)):
            path = []
            for _ in range(iterations):
                self._step = min(self._step * math.exp(self.advance() - _ACCEPTANCE), 1.0)
                path.append(self.points)
            if rounds_left:
                late = np.concatenate(path[iterations // 2 :])
                white = np.linalg.solve(self._factor, (late - late.mean(axis=0)).T)
                weight = len(late) / (len(late) + 20 * size)  # few draws in many dimensions say little
                blend = weight * white @ white.T / len(late) + (1 - weight) * np.eye(size)
                self._factor = self._factor @ np.linalg.cholesky(blend)
