"""How many draws a test needs."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from symgrad._base.errors import InputError
from symgrad._gradients.estimator import Estimator
from symgrad._sgmcmc.chain import Chain
from symgrad._symbolic.numbers import exact
from symgrad.testing import _blocks, _bounds, _draws, _target
from symgrad.testing._estimator import with_variance
from symgrad.testing._law import EstimatorMoments, level_of, point_of
from symgrad.testing._verdict import exact_answer, no_verdict

_MOST = 10**18


def draws_needed(
    source: Estimator | Chain,
    *,
    error: float,
    at: Mapping[Any, Any] | None = None,
    alpha: float = 1e-6,
    power: float = _bounds.POWER,
) -> int:
    """About how many draws `assert_estimator` or `assert_chain` needs to catch an absolute `error` in the mean.

    With the defaults that is near 47·variance/error², times the autocorrelation time for a chain. A chain's draws
    are counted over all its runs, after the burn-in.

    Args:
        at: A value for each parameter of an estimator.
        power: The chance of catching the error.

    >>> import symgrad as sg
    >>> from symgrad.testing import draws_needed
    >>> pathwise = sg.Problem("Normal(mu, 1)", "x**2").estimator("pathwise", wrt="mu")
    >>> draws_needed(pathwise, at={"mu": 1}, error=0.1)
    19046
    """
    alpha, power = _draws.probability(alpha, "alpha"), _draws.probability(power, "power")
    if power < 0.5:
        raise InputError(f"power is the chance of catching the error, and must be at least 0.5; got {power}.")
    if not (size := abs(float(exact(error, "The error")))):
        raise InputError("No number of draws detects an error of 0. Give the smallest error that matters.")
    with exact_answer():
        if isinstance(source, Estimator):
            return _for_estimator(
                with_variance(EstimatorMoments(source, point_of(source.mean(), at))), size, alpha, power
            )
        if isinstance(source, Chain):
            return _for_chain(source, size, alpha, power)
    raise InputError(
        f"The draws must come from an estimator, such as problem.estimator('score', wrt='mu'), or a symgrad.Chain; "
        f"got a {type(source).__name__}."
    )


def _for_estimator(law: EstimatorMoments, error: float, alpha: float, power: float) -> int:
    if not law.deviation:
        return 1
    level, kurtosis = level_of(alpha), law.moment(4)

    def is_enough(count: int) -> bool:
        is_sharp = law.deviation * _bounds.shift_caught(count, level, kurtosis, power) <= error
        return is_sharp and (math.isinf(kurtosis) or not law.passes_zeros(count, level))

    return _first(is_enough, _draws.fewest(alpha))


def _for_chain(chain: Chain, error: float, alpha: float, power: float) -> int:
    target = _target.of_chain(chain, 1)
    assert target.times is not None
    level, length = _blocks.level_of(target, alpha), _blocks.block_length(target)
    deviation = float(np.max(target.deviation * np.sqrt(target.times / length)))

    def is_enough(blocks: int) -> bool:
        return deviation * _bounds.shift_caught(blocks, level, math.inf, power) <= error

    return length * _first(is_enough, max(_blocks.fewest_blocks(level), math.ceil(2 * level * target.rarity / length)))


def _first(is_enough: Callable[[int], bool], least: int) -> int:
    if not is_enough(_MOST):
        raise no_verdict(f"it would take more than {_MOST:.0e} draws. Ask about a larger error.")
    return bisect_left(range(_MOST), True, lo=least, key=is_enough)
