"""The mean and covariance of the user's code, by count patterns for a discrete group and by iteration otherwise.

Both integrate the same functions of a value g: 1, g − c, the products of those differences, and |g|. The centre c is a
typical value, which keeps a small variance from cancelling. The integral of 1 shows whether all the mass was found.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import sympy as sp

from symgrad._balls.precision import exclusive
from symgrad._symbolic.nodes import Draws, group
from symgrad.testing._draws import SINGLE
from symgrad.testing._gradients.audit.patterns import CountPatterns
from symgrad.testing._gradients.audit.problem_source import MOST_POINTS, ProblemSource, typical_points
from symgrad.testing._gradients.audit.unrolling import UnrolledProgram, unrolled
from symgrad.testing._gradients.audit.user_code import Code, UserCode
from symgrad.testing._gradients.audit.variables import FLOAT32, FLOAT64, Resolution
from symgrad.testing._integration.driver import FAR_FLOOR, NEAR_FLOOR, Accuracy, integrate
from symgrad.testing._integration.sources import Integrals, Points

_TYPICAL = 256
# By the number of continuous draws. The error estimates are cautious, so the digits are usually better.
_RELATIVE = {0: 1e-12, 1: 1e-12, 2: 1e-10, 3: 1e-8}
# A draw is in a tail if its density is below this share of the code's rounding. Code may fail there unblamed.
_TAIL = 0.01
_BLURRED = 1e5  # with it, an error of ten roundings is one in 10⁴ of a variance's size


@dataclass(frozen=True)
class Estimate:
    """Numbers with their errors, and the size of the terms that went into each."""

    value: np.ndarray
    error: np.ndarray
    size: np.ndarray

    def is_within(self, relative: float) -> bool:
        return bool((self.error <= relative * self.size).all() and np.isfinite(self.size).all())


@dataclass(frozen=True)
class CodeMoments:
    """`covariance` has no entries if it was not asked for. `mass` is the probability that the nodes accounted for."""

    mean: Estimate
    covariance: Estimate
    mass: float
    points: int
    rounding: float


@dataclass(frozen=True)
class Subject:
    """The code, and what it is integrated over.

    Attributes:
        names: The parameters that it returns a gradient in.
        is_zero: Whether the true gradient in the jth of them is 0. It is asked only of values that look like rounding.
    """

    code: Code
    names: tuple[str, ...]
    program: Draws
    cost: sp.Expr
    point: dict[sp.Symbol, sp.Expr]
    samples: int | None
    ordered: bool
    rounding: float | None
    is_zero: Callable[[int], bool]

    def unrolled(self, samples: int | None = None, resolution: Resolution = FLOAT64) -> UnrolledProgram:
        with exclusive("Setting up the audit"):
            return unrolled(
                group(self.program, samples) if samples else self.program, self.cost, self.point, resolution
            )


def moments_of(subject: Subject, *, covariance: bool) -> CodeMoments:
    __tracebackhide__ = True
    size, one = subject.samples or 1, subject.unrolled()
    with np.errstate(all="ignore"):
        if size > 1 and not (one.dimension or subject.ordered):
            return _by_patterns(subject, one, size, covariance)
        return _by_iteration(subject, covariance)


class _MomentIntegrands:
    """The functions of the code's values that are integrated."""

    def __init__(self, subject: Subject, code: UserCode, covariance: bool) -> None:
        __tracebackhide__ = True
        code.require_finite_on_typical_draws()
        self.code = code
        for j in np.flatnonzero(np.abs(code.typical).max(axis=0) <= code.rounding).tolist():
            if code.scale[j] and subject.is_zero(j):  # what is left of terms that cancelled, whose size nothing tells
                code.scale[j] = 1
        self._centre, self._count = np.median(code.typical, axis=0), len(subject.names)
        self._rows, self._columns = np.triu_indices(self._count if covariance else 0)
        spread = np.abs(code.typical - self._centre).mean(axis=0)
        self.sizes = np.concatenate([[1], code.scale, spread[self._rows] * spread[self._columns]])

    def __call__(self, values: np.ndarray) -> Integrals:
        gaps, errors, i, j = values - self._centre, self.code.error(values), self._rows, self._columns
        products = (np.abs(gaps[:, i]) + errors[:, i]) * errors[:, j] + errors[:, i] * np.abs(gaps[:, j])
        ones = np.ones((len(values), 1))
        terms = np.hstack([ones, gaps, gaps[:, i] * gaps[:, j], np.abs(values)])
        return terms, np.hstack([0 * ones, errors, products, errors])

    def moments(self, totals: np.ndarray, errors: np.ndarray) -> CodeMoments:
        count, i, j, mass = self._count, self._rows, self._columns, float(totals[0])
        cuts = [1, 1 + count, len(totals) - count]
        _, gap, product, size = np.split(totals / mass, cuts)
        _, gap_error, product_error, _ = np.split(errors, cuts)
        size, lost = np.maximum(size, self.code.scale), abs(mass - 1) + errors[0]
        mean = Estimate(self._centre + gap, gap_error + lost * size, size)
        deviation = np.sqrt(product[i == j])
        spread = (deviation[i] + mean.error[i]) * (deviation[j] + mean.error[j])
        error = product_error + lost * spread + np.abs(gap[i]) * mean.error[j] + np.abs(gap[j]) * mean.error[i]
        # A variance that is near the code's rounding is known as well as it can be, though not to many digits.
        blur = self.code.rounding * size
        resolved = spread + _BLURRED * (blur[i] * (deviation[j] + blur[j]) + blur[j] * (deviation[i] + blur[i]))
        covariance = Estimate(product - gap[i] * gap[j], error, resolved)
        return CodeMoments(mean, covariance, mass, self.code.points, self.code.rounding)


def _by_patterns(subject: Subject, program: UnrolledProgram, size: int, covariance: bool) -> CodeMoments:
    __tracebackhide__ = True
    patterns = CountPatterns(program, size, NEAR_FLOOR)
    typical = patterns.typical(_TYPICAL)
    powers = _MomentIntegrands(subject, UserCode(subject.code, subject.names, typical, subject.rounding), covariance)
    powers.code.require_symmetric(typical, powers.code.typical)
    totals, errors, largest = [], [], []
    for weights, groups in patterns:
        values = powers.code(groups, weights + FAR_FLOOR)
        powers.code.require_symmetric(groups, values)
        terms, noise = powers(values)
        totals.append(weights @ terms)
        errors.append(weights @ noise)
        largest.append(np.abs(terms).max(axis=0))
    return powers.moments(np.sum(totals, axis=0), np.sum(errors, axis=0) + patterns.omitted * np.max(largest, axis=0))


def _by_iteration(subject: Subject, covariance: bool) -> CodeMoments:
    __tracebackhide__ = True
    for resolution in (FLOAT64, FLOAT32):  # code in float32 would round a draw that is too near a bound onto it
        program = subject.unrolled(subject.samples, resolution)
        typical, branching = typical_points(program, _TYPICAL, NEAR_FLOOR)
        code = UserCode(subject.code, subject.names, program.draws(typical), subject.rounding)
        if code.rounding < SINGLE or not program.dimension:
            break
    powers = _MomentIntegrands(subject, code, covariance)
    relative, negligible = _RELATIVE[program.dimension], max(_TAIL * powers.code.rounding, 1e-13)

    def integrand(points: Points) -> Integrals:
        __tracebackhide__ = True
        if not len(points):
            return powers(np.empty((0, len(subject.names))))
        return powers(powers.code(program.draws(points), np.where(points.density < negligible, 0, points.density)))

    def down_to(floor: float) -> CodeMoments:
        accuracy = Accuracy(relative, powers.sizes, floor, negligible)
        return powers.moments(*integrate(ProblemSource(program, branching, integrand), accuracy))

    near, goal = down_to(NEAR_FLOOR), 100 * max(relative, powers.code.rounding)
    is_settled = near.mean.is_within(goal) and near.covariance.is_within(goal) and near.mean.size.any()
    if is_settled or program.is_finite or near.points > MOST_POINTS // 8:
        return near
    far = down_to(FAR_FLOOR)
    return far if far.mean.is_within(goal) or not near.mean.is_within(goal) else near
