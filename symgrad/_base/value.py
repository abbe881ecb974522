"""A number with its error."""

from dataclasses import dataclass

import mpmath


@dataclass(frozen=True, repr=False)
class Value:
    """A number with a bound on its absolute error. `str` shows right digits only.

    Attributes:
        value: An mpmath number, or `mpmath.inf`. A value that cannot be told from zero is 0.
        error: A bound on the absolute error of `value`.
        proven: True if that bound is proven, False if it is an estimate.
        method: "formula", "quadrature" or "certified".
        digits: How many significant digits are right.
        note: Why the value is infinite, or where a bias comes from; otherwise empty.
    """

    value: mpmath.mpf
    error: mpmath.mpf
    proven: bool
    method: str
    digits: int
    note: str = ""

    def __str__(self) -> str:
        if mpmath.isinf(self.value):
            return "inf" if self.value > 0 else "-inf"
        if not self.value:
            return f"0 ± {mpmath.nstr(self.error, 2)}" if self.error else "0"
        return str(mpmath.nstr(self.value, self.digits, strip_zeros=False, min_fixed=-5)).replace(".e", "e").rstrip(".")

    def __repr__(self) -> str:
        note = f": {self.note}" if self.note else ""
        return f"<{self} ({self.method}, {'proven' if self.proven else 'estimated'}){note}>"

    def __float__(self) -> float:
        return float(self.value)

    def __format__(self, spec: str) -> str:
        return format(float(self), spec) if spec and spec[-1] in "eEfFgG%" else format(str(self), spec)
