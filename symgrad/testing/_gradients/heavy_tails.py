"""Withholds a verdict where heavy tails could explain an unknown estimator's draws.

Hill's estimator says whether the tail looks heavy. The problem's standard unbiased estimators, whose moments are
known, then stand in for the unknown one. They can only withhold a verdict, never give one.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

import numpy as np

from symgrad._base.errors import InputError, NoAnswer
from symgrad._gradients.estimator import Estimator
from symgrad._gradients.problem import Problem
from symgrad.testing import _bounds
from symgrad.testing._draws import ObservedDraws
from symgrad.testing._gradients.moments import HashablePoint, MomentTests, exact
from symgrad.testing._verdict import no_verdict

_UNLIKELY = math.log(1000)
_REST = 0.02  # a handful of draws outweigh the rest if those hold less than this share of the squares


@lru_cache(maxsize=128)
def _estimator(problem: Problem, wrt: str, name: str, **options: str) -> Estimator:
    return problem.estimator(name, wrt=wrt, **options)


class TailGuard:
    """The stand-ins cost exact work, so they are consulted only for draws that look heavy-tailed or would fail."""

    def __init__(self, problem: Problem, wrt: str, point: HashablePoint, draws: ObservedDraws, level: float) -> None:
        self._problem, self._wrt, self._point, self._draws, self._level = problem, wrt, point, draws, level
        self._gaps = np.abs(draws.values / 2 - np.median(draws.values / 2))
        weight, taken = _bounds.tail_weight(draws.values)  # the variance is finite if this is truly below 1/2
        has_giant = self._gaps.any() and ((self._gaps / self._gaps.max()) ** 2).sum() < 2
        self._is_wild = weight > 0.5 or bool(has_giant)
        self._is_heavy = self._is_wild or weight > max(0.0, 0.5 * (1 - 2.5 / math.sqrt(taken)))

    def require_finite_variance(self) -> None:
        """Refuses draws whose tail suggests an infinite variance, unless the problem shows that it only looks so."""
        for law in self._standard("score", "pathwise") if self._is_heavy else ():
            if not law.has_variance:
                raise no_verdict(
                    f"the draws have a heavy tail, and the problem's {law.estimator.name} estimator has an infinite "
                    "variance here, so their mean may have no standard error. If your estimator is another one, name "
                    "it to assert_estimator; or test at other parameter values."
                )
        if self._is_wild:
            self._require_reach()

    def require_no_strays(self) -> None:
        """Refuses a pass that a handful of wild draws may have bought, by widening the test until any mean fits."""
        squares = np.sort((self._gaps / (self._gaps.max() or 1)) ** 2)
        handful = min(math.ceil(3 * self._level), len(squares) // 4)
        if squares[:-handful].sum() < _REST * squares.sum():
            self._require_reach()

    def _require_reach(self) -> None:
        laws = self._standard("score", "pathwise")
        if not any(law.deviation and law.outlier(self._draws, _UNLIKELY, (4,)) is None for law in laws):
            index = int(self._gaps.argmax())
            raise no_verdict(
                f"a few draws outweigh the rest, as if their variance were infinite. The one at index {index}, "
                f"{self._draws.values[index]:.6g}, is beyond the problem's standard estimators. Look into it, or name "
                "your estimator to assert_estimator."
            )

    def consistent_estimator(self) -> str | None:
        """The name of a standard estimator that could have given these draws, though their mean is far off."""
        return next((law.estimator.name for law in self._sources()), None)

    def excused_error(self) -> float:
        """The error in the mean that would be put down to a heavy tail, and so would not be caught."""
        laws = self._sources() if self._is_heavy else ()
        shift = _bounds.shift_caught(len(self._gaps), self._level, math.inf)
        return max((shift * law.deviation for law in laws), default=0.0)

    def _standard(self, *names: str) -> Iterator[MomentTests]:
        for name in names:
            with suppress(InputError, NoAnswer):  # it does not apply, or has no mean
                estimator = _estimator(self._problem, self._wrt, name)
                if not exact(estimator.bias(), self._point, 6).value:
                    yield MomentTests(estimator, self._point)

    def _sources(self) -> Iterator[MomentTests]:
        """The standard estimators whose proven tests the draws pass."""
        for law in self._standard("pathwise", "score", "score-mean-baseline"):
            if not law.has_variance or law.rejects_mean(self._draws, self._level):
                continue
            # On an ordinary problem a score estimator is so much wider than others that it would excuse their errors.
            if law.estimator.name == "pathwise" or self._has_rare_events():
                with suppress(NoAnswer):
                    if law.rejects_variance(self._draws, self._level):
                        continue
                yield law

    def _has_rare_events(self) -> bool:
        """Whether the score or the cost owes its variance to events that so many draws may miss.

        An event of probability q gives a kurtosis near 1/q. The two losses have the score and the cost as derivatives.
        """
        most = len(self._gaps) / (2 * self._level)
        try:
            for loss in ("log_p", f"{self._wrt}*stop(f)"):
                law = MomentTests(_estimator(self._problem, self._wrt, "surrogate", loss=loss), self._point)
                if not law.has_variance or (law.deviation and law.moment(4) > most):
                    return True
        except (InputError, NoAnswer):
            return True
        return False
