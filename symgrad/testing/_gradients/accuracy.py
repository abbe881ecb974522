"""Holds computed values against a quantity point by point, by their relative error."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np

from symgrad._base.arrays import as_array
from symgrad._base.errors import InputError, NoAnswer, SymgradError
from symgrad._gradients.quantity import Quantity
from symgrad.testing import _draws
from symgrad.testing._verdict import exact_answer, no_verdict

# Each type's spacing at 1, its least normal number and its greatest number.
_LIMITS = {
    **{
        name: tuple(float(getattr(np.finfo(name), key)) for key in ("eps", "tiny", "max"))
        for name in ("float64", "float32", "float16")
    },
    "bfloat16": (2.0**-7, 2.0**-126, 3.38e38),
}
_SPARE_DIGITS = 3  # in the reference, beyond those that the tolerance asks for
_RECHECKED = 32


@dataclass(frozen=True, repr=False)
class AccuracyVerdict:
    """A pass of `assert_accurate`.

    Attributes:
        points: How many values were compared.
        worst: The point that came nearest to the tolerance, by parameter.
        error: The relative error there. The reference has three digits more than the tolerance, and sees no further.
        digits_lost: log₁₀ of that error over the spacing of the values' type, and at least 0.
    """

    points: int
    worst: dict[str, object]
    error: float
    digits_lost: float

    def __repr__(self) -> str:
        return f"Passed at {self.points:,} points. Worst relative error: {self.error:.2g}, at {_named(self.worst)}."


def assert_accurate(
    values: object,
    quantity: Quantity,
    at: Mapping[Any, Any] | None = None,
    *,
    rtol: float | None = None,
    atol: float = 0.0,
) -> AccuracyVerdict:
    """Asserts that |value − exact| ≤ atol + rtol·|exact| at every point.

    Args:
        values: An array from NumPy, PyTorch or JAX, with the shape to which the entries of `at` broadcast.
        quantity: Such as `problem.sample_derivative("a")`, `problem.gradient("a")` or `estimator.variance()`.
        rtol: By default it follows from the values' type: 1e-11 for float64, and 7.6e-6 for float32.
        atol: For values that pass through 0, where no relative error can be met.

    Raises:
        AssertionError: It gives the number of points that fail, the worst one, and the digits lost there.
        Inconclusive: No point fails, but some have no exact value.

    >>> import numpy as np, symgrad as sg
    >>> from symgrad.testing import assert_accurate
    >>> k, mean = np.array([0.5, 2.0]), sg.Problem("Normal(0, 1)", "cos(k*x)").expectation()
    >>> assert_accurate(np.exp(-(k**2) / 2), mean, {"k": k}).points
    2
    """
    __tracebackhide__ = True
    if not isinstance(quantity, Quantity):
        raise InputError(
            f"The second argument must be a quantity, such as problem.sample_derivative('a'); got a "
            f"{type(quantity).__name__}."
        )
    for name, tolerance in (("rtol", 0 if rtol is None else rtol), ("atol", atol)):
        if not isinstance(tolerance, Real) or not 0 <= float(tolerance) < math.inf:
            raise InputError(f"{name} must be a finite number that is not negative; got {tolerance!r}.")
    given = _draws.convert(values, None, "The values")
    relative, (spacing, least, greatest) = given.type_rounding if rtol is None else float(rtol), _LIMITS[given.type]
    columns, observed = _columns(quantity, at, given.values.shape), given.values.ravel()
    reference = _ExactValues(quantity, columns, len(observed), relative)

    def excess() -> np.ndarray:
        """The error over what is allowed. What is past the type's range may become 0 or infinity."""
        exact = reference.values
        with np.errstate(all="ignore"):
            ratio = np.abs(observed - exact) / (atol + relative * np.abs(exact) + least)
            is_infinite = np.isinf(observed) & (np.sign(observed) * exact > greatest)
        return np.where(np.isnan(exact) | is_infinite, 0, np.where(np.isnan(ratio), np.inf, ratio))

    reference.reread_failures(excess)
    index, failures = int(excess().argmax()), int(np.count_nonzero(excess() > 1))
    value, exact = float(observed[index]), float(reference.values[index])
    error = 0.0 if value == exact else abs(value - exact) / abs(exact) if exact else math.inf
    held = -math.log10(spacing)
    lost = held if not error < 1 else math.log10(max(error, spacing) / spacing)
    worst = {name: (x[index] if x.ndim else x[()]) for name, x in columns.items()}
    if failures:
        place = tuple(map(int, np.unravel_index(index, given.values.shape)))
        shown = min(reference.digits, round(held) + 1)
        lines = [
            f"{failures:,} of {len(observed):,} points fail at rtol = {relative:.2g} and atol = {atol:.2g}.",
            f"  The worst is at index {place[0] if len(place) == 1 else place}, where {_named(worst)}:",
            f"  expected {exact:.{shown}g}, observed {value:.{shown}g}.",
            f"  Its relative error is {error:.2g}, so {lost:.1f} of {given.type}'s {held:.1f} digits are lost.",
        ]
        if signs := np.count_nonzero((np.sign(observed) * np.sign(reference.values) < 0) & (excess() > 1)):
            lines.append(f"  {signs:,} {'has' if signs == 1 else 'have'} the wrong sign.")
        raise AssertionError(
            "\n".join(lines + ["  The exact value is 0, so allow for rounding with atol."] * (not exact))
        )
    if reference.refusals:
        raise no_verdict(f"{len(reference.refusals):,} of the points have no exact value. {reference.refusals[0]}")
    return AccuracyVerdict(len(observed), worst, error, lost)


def _columns(quantity: Quantity, at: Mapping[Any, Any] | None, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Each parameter's one value, or its value at each point."""
    given = quantity.question.given(at)
    arrays = {key.name: as_array(x, f"The values of {key}", as_stored=True) for key, x in given.items()}
    if not math.prod(shape):
        raise InputError("There are no values to test.")
    try:
        return {name: np.broadcast_to(x, shape).ravel() if x.ndim else x for name, x in arrays.items()}
    except ValueError:
        shapes = ", ".join(f"{name} has {x.shape}" for name, x in arrays.items() if x.ndim)
        raise InputError(f"The values have the shape {shape}, but {shapes}. Give one value for each point.") from None


class _ExactValues:
    """The exact values, which are NaN where they were refused."""

    def __init__(self, quantity: Quantity, columns: dict[str, np.ndarray], size: int, rtol: float) -> None:
        self._quantity, self._columns = quantity, columns
        self.digits = int(np.clip(math.ceil(-math.log10(max(rtol, 1e-16))) + _SPARE_DIGITS, 6, 16))
        self.refusals: list[SymgradError] = []
        self.values = np.broadcast_to(self._sweep(columns, self.refusals), size).copy()

    def reread_failures(self, excess: Callable[[], np.ndarray]) -> None:
        """A float in a point means its shortest decimal, but the code under test saw its binary value. That matters
        where the quantity is ill-conditioned, as at x = 1 − 1e-12, so a point that fails is tried at that value too.

        The smallest failures go first, and once a whole round of them still fails, only the worst is tried.
        """
        failing = np.argsort(excess())[len(self.values) - np.count_nonzero(excess() > 1) :]
        while len(failing):
            tried, failing = failing[:_RECHECKED], failing[_RECHECKED:]
            before = self.values[tried]
            after = self._sweep({name: _binary(x[tried] if x.ndim else x) for name, x in self._columns.items()}, [])
            self.values[tried] = np.where(np.isnan(after), before, after)
            if len(failing) > 1 and (excess()[tried] > 1).all():
                failing = failing[-1:]

    def _sweep(self, columns: Mapping[str, np.ndarray], refusals: list[SymgradError]) -> np.ndarray:
        def note(refusal: SymgradError) -> None:
            if not isinstance(refusal, NoAnswer):
                raise refusal
            refusals.append(refusal)

        with exact_answer():
            return self._quantity.sweep(columns, digits=self.digits, on_refusal=note)


def _binary(values: np.ndarray) -> np.ndarray:
    exact = [Fraction(float(x)) if isinstance(x, float | np.floating) else x for x in values.flat]
    return np.array(exact, dtype=object).reshape(values.shape)


def _named(point: Mapping[str, object]) -> str:
    return ", ".join(f"{name} = {value!s}" for name, value in point.items()) or "the one point"
