"""Tests draws against a known estimator's exact mean and variance.

Five tests share alpha by the union bound, each a proven inequality on the exact moments.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from symgrad._base.errors import InputError
from symgrad._gradients.estimator import Estimator
from symgrad.testing import _bounds, _draws
from symgrad.testing._draws import ObservedDraws
from symgrad.testing._gradients import per_sample
from symgrad.testing._gradients.moments import MomentTests, level_of, point_of
from symgrad.testing._verdict import Statistic, Verdict, exact_answer, failure, no_verdict

_HEADLINE = "The {:,} draws are not those of the {} estimator for {}"


def assert_estimator(
    draws: object,
    estimator: Estimator,
    *,
    at: Mapping[Any, Any] | None = None,
    alpha: float = 1e-6,
    rounding: float | None = None,
) -> Verdict:
    """Asserts that the draws have this estimator's exact mean and variance.

    Right code fails with probability at most `alpha`. That is proven, for any skew and any number of draws.
    The mean may be off by about √(2·log(5/alpha)) standard errors, which is 5.6 by default.

    Args:
        draws: A 1-D array of independent draws of the estimator, from NumPy, JAX or PyTorch. For a list of
            parameters there is a column for each, and each is tested by itself.
        at: A value for each parameter.
        rounding: The relative error allowed in each draw. By default it follows from the array's type.

    Raises:
        AssertionError: The mean or the variance is wrong, or a draw is not finite.
        Inconclusive: The draws are too few, or the estimator's second or fourth moment is infinite.

    >>> import numpy as np, symgrad as sg
    >>> from symgrad.testing import assert_estimator
    >>> x = np.random.default_rng(0).normal(1, 1, 100_000)
    >>> pathwise = sg.Problem("Normal(mu, 1)", "x**2").estimator("pathwise", wrt="mu")
    >>> print(f"{assert_estimator(2 * x, pathwise, at={'mu': 1}).detectable:.3f}")
    0.043
    """
    __tracebackhide__ = True
    if not isinstance(estimator, Estimator):
        raise InputError(
            f"The second argument must be an estimator, such as problem.estimator('score', wrt='mu'); got a "
            f"{type(estimator).__name__}. To check against a problem's gradient, use assert_unbiased."
        )
    alpha, point = _draws.probability(alpha, "alpha"), point_of(estimator.variance(), at)

    def test(given: ObservedDraws, entry: int, share: float) -> Verdict:
        __tracebackhide__ = True
        with exact_answer():
            law = _with_variance(MomentTests(estimator, point, entry))
            return _varying(given, law, share) if law.deviation else _constant(given, law, share)

    if isinstance(estimator.wrt, str):
        return test(per_sample.checked(draws, rounding), 0, alpha)
    return per_sample.each_column(draws, rounding, estimator.wrt, alpha, test)


def _with_variance(law: MomentTests) -> MomentTests:
    if not law.has_variance:
        raise no_verdict(
            f"{law.why_infinite.rstrip('.')}. A mean has a standard error only if the variance is finite; "
            "test at other parameter values, or with a bounded cost."
        )
    return law


def _constant(draws: ObservedDraws, law: MomentTests, alpha: float) -> Verdict:
    __tracebackhide__ = True
    x = draws.values
    _draws.require_enough(len(x), 1)
    slack = float(law.slack(draws).max())
    with np.errstate(over="ignore"):
        mean = Statistic("mean", law.mean, float(x.mean()), 0.0, slack)
        variance = Statistic("variance", 0.0, float(x.var()), 0.0, slack * slack)
    if len(strays := law.strays(draws)):
        note = (
            f"This estimator has no variance, but the draw at index {strays[0]} is {float(x[strays[0]])!r}, which is "
            f"off by more than a rounding of {draws.rounding:.2g} explains."
        )
        raise failure(_HEADLINE.format(len(x), law.estimator.name, law.wrt), [mean], alpha, True, note)
    return Verdict(len(x), alpha, True, (mean,), (variance,))


def _varying(draws: ObservedDraws, law: MomentTests, alpha: float) -> Verdict:
    __tracebackhide__ = True
    count, level = len(draws.values), level_of(alpha)
    _draws.require_enough(count, per_sample.fewest(alpha))
    mean, variance = _statistics(draws, law, level)
    failed, notes = [mean] * law.rejects_mean(draws, level), []
    is_off = law.rejects_variance(draws, level)
    orders = (4,) if failed or is_off else (4, 8, 16)  # the high moments are dear, so they only decide a close case
    if variance.gap > math.sqrt(2 * level) and (index := law.outlier(draws, level, orders)) is not None:
        is_off = True
        notes.append(f"The draw at index {index}, {draws.values[index]:.6g}, is too far out for this estimator.")
    # Draws about a wrong mean are far from the right one too, which says nothing about their variance.
    if is_off and (
        notes or law.rejects_variance(replace(draws, values=draws.values - mean.observed + law.mean), level)
    ):
        failed.append(variance)
    elif is_off and not failed:
        square = variance.observed + (mean.observed - law.mean) ** 2
        failed.append(replace(variance, name="mean square about the exact mean", observed=square))
    if failed:
        raise failure(_HEADLINE.format(count, law.estimator.name, law.wrt), failed, alpha, True, *notes)
    if math.isinf(law.moment(4)):
        raise no_verdict(
            "the estimator's fourth moment is infinite, so the variance of the draws has no standard error. "
            "Their mean shows no fault; assert_unbiased, or symgrad check without --estimator, checks that alone."
        )
    is_sparse = (
        count < law.moment(4) or per_sample.events(draws, float(law.slack(draws).min())) < per_sample.FEWEST_EVENTS
    )
    if is_sparse and law.passes_zeros(count, level):
        raise no_verdict(
            f"{count:,} draws are too few for an estimator whose mean comes from rare events (its kurtosis is "
            f"{law.moment(4):.3g}): code that always returned 0 would pass too. Take more; "
            "symgrad.testing.draws_needed says how many."
        )
    return Verdict(count, alpha, True, (mean,), (variance,))


def _statistics(draws: ObservedDraws, law: MomentTests, level: float) -> tuple[Statistic, Statistic]:
    count, kurtosis, deviation = len(draws.values), law.moment(4), law.deviation
    slack, exact_variance = float(law.slack(draws).mean()), deviation * deviation
    with np.errstate(over="ignore", invalid="ignore"):
        observed = float(draws.values.mean()), float(draws.values.var(ddof=1))
    shift = deviation * _bounds.shift_caught(count, level, kurtosis) + slack
    # The spread of the squares grows with the variance, so a small sample may miss any multiple of it.
    spread = math.sqrt(kurtosis - 1)
    threshold = 1 + spread * _bounds.shift_caught(count, level, math.inf, power=0.5)
    room = 1 - spread * _bounds.margin() / math.sqrt(count)
    wider = math.sqrt(threshold / room) * deviation + slack if room > 0 else math.inf
    noise = exact_variance * math.sqrt((kurtosis - (count - 3) / (count - 1)) / count)
    return (
        Statistic("mean", law.mean, observed[0], deviation / math.sqrt(count), shift),
        Statistic("variance", exact_variance, observed[1], noise, wider * wider - exact_variance),
    )


def draws_to_catch(estimator: Estimator, at: Mapping[Any, Any] | None, error: float, alpha: float, power: float) -> int:
    """The draws with which `assert_estimator` catches that error in any one mean, with the probability `power`."""
    point, count = point_of(estimator.variance(), at), 1 if isinstance(estimator.wrt, str) else len(estimator.wrt)
    laws = (_with_variance(MomentTests(estimator, point, entry)) for entry in range(count))
    return max(_draws_for(law, error, alpha / count, power) for law in laws)


def _draws_for(law: MomentTests, error: float, alpha: float, power: float) -> int:
    if not law.deviation:
        return 1
    level, kurtosis = level_of(alpha), law.moment(4)

    def is_enough(count: int) -> bool:
        is_sharp = law.deviation * _bounds.shift_caught(count, level, kurtosis, power) <= error
        return is_sharp and (math.isinf(kurtosis) or not law.passes_zeros(count, level))

    return _draws.least_count(is_enough, per_sample.fewest(alpha))
