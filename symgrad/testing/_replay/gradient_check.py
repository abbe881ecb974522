"""`gradcheck` and `moments`, for code that draws for itself."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import mpmath
import numpy as np

from symgrad._base.errors import InputError
from symgrad._base.value import Value, with_error
from symgrad.testing._gradients.audit.checks import Audit
from symgrad.testing._replay import causes
from symgrad.testing._replay.adapter import Adapter, Replay
from symgrad.testing._replay.differences import Slopes, true_slopes
from symgrad.testing._replay.expectation import Expected, expectation, require_converged
from symgrad.testing._replay.libraries import replaying
from symgrad.testing._replay.pilot import NotFinite
from symgrad.testing._replay.progress import counting_runs
from symgrad.testing._replay.scan import SCAN_STEP
from symgrad.testing._replay.stairs import Stairs
from symgrad.testing._replay.tape import DOUBLE, Tape
from symgrad.testing._replay.watched_source import lacks_source
from symgrad.testing._replay.widening import expectation_in_float64, gap_to_float64
from symgrad.testing._verdict import no_verdict

_MOST_COORDINATES = 32
_FEWEST_DIRECTIONS, _MOST_DIRECTIONS = 4, 12
_LISTED = 6
_CONSTANTS = 2.0**-23  # float64 code often holds a constant that was rounded to float32


def as_value(number: float, error: float, exact: bool) -> Value:
    method = "quadrature" if exact else "sampling"
    number, error = float(number), float(error)
    if 2 * error < abs(number) < 20 * error:  # it is told from 0, so it is not to be shown as 0
        return Value(mpmath.mpf(number), mpmath.mpf(error), False, method, 1)
    return with_error(number, error, 15, proven=False, method=method)


def _values(numbers: np.ndarray, errors: np.ndarray, exact: bool) -> tuple[Value, ...]:
    return tuple(as_value(number, error, exact) for number, error in zip(numbers, errors, strict=True))


def _shown(value: Value, digits: int) -> str:
    return f"{float(value):.{min(digits, value.digits)}g}"


def _with_its_error(number: float, error: float) -> str:
    """Down to the error's second digit."""
    digits = math.floor(math.log10(abs(number))) - math.floor(math.log10(error)) + 2 if number and error else 6
    return f"{number:.{min(max(digits, 1), 17)}g} ± {error:.2g}"


def _covariance(found: Expected) -> tuple[tuple[Value, ...], ...]:
    variances, errors = found.covariance.diagonal(), found.covariance_error.diagonal()
    floor = 1e3 * found.rounding * (1 + found.size) ** 2
    has_converged = not found.exact or (errors <= max(1e-3, 300 * found.rounding) * variances + floor).all()
    if not (has_converged and np.isfinite(found.covariance + found.covariance_error).all()):
        raise no_verdict(f"the variance does not converge after {found.runs:,} runs. It may be infinite.")
    return tuple(_values(*rows, found.exact) for rows in zip(found.covariance, found.covariance_error, strict=True))


@dataclass(frozen=True, repr=False)
class ReplayedMoments:
    """The moments of the flattened output, as `Value`s whose errors are estimates."""

    _found: Expected

    @property
    def exact(self) -> bool:
        """False if the code was sampled."""
        return self._found.exact

    @property
    def mean(self) -> tuple[Value, ...]:
        return _values(self._found.mean, self._found.error, self.exact)

    @property
    def covariance(self) -> tuple[tuple[Value, ...], ...]:
        """Raises `Inconclusive` if it does not converge."""
        return _covariance(self._found)

    def __repr__(self) -> str:
        return f"Moments by {'replay' if self.exact else 'sampling'}, with mean {', '.join(map(str, self.mean))}."


class GradientCheck(Audit):
    """An `Audit` with a verdict. Its tuples have an entry for each of the `names`.

    Attributes:
        passed: No bias was found.
        exact: False if anything was sampled.
        detectable: About the smallest bias that would be found, in the entry where that is largest.
        names: Those of the flattened parameters, or of the directions.
        directions: None, or for many parameters a matrix whose rows are the unit vectors that were checked.
    """

    def __init__(
        self, found: Expected, truth: Slopes, names: Sequence[str], directions: np.ndarray | None, rtol: float
    ) -> None:
        self._estimator, self._slopes = found, truth
        self.names, self.directions, self.points = tuple(names), directions, found.runs
        self.exact = found.exact and truth.exact
        self._error = found.error + truth.error if found.exact or truth.exact else np.hypot(found.error, truth.error)
        self._own_tolerance = self._error + max(_CONSTANTS, 8 * found.rounding) * found.size
        self._tolerance = self._own_tolerance + rtol * np.abs(truth.value)
        self._failed = np.flatnonzero(~(np.abs(found.mean - truth.value) <= self._tolerance))
        self.passed = not len(self._failed)
        self.detectable = float(self._tolerance.max()) * (1 if self.exact else 1.25)
        self._cause: str | None = None
        self._lacks_source = False

    @property
    def mean(self) -> tuple[Value, ...]:
        return _values(self._estimator.mean, self._estimator.error, self._estimator.exact)

    @property
    def gradient(self) -> tuple[Value, ...]:
        return _values(self._slopes.value, self._slopes.error, self._slopes.exact)

    @property
    def bias(self) -> tuple[Value, ...]:
        return _values(self._estimator.mean - self._slopes.value, self._error, self.exact)

    @property
    def covariance(self) -> tuple[tuple[Value, ...], ...]:
        return _covariance(self._estimator)

    @property
    def variance(self) -> Value:
        found = self._estimator
        _covariance(found)
        return as_value(found.covariance.trace(), found.covariance_error.trace(), found.exact)

    def _require_power(self) -> None:
        """A pass means nothing if the errors are as large as what is compared."""
        found, truth = self._estimator, self._slopes
        rounding = max(found.rounding, truth.pilot.rounding)
        size = found.size + np.abs(truth.value) + truth.size
        if rounding > DOUBLE:  # large terms count, though they cancel
            size = size + (found.noise + truth.pilot.noise) / rounding
        if self.exact and not (self._error <= max(1e-4, 3e4 * rounding) * size + 1e-11).all():
            raise no_verdict(
                f"the gradient is known only to within {self._error.max():.2g}. The point may lie on a kink of the "
                "objective's mean, or the code may lose its digits."
            )
        # The first bound lets a gradient of 0 pass, where the error is small beside the objective's own variation.
        error, largest = (self._error if self.exact else truth.error).max(), np.abs(truth.value).max()
        if truth.exact and rounding > DOUBLE and error > max(max(1, truth.spread) / 100, largest / 2):
            raise no_verdict(
                f"rounding leaves the gradient known only to within {error:.2g}, which could hide half of it. "
                "Run the code in float64, or take large constants out of the objective."
            )

    def _require_no_stairs(self, objective: Replay, point: np.ndarray, directions: np.ndarray) -> None:
        """A failure means nothing if rounding hid the slope of a part of the objective."""
        truth, bias = self._slopes, self._estimator.mean - self._slopes.value
        stairs = Stairs(objective, point, truth.pilot, truth.exact)
        is_hidden = (stairs.could_hide(directions[i], truth.step[i], bias[i]) for i in self._failed)
        if truth.pilot.rounding > DOUBLE and all(is_hidden):
            raise no_verdict(
                f"the objective's mean is a staircase in {self.names[self._failed[0]]}, as where large terms cancel, "
                "and its stairs could account for the bias. Run the code in float64."
            )

    def _find_cause(self, objective: Replay, point: np.ndarray, directions: np.ndarray, is_own_gradient: bool) -> None:
        mean, truth, tolerance = self._estimator.mean, self._slopes, self._own_tolerance
        factor = causes.constant_factor(mean, truth.value, tolerance)
        part = None
        if self.exact:
            part = causes.missing_part(objective, point, directions, truth, mean, tolerance, is_own_gradient)
        self._cause = "\n".join(text for text in (factor, part) if text)

    def _blame_short_floats(self, wide: Expected | None) -> None:
        """Only if the mean in float64 has no bias, and is known well enough to show one of this size."""
        if wide is None:
            return
        truth, tolerance = self._slopes.value, self._own_tolerance + wide.error
        is_told_apart = (np.abs(self._estimator.mean - wide.mean) > tolerance).any()
        if is_told_apart and (np.abs(wide.mean - truth) <= tolerance).all():
            self._cause = (
                "This accounts for the bias: in some runs short floats lose the gradient's digits, as by an underflow "
                "or where large terms cancel. The same code has no bias in float64."
            )

    def __repr__(self) -> str:
        how = "by replay of every draw" if self.exact else "by sampling, since the draws are too many to integrate"
        lines = [f"{'No bias was found' if self.passed else 'The gradient is biased'} ({how})."]
        if self.directions is not None:
            count, length = self.directions.shape
            lines.append(f"The {length:,} parameters were checked along {count} random directions.")
        shown = range(len(self.names)) if self.passed else self._failed
        gradient, mean, bias = self.gradient, self.mean, self._estimator.mean - self._slopes.value
        for i in shown[:_LISTED]:
            name, tolerance = self.names[i], self._tolerance[i]
            if self.passed:
                lines.append(f"  {name}: gradient {_shown(gradient[i], 6)}; detectable bias {tolerance:.2g}")
            else:
                digits = max(6, int(math.log10(abs(self._slopes.value[i] / bias[i]) + 1)) + 3)  # to tell them apart
                expected, observed = _shown(gradient[i], digits), _shown(mean[i], digits)
                if abs(float(observed) - float(expected) - bias[i]) > abs(bias[i]) / 4:  # too few digits are certain
                    expected = _with_its_error(self._slopes.value[i], self._slopes.error[i])
                    observed = _with_its_error(self._estimator.mean[i], self._estimator.error[i])
                lines.append(
                    f"  {name}: expected {expected}, observed {observed}, a bias of {bias[i]:+.3g} ± {tolerance:.2g}"
                )
        if len(shown) > _LISTED:
            lines.append(f"  and {len(shown) - _LISTED} more")
        if self.passed and self.exact and self._slopes.pilot.continuous and self._lacks_source:
            lines.append(
                f"The objective is in no file, so inside a library like SciPy a window below {SCAN_STEP} standard "
                "deviations could go unseen."
            )
        return "\n".join([*lines, self._cause] if self._cause else lines)


class _NotFiniteCheck(GradientCheck):
    """A failure with no numbers. Reading one raises `Inconclusive`, with the reason."""

    def __init__(self, reason: str, names: Sequence[str]) -> None:
        self._reason, self.names, self.directions, self.points = reason, tuple(names), None, 0
        self.passed, self.exact, self.detectable = False, True, math.nan

    def _refuse(self) -> Any:
        raise NotFinite(self._reason)

    mean = gradient = bias = covariance = variance = property(_refuse)

    def __repr__(self) -> str:
        return self._reason


def gradcheck(
    objective: Callable[..., Any],
    inputs: Sequence[Any],
    *,
    loss: Callable[..., Any] | None = None,
    gradient: Callable[..., Any] | None = None,
    rtol: float | None = None,
    raise_exception: bool = True,
) -> GradientCheck:
    """Checks that a stochastic gradient is unbiased for the gradient of E[objective(*inputs)].

    The functions run unchanged, and their draws are answered for them: every discrete path is visited, and up to three
    continuous draws are integrated over. Past that they are sampled with fixed seeds, and `exact` is False.

    Args:
        objective: Returns one number. Unless `loss` or `gradient` is given, its own derivative is checked.
        inputs: The arguments of each function. The parameters are PyTorch's tensors that require a gradient and its
            modules' parameters, or beside a JAX key or a NumPy `Generator`, the floats.
        loss: A surrogate, whose derivative is checked.
        gradient: Returns the estimate itself, with an entry for each parameter.
        rtol: The bias to allow, as a share of the true gradient.
        raise_exception: If False, a bias or a gradient that is not finite only sets `passed` to False.

    Raises:
        AssertionError: The gradient is biased, or is NaN or infinite.
        InputError: The code has randomness that cannot be followed, or is not repeatable.
        Inconclusive: A mean does not converge, or has no derivative.

    >>> import numpy as np
    >>> from symgrad.testing import gradcheck
    >>> def cost(rng, mu):
    ...     return rng.normal(mu) ** 2
    >>> def score(rng, mu):
    ...     x = rng.normal(mu)
    ...     return x**2 * (x - mu)
    >>> found = gradcheck(cost, (np.random.default_rng(), 1.0), gradient=score)
    >>> print(f"{found.mean[0]:.6f} {found.variance:.4f}", found.exact)
    2.000000 30.0000 True
    """
    __tracebackhide__ = True
    _require_functions(objective, *(function for function in (loss, gradient) if function is not None))
    if loss is not None and gradient is not None:
        raise InputError("Give loss= or gradient=, not both.")
    if rtol is not None and not (isinstance(rtol, Real) and 0 <= float(rtol) < math.inf):
        raise InputError(f"rtol must be a number that is not negative; got {rtol!r}.")
    with counting_runs() as counted, replaying(inputs, objective, loss, gradient) as adapter:
        if not len(point := adapter.point):
            raise InputError(
                "The inputs hold no parameter. Pass a tensor that requires a gradient, a module, or floats beside a "
                "JAX key or a NumPy Generator."
            )
        if not np.isfinite(point).all():
            raise InputError(f"The parameter {adapter.names[int(np.isfinite(point).argmin())]} is not finite.")
        directions = _directions(adapter)
        matrix = np.array(list(directions.values()))
        differentiated = objective if loss is None else loss
        estimator = adapter.gradients(differentiated) if gradient is None else adapter.values(gradient)
        estimator = _projected(counted(estimator, "the gradient"), matrix, adapter.names)
        try:
            found = expectation(estimator, point)
        except NotFinite as reason:
            if raise_exception:
                raise AssertionError(str(reason)) from None
            return _NotFiniteCheck(str(reason), list(directions))
        require_converged(found, "the gradient")
        values = counted(adapter.objective(objective), "the objective")
        truth = true_slopes(values, point, directions)
        projection = matrix if len(point) > _MOST_COORDINATES else None
        check = GradientCheck(found, truth, list(directions), projection, rtol or 0.0)
        is_lost = False
        if not check.passed and found.rounding > DOUBLE:
            gap, is_lost = gap_to_float64(estimator, point, found, truth.spread)
            if not is_lost:
                found = replace(found, error=np.maximum(found.error, gap), noise=np.maximum(found.noise, gap))
                check = GradientCheck(found, truth, list(directions), projection, rtol or 0.0)
        if check.passed:
            check._require_power()
            check._lacks_source = lacks_source(objective)
        else:
            check._require_no_stairs(values, point, matrix)
            check._find_cause(values, point, matrix, loss is None and gradient is None)
            if is_lost:
                check._blame_short_floats(expectation_in_float64(estimator, point))
    if raise_exception and not check.passed:
        raise AssertionError(repr(check))
    return check


def moments(code: Callable[..., Any], inputs: Sequence[Any]) -> ReplayedMoments:
    """The mean and covariance of what `code(*inputs)` returns, over its own draws, found as in `gradcheck`.

    >>> import numpy as np
    >>> from symgrad.testing import moments
    >>> found = moments(lambda rng: rng.integers(1, 7, size=2).max(), (np.random.default_rng(),))
    >>> print(f"{36 * found.mean[0]:.6f}", found.exact)
    161.000000 True
    """
    __tracebackhide__ = True
    _require_functions(code)
    with counting_runs() as counted, replaying(inputs, code) as adapter:
        found = expectation(counted(adapter.values(code), "the code"), adapter.point)
    require_converged(found, "the code")
    return ReplayedMoments(found)


def _require_functions(*functions: object) -> None:
    for function in functions:
        if not callable(function):
            raise InputError(f"The code to check must be a function of the inputs; got a {type(function).__name__}.")


def _directions(adapter: Adapter) -> dict[str, np.ndarray]:
    """Each coordinate, or for many a few random directions, which stay within one array so that a failure names it."""
    if (length := len(adapter.point)) <= _MOST_COORDINATES:
        return dict(zip(adapter.names, np.eye(length), strict=True))
    arrays = {name: array.size for name, array in adapter.parameters.items() if array.size}
    names, owner = list(arrays), np.repeat(np.arange(len(arrays)), list(arrays.values()))
    groups = np.array_split(np.arange(len(names)), min(len(names), _MOST_DIRECTIONS))
    rng, directions = np.random.default_rng(0), {}
    for i in range(max(len(groups), _FEWEST_DIRECTIONS)):
        group = groups[i % len(groups)]
        vector = rng.standard_normal(length) * np.isin(owner, group)
        within = names[group[0]] if len(group) == 1 else f"{names[group[0]]} to {names[group[-1]]}"
        directions[f"direction {i}, in {within}"] = vector / np.linalg.norm(vector)
    return directions


def _projected(estimator: Replay, directions: np.ndarray, names: list[str]) -> Replay:
    def replay(tape: Tape, point: np.ndarray) -> np.ndarray:
        if len(gradient := estimator(tape, point)) != len(point):
            raise InputError(
                f"The gradient must have an entry for each of the {len(point)} parameters; got {len(gradient)}. "
                "Keep constants out of the inputs."
            )
        if not (is_finite := np.isfinite(gradient)).all():
            i = int(is_finite.argmin())
            raise NotFinite(f"The gradient is not finite: it is {gradient[i]} in {names[i]}, for draws that do occur.")
        return directions @ gradient

    return replay
