"""What a report's numbers mean, and what to beware of."""

import math
from functools import partial
from typing import TYPE_CHECKING

import mpmath
import numpy as np

from symgrad._base.value import Value
from symgrad._sgmcmc.moments import stationary
from symgrad._sgmcmc.results import Moments, Run
from symgrad._sgmcmc.simulate import Schedule

if TYPE_CHECKING:
    from symgrad._sgmcmc.chain import Chain

_FEWEST_TIMES = 20
_SMALLEST_MOVE = 100 * np.finfo(float).eps  # relative to θ


def on_exact_chain(chain: "Chain", plan: Schedule, limit: Moments, times: tuple[Value | None, ...]) -> list[str]:
    notes = []
    if not chain.has_fourth_moment:
        state = "is infinite" if chain.has_fourth_moment is False else "could not be shown finite"
        notes.append(f"The fourth moment {state}, so a sampled variance or E[θ²] has no standard error.")
    if not plan.chains:
        return notes
    with chain._exactly("Checking the run's length") as recursion:
        slowest = recursion.decide(chain._eta, stationary.slowest_square_time)
        remembers = recursion.decide(chain._eta, partial(stationary.remembers_start, steps=plan.burn_in + 1))
    if plan.steps - plan.burn_in < _FEWEST_TIMES * max((max(time.value, slowest) for time in times if time), default=0):
        notes.append(
            f"The run keeps fewer than {_FEWEST_TIMES} autocorrelation times of θ or of θ², so its estimates and "
            "standard errors are unreliable. Take more steps."
        )
    if remembers:
        notes.append("The chain still remembers its start after the burn-in. Lengthen it.")
    for mean, variance, time in zip(limit.mean, limit.variance, times, strict=True):
        if time and variance.value / max(time.value, 1) < (_SMALLEST_MOVE * mean.value) ** 2:
            return [*notes, "A step moves θ by little more than float64's rounding, so the run is unreliable."]
    return notes


def on_sampled_chain(chain: "Chain", run: Run | None) -> list[str]:
    """Without exact results, only the draws can tell that a run has not settled. `run` is None if it diverged."""
    notes = ["The standard errors assume that the chain is stable, with a finite fourth moment."] if run else []
    if run and _has_mixed(run):
        return notes
    if run:
        notes.append(
            f"Each chain's draws are worth fewer than {_FEWEST_TIMES} independent ones, so the estimates and standard "
            "errors are unreliable. The run may be too short, or the chain unstable."
        )
    fresh = chain.replace(batching="without-replacement") if chain.batching == "reshuffle" else chain
    if fresh.is_exact and not fresh.is_stable and (edge := fresh.max_step_size(digits=6)):
        notes.append(f"On batches drawn afresh, the chain would need a step size below {edge} to be stable.")
    return notes


def _has_mixed(run: Run) -> bool:
    """N independent normal draws give a mean to within σ/√N, and a variance to within σ²·√(2/N)."""
    if run.mean_stderr is None or run.variance_stderr is None:
        return False
    root = math.sqrt(_FEWEST_TIMES * run.chains)
    has_mean = root * run.mean_stderr <= np.sqrt(run.variance)
    return bool((has_mean & (root * run.variance_stderr <= math.sqrt(2) * run.variance)).all())


def meaning(chain: "Chain") -> str:
    """The worst variance ratio, split into what the full batch would give and what the batch adds to that."""
    ratios = [ratio.value for ratio in chain.variance_ratio(digits=25)]
    whole = chain if chain._batches.is_full else chain.replace(batch_size=None, batching="without-replacement")
    alone = [ratio.value for ratio in whole.variance_ratio(digits=25)] if whole.is_stable else None
    with chain._exactly("The summary") as recursion:
        j = max(range(len(ratios)), key=lambda j: abs(ratios[j] - 1) / (ratios[j] + 1))
        subject = "The chain's variance" + f" of {chain.model.names[j]!r}, the furthest off," * (len(ratios) > 1)
        sentence = f"{subject} is {_short(ratios[j])} times the posterior's"
        if alone is not None:
            cause = "the step size" if chain.sampler else "the update itself"
            sentence += f": {cause} {_change(alone[j] - 1)} and the batch {_change(ratios[j] - alone[j])}"
        if biased := recursion.decide(chain._eta, stationary.biased_means):
            sentence += f". The mean of {chain.model.names[biased[0]]!r} is not the posterior's either"
        return sentence + "."


def _short(number: mpmath.mpf) -> str:
    return f"{float(number):,.0f}" if 999 < number < 10**6 else str(Value(number, mpmath.mpf(0), True, "formula", 3))


def _change(amount: mpmath.mpf) -> str:
    return "adds nothing" if abs(amount) < 1e-22 else f"{'adds' if amount > 0 else 'takes off'} {_short(abs(amount))}"
