"""`audit`, and the check of a function for bias that rests on it."""

import math
from collections.abc import Mapping
from typing import Any

import mpmath
import numpy as np

from symgrad._balls.precision import exclusive
from symgrad._base import limits
from symgrad._base.errors import InputError, NoAnswer
from symgrad._base.value import Value
from symgrad._gradients.problem import Problem
from symgrad._symbolic.reading import Wrt, is_list
from symgrad.testing import _draws
from symgrad.testing._gradients.audit.code_moments import CodeMoments, Estimate, Subject, moments_of
from symgrad.testing._gradients.audit.user_code import Code
from symgrad.testing._gradients.moments import exact
from symgrad.testing._verdict import Inconclusive, Statistic, Verdict, exact_answer, no_verdict

# Beside the size of the terms: the largest error that is still reported, and the largest with which code can pass.
_REPORTED, _PASSED = 1e-4, 1e-6
_ROUNDINGS = 10  # either may also be this many of the code's own
_MOST_SAMPLES = 100_000


class Audit:
    """The moments of your code, as `Value`s whose errors are estimates.

    For a list of parameters, `mean`, `gradient` and `bias` are tuples, and `variance` is the covariance's trace. An
    entry that could not be found raises `Inconclusive` when it is read, and the others stand.

    Attributes:
        points: At how many points the code was evaluated.
    """

    def __init__(self, found: CodeMoments, truth: "_TrueGradient") -> None:
        self._found, self._truth, self.points = found, truth, found.points

    @property
    def mean(self) -> Any:
        """E[g], where g is what the code returns."""
        return self._truth.shaped(list(map(_value, self._found.mean.value, self._found.mean.error)))

    @property
    def gradient(self) -> Any:
        """The problem's true gradient."""
        return self._truth.shaped(self._truth.values(self._found.mean))

    @property
    def bias(self) -> Any:
        """The mean minus the gradient."""
        rows = _statistics(self._found, self._truth)
        return self._truth.shaped([_value(row.observed - row.expected, row.detectable) for row in rows])

    @property
    def variance(self) -> Value:
        """E[(g − E[g])²]."""
        values, errors = self._matrices()
        return _value(values.trace(), errors.trace())

    @property
    def covariance(self) -> tuple[tuple[Value, ...], ...]:
        """A row and a column for each parameter."""
        return tuple(tuple(map(_value, *rows)) for rows in zip(*self._matrices(), strict=True))

    def _matrices(self) -> np.ndarray:
        _require_converged(self._found, self._found.covariance, _REPORTED, "variance")
        count = len(self._found.mean.value)
        (i, j), both = np.triu_indices(count), np.empty((2, count, count))
        both[:, i, j] = both[:, j, i] = self._found.covariance.value, self._found.covariance.error
        return both

    def __repr__(self) -> str:
        lines = [f"Audit on {self.points:,} points, with estimated errors."]
        for name in ("mean", "bias", "variance"):
            try:
                entry = getattr(self, name)
                lines.append(f"  {name}: {', '.join(map(str, entry)) if isinstance(entry, tuple) else entry}")
            except Inconclusive as reason:
                lines.append(f"  {name}: {reason}")
        return "\n".join(lines)


def audit(
    code: Code,
    problem: Problem,
    *,
    wrt: Wrt,
    at: Mapping[Any, Any] | None = None,
    samples: int | None = None,
    ordered: bool = False,
    rounding: float | None = None,
) -> Audit:
    """The mean, bias and variance of your own gradient code, as Σ wᵢ·code(xᵢ) over draws xᵢ with exact weights wᵢ.

    The draws are every outcome of a discrete measure, the count patterns of a discrete group, or the nodes of an
    adaptive quadrature over up to three continuous draws. Nothing is sampled.

    Args:
        code: Takes a float64 NumPy array shaped (points,), or (points, samples), or a dict of such arrays if the
            problem has several variables. It returns one gradient for each point, from NumPy, PyTorch or JAX.
        wrt: A parameter, or a list of them. The code then returns the shape (points, parameters).
        samples: The size of a group of independent draws, from which the code makes one gradient.
        ordered: Sums over every order of a discrete group, for code that treats its draws unalike.
        rounding: The relative error allowed in each of the code's values. By default it follows from their type.

    Raises:
        AssertionError: The code returns NaN or an infinity. The message names the draw.
        InputError: The code is random, or mixes the points, or returns the wrong shape.
        Inconclusive: The mean does not converge.

    >>> import symgrad as sg
    >>> from symgrad.testing import audit
    >>> found = audit(lambda x: x**2 * (x - 1), sg.Problem("Normal(mu, 1)", "x**2"), wrt="mu", at={"mu": 1})
    >>> print(f"{found.mean:.6f} {found.variance:.6f}", abs(float(found.bias)) < 1e-9)
    2.000000 30.000000 True
    """
    __tracebackhide__ = True
    truth = _TrueGradient(problem, wrt, at)
    found = moments_of(truth.subject(code, samples, ordered, rounding), covariance=True)
    _require_converged(found, found.mean, _REPORTED, "mean")
    return Audit(found, truth)


def assert_unbiased_code(
    code: Code,
    problem: Problem,
    wrt: Wrt,
    at: Mapping[Any, Any] | None,
    samples: int | None,
    ordered: bool,
    rounding: float | None,
) -> Verdict:
    """Fails if the mean is further from the gradient than their errors allow."""
    __tracebackhide__ = True
    truth = _TrueGradient(problem, wrt, at)
    found = moments_of(truth.subject(code, samples, ordered, rounding), covariance=False)
    _require_converged(found, found.mean, _REPORTED, "mean")
    rows = _statistics(found, truth)
    if failed := [row for row in rows if abs(row.observed - row.expected) > row.detectable]:
        lines = [f"The function is biased for the gradient in {', '.join(truth.names)} (on {found.points:,} points)."]
        lines += [f"  {row}, a bias of {row.observed - row.expected:+.3g} ± {row.detectable:.2g}" for row in failed]
        if all(
            abs(row.observed - row.expected) < _draws.SINGLE * size
            for row, size in zip(rows, found.mean.size, strict=True)
        ):
            lines.append(
                "A bias this small can come from a constant or a step in float32, or from a library's approximation "
                "of a special function. To allow for that, pass rounding=1e-5."
            )
        raise AssertionError("\n".join(lines))
    _require_converged(found, found.mean, _PASSED, "mean")
    return Verdict(found.points, 0.0, False, tuple(rows))


def parameter_names(problem: Problem, wrt: Wrt) -> tuple[str, ...]:
    objective = problem.expectation().question.objective
    with exclusive("Reading the parameters"):
        return tuple(theta.name for theta in objective.parameters_in(wrt))


class _TrueGradient:
    """The gradient is worked out only when it is needed, since the code's own moments can exist without it."""

    def __init__(self, problem: Problem, wrt: Wrt, at: Mapping[Any, Any] | None) -> None:
        if not isinstance(problem, Problem):
            raise InputError(f"The second argument must be a symgrad.Problem; got a {type(problem).__name__}.")
        self._is_list = is_list(wrt)
        self._problem, self._question = problem, problem.expectation().question
        if self._question.terms:
            raise InputError("An audit draws from the measure itself, so its problem cannot have `given`.")
        self.names = parameter_names(problem, wrt)
        with exclusive("Reading the point"):
            self._point = self._question.point(at)

    def subject(self, code: Code, samples: int | None, ordered: bool, rounding: float | None) -> Subject:
        if not callable(code):
            raise InputError(f"The first argument must be a function of the draws; got a {type(code).__name__}.")
        size = None if samples is None else limits.whole_number("samples", samples, 1, _MOST_SAMPLES)
        program, cost = self._question.objective.draws, self._question.objective.cost
        return Subject(code, self.names, program, cost, self._point, size, bool(ordered), rounding, self._is_zero)

    def shaped(self, values: list[Value]) -> Value | tuple[Value, ...]:
        return tuple(values) if self._is_list else values[0]

    def values(self, mean: Estimate) -> list[Value]:
        """To a digit more than the mean has, since further ones can be dear."""
        known = np.nan_to_num(np.log10(mean.size + 1e-300) - np.log10(mean.error + 1e-315))
        return [self._value(j, int(np.clip(np.ceil(digits) + 1, 6, 15))) for j, digits in enumerate(known)]

    def _is_zero(self, j: int) -> bool:
        return not self._value(j, 6).value

    def _value(self, j: int, digits: int) -> Value:
        with exact_answer():
            value = exact(self._problem.gradient(self.names[j]), tuple(self._point.items()), digits)
            if math.isinf(float(value)):
                raise NoAnswer(f"The gradient in {self.names[j]} is infinite. Test at other parameter values.")
        return value


def _statistics(found: CodeMoments, truth: _TrueGradient) -> list[Statistic]:
    rows = zip(truth.names, truth.values(found.mean), found.mean.value.tolist(), found.mean.error.tolist(), strict=True)
    return [
        Statistic(
            f"mean for {name}" if len(truth.names) > 1 else "mean",
            float(true),
            mean,
            0.0,
            error + float(true.error) + math.ulp(float(true)),
        )
        for name, true, mean, error in rows
    ]


def _require_converged(found: CodeMoments, estimate: Estimate, relative: float, noun: str) -> None:
    if estimate.is_within(max(relative, _ROUNDINGS * found.rounding)):
        return
    if not abs(found.mass - 1) < _REPORTED:
        raise no_verdict(
            f"the draws at which the function can be evaluated account for a probability of {found.mass:.6g}, not 1. "
            "Test at parameter values where the mass is within the range of float64, and not in a narrow, far peak."
        )
    worst = int(np.nan_to_num(estimate.error / (estimate.size + 1e-300), nan=np.inf).argmax())
    raise no_verdict(
        f"the function's {noun} does not converge: on {found.points:,} points it is {estimate.value[worst]:.6g} ± "
        f"{estimate.error[worst]:.2g}. It may be infinite, or rest on draws too near a bound for its floats. Or "
        f"the function may oscillate, or round by more than {found.rounding:.2g}, which rounding= would allow for."
    )


def _value(number: float, error: float) -> Value:
    if abs(number) <= 2 * error:
        return Value(mpmath.mpf(0), mpmath.mpf(error + abs(number)), False, "quadrature", 1)
    digits = int(math.log10(abs(number) / (2 * max(error, math.ulp(number)))))
    return Value(mpmath.mpf(float(number)), mpmath.mpf(float(error)), False, "quadrature", max(digits, 1))
