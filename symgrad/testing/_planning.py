"""The sample size that gives a test a chosen power. Each side works out its own."""

from collections.abc import Mapping
from typing import Any

from symgrad._base.errors import InputError
from symgrad._gradients.estimator import Estimator
from symgrad._sgmcmc.chain import Chain
from symgrad._symbolic.numbers import exact
from symgrad.testing import _bounds, _draws
from symgrad.testing._gradients import estimator
from symgrad.testing._samplers import chain
from symgrad.testing._verdict import exact_answer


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
            return estimator.draws_to_catch(source, at, size, alpha, power)
        if isinstance(source, Chain):
            return chain.draws_to_catch(source, size, alpha, power)
    raise InputError(
        f"The draws must come from an estimator, such as problem.estimator('score', wrt='mu'), or a symgrad.Chain; "
        f"got a {type(source).__name__}."
    )
