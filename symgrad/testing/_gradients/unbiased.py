"""Tests an unknown estimator's mean against the gradient, by an empirical likelihood ratio.

No such test can keep its level for every law (Bahadur and Savage 1956), so its verdict is labelled approximate.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from symgrad._base.errors import InputError
from symgrad._gradients.problem import Problem
from symgrad._symbolic.reading import Wrt, is_list
from symgrad.testing import _bounds, _draws
from symgrad.testing._draws import ObservedDraws
from symgrad.testing._gradients import per_sample
from symgrad.testing._gradients.audit.checks import assert_unbiased_code, parameter_names
from symgrad.testing._gradients.heavy_tails import TailGuard
from symgrad.testing._gradients.moments import exact, level_of, point_of
from symgrad.testing._verdict import Statistic, Verdict, exact_answer, failure, no_verdict


def assert_unbiased(
    draws: object,
    problem: Problem,
    *,
    wrt: Wrt,
    at: Mapping[Any, Any] | None = None,
    alpha: float = 1e-6,
    rounding: float | None = None,
    samples: int | None = None,
    ordered: bool = False,
) -> Verdict:
    """Asserts that the mean of the draws is the exact gradient ∂E[cost]/∂wrt, whatever estimator made them.

    Right code fails with probability at most about `alpha`. No test can prove that for an unknown estimator. This
    one is an empirical likelihood ratio, widened for the part of each tail that the draws have missed.

    Given a function in place of draws, it integrates that as `audit` does, and `alpha` plays no part. It then catches
    a bias of one part in a million in float64, and usually a far smaller one.

    Args:
        draws: A 1-D array of independent per-sample gradients, from NumPy, JAX or PyTorch; or a function.
        wrt: A parameter, or a list of them. The draws then have a column for each.
        at: A value for each parameter.
        rounding: The relative error allowed in each draw. By default it follows from the array's type.
        samples: For a function, as in `audit`. So is `ordered`.

    Raises:
        AssertionError: The mean is wrong, or a draw is not finite.
        Inconclusive: The draws are too few, or their variance may be infinite.

    >>> import numpy as np, symgrad as sg
    >>> from symgrad.testing import assert_unbiased
    >>> x = np.random.default_rng(0).normal(1, 1, 100_000)
    >>> problem = sg.Problem("Normal(mu, 1)", "x**2")
    >>> print(f"{assert_unbiased(x**2 * (x - 1), problem, wrt='mu', at={'mu': 1}).detectable:.2f}")
    0.12
    """
    __tracebackhide__ = True
    if not isinstance(problem, Problem):
        raise InputError(
            f"The second argument must be a symgrad.Problem; got a {type(problem).__name__}. "
            "To check against an estimator, use assert_estimator."
        )
    alpha = _draws.probability(alpha, "alpha")
    if callable(draws):
        return assert_unbiased_code(draws, problem, wrt, at, samples, ordered, rounding)
    if samples is not None or ordered:
        raise InputError("samples and ordered describe a function. Draws are one gradient each, whatever made them.")
    names = parameter_names(problem, wrt)
    if not is_list(wrt):
        return _test_mean(per_sample.checked(draws, rounding), problem, names[0], at, alpha)
    return per_sample.each_column(
        draws, rounding, names, alpha, lambda column, j, share: _test_mean(column, problem, names[j], at, share)
    )


def _test_mean(
    given: ObservedDraws, problem: Problem, name: str, at: Mapping[Any, Any] | None, alpha: float
) -> Verdict:
    __tracebackhide__ = True
    point = point_of(gradient := problem.gradient(name), at)
    x, count = given.values, len(given.values)
    with exact_answer():
        value = exact(gradient, point)
    if math.isinf(truth := float(value)):
        raise no_verdict(
            f"{value.note or 'the gradient is past the range of float64'}. Test at other parameter values."
        )
    _draws.require_enough(count, per_sample.fewest(alpha))

    size = float(np.abs(x).max()) or 1.0  # keeps the squares of huge and tiny draws within range
    observed, stderr = size * float((x / size).mean()), size * float((x / size).std(ddof=1)) / math.sqrt(count)
    # Where the gradient is zero, draws that are all within rounding of it are what is left of terms that cancelled.
    scale = 1.0 if not truth and size <= given.rounding else max(abs(truth), size * float(np.abs(x / size).mean()))
    slack = given.rounding * scale + float(value.error)
    low, high = _bounds.plausible_means(x, level_of(alpha))
    detectable = max(high - observed, observed - low) + _bounds.margin() * stderr + slack
    mean = Statistic("mean", truth, observed, stderr if x.min() < x.max() else 0.0, detectable)
    if np.abs(x - truth).max() <= slack:
        return Verdict(count, alpha, False, (mean,))

    tails = TailGuard(problem, name, point, given, level_of(alpha))
    tails.require_finite_variance()
    if not low - slack <= truth <= high + slack:
        if source := tails.consistent_estimator():
            raise no_verdict(
                f"the draws are too few. Their mean is {observed:.6g} and the gradient is {truth:.6g}, but a right "
                f"{source} estimator can be that far off in {count:,} draws. Take more."
            )
        raise failure(f"The {count:,} draws are biased for the gradient in {name}", [mean], alpha, False)
    if (events := per_sample.events(given, slack)) < per_sample.FEWEST_EVENTS:
        raise no_verdict(
            f"the draws are too few: only {events} of the {count:,} differ from the rest. Take enough for hundreds to."
        )
    tails.require_no_strays()
    return Verdict(count, alpha, False, (replace(mean, detectable=max(detectable, tails.excused_error())),))
