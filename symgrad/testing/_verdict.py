"""The three ends of a check: a Verdict, an AssertionError and Inconclusive."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import SkipTest

from symgrad._base.errors import NoAnswer

_LISTED = 6


class Inconclusive(NoAnswer):
    """The draws can be neither passed nor failed. The command line exits with status 3."""


@dataclass(frozen=True)
class Statistic:
    """One exact number beside its estimate from the draws.

    Attributes:
        name: Such as "mean" or "variance of slope".
        stderr: The standard error of `observed`.
        detectable: About the smallest absolute error in it that the check catches 9 times in 10.
    """

    name: str
    expected: float
    observed: float
    stderr: float
    detectable: float

    @property
    def gap(self) -> float:
        """(observed − expected) / stderr."""
        difference = self.observed - self.expected
        return difference / self.stderr if self.stderr else math.copysign(math.inf, difference) if difference else 0.0

    def __str__(self) -> str:
        return f"{self.name}: expected {self._shown(self.expected)}, observed {self._shown(self.observed)}"

    def _shown(self, number: float) -> str:
        """Enough digits to tell the two apart."""
        apart = abs(self.observed - self.expected)
        places = math.log10(abs(self.expected) / apart) if self.expected and 0 < apart < math.inf else 0
        return f"{number:.{int(min(17, max(6, places + 3)))}g}"


@dataclass(frozen=True, repr=False)
class Verdict:
    """A pass, and how strong it is.

    Attributes:
        draws: How many draws were tested, or at how many points a function was.
        alpha: The chance of a false alarm that was allowed. It is 0 for a function, where nothing is sampled.
        proven: True if a theorem bounds the chance of a false alarm by `alpha`, False if that is approximate.
        means: The mean's comparison; for a chain, one for each coefficient.
        variances: The same for the variance. `assert_unbiased` has none.
    """

    draws: int
    alpha: float
    proven: bool
    means: tuple[Statistic, ...]
    variances: tuple[Statistic, ...] = ()

    @property
    def detectable(self) -> float:
        """About the smallest absolute error in a mean that the check catches 9 times in 10."""
        return max(mean.detectable for mean in self.means)

    def __repr__(self) -> str:
        sampled = f"Passed on {self.draws:,} draws at alpha = {self.alpha:g} ({_kind(self.proven)})."
        lines = [sampled if self.alpha else f"Passed by integration on {self.draws:,} points."]
        for each in (*self.means, *self.variances):
            share = each.detectable / abs(each.expected) if each.expected else math.inf
            relative = f" ({100 * share:.3g}%)" if share < 9.99 else ""
            lines.append(f"  {each}; detectable error {each.detectable:.3g}{relative}")
        return "\n".join(lines)


@contextmanager
def skip_inconclusive() -> Iterator[None]:
    """Skips the running test, with the reason, if a check in the block is inconclusive. It can decorate a test too.

    It raises `unittest.SkipTest`, which pytest also takes as a skip.

    >>> import symgrad as sg
    >>> from symgrad.testing import assert_unbiased, skip_inconclusive
    >>> with skip_inconclusive():  # doctest: +ELLIPSIS
    ...     assert_unbiased([1.0, 3.0], sg.Problem("Normal(mu, 1)", "x**2"), wrt="mu", at={"mu": 1})
    Traceback (most recent call last):
    unittest.case.SkipTest: No verdict is possible: 2 draws are too few...
    """
    __tracebackhide__ = True
    try:
        yield
    except Inconclusive as reason:
        raise SkipTest(str(reason)) from None


def _kind(proven: bool) -> str:
    return "proven" if proven else "approximate"


def failure(headline: str, failed: Sequence[Statistic], alpha: float, proven: bool, *notes: str) -> AssertionError:
    lines = [f"{headline} (alpha = {alpha:g}, {_kind(proven)})."]
    for each in failed[:_LISTED]:
        spread = f"a gap of {each.gap:+.3g} standard errors" if each.stderr else "where the standard error is 0"
        lines.append(f"  {each}, {spread}")
    if len(failed) > _LISTED:
        lines.append(f"  and {len(failed) - _LISTED} more")
    return AssertionError("\n".join([*lines, *notes]))


def no_verdict(reason: str) -> Inconclusive:
    return Inconclusive(f"No verdict is possible: {reason}")


@contextmanager
def exact_answer() -> Iterator[None]:
    """Where the exact side of a comparison is refused, so is the verdict."""
    try:
        yield
    except Inconclusive:
        raise
    except NoAnswer as refusal:
        raise no_verdict(f"there is no exact value to compare with. {refusal}") from refusal
