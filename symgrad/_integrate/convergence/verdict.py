"""The verdict on whether an expectation exists."""

from dataclasses import dataclass, field
from typing import Literal

import sympy as sp

from symgrad._symbolic.quoting import quoted


@dataclass(frozen=True)
class Convergence:
    """An integrand that is not a real number where there is mass is "outside"; one with no mean is "undefined".

    Attributes:
        proven: False where the verdict rests on the integrand's behaviour along a few lines only.
        advice: What to try, where the verdict is unknown.
    """

    kind: Literal["finite", "inf", "-inf", "undefined", "outside", "unknown"]
    reason: str = ""
    proven: bool = field(kw_only=True)
    advice: str = field(default="", kw_only=True)

    @property
    def is_infinite(self) -> bool:
        return self.kind in ("inf", "-inf")


FINITE = Convergence("finite", proven=True)


def undecided(reason: str, advice: str = "Try a cost that is smooth and grows like a polynomial.") -> Convergence:
    return Convergence("unknown", reason, proven=False, advice=advice)


def unlisted(part: sp.Expr) -> Convergence:
    return undecided(
        f"the singular points of {quoted(part)} could not all be found",
        "Keep its argument clear of them, with clip(..., low, high).",
    )
