"""Tests a sampler's draws against the exact chain or the posterior.

Each moment is compared by the method of batch means, and the comparisons share alpha by the union bound.
"""

import math
from dataclasses import replace
from numbers import Real

import numpy as np

from symgrad._base import limits
from symgrad._base.errors import InputError
from symgrad._sgmcmc.chain import Chain
from symgrad._sgmcmc.models.base import BaseModel
from symgrad._sgmcmc.results import counted
from symgrad.testing import _bounds, _draws
from symgrad.testing._samplers import batch_means, independence, movement, reference, shape, slips
from symgrad.testing._samplers.batch_means import MomentTest
from symgrad.testing._samplers.labelled import unlabelled
from symgrad.testing._samplers.reference import ReferenceLaw
from symgrad.testing._verdict import Statistic, Verdict, exact_answer, failure, no_verdict

_DIVERGENCE_SHARE = _DEPENDENCE_SHARE = _SHAPE_SHARE = 0.01  # of alpha
_REUSED_KEY = "Give each chain a random key or seed of its own, for its batches and for its noise."


def assert_chain(
    draws: object,
    target: Chain | BaseModel,
    *,
    burn_in: int | None = None,
    thin: int | None = None,
    alpha: float = 1e-6,
    rounding: float | None = None,
    tolerance: float = 0.0,
    steps: int | None = None,
) -> Verdict:
    """Asserts that a sampler's draws have the exact chain's stationary mean and covariance, and move as fast.

    Right code fails with probability at most about `alpha`. The draws are averaged in blocks that outlast the chain's
    exact memory, and the blocks count as independent. A failure names the common slip that explains it, if one does.
    Where the whole law is known, its shape is tested too.

    Args:
        draws: Shaped (chains, draws) or (chains, draws, coefficients). A 1-D array is one chain. ArviZ's and xarray's
            containers are read by the names of their axes and variables.
        target: The `Chain` that the code should be. Give a model to test against its posterior instead.
        burn_in: The draws to drop from each chain. By default, as many as the exact chain needs to forget its `start`.
        thin: The steps between draws. Without it, draws count as thinned if they move as far as thinned ones can.
        rounding: The relative error allowed in each draw. By default it follows from the array's type.
        tolerance: Against a posterior, the bias that an approximate sampler is allowed. With 0.1, a variance may be
            off by 10% in every direction, a mean by 0.1 standard deviations, and a wave that tests the shape by 0.1.
        steps: The steps that each chain took from `start`. Only their last draws are then tested, against
            `chain.final(steps=steps)`. That needs many chains but no stationary law, so it suits a schedule.

    Raises:
        AssertionError: A moment or the shape is wrong, a draw is not finite or is outside the support, or the chains
            are frozen, repeat themselves or share random numbers.
        Inconclusive: The draws are too few, or the chain has no exact moments, or its fourth one is infinite.

    >>> import symgrad as sg
    >>> from symgrad.testing import assert_chain
    >>> chain = sg.Chain(sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1), step_size=0.03)
    >>> print(f"{assert_chain(chain.sample().draws, chain).detectable:.3f}")
    0.027
    """
    __tracebackhide__ = True
    if not isinstance(target, Chain | BaseModel):
        raise InputError(f"The target must be a symgrad.Chain, Regression or Model; got a {type(target).__name__}.")
    alpha = _draws.probability(alpha, "alpha")
    thin = None if thin is None else limits.whole_number("The thinning", thin, 1, limits.STEPS)
    if not isinstance(tolerance, Real) or not 0 <= float(tolerance) < math.inf:
        raise InputError(f"The tolerance is a relative error that is not negative, such as 0.1; got {tolerance!r}.")
    if tolerance and isinstance(target, Chain):
        raise InputError(
            "A tolerance allows for a sampler's bias against a posterior, and an exact chain has that bias "
            "already. Leave it out, or pass the chain's model."
        )
    if steps is not None and not isinstance(target, Chain):
        raise InputError("A posterior has no steps. Leave them out, or pass the Chain that the code should be.")
    names = (target.model if isinstance(target, Chain) else target).names
    draws, is_even = unlabelled(draws, names)
    if not is_even and (thin is not None or steps is not None):
        raise InputError(
            "The draws are an uneven subset of their chains, as arviz.extract takes with num_samples, so thin= and "
            "steps= do not describe them. Pass all the draws, or leave those out."
        )
    given = _draws.convert(draws, rounding)
    x = _shaped(given.values, len(names))
    if burn_in is not None:
        dropped = limits.whole_number("The burn-in", burn_in, 0, limits.STEPS)
        if dropped >= x.shape[1] > 0:
            raise InputError(f"A burn-in of {dropped:,} leaves none of each chain's {x.shape[1]:,} draws. Shorten it.")
        x = x[:, dropped:]
    if not np.isfinite(given.values).all():
        _require_no_escape(target, given.values.size * (thin or 1), alpha)
    given.require_finite()
    _draws.require_enough(x.shape[0] * x.shape[1], 20)
    _require_chains_first(x)
    if copied := independence.copies(x, given.rounding):
        raise AssertionError(f"{copied} {_REUSED_KEY}")
    if isinstance(target, Chain) and steps is not None:
        return _test_last_draws(x[:, -1:], given.rounding, target, steps, alpha)
    with exact_answer():
        exact = (
            reference.of_chain(target, thin or 1)
            if isinstance(target, Chain)
            else reference.of_posterior(target, x, float(tolerance))
        )
    _require_possible(x, given.rounding, target, exact)
    is_short = 2 * exact.burn_in > x.shape[1]
    kept = x[:, exact.burn_in :] if burn_in is None and not is_short else x
    level = batch_means.level_of(exact, alpha)
    if not (diverged := _divergence(kept, given.rounding, exact, alpha)):
        settled = x[:, max(x.shape[1] // 4, exact.burn_in if burn_in is None else 0) :]
        _require_independent(settled, target, exact, alpha)
    _require_enough(kept, exact, level)
    found = batch_means.compare(kept, given.rounding, exact, level)
    if not is_even:  # some of the draws are several steps apart, so their jumps may be of any greater length
        found = [
            replace(test, may_be_thinning=True) if test.kind == "jump" and test.side > 0 else test for test in found
        ]
    count = kept.shape[0] * kept.shape[1]
    failed = _failures(found, exact, thin)
    if diverged or failed:
        if isinstance(target, Chain) and burn_in is None and is_short and _drifts(x, target, exact):
            raise no_verdict(
                f"the draws are still leaving their start, which takes up to {exact.burn_in:,} draws, and each chain "
                f"has {x.shape[1]:,}. Run longer chains."
            )
        if diverged:
            _require_no_escape(target, given.values.size * (thin or 1), alpha)
            raise AssertionError(diverged)
        if not isinstance(target, Chain):
            within = f" to within {tolerance:g}" * bool(tolerance)
            raise failure(f"The {count:,} draws do not match the posterior{within}", failed, alpha, False)
        note = slips.explanation(x, given.rounding, target, thin)
        is_thinned = thin is None and any(test.side and test.may_be_thinning for test in found)
        if exact.epoch > 1 and is_thinned and note == slips.NO_SLIP:
            raise no_verdict(
                f"the draws do not match ({failed[0]}), but they look thinned, and with reshuffled batches the law "
                "depends on which of an epoch's steps are kept. Say how they were thinned; thin=1 means not at all."
            )
        raise failure(f"The {count:,} draws do not match the exact chain", failed, alpha, False, note)
    if not exact.light_tails:
        raise no_verdict(
            f"the chain's fourth moment {'is' if exact.light_tails is False else 'may be'} infinite, and then the "
            "variance of the draws has no standard error. Their mean shows no fault. Test with a smaller step size "
            "or a larger batch."
        )
    verdict = _passed(found, count, alpha)
    if not (is_short and burn_in is None):  # a start shows longer in the shape
        _require_shape(kept, given.rounding, target, exact, alpha)
    return verdict


def _require_shape(
    draws: np.ndarray, rounding: float, target: Chain | BaseModel, exact: ReferenceLaw, alpha: float
) -> None:
    __tracebackhide__ = True
    if misshapen := shape.mismatches(draws, rounding, target, exact, _SHAPE_SHARE * alpha):
        law, count = "exact chain" if isinstance(target, Chain) else "posterior", draws.shape[0] * draws.shape[1]
        raise failure(f"The {count:,} draws have the {law}'s moments, but not its shape", misshapen, alpha, False)


def _require_possible(draws: np.ndarray, rounding: float, target: Chain | BaseModel, exact: ReferenceLaw) -> None:
    """Faults that need no statistics. A chain without noise of its own may retrace its path whenever batches recur."""
    __tracebackhide__ = True
    fault = "" if isinstance(target, Chain) else shape.outside_support(draws, rounding, target, exact)
    if not isinstance(target, Chain) or target.kernel.update.normals:
        fault = fault or movement.frozen(draws, rounding, exact) or movement.repeated(draws)
    if fault:
        raise AssertionError(fault)


def _test_last_draws(last: np.ndarray, rounding: float, chain: Chain, steps: int, alpha: float) -> Verdict:
    """Each chain gives one draw, so the draws are independent."""
    __tracebackhide__ = True
    steps = limits.whole_number("The number of steps", steps, 1, limits.STEPS)
    with exact_answer():
        exact = reference.after_steps(chain, steps)
    if diverged := _divergence(last, rounding, exact, alpha):
        raise AssertionError(diverged)
    level = batch_means.level_of(exact, alpha)
    if len(last) < (least := max(batch_means.fewest_blocks(level), math.ceil(2 * level * exact.return_time))):
        raise no_verdict(f"{len(last):,} chains are too few. Run at least {least:,}, and thousands for a sharp test.")
    found = batch_means.compare(last, rounding, exact, level)
    if failed := _failures(found, exact, 1):
        headline = f"The last draws of {len(last):,} chains do not match the exact chain after {steps:,} steps"
        raise failure(headline, failed, alpha, False)
    verdict = _passed(found, len(last), alpha)
    if shape.is_normal(chain):  # no other law is known after so many steps
        _require_shape(last, rounding, chain, exact, alpha)
    return verdict


def _failures(found: list[MomentTest], target: ReferenceLaw, thin: int | None) -> list[Statistic]:
    """A variance that fails only because the mean is wrong is left out."""
    evidence = [test for test in found if _is_evidence(test, target, thin)]
    has_wrong_mean = any(test.kind == "mean" for test in evidence)
    return [test.statistic for test in evidence if not (test.is_shift and has_wrong_mean)]


def _passed(found: list[MomentTest], count: int, alpha: float) -> Verdict:
    if inflated := [finding.statistic for finding in found if finding.is_inflated]:
        raise no_verdict(
            f"a few large draws outweigh the rest ({inflated[0]}). They may be a fault, a start that is far out, or "
            "a rare move of right code. Look at the largest draws, or take more."
        )
    means, variances = (tuple(f.statistic for f in found if f.kind == kind) for kind in ("mean", "variance"))
    return Verdict(count, alpha, False, means, variances)


def _shaped(values: np.ndarray, coefficients: int) -> np.ndarray:
    if coefficients == 1 and values.ndim in (1, 2):
        return np.atleast_2d(values)[..., None]
    if values.ndim != 3 or values.shape[2] != coefficients:
        raise InputError(
            f"The draws must be shaped (chains, draws, {coefficients}), since the model has "
            f"{counted(coefficients, 'coefficient')}; got the shape {values.shape}. One chain needs a first axis too."
        )
    return values


def _require_enough(draws: np.ndarray, target: ReferenceLaw, level: float) -> None:
    (chains, length, _), least = draws.shape, batch_means.fewest_blocks(level)
    if chains * batch_means.blocks_in(length, target) < least:
        block = batch_means.block_length(target)
        raise no_verdict(
            f"the draws are too few. The test needs {least} nearly independent stretches of {block:,} draws, and got "
            f"{chains:,} × {length:,} draws. Take at least {math.ceil(least / chains) * block + target.burn_in:,} "
            f"in each chain, or {least} chains."
        )
    if chains * length < (visits := math.ceil(2 * level * target.return_time)):
        raise no_verdict(
            f"the draws are too few. Much of the chain's variance comes from rare large moves, due to "
            f"outlying rows or a step size near its limit, and {chains * length:,} draws may miss them. Take "
            f"at least {visits:,} in all."
        )


def _require_chains_first(draws: np.ndarray) -> None:
    if len(draws) > draws.shape[1] and _are_swapped(draws):
        raise InputError(
            f"The draws are shaped {draws.shape[:2]}, but each of those {len(draws):,} chains follows on from the one "
            "before. The chain comes first and the draw second; if yours are the other way round, swap those axes."
        )


def _require_no_escape(target: Chain | BaseModel, steps: int, alpha: float) -> None:
    """Draws that have run away are no fault if the exact chain may do the same."""
    if isinstance(target, Chain) and (chance := reference.escape_chance(target, steps)) > alpha:
        raise no_verdict(
            f"the draws have run away, but the exact chain is transient, and does so in so many steps with a chance of "
            f"up to {chance:.2g}. Test at a smaller step size."
        )


def _require_independent(draws: np.ndarray, target: Chain | BaseModel, exact: ReferenceLaw, alpha: float) -> None:
    __tracebackhide__ = True
    standardised = (draws - exact.mean) / exact.deviation
    has_batches = isinstance(target, Chain) and not target.kernel.batching.is_full
    if found := independence.dependence(standardised, exact.epoch, has_batches, _DEPENDENCE_SHARE * alpha):
        shared = slips.shared_source(target, found.j, found.correlation) if isinstance(target, Chain) else ""
        raise AssertionError(
            f"{found.who} are not independent, and seem to share {shared or 'their noise or their batches'}: "
            f"{found.evidence}. {_REUSED_KEY}"
        )


def _divergence(draws: np.ndarray, rounding: float, target: ReferenceLaw, alpha: float) -> str:
    """Words for a draw too far out for Chebyshev's inequality, if there is one. The other tests damp a lone one."""
    reach = min(math.sqrt(draws.size / _DIVERGENCE_SHARE) / math.sqrt(alpha), batch_means.FURTHEST)
    beyond = np.abs(draws / 2 - target.mean / 2) - (reach * target.deviation + rounding * np.abs(target.mean)) / 2
    chain, draw, j = np.unravel_index(beyond.argmax(), draws.shape)
    if not beyond[chain, draw, j] > 0:
        return ""
    return (
        f"The draws have run away: chain {chain} reaches {draws[chain, draw, j]:.6g} for {target.names[j]}, where "
        f"the mean is {target.mean[j]:.6g} and the standard deviation {target.deviation[j]:.6g}."
    )


def _are_swapped(draws: np.ndarray) -> bool:
    """Whether neighbouring chains are correlated, far beyond chance, as the steps of one chain are, and no copies."""
    last = draws[:, -1, 0]
    signs = np.sign(last / 2 - np.median(last / 2))
    return bool(abs(signs[1:] @ signs[:-1]) > 8 * math.sqrt(len(signs))) and 2 * len(np.unique(last)) > len(last)


def _is_evidence(finding: MomentTest, target: ReferenceLaw, thin: int | None) -> bool:
    """Whether a rejection can be trusted."""
    if finding.kind != "mean" and finding.side < 0 and not target.light_tails:
        return False  # the rest of the variance may lie in excursions that the run has missed
    return bool(finding.side) and not (finding.may_be_thinning and thin is None)


def _drifts(draws: np.ndarray, chain: Chain, target: ReferenceLaw) -> bool:
    """Whether the chains' last draws are at another distance from the start than their first."""
    with np.errstate(over="ignore", invalid="ignore"):
        ends = (draws[:, [0, -1]] - np.array(chain.start, dtype=float)) / target.deviation
        change = np.diff(np.sqrt((ends**2).sum(axis=2)))
        return bool(abs(change.mean()) * math.sqrt(len(change)) > 3 * change.std())


def draws_to_catch(chain: Chain, error: float, alpha: float, power: float) -> int:
    """The draws with which `assert_chain` catches that error in a mean, with the probability `power`."""
    target = reference.of_chain(chain, 1)
    assert target.times is not None
    level, length = batch_means.level_of(target, alpha), batch_means.block_length(target)
    deviation = float(np.max(target.deviation * np.sqrt(target.times / length)))

    def is_enough(blocks: int) -> bool:
        return deviation * _bounds.shift_caught(blocks, level, math.inf, power) <= error

    return length * _draws.least_count(
        is_enough, max(batch_means.fewest_blocks(level), math.ceil(2 * level * target.return_time / length))
    )
