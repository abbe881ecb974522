"""A trial of the real chain: many copies run from its start, until they reach the posterior and then within it.

Beside each copy runs the linearised chain on all rows, with the same normals. Its covariance is known exactly, so it is
a control variate (common random numbers), and the trial has to measure only how the real chain differs from it.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from symgrad._sgmcmc.chain import Chain
from symgrad._sgmcmc.digits import UpTo
from symgrad._sgmcmc.estimates import attempt
from symgrad._sgmcmc.kernels.update import gradient_calls
from symgrad._sgmcmc.laws import questions
from symgrad._sgmcmc.models.likelihood import LikelihoodTarget
from symgrad._sgmcmc.models.quadratic import Quadratic
from symgrad._sgmcmc.models.target import Target
from symgrad._sgmcmc.runs.comparison import CovarianceControl, PosteriorLaw, SampledLaw
from symgrad._sgmcmc.runs.reference import gradient_work
from symgrad._sgmcmc.runs.runner import Runner
from symgrad._sgmcmc.runs.simulate import Progress

_SEED = 2  # not a run's default, so that following the advice is an independent check
_STEP_WORK = 5000  # what a step costs whatever its size, in the units of `gradient_work`
_FEWEST_CHAINS, _MOST_CHAINS = 32, 256
_RUNAWAY = 1e50
_DRAWS_PER_TIME = 4


class TrialFailed(Exception):
    """The chain does not sample the posterior. The message says how, as a clause, and `cut` scales the next step."""

    def __init__(self, fault: str, cut: float = 0.5) -> None:
        super().__init__(fault)
        self.cut = cut


class TrialTooLong(Exception):
    """The trial would pass its limit on work."""


class _LinearizedTarget(Target):
    """A target's expansion at its mode. It has the gradient on all rows only."""

    def __init__(self, target: Target) -> None:
        self.names, self.rows, self._quadratic = target.names, target.rows, target.quadratic

    @property
    def quadratic(self) -> Quadratic:
        return self._quadratic

    def gradient(self, theta: np.ndarray, batches: np.ndarray | None) -> np.ndarray:
        return (theta - self._quadratic.mode) @ self._quadratic.precision


class Trial:
    """It may do so much `work`, and has enough chains to make each step's fixed cost worth paying.

    Attributes:
        steps: How many have been taken.
        chain_work: The work of one step of one chain.
    """

    def __init__(self, chain: Chain, target: LikelihoodTarget, work: float, progress: Progress | None) -> None:
        kernel, self._progress = chain.kernel, progress
        calls = max(1, len(gradient_calls(kernel.step.values())))
        self.chain_work = calls * gradient_work(target, None if kernel.batching.is_full else kernel.batching.size)
        self.chains = int(np.clip(4 * _STEP_WORK / self.chain_work, _FEWEST_CHAINS, _MOST_CHAINS))
        self._step_work = _STEP_WORK + self.chains * self.chain_work
        self.steps, self._most_steps = 0, int(work / self._step_work)
        batching = replace(kernel.batching, name="without-replacement", size=target.rows)
        twin = kernel.changed(target=_LinearizedTarget(target), batching=batching)
        with chain.analysis.locked("Compiling the update"):
            runners = [Runner(kernel, self.chains)]
            law = attempt(lambda: chain.analysis.linearized().on(twin).ask(questions.Stationary(UpTo(15))))[0]
            if law:
                runners.append(Runner(twin, self.chains))
        self._twin_covariance = np.array(law.covariance, dtype=float) if law else None
        runs = (runner.blocks(self._most_steps, _SEED, runners[0].block_length) for runner in runners)
        self._blocks = (np.stack(pair, axis=1) for pair in zip(*runs, strict=True))
        self._left = np.empty(0)
        self._kept: list[np.ndarray] = []

    @property
    def work(self) -> float:
        return self.steps * self._step_work

    def require(self, steps: float) -> None:
        """Gives up at once if so many more steps are not allowed."""
        if self.steps + steps > self._most_steps:
            raise TrialTooLong

    def _take(self, steps: int) -> Iterator[np.ndarray]:
        """The next steps, in blocks shaped (steps, the real chain and then its twin, chains, coefficients)."""
        end = self.steps + steps
        while self.steps < end:
            self.require(1)
            ready = self._left if len(self._left) else next(self._blocks)
            block, self._left = ready[: end - self.steps], ready[end - self.steps :]
            self.steps += len(block)
            if not (np.abs(block[:, 0]) < _RUNAWAY).all():
                raise TrialFailed("it diverges", cut=1 / 3)
            if self._progress:
                self._progress(self.steps, end)
            yield block

    def arrival(self, truth: PosteriorLaw, expected: float) -> int:
        """The step by which every chain has been in the posterior's bulk. `expected` is the linearised chain's guess.

        A first step may overshoot by hundreds of deviations, so the way back can be far longer than that. But where
        half of the chains have arrived and others stay away, those were thrown.
        """
        centre, whitening = truth.mean, np.linalg.inv(np.linalg.cholesky(truth.covariance()))
        arrivals = np.full(self.chains, np.inf)
        for block in self._take(math.ceil(200 * expected)):
            is_inside = np.linalg.norm((block[:, 0] - centre) @ whitening.T, axis=2) < bulk_radius(len(centre))
            first = self.steps - len(block) + 1 + is_inside.argmax(axis=0)
            arrivals = np.minimum(arrivals, np.where(is_inside.any(axis=0), first, np.inf))
            if arrivals.max() < np.inf:
                return int(arrivals.max())
            if self.steps > 4 * np.median(arrivals) + 20 * expected:
                break
        raise TrialFailed("it does not reach the posterior from its start")

    def skip(self, steps: float) -> None:
        for _ in self._take(math.ceil(steps)):
            pass

    def averages(self, steps: int, power: int) -> np.ndarray:
        """Each chain's average of θ**power over the next steps."""
        return np.sum([(block[:, 0] ** power).sum(axis=0) for block in self._take(steps)], axis=0) / steps

    def draws(self, times: float, time: float, *, is_continued: bool = False) -> tuple[SampledLaw, int]:
        """Draws over so many more autocorrelation times of `time` steps, and the steps between them."""
        thin, origin = max(1, int(time / _DRAWS_PER_TIME)), self.steps
        self._kept = self._kept if is_continued else []
        for block in self._take(math.ceil(times * time)):
            self._kept.append(block[(origin + len(block) - self.steps - 1) % thin :: thin].copy())
        real, *twins = np.ascontiguousarray(np.concatenate(self._kept).transpose(1, 2, 0, 3))
        known = self._twin_covariance
        return SampledLaw(real, None if known is None else CovarianceControl(twins[0], twins[0], known)), thin


def bulk_radius(size: int) -> float:
    """In standard deviations. The squared distance has the mean `size` under any law, so much of it lies within."""
    return math.sqrt(size + 2 * math.sqrt(2 * size))
